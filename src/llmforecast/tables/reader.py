"""The one reader of users' tables: CSV and its kin, Excel workbooks, JSON, JSON Lines and plain lists."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from llmforecast.common.errors import InputError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count, decode, one_line
from llmforecast.store.files import read_bytes
from llmforecast.tables import delimited, xlsx
from llmforecast.tables.cells import MAX_COLUMNS, Column, Layout, Row, shown
from llmforecast.tables.json_rows import json_rows, looks_like_json
from llmforecast.tables.sheets import OFFICE_SIGNATURES

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_FILE_MB = 100
MAX_ROWS = 500_000
MAX_LINES = 5_000_000
MAX_REPORTED = 5
MAX_NAMED = 40

_NOT_A_TABLE = re.compile(r"\s*(?:<(?:\?xml|!doctype|html|table)|%PDF-|\{\\rtf)", re.IGNORECASE)


class MissingColumnError(InputError):
    """A table lacks a column that is required."""


def read_table(
    path: Path,
    columns: Sequence[Column],
    make: Callable[[Row], T],
    *,
    required: Sequence[Sequence[str]],
    plain: str | None = None,
    expected: Callable[[Sequence[str]], Collection[str]] = lambda _: (),
    text: str | None = None,
) -> list[T]:
    """What `make` gives for each row, in order. `path` may name a workbook's sheet, as `FILE#Sheet`.

    The file needs a column from each group of `required`. With `plain`, it may instead list that column's
    values, one a line. Every row is checked, by `make` too if it raises `InputError`, and the first few
    bad ones are reported together.

    Columns that are not read are named in a warning, except those of the headers that are `expected`.
    With `text`, that is the table, and `path` only names it.
    """
    layout = Layout(columns, required, plain)
    source = _raw_rows(path, layout) if text is None else _text_rows(path, text, layout)
    rows = list(islice(source, MAX_ROWS + 1))
    if not rows:
        raise InputError(f"{path} has no rows.")
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows: split it.")
    headers = list(dict.fromkeys(chain.from_iterable(row.headers for row in rows)))
    if len(headers) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns: drop those that are not needed.")
    if not layout.fit(headers) and not all(row.problem for row in rows):
        raise _no_column(path, [headers], layout)
    _parse(path, rows, layout)
    usual = expected(list(dict.fromkeys(map(str.strip, headers))))
    ignored = dict.fromkeys(h.strip() for row in rows for n, h in enumerate(row.headers) if n not in row.read)
    if names := [shown(name) for name in ignored if name and name not in usual]:
        log.warning("Ignored %s of %s: %s.", count(len(names), "column"), path, listed(names, MAX_NAMED))
    made = []
    for row in (row for row in rows if not row.problem):
        try:
            made.append(make(row))
        except InputError as error:
            row.problem = str(error)
    problems = [f"{row.where}: {row.problem.removesuffix('.')}." for row in rows if row.problem]
    if len(problems) == 1:
        raise InputError(f"{path}, {problems[0]}")
    if problems:
        first = f", of which the first {MAX_REPORTED} are" if len(problems) > MAX_REPORTED else ""
        head = f"{path} has {count(len(problems), 'bad row')}{first}:"
        raise InputError("\n  ".join([head, *problems[:MAX_REPORTED]]))
    return made


def _raw_rows(path: Path, layout: Layout) -> Iterator[Row]:
    file, name = xlsx.split_sheet(path)
    data = read_bytes(file, MAX_FILE_MB * 10**6 + 1)
    if len(data) > MAX_FILE_MB * 10**6:
        raise InputError(f"{path} is larger than {MAX_FILE_MB} MB: split it, or drop columns.")
    if data.startswith(OFFICE_SIGNATURES):
        sheets = xlsx.chosen_sheets(data, path, name)
        if rows := xlsx.sheet_rows(sheets, layout, path):
            return rows
        raise _no_column(path, (line.cells for sheet in sheets for line in xlsx.first_lines(sheet)), layout)
    text = _text(file, data)
    if name is not None:
        raise InputError(f"{file} is not a workbook, so it has no sheets: leave out #{name}.")
    return _text_rows(path, text, layout)


def _text(path: Path, data: bytes) -> str:
    """The text, with plain line ends, and without the code fence of a table that was copied from a chat."""
    text = re.sub(r"\r\n?", "\n", decode(data.rstrip(b"\x1a"))).lstrip("\ufeff").rstrip("\0")
    text = re.sub(r"(?m)^```\w* *$", "", text)
    if _NOT_A_TABLE.match(text[:2000]):
        raise InputError(f"{path} is not CSV, JSON or plain text: save it as CSV.")
    if "\0" in text[:2000]:
        raise InputError(f"{path} holds a NUL character, so it is damaged or binary: save it again as CSV.")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{path} has more than {MAX_LINES:,} lines: split it.")
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return text


def _text_rows(path: Path, text: str, layout: Layout) -> Iterator[Row]:
    """The rows of a file. The content decides the format. The suffix counts only where the content leaves it open."""
    suffix = path.suffix.lower()
    if looks_like_json(text):
        return json_rows(text, layout, path)
    if header := delimited.find_header(text, layout):
        return delimited.delimited_rows(text, header, layout, path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return json_rows(text, layout, path)
    if layout.plain and delimited.is_plain(text, layout, named_as_table=suffix in (".csv", ".tsv")):
        return delimited.plain_rows(text, layout, path)
    raise _no_column(path, (line.cells for line in delimited.first_rows(text)), layout)


def _no_column(path: Path, rows: Iterable[Sequence[str]], layout: Layout) -> InputError:
    """The error for a table that lacks a column. It quotes the row that is most like a header."""
    headers = max((row[:MAX_COLUMNS] for row in rows), key=lambda row: (len(layout.match(row)), len(row)))
    group = layout.missing_group(layout.match(headers)) or layout.required[0]
    lack = f"{path} has no {' or '.join(group)} column: name one in its header"
    found = one_line(", ".join(header.strip() for header in headers if header.strip()), 80)
    return MissingColumnError(f"{lack}. Found: {found}" if found else f"{lack}.")


def listed(names: Sequence[str], limit: int = MAX_REPORTED, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    return separator.join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def _parse(path: Path, rows: Sequence[Row], layout: Layout) -> None:
    """Give each row its values, or else its problem. Objects in JSON need not all have the same keys."""
    columns: dict[tuple[str, str], list[tuple[Row, object]]] = defaultdict(list)
    for headers, alike in grouped(rows, lambda row: row.headers).items():
        match = layout.match(headers)
        read = {positions[0] for positions in match.values()}
        for row in alike:
            row.read = read
        for name, (n, *again) in match.items():
            if again:
                raise InputError(f"{path} gives {name} twice: keep one column.")
            columns[name, headers[n]] += [
                (r, r.cells[n]) for r in alike if n < len(r.cells) and not r.problem
            ]
    for (name, header), cells in columns.items():
        kind = layout.columns[name].kind
        parse = kind.parser_for(header, [cell for _, cell in cells])
        parse_text = cache(parse)  # dates, categories and round numbers recur
        for row, cell in (pair for pair in cells if not kind.is_missing(pair[1])):
            try:
                if (value := parse_text(cell) if type(cell) is str else parse(cell)) not in (None, "", []):
                    row[name] = value
            except ValueError as error:
                row.problem = row.problem or f"{one_line(header)} {error}"
