"""What a round's submissions are marked against (outcomes, frozen prices, rows asked), and where it is found."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from llmforecast.bench.submission import RowKey, joint, parts_of, row_of, rows_of
from llmforecast.common.errors import InputError
from llmforecast.sources.forecastbench import (
    Direction,
    Item,
    QuestionSet,
    ResolutionSet,
    parse_question_set,
    parse_resolution_set,
)
from llmforecast.sources.forecastbench_rounds import FolderRounds, RoundFile, Rounds, are_own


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


async def fetch_resolutions(rounds: Rounds, due: date) -> ResolutionSet | None:
    file = RoundFile(due, "resolutions")
    data = await rounds.fetch(file)
    return None if data is None else parse_resolution_set(data, file.name)


async def fetch_questions(rounds: Rounds, due: date, *, for_humans: bool) -> QuestionSet | None:
    file = RoundFile(due, "human" if for_humans else "llm")
    data = await rounds.fetch(file)
    return None if data is None else parse_question_set(data, file.name)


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
