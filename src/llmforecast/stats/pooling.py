"""Pooling probabilities, and making a set of them coherent. Plain Python, so a forecast loads no numpy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from llmforecast.core.question import TargetKind

EPSILON = 1e-4
AUTO_FIRST, AUTO_MAX, AUTO_GAP = 2, 5, 0.05
AUTO_USUAL = 3  # about what `auto` uses on average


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


def normalised(ps: Sequence[float]) -> list[float]:
    total = math.fsum(ps)
    if total <= 0:
        raise ValueError("the probabilities are all zero")
    return [p / total for p in ps]


def non_decreasing(ps: Sequence[float]) -> list[float]:
    """The nearest such sequence by least squares (pool adjacent violators)."""
    blocks: list[list[float]] = []
    for p in ps:
        blocks.append([p])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    return [fmean(block) for block in blocks for _ in block]


def coherent(ps: Sequence[float], kind: TargetKind | None) -> list[float]:
    """Probabilities that obey the relation between their targets."""
    if kind == "options":
        return normalised(ps)
    return non_decreasing(ps) if kind == "by_date" else list(ps)


def pool(trials: Sequence[Sequence[float]], kind: TargetKind | None = None) -> list[float]:
    """One probability per target. Exclusive options take the normalised geometric mean."""
    if not trials:
        raise ValueError("there is no trial to pool")
    columns = list(zip(*trials, strict=True))
    if kind == "options":
        return normalised([math.exp(fmean(math.log(clip(p)) for p in column)) for column in columns])
    return coherent([logit_mean(column) for column in columns], kind)


def disagree(trials: Sequence[Sequence[float]]) -> bool:
    """Whether `auto` goes on past its first trials: too few answered, or they differ on some target."""
    if len(trials) < AUTO_FIRST:
        return True
    columns = zip(*trials[:AUTO_FIRST], strict=True)
    return any(round(max(column) - min(column), 9) > AUTO_GAP for column in columns)
