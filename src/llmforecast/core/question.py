"""A question, and the targets that each get a probability and an outcome."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from llmforecast.core import clock
from llmforecast.core.errors import InputError
from llmforecast.core.text import printable
from llmforecast.core.validation import build

DEFAULT_CATEGORY = "general"
MAX_TARGETS = 100
MAX_TEXT_CHARS = 100_000
PRIOR_SLACK = 0.1  # prices seldom sum to exactly 1

TargetKind = Literal["by_date", "options", "separate"]
"""How targets relate: probabilities never fall with time, sum to 1, or are free."""

_OUTCOMES: dict[str, Literal[0, 1, "void"] | None] = {
    **dict.fromkeys(("1", "1.0", "yes", "y", "true"), 1),
    **dict.fromkeys(("0", "0.0", "no", "n", "false"), 0),
    "void": "void",
    "": None,
}


def parse_outcome(value: object) -> Literal[0, 1, "void"] | None:
    """An outcome as people type it."""
    text = "" if value is None else str(value).strip().lower()
    if text not in _OUTCOMES:
        raise InputError(f"should be 1, 0, yes, no or void, not {value!r}")
    return _OUTCOMES[text]


def _probability(value: object) -> float:
    try:
        if isinstance(value, str) and value.strip().endswith("%"):
            number = round(float(value.strip()[:-1]) / 100, 12)
        else:
            number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number <= 1:
        raise ValueError(f"should be a number from 0 to 1, such as 0.62, not {str(value)[:40]!r}")
    return number


def parse_day(value: object) -> date:
    """ISO dates only: 03/04/2027 has two readings, and a bare number has more."""
    if isinstance(value, date) and not isinstance(value, datetime):
        return value
    return _moment(value).date()


def _moment(value: object) -> datetime:
    """A day with no time means its end, since a question that closes on a day includes it."""
    if isinstance(value, datetime):
        return clock.in_utc(value)
    text = re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", str(value).strip())
    try:
        if len(text) <= len("2027-06-30"):
            return clock.end_of(date.fromisoformat(text))
        return clock.in_utc(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise ValueError(f"should be a date such as 2027-06-30, not {text[:40]!r}") from None


Probability = Annotated[float, BeforeValidator(_probability)]
Outcome = Annotated[Literal[0, 1, "void"] | None, BeforeValidator(parse_outcome)]
Day = Annotated[date, BeforeValidator(parse_day)]
Moment = Annotated[datetime, BeforeValidator(_moment)]
Text = Annotated[
    str,
    Field(max_length=MAX_TEXT_CHARS),
    BeforeValidator(lambda value: _plain(value)),
    AfterValidator(str.strip),
]


def _plain(value: object) -> object:
    return "" if value is None else printable(value) if isinstance(value, str) else value


class Record(BaseModel):
    """A part of a stored file. Fields that a user adds to it are kept."""

    model_config = ConfigDict(extra="allow")


class MarketRef(Record):
    """The market that settles a question."""

    platform: str
    id: str
    event_slug: str | None = None
    condition_id: str | None = None


class Claim(Record):
    """Something that turns out true or false: a yes/no question, or one target of a larger one."""

    prior: Probability | None = None
    probability: Probability | None = None
    calibrated_probability: Probability | None = None
    outcome: Outcome = None
    resolved_on: Day | None = None
    market: MarketRef | None = None
    market_price: Probability | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_typed_by_hand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = {
            name: None if name == "resolved_on" and value == "" else value for name, value in data.items()
        }
        for name in ("Outcome", "OUTCOME"):
            if name in data and data.get("outcome") is None:
                data["outcome"] = data.pop(name)
        return data


class Target(Claim):
    """One date or one option of a question. `closes_at` is set where it differs by target."""

    id: Text
    label: Text
    closes_at: Moment | None = None


class Question(BaseModel):
    """What is asked. The forecaster is shown neither the market nor the outcome."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: Text
    background: Text = ""
    resolution_criteria: Text = ""
    category: Annotated[Text, AfterValidator(lambda name: name or DEFAULT_CATEGORY)] = DEFAULT_CATEGORY
    prior: Probability | None = None
    closes_at: Moment | None = None
    as_of: Day | None = None
    targets: tuple[Target, ...] = Field((), max_length=MAX_TARGETS)
    target_kind: TargetKind | None = None
    market: MarketRef | None = None
    market_price: Probability | None = None
    outcome: Outcome = None
    resolved_on: Day | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if not self.text:
            raise ValueError("The question is empty")
        if self.as_of and self.as_of > clock.today() + timedelta(days=1):  # tomorrow takes in all of today
            raise ValueError(f"as_of {self.as_of} is in the future: a backtest needs a past date")
        if bool(self.targets) != bool(self.target_kind):
            raise ValueError("Give targets and target_kind together")
        if self.targets and self.prior is not None:
            raise ValueError("A question with targets takes a prior for each target, not one of its own")
        if not all(target.label for target in self.targets):
            raise ValueError("An option is empty")
        for names in ([t.id for t in self.targets], [t.label.casefold() for t in self.targets]):
            if len(set(names)) < len(names):
                raise ValueError("The same date or option is given twice")
        if self.target_kind == "options" and len(self.targets) < 2:
            raise ValueError("Give at least two options")
        return self

    def without_prior(self) -> Question:
        targets = tuple(target.model_copy(update={"prior": None}) for target in self.targets)
        return self.model_copy(update={"prior": None, "targets": targets})

    @property
    def width(self) -> int:
        """How many probabilities answer it."""
        return len(self.targets) or 1


def make_question(
    text: str,
    *,
    prior: float | Sequence[float | str] | None = None,
    by: Sequence[date | str] = (),
    options: Sequence[str] = (),
    **fields: Any,
) -> Question:
    """A question from plain values. With dates or options, `prior` has one number for each, in order."""
    if by and options:
        raise InputError("Give dates or options, not both.")
    if isinstance(by, str | date) or isinstance(options, str):
        raise InputError("Give dates or options as a list.")
    several = isinstance(prior, Sequence) and not isinstance(prior, str)
    priors: list[Any] = list(prior) if several else [] if prior is None else [prior]  # type: ignore[arg-type]
    width = len(by or options) or 1
    if len(priors) not in (0, width):
        raise InputError(f"Give one prior for each date or option ({width} in all), or none.")
    priors = priors or [None] * width
    if by:
        targets = sorted(map(_date_target, by, priors), key=lambda target: target.id)
        known = [target.prior for target in targets if target.prior is not None]
        if known != sorted(known):
            raise InputError(
                "The priors fall from one date to a later one: give them in the order of the dates."
            )
        fields["closes_at"] = fields.get("closes_at") or targets[-1].closes_at
        return build(Question, text=text, targets=targets, target_kind="by_date", **fields)
    if options:
        targets = [
            build(Target, id=str(n), label=label, prior=p)
            for n, (label, p) in enumerate(zip(options, priors, strict=True), 1)
        ]
        total = sum(target.prior or 0 for target in targets)
        if None not in priors and abs(total - 1) > PRIOR_SLACK:
            raise InputError(f"The priors of exclusive options should sum to 1, not {total:.3g}.")
        return build(Question, text=text, targets=targets, target_kind="options", **fields)
    return build(Question, text=text, prior=priors[0], **fields)


def _date_target(value: date | str, prior: float | None) -> Target:
    try:
        day = parse_day(value)
    except ValueError as error:
        raise InputError(f"by {error}.") from None
    return build(Target, id=str(day), label=f"by {day}", closes_at=day, prior=prior)
