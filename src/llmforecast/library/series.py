"""Time series as known on a day, their chances of being above a level, and a summary for a prompt."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.text import count, one_line, percent
from llmforecast.net.services import Connected
from llmforecast.sources.series import (
    DAYS,
    MONTHS,
    DBnomics,
    Fred,
    NoSeriesError,
    Series,
    SeriesSource,
    Yahoo,
)
from llmforecast.stats.scores import Floats
from llmforecast.stats.series_models import EXPLANATIONS, MIN_VALUES, YEARS, choose

MAX_SERIES = 128  # of about 8,000 values each, where daily
CACHE_TTL = timedelta(hours=1)
_Key = tuple[str, str, date | None]
_PERCENTILES = (5, 10, 25, 50, 75, 90, 95)
_YEAR = 365.2425
_MAX_HOLIDAY_DAYS = 5


class SeriesCache(Connected):
    """Fetches each series once, however many trials ask for it."""

    def __init__(self) -> None:
        self._sources = (Fred(), Yahoo(), DBnomics())
        self._cache: dict[_Key, tuple[datetime, Series | str]] = {}  # the latest used is last
        self._locks: defaultdict[_Key, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, reference: str, as_of: date | None) -> Series:
        """What was known at 00:00 UTC of `as_of`. With None, or a day still to come, that is all known so far."""
        source, series_id = self.locate(reference)
        if as_of and as_of > clock.today():
            as_of = None
        key = source.prefix, series_id, as_of
        async with self._locks[key]:
            entry = self._cache.pop(key, None)
            if entry is None or clock.now() - entry[0] >= CACHE_TTL:
                entry = clock.now(), await _fetch(source, series_id, as_of)
            self._cache[key] = entry
        if len(self._cache) > MAX_SERIES:
            del self._cache[next(iter(self._cache))]
        _, found = entry
        if isinstance(found, str):
            raise NoSeriesError(found)
        return found

    def locate(self, reference: str) -> tuple[SeriesSource, str]:
        """The source and id that a reference or a page's address names. Raises InputError otherwise."""
        for source in self._sources:
            if series_id := source.id_in(reference):
                return source, series_id
        raise InputError(
            f"{one_line(reference, 80)!r} names no series: "
            "write fred:DGS10, yahoo:AAPL, dbnomics:PROVIDER/DATASET/CODE, or the address of its page."
        )


async def _fetch(source: SeriesSource, series_id: str, as_of: date | None) -> Series | str:
    """The series, or why there is none."""
    try:
        async with source:
            series = await source.fetch(series_id, as_of)
    except NoSeriesError as error:
        return str(error)
    when = f" known on {as_of}" if as_of else ""
    return series if series.values else f"{source.name} has no values of {series_id!r}{when}."


@dataclass(frozen=True)
class Outlook:
    """For each day, the chance of being strictly above `level`, or with None above the value on `start`.

    A probability is None where the series' past is too short to say.
    """

    days: tuple[date, ...]
    probabilities: tuple[float | None, ...]
    level: float | None
    start: date
    model: str
    explanation: str


def chances_above(series: Series, days: Sequence[date], level: float | None, *, start: date) -> Outlook:
    """Each day's chance of topping `level`. Its value is the newest dated that day or earlier, whenever published."""
    if level is not None and not math.isfinite(level):
        raise InputError(f"A level must be a finite number, not {level}.")
    model = choose(_resampled(series), _per_year(series)) if len(series.values) >= MIN_VALUES else None
    if model is None:
        why = f"too little data: a model needs {MIN_VALUES} values"
        return Outlook(tuple(days), (None,) * len(days), level, start, "none", why)
    first, *steps = _steps(series, [start, *days]).tolist()
    if level is not None:
        chances = [model.above(step, level) for step in steps]
    else:
        chances = [model.rises(first, step) if step >= first else None for step in steps]
    why = f"{EXPLANATIONS[model.name]} ({len(model.rest) / model.per_year:.1f} years of {series.frequency} data)"
    return Outlook(tuple(days), tuple(chances), level, start, model.name, why)


def percentiles_on(series: Series, days: Sequence[date]) -> dict[date, dict[int, float]]:
    """The model's percentiles of each day's value, as far out as the series' past can say."""
    model = choose(_resampled(series), _per_year(series)) if len(series.values) >= MIN_VALUES else None
    found = {}
    for day, step in zip(days, _steps(series, days).tolist(), strict=True):
        values = {p: model.quantile(step, p / 100) for p in _PERCENTILES} if model and step > 0 else {}
        found[day] = {p: value for p, value in values.items() if value is not None}
    return found


def describe_percentiles(found: dict[date, dict[int, float]]) -> str:
    lines = [
        f"{day}: " + (", ".join(f"{p}th {value:.7g}" for p, value in values.items()) or "none can be given")
        for day, values in found.items()
    ]
    return f"Its percentiles, in the series' own unit: {'; '.join(lines)}."


def _per_year(series: Series) -> float:
    if series.frequency in MONTHS:
        return 12 / MONTHS[series.frequency]
    return _YEAR * 5 / 7 if series.weekdays_only else _YEAR / DAYS.get(series.frequency, 1)


def _steps(series: Series, days: Sequence[date]) -> NDArray[np.int_]:
    """How many periods after the last value each day falls."""
    last = series.dates[-1]
    if series.frequency in MONTHS:
        months = ((day.year - last.year) * 12 + day.month - last.month for day in days)
        return np.array([month // MONTHS[series.frequency] for month in months])
    numbers = np.array([day.toordinal() - 1 for day in (*days, last)])  # day 0 is a Monday
    if series.weekdays_only:
        numbers = numbers // 7 * 5 + np.minimum(numbers % 7, 4)
    steps: NDArray[np.int_] = (numbers[:-1] - numbers[-1]) // DAYS.get(series.frequency, 1)
    return steps


def _resampled(series: Series) -> Floats:
    """One value for each period. A holiday repeats the value before it, and a longer gap is NaN."""
    steps = _steps(series, series.dates)
    wanted = np.arange(max(steps[0], -round(YEARS * _per_year(series))), 1)
    newest = np.searchsorted(steps, wanted, side="right") - 1
    max_gap = math.inf if series.frequency == "irregular" else _MAX_HOLIDAY_DAYS * series.weekdays_only
    return np.where(wanted - steps[newest] <= max_gap, np.array(series.values)[newest], np.nan)


def describe(series: Series, outlook: Outlook | None = None) -> str:
    """A series in a few lines for a prompt. The title and units are outside text."""
    facts = ", ".join(filter(None, (series.reference, series.frequency, one_line(series.units, 60))))
    known = f", as known on {series.as_of}" if series.as_of else ""
    lines = [f"{one_line(series.title)} ({facts}){known}."]
    lines += _history(series) if series.values else ["It has no values."]
    lines += [f"Caveat: {caveat}" for caveat in series.caveats]
    if outlook and outlook.days:
        level = f"its value on {outlook.start}" if outlook.level is None else _formatted(outlook.level)
        chances = (
            f"{day}: {'too little data' if chance is None else percent(round(chance, 2))}"
            for day, chance in zip(outlook.days, outlook.probabilities, strict=True)
        )
        lines.append(f"Chance of being strictly above {level}: {'; '.join(chances)}.")
        lines.append(f"Model: {outlook.model}, from {outlook.explanation}. It knows no news.")
    return "\n".join(lines)


def _history(series: Series) -> list[str]:
    last, values = series.dates[-1], series.values
    age = ((series.as_of or clock.today()) - series.period_end(last)).days
    newest = (
        f"{day}: {_formatted(value)}" for day, value in zip(series.dates[-6:], values[-6:], strict=True)
    )
    lines = [f"Latest of {count(len(values), 'value')} since {series.dates[0]}: {'; '.join(newest)}."]
    period = 31 * MONTHS[series.frequency] if series.frequency in MONTHS else DAYS.get(series.frequency, 31)
    if age > 3 * period + 7:
        lines.append(f"Stale: the last period ended {count(age, 'day')} ago. The series may have stopped.")
    earlier = [
        f"{label} {_formatted(value)}"
        for label, days in (("a month", 28), ("three months", 89), ("a year", 365), ("five years", 1826))
        if days > 2 * period and (last - series.dates[0]).days >= days
        if (value := series.value_on(last - timedelta(days))) is not None
    ]
    if earlier:
        lines.append(f"Before the last value by {', '.join(earlier)}.")
    year = [value for day, value in zip(series.dates, values, strict=True) if (last - day).days < 365]
    if len(year) > 6:
        lines.append(f"Range of its last year: {_formatted(min(year))} to {_formatted(max(year))}.")
    same = next((n for n, value in enumerate(reversed(values)) if value != values[-1]), len(values))
    if same > 3:
        lines.append(f"Unchanged since {series.dates[-same]}.")
    recent = (split for split in series.splits if (last - split.day).days < 365)
    return lines + [f"Split {split.ratio:g} for 1 on {split.day}." for split in recent]


def _formatted(value: float) -> str:
    return f"{value:.10g}"
