import subprocess
import sys

import pytest

from llmforecast.agent.forecaster import apply_fit
from llmforecast.core.fit import Counts, Fit, Parameters
from llmforecast.core.run import Run


def fit(**parameters):
    return Fit(
        id="f1",
        created_at="2026-02-01",
        method="auto",
        lam=1,
        parameters=Parameters(**parameters),
        reason="",
        counts=Counts(rows=9, questions=9, dates=1, yes=4, with_prior=0),
        models={"m": 9},
        source="runs",
        outcomes_until="2026-01-15",
    )


def run(model="m", **fields):
    return Run(id="r", question="Q?", created_at="2026-03-01", settings={"model": model}, **fields)


def with_targets(kind, probabilities, priors):
    pairs = enumerate(zip(probabilities, priors, strict=True))
    return run(
        target_kind=kind,
        targets=[
            {"id": str(n), "label": str(n), "probability": p, "prior": prior} for n, (p, prior) in pairs
        ],
    )


def numbers(run):
    return [claim.calibrated_probability for claim in run.claims]


def test_the_raw_value_stays_and_an_unseen_category_has_no_offset():
    one = run(probability=0.75, category="new")
    for _ in range(2):
        assert apply_fit(one, fit(slope=2, offsets={"old": 3})) == []
    assert (one.probability, one.calibration["id"], numbers(one)) == (0.75, "f1", [pytest.approx(0.9)])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"prior": 1}, 0.55), ({"market_price": 1}, 0.9), ({"prior": 0, "market_price": 1}, 0.45), ({}, 0.5)],
)
def test_a_prior_was_seen_and_a_bare_price_was_not(fields, expected):
    one = run(probability=0.5, **fields)
    apply_fit(one, fit(weight_seen=0.1, weight_unseen=0.8))
    assert one.calibrated_probability == pytest.approx(expected)


def test_targets_stay_coherent():
    options = with_targets("options", [0.2, 0.3, 0.5], [0, 0, 0])
    dates = with_targets("by_date", [0.2, 0.3, 0.5], [0.8, 0.4, 0.9])
    for each in (options, dates):
        apply_fit(each, fit(intercept=1, weight_seen=1))
    assert sum(numbers(options)) == pytest.approx(1) and options.calibrated_probability is None
    assert numbers(dates) == pytest.approx([0.6, 0.6, 0.9])


def test_the_identity_changes_no_digit():
    options = with_targets("options", [0.1, 0.2, 0.7000000000000002], [None] * 3)
    apply_fit(options, fit())
    assert numbers(options) == [0.1, 0.2, 0.7000000000000002]


def test_another_model_is_calibrated_with_a_warning():
    other = run("other", probability=0.75)
    (warning,) = apply_fit(other, fit(slope=2))
    assert "fitted on m," in warning and "other" in warning and other.calibration


def test_a_failed_run_gets_no_number():
    failed = run()
    assert (apply_fit(failed, fit(slope=2)), failed.calibration, numbers(failed)) == ([], None, [None])


@pytest.mark.parametrize(("as_of", "used"), [("2026-01-15", False), ("2026-01-16", True)])
def test_a_backtest_ignores_a_fit_that_knows_its_future(as_of, used):
    backtest = run(probability=0.75, as_of=as_of)
    warnings = apply_fit(backtest, fit(slope=2))
    assert (not warnings, backtest.calibrated_probability is not None) == (used, used)


def test_applying_a_fit_loads_no_numpy():
    code = "import sys, llmforecast.agent.forecaster, llmforecast.store.fits; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
