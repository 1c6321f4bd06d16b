"""The application layer. The command line, the public clients and the MCP server are thin callers of `Workspace`.

Each method imports what only it needs, so that listing runs loads no SDK, numpy or scipy.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, ForecastError, InputError, LimitError
from llmforecast.common.text import digest, is_link, one_line, slug
from llmforecast.core.asking import KIND_KEYWORDS, asks_for, make_question
from llmforecast.core.events import Listener, Notice, Progress, Started, ignore
from llmforecast.core.question import Question
from llmforecast.core.records import Run, RunHead, Trial
from llmforecast.jobs.budget import Budget, Spent
from llmforecast.jobs.runner import Runner
from llmforecast.settings.config import MAX_TRIALS, Config, Limits
from llmforecast.settings.defaults import refuse_server
from llmforecast.settings.env import default_home, home_is_local
from llmforecast.store.files import write_atomically
from llmforecast.store.outcomes import NewOutcome, Resolution, set_outcomes, share_outcomes
from llmforecast.store.runs import RunStore, conflicts, load_run

if TYPE_CHECKING:
    from llmforecast.agent.batch import Plan
    from llmforecast.agent.resolver import Case
    from llmforecast.agent.resume import Job, SavedRuns
    from llmforecast.core.fit import Fit, Method
    from llmforecast.markets.settling import Settlement
    from llmforecast.markets.tournament import Entry
    from llmforecast.markets.training import Selection, TrainingJobs
    from llmforecast.scoring.score import ScoreReport
    from llmforecast.watch.update import Standing, Wishes

log = logging.getLogger(__name__)
_BY_WORDING = "This reads as asking for a {0}, and is forecast as with `{0}`. `yes_no` forces yes or no."
_RESOLVED = (
    "This question has an outcome already (see run {}), and the new run shares it. "
    "If it is a new question in the same words, give it a `closes_at`."
)


class Workspace:
    """All that can be done in one home. It prints nothing, and tells `on_event` what happens.

    All its work together keeps to the cap of `budget`, beside each call's own.
    """

    def __init__(
        self, home: Path | None = None, on_event: Listener = ignore, budget: Budget | None = None
    ) -> None:
        self.home, self.emit, self._budget = home or default_home(), on_event, budget

    @property
    def store(self) -> RunStore:
        """A new one each time, since a store remembers the folder as it first saw it."""
        return RunStore(self.home / "runs")

    def _runner(self, limits: Limits) -> Runner:
        return Runner(limits, self.emit, Budget(limits.max_cost, self._budget))

    # Forecasting

    async def question(self, question: str | Question, **details: Any) -> Question:
        """A question from text, a market's link or a `Question`. A detail that is None was not given."""
        from llmforecast.markets.links import question_from_link

        given = {name: value for name, value in details.items() if value is not None}
        if isinstance(question, Question):
            if given:
                raise InputError(f"A Question carries its own details: leave out {', '.join(given)}.")
            return question
        if not (isinstance(question, str) and is_link(question)):
            given.pop("use_market_prior", None)
            asked = make_question(question, **given)
            if asked.quantity and not given.keys() & {"number", "date"} and asks_for(asked.text):
                self.emit(Notice(_BY_WORDING.format(asked.quantity.type)))
            return asked
        if given.keys() & {"by", "options"}:
            raise InputError("A market sets its own dates and options: leave out `by` and `options`.")
        if own := [name for name in KIND_KEYWORDS if name in given]:
            raise InputError(f"A market sets its own kind of question: leave out `{own[0]}`.")
        if "as_of" in given:
            raise InputError(
                "A link gives today's price and rules, which a backtest must not see: write the question out."
            )
        if isinstance(given.get("prior"), int | float | str):
            given["prior"] = [given["prior"]]
        asked, warnings = await question_from_link(question, **given)
        for warning in warnings:
            log.warning("%s: %s", one_line(asked.text, 80), warning)
        return asked

    async def forecast(
        self,
        question: Question,
        config: Config,
        limits: Limits,
        *,
        save: bool = True,
        run_id: str | None = None,
    ) -> Spent[Run]:
        """A new run, all of whose trials start at once. If none answers, the reason is raised."""
        return await self._finish(question, config, limits, self.store if save else None, run_id)

    async def resume(
        self, reference: str, limits: Limits, present: Config, trials: object = None
    ) -> Spent[Run]:
        """Go on with a run from its last paid step, with its own settings. One that is finished costs nothing.

        `present` gives what no run can store: objects, and the password in a server's address.
        """
        from llmforecast.agent.resume import config_of, is_finished

        head = self.store.find(reference)
        assert head.path is not None
        store, config = RunStore(head.path.parent), config_of(head, present, trials)
        is_ours = store.folder.resolve() == self.store.folder.resolve() and not home_is_local()
        named = present.inherited.get("base_url")  # a file beside the run cannot vouch for its server
        is_vouched_for = config.base_url == present.base_url and not (named and named.local)
        if config.base_url and not (is_ours or is_vouched_for):
            refuse_server(config.typed, str(head.path))
        if is_finished(head, store, config.trials, brief=True):
            self.emit(Notice("This run is finished. With a higher `trials` it gets more."))
            return Spent(load_run(head), Budget())
        return await self._finish(head, config, limits, store)

    async def _finish(
        self,
        start: Question | RunHead,
        config: Config,
        limits: Limits,
        store: RunStore | None,
        run_id: str | None = None,
    ) -> Spent[Run]:
        from llmforecast.agent.forecaster import Forecaster
        from llmforecast.agent.resume import check_same_settings
        from llmforecast.agent.services import Services

        services, runner = Services(config, self.home), self._runner(replace(limits, concurrency=MAX_TRIALS))
        forecaster = Forecaster(services, store, runner, self.emit)
        async with services:
            self.emit(Started(services.describe()))
            head = forecaster.new_run(start, run_id) if isinstance(start, Question) else start
            with store.claim(head.id) if store else nullcontext():
                run = load_run(head)
                if run.path:
                    check_same_settings(run, services)
                elif store and (earlier := self._resolved_before(run)):
                    self.emit(Notice(_RESOLVED.format(earlier)))
                run = await forecaster.finish(run)
        if run.answering:
            return Spent(run, runner.budget)
        members = [*config.members, *filter(None, [config.escalation])]
        given = [*(member.provider for member in members), *(config.tools or ())]
        named = all(isinstance(each, str | None) for each in given)  # the command cannot load an object
        kept = f"\nWhat was paid for is in {run.path}"
        kept += f": `llmforecast runs resume {run.id}` goes on." if named else "."
        reason = runner.budget.ended or ForecastError(f"No trial gave an answer. {run.trials[0].error}")
        lost = run.usage.unconfirmed_usd and not isinstance(reason, LimitError)  # which gives the sum itself
        cost = f" With the replies that were lost, this run cost {run.usage.dollars}." if lost else ""
        raise type(reason)(f"{reason}{cost}{kept if run.path else ''}")

    def _resolved_before(self, run: RunHead) -> str | None:
        """The id of an earlier run, if a new one is going to share its outcome."""
        earlier, new = self.store.query(reference=run.question_id, quiet=True).runs, run.model_copy(deep=True)
        share_outcomes([*earlier, new])
        return earlier[-1].id if run.claims[0].outcome != new.claims[0].outcome else None

    async def trial(self, question: Question, config: Config, limits: Limits) -> Trial:
        """One trial, which is not saved. A failed one is returned, but what stops all work is raised."""
        from llmforecast.agent.forecaster import Forecaster
        from llmforecast.agent.services import Services

        runner = self._runner(limits)
        async with Services(config, self.home) as services:
            trial = await Forecaster(services, None, runner, self.emit).one_trial(question)
        runner.budget.check()
        return trial

    async def forecast_many(
        self,
        jobs: Sequence[Job],
        config: Config,
        limits: Limits,
        on_run: Callable[[int, RunHead], None],
        label: str | None = None,
    ) -> Spent[Progress]:
        """A batch, which goes on from what is saved. With a `label` its runs go to that evaluation's folder."""
        from llmforecast.agent.batch import forecast_all
        from llmforecast.agent.forecaster import Forecaster
        from llmforecast.agent.services import Services

        services, runner, store = Services(config, self.home), self._runner(limits), self.store_of(label)
        forecaster = Forecaster(services, store, runner, self.emit, needs_search=True)
        async with services:
            if label:
                from llmforecast.evals.labels import check_one_recipe

                check_one_recipe(store, services)
            self.emit(Started(services.describe()))
            work = [(forecaster, job) for job in jobs]
            return Spent(await forecast_all(work, runner, on_run, one_model=bool(label)), runner.budget)

    async def jobs(self, questions: Sequence[Question], config: Config, label: str = "") -> list[Job]:
        """A batch's jobs. A link is looked up unless it has a run, which so outlasts the market's price and close."""
        from llmforecast.agent.resume import Job
        from llmforecast.tables.reader import listed

        saved, jobs, problems = self._saved_runs(config, lenient=True), [], []
        for row in questions:
            job = Job(row, label=label)
            if is_link(row.text):
                job = replace(job, key=f"link {digest(job.asked)}")
                try:
                    run = runs.find(job).run if (runs := saved()) else None
                    job = replace(job, question=await self._linked(row, run))
                except InputError as error:
                    problems.append(f"{one_line(row.text, 100)}: {one_line(str(error), 300)}")
            jobs.append(job)
        if problems:
            raise InputError(listed(problems, separator="\n"))
        return jobs

    async def _linked(self, row: Question, run: RunHead | None) -> Question:
        if run:
            outcome = {} if run.targets else {"outcome": row.outcome, "resolved_on": row.resolved_on}
            return load_run(run).asked().model_copy(update=outcome)
        details = row.model_dump(
            exclude_defaults=True, exclude={"text", "targets", "target_kind", "quantity"}
        )
        return await self.question(row.text, options=row.targets or None, **details)

    def _saved_runs(self, config: Config, *, lenient: bool) -> Callable[[], SavedRuns | None]:
        """The home's runs, read on first use. If `lenient`, settings that lack a key give None."""
        from llmforecast.agent.resume import SavedRuns
        from llmforecast.agent.services import Services

        @cache
        def saved() -> SavedRuns | None:
            with suppress(*[ConfigError] * lenient):
                return SavedRuns(self.store, Services(config, self.home))
            return None

        return saved

    def plan(self, jobs: Sequence[Job], config: Config, label: str | None = None) -> Plan:
        """What `forecast_many` would do and cost."""
        from llmforecast.agent.batch import plan

        return plan(jobs, config, self.home, self.store_of(label))

    async def market_jobs(
        self, selection: Selection, config: Config, *, dry_run: bool = False
    ) -> TrainingJobs:
        """The markets to forecast next for a calibration set, unfinished runs first."""
        from llmforecast.markets.training import find_work

        saved = self._saved_runs(config, lenient=dry_run)  # the work can be listed without a key
        return await find_work(
            selection, self.store, lambda job: runs.find(job).run_id if (runs := saved()) else None
        )

    # Metaculus

    async def tournament(self, name: str, *, update: bool = False) -> tuple[list[Entry], int]:
        """What a pass would forecast, and how many open questions the account has done."""
        from llmforecast.markets.tournament import entries_of
        from llmforecast.sources.metaculus import Metaculus

        if not name:
            raise InputError("Name the tournament, such as minibench.")  # or the site would list everything
        async with Metaculus() as site:
            return await entries_of(site, name, update=update)

    async def enter(
        self, entries: Sequence[Entry], config: Config, limits: Limits, *, publish: bool
    ) -> tuple[Spent[Progress], int]:
        """Forecast the entries and perhaps post them. Also gives how many comments of earlier passes are still owed."""
        from llmforecast.agent.forecaster import Forecaster
        from llmforecast.agent.services import Services
        from llmforecast.markets.posting import Poster
        from llmforecast.markets.tournament import Pass
        from llmforecast.sources.metaculus import Metaculus

        async with Metaculus() as site:
            poster = Poster(site, self.home) if publish else None
            owed = await poster.mend() if poster else 0
            services, runner = Services(config, self.home), self._runner(limits)
            if publish and entries and services.members.has_small:
                raise ConfigError(
                    "A small model's forecasts are not published: set a key, as `llmforecast init` does."
                )
            forecaster = Forecaster(services, self.store, runner, self.emit, needs_search=True)
            async with services:
                self.emit(Started(services.describe()))
                return Spent(await Pass(forecaster, runner, poster).run(entries), runner.budget), owed

    # Standing questions

    def names_a_run(self, text: str) -> bool:
        """Whether an argument is an id or a run's file, and not a table."""
        if os.path.isfile(text):  # noqa: PTH113
            return Path(text).resolve().parent == self.store.folder.resolve() and text.endswith(".json")
        return text.isalnum()

    async def standing(
        self,
        asked: Sequence[str] | Sequence[tuple[Question, str | None]] | None,
        wishes: Wishes,
        file: str = "",
    ) -> list[Standing]:
        """What `update` would do with some ids, with rows and their own ids, or with None every open question."""
        from llmforecast.watch import update

        if rows := [each for each in asked or () if not isinstance(each, str)]:
            found = await update.from_rows(rows, file, self.store, self.emit)
        else:
            ids = (
                self.open_questions()
                if asked is None
                else [self.store.find(str(a)).question_id for a in asked]
            )
            found = update.from_ids(ids, self.store)
        await update.decide(found, wishes, self.emit)
        return found

    def open_questions(self) -> list[str]:
        from llmforecast.watch.history import histories, is_resolved

        return [key for key, runs in histories(self.runs()).items() if not is_resolved(runs[-1])]

    def plan_updates(self, standings: Sequence[Standing], wishes: Wishes) -> tuple[list[Job], Plan]:
        """The least that `update` would do: an update whose first trial moves takes more."""
        from llmforecast.agent.resume import Job
        from llmforecast.agent.services import Services
        from llmforecast.watch.update import least_work

        return [Job(s.question) for s in standings], least_work(
            standings, wishes, Services(wishes.config, self.home)
        )

    async def update(self, standings: Sequence[Standing], wishes: Wishes, limits: Limits) -> Spent[Progress]:
        """Make the runs that are due, and add each to its question's history."""
        from llmforecast.agent.forecaster import Forecaster
        from llmforecast.agent.services import Services
        from llmforecast.watch.update import record_rows, update_all

        services, runner = Services(wishes.config, self.home), self._runner(limits)
        forecaster = Forecaster(services, self.store, runner, self.emit, needs_search=True)
        record_rows(standings, self.emit)
        async with services:
            self.emit(Started(services.describe()))
            return Spent(await update_all(standings, wishes, forecaster, runner), runner.budget)

    def history(self, reference: str) -> list[RunHead]:
        """The forecasts of a run's question, oldest first."""
        from llmforecast.watch.history import answered

        run = self.store.find(reference)
        runs = (
            RunStore(run.path.parent if run.path else self.store.folder)
            .query(run.question_id, quiet=True)
            .runs
        )
        found = answered(sorted(runs, key=lambda r: (r.date, r.created_at, r.update_number)))
        return [each for each in found if bool(each.as_of) == bool(run.as_of) and each.kind == run.kind]

    def report_changes(self, span: timedelta, out: Path | None = None, folder: Path | None = None) -> Path:
        """Write what has changed as a web page, or as Markdown if `out` ends in .md."""
        from llmforecast.report.watch import changes_markdown, changes_page
        from llmforecast.watch.history import changes

        found = changes((RunStore(folder) if folder else self.store).query().runs, span)
        path = (out or self.home / "reports" / f"changes-{clock.today()}.html").absolute()
        write_atomically(path, (changes_markdown if path.suffix.lower() == ".md" else changes_page)(found))
        return path

    # Saved runs

    def store_of(self, label: str | None) -> RunStore:
        """The runs of an evaluation's label, or with None the home's own."""
        if label is None:
            return self.store
        from llmforecast.evals.labels import store_of

        return store_of(self.home, label)

    def runs(self, category: str | None = None, newest: int | None = None) -> list[RunHead]:
        """The saved runs without their trials, oldest first."""
        runs = self.store.query(category=category, newest=newest).runs
        self._report_conflicts(runs)
        return runs

    def run(self, reference: str) -> Run:
        """One run, by its file, the start of its id, or its question's id."""
        run = load_run(self.store.find(reference))
        self._report_conflicts([run])
        return run

    def whole_runs(self, reference: str | None) -> tuple[list[Run], bool]:
        """The runs of a folder (by default the saved ones), or the one run named; and whether it was a folder."""
        if reference is not None and not os.path.isdir(reference):  # noqa: PTH112 (Path raises on a long name)
            return [self.run(reference)], False
        store = self.store if reference is None else RunStore(Path(reference))
        if runs := store.load_all():
            self._report_conflicts(runs)
            return runs, True
        if inner := next(store.folder.glob("[!.]*/*.json"), None):
            raise InputError(
                f"There is no run in {store.folder} itself: name a folder in it, such as {inner.parent}."
            )
        raise InputError(f"There is no run in {store}. Make one with `llmforecast forecast`.")

    def _report_conflicts(self, runs: Sequence[RunHead]) -> None:
        for conflict in conflicts(runs):
            self.emit(Notice(f"Warning: {conflict}"))

    def report(self, reference: str | None, out: Path | None = None, *, backtests: bool = False) -> Path:
        """Write one run, or the track record of a folder of runs with a page for each question, as a web page."""

        def place(*parts: str) -> Path:
            return (out or self.home / "reports" / f"{'-'.join(filter(None, parts))}.html").absolute()

        if reference is None or os.path.isdir(reference):  # noqa: PTH112
            from llmforecast.report.question_pages import write_question_pages
            from llmforecast.report.record_page import record_page

            store = RunStore(Path(reference)) if reference else self.store
            found = store.query()
            if not found.runs:
                self.emit(Notice(f"No runs in {store}. Make one with `llmforecast forecast`."))
            backtests = backtests or (bool(found.runs) and all(run.as_of for run in found.runs))
            unreadable = [why.replace(str(store.folder / n), n) for n, why in found.unreadable.items()]
            folder = slug(store.folder.resolve().name) if reference else ""
            path = place("backtests" if backtests else "track-record", folder)
            own = [run for run in found.runs if bool(run.as_of) == backtests]
            links = write_question_pages(own, path, self.home, self.emit)
            page = record_page(found.runs, backtests=backtests, unreadable=unreadable, links=links)
        elif backtests:
            raise InputError("`backtests` is for the track record: leave it out, or name a folder of runs.")
        else:
            from llmforecast.report.run_page import run_page

            run = self.run(reference)
            path = place(slug(run.question) or "question", slug(run.id))
            page = run_page(run, self.home, self.history(reference))
        write_atomically(path, page)
        return path

    # Keeping score

    def resolve(self, reference: str, outcomes: Mapping[str | None, NewOutcome]) -> Resolution:
        """Settle a question in every one of its runs. `outcomes` are by target, or None for the whole."""
        run = self.store.find(reference)
        assert run.path is not None
        return set_outcomes([run.path, *run.info.question_files], outcomes, overwrite=True)

    async def settle_markets(self) -> Settlement:
        from llmforecast.markets.settling import settle

        return await settle(self.store)

    def score(self, folder: Path | None = None, *, backtests: bool | None = None) -> ScoreReport:
        from llmforecast.scoring.score import score_runs

        if folder and not folder.is_dir():
            remedy = f"for a table, use `from={folder}`" if folder.exists() else "check the path"
            raise InputError(f"{folder} is not a folder of runs: {remedy}.")
        found = (RunStore(folder) if folder else self.store).query()
        report = score_runs(found.runs, backtests=backtests)
        report.left_out |= {"unreadable": len(found.unreadable)} if found.unreadable else {}
        return report

    def calibrate(self, table: Path | None, method: Method, lam: float, *, backtests: bool = False) -> Fit:
        """Fit on a table, or else on the saved runs, and save the fit for new forecasts."""
        from llmforecast.scoring.calibrate import make_fit
        from llmforecast.scoring.ledger import from_runs, read_rows
        from llmforecast.store.fits import load_fit, save_fit

        options = {"early": False, "backtests": backtests, "small_models": False}
        ledger = read_rows(table, **options) if table else from_runs(self.runs(), **options)
        fit = make_fit(ledger, table.name if table else "runs", method, lam)
        old = load_fit(self.home, quiet=True)
        if old:  # what the new rows say nothing of stays as it was fitted
            renewed = {"id": fit.id, "created_at": fit.created_at, "widths": old.widths | fit.widths}
            fit = (fit if fit.counts.rows else old).model_copy(update=renewed)
        save_fit(self.home, fit)
        if old and fit.parameters.is_identity and not old.parameters.is_identity:
            warning = f"This replaces the fit from {old.source}, so new forecasts are no longer corrected."
            self.emit(Notice(f"Warning: {warning}"))
        return fit

    async def propose_outcomes(
        self, reference: str | None, config: Config, limits: Limits
    ) -> Spent[list[Case]]:
        """Research the questions that are past their close, or the one named. A case's `record` saves its outcome."""
        from llmforecast.agent.resolver import due_cases, propose_all

        cases, runner = due_cases(self.store, reference, config, self.home), self._runner(limits)
        if not limits.dry_run:
            await propose_all(cases, config, self.home, runner)
        return Spent(cases, runner.budget)
