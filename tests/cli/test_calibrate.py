import json
from pathlib import Path

import pytest

from benchmarks import calibration, recorded
from llmforecast.core.probability import logit, sigmoid
from llmforecast.core.run import Run
from llmforecast.scoring.calibrate import demo_ledger
from llmforecast.store.fits import fit_path, load_fit
from llmforecast.store.runs import RunStore, RunWriter


@pytest.fixture
def table(home):
    lines = [f"{row.probability:.4f},{row.outcome},{row.category}" for row in demo_ledger().rows[:120]]
    (home / "history.csv").write_text("\n".join(["probability,outcome,category", *lines]))
    return home / "history.csv"


def save_run(name, **fields):
    known = {"probability": 0.7, "outcome": 1, "settings": {"model": "m"}} | fields
    RunWriter(RunStore(Path("runs")), Run(id=name, question=name, created_at="2026-01-01", **known)).save()


def test_a_table_is_fitted_saved_and_applied_in_row_order(cli, table, home):
    fit = cli("calibrate", "--from", table, "--method", "platt", "--json").json
    assert fit == json.loads(fit_path(Path()).read_text()) == load_fit(Path()).model_dump(mode="json")
    (home / "new.csv").write_text("probability,category\n0.9,politics\n0.2,never seen\n")
    given = fit["parameters"]
    expected = [
        sigmoid(given["slope"] * logit(p) + given["intercept"] + offset)
        for p, offset in ((0.9, given["offsets"]["politics"]), (0.2, 0))
    ]
    assert cli("calibrate", "--apply", "new.csv", "--json").json == pytest.approx(expected)
    assert f"{expected[1]:.4f}" in cli("calibrate", "--apply", "new.csv").out.splitlines()[2]


def test_platt_reports_leave_one_out_scores(cli, table):
    out = cli("calibrate", "--from", table, "--method", "platt").out
    scores = load_fit(Path()).validation
    assert "Leave-one-out" in out
    assert all(
        f"{x:.4f}" in out for each in (scores.before, scores.after) for x in (each.brier, each.log_loss)
    )


def test_the_demo_explains_its_choice_and_saves_nothing(cli):
    done = cli("calibrate", "--demo")
    assert all(part in done.out for part in ("held-out dates", "Weight on an unseen price", "95% interval"))
    assert "synthetic" in done.err and not fit_path(Path()).exists()


def test_runs_that_would_bias_a_fit_are_left_out_and_counted(cli, set_clock):
    set_clock("2026-06-01")
    save_run("closed", closes_at="2026-05-01")
    save_run("early", closes_at="2026-07-01")
    save_run("open", outcome=None)
    save_run("backtest", as_of="2025-01-01")
    fit = cli("calibrate", "--json").json
    assert (fit["counts"]["rows"], sum(fit["counts"]["left_out"].values()), fit["models"]) == (1, 3, {"m": 1})
    assert cli("calibrate", "--include-backtests", "--json").json["counts"]["rows"] == 2
    assert "1 resolved before a close that is still ahead" in cli("calibrate").out


def test_a_table_leaves_out_the_same_rows_as_runs(cli, home, set_clock):
    set_clock("2026-06-01")
    (home / "t.csv").write_text(
        "probability,outcome,closes_at,as_of\n.7,1,,\n.7,1,2026-07-01,\n.7,1,,2025-01-01\n"
    )
    for flags, rows in (([], 1), (["--include-backtests"], 2)):
        assert cli("calibrate", "--from", "t.csv", *flags, "--json").json["counts"]["rows"] == rows


def test_a_fit_uses_only_raw_values(cli):
    for n, (p, outcome) in enumerate([(0.9, 1)] * 3 + [(0.9, 0), (0.1, 1)] + [(0.1, 0)] * 3):
        save_run(f"r{n}", probability=p, outcome=outcome, calibrated_probability=0.33)
    assert cli("calibrate", "--method", "platt", "--json").json["parameters"]["slope"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "no resolved forecast"),
        (["--demo", "--lam", "0"], "--lam should be"),
        (["--demo", "--lam", "nan"], "--lam should be"),
        (["--method", "magic"], "magic"),
        (["--demo", "--from", "x.csv"], "only one of"),
        (["--apply", "x.csv", "--lam", "2"], "uses the saved fit"),
        (["--apply", "x.csv"], "There is no fit"),
        (["--from", "x.csv"], "x.csv"),
    ],
)
def test_bad_usage_is_named_and_saves_nothing(cli, args, cause):
    done = cli("calibrate", *args)
    assert (done.code, done.out, cause in done.err, fit_path(Path()).exists()) == (2, "", True, False)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "has format 2"),
        ({"parameters": {"slope": float("nan")}}, "slope"),
        ({"parameters": {"weight_seen": 2}}, "weight_seen"),
    ],
)
def test_an_unusable_fit_stops_apply_but_no_forecast(cli, table, change, cause):
    fit_path(Path()).write_text(json.dumps(cli("calibrate", "--from", table, "--json").json | change))
    done = cli("calibrate", "--apply", table)
    assert (done.code, cause in done.err, load_fit(Path())) == (2, True, None)


def test_platt_gives_the_known_fit_on_recorded_forecasts(cli, shared):
    path = shared / "trials" / "gemini-pro-anchored.jsonl"
    given = cli("calibrate", "--from", path, "--method", "platt", "--json").json["parameters"]
    assert (given["slope"], given["intercept"]) == pytest.approx((1.540, 0.260), abs=5e-4)


@pytest.mark.parametrize(("name", "least_gain"), [("gemini-pro-anchored", -0.3), ("kimi-unanchored", 1.5)])
def test_the_default_carries_over_to_another_round(shared, name, least_gain):
    scores = calibration.across_rounds(recorded.load(shared / "trials" / f"{name}.jsonl"))
    assert scores["auto"] - scores["raw"] > least_gain and scores["auto"] > scores["platt"]


def test_too_few_forecasts_leave_a_saved_correction_as_it_is(cli, table):
    fitted = cli("calibrate", "--from", table, "--method", "platt", "--json").json
    save_run("a")
    assert "the fit from history.csv stays" in cli("calibrate").err
    assert load_fit(Path()).model_dump(mode="json")["parameters"] == fitted["parameters"]


def test_replacing_a_fit_with_the_identity_is_pointed_out(cli, table):
    cli("calibrate", "--from", table, "--method", "platt")
    for n in range(20):
        save_run(f"run{n}", probability=0.5, outcome=n % 2)
    assert "replaces the fit from history.csv" in cli("calibrate").err
    assert "replaces" not in cli("calibrate").err
