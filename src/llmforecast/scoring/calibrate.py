"""From resolved rows to a fit and from a fit to calibrated rows, with synthetic rows to show what a fit does."""

import datetime as dt
import random
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count
from llmforecast.core.fit import Counts, Fit, FitStep, ForecastRow, Method, Parameters, Validation
from llmforecast.core.probability import sigmoid
from llmforecast.scoring.ledger import HINDSIGHT, Ledger, longest_standing
from llmforecast.stats import calibration
from llmforecast.stats.calibration import FitData, fit_data, fit_width
from llmforecast.tables.questions import lookalikes

LAM = 1.0
MIN_LAM, MAX_LAM = 1e-6, 1e12
_UNCHANGED = "Probabilities stay as they are"
# The synthetic rows.
QUESTIONS, WEEKS = 1200, 24
SLOPE = 0.6
OFFSETS = {"economics": 0.0, "politics": -0.5, "technology": 0.3}
DESCRIPTION = (
    "These forecasts are synthetic. The forecaster is overconfident, and says yes "
    "too readily in politics. A third of the questions have a better-informed price, which it did not see."
)


@dataclass(frozen=True)
class _Result:
    parameters: Parameters
    reason: str
    validation: Validation | None = None
    steps: list[FitStep] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def make_fit(ledger: Ledger, source: str, method: Method = "auto", lam: float = LAM) -> Fit:
    """A fit on the raw forecasts of the ledger's rows. It is not saved."""
    if not MIN_LAM <= lam <= MAX_LAM:
        raise InputError(f"`lam` should be a number from {MIN_LAM:g} to {MAX_LAM:g}, not {lam:g}.")
    if not ledger.every:
        raise InputError(_nothing_to_fit(ledger))
    rows, now = ledger.rows, clock.now()
    if not rows:
        result = _Result(Parameters(), f"{_UNCHANGED}: none has resolved.")
    elif method == "platt":
        result = _platt(fit_data(longest_standing(rows)), lam)
    else:
        result = _auto(fit_data(rows), lam)
    quantities = grouped(ledger.quantities, lambda row: row.kind)
    if result.parameters.slope <= 0:
        result.warnings.append("The slope is not positive: check that an outcome of 1 means yes.")
    result.warnings.extend(ledger.warnings)
    return Fit(
        id=secrets.token_hex(6),
        created_at=now,
        method=method,
        lam=lam,
        counts=_counts(ledger),
        models=dict(Counter(row.model for row in rows if row.model).most_common()),
        source=source,
        outcomes_until=max(row.resolved_on or now.date() for row in rows or ledger.quantities),
        widths={kind: fit_width(quantities[kind], source) for kind in sorted(quantities)},
        **vars(result),
    )


def calibrate_rows(fit: Fit, rows: Sequence[ForecastRow]) -> list[float]:
    return [fit.apply(row.probability, row.category, row.prior, row.saw_prior) for row in rows]


def cautions(fit: Fit, rows: Sequence[ForecastRow]) -> list[str]:
    """What someone who applies the fit to these rows should know."""
    warnings = fit.model_warnings(row.model for row in rows)
    warnings += lookalikes([*fit.parameters.offsets, *(row.category for row in rows)])
    early = sum(fit.knows_the_future_of(row.date) for row in rows if row.date)
    if early and not fit.parameters.is_identity:
        warnings.append(
            f"The fit used outcomes up to {fit.outcomes_until}, too late to be known for {count(early, 'row')}. "
            "Their scores are no test out of time."
        )
    return warnings


def _nothing_to_fit(ledger: Ledger) -> str:
    left_out = ", ".join(f"{n:,} {why}" for why, n in ledger.left_out.most_common())
    remedy = "Record outcomes with `llmforecast resolve`, or try `from=FILE` or `demo`."
    if ledger.left_out["backtest"]:
        remedy = "Add `include_backtests` to fit on backtests."
    elif ledger.warnings:
        remedy = ledger.warnings[0]
    elif ledger.left_out[HINDSIGHT]:
        remedy = "A forecast counts only if it was made by its resolved_on: check the dates."
    detail = f" (left out: {left_out})" if left_out else ""
    return f"There is no resolved forecast to fit on{detail}.\n{remedy}"


def _counts(ledger: Ledger) -> Counts:
    rows = ledger.rows
    return Counts(
        rows=len(rows),
        questions=len({row.question for row in rows}),
        dates=len({row.date for row in rows if row.date}),
        yes=sum(row.outcome == 1 for row in rows),
        with_prior=sum(row.prior is not None for row in rows),
        left_out=dict(ledger.left_out.most_common()),
    )


def _one_class(sample: FitData) -> str | None:
    return f"every outcome is {'yes' if sample.y[0] else 'no'}" if sample.y.min() == sample.y.max() else None


def _auto(sample: FitData, lam: float) -> _Result:
    if (questions := calibration.count_questions(sample)) < calibration.MIN_QUESTIONS:
        need = f"a fit needs {calibration.MIN_QUESTIONS} resolved questions, and has {questions}"
        return _Result(Parameters(), f"{_UNCHANGED}: {need}.")
    if problem := _one_class(sample):
        return _Result(Parameters(), f"{_UNCHANGED}: {problem}, and a fit needs some of each.")
    choice = calibration.choose(sample, lam)
    test = f"passed the test on held-out {choice.validation.held_out}"
    kept = "; ".join(step.name for step in choice.steps if step.kept)
    reason = f"What {test}: {kept}." if kept else f"{_UNCHANGED}: nothing {test}."
    reason += " A weight must lower the Brier score, and a curve must do so by over one standard error."
    return _Result(choice.fitted.parameters(sample), reason, choice.validation, choice.steps)


def _platt(sample: FitData, lam: float) -> _Result:
    if calibration.separated(sample):
        problem = _one_class(sample) or (
            "every probability is the same"
            if sample.z.min() == sample.z.max()
            else "a threshold on the probability separates yes from no"
        )
        raise InputError(
            f"Platt scaling has no best fit on {count(len(sample.y), 'row')} where {problem}.\n"
            "Add more resolved forecasts, or leave out `method=platt`."
        )
    penalty = calibration.Penalty(curve=0.0, offsets=lam)
    curve = calibration.fit_curve(sample, penalty)
    validation = calibration.validate_by_row(sample, calibration.leave_one_out(sample, penalty, curve))
    warnings = []
    if validation.gain.mean < 0 or validation.after.log_loss > validation.before.log_loss:
        warnings.append("This fit makes left-out forecasts worse. The default method is safer.")
    elif (questions := calibration.count_questions(sample)) < calibration.MIN_QUESTIONS:
        warnings.append(
            f"This fit rests on only {count(questions, 'question')}. The default method is safer."
        )
    reason = (
        "Hierarchical Platt scaling, as asked. Leaving out one row flatters it where rows share their luck."
    )
    return _Result(calibration.Fitted(curve).parameters(sample), reason, validation, warnings=warnings)


def demo_ledger(seed: int = 0) -> Ledger:
    rng = random.Random(seed)
    return Ledger([_demo_row(number, rng) for number in range(QUESTIONS)])


def _demo_row(number: int, rng: random.Random) -> ForecastRow:
    category = rng.choice(list(OFFSETS))
    known, private = rng.gauss(0, 1.5), rng.gauss(0, 1.5)
    has_price = number % 3 == 0
    truth = sigmoid(known + private * has_price)
    date = dt.date(2025, 1, 5) + dt.timedelta(weeks=number * WEEKS // QUESTIONS)
    return ForecastRow(
        question=f"synthetic {number}",
        probability=sigmoid((known - OFFSETS[category]) / SLOPE),
        outcome=int(rng.random() < truth),
        category=category,
        prior=truth if has_price else None,
        saw_prior=False,
        date=date,
        resolved_on=date + dt.timedelta(days=30),
        model="synthetic",
    )
