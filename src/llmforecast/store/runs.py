"""A folder of runs, with their evidence and its trash. One query reads it, through an index that is only a cache."""

from __future__ import annotations

import asyncio
import itertools
import json
import logging
import math
import os
import secrets
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from llmforecast.common.errors import InputError, StoreError
from llmforecast.common.fields import Day, Moment
from llmforecast.common.grouping import grouped
from llmforecast.common.text import slug
from llmforecast.core.claims import OUTCOME_FIELDS
from llmforecast.core.run import Run, RunHead, RunInfo
from llmforecast.store.files import (
    claim,
    read_run,
    read_versioned,
    run_lock,
    to_json,
    write_atomically,
    writing,
)
from llmforecast.store.outcomes import share_outcomes
from llmforecast.version import VERSION

log = logging.getLogger(__name__)

INDEX_FILE = ".index.sqlite"
_TABLE = "runs (name TEXT PRIMARY KEY, stamp, id, question_id, created_at, category, row_id, head, checksum)"
_INSERT = "REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
# Seeds each row's checksum, so that another release's rows fail it.
_SEED = zlib.crc32(repr((VERSION, list(RunHead.model_fields), list(RunInfo.__annotations__))).encode())
_MANY_FILES = 500


class IndexEntry(NamedTuple):
    """What a query selects by, and the head as JSON, which is parsed only if it is wanted."""

    name: str
    stamp: str
    id: str
    question_id: str
    created_at: float
    category: str
    row_id: str
    head: str

    @classmethod
    def of(cls, name: str, stamp: str, run: RunHead) -> IndexEntry:
        known = run.info.n_answers, run.info.context
        head = json.dumps([run.model_dump(mode="json", exclude_defaults=True, exclude={"final"}), *known])
        return cls(
            name, stamp, run.id, run.question_id, run.created_at.timestamp(), run.category, row_id(run), head
        )

    def run(self, folder: Path) -> RunHead:
        data, *known = json.loads(self.head)
        run = RunHead.model_validate(data)
        run.path, info = folder / self.name, run.info
        info.n_answers, info.context = known
        return run

    def matches(self, reference: str) -> bool:
        is_start = self.id.startswith(reference) or self.question_id.startswith(reference)
        return is_start or self.name == reference or self.row_id == reference.casefold()

    def checksum(self) -> int:
        return zlib.crc32("\0".join(map(str, self)).encode(errors="replace"), _SEED)


def row_id(run: RunHead) -> str:
    """The id of the run's row in a watch-list, casefolded, or "" if it has none."""
    return ((run.watched and run.watched.id) or "").casefold()


def _scan(folder: Path, names: Sequence[str]) -> tuple[list[IndexEntry], dict[str, str]]:
    """An entry for each of these files, and what is wrong with the others. Only those that changed are read."""
    stamps = {name: file_stamp(f"{folder}{os.sep}{name}") for name in names}
    cached, fresh, unreadable = _load(folder / INDEX_FILE), [], {}
    valid = {entry.name: entry for entry in cached if entry.stamp and entry.stamp == stamps.get(entry.name)}
    stale = [name for name in names if name not in valid]
    if len(stale) > _MANY_FILES:
        log.warning("Indexing %s runs. Later commands will be quicker.", f"{len(stale):,}")
    try:
        for name in stale:
            try:
                fresh.append(IndexEntry.of(name, stamps[name], read_run(folder / name, RunHead)))
            except InputError as error:
                unreadable[name] = str(error)
    finally:  # an interrupted scan keeps what it has read
        if (gone := [entry.name for entry in cached if entry.name not in stamps]) or fresh:
            _store(folder / INDEX_FILE, fresh, gone)
    return [*valid.values(), *fresh], unreadable


def file_stamp(path: str | Path, *, even_if_new: bool = False) -> str:
    """What changes with every edit. By default it is empty for a file so new that two edits could get one time."""
    try:
        stat = os.stat(path)  # noqa: PTH116, since a Path for each of many files is slow
    except OSError:
        return ""
    tick = 0.02 if stat.st_mtime_ns % 10**9 else 2.0  # some file systems count in seconds
    if abs(time.time() - stat.st_mtime) < tick and not even_if_new:
        return ""
    return f"{stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_size} {stat.st_ino}"


def _load(path: Path) -> list[IndexEntry]:
    uri, rows = f"{path.absolute().as_uri()}?mode=rw", []
    with _as_cache(path), closing(sqlite3.connect(uri, uri=True, timeout=1)) as db:
        rows = [(IndexEntry(*row[:-1]), row[-1]) for row in db.execute("SELECT * FROM runs")]
    return [entry for entry, checksum in rows if entry.checksum() == checksum]


def _store(path: Path, fresh: Sequence[IndexEntry], gone: Sequence[str]) -> None:
    with _as_cache(path), closing(sqlite3.connect(path, timeout=1)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        db.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE}")
        db.executemany("DELETE FROM runs WHERE name = ?", zip(gone))
        for entry in fresh:
            with suppress(UnicodeEncodeError):  # a name that is not text
                db.execute(_INSERT, (*entry, entry.checksum()))


@contextmanager
def _as_cache(path: Path) -> Iterator[None]:
    """Surround a use of the index. A failure is passed over, and a damaged index is deleted."""
    try:
        yield
    except (sqlite3.Error, TypeError, ValueError) as error:
        log.debug("the index %s is not used: %r", path, error)
        if getattr(error, "sqlite_errorcode", None) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN):
            with suppress(OSError):
                path.unlink()


@dataclass(frozen=True)
class RunSet:
    """Runs, oldest first, each with its question's outcomes. `unreadable` says what is wrong, by file name."""

    runs: list[RunHead]
    unreadable: dict[str, str]


def _id_in(name: str) -> str:
    return name.removesuffix(".json").rpartition("-")[2]


def conflicts(runs: Iterable[RunHead]) -> list[str]:
    return list(dict.fromkeys(run.info.conflict for run in runs if run.info.conflict))


def has_journal(run: RunHead) -> bool:
    """Whether a saved run has paid steps that its file lacks."""
    return run.path is not None and RunStore(run.path.parent).journal_of(run.id).exists()


def load_run(head: RunHead) -> Run:
    """The whole of a run that a query found, with the outcomes that the query gave it."""
    if isinstance(head, Run):
        return head
    assert head.path is not None
    run = read_run(head.path, Run)
    run.info.question_files, run.info.conflict = head.info.question_files, head.info.conflict
    for claim_, shared in zip(run.claims, head.claims, strict=False):
        if claim_.outcome is None:
            claim_.take_outcome(shared)
    return run


def load_readable(heads: Iterable[RunHead]) -> list[Run]:
    """The whole of each run that can be read."""
    runs = []
    for head in heads:
        try:
            runs.append(load_run(head))
        except InputError as error:
            log.warning("Skipped a run. %s", error)
    return runs


class RunStore:
    """The runs in one folder. The files are the truth, so an edit by hand counts at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._by_id: dict[str, str] | None = None

    def __str__(self) -> str:
        """For messages, where a bare `runs` would not look like a folder."""
        return f"{self.folder}{os.sep}"

    def query(
        self,
        reference: str = "",
        *,
        category: str | None = None,
        newest: int | None = None,
        quiet: bool = False,
    ) -> RunSet:
        """The runs that can be read, a copied file counting once. The others are named in warnings unless `quiet`.

        `reference` is a file's name, the id of a row, or the start of the id of a run or of its question.
        """
        entries, unreadable = _scan(self.folder, self.names())
        entries.sort(key=lambda entry: (entry.created_at, entry.name))
        for problem in () if quiet else unreadable.values():
            log.warning("Skipped a run. %s", problem)
        matching = (e for e in entries if e.matches(reference) and category in (None, e.category))
        copies = grouped(matching, lambda entry: (entry.id, entry.question_id, entry.created_at))
        chosen = list(copies.values())[-(newest or 0) :]
        questions = {same[0].question_id for same in chosen}
        heads = {entry.name: entry.run(self.folder) for entry in entries if entry.question_id in questions}
        for runs in grouped(heads.values(), lambda run: run.question_id).values():
            share_outcomes(runs)

        def originality(entry: IndexEntry) -> tuple[int, bool, int]:
            return heads[entry.name].info.n_answers, _id_in(entry.name) == entry.id, -len(entry.name)

        found = (heads[max(same, key=originality).name] for same in chosen)
        return RunSet(sorted(found, key=lambda run: (run.created_at, run.update_number)), unreadable)

    def find(self, reference: str) -> RunHead:
        """A run by its path, its file name or the start of its id. A question's id gives its latest answer."""
        for path in (Path(reference), self.folder / reference):
            if os.path.isfile(path):  # noqa: PTH113 (Path raises on a long name)
                found = RunStore(path.parent).query(reference=path.name, quiet=True).runs
                return found[0] if found else read_run(path, RunHead)
        return self.find_by_id(reference)

    def find_by_id(self, reference: str) -> RunHead:
        result = self.query(reference=reference, quiet=True) if reference else RunSet([], {})
        if rows := [run for run in result.runs if row_id(run) == reference.casefold() != run.question_id]:
            return self._latest_of_row(rows, reference)
        own = [run for run in result.runs if run.id.startswith(reference)]
        damaged = {name: why for name, why in result.unreadable.items() if _id_in(name).startswith(reference)}
        ids = [run.id for run in own] + [i for i in map(_id_in, damaged) if all(i != run.id for run in own)]
        noun = "runs" if ids else "questions"
        ids = ids or list(dict.fromkeys(run.question_id for run in result.runs))
        if len(ids) > 1:
            raise InputError(
                f"{len(ids)} {noun} start with {reference!r} ({', '.join(ids[:4])}): give more of the id."
            )
        if damaged and not own:
            raise InputError(next(iter(damaged.values())))
        if not ids:
            raise InputError(f"No run matches {reference!r} in {self}: see `llmforecast runs list`.")
        return max(reversed(own or result.runs), key=lambda run: run.info.n_answers > 0)

    def _latest_of_row(self, runs: Sequence[RunHead], row_id: str) -> RunHead:
        """The latest answer of the question that a row asks now, unless another list uses its id for an open one."""
        latest = {run.watched.file: run for run in runs if run.watched}
        still_open = {run.question_id: file for file, run in latest.items() if run.claims[-1].outcome is None}
        if len(still_open) > 1:
            choices = ", ".join(f"{question_id} in {file}" for question_id, file in still_open.items())
            raise InputError(f"Several lists have a row {row_id!r}: give its question's id ({choices}).")
        return self.find_by_id(next(iter(still_open), runs[-1].question_id))

    def names(self) -> list[str]:
        try:
            names = os.listdir(self.folder)  # noqa: PTH208, since plain names are ten times quicker
        except OSError:
            return []
        return sorted(name for name in names if name.endswith(".json") and not name.startswith("."))

    def path_for(self, run: Run) -> Path:
        name = f"{run.created_at:%Y%m%dT%H%M%SZ}-{slug(run.question) or 'question'}-{run.id}.json"
        return run.path or self.folder / name

    def path_of(self, run_id: str, *, look_again: bool = False) -> Path | None:
        """The file that is named after this id, as the folder was when last looked at."""
        if self._by_id is None or (look_again and run_id not in self._by_id):
            self._by_id = {_id_in(name): name for name in self.names()}
        name = self._by_id.get(run_id)
        return self.folder / name if name and (self.folder / name).exists() else None

    def journal_of(self, run_id: str) -> Path:
        return self.folder / "journal" / f"{slug(run_id)}.jsonl"

    @contextmanager
    def claim(self, run_id: str) -> Iterator[Path | None]:
        """Take the sole right to work on a run, or raise `BusyError`. Yields its file if it has one."""
        with claim(self.folder, slug(run_id)) as claimed_before:
            yield self.path_of(run_id, look_again=claimed_before)


class RunWriter:
    """Saves one run again and again as it grows. An older state never replaces a newer one."""

    def __init__(self, store: RunStore, run: Run) -> None:
        self._run = run
        self._path = store.path_for(run)
        self._lock = threading.Lock()
        self._serials = itertools.count(1)
        self._written = 0.0
        self._stamp = ""
        self._edits: list[dict[str, Any]] = []

    def save(self) -> None:
        self._write(next(self._serials), self._run.as_json())

    async def save_in_background(self) -> None:
        """As `save`, without holding up other tasks while the disk works."""
        await asyncio.to_thread(self._write, next(self._serials), self._run.as_json())

    def discard(self) -> None:
        """Delete the file of a run that holds nothing, and write it no more."""
        with self._lock, suppress(OSError):
            self._written, self._run.path = math.inf, None
            self._path.unlink()

    def _write(self, serial: int, record: dict[str, Any]) -> None:
        with self._lock, run_lock(self._path):
            if serial > self._written:
                self._keep_outcomes(record)
                write_atomically(self._path, to_json(record))
                self._written, self._run.path = serial, self._path
                self._stamp = file_stamp(self._path, even_if_new=True)

    def _keep_outcomes(self, record: dict[str, Any]) -> None:
        """Carry over the file's outcomes, since someone may resolve the run while it is being made."""
        if file_stamp(self._path, even_if_new=True) != self._stamp:
            with suppress(InputError):
                claims = read_run(self._path, RunHead).claims
                self._edits = [c.model_dump(mode="json", include=set(OUTCOME_FIELDS)) for c in claims]
        for part, edit in zip(record["targets"] or [record], self._edits, strict=False):
            part.update(edit)


def delete_runs(store: RunStore, reference: str) -> list[Path]:
    """Move a run to the trash, or all the runs of a question given its id or its row's, and return their new paths.

    Raises `BusyError`, and moves nothing, while one of them is being made.
    """
    named = store.find(reference)
    assert named.path is not None
    is_row = named.watched is not None and row_id(named) == reference.casefold()
    store, is_question = RunStore(named.path.parent), is_row or named.question_id.startswith(reference)
    runs = store.query(named.question_id, quiet=True).runs
    copies = dict.fromkeys(path for run in runs for path in run.info.question_files)
    ids = {path: read_run(path, RunHead).id for path in copies}
    ids = {path: each for path, each in ids.items() if is_question or each == named.id}
    with ExitStack() as claims:
        for run_id in set(ids.values()):
            claims.enter_context(store.claim(run_id))
        moved = [_to_trash(path, store.folder) for path in ids]
        for run_id in ids.values():
            for path in filter(Path.exists, (store.journal_of(run_id), evidence_path(store.folder, run_id))):
                _to_trash(path, store.folder)
    return moved


def _to_trash(path: Path, folder: Path) -> Path:
    new = folder / "trash" / path.relative_to(folder)
    if new.exists():  # a run that is made again has the same name
        new = new.with_name(f"{secrets.token_hex(2)}-{new.name}")
    with writing(new):
        return path.rename(new)


EVIDENCE_FORMAT = 1
FOLDER = "evidence"


class EvidenceItem(BaseModel):
    """A search result, or with `text` a page. `retrieved_at` is the real time, also in a backtest."""

    url: str
    title: str = ""
    snippet: str = ""
    text: str | None = None
    published: Moment | None = None
    captured: Moment | None = None
    retrieved_at: Moment


class Evidence(BaseModel):
    format: int = EVIDENCE_FORMAT
    run_id: str
    question: str
    as_of: Day | None = None
    items: list[EvidenceItem] = []


def evidence_path(runs: Path, run_id: str) -> Path:
    """A run's evidence file. It is apart from the run's own, which stays quick to read."""
    return runs / FOLDER / f"{run_id}.json"


def read_evidence(path: Path) -> Evidence:
    return read_versioned(path, Evidence, EVIDENCE_FORMAT)


def add_evidence(runs: Path, more: Evidence) -> None:
    """Join evidence to what an earlier attempt at the run stored. An item is kept once."""
    path = evidence_path(runs, more.run_id)
    try:
        earlier = read_evidence(path).items if path.exists() else []
    except InputError as error:
        raise StoreError(f"{error} Mend or delete it.") from None
    items = {(item.url, item.snippet, item.text): item for item in reversed(earlier + more.items)}
    joined = more.model_copy(update={"items": list(items.values())[::-1]})
    write_atomically(path, to_json(joined.model_dump(mode="json")))
