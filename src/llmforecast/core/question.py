"""A question: making one from plain values, and what makes two the same."""

from __future__ import annotations

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from llmforecast.common import clock
from llmforecast.common.dates import day_setting
from llmforecast.common.errors import InputError
from llmforecast.common.fields import Day, Moment, Outcome, Probability, Text, build
from llmforecast.common.text import digest, normalised, one_line
from llmforecast.core.claims import BRANCHES, CONDITION, DEFAULT_CATEGORY, Book, Claim, MarketRef, Target
from llmforecast.core.kinds import kind_of
from llmforecast.core.kinds.base import Kind
from llmforecast.core.kinds.decision import choices
from llmforecast.core.kinds.given import branch_label
from llmforecast.core.quantity import Quantity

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
    "decision_yes_no",
    "decision_number",
    "decision_date",
]
KIND_KEYWORDS = ("number", "date", "unit", "min", "max", "integer", "given", "yes_no", "decisions")
_OPENS_WITH_A_VERB = re.compile(
    r"[\"'“*#\s]*(?:\[[^\]]{1,40}\] )?"  # a tag
    r"(?:(?:in|on|at|by|as of|during|after|before|if) (?:(?!\b(?:wh|how\b))[^?]){1,80}?, )?"  # a time or a condition
    r"(?:will|would|is|are|does|do|did|has|have|can) "
)
_THAN = r"(?:more|less|fewer|higher|lower|greater|above|below|before|after|earlier|later)\b"
_ASKS_FOR_MORE = re.compile(
    rf" or (?!not\b|equal\b|{_THAN})|\b{_THAN} or {_THAN}"  # a choice, as against "5 or more"
    r"|\? \w.*\?|\b(?:and|if so),? (?:wh\w+|how)\b|^\w+ you\b"  # a second question, or a request
)


class UnclearKindError(InputError):
    """A question's kind was not given, and its wording does not plainly ask yes or no."""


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
                raise ValueError("The same date, option or choice is given twice")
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


def is_plainly_yes_no(text: str) -> bool:
    """Whether English wording leaves no doubt, as "Will it rain?" does. All other wording needs a model to read it."""
    asked = normalised(text[:1000])
    return bool(_OPENS_WITH_A_VERB.match(asked)) and not _ASKS_FOR_MORE.search(asked)


def make_question(
    text: str,
    *,
    prior: float | Sequence[float | str] | None = None,
    by: Sequence[dt.date | str] = (),
    options: Sequence[str] = (),
    number: bool = False,
    date: bool = False,
    yes_no: bool = False,
    given: str | None = None,
    decisions: Sequence[str] = (),
    **fields: Any,
) -> Question:
    """A question of the kind that is named, or a plain yes/no one. `prior` has a number for each target."""
    if isinstance(by, str | dt.date) or isinstance(options, str) or isinstance(decisions, str):
        raise InputError("Give dates, options or decisions as a list.")
    details = {
        name: value
        for name in KIND_KEYWORDS[2:6]
        if (value := fields.pop(name, None)) not in (None, "") and value is not False
    }
    named = [name for name, on in zip(_KINDS, (by, options, number, date, yes_no), strict=True) if on]
    if len(named) > 1 or (details and named and not (number or date)):
        first, second, *_ = [*named, *details]
        raise InputError(f"`{first}` and `{second}` are for different kinds of question: leave one out.")
    kind = named[0] if named else _implied_kind(text, details)
    if kind in ("number", "date"):
        fields["quantity"] = build(Quantity, type=kind, **details)
    targets = [build(Target, id=str(n), label=label) for n, label in enumerate(options, 1)]
    if days := [day_setting("by", day) for day in by]:
        targets = [build(Target, id=str(day), label=f"by {day}", closes_at=day) for day in days]
        kind, fields["closes_at"] = "by_date", fields.get("closes_at") or max(days)
    several = isinstance(prior, Sequence) and not isinstance(prior, str)
    priors: list[Any] = list(prior) if several else [] if prior is None else [prior]  # type: ignore[arg-type]
    if priors and (decisions or given is not None):
        raise InputError("`given` and `decisions` take no `prior`: put what you expect in the background.")
    if len(priors) not in (0, len(targets) or 1):
        raise InputError(f"Give one prior for each date or option ({len(targets) or 1} in all), or none.")
    if priors and targets:
        targets = [build(Target, **dict(t) | {"prior": p}) for t, p in zip(targets, priors, strict=True)]
    if days:
        targets.sort(key=lambda target: target.id)
    if decisions:
        if targets or given is not None:
            raise InputError("With `decisions`, ask yes or no, a number or a date, with no `given`.")
        targets, kind = choices(decisions), f"decision_{kind}"
    if given is not None:
        targets, kind = _under(given, targets), f"given_{kind}"
    if not targets:
        return build(Question, text=text, prior=priors[0] if priors else None, **fields)
    return build(Question, text=text, targets=targets, target_kind=kind, **fields)


_KINDS = ("by", "options", "number", "date", "yes_no")


def _implied_kind(text: str, details: dict[str, Any]) -> str:
    if details:
        is_date = any(re.match(r"\d{4}-\d\d-", str(bound)) for bound in details.values())
        return "date" if is_date and not details.keys() & {"unit", "integer"} else "number"
    if isinstance(text, str) and text.strip() and not is_plainly_yes_no(text):
        raise UnclearKindError("Name the kind of question.")
    return "yes_no"


def _under(given: str, targets: list[Target]) -> list[Target]:
    """The condition, and the targets with it and without it."""
    if not (condition := one_line(str(given), 2000).rstrip(".")):
        raise InputError("`given` is empty: state the condition.")
    found = [Target(id=CONDITION, label=condition)]
    for branch, holds in zip(BRANCHES, (True, False), strict=True):
        within = [
            t.model_copy(update={"id": f"{branch}:{t.id}", "label": branch_label(condition, holds, t.label)})
            for t in targets
        ]
        found += within or [Target(id=branch, label=branch_label(condition, holds))]
    return found
