"""The default calibration: start at the identity, and take only the steps that help held-out forecasts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from llmforecast.core.fit import MARGIN, FitStep, Parameters
from llmforecast.stats import holdout
from llmforecast.stats.holdout import FitData, Mask
from llmforecast.stats.platt import Penalty, fit_curve, identity, logits
from llmforecast.stats.scores import Floats

MIN_QUESTIONS = 20
ONE_STANDARD_ERROR = 0.68
NOISE = 1e-12  # of floating point
# Standard deviations of normal priors centred on the identity.
TIGHT, LOOSE = 0.1, 0.5
WORST_VARIANCE = 0.25  # of an outcome


@dataclass(frozen=True)
class FitPlan:
    """What is fitted. `spread` is the prior's on the curve, and None leaves the curve at the identity."""

    seen: bool = False
    unseen: bool = False
    spread: float | None = None


@dataclass(frozen=True)
class Fitted:
    curve: Floats | None
    weight_seen: float = 0.0
    weight_unseen: float = 0.0

    def predict(self, sample: FitData) -> Floats:
        """The calibrated probabilities: as `Fit.apply`, for many rows at once."""
        q = sample.p if self.curve is None else _clip(expit(logits(self.curve, sample)))
        weight = np.where(sample.saw_prior, self.weight_seen, self.weight_unseen)
        return np.where(np.isnan(sample.prior) | (weight == 0), q, _clip(q + weight * (sample.prior - q)))

    def parameters(self, sample: FitData) -> Parameters:
        slope, intercept, *offsets = (identity(sample) if self.curve is None else self.curve).tolist()
        return Parameters(
            slope=slope,
            intercept=intercept,
            offsets={name: x for name, x in zip(sample.categories, offsets, strict=True) if x},
            weight_seen=self.weight_seen,
            weight_unseen=self.weight_unseen,
        )


@dataclass(frozen=True)
class FitChoice:
    fitted: Fitted
    steps: list[FitStep]
    held_out: Floats
    by_date: bool


def _clip(q: Floats) -> Floats:
    return np.clip(q, MARGIN, 1 - MARGIN)


def prior_weight(sample: FitData, q: Floats) -> float:
    """The w in [0, 1] that minimises the Brier score of q + w (prior - q), under a loose prior at 0.

    Probabilities are mixed rather than logits, so a prior of 0 or 1 has no more pull than its weight.
    """
    gap, shares = sample.prior - q, sample.shares()
    best = (shares * gap * (sample.y - q)).sum() / ((shares * gap**2).sum() + WORST_VARIANCE / LOOSE**2)
    return float(np.clip(best, 0, 1))


def fit_plan(sample: FitData, plan: FitPlan, lam: float) -> Fitted:
    """Fit the curve first, and then the weights on what the curve gives."""
    curve = None
    if plan.spread:
        ridge = 1 / (2 * plan.spread**2)
        curve = fit_curve(sample, Penalty(ridge, lam * ridge), sample.shares())
    q = Fitted(curve).predict(sample)

    def weight(wanted: bool, *, seen: bool) -> float:
        rows = sample.with_prior(seen=seen)
        return prior_weight(sample.take(rows), q[rows]) if wanted and rows.any() else 0.0

    return Fitted(curve, weight(plan.seen, seen=True), weight(plan.unseen, seen=False))


def cross_validate(sample: FitData, plan: FitPlan, lam: float, *, by_date: bool) -> Floats:
    fold, result = holdout.folds(sample, by_date=by_date), np.empty_like(sample.p)
    for number in np.unique(fold):
        out = fold == number
        result[out] = fit_plan(sample.take(~out), plan, lam).predict(sample.take(out))
    return result


def choose(sample: FitData, lam: float) -> FitChoice:
    """Keep each step that lowers the held-out Brier score.

    A weight is one bounded number, so any gain will do. A curve has many numbers with which to fit
    luck, so its gain must be over one standard error (the rule of Breiman et al. 1984).
    """
    by_date, everything = holdout.enough_dates(sample), np.ones_like(sample.saw_prior)
    candidates: list[tuple[str, Mask, dict[str, Any]]] = [
        ("weight on a prior that the model saw", sample.with_prior(seen=True), {"seen": True}),
        ("weight on a price that the model did not see", sample.with_prior(seen=False), {"unseen": True}),
        ("tightly shrunk curve", everything, {"spread": TIGHT}),
    ]
    if by_date:  # held-out questions cannot tell a lasting bias from the luck of their round
        candidates.append(("loosely shrunk curve", everything, {"spread": LOOSE}))
    plan, best, steps = FitPlan(), sample.p, []
    for name, rows, change in candidates:
        affected = sample.take(rows)
        step = FitStep(name=name, questions=holdout.count_questions(affected))
        if step.questions >= MIN_QUESTIONS:
            tried = replace(plan, **change)
            held_out = cross_validate(sample, tried, lam, by_date=by_date)
            dated = by_date and holdout.enough_dates(affected)
            step.gain = holdout.gain(
                affected, best[rows], held_out[rows], by_date=dated, level=ONE_STANDARD_ERROR
            )
            step.kept = ((step.gain.low or 0) if "spread" in change else step.gain.mean) > NOISE
            if step.kept:
                plan, best = tried, held_out
        if step.questions:
            steps.append(step)
    return FitChoice(fit_plan(sample, plan, lam), steps, best, by_date)
