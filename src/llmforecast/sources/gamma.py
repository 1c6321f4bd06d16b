"""Polymarket, through its Gamma service."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import SplitResult

from llmforecast.common import clock
from llmforecast.net.values import Item
from llmforecast.sources.base import InvalidRequestError, LinkedEvent, MarketSource, chunks, path_parts
from llmforecast.sources.gamma_wire import PLATFORM, parse_event, parse_market
from llmforecast.sources.market import Event, Market, event_of, most_liquid_first

PAGE_SIZE = 100
_MAX_CONDITION_IDS = 40  # a longer address has drawn a 403
_BASE_PARAMS = {"limit": PAGE_SIZE, "version": ["v1", "v2"]}
_CURSOR = ("next_cursor", "after_cursor")


class Gamma(MarketSource):
    platform, name, domain = PLATFORM, "Polymarket", "polymarket.com"
    example_link = "https://polymarket.com/event/NAME"
    service, origin = "gamma", "https://gamma-api.polymarket.com"
    seconds_between_calls = 1 / 30

    async def open_events(
        self,
        *,
        tag: str | None = None,
        series_id: str | None = None,
        min_liquidity: float = 0.0,
        ends_after: datetime | None = None,
        ends_before: datetime | None = None,
        limit: int | None = None,
    ) -> list[Event]:
        """The open events, most liquid first. One may hold closed and inactive markets."""
        filters = {
            "closed": False,
            "tag_slug": tag,
            "series_id": series_id,
            "liquidity_min": _amount(min_liquidity),
            "end_date_min": _timestamp(ends_after),
            "end_date_max": _timestamp(ends_before),
        }
        try:
            events = await self._events(filters | {"order": "liquidity", "ascending": False}, limit)
        except InvalidRequestError:  # this order is not documented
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

    async def open_markets(self, limit: int, *, min_liquidity: float = 0.0) -> list[Market]:
        found = await self._take_markets(
            limit,
            lambda market: market.is_live and market.stands_alone and market.liquidity >= min_liquidity,
            closed=False,
            order="liquidityNum",
            liquidity_num_min=_amount(min_liquidity),
            end_date_min=_timestamp(clock.now()),
        )
        return most_liquid_first(found)[:limit]

    async def resolved_markets(
        self,
        limit: int,
        *,
        ends_after: datetime | None = None,
        ends_before: datetime | None = None,
        min_volume: float = 0.0,
    ) -> list[Market]:
        """Yes/no markets that stand alone and resolved Yes or No, largest volume first."""
        found = await self._take_markets(
            limit,
            lambda market: market.resolution.outcome in (0, 1) and market.stands_alone,
            closed=True,
            order="volumeNum",
            volume_num_min=_amount(min_volume),
            end_date_min=_timestamp(ends_after),
            end_date_max=_timestamp(ends_before),
        )
        return sorted(found, key=lambda market: -market.volume)[:limit]

    async def _take_markets(
        self, limit: int, wanted: Callable[[Market], bool], **filters: Any
    ) -> list[Market]:
        found: dict[str, Market] = {}
        async for page in self._list("markets", ascending=False, **filters):
            found |= {market.id: market for market in map(parse_market, page) if wanted(market)}
            if len(found) >= limit:
                break
        return list(found.values())

    async def lookup(self, ids: Iterable[str]) -> dict[str, Market]:
        """Markets by id. Takes condition ids (`0x…`) as well as market ids."""
        unique = list(dict.fromkeys(ids))
        numbers = [name for name in unique if name.isascii() and name.isdecimal()]
        conditions = [name for name in unique if name.startswith("0x")]
        found: dict[str, Market] = {}
        for parameter, names, size in (
            ("id", numbers, PAGE_SIZE),
            ("condition_ids", conditions, _MAX_CONDITION_IDS),
        ):
            for closed in (True, False):  # a list never holds both kinds
                for chunk in chunks([name for name in names if name not in found], size):
                    found |= await self._matching(parameter, chunk, closed)
        for name in numbers:  # lists leave out inactive markets
            item = None if name in found else await self._get_object("/markets", name)
            if item and (market := parse_market(item)).id == name:
                found[name] = market
        return found

    async def _matching(self, parameter: str, names: Sequence[str], closed: bool) -> dict[str, Market]:
        """The markets with these ids. The service ignores a filter it does not know, so every answer is checked."""
        wanted = {name.lower(): name for name in names}
        found: dict[str, Market] = {}
        async for page in self._list("markets", closed=closed, **{parameter: list(names)}):
            markets = {
                (market.id if parameter == "id" else market.condition_id or "").lower(): market
                for market in map(parse_market, page)
            }
            found |= {wanted[key]: market for key, market in markets.items() if key in wanted}
            if len(found) == len(wanted) or not markets.keys() <= wanted.keys():
                break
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
        return self._pages(f"/{kind}/keyset", _BASE_PARAMS | filters, list_key=kind, cursor=_CURSOR)


def _timestamp(moment: datetime | None) -> str | None:
    return f"{clock.in_utc(moment):%Y-%m-%dT%H:%M:%SZ}" if moment else None


def _amount(dollars: float) -> str | None:
    return f"{dollars:f}".rstrip("0").rstrip(".") if dollars else None
