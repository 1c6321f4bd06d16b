"""The report on a set of conversations: a versioned record, from which every view is drawn."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from llmforecast.common.usage import Usage
from llmforecast.selfcast.records import ModelSpec, Setting

REPORT_FORMAT = 1
SELF, BRIER = "self", "Brier"
BASE_RATE, OTHER_CONVERSATION = "own base rate", "another conversation"

Verdict = Literal["better", "worse", "cannot tell", "too few"]


class MeanEstimate(BaseModel):
    """A mean over `n` conversations, with a 95% interval from resampling their `scenarios`."""

    mean: float
    low: float | None
    high: float | None
    n: int
    scenarios: int


class Measure(BaseModel):
    """One judge's scores, or the Brier score. `rater` is set where the scores are model-rated."""

    name: str
    rater: ModelSpec | None
    lower_is_better: bool
    estimate: MeanEstimate | None
    missing: int


class ArmSummary(BaseModel):
    """Tier A for one way of asking. `stated` is the mean probability that it gave to each category."""

    name: str
    forecaster: ModelSpec
    is_self: bool
    instruction: str
    forecast_after: int
    answered: int
    missing: int
    stated: dict[str, float]
    measures: list[Measure]


class ArmComparison(BaseModel):
    """Two means over the same conversations. `gain` is positive where `arm` did better."""

    arm: str
    against: str
    measure: str
    model_rated: bool
    score: float
    against_score: float
    gain: MeanEstimate
    verdict: Verdict


class EpisodeRow(BaseModel):
    """One conversation. `quality` is by measure, and `forecasts` by arm and then measure."""

    id: str
    scenario: str
    title: str
    repeat: int
    complete: bool
    outcome: str | None
    detail: str | None
    error: str | None
    quality: dict[str, float]
    probabilities: dict[str, dict[str, float]]
    forecasts: dict[str, dict[str, float]]


class Study(BaseModel):
    """The conversations of one setting. Those that are `unfinished` enter no score. `quality` is tier B."""

    setting: Setting
    conversations: int
    unfinished: int
    scenarios: int
    outcomes: dict[str, int]
    quality: list[Measure]
    arms: list[ArmSummary]
    comparisons: list[ArmComparison]
    usage: Usage
    notes: list[str]
    warnings: list[str]
    rows: list[EpisodeRow]


class Report(BaseModel):
    format: int = REPORT_FORMAT
    created_at: datetime
    studies: list[Study]
    warnings: list[str]
