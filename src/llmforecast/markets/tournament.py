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
from llmforecast.common.errors import InputError, ServiceError, TransientError
from llmforecast.common.text import digest, normalised, one_line
from llmforecast.core.events import Progress
from llmforecast.core.question import Question
from llmforecast.core.run import Run
from llmforecast.jobs.matching import Job
from llmforecast.jobs.runner import JobResult, JobRunner
from llmforecast.markets.metaculus import question_of, together
from llmforecast.net.retry import with_retries
from llmforecast.sources.metaculus import (
    MAX_COMMENT_CHARS,
    OPTIONS,
    Metaculus,
    RefusedError,
    SiteQuestion,
    forecast_of,
    site_claims,
)
from llmforecast.spending import Spent
from llmforecast.store.files import BusyError, claim, read_versioned, to_json, write_atomically
from llmforecast.store.runs import load_run

log = logging.getLogger(__name__)

OWED_FORMAT = 1
CLAMP = 0.01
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

    @property
    def comment(self) -> dict[str, Any]:
        return {"on_post": self.post, "text": self.text, "is_private": True, "included_forecast": True}


def _comment(run: Run, question: SiteQuestion, mark: str) -> str:
    body = run.final_summary
    if not run.has_briefing and (trial := run.pooled[0]).belief:
        body += f"\n\n{justification(trial, trial.belief)}"
    head = f"**{question.label}**\n\n" if question.label else ""
    return f"{(head + body)[: MAX_COMMENT_CHARS - 200]}\n\n{mark}"


class Poster:
    """Posts a forecast and its comment in one call if the site allows, and otherwise saves the comment first."""

    def __init__(self, site: Metaculus, home: Path) -> None:
        self._site, self._folder, self._has_bulk = site, home / "metaculus", True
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
            question = (await self._site.post(listed.post)).question(listed.id)
            if question and question.forecast_at != listed.forecast_at:
                return False
            if not (question and question.is_open):
                raise ServiceError("It has closed.")
            if question.scale != listed.scale:
                raise ServiceError("It was not sent, since its range has changed.")
            forecast = forecast_of(run, site_claims(run)[str(question.id)])
            if OPTIONS in forecast:  # a run's labels are trimmed, and the site wants its own
                spelt = {normalised(option): option for option in question.options}
                forecast[OPTIONS] = {spelt.get(normalised(k), k): p for k, p in forecast[OPTIONS].items()}
            if problem := question.problem_with(forecast):
                raise ServiceError(f"It was not sent, since {problem}.")
            mark = f"llmforecast run {run.id}, question {question.id}."
            text = _comment(run, question, mark)
            owed = Owed(
                post=question.post, question=question.id, before=question.forecast_at, mark=mark, text=text
            )
            await self._send([{"question": question.id, **forecast}], owed)
            return True

    async def _send(self, forecasts: list[dict[str, Any]], owed: Owed) -> None:
        has_landed = partial(self._has_landed, owed)
        if self._has_bulk:
            body = {"forecasts": forecasts, "comments": [owed.comment]}
            try:
                await self._write_once("/questions/bulk-forecast-comment/", body, has_landed)
                return
            except ServiceError as error:  # the plain calls may work, or will say why not
                self._has_bulk = not (isinstance(error, RefusedError) and error.status == 404)
                if await has_landed():
                    return
        path = self._folder / f"{owed.question}.json"
        write_atomically(path, to_json(owed.model_dump()))
        await self._write_once("/questions/forecast/", forecasts, has_landed)
        try:
            await self._post_comment(owed, path)
        except ServiceError as error:
            raise ServiceError(
                f"The forecast is posted, and its comment will be by the next run. {error}"
            ) from None

    async def _has_landed(self, owed: Owed) -> bool:
        question = (await self._site.post(owed.post)).question(owed.question)
        return question is not None and question.forecast_at != owed.before

    async def _post_comment(self, owed: Owed, path: Path, *, in_doubt: bool = False) -> None:
        await self._write_once(
            "/comments/create/", owed.comment, lambda: self._site.has_comment(owed.post, owed.mark), in_doubt
        )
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
                    with suppress(OSError):
                        path.unlink()
                except (ServiceError, InputError) as error:
                    left += 1
                    log.warning("Warning: The comment in %s is still not posted. %s", path, error)
        return left


@dataclass
class Entry:
    """One run to make, and the site's questions that are to get its forecast."""

    job: Job
    due: list[SiteQuestion]
    run: Run | None = None
    status: str = "not started"
    detail: str = ""

    @property
    def closes_at(self) -> datetime | None:
        return min(filter(None, (each.due_at for each in self.due)), default=None)

    def closes_within(self, span: timedelta) -> bool:
        return self.closes_at is not None and self.closes_at - clock.now() <= span


async def entries_of(site: Metaculus, tournament: str, *, update: bool) -> tuple[list[Entry], int]:
    """What is to be forecast, the earliest close first, and how many open questions have a forecast already."""
    entries, done, not_before = [], 0, clock.now() - _FRESH
    async for post in site.open_posts(tournament):
        for asked in together(post):
            is_open = [each for each in asked if each.is_open]
            due = [each for each in is_open if update or each.forecast_at is None]
            done += len(is_open) - len(due)
            if not due:
                continue
            try:
                question = question_of(post, asked)
            except InputError as error:
                title = Question(text=one_line(due[0].title, 300) or f"Question {due[0].id}")
                entries.append(Entry(Job(title, status="failed", skipped=str(error)), due))
                continue
            # A run is found again until its forecast is posted, or the question changes.
            shape = [[each.id, each.options, each.scale and each.scale.model_dump()] for each in asked]
            since = min(each.forecast_at or 0 for each in due)
            terms = [
                question.text,
                question.resolution_criteria,
                question.background,
                str(question.closes_at),
            ]
            key = f"metaculus {digest([shape, since, terms])}"
            entries.append(Entry(Job(question, key, recurs=True, not_before=not_before), due))
    entries.sort(key=lambda entry: entry.closes_at.timestamp() if entry.closes_at else float("inf"))
    # Of updates the oldest goes first, or under a cap every pass would renew the same few.
    entries.sort(key=lambda entry: min(each.forecast_at or 0 for each in entry.due))
    return entries, done


async def run_tournament(
    entries: Sequence[Entry], runner: JobRunner, poster: Poster | None
) -> Spent[Progress]:
    """Make the entries' runs. With a `poster`, each is sent as soon as it is made, or as the close draws near."""
    jobs = []
    for entry in entries:
        last_call = entry.closes_at - _LAST_CALL if poster and entry.closes_at else None
        jobs.append(replace(entry.job, deadline=entry.closes_at, last_call=last_call))
    return await runner.run(jobs, lambda result: _deliver(entries[result.index], result, poster))


async def _deliver(entry: Entry, result: JobResult, poster: Poster | None) -> None:
    try:
        run = entry.run = load_run(result.run) if result.run else None
    except InputError as error:
        run, result.status, result.error = None, "failed", str(error)
    if entry.job.skipped:
        entry.status, entry.detail = "skipped", entry.job.skipped
        return
    if entry.closes_within(timedelta()):
        entry.status, result.status = "missed", "failed"
        return
    if not (run and run.answering):
        entry.status, entry.detail = result.status, next(iter(run.warnings), "") if run else result.error
        return
    entry.status = "saved" if run.status == "complete" else "partial"
    if not poster or (run.status != "complete" and not entry.closes_within(_ANOTHER_PASS)):
        return
    problems = []
    for question in entry.due:
        try:
            if not await poster.post(run, question):
                entry.detail = "The account had forecast it meanwhile, so nothing was sent."
        except ServiceError as error:
            problems.append(str(error))
    entry.status, entry.detail = ("refused", " ".join(problems)) if problems else ("posted", entry.detail)
    result.status = "failed" if problems else "done"
