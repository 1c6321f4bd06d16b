"""`llmforecast report`, and the `--html` flag of other commands."""

import os
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from llmforecast.cli.flags import Json, Runs
from llmforecast.cli.output import (
    open_client,
    print_json,
    run_sync,
)
from llmforecast.common.text import printable
from llmforecast.report.prose import warn


def _web_page(path: Path | None) -> Path | None:
    """Check a page's name: a browser goes by the suffix, and a slip must not replace a run or a table."""
    if path and (path.suffix.lower() not in (".html", ".htm") or os.path.isdir(path)):  # noqa: PTH112
        raise BadParameter("give a file name that ends in .html.")
    return path


Html = Annotated[
    Path | None,
    Option("--html", metavar="FILE", callback=_web_page, help="Also write the result as a web page."),
]


def report(
    run: Runs = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Default: in reports/, in the home folder. With --changes, .md gives Markdown.",
        ),
    ] = None,
    changes: Annotated[
        str | None,
        Option(metavar="SPAN", help="Write what has moved, resolved or closes soon, over such as 7d."),
    ] = None,
    backtests: Annotated[
        bool, Option("--backtests", help="Report on the backtests instead of the live forecasts.")
    ] = False,
    show: Annotated[bool, Option("--open", help="Show the page in a browser.")] = False,
    as_json: Json = False,
) -> None:
    """Write one forecast, or your track record, as a web page.

    A track record links to a page for each question, in a folder beside it.

    \b
    llmforecast report --open
    llmforecast report 3f9fa75f --out forecast.html
    llmforecast report --changes 7d --open
    """
    path = run_sync(open_client().report(run, out=out, changes=changes, backtests=backtests))
    if as_json:
        print_json({"path": path})
    else:
        print(printable(str(path)), flush=True)
    if show:
        import webbrowser

        if not webbrowser.open(path.as_uri()):
            warn(["No browser could be started: open the file yourself, or name a browser in BROWSER."])
