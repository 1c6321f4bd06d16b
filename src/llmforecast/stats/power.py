"""Telling two forecasters apart at the 5% level, and how many questions find a real gap four times in five."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from scipy.special import stdtrit

from llmforecast.stats.bootstrap import MIN_CLUSTERS, Interval

# The standard deviation of a question's difference in Brier score. Between three frontier models on 400
# ForecastBench questions, it was 0.07 to 0.09.
USUAL_SPREAD = 0.08
_TRUSTED_FROM = 50  # questions, at which their own spread counts as much as the usual one
_SIGNIFICANT, _FOUND = 1.96, 1.96 + 0.84  # in standard errors


def paired_interval(changes: Sequence[float]) -> Interval:
    """The mean of paired differences, with Student's 95% interval.

    Differences in score have heavy tails. On those, a bootstrap tells equal forecasters apart too often.
    """
    mean, n = fmean(changes), len(changes)
    if n < MIN_CLUSTERS:
        return Interval(mean, None, None)
    half = float(stdtrit(n - 1, 0.975)) * stdev(changes) / math.sqrt(n)
    return Interval(mean, mean - half, mean + half)


def detectable_gap(questions: int) -> float:
    """The least gap in Brier score that this many questions find, at the usual spread."""
    return _FOUND * USUAL_SPREAD / math.sqrt(questions)


def questions_needed(
    gain: Interval, questions: int, gap: float, usual_spread: float | None = USUAL_SPREAD
) -> int:
    """How many questions in all would find a gap, judging by the 95% interval of a gain on `questions`.

    A small sample has seldom met the rare large misses, so its spread is drawn towards the usual one.
    """
    if gain.low is None or gain.high is None:
        return math.ceil((_FOUND * USUAL_SPREAD / gap) ** 2)
    variance = questions * ((gain.high - gain.low) / 2 / _SIGNIFICANT) ** 2
    if usual_spread and variance < usual_spread**2:
        variance += (usual_spread**2 - variance) * _TRUSTED_FROM / (_TRUSTED_FROM + questions)
    return math.ceil(variance * (_FOUND / gap) ** 2)
