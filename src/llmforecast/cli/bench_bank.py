"""`llmforecast bench bank`, `bench sample`, `bench resolve` and `bench nightly`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from llmforecast.cli.evals import conclude_judging
from llmforecast.cli.flags import COST, JUDGE, Json, with_flags, words
from llmforecast.cli.groups import group
from llmforecast.cli.output import (
    open_client,
    print_json,
    run_sync,
    run_with_progress,
    show_result,
)
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Limits, ModelConfig
from llmforecast.settings.env import default_home

app = group("Keep a bank of questions for rounds of your own.")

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


def _fail_on(errors: Sequence[str]) -> None:
    for error in errors:
        note(f"Error: {error}")
    if errors:
        raise Exit(1)


@app.command()
def update(sources: Sources = None, markets: Markets = 500, as_json: Json = False) -> None:
    """Pull questions and values from the markets, and from the series in bank/series.csv.

    \b
    llmforecast bench bank update --source fred --source kalshi
    """
    from llmforecast.client.bench import update_bank
    from llmforecast.report.bank import UpdateProgress, show_updated

    with UpdateProgress() as progress:
        folder, done = run_sync(update_bank(open_client(), sources or (), markets, progress))
    if as_json:
        print_json({"path": folder, "sources": [asdict(source) for source in done]})
    else:
        show_updated(done)
    warn(warning for source in done for warning in source.warnings)
    _fail_on([f"{source.source} keeps its old data. {source.error}" for source in done if source.error])


@app.command("import")
def import_(
    folder: Annotated[Path, Argument(metavar="DIR", help="A copy of ForecastBench's files.")],
    as_json: Json = False,
) -> None:
    """Fill the bank from published rounds.

    \b
    llmforecast bench bank import forecastbench-datasets
    """
    from llmforecast.client.bench import CREDIT, import_rounds, open_bank
    from llmforecast.report.bank import show_updated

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


@app.command()
@with_flags(config=JUDGE, limits=COST)
def tag(as_json: Json = False, *, config: ModelConfig, limits: Limits) -> None:
    """Have a cheap model give each new question a category, and judge whether it is fit to ask.

    \b
    llmforecast bench bank tag --max-cost 1
    """
    from llmforecast.client import bench
    from llmforecast.client.evals import open_judge
    from llmforecast.report.bank import show_tagged

    client = open_client(limits=limits)
    with bench.open_bank(client.home) as bank:
        done = run_with_progress(client, bench.tag(bank, judge := open_judge(client, config)))
    if not as_json:
        show_tagged(done)
    conclude_judging(asdict(done) if as_json else None, judge)
    _fail_on([*done.unread, "Some questions are untagged: run this again."] if done.untagged else done.unread)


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
    from llmforecast.report.bank import show_sampled

    options = SampleOptions(seed, size, combos, allow_unresolvable, current_design)
    done = sample_round(open_client(), due, options, out, replace=replace)
    show_result(done, as_json, show_sampled)
    warn(done.warnings)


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
    from llmforecast.report.bank import show_resolved

    done = resolve_rounds(open_client(), rounds, revise=revise)
    show_result(done, as_json, show_resolved)
    warn(done.warnings)
    _fail_on(done.skipped)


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
    from llmforecast.report.bank import show_night
    from llmforecast.report.bench import write_leaderboard

    client, options = (
        open_client(limits=limits),
        SampleOptions(seed, size, combos, allow_unresolvable, current_design),
    )
    if not (night := run_sync(run_night(client, sources or (), markets, options, config))):
        note("Another process is working on the bank, so this night is left to it or to the next run.")
        if as_json:
            print_json({"busy": True})
        return
    pages = write_leaderboard(night.board, client.home) if night.board else ()
    if as_json:
        print_json({"busy": False} | asdict(night) | {"pages": pages, "usage": night.usage.model_dump()})
    else:
        show_night(night, pages)
    warn(night.warnings)
    _fail_on(night.errors)
