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
from llmforecast.store.outputs import write_output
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
    if format and format.lower() not in FORMATS:
        raise InputError(f"The format should be one of {', '.join(FORMATS)}, not {format!r}.")
    if suffix in _SPREADSHEETS:
        raise InputError(f"Cannot write a .{suffix} file: end the name in .xlsx or .csv.")
    if path and ".xlsx#" in path.name.lower():
        raise InputError(f"Cannot write one sheet of a workbook ({path}): give the name of a new file.")
    if format and (format.lower() == "xlsx") != (suffix == "xlsx"):
        raise InputError(
            "A workbook needs both the format xlsx and a file whose name ends in .xlsx: give only `out`."
        )
    if path and path.is_dir():
        raise InputError(f"{path} is a folder: give the name of a file.")
    return format.lower() if format else suffix if suffix in FORMATS else "csv"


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
        text = _delimited(columns, table, "," if format == "csv" else "\t")
    else:
        lines = [_json(dict(zip(columns, cells, strict=True)), in_ascii=path is None) for cells in table]
        text = (
            "".join(f"{line}\n" for line in lines)
            if format == "jsonl"
            else "[\n" + ",\n".join(lines) + "\n]\n"
        )
    if path:
        write_output(path, text, overwrite)
    elif hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale, as in a file
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode("utf-8", "replace"))
        sys.stdout.buffer.flush()
    else:
        sys.stdout.write(text)


def with_own_columns(
    columns: Sequence[str], rows: Sequence[Mapping[str, object]], cells: Sequence[Mapping[str, object]]
) -> tuple[list[str], list[dict[str, object]]]:
    """A table with the user's columns after ours. `cells` has the user's cells for each of `rows`.

    A header that could be taken for one of ours, or for any in a table of forecasts, gets `user_` before it.
    A column that only repeats ours of the same name is left out.
    """
    ours = Layout([Column(name, TEXT) for name in columns], (), None)
    scored = Layout(FORECAST_COLUMNS, (), None)
    pairs = list(zip(rows, cells, strict=True))
    headers = dict.fromkeys(header for own in cells for header in own)
    names: dict[str, str] = {}
    for header in headers:
        if (same := ours.name_of(header)) and all(
            own.get(header) is None or _cell(own[header]).split() == _cell(row.get(same)).split()
            for row, own in pairs
        ):
            continue
        name = header
        while (
            ours.name_of(name)
            or scored.name_of(name)
            or name in names
            or (name != header and name in headers)
        ):
            name = f"user_{name}"
        names[name] = header
    return [*columns, *names], [
        {**row, **{name: own.get(header) for name, header in names.items()}} for row, own in pairs
    ]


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


def _delimited(columns: Sequence[str], table: Iterable[Sequence[object]], delimiter: str) -> str:
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, cells) for cells in table)
    return out.getvalue()
