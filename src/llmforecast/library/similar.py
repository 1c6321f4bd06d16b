"""Resolved questions that resemble a text, and how often they came out YES."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from statistics import fmean

from llmforecast.library.store import OWN, Library, LibraryOutcome, LibraryQuestion
from llmforecast.sources.forecastbench import fill_dates, is_market
from llmforecast.stats.scores import wilson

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
