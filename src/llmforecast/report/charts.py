"""The geometry of small charts, which `templates/parts.html` draws.

Places are percentages of the plot, so a chart stretches to any width while its text keeps its size.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from llmforecast.core.claims import Claim
from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import LAST_DAY, show, value_of

if TYPE_CHECKING:  # so that a chart loads no scipy
    from llmforecast.stats.bootstrap import Interval

T = TypeVar("T")
_BLOCKS, _PLAIN_BLOCKS = " ▁▂▃▄▅▆▇█", "    ..:|#"
_ROWS, _COLUMNS, _POINTS = 3, 60, 160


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


def downsample(items: Sequence[T], max_count: int) -> list[T]:
    """At most `max_count` items at even distances, the first and the last among them."""
    if len(items) <= max_count:
        return list(items)
    return [items[round(n * (len(items) - 1) / (max_count - 1))] for n in range(max_count)]


def range_styles(gains: Sequence[Interval | None]) -> list[str]:
    """The style of a `.range` bar for each gain that is given, on one scale that marks 0."""
    ends = [
        0.0,
        *(end for gain in gains if gain for end in (gain.low, gain.mean, gain.high) if end is not None),
    ]
    margin = (max(ends) - min(ends)) / 25
    scale = Scale(min(ends) - margin, max(ends) + margin)

    def style(gain: Interval) -> str:
        places = {"low": gain.low, "at": gain.mean, "high": gain.high, "mark": 0}
        return "; ".join(
            f"--{name}: {scale(gain.mean if at is None else at)}%" for name, at in places.items()
        )

    return [style(gain) if gain else "" for gain in gains]


def _edges(found: Distribution, bins: int, *also: float) -> list[float]:
    """Even bins over nearly all the weight that is not on never. A bin holds whole numbers whole."""
    if not found.knots:
        return []
    low, high = (found.point(level * (1 - found.never)) for level in (0.01, 0.99))
    quartiles = [found.point(level * (1 - found.never)) for level in (0.25, 0.75)]
    if reach := 4 * (quartiles[1] - quartiles[0]):  # a long tail would flatten the rest
        low, high = max(low, quartiles[0] - reach), min(high, quartiles[1] + reach)
    low, high = min(low, *also, high), max(high, *also, low)
    if found.integer:
        step = math.ceil((high - low + 1) / bins)
        return [low - 0.5 + n * step for n in range(math.ceil((high - low + 1) / step) + 1)]
    margin = (high - low or abs(low) or 1.0) / bins
    return [low - margin + (high - low + 2 * margin) * n / bins for n in range(bins + 1)]


def text_plot(found: Distribution) -> str:
    """The density in block characters, over the values at its ends and in its middle."""
    edges = _edges(found, _COLUMNS)
    if not edges or not (top := max(heights := found.densities(edges))):
        return ""
    blocks = _BLOCKS if "utf" in (getattr(sys.stdout, "encoding", None) or "utf").lower() else _PLAIN_BLOCKS
    wide = _COLUMNS // len(heights)
    eighths = [round(8 * _ROWS * height / top) for height in heights for _ in range(wide)]
    rows = ["".join(blocks[min(max(n - 8 * row, 0), 8)] for n in eighths) for row in reversed(range(_ROWS))]
    inset = 0.5 * found.integer
    places = edges[0] + inset, (edges[0] + edges[-1]) / 2, edges[-1] - inset
    first, middle, last = (show(found.value(x), found.span or None) for x in places)
    room = len(eighths) - len(first) - len(last)
    centred = middle.center(room) if not found.integer or found.is_date or places[1] % 1 == 0 else " " * room
    return "\n".join([*map(str.rstrip, rows), first + centred + last])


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
    heights = [own.densities(edges) for _, _, own in lines]
    top = min(max(map(max, heights)), 2.5 * max(heights[0]))
    x, y = Scale(edges[0], edges[-1]), Scale(1.05 * top, 0)
    inset = 0.0 if found.integer and len(edges) < _POINTS / 4 else 0.5  # steps, for a few whole numbers
    step = edges[1] - edges[0]
    series = [
        ChartSeries(
            name,
            style,
            [
                (x(a + t * step), y(h))
                for a, h in zip(edges, own, strict=False)
                for t in sorted({inset, 1 - inset})
            ],
        )
        for (name, style, _), own in zip(lines, heights, strict=True)
    ]
    series += [ChartSeries("Outcome", "guide dashed", [(x(at), 0), (x(at), 100)]) for at in outcomes]
    description = f"The density of the forecast. Its median and 90% interval are {found.brief()}."
    return Chart(description, unit, _ticks(found, x), [Tick(100, "")], series)


def _ticks(found: Distribution, x: Scale) -> list[Tick]:
    if not found.is_date:
        least = 1 if found.integer else (x.end - x.start) / 100
        return [Tick(x(at), show(at)) for at in round_values(x.start, x.end, 6, least)]
    days = (min(max(round(x.start + (x.end - x.start) * share), 1), LAST_DAY) for share in (0.1, 0.5, 0.9))
    return [Tick(x(day), str(date.fromordinal(day))) for day in sorted(set(days))]
