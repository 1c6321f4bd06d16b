"""`llmforecast eval` and `llmforecast champs`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from llmforecast.cli import flags
from llmforecast.cli.flags import (
    CONFIG,
    COST,
    JUDGE,
    LIMITS,
    Flags,
    Json,
    NoJudge,
    Overwrite,
    Runs,
    with_flags,
)
from llmforecast.cli.forecast import run_batch
from llmforecast.cli.groups import group
from llmforecast.cli.output import (
    conclude,
    open_client,
    print_json,
    run_sync,
    run_with_progress,
    show_result,
)
from llmforecast.cli.runs import Html
from llmforecast.common.errors import InputError
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config, Limits, ModelConfig

if TYPE_CHECKING:
    from llmforecast.client.evals import JudgeModel

app = group("Compare prompts, models and search engines.")


@app.command()
@with_flags(limits=LIMITS, config=CONFIG)
def run(
    label: Annotated[str, Option(metavar="NAME", help="The runs go to eval_runs/NAME/.")],
    question_set: Annotated[
        Path | None, Option("--set", metavar="FILE", help="The questions. Default: the six of the eval set.")
    ] = None,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Forecast a fixed set of questions with no prior, under a label.

    \b
    llmforecast eval run --label shorter --prompts my_prompts/
    """
    from llmforecast.client.evals import label_jobs

    client = open_client(config, limits)
    jobs, runner = run_sync(label_jobs(client, label, question_set))
    run_batch(client, runner, jobs, as_json)


@app.command()
@with_flags(config=JUDGE, limits=COST)
def compare(
    first: Annotated[str, Argument(metavar="A", help="A label.", autocompletion=flags.labels)],
    second: Annotated[
        str, Argument(metavar="B", help="The label to set beside it.", autocompletion=flags.labels)
    ],
    no_judge: NoJudge = False,
    as_json: Json = False,
    *,
    config: ModelConfig,
    limits: Limits,
) -> None:
    """Set two labels side by side.

    \b
    llmforecast eval compare baseline shorter
    """
    from llmforecast.client import evals
    from llmforecast.report.evals import show_comparison

    comparing = evals.compare(open_client(limits=limits), first, second, config, judged=not no_judge)
    comparison, judge, left_out = run_sync(comparing)
    if not as_json:
        show_comparison(comparison)
    conclude_judging(asdict(comparison) if as_json else None, judge, left_out)


@app.command()
@with_flags(config=JUDGE, limits=COST)
def leaks(path: Runs = None, as_json: Json = False, *, config: ModelConfig, limits: Limits) -> None:
    """Audit finished runs for evidence that gave the outcome away.

    \b
    llmforecast eval leaks
    """
    from llmforecast.client.evals import audit, open_judge, whole_runs
    from llmforecast.report.evals import show_audit

    client = open_client(limits=limits)
    runs, _ = whole_runs(client, path)
    found = run_with_progress(client, audit(runs, judge := open_judge(client, config, runs)))
    if not as_json:
        show_audit(found)
    conclude_judging(asdict(found) if as_json else None, judge)
    if found.judged < len(found.runs):
        raise Exit(1)


@app.command()
@with_flags(limits=LIMITS, config=Flags(Config, without=("search", "library", "series")))
def search(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Resolved questions. Default: 33 Polymarket markets.")
    ] = None,
    engines: Annotated[
        str | None, Option("--search", metavar="A,B", help="The engines to compare. Default: exa,tavily.")
    ] = None,
    mode: Annotated[
        Literal["single", "agentic", "both"],
        Option(help="One search and one answer, the whole loop, or an arm for each."),
    ] = "both",
    which_round: Annotated[
        str | None, Option("--round", metavar="DATE", help="Ask a ForecastBench round, or `latest`.")
    ] = None,
    folder: Annotated[
        Path | None, Option("--rounds", metavar="DIR", help="Read the round from a folder, with no download.")
    ] = None,
    kind: Annotated[
        Literal["market", "dataset", "all"] | None,
        Option(help="Which of a round's questions. Default: market."),
    ] = None,
    offset_days: Annotated[
        int | None, Option(min=1, max=3650, metavar="N", help="Ask this long before the close. Default: 14.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Draw this many questions.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Another seed makes another draw.")] = 0,
    label: Annotated[str, Option(metavar="NAME", help="The runs go to eval_runs/NAME/.")] = "search",
    report: Annotated[
        bool, Option("--report", help="Score the runs made so far, with no model call.")
    ] = False,
    html: Html = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Backtest search engines against no search, with all else equal. Run it again to resume.

    \b
    llmforecast eval search --search tavily,wikipedia --trials 1 --max-cost 10
    """
    from llmforecast.client import evals
    from llmforecast.report import evals as view
    from llmforecast.report.html import check_page, write_page

    check_page(html, overwrite)
    if limits.dry_run and html:
        raise InputError("A dry run has no result for --html: leave out one of them.")
    client = open_client(config, limits)
    contest = evals.contest(client, label, engines, ("single", "agentic") if mode == "both" else (mode,))
    if not limits.dry_run:
        contest.check_settings()
    sample = run_sync(
        evals.choose_sample(contest.folder, file, which_round, folder, kind, offset_days, limit, seed)
    )
    if limits.dry_run:
        if as_json:
            print_json(view.plans_as_json(sample, contest.plans(sample)))
        else:
            view.show_plans(sample, contest.plans(sample))
        return
    note(view.describe_sample(sample))
    if report:
        result, done = contest.so_far(sample), None
    else:
        note(f"Arms: {', '.join(arm.name for arm in contest.arms)}.")
        result, done = run_with_progress(client, contest.run(sample))
    show_result(result, as_json, view.show_contest)
    warn(view.contest_warnings(result))
    if html:
        write_page(html, view.contest_page(result), overwrite)
    if done:
        conclude(done, f"Runs are in {contest.folder}, and the result is {contest.result_path}.")


@with_flags(config=JUDGE, limits=COST)
def champs(
    path: Runs = None,
    no_judge: NoJudge = False,
    as_json: Json = False,
    *,
    config: ModelConfig,
    limits: Limits,
) -> None:
    """Score how forecasts were made, with no outcome needed.

    \b
    llmforecast champs --no-judge
    """
    from llmforecast.client.evals import optional_judge, scorecards, summarize, whole_runs
    from llmforecast.report.evals import show_scorecard, show_scorecards

    client = open_client(limits=limits)
    runs, is_folder = whole_runs(client, path)
    judge = None if no_judge else optional_judge(client, config, runs)
    cards = run_sync(scorecards(runs, judge))
    summary = summarize(cards)
    if not as_json and is_folder:
        show_scorecards(cards, summary)
    elif not as_json:
        show_scorecard(cards[0])
    result = {"runs": [asdict(card) for card in cards], "summary": asdict(summary)}
    conclude_judging(result if as_json else None, judge)


def conclude_judging(
    result: dict[str, Any] | None, judge: "JudgeModel | None", warnings: Sequence[str] = ()
) -> None:
    """Add what the judge cost to the `result` for --json, or else to what was shown."""
    from llmforecast.common.usage import ZERO_USAGE
    from llmforecast.report.terminal import say

    usage, name = (judge.meter.usage, judge.model.summarizer) if judge else (ZERO_USAGE, None)
    warnings = [*judge.meter.warnings, *warnings] if judge else warnings
    if result is not None:
        print_json(result | {"judge": name, "usage": usage.model_dump(), "warnings": warnings})
    elif judge:
        say(f"Judge: {name}. {usage.in_words()}")
    warn(warnings)
    if judge:
        judge.meter.budget.check()
