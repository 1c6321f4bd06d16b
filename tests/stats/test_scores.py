import math

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from llmforecast.stats.scores import brier, brier_index, ece, log_loss, murphy, reliability_table, wilson

records = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 1)), min_size=1, max_size=40)


def test_values_worked_by_hand():
    p, y = [0.8, 0.8, 0.3, 0.3], [1, 1, 0, 1]
    assert brier(p, y) == approx((0.04 + 0.04 + 0.09 + 0.49) / 4)
    assert log_loss(p, y) == approx(-math.log(0.8 * 0.8 * 0.7 * 0.3) / 4)
    assert ece(p, y) == approx(0.2)
    assert murphy(p, y) == approx((0.04, 0.0625, 0.1875))
    assert [brier_index(score) for score in (0, 0.09, 0.25, 1)] == approx([100, 70, 50, 0])
    assert wilson(0.8, 10) == approx((0.4902, 0.9433), abs=1e-4)


def test_a_certain_miss_costs_a_finite_amount():
    assert log_loss([0, 1], [1, 0]) == approx(-math.log(1e-4))


def test_an_edge_belongs_to_the_bin_above_it():
    table = reliability_table([0, 1 - 0.9, 0.3, 0.7, 0.9, 1], [0, 0, 0, 1, 1, 1])
    assert [(b.start, b.count) for b in table] == [(0, 1), (0.1, 1), (0.3, 1), (0.7, 1), (0.9, 2)]


@given(records)
def test_swapping_yes_and_no_changes_no_score(pairs):
    p, y = zip(*pairs, strict=True)
    for score in (brier, log_loss):
        assert score(p, y) == approx(score([1 - v for v in p], [1 - v for v in y]))


@given(records)
def test_the_partition_is_exact_when_each_bin_holds_one_value(pairs):
    p, y = [min(int(p * 10), 9) / 10 for p, _ in pairs], [y for _, y in pairs]
    reliability, resolution, uncertainty = murphy(p, y)
    assert brier(p, y) == approx(reliability - resolution + uncertainty, abs=1e-12)


@given(records)
def test_the_table_holds_every_forecast(pairs):
    table = reliability_table(*zip(*pairs, strict=True))
    assert sum(b.count for b in table) == len(pairs)
    assert all(0 <= b.low <= b.observed <= b.high <= 1 and b.low < b.high for b in table)
