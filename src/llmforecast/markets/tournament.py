"""A bot's pass over a Metaculus tournament: forecast what is open, the earliest close first, and post it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from llmforecast.common import clock
from llmforecast.common.errors import InputError, ServiceError
from llmforecast.common.text import digest, one_line
from llmforecast.core.events import Progress
from llmforecast.core.run import Run
from llmforecast.jobs.matching import Job
from llmforecast.jobs.runner import JobResult, JobRunner
from llmforecast.markets.metaculus import question_of, together
from llmforecast.markets.posting import Poster
from llmforecast.sources.metaculus import Metaculus, SiteQuestion
from llmforecast.spending.budget import Spent
from llmforecast.store.runs import load_run

log = logging.getLogger(__name__)

CLAMP = 0.01
_LAST_CALL, _ANOTHER_PASS = timedelta(minutes=5), timedelta(hours=3)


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
            entries.append(Entry(Job(question, f"metaculus {digest([shape, since])}", recurs=True), due))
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
