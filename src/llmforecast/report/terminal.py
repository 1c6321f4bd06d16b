"""Printing to a terminal or a pipe. No text is ever read as markup or as an escape sequence."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from llmforecast.common.text import one_line, percent, printable, without_escapes
from llmforecast.report.prose import for_stream

if TYPE_CHECKING:
    from llmforecast.core.fit import Gain
    from llmforecast.stats.bootstrap import Interval

_NUMBER = re.compile(r"[-+$]?[\d.,]*%?")
_UNBROKEN = re.compile(r"(?m)^(?:[-+$\d.,% /…]|to)+$|https?://\S+|\S{1,16}")  # figures, links and words
MISSING = "-"
_PIPE_WIDTH = 10_000  # a pipe gets whole lines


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
    """Print a table. A terminal wraps the cells between words, and a pipe gets one line for each row."""
    cells = [[MISSING if cell is None else one_line(str(cell), 2000) for cell in row] for row in rows]
    lines = [[one_line(name) for name in header], *cells]
    columns = list(zip(*lines, strict=True))
    right = [all(map(_NUMBER.fullmatch, column[1:])) for column in columns]
    widths = [max(1, *map(cell_len, column)) for column in columns]
    if title:
        say(title, "bold")
    if not sys.stdout.isatty():
        for line in lines:
            padded = (
                f"{cell:{'>' if r else '<'}{w}}" for cell, r, w in zip(line, right, widths, strict=True)
            )
            print("  ".join(padded).rstrip())
        return
    # rich would cut a figure to make a table fit. Here a table that cannot wrap further is wider than the screen.
    least = [max(map(cell_len, _UNBROKEN.findall("\n".join(column))), default=1) for column in columns]
    screen, gaps = console(), 2 * (len(columns) - 1)
    screen.width = max(screen.width, sum(least) + gaps)
    for _ in range(sum(widths) + gaps - screen.width):
        widths[max(range(len(widths)), key=lambda n: widths[n] - least[n])] -= 1
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for name, width, is_right in zip(lines[0], widths, right, strict=True):
        table.add_column(name, width=width, justify="right" if is_right else "left", overflow="fold")
    for row in cells:
        table.add_row(*row)
    screen.print(table)


def show_section(
    header: Sequence[str], rows: Sequence[Sequence[object]], title: str | None = None, note: str = ""
) -> None:
    """Print a table after a blank line, with any note under it. Print nothing if it has no rows."""
    if rows:
        say()
        show_table(header, rows, title)
        if note:
            say(note, "dim")


def filled_columns(
    header: Sequence[str], rows: Sequence[Sequence[object]]
) -> tuple[list[str], list[list[object]]]:
    """A table's header and rows, without the columns in which every cell is None."""
    filled = [n for n in range(len(header)) if any(row[n] is not None for row in rows)]
    return [header[n] for n in filled], [[row[n] for n in filled] for row in rows]


def figure(value: float | None, form: str) -> str:
    return MISSING if value is None else format(value, form)


def span(found: "Interval | Gain", form: str) -> str:
    return MISSING if found.low is None else f"{found.low:{form}} to {found.high:{form}}"


def estimate(found: "Interval | Gain", form: str, level: str = "95%") -> str:
    """A mean with its interval, as in "+0.013 (95% interval +0.005 to +0.022)"."""
    interval = "too few for an interval" if found.low is None else f"{level} interval {span(found, form)}"
    return f"{found.mean:{form}} ({interval})"


def gain_cells(gain: "Interval | Gain | None", form: str = "+.4f") -> tuple[str, str]:
    """The two cells of a table that hold a gain and its interval."""
    return (f"{gain.mean:{form}}", span(gain, form)) if gain else (MISSING, MISSING)


def chance(probability: float | None) -> str:
    return MISSING if probability is None else percent(probability)
