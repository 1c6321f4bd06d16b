"""Logistic regression on named, sparse terms, each shrunk towards a prior."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.special import expit

K = TypeVar("K", bound=Hashable)
_MAX_STEPS, _MAX_HALVINGS, _TOLERANCE = 60, 30, 1e-7


class Prior(NamedTuple):
    """A normal prior on a coefficient."""

    mean: float
    sd: float


def fit_ridge(
    rows: Sequence[Mapping[K, float]], outcomes: Sequence[int], prior: Callable[[K], Prior]
) -> dict[K, float]:
    """The posterior mode of every term that occurs, by Newton's method with step halving."""
    columns: dict[K, int] = {}
    indices = [columns.setdefault(term, len(columns)) for row in rows for term in row]
    if not columns:
        return {}
    values = [float(value) for row in rows for value in row.values()]
    x = sparse.csr_array((values, indices, np.cumsum([0, *map(len, rows)])), (len(rows), len(columns)))
    y = np.array(outcomes)
    mean, sd = np.array([prior(term) for term in columns], dtype=float).T

    def loss(b: NDArray[np.float64]) -> float:
        z = x @ b
        return float(np.sum(np.logaddexp(0, z) - y * z) + np.sum(((b - mean) / sd) ** 2) / 2)

    b = mean
    for _ in range(_MAX_STEPS):
        p = expit(x @ b)
        hessian = x.T @ sparse.diags_array(p * (1 - p)) @ x + sparse.diags_array(sd**-2)
        step = spsolve(hessian.tocsc(), x.T @ (y - p) - (b - mean) / sd**2)
        if np.abs(step).max() < _TOLERANCE:
            break
        before = loss(b)
        scale = next((0.5**n for n in range(_MAX_HALVINGS) if loss(b + step * 0.5**n) < before), 0.0)
        if not scale:
            break
        b = b + scale * step
    return dict(zip(columns, b.tolist(), strict=True))
