import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common import clock
from llmforecast.core.claims import Target
from llmforecast.core.kinds.chances import Ladders
from llmforecast.markets.questions import ladders
from llmforecast.sources import gamma as gamma_wire
from llmforecast.sources import kalshi as kalshi_source
from llmforecast.testing import belief
from tests.markets.conftest import QUICK, saved, seen_by
from tests.servers.markets import gamma_event, gamma_market, kalshi_market

EVENT, KALSHI = "https://polymarket.com/event/e", "https://kalshi.com/markets/kx/x/"


@pytest.mark.parametrize(
    ("title", "listed", "close"),
    [  # today is 2027-01-10
        ("Sold by December 31, 2027?", "2026-07-01", "2027-12-31"),
        ("Sold by March 31, 2027?", "2027-12-31", "2027-03-31"),
        ("Sold by March 31, 2027?", "2027-04-01", "2027-04-01"),
        ("Sold by March 31, 2027?", None, "2027-03-31"),
        ("Sold by June 30?", "2026-12-31", "2027-06-30"),
        ("Sold by 30 June?", "2028-06-30", "2028-06-30"),
        ("Sold by March?", "2026-07-01", "2027-03-31"),
        ("Sold before Sept. 2027?", "2027-03-01", "2027-08-31"),
        ("Sold before 2028?", "2027-06-30", "2027-12-31"),
        ("Sold by the end of Q2 2027?", "2027-01-01", "2027-06-30"),
        ("Sold by 2028?", "2027-12-31", "2027-12-31"),
        ("Sold by 2028?", "2026-12-31", None),
        ("Sold in 2027?", "2027-01-02", None),
        ("Who wins the 2028 final?", "2026-12-31", None),
        ("Will she win the vote in 2027?", "2027-11-03", "2027-11-03"),
        ("Will it pledge net zero by 2050?", "2027-06-30", "2027-06-30"),
        ("Will a film made before 2020 win?", "2027-06-30", "2027-06-30"),
        ("Will he win by 2000 votes?", "2027-06-30", "2027-06-30"),
        ("Will it be signed by Marco?", "2027-06-30", "2027-06-30"),
        ("Sold by February 30, 2027?", "2027-06-30", "2027-06-30"),
        ("Sold by December 31?", "2026-12-31", "2026-12-31"),
        ("Sold by January 7?", "2027-01-31", "2027-01-07"),
        ("Sold by November 30?", "2026-10-31", "2026-11-30"),
        ("Sold by January 20?", "2027-01-31", "2027-01-20"),
    ],
)
def test_a_title_outranks_an_end_date_that_it_contradicts(title, listed, close):
    item = gamma_market(
        1, question=title, endDate=listed and f"{listed}T04:00:00Z", startDate="2026-06-01T00:00:00Z"
    )
    market = gamma_wire.parse_market(item)
    assert (market.closes_at and str(market.closes_at.date())) == close
    assert (market.doubted_close is not None) == (listed not in (close, None))


def test_the_model_is_not_told_that_the_deadline_has_passed(gamma, model, cli):
    gamma.events = [
        gamma_event("e", gamma_market(1, question="Sold by Dec 31, 2027?", endDate="2026-07-01T04:00:00Z"))
    ]
    assert "2026-07-01 contradicts" in cli("forecast", EVENT, *QUICK).err
    assert "closes on 2027-12-31" in seen_by(model) and "2026-07-01" not in seen_by(model)


def test_a_deadline_with_no_year_is_not_before_the_opening():
    fields = {"endDate": "2027-03-31T00:00:00Z", "startDate": "2027-01-04T00:00:00Z"}
    market = gamma_wire.parse_market(gamma_market(1, question="Sold by December 31?", **fields))
    assert str(market.closes_at.date()) == "2027-12-31"


@pytest.mark.parametrize("rungs", [1, 2])
def test_update_mends_the_close_of_a_run_that_trusted_the_end_date(gamma, model, cli, home, rungs):
    gamma.events = [
        gamma_event("e", *(gamma_market(n, endDate="2027-03-01T00:00:00Z") for n in range(rungs)))
    ]
    cli("forecast", EVENT, *QUICK)
    gamma.market(0)["question"] = "Sold by December 31, 2027?"
    assert cli("update", "--all", "--older-than", 0, *QUICK).code == 0
    assert sorted(run["closes_at"][:10] for run in saved(home)) == ["2027-03-01", "2027-12-31"]


@pytest.mark.parametrize(("typed", "close"), [((), "2027-07-31"), (("--closes", "2028-01-01"), "2028-01-01")])
def test_update_mends_a_kalshi_close_unless_it_was_typed(kalshi, model, cli, home, typed, close):
    kalshi.markets = [kalshi_market("KXNBA-27-BOS", close_time="2029-07-30T14:00:00Z")]
    cli("forecast", f"{KALSHI}kxnba-27-bos", *typed, *QUICK)
    kalshi.markets[0]["expected_expiration_time"] = "2027-07-31T14:00:00Z"
    cli("update", "--all", "--older-than", 0, *QUICK)
    assert [run["closes_at"][:10] for run in saved(home) if run["update_number"]] == [close]


WORDS = "by before end of the March 31 , 2027 0000 9999 Q4 in above 5k - + $ ?"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=9))
def test_any_title_can_be_read(words):
    markets = [gamma_wire.parse_market(gamma_market(n, question=" ".join(words[n:]))) for n in range(2)]
    assert all(market.closes_at is None or market.closes_at.year > 2020 for market in markets)
    assert len(ladders(markets)) <= 1


def rungs(*questions, prices=None):
    items = (gamma_market(n, prices and prices[n], question=q, endDate=None) for n, q in enumerate(questions))
    return [
        [int(market.id) for market in ladder] for ladder in ladders(list(map(gamma_wire.parse_market, items)))
    ]


@pytest.mark.parametrize(
    ("questions", "found"),
    [
        (["Deal by June?", "Deal by March?", "Deal in 2027?"], [[1, 0, 2]]),
        (["Deal before Jan 1, 2028?", "Deal by June 30, 2027?"], [[1, 0]]),
        (
            ["BTC above $90,000 on May 1?", "BTC above $110k on May 1?", "BTC above $1m on May 1?"],
            [[2, 1, 0]],
        ),
        (["Growth below -0.5%?", "Growth below 1%?", "Growth below 0%?"], [[0, 2, 1]]),
        (["Price? ($74,200 or above)", "Price? ($74,300 or above)"], [[1, 0]]),
        (["Cut by 25+ bps?", "Cut by 50+ bps?"], [[1, 0]]),
        (
            ["ETH reach $5?", "ETH dip to $2?", "ETH reach $6?", "ETH dip to $1?", "ETH fork?"],
            [[2, 0], [3, 1]],
        ),
        (["Deal in March?", "Deal in June?"], []),
        (["Deal in 2027?", "Deal in 2028?"], []),
        (["No deal by March?", "No deal by June?"], []),
        (["Still in office by March?", "Still in office by June?"], []),
        (["Will it be the largest by March?", "Will it be the largest by June?"], []),
        (["High on May 5 be 70 or higher?", "High on May 6 be 70 or higher?"], []),
        (["Exactly 2 cuts?", "Exactly 3 cuts?"], []),
        (["Ann out by March?", "Bob out by June?"], []),
    ],
)
def test_what_is_a_ladder(questions, found):
    assert rungs(*questions) == found


def test_a_reading_that_the_prices_deny_is_no_ladder():
    assert rungs("Approval hits 30%?", "Approval hits 35%?", prices=[0.05, 0.6]) == []


def test_a_falling_ladder_is_sent_back_and_then_mended_aloud(gamma, model, cli):
    months = ("December", "March", "June")
    markets = [gamma_market(n, 0.4, question=f"Deal by {month}?") for n, month in enumerate(months)]
    gamma.events = [gamma_event("e", gamma_market(9), *markets)]
    model.brain = lambda call: belief([0.5, 0.3, 0.2, 0.1]) if call.wants_json else "So."
    run = cli("forecast", EVENT, "--json", *QUICK).json
    assert [t["label"] for t in run["targets"]][:3] == [
        "Deal by March?",
        "Deal by June?",
        "Deal by December?",
    ]
    assert [t["probability"] for t in run["targets"]] == pytest.approx([1 / 3] * 3 + [0.1])
    assert "none can fall" in seen_by(model) and "code adjusted them" in " ".join(run["warnings"])


@given(st.lists(st.tuples(st.sampled_from([None, 1, 2]), st.floats(0, 1)), max_size=8))
def test_mending_keeps_each_ladder_in_order_and_the_rest_as_it_is(cases):
    kind = Ladders([Target(id=str(n), label=str(n), ladder=ladder) for n, (ladder, _) in enumerate(cases)])
    mended = kind.coherent([p for _, p in cases])
    for name in (None, 1, 2):
        before, after = (
            [ps[n] for n, case in enumerate(cases) if case[0] == name]
            for ps in ([p for _, p in cases], mended)
        )
        assert after == (pytest.approx(sorted(after)) if name else before)
        assert sum(after) == pytest.approx(sum(before))


def test_kalshi_closes_when_it_expects_to_settle(kalshi, model, cli):
    times = {"close_time": "2029-07-30T14:00:00Z", "expected_expiration_time": "2027-07-31T14:00:00Z"}
    kalshi.markets = [kalshi_market("KXNBA-27-BOS", **times)]
    assert "started" not in cli("forecast", f"{KALSHI}kxnba-27-bos", *QUICK).err
    assert "closes on 2027-07-31" in seen_by(model) and "2029" not in seen_by(model)


@pytest.mark.parametrize(
    ("scheduled", "settles", "start"),
    [
        ("Jan 10, 2027 at 6:15 AM EST", "2027-01-10T17:15Z", "2027-01-10T11:15Z"),
        ("Jul 10, 2027 at 12:05 PM EDT", None, "2027-07-10T16:05Z"),
        ("January 10, 2027 at 7 PM PT", None, "2027-01-11T03:00Z"),
        ("Jan 10, 2027 at 12:30 AM UTC", None, "2027-01-10T00:30Z"),
        ("Jan 10, 2027 at 8:00 PM CET", "2027-01-10T22:00Z", "2027-01-10T00:00Z"),
        ("Jan 10, 2027", "2027-01-24T00:00Z", "2027-01-10T00:00Z"),
        ("Jan 11, 2027", "2027-01-12T03:00Z", "2027-01-11T00:00Z"),
        ("Feb 31, 2027", "2027-01-11T06:00Z", "2027-01-10T00:00Z"),
        ("the weekend", "2027-01-11T06:00Z", "2027-01-10T00:00Z"),
    ],
)
def test_a_kalshi_game_starts_when_its_rule_says_or_else_with_its_day(scheduled, settles, start):
    rule = f"Yes if Doe scores in the Elm vs Oak game originally scheduled for {scheduled}."
    item = kalshi_market("KXGOAL-A-DOE", rules_primary=rule, expected_expiration_time=settles)
    market, start = kalshi_source.parse_market(item | {"close_time": "2027-08-01"}), clock.parse_time(start)
    assert (market.earliest_start, market.is_live) == (start, start > clock.now())


@pytest.mark.parametrize(
    ("fields", "has_book"),
    [
        ({"slug": "elm-oak-2027-01-10"}, False),
        ({"endDate": "2027-01-11T02:00:00Z"}, False),
        ({"slug": "elm-oak-2027-01-11"}, True),
        ({"slug": "elm-oak-2027-01-10", "gameStartTime": "2027-01-10 13:00:00+00"}, True),
        ({"gameStartTime": "2027-01-10 11:15:00+00"}, False),
    ],
)
def test_a_link_to_a_game_that_may_be_under_way_has_no_edge(gamma, model, cli, fields, has_book):
    market = gamma_market(1, sportsMarketType="totals", bestBid=0.39, bestAsk=0.41, **fields)
    gamma.events = [gamma_event("e", market)]
    done = cli("forecast", EVENT, "--json", *QUICK)
    assert (bool(done.json["book"]), "already started" not in done.err) == (has_book, has_book)


@pytest.mark.parametrize("ticker", ["kxcup-27-boston", "kxcup-27"])
def test_a_kalshi_market_with_no_title_takes_its_events(kalshi, model, cli, ticker):
    kalshi.markets = [kalshi_market("KXCUP-27-BOSTON", title=None)]
    kalshi.series = {"KXCUP": {"fee_multiplier": 1}}
    run = cli("forecast", KALSHI + ticker, "--json", *QUICK).json
    assert (run["question"], run["book"]) == (
        "Who wins? (Boston)",
        {"bid": 0.38, "ask": 0.42, "fee_rate": 0.07},
    )


def test_with_no_event_either_the_rule_is_the_question():
    assert kalshi_source.parse_market(kalshi_market("KXCUP-27-BOSTON", title=None)).question.endswith(
        "if Boston wins."
    )


def test_an_update_reopens_a_run_whose_wrong_close_has_passed(gamma, model, cli):
    gamma.events = [
        gamma_event("e", gamma_market(1, question="Sold by Dec 31, 2027?", endDate="2026-07-01T04:00:00Z"))
    ]
    cli("forecast", EVENT, "--closes", "2026-07-01T04:00:00Z", *QUICK)
    cli("update", "--all", *QUICK)
    *_, last = cli("runs", "list", "--json").json[::-1]
    assert last["closes_at"].startswith("2027-12-31") and last["follows"]["full"]
