"""What would make scores and fits look better or surer than they are."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from llmforecast.scoring.ledger import HINDSIGHT, read_rows
from tests.report.samples import Page
from tests.scoring.saved_runs import record, save, with_targets

CONFLICT = "with conflicting outcomes"


def read(*lines):
    Path("t.csv").write_text("\n".join(lines), encoding="utf-8")
    return read_rows(Path("t.csv"))


@pytest.mark.parametrize(
    ("made", "as_of", "resolved", "verdict"),
    [
        ("2025-03-01", "", "2025-03-02", "counts"),
        ("2025-03-03", "", "2025-03-02", "left out"),
        ("2025-03-02", "", "2025-03-02", "doubtful"),
        ("2025-03-02 09:00", "", "2025-03-02", "doubtful"),
        ("2025-03-02 09:00", "", "2025-03-02 00:00:00", "doubtful"),
        ("2025-03-02 09:00", "", "2025-03-02 08:00", "left out"),
        ("2025-03-02 09:00+02:00", "", "2025-03-02 08:00", "counts"),
        ("2025-09-01", "2025-03-02", "2025-03-02", "counts"),
        ("2025-01-01", "2025-03-03", "2025-03-02", "left out"),
        ("", "", "2025-03-02", "counts"),
        ("2025-03-03", "", "", "counts"),
    ],
)
def test_a_row_counts_if_it_was_made_before_its_outcome(made, as_of, resolved, verdict):
    ledger = read("p,outcome,closes_at,date,as_of,resolved_on", f"0.9,1,2025-06-30,{made},{as_of},{resolved}")
    assert (len(ledger.rows), ledger.left_out) == ((0, {HINDSIGHT: 1}) if verdict == "left out" else (1, {}))
    assert ("may have been known" in str(ledger.warnings)) == (verdict == "doubtful")


@pytest.fixture
def late_runs():
    """Two forecasts that count, with a Brier score of 0.09, and four that knew the answer."""
    same = {"question": "Rain?", "closes_at": "2025-06-30"}
    late = same | {"created_at": "2025-02-02T00:00Z", "probability": 0.99}
    save(record("a", **same, outcome=1, resolved_on="2025-02-01"))
    save(record("shares", **late))
    save(record("undated", **late, outcome=1))
    save(record("booked-later", **late, outcome=1, resolved_on="2025-05-01"))
    dates = with_targets("by_date", "by 2024-12-31", "by 2025-12-31")
    for target, day in zip(dates["targets"], ("2025-01-01", "2026-01-01"), strict=True):
        target |= {"outcome": 0, "resolved_on": day}
    save(dates)


def test_late_runs_are_left_out_of_scores_fits_and_exports(cli, late_runs):
    report = cli("score", "--json").json
    assert (report["raw"]["scores"]["brier"], report["left_out"]) == (approx(0.09), {HINDSIGHT: 4})
    cli("runs", "export", "--out", "t.csv")
    assert cli("score", "--from", "t.csv", "--json").json == report | {"kind": None}
    for source in ([], ["--from", "t.csv"]):
        counts = cli("calibrate", *source, "--json").json["counts"]
        assert (counts["rows"], counts["left_out"]) == (2, {HINDSIGHT: 4})


def test_late_runs_are_left_out_of_the_track_record(cli, late_runs):
    cli("report", "--out", "r.html")
    page = Page(Path("r.html").read_text(encoding="utf-8")).text
    assert "leaves out 4 forecasts made after the outcome" in page
    assert "Scored questions 2" in page and "99%" not in page


def test_a_backtest_is_dated_by_its_as_of(cli):
    for name, as_of in (("a", "2024-03-01"), ("b", "2024-03-02")):
        save(record(name, as_of=as_of, outcome=1, resolved_on="2024-03-01"))
    report = cli("score", "--json").json
    assert (report["raw"]["scores"]["forecasts"], report["left_out"]) == (1, {HINDSIGHT: 1})


def test_with_only_late_forecasts_it_says_so(cli):
    save(record(outcome=1, resolved_on="2024-03-01"))
    assert "no resolved forecast counts. Left out: 1 made after the outcome" in cli("score").out
    assert "check the dates" in cli("calibrate").err


def test_a_question_with_both_outcomes_is_left_out_and_its_rows_named(cli):
    read("question,p,outcome,model", "Rain?,0.9,1,a", "Snow?,0.2,0,a", "rain?,0.1,0,b", "Rain?,0.8,1,c")
    report, fit = (cli(command, "--from", "t.csv", "--json").json for command in ("score", "calibrate"))
    assert report["left_out"] == fit["counts"]["left_out"] == {CONFLICT: 3}
    assert report["raw"]["scores"]["brier"] == approx(0.04)
    assert report["warnings"] == fit["warnings"] and "yes in row 2 and no in row 4" in fit["warnings"][0]
    read("question,p,outcome", "Rain?,0.9,1", "Rain?,0.1,0")
    assert all("yes in row 2" in cli(command, "--from", "t.csv").err for command in ("score", "calibrate"))


@pytest.mark.parametrize("column", ["target", "horizon", "closes_at", "resolved_on", "as_of", "question_id"])
def test_rows_of_one_question_may_differ_in_target_or_horizon(column):
    ledger = read(f"question,p,outcome,{column}", "Q?,0.9,1,2025-01-01", "Q?,0.1,0,2025-02-01")
    assert (len(ledger.rows), ledger.warnings) == (2, [])


@pytest.mark.parametrize("column", ["date", "category", "candidate"])
def test_rows_that_may_be_two_questions_count_with_a_warning(column):
    ledger = read(f"question,p,outcome,{column}", "Q?,0.9,1,2025-01-01", "Q?,0.1,0,2025-02-01")
    assert len(ledger.rows) == 2 and "yes in row 2 and no in row 3" in ledger.warnings[0]


def test_a_question_with_a_close_is_the_same_on_any_date():
    rows = "Q?,0.9,1,2025-06-30,2025-01-01", "Q?,0.1,0,2025-06-30,2025-02-01"
    assert read("question,p,outcome,closes_at,date", *rows).left_out == {CONFLICT: 2}


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xy"), st.integers(0, 1)), min_size=1))
def test_exactly_the_contradicted_rows_are_left_out(rows):
    ledger = read("question,target,outcome,p", *(f"{q},{target},{y},0.5" for q, target, y in rows))
    kept = [(q, y) for q, target, y in rows if (q, target, 1 - y) not in rows]
    assert [(row.question, row.outcome) for row in ledger.rows] == kept
    assert ledger.left_out[CONFLICT] == len(rows) - len(kept)


@pytest.mark.parametrize("command", ["score", "calibrate"])
def test_rows_with_no_question_are_said_to_count_as_independent(cli, command):
    read("question,p,outcome", ",0.9,1", ",0.2,0", "Rain?,0.3,0")
    said = "2 rows name no question, so the intervals assume that they are independent"
    shown = cli(command, "--from", "t.csv")
    assert said in " ".join((shown.out + shown.err).split())
    assert said in cli(command, "--from", "t.csv", "--json").json["warnings"][0]
    read("question_id,p,outcome", "1,0.9,1", "2,0.2,0")
    assert cli(command, "--from", "t.csv", "--json").json["warnings"] == []


def test_a_row_is_as_late_as_its_questions_other_rows_show(cli, home):
    rows = [
        "question_id,probability,outcome,date,resolved_on",
        "a,0.9,1,2026-03-05,",
        "a,0.6,1,2026-01-01,2026-02-01",
    ]
    (home / "t.csv").write_text("\n".join(rows))
    assert cli("score", "--from", "t.csv", "--json").json["left_out"] == {"made after the outcome": 1}


def test_a_row_from_after_its_close_is_left_out():
    ledger = read("p,outcome,closes_at,date", "0.9,1,2025-06-30,2025-07-01", "0.9,1,2025-06-30,2025-06-30")
    assert (len(ledger.rows), ledger.left_out) == (1, {"made after the close": 1})
