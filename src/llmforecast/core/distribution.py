"""The forecast of a number or a date: the mean of the trials' CDFs, and its scores."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache, cached_property
from itertools import pairwise
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from llmforecast.common.errors import InputError
from llmforecast.common.text import percent
from llmforecast.core.belief import Scenario
from llmforecast.core.quantity import LAST_DAY, NEVER, Percentile, Quantity, Value, show, summary, value_of

_ROOT_3 = math.sqrt(3)
_SHARPNESS = 6  # 2 would give a cubic, whose long bends move weight that the percentiles did not ask to move
LEVELS = (1, 5, 10, 25, 50, 75, 90, 95, 99)
_RANGES = 12  # at most, in which a model is told what its answer implies
_LEAST_MASS = 1e-12
_WINDOW = 1e-4  # of the outcome: the width over which a density is taken, so that a point mass has one
_EXACT_SPAN = 3000  # whole numbers; beyond it they are summed as if they were continuous
_GAUSS = ((0.0694318442, 0.1739274226), (0.3300094782, 0.3260725774))
_NODES = (*_GAUSS, *((1 - at, weight) for at, weight in _GAUSS))  # Gauss-Legendre's four, on [0, 1]

Share = Annotated[float, Field(ge=0, le=1)]


def t3_cdf(z: float) -> float:
    """The CDF of Student's t with 3 degrees of freedom."""
    if abs(z) > 1000:  # the formula would cancel to nothing
        return float(z > 0) - 2 * _ROOT_3 / math.pi / z / z / z
    u = z / _ROOT_3
    return 0.5 + (u / (1 + u * u) + math.atan(u)) / math.pi


@cache
def t3_quantile(level: float) -> float:
    low, high = -1e6, 1e6
    for _ in range(80):
        middle = (low + high) / 2
        low, high = (middle, high) if t3_cdf(middle) < level else (low, middle)
    return (low + high) / 2


class Curve:
    """A CDF through each (value, level), where neither falls and the levels lie strictly between 0 and 1.

    It is t3_cdf(z(x)), where z is straight between the values and in the tails, with its corners rounded to the
    slopes of Fritsch and Butland (1984). Equal values are a point mass. A tail is cut off at a bound and keeps
    its weight. `scale` is the width of the tails where all the values are equal.
    """

    def __init__(
        self, values: Sequence[float], levels: Sequence[float], low: float, high: float, scale: float
    ) -> None:
        self._x, self._z = x, z = list(values), list(map(t3_quantile, levels))
        self._low, self._high, self._ends = low, high, (levels[0], 1 - levels[-1])
        secants = [(z[n + 1] - z[n]) / (b - a) if b > a else None for n, (a, b) in enumerate(pairwise(x))]
        whole = (z[-1] - z[0]) / (x[-1] - x[0]) if x[-1] > x[0] else 1 / scale
        middle = min(range(len(z)), key=lambda n: abs(z[n]))

        def tail(end: int, outermost: float | None) -> float:
            """The slope from the median outwards, or the outermost if that makes the tail heavier."""
            outwards = (z[end] - z[middle]) / (x[end] - x[middle]) if x[end] != x[middle] else whole
            return min(outwards, outermost or outwards)

        self._tails = tail(0, secants[0] if secants else None), tail(-1, secants[-1] if secants else None)
        self._slopes = [self._slope(n, secants) for n in range(len(x))]

    def _slope(self, n: int, secants: Sequence[float | None]) -> tuple[float, float]:
        """The slopes of z just below and just above a value. They differ only beside a point mass."""
        left = secants[n - 1] if n else self._tails[0]
        right = secants[n] if n < len(secants) else self._tails[1]
        if left and right:
            slope = 2 / (1 / left + 1 / right) if 0 < n < len(secants) else right if n else left
            return slope, slope
        return left or 0.0, right or 0.0

    def __call__(self, value: float) -> float:
        """P(X <= value)."""
        x, z = self._x, self._z
        if value < self._low or value >= self._high:
            return float(value >= self._high)
        n = bisect_right(x, value) - 1
        if n < 0:
            return self._ends[0] * self._tail_share(z[0], self._tails[0], x[0] - value, x[0] - self._low)
        if n == len(x) - 1:
            return 1 - self._ends[1] * self._tail_share(
                -z[n], self._tails[1], value - x[n], self._high - x[n]
            )
        width = x[n + 1] - x[n]
        t, rise = (value - x[n]) / width, z[n + 1] - z[n]
        start, end = self._slopes[n][1] * width, self._slopes[n + 1][0] * width
        bends = (start - rise) * t * (1 - t) ** _SHARPNESS - (end - rise) * (1 - t) * t**_SHARPNESS
        return t3_cdf(z[n] + rise * t + bends)

    @staticmethod
    def _tail_share(z: float, slope: float, distance: float, room: float) -> float:
        """The share of a tail that lies beyond a distance from its start, if it ends after `room`."""
        cut = t3_cdf(z - slope * room) if room < math.inf else 0.0
        whole = t3_cdf(z) - cut
        return (t3_cdf(z - slope * distance) - cut) / whole if whole > 1e-12 else 1 - distance / room


class Component(BaseModel, frozen=True, allow_inf_nan=False):
    """The percentiles of one trial, or of one of its scenarios.

    A date is its ordinal, and `levels` are shares of the weight that is not on `never`.
    """

    levels: list[Annotated[float, Field(gt=0, lt=1)]]
    values: list[float]
    never: Share = 0.0
    weight: Share = 1.0
    is_scenario: bool = Field(False, exclude_if=lambda value: not value)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        rising = all(a < b for a, b in pairwise(self.levels)) and self.values == sorted(self.values)
        if not rising or len(self.levels) != len(self.values) or not (self.values or self.never == 1):
            raise ValueError("should have a value for each level, both in order")
        return self

    @classmethod
    def of(
        cls, percentiles: Sequence[Percentile], start: float | None = None, weight: float | None = None
    ) -> Self:
        """From checked percentiles. The first that says never gives the chance that it ever happens.

        Only a scenario has a `weight`.
        """
        finite = [(p.percentile / 100, value_of(p.value)) for p in percentiles if p.value != NEVER]
        ever = (
            min((p.percentile / 100 for p in percentiles if p.value == NEVER), default=1.0) if finite else 0.0
        )
        if len(finite) == 1 and start is not None and start < finite[0][1]:  # one date gives no width
            finite.insert(0, (finite[0][0] / 10, start + (finite[0][1] - start) / 10))
        levels, values = [level / ever for level, _ in finite], [value for _, value in finite]
        never = round(1 - ever, 12)
        return cls(levels=levels, values=values, never=never, weight=weight or 1.0, is_scenario=bool(weight))


def _weighted(
    said: Sequence[Percentile] | Sequence[Scenario],
) -> list[tuple[Sequence[Percentile], float | None]]:
    """Each scenario's percentiles with its weight, or plain percentiles with None."""
    scenarios = [(each.percentiles, each.weight) for each in said if isinstance(each, Scenario)]
    return [*scenarios] or [([each for each in said if isinstance(each, Percentile)], None)]


class Distribution(BaseModel, allow_inf_nan=False):
    """What a number or a date may turn out to be. `never` is the chance that the date does not come at all."""

    percentiles: list[Percentile] = []
    never: Share = 0.0
    is_date: bool = False
    integer: bool = False
    min: float | None = None
    max: float | None = None
    components: Annotated[list[Component], Field(min_length=1)]

    @classmethod
    def of(
        cls,
        trials: Sequence[Sequence[Percentile] | Sequence[Scenario]],
        quantity: Quantity,
        today: date | None = None,
    ) -> Self:
        """The pool of each trial's checked percentiles or scenarios.

        A date comes no earlier than today, unless some trial says that it has.
        """
        parts = [part for trial in trials for part in _weighted(trial)]
        low, high = (None if bound is None else value_of(bound) for bound in (quantity.min, quantity.max))
        earliest = min(value_of(percentiles[0].value) for percentiles, _ in parts)
        if quantity.is_date and today and earliest >= today.toordinal():
            low = max(low or 0, today.toordinal())
        return cls(
            is_date=quantity.is_date,
            integer=quantity.integer or quantity.is_date,
            min=low,
            max=None if quantity.is_date else high,
            components=[Component.of(percentiles, low, weight) for percentiles, weight in parts],
        ).summarised()

    def summarised(self) -> Self:
        self.never = round(sum(share * part.never for share, part in self._shares()), 12)
        self.percentiles = [Percentile(percentile=p, value=self.value(self.point(p / 100))) for p in LEVELS]
        return self

    def with_components(self, components: list[Component]) -> Self:
        shape = self.model_dump(include={"is_date", "integer", "min", "max"})
        return type(self)(**shape, components=components)

    @property
    def span(self) -> float | None:
        """The width of a number's 90% interval, which says how many of its digits mean something."""
        return None if self.is_date else value_of(self.at(95)) - value_of(self.at(5))

    def in_words(self) -> dict[int, str]:
        """The stored percentiles as text, by level."""
        return {level: show(self.at(level), self.span) for level in LEVELS}

    def brief(self) -> str:
        """The median and the 90% interval, as in "3.1 (2.4 to 3.9)"."""
        return summary([Percentile(percentile=level, value=self.at(level)) for level in (5, 50, 95)])

    def late_words(self, quantity: Quantity) -> str:
        """A clause on the chance that a date comes late or never. It is empty for a number."""
        if quantity.is_date and quantity.max:
            return f"; later than {quantity.max}, or {NEVER}: {percent(round(self.chance_above(quantity.max), 3))}"
        return f"; {NEVER}: {percent(self.never)}" if self.never else ""

    def chances_in_words(self) -> str:
        """The chance of each range between the stated values, of each exact value, and of never. They sum to 1."""
        exact = {a for part in self.components for a, b in pairwise(part.values) if a == b}
        knots = sorted({*self.knots[:: len(self.knots) // _RANGES + 1], *self.knots[-1:], *exact})
        # The middles of wide gaps.
        halves = [(a + b) / 2 for a, b in pairwise(knots) if b - a > (knots[-1] - knots[0]) / 4]
        parts, last, since = [], 0.0, ""
        for x in sorted({math.floor(x) if self.integer else x for x in (*knots, *halves)}):
            words, level = show(self.value(x)), self.below(x)
            if x in exact:
                before = self.below(x - 1 if self.integer else math.nextafter(x, -math.inf))
                parts += [(f"{since}under {words}", before - last), (f"exactly {words}", level - before)]
            else:
                parts.append((f"{since}up to {words}", level - last))
            last, since = level, f"over {words} and "
        parts += [(since.removesuffix(" and "), 1 - self.never - last), (NEVER, self.never)]
        return "; ".join(f"{name}: {chance:.1%}" for name, chance in parts if chance >= 0.0005)

    # What users ask

    def quantile(self, level: float) -> float | date | None:
        """The value that the outcome stays at or below with this chance. None is a date that never comes."""
        if not 0 < level < 1:
            raise InputError(f"A quantile's level should be between 0 and 1, such as 0.9, not {level!r}.")
        value = self.value(self.point(level))
        return value if not isinstance(value, str) else None if value == NEVER else date.fromisoformat(value)

    def cdf(self, value: float | date | str) -> float:
        """The chance of this value or less; for a date, of that day or an earlier one."""
        return self.below(value_of(Quantity(type="date" if self.is_date else "number").read(value)))

    def chance_above(self, value: float | date | str) -> float:
        """The chance of more than this value; for a date, of a later day or never."""
        return 1 - self.cdf(value)

    # The mathematics, in which a date is its ordinal

    def _shares(self) -> Iterator[tuple[float, Component]]:
        total = sum(part.weight for part in self.components) or 1.0
        return ((part.weight / total, part) for part in self.components)

    @cached_property
    def curves(self) -> list[tuple[float, Curve]]:
        low, high = -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max

        def curve(part: Component) -> Curve:
            scale = 30.0 if self.is_date else max(abs(part.values[0]) / 10, self.integer) or 1.0
            return Curve(part.values, part.levels, low, high, scale)

        return [(share * (1 - part.never), curve(part)) for share, part in self._shares() if part.values]

    @cached_property
    def knots(self) -> list[float]:
        return sorted({value for part in self.components for value in part.values})

    def smooth(self, x: float) -> float:
        """The CDF before any rounding to whole numbers."""
        return min(sum(share * curve(x) for share, curve in self.curves), 1.0)

    def below(self, x: float) -> float:
        return self.smooth(math.floor(x) + 0.5 if self.integer and math.isfinite(x) else x)

    def point(self, level: float) -> float:
        """The least x whose CDF reaches the level."""
        if level >= sum(share for share, _ in self.curves) - 1e-12:
            return math.inf
        low, high = self.knots[0], self.knots[-1]
        step = high - low or abs(low) or 1.0
        while self.smooth(low) >= level - 1e-12 and math.isfinite(step):
            low, step = low - step, 2 * step
        while self.smooth(high) < level - 1e-12 and math.isfinite(step):
            high, step = high + step, 2 * step
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (low, middle) if self.smooth(middle) >= level - 1e-12 else (middle, high)
        if self.integer:
            return math.ceil(high - 0.5 - 1e-9)
        slack = 1e-9 * (self.knots[-1] - self.knots[0] or abs(high) or 1.0)
        return next((knot for knot in self.knots if abs(knot - high) <= slack), high)

    def _finite_point(self, level: float) -> float:
        """The same, among the weight that is not on never."""
        return self.point(level * sum(share for share, _ in self.curves))

    @property
    def bulk(self) -> tuple[float, float]:
        """The range that holds all but 2% of the weight that is not on never."""
        return self._finite_point(0.01), self._finite_point(0.99)

    def value(self, x: float) -> Value:
        if self.is_date:
            return NEVER if x > LAST_DAY else date.fromordinal(max(round(x), 1)).isoformat()
        return float(x) if self.integer else float(f"{x:.10g}")

    def at(self, percentile: int) -> Value:
        """One of the stored percentiles."""
        found = (p.value for p in self.percentiles if p.percentile == percentile)
        return value if (value := next(found, None)) is not None else self.value(self.point(percentile / 100))

    def stretched(self, factor: float) -> Self:
        """Wider or narrower about the median, within the bounds. The weight on never stays.

        A scenario is stretched about its own median, so that the gaps between scenarios stay where they are.
        """
        if not self.knots:
            return self
        median = self._finite_point(0.5)

        def moved(x: float, centre: float) -> float:
            bound = self.min if x < centre else self.max
            if bound is None or bound == centre or x == centre:
                return centre + (x - centre) * factor
            return bound + (centre - bound) * math.pow(max((x - bound) / (centre - bound), 0), factor)

        parts = []
        for part in self.components:
            centre = (
                self.with_components([part])._finite_point(0.5)
                if part.is_scenario and part.values
                else median
            )
            parts.append(part.model_copy(update={"values": sorted(moved(x, centre) for x in part.values)}))
        return self.with_components(parts)

    def distance(self, other: Self) -> float:
        """The most by which the two differ on the chance of any "at most x" (Kolmogorov's distance)."""
        knots = sorted({*self.knots, *other.knots})
        places = [*knots, *((a + b) / 2 for a, b in pairwise(knots)), math.inf]
        return max(abs(self.below(x) - other.below(x)) for x in places)

    def log_score(self, outcome: float, side: int = 0) -> float:
        """ln of the chance of a whole number or a day, or else of the density at the outcome. Higher is better."""
        if side:  # it is only known to lie beyond this value
            below = self.below(outcome - (side < 0 and self.integer))
            return math.log(max(below if side < 0 else 1 - below, _LEAST_MASS))
        if outcome == math.inf:
            return math.log(max(self.never, _LEAST_MASS))
        if self.integer:
            return math.log(max(self.below(outcome) - self.below(outcome - 1), _LEAST_MASS))
        half = _WINDOW * (abs(outcome) or 1.0) / 2
        return math.log(
            max(self.smooth(outcome + half) - self.smooth(outcome - half), _LEAST_MASS) / (2 * half)
        )

    def crps(self, outcome: float, horizon: float = math.inf) -> float:
        """The integral of (F(x) - [outcome <= x])² up to the horizon (Matheson and Winkler 1976). Lower is better."""
        marks = sorted(
            x for x in {*self.knots, outcome, self.min, self.max} if x is not None and x < math.inf
        )
        if not marks:
            return 0.0
        width = (self.knots[-1] - self.knots[0] if self.knots else 0) or abs(marks[0]) / 10 or 1.0
        steps = [width * 2.0**n for n in range(-5, 12)]
        ends = (self.knots or marks)[0], (self.knots or marks)[-1]
        edges = {*marks, *(ends[0] - step for step in steps), *(ends[1] + step for step in steps)}
        edges = {x for x in edges if x < horizon} | ({horizon} if horizon < math.inf else set())
        whole = self.integer and width <= _EXACT_SPAN
        total = 0.0
        for a, b in pairwise(sorted(set(map(float, map(round, edges))) if whole else edges)):
            if whole and b - a <= _EXACT_SPAN / 30:
                total += sum((self.below(x) - (outcome <= x)) ** 2 for x in range(round(a), round(b)))
            else:
                total += (b - a) * sum(
                    w * (self.smooth(a + (b - a) * t) - (outcome <= a)) ** 2 for t, w in _NODES
                )
        return total

    def allows(self, outcome: float) -> bool:
        return (self.min is None or self.min <= outcome) and (self.max is None or outcome <= self.max)

    def covers(self, outcome: float, share: float, side: int = 0) -> bool:
        """Whether the outcome lies in the central interval that holds this share, ends included."""
        low, high = self.point((1 - share) / 2), self.point((1 + share) / 2)
        return high > outcome if side > 0 else low < outcome if side < 0 else low <= outcome <= high

    def masses(self, edges: Sequence[float]) -> list[float]:
        """The weight between each two edges."""
        return [b - a for a, b in pairwise(map(self.smooth, edges))]
