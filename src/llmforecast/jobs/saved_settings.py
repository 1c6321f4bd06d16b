"""The settings that a saved run was made with: how today's differ, and going on with them."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from llmforecast.agent.members import Members
from llmforecast.agent.services import Services
from llmforecast.common.errors import ConfigError
from llmforecast.core.run import RunHead
from llmforecast.net.services import without_secrets
from llmforecast.settings.config import Config, ModelConfig
from llmforecast.settings.defaults import displaced, refuse_server
from llmforecast.store.runs import load_run

NO_PART_OF_KEY = {"trials", "prompts_dir", "token_price"}
_ONLY_IF_SET = (
    "prompts",
    "allow_private_queries",
    "ensemble",
    "escalate",
    "supervise",
    "tools",
    "small_model",
)
_GIVEN_AGAIN = ("base_url", "token_price", "prompts")
_OF_THE_MODEL = {each.name for each in fields(ModelConfig)} - {"timeout"} | {"ensemble", "escalate"}
_OF_THE_SOURCES = {"search", "tools", "allow_private_queries"}


def changes(run: RunHead, services: Services) -> dict[str, str]:
    """Each setting but `trials` that differs from a run's, with the difference in words."""
    then, now = dict(run.settings), services.describe()
    # A server that has yet to say which model it runs has the name "".
    names = [name for name in (*now, *_ONLY_IF_SET) if now.get(name) not in (then.get(name), "")]
    words = {name: f"`{name}` was {then.get(name)} and is now {now.get(name)}" for name in names}
    words |= {"prompts": "the prompts differ"}
    return {name: words[name] for name in names if name not in NO_PART_OF_KEY}


def chosen_changes(run: RunHead, services: Services) -> dict[str, str]:
    """The changes in what the user chose, then or now. The others are defaults that have moved."""
    chosen = set(run.chosen) | services.config.chosen
    return {name: words for name, words in changes(run, services).items() if name in chosen}


def config_to_resume(run: RunHead, present: Config, *, is_trusted: bool) -> Config:
    """The settings that go on with an unfinished run: all that it has used so far.

    A run that `is_trusted` lies in the user's own home, so a key may go to the server that it names.
    """
    values = _saved(run, present) | {name: run.settings.get(name) for name in ("trials", "series")}
    values |= {name: value for name, value in present.typed.items() if name in _GIVEN_AGAIN}
    values |= {"timeout": present.timeout, "trials": present.typed.get("trials") or values["trials"]}
    if not run.settings.get("library"):
        values["library"] = False
    return _checked(values, run, present, is_trusted)


def config_to_update(last: RunHead, present: Config, *, is_trusted: bool) -> Config:
    """The settings of a question's next run: those of its `last` one, but for what this call itself names.

    Today's defaults never choose its model or its sources. The exception is a question of the embedded model's,
    which moves to a larger one unless it drew on private sources.
    """
    saved, today, named = _saved(last, present), present.values(), present.explicit
    if not saved.get("provider") and not saved.get("ensemble"):  # the run was written by hand
        return present
    if _outgrows_embedded_model(last, present):
        saved = {name: value for name, value in saved.items() if name in _OF_THE_SOURCES}
    elif "provider" in displaced(named, saved) or not isinstance(named.get("provider", ""), str):
        saved = {name: value for name, value in saved.items() if name not in _OF_THE_MODEL}
    else:
        today = {name: value for name, value in today.items() if name not in _OF_THE_MODEL}
    values = {name: value for name, value in today.items() if name not in _OF_THE_SOURCES}
    for upper in (saved, named):
        gone = displaced(upper, values)
        values = {name: value for name, value in values.items() if name not in gone} | upper
    return _checked(values, last, present, is_trusted)


def _outgrows_embedded_model(last: RunHead, present: Config) -> bool:
    if last.settings.get("provider") != "local" or not last.small_model:
        return False
    try:
        has_larger = not Members(present).has_small
    except ConfigError:  # there is no key
        return False
    searches_folder = "folder:" in str(last.settings.get("search"))
    return has_larger and not (searches_folder or load_run(last).drew_on_private_sources)


def _saved(run: RunHead, present: Config) -> dict[str, Any]:
    """What the user chose for a run, with its model and its sources.

    No run can hold an object or a server's password, so those of the `present` settings stand in for their names.
    """
    names = {*run.chosen, "provider", "model", "search"}
    if run.settings.get("ensemble"):
        names -= {"provider", "model"}
    values = {name: run.settings.get(name) for name in names} | {"prompts": run.settings.get("prompts_dir")}
    for name, value in present.values().items():
        parts = value if isinstance(value, list | tuple) else [value]
        is_object = values.get(name) and not all(isinstance(p, str | int | float | Path) for p in parts)
        if is_object or (name == "base_url" and without_secrets(value.rstrip("/")) == values.get(name)):
            values[name] = value
    return {name: value for name, value in values.items() if value is not None}


def _checked(values: dict[str, Any], run: RunHead, present: Config, is_trusted: bool) -> Config:
    config, origin = Config.of(**values), present.inherited.get("base_url")
    is_vouched_for = config.base_url == present.base_url and not (origin and origin.local)
    if config.base_url and not (is_trusted or is_vouched_for):
        refuse_server(config.typed, str(run.path))
    return config
