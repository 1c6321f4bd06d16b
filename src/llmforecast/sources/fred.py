"""FRED: through its API where there is a key, else through the chart downloads of FRED and ALFRED."""

import logging
import re
from dataclasses import replace
from datetime import date
from typing import Any

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError
from llmforecast.common.text import decode, one_line, redact
from llmforecast.net.http import LIBRARY_USER_AGENT, HttpResponse
from llmforecast.net.values import field, number, parse_day, text
from llmforecast.settings.env import find_key
from llmforecast.sources.series import (
    DAY,
    DAYS,
    MAY_HOLD_TODAY,
    NoSeriesError,
    NoVintageError,
    Series,
    SeriesSource,
    infer_frequency,
)

KEY = "FRED_API_KEY"
_PROBE_SERIES = "GDP"
_MAX_PAGES = 20
Rows = dict[date, float | None]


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
        series_id = self.checked_id(series_id)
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
        keyed = find_key(KEY) is not None
        rows = await (self._from_api if keyed else self._from_chart)(series_id, vintage)
        metadata = await self._metadata(series_id, vintage) if keyed else None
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

    async def _metadata(self, series_id: str, vintage: date | None) -> object:
        try:
            return field(await self._api("", "seriess", series_id, vintage), "seriess", 0)
        except ServiceError:
            return None  # the values are of use without their title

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
        return NoVintageError(
            f"FRED has no series {series_id!r} as it stood on {vintage}, and later values would leak: "
            "check the id, or go on without it."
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
