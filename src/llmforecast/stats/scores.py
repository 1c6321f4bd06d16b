"""Scores of probabilities `p` against outcomes `y` of 0 or 1. Lower is better, except for the Brier Index."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmforecast.core.probability import EPSILON, wilson

BINS = 10
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Bin:
    """The forecasts in [start, end), their mean, and how often they came true, with a Wilson interval."""

    start: float
    end: float
    count: int
    forecast: float
    observed: float
    low: float
    high: float
    weight: float = field(default=0.0, compare=False)  # its count, where a question's updates count once


def squared_errors(p: ArrayLike, y: ArrayLike) -> Floats:
    """(p - y)² for each forecast."""
    return np.square(np.subtract(p, y, dtype=np.float64))


def brier(p: ArrayLike, y: ArrayLike, weights: Floats | None = None) -> float:
    """mean((p - y)²) (Brier 1950, in its binary form): 0 is perfect, and always saying 50% scores 0.25."""
    return float(np.average(squared_errors(p, y), weights=weights))


def log_loss(p: ArrayLike, y: ArrayLike, weights: Floats | None = None) -> float:
    """mean(-ln(the probability given to what happened)) (Good 1952): always saying 50% scores ln 2.

    That probability is kept `EPSILON` away from 0 and 1.
    """
    given = np.where(y, p, np.subtract(1, p))
    return float(np.average(-np.log(np.clip(given, EPSILON, 1 - EPSILON)), weights=weights))


def brier_index(brier: float) -> float:
    """100 (1 - √Brier), as on ForecastBench: 100 is perfect, and always saying 50% scores 50."""
    return 100 * (1 - math.sqrt(brier))


def reliability_table(p: ArrayLike, y: ArrayLike, weights: Floats | None = None) -> list[Bin]:
    """Bins of equal width, the empty ones left out. The last takes in 1."""
    ps, ys = np.asarray(p, dtype=np.float64), np.asarray(y, dtype=np.float64)
    # The nudge keeps a forecast on an edge, such as 1 - 0.9, out of the bin below it.
    index = np.minimum((ps * BINS + 1e-9).astype(np.intp), BINS - 1)
    w = np.ones_like(ps) if weights is None else weights
    columns = (np.bincount(index, each, BINS).tolist() for each in (None, w, w * ps, w * ys))
    return [
        Bin(k / BINS, (k + 1) / BINS, n, said / size, yes / size, *wilson(min(yes / size, 1.0), size), size)
        for k, (n, size, said, yes) in enumerate(zip(*columns, strict=True))
        if n
    ]


def ece(p: ArrayLike, y: ArrayLike, weights: Floats | None = None) -> float:
    """Expected calibration error (Naeini et al. 2015): Σ n |forecast - observed| / N, over the bins."""
    table = reliability_table(p, y, weights)
    return sum(b.weight * abs(b.forecast - b.observed) for b in table) / sum(b.weight for b in table)


def murphy(p: ArrayLike, y: ArrayLike, weights: Floats | None = None) -> tuple[float, float, float]:
    """Reliability, resolution and uncertainty: Murphy's (1973) partition of the Brier score, over the bins.

    Reliability is Σ n (forecast - observed)² / N, resolution Σ n (observed - rate)² / N, and
    uncertainty rate (1 - rate), where `rate` is the share of all outcomes that are 1.
    """
    table = reliability_table(p, y, weights)
    total = sum(b.weight for b in table)
    rate = float(np.average(np.asarray(y, dtype=np.float64), weights=weights))
    reliability = sum(b.weight * (b.forecast - b.observed) ** 2 for b in table) / total
    resolution = sum(b.weight * (b.observed - rate) ** 2 for b in table) / total
    return reliability, resolution, rate * (1 - rate)
