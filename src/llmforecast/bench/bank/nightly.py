"""One night's work. Each step goes by what is on disk, so a second run or a missed night does no harm."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, timedelta

from llmforecast.bench.bank.feeds import Feed, ListedSeries, SeriesFeed
from llmforecast.bench.bank.files import Bank
from llmforecast.bench.bank.resolve import ResolveResult, resolve
from llmforecast.bench.bank.sample import SampleOptions, SampleResult, existing, link_latest, sample
from llmforecast.bench.bank.update import TagResult, UpdateResult, listed_series, tag, update
from llmforecast.bench.leaderboard import Leaderboard, build_leaderboard
from llmforecast.common import clock
from llmforecast.common.errors import ForecastError, LimitError
from llmforecast.common.usage import ZERO_USAGE, Usage
from llmforecast.providers.judge import JudgeModel
from llmforecast.sources.forecastbench_rounds import RoundFile
from llmforecast.store.files import ensure_writable

_A_DUE_DATE = date(2026, 4, 26)  # ForecastBench's own Sundays
_FORTNIGHT = 14
_FREEZE = timedelta(days=10)


def next_due(day: date) -> date:
    """The first due date on or after `day`."""
    return day + timedelta((_A_DUE_DATE - day).days % _FORTNIGHT)


@dataclass
class NightlyResult:
    """What each step did. A step that had nothing to do, or that failed, leaves None."""

    updated: list[UpdateResult] = field(default_factory=list)
    tagged: TagResult | None = None
    sampled: SampleResult | None = None
    resolved: ResolveResult | None = None
    board: Leaderboard | None = None
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    usage: Usage = ZERO_USAGE

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Record a step's failure, so that it does not keep the later ones from their work."""
        try:
            yield
        except ForecastError as error:
            self.errors.append(f"{name} failed. {error}")


async def run_night(
    bank: Bank,
    feeds: Sequence[Feed],
    markets: int,
    options: SampleOptions,
    choose_judge: Callable[[], JudgeModel | None],
) -> NightlyResult:
    """Update, tag, sample, resolve and rank. `choose_judge` gives None where there is no model to tag with."""
    night, series = NightlyResult(), list[ListedSeries]()
    usable: Sequence[Feed] = [feed for feed in feeds if not isinstance(feed, SeriesFeed)]
    with night.step("Updating the series"):
        series, usable = listed_series(bank, feeds), feeds
    night.updated = await update(bank, usable, markets, series)
    night.warnings += [warning for done in night.updated for warning in done.warnings]
    night.errors += [done.failure for done in night.updated if done.error]
    with night.step("Tagging"):
        await _tag(night, bank, choose_judge())
    with night.step("Sampling"):
        _sample(night, bank, options)
    with night.step("Resolving"):
        night.resolved = resolve(bank, bank.rounds)
        night.warnings += night.resolved.warnings
        night.errors += night.resolved.skipped
    with night.step("The leaderboard"):
        ensure_writable(submissions := bank.folder.with_name("submissions"))
        if existing(bank.rounds):
            board = await build_leaderboard(submissions, bank.rounds)
            night.warnings += board.problems
            night.board = board if board.standings else None
    return night


async def _tag(night: NightlyResult, bank: Bank, judge: JudgeModel | None) -> None:
    if judge is None:
        night.warnings.append("No model's key is set, so new questions stay untagged.")
        return
    night.tagged = await tag(bank, judge)
    night.warnings += judge.meter.warnings
    night.usage = judge.meter.usage
    if not isinstance(judge.meter.budget.ended, LimitError):  # the cap is an ending that was asked for
        judge.meter.budget.check()


def _sample(night: NightlyResult, bank: Bank, options: SampleOptions) -> None:
    """Make the next set. A late one is frozen now and dated now. One whose due date has passed is not made."""
    today, manifest, stored = clock.today(), bank.manifest(), existing(bank.rounds)
    due, last = next_due(today), next_due(manifest.nightly_on or today)
    passed = (last + timedelta(days) for days in range(0, (due - last).days, _FORTNIGHT))
    if missed := [str(day) for day in passed if RoundFile(day, "llm") not in stored]:
        night.warnings.append(f"No set was made for {', '.join(missed)}, and it is now too late.")
    bank.save_manifest(manifest.model_copy(update={"nightly_on": today}))
    if made := stored.get(RoundFile(due, "llm")):
        link_latest(made.parent)  # in case of a crash before the link was made
    elif due - today > _FREEZE:
        return
    elif today < due and all(done.error for done in night.updated):
        night.warnings.append(f"No source was updated, so the set for {due} waits for another night.")
    else:  # all that can be replaced is a set for people that a crash left on its own
        night.sampled = sample(bank, due, options, bank.rounds, replace=True)
        night.warnings += night.sampled.warnings
