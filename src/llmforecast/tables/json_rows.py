"""Rows of JSON and JSON Lines. An object is held as a tuple of pairs, so that a repeated key is seen."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time
from itertools import chain, islice
from typing import Any

from llmforecast.common.errors import InputError
from llmforecast.tables.cells import Layout, RawRow, shown

MAX_DEPTH = 100
_SEPARATORS = re.compile(r"(?:[\s,\ufeff]++|(?://|#)[^\n]*+)*+")
_OPENING = re.compile(r"""\{\s*(?:["'}]|//|$)|\[\s*(?:[\[{"\]]|//|$)""")
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, strict=False)


def _skip(text: str, position: int) -> int:
    """The next position past white space, commas and comments."""
    between = _SEPARATORS.match(text, position)
    return between.end() if between else position


def looks_like_json(text: str) -> bool:
    """Whether the text opens as JSON does. `[Politics] Will…` does not."""
    return bool(_OPENING.match(text, _skip(text, 0)))


def json_rows(text: str, layout: Layout, origin: object) -> Iterator[RawRow]:
    values = _values(text, origin)
    first = list(islice(values, 2))
    for line, value in chain(first, values):
        if (listed := _listed(value, layout, origin)) is None:
            yield _row(f"line {line}", value, layout)
        else:
            place = f"line {line}, " if len(first) > 1 else ""
            yield from (_row(f"{place}item {n}", item, layout) for n, item in enumerate(listed, 1))


def _values(text: str, origin: object) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line that it starts on."""
    too_deep = InputError(f"{origin} is nested more than {MAX_DEPTH} levels deep: give a flat table.")
    line, previous, start = 1, 0, _skip(text, 0)
    while start < len(text):
        line += text.count("\n", previous, start)
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{origin} is not valid JSON: {_explain(error, line)}.") from None
        except RecursionError:
            raise too_deep from None
        except ValueError:
            raise InputError(f"{origin}, line {line}: a number is too long to read.") from None
        if text.count("[", start, end) + text.count("{", start, end) > MAX_DEPTH and _too_deep(value):
            raise too_deep
        yield line, value
        previous, start = start, _skip(text, end)


def _explain(error: json.JSONDecodeError, first_line: int) -> str:
    where = f"line {error.lineno}, column {error.colno}"
    if error.doc[error.pos :].strip() == "" or error.msg.startswith("Unterminated"):
        return f"it ends inside the value that starts on line {first_line}, so it may be cut short"
    if re.match(r",\s*[\]}]", error.doc[len(error.doc[: error.pos + 1].rstrip("]}").rstrip()) - 1 :]):
        return f"take out the comma after the last item, near {where}"
    within = f", in the value that starts on line {first_line}" if 1 < first_line < error.lineno else ""
    return f"{error.msg[0].lower()}{error.msg[1:]} at {where}{within}"


def _too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, list | tuple) else []
    for _ in range(MAX_DEPTH):
        inner = (item if type(outer) is list else item[1] for outer in level for item in outer)
        level = [item for item in inner if type(item) in (list, tuple)]
    return bool(level)


def _listed(value: Any, layout: Layout, origin: object) -> list[Any] | None:
    """The rows of a list, or of an object that holds one. None for a value that is itself a row."""
    if not isinstance(value, tuple):
        return value if isinstance(value, list) else None
    lists = [(key, inner) for key, inner in value if type(inner) is list and _holds_rows(key, inner, layout)]
    if not lists and not layout.fit([key for key, _ in value]):  # so that the error is about its columns
        return next((inner for _, inner in value if type(inner) is list and tuple in map(type, inner)), None)
    if len(lists) > 1:
        names = " and ".join(shown(key) for key, _ in lists[:2])
        raise InputError(f"{origin} holds more than one table ({names}): keep one.")
    return lists[0][1] if lists else None


def _holds_rows(key: str, items: list[Any], layout: Layout) -> bool:
    if name := layout.name_of(key):
        if name == layout.plain:
            return True
        if not layout.columns[name].kind.is_text:
            return False  # such as the trials of one row
    return bool(items) and type(items[0]) is tuple and layout.fit([name for name, _ in items[0]]) > 0


def _row(where: str, value: Any, layout: Layout) -> RawRow:
    if isinstance(value, tuple):
        headers, cells = zip(*value, strict=True) if value else ((), ())
        return RawRow(where, headers, cells)
    if isinstance(value, str) and layout.plain:
        return RawRow(where, (layout.plain,), [value])
    return RawRow(where, (), (), f"a row should be an object with named fields, not {shown(value)}")


def is_table(value: object) -> bool:
    return hasattr(value, "columns") or (
        isinstance(value, list | tuple) and bool(value) and all(isinstance(row, Mapping) for row in value)
    )


def table_text(table: Any) -> str:
    """A data frame of pandas or Polars, or a list of dicts."""
    rows: Iterable[Mapping[object, object]] = table
    if hasattr(table, "columns"):
        if len(set(table.columns)) < len(table.columns):
            raise InputError("The table has two columns of the same name: rename one.")
        if any(name is not None for name in getattr(getattr(table, "index", None), "names", ())):
            table = table.reset_index(drop=bool(set(table.index.names) & set(table.columns)))
        rows = table.to_dicts() if hasattr(table, "to_dicts") else table.to_dict("records")
    cells = [{str(name): plain_value(value) for name, value in row.items()} for row in rows]
    if blank := [n for n, row in enumerate(cells, 1) if all(value in (None, "") for value in row.values())]:
        raise InputError(f"Row {blank[0]} of the table is empty: drop it, so that the results line up.")
    return json.dumps(cells)


def plain_value(value: Any) -> object:
    if type(value).__name__ == "datetime64":  # `tolist` would give its nanoseconds
        value = value.astype("datetime64[us]")
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(plain_value, value))
    if value is None or type(value).__name__ == "NAType" or value != value:  # NaN and NaT
        return None
    if isinstance(value, datetime) and value.tzinfo is None and value.time() == time.min:
        value = value.date()  # pandas holds a bare day as its midnight
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, float) and value.is_integer():
        return int(value)  # one blank cell makes floats of a column of ids
    return value if isinstance(value, int | float | str) else str(value)
