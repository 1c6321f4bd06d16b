import json
from collections import Counter

import pytest

from llmforecast.bench.bank.feeds import DEFAULT_SERIES_LIST, FEEDS, read_series_list
from tests.bench.bank.conftest import by_id, lines, list_series, snapshot, steps, write_lines
from tests.servers.base import Response
from tests.servers.markets import gamma_market, kalshi_market, manifold_market, resolved
from tests.servers.series import TOO_MANY


def test_a_market_is_stored_in_the_benchmarks_shape(world, on, home):
    market = gamma_market(1, 0.25, question="Will {x} rise?", startDate="2026-12-01T10:00:00.123+01:00")
    world.gamma.loose.append(market)
    assert on("2027-01-07", "bank", "update", "--source", "polymarket").code == 0
    assert lines(home / "bank" / "polymarket_questions.jsonl") == [
        {
            "id": market["conditionId"],
            "question": "Will {x} rise?",
            "background": "N/A",
            "url": "https://polymarket.com/market/market-1",
            "resolved": False,
            "forecast_horizons": "N/A",
            "freeze_datetime_value": "0.25",
            "freeze_datetime_value_explanation": "The market's price of Yes.",
            "market_info_resolution_criteria": "The rules of 1.",
            "market_info_open_datetime": "2026-12-01T09:00:00+00:00",
            "market_info_close_datetime": "2027-06-30T00:00:00+00:00",
            "market_info_resolution_datetime": "N/A",
        }
    ]
    assert lines(home / "bank" / "polymarket_values.jsonl") == [
        {"id": market["conditionId"], "date": "2027-01-07", "value": 0.25}
    ]


def test_a_market_that_leaves_the_listing_is_followed_until_it_has_resolved(world, on, home):
    def update(day):
        return on(day, "bank", "update", "--source", "polymarket", "--markets", 1, "--json").json["sources"][
            0
        ]

    world.gamma.loose.append(gamma_market(1, 0.25))
    update("2027-01-07")
    world.gamma.loose[:] = [gamma_market(1, 0.5), gamma_market(2, liquidityNum=10**6)]
    assert update("2027-01-08")["new"] == 1
    world.gamma.loose[0] |= resolved(1)
    assert update("2027-01-10")["resolved"] == 1
    values = lines(home / "bank" / "polymarket_values.jsonl")[:3]
    assert [(row["date"][-2:], row["value"]) for row in values] == [("07", 0.25), ("08", 0.5), ("09", 1)]
    world.gamma.requests.clear()
    update("2027-02-01")
    assert len(world.gamma.requests) == 1


def test_a_market_that_vanishes_is_kept_but_not_asked(world, on):
    world.manifold.markets += [manifold_market("gone"), manifold_market("here")]
    on("2027-01-07", "bank", "update", "--source", "manifold")
    del world.manifold.markets[0]
    assert (
        "no longer shows 1 unresolved market"
        in on("2027-01-08", "bank", "update", "--source", "manifold").err
    )
    assert on("2027-01-08", "sample", "--due", "2027-01-17", "--json").json["questions"] == 1


def test_a_source_that_fails_keeps_its_files_and_the_others_go_on(world, on, home, monkeypatch):
    world.kalshi.markets.append(kalshi_market("RACE-ANN"))
    world.yahoo.prices |= {name: steps("2027-02-01", {"2026-12-01": 9}) for name in "AB"}
    list_series(home, "yahoo:A,", "yahoo:B,")
    assert on("2027-01-07", "bank", "update").code == 0
    before, answer = snapshot(home / "bank"), world.yahoo.handle
    world.yahoo.handle = lambda request: TOO_MANY if request.path.endswith("B") else answer(request)
    monkeypatch.setattr(FEEDS["manifold"], "pull", lambda *_: 1 / 0)
    done = on("2027-01-08", "bank", "update", "--json")
    assert (done.code, [s["source"] for s in done.json["sources"] if s["error"]]) == (
        1,
        ["manifold", "yfinance"],
    )
    changed = {name for name, data in snapshot(home / "bank").items() if data != before[name]}
    assert changed == {"kalshi_values.jsonl", "kalshi_notes.jsonl"}


def test_series_that_are_unknown_slow_stale_or_taken_off_the_list(world, on, home):
    world.fred.series |= {
        "MONTHLY": {f"2026-{month:02}-01": month for month in range(1, 12)},
        "STALE": steps("2026-10-01", {"2026-08-01": 1}),
        "DROPPED": steps("2027-02-01", {"2026-12-01": 1}),
    }
    list_series(home, "fred:monthly,", "fred:STALE,", "fred:DROPPED,", "fred:TYPO,")
    done = on("2027-01-07", "bank", "update", "--source", "fred")
    assert (done.code, "FRED has no series 'TYPO'" in done.err) == (0, True)
    monthly = by_id(home / "bank" / "fred_questions.jsonl")["MONTHLY"]
    assert monthly["forecast_horizons"] == [30, 90, 180, 365, 1095, 1825, 3650]
    list_series(home, "fred:monthly,", "fred:STALE,")
    on("2027-01-09", "bank", "update", "--source", "fred")
    assert by_id(home / "bank" / "fred_values.jsonl")["DROPPED"]["date"] == "2027-01-08"
    sampled = on("2027-01-09", "sample", "--due", "2027-01-17", "--json").json
    assert (sampled["questions"], sampled["left_out"]) == (1, {"no longer traded, published or listed": 2})


def test_the_default_list_is_written_out_and_fills_half_a_round(home):
    listed = read_series_list(home / "series.csv")
    assert (home / "series.csv").read_bytes() == DEFAULT_SERIES_LIST.read_bytes()
    sources = Counter(row.prefix for row in listed)
    assert (sources.keys(), sources.total() >= 250) == ({"fred", "yahoo", "dbnomics"}, True)


def test_the_list_is_read_as_a_spreadsheet_saves_it(home):
    text = "Name;Series\r\nthe yield;FRED: dgs10\r\n\r\n;https://finance.yahoo.com/quote/AAPL\r\n"
    (home / "series.csv").write_bytes(text.encode("utf-16"))
    assert read_series_list(home / "series.csv") == [("fred", "DGS10", "the yield"), ("yahoo", "AAPL", "")]


@pytest.mark.parametrize(
    ("row", "told"),
    [
        ("DGS10,", "names no series"),
        ("dbnomics:ECB/EXR,", "is not a DBnomics id"),
        (",a name", "series is missing"),
        ("fred:gdp,output", "under another name"),
    ],
)
def test_a_bad_edit_is_named_before_anything_is_fetched(world, on, home, row, told):
    list_series(home, "fred:GDP,", row)
    done = on("2027-01-07", "bank", "update")
    assert (done.code, told in done.err, "series.csv, row 3" in done.err) == (2, True, True), done.err
    assert not world.gamma.requests


def test_a_damaged_file_is_never_overwritten_and_a_newer_bank_is_refused(world, on, home):
    world.kalshi.markets.append(kalshi_market("RACE-ANN"))
    path = home / "bank" / "manifold_questions.jsonl"
    write_lines(path, [{"id": "a", "question": "A?"}, {"id": "b"}])
    done = on("2027-01-07", "bank", "update", "--source", "manifold,kalshi")
    assert (done.code, "line 2: question is missing" in done.err, len(lines(path))) == (1, True, 2)
    sampled = on("2027-01-07", "sample", "--due", "2027-01-17")
    assert (sampled.code, "manifold is left out" in sampled.err) == (0, True)
    (home / "bank" / "manifest.json").write_text(json.dumps({"format": 2}))
    assert "has format 2" in on("2027-01-07", "bank", "update").err


def test_a_question_is_tagged_once_and_a_failure_leaves_it_untagged(world, judge, on, home):
    world.manifold.markets += [manifold_market(name) for name in ("joke", "garble", "wins")]
    on("2027-01-07", "bank", "update", "--source", "manifold")
    done = on("2027-01-07", "bank", "tag", "--json")
    assert (done.code, done.json["tagged"], done.json["invalid"], done.json["untagged"]) == (1, 2, 1, 1)
    path = home / "bank" / "question_metadata.jsonl"
    assert lines(path) == [
        {"source": "manifold", "id": "joke", "category": "Economics & Business", "valid_question": False},
        {"source": "manifold", "id": "wins", "category": "Sports", "valid_question": True},
    ]
    path.unlink()  # as if the command had been killed before it wrote the file
    world.manifold.markets[2]["probability"] = 0.9
    on("2027-01-08", "bank", "update", "--source", "manifold")
    judge.calls.clear()
    judge.brain = lambda call: {"category": "Other", "fit": "yes"}
    assert (on("2027-01-08", "bank", "tag").code, len(judge.calls), len(lines(path))) == (0, 1, 3)


def test_tagging_needs_a_bank_and_a_model(world, on):
    assert "holds no question" in on("2027-01-07", "bank", "tag").err
    world.kalshi.markets.append(kalshi_market("RACE-ANN"))
    world.gamma.script.append(Response({}, 400))
    assert on("2027-01-07", "bank", "update", "--source", "kalshi", "--source", "polymarket").code == 1
    done = on("2027-01-07", "bank", "tag")
    assert (done.code, "needs a model" in done.err) == (2, True)
