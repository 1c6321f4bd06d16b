"""Checking, without paying for tokens, that a forecast could be made."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from llmforecast.core.config import Config, ModelConfig
from llmforecast.core.env import find_key
from llmforecast.core.errors import ConfigError, ForecastError
from llmforecast.core.text import count
from llmforecast.jobs.tasks import gather_or_cancel
from llmforecast.net.retry import deadline, with_retries
from llmforecast.providers import registry
from llmforecast.search.asknews import AskNewsSearch
from llmforecast.search.base import SearchQuery
from llmforecast.search.offline import OfflineSearch
from llmforecast.search.registry import KEYED, choose_engines, default_engine, split_engines
from llmforecast.sources.metaculus import TOKEN, Metaculus
from llmforecast.store.files import ensure_writable
from llmforecast.store.runs import RunStore

_SECONDS = 20.0


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "failed", "not set"]
    detail: str
    in_use: bool = False


async def examine(config: Config, home: Path) -> list[Check]:
    """Check every service that has a key or needs none, and those that these settings choose."""
    try:
        chosen = config.provider or ("compatible" if config.base_url else registry.default_provider())
    except ConfigError as error:
        chosen, no_model = "", [Check("model", "failed", " ".join(str(error).split()))]
    else:
        no_model = []
    engines = split_engines(config.search or "") or [default_engine()]
    work = [_outcome("home", _home(home), in_use=False)]
    for name in dict.fromkeys([*registry.HOSTED, "local", *filter(None, [chosen])]):
        settings = replace(config if name == chosen else ModelConfig(), provider=name)
        work.append(_provider_check(name, settings, in_use=name == chosen))
    for name in dict.fromkeys([*KEYED, *engines]) if engines != ["none"] else ():
        work.append(_engine_check(name, home, in_use=name in engines))
    return await gather_or_cancel([*work, _metaculus_check()]) + no_model


async def _metaculus_check() -> Check:
    async def reach() -> str:
        async with Metaculus() as site:
            return await site.check()

    if not find_key(TOKEN):
        return Check("metaculus", "not set", f"set {TOKEN} to enter its tournaments")
    return await _outcome("metaculus", reach(), in_use=False)


async def _outcome(name: str, check: Coroutine[Any, Any, str], *, in_use: bool) -> Check:
    on_disk = name.startswith(("folder:", "frozen:"))  # many files take long, and that is no fault
    try:
        async with deadline(name, None if on_disk else _SECONDS):
            return Check(name, "ok", await check, in_use)
    except ForecastError as error:
        return Check(name, "failed", " ".join(str(error).split()), in_use)


async def _home(home: Path) -> str:
    store = RunStore(home / "runs")
    ensure_writable(store.folder)
    return f"{count(len(store.names()), 'run')} in {store.folder.absolute()}"


async def _provider_check(name: str, settings: ModelConfig, *, in_use: bool) -> Check:
    async def reach() -> str:
        model = registry.choose_model(settings)
        async with model.provider as provider:
            return await provider.check(model.name)

    if not in_use and name == "local" and not registry.local_installed():
        return Check(name, "not set", "install the `local` extra to run a model with no key")
    if not in_use and name != "local" and not find_key(registry.key_variable(name)):
        return Check(name, "not set", f"set {registry.key_variable(name)} to use it")
    return await _outcome(name, reach(), in_use=in_use)


async def _engine_check(name: str, home: Path, *, in_use: bool) -> Check:
    async def reach() -> str:
        if name == "none":
            raise ConfigError("`none` cannot be combined with other engines: leave it out.")
        (engine,) = choose_engines(name, home)
        async with engine:
            if isinstance(engine, OfflineSearch):
                documents = (await engine.index()).documents
                dated = sum(document.known is not None for document in documents)
                return f"{count(len(documents), 'document')}, {dated:,} with a date"
            query = SearchQuery("weather forecast", max_results=1)
            attempt: Callable[[], Awaitable[object]]
            attempt = engine.check if isinstance(engine, AskNewsSearch) else partial(engine.search, query)
            await with_retries(attempt, engine.pacer, at_most=2)
        return "a search worked" + (" (keyless mode)" if engine.keyless else "")

    if not in_use and not find_key(variable := f"{name.upper()}_API_KEY"):
        keyless = "; `search=tavily` also works without one" if name == "tavily" else ""
        return Check(name, "not set", f"set {variable} to use it{keyless}")
    return await _outcome(name, reach(), in_use=in_use)
