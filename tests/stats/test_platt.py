import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

from llmforecast.core.fit import ForecastRow
from llmforecast.scoring.calibrate import demo_ledger
from llmforecast.stats.calibration import (
    Penalty,
    fit_curve,
    fit_data,
    leave_one_out,
    logits,
    refit_without,
    separated,
)

PLAIN = Penalty(curve=0, offsets=1)
DEMO = fit_data(demo_ledger().rows)


def sample(cases):
    return fit_data([ForecastRow(str(n), *case) for n, case in enumerate(cases)])


def by_scipy(data, lam):
    def objective(v):
        q = expit(v[0] * data.z + v[1] + v[2:][data.category])
        return -np.log(np.where(data.y == 1, q, 1 - q)).sum() + lam * (v[2:] ** 2).sum()

    return minimize(objective, np.zeros(2 + len(data.categories)), tol=1e-9).x


@pytest.mark.parametrize("lam", [0.01, 1, 50])
def test_the_fit_minimises_summed_log_loss_plus_the_penalty(lam):
    data = DEMO.take(np.arange(200))
    assert fit_curve(data, Penalty(0, lam)) == pytest.approx(by_scipy(data, lam), abs=1e-4)


def test_a_hand_worked_fit():
    """Odds of 9 come true 3 times in 4, and ln 3 / ln 9 is a half."""
    data = sample([(0.9, 1)] * 3 + [(0.9, 0), (0.1, 1)] + [(0.1, 0)] * 3)
    assert fit_curve(data, PLAIN) == pytest.approx([0.5, 0, 0], abs=1e-9)


def test_leave_one_out_is_exact_on_a_small_set():
    data = DEMO.take(np.arange(25))
    exact = [expit(logits(by_scipy(data.take(np.arange(25) != n), 1), data)[n]) for n in range(25)]
    assert leave_one_out(data, PLAIN, fit_curve(data, PLAIN)) == pytest.approx(exact, abs=1e-5)


def test_one_newton_step_is_close_to_a_refit_on_a_large_set():
    curve, rows = fit_curve(DEMO, PLAIN), np.arange(0, len(DEMO.y), 20)
    exact = expit([refit_without(DEMO, PLAIN, row) for row in rows])
    assert leave_one_out(DEMO, PLAIN, curve, budget=0)[rows] == pytest.approx(exact, abs=2e-5)
    assert np.abs(expit(logits(curve, DEMO))[rows] - exact).max() > 1e-3


def test_the_one_row_that_prevents_separation_is_missed_when_left_out():
    data = sample([(0.1, 0), (0.2, 0), (0.3, 0), (0.6, 1), (0.7, 1), (0.9, 0)])
    assert leave_one_out(data, PLAIN, fit_curve(data, PLAIN))[-1] > 0.999


chances = st.sampled_from([0, 1, 0.5]) | st.integers(0, 100).map(lambda n: n / 100)
cases = st.lists(st.tuples(chances, st.integers(0, 1), st.sampled_from("abc")), min_size=3, max_size=12)


@given(cases, st.sampled_from([1e-6, 1, 1e12]))
def test_any_fit_is_stationary_and_any_left_out_forecast_a_probability(cases, lam):
    data, penalty = sample(cases), Penalty(0, lam)
    assume(not separated(data))
    curve = fit_curve(data, penalty)
    error = expit(logits(curve, data)) - data.y
    gradient = [error @ data.z, error.sum(), *(np.bincount(data.category, error) + 2 * lam * curve[2:])]
    assert gradient == pytest.approx([0] * len(curve), abs=1e-5)
    assert all(0 <= p <= 1 for p in leave_one_out(data, penalty, curve))
