"""Variables and files of settings, and where each value came from.

The order is a client's own keys, the environment, `.env` in the current folder, the home's `llmforecast.toml`,
and the user's file.
"""

import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from llmforecast.common.errors import ConfigError
from llmforecast.common.text import decode, hide_secret

HOME_FILE = "llmforecast.toml"
HOME_VARIABLE = "LLMFORECAST_HOME"
_MAX_FILE_BYTES = 1_000_000
_ADDRESS = re.compile(r"LLMFORECAST_\w+_URL")


class Origin(NamedTuple):
    """Where values come from. A `local` file lies in the current folder, so anyone may have written it."""

    name: str
    local: bool = False
    folder: Path | None = None  # what its relative paths start from
    explicit: bool = False  # the caller named it: a client's own settings, or a profile that was asked for


ENVIRONMENT = Origin("the environment")
_DOTENV, _CLIENT = Origin(".env", local=True), Origin("the client's keys")


class SettingsFile(NamedTuple):
    origin: Origin
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Scope:
    """What one client has of its own."""

    home: Path | None = None
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)


_NO_SCOPE = Scope()
_scope = ContextVar("scope", default=_NO_SCOPE)


@contextmanager
def scoped(scope: Scope) -> Iterator[None]:
    """Use a client's home and keys in this task, and in those that it starts."""
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


def current_scope() -> Scope:
    return _scope.get()


def _parse_dotenv(path: Path) -> Mapping[str, Any]:
    """A `.env`'s values. `${NAME}` is filled in only where that cannot pass a secret to an address that it names."""
    from dotenv import dotenv_values

    try:
        text = decode(path.read_bytes())
    except OSError:  # a virtual environment may go by that name
        return {}
    written = dotenv_values(stream=io.StringIO(text, newline=None), interpolate=False)
    if any(value and _ADDRESS.fullmatch(name) for name, value in written.items()):
        return written
    filled = dotenv_values(stream=io.StringIO(text, newline=None))
    return written | {name: filled[name] for name in filled if name.endswith(("_KEY", "_TOKEN", "_HOME"))}


def _parse_toml(path: Path) -> Mapping[str, Any]:
    import tomllib

    try:
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError("it is no file of under 1 MB")
        values = tomllib.loads(decode(path.read_bytes()).replace("\r\n", "\n").replace("\r", "\n"))
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(
            f'{path} cannot be read as TOML ({cause}). Write lines such as trials = "auto".'
        ) from None
    variables = values.get("env", {})
    if not isinstance(variables, dict) or any(isinstance(v, dict | list) for v in variables.values()):
        raise ConfigError(f'{path}: under [env], write lines such as DEEPSEEK_API_KEY = "...".')
    return values


@lru_cache(maxsize=16)
def _parsed(parse: Callable[[Path], Mapping[str, Any]], path: Path, _version: object) -> Mapping[str, Any]:
    return parse(path)


def _read(path: Path, parse: Callable[[Path], Mapping[str, Any]]) -> Mapping[str, Any]:
    try:
        stat = (path := path.absolute()).stat()
    except (OSError, ValueError):
        return {}
    return _parsed(parse, path, (stat.st_mtime_ns, stat.st_size, stat.st_ino))


def user_file() -> Path:
    """The user's own file of settings. Only the environment can move it."""
    if named := os.environ.get("LLMFORECAST_CONFIG", "").strip():
        return Path(named).expanduser()
    from platformdirs import user_config_path

    return user_config_path("llmforecast", appauthor=False) / "config.toml"


def user_settings() -> SettingsFile:
    path = user_file()
    return SettingsFile(Origin(str(path), folder=path.parent), _read(path, _parse_toml))


def settings_files() -> list[SettingsFile]:
    """The home's file and the user's, whether or not they exist."""
    home, local = default_home(), home_is_local()
    origin = Origin(str(home / HOME_FILE), local, home)
    return [SettingsFile(origin, _read(home / HOME_FILE, _parse_toml)), user_settings()]


def variable_sources(*, files: bool = True) -> Iterator[tuple[Origin, Mapping[str, Any]]]:
    """Each place that may hold variables, in order. A file is read only when its turn comes."""
    yield _CLIENT, _scope.get().keys
    yield ENVIRONMENT, os.environ
    yield _DOTENV, _read(Path(".env"), _parse_dotenv)
    for file in settings_files() if files else ():
        yield file.origin, file.values.get("env", {})


def look_up(name: str, *, files: bool = True) -> tuple[str, Origin] | None:
    """A variable with its origin. An empty one hides those below it, except in `.env`, whose template has many."""
    for origin, values in variable_sources(files=files):
        if name in values:
            if value := "" if values[name] is None else str(values[name]).strip():
                return value, origin
            if origin is not _DOTENV:
                break
    return None


def setting(name: str) -> str | None:
    found = look_up(name)
    return found[0] if found else None


def trusted_setting(name: str) -> str | None:
    """A variable that loosens a guard or a cap, and so counts only if no local file gave it."""
    found = look_up(name)
    return found[0] if found and not found[1].local else None


def enabled(name: str) -> bool:
    return (trusted_setting(name) or "").lower() in {"1", "true", "yes", "on"}


def find_key(name: str) -> str | None:
    """A key, which `redact` hides from now on."""
    if key := setting(name):
        hide_secret(key)
    return key


_KEY_VARIABLES = {
    "azure": "AZURE_OPENAI_API_KEY",
    "bedrock": "AWS_BEARER_TOKEN_BEDROCK",
    "bedrock-mantle": "AWS_BEARER_TOKEN_BEDROCK",
    "cloudflare": "CLOUDFLARE_API_TOKEN",
    "cohere": "CO_API_KEY",
    "compatible": "LLMFORECAST_API_KEY",
    "fred_api": "FRED_API_KEY",
    "google-cloud": "GOOGLE_API_KEY",
    "heroku": "HEROKU_INFERENCE_KEY",
    "huggingface": "HF_TOKEN",
    "metaculus": "METACULUS_TOKEN",
    "snowflake": "SNOWFLAKE_TOKEN",
    "vercel": "VERCEL_AI_GATEWAY_API_KEY",
    "wikipedia": "LLMFORECAST_CONTACT",
}


def key_variable(service: str) -> str:
    return _KEY_VARIABLES.get(service.lower(), f"{service.upper()}_API_KEY")


def untrusted(where: Origin, what: str) -> ConfigError:
    """The refusal of something that a local file asks for."""
    return ConfigError(
        f"{where.name} is in the current folder, so it may not {what}.\n"
        f"If you trust it, give that setting as a flag, in the environment or in {user_file()}."
    )


def refuse_redirect(service: str, address: str, where: Origin) -> None:
    """Raise unless the only key that would go to an `address`, which a local file names, is that file's own."""
    variable = key_variable(service)
    if (found := look_up(variable)) and found[1].name != where.name:
        raise untrusted(where, f"set {address}, to which {variable} from {found[1].name} would be sent")


def local_addresses() -> dict[str, Origin]:
    """The variables by which a local file gives a service another address, each with that file."""
    names = {name for origin, values in variable_sources() if origin.local for name in values}
    found = {
        name: look_up(name) for name in sorted(names - {"LLMFORECAST_BASE_URL"}) if _ADDRESS.fullmatch(name)
    }
    return {name: each[1] for name, each in found.items() if each and each[1].local}


def is_inside(path: Path, folder: Path | None = None) -> bool:
    """Whether a path is in a folder, by default the current one, once links are followed."""
    return Path(os.path.realpath(path.expanduser())).is_relative_to(os.path.realpath(folder or os.curdir))


def home_and_origin() -> tuple[Path, Origin | None]:
    if home := _scope.get().home:
        return home, _CLIENT
    if not (found := look_up(HOME_VARIABLE, files=False)):
        home = users_home()
        return (home, user_settings().origin) if home else (Path(), None)
    return _home_folder(*found), found[1]


def default_home() -> Path:
    """The folder that holds runs, fits and the rest."""
    return home_and_origin()[0]


def users_home() -> Path | None:
    origin, values = user_settings()
    return user_file().parent.absolute() / _home_folder(values["home"], origin) if "home" in values else None


def _home_folder(written: object, origin: Origin) -> Path:
    # In double quotes, the backslashes of a Windows path become control characters.
    if not isinstance(written, str) or any(character < " " for character in written):
        raise ConfigError(f"{origin.name}: home should be a folder in single quotes, such as '~/forecasts'.")
    return Path(written).expanduser()


def home_is_local() -> bool:
    """Whether the home is the current folder, or was named by its `.env`. The user's own home never is."""
    home, origin = home_and_origin()
    real = os.path.realpath(home)
    if (own := users_home()) and real == os.path.realpath(own):
        return False
    return origin is None or origin.local or real == os.path.realpath(os.curdir)
