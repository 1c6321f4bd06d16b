"""The schema of a belief, and the checks that a reply passes before it counts as one."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from llmforecast.core.belief import RECALLED, SUBMIT, Belief
from llmforecast.core.errors import ReplyError
from llmforecast.core.question import Question
from llmforecast.core.replies import PROBABILITY, TEXT, choice, json_object, list_of, record, validated
from llmforecast.providers.base import STEP_FUNCTION
from llmforecast.stats.pooling import clip, coherent

WEB_SEARCH, READ_FILES = "web_search", "read_files"
_TARGET_FLOOR = 0.001
_NOTICEABLE = 0.005


def belief_schema(
    question: Question, actions: Sequence[str], citable: Sequence[str] | None = None
) -> dict[str, Any]:
    """`citable` tightens the schema for a small model, whose grammar can hold it to those ids."""
    number: dict[str, Any] = {"probability": PROBABILITY}
    if question.targets:
        length = {} if citable is None else {"minItems": question.width, "maxItems": question.width}
        number = {"probabilities": list_of(PROBABILITY) | length}
    source, to_read = TEXT, list_of(TEXT)
    if citable is not None:
        source = choice(RECALLED, *citable)
        to_read = list_of(choice(*citable)) if citable else to_read | {"maxItems": 0}
    return record(
        comparison_class=TEXT,
        reference_cases=list_of(record(description=TEXT, outcome=choice("yes", "no"), source_id=source)),
        base_rate=PROBABILITY,
        evidence_for=list_of(TEXT),
        evidence_against=list_of(TEXT),
        update_reasoning=TEXT,
        **number,
        confidence=choice("low", "medium", "high"),
        action=choice(*actions),
        action_input=TEXT,
        source_ids=to_read,
    )


def parse_belief(reply: str, question: Question, actions: Collection[str]) -> Belief:
    """The belief in a reply, or a `ReplyError` that tells the model what to mend."""
    data = json_object(reply)
    if isinstance(wrapped := data.get(STEP_FUNCTION), dict):
        data = wrapped
    data.pop("probability" if question.targets else "probabilities", None)
    belief = validated(Belief, data)
    belief.action = belief.action.lower()
    if question.targets and len(belief.probabilities) != question.width:
        raise ReplyError(f"probabilities should hold {question.width} numbers, one for each target in order")
    if not belief.numbers:
        raise ReplyError("probability is missing")
    if question.target_kind == "options" and not any(belief.numbers):
        raise ReplyError("probabilities should sum to 1")
    if "action" not in data or belief.action not in {*actions, WEB_SEARCH, READ_FILES, SUBMIT}:
        raise ReplyError(f"action should be one of {', '.join(actions)}")
    return belief


def bounds(question: Question, clamp: float) -> tuple[float, float] | None:
    """The range of a yes/no probability, widened to take in a more extreme prior."""
    if question.targets:
        return None
    prior = 0.5 if question.prior is None else question.prior
    return min(clamp, prior), max(1 - clamp, prior)


def constrain(belief: Belief, question: Question, clamp: float) -> list[str]:
    """Hold valid numbers to their range and their targets' relation, and say what that changed."""
    stated = belief.numbers
    if limits := bounds(question, clamp):
        belief.probability = clip(stated[0], *limits)
        moved = belief.probability != stated[0]
        return [f"The probability {stated[0]:g} was held to {belief.probability:g}."] if moved else []
    inside = [clip(p, _TARGET_FLOOR, 1 - _TARGET_FLOOR) for p in stated]
    belief.probabilities = coherent(inside, question.target_kind)
    if all(abs(a - b) < _NOTICEABLE for a, b in zip(stated, belief.probabilities, strict=True)):
        return []
    rule = "sum to 1" if question.target_kind == "options" else "never fall with time"
    return [f"The probabilities {stated} were adjusted, since they must {rule}."]
