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

from pydantic import BaseModel

from llmforecast.agent.services import Members
from llmforecast.bench.scoring import rounds_near
from llmforecast.common import clock
from llmforecast.common.errors import ForecastError, InputError, LimitError, StoreError
from llmforecast.common.fields import Probability
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import count, one_line, percent
from llmforecast.core.events import Notice, Progress
from llmforecast.core.probability import clip, with_price
from llmforecast.core.question import Question
from llmforecast.core.run import Run, RunHead
from llmforecast.jobs.matching import Job
from llmforecast.jobs.runner import JobResult, JobRunner, Plan
from llmforecast.library import outside_view
from llmforecast.library.outside_view import Estimate, Origin
from llmforecast.library.series import SeriesCache
from llmforecast.library.store import open_library
from llmforecast.markets.links import PLATFORMS
from llmforecast.markets.settling import Settlement, settle_run
from llmforecast.providers.registry import has_key
from llmforecast.settings.config import Config
from llmforecast.sources.forecastbench import (
    Entrant,
    Item,
    Key,
    QuestionSet,
    joint,
    read_question_set,
    to_question,
)
from llmforecast.sources.forecastbench_rounds import LATEST, open_rounds
from llmforecast.sources.market import MarketResult
from llmforecast.spending import Spent
from llmforecast.store.files import to_json, write_output
from llmforecast.store.runs import RunStore, load_readable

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
# A submission has no field of ours, so a row that is read back tells its origin by how its reasoning opens.
_OPENINGS: dict[Origin, str] = {
    "agent": "Agent (",
    "price": "The market's price at ",
    "result": "The market's final result at ",
    "series": "The series' ",
}
_PRODUCT = "The product of two parts, taken as independent. First: "
Estimates = dict[date | None, Estimate]
"""By resolution date, which is None for a market."""


def single_questions(questions: QuestionSet) -> dict[Key, Item]:
    """Every question that is no pair, and the parts of those that are, each with all the dates asked of it."""
    singles: dict[Key, Item] = {}
    for item in questions.questions:
        for part in item.parts:
            known = singles.get(part.key, part)
            dates = tuple(sorted({*known.resolution_dates, *item.resolution_dates}))
            if not (dates or part.is_market):
                raise InputError(f"Question {part.id} of {part.source} has no resolution dates.")
            singles[part.key] = known.model_copy(update={"resolution_dates": dates})
    if not singles:
        raise InputError("The question set holds no question.")
    return singles


def agent_estimates(run: Run, price: float | None = None) -> Estimates:
    """A run's numbers, or none unless it has them all. A market's is averaged with `price`, unless a fit moved it."""
    found: Estimates = {}
    days: list[date | None] = [date.fromisoformat(target.id) for target in run.targets] or [None]
    for day, claim in zip(days, run.claims, strict=True):
        if claim.probability is None:
            return {}
        calibrated = claim.calibrated_probability
        how = [count(len(run.pooled), "trial"), f"run {run.id}"]
        how += [] if calibrated is None else [f"calibrated from {percent(claim.probability)}"]
        how += [] if claim.prior is None else [f"prior {percent(claim.prior)}"]
        if price is not None and calibrated in (None, claim.probability):
            how += [f"mean in log-odds of its {percent(claim.probability)} and the price {percent(price)}"]
        thought = one_line(run.pooled[0].steps[-1].belief.update_reasoning, 300)
        reason = f"{_OPENINGS['agent']}{run.model}; {', '.join(how)}). {thought}".strip()
        found[day] = Estimate(with_price(claim.probability, calibrated, price), reason, "agent")
    return found


class _WrittenRow(BaseModel):
    id: str | tuple[str, str]
    source: str
    forecast: Probability
    resolution_date: date | None = None
    reasoning: str | None = None


class _WrittenFile(BaseModel):
    question_set: str
    forecasts: list[_WrittenRow]


class SubmissionDraft:
    """A submission's numbers. `outside` must hold every single question, and `agent` outranks it."""

    def __init__(self, questions: QuestionSet, entrant: Entrant, path: Path, *, overwrite: bool) -> None:
        self.questions, self.entrant, self.path, self._overwrite = questions, entrant, path, overwrite
        self.singles = single_questions(questions)
        self._set_name = questions.question_set or f"{questions.forecast_due_date}-llm.json"
        self.outside: dict[Key, Estimates] = {}
        self.agent: dict[Key, Estimates] = {}

    def price(self, key: Key, seen: float | None = None) -> float | None:
        """A market's freshest price: a fetched one, else the one that a run has `seen`, else the frozen one."""
        estimate, frozen = self.outside[key].get(None), self.singles[key].price
        if estimate and estimate.origin in ("price", "result"):
            return estimate.probability
        return frozen if frozen is None or seen is None else seen

    def is_settled(self, key: Key) -> bool:
        """Whether a question is a market whose final result has been fetched."""
        return any(estimate.origin == "result" for estimate in self.outside[key].values())

    def in_file(self, *origins: Origin) -> dict[Key, Estimates]:
        """The numbers that an earlier attempt at this round left in the file, from these origins."""
        try:
            earlier = _WrittenFile.model_validate_json(self.path.read_bytes())
        except (OSError, ValueError):
            return {}
        found: dict[Key, Estimates] = {}
        for row in earlier.forecasts if earlier.question_set == self._set_name else ():
            key, reason = (row.source, row.id), row.reasoning or ""
            for origin in origins:
                if reason.startswith(_OPENINGS[origin]) and row.resolution_date in self.outside.get(key, ()):
                    found.setdefault(key, {})[row.resolution_date] = Estimate(row.forecast, reason, origin)
        return found

    def write(self) -> int:
        """Save the submission, and return its number of rows. A question that the set repeats is answered once."""
        has_pairs = any(item.is_pair for item in self.questions.questions)
        rows = {}
        for item in self.questions.questions:
            for source, name, day, direction in item.rows(self.singles[item.parts[0].key].resolution_dates):
                parts = [self._estimate(part.key, day) for part in item.parts]
                reason = " Second: ".join(part.reason for part in parts)
                row: dict[str, object] = {
                    "id": name,
                    "source": source,
                    "forecast": round(joint((part.probability for part in parts), direction), 6),
                    "resolution_date": day and str(day),
                    "reasoning": _PRODUCT + reason if direction else reason,
                }
                if has_pairs:
                    row["direction"] = direction
                rows[source, name, day, direction] = row
        document = self.entrant._asdict() | {"question_set": self._set_name, "forecasts": list(rows.values())}
        write_output(self.path, to_json(document), self._overwrite)
        return len(rows)

    def _estimate(self, key: Key, day: date | None) -> Estimate:
        by_agent = None if self.is_settled(key) else self.agent.get(key, {}).get(day)
        return by_agent or self.outside[key][day]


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


class RoundEntry:
    """The making of one submission. Creating it fills the draft from the library alone, and writes nothing."""

    def __init__(
        self, draft: SubmissionDraft, runner: JobRunner, *, has_agent: bool, offline: bool, all_markets: bool
    ) -> None:
        self._draft, self._runner, self._due = draft, runner, draft.questions.forecast_due_date
        self.has_agent, self._offline, self._all_markets = has_agent, offline, all_markets
        self._fresh_prices = self._fresh_series = 0
        with open_library(runner.home) or nullcontext() as library:
            if library is None:
                log.warning(
                    "There is no library, so dataset questions have no record to go by: run `llmforecast library sync`."
                )
            self._view = outside_view.OutsideView(library, self._due, list(draft.singles.values()))
        draft.outside = {key: self._view.estimate(item) for key, item in draft.singles.items()}
        self._unrecognised = [item for item in draft.singles.values() if not outside_view.is_recognised(item)]
        if self._unrecognised:
            by_source = Counter(item.source for item in self._unrecognised)
            log.warning(
                "Did not recognise %s (%s), such as %s. They start at 50%% and are learned from the library.",
                count(len(self._unrecognised), "question"),
                one_line(", ".join(f"{n} of {name}" for name, n in by_source.items()), 200),
                one_line(str(self._unrecognised[0].id), 80),
            )

    @property
    def _is_live(self) -> bool:
        return clock.today() <= self._due

    def skipped(self) -> set[Key]:
        """The markets that the agent passes over: those that are settled, and by default the nearly certain."""
        if not self.has_agent:
            return set()
        draft = self._draft
        prices = {} if self._all_markets else {key: draft.price(key) for key in draft.singles}
        extreme = {key for key, p in prices.items() if p is not None and not MIN_PRICE <= p <= MAX_PRICE}
        return extreme | set(filter(draft.is_settled, draft.singles))

    def plan(self) -> Plan:
        if not self.has_agent:
            return Plan([], [], 0.0, "since no model is called")
        skipped = self.skipped()
        return self._runner.plan([job for key, job in self._jobs().items() if key not in skipped])

    async def run(self, deadline: datetime | None) -> Spent[RoundResult]:
        """Write the submission, which is valid from its first write on."""
        draft, progress = self._draft, None
        rows = self._write_first_draft()
        limit = asyncio.timeout((deadline - clock.now()).total_seconds() if deadline else None)
        try:
            async with limit:
                if not self._offline:
                    await self._refresh()
                if self.has_agent:
                    async with self._runner:
                        progress = await self._run_agent()
        except TimeoutError:
            if not limit.expired():
                raise
            self._runner.budget.stop(LimitError("Stopped at the deadline."))
        result = RoundResult(
            draft.path,
            self._due,
            rows,
            len(draft.singles),
            len(draft.agent),
            self._fresh_prices,
            self._fresh_series,
            progress,
            unrecognised=len(self._unrecognised),
            skipped_markets=len(self.skipped() - draft.agent.keys()),
        )
        return Spent(result, self._runner.budget)

    def _write_first_draft(self) -> int:
        """Write the outside view, and return the number of rows. An earlier attempt's numbers stand until replaced."""
        draft = self._draft
        if self._is_live and not self._offline:
            for key, estimates in draft.in_file("series", "price", "result").items():
                draft.outside[key] |= estimates
        if self.has_agent:
            draft.agent = draft.in_file("agent")
        else:
            self._warn_of_replaced(len(draft.in_file("agent")))
        rows = draft.write()
        kept = f", keeping the agent's for {count(len(draft.agent), 'question')}" if draft.agent else ""
        self._runner.emit(
            Notice(f"Wrote {count(rows, 'forecast')} from the outside view to {draft.path}{kept}.")
        )
        return rows

    def _warn_of_replaced(self, questions: int) -> None:
        if questions:
            log.warning(
                "%s had the agent's number for %s, from other settings, and loses it. "
                "While their runs are in %s, the earlier command puts it back at no cost.",
                self._draft.path,
                count(questions, "question"),
                runs_of_round(self._runner.home, self._due).folder,
            )

    async def _refresh(self) -> None:
        """Fetch the series and, for a live round only, today's prices. What cannot be fetched keeps its number."""
        platforms = {source for source, _ in self._draft.singles if source in PLATFORMS and self._is_live}
        try:
            await gather_or_cancel([self._fetch_series(), *map(self._fetch_prices, platforms)])
        finally:  # what has come by a deadline or Ctrl-C is worth keeping
            self._draft.write()
        self._runner.emit(
            Notice(f"Fetched {count(self._fresh_prices, 'price')} and {self._fresh_series} series.")
        )

    async def _fetch_prices(self, platform: str) -> None:
        names = [str(name) for source, name in self._draft.singles if source == platform]
        try:
            async with PLATFORMS[platform]() as source:
                markets = await source.lookup(names)
        except ForecastError as error:
            log.warning("%s keep their earlier price. %s", count(len(names), f"{platform} market"), error)
            return
        for name, market in markets.items():
            outcome = market.resolution.outcome
            quoted = None if market.status == "inactive" else market.price
            price = outcome if isinstance(outcome, int) else quoted
            if price is not None and outcome != "void":
                origin: Origin = "price" if outcome is None else "result"
                reason = f"{_OPENINGS[origin]}{clock.now():%Y-%m-%d %H:%M} UTC."
                probability = clip(price, _CERTAINTY_LIMIT, 1 - _CERTAINTY_LIMIT)
                self._draft.outside[platform, name] = {None: Estimate(probability, reason, origin)}
                self._fresh_prices += 1

    async def _fetch_series(self) -> None:
        queue, cache = filter(outside_view.series_references, self._draft.singles.values()), SeriesCache()
        as_of = None if self._is_live else self._due
        failures: dict[str, list[ForecastError]] = defaultdict(list)

        async def worker() -> None:
            for item in queue:
                try:
                    series = [await cache.get(name, as_of) for name in outside_view.series_references(item)]
                except ForecastError as error:
                    failures[item.source].append(error)
                else:
                    self._draft.outside[item.key] = self._view.estimate(item, *series)
                    self._fresh_series += len(series)

        await gather_or_cancel(worker() for _ in range(_MAX_CONCURRENT_DOWNLOADS))
        for source, errors in failures.items():
            questions = count(len(errors), f"{source} question")
            log.warning("%s got no series, so the earlier number stands. %s", questions, errors[0])

    def _jobs(self) -> dict[Key, Job]:
        """The jobs, in order of expected gain. After the due date, a run that was finished on time still serves."""
        jobs, items = {}, outside_view.without_blank_averages(list(self._draft.singles.values()), self._due)
        for item in sorted(items, key=self._expected_gain, reverse=True):
            job = self._job(item, live=True)
            is_usable = self._is_live or ((run := self._runner.find(job).run) and run.status == "complete")
            jobs[item.key] = job if is_usable else self._job(item, live=False)
        return jobs

    def _expected_gain(self, item: Item) -> float:
        share = _GAIN.get(item.source, _DEFAULT_GAIN)
        if item.is_market:
            close = item.market_info_close_datetime
            share = _DISTANT_MARKET_GAIN if close and close.date() - self._due > _DISTANT else _MARKET_GAIN
        estimates = self._draft.outside[item.key].values()
        return share * fmean(e.probability * (1 - e.probability) for e in estimates)

    def _job(self, item: Item, *, live: bool) -> Job:
        priors = {day: round(e.probability, 4) for day, e in self._draft.outside[item.key].items()}
        prior = priors[None] if item.is_market else {day: p for day, p in priors.items() if day}
        question = to_question(item, self._due, as_of=None if live else self._due, prior=prior)
        return Job(question, key=_job_key(item, self._due, live=live))

    async def _run_agent(self) -> Progress:
        """Improve the draft with the agent's forecasts, which are kept in the round's own folder."""
        await self._runner.connect()
        draft, jobs, skipped = self._draft, self._jobs(), self.skipped()
        keys, changed = [key for key in jobs if key not in skipped], asyncio.Event()
        in_file, draft.agent = draft.agent, {}
        self._write_saved_runs(jobs)
        self._warn_of_replaced(sum(key not in draft.agent and not draft.is_settled(key) for key in in_file))

        def deliver(result: JobResult) -> None:
            if result.run:
                self._use_run(keys[result.index], result.run)
                changed.set()

        writer = asyncio.create_task(self._autosave(changed))
        try:
            return (await self._runner.run([jobs[key] for key in keys], deliver)).value
        finally:
            writer.cancel()
            self._write_saved_runs(jobs)

    def _write_saved_runs(self, jobs: dict[Key, Job]) -> None:
        """Write the submission with the numbers of earlier attempts, and of runs that were cut short."""
        for key, job in jobs.items():
            if (run := self._runner.find(job).run) and not self._draft.is_settled(key):
                self._use_run(key, run)
        self._draft.write()

    def _use_run(self, key: Key, head: RunHead) -> None:
        """Put a run's numbers in the draft, if it can be read and has them all."""
        for run in load_readable([head]):
            if estimates := agent_estimates(run, self._draft.price(key, run.prior)):
                self._draft.agent[key] = estimates

    async def _autosave(self, changed: asyncio.Event) -> None:
        while await changed.wait():
            changed.clear()
            try:
                self._draft.write()
            except StoreError as error:
                log.warning("The submission is not up to date. %s", error)
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES)


def _job_key(item: Item, due: date, *, live: bool) -> str:
    """A job's key. It leaves out the prior, which moves with prices, so that a second attempt finds the first."""
    return repr((str(due), live, item.key, item.question, list(map(str, item.resolution_dates))))


def runs_of_round(home: Path, due: date) -> RunStore:
    return RunStore(home / _RUNS_FOLDER / str(due))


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
            n: MarketResult(reason="not published yet")
            if claim.resolved_on is None
            else MarketResult(outcome=claim.outcome, at=clock.end_of(claim.resolved_on))
            for n, (claim, held) in enumerate(zip(claims, run.claims, strict=False))
            if held.outcome is None and (claim.outcome is not None or not held.market)
        }
        settle_run(run, results, done)
    return done
