"""What Metaculus accepts as a forecast, how a run becomes one, and how the site scores it."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from datetime import date
from itertools import accumulate, pairwise
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from llmforecast.core.claims import Claim
from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import side_of, value_of
from llmforecast.core.run import RunHead

PLATFORM = "metaculus"
YES, OPTIONS, CDF = "probability_yes", "probability_yes_per_category", "continuous_cdf"
_LEAST, _MARGIN, _TAIL_SHARE = 0.001, 1.002, 0.05
_DAY, _EPOCH = 86_400, date(1970, 1, 1).toordinal()


class Scale(BaseModel, frozen=True, allow_inf_nan=False):
    """The bins of a numeric, discrete or date question. A date's bounds are in seconds since 1970."""

    low: float
    high: float
    zero_point: float | None = None  # None is linear, and 0 is not
    open_low: bool = False
    open_high: bool = False
    bins: Annotated[int, Field(ge=1, le=10_000)] = 200
    is_date: bool = False

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.low >= self.high or (
            self.zero_point is not None and self.low <= self.zero_point <= self.high
        ):
            raise ValueError("its range is empty, or holds its zero point")
        return self

    def grid(self) -> list[float]:
        """The edges of the bins on a distribution's own axis, where a day is its ordinal at noon."""
        a, b, z = self.low, self.high, self.zero_point
        shares = (n / self.bins for n in range(1, self.bins))
        inner = (a + (b - a) * u if z is None else z + (a - z) * ((b - z) / (a - z)) ** u for u in shares)
        edges = [a, *(float(f"{x:.13g}") for x in inner), b]  # so that 0.3 is not just below itself
        return [_EPOCH - 0.5 + x / _DAY for x in edges] if self.is_date else edges

    def cdf(self, found: Distribution) -> list[float]:
        """The nearest CDF that the site accepts. Weight beyond a closed bound goes to the bin at that bound."""
        first, *rest = self.grid()
        below = found.smooth if found.is_date else found.below
        ends = [below(first - 1e-9 * (rest[0] - first)) * self.open_low, *map(below, rest)]
        ends[-1] = ends[-1] if self.open_high else 1.0
        masses = [max(b - a, 0.0) for a, b in pairwise([0.0, *ends, 1.0])]
        step = 0.01 / self.bins * _MARGIN + 2e-9
        floors = [_LEAST * _MARGIN * self.open_low, *[step] * self.bins, _LEAST * _MARGIN * self.open_high]
        rest_share = (1 - sum(floors)) / sum(masses)
        low, *inside, _ = (floor + rest_share * mass for floor, mass in zip(floors, masses, strict=True))
        cdf = [round(x, 10) for x in accumulate(_capped(inside, 40 / self.bins / _MARGIN), initial=low)]
        return [*cdf[:-1], cdf[-1] if self.open_high else 1.0]

    def problem_with(self, cdf: Sequence[float]) -> str | None:
        if len(cdf) != self.bins + 1:
            return f"the CDF should have {self.bins + 1} points"
        if not all(round(0.01 / self.bins, 9) <= round(b - a, 9) <= 40 / self.bins for a, b in pairwise(cdf)):
            return "a step of the CDF is too small or too large"
        starts = cdf[0] >= _LEAST if self.open_low else cdf[0] == 0
        return (
            None
            if starts and (cdf[-1] <= 1 - _LEAST if self.open_high else cdf[-1] == 1)
            else "the CDF ends wrongly"
        )

    def baseline(self, cdf: Sequence[float], outcome: float, side: int = 0) -> float:
        """A value on an edge scores in the bin below it. `side` is 1 or -1 for an outcome beyond that bound."""
        grid = self.grid()
        if self.open_low and (side < 0 or (not side and outcome < grid[0])):
            return 50 * math.log(cdf[0] / _TAIL_SHARE)
        if self.open_high and (side > 0 or (not side and outcome > grid[-1])):
            return 50 * math.log((1 - cdf[-1]) / _TAIL_SHARE)
        n = min(max(bisect_left(grid, outcome), 1), self.bins)
        return 50 * math.log(
            (cdf[n] - cdf[n - 1]) * self.bins / (1 - _TAIL_SHARE * (self.open_low + self.open_high))
        )


def _capped(masses: list[float], cap: float) -> list[float]:
    """The same total with no bin above the cap. The others take the excess in proportion."""
    total, order = sum(masses), sorted(masses, reverse=True)
    for full, left in enumerate(accumulate(order[:-1], lambda rest, mass: rest - mass, initial=total)):
        if order[full] * (factor := (total - full * cap) / left) <= cap:
            return [min(mass * factor, cap) for mass in masses]
    return masses


def choice_baseline(chance: float, options: int) -> float:
    return 100 * math.log(chance * options) / math.log(options)


def site_claims(run: RunHead) -> dict[str, list[Claim]]:
    """The claims behind each of the site's questions, by its id. A condition is another post's question."""
    found: dict[str, list[Claim]] = {}
    for claim in run.rules.posted_claims(run):
        if claim.market and claim.market.platform == PLATFORM and claim.market.event_slug:
            found.setdefault(claim.market.id, []).append(claim)
    return found


def scale_of(claim: Claim) -> Scale:
    return Scale.model_validate(getattr(claim.market, "scale", None))


def option_of(run: RunHead, claim: Claim) -> str:
    return run.rules.question_at(run.targets, run.position_of(claim))


def forecast_of(run: RunHead, claims: Sequence[Claim]) -> dict[str, Any]:
    """The field that posts the final answer to one of the site's questions."""
    return run.rules.payload(run, claims, lambda found: scale_of(claims[0]).cdf(found))


def baseline_of(run: RunHead, claims: Sequence[Claim]) -> float | None:
    """The site's baseline score of one question, or None if it has no forecast or no scored outcome."""
    first = claims[0]
    if not first.answered or first.outcome is None or first.outcome == "void":
        return None
    ((name, posted),) = forecast_of(run, claims).items()
    if name == CDF:
        return scale_of(first).baseline(posted, value_of(first.outcome), side_of(first.outcome))
    if name == YES:
        return choice_baseline(posted if first.outcome else 1 - posted, 2)
    won = next((claim for claim in claims if claim.outcome == 1), None)
    return choice_baseline(posted[option_of(run, won)], len(claims)) if won else None
