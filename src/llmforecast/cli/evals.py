"""`llmforecast eval`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from llmforecast.cli import completion
from llmforecast.cli.flags import BATCH, JUDGE, MODEL, RESEARCH, Json, NoJudge, Runs, with_flags
from llmforecast.cli.groups import group
from llmforecast.cli.report import Html
from llmforecast.core.text import count

app = group("Compare prompts, models and search engines.")


@app.command()
@with_flags(BATCH, MODEL, RESEARCH)
def run(
    label: Annotated[str, Option(metavar="NAME", help="The runs go to eval_runs/NAME/.")],
    question_set: Annotated[
        Path | None, Option("--set", metavar="FILE", help="The questions. Default: the six of the eval set.")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Forecast a fixed set of questions with no prior, under a label.

    \b
    llmforecast eval run --label shorter --prompts my_prompts/
    """
    from llmforecast.agent.batch import Job
    from llmforecast.cli.batching import run_batch
    from llmforecast.evals.labels import check_one_recipe, default_set, store_of
    from llmforecast.store.questions import read_questions

    store = store_of(label)
    jobs = [Job(question.without_prior()) for question in read_questions(question_set or default_set())]
    run_batch(jobs, store, flags, as_json=as_json, check=lambda recipe: check_one_recipe(store, recipe))


@app.command()
@with_flags(JUDGE)
def compare(
    first: Annotated[str, Argument(metavar="A", help="A label.", autocompletion=completion.labels)],
    second: Annotated[
        str, Argument(metavar="B", help="The label to set beside it.", autocompletion=completion.labels)
    ],
    no_judge: NoJudge = False,
    as_json: Json = False,
    **judge_flags: Any,
) -> None:
    """Set two labels side by side.

    \b
    llmforecast eval compare baseline shorter
    """
    from dataclasses import asdict

    from llmforecast.cli.judging import conclude_judging, optional_judge
    from llmforecast.evals import labels
    from llmforecast.evals.champs import scorecards
    from llmforecast.jobs.tasks import run_sync
    from llmforecast.report.evals import show_comparison

    a, b, unpaired = labels.paired(first, second)
    judge, meter = optional_judge(judge_flags, skip=no_judge)
    comparison = labels.compare((first, second), a, b, run_sync(scorecards([*a, *b], judge, meter)))
    if unpaired:
        meter.warn(f"Left out: {count(unpaired, 'question')} that only one label answered.")
    if not as_json:
        show_comparison(comparison)
    conclude_judging(asdict(comparison) if as_json else None, judge, meter)


@app.command()
@with_flags(JUDGE)
def leaks(
    path: Runs = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Audit finished runs for evidence that gave the outcome away.

    \b
    llmforecast eval leaks runs/
    """
    from dataclasses import asdict

    from llmforecast.cli.judging import conclude_judging, required_judge
    from llmforecast.evals.leaks import audit
    from llmforecast.jobs.tasks import run_sync
    from llmforecast.report.batches import BatchProgress
    from llmforecast.report.evals import show_audit
    from llmforecast.store.runs import load_runs

    runs, _ = load_runs(path)
    judge, meter = required_judge(flags)
    with BatchProgress() as progress:
        found = run_sync(audit(runs, judge, meter, progress))
    if not as_json:
        show_audit(found)
    conclude_judging(asdict(found) if as_json else None, judge, meter)
    if found.judged < len(found.runs):
        raise Exit(1)


@app.command()
@with_flags(
    BATCH, MODEL, tuple(flag for flag in RESEARCH if flag.name not in ("search", "library", "series"))
)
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
    **flags: Any,
) -> None:
    """Backtest search engines against no search, with all else equal. Run it again to resume.

    \b
    llmforecast eval search --search tavily,wikipedia --trials 1 --max-cost 10
    """
    from functools import partial

    from llmforecast.cli.contest import choose_sample, hold_contest
    from llmforecast.evals.contest import MODES, arms_of
    from llmforecast.evals.labels import store_of

    store, arms = store_of(label), arms_of(engines, MODES if mode == "both" else (mode,))
    choose = partial(
        choose_sample,
        store,
        file=file,
        which_round=which_round,
        folder=folder,
        kind=kind,
        offset_days=offset_days,
        limit=limit,
        seed=seed,
    )
    hold_contest(choose, arms, store, flags, report, as_json, html)
