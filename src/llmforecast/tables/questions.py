"""A user's file of questions or forecasts, in which how a cell reads may depend on the kind of its row."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

from llmforecast.common import clock
from llmforecast.common.dates import day_of
from llmforecast.common.errors import InputError
from llmforecast.common.fields import build
from llmforecast.common.text import is_link, normalised, one_line
from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import NEVER, Percentile, Quantity, as_percentiles, side_of
from llmforecast.core.question import Question, is_plainly_yes_no, make_question
from llmforecast.core.run import Run, RunHead
from llmforecast.store.outcomes import NewOutcome, with_outcomes
from llmforecast.tables import cells
from llmforecast.tables.cells import (
    BOOLEAN,
    DAY,
    DAY_OR_MOMENT,
    DAYS,
    DOLLARS,
    LABEL,
    MOMENT,
    PRICE,
    PROBABILITIES,
    PROBABILITY,
    TEXT,
    TEXTS,
    TRIALS,
    CellType,
    Column,
    Layout,
    Parser,
    Row,
    shown,
    text,
)
from llmforecast.tables.reader import MissingColumnError, read_table
from llmforecast.tables.sheets import Hyperlink
from llmforecast.tables.xlsx import SheetRow

_LEVELS = (1, 2.5, *range(5, 100, 5), 97.5, 99)
_OF_A_DATE = re.compile(
    rf"\d[-/.]\d\d?[-/.]\d|\d ?[a-z]{{3}}.*\d{{4}}|^(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)\w* \d|{NEVER}"
)
_KINDS = {
    "yes_no": r"binary|bool(?:ean)?|yes.?no",
    "number": r"(?:pseudo.)?numeric(?:al)?|number|continuous|discrete",
    "date": "date",
    "options": r"options|multiple.?choice",
    "by_date": "by_date",
    "separate": "separate",
}
PLAIN_KINDS = {"yes_no": "yes or no", "number": "a number", "date": "a date"}  # those that wording can give
_TARGETS = {"by", "options", "given", "decisions"}  # the columns that give a question targets
_QUANTITIES = ("number", "date")  # the kinds that have bounds and percentiles


@dataclass(frozen=True)
class _Unread:
    """A cell that may hold a number or a date, kept as it is until its row's kind is known."""

    cell: object
    header: str = field(compare=False)
    parsers: Mapping[str, Parser] = field(compare=False)  # by kind; any other kind wants yes or no

    def read(self, kind: str) -> object:
        try:
            return self.parsers.get(kind, cells.outcome)(self.cell)
        except ValueError as error:
            raise InputError(f"{one_line(self.header)} {error}") from None


def _value_for(header: str, values: Sequence[object]) -> Parser:
    day = DAY.parser_for(header, values)
    commas = any(isinstance(v, str) and re.fullmatch(r"-?\d+,\d\d?", v.strip()) for v in values)

    def number(cell: object) -> float:
        if commas and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", written := cells.word(cell)):
            raise ValueError(
                f"is {written} among decimal commas, so it has two readings: leave the point out"
            )
        return cells.number(cell)

    def date(cell: object) -> object:
        return NEVER if cells.word(cell) == NEVER else day(cell).isoformat()

    return lambda value: _Unread(value, header, {"number": number, "date": date})


def _outcome_for(header: str, values: Sequence[object]) -> Parser:
    """The parser of outcomes. Yes and no become booleans, while 1 and 0 stay unread, as they may be numbers."""
    unread = _value_for(header, values)

    def parse(value: object) -> object:
        with suppress(ValueError):
            if not str(value).strip()[0].isdigit():
                outcome = cells.outcome(value)
                return bool(outcome) if outcome in (0, 1) else outcome
        return unread(value)

    return parse


def _nested(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else cells.plain_json(value)
    except (ValueError, RecursionError):  # it matters only in a row that is read as percentiles
        return value


def _choices(value: object) -> list[str]:
    """A decision's choices, which are prose, so that no comma parts them."""
    listed = _nested(value)
    return [text(each) for each in (listed if isinstance(listed, list) else re.split(r"[|\n]", text(value)))]


def _link(value: object) -> str:
    written = text(value.target if isinstance(value, Hyperlink) else value)
    if not is_link(written) and not written.endswith("?"):
        raise ValueError(f"should be a market's link, not {shown(value)}: or add a column named question")
    return written


_VALUE, _NESTED = CellType(_value_for), CellType(lambda *_: _nested)
_QUANTITY_COLUMNS = (
    Column("type", LABEL, ("question_type", "kind")),
    Column("min", _VALUE, ("lower_bound", "range_min", "minimum")),
    Column("max", _VALUE, ("upper_bound", "range_max", "maximum")),
    Column("unit", TEXT, ("units", "unit_of_measure")),
    Column("integer", BOOLEAN),
    Column("open_lower_bound", BOOLEAN),
    Column("open_upper_bound", BOOLEAN),
)
_PERCENTILE_COLUMNS = (
    Column("percentiles", _NESTED, ("distribution", "quantiles")),
    Column("calibrated_distribution", _NESTED),
    Column("levels", _NESTED, ("quantile_levels",)),
    *(
        Column(
            f"p{n}",
            _VALUE,
            (f"p{n:02}", f"q{n}", f"q{n:02}", f"q{n / 100:g}", *(["median"] if n == 50 else [])),
        )
        for n in _LEVELS
    ),
)
_STATES_PERCENTILES = frozenset({"percentiles", *(f"p{level}" for level in _LEVELS)})
# These mean the same in a table of forecasts.
_SHARED_COLUMNS = (
    Column("category", TEXT, ("topic",)),
    Column("outcome", CellType(_outcome_for), ("result", "actual", "resolution", "resolved_as", "happened")),
    Column("market_price", PRICE, ("market_probability", "market_prob", "price")),
    Column(
        "closes_at",
        MOMENT,
        (
            *("close_date", "closing_date", "close_time", "closes", "end_date", "deadline"),
            *("scheduled_close_time", "resolve_by", "question_resolve_by"),
        ),
    ),
    Column(
        "resolved_on",
        DAY_OR_MOMENT,
        ("resolved_at", "resolved_date", "date_resolved", "resolution_date", "actual_resolve_time"),
    ),
    Column("as_of", DAY, ("as_of_date",)),
)
FORECAST_COLUMNS = (
    Column(
        "probability",
        PROBABILITY,
        ("raw_probability", "prob", "forecast", "prediction", "p", "probability_yes"),
    ),
    Column("trials", TRIALS, ("trial_probabilities",)),
    Column("question", TEXT, ("question_text", "title", "question_title")),
    Column("question_id", TEXT),
    Column("target", LABEL, ("option", "multiple_choice_option")),
    Column("horizon", LABEL),
    Column("prior", PROBABILITY, ("prior_probability",)),
    Column("saw_prior", BOOLEAN, ("anchored",)),
    Column("calibrated_probability", PROBABILITY, ("calibrated",)),
    Column("date", DAY_OR_MOMENT, ("forecast_date", "forecast_on", "created_at", "forecast_created_at")),
    Column("model", TEXT, ("forecaster", "forecast_created_by")),
    Column("cost_usd", DOLLARS, ("cost",)),
    Column("unconfirmed_usd", DOLLARS),
    Column("small_model", BOOLEAN),
    Column("outcome_known", BOOLEAN),
    Column("model_labelled", BOOLEAN),
    *_SHARED_COLUMNS,
    *_QUANTITY_COLUMNS,
    *_PERCENTILE_COLUMNS,
)
DRAFT_COLUMNS = ("question", "type", "options", "unit", "closes_at", "resolution_criteria", "source", "why")
UPDATE_COLUMNS = (
    *("question", "target", "forecast", "date", "spread", "change", "reason", "sources", "status"),
    *("probability", "calibrated_probability", "market_price", "p5", "p50", "p95", "outcome", "question_id"),
    *("model_labelled", "conflicts"),
)
PREFIXED = ("target", "market_price", "outcome")  # ours begin with `forecast_`, so that none passes for input
_ID = Column("id", TEXT, ("question_id",))
_QUESTION = Column("question", TEXT, ("question_text", "questions", "title", "text", "question_title"))
_LINK_HEADERS = ("market_url", "market_link", "url", "link", "market")
_LINK = Column("question", CellType(lambda *_: _link), _LINK_HEADERS)
_DETAILS = (
    Column("prior", PROBABILITIES, ("priors", "prior_probability")),
    Column("background", TEXT, ("context", "description", "background_info")),
    Column("resolution_criteria", TEXT, ("criteria", "rules")),
    Column("fine_print", TEXT),
    Column("by", DAYS, ("by_dates", "by_date")),
    Column("options", TEXTS, ("choices",)),
    *_SHARED_COLUMNS,
    *_QUANTITY_COLUMNS,
    Column("given", TEXT),
    Column("decisions", CellType(lambda *_: _choices, is_text=True), ("decision",)),
)


def is_read(header: str) -> bool:
    """Whether a column of this name is read as a part of the question."""
    return Layout((_QUESTION, _LINK, _ID, *_DETAILS), (), None).name_of(header) is not None


def update_columns_in(headers: Sequence[str]) -> dict[str, str]:
    """The headers that an earlier `update` added, by our names: its block, and any that begin with `forecast_`."""
    found = {
        name: f"forecast_{name}" if f"forecast_{name}" in headers else name for name in UPDATE_COLUMNS[1:]
    }
    if not all(found[name] in headers for name in ("forecast", "spread", "change", "reason", "status")):
        return {}
    block = takewhile(lambda header: header in found.values(), headers[headers.index(found["forecast"]) :])
    ours = set(block) - set(PREFIXED)
    return {name: header for name, header in found.items() if header in ours or header != name}


def kind_named(label: str) -> str | None:
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, label)), None)


def read_outcome(values: dict[str, Any], kind: str) -> None:
    """Put a row's outcome in the form of its kind: `number`, `date` or any other."""
    if isinstance(outcome := values.get("outcome"), bool):
        if kind in _QUANTITIES:
            raise InputError(f"outcome should be a {kind}, not yes or no")
        values["outcome"] = int(outcome)
    elif isinstance(outcome, _Unread):
        if kind in _QUANTITIES and side_of(written := str(outcome.cell).strip()):  # such as >100
            bound = replace(outcome, cell=written[1:]).read(kind)
            values["outcome"] = f"{written[0]}{bound}".removesuffix(".0")
        else:
            values["outcome"] = outcome.read(kind)


def _number_or_date(values: dict[str, Any], names: Iterable[str]) -> str:
    """The kind of quantity that the cells of these columns look like."""
    found = (value.cell if isinstance(value, _Unread) else value for value in map(values.get, names))
    return "date" if any(_OF_A_DATE.search(str(cell).lower()) for cell in found) else "number"


def _quantity_keywords(values: dict[str, Any], kind: str) -> dict[str, Any]:
    """A row's bounds and unit. A bound that Metaculus calls open is only the edge of its chart, and no limit."""
    details: dict[str, Any] = {name: values[name].read(kind) for name in ("min", "max") if name in values}
    if kind == "number":
        is_discrete = values.get("type") == "discrete" and not any(n % 1 for n in details.values())
        details |= {"unit": values.get("unit", ""), "integer": values.get("integer", is_discrete)}
        if values.get("open_upper_bound"):
            details.pop("max", None)
    if values.get("open_lower_bound"):
        details.pop("min", None)
    return details


def distributions_of(values: dict[str, Any]) -> tuple[Quantity, Distribution, Distribution | None] | None:
    """What a row of forecasts states in percentiles, raw and calibrated, if anything."""
    if _STATES_PERCENTILES.isdisjoint(values):
        return None
    given = values.get("percentiles")
    if isinstance(given, dict) and "components" in given:  # as exported
        calibrated = values.get("calibrated_distribution")
        found = build(Distribution, **given)
        kind = "date" if found.is_date else "number"
        quantity = build(Quantity, type=kind, **_quantity_keywords(values, kind))
        return quantity, found, build(Distribution, **calibrated) if isinstance(calibrated, dict) else None
    named = kind_named(values.get("type", ""))
    kind = named if named in _QUANTITIES else _number_or_date(values, _STATES_PERCENTILES)
    quantity = build(Quantity, type=kind, **_quantity_keywords(values, kind))
    if given is None:
        given = {level: values[name].read(kind) for level in _LEVELS if (name := f"p{level}") in values}
    elif isinstance(given, list) and not all(isinstance(item, dict) for item in given):
        levels = values.get("levels")
        if not isinstance(levels, list) or len(levels) != len(given):
            raise InputError("a list of quantiles needs a levels column, with a level for each")
        given = [{"percentile": level, "value": value} for level, value in zip(levels, given, strict=True)]
    try:
        return quantity, Distribution.of([quantity.checked(_percentiles(given))], quantity), None
    except InputError as error:
        raise InputError(f"percentiles {error}") from None


def _percentiles(given: Any) -> list[Percentile]:
    """Levels that are all below 1 are shares, as quantiles have them."""
    try:
        found = [Percentile.model_validate(entry) for entry in as_percentiles(given)]
    except (ValueError, TypeError):
        raise InputError('should be JSON such as {"5": 2.4, "50": 3.1, "95": 3.9}') from None
    if all(entry.percentile < 1 for entry in found):
        return [Percentile(percentile=round(100 * p.percentile, 9), value=p.value) for p in found]
    return found


@dataclass(frozen=True)
class QuestionRow:
    """A question, the id that the user gave it, and all its row's cells under the user's own headers.

    While the row's kind is unclear, `question` is of the first kind that fits its cells, and `build` makes others.
    """

    question: Question
    id: str | None = None
    cells: dict[str, object] = field(default_factory=dict)
    build: Callable[[str], Question] | None = None
    skipped: str = ""  # why it cannot be forecast
    answer: NewOutcome | None = None  # its outcome cell, where the question has targets
    place: SheetRow | None = None

    @classmethod
    def of_unclear_kind(cls, build: Callable[[str], Question]) -> Self:
        """A row that still needs its kind. If no kind fits, the fault as a yes/no question is raised."""
        faults = []
        for kind in PLAIN_KINDS:
            try:
                return cls(build(kind), build=build)
            except InputError as error:
                faults.append(error)
        raise faults[0]

    def as_kind(self, kind: str) -> Self:
        """The row as a question of one of the `PLAIN_KINDS`, or skipped if its cells do not fit that."""
        try:
            return replace(self, question=self.build(kind), build=None) if self.build else self
        except InputError as error:
            return self.skip(f"It reads as asking for {PLAIN_KINDS[kind]}. {error}")

    def with_answer(self, latest: RunHead | None) -> Question:
        """The question with the outcomes that `resolve` would give its latest run for this row's outcome cell."""
        assert self.answer is not None
        run = with_outcomes(latest or Run.unanswered(self.question), {None: self.answer}, overwrite=True)
        targets = tuple(target.model_copy() for target in self.question.targets)
        for target in targets:
            target.take_outcome(run.claims_by_label[normalised(target.label)])
        return self.question.model_copy(update={"targets": targets})

    def skip(self, why: str) -> Self:
        return replace(self, build=None, skipped=why)


def read_rows(
    path: Path,
    *,
    links: bool = False,
    ids: bool = False,
    text: str | None = None,
    known: Collection[str] | None = (),
) -> list[QuestionRow]:
    """The questions of a table, or of plain text with one a line, in order.

    Any bad row refuses the file. A link is refused, unless the caller looks `links` up. A column of ids is read
    only with `ids`. With `text`, that is the table.
    No warning names the columns that are `known` to the caller, and with None there is no such warning.
    """
    seen_ids: dict[str, Row] = {}
    seen_outcomes: dict[tuple[str, str], tuple[str, object]] = {}

    def make(values: Row) -> QuestionRow | None:
        cells, id = values.by_header(), values.pop("id", None)
        if id and (first := seen_ids.setdefault(id, values)) is not values:
            is_same = first.get("question") == values.get("question")
            if is_same and (cells.get("target") or cells.get("forecast_target")):
                return None  # the table of an update has a row for each target
            if is_same or not re.fullmatch("q[0-9a-f]{12}", id):  # else a row of ours was copied
                raise InputError(f"{first.where} also has the id {shown(id)}: give each question its own")
            id = None
        answer = _answer(values)
        row = replace(_row(values), id=id, cells=cells, answer=answer, place=values.place)
        if not links and is_link(row.question.text):
            raise InputError(
                "it has a link in place of a question: write that out, or use `llmforecast batch`"
            )
        _check_outcome(row.question, values.where, seen_outcomes)
        return row

    def expected(headers: Sequence[str]) -> list[str]:
        is_draft = set(DRAFT_COLUMNS) <= set(headers)
        theirs = (
            header for header in headers if known is None or normalised(header) in map(normalised, known)
        )
        return [*update_columns_in(headers).values(), *theirs, *(DRAFT_COLUMNS if is_draft else ())]

    others = (*_DETAILS, _ID) if ids else _DETAILS
    read = partial(read_table, required=[("question",)], plain="question", expected=expected, text=text)
    try:
        made = read(path, (_QUESTION, *others), make)
    except MissingColumnError as error:
        try:
            made = read(path, (_LINK, *others), make)
        except MissingColumnError:
            raise error from None
    rows = list(filter(None, made))
    has_heading = len(rows) > 1 and rows[0].question.text.lower() in _LINK_HEADERS  # above a plain list
    return rows[1:] if has_heading else rows


def _answer(values: Row) -> NewOutcome | None:
    """Take the outcome out of a row with targets, which only the question's kind can read."""
    if "outcome" not in values or not values.keys() & _TARGETS:
        return None
    cell, when = values.pop("outcome"), values.pop("resolved_on", None)
    if isinstance(cell, _Unread):
        try:
            cell = cell.read("date") if "options" not in values else cell.cell
        except InputError:
            cell = cell.cell
    word = ("yes" if cell else "no") if isinstance(cell, bool) else str(cell).strip().lower()
    return NewOutcome(word, when and day_of(when), undated=True)


def _row(values: Row) -> QuestionRow:
    if (kind := _kind_of(values)) is None:
        try:
            return QuestionRow.of_unclear_kind(partial(_question, values))
        except InputError:
            outcome = values.get("outcome")
            # Any other outcome may name what won.
            if not isinstance(outcome, _Unread) or str(outcome.cell) in ("0", "1"):
                raise
    elif kind != "options":
        return QuestionRow(_question(values, kind))
    why = "Its answer is neither yes or no, a number nor a date: give it options."
    return QuestionRow(build(Question, text=values.get("question", "")), skipped=why)


def _kind_of(values: dict[str, Any]) -> str | None:
    """A row's kind, if its cells give it or its wording plainly asks yes or no. Targets and links count as yes/no."""
    text, named = values.get("question", ""), kind_named(values.get("type", ""))
    if values.keys() & {"options", "by"} or is_link(text):
        return "yes_no"
    if named in ("yes_no", "number", "date", "options"):
        return named
    if is_plainly_yes_no(text) or isinstance(values.get("outcome"), bool):
        return "yes_no"
    if values.keys() & {"min", "max"} and not values.keys() & {"prior", "market_price"}:
        return _number_or_date(values, ("min", "max"))
    return None


def _question(cells: Mapping[str, Any], kind: str) -> Question:
    values = dict(cells)
    details = _quantity_keywords(values, kind) if kind in _QUANTITIES else {}
    read_outcome(values, kind)
    for column in _QUANTITY_COLUMNS:
        values.pop(column.name, None)
    if not values.keys() & {"by", "options"}:
        values.update(details | {kind: True})
    if fine_print := values.pop("fine_print", ""):
        values["resolution_criteria"] = f"{values.get('resolution_criteria', '')}\n\n{fine_print}"
    priors = values.pop("prior", [])
    if all(prior is None for prior in priors):
        priors = []
    if None in priors:
        raise InputError("prior has a gap: give one for each date or option, or none")
    has_targets = bool(values.keys() & _TARGETS)
    if when := values.pop("resolved_on", None):
        if "outcome" not in values and (has_targets or day_of(when) >= clock.today()):
            values.setdefault("closes_at", when)  # nothing has resolved, so this is when it is due to
        else:
            values["resolved_on"] = day_of(when)
    if has_targets and "market_price" in values:
        raise InputError("market_price is for yes/no questions: leave it blank beside dates or options")
    return make_question(values.pop("question", ""), prior=priors or None, **values)


def _check_outcome(question: Question, where: str, seen: dict[tuple[str, str], tuple[str, object]]) -> None:
    """Refuse a row that differs from one already `seen` only in its outcome."""
    if question.outcome not in (None, "void"):
        key = normalised(question.text), question.model_dump_json(exclude={"text", "outcome"})
        first, outcome = seen.setdefault(key, (where, question.outcome))
        if outcome != question.outcome:
            remedy = "correct one, or give each its own closes_at"
            raise InputError(f"one question has both outcomes ({first} and {where}): {remedy}")
