"""Checking what a belief cites against what its trial retrieved."""

import re
from collections.abc import Mapping

from llmforecast.core.belief import RECALLED, SUBMIT, UNVERIFIED, Belief
from llmforecast.core.records import Citations, Source

RESULT_ID = re.compile(r"(?<![a-z])[a-z]+_\d+_result_\d+", re.IGNORECASE)
_FROM_MEMORY = re.compile(r"\W*(prior|memory|recall\w*|none|null|n/a|$)(\b|_|$)", re.IGNORECASE)


def ids_in(text: str) -> list[str]:
    return [found.lower() for found in RESULT_ID.findall(text)]


def verify(belief: Belief, sources: Mapping[str, Source]) -> Citations:
    """Replace every id that was never retrieved by `unverified`, and count."""
    counts = Citations()
    invented: dict[str, None] = {}
    for case in belief.reference_cases:
        cited = ids_in(case.source_id) or [
            key for key, s in sources.items() if s.url and s.url == case.source_id
        ]
        if real := [key for key in cited if key in sources]:
            counts.grounded += 1
            case.source_id = real[0]
        elif not cited and _FROM_MEMORY.match(case.source_id):
            counts.prior += 1
            case.source_id = RECALLED
        else:
            counts.fabricated += 1
            invented |= dict.fromkeys(cited or [case.source_id])
            case.source_id = UNVERIFIED

    def checked(match: re.Match[str]) -> str:
        if (key := match[0].lower()) in sources:
            return key
        counts.fabricated += 1
        invented[key] = None
        return UNVERIFIED

    for case in belief.reference_cases:
        case.description = RESULT_ID.sub(checked, case.description)
    belief.comparison_class = RESULT_ID.sub(checked, belief.comparison_class)
    belief.update_reasoning = RESULT_ID.sub(checked, belief.update_reasoning)
    if belief.action == SUBMIT:  # any other action's input is no claim
        belief.action_input = RESULT_ID.sub(checked, belief.action_input)
    belief.evidence_for = [RESULT_ID.sub(checked, item) for item in belief.evidence_for]
    belief.evidence_against = [RESULT_ID.sub(checked, item) for item in belief.evidence_against]
    counts.invented_ids = list(invented)
    return counts
