"""The short belief that a small model is asked for: one reason, its source and the answer."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from llmforecast.common.errors import ReplyError
from llmforecast.common.replies import PROBABILITY, TEXT, Schema, choice, list_of, record
from llmforecast.core.belief import SUBMIT
from llmforecast.core.quantity import Quantity
from llmforecast.core.question import Question

# Asked for the chance of yes, a small model often gives how sure it is of a no. So that is what it is asked for.
_YES_OR_NO = {"answer": choice("yes", "no"), "certainty": {"type": "number", "minimum": 0.5, "maximum": 1}}
_DAY = TEXT | {"pattern": "^2[0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])$"}
_RANGES = ("percentiles", "percentiles_otherwise")


def short_schema(question: Question, actions: Sequence[str], source_ids: Sequence[str]) -> Schema:
    """The reply's schema. It asks for a source only if there are some, and for an action only if there is a choice."""
    value = _value_schema(question.quantity or Quantity())
    forms = {
        "probability": PROBABILITY,
        "probabilities": list_of(PROBABILITY) | {"minItems": question.width, "maxItems": question.width},
        **dict.fromkeys(_RANGES, record(likeliest=value, low=value, high=value)),
    }
    answer = {name: forms[name] for name in question.rules.hints}
    fields = {"reason": TEXT} | (_YES_OR_NO if list(answer) == ["probability"] else answer)
    if source_ids:
        fields["source"] = choice(*source_ids)
    if len(actions) > 1:
        fields |= {"action": choice(*actions), "query": TEXT}
    return record(**fields)


def _value_schema(quantity: Quantity) -> Schema:
    if quantity.is_date:
        return _DAY
    limits = {"minimum": quantity.min, "maximum": quantity.max}
    kind = {"type": "integer" if quantity.integer else "number"}
    return kind | {name: limit for name, limit in limits.items() if limit is not None}


def in_full(short: dict[str, Any], today: date) -> dict[str, Any]:
    """A short belief's object with the fields of a full one, which the loop then checks as usual."""
    full = {"action": SUBMIT, **short}
    reason, source = str(short.get("reason") or short.get("update_reasoning") or ""), short.get("source")
    full["update_reasoning"] = reason = f"{reason} [{source}]" if source else reason
    full.setdefault("action_input", reason if full["action"] == SUBMIT else short.get("query"))
    if "certainty" in short:
        answer, certainty = str(short.get("answer")).lower(), short["certainty"]
        if not (answer in ("yes", "no") and isinstance(certainty, int | float) and 0.5 <= certainty <= 1):
            raise ReplyError("answer should be yes or no, and certainty a number from 0.5 to 1")
        full["probability"] = certainty if answer == "yes" else round(1 - certainty, 9)
        if source:
            full["evidence_for" if answer == "yes" else "evidence_against"] = [reason]
    for name in _RANGES:
        if isinstance(values := short.get(name), dict) and "likeliest" in values:
            full[name] = _percentiles(values, today)
    return full


def _percentiles(values: dict[str, Any], today: date) -> dict[int, Any]:
    """Three values as percentiles. They are sorted, as a small model often gives them out of order."""
    try:
        low, middle, high = sorted(values.values())
    except (TypeError, ValueError):
        raise ReplyError("likeliest, low and high should be three values of one type") from None
    if low == high:
        raise ReplyError("low and high should differ")
    if isinstance(middle, str) and re.fullmatch(_DAY["pattern"], middle) and middle < str(today):
        raise ReplyError(f"the dates should be after today, which is {today}")
    return {5: low, 50: middle, 95: high}
