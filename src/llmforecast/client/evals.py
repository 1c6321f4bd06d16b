"""Labelled runs, search contests, and the work of a judge."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from llmforecast.agent.services import lessons_file
from llmforecast.client.clients import CommandClient
from llmforecast.common.errors import ConfigError, InputError
from llmforecast.common.grouping import grouped
from llmforecast.core.events import Notice
from llmforecast.core.run import Run
from llmforecast.evals import labels
from llmforecast.evals.accuracy import worst_first
from llmforecast.evals.champs import Scorecard, scorecards, summarize
from llmforecast.evals.contest import ContestRunner, Mode
from llmforecast.evals.contest_questions import choose_sample
from llmforecast.evals.leaks import audit
from llmforecast.evals.postmortem import Postmortem, examine
from llmforecast.jobs.matching import Job
from llmforecast.jobs.runner import JobRunner
from llmforecast.providers.judge import JudgeModel, choose_judge
from llmforecast.providers.registry import has_key
from llmforecast.settings.config import ModelConfig
from llmforecast.settings.defaults import refuse_saved_runs
from llmforecast.store.files import refuse_replacing, write_output
from llmforecast.store.runs import load_readable, load_run
from llmforecast.tables.questions import read_rows
from llmforecast.watch.update import own_machine

CHAMPS_QUESTIONS = 20  # of a comparison, as a judge is paid for each
_PRIVATE = (
    "Runs from private sources or from a model of your own are read only by a `provider` that you name."
)
_NO_KEY = "Warning: No key is set, so P, S and N are not judged. Set DEEPSEEK_API_KEY, or pass `no_judge`."

__all__ = ["JudgeModel", "audit", "choose_sample", "summarize"]


async def label_jobs(
    client: CommandClient, label: str, question_set: Path | None
) -> tuple[list[Job], JobRunner]:
    """The jobs of a set of questions with no prior, and a runner into the label's folder."""
    rows = read_rows(question_set or labels.default_set())
    runner = client.runner(store=labels.store_of(client.home, label), comparison=True)
    jobs = await client.batch_jobs(rows, runner)
    return [replace(job, question=job.question.without_prior()) for job in jobs], runner


def contest(
    client: CommandClient, label: str, engines: str | None, mode: Mode | Literal["both"]
) -> ContestRunner:
    store = labels.store_of(client.home, label)
    runner = client.runner(store=store, brief=False, needs_search=False, comparison=True)
    return ContestRunner(runner, engines, ("single", "agentic") if mode == "both" else (mode,))


async def compare(
    client: CommandClient, names: Sequence[str], config: ModelConfig, *, judged: bool
) -> tuple[labels.LabelComparison, JudgeModel | None, list[str]]:
    """Labels side by side, the judge if there was one, and any warnings."""
    sides, warnings = labels.paired(client.home, names)
    marked = [load_run(run) for runs in sides.values() for run in runs[:CHAMPS_QUESTIONS]]
    (cards, judge), n = await mark(client, config, marked, judged=judged), len(marked) // len(sides)
    by_side = {label: cards[place * n : (place + 1) * n] for place, label in enumerate(sides)}
    return labels.compare(sides, by_side), judge, warnings


async def postmortem(
    client: CommandClient, reference: str | None, worst: int, config: ModelConfig, out: Path, overwrite: bool
) -> tuple[Postmortem, JudgeModel]:
    """The causes of the worst misses of a folder, or of one run, and a model's lessons, which go to `out`."""
    refuse_replacing(out, overwrite)
    ranked = worst_first(whole_runs(client, reference)[0])
    misses = [load_run(own[0]) for own in list(grouped(ranked, labels.key_of).values())[:worst]]
    if not misses:
        raise InputError(
            "There is no run to read that has an outcome: record one with `llmforecast resolve`."
        )
    misses = readable(client, config, misses, required=True)
    judge = open_judge(client, config, misses)
    found = await examine(misses, judge)
    if found.lessons:
        write_output(out, lessons_file(found.lessons, judge.model.summarizer, found.known_by), overwrite)
    return found, judge


def whole_runs(client: CommandClient, reference: str | None) -> tuple[list[Run], bool]:
    """The runs of a label or a folder (by default the saved ones), or the one run named; and whether they are many."""
    reference = next((str(path) for path in labels.folders(client.home) if path.name == reference), reference)
    if reference is not None and not os.path.isdir(reference):  # noqa: PTH112 (Path raises on a long name)
        return [client.load(reference)], False
    folder = Path(reference) if reference else None
    if runs := load_readable(client.heads(folder)):
        return runs, True
    store = client.store_at(folder)
    if inner := next(store.folder.glob("[!.]*/*.json"), None):
        raise InputError(
            f"There is no run in {store.folder} itself: name a folder in it, such as {inner.parent}."
        )
    raise InputError(f"There is no run in {store}. Make one with `llmforecast forecast`.")


def open_judge(client: CommandClient, config: ModelConfig, runs: Sequence[Run] = ()) -> JudgeModel:
    """The judge that is to read these runs."""
    refuse_saved_runs(config, (run.path for run in runs))
    if (judge := choose_judge(config, client.home, client.limits, client.emit)) is None:
        raise ConfigError("This needs a model to judge with: set DEEPSEEK_API_KEY, or choose a `provider`.")
    model = judge.model
    client.emit(Notice(f"Judge: {model.summarizer or 'the served model'} ({model.provider.name})."))
    return judge


def readable(client: CommandClient, config: ModelConfig, runs: list[Run], *, required: bool) -> list[Run]:
    """The runs that the judge may read. A private one goes only to a judge that the user chose."""
    if config.provider or config.base_url:
        return runs
    public = [run for run in runs if not (run.drew_on_private_sources or own_machine(run))]
    if required and not public:
        raise InputError(_PRIVATE)
    if len(public) < len(runs):
        client.emit(Notice(f"Warning: {_PRIVATE}"))
    return public


async def mark(
    client: CommandClient, config: ModelConfig, runs: list[Run], *, judged: bool
) -> tuple[list[Scorecard], JudgeModel | None]:
    """A CHAMPS KNOW card for each run, and the judge if there was one."""
    judge, public = None, []
    if judged and not (config.provider or config.base_url or has_key()):
        client.emit(Notice(_NO_KEY))
    elif judged and (public := readable(client, config, runs, required=False)):
        judge = open_judge(client, config, public)
    return await scorecards(runs, judge, public), judge
