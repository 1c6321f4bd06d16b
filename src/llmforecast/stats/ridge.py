"""Logistic regression on named, sparse terms, each shrunk towards a prior."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from llmforecast.stats.scores import Floats

K = TypeVar("K", bound=Hashable)


class Prior(NamedTuple):
    """A normal prior on a coefficient."""

    mean: float
    sd: float


def fit_ridge(
    rows: Sequence[Mapping[K, float]], outcomes: Sequence[int], prior: Callable[[K], Prior]
) -> dict[K, float]:
    """The posterior mode of every term that occurs, by Newton's method in a trust region."""
    columns: dict[K, int] = {}
    indices = [columns.setdefault(term, len(columns)) for row in rows for term in row]
    if not columns:
        return {}
    values = [float(value) for row in rows for value in row.values()]
    x = sparse.csr_array((values, indices, np.cumsum([0, *map(len, rows)])), (len(rows), len(columns)))
    y = np.array(outcomes)
    mean, sd = np.array([prior(term) for term in columns], dtype=float).T

    def loss_and_gradient(b: Floats) -> tuple[float, Floats]:
        z = x @ b
        loss = np.sum(np.logaddexp(0, z) - y * z) + np.sum(((b - mean) / sd) ** 2) / 2
        return loss, x.T @ (expit(z) - y) + (b - mean) / sd**2

    def hessian_times(b: Floats, vector: Floats) -> Floats:
        p = expit(x @ b)
        return np.asarray(x.T @ (p * (1 - p) * (x @ vector)) + vector / sd**2)

    mode = minimize(loss_and_gradient, mean, jac=True, hessp=hessian_times, method="trust-ncg", tol=1e-9).x
    return dict(zip(columns, mode.tolist(), strict=True))
