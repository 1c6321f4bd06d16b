"""`llmforecast runs` and `llmforecast report`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter

from llmforecast.cli import views
from llmforecast.cli.flags import (
    COST,
    FOLDER,
    OVERWRITE,
    RUN,
    RUNS,
    Client,
    Flags,
    group,
    option,
    switch,
    words,
)
from llmforecast.cli.forecast import print_run, run_one
from llmforecast.cli.output import STDOUT, print_json, run_sync, show_result
from llmforecast.common.errors import InputError
from llmforecast.common.text import count, printable
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config

_RESUMING = Flags(
    Config,
    only=("base_url", "timeout", "token_price", "trials", "prompts"),
    help={
        "base_url": "The run's server again, if its address holds a password, which no run stores.",
        "trials": "Bring the run to this many trials. Default: as many as it was asked for.",
        "prompts": "The run's prompts, if their folder has moved.",
    },
)


def list_(
    client: Client,
    category: str | None = option("NAME", "Only this category."),
    limit: int | None = option("N", "Only the newest N.", min=1),
) -> None:
    """List saved forecasts, newest first.

    \b
    llmforecast runs list --limit 20
    """
    runs = client.heads(category=category, newest=limit)[::-1]
    if STDOUT.wants_json:
        print_json([run.model_dump(mode="json") | {"path": run.path} for run in runs])
    elif runs:
        views.runs.show_run_list(runs)
    else:
        which = f"of category {category!r} " if category else ""
        note(f"No runs {which}in {client.store}. Make one with `llmforecast forecast`.")


def show(
    client: Client, run: str = RUN, steps: bool = switch("--steps", "Add every step of every trial.")
) -> None:
    """Show one forecast.

    \b
    llmforecast runs show 3f9a --steps
    """
    print_run(client.load(run), steps=steps)


def resume(client: Annotated[Client, COST, _RESUMING], run: str = RUN) -> None:
    """Go on with an interrupted forecast, from its last paid step.

    \b
    llmforecast runs resume 3f9a
    """
    run_one(client, client.resume_one(run, {}))


def delete(client: Client, run: str = RUN) -> None:
    """Move a run to the trash folder. A question's id moves all of its runs.

    \b
    llmforecast runs delete 3f9a
    """
    paths = run_sync(client.delete(run))
    if STDOUT.wants_json:
        print_json({"paths": paths})
    note(f"Moved {count(len(paths), 'run')} to {paths[0].parent}. To undo this, move these files back:")
    note("\n".join(path.name for path in paths))


def export(
    client: Client,
    folder: Path | None = FOLDER,
    out: Path | None = option("FILE", "Write here instead of to stdout."),
    table: str | None = option(
        "NAME",
        "csv, tsv, jsonl, json or xlsx. Default: by the suffix, else csv.",
        flag="--format",
        autocompletion=words("csv tsv jsonl json xlsx"),
    ),
    overwrite: bool = OVERWRITE,
) -> None:
    """Write every forecast as a table, oldest first, with a row for each target.

    \b
    llmforecast runs export --out forecasts.csv
    """
    if STDOUT.wants_json and table and table.lower() != "json":
        raise InputError("Give --json or --format, not both.")
    rows = views.runs.write_export(
        client.heads(folder), out, "json" if STDOUT.wants_json else table, overwrite
    )
    if not rows:
        note(f"No runs in {client.store_at(folder)}. Make one with `llmforecast forecast`.")
    elif out:
        note(f"Wrote {count(rows, 'row')} to {out}.")


app = group("List, show, resume, delete and export saved forecasts.", list_, show, resume, delete, export)


def _web_page(path: Path | None) -> Path | None:
    """Check a page's name: a browser goes by the suffix, and a slip must not replace a run or a table."""
    if path and (path.suffix.lower() not in (".html", ".htm") or os.path.isdir(path)):  # noqa: PTH112
        raise BadParameter("give a file name that ends in .html.")
    return path


HTML = option("FILE", "Also write the result as a web page.", callback=_web_page)


def report(
    client: Client,
    run: str | None = RUNS,
    out: Path | None = option(
        "FILE", "Default: in reports/, in the home folder. With --changes, .md gives Markdown."
    ),
    changes: str | None = option("SPAN", "Write what has moved, resolved or closes soon, over such as 7d."),
    backtests: bool = switch("--backtests", "Report on the backtests instead of the live forecasts."),
    include_private: bool = switch(
        "--include-private", "With --changes: also give your notes, and reasons from private sources."
    ),
    category: str | None = option("NAME", "With --changes: only this category."),
    watch_list: Path | None = option("FILE", "With --changes: only this file's questions.", flag="--list"),
    where: str | None = option("COLUMN=VALUE", "With --list: only the rows with this value."),
    show: bool = switch("--open", "Show the page in a browser."),
    overwrite: bool = OVERWRITE,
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
    path = run_sync(client.report(run, out=out, changes=changes, **options))
    show_result({"path": path}, lambda _: print(printable(str(path)), flush=True))
    if show:
        import webbrowser

        if not webbrowser.open(path.as_uri()):
            warn(["No browser could be started: open the file yourself, or name a browser in BROWSER."])
