"""ForecastBench's question sets, resolution sets and submissions, in the benchmark's own formats."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

import pydantic_core
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.fields import MAX_TEXT_CHARS, Moment, Probability, build, explain
from llmforecast.common.grouping import grouped
from llmforecast.common.text import decode
from llmforecast.core.claims import MarketRef, Target
from llmforecast.core.question import Question
from llmforecast.net.values import mapping, number, probability
from llmforecast.store import files

M = TypeVar("M", bound=BaseModel)

ABSENT = "N/A"
MAX_FILE_BYTES = 200_000_000
MARKET_SOURCES = frozenset({"infer", "kalshi", "manifold", "metaculus", "polymarket"})
DATASET_SOURCES = frozenset({"acled", "dbnomics", "fred", "serpapi", "wikipedia", "yfinance"})
_PLACEHOLDER = re.compile(r"\{(forecast_due_date|resolution_date|forecast_evaluation_date)\}")
_KINDS = {"questions": "a question set", "resolutions": "a resolution set", "forecasts": "a submission"}

Id = str | tuple[str, str]
"""A combination question's id is the pair of its parts' ids."""
Direction = tuple[Literal[1, -1], Literal[1, -1]]
"""For each part of a pair, 1 if it happens and -1 if it does not."""
Key = tuple[str, Id]
"""Source and id, since an id is unique only within its source."""
RowKey = tuple[str, Id, date | None, Direction | None]
"""Source, id, resolution date (None for a market) and direction (None except for a pair)."""
DIRECTIONS: tuple[Direction, ...] = ((1, 1), (1, -1), (-1, 1), (-1, -1))
_RULES_IN_BACKGROUND = ("polymarket", "manifold", "kalshi")

Prior = float | Mapping[date, float] | None


def is_market(source: str) -> bool:
    return source in MARKET_SOURCES


def tickers_of(source: str, name: Id) -> tuple[str, str] | None:
    """The two stocks that an id such as `BRK-B_KO` compares. It is one question, and no combination."""
    found = re.fullmatch(r"([^_]+)_([^_]+)", name) if source == "yfinance" and isinstance(name, str) else None
    return (found[1], found[2]) if found else None


def joint(chances: Iterable[float], direction: Sequence[int] | None) -> float:
    """The chance that independent parts all go their directions. A single question has no direction."""
    return math.prod(p if sign == 1 else 1 - p for p, sign in zip(chances, direction or (1,), strict=True))


def present(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that are neither null nor `N/A`."""
    return {name: value for name, value in fields.items() if value not in (None, ABSENT)}


def is_template(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def fill_dates(text: str, due: date, resolution: date | str | None = None) -> str:
    """The text with its date placeholders filled. Other braces stay, as does a date that is not given."""
    return _PLACEHOLDER.sub(lambda m: str(due if m[1] == "forecast_due_date" else resolution or m[0]), text)


def _opening(value: object) -> object:
    """Parse an opening time. A bare day, as Polymarket's are, opens at its start."""
    return clock.parse_time(value) or value


def _none_if_absent(value: object) -> object:
    return None if value in (ABSENT, []) or (isinstance(value, float) and math.isnan(value)) else value


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


class _Keyed(_Frozen):
    id: Id
    source: str

    @property
    def key(self) -> Key:
        return self.source, self.id

    @property
    def is_market(self) -> bool:
        return is_market(self.source)

    @property
    def is_pair(self) -> bool:
        return isinstance(self.id, tuple)


class Item(_Keyed):
    """One question of a set, under the file's own field names. `N/A` is None, or empty for `resolution_dates`."""

    question: str
    resolution_criteria: str | None = None
    background: str | None = None
    market_info_open_datetime: Annotated[Moment, BeforeValidator(_opening)] | None = None
    market_info_close_datetime: Moment | None = None
    market_info_resolution_criteria: str | None = None
    url: str | None = None
    freeze_datetime: Annotated[Moment, BeforeValidator(_opening)] | None = None
    freeze_datetime_value: str | None = None
    freeze_datetime_value_explanation: str | None = None
    source_intro: str | None = None
    combination_of: tuple[Item, Item] | None = None
    resolution_dates: tuple[date, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _without_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = present(data)
        return {"question": ""} | given if "combination_of" in given else given

    @model_validator(mode="after")
    def _pair_has_parts(self) -> Self:
        if self.is_pair != (self.combination_of is not None):
            raise ValueError("should have a pair as its id and two questions in combination_of, or neither")
        return self

    @property
    def is_market(self) -> bool:
        """A source that is new is known for a market by its close, and by having no resolution dates."""
        closes = any(part.market_info_close_datetime for part in self.parts)
        return is_market(self.source) or (closes and not self.resolution_dates)

    @property
    def frozen_on(self) -> date | None:
        return self.freeze_datetime.date() if self.freeze_datetime else None

    @property
    def freeze_value(self) -> float | None:
        """The frozen value, where it is a number."""
        return number(self.freeze_datetime_value)

    @property
    def parts(self) -> tuple[Item, ...]:
        """The two questions of a pair, or else the question itself."""
        return self.combination_of or (self,)

    @property
    def price(self) -> float | None:
        """A market's probability at the freeze."""
        return probability(self.freeze_datetime_value) if self.is_market else None

    def rows(self, otherwise: Sequence[date] = ()) -> list[RowKey]:
        """The rows to forecast. A pair with no dates takes its first part's, and failing those `otherwise`."""
        days = self.resolution_dates or self.parts[0].resolution_dates or otherwise
        return [
            (self.source, self.id, day, direction)
            for day in ((None,) if self.is_market else days)
            for direction in (DIRECTIONS if self.is_pair else (None,))
        ]


class QuestionSet(_Frozen):
    forecast_due_date: date
    question_set: str = ""
    questions: tuple[Item, ...]


class ResolutionRow(_Keyed):
    """One row of a resolution set. Where `resolved` is false, `resolved_to` is a market's price."""

    direction: Annotated[Direction | None, BeforeValidator(_none_if_absent)] = None
    resolution_date: date
    resolved_to: Annotated[Probability | None, BeforeValidator(_none_if_absent)]
    resolved: bool

    @property
    def row(self) -> RowKey:
        return self.source, self.id, None if self.is_market else self.resolution_date, self.direction

    @property
    def outcome(self) -> Literal[0, 1] | None:
        if not self.resolved or self.resolved_to not in (0, 1):
            return None
        return 1 if self.resolved_to else 0


class ResolutionSet(_Frozen):
    forecast_due_date: date
    question_set: str = ""
    resolutions: tuple[ResolutionRow, ...]

    def by_question(self) -> dict[Key, list[ResolutionRow]]:
        return grouped(self.resolutions, lambda row: row.key)


class Entrant(NamedTuple):
    organization: str
    model: str
    model_organization: str


def parse_question_set(data: bytes, origin: object) -> QuestionSet:
    """Parse a question set's JSON. `origin` names the file in the message of an error."""
    return _parse(data, origin, QuestionSet, "questions")


def parse_resolution_set(data: bytes, origin: object) -> ResolutionSet:
    return _parse(data, origin, ResolutionSet, "resolutions")


def read_question_set(path: Path) -> QuestionSet:
    """Read a question set, following `latest-llm.json` where a download or checkout made the link a line of text."""
    data = read_bytes(path)
    if link := re.fullmatch(rb"\s*(\d{4}-\d\d-\d\d-\w+\.json)\s*", data):
        path = path.with_name(link[1].decode())
        data = read_bytes(path)
    return parse_question_set(data, path)


def read_resolution_set(path: Path) -> ResolutionSet:
    return parse_resolution_set(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    data = files.read_bytes(path, MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES // 10**6} MB, far more than a ForecastBench file.")
    return data


def check_kind(document: Mapping[str, object], rows: str, origin: object) -> None:
    """Refuse a file that has no list named `rows`, and say which of ForecastBench's files it is instead."""
    if not isinstance(document.get(rows), list):
        other = next((name for name in _KINDS if name in document and name != rows), None)
        cause = f"it is {_KINDS[other]}" if other else f"it has no list named {rows!r}"
        raise InputError(f"{origin} is not {_KINDS[rows]} of ForecastBench: {cause}.")


def _parse(data: bytes, origin: object, model: type[M], rows: str) -> M:
    try:
        document = pydantic_core.from_json(data)
    except ValueError:
        # This is slower, but takes any encoding and says what is wrong.
        document = files.parse_json(decode(data), origin)
    check_kind(mapping(document), rows, origin)
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{origin}: {explain(error)}.") from None


def to_question(
    item: Item,
    due: date,
    *,
    as_of: date | None,
    prior: Prior = None,
    dates: Iterable[date] | None = None,
    resolutions: Iterable[ResolutionRow] = (),
) -> Question:
    """The question of `item`, which is no pair, in the round due on `due`. Its category is its source.

    A dataset question has a target for each resolution date, or for each of `dates`, with the ISO date
    as its id; `prior` is one number for all or one by date.
    A market's frozen price is recorded as `market_price`, and is shown only if it is given as `prior`.
    `resolutions` are the item's rows, which give the outcomes.
    """
    days = [] if item.is_market else sorted(set(item.resolution_dates if dates is None else dates))
    if not item.is_market and not days:
        raise InputError(f"Question {item.id} of {item.source} has no resolution dates.")
    settled = [row for row in resolutions if row.outcome is not None]
    when = days[0] if len(days) == 1 else "the resolution date"
    wording = _wording(item, as_of)
    fields = {name: fill_dates(text, due, when).strip()[:MAX_TEXT_CHARS] for name, text in wording.items()}
    claims = _targets(days, prior, settled) if days else _market(item, prior, settled, as_of)
    return build(Question, category=item.source, as_of=as_of, **fields, **claims)


def _targets(days: list[date], prior: Prior, settled: list[ResolutionRow]) -> dict[str, Any]:
    outcomes = {row.resolution_date: row.outcome for row in settled}
    targets = [
        build(
            Target,
            id=str(day),
            label=f"resolution date {day}",
            closes_at=day,
            prior=prior.get(day) if isinstance(prior, Mapping) else prior,
            outcome=outcomes.get(day),
            resolved_on=day if day in outcomes else None,
        )
        for day in days
    ]
    return {"targets": targets, "target_kind": "separate", "closes_at": days[-1]}


def _market(item: Item, prior: Prior, settled: list[ResolutionRow], as_of: date | None) -> dict[str, Any]:
    condition = str(item.id) if item.source == "polymarket" else None
    fields: dict[str, Any] = {
        "prior": prior,
        "closes_at": item.market_info_close_datetime,
        "market": MarketRef(platform=item.source, id=str(item.id), condition_id=condition),
        "market_price": item.price if _frozen_by(item, as_of) else None,
    }
    if settled:
        first = min(settled, key=lambda row: row.resolution_date)
        fields |= {"outcome": first.outcome, "resolved_on": first.resolution_date}
    return fields


def _frozen_by(item: Item, as_of: date | None) -> bool:
    return as_of is None or (item.frozen_on is not None and item.frozen_on <= as_of)


def _wording(item: Item, as_of: date | None) -> dict[str, str]:
    rules, background = item.market_info_resolution_criteria, item.background
    if not rules and item.source in _RULES_IN_BACKGROUND:
        rules, background = background, None
    criteria = _paragraphs(item.resolution_criteria, rules)
    if item.url and item.url not in criteria:  # the leak guard drops the addresses that the criteria name
        criteria = _paragraphs(f"Resolution source: {item.url}", criteria)
    if not item.is_market and item.freeze_datetime_value and _frozen_by(item, as_of):
        when = f" on {item.frozen_on}" if item.frozen_on else ""
        value = f"Value{when}: {item.freeze_datetime_value}. {item.freeze_datetime_value_explanation or ''}"
        background = _paragraphs(value, background)
    return {"text": item.question, "resolution_criteria": criteria, "background": background or ""}


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(text.strip() for text in texts if text and text.strip())
