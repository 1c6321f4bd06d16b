"""The calibration fit: a public, versioned format. docs/formats.md describes every field."""

import datetime as dt
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from llmforecast.common.fields import Day, Moment, Probability
from llmforecast.core.claims import DEFAULT_CATEGORY, Trade
from llmforecast.core.distribution import Distribution
from llmforecast.core.probability import clip, logit, sigmoid

FIT_FORMAT = 1
MARGIN = 1e-6  # a fit never makes a forecast certain

Method = Literal["auto", "platt"]
Coefficient = Annotated[float, Field(ge=-1e100, le=1e100)]  # so that no sum of them overflows


@dataclass(frozen=True, slots=True)
class ForecastRow:
    """One probability and what became of it: the unit of scores and fits.

    Rows with the same `question` share their luck: its targets, its horizons, or repeats of it.
    `prior` is the prior or else the market price, and `saw_prior` says whether the model was shown it.
    """

    question: str
    probability: float  # raw
    outcome: int | None = None
    category: str = DEFAULT_CATEGORY
    prior: float | None = None
    saw_prior: bool = True
    market_price: float | None = None
    calibrated: float | None = None  # as recorded when the forecast was made
    date: dt.date | None = None
    resolved_on: dt.date | None = None
    model: str | None = None
    cost_usd: float | None = None  # its share of its run's cost
    text: str = ""  # the question's wording
    unconfirmed_usd: float = 0.0  # the part of `cost_usd` that is only an upper bound
    kind: str = "yes_no"
    forecast: str = field(default="", compare=False)  # what the rows of one forecast's targets share
    claim: str = field(default="", compare=False)  # what a question's forecasts of one target share
    closes_on: dt.date | None = field(default=None, compare=False)
    trade: Trade | None = field(default=None, compare=False)
    market: str = field(default="", compare=False)  # the ids of the trade's market and event
    event: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class QuantityRow:
    """One distribution and what became of it. A date is its ordinal, and never is infinite."""

    question: str
    distribution: Distribution
    outcome: float | None = None
    calibrated: Distribution | None = None
    side: int = 0  # 1 or -1 where the outcome is only known to lie above or below this value
    unit: str = ""
    horizon: float = math.inf  # where a date's CRPS ends
    category: str = DEFAULT_CATEGORY
    date: dt.date | None = None
    resolved_on: dt.date | None = None
    model: str | None = None
    cost_usd: float | None = None
    unconfirmed_usd: float = 0.0
    claim: str = field(default="", compare=False)
    closes_on: dt.date | None = field(default=None, compare=False)

    @property
    def kind(self) -> str:
        return "date" if self.distribution.is_date else "number"


class Parameters(BaseModel, frozen=True, extra="forbid"):
    """(1 - weight) * sigmoid(slope * logit(p) + intercept + offset) + weight * prior."""

    slope: Coefficient = 1.0
    intercept: Coefficient = 0.0
    offsets: dict[str, Coefficient] = {}
    weight_seen: Probability = 0.0
    weight_unseen: Probability = 0.0

    @property
    def is_identity(self) -> bool:
        others = (self.intercept, self.weight_seen, self.weight_unseen, *self.offsets.values())
        return self.slope == 1 and not any(others)


class Gain(BaseModel):
    """A fall in the held-out Brier score. The interval is None where there is too little to resample."""

    mean: float
    low: float | None = None
    high: float | None = None


class FitStep(BaseModel):
    """One thing that the default method tried. `gain` is over the steps kept before it."""

    name: str
    questions: int
    gain: Gain | None = None
    kept: bool = False


class HeldOutScores(BaseModel):
    brier: float
    log_loss: float


class Validation(BaseModel):
    """Scores on forecasts that the fit did not see. `gain` has a 95% interval."""

    held_out: Literal["rows", "questions", "dates"]
    before: HeldOutScores
    after: HeldOutScores
    gain: Gain


class Counts(BaseModel):
    rows: int
    questions: int
    dates: int
    yes: int
    with_prior: int
    left_out: dict[str, int] = {}


class Width(BaseModel):
    """How far the distributions of one kind are stretched about their medians. `gain` is in held-out log score."""

    factor: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    reason: str
    questions: int
    gain: Gain | None = None
    source: str
    outcomes_until: Day


class Fit(BaseModel):
    """A map from raw to calibrated probabilities, and where it came from."""

    format: int = FIT_FORMAT
    id: str
    created_at: Moment
    method: Method
    lam: float
    parameters: Parameters
    reason: str
    steps: list[FitStep] = []
    validation: Validation | None = None
    counts: Counts
    models: dict[str, int] = {}
    source: str
    outcomes_until: Day
    warnings: list[str] = []
    widths: dict[str, Width] = {}  # for number and date

    def apply(self, probability: float, category: str, prior: float | None, saw_prior: bool) -> float:
        """The calibrated probability. Where no parameter bears on the forecast, it comes back unchanged."""
        given = self.parameters
        shift = given.intercept + given.offsets.get(category, 0.0)
        weight = given.weight_seen if saw_prior else given.weight_unseen
        if given.slope != 1 or shift:
            probability = clip(sigmoid(given.slope * logit(probability) + shift), MARGIN, 1 - MARGIN)
        if prior is not None and weight:
            probability = clip(probability + weight * (prior - probability), MARGIN, 1 - MARGIN)
        return probability

    def width_for(self, kind: str, as_of: dt.date | None) -> float:
        """The factor for a new forecast. A backtest gets none that its future chose."""
        width = self.widths.get(kind)
        return width.factor if width and not (as_of and width.outcomes_until >= as_of) else 1.0

    def knows_the_future_of(self, as_of: dt.date) -> bool:
        """Whether it used an outcome that was not yet known at 00:00 of that day."""
        return self.outcomes_until >= as_of

    def model_warnings(self, models: Iterable[str | None]) -> list[str]:
        """A warning if some of these are not among the models that it came from, where those are known."""
        others = sorted({model for model in models if model and model not in self.models})
        if not (others and self.models) or self.parameters.is_identity:
            return []
        return [
            f"The calibration was fitted on {', '.join(self.models)}, and may not suit {', '.join(others)}. "
            "Run `llmforecast calibrate` again once such forecasts have resolved."
        ]
