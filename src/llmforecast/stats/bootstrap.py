"""An interval for a mean whose values come in clusters that share their luck."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, stdtrit

MIN_CLUSTERS = 5
RESAMPLES = 2000
_DRAWS_PER_BATCH = 250_000  # holds memory to a few megabytes

Verdict = Literal["better", "worse", "cannot tell", "too few"]


@dataclass(frozen=True)
class Interval:
    """A mean and its interval. `low` and `high` are None where there are too few clusters to say."""

    mean: float
    low: float | None
    high: float | None


def verdict_of(gain: Interval) -> Verdict:
    """Whether a gain's interval lies above 0, below it or across it."""
    if gain.low is None or gain.high is None:
        return "too few"
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "cannot tell"


def codes(names: Iterable[Hashable]) -> NDArray[np.intp]:
    """Each name's number, from 0 in the order of first appearance."""
    seen: dict[Hashable, int] = {}
    return np.fromiter((seen.setdefault(name, len(seen)) for name in names), np.intp)


def mean_interval(
    values: ArrayLike, clusters: Iterable[Hashable], *, level: float = 0.95, weights: ArrayLike | None = None
) -> Interval:
    """The mean of `values`, with an interval from resampling whole clusters (Field and Welsh 2007).

    `clusters` names each value's cluster. Plain percentiles are too narrow on few clusters, so they
    are widened as Student's t widens a normal interval (Hesterberg 2015, the expanded percentile).
    """
    numbers = np.asarray(values, dtype=np.float64)
    index = codes(clusters)
    if numbers.shape != index.shape or not numbers.size or not np.isfinite(numbers).all():
        raise ValueError("an interval needs finite values, at least one, and a cluster for each")
    shares = np.ones_like(numbers) if weights is None else np.asarray(weights, dtype=np.float64)
    mean, n = float((numbers * shares).sum() / shares.sum()), int(index.max()) + 1
    if n < MIN_CLUSTERS:
        return Interval(mean, None, None)
    means = _resampled_means(np.bincount(index, numbers * shares), np.bincount(index, shares))
    tail = float(ndtr(math.sqrt(n / (n - 1)) * stdtrit(n - 1, (1 - level) / 2)))
    low, high = np.quantile(means, [tail, 1 - tail]).tolist()
    return Interval(mean, min(low, mean), max(high, mean))


def _resampled_means(sums: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.float64]:
    order = np.lexsort((sums, sizes))  # so that the order of the rows does not change the draws
    sums, sizes = sums[order], sizes[order]
    random, n = np.random.default_rng(0), len(sums)
    batch = max(1, _DRAWS_PER_BATCH // n)
    means = np.empty(RESAMPLES)
    for start in range(0, RESAMPLES, batch):
        drawn = random.integers(n, size=(min(batch, RESAMPLES - start), n))
        means[start : start + batch] = sums.take(drawn).sum(axis=1) / sizes.take(drawn).sum(axis=1)
    return means
