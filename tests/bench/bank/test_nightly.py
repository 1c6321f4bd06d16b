import csv
import json
import math
from datetime import datetime
from pathlib import Path

import pytest

from llmforecast.bench.bank.files import open_bank
from tests.bench.bank.conftest import TEMPERATURE, document, list_series, snapshot, steps
from tests.servers.base import Response
from tests.servers.markets import gamma_market, kalshi_market, manifold_market, resolved

P1, P2 = (gamma_market(n)["conditionId"] for n in (1, 2))


@pytest.fixture
def stocked(world, home):
    world.gamma.loose += [gamma_market(1, 0.6), gamma_market(2, 0.3)]
    world.manifold.markets += [manifold_market(name) for name in ("cancelled", "open", "joke")]
    world.kalshi.markets += [kalshi_market("RACE-ANN")]
    world.fred.series["DGS10"] = steps(
        "2027-03-01", {"2026-12-01": 4.0, "2027-01-18": 4.2, "2027-02-01": 4.1}
    )
    world.yahoo.prices["ACME"] = steps("2027-03-01", {"2026-12-01": 100, "2027-01-20": 51, "2027-02-01": 49})
    world.yahoo.splits["ACME"] = {"2027-01-20": 2}
    world.dbnomics.series[TEMPERATURE] = steps(
        "2027-02-14", {"2026-12-01": 5, "2027-02-07": 8}, weekends=True
    )
    list_series(
        home, "fred:DGS10,the yield", "yahoo:ACME,", f"dbnomics:{TEMPERATURE},the temperature in Paris"
    )
    return world


def submit(home, due, team, says):
    rows = [
        {"id": item["id"], "source": item["source"], "forecast": says[item["source"]], "resolution_date": day}
        for item in document(home / "rounds" / f"{due}-llm.json")["questions"]
        for day in ([None] if item["resolution_dates"] == "N/A" else item["resolution_dates"])
    ]
    head = {
        "organization": team,
        "model": team,
        "model_organization": team,
        "question_set": f"{due}-llm.json",
    }
    (home / "submissions" / f"{due}.{team}.1.json").write_text(json.dumps(head | {"forecasts": rows}))


def outcomes(home, due):
    rows = document(home / "rounds" / f"{due}_resolution_set.json")["resolutions"]
    return {(row["id"], row["resolution_date"]): (row["resolved_to"], row["resolved"]) for row in rows}


def test_six_weeks_from_an_empty_bank_to_a_leaderboard(stocked, judge, on, cli, home):
    world, rounds = stocked, home / "rounds"
    sharp = {"fred": 0.8, "yfinance": 0.3, "dbnomics": 0.5, "polymarket": 0.4, "kalshi": 0.1, "manifold": 0.5}

    def night(day):
        done = on(day, "nightly", "--json")
        assert done.code == 0, done.err
        return done.json

    def enter(due):
        submit(home, due, "sharp", sharp)
        submit(home, due, "keen", dict.fromkeys(sharp, 0.9))

    assert night("2027-01-06")["sampled"] is None
    assert night("2027-01-07")["sampled"]["questions"] == 8
    first = snapshot(rounds)
    assert b"joke" not in first["2027-01-17-llm.json"]
    enter("2027-01-17")
    run = on(
        "2027-01-17", "run", "latest", "--rounds", rounds, "--provider", "none", "--out", "own.json", "--json"
    )
    assert (run.json["rows"], run.json["fresh_prices"], run.json["fresh_series"]) == (5 + 3 * 8, 5, 3)

    # The second round's night, the 21st, is missed.
    world.gamma.loose[1] = gamma_market(2, 0.2)
    assert night("2027-01-23")["sampled"]["due"] == "2027-01-31"
    second = {item["id"]: item for item in document(rounds / "latest-llm.json")["questions"]}
    assert {item["freeze_datetime"] for item in second.values()} == {"2027-01-23T03:30:00+00:00"}
    assert (second[P2]["freeze_datetime_value"], second["ACME"]["freeze_datetime_value"]) == ("0.2", "51")
    enter("2027-01-31")

    world.gamma.loose[0] |= resolved(1) | {"closedTime": "2027-01-25 20:00:00+00"}
    cancelled_at = datetime.fromisoformat("2027-01-26T01:00Z").timestamp() * 1000
    world.manifold.markets[0] |= {"isResolved": True, "resolution": "CANCEL", "resolutionTime": cancelled_at}
    assert night("2027-01-26")["board"]["rounds"] == ["2027-01-17"]

    world.gamma.loose[1] |= resolved(0) | {"closedTime": "2027-02-05 20:00:00+00"}
    settled = {"status": "finalized", "result": "no", "settlement_ts": "2027-02-10T10:00:00Z"}
    world.kalshi.historical.append(world.kalshi.markets.pop() | settled)
    last = on("2027-02-17", "nightly")
    assert (last.code, "No set was made for 2027-02-14" in last.err) == (0, True)

    paris = TEMPERATURE.replace("/", "_")
    assert outcomes(home, "2027-01-17") == {
        ("DGS10", "2027-01-24"): (1, True),  # 4.2 against 4.0, both from a Friday
        ("DGS10", "2027-02-16"): (1, True),
        ("ACME", "2027-01-24"): (1, True),  # 51 against 100 / 2
        ("ACME", "2027-02-16"): (0, True),
        (paris, "2027-01-24"): (0, True),  # a tie; and the value of 16 February is late
        (P1, "2027-01-25"): (1, True),
        (P2, "2027-02-05"): (0, True),
        ("RACE-ANN", "2027-02-10"): (0, True),
        ("open", "2027-02-17"): (0.4, False),
    }
    assert outcomes(home, "2027-01-31") == {  # the first Polymarket market resolved before this due date
        ("DGS10", "2027-02-07"): (0, True),
        ("ACME", "2027-02-07"): (0, True),
        (paris, "2027-02-07"): (1, True),
        (P2, "2027-02-05"): (0, True),
        ("RACE-ANN", "2027-02-10"): (0, True),
        ("open", "2027-02-17"): (0.4, False),
    }

    # Squared errors, by hand. Both teams answer every row, so adjusting for difficulty changes nothing.
    expected = {
        "sharp": (
            (0.04 + 0.04 + 0.64 + 0.49 + 0.09 + 0.09 + 0.25 + 0.25) / 8,
            (0.36 + 0.16 + 0.16 + 0.01 + 0.01) / 5,
        ),
        "keen": ((4 * 0.01 + 4 * 0.81) / 8, (0.01 + 4 * 0.81) / 5),
        "Frozen price": (0.25, (0.16 + 0.09 + 0.04 + 0.16 + 0.16) / 5),
    }
    board = {row["model"]: row for row in csv.DictReader((home / "leaderboard.csv").read_text().splitlines())}
    for team, (dataset, market) in expected.items():
        scores = [
            float(board[team][name]) for name in ("dataset_brier", "market_brier", "overall_brier_index")
        ]
        index = 100 * (1 - math.sqrt((dataset + market) / 2))
        assert scores == pytest.approx([dataset, market, index], abs=1e-5)
    assert list(board)[:2] == ["Frozen price", "sharp"]

    # The other commands read the rounds as they do the published ones.
    card = cli("bench", "score", "submissions/2027-01-31.sharp.1.json", "--json").json
    assert (card["dataset"]["brier"], card["market"]["brier"]) == pytest.approx((0.98 / 3, 0.17 / 2))
    own = cli("bench", "score", "own.json", "--json").json
    assert (own["overall"]["n"], own["overall"]["missing"]) == (8, 0)
    assert own["market"]["brier"] == pytest.approx((0.16 + 0.09 + 0.16) / 3)
    table = (home / "leaderboard.csv").read_text()
    assert cli("bench", "leaderboard", "submissions", "--out", "site").code == 0
    assert (home / "site" / "leaderboard.csv").read_text() == table
    synced = cli("library", "sync", "--from", rounds, "--json").json
    assert (synced["questions"], synced["outcomes"], synced["forecastbench"]["skipped"]) == (8, 13, [])

    before = snapshot(rounds), snapshot(home / "bank")
    assert night("2027-02-17")["tagged"]["tagged"] == 0
    assert (snapshot(rounds), snapshot(home / "bank")) == before
    assert before[0]["2027-01-17-llm.json"] == first["2027-01-17-llm.json"]
    assert len(judge.calls) == 9


def test_with_no_key_it_goes_on_untagged(stocked, on, home):
    done = on("2027-01-07", "nightly")
    assert (done.code, "stay untagged" in done.err, "Other 9" in done.out) == (0, True, True)


def test_a_second_nightly_leaves_the_work_to_the_first(stocked, on, home):
    with open_bank(Path(), create=True):
        second, manual = on("2027-01-07", "nightly", "--json"), on("2027-01-07", "bank", "update")
    assert (second.code, second.json, stocked.gamma.requests) == (0, {"busy": True}, [])
    assert (manual.code, "Another process" in manual.err) == (1, True)


def test_a_bad_list_and_a_refused_key_stop_only_their_own_steps(stocked, judge, on, home):
    list_series(home, "fread:DGS10,")
    judge.key = "another-key"
    done = on("2027-01-07", "nightly", "--json")
    assert [error.partition(" failed")[0] for error in done.json["errors"]] == [
        "Updating the series",
        "Tagging",
    ]
    assert (done.code, done.json["sampled"]["questions"]) == (1, 6)


def test_a_night_with_no_source_puts_the_set_off(stocked, on, home):
    on("2027-01-06", "nightly", "--source", "kalshi")
    stocked.kalshi.handle = lambda request: Response({}, 400)
    assert "waits for another night" in on("2027-01-07", "nightly", "--source", "kalshi").err
    assert on("2027-01-17", "nightly", "--source", "kalshi").code == 1
    (item,) = document(home / "rounds" / "2027-01-17-llm.json")["questions"]
    assert item["freeze_datetime"].startswith("2027-01-06")


def test_it_finishes_a_round_that_a_crash_left_half_written(stocked, on, home):
    on("2027-01-07", "nightly", "--combos")
    rounds = home / "rounds"
    whole = snapshot(rounds)
    (rounds / "latest-llm.json").unlink()
    stocked.gamma.loose[0] = gamma_market(1, 0.9)
    on("2027-01-08", "nightly", "--combos")
    assert snapshot(rounds) == whole
    for name in ("2027-01-17-llm.json", "latest-llm.json"):
        (rounds / name).unlink()
    assert on("2027-01-09", "nightly", "--combos").code == 0
    asked, human = (
        document(rounds / name)["questions"] for name in ("latest-llm.json", "2027-01-17-human.json")
    )
    assert human and all(item | {"combination_of": "N/A"} in asked for item in human)
