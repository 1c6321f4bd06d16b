"""Resolving the bank's rounds: how each market, series and pair turned out, written as resolution sets."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from llmforecast.bench.bank.files import Bank, SourceData
from llmforecast.bench.bank.sample import existing
from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.text import count, one_line
from llmforecast.sources.forecastbench import (
    ResolutionRow,
    RowKey,
    read_question_set,
    read_resolution_set,
    tickers_of,
)
from llmforecast.sources.forecastbench_rounds import RoundFile
from llmforecast.sources.series import Series, infer_frequency, next_period
from llmforecast.store.files import to_json, write_atomically

# Days that a value stands in after the next one was due. A daily series has holidays, and a slower one may
# shift a little. Six is under the shortest horizon, so that no daily value is compared with itself.
_DAILY_GAP, _OTHER_GAP = 6, 3


class RowState(NamedTuple):
    """A row's outcome or, unless `resolved`, its price."""

    value: float
    resolved: bool
    day: date


RowReading = RowState | Literal["waiting", "void"]
"""`waiting` has no value yet, and `void` will not be scored."""


def market_state(data: SourceData, name: str, due: date) -> RowReading:
    """A market's state. One that resolved by the due date is void, since forecasters could look its result up."""
    question, values = data.questions.get(name), data.values.get(name)
    if not question or not values:
        return "waiting"
    day = max(values)
    value = values[day]
    if question.resolved:
        at = question.market_info_resolution_datetime
        day = at.date() if at else day
        return RowState(value, True, day) if value in (0, 1) and value is not None and day > due else "void"
    return RowState(value, False, day) if value is not None and 0 <= value <= 1 and day >= due else "waiting"


class StoredSeries:
    """A series as the bank last read it, so all of one revision and one kind of share."""

    def __init__(self, data: SourceData, name: str) -> None:
        rows = sorted((day, value) for day, value in data.values.get(name, {}).items() if value is not None)
        dates, notes = tuple(day for day, _ in rows), data.notes_on(name)
        frequency = notes.frequency or infer_frequency(dates)
        self._series = Series(name, name, "", frequency, dates, tuple(value for _, value in rows))
        self._read_on = notes.read_at.date() if notes.read_at else date.max
        self._ended = name in data.questions and data.questions[name].resolved

    def ends(self, due: date, day: date) -> tuple[float, float] | Literal["waiting", "void"]:
        """The values on `due` and on `day`, which has passed."""
        series = self._series
        final = self._ended and bool(series.dates) and day >= series.dates[-1]
        if not (final or (day < self._read_on and series.is_settled(day))):
            return "waiting"
        before, after = self._value(due), series.values[-1] if final else self._value(day)
        return "void" if before is None or after is None else (before, after)

    def _value(self, day: date) -> float | None:
        """The value that holds on `day`. None before the first value, and deep in a gap."""
        series = self._series
        if not (position := bisect_right(series.dates, day)):
            return None
        overdue = (day - next_period(series.dates[position - 1], series.frequency)).days
        allowed = {"daily": _DAILY_GAP, "irregular": math.inf}.get(series.frequency, _OTHER_GAP)
        return series.value_on(day) if overdue < allowed else None


def series_state(series: Sequence[StoredSeries], due: date, day: date) -> RowReading:
    """Whether one series is strictly higher on `day` than on `due`, or the first of two stocks has gained more."""
    readings = [each.ends(due, day) for each in series]
    # As exact decimals, so that equal returns tie.
    ends = [[Fraction(str(value)) for value in pair] for pair in readings if isinstance(pair, tuple)]
    if len(ends) < len(series):
        return "void" if "void" in readings else "waiting"
    (before, after), (other_before, other_after) = ends[0], ends[1] if len(ends) > 1 else (1, 1)
    return RowState(float(after * other_before > before * other_after), True, day)


def pair_state(parts: Sequence[RowReading], direction: Sequence[int]) -> RowReading:
    """The product of the parts in their directions.

    It resolves on the first day that a part goes against its direction, else on the day that the last resolves.
    """
    if "void" in parts:
        return "void"
    sides = [
        part if sign == 1 else part._replace(value=1 - part.value)
        for part, sign in zip(parts, direction, strict=True)
        if isinstance(part, RowState)
    ]
    if against := [side.day for side in sides if side.resolved and side.value == 0]:
        return RowState(0.0, True, min(against))
    if len(sides) < len(parts):
        return "waiting"
    values, resolved, days = zip(*sides, strict=True)
    return RowState(math.prod(values), all(resolved), max(days))


@dataclass(frozen=True)
class Dispute:
    """A resolved row that the bank's data no longer bear out. `now` is None if they give no outcome."""

    row: str
    was: float | None
    now: float | None


@dataclass
class ResolvedRound:
    """Counts of one round's rows whose date has come. `new` is among `resolved`."""

    due: date
    path: Path
    resolved: int = 0
    new: int = 0
    priced: int = 0
    waiting: int = 0
    void: int = 0
    disputes: list[Dispute] = field(default_factory=list)


@dataclass
class ResolveResult:
    """The rounds' counts. `skipped` says why each round or source that was passed over could not be read."""

    rounds: list[ResolvedRound] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def resolve(bank: Bank, folder: Path, *, revise: bool = False) -> ResolveResult:
    """Resolve every round in `folder` whose due date has passed. Without `revise`, a resolved row stays as it is."""
    paths, (data_by_source, unread) = existing(folder), bank.load_all()
    result, resolver = ResolveResult(skipped=unread), _Resolver(data_by_source)
    passed = {file.due for file in paths if file.kind != "resolutions" and file.due < clock.today()}
    for due in sorted(passed):
        asked = paths.get(RoundFile(due, "llm")) or paths[RoundFile(due, "human")]
        file = RoundFile(due, "resolutions")
        parent = asked.resolve().parent  # in the published repository, each kind of set has its own folder
        place = parent.with_name("resolution_sets") if parent.name == "question_sets" else asked.parent
        try:
            result.rounds.append(_resolve(resolver, asked, due, paths.get(file, place / file.name), revise))
        except InputError as error:
            result.skipped.append(f"The round of {due} is left as it is. {error}")
    result.warnings = [_dispute_warning(done, revise) for done in result.rounds if done.disputes]
    return result


class _Resolver:
    """Reads rows' states from the bank's data. Each series is put in order once, for all rounds."""

    def __init__(self, data_by_source: dict[str, SourceData]) -> None:
        self._sources = data_by_source
        self._series = cache(lambda source, name: StoredSeries(data_by_source[source], name))

    def reading(self, row: RowKey, due: date) -> RowReading:
        source, name, day, direction = row
        if not isinstance(name, str):
            parts = [self.reading((source, part, day, None), due) for part in name]
            return pair_state(parts, direction or ())
        if (data := self._sources.get(source)) is None:
            return "waiting"
        if day is None:
            return market_state(data, name, due)
        names = (name,) if name in data.values else tickers_of(source, name) or (name,)
        return series_state([self._series(source, each) for each in names], due, day)


def _resolve(resolver: _Resolver, asked: Path, due: date, path: Path, revise: bool) -> ResolvedRound:
    questions = read_question_set(asked)
    if questions.forecast_due_date != due:
        raise InputError(f"{asked} holds the round of {questions.forecast_due_date}: rename it.")
    earlier = {row.row: row for row in read_resolution_set(path).resolutions} if path.exists() else {}
    rows, result = dict(earlier), ResolvedRound(due, path)
    for key in (row for item in questions.questions for row in item.rows()):
        source, name, day, direction = key
        if day and day >= clock.today():
            continue
        reading = resolver.reading(key, due)
        old, new = earlier.get(key), reading if isinstance(reading, RowState) else None
        if old and old.resolved:
            outcome = new.value if new and new.resolved else None
            if outcome == old.resolved_to or reading == "waiting":
                continue
            result.disputes.append(Dispute(_row_name(key), old.resolved_to, outcome))
            if not revise:
                continue
        if new:
            rows[key] = ResolutionRow(
                id=name,
                source=source,
                direction=direction,
                resolution_date=new.day,
                resolved_to=new.value,
                resolved=new.resolved,
            )
            result.new += new.resolved and not (old and old.resolved)
        elif reading == "void":
            rows.pop(key, None)
        result.void += reading == "void"
        result.waiting += reading == "waiting" and key not in rows
    result.resolved = sum(row.resolved for row in rows.values())
    result.priced = len(rows) - result.resolved
    if rows != earlier or not path.exists():
        head = {"forecast_due_date": due, "question_set": questions.question_set or asked.name}
        ordered = sorted(rows, key=lambda key: (key[0], not isinstance(key[1], str), str(key[1]), key[2:]))
        write_atomically(path, to_json(head | {"resolutions": [rows[key].model_dump() for key in ordered]}))
    return result


def _row_name(key: RowKey) -> str:
    source, name, day, direction = key
    names = name if isinstance(name, str) else " and ".join(name)
    details = (f" on {day}" if day else "") + (f" {direction}" if direction else "")
    return one_line(f"{source} {names}{details}")


def _dispute_warning(done: ResolvedRound, revise: bool) -> str:
    def shown(value: float | None) -> str:
        return "no outcome" if value is None else f"{value:g}"

    some = "; ".join(f"{d.row} from {shown(d.was)} to {shown(d.now)}" for d in done.disputes[:3])
    some += "; …" if len(done.disputes) > 3 else ""
    rows = f"{count(len(done.disputes), 'resolved row')} of {done.due} ({some})"
    if revise:
        return f"Changed {rows}."
    return f"Newer data would change {rows}. Nothing is changed without `llmforecast bench resolve --revise`."
