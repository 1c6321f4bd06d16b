"""Yes or no."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from llmforecast.common.errors import ReplyError
from llmforecast.common.replies import PROBABILITY, Schema
from llmforecast.common.text import percent
from llmforecast.core.belief import Answer, Belief
from llmforecast.core.kinds.base import Kind, spread
from llmforecast.core.probability import clip

if TYPE_CHECKING:
    from llmforecast.core.question import Question
    from llmforecast.core.records import Run


class YesNo(Kind):
    """One probability, held to a range that widens to take in a more extreme prior."""

    name = base = "yes_no"
    instructions = ""
    hints = {"probability": "<the probability of YES, from 0 to 1 and never a percentage>"}
    partial = "answer_yes_no.html"

    def schema(self, question: Question) -> dict[str, Schema]:
        return {"probability": PROBABILITY}

    def check_reply(self, belief: Belief, question: Question) -> None:
        if belief.probability is None:
            raise ReplyError("probability is missing")

    def bounds(self, question: Question, clamp: float) -> tuple[float, float]:
        prior = 0.5 if question.prior is None else question.prior
        return min(clamp, prior), max(1 - clamp, prior)

    def constrain(self, belief: Belief, question: Question, clamp: float) -> list[str]:
        (stated,) = belief.numbers
        held = belief.probability = clip(stated, *self.bounds(question, clamp))
        return [] if held == stated else [f"The probability {stated:g} was held to {held:g}."]

    def stated(self, said: Sequence[Answer], answer: float | None) -> float | None:
        (pooled,) = self.pool(said)
        return None if percent(pooled) == percent(answer or 0) else pooled

    def headline(self, run: Run) -> str:
        figure, said = percent(run.probability or 0), [trial.said.numbers[0] for trial in run.pooled]
        if run.stated_probability is not None:
            who = "the trials" if len(said) > 1 else "the trial"
            figure += f"{run.or_beyond}; {who} said {percent(run.stated_probability)}"
        return f"Forecast: **{figure}** ({spread(said, self.doubts(run))})"
