"""Settings from the environment, then from `.env` in the current folder."""

import io
import os
from functools import lru_cache
from pathlib import Path

from llmforecast.core.text import decode

_MIN_SECRET_CHARS = 6  # shorter values would blank out ordinary words
_secrets: set[str] = set()


@lru_cache(maxsize=8)
def _parse_dotenv(path: Path, _version: tuple[int, int]) -> dict[str, str | None]:
    from dotenv import dotenv_values

    return dotenv_values(stream=io.StringIO(decode(path.read_bytes()), newline=None))


def _dotenv() -> dict[str, str | None]:
    try:
        path = Path(".env").absolute()
        stat = path.stat()
        return _parse_dotenv(path, (stat.st_mtime_ns, stat.st_size))
    except OSError:  # absent, or a virtual environment that goes by that name
        return {}


def setting(name: str) -> str | None:
    """The value of a variable, or None. An empty variable hides the one in `.env`."""
    value = os.environ[name] if name in os.environ else _dotenv().get(name)
    return (value or "").strip() or None


def enabled(name: str) -> bool:
    return (setting(name) or "").lower() in {"1", "true", "yes", "on"}


def find_key(name: str) -> str | None:
    """A key, which `redact` hides from now on."""
    key = setting(name)
    if key and len(key) >= _MIN_SECRET_CHARS:
        _secrets.add(key)
    return key


def redact(text: str) -> str:
    """The text without any key that has been looked up."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "[key]")
    return text


def default_home() -> Path:
    """The folder that holds runs, fits and the rest, unless a client is given another."""
    folder = setting("LLMFORECAST_HOME") or "."
    if any(character < " " for character in folder):
        from llmforecast.core.errors import ConfigError

        raise ConfigError(
            "LLMFORECAST_HOME holds an escape such as \\n: in .env, write it without double quotes."
        )
    return Path(folder).expanduser()
