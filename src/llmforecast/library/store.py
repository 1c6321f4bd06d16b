"""The library's SQLite file, and the search for similar questions. A read sees only what was known by its date."""

import math
import re
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter

from llmforecast.common.errors import InputError, StoreError
from llmforecast.common.text import printable
from llmforecast.core.probability import wilson
from llmforecast.sources.forecastbench import fill_dates, is_market
from llmforecast.store.files import check_format

OWN = "run"
"""The source of the user's own runs."""

LAGS = {
    OWN: 0,
    "yfinance": 1,
    "wikipedia": 1,
    "dbnomics": 4,
    "fred": 4,
    "acled": 10,
    "serpapi": 7,  # a missing price is replaced by the first of the next seven days
    "serpapi/flight_departure_delay": 2,
}
"""Days from a resolution date until the outcome is public: by source, or by source and an id's part before `__`."""

OTHER_LAG = 14
"""A market's resolution date is often its scheduled close. If it settled sooner we learn of it late, which is
safe. If it settled after its close we would learn of it early, which the lag guards against."""

LIBRARY_FORMAT = 1
_APPLICATION_ID = 0x4C4C4D46  # "LLMF", which tells this file from other SQLite files
_BUSY_TIMEOUT_SECONDS = 60
_SCHEMA = (
    "CREATE TABLE origins (name TEXT PRIMARY KEY, version TEXT NOT NULL)",
    """CREATE TABLE askings (
        serial INTEGER PRIMARY KEY, origin TEXT NOT NULL, source TEXT NOT NULL, id TEXT NOT NULL,
        asked_on TEXT NOT NULL, known_on TEXT NOT NULL, text TEXT NOT NULL, url TEXT NOT NULL,
        frozen_on TEXT, frozen_value REAL, closes_on TEXT)""",
    """CREATE TABLE outcomes (
        origin TEXT NOT NULL, source TEXT NOT NULL, id TEXT NOT NULL, asked_on TEXT NOT NULL,
        resolved_on TEXT NOT NULL, not_before TEXT NOT NULL, yes INTEGER NOT NULL, closes_on TEXT)""",
    "CREATE INDEX askings_by_origin ON askings (origin)",
    "CREATE INDEX outcomes_by_origin ON outcomes (origin)",
    "CREATE VIRTUAL TABLE words USING fts5(text, tokenize = 'porter unicode61 remove_diacritics 2')",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {LIBRARY_FORMAT}",
)


class LibraryQuestion(NamedTuple):
    """A question as it was put in one round or run. Its text and frozen value are known from `known_on`."""

    source: str
    id: str
    asked_on: date
    known_on: date
    text: str
    url: str = ""
    frozen_on: date | None = None
    frozen_value: float | None = None
    closes_on: date | None = None

    @property
    def headline(self) -> str:
        """The first paragraph, since later ones are rules that many questions share."""
        return self.text.strip().partition("\n\n")[0]


class LibraryOutcome(NamedTuple):
    """How a question turned out for one date. `closes_on` is set for a run, whose dates each have one."""

    source: str
    id: str
    asked_on: date
    resolved_on: date
    known_on: date
    yes: int
    closes_on: date | None = None


_QUESTIONS, _OUTCOMES = TypeAdapter(list[LibraryQuestion]), TypeAdapter(list[LibraryOutcome])


def known_on(source: str, resolved_on: date, id_: str = "") -> date:
    """The day on which an outcome becomes public: its resolution date plus its lag."""
    lag = timedelta(LAGS.get(f"{source}/{id_.partition('__')[0]}", LAGS.get(source, OTHER_LAG)))
    return min(resolved_on, date.max - lag) + lag


def library_path(home: Path) -> Path:
    return home / "library.sqlite"


class Library:
    """The library's file, which it opens or makes. Threads may share one, and processes may share the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        with suppress(OSError):  # connecting then fails, and says so
            path.parent.mkdir(parents=True, exist_ok=True)
        with self._guarded():
            self._db = sqlite3.connect(
                self.path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def askings(self, as_of: date) -> dict[int, LibraryQuestion]:
        """The questions known before `as_of`, by serial number, oldest first."""
        rows = self._rows(
            "SELECT serial, source, id, asked_on, known_on, text, url, frozen_on, frozen_value, closes_on "
            "FROM askings WHERE known_on < ? ORDER BY asked_on, source, id, origin",
            str(as_of),
        )
        questions = _QUESTIONS.validate_python([row[1:] for row in rows])
        return {row[0]: question for row, question in zip(rows, questions, strict=True)}

    def outcomes(self, as_of: date) -> list[LibraryOutcome]:
        """Outcomes known before `as_of`, oldest question first. One in a published round and a user's counts once."""
        rows = self._rows(
            "SELECT DISTINCT source, id, asked_on, resolved_on, not_before, yes, closes_on FROM outcomes "
            "WHERE not_before < ?1 AND resolved_on < ?1 ORDER BY asked_on, source, id, resolved_on",
            str(as_of),
        )
        return [
            outcome._replace(known_on=known)
            for outcome in _OUTCOMES.validate_python(rows)
            if (known := max(outcome.known_on, known_on(outcome.source, outcome.resolved_on, outcome.id)))
            < as_of
        ]

    def containing(self, word: str, as_of: date) -> set[int]:
        """The serial numbers of the questions whose headline has the word, in any inflection."""
        rows = self._rows(
            "SELECT serial FROM words CROSS JOIN askings ON serial = words.rowid "
            "WHERE words MATCH ? AND known_on < ?",
            '"' + printable(word).replace('"', '""') + '"',
            str(as_of),
        )
        return {serial for (serial,) in rows}

    def is_empty(self) -> bool:
        return not self._rows("SELECT 1 FROM askings UNION ALL SELECT 1 FROM outcomes LIMIT 1")

    def revision(self) -> tuple[int, int]:
        """A value that changes with every write, by this process or another."""
        with self._guarded():
            return self._rows("PRAGMA data_version")[0][0], self._db.total_changes

    def versions(self) -> dict[str, str]:
        """The version of each file that has been taken in."""
        return dict(self._rows("SELECT name, version FROM origins"))

    def put(
        self,
        origin: str,
        version: str,
        askings: Iterable[LibraryQuestion] = (),
        outcomes: Iterable[LibraryOutcome] = (),
    ) -> None:
        """Replace all that came from one file. An outcome's `known_on` is a floor: reads add the lag."""
        with self.transaction(write=True):
            self.remove(origin)
            self._db.execute("INSERT INTO origins VALUES (?, ?)", _sql_values(origin, version))
            for question in askings:
                row = _sql_values(origin, *question)
                added = self._db.execute(
                    "INSERT INTO askings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row
                )
                row = _sql_values(added.lastrowid, question.headline)
                self._db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", row)
            rows = (_sql_values(origin, *outcome) for outcome in outcomes)
            self._db.executemany("INSERT INTO outcomes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def remove(self, origin: str) -> None:
        with self.transaction(write=True):
            for statement in (
                "DELETE FROM words WHERE rowid IN (SELECT serial FROM askings WHERE origin = ?)",
                "DELETE FROM askings WHERE origin = ?",
                "DELETE FROM outcomes WHERE origin = ?",
                "DELETE FROM origins WHERE name = ?",
            ):
                self._db.execute(statement, _sql_values(origin))

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        """A transaction: reads inside it see one state of the file, and writes land together or not at all."""
        with self._guarded():
            if self._db.in_transaction:
                yield
                return
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._db:
                yield

    def _prepare(self) -> None:
        if not self._rows("SELECT 1 FROM sqlite_master"):
            with self.transaction(write=True):
                if not self._rows("SELECT 1 FROM sqlite_master"):  # another process may have been quicker
                    for statement in _SCHEMA:
                        self._db.execute(statement)
        if self._rows("PRAGMA application_id")[0][0] != _APPLICATION_ID:
            raise InputError(f"{self.path} is not a library of llmforecast: move it away.")
        check_format(self.path, self._rows("PRAGMA user_version")[0][0], LIBRARY_FORMAT)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._guarded():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.OperationalError as error:
            remedy = "Wait for any other command to end, and check its permissions and the free space"
            raise StoreError(f"Cannot use {self.path}: {error}. {remedy}.") from None
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self.path} is damaged ({error}): delete it and run `llmforecast library sync`."
            ) from None


def open_library(home: Path) -> Library | None:
    """The home's library, or None if there is none or it is empty."""
    path = library_path(home)
    if not path.is_file() or not path.stat().st_size:
        return None
    library = Library(path)
    if library.is_empty():  # as a failed first sync leaves it
        library.close()
        return None
    return library


def _sql_values(*row: object) -> list[object]:
    return [printable(str(cell)) if isinstance(cell, date | str) else cell for cell in row]


MIN_SHARE = 0.45
"""How much of the text's weight, in rare words, a question must share with it."""
_MAX_WORDS = 60
_MIN_FREQUENCY = 0.01  # a name that the library hardly knows must not outweigh what is asked about it
_DATES = re.compile(r"\{\w+\}|\d{4}-\d\d-\d\d|the resolution date")
_STOP_WORDS = frozenset(
    """a about above after all an and any are as at be been before being below between by can could did do does
    during each end for from had has have how if in into is it its least less more most next no not of on or
    other over per than that the their there these they this through to under until up was were what when
    whether which who will with within would year yes january february march april may june july august
    september october november december jan feb mar apr jun jul aug sep sept oct nov dec""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class SimilarQuestion:
    """A resolved question. `outcome` is 1 or 0, or the YES share of a question that resolved `times` times."""

    question: str
    url: str
    source: str
    outcome: float
    times: int
    known_on: date


@dataclass(frozen=True)
class SimilarQuestions:
    """Similar cases, the closest first. The rate and its 95% interval are theirs, and None if there is no case."""

    cases: tuple[SimilarQuestion, ...] = ()
    yes_rate: float | None = None
    interval: tuple[float, float] | None = None
    early_resolvers: int = 0


@dataclass(frozen=True)
class _Snapshot:
    """What was known before a day: each question's subject by serial number, and each subject's outcomes."""

    subjects: dict[int, str]
    resolved: dict[str, list[tuple[LibraryQuestion, LibraryOutcome]]]


def similar(library: Library, text: str, as_of: date, limit: int = 10) -> SimilarQuestions:
    """Resolved questions like `text`, except those that resolved before a close still ahead: they skew to YES."""
    with library.transaction():
        snapshot = _snapshot(library, as_of, library.revision())
        shares = _shares(library, text, as_of, snapshot.subjects)
    found = {subject: snapshot.resolved[subject] for subject in shares if subject in snapshot.resolved}
    cases: list[SimilarQuestion] = []
    early = 0
    for subject in sorted(found, key=lambda subject: (-round(shares[subject], 9), len(subject), subject)):
        if len(cases) >= limit:
            break
        if closed := [(q, o) for q, o in found[subject] if (o.closes_on or q.closes_on or date.min) < as_of]:
            cases.append(_case(closed))
        else:
            early += 1
    if not cases:
        return SimilarQuestions(early_resolvers=early)
    rate = fmean(case.outcome for case in cases)
    return SimilarQuestions(tuple(cases), rate, wilson(rate, len(cases)), early)


@lru_cache(maxsize=2)
def _snapshot(library: Library, as_of: date, revision: tuple[int, int]) -> _Snapshot:
    """Read a snapshot. That is nearly all of a search's work, so searches share it until `revision` changes."""
    questions = library.askings(as_of)
    subjects = {serial: _subject(question) for serial, question in questions.items()}
    latest = {(question.source, question.id): serial for serial, question in questions.items()}
    resolved: dict[str, list[tuple[LibraryQuestion, LibraryOutcome]]] = defaultdict(list)
    for outcome in library.outcomes(as_of):
        if (serial := latest.get((outcome.source, outcome.id))) is not None:
            resolved[subjects[serial]].append((questions[serial], outcome))
    return _Snapshot(subjects, resolved)


def _subject(question: LibraryQuestion) -> str:
    """A key that is the same each time a recurring question is asked, in a round or in a run."""
    return " ".join(_DATES.sub("", question.headline).casefold().split())


def _keywords(text: str) -> list[str]:
    words = re.findall(r"[^\W_]+", _DATES.sub(" ", text.strip().partition("\n\n")[0]).lower())
    kept = (word for word in words if word not in _STOP_WORDS and len(word) > 1 and not word[0].isdigit())
    return list(dict.fromkeys(kept))[:_MAX_WORDS]


def _shares(library: Library, text: str, as_of: date, subjects: dict[int, str]) -> dict[str, float]:
    """Each subject's share of the text's weight, among the questions known by then: FTS5 would count later ones."""
    matches = [{subjects[serial] for serial in library.containing(word, as_of)} for word in _keywords(text)]
    known = len(set(subjects.values()))
    weights = [math.log(1 + known / max(len(found), _MIN_FREQUENCY * known, 1)) for found in matches]
    shared: dict[str, list[float]] = defaultdict(list)
    for found, weight in zip(matches, weights, strict=True):
        for subject in found:
            shared[subject].append(weight)
    return {
        subject: share
        for subject, common in shared.items()
        if len(common) >= min(2, len(matches)) and (share := sum(common) / sum(weights)) >= MIN_SHARE
    }


def _event(outcome: LibraryOutcome) -> object:
    """A key for one resolution. A market or a question resolved once, however many rounds or runs asked it."""
    if is_market(outcome.source):
        return outcome.source, outcome.id
    if outcome.source == OWN:
        return outcome.closes_on or outcome.resolved_on
    return outcome.asked_on, outcome.resolved_on


def _case(rows: list[tuple[LibraryQuestion, LibraryOutcome]]) -> SimilarQuestion:
    events = {_event(outcome): outcome.yes for _, outcome in rows}
    question, last = max(rows, key=lambda row: (row[1].known_on, row[1].asked_on))
    text = fill_dates(question.headline, last.asked_on, last.resolved_on)
    return SimilarQuestion(
        text, question.url, question.source, fmean(events.values()), len(events), last.known_on
    )
