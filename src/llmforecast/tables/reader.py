"""The one reader of users' tables: CSV and its kin, Excel workbooks, JSON, JSON Lines and plain lists."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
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

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_FILE_MB = 100
MAX_ROWS = 500_000
MAX_LINES = 5_000_000
MAX_REPORTED = 5
MAX_NAMED = 40

_SAVE_AS_CSV = "save it as CSV"
_NOT_TEXT = (
    (
        b"\xd0\xcf\x11\xe0",
        "an old or encrypted Excel or Word file",
        f"{_SAVE_AS_CSV}, or as .xlsx with no password",
    ),
    (b"PAR1", "a Parquet file", _SAVE_AS_CSV),
    (b"SQLite format 3", "a database", "export the table as CSV"),
    (b"%PDF-", "a PDF", "save the table itself as CSV"),
    (b"{\\rtf", "rich text", "save it as plain text"),
    (b"\x1f\x8b", "compressed", "unpack it first"),
)
_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html|table)", re.IGNORECASE)
_FENCE = re.compile(r"\A(\s*+)```[\w-]*+ *+(?=\n)")
_ACCENTED = "À-ÖØ-öø-ÿ"
# Signs that a line which was read as Windows-1252 is in another encoding.
_NOT_WESTERN = re.compile(
    "\ufffd|[ÂÃ][\xa1-\xbf]|â€"  # a byte with no meaning, or UTF-8 in part of the line
    f"|(?<![A-Za-z{_ACCENTED}])(?!ÅÅ)[{_ACCENTED}]{{3}}(?![A-Za-z])"  # a word with no plain letter, but ÅÅÅÅ (YYYY)
    "|[^\x00-\x7f\xa0«»‹›‘’“”„…–—•·¡¿€£°]{5}"
    f"|[a-z{_ACCENTED}][ƒ‚ˆ¤¦¨¬¯³¶¸¹¾¿][a-z{_ACCENTED}]|[a-z][ŽŸÕ]"  # a sign or capital within a word
)


class MissingColumnError(InputError):
    """A table lacks a column that is required."""


class Values(dict[str, Any]):
    """A row's values by name, without the missing ones."""

    def __init__(self, row: RawRow, match: dict[str, list[int]]) -> None:
        self.where, self._row, self._match = row.where, row, match

    def ignored(self) -> list[object]:
        """Its cells in the columns that are not read."""
        used = {position for positions in self._match.values() for position in positions}
        return [cell for position, cell in enumerate(self._row.cells) if position not in used and cell != ""]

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
    exported: Sequence[str] = (),
    text: str | None = None,
) -> list[T]:
    """What `make` gives for each row, in order. `path` may name a workbook's sheet, as `FILE#Sheet`.

    The file needs a column from each group of `required`. With `plain`, it may instead list that column's
    values, one a line. Every row is checked, by `make` too if it raises `InputError`, and the first few
    bad ones are reported together.

    Columns that are not read are named in a warning, unless all the headers are `exported` ones.
    With `text`, that is the table, and `path` only names it.
    """
    layout = Layout(columns, required, plain)
    rows = list(
        islice(_raw_rows(path, layout) if text is None else _text_rows(path, text, layout), MAX_ROWS + 1)
    )
    if not rows:
        raise InputError(f"{path} has no rows.")
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows: split it.")
    matches = _match(path, rows, layout)
    if not all(set(headers) <= set(exported) for headers in matches):
        _warn_of_ignored(path, matches, layout)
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
    if data.startswith(xlsx.SIGNATURE):
        sheets = xlsx.read_sheets(data, path, name)
        if rows := xlsx.sheet_rows(sheets, layout, path):
            return rows
        raise _no_header(path, (line for sheet in sheets for line in sheet.first_lines()), layout)
    text = _text(file, data)
    if name is not None:
        raise InputError(f"{file} is not a workbook, so it has no sheets: leave out #{name}.")
    return _text_rows(path, text, layout)


def _text(path: Path, data: bytes) -> str:
    """The text, with plain line ends and no code fence around it."""
    for signature, what, remedy in _NOT_TEXT:
        if data.startswith(signature):
            raise InputError(f"{path} is {what}: {remedy}.")
    guessed: dict[int, str] = {}
    text = decode(data, guessed.__setitem__)
    text = text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x00\x1a")
    head = text[:2000]
    if guessed and head.count("\x00") < 3 and not re.search("[\x01-\x08]", head):
        _check_guesses(path, guessed)
    if len(re.findall("[\x00-\x08\x0e-\x1a\ufffd]", head)) > 2 + len(head) / 20 or _MARKUP.match(head):
        raise InputError(f"{path} is not CSV, JSON or plain text: {_SAVE_AS_CSV}.")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{path} has more than {MAX_LINES:,} lines: split it.")
    if _FENCE.match(head):
        text = _FENCE.sub(r"\1", text).rstrip().removesuffix("```")
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return text


def _check_guesses(path: Path, lines: dict[int, str]) -> None:
    """Refuse lines that cannot be Windows-1252. Its neighbours can pass for it, so show how the rest is read."""
    for number, line in lines.items():
        if _NOT_WESTERN.search(line):
            raise InputError(
                f"{path}, line {number}: this is neither UTF-8 nor Western text (Windows-1252). "
                'Save the file as UTF-8, which a spreadsheet calls "CSV UTF-8".'
            )
    words = (word for line in lines.values() for word in re.split(r'[\s,;|"]', line) if not word.isascii())
    log.warning(
        "Line %d of %s is not UTF-8, so such lines are read as Windows-1252 (%s). If that is wrong, save it as UTF-8.",
        min(lines),
        path,
        one_line(" ".join(dict.fromkeys(islice(words, 100))), 60),
    )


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
    raise _no_header(path, (line for _, line in delimited.first_rows(text)), layout)


def _no_header(path: Path, lines: Iterable[delimited.Line], layout: Layout) -> InputError:
    rows = (line.cells[:MAX_COLUMNS] for line in lines)
    return _no_column(path, max(rows, key=lambda cells: (len(layout.match(cells)), len(cells))), layout)


def _no_column(path: Path, headers: Sequence[str], layout: Layout) -> InputError:
    group = layout.missing_group(layout.match(headers)) or layout.required[0]
    lack = f"{path} has no {' or '.join(group)} column"
    for header in headers:
        if not layout.name_of(header) and (meant := layout.suggest(header, group)):
            return MissingColumnError(f"{lack}: if {shown(header)} is meant, rename it to {meant}.")
    found = one_line(", ".join(header.strip() for header in headers if header.strip()), 80)
    return MissingColumnError(f"{lack}: name one in its header." + (f" Found: {found}" if found else ""))


Matches = dict[tuple[str, ...], dict[str, list[int]]]


def _match(path: Path, rows: Sequence[RawRow], layout: Layout) -> Matches:
    """The columns under each set of headers: objects in JSON need not all have the same keys."""
    shapes = dict.fromkeys(row.headers for row in rows)
    headers = list(dict.fromkeys(header for shape in shapes for header in shape))
    if len(headers) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns: drop those that are not needed.")
    if not layout.fit(headers) and not all(row.problem for row in rows):
        raise _no_column(path, headers, layout)
    return {shape: layout.match(shape) for shape in shapes}


def _warn_of_ignored(path: Path, matches: Matches, layout: Layout) -> None:
    """Name each column that is not read, once. One that may be meant gets a line of its own."""
    beside: dict[str, dict[str, str]] = {}  # by ignored header, the headers that are read in its rows
    for shape, match in matches.items():
        read = {name: shape[positions[0]] for name, positions in match.items()}
        used = {position for positions in match.values() for position in positions}
        for position, header in enumerate(shape):
            if position not in used and header.strip():
                beside.setdefault(header, {}).update(read)
    others = []
    for header, read in beside.items():
        name = layout.name_of(header)
        if name and read[name].strip().lower().replace(" ", "_") != name:
            chosen = shown(read[name])
            log.warning(
                "Column %s of %s is read as %s, and %s is ignored.", chosen, path, name, shown(header)
            )
        elif not name and (meant := layout.suggest(header, layout.columns.keys() - read.keys())):
            log.warning("Column %s of %s is ignored. Is it meant to be %s?", shown(header), path, meant)
        else:
            others.append(shown(header.strip()))
    if others:
        log.warning("Ignored %s of %s: %s.", count(len(others), "column"), path, listed(others, MAX_NAMED))


def listed(names: Sequence[str], limit: int = MAX_REPORTED, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    return separator.join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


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


def _values(row: RawRow, match: dict[str, list[int]], parsers: dict[str, Parser]) -> Values:
    if row.problem:
        raise InputError(row.problem)
    values = Values(row, match)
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
