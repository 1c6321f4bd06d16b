"""The sources of time series: FRED, DBnomics and Yahoo."""

import logging
import math
import re
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError
from llmforecast.common.text import count, decode, one_line, redact
from llmforecast.net.http import LIBRARY_USER_AGENT, HttpResponse
from llmforecast.net.values import array, epoch_time, field, number, objects, parse_day, text
from llmforecast.settings.env import find_key
from llmforecast.sources.series import (
    DAY,
    DAYS,
    MAY_HOLD_TODAY,
    Frequency,
    NoSeriesError,
    Series,
    SeriesSource,
    Split,
    infer_frequency,
)

KEY = "FRED_API_KEY"
_PROBE_SERIES = "GDP"
_MAX_PAGES = 20
Rows = dict[date, float | None]
# Days from the end of a period until its value is taken to be public. They err on the late side.
PUBLICATION_LAGS: dict[Frequency, int] = {
    "daily": 2,
    "weekly": 14,
    "biweekly": 14,
    "monthly": 60,
    "quarterly": 120,
    "semiannual": 180,
    "annual": 365,
    "irregular": 365,
}
_FREQUENCIES: dict[str, Frequency] = {name: name for name in PUBLICATION_LAGS}
_FREQUENCIES["bi-annual"] = "semiannual"
_CODE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@$-]{0,199}")  # no `+` or `*`, which match many series
_HISTORY = timedelta(days=30 * 365)


class Fred(SeriesSource):
    prefix, name, domain, example = "fred", "FRED", "stlouisfed.org", "fred:DGS10"
    origins = {
        "FRED": "https://fred.stlouisfed.org",
        "ALFRED": "https://alfred.stlouisfed.org",
        "FRED_API": "https://api.stlouisfed.org",
    }
    headers = {"User-Agent": LIBRARY_USER_AGENT}  # the chart downloads are reported to stall on a bare name
    remedies = dict.fromkeys(("FRED", "ALFRED"), f"set {KEY} (it is free) to use its API, ")

    def checked_id(self, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_]{1,64}", name):
            raise self._malformed(name)
        return name.upper()

    def id_in_link(self, path: list[str], query: dict[str, str]) -> str:
        match path:
            case ["series" | "data", name] | ["fred2", "series", name]:
                return name.removesuffix(".txt")
        return query.get("id") or query.get("seid") or query.get("series_id") or ""

    async def fetch(self, series_id: str, as_of: date | None = None) -> Series:
        if as_of is None:
            return await self._download(series_id, None)
        try:
            # A vintage has no hour. The day before is also never later than FRED's own today, in Chicago.
            series = await self._download(series_id, as_of - DAY)
        except ServiceError:
            if as_of < clock.today():
                raise
            series = replace(await self._download(series_id, None), caveats=(MAY_HOLD_TODAY,))
        kept = sum(day < as_of for day in series.dates)
        return replace(series, dates=series.dates[:kept], values=series.values[:kept], as_of=as_of)

    async def _download(self, series_id: str, vintage: date | None) -> Series:
        metadata = None
        if find_key(KEY) is None:
            rows = await self._from_chart(series_id, vintage)
        else:
            rows = await self._from_api(series_id, vintage)
            with suppress(ServiceError):  # the values are of use without their title
                metadata = field(await self._api("", "seriess", series_id, vintage), "seriess", 0)
        present = {day: value for day, value in sorted(rows.items()) if value is not None}
        frequency = infer_frequency(sorted(rows))
        return Series(
            reference=f"fred:{series_id}",
            title=text(field(metadata, "title")) or series_id,
            url=f"https://fred.stlouisfed.org/series/{series_id}",
            frequency=frequency,
            dates=tuple(present),
            values=tuple(present.values()),
            units=text(field(metadata, "units")),
            dated_by_end=frequency in DAYS,  # FRED's weeks go by their last day
        )

    async def _from_chart(self, series_id: str, vintage: date | None) -> Rows:
        service = "ALFRED" if vintage else "FRED"  # fredgraph.csv ignores a vintage without saying so
        path = f"/graph/{service.lower()}graph.csv"
        params = {"id": series_id} | ({"vintage_date": vintage.isoformat()} if vintage else {})

        async def read(answer: HttpResponse) -> Rows:
            if answer.status not in (200, 400, 404):
                raise answer.fault()
            table = parse_csv(answer.body) if answer.status == 200 else None
            if table is None:
                # An unknown id and an outage can both give a web page. A known id tells them apart.
                if answer.status == 200:
                    probe = await self._send(service, path, {"id": _PROBE_SERIES})
                    if parse_csv(probe.body) is None:
                        raise self._unreadable()
                raise self._no_vintage(series_id, vintage) if vintage else self._unknown(series_id)
            column, rows = table
            if vintage and column.upper() != f"{series_id}_{vintage:%Y%m%d}":
                raise self._no_vintage(series_id, vintage)
            if not vintage and column.upper() != series_id:
                raise self._unknown(series_id)
            return rows

        return await self._get(service, path, params, read)

    async def _from_api(self, series_id: str, vintage: date | None) -> Rows:
        found: list[Any] = []
        for _ in range(_MAX_PAGES):
            reply = await self._api("/observations", "observations", series_id, vintage, offset=len(found))
            found += reply["observations"]
            if not reply["observations"] or len(found) >= (number(reply.get("count")) or 0):
                rows = parse_observations(found, vintage)
                if vintage and found and not rows:
                    raise self._no_vintage(series_id, vintage)
                return rows
        raise ServiceError(f"FRED's values of {series_id} did not end within {_MAX_PAGES} pages.")

    async def _api(self, path: str, list_key: str, series_id: str, vintage: date | None, **more: int) -> Any:
        logging.getLogger("httpx2").addFilter(_hide_keys)
        params = {"series_id": series_id, "api_key": find_key(KEY), "file_type": "json", **more}
        if vintage:
            params |= dict.fromkeys(("realtime_start", "realtime_end"), vintage.isoformat())

        async def read(answer: HttpResponse) -> Any:
            detail = redact(text(field(answer.json_or_none(), "error_message")))
            if answer.status == 400 and "api_key" in detail:
                raise ServiceError(f"FRED refused the key: correct {KEY}, or unset it to do without one.")
            if answer.status == 400 and vintage and "does not exist in ALFRED" in detail:
                raise self._no_vintage(series_id, vintage)
            if answer.status == 400 and "does not exist" in detail:
                raise self._unknown(series_id)
            if answer.status != 200:
                raise answer.fault(one_line(detail))
            if not isinstance(field(reply := answer.json(), list_key), list):
                raise self._unreadable()
            return reply

        return await self._get("FRED_API", f"/fred/series{path}", params, read)

    def _no_vintage(self, series_id: str, vintage: date) -> NoSeriesError:
        return NoSeriesError(
            f"FRED has no series {series_id!r} as it stood on {vintage}, and later values would leak: "
            "check the id."
        )


def _hide_keys(record: logging.LogRecord) -> bool:
    """A log filter that redacts keys. The HTTP client logs each address, and FRED's holds the key."""
    record.msg, record.args = redact(record.getMessage()), None
    return True


def parse_csv(body: bytes) -> tuple[str, Rows] | None:
    """The name of the value column and the rows, or None if this is no table of one series."""
    lines = [[cell.strip(' "') for cell in line.split(",")] for line in decode(body).splitlines() if line]
    if not lines or any(len(cells) != 2 for cells in lines) or not re.fullmatch(r"\w+", lines[0][1]):
        return None
    rows = {parse_day(day): number(value) for day, value in lines[1:]}
    return None if None in rows else (lines[0][1], {day: value for day, value in rows.items() if day})


def parse_observations(observations: list[Any], vintage: date | None) -> Rows:
    """The value of each date. Of a date's revisions it takes the one in force on `vintage`, or with None the newest."""
    rows: Rows = {}
    for row in sorted(observations, key=lambda row: text(field(row, "realtime_start"))):
        day, first, last = (parse_day(field(row, key)) for key in ("date", "realtime_start", "realtime_end"))
        if day and (vintage is None or (first and last and first <= vintage <= last)):
            rows[day] = number(field(row, "value"))
    return rows


class DBnomics(SeriesSource):
    prefix, name, domain = "dbnomics", "DBnomics", "db.nomics.world"
    example = "dbnomics:meteofrance/TEMPERATURE/celsius.07630.D"
    origins = {"DBNOMICS": "https://api.db.nomics.world"}

    def checked_id(self, name: str) -> str:
        parts = name.split("/") if "/" in name else name.split("_", 2)  # ForecastBench writes `_` for `/`
        if len(parts) != 3 or not all(map(_CODE.fullmatch, parts)):
            raise self._malformed(name)
        return "/".join(parts)

    def id_in_link(self, path: list[str], query: dict[str, str]) -> str:
        parts = path[2:] if path[:2] == ["v22", "series"] else path
        return "/".join(parts) if len(parts) == 3 else ""

    async def fetch(self, series_id: str, as_of: date | None = None) -> Series:
        async def read(answer: HttpResponse) -> Series:
            if answer.status in (400, 404):
                raise self._unknown(series_id) if answer.json_or_none() else self._unreadable()
            docs = field(answer.json(), "series", "docs")
            if not isinstance(docs, list):
                raise self._unreadable()
            code = series_id.rpartition("/")[2]
            doc = next((doc for doc in docs if field(doc, "series_code") == code), None)
            if doc is None:
                raise self._unknown(series_id)
            series = parse_doc(doc, series_id, as_of)
            if series is None:
                raise self._unreadable()
            return series

        params = {"observations": "true", "metadata": "false"}
        return await self._get("DBNOMICS", f"/v22/series/{quote(series_id)}", params, read)


def parse_doc(doc: object, series_id: str, as_of: date | None) -> Series | None:
    """A series of the periods that were over and published. None if dates and values do not pair up."""
    days, values = array(field(doc, "period_start_day")), array(field(doc, "value"))
    if len(days) != len(values):
        return None
    rows = {day: number(value) for day, value in zip(map(parse_day, days), values, strict=True) if day}
    frequency = _FREQUENCIES.get(text(field(doc, "@frequency"))) or infer_frequency(sorted(rows))
    names = (text(field(doc, key)) for key in ("dataset_name", "series_name"))
    series = Series(
        reference=f"dbnomics:{series_id}",
        title=": ".join(filter(None, names)) or series_id,
        url=f"https://db.nomics.world/{quote(series_id)}",
        frequency=frequency,
        dates=(),
        values=(),
        as_of=as_of,
    )
    lag, caveats = _lag(frequency, as_of, field(doc, "indexed_at"))
    kept = {
        day: value
        for day, value in sorted(rows.items())
        if value is not None and ((as_of or clock.today()) - series.period_end(day)).days > lag
    }
    return replace(series, dates=tuple(kept), values=tuple(kept.values()), caveats=caveats)


def _lag(frequency: Frequency, as_of: date | None, indexed_at: object) -> tuple[int, tuple[str, ...]]:
    """The publication lag to assume, in days, and the caveats that go with it."""
    indexed = clock.parse_time(indexed_at)
    if as_of is None or (indexed and indexed < clock.start_of(as_of)):
        return 0, ()  # unchanged since before that day, so this is its vintage
    if as_of >= clock.today():
        return 0, (MAY_HOLD_TODAY,)
    lag = PUBLICATION_LAGS[frequency]
    return lag, (
        "DBnomics keeps no old vintages: values may include later revisions, and each is assumed "
        f"to have been published {count(lag, 'day')} after its period ended.",
    )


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
                raise self._unknown(series_id)
            if answer.status == 404:
                raise self._unreadable()
            series = parse_chart(field(answer.json(), "chart", "result", 0), series_id, as_of)
            if series is None:
                raise self._unreadable()
            return series

        return await self._get("YAHOO", f"/v8/finance/chart/{quote(series_id, safe='')}", params, read)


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
