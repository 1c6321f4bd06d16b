"""A question, and the targets that each get a probability and an outcome."""

from __future__ import annotations

import datetime as dt
import unicodedata
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.fields import Day, Moment, Outcome, OutcomeValue, Probability, Record, Text
from llmforecast.common.text import digest, printable
from llmforecast.core.distribution import Distribution
from llmforecast.core.kinds import KINDS
from llmforecast.core.kinds.base import Kind
from llmforecast.core.kinds.given import BRANCHES
from llmforecast.core.kinds.ladders import Ladders
from llmforecast.core.probability import with_price
from llmforecast.core.quantity import Quantity
from llmforecast.core.trade import Book

DEFAULT_CATEGORY = "general"
MAX_TARGETS = 100
OUTCOME_FIELDS = ("outcome", "resolved_on", "labelled")
TargetKind = Literal[
    "by_date",
    "options",
    "separate",
    "given_yes_no",
    "given_options",
    "given_by_date",
    "given_number",
    "given_date",
]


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


class Labelled(Record):
    """The mark of an outcome that a model found, with the words and the address that it rests on."""

    model: Text
    quote: Text
    url: Text


class Claim(Record):
    """Something that gets a forecast and an outcome: a question, or one target of a larger one."""

    prior: Probability | None = None
    probability: Probability | None = None
    calibrated_probability: Probability | None = None
    distribution: Distribution | None = None
    calibrated_distribution: Distribution | None = None
    outcome: Outcome = None
    resolved_on: Day | None = None
    labelled: Labelled | None = None
    market: MarketRef | None = None
    market_price: Probability | None = None
    book: Book | None = None

    @property
    def answered(self) -> bool:
        return self.probability is not None or self.distribution is not None

    @property
    def unclamped(self) -> float | None:
        return self.probability

    def to_act_on(self, price: float | None) -> float | None:
        """Its probability beside a market's price. It starts from what the trials said: a clamp makes no edge."""
        if (said := self.unclamped) is None:
            return None
        is_fitted = self.calibrated_probability != self.probability
        return with_price(said, self.calibrated_probability if is_fitted else None, price)

    def take_outcome(self, other: Claim) -> None:
        self.outcome, self.resolved_on, self.labelled = other.outcome, other.resolved_on, other.labelled

    def without_model_label(self) -> Self:
        """The claim as it was before any model gave it an outcome."""
        return self.model_copy(update=dict.fromkeys(OUTCOME_FIELDS)) if self.labelled else self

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
    """One date or one option of a question. `closes_at` is set where it differs by target.

    Separate targets that share a `ladder` are in order: each implies the next.
    """

    id: Text
    label: Text
    closes_at: Moment | None = None
    ladder: int | None = None

    @model_validator(mode="after")
    def _yes_or_no(self) -> Self:
        if self.id not in BRANCHES:  # a branch's outcome may be a number or a date
            self.outcome = _outcome(KINDS["separate"], self.outcome, 0, None)
        return self


def _outcome(rules: Kind, value: object, index: int, quantity: Quantity | None) -> OutcomeValue:
    try:
        return rules.read_outcome(value, index, quantity)
    except InputError as error:
        raise ValueError(f"outcome {error}") from None


def read_outcomes(claims: Sequence[Claim | Question], rules: Kind, quantity: Quantity | None) -> None:
    """Put each outcome in its kind's own form, or raise `ValueError`."""
    if rules.of_quantity != bool(quantity):
        raise ValueError("its kind and its quantity do not fit")
    for index, claim in enumerate(claims):
        if claim.outcome is not None:
            object.__setattr__(claim, "outcome", _outcome(rules, claim.outcome, index, quantity))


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
    quantity: Quantity | None = None,
) -> str:
    """The one definition of "the same question": all that decides the outcome, and nothing else.

    Stored ids were made by it, so what it gives for these arguments must never change.
    """
    if market and not targets:
        return market.question_id
    parts = sorted(
        [normalised(t.label), str(t.closes_at), t.market.question_id if t.market else ""] for t in targets
    )
    unit = [normalised(quantity.unit)] if quantity else []
    return "q" + digest([normalised(text), normalised(criteria), str(closes_at), kind, parts, *unit])


def kind_of(target_kind: TargetKind | None, targets: Sequence[Target], quantity: Quantity | None) -> str:
    return target_kind or ("separate" if targets else quantity.type if quantity else "yes_no")


def rules_of(kind: str, targets: Sequence[Target]) -> Kind:
    return Ladders(targets) if kind == "separate" and any(t.ladder for t in targets) else KINDS[kind]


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
    quantity: Quantity | None = None
    market: MarketRef | None = None
    market_price: Probability | None = None
    book: Book | None = None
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
        if self.quantity and self.prior is not None:
            raise ValueError("A number or a date takes no `prior`: put what you expect in its background")
        read_outcomes(self.claims, self.rules, self.quantity)
        self.rules.check_question(self)
        self.rules.check_outcomes(self.targets)
        return self

    @property
    def kind(self) -> str:
        return kind_of(self.target_kind, self.targets, self.quantity)

    @property
    def question_id(self) -> str:
        return question_id(
            self.text,
            self.resolution_criteria,
            self.closes_at,
            self.kind,
            self.targets,
            self.market,
            self.quantity,
        )

    @property
    def date(self) -> dt.date:
        """The day as of which it is asked."""
        return self.as_of or clock.today()

    @property
    def rules(self) -> Kind:
        return rules_of(self.kind, self.targets)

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
