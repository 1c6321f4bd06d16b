"""One probability and what became of it: the unit of scores and fits."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass

from llmforecast.core.question import DEFAULT_CATEGORY


@dataclass(frozen=True, slots=True)
class ForecastRow:
    """Rows with the same `question` share their luck: its targets, its horizons, or repeats of it.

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
