"""The two functions that users call, each with an async twin."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from llmforecast.agent.forecaster import Forecaster, runner_for_one
from llmforecast.agent.setup import Search, Setup
from llmforecast.core.errors import ForecastError, InputError
from llmforecast.core.question import Question, make_question
from llmforecast.core.records import Run, Trial
from llmforecast.jobs.tasks import blocking
from llmforecast.markets.links import is_link, question_from_link
from llmforecast.providers.base import Provider
from llmforecast.store.runs import RunStore

log = logging.getLogger(__name__)
_ABOUT_THE_QUESTION = (
    "background",
    "resolution_criteria",
    "category",
    "closes_at",
    "as_of",
    "by",
    "options",
    "use_market_prior",
)


async def aggregate_forecasts_async(
    question: str | Question,
    *,
    prior: float | Sequence[float] | None = None,
    background: str | None = None,
    resolution_criteria: str | None = None,
    category: str | None = None,
    closes_at: datetime | date | str | None = None,
    as_of: date | str | None = None,
    by: Sequence[date | str] | None = None,
    options: Sequence[str] | None = None,
    use_market_prior: bool | None = None,
    trials: int | str | None = None,
    provider: str | Provider | None = None,
    search: Search = None,
    max_cost: float | None = None,
    save: bool = True,
    **settings: Any,
) -> Run:
    """Forecast a question with several trials, and return the run: see `.probability` and `.summary`.

    `settings` are the command line's other flags, such as `model` or `max_steps`. The run is saved
    under `runs/` unless `save` is false. If no trial answers, this raises a `ForecastError`.
    """
    details = (background, resolution_criteria, category, closes_at, as_of, by, options, use_market_prior)
    asked = await question_of(question, prior=prior, **dict(zip(_ABOUT_THE_QUESTION, details, strict=True)))
    setup = _setup(provider, search, trials=trials, **settings)
    forecaster = Forecaster(setup, RunStore() if save else None, runner_for_one(setup, max_cost))
    async with setup:
        return answered(await forecaster.forecast(asked), forecaster)


async def run_agent_async(
    question: str | Question,
    *,
    prior: float | Sequence[float] | None = None,
    provider: str | Provider | None = None,
    search: Search = None,
    max_cost: float | None = None,
    **settings: Any,
) -> Trial:
    """Run one trial and save nothing. It takes the keywords of `aggregate_forecasts` but `trials` and `save`.

    A trial that fails has an `error` and no probability. A bad key or a spent quota raises.
    """
    if settings.keys() & {"trials", "save"}:
        raise InputError("run_agent makes one trial and saves nothing: for more, use aggregate_forecasts.")
    asked = await question_of(
        question, prior=prior, **{name: settings.pop(name, None) for name in _ABOUT_THE_QUESTION}
    )
    async with _setup(provider, search, **settings) as setup:
        forecaster = Forecaster(setup, None, runner_for_one(setup, max_cost))
        trial = await forecaster.one_trial(asked)
    forecaster.budget.check()
    return trial


aggregate_forecasts = blocking(aggregate_forecasts_async)
run_agent = blocking(run_agent_async)


def _setup(provider: str | Provider | None, search: Search, **settings: Any) -> Setup:
    if "mode" in settings:  # the search contest's own, and no promise
        raise InputError("mode is not a known setting.")
    return Setup(provider, search, **settings)


def answered(run: Run, forecaster: Forecaster) -> Run:
    """The run if it has a probability. Otherwise the reason why not is raised."""
    if run.answering:
        return run
    kept = f"\nWhat was paid for is in {run.path}." if run.path else ""
    if reason := forecaster.budget.ended:
        raise type(reason)(f"{reason}{kept}")
    raise ForecastError(f"No trial gave an answer. {run.trials[0].error}{kept}")


async def question_of(question: str | Question, **details: Any) -> Question:
    """From text, a market's link or a `Question`. A detail that is None was not given."""
    given = {name: value for name, value in details.items() if value is not None}
    if isinstance(question, Question):
        if given:
            raise InputError(f"A Question carries its own details: leave out {', '.join(given)}.")
        return question
    if not (isinstance(question, str) and is_link(question)):
        given.pop("use_market_prior", None)
        return make_question(question, **given)
    if given.keys() & {"by", "options"}:
        raise InputError("A market sets its own dates and options: leave out --by and --option.")
    if "as_of" in given:
        raise InputError(
            "A link gives today's price and rules, which a backtest must not see: write the question out."
        )
    if isinstance(given.get("prior"), int | float | str):
        given["prior"] = [given["prior"]]
    asked, warnings = await question_from_link(question, **given)
    for warning in warnings:
        log.warning("%s", warning)
    return asked
