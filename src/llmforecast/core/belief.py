"""What a model believes at one step, and what it does next."""

import json
import re
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from llmforecast.common.fields import Probability, Record
from llmforecast.common.text import percent, printable
from llmforecast.core.quantity import Percentile, as_percentiles, summary

SUBMIT = "submit"
RECALLED = "prior"
UNVERIFIED = "unverified"
RESULT_ID = re.compile(r"(?<![a-z])[a-z]+_\d+_result_\d+", re.IGNORECASE)


def ids_in(text: str) -> list[str]:
    return [found.lower() for found in RESULT_ID.findall(text)]


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).strip()


def _as_list(value: object) -> object:
    return [value] if value and isinstance(value, str) else value or []


def _as_case(value: object) -> object:
    return {"description": value} if isinstance(value, str) else value


def _as_answer(value: object) -> str:
    text = _as_text(value)
    return {"true": "yes", "yes": "yes", "false": "no", "no": "no"}.get(text.lower(), text)


def _as_level(value: object) -> str | None:
    level = _as_text(value).lower()
    return level if level in ("low", "medium", "high") else None


# Prose is read generously, since a repair costs a call. Numbers are not.
Prose = Annotated[str, BeforeValidator(_as_text)]
ProseList = Annotated[list[Prose], BeforeValidator(_as_list)]


def _no_percentage(value: object) -> object:
    if isinstance(value, str) and "%" in value:
        raise ValueError("should be a number from 0 to 1, not a percentage")
    return value


Stated = Annotated[Probability, BeforeValidator(_no_percentage)]


Percentiles = Annotated[list[Percentile], BeforeValidator(as_percentiles)]


class Scenario(BaseModel):
    """One way in which a number or a date may come about, with its chance."""

    description: Prose = ""
    weight: Stated
    percentiles: Percentiles


Scenarios = Annotated[list[Scenario], BeforeValidator(_as_list), Field(exclude_if=lambda value: not value)]


class Span(BaseModel):
    """The forecast of one number or date. Where there are `scenarios`, the percentiles only sum them up."""

    percentiles: Percentiles = []
    scenarios: Scenarios = []


Branches = Annotated[list[Span], BeforeValidator(_as_list), Field(exclude_if=lambda value: not value)]


class Answer(Record):
    """A forecast: `probability` for yes or no, `probabilities` in the targets' order, or `percentiles`.

    Under a condition, a quantity has the condition's `probability` and `percentiles_otherwise` too.
    Under a decision it has `branches`, one for each choice.
    """

    probability: Probability | None = None
    probabilities: list[Probability] = []
    percentiles: Percentiles = []
    percentiles_otherwise: Percentiles = []
    scenarios: Scenarios = []
    scenarios_otherwise: Scenarios = []
    branches: Branches = []

    @property
    def numbers(self) -> list[float]:
        """One probability for each claim that has one."""
        return self.probabilities if self.probability is None else [self.probability]

    @property
    def spans(self) -> list[Span]:
        """One for each claim that has a distribution."""
        own = ((self.percentiles, self.scenarios), (self.percentiles_otherwise, self.scenarios_otherwise))
        return self.branches or [Span.model_construct(percentiles=p, scenarios=s) for p, s in own if p or s]

    @property
    def answered(self) -> bool:
        return bool(self.numbers or self.percentiles or self.branches)

    def without_scenarios(self) -> "Answer":
        branches = [Span(percentiles=span.percentiles) for span in self.branches]
        return self.model_copy(update={"scenarios": [], "scenarios_otherwise": [], "branches": branches})

    def figures(self) -> list[str]:
        """Each claim's figure in a few words."""
        return [*map(percent, self.numbers), *(summary(span.percentiles) for span in self.spans)]

    def in_words(self, limit: int = 4) -> str:
        parts = self.figures()
        return " / ".join(parts[:limit] + (["…"] if len(parts) > limit else []))


class ReferenceCase(BaseModel):
    """A past case of the comparison class. `source_id` is a result's id, `prior` or `unverified`."""

    description: Prose = ""
    outcome: Annotated[str, BeforeValidator(_as_answer)] = ""
    source_id: Prose = RECALLED


class Belief(BaseModel):
    """A model's reply at one step: its reasoning, then its answer, then its next action."""

    comparison_class: Prose = ""
    reference_cases: Annotated[
        list[Annotated[ReferenceCase, BeforeValidator(_as_case)]], BeforeValidator(_as_list)
    ] = []
    base_rate: Probability | None = None
    evidence_for: ProseList = []
    evidence_against: ProseList = []
    update_reasoning: Prose = ""
    probability: Stated | None = None
    probabilities: Annotated[list[Stated], BeforeValidator(_as_list)] = []
    percentiles: Percentiles = []
    percentiles_otherwise: Percentiles = []
    scenarios: Scenarios = []
    scenarios_otherwise: Scenarios = []
    branches: Branches = []
    confidence: Annotated[Literal["low", "medium", "high"] | None, BeforeValidator(_as_level)] = None
    action: Prose = SUBMIT
    action_input: Prose = ""
    source_ids: ProseList = []

    @property
    def answer(self) -> Answer:
        return Answer(**{name: getattr(self, name) for name in Answer.model_fields})

    @property
    def numbers(self) -> list[float]:
        return self.probabilities if self.probability is None else [self.probability]

    def scenarios_in_words(self) -> list[str]:
        """A line for each scenario, as in "No order, 80%: 0"."""
        cases = [("", self.scenarios), ("If the condition fails: ", self.scenarios_otherwise)]
        cases += [(f"Under choice {n}: ", span.scenarios) for n, span in enumerate(self.branches, 1)]
        return [
            f"{case}{each.description.rstrip('.')}, {percent(each.weight)}: {summary(each.percentiles)}"
            for case, scenarios in cases
            for each in scenarios
        ]
