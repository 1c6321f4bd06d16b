"""`llmforecast eval` and `llmforecast champs`."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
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
    group,
    with_flags,
)
from llmforecast.cli.forecast import run_batch
from llmforecast.cli.output import (
    conclude,
    open_client,
    print_json,
    run_sync,
    run_with_progress,
    saved_in,
    show_plan,
    show_result,
)
from llmforecast.cli.runs import Html
from llmforecast.common.errors import InputError, LimitError
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config, Limits, ModelConfig

if TYPE_CHECKING:
    from llmforecast.client.evals import JudgeModel

app = group("Measure accuracy, and compare prompts, models and search engines.")
Label = Annotated[str, Option(metavar="NAME", help="The runs go to eval_runs/NAME/.")]


@app.command()
@with_flags(limits=LIMITS, config=CONFIG)
def accuracy(
    label: Label,
    question_set: Annotated[
        str | None,
        Option(
            "--set",
            metavar="FILE|DATE",
            help="A table, or one round. Default: ForecastBench's rounds.",
        ),
    ] = None,
    rounds: Annotated[
        Path | None, Option(metavar="DIR", help="Read the rounds from a folder, with no download.")
    ] = None,
    after: Annotated[
        str | None, Option(metavar="DATE", help="Ask only as of later days. Default: the model's release.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="The most questions to ask.")] = None,
    use_market_prior: Annotated[
        bool, Option(help="Give the forecaster each market's price as its prior.")
    ] = False,
    forward: Annotated[bool, Option("--forward", help="Ask open markets that close within a week.")] = False,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Backtest your settings on as many resolved questions as the cap buys. A larger cap extends the sample.

    \b
    llmforecast eval accuracy --label base --max-cost 20
    """
    from llmforecast.client.accuracy import AccuracyTest
    from llmforecast.report.evals import show_accuracy
    from llmforecast.report.runs import commonest

    client = open_client(config, limits)
    test = AccuracyTest(client, label, use_market_prior)
    jobs = run_sync(test.choose(question_set, rounds, after, limit, forward=forward))
    for line in test.notes:
        note(line)
    if limits.dry_run:
        show_plan(test.runner.plan(jobs), as_json)
        return
    done = run_with_progress(client, test.runner.run(jobs, lambda _: None))
    result, warnings = test.result(jobs)
    warn(commonest(warnings))
    if result.questions or result.unresolved:
        show_result(result, as_json, show_accuracy)
    if result.questions and isinstance(done.budget.ended, LimitError):  # which is how a sample's size is set
        note(f"What is left of the cap does not finish these questions. {done.budget.ended}")
    elif done.value.done < done.value.total:
        conclude(done, saved_in(test.store))


@app.command()
@with_flags(limits=LIMITS, config=CONFIG)
def run(
    label: Label,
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
    names: Annotated[
        list[str],
        Argument(metavar="LABEL...", help="Each is measured from the first.", autocompletion=flags.labels),
    ],
    no_judge: NoJudge = False,
    as_json: Json = False,
    *,
    config: ModelConfig,
    limits: Limits,
) -> None:
    """Say whether labels differ in accuracy, and what they cost.

    \b
    llmforecast eval compare baseline shorter
    """
    from llmforecast.client import evals
    from llmforecast.report.evals import show_comparison

    comparing = evals.compare(open_client(limits=limits), names, config, judged=not no_judge)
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
    label: Label = "search",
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
    sample = run_sync(
        evals.choose_sample(contest.folder, file, which_round, folder, kind, offset_days, limit, seed)
    )
    if limits.dry_run:
        show_result(contest.plan(sample), as_json, partial(view.show_contest_plan, sample))
        return
    note(sample.describe())
    if report:
        result, done = contest.score(sample), None
    else:
        note(f"Arms: {', '.join(contest.arms)}.")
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


@with_flags(config=JUDGE, limits=COST)
def postmortem(
    path: Runs = None,
    worst: Annotated[int, Option(min=1, metavar="N", help="How many misses to read.")] = 10,
    out: Annotated[Path, Option(metavar="FILE", help="Where the lessons go.")] = Path("lessons.md"),
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    config: ModelConfig,
    limits: Limits,
) -> None:
    """Have a model say why the worst misses missed, and draw lessons for you to edit.

    \b
    llmforecast postmortem base --out lessons.md
    """
    from llmforecast.client import evals
    from llmforecast.report.evals import show_postmortem

    client = open_client(limits=limits)
    found, judge = run_with_progress(client, evals.postmortem(client, path, worst, config, out, overwrite))
    if not as_json:
        show_postmortem(found)
    conclude_judging(asdict(found) | {"path": out if found.lessons else None} if as_json else None, judge)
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
