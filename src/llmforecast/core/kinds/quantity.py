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
from llmforecast.common.replies import PROBABILITY, TEXT, Schema, list_of, record
from llmforecast.common.text import count, markdown_literal
from llmforecast.core.belief import Answer, Belief, Scenario, Span
from llmforecast.core.claims import CONDITION, Claim, FinalAnswer, Target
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
_IMPLIES = "Your answer implies these chances. Mend any that you do not believe."
_MAX_SCENARIOS, _WEIGHT_SLACK = 12, 0.05
_EXACT_LEVELS = (0.1, 50, 99.9)  # of a scenario with one value, so that no other value is impossible


class QuantityKind(Kind):
    """One distribution: the mean of the trials' CDFs."""

    measure, max_agreeing_gap = "log_score", 0.2
    fragment, instructions, partial = "system_quantity", "", "answer_quantity.html"
    case_outcome, base_rate = TEXT, {}
    bottom_line = (
        "the latest value or plan, why the median departs from it or does not, "
        "what makes the range as wide as it is"
    )
    briefing_note = evidence_subject = ""
    evidence_names_targets = False
    value_schema: Schema

    def check_question(self, targets: Sequence[Target], prior: float | None) -> None:
        if prior is not None:
            raise ValueError("A number or a date takes no `prior`: put what you expect in its background")

    def schema(self, question: Asked) -> dict[str, Schema]:
        percentiles = list_of(record(percentile={"type": "number"}, value=self.value_schema))
        scenario = record(description=TEXT, weight=PROBABILITY, percentiles=percentiles)
        return {"scenarios": list_of(scenario), "percentiles": percentiles}

    def check_reply(self, belief: Belief, question: Asked) -> None:
        span = self.checked(Span(percentiles=belief.percentiles, scenarios=belief.scenarios), question)
        belief.percentiles, belief.scenarios = span.percentiles, span.scenarios

    def checked(self, span: Span, question: Asked, field: str = "{}") -> Span:
        """Valid percentiles, or scenarios with the percentiles that they give. `field` words a field's name."""
        try:
            if not span.scenarios:
                return Span(percentiles=_quantity(question).checked(span.percentiles))
            scenarios = _checked_scenarios(_quantity(question), span.scenarios)
        except InputError as error:
            name = "scenarios" if span.scenarios else "percentiles"
            raise ReplyError(f"{field.format(name)} {error}") from None
        found = distribution_of([Answer(scenarios=scenarios)], question)
        return Span(percentiles=found.percentiles, scenarios=scenarios)

    def implications(self, answer: Answer, question: Asked) -> list[str]:
        found = (distribution_of([answer], question, span) for span in range(len(answer.spans)))
        return [f"{_IMPLIES} {each.chances_in_words()}." for each in found]

    def unit_problem(self, answer: Answer, question: Asked) -> str | None:
        if _quantity(question).off_scale(answer.percentiles):
            return (
                "percentiles lie far outside the question's range: check the unit, and repeat them if right"
            )
        return None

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
        self._leave_out_other_units(run)
        claims = [target for target in run.targets if target.id != CONDITION] or run.claims
        for span, claim in enumerate(claims):
            if (pooled := distribution_of(run.pooled, run, span)) != claim.distribution:
                claim.distribution, claim.calibrated_distribution, run.calibration = pooled, None, None

    def _leave_out_other_units(self, run: WithTrials) -> None:
        trials = [trial for trial in run.answering if not trial.left_out]  # as a small model's may be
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

    def disagree(self, answers: Sequence[Answer], asked: Asked | None = None) -> bool:
        assert asked is not None
        return any(
            self._differ(answers, asked, span) for span in range(len(answers[0].spans) if answers else 0)
        )

    def _differ(self, answers: Sequence[Answer], asked: Asked, span: int) -> bool:
        found = [distribution_of([answer], asked, span) for answer in answers]
        return any(a.distance(b) > self.max_agreeing_gap for a, b in combinations(found, 2))

    def final(self, claims: Sequence[Claim]) -> FinalAnswer:
        found = claims[0].final_distribution
        return FinalAnswer(distribution=found, percentiles=found.percentiles if found else [])

    def short_answer(self, claims: Sequence[Claim], asked: Asked) -> str:
        unit = f" {_quantity(asked).unit}".rstrip()
        figures = (claim.final_words.replace(" (", f"{unit} (", 1) for claim in claims)
        return " · ".join(
            " ".join(pair).lstrip() for pair in zip(self.short_labels(claims), figures, strict=True)
        )

    def claim_words(self, run: WithTrials, claim: Claim, span: int | None, doubts: Collection[str]) -> str:
        """A claim's final distribution in Markdown. The trials' medians for its `span` give the spread."""
        found, quantity = claim.final_distribution, _quantity(run)
        assert found is not None
        parts, words = [count(len(run.pooled), "trial")], found.in_words()
        if span is not None and run.pooled:
            medians = sorted(distribution_of([t], run, span).point(0.5) for t in run.pooled)
            low, high = (show(found.value(x), found.span) for x in (medians[0], medians[-1]))
            if low != high:
                parts.append(f"medians from {low} to {high}")
            elif len(medians) > 1 and not (doubts or self._differ(run.pooled, run, span)):
                parts.append("in agreement")
        if claim.is_calibrated:
            parts.append("calibrated")
        unit = f" {markdown_literal(quantity.unit)}" if quantity.unit else ""
        intervals = f"50% interval {words[25]} to {words[75]}; 90% interval {words[5]} to {words[95]}"
        return f"median **{words[50]}{unit}**; {intervals}{found.late_words(quantity)} ({', '.join([*parts, *doubts])})"

    def trial_figures(self, run: WithTrials, index: int) -> list[tuple[Trial, float, str]]:
        said = ((t, t.spans[index].percentiles) for t in run.answering if t.spans[index:] and not t.left_out)
        return [(trial, _middle(percentiles), summary(percentiles)) for trial, percentiles in said]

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


def distribution_of(answers: Sequence[Answer], asked: Asked, span: int = 0) -> Distribution:
    """The pool of what these answers say of one number or date: `span` is its place among their `spans`."""
    said = [each.scenarios or each.percentiles for each in (answer.spans[span] for answer in answers)]
    return Distribution.of(said, _quantity(asked), asked.date)


def _checked_scenarios(quantity: Quantity, scenarios: Sequence[Scenario]) -> list[Scenario]:
    """The scenarios that have any weight, with weights that sum to 1, or an `InputError` that says what to mend."""
    total = math.fsum(scenario.weight for scenario in scenarios)
    if abs(total - 1) > _WEIGHT_SLACK or len(scenarios) > _MAX_SCENARIOS:
        raise InputError(f"should be at most {_MAX_SCENARIOS}, with weights that sum to 1, not {total:.3g}")
    checked = []
    for number, scenario in enumerate(scenarios, 1):
        percentiles = scenario.percentiles
        if len({each.value for each in percentiles}) == 1:
            percentiles = [
                Percentile(percentile=level, value=percentiles[0].value) for level in _EXACT_LEVELS
            ]
        try:
            update = {"weight": scenario.weight / total, "percentiles": quantity.checked(percentiles)}
        except InputError as error:
            raise InputError(f"has a fault in scenario {number}: its percentiles {error}") from None
        checked.append(scenario.model_copy(update=update))
    return [scenario for scenario in checked if scenario.weight]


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
