"""`llmforecast runs`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from llmforecast.cli.completion import run_ids, words
from llmforecast.cli.flags import Json
from llmforecast.cli.forecast import print_run
from llmforecast.cli.groups import group
from llmforecast.cli.output import note, print_json

app = group("List, show and export saved forecasts.")

RunName = Annotated[
    str, Argument(metavar="RUN", help="A run's file, or the start of its id.", autocompletion=run_ids)
]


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
    from llmforecast.core.records import RunHead
    from llmforecast.report.runs import show_run_list
    from llmforecast.store.runs import RunStore

    store = RunStore()
    runs = [run for run in store.load(RunHead) if category in (None, run.category)]
    runs = sorted(runs, key=lambda run: run.created_at)[::-1][:limit]
    if as_json:
        print_json([run.model_dump(mode="json") | {"path": run.path} for run in runs])
    elif runs:
        show_run_list(runs)
    else:
        which = f"of category {category!r} " if category else ""
        note(f"No runs {which}in {store}. Make one with `llmforecast forecast`.")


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
    from llmforecast.core.records import Run
    from llmforecast.store.runs import RunStore, read_run

    print_run(read_run(RunStore().find(run), Run), as_json, steps=steps)


@app.command()
def export(
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here instead of to stdout.")] = None,
    table: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="csv, tsv, jsonl or json. Default: by the suffix, else csv.",
            autocompletion=words("csv tsv jsonl json"),
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write every forecast as a table, oldest first, with a row for each target.

    \b
    llmforecast runs export --out forecasts.csv
    """
    from llmforecast.core.errors import InputError
    from llmforecast.core.records import RunHead
    from llmforecast.core.text import count
    from llmforecast.scoring.ledger import COLUMNS, export_rows
    from llmforecast.store.runs import RunStore
    from llmforecast.store.table_writer import table_format, write_table

    if as_json and table and table.lower() != "json":
        raise InputError("Give --json or --format, not both.")
    table = table_format(out, "json" if as_json else table)
    store = RunStore()
    rows = list(export_rows(sorted(store.load(RunHead), key=lambda run: run.created_at)))
    write_table(out, COLUMNS, rows, table)
    if not rows:
        note(f"No runs in {store}. Make one with `llmforecast forecast`.")
    elif out:
        note(f"Wrote {count(len(rows), 'row')} to {out}.")
