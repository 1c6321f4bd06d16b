"""`llmforecast bench` and `llmforecast library`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from llmforecast.cli.evals import conclude_judging
from llmforecast.cli.flags import CONFIG, COST, JUDGE, LIMITS, Json, Overwrite, group, with_flags, words
from llmforecast.cli.output import (
    open_client,
    print_json,
    run_sync,
    run_with_progress,
    show_plan,
    show_result,
)
from llmforecast.common.errors import ForecastError, InputError, LimitError
from llmforecast.common.text import count
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config, Limits, ModelConfig
from llmforecast.settings.env import default_home

app = group("Take part in ForecastBench, or run your own.")
Rounds = Annotated[
    Path | None,
    Option(metavar="DIR", help="A folder of rounds. Default: one nearby, else the published rounds."),
]
bank_app = group("Keep a bank of questions for rounds of your own.")
app.add_typer(bank_app, name="bank")

Sources = Annotated[
    list[str] | None,
    Option(
        "--source",
        metavar="NAME",
        help="polymarket, manifold, kalshi, fred, yfinance or dbnomics. Repeat it for several. Default: all.",
        autocompletion=words("polymarket manifold kalshi fred yfinance dbnomics"),
    ),
]
Markets = Annotated[int, Option(metavar="N", min=1, help="Take in each platform's N most liquid markets.")]
Seed = Annotated[int, Option(metavar="N", help="The same bank and seed give the same files.")]
Size = Annotated[int, Option(metavar="N", help="Questions for models. People get two fifths of them.")]
Combos = Annotated[bool, Option("--combos", help="Make half of each source's share pairs of questions.")]
CurrentDesign = Annotated[
    bool,
    Option(
        "--current-design", help="Ask as ForecastBench does today: up to a year ahead, and stocks in pairs."
    ),
]
Unresolvable = Annotated[
    bool, Option("--allow-unresolvable", help="Also draw from imported sources that the bank cannot follow.")
]
library_app = group("Keep and search a library of resolved questions.")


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
    overwrite: Overwrite = False,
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
            client,
            question_set,
            entrant,
            out,
            number,
            rounds,
            offline=offline,
            all_markets=all_markets,
            overwrite=overwrite,
        )
    )
    if limits.dry_run:
        show_plan(entry.plan(), as_json)
        _note_skipped(len(entry.skipped()), "frozen price")
        return
    result, budget = run_with_progress(client, entry.run(until))
    ended, spent = budget.ended, budget.usage
    if as_json:
        print_json(asdict(result) | {"usage": spent.model_dump(), "stopped": ended and str(ended)})
    else:
        agent = f"{result.by_agent:,} of {count(result.questions, 'question')} have the agent's number"
        cost = f" {spent.in_words()}" if entry.has_agent else ""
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
    overwrite: Overwrite = False,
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
    warn(board.problems)
    # An earlier leaderboard is worth more than an empty one.
    table, page = (
        write_leaderboard(board, out or default_home(), overwrite or not out)
        if board.standings
        else (None, None)
    )
    if as_json:
        print_json(asdict(board) | {"csv": table, "html": page})
    elif board.standings:
        show_leaderboard(board)
    if not board.standings:
        note("Error: No submission can be ranked. Mend the files above, or name their rounds with --rounds.")
        raise Exit(1)
    note(f"Wrote {table} and {page}.")


def _fail_on(errors: Sequence[str]) -> None:
    for error in errors:
        note(f"Error: {error}")
    if errors:
        raise Exit(1)


@bank_app.command()
def update(sources: Sources = None, markets: Markets = 500, as_json: Json = False) -> None:
    """Pull questions and values from the markets, and from the series in bank/series.csv.

    \b
    llmforecast bench bank update --source fred --source kalshi
    """
    from llmforecast.client.bench import update_bank
    from llmforecast.report.bench import UpdateProgress, show_updated

    with UpdateProgress() as progress:
        folder, done = run_sync(update_bank(open_client(), sources or (), markets, progress))
    if as_json:
        print_json({"path": folder, "sources": [asdict(source) for source in done]})
    else:
        show_updated(done)
    warn(warning for source in done for warning in source.warnings)
    _fail_on([source.failure for source in done if source.error])


@bank_app.command("import")
def import_(
    folder: Annotated[Path, Argument(metavar="DIR", help="A copy of ForecastBench's files.")],
    as_json: Json = False,
) -> None:
    """Fill the bank from published rounds.

    \b
    llmforecast bench bank import forecastbench-datasets
    """
    from llmforecast.client.bench import CREDIT, import_rounds, open_bank
    from llmforecast.report.bench import show_updated

    with open_bank(default_home(), create=True) as bank:
        done = import_rounds(bank, folder)
    if as_json:
        print_json({"path": bank.folder} | asdict(done))
    else:
        show_updated(done.sources)
    note(f"The published rounds are {CREDIT}.")
    if done.unresolvable:
        note(f"Sampled only with --allow-unresolvable: {', '.join(done.unresolvable)}.")
    _fail_on(done.skipped)


@bank_app.command()
@with_flags(config=JUDGE, limits=COST)
def tag(as_json: Json = False, *, config: ModelConfig, limits: Limits) -> None:
    """Have a cheap model give each new question a category, and judge whether it is fit to ask.

    \b
    llmforecast bench bank tag --max-cost 1
    """
    from llmforecast.client import bench
    from llmforecast.client.evals import open_judge
    from llmforecast.report.bench import show_tagged

    client = open_client(limits=limits)
    with bench.open_bank(client.home) as bank:
        done = run_with_progress(client, bench.tag(bank, judge := open_judge(client, config)))
    if not as_json:
        show_tagged(done)
    conclude_judging(asdict(done) if as_json else None, judge)
    _fail_on([*done.unread, "Some questions are untagged: run this again."] if done.untagged else done.unread)


@app.command()
def sample(
    due: Annotated[str, Option(metavar="DATE", help="When forecasts are due: best ten days from now.")],
    seed: Seed = 0,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: rounds in the home folder.")] = None,
    size: Size = 500,
    combos: Combos = False,
    allow_unresolvable: Unresolvable = False,
    current_design: CurrentDesign = False,
    replace: Annotated[bool, Option("--replace", help="Replace a different set for that date.")] = False,
    as_json: Json = False,
) -> None:
    """Draw a round from the bank, and freeze its values.

    \b
    llmforecast bench sample --due 2027-01-31 --seed 7 --out rounds
    """
    from llmforecast.client.bench import SampleOptions, sample_round
    from llmforecast.report.bench import show_sampled

    options = SampleOptions(seed, size, combos, allow_unresolvable, current_design)
    done = sample_round(open_client(), due, options, out, replace=replace)
    show_result(done, as_json, show_sampled)
    warn(done.warnings)


@app.command()
def resolve(
    rounds: Annotated[
        Path | None, Option(metavar="DIR", help="The folder of rounds. Default: rounds in the home folder.")
    ] = None,
    revise: Annotated[bool, Option("--revise", help="Let newer data change resolved rows.")] = False,
    as_json: Json = False,
) -> None:
    """Write the resolution sets of your rounds, from the bank's last update.

    \b
    llmforecast bench resolve --rounds rounds
    """
    from llmforecast.client.bench import resolve_rounds
    from llmforecast.report.bench import show_resolved

    done = resolve_rounds(open_client(), rounds, revise=revise)
    show_result(done, as_json, show_resolved)
    warn(done.warnings)
    _fail_on(done.skipped)


@app.command()
@with_flags(config=JUDGE, limits=COST)
def nightly(
    sources: Sources = None,
    markets: Markets = 500,
    seed: Seed = 0,
    size: Size = 500,
    combos: Combos = False,
    allow_unresolvable: Unresolvable = False,
    current_design: CurrentDesign = False,
    as_json: Json = False,
    *,
    config: ModelConfig,
    limits: Limits,
) -> None:
    """Update, tag, sample every second Sunday's round, resolve, and rank submissions/.

    It is safe to run twice, or after a missed night.

    \b
    llmforecast bench nightly --max-cost 2
    """
    from llmforecast.client.bench import SampleOptions, run_night
    from llmforecast.report.bench import show_night, write_leaderboard

    client = open_client(limits=limits)
    options = SampleOptions(seed, size, combos, allow_unresolvable, current_design)
    if not (night := run_sync(run_night(client, sources or (), markets, options, config))):
        note("Another process is working on the bank, so this night is left to it or to the next run.")
        if as_json:
            print_json({"busy": True})
        return
    pages = write_leaderboard(night.board, client.home, overwrite=True) if night.board else ()
    if as_json:
        print_json({"busy": False} | asdict(night) | {"pages": pages, "usage": night.usage.model_dump()})
    else:
        show_night(night, pages)
    warn(night.warnings)
    _fail_on(night.errors)


@library_app.command()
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
    from llmforecast.client.bench import CREDIT, sync_library
    from llmforecast.report.bench import show_synced
    from llmforecast.report.events import StatusLines

    if folder and runs_only:
        raise InputError("Give a folder of rounds or --runs-only, not both.")
    with StatusLines() as status:
        syncing = sync_library(
            open_client(), folder, lambda name: status.set("file", f"Reading {name}"), runs_only=runs_only
        )
        done = run_sync(syncing)
    files = done.forecastbench
    if as_json:
        print_json(asdict(done) | {"forecastbench": files and asdict(files) | {"credit": CREDIT}})
    else:
        show_synced(done)
    warn(f"Skipped a run. {reason}" for reason in done.runs.skipped)
    if files and files.skipped:
        warn(files.skipped)
        raise ForecastError(
            f"Could not read {count(len(files.skipped), 'file')}. The others are in the library."
        )


@library_app.command()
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
    from llmforecast.client.bench import search_library
    from llmforecast.report.bench import show_similar

    show_result(search_library(open_client(), text, as_of, limit), as_json, show_similar)
