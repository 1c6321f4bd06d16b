"""The defaults of the forecasting settings, from variables and files, and their merging with what was typed."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from llmforecast.common.errors import ConfigError, InputError
from llmforecast.common.grouping import grouped
from llmforecast.settings.config import CAPS, Config, Limits, ModelConfig, Settings
from llmforecast.settings.env import (
    HOME_VARIABLE,
    Origin,
    SettingsFile,
    is_inside,
    local_addresses,
    refuse_redirect,
    settings_files,
    untrusted,
    variable_sources,
)

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Settings)

_GROUP_OF = {
    each.name: group
    for group in (Config, Limits)
    for each in fields(group)
    if each.metadata and each.name != "dry_run"
}
_TYPED = Origin("what was typed", explicit=True)
_OF_A_MODEL = {"model", "token_price", "context_tokens", "small_model"}
_OF_A_VENDOR = {"provider", "base_url", "ensemble", "summarizer_model", *_OF_A_MODEL}
_RELATIVE_ENGINE = re.compile(r"(?<![^,\s])(folder|frozen):\s*(?![\s~/\\]|[A-Za-z]:)")


class Value(NamedTuple):
    value: Any
    origin: Origin


Layer = dict[str, Value]


def with_defaults(
    typed: S,
    profile: str | None,
    *,
    only: Collection[str] | None = None,
    below: Mapping[str, Any] | None = None,
) -> S:
    """The settings that were typed, with a value for the rest (or `only` these) from `below`, variables or files."""
    names = {each.name for each in fields(typed)} & set(_GROUP_OF if only is None else only)
    found = merged(profile, below or {}, typed.typed)
    inherited = {name: each for name, each in found.items() if name in names and name not in typed.chosen}
    if isinstance(typed, Limits):
        inherited = _without_raised_caps(inherited, merged(profile, below or {}, local=False))
    if (allowed := inherited.get("allow_private_queries")) and allowed.origin.local:
        raise untrusted(allowed.origin, "set allow_private_queries")
    if (price := inherited.get("token_price")) and price.origin.local and "base_url" not in found:
        raise untrusted(price.origin, "set token_price for a vendor's model, which could lift the cost cap")
    if not inherited:
        return typed
    if (address := inherited.get("base_url")) and address.origin.local:
        refuse_server({name: each.value for name, each in found.items()}, address.origin)
    try:
        whole = typed.choosing(**{name: each.value for name, each in inherited.items()})
    except InputError as error:
        places = " and ".join(dict.fromkeys(each.origin.name for each in inherited.values()))
        raise ConfigError(f"{error} Some of these settings are from {places}.") from None
    return replace(whole, inherited={name: each.origin for name, each in inherited.items()})


def _without_raised_caps(found: Layer, trusted: Layer) -> Layer:
    """The values, with each cap no higher than it would be if there were no local file."""

    def dollars(layer: Layer, name: str) -> float:
        return Limits.of(**{name: layer[name].value} if name in layer else {}).dollars(name)

    raised = [name for name in CAPS if name in found and dollars(found, name) > dollars(trusted, name)]
    for name in raised:
        log.warning("Warning: %s", untrusted(found[name].origin, f"raise {name}, and that is ignored"))
    kept = {name: each for name, each in found.items() if name not in raised}
    return kept | {name: trusted[name] for name in raised if name in trusted}


def local_notices(settings: Settings) -> list[str]:
    """What came from a file in the current folder, which the user may not know to be there."""
    origins = settings.inherited | (local_addresses() if isinstance(settings, ModelConfig) else {})
    by_file = grouped((name for name in origins if origins[name].local), lambda name: origins[name].name)
    return [f"From {file}: {', '.join(names)}." for file, names in by_file.items()]


def refuse_server(settings: Mapping[str, Any], where: Origin) -> None:
    """Raise if a key of the user's would go to the `base_url` that a local file gives these settings."""
    provider = str(settings.get("provider") or "compatible").strip().lower()
    refuse_redirect("compatible" if provider == "openai" else provider, "base_url", where)
    if settings.get("escalate"):
        refuse_redirect("compatible", "base_url", where)


def untrusted_address(config: Settings) -> Origin | None:
    """The local file, if any, that names a server which these settings use."""
    origins = (config.inherited.get("base_url"), *local_addresses().values())
    return next((origin for origin in origins if origin and origin.local), None)


def refuse_saved_runs(config: Settings, paths: Iterable[Path | None]) -> None:
    """Raise if a local file names a server, and any of these runs lies outside the current folder."""
    if (where := untrusted_address(config)) and any(
        path and str(path) != where.name and not is_inside(path) for path in paths
    ):
        raise untrusted(where, "name a server that would be sent your saved runs")


def merged(profile: str | None, *typed: Mapping[str, Any], local: bool = True) -> Layer:
    """Every setting that has a value, with its origin. Of the `typed` ones, the later outrank the earlier.

    Without `local`, the files in the current folder are left out.
    """
    found: Layer = {}
    above = ({name: Value(value, _TYPED) for name, value in own.items()} for own in typed)
    for layer in (*reversed(list(_layers(profile, local))), *above):
        gone = displaced(*({name: each.value for name, each in own.items()} for own in (layer, found)))
        found = {name: each for name, each in found.items() if name not in gone} | layer
    return found


def displaced(upper: Mapping[str, Any], lower: Mapping[str, Any]) -> set[str]:
    """What was set for another choice than the upper layer makes: Gemini must not get DeepSeek's model."""

    if "base_url" in lower and "ensemble" not in lower:
        lower = {"provider": "compatible", **lower}

    def differs(name: str) -> bool:
        return name in upper and str(upper[name]).strip().lower() != str(lower.get(name)).strip().lower()

    names: set[str] = set()
    vendor = ("provider", "base_url", "ensemble")
    serves_a_member = "compatible" in f"{lower.get('ensemble')} {lower.get('escalate')}"
    if lower.keys() & vendor and any(differs(n) for n in vendor if n != "base_url" or not serves_a_member):
        names |= _OF_A_VENDOR
    if "ensemble" in upper:
        names |= {"provider", "model"}
    if differs("model"):
        names |= _OF_A_VENDOR if "ensemble" in lower else _OF_A_MODEL if "model" in lower else set()
    if "escalate" in upper:
        names.add("trials")
    if str(upper.get("trials", "auto")).strip().lower() != "auto":
        names.add("escalate")
    if "compatible" in f"{upper.get('provider')} {upper.get('ensemble')}" and (
        serves_a_member or lower.get("provider") == "compatible"
    ):
        names.discard("base_url")
    return names


def _layers(profile: str | None, local: bool) -> Iterator[Layer]:
    """From the highest: variables, the profile in either file, and each file's own defaults."""
    is_asked_for = bool(profile)
    for origin, variables in variable_sources(files=False):
        if origin.local and not local:
            continue
        given = {name: (variables.get(f"LLMFORECAST_{name.upper()}") or "").strip() for name in _GROUP_OF}
        yield _checked({name: value for name, value in given.items() if value}, origin)
        profile = profile or (variables.get("LLMFORECAST_PROFILE") or "").strip()
    files = [file for file in settings_files() if local or not file.origin.local]
    profile = profile or next(
        (str(file.values["profile"]) for file in files if "profile" in file.values), None
    )
    known = sorted({name for file in files for name in _profile_names(file)})
    if local and profile and profile not in known:
        remedy = f"choose from {', '.join(known)}" if known else f"add it to {files[0].origin.name}"
        raise ConfigError(f"There is no profile {profile[:40]!r}: {remedy}.")
    for origin, values in files:
        if own := values.get("profiles", {}).get(profile):
            yield _checked(
                own, origin._replace(name=f"profile {profile} in {origin.name}", explicit=is_asked_for)
            )
    for file in files:
        reserved = ("env", "profiles", "profile", *(["home"] if file is files[-1] else []))
        own = {name: value for name, value in file.values.items() if name not in reserved}
        yield _checked(own, file.origin)


def _profile_names(file: SettingsFile) -> list[str]:
    """The names of a file's profiles. A section that is misspelt or misused raises a `ConfigError`."""
    profiles = file.values.get("profiles", {})
    is_nested = isinstance(profiles, dict) and all(isinstance(each, dict) for each in profiles.values())
    if not is_nested or isinstance(file.values.get("profile"), dict):
        raise ConfigError(f"{file.origin.name}: begin each profile with a line such as [profiles.cheap].")
    for name in file.values.get("env", {}):  # where a line that is added at the end of the file lands
        is_setting = name.removeprefix("LLMFORECAST_").lower() in (*_GROUP_OF, "profile")
        if is_setting or name == HOME_VARIABLE or not re.fullmatch(r"[A-Z\d_]+", name):
            raise ConfigError(
                f"{file.origin.name}: {name[:40]} does nothing under [env], which is for variables such as "
                "DEEPSEEK_API_KEY. Write a setting above [env], in lower case."
            )
    return list(profiles)


def _checked(values: Mapping[str, Any], origin: Origin) -> Layer:
    layer = {}
    for written, value in values.items():
        if (name := written.replace("-", "_")) not in _GROUP_OF:
            raise ConfigError(f"{origin.name}: {_why_unknown(written)}.")
        try:
            checked = _GROUP_OF[name].of(**{name: value})
            if isinstance(value, bool) and not isinstance(getattr(checked, name), bool):
                raise InputError(f"{name} should be a number or text, not {str(value).lower()}.")
        except InputError as error:
            raise ConfigError(f"{origin.name}: {error}") from None
        layer[name] = Value(_anchored(name, value, origin.folder) if origin.folder else value, origin)
    return layer


def _why_unknown(name: str) -> str:
    if name.isupper() or name.endswith("_key"):
        return f"put {name[:40].upper()} under a line [env]"
    if name == "home":
        return "only the user's own file names the home, at its top: see `llmforecast init`"
    near = get_close_matches(name.replace("-", "_"), [*_GROUP_OF, "profiles", "env"], 1)
    hint = f"Did you mean {near[0]}" if near else "See `llmforecast forecast --help`"
    return f"{name[:40]} is not a setting. {hint}"


def _anchored(name: str, value: Any, folder: Path) -> Any:
    """A file's relative paths start from its own folder, so that they hold wherever a command is run."""
    if name in ("prompts", "lessons"):
        return folder / Path(value).expanduser()
    if name == "search" and isinstance(value, list):
        return [_anchored(name, each, folder) for each in value]
    if name == "search" and isinstance(value, str):
        return _RELATIVE_ENGINE.sub(lambda found: f"{found[1]}:{folder.absolute()}/", value)
    return value
