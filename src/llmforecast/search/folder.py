"""Search over a folder of the user's own dated documents."""

import logging
import os
import re
from collections import defaultdict
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

from llmforecast.core.errors import ConfigError, ServiceError
from llmforecast.core.text import count, decode, one_line
from llmforecast.search.base import Page
from llmforecast.search.dating import Period, front_matter, latest, period, periods_in_path
from llmforecast.search.extract import Content, extract
from llmforecast.search.markup import MAX_TITLE_CHARS
from llmforecast.search.offline import Document, Index, OfflineSearch

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 50_000_000
_PDF = "application/pdf"
_TYPES = {
    **dict.fromkeys((".txt", ".text", ".md", ".markdown", ".rst"), "text/plain"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "text/html"),
    ".pdf": _PDF,
}
_HEADING = re.compile(r"\s*#{1,6} +(.+)")
_SKIPPED = "Skipped {files} in {folder}: {some}."
_UNDATED = (
    "No date for {files} in {folder}, which a backtest leaves out: {some}.\n"
    "Put one such as 2027-06-30 in the name or the front matter."
)
_AMBIGUOUS = (
    "Took the later reading of an ambiguous date for {files} in {folder}: {some}. Write it as 2027-06-30."
)


class FolderSearch(OfflineSearch):
    def __init__(self, folder: str | Path) -> None:
        super().__init__("folder", folder)
        if not self.path.is_dir():
            raise ConfigError(f"{folder} is not a folder: give folder: the one that holds the documents.")

    def files(self) -> list[Path]:
        """The files under the folder. Hidden files and links to folders are left out."""
        found: list[Path] = []
        for parent, folders, names in os.walk(self.path, onerror=_warn_of_folder):
            folders[:] = [name for name in folders if not name.startswith(".")]
            found += [Path(parent, name) for name in names if not name.startswith(".")]
        if not any(path.suffix.lower() in _TYPES for path in found):
            raise ConfigError(f"{self.path} has no .txt, .md, .html or .pdf file: choose another folder.")
        return sorted(found)

    def documents(self, files: list[Path]) -> list[Document]:
        documents = []
        notes: defaultdict[str, list[str]] = defaultdict(list)
        for path in files:
            relative = path.relative_to(self.path)
            try:
                content = _content(path)
            except (OSError, ServiceError) as error:
                notes[_SKIPPED].append(f"{relative} ({_cause(error)})")
                continue
            published = _published(content, relative, notes)
            title = one_line(content.title or path.stem, MAX_TITLE_CHARS)
            documents.append(Document(Page(path.as_uri(), title, content.text, published), published))
        for message, names in notes.items():
            some = ", ".join(one_line(name) for name in names[:3]) + (", …" if len(names) > 3 else "")
            log.warning("%s", message.format(files=count(len(names), "file"), folder=self.path, some=some))
        if not documents:
            raise ConfigError(f"No document in {self.path} can be read: choose another folder.")
        return documents

    def warn_none_usable(self, index: Index, as_of: date) -> None:
        log.warning(
            "No document in %s is dated before %s: add some, or use a later `as_of`.", self.path, as_of
        )


def _content(path: Path) -> Content:
    kind = _TYPES.get(path.suffix.lower())
    if kind is None:
        raise ServiceError("not text, Markdown, HTML or PDF")
    if not path.is_file():  # reading a pipe would never end
        raise ServiceError("not a regular file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ServiceError(f"larger than {MAX_FILE_BYTES / 1e6:g} MB")
    body = path.read_bytes()
    if kind == _PDF:
        return extract(body, kind)
    text = re.sub(r"\r\n?", "\n", decode(body))
    front = front_matter(text)
    if front.length or kind == "text/plain":
        rest = text[front.length :]
        body, kind = (rest if rest.strip() else front.title).encode(), f"{kind}; charset=utf-8"
    content = extract(body, kind)
    heading = _HEADING.match(content.text)
    title = front.title or content.title or (heading[1] if heading else "")
    return replace(content, title=title, stated=content.stated + front.dates)


def _published(content: Content, relative: Path, notes: defaultdict[str, list[str]]) -> datetime | None:
    """A document's latest date. A stated one that cannot be read might be the latest, so it leaves it undated."""
    try:
        stated = list(map(period, content.stated))
    except ValueError as error:
        notes[_UNDATED].append(f"{relative} ({error})")
        return None
    own = [Period(moment, moment) for moment in (content.published, content.modified) if moment]
    last = latest([*stated, *own, *periods_in_path(relative)])
    if last is None or last.ambiguous:
        notes[_AMBIGUOUS if last else _UNDATED].append(str(relative))
    return last.end if last else None


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).replace("The page", "it").rstrip(".")


def _warn_of_folder(error: OSError) -> None:
    log.warning("Skipped the folder %s (%s).", one_line(str(error.filename)), error.strerror)
