"""`llmforecast eval` and `llmforecast champs`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from llmforecast.cli import flags
from llmforecast.cli.flags import CONFIG, COST, JUDGE, LIMITS, Flags, Json, NoJudge, Runs, with_flags
from llmforecast.cli.forecast import run_batch
from llmforecast.cli.groups import group
from llmforecast.cli.output import conclude, print_json, quiet_client, resumable, run_sync, show_result
from llmforecast.cli.report import Html, write_html
from llmforecast.common.errors import ConfigError, InputError
from llmforecast.common.text import count
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config, Limits, ModelConfig

if TYPE_CHECKING:
    from llmforecast.agent.batch import Plan
    from llmforecast.evals.contest_questions import QuestionSample
    from llmforecast.evals.contest_record import Contest
    from llmforecast.providers.judge import JudgeModel
    from llmforecast.workspace import Workspace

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
    from llmforecast.agent.resume import Job
    from llmforecast.evals.labels import default_set
    from llmforecast.tables.questions import read_questions

    jobs = [Job(question.without_prior()) for question in read_questions(question_set or default_set())]
    run_batch(jobs, config, limits, as_json, label=label)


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
    from llmforecast.evals import labels
    from llmforecast.evals.champs import scorecards
    from llmforecast.report.evals import show_comparison

    a, b, unpaired = labels.paired(quiet_client().home, first, second)
    judge = _optional_judge(config, limits, no_judge)
    comparison = labels.compare((first, second), a, b, run_sync(scorecards([*a, *b], judge)))
    left_out = [f"Left out: {count(unpaired, 'question')} that only one label answered."] * bool(unpaired)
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
    from llmforecast.evals.leaks import audit
    from llmforecast.report.evals import show_audit

    with resumable() as client:
        runs, _ = client.whole_runs(path)
        found = run_sync(audit(runs, judge := open_judge(config, limits, client)))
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
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Backtest search engines against no search, with all else equal. Run it again to resume.

    \b
    llmforecast eval search --search tavily,wikipedia --trials 1 --max-cost 10
    """
    from llmforecast.agent.batch import plan
    from llmforecast.agent.resume import Job
    from llmforecast.evals.contest import ContestRunner, arms_of, choose_sample
    from llmforecast.evals.contest_record import MODES
    from llmforecast.report.contest import describe_sample

    client = quiet_client()
    store, arms = client.store_of(label), arms_of(engines, MODES if mode == "both" else (mode,))
    if limits.dry_run and html:
        raise InputError("A dry run has no result for --html: leave out one of them.")
    contest = None if limits.dry_run else ContestRunner(arms, config, client.home, store)
    sample = run_sync(choose_sample(store, file, which_round, folder, kind, offset_days, limit, seed))
    if contest is None:
        jobs = [Job(question) for question in sample.questions]
        plans = {arm.name: plan(jobs, arm.config(config), client.home, store, brief=False) for arm in arms}
        _show_plans(sample, plans, as_json)
        return
    note(describe_sample(sample))
    if report:
        _show_contest(contest.so_far(sample), as_json, html)
        return
    note(f"Arms: {', '.join(arm.name for arm in arms)}.")
    with resumable() as client:
        result, done = run_sync(contest.run(sample, limits, client.emit))
    _show_contest(result, as_json, html)
    conclude(done, f"Runs are in {store.folder}, and the result is {contest.result_path}.")


def _show_contest(contest: "Contest", as_json: bool, html: Path | None) -> None:
    from llmforecast.report.contest import contest_page, contest_warnings, show_contest

    show_result(contest, as_json, show_contest)
    warn(contest_warnings(contest))
    if html:
        write_html(html, contest_page(contest))


def _show_plans(sample: "QuestionSample", plans: "dict[str, Plan]", as_json: bool) -> None:
    from llmforecast.report.contest import show_plans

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
    from llmforecast.evals.champs import scorecards, summarize
    from llmforecast.report.evals import show_scorecard, show_scorecards

    runs, is_folder = quiet_client().whole_runs(path)
    judge = _optional_judge(config, limits, no_judge)
    cards = run_sync(scorecards(runs, judge))
    summary = summarize(cards)
    if not as_json and is_folder:
        show_scorecards(cards, summary)
    elif not as_json:
        show_scorecard(cards[0])
    result = {"runs": [asdict(card) for card in cards], "summary": asdict(summary)}
    conclude_judging(result if as_json else None, judge)


def open_judge(config: ModelConfig, limits: Limits, client: "Workspace") -> "JudgeModel":
    from llmforecast.providers.judge import choose_judge

    if (judge := choose_judge(config, client.home, limits, client.emit)) is None:
        raise ConfigError("This needs a model to judge with: set DEEPSEEK_API_KEY, or choose a --provider.")
    note(f"Judge: {judge.model.summarizer or 'the served model'} ({judge.model.provider.name}).")
    return judge


def _optional_judge(config: ModelConfig, limits: Limits, skip: bool) -> "JudgeModel | None":
    from llmforecast.providers.registry import has_key

    if not (skip or config.provider or config.base_url or has_key()):
        warn(["No key is set, so P, S and N are not judged. Set DEEPSEEK_API_KEY, or pass --no-judge."])
        return None
    return None if skip else open_judge(config, limits, quiet_client())


def conclude_judging(
    result: dict[str, Any] | None, judge: "JudgeModel | None", warnings: Sequence[str] = ()
) -> None:
    """Add what the judge cost to the `result` for --json, or else to what was shown."""
    from llmforecast.jobs.budget import Meter
    from llmforecast.report.runs import describe_usage
    from llmforecast.report.terminal import say

    meter, name = (judge.meter, judge.model.summarizer) if judge else (Meter(), None)
    warnings = [*meter.warnings, *warnings]
    if result is not None:
        print_json(result | {"judge": name, "usage": meter.usage.model_dump(), "warnings": warnings})
    elif judge:
        say(f"Judge: {name}. {describe_usage(meter.usage)}")
    warn(warnings)
    meter.budget.check()
