import pytest

from llmforecast.core.records import RunHead
from llmforecast.report.record_page import (
    ClaimForecast,
    leads_over_rival,
    open_forecasts,
    record_page,
    reliability_chart,
    running_chart,
)
from llmforecast.scoring.score import score_runs
from tests.report.samples import Page, heads
from tests.scoring.saved_runs import record, with_targets


@pytest.fixture(autouse=True)
def _today(set_clock):
    set_clock("2026-06-01T12:00:00Z")


def head(run_id="abc123", **fields):
    return RunHead.model_validate(record(run_id, **fields))


def text_of(*runs, backtests=False):
    return Page(record_page(runs, backtests=backtests)).text


def leads_of(*runs):
    return leads_over_rival([ClaimForecast(run, run, run.probability) for run in runs])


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
        "Brier Index 46.1 Brier score 0.290 Resolved 2 on 2 questions Open runs 0 Spent $2.00 3 runs unknown",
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
        head(outcome=1, market_price=0.5, calibrated_probability=0.8),
        head(outcome=1, prior=0.1),
        head(outcome=0, market_price=0.6),
    )
    assert rival == "market_price"
    assert [lead[1:] for lead in leads] == [pytest.approx((0.16, 0.21)), pytest.approx((-0.13, -0.13))]
    chart = running_chart(leads, "the price")
    start, middle, end = (y for _, y in chart.series[0].line)
    assert "+0.03 after 2 forecasts" in chart.description and middle < end < start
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
    assert [f.run.id for f in open_forecasts(runs)] == ["past", "dated", "late", "undated"]
    text = text_of(*runs)
    assert (
        "due to be resolved 1 Question Said Closes Will past? past general 70% 2026-02-01 due Closing next 3"
        in text
    )
    assert "July dated general · 1 more open target 30% 2026-07-01 in 30 days" in text


def test_backtests_and_live_forecasts_never_share_a_page():
    runs = head("live", outcome=1), head("back", outcome=0, as_of="2024-01-01")
    live, back = text_of(*runs), text_of(*runs, backtests=True)
    assert "Brier score 0.090" in live and "leaves out 1 backtest" in live and "Will back?" not in live
    assert "Brier score 0.490" in back and "leaves out 1 live run" in back and "Will live?" not in back
    assert "may have learned the answers" in back


def test_a_long_record_is_folded_and_loses_no_run():
    runs = heads(450)
    page = Page(record_page(runs, backtests=False))
    assert all(run.id[:8] in page.text for run in runs)
    assert "11 to 260" in page.text and "open" not in {name for _, attrs in page.elements for name in attrs}
