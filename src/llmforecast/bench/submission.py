"""A ForecastBench submission and its rows, in the benchmark's own format, which has no version."""

import math
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from llmforecast.common.fields import Probability
from llmforecast.sources.forecastbench import DIRECTIONS, Direction, Id, Item, ResolutionRow
from llmforecast.store.files import to_json, write_atomically

RowKey = tuple[str, Id, date | None, Direction | None]
"""Source, id, resolution date (None for a market) and direction (None except for a pair)."""


def parts_of(item: Item) -> tuple[Item, ...]:
    return item.combination_of or (item,)


def rows_of(item: Item, otherwise: Sequence[date] = ()) -> list[RowKey]:
    """A question's rows. A pair with no dates of its own takes its first part's, and failing those `otherwise`."""
    days = item.resolution_dates or parts_of(item)[0].resolution_dates or otherwise
    return [
        (item.source, item.id, day, direction)
        for day in ((None,) if item.is_market else days)
        for direction in (DIRECTIONS if item.is_pair else (None,))
    ]


def row_of(resolution: ResolutionRow) -> RowKey:
    day = None if resolution.is_market else resolution.resolution_date
    return resolution.source, resolution.id, day, resolution.direction


def joint(chances: Iterable[float], direction: Sequence[int] | None) -> float:
    """The chance that independent parts all go their directions. A single question has no direction."""
    return math.prod(p if sign == 1 else 1 - p for p, sign in zip(chances, direction or (1,), strict=True))


class SubmissionRow(BaseModel):
    id: Id
    source: str
    forecast: Probability
    resolution_date: date | None = None
    reasoning: str | None = None
    direction: Direction | None = None

    @property
    def row(self) -> RowKey:
        return self.source, self.id, self.resolution_date, self.direction


class Submission(BaseModel):
    organization: str
    model: str
    model_organization: str
    question_set: str
    forecasts: list[SubmissionRow]


def write_submission(path: Path, submission: Submission) -> None:
    """Save a submission. `direction` is written only for a round that has pairs."""
    has_pairs = any(forecast.direction for forecast in submission.forecasts)
    exclude = None if has_pairs else {"forecasts": {"__all__": {"direction"}}}
    write_atomically(path, to_json(submission.model_dump(mode="json", exclude=exclude)))
