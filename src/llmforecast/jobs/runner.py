"""The one runner of forecasts. A command selects jobs and delivers their results, and all between is done here."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Self

from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.services import Services
from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, ForecastError, InputError, StoreError
from llmforecast.common.text import count, one_line
from llmforecast.core.events import Listener, Notice, Progress, Started
from llmforecast.core.question import Question, own_ids
from llmforecast.core.run import Run, RunHead
from llmforecast.core.trial import Trial
from llmforecast.jobs.matching import Job, Match, SavedRuns, changes, chosen_changes, is_finished
from llmforecast.settings.config import Config, Limits
from llmforecast.spending import Budget, JobStatus, Meter, Spent, WorkPool, unpriced
from llmforecast.store.files import read_run
from llmforecast.store.outcomes import record_row_outcomes
from llmforecast.store.runs import RunStore, load_run

log = logging.getLogger(__name__)

_ENOUGH_TO_MEASURE, _RECENT_RUNS = 3, 200
_POLL_SECONDS = 0.25
_KEPT = "A question keeps the model and sources of its last run, unless `provider` or `search` names others."
_LATE = (
    "{} will be forecast after the outcome was known, so scores and fits will leave that out. "
    "For a backtest, give an earlier `as_of`."
)


@dataclass(frozen=True)
class Plan:
    """A dry run. `trials` is the number that each job still needs, and `basis` says where the cost comes from."""

    jobs: Sequence[Job]
    trials: list[int] | None
    cost_usd: float | None
    basis: str
    notices: list[str] = field(default_factory=list)


@dataclass
class JobResult:
    """What became of the job at `index`. Whoever delivers it may change its `status`."""

    index: int
    status: JobStatus
    run: RunHead | None = None
    error: str = ""


Deliver = Callable[[JobResult], Awaitable[None] | None]


class JobRunner:
    """Runs forecasting jobs under one budget, into one folder. With no `store`, nothing is saved.

    Without `brief`, runs get no briefing. With `needs_search`, an outage of search stops the work, where otherwise
    trials go on blind. A `comparison` is refused unless every job can be run, and by the model that began it. If
    its jobs have no settings of their own, the folder may hold no run of other settings.
    """

    def __init__(
        self,
        home: Path,
        store: RunStore | None,
        config: Config,
        limits: Limits,
        emit: Listener,
        *,
        within: Budget | None = None,
        brief: bool = True,
        needs_search: bool = True,
        comparison: bool = False,
    ) -> None:
        self.home, self.store, self.config, self.limits, self.emit = home, store, config, limits, emit
        self.budget = Budget.of(limits, within)
        self._pool = WorkPool(limits, emit, self.budget)
        self._brief, self._needs_search, self._comparison = brief, needs_search, comparison
        self._services: list[Services] = []
        self._forecasters: dict[Services, Forecaster] = {}
        self._saved: dict[Services, SavedRuns] = {}
        self._runs_of_rows: set[Path | None] = set()
        self._connections = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """Close the connections, and forget what was known of the folder."""
        self._forecasters.clear()
        self._saved.clear()
        await self._connections.aclose()

    def services(self, config: Config | None = None) -> Services:
        """The models and engines of these settings, or of the command's. Making them checks the settings."""
        config = config or self.config
        if not (found := next((each for each in self._services if each.config == config), None)):
            self._services.append(found := Services(config, self.home))
        return found

    def find(self, job: Job) -> Match:
        """The run that a job has or is to get, and whether that is finished."""
        services = self.services(job.config)
        if run := job.unfinished:
            if not (changed := chosen_changes(run, services)):
                return Match(run.id, run)
            if not job.run_id:
                why = next(iter(changed.values()))
                raise InputError(f"Run {run.id} cannot go on, since {why}: give its own settings.")
        return Match(job.run_id) if job.run_id else self._saved_runs(services).find(job)

    def _saved_runs(self, services: Services) -> SavedRuns:
        assert self.store is not None
        if services not in self._saved:
            self._saved[services] = SavedRuns(self.store, services, brief=self._brief)
        return self._saved[services]

    def plan(self, jobs: Sequence[Job]) -> Plan:
        """What `run` would do and cost, found with no call. The work can be listed without a key."""
        faults = {}
        for n, job in enumerate(jobs):
            try:
                if not job.status:
                    self.services(job.config)
            except ConfigError as error:  # such as a missing key
                faults[n] = error
        if faults and all(job.status or n in faults for n, job in enumerate(jobs)):
            return Plan(jobs, None, None, unpriced(faults[min(faults)]))
        skipped = {n: why for n, job in enumerate(jobs) if (why := job.skipped or faults.get(n))}
        usable = [job for n, job in enumerate(jobs) if n not in skipped]
        plan = self._plan(usable, {n: self.find(job) for n, job in enumerate(usable) if not job.status})
        return replace(
            plan, notices=[*(_not_forecast(jobs[n], why) for n, why in skipped.items()), *plan.notices]
        )

    def _plan(self, jobs: Sequence[Job], matches: dict[int, Match]) -> Plan:
        """The plan of some jobs, given the match of each that is due."""
        trials, by_services, counted = [0] * len(jobs), Counter[Services](), set()
        for n, match in matches.items():
            services, run = self.services(jobs[n].config), match.run
            if not (match.finished or match.run_id in counted):
                wanted = jobs[n].least_trials or services.usual_trials
                trials[n] = max(wanted - run.info.n_answers, int(run.status != "complete")) if run else wanted
            by_services[services] += trials[n]
            counted.add(match.run_id)
        cost, basis, notices = 0.0, "as there is nothing to do", _notices(jobs, matches)
        for services, n in by_services.items():
            each, basis = self._trial_cost(services)
            if each is None:
                return Plan(jobs, trials, None, basis, notices)
            cost += each * n
        if any(jobs[n].least_trials for n in matches):
            basis += ", if nothing moves"
        return Plan(jobs, trials, cost, basis, notices)

    def question_cost(self) -> tuple[float | None, str]:
        """What a question should cost under the command's settings, and where that figure comes from."""
        each, basis = self._trial_cost(services := self.services())
        return each and each * services.usual_trials, basis

    def _trial_cost(self, services: Services) -> tuple[float | None, str]:
        """What a trial should cost, and where that figure comes from."""
        recent = self._saved_runs(services).runs[-_RECENT_RUNS:]
        costs = [
            (run.usage.cost_usd - run.usage.unconfirmed_usd) / run.info.n_answers
            for run in recent
            if run.info.n_answers and run.usage.cost_usd is not None and not changes(run, services)
        ]
        if len(costs) >= _ENOUGH_TO_MEASURE:
            return fmean(costs), f"from your last {len(costs)} such runs"
        if (guess := services.trial_cost()) is None:
            return None, f"the price of {services.unpriced()} is not known"
        return guess, "a rough guess from list prices"

    async def run(self, jobs: Sequence[Job], deliver: Deliver) -> Spent[Progress]:
        """Finish every job, in order as far as concurrency allows, and deliver each result as it comes."""
        async with self:
            due = {n: job for n, job in enumerate(jobs) if not job.status}
            faults = await self._open(due)
            matches = {n: self.find(job) for n, job in due.items() if n not in faults}
            if self._comparison:
                self._refuse_mixed(jobs, matches)
            self._announce(self._plan(jobs, matches))
            settled = (n for n in matches if any(c.outcome is not None for c in jobs[n].question.claims))
            self._runs_of_rows = {run.path for n in settled if (run := matches[n].run)}
            ids = own_ids([job.question for job in jobs])

            async def work(index: int, job: Job) -> JobStatus:
                result = JobResult(index, job.status or "failed", error=faults.get(index, job.skipped))
                try:
                    if match := matches.get(index):
                        result.run, result.status = await self._finish(job, match, index, ids.get(index))
                except InputError as error:
                    result.error = f"{error} Mend or delete it, and run this again."
                if result.error:
                    log.warning("%s", _not_forecast(job, result.error))
                if isinstance(result.run, Run) and not (result.run.trials or result.run.path):
                    result.run = None  # it was never begun
                if delivery := deliver(result):
                    await delivery
                return result.status

            progress = await self._pool.run(jobs, work)
            progress.skipped = sum(bool(job.skipped) for job in jobs)
            return Spent(progress, self.budget)

    async def run_one(self, job: Job) -> RunHead:
        """One job's run, whatever became of it. Unlike `run`, this does not wait while another process has it."""
        async with self:
            await self._open({0: job})
            run, _ = await self._finish(job, self.find(job), 0, None)
            return run

    async def trial(self, question: Question) -> Trial:
        """One trial, which is not saved. A failed one is returned, but what stops all work is raised."""
        self.services().check_lessons(question)
        async with self:
            await self.connect()
            trial = await self._forecasters[self.services()].one_trial(question)
        self.budget.check()
        return trial

    @asynccontextmanager
    async def connected(self, config: Config | None = None) -> AsyncIterator[tuple[Services, Meter]]:
        """The open services of these settings, and a meter within the budget, for paid work that makes no run."""
        self.services(config).require_prices(self.budget)
        async with self.services(config) as services:
            yield services, Meter(self.budget)

    async def connect(self, config: Config | None = None) -> None:
        """Get the models and engines of these settings ready, until `run` or an `async with` ends."""
        if (services := self.services(config)) not in self._forecasters:
            forecaster = Forecaster(
                services,
                self.store,
                self._pool,
                self.emit,
                brief=self._brief,
                needs_search=self._needs_search,
            )
            await self._connections.enter_async_context(services)
            self._forecasters[services] = forecaster
            self._saved.pop(services, None)  # a server may only now have said which model it runs
            self.emit(Started(services.describe()))

    async def _open(self, jobs: dict[int, Job]) -> dict[int, str]:
        """Connect to what the jobs need. Returns why some cannot be run, unless none can, which is raised."""
        faults: dict[int, ForecastError] = {}
        for job in jobs.values():
            if (job.config or self.config).lessons:
                self.services(job.config).check_lessons(job.question)
        for job in (job for n, job in jobs.items() if n not in faults):
            try:
                await self.connect(job.config)
            except ForecastError as error:
                if self._comparison or not (job.config and job.run_id):
                    raise
                fault = type(error)(f"{error} {_KEPT}")
                faults |= {n: fault for n, other in jobs.items() if other.config == job.config}
        if faults and not self._forecasters:
            raise faults[min(faults)]
        teams = [services.members for services in self._forecasters]
        if len({team.lead.id for team in teams}) > 1 and not self._comparison:
            for model in (model for team in teams for model in team.models):
                model.ends_alone = True
        return {n: str(fault) for n, fault in faults.items()}

    def _refuse_mixed(self, jobs: Sequence[Job], matches: dict[int, Match]) -> None:
        """Refuse a comparison whose runs would not all have the same model and settings."""
        other = next(filter(None, (match.other_model for match in matches.values())), None)
        if other and not all(match.finished for match in matches.values()):
            raise InputError(
                f"These runs would mix models, since {other}: name the earlier one, or give a new `label`."
            )
        if not any(jobs[n].config for n in matches):
            for saved in self._saved_runs(self.services()).runs:
                if saved.info.n_answers and (names := ", ".join(chosen_changes(saved, self.services()))):
                    raise InputError(
                        f"{self.store} holds runs that differ in {names}: choose a new label, or delete it."
                    )

    def _announce(self, plan: Plan) -> None:
        for notice in plan.notices:
            self.emit(Notice(notice))
        self._pool.announce(sum(map(bool, plan.trials or ())), "question", plan.cost_usd, plan.basis)

    async def _finish(
        self, job: Job, match: Match, priority: int, own_id: str | None
    ) -> tuple[RunHead, JobStatus]:
        """Do what a job's run lacks. Raises `BusyError` while another process has it."""
        services, store = self.services(job.config), self.store
        forecaster = self._forecasters[services]
        if match.run and not job.names_its_run:
            record_row_outcomes(match.run, job.question, self._runs_of_rows, self.emit)
            if match.finished:
                return match.run, "reused"
        unclaimed = nullcontext(store.path_of(match.run_id) if store else None)
        with store.claim(match.run_id) if store and not self.budget.ended else unclaimed as path:
            if saved := load_run(match.run) if match.run else path and read_run(path, Run):
                run = saved
                if is_finished(run, services.trials, brief=self._brief):  # by another process or row
                    record_row_outcomes(run, job.question, self._runs_of_rows, self.emit)
                    return run, "reused"
            else:
                run = forecaster.new_run(job.question, match.run_id)
                run.question_id = own_id or run.question_id
                if job.prepare:
                    job.prepare(run)
            if self.budget.ended:
                return run, "unfinished"
            if not job.names_its_run:
                now = services.describe()
                run.chosen = sorted({*run.chosen, *services.config.chosen & now.keys()})
                run.resume_key, run.settings = job.resume_key, now | run.settings
            run.settings["trials"] = services.trials
            in_time = await _in_time(job, run, forecaster.finish(run, priority))
        if run.status == "complete" and not isinstance(self.budget.ended, StoreError):
            return run, "done"
        return run, "unfinished" if self.budget.ended or not in_time else "failed"


async def _in_time(job: Job, run: Run, finish: Awaitable[object]) -> bool:
    """Finish a run, unless the job's time runs out first. Returns whether it ended by itself."""
    if job.deadline is None:
        await finish
        return True
    work = asyncio.ensure_future(finish)
    try:
        while clock.now() < (job.last_call if job.last_call and run.answering else job.deadline):
            if (await asyncio.wait([work], timeout=_POLL_SECONDS))[0]:
                work.result()
                return True
        return False
    finally:
        if work.cancel():
            with suppress(asyncio.CancelledError):
                await work


def _not_forecast(job: Job, error: object) -> str:
    return f"{one_line(job.question.text, 80)!r} is not forecast. {error}"


def _notices(jobs: Sequence[Job], matches: dict[int, Match]) -> list[str]:
    """What the user should know first. A run that another job of the same work uses is not being replaced."""
    used = {match.run_id: match for match in matches.values()}
    counts = Counter(
        m.notice for m in used.values() if m.notice and not (m.passed_over and m.passed_over <= used.keys())
    )
    notices = [f"{count(n, 'question')} will be {notice}." for notice, n in counts.most_common()]
    if late := {m.run_id for n, m in matches.items() if not m.finished and _is_late(jobs[n].question)}:
        notices.append(_LATE.format(count(len(late), "question")))
    return notices


def _is_late(question: Question) -> bool:
    """Whether its outcome is known by the day as of which it would be forecast."""
    return any(
        claim.resolved_on < question.date
        if claim.resolved_on
        else claim.outcome is not None and not question.as_of
        for claim in question.claims
    )
