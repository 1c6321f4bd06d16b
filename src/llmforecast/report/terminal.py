"""Printing to a terminal or a pipe. No text is ever read as markup or as an escape sequence."""

import re
import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
from rich.console import Console

from llmforecast.common.text import one_line, percent, printable, without_escapes
from llmforecast.report.prose import for_stream, wrap

Rows = Sequence[Sequence[str]]

_GAP, _INDENT = "  ", "    "
_NUMBER = re.compile(r"[-+$]?[\d.,]*%?")
_FIGURES = re.compile(r"(?:[-+$\d.,% /…]| to )*")  # dates and intervals too
_MIN_PROSE_WIDTH = 30  # sentences in a narrower column are hard to read
_MAX_WORD_CHARS = 16  # a longer one may be split
MISSING = "-"
_PIPE_WIDTH = 10_000  # a pipe gets whole lines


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


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def say(text: str = "", style: str | None = None) -> None:
    console().print(for_stream(text, sys.stdout), style=style, soft_wrap=True)


def show_markdown(text: str) -> None:
    if not sys.stdout.isatty():
        say(without_escapes(text))
        return
    from rich.markdown import Markdown

    console().print(Markdown(printable(text), hyperlinks=False))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    cells = [[MISSING if cell is None else one_line(str(cell), 2000) for cell in row] for row in rows]
    width = console().width if sys.stdout.isatty() else None
    head, body = lay_out([one_line(name) for name in header], cells, width)
    if title:
        say(title, "bold")
    if width and head:
        say("\n".join(head), "bold")
        head = ["─" * min(width, max(map(cell_len, head + body)))]
    print("\n".join(head + body))


def show_section(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """A table after a blank line."""
    say()
    show_table(header, rows, title)


def figure(value: float | None, form: str) -> str:
    return MISSING if value is None else format(value, form)


def span(low: float | None, high: float | None, form: str) -> str:
    return MISSING if low is None or high is None else f"{low:{form}} to {high:{form}}"


def chance(probability: float | None) -> str:
    return MISSING if probability is None else percent(probability)


def chances(probabilities: Sequence[float | None], limit: int = 4) -> str:
    more = ["…"] if len(probabilities) > limit else []
    return " / ".join([*map(chance, probabilities[:limit]), *more]) or MISSING
