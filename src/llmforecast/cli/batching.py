"""What every command that forecasts many questions does with them: plan or run, then report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from typer import Exit

from llmforecast.agent.batch import Job, forecast_all
from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.plan import Plan, plan
from llmforecast.agent.setup import Setup
from llmforecast.cli.flags import split_batch
from llmforecast.cli.output import note, print_json, warn
from llmforecast.cli.tuning import tuned
from llmforecast.core.errors import ConfigError
from llmforecast.core.events import ignore
from llmforecast.core.records import Run
from llmforecast.core.text import count, one_line
from llmforecast.core.usage import dollars
from llmforecast.jobs.budget import unpriced
from llmforecast.jobs.runner import Progress, Runner
from llmforecast.jobs.tasks import run_sync
from llmforecast.report.batches import (
    COLUMNS,
    BatchProgress,
    commonest,
    describe_progress,
    result_rows,
    show_results,
)
from llmforecast.report.runs import describe_setup
from llmforecast.report.terminal import chance, say, show_table
from llmforecast.store.files import ensure_writable
from llmforecast.store.runs import RunStore
from llmforecast.store.table_writer import table_format, write_table


def run_batch(
    jobs: Sequence[Job],
    store: RunStore,
    flags: dict[str, Any],
    *,
    as_json: bool,
    out: Path | None = None,
    check: Callable[[dict[str, Any]], None] = ignore,
) -> None:
    """`flags` are those of the groups BATCH, MODEL and RESEARCH. `check` may refuse the final settings."""
    dry_run, concurrency, max_cost, settings = split_batch(flags)
    if out:
        table_format(out)
    if dry_run:
        Runner(concurrency, max_cost)  # refuses what the real run would
        show_plan(jobs, _plan(jobs, store, settings), as_json)
        return
    if out:
        ensure_writable(out.parent)
    setup, display = Setup(**settings), BatchProgress()
    runner = Runner(1 if setup.small else concurrency, max_cost, display)
    forecaster = Forecaster(setup, store, runner)
    results = [result_rows(number, job.question, None) for number, job in enumerate(jobs, 1)]
    warnings: Counter[str] = Counter()

    def keep(index: int, run: Run) -> None:
        results[index] = result_rows(index + 1, jobs[index].question, run)
        warnings.update(run.warnings)

    async def work() -> Progress:
        async with setup:
            check(setup.describe() | {"prompts": setup.prompts.hash})
            note(describe_setup(setup.describe()))
            with display:
                return await forecast_all([(forecaster, job) for job in jobs], runner, keep)

    with resumable():
        progress = run_sync(work())
    rows = [row for result in results for row in result]
    if as_json:
        print_json(rows)
    elif not out:
        show_results(rows)
    warn(commonest(warnings, "run"))
    if out:
        write_table(out, COLUMNS, rows)
    conclude(progress, runner, f"Runs are in {store}" + (f", and the table is {out}." if out else "."))


@contextmanager
def resumable() -> Iterator[None]:
    """Surround the run of a batch."""
    try:
        with tuned():
            yield
    except KeyboardInterrupt:
        note("Interrupted. Finished work is saved: run the same command to go on.")
        raise


def conclude(progress: Progress, runner: Runner, where: str) -> None:
    """Say how a batch ended, and exit with 1 or 2 unless all of it is done."""
    note(f"{describe_progress(progress)}. {where}")
    if progress.done < progress.total:
        note("Run the same command again to finish the rest.")
        runner.budget.check()
        raise Exit(1)


def _plan(jobs: Sequence[Job], store: RunStore, settings: dict[str, Any]) -> Plan:
    try:
        return plan(jobs, Setup(**settings), store)
    except ConfigError as error:  # the work can be listed without a key
        return Plan(None, None, unpriced(error))


def show_plan(jobs: Sequence[Job], found: Plan, as_json: bool) -> None:
    trials: Sequence[int | None] = found.trials or [None] * len(jobs)
    questions = [job.question for job in jobs]
    if as_json:
        work = [
            q.model_dump(mode="json") | {"question": q.text, "trials": n}
            for q, n in zip(questions, trials, strict=True)
        ]
        print_json({"questions": work, "estimated_cost_usd": found.cost_usd, "basis": found.basis})
        return
    rows = [
        ("done" if n == 0 else n, chance(q.prior), q.category, one_line(q.text, 160))
        for q, n in zip(questions, trials, strict=True)
    ]
    show_table(("Trials", "Prior", "Category", "Question"), rows)
    say(
        f"{count(sum(n != 0 for n in trials), 'question')} to do. Cost: {dollars(found.cost_usd)}, {found.basis}."
    )
