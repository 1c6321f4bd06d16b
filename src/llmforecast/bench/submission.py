"""A ForecastBench submission, in the benchmark's own format, which has no version. Anyone may have written it."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from llmforecast.common.errors import InputError
from llmforecast.common.fields import Probability
from llmforecast.common.text import count, decode, one_line
from llmforecast.net.values import parse_day
from llmforecast.sources.forecastbench import (
    DIRECTIONS,
    Direction,
    Id,
    Item,
    ResolutionRow,
    is_market,
    read_bytes,
)
from llmforecast.store.files import parse_json
from llmforecast.tables import cells
from llmforecast.tables.cells import DAY

RowKey = tuple[str, Id, date | None, Direction | None]
"""Source, id, resolution date (None for a market) and direction (None except for a pair)."""
T = TypeVar("T")
Fields = dict[str, Any]

_NAMES = ("organization", "model", "model_organization")
_OTHER_FILES = {"questions": "a question set", "resolutions": "a resolution set"}
_MAX_NAMED = 3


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


class Submission(BaseModel):
    organization: str
    model: str
    model_organization: str
    question_set: str
    forecasts: list[SubmissionRow]


@dataclass
class ValidSubmission:
    """A checked submission. `rows` numbers its rows from 1, and `forecasts` leaves out the blank ones."""

    path: Path
    organization: str
    model: str
    model_organization: str
    due: date | None
    for_humans: bool
    forecasts: dict[RowKey, float] = field(default_factory=dict)
    rows: dict[RowKey, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def read_submission(path: Path) -> ValidSubmission:
    """Read and check a file. Whatever would make a score a guess is an `InputError`, and the rest are warnings."""
    if path.is_dir():
        raise InputError(f"{path} is a folder: name one submission, or rank them with `bench leaderboard`.")
    document = parse_json(decode(read_bytes(path)), path)
    top = _fields(document, path) if isinstance(document, dict) else {}
    if not isinstance(top.get("forecasts"), list):
        other = next((f"it is {kind}" for name, kind in _OTHER_FILES.items() if name in top), None)
        cause = other or "it should be one object with a list named 'forecasts'"
        raise InputError(f"{path} is not a ForecastBench submission: {cause}.")
    submission = _from_header(path, top)
    _add_rows(submission, top["forecasts"])
    return submission


def row_warning(numbers: Iterable[int], problem: str) -> list[str]:
    """One warning for all the rows with the same problem, or none."""
    rows = sorted(numbers)
    named = ", ".join(map(str, rows[:_MAX_NAMED]))
    more = f" and {len(rows) - _MAX_NAMED:,} more" if len(rows) > _MAX_NAMED else ""
    return [f"Row{'s' if len(rows) > 1 else ''} {named}{more}: {problem}."] if rows else []


def _from_header(path: Path, top: Fields) -> ValidSubmission:
    names = [
        one_line(str(top[name]), 120) if type(top.get(name)) in (str, int, float) else "" for name in _NAMES
    ]
    question_set = str(top.get("question_set") or "")
    stated, filed = _date_in(question_set) or _date_in(top.get("forecast_due_date")), _date_in(path.name)
    stem = one_line(path.stem, 120)
    organization, model = names[0] or stem, names[1] or stem
    due, for_humans = stated or filed, "-human" in question_set.lower()
    submission = ValidSubmission(path, organization, model, names[2] or organization, due, for_humans)
    warn = submission.warnings.append
    if absent := [name for name, value in zip(_NAMES, names, strict=True) if not value]:
        warn(f"The file gives no {' or '.join(absent)}, which ForecastBench requires.")
    if not _date_in(question_set):
        warn("question_set names no round: write it as 2026-04-26-llm.json.")
    elif filed and filed != stated:
        warn(f"The file's name says {filed}, but question_set says {stated}, which is used.")
    return submission


def _date_in(text: object) -> date | None:
    found = re.search(r"\d{4}-\d\d-\d\d", str(text))
    return parse_day(found[0]) if found else None


def _add_rows(submission: ValidSubmission, items: Sequence[object]) -> None:
    rows = [
        _fields(item, f"{submission.path}, row {n}") if isinstance(item, dict) else None
        for n, item in enumerate(items, 1)
    ]
    read_day = cache(DAY.parser_for("", [row.get("resolution_date") for row in rows if row]))
    errors, blank, repeated, dated = [], [], [], []
    for n, row in enumerate(rows, 1):
        try:
            if row is None:
                raise ValueError("should be an object with id, source, forecast and resolution_date")
            key, value = _key(row, read_day), _optional(row, "forecast", cells.probability)
            if value is not None and submission.forecasts.get(key, value) != value:
                raise ValueError(
                    f"gives {value:g} where row {submission.rows[key]} gives {submission.forecasts[key]:g} "
                    "for the same question: keep one"
                )
        except ValueError as error:
            name = row.get("id") if row else None
            errors.append(f"row {n}{f' ({one_line(str(name), 24)})' if name else ''}: {error}")
            continue
        if key[2] is None and not DAY.is_missing(row.get("resolution_date")):
            dated.append(n)
        if key in submission.forecasts:
            repeated.append(n)
        elif value is None:
            blank.append(n)
            submission.rows.setdefault(key, n)
        else:
            submission.forecasts[key], submission.rows[key] = value, n
    if errors:
        more = f"\n{count(len(errors), 'row')} cannot be read. Next, {errors[1]}." if errors[1:] else ""
        raise InputError(f"{submission.path}, {errors[0]}.{more}")
    if blank and not any(row and "forecast" in row for row in rows):
        raise InputError(
            f"{submission.path}: no row has a field named 'forecast'. Give the probability that name."
        )
    submission.warnings += [
        *row_warning(blank, "no forecast is given"),
        *row_warning(repeated, "an earlier row is repeated, and counts once"),
        *row_warning(dated, "a market's resolution_date should be null, and is ignored"),
    ]


def _fields(item: Mapping[str, Any], where: object) -> Fields:
    fields: Fields = {}
    for written, value in item.items():
        name = _field_name(written)
        if name in fields and fields[name] != value:
            raise InputError(f"{where} gives {one_line(name, 40)!r} twice with different values: keep one.")
        fields[name] = value
    return fields


def _field_name(written: str) -> str:
    if written.islower() and written.isidentifier():
        return written
    return re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", "_", written.strip()).lower()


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
    question = _id(row.get("id"))
    direction = _optional(row, "direction", _direction)
    if isinstance(question, tuple) and direction is None:
        raise ValueError("a pair of ids needs a direction, such as [1, -1]")
    if isinstance(question, str) and direction is not None:
        raise ValueError("direction should be null, since id is not a pair")
    if is_market(source):
        return source, question, None, direction
    if (day := _optional(row, "resolution_date", lambda value: read_day(str(value)))) is None:
        raise ValueError(
            f"resolution_date is missing, and {one_line(source, 24)!r} is not a source of markets"
        )
    return source, question, day, direction


def _id(value: object) -> Id:
    if isinstance(value, list) and len(value) == 2:
        return _single_id(value[0]), _single_id(value[1])
    return _single_id(value)


def _single_id(value: object) -> str:
    """One id, as text. Metaculus's ids are digits, which a data frame turns into numbers."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) not in (str, int) or not str(value).strip():
        raise ValueError(f"id should be a question's id or a pair of ids, not {cells.shown(value)}")
    return str(value).strip()


def _direction(value: object) -> Direction:
    for direction in DIRECTIONS:
        if value in (list(direction), [str(sign) for sign in direction]):
            return direction
    raise ValueError(f"should be two of 1 and -1, such as [1, -1], not {one_line(str(value), 40)}")
