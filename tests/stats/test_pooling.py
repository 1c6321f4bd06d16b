import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression

from llmforecast.core.belief import Answer
from llmforecast.core.kinds import KINDS
from llmforecast.core.probability import logit, logit_mean, sigmoid

probability = st.floats(0, 1)
some = st.lists(probability, min_size=1, max_size=8)
trials = st.lists(st.lists(probability, min_size=3, max_size=3), min_size=1, max_size=5)


def pool(rows, kind="separate"):
    return KINDS[kind].pool([Answer(probabilities=row) for row in rows])


def test_values_worked_by_hand():
    assert logit_mean([0.5, 0.9]) == pytest.approx(0.75)  # odds of 1 and 9 have a geometric mean of 3
    assert logit_mean([0, 1]) == pytest.approx(0.5)
    assert (sigmoid(-1000), sigmoid(1000)) == (0, 1)


@pytest.mark.parametrize("bad", [[], [[math.nan]], [[1.5]], [[0.5], [0.5, 0.5]]])
def test_nonsense_raises(bad):
    with pytest.raises(ValueError):
        pool(bad)


@given(st.floats(0.001, 0.999))
def test_sigmoid_undoes_logit(p):
    assert sigmoid(logit(p)) == pytest.approx(p)


@given(some)
def test_the_pool_lies_among_its_trials_and_treats_yes_and_no_alike(ps):
    assert min(ps) <= logit_mean(ps) <= max(ps)
    assert logit_mean([1 - p for p in ps]) == pytest.approx(1 - logit_mean(ps))


@given(some)
def test_non_decreasing_is_the_least_squares_fit(ps):
    assert KINDS["by_date"].coherent(ps) == pytest.approx(list(isotonic_regression(ps).x))


@given(trials)
def test_pooled_targets_are_coherent(rows):
    assert sum(pool(rows, "options")) == pytest.approx(1)
    assert pool(rows, "by_date") == sorted(pool(rows, "by_date"))
