"""What a kind of question owns. The base class is the kind with the fewest rules: separate targets."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from llmforecast.common.errors import ReplyError
from llmforecast.common.fields import OutcomeValue, parse_outcome
from llmforecast.common.replies import PROBABILITY, Schema, list_of
from llmforecast.common.text import count, markdown_literal, one_line, percent
from llmforecast.core.belief import Answer, Belief
from llmforecast.core.leaps import thin_support
from llmforecast.core.probability import clip, logit_mean, without_veto
from llmforecast.core.quantity import Quantity

if TYPE_CHECKING:
    from llmforecast.core.fit import Fit
    from llmforecast.core.question import Question, Target
    from llmforecast.core.records import Run, RunHead

MAX_AGREEING_GAP = 0.05
_FLOOR = 0.001
_NOTICEABLE = 0.005


class Kind:
    """Targets that each get a probability and an outcome, whatever becomes of the others."""

    name = base = "separate"  # `base` is its name without any condition
    of_quantity = has_condition = False
    # The prompts: how to answer, and the answer's fields in a reply.
    instructions = "Give one probability per target: that the answer for that target is YES."
    hints = {"probabilities": "[<one number from 0 to 1 for each target, in the order given>]"}
    rule = "stay off 0 and 1"  # ends "since they must"
    # The report: its partial template, with that table's words.
    partial, caption, noun = "answer_targets.html", "Each of these is settled by itself.", "Question"
    exclusive = False  # the targets are rivals, so they are shown likeliest first

    def check_question(self, question: Question) -> None:
        """Raise `ValueError` if the question breaks a rule of this kind."""

    def check_outcomes(self, targets: Sequence[Target]) -> None:
        """Raise `ValueError` if these outcomes cannot be read at all."""

    def schema(self, question: Question) -> dict[str, Schema]:
        """The JSON schema of each of the answer's fields."""
        return {"probabilities": list_of(PROBABILITY)}

    def check_reply(self, belief: Belief, question: Question) -> None:
        """Raise `ReplyError` with what the model should mend."""
        if len(belief.probabilities) != question.width:
            raise ReplyError(
                f"probabilities should hold {question.width} numbers, one for each target in order"
            )

    def gross_slip(self, numbers: Sequence[float]) -> str | None:
        """What is wrong with an answer that is too far from the rules to be mended in silence."""
        return None

    def bounds(self, question: Question, clamp: float) -> tuple[float, float] | None:
        """The range that an answer is held to, if any."""
        return None

    def constrain(self, belief: Belief, question: Question, clamp: float) -> list[str]:
        """Hold a valid answer to this kind's rules, and say what that changed."""
        stated = belief.probabilities
        belief.probabilities = self.coherent([clip(p, _FLOOR, 1 - _FLOOR) for p in stated])
        if all(abs(a - b) < _NOTICEABLE for a, b in zip(stated, belief.probabilities, strict=True)):
            return []
        return [f"The probabilities {stated} were adjusted, since they must {self.rule}."]

    def coherent(self, probabilities: Sequence[float]) -> list[float]:
        """The nearest probabilities that obey the relation between the targets."""
        return list(probabilities)

    def pool(self, answers: Sequence[Answer]) -> list[float]:
        """One probability per claim: the mean of the trials' logits."""
        return self.coherent([logit_mean(without_veto(column)) for column in columns(answers)])

    def aggregate(self, run: Run) -> None:
        """Give a run the pooled answer of its trials."""
        for claim, probability in zip(run.claims, self.pool(run.pooled), strict=True):
            if probability != claim.probability:  # a calibration holds only for what it was made of
                claim.probability, claim.calibrated_probability, run.calibration = probability, None, None
        run.stated_probability = self.stated([trial.said for trial in run.pooled], run.probability)

    def stated(self, said: Sequence[Answer], answer: float | None) -> float | None:
        """The pool of what the trials said, where a clamp has made the answer another."""
        return None

    def calibrate(self, run: Run, fit: Fit) -> None:
        """Give each claim of a pooled run its calibrated probability."""
        raw = [claim.probability or 0.0 for claim in run.claims]
        fitted = [
            fit.apply(p, run.category, c.market_price if c.prior is None else c.prior, c.prior is not None)
            for c, p in zip(run.claims, raw, strict=True)
        ]
        # Normalising again would change the last digits.
        for claim, p in zip(run.claims, fitted if fitted == raw else self.coherent(fitted), strict=True):
            claim.calibrated_probability = p

    def disagree(self, answers: Sequence[Answer], asked: Question | RunHead | None = None) -> bool:
        """Whether these trials differ enough to be worth more."""
        return any(round(max(column) - min(column), 9) > MAX_AGREEING_GAP for column in columns(answers))

    def headline(self, run: Run) -> str:
        """The pooled answer and the spread of the trials, in Markdown."""
        labels = (markdown_literal(target.label) for target in run.targets)
        doubts = self.doubts(run)
        return "\n".join(
            f"- {label}: **{percent(target.probability or 0)}** ({spread(column, doubts)})"
            for label, target, column in zip(labels, run.targets, columns(run.pooled), strict=True)
        )

    def doubts(self, run: Run) -> dict[str, str]:
        """What speaks against the pooled answers: the words for the headline, each with any warning."""
        doubts = thin_support(run.pooled)
        slips = [(t.said.numbers, why) for t in run.pooled if (why := self.gross_slip(t.said.numbers))]
        if slips:
            said = one_line(", ".join(map(percent, slips[0][0])), 80)
            doubts["adjusted by code"] = (
                f"Do not rely on these numbers: in {len(slips)} of {count(len(run.answering), 'trial')} they were "
                f"far off and stayed so, and code adjusted them. One said {said}, but {slips[0][1]}."
            )
        if run.unsupervised and run.pooled[0].role == "supervisor":
            doubts["by the supervisor"] = (
                f"The supervisor's answer replaces that of {count(len(run.answering), 'trial')}, "
                f"which was {run.unsupervised.in_words()}."
            )
        return doubts

    def read_outcome(self, value: object, index: int, quantity: Quantity | None) -> OutcomeValue:
        """One claim's outcome as people type it, or an `InputError` that follows the word outcome."""
        return parse_outcome(value)

    def meant(self, targets: Sequence[Target], name: str | None) -> list[int]:
        """The positions that a name stands for, where it is no one target's."""
        return []

    def check_change(self, targets: Sequence[Target], index: int, outcome: OutcomeValue) -> None:
        """Raise `InputError` if this one outcome cannot be replaced by itself."""

    def implied(self, targets: Sequence[Target], index: int) -> dict[int, OutcomeValue]:
        """The outcomes that follow from that of one target, by position."""
        return {}

    def doubt(self, target: Target) -> str | None:
        """Why an outcome that is allowed may still be a slip."""
        return None

    def score(self, run: RunHead) -> float | None:
        """The Brier score of a run, or None while no claim has both a probability and an outcome."""
        pairs = [(claim.probability, claim.outcome) for claim in run.claims]
        errors = [(p - y) ** 2 for p, y in pairs if p is not None and isinstance(y, int)]
        return fmean(errors) if errors else None


def columns(answers: Sequence[Answer]) -> list[tuple[float, ...]]:
    """For each claim, what each trial said."""
    if not answers:
        raise ValueError("there is no trial to pool")
    return list(zip(*(answer.numbers for answer in answers), strict=True))


def spread(column: Sequence[float], doubts: Collection[str]) -> str:
    """How many trials answered for one claim, and how far apart."""
    parts, low, high = [count(len(column), "trial")], min(column), max(column)
    if high > low:
        parts.append(f"from {percent(low)} to {percent(high)}")
    elif len(column) > 1 and not doubts:
        parts.append("in agreement")
    return ", ".join([*parts, *doubts])
