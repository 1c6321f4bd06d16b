"""The arithmetic of probabilities. Plain Python, so a forecast loads no numpy."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, median

EPSILON = 1e-4
_OUTLIER_SHARE, _NEVER_AN_OUTLIER = 0.2, 0.05


def clip(p: float, low: float = EPSILON, high: float = 1 - EPSILON) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"{p} is not a probability")
    return min(max(p, low), high)


def logit(p: float) -> float:
    """ln(p / (1 - p)), with p kept `EPSILON` away from 0 and 1."""
    p = clip(p)
    return math.log(p / (1 - p))


def sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x >= 0 else math.exp(x) / (1 + math.exp(x))


def logit_mean(ps: Sequence[float]) -> float:
    """sigmoid(mean(logit(p))), the geometric mean of the odds. It stays within the range of `ps`."""
    return clip(sigmoid(fmean(map(logit, ps))), min(ps), max(ps))


def without_veto(ps: Sequence[float]) -> list[float]:
    """Each at no less than a fifth of the median or 5%, whichever is lower, and likewise towards 1.

    In log-odds, one answer near 0 or 1 would outweigh any number of others.
    """
    middle = median(ps)
    low, high = (min(_OUTLIER_SHARE * side, _NEVER_AN_OUTLIER) for side in (middle, 1 - middle))
    return [clip(p, low, 1 - high) for p in ps]


def with_price(raw: float, calibrated: float | None, price: float | None) -> float:
    """The probability to act on: a fit's, if one moved the forecast, else the mean with the price in log-odds."""
    if calibrated is not None and calibrated != raw:
        return calibrated
    return raw if price is None else logit_mean([raw, price])


def move_size(before: float, after: float) -> float:
    """A change as a multiple of the least that counts: 5 points, or over 1 point that changes the odds by half."""
    points, in_odds = abs(after - before), abs(logit(clip(after)) - logit(clip(before))) / math.log(1.5)
    return round(max(points / 0.05, min(in_odds, points / 0.01)), 9)


def wilson(rate: float, n: float) -> tuple[float, float]:
    """The 95% score interval of a rate seen in `n` independent cases (Wilson 1927)."""
    z2 = NormalDist().inv_cdf(0.975) ** 2
    centre = (rate + z2 / (2 * n)) / (1 + z2 / n)
    half = math.sqrt(z2 * (rate * (1 - rate) / n + z2 / (4 * n * n))) / (1 + z2 / n)
    return max(0.0, min(centre - half, rate)), min(1.0, max(centre + half, rate))
