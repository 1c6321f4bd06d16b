"""From resolved rows to a fit and from a fit to calibrated rows, with synthetic rows to show what a fit does."""

import datetime as dt
import random
import secrets
from collections import Counter
from collections.abc import Sequence

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count
from llmforecast.core.fit import Counts, Fit, ForecastRow, Method, Parameters
from llmforecast.core.probability import sigmoid
from llmforecast.scoring.ledger import HINDSIGHT, Ledger, longest_standing, lookalikes
from llmforecast.stats.calibration import (
    MIN_QUESTIONS,
    FitData,
    choose,
    fit_data,
    fit_platt,
    fit_width,
    separated,
)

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


def make_fit(ledger: Ledger, source: str, method: Method = "auto", lam: float = LAM) -> Fit:
    """A fit on the raw forecasts of the ledger's rows. It is not saved."""
    if not MIN_LAM <= lam <= MAX_LAM:
        raise InputError(f"`lam` should be a number from {MIN_LAM:g} to {MAX_LAM:g}, not {lam:g}.")
    if not ledger.every:
        raise InputError(_nothing_to_fit(ledger))
    rows, quantities = ledger.rows, grouped(ledger.quantities, lambda row: row.kind)
    fit = Fit(
        id=secrets.token_hex(6),
        created_at=clock.now(),
        method=method,
        lam=lam,
        parameters=Parameters(),
        reason=f"{_UNCHANGED}: none has resolved.",
        counts=Counts(
            rows=len(rows),
            questions=len({row.question for row in rows}),
            dates=len({row.date for row in rows if row.date}),
            yes=sum(row.outcome == 1 for row in rows),
            with_prior=sum(row.prior is not None for row in rows),
            left_out=dict(ledger.left_out.most_common()),
        ),
        models=dict(Counter(row.model for row in rows if row.model).most_common()),
        source=source,
        outcomes_until=max(row.resolved_on or clock.today() for row in rows or ledger.quantities),
        widths={kind: fit_width(quantities[kind], source) for kind in sorted(quantities)},
    )
    if rows and method == "platt":
        _fit_platt(fit, fit_data(longest_standing(rows)))
    elif rows:
        _fit_auto(fit, fit_data(rows))
    if fit.parameters.slope <= 0:
        fit.warnings.append("The slope is not positive: check that an outcome of 1 means yes.")
    fit.warnings += ledger.warnings
    return fit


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


def _one_class(sample: FitData) -> str | None:
    return f"every outcome is {'yes' if sample.y[0] else 'no'}" if sample.y.min() == sample.y.max() else None


def _fit_auto(fit: Fit, sample: FitData) -> None:
    """Give a fit the parameters that pass the test on held-out rows, and the reason for them."""
    if fit.counts.questions < MIN_QUESTIONS:
        need = f"a fit needs {MIN_QUESTIONS} resolved questions, and has {fit.counts.questions}"
        fit.reason = f"{_UNCHANGED}: {need}."
    elif problem := _one_class(sample):
        fit.reason = f"{_UNCHANGED}: {problem}, and a fit needs some of each."
    else:
        fit.parameters, fit.steps, fit.validation = choose(sample, fit.lam)
        test = f"passed the test on held-out {fit.validation.held_out}"
        kept = "; ".join(step.name for step in fit.steps if step.kept)
        fit.reason = f"What {test}: {kept}." if kept else f"{_UNCHANGED}: nothing {test}."
        fit.reason += (
            " A weight must lower the Brier score, and a curve must do so by over one standard error."
        )


def _fit_platt(fit: Fit, sample: FitData) -> None:
    """Give a fit the parameters of Platt scaling, with a warning if they may do harm."""
    if separated(sample):
        overlap = "every probability is the same, or a threshold on it separates yes from no"
        raise InputError(
            f"Platt scaling has no best fit on {count(len(sample.y), 'row')} where {_one_class(sample) or overlap}.\n"
            "Add more resolved forecasts, or leave out `method=platt`."
        )
    fit.parameters, fit.validation = fit_platt(sample, fit.lam)
    fit.reason = (
        "Hierarchical Platt scaling, as asked. Leaving out one row flatters it where rows share their luck."
    )
    if fit.validation.gain.mean < 0 or fit.validation.after.log_loss > fit.validation.before.log_loss:
        fit.warnings.append("This fit makes left-out forecasts worse. The default method is safer.")
    elif fit.counts.questions < MIN_QUESTIONS:
        questions = count(fit.counts.questions, "question")
        fit.warnings.append(f"This fit rests on only {questions}. The default method is safer.")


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
