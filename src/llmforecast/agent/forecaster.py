"""One forecast, in stages: trials (with a search for markets beside them), supervisor, pool, calibrate, brief, save."""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import count as count_from
from itertools import islice

from llmforecast.agent.briefing import plain_briefing, write_briefing
from llmforecast.agent.caveats import caveats_of, late_warnings, losses_of, unread_pages, why_no_evidence
from llmforecast.agent.conversation import Opening, TrialState
from llmforecast.agent.handover import (
    explain,
    final_has_moved,
    has_moved,
    is_quiet,
    member_opening,
    supervisor_opening,
    why_not_followed,
)
from llmforecast.agent.related_markets import anchor, anchored, find_markets
from llmforecast.agent.research import Research
from llmforecast.agent.services import AUTO_LATER, Services
from llmforecast.agent.trial import TrialRunner
from llmforecast.common.errors import (
    ConfigError,
    ForecastError,
    InputError,
    OutageError,
    SearchQuotaError,
    StoreError,
    contained,
)
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.usage import Usage
from llmforecast.core.events import BriefingStarted, Listener, RunSaved, TrialEnded, TrialStarted, ignore
from llmforecast.core.fit import Fit
from llmforecast.core.question import Question
from llmforecast.core.run import Run
from llmforecast.core.trial import Trial
from llmforecast.providers.model import Model
from llmforecast.spending import Meter, WorkPool
from llmforecast.store.files import ensure_writable
from llmforecast.store.fits import load_fit
from llmforecast.store.journal import Journal
from llmforecast.store.runs import Evidence, RunStore, RunWriter, add_evidence
from llmforecast.version import VERSION


def apply_fit(run: Run, fit: Fit) -> list[str]:
    """Calibrate a run that has an answer, and return any warnings.

    A small model's run stays raw, as does a backtest whose future the fit saw.
    """
    run.calibration = None
    for claim in run.claims:
        claim.calibrated_probability = claim.calibrated_distribution = None
    if run.small_model or not all(claim.answered for claim in run.claims):
        return []
    if refusal := run.rules.calibrate(run, fit):
        return refusal
    if all(c.calibrated_probability is None and c.calibrated_distribution is None for c in run.claims):
        return []
    run.calibration = fit.model_dump(mode="json", include={"id", "created_at", "method"})
    return fit.model_warnings([run.model])


class Forecaster:
    """Makes forecasts that share services, a pool of workers and a folder. With no `store`, nothing is saved.

    With `needs_search`, an outage of search stops the work. Without, trials go on blind and their run is partial.
    """

    def __init__(
        self,
        services: Services,
        store: RunStore | None,
        pool: WorkPool,
        emit: Listener = ignore,
        *,
        brief: bool = True,
        needs_search: bool = False,
    ) -> None:
        self.services, self.store, self.emit, self.brief = services, store, emit, brief
        self.scheduler, self.budget = pool.scheduler, pool.budget
        self.fit, self.needs_search = load_fit(services.home), needs_search
        pool.serve(*services.members.models)
        services.require_prices(self.budget)
        self.trial_cost = services.trial_cost() or 0.0
        if store:
            ensure_writable(store.folder)
        elif services.config.keep_evidence:
            raise InputError("`keep_evidence` needs a run that is saved.")

    def new_run(self, question: Question, run_id: str) -> Run:
        settings = self.services.describe()
        return Run.unanswered(
            question,
            run_id,
            outcome_known=not question.as_of and any(claim.outcome is not None for claim in question.claims),
            small_model=self.services.members.lead.profile.small,
            settings=settings,
            chosen=sorted(self.services.config.chosen & settings.keys()),
            prompt_hash=self.services.prompts.hash,
            package_version=VERSION,
        )

    async def finish(self, run: Run, priority: int = 0) -> Run:
        """Do what a run still lacks, and return it whatever became of it: see its `status`, and `budget.ended`."""
        if self.store and self.services.is_small_unasked and not (run.path or run.as_of):
            self._keep_larger_models_forecast(run, self.store)
        return await _Forecast(self, run, priority).finish()

    def _keep_larger_models_forecast(self, new: Run, store: RunStore) -> None:
        """Raise `ConfigError` if the question's latest forecast is not a small model's."""
        earlier = store.query(reference=new.question_id, quiet=True).runs
        live = [run for run in earlier if run.has_answer and not run.as_of]
        if live and not sorted(live, key=lambda run: (run.created_at, run.update_number))[-1].small_model:
            raise ConfigError(
                "The default model is a small one, which would replace a larger model's forecast. Set a key, as "
                f"`llmforecast init` does, or ask for it with `provider={self.services.members.lead.provider.name}`."
            )

    async def one_trial(self, question: Question) -> Trial:
        research, meter = Research(question, self.services), Meter(self.budget)
        await research.probe(meter)
        if self.services.anchors_on_markets:
            anchor(research, await find_markets(research, meter))
        trial = await TrialRunner(1, self.services.members.lead, research, meter, Opening(), self.emit).run()
        trial.usage = meter.usage
        if not trial.has_evidence:
            trial.warnings.append(f"This trial had no web evidence. {why_no_evidence([trial], research)}")
        trial.warnings += unread_pages([trial])
        return trial


class _Forecast:
    """A run in the making. Its failed trials are taken up again, and their cost stays counted."""

    def __init__(self, owner: Forecaster, run: Run, priority: int) -> None:
        self._owner, self._run, self._priority = owner, run, priority
        question, store = anchored(run.asked(), run.related_markets), owner.store
        path = store.journal_of(run.id) if store else None
        if path and not run.path:  # its run was deleted, to be made afresh
            path.unlink(missing_ok=True)
        self._journal = Journal(path, lambda error: self._not_saved("journal", error))
        self._research = Research(
            question, owner.services, self._journal, run.leak_guard, needs_search=owner.needs_search
        )
        self._research.user_notes = run.user_notes
        billed = self._journal.restore("usage", Usage) or run.usage
        spent = max(billed, run.usage, key=lambda usage: (usage.input_tokens, usage.cost_usd or 0))
        self._meter = Meter(owner.budget, spent)
        self._meter.on_bill = lambda: self._journal.put({"usage": self._meter.usage.model_dump()})
        self._supervisor = run.supervisor if run.supervisor and run.supervisor.answered else None
        run.trials = run.answering
        self._trials = {trial.number or 0: trial for trial in run.trials}
        if 0 in self._trials or len(self._trials) < len(run.trials):  # they are not numbered, or were edited
            self._trials = {
                n: trial.model_copy(update={"number": n}) for n, trial in enumerate(run.trials, 1)
            }
        self._is_new = not run.path
        self._is_settled = not run.as_of and all(claim.outcome is not None for claim in run.claims)
        self._late_warnings = late_warnings(run) if run.path else []
        self._writer = RunWriter(store, run) if store else None
        self._saving, self._unsaved = asyncio.Lock(), False
        self._first_save: asyncio.Task[None] | None = None
        self._store_warnings: list[str] = []
        self._market_search: asyncio.Task[None] | None = None

    async def finish(self) -> Run:
        run, owner = self._run, self._owner
        try:
            await self._run_trials()
            self._pool_and_calibrate()
            if self._wants_supervisor() and not self._supervisor and await self._may_start():
                await self._trial(len(self._trials) + 1, 1, supervises=True)
            if run.answering and owner.brief and not run.has_briefing:
                await self._brief()
            if self._market_search and run.answering:
                await self._market_search
            await self._save_evidence()
            await self._save()
        except BaseException:  # Ctrl-C above all: keep what was paid for
            self._pool_and_calibrate()
            if self._writer and self._has_content():
                with suppress(StoreError):
                    self._writer.save()
                    owner.emit(RunSaved(run))
            raise
        finally:
            if self._market_search:
                self._market_search.cancel()
            if self._writer and self._is_new and not self._has_content():
                self._writer.discard()
            self._journal.close(delete=not self._has_content())
        if run.status == "complete" and not self._store_warnings:
            self._journal.close(delete=True)
        return run

    def _wanted(self) -> int:
        """How many trials the run should have."""
        wanted, trials = self._owner.services.trials, [self._trials[n] for n in sorted(self._trials)]
        is_probe = self._run.follows and not self._run.follows.full and len(trials) < 2
        if is_probe and not any(trial.answered and has_moved(self._run, trial) for trial in trials):
            return 1
        if wanted == "auto":
            members = self._owner.services.members
            first = members.auto_first
            later = self._journal.values.get(f"trial {first + 1}")
            went_on = later and later.get("trial", {}).get("role") != "supervisor"
            # A small model's agreement settles nothing.
            must_escalate = members.escalation and members.lead.profile.small
            early = trials[:first]
            is_unsettled = len(early) == first and (
                not all(trial.answered for trial in early) or self._run.rules.disagree(early, self._run)
            )
            wanted = first + AUTO_LATER if went_on or must_escalate or is_unsettled else first
        return max(wanted, len(trials))

    def _wants_supervisor(self) -> bool:
        """Whether all trials have answered and disagree. One that cannot search would do harm."""
        run, services = self._run, self._owner.services
        if not (services.config.supervise and sum(not t.blind for t in run.answering) == self._wanted()):
            return False
        divided = run.rules.disagree([trial for trial in run.answering if not trial.left_out], run)
        if divided and (services.single or not services.engines):
            self._meter.warn("The trials disagree, but no supervisor was called, since it could not search.")
            return False
        return divided

    async def _run_trials(self) -> None:
        blind = [number for number, trial in self._trials.items() if trial.blind]
        if blind and not self._owner.budget.ended and await self._may_start() and not self._research.is_down:
            await self._run_together(blind)
        while not self._owner.budget.ended and (missing := self._wanted() - len(self._trials)):
            if not await self._may_start():
                return
            free = (n for n in count_from(1) if n not in self._trials)
            await self._run_together(list(islice(free, missing)))

    async def _run_together(self, numbers: list[int]) -> None:
        """The first asks the scheduler for the money of all, so that a cap leaves whole runs."""
        await gather_or_cancel(self._trial(n, len(numbers) if n == numbers[0] else 1) for n in numbers)

    async def _may_start(self) -> bool:
        try:
            await self._research.probe(self._meter)
            self._research.check_not_blind()
        except (OutageError, SearchQuotaError) as error:
            self._owner.budget.stop(error)
        return not self._owner.budget.ended

    async def _trial(self, number: int, n_trials: int, *, supervises: bool = False) -> None:
        owner = self._owner
        async with owner.scheduler.slot(
            self._priority, self._meter, n_trials=n_trials, estimate=owner.trial_cost
        ) as meter:
            if meter is None:
                return
            self._market_search = self._market_search or asyncio.create_task(self._find_markets())
            if owner.services.anchors_on_markets:
                await self._market_search
            if not self._first_save:  # so that after a kill the run is found, and known to be unfinished
                self._pool_and_calibrate()
                self._first_save = asyncio.create_task(self._save_first())
            owner.emit(TrialStarted(number))
            trial = await self._by_any_member(number, meter, supervises)
        trial.warnings += self._late_warnings
        self._run.has_briefing &= not trial.answered
        self._run.outcome_known |= self._is_settled and trial.answered
        if supervises:
            trial.left_out = why_not_followed(trial) if trial.answered else None
            self._supervisor = trial
        elif trial.error and number in self._trials:
            # The blind answer that it was to replace is better than none.
            self._meter.warn(f"A trial could not be made again. {trial.error}")
        else:
            self._trials[number] = trial
            self._supervisor = None if trial.answered else self._supervisor  # it has not seen this one
        self._pool_and_calibrate()
        await self._save()
        owner.emit(TrialEnded(number, trial))

    async def _find_markets(self) -> None:
        """Give the run its related markets. Their prices become its priors only before any trial has begun."""
        run, research, services = self._run, self._research, self._owner.services
        if run.related_markets:
            return
        has_begun = self._trials or any(key.startswith("trial ") for key in self._journal.values)
        run.related_markets = await find_markets(research, self._meter)
        if services.anchors_on_markets and not has_begun:
            run.related_markets = anchor(research, run.related_markets)
            for claim, asked in zip(run.claims, research.question.claims, strict=True):
                claim.prior = asked.prior

    async def _by_any_member(self, number: int, meter: Meter, supervises: bool) -> Trial:
        """A trial by the model that began it or is dealt it, or else by one whose vendor works and agrees."""
        members, research = self._owner.services.members, self._research
        dealt = (members.escalation or members.lead) if supervises else members.dealt(number)
        begun = research.journal.restore(f"trial {number}", TrialState)
        first = (members.named(begun.trial) if begun and begun.trial.steps else None) or dealt
        opening = supervisor_opening(self._run) if supervises else member_opening(self._run)
        tried: list[Model] = []
        refusal = None
        while model := next((m for m in members.stand_ins(first, number) if m not in tried), None):
            tried.append(model)
            runner = TrialRunner(number, model, research, meter, opening, self._owner.emit)
            trial = await runner.run()
            if runner.refused and model is dealt:
                refusal = f"{dealt.id} refused a trial, so another member took it. {trial.error}"
            if not runner.vendor_failed or self._owner.budget.ended:
                break
        if trial.answered and not dealt.made(trial):
            outage = f"{dealt.id} was down, so other members took its trials. {dealt.fault}".strip()
            trial.warnings.append(refusal or outage)
        return trial

    def _pool_and_calibrate(self) -> None:
        """Bring the answer, status, headline and warnings up to date with the trials."""
        run, fit, guard = self._run, self._owner.fit, self._research.guard
        run.trials = [self._trials[number] for number in sorted(self._trials)]
        answering, wanted = run.answering, self._wanted()
        run.warnings = losses_of(run, wanted)
        run.trials += [self._supervisor] if self._supervisor else []
        whole = sum(not trial.blind for trial in answering) == wanted
        run.served_models = sorted({trial.served_model for trial in run.trials if trial.served_model})
        if guard:
            run.dropped, run.leak_guard = dict(guard.dropped.most_common()), guard.state
        if answering:
            self._leave_out_smaller_models()
            run.rules.aggregate(run)
            run.unsupervised = (
                run.pool_of([t for t in answering if not t.left_out]).answer if self._supervisor else None
            )
            if not (self._supervisor and self._supervisor.answered) and self._wants_supervisor():
                whole, why = False, self._supervisor.error if self._supervisor else ""
                run.warnings.append(f"The trials disagree, and the supervisor did not finish. {why}".strip())
            run.warnings += caveats_of(run, self._research) + (apply_fit(run, fit) if fit else [])
            if run.follows:
                run.follows.moved = final_has_moved(run, run.follows)
            if len(answering) != run.info.n_answers or not run.has_briefing:
                run.summary, run.has_briefing = run.rules.headline(run), False
        run.status = "failed" if not answering else "complete" if whole else "partial"
        run.info.n_answers = len(answering)
        run.warnings = list(dict.fromkeys([*run.warnings, *self._meter.warnings, *self._store_warnings]))

    def _leave_out_smaller_models(self) -> None:
        """Keep a small model's trials out of a pool that has others, and mark a run that has only those."""
        run, members = self._run, self._owner.services.members
        run.small_model = all(map(members.is_small, run.answering))
        for trial in run.answering:
            trial.left_out = (
                "its model is too small" if members.is_small(trial) and not run.small_model else None
            )

    async def _brief(self) -> None:
        run, research, meter = self._run, self._research, self._meter
        self._owner.emit(BriefingStarted())
        try:
            with contained("The briefing"):
                reason = await explain(run, research, meter) if run.follows else ""
                if is_quiet(run):  # that is all there is to say
                    run.summary = f"{run.rules.headline(run)}\n\n{reason}"
                elif research.services.summarizer.profile.small:
                    run.summary = plain_briefing(run)
                else:
                    seen = [n for n, trial in sorted(self._trials.items()) if not trial.blind]
                    write = partial(write_briefing, run, research, meter)
                    run.summary = await self._journal.cached(f"briefing {seen} {run.summary}", str, write)
            run.has_briefing = True
        except ForecastError as error:
            self._meter.warn(f"The briefing could not be written. {error}")
        self._pool_and_calibrate()

    def _has_content(self) -> bool:
        """Whether there is anything to keep. A run whose every call was refused leaves no file."""
        run = self._run
        run.usage = self._meter.usage
        billed = any(key.startswith("usage ") for key in self._journal.values)
        return bool(run.answering or billed or run.usage.input_tokens or run.usage.output_tokens)

    async def _save_first(self) -> None:
        with suppress(StoreError):  # the next save will say
            if self._writer:
                await self._writer.save_in_background()

    async def _save(self) -> None:
        """Write the run's file. Trials that end together share a write."""
        self._unsaved = True
        async with self._saving:
            if self._writer and self._unsaved and self._has_content():
                self._unsaved = False
                try:
                    await self._writer.save_in_background()
                except StoreError as error:
                    self._not_saved("run", error)
                else:
                    self._owner.emit(RunSaved(self._run))

    async def _save_evidence(self) -> None:
        run, store = self._run, self._owner.store
        if store and self._has_content() and (items := self._research.evidence):
            evidence = Evidence(run_id=run.id, question=run.question, as_of=run.as_of, items=items)
            try:
                await asyncio.to_thread(add_evidence, store.folder, evidence)
            except StoreError as error:  # the run itself may still be saved
                self._not_saved("evidence", error)

    def _not_saved(self, what: str, error: StoreError) -> None:
        self._owner.budget.stop(error)
        if (warning := f"The {what} could not be saved. {error}") not in self._store_warnings:
            self._store_warnings.append(warning)
            self._run.warnings.append(warning)
