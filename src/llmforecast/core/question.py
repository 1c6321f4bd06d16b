"""A question, and the targets that each get a probability and an outcome."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from llmforecast.core import clock
from llmforecast.core.errors import InputError
from llmforecast.core.fields import Day, Moment, Outcome, Probability, Record, Text, build, parse_day
from llmforecast.core.kinds import KINDS
from llmforecast.core.kinds.base import Kind
from llmforecast.core.text import digest, printable

DEFAULT_CATEGORY = "general"
MAX_TARGETS = 100
TargetKind = Literal["by_date", "options", "separate"]


class MarketRef(Record):
    """The market that settles a question."""

    platform: str
    id: str
    event_slug: str | None = None
    condition_id: str | None = None

    @property
    def question_id(self) -> str:
        """The id of the question that this market asks, however it is worded."""
        return "q" + digest([self.platform.lower(), self.condition_id or self.id])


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


def normalised(text: str) -> str:
    """A text without its case and spacing."""
    return " ".join(unicodedata.normalize("NFC", printable(text)).casefold().split())


def question_id(
    text: str,
    criteria: str,
    closes_at: datetime | None,
    kind: str,
    targets: Sequence[Target],
    market: MarketRef | None,
) -> str:
    """The one definition of "the same question": all that decides the outcome, and nothing else.

    Stored ids were made by it, so what it gives for these arguments must never change.
    """
    if market and not targets:
        return market.question_id
    parts = sorted(
        [normalised(t.label), str(t.closes_at), t.market.question_id if t.market else ""] for t in targets
    )
    return "q" + digest([normalised(text), normalised(criteria), str(closes_at), kind, parts])


def kind_of(target_kind: TargetKind | None, targets: Sequence[Target]) -> str:
    return target_kind or ("separate" if targets else "yes_no")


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
    targets: tuple[Target, ...] = ()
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
        if len(self.targets) > MAX_TARGETS:
            raise ValueError(
                f"A question takes at most {MAX_TARGETS} options or dates, not {len(self.targets):,}: group the rest"
            )
        if bool(self.targets) != bool(self.target_kind):
            raise ValueError("Give targets and target_kind together")
        if self.targets and self.prior is not None:
            raise ValueError("A question with targets takes a prior for each target, not one of its own")
        if not all(target.label for target in self.targets):
            raise ValueError("An option is empty")
        for names in ([t.id for t in self.targets], [t.label.casefold() for t in self.targets]):
            if len(set(names)) < len(names):
                raise ValueError("The same date or option is given twice")
        self.rules.check_question(self)
        self.rules.check_outcomes(self.targets)
        return self

    @property
    def kind(self) -> str:
        return kind_of(self.target_kind, self.targets)

    @property
    def question_id(self) -> str:
        return question_id(
            self.text, self.resolution_criteria, self.closes_at, self.kind, self.targets, self.market
        )

    @property
    def rules(self) -> Kind:
        return KINDS[self.kind]

    @property
    def claims(self) -> Sequence[Target | Question]:
        """What has a prior and an outcome: the targets, or else the question itself."""
        return self.targets or [self]

    def without_prior(self) -> Question:
        targets = tuple(target.model_copy(update={"prior": None}) for target in self.targets)
        return self.model_copy(update={"prior": None, "targets": targets})

    @property
    def width(self) -> int:
        """How many probabilities answer it."""
        return len(self.claims)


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
        fields["closes_at"] = fields.get("closes_at") or targets[-1].closes_at
        return build(Question, text=text, targets=targets, target_kind="by_date", **fields)
    if options:
        targets = [
            build(Target, id=str(n), label=label, prior=p)
            for n, (label, p) in enumerate(zip(options, priors, strict=True), 1)
        ]
        return build(Question, text=text, targets=targets, target_kind="options", **fields)
    return build(Question, text=text, prior=priors[0], **fields)


def _date_target(value: date | str, prior: float | None) -> Target:
    try:
        day = parse_day(value)
    except ValueError as error:
        raise InputError(f"by {error}.") from None
    return build(Target, id=str(day), label=f"by {day}", closes_at=day, prior=prior)
