"""Whether distributions should be wider or narrower, judged on held-out questions."""

from collections.abc import Sequence

import numpy as np

from llmforecast.common import clock
from llmforecast.core.fit import ForecastRow, Gain, QuantityRow, Width
from llmforecast.stats import holdout
from llmforecast.stats.bootstrap import mean_interval

MIN_QUESTIONS = 20
FACTORS = (1, 1.25, 0.8, 1.5, 0.67, 2, 0.5, 3)  # the first wins a tie
_WORST_LOSS = 5.0  # in log score: no one question may decide


def fit_width(rows: Sequence[QuantityRow], source: str) -> Width:
    """The factor with the best log score, if choosing one gains on held-out questions with 95% confidence."""
    sample = holdout.fit_data([ForecastRow(row.question, 0.5, 0, date=row.date) for row in rows])
    questions, until = holdout.count_questions(sample), max(row.resolved_on or clock.today() for row in rows)

    def width(reason: str, factor: float = 1.0, gain: Gain | None = None) -> Width:
        return Width(
            factor=factor, reason=reason, questions=questions, gain=gain, source=source, outcomes_until=until
        )

    if questions < MIN_QUESTIONS:
        return width(
            f"They stay as they are: a fit needs {MIN_QUESTIONS} resolved questions, and has {questions}."
        )
    scores = np.array(
        [[r.distribution.stretched(k).log_score(r.outcome or 0.0, r.side) for k in FACTORS] for r in rows]
    )
    gains = (scores - scores[:, :1]).clip(-_WORST_LOSS, _WORST_LOSS) * sample.shares()[:, None]
    by_date = holdout.enough_dates(sample)
    folds, held_out = holdout.folds(sample, by_date=by_date), np.zeros(len(rows))
    for fold in np.unique(folds):
        held_out[folds == fold] = gains[folds == fold, gains[folds != fold].sum(axis=0).argmax()]
    first = np.unique(sample.question, return_index=True)[1]
    clusters = (sample.date if by_date else sample.question)[first].tolist()
    found = mean_interval(np.bincount(sample.question, held_out), clusters, level=0.9)
    gain, factor = Gain(mean=found.mean, low=found.low, high=found.high), FACTORS[gains.sum(axis=0).argmax()]
    test = f"held-out {'dates' if by_date else 'questions'}"
    if factor == 1 or (found.low or 0) <= 0:
        return width(f"They stay as they are: no other width gained on {test}.", gain=gain)
    how = "widened" if factor > 1 else "narrowed"
    return width(f"They are {how} by a factor of {factor:g}, which gained on {test}.", factor, gain)
