"""Many forecasts: what a batch would do and cost, and doing it."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence, Set
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from statistics import fmean

from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.members import NO_PRIOR, lacks_prior
from llmforecast.agent.resume import Job, Match, SavedRuns, changes, chosen_for, is_finished
from llmforecast.agent.services import Services
from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, InputError, StoreError
from llmforecast.common.fields import OutcomeValue, outcome_in_words
from llmforecast.common.text import count, digest, one_line
from llmforecast.core.events import Listener, Notice, Progress
from llmforecast.core.question import Question, normalised
from llmforecast.core.records import Run, RunHead
from llmforecast.jobs.budget import unpriced
from llmforecast.jobs.runner import JobStatus, Runner
from llmforecast.settings.config import Config
from llmforecast.store.files import read_run
from llmforecast.store.outcomes import NewOutcome, set_outcomes
from llmforecast.store.runs import RunStore, load_run

log = logging.getLogger(__name__)

_ENOUGH_TO_MEASURE, _RECENT_RUNS = 3, 200
_LATE = (
    "Warning: {} will be forecast after the outcome was known, which tests no skill. Give each its resolved_on, "
    "and scores and fits will leave it out. For a backtest, give an earlier `as_of`."
)


@dataclass(frozen=True)
class Plan:
    """A dry run. `trials` is the number that each job still needs, and `basis` says where the cost comes from."""

    trials: list[int] | None
    cost_usd: float | None
    basis: str
    notices: list[str] = field(default_factory=list)


def _notices(jobs: Sequence[Job], matches: Sequence[Match]) -> list[str]:
    """What the user should know first. A run that another job of the same work uses is not being replaced."""
    used = {match.run_id: match for match in matches}
    counts = Counter(
        m.notice for m in used.values() if m.notice and not (m.passed_over and m.passed_over <= used.keys())
    )
    notices = [f"{count(n, 'question')} will be {notice}." for notice, n in counts.most_common()]
    late = {
        m.run_id for job, m in zip(jobs, matches, strict=True) if not m.finished and _is_late(job.question)
    }
    return notices + [_LATE.format(count(len(late), "question"))] * bool(late)


def _is_late(question: Question) -> bool:
    """Whether its outcome is known by the day as of which it would be forecast."""
    day = question.as_of or clock.today()
    return any(
        claim.resolved_on < day if claim.resolved_on else claim.outcome is not None and not question.as_of
        for claim in question.claims
    )


def plan(jobs: Sequence[Job], config: Config, home: Path, store: RunStore, *, brief: bool = True) -> Plan:
    """What is left to do, found with no call. The work can be listed without a key."""
    try:
        services = Services(config, home)
    except ConfigError as error:
        return Plan(None, None, unpriced(error))
    saved = SavedRuns(store, services, brief=brief)
    wanted = services.usual_trials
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
        return Plan(trials, None, f"the price of {services.unpriced()} is not known", _notices(jobs, matches))
    return Plan(trials, each * sum(trials), basis, _notices(jobs, matches))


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
    jobs = [job for _, job in work]
    ids = own_ids(jobs)
    with_outcome = (m.run for job, m in zip(jobs, matches, strict=True) if _has_outcome(job.question))
    of_rows = {run.path for run in with_outcome if run}
    other = next(filter(None, (match.other_model for match in matches)), None)
    if one_model and other and not all(match.finished for match in matches):
        raise InputError(
            f"These runs would mix models, since {other}: name the earlier one, or give a new `label`."
        )
    for notice in _notices(jobs, matches):
        work[0][0].emit(Notice(notice))
    due = (item for item, match in zip(work, matches, strict=True) if not match.finished)
    if any(lacks_prior(job.question.claims, forecaster.services.config) for forecaster, job in due):
        work[0][0].emit(Notice(f"Warning: {NO_PRIOR}"))

    async def one(index: int, item: tuple[Forecaster, Job]) -> JobStatus:
        try:
            run, status = await finish_job(*item, matches[index], index, ids.get(index), of_rows)
        except InputError as error:
            log.warning("%s Mend or delete it, and run this again.", error)
            return "failed"
        if run.info.n_answers or (isinstance(run, Run) and run.trials):
            on_run(index, run)
        return status

    return await runner.run(work, one)


def _has_outcome(question: Question) -> bool:
    return any(claim.outcome is not None for claim in question.claims)


def own_ids(jobs: Sequence[Job]) -> dict[int, str]:
    """Question ids, by position, for rows that ask in the same words and differ only in their backgrounds."""
    vague = {
        n: (q.question_id, normalised(q.background))
        for n, job in enumerate(jobs)
        if not (q := job.question).resolution_criteria
    }
    backgrounds = Counter(question_id for question_id, _ in set(vague.values()))
    return {n: "q" + digest(asked) for n, asked in vague.items() if backgrounds[asked[0]] > 1}


async def finish_job(
    forecaster: Forecaster,
    job: Job,
    match: Match,
    priority: int,
    question_id: str | None,
    of_rows: Set[Path | None],
) -> tuple[RunHead, JobStatus]:
    store, services, budget, found = forecaster.store, forecaster.services, forecaster.budget, match.run
    assert store is not None
    if found:
        record_outcomes(found, job.question, of_rows, forecaster.emit)
        if match.finished:
            return found, "reused"
    with nullcontext(store.path_of(match.run_id)) if budget.ended else store.claim(match.run_id) as path:
        saved = load_run(found) if found else read_run(path, Run) if path else None
        run = saved or forecaster.new_run(job.question, match.run_id)
        if is_finished(run, store, services.trials, brief=forecaster.brief):  # by another process or row
            record_outcomes(run, job.question, of_rows, forecaster.emit)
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


def record_outcomes(run: RunHead, question: Question, of_rows: Set[Path | None], emit: Listener) -> None:
    """Record a row's outcomes in its own run. One that corrects the run goes to the question's other runs too.

    Runs that have rows of their own are left to those, so rows that disagree become a conflict.
    """
    keys: list[str | None] = [f"id:{target.id}" for target in question.targets] or [None]
    answers, differs = {}, False
    for key, given, held in zip(keys, question.claims, run.claims, strict=True):
        if given.outcome is not None:
            on = given.resolved_on or (held.resolved_on if held.outcome is not None else None)
            answers[key] = NewOutcome(given.outcome, on, undated=True)
            differs |= (given.outcome, on) != (held.outcome, held.resolved_on)
    if not (run.path and answers and (differs or len(run.info.question_files) > 1)):
        return
    settled = set_outcomes([run.path], answers, overwrite=True)
    if corrected := [change for change in settled.changes if change.replaced is not None]:
        others = [path for path in run.info.question_files if path not in of_rows]
        set_outcomes([run.path, *others], answers, overwrite=True)
    for change in corrected:
        was, now = (
            _in_words(change.replaced, change.replaced_on),
            _in_words(change.outcome, change.resolved_on),
        )
        asked = one_line(f"{run.question} {change.label or ''}", 80)
        emit(Notice(f"The outcome of {asked!r} was {was}, and is now {now}, as its row says."))
    run.take_outcome(settled.run)
    run.targets = settled.run.targets


def _in_words(outcome: OutcomeValue, on: date | None) -> str:
    return outcome_in_words(outcome) + (f" on {on}" if on else "")
