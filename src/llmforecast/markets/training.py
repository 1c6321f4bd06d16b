"""The jobs that grow a calibration set: unfinished runs first, then markets that are new."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from llmforecast.agent.resume import Job
from llmforecast.core.errors import InputError
from llmforecast.core.question import DEFAULT_CATEGORY, MarketRef, Question
from llmforecast.core.records import Run, RunHead
from llmforecast.markets.selection import Selection
from llmforecast.sources.gamma import Gamma
from llmforecast.sources.market import Event
from llmforecast.store.files import read_run
from llmforecast.store.runs import RunStore


@dataclass
class TrainingJobs:
    """The first `resumed` jobs have a run already. `left_out` counts the other markets by reason."""

    jobs: list[Job] = field(default_factory=list)
    resumed: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


def market_job(question: Question, use_market_prior: bool) -> Job:
    """The price is no part of the key, so a run is resumed after the price has moved."""
    assert question.market is not None
    key = f"{question.market.platform}:{question.market.id}:{'prior' if use_market_prior else 'blind'}"
    return Job(question if use_market_prior else question.without_prior(), key=key)


async def find_work(
    selection: Selection, store: RunStore, run_of: Callable[[Job], str | None]
) -> TrainingJobs:
    """`run_of` gives the id that a job's run has under the present settings, if they are known."""
    runs = [run for run in store.query().runs if any(claim.market for claim in run.claims)]
    unfinished = {
        run.id: job for run in runs if (job := _unfinished_job(run, selection)) and run_of(job) == run.id
    }
    category = selection.category.strip() or DEFAULT_CATEGORY
    async with Gamma() as gamma:
        ours = [job for job in unfinished.values() if job.question.category == category]
        resumed = await _still_live(gamma, ours)
        events, notes = await selection.events(gamma)
    if stale := len(ours) - len(resumed):
        notes.append(f"Unfinished runs left as they are, since their markets are no longer open: {stale}.")
    resumed = resumed[: selection.limit]
    work = TrainingJobs(resumed, len(resumed), notes=notes)
    # A run with no answer that cannot be resumed holds nothing, so its market counts as new.
    _add_new(work, selection, events, [run for run in runs if run.status != "failed" or run.id in unfinished])
    return work


def _unfinished_job(run: RunHead, selection: Selection) -> Job | None:
    if run.status == "complete" or run.outcome is not None or not (run.market and run.path):
        return None
    try:
        return market_job(read_run(run.path, Run).asked(), selection.use_market_prior)
    except InputError:  # damaged below its head
        return None


async def _still_live(gamma: Gamma, jobs: Sequence[Job]) -> list[Job]:
    """A trial made after the event would know the answer."""
    by_id = {job.question.market.id: job for job in jobs if job.question.market}
    markets = await gamma.lookup(by_id)
    return [job for name, job in by_id.items() if name in markets and markets[name].is_live]


def _add_new(
    work: TrainingJobs, selection: Selection, events: Sequence[Event], earlier: Sequence[RunHead]
) -> None:
    refs = [claim.market for run in earlier for claim in run.claims if claim.market]
    taken = {ref.question_id: ref for ref in refs if ref.platform == Gamma.platform}
    per_event = Counter(ref.event_slug for ref in taken.values())
    candidates = {market.id: (market, event) for event in events for market in event.markets}
    for market, event in sorted(candidates.values(), key=lambda pair: selection.rank(pair[0])):
        if taken.keys() & {
            market.ref.question_id,
            MarketRef(platform=market.platform, id=market.id).question_id,
        }:
            work.left_out["already in runs/"] += 1
        elif reason := selection.exclusion_reason(market, event):
            work.left_out[reason] += 1
        elif per_event[event.slug] >= selection.per_event:
            work.left_out["over the cap per event"] += 1
        elif len(work.jobs) >= selection.limit:
            work.left_out["beyond `limit`"] += 1
        else:
            per_event[event.slug] += 1
            work.jobs.append(market_job(selection.question(market, event), selection.use_market_prior))
