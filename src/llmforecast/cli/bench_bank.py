"""`llmforecast bench bank`, `bench sample`, `bench resolve` and `bench nightly`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from llmforecast.cli.evals import conclude_judging, open_judge
from llmforecast.cli.flags import COST, JUDGE, Json, day_of, with_flags, words
from llmforecast.cli.groups import group
from llmforecast.cli.output import print_json, resumable, run_sync, show_result
from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Limits, ModelConfig
from llmforecast.settings.env import default_home

if TYPE_CHECKING:
    from llmforecast.bench.bank.nightly import NightlyResult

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
    from llmforecast.bench.bank import update as updating
    from llmforecast.bench.bank.feeds import FeedRequest
    from llmforecast.bench.bank.files import open_bank
    from llmforecast.report.bank import UpdateProgress, show_updated

    feeds = updating.choose_feeds(sources or ())
    with open_bank(default_home(), create=True) as bank:
        series = updating.listed_series(bank, feeds)
        listed = f" The series are those in {bank.series_list}." if series else ""
        note(f"Updating {', '.join(feed.source for feed in feeds)}.{listed}")
        with UpdateProgress([feed.source for feed in feeds]) as progress:
            done = run_sync(updating.update(bank, feeds, FeedRequest(markets, series), progress))
    if as_json:
        print_json({"path": bank.folder, "sources": [asdict(source) for source in done]})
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
    from llmforecast.bench.bank.files import open_bank
    from llmforecast.bench.bank.importing import import_rounds
    from llmforecast.report.bank import show_updated
    from llmforecast.sources.forecastbench_rounds import CREDIT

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
    from llmforecast.bench.bank import tag as tagging
    from llmforecast.bench.bank.files import open_bank
    from llmforecast.report.bank import show_tagged

    with resumable() as client, open_bank(client.home) as bank:
        done = run_sync(tagging.tag(bank, judge := open_judge(config, limits, client)))
    if not as_json:
        show_tagged(done)
    conclude_judging(asdict(done) if as_json else None, judge)
    _fail_on(done.unread + ["Some questions are untagged: run this again."] * bool(done.untagged))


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
    from llmforecast.bench.bank import sample as sampling
    from llmforecast.bench.bank.files import open_bank, rounds_folder
    from llmforecast.report.bank import show_sampled

    day = day_of("--due", due)
    options = sampling.SampleOptions(seed, size, combos, allow_unresolvable, current_design)
    with open_bank(default_home()) as bank:
        done = sampling.sample(bank, day, options, out or rounds_folder(default_home()), replace=replace)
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
    from llmforecast.bench.bank import resolve as resolving
    from llmforecast.bench.bank.files import open_bank, rounds_folder
    from llmforecast.bench.bank.question_sets import existing
    from llmforecast.report.bank import show_resolved

    folder = rounds or rounds_folder(default_home())
    with open_bank(default_home()) as bank:
        if all(file.kind == "resolutions" for file in existing(folder)):
            raise InputError(
                f"{folder} holds no question set: run `llmforecast bench sample`, or give --rounds."
            )
        done = resolving.resolve(bank, folder, revise=revise)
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
    from llmforecast.bench.bank.files import BankBusyError, open_bank
    from llmforecast.bench.bank.nightly import Nightly
    from llmforecast.bench.bank.sample import SampleOptions
    from llmforecast.bench.bank.update import choose_feeds
    from llmforecast.providers.judge import choose_judge
    from llmforecast.report.bench import write_leaderboard

    feeds = choose_feeds(sources or ())
    options = SampleOptions(seed, size, combos, allow_unresolvable, current_design)
    home = default_home()
    try:
        with open_bank(home, create=True) as bank:
            note(f"Night of {clock.now():%Y-%m-%d %H:%M} UTC.")
            night = run_sync(
                Nightly(home, bank, feeds, markets, options, lambda: choose_judge(config, home, limits)).run()
            )
            pages = write_leaderboard(night.board, home) if night.board else ()
    except BankBusyError:
        note("Another process is working on the bank, so this night is left to it or to the next run.")
        if as_json:
            print_json({"busy": True})
        return
    if as_json:
        print_json({"busy": False} | asdict(night) | {"pages": pages, "usage": night.usage.model_dump()})
    else:
        _show_night(night, pages)
    warn(night.warnings)
    _fail_on(night.errors)


def _show_night(night: "NightlyResult", pages: Sequence[Path]) -> None:
    from llmforecast.report import bank
    from llmforecast.report.terminal import say

    bank.show_updated(night.updated)
    if night.tagged:
        bank.show_tagged(night.tagged)
    if night.sampled:
        bank.show_sampled(night.sampled)
    if night.resolved:
        bank.show_resolved(night.resolved)
    say(f"Wrote {' and '.join(map(str, pages))}." if pages else "No submission can be ranked yet.")
