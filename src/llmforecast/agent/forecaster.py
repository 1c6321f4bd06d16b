"""One forecast: trials at once, saved as they end, pooled, calibrated and briefed."""

from __future__ import annotations

import asyncio
from collections import Counter
from contextlib import suppress
from datetime import timedelta

from llmforecast.agent.briefing import headline, write_briefing
from llmforecast.agent.calibrating import apply_fit
from llmforecast.agent.estimate import trial_cost
from llmforecast.agent.loop import run_trial
from llmforecast.agent.research import Research
from llmforecast.agent.setup import Setup
from llmforecast.agent.tally import new_run, tally, trials_wanted
from llmforecast.core import clock
from llmforecast.core.errors import ForecastError, InputError, StoreError
from llmforecast.core.events import BriefingStarted, Listener, RunSaved, TrialEnded, TrialStarted, ignore
from llmforecast.core.question import Question
from llmforecast.core.records import Run, Trial
from llmforecast.core.settings import MAX_TRIALS
from llmforecast.jobs.budget import Meter
from llmforecast.jobs.runner import Runner
from llmforecast.jobs.tasks import gather_or_cancel
from llmforecast.store.evidence import Evidence, add_evidence
from llmforecast.store.files import ensure_writable
from llmforecast.store.fits import load_fit
from llmforecast.store.runs import RunStore, RunWriter

_STALE = timedelta(days=2)


def runner_for_one(setup: Setup, max_cost: float | None = None) -> Runner:
    """For a single forecast, all of whose trials run at once."""
    return Runner(1 if setup.small else MAX_TRIALS, max_cost)


class Forecaster:
    """Makes forecasts that share a setup, a runner and a folder. With no `store`, nothing is saved."""

    def __init__(
        self,
        setup: Setup,
        store: RunStore | None,
        runner: Runner,
        emit: Listener = ignore,
        *,
        brief: bool = True,
    ) -> None:
        self.setup, self.store, self.emit, self.brief = setup, store, emit, brief
        self.scheduler, self.budget = runner.scheduler, runner.budget
        self.fit = load_fit()
        self.budget.require_prices(setup.unpriced)
        self.trial_cost = 0.0 if self.budget.cap is None else trial_cost(setup) or 0.0
        if store:
            ensure_writable(store.folder)
        elif setup.settings.keep_evidence:
            raise InputError("keep_evidence needs a run that is saved.")

    async def forecast(self, question: Question) -> Run:
        """The run, whatever became of it: look at its `status`, and at `budget.ended`."""
        return await self.finish(new_run(question, self.setup))

    async def finish(self, run: Run, rank: int = 0) -> Run:
        """Do what a run still lacks. Its failed trials are tried again, and their cost stays counted."""
        run.trials = run.answering
        return await _Forecast(self, run, rank).finish()

    def is_finished(self, run: Run) -> bool:
        return run.status == "complete" and not (self.brief and run.summary == headline(run))

    async def one_trial(self, question: Question) -> Trial:
        research, meter = Research(question, self.setup), Meter(self.budget)
        await research.probe(meter)
        trial = await run_trial(research, meter, self.emit)
        trial.usage = meter.usage
        if not trial.has_evidence:
            trial.warnings.append(f"This trial had no web evidence. {research.outage or ''}".strip())
        return trial


class _Forecast:
    """A run in the making."""

    def __init__(self, owner: Forecaster, run: Run, rank: int) -> None:
        self._owner, self._run, self._rank = owner, run, rank
        self._trials = dict(enumerate(run.trials, 1))
        self._dropped_before = Counter(run.dropped)
        self._research = Research(run.asked(), owner.setup)
        self._meter = Meter(owner.budget, run.usage)
        self._evidence_lock, self._evidence_saved = asyncio.Lock(), 0
        self._writer = RunWriter(owner.store, run) if owner.store else None

    async def finish(self) -> Run:
        run, owner = self._run, self._owner
        try:
            while not owner.budget.ended and (wanted := trials_wanted(run, owner.setup)) > len(run.trials):
                await self._research.probe(self._meter)
                numbers = range(len(run.trials) + 1, wanted + 1)
                await gather_or_cancel(
                    self._trial(number, wanted if number == 1 else 1) for number in numbers
                )
            self._tally()
            if run.answering and owner.brief:
                await self._brief()
        except BaseException:  # Ctrl-C above all: keep what was paid for
            self._tally()
            with suppress(StoreError):
                self._save_now()
            raise
        await self._save()
        return run

    def _tally(self) -> None:
        run, fit = self._run, self._owner.fit
        tally(run, self._research)
        if guard := self._research.guard:
            run.dropped = dict((self._dropped_before + guard.dropped).most_common())
        if fit and run.answering:
            run.warnings += apply_fit(run, fit)

    async def _trial(self, number: int, shares: int) -> None:
        owner, run = self._owner, self._run
        async with owner.scheduler.slot(
            self._rank, self._meter, n_trials=shares, estimate=owner.trial_cost
        ) as meter:
            if meter is None:
                return
            owner.emit(TrialStarted(number))
            trial = await run_trial(self._research, meter, owner.emit, number)
        if not run.as_of and clock.now() - run.created_at > _STALE:
            trial.warnings.append(f"Some trials were made later than the run's date, on {clock.today()}.")
        self._trials[number] = trial
        run.trials = [self._trials[n] for n in sorted(self._trials)]
        self._tally()
        await self._save()
        owner.emit(TrialEnded(number, trial))

    async def _brief(self) -> None:
        run = self._run
        self._owner.emit(BriefingStarted())
        try:
            run.summary = await write_briefing(run, self._research.question, self._owner.setup, self._meter)
        except ForecastError as error:
            self._meter.warn(f"The briefing could not be written. {error}")
        run.warnings += [warning for warning in self._meter.warnings if warning not in run.warnings]

    def _due(self) -> RunWriter | None:
        """The writer, if there is anything to keep. A run whose every call was refused leaves no file."""
        usage = self._run.usage = self._meter.usage
        return self._writer if self._run.answering or usage.input_tokens or usage.output_tokens else None

    def _save_now(self) -> None:
        if writer := self._due():
            writer.save()
            self._owner.emit(RunSaved(self._run))

    async def _save_evidence(self) -> None:
        run, store, found = self._run, self._owner.store, self._research.evidence
        async with self._evidence_lock:
            if store and (fresh := list(found.values())[self._evidence_saved :]):
                more = Evidence(run_id=run.id, question=run.question, as_of=run.as_of, items=fresh)
                try:
                    await asyncio.to_thread(add_evidence, store.folder, more)
                    self._evidence_saved += len(fresh)
                except StoreError as error:  # the run itself may still be saved
                    self._not_saved("evidence", error)

    async def _save(self) -> None:
        if writer := self._due():
            await self._save_evidence()
            try:
                await writer.save_in_background()
            except StoreError as error:
                self._not_saved("run", error)
            else:
                self._owner.emit(RunSaved(self._run))

    def _not_saved(self, what: str, error: StoreError) -> None:
        self._owner.budget.stop(error)
        self._run.warnings.append(f"The {what} could not be saved. {error}")
