"""What a kind of question owns. The base class is the kind with the fewest rules: separate targets."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from datetime import date
from functools import cached_property
from typing import Any, Literal, Protocol

from llmforecast.common.errors import ReplyError
from llmforecast.common.fields import OutcomeValue, outcome_in_words, parse_outcome
from llmforecast.common.replies import PROBABILITY, Schema, choice, list_of
from llmforecast.common.text import count, markdown_literal, one_line, percent
from llmforecast.core.belief import Answer, Belief
from llmforecast.core.claims import Claim, FinalAnswer, Target, label_of
from llmforecast.core.distribution import Distribution
from llmforecast.core.fit import Fit
from llmforecast.core.probability import clip, logit_mean, move_size, without_veto
from llmforecast.core.quantity import Quantity
from llmforecast.core.trial import Trial, thin_support

FLOOR = 0.001  # no target's probability is lower, and Metaculus takes none that is
LEADERS = 3  # the targets that a short answer names
_NOTICEABLE = 0.005
_HEADLINE_END = re.compile(r"\*\*[^*]* \(\d+ trials?[^()]*\)$")


class Asked(Protocol):
    """What a kind reads of a question, or of a run's question."""

    @property
    def targets(self) -> Sequence[Target]: ...
    @property
    def quantity(self) -> Quantity | None: ...
    @property
    def prior(self) -> float | None: ...
    @property
    def date(self) -> date: ...


class Answered(Asked, Protocol):
    """What a kind reads and writes of a run, with its trials or without."""

    category: str
    as_of: date | None
    probability: float | None
    stated_probability: float | None
    distribution: Distribution | None
    overall: dict[str, float]
    calibration: dict[str, Any] | None

    @property
    def claims(self) -> Sequence[Claim]: ...
    @property
    def or_beyond(self) -> str: ...


class WithTrials(Answered, Protocol):
    unsupervised: Answer | None

    @property
    def answering(self) -> list[Trial]: ...
    @property
    def pooled(self) -> list[Trial]: ...
    @property
    def supervisor(self) -> Trial | None: ...


class Kind:
    """Targets that each get a probability and an outcome, whatever becomes of the others."""

    name = base = "separate"  # `base` is the name without any condition
    has_condition = False
    is_hypothetical = False  # its targets suppose something, so no market asks the same
    measure: Literal["brier", "log_score"] = "brier"  # the score by which forecasters are compared
    max_agreeing_gap = 0.05  # two answers agree if no chance differs by more

    # What the model is told. `fragment` names the prompt that fills in the system prompt for this kind.
    fragment = "system"
    instructions = "Give one probability per target: that the answer for that target is YES."
    hints = {"probabilities": "[<one number from 0 to 1 for each target, in the order given>]"}
    rule = "stay off 0 and 1"  # ends "since they must"
    bottom_line = (
        "the base rate, why the forecast departs from it or does not, "
        "what the forecasters disagreed about if they did"
    )
    briefing_note = "Each point is about one target: name that target in the point."
    evidence_subject = " the target that the point names"  # follows "Evidence for" in a trial's notes
    settling = ""  # what a model that researches the outcome should know
    case_outcome: Schema = choice("yes", "no")  # of a reference case
    base_rate: dict[str, Schema] = {"base_rate": PROBABILITY}

    # What a page says. `partial` is the template of its answer.
    partial, caption, noun = "answer_targets.html", "Each of these is settled by itself.", "Question"
    title, target_noun = "Separate targets", "target"
    sides = {"for": "for", "against": "against"}  # each follows "Evidence"
    ends = ("Highest", "Lowest")
    evidence_note = untagged = ""  # under the evidence, and on a point that names no target
    evidence_names_targets = True

    @cached_property
    def inner(self) -> Kind:
        """The kind of the final answer, which is another only under a condition."""
        return self

    # Asking

    def check_question(self, targets: Sequence[Target], prior: float | None) -> None:
        """Raise `ValueError` if the question breaks a rule of this kind."""

    def answer_notes(self, question: Asked) -> list[str]:
        """What the model is told of the answer's type, unit and limits."""
        return []

    def check_outcomes(self, targets: Sequence[Target]) -> None:
        """Raise `ValueError` if these outcomes cannot be read at all."""

    def schema(self, question: Asked) -> dict[str, Schema]:
        """The JSON schema of each of the answer's fields."""
        return {"probabilities": list_of(PROBABILITY)}

    def check_reply(self, belief: Belief, question: Asked) -> None:
        """Raise `ReplyError` with what the model should mend."""
        if len(belief.probabilities) != len(question.targets):
            raise ReplyError(
                f"probabilities should hold {len(question.targets)} numbers, one for each target in order"
            )

    def inconsistency(self, numbers: Sequence[float]) -> str | None:
        """What is wrong with an answer that is too far from the rules to be mended in silence."""
        return None

    def unit_problem(self, answer: Answer, question: Asked) -> str | None:
        """Why a final answer may be in the wrong unit, in words for the model."""
        return None

    def implications(self, answer: Answer, question: Asked) -> list[str]:
        """What an answer implies and does not itself say, in words for the model."""
        return []

    def bounds(self, question: Asked, clamp: float) -> tuple[float, float] | None:
        """The range that an answer is held to, if any."""
        return None

    def constrain(self, belief: Belief, question: Asked, clamp: float) -> list[str]:
        """Hold a valid answer to this kind's rules, and say what that changed."""
        stated = belief.probabilities
        belief.probabilities = self.coherent([clip(p, FLOOR, 1 - FLOOR) for p in stated])
        if all(abs(a - b) < _NOTICEABLE for a, b in zip(stated, belief.probabilities, strict=True)):
            return []
        return [f"The probabilities {stated} were adjusted, since they must {self.rule}."]

    def coherent(self, probabilities: Sequence[float]) -> list[float]:
        """The nearest probabilities that obey the relation between the targets."""
        return list(probabilities)

    # Pooling and calibrating

    def pool(self, answers: Sequence[Answer]) -> list[float]:
        """One probability per claim: the mean of the trials' logits."""
        return self.coherent([logit_mean(without_veto(column)) for column in columns(answers)])

    def aggregate(self, run: WithTrials) -> None:
        """Give a run the pooled answer of its trials."""
        for claim, probability in zip(run.claims, self.pool(run.pooled), strict=True):
            if probability != claim.probability:  # a calibration holds only for what it was made of
                claim.probability, claim.calibrated_probability, run.calibration = probability, None, None

    def raw_answer(self, run: Answered) -> Answer:
        """A run's raw pool, as a trial would state it."""
        chances = [claim.probability for claim in run.claims if claim.probability is not None]
        found = [claim.distribution.percentiles for claim in run.claims if claim.distribution]
        percentiles = dict(zip(("percentiles", "percentiles_otherwise"), found, strict=False))
        is_single = len(chances) == 1 and (found or not run.targets)
        numbers = {"probability": chances[0]} if is_single else {"probabilities": chances}
        return Answer.model_validate({**numbers, **percentiles})

    def calibrate(self, run: Answered, fit: Fit) -> list[str]:
        """Give each claim of a pooled run its calibrated figure. Returns a warning if the fit may not be used."""
        if not fit.counts.rows:  # it was fitted on distributions alone
            return []
        if run.as_of and fit.knows_the_future_of(run.as_of):
            return [
                f"This backtest of {run.as_of} is not calibrated: the fit used outcomes up to {fit.outcomes_until}."
            ]
        raw = [claim.probability or 0.0 for claim in run.claims]
        fitted = [
            fit.apply(p, run.category, c.market_price if c.prior is None else c.prior, c.prior is not None)
            for c, p in zip(run.claims, raw, strict=True)
        ]
        # Normalising again would change the last digits.
        for claim, p in zip(run.claims, fitted if fitted == raw else self.coherent(fitted), strict=True):
            claim.calibrated_probability = p
        return []

    def disagree(self, answers: Sequence[Answer], asked: Asked | None = None) -> bool:
        """Whether these answers differ enough to be worth more trials."""
        return any(round(max(each) - min(each), 9) > self.max_agreeing_gap for each in columns(answers))

    def has_moved(self, before: Answer, after: Answer, asked: Asked) -> bool:
        """Whether an answer differs enough from an earlier one to count as a move."""
        in_odds = any(move_size(*pair) > 1 for pair in columns([before, after]))
        return in_odds or self.disagree([before, after], asked)

    # The final answer, and its display

    def main_claims(self, run: Answered) -> Sequence[Claim]:
        """The claims that answer the question itself. Under a condition they are the overall figures."""
        return run.claims

    def plain_claims(self, run: Answered) -> Sequence[Claim]:
        """The claims that suppose nothing, and so can be set against other questions."""
        return [] if self.is_hypothetical else run.claims

    def final(self, claims: Sequence[Claim]) -> FinalAnswer:
        """The final answer that a run's main claims make."""
        return FinalAnswer(probabilities=[p for c in claims if (p := c.final_probability) is not None])

    def short_labels(self, claims: Sequence[Claim]) -> list[str]:
        """The claims' labels, each fit to stand beside a figure."""
        return [one_line(label_of(claim), 60) for claim in claims]

    def display_order(self, chances: Sequence[float]) -> list[int]:
        """The positions of these claims' probabilities, in the order in which they are shown."""
        return list(range(len(chances)))

    def labelled(self, answer: Answer, labels: Sequence[str]) -> list[tuple[str, str]]:
        """Each figure of an answer after its label, in the order of display."""
        pairs = list(zip(labels or [""], answer.figures(), strict=False))
        if len(pairs) != len(answer.numbers):  # some are distributions
            return pairs
        return [pairs[n] for n in self.display_order(answer.numbers)]

    def leaders(self, parts: Sequence[str], limit: int) -> Sequence[str]:
        """The few figures that stand for many. `parts` are in the order of display."""
        return parts[:limit]

    def describe(self, answer: Answer, labels: Sequence[str]) -> str:
        """An answer in a line, as in "Spain 60% · Brazil 25% · Italy 9% · 3 more"."""
        parts = [f"{label} {figure}".lstrip() for label, figure in self.labelled(answer, labels)]
        if len(parts) > LEADERS + 1:
            shown = self.leaders(parts, LEADERS)
            parts = [*shown, f"{len(parts) - len(shown)} more"]
        return " · ".join(parts)

    def short_answer(self, claims: Sequence[Claim], asked: Asked) -> str:
        """The final answer that these main claims make, in a line."""
        return self.describe(self.final(claims), self.short_labels(claims))

    def short_outcome(self, claims: Sequence[Claim]) -> str:
        """What has become of these main claims, in a line. It is empty while all are open."""
        settled = [claim for claim in claims if claim.outcome is not None]
        named = (
            f"{label_of(c)}: {outcome_in_words(c.outcome)}".lstrip(": ")
            for c in settled
            if c.outcome != "void"
        )
        return "; ".join(named) or ("void" if settled else "")

    def headline(self, run: WithTrials) -> str:
        """The final answer and the spread of the trials, in Markdown."""
        doubts = self.warnings(run)
        words = [self.claim_words(run, claim, n, doubts) for n, claim in enumerate(run.claims)]
        lines = [f"- {markdown_literal(target.label)}: {words[n]}" for n, target in enumerate(run.targets)]
        return "\n".join([*lines, *self.differences(run)]) if lines else f"Forecast: {words[0]}"

    def differences(self, run: WithTrials) -> list[str]:
        """The lines of the headline that set one target against another."""
        return []

    def claim_words(self, run: WithTrials, claim: Claim, index: int, doubts: Collection[str]) -> str:
        """What a headline says of the claim at this position: its final figure, and how the trials differed."""
        return chance_words(claim, [t.numbers[index] for t in run.pooled if t.numbers[index:]], doubts)

    def trial_figures(self, run: WithTrials, index: int) -> list[tuple[Trial, float, str]]:
        """Each pooled trial with its figure for one claim, as a number and in words."""
        said = ((trial, (trial if run.targets else trial.said).numbers) for trial in run.answering)
        return [(t, each[index], percent(each[index])) for t, each in said if each[index:] and not t.left_out]

    def nameable_targets(self, targets: Sequence[Target]) -> list[str]:
        """The labels by which a point of evidence may say which target it is about."""
        return [target.label for target in targets] if self.evidence_names_targets else []

    def warnings(self, run: WithTrials) -> dict[str, str]:
        """What speaks against the pooled answer: a few words for the headline, each with its warning."""
        doubts = thin_support(run.pooled)
        slips = [(t.said.numbers, why) for t in run.pooled if (why := self.inconsistency(t.said.numbers))]
        if slips:
            said = one_line(", ".join(map(percent, slips[0][0])), 80)
            doubts["adjusted by code"] = (
                f"Do not rely on these numbers: in {len(slips)} of {count(len(run.answering), 'trial')} they were "
                f"far off and stayed so, and code adjusted them. One said {said}, but {slips[0][1]}."
            )
        if run.unsupervised and run.pooled == [run.supervisor]:
            doubts["by the supervisor"] = (
                f"The supervisor's answer replaces that of {count(len(run.answering), 'trial')}, "
                f"which was {run.unsupervised.in_words()}."
            )
        return doubts

    # Outcomes

    def kind_of_claim(self, index: int) -> str:
        """The name of the kind that one claim is scored as."""
        return self.base

    def scored_outcome(self, run: Answered, claim: Claim) -> OutcomeValue:
        """A claim's outcome, if it counts yet."""
        return claim.outcome

    def question_at(self, targets: Sequence[Target], index: int) -> str | None:
        """The label under which a claim's outcome is researched, if it can be yet. Claims that share it share that."""
        return targets[index].label if targets else ""

    def read_outcome(self, value: object, index: int, quantity: Quantity | None) -> OutcomeValue:
        """One claim's outcome as people type it, or an `InputError` that follows the word outcome."""
        return parse_outcome(value)

    def why_impossible(self, outcome: OutcomeValue, asked: Asked) -> str | None:
        """Which of the question's limits an outcome breaks, if any."""
        return None

    def day_of(self, outcome: OutcomeValue) -> date | None:
        """The day that an outcome names, which is also when it became known."""
        return None

    def outcomes_named(self, asked: Asked, word: str) -> dict[int, OutcomeValue]:
        """The outcomes, by position, that follow if a target's normalised label is given as the whole outcome."""
        return {}

    def match_targets(self, targets: Sequence[Target], name: str | None) -> list[int]:
        """The positions that a name stands for, where it is no one target's."""
        return []

    def check_change(self, targets: Sequence[Target], index: int, outcome: OutcomeValue) -> None:
        """Raise `InputError` if this one outcome cannot be replaced by itself."""

    def implied(self, targets: Sequence[Target], index: int) -> dict[int, OutcomeValue]:
        """The outcomes that follow from that of one target, by position."""
        return {}

    def outcome_warning(self, target: Target) -> str | None:
        """Why an outcome that is allowed may still be a mistake."""
        return None

    # Metaculus

    def posted_claims(self, run: Answered) -> Sequence[Claim]:
        """The claims that answer a post. A condition is another post's question."""
        return run.claims

    def payload(
        self, run: Answered, claims: Sequence[Claim], cdf: Callable[[Distribution], list[float]]
    ) -> dict[str, Any]:
        """The field that posts the final figures of one of the site's questions. `cdf` puts them on its scale."""
        return {"probability_yes": clip(round(claims[0].final_probability or 0, 6), FLOOR, 1 - FLOOR)}


def columns(answers: Sequence[Answer]) -> list[tuple[float, ...]]:
    """For each claim, what each trial said."""
    if not answers:
        raise ValueError("there is no trial to pool")
    return list(zip(*(answer.numbers for answer in answers), strict=True))


def chance_words(claim: Claim, said: Sequence[float], doubts: Collection[str], suffix: str = "") -> str:
    """A claim's final probability in Markdown, with how many trials answered and how far apart they were."""
    words = f"**{claim.final_words}{suffix}**"
    if claim.final_words != claim.raw_words:
        words += f", calibrated from {claim.raw_words}"
    if not said:
        return words
    parts = [count(len(said), "trial")]
    if max(said) > min(said):
        parts.append(f"from {percent(min(said))} to {percent(max(said))}")
    elif len(said) > 1 and not doubts:
        parts.append("in agreement")
    return f"{words} ({', '.join([*parts, *doubts])})"


def without_headline(summary: str) -> str:
    """The briefing in a run's summary. A summary that was written by hand may have no headline."""
    headline, _, rest = summary.partition("\n\n")
    return rest.strip() if all(map(_HEADLINE_END.search, headline.splitlines())) else summary
