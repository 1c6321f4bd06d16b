"""Numbers, dates and percentiles in a table. How such a cell reads depends on the kind of its row."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from llmforecast.common.errors import InputError
from llmforecast.common.fields import build
from llmforecast.common.text import one_line
from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import NEVER, Percentile, Quantity, as_percentiles, side_of
from llmforecast.tables import cells
from llmforecast.tables.cells import BOOLEAN, DAY, LABEL, TEXT, CellType, Parser
from llmforecast.tables.columns import Column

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


@dataclass(frozen=True)
class _Unread:
    cell: object
    header: str = field(compare=False)
    day: Parser = field(compare=False)
    decimal_commas: bool = field(compare=False)
    is_outcome: bool = False

    def read(self, kind: str) -> object:
        if kind in ("number", "date") and side_of(self.cell) and self.is_outcome:
            written = str(self.cell).strip()
            return f"{written[0]}{replace(self, cell=written[1:], is_outcome=False).read(kind)}".removesuffix(
                ".0"
            )
        try:
            if kind == "date":
                return NEVER if cells.word(self.cell) == NEVER else self.day(self.cell).isoformat()
            if self.decimal_commas and re.fullmatch(
                r"-?[1-9]\d{0,2}\.\d{3}", written := cells.word(self.cell)
            ):
                raise ValueError(
                    f"is {written} among decimal commas, so it has two readings: leave the point out"
                )
            return cells.number(self.cell) if kind == "number" else cells.outcome(self.cell)
        except ValueError as error:
            raise InputError(f"{one_line(self.header)} {error}") from None


def _value_for(header: str, values: Sequence[object]) -> Parser:
    day = DAY.parser_for(header, values)
    commas = any(isinstance(v, str) and re.fullmatch(r"-?\d+,\d\d?", v.strip()) for v in values)
    return lambda value: _Unread(value, header, day, commas)


def _outcome_for(header: str, values: Sequence[object]) -> Parser:
    unread = _value_for(header, values)

    def parse(value: object) -> object:
        try:
            outcome = cells.outcome(value)
        except ValueError:
            return replace(unread(value), is_outcome=True)
        return bool(outcome) if outcome in (0, 1) and not str(value).strip()[0].isdigit() else outcome

    return parse


def _nested(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else cells.plain_json(value)
    except (ValueError, RecursionError):  # it matters only in a row that is read as percentiles
        return value


OUTCOME, _VALUE, _NESTED = CellType(_outcome_for), CellType(_value_for), CellType(lambda *_: _nested)
QUANTITY_COLUMNS = (
    Column("type", LABEL, ("question_type", "kind")),
    Column("min", _VALUE, ("lower_bound", "range_min", "minimum")),
    Column("max", _VALUE, ("upper_bound", "range_max", "maximum")),
    Column("unit", TEXT, ("units", "unit_of_measure")),
    Column("integer", BOOLEAN),
    Column("open_lower_bound", BOOLEAN),
    Column("open_upper_bound", BOOLEAN),
)
PERCENTILE_COLUMNS = (
    Column("percentiles", _NESTED, ("distribution", "quantiles")),
    Column("calibrated_distribution", _NESTED),
    Column("levels", _NESTED, ("quantile_levels",)),
    *(
        Column(f"p{n}", _VALUE, (f"p{n:02}", f"q{n}", f"q{n:02}", f"q{n / 100:g}", *["median"] * (n == 50)))
        for n in _LEVELS
    ),
)
_STATES_PERCENTILES = frozenset({"percentiles", *(f"p{level}" for level in _LEVELS)})


def kind_named(label: str) -> str | None:
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, label)), None)


def read_outcome(values: dict[str, Any], kind: str) -> None:
    """Put a row's outcome in the form of its kind: `number`, `date` or any other."""
    outcome = values.get("outcome")
    if isinstance(outcome, _Unread):
        values["outcome"] = outcome.read(kind)
    elif isinstance(outcome, int):
        if kind == "date" or (kind == "number" and isinstance(outcome, bool)):
            raise InputError(f"outcome should be a {kind}, not yes or no")
        values["outcome"] = float(outcome) if kind == "number" else int(outcome)


def looks_like_date(values: dict[str, Any], *names: str) -> bool:
    found = (value.cell if isinstance(value, _Unread) else value for value in map(values.get, names))
    return any(_OF_A_DATE.search(str(cell).lower()) for cell in found)


def details_of(values: dict[str, Any], kind: str) -> dict[str, Any]:
    """What a row says of its quantity, as the keywords of one."""
    details: dict[str, Any] = {name: values[name].read(kind) for name in ("min", "max") if name in values}
    if kind == "number":
        integer = values.get(
            "integer", values.get("type") == "discrete" and not any(n % 1 for n in details.values())
        )
        details |= {"unit": values.get("unit", ""), "integer": integer}
    if values.get("open_lower_bound"):  # Metaculus's range is then that of its chart, and no limit
        details.pop("min", None)
    if values.get("open_upper_bound") and kind == "number":
        details.pop("max", None)
    return details


def distributions_of(values: dict[str, Any]) -> tuple[Quantity, Distribution, Distribution | None] | None:
    """What a row of forecasts states in percentiles, raw and calibrated, if anything."""
    if _STATES_PERCENTILES.isdisjoint(values):
        return None
    given = values.get("percentiles")
    if not isinstance(given, dict | list | None):
        raise InputError('percentiles should be JSON such as {"5": 2.4, "50": 3.1, "95": 3.9}')
    if isinstance(given, dict) and "components" in given:  # as exported
        calibrated = values.get("calibrated_distribution")
        found = build(Distribution, **given)
        quantity = build(Quantity, type="date" if found.is_date else "number")
        quantity = build(Quantity, type=quantity.type, **details_of(values, quantity.type))
        return quantity, found, build(Distribution, **calibrated) if isinstance(calibrated, dict) else None
    named = kind_named(values.get("type", ""))
    is_date = named == "date" or (named != "number" and looks_like_date(values, *_STATES_PERCENTILES))
    kind = "date" if is_date else "number"
    quantity = build(Quantity, type=kind, **details_of(values, kind))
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
        raise InputError("should each have a percentile between 0 and 100, and a value") from None
    if all(entry.percentile < 1 for entry in found):
        return [Percentile(percentile=round(100 * p.percentile, 9), value=p.value) for p in found]
    return found
