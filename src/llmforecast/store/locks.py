"""Locks between processes. The system frees them when their holder dies, so none goes stale."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from llmforecast.store.files import cannot_write

LOCKS = ".locks"
_STRIPES = 64


class BusyError(Exception):
    """Another process, or another task of this one, is doing this work."""


@contextmanager
def _held(path: Path, timeout: float) -> Iterator[None]:
    lock = FileLock(path, thread_local=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout, poll_interval=0.005)
    except Timeout:
        raise BusyError(path.stem) from None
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
