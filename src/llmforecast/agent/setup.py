"""Everything that forecasts with the same settings share."""

from __future__ import annotations

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from llmforecast.agent.prompting import Prompts
from llmforecast.core.errors import ConfigError, ForecastError
from llmforecast.core.settings import Settings
from llmforecast.core.validation import build
from llmforecast.library.store import Library, open_library
from llmforecast.net.services import Connected, without_secrets
from llmforecast.providers.base import Provider
from llmforecast.providers.registry import choose_model
from llmforecast.search.base import SearchEngine
from llmforecast.search.pages import PageFetcher
from llmforecast.search.registry import choose_engines

log = logging.getLogger(__name__)
C = TypeVar("C", bound=Connected)
Search = str | SearchEngine | Sequence[str | SearchEngine] | None


@dataclass
class SearchHealth:
    """What the last probe of the engine found, and until when that is believed."""

    error: str | None = None
    valid_until: float = -math.inf
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Setup:
    """The model, the search engine and the prompts, with every default filled in. Use it with `async with`."""

    def __init__(
        self,
        provider: str | Provider | None = None,
        search: Search = None,
        **settings: Any,
    ) -> None:
        given = {name: value for name, value in settings.items() if value is not None}
        self.settings = build(Settings, **given)
        self.prompts = Prompts(self.settings.prompts)
        self.model = choose_model(provider, self.settings)
        self.engines = choose_engines(search)
        self.search_health: defaultdict[str, SearchHealth] = defaultdict(SearchHealth)
        self.pages = PageFetcher()
        self._adapters: dict[type, Any] = {}
        defaults = self.model.provider
        self.small = defaults.small
        self.trials = self.settings.trials or defaults.trials
        self.single = self.settings.mode == "single"
        self.max_steps = 1 if self.single else self.settings.max_steps or defaults.max_steps
        self.max_results = self.settings.max_results or defaults.max_results
        self.library = None if self.single else _library(self.settings.library)
        online = any(not engine.offline for engine in self.engines) and not self.small
        self.series = not self.single and (online if self.settings.series is None else self.settings.series)
        self._connections = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for adapter in (self.model.provider, *self.engines, self.pages):
                await stack.enter_async_context(adapter)
            if self.library:
                stack.callback(self.library.close)
            await self.model.prepare()
            self._connections = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._adapters.clear()
        await self._connections.aclose()

    async def adapter(self, kind: type[C]) -> C:
        """The one instance of an adapter that few runs need, made on first use and closed with the rest."""
        if kind not in self._adapters:
            self._adapters[kind] = kind()
            await self._connections.enter_async_context(self._adapters[kind])
        found: C = self._adapters[kind]
        return found

    def unpriced(self) -> str | None:
        """The name of something that is called and whose price is unknown."""
        return (
            next((e.name for e in self.engines if e.cost_per_search is None), None) or self.model.unpriced()
        )

    def describe(self) -> dict[str, Any]:
        """The settings that affect the answer, as a run records them."""
        model = self.model
        return {
            "provider": model.provider.name,
            "model": model.name,
            "summarizer_model": model.summarizer,
            "base_url": without_secrets(self.settings.base_url),
            "thinking": model.thinking,
            "temperature": model.temperature,
            "max_output_tokens": model.max_output_tokens,
            "context_tokens": model.context_tokens,
            "trials": self.trials,
            "max_steps": self.max_steps,
            "max_repairs": self.settings.max_repairs,
            "clamp": self.settings.clamp,
            "search": ",".join(engine.name for engine in self.engines) or "none",
            **self.settings.model_dump(include={"mode", "leak_screen", "keep_evidence"}),
            "max_results": self.max_results,
            "library": self.library is not None,
            "series": self.series,
        }


def _library(wanted: bool | None) -> Library | None:
    """Unless the user has said, the library is used where there is one that can be opened."""
    try:
        library = None if wanted is False else open_library()
    except ForecastError as error:
        if wanted:
            raise
        log.warning("The library is not used. %s", error)
        return None
    if wanted and library is None:
        raise ConfigError("There is no library yet: make one with `llmforecast library sync`.")
    return library
