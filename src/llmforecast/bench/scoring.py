"""One submission's raw scores by ForecastBench's rules, and the answer key that it is marked against."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from statistics import fmean

from llmforecast.bench.submission import (
    RowKey,
    ValidSubmission,
    joint,
    parts_of,
    read_submission,
    row_of,
    row_warning,
    rows_of,
)
from llmforecast.common.errors import InputError
from llmforecast.common.text import count
from llmforecast.sources.forecastbench import (
    Direction,
    Item,
    QuestionSet,
    ResolutionSet,
    is_market,
    read_question_set,
    read_resolution_set,
)
from llmforecast.sources.forecastbench_rounds import FolderRounds, are_own, open_rounds
from llmforecast.stats.scores import brier, brier_index

IMPUTED = 0.5
MAX_MISSING = 0.05


@dataclass(frozen=True)
class AnswerKey:
    """A round's outcomes and prices. `pending` rows are listed with no outcome. `asked` needs the question set."""

    due: date
    outcomes: dict[RowKey, int]
    pending: set[RowKey]
    prices: dict[RowKey, float]
    asked: set[RowKey] | None


def answer_key(
    due: date, resolutions: ResolutionSet | None, questions: QuestionSet | None, *, only_asked: bool = False
) -> AnswerKey:
    """Build a round's key. The set for humans shares the full set's resolutions, so it takes `only_asked`."""
    for kind, given in (("resolution", resolutions), ("question", questions)):
        if given and given.forecast_due_date != due:
            raise InputError(
                f"The submission is for the round of {due}, but the {kind} set is for "
                f"{given.forecast_due_date}: give that of {due}."
            )
    items = questions.questions if questions else ()
    asked = {row: _price(item, row[3]) for item in items for row in rows_of(item)}
    listed = sorted(resolutions.resolutions if resolutions else (), key=lambda r: r.resolution_date)
    rows = [(row_of(r), r.outcome) for r in listed if not only_asked or not questions or row_of(r) in asked]
    outcomes: dict[RowKey, int] = {row: outcome for row, outcome in rows if outcome is not None}
    prices = {row: price for row, price in asked.items() if price is not None}
    pending = {row for row, _ in rows if row not in outcomes}
    return AnswerKey(due, outcomes, pending, prices, set(asked) if questions else None)


def _price(item: Item, direction: Direction | None) -> float | None:
    prices = [part.price for part in parts_of(item) if part.price is not None]
    return joint(prices, direction) if len(prices) == len(parts_of(item)) else None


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
    dataset = _score(submission, key, [row for row in key.outcomes if not is_market(row[0])])
    market = _score(submission, key, [row for row in key.outcomes if is_market(row[0])])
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
        submission.organization,
        submission.model,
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
    """Warnings of rows that the round does not have. A file with no row of this round is an error."""
    known = {*key.outcomes, *key.pending, *(key.asked or ())}
    questions = {row[:2] for row in known}
    days = {row[2] for row in known if row[2]}
    unknown = {row for row in submission.rows if row[:2] not in questions}
    # A resolution set lacks the later dates and some whole questions, so alone it proves less.
    last = date.max if key.asked else max(days, default=date.min)
    misdated = {
        row
        for row in submission.rows.keys() - unknown - known
        if row[2] and row[2] <= last and (key.asked or row[2] not in days)
    }
    if known and submission.rows and len(unknown) + len(misdated) == len(submission.rows):
        raise InputError(
            f"No row of {submission.path} belongs to the round of {key.due}: check its question_set, ids and dates."
        )
    absent = "question set" if key.asked else "resolution set"
    no_id, no_date = ([submission.rows[row] for row in rows] for rows in (unknown, misdated))
    return [
        *row_warning(no_id, f"not scored, as the {absent} has no such source and id"),
        *row_warning(no_date, "not scored, as the question has no such resolution_date"),
    ]


async def score_file(
    path: Path, *, resolutions: Path | None = None, questions: Path | None = None, rounds: Path | None = None
) -> SubmissionScores:
    """Score a file. A set not named comes from `rounds`, else from near the files, else from the published rounds.

    Nothing is downloaded when a set is named.
    """
    submission = read_submission(path)
    resolved = read_resolution_set(resolutions) if resolutions else None
    asked = read_question_set(questions) if questions else None
    named = resolved or asked
    if (due := submission.due or (named.forecast_due_date if named else None)) is None:
        raise InputError(f"{path} names no round: set its question_set, or give `resolutions`.")
    folder = rounds or _folder_near(resolutions or questions or path)
    if folder or not named:
        async with open_rounds(folder) as source:
            resolved = resolved or await source.find_resolutions(due)
            try:
                asked = asked or await source.find_questions(due, for_humans=submission.for_humans)
            except InputError as error:
                submission.warnings.append(f"The rows are not checked against the question set. {error}")
            if not resolved and not asked:
                raise InputError(
                    f"{source.origin} has no round due on {due}: give `resolutions` or `rounds`."
                )
    if submission.for_humans and not asked:
        raise InputError(f"{path} answers the set for humans, a part of the round: give it with `questions`.")
    return score_submission(submission, answer_key(due, resolved, asked, only_asked=submission.for_humans))


def _folder_near(file: Path) -> Path | None:
    """The rounds near a file. From `resolution_sets/`, the folder above also reaches `question_sets/`."""
    folder = file.resolve().parent
    return rounds_near(folder.parent if folder.name.endswith("_sets") else folder)
