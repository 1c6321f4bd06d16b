"""One night's work. Each step goes by what is on disk, so a second run or a missed night does no harm."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

from llmforecast.bench.bank.feeds import Feed, FeedRequest, ListedSeries, SeriesFeed
from llmforecast.bench.bank.files import Bank, rounds_folder
from llmforecast.bench.bank.resolve import ResolveResult, resolve
from llmforecast.bench.bank.sample import (
    FREEZE,
    SampleOptions,
    SampleResult,
    existing,
    finish_publishing,
    sample,
)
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


@dataclass
class Nightly:
    """Updates, tags, samples, resolves and ranks. `choose_judge` gives None where there is no model to tag with."""

    home: Path
    bank: Bank
    feeds: Sequence[Feed]
    markets: int
    options: SampleOptions
    choose_judge: Callable[[], JudgeModel | None]
    result: NightlyResult = field(default_factory=NightlyResult)

    async def run(self) -> NightlyResult:
        await self._update()
        with self._step("Tagging"):
            await self._tag()
        with self._step("Sampling"):
            self._sample()
        with self._step("Resolving"):
            self._resolve()
        with self._step("The leaderboard"):
            await self._rank()
        return self.result

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        """Record a step's failure, so that it does not keep the later ones from their work."""
        try:
            yield
        except ForecastError as error:
            self.result.errors.append(f"{name} failed. {error}")

    async def _update(self) -> None:
        feeds = [feed for feed in self.feeds if not isinstance(feed, SeriesFeed)]
        series: list[ListedSeries] = []
        with self._step("Updating the series"):
            series, feeds = listed_series(self.bank, self.feeds), list(self.feeds)
        self.result.updated = await update(self.bank, feeds, FeedRequest(self.markets, series))
        for done in self.result.updated:
            self.result.warnings += done.warnings
            if done.error:
                self.result.errors.append(f"{done.source} keeps its old data. {done.error}")

    async def _tag(self) -> None:
        if (judge := self.choose_judge()) is None:
            self.result.warnings.append("No model's key is set, so new questions stay untagged.")
            return
        self.result.tagged = await tag(self.bank, judge)
        self.result.warnings += judge.meter.warnings
        self.result.usage = judge.meter.usage
        if not isinstance(judge.meter.budget.ended, LimitError):  # the cap is an ending that was asked for
            judge.meter.budget.check()

    def _sample(self) -> None:
        """Make the next set. A late one is frozen now and dated now. One whose due date has passed is not made."""
        today, folder, manifest = clock.today(), rounds_folder(self.home), self.bank.manifest()
        due, stored = next_due(today), existing(folder)
        last = next_due(manifest.nightly_on or today)
        passed = (last + timedelta(days) for days in range(0, (due - last).days, _FORTNIGHT))
        if missed := [str(day) for day in passed if RoundFile(day, "llm") not in stored]:
            self.result.warnings.append(f"No set was made for {', '.join(missed)}, and it is now too late.")
        self.bank.save_manifest(manifest.model_copy(update={"nightly_on": today}))
        if RoundFile(due, "llm") in stored:
            finish_publishing(self.bank, due, self.options, folder)
        elif due - today > FREEZE:
            return
        elif today < due and all(done.error for done in self.result.updated):
            self.result.warnings.append(
                f"No source was updated, so the set for {due} waits for another night."
            )
        else:
            self.result.sampled = sample(self.bank, due, self.options, folder)
            self.result.warnings += self.result.sampled.warnings

    def _resolve(self) -> None:
        self.result.resolved = resolve(self.bank, rounds_folder(self.home))
        self.result.warnings += self.result.resolved.warnings
        self.result.errors += self.result.resolved.skipped

    async def _rank(self) -> None:
        folder = self.home / "submissions"
        ensure_writable(folder)
        if not existing(rounds_folder(self.home)):
            return
        board = await build_leaderboard(folder, rounds_folder(self.home))
        self.result.warnings += [f"{skipped.file} is left out. {skipped.reason}" for skipped in board.skipped]
        self.result.warnings += [*board.warnings, *board.cautions]
        self.result.board = board if board.standings else None
