"""Put a checkable probability on a question about the future.

The names in `__all__`, and those in `llmforecast.testing` and `llmforecast.selfcast`, are public.
All else is private. Each is imported on first use, so `import llmforecast` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from llmforecast.version import VERSION as __version__

if TYPE_CHECKING:
    from llmforecast.api import *  # noqa: F403

__all__ = [  # noqa: F405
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


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'llmforecast' has no attribute {name!r}")
    return getattr(import_module("llmforecast.api"), name)


def __dir__() -> list[str]:
    return __all__
