"""`llmforecast update` and `llmforecast history`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from llmforecast.cli.flags import CONFIG, LIMITS, Json, run_ids, with_flags
from llmforecast.cli.output import conclude, print_json, quiet_client, resumable, run_sync
from llmforecast.cli.runs import RunName
from llmforecast.common.errors import InputError
from llmforecast.report.prose import warn
from llmforecast.settings.config import Config, Limits

if TYPE_CHECKING:
    from llmforecast.watch.update import Standing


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
    from llmforecast.cli.forecast import show_plan
    from llmforecast.report.runs import commonest
    from llmforecast.report.watch import beside_own, show_updates
    from llmforecast.store.files import ensure_writable
    from llmforecast.tables.questions import read_rows
    from llmforecast.tables.writer import refuse_overwrite, table_format, write_table
    from llmforecast.tables.xlsx import split_sheet
    from llmforecast.watch.history import parse_span
    from llmforecast.watch.update import DUE, Wishes

    if bool(what) == every:
        raise InputError("Give a file of questions, some ids, or --all.")
    wishes = Wishes(config, parse_span("older_than", older_than), fresh, note.strip())
    client = quiet_client()
    file = Path(what[0]) if what and len(what) == 1 and not client.names_a_run(what[0]) else None
    rows = read_rows(file, links=True, ids=True) if file else []
    if out:
        table_format(out)
        if file:
            refuse_overwrite(out, file)
        ensure_writable(out.parent)
    asked = [(row.question, row.id) for row in rows] if file else what or None
    standings = run_sync(client.standing(asked, wishes, split_sheet(file)[0].stem if file else ""))
    standings = standings if file else list({id(each): each for each in standings}.values())
    if limits.dry_run:
        show_plan(*client.plan_updates(standings, wishes), as_json)
        return
    with resumable() as client:
        done = run_sync(client.update(standings, wishes, limits))
    results = list(map(_rows, standings))
    table = [row for result in results for row in result]
    if as_json:
        print_json(table)
    elif not out:
        show_updates(table)
    made = (each.history[-1] for each in standings if each.action in DUE and each.history)
    warn(commonest(Counter(warning for run in made for warning in run.warnings), "run"))
    if out:
        cells = [rows[n].cells if rows else {} for n, result in enumerate(results) for _ in result]
        write_table(out, *beside_own(table, cells))
    conclude(done, f"Runs are in {client.store}" + (f", and the table is {out}." if out else "."))


def _rows(standing: "Standing") -> list[dict[str, Any]]:
    from llmforecast.report.watch import result_rows
    from llmforecast.store.runs import load_run
    from llmforecast.watch.history import answered

    before, latest = [None, None, *answered(standing.history)][-2:]
    status = standing.status
    rows = result_rows(standing.question, status, load_run(latest) if latest else None, before)
    is_old = status in ("not updated", "closed", "resolved")  # its last move would pass for this week's
    return [row | dict.fromkeys(("change", "reason", "sources") if is_old else ()) for row in rows]


def history(run: RunName, as_json: Json = False) -> None:
    """Show a question's forecasts over time.

    \b
    llmforecast history 3f9a
    """
    from llmforecast.report.watch import show_history

    runs = quiet_client().history(run)
    if as_json:
        print_json([each.model_dump(mode="json") | {"path": each.path} for each in runs])
    elif runs:
        show_history(runs)
    else:
        raise InputError(
            f"This question has no forecast yet: `llmforecast runs resume {run}` goes on with it."
        )
