"""Rows of JSON and JSON Lines. An object is held as a tuple of pairs, so that a repeated key is seen."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time
from typing import Any

from llmforecast.common.errors import InputError
from llmforecast.store.files import parsing_json
from llmforecast.tables.cells import Layout, Row, plain_json, shown

_VALUE_START = re.compile(r"^[^\S\n]*#.*|([^\s\ufeff])", re.M)  # or a comment
_OPENING = re.compile(r"""(?:\s++|(?://|#)[^\n]*+)*+(?:\{\s*(?:["'}]|//|$)|\[\s*(?:[\[{"\]]|//|$))""")
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, strict=False)


def looks_like_json(text: str) -> bool:
    """Whether the text opens as JSON does. `[Politics] Will…` does not."""
    return bool(_OPENING.match(text))


def json_rows(text: str, layout: Layout, origin: object) -> Iterator[Row]:
    for line, value in _values(text, origin):
        if (listed := _listed(value, layout, origin)) is None:
            yield _row(f"line {line}", value, layout)
        else:
            yield from (_row(f"item {n}", item, layout) for n, item in enumerate(listed, 1))


def _values(text: str, origin: object) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line that it starts on."""
    line, previous, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        start, end = found.span()
        if not found[1]:
            continue
        line, previous = line + text.count("\n", previous, start), start
        with parsing_json(origin):
            value, end = _DECODER.raw_decode(text, start)
            plain_json(value)  # so that a value too deep to be copied is refused here
        yield line, value


def _listed(value: Any, layout: Layout, origin: object) -> list[Any] | None:
    """The rows of a list, or of an object that holds one. None for a value that is itself a row."""
    if not isinstance(value, tuple):
        return value if isinstance(value, list) else None
    if any(key.lower() == layout.plain and isinstance(inner, str) for key, inner in value):
        return None  # a question's own lists, such as its sources, are no table
    lists = [inner for key, inner in value if type(inner) is list and _holds_rows(key, inner, layout)]
    if len(lists) > 1:
        raise InputError(f"{origin} holds more than one table: keep one.")
    return lists[0] if lists else None


def _holds_rows(key: str, items: list[Any], layout: Layout) -> bool:
    if name := layout.name_of(key):  # any other column's list is a cell, such as the trials of one row
        return name == layout.plain
    return bool(items) and type(items[0]) is tuple and layout.fit([name for name, _ in items[0]]) > 0


def _row(where: str, value: Any, layout: Layout) -> Row:
    if isinstance(value, tuple):
        headers, cells = zip(*value, strict=True) if value else ((), ())
        return Row(where, headers, cells)
    if isinstance(value, str) and layout.plain:
        return Row(where, (layout.plain,), [value])
    return Row(where, (), (), f"a row should be an object with named fields, not {shown(value)}")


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
