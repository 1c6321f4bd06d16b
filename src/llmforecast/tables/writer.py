"""Writing a table that spreadsheets, scripts and `read_table` all read back as it was."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from llmforecast.common.errors import InputError
from llmforecast.common.text import printable
from llmforecast.store.files import write_output
from llmforecast.tables import xlsx
from llmforecast.tables.cells import TEXT, Column, Layout
from llmforecast.tables.delimited import guard
from llmforecast.tables.questions import FORECAST_COLUMNS

FORMATS = ("csv", "tsv", "jsonl", "json", "xlsx")
_SPREADSHEETS = ("xls", "xlsm", "ods", "numbers", "parquet")
_NEGATIVE = re.compile(r"-\d[\d.,]*%?")


def table_format(path: Path | None, format: str | None = None) -> str:
    """`format`, or else what the suffix says, or else CSV. Call it early to refuse before work is done."""
    suffix = path.suffix.lower().removeprefix(".").replace("ndjson", "jsonl") if path else ""
    chosen = format.lower() if format else suffix if suffix in FORMATS else "csv"
    if chosen not in FORMATS:
        raise InputError(f"The format should be one of {', '.join(FORMATS)}, not {format!r}.")
    if path and (suffix in _SPREADSHEETS or ".xlsx#" in path.name.lower() or path.is_dir()):
        raise InputError(f"Cannot write a table to {path}: name a file that ends in .xlsx or .csv.")
    if (chosen == "xlsx") != (suffix == "xlsx"):
        raise InputError("The format xlsx goes with a file whose name ends in .xlsx: give only `out`.")
    return chosen


def refuse_overwrite(out: Path | None, table: Path) -> None:
    """Refuse an `out` that is the file of `table`, under any name and whichever sheet either names."""
    with suppress(OSError):
        if out and xlsx.split_sheet(out)[0].samefile(xlsx.split_sheet(table)[0]):
            raise InputError("`out` would replace the file of questions: give it another name.")


def write_table(
    path: Path | None,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    format: str | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write a table, to stdout if `path` is None. A column that a row lacks is blank, or null in JSON."""
    format = table_format(path, format)
    table = ([row.get(column) for column in columns] for row in rows)
    if path and format == "xlsx":
        write_output(path, xlsx.workbook_of(columns, [list(map(_flat, cells)) for cells in table]), overwrite)
        return
    if format in ("csv", "tsv"):
        out = io.StringIO()
        writer = csv.writer(out, delimiter="," if format == "csv" else "\t", lineterminator="\n")
        writer.writerows(map(_cell, cells) for cells in (columns, *table))
        text = out.getvalue()
    else:
        lines = [_json(dict(zip(columns, cells, strict=True)), in_ascii=path is None) for cells in table]
        text = (
            "".join(f"{line}\n" for line in lines)
            if format == "jsonl"
            else "[\n" + ",\n".join(lines) + "\n]\n"
        )
    if path:
        write_output(path, text, overwrite)
    else:  # UTF-8 whatever the locale, as in a file
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode("utf-8", "replace"))
        sys.stdout.buffer.flush()


def with_own_columns(
    columns: Sequence[str], rows: Sequence[Mapping[str, object]], cells: Sequence[Mapping[str, object]]
) -> tuple[list[str], list[dict[str, object]]]:
    """A table with the user's columns after ours. `cells` has the user's cells for each of `rows`.

    A header that could be taken for one of ours, or for any in a table of forecasts, gets `user_` before it.
    A column that only repeats ours of the same name is left out.
    """
    our_columns = [Column(name, TEXT) for name in columns]
    ours, reserved = Layout(our_columns, (), None), Layout([*our_columns, *FORECAST_COLUMNS], (), None)
    table = [dict(row) for row in rows]
    headers, names = dict.fromkeys(header for own in cells for header in own), list(columns)
    for header in headers:
        pairs = [(row, own.get(header)) for row, own in zip(table, cells, strict=True)]
        same = ours.name_of(header)
        if same and all(c is None or _cell(c).split() == _cell(row.get(same)).split() for row, c in pairs):
            continue
        name = header
        while reserved.name_of(name) or name in names or (name != header and name in headers):
            name = f"user_{name}"
        names.append(name)
        for row, cell in pairs:
            row[name] = cell
    return names, table


def _as_text(value: object) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


def _json(value: object, *, in_ascii: bool = False) -> str:
    return json.dumps(value, ensure_ascii=in_ascii, allow_nan=False, default=_as_text)


def _flat(value: object) -> object:
    return _json(value) if isinstance(value, list | tuple | dict) else value


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return _json(value)
    text = printable(_as_text(_flat(value)))
    return text if _NEGATIVE.fullmatch(text) else guard(text)
