"""The geometry of small charts, which `templates/parts.html` draws.

Places are percentages of the plot, so a chart stretches to any width while its text keeps its size.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

T = TypeVar("T")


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


class HasInterval(Protocol):
    @property
    def mean(self) -> float: ...
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...


def range_styles(gains: Sequence[HasInterval | None]) -> list[str]:
    """The style of a `.range` bar for each gain that is given, on one scale that marks 0."""
    ends = [
        0.0,
        *(end for gain in gains if gain for end in (gain.low, gain.mean, gain.high) if end is not None),
    ]
    margin = (max(ends) - min(ends)) / 25
    scale = Scale(min(ends) - margin, max(ends) + margin)

    def style(gain: HasInterval) -> str:
        places = {"low": gain.low, "at": gain.mean, "high": gain.high, "mark": 0}
        return "; ".join(
            f"--{name}: {scale(gain.mean if at is None else at)}%" for name, at in places.items()
        )

    return [style(gain) if gain else "" for gain in gains]
