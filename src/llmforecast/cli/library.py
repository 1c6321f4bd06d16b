"""`llmforecast library`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from llmforecast.cli.flags import Json
from llmforecast.cli.groups import group
from llmforecast.cli.output import (
    open_client,
    print_json,
    run_sync,
    show_result,
)
from llmforecast.common.errors import ForecastError, InputError
from llmforecast.common.text import count
from llmforecast.report.prose import warn

app = group("Keep and search a library of resolved questions.")


@app.command()
def sync(
    folder: Annotated[
        Path | None,
        Option(
            "--rounds",
            "--from",
            metavar="DIR",
            help="Read a copy of ForecastBench's files instead of downloading.",
        ),
    ] = None,
    runs_only: Annotated[bool, Option("--runs-only", help="Take in your own runs and nothing else.")] = False,
    as_json: Json = False,
) -> None:
    """Take in ForecastBench's rounds and your own resolved runs.

    Only files that changed are read.

    \b
    llmforecast library sync
    """
    from llmforecast.client.bench import CREDIT, sync_library
    from llmforecast.report.library import show_synced
    from llmforecast.report.progress import StatusLines

    if folder and runs_only:
        raise InputError("Give a folder of rounds or --runs-only, not both.")
    with StatusLines() as status:
        syncing = sync_library(
            open_client(), folder, lambda name: status.set("file", f"Reading {name}"), runs_only=runs_only
        )
        path, held, files, runs = run_sync(syncing)
    if as_json:
        print_json(
            {"path": path, **asdict(held), "runs": asdict(runs)}
            | {"forecastbench": files and asdict(files) | {"credit": CREDIT}}
        )
    else:
        show_synced(path, held, files, runs)
    warn(f"Skipped a run. {reason}" for reason in runs.skipped)
    if files and files.skipped:
        warn(files.skipped)
        raise ForecastError(
            f"Could not read {count(len(files.skipped), 'file')}. The others are in the library."
        )


@app.command()
def search(
    text: Annotated[str, Argument(metavar="TEXT", help="A question, or a few words.")],
    as_of: Annotated[
        str | None, Option(metavar="DATE", help="See only what was known before this day.")
    ] = None,
    limit: Annotated[
        int, Option(metavar="N", min=1, max=1000, help="The most cases to show and count.")
    ] = 10,
    as_json: Json = False,
) -> None:
    """Show similar resolved questions and their YES rate.

    \b
    llmforecast library search "Will there be a ceasefire in Ukraine?"
    """
    from llmforecast.client.bench import search_library
    from llmforecast.report.library import show_similar

    show_result(search_library(open_client(), text, as_of, limit), as_json, show_similar)
