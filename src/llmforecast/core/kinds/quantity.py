"""A number or a date, which each trial answers with percentiles."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import combinations
from statistics import median
from typing import TYPE_CHECKING

from llmforecast.common.errors import InputError, ReplyError
from llmforecast.common.fields import OutcomeValue
from llmforecast.common.replies import TEXT, Schema, list_of, record
from llmforecast.common.text import count, markdown_literal, percent
from llmforecast.core.belief import Answer, Belief
from llmforecast.core.distribution import LEVELS, Distribution
from llmforecast.core.kinds.base import Kind
from llmforecast.core.quantity import (
    NEVER,
    UNIT_FACTORS,
    Percentile,
    Quantity,
    nearest,
    show,
    side_of,
    summary,
    value_of,
)

if TYPE_CHECKING:
    from llmforecast.core.fit import Fit
    from llmforecast.core.question import Claim, Question
    from llmforecast.core.records import Run, RunHead

MAX_AGREEING_DISTANCE = 0.2
_HINT = '[{"percentile": 1, "value": %s}, ... and so for ' + ", ".join(map(str, LEVELS[1:])) + "]"


class QuantityKind(Kind):
    """One distribution: the mean of the trials' CDFs."""

    instructions, partial = "", "answer_quantity.html"
    of_quantity = True
    branches: tuple[str, ...] = (
        "percentiles",
    )  # the answer's fields that hold percentiles, one for each claim

    def __init__(self, name: str) -> None:
        self.name = self.base = name
        self.hints = dict.fromkeys(
            self.branches, _HINT % ('"YYYY-MM-DD"' if name == "date" else "<a number>")
        )

    def schema(self, question: Question) -> dict[str, Schema]:
        entry = record(
            percentile={"type": "number"}, value=TEXT if self.base == "date" else {"type": "number"}
        )
        return dict.fromkeys(self.branches, list_of(entry))

    def check_reply(self, belief: Belief, question: Question) -> None:
        for name in self.branches:
            try:
                setattr(belief, name, _quantity(question).checked(getattr(belief, name)))
            except InputError as error:
                raise ReplyError(f"{name} {error}") from None

    def constrain(self, belief: Belief, question: Question, clamp: float) -> list[str]:
        return []

    def read_outcome(self, value: object, index: int, quantity: Quantity | None) -> OutcomeValue:
        word = "" if value is None else str(value).strip().lower()
        if word in ("", "void"):
            return word or None
        assert quantity is not None
        if side_of(word) and (limit := quantity.read(word[1:])) != NEVER:
            return word[0] + (limit if isinstance(limit, str) else f"{limit:.15g}")
        outcome = quantity.read(value)
        if quantity.integer and value_of(outcome) % 1:
            raise InputError(f"should be a whole number, not {show(outcome)}")
        return outcome

    def _claims(self, run: RunHead) -> list[tuple[str, Claim]]:
        """Each claim that has a distribution, with the field of the answers that it is made of."""
        return list(zip(self.branches, run.claims[-len(self.branches) :], strict=True))

    def aggregate(self, run: Run) -> None:
        trials = run.answering
        for n, trial in enumerate(trials):
            others = [*trials[:n], *trials[n + 1 :]]
            factor = None if _quantity(run).is_date else _unit_slip(trial.percentiles, others)
            why = f"it seems to be in other units than the rest, by a factor of {factor or 0:,.0f}"
            trial.left_out = why if factor else None
        off = [_quantity(run).off_scale(trial.percentiles) for trial in trials]
        if any(off) and not all(off):  # the range outranks a majority
            for trial, is_off in zip(trials, off, strict=True):
                trial.left_out = "it seems to be in other units than the question's range" if is_off else None
        if (own := run.supervisor) and own.answered and not _quantity(run).is_date:
            own.left_out = (
                "it seems to be in other units" if _unit_slip(own.percentiles, trials) else own.left_out
            )
        for name, claim in self._claims(run):
            pooled = distribution_of([getattr(trial, name) for trial in run.pooled], run)
            if pooled != claim.distribution:
                claim.distribution, claim.calibrated_distribution, run.calibration = pooled, None, None

    def calibrate(self, run: Run, fit: Fit) -> None:
        for _, claim in self._claims(run):
            if claim.distribution and (factor := fit.width_for(self.base, run.as_of)) != 1:
                claim.calibrated_distribution = claim.distribution.stretched(factor).summarised()

    def disagree(self, answers: Sequence[Answer], asked: Question | RunHead | None = None) -> bool:
        assert asked is not None
        return any(
            a.distance(b) > MAX_AGREEING_DISTANCE
            for name in self.branches
            for a, b in combinations([distribution_of([getattr(each, name)], asked) for each in answers], 2)
        )

    def headline(self, run: Run) -> str:
        return f"Forecast: {self.figure(run, run.distribution, 'percentiles', self.doubts(run))}"

    def figure(self, run: Run, found: Distribution | None, name: str | None, doubts: Collection[str]) -> str:
        """A distribution in words. `name` is the field whose trials' medians give the spread."""
        assert found is not None
        quantity, parts = _quantity(run), [count(len(run.pooled), "trial")]
        words = in_words(found)
        medians = sorted(distribution_of([getattr(t, name)], run).point(0.5) for t in run.pooled if name)
        low, high = (
            (show(found.value(x), spread_of(found)) for x in (medians[0], medians[-1])) if name else ("", "")
        )
        if low != high:
            parts.append(f"medians from {low} to {high}")
        elif len(medians) > 1 and not (doubts or self.disagree(run.pooled, run)):
            parts.append("in agreement")
        unit = f" {markdown_literal(quantity.unit)}" if quantity.unit else ""
        intervals = f"50% interval {words[25]} to {words[75]}; 90% interval {words[5]} to {words[95]}"
        trials = ", ".join([*parts, *doubts])
        return f"median **{words[50]}{unit}**; {intervals}{late_words(found, quantity)} ({trials})"

    def doubts(self, run: Run) -> dict[str, str]:
        doubts, pooled = super().doubts(run), run.pooled
        if left := [trial for trial in run.answering if trial.left_out]:
            doubts[f"{len(left)} left out"] = " ".join(
                f"Trial {t.number} is left out: it said {summary(t.percentiles)}, so {t.left_out}."
                for t in left
            )
        elif not _quantity(run).is_date and any(
            _factor(a.percentiles, [b]) for a, b in combinations(pooled, 2)
        ):
            doubts["perhaps in different units"] = (
                "The trials may be in different units, and none can be singled out: "
                f"they said {' and '.join(summary(trial.percentiles) for trial in pooled[:5])}. State the `unit`."
            )
        if all(_quantity(run).off_scale(trial.percentiles) for trial in pooled):
            doubts["far outside the range"] = (
                "Every trial is far outside the question's range, perhaps in other units."
            )
        return doubts

    def score(self, run: RunHead) -> float | None:
        return None


def _quantity(asked: Question | RunHead) -> Quantity:
    assert asked.quantity is not None
    return asked.quantity


def distribution_of(trials: Sequence[Sequence[Percentile]], asked: Question | RunHead) -> Distribution:
    return Distribution.of(trials, _quantity(asked), asked.date)


def spread_of(found: Distribution) -> float | None:
    return None if found.is_date else value_of(found.at(95)) - value_of(found.at(5))


def in_words(found: Distribution) -> dict[int, str]:
    """The stored percentiles, with as many digits as mean something."""
    return {level: show(found.at(level), spread_of(found)) for level in LEVELS}


def brief(found: Distribution) -> str:
    """The median and the 90% interval."""
    return summary([Percentile(percentile=level, value=found.at(level)) for level in (5, 50, 95)])


def late_words(found: Distribution, quantity: Quantity) -> str:
    if quantity.is_date and quantity.max:
        return (
            f"; later than {quantity.max}, or {NEVER}: {percent(round(found.chance_above(quantity.max), 3))}"
        )
    return f"; {NEVER}: {percent(found.never)}" if found.never else ""


def _middle(percentiles: Sequence[Percentile]) -> float:
    return value_of(nearest(percentiles, 50))


def _factor(own: Sequence[Percentile], others: Sequence[Answer]) -> float | None:
    """The change of unit, if any, that would make an answer like the others, from which it stands apart."""
    low = min(value_of(other.percentiles[0].value) for other in others)
    high = max(value_of(other.percentiles[-1].value) for other in others)
    usual, mine = median(_middle(other.percentiles) for other in others), _middle(own)
    ends = value_of(own[0].value), value_of(own[-1].value)
    if ends[0] <= high and ends[1] >= low:
        if min(low, ends[0]) >= 0 or max(high, ends[1]) <= 0:
            return None
        # A range across 0 meets itself in every unit, so the widths must tell.
        usual, mine = median(_width(other.percentiles) for other in others), _width(own)
    if usual * mine <= 0:
        return None
    ratio = max(usual / mine, mine / usual)
    return next((factor for factor in UNIT_FACTORS if abs(math.log(ratio / factor)) < math.log(3)), None)


def _width(percentiles: Sequence[Percentile]) -> float:
    return value_of(percentiles[-1].value) - value_of(percentiles[0].value)


def _unit_slip(own: Sequence[Percentile], trials: Sequence[Answer]) -> float | None:
    """The factor by which an answer is off from most of the trials, if those are of one scale."""
    apart = [trial for trial in trials if _factor(own, [trial])]
    return _factor(own, apart) if 2 * len(apart) > len(trials) + 1 else None
