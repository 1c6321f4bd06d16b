"""`llmforecast runs` and `llmforecast report`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from llmforecast.cli.flags import (
    COST,
    Flags,
    Folder,
    Json,
    Overwrite,
    RunName,
    Runs,
    group,
    with_flags,
    words,
)
from llmforecast.cli.forecast import print_run, run_one
from llmforecast.cli.output import (
    open_client,
    print_json,
    run_sync,
)
from llmforecast.common.errors import InputError
from llmforecast.common.text import count, printable
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config, Limits

app = group("List, show, resume, delete and export saved forecasts.")


@app.command("list")
def list_runs(
    category: Annotated[str | None, Option(metavar="NAME", help="Only this category.")] = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Only the newest N.")] = None,
    as_json: Json = False,
) -> None:
    """List saved forecasts, newest first.

    \b
    llmforecast runs list --limit 20
    """
    from llmforecast.report.runs import show_run_list

    client = open_client()
    runs = client.heads(category=category, newest=limit)[::-1]
    if as_json:
        print_json([run.model_dump(mode="json") | {"path": run.path} for run in runs])
    elif runs:
        show_run_list(runs)
    else:
        which = f"of category {category!r} " if category else ""
        note(f"No runs {which}in {client.store}. Make one with `llmforecast forecast`.")


@app.command()
def show(
    run: RunName,
    steps: Annotated[bool, Option("--steps", help="Add every step of every trial.")] = False,
    as_json: Json = False,
) -> None:
    """Show one forecast.

    \b
    llmforecast runs show 3f9a --steps
    """
    print_run(open_client().load(run), as_json, steps=steps)


@app.command()
@with_flags(
    limits=COST,
    config=Flags(
        Config,
        only=("base_url", "timeout", "token_price", "trials", "prompts"),
        help={
            "base_url": "The run's server again, if its address holds a password, which no run stores.",
            "trials": "Bring the run to this many trials. Default: as many as it was asked for.",
            "prompts": "The run's prompts, if their folder has moved.",
        },
    ),
)
def resume(run: RunName, as_json: Json = False, *, limits: Limits, config: Config) -> None:
    """Go on with an interrupted forecast, from its last paid step.

    \b
    llmforecast runs resume 3f9a
    """
    client = open_client(config, limits)
    run_one(client, client.resume_one(run, {}), as_json)


@app.command()
def delete(run: RunName, as_json: Json = False) -> None:
    """Move a run to the trash folder. A question's id moves all of its runs.

    \b
    llmforecast runs delete 3f9a
    """
    paths = run_sync(open_client().delete(run))
    if as_json:
        print_json({"paths": paths})
    note(f"Moved {count(len(paths), 'run')} to {paths[0].parent}. To undo this, move these files back:")
    note("\n".join(path.name for path in paths))


@app.command()
def export(
    folder: Folder = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here instead of to stdout.")] = None,
    table: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="csv, tsv, jsonl, json or xlsx. Default: by the suffix, else csv.",
            autocompletion=words("csv tsv jsonl json xlsx"),
        ),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write every forecast as a table, oldest first, with a row for each target.

    \b
    llmforecast runs export --out forecasts.csv
    """
    from llmforecast.report.runs import write_export

    if as_json and table and table.lower() != "json":
        raise InputError("Give --json or --format, not both.")
    client = open_client()
    if not (rows := write_export(client.heads(folder), out, "json" if as_json else table, overwrite)):
        note(f"No runs in {client.store_at(folder)}. Make one with `llmforecast forecast`.")
    elif out:
        note(f"Wrote {count(rows, 'row')} to {out}.")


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
    include_private: Annotated[
        bool,
        Option(
            "--include-private",
            help="With --changes: also give your notes, and reasons from private sources.",
        ),
    ] = False,
    category: Annotated[
        str | None, Option(metavar="NAME", help="With --changes: only this category.")
    ] = None,
    watch_list: Annotated[
        Path | None, Option("--list", metavar="FILE", help="With --changes: only this file's questions.")
    ] = None,
    where: Annotated[
        str | None, Option(metavar="COLUMN=VALUE", help="With --list: only the rows with this value.")
    ] = None,
    show: Annotated[bool, Option("--open", help="Show the page in a browser.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write one forecast, or your track record, as a web page.

    A track record links to a page for each question, in a folder beside it.

    \b
    llmforecast report --open
    llmforecast report 3f9fa75f --out forecast.html
    llmforecast report --changes 7d --open
    """
    options: dict[str, Any] = {"category": category, "watch_list": watch_list, "where": where}
    options |= {"backtests": backtests, "overwrite": overwrite, "include_private": include_private}
    path = run_sync(open_client().report(run, out=out, changes=changes, **options))
    if as_json:
        print_json({"path": path})
    else:
        print(printable(str(path)), flush=True)
    if show:
        import webbrowser

        if not webbrowser.open(path.as_uri()):
            warn(["No browser could be started: open the file yourself, or name a browser in BROWSER."])
