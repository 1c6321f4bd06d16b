"""`llmforecast eval` and `llmforecast champs`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from typer import Exit, Option

from llmforecast.cli import actions, views
from llmforecast.cli.flags import (
    LIMITS,
    OVERWRITE,
    RUNS,
    BatchClient,
    CappedClient,
    Client,
    Flags,
    Judge,
    argument,
    group,
    labels,
    option,
    switch,
)
from llmforecast.cli.forecast import run_batch
from llmforecast.cli.output import (
    STDOUT,
    conclude,
    run_sync,
    run_with_progress,
    saved_in,
    show_plan,
    show_result,
)
from llmforecast.cli.runs import HTML
from llmforecast.common.errors import InputError, LimitError
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config

if TYPE_CHECKING:
    from llmforecast.client.evals import JudgeModel

T = TypeVar("T")
_RUNS_GO = "The runs go to eval_runs/NAME/."
_NO_JUDGE = switch("--no-judge", "Call no model, and skip P, S and N.")


def accuracy(
    client: BatchClient,
    label: str = option("NAME", _RUNS_GO, ...),
    question_set: str | None = option(
        "FILE|DATE", "A table, or one round. Default: ForecastBench's rounds.", flag="--set"
    ),
    rounds: Path | None = option("DIR", "Read the rounds from a folder, with no download."),
    after: str | None = option("DATE", "Ask only as of later days. Default: the model's release."),
    limit: int | None = option("N", "The most questions to ask.", min=1),
    use_market_prior: bool = Option(False, help="Give the forecaster each market's price as its prior."),
    forward: bool = switch("--forward", "Ask open markets that close within a week."),
) -> None:
    """Backtest your settings on as many resolved questions as the cap buys. A larger cap extends the sample.

    \b
    llmforecast eval accuracy --label base --max-cost 20
    """
    test = actions.accuracy.AccuracyTest(client, label, use_market_prior)
    jobs = run_sync(test.choose(question_set, rounds, after, limit, forward=forward))
    for line in test.notes:
        note(line)
    if client.limits.dry_run:
        show_plan(test.runner.plan(jobs))
        return
    done = run_with_progress(client, test.runner.run(jobs, lambda _: None))
    result, warnings = test.result(jobs)
    warn(views.runs.commonest(warnings))
    if result.questions or result.unresolved:
        show_result(result, views.evals.show_accuracy)
    if result.questions and isinstance(done.budget.ended, LimitError):  # which is how a sample's size is set
        note(f"What is left of the cap does not finish these questions. {done.budget.ended}")
    elif done.value.done < done.value.total:
        conclude(done, saved_in(test.store))


def run(
    client: BatchClient,
    label: str = option("NAME", _RUNS_GO, ...),
    question_set: Path | None = option(
        "FILE", "The questions. Default: the six of the eval set.", flag="--set"
    ),
) -> None:
    """Forecast a fixed set of questions with no prior, under a label.

    \b
    llmforecast eval run --label shorter --prompts my_prompts/
    """
    jobs, runner = run_sync(actions.evals.label_jobs(client, label, question_set))
    run_batch(client, runner, jobs)


def compare(
    config: Judge,
    client: CappedClient,
    names: list[str] = argument("LABEL...", "Each is measured from the first.", autocompletion=labels),
    no_judge: bool = _NO_JUDGE,
) -> None:
    """Say whether labels differ in accuracy, and what they cost.

    \b
    llmforecast eval compare baseline shorter
    """
    comparing = actions.evals.compare(client, names, config, judged=not no_judge)
    comparison, judge, left_out = run_sync(comparing)
    show_judged(comparison, views.evals.show_comparison, judge, left_out)


def leaks(config: Judge, client: CappedClient, path: str | None = RUNS) -> None:
    """Audit finished runs for evidence that gave the outcome away.

    \b
    llmforecast eval leaks
    """
    runs = actions.evals.readable(client, config, actions.evals.whole_runs(client, path)[0], required=True)
    judge = actions.evals.open_judge(client, config, runs)
    found = run_with_progress(client, actions.evals.audit(runs, judge))
    show_judged(found, views.evals.show_audit, judge)
    if found.judged < len(found.runs):
        raise Exit(1)


def search(
    client: Annotated[Client, LIMITS, Flags(Config, without=("search", "library", "series"))],
    file: Path | None = argument("[FILE]", "Resolved questions. Default: 33 Polymarket markets.", None),
    engines: str | None = option("A,B", "The engines to compare. Default: exa,tavily.", flag="--search"),
    mode: Literal["single", "agentic", "both"] = Option(
        "both", help="One search and one answer, the whole loop, or an arm for each."
    ),
    which_round: str | None = option("DATE", "Ask a ForecastBench round, or `latest`.", flag="--round"),
    folder: Path | None = option("DIR", "Read the round from a folder, with no download.", flag="--rounds"),
    kind: Literal["market", "dataset", "all"] | None = Option(
        None, help="Which of a round's questions. Default: market."
    ),
    offset_days: int | None = option("N", "Ask this long before the close. Default: 14.", min=1, max=3650),
    limit: int | None = option("N", "Draw this many questions.", min=1),
    seed: int = option("N", "Another seed makes another draw.", 0),
    label: str = option("NAME", _RUNS_GO, "search"),
    report: bool = switch("--report", "Score the runs made so far, with no model call."),
    html: Path | None = HTML,
    overwrite: bool = OVERWRITE,
) -> None:
    """Backtest search engines against no search, with all else equal. Run it again to resume.

    \b
    llmforecast eval search --search tavily,wikipedia --trials 1 --max-cost 10
    """
    views.html.check_page(html, overwrite)
    if client.limits.dry_run and html:
        raise InputError("A dry run has no result for --html: leave out one of them.")
    contest = actions.evals.contest(client, label, engines, mode)
    sample = run_sync(
        actions.evals.choose_sample(contest.folder, file, which_round, folder, kind, offset_days, limit, seed)
    )
    if client.limits.dry_run:
        show_result(contest.plan(sample), partial(views.evals.show_contest_plan, sample))
        return
    note(sample.describe())
    if report:
        result, done = contest.score(sample), None
    else:
        note(f"Arms: {', '.join(contest.arms)}.")
        result, done = run_with_progress(client, contest.run(sample))
    show_result(result, views.evals.show_contest)
    warn(views.evals.contest_warnings(result))
    if html:
        views.html.write_page(html, views.evals.contest_page(result), overwrite)
    if done:
        conclude(done, f"Runs are in {contest.folder}, and the result is {contest.result_path}.")


def champs(config: Judge, client: CappedClient, path: str | None = RUNS, no_judge: bool = _NO_JUDGE) -> None:
    """Score how forecasts were made, with no outcome needed.

    \b
    llmforecast champs --no-judge
    """
    runs, is_folder = actions.evals.whole_runs(client, path)
    cards, judge = run_sync(actions.evals.mark(client, config, runs, judged=not no_judge))
    summary = actions.evals.summarize(cards)
    result = {"runs": cards, "summary": summary}
    if is_folder:
        show_judged(result, lambda _: views.evals.show_scorecards(cards, summary), judge)
    else:
        show_judged(result, lambda _: views.evals.show_scorecard(cards[0]), judge)


def postmortem(
    config: Judge,
    client: CappedClient,
    path: str | None = RUNS,
    worst: int = option("N", "How many misses to read.", 10, min=1),
    out: Path = option("FILE", "Where the lessons go.", Path("lessons.md")),
    overwrite: bool = OVERWRITE,
) -> None:
    """Have a model say why the worst misses missed, and draw lessons for you to edit.

    \b
    llmforecast postmortem base --out lessons.md
    """
    found, judge = run_with_progress(
        client, actions.evals.postmortem(client, path, worst, config, out, overwrite)
    )
    show_judged(found, views.evals.show_postmortem, judge, path=out if found.lessons else None)
    if found.lessons:
        note(
            f"The lessons are in {out}. Such advice often gains nothing, so test it on later questions first:\n"
            "  llmforecast eval accuracy --label plain --forward\n"
            f"  llmforecast eval accuracy --label advised --forward --lessons {out}\n"
            "  llmforecast resolve; llmforecast eval compare plain advised   # a week later\n"
            f"Add your model's flags. If later questions have resolved, --after {found.known_by} can replace --forward."
        )
    if not found.is_whole:
        raise Exit(1)
    if not found.lessons:
        note("These misses give no lesson, so no file was written.")


def show_judged(
    result: T,
    show: Callable[[T], object],
    judge: "JudgeModel | None",
    warnings: Sequence[str] = (),
    **more: object,
) -> None:
    """Show a result as `show_result` does, with what its judge cost. If a cap stopped the judge, that is raised."""
    from llmforecast.common.usage import ZERO_USAGE

    usage, name = (judge.meter.usage, judge.model.summarizer) if judge else (ZERO_USAGE, None)
    warnings = [*judge.meter.warnings, *warnings] if judge else warnings
    show_result(result, show, **more, judge=name, usage=usage, warnings=warnings)
    if judge and not STDOUT.wants_json:
        views.terminal.say(f"Judge: {name}. {usage.in_words()}")
    warn(warnings)
    if judge:
        judge.meter.budget.check()


app = group(
    "Measure accuracy, and compare prompts, models and search engines.", accuracy, run, compare, leaks, search
)
