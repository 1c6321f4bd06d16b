"""Fitting calibrations, and judging each on questions or dates that were held out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from llmforecast.common import clock
from llmforecast.common.grouping import grouped
from llmforecast.core.fit import (
    MARGIN,
    FitStep,
    ForecastRow,
    Gain,
    HeldOutScores,
    Parameters,
    QuantityRow,
    Validation,
    Width,
)
from llmforecast.core.probability import logit
from llmforecast.stats.bootstrap import mean_interval
from llmforecast.stats.scores import Floats, brier, log_loss, squared_errors

Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]
FOLDS = 10
MIN_DATES = 5
MAX_STEPS, MAX_HALVINGS = 100, 40
TOLERANCE = 1e-10  # on the fall in the objective that a further step promises
REFIT_BUDGET = 250_000  # rows * refits: leave-one-out refits every row of up to 500
_EPSILON = 1e-6  # keeps a refit finite where the rows that remain are separated
MIN_QUESTIONS = 20
ONE_STANDARD_ERROR = 0.68
NOISE = 1e-12  # of floating point
# Standard deviations of normal priors centred on the identity.
TIGHT, LOOSE = 0.1, 0.5
WORST_VARIANCE = 0.25  # of an outcome

FACTORS = (1, 1.25, 0.8, 1.5, 0.67, 2, 0.5, 3)  # the first wins a tie
_WORST_LOSS = 5.0  # in log score: no one question may decide


@dataclass(frozen=True)
class FitData:
    """Resolved rows, one entry a row in each array. Codes follow the sorted values, so row order changes no fit."""

    categories: list[str]
    p: Floats
    z: Floats  # logit(p)
    y: Floats
    prior: Floats  # NaN where there is none
    saw_prior: Mask
    category: Codes
    question: Codes
    date: Codes  # the day of its question's first forecast, or 0 if none has a date

    def take(self, rows: NDArray[Any]) -> FitData:
        return FitData(self.categories, *(getattr(self, field.name)[rows] for field in fields(self)[1:]))

    def with_prior(self, *, seen: bool) -> Mask:
        mask: Mask = ~np.isnan(self.prior) & (self.saw_prior == seen)
        return mask

    def shares(self) -> Floats:
        """Weights that sum to 1 within each question, whose rows share their luck."""
        return 1 / np.bincount(self.question)[self.question]


def fit_data(rows: Sequence[ForecastRow]) -> FitData:
    categories, category = np.unique(np.array([row.category for row in rows], object), return_inverse=True)
    _, question = np.unique(np.array([row.question for row in rows], object), return_inverse=True)
    first_days = {
        name: min((row.date.toordinal() for row in own if row.date), default=0)
        for name, own in grouped(rows, lambda row: row.question).items()
    }
    return FitData(
        categories.tolist(),
        p=np.array([row.probability for row in rows], dtype=np.float64),
        z=np.array([logit(row.probability) for row in rows]),
        y=np.array([row.outcome for row in rows], dtype=np.float64),
        prior=np.array([row.prior for row in rows], dtype=np.float64),
        saw_prior=np.array([row.saw_prior for row in rows]),
        category=category,
        question=question,
        date=np.array([first_days[row.question] for row in rows], dtype=np.intp),
    )


def _first_rows(sample: FitData) -> Codes:
    return np.unique(sample.question, return_index=True)[1]


def count_questions(sample: FitData) -> int:
    return len(np.unique(sample.question))


def enough_dates(sample: FitData) -> bool:
    """Whether dates can be held out, by Kish's effective count: a large round and a few strays are still one date."""
    sizes = np.unique(sample.date[_first_rows(sample)], return_counts=True)[1]
    return bool(sizes.sum() ** 2 >= MIN_DATES * (sizes**2).sum())


def folds(sample: FitData, *, by_date: bool) -> Codes:
    """Each row's fold. Questions are dealt out in turn. Dates go in runs, as neighbours share their luck."""
    if not by_date:
        return sample.question % FOLDS
    dates, rank = np.unique(sample.date, return_inverse=True)
    return rank * FOLDS // len(dates)


def gain(sample: FitData, before: Floats, after: Floats, *, by_date: bool, level: float = 0.95) -> Gain:
    """The fall in Brier score of the mean question, with an interval from resampling questions or dates."""
    gains = sample.shares() * (squared_errors(before, sample.y) - squared_errors(after, sample.y))
    return _mean_gain(sample, gains, by_date=by_date, level=level)


def _mean_gain(sample: FitData, gains: Floats, *, by_date: bool, level: float) -> Gain:
    """The mean over questions of the sum of their rows' gains."""
    first = _first_rows(sample)
    values = np.bincount(sample.question, gains)[sample.question[first]]
    found = mean_interval(values, (sample.date if by_date else sample.question)[first].tolist(), level=level)
    return Gain(**vars(found))


def _scores(sample: FitData, p: Floats, weights: Floats | None = None) -> HeldOutScores:
    return HeldOutScores(brier=brier(p, sample.y, weights), log_loss=log_loss(p, sample.y, weights))


@dataclass(frozen=True)
class Penalty:
    """curve * ((slope - 1)² + intercept²) + offsets * Σ offset², added to the summed log loss."""

    curve: float
    offsets: float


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
    size = len(sample.categories)
    centre = np.concatenate([[1.0], np.zeros(1 + size)])  # the identity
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


def _parameters(curve: Floats, sample: FitData) -> Parameters:
    slope, intercept, *offsets = curve.tolist()
    named = {name: offset for name, offset in zip(sample.categories, offsets, strict=True) if offset}
    return Parameters(slope=slope, intercept=intercept, offsets=named)


def fit_platt(sample: FitData, lam: float) -> tuple[Parameters, Validation]:
    """Hierarchical Platt scaling, scored on left-out rows. Each counts once, and the interval resamples questions."""
    penalty = Penalty(curve=0.0, offsets=lam)
    curve = fit_curve(sample, penalty)
    held_out = leave_one_out(sample, penalty, curve)
    gains = squared_errors(sample.p, sample.y) - squared_errors(held_out, sample.y)
    return _parameters(curve, sample), Validation(
        held_out="rows",
        before=_scores(sample, sample.p),
        after=_scores(sample, held_out),
        gain=Gain(**vars(mean_interval(gains, sample.question.tolist()))),
    )


def predict(fit: Parameters, sample: FitData) -> Floats:
    """The calibrated probabilities: as `Fit.apply`, for many rows at once."""
    q = sample.p
    if fit.slope != 1 or fit.intercept or fit.offsets:
        curve = np.array(
            [fit.slope, fit.intercept, *(fit.offsets.get(name, 0) for name in sample.categories)]
        )
        q = expit(logits(curve, sample)).clip(MARGIN, 1 - MARGIN)
    weight = np.where(sample.saw_prior, fit.weight_seen, fit.weight_unseen)
    mixed = np.clip(q + weight * (sample.prior - q), MARGIN, 1 - MARGIN)
    return np.where(np.isnan(sample.prior) | (weight == 0), q, mixed)


def prior_weight(sample: FitData, q: Floats) -> float:
    """The w in [0, 1] that minimises the Brier score of q + w (prior - q), under a loose prior at 0.

    Probabilities are mixed rather than logits, so a prior of 0 or 1 has no more pull than its weight.
    """
    gap, shares = sample.prior - q, sample.shares()
    best = (shares * gap * (sample.y - q)).sum() / ((shares * gap**2).sum() + WORST_VARIANCE / LOOSE**2)
    return float(np.clip(best, 0, 1))


def _fit_steps(
    sample: FitData, lam: float, *, seen: bool = False, unseen: bool = False, spread: float | None = None
) -> Parameters:
    """Fit a curve if it has a prior's `spread`, and then the weights on `seen` and `unseen` priors where asked."""
    fit = Parameters()
    if spread:
        ridge = 1 / (2 * spread**2)
        fit = _parameters(fit_curve(sample, Penalty(ridge, lam * ridge), sample.shares()), sample)
    q = predict(fit, sample)

    def weight(wanted: bool, *, seen: bool) -> float:
        rows = sample.with_prior(seen=seen)
        return prior_weight(sample.take(rows), q[rows]) if wanted and rows.any() else 0.0

    weights = {"weight_seen": weight(seen, seen=True), "weight_unseen": weight(unseen, seen=False)}
    return fit.model_copy(update=weights)


def cross_validate(sample: FitData, plan: dict[str, Any], lam: float, *, by_date: bool) -> Floats:
    fold, result = folds(sample, by_date=by_date), np.empty_like(sample.p)
    for number in np.unique(fold):
        out = fold == number
        result[out] = predict(_fit_steps(sample.take(~out), lam, **plan), sample.take(out))
    return result


def choose(sample: FitData, lam: float) -> tuple[Parameters, list[FitStep], Validation]:
    """Keep each step that lowers the held-out Brier score.

    A weight is one bounded number, so any gain will do. A curve has many numbers with which to fit
    luck, so its gain must be over one standard error (the rule of Breiman et al. 1984).
    """
    by_date, everything = enough_dates(sample), np.ones_like(sample.saw_prior)
    candidates: list[tuple[str, Mask, dict[str, Any]]] = [
        ("weight on a prior that the model saw", sample.with_prior(seen=True), {"seen": True}),
        ("weight on a price that the model did not see", sample.with_prior(seen=False), {"unseen": True}),
        ("tightly shrunk curve", everything, {"spread": TIGHT}),
    ]
    if by_date:  # held-out questions cannot tell a lasting bias from the luck of their round
        candidates.append(("loosely shrunk curve", everything, {"spread": LOOSE}))
    plan, best, steps = dict[str, Any](), sample.p, []
    for name, rows, change in candidates:
        affected = sample.take(rows)
        step = FitStep(name=name, questions=count_questions(affected))
        if step.questions >= MIN_QUESTIONS:
            held_out = cross_validate(sample, plan | change, lam, by_date=by_date)
            dated = by_date and enough_dates(affected)
            step.gain = gain(affected, best[rows], held_out[rows], by_date=dated, level=ONE_STANDARD_ERROR)
            step.kept = ((step.gain.low or 0) if "spread" in change else step.gain.mean) > NOISE
            if step.kept:
                plan, best = plan | change, held_out
        if step.questions:
            steps.append(step)
    validation = Validation(
        held_out="dates" if by_date else "questions",
        before=_scores(sample, sample.p, sample.shares()),
        after=_scores(sample, best, sample.shares()),
        gain=gain(sample, sample.p, best, by_date=by_date),
    )
    return _fit_steps(sample, lam, **plan), steps, validation


def fit_width(rows: Sequence[QuantityRow], source: str) -> Width:
    """The factor with the best log score, if choosing one gains on held-out questions with 95% confidence."""
    sample = fit_data([ForecastRow(row.question, 0.5, 0, date=row.date) for row in rows])
    questions, until = count_questions(sample), max(row.resolved_on or clock.today() for row in rows)
    width = partial(Width, questions=questions, source=source, outcomes_until=until)
    if questions < MIN_QUESTIONS:
        need = f"a fit needs {MIN_QUESTIONS} resolved questions, and has {questions}"
        return width(reason=f"They stay as they are: {need}.")
    scores = np.array(
        [[r.distribution.stretched(k).log_score(r.outcome or 0.0, r.side) for k in FACTORS] for r in rows]
    )
    gains = (scores - scores[:, :1]).clip(-_WORST_LOSS, _WORST_LOSS) * sample.shares()[:, None]
    by_date = enough_dates(sample)
    fold_of, held_out = folds(sample, by_date=by_date), np.zeros(len(rows))
    for fold in np.unique(fold_of):
        inside = fold_of == fold
        held_out[inside] = gains[inside, gains[~inside].sum(axis=0).argmax()]
    gain = _mean_gain(sample, held_out, by_date=by_date, level=0.9)
    factor = FACTORS[gains.sum(axis=0).argmax()]
    test = f"held-out {'dates' if by_date else 'questions'}"
    if factor == 1 or (gain.low or 0) <= 0:
        return width(reason=f"They stay as they are: no other width gained on {test}.", gain=gain)
    how = "widened" if factor > 1 else "narrowed"
    reason = f"They are {how} by a factor of {factor:g}, which gained on {test}."
    return width(reason=reason, factor=factor, gain=gain)
