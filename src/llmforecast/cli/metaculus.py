"""`llmforecast metaculus`."""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from llmforecast.cli.flags import LIMITS, Flags, Json, with_flags
from llmforecast.cli.groups import group
from llmforecast.cli.output import conclude, print_json, quiet_client, resumable, run_sync
from llmforecast.common.text import count, one_line
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config, Limits

if TYPE_CHECKING:
    from llmforecast.markets.tournament import Entry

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
    from llmforecast.cli.forecast import show_plan
    from llmforecast.markets.tournament import CLAMP
    from llmforecast.report.runs import commonest
    from llmforecast.report.terminal import show_table

    if "clamp" not in config.chosen:
        config = replace(config.choosing(clamp=CLAMP), inherited=config.inherited)
    entries, skipped = run_sync(quiet_client().tournament(tournament.strip(), update=update))
    note(
        f"{count(len(entries), 'forecast')} to make. The account has {count(skipped, 'open question')} done."
    )
    if limits.dry_run:
        jobs = [entry.job for entry in entries]
        show_plan(jobs, quiet_client().plan(jobs, config), as_json)
        return
    with resumable() as client:
        done, owed = run_sync(client.enter(entries, config, limits, publish=publish))
    rows = list(map(_row, entries))
    if as_json:
        print_json(rows)
    elif rows:
        cells = [(r["post"], r["forecast"], r["status"], one_line(r["question"], 160)) for r in rows]
        show_table(("Post", "Forecast", "Status", "Question"), cells)
    warnings = Counter(warning for e in entries if e.run for warning in e.run.warnings)
    warn(commonest(warnings, "run"))
    warn(f"Post {r['post']}: {r['detail']}" for r in rows if r["detail"] and r["detail"] not in warnings)
    conclude(done, f"Runs are in {client.store}." + " Nothing was posted: add --publish." * (not publish))
    if owed:
        raise Exit(1)


def _row(entry: "Entry") -> dict[str, Any]:
    from llmforecast.report.runs import forecast_of

    made = entry.run if entry.run and entry.run.answering else None
    return {
        "post": entry.due[0].post,
        "questions": [each.id for each in entry.due],
        "question": entry.job.question.text,
        "closes_at": entry.closes_at,
        "id": made and made.id,
        "forecast": made and forecast_of(made, 3),
        "status": entry.status,
        "detail": entry.detail,
    }
