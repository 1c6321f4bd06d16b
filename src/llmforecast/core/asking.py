"""Making a question from plain values, as flags, keywords and columns give them, and telling its kind."""

import datetime as dt
import re
from collections.abc import Sequence
from typing import Any, Literal

from llmforecast.common.dates import day_setting
from llmforecast.common.errors import InputError
from llmforecast.common.fields import build
from llmforecast.common.text import one_line
from llmforecast.core.claims import BRANCHES, CONDITION, Target
from llmforecast.core.kinds.given import branch_label
from llmforecast.core.quantity import Quantity
from llmforecast.core.question import Question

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
