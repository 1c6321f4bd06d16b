from datetime import date

import pytest

from llmforecast.sources.forecastbench import read_question_set, read_resolution_set
from tests.bench.bank.conftest import by_id, list_series, steps
from tests.library.rounds import question, write_round

DUE, END = "2027-01-17", "2027-04-30"


def sampled(world, on, home, prices, *flags):
    world.yahoo.prices |= prices
    list_series(home, *(f"yahoo:{name}," for name in prices))
    on("2027-01-07", "bank", "update", "--source", "yfinance")
    assert on("2027-01-07", "sample", "--due", DUE, "--current-design", *flags).code == 0
    return read_question_set(home / "rounds" / f"{DUE}-llm.json").questions


def resolved(on, home, day):
    on(day, "bank", "update", "--source", "yfinance")
    assert on(day, "resolve").code == 0
    return read_resolution_set(home / "rounds" / f"{DUE}_resolution_set.json").resolutions


def test_a_pair_is_asked_as_published_and_run_with_both_series(world, on, home):
    prices = {
        "BRK-B": steps(END, {"2026-11-02": 100, "2027-01-04": 110}),
        "KO": steps(END, {"2026-11-02": 50}),
    }
    [pair] = sampled(world, on, home, prices)
    tickers = pair.id.split("_")
    quotes = {
        "BRK-B": "BRK-B: 110 (+10.0% over the last 30 days)",
        "KO": "KO: 50 (+0.0% over the last 30 days)",
    }
    assert pair.freeze_datetime_value == "; ".join(quotes[name] for name in tickers)
    assert pair.url == " and ".join(f"https://finance.yahoo.com/quote/{name}" for name in tickers)
    assert f"({tickers[0]}) have a higher rate of return than" in pair.question
    assert [(day - date.fromisoformat(DUE)).days for day in pair.resolution_dates] == [7, 30, 90, 180, 365]
    done = on(DUE, "run", "rounds/latest-llm.json", "--provider", "none", "--json").json
    assert (done["fresh_series"], done["unrecognised"]) == (2, 0)


@pytest.mark.parametrize(
    ("other", "splits", "winners"),
    [
        (steps(END, {"2026-12-01": 0.7, "2027-01-20": 0.77, "2027-02-01": 0.8}), {}, [None, "B", "B"]),
        (steps(END, {"2026-12-01": 50, "2027-01-20": 30}), {"2027-01-20": 2}, ["B", "B", "B"]),
        (steps("2027-01-29", {"2026-12-01": 50, "2027-01-20": 60, "2027-01-28": 51}), {}, ["B", "A", "A"]),
    ],
    ids=["tie", "split", "delisted"],
)
def test_a_pair_resolves_by_the_ratio(world, on, home, other, splits, winners):
    world.yahoo.splits["B"] = splits
    [pair] = sampled(world, on, home, {"A": steps(END, {"2026-12-01": 3, "2027-01-20": 3.3}), "B": other})
    assert [row.resolved_to for row in resolved(on, home, "2027-04-20")] == [
        name == pair.id[0] for name in winners
    ]


def test_pairs_of_pairs_resolve_too(world, on, home):
    prices = {name: steps(END, {"2026-12-01": 9, "2027-01-20": 10 + n}) for n, name in enumerate("ABC")}
    assert len(sampled(world, on, home, prices, "--combos")) == 6
    rows = resolved(on, home, "2027-01-26")
    assert len(rows) == 3 + 3 * 4
    assert all(row.resolved_to == (row.id[0] > row.id[2]) for row in rows if not row.is_pair)


def test_a_lone_stock_is_not_asked(world, on, home):
    world.yahoo.prices["A"] = steps(END, {"2026-12-01": 3})
    list_series(home, "yahoo:A,")
    on("2027-01-07", "bank", "update", "--source", "yfinance")
    done = on("2027-01-07", "sample", "--due", DUE, "--current-design")
    assert (done.code, "no other stock" in " ".join(done.err.split())) == (2, True)


def test_an_imported_pair_is_followed_as_its_two_stocks(world, on, home):
    due, text = date.fromisoformat(DUE), "Will A have a higher rate of return than B?"
    write_round(
        home / "rounds", due, [question("yfinance", "A_B-C", text, due, "A: 3.5 (+1%); B-C: 8 (-2%)")], []
    )
    assert on("2027-01-08", "bank", "import", "rounds").code == 0
    stored = by_id(home / "bank" / "yfinance_questions.jsonl")
    assert {name: row["freeze_datetime_value"] for name, row in stored.items()} == {"A": "3.5", "B-C": "8"}
    list_series(home, "fred:X,")
    world.yahoo.prices |= {
        "A": steps(END, {"2026-12-01": 3}),
        "B-C": steps(END, {"2026-12-01": 8, "2027-01-20": 7}),
    }
    assert [(row.id, row.resolved_to) for row in resolved(on, home, "2027-01-26")] == [("A_B-C", 1)]


@pytest.mark.parametrize(("flags", "longest"), [([], 3650), (["--current-design"], 365)])
def test_the_nightly_round_has_todays_horizons_only_if_asked(world, on, home, flags, longest):
    world.fred.series["A"] = steps(END, {"2026-12-01": 4})
    list_series(home, "fred:A,")
    on("2027-01-07", "nightly", "--source", "fred", *flags)
    [asked] = read_question_set(home / "rounds" / f"{DUE}-llm.json").questions
    assert (asked.resolution_dates[-1] - date.fromisoformat(DUE)).days == longest
