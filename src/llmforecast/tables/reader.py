"""The one reader of users' tables: CSV and its kin, Excel workbooks, JSON, JSON Lines and plain lists."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TypeVar

from llmforecast.common.errors import InputError
from llmforecast.common.text import count, decode, one_line
from llmforecast.store.files import read_bytes
from llmforecast.tables import delimited, xlsx
from llmforecast.tables.cells import (
    MAX_COLUMNS,
    CellType,
    Column,
    Layout,
    Parser,
    RawRow,
    plain_json,
    shown,
)
from llmforecast.tables.json_rows import json_rows, looks_like_json
from llmforecast.tables.sheets import OFFICE_SIGNATURES

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_FILE_MB = 100
MAX_ROWS = 500_000
MAX_LINES = 5_000_000
MAX_REPORTED = 5
MAX_NAMED = 40

Match = dict[str, int]  # the position of each column
Matches = dict[tuple[str, ...], Match]

_NOT_A_TABLE = re.compile(r"\s*(?:<(?:\?xml|!doctype|html|table)|%PDF-|\{\\rtf)", re.IGNORECASE)


class MissingColumnError(InputError):
    """A table lacks a column that is required."""


class Values(dict[str, Any]):
    """A row's values by name, without the missing ones."""

    def __init__(self, row: RawRow, match: Match) -> None:
        self.where, self.place, self._row, self._match = row.where, row.place, row, match

    def ignored(self) -> list[object]:
        """Its cells in the columns that are not read."""
        return [self._row.cells[n] for n in _unread(self._row.cells, self._match) if self._row.cells[n] != ""]

    def by_header(self) -> dict[str, object]:
        """All its cells as the file has them, with None for a blank. A blank or repeated header is numbered."""
        found: dict[str, object] = {}
        cells = self._row.typed or self._row.cells
        for number, (header, cell) in enumerate(zip_longest(self._row.headers, cells), 1):
            value = None if cell == "" else plain_json(cell)
            if (name := (header or "").strip()) or value is not None:
                while not name or name in found:
                    name = f"{name} column {number}".strip()
                found[name] = value
        return found


def read_table(
    path: Path,
    columns: Sequence[Column],
    make: Callable[[Values], T],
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
    matches = _match(path, rows, layout)
    ignored = {
        headers[n].strip(): None for headers, match in matches.items() for n in _unread(headers, match)
    }
    usual = expected(list(dict.fromkeys(header.strip() for headers in matches for header in headers)))
    if names := [shown(name) for name in ignored if name and name not in usual]:
        log.warning("Ignored %s of %s: %s.", count(len(names), "column"), path, listed(names, MAX_NAMED))
    parsers = _parsers(rows, matches, layout)
    made, problems = [], []
    for row in rows:
        try:
            made.append(make(_values(row, matches[row.headers], parsers)))
        except InputError as error:
            problems.append(f"{row.where}: {str(error).removesuffix('.')}.")
    if len(problems) == 1:
        raise InputError(f"{path}, {problems[0]}")
    if problems:
        first = f", of which the first {MAX_REPORTED} are" if len(problems) > MAX_REPORTED else ""
        head = f"{path} has {count(len(problems), 'bad row')}{first}:"
        raise InputError("\n  ".join([head, *problems[:MAX_REPORTED]]))
    return made


def _raw_rows(path: Path, layout: Layout) -> Iterator[RawRow]:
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


def _text_rows(path: Path, text: str, layout: Layout) -> Iterator[RawRow]:
    """The rows of a file. The content decides the format. The suffix counts only where the content leaves it open."""
    suffix = path.suffix.lower()
    if looks_like_json(text):
        return json_rows(text, layout, path)
    if found := delimited.find_header(text, layout):
        return delimited.delimited_rows(text, *found, layout, path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return json_rows(text, layout, path)
    if layout.plain and delimited.is_plain(text, layout, named_as_table=suffix in (".csv", ".tsv")):
        return delimited.plain_rows(text, layout, path)
    raise _no_column(path, (line.cells for _, line in delimited.first_rows(text)), layout)


def _no_column(path: Path, rows: Iterable[Sequence[str]], layout: Layout) -> InputError:
    """The error for a table that lacks a column. It quotes the row that is most like a header."""
    headers = max((row[:MAX_COLUMNS] for row in rows), key=lambda row: (len(layout.match(row)), len(row)))
    group = layout.missing_group(layout.match(headers)) or layout.required[0]
    lack = f"{path} has no {' or '.join(group)} column: name one in its header"
    found = one_line(", ".join(header.strip() for header in headers if header.strip()), 80)
    return MissingColumnError(f"{lack}. Found: {found}" if found else f"{lack}.")


def _match(path: Path, rows: Sequence[RawRow], layout: Layout) -> Matches:
    """The columns under each set of headers: objects in JSON need not all have the same keys."""
    shapes = dict.fromkeys(row.headers for row in rows)
    headers = list(dict.fromkeys(header for shape in shapes for header in shape))
    if len(headers) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns: drop those that are not needed.")
    if not layout.fit(headers) and not all(row.problem for row in rows):
        raise _no_column(path, [headers], layout)
    found = {shape: layout.match(shape) for shape in shapes}
    if twice := [name for match in found.values() for name, positions in match.items() if positions[1:]]:
        raise InputError(f"{path} gives {twice[0]} twice: keep one column.")
    return {shape: {name: positions[0] for name, positions in found[shape].items()} for shape in shapes}


def _unread(row: Sequence[object], match: Match) -> list[int]:
    """The positions in a row that belong to no column of the layout."""
    return sorted(set(range(len(row))).difference(match.values()))


def listed(names: Sequence[str], limit: int = MAX_REPORTED, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    return separator.join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def _parsers(rows: Sequence[RawRow], matches: Matches, layout: Layout) -> dict[str, Parser]:
    """A parser for each header that is used."""
    cells: dict[str, list[object]] = {}
    for row in rows:
        for position in matches[row.headers].values():
            if position < len(row.cells) and not row.problem:
                cells.setdefault(row.headers[position], []).append(row.cells[position])
    return {
        header: _parser(layout.columns[str(layout.name_of(header))].kind, header, values)
        for header, values in cells.items()
    }


def _parser(kind: CellType, header: str, values: Sequence[object]) -> Parser:
    parse = kind.parser_for(header, values)

    def read(value: object) -> Any:
        return None if kind.is_missing(value) else parse(value)

    cached = cache(read)  # dates, categories and round numbers recur
    return lambda value: cached(value) if type(value) is str else read(value)


def _values(row: RawRow, match: Match, parsers: dict[str, Parser]) -> Values:
    if row.problem:
        raise InputError(row.problem)
    values = Values(row, match)
    for name, position in match.items():
        header = row.headers[position]
        try:
            value = parsers[header](row.cells[position]) if position < len(row.cells) else None
        except ValueError as error:
            raise InputError(f"{one_line(header)} {error}") from None
        if value not in (None, "", []):
            values[name] = value
    return values
