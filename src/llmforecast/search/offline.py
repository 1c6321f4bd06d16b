"""Searching local files: a full-text index in memory (SQLite's FTS5), and the engine for stored evidence."""

import logging
import re
import sqlite3
import threading
import unicodedata
import weakref
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Self

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, InputError
from llmforecast.common.grouping import grouped
from llmforecast.common.tasks import in_daemon_thread
from llmforecast.common.text import one_line, printable
from llmforecast.core.run import RunHead
from llmforecast.readers.content import MAX_TITLE_CHARS
from llmforecast.search.base import Page, SearchEngine, SearchQuery, SearchResult
from llmforecast.search.domains import in_domains
from llmforecast.search.markup import MAX_SNIPPET_CHARS, truncate_query
from llmforecast.search.passages import UNSPACED, relevant_passages
from llmforecast.store.files import read_run
from llmforecast.store.runs import FOLDER, Evidence, evidence_path, read_evidence

log = logging.getLogger(__name__)

_TITLE_WEIGHT = 4.0
_RUN = re.compile(f"[{UNSPACED}]+")
_COMMON = (
    "a about after an and any are as at be been before between by did do does for from had has have how if in "
    "into is it its more not of on or s than that the their there this to was were what when which who will with"
)
_STOP_WORDS = frozenset(_COMMON.split())
_NEW_TABLE = (
    "CREATE VIRTUAL TABLE words USING fts5"
    "(title, text, content='', tokenize='porter unicode61 remove_diacritics 2')"
)
_SEARCH = f"SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, {_TITLE_WEIGHT}, 1.0), rowid"
_EVIDENCE_GLOBS = (FOLDER, f"runs/**/{FOLDER}", f"eval_runs/**/{FOLDER}")
_NO_EVIDENCE = "There is no stored evidence for {}: forecast with `keep_evidence` first."
_INSTANT = timedelta(milliseconds=1)
_UNDATED = clock.start_of(date.min)


@dataclass(frozen=True)
class Document:
    """An indexed page, usable as of any day that begins after `known`. One that is not `whole` is only a snippet."""

    page: Page
    known: datetime | None
    whole: bool = True

    def usable(self, as_of: date | None) -> bool:
        return as_of is None or (self.known is not None and self.known < clock.start_of(as_of))


class Index:
    """A full-text index of documents. Of equal matches, and of an address's versions, the newest comes first."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self.documents = sorted(documents, key=lambda each: each.known or _UNDATED, reverse=True)
        self._versions = grouped(self.documents, lambda each: each.page.url)
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close).atexit = False  # a daemon thread may still be searching
        self._db.execute(_NEW_TABLE)
        for number, document in enumerate(self.documents):
            row = number, _segmented(document.page.title), _segmented(document.page.text)
            self._db.execute("INSERT INTO words (rowid, title, text) VALUES (?, ?, ?)", row)
        self._db.commit()

    def search(self, query: SearchQuery) -> list[SearchResult]:
        """The documents that hold any of the query's words, best first and one for each address."""
        words = keywords(_segmented(truncate_query(query.text)))
        found: dict[str, Page] = {}
        for document in self.matching(words, query.before):
            if len(found) >= query.max_results:
                break
            if not in_domains(document.page.url, query.exclude_domains):
                found.setdefault(document.page.url, document.page)
        return [_result(page, " ".join(words)) for page in found.values()]

    def matching(self, words: list[str], as_of: date | None = None) -> list[Document]:
        """The documents that hold any of the words, best first."""
        # In quotes, a word is never an operator or the name of a column.
        match = " OR ".join('"' + _segmented(word).replace('"', " ") + '"' for word in words)
        with self._lock:
            rows = self._db.execute(_SEARCH, [match]).fetchall() if words else []
        return [self.documents[number] for (number,) in rows if self.documents[number].usable(as_of)]

    def page(self, url: str, as_of: date | None) -> Page | None:
        versions = self._versions.get(url, [])
        return next((version.page for version in versions if version.whole and version.usable(as_of)), None)


def keywords(text: str) -> list[str]:
    """The distinct words in lower case, without punctuation, and without the commonest if others remain."""
    letters = "".join(c if unicodedata.category(c)[0] in "LNM" else " " for c in text.lower())
    words = list(dict.fromkeys(letters.split()))
    return [word for word in words if word not in _STOP_WORDS] or words


def _segmented(text: str) -> str:
    """The text with ligatures undone, and scripts that do not space their words cut into pairs of characters."""

    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(run[0][i : i + 2] for i in range(max(len(run[0]) - 1, 1)))} "

    return _RUN.sub(pairs, unicodedata.normalize("NFKC", text.encode("utf-8", "replace").decode()))


def _result(page: Page, words: str) -> SearchResult:
    snippet = one_line(relevant_passages(page.text, words, MAX_SNIPPET_CHARS), MAX_SNIPPET_CHARS)
    return SearchResult(page.title, page.url, snippet, page.published, page.captured)


class OfflineSearch(SearchEngine):
    """A search of local files. Its index is built once, on first use. Each command makes its own engines."""

    offline = True

    def __init__(self, kind: str, path: str | Path) -> None:
        try:
            self.path = Path(path).expanduser().resolve(strict=True)
        except (OSError, RuntimeError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ConfigError(f"Cannot search {kind}:{path} ({cause}): check the path.") from None
        self.name = f"{kind}:{self.path}"
        self._lock = threading.Lock()
        self._index: Index | None = None
        self._warned = False

    @abstractmethod
    def files(self) -> list[Path]:
        """What to index."""

    @abstractmethod
    def build(self, files: list[Path]) -> Index:
        """The index of these files. Raises `ConfigError` if none can be read."""

    async def __aenter__(self) -> Self:
        await self.index()  # here, so that no search's deadline cuts it short
        return await super().__aenter__()

    def _build_once(self) -> Index:
        with self._lock:
            if self._index is None:
                self._index = self.build(self.files())
            return self._index

    async def index(self) -> Index:
        return self._index or await in_daemon_thread(self._build_once)

    async def search(self, query: SearchQuery) -> list[SearchResult]:
        index, as_of = await self.index(), query.before
        if as_of and not self._warned and not any(document.usable(as_of) for document in index.documents):
            self._warned = True
            first = min((document.known for document in index.documents if document.known), default=None)
            remedy = f": use `as_of={first.date() + timedelta(days=1)}` or later" if first else ""
            log.warning("No document in %s is dated before %s%s.", self.path, as_of, remedy)
        return await in_daemon_thread(lambda: index.search(query))

    async def read(self, url: str, before: date | None) -> Page | None:
        """The indexed page. An address never opens a file."""
        return (await self.index()).page(url, before)


class FrozenSearch(OfflineSearch):
    """Searches stored evidence. `path` is a run's file, a folder of runs or a home."""

    def __init__(self, path: str | Path) -> None:
        super().__init__("frozen", path)
        self.files()  # so that a path without evidence fails at once

    def files(self) -> list[Path]:
        if self.path.is_dir():
            folders = [folder for place in _EVIDENCE_GLOBS for folder in self.path.glob(place)]
            if not folders and self.path.name == FOLDER:
                folders = [self.path]
            found = [path for folder in folders for path in folder.glob("[!.]*.json")]
        elif self.path.parent.name == FOLDER or not self.path.is_file():
            found = [self.path]
        else:
            found = [evidence_path(self.path.parent, read_run(self.path, RunHead).id)]
        if files := sorted(path for path in found if path.is_file()):
            return files
        raise ConfigError(_NO_EVIDENCE.format(self.path))

    def build(self, files: list[Path]) -> Index:
        found: list[Document] = []
        for path in files:
            try:
                found += _documents(read_evidence(path))
            except InputError as error:
                log.warning("Skipped some evidence. %s", error)
        if not found:
            raise ConfigError(_NO_EVIDENCE.format(self.path))
        return Index(dict.fromkeys(found))


def _documents(evidence: Evidence) -> Iterator[Document]:
    # A page often states no date, while the result that led to it did.
    dates = {item.url: item.published for item in evidence.items if item.published}
    for item in evidence.items:
        if evidence.as_of:  # it was screened for that day, and is known no earlier
            known, captured = clock.start_of(max(evidence.as_of, date(1, 1, 2))) - _INSTANT, item.captured
        else:
            known = captured = item.retrieved_at
        title = one_line(item.title or item.url, MAX_TITLE_CHARS)
        published = item.published or dates.get(item.url)
        for text, whole in ((item.snippet, False), (item.text, True)):
            if text or not (whole or item.text):
                page = Page(printable(item.url), title, printable(text or ""), published, captured=captured)
                yield Document(page, known, whole)
