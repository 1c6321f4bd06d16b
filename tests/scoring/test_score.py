from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from llmforecast.core.fit import ForecastRow
from llmforecast.report.scores import answers
from llmforecast.scoring.ledger import Ledger
from llmforecast.scoring.score import compare, score
from tests.scoring.saved_runs import record, save, with_targets


def rows(n, hit, price_hit):
    """Alternating outcomes, to which the forecast gives `hit` and the price `price_hit`."""
    return [
        ForecastRow(
            f"q{i}", hit if i % 2 else 1 - hit, i % 2, market_price=price_hit if i % 2 else 1 - price_hit
        )
        for i in range(n)
    ]


def against_price(some):
    return compare(some, "market_price", [row.market_price for row in some])


@pytest.mark.parametrize(
    "n, hit, price_hit, good, beat",
    [
        (60, 0.9, 0.6, "Yes", "Yes"),
        (60, 0.7, 0.9, "Yes", "No, worse"),
        (60, 0.3, 0.3, "No, worse", "No, the same"),
        (19, 0.9, 0.6, "Too few", "Too few"),
    ],
)
def test_the_answers_are_plain(n, hit, price_hit, good, beat):
    said = dict(answers(score(Ledger(rows(n, hit, price_hit)))))
    assert said["Any good?"].startswith(good)
    assert said["Beat the price?"].startswith(beat)


def test_repeats_of_a_few_questions_are_still_too_few():
    found = against_price(rows(6, 0.9, 0.6) * 50)
    assert (found.forecasts, found.questions, found.verdict) == (300, 6, "too_few")


def test_shading_long_shots_is_not_yet_skill():
    found = against_price([ForecastRow(f"q{i}", 0.01, 0, market_price=0.03) for i in range(40)])
    assert found.gain.low > 0
    assert found.verdict == "unclear"


def test_equals_seldom_get_a_verdict():
    random, verdicts = np.random.default_rng(0), []
    for _ in range(200):
        truth = random.beta(0.4, 1.5, 30) * 0.9 + 0.04
        gap, y = random.choice([-0.03, 0.03], 30), random.random(30) < truth
        some = [
            ForecastRow(str(i), truth[i] + gap[i], int(y[i]), market_price=truth[i] - gap[i])
            for i in range(30)
        ]
        verdicts.append(against_price(some).verdict)
    assert verdicts.count("unclear") >= 188


def test_comparisons_are_paired_on_the_rows_that_have_both():
    some = [replace(row, calibrated=row.market_price) for row in rows(4, 0.8, 0.9)] + [
        ForecastRow("other", 0.0, 1)
    ]
    report = score(Ledger(some))
    price = next(c for c in report.raw.comparisons if c.against == "market_price")
    assert (price.forecasts, price.brier, price.rival_brier) == approx((4, 0.04, 0.01))
    assert (report.raw.scores.brier, report.calibrated.scores.brier) == approx((1.16 / 5, 0.01))
    assert report.calibrated.comparisons[-1].gain.mean == approx(0.03)


def test_runs_are_scored_and_all_others_counted(cli, home):
    save(record("a", outcome="yes", prior=0.5, usage={"cost_usd": 0.2}, settings={"model": "m"}))
    save(record("b", outcome=0, category="sport", calibrated_probability=0.6, closes_at="2999-01-01"))
    for data in (record("c"), record("d", outcome="void"), record("e", probability=None)):
        save(data)
    save(record("f", outcome=1, as_of="2024-01-01"))
    (home / "runs" / "torn.json").write_text("{")
    report = cli("score", "--json").json
    assert report["raw"]["scores"]["brier"] == approx(0.29)
    assert report["left_out"] == dict.fromkeys(["unresolved", "void", "failed", "backtest", "unreadable"], 1)
    assert [group["name"] for group in report["by_category"] + report["by_model"]] == [
        *("general", "sport", "m", "unknown")
    ]
    assert (report["cost_per_forecast_usd"], report["forecasts_of_unknown_cost"]) == (0.2, 1)
    shown = cli("score").out
    for words in ("2 live forecasts", "Too few", "--backtests", "Calibrated: Brier", "skew to YES"):
        assert words in shown
    assert cli("score", "--backtests", "--json").json["raw"]["scores"]["brier"] == approx(0.09)


def test_a_folder_of_backtests_is_scored_as_such(cli):
    save(record(outcome=1, as_of="2024-01-01"), "elsewhere")
    assert "1 backtest forecast" in cli("score", "elsewhere").out


def test_an_outcome_typed_for_one_option_alone_is_pointed_out(cli):
    data = with_targets("options", "A", "B")
    data["targets"][0]["outcome"] = 1
    save(data)
    assert "implies" in cli("score").out
    cli("resolve", "abc", "--target", "A", "--outcome", "yes")
    report = cli("score", "--json").json
    assert (report["raw"]["scores"]["forecasts"], report["warnings"]) == (2, [])


def test_a_table_is_scored(cli, home):
    (home / "t.csv").write_text("probability,outcome,prior\n0.8,yes,0.6\n0.4,no,0.5\n")
    report = cli("score", "--from", "t.csv", "--json").json
    assert report["raw"]["scores"]["brier"] == approx(0.1)
    assert report["raw"]["comparisons"][-1]["rival_brier"] == approx(0.205)
    assert "--from t.csv" in cli("score", "t.csv").err


def test_backtests_in_a_table_are_scored_apart(cli, home):
    (home / "t.csv").write_text("probability,outcome,as_of\n0.8,1,\n0.4,1,2024-01-01\n")
    live, past = (cli("score", "--from", "t.csv", "--json", *more).json for more in ([], ["--backtests"]))
    assert (live["raw"]["scores"]["brier"], past["raw"]["scores"]["brier"]) == approx((0.04, 0.36))
    assert (live["left_out"], past["left_out"]) == ({"backtest": 1}, {"live": 1})


def test_with_nothing_to_score_it_says_what_to_do(cli):
    assert "llmforecast forecast" in cli("score").out
    save(record())
    assert "llmforecast resolve`. Left out: 1 unresolved." in cli("score").out
    assert cli("score", "--json").json["raw"] is None
    assert cli("score", "nowhere").code == 2


def test_a_table_warns_of_early_resolutions_as_runs_do(cli, home):
    (home / "t.csv").write_text("probability,outcome,closes_at\n0.8,1,2099-01-01\n0.4,0,2020-01-01\n")
    report = cli("score", "--from", "t.csv", "--json").json
    assert report["raw"]["scores"]["forecasts"] == 2
    assert "1 forecast resolved before a close" in report["warnings"][0]


def test_a_row_whose_outcome_was_known_stays_out_beside_a_dated_one(cli, home):
    (home / "t.csv").write_text(
        "question_id,date,probability,outcome,resolved_on,outcome_known\n"
        "a,2025-01-01,0.99,1,,true\na,2025-01-02,0.5,1,2025-03-01,false\n"
    )
    assert cli("score", "--from", "t.csv", "--json").json["raw"]["scores"]["brier"] == approx(0.25)
