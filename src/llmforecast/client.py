"""The public clients: plain arguments in, runs out, and nothing printed."""

import datetime as dt
import logging
import os
import re
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import wraps
from inspect import iscoroutinefunction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Protocol, TypedDict, TypeVar, Unpack

from llmforecast.agent.own_tools import Tool
from llmforecast.common.errors import ConfigError, InputError
from llmforecast.common.tasks import in_daemon_thread, run_sync
from llmforecast.common.text import hide_secret, is_link, one_line
from llmforecast.core.asking import make_question
from llmforecast.core.events import Event, Notice
from llmforecast.core.fit import Fit
from llmforecast.core.question import Question
from llmforecast.core.records import Run, RunHead, Trial
from llmforecast.jobs.budget import Budget
from llmforecast.providers.base import Provider
from llmforecast.providers.registry import HOSTED, VENDORS
from llmforecast.report.events import ProgressEvent, listening, progress_event
from llmforecast.search.base import SearchEngine
from llmforecast.search.registry import KEYED
from llmforecast.settings.config import Config, Limits
from llmforecast.settings.defaults import local_notices, with_defaults
from llmforecast.settings.env import Scope, default_home, key_variable
from llmforecast.store.outcomes import NewOutcome
from llmforecast.store.runs import load_readable, load_run
from llmforecast.tables.frames import is_table, plain_value, table_text
from llmforecast.workspace import Workspace

if TYPE_CHECKING:
    from llmforecast.scoring.score import ScoreReport
    from llmforecast.tables.questions import QuestionRow

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")
PathLike = str | os.PathLike[str]
_SERVICES = (*HOSTED, *VENDORS, "compatible", *KEYED, "fred", "metaculus")
Day = dt.date | str
Search = str | SearchEngine | Sequence[str | SearchEngine] | None


class DataFrame(Protocol):
    @property
    def columns(self) -> Any: ...


Questions = PathLike | DataFrame | Iterable[str | Question] | Sequence[Mapping[str, Any]]


class Settings(TypedDict, total=False):
    """The command line's forecasting flags. None is the same as leaving one out."""

    profile: str | None
    provider: str | Provider | None
    model: str | None
    base_url: str | None
    small_model: bool | None
    summarizer_model: str | None
    thinking: str | None
    temperature: float | None
    max_output_tokens: int | None
    context_tokens: int | None
    timeout: float | None
    token_price: Sequence[float] | float | str | None
    search: Search
    tools: Sequence[Tool | str] | None
    trials: int | Literal["auto"] | None
    ensemble: str | Sequence[str | Provider] | None
    escalate: str | Provider | None
    supervise: bool | None
    max_steps: int | None
    max_results: int | None
    max_repairs: int | None
    clamp: float | None
    prompts: PathLike | None
    library: bool | None
    series: bool | None
    keep_evidence: bool | None
    leak_screen: bool | None
    allow_private_queries: bool | None
    max_cost: float | None
    concurrency: int | None


class Runs(list[Run]):
    """A list of runs, which a notebook shows as a table."""

    def rows(self) -> list[dict[str, Any]]:
        """A row for each question or target, as `pandas.DataFrame` takes them. `row` counts the runs from 1."""
        from llmforecast.report.notebook import plain_rows

        return plain_rows(self)

    def _repr_html_(self) -> str:
        from llmforecast.report.notebook import table_html

        return table_html(self)


class AsyncClient:
    """Forecasts and their scores in one home. `settings` are the defaults of its calls.

    `keys` are by service or variable, as in {"deepseek": "..."}, and outrank the environment.
    """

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
        self.home, self._on_event, self._settings = folder, on_event, _checked(settings)
        self._scope = Scope(None if home is None else folder, _variables(keys or {}))
        self._workspace = Workspace(folder, self._emit)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(home={str(self.home)!r})"

    async def forecast(
        self,
        question: str | Question,
        *,
        prior: float | Sequence[float] | None = None,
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
        save: bool = True,
        **settings: Unpack[Settings],
    ) -> Run:
        """Forecast a text, a market's link or a `Question`. If no trial answers, this raises."""
        details = {n: v for n, v in locals().items() if n not in ("self", "question", "save", "settings")}
        with self._own():
            asked = await self._workspace.question(question, **{n: _cell(v) for n, v in details.items()})
            config, limits = self._configured(settings, save=save)
            return (await self._workspace.forecast(asked, config, limits, save=save)).value

    async def forecast_many(
        self, questions: Questions, *, label: str = "", **settings: Unpack[Settings]
    ) -> Runs:
        """A run for each question, in order. Called again, it pays only for what is unfinished.

        One that a cap or a fault kept from an answer has the status `failed`, and a warning that says why.
        """
        with self._own():
            config, limits = self._configured(settings)
            asked = [question for question, _ in _asked(questions)]
            jobs, made = await self._workspace.jobs(asked, config, label), dict[int, RunHead]()
            if not jobs:
                return Runs()
            _, budget = await self._workspace.forecast_many(jobs, config, limits, made.__setitem__)
            runs = [
                load_run(made[n]) if n in made else Run.unanswered(job.question) for n, job in enumerate(jobs)
            ]
            return self._ended(runs, [run.status == "complete" for run in runs], budget, "It is unfinished.")

    async def update(
        self,
        questions: Questions | Run | Iterable[Run] | None = None,
        *,
        note: str = "",
        fresh: bool = False,
        older_than: dt.timedelta | str = "12h",
        **settings: Unpack[Settings],
    ) -> Runs:
        """Bring runs, ids, a list or by default every open question up to date, and return each one's latest run."""
        from llmforecast.watch.history import parse_span
        from llmforecast.watch.update import Wishes

        span = (
            older_than if isinstance(older_than, dt.timedelta) else parse_span("older_than", str(older_than))
        )
        asked, name = self._to_update(questions)
        with self._own():
            config, limits = self._configured(settings)
            if asked == [] or (asked is None and not self._workspace.open_questions()):
                return Runs()
            wishes = Wishes(config, span, fresh, note.strip())
            standings = await self._workspace.standing(asked, wishes, name)
            _, budget = await self._workspace.update(standings, wishes, limits)
            runs = [load_run(s.latest) if s.latest else Run.unanswered(s.question) for s in standings]
            done = [s.status not in ("not updated", "partial", "failed") for s in standings]
            return self._ended(runs, done, budget, "Its update is unfinished.")

    async def resume(self, run: Run | PathLike, **settings: Unpack[Settings]) -> Run:
        """Go on with an interrupted run from its last paid step, with its own settings."""
        with self._own():
            config, limits = self._configured(settings)
            return (
                await self._workspace.resume(_reference(run), limits, config, settings.get("trials"))
            ).value

    async def run(self, run: Run | PathLike) -> Run:
        """A saved run, by its file or the start of its id. A question's id gives its latest."""
        return await self._in_thread(lambda: self._workspace.run(_reference(run)))

    async def runs(self, *, category: str | None = None, limit: int | None = None) -> Runs:
        """The saved runs, or the newest `limit` of them, oldest first."""
        if limit is not None and limit < 1:
            raise InputError(f"`limit` should be 1 or more, not {limit}.")
        return await self._in_thread(lambda: Runs(load_readable(self._workspace.runs(category, limit))))

    async def history(self, run: Run | PathLike) -> Runs:
        """The forecasts of a run's question, oldest first."""
        return await self._in_thread(lambda: Runs(load_readable(self._workspace.history(_reference(run)))))

    async def resolve(
        self,
        run: Run | PathLike,
        outcome: bool | float | Day,
        *,
        target: str | None = None,
        on: Day | None = None,
    ) -> Run:
        """Record an outcome in every run of the question: yes or no, a number, a date, "void", or "open" to undo."""
        answer = NewOutcome.typed(outcome, on)

        def record() -> Run:
            done = self._workspace.resolve(_reference(run), {target: answer})
            for doubt in done.doubts():
                self._emit(Notice(f"Warning: {doubt}"))
            return load_run(done.run)

        return await self._in_thread(record)

    async def resolve_markets(self) -> Runs:
        """Ask the markets for the outcomes of pending runs, and return the runs that got one."""
        with self._own():
            done = await self._workspace.settle_markets()
            for error in done.errors:
                self._emit(Notice(f"Warning: {error}"))
            paths = dict.fromkeys(verdict.path for verdict in done.verdicts if verdict.outcome is not None)
            return Runs(self._workspace.run(str(path)) for path in paths)

    async def score(self, table: PathLike | None = None, *, backtests: bool | None = None) -> "ScoreReport":
        """Score the resolved runs, or a folder of them, or a file of forecasts."""
        from llmforecast.scoring.score import score_table

        path = _path(table)
        score = score_table if path and not path.is_dir() else self._workspace.score
        return await self._in_thread(lambda: score(path, backtests=backtests))  # type: ignore[arg-type]

    async def calibrate(
        self,
        table: PathLike | None = None,
        *,
        method: Literal["auto", "platt"] = "auto",
        lam: float = 1.0,
        include_backtests: bool = False,
    ) -> Fit:
        """Fit a calibration on the resolved runs or a file of forecasts, and save it for new forecasts."""
        if method not in ("auto", "platt"):
            raise InputError(f"`method` should be auto or platt, not {method!r}.")
        return await self._in_thread(
            lambda: self._workspace.calibrate(_path(table), method, lam, backtests=include_backtests)
        )

    async def report(
        self,
        run: Run | PathLike | None = None,
        *,
        out: PathLike | None = None,
        changes: dt.timedelta | str | None = None,
        backtests: bool = False,
    ) -> Path:
        """Write a run, the track record, or the `changes` of a span such as "7d" as a web page, and return its path."""
        from llmforecast.watch.history import parse_span

        path = _path(out)
        if path and path.suffix.lower() not in (".html", ".htm", *[".md"] * (changes is not None)):
            raise InputError("`out` should end in .html, or with `changes` in .md.")
        if changes is None:
            named = None if run is None else _reference(run)
            return await self._in_thread(lambda: self._workspace.report(named, path, backtests=backtests))
        if run is not None or backtests:
            raise InputError("`changes` is for all live forecasts: leave out the run and `backtests`.")
        span = changes if isinstance(changes, dt.timedelta) else parse_span("changes", str(changes))
        return await self._in_thread(lambda: self._workspace.report_changes(span, path))

    async def _trial(
        self, question: str | Question, details: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> Trial:
        with self._own():
            config, limits = self._configured(settings, save=False)
            return await self._workspace.trial(
                await self._workspace.question(question, **details), config, limits
            )

    def _own(self) -> AbstractContextManager[None]:
        """Use this client's home and keys, and pass the warnings that its work logs to `on_event`."""
        return listening(self._scope, lambda text: self._tell(ProgressEvent("notice", text)))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        with self._own():
            return await in_daemon_thread(work)

    def _configured(self, settings: Mapping[str, Any], *, save: bool = True) -> tuple[Config, Limits]:
        """A call's settings, over the client's, over those of variables and files."""
        own, typed = self._settings, _checked(settings)
        profile = typed.get("profile") or own.get("profile")
        config = with_defaults(Config.of(**Config.among(typed)), profile, below=Config.among(own))
        if "keep_evidence" in config.inherited and not save:
            config = config.choosing(keep_evidence=None)
        limits = with_defaults(Limits.of(**Limits.among(typed)), profile, below=Limits.among(own))
        for notice in (*local_notices(config), *local_notices(limits)):
            self._emit(Notice(notice))
        return config, limits

    def _to_update(self, given: Any) -> tuple[list[str] | list[tuple[Question, str | None]] | None, str]:
        """Ids or rows, and the name of their list."""
        if given is None:
            return None, ""
        if isinstance(given, str | os.PathLike) and not self._workspace.names_a_run(os.fspath(given)):
            return _asked(given, ids=True), Path(given).stem
        items = (
            [given]
            if isinstance(given, str | os.PathLike | Run)
            else given
            if is_table(given)
            else _listed(given)
        )
        if not is_table(items) and all(
            isinstance(each, Run | os.PathLike)
            or (isinstance(each, str) and self._workspace.names_a_run(each))
            for each in items
        ):
            return list(map(_reference, items)), ""
        return _asked(items, ids=True), ""

    def _ended(self, runs: list[Run], done: Sequence[bool], budget: Budget, shortfall: str) -> Runs:
        """The runs, with a warning on each that is not done. A wrong key or setting that left nothing is raised."""
        if isinstance(budget.ended, ConfigError) and not any(done):
            budget.check()
        warning = f"{shortfall} {budget.ended or 'Call this again to go on.'}"
        for run in (run for run, is_done in zip(runs, done, strict=True) if not is_done):
            run.warnings = list(dict.fromkeys([*run.warnings, warning]))
        if not all(done):
            self._emit(
                Notice(
                    f"Warning: {done.count(False)} of {len(done)} are unfinished. {budget.ended or ''}".strip()
                )
            )
        return Runs(runs)

    def _emit(self, event: Event) -> None:
        if isinstance(event, Notice):
            log.warning("%s", event.text, extra={"told": True})
        if self._on_event:
            self._tell(progress_event(event))

    def _tell(self, event: ProgressEvent) -> None:
        try:
            if self._on_event:
                self._on_event(event)
        except Exception:  # paid work must not be lost to a fault in its display
            log.exception("on_event failed", extra={"told": True})


def _plain(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def twin(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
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
    resume = _plain(AsyncClient.resume)
    run = _plain(AsyncClient.run)
    runs = _plain(AsyncClient.runs)
    history = _plain(AsyncClient.history)
    resolve = _plain(AsyncClient.resolve)
    resolve_markets = _plain(AsyncClient.resolve_markets)
    score = _plain(AsyncClient.score)
    calibrate = _plain(AsyncClient.calibrate)
    report = _plain(AsyncClient.report)


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise InputError(f"{min(unknown)} is not a known setting.")
    for group in (Config, Limits):
        group.of(**group.among(settings))
    return {name: value for name, value in settings.items() if value is not None}


def _variables(keys: Mapping[str, str]) -> dict[str, str]:
    """Keys under their variables' names. A missing or misspelt one is refused, or the environment's would be billed."""
    found = {}
    for name, key in keys.items():
        if not (isinstance(key, str) and re.fullmatch(r"[\w-]{1,60}", name)):
            raise InputError('`keys` should map a service or a variable to text, as in {"deepseek": "..."}.')
        is_variable = re.search("_KEY$|_TOKEN|^LLMFORECAST_", name.upper())
        found[variable := name.upper() if is_variable else key_variable(name)] = key
        if variable not in map(key_variable, _SERVICES) and not variable.startswith("LLMFORECAST_"):
            raise InputError(f"`keys` names a service that is not known: choose from {', '.join(_SERVICES)}.")
        if re.search("_KEY$|_TOKEN", variable):
            hide_secret(key.strip())
    return found


def _reference(run: Run | PathLike) -> str:
    if not isinstance(run, RunHead):
        return os.fspath(run)
    if run.status == "failed" and not run.path:
        raise InputError(
            f"{one_line(run.question, 80)!r} has no saved run: forecast it first, or leave it out."
        )
    return str(run.path or run.id)


def _path(given: PathLike | None) -> Path | None:
    if not isinstance(given, str | os.PathLike | None):
        raise InputError(f"Give the name of a file or folder, not {type(given).__name__}.")
    return None if given is None else Path(given).expanduser()


def _cell(value: object) -> object:
    """A keyword that was taken from a data frame is read as it would be in one."""
    return plain_value(value) if type(value).__module__.startswith(("pandas", "numpy")) else value


def _listed(items: Any) -> list[Any]:
    if isinstance(items, Mapping | Question) or not isinstance(items, Iterable):
        raise InputError(f"Give a list of questions, a file or a data frame, not {type(items).__name__}.")
    return list(items)


def _asked(given: Any, *, ids: bool = False) -> list[tuple[Question, str | None]]:
    """Questions, each with the id that its row gives it."""
    from llmforecast.tables.questions import read_rows

    rows: list[QuestionRow]
    if isinstance(given, str | os.PathLike):
        if isinstance(given, str) and (given.rstrip().endswith("?") or is_link(given)):
            raise InputError("A text here is the name of a file: put one question in a list.")
        rows = read_rows(Path(given).expanduser(), links=True, ids=ids)
    elif is_table(given := given if is_table(given) else _listed(given)):
        text = table_text(given)
        rows = read_rows(Path("the table"), links=True, ids=ids, text=text) if text != "[]" else []
    else:
        return [(_question(each, number), None) for number, each in enumerate(given, 1)]
    return [(row.question, row.id) for row in rows]


def _question(given: object, number: int) -> Question:
    if isinstance(given, Question):
        return given
    try:
        if not isinstance(given, str):
            raise InputError(f"It should be text or a Question, not {type(given).__name__}.")
        return make_question(given, yes_no=is_link(given))
    except InputError as error:
        raise InputError(f"Question {number}: {error}") from None
