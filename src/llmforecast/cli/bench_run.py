"""`llmforecast bench run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from llmforecast.cli.flags import BATCH, MODEL, RESEARCH, Json, split_batch, with_flags
from llmforecast.cli.output import note, print_json, warn
from llmforecast.core.errors import InputError, LimitError
from llmforecast.core.text import count

if TYPE_CHECKING:
    from llmforecast.agent.setup import Setup
    from llmforecast.bench.draft import SubmissionDraft


@with_flags(BATCH, MODEL, RESEARCH)
def run(
    question_set: Annotated[
        str, Argument(metavar="SET", help="A question set's path, a due date, or latest.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: <due date>.<organization>.<N>.json.")
    ] = None,
    organization: Annotated[str, Option(metavar="NAME", help="Who submits.")] = "llmforecast",
    name: Annotated[str, Option("--name", metavar="TEXT", help="The submission's `model`.")] = "llmforecast",
    model_organization: Annotated[
        str | None, Option(metavar="NAME", help="Who made that model. Default: the organization.")
    ] = None,
    number: Annotated[int, Option(metavar="N", min=1, help="Which of your submissions this is.")] = 1,
    deadline: Annotated[
        str | None, Option(metavar="WHEN", help="Stop after a span (90m, 6h) or at a time in UTC.")
    ] = None,
    offline: Annotated[
        bool, Option("--offline", help="Use the library alone: no prices, series or search.")
    ] = False,
    rounds: Annotated[
        Path | None, Option(metavar="DIR", help="Find the set in this folder, not in the public repository.")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Write a submission for a round, then improve it with the agent.

    Trials default to auto. With --provider none no model is called.

    \b
    llmforecast bench run latest --organization Acme --max-cost 100 --deadline 6h
    """
    from dataclasses import asdict

    from llmforecast.bench import run_round
    from llmforecast.bench.draft import Entrant, SubmissionDraft
    from llmforecast.cli.batching import resumable
    from llmforecast.jobs.runner import Runner
    from llmforecast.jobs.tasks import run_sync
    from llmforecast.report.batches import BatchProgress
    from llmforecast.report.terminal import say

    dry_run, concurrency, max_cost, settings = split_batch(flags)
    until = run_round.parse_deadline(deadline) if deadline else None
    questions = run_sync(run_round.find_set(question_set, rounds, offline=offline))
    path = out or run_round.default_name(questions.forecast_due_date, organization, number)
    if path.exists() and Path(question_set).exists() and path.samefile(question_set):
        raise InputError("--out would replace the question set: give it another name.")
    entry = SubmissionDraft(questions, Entrant(organization, name, model_organization or organization), path)
    setup, display = _agent(settings, offline), BatchProgress()
    runner = Runner(1 if setup and setup.small else concurrency, max_cost, display)
    if dry_run:
        _dry_run(entry, setup, as_json)
        return
    with resumable(), display:
        result = run_sync(
            run_round.run_round(entry, setup, runner, offline=offline, deadline=until, say=note)
        )
    ended, spent = runner.budget.ended, runner.budget.usage
    if as_json:
        print_json(asdict(result) | {"usage": spent.model_dump(), "stopped": ended and str(ended)})
    else:
        from llmforecast.report.runs import describe_usage

        agent = f"{result.by_agent:,} of {count(result.questions, 'question')} have the agent's number"
        cost = f" {describe_usage(spent)}" if setup else ""
        say(f"{result.path}: {count(result.rows, 'forecast')}; {agent}.{cost}")
    if isinstance(ended, LimitError):  # an ending that was asked for: the submission is whole
        note(str(ended))
    else:
        runner.budget.check()
    if result.progress and result.progress.failed:
        warn([f"{count(result.progress.failed, 'question')} lost trials: run the same command again."])
        raise Exit(1)


def _agent(flags: dict[str, Any], offline: bool) -> "Setup | None":
    """None unless a model was chosen or has a key. The small model would only spoil the outside view."""
    from llmforecast.agent.setup import Setup
    from llmforecast.providers.registry import has_key
    from llmforecast.report.runs import describe_setup

    chosen = flags["provider"] or flags["base_url"] or flags["model"]
    if (flags["provider"] or "").strip().lower() == "none" or (offline and not chosen):
        return None
    if not (chosen or has_key()):
        warn(["No model's key is set, so the submission comes from the outside view alone."])
        return None
    defaults: dict[str, Any] = {"trials": "auto"} | ({"search": "none", "series": False} if offline else {})
    setup = Setup(**flags | {key: value for key, value in defaults.items() if flags[key] is None})
    note(describe_setup(setup.describe()))
    return setup


def _dry_run(entry: "SubmissionDraft", setup: "Setup | None", as_json: bool) -> None:
    from llmforecast.agent.plan import Plan, plan
    from llmforecast.bench.run_round import AgentStage, first_stage
    from llmforecast.cli.batching import show_plan

    first_stage(entry)
    if setup is None:
        show_plan([], Plan([], 0.0, "since no model is called"), as_json)
        return
    stage = AgentStage(entry, setup)
    jobs = list(stage.jobs().values())
    show_plan(jobs, plan(jobs, setup, stage.store), as_json)
