"""Search over the evidence that earlier runs stored, and nothing else."""

import logging
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, InputError
from llmforecast.common.text import one_line, printable
from llmforecast.core.run import RunHead
from llmforecast.search.base import Page
from llmforecast.search.markup import MAX_TITLE_CHARS
from llmforecast.search.offline import Document, Index, OfflineSearch
from llmforecast.store.evidence import FOLDER, Evidence, evidence_path, read_evidence
from llmforecast.store.files import read_run

log = logging.getLogger(__name__)

_EVIDENCE_GLOBS = (FOLDER, f"runs/**/{FOLDER}", f"eval_runs/**/{FOLDER}")
_INSTANT = timedelta(milliseconds=1)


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
        else:
            found = [self._evidence_of_run()]
        if files := sorted(path for path in found if path.is_file()):
            return files
        raise self._no_evidence()

    def _evidence_of_run(self) -> Path:
        if self.path.parent.name == FOLDER or not self.path.is_file():
            return self.path
        try:
            return evidence_path(self.path.parent, read_run(self.path, RunHead).id)
        except InputError as error:
            raise ConfigError(f"{error}\nGive frozen: a run's file, a folder of runs or a home.") from None

    def _no_evidence(self) -> ConfigError:
        return ConfigError(
            f"There is no stored evidence for {self.path}: forecast with `keep_evidence` first."
        )

    def build(self, files: list[Path]) -> Index:
        found: list[Document] = []
        for path in files:
            try:
                found += _documents(read_evidence(path))
            except InputError as error:
                log.warning("Skipped some evidence. %s", error)
        if not found:
            raise self._no_evidence()
        return Index(sorted(dict.fromkeys(found), key=lambda document: document.known or clock.now()))

    def warn_none_usable(self, index: Index, as_of: date) -> None:
        first = min(document.known for document in index.documents if document.known)
        log.warning(
            "All the evidence in %s is too late for `as_of=%s`.\n"
            "A run made on one day is replayed as of the next: use `as_of=%s` or later.",
            self.path,
            as_of,
            first.date() + timedelta(days=1),
        )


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
