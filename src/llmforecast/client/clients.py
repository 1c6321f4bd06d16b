"""The public clients: all that can be done in one home. They print nothing.

A method imports what only it needs, so that listing runs loads no SDK, numpy or scipy.
"""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import wraps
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
from llmforecast.client.base import BaseClient
from llmforecast.common.dates import parse_duration
from llmforecast.common.errors import ConfigError, InputError
from llmforecast.common.tasks import run_sync
from llmforecast.core.events import Event, Listener, Notice, Progress
from llmforecast.core.fit import Fit
from llmforecast.core.question import Question
from llmforecast.core.run import Run, RunHead
from llmforecast.report.events import ProgressEvent
from llmforecast.settings.config import Config, Limits
from llmforecast.settings.env import default_home
from llmforecast.spending import Budget, Spent
from llmforecast.store.files import refuse_replacing
from llmforecast.store.people import load_people
from llmforecast.store.runs import delete_runs, load_readable, load_run

if TYPE_CHECKING:
    from llmforecast.agent.follow_up import FollowUp
    from llmforecast.jobs.matching import Job
    from llmforecast.jobs.runner import JobResult, JobRunner, Plan
    from llmforecast.scoring.score import ScoreReport
    from llmforecast.watch.draft import Draft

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

P = ParamSpec("P")
T = TypeVar("T")
_NOTEBOOK_ROWS = 60


class Runs(list[Run]):
    """A list of runs, which a notebook shows as a table."""

    def rows(self) -> list[dict[str, Any]]:
        """A row for each question or target, as `pandas.DataFrame` takes them. `row` counts the runs from 1."""
        return [row | {"row": number} for number, run in enumerate(self, 1) for row in run.rows()]

    def _repr_html_(self) -> str:
        from llmforecast.report.html import render_page

        return render_page("runs_table.html", shown=self[:_NOTEBOOK_ROWS], total=len(self))


class AsyncClient(BaseClient):
    """Forecasts and their scores in one home. `settings` are the defaults of its calls.

    `keys` are by service or variable, as in {"deepseek": "..."}, and outrank the environment.
    """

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
        details = {n: v for n, v in locals().items() if n not in ("self", "question", "save", "settings")}
        with self._own():
            details, chosen = arguments.split_prior(details, settings)
            runner = self.single_runner(chosen, self.store if save else None)
            asked = await self.question(question, runner, **details)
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
                questions, updater, runner, [people] if isinstance(people, str) else people
            )
            await self.update_all(watched, updater, runner)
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
        from llmforecast.client.drafting import draft_questions

        with self._own():
            listed = [] if watch_list is None else arguments.question_rows(watch_list)
            return await draft_questions(topic, listed, self.runner(settings), path_of(out), overwrite)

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
        from llmforecast.watch.coherence import make_coherent
        from llmforecast.watch.history import latest_of

        with self._own():
            runner, ids = self.runner(settings), {run.question_id for run in self.heads()}
            known = await make_coherent(ids, self.updater(runner, dt.timedelta()), runner, None)
            return Runs(load_readable(run for run in map(latest_of, known.values()) if run.conflicts))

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
        return self.config, self.limits

    def _own(self) -> AbstractContextManager[None]:
        return nullcontext()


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
