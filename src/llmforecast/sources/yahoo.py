"""Daily closing prices from Yahoo's chart service. Its `meta` block describes today, whatever was asked."""

import math
import re
from datetime import date, datetime, time, timedelta, tzinfo
from urllib.parse import quote
from zoneinfo import ZoneInfo

from llmforecast.common import clock
from llmforecast.net.http import HttpResponse
from llmforecast.net.values import array, epoch_time, field, number, objects, text
from llmforecast.sources.series import Series, SeriesSource, Split

_HISTORY = timedelta(days=30 * 365)


class Yahoo(SeriesSource):
    prefix, name, domain, example = "yahoo", "Yahoo Finance", "finance.yahoo.com", "yahoo:AAPL"
    aliases = ("yfinance",)
    origins = {"YAHOO": "https://query2.finance.yahoo.com"}

    def checked_id(self, name: str) -> str:
        if not re.fullmatch(r"\^?[A-Za-z0-9][A-Za-z0-9.=&_-]{0,39}", name):
            raise self._malformed(name)
        return name.upper()

    def id_in_link(self, path: list[str], query: dict[str, str]) -> str:
        return path[1] if len(path) > 1 and path[0] in ("quote", "chart") else ""

    async def fetch(self, series_id: str, as_of: date | None = None) -> Series:
        symbol = self.checked_id(series_id)
        cutoff = clock.start_of(as_of) if as_of else clock.now()
        params = {
            "period1": max(0, int(cutoff.timestamp() - _HISTORY.total_seconds())),
            # Up to now even for a past day: every later split has rescaled the prices, and must be undone.
            "period2": int(clock.now().timestamp()),
            "interval": "1d",
            "events": "div|split",
        }

        async def read(answer: HttpResponse) -> Series:
            refusal = field(answer.json_or_none(), "chart", "error", "code")
            if refusal == "Not Found" or (refusal and answer.status in (400, 404)):
                raise self._unknown(symbol)
            if answer.status == 404:
                raise self._unreadable()
            series = parse_chart(field(answer.json(), "chart", "result", 0), symbol, as_of)
            if series is None:
                raise self._unreadable()
            return series

        return await self._get("YAHOO", f"/v8/finance/chart/{quote(symbol, safe='')}", params, read)


def parse_chart(chart: object, symbol: str, as_of: date | None) -> Series | None:
    """The closes of the sessions that had ended, in the shares of that time. None if it is no chart."""
    meta = field(chart, "meta")
    stamps = array(field(chart, "timestamp"))
    closes = array(field(chart, "indicators", "quote", 0, "close"))
    zone = _zone(meta)
    if zone is None or len(stamps) != len(closes):
        return None
    cutoff = clock.start_of(as_of) if as_of else clock.now()
    ending = epoch_time(field(meta, "currentTradingPeriod", "regular", "end"), zone=zone)
    # A bar is stamped at the opening of trade, yet holds the close.
    closing = ending.time() if ending and ending.time() != time.min else time.max
    splits = _splits(field(chart, "events", "splits"), zone)
    later = [split for split in splits if as_of and split.day >= as_of]
    undo = math.prod(split.ratio for split in later)
    rows = {
        opened.date(): float(f"{price * undo:.7g}")  # the rest is the noise of 32-bit floats
        for stamp, close in zip(stamps, closes, strict=True)
        if (opened := epoch_time(stamp, zone=zone)) and (price := number(close)) is not None
        if datetime.combine(opened.date(), closing, zone) <= cutoff
        if as_of is None or opened.date() < as_of  # `closing` is today's, which may be a half day
    }
    # Even a name can give away a later merger, so a dated series takes no text from `meta`.
    about = None if as_of else meta
    return Series(
        reference=f"yahoo:{symbol}",
        title=text(field(about, "longName")) or text(field(about, "shortName")) or f"{symbol} closing price",
        url=f"https://finance.yahoo.com/quote/{quote(symbol, safe='')}",
        frequency="daily",
        dates=tuple(sorted(rows)),
        values=tuple(rows[day] for day in sorted(rows)),
        units=text(field(about, "currency")),
        splits=tuple(split for split in splits if split not in later),
        as_of=as_of,
        caveats=("Closes are adjusted for earlier splits, and not for dividends.",),
    )


def _zone(meta: object) -> tzinfo | None:
    try:
        return ZoneInfo(text(field(meta, "exchangeTimezoneName")))
    except (KeyError, ValueError, OSError):
        return None


def _splits(events: object, zone: tzinfo) -> list[Split]:
    found = []
    for event in objects(events):
        moment = epoch_time(field(event, "date"), zone=zone)
        new, old = (number(field(event, key)) or 0.0 for key in ("numerator", "denominator"))
        if moment and new > 0 and old > 0:
            found.append(Split(moment.date(), new / old))
    return sorted(found)
