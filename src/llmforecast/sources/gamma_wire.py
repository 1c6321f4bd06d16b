"""Reading the markets and events of Polymarket's Gamma service."""

import re
from datetime import datetime

from llmforecast.common import clock
from llmforecast.core.trade import Book, book_of
from llmforecast.net.values import Item, array, field, items, number, probability, text
from llmforecast.sources.deadlines import trusted_close
from llmforecast.sources.market import Event, Market, MarketResult, Status

PLATFORM = "polymarket"
_SITE = "https://polymarket.com"
_FINAL = ("resolved", "settled")
_TOLERANCE = 1e-4  # old markets end at 0.9999992, and the finest tick of a traded price is 0.0005
_VERSUS = re.compile(r" vs\.? ")


def parse_event(item: Item) -> Event:
    slug = text(item.get("slug"))
    markets = tuple(parse_market(market, item) for market in items(item.get("markets")))
    return Event(
        platform=PLATFORM,
        id=text(item.get("id")),
        slug=slug,
        title=text(item.get("title")),
        url=f"{_SITE}/event/{slug}",
        description=text(item.get("description")),
        tags=tuple(text(tag["slug"]) for tag in items(item.get("tags"), "slug")),
        end_date=clock.parse_time(item.get("endDate")),
        liquidity=number(item.get("liquidity")) or 0.0,
        volume=number(item.get("volume")) or 0.0,
        exclusive=item.get("negRisk") is True,
        may_grow=any(market.status == "inactive" for market in markets),
        markets=markets,
    )


def parse_market(item: Item, event: Item | None = None) -> Market:
    """Parse a market. One from a list of markets carries its event, and one inside an event is given it."""
    event = event or next(iter(items(item.get("events"), "slug")), {})
    outcomes = tuple(text(name) for name in array(item.get("outcomes")))
    prices = _prices(item, len(outcomes))
    yes = next((n for n, name in enumerate(outcomes) if name.casefold() == "yes"), 0)
    status = _status(item)
    quoted = () if status == "inactive" or not any(prices) else prices  # a spare slot's price is stale
    slug, event_slug = text(item.get("slug")), text(event.get("slug"))
    question, rules, listed = text(item.get("question")), _rules(item), _closes_at(item, event)
    opens_at = clock.parse_time(item.get("startDate") or item.get("createdAt"))
    closes_at = listed if status == "closed" else trusted_close(question, rules, opens_at, listed)
    return Market(
        platform=PLATFORM,
        id=text(item.get("id")),
        question=question,
        url=f"{_SITE}/event/{event_slug}/{slug}" if event_slug else f"{_SITE}/market/{slug}",
        slug=slug,
        label=text(item.get("groupItemTitle")),
        rules=rules,
        outcomes=outcomes,
        outcome_prices=quoted,
        price=quoted[yes] if quoted else None,
        status=status,
        resolution=_resolution(item, outcomes, prices, yes),
        liquidity=number(item.get("liquidityNum")) or number(item.get("liquidity")) or 0.0,
        volume=number(item.get("volumeNum")) or number(item.get("volume")) or 0.0,
        opens_at=opens_at,
        closes_at=closes_at,
        doubted_close=None if closes_at == listed else listed,
        book=_book(item, yes) if len(outcomes) == 2 and status == "open" else None,
        starts_at=_kick_off(item, event),
        catch_all=item.get("negRiskOther") is True,
        sports_type=text(item.get("sportsMarketType")) or None,
        condition_id=text(item.get("conditionId")) or None,
        event_slug=event_slug or None,
        event_title=text(event.get("title")),
    )


def _prices(item: Item, width: int) -> tuple[float, ...]:
    found = [probability(price) for price in array(item.get("outcomePrices"))]
    prices = tuple(price for price in found if price is not None)
    return prices if len(prices) == len(found) == width else ()


def _book(item: Item, yes: int) -> Book:
    """The quotes are for the first outcome. What an exponent other than 1 does to the fee is not confirmed."""
    schedule, enabled = item.get("feeSchedule"), item.get("feesEnabled")
    is_known = enabled is True and number(field(schedule, "exponent")) in (None, 1)
    rate = 0.0 if enabled is False else probability(field(schedule, "rate")) if is_known else None
    book = book_of(probability(item.get("bestBid")), probability(item.get("bestAsk")), rate)
    return book.opposite() if yes else book


def _stage(item: Item) -> str:
    """The stage of resolution. The plural `umaResolutionStatuses` is a history, and says nothing of the present."""
    if text(item.get("resolutionStatus")).lower() == "resolved":  # protocol v2
        return "resolved"
    return text(item.get("umaResolutionStatus")).lower()


def _status(item: Item) -> Status:
    if item.get("closed") is True:
        return "closed"
    if _stage(item):
        return "resolving"
    paused = item.get("active") is False or item.get("acceptingOrders") is False
    return "inactive" if paused or item.get("resolutionStatus") == "inactive" else "open"


def _resolution(item: Item, outcomes: tuple[str, ...], prices: tuple[float, ...], yes: int) -> MarketResult:
    stage, closed = _stage(item), item.get("closed") is True
    if stage and stage not in _FINAL:
        reason = "the result is disputed" if stage == "disputed" else f"the result is only {stage}"
        return MarketResult(reason=f"closed, but {reason}" if closed else reason)
    if not closed:
        return MarketResult(reason="marked as resolved, but not closed yet" if stage else "still open")
    if not stage:
        return MarketResult(reason="closed without a resolution status")
    at = clock.parse_time(item.get("closedTime"))
    if len(prices) > 1 and abs(sum(prices) - 1) < 10 * _TOLERANCE:
        if max(prices) > 1 - _TOLERANCE:
            won = prices.index(max(prices))
            return MarketResult(outcome=1 if won == yes else 0, winner=outcomes[won], at=at)
        if max(prices) - min(prices) < 2 * _TOLERANCE:
            return MarketResult(outcome="void", reason="split evenly", at=at)
    return MarketResult(reason="resolved, but no winner can be read from its prices")


def _rules(item: Item) -> str:
    rules, source = text(item.get("description")), text(item.get("resolutionSource"))
    return rules if source in rules else f"{rules}\n\nResolution source: {source}".strip()


def _closes_at(item: Item, event: Item) -> datetime | None:
    """The market's close. An event's date stands in for a missing one, unless the market has outlived it."""
    if own := clock.parse_time(item.get("endDate")):
        return own
    shared = clock.parse_time(event.get("endDate"))
    return shared if shared and (item.get("closed") is True or shared > clock.now()) else None


def _kick_off(item: Item, event: Item) -> datetime | None:
    is_match = item.get("sportsMarketType") or _VERSUS.search(text(event.get("title")))
    return clock.parse_time(item.get("gameStartTime") or (event.get("startTime") if is_match else None))
