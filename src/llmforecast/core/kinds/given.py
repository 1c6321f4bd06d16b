"""A question of any kind under a condition: the condition's chance, and the answer with it and without it."""

from collections.abc import Callable, Collection, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

from llmforecast.common.errors import InputError, ReplyError
from llmforecast.common.fields import OutcomeValue, parse_outcome
from llmforecast.common.replies import PROBABILITY, Schema
from llmforecast.common.text import markdown_literal, one_line
from llmforecast.core.belief import Answer, Belief, Span
from llmforecast.core.claims import CONDITION, Claim, Target, label_of
from llmforecast.core.distribution import Distribution
from llmforecast.core.fit import Fit
from llmforecast.core.kinds.base import FLOOR, Answered, Asked, Kind, WithTrials, chance_words
from llmforecast.core.kinds.quantity import QuantityKind
from llmforecast.core.probability import clip
from llmforecast.core.quantity import Quantity
from llmforecast.core.trial import Trial

T = TypeVar("T")
_SEPARATE = Kind()
_SETTLE = "Settle the question by what happened, whatever became of the condition."
_HOW = (
    "Target 1 is a condition. Research how likely it is, and what each way it could go would mean for the\n"
    "question. In each branch suppose that you have just learned how the condition went, with all that this tells\n"
    "you about the world and not only what it causes. If it tells you nothing, the branches should be the same.\n"
)


def branches(items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """Of what there is for each target, the part with the condition and the part without it."""
    half = len(items) // 2
    return items[1 : half + 1], items[half + 1 :]


def branch_label(condition: str, holds: bool, label: str = "") -> str:
    return f"If {'true' if holds else 'false'} ({condition})" + (f": {label}" if label else "")


def _own_label(targets: Sequence[Target], target: Target) -> str:
    """A branch's target as the question would name it with no condition."""
    return target.label.removeprefix(branch_label(targets[0].label, target.id.partition(":")[0] == "if"))[2:]


def _overall(numbers: Sequence[float]) -> list[float]:
    """P(A) × the first branch + (1 − P(A)) × the second, for each option or date."""
    return [numbers[0] * a + (1 - numbers[0]) * b for a, b in zip(*branches(numbers), strict=False)]


def _mixture(chance: float, holds: Distribution | None, fails: Distribution | None) -> Distribution | None:
    if not (holds and fails):
        return None
    shares = ((holds, chance), (fails, 1 - chance))
    parts = [
        part.model_copy(update={"weight": share * part.weight})
        for each, share in shares
        for part in each.components
    ]
    return min(holds, fails, key=lambda each: each.min or 0).with_components(parts).summarised()


class Given(Kind):
    """The targets are the condition, those of the inner kind if it holds, and the same if it does not."""

    caption = "The answer overall, the condition, and the answer with it and without it."
    noun, has_condition, is_hypothetical = "Case", True, True
    briefing_note = (
        "Say how likely the condition is, and why the answer differs between its branches or does not."
    )

    def __init__(self, inner: Kind) -> None:
        self.inner, self.name, self.base = inner, f"given_{inner.name}", inner.name
        self.rule = f"{inner.rule} in each branch"
        within = f"Within each branch: {inner.instructions}" if inner.instructions else ""
        self.instructions = (
            f"{_HOW}Give one probability per target: the condition's, then those given it, "
            f"then those given that it fails.\n{within}"
        )
        self.settling = f"{inner.settling}\n{_SETTLE}".lstrip()
        self.fragment, self.case_outcome, self.base_rate = inner.fragment, inner.case_outcome, inner.base_rate
        self.sides, self.ends, self.untagged = inner.sides, inner.ends, inner.untagged
        self.bottom_line = inner.bottom_line

    def check_question(self, targets: Sequence[Target], prior: float | None) -> None:
        for branch in branches(targets):
            self.inner.check_question(branch, prior)

    def check_outcomes(self, targets: Sequence[Target]) -> None:
        has_two_branches = len(targets) >= 3 and len(targets) % 2 == 1 and targets[0].id == CONDITION
        if not has_two_branches or len({target.answered for target in targets}) > 1:
            raise ValueError("its targets should be a condition and two like branches, all answered or none")
        for branch in branches(targets):
            self.inner.check_outcomes(branch)

    def inconsistency(self, numbers: Sequence[float]) -> str | None:
        problem = next(filter(None, map(self.inner.inconsistency, branches(numbers))), None)
        return problem and f"in each branch {problem}"

    def coherent(self, probabilities: Sequence[float]) -> list[float]:
        holds, fails = map(self.inner.coherent, branches(probabilities))
        return [*probabilities[:1], *holds, *fails]

    def pool(self, answers: Sequence[Answer]) -> list[float]:
        parts = zip(*((each.numbers[:1], *branches(each.numbers)) for each in answers), strict=True)
        kinds = zip((_SEPARATE, self.inner, self.inner), parts, strict=True)
        return [p for kind, part in kinds for p in kind.pool([Answer(probabilities=list(p)) for p in part])]

    def aggregate(self, run: WithTrials) -> None:
        super().aggregate(run)
        overall = {label_of(claim): claim.probability or 0.0 for claim in self.main_claims(run)}
        run.probability, run.overall = overall.pop("", None), overall

    def main_claims(self, run: Answered) -> Sequence[Claim]:
        targets, claims = run.targets, list[Claim]()
        raw = _overall([target.probability or 0.0 for target in targets])
        final = _overall([target.final_probability or 0.0 for target in targets])
        for n, (holds, fails) in enumerate(zip(*branches(targets), strict=False)):
            claim = Target(id=holds.id, label=_own_label(targets, holds), closes_at=holds.closes_at)
            claim.take_outcome(fails if holds.outcome == "void" else holds)
            if holds.probability is not None:
                claim.probability, claim.calibrated_probability = raw[n], None if final == raw else final[n]
            claims.append(claim)
        return claims

    def plain_claims(self, run: Answered) -> Sequence[Claim]:
        return [run.targets[0], *self.main_claims(run)]

    def short_labels(self, claims: Sequence[Claim]) -> list[str]:
        labels, targets = ["Condition"], [claim for claim in claims if isinstance(claim, Target)]
        for case, branch in zip(("true", "false"), branches(targets), strict=True):
            own = (one_line(_own_label(targets, target), 60) for target in branch)
            labels += [f"{label} if {case}" if label else f"If {case}" for label in own]
        return labels

    def display_order(self, chances: Sequence[float]) -> list[int]:
        order = [0]
        for places in branches(range(len(chances))):
            order += [places[n] for n in self.inner.display_order([chances[place] for place in places])]
        return order

    def leaders(self, parts: Sequence[str], limit: int) -> Sequence[str]:
        """The condition, and each branch's favourite or its last date."""
        return [parts[0], *(self.inner.leaders(branch, 1)[0] for branch in branches(parts))]

    def headline(self, run: WithTrials) -> str:
        doubts, lines = self.warnings(run), []
        for n, claim in enumerate(self.main_claims(run)):
            label = f"Overall, {markdown_literal(label_of(claim))}".removesuffix(", ")
            lines.append(f"- {label}: {self.overall_words(run, claim, n, doubts)}")
        return "\n".join([*lines, super().headline(run)])

    def overall_words(self, run: WithTrials, claim: Claim, index: int, doubts: Collection[str]) -> str:
        """What the headline says of the main claim at this position."""
        said = (_overall(trial.numbers) for trial in run.pooled)
        return chance_words(claim, [each[index] for each in said if each[index:]], doubts)

    def nameable_targets(self, targets: Sequence[Target]) -> list[str]:
        own = [t.model_copy(update={"label": _own_label(targets, t)}) for t in branches(targets)[0]]
        return self.inner.nameable_targets(own)

    def kind_of_claim(self, index: int) -> str:
        return self.base if index else "yes_no"

    def scored_outcome(self, run: Answered, claim: Claim) -> OutcomeValue:
        """A branch counts only once the condition is settled."""
        return None if run.targets[0].outcome is None else claim.outcome

    def question_at(self, targets: Sequence[Target], index: int) -> str:
        return _own_label(targets, targets[index]) if index else f"The condition: {targets[0].label}"

    def read_outcome(self, value: object, index: int, quantity: Quantity | None) -> OutcomeValue:
        return self.inner.read_outcome(value, index, quantity) if index else parse_outcome(value)

    def implied(self, targets: Sequence[Target], index: int) -> dict[int, OutcomeValue]:
        places, outcome = branches(range(len(targets))), targets[index].outcome
        if index:
            own = places[index in places[1]]
            found = self.inner.implied([targets[n] for n in own], own.index(index))
            return {own[n]: implied for n, implied in found.items()}
        if outcome is None:
            return {}
        return dict.fromkeys([*places[0], *places[1]] if outcome == "void" else places[outcome == 1], "void")

    def outcomes_named(self, asked: Asked, word: str) -> dict[int, OutcomeValue]:
        """What is named goes to each branch that is not void."""
        found: dict[int, OutcomeValue] = {}
        for places in branches(range(len(targets := asked.targets))):
            own = [targets[n].model_copy(update={"label": _own_label(targets, targets[n])}) for n in places]
            if any(target.outcome != "void" for target in own):
                named = self.inner.outcomes_named(SimpleNamespace(targets=own), word)
                found |= {places[n]: outcome for n, outcome in named.items()}
        return found

    def match_targets(self, targets: Sequence[Target], name: str | None) -> list[int]:
        """An outcome of the question itself goes to each branch that is not void."""
        wanted = (name or "").strip().casefold()
        return [
            n
            for n, target in enumerate(targets)
            if n and target.outcome != "void"
            if wanted in (target.id.partition(":")[2].casefold(), _own_label(targets, target).casefold())
        ]

    def check_change(self, targets: Sequence[Target], index: int, outcome: OutcomeValue) -> None:
        changes_condition = index == 0 and targets[0].outcome not in (None, outcome)
        if changes_condition and any(target.outcome == "void" for target in targets[1:]):
            raise InputError(
                "The condition has voided a branch: take every outcome back first, with the outcome open."
            )

    def outcome_warning(self, target: Target) -> str | None:
        return self.inner.outcome_warning(target)

    def posted_claims(self, run: Answered) -> Sequence[Claim]:
        return run.claims[1:]

    def payload(
        self, run: Answered, claims: Sequence[Claim], cdf: Callable[[Distribution], list[float]]
    ) -> dict[str, Any]:
        own = (claim for claim in claims if isinstance(claim, Target))
        return self.inner.payload(
            run, [t.model_copy(update={"label": _own_label(run.targets, t)}) for t in own], cdf
        )


class GivenQuantity(Given):
    """The condition has a probability, and each branch a distribution."""

    inner: QuantityKind
    partial = QuantityKind.partial

    def __init__(self, inner: QuantityKind) -> None:
        super().__init__(inner)
        self.hints = {"probability": "<the chance of the condition, from 0 to 1>"}
        self.hints |= dict.fromkeys(("percentiles", "percentiles_otherwise"), inner.hints["percentiles"])
        self.instructions = (
            f"{_HOW}Give its chance as probability, the answer if it holds as percentiles,\n"
            "and the answer if it fails as percentiles_otherwise. Scenarios for that go in scenarios_otherwise."
        )

    def schema(self, question: Asked) -> dict[str, Schema]:
        own = self.inner.schema(question)
        return {
            "probability": PROBABILITY,
            **own,
            **{f"{name}_otherwise": each for name, each in own.items()},
        }

    def check_reply(self, belief: Belief, question: Asked) -> None:
        if belief.probability is None:
            raise ReplyError("probability, the chance of the condition, is missing")
        self.inner.check_reply(belief, question)
        stated = Span(percentiles=belief.percentiles_otherwise, scenarios=belief.scenarios_otherwise)
        fails = self.inner.checked(stated, question, "{}_otherwise")
        belief.percentiles_otherwise, belief.scenarios_otherwise = fails.percentiles, fails.scenarios

    def implications(self, answer: Answer, question: Asked) -> list[str]:
        holds, fails = self.inner.implications(answer, question)
        return [f"If the condition holds: {holds}", f"If the condition fails: {fails}"]

    def aggregate(self, run: WithTrials) -> None:
        condition, holds, fails = run.targets
        self.inner.aggregate(run)
        chances = [Answer(probability=clip(trial.numbers[0], FLOOR, 1 - FLOOR)) for trial in run.pooled]
        (condition.probability,) = _SEPARATE.pool(chances)
        run.distribution = _mixture(condition.probability, holds.distribution, fails.distribution)

    def calibrate(self, run: Answered, fit: Fit) -> list[str]:
        condition = run.targets[0]
        if not (run.as_of and fit.knows_the_future_of(run.as_of)):
            chance = condition.probability or 0
            condition.calibrated_probability = fit.apply(chance, run.category, condition.prior, True)
        return self.inner.calibrate(run, fit)

    def disagree(self, answers: Sequence[Answer], asked: Asked | None = None) -> bool:
        return super().disagree(answers) or self.inner.disagree(answers, asked)

    def main_claims(self, run: Answered) -> Sequence[Claim]:
        (claim,), (condition, holds, fails) = super().main_claims(run), run.targets
        claim.distribution = run.distribution
        if any(target.is_calibrated for target in run.targets):
            chance = condition.final_probability or 0.0
            claim.calibrated_distribution = _mixture(
                chance, holds.final_distribution, fails.final_distribution
            )
        return [claim]

    def overall_words(self, run: WithTrials, claim: Claim, index: int, doubts: Collection[str]) -> str:
        return self.inner.claim_words(run, claim, None, doubts)

    def claim_words(self, run: WithTrials, claim: Claim, index: int, doubts: Collection[str]) -> str:
        if index:
            return self.inner.claim_words(run, claim, index - 1, doubts)
        return super().claim_words(run, claim, 0, doubts)

    def trial_figures(self, run: WithTrials, index: int) -> list[tuple[Trial, float, str]]:
        return self.inner.trial_figures(run, index - 1) if index else super().trial_figures(run, 0)

    def warnings(self, run: WithTrials) -> dict[str, str]:
        return self.inner.warnings(run)
