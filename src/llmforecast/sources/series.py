"""Time series and their calendars, and the sources that they are fetched from: FRED, DBnomics and Yahoo."""

import logging
import math
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta, tzinfo
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any, ClassVar, Literal, NamedTuple
from urllib.parse import quote, unquote
from zoneinfo import ZoneInfo

from llmforecast.common import clock
from llmforecast.common.errors import InputError, ServiceError, TransientError
from llmforecast.common.text import count, decode, one_line, redact
from llmforecast.net.http import LIBRARY_USER_AGENT, HttpResponse, send, unreadable
from llmforecast.net.retry import pacer_for, with_retries
from llmforecast.net.services import Connected, service_origin
from llmforecast.net.values import array, epoch_time, field, number, objects, parse_day, text
from llmforecast.settings.env import find_key

Frequency = Literal[
    "daily", "weekly", "biweekly", "monthly", "quarterly", "semiannual", "annual", "irregular"
]

DAY = timedelta(days=1)
DAYS: dict[Frequency, int] = {"daily": 1, "weekly": 7, "biweekly": 14}
MONTHS: dict[Frequency, int] = {"monthly": 1, "quarterly": 3, "semiannual": 6, "annual": 12}

COOLDOWN = timedelta(minutes=5)
MAY_HOLD_TODAY = "These are the current values, and may include a release made earlier today."
_MAX_ATTEMPTS = 3
KEY = "FRED_API_KEY"
_PROBE_SERIES = "GDP"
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
_HISTORY = timedelta(days=30 * 365)


class NoSeriesError(ServiceError):
    """The source works, but has no such series, or no values in it."""


class Split(NamedTuple):
    """From `day` on, one old share is `ratio` new ones."""

    day: date
    ratio: float


@dataclass(frozen=True)
class Series:
    """Values by date, oldest first, without the missing ones.

    A value is dated by the start of its period, or by its end with `dated_by_end`. `as_of` is None for
    the latest, revised values. Prices are all in the shares that follow the last of `splits`.
    """

    reference: str
    title: str
    url: str
    frequency: Frequency
    dates: tuple[date, ...]
    values: tuple[float, ...]
    units: str = ""
    dated_by_end: bool = False
    splits: tuple[Split, ...] = ()
    as_of: date | None = None
    caveats: tuple[str, ...] = ()

    @property
    def weekdays_only(self) -> bool:
        """Whether a daily series skips weekends. FRED's bond indices do, except at the end of a month."""
        recent = self.dates[-100:]
        return self.frequency == "daily" and sum(day.weekday() > 4 for day in recent) < len(recent) / 10

    def period_end(self, day: date) -> date:
        """The last day that the value dated `day` covers."""
        return day if self.dated_by_end else next_period(day, self.frequency) - DAY

    def value_on(self, day: date) -> float | None:
        """The newest value dated `day` or earlier."""
        position = bisect_right(self.dates, day)
        return self.values[position - 1] if position else None

    def is_settled(self, day: date) -> bool:
        """Whether `value_on(day)` can change only by a revision, and not by a value that is still to come."""
        if not self.dates or day < self.dates[0]:
            return False
        following = next_period(self.dates[-1], self.frequency)
        while self.weekdays_only and following.weekday() > 4:
            following += DAY
        return day < following

    def split_factor(self, since: date) -> float:
        """The product of the later splits. Divide a price quoted on `since` by it to compare it with `values`."""
        return math.prod(split.ratio for split in self.splits if split.day > since)


def next_period(start: date, frequency: Frequency) -> date:
    """The day on which the period after the one that holds `start` begins."""
    if start.year == date.max.year:
        return date.max
    if frequency not in MONTHS:
        return start + DAY * DAYS.get(frequency, 1)
    year, month = divmod(start.year * 12 + start.month - 1 + MONTHS[frequency], 12)
    return date(year, month + 1, 1)


def infer_frequency(dates: Sequence[date]) -> Frequency:
    """The frequency that fits the usual gap between the newest dates."""
    gaps = [(later - earlier).days for earlier, later in pairwise(dates[-60:])]
    usual = median(gaps) if gaps else 0
    lengths = DAYS | {name: 30.4 * months for name, months in MONTHS.items()}
    return next((name for name, days in lengths.items() if abs(usual - days) <= days / 10), "irregular")


class SeriesSource(Connected, ABC):
    """One source of series. Use it with `async with`. Once found down, it is left alone for `COOLDOWN`."""

    prefix: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    name: ClassVar[str]
    id_pattern: ClassVar[str]
    link_pattern: ClassVar[str]  # a page's address from its domain on, with the id as its group
    example: ClassVar[str]
    origins: ClassVar[dict[str, str]]  # by service
    seconds_between_calls: ClassVar[float] = 0.5
    headers: ClassVar[dict[str, str]] = {}
    remedies: ClassVar[dict[str, str]] = {}  # by service, another way on when it is down

    def __init__(self) -> None:
        self._outages: dict[str, tuple[datetime, str]] = {}

    def id_in(self, reference: str) -> str | None:
        """The id that a reference or a page's address gives, or None if that is not of this source."""
        prefix, _, name = reference.partition(":")
        if prefix.strip().lower() not in (self.prefix, *self.aliases):
            link = re.match(rf"\s*(?:https?://)?(?:[\w-]+\.)*{self.link_pattern}", reference, re.IGNORECASE)
            if not link:
                return None
            name = unquote(link[1])
        if not re.fullmatch(self.id_pattern, series_id := self._spelled(name.strip())):
            raise InputError(f"{one_line(name, 80)!r} is not a {self.name} id: write it like {self.example}.")
        return series_id

    def _spelled(self, name: str) -> str:
        """An id in its usual spelling."""
        return name.upper()

    def _service(self, as_of: date | None) -> str:
        """Which of `origins` serves that day's values."""
        return self.prefix.upper()

    @abstractmethod
    async def _download(self, service: str, series_id: str, as_of: date | None) -> Series:
        """Make one attempt at `fetch`."""

    async def fetch(self, series_id: str, as_of: date | None = None) -> Series:
        """Fetch a series as known at 00:00 UTC of a day that has begun, or with None as it stands now."""
        service = self._service(as_of)

        def check() -> None:
            if service in self._outages and clock.now() < self._outages[service][0]:
                raise ServiceError(self._outages[service][1])

        attempt = partial(self._download, service, series_id, as_of)
        pacer = pacer_for(service, self.seconds_between_calls)
        try:
            return await with_retries(attempt, pacer, at_most=_MAX_ATTEMPTS, check=check)
        except TransientError as error:
            remedy = f"{self.remedies.get(service, '')}try again later"
            message = f"{self.name} is down or unavailable: {remedy}. {error}"
            cooldown = max(COOLDOWN, timedelta(seconds=min(error.retry_after or 0, 86_400)))
            self._outages[service] = clock.now() + cooldown, message
            raise ServiceError(message) from None

    async def _get(self, service: str, path: str, **params: Any) -> HttpResponse:
        url = service_origin(service, self.origins[service]) + path
        answer = await send(self.http, self.name, "GET", url, params=params, headers=self.headers, seconds=20)
        if answer.status in (401, 403):  # these services take anyone's call, so this is an outage too
            raise TransientError(str(answer.fault()))
        return answer

    def _unknown(self, series_id: str, vintage: date | None = None) -> NoSeriesError:
        when = f" as it stood on {vintage}, and later values would leak" if vintage else ""
        return NoSeriesError(
            f"{self.name} has no series {series_id!r}{when}: check the id, as in {self.example}."
        )


class Fred(SeriesSource):
    prefix, name, example = "fred", "FRED", "fred:DGS10"
    id_pattern = r"[A-Z0-9_]{1,64}"
    link_pattern = r"stlouisfed\.org/(?:(?:fred2/)?series/|data/|.*[?&](?:id|seid|series_id)=)([^/?&#.]+)"
    origins = {
        "FRED": "https://fred.stlouisfed.org",
        "ALFRED": "https://alfred.stlouisfed.org",
        "FRED_API": "https://api.stlouisfed.org",
    }
    headers = {"User-Agent": LIBRARY_USER_AGENT}  # the chart downloads are reported to stall on a bare name
    remedies = dict.fromkeys(("FRED", "ALFRED"), f"set {KEY} (it is free) to use its API, ")

    def _service(self, as_of: date | None) -> str:
        # fredgraph.csv ignores a vintage without saying so.
        return "FRED_API" if find_key(KEY) else "ALFRED" if as_of else "FRED"

    async def fetch(self, series_id: str, as_of: date | None = None) -> Series:
        if as_of is None:
            return await super().fetch(series_id)
        try:
            # A vintage has no hour. The day before is also never later than FRED's own today, in Chicago.
            series = await super().fetch(series_id, as_of - DAY)
        except ServiceError:
            if as_of < clock.today():
                raise
            series = replace(await super().fetch(series_id), caveats=(MAY_HOLD_TODAY,))
        kept = sum(day < as_of for day in series.dates)
        return replace(series, dates=series.dates[:kept], values=series.values[:kept], as_of=as_of)

    async def _download(self, service: str, series_id: str, as_of: date | None) -> Series:
        metadata = None
        if service == "FRED_API":
            rows = await self._from_api(series_id, as_of)
            await pacer_for(service).turn()
            with suppress(ServiceError):  # the values are of use without their title
                metadata = field((await self._api("", series_id, as_of)).json(), "seriess", 0)
        else:
            rows = await self._from_chart(service, series_id, as_of)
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

    async def _from_chart(self, service: str, series_id: str, vintage: date | None) -> Rows:
        path = f"/graph/{service.lower()}graph.csv"
        dated = {"vintage_date": vintage.isoformat()} if vintage else {}
        answer = await self._get(service, path, id=series_id, **dated)
        if answer.status not in (200, 400, 404):
            raise answer.fault()
        table = parse_csv(answer.body) if answer.status == 200 else None
        if table and table[0].upper() == (f"{series_id}_{vintage:%Y%m%d}" if vintage else series_id):
            return table[1]
        # An unknown id and an outage can both give a web page. A known id tells them apart.
        is_page = answer.status == 200 and table is None
        if is_page and parse_csv((await self._get(service, path, id=_PROBE_SERIES)).body) is None:
            raise unreadable(self.name)
        raise self._unknown(series_id, vintage)

    async def _from_api(self, series_id: str, vintage: date | None) -> Rows:
        answer = await self._api("/observations", series_id, vintage)
        found = answer.list_at("observations")
        # A page holds 100,000 values, which is 270 years of days.
        if len(found) < (number(answer.data.get("count")) or 0):
            raise ServiceError(f"FRED sent only some of the values of {series_id}.")
        rows = parse_observations(found, vintage)
        if vintage and found and not rows:
            raise self._unknown(series_id, vintage)
        return rows

    async def _api(self, path: str, series_id: str, vintage: date | None) -> HttpResponse:
        logging.getLogger("httpx2").addFilter(_hide_keys)
        params = {"series_id": series_id, "api_key": find_key(KEY), "file_type": "json"}
        if vintage:
            params |= dict.fromkeys(("realtime_start", "realtime_end"), vintage.isoformat())
        answer = await self._get("FRED_API", f"/fred/series{path}", **params)
        if answer.status == 400 and answer.says("api_key"):
            raise ServiceError(f"FRED refused the key: correct {KEY}, or unset it to do without one.")
        if answer.status == 400 and answer.says("does not exist"):
            raise self._unknown(series_id, vintage)
        return answer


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
    prefix, name = "dbnomics", "DBnomics"
    id_pattern = "/".join([r"[A-Za-z0-9_][A-Za-z0-9_.:@$-]{0,199}"] * 3)  # no `+` or `*`, which match many
    link_pattern = r"db\.nomics\.world/(?:v22/series/)?([^/?#]+/[^/?#]+/[^/?#]+)"
    example = "dbnomics:meteofrance/TEMPERATURE/celsius.07630.D"
    origins = {"DBNOMICS": "https://api.db.nomics.world"}

    def _spelled(self, name: str) -> str:
        return name if "/" in name else name.replace("_", "/", 2)  # ForecastBench writes `_` for `/`

    async def _download(self, service: str, series_id: str, as_of: date | None) -> Series:
        answer = await self._get(
            service, f"/v22/series/{quote(series_id)}", observations=True, metadata=False
        )
        if answer.status in (400, 404):
            raise self._unknown(series_id) if answer.data else unreadable(self.name)
        for doc in answer.list_at("series", "docs"):
            if field(doc, "series_code") == series_id.rpartition("/")[2]:
                return parse_doc(doc, series_id, as_of)
        raise self._unknown(series_id)


def parse_doc(doc: object, series_id: str, as_of: date | None) -> Series:
    """A series of the periods that were over and published."""
    days, values = array(field(doc, "period_start_day")), array(field(doc, "value"))
    if len(days) != len(values):
        raise unreadable(DBnomics.name)
    rows = {day: number(value) for day, value in zip(map(parse_day, days), values, strict=True) if day}
    frequency = _FREQUENCIES.get(text(field(doc, "@frequency"))) or infer_frequency(sorted(rows))
    names = (text(field(doc, key)) for key in ("dataset_name", "series_name"))
    lag, caveats = _lag(frequency, as_of, field(doc, "indexed_at"))
    kept = {
        day: value
        for day, value in sorted(rows.items())
        if value is not None and ((as_of or clock.today()) - next_period(day, frequency)).days >= lag
    }
    return Series(
        reference=f"dbnomics:{series_id}",
        title=": ".join(filter(None, names)) or series_id,
        url=f"https://db.nomics.world/{quote(series_id)}",
        frequency=frequency,
        dates=tuple(kept),
        values=tuple(kept.values()),
        as_of=as_of,
        caveats=caveats,
    )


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
    prefix, name, example = "yahoo", "Yahoo Finance", "yahoo:AAPL"
    id_pattern = r"\^?[A-Z0-9][A-Z0-9.=&_-]{0,39}"
    link_pattern = r"finance\.yahoo\.com/(?:quote|chart)/([^/?#]+)"
    aliases = ("yfinance",)
    origins = {"YAHOO": "https://query2.finance.yahoo.com"}

    async def _download(self, service: str, series_id: str, as_of: date | None) -> Series:
        cutoff = clock.start_of(as_of) if as_of else clock.now()
        params = {
            "period1": max(0, int(cutoff.timestamp() - _HISTORY.total_seconds())),
            # Up to now even for a past day: every later split has rescaled the prices, and must be undone.
            "period2": int(clock.now().timestamp()),
            "interval": "1d",
            "events": "div|split",
        }
        answer = await self._get(service, f"/v8/finance/chart/{quote(series_id, safe='')}", **params)
        refusal = field(answer.data, "chart", "error", "code")
        if refusal == "Not Found" or (refusal and answer.status in (400, 404)):
            raise self._unknown(series_id)
        if answer.status == 404:
            raise unreadable(self.name)
        return parse_chart(field(answer.json(), "chart", "result", 0), series_id, as_of)


def parse_chart(chart: object, symbol: str, as_of: date | None) -> Series:
    """The closes of the sessions that had ended, in the shares of that time."""
    meta = field(chart, "meta")
    stamps = array(field(chart, "timestamp"))
    closes = array(field(chart, "indicators", "quote", 0, "close"))
    try:
        zone = ZoneInfo(text(field(meta, "exchangeTimezoneName")))
    except (KeyError, ValueError, OSError):
        raise unreadable(Yahoo.name) from None
    if len(stamps) != len(closes):
        raise unreadable(Yahoo.name)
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


def _splits(events: object, zone: tzinfo) -> list[Split]:
    found = []
    for event in objects(events):
        moment = epoch_time(field(event, "date"), zone=zone)
        new, old = (number(field(event, key)) or 0.0 for key in ("numerator", "denominator"))
        if moment and new > 0 and old > 0:
            found.append(Split(moment.date(), new / old))
    return sorted(found)
