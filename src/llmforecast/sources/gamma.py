"""Polymarket, through its Gamma service."""

import re
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import SplitResult

from llmforecast.common import clock
from llmforecast.core.claims import Book, book_of
from llmforecast.net.values import Item, array, field, items, number, probability, text
from llmforecast.sources.market import (
    BadRequestError,
    Event,
    LinkedEvent,
    Market,
    MarketResult,
    MarketSource,
    Status,
    chunks,
    event_of,
    game_day,
    most_liquid_first,
    path_parts,
    trusted_close,
)

PLATFORM = "polymarket"
_SITE = "https://polymarket.com"
_FINAL = ("resolved", "settled")
_TOLERANCE = 1e-4  # old markets end at 0.9999992, and the finest tick of a traded price is 0.0005
_VERSUS = re.compile(r" vs\.? ")
_ISO_DAY = re.compile(r"20\d\d-\d\d-\d\d")
PAGE_SIZE = 100
_MAX_CONDITIONS = 40  # a longer address has drawn a 403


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
    is_game = item.get("sportsMarketType") or _VERSUS.search(text(event.get("title")))
    starts_at = clock.parse_time(item.get("gameStartTime") or (event.get("startTime") if is_game else None))
    day = _ISO_DAY.search(f"{slug} {event_slug} {question}")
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
        starts_at=starts_at,
        game_day=game_day(clock.parse_time(day and day[0]), listed) if is_game and not starts_at else None,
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


class Gamma(MarketSource):
    platform, name, domain = PLATFORM, "Polymarket", "polymarket.com"
    example_link = "https://polymarket.com/event/NAME"
    service, origin = "gamma", "https://gamma-api.polymarket.com"
    seconds_between_calls = 1 / 30
    cursor_names = ("next_cursor", "after_cursor")

    async def search(self, words: str) -> list[Market]:
        found = await self._get("/public-search", q=words, events_status="active", limit_per_type=10)
        return [market for event in items(found.data.get("events")) for market in parse_event(event).markets]

    async def open_events(
        self, tag: str | None, min_liquidity: float, limit: int | None = None, within: timedelta | None = None
    ) -> list[Event]:
        """The open events, most liquid first, or those that end `within` a time. One may hold closed markets."""
        filters: Item = {"closed": False, "tag_slug": tag, "liquidity_min": min_liquidity or None}
        if within:
            filters |= _ending_between(clock.now(), clock.now() + within)
        try:
            events = await self._events(filters | {"order": "liquidity", "ascending": False}, limit)
        except BadRequestError:  # this order is not documented
            events = await self._events(filters, None)
        return most_liquid_first(event for event in events if event.liquidity >= min_liquidity)[:limit]

    async def _events(self, filters: Item, enough: int | None) -> list[Event]:
        """List open events, stopping early only if the service is seen to keep the order that was asked for."""
        events: list[Event] = []
        async for page in self._list("events", **filters):
            events += [parse_event(item) for item in page if item.get("closed") is not True]
            if enough is not None and len(events) >= max(enough, PAGE_SIZE // 2):
                sizes = [event.liquidity for event in events]
                if sizes == sorted(sizes, reverse=True) and sizes[0] > sizes[-1]:
                    break
        return events

    async def open_markets(self, limit: int) -> list[Market]:
        filters = {"closed": False, "order": "liquidityNum"} | _ending_between(clock.now(), None)
        return most_liquid_first(await self._markets(limit, lambda market: market.is_live, filters))[:limit]

    async def resolved_markets(
        self, limit: int, *, ends_after: datetime | None = None, ends_before: datetime | None = None
    ) -> list[Market]:
        """Yes/no markets that stand alone and resolved Yes or No, largest volume first."""
        filters = {"closed": True, "order": "volumeNum"} | _ending_between(ends_after, ends_before)
        found = await self._markets(limit, lambda market: market.resolution.outcome in (0, 1), filters)
        return sorted(found, key=lambda market: -market.volume)[:limit]

    async def _markets(self, enough: int, wanted: Callable[[Market], bool], filters: Item) -> list[Market]:
        """The `wanted` markets that stand alone, from as many pages as it takes to find `enough`."""
        found: dict[str, Market] = {}
        async for page in self._list("markets", ascending=False, **filters):
            found |= {m.id: m for m in map(parse_market, page) if m.stands_alone and wanted(m)}
            if len(found) >= enough:
                break
        return list(found.values())

    async def lookup(self, ids: Iterable[str]) -> dict[str, Market]:
        """Markets by id. Takes condition ids (`0x…`) as well as market ids."""
        unique = list(dict.fromkeys(ids))
        numbers = [name for name in unique if name.isascii() and name.isdecimal()]
        conditions = [name for name in unique if name.startswith("0x")]
        found: dict[str, Market] = {}
        for key, names, size in (("id", numbers, PAGE_SIZE), ("condition_ids", conditions, _MAX_CONDITIONS)):
            for closed in (True, False):  # a list never holds both kinds
                for chunk in chunks([name for name in names if name not in found], size):
                    page = await anext(self._list("markets", closed=closed, **{key: list(chunk)}))
                    # The service ignores a filter that it does not know, so each answer is checked.
                    listed = {
                        str(n).lower(): m for m in map(parse_market, page) for n in (m.id, m.condition_id)
                    }
                    found |= {name: listed[name.lower()] for name in chunk if name.lower() in listed}
        for name in numbers:  # lists leave out inactive markets
            item = None if name in found else await self._get_object("/markets", name)
            if item and (market := parse_market(item)).id == name:
                found[name] = market
        return found

    async def at_link(self, link: SplitResult) -> LinkedEvent:
        parts = path_parts(link)
        if parts and len(parts[0].partition("-")[0]) == 2:  # a language, such as /es or /zh-hant
            parts = parts[1:]
        match parts:
            case ["event", slug] | ["sports" | "esports", _, *_, slug] if slug not in ("games", "props"):
                return LinkedEvent(await self._event(slug))
            case ["event", _, slug] | ["market", slug]:
                return await self._market(slug, parts[1] if len(parts) == 3 else None)
        raise self._not_a_market()

    async def _event(self, slug: str) -> Event:
        if item := await self._get_object("/events/slug", slug):
            return parse_event(item)
        raise self._unknown(slug)

    async def _market(self, slug: str, event_slug: str | None) -> LinkedEvent:
        if event_slug and (item := await self._get_object("/events/slug", event_slug)):
            event = parse_event(item)
            if market := next((market for market in event.markets if market.slug == slug), None):
                return LinkedEvent(event, market)
        if not (item := await self._get_object("/markets/slug", slug)):
            raise self._unknown(slug)
        market = parse_market(item)
        if market.catch_all and market.event_slug:
            return LinkedEvent(await self._event(market.event_slug), market)
        return LinkedEvent(event_of(market), market)

    def _list(self, kind: str, **filters: Any) -> AsyncIterator[list[Item]]:
        return self._pages(f"/{kind}/keyset", kind, limit=PAGE_SIZE, version=["v1", "v2"], **filters)


def _ending_between(first: datetime | None, last: datetime | None) -> Item:
    """The filters for an end date within these times."""
    ends = {"end_date_min": first, "end_date_max": last}
    return {name: f"{clock.in_utc(end):%Y-%m-%dT%H:%M:%SZ}" for name, end in ends.items() if end}
