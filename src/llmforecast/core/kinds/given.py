"""A question of any kind under a condition: the condition's chance, and the answer with it and without it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from llmforecast.common.errors import InputError, ReplyError
from llmforecast.common.fields import OutcomeValue, parse_outcome
from llmforecast.common.replies import Schema
from llmforecast.common.text import markdown_literal, percent
from llmforecast.core.belief import Answer, Belief
from llmforecast.core.distribution import Distribution
from llmforecast.core.kinds.base import Kind, columns, spread
from llmforecast.core.kinds.quantity import QuantityKind
from llmforecast.core.quantity import Quantity

if TYPE_CHECKING:
    from llmforecast.core.fit import Fit
    from llmforecast.core.question import Question, Target
    from llmforecast.core.records import Run, RunHead

T = TypeVar("T")
CONDITION, BRANCHES = "condition", ("if", "if-not")
_SEPARATE = Kind()
_HOW = (
    "Target 1 is a condition. Research how likely it is, and what each way it could go would mean for the\n"
    "question. In each branch suppose that you have just learned how the condition went, with all that this tells\n"
    "you about the world and not only what it causes. If it tells you nothing, the branches should be the same.\n"
)


def branches(items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """Of what there is for each target, the part with the condition and the part without it."""
    half = len(items) // 2
    return items[1 : half + 1], items[half + 1 :]


class Given(Kind):
    """The targets are the condition, those of the inner kind if it holds, and the same if it does not."""

    caption, noun, has_condition = "The condition, and the answer with it and without it.", "Case", True

    def __init__(self, inner: Kind) -> None:
        self.inner, self.name, self.base = inner, f"given_{inner.name}", inner.name
        self.rule = f"{inner.rule} in each branch"
        within = f"Within each branch: {inner.instructions}" if inner.instructions else ""
        self.instructions = (
            f"{_HOW}Give one probability per target: the condition's, then those given it, "
            f"then those given that it fails.\n{within}"
        )

    def check_question(self, question: Question) -> None:
        targets = question.targets
        if len(targets) < 3 or len(targets) % 2 == 0 or targets[0].id != CONDITION:
            raise ValueError("The targets of a conditional question are made by `given`: use that")
        for branch in branches(targets):
            self.inner.check_question(question.model_copy(update={"targets": branch}))

    def check_outcomes(self, targets: Sequence[Target]) -> None:
        for branch in branches(targets):
            self.inner.check_outcomes(branch)

    def gross_slip(self, numbers: Sequence[float]) -> str | None:
        slip = next(filter(None, map(self.inner.gross_slip, branches(numbers))), None)
        return slip and f"in each branch {slip}"

    def coherent(self, probabilities: Sequence[float]) -> list[float]:
        return [
            probabilities[0],
            *(p for part in branches(probabilities) if part for p in self.inner.coherent(part)),
        ]

    def pool(self, answers: Sequence[Answer]) -> list[float]:
        parts = zip(*((each.numbers[:1], *branches(each.numbers)) for each in answers), strict=True)
        rules = (_SEPARATE, *[_SEPARATE if self.base == "yes_no" else self.inner] * 2)
        pooled = (
            kind.pool([Answer(probabilities=list(p)) for p in part])
            for kind, part in zip(rules, parts, strict=True)
        )
        return [p for part in pooled for p in part]

    def aggregate(self, run: Run) -> None:
        super().aggregate(run)
        chance, *_ = numbers = [target.probability or 0.0 for target in run.targets]
        overall = [chance * a + (1 - chance) * b for a, b in zip(*branches(numbers), strict=True)]
        if self.base == "yes_no":
            run.probability = overall[0]
        else:
            run.overall = dict(
                zip((own_label(run.targets, t) for t in branches(run.targets)[0]), overall, strict=True)
            )

    def headline(self, run: Run) -> str:
        doubts = self.doubts(run)
        each = columns([Answer(probabilities=_overall(trial.numbers)) for trial in run.pooled])
        overall = run.overall or {"": run.probability or 0.0}
        lines = [
            f"- Overall{f', {markdown_literal(label)}' if label else ''}: **{percent(p)}** ({spread(column, doubts)})"
            for (label, p), column in zip(overall.items(), each, strict=True)
        ]
        return "\n".join([super().headline(run), *lines])

    def implied(self, targets: Sequence[Target], index: int) -> dict[int, OutcomeValue]:
        places, outcome = branches(range(len(targets))), targets[index].outcome
        if index == 0:
            voided = (
                [*places[0], *places[1]]
                if outcome == "void"
                else ()
                if outcome is None
                else places[outcome == 1]
            )
            return dict.fromkeys(voided, "void")
        own = places[index in places[1]]
        found = self.inner.implied([targets[n] for n in own], own.index(index))
        return {own[n]: implied for n, implied in found.items()}

    def meant(self, targets: Sequence[Target], name: str | None) -> list[int]:
        """An outcome of the question itself goes to each branch that is not void."""
        wanted = (name or "").strip().casefold()
        return [
            n
            for n, target in enumerate(targets)
            if n and target.outcome != "void"
            if wanted in (target.id.partition(":")[2].casefold(), own_label(targets, target).casefold())
        ]

    def check_change(self, targets: Sequence[Target], index: int, outcome: OutcomeValue) -> None:
        held = targets[0].outcome
        if (
            index == 0
            and held is not None
            and outcome != held
            and any(t.outcome == "void" for t in targets[1:])
        ):
            raise InputError(
                "The condition has voided a branch: take every outcome back first, with the outcome open."
            )

    def doubt(self, target: Target) -> str | None:
        return self.inner.doubt(target)


def branch_label(condition: str, holds: bool, label: str = "") -> str:
    return f"If {'true' if holds else 'false'} ({condition})" + (f": {label}" if label else "")


def own_label(targets: Sequence[Target], target: Target) -> str:
    """A branch's target as the question would name it with no condition."""
    return target.label.removeprefix(branch_label(targets[0].label, target.id.partition(":")[0] == "if"))[2:]


def _overall(numbers: Sequence[float]) -> list[float]:
    return [numbers[0] * a + (1 - numbers[0]) * b for a, b in zip(*branches(numbers), strict=True)]


class GivenQuantity(QuantityKind, Given):
    """The condition has a probability, and each branch a distribution."""

    branches = ("percentiles", "percentiles_otherwise")

    def __init__(self, name: str) -> None:
        QuantityKind.__init__(self, name)
        self.inner, self.name = _SEPARATE, f"given_{name}"
        self.hints = {"probability": "<the chance of the condition, from 0 to 1>"} | self.hints
        self.instructions = (
            f"{_HOW}Give its chance as probability, the answer if it holds as percentiles,\n"
            "and the answer if it fails as percentiles_otherwise."
        )

    def schema(self, question: Question) -> dict[str, Schema]:
        return {"probability": {"type": "number", "minimum": 0, "maximum": 1}} | super().schema(question)

    def check_reply(self, belief: Belief, question: Question) -> None:
        if belief.probability is None:
            raise ReplyError("probability, the chance of the condition, is missing")
        super().check_reply(belief, question)

    def read_outcome(self, value: object, index: int, quantity: Quantity | None) -> OutcomeValue:
        return super().read_outcome(value, index, quantity) if index else parse_outcome(value)

    def aggregate(self, run: Run) -> None:
        QuantityKind.aggregate(self, run)
        (chance,) = _SEPARATE.pool(
            [Answer(probability=min(max(t.numbers[0], 0.001), 0.999)) for t in run.pooled]
        )
        run.targets[0].probability = chance
        found = [
            (t.distribution, share) for t, share in zip(run.targets[1:], (chance, 1 - chance), strict=True)
        ]
        parts = [
            c.model_copy(update={"weight": share}) for each, share in found if each for c in each.components
        ]
        widest: Distribution = min((each for each, _ in found if each), key=lambda each: each.min or 0)
        run.distribution = widest.with_components(parts).summarised()

    def calibrate(self, run: Run, fit: Fit) -> None:
        super().calibrate(run, fit)
        condition = run.targets[0]
        if not (run.as_of and fit.knows_the_future_of(run.as_of)):
            prior = condition.prior
            condition.calibrated_probability = fit.apply(
                condition.probability or 0, run.category, prior, True
            )

    def disagree(self, answers: Sequence[Answer], asked: Question | RunHead | None = None) -> bool:
        return _SEPARATE.disagree(answers, asked) or super().disagree(answers, asked)

    def headline(self, run: Run) -> str:
        doubts, (condition, *cases) = self.doubts(run), run.targets
        chances = [trial.numbers[0] for trial in run.pooled]
        figures = [f"**{percent(condition.probability or 0)}** ({spread(chances, doubts)})"]
        figures += [
            self.figure(run, c.distribution, name, doubts)
            for c, name in zip(cases, self.branches, strict=True)
        ]
        lines = [
            f"- {markdown_literal(t.label)}: {figure}" for t, figure in zip(run.targets, figures, strict=True)
        ]
        return "\n".join([*lines, f"- Overall: {self.figure(run, run.distribution, None, doubts)}"])
