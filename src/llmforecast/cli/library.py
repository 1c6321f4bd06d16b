"""`llmforecast library`."""

from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from llmforecast.cli.flags import Json, day_of
from llmforecast.cli.groups import group
from llmforecast.cli.output import print_json, quiet_client, run_sync, show_result
from llmforecast.common import clock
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
    from llmforecast.library.store import Library, library_path
    from llmforecast.library.sync import SyncResult, holdings, sync_rounds, sync_runs
    from llmforecast.report.library import show_synced
    from llmforecast.report.progress import StatusLines
    from llmforecast.sources.forecastbench_rounds import CREDIT, Rounds, open_rounds

    async def take(library: Library, rounds: Rounds) -> SyncResult:
        async with rounds:
            with StatusLines() as status:
                return await sync_rounds(library, rounds, lambda name: status.set("file", f"Reading {name}"))

    if folder and runs_only:
        raise InputError("Give a folder of rounds or --runs-only, not both.")
    rounds = None if runs_only else open_rounds(folder)
    client = quiet_client()
    with Library(library_path(client.home)) as library:
        runs = sync_runs(library, client.store)
        files = run_sync(take(library, rounds)) if rounds else None
        held = holdings(library)
    if as_json:
        print_json(
            {"path": library.path, **asdict(held), "runs": asdict(runs)}
            | {"forecastbench": files and asdict(files) | {"credit": CREDIT}}
        )
    else:
        show_synced(library.path, held, files, runs)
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
    from llmforecast.library.similar import similar
    from llmforecast.library.store import library_path, open_library
    from llmforecast.report.library import show_similar

    if not text.strip():
        raise InputError("Give a question, or a few words, to search for.")
    tomorrow = clock.today() + timedelta(days=1)  # which takes in all of today
    day = tomorrow if as_of is None else min(day_of("--as-of", as_of), tomorrow)
    home = quiet_client().home
    if (library := open_library(home)) is None:
        raise InputError(
            f"There are no questions in {library_path(home)}. Add some with `llmforecast library sync`."
        )
    with library:
        found = similar(library, text, day, limit)
    show_result(found, as_json, show_similar)
