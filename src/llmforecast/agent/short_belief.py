"""The short belief that a small model is asked for: one reason, its source and the answer."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from llmforecast.core.belief import SUBMIT
from llmforecast.core.errors import ReplyError
from llmforecast.core.question import Question
from llmforecast.core.replies import PROBABILITY, TEXT, Schema, choice, list_of, record

# Asked for the chance of yes, a small model often gives how sure it is of a no. So that is what it is asked for.
_YES_OR_NO = {"answer": choice("yes", "no"), "certainty": {"type": "number", "minimum": 0.5, "maximum": 1}}
_DAY = TEXT | {"pattern": "^2[0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])$"}
_RANGES, _LEVELS = ("percentiles", "percentiles_otherwise"), (5, 50, 95)


def short_schema(question: Question, actions: Sequence[str], source_ids: Sequence[str]) -> Schema:
    """The reply's schema. It asks for a source only if there are some, and for an action only if there is a choice."""
    value = _DAY if question.quantity and question.quantity.is_date else {"type": "number"}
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


def in_full(short: dict[str, Any]) -> dict[str, Any]:
    """A short belief's object with the fields of a full one, which the loop then checks as usual."""
    reason = str(short.get("reason") or "")
    if source := short.get("source"):
        reason += f" [{source}]"
    action = short.get("action", SUBMIT)
    full: dict[str, Any] = {
        "update_reasoning": reason,
        "action": action,
        "action_input": reason if action == SUBMIT else short.get("query"),
    }
    if "certainty" in short:
        answer, certainty = str(short.get("answer")).lower(), short["certainty"]
        if not (answer in ("yes", "no") and isinstance(certainty, int | float) and 0.5 <= certainty <= 1):
            raise ReplyError("answer should be yes or no, and certainty a number from 0.5 to 1")
        full["probability"] = certainty if answer == "yes" else round(1 - certainty, 9)
        if source:
            full["evidence_for" if answer == "yes" else "evidence_against"] = [reason]
    full |= short
    for name in _RANGES:
        if isinstance(values := short.get(name), dict) and "likeliest" in values:
            with suppress(TypeError, ValueError):  # the check of the belief says what is wrong
                full[name] = dict(zip(_LEVELS, sorted(values.values()), strict=True))
    return full
