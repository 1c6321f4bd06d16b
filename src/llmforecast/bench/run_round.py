"""From a question set to a submission: the outside view, then fresh prices and series, then the agent."""

import asyncio
import logging
import re
from collections import Counter, defaultdict
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from statistics import fmean

from llmforecast.agent.services import Members
from llmforecast.bench.draft import OPENINGS, Estimates, SubmissionDraft, single_questions
from llmforecast.bench.scoring import rounds_near
from llmforecast.common import clock
from llmforecast.common.errors import ForecastError, InputError, LimitError, StoreError
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import count, one_line
from llmforecast.core.events import Notice, Progress
from llmforecast.core.probability import clip
from llmforecast.core.question import Question
from llmforecast.core.run import RunHead
from llmforecast.jobs.matching import Job
from llmforecast.jobs.runner import JobResult, JobRunner, Plan
from llmforecast.library.outside_view import (
    Estimate,
    Origin,
    OutsideView,
    is_recognised,
    series_references,
    without_blank_averages,
)
from llmforecast.library.series import SeriesCache
from llmforecast.library.store import open_library
from llmforecast.markets.metaculus import SiteResult
from llmforecast.markets.settling import Settlement, settle_run
from llmforecast.providers.registry import has_key
from llmforecast.settings.config import Config
from llmforecast.sources.forecastbench import Item, Key, QuestionSet, read_question_set, to_question
from llmforecast.sources.forecastbench_rounds import LATEST, open_rounds
from llmforecast.sources.registry import PLATFORMS
from llmforecast.spending import Spent
from llmforecast.store.runs import RunStore, load_run

log = logging.getLogger(__name__)
_RUNS_FOLDER = "bench_runs"
_MAX_CONCURRENT_DOWNLOADS = 8
_CERTAINTY_LIMIT = 0.001  # a pinned price can still be overturned
# Roughly the share of the outside view's Brier score that research removes, from published trials of a
# frontier model. It only sets the order. A market counts double, since fewer of them make half the score.
# No trial covers serpapi, whose share is a guess, or stock pairs, which are taken to be as hard as single stocks.
_GAIN = {"wikipedia": 0.25, "fred": 0.2, "dbnomics": 0.15, "acled": 0.1, "serpapi": 0.05, "yfinance": 0.01}
_DEFAULT_GAIN, _MARKET_GAIN, _DISTANT_MARKET_GAIN = 0.1, 0.2, 0.05
MIN_PRICE, MAX_PRICE = 0.05, 0.95
"""Outside these prices, recorded agents added nothing to a market."""
_DISTANT = timedelta(days=180)  # an unresolved market is not scored
_SECONDS_BETWEEN_WRITES = 5  # a write holds up every trial in flight


def is_live(due: date) -> bool:
    return clock.today() <= due


class FirstStage:
    """The stage that needs no model. Making one fills the draft from the library alone."""

    def __init__(self, home: Path, draft: SubmissionDraft) -> None:
        self._draft, self._due = draft, draft.questions.forecast_due_date
        with open_library(home) or nullcontext() as library:
            if library is None:
                log.warning(
                    "There is no library, so dataset questions have no record to go by: run `llmforecast library sync`."
                )
            self._view = OutsideView(library, self._due, list(draft.singles.values()))
        draft.outside |= {key: self._view.estimate(item) for key, item in draft.singles.items()}
        self.prices = self.series = 0
        self.unrecognised = [item for item in draft.singles.values() if not is_recognised(item)]
        if self.unrecognised:
            by_source = Counter(item.source for item in self.unrecognised)
            log.warning(
                "Did not recognise %s (%s), such as %s. They start at 50%% and are learned from the library.",
                count(len(self.unrecognised), "question"),
                one_line(", ".join(f"{n} of {name}" for name, n in by_source.items()), 200),
                one_line(str(self.unrecognised[0].id), 80),
            )

    async def refresh(self) -> None:
        """Fetch the series and, for a live round only, today's prices. What cannot be fetched keeps its number."""
        platforms = PLATFORMS if is_live(self._due) else ()
        await gather_or_cancel([self._fetch_series(), *map(self._fetch_prices, platforms)])
        self._draft.fetched_before.clear()

    def _replace(self, item: Item, estimates: Estimates) -> None:
        self._draft.outside[item.key] = estimates
        self._draft.fetched_before.pop(item.key, None)

    async def _fetch_prices(self, platform: str) -> None:
        items = {str(item.id): item for item in self._draft.singles.values() if item.source == platform}
        if not items:
            return
        try:
            async with PLATFORMS[platform]() as source:
                markets = await source.lookup(items)
        except ForecastError as error:
            log.warning("%s keep their frozen price. %s", count(len(items), f"{platform} market"), error)
            return
        for name, market in markets.items():
            outcome = market.resolution.outcome
            quoted = None if market.status == "inactive" else market.price
            price = outcome if isinstance(outcome, int) else quoted
            if price is not None and outcome != "void":
                origin: Origin = "price" if outcome is None else "result"
                reason = f"{OPENINGS[origin]}{clock.now():%Y-%m-%d %H:%M} UTC."
                probability = clip(price, _CERTAINTY_LIMIT, 1 - _CERTAINTY_LIMIT)
                self._replace(items[name], {None: Estimate(probability, reason, origin)})
                self.prices += 1

    async def _fetch_series(self) -> None:
        queue = ((item, names) for item in self._draft.singles.values() if (names := series_references(item)))
        failures: dict[str, list[ForecastError]] = defaultdict(list)

        async def worker(cache: SeriesCache) -> None:
            for item, references in queue:
                try:
                    live = is_live(self._due)
                    series = [
                        await (cache.latest(r) if live else cache.get(r, self._due)) for r in references
                    ]
                except ForecastError as error:
                    failures[item.source].append(error)
                else:
                    self._replace(item, self._view.estimate(item, *series))
                    self.series += len(series)

        async with SeriesCache() as cache:
            await gather_or_cancel(worker(cache) for _ in range(_MAX_CONCURRENT_DOWNLOADS))
        for source, errors in failures.items():
            questions = count(len(errors), f"{source} question")
            log.warning(
                "The series of %s could not be had, so the library alone is used. %s", questions, errors[0]
            )


def runs_of_round(home: Path, due: date) -> RunStore:
    return RunStore(home / _RUNS_FOLDER / str(due))


def warn_of_replaced(home: Path, draft: SubmissionDraft, questions: int) -> None:
    if questions:
        log.warning(
            "%s had the agent's number for %s, from other settings, and loses it. "
            "While their runs are in %s, the earlier command puts it back at no cost.",
            draft.path,
            count(questions, "question"),
            runs_of_round(home, draft.questions.forecast_due_date).folder,
        )


def expected_gain(draft: SubmissionDraft, key: Key) -> float:
    item = draft.singles[key]
    share = _GAIN.get(item.source, _DEFAULT_GAIN)
    if item.is_market:
        close = item.market_info_close_datetime
        distant = close is not None and close.date() - draft.questions.forecast_due_date > _DISTANT
        share = _DISTANT_MARKET_GAIN if distant else _MARKET_GAIN
    return share * fmean(e.probability * (1 - e.probability) for e in draft.outside[key].values())


def _job(draft: SubmissionDraft, item: Item, *, live: bool) -> Job:
    """A question's job. Its key leaves out the prior, which moves with prices, so a second attempt finds the first."""
    key, due = item.key, draft.questions.forecast_due_date
    priors = {day: round(estimate.probability, 4) for day, estimate in draft.outside[key].items()}
    prior = priors[None] if item.is_market else {day: p for day, p in priors.items() if day}
    question = to_question(item, due, as_of=None if live else due, prior=prior)
    return Job(question, key=_job_key(item, due, live=live))


def _job_key(item: Item, due: date, *, live: bool) -> str:
    return repr((str(due), live, item.key, item.question, list(map(str, item.resolution_dates))))


async def settle_round(store: RunStore, home: Path, rounds: Path | None) -> Settlement:
    """If the folder holds the runs behind a submission, give them the outcomes that their round has published."""
    done, folder = Settlement(), store.folder.resolve()
    if folder.parent.name != _RUNS_FOLDER:
        return done
    try:
        async with open_rounds(rounds or rounds_near(home)) as source:
            questions, rows = await source.question_set(folder.name), await source.resolution_set(folder.name)
    except ForecastError as error:
        return Settlement(errors=[f"The round's own outcomes could not be had. {error}"])
    due, by_question, settled = questions.forecast_due_date, rows.by_question(), dict[str | None, Question]()
    for key, item in single_questions(questions).items():
        question = to_question(item, due, as_of=None, resolutions=by_question.get(key, ()))
        settled |= {
            Job(question, _job_key(item, due, live=live)).resume_key: question for live in (True, False)
        }
    for run in store.query(quiet=True).runs:
        claims = settled[run.resume_key].claims if run.resume_key in settled else ()
        results = {
            n: SiteResult(reason="not published yet")
            if claim.resolved_on is None
            else SiteResult(claim.outcome, clock.end_of(claim.resolved_on))
            for n, (claim, held) in enumerate(zip(claims, run.claims, strict=False))
            if held.outcome is None and (claim.outcome is not None or not held.market)
        }
        settle_run(run, results, done)
    return done


class AgentStage:
    """Improves the draft with the agent's forecasts, which are kept in the round's own folder."""

    def __init__(self, draft: SubmissionDraft, runner: JobRunner, *, all_markets: bool = False) -> None:
        self._draft, self._runner, self._all_markets = draft, runner, all_markets

    def jobs(self) -> dict[Key, Job]:
        """The jobs, in order of expected gain. After the due date, a run that was finished on time still serves."""
        draft, jobs = self._draft, {}
        due = draft.questions.forecast_due_date
        live, items = is_live(due), without_blank_averages(list(draft.singles.values()), due)
        for item in sorted(items, key=lambda item: -expected_gain(draft, item.key)):
            job = _job(draft, item, live=True)
            is_usable = live or ((run := self._runner.find(job).run) and run.status == "complete")
            jobs[item.key] = job if is_usable else _job(draft, item, live=False)
        return jobs

    def skipped(self) -> set[Key]:
        """The markets that get no trial: those that are settled, and by default those that are nearly certain."""
        draft = self._draft
        prices = {} if self._all_markets else {key: draft.price(key) for key in draft.singles}
        extreme = {key for key, p in prices.items() if p is not None and not MIN_PRICE <= p <= MAX_PRICE}
        return extreme | set(filter(draft.is_settled, draft.singles))

    def plan(self) -> Plan:
        skipped = self.skipped()
        return self._runner.plan([job for key, job in self.jobs().items() if key not in skipped])

    def load_saved(self, jobs: dict[Key, Job]) -> None:
        """Put in the numbers of earlier attempts, and of runs that were cut short."""
        for key, job in jobs.items():
            if (run := self._runner.find(job).run) and not self._draft.is_settled(key):
                self._load_run(key, run)

    def _load_run(self, key: Key, run: RunHead) -> None:
        try:
            whole = load_run(run)
            self._draft.add_run(key, whole, self._draft.price(key, whole.prior))
        except InputError as error:
            log.warning("Skipped a run. %s", error)

    async def run(self) -> Progress:
        await self._runner.connect()
        jobs, skipped = self.jobs(), self.skipped()
        keys, changed = [key for key in jobs if key not in skipped], asyncio.Event()
        in_file, self._draft.agent = self._draft.agent, {}
        self.load_saved(jobs)
        lost = [key for key in in_file if key not in self._draft.agent and not self._draft.is_settled(key)]
        warn_of_replaced(self._runner.home, self._draft, len(lost))
        self._draft.write()

        def improved(result: JobResult) -> None:
            key = keys[result.index]
            before = self._draft.agent.get(key)
            if result.run:
                self._load_run(key, result.run)
            if self._draft.agent.get(key) != before:
                changed.set()

        writer = asyncio.create_task(self._autosave(changed))
        try:
            return (await self._runner.run([jobs[key] for key in keys], improved)).value
        finally:
            writer.cancel()
            self.load_saved(jobs)
            self._draft.write()

    async def _autosave(self, changed: asyncio.Event) -> None:
        while await changed.wait():
            changed.clear()
            try:
                self._draft.write()
            except StoreError as error:
                log.warning("The submission is not up to date. %s", error)
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES)


@dataclass(frozen=True)
class RoundResult:
    """What was submitted. `questions` counts single ones, and `by_agent` those that have the agent's number.

    `unrecognised` are of no known family. `skipped_markets` keep their price, since the agent was not asked.
    """

    path: Path
    due: date
    rows: int
    questions: int
    by_agent: int
    fresh_prices: int
    fresh_series: int
    progress: Progress | None
    unrecognised: int
    skipped_markets: int


async def find_set(which: str, rounds: Path | None, *, offline: bool) -> QuestionSet:
    """The question set that `which` names: a path, a date or `latest`."""
    if not (which.lower() == LATEST or re.fullmatch(r"\d{4}-\d\d-\d\d", which)):
        return read_question_set(Path(which))
    if offline and rounds is None:
        raise InputError("`offline` downloads nothing: give the question set's path, or `rounds=DIR`.")
    async with open_rounds(rounds) as source:
        return await source.question_set(which)


def default_name(due: date, organization: str, number: int) -> Path:
    safe = re.sub(r"[^\w-]+", "-", organization).strip("-") or "anonymous"
    return Path(f"{due}.{safe}.{number}.json")


def agent_config(config: Config, *, offline: bool) -> Config | None:
    """The agent's settings, or None unless a model was chosen or has a key. A small one would do harm."""
    choices = {"provider", "base_url", "model", "ensemble"}
    named, provider = choices & config.chosen, str(config.provider or "").strip().lower()
    if provider == "none" or (offline and not choices & config.typed.keys()):
        return None
    if not (named or has_key()):
        log.warning("Warning: No model's key is set, so the submission comes from the outside view alone.")
        return None
    if provider == "local" or Members(config).has_small:
        log.warning(
            "Warning: A small model is left out, so the submission comes from the outside view alone."
        )
        return None
    unplugged = {"search": "none", "series": False} if offline else {}  # these outrank a saved default
    # A round's markets come with their prices, and nobody trades its other questions.
    usual = {name: v for name, v in {"trials": "auto", "markets": False}.items() if name not in config.chosen}
    return config.choosing(
        public=True, **usual, **{name: v for name, v in unplugged.items() if name not in config.typed}
    )


@dataclass
class RoundEntry:
    """The making of one submission. With no `agent`, it ends after the first stage."""

    draft: SubmissionDraft
    runner: JobRunner
    agent: AgentStage | None
    offline: bool

    def plan(self) -> Plan:
        FirstStage(self.runner.home, self.draft)  # fills the draft
        return self.agent.plan() if self.agent else Plan([], [], 0.0, "since no model is called")

    async def run(self, deadline: datetime | None) -> Spent[RoundResult]:
        """Write the submission, which is valid from its first write on."""
        draft, runner, agent, offline = self.draft, self.runner, self.agent, self.offline
        home, emit = runner.home, runner.emit
        first, progress = FirstStage(home, draft), None
        draft.fetched_before = {} if offline else draft.in_file("price", "result", "series")
        earlier = draft.in_file("agent")
        if agent:
            draft.agent = earlier  # they stand until the runs have been read back
        else:
            warn_of_replaced(home, draft, len(earlier))
        draft.write()
        kept = f", keeping the agent's for {count(len(draft.agent), 'question')}" if draft.agent else ""
        due, rows = draft.questions.forecast_due_date, len(draft.forecasts())
        emit(Notice(f"Wrote {count(rows, 'forecast')} from the outside view to {draft.path}{kept}."))
        limit = asyncio.timeout((deadline - clock.now()).total_seconds() if deadline else None)
        try:
            async with limit:
                if not offline:
                    try:
                        await first.refresh()
                    finally:  # what has come by a deadline or Ctrl-C is worth keeping
                        draft.write()
                    emit(Notice(f"Fetched {count(first.prices, 'price')} and {first.series} series."))
                if agent:
                    async with runner:
                        progress = await agent.run()
        except TimeoutError:
            if not limit.expired():
                raise
            runner.budget.stop(LimitError("Stopped at the deadline."))
        result = RoundResult(
            draft.path,
            due,
            rows,
            len(draft.singles),
            len(draft.agent),
            first.prices,
            first.series,
            progress,
            unrecognised=len(first.unrecognised),
            skipped_markets=len(agent.skipped() - draft.agent.keys()) if agent else 0,
        )
        return Spent(result, runner.budget)
