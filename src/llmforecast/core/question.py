"""A question: making one from plain values, telling its kind from its wording, and what makes two the same."""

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
]
Asked = Literal["number", "date", "options"]

_LEAD = re.compile(
    r"(?:\[[^\]]{1,40}\] |(?:in|on|at|by|as of|for|during|over|from|between|after|before|if) [^?]{1,80}?, "
    r"|(?!(?:wh\w+|how|will|would|is|are|does|do|did|has|have|can)\b)[^?:]{1,40}: )(?=(?:\w+ )?(?:wh|how ))"
)
_YES_NO_CLAUSE = re.compile(r"[,:;?–—-] (?:will|would|is|are|does|do|did|has|have|can) ")
_OF_A_CHANCE = re.compile(
    r"^(?:\w+ )?(?:what|how(?! many))\b.{0,40}\b(?:likelihood|chances?|probability|odds)\b|yes ?(?:/|or) ?no"
)
_SAYS_YES = re.compile(r"\b(?:resolves?|counts?|settles?)\b[^.]{0,40}\byes\b|\byes\W* if\b")
_DATE = re.compile(
    r"(?:by |until )?when (?:exactly )?(?:will|does|do|is|are|would)\b"
    r"|(?:(?:on|by|in) )?(?:what|which) (?:date|day|month|year)\b(?!-| of the week)"
    r"|what (?:will be|will|is) the (?:\w+ )?date\b|how (?:soon|long (?:until|before))\b"
)
_HOW = re.compile(
    r"(?:by |for )?how (?:many|much|long|high|low|large|big|far|old|fast|often|hot|cold|warm|deep)\b"
)
_MEASURE = (
    r"(?:number|percent(?:age)?|share|fraction|proportion|price|value|rate|ratio|level|amount|margin|average|mean"
    r"|median|total|count|temperature|population|turnout|size|yield|revenue|sales|inflation|cpi|gdp|growth|change"
    r"|rating|score|cost|close|spread|index|gross|market cap|valuation)\b"
)
_WORDS = r"(?:(?!(?:will|would|is|are|has|by|with) )\S+ ){0,6}?"
_WHAT = re.compile(
    r"what (?:will|would) (?!be\b).{1,200}(?<!the) (?:be|close|end|finish|reach|cost|score|total)\b(?! \w+ed\b)"
    rf"|(?:at |by |to )?what(?:'s| is| are| (?:will|would) be)? {_WORDS}{_MEASURE}"
)
_OF_A_NAME = re.compile(
    r"what(?:'s| will be| is| will)? (?:\w+ ){0,3}?(?:name|title|colou?r|winner|outcome|result|word|theme|verdict"
    r"|decision|party|country|team|company|city|film|movie|song|weather|first|next|cause|fate|ruling)\b"
    rf"(?!'s| quarter| year| month| (?:\w+ )?{_MEASURE})"
)
_OPEN = re.compile(r"(?:in |to |for )?(?:who(?:m|se)?|which|where|what|how will)\b(?!-)")
KIND_KEYWORDS = ("number", "date", "unit", "min", "max", "integer", "given", "yes_no")
NOT_YES_NO = "This does not read as a yes/no question: {}, or force yes or no with `yes_no`."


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


def asks_for(text: str, criteria: str = "") -> Asked | None:
    """What a question plainly asks for, if that is not yes or no."""
    written = " ".join(text[:1000].replace("’", "'").split()).lstrip("\"'“*# ")
    written = written[lead.end() :] if (lead := _LEAD.match(written.lower())) else written
    asked = written.lower()
    if written.startswith("WHO ") and not written.isupper():  # the World Health Organization
        return None
    if (
        _YES_NO_CLAUSE.search(asked)
        or _OF_A_CHANCE.search(asked)
        or _SAYS_YES.search(criteria[:5000].lower())
    ):
        return None
    if _DATE.match(asked):
        return "date"
    if _HOW.match(asked) or (_WHAT.match(asked) and not _OF_A_NAME.match(asked)):
        return "number"
    return "options" if _OPEN.match(asked) else None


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
    **fields: Any,
) -> Question:
    """A question of the kind that is named, or else that its wording asks for. `prior` has a number for each target."""
    if isinstance(by, str | dt.date) or isinstance(options, str):
        raise InputError("Give dates or options as a list.")
    if by and options:
        raise InputError("Give dates or options, not both.")
    details = {
        name: value
        for name in KIND_KEYWORDS[2:6]
        if (value := fields.pop(name, None)) not in (None, "") and value is not False
    }
    named = [name for name, on in zip(_KINDS, (by, options, number, date, yes_no), strict=True) if on]
    if len(named) > 1 or (details and named and not (number or date)):
        first, second, *_ = [*named, *details]
        raise InputError(f"`{first}` and `{second}` are for different kinds of question: leave one out.")
    kind = named[0] if named else _kind_from(text, details, prior, fields)
    if kind in ("number", "date"):
        fields["quantity"] = build(Quantity, type=kind, **details)
    targets = _date_targets(by) or [
        build(Target, id=str(n), label=label) for n, label in enumerate(options, 1)
    ]
    kind = "by_date" if by else kind
    if by:
        fields["closes_at"] = fields.get("closes_at") or max(day_setting("by", day) for day in by)
    several = isinstance(prior, Sequence) and not isinstance(prior, str)
    priors: list[Any] = list(prior) if several else [] if prior is None else [prior]  # type: ignore[arg-type]
    if given is not None:
        if priors:
            raise InputError(
                "A question with `given` takes no `prior`: put what you expect in its background."
            )
        targets, kind = _under(given, sorted(targets, key=lambda t: t.id) if by else targets), f"given_{kind}"
    if len(priors) not in (0, len(targets) or 1):
        raise InputError(f"Give one prior for each date or option ({len(targets) or 1} in all), or none.")
    if not targets:
        return build(Question, text=text, prior=priors[0] if priors else None, **fields)
    if priors:
        targets = [build(Target, **dict(t) | {"prior": p}) for t, p in zip(targets, priors, strict=True)]
    if kind == "by_date":
        targets.sort(key=lambda target: target.id)
    return build(Question, text=text, targets=targets, target_kind=kind, **fields)


_KINDS = ("by", "options", "number", "date", "yes_no")


def _kind_from(text: str, details: dict[str, Any], prior: object, fields: dict[str, Any]) -> str:
    asked = asks_for(text, str(fields.get("resolution_criteria") or "")) if isinstance(text, str) else None
    if details:
        is_date = asked == "date" or any(re.match(r"\d{4}-\d\d-", str(bound)) for bound in details.values())
        return "date" if is_date and not details.keys() & {"unit", "integer"} else "number"
    if asked == "options":
        raise InputError(
            NOT_YES_NO.format("name the possible answers with `options`, ask for a `number` or a `date`")
        )
    if asked and (prior is not None or fields.get("market_price") is not None):
        raise InputError(NOT_YES_NO.format(f"ask for a `{asked}`, which takes no prior or price"))
    return asked or "yes_no"


def _date_targets(by: Sequence[dt.date | str]) -> list[Target]:
    days = (day_setting("by", day) for day in by)
    return [build(Target, id=str(day), label=f"by {day}", closes_at=day) for day in days]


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
