"""Writing a table that spreadsheets, scripts and `read_table` all read back as it was."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path

from llmforecast.core.errors import InputError
from llmforecast.core.text import printable
from llmforecast.store.delimited import guard
from llmforecast.store.files import write_atomically

FORMATS = ("csv", "tsv", "jsonl", "json")
_SPREADSHEETS = ("xlsx", "xls", "xlsm", "ods", "numbers", "parquet")


def table_format(path: Path | None, format: str | None = None) -> str:
    """`format`, or else what the suffix says, or else CSV. Call it early to refuse before work is done."""
    suffix = path.suffix.lower().removeprefix(".").replace("ndjson", "jsonl") if path else ""
    if format and format.lower() not in FORMATS:
        raise InputError(f"The format should be one of {', '.join(FORMATS)}, not {format!r}.")
    if suffix in _SPREADSHEETS:
        raise InputError(f"Cannot write a .{suffix} file: end the name in .csv, which spreadsheets open.")
    if path and path.is_dir():
        raise InputError(f"{path} is a folder: give the name of a file.")
    return format.lower() if format else suffix if suffix in FORMATS else "csv"


def write_table(
    path: Path | None, columns: Sequence[str], rows: Iterable[Mapping[str, object]], format: str | None = None
) -> None:
    """Write a table, to stdout if `path` is None. A column that a row lacks is blank, or null in JSON."""
    format = table_format(path, format)
    table = ([row.get(column) for column in columns] for row in rows)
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
        write_atomically(path, text)
    elif hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale, as in a file
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode("utf-8", "replace"))
        sys.stdout.buffer.flush()
    else:
        sys.stdout.write(text)


def _as_text(value: object) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


def _json(value: object, *, in_ascii: bool = False) -> str:
    return json.dumps(value, ensure_ascii=in_ascii, allow_nan=False, default=_as_text)


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return _json(value)
    return guard(printable(_json(value) if isinstance(value, list | tuple | dict) else _as_text(value)))


def _delimited(columns: Sequence[str], table: Iterable[Sequence[object]], delimiter: str) -> str:
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, cells) for cells in table)
    return out.getvalue()
