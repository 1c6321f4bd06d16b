"""A smooth distribution through some percentiles, with the heavy tails of Student's t."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

_ROOT_3 = math.sqrt(3)
_SHARPNESS = 6  # 2 would give a cubic, whose long bends move weight that the percentiles did not ask to move


def t3_cdf(z: float) -> float:
    """The CDF of Student's t with 3 degrees of freedom."""
    if abs(z) > 1000:  # the formula would cancel to nothing
        return float(z > 0) - 2 * _ROOT_3 / math.pi / z / z / z
    u = z / _ROOT_3
    return 0.5 + (u / (1 + u * u) + math.atan(u)) / math.pi


@cache
def t3_quantile(level: float) -> float:
    low, high = -1e6, 1e6
    for _ in range(80):
        middle = (low + high) / 2
        low, high = (middle, high) if t3_cdf(middle) < level else (low, middle)
    return (low + high) / 2


class Curve:
    """A CDF through each (value, level), where neither falls and the levels lie strictly between 0 and 1.

    It is t3_cdf(z(x)), where z is straight between the values and in the tails, with its corners rounded to the
    slopes of Fritsch and Butland (1984). Equal values are a point mass. A tail is cut off at a bound and keeps
    its weight. `scale` is the width of the tails where all the values are equal.
    """

    def __init__(
        self, values: Sequence[float], levels: Sequence[float], low: float, high: float, scale: float
    ) -> None:
        self._x, self._z = x, z = list(values), list(map(t3_quantile, levels))
        self._low, self._high, self._ends = low, high, (levels[0], 1 - levels[-1])
        secants = [(z[n + 1] - z[n]) / (b - a) if b > a else None for n, (a, b) in enumerate(pairwise(x))]
        whole = (z[-1] - z[0]) / (x[-1] - x[0]) if x[-1] > x[0] else 1 / scale
        middle = min(range(len(z)), key=lambda n: abs(z[n]))

        def tail(end: int, outermost: float | None) -> float:
            """The slope from the median outwards, or the outermost if that makes the tail heavier."""
            outwards = (z[end] - z[middle]) / (x[end] - x[middle]) if x[end] != x[middle] else whole
            return min(outwards, outermost or outwards)

        self._tails = tail(0, secants[0] if secants else None), tail(-1, secants[-1] if secants else None)
        self._slopes = [self._slope(n, secants) for n in range(len(x))]

    def _slope(self, n: int, secants: Sequence[float | None]) -> tuple[float, float]:
        """The slopes of z just below and just above a value. They differ only beside a point mass."""
        left = secants[n - 1] if n else self._tails[0]
        right = secants[n] if n < len(secants) else self._tails[1]
        if left and right:
            slope = 2 / (1 / left + 1 / right) if 0 < n < len(secants) else right if n else left
            return slope, slope
        return left or 0.0, right or 0.0

    def __call__(self, value: float) -> float:
        """P(X <= value)."""
        x, z = self._x, self._z
        if value < self._low or value >= self._high:
            return float(value >= self._high)
        n = bisect_right(x, value) - 1
        if n < 0:
            return self._ends[0] * self._tail_share(z[0], self._tails[0], x[0] - value, x[0] - self._low)
        if n == len(x) - 1:
            return 1 - self._ends[1] * self._tail_share(
                -z[n], self._tails[1], value - x[n], self._high - x[n]
            )
        width = x[n + 1] - x[n]
        t, rise = (value - x[n]) / width, z[n + 1] - z[n]
        start, end = self._slopes[n][1] * width, self._slopes[n + 1][0] * width
        bends = (start - rise) * t * (1 - t) ** _SHARPNESS - (end - rise) * (1 - t) * t**_SHARPNESS
        return t3_cdf(z[n] + rise * t + bends)

    @staticmethod
    def _tail_share(z: float, slope: float, distance: float, room: float) -> float:
        """The share of a tail that lies beyond a distance from its start, if it ends after `room`."""
        cut = t3_cdf(z - slope * room) if room < math.inf else 0.0
        whole = t3_cdf(z) - cut
        return (t3_cdf(z - slope * distance) - cut) / whole if whole > 1e-12 else 1 - distance / room
