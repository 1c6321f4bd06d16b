"""Writing reports: a run's page, the changes, and the track record with a folder of pages beside it.

The first line of a page in that folder says that we wrote it, under which name, and from what.
No other file is replaced or deleted.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.text import digest, normalised, slug
from llmforecast.core.events import Listener, Notice
from llmforecast.core.run import Run, RunHead, Watched
from llmforecast.providers.judge import judgements_stamp
from llmforecast.report.record_page import PageKey, linked_histories, record_page
from llmforecast.report.run_page import run_page
from llmforecast.report.watch import changes_markdown, changes_page
from llmforecast.store.files import write_atomically, write_output
from llmforecast.store.people import load_people
from llmforecast.store.runs import RunStore, file_stamp, load_run
from llmforecast.tables.questions import QuestionRow, read_rows
from llmforecast.tables.xlsx import split_sheet
from llmforecast.version import VERSION
from llmforecast.watch.history import answered, changes, latest_of, link_id

_MARK = "<!-- llmforecast wrote {} from {}, and may replace or delete it. -->\n"
_MARK_PATTERN = re.compile(_MARK.format(r"(\S+)", r"(\w+)").encode())
_MANY_PAGES = 200


@dataclass(frozen=True)
class Scope:
    """Which questions a page covers. `where` is a column of the `watch_list` and a value, as in "Owner=Ann"."""

    category: str | None
    watch_list: Path | None
    where: str | None

    def __str__(self) -> str:
        parts = {
            "in category": self.category,
            "of": self.watch_list and self.watch_list.name,
            "with": self.where,
        }
        return " ".join(f"{words} {value}" for words, value in parts.items() if value)

    def of(self, runs: Sequence[RunHead]) -> list[RunHead]:
        """All the runs of each question that is covered."""
        own = [run for run in runs if normalised(self.category or run.category) == normalised(run.category)]
        if self.watch_list:
            rows, file = self._rows(self.watch_list), split_sheet(self.watch_list)[0].stem
            ids, texts = {row.id for row in rows if row.id}, {normalised(row.question.text) for row in rows}
            links = {link_id(row.question.text) for row in rows}

            def is_listed(run: RunHead) -> bool:
                row = run.watched or Watched(asked_as="")
                return (
                    normalised(run.question) in texts
                    or row.asked_as in links
                    or (row.file == file and row.id in ids)
                )

            own = list(filter(is_listed, own))
        elif self.where:
            raise InputError("`where` needs the file that has that column: give it as `watch_list`.")
        if str(self) and not own:
            raise InputError(f"There is no forecast {self}.")
        wanted = {run.question_id for run in own}
        return [run for run in runs if run.question_id in wanted]

    def _rows(self, path: Path) -> list[QuestionRow]:
        column, _, value = map(normalised, (self.where or "").partition("="))
        rows = read_rows(path, links=True, ids=True, known=None)
        cells = [{normalised(header): cell for header, cell in row.cells.items()} for row in rows]
        if self.where and not (value and any(column in each for each in cells)):
            raise InputError(f"`where` should be a column of {path.name} and a value, as in Owner=Ann.")
        return [
            row for row, own in zip(rows, cells, strict=True) if normalised(str(own.get(column, ""))) == value
        ]


@dataclass(frozen=True)
class ReportWriter:
    """Writes a report to `out`, or else to the home's reports/. Each method returns the path."""

    home: Path
    out: Path | None
    overwrite: bool
    emit: Listener

    def run(self, run: Run, history: Sequence[RunHead]) -> Path:
        path = self._path(slug(run.question) or "question", slug(run.id))
        return self._write(path, run_page(run, self.home, history))

    def changes(self, store: RunStore, span: timedelta, scope: Scope, include_private: bool) -> Path:
        """Write what has changed as a web page, or as Markdown if `out` ends in .md."""
        path = self._path("changes", str(clock.today()), slug(str(scope)))
        render = changes_markdown if path.suffix.lower() == ".md" else changes_page
        found = changes(scope.of(store.query().runs), span)
        return self._write(path, render(found, include_private, str(scope)))

    def track_record(self, store: RunStore, backtests: bool) -> Path:
        """Write the track record of a folder of runs, with a page for each question."""
        found = store.query()
        if not (runs := found.runs):
            self.emit(Notice(f"No runs in {store}. Make one with `llmforecast forecast`."))
        backtests = backtests or (bool(runs) and all(run.as_of for run in runs))
        unreadable = [why.replace(str(store.folder / name), name) for name, why in found.unreadable.items()]
        folder = "" if store.folder == self.home / "runs" else slug(store.folder.resolve().name)
        path = self._path("backtests" if backtests else "track-record", folder)
        links = self._write_question_pages(linked_histories(runs, backtests=backtests), path)
        people = load_people(self.home)
        page = record_page(runs, backtests=backtests, unreadable=unreadable, links=links, people=people)
        return self._write(path, page)

    def _path(self, *parts: str) -> Path:
        return (self.out or self.home / "reports" / f"{'-'.join(filter(None, parts))}.html").absolute()

    def _write(self, path: Path, page: str) -> Path:
        write_output(path, page, self.overwrite or self.out is None)  # the names in reports/ are ours
        return path

    def _write_question_pages(
        self, histories: dict[PageKey, list[RunHead]], record: Path
    ) -> dict[PageKey, str]:
        """Bring the folder beside the page `record` up to date, and return the address of each page from there."""
        folder, back = record.with_name(f"{record.stem}-questions"), f"../{quote(os.fsencode(record.name))}"
        templates = sorted(files("llmforecast.report").joinpath("templates").iterdir(), key=str)
        look = digest([file.read_text("utf-8") for file in templates])
        shared = [VERSION, back, look, judgements_stamp(self.home)]
        present, links, written = {path.name: _stamp_of(path) for path in folder.glob("*")}, {}, 0
        for key, history in histories.items():
            first, run_id = history[0], [key] if isinstance(key, str) else []
            identity = digest([first.question_id, first.id, *run_id])
            name, stamp = f"{slug(first.question) or 'question'}-{identity}.html", _stamp(history, shared)
            if (old := present.get(name, "")) is None:
                self.emit(Notice(f"Warning: {folder / name} is not llmforecast's. Move it to get that page."))
                continue
            if not stamp or stamp != old:
                try:
                    run = load_run(latest_of(history))
                except InputError as error:
                    self.emit(Notice(f"Warning: a question has no page. {error}"))
                    continue
                page = run_page(run, self.home, answered(history), back=back)
                write_atomically(folder / name, _MARK.format(name, stamp or "new") + page)
                if (written := written + 1) == _MANY_PAGES:
                    self.emit(Notice("Writing questions' pages, which takes about half a minute a thousand."))
            links[key] = f"{quote(os.fsencode(folder.name))}/{name}"
            present.pop(name, None)
        for name in (name for name, stamp in present.items() if stamp):
            with suppress(OSError):
                (folder / name).unlink()
        return links


def _stamp(history: Sequence[RunHead], shared: Sequence[str]) -> str:
    """What changes whenever the page would. Empty where a file is too new to tell."""
    run, now = latest_of(history), clock.now()
    paths = dict.fromkeys(filter(None, [*run.info.question_files, *(each.path for each in history)]))
    stamps = [*shared, *(file_stamp(str(path)) for path in paths)]
    closed = [close <= now for claim in (run, *run.targets) if (close := run.close_of(claim))]
    return digest([stamps, closed]) if all(stamps) else ""


def _stamp_of(path: Path) -> str | None:
    """The stamp of a page that we wrote. None for any other file, a copy under another name included."""
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                found = _MARK_PATTERN.fullmatch(file.readline(300))
            if found and found[1] == os.fsencode(path.name):
                return found[2].decode()
    return None
