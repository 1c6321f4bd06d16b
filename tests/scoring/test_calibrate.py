import random
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common.errors import InputError
from llmforecast.core.fit import ForecastRow
from llmforecast.core.probability import sigmoid
from llmforecast.scoring.calibrate import calibrate_rows, cautions, demo_ledger, make_fit
from llmforecast.scoring.ledger import Ledger
from llmforecast.stats import calibration
from llmforecast.stats.calibration import fit_data
from llmforecast.stats.scores import brier

START = date(2025, 1, 1)
DEMO = make_fit(demo_ledger(), "demo")


def fit(rows, *args):
    return make_fit(Ledger(list(rows)), "test", *args)


def simulate(n, seed=0, *, slope=1.0, shift=0.0, dates=1):
    draw, rows = random.Random(seed), []
    for number in range(n):
        z = draw.gauss(0, 2)
        outcome = int(draw.random() < sigmoid(slope * z + shift))
        rows.append(
            ForecastRow(f"{seed}/{number}", sigmoid(z), outcome, date=START + timedelta(number % dates))
        )
    return rows


def test_real_faults_are_corrected_on_new_forecasts():
    new = demo_ledger(seed=1).rows
    outcomes = [row.outcome for row in new]
    assert brier(calibrate_rows(DEMO, new), outcomes) < brier([r.probability for r in new], outcomes) - 0.02
    assert DEMO.parameters.slope < 0.8 and DEMO.parameters.offsets["politics"] < 0 < DEMO.validation.gain.low


def test_a_calibrated_forecaster_is_mostly_left_exactly_alone():
    fits = [fit(simulate(150, seed)) for seed in range(20)]
    unchanged = [each for each in fits if each.parameters.is_identity]
    assert len(unchanged) >= 16
    assert all(unchanged[0].apply(p, "new", 0.9, True) == p for p in (0, 1e-9, 0.3, 1))


def test_each_group_has_its_own_weight_and_an_absent_group_has_none():
    assert DEMO.parameters.weight_unseen > 0.8 and DEMO.parameters.weight_seen == 0
    assert DEMO.apply(0.3, "x", 0.9, True) == DEMO.apply(0.3, "x", None, False)
    useless = [replace(row, prior=1 - row.probability) for row in simulate(200)]
    both = fit(demo_ledger().rows + useless).parameters
    assert both.weight_unseen > 0.8 and both.weight_seen == 0


def test_a_weight_alone_leaves_rows_without_a_prior_unchanged():
    weighted = DEMO.model_copy(update={"parameters": type(DEMO.parameters)(weight_seen=0.25)})
    assert weighted.apply(0.123, "x", None, True) == 0.123
    assert [weighted.apply(0.4, "x", prior, True) for prior in (0, 1)] == pytest.approx([0.3, 0.55])


def test_copies_of_a_question_are_no_more_evidence():
    rows = simulate(200, slope=0.3)
    once, often = fit(rows), fit(rows * 8)
    assert once.parameters.slope < 0.9
    assert often.parameters.slope == pytest.approx(once.parameters.slope)
    assert often.validation.gain.low == pytest.approx(once.validation.gain.low)


def test_one_round_is_trusted_less_than_many():
    one, many = (fit(simulate(300, shift=2, dates=dates)) for dates in (1, 30))
    assert (one.validation.held_out, many.validation.held_out) == ("questions", "dates")
    assert 0 < one.parameters.intercept < many.parameters.intercept / 2


def test_the_luck_of_one_date_among_many_is_not_learned():
    lucky = [replace(row, outcome=1) if row.date == START else row for row in simulate(600, dates=6)]
    assert fit(lucky).parameters.is_identity
    assert not fit(replace(row, date=None) for row in lucky).parameters.is_identity


def test_a_few_stray_dates_are_not_enough():
    assert not calibration.enough_dates(fit_data(simulate(200) + simulate(12, seed=1, dates=12)))


@pytest.mark.parametrize("by_date", [False, True])
def test_a_question_asked_again_stays_in_one_fold(by_date):
    rows = simulate(60, dates=20)
    folds = calibration.folds(
        fit_data(rows + [replace(r, date=date(2026, 1, 1)) for r in rows]), by_date=by_date
    )
    assert folds[:60].tolist() == folds[60:].tolist() and len(set(folds)) == calibration.FOLDS


def test_the_order_of_rows_does_not_matter():
    again = fit(reversed(demo_ledger().rows))
    assert again.parameters.slope == pytest.approx(DEMO.parameters.slope)
    assert again.validation.gain.low == pytest.approx(DEMO.validation.gain.low)


def test_what_is_validated_is_what_is_applied():
    rows = demo_ledger().rows
    sample = fit_data(rows)
    assert np.allclose(calibration.predict(DEMO.parameters, sample), calibrate_rows(DEMO, rows))


def test_lam_holds_the_offsets_of_the_default_method_too():
    assert abs(fit(demo_ledger().rows, "auto", 1e4).parameters.offsets["politics"]) < 1e-3


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        ([(0.4, 1)], "every outcome is yes"),
        ([(0.4, 0), (0.6, 0)] * 20, "every outcome is no"),
        ([(0.5, 0), (0.5, 1)] * 20, "every probability is the same"),
        ([(0.2, 0), (0.5, 0), (0.5, 1), (0.8, 1)] * 20, "separates yes from no"),
        ([(0.0, 0), (1.0, 1)] * 20, "separates yes from no"),
    ],
)
def test_where_platt_has_no_optimum_it_says_why_and_the_default_is_sound(cases, cause):
    rows = [ForecastRow(str(n), *case) for n, case in enumerate(cases)]
    with pytest.raises(InputError, match=cause):
        fit(rows, "platt")
    assert calibrate_rows(fit(rows), rows) == pytest.approx([row.probability for row in rows], abs=0.05)


def test_few_rows_and_one_class_stay_at_the_identity_with_the_reason():
    few, same = fit(simulate(19, slope=-1)), fit(replace(row, outcome=1) for row in simulate(50))
    assert few.parameters.is_identity and "needs 20 resolved questions, and has 19" in few.reason
    assert same.parameters.is_identity and "every outcome is yes" in same.reason


def test_platt_warns_of_a_fit_that_hurts_or_inverts():
    assert "worse" in fit(simulate(40, seed=1), "platt").warnings[0]
    assert "slope is not positive" in fit(simulate(100, slope=-1), "platt").warnings[-1]


def test_an_outcome_with_no_date_may_be_as_late_as_today(set_clock):
    set_clock("2026-03-01T12:00")
    dated = [replace(row, resolved_on=START) for row in simulate(5)]
    assert fit(dated).outcomes_until == START
    assert fit(dated + simulate(1, seed=1)).outcomes_until == date(2026, 3, 1)


def test_applying_cautions_about_other_models_and_known_outcomes():
    assert cautions(DEMO, [ForecastRow("q", 0.5, model="synthetic", date=date(2030, 1, 1))]) == []
    model, early = cautions(DEMO, [ForecastRow("q", 0.5, model="other", date=START)])
    assert "may not suit other" in model and "1 row" in early


chances = st.sampled_from([0.0, 1.0]) | st.floats(0, 1)


@given(
    st.lists(
        st.tuples(chances, st.integers(0, 1), st.sampled_from("ab"), st.none() | chances, st.booleans()),
        min_size=1,
        max_size=5,
    ),
    st.integers(1, 8),
)
def test_the_default_gives_a_finite_fit_on_any_rows(cases, dates):
    rows = [
        ForecastRow(str(n), *case, date=START + timedelta(n % dates)) for n, case in enumerate(cases * 12)
    ]
    assert all(0 <= p <= 1 for p in calibrate_rows(fit(rows), rows))


@given(chances, chances, st.none() | chances, st.sampled_from(["politics", "unseen"]))
def test_calibration_keeps_the_order_and_is_never_certain(p, q, prior, category):
    low, high = (DEMO.apply(x, category, prior, False) for x in sorted((p, q)))
    assert 0 < low <= high + 1e-12 and high < 1
