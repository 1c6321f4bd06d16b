"""Checking a submission, which anyone may have written, and scoring it by ForecastBench's rules."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from llmforecast.common.errors import InputError
from llmforecast.common.text import count, decode, one_line
from llmforecast.net.values import mapping, parse_day
from llmforecast.sources import forecastbench
from llmforecast.sources.forecastbench import (
    Direction,
    Entrant,
    Item,
    QuestionSet,
    ResolutionSet,
    RowKey,
    is_market,
)
from llmforecast.sources.forecastbench_rounds import FolderRounds, Rounds, are_own, open_rounds
from llmforecast.stats.scores import brier, brier_index
from llmforecast.store.files import parse_json
from llmforecast.tables import cells

IMPUTED = 0.5
MAX_MISSING = 0.05
_MAX_NAMED = 3
T = TypeVar("T")
Fields = dict[str, Any]


@dataclass
class ValidSubmission:
    """A checked submission. `rows` numbers its rows from 1, and `forecasts` leaves out the blank ones."""

    path: Path
    team: Entrant
    due: date | None
    for_humans: bool
    forecasts: dict[RowKey, float] = field(default_factory=dict)
    rows: dict[RowKey, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def read_submission(path: Path) -> ValidSubmission:
    """Read and check a file. Whatever would make a score a guess is an `InputError`, and the rest are warnings."""
    top = _fields(parse_json(decode(forecastbench.read_bytes(path)), path))
    forecastbench.check_kind(top, "forecasts", path)
    names = {name: one_line(str(top.get(name) or ""), 120) for name in Entrant._fields}
    organization, model = (names[name] or one_line(path.stem, 120) for name in ("organization", "model"))
    team = Entrant(organization, model, names["model_organization"] or organization)
    question_set = str(top.get("question_set"))
    stated, filed = _date_in(question_set), _date_in(path.name)
    due = stated or _date_in(top.get("forecast_due_date")) or filed
    submission = ValidSubmission(path, team, due, for_humans="-human" in question_set.lower())
    warn = submission.warnings.append
    if absent := [name for name, value in names.items() if not value]:
        warn(f"The file gives no {' or '.join(absent)}, which ForecastBench requires.")
    if not stated:
        warn("question_set names no round: write it as 2026-04-26-llm.json.")
    elif filed and filed != stated:
        warn(f"The file's name says {filed}, but question_set says {stated}, which is used.")
    _add_rows(submission, [_fields(row) for row in top["forecasts"]])
    return submission


def _date_in(text: object) -> date | None:
    found = re.search(r"\d{4}-\d\d-\d\d", str(text))
    return parse_day(found[0]) if found else None


def _fields(item: object) -> Fields:
    """A JSON object's fields, with their names in snake case."""
    return {
        re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower(): value
        for name, value in mapping(item).items()
    }


def _add_rows(submission: ValidSubmission, rows: Sequence[Fields]) -> None:
    if rows and not any("forecast" in row for row in rows):
        raise InputError(
            f"{submission.path}: no row has a field named 'forecast'. Give the probability that name."
        )
    read_day = cache(cells.DAY.parser_for("", [row.get("resolution_date") for row in rows]))
    problems: dict[str, list[int]] = defaultdict(list)
    for n, row in enumerate(rows, 1):
        try:
            key, value = _key(row, read_day), _optional(row, "forecast", cells.probability)
            if value is not None and (earlier := submission.forecasts.get(key, value)) != value:
                raise ValueError(
                    f"gives {value:g} where row {submission.rows[key]} gives {earlier:g}: keep one"
                )
        except ValueError as error:
            name = f" ({one_line(str(row['id']), 24)})" if row.get("id") else ""
            raise InputError(f"{submission.path}, row {n}{name}: {error}.") from None
        if key[2] is None and not cells.DAY.is_missing(row.get("resolution_date")):
            problems["a market's resolution_date should be null, and is ignored"].append(n)
        if key in submission.forecasts:
            problems["an earlier row is repeated, and counts once"].append(n)
        elif value is None:
            problems["no forecast is given"].append(n)
            submission.rows.setdefault(key, n)
        else:
            submission.forecasts[key], submission.rows[key] = value, n
    submission.warnings += [_row_warning(*each) for each in problems.items()]


def _row_warning(problem: str, rows: Sequence[int]) -> str:
    """One warning for all the rows with the same problem."""
    named = ", ".join(map(str, rows[:_MAX_NAMED]))
    more = f" and {len(rows) - _MAX_NAMED:,} more" if len(rows) > _MAX_NAMED else ""
    return f"Row{'s' if len(rows) > 1 else ''} {named}{more}: {problem}."


def _optional(row: Fields, name: str, parse: Callable[[Any], T]) -> T | None:
    value = row.get(name)
    try:
        return None if cells.PROBABILITY.is_missing(value) else parse(value)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


def _key(row: Fields, read_day: Callable[[str], date]) -> RowKey:
    source = row.get("source")
    if not isinstance(source, str) or not (source := source.strip().lower()):
        raise ValueError("source should be the question's own, such as fred or polymarket")
    ids = row.get("id")
    question = (_id(ids[0]), _id(ids[1])) if isinstance(ids, list) and len(ids) == 2 else _id(ids)
    direction = _optional(row, "direction", _direction)
    if isinstance(question, tuple) and direction is None:
        raise ValueError("a pair of ids needs a direction, such as [1, -1]")
    if isinstance(question, str) and direction is not None:
        raise ValueError("direction should be null, since id is not a pair")
    if is_market(source):
        return source, question, None, direction
    day = _optional(row, "resolution_date", lambda value: read_day(str(value)))
    # A new source may be of markets. Its round tells, in `mismatches`.
    if day is None and source in forecastbench.DATASET_SOURCES:
        raise ValueError(f"resolution_date is missing, and {one_line(source, 24)!r} has no markets")
    return source, question, day, direction


def _id(value: object) -> str:
    """One id, as text. Metaculus's ids are digits, which a data frame turns into numbers."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) not in (str, int) or not str(value).strip():
        raise ValueError(f"id should be a question's id or a pair of ids, not {cells.shown(value)}")
    return str(value).strip()


def _direction(value: object) -> Direction:
    for direction in forecastbench.DIRECTIONS:
        if value in (list(direction), [str(sign) for sign in direction]):
            return direction
    raise ValueError(f"should be two of 1 and -1, such as [1, -1], not {one_line(str(value), 40)}")


@dataclass(frozen=True)
class AnswerKey:
    """A round's outcomes and prices. `pending` rows are listed with no outcome. `asked` needs the question set.

    A row is a market's if it has no date, which holds for a source that is new too.
    """

    due: date
    outcomes: dict[RowKey, int]
    pending: set[RowKey]
    prices: dict[RowKey, float]
    asked: set[RowKey] | None


async def find_key(
    submission: ValidSubmission,
    source: Rounds,
    resolutions: ResolutionSet | None = None,
    questions: QuestionSet | None = None,
) -> AnswerKey:
    """The key of a submission's round. The sets that are not given come from `source`.

    The set for humans shares the full set's resolutions, and takes only its own rows.
    """
    named, for_humans = resolutions or questions, submission.for_humans
    if (due := submission.due or (named.forecast_due_date if named else None)) is None:
        raise InputError("The submission names no round: set question_set, as in 2026-04-26-llm.json.")
    resolutions = resolutions or await source.find_resolutions(due)
    try:
        questions = questions or await source.find_questions(due, for_humans=for_humans)
    except InputError as error:
        submission.warnings.append(f"The rows are not checked against the question set. {error}")
    if for_humans and not questions:
        raise InputError(f"The submission answers the set for humans, but {due}-human.json was not found.")
    for kind, given in (("resolution", resolutions), ("question", questions)):
        if given and given.forecast_due_date != due:
            raise InputError(
                f"The submission is for the round of {due}, but the {kind} set is for "
                f"{given.forecast_due_date}: give that of {due}."
            )
    items = questions.questions if questions else ()
    asked = {row: _price(item, row[3]) for item in items for row in item.rows()}
    listed = sorted(resolutions.resolutions if resolutions else (), key=lambda r: r.resolution_date)
    # A resolution set dates every row, so it does not show that a new source is one of markets.
    markets = {source for source, _, day, _ in asked or submission.rows if day is None}
    if not asked and (guessed := sorted(markets - forecastbench.MARKET_SOURCES)):
        submission.warnings.append(
            f"The rows of {one_line(', '.join(guessed))} have no date, and are taken for markets. "
            "The round's question set would confirm it."
        )
    rows = [((*r.key, None, r.direction) if r.source in markets else r.row, r.outcome) for r in listed]
    rows = [(row, outcome) for row, outcome in rows if not for_humans or row in asked]
    outcomes: dict[RowKey, int] = {row: outcome for row, outcome in rows if outcome is not None}
    prices = {row: price for row, price in asked.items() if price is not None}
    pending = {row for row, _ in rows if row not in outcomes}
    return AnswerKey(due, outcomes, pending, prices, set(asked) if questions else None)


def _price(item: Item, direction: Direction | None) -> float | None:
    prices = [part.price for part in item.parts if part.price is not None]
    return forecastbench.joint(prices, direction) if len(prices) == len(item.parts) else None


def rounds_near(folder: Path) -> Path | None:
    """The folder in or beside `folder` that holds resolution sets, or rounds of the user's own."""
    folder = folder.resolve()
    for base in (folder, folder.parent):
        for place in (base, base / "rounds", base / "forecastbench-datasets"):
            if not place.is_dir():
                continue
            rounds = FolderRounds(place)
            # The published resolutions of the same date would be the wrong ones for a round of one's own.
            if are_own(rounds) or any(file.kind == "resolutions" for file in rounds.paths()):
                return place
    return None


@dataclass(frozen=True)
class RoundScore:
    """The score on `n` rows, of which `missing` had no forecast. With no rows there is no score."""

    n: int
    missing: int
    brier: float | None
    brier_index: float | None

    @property
    def incomplete(self) -> bool:
        return self.missing > MAX_MISSING * self.n


@dataclass(frozen=True)
class SubmissionScores:
    organization: str
    model: str
    forecast_due_date: date
    dataset: RoundScore
    market: RoundScore
    overall: RoundScore
    sources: dict[str, RoundScore]
    unresolved: int
    flagged: bool
    warnings: list[str]


def score_submission(submission: ValidSubmission, key: AnswerKey) -> SubmissionScores:
    """Score a submission. Overall is the mean of the two halves' Brier scores, or the one half that has any."""
    warnings = [*submission.warnings, *mismatches(submission, key)]
    dataset = _score(submission, key, [row for row in key.outcomes if row[2]])
    market = _score(submission, key, [row for row in key.outcomes if not row[2]])
    halves = [half.brier for half in (dataset, market) if half.brier is not None]
    if len(halves) == 1:
        absent, present = ("market", "dataset") if dataset.n else ("dataset", "market")
        warnings.append(f"No {absent} question has resolved, so the overall score is the {present} score.")
    warnings += [
        f"{half.missing:,} of {half.n:,} scored {name} rows ({half.missing / half.n:.1%}) are missing and count "
        f"as {IMPUTED}. ForecastBench does not rank a submission that lacks over {MAX_MISSING:.0%}."
        for name, half in (("dataset", dataset), ("market", market))
        if half.incomplete
    ]
    if later := len((key.asked or key.pending) - key.outcomes.keys() - submission.forecasts.keys()):
        warnings.append(f"No forecast is given for {count(later, 'row')} that may be scored later.")
    sources = sorted({row[0] for row in key.outcomes})
    return SubmissionScores(
        submission.team.organization,
        submission.team.model,
        key.due,
        dataset,
        market,
        _scored(dataset.n + market.n, dataset.missing + market.missing, fmean(halves) if halves else None),
        {name: _score(submission, key, [row for row in key.outcomes if row[0] == name]) for name in sources},
        unresolved=len(key.pending),
        flagged=dataset.incomplete or market.incomplete,
        warnings=warnings,
    )


def _score(submission: ValidSubmission, key: AnswerKey, rows: Sequence[RowKey]) -> RoundScore:
    forecasts = [submission.forecasts.get(row, IMPUTED) for row in rows]
    mean = brier(forecasts, [key.outcomes[row] for row in rows]) if rows else None
    return _scored(len(rows), sum(row not in submission.forecasts for row in rows), mean)


def _scored(n: int, missing: int, mean: float | None) -> RoundScore:
    return RoundScore(n, missing, mean, None if mean is None else brier_index(mean))


def mismatches(submission: ValidSubmission, key: AnswerKey) -> list[str]:
    """Warnings of rows that the round does not have.

    A dataset's row with no date is an error, and so is a file with no row of this round.
    """
    known = {*key.outcomes, *key.pending, *(key.asked or ())}
    questions = {row[:2] for row in known}
    days, dated = {row[2] for row in known if row[2]}, {row[:2] for row in known if row[2]}
    # A resolution set lacks the later dates and some whole questions, so alone it proves less.
    last = date.max if key.asked else max(days, default=date.min)
    listing = "question set" if key.asked else "resolution set"
    problems: dict[str, list[int]] = defaultdict(list)
    for row, n in submission.rows.items():
        if row[:2] not in questions:
            problems[f"the {listing} has no such source and id"].append(n)
        elif row[2] is None and row[:2] in dated:
            raise InputError(
                f"{submission.path}, row {n}: resolution_date is missing, and this is no market."
            )
        elif row not in known and row[2] and row[2] <= last and (key.asked or row[2] not in days):
            problems["the question has no such resolution_date"].append(n)
    if known and submission.rows and sum(map(len, problems.values())) == len(submission.rows):
        raise InputError(
            f"No row of {submission.path} belongs to the round of {key.due}: check its question_set, ids and dates."
        )
    return [_row_warning(f"not scored, as {why}", rows) for why, rows in problems.items()]


async def score_file(
    path: Path, *, resolutions: Path | None = None, questions: Path | None = None, rounds: Path | None = None
) -> SubmissionScores:
    """Score a file. A set not named comes from `rounds`, else from near the files, else from the published rounds.

    Nothing is downloaded when a set is named.
    """
    submission = read_submission(path)
    resolved = forecastbench.read_resolution_set(resolutions) if resolutions else None
    asked = forecastbench.read_question_set(questions) if questions else None
    named = resolved or asked
    here = (resolutions or questions or path).resolve().parent
    # From `resolution_sets/`, the folder above also reaches `question_sets/`.
    folder = rounds or rounds_near(here.parent if here.name.endswith("_sets") else here)
    async with open_rounds(folder or (here if named else None)) as source:
        key = await find_key(submission, source, resolved, asked)
    if not (named or key.asked or key.outcomes or key.pending):
        raise InputError(f"{source.origin} has no round due on {key.due}: give `resolutions` or `rounds`.")
    return score_submission(submission, key)
