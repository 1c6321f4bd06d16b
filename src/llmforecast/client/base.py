"""The steps that the public clients, the command line and the MCP server share. All is private to the package.

A method imports what only it needs, so that listing runs loads no SDK, numpy or scipy.
"""

from __future__ import annotations

import datetime as dt
import logging
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from inspect import iscoroutinefunction
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from llmforecast.client import arguments
from llmforecast.client.arguments import Day, PathLike, Settings, reference_of
from llmforecast.common.dates import parse_duration
from llmforecast.common.errors import ConfigError, ForecastError, InputError, LimitError
from llmforecast.common.tasks import in_daemon_thread
from llmforecast.common.text import digest, is_link, one_line
from llmforecast.core.events import Event, Notice, Progress
from llmforecast.core.question import KIND_KEYWORDS, Question
from llmforecast.core.run import Run, RunHead
from llmforecast.core.trial import Trial
from llmforecast.report.events import ProgressEvent, listening, progress_event
from llmforecast.settings.config import MAX_TRIALS, Config, Limits
from llmforecast.settings.defaults import local_notices, with_defaults
from llmforecast.settings.env import Scope, default_home, home_is_local
from llmforecast.spending import Budget, Spent
from llmforecast.store.outcomes import NewOutcome, Resolution, set_outcomes, share_outcomes
from llmforecast.store.people import load_people
from llmforecast.store.runs import RunStore, conflicts, load_run
from llmforecast.store.spend import Spending, spending
from llmforecast.tables.json_rows import is_table
from llmforecast.tables.questions import PLAIN_KINDS, QuestionRow

if TYPE_CHECKING:
    from llmforecast.jobs.matching import Job
    from llmforecast.jobs.runner import JobResult, JobRunner
    from llmforecast.markets.settling import Settlement
    from llmforecast.watch.update import Updater, WatchedQuestion

log = logging.getLogger(__name__)
T = TypeVar("T")
_RESOLVED = (
    "This question has an outcome already (see run {}), and the new run shares it. "
    "If it is a new question in the same words, give it a `closes_at`."
)


class BaseClient:
    """A home with its keys and default settings, and the steps from arguments to jobs and saved runs."""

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
        if not (isinstance(question, str) and is_link(question)):
            given.pop("use_market_prior", None)
            (row,) = await with_kinds([arguments.row_of(question, **given)], runner, remedy=BY_FLAG)
            if row.skipped:
                raise InputError(row.skipped)
            return row.question
        if own := [name for name in ("by", "options", *KIND_KEYWORDS) if name in given]:
            raise InputError(
                f"A market sets its own kind of question, dates and options: leave out `{own[0]}`."
            )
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

        run = load_run(self.store.find(reference))
        assert run.path is not None
        runner = self.single_runner(settings, RunStore(run.path.parent))
        config = config_to_resume(run, runner.config, is_trusted=self._is_trusted(run.path.parent))
        if is_finished(run, config.trials):
            self.emit(Notice("This run is finished. With a higher `trials` it gets more."))
            return Spent(run, runner.budget)
        return await _answered(
            Job(run.asked(), config=config, unfinished=self.store.find(str(run.path))), runner
        )

    async def trial(
        self, question: str | Question, details: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> Trial:
        with self._own():
            details, settings = arguments.split_prior(details, settings)
            runner = self.single_runner(settings, None)
            return await runner.trial(await self.question(question, runner, **details))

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
        older_than: dt.timedelta | str,
        fresh: bool = False,
        note: str = "",
        withdraw: str = "",
    ) -> Updater:
        from llmforecast.watch.update import Updater

        span, is_trusted = parse_duration("older_than", older_than), self._is_trusted(self.store.folder)
        return Updater(runner.config, is_trusted, span, fresh, note.strip(), withdraw.strip())

    async def update_all(
        self, questions: Sequence[WatchedQuestion], updater: Updater, runner: JobRunner
    ) -> Spent[Progress]:
        """Make the updates that are due, and check them against each other."""
        from llmforecast.watch.coherence import as_checked, make_coherent

        done = await updater.update_all(questions, runner)
        if runner.config.coherence is not False:
            known = await make_coherent({each.question_id for each in questions}, updater, runner, done.value)
            for each in questions:
                if each.history and (run := as_checked(each.history[-1].id, known.get(each.question_id, []))):
                    each.history = [*(earlier for earlier in each.history if earlier.id != run.id), run]
        return done

    async def run_batch(
        self, jobs: Sequence[Job], runner: JobRunner, deliver: Callable[[JobResult], None]
    ) -> Spent[Progress]:
        """Run a batch, check its live forecasts against each other, and deliver those again."""
        from llmforecast.watch.coherence import as_checked, make_coherent

        live: list[tuple[JobResult, str, str]] = []

        def keep(result: JobResult) -> None:
            deliver(result)
            if (run := result.run) and run.has_answer and not run.as_of:
                live.append((replace(result, run=None), run.question_id, run.id))

        done = await runner.run(jobs, keep)
        if live and runner.config.coherence is not False:
            ids = {question_id for _, question_id, _ in live}
            known = await make_coherent(ids, self.updater(runner, dt.timedelta()), runner, done.value)
            for result, question_id, run_id in live:
                if checked := as_checked(run_id, known.get(question_id, [])):
                    deliver(replace(result, run=checked))
        return done

    def names_a_run(self, text: str) -> bool:
        """Whether an argument is an id or a run's file, and not a table."""
        if os.path.isfile(text):  # noqa: PTH113
            return Path(text).resolve().parent == self.store.folder.resolve() and text.endswith(".json")
        return text.isalnum() or bool(text and self.store.query(text, quiet=True).runs)

    async def watched(
        self, given: Any, updater: Updater, runner: JobRunner, people: Sequence[str] = ()
    ) -> tuple[list[WatchedQuestion], list[QuestionRow]]:
        """What `update` would do with runs, ids, a list of questions or, given None, every open question.

        The rows are those of the list, if it is one. Unless this is a dry run, its people's forecasts are recorded.
        """
        from llmforecast.tables.xlsx import split_sheet
        from llmforecast.watch import update
        from llmforecast.watch.update import people_of, record_rows_of_people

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
        elif isinstance(given, list) and all(
            isinstance(each, os.PathLike) or is_reference(each) for each in given
        ):
            found = update.from_ids(
                [self.store.find(reference_of(each)).question_id for each in given], self.store
            )
        else:
            rows = await updater.with_kinds(arguments.question_rows(given, ids=True, known=names), runner)
            name = split_sheet(Path(given))[0].stem if is_file else ""
            found = await update.from_rows(rows, name, self.store, self.emit)
        await update.decide(found, updater, self.emit)
        if (columns := people_of(found, rows, people, self.home)) and not runner.limits.dry_run:
            record_rows_of_people(found, rows, columns, self.home, self.emit)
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
