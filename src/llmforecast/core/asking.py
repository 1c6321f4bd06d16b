"""Making a question from plain values, as flags, keywords and columns give them."""

import datetime as dt
import re
from collections.abc import Sequence
from typing import Any

from llmforecast.core.errors import InputError
from llmforecast.core.fields import build, parse_day
from llmforecast.core.kinds.given import BRANCHES, CONDITION, branch_label
from llmforecast.core.quantity import Quantity
from llmforecast.core.question import Question, Target
from llmforecast.core.text import one_line
from llmforecast.core.wording import asks_for

KIND_KEYWORDS = ("number", "date", "unit", "min", "max", "integer", "given", "yes_no")
NOT_YES_NO = "This does not read as a yes/no question: {}, or force yes or no with `yes_no`."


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
        fields["closes_at"] = fields.get("closes_at") or max(map(_day, by))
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


def _day(value: dt.date | str) -> dt.date:
    try:
        return parse_day(value)
    except ValueError as error:
        raise InputError(f"by {error}.") from None


def _date_targets(by: Sequence[dt.date | str]) -> list[Target]:
    return [build(Target, id=str(day), label=f"by {day}", closes_at=day) for day in map(_day, by)]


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
