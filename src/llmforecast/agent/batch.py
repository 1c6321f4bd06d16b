"""Many forecasts. A run's id follows from its question and settings, so its file is the resume journal."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.setup import Setup
from llmforecast.agent.tally import new_run
from llmforecast.core.errors import InputError, StoreError
from llmforecast.core.question import Question
from llmforecast.core.records import Run
from llmforecast.jobs.runner import JobStatus, Progress, Runner
from llmforecast.store.runs import RunStore, RunWriter, read_run

log = logging.getLogger(__name__)
_LEARNED_LATER = {"outcome": True, "resolved_on": True, "market_price": True}


@dataclass(frozen=True, slots=True)
class Job:
    """`key` names the question where its wording or prior may change from one attempt to the next.

    A different `label` makes a new run of the same question.
    """

    question: Question
    key: str | None = None
    label: str = ""

    def run_id(self, setup: Setup) -> str:
        asked = self.key or self.question.model_dump(
            mode="json",
            exclude_defaults=True,
            exclude={**_LEARNED_LATER, "targets": {"__all__": _LEARNED_LATER}},
        )
        identity = [asked, self.label, setup.describe(), setup.prompts.hash]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


async def forecast_all(
    work: Sequence[tuple[Forecaster, Job]], runner: Runner, on_run: Callable[[int, Run], None]
) -> Progress:
    """Finish every job, in order as far as concurrency allows. `on_run` gets each run with its job's index."""

    async def one(rank: int, item: tuple[Forecaster, Job]) -> JobStatus:
        forecaster, job = item
        assert forecaster.store is not None
        run_id = job.run_id(forecaster.setup)
        only_look = nullcontext(forecaster.store.path_of(run_id))
        with only_look if runner.budget.ended else forecaster.store.claim(run_id) as path:
            try:
                run = read_run(path, Run) if path else new_run(job.question, forecaster.setup, run_id)
                if path and not forecaster.is_finished(run):
                    run.asked()  # a file edited by hand may no longer hold a question
            except InputError as error:
                log.warning("%s Mend or delete it, and run this again.", error)
                return "failed"
            if path:
                _add_outcomes(run, job.question, forecaster.store)
            ending = await _finish(forecaster, run, rank)
        if run.trials:
            on_run(rank, run)
        return ending

    return await runner.run(work, one)


async def _finish(forecaster: Forecaster, run: Run, rank: int) -> JobStatus:
    if run.path and forecaster.is_finished(run):
        return "reused"
    if not forecaster.budget.ended:
        await forecaster.finish(run, rank)
    if run.status == "complete" and not isinstance(forecaster.budget.ended, StoreError):
        return "done"
    return "unfinished" if forecaster.budget.ended else "failed"


def _add_outcomes(run: Run, question: Question, store: RunStore) -> None:
    """Outcomes added to the input since the run was made. One that the run has already stays."""
    given = {target.id: target for target in question.targets}
    pairs = [(target, given[target.id]) for target in run.targets if target.id in given]
    changed = False
    for claim, source in pairs if run.targets else [(run, question)]:
        if claim.outcome is None and source.outcome is not None:
            claim.outcome, claim.resolved_on, changed = source.outcome, source.resolved_on, True
    if changed:
        RunWriter(store, run).save()
