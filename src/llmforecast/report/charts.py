"""The geometry of small charts, which `templates/parts.html` draws.

Places are percentages of the plot, so a chart stretches to any width while its text keeps its size.
"""

from __future__ import annotations

import math
import sys
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from llmforecast.common.text import one_line
from llmforecast.core.claims import Claim, label_of
from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import LAST_DAY, show, value_of
from llmforecast.core.run import RunHead

if TYPE_CHECKING:  # so that a chart loads no scipy
    from llmforecast.stats.bootstrap import Interval

_BLOCKS, _PLAIN_BLOCKS = " ▁▂▃▄▅▆▇█", "    ..:|#"
_SPIKE = 3  # times the height of its neighbours
_LONG_TAIL = 40  # a range of this many quarters of the middle half
_UNEVEN = "on an axis that shortens the tails"
_SUFFIXES = ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k"))
_ROWS, _COLUMNS, _POINTS = 3, 60, 160
_MAX_LINES = 6
_PHONE_CHARS = 32  # of labels along an axis


class Tick(NamedTuple):
    at: float
    label: str


class Dot(NamedTuple):
    """A point on a chart. `whisker` holds the two ends of an upright interval."""

    x: float
    y: float
    tip: str = ""
    radius: float = 3.5
    whisker: tuple[float, float] | None = None


@dataclass(frozen=True)
class ChartSeries:
    """A line, dots or both. `style` holds its CSS classes. One with a `name` is in the legend."""

    name: str
    style: str
    line: Sequence[tuple[float, float]] = ()
    dots: Sequence[Dot] = ()


@dataclass(frozen=True)
class Chart:
    """A chart's axes and series. `description` stands in for the picture in a screen reader."""

    description: str
    x_name: str
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    series: Sequence[ChartSeries]


@dataclass(frozen=True)
class Scale:
    """A linear axis, which places `start` at 0 and `end` at 100. An upright one starts at its top."""

    start: float
    end: float

    def __call__(self, value: float) -> float:
        if self.start == self.end:
            return 50.0
        return round(100 * min(max((value - self.start) / (self.end - self.start), 0.0), 1.0), 2)

    def ticks(self, values: Iterable[float], form: str) -> list[Tick]:
        return [Tick(self(value), format(value, form)) for value in values]


QUARTERS = (0, 0.25, 0.5, 0.75, 1)


def round_values(low: float, high: float, max_count: int = 5, min_step: float = 1e-4) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten from `low` to `high`, in at most `max_count` steps."""
    rough = max((high - low) / max_count, min_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [round(n * step, 10) for n in range(first, last + 1)]


def axis_labels(values: Sequence[float]) -> list[str]:
    """Labels that are short enough for a phone, as "1.6M" is for 1,600,000."""
    largest = max(map(abs, values), default=0)
    unit, suffix = next(((n, s) for n, s in _SUFFIXES if largest >= max(n, 10_000)), (1, ""))
    return [f"{value / unit:z,.10f}".rstrip("0").rstrip(".") + (suffix if value else "") for value in values]


def range_styles(intervals: Sequence[Interval | None], mark: float = 0.0) -> list[str]:
    """The style of a `.range` bar for each interval that is given, on one scale with a line at `mark`."""
    ends = [
        mark,
        *(end for each in intervals if each for end in (each.low, each.mean, each.high) if end is not None),
    ]
    margin = (max(ends) - min(ends)) / 25
    scale = Scale(min(ends) - margin, max(ends) + margin)

    def style(found: Interval) -> str:
        places = {"low": found.low, "at": found.mean, "high": found.high, "mark": mark}
        return "; ".join(
            f"--{name}: {scale(found.mean if at is None else at)}%" for name, at in places.items()
        )

    return [style(each) if each else "" for each in intervals]


def _edges(found: Distribution, bins: int, *also: float) -> list[float]:
    """Bins over all but 2% of the weight that is not on never.

    They are even, and hold whole numbers whole. But where a long tail would squeeze the middle half of the weight into
    a few of them, they widen with their distance from the median.
    """
    if not found.knots:
        return []
    low, high = found.bulk
    low, high = min(low, *also, high), max(high, *also, low)
    first, median, third = (found.point(level * (1 - found.never)) for level in (0.25, 0.5, 0.75))
    if 0 < (unit := (third - first) / 4) < (high - low) / _LONG_TAIL and not (
        found.integer and high - low < bins
    ):
        start, end = math.asinh((low - median) / unit), math.asinh((high - median) / unit)
        return [median + unit * math.sinh(start + (end - start) * n / bins) for n in range(bins + 1)]
    if found.integer:
        step = math.ceil((high - low + 1) / bins)
        return [low - 0.5 + n * step for n in range(math.ceil((high - low + 1) / step) + 1)]
    margin = (high - low or abs(low) or 1.0) / bins
    return [low - margin + (high - low + 2 * margin) * n / bins for n in range(bins + 1)]


def _is_even(edges: Sequence[float]) -> bool:
    widths = [b - a for a, b in pairwise(edges)]
    return max(widths) < 2 * min(widths)


def _place(edges: Sequence[float], value: float) -> float:
    """Where a value lies across the bins, from 0 to 100."""
    n = min(max(bisect_right(edges, value) - 1, 0), len(edges) - 2)
    return Scale(0, len(edges) - 1)(n + Scale(edges[n], edges[n + 1])(value) / 100)


def _spikes(heights: Sequence[float]) -> list[int]:
    """The bins that would flatten all the others, as an exact value with much weight does."""
    padded, total = [0.0, *heights, 0.0], sum(heights)
    tall = [
        n for n, h in enumerate(heights) if h > max(_SPIKE * padded[n], _SPIKE * padded[n + 2], total / 10)
    ]
    return tall if sum(heights[n] for n in tall) < 0.98 * total else []


def _top(heights: Sequence[float]) -> float:
    """The height at which a plot is cut off: that of the tallest bin, unless it is a spike."""
    spikes = _spikes(heights)
    return min(max(heights), 2 * _SPIKE * max(h for n, h in enumerate(heights) if n not in spikes))


def _spike_labels(found: Distribution, edges: Sequence[float]) -> list[tuple[float, str]]:
    """The place of each spike, and its weight in words, since its height is cut off."""
    labels = []
    for n in _spikes(found.masses(edges)):
        below, above = found.smooth(edges[n]), found.smooth(edges[n + 1])
        at = found.point((below + above) / 2)
        labels.append((at, f"{above - below:.0%} at {show(found.value(at), found.span or None)}"))
    return labels


def text_plot(found: Distribution) -> str:
    """The density in block characters, over the values at its ends and in its middle."""
    edges = _edges(found, _COLUMNS)
    if not edges or not (top := _top(heights := found.masses(edges))):
        return ""
    blocks = _BLOCKS if "utf" in (getattr(sys.stdout, "encoding", None) or "utf").lower() else _PLAIN_BLOCKS
    wide = _COLUMNS // len(heights)
    least = sum(heights) / 1000  # a bin with this much is never blank
    eighths = [max(round(8 * _ROWS * h / top), int(h > least)) for h in heights for _ in range(wide)]
    rows = ["".join(blocks[min(max(n - 8 * row, 0), 8)] for n in eighths) for row in reversed(range(_ROWS))]
    inset, halfway = 0.5 * found.integer, (edges[len(edges) // 2] + edges[(len(edges) - 1) // 2]) / 2
    lowest = edges[0] + inset if found.min is None else max(edges[0] + inset, found.min)
    highest = edges[-1] - inset if found.max is None else min(edges[-1] - inset, found.max)
    first, middle, last = (show(found.value(x), found.span or None) for x in (lowest, halfway, highest))
    room = len(eighths) - len(first) - len(last)
    is_exact = not found.integer or edges[-1] - edges[0] > _COLUMNS or found.is_date or halfway % 1 == 0
    centred = middle.center(room) if is_exact else " " * room
    notes = [words for _, words in _spike_labels(found, edges)]
    spikes = "; ".join(notes if _is_even(edges) else [*notes, _UNEVEN])
    return "\n".join([*map(str.rstrip, rows), first + centred + last, spikes]).rstrip()


def density_chart(claim: Claim, trials: Sequence[tuple[str, str, Distribution]], unit: str) -> Chart | None:
    """The pool's density, with that of each trial (its name, style and distribution) and the outcome."""
    if not (found := claim.final_distribution):
        return None
    outcomes = [value_of(y) for y in [claim.outcome] if y is not None and y not in ("void", "never")]
    if not (edges := _edges(found, _POINTS, *outcomes)):
        return None
    lines = [("Forecast", "ink pool", found), *((name, f"{style} thin", own) for name, style, own in trials)]
    if claim.distribution and claim.is_calibrated:
        lines.append(("Uncalibrated", "guide dotted", claim.distribution))
    heights = [own.masses(edges) for _, _, own in lines]
    top = min(max(map(max, heights)), _top(heights[0]) * (1 if _spikes(heights[0]) else 2.5))
    x, y = partial(_place, edges), Scale(1.05 * top, 0)
    inset = 0.0 if found.integer and len(edges) < _POINTS / 4 else 0.5  # steps, for a few whole numbers
    places = [
        (x(a + t * (b - a)), n)
        for n, (a, b) in enumerate(pairwise(edges))
        for t in sorted({inset, 1 - inset})
    ]
    series = [
        ChartSeries(name, style, [(at, y(own[n])) for at, n in places])
        for (name, style, _), own in zip(lines, heights, strict=True)
    ]
    series += [
        ChartSeries(text, "ink", dots=[Dot(x(at), 0, text)]) for at, text in _spike_labels(found, edges)
    ]
    series += [ChartSeries("Outcome", "guide dashed", [(x(at), 0), (x(at), 100)]) for at in outcomes]
    description = f"The density of the forecast. Its median and 90% interval are {found.brief()}."
    name = unit if _is_even(edges) else f"{unit}, {_UNEVEN}".lstrip(", ")
    return Chart(description, name, _ticks(found, edges), [Tick(100, "")], series)


def _ticks(found: Distribution, edges: Sequence[float]) -> list[Tick]:
    low, high = edges[0], edges[-1]
    spaced = [edges[round(share * (len(edges) - 1))] for share in (0.1, 0.3, 0.5, 0.7, 0.9)]
    if found.is_date:
        days = sorted({min(max(round(day), 1), LAST_DAY) for day in spaced[::2]})
        return [Tick(_place(edges, day), str(date.fromordinal(day))) for day in days]
    if _is_even(edges):
        values = round_values(low, high, 6, 1 if found.integer else (high - low) / 100)
    else:  # each is rounded as far as its neighbours allow
        values = [
            round(at, -math.floor(math.log10(min(abs(at - b) for b in spaced if b != at) / 2)))
            for at in spaced
        ]
    labels = axis_labels(values)
    step = 1 + (sum(map(len, labels)) > _PHONE_CHARS)
    return [Tick(_place(edges, at), label) for at, label in zip(values, labels, strict=True)][::step]


def _points_of(history: Sequence[RunHead], key: str, level: int = 50) -> list[tuple[RunHead, float]]:
    """Each run's chance for a claim, or its percentile at `level`. A date that never comes has no point."""
    points = []
    for run in history:
        if claim := run.main_claims_by_label.get(key):
            found = claim.final_distribution
            value = value_of(found.at(level)) if found else claim.final_probability or 0.0
            if not (found and found.is_date and value > LAST_DAY):
                points.append((run, value))
    return points


def history_chart(history: Sequence[RunHead]) -> Chart | None:
    """The forecast by date: each target's chance, or a quantity's median and 90% interval."""
    latest = history[-1]
    claims, found = latest.main_claims_by_label, latest.main_claims[0].final_distribution
    if found and len(claims) == 1:
        levels = {"Median": 50, "5th percentile": 5, "95th percentile": 95}
        lines = {name: _points_of(history, "", level) for name, level in levels.items()}
    else:
        keys = sorted(claims, key=lambda key: -(claims[key].final_probability or 0))[:_MAX_LINES]
        lines = {one_line(label_of(claims[key]) or "Forecast", 40): _points_of(history, key) for key in keys}
    if not found and (prices := [(run, run.market_price) for run in history if run.market_price is not None]):
        lines["Price"] = prices
    values = [value for line in lines.values() for _, value in line]
    if len(history) < 2 or not values:
        return None
    x = Scale(history[0].created_at.timestamp(), latest.created_at.timestamp())
    y, ticks = Scale(1, 0), Scale(1, 0).ticks(QUARTERS, ".0%")
    if found:
        margin = (max(values) - min(values) or 1.0) / 20
        y = Scale(max(values) + margin, min(values) - margin)
        marks = round_values(min(values), max(values), 5, margin)
        ticks = [
            Tick(y(at), str(date.fromordinal(max(round(at), 1))) if found.is_date else label)
            for at, label in zip(marks, axis_labels(marks), strict=True)
        ]
    series = []
    for n, (name, line) in enumerate(lines.items(), 1):
        dots = [Dot(x(r.created_at.timestamp()), y(at), f"{r.date}: {r.short_answer}") for r, at in line]
        is_guide = name == "Price" or name.endswith("th percentile")
        style = "guide dashed" if is_guide else f"c{n}"
        series.append(ChartSeries(name, style, [dot[:2] for dot in dots], () if is_guide else dots))
    days = [Tick(x(run.created_at.timestamp()), f"{run.date:%d %b}") for run in (history[0], latest)]
    return Chart(f"The forecast from {history[0].date} to {latest.date}.", "", days, ticks, series)
