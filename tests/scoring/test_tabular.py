import json
from datetime import date
from itertools import product
from pathlib import Path

import pytest

from llmforecast.common.errors import InputError
from llmforecast.core.fit import ForecastRow
from llmforecast.core.run import Run
from llmforecast.scoring.ledger import from_runs, read_rows
from llmforecast.store.runs import RunStore, RunWriter


def read(content, **options):
    Path("t.csv").write_text(content, encoding="utf-8")
    return read_rows(Path("t.csv"), **options)


def test_every_column_reaches_the_row():
    ledger = read(
        "question,probability,outcome,category,prior,market_price,saw_prior,calibrated_probability,date,resolved_on,model,cost_usd\n"
        "Will  It?,62%,yes,eu,0.5,0.4,no,0.7,2027-01-02,2027-02-03,m,$0.25\n"
    )
    days = date(2027, 1, 2), date(2027, 2, 3)
    assert ledger.rows == [
        ForecastRow("will it?", 0.62, 1, "eu", 0.5, False, 0.4, 0.7, *days, "m", 0.25, "Will  It?")
    ]


def test_trials_are_pooled_unless_there_is_a_probability():
    first, second = read("probability,trials,outcome\n0.3,0.9,1\n,0.5;null;0.9,0\n").rows
    assert (first.probability, second.probability) == (0.3, pytest.approx(0.75))
    assert first.question != second.question


def test_a_price_stands_in_for_a_prior_that_was_not_seen():
    rows = read("p,outcome,prior,market_price\n0.1,0,0.2,0.3\n0.1,0,,0.3\n0.1,0\n").rows
    assert [(row.prior, row.saw_prior) for row in rows] == [(0.2, True), (0.3, False), (None, False)]


def test_rows_are_left_out_and_counted_or_else_all_kept():
    table = "probability,outcome\n0.1,void\n0.2,\n0.3,1\n"
    assert read(table + ",1\n").left_out == {"void": 1, "unresolved": 1, "failed": 1}
    assert [(r.probability, r.outcome) for r in read(table, need_outcome=False).rows] == [
        (0.1, None),
        (0.2, None),
        (0.3, 1),
    ]
    with pytest.raises(InputError, match="row 5: there is no probability"):
        read(table + ",1\n", need_outcome=False)
    with pytest.raises(InputError, match="no outcome column"):
        read("probability\n0.1\n")


def test_every_name_that_looks_like_another_gets_a_warning(cli):
    rows = ["Sport,m", "sport,M", "EU.,m", "EU,m", "ＡＩ,m", "AI,m", "Art,m"]
    read("question,p,outcome,category,model\n" + "".join(f"{n},0.1,1,{row}\n" for n, row in enumerate(rows)))
    for command in ("score", "calibrate"):
        categories, models = cli(command, "--from", "t.csv", "--json").json["warnings"]
        assert "'Sport' and 'sport'; 'EU.' and 'EU'; 'ＡＩ' and 'AI' count apart" in categories
        assert "'m' and 'M'" in models
    assert "'Sport' and 'sport'" in cli("calibrate", "--apply", "t.csv").err


def test_an_export_of_fatebook():
    ledger = read(
        "Question title,Multiple choice option,Forecast created by,Forecast (scale = 0-1),Forecast created at,"
        "Question resolve by,Resolution,Resolved at\n"
        "Who?,Ann,me,0.7,2025-01-02 10:00:5,2025-02-01 00:00:00,YES,2025-02-01 07:30:9\n"
        "Who?,Bo,me,0.3,2025-01-02 10:00:5,2025-02-01 00:00:00,NO,2025-02-01 07:30:9\n"
        "Rain?,,me,0.5,2025-01-02 10:00:15,2025-02-01 00:00:00,AMBIGUOUS,2025-02-01 07:30:9\n"
    )
    assert [(row.text, row.probability, row.outcome, row.model, row.date) for row in ledger.rows] == [
        ("Who?", 0.7, 1, "me", date(2025, 1, 2)),
        ("Who?", 0.3, 0, "me", date(2025, 1, 2)),
    ]
    assert (ledger.left_out, ledger.warnings) == ({"void": 1}, [])


def test_an_export_of_metaculus():
    (row,) = read(
        "forecast_id,question_id,question_title,probability_yes,resolution\n1,7,Rain?,0.4,no\n"
    ).rows
    assert row == ForecastRow("7", 0.4, 0, saw_prior=False, text="Rain?")


@pytest.mark.parametrize(
    ("name", "brier", "left_out"),
    [
        ("history-fatebook.csv", 0.025, {"void": 1, "unresolved": 1}),
        ("history-metaculus.csv", 0.025, {}),
        ("hindsight.csv", 0.04, {"made after the outcome": 1}),
    ],
)
def test_shared_tables(cli, shared, name, brier, left_out):
    report = cli("score", "--from", shared / "inputs" / name, "--json").json
    assert (report["raw"]["scores"]["brier"], report["left_out"]) == (pytest.approx(brier), left_out)


def test_real_trials(shared):
    path = shared / "trials" / "kimi-anchored.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    for row, record in zip(read_rows(path).rows, records, strict=True):
        assert min(record["trials"]) <= row.probability <= max(record["trials"])
        assert (row.outcome, row.prior, str(row.date)) == (record["outcome"], record["prior"], record["date"])


@pytest.fixture
def runs(set_clock):
    set_clock("2027-03-01")
    targets = [
        {
            "id": "1",
            "label": "=a",
            "probability": 1 / 3,
            "outcome": 0,
            "closes_at": "2027-02-01",
            "prior": 0.2,
        },
        {"id": "2", "label": "b", "probability": 1e-7, "outcome": 1, "market_price": 0.6},
        {"id": "3", "label": "c", "probability": 0.5, "outcome": "void"},
    ]
    for n, fields in enumerate(
        [
            {
                "question": '=Café, "so"\nsoon?',
                "probability": 0.62,
                "outcome": 1,
                "category": "N/A",
                "calibrated_probability": 0.7,
            },
            {
                "targets": targets,
                "closes_at": "2027-06-30",
                "usage": {"cost_usd": 0.1},
                "settings": {"model": "m"},
            },
            {"probability": 0.2, "outcome": 0, "as_of": "2026-01-01", "resolved_on": "2026-02-01"},
            {"probability": 0.2},
            {"status": "failed", "outcome": 1},
        ]
    ):
        run = Run(**{"id": f"id{n}", "question": f"Q{n}?", "created_at": f"2027-01-0{n + 1}T12:00Z"} | fields)
        RunWriter(RunStore(Path("runs")), run).save()
    return list(RunStore(Path("runs")).query().runs)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.jsonl", "out.json"])
def test_an_export_reads_back_as_the_runs_do(cli, runs, name):
    done = cli("runs", "export", "--out", name)
    assert (done.code, done.out, "7 rows" in done.err) == (0, "", True)
    for early, backtests in product((True, False), repeat=2):
        options = {"early": early, "backtests": backtests}
        assert read_rows(Path(name), **options) == from_runs(runs, **options)
    assert "column" not in cli("score", "--from", name).err
    assert len(from_runs(runs, early=False, backtests=False).left_out) == 5


def test_an_export_goes_to_stdout(cli, runs):
    assert cli("runs", "export").out.splitlines()[1].startswith("id0,,\"'=Café")
    lines = [json.loads(line) for line in cli("runs", "export", "--format", "jsonl").out.splitlines()]
    assert [(line["id"], line["target"]) for line in lines[:3]] == [
        ("id0", None),
        ("id1", "=a"),
        ("id1", "b"),
    ]
    assert cli("runs", "export", "--json").json == lines
    assert cli("runs", "export", "--format", "xml").code == 2
