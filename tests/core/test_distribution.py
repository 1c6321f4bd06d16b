import math
from datetime import date
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from llmforecast import Distribution, InputError
from llmforecast.core.quantity import Percentile, Quantity, show

LEVELS = (5, 25, 50, 75, 95)
TRIAL = st.lists(st.integers(-1000, 1000).map(lambda n: n / 8), min_size=5, max_size=5).map(sorted)
TRIALS = st.lists(TRIAL, min_size=1, max_size=4)


def pool(*trials, today=None, **quantity):
    asked = Quantity(**quantity)
    stated = [
        [Percentile(percentile=p, value=v) for p, v in zip(LEVELS, each, strict=True)] for each in trials
    ]
    return Distribution.of([asked.checked(each) for each in stated], asked, today)


@given(TRIALS)
def test_a_cdf_never_falls_and_is_the_mean_of_the_trials(trials):
    found, places = pool(*trials), [n / 2 for n in range(-400, 400, 3)]
    chances = [found.cdf(x) for x in places]
    assert all(0 <= a <= b + 1e-12 <= 1 + 1e-9 for a, b in pairwise(chances))
    assert found.cdf(3.3) == pytest.approx(sum(pool(each).cdf(3.3) for each in trials) / len(trials))


@given(TRIAL)
def test_one_trial_keeps_its_percentiles(values):
    assert [pool(values).quantile(level / 100) for level in LEVELS] == pytest.approx(values, abs=1e-6)


@given(TRIALS, st.floats(0.01, 0.99))
def test_a_quantile_inverts_the_cdf_and_survives_a_file(trials, level):
    found = pool(*trials)
    again = Distribution.model_validate_json(found.model_dump_json())
    assert (
        found.cdf(again.quantile(level) + 1e-5)
        >= level - 1e-9
        >= found.cdf(again.quantile(level) - 1e-5) - 2e-9
    )


@given(TRIALS)
def test_no_weight_lies_beyond_a_bound_however_wide(trials):
    found = pool(*trials, min=-125, max=125)
    for each in (found, found.stretched(3)):
        assert (each.cdf(-125.001), each.chance_above(125)) == (0, pytest.approx(0))


def test_students_t_comes_back_whole_with_its_scores():
    truth = stats.t(3, 10, 2)
    found = pool(truth.ppf([level / 100 for level in LEVELS]).tolist())
    assert [found.cdf(x) for x in (-50, 9, 13, 40)] == pytest.approx(truth.cdf([-50, 9, 13, 40]))
    assert found.log_score(13) == pytest.approx(truth.logpdf(13), abs=1e-5)
    below = integrate.quad(lambda x: truth.cdf(x) ** 2, -math.inf, 13)[0]
    assert found.crps(13) == pytest.approx(
        below + integrate.quad(lambda x: truth.sf(x) ** 2, 13, math.inf)[0], 1e-4
    )
    assert found.stretched(2).cdf(16) == pytest.approx(truth.cdf(13))


def test_equal_percentiles_are_a_point_mass():
    found = pool([4, 4.5, 4.5, 4.5, 5])
    assert found.cdf(4.5) - found.cdf(4.499999) == pytest.approx(0.5, abs=1e-4)
    assert found.covers(4.5, 0.5)


def test_whole_numbers_share_all_the_weight():
    found = pool([0, 0, 1, 2, 5], integer=True, min=0, max=9)
    assert sum(math.exp(found.log_score(n)) for n in range(10)) == pytest.approx(1)
    assert found.cdf(1.9) == found.cdf(1)
    assert found.crps(2) == pytest.approx(sum((found.cdf(n) - (n >= 2)) ** 2 for n in range(10)))


def test_a_date_may_never_come_and_does_not_lie_in_the_past():
    days = ["2027-01-10", "2027-06-01", "2028-01-01", "never", "never"]
    found = pool(days, type="date", today=date(2027, 1, 1))
    assert (found.never, found.quantile(0.5), found.quantile(0.8)) == (0.25, date(2028, 1, 1), None)
    assert found.cdf("2026-12-31") == 0
    assert found.log_score(math.inf) == math.log(0.25)
    assert pool(["never"] * 5, type="date").quantile(0.1) is None


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ([1, 3, 2, 4, 5], "never fall"),
        ([1, 2, 3, 4, "5 million"], "plain number"),
        ([-1, 2, 3, 4, 5], "least possible"),
    ],
)
def test_bad_percentiles_are_refused(values, problem):
    with pytest.raises(InputError, match=problem):
        pool(values, min=0)


@pytest.mark.parametrize(
    ("value", "spread", "shown"),
    [(3, 5000, "3"), (3.2817, 5000, "3.3"), (3.625, 0.5, "3.625"), (3.14159, 2, "3.14"), (1e-12, 2, "0")],
)
def test_a_value_is_shown_with_the_digits_that_matter(value, spread, shown):
    assert show(value, spread) == shown
