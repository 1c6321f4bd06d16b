"""A folder of run records."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from llmforecast.core.env import home
from llmforecast.core.errors import InputError
from llmforecast.core.records import RUN_FORMAT, Run, RunHead
from llmforecast.core.text import slug
from llmforecast.store.files import read_versioned, to_json, write_atomically
from llmforecast.store.locks import claim, run_lock

R = TypeVar("R", bound=RunHead)
log = logging.getLogger(__name__)


def read_run(path: Path, shape: type[R]) -> R:
    """A whole `Run`, or only its `RunHead`."""
    run = read_versioned(path, shape, RUN_FORMAT)
    run.path = path
    return run


def _readable(path: Path, shape: type[R]) -> R | None:
    try:
        return read_run(path, shape)
    except InputError as error:
        log.warning("Skipped a run. %s", error)
        return None


def _id_in(name: str) -> str:
    return name.removesuffix(".json").rpartition("-")[2]


class RunStore:
    """The files are the truth: nothing is cached, so an edit by hand counts at once."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or home() / "runs"
        self._by_id: dict[str, str] | None = None

    def __str__(self) -> str:
        """For messages, where a bare `runs` would not look like a folder."""
        return f"{self.folder}{os.sep}"

    def paths(self) -> list[Path]:
        """Oldest first."""
        return [self.folder / name for name in self._names()]

    def _names(self) -> list[str]:
        try:
            names = os.listdir(self.folder)  # noqa: PTH208, since plain names are ten times quicker
        except OSError:
            return []
        return sorted(name for name in names if name.endswith(".json") and not name.startswith("."))

    def path_for(self, run: Run) -> Path:
        name = f"{run.created_at:%Y%m%dT%H%M%SZ}-{slug(run.question) or 'question'}-{run.id}.json"
        return run.path or self.folder / name

    def path_of(self, run_id: str, *, look_again: bool = False) -> Path | None:
        """The file of a run with this id, as the folder was when last looked at."""
        if self._by_id is None or (look_again and run_id not in self._by_id):
            self._by_id = {_id_in(name): name for name in self._names()}
        name = self._by_id.get(run_id)
        return self.folder / name if name and (self.folder / name).exists() else None

    def get(self, run_id: str) -> Run | None:
        """The run with this id, if there is one that can be read."""
        path = self.path_of(run_id)
        return _readable(path, Run) if path else None

    @contextmanager
    def claim(self, run_id: str) -> Iterator[Path | None]:
        """Take the sole right to work on a run, or raise `BusyError`. Yields its file if it has one."""
        with claim(self.folder, run_id) as claimed_before:
            yield self.path_of(run_id, look_again=claimed_before)

    def load(self, shape: type[R]) -> Iterator[R]:
        """Every run that can be read. One that cannot is named in a warning."""
        return (run for path in self.paths() if (run := _readable(path, shape)))

    def find(self, reference: str) -> Path:
        """The file of a run, given its path, its file name or the start of its id."""
        try:
            for path in (Path(reference), self.folder / reference):
                if path.is_file():
                    return path
        except OSError:
            pass  # too long for a file name, so perhaps an id
        matches = [path for path in self.paths() if reference and _id_in(path.name).startswith(reference)]
        if reference and not matches:  # the file may have been renamed
            matches = [run.path for run in self.load(RunHead) if run.path and run.id.startswith(reference)]
        if len(matches) > 1:
            some = ", ".join(_id_in(path.name) for path in matches[:4])
            raise InputError(f"{len(matches)} runs start with {reference!r} ({some}): give more of the id.")
        if not matches:
            raise InputError(f"No run matches {reference!r} in {self}: see `llmforecast runs list`.")
        return matches[0]


class RunWriter:
    """Saves one run again and again as it grows. An older state never replaces a newer one."""

    def __init__(self, store: RunStore, run: Run) -> None:
        self._run = run
        self._path = store.path_for(run)
        self._lock = threading.Lock()
        self._taken = self._written = 0
        self._stamp = _stamp(self._path)
        self._edits: list[dict[str, Any]] = []

    def save(self) -> None:
        self._write(*self._snapshot())

    async def save_in_background(self) -> None:
        """As `save`, without holding up other tasks while the disk works."""
        await asyncio.to_thread(self._write, *self._snapshot())

    def _snapshot(self) -> tuple[int, dict[str, Any]]:
        self._taken += 1
        return self._taken, self._run.as_json()

    def _write(self, serial: int, record: dict[str, Any]) -> None:
        with self._lock, run_lock(self._path):
            if serial > self._written:
                self._keep_outcomes(record)
                write_atomically(self._path, to_json(record))
                self._written, self._stamp, self._run.path = serial, _stamp(self._path), self._path

    def _keep_outcomes(self, record: dict[str, Any]) -> None:
        """Someone may resolve the run while it is still being made."""
        if _stamp(self._path) != self._stamp:
            with suppress(InputError):
                claims = read_run(self._path, RunHead).claims
                self._edits = [c.model_dump(mode="json", include={"outcome", "resolved_on"}) for c in claims]
        for part, edit in zip(record["targets"] or [record], self._edits, strict=False):
            part.update(edit)


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size


def load_runs(reference: str | None) -> tuple[list[Run], bool]:
    """The runs of a folder (by default the saved ones), or the one run named; and whether it was a folder."""
    if reference is not None and not os.path.isdir(reference):  # noqa: PTH112 (Path raises on a long name)
        return [read_run(RunStore().find(reference), Run)], False
    store = RunStore(None if reference is None else Path(reference))
    if runs := list(store.load(Run)):
        return runs, True
    if inner := next(store.folder.glob("[!.]*/*.json"), None):
        raise InputError(
            f"There is no run in {store.folder} itself: name a folder in it, such as {inner.parent}."
        )
    raise InputError(f"There is no run in {store}. Make one with `llmforecast forecast`.")
