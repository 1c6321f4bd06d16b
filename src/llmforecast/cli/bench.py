"""`llmforecast bench`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from llmforecast.cli import bench_bank
from llmforecast.cli.flags import CONFIG, LIMITS, Json, with_flags
from llmforecast.cli.groups import group
from llmforecast.cli.output import (
    open_client,
    print_json,
    run_sync,
    run_with_progress,
    show_plan,
    show_result,
)
from llmforecast.common.errors import InputError, LimitError
from llmforecast.common.text import count
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config, Limits
from llmforecast.settings.env import default_home

app = group("Take part in ForecastBench, or run your own.")
Rounds = Annotated[
    Path | None,
    Option(metavar="DIR", help="A folder of rounds. Default: one nearby, else the published rounds."),
]


@app.command()
@with_flags(limits=LIMITS, config=CONFIG)
def run(
    question_set: Annotated[
        str, Argument(metavar="SET", help="A question set's path, a due date, or latest.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: <due date>.<organization>.<N>.json.")
    ] = None,
    organization: Annotated[str, Option(metavar="NAME", help="Who submits.")] = "llmforecast",
    name: Annotated[str, Option("--name", metavar="TEXT", help="The submission's `model`.")] = "llmforecast",
    model_organization: Annotated[
        str | None, Option(metavar="NAME", help="Who made that model. Default: the organization.")
    ] = None,
    number: Annotated[int, Option(metavar="N", min=1, help="Which of your submissions this is.")] = 1,
    deadline: Annotated[
        str | None, Option(metavar="WHEN", help="Stop after a span (90m, 6h, 2d) or at a time in UTC.")
    ] = None,
    offline: Annotated[
        bool, Option("--offline", help="Use the library alone: no prices, series or search.")
    ] = False,
    all_markets: Annotated[
        bool, Option("--all-markets", help="Also research markets priced under 5% or over 95%.")
    ] = False,
    rounds: Annotated[
        Path | None, Option(metavar="DIR", help="Find the set in this folder, not in the public repository.")
    ] = None,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Write a submission for a round, then improve it with the agent.

    Trials default to auto. With --provider none no model is called.

    \b
    llmforecast bench run latest --organization Acme --max-cost 100 --deadline 6h
    """
    from llmforecast.client.bench import Entrant, open_round
    from llmforecast.common.dates import parse_deadline
    from llmforecast.report.terminal import say

    client, until = open_client(config, limits), parse_deadline(deadline) if deadline else None
    entrant = Entrant(organization, name, model_organization or organization)
    entry = run_sync(
        open_round(
            client, question_set, entrant, out, number, rounds, offline=offline, all_markets=all_markets
        )
    )
    if limits.dry_run:
        show_plan(entry.plan(), as_json)
        _note_skipped(len(entry.agent.skipped()) if entry.agent else 0, "frozen price")
        return
    result, budget = run_with_progress(client, entry.run(until))
    ended, spent = budget.ended, budget.usage
    if as_json:
        print_json(asdict(result) | {"usage": spent.model_dump(), "stopped": ended and str(ended)})
    else:
        agent = f"{result.by_agent:,} of {count(result.questions, 'question')} have the agent's number"
        cost = f" {spent.in_words()}" if entry.agent else ""
        say(f"{result.path}: {count(result.rows, 'forecast')}; {agent}.{cost}")
    _note_skipped(0 if all_markets else result.skipped_markets, "latest price")
    if isinstance(ended, LimitError):  # an ending that was asked for: the submission is whole
        note(str(ended))
    else:
        budget.check()
    if result.progress and result.progress.failed:
        warn([f"{count(result.progress.failed, 'question')} lost trials: run the same command again."])
        raise Exit(1)


def _note_skipped(markets: int, price: str) -> None:
    if markets:
        note(
            f"Not researched, with a {price} under 5% or over 95%: {count(markets, 'market')}. "
            "--all-markets includes those that are open."
        )


@app.command()
def score(
    file: Annotated[Path, Argument(metavar="FILE", help="A submission.")],
    resolutions: Annotated[Path | None, Option(metavar="FILE", help="The round's resolution set.")] = None,
    questions: Annotated[
        Path | None, Option(metavar="FILE", help="The round's question set, to check every row against.")
    ] = None,
    rounds: Rounds = None,
    as_json: Json = False,
) -> None:
    """Validate a submission, and score it by ForecastBench's rules.

    \b
    llmforecast bench score 2026-04-26.acme.1.json --resolutions 2026-04-26_resolution_set.json
    """
    from llmforecast.client.bench import score_file
    from llmforecast.report.bench import show_scorecard

    card = run_sync(score_file(file, resolutions=resolutions, questions=questions, rounds=rounds))
    warn(card.warnings)
    show_result(card, as_json, show_scorecard)


@app.command()
def leaderboard(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of submissions, for any rounds.")],
    rounds: Rounds = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Where leaderboard.csv and leaderboard.html go. Default: the home folder."
        ),
    ] = None,
    incomplete: Annotated[
        Literal["impute", "exclude", "answered"],
        Option(
            help="Count missing rows as 0.5 (impute); also leave out a submission that lacks over 5%, "
            "as ForecastBench does (exclude); or score only the rows given (answered)."
        ),
    ] = "impute",
    seed: Annotated[int, Option(min=0, metavar="N", help="Seed of the bootstrap.")] = 0,
    as_json: Json = False,
) -> None:
    """Rank submissions, adjusted for the difficulty of their questions.

    \b
    llmforecast bench leaderboard submissions --out site
    """
    from llmforecast.client.bench import build_leaderboard
    from llmforecast.report.bench import show_leaderboard, write_leaderboard

    board = run_sync(build_leaderboard(folder, rounds, incomplete=incomplete, seed=seed))
    if not board.standings and not board.skipped:
        raise InputError(f"{folder} holds no submission: add .json files, such as those of `bench run`.")
    note(f"Rounds from {board.origin}.")
    warn(f"{skipped.file} is left out. {skipped.reason}" for skipped in board.skipped)
    warn([*board.warnings, *board.cautions])
    # An earlier leaderboard is worth more than an empty one.
    table, page = write_leaderboard(board, out or default_home()) if board.standings else (None, None)
    if as_json:
        print_json(asdict(board) | {"csv": table, "html": page})
    elif board.standings:
        show_leaderboard(board)
    if not board.standings:
        note("Error: No submission can be ranked. Mend the files above, or name their rounds with --rounds.")
        raise Exit(1)
    note(f"Wrote {table} and {page}.")


app.add_typer(bench_bank.app, name="bank")
for command in (bench_bank.sample, bench_bank.resolve, bench_bank.nightly):
    app.command()(command)
