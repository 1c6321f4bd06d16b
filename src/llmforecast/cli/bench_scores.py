"""`llmforecast bench score` and `llmforecast bench leaderboard`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from llmforecast.cli.flags import Json
from llmforecast.cli.output import note, print_json, warn
from llmforecast.core.errors import InputError

Rounds = Annotated[
    Path | None,
    Option(metavar="DIR", help="A folder of rounds. Default: one nearby, else the published rounds."),
]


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
    from dataclasses import asdict

    from llmforecast.bench.scoring import score_file
    from llmforecast.jobs.tasks import run_sync
    from llmforecast.report.bench import show_scorecard

    card = run_sync(score_file(file, resolutions=resolutions, questions=questions, rounds=rounds))
    warn(card.warnings)
    if as_json:
        print_json(asdict(card))
    else:
        show_scorecard(card)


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
    from dataclasses import asdict

    from llmforecast.bench.leaderboard import build_leaderboard
    from llmforecast.core.env import home
    from llmforecast.jobs.tasks import run_sync
    from llmforecast.report.bench import show_leaderboard, write_leaderboard

    board = run_sync(build_leaderboard(folder, rounds, incomplete=incomplete, seed=seed))
    if not board.standings and not board.skipped:
        raise InputError(f"{folder} holds no submission: add .json files, such as those of `bench run`.")
    note(f"Rounds from {board.origin}.")
    warn(f"{skipped.file} is left out. {skipped.reason}" for skipped in board.skipped)
    warn([*board.warnings, *board.cautions])
    # An earlier leaderboard is worth more than an empty one.
    table, page = write_leaderboard(board, out or home()) if board.standings else (None, None)
    if as_json:
        print_json(asdict(board) | {"csv": table, "html": page})
    elif board.standings:
        show_leaderboard(board)
    if not board.standings:
        note("Error: No submission can be ranked. Mend the files above, or name their rounds with --rounds.")
        raise Exit(1)
    note(f"Wrote {table} and {page}.")
