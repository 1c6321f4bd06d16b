"""What `llmforecast eval search` does with its flags."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from llmforecast.cli.batching import conclude, resumable
from llmforecast.cli.flags import split_batch
from llmforecast.cli.output import note, print_json, warn
from llmforecast.cli.report import write_html
from llmforecast.core.errors import InputError
from llmforecast.core.text import slug
from llmforecast.evals.contest import SearchArm, plan_arm, run_contest, saved_runs
from llmforecast.evals.contest_questions import (
    DEFAULT_SIZE,
    QuestionSample,
    RoundPart,
    cached_sample,
    from_file,
    from_polymarket,
    from_round,
)
from llmforecast.evals.contest_record import Contest
from llmforecast.evals.contest_scores import score_contest
from llmforecast.jobs.runner import Runner
from llmforecast.jobs.tasks import run_sync
from llmforecast.report.batches import BatchProgress
from llmforecast.report.contest import (
    contest_page,
    contest_warnings,
    describe_sample,
    show_contest,
    show_plans,
)
from llmforecast.sources.forecastbench_rounds import open_rounds
from llmforecast.store.files import to_json, write_atomically
from llmforecast.store.runs import RunStore

DEFAULT_OFFSET_DAYS = 14


def choose_sample(
    store: RunStore,
    *,
    file: Path | None,
    which_round: str | None,
    folder: Path | None,
    kind: RoundPart | None,
    offset_days: int | None,
    limit: int | None,
    seed: int,
) -> QuestionSample:
    """What comes from a service is saved beside the runs, under a name made of the flags that chose it."""
    samples = store.folder / "samples"
    if which_round is None:
        if folder or kind:
            raise InputError("--rounds and --kind are for a ForecastBench round: add --round DATE.")
        offset = DEFAULT_OFFSET_DAYS if offset_days is None else offset_days
        if file:
            return from_file(file, offset, limit, seed)
        size = limit or DEFAULT_SIZE
        path = samples / f"polymarket-{size}-offset{offset}-seed{seed}.json"
        return run_sync(cached_sample(path, partial(from_polymarket, offset, size, seed)))
    if file:
        raise InputError("Give a file of questions or --round, not both.")
    if offset_days is not None:
        raise InputError(
            "A round is asked as of its freeze date, to match its prices: leave out --offset-days."
        )
    kind = kind or "market"
    draw = partial(from_round, open_rounds(folder), which_round, kind, limit, seed)
    path = samples / f"forecastbench-{slug(which_round)}-{kind}-{limit or 'all'}-seed{seed}.json"
    return run_sync(draw() if folder else cached_sample(path, draw))


def hold_contest(
    choose: Callable[[], QuestionSample],
    arms: Sequence[SearchArm],
    store: RunStore,
    flags: dict[str, Any],
    report: bool,
    as_json: bool,
    html: Path | None,
) -> None:
    """Settings are checked before `choose` is called, since it may download."""
    dry_run, concurrency, max_cost, settings = split_batch(flags)
    Runner(concurrency, max_cost)  # refuses bad limits, whatever follows
    if dry_run and html:
        raise InputError("A dry run has no result for --html: leave out one of them.")
    if dry_run:
        _show_plan(choose(), arms, store, settings, as_json)
        return
    setups = [arm.setup(settings) for arm in arms]
    sample = choose()
    note(describe_sample(sample))
    if report:
        runs = saved_runs(setups, sample.questions, store)
        _show(score_contest(sample, arms, runs, setups[0].describe()), as_json, html)
        return
    note(f"Arms: {', '.join(arm.name for arm in arms)}.")
    display = BatchProgress()
    runner = Runner(1 if setups[0].small else concurrency, max_cost, display)
    with resumable(), display:
        runs, progress = run_sync(run_contest(setups, sample.questions, store, runner))
    if not any(run and run.answering for its_runs in runs for run in its_runs):
        runner.budget.check()  # a bad key needs no tables
    contest = score_contest(sample, arms, runs, setups[0].describe())
    path = store.folder / "results" / "contest.json"
    write_atomically(path, to_json(contest.model_dump(mode="json")))
    _show(contest, as_json, html)
    conclude(progress, runner, f"Runs are in {store.folder}, and the result is {path}.")


def _show(contest: Contest, as_json: bool, html: Path | None) -> None:
    if as_json:
        print_json(contest.model_dump(mode="json"))
    else:
        show_contest(contest)
    warn(contest_warnings(contest))
    if html:
        write_html(html, contest_page(contest))


def _show_plan(
    sample: QuestionSample,
    arms: Sequence[SearchArm],
    store: RunStore,
    settings: dict[str, Any],
    as_json: bool,
) -> None:
    plans = {arm.name: plan_arm(arm, settings, sample.questions, store) for arm in arms}
    costs = [plan.cost_usd for plan in plans.values()]
    total = None if None in costs else sum(cost or 0.0 for cost in costs)
    if not as_json:
        show_plans(sample, plans, total)
        return
    work = [
        {
            "name": name,
            "trials": plan.trials and sum(plan.trials),
            "estimated_cost_usd": plan.cost_usd,
            "basis": plan.basis,
        }
        for name, plan in plans.items()
    ]
    questions = [q.model_dump(mode="json") | {"question": q.text} for q in sample.questions]
    print_json(
        {"questions": questions, "left_out": sample.left_out, "arms": work, "estimated_cost_usd": total}
    )
