"""Numbers, dates and conditions, from the forecast to the score."""

import json
import math
import random
from datetime import date

import pytest

from llmforecast import aggregate_forecasts
from llmforecast.common import clock
from llmforecast.testing import FixedSearch, ScriptedProvider, belief


def around(middle, width=1.0, **fields):
    return belief(
        {5: middle - 2 * width, 25: middle - width, 50: middle, 75: middle + width, 95: middle + 2 * width},
        **fields,
    )


def forecast(text, *answers, **settings):
    settings = {"trials": len(answers), "max_steps": 1, "search": FixedSearch()} | settings
    settings |= {"number": text.startswith("How") or None, "date": text.startswith("When") or None}
    return aggregate_forecasts(text, provider=ScriptedProvider(answers), **settings)


def scores(cli, *more):
    return {each["kind"]: each for each in cli("score", "--json", *more).json["by_kind"]}


def test_a_number_is_forecast_shown_resolved_and_scored(cli, home):
    run = forecast("What will inflation be?", around(3), around(4), unit="%", closes_at=clock.today())
    assert (run.kind, run.probability, run.distribution.quantile(0.5)) == ("number", None, pytest.approx(3.5))
    assert run.distribution.chance_above(3.5) == pytest.approx(0.5)
    shown = cli("runs", "show", run.id).out
    assert all(words in shown for words in ("median **3.5 %**", "90% interval", "medians from 3 to 4", "█"))
    assert "3.5 (" in cli("runs", "list").out
    assert "plain number" in cli("resolve", run.id, "--outcome", "yes").err
    assert "Outcome: 1," in cli("resolve", run.id, "--outcome", "1").out
    own = scores(cli)["number"]
    assert (own["coverage_50"], own["coverage_90"], own["crps"]) == (0, 0, {"%": run.distribution.crps(1)})
    assert "CRPS" in cli("score").out
    cli("runs", "export", "--out", "all.csv")
    assert scores(cli, "--from", "all.csv") == scores(cli)
    for page, words in (([run.id], "Trial 2"), ([], "In 90% interval")):
        assert cli("report", *page, "--out", "page.html").code == 0
        assert words in (home / "page.html").read_text()
    assert cli("champs", run.id, "--no-judge").code == 0


def test_a_date_leaves_weight_on_never(cli):
    answer = belief({5: "2090-01-01", 25: "2090-06-01", 50: "2091-01-01", 80: "never"})
    run = forecast("When will it open?", answer)
    assert (run.kind, run.distribution.quantile(0.5)) == ("date", date(2091, 1, 1))
    assert "never: 20%" in run.summary
    cli("resolve", run.id, "--outcome", "never")
    assert scores(cli)["date"]["log_score"]["mean"] == pytest.approx(math.log(0.2))
    assert cli("report", run.id).code == 0


@pytest.mark.parametrize(
    "bad", [belief({5: 3, 50: 2, 95: 4}), belief({5: 1, 50: "2 million", 95: 4}), belief(0.4)]
)
def test_bad_percentiles_go_back_for_repair(bad):
    run = forecast("How many?", bad, around(7), trials=1)
    assert (run.distribution.quantile(0.5), run.trials[0].stats.n_repairs) == (7, 1)


def test_a_trial_in_other_units_is_left_out_and_honest_disagreement_is_kept():
    run = forecast("How many?", around(40e6, 2e6), around(42e6, 2e6), around(40, 2))
    assert [bool(trial.left_out) for trial in run.trials] == [False, False, True]
    assert run.distribution.quantile(0.5) == pytest.approx(41e6)
    assert any("other units" in warning for warning in run.warnings)
    assert not any(t.left_out for t in forecast("How many?", around(40), around(42), around(400)).trials)
    assert forecast("How much?", around(1, 0.6), around(1.1, 0.6), around(0.01, 0.006)).trials[2].left_out
    assert "perhaps in different units" in forecast("How many?", around(40e6, 2e6), around(40, 2)).summary


@pytest.mark.parametrize(("second", "trials"), [(10.2, 2), (13, 5)])
def test_auto_adds_trials_where_distributions_differ(second, trials):
    assert len(forecast("How many?", around(10), *[around(second)] * 4, trials="auto").trials) == trials


def test_a_condition_gives_both_branches_and_voids_one(cli):
    run = forecast("Will they cut?", belief([0.25, 0.2, 0.6]), given="Prices rise")
    assert run.probability == pytest.approx(0.5)
    assert "Overall: **50%**" in run.summary
    cli("resolve", run.id, "--outcome", "yes")
    assert not scores(cli)
    assert (
        "If true (Prices rise): void"
        in cli("resolve", run.id, "--target", "condition", "--outcome", "no").out
    )
    own = scores(cli)["yes_no"]
    assert (own["questions"], own["brier"]["mean"]) == (1, pytest.approx((0.25**2 + 0.4**2) / 2))


def test_a_condition_works_with_options_and_numbers(cli):
    run = forecast("Who wins?", belief([0.5, 0.8, 0.2, 0.4, 0.6]), options=["Elm", "Oak"], given="It rains")
    assert run.overall == pytest.approx({"Elm": 0.6, "Oak": 0.4})
    answer = around(10, percentiles_otherwise=around(20)["percentiles"]) | {"probability": 0.25}
    count = forecast("How many?", answer, given="It rains")
    assert count.distribution.cdf(15) == pytest.approx(0.25, abs=0.01)
    for each, outcome in ((run, ["--target", "Oak", "--outcome", "yes"]), (count, ["--outcome", "11"])):
        cli("resolve", each.id, "--target", "condition", "--outcome", "yes")
        assert cli("resolve", each.id, *outcome).code == cli("report", each.id).code == 0
    found = scores(cli)
    assert found["options"]["brier"]["mean"] == pytest.approx(2 * 0.8**2)
    assert found["number"]["crps"] == {"": count.targets[1].distribution.crps(11)}
    cli("runs", "export", "--out", "all.jsonl")
    assert scores(cli, "--from", "all.jsonl")["options"] == found["options"]
    assert cli("report").code == 0


def test_an_even_guess_over_options_earns_nothing(cli, home):
    rows = [f"Who?,option {n},{1 / 30},{int(n == 0)}" for n in range(30)]
    (home / "t.csv").write_text("\n".join(["question,target,probability,outcome", "Rain?,,0.05,1", *rows]))
    found = scores(cli, "--from", "t.csv")
    assert found["yes_no"]["brier"]["mean"] == pytest.approx(0.9025)
    assert found["options"]["gain"]["mean"] == pytest.approx(0, abs=1e-12)
    assert found["options"]["log_score"]["mean"] == pytest.approx(-math.log(30))
    assert "Index" not in cli("score", "--from", "t.csv").out
    assert cli("score", "--from", "t.csv", "--json").json["raw"]["scores"]["forecasts"] == 31


@pytest.mark.parametrize(
    "row",
    [
        {"p2.5": 1, "median": 2, "q97.5": 4},
        {"percentiles": {"2.5": 1, "50": 2, "97.5": 4}},
        {"quantiles": [1, 2, 4], "levels": [0.025, 0.5, 0.975]},
        {"quantiles": "[1, 2, 4]", "levels": "[2.5, 50, 97.5]"},
    ],
)
def test_a_table_gives_percentiles_in_any_usual_form(cli, home, row):
    (home / "t.json").write_text(json.dumps([row | {"outcome": 1.2}]))
    own = scores(cli, "--from", "t.json")["number"]
    assert (own["coverage_50"], own["coverage_90"]) == (0, 0)  # with p2.5 read as p25, both would hold it


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("1.200;1.300;1.400;1.250", "p5 is 1.200 among decimal commas"),
        ("about 2;3;4;3", "p5 should be a plain"),
    ],
)
def test_a_doubtful_percentile_is_refused(cli, home, row, problem):
    table = write(home / "t.csv", f"p5;p50;p95;outcome\n2,1;3,1;4,2;3,3\n{row}")
    assert problem in cli("score", "--from", table).err


@pytest.mark.parametrize("is_open", [True, False])
def test_an_outcome_beyond_a_bound_is_named_unless_the_bound_is_open(cli, home, is_open):
    table = write(home / "t.csv", f"p5,p50,p95,range_max,open_upper_bound,outcome\n1,5,9,10,{is_open},11")
    found = cli("score", "--json", "--from", table).json
    assert ("rule out the outcome" in str(found["warnings"])) != is_open
    assert (found["by_kind"][0]["log_score"]["mean"] > -10) == is_open


@pytest.mark.parametrize(("noise", "widened"), [(4.0, True), (1.25, False)])
def test_calibration_widens_only_where_that_gains(cli, home, noise, widened):
    cli("calibrate", "--from", write(home / "p.csv", "question,probability,outcome\nA?,0.6,1"))
    rng = random.Random(1)
    rows = [f"Q{n},-2,-1,0,1,2,{rng.gauss(0, noise):.3f}" for n in range(80)]
    table = write(home / "t.csv", "\n".join(["question,p5,p25,p50,p75,p95,outcome", *rows]))
    assert ("widened" in cli("calibrate", "--from", table).out) == widened
    assert json.loads((home / "calibration_fit.json").read_text())["counts"]["rows"] == 1
    run = forecast("How many?", around(0))
    assert run.distribution.quantile(0.75) == 1
    assert (run.calibrated_distribution or run.distribution).quantile(0.75) >= 1 + widened


def write(path, text):
    path.write_text(text)
    return path


def test_dates_that_have_come_are_scored_with_a_warning_while_others_are_open(cli):
    answer = belief({5: "2090-01-01", 50: "2091-01-01", 80: "never"})
    first, _ = (forecast(text, answer, max="2095-01-01") for text in ("Launch day?", "Landing day?"))
    cli("resolve", first.id, "--outcome", "never")
    assert "1 forecast of a date still open" in cli("score").out
