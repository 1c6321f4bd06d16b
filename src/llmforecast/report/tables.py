"""Laying a table out in the width there is. No cell is ever cut, and no number is split."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from llmforecast.report.prose import wrap

Rows = Sequence[Sequence[str]]

_GAP, _INDENT = "  ", "    "
_NUMBER = re.compile(r"[-+$]?[\d.,]*%?")
_FIGURES = re.compile(r"(?:[-+$\d.,% /…]| to )*")  # dates and intervals too
_MIN_PROSE_WIDTH = 30  # sentences in a narrower column are hard to read
_MAX_WORD_CHARS = 16  # a longer one may be split


def lay_out(header: Sequence[str], rows: Rows, width: int | None) -> tuple[list[str], list[str]]:
    """The lines of the head and of the body. With no `width`, as in a pipe, a row is one line."""
    columns = list(zip(header, *rows, strict=True))
    full = [max(map(cell_len, column)) for column in columns]
    if width is None or _total_width(full) <= width:
        return _grid(header, rows, full)
    room = width - _total_width([*full[:-1], 0])
    needed = max([_MIN_PROSE_WIDTH, *(cell_len(word) for cell in columns[-1] for word in cell.split())])
    if len(full) > 1 and room < needed <= full[-1] and _total_width(full[:-1]) <= width:
        return _last_beneath(header, rows, full[:-1], width)
    widths, min_widths = list(full), [_min_width(column) for column in columns]
    if _total_width(min_widths) > width:
        return [], _records(header, rows, width)
    while _total_width(widths) > width:
        widths[max(range(len(widths)), key=lambda n: widths[n] - min_widths[n])] -= 1
    return _grid(header, rows, widths)


def _total_width(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _min_width(column: Sequence[str]) -> int:
    whole = (cell_len(cell) for cell in column[1:] if _FIGURES.fullmatch(cell))
    words = (min(cell_len(word), _MAX_WORD_CHARS) for cell in column for word in cell.split())
    return max([0, *whole, *words])


def _fold(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines: list[str] = []
    for word in text.split():
        if lines and cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    return lines


def _grid(header: Sequence[str], rows: Rows, widths: Sequence[int]) -> tuple[list[str], list[str]]:
    right = [all(_NUMBER.fullmatch(row[n]) for row in rows) for n in range(len(header))]

    def padded(n: int, text: str) -> str:
        spaces = " " * (widths[n] - cell_len(text))
        return spaces + text if right[n] else text + spaces

    def lines(row: Sequence[str]) -> list[str]:
        parts = zip_longest(*map(_fold, row, widths), fillvalue="")
        return [_GAP.join(padded(*cell) for cell in enumerate(part)).rstrip() for part in parts]

    return lines(header), [line for row in rows for line in lines(row)]


def _last_beneath(
    header: Sequence[str], rows: Rows, widths: Sequence[int], width: int
) -> tuple[list[str], list[str]]:
    """A grid whose last cell gets lines of its own. A word longer than those is a link, and stays whole."""
    head, body = _grid(header[:-1], [row[:-1] for row in rows], widths)
    lines = []
    for line, row in zip(body, rows, strict=True):
        lines += [line, *wrap(_INDENT + row[-1], width).splitlines()]
    return head + wrap(_INDENT + header[-1], width).splitlines(), lines


def _records(header: Sequence[str], rows: Rows, width: int) -> list[str]:
    """Each row as named values, for a table that no wrapping can fit."""
    lines: list[str] = []
    for row in rows:
        first, *rest = (f"{name}: {cell}" if name else cell for name, cell in zip(header, row, strict=True))
        lines.append(first)
        for field in rest:
            if cell_len(f"{lines[-1]}; {field}") <= width:
                lines[-1] += f"; {field}"
            else:
                lines += wrap(_INDENT + field, width).splitlines()
    return lines
