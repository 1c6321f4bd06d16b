"""Search over a folder of the user's own dated documents, through an index that is only a cache."""

import logging
import os
import sqlite3
import zlib
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError
from llmforecast.common.text import count, digest, one_line
from llmforecast.search.base import Page
from llmforecast.search.documents import KINDS, Reading, read_file
from llmforecast.search.offline import Document, Index, OfflineSearch
from llmforecast.store.runs import file_stamp
from llmforecast.tables.reader import listed
from llmforecast.version import VERSION

log = logging.getLogger(__name__)

INDEX_FOLDER = ".folder-index"
MANY_FILES = 500
_LOCK_SECONDS = 60.0
_READ_BY = ("readers", "search", "tables")
_SETTINGS = "PRAGMA secure_delete = ON; PRAGMA synchronous = OFF"  # a deleted file's text leaves the disk
_NEW_TABLE = (
    "DROP TABLE IF EXISTS files; "
    "CREATE TABLE files (name BLOB PRIMARY KEY, stamp, title, text, published, problem, detail)"
)
_IGNORED = (".", "~$")  # hidden files, and the lock that Office puts beside an open one
_WARNINGS = {
    "skipped": "Skipped %s in %s: %s.",
    "undated": (
        "No date for %s in %s, which a backtest leaves out: %s.\n"
        "Put one such as 2027-06-30 in the name or the front matter."
    ),
    "ambiguous": "Took the later reading of an ambiguous date for %s in %s: %s. Write it as 2027-06-30.",
}


def _read_folder(folder: Path, names: list[str], home: Path | None) -> dict[str, Reading]:
    """What the files of these relative names say. Those that the home's index holds unchanged are not read."""
    path = home and home.resolve() / INDEX_FOLDER / f"{digest(str(folder))}.sqlite"
    cause = "the home is inside it"
    if path and not path.is_relative_to(folder):
        for _ in range(2):  # a damaged index is made anew
            try:
                with closing(_open_index(path)) as db:
                    return _read_with_index(folder, names, db)
            except (OSError, sqlite3.Error) as error:
                cause = str(getattr(error, "strerror", None) or error)
                with suppress(OSError):  # it may hold the text of deleted files
                    path.unlink()
    if path and len(names) > MANY_FILES:
        log.warning(
            "The index of %s is not kept (%s): set LLMFORECAST_HOME to another folder.", folder, cause
        )
    return {name: read_file(folder, name) for name in names}


def _open_index(path: Path) -> sqlite3.Connection:
    """Open an index that only its owner can read. Each statement is a transaction, so a kill loses nothing."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.with_name(".gitignore").write_text("*\n")  # a home is often a repository
    path.touch(0o600)
    return sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)


def _read_with_index(folder: Path, names: list[str], db: sqlite3.Connection) -> dict[str, Reading]:
    db.executescript(_SETTINGS)
    if db.execute("PRAGMA user_version").fetchone() != (readers_version(),):
        db.executescript(f"BEGIN IMMEDIATE; {_NEW_TABLE}; PRAGMA user_version = {readers_version()}; COMMIT")
    stamps = {name: file_stamp(f"{folder}{os.sep}{name}") for name in names}
    readings = {}
    for key, stamp, title, text, published, *problem in db.execute("SELECT * FROM files").fetchall():
        if stamp == stamps.get(name := os.fsdecode(key)):
            readings[name] = Reading(title, text, clock.parse_time(published), *problem)
        else:
            db.execute("DELETE FROM files WHERE name = ?", (key,))
    stale = [name for name in names if name not in readings]
    if len(stale) > MANY_FILES:
        log.warning("Indexing %s in %s.", count(len(stale), "file"), folder)
    for name in stale:
        reading = readings[name] = read_file(folder, name)
        if stamps[name] and reading.is_lasting:
            published = reading.published and reading.published.isoformat()
            row = (stamps[name], reading.title, reading.text, published, reading.problem, reading.detail)
            db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", (os.fsencode(name), *row))
    return readings


@cache
def readers_version() -> int:
    """A number for SQLite's `user_version` that changes with each release, and with the readers' source."""
    paths = (path for name in _READ_BY for path in sorted(Path(__file__).parents[1].glob(f"{name}/*.py")))
    return zlib.crc32(b"\0".join([VERSION.encode(), *map(Path.read_bytes, paths)])) >> 1


class FolderSearch(OfflineSearch):
    """Searches a folder. Its index is kept in `home`, and without one only in memory."""

    private = True

    def __init__(self, folder: str | Path, home: Path | None = None) -> None:
        super().__init__("folder", folder)
        if not self.path.is_dir():
            raise ConfigError(f"{folder} is not a folder: give folder: the one that holds the documents.")
        self._home = home

    def files(self) -> list[Path]:
        """The files under the folder. Hidden files and links to folders are left out."""
        found: list[Path] = []
        for parent, folders, names in os.walk(self.path, onerror=_warn_of_folder):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            found += [Path(parent, name) for name in sorted(names) if not name.startswith(_IGNORED)]
        return found

    def build(self, files: list[Path]) -> Index:
        start = len(str(self.path / "x")) - 1  # `relative_to` is slow for many files
        names = [str(path)[start:] for path in files]
        readings = _read_folder(self.path, names, self._home)
        self._warn(readings)
        found = ((path.as_uri(), readings[name]) for path, name in zip(files, names, strict=True))
        pages = [Page(url, each.title, each.text, each.published) for url, each in found if each.text]
        if not pages:
            raise ConfigError(f"{self.path} has no {KINDS} file that can be read: choose another folder.")
        return Index(Document(page, page.published) for page in pages)

    def _warn(self, readings: dict[str, Reading]) -> None:
        for problem, message in _WARNINGS.items():
            if found := sorted((name, r.detail) for name, r in readings.items() if r.problem == problem):
                some = listed([one_line(f"{name} ({why})" if why else name) for name, why in found], 3)
                log.warning(message, count(len(found), "file"), self.path, some)


def _warn_of_folder(error: OSError) -> None:
    log.warning("Skipped the folder %s (%s).", one_line(str(error.filename)), error.strerror)
