"""What a question about a number or a date says of its answer, and how such values are read and shown."""

import math
import re
from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from llmforecast.common.dates import parse_day
from llmforecast.common.errors import InputError
from llmforecast.common.fields import Text
from llmforecast.common.text import one_line

NEVER = "never"
UNIT_FACTORS = (100, 1e3, 1e6, 1e9, 1e12)  # percent, thousands, millions and so on
LAST_DAY = date.max.toordinal()
MAX_PERCENTILES, _LARGEST = 200, 1e30
_NUMBER = re.compile(
    r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?", re.IGNORECASE
)
_LATER = re.compile(r"never|later,? or never", re.IGNORECASE)

Value = float | str
"""A number, an ISO date, or `NEVER`."""


def _as_given(value: object) -> object:
    if isinstance(value, bool) or value is None:
        raise ValueError(f"should be a number or a date, not {str(value).lower()}")
    return value.isoformat() if isinstance(value, date) else value


class Percentile(BaseModel):
    percentile: Annotated[int | float, Field(gt=0, lt=100)]
    value: Annotated[Value, BeforeValidator(_as_given)]


def as_percentiles(given: Any) -> Any:
    """Also from the shorter {"5": 3.1, "p50": 3.4}."""
    if isinstance(given, dict):
        return [{"percentile": str(level).strip("pP% "), "value": value} for level, value in given.items()]
    return given or []


def value_of(value: Value) -> float:
    """A checked value on one scale: a date is its ordinal, and never is infinite."""
    if not isinstance(value, str):
        return value
    if (value := value.lstrip("<>")) == NEVER:
        return math.inf
    return float(value) if _NUMBER.fullmatch(value) else date.fromisoformat(value).toordinal()


def side_of(outcome: object) -> int:
    """1 for an outcome that is only known to lie above a value, as ">100" is, -1 for one below, and else 0."""
    return {">": 1, "<": -1}.get(str(outcome).strip()[:1], 0)


class Quantity(BaseModel, frozen=True, extra="forbid"):
    """A number lies from `min` to `max`. A date's `max` is where "later, or never" begins."""

    type: Literal["number", "date"] = "number"
    unit: Annotated[Text, Field(max_length=100)] = ""
    min: Value | None = None
    max: Value | None = None
    integer: bool = False
    usual: tuple[float, float] | None = None  # a range that the asker expects, which is no limit

    @model_validator(mode="before")
    @classmethod
    def _bounds_of_its_type(cls, data: Any) -> Any:
        for name in ("min", "max") if isinstance(data, dict) else ():
            if data.get(name) is not None:
                try:
                    data = data | {name: _read(data[name], data.get("type") == "date", never=False)}
                except ValueError as error:
                    raise ValueError(f"{name} {error}") from None
        return data

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.min is not None and self.max is not None and value_of(self.min) >= value_of(self.max):
            raise ValueError(f"min should be below max, and {show(self.min)} is not below {show(self.max)}")
        if self.is_date and (self.unit or self.integer):
            raise ValueError("A date takes no `unit` and no `integer`")
        if self.integer and any(value_of(bound) % 1 for bound in (self.min, self.max) if bound is not None):
            raise ValueError("With `integer`, `min` and `max` should be whole numbers")
        return self

    @property
    def is_date(self) -> bool:
        return self.type == "date"

    def read(self, value: object) -> Value:
        """A value of this type as people type it, or an `InputError`."""
        try:
            return _read(value, self.is_date, never=True)
        except ValueError as error:
            raise InputError(str(error)) from None

    def problem_with(self, value: Value) -> str | None:
        """Why a value of this type cannot be the answer."""
        if self.min is not None and value_of(value) < value_of(self.min):
            return f"{show(value)} is below the least possible, {show(self.min)}"
        if self.max is not None and value_of(value) > value_of(self.max) and not self.is_date:
            return f"{show(value)} is above the most possible, {show(self.max)}"
        return None

    def off_scale(self, percentiles: Sequence[Percentile]) -> bool:
        """Whether an answer lies wholly outside the usual range, ten times off, and within it in another unit."""
        if not (self.usual and percentiles):
            return False
        (low, high), middle = self.usual, value_of(nearest(percentiles, 50))
        if value_of(percentiles[0].value) <= high and value_of(percentiles[-1].value) >= low:
            return False
        edge = abs(low if middle < low else high)
        if edge / 10 < abs(middle) < 10 * edge:
            return False
        return any(low <= middle * factor**power <= high for factor in UNIT_FACTORS for power in (1, -1))

    def checked(self, percentiles: Sequence[Percentile]) -> list[Percentile]:
        """Percentiles with values of this type, in order, or an `InputError` that says what to mend."""
        ordered = sorted(percentiles, key=lambda p: p.percentile)
        if not 3 <= len({p.percentile for p in ordered}) == len(ordered) <= MAX_PERCENTILES:
            raise InputError("should hold at least three entries, each for another percentile")
        if ordered[-1].percentile < 1:
            raise InputError("should count percentiles from 1 to 99, not from 0 to 1")
        try:
            ordered = [Percentile(percentile=p.percentile, value=self.read(p.value)) for p in ordered]
        except InputError as error:
            raise InputError(f"has a value that {error}") from None
        for a, b in pairwise(ordered):
            if value_of(b.value) < value_of(a.value):
                raise InputError(
                    f"should never fall, but percentile {a.percentile:g} is {show(a.value)} "
                    f"and percentile {b.percentile:g} is {show(b.value)}"
                )
        if problem := next(filter(None, (self.problem_with(p.value) for p in ordered)), None):
            raise InputError(
                f"should be possible values{f' in {self.unit}' if self.unit else ''}, but {problem}"
            )
        return ordered


def _read(value: object, is_date: bool, *, never: bool) -> Value:
    text = str(value).strip().replace("−", "-")
    if is_date:
        return NEVER if never and _LATER.fullmatch(text) else parse_day(value).isoformat()
    if not (_NUMBER.fullmatch(text) and abs(number := float(text.replace(",", ""))) <= _LARGEST):
        raise ValueError(f"should be a plain number such as 3.1 or 40000000, not {one_line(text, 40)!r}")
    return number + 0.0  # no negative zero


def show(value: Value, spread: float | None = None) -> str:
    """A value in full, or with the digits that a spread of this size leaves meaningful.

    A short value such as 3.625 stays whole, and a long tail does not round a small one to 0.
    """
    if isinstance(value, str):
        return value
    if value and spread and (value % 1 or spread >= 1000):
        digits, own = 2 - math.floor(math.log10(2 * spread)), 1 - math.floor(math.log10(abs(value)))
        if own > digits + 6:  # a search's error about 0
            value = 0.0
        elif float(f"{value:.4g}") != value:
            value = round(value, max(digits, own))
    return (
        f"{value:z,.12g}" if abs(value) < 1e12 else f"{value:,.0f}" if abs(value) < 1e18 else f"{value:.6g}"
    )


def nearest(percentiles: Sequence[Percentile], level: float) -> Value:
    """The value of the percentile that is nearest to this one."""
    return min(percentiles, key=lambda p: abs(p.percentile - level)).value


def summary(percentiles: Sequence[Percentile]) -> str:
    """The middle of some percentiles and the span of about 90%, as in "3.1 (2.4 to 3.9)"."""
    low, middle, high = (nearest(percentiles, at) for at in (5, 50, 95))
    if low == high:
        return show(middle)
    spread = None if isinstance(low, str) or isinstance(high, str) else high - low
    return f"{show(middle, spread)} ({show(low, spread)} to {show(high, spread)})"
