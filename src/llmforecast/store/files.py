"""Atomic writes, versioned JSON files, and locks between processes, which the system frees when a holder dies.

The home keeps a hash of each file written to a path that the user named. Only one that still matches is replaced.
"""

import errno
import hashlib
import json
import os
import secrets
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import pydantic_core
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from llmforecast.common.errors import ForecastError, InputError, StoreError
from llmforecast.common.fields import explain
from llmforecast.common.text import decode, digest
from llmforecast.core.migrations import RUN_FORMAT
from llmforecast.core.run import RunHead
from llmforecast.settings.env import default_home

M = TypeVar("M", bound=BaseModel)
R = TypeVar("R", bound=RunHead)
_DRAFT = ".llmforecast.tmp"
_ABANDONED_SECONDS = 3600
LOCKS = ".locks"
_STRIPES = 64


def cannot_write(path: Path, error: OSError) -> StoreError:
    crowded = error.errno in (errno.EMFILE, errno.ENFILE)
    remedy = (
        "Lower the concurrency or raise `ulimit -n`" if crowded else "Free some space or choose another place"
    )
    return StoreError(f"Cannot write {path}: {error.strerror or error}. {remedy}.")


def ensure_writable(folder: Path) -> None:
    """Fail before money is spent on results that could not be kept, and delete the drafts of killed processes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\n")
    except OSError as error:
        raise cannot_write(folder, error) from None
    for draft in folder.glob(f".*{_DRAFT}"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:  # else its process may be alive
                draft.unlink()


def write_atomically(path: Path, text: str | bytes, mode: int = 0o666) -> None:
    """Write a file so that after any crash it holds either its old content or all of the new."""
    draft = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}{_DRAFT}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text if isinstance(text, bytes) else text.encode("utf-8", "replace"))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def to_json(data: Any, indent: int | None = 2) -> str:
    try:  # far quicker than `json`
        return pydantic_core.to_json(data, indent=indent, inf_nan_mode="null").decode() + "\n"
    except pydantic_core.PydanticSerializationError:  # a lone surrogate in outside text
        return json.dumps(data, indent=indent, allow_nan=False) + "\n"


def read_text(path: Path) -> str:
    return decode(read_bytes(path))


def read_bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _merged(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An object whose repeated keys are merged: people add `"outcome": 1` without seeing the null one below."""
    data = dict(pairs)
    if len(data) < len(pairs):
        for name, value in pairs:
            if data[name] is None:
                data[name] = value
            elif value not in (None, data[name]):
                raise InputError(f"gives {name!r} twice with different values: keep one.")
    return data


def parse_json(text: str, origin: object) -> Any:
    """The data in JSON text. `origin` names the text in the message of an error."""
    try:
        return json.loads(text, object_pairs_hook=_merged)
    except InputError as error:
        raise InputError(f"{origin} {error}") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{origin} is not valid JSON ({where}: {error.msg}).") from None
    except (RecursionError, ValueError):
        raise InputError(f"{origin} is nested too deeply, or holds a number too long, to be read.") from None


def check_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(f"{path} has format {found}, and this llmforecast reads up to {newest}: upgrade it.")


def read_versioned(path: Path, model: type[M], newest: int) -> M:
    """A stored record of format `newest` or older."""
    data = parse_json(read_text(path), path)
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, str) and version.isdecimal():
        version = int(version[:9])
    if not isinstance(version, int):
        raise InputError(f"{path} has no format number, so llmforecast did not write it.")
    check_format(path, version, newest)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}.") from None


def read_run(path: Path, shape: type[R]) -> R:
    """The run in a file: a whole `Run`, or only its `RunHead`."""
    run = read_versioned(path, shape, RUN_FORMAT)
    run.path = path
    return run


class BusyError(ForecastError):
    """Another process, or another task of this one, is doing this work."""


@contextmanager
def _held(path: Path, timeout: float) -> Iterator[None]:
    lock = FileLock(path, thread_local=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout, poll_interval=0.005)
    except Timeout:
        raise BusyError(f"Another process is working on {path.stem}: wait for it, or stop it.") from None
    except OSError as error:
        raise cannot_write(path, error) from None
    try:
        yield
    finally:
        lock.release()


def run_lock(path: Path) -> AbstractContextManager[None]:
    """Wait for the right to make a short edit to one file. Files share locks, so hold one at a time."""
    return _held(path.parent / LOCKS / f"edit-{zlib.crc32(path.name.encode()) % _STRIPES}.lock", -1)


@contextmanager
def edit_json(path: Path) -> Iterator[dict[str, Any]]:
    """Edit a run's JSON itself, in its own format: the record types would drop what they do not know."""
    with run_lock(path):
        yield (data := parse_json(read_text(path), path))
        write_atomically(path, to_json(data))


@contextmanager
def claim(folder: Path, name: str) -> Iterator[bool]:
    """Take a piece of work for as long as it lasts, or raise `BusyError`. Yields whether it was ever taken before."""
    path = folder / LOCKS / f"{name}.lock"
    mark = path.with_suffix(".taken")  # not the lock's own file, which some systems delete on release
    with _held(path, 0):
        try:
            if not (before := mark.exists()):
                mark.touch()
        except OSError as error:
            raise cannot_write(mark, error) from None
        yield before


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _record_of(path: Path) -> Path:
    return default_home() / ".written" / digest(str(path.resolve()))


def is_ours(path: Path) -> bool:
    with suppress(InputError):
        return _hash(read_bytes(path)) in read_text(_record_of(path)).split()
    return False


def refuse_replacing(path: Path | None, overwrite: bool) -> None:
    """Raise if writing to a path would lose a file that llmforecast did not write, or that was changed since."""
    if path and not overwrite and path.is_file() and path.stat().st_size and not is_ours(path):
        raise InputError(
            f"{path} exists, and is not as llmforecast wrote it. Give another name, or `overwrite` to replace it."
        )


def write_output(path: Path, content: str | bytes, overwrite: bool) -> None:
    """Write a file, unless that would lose one of the user's. It is checked again, as work may have taken hours."""
    refuse_replacing(path, overwrite)
    data = content if isinstance(content, bytes) else content.encode("utf-8", "replace")
    # The old hash stays too, in case of a kill before the new file is in place.
    hashes = [_hash(data), *([_hash(read_bytes(path))] if is_ours(path) else [])]
    with suppress(StoreError):  # with a read-only home, the next time will ask for `overwrite`
        write_atomically(_record_of(path), " ".join(hashes))
    write_atomically(path, data)
