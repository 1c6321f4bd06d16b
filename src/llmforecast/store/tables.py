"""The one reader of users' tables: CSV and its kin, JSON, JSON Lines and plain lists."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from llmforecast.core.errors import InputError
from llmforecast.core.text import count, decode, one_line
from llmforecast.store import delimited
from llmforecast.store.cells import CellType, Parser, shown
from llmforecast.store.columns import MAX_COLUMNS, Column, Layout, RawRow
from llmforecast.store.files import read_bytes
from llmforecast.store.json_rows import json_rows, looks_like_json

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_FILE_MB = 100
MAX_ROWS = 500_000
MAX_LINES = 5_000_000
MAX_REPORTED = 5

_SAVE_AS_CSV = "save it as CSV"
_NOT_TEXT = (
    (b"PK\x03\x04", "a spreadsheet or another zipped document", _SAVE_AS_CSV),
    (b"\xd0\xcf\x11\xe0", "an Excel or Word file", _SAVE_AS_CSV),
    (b"PAR1", "a Parquet file", _SAVE_AS_CSV),
    (b"SQLite format 3", "a database", "export the table as CSV"),
    (b"%PDF-", "a PDF", "save the table itself as CSV"),
    (b"{\\rtf", "rich text", "save it as plain text"),
    (b"\x1f\x8b", "compressed", "unpack it first"),
)
_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html|table)", re.IGNORECASE)
_FENCE = re.compile(r"\A(\s*+)```[\w-]*+ *+(?=\n)")


def read_table(
    path: Path,
    columns: Sequence[Column],
    make: Callable[[dict[str, Any]], T],
    *,
    required: Sequence[Sequence[str]],
    plain: str | None = None,
) -> list[T]:
    """What `make` gives for each row, in order. It gets the row's values by name, without the missing ones.

    The file needs a column from each group of `required`. With `plain`, it may instead list that column's
    values, one a line. Every row is checked, by `make` too if it raises `InputError`, and the first few
    bad ones are reported together.
    """
    layout = Layout(columns, required, plain)
    rows = list(islice(_raw_rows(path, _read(path), layout), MAX_ROWS + 1))
    if not rows:
        raise InputError(f"{path} has no rows.")
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows: split it.")
    matches = _match(path, rows, layout)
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


def _read(path: Path) -> str:
    """The text, with plain line ends and no code fence around it."""
    data = read_bytes(path, MAX_FILE_MB * 10**6 + 1)
    if len(data) > MAX_FILE_MB * 10**6:
        raise InputError(f"{path} is larger than {MAX_FILE_MB} MB: split it, or drop columns.")
    for signature, what, remedy in _NOT_TEXT:
        if data.startswith(signature):
            raise InputError(f"{path} is {what}: {remedy}.")
    text = decode(data).replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x00\x1a")
    head = text[:2000]
    if len(re.findall("[\x00-\x08\x0e-\x1a\ufffd]", head)) > 2 + len(head) / 20 or _MARKUP.match(head):
        raise InputError(f"{path} is not CSV, JSON or plain text: {_SAVE_AS_CSV}.")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{path} has more than {MAX_LINES:,} lines: split it.")
    if _FENCE.match(head):
        text = _FENCE.sub(r"\1", text).rstrip().removesuffix("```")
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return text


def _raw_rows(path: Path, text: str, layout: Layout) -> Iterator[RawRow]:
    """The rows of a file. The content decides the format. The suffix counts only where the content leaves it open."""
    suffix = path.suffix.lower()
    if looks_like_json(text):
        return json_rows(text, layout, path)
    if found := delimited.find_header(text, layout):
        return delimited.delimited_rows(text, *found, layout, path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return json_rows(text, layout, path)
    if layout.plain and delimited.is_plain(text, layout, named_as_table=suffix in (".csv", ".tsv")):
        return delimited.plain_rows(text, layout)
    rows = (line.cells[:MAX_COLUMNS] for _, line in delimited.first_rows(text))
    raise _no_column(path, max(rows, key=lambda cells: (len(layout.match(cells)), len(cells))), layout)


def _no_column(path: Path, headers: Sequence[str], layout: Layout) -> InputError:
    group = layout.missing_group(layout.match(headers)) or layout.required[0]
    lack = f"{path} has no {' or '.join(group)} column"
    for header in headers:
        if not layout.name_of(header) and (meant := layout.suggest(header, group)):
            return InputError(f"{lack}: if {shown(header)} is meant, rename it to {meant}.")
    found = one_line(", ".join(header.strip() for header in headers if header.strip()), 80)
    return InputError(f"{lack}: name one in its header." + (f" Found: {found}" if found else ""))


Matches = dict[tuple[str, ...], dict[str, list[int]]]


def _match(path: Path, rows: Sequence[RawRow], layout: Layout) -> Matches:
    """The columns under each set of headers: objects in JSON need not all have the same keys."""
    shapes = dict.fromkeys(row.headers for row in rows)
    headers = list(dict.fromkeys(header for shape in shapes for header in shape))
    if len(headers) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns: drop those that are not needed.")
    if not layout.fit(headers) and not all(row.problem for row in rows):
        raise _no_column(path, headers, layout)
    matches = {shape: layout.match(shape) for shape in shapes}
    beside: dict[str, set[str]] = {header: set() for header in headers if not layout.name_of(header)}
    for shape, match in matches.items():
        for header in beside.keys() & shape:
            beside[header].update(match)
    for header, names in beside.items():
        if meant := layout.suggest(header, layout.columns.keys() - names):
            log.warning("Column %s of %s is ignored. Is it meant to be %s?", shown(header), path, meant)
    for shape, match in islice(matches.items(), 1):
        _warn_of_ignored_aliases(path, shape, match, layout)
    return matches


def _warn_of_ignored_aliases(
    path: Path, headers: Sequence[str], match: dict[str, list[int]], layout: Layout
) -> None:
    for position, header in enumerate(headers):
        if (name := layout.name_of(header)) and position not in match[name]:
            chosen = headers[match[name][0]]
            if chosen.strip().lower().replace(" ", "_") != name:
                log.warning(
                    "Column %s of %s is read as %s, and %s is ignored.",
                    shown(chosen),
                    path,
                    name,
                    shown(header),
                )


def _parsers(rows: Sequence[RawRow], matches: Matches, layout: Layout) -> dict[str, Parser]:
    """A parser for each header that is used."""
    cells: dict[str, list[object]] = {}
    for row in rows:
        for positions in matches[row.headers].values():
            for position in positions:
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


def _values(row: RawRow, match: dict[str, list[int]], parsers: dict[str, Parser]) -> dict[str, Any]:
    if row.problem:
        raise InputError(row.problem)
    values: dict[str, Any] = {}
    for name, positions in match.items():
        for position in positions:
            if position >= len(row.cells):
                continue
            header, cell = row.headers[position], row.cells[position]
            try:
                value = parsers[header](cell)
            except ValueError as error:
                raise InputError(f"{one_line(header)} {error}") from None
            if value not in (None, "", []) and values.setdefault(name, value) != value:
                both = f"{shown(row.cells[positions[0]])} and {shown(cell)}"
                raise InputError(f"{name} is given twice, as {both}: keep one column")
    return values
