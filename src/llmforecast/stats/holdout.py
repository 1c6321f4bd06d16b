"""Resolved rows as arrays, and the gain of a fit on questions or dates that were held out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmforecast.core.fit import ForecastRow, Gain, HeldOutScores, Validation
from llmforecast.core.probability import logit
from llmforecast.stats.bootstrap import mean_interval
from llmforecast.stats.scores import Floats, log_losses, squared_errors

Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]
FOLDS = 10
MIN_DATES = 5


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
    categories, category = _coded([row.category for row in rows])
    _, question = _coded([row.question for row in rows])
    first: dict[str, int] = {}
    for row in rows:
        if row.date:
            day = row.date.toordinal()
            first[row.question] = min(day, first.get(row.question, day))
    return FitData(
        categories,
        p=np.array([row.probability for row in rows], dtype=np.float64),
        z=np.array([logit(row.probability) for row in rows]),
        y=np.array([row.outcome for row in rows], dtype=np.float64),
        prior=np.array([row.prior for row in rows], dtype=np.float64),
        saw_prior=np.array([row.saw_prior for row in rows]),
        category=category,
        question=question,
        date=np.array([first.get(row.question, 0) for row in rows], dtype=np.intp),
    )


def _coded(values: Sequence[str]) -> tuple[list[str], Codes]:
    names = sorted(set(values))
    code = {name: number for number, name in enumerate(names)}
    return names, np.array([code[value] for value in values], dtype=np.intp)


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
    first = _first_rows(sample)
    values = np.bincount(sample.question, gains)[sample.question[first]]
    found = mean_interval(values, (sample.date if by_date else sample.question)[first].tolist(), level=level)
    return Gain(mean=found.mean, low=found.low, high=found.high)


def validate_by_group(sample: FitData, held_out: Floats, *, by_date: bool) -> Validation:
    """The scores and the gain on held-out questions or dates. Each question counts once."""
    shares = sample.shares()
    return Validation(
        held_out="dates" if by_date else "questions",
        before=_scores(sample.p, sample.y, shares),
        after=_scores(held_out, sample.y, shares),
        gain=gain(sample, sample.p, held_out, by_date=by_date),
    )


def validate_by_row(sample: FitData, held_out: Floats) -> Validation:
    """The scores and the gain on held-out rows. Each row counts once, and the interval resamples questions."""
    gains = squared_errors(sample.p, sample.y) - squared_errors(held_out, sample.y)
    found = mean_interval(gains, sample.question.tolist())
    return Validation(
        held_out="rows",
        before=_scores(sample.p, sample.y),
        after=_scores(held_out, sample.y),
        gain=Gain(mean=found.mean, low=found.low, high=found.high),
    )


def _scores(p: Floats, y: Floats, weights: Floats | None = None) -> HeldOutScores:
    return HeldOutScores(
        brier=float(np.average(squared_errors(p, y), weights=weights)),
        log_loss=float(np.average(log_losses(p, y), weights=weights)),
    )
