"""Printing to a terminal or a pipe. No text is ever read as markup or as an escape sequence."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console

from llmforecast.common.text import one_line, percent, printable, without_escapes
from llmforecast.report.prose import for_stream
from llmforecast.report.tables import lay_out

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
