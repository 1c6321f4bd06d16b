"""A question, and what makes two of them the same."""

from __future__ import annotations

import datetime as dt
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.fields import Day, Moment, Outcome, Probability, Text
from llmforecast.common.text import digest, normalised
from llmforecast.core.claims import DEFAULT_CATEGORY, Claim, MarketRef, Target
from llmforecast.core.kinds import kind_of
from llmforecast.core.kinds.base import Kind
from llmforecast.core.quantity import Quantity
from llmforecast.core.trade import Book

MAX_TARGETS = 100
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


def read_outcomes(claims: Sequence[Claim | Question], rules: Kind, quantity: Quantity | None) -> None:
    """Put each outcome in its kind's own form, or raise `ValueError`."""
    for index, claim in enumerate(claims):
        if claim.outcome is not None:
            try:
                object.__setattr__(claim, "outcome", rules.read_outcome(claim.outcome, index, quantity))
            except InputError as error:
                raise ValueError(f"outcome {error}") from None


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
        read_outcomes(self.claims, self.rules, self.quantity)
        self.rules.check_question(self.targets, self.prior)
        self.rules.check_outcomes(self.targets)
        return self

    @property
    def kind(self) -> str:
        return self.rules.name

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
        """The object that does all that differs by kind."""
        return kind_of(self.target_kind, self.targets, self.quantity)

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


def own_ids(questions: Sequence[Question]) -> dict[int, str]:
    """Question ids, by position, for rows that ask in the same words and differ only in their backgrounds."""
    vague = {
        n: (q.question_id, normalised(q.background))
        for n, q in enumerate(questions)
        if not q.resolution_criteria
    }
    backgrounds = Counter(question_id for question_id, _ in set(vague.values()))
    return {n: "q" + digest(asked) for n, asked in vague.items() if backgrounds[asked[0]] > 1}
