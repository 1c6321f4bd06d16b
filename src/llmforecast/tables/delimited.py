"""Rows of CSV and its kin, and of plain text."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from llmforecast.common.text import is_link
from llmforecast.tables.cells import Layout, Row

log = logging.getLogger(__name__)

HEADER_SEARCH_ROWS = 100
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_COMMENT = re.compile(r"(?!# of )#+(?: |$)", re.IGNORECASE)  # `# of` is "number of"
_RULE = re.compile(r"[:| ]*[-=][-:=+| ]+")  # dashes, as under a Markdown table's header
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
_FORMULA = re.compile(r"'*\s*[-=+@]")
_CELLS_AFTER_QUESTION = re.compile(r'\?"?\s*[,;|][^?]*+$|\S\t+\S')
_BULLET = re.compile(r"^(?:[-*•]\s+|\d+[.)]\t\s*)")


def guard(text: str) -> str:
    """Text that no spreadsheet takes for a formula. `unguard` gives the original back."""
    return "'" + text if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


class Line(NamedTuple):
    """A spreadsheet's row, which starts on line `line` of the file."""

    row: int
    line: int
    cells: list[str]
    delimiter: str = _NO_DELIMITER
    open_quote: bool = False

    @property
    def where(self) -> str:
        return f"row {self.row}" + ("" if self.row == self.line else f" (line {self.line})")


def split(text: str, delimiter: str) -> Iterator[Line]:
    """Split text into rows. `csv.reader` either refuses `"Dune" wins` or lets one stray quote swallow later rows."""
    mark = re.escape(delimiter)
    cell = re.compile(rf' *"((?:[^"]++|"")*+)" *(?={mark}|\n|\Z)|([^{mark}\n]*)')
    start, row, line = 0, 1, 1
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        if text.find('"', start, end) < 0:
            yield Line(row, line, text[start:end].split(delimiter), delimiter)
        else:
            cells, open_quote, end = [], False, start - 1
            while match := cell.match(text, end + 1):
                quoted, bare = match.groups()
                cells.append(bare if quoted is None else quoted.replace('""', '"'))
                open_quote |= quoted is None and bare.lstrip().startswith('"') and bare.count('"') % 2 == 1
                end = match.end()
                if not text.startswith(delimiter, end):
                    break
            yield Line(row, line, cells, delimiter, open_quote)
        start, row, line = end + 1, row + 1, line + 1 + text.count("\n", start, end)


def first_rows(text: str) -> Iterator[Line]:
    """The rows that could be the header, under each delimiter that the file could have."""
    for delimiter in _DELIMITERS:
        yield from islice(split(text[:1_000_000], delimiter), HEADER_SEARCH_ROWS)


def best_header(lines: Iterable[Line], layout: Layout) -> Line | None:
    """The first row that names two columns, or else the first that names one."""

    def rank(line: Line) -> tuple[bool, bool, int, int]:
        fit = layout.fit(line.cells)
        return fit > 1, sum(bool(cell.strip()) for cell in line.cells) > 1, -line.line, fit

    return max((line for line in lines if layout.fit(line.cells)), key=rank, default=None)


def find_header(text: str, layout: Layout) -> Line | None:
    header = best_header(first_rows(text), layout)
    if not header or len(header.cells) > 1:
        return header
    above = text.split("\n", header.line - 1)[:-1]
    if layout.plain and any(line.rstrip().endswith("?") for line in above):
        return None  # a heading in the middle of a list
    return header._replace(delimiter=_NO_DELIMITER)  # with one column, a comma is part of the value


def delimited_rows(text: str, header: Line, layout: Layout, origin: object) -> Iterator[Row]:
    for line, headers in body(split(text, header.delimiter), header, layout, origin):
        yield Row(line.where, headers, [unguard(cell) for cell in line.cells], _fault(line, headers, layout))


def body(
    lines: Iterable[Line], header: Line, layout: Layout, origin: object
) -> Iterator[tuple[Line, tuple[str, ...]]]:
    """The rows of data below the header, each with the headers that it stands under."""
    headers = tuple(header.cells)
    for line in lines:
        filled = [cell.strip() for cell in line.cells if cell.strip()]
        if line.line <= header.line or not filled:
            continue
        may_be_header = filled[0] in headers or layout.name_of(filled[0])
        if (len(filled) == 1 and _COMMENT.match(filled[0])) or _RULE.fullmatch("|".join(line.cells)):
            if origin and layout.plain and "?" in filled[0]:
                log.warning(
                    "Skipped %s of %s as a comment. If it is a question, take out its #.", line.where, origin
                )
        elif may_be_header and layout.fit(line.cells) >= min(2, layout.fit(headers)):
            headers = tuple(line.cells)  # of a second table, pasted below the first
        elif origin and _TOTAL.fullmatch(filled[0]) and len(filled) < max(len(line.cells), 2):
            log.warning("Skipped %s of %s, which holds totals.", line.where, origin)  # a full row is data
        else:
            yield line, headers


def _fault(line: Line, headers: Sequence[str], layout: Layout) -> str:
    if line.open_quote:
        return 'a cell opens with a quote that does not close it: put the whole cell in quotes, and write "" inside'
    if (delimiter := line.delimiter) == _NO_DELIMITER:
        if layout.plain and _CELLS_AFTER_QUESTION.search(line.cells[0]):
            return "there seem to be several cells under one header: name every column"
        return ""
    remedy = f"put quotes around any value that holds {'a tab' if delimiter.isspace() else repr(delimiter)}"
    if any(cell.strip() for cell in line.cells[len(headers) :]):
        return f"{len(line.cells)} cells are under {len(headers)} headers: {remedy}"
    if layout.plain and delimiter == "," and _is_cut(line.cells, headers, layout):
        return f"the {layout.plain} seems to be cut at a comma: {remedy}"
    return ""


def _is_cut(cells: Sequence[str], headers: Sequence[str], layout: Layout) -> bool:
    """Whether a question was cut at a comma.

    `Will it rain in Paris, France?` without quotes spills into the next column, unseen if that is text.
    """
    position = layout.match(headers)[str(layout.plain)][0]
    if position >= len(cells) or cells[position].rstrip().endswith(("?", ".")):
        return False
    rest = cells[position + 1 :]
    return bool(
        rest and re.match(r" \S|\d{3}\b", rest[0]) and any(cell.rstrip().endswith("?") for cell in rest)
    )


def plain_rows(text: str, layout: Layout, origin: object = None) -> Iterator[Row]:
    """The rows of a plain list, one value a line. With no `origin` nothing is logged."""
    lines = (Line(number, number, [line]) for number, line in enumerate(text.split("\n"), 1))
    for line, _ in body(lines, Line(0, 0, [str(layout.plain)]), layout, origin):
        value = line.cells[0].strip()
        if whole := re.fullmatch(r'"((?:[^"]++|"")*+)"', value):
            value = whole[1].replace('""', '"')
        yield Row(f"line {line.line}", (str(layout.plain),), [_BULLET.sub("", value)])


def is_plain(text: str, layout: Layout, *, named_as_table: bool) -> bool:
    """Whether a file with no header is a list. If it has cells, their meaning would be a guess."""
    lines = [str(row.cells[0]) for row in islice(plain_rows(text, layout), HEADER_SEARCH_ROWS)]
    links = {line for line in lines if is_link(line) and not re.search("[,;|]", line)}
    if named_as_table and not all(line.endswith("?") or line in links for line in lines):
        return False
    if lines and sum(bool(_CELLS_AFTER_QUESTION.search(line)) for line in lines) > len(lines) / 3:
        return False
    cells = re.split(f"[{_DELIMITERS}]", lines[0]) if lines and "?" not in lines[0] else []
    return len(cells) < 2 or not layout.match(cells)
