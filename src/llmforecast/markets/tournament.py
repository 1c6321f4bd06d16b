"""A bot's pass over a Metaculus tournament: forecast what is open, the earliest close first, and post it."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from llmforecast.agent.batch import finish_job
from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.resume import Job, SavedRuns
from llmforecast.common import clock
from llmforecast.common.errors import InputError, ServiceError
from llmforecast.common.text import count, digest, one_line
from llmforecast.core.events import Event, Notice, Progress, RunSaved
from llmforecast.core.records import Run
from llmforecast.jobs.runner import JobStatus, Runner
from llmforecast.markets.metaculus import question_of, together
from llmforecast.markets.posting import Poster
from llmforecast.sources.metaculus import Metaculus, SiteQuestion
from llmforecast.store.runs import load_run

log = logging.getLogger(__name__)

CLAMP = 0.01
_LAST_CALL, _ANOTHER_PASS = timedelta(minutes=5), timedelta(hours=3)
_POLL_SECONDS = 0.25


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
    entries, done = [], 0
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
                log.warning(
                    "Warning: Skipped question %d, %r. %s", due[0].id, one_line(due[0].title, 80), error
                )
                continue
            # A run is found again until its forecast is posted, or what it must answer changes.
            shape = [[each.id, each.options, each.scale and each.scale.model_dump()] for each in asked]
            since = min(each.forecast_at or 0 for each in due)
            entries.append(Entry(Job(question, f"metaculus {digest([shape, since])}"), due))
    entries.sort(key=lambda entry: entry.closes_at.timestamp() if entry.closes_at else float("inf"))
    # Of updates the oldest goes first, or under a cap every pass would renew the same few.
    entries.sort(key=lambda entry: min(each.forecast_at or 0 for each in entry.due))
    return entries, done


class Pass:
    """Makes the entries' runs. With a `poster` it sends each as soon as it is made, or as the close draws near."""

    def __init__(self, forecaster: Forecaster, runner: Runner, poster: Poster | None) -> None:
        self._forecaster, self._runner, self._poster = forecaster, runner, poster
        self._saved: dict[str, Run] = {}
        self._emit, forecaster.emit = forecaster.emit, self._listen

    def _listen(self, event: Event) -> None:
        if isinstance(event, RunSaved):
            self._saved[event.run.id] = event.run
        self._emit(event)

    async def run(self, entries: Sequence[Entry]) -> Progress:
        forecaster = self._forecaster
        assert forecaster.store is not None
        saved = SavedRuns(forecaster.store, forecaster.services)
        matches = [saved.find(entry.job) for entry in entries]
        if again := [match.notice for match in matches if match.notice and "no batch" not in match.notice]:
            self._emit(Notice(f"{count(len(again), 'question')} will be {again[0]}."))

        async def one(priority: int, entry: Entry) -> JobStatus:
            match = matches[priority]
            if entry.closes_within(timedelta()):
                entry.status = "missed"
                return "failed"
            try:
                if match.run and match.run.info.n_answers:
                    self._saved[match.run_id] = load_run(match.run)
                work = asyncio.create_task(finish_job(forecaster, entry.job, match, priority, None, set()))
                status = await self._in_time(work, entry, match.run_id)
            except InputError as error:
                entry.status, entry.detail = "failed", str(error)
                return "failed"
            return await self._deliver(entry, self._saved.pop(match.run_id, None), status)

        return await self._runner.run(entries, one)

    async def _in_time(
        self, work: "asyncio.Task[tuple[object, JobStatus]]", entry: Entry, run_id: str
    ) -> JobStatus:
        """Wait for a run. Near the close it is cut short once it has an answer, so that it stays as it is sent."""
        try:
            while not (await asyncio.wait([work], timeout=_POLL_SECONDS))[0]:
                has_answer = run_id in self._saved and self._saved[run_id].answering
                if self._poster and entry.closes_within(_LAST_CALL if has_answer else timedelta()):
                    return "unfinished"
            run, status = work.result()
            if isinstance(run, Run):  # another pass may have made it, and one that failed is not saved
                self._saved[run_id] = run
            return status
        finally:
            if work.cancel():
                with suppress(asyncio.CancelledError):
                    await work

    async def _deliver(self, entry: Entry, run: Run | None, status: JobStatus) -> JobStatus:
        entry.run = run
        if not (run and run.answering):
            entry.status = "missed" if entry.closes_within(timedelta()) else status
            entry.detail = next(iter(run.warnings), "") if run else ""
            return "failed" if entry.status == "missed" else status
        entry.status = "saved" if run.status == "complete" else "partial"
        if not self._poster or (run.status != "complete" and not entry.closes_within(_ANOTHER_PASS)):
            return status
        problems = []
        for question in entry.due:
            try:
                if not await self._poster.post(run, question):
                    entry.detail = "The account had forecast it meanwhile, so nothing was sent."
            except ServiceError as error:
                problems.append(str(error))
        entry.status, entry.detail = ("refused", " ".join(problems)) if problems else ("posted", entry.detail)
        return "failed" if problems else "done"
