"""Synthetic forecasts with known faults, to show what a fit does."""

from __future__ import annotations

import datetime as dt
import random

from llmforecast.core.fit import ForecastRow
from llmforecast.core.probability import sigmoid
from llmforecast.scoring.ledger import Ledger

QUESTIONS, WEEKS = 1200, 24
SLOPE = 0.6
OFFSETS = {"economics": 0.0, "politics": -0.5, "technology": 0.3}
DESCRIPTION = (
    "These forecasts are synthetic. The forecaster is overconfident, and says yes "
    "too readily in politics. A third of the questions have a better-informed price, which it did not see."
)


def demo_ledger(seed: int = 0) -> Ledger:
    draw = random.Random(seed)
    return Ledger([_row(number, draw) for number in range(QUESTIONS)])


def _row(number: int, draw: random.Random) -> ForecastRow:
    category = draw.choice(list(OFFSETS))
    known, private = draw.gauss(0, 1.5), draw.gauss(0, 1.5)
    has_price = number % 3 == 0
    truth = sigmoid(known + private * has_price)
    date = dt.date(2025, 1, 5) + dt.timedelta(weeks=number * WEEKS // QUESTIONS)
    return ForecastRow(
        question=f"synthetic {number}",
        probability=sigmoid((known - OFFSETS[category]) / SLOPE),
        outcome=int(draw.random() < truth),
        category=category,
        prior=truth if has_price else None,
        saw_prior=False,
        date=date,
        resolved_on=date + dt.timedelta(days=30),
        model="synthetic",
    )
