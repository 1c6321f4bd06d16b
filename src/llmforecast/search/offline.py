"""What the engines that search files on this machine share."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Self

from llmforecast.core.errors import ConfigError
from llmforecast.jobs.tasks import in_daemon_thread
from llmforecast.search.base import Page, SearchEngine, SearchQuery, SearchResult
from llmforecast.search.index import Document, Index


class OfflineSearch(SearchEngine):
    """The index is in memory. Each `async with` builds it again if a file has changed."""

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
        self._stamps: list[object] = []
        self._warned = False

    @abstractmethod
    def files(self) -> list[Path]:
        """What to index. Raises `ConfigError` if there is nothing."""

    @abstractmethod
    def documents(self, files: list[Path]) -> Iterable[Document]:
        """What the files hold. Raises `ConfigError` if none can be read."""

    @abstractmethod
    def warn_of_nothing(self, index: Index, before: date) -> None:
        """Say why this cutoff leaves no document, and what to do."""

    async def __aenter__(self) -> Self:
        await in_daemon_thread(self._refresh)  # here, so that no search's deadline cuts it short
        return await super().__aenter__()

    def _refresh(self) -> Index:
        with self._lock:
            files = self.files()
            stamps = list(map(_stamp, files))
            if self._index is None or stamps != self._stamps:
                self._index, self._stamps = Index(self.documents(files)), stamps
            return self._index

    async def index(self) -> Index:
        return self._index or await in_daemon_thread(self._refresh)

    async def search(self, query: SearchQuery) -> list[SearchResult]:
        index, before = await self.index(), query.before
        if before and not self._warned and not any(document.usable(before) for document in index.documents):
            self._warned = True
            self.warn_of_nothing(index, before)
        return await in_daemon_thread(lambda: index.search(query))

    async def read(self, url: str, before: date | None) -> Page | None:
        """From the index, so an address never opens a file."""
        return (await self.index()).page(url, before)


def _stamp(path: Path) -> object:
    try:
        stat = path.stat()
    except OSError:
        return path
    return path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
