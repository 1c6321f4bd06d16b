"""Entering ForecastBench, running a benchmark of one's own, and the library of resolved questions."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

from llmforecast.bench import run_round
from llmforecast.bench.bank import nightly, resolve, sample, update
from llmforecast.bench.bank.files import open_bank
from llmforecast.bench.bank.sample import SampleOptions, existing
from llmforecast.bench.bank.update import import_rounds, tag
from llmforecast.bench.leaderboard import build_leaderboard
from llmforecast.bench.scoring import score_file
from llmforecast.client.clients import CommandClient
from llmforecast.common import clock
from llmforecast.common.dates import day_setting
from llmforecast.common.errors import InputError
from llmforecast.core.events import Notice
from llmforecast.jobs.runner import JobRunner
from llmforecast.library.store import SimilarQuestions, library_path, open_library, similar
from llmforecast.library.sync import SyncReport, sync
from llmforecast.providers.judge import choose_judge
from llmforecast.settings.config import ModelConfig
from llmforecast.sources.forecastbench import Entrant
from llmforecast.sources.forecastbench_rounds import CREDIT, open_rounds
from llmforecast.store.files import BusyError, refuse_replacing

__all__ = [
    "CREDIT",
    "Entrant",
    "SampleOptions",
    "build_leaderboard",
    "import_rounds",
    "open_bank",
    "score_file",
    "tag",
]


async def open_round(
    client: CommandClient,
    which: str,
    entrant: Entrant,
    out: Path | None,
    number: int,
    rounds: Path | None,
    *,
    offline: bool,
    all_markets: bool,
    overwrite: bool,
) -> run_round.RoundEntry:
    """An entry for the round that `which` names: a question set's path, a due date or `latest`."""
    questions = await run_round.find_set(which, rounds, offline=offline)
    path = out or run_round.default_name(questions.forecast_due_date, entrant.organization, number)
    if path.exists() and Path(which).exists() and path.samefile(which):
        raise InputError("`out` would replace the question set: give it another name.")
    refuse_replacing(path, overwrite)
    draft = run_round.SubmissionDraft(questions, entrant, path, overwrite=overwrite)
    config = run_round.agent_config(client.config, offline=offline)
    store = run_round.runs_of_round(client.home, questions.forecast_due_date)
    runner = JobRunner(client.home, store, config or client.config, client.limits, client.emit, brief=False)
    if config:
        runner.services()  # so that a bad setting stops the command before anything is written
    return run_round.RoundEntry(
        draft, runner, has_agent=bool(config), offline=offline, all_markets=all_markets
    )


async def update_bank(
    client: CommandClient,
    sources: Sequence[str],
    markets: int,
    on_source: Callable[[str, update.UpdateResult | None], None],
) -> tuple[Path, list[update.UpdateResult]]:
    """The bank's folder, and what each source brought. `on_source` hears of each as it starts, and as it ends."""
    feeds = update.choose_feeds(sources)
    with open_bank(client.home, create=True) as bank:
        series = update.listed_series(bank, feeds)
        listed = f" The series are those in {bank.series_list}." if series else ""
        client.emit(Notice(f"Updating {', '.join(feed.source for feed in feeds)}.{listed}"))
        for feed in feeds:
            on_source(feed.source, None)
        return bank.folder, await update.update(
            bank, feeds, markets, series, lambda done: on_source(done.source, done)
        )


def sample_round(
    client: CommandClient, due: str, options: SampleOptions, out: Path | None, *, replace: bool
) -> sample.SampleResult:
    day = day_setting("due", due)
    with open_bank(client.home) as bank:
        return sample.sample(bank, day, options, out or bank.rounds, replace=replace)


def resolve_rounds(client: CommandClient, rounds: Path | None, *, revise: bool) -> resolve.ResolveResult:
    with open_bank(client.home) as bank:
        folder = rounds or bank.rounds
        if all(file.kind == "resolutions" for file in existing(folder)):
            raise InputError(
                f"{folder} holds no question set: run `llmforecast bench sample`, or give `rounds`."
            )
        return resolve.resolve(bank, folder, revise=revise)


async def run_night(
    client: CommandClient, sources: Sequence[str], markets: int, options: SampleOptions, judge: ModelConfig
) -> nightly.NightlyResult | None:
    """One night's work on the bank, or None if another process has it."""
    home, feeds = client.home, update.choose_feeds(sources)
    try:
        with open_bank(home, create=True) as bank:
            client.emit(Notice(f"Night of {clock.now():%Y-%m-%d %H:%M} UTC."))
            return await nightly.run_night(
                bank, feeds, markets, options, lambda: choose_judge(judge, home, client.limits)
            )
    except BusyError:
        return None


async def sync_library(
    client: CommandClient, folder: Path | None, on_file: Callable[[str], None], *, runs_only: bool
) -> SyncReport:
    async with nullcontext() if runs_only else open_rounds(folder) as rounds:
        return await sync(library_path(client.home), client.store, rounds, on_file)


def search_library(client: CommandClient, text: str, as_of: str | None, limit: int) -> SimilarQuestions:
    if not text.strip():
        raise InputError("Give a question, or a few words, to search for.")
    tomorrow = clock.today() + timedelta(days=1)  # which takes in all of today
    day = tomorrow if as_of is None else min(day_setting("as_of", as_of), tomorrow)
    if (library := open_library(client.home)) is None:
        raise InputError(
            f"There are no questions in {library_path(client.home)}. Add some with `llmforecast library sync`."
        )
    with library:
        return similar(library, text, day, limit)
