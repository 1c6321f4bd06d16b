"""Setting up: checking, without paying for tokens, that a forecast could be made, and saving the user's settings."""

import os
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import tomlkit

from llmforecast.agent.services import Services
from llmforecast.common.errors import ConfigError, ForecastError
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import count
from llmforecast.net.retry import deadline, with_retries
from llmforecast.net.services import without_secrets
from llmforecast.providers import registry
from llmforecast.providers.registry import HOSTED, has_key
from llmforecast.search.asknews import AskNewsSearch
from llmforecast.search.base import SearchQuery
from llmforecast.search.offline import OfflineSearch
from llmforecast.search.registry import KEYED, choose_engines, default_engine, split_engines
from llmforecast.search.vendors import VendorSearch
from llmforecast.settings.config import Config, ModelConfig, Settings
from llmforecast.settings.defaults import displaced
from llmforecast.settings.env import (
    HOME_VARIABLE,
    Scope,
    find_key,
    home_and_origin,
    key_variable,
    look_up,
    scoped,
    settings_files,
    user_file,
    user_settings,
    variable_sources,
)
from llmforecast.sources.metaculus import TOKEN, Metaculus
from llmforecast.store.files import ensure_writable, read_text, write_atomically
from llmforecast.store.runs import RunStore

__all__ = ["HOSTED", "default_engine", "has_key"]

_SECONDS = 20.0
_VARIABLE = re.compile(rf"LLMFORECAST_\w+|{TOKEN}|(?:{'|'.join((*HOSTED, *KEYED, 'fred')).upper()})_API_KEY")
_NEW = """# Any forecasting flag can have a default here, as in: max_cost = 5
# A profile is a section such as [profiles.cheap].
"""


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "failed", "not set"]
    detail: str
    in_use: bool = False
    origin: str = ""  # where a setting came from


class _NotSetError(Exception):
    """A service that is not in use lacks its key or package. The message says how to set it up."""


async def examine(config: Config, home: Path, *, in_use_only: bool = False) -> list[Check]:
    """Check what these settings choose, and unless `in_use_only` every service that has a key or needs none."""
    members, no_model = {}, []
    for member in (*config.members, *filter(None, [config.escalation])):
        try:
            name = member.provider or ("compatible" if member.base_url else registry.default_provider())
            members[name.strip().lower()] = member
        except ConfigError as error:
            no_model = [Check("model", "failed", " ".join(str(error).split()))]
    given = config.search if isinstance(config.search, list) else [config.search or ""]
    engines = split_engines(",".join(given)) or [default_engine()]
    work = [_outcome("home", _check_home(home))]
    for name in members if in_use_only else dict.fromkeys([*HOSTED, "local", *members]):
        work.append(_outcome(name, _check_provider(name, members.get(name)), in_use=name in members))
    for name in dict.fromkeys([*(KEYED if not in_use_only else []), *engines]) if engines != ["none"] else ():
        title, in_use = f"{name} search" if name in HOSTED else name, name in engines
        work.append(_outcome(title, _check_engine(name, home, in_use), in_use=in_use))
    work += [] if in_use_only else [_outcome("metaculus", _check_metaculus())]
    return await gather_or_cancel(work) + no_model


def origins(*groups: Settings) -> list[Check]:
    """Each value that is not a default, with where it came from. A key itself is never shown."""
    home, origin = home_and_origin()
    found = [_setting("home folder", str(home.absolute()), origin.name if origin else "the default")]
    for group in groups:
        for name, value in sorted(group.values().items()):
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            found.append(
                _setting(name, text, group.inherited[name].name if name in group.inherited else "a flag")
            )
    names = {name for _, values in variable_sources() for name in values if _VARIABLE.fullmatch(name)}
    for name in sorted(names - {HOME_VARIABLE, *(f"LLMFORECAST_{check.name.upper()}" for check in found)}):
        if variable := look_up(name):
            found.append(_setting(name, variable[0], variable[1].name))
    for file in settings_files():
        path = Path(file.origin.name)
        has_keys = any(name.endswith(("_KEY", "_TOKEN")) for name in file.values.get("env", {}))
        if has_keys and os.name == "posix" and path.stat().st_mode & 0o077:
            advice = f"Others can read the keys in {path}: run chmod 600 on it."
            found.append(Check("permissions", "failed", advice))
    return found


def _setting(name: str, text: str, origin: str) -> Check:
    """A setting's row, with no key and no address's password."""
    if name.endswith(("_KEY", "_TOKEN")):
        text = "set"
    elif name == "base_url" or "://" in text:
        text = without_secrets(text) or ""
    return Check(name, "ok", text, origin=origin)


async def _outcome(name: str, check: Coroutine[Any, Any, str], *, in_use: bool = False) -> Check:
    on_disk = name.startswith(("folder:", "frozen:"))  # many files take long, and that is no fault
    try:
        async with deadline(name, None if on_disk else _SECONDS):
            return Check(name, "ok", await check, in_use)
    except _NotSetError as advice:
        return Check(name, "not set", str(advice))
    except ForecastError as error:
        return Check(name, "failed", " ".join(str(error).split()), in_use)


async def _check_home(home: Path) -> str:
    store = RunStore(home / "runs")
    ensure_writable(store.folder)
    return f"{count(len(store.names()), 'run')} in {store.folder.absolute()}"


async def _check_provider(name: str, member: ModelConfig | None) -> str:
    """Reach a provider, with the settings of the `member` that uses it if there is one."""
    if not member and name == "local" and not registry.local_installed():
        raise _NotSetError("install the `local` extra to run a model with no key")
    if not member and name != "local" and not find_key(key_variable(name)):
        raise _NotSetError(f"set {key_variable(name)} to use it")
    model = registry.choose_model(replace(member or ModelConfig(), provider=name))
    async with model.provider as provider:
        return await provider.check(model.name)


async def _check_engine(name: str, home: Path, in_use: bool) -> str:
    if not in_use and not find_key(key_variable(name)):
        keyless = "; `search=tavily` also works without one" if name == "tavily" else ""
        raise _NotSetError(f"set {key_variable(name)} to use it{keyless}")
    if name == "none":
        raise ConfigError("`none` cannot be combined with other engines: leave it out.")
    (engine,) = choose_engines(name, home)
    async with engine:
        if isinstance(engine, OfflineSearch):
            documents = (await engine.index()).documents
            dated = sum(document.known is not None for document in documents)
            return f"{count(len(documents), 'document')}, {dated:,} with a date"
        if isinstance(engine, VendorSearch):  # a search would pay for tokens
            async with engine.provider as provider:
                return f"{await provider.check(engine.model)}; no search was tried"
        query = SearchQuery("weather forecast", max_results=1)
        attempt: Callable[[], Awaitable[object]]
        attempt = engine.check if isinstance(engine, AskNewsSearch) else partial(engine.search, query)
        await with_retries(attempt, engine.pacer, at_most=2)
    return "a search worked" + (" (keyless mode)" if engine.keyless else "")


async def _check_metaculus() -> str:
    if not find_key(TOKEN):
        raise _NotSetError(f"set {TOKEN} to enter its tournaments")
    async with Metaculus() as site:
        return await site.check()


def save_user_config(settings: Mapping[str, Any], keys: Mapping[str, str]) -> list[str]:
    """Set these, and remove and return those that are None or for another provider. Only the user can read the file."""
    path, earlier = user_file().resolve(), user_settings().values
    document = tomlkit.parse(read_text(path) if path.exists() else _NEW)
    given = {name: value for name, value in settings.items() if value is not None}
    gone = (displaced(given, earlier) | settings.keys()) - given.keys()
    removed = [name for name in earlier if name.replace("-", "_") in gone]
    for name in removed:
        del document[name]
    document.update(given)
    if keys:
        document.setdefault("env", tomlkit.table()).update(keys)
    write_atomically(path, tomlkit.dumps(document), mode=0o600)
    return removed


def usual_costs(home: Path) -> dict[str, float]:
    """A guess at what a forecast costs with a cheap provider and a strong one. It needs no key, and calls nothing."""
    costs = {}
    for provider in ("deepseek", "gemini"):
        keys = {key_variable(provider): "a-key-that-is-never-sent"}
        with scoped(Scope(keys=keys)), suppress(ForecastError):  # a fault matters only once it is used
            services = Services(Config(provider=provider, search="tavily", library=False), home)
            if cost := services.trial_cost():
                costs[provider] = cost * services.usual_trials
    return costs
