"""Search over a folder of the user's own dated documents."""

import logging
import os
from datetime import date
from pathlib import Path

from llmforecast.common.errors import ConfigError
from llmforecast.common.text import count, one_line
from llmforecast.search.documents import KINDS, SUFFIXES, Reading
from llmforecast.search.folder_index import FolderIndex
from llmforecast.search.offline import Index, OfflineSearch

log = logging.getLogger(__name__)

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
                listed = ", ".join(some + ["…"] * (len(found) > 3))
                log.warning(
                    "%s", message.format(files=count(len(found), "file"), folder=self.path, some=listed)
                )

    def warn_none_usable(self, index: Index, as_of: date) -> None:
        log.warning(
            "No document in %s is dated before %s: add some, or use a later `as_of`.", self.path, as_of
        )


def _warn_of_folder(error: OSError) -> None:
    log.warning("Skipped the folder %s (%s).", one_line(str(error.filename)), error.strerror)
