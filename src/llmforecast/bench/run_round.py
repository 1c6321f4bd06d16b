"""From a question set to a submission: the outside view, then fresh prices and series, then the agent."""

import asyncio
import logging
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from statistics import fmean

from llmforecast.agent.batch import Plan, forecast_all, plan
from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.members import Members
from llmforecast.agent.resume import Job, SavedRuns
from llmforecast.agent.services import Services
from llmforecast.bench.draft import BY_AGENT, FINAL_RESULT, LIVE_PRICE, Estimates, SubmissionDraft
from llmforecast.common import clock
from llmforecast.common.errors import ForecastError, InputError, LimitError, StoreError
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import count, one_line
from llmforecast.core.events import Listener, Notice, Progress
from llmforecast.core.probability import clip
from llmforecast.core.records import RunHead
from llmforecast.jobs.budget import Spent
from llmforecast.jobs.runner import Runner
from llmforecast.library.outside_view import (
    Estimate,
    OutsideView,
    is_recognised,
    series_references,
    without_blank_averages,
)
from llmforecast.library.series import SeriesCache
from llmforecast.library.store import Library, open_library
from llmforecast.providers.registry import has_key
from llmforecast.settings.config import Config, Limits
from llmforecast.sources.forecastbench import Item, Key, QuestionSet, read_question_set
from llmforecast.sources.forecastbench_questions import to_question
from llmforecast.sources.forecastbench_rounds import LATEST, open_rounds
from llmforecast.sources.registry import PLATFORMS
from llmforecast.store.runs import RunStore, load_run

log = logging.getLogger(__name__)
_MAX_CONCURRENT_DOWNLOADS = 8
_CERTAINTY_LIMIT = 0.001  # a pinned price can still be overturned
FETCHED = (LIVE_PRICE, FINAL_RESULT, "The series' ")
"""How the reason opens for a number that `refresh` fetched."""
# Roughly the share of the outside view's Brier score that research removes, from published trials of a
# frontier model. It only sets the order. A market counts double, since fewer of them make half the score.
# No trial covers serpapi, whose share is a guess, or stock pairs, which are taken to be as hard as single stocks.
_GAIN = {"wikipedia": 0.25, "fred": 0.2, "dbnomics": 0.15, "acled": 0.1, "serpapi": 0.05, "yfinance": 0.01}
_DEFAULT_GAIN, _MARKET_GAIN, _DISTANT_MARKET_GAIN = 0.1, 0.2, 0.05
MIN_PRICE, MAX_PRICE = 0.05, 0.95
"""Outside these prices, recorded agents added nothing to a market."""
_DISTANT = timedelta(days=180)  # an unresolved market is not scored
_SECONDS_BETWEEN_WRITES = 5  # a write holds up every trial in flight
_SPAN = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([smh])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours"}


def is_live(due: date) -> bool:
    return clock.today() <= due


class FirstStage:
    """The stage that needs no model. Making one fills the draft from the library alone."""

    def __init__(self, draft: SubmissionDraft, library: Library | None) -> None:
        self._draft, self._due = draft, draft.questions.forecast_due_date
        self._view = OutsideView(library, self._due, list(draft.singles.values()))
        draft.outside |= {key: self._view.estimate(item) for key, item in draft.singles.items()}
        self.prices = self.series = 0
        self.unrecognised = [item for item in draft.singles.values() if not is_recognised(item)]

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
                reason = f"{LIVE_PRICE if outcome is None else FINAL_RESULT}{clock.now():%Y-%m-%d %H:%M} UTC."
                probability = clip(price, _CERTAINTY_LIMIT, 1 - _CERTAINTY_LIMIT)
                self._replace(items[name], {None: Estimate(probability, reason)})
                self.prices += 1

    async def _fetch_series(self) -> None:
        wanted = [
            (item, names) for item in self._draft.singles.values() if (names := series_references(item))
        ]
        queue, failures = iter(wanted), list[tuple[Item, ForecastError]]()

        async def worker(cache: SeriesCache) -> None:
            for item, references in queue:
                try:
                    live = is_live(self._due)
                    series = [
                        await (cache.latest(r) if live else cache.get(r, self._due)) for r in references
                    ]
                except ForecastError as error:
                    failures.append((item, error))
                else:
                    self._replace(item, self._view.estimate(item, *series))
                    self.series += len(series)

        async with SeriesCache() as cache:
            await gather_or_cancel(worker(cache) for _ in range(_MAX_CONCURRENT_DOWNLOADS))
        for source, n in Counter(item.source for item, _ in failures).items():
            why = next(error for item, error in failures if item.source == source)
            questions = count(n, f"{source} question")
            log.warning("The series of %s could not be had, so the library alone is used. %s", questions, why)


def runs_of_round(home: Path, due: date) -> RunStore:
    return RunStore(home / "bench_runs" / str(due))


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
    identity = (str(due), live, key, item.question, list(map(str, item.resolution_dates)))
    return Job(question, key=repr(identity))


class AgentStage:
    def __init__(self, draft: SubmissionDraft, services: Services, *, all_markets: bool = False) -> None:
        self._draft, self._services, self._all_markets = draft, services, all_markets
        self.store = runs_of_round(services.home, draft.questions.forecast_due_date)

    def jobs(self) -> dict[Key, Job]:
        """The jobs, in order of expected gain. After the due date, a run that was finished on time still serves."""
        draft, jobs = self._draft, {}
        due, saved = draft.questions.forecast_due_date, self._saved()
        live, items = is_live(due), without_blank_averages(list(draft.singles.values()), due)
        for item in sorted(items, key=lambda item: -expected_gain(draft, item.key)):
            jobs[key := item.key] = _job(draft, item, live=True)
            if not (live or ((run := saved.find(jobs[key]).run) and run.status == "complete")):
                jobs[key] = _job(draft, item, live=False)
        return jobs

    def skipped(self) -> set[Key]:
        """The markets that get no trial: those that are settled, and by default those that are nearly certain."""
        draft = self._draft
        prices = {} if self._all_markets else {key: draft.price(key) for key in draft.singles}
        extreme = {key for key, p in prices.items() if p is not None and not MIN_PRICE <= p <= MAX_PRICE}
        return extreme | set(filter(draft.is_settled, draft.singles))

    def plan(self) -> tuple[list[Job], Plan]:
        skipped, services = self.skipped(), self._services
        jobs = [job for key, job in self.jobs().items() if key not in skipped]
        return jobs, plan(jobs, services.config, services.home, self.store, brief=False)

    def load_saved(self, jobs: dict[Key, Job]) -> None:
        """Put in the numbers of earlier attempts, and of runs that were cut short."""
        saved = self._saved()
        for key, job in jobs.items():
            if (run := saved.find(job).run) and not self._draft.is_settled(key):
                self._load_run(key, run)

    def _load_run(self, key: Key, run: RunHead) -> None:
        try:
            whole = load_run(run)
            self._draft.add_run(key, whole, self._draft.price(key, whole.prior))
        except InputError as error:
            log.warning("Skipped a run. %s", error)

    async def run(self, runner: Runner, emit: Listener) -> Progress:
        jobs, skipped = self.jobs(), self.skipped()
        keys, changed = [key for key in jobs if key not in skipped], asyncio.Event()
        in_file, self._draft.agent = self._draft.agent, {}
        self.load_saved(jobs)
        lost = [key for key in in_file if key not in self._draft.agent and not self._draft.is_settled(key)]
        warn_of_replaced(self._services.home, self._draft, len(lost))
        self._draft.write()

        def improved(index: int, run: RunHead) -> None:
            before = self._draft.agent.get(keys[index])
            self._load_run(keys[index], run)
            if self._draft.agent.get(keys[index]) != before:
                changed.set()

        forecaster = Forecaster(self._services, self.store, runner, emit, brief=False, needs_search=True)
        writer = asyncio.create_task(self._autosave(changed))
        try:
            return await forecast_all([(forecaster, jobs[key]) for key in keys], runner, improved)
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

    def _saved(self) -> SavedRuns:
        return SavedRuns(self.store, self._services, brief=False)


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


def parse_deadline(text: str) -> datetime:
    """Read a span from now such as `90m`, or a time in ISO 8601. A bare day means its end."""
    if span := _SPAN.fullmatch(text.strip().lower()):
        return clock.now() + timedelta(**{_UNITS[span[2]]: float(span[1])})
    with suppress(ValueError):
        return clock.end_of(date.fromisoformat(text.strip()))
    if moment := clock.parse_time(text):
        return moment
    raise InputError(
        f"`deadline` should be a span such as 90m or 6h, or a time such as 2027-01-03T23:00Z, not {text!r}."
    )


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


def first_stage(home: Path, draft: SubmissionDraft) -> FirstStage:
    library = open_library(home)
    if library is None:
        log.warning(
            "There is no library, so dataset questions have no record to go by: run `llmforecast library sync`."
        )
    try:
        first = FirstStage(draft, library)
    finally:
        if library:
            library.close()
    if unknown := first.unrecognised:
        sources = ", ".join(f"{n} of {name}" for name, n in Counter(item.source for item in unknown).items())
        log.warning(
            "Did not recognise %s (%s), such as %s. They start at 50%% and are learned from the library.",
            count(len(unknown), "question"),
            one_line(sources, 200),
            one_line(str(unknown[0].id), 80),
        )
    return first


def agent_config(config: Config, *, offline: bool) -> Config | None:
    """The agent's settings, or None unless a model was chosen or has a key. A small one would do harm."""
    choices = {"provider", "base_url", "model", "ensemble"}
    named, provider = choices & config.chosen, str(config.provider or "").strip().lower()
    if provider == "none" or (offline and not choices & config.typed.keys()):
        return None
    if not (named or has_key()):
        log.warning("Warning: No model's key is set, so the submission comes from the outside view alone.")
        return None
    if Members(config).has_small:
        log.warning(
            "Warning: A small model is left out, so the submission comes from the outside view alone."
        )
        return None
    unplugged = {"search": "none", "series": False} if offline else {}  # these outrank a saved default
    trials = {} if "trials" in config.chosen else {"trials": "auto"}
    return config.choosing(**trials, **{name: v for name, v in unplugged.items() if name not in config.typed})


async def run_round(
    home: Path,
    draft: SubmissionDraft,
    services: Services | None,
    limits: Limits,
    *,
    offline: bool,
    deadline: datetime | None,
    emit: Listener,
    all_markets: bool = False,
) -> Spent[RoundResult]:
    """Write the submission, valid from its first write on. With no `services`, stop after the first stage."""
    runner, first, progress = Runner(limits, emit), first_stage(home, draft), None
    draft.fetched_before = {} if offline else draft.in_file(*FETCHED)
    earlier = draft.in_file(BY_AGENT)
    if services:
        draft.agent = earlier  # they stand until the runs have been read back
    else:
        warn_of_replaced(home, draft, len(earlier))
    draft.write()
    kept = f", keeping the agent's for {count(len(draft.agent), 'question')}" if draft.agent else ""
    due, rows = draft.questions.forecast_due_date, len(draft.forecasts())
    emit(Notice(f"Wrote {count(rows, 'forecast')} from the outside view to {draft.path}{kept}."))
    agent = AgentStage(draft, services, all_markets=all_markets) if services else None
    limit = asyncio.timeout((deadline - clock.now()).total_seconds() if deadline else None)
    try:
        async with limit:
            if not offline:
                try:
                    await first.refresh()
                finally:  # what has come by a deadline or Ctrl-C is worth keeping
                    draft.write()
                emit(Notice(f"Fetched {count(first.prices, 'price')} and {first.series} series."))
            if services and agent:
                async with services:
                    progress = await agent.run(runner, emit)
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
