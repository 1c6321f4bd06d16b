"""Search over a folder of the user's own dated documents, through an index that is only a cache."""

import logging
import os
import sqlite3
import time
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date
from functools import cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError
from llmforecast.common.text import count, digest, one_line
from llmforecast.search.base import Page
from llmforecast.search.documents import KINDS, SUFFIXES, Reading, read_file
from llmforecast.search.offline import Document, Index, OfflineSearch
from llmforecast.store.runs import file_stamp
from llmforecast.version import VERSION

log = logging.getLogger(__name__)

INDEX_FOLDER = ".folder-index"
SAVE_EVERY_SECONDS = 30.0
MANY_FILES = 500
_LOCK_SECONDS = 60.0
_CHECKSUM_BYTES = 4  # they follow the database's last page
_LIBRARIES = ("trafilatura", "lxml", "pypdf", "python-docx", "openpyxl")
_TABLE = "files (id INTEGER PRIMARY KEY, name BLOB, stamp, url, published, title, text, problem, detail)"
_IGNORED = (".", "~$")  # hidden files, and the lock that Office puts beside an open one
_WARNINGS = {
    "skipped": "Skipped {files} in {folder}: {some}.",
    "undated": (
        "No date for {files} in {folder}, which a backtest leaves out: {some}.\n"
        "Put one such as 2027-06-30 in the name or the front matter."
    ),
    "ambiguous": (
        "Took the later reading of an ambiguous date for {files} in {folder}: {some}. Write it as 2027-06-30."
    ),
}


class FolderIndex(Index):
    """The index of the files of these relative names. Only those that changed since it was saved are read."""

    def __init__(self, folder: Path, names: list[str], home: Path | None) -> None:
        super().__init__()
        self.readings: dict[str, Reading] = {}
        self._folder, self._rows = folder, dict[str, tuple[int, str]]()  # each file's id and stamp
        self._path = home and home.resolve() / INDEX_FOLDER / f"{digest(str(folder))}.sqlite"
        self._not_kept = ""
        if self._path and self._path.is_relative_to(folder):
            self._path, self._not_kept = None, "the home is inside it"
        self._unsaved = self._has_removed = False
        self._load()
        self._update({name: file_stamp(f"{folder}{os.sep}{name}") for name in names})

    def _update(self, stamps: dict[str, str]) -> None:
        for name in self._rows.keys() - stamps.keys():
            self._forget(name)
        known = {name for name, (_, stamp) in self._rows.items() if stamp and stamp == stamps[name]}
        stale = [name for name in stamps if name not in known]
        if many := len(stale) > MANY_FILES:
            log.warning("Indexing %s in %s.", count(len(stale), "file"), self._folder)
        saved = time.monotonic()
        for name in stale:
            self._read(name, stamps[name])
            if time.monotonic() - saved >= SAVE_EVERY_SECONDS:
                self._save()
                saved = time.monotonic()
        self._save()
        if many and self._not_kept:
            log.warning(
                "The index of %s is not kept (%s): set LLMFORECAST_HOME to another folder.",
                self._folder,
                self._not_kept,
            )

    def _read(self, name: str, stamp: str) -> None:
        try:
            reading = read_file(self._folder, name)
        except OSError as error:  # which may pass, so the next command tries again
            reading, stamp = Reading(problem="skipped", detail=error.strerror or str(error)), ""
        if name in self._rows:
            if (self.readings[name], self._rows[name][1]) == (reading, stamp):
                return
            self._forget(name)
        url, published = (self._folder / name).as_uri(), reading.published and reading.published.isoformat()
        row = (stamp, url, published, reading.title, reading.text, reading.problem, reading.detail)
        added = self._db.execute(
            "INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", (os.fsencode(name), *row)
        )
        number = added.lastrowid or 0
        if document := self._remember(number, name, stamp, url, reading):
            self._index_words(number, document, tiebreak=url)
        self._unsaved = True

    def _remember(self, number: int, name: str, stamp: str, url: str, reading: Reading) -> Document | None:
        self.readings[name], self._rows[name] = reading, (number, stamp)
        if not reading.text:
            return None
        document = Document(Page(url, reading.title, reading.text, reading.published), reading.published)
        self._hold(number, document)
        return document

    def _forget(self, name: str) -> None:
        number, _ = self._rows.pop(name)
        if self.readings.pop(name).text:
            self._remove(number)
            self._has_removed = True
        self._db.execute("DELETE FROM files WHERE id = ?", (number,))
        self._unsaved = True

    def _load(self) -> None:
        if self._path:
            try:
                with _locked(self._path), self._path.open("rb") as file:
                    size = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
                    file.seek(max(size, 0))
                    if file.read() == _checksum(self._path, size):
                        with closing(sqlite3.connect(f"{self._path.as_uri()}?immutable=1", uri=True)) as db:
                            db.backup(self._db)
                    else:
                        self._unsaved = True
            except (OSError, sqlite3.Error) as error:
                log.debug("the index %s is not used: %r", self._path, error)
        self._db.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE}")
        for number, name, stamp, url, published, title, text, *more in self._db.execute(
            "SELECT * FROM files"
        ):
            reading = Reading(title, text, clock.parse_time(published), *more)
            self._remember(number, os.fsdecode(name), stamp, url, reading)

    def _save(self) -> None:
        if self._path and self._unsaved and self._has_removed:
            # Until it is optimized, FTS5 keeps a removed text's words.
            self._db.execute("INSERT INTO words (words) VALUES ('optimize')")
        self._db.commit()
        if not (self._path and self._unsaved):
            return
        try:
            with _locked(self._path) as draft:
                draft.touch(0o600)
                self._db.execute("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(draft),))
                with draft.open("ab") as file:
                    file.write(_checksum(draft, draft.stat().st_size))
                draft.replace(self._path)
        except (OSError, sqlite3.Error) as error:
            with suppress(OSError):  # it may hold the text of deleted files
                self._path.unlink()
            self._path, self._not_kept = None, str(getattr(error, "strerror", None) or error)
        self._unsaved = self._has_removed = False


@contextmanager
def _locked(path: Path) -> Iterator[Path]:
    """Hold an index's lock, and yield a free name for its draft. A draft that a kill left behind is removed."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not (ignore := path.with_name(".gitignore")).exists():  # a home is often a repository
        ignore.write_text("*\n")
    draft = path.with_suffix(".draft")
    with FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
        draft.unlink(missing_ok=True)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)


def _checksum(path: Path, size: int) -> bytes:
    """The checksum of a file's first bytes. It is seeded so that an index made by other code fails it."""
    checksum = readers_version()
    with path.open("rb") as file:
        while size > 0 and (chunk := file.read(min(size, 1 << 20))):
            checksum, size = zlib.crc32(chunk, checksum), size - len(chunk)
    return checksum.to_bytes(_CHECKSUM_BYTES)


@cache
def readers_version() -> int:
    versions = [VERSION, sqlite3.sqlite_version, unicodedata.unidata_version, *map(version, _LIBRARIES)]
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return zlib.crc32(b"\0".join([*map(str.encode, versions), *sources]))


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
        index = FolderIndex(self.path, names, self._home)
        if not any(name.lower().endswith(SUFFIXES) for name in names):
            raise ConfigError(f"{self.path} has no {KINDS} file: choose another folder.")
        self._warn(index.readings)
        if not index.documents:
            raise ConfigError(f"No document in {self.path} can be read: choose another folder.")
        return index

    def _warn(self, readings: dict[str, Reading]) -> None:
        for problem, message in _WARNINGS.items():
            if found := sorted((name, r.detail) for name, r in readings.items() if r.problem == problem):
                some = [one_line(f"{name} ({detail})" if detail else name) for name, detail in found[:3]]
                listed = ", ".join(some + (["…"] if len(found) > 3 else []))
                log.warning(
                    "%s", message.format(files=count(len(found), "file"), folder=self.path, some=listed)
                )

    def warn_none_usable(self, index: Index, as_of: date) -> None:
        log.warning(
            "No document in %s is dated before %s: add some, or use a later `as_of`.", self.path, as_of
        )


def _warn_of_folder(error: OSError) -> None:
    log.warning("Skipped the folder %s (%s).", one_line(str(error.filename)), error.strerror)
