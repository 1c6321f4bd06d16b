"""The pages that a track record links to: one for each question, in a folder beside it.

A page's first line says that we wrote it, under which name, and from what. No other file is replaced or deleted.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import digest, slug
from llmforecast.core.events import Listener, Notice
from llmforecast.core.records import RunHead
from llmforecast.providers.judge import judgements_stamp
from llmforecast.report.run_page import run_page
from llmforecast.store.files import write_atomically
from llmforecast.store.index import file_stamp
from llmforecast.store.runs import load_run
from llmforecast.version import VERSION
from llmforecast.watch.history import answered

QuestionKey = tuple[str, Path | None]
"""A question's id, and the first of the files that share its outcome: the same words can be asked anew."""

_MARK = "<!-- llmforecast wrote {} from {}, and may replace or delete it. -->\n"
_MARK_PATTERN = re.compile(_MARK.format(r"(\S+)", r"(\w+)").encode())
_MANY_PAGES = 200


def key_of(run: RunHead) -> QuestionKey:
    return run.question_id, next(iter(run.info.question_files), None)


def histories(runs: Sequence[RunHead]) -> dict[QuestionKey, list[RunHead]]:
    """The runs of each question, oldest first."""
    return grouped(sorted(runs, key=lambda run: (run.date, run.created_at, run.update_number)), key_of)


def latest_of(history: Sequence[RunHead]) -> RunHead:
    """The latest run that has an answer, if any has."""
    return (answered(history) or history)[-1]


def write_question_pages(
    runs: Sequence[RunHead], record: Path, home: Path, emit: Listener
) -> dict[QuestionKey, str]:
    """Bring the folder beside the page `record` up to date, and return the address of each page from there."""
    folder, back = record.with_name(f"{record.stem}-questions"), f"../{quote(os.fsencode(record.name))}"
    templates = sorted(files("llmforecast.report").joinpath("templates").iterdir(), key=str)
    shared = [VERSION, back, digest([file.read_text("utf-8") for file in templates]), judgements_stamp(home)]
    present, links, stale = _stamps_in(folder), {}, []
    for key, history in histories(runs).items():
        first = history[0]
        name = f"{slug(first.question) or 'question'}-{digest([first.question_id, first.id])}.html"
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
        page = run_page(run, home, [each for each in answered(history) if each.kind == run.kind], back=back)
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
