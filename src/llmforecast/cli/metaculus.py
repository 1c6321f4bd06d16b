"""`llmforecast metaculus`."""

from collections import Counter
from typing import Annotated

from typer import Exit, Option

from llmforecast.cli.flags import LIMITS, Flags, Json, with_flags
from llmforecast.cli.groups import group
from llmforecast.cli.output import (
    conclude,
    open_client,
    print_json,
    run_sync,
    run_with_progress,
    saved_in,
    show_plan,
)
from llmforecast.common.text import count, one_line
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config, Limits

app = group("Enter Metaculus's tournaments for bots.")


@app.command()
@with_flags(
    limits=LIMITS,
    config=Flags(Config, help={"clamp": "Hold yes/no probabilities to [P, 1-P]. Default: 0.01."}),
)
def run(
    tournament: Annotated[
        str, Option(metavar="SLUG", help="The tournament's slug or id, such as minibench.")
    ],
    publish: Annotated[bool, Option("--publish", help="Post the forecasts and their comments.")] = False,
    update: Annotated[
        bool, Option("--update", help="Also forecast what the account has forecast before.")
    ] = False,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Forecast a tournament's open questions. Without --publish nothing is posted.

    \b
    llmforecast metaculus run --tournament minibench
    llmforecast metaculus run --tournament minibench --publish --max-cost 20
    """
    from llmforecast.client.markets import enter_tournament, tournament_entries
    from llmforecast.report.markets import entry_row
    from llmforecast.report.runs import commonest
    from llmforecast.report.terminal import show_table

    client = open_client(config, limits)
    entries, skipped = run_sync(tournament_entries(client, tournament.strip(), update=update))
    note(
        f"{count(len(entries), 'forecast')} to make. The account has {count(skipped, 'open question')} done."
    )
    if limits.dry_run:
        show_plan(client.runner().plan([entry.job for entry in entries]), as_json)
        return
    done, owed = run_with_progress(client, enter_tournament(client, entries, publish=publish))
    rows = list(map(entry_row, entries))
    if as_json:
        print_json(rows)
    elif rows:
        cells = [(r["post"], r["forecast"], r["status"], one_line(r["question"], 160)) for r in rows]
        show_table(("Post", "Forecast", "Status", "Question"), cells)
    warnings = Counter(warning for e in entries if e.run for warning in e.run.warnings)
    warn(commonest(warnings, "run"))
    warn(f"Post {r['post']}: {r['detail']}" for r in rows if r["detail"] and r["detail"] not in warnings)
    conclude(done, saved_in(client.store) + ("" if publish else " Nothing was posted: add --publish."))
    if owed:
        raise Exit(1)
