"""A question under each of the choices of a decision. A choice is brought about, so it has no probability."""

import math
from collections.abc import Sequence
from contextlib import suppress

from llmforecast.common.errors import InputError, ReplyError
from llmforecast.common.fields import OutcomeValue
from llmforecast.common.replies import Schema, list_of, record
from llmforecast.common.text import count, markdown_literal, normalised, one_line
from llmforecast.core.belief import Answer, Belief, Span
from llmforecast.core.claims import CHOICE, Claim, FinalAnswer, Target, label_of
from llmforecast.core.kinds.base import Answered, Asked, Kind, WithTrials
from llmforecast.core.kinds.quantity import DateKind, NumberKind, QuantityKind, distribution_of
from llmforecast.core.quantity import value_of

_HOW = (
    "Each target is a choice that the user may make. For each, suppose that the user makes it, and no other,\n"
    "whatever they would otherwise have done. Count only what the choice causes: that it was made tells you\n"
    "nothing about the world. Hold all else equal between the choices, and research what each has done in like\n"
    "cases, side effects and delays included. If a choice changes nothing, its answer should be the same.\n"
)


def choices(decisions: Sequence[str]) -> list[Target]:
    """The targets of a decision. A single choice is set against not making it."""
    labels = [one_line(str(each), 2000).rstrip(".") for each in decisions]
    if not all(labels):
        raise InputError("A choice in `decisions` is empty.")
    labels = [f"Not: {labels[0]}", *labels] if len(labels) == 1 else labels
    return [Target(id=f"{CHOICE}{n}", label=label) for n, label in enumerate(labels, 1)]


def _open(targets: Sequence[Target]) -> list[int]:
    return [n for n, target in enumerate(targets) if target.outcome != "void"]


class Decision(Kind):
    """Yes or no under each choice. Only the choice that is made gets an outcome, and the others are void."""

    name, base, is_hypothetical = "decision_yes_no", "yes_no", True
    instructions = f"{_HOW}Give one probability per target: that the answer is YES if that choice is made."
    briefing_note = "Say why the answer differs between the choices or does not, and name them in the points."
    evidence_subject = " YES"
    caption, noun = "The answer if each choice is made.", "Choice"

    def check_question(self, targets: Sequence[Target], prior: float | None) -> None:
        if len(targets) < 2 or not all(target.id.startswith(CHOICE) for target in targets):
            raise ValueError("The targets of a decision are made by `decisions`: use that")

    def check_outcomes(self, targets: Sequence[Target]) -> None:
        if sum(target.outcome not in (None, "void") for target in targets) > 1:
            raise ValueError("two of its choices have an outcome, and only one can be made")

    def differences(self, run: WithTrials) -> list[str]:
        """Each later choice against the first. A trial's own difference is steadier than its two figures."""
        final, said = self.middles(self.final(run.targets), run), [self.middles(t, run) for t in run.pooled]
        first, lines = markdown_literal(run.targets[0].label), []
        for n, target in enumerate(run.targets[1:], 1):
            gaps, parts = [each[n] - each[0] for each in said], [count(len(said), "trial")]
            if not gaps or not all(map(math.isfinite, [*gaps, final[n] - final[0]])):  # "never" is no date
                continue
            low, high, gap = map(self.gap_words, (min(gaps), max(gaps), final[n] - final[0]))
            parts += [f"from {low} to {high}"] if low != high else []
            parts += ["which disagree on the direction"] if min(gaps) < 0 < max(gaps) else []
            lines.append(
                f"- {markdown_literal(target.label)}, against {first}: **{gap}** ({', '.join(parts)})"
            )
        return lines

    def middles(self, answer: Answer, asked: Asked) -> list[float]:
        """For each choice, the figure that the choices are compared by."""
        return answer.numbers

    def gap_words(self, gap: float) -> str:
        return f"{100 * gap:+z.{0 if abs(gap) >= 0.01 else 1}f} points"

    def short_outcome(self, claims: Sequence[Claim]) -> str:
        made = [claim for claim in claims if claim.outcome != "void"]
        if len(made) == 1 and made[0].outcome is None:
            return f"{label_of(made[0])}: chosen"
        return super().short_outcome(claims) if len(made) < 2 else ""

    def question_at(self, targets: Sequence[Target], index: int) -> str | None:
        return "" if len(_open(targets)) == 1 else None

    def outcomes_named(self, asked: Asked, word: str) -> dict[int, OutcomeValue]:
        """Naming a choice voids the others. Once one is made, a word that can be the question's outcome is that."""
        labels = [normalised(target.label) for target in asked.targets]
        if word not in labels:
            return {}
        with suppress(InputError):
            if len(_open(asked.targets)) == 1:
                self.read_outcome(word, 0, asked.quantity)
                return {}
        chosen = labels.index(word)
        found: dict[int, OutcomeValue] = {n: "void" for n in range(len(labels)) if n != chosen}
        return found | ({} if chosen in _open(asked.targets) else {chosen: None})

    def match_targets(self, targets: Sequence[Target], name: str | None) -> list[int]:
        if name is None and len(_open(targets)) != 1:
            named = one_line("; ".join(target.label for target in targets), 400)
            raise InputError(
                f"First give the choice that was made as the `outcome`, or as the `target`: {named}."
            )
        return _open(targets) if name is None else []

    def check_change(self, targets: Sequence[Target], index: int, outcome: OutcomeValue) -> None:
        if outcome not in (None, "void") and targets[index].outcome == "void":
            raise InputError("That choice is recorded as not made: first give it as the `outcome`.")

    def implied(self, targets: Sequence[Target], index: int) -> dict[int, OutcomeValue]:
        if targets[index].outcome in (None, "void"):
            return {}
        return {other: "void" for other in range(len(targets)) if other != index}


class _OfQuantity(Decision, QuantityKind):
    """A distribution under each choice. A trial's `percentiles` repeat the first, by which its unit is checked."""

    instructions = (
        f"{_HOW}Give one entry of branches per target, in order: the answer if that choice is made."
    )
    evidence_subject = ""

    def __init__(self) -> None:
        scenario = '{"description": "one case", "weight": <its chance>, "percentiles": [<within that case>]}'
        entry = f'{{"scenarios": [{scenario}] or [], "percentiles": {self.hints["percentiles"]}}}'
        self.hints = {"branches": f"[{entry}, ... one for each target]"}

    def schema(self, question: Asked) -> dict[str, Schema]:
        return {"branches": list_of(record(**super().schema(question)))}

    def check_reply(self, belief: Belief, question: Asked) -> None:
        if len(belief.branches) != len(question.targets):
            raise ReplyError(
                f"branches should hold {len(question.targets)} entries, one for each target in order"
            )
        belief.branches = [
            self.checked(span, question, f"in branch {n}, {{}}") for n, span in enumerate(belief.branches, 1)
        ]
        belief.percentiles = belief.branches[0].percentiles

    def implications(self, answer: Answer, question: Asked) -> list[str]:
        return [
            f"Under choice {n}: {each}" for n, each in enumerate(super().implications(answer, question), 1)
        ]

    def raw_answer(self, run: Answered) -> Answer:
        return Answer(branches=[Span(percentiles=d.percentiles) for c in run.claims if (d := c.distribution)])

    def final(self, claims: Sequence[Claim]) -> FinalAnswer:
        found = filter(None, (claim.final_distribution for claim in claims))
        return FinalAnswer(branches=[Span(percentiles=each.percentiles) for each in found])

    def middles(self, answer: Answer, asked: Asked) -> list[float]:
        return [value_of(distribution_of([answer], asked, n).at(50)) for n in range(len(answer.branches))]


class DecisionNumber(_OfQuantity, NumberKind):
    name, base = "decision_number", "number"

    def gap_words(self, gap: float) -> str:
        return f"{float(f'{gap:.3g}'):+z,.15g}"


class DecisionDate(_OfQuantity, DateKind):
    name, base = "decision_date", "date"

    def gap_words(self, gap: float) -> str:
        return f"{gap:+z,.0f} days"
