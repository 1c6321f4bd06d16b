"""Hierarchical Platt scaling (Platt 1999): sigmoid(slope * logit(p) + intercept + offset[category]).

A curve is the vector (slope, intercept, *offsets). No row has two offsets, so the Hessian is diagonal
but for its first two rows and columns, and a Newton step takes linear time however many categories there are.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from llmforecast.stats.holdout import FitData
from llmforecast.stats.scores import Floats

MAX_STEPS, MAX_HALVINGS = 100, 40
TOLERANCE = 1e-10  # on the fall in the objective that a further step promises
REFIT_BUDGET = 250_000  # rows * refits: leave-one-out refits every row of up to 500
_EPSILON = 1e-6  # keeps a refit finite where the rows that remain are separated


@dataclass(frozen=True)
class Penalty:
    """curve * ((slope - 1)² + intercept²) + offsets * Σ offset², added to the summed log loss."""

    curve: float
    offsets: float


def identity(sample: FitData) -> Floats:
    return np.concatenate([[1.0], np.zeros(1 + len(sample.categories))])


def logits(curve: Floats, sample: FitData) -> Floats:
    result: Floats = curve[0] * sample.z + curve[1] + curve[2:][sample.category]
    return result


def separated(sample: FitData) -> bool:
    """Whether a threshold on p splits the outcomes, so that an unpenalised fit has no finite optimum."""
    yes, no = sample.z[sample.y == 1], sample.z[sample.y == 0]
    return not (yes.size and no.size) or bool(no.max() <= yes.min() or yes.max() <= no.min())


class _Hessian:
    """The objective's Hessian at the probabilities `q`, with the offsets eliminated (a Schur complement)."""

    def __init__(self, sample: FitData, weights: Floats, penalty: Penalty, q: Floats) -> None:
        variance, size = weights * q * (1 - q), len(sample.categories)
        total, moment = (np.bincount(sample.category, v, size) for v in (variance, variance * sample.z))
        self._diagonal = total + 2 * penalty.offsets
        self._means = np.stack([moment, total]) / self._diagonal
        self._centred = np.stack([sample.z, np.ones_like(q)]) - self._means.take(sample.category, axis=1)
        self._category = sample.category
        # As a sum of squares, since the textbook difference cancels to noise under a small penalty.
        schur = (self._centred * variance) @ self._centred.T
        schur += 2 * penalty.offsets * self._means @ self._means.T + 2 * penalty.curve * np.eye(2)
        self._inverse = np.linalg.pinv(schur, hermitian=True)

    def solve(self, gradient: Floats) -> Floats:
        head = self._inverse @ (gradient[:2] - self._means @ gradient[2:])
        return np.concatenate([head, gradient[2:] / self._diagonal - head @ self._means])

    def row_variances(self) -> Floats:
        """x' H⁻¹ x for each row's features x."""
        shared = (self._centred * (self._inverse @ self._centred)).sum(axis=0)
        result: Floats = shared + 1 / self._diagonal[self._category]
        return result


def fit_curve(
    sample: FitData, penalty: Penalty, weights: Floats | None = None, start: Floats | None = None
) -> Floats:
    """The curve that minimises the weighted log loss plus the penalty, by damped Newton steps."""
    w = np.ones_like(sample.y) if weights is None else weights
    centre, size = identity(sample), len(sample.categories)
    ridge = np.concatenate([[penalty.curve] * 2, np.full(size, penalty.offsets)])

    def objective(curve: Floats) -> float:
        x = logits(curve, sample)
        return float((w * (np.logaddexp(0, x) - sample.y * x)).sum() + ridge @ (curve - centre) ** 2)

    curve = np.zeros_like(centre) if start is None else start
    value = objective(curve)
    for _ in range(MAX_STEPS):
        q = expit(logits(curve, sample))
        error = w * (q - sample.y)
        gradient = np.concatenate(
            [[(error * sample.z).sum(), error.sum()], np.bincount(sample.category, error, size)]
        )
        gradient += 2 * ridge * (curve - centre)
        step = _Hessian(sample, w, penalty, q).solve(gradient)
        if gradient @ step < TOLERANCE:
            return curve - step
        for _ in range(MAX_HALVINGS):
            if (lower := objective(curve - step)) < value:
                break
            step /= 2
        else:
            break  # at the limit of floating point
        curve, value = curve - step, lower
    return curve


def refit_without(sample: FitData, penalty: Penalty, row: int, start: Floats | None = None) -> float:
    """The logit that a fit on all other rows gives this one."""
    rest = sample.take(np.arange(len(sample.y)) != row)
    if separated(rest):
        penalty, start = replace(penalty, curve=max(penalty.curve, _EPSILON)), None
    return float(logits(fit_curve(rest, penalty, start=start), sample)[row])


def leave_one_out(sample: FitData, penalty: Penalty, curve: Floats, budget: int = REFIT_BUDGET) -> Floats:
    """Each row's probability under a fit without it. `curve` is the fit on all of them.

    One Newton step from `curve` has a closed form (Rad and Maleki 2020). Its error grows with the
    square of its length, so the rows that move furthest are refitted exactly, as many as the budget allows.
    """
    x = logits(curve, sample)
    q = expit(x)
    spread = _Hessian(sample, np.ones_like(q), penalty, q).row_variances()
    move = (q - sample.y) * spread / np.maximum(1 - q * (1 - q) * spread, _EPSILON)
    x += move
    for row in np.argsort(-np.abs(move))[: budget // len(x)]:
        x[row] = refit_without(sample, penalty, int(row), curve)
    result: Floats = expit(x)
    return result
