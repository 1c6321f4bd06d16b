"""The public clients: all that can be done in one home. They print nothing.

A method imports what only it needs, so that listing runs loads no SDK, numpy or scipy.
"""

from __future__ import annotations

import datetime as dt
import logging
import os
import secrets
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import wraps
from inspect import iscoroutinefunction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar, Unpack

from llmforecast.client import arguments
from llmforecast.client.arguments import (
    Day,
    ForecastSettings,
    PathLike,
    Prior,
    Questions,
    Settings,
    path_of,
    reference_of,
)
from llmforecast.common.dates import parse_duration
from llmforecast.common.errors import ConfigError, ForecastError, InputError, LimitError
from llmforecast.common.tasks import in_daemon_thread, run_sync
from llmforecast.common.text import digest, is_link, one_line
from llmforecast.core.events import Event, Listener, Notice, Progress
from llmforecast.core.fit import Fit
from llmforecast.core.question import Question
from llmforecast.core.run import Run, RunHead
from llmforecast.core.trial import Trial
from llmforecast.report.events import ProgressEvent, listening, progress_event
from llmforecast.settings.config import MAX_TRIALS, PRIOR_WORDS, Config, Limits
from llmforecast.settings.defaults import local_notices, with_defaults
from llmforecast.settings.env import Scope, default_home, home_is_local
from llmforecast.spending import Budget, Spent
from llmforecast.store.files import refuse_replacing
from llmforecast.store.outcomes import NewOutcome, Resolution, set_outcomes, share_outcomes
from llmforecast.store.people import load_people
from llmforecast.store.runs import RunStore, conflicts, delete_runs, load_readable, load_run
from llmforecast.store.spend import Spending, spending
from llmforecast.tables.json_rows import is_table
from llmforecast.tables.questions import DRAFT_COLUMNS, PLAIN_KINDS, QuestionRow

if TYPE_CHECKING:
    from llmforecast.agent.follow_up import FollowUp
    from llmforecast.jobs.matching import Job
    from llmforecast.jobs.runner import JobResult, JobRunner, Plan
    from llmforecast.markets.settling import Settlement
    from llmforecast.scoring.score import ScoreReport
    from llmforecast.watch.draft import Draft
    from llmforecast.watch.update import Updater, WatchedQuestion

# With the records that the command line is given, as it may import only the client.
__all__ = [
    "AsyncClient",
    "Client",
    "CommandClient",
    "Job",
    "JobResult",
    "JobRunner",
    "Plan",
    "Progress",
    "Run",
    "Spent",
]

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
_NOTEBOOK_ROWS = 60
_RESOLVED = (
    "This question has an outcome already (see run {}), and the new run shares it. "
    "If it is a new question in the same words, give it a `closes_at`."
)


class Runs(list[Run]):
    """A list of runs, which a notebook shows as a table."""

    def rows(self) -> list[dict[str, Any]]:
        """A row for each question or target, as `pandas.DataFrame` takes them. `row` counts the runs from 1."""
        return [row | {"row": number} for number, run in enumerate(self, 1) for row in run.rows()]

    def _repr_html_(self) -> str:
        from llmforecast.report.html import render_page

        return render_page("runs_table.html", shown=self[:_NOTEBOOK_ROWS], total=len(self))


class AsyncClient:
    """Forecasts and their scores in one home. `settings` are the defaults of its calls.

    `keys` are by service or variable, as in {"deepseek": "..."}, and outrank the environment.
    """

    shared_budget: Budget | None = None  # a cap on all its calls together

    def __init__(
        self,
        home: PathLike | None = None,
        *,
        keys: Mapping[str, str] | None = None,
        on_event: Callable[[ProgressEvent], object] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if iscoroutinefunction(on_event):
            raise InputError(
                "`on_event` is never awaited: give a plain function, such as a queue's put_nowait."
            )
        folder = default_home() if home is None else Path(home).expanduser().absolute()
        self.home, self._on_event, self._settings = folder, on_event, arguments.checked_settings(settings)
        self._scope = Scope(None if home is None else folder, arguments.key_variables(keys or {}))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(home={str(self.home)!r})"

    async def forecast(
        self,
        question: str | Question,
        *,
        prior: Prior = None,
        background: str | None = None,
        resolution_criteria: str | None = None,
        category: str | None = None,
        closes_at: dt.datetime | Day | None = None,
        as_of: Day | None = None,
        by: Sequence[Day] | None = None,
        options: Sequence[str] | None = None,
        use_market_prior: bool | None = None,
        number: bool | None = None,
        date: bool | None = None,
        unit: str | None = None,
        min: float | Day | None = None,
        max: float | Day | None = None,
        integer: bool | None = None,
        given: str | None = None,
        yes_no: bool | None = None,
        decisions: Sequence[str] | None = None,
        save: bool = True,
        **settings: Unpack[ForecastSettings],
    ) -> Run:
        """Forecast a text, a market's link or a `Question`. If no trial answers, this raises."""
        details = {n: v for n, v in locals().items() if n not in ("self", "save", "settings")}
        with self._own():
            asked, runner = await self.prepare(details, settings, self.store if save else None)
            return (await self.forecast_one(asked, runner)).value

    async def forecast_many(
        self, questions: Questions, *, label: str = "", **settings: Unpack[Settings]
    ) -> Runs:
        """A run for each question, in order. Called again, it pays only for what is unfinished.

        One that a cap or a fault kept from an answer has the status `failed`, and a warning that says why.
        """
        with self._own():
            runner, made = self.runner(settings), dict[int, RunHead | None]()
            jobs = await self.batch_jobs(arguments.question_rows(questions), runner, label)

            def keep(result: JobResult) -> None:
                made[result.index] = result.run

            await self.run_batch(jobs, runner, keep)
            runs = [
                load_run(made.get(n) or _not_made(job.question, job.skipped)) for n, job in enumerate(jobs)
            ]
            done = [run.status == "complete" for run in runs]
            return self._ended(runs, done, runner.budget, "It is unfinished.")

    async def update(
        self,
        questions: Questions | Run | Iterable[Run] | None = None,
        *,
        note: str = "",
        fresh: bool = False,
        older_than: dt.timedelta | str = "12h",
        withdraw_note: str = "",
        people: Sequence[str] = (),
        **settings: Unpack[Settings],
    ) -> Runs:
        """Bring runs, ids, a list or by default every open question up to date, and return each one's latest run."""
        with self._own():
            runner = self.runner(settings)
            updater = self.updater(runner, older_than, fresh, note, withdraw_note)
            watched, _ = await self.watched(
                questions, updater, [people] if isinstance(people, str) else people
            )
            await self.update_all(watched, updater)
            runs = [load_run(each.latest or _not_made(each.question, each.skipped)) for each in watched]
            done = [each.status not in ("not updated", "partial", "skipped") for each in watched]
            return self._ended(runs, done, runner.budget, "Its update is unfinished.")

    async def draft(
        self,
        topic: str,
        *,
        out: PathLike | None = None,
        watch_list: Questions | None = None,
        overwrite: bool = False,
        **settings: Unpack[Settings],
    ) -> Draft:
        """Propose questions on a topic, other than the open ones and those of `watch_list`. `out` gains their rows."""
        from llmforecast.report.runs import check_out
        from llmforecast.tables.writer import write_table
        from llmforecast.watch.draft import already_asked, draft, earlier_rows

        with self._own():
            rows = [] if watch_list is None else arguments.question_rows(watch_list)
            runner, path = self.runner(settings), path_of(out)
            earlier = earlier_rows(path) if path and not overwrite else []
            overwrite = overwrite or bool(earlier)
            check_out(path, overwrite)
            async with runner.connected() as (services, meter):
                asked = already_asked(self.store, [*rows, *earlier], services)
                drafted = await draft(topic, asked, services, meter)
            if path and drafted.questions:
                cells = [*(row.cells for row in earlier), *drafted.rows()]
                write_table(path, DRAFT_COLUMNS, cells, overwrite=overwrite)
            return drafted

    async def ask(self, run: Run | PathLike, text: str, **settings: Unpack[Settings]) -> FollowUp:
        """Reply to a question about a forecast, a challenge or a supposition. Nothing that is saved changes."""
        from llmforecast.agent.follow_up import MAX_STEPS, follow_up
        from llmforecast.jobs.matching import config_to_update

        with self._own():
            found, runner = self.load(reference_of(run)), self.runner(settings)
            if not text.strip():
                raise InputError("The follow-up is empty: say what you would like to know.")
            if not (found.path and found.pooled):
                raise InputError(f"Run {found.id} has no forecast to ask about.")
            config = config_to_update(found, runner.config, is_trusted=self._is_trusted(found.path.parent))
            config = replace(config, max_steps=runner.config.explicit.get("max_steps") or MAX_STEPS)
            async with runner.connected(config) as (services, meter):
                return await follow_up(found, text.strip(), services, meter, self.emit)

    async def check_coherence(self, **settings: Unpack[Settings]) -> Runs:
        """Check every open question against the others as `update` does, and return the runs that still conflict."""
        from llmforecast.watch.coherence import make_coherent, mark_conflicts
        from llmforecast.watch.history import latest_of

        with self._own():
            runner = self.runner(settings)
            await make_coherent({run.question_id for run in self.heads()}, self.updater(runner))
            latest = map(latest_of, mark_conflicts(self.store, self.home).values())
            return Runs(load_readable(run for run in latest if run.conflicts))

    async def delete(self, run: Run | PathLike) -> list[Path]:
        """Move a run to the trash folder, or with a question's id all of its runs. Returns where they now lie."""
        from llmforecast.watch.coherence import mark_conflicts

        paths = await self._in_thread(lambda: delete_runs(self.store, reference_of(run)))
        await self._in_thread(lambda: mark_conflicts(self.store, self.home))
        return paths

    async def resume(self, run: Run | PathLike, **settings: Unpack[Settings]) -> Run:
        """Go on with an interrupted run from its last paid step, with its own settings."""
        with self._own():
            return (await self.resume_one(reference_of(run), settings)).value

    async def run(self, run: Run | PathLike) -> Run:
        """A saved run, by its file or the start of its id. A question's id gives its latest."""
        return await self._in_thread(lambda: self.load(reference_of(run)))

    async def runs(self, *, category: str | None = None, limit: int | None = None) -> Runs:
        """The saved runs, or the newest `limit` of them, oldest first."""
        if limit is not None and limit < 1:
            raise InputError(f"`limit` should be 1 or more, not {limit}.")
        return await self._in_thread(lambda: Runs(load_readable(self.heads(category=category, newest=limit))))

    async def history(self, run: Run | PathLike) -> Runs:
        """The forecasts of a run's question, oldest first."""
        return await self._in_thread(lambda: Runs(load_readable(self.history_heads(reference_of(run)))))

    async def resolve(
        self,
        run: Run | PathLike,
        outcome: bool | float | Day,
        *,
        target: str | None = None,
        on: Day | None = None,
    ) -> Run:
        """Record an outcome in every run of the question: yes or no, a number, a date, "void", or "open" to undo."""

        def record() -> Run:
            done = self.record_outcome(reference_of(run), outcome, target, on)
            for warning in done.warnings():
                self.emit(Notice(f"Warning: {warning}"))
            return load_run(done.run)

        return await self._in_thread(record)

    async def resolve_markets(self, folder: PathLike | None = None) -> Runs:
        """Settle the pending runs of the home or a folder from their markets, and return those that got an outcome."""
        with self._own():
            done = await self.settle(path_of(folder))
            for error in done.errors:
                self.emit(Notice(f"Warning: {error}"))
            paths = dict.fromkeys(verdict.path for verdict in done.verdicts if verdict.outcome is not None)
            return Runs(self.load(str(path)) for path in paths)

    async def score(self, table: PathLike | None = None, *, backtests: bool | None = None) -> ScoreReport:
        """Score the resolved runs, or a folder of them, or a file of forecasts."""
        from llmforecast.scoring.score import score_runs, score_table

        def score(path: Path | None) -> ScoreReport:
            if path and not path.is_dir():
                return score_table(path, backtests=backtests)
            found = self.store_at(path).query()
            report = score_runs(found.runs, backtests=backtests, people=load_people(self.home))
            report.left_out |= {"unreadable": len(found.unreadable)} if found.unreadable else {}
            return report

        return await self._in_thread(lambda: score(path_of(table)))

    async def calibrate(
        self,
        table: PathLike | None = None,
        *,
        method: Literal["auto", "platt"] = "auto",
        lam: float = 1.0,
        include_backtests: bool = False,
    ) -> Fit:
        """Fit a calibration on the resolved runs, a folder of them or a file of forecasts, and save it."""
        from llmforecast.scoring.calibrate import make_fit
        from llmforecast.scoring.ledger import from_runs, read_rows
        from llmforecast.store.fits import add_fit

        if method not in ("auto", "platt"):
            raise InputError(f"`method` should be auto or platt, not {method!r}.")

        def fit(path: Path | None) -> Fit:
            options = {"early": False, "backtests": include_backtests, "small_models": False}
            if path and not path.is_dir():
                ledger = read_rows(path, **options)
            else:
                ledger = from_runs(self.heads(path), **options)
            return add_fit(self.home, make_fit(ledger, path.name if path else "runs", method, lam), self.emit)

        return await self._in_thread(lambda: fit(path_of(table)))

    async def report(
        self,
        run: Run | PathLike | None = None,
        *,
        out: PathLike | None = None,
        changes: dt.timedelta | str | None = None,
        backtests: bool = False,
        overwrite: bool = False,
        include_private: bool = False,
        category: str | None = None,
        watch_list: PathLike | None = None,
        where: str | None = None,
    ) -> Path:
        """Write a run, the track record, or the `changes` of a span such as "7d" as a web page, and return its path."""
        from llmforecast.client import pages

        path, named = path_of(out), None if run is None else reference_of(run)
        folder = Path(named) if named and os.path.isdir(named) else None  # noqa: PTH112
        one_run, scope = None if folder else named, pages.Scope(category, path_of(watch_list), where)
        suffixes = (".html", ".htm") if changes is None else (".html", ".htm", ".md")
        if path and (path.suffix.lower() not in suffixes or os.path.isdir(path)):  # noqa: PTH112
            raise InputError("`out` should be a file's name that ends in .html, or with `changes` in .md.")
        if sum(map(bool, (one_run, backtests, changes is not None))) > 1:
            raise InputError(
                "Give only one of a run, `changes` and `backtests`, which is for the track record."
            )
        if changes is None and str(scope):
            raise InputError("`category`, `watch_list` and `where` are for the page of `changes`.")

        def write() -> Path:
            refuse_replacing(path, overwrite)
            writer, store = pages.ReportWriter(self.home, path, overwrite, self.emit), self.store_at(folder)
            if changes is not None:
                return writer.changes(store, parse_duration("changes", changes), scope, include_private)
            if one_run:
                return writer.run(self.load(one_run), self.history_heads(one_run))
            return writer.track_record(store, backtests)

        return await self._in_thread(write)

    # What follows is private to the package: the steps that these methods share with the command line and MCP.

    def emit(self, event: Event) -> None:
        if isinstance(event, Notice):
            log.warning("%s", event.text, extra={"told": True})
        if self._on_event:
            self._tell(progress_event(event))

    def configured(self, settings: Mapping[str, Any]) -> tuple[Config, Limits]:
        """A call's settings, over the client's, over those of variables and files."""
        own, typed = self._settings, arguments.checked_settings(settings)
        profile = typed.get("profile") or own.get("profile")
        config = with_defaults(Config.of(**Config.among(typed)), profile, below=Config.among(own))
        limits = with_defaults(Limits.of(**Limits.among(typed)), profile, below=Limits.among(own))
        for notice in (*local_notices(config), *local_notices(limits)):
            self.emit(Notice(notice))
        return config, limits

    def runner(
        self, settings: Mapping[str, Any] | None = None, store: RunStore | None = None, **options: Any
    ) -> JobRunner:
        """A runner of jobs under a call's settings. It saves to `store`, or else to the home's runs."""
        from llmforecast.jobs.runner import JobRunner

        config, limits = self.configured(settings or {})
        return JobRunner(
            self.home, store or self.store, config, limits, self.emit, within=self.shared_budget, **options
        )

    @property
    def store(self) -> RunStore:
        """The home's runs. It is a new one each time, since a store remembers the folder as it first saw it."""
        return RunStore(self.home / "runs")

    def store_at(self, folder: Path | None) -> RunStore:
        if folder and not folder.is_dir():
            remedy = f"for a table, use `from={folder}`" if folder.exists() else "check the path"
            raise InputError(f"{folder} is not a folder of runs: {remedy}.")
        return RunStore(folder) if folder else self.store

    async def question(self, question: str | Question, runner: JobRunner, **details: Any) -> Question:
        """A question from text, a market's link or a `Question`. A detail that is None was not given."""
        from llmforecast.jobs.classifier import BY_FLAG, with_kinds
        from llmforecast.markets.links import question_from_link

        plain: dict[str, Any] = {name: arguments.keyword_value(value) for name, value in details.items()}
        given = {name: value for name, value in plain.items() if value is not None}
        if isinstance(question, Question):
            if given:
                raise InputError(f"A Question carries its own details: leave out {', '.join(given)}.")
            return question
        if isinstance(question, str) and is_link(question):
            return await question_from_link(question, **given)
        given.pop("use_market_prior", None)
        (row,) = await with_kinds([arguments.row_of(question, **given)], runner, remedy=BY_FLAG)
        if row.skipped:
            raise InputError(row.skipped)
        return row.question

    async def prepare(
        self, details: dict[str, Any], settings: Mapping[str, Any], store: RunStore | None
    ) -> tuple[Question, JobRunner]:
        """The question in `details`, and the runner of its one forecast. A `prior` such as "market" is a setting."""
        if isinstance(prior := details.get("prior"), str) and prior in PRIOR_WORDS:
            details, settings = details | {"prior": None}, {**settings, "prior": prior}
        runner = self.single_runner(settings, store)
        return await self.question(runner=runner, **details), runner

    async def forecast_one(
        self, question: Question, runner: JobRunner, run_id: str | None = None
    ) -> Spent[Run]:
        """A new run of a question. If no trial answers, the reason is raised."""
        from llmforecast.jobs.matching import Job

        def check_unresolved(run: Run) -> None:
            earlier, new = self.store.query(run.question_id, quiet=True).runs, run.model_copy(deep=True)
            share_outcomes([*earlier, new])
            if run.claims[0].outcome != new.claims[0].outcome:
                self.emit(Notice(_RESOLVED.format(earlier[-1].id)))

        job = Job(
            question,
            run_id=run_id or secrets.token_hex(6),
            prepare=check_unresolved if runner.store else None,
        )
        return await _answered(job, runner)

    async def resume_one(self, reference: str, settings: Mapping[str, Any]) -> Spent[Run]:
        """Go on with a run from its last paid step, with its own settings. One that is finished costs nothing."""
        from llmforecast.jobs.matching import Job, config_to_resume, is_finished

        run = load_run(head := self.store.find(reference))
        assert run.path is not None
        runner = self.single_runner(settings, RunStore(run.path.parent))
        config = config_to_resume(run, runner.config, is_trusted=self._is_trusted(run.path.parent))
        if is_finished(run, config.trials):
            self.emit(Notice("This run is finished. With a higher `trials` it gets more."))
            return Spent(run, runner.budget)
        return await _answered(Job(run.asked(), config=config, unfinished=head), runner)

    async def trial(self, details: dict[str, Any], settings: Mapping[str, Any]) -> Trial:
        with self._own():
            question, runner = await self.prepare(details, settings, None)
            return await runner.trial(question)

    def single_runner(self, settings: Mapping[str, Any], store: RunStore | None) -> JobRunner:
        """The runner of one forecast. All its trials start at once, and go on if search fails."""
        from llmforecast.jobs.runner import JobRunner

        config, limits = self.configured(settings)
        if "keep_evidence" in config.inherited and not store:
            config = config.choosing(keep_evidence=None)
        limits = replace(limits, concurrency=MAX_TRIALS)
        return JobRunner(
            self.home, store, config, limits, self.emit, within=self.shared_budget, needs_search=False
        )

    def _is_trusted(self, folder: Path) -> bool:
        """Whether a folder of runs is the user's own, and not one that anybody may have put in the current folder."""
        return folder.resolve() == self.store.folder.resolve() and not home_is_local()

    async def batch_jobs(self, rows: Sequence[QuestionRow], runner: JobRunner, label: str = "") -> list[Job]:
        """A batch's jobs. A link is looked up unless it has a run, which so outlasts the market's price and close."""
        from llmforecast.jobs.classifier import with_kinds
        from llmforecast.jobs.matching import Job
        from llmforecast.sources.forecastbench import is_template
        from llmforecast.tables.reader import listed

        def as_finished(row: QuestionRow) -> QuestionRow:
            """A row that already has its run needs no call to tell its kind."""
            with suppress(ConfigError):
                for each in map(row.as_kind, PLAIN_KINDS if row.build else ()):
                    if not each.skipped and runner.find(Job(each.question, label=label)).finished:
                        return each
            return row

        if any(is_template(row.question.text) for row in rows):
            raise InputError(
                "These are ForecastBench's templates, whose dates are not filled in: "
                "give a round to `llmforecast eval accuracy --set` or `llmforecast bench run`."
            )
        jobs, problems = [], []
        for each in await with_kinds(list(map(as_finished, rows)), runner):
            try:
                row = each.with_answer(None) if each.answer else each.question
            except InputError as error:
                row, each = each.question, each.skip(str(error))
            job = Job(row, label=label, status="failed" if each.skipped else None, skipped=each.skipped)
            if is_link(row.text):
                job, run = replace(job, key=f"link {digest(job.asked)}"), None
                with suppress(ConfigError):  # a dry run needs no key
                    run = runner.find(job).run
                try:
                    job = replace(job, question=await self._linked(row, run, runner))
                except InputError as error:
                    problems.append(f"{one_line(row.text, 100)}: {one_line(str(error), 300)}")
            jobs.append(job)
        if problems:
            raise InputError(listed(problems, separator="\n"))
        return jobs

    async def _linked(self, row: Question, run: RunHead | None, runner: JobRunner) -> Question:
        if run:
            outcome = {} if run.targets else {"outcome": row.outcome, "resolved_on": row.resolved_on}
            return load_run(run).asked().model_copy(update=outcome)
        details = row.model_dump(
            exclude_defaults=True, exclude={"text", "targets", "target_kind", "quantity"}
        )
        return await self.question(row.text, runner, options=row.targets or None, **details)

    def updater(
        self,
        runner: JobRunner,
        older_than: dt.timedelta | str = dt.timedelta(),
        fresh: bool = False,
        note: str = "",
        withdraw: str = "",
    ) -> Updater:
        from llmforecast.watch.update import Updater

        span, is_trusted = parse_duration("older_than", older_than), self._is_trusted(self.store.folder)
        return Updater(runner, self.store, is_trusted, span, fresh, note.strip(), withdraw.strip())

    async def update_all(self, questions: Sequence[WatchedQuestion], updater: Updater) -> Spent[Progress]:
        """Make the updates that are due, and check them against each other."""
        done = await updater.update_all(questions)
        checked = await self._check_batch(
            {each.question_id for each in questions}, done.value, updater.runner
        )
        for each in questions:
            if each.history and (run := checked.get(each.history[-1].id)):
                each.history = [*(earlier for earlier in each.history if earlier.id != run.id), run]
        return done

    async def run_batch(
        self, jobs: Sequence[Job], runner: JobRunner, deliver: Callable[[JobResult], None]
    ) -> Spent[Progress]:
        """Run a batch, check its live forecasts against each other, and deliver those again."""
        live: list[tuple[JobResult, str, str]] = []

        def keep(result: JobResult) -> None:
            deliver(result)
            if (run := result.run) and run.has_answer and not run.as_of:
                live.append((replace(result, run=None), run.question_id, run.id))

        done = await runner.run(jobs, keep)
        checked = await self._check_batch({question_id for _, question_id, _ in live}, done.value, runner)
        for result, _, run_id in live:
            if run_id in checked:
                deliver(replace(result, run=checked[run_id]))
        return done

    async def _check_batch(self, ids: set[str], done: Progress, runner: JobRunner) -> dict[str, RunHead]:
        from llmforecast.watch.coherence import check_batch

        is_wanted = ids and runner.config.coherence is not False
        return await check_batch(ids, done, self.updater(runner)) if is_wanted else {}

    def names_a_run(self, text: str) -> bool:
        """Whether an argument is an id or a run's file, and not a table."""
        if os.path.isfile(text):  # noqa: PTH113
            return Path(text).resolve().parent == self.store.folder.resolve() and text.endswith(".json")
        return text.isalnum() or bool(text and self.store.query(text, quiet=True).runs)

    async def watched(
        self, given: Any, updater: Updater, people: Sequence[str] = ()
    ) -> tuple[list[WatchedQuestion], list[QuestionRow]]:
        """What `update` would do with runs, ids, a list of questions or, given None, every open question.

        The rows are those of the list, if it is one. Unless this is a dry run, its people's forecasts are recorded.
        """
        from llmforecast.tables.xlsx import split_sheet
        from llmforecast.watch import update

        def is_reference(item: object) -> bool:
            return isinstance(item, Run) or (
                isinstance(item, str | os.PathLike) and self.names_a_run(os.fspath(item))
            )

        names = [*dict.fromkeys(name for each in load_people(self.home) for name in each.people), *people]
        rows, is_file = [], isinstance(given, str | os.PathLike) and not is_reference(given)
        if not (given is None or is_file or is_table(given)):
            given = [given] if is_reference(given) else arguments.listed(given)
        if given is None:
            found = update.from_ids(None, self.store)
        elif isinstance(given, list) and all(isinstance(e, os.PathLike) or is_reference(e) for e in given):
            ids = [self.store.find(reference_of(each)).question_id for each in given]
            found = update.from_ids(ids, self.store)
        else:
            rows = await updater.with_kinds(arguments.question_rows(given, ids=True, known=names))
            name = split_sheet(Path(given))[0].stem if is_file else ""
            found = await update.from_rows(rows, name, self.store, self.emit)
        await update.decide(found, updater, self.emit)
        if (
            columns := update.people_of(found, rows, people, self.home)
        ) and not updater.runner.limits.dry_run:
            update.record_rows_of_people(found, rows, columns, self.home, self.emit)
        return found, rows

    def heads(
        self, folder: Path | None = None, *, category: str | None = None, newest: int | None = None
    ) -> list[RunHead]:
        """The runs of the home or of a folder, without their trials, oldest first."""
        runs = self.store_at(folder).query(category=category, newest=newest).runs
        self._report_conflicts(runs)
        return runs

    def load(self, reference: str) -> Run:
        run = load_run(self.store.find(reference))
        self._report_conflicts([run])
        return run

    def history_heads(self, reference: str) -> list[RunHead]:
        """The forecasts of a run's question, oldest first."""
        run = self.store.find(reference)
        runs = self.store_at(run.path and run.path.parent).query(run.question_id, quiet=True).runs
        alike = (each for each in runs if each.has_answer and bool(each.as_of) == bool(run.as_of))
        return sorted(alike, key=lambda each: (each.date, each.created_at, each.update_number))

    def spending(self) -> Spending:
        return spending(with_defaults(Limits(), None).dollars("monthly_budget"))

    def _report_conflicts(self, runs: Sequence[RunHead]) -> None:
        for conflict in conflicts(runs):
            self.emit(Notice(f"Warning: {conflict}"))

    def record_outcome(
        self, reference: str, outcome: object, target: str | None, on: Day | None
    ) -> Resolution:
        """Settle a question, or one of its targets, in every one of its runs."""
        run, answer = self.store.find(reference), NewOutcome.typed(outcome, on)
        assert run.path is not None
        return set_outcomes([run.path, *run.info.question_files], {target: answer}, overwrite=True)

    async def settle(self, folder: Path | None = None, rounds: Path | None = None) -> Settlement:
        """Settle pending runs from their markets. Those of a ForecastBench round get its published outcomes first."""
        from llmforecast.bench.run_round import settle_round
        from llmforecast.evals.labels import folders
        from llmforecast.markets.settling import settle

        store = self.store_at(folder)
        done = await settle(store, await settle_round(store, self.home, rounds))
        for label in [] if folder else folders(self.home):  # for their forward tests
            await settle(RunStore(label), done)
        return done

    def _own(self) -> AbstractContextManager[None]:
        """Use this client's home and keys, and pass the warnings that its work logs to `on_event`."""
        return listening(self._scope, lambda text: self._tell(ProgressEvent("notice", text)))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        with self._own():
            return await in_daemon_thread(work)

    def _tell(self, event: ProgressEvent) -> None:
        try:
            if self._on_event:
                self._on_event(event)
        except Exception:  # paid work must not be lost to a fault in its display
            log.exception("on_event failed", extra={"told": True})

    def _ended(self, runs: list[Run], done: Sequence[bool], budget: Budget, shortfall: str) -> Runs:
        """The runs, with a warning on each that is not done. A wrong key or setting that left nothing is raised."""
        if isinstance(budget.ended, ConfigError) and not any(done):
            budget.check()
        warning = f"{shortfall} {budget.ended or 'Call this again to go on.'}"
        for run in (run for run, is_done in zip(runs, done, strict=True) if not is_done):
            run.warnings = list(dict.fromkeys([*run.warnings, warning]))
        if unfinished := done.count(False):
            why = budget.ended or ""
            self.emit(Notice(f"Warning: {unfinished} of {len(done)} are unfinished. {why}".strip()))
        return Runs(runs)


class CommandClient(AsyncClient):
    """The client of the command line and the MCP server, which resolve their settings and show events themselves."""

    def __init__(
        self, config: Config, limits: Limits, listener: Listener, budget: Budget | None = None
    ) -> None:
        self.home, self.config, self.limits = default_home(), config, limits
        self.listener, self.shared_budget = listener, budget

    def emit(self, event: Event) -> None:
        self.listener(event)

    def configured(self, settings: Mapping[str, Any]) -> tuple[Config, Limits]:
        return self.config.choosing(**settings) if settings else self.config, self.limits

    def _own(self) -> AbstractContextManager[None]:
        return nullcontext()


async def _answered(job: Job, runner: JobRunner) -> Spent[Run]:
    """A job's run. If no trial answers, the reason is raised, with the run if something was paid for."""
    run = load_run(await runner.run_one(job))
    if run.answering:
        return Spent(run, runner.budget)
    reason = runner.budget.ended or ForecastError(f"No trial gave an answer. {run.trials[0].error}")
    cause = str(reason)
    if run.usage.unconfirmed_usd and not isinstance(reason, LimitError):  # which gives the sum itself
        cause += f" With the replies that were lost, this run cost {run.usage.dollars}."
    advice = f"What was paid for is in {run.path}: `llmforecast runs resume {run.id}` goes on."
    error = type(reason)(f"{cause}\n{advice}" if run.path else cause)
    error.cause, error.run_id = cause, run.id if run.path else None
    raise error


def _not_made(question: Question, why: str) -> Run:
    return Run.unanswered(question, warnings=[why] if why else [])


def _plain(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Client, P], T]:
    @wraps(method)
    def twin(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(method(self._client, *args, **kwargs))

    twin.__qualname__ = f"Client.{method.__name__}"
    return twin


class Client:
    """`AsyncClient` for plain code. It also works inside a running loop, as in a notebook."""

    def __init__(
        self,
        home: PathLike | None = None,
        *,
        keys: Mapping[str, str] | None = None,
        on_event: Callable[[ProgressEvent], object] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._client = AsyncClient(home, keys=keys, on_event=on_event, **settings)
        self.home = self._client.home

    __repr__ = AsyncClient.__repr__
    forecast = _plain(AsyncClient.forecast)
    forecast_many = _plain(AsyncClient.forecast_many)
    update = _plain(AsyncClient.update)
    draft = _plain(AsyncClient.draft)
    ask = _plain(AsyncClient.ask)
    check_coherence = _plain(AsyncClient.check_coherence)
    delete = _plain(AsyncClient.delete)
    resume = _plain(AsyncClient.resume)
    run = _plain(AsyncClient.run)
    runs = _plain(AsyncClient.runs)
    history = _plain(AsyncClient.history)
    resolve = _plain(AsyncClient.resolve)
    resolve_markets = _plain(AsyncClient.resolve_markets)
    score = _plain(AsyncClient.score)
    calibrate = _plain(AsyncClient.calibrate)
    report = _plain(AsyncClient.report)
