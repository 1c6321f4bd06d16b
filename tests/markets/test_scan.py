import csv
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.core.claims import Book, best_trade, book_of
from llmforecast.store.runs import RunStore
from llmforecast.testing import belief
from tests.markets.conftest import QUICK, saved
from tests.scoring.saved_runs import record, save
from tests.servers.markets import gamma_event, gamma_market, kalshi_market, resolved

SCAN = ("scan", *QUICK)
KALSHI = ("--platform", "kalshi", "--min-liquidity", 0)
FEE = {"feesEnabled": True, "feeSchedule": {"rate": 0.05, "exponent": 1}, "takerBaseFee": 1000}


def blend(p, q):
    odds = math.sqrt(p / (1 - p) * q / (1 - q))
    return odds / (1 + odds)


def quoted(number, price, bid, ask, **fields):
    return gamma_market(number, price, bestBid=bid, bestAsk=ask, **{"feesEnabled": False} | fields)


def offer(gamma, *markets):
    gamma.events = [gamma_event(f"e{market['id']}", market) for market in markets]


def scanned(cli, *args):
    done = cli(*SCAN, "--json", *args)
    assert done.code == 0, done.err
    return done.json["markets"]


def test_markets_are_ranked_by_edge_after_ask_and_fee(gamma, model, cli, home):
    offer(
        gamma,
        quoted(1, 0.15, 0.1, 0.6),  # a stale last trade, far under the ask
        quoted(2, 0.4, 0.39, 0.41, **FEE),
        quoted(3, 0.9, 0.89, 0.91, **FEE),
        quoted(4, 0.2, 0.19, 0.21, feesEnabled=True),
        quoted(5, 0.2, 0.19, None),
        quoted(6, 0.2, 0.19, 0.21, **FEE | {"feeSchedule": {"rate": 0.05, "exponent": 2}}),
    )
    rows = scanned(cli)
    assert [(row["question"][5], row["side"]) for row in rows[:3]] == [("3", "no"), ("2", "yes"), ("1", "no")]
    assert [row["edge"] for row in rows[:3]] == pytest.approx(
        [
            1 - blend(0.62, 0.9) - 0.11 - 0.05 * 0.11 * 0.89,
            blend(0.62, 0.4) - 0.41 - 0.05 * 0.41 * 0.59,
            0.1 - blend(0.62, 0.15),
        ]
    )
    assert [(row["edge"], row["side"]) for row in rows[3:]] == [(None, "yes")] * 3
    assert (rows[1]["url"], rows[1]["bid"], rows[1]["ask"]) == (
        "https://polymarket.com/event/e2/market-2",
        0.39,
        0.41,
    )
    books = {run["market"]["id"]: run["book"] for run in saved(home)}
    assert books["2"] == {"bid": 0.39, "ask": 0.41, "fee_rate": 0.05}
    assert books["4"]["fee_rate"] is None
    shown = cli(*SCAN).out
    assert "unknown" in shown and "did not beat the price significantly" in shown
    assert all(request.method == "GET" for request in gamma.requests)


def test_a_fit_gives_the_probability(gamma, model, cli, home):
    (home / "past.csv").write_text(
        "question,probability,outcome\n"
        + "".join(f"Q{n},0.{6 + n % 3},{int(n % 5 == 0)}\n" for n in range(200))
    )
    assert cli("calibrate", "--from", "past.csv").code == 0
    offer(gamma, quoted(1, 0.5, 0.49, 0.51))
    (row,) = scanned(cli)
    assert row["probability"] == saved(home)[0]["calibrated_probability"] < 0.4
    assert row["side"] == "no"


def test_a_reused_forecast_is_calibrated_by_todays_fit_and_price(gamma, model, cli, home):
    offer(gamma, quoted(1, 0.4, 0.39, 0.41))
    scanned(cli)
    rows = (f"Q{n},0.{3 + n % 5},{0.1 + n % 2 * 0.8:.1f},{n % 2}\n" for n in range(200))
    (home / "past.csv").write_text("question,probability,prior,outcome\n" + "".join(rows))
    assert cli("calibrate", "--from", "past.csv").code == 0  # it learns to follow the price
    for price, flags in ((0.44, ()), (0.44, ("--older-than", 0)), (0.48, ())):
        offer(gamma, quoted(1, price, price - 0.01, price + 0.01))
        (row,) = scanned(cli, *flags)
        assert row["probability"] == pytest.approx(price, abs=0.01) and row["edge"] < 0
    assert len(saved(home)) == 2


def test_a_forecast_for_another_close_is_made_afresh(gamma, model, cli, home):
    for day in ("March 1", "September 1", "September 1"):
        offer(gamma, quoted(1, 0.4, 0.39, 0.41, question=f"Sold by {day}, 2027?"))
        scanned(cli)
    _, second = sorted(saved(home), key=lambda run: run["update_number"])
    assert second["follows"]["full"] and second["closes_at"].startswith("2027-09-01")


def test_the_clamp_makes_no_edge(gamma, model, cli):
    model.brain = lambda call: belief(0.004) if call.wants_json else "So."
    offer(gamma, quoted(1, 0.01, 0.009, 0.011))
    run = cli("forecast", "https://polymarket.com/event/e1", "--no-use-market-prior", *QUICK)
    assert " no " in run.out.splitlines()[-2]


def test_a_market_that_was_seen_is_reused_or_updated(gamma, model, cli, home, set_clock):
    offer(gamma, quoted(1, 0.4, 0.39, 0.41))
    scanned(cli)
    offer(gamma, quoted(1, 0.42, 0.41, 0.43))
    model.calls.clear()
    (row,) = scanned(cli)
    assert not model.calls and row["edge"] == pytest.approx(blend(0.62, 0.42) - 0.43)
    offer(gamma, quoted(1, 0.6, 0.59, 0.61))  # news that the forecast has not seen
    assert scanned(cli)[0]["status"] == "steady"
    set_clock("2027-01-12T12:00:00Z")
    scanned(cli)
    runs = sorted(saved(home), key=lambda run: run["update_number"])
    assert [run["book"]["ask"] for run in runs] == [0.41, 0.61, 0.61]
    assert runs[2]["follows"]["run"] == runs[1]["id"] and len({run["question_id"] for run in runs}) == 1


def test_update_records_the_book_of_its_day(gamma, model, cli, home):
    offer(gamma, quoted(1, 0.4, 0.39, 0.41))
    scanned(cli)
    offer(gamma, quoted(1, 0.5, 0.48, 0.52, **FEE))
    cli("update", "--all", "--older-than", "0", *QUICK)
    assert {(run["book"]["bid"], run["book"]["fee_rate"]) for run in saved(home)} == {(0.39, 0), (0.48, 0.05)}


def test_a_forecast_that_is_due_and_not_made_has_no_edge(gamma, model, cli, set_clock):
    offer(gamma, quoted(1, 0.4, 0.39, 0.41))
    scanned(cli)
    set_clock("2027-02-12T12:00:00Z")
    done = cli(*SCAN, "--json", "--max-cost", 0)
    assert done.code == 1
    assert [(row["status"], row["edge"]) for row in done.json["markets"]] == [("not updated", None)]


def test_news_during_the_scan_makes_no_edge(gamma, model, cli):
    offer(gamma, quoted(1, 0.4, 0.39, 0.41))
    brain = model.brain
    model.brain = lambda call: offer(gamma, quoted(1, 0.7, 0.69, 0.71)) or brain(call)
    done = cli(*SCAN, "--json")
    (row,) = done.json["markets"]
    assert (row["ask"], row["status"], row["edge"]) == (0.71, "stale", None) and "moved by over 5" in done.err


def test_selection_and_the_table(gamma, model, cli, home):
    gamma.events = [
        gamma_event("a", quoted(1, 0.01, None, 0.02, liquidityNum=90_000)),
        gamma_event(
            "b", quoted(2, 0.4, 0.39, 0.41, question="Will the Fed cut?", endDate="2027-01-20T00:00:00Z")
        ),
        gamma_event("c", quoted(3, 0.4, 0.39, 0.41, liquidityNum=30_000), tags=["sports"]),
        gamma_event("d", quoted(4, 0.4, 0.39, 0.41, liquidityNum=10)),
    ]

    def chosen(*args):
        return [int(q["market"]["id"]) for q in cli(*SCAN, "--dry-run", "--json", *args).json["questions"]]

    assert (chosen(), chosen("--limit", 1), chosen("--tag", "Politics")) == ([3, 2, 1], [3], [2, 1])
    assert chosen("--text", "CUT fed") == chosen("--days", 30) == [2]
    assert chosen("--min-liquidity", 25_000) == [3, 1] and not model.calls
    assert scanned(cli, "--text", "nothing") == []
    assert cli(*SCAN, "--limit", 0).code == cli(*SCAN, "--out", "a.ods").code == 2
    assert cli(*SCAN, "--text", "fed", "--out", "edges.csv").code == 0
    (row,) = csv.DictReader((home / "edges.csv").read_text().splitlines())
    assert (row["question"], row["side"], row["ask"]) == ("Will the Fed cut?", "yes", "0.41")


def test_kalshi_by_tag_with_the_fee_of_its_series(kalshi, model, cli):
    kalshi.markets = [kalshi_market(f"{series}-27-A") for series in ("KXFED", "KXMLB", "KXODD", "KXFLAT")]
    kalshi.series = {
        "KXFED": {"fee_multiplier": 1, "fee_type": "quadratic", "category": "Economics"},
        "KXMLB": {"fee_multiplier": 0.5, "category": "Sports", "tags": ["Base ball"]},
        "KXFLAT": {"fee_multiplier": 1, "fee_type": "flat"},
    }
    fees = [row["fee"] for row in scanned(cli, *KALSHI)]
    assert fees == pytest.approx([0.035 * 0.42 * 0.58, 0.07 * 0.42 * 0.58, None, None])
    assert [row["url"][-10:] for row in scanned(cli, *KALSHI, "--tag", "base-ball")] == ["kxmlb-27-a"]
    assert len(scanned(cli, *KALSHI, "--tag", "economics,kxodd")) == 2


@pytest.mark.parametrize(
    ("event", "market", "rate"),
    [
        ({"fee_multiplier_override": 2}, {}, 0.14),
        ({"fee_multiplier_override": 0}, {}, 0),
        ({"fee_multiplier_override": None, "fee_type_override": None}, {}, 0.035),
        ({"fee_type_override": "flat"}, {}, None),
        ({}, {"fee_waiver_expiration_time": "2027-01-11T00:00:00Z"}, 0),
        ({}, {"fee_waiver_expiration_time": "2027-01-09T00:00:00Z"}, 0.035),
        ({}, {"event_ticker": ""}, None),
    ],
)
def test_a_kalshi_events_fee_outranks_its_series(kalshi, model, cli, home, event, market, rate):
    kalshi.markets = [kalshi_market("KXFED-27-A", **market)]
    kalshi.series, kalshi.events = {"KXFED": {"fee_multiplier": 0.5}}, {"KXFED-27": event}
    (row,) = scanned(cli, *KALSHI)
    assert saved(home)[0]["book"]["fee_rate"] == rate
    assert row["fee"] == (rate and pytest.approx(rate * 0.42 * 0.58))


def test_games_that_may_be_under_way_are_not_paid_for(kalshi, model, cli):
    kalshi.markets = [
        kalshi_market(
            f"KXKS-{n}-DOE", rules_primary=f"In the game originally scheduled for Jan 10, 2027{time}."
        )
        for n, time in enumerate([" at 6:15 AM EST", ""])
    ]
    done = cli(*SCAN, *KALSHI, "--json")
    assert (done.json["markets"], model.calls) == ([], [])
    assert "1 already kicked off, 1 played today at an unknown time" in done.err


def test_prices_within_a_cent_of_certainty_take_no_slot(gamma, model, cli):
    offer(gamma, *(quoted(n, price, None, None) for n, price in enumerate([0.004, 0.996, 0.01])))
    assert [row["price"] for row in scanned(cli)] == [0.01]


def race(gamma, *prices):
    markets = (quoted(n, p, round(p - 0.001, 3), round(p + 0.001, 3)) for n, p in enumerate(prices))
    gamma.events = [gamma_event("e", *markets, negRisk=True)]


@pytest.mark.parametrize("prices", [(0.5, 0.3, 0.2), (0.45, 0.3, 0.17), (0.55, 0.3, 0.2)])
def test_a_race_is_one_forecast_and_never_yes_on_all(gamma, model, cli, home, prices):
    race(gamma, *prices)
    rows = sorted(scanned(cli, "--tag", "politics"), key=lambda row: -row["price"])
    (run,) = saved(home)
    assert (run["target_kind"], run["category"]) == ("options", "politics")
    assert sum(row["probability"] for row in rows) == pytest.approx(min(sum(prices), 1))
    assert [row["forecast"] for row in rows] == pytest.approx([1 / 3] * 3)
    assert (rows[0]["side"], rows[2]["side"]) == ("no", "yes")
    (stored,) = RunStore(home / "runs").query().runs
    assert [stored.trade_of(t).edge for t in stored.targets] == pytest.approx([row["edge"] for row in rows])


def test_a_race_is_forecast_whole_and_updated_when_a_rival_moves(gamma, model, cli, home):
    race(gamma, 0.5, 0.3, 0.195, 0.005)
    (row,) = scanned(cli, "--limit", 1)
    assert scanned(cli, "--limit", 1) == [row] and [len(run["targets"]) for run in saved(home)] == [4]
    race(gamma, 0.5, 0.1, 0.395, 0.005)
    assert len(cli(*SCAN, "--dry-run", "--json").json["questions"]) == 1
    assert scanned(cli, "--limit", 1)[0]["question_id"] == row["question_id"] and len(saved(home)) == 2
    gamma.market(2).update(resolved(1))
    assert scanned(cli) == []


def test_a_kalshi_race_with_a_winner_that_is_not_listed(kalshi, model, cli, home):
    kalshi.markets = [kalshi_market(f"KXCUP-27-{name}") for name in "AB"]
    kalshi.series = {"KXCUP": {"fee_multiplier": 1}}
    rows = scanned(cli, *KALSHI)
    ours = blend(1 / 3, 0.4) / (2 * blend(1 / 3, 0.4) + blend(1 / 3, 0.2))
    assert [row["probability"] for row in rows] == pytest.approx([ours] * 2) and len(saved(home)) == 1
    assert rows[0]["edge"] == pytest.approx(0.38 - ours - 0.07 * 0.38 * 0.62)


def test_markets_takes_a_list_of_tags(gamma, cli):
    gamma.events = [gamma_event(tag, gamma_market(n), tags=[tag]) for n, tag in enumerate("abc")]
    assert [event["slug"] for event in cli("markets", "--tag", "a, C", "--json").json] == ["a", "c"]
    assert len(cli("markets", "--tag", "a,c", "--limit", 1, "--json").json) == 1


def test_rungs_that_are_forecast_apart_are_ranked_in_order(gamma, model, cli):
    rungs = [quoted(n, 0.4, 0.39, 0.41, question=f"Will it top out above {n}0?") for n in (1, 2)]
    gamma.events = [gamma_event("e", *rungs)]
    model.brain = lambda call: (
        belief(0.7 if "above 20" in call.messages[0][1] else 0.3) if call.wants_json else "So."
    )
    done = cli(*SCAN, "--json")
    assert len({row["probability"] for row in done.json["markets"]}) == 1 and "implies the next" in done.err


def test_two_teams_are_one_stake(gamma, model, cli):
    offer(gamma, quoted(1, 0.2, 0.19, 0.21, outcomes='["Red", "Blue"]'))
    run = cli("forecast", "https://polymarket.com/event/e1", "--json", *QUICK).json
    assert [(t["book"]["bid"], t["book"]["ask"]) for t in run["targets"]] == [(0.19, 0.21), (0.79, 0.81)]
    gamma.market(1).update(resolved(1), closedTime="2027-01-10 11:00:00+00")
    cli("resolve")
    paper = cli("score", "--json").json["paper_stakes"]
    assert (paper["stakes"], paper["profit"]) == (1, pytest.approx(1 / 0.21 - 1))


def staked(number, probability, outcome, bid, ask, fee_rate=0.0, event=None):
    market = {"platform": "polymarket", "id": str(number), "event_slug": event or f"e{number}"}
    book = {"bid": bid, "ask": ask, "fee_rate": fee_rate}
    fields = {"market": market, "market_price": (bid + ask) / 2, "book": book}
    save(record(f"r{number}", format=2, probability=probability, outcome=outcome, **fields))


def test_paper_stakes_by_hand(cli):
    staked(1, 0.9, 1, 0.48, 0.5, fee_rate=0.04)  # pays 0.51
    staked(2, 0.1, 1, 0.6, 0.62)  # buys No, and loses
    staked(3, 0.1, 0, 0.75, 0.77, event="e2")  # buys No at 0.25
    staked(4, 0.5, 1, 0.4, 0.6)  # no edge
    staked(5, 0.9, 1, 0.48, 0.5, fee_rate=None)
    staked(6, 0.9, "void", 0.48, 0.5)
    paper = cli("score", "--json").json["paper_stakes"]
    assert [paper[name] for name in ("forecasts", "unknown", "stakes", "events", "won")] == [5, 1, 3, 2, 2]
    assert paper["profit"] == pytest.approx(1 / 0.51 - 1 - 1 + 3)
    assert "would have made $2.96 after fees" in (said := cli("score").out)
    assert "did not beat the price significantly" in said


def test_a_market_and_side_is_staked_once_and_exported(gamma, model, cli, home, set_clock):
    for day, price in enumerate([0.4, 0.2, 0.9, 0.8]):  # yes twice, then no twice
        set_clock(f"2027-01-1{day}T12:00:00Z")
        offer(gamma, quoted(1, price, round(price - 0.01, 2), round(price + 0.01, 2)))
        scanned(cli)
    set_clock("2027-01-20T12:00:00Z")
    gamma.market(1).update(resolved(1), closedTime="2027-01-19 11:00:00+00")
    cli("resolve")
    paper = cli("score", "--json").json["paper_stakes"]
    assert (paper["forecasts"], paper["stakes"], paper["profit"]) == (4, 2, pytest.approx(1 / 0.41 - 2))
    cli("runs", "export", "--out", "all.csv")
    row = min(csv.DictReader((home / "all.csv").read_text().splitlines()), key=lambda row: row["date"])
    assert [row[name] for name in ("platform", "side", "bid", "ask")] == ["polymarket", "yes", "0.39", "0.41"]
    assert float(row["edge"]) == pytest.approx(blend(0.62, 0.4) - 0.41)
    assert "platform" not in cli("score", "all.csv").err


def test_what_became_of_the_last_scans_edges_costs_nothing(gamma, model, cli, home):
    offer(gamma, *(quoted(n, 0.46, 0.45, 0.47) for n in range(4)), quoted(4, 0.62, 0.6, 0.64))
    scanned(cli)
    (record,) = home.glob("scans/*.json")
    kept = record.read_text()
    offer(
        gamma, quoted(0, 0.97, 0.96, 0.98), *(quoted(n + 1, 0.5, None, None, **resolved(n)) for n in (0, 1))
    )
    model.calls.clear()
    earlier = cli(*SCAN, "--min-liquidity", "1e12", "--json").json["earlier"]
    assert [(edge["side"], edge["then"], edge["now"], edge["status"]) for edge in earlier] == [
        ("yes", 0.46, 0.97, "open"),
        ("yes", 0.46, 0, "lost"),
        ("yes", 0.46, 1, "won"),
        ("yes", 0.46, None, "unknown"),
    ]
    record.write_text(kept)
    assert (
        re.search(r"46¢ +97¢ +open +Will 0 happen", cli(*SCAN, "--min-liquidity", "1e12").out)
        and not model.calls
    )
    record.write_text("{")
    assert cli(*SCAN, "--min-liquidity", "1e12", "--json").json["earlier"] == []


@pytest.mark.parametrize("flag", ["--tag", "--tags"])
def test_tags_are_a_list_under_either_name(gamma, model, cli, flag):
    gamma.events = [gamma_event(tag, gamma_market(n), tags=[tag]) for n, tag in enumerate("abc")]
    assert len(cli("markets", flag, "a,c", "--json").json) == 2
    for command in ("scan", "train-markets"):
        assert len(cli(command, flag, "a,c", "--dry-run", "--json", *QUICK).json["questions"]) == 2


def test_a_run_of_safe_bets_proves_nothing(cli):
    for n in range(30):
        staked(n, 0.001, 0, 0.03, 0.04)
    found = cli("score", "--json").json["paper_stakes"]["mean_return"]
    assert found["low"] < 0 < found["mean"] == pytest.approx(1 / 0.97 - 1)
    assert "edges have paid? Cannot tell yet" in cli("score").out


PRICES = st.none() | st.integers(0, 100).map(lambda cents: cents / 100)


@given(st.floats(0, 1), PRICES, PRICES, st.none() | st.floats(0, 0.07))
def test_a_trade_is_the_same_from_the_other_side_and_never_beats_the_gap(p, bid, ask, rate):
    book = book_of(bid, ask, rate)
    trade, mirrored = best_trade(p, book), best_trade(1 - p, book.opposite())
    if trade.edge is None:
        assert None in (book.bid, book.ask, rate)
    else:
        assert trade.edge <= (p - book.ask if trade.side == "yes" else book.bid - p) + 1e-9
        assert trade.edge <= 1e-9 or mirrored.edge == pytest.approx(trade.edge, abs=1e-9)


def test_an_empty_or_crossed_book_quotes_nothing():
    assert book_of(0, 1, 0.05) == book_of(0.6, 0.4, 0.05) == Book(fee_rate=0.05)


def test_a_small_model_has_no_edge(gamma, model, cli):
    offer(gamma, quoted(1, 0.3, 0.29, 0.31))
    model.brain = lambda call: {"answer": "yes", "certainty": 0.9}
    (row,) = scanned(cli, "--small-model")
    assert (row["forecast"], row["side"], row["edge"]) == (pytest.approx(0.9), None, None)


def test_a_market_that_jumped_is_forecast_afresh_and_another_scan_keeps_its_edge(gamma, model, cli):
    offer(gamma, quoted(1, 0.4, 0.39, 0.41))
    scanned(cli)
    cli("scan", "--text", "nothing like it")
    offer(gamma, quoted(1, 0.9, 0.89, 0.91))
    found = cli("scan", "--search", "none", "--json").json
    assert [(edge["then"], edge["now"]) for edge in found["earlier"]] == [(0.4, 0.9)]
    assert cli("runs", "show", found["markets"][0]["id"], "--json").json["follows"]["fresh"]
