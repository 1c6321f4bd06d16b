"""The chance that a flight leaves later than its median, from the delays that its question lists."""

import re
from collections.abc import Mapping
from datetime import date
from itertools import accumulate
from statistics import fmean, median

from llmforecast.net.values import parse_day

_DELAY = re.compile(r"(\d{4}-\d\d-\d\d): *([-+−]?\d{1,5}(?:\.\d{1,9})?)(?![\d:-])")
_WINDOW_DAYS = 14
_MIN_HALF_LIFE = 7
_PRIOR_DAYS = 6  # how many listed days the prior is worth, and one more for each month ahead


def listed_delays(text: str) -> dict[date, float]:
    """The minutes in a list such as `2026-11-15: -1; 2026-11-16: 28`. An early departure counts as 0."""
    return {
        day: max(float(minutes.replace("−", "-")), 0.0)
        for written, minutes in _DELAY.findall(text)
        if (day := parse_day(written))
    }


def chance_above_median(delays: Mapping[date, float], due: date, day: date, prior: float) -> float:
    """The chance that the delay on `day` is strictly above the median of the 14 days that end on `due`.

    It is the share of the listed delays that are above it, shrunk towards `prior`. The further ahead
    `day` is, the less the newest delays stand out, and the more the prior counts.
    """
    horizon = max((day - due).days, 0)
    baseline, weighted = _expected_median(delays, due), _weighted(delays, max(horizon, _MIN_HALF_LIFE))
    share = fmean([minutes > baseline for minutes, _ in weighted], [weight for _, weight in weighted])
    prior_days = _PRIOR_DAYS + horizon / 30
    return (len(delays) * share + prior_days * prior) / (len(delays) + prior_days)


def _weighted(delays: Mapping[date, float], half_life: float) -> list[tuple[float, float]]:
    """The delays, shortest first, each with a weight that halves with its age."""
    newest = max(delays)
    return sorted((minutes, 0.5 ** ((newest - day).days / half_life)) for day, minutes in delays.items())


def _expected_median(delays: Mapping[date, float], due: date) -> float:
    """The window's median, with evenly spaced quantiles of the recent delays for the days after the list."""
    known = [minutes for day, minutes in delays.items() if (due - day).days < _WINDOW_DAYS]
    unknown = min((due - max(delays)).days, _WINDOW_DAYS)
    weighted = _weighted(delays, _MIN_HALF_LIFE)
    totals = list(accumulate(weight for _, weight in weighted))
    for n in range(unknown):
        level = totals[-1] * (n + 0.5) / unknown
        known.append(weighted[sum(total < level for total in totals)][0])
    return median(known)
