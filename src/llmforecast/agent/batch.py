"""Many forecasts: what a batch would do and cost, and doing it."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.resume import Job, Match, SavedRuns, changes, chosen_for, is_finished
from llmforecast.agent.services import Services
from llmforecast.core.config import Config
from llmforecast.core.errors import ConfigError, InputError, StoreError
from llmforecast.core.events import Notice, Progress
from llmforecast.core.question import Question, normalised
from llmforecast.core.records import Run, RunHead
from llmforecast.core.text import count, digest
from llmforecast.jobs.budget import unpriced
from llmforecast.jobs.runner import JobStatus, Runner
from llmforecast.store.files import read_run
from llmforecast.store.outcomes import NewOutcome, set_outcomes
from llmforecast.store.runs import RunStore, load_run

log = logging.getLogger(__name__)

_AUTO_USUAL = 3  # about what `auto` uses on average
_ENOUGH_TO_MEASURE, _RECENT_RUNS = 3, 200


@dataclass(frozen=True)
class Plan:
    """A dry run. `trials` is the number that each job still needs, and `basis` says where the cost comes from."""

    trials: list[int] | None
    cost_usd: float | None
    basis: str
    notices: list[str] = field(default_factory=list)


def _notices(matches: Sequence[Match]) -> list[str]:
    """What the user should know first. A run that another job of the same work uses is not being replaced."""
    used = {match.run_id: match for match in matches}
    counts = Counter(
        m.notice for m in used.values() if m.notice and not (m.passed_over and m.passed_over <= used.keys())
    )
    return [f"{count(n, 'question')} will be {notice}." for notice, n in counts.most_common()]


def plan(jobs: Sequence[Job], config: Config, home: Path, store: RunStore, *, brief: bool = True) -> Plan:
    """What is left to do, found with no call. The work can be listed without a key."""
    try:
        services = Services(config, home)
    except ConfigError as error:
        return Plan(None, None, unpriced(error))
    saved = SavedRuns(store, services, brief=brief)
    wanted = _AUTO_USUAL if services.trials == "auto" else services.trials
    matches, trials, counted = [saved.find(job) for job in jobs], [], set()
    for match in matches:
        run = match.run
        needed = max(wanted - run.info.n_answers, int(run.status != "complete")) if run else wanted
        trials.append(0 if match.finished or match.run_id in counted else needed)
        counted.add(match.run_id)
    alike = [run for run in saved.runs[-_RECENT_RUNS:] if run.info.n_answers and not changes(run, services)]
    costs = [
        (run.usage.cost_usd - run.usage.unconfirmed_usd) / run.info.n_answers
        for run in alike
        if run.usage.cost_usd is not None
    ]
    each, basis = services.trial_cost(), "a rough guess from list prices"
    if len(costs) >= _ENOUGH_TO_MEASURE:
        each, basis = fmean(costs), f"from your last {len(costs)} such runs"
    if each is None:
        return Plan(trials, None, f"the price of {services.unpriced()} is not known", _notices(matches))
    return Plan(trials, each * sum(trials), basis, _notices(matches))


async def forecast_all(
    work: Sequence[tuple[Forecaster, Job]],
    runner: Runner,
    on_run: Callable[[int, RunHead], None],
    *,
    one_model: bool = False,
) -> Progress:
    """Finish every job, in order as far as concurrency allows. `on_run` gets each run with its job's index.

    With `one_model`, as in a comparison, new runs are not set beside those that another model made.
    """
    saved = {f: SavedRuns(f.store, f.services, brief=f.brief) for f in dict(work) if f.store}
    matches = [saved[forecaster].find(job) for forecaster, job in work]
    own_ids = _own_ids([job for _, job in work])
    other = next(filter(None, (match.other_model for match in matches)), None)
    if one_model and other and not all(match.finished for match in matches):
        raise InputError(
            f"These runs would mix models, since {other}: name the earlier one, or give a new `label`."
        )
    for notice in _notices(matches):
        work[0][0].emit(Notice(notice))

    async def one(index: int, item: tuple[Forecaster, Job]) -> JobStatus:
        try:
            run, status = await _finish(*item, matches[index], index, own_ids.get(index))
        except InputError as error:
            log.warning("%s Mend or delete it, and run this again.", error)
            return "failed"
        if run.info.n_answers or (isinstance(run, Run) and run.trials):
            on_run(index, run)
        return status

    return await runner.run(work, one)


def _own_ids(jobs: Sequence[Job]) -> dict[int, str]:
    """Question ids, by position, for rows that ask in the same words and differ only in their backgrounds."""
    vague = {
        n: (q.question_id, normalised(q.background))
        for n, job in enumerate(jobs)
        if not (q := job.question).resolution_criteria
    }
    backgrounds = Counter(question_id for question_id, _ in set(vague.values()))
    return {n: "q" + digest(asked) for n, asked in vague.items() if backgrounds[asked[0]] > 1}


async def _finish(
    forecaster: Forecaster, job: Job, match: Match, priority: int, question_id: str | None
) -> tuple[RunHead, JobStatus]:
    store, services, budget, found = forecaster.store, forecaster.services, forecaster.budget, match.run
    assert store is not None
    if found:
        _add_outcomes(found, job.question)
        if match.finished:
            return found, "reused"
    with nullcontext(store.path_of(match.run_id)) if budget.ended else store.claim(match.run_id) as path:
        saved = load_run(found) if found else read_run(path, Run) if path else None
        run = saved or forecaster.new_run(job.question, match.run_id)
        if is_finished(run, store, services.trials, brief=forecaster.brief):  # by another process or row
            _add_outcomes(run, job.question)
            return run, "reused"
        if budget.ended:
            return run, "unfinished"
        now = services.describe()
        run.chosen = sorted(chosen_for(run) | services.config.chosen & now.keys())
        run.resume_key = job.resume_key
        run.settings = now | run.settings | {"trials": services.trials}
        run.question_id = run.question_id if run.path else question_id or run.question_id
        await forecaster.finish(run, priority)
    if run.status == "complete" and not isinstance(budget.ended, StoreError):
        return run, "done"
    return run, "unfinished" if budget.ended else "failed"


def _add_outcomes(run: RunHead, question: Question) -> None:
    """Record a row's outcomes in its own run, unless that has them. Rows that disagree so become a conflict."""
    keys: list[str | None] = [f"id:{target.id}" for target in question.targets] or [None]
    answers = {
        key: NewOutcome(claim.outcome, claim.resolved_on, undated=True)
        for key, claim in zip(keys, question.claims, strict=True)
        if claim.outcome is not None
    }
    may_lack = len(run.info.question_files) > 1 or any(claim.outcome is None for claim in run.claims)
    if answers and may_lack and run.path:
        settled = set_outcomes([run.path], answers).run
        run.outcome, run.resolved_on, run.targets = settled.outcome, settled.resolved_on, settled.targets
