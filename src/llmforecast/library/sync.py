"""Bringing the library up to date with ForecastBench's rounds and the user's own runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.text import digest, normalised
from llmforecast.core.claims import Claim, Target
from llmforecast.core.run import RunHead
from llmforecast.library.store import OWN, Library, LibraryOutcome, LibraryQuestion, known_on
from llmforecast.sources.forecastbench import Item, parse_question_set, parse_resolution_set
from llmforecast.sources.forecastbench_rounds import RoundFile, Rounds, are_own, content_hash
from llmforecast.store.runs import RunStore, conflicts

_RUNS, _OWN_ROUNDS = "runs/", "own/"


@dataclass
class SyncResult:
    """Counts of files. `skipped` says why each of the others could not be read."""

    read: int = 0
    unchanged: int = 0
    removed: int = 0
    skipped: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SyncReport:
    """What the library now holds, and what was read. `forecastbench` is None if only the runs were."""

    path: Path
    questions: int
    outcomes: int
    runs: SyncResult
    forecastbench: SyncResult | None


async def sync(
    path: Path, store: RunStore, rounds: Rounds | None, on_file: Callable[[str], None]
) -> SyncReport:
    """Take the saved runs, and the rounds if any are given, into the library at `path`."""
    with Library(path) as library:
        runs = sync_runs(library, store)
        files = await sync_rounds(library, rounds, on_file) if rounds else None
        questions = {(question.source, question.id) for question in library.askings(date.max).values()}
        return SyncReport(path, len(questions), len(library.outcomes(date.max)), runs, files)


async def sync_rounds(
    library: Library, rounds: Rounds, on_file: Callable[[str], None] = lambda name: None
) -> SyncResult:
    """Import the rounds' files that changed. Rounds that `rounds` lacks are kept."""
    files, stored, synced = await rounds.files(), library.versions(), SyncResult()
    if not files:
        raise InputError(f"{rounds.origin} holds no file of ForecastBench, such as 2026-04-26-llm.json.")
    prefix = _OWN_ROUNDS if are_own(rounds) else ""
    for file in sorted(files):
        origin = prefix + file.name
        if stored.get(origin) == files[file]:
            synced.unchanged += 1
            continue
        on_file(file.name)
        try:
            _import_file(library, origin, file, await rounds.fetch(file))
            synced.read += 1
        except InputError as error:
            synced.skipped.append(str(error))
    return synced


def _import_file(library: Library, origin: str, file: RoundFile, data: bytes | None) -> None:
    """Import a set's questions or outcomes. Combinations are left out, since they repeat their parts."""
    if data is None:
        raise InputError(f"{file.name} is listed but could not be fetched.")
    if file.kind == "resolutions":
        resolved = parse_resolution_set(data, file.name)
        due = resolved.forecast_due_date
        outcomes = [
            LibraryOutcome(row.source, row.id, due, row.resolution_date, due, row.outcome)
            for row in resolved.resolutions
            if isinstance(row.id, str) and row.outcome is not None
        ]
        library.put(origin, content_hash(data), outcomes=outcomes)
    else:
        asked = parse_question_set(data, file.name)
        questions = [
            question_of(item, asked.forecast_due_date) for item in asked.questions if not item.is_pair
        ]
        library.put(origin, content_hash(data), questions)


def question_of(item: Item, due: date) -> LibraryQuestion:
    """An item as a library question. A set is published on its due date, so nothing in it is known sooner."""
    close = item.market_info_close_datetime
    return LibraryQuestion(
        item.source,
        str(item.id),
        due,
        max(due, item.frozen_on or due),
        item.question,
        item.url or "",
        item.frozen_on,
        item.freeze_value,
        close.date() if close and item.is_market else None,
    )


def sync_runs(library: Library, store: RunStore) -> SyncResult:
    """Import the saved runs. One whose outcomes changed is taken again, and a deleted or unreadable one is dropped."""
    found = store.query(quiet=True)
    synced = SyncResult(skipped=[*found.unreadable.values(), *conflicts(found.runs)])
    with library.transaction(write=True):
        stored = {name: version for name, version in library.versions().items() if name.startswith(_RUNS)}
        for run in found.runs:
            pairs = [] if run.info.conflict else list(_entries(run))
            origin, version = _RUNS + (run.path.name if run.path else run.id), digest(repr(pairs))
            if stored.pop(origin, None) == version:
                synced.unchanged += 1
                continue
            library.put(
                origin, version, {question for question, _ in pairs}, [outcome for _, outcome in pairs]
            )
            synced.read += 1
        for name in stored:
            library.remove(name)
    synced.removed = len(stored)
    return synced


def _edited_on(run: RunHead) -> date:
    """The latest day on which an outcome without a date can have been typed."""
    try:
        edited = max(path.stat().st_mtime for path in run.info.question_files)
    except OSError:
        return clock.today()
    return min(datetime.fromtimestamp(edited, UTC).date(), clock.today())


def _entries(run: RunHead) -> Iterator[tuple[LibraryQuestion, LibraryOutcome]]:
    """A run's resolved claims. Nothing of a run is known before it was made, whatever past date it was made as of."""
    made, asked = run.created_at.date(), run.date
    for claim in run.claims:
        if not isinstance(claim.outcome, int):  # open or void, or a number or a date
            continue
        id_, text = _id_and_text(run, claim)
        closes_on = close.date() if (close := run.close_of(claim)) else None
        resolved = claim.resolved_on or _edited_on(run)
        # A backtest's dates are copied from a data set, so they need its lag.
        public = known_on(run.category, resolved) if run.as_of and claim.resolved_on else resolved
        outcome = LibraryOutcome(OWN, id_, asked, resolved, max(made, public), claim.outcome, closes_on)
        yield LibraryQuestion(OWN, id_, asked, made, text), outcome


def _id_and_text(run: RunHead, claim: Claim) -> tuple[str, str]:
    """A claim's id and text. A run's dates are one recurring question. Its options or markets are a question each."""
    if isinstance(claim, Target) and (claim.closes_at is None or claim.market):
        return f"{run.question_id}/{normalised(claim.label)}", f"{claim.label}: {run.question}"
    return run.question_id, run.question
