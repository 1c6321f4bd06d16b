"""The bank on disk, and its rows: three files for each source, the tags, and a manifest with the format."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from llmforecast.common.errors import InputError
from llmforecast.common.fields import Day, Moment, explain
from llmforecast.sources.forecastbench import ABSENT, present
from llmforecast.sources.series import Frequency
from llmforecast.store.files import claim, ensure_writable, read_text, read_versioned, write_atomically

CURRENT_HORIZONS = (7, 30, 90, 180, 365)
HORIZONS = (*CURRENT_HORIZONS, 1095, 1825, 3650)
_OLD_DATE = "{forecast_evaluation_date}"  # as the first rounds named the resolution date

Category = Literal[
    "Science & Tech",
    "Healthcare & Biology",
    "Economics & Business",
    "Environment & Energy",
    "Politics & Governance",
    "Arts & Recreation",
    "Security & Defense",
    "Sports",
    "Other",
]
CATEGORIES: tuple[Category, ...] = get_args(Category)


def _parse_category(value: object) -> object:
    spelling = " ".join(str(value).casefold().split()).replace(" and ", " & ").replace("defence", "defense")
    return next((name for name in CATEGORIES if name.casefold() == spelling), value)


LenientCategory = Annotated[Category, BeforeValidator(_parse_category)]


def serialized(value: object) -> object:
    """A value as ForecastBench's files spell it."""
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, date):
        return value.isoformat()
    return ABSENT if value is None or value in ("", ()) else value


class BankRow(BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    """A line of one of the bank's files. `N/A` in a file is None here."""

    id: str = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _without_absent(cls, data: Any) -> Any:
        return present(data) if isinstance(data, dict) else data

    def line(self) -> dict[str, object]:
        return {name: serialized(value) for name, value in self}


class BankQuestion(BankRow):
    """A market or series, in ForecastBench's fields. A resolved series is one that has ended."""

    question: Annotated[str, AfterValidator(lambda text: text.replace(_OLD_DATE, "{resolution_date}"))]
    background: str | None = None
    url: str | None = None
    resolved: bool = False
    forecast_horizons: tuple[Annotated[int, Field(gt=0, le=36_500)], ...] = ()
    freeze_datetime_value: str | None = None
    freeze_datetime_value_explanation: str | None = None
    market_info_resolution_criteria: str | None = None
    market_info_open_datetime: Moment | None = None
    market_info_close_datetime: Moment | None = None
    market_info_resolution_datetime: Moment | None = None


class Notes(BankRow):
    """What the bank knows of a question beyond ForecastBench's fields.

    `freeze_datetime` is when the frozen value was read, by anyone. `read_at` is when this bank last did so.
    """

    freeze_datetime: Moment | None = None
    read_at: Moment | None = None
    askable: bool = True
    resolution_criteria: str | None = None
    source_intro: str | None = None
    starts_at: Moment | None = None
    listed: bool = False
    frequency: Frequency | None = None
    last_split: Day | None = None
    lost_on: Day | None = None


class Value(BankRow):
    """A price or value on one day. The last of a resolved market is its result, or None if it was void."""

    date: Day
    value: float | None = None


class Tag(BankRow):
    source: str
    category: LenientCategory
    valid_question: bool


R = TypeVar("R", bound=BankRow)
Tags = dict[tuple[str, str], Tag]

BANK_FORMAT = 1
FILL_HINT = "run `llmforecast bench bank update` or `llmforecast bench bank import DIR`"
_QUESTIONS = "_questions.jsonl"


class Manifest(BaseModel):
    format: int = BANK_FORMAT
    nightly_on: date | None = None


@dataclass
class SourceData:
    """All that the bank holds of one source, by question id."""

    source: str
    questions: dict[str, BankQuestion] = field(default_factory=dict)
    notes: dict[str, Notes] = field(default_factory=dict)
    values: dict[str, dict[date, float | None]] = field(default_factory=dict)

    def notes_on(self, name: str) -> Notes:
        return self.notes.setdefault(name, Notes(id=name))

    def settle(self, name: str, at: datetime, outcome: int | None) -> None:
        """Resolve a market, and make its outcome its last value. None is void."""
        question = self.questions[name]
        question.resolved, question.market_info_resolution_datetime = True, at
        earlier = {day: price for day, price in self.values.get(name, {}).items() if day < at.date()}
        self.values[name] = earlier | {at.date(): None if outcome is None else float(outcome)}


class Bank:
    """Reads and writes the bank's folder. Get one from `open_bank`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.series_list, self.rounds = folder / "series.csv", folder.with_name("rounds")
        self._manifest, self._tags = folder / "manifest.json", folder / "question_metadata.jsonl"

    def manifest(self) -> Manifest:
        if not self._manifest.exists():
            self.save_manifest(Manifest())
        return read_versioned(self._manifest, Manifest, BANK_FORMAT)

    def save_manifest(self, manifest: Manifest) -> None:
        write_atomically(self._manifest, manifest.model_dump_json(indent=2) + "\n")

    def sources(self) -> list[str]:
        return sorted(path.name.removesuffix(_QUESTIONS) for path in self.folder.glob(f"[!.]*{_QUESTIONS}"))

    def _paths(self, source: str) -> list[Path]:
        return [self.folder / f"{source}_{kind}.jsonl" for kind in ("questions", "notes", "values")]

    def load(self, source: str) -> SourceData:
        questions, notes, values = self._paths(source)
        data = SourceData(source)
        data.questions = {row.id: row for row in _read(questions, BankQuestion)}
        data.notes = {row.id: row for row in _read(notes, Notes)}
        for row in _read(values, Value):
            data.values.setdefault(row.id, {})[row.date] = row.value
        return data

    def load_all(self) -> tuple[dict[str, SourceData], list[str]]:
        """The sources that can be read, and what is wrong with the others."""
        data_by_source, problems = {}, []
        for source in self.sources():
            try:
                data_by_source[source] = self.load(source)
            except InputError as error:
                problems.append(f"{source} is left out. {error}")
        return data_by_source, problems

    def save(self, data: SourceData) -> None:
        """Write a source. In this order, a crash leaves no result without its value, and no value dated too early."""
        questions, notes, values = self._paths(data.source)
        rows = ((name, *row) for name in sorted(data.values) for row in sorted(data.values[name].items()))
        _write(values, ({"id": name, "date": str(day), "value": serialized(n)} for name, day, n in rows))
        _write(notes, (data.notes_on(name).line() for name in sorted(data.questions)))
        _write(questions, (data.questions[name].line() for name in sorted(data.questions)))

    def tags(self) -> Tags:
        return {(tag.source, tag.id): tag for tag in _read(self._tags, Tag)}

    def save_tags(self, tags: Tags) -> None:
        _write(self._tags, ({"source": key[0]} | tags[key].line() for key in sorted(tags)))


@contextmanager
def open_bank(home: Path, *, create: bool = False) -> Iterator[Bank]:
    """The bank under the home, which one process holds at a time. Any other gets a `BusyError`."""
    bank = Bank(home / "bank")
    if not create and not bank.sources():
        raise InputError(f"{bank.folder} holds no question: {FILL_HINT}.")
    ensure_writable(bank.folder)
    with claim(bank.folder, "bank"):
        bank.manifest()
        yield bank


def _read(path: Path, model: type[R]) -> Iterator[R]:
    lines = read_text(path).split("\n") if path.exists() else []  # a text may hold other line separators
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            yield model.model_validate_json(line)
        except ValidationError as error:
            raise InputError(f"{path}, line {number}: {explain(error)}. Mend or delete that line.") from None


def _write(path: Path, rows: Iterable[dict[str, object]]) -> None:
    write_atomically(path, "".join(json.dumps(row) + "\n" for row in rows))
