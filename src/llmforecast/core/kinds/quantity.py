"""A number or a date, which each trial answers with percentiles."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from datetime import date
from itertools import combinations
from statistics import median
from typing import Any

from llmforecast.common.errors import InputError, ReplyError
from llmforecast.common.fields import OutcomeValue
from llmforecast.common.replies import TEXT, Schema, list_of, record
from llmforecast.common.text import count, markdown_literal
from llmforecast.core.belief import Answer, Belief
from llmforecast.core.claims import Claim, FinalAnswer, Target
from llmforecast.core.distribution import LEVELS, Distribution
from llmforecast.core.fit import Fit
from llmforecast.core.kinds.base import Answered, Asked, Kind, WithTrials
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
from llmforecast.core.trial import Trial

_HINT = '[{"percentile": 1, "value": %s}, ... and so for ' + ", ".join(map(str, LEVELS[1:])) + "]"


class QuantityKind(Kind):
    """One distribution: the mean of the trials' CDFs."""

    measure, max_agreeing_gap = "log_score", 0.2
    fragment, instructions, partial = "system_quantity", "", "answer_quantity.html"
    case_outcome, base_rate = TEXT, {}
    bottom_line = (
        "the latest value or plan, why the median departs from it or does not, "
        "what makes the range as wide as it is"
    )
    briefing_note = ""
    value_schema: Schema

    def check_question(self, targets: Sequence[Target], prior: float | None) -> None:
        if prior is not None:
            raise ValueError("A number or a date takes no `prior`: put what you expect in its background")

    def schema(self, question: Asked) -> dict[str, Schema]:
        return {"percentiles": list_of(record(percentile={"type": "number"}, value=self.value_schema))}

    def check_reply(self, belief: Belief, question: Asked, field: str = "percentiles") -> None:
        try:
            setattr(belief, field, _quantity(question).checked(getattr(belief, field)))
        except InputError as error:
            raise ReplyError(f"{field} {error}") from None

    def unit_problem(self, answer: Answer, question: Asked) -> str | None:
        if _quantity(question).off_scale(answer.percentiles):
            return (
                "percentiles lie far outside the question's range: check the unit, and repeat them if right"
            )
        return None

    def constrain(self, belief: Belief, question: Asked, clamp: float) -> list[str]:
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

    def why_impossible(self, outcome: OutcomeValue, asked: Asked) -> str | None:
        if isinstance(outcome, float | str) and outcome != "void" and not side_of(outcome):
            return _quantity(asked).problem_with(outcome)
        return None

    def day_of(self, outcome: OutcomeValue) -> date | None:
        is_day = isinstance(outcome, str) and outcome not in ("void", NEVER) and not side_of(outcome)
        return date.fromisoformat(str(outcome)) if is_day else None

    def aggregate(self, run: WithTrials) -> None:
        self.leave_out_other_units(run)
        self.pool_into(run.claims[0], run)

    def pool_into(self, claim: Claim, run: WithTrials, field: str = "percentiles") -> None:
        """Give a claim the pool of one field of the trials' answers."""
        pooled = distribution_of([getattr(trial, field) for trial in run.pooled], run)
        if pooled != claim.distribution:
            claim.distribution, claim.calibrated_distribution, run.calibration = pooled, None, None

    def leave_out_other_units(self, run: WithTrials) -> None:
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

    def calibrate(self, run: Answered, fit: Fit) -> list[str]:
        for claim in run.claims:
            if claim.distribution and (factor := fit.width_for(self.base, run.as_of)) != 1:
                claim.calibrated_distribution = claim.distribution.stretched(factor).summarised()
        return []

    def disagree(
        self, answers: Sequence[Answer], asked: Asked | None = None, field: str = "percentiles"
    ) -> bool:
        assert asked is not None
        found = [distribution_of([getattr(answer, field)], asked) for answer in answers]
        return any(a.distance(b) > self.max_agreeing_gap for a, b in combinations(found, 2))

    def final(self, claims: Sequence[Claim]) -> FinalAnswer:
        found = claims[0].final_distribution
        return FinalAnswer(distribution=found, percentiles=found.percentiles if found else [])

    def short_answer(self, run: Answered) -> str:
        return self.words_with_unit(run.claims[0], run)

    def words_with_unit(self, claim: Claim, asked: Asked) -> str:
        return claim.final_words.replace(" (", f" {_quantity(asked).unit}".rstrip() + " (", 1)

    def headline(self, run: WithTrials) -> str:
        return f"Forecast: {self.claim_words(run, run.claims[0], 'percentiles', self.warnings(run))}"

    def claim_words(self, run: WithTrials, claim: Claim, field: str | None, doubts: Collection[str]) -> str:
        """A claim's final distribution in Markdown. The trials' medians in `field` give the spread."""
        found, quantity = claim.final_distribution, _quantity(run)
        assert found is not None
        parts, words = [count(len(run.pooled), "trial")], found.in_words()
        if field and run.pooled:
            medians = sorted(distribution_of([getattr(t, field)], run).point(0.5) for t in run.pooled)
            low, high = (show(found.value(x), found.span) for x in (medians[0], medians[-1]))
            if low != high:
                parts.append(f"medians from {low} to {high}")
            elif len(medians) > 1 and not (doubts or self.disagree(run.pooled, run, field)):
                parts.append("in agreement")
        if claim.is_calibrated:
            parts.append("calibrated")
        unit = f" {markdown_literal(quantity.unit)}" if quantity.unit else ""
        intervals = f"50% interval {words[25]} to {words[75]}; 90% interval {words[5]} to {words[95]}"
        return f"median **{words[50]}{unit}**; {intervals}{found.late_words(quantity)} ({', '.join([*parts, *doubts])})"

    def trial_figures(
        self, run: WithTrials, index: int, field: str = "percentiles"
    ) -> list[tuple[Trial, float, str]]:
        said = ((trial, getattr(trial, field)) for trial in run.answering if not trial.left_out)
        return [
            (trial, _middle(percentiles), summary(percentiles)) for trial, percentiles in said if percentiles
        ]

    def table_cells(self, claim: Claim, asked: Asked) -> dict[str, object]:
        if not (found := claim.final_distribution):
            return {}
        percentiles = {f"p{level}": found.at(level) for level in (5, 25, 50, 75, 95)}
        return {"unit": _quantity(asked).unit or None, "max": _quantity(asked).max, **percentiles}

    def nameable_targets(self, targets: Sequence[Target]) -> list[str]:
        return []

    def payload(
        self, run: Answered, claims: Sequence[Claim], cdf: Callable[[Distribution], list[float]]
    ) -> dict[str, Any]:
        found = claims[0].final_distribution
        assert found is not None
        return {"continuous_cdf": cdf(found)}

    def warnings(self, run: WithTrials) -> dict[str, str]:
        doubts, pooled = super().warnings(run), run.pooled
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
        if pooled and all(_quantity(run).off_scale(trial.percentiles) for trial in pooled):
            doubts["far outside the range"] = (
                "Every trial is far outside the question's range, perhaps in other units."
            )
        return doubts


class NumberKind(QuantityKind):
    name = base = value_words = "number"
    hints, value_schema = {"percentiles": _HINT % "<a number>"}, {"type": "number"}
    title, sides = "Numbers", {"for": "for higher", "against": "for lower"}

    def answer_notes(self, question: Asked) -> list[str]:
        quantity = _quantity(question)
        number = "a whole number" if quantity.integer else "a number"
        if quantity.unit:
            notes = [f"The answer is {number}, in this unit: {quantity.unit}."]
        else:
            implied = "use the one that the question implies, and write large numbers in full"
            notes = [f"The answer is {number}. No unit is given: {implied}."]
        limits = {"below": quantity.min, "above": quantity.max}
        return notes + [
            f"It cannot be {side} {show(limit)}." for side, limit in limits.items() if limit is not None
        ]


class DateKind(QuantityKind):
    name = base = "date"
    value_words = "date as YYYY-MM-DD"
    hints, value_schema = {"percentiles": _HINT % '"YYYY-MM-DD"'}, TEXT
    title, sides, ends = "Dates", {"for": "for later", "against": "for earlier"}, ("Latest", "Earliest")

    def answer_notes(self, question: Asked) -> list[str]:
        quantity = _quantity(question)
        note = (
            f"The answer is a date, no earlier than {quantity.min}."
            if quantity.min
            else "The answer is a date."
        )
        if quantity.max:
            note += f" What matters most is the time up to {quantity.max}, but give later dates where you expect them."
        return [note]


def _quantity(asked: Asked) -> Quantity:
    assert asked.quantity is not None
    return asked.quantity


def distribution_of(trials: Sequence[Sequence[Percentile]], asked: Asked) -> Distribution:
    return Distribution.of(trials, _quantity(asked), asked.date)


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
