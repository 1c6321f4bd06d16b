"""Where the public names live. The package loads this on first use of one."""

import datetime as dt
from collections.abc import Sequence
from inspect import signature
from typing import Any, Literal

from llmforecast.agent.own_tools import Tool
from llmforecast.client.arguments import Prior, Search
from llmforecast.client.clients import AsyncClient, Client
from llmforecast.common.errors import (
    ConfigError,
    ForecastError,
    InputError,
    QuotaError,
    ServiceError,
    TransientError,
)
from llmforecast.common.tasks import blocking
from llmforecast.common.usage import Usage
from llmforecast.core.belief import Belief
from llmforecast.core.claims import Target
from llmforecast.core.distribution import Distribution
from llmforecast.core.question import Question
from llmforecast.core.run import Run
from llmforecast.core.trial import Trial
from llmforecast.markets.selection import fetch_markets, fetch_markets_async
from llmforecast.providers.base import Message, Provider, Reply, Request
from llmforecast.report.events import ProgressEvent
from llmforecast.search.base import Page, SearchEngine, SearchQuery, SearchResult
from llmforecast.sources.market import Event, Market
from llmforecast.version import VERSION as __version__

__all__ = [
    "AsyncClient",
    "Belief",
    "Client",
    "ConfigError",
    "Distribution",
    "Event",
    "ForecastError",
    "InputError",
    "Market",
    "Message",
    "Page",
    "ProgressEvent",
    "Provider",
    "Question",
    "QuotaError",
    "Reply",
    "Request",
    "Run",
    "SearchEngine",
    "SearchQuery",
    "SearchResult",
    "ServiceError",
    "Target",
    "Tool",
    "TransientError",
    "Trial",
    "Usage",
    "__version__",
    "aggregate_forecasts",
    "aggregate_forecasts_async",
    "fetch_markets",
    "fetch_markets_async",
    "run_agent",
    "run_agent_async",
]


async def aggregate_forecasts_async(
    question: str | Question,
    *,
    prior: Prior = None,
    background: str | None = None,
    resolution_criteria: str | None = None,
    category: str | None = None,
    closes_at: dt.datetime | dt.date | str | None = None,
    as_of: dt.date | str | None = None,
    by: Sequence[dt.date | str] | None = None,
    options: Sequence[str] | None = None,
    use_market_prior: bool | None = None,
    number: bool | None = None,
    date: bool | None = None,
    unit: str | None = None,
    min: float | dt.date | str | None = None,
    max: float | dt.date | str | None = None,
    integer: bool | None = None,
    given: str | None = None,
    yes_no: bool | None = None,
    decisions: Sequence[str] | None = None,
    trials: int | str | None = None,
    provider: str | Provider | None = None,
    search: Search = None,
    max_cost: float | Literal["none"] | None = None,
    save: bool = True,
    **settings: Any,
) -> Run:
    """Forecast a question with several trials, and return the run, with its `.probability` or `.distribution`.

    `settings` are the command line's other flags, such as `model` or `max_steps`. The run is saved
    under `runs/` unless `save` is false. If no trial answers, this raises a `ForecastError`.
    """
    given_here = {name: value for name, value in locals().items() if name != "settings"}
    return await AsyncClient().forecast(**given_here, **settings)


async def run_agent_async(
    question: str | Question,
    *,
    prior: Prior = None,
    provider: str | Provider | None = None,
    search: Search = None,
    max_cost: float | Literal["none"] | None = None,
    **settings: Any,
) -> Trial:
    """Run one trial and save nothing. It takes the keywords of `aggregate_forecasts` that suit one trial.

    A trial that fails has an `error` and no probability. A bad key or a spent quota raises.
    """
    if settings.keys() & {"trials", "save", "ensemble", "escalate", "supervise"}:
        raise InputError("run_agent makes one trial and saves nothing: for more, use aggregate_forecasts.")
    keywords = signature(AsyncClient.forecast).parameters
    details = {name: settings.pop(name) for name in list(settings) if name in keywords}
    settings |= {"provider": provider, "search": search, "max_cost": max_cost}
    return await AsyncClient().trial(details | {"question": question, "prior": prior}, settings)


aggregate_forecasts = blocking(aggregate_forecasts_async)
run_agent = blocking(run_agent_async)
