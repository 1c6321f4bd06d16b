import asyncio
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast import InputError, ServiceError, fetch_markets, fetch_markets_async
from llmforecast.markets.links import PLATFORMS
from llmforecast.sources import gamma as gamma_wire
from llmforecast.sources import kalshi as kalshi_source
from llmforecast.sources import manifold as manifold_source
from tests.servers.base import Response
from tests.servers.markets import gamma_event, gamma_market, kalshi_market, manifold_market, resolved


def ask(platform, method, *args, **kwargs):
    async def work():
        async with PLATFORMS[platform]() as source:
            return await getattr(source, method)(*args, **kwargs)

    return asyncio.run(work())


def many_events(n):
    return [gamma_event(f"e{i}", gamma_market(i, liquidityNum=50 * i)) for i in range(1, n + 1)]


@pytest.mark.parametrize(("order", "requests"), [("works", 1), ("as text", 3), ("refused", 4)])
def test_most_liquid_first_however_the_service_sorts(gamma, order, requests):
    gamma.events, gamma.liquidity_order = many_events(250), order
    assert [event.slug for event in fetch_markets(0, limit=3)] == ["e250", "e249", "e248"]
    assert len(gamma.requests) == requests


def test_every_page_is_read_and_both_protocols(gamma):
    gamma.events = [*many_events(230), gamma_event("new", version="v2"), gamma_event("old", closed=True)]
    assert len(asyncio.run(fetch_markets_async(0))) == 231


def test_a_short_page_is_not_the_end_and_a_repeated_cursor_is(gamma):
    one, two = many_events(2)
    gamma.script = [Response({"events": [event], "next_cursor": "same"}) for event in (one, two, two)]
    assert (len(fetch_markets(0)), len(gamma.requests)) == (2, 2)


def test_filters_are_sent(gamma, cli):
    soon = "2027-01-12T00:00:00Z"
    gamma.events = [
        gamma_event("wanted", gamma_market(1), endDate=soon),
        gamma_event("late", gamma_market(2)),
        gamma_event("thin", gamma_market(3, liquidityNum=5), endDate=soon),
        gamma_event("sport", gamma_market(4), tags=["sports"], endDate=soon),
    ]
    [event] = cli("markets", "--tag", "Politics", "--days", 7, "--json").json
    assert (event["slug"], event["tags"]) == ("wanted", ["politics"])
    assert event["markets"][0]["outcome_prices"] == [0.4, 0.6]
    assert gamma.requests[0].param("end_date_max") == "2027-01-17T12:00:00Z"
    assert "Event wanted [Yes: 40%] https://polymarket.com/event/wanted" in cli("markets").out
    assert "No open event" in cli("markets", "--tag", "culture").err


@pytest.mark.parametrize("bad", [{"min_liquidity": float("nan")}, {"within_days": 1e30}, {"limit": 0}])
def test_bad_arguments(bad):
    with pytest.raises(InputError):
        fetch_markets(**bad)


def test_faults_are_retried_and_junk_is_no_empty_list(gamma):
    gamma.events = many_events(1)
    gamma.script = [Response("", 429), Response("", 503), Response("<html>"), Response(drop=True)]
    assert len(fetch_markets(0)) == 1
    gamma.script = [Response({"surprise": 1})]
    with pytest.raises(ServiceError, match="other than the expected data"):
        fetch_markets(0)


def test_lookup_finds_open_closed_and_inactive_in_few_requests(gamma):
    gamma.loose = [gamma_market(n, **resolved(1) if n % 2 else {}) for n in range(150)]
    conditions = [market["conditionId"] for market in gamma.loose]
    assert set(ask("polymarket", "lookup", conditions)) == set(conditions)
    assert len(gamma.requests) == 4 + 2
    gamma.loose.append(gamma_market(500, active=False))
    assert set(ask("polymarket", "lookup", ["1", "2", "500", "999", "junk"])) == {"1", "2", "500"}


def test_unrelated_answers_to_a_lookup_are_dropped(gamma):
    gamma.handle = lambda request: Response({"markets": [gamma_market(7)], "next_cursor": str(request.at)})
    assert (ask("polymarket", "lookup", ["0xabc"]), len(gamma.requests)) == ({}, 2)


def test_gamma_lists_open_and_resolved_markets(gamma):
    gamma.loose = [
        gamma_market(1),
        gamma_market(2, liquidityNum=90_000),
        gamma_market(3, outcomes='["Up", "Down"]'),
        gamma_market(4, negRiskOther=True),
        gamma_market(5, **resolved(1), volumeNum=90),
        gamma_market(6, **resolved(0), volumeNum=1000),
        gamma_market(7, **resolved(0.5), volumeNum=5000),
        gamma_market(8, **resolved(1), volumeNum=5000, endDate="2020-01-01T00:00:00Z"),
    ]
    assert [market.id for market in ask("polymarket", "open_markets", 5)] == ["2", "1"]
    found = ask("polymarket", "resolved_markets", 5, ends_after=datetime(2026, 1, 1, tzinfo=UTC))
    assert [(market.id, market.resolution.outcome) for market in found] == [("6", 0), ("5", 1)]


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        (resolved(1) | {"outcomes": ["No", "Yes"], "outcomePrices": [1, 0]}, 0),
        (resolved(1) | {"umaResolutionStatus": None, "resolutionStatus": "resolved"}, 1),
        (resolved(1) | {"umaResolutionStatus": "disputed"}, None),
        (resolved(1) | {"closed": False}, None),
        (resolved(0.9995), None),
        (resolved(0.25), None),
        (resolved(1) | {"outcomePrices": '["0", "0"]'}, None),
        (resolved(1) | {"outcomePrices": '["1"]'}, None),
    ],
)
def test_hand_made_gamma_results(fields, outcome):
    result = gamma_wire.parse_market(gamma_market(1, **fields)).resolution
    assert (result.outcome, bool(result.reason)) == (outcome, outcome is None)


def test_manifold_lists_with_rules(manifold):
    manifold.markets = [manifold_market(name, totalLiquidity=n) for n, name in enumerate("abc")]
    found = ask("manifold", "open_markets", 2)
    assert [market.rules for market in found] == ["The rules of c.", "The rules of b."]


def test_kalshi_lists_every_page_and_looks_up_what_has_moved(kalshi):
    kalshi.markets = [kalshi_market(f"S-E-{n}", open_interest_fp=str(n)) for n in range(1002)]
    kalshi.markets.append(kalshi_market("S-E-COMBO", open_interest_fp="1e6", mve_collection_ticker="X"))
    kalshi.historical = [kalshi_market("S-OLD-A", status="finalized", result="no")]
    assert [market.id for market in ask("kalshi", "open_markets", 2)] == ["S-E-1001", "S-E-1000"]
    found = ask("kalshi", "lookup", ["S-E-1", "S-OLD-A", "S-E-NONE"])
    assert {name: m.resolution.outcome for name, m in found.items()} == {"S-E-1": None, "S-OLD-A": 0}


@pytest.mark.parametrize(
    ("bid", "ask", "last", "price"),
    [(0.38, 0.42, 0.9, 0.4), (0, 1, 0, None), (0, 0, 0, None), (0.2, 0.8, 0.3, 0.3), (0.4, 0.8, 0.1, 0.4)],
)
def test_kalshi_prices(bid, ask, last, price):
    assert (
        kalshi_source.parse_market(kalshi_market("S-E-A", bid, ask, last_price_dollars=last)).price == price
    )


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "slug"]), inner),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("parse", "item"),
    [
        (lambda item: [gamma_wire.parse_market(item)], gamma_market(1, **resolved(1), events=[])),
        (lambda item: [kalshi_source.parse_market(item)], kalshi_market("S-E-A")),
        (lambda item: manifold_source.parse_event(item).markets, manifold_market("a", answers=[])),
    ],
)
@given(data=st.data())
def test_any_field_may_hold_anything(parse, item, data):
    for market in parse(item | data.draw(st.dictionaries(st.sampled_from(sorted(item)), JUNK, max_size=4))):
        assert market.price is None or 0 <= market.price <= 1
        assert market.resolution.outcome is not None or market.resolution.reason


def test_kalshi_looks_up_one_by_one_if_the_filter_is_refused(kalshi):
    kalshi.markets = [kalshi_market("S-E-A")]
    kalshi.script = [Response({"error": {"code": "bad_request", "message": "bad request"}}, 400)]
    assert list(ask("kalshi", "lookup", ["S-E-A"])) == ["S-E-A"]
