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
from llmforecast.report.record_page import ranked_runs, record_page
from llmforecast.report.run_page import run_page
from llmforecast.report.watch import changes_markdown, changes_page
from llmforecast.store.files import write_atomically
from llmforecast.store.outputs import write_output
from llmforecast.store.people import load_people
from llmforecast.store.runs import RunStore, file_stamp, load_run
from llmforecast.tables.questions import QuestionRow, read_rows
from llmforecast.tables.xlsx import split_sheet
from llmforecast.version import VERSION
from llmforecast.watch.history import QuestionKey, answered, by_question, changes, latest_of, link_id

_MARK = "<!-- llmforecast wrote {} from {}, and may replace or delete it. -->\n"
_MARK_PATTERN = re.compile(_MARK.format(r"(\S+)", r"(\w+)").encode())
_MANY_PAGES = 200


def write_run(run: Run, history: Sequence[RunHead], home: Path, out: Path | None, overwrite: bool) -> Path:
    path = _place(home, out, slug(run.question) or "question", slug(run.id))
    write_output(path, run_page(run, home, history), overwrite)
    return path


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
        rows = read_rows(path, links=True, ids=True, known=[column])
        cells = [{normalised(header): cell for header, cell in row.cells.items()} for row in rows]
        if self.where and not (value and any(column in each for each in cells)):
            raise InputError(f"`where` should be a column of {path.name} and a value, as in Owner=Ann.")
        return [
            row for row, own in zip(rows, cells, strict=True) if normalised(str(own.get(column, ""))) == value
        ]


def write_changes(
    store: RunStore,
    span: timedelta,
    scope: Scope,
    home: Path,
    out: Path | None,
    overwrite: bool,
    include_private: bool,
) -> Path:
    """Write what has changed as a web page, or as Markdown if `out` ends in .md."""
    path = _place(home, out, "changes", str(clock.today()), slug(str(scope)))
    render = changes_markdown if path.suffix.lower() == ".md" else changes_page
    write_output(
        path, render(changes(scope.of(store.query().runs), span), include_private, str(scope)), overwrite
    )
    return path


def write_record(
    store: RunStore, home: Path, out: Path | None, overwrite: bool, emit: Listener, backtests: bool
) -> Path:
    """Write the track record of a folder of runs, with a page for each question."""
    found = store.query()
    if not found.runs:
        emit(Notice(f"No runs in {store}. Make one with `llmforecast forecast`."))
    backtests = backtests or (bool(found.runs) and all(run.as_of for run in found.runs))
    unreadable = [why.replace(str(store.folder / name), name) for name, why in found.unreadable.items()]
    folder = "" if store.folder == home / "runs" else slug(store.folder.resolve().name)
    path = _place(home, out, "backtests" if backtests else "track-record", folder)
    links = _write_question_pages(
        [run for run in found.runs if bool(run.as_of) == backtests],
        ranked_runs(found.runs, backtests=backtests),
        path,
        home,
        emit,
    )
    page = record_page(
        found.runs, backtests=backtests, unreadable=unreadable, links=links, people=load_people(home)
    )
    write_output(path, page, overwrite)
    return path


def _place(home: Path, out: Path | None, *parts: str) -> Path:
    return (out or home / "reports" / f"{'-'.join(filter(None, parts))}.html").absolute()


def _write_question_pages(
    runs: Sequence[RunHead], ranked: set[str], record: Path, home: Path, emit: Listener
) -> dict[QuestionKey | str, str]:
    """Bring the folder beside the page `record` up to date, and return the address of each page from there.

    Each question has a page, and so has each earlier run that is `ranked`, with the history up to it.
    """
    folder, back = record.with_name(f"{record.stem}-questions"), f"../{quote(os.fsencode(record.name))}"
    templates = sorted(files("llmforecast.report").joinpath("templates").iterdir(), key=str)
    shared = [VERSION, back, digest([file.read_text("utf-8") for file in templates]), judgements_stamp(home)]
    present, links, stale = _stamps_in(folder), {}, []
    wanted: dict[QuestionKey | str, list[RunHead]] = dict(by_question(runs).items())
    for own in list(wanted.values()):
        wanted |= {
            run.id: own[: n + 1]
            for n, run in enumerate(own)
            if run.id in ranked and run is not latest_of(own)
        }
    for key, history in wanted.items():
        first, run_id = history[0], [key] if isinstance(key, str) else []
        name = f"{slug(first.question) or 'question'}-{digest([first.question_id, first.id, *run_id])}.html"
        stamp, old = _stamp(history, shared), present.pop(name, "")
        if old is None:
            emit(
                Notice(
                    f"Warning: {folder / name} is not llmforecast's, so its question has no page. Move it."
                )
            )
            continue
        links[key] = f"{quote(os.fsencode(folder.name))}/{name}"
        if not stamp or stamp != old:
            stale.append((key, name, stamp, history))
    if len(stale) > _MANY_PAGES:
        wait = "which takes about half a minute a thousand. Later reports write only those that changed"
        emit(Notice(f"Writing the pages of {len(stale):,} questions, {wait}."))
    for key, name, stamp, history in stale:
        try:
            run = load_run(latest_of(history))
        except InputError as error:
            emit(Notice(f"Warning: a question has no page. {error}"))
            del links[key]
            present[name] = _stamp_of(folder / name)
            continue
        page = run_page(run, home, answered(history), back=back)
        write_atomically(folder / name, _MARK.format(name, stamp or "new") + page)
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


def _stamps_in(folder: Path) -> dict[str, str | None]:
    try:
        return {path.name: _stamp_of(path) for path in folder.iterdir()}
    except OSError:
        return {}


def _stamp_of(path: Path) -> str | None:
    """The stamp of a page that we wrote. None for any other file, a copy under another name included."""
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                found = _MARK_PATTERN.fullmatch(file.readline(300))
            if found and found[1] == os.fsencode(path.name):
                return found[2].decode()
    return None
