"""Kalshi. A market's id is its ticker, and its open interest stands in for liquidity."""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, parse_qs

from llmforecast.core import clock
from llmforecast.core.errors import InputError
from llmforecast.core.text import one_line
from llmforecast.net.values import Item, items, number, probability, text
from llmforecast.sources.base import InvalidRequestError, LinkedEvent, MarketSource, chunks, path_parts
from llmforecast.sources.market import (
    Event,
    Market,
    MarketResult,
    Status,
    event_of,
    most_liquid_first,
    yes_no_prices,
    yes_or_no,
)

PLATFORM = "kalshi"
_SITE = "https://kalshi.com/markets"
_PAGE_SIZE, _TICKER_BATCH_SIZE = 1000, 100
_MAX_SPREAD = 0.1  # beyond it, the middle of the book is no estimate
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

    async def open_markets(self, limit: int, *, min_liquidity: float = 0.0) -> list[Market]:
        """The most liquid live markets. Kalshi cannot sort, so this reads every open market."""
        best: list[Market] = []
        async for page in self._list(status="open", mve_filter="exclude"):
            live = [market for market in page if market.is_live and market.liquidity >= min_liquidity]
            best = most_liquid_first(best + live)[:limit]
        return best

    async def lookup(self, ids: Iterable[str]) -> dict[str, Market]:
        wanted = list(dict.fromkeys(ids))
        found: dict[str, Market] = {}
        for chunk in chunks(wanted, _TICKER_BATCH_SIZE):
            with suppress(InvalidRequestError):  # this filter may be refused, or ignored
                async for page in self._list(tickers=",".join(chunk)):
                    found |= {market.id: market for market in page if market.id in chunk}
                    if any(market.id not in chunk for market in page):
                        break
        for ticker in wanted:
            if ticker not in found and (market := await self._market(ticker)):
                found[ticker] = market
        return found

    async def at_link(self, link: SplitResult) -> LinkedEvent:
        parts, query = path_parts(link), parse_qs(link.query)
        if len(parts) < 2 or parts[0] not in ("markets", "events"):
            raise self._not_a_market()
        chosen = query.get("marketTicker") or query.get("op_market_ticker")
        ticker = (chosen[0] if chosen else parts[-1]).upper()
        if not chosen and (event := await self._event(ticker)):
            return LinkedEvent(event)
        if market := await self._market(ticker):
            return LinkedEvent(event_of(market), market)
        if chosen or len(parts) > 3:
            raise self._unknown(ticker)
        return LinkedEvent(await self._only_event(parts[1].upper()))

    async def _only_event(self, series: str) -> Event:
        """The event that a series' page shows: its open one, if it has just one."""
        markets = [m async for page in self._list(series_ticker=series, status="open") for m in page]
        tickers = sorted({market.event_slug for market in markets if market.event_slug})
        if len(tickers) > 1:
            raise InputError(
                f"This Kalshi series has {len(tickers)} open events: paste the link of one, such as\n"
                + one_line(f"{_SITE}/{series}/{tickers[0]}".lower())
            )
        if tickers and (event := await self._event(tickers[0])):
            return event
        raise self._unknown(series)

    async def _event(self, ticker: str) -> Event | None:
        reply = await self._get_object("/events", ticker, with_nested_markets=True) or {}
        item = reply.get("event")
        return parse_event(item, reply.get("markets")) if isinstance(item, dict) else None

    async def _market(self, ticker: str) -> Market | None:
        for folder in ("/markets", "/historical/markets"):  # old settled markets move
            reply = await self._get_object(folder, ticker) or {}
            item = reply.get("market", reply)
            if isinstance(item, dict) and item.get("ticker") == ticker:
                return parse_market(item)
        return None

    async def _list(self, **filters: Any) -> AsyncIterator[list[Market]]:
        params = filters | {"limit": _PAGE_SIZE}
        async for page in self._pages(
            "/markets", params, list_key="markets", cursor=("cursor", "cursor"), key="ticker"
        ):
            yield [parse_market(item) for item in page]


def parse_event(item: Item, beside: object = None) -> Event:
    """Parse an event. Its markets are inside it, or `beside` it in the reply."""
    ticker = text(item.get("event_ticker"))
    markets = tuple(map(parse_market, items(item.get("markets") or beside, "ticker")))
    return Event(
        platform=PLATFORM,
        id=ticker,
        slug=ticker,
        title=_joined(text(item.get("title")), text(item.get("sub_title"))),
        url=_link(ticker),
        end_date=max((market.closes_at for market in markets if market.closes_at), default=None),
        liquidity=sum(market.liquidity for market in markets),
        volume=sum(market.volume for market in markets),
        exclusive=item.get("mutually_exclusive") is True,
        markets=markets,
    )


def parse_market(item: Item) -> Market:
    ticker, title = text(item.get("ticker")), text(item.get("title"))
    label = text(item.get("yes_sub_title")) or text(item.get("subtitle"))
    rules = (text(item.get(name)) for name in ("rules_primary", "rules_secondary", "early_close_condition"))
    price = _price(item)
    return Market(
        platform=PLATFORM,
        id=ticker,
        question=_question(title, label),
        url=_link(ticker),
        slug=ticker,
        label=label,
        rules="\n\n".join(filter(None, rules)),
        outcome_prices=yes_no_prices(price),
        price=price,
        status=_STATUSES.get(text(item.get("status")), "closed"),
        resolution=_resolution(item),
        liquidity=number(item.get("open_interest_fp")) or 0.0,
        volume=number(item.get("volume_fp")) or 0.0,
        opens_at=clock.parse_time(item.get("open_time")),
        closes_at=clock.parse_time(item.get("close_time")),
        event_slug=text(item.get("event_ticker")) or None,
        event_title=title,
    )


def _price(item: Item) -> float | None:
    """The middle of a tight book, else the last trade held within the book. Zero means there is none."""
    bid = probability(item.get("yes_bid_dollars")) or 0.0
    ask = probability(item.get("yes_ask_dollars")) or 1.0
    if round(ask - bid, 6) <= _MAX_SPREAD:
        return round((bid + ask) / 2, 6)
    last = probability(item.get("last_price_dollars"))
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


def _question(title: str, label: str) -> str:
    """The title with its label. "Miami vs Boston Winner?" holds the label, yet does not say which side is Yes."""
    if title.startswith("Will ") or label in ("", title):
        return _joined(title, label)
    return f"{title} ({label})"


def _joined(title: str, detail: str) -> str:
    said = not detail or re.search(rf"(?<!\w){re.escape(detail)}(?!\w)", title, re.IGNORECASE)
    return title if said else f"{title} ({detail})"


def _link(ticker: str) -> str:
    return f"{_SITE}/{ticker.partition('-')[0]}/{ticker}".lower()
