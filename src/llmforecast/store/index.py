"""A cache of the heads of a folder's runs, in SQLite. It notices edits, and may be deleted or damaged."""

from __future__ import annotations

import json
import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from llmforecast.common.errors import InputError
from llmforecast.core.run import RunHead, RunInfo
from llmforecast.version import VERSION

log = logging.getLogger(__name__)

INDEX_FILE = ".index.sqlite"
_TABLE = "runs (name TEXT PRIMARY KEY, stamp, id, question_id, created_at, category, head, checksum)"
_INSERT = "REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
# Seeds each row's checksum, so that another release's rows fail it.
_SEED = zlib.crc32(repr((VERSION, list(RunHead.model_fields), list(RunInfo.__annotations__))).encode())
_FILES_PER_COMMIT = 500


class IndexEntry(NamedTuple):
    """What a query selects by, and the head as JSON, which is parsed only if it is wanted."""

    name: str
    stamp: str
    id: str
    question_id: str
    created_at: float
    category: str
    head: str

    @classmethod
    def of(cls, name: str, stamp: str, run: RunHead) -> IndexEntry:
        known = run.info.n_answers, run.info.context
        head = json.dumps([run.model_dump(mode="json", exclude_defaults=True, exclude={"final"}), *known])
        return cls(name, stamp, run.id, run.question_id, run.created_at.timestamp(), run.category, head)

    def run(self, folder: Path) -> RunHead:
        data, *known = json.loads(self.head)
        run = RunHead.model_validate(data)
        run.path, info = folder / self.name, run.info
        info.n_answers, info.context = known
        return run

    def checksum(self) -> int:
        return zlib.crc32("\0".join(map(str, self)).encode(errors="replace"), _SEED)


def scan(
    folder: Path, names: Sequence[str], read: Callable[[Path], RunHead]
) -> tuple[list[IndexEntry], dict[str, str]]:
    """An entry for each of these files, and what is wrong with the others. Only those that changed are read."""
    cached, entries, unreadable = _load(folder / INDEX_FILE), [], {}
    stale = []
    for name in names:
        entry, stamp = cached.pop(name, None), file_stamp(f"{folder}{os.sep}{name}")
        if entry and stamp and entry.stamp == stamp:
            entries.append(entry)
        else:
            stale.append((name, stamp))
    if len(stale) > _FILES_PER_COMMIT:
        log.warning("Indexing %s runs. Later commands will be quicker.", f"{len(stale):,}")
    for start in range(0, len(stale) or bool(cached), _FILES_PER_COMMIT):
        fresh = []
        for name, stamp in stale[start : start + _FILES_PER_COMMIT]:
            try:
                fresh.append(IndexEntry.of(name, stamp, read(folder / name)))
            except InputError as error:
                unreadable[name] = str(error)
        if fresh or cached:
            _store(folder / INDEX_FILE, fresh, gone=list(cached))
        entries, cached = entries + fresh, {}
    return entries, unreadable


def file_stamp(path: str) -> str:
    """What changes with every edit. Empty for a file so new that a second edit could get the same time."""
    try:
        stat = os.stat(path)  # noqa: PTH116, since a Path for each of many files is slow
    except OSError:
        return ""
    tick = 0.02 if stat.st_mtime_ns % 10**9 else 2.0  # some file systems count in seconds
    if abs(time.time() - stat.st_mtime) < tick:
        return ""
    return f"{stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_size} {stat.st_ino}"


def _load(path: Path) -> dict[str, IndexEntry]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=1)) as db:
            rows = [(IndexEntry(*row[:-1]), row[-1]) for row in db.execute("SELECT * FROM runs")]
    except (sqlite3.Error, TypeError, ValueError) as error:
        _discard_if_damaged(path, error)
        return {}
    return {entry.name: entry for entry, checksum in rows if entry.checksum() == checksum}


def _store(path: Path, fresh: Sequence[IndexEntry], gone: Sequence[str]) -> None:
    try:
        with closing(sqlite3.connect(path, timeout=1)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE}")
            db.executemany("DELETE FROM runs WHERE name = ?", zip(gone))
            for entry in fresh:
                with suppress(UnicodeEncodeError):  # a name that is not text
                    db.execute(_INSERT, (*entry, entry.checksum()))
    except sqlite3.Error as error:
        _discard_if_damaged(path, error)


def _discard_if_damaged(path: Path, error: Exception) -> None:
    log.debug("the index %s is not used: %r", path, error)
    if getattr(error, "sqlite_errorcode", None) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN):
        with suppress(OSError):
            path.unlink()
