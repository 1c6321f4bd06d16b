"""A PDF's text, with rows and columns as they are printed.

PDFium reads the characters in the order in which they are drawn, which says little of a table. So each is placed
by its position, and a figure is given only where its position and PDFium's own word breaks agree.
"""

import ctypes
import math
import re
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby
from typing import Any

import pypdfium2
from pypdfium2 import raw

from llmforecast.common import clock
from llmforecast.readers import notation
from llmforecast.readers.content import MAX_TITLE_CHARS, Content

MAX_PAGES = 200
UNCLEAR = "[unclear figure]"

# Distances along a line, as shares of the font's size.
_TOUCHING, _WORD_GAP, _CELL_GAP, _CHAR_WIDTH = 0.08, 0.3, 0.8, 0.42
_FIGURE_GAP = 0.45  # parts the cells of two figures, since a space that groups thousands is narrower
_MAX_LINE_CHARS = 400
_DOUBT = "\ufdef"  # a noncharacter, between digits that may or may not be one figure
_DOUBTED_FIGURE = re.compile(rf"\d[\d.,]*(?:{_DOUBT}[\d.,]*\d)+")
_COLUMN_LINES = 5  # of prose, beside which another column may begin
_PROSE_EMS, _RUN_ON_EMS = 14, 6  # the least width of a line of prose, and of one that starts with no capital
_TIME = re.compile(r"(?:D:)?(\d{8})(\d{6})?(?:([-+]\d\d)'?(\d\d))?")


@dataclass
class _Text:
    """A character, or a run of them. Positions are along and across its own direction of writing."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    angle: int
    after_space: bool
    after_typed_space: bool  # and not one that PDFium infers from a gap


def read_pdf(body: bytes, seconds: float) -> Content:
    """The text of as many pages as `seconds` allow, and the document's title and dates."""
    stop, pages = time.monotonic() + seconds, list[str]()
    with pypdfium2.PdfDocument(body) as document:
        total, info = len(document), document.get_metadata_dict()
        for number in range(min(total, MAX_PAGES)):
            try:
                with closing(document[number]) as page:
                    pages.append(_page_text(_lines(_characters(page.get_textpage()))))
            except pypdfium2.PdfiumError:  # one damaged page should not lose the others
                pages.append("")
            if time.monotonic() >= stop:
                break
    text = "\n\n".join(pages)
    if len(pages) < total and text.strip():
        text += f"\n\n[Only the first {len(pages)} of {total} pages were read.]"
    return Content(text, info["Title"][:MAX_TITLE_CHARS], _time(info["CreationDate"]), _time(info["ModDate"]))


def _time(written: str) -> datetime | None:
    parts = _TIME.match(written)
    return parts and clock.parse_time(
        f"{parts[1]}T{parts[2] or '000000'}{parts[3] or '+00'}:{parts[4] or '00'}"
    )


def _characters(page: Any) -> Iterator[_Text]:
    box, matrix, x, y = raw.FS_RECTF(), raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    after_space = is_typed = False
    for index in range(page.count_chars()):
        code = raw.FPDFText_GetUnicode(page, index)
        char = "-" if code == 2 else chr(min(code, 0x10FFFF))  # 2 is a hyphen at the end of a line
        if char.isspace():
            after_space, is_typed = True, not raw.FPDFText_IsGenerated(page, index)
            continue
        raw.FPDFText_GetLooseCharBox(page, index, box)
        raw.FPDFText_GetMatrix(page, index, matrix)
        raw.FPDFText_GetCharOrigin(page, index, x, y)
        angle = math.atan2(matrix.b, matrix.a)
        cos, sin = math.cos(angle), math.sin(angle)
        left, right = sorted((box.left * cos + box.bottom * sin, box.right * cos + box.top * sin))
        size = abs(raw.FPDFText_GetFontSize(page, index)) * math.hypot(matrix.c, matrix.d) or 1.0
        baseline, degrees = y.value * cos - x.value * sin, round(math.degrees(angle)) % 360
        yield _Text(char, left, right, baseline, size, degrees, after_space, is_typed)
        after_space = is_typed = False


def _on_one_line(a: _Text, b: _Text) -> bool:
    return a.angle == b.angle and abs(a.baseline - b.baseline) < 0.55 * max(a.size, b.size)


def _lines(characters: Iterator[_Text]) -> list[list[_Text]]:
    """The characters that are drawn one after another on a line, joined into cells: runs with no wide gap."""
    lines: list[list[_Text]] = []
    for char in characters:
        if not (lines and _on_one_line(cell := lines[-1][-1], char)):
            lines.append([replace(char)])
            continue
        gap = max(char.left - cell.right, cell.left - char.right) / max(char.size, cell.size)
        may_part_figures = cell.text[-1].isdigit() and char.text in "0123456789-−+" and char.after_space
        if gap > (_FIGURE_GAP if may_part_figures and not char.after_typed_space else _CELL_GAP):
            lines[-1].append(replace(char))
            continue
        is_smaller, rise = char.size < 0.9 * cell.size, (char.baseline - cell.baseline) / cell.size
        script = "sup" if is_smaller and rise > 0.15 else "sub" if is_smaller and rise < -0.08 else ""
        cell.text += _between(cell, char, gap) + (
            notation.element(script, char.text) if script else char.text
        )
        cell.left, cell.right = min(cell.left, char.left), max(cell.right, char.right)
        if not script:
            cell.size, cell.baseline = char.size, char.baseline
    return lines


def _between(cell: _Text, char: _Text, gap: float) -> str:
    """What stands between a cell and its next character: a space, nothing, or a doubt."""
    if not (cell.text[-1].isdigit() and char.text.isdigit()):
        return " " if char.after_space or gap > _WORD_GAP else ""
    if char.size > 1.1 * cell.size or gap < -_WORD_GAP:  # after a raised mark, or printed over its neighbour
        return " "
    if char.after_space:
        return " " if gap > _TOUCHING else _DOUBT
    return _DOUBT if gap > _WORD_GAP else ""


def _page_text(lines: list[list[_Text]]) -> str:
    """The page row by row. Columns of prose follow each other, and text at another angle comes last."""
    columns: list[list[_Text]] = []
    for _, group in groupby(sorted(lines, key=lambda line: line[0].angle), lambda line: line[0].angle):
        drawn = list(group)
        page = [cell for line in drawn for cell in line]
        columns.append([])
        for line in drawn:
            if columns[-1] and _starts_column(line[0], columns[-1], page):
                columns.append([])
            columns[-1] += line
    return "\n".join(row for cells in columns for row in _rows(cells))


def _starts_column(first: _Text, before: list[_Text], page: list[_Text]) -> bool:
    """Whether the drawing jumps up to `first` from the foot of a column of prose, and not within a table."""
    foot, top = before[-1].baseline - first.size / 2, first.baseline + first.size / 2
    if top - foot < _COLUMN_LINES * first.size:
        return False
    band = [cell for cell in page if foot < cell.baseline < top]
    prose = [cell for cell in band if _is_prose(cell) and not cell.left + cell.size < first.left < cell.right]
    beside = [cell for cell in before if foot < cell.baseline < top and cell.right < first.left]
    # A table has a column without prose, such as its figures or its labels.
    n_in_column = (sum(line.left < cell.right and cell.left < line.right for line in prose) for cell in band)
    return sum(map(_is_prose, beside)) >= _COLUMN_LINES and min(n_in_column) > 1


def _is_prose(cell: _Text) -> bool:
    ems = _PROSE_EMS if cell.text[0].isupper() else _RUN_ON_EMS
    return cell.right - cell.left > ems * cell.size and 2 * sum(map(str.isalpha, cell.text)) > len(cell.text)


def _rows(cells: list[_Text]) -> Iterator[str]:
    """The cells from top to bottom, each padded to its place across the page."""
    rows: list[list[_Text]] = []
    for cell in sorted(cells, key=lambda cell: -cell.baseline):
        if rows and _on_one_line(rows[-1][0], cell):
            rows[-1].append(cell)
        else:
            rows.append([cell])
    margin, width = (
        min(cell.left for cell in cells),
        _CHAR_WIDTH * statistics.median(cell.size for cell in cells),
    )
    for row in rows:
        line = ""
        for cell in sorted(row, key=lambda cell: cell.left):
            place = min(round((cell.left - margin) / width), _MAX_LINE_CHARS)
            line = (f"{line}  " if line else "").ljust(place) + _cell_text(cell)
        yield line


def _cell_text(cell: _Text) -> str:
    text = cell.text
    for script in ("sup", "sub"):  # the characters of one script were marked one by one
        text = text.replace("".join(reversed(notation.marks(script))), "")
    text = re.sub(r"(?: ?\.){4,}", " ...", notation.settled(text))  # a row of dots leads to the next cell
    return _DOUBTED_FIGURE.sub(UNCLEAR, text)
