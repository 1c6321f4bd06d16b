"""Exclusive options."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from llmforecast.common.errors import ReplyError
from llmforecast.common.fields import OutcomeValue
from llmforecast.core.belief import Answer, Belief
from llmforecast.core.kinds.base import Kind, columns
from llmforecast.core.probability import clip, without_veto

if TYPE_CHECKING:
    from llmforecast.core.question import Question, Target

PRIOR_SLACK = 0.1  # prices seldom sum to exactly 1
_SMALL_SLIP = (0.8, 1.25)  # sums that scale each option by at most a quarter


class Options(Kind):
    """Targets of which one comes true, so their probabilities sum to 1."""

    name = base = "options"
    instructions = (
        "Exactly one target will come true. Give one probability per target, summing to 1, and leave some\n"
        "weight for surprises. Your base rate is about the favourite; open each point of evidence with\n"
        'its target, as in "Spain: …".'
    )
    rule = "sum to 1"
    caption, noun, exclusive = "Exactly one option comes true.", "Option", True

    def check_question(self, question: Question) -> None:
        priors = [target.prior for target in question.targets]
        total = sum(filter(None, priors))
        if len(priors) < 2:
            raise ValueError("Give at least two options")
        if total - 1 > PRIOR_SLACK or (None not in priors and 1 - total > PRIOR_SLACK):
            raise ValueError(f"The priors of exclusive options should sum to 1, not {total:.3g}")

    def check_outcomes(self, targets: Sequence[Target]) -> None:
        if sum(target.outcome == 1 for target in targets) > 1:
            raise ValueError("two of its exclusive options have the outcome 1")

    def check_reply(self, belief: Belief, question: Question) -> None:
        super().check_reply(belief, question)
        if not any(belief.probabilities):
            raise ReplyError("probabilities should sum to 1")

    def gross_slip(self, numbers: Sequence[float]) -> str | None:
        total = round(math.fsum(numbers), 9)
        if _SMALL_SLIP[0] <= total <= _SMALL_SLIP[1]:
            return None
        return f"exactly one option comes true, so the probabilities should sum to 1, not {total:.3g}"

    def coherent(self, probabilities: Sequence[float]) -> list[float]:
        total = math.fsum(probabilities)
        return [p / total for p in probabilities]

    def pool(self, answers: Sequence[Answer]) -> list[float]:
        """The normalised geometric mean."""
        logs = [[math.log(clip(p)) for p in without_veto(column)] for column in columns(answers)]
        return self.coherent([math.exp(fmean(column)) for column in logs])

    def implied(self, targets: Sequence[Target], index: int) -> dict[int, OutcomeValue]:
        return {other: 0 for other in range(len(targets)) if other != index and targets[index].outcome == 1}
