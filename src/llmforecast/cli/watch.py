"""`llmforecast update` and `llmforecast history`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from llmforecast.cli.flags import CONFIG, LIMITS, Json, run_ids, with_flags
from llmforecast.cli.output import (
    conclude,
    open_client,
    print_json,
    run_sync,
    run_with_progress,
    saved_in,
    show_plan,
)
from llmforecast.cli.runs import RunName
from llmforecast.common.errors import InputError
from llmforecast.report.prose import warn
from llmforecast.settings.config import Config, Limits


@with_flags(limits=LIMITS, config=CONFIG)
def update(
    what: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE|ID...]",
            help="A file of questions, or ids of runs or questions.",
            autocompletion=run_ids,
        ),
    ] = None,
    every: Annotated[bool, Option("--all", help="Every open question.")] = False,
    older_than: Annotated[
        str, Option(metavar="SPAN", help="Leave a question alone that was forecast within this time.")
    ] = "12h",
    note: Annotated[
        str, Option(metavar="TEXT", help="A fact or an objection, which stays with the question.")
    ] = "",
    fresh: Annotated[
        bool, Option("--fresh", help="Forecast from the start, without the last forecast.")
    ] = False,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write a table, with your own columns (.xlsx, .csv or .json)."),
    ] = None,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Bring forecasts up to date, and say what moved and why.

    \b
    llmforecast update watch.xlsx --out week.xlsx
    llmforecast update 3f9a --note "The minister resigned this morning"
    llmforecast update --all --max-cost 5
    """
    from llmforecast.report import watch
    from llmforecast.report.runs import check_out, commonest

    if bool(what) == every:
        raise InputError("Give a file of questions, some ids, or --all.")
    client = open_client(config, limits)
    runner = client.runner()
    updater = client.updater(runner, older_than, fresh, note)
    file = Path(what[0]) if what and len(what) == 1 and not client.names_a_run(what[0]) else None
    check_out(out, file, dry_run=limits.dry_run)
    questions, rows = run_sync(client.watched(file or (what and list(map(Path, what))) or None, updater))
    if not questions:
        raise InputError(f"There is no open question in {client.store}. Give a file of questions.")
    questions = questions if file else list({id(each): each for each in questions}.values())
    if limits.dry_run:
        show_plan(runner.plan(list(map(updater.job_of, questions))), as_json)
        return
    done = run_with_progress(client, updater.update_all(questions, runner))
    results = list(map(watch.update_rows, questions))
    table = [row for result in results for row in result]
    if as_json:
        print_json(table)
    elif not out:
        watch.show_updates(table)
    warn(commonest(warning for each in questions if each.is_made for warning in each.history[-1].warnings))
    if out:
        cells = [rows[n].cells if rows else {} for n, result in enumerate(results) for _ in result]
        watch.write_updates(out, table, cells)
    conclude(done, saved_in(client.store, out))


def history(run: RunName, as_json: Json = False) -> None:
    """Show a question's forecasts over time.

    \b
    llmforecast history 3f9a
    """
    from llmforecast.report.watch import show_history

    runs = open_client().history_heads(run)
    if as_json:
        print_json([each.model_dump(mode="json") | {"path": each.path} for each in runs])
    elif runs:
        show_history(runs)
    else:
        raise InputError(
            f"This question has no forecast yet: `llmforecast runs resume {run}` goes on with it."
        )
