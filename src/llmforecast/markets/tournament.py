"""A bot's pass over a Metaculus tournament. Each question gets one forecast and one comment, whatever fails."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from llmforecast.agent.briefing import justification
from llmforecast.common import clock
from llmforecast.common.errors import (
    ForecastError,
    InputError,
    LimitError,
    ReplyError,
    ServiceError,
    TransientError,
)
from llmforecast.common.replies import TEXT, choice, record
from llmforecast.common.text import digest, normalised, one_line
from llmforecast.core.events import Progress
from llmforecast.core.question import Question
from llmforecast.core.run import Run
from llmforecast.jobs.matching import Job
from llmforecast.jobs.runner import JobResult, JobRunner
from llmforecast.markets.metaculus import question_of, together
from llmforecast.net.retry import with_retries
from llmforecast.providers.prompts import Prompts
from llmforecast.settings.config import Config
from llmforecast.sources.metaculus import (
    CDF,
    MAX_COMMENT_CHARS,
    OPTIONS,
    Metaculus,
    RefusedError,
    SiteQuestion,
    forecast_of,
    site_claims,
)
from llmforecast.spending import Meter, Spent
from llmforecast.store.files import BusyError, claim, read_versioned, to_json, write_atomically
from llmforecast.store.runs import load_run

log = logging.getLogger(__name__)

OWED_FORMAT = 1
FAILURES_FORMAT = 1
CLAMP = 0.01
_MAX_PASSES = 3
_UNIT_SYSTEM = "You check a forecast's unit."
_UNIT_VERDICT = record(reason=TEXT, unit=choice("right", "wrong"))
_POLL_SECONDS = 0.25
_FRESH = timedelta(days=1)  # an older forecast is made again
_LAST_CALL, _ANOTHER_PASS = timedelta(minutes=5), timedelta(hours=3)


class Owed(BaseModel):
    """A comment that is due once the account's forecast of a question is another than the one from `before`."""

    format: int = OWED_FORMAT
    post: int
    question: int
    before: float | None
    mark: str
    text: str


def _reasoning(run: Run) -> str:
    if not run.has_briefing and (trial := run.pooled[0]).belief:
        return f"{run.final_summary}\n\n{justification(trial, trial.belief)}"
    return run.final_summary


class Poster:
    """Posts forecasts and their comments. A comment is saved first, so that a later pass can make up for a crash."""

    def __init__(self, site: Metaculus, home: Path) -> None:
        self._site, self._folder = site, home / "metaculus"
        self._turn = asyncio.Lock()  # one question at a time, so that the earliest close is not held up

    @asynccontextmanager
    async def _lock(self) -> AsyncIterator[None]:
        """Keep other passes from this home out, or two could each find nothing posted and then both post."""
        async with self._turn:
            with ExitStack() as held:
                while True:
                    with suppress(BusyError):
                        held.enter_context(claim(self._folder, "posting"))
                        break
                    await asyncio.sleep(_POLL_SECONDS)
                yield

    async def post(self, run: Run, listed: SiteQuestion) -> bool:
        """Send one question's forecast. False if the account has made one since it was listed."""
        async with self._lock():
            question = await self._site.question(listed.post, listed.id)
            if question and question.forecast_at != listed.forecast_at:
                return False
            if not (question and question.is_open):
                raise ServiceError("It has closed.")
            if (question.scale, set(question.options)) != (listed.scale, set(listed.options)):
                raise ServiceError("It was not sent, since its options or its range changed.")
            forecast = forecast_of(run, site_claims(run)[str(question.id)])
            if OPTIONS in forecast:  # a run's labels are trimmed, and the site wants its own
                spelt = {normalised(option): option for option in question.options}
                forecast[OPTIONS] = {spelt.get(normalised(k), k): p for k, p in forecast[OPTIONS].items()}
            mark = f"llmforecast run {run.id}, question {question.id}."
            head = f"**{question.label}**\n\n" if question.label else ""
            text = f"{(head + _reasoning(run))[: MAX_COMMENT_CHARS - 200]}\n\n{mark}"
            owed = Owed(post=listed.post, question=listed.id, before=listed.forecast_at, mark=mark, text=text)
            write_atomically(path := self._folder / f"{listed.id}.json", to_json(owed.model_dump()))
            body = [{"question": question.id, **forecast}]
            await self._write_once("/questions/forecast/", body, partial(self._has_landed, owed))
            try:
                await self._post_comment(owed, path)
            except ServiceError as error:
                raise ServiceError(f"It is posted, and the next pass posts its comment. {error}") from None
            return True

    async def _has_landed(self, owed: Owed) -> bool:
        question = await self._site.question(owed.post, owed.question)
        return question is not None and question.forecast_at != owed.before

    async def _post_comment(self, owed: Owed, path: Path, *, in_doubt: bool = False) -> None:
        body = {"on_post": owed.post, "text": owed.text, "is_private": True, "included_forecast": True}
        has_landed = partial(self._site.has_comment, owed.post, owed.mark)
        await self._write_once("/comments/create/", body, has_landed, in_doubt)
        path.unlink(missing_ok=True)

    async def _write_once(
        self, path: str, body: Any, landed: Callable[[], Awaitable[bool]], in_doubt: bool = False
    ) -> None:
        """Write with retries, asking first whether an attempt that failed has taken effect."""

        async def attempt() -> None:
            nonlocal in_doubt
            if in_doubt and await landed():
                return
            try:
                await self._site.write(path, body)
            except TransientError as error:
                in_doubt = not error.rate_limited
                raise

        await with_retries(attempt)

    async def post_missing_comments(self) -> int:
        """Post the comments that an earlier command left owing. Returns how many still are."""
        left = 0
        async with self._lock():
            for path in sorted(self._folder.glob("[0-9]*.json")):
                try:
                    owed = read_versioned(path, Owed, OWED_FORMAT)
                    if await self._has_landed(owed):
                        await self._post_comment(owed, path, in_doubt=True)
                    path.unlink(missing_ok=True)
                except (ServiceError, InputError, OSError) as error:
                    left += 1
                    log.warning("Warning: The comment in %s is still not posted. %s", path, error)
        return left


class Failures(BaseModel):
    """Why each pass so far could not answer a question, and what second opinions said of its unit."""

    format: int = FAILURES_FORMAT
    reasons: list[str] = []
    lost_usd: float = 0.0  # what its lost replies had cost by the last of them
    unit_notes: list[str] = []  # each is told to a new run
    confirmed: str = ""  # the id of a run whose unit is right


@dataclass
class Entry:
    """One run to make, and the site's questions that are to get its forecast."""

    job: Job
    due: list[SiteQuestion]
    path: Path  # of its `failures`
    failures: Failures
    run: Run | None = None
    status: str = "not started"
    detail: str = ""

    @property
    def closes_at(self) -> datetime | None:
        return min(filter(None, (each.due_at for each in self.due)), default=None)

    def closes_within(self, span: timedelta) -> bool:
        return self.closes_at is not None and self.closes_at - clock.now() <= span

    @property
    def is_last_pass(self) -> bool:
        return len(self.failures.reasons) + 1 >= _MAX_PASSES

    def count_failure(self, run: Run) -> None:
        self.status = "given up" if self.is_last_pass else self.status
        self.failures.reasons.append(self.detail or next(iter(run.warnings), ""))
        self.failures.lost_usd = run.usage.unconfirmed_usd
        self.save_failures()

    def save_failures(self) -> None:
        write_atomically(self.path, to_json(self.failures.model_dump()))


def entries_of(listed: Sequence[SiteQuestion], config: Config, home: Path, *, update: bool) -> list[Entry]:
    """What is to be forecast, the earliest close first."""
    entries = []
    for asked in together(listed):
        if due := [each for each in asked if each.is_open and (update or not each.has_forecast)]:
            entries.append(_entry(asked, due, config, home))
    entries.sort(key=lambda entry: entry.closes_at.timestamp() if entry.closes_at else float("inf"))
    # Of updates the oldest goes first, or under a cap every pass would renew the same few.
    entries.sort(key=lambda entry: min((each.has_forecast and each.forecast_at) or 0 for each in entry.due))
    return entries


def _entry(asked: list[SiteQuestion], due: list[SiteQuestion], config: Config, home: Path) -> Entry:
    """A run and its failures are found again until its forecast is posted, or the question changes."""
    try:
        question = question_of(asked)
        shape = [[each.id, each.options, each.scale and each.scale.model_dump()] for each in asked]
        terms = [question.text, question.resolution_criteria, question.background, str(question.closes_at)]
        key = digest([shape, min(each.forecast_at or 0 for each in due), terms])
        path = home / "metaculus" / "failures" / f"{due[0].id}-{key}.json"
        failures = read_versioned(path, Failures, FAILURES_FORMAT) if path.exists() else Failures()
        if len(failures.reasons) >= _MAX_PASSES:
            raise InputError(
                f"It is given up after {_MAX_PASSES} passes: delete {path} to try again. {failures.reasons[-1]}"
            )
    except InputError as error:
        title = Question(text=one_line(due[0].title, 300) or f"Question {due[0].id}")
        return Entry(Job(title, status="failed", skipped=str(error)), due, home, Failures())
    notes = failures.unit_notes
    question = question.model_copy(update={"background": "\n\n".join([*notes[-1:], question.background])})
    job = Job(question, f"metaculus {key}", config=config, recurs=True, not_before=clock.now() - _FRESH)
    return Entry(replace(job, label=f"unit {len(notes)}") if notes else job, due, path, failures)


async def run_tournament(
    entries: Sequence[Entry], runner: JobRunner, poster: Poster | None
) -> Spent[Progress]:
    """Make the entries' runs. With a `poster`, each is sent as soon as it is made, or as the close draws near."""
    jobs = []
    for entry in entries:
        last_call = entry.closes_at - _LAST_CALL if poster and entry.closes_at else None
        jobs.append(replace(entry.job, deadline=entry.closes_at, last_call=last_call))
    return await runner.run(jobs, lambda result: _deliver(entries[result.index], result, runner, poster))


async def _deliver(entry: Entry, result: JobResult, runner: JobRunner, poster: Poster | None) -> None:
    """Say what became of an entry, post its run if that is ready, and count a pass that failed."""
    try:
        entry.run = load_run(result.run) if result.run else None
    except InputError as error:
        result.status, result.error = "failed", str(error)
    run, is_last_chance = entry.run, entry.is_last_pass or entry.closes_within(_ANOTHER_PASS)
    if entry.job.skipped:
        entry.status, entry.detail = "skipped", entry.job.skipped
    elif entry.closes_within(timedelta()):
        entry.status, result.status = "missed", "failed"
    elif not run:
        entry.status, entry.detail = result.status, result.error
    elif poster and run.answering and (run.status == "complete" or is_last_chance):
        is_refused = await _post(entry, run, runner, poster)
        result.status = "done" if entry.status == "posted" else "failed"
        if is_refused:
            entry.count_failure(run)
    elif run.status == "complete":
        entry.status = "saved"
    else:
        entry.status = "partial" if run.answering else result.status
        entry.detail = "" if run.answering else next(iter(run.warnings), "")
        is_outage = all(model.fault for model in runner.services(entry.job.config).members.models)
        is_own_fault = result.status == "failed" and not (runner.budget.ended or is_outage)
        has_lost_more = run.usage.unconfirmed_usd > entry.failures.lost_usd  # any other outage is free
        if (is_own_fault or has_lost_more) and not isinstance(runner.budget.ended, LimitError):
            entry.count_failure(run)


async def _post(entry: Entry, run: Run, runner: JobRunner, poster: Poster) -> bool:
    """Check a run's unit and send it. Returns whether it was turned down, as against kept back by an outage."""
    try:
        await _check_unit(entry, run, runner)
    except ForecastError as error:
        entry.status = "held"
        entry.detail = (
            f"It is mostly beyond the range, and a second opinion did not confirm its unit. {error}"
        )
        return isinstance(error, ReplyError)
    entry.status, errors = "posted", []
    for question in entry.due:
        try:
            if not await poster.post(run, question):
                entry.detail = "The account had forecast it meanwhile, so nothing was sent."
        except ServiceError as error:
            errors.append(error)
    if errors:
        entry.status, entry.detail = "refused", " ".join(map(str, errors))
    return any(isinstance(error, RefusedError) and error.status == 400 for error in errors)


async def _check_unit(entry: Entry, run: Run, runner: JobRunner) -> None:
    """Raise a `ReplyError` if most of a number's weight is beyond the range, and no second opinion agrees."""
    cdfs = (forecast_of(run, claims).get(CDF) for claims in site_claims(run).values())
    is_beyond = entry.due[0].type != "date" and any(cdf and cdf[-1] - cdf[0] < 0.5 for cdf in cdfs)
    if not is_beyond or entry.failures.confirmed == run.id:
        return
    members = runner.services(entry.job.config).members
    models = members.stand_ins(members.lead)
    prompt = Prompts.beside(__file__).render("unit", question=entry.job.question, reasoning=_reasoning(run))
    for model in reversed(models):
        try:
            verdict = await model.ask(_UNIT_SYSTEM, prompt, Meter(runner.budget), _UNIT_VERDICT, dict)
            break
        except ServiceError:
            if model is models[0]:  # there is no other to try
                raise
    if str(verdict.get("unit")).lower() != "right":
        reason = one_line(str(verdict.get("reason") or ""), 600)
        note = f"An earlier answer, {run.short_answer}, was in the wrong unit. {reason}"
        entry.failures.unit_notes.append(note)
        raise ReplyError(reason)
    entry.failures.confirmed = run.id
    entry.save_failures()
