"""A time series, its calendar, and the reasons why there may be none."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

from llmforecast.core.errors import ServiceError

Frequency = Literal[
    "daily", "weekly", "biweekly", "monthly", "quarterly", "semiannual", "annual", "irregular"
]

DAY = timedelta(days=1)
DAYS: dict[Frequency, int] = {"daily": 1, "weekly": 7, "biweekly": 14}
MONTHS: dict[Frequency, int] = {"monthly": 1, "quarterly": 3, "semiannual": 6, "annual": 12}


class NoSeriesError(ServiceError):
    """The source works, but has no such series, or no values in it."""


class NoVintageError(NoSeriesError):
    """The series cannot be had as it stood on a past day."""


class SourceDownError(ServiceError):
    """The source does not answer, or refuses every call."""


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
        """Divide a price quoted on `since` by this to compare it with `values`."""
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
    """By the usual gap between the newest dates."""
    gaps = [(later - earlier).days for earlier, later in pairwise(dates[-60:])]
    usual = median(gaps) if gaps else 0
    lengths = DAYS | {name: 30.4 * months for name, months in MONTHS.items()}
    return next((name for name, days in lengths.items() if abs(usual - days) <= days / 10), "irregular")
