"""Atomic writes, versioned JSON files, and locks between processes, which the system frees when a holder dies.

The home keeps a hash of each file written to a path that the user named. Only one that still matches is replaced.
"""

import errno
import hashlib
import json
import os
import secrets
import tempfile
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
LOCKS = ".locks"
_STRIPES = 64


def cannot_write(path: Path, error: OSError) -> StoreError:
    crowded = error.errno in (errno.EMFILE, errno.ENFILE)
    remedy = (
        "Lower the concurrency or raise `ulimit -n`" if crowded else "Free some space or choose another place"
    )
    return StoreError(f"Cannot write {path}: {error.strerror or error}. {remedy}.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Surround the making of a file. Its folder is made first, and any failure is raised as a `StoreError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise cannot_write(path, error) from None


def ensure_writable(folder: Path) -> None:
    """Fail before money is spent on results that could not be kept."""
    with writing(folder):
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\n")


def write_atomically(path: Path, text: str | bytes, mode: int = 0o666) -> None:
    """Write a file so that after any crash it holds either its old content or all of the new."""
    draft = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.llmforecast.tmp")
    try:
        with writing(path):
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(text if isinstance(text, bytes) else text.encode("utf-8", "replace"))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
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
                raise ValueError(f"it gives {name!r} twice with different values, so keep one")
    return data


@contextmanager
def parsing_json(origin: object) -> Iterator[None]:
    """Surround the parsing of JSON, so that a failure is raised as an `InputError` that names `origin`."""
    try:
        yield
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply to be read.") from None
    except ValueError as error:
        raise InputError(f"{origin} is not valid JSON: {error}.") from None


def parse_json(text: str, origin: object) -> Any:
    with parsing_json(origin):
        return json.loads(text, object_pairs_hook=_merged)


def check_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(f"{path} has format {found}, and this llmforecast reads up to {newest}: upgrade it.")


def read_versioned(path: Path, model: type[M], newest: int) -> M:
    """A stored record of format `newest` or older."""
    data = parse_json(read_text(path), path)
    version = data.get("format") if isinstance(data, dict) else None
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


def _held(path: Path, timeout: float) -> AbstractContextManager[object]:
    """Take a lock, which is released when the result's block ends."""
    with writing(path):
        try:
            return FileLock(path, thread_local=False).acquire(timeout, poll_interval=0.005)
        except Timeout:
            raise BusyError(f"Another process is working on {path.stem}: wait for it, or stop it.") from None


def run_lock(path: Path) -> AbstractContextManager[object]:
    """Wait for the right to make a short edit to one file. Files share locks, so hold one at a time."""
    return _held(path.parent / LOCKS / f"edit-{zlib.crc32(path.name.encode()) % _STRIPES}.lock", -1)


@contextmanager
def edit_json(path: Path) -> Iterator[dict[str, Any]]:
    """Edit a run's JSON itself, in its own format: the record types would drop what they do not know."""
    with run_lock(path):
        text = read_text(path)
        yield (data := parse_json(text, path))
        if data != parse_json(text, path):
            # Unlike `to_json`, this keeps the infinities and lone surrogates that the file may hold.
            edited = json.dumps(data, indent=2, ensure_ascii=False) + "\n"
            write_atomically(path, edited.encode("utf-8", "backslashreplace"))


@contextmanager
def claim(folder: Path, name: str) -> Iterator[bool]:
    """Take a piece of work for as long as it lasts, or raise `BusyError`. Yields whether it was ever taken before."""
    path = folder / LOCKS / f"{name}.lock"
    mark = path.with_suffix(".taken")  # not the lock's own file, which some systems delete on release
    with _held(path, 0):
        if not (before := mark.exists()):
            with writing(mark):
                mark.touch()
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
