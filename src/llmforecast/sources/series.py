"""A time series, its calendar, and what every source of series offers."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import pairwise
from statistics import median
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from llmforecast.common import clock
from llmforecast.common.errors import InputError, ServiceError, TransientError
from llmforecast.common.text import one_line
from llmforecast.net.http import HttpResponse, send
from llmforecast.net.retry import pacer_for, with_retries
from llmforecast.net.services import Connected, service_origin

Frequency = Literal[
    "daily", "weekly", "biweekly", "monthly", "quarterly", "semiannual", "annual", "irregular"
]

DAY = timedelta(days=1)
DAYS: dict[Frequency, int] = {"daily": 1, "weekly": 7, "biweekly": 14}
MONTHS: dict[Frequency, int] = {"monthly": 1, "quarterly": 3, "semiannual": 6, "annual": 12}
T = TypeVar("T")

COOLDOWN = timedelta(minutes=5)
MAY_HOLD_TODAY = "These are the current values, and may include a release made earlier today."
_MAX_ATTEMPTS = 3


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
    domain: ClassVar[str]
    example: ClassVar[str]
    origins: ClassVar[dict[str, str]]
    seconds_between_calls: ClassVar[float] = 0.5
    headers: ClassVar[dict[str, str]] = {}
    remedies: ClassVar[dict[str, str]] = {}  # by service, another way on when it is down

    def __init__(self) -> None:
        self._outages: dict[str, tuple[datetime, str]] = {}

    @abstractmethod
    def checked_id(self, name: str) -> str:
        """The id in its usual spelling. Raises InputError for what cannot be one."""

    @abstractmethod
    def id_in_link(self, path: list[str], query: dict[str, str]) -> str:
        """The id that a page of the source's site shows, or an empty string."""

    @abstractmethod
    async def fetch(self, series_id: str, as_of: date | None = None) -> Series:
        """Fetch a `checked_id` as known at 00:00 UTC of a day that has begun, or with None as it stands now."""

    async def _get(
        self, service: str, path: str, params: dict[str, Any], read: Callable[[HttpResponse], Awaitable[T]]
    ) -> T:
        """A GET with pacing and retries. `read` raises TransientError for a reply that is worth asking for again."""

        def check() -> None:
            if service in self._outages and clock.now() < self._outages[service][0]:
                raise ServiceError(self._outages[service][1])

        async def attempt() -> T:
            answer = await self._send(service, path, params)
            if answer.status in (401, 403):
                raise TransientError(str(answer.fault()))
            return await read(answer)

        pacer = pacer_for(service, self.seconds_between_calls)
        try:
            return await with_retries(attempt, pacer, at_most=_MAX_ATTEMPTS, check=check)
        except TransientError as error:
            remedy = f"{self.remedies.get(service, '')}try again later"
            message = f"{self.name} is down or unavailable: {remedy}. {error}"
            cooldown = max(COOLDOWN, timedelta(seconds=min(error.retry_after or 0, 86_400)))
            self._outages[service] = clock.now() + cooldown, message
            raise ServiceError(message) from None

    async def _send(self, service: str, path: str, params: dict[str, Any]) -> HttpResponse:
        url = service_origin(service, self.origins[service]) + path
        return await send(self.http, self.name, "GET", url, params=params, headers=self.headers, seconds=20)

    def _unreadable(self) -> TransientError:
        return TransientError("It answered with something other than a series.")

    def _unknown(self, series_id: str) -> NoSeriesError:
        return NoSeriesError(f"{self.name} has no series {series_id!r}: check the id, as in {self.example}.")

    def _malformed(self, name: str) -> InputError:
        return InputError(f"{one_line(name, 80)!r} is not a {self.name} id: write it like {self.example}.")
