"""The chance that a series will be above a level, from its own past alone.

Time is counted in steps of the series. Step 0 is the last value, and a missing value is NaN.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from llmforecast.stats.scores import Floats

MIN_VALUES = 12
MAX_CHANCE = 0.99
YEARS = 30  # of history, at most
SEASON_YEARS = 15  # fewer, because seasons and climates shift
_SEASONAL_F = 4.0
_NOISE = 2.0  # the squared t statistic that Akaike's criterion asks of a parameter
_SEASON_WIDTH = 1 / 12  # of a year, on either side

EXPLANATIONS = {
    "empirical changes": "past changes over as long a time, up and down alike, with ties counted",
    "drift": "past changes over as long a time, around the trend and momentum that its past supports",
    "seasonal changes": "the usual change between these times of year, plus past changes net of the season",
    "seasonal analogues": "this time of year in earlier years, plus what lasts of the latest departure from it",
}


@dataclass(frozen=True)
class SeriesModel:
    """A model fitted to one series.

    `rest` is the series, in logarithms with `logs`, less the seasonal curve that `season` describes.
    """

    name: str
    per_year: float
    values: Floats
    logs: bool
    season: Floats
    rest: Floats

    def above(self, step: int, level: float) -> float | None:
        """P(the value at `step` > level)."""
        if step <= 0:
            known = self._known(step)
            return None if known is None else _bounded(float(known > level))
        if self.logs and level <= 0:
            return MAX_CHANCE
        # Differences are taken first, so that a level equal to the last value is exactly a tie.
        gap = math.log(level / self.values[-1]) if self.logs else level - self.values[-1]
        return self._change_above(0, step, float(gap))

    def quantile(self, step: int, level: float) -> float | None:
        """The value that the one at `step` stays at or below with this chance. None for too few cases."""
        last = float(self.values[-1])
        reach = 4 * float(np.nanmax(self.values) - np.nanmin(self.values)) or 1.0
        low, high = last / 1000 if self.logs else last - reach, last + reach
        ends = self.above(step, low), self.above(step, high)
        if ends[0] is None or ends[1] is None or not ends[1] < 1 - level < ends[0]:
            return None
        for _ in range(26):
            middle = (low + high) / 2
            low, high = (middle, high) if (self.above(step, middle) or 0) > 1 - level else (low, middle)
        return last if low <= last <= high else high

    def rises(self, start: int, step: int) -> float | None:
        """P(the value at `step` > the value at `start`), where `start` is not after `step`."""
        if step == start:
            return _bounded(0.0)
        if start <= 0:
            known = self._known(start)
            return None if known is None else self.above(step, known)
        return self._change_above(start, step, 0.0)

    def _known(self, step: int) -> float | None:
        past = _drop_nan(self.values[: max(len(self.values) + step, 0)])
        return float(past[-1]) if past.size else None

    def _change_above(self, start: int, end: int, gap: float) -> float | None:
        if end >= len(self.rest):
            return None
        before, after = (
            _fourier_terms(np.array([start, end]), self.per_year, len(self.season) // 2) @ self.season
        )
        find = _by_analogues if self.name == "seasonal analogues" else _by_changes
        found = find(self.rest, start, end, gap - (after - before), self.per_year)
        if found is None:
            return None
        chance, cases = found
        return _bounded((cases * chance + 0.5) / (cases + 1))  # Jeffreys' prior, on independent cases


def choose(values: Floats, per_year: float) -> SeriesModel | None:
    """The model that suits a series whose last value is present, or None if it is too short."""
    values = values[-round(YEARS * per_year) :]
    if _drop_nan(values).size < MIN_VALUES:
        return None
    recent = values[-round(SEASON_YEARS * per_year) :]
    seasonal = _is_seasonal(recent, per_year)
    if seasonal:
        season = _fit_season(recent, per_year, waves=3)
        rest = _deseasoned(season, recent, per_year)
        rest -= np.nanmean(rest)
        if _autocorrelation(rest, round(per_year / 2)) < 0.5:
            return SeriesModel("seasonal analogues", per_year, values, False, season, rest)
    logs = _moves_in_proportion(values)
    scaled = np.log(values) if logs else values
    if seasonal:
        season = _fit_season(_detrended(scaled[-len(recent) :], per_year), per_year, waves=6)
        rest = _deseasoned(season, scaled, per_year)
        return SeriesModel("seasonal changes", per_year, values, logs, season, rest)
    span = max(1, min(round(per_year / 12), len(scaled) // 8))
    before, changes = _windows(scaled, 0, span, span)
    drifts = changes.size and any(_trend(before, changes, changes.size / span))
    name = "drift" if drifts else "empirical changes"
    return SeriesModel(name, per_year, values, logs, np.zeros(0), scaled)


def _by_changes(x: Floats, start: int, end: int, gap: float, per_year: float) -> tuple[float, float] | None:
    """The chance of a change above `gap`, from past changes, and the number of cases behind it.

    A longer time than the past can show is scaled up from a shorter one, as for a random walk.
    """
    longest = len(x) // 6
    span = min(end - start, longest)
    back = min(span, max(1, round(per_year)))
    before, changes = _windows(x, min(start, longest), span, back)
    if changes.size < MIN_VALUES / 2:
        return None
    stretch, cases = (end - start) / span, changes.size / span
    latest = float(x[-1] - _drop_nan(x[:-back])[-1])
    # A series that has stood still tends to go on so, and one that has moved to move again.
    ties, alike = changes == 0, (before == 0) == (latest == 0)
    tie = ((ties[alike].sum() / span + ties.mean()) / (alike.sum() / span + 1)) ** stretch
    moved = 0.5
    if not ties.all():
        before, changes = before[~ties], changes[~ties]
        moves = min(changes.size / span, int(np.count_nonzero(_drop_nan(np.diff(x)))))
        drift, momentum = _trend(before, changes, moves)
        expected = drift * stretch + momentum * (latest - before.mean())
        errors = changes - drift - momentum * (before - before.mean())
        errors *= math.sqrt(stretch * (1 + stretch / cases))  # the drift is uncertain too
        moved = _share_above(np.concatenate([errors, -errors]), gap - expected, moves)
    return float(tie * (gap < 0) + (1 - tie) * moved), _drop_nan(x).size / (end - start)


def _by_analogues(x: Floats, start: int, end: int, gap: float, per_year: float) -> tuple[float, float] | None:
    """As `_by_changes`, from this time of year in earlier years.

    `x` is the departure from the seasonal norm, which fades.
    """
    span = min(end - start, round(per_year / 2))  # by then the two ends are unrelated
    kept = _autocorrelation(x, span) if span == end - start else 0.0
    start_kept = _autocorrelation(x, start) if start < per_year / 2 else 0.0
    errors = x[span:] - kept * x[:-span]
    if start:  # the value at the start is unknown as well
        errors = errors - (1 - kept) * math.sqrt(1 - start_kept**2) * x[:-span]
    phase = (np.arange(1 - len(errors), 1) - end) / per_year
    errors = _drop_nan(errors[np.abs(phase - np.round(phase)) <= _SEASON_WIDTH + 1e-9])
    if errors.size < 2:
        return None
    cases = errors.size * (1 - _autocorrelation(x, 1)) / (1 + _autocorrelation(x, 1))
    errors = (errors - errors.mean()) * math.sqrt(1 + 1 / max(cases, 1))
    return _share_above(errors, gap - (kept - 1) * start_kept * x[-1], cases), max(cases, len(x) / per_year)


def _windows(x: Floats, wait: int, span: int, back: int) -> tuple[Floats, Floats]:
    """At each past moment, the change over the last `back` steps, and over `span` steps from `wait` on."""
    now = np.arange(back, len(x) - wait - span)
    before, changes = x[now] - x[now - back], x[now + wait + span] - x[now + wait]
    whole = ~np.isnan(before + changes)
    return before[whole], changes[whole]


def _trend(before: Floats, changes: Floats, cases: float) -> tuple[float, float]:
    """The mean change, and its slope on the change before, each shrunk by 1 - `_NOISE` / t²."""

    def trust(signal: float, noise: float) -> float:
        return max(0.0, 1 - _NOISE * noise / (signal * (cases - 1))) if signal > 0 and cases > 1 else 0.0

    mean, variance = float(changes.mean()), float(changes.var())
    slope = float(np.mean((before - before.mean()) * changes) / before.var()) if before.var() else 0.0
    slope = min(max(slope, -1.0), 1.0)
    explained = min(slope**2 * float(before.var()), variance)
    return mean * trust(mean**2, variance), slope * trust(explained, variance - explained)


def _share_above(errors: Floats, gap: float, cases: float) -> float:
    """The share of errors above `gap`, blended with a logistic curve that counts as `MIN_VALUES` cases."""
    spread = float(errors.std()) * math.sqrt(3) / math.pi
    smooth = 0.5 - 0.5 * math.tanh(gap / spread / 2) if spread else float(gap < 0)
    counted = float(np.mean(errors > gap) + np.mean(errors >= gap)) / 2
    return (cases * counted + MIN_VALUES * smooth) / (cases + MIN_VALUES)


def _is_seasonal(x: Floats, per_year: float) -> bool:
    """An F test of whether the change from one month's mean to the next depends on the month."""
    parts = min(12, round(per_year))
    if parts < 2 or len(x) < 2 * per_year:
        return False
    if per_year > 12 and np.mean(np.diff(x) == 0) > 0.5:
        return False  # a seasonal curve would hide its ties
    present = ~np.isnan(x)
    month = (np.arange(len(x)) * parts / per_year + 1e-9).astype(np.intp)[present]
    sizes = np.bincount(month)
    changes = np.diff(np.bincount(month, x[present]) / np.where(sizes, sizes, np.nan))
    groups = [_drop_nan(changes[part::parts]) for part in range(parts)]
    total = _drop_nan(changes)
    if min(map(len, groups)) < 1 or total.size < 1.5 * parts:
        return False
    within = sum(float(group.var()) * group.size for group in groups)
    between = float(total.var()) * total.size - within
    real = between > 1e-12 * float(total @ total)
    return real and between / (parts - 1) > _SEASONAL_F * within / (total.size - parts)


def _fourier_terms(steps: NDArray[np.int_], per_year: float, count: int) -> Floats:
    angles = np.outer(steps, np.arange(1, count + 1)) * (2 * math.pi / per_year)
    return np.hstack([np.cos(angles), np.sin(angles)])


def _fit_season(x: Floats, per_year: float, waves: int) -> Floats:
    present = ~np.isnan(x)
    terms = _fourier_terms(np.arange(1 - len(x), 1)[present], per_year, min(waves, int(per_year / 2)))
    fitted = np.linalg.lstsq(np.column_stack([terms, np.ones(len(terms))]), x[present], rcond=1e-6)[0]
    return np.asarray(fitted[:-1], dtype=np.float64)


def _deseasoned(season: Floats, x: Floats, per_year: float) -> Floats:
    return x - _fourier_terms(np.arange(1 - len(x), 1), per_year, len(season) // 2) @ season


def _detrended(x: Floats, per_year: float) -> Floats:
    """`x` less its mean over the year around each step, and NaN where that year is not whole."""
    year, steps, present = round(per_year), np.arange(len(x)), ~np.isnan(x)
    filled = np.interp(steps, steps[present], x[present])
    means = np.convolve(filled, np.full(year, 1 / year), "valid")
    trend: Floats = np.interp(steps, np.arange(len(means)) + (year - 1) / 2, means, np.nan, np.nan)
    return x - trend


def _autocorrelation(x: Floats, lag: int) -> float:
    """The autocorrelation of a centred series, kept between 0 and 1."""
    if lag == 0:
        return 1.0
    products, variance = _drop_nan(x[lag:] * x[:-lag]), float(np.nanmean(x * x))
    return min(max(float(products.mean()) / variance, 0.0), 1.0) if products.size and variance else 0.0


def _moves_in_proportion(x: Floats) -> bool:
    """Whether changes are more even in size as ratios than as differences."""
    x = _drop_nan(x)
    if x.min() <= 0 or x.min() == x.max():
        return False
    ratios, differences = np.abs(np.diff(np.log(x))), np.abs(np.diff(x))
    return bool(ratios.std() * differences.mean() < differences.std() * ratios.mean())


def _drop_nan(x: Floats) -> Floats:
    return x[~np.isnan(x)]


def _bounded(chance: float) -> float:
    return min(max(chance, round(1 - MAX_CHANCE, 9)), MAX_CHANCE)
