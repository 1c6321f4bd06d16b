"""Kalshi. A market's id is its ticker, and its open interest stands in for liquidity."""

import logging
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import SplitResult, parse_qs
from zoneinfo import ZoneInfo

from llmforecast.common import clock
from llmforecast.common.dates import parse_day
from llmforecast.common.errors import InputError, ServiceError
from llmforecast.common.text import one_line
from llmforecast.core.claims import book_of
from llmforecast.net.values import Item, array, items, mapping, number, probability, text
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
    yes_or_no,
)

log = logging.getLogger(__name__)
PLATFORM = "kalshi"
_SITE = "https://kalshi.com/markets"
_PAGE_SIZE, _TICKER_BATCH_SIZE = 1000, 100
_MAX_SPREAD = 0.1  # beyond it, the middle of the book is no estimate
_FEE_RATE = 0.07
_GAME = re.compile(
    r"(?:GAME|MATCH|FIGHT)-|\b(?:vs|at)\b.* [Ww]inner\?|\b(?:game|match|fight|race)\b.* scheduled"
)
_SCHEDULED = re.compile(
    r"scheduled for (?P<day>\w{3,}\.? \d\d?, 20\d\d)"
    r"(?:,? at (?P<hour>\d\d?)(?::(?P<minute>\d\d))? ?(?P<half>[AP])M (?P<zone>[ECMP](?=[SD]?T\b)|UTC|GMT))?"
)
_ZONES = {"E": "America/New_York", "C": "America/Chicago", "M": "America/Denver", "P": "America/Los_Angeles"}
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("active", "open"), "open"),
    **dict.fromkeys(("initialized", "unopened", "inactive", "paused"), "inactive"),
    **dict.fromkeys(("determined", "disputed", "amended"), "resolving"),
}


class Kalshi(MarketSource):
    platform, name, domain = PLATFORM, "Kalshi", "kalshi.com"
    example_link = "https://kalshi.com/markets/SERIES/NAME/TICKER"
    service, origin, root = "kalshi", "https://api.elections.kalshi.com", "/trade-api/v2"
    seconds_between_calls = 0.06
    id_key = "ticker"

    def __init__(self) -> None:
        self._details: dict[tuple[str, str], Item] = {}

    async def open_markets(self, limit: int) -> list[Market]:
        return await self.with_titles([m for m in await self.trading(0) if m.is_live][:limit])

    async def trading(self, min_liquidity: float) -> list[Market]:
        """The open markets, most liquid first. Kalshi cannot sort, so this reads them all."""
        pages = self._list(status="open", mve_filter="exclude")
        return most_liquid_first([m async for page in pages for m in page if m.liquidity >= min_liquidity])

    async def with_titles(self, markets: Iterable[Market]) -> list[Market]:
        """Give each market that has no title its event's."""
        return [m if m.event_title else _titled(m, _title_of(await self._event_item(m))) for m in markets]

    async def with_fees(self, markets: Iterable[Market]) -> list[Market]:
        found = []
        for market in markets:
            if market.book and market.book.fee_rate is None:
                rate = _fee_rate(await self._event_item(market), await self._series(market))
                market = market.model_copy(update={"book": market.book.model_copy(update={"fee_rate": rate})})
            found.append(market)
        return found

    async def event_with(self, market: Market) -> Event:
        """A market's event with its fees, and with the other markets if they exclude each other."""
        event = parse_event(await self._about("events", market.event_slug or ""))
        if not event.exclusive:
            event = event_of(*await self.with_titles([market]))
        return await self._event_with_fees(event)

    async def _event_with_fees(self, event: Event) -> Event:
        return event.model_copy(update={"markets": tuple(await self.with_fees(event.markets))})

    async def tags_of(self, market: Market) -> set[str]:
        """The ticker, category and tags of a market's series, in lower case, and also with - for a space."""
        series = await self._series(market)
        names = [market.id.partition("-")[0], series.get("category"), *array(series.get("tags"))]
        return {text(name).lower().replace(" ", joint) for name in names for joint in " -"}

    async def _series(self, market: Market) -> Item:
        return mapping((await self._about("series", market.id.partition("-")[0])).get("series"))

    async def _event_item(self, market: Market) -> Item:
        return mapping((await self._about("events", market.event_slug or "")).get("event"))

    async def _about(self, folder: str, ticker: str) -> Item:
        """The reply about a series or an event, asked for once. A market can do without it, so a fault gives {}."""
        if (folder, ticker) not in self._details:
            try:
                self._details[folder, ticker] = await self._get_object(f"/{folder}", ticker)
            except ServiceError as error:
                log.warning("Warning: Kalshi's %s/%s could not be read. %s", folder, one_line(ticker), error)
                self._details[folder, ticker] = {}
        return self._details[folder, ticker]

    async def lookup(self, ids: Iterable[str]) -> dict[str, Market]:
        wanted = list(dict.fromkeys(ids))
        found: dict[str, Market] = {}
        for chunk in chunks(wanted, _TICKER_BATCH_SIZE):
            with suppress(BadRequestError):  # this filter may be refused, or ignored
                page = await anext(self._list(tickers=",".join(chunk)))
                found |= {market.id: market for market in page if market.id in chunk}
        for ticker in wanted:
            if ticker not in found and (market := await self._market(ticker)):
                found[ticker] = market
        return {market.id: market for market in await self.with_titles(found.values())}

    async def at_link(self, link: SplitResult) -> LinkedEvent:
        """The event that a page shows. That of a market's page holds no other market."""
        parts, query = path_parts(link), parse_qs(link.query)
        if len(parts) < 2 or parts[0] not in ("markets", "events"):
            raise self._not_a_market()
        chosen = query.get("marketTicker") or query.get("op_market_ticker")
        ticker = (chosen[0] if chosen else parts[-1]).upper()
        event = None if chosen else await self._event(ticker)
        if not event and (market := await self._market(ticker)):
            event = event_of(*await self.with_titles([market]))
        if not event and not chosen and len(parts) <= 3:
            event = await self._only_event(parts[1].upper())
        if not event:
            raise self._unknown(ticker)
        return LinkedEvent(await self._event_with_fees(event))

    async def _only_event(self, series: str) -> Event | None:
        """The event that a series' page shows: its open one, if it has just one."""
        markets = [m async for page in self._list(series_ticker=series, status="open") for m in page]
        tickers = sorted({market.event_slug for market in markets if market.event_slug})
        if len(tickers) > 1:
            raise InputError(
                f"This Kalshi series has {len(tickers)} open events: paste the link of one, such as\n"
                + one_line(f"{_SITE}/{series}/{tickers[0]}".lower())
            )
        return await self._event(tickers[0]) if tickers else None

    async def _event(self, ticker: str) -> Event | None:
        reply = await self._get_object("/events", ticker, with_nested_markets=True)
        self._details["events", ticker] = reply
        return parse_event(reply) if isinstance(reply.get("event"), dict) else None

    async def _market(self, ticker: str) -> Market | None:
        for folder in ("/markets", "/historical/markets"):  # old settled markets move
            reply = await self._get_object(folder, ticker)
            item = reply.get("market", reply)
            if isinstance(item, dict) and item.get("ticker") == ticker:
                return parse_market(item)
        return None

    async def _list(self, **filters: Any) -> AsyncIterator[list[Market]]:
        async for page in self._pages("/markets", "markets", limit=_PAGE_SIZE, **filters):
            yield [parse_market(item) for item in page]


def parse_event(reply: Item) -> Event:
    """Parse the reply about an event. Its markets are inside it, or beside it."""
    item = mapping(reply.get("event"))
    ticker = text(item.get("event_ticker"))
    listed = map(parse_market, items(item.get("markets") or reply.get("markets"), "ticker"))
    title, exclusive = _title_of(item), item.get("mutually_exclusive") is True
    markets = tuple(market if market.event_title else _titled(market, title) for market in listed)
    return Event(platform=PLATFORM, id=ticker, slug=ticker, title=title, exclusive=exclusive, markets=markets)


def parse_market(item: Item) -> Market:
    ticker, title = text(item.get("ticker")), text(item.get("title"))
    label = text(item.get("yes_sub_title")) or text(item.get("subtitle"))
    rules = (text(item.get(name)) for name in ("rules_primary", "rules_secondary", "early_close_condition"))
    bid, ask = probability(item.get("yes_bid_dollars")), probability(item.get("yes_ask_dollars"))
    status = _STATUSES.get(text(item.get("status")), "closed")
    # `close_time` leaves room for a postponement: days for a game, and years for a final.
    times = ("close_time", "expected_expiration_time", "occurrence_datetime", "fee_waiver_expiration_time")
    close, expected, occurs, free_until = (clock.parse_time(item.get(name)) for name in times)
    rule = text(item.get("rules_primary"))
    is_game = _GAME.search(f"{ticker} {title[:300]} {rule[:600]}")
    day, starts_at = _scheduled(rule) if is_game else (None, None)
    untitled = f"Will Kalshi's market {ticker} resolve Yes? {one_line(rule, 600)}".strip()
    fee_rate = 0.0 if free_until and free_until > clock.now() else None
    return Market(
        platform=PLATFORM,
        id=ticker,
        question=_question(title, label) if title else untitled,
        url=f"{_SITE}/{ticker.partition('-')[0]}/{ticker}".lower(),
        label=label,
        rules="\n\n".join(filter(None, rules)),
        price=_price(bid or 0.0, ask or 1.0, probability(item.get("last_price_dollars"))),
        status=status,
        book=book_of(bid, ask, fee_rate) if status == "open" else None,
        resolution=_resolution(item),
        liquidity=number(item.get("open_interest_fp")) or 0.0,
        opens_at=clock.parse_time(item.get("open_time")),
        closes_at=min(filter(None, (close, expected)), default=None),
        doubted_close=close if close and expected and expected < close else None,
        starts_at=starts_at,
        game_day=game_day(day, close, expected, occurs) if is_game and not starts_at else None,
        event_slug=text(item.get("event_ticker")) or None,
        event_title=title,
    )


def _scheduled(rule: str) -> tuple[datetime | None, datetime | None]:
    """The day of a game and its start, as far as the rule gives them. No field does."""
    with suppress(ValueError):
        if found := _SCHEDULED.search(rule):
            day = clock.start_of(parse_day(found["day"]))
            if not found["zone"]:
                return day, None
            hour = int(found["hour"]) % 12 + (12 if found["half"] == "P" else 0)
            zone = ZoneInfo(_ZONES.get(found["zone"], "UTC"))
            return day, clock.in_utc(day.replace(hour=hour, minute=int(found["minute"] or 0), tzinfo=zone))
    return None, None


def _price(bid: float, ask: float, last: float | None) -> float | None:
    """The middle of a tight book, else the last trade held within the book. A last trade of zero means none."""
    if round(ask - bid, 6) <= _MAX_SPREAD:
        return round((bid + ask) / 2, 6)
    return min(max(last, bid), ask) if last else None


def _resolution(item: Item) -> MarketResult:
    status, result = text(item.get("status")), text(item.get("result"))
    if status not in ("settled", "finalized"):
        is_open = _STATUSES.get(status) == "open"
        return MarketResult(reason="still open" if is_open else f"{status or 'closed'}, but not settled yet")
    at = clock.parse_time(item.get("settlement_ts") or item.get("close_time"))
    if result in ("yes", "no"):
        return yes_or_no(result == "yes", at)
    if result in ("scalar", "void"):
        return MarketResult(outcome="void", reason="settled as neither Yes nor No", at=at)
    return MarketResult(reason="settled, but its result cannot be read")


def _fee_rate(event: Item, series: Item) -> float | None:
    """The event's terms outrank its series', so the fee is unknown if the event could not be read."""
    own = number(event.get("fee_multiplier_override"))
    multiplier = number(series.get("fee_multiplier")) if own is None else own
    kind = text(event.get("fee_type_override")) or text(series.get("fee_type")) or "quadratic"
    if not event or multiplier is None or not kind.startswith("quadratic"):
        return None
    return probability(round(_FEE_RATE * multiplier, 10))


def _title_of(event: Item) -> str:
    title = text(event.get("title"))
    return title and _joined(title, text(event.get("sub_title")))


def _titled(market: Market, title: str) -> Market:
    update = {"question": _question(title, market.label), "event_title": title}
    return market.model_copy(update=update) if title else market


def _question(title: str, label: str) -> str:
    """The title with its label. "Miami vs Boston Winner?" holds the label, yet does not say which side is Yes."""
    if title.startswith("Will ") or label in ("", title):
        return _joined(title, label)
    return f"{title} ({label})"


def _joined(title: str, detail: str) -> str:
    said = not detail or re.search(rf"(?<!\w){re.escape(detail)}(?!\w)", title, re.IGNORECASE)
    return title if said else f"{title} ({detail})"
