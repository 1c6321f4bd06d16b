"""`llmforecast bench` and `llmforecast library`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Literal

from typer import Exit, Option

from llmforecast.cli import actions, views
from llmforecast.cli.evals import show_judged
from llmforecast.cli.flags import (
    OVERWRITE,
    BatchClient,
    CappedClient,
    Client,
    Judge,
    argument,
    group,
    option,
    switch,
    words,
)
from llmforecast.cli.output import (
    STDOUT,
    fail_on,
    print_json,
    run_sync,
    run_with_progress,
    show_plan,
    show_result,
)
from llmforecast.common.errors import ForecastError, InputError, LimitError
from llmforecast.common.text import count
from llmforecast.report.prose import note, warn
from llmforecast.settings.env import default_home

_ROUNDS = option("DIR", "A folder of rounds. Default: one nearby, else the published rounds.")
_SOURCES = option(
    "NAME",
    "polymarket, manifold, kalshi, fred, yfinance or dbnomics. Repeat it for several. Default: all.",
    flag="--source",
    autocompletion=words("polymarket manifold kalshi fred yfinance dbnomics"),
)
_MARKETS = option("N", "Take in each platform's N most liquid markets.", 500, min=1)
_SEED = option("N", "The same bank and seed give the same files.", 0)
_SIZE = option("N", "Questions for models. People get two fifths of them.", 500)
_COMBOS = switch("--combos", "Make half of each source's share pairs of questions.")
_CURRENT_DESIGN = switch(
    "--current-design", "Ask as ForecastBench does today: up to a year ahead, and stocks in pairs."
)
_UNRESOLVABLE = switch("--allow-unresolvable", "Also draw from imported sources that the bank cannot follow.")


def run(
    client: BatchClient,
    question_set: str = argument("SET", "A question set's path, a due date, or latest."),
    out: Path | None = option("FILE", "Default: <due date>.<organization>.<N>.json."),
    organization: str = option("NAME", "Who submits.", "llmforecast"),
    name: str = option("TEXT", "The submission's `model`.", "llmforecast"),
    model_organization: str | None = option("NAME", "Who made that model. Default: the organization."),
    number: int = option("N", "Which of your submissions this is.", 1, min=1),
    deadline: str | None = option("WHEN", "Stop after a span (90m, 6h, 2d) or at a time in UTC."),
    offline: bool = switch("--offline", "Use the library alone: no prices, series or search."),
    all_markets: bool = switch("--all-markets", "Also research markets priced under 5% or over 95%."),
    rounds: Path | None = option("DIR", "Find the set in this folder, not in the public repository."),
    overwrite: bool = OVERWRITE,
) -> None:
    """Write a submission for a round, then improve it with the agent.

    Trials default to auto. With --provider none no model is called.

    \b
    llmforecast bench run latest --organization Acme --max-cost 100 --deadline 6h
    """
    from llmforecast.common.dates import parse_deadline

    until = parse_deadline(deadline) if deadline else None
    entrant = actions.bench.Entrant(organization, name, model_organization or organization)
    entry = run_sync(
        actions.bench.open_round(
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
    if client.limits.dry_run:
        show_plan(entry.plan())
        _note_skipped(len(entry.skipped()), "frozen price")
        return
    result, budget = run_with_progress(client, entry.run(until))
    ended, spent = budget.ended, budget.usage
    if STDOUT.wants_json:
        print_json(asdict(result) | {"usage": spent, "stopped": ended and str(ended)})
    else:
        agent = f"{result.by_agent:,} of {count(result.questions, 'question')} have the agent's number"
        cost = f" {spent.in_words()}" if entry.has_agent else ""
        views.terminal.say(f"{result.path}: {count(result.rows, 'forecast')}; {agent}.{cost}")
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


def score(
    file: Path = argument("FILE", "A submission."),
    resolutions: Path | None = option("FILE", "The round's resolution set."),
    questions: Path | None = option("FILE", "The round's question set, to check every row against."),
    rounds: Path | None = _ROUNDS,
) -> None:
    """Validate a submission, and score it by ForecastBench's rules.

    \b
    llmforecast bench score 2026-04-26.acme.1.json --resolutions 2026-04-26_resolution_set.json
    """
    card = run_sync(
        actions.bench.score_file(file, resolutions=resolutions, questions=questions, rounds=rounds)
    )
    warn(card.warnings)
    show_result(card, views.bench.show_scorecard)


def leaderboard(
    folder: Path = argument("DIR", "A folder of submissions, for any rounds."),
    rounds: Path | None = _ROUNDS,
    out: Path | None = option(
        "DIR", "Where leaderboard.csv and leaderboard.html go. Default: the home folder."
    ),
    incomplete: Literal["impute", "exclude", "answered"] = Option(
        "impute",
        help="Count missing rows as 0.5 (impute); also leave out a submission that lacks over 5%, "
        "as ForecastBench does (exclude); or score only the rows given (answered).",
    ),
    seed: int = option("N", "Seed of the bootstrap.", 0, min=0),
    overwrite: bool = OVERWRITE,
) -> None:
    """Rank submissions, adjusted for the difficulty of their questions.

    \b
    llmforecast bench leaderboard submissions --out site
    """
    board = run_sync(actions.bench.build_leaderboard(folder, rounds, incomplete=incomplete, seed=seed))
    if not board.standings and not board.skipped:
        raise InputError(f"{folder} holds no submission: add .json files, such as those of `bench run`.")
    note(f"Rounds from {board.origin}.")
    warn(board.problems)
    if not board.standings:  # an earlier leaderboard is worth more than an empty one
        if STDOUT.wants_json:
            print_json(asdict(board) | {"csv": None, "html": None})
        fail_on(["No submission can be ranked. Mend the files above, or name their rounds with --rounds."])
    table, page = views.bench.write_leaderboard(board, out or default_home(), overwrite or not out)
    show_result(board, views.bench.show_leaderboard, csv=table, html=page)
    note(f"Wrote {table} and {page}.")


def update(client: Client, sources: list[str] | None = _SOURCES, markets: int = _MARKETS) -> None:
    """Pull questions and values from the markets, and from the series in bank/series.csv.

    \b
    llmforecast bench bank update --source fred --source kalshi
    """
    with views.bench.UpdateProgress() as progress:
        folder, done = run_sync(actions.bench.update_bank(client, sources or (), markets, progress))
    show_result({"path": folder, "sources": done}, lambda _: views.bench.show_updated(done))
    warn(warning for source in done for warning in source.warnings)
    fail_on([source.failure for source in done if source.error])


def import_(folder: Path = argument("DIR", "A copy of ForecastBench's files.")) -> None:
    """Fill the bank from published rounds.

    \b
    llmforecast bench bank import forecastbench-datasets
    """
    with actions.bench.open_bank(default_home(), create=True) as bank:
        done = actions.bench.import_rounds(bank, folder)
    show_result(done, lambda _: views.bench.show_updated(done.sources), path=bank.folder)
    note(f"The published rounds are {actions.bench.CREDIT}.")
    if done.unresolvable:
        note(f"Sampled only with --allow-unresolvable: {', '.join(done.unresolvable)}.")
    fail_on(done.skipped)


def tag(config: Judge, client: CappedClient) -> None:
    """Have a cheap model give each new question a category, and judge whether it is fit to ask.

    \b
    llmforecast bench bank tag --max-cost 1
    """
    with actions.bench.open_bank(client.home) as bank:
        judge = actions.evals.open_judge(client, config)
        done = run_with_progress(client, actions.bench.tag(bank, judge))
    show_judged(done, views.bench.show_tagged, judge)
    fail_on([*done.unread, "Some questions are untagged: run this again."] if done.untagged else done.unread)


def sample(
    client: Client,
    due: str = option("DATE", "When forecasts are due: best ten days from now.", ...),
    seed: int = _SEED,
    out: Path | None = option("DIR", "Default: rounds in the home folder."),
    size: int = _SIZE,
    combos: bool = _COMBOS,
    allow_unresolvable: bool = _UNRESOLVABLE,
    current_design: bool = _CURRENT_DESIGN,
    replace: bool = switch("--replace", "Replace a different set for that date."),
) -> None:
    """Draw a round from the bank, and freeze its values.

    \b
    llmforecast bench sample --due 2027-01-31 --seed 7 --out rounds
    """
    options = actions.bench.SampleOptions(seed, size, combos, allow_unresolvable, current_design)
    done = actions.bench.sample_round(client, due, options, out, replace=replace)
    show_result(done, views.bench.show_sampled)
    warn(done.warnings)


def resolve(
    client: Client,
    rounds: Path | None = option("DIR", "The folder of rounds. Default: rounds in the home folder."),
    revise: bool = switch("--revise", "Let newer data change resolved rows."),
) -> None:
    """Write the resolution sets of your rounds, from the bank's last update.

    \b
    llmforecast bench resolve --rounds rounds
    """
    done = actions.bench.resolve_rounds(client, rounds, revise=revise)
    show_result(done, views.bench.show_resolved)
    warn(done.warnings)
    fail_on(done.skipped)


def nightly(
    config: Judge,
    client: CappedClient,
    sources: list[str] | None = _SOURCES,
    markets: int = _MARKETS,
    seed: int = _SEED,
    size: int = _SIZE,
    combos: bool = _COMBOS,
    allow_unresolvable: bool = _UNRESOLVABLE,
    current_design: bool = _CURRENT_DESIGN,
) -> None:
    """Update, tag, sample every second Sunday's round, resolve, and rank submissions/.

    It is safe to run twice, or after a missed night.

    \b
    llmforecast bench nightly --max-cost 2
    """
    options = actions.bench.SampleOptions(seed, size, combos, allow_unresolvable, current_design)
    if not (night := run_sync(actions.bench.run_night(client, sources or (), markets, options, config))):
        note("Another process is working on the bank, so this night is left to it or to the next run.")
        if STDOUT.wants_json:
            print_json({"busy": True})
        return
    pages = views.bench.write_leaderboard(night.board, client.home, overwrite=True) if night.board else ()
    show_result(
        night, partial(views.bench.show_night, pages=pages), busy=False, pages=pages, usage=night.usage
    )
    warn(night.warnings)
    fail_on(night.errors)


def sync(
    client: Client,
    folder: Path | None = option(
        "DIR", "Read a copy of ForecastBench's files instead of downloading.", flag="--rounds --from"
    ),
    runs_only: bool = switch("--runs-only", "Take in your own runs and nothing else."),
) -> None:
    """Take in ForecastBench's rounds and your own resolved runs.

    Only files that changed are read.

    \b
    llmforecast library sync
    """
    if folder and runs_only:
        raise InputError("Give a folder of rounds or --runs-only, not both.")
    with views.events.StatusLines() as status:
        syncing = actions.bench.sync_library(
            client, folder, lambda name: status.set("file", f"Reading {name}"), runs_only=runs_only
        )
        done = run_sync(syncing)
    files = done.forecastbench
    credited = files and asdict(files) | {"credit": actions.bench.CREDIT}
    show_result(done, views.bench.show_synced, forecastbench=credited)
    warn(f"Skipped a run. {reason}" for reason in done.runs.skipped)
    if files and files.skipped:
        warn(files.skipped)
        raise ForecastError(
            f"Could not read {count(len(files.skipped), 'file')}. The others are in the library."
        )


def search(
    client: Client,
    text: str = argument("TEXT", "A question, or a few words."),
    as_of: str | None = option("DATE", "See only what was known before this day."),
    limit: int = option("N", "The most cases to show and count.", 10, min=1, max=1000),
) -> None:
    """Show similar resolved questions and their YES rate.

    \b
    llmforecast library search "Will there be a ceasefire in Ukraine?"
    """
    show_result(actions.bench.search_library(client, text, as_of, limit), views.bench.show_similar)


_BANK = group("Keep a bank of questions for rounds of your own.", update, import_, tag)
app = group(
    "Take part in ForecastBench, or run your own.",
    run,
    score,
    leaderboard,
    sample,
    resolve,
    nightly,
    bank=_BANK,
)
library_app = group("Keep and search a library of resolved questions.", sync, search)
