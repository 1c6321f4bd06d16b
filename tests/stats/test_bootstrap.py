import math

import numpy as np
import pytest
from pytest import approx

from llmforecast.stats.bootstrap import Interval, mean_interval

VALUES = np.random.default_rng(1).normal(size=400)


def test_independent_values_get_the_textbook_interval():
    found = mean_interval(VALUES, range(400))
    assert found.mean == approx(VALUES.mean())
    assert found.high - found.low == approx(2 * 1.96 * VALUES.std() / 20, rel=0.08)


def test_copies_within_a_cluster_are_no_more_evidence():
    once = mean_interval(VALUES, range(400))
    copied = mean_interval(np.repeat(VALUES, 8), np.repeat(np.arange(400), 8))
    assert (copied.low, copied.high) == approx((once.low, once.high))


def test_the_order_does_not_matter():
    names = [f"q{n % 37}" for n in range(400)]
    forwards, backwards = mean_interval(VALUES, names), mean_interval(VALUES[::-1], names[::-1])
    assert (forwards.low, forwards.high) == approx((backwards.low, backwards.high))


def test_few_clusters_give_no_interval():
    assert mean_interval([1, 2, 3, 6] * 50, "abcd" * 50) == Interval(3, None, None)


def test_coverage_holds_on_ten_uneven_clusters():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        clusters = np.repeat(np.arange(10), random.integers(1, 6, 10))
        found = mean_interval(random.normal(size=10)[clusters] + random.normal(size=len(clusters)), clusters)
        covered += found.low <= 0 <= found.high
    assert 0.91 <= covered / 400 <= 0.98


@pytest.mark.parametrize("values, clusters", [([], []), ([1, 2], "a"), ([math.nan], "a")])
def test_bad_input_is_refused(values, clusters):
    with pytest.raises(ValueError):
        mean_interval(values, clusters)
