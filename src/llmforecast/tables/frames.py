"""A table that a program holds, as the JSON that the reader of files takes."""

import json
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time
from typing import Any

from llmforecast.common.errors import InputError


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
