"""Mean losses of forecasters who answered different questions, adjusted for the questions' difficulty.

`losses` has a row for each question and a column for each forecaster, with NaN where there is no
answer. `clusters` numbers each question's cluster from 0, and `weights` has a column for each cluster.
Each row of `weights` gives one row of the result, so that a whole bootstrap is one call.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from llmforecast.stats.bootstrap import RESAMPLES, codes
from llmforecast.stats.scores import Floats

Indices = NDArray[np.intp]


def bootstrap_weights(n_clusters: int, seed: int = 0, resamples: int = RESAMPLES) -> Floats:
    """A row of ones, then the Bayesian bootstrap's draws (Rubin 1981).

    No weight is zero, so no draw loses a forecaster or cuts the link between two.
    """
    weights = np.random.default_rng(seed).standard_exponential((resamples + 1, n_clusters))
    weights[0] = 1
    return weights


def linked_groups(losses: Floats) -> Indices:
    """Each forecaster's group, from 0. A chain of shared questions links the members of a group."""
    seen = (~np.isnan(losses)).astype(np.float32)
    return np.asarray(connected_components(seen.T @ seen, directed=False)[1], dtype=np.intp)


def two_way(losses: Floats, clusters: Indices, weights: Floats) -> Floats:
    """Each forecaster's fitted mean loss over all the questions of its linked group.

    The fit is loss = forecaster's effect + question's effect, by weighted least squares. Question
    effects are taken out first (Frisch and Waugh 1933), which leaves one equation a forecaster.
    Nothing fixes one group's level against another's, so each keeps the difficulty of its own questions.
    Every question and every forecaster must have an answer.
    """
    seen = ~np.isnan(losses)
    means = np.nanmean(losses, axis=1)
    # Questions that the same forecasters answered, as a round's are, enter the equations as one panel.
    panel_of = codes(row.tobytes() for row in seen)
    panels = seen[np.unique(panel_of, return_index=True)[1]].astype(np.float64)
    shares = panels / panels.sum(axis=1, keepdims=True)
    groups = linked_groups(np.where(panels, 1, np.nan))
    same_group = (groups[:, None] == groups).astype(np.float64)
    panel_group = same_group[panels.argmax(axis=1)]

    questions = np.arange(len(losses))
    sizes = _totals(csr_array((np.ones(len(losses)), (questions, panel_of))), clusters, weights)
    levels = _totals(csr_array((means, (questions, panel_of))), clusters, weights)
    gaps = _totals(np.where(seen, losses - means[:, None], 0), clusters, weights)
    effects = _effects(panels, shares, same_group, sizes, gaps)
    difficulty = (levels - sizes * (effects @ shares.T)) @ panel_group / (sizes @ panel_group)
    return np.asarray(effects + difficulty, dtype=np.float64)


def _effects(panels: Floats, shares: Floats, same_group: Floats, sizes: Floats, gaps: Floats) -> Floats:
    """Solve every draw's normal equations. Adding `same_group` makes each group's effects sum to 0.

    The draws' equations are near the first's, so conjugate gradients solve them all in a few large
    products. Thousands of small solves stall for minutes where the cores are shared.
    """
    answered = sizes @ panels
    inverse = np.linalg.inv(np.diag(answered[0]) - (panels.T * sizes[0]) @ shares + same_group)

    def normal(flat: Floats) -> Any:
        effects = flat.reshape(gaps.shape)
        return (answered * effects - (sizes * (effects @ shares.T)) @ panels + effects @ same_group).ravel()

    def guess(flat: Floats) -> Any:
        return (flat.reshape(gaps.shape) @ inverse).ravel()

    system, preconditioner = (
        LinearOperator((gaps.size, gaps.size), f, dtype=np.float64) for f in (normal, guess)
    )
    solved, unfinished = cg(system, gaps.ravel(), guess(gaps), rtol=1e-11, M=preconditioner, maxiter=100_000)
    if unfinished:
        raise ArithmeticError("the fixed effects did not converge")
    return np.asarray(solved, dtype=np.float64).reshape(gaps.shape)


def mean_losses(losses: Floats, clusters: Indices, weights: Floats) -> Floats:
    """Each forecaster's mean loss, with no adjustment. NaN for a forecaster with no answer."""
    counts = _totals((~np.isnan(losses)).astype(np.float64), clusters, weights)
    return _totals(np.nan_to_num(losses), clusters, weights) / np.where(counts > 0, counts, np.nan)


def against_reference(losses: Floats, reference: Floats, clusters: Indices, weights: Floats) -> Floats:
    """Each forecaster's mean of (loss - the reference's loss + the reference's mean loss).

    A question where `reference` is NaN counts as one of average difficulty.
    """
    known = ~np.isnan(reference[:, None])
    average = np.nan_to_num(mean_losses(reference[:, None], clusters, weights))
    share_known = mean_losses(np.where(np.isnan(losses), np.nan, known), clusters, weights)
    return mean_losses(losses - np.nan_to_num(reference[:, None]), clusters, weights) + share_known * average


def _totals(values: Any, clusters: Indices, weights: Floats) -> Floats:
    n = len(clusters)
    members = csr_array((np.ones(n), (clusters, np.arange(n))), shape=(weights.shape[1], n))
    return np.asarray(weights @ (members @ values), dtype=np.float64)
