import re

import pytest

from llmforecast.core.run import RunHead
from llmforecast.report.record_page import (
    leads_over_rival,
    question_records,
    rankings,
    record_page,
    reliability_chart,
    running_chart,
)
from llmforecast.scoring.score import score_runs
from tests.report.records import quantity_record, updates
from tests.report.samples import Page, heads, options_run
from tests.scoring.saved_runs import record, with_targets


@pytest.fixture(autouse=True)
def _today(set_clock):
    set_clock("2026-06-01T12:00:00Z")


def head(run_id="abc123", **fields):
    return RunHead.model_validate(record(run_id, **fields))


def text_of(*runs, backtests=False):
    return Page(record_page(runs, backtests=backtests)).text


def leads_of(*runs):
    return leads_over_rival(question_records(runs))


def between(text, start, end):
    return text.partition(start)[2].partition(end)[0]


def test_with_no_run_or_no_outcome_it_says_what_to_do():
    assert "no forecast here yet" in text_of() and "llmforecast forecast" in text_of()
    waiting = text_of(head())
    assert "No outcome yet" in waiting and "llmforecast resolve abc123 --outcome yes" in waiting
    assert "Brier" not in waiting and "Spent unknown" in waiting


def test_scores_worked_out_by_hand():
    text = text_of(
        head("a", outcome=1, market_price=0.5, category="sport", settings={"model": "m1"}),
        head("b", outcome=0, market_price=0.5, calibrated_probability=0.6, usage={"cost_usd": 2}),
        head("c", outcome="void"),
        head("d", probability=None, status="failed"),
    )
    for phrase in (
        "Brier Index 46.1 Brier score 0.290 Scored questions 2 Open questions 0 Spent $2.00 3 runs unknown",
        "Beat the price? Too few to tell Brier 0.2900 against 0.2500",
        "Raw 0 0 0 0 0 0 0 2 0 0 Cal. 0 0 0 0 0 0 1 0 0 0",
        "sport 1 forecast 70.0 0.090 unknown +0.160",
        "m1 1 forecast 70.0",
        "not scored: 1 forecast. 1 failed run d Will d?",
    ):
        assert phrase in text


def test_the_diagram_has_counts_and_intervals_for_both_kinds():
    report = score_runs([head(str(n), outcome=int(n < 3), calibrated_probability=0.4) for n in range(10)])
    raw, calibrated, _ = reliability_chart({"Raw": report.raw, "Calibrated": report.calibrated}).series
    (dot,) = raw.dots
    assert (dot.x, dot.y, calibrated.dots[0].x) == (70, 70, 40)
    assert dot.whisker == pytest.approx((100 - 10.78, 100 - 60.32))  # Wilson's, for 3 of 10
    assert dot.tip.endswith("10 forecasts")


def test_the_running_score_takes_only_priced_forecasts():
    rival, leads = leads_of(
        head("a", outcome=1, market_price=0.5, resolved_on="2025-02-01", calibrated_probability=0.8),
        head("b", outcome=1, prior=0.1),
        head("c", outcome=0, market_price=0.6, resolved_on="2025-03-01"),
    )
    assert rival == "market_price"
    assert [lead[1:] for lead in leads] == [pytest.approx((0.16, 0.21)), pytest.approx((-0.13, -0.13))]
    chart = running_chart(leads, "the price")
    start, middle, end = (y for _, y in chart.series[0].line)
    assert "+0.03 after 2 questions" in chart.description and middle < end < start
    assert [leads_of(head(outcome=1, prior=prior))[0] for prior in (0.1, None)] == ["prior", "coin"]


def test_open_forecasts_come_in_the_order_of_their_close():
    dated = with_targets("by_date", "May", "July", "August", id="dated")
    for target, close, outcome in zip(dated["targets"], ("05", "07", "08"), (0, None, None), strict=True):
        target |= {"closes_at": f"2026-{close}-01", "outcome": outcome}
    runs = [
        head("undated"),
        head("late", closes_at="2027-01-01"),
        RunHead.model_validate(dated),
        head("past", closes_at="2026-02-01"),
        head("settled", outcome=1),
    ]
    text = text_of(*runs)
    listed = re.findall(r"(\w+) general", between(text, "due to be resolved", "All questions"))
    assert listed == ["past", "dated", "late", "undated"]
    assert (
        "due to be resolved 1 Question Said Closes Will past? past general 70% 2026-02-01 due Closing next 3"
        in text
    )
    assert "July dated general · 1 of 3 targets 30% 2026-07-01 in 30 days" in text


def test_backtests_and_live_forecasts_never_share_a_page():
    runs = head("live", outcome=1), head("back", outcome=0, as_of="2024-01-01")
    live, back = text_of(*runs), text_of(*runs, backtests=True)
    assert "Brier score 0.090" in live and "leaves out 1 backtest" in live and "Will back?" not in live
    assert "Brier score 0.490" in back and "leaves out 1 live run" in back and "Will live?" not in back
    assert "may have learned the answers" in back


def test_a_long_record_lists_every_question_without_a_script():
    runs = heads(450)
    page = Page(record_page(runs, backtests=False))
    assert all(run.id[:8] in page.text for run in runs)
    rows = [attrs for _, attrs in page.elements if "data-status" in attrs]
    assert len(rows) == 450 and all(attrs.keys() == {"data-status", "data-topic"} for attrs in rows)


def test_worst_calls_rank_the_unpriced_too_and_gains_apart():
    priced = [head(f"p{n}", outcome=1, probability=0.6 + n / 100, market_price=0.625) for n in range(8)]
    unpriced = [head(f"u{n}", outcome=0, probability=n / 20) for n in range(20)]
    text = text_of(*priced, *unpriced)

    def ids(start, end):
        return re.findall(r"Will (\w+)\?", between(text, start, end))

    assert ids("Worst calls", "Best calls") == ["u19", "u18", "u17", "u16", "u15"]
    assert ids("Best calls", "Against the price") == ["u0", "u1", "u2", "u3", "u4"]
    assert ids("Largest losses", "Largest gains") == ["p0", "p1", "p2"]
    assert ids("Largest gains", "Reliability") == ["p7", "p6", "p5", "p4", "p3"]
    assert "u19 general 95% No 0.902" in text and "Of 28 scored questions, 8 had a price" in text


def test_an_updated_question_counts_once_and_as_score_counts_it():
    often = updates("often", "Will it end?", [0.9] * 9 + [1.0], outcome=0, market_price=0.5)
    runs = [*map(RunHead.model_validate, often), head("once", outcome=0, market_price=0.5)]
    questions = question_records(runs)
    worst, best = (rankings(questions)[name] for name in ("worst", "best"))
    assert ([call.forecast.run.id for call in worst], best) == (["often10", "once"], [])
    assert questions[0].mean("brier") == pytest.approx(0.9 * 0.81 + 0.1)
    _, leads = leads_over_rival(questions)
    (gain,) = (c.gain.mean for c in score_runs(runs).raw.comparisons if c.against == "market_price")
    assert [lead.raw for lead in leads] == pytest.approx([-0.24, -0.579]) and gain == pytest.approx(
        -0.819 / 2
    )
    assert text_of(*runs).count("Will it end?") == 3  # a worst call, a loss, and in the list of all


def test_a_question_forecast_only_after_its_outcome_shows_no_figure():
    listed = text_of(head(outcome=1, resolved_on="2024-12-01", probability=0.99)).partition("All questions")[
        2
    ]
    assert "Will abc123? abc123 general – late 2024-12-01" in listed and "99%" not in listed


def test_a_forecast_made_after_its_close_is_no_more_ranked_than_scored():
    text = text_of(head("timely", outcome=1), head("closed", outcome=0, closes_at="2024-12-01"))
    assert "Scored questions 1" in text and text.count("Will closed?") == 1


def test_options_are_ranked_by_the_winner_and_numbers_by_how_far_out():
    numbers = [
        RunHead.model_validate(quantity_record(name, f"{name}?", (10, 20, 30), outcome, type="number"))
        for name, outcome in (("inside", 22.0), ("above", 30.001), ("below", -500.0))
    ]
    text = text_of(options_run(), *numbers)
    assert between(text, "Best calls", "Numbers and dates").endswith(
        "Who wins the cup? Spain abc123 space · 1 of 3 options 60% Yes 0.160 "
    )
    assert between(text, "Outcome Chance ", " Against the price") == (
        "below? below general 20 10 to 30 -500 <0.1% above? above general 20 10 to 30 30.001 5%"
    )
