from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.own_bench import compare_pairs
from llmforecast.bench.bank.resolve import RowState, pair_state
from llmforecast.sources.forecastbench import DIRECTIONS, read_resolution_set
from tests.bench.bank.conftest import document, list_series, steps
from tests.servers.markets import manifold_market

EARLY, LATE = date(2027, 2, 1), date(2027, 3, 1)


@pytest.fixture
def play(world, on, home):
    """Sample the round of 17 January from one source, and get a function that resolves it on a day."""

    def start(source, *args):
        on("2027-01-07", "bank", "update", "--source", source)
        assert on("2027-01-07", "sample", "--due", "2027-01-17", *args).code == 0

        def resolve(day, *args):
            on(day, "bank", "update", "--source", source)
            done = on(day, "resolve", *args)
            assert done.code == 0, done.err
            resolve.err = done.err
            rows = read_resolution_set(home / "rounds" / "2027-01-17_resolution_set.json").resolutions
            resolve.pairs = [row for row in rows if row.is_pair]
            return {(r.id, f"{r.resolution_date:%m-%d}"): r.resolved_to for r in rows if not r.is_pair}

        return resolve

    return start


def test_late_data_wait_and_a_revision_flips_nothing_silently(world, home, play):
    world.fred.series["A"] = steps("2027-01-21", {"2026-12-01": 4})
    world.fred.series["A"]["2027-01-22"] = {"2027-01-27": 5, "2027-01-30": 3}
    list_series(home, "fred:A,")
    resolve = play("fred")
    assert resolve("2027-01-26") == {}
    assert resolve("2027-01-27") == {("A", "01-24"): 1}
    assert resolve("2027-01-30") == {("A", "01-24"): 1}
    assert "would change 1 resolved row of 2027-01-17 (fred A on 2027-01-24 from 1 to 0)" in resolve.err
    assert (resolve("2027-01-30", "--revise"), "Changed 1" in resolve.err) == ({("A", "01-24"): 0}, True)


def test_both_values_come_from_one_revision_and_outlive_a_cut_history(world, home, play):
    world.fred.series["A"] = steps("2027-03-01", {"2026-12-01": 100})
    list_series(home, "fred:A,")
    resolve = play("fred")
    resolve("2027-01-19")
    world.fred.series["A"] = steps("2027-03-01", {"2026-12-01": 50, "2027-01-20": 51})  # a new base year
    assert resolve("2027-01-25") == {("A", "01-24"): 1}
    world.fred.series["A"] = steps("2027-03-01", {"2027-02-01": 51})
    assert resolve("2027-02-17") == {("A", "01-24"): 1, ("A", "02-16"): 1}


def test_a_holiday_takes_the_value_before_it_and_a_long_gap_is_not_scored(world, home, play):
    world.fred.series |= {
        "HOLIDAY": steps(
            "2027-03-01", {"2026-12-01": 1, "2027-01-21": 2, "2027-01-22": None, "2027-01-25": 0}
        ),
        "GAP": steps("2027-03-01", {"2026-12-01": 1, "2027-01-16": None, "2027-01-25": 2}),
        "MONTHLY": {"2026-10-01": 1, "2026-11-01": 1, "2026-12-01": 1}
        | {"2027-01-01": {"2027-02-10": 2}, "2027-02-01": {"2027-03-10": 3}},
    }
    list_series(home, "fred:HOLIDAY,", "fred:GAP,", "fred:MONTHLY,")
    resolve = play("fred")
    daily = {("HOLIDAY", "01-24"): 1, ("HOLIDAY", "02-16"): 0, ("GAP", "02-16"): 1}
    assert resolve("2027-03-09") == daily
    assert resolve("2027-03-10") == daily | {("MONTHLY", "02-16"): 1}


@pytest.mark.parametrize(
    ("missed_on", "expected"), [("2027-01-22", {"01-24": 1, "02-16": 1}), ("2027-02-10", {})]
)
def test_a_delisted_stock_keeps_its_final_close_if_the_bank_saw_it(world, home, play, missed_on, expected):
    world.yahoo.prices |= {
        "GONE": steps("2027-01-20", {"2026-12-01": 10, "2027-01-20": 12}),
        "HERE": steps("2027-03-01", {"2026-12-01": 10}),
    }
    list_series(home, "yahoo:GONE,", "yahoo:HERE,")
    resolve = play("yfinance")
    resolve("2027-01-21")
    del world.yahoo.prices["GONE"]
    assert ("GONE", "01-24") not in resolve(missed_on)
    assert {day: y for (name, day), y in resolve("2027-02-25").items() if name == "GONE"} == expected


def test_a_void_market_loses_its_row_and_a_result_that_is_taken_back_is_reported(world, play):
    markets = world.manifold.markets = [manifold_market("void"), manifold_market("undone")]
    resolve = play("manifold")
    assert resolve("2027-01-18") == {("void", "01-18"): 0.4, ("undone", "01-18"): 0.4}
    markets[0] |= {"isResolved": True, "resolution": "MKT"}
    markets[1] |= {"isResolved": True, "resolution": "YES"}
    assert resolve("2027-01-19") == resolve("2027-01-20") == {("undone", "01-19"): 1}
    markets[1]["isResolved"] = False
    assert (resolve("2027-01-21"), "from 1 to no outcome" in resolve.err) == ({("undone", "01-19"): 1}, True)
    assert resolve("2027-01-21", "--revise") == {("undone", "01-21"): 0.4}


def test_a_pair_resolves_half_its_directions_with_its_first_part(world, home, play):
    markets = world.manifold.markets = [manifold_market(name) for name in "ab"]
    resolve = play("manifold", "--combos")

    def pairs(day):
        resolve(day)
        return {
            row.direction[:: 1 if row.id[0] == "a" else -1]: (
                row.resolved_to,
                row.resolved,
                row.resolution_date.day,
            )
            for row in resolve.pairs
        }

    markets[0] |= {"isResolved": True, "resolution": "YES"}
    lost = dict.fromkeys([(-1, 1), (-1, -1)], (0, True, 19))
    assert pairs("2027-01-19") == lost | {(1, 1): (0.4, False, 19), (1, -1): (0.6, False, 19)}
    markets[1] |= {"isResolved": True, "resolution": "NO"}
    assert pairs("2027-01-22") == lost | {(1, 1): (0, True, 22), (1, -1): (1, True, 22)}


def test_the_repositorys_layout_is_kept_and_a_damaged_round_stops_no_other(world, on, home):
    world.manifold.markets.append(manifold_market("a"))
    on("2027-01-07", "bank", "update", "--source", "manifold")
    assert on("2027-01-07", "resolve").code == 2
    for due in ("2027-01-17", "2027-01-31"):
        on("2027-01-07", "sample", "--due", due, "--out", "data/question_sets")
    damaged = home / "data" / "resolution_sets" / "2027-01-17_resolution_set.json"
    damaged.parent.mkdir()
    damaged.write_text("{")
    on("2027-02-01", "bank", "update", "--source", "manifold")
    assert (on("2027-02-01", "resolve", "--rounds", "data").code, damaged.read_text()) == (1, "{")
    row = {"id": "a", "source": "manifold", "direction": None, "resolution_date": "2027-02-01"}
    assert document(damaged.with_name("2027-01-31_resolution_set.json")) == {
        "forecast_due_date": "2027-01-31",
        "question_set": "2027-01-31-llm.json",
        "resolutions": [row | {"resolved_to": 0.4, "resolved": False}],
    }


def test_a_pair_with_a_late_or_void_part():
    yes = RowState(1, True, EARLY)
    assert [pair_state([yes, "waiting"], way) for way in ((1, 1), (-1, 1))] == ["waiting", (0, True, EARLY)]
    assert pair_state([yes, "void"], (-1, 1)) == "void"
    assert pair_state([RowState(0, False, LATE), yes], (1, 1)) == (
        0,
        False,
        LATE,
    )  # a price of 0 is no result


DAYS = st.sampled_from([EARLY, LATE])
STATES = st.builds(RowState, st.sampled_from([0, 1]), st.just(True), DAYS) | st.builds(
    RowState, st.floats(0, 1), st.just(False), DAYS
)


@given(STATES, STATES)
def test_the_four_directions_sum_to_one_in_either_order(first, second):
    states = [pair_state([first, second], way) for way in DIRECTIONS]
    assert sum(state.value for state in states) == pytest.approx(1)
    assert states == [pair_state([second, first], way[::-1]) for way in DIRECTIONS]


def test_the_pair_rule_gives_the_published_rows_of_2025(shared):
    found = compare_pairs(shared / "forecastbench", 2025)
    rows = found["rows"]
    assert (rows, found["value"], found["flag"], found["date"]) == (72_616, rows, rows, rows)
