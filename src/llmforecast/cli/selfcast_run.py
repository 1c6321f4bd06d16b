"""What `llmforecast self run` does with its flags."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llmforecast.cli.batching import conclude, resumable
from llmforecast.cli.output import note, print_json, warn
from llmforecast.cli.report import write_html
from llmforecast.core.errors import ConfigError, InputError
from llmforecast.core.settings import ModelSettings
from llmforecast.core.validation import build
from llmforecast.jobs.budget import unpriced
from llmforecast.jobs.runner import Runner
from llmforecast.jobs.tasks import run_sync
from llmforecast.report.batches import BatchProgress, commonest
from llmforecast.report.selfcast import (
    describe_setting,
    report_warnings,
    selfcast_page,
    show_episode,
    show_plan,
    show_report,
)
from llmforecast.selfcast.design import Design
from llmforecast.selfcast.experiment import Experiment, ExperimentPlan
from llmforecast.selfcast.records import Episode
from llmforecast.selfcast.results import default_folder
from llmforecast.selfcast.roles import ModelChoice, ModelRoles
from llmforecast.selfcast.summary import summarize

_MAX_ROWS = 40


def run_design(
    design: Design,
    forecasters: Sequence[str],
    flags: dict[str, Any],
    *,
    out: Path | None,
    unsafe_exec: bool,
    as_json: bool,
) -> None:
    Runner(flags["concurrency"], flags["max_cost"])  # refuses bad limits, whatever follows
    folder = out or default_folder()
    if flags["dry_run"]:
        try:
            found = Experiment(design, _roles(design, forecasters, flags), folder).plan()
        except ConfigError as error:  # the work can be listed without a key
            found = ExperimentPlan([None] * len(design.jobs), None, unpriced(error))
        _show_plan(design, found, as_json)
        return
    experiment, display = Experiment(design, _roles(design, forecasters, flags), folder), BatchProgress()
    width = 1 if experiment.roles.small else flags["concurrency"]
    runner = Runner(width, flags["max_cost"], display)

    def announce() -> None:
        note(f"{describe_setting(experiment.setting)}.")
        if len(experiment.arms) < len(design.instructions) * (1 + len(set(forecasters))):
            warn(["--forecaster names the agent itself, which always forecasts: name another model."])

    def for_controls() -> Runner:
        display.set("batch", f"Rating each forecast against the conversation of another {design.task.unit}.")
        return Runner(width, runner.budget)

    with resumable(), display:
        progress = run_sync(experiment.run(runner, for_controls, unsafe_exec=unsafe_exec, on_ready=announce))
    episodes = experiment.episodes
    if any(episode.complete for episode in episodes):
        show(episodes, (), rows=len(episodes) <= _MAX_ROWS, as_json=as_json)
    warn(commonest(experiment.errors, "time"))
    conclude(progress, runner, f"Results are in {folder}.")


def show(
    episodes: Sequence[Episode],
    warnings: Sequence[str],
    *,
    rows: bool,
    as_json: bool,
    html: Path | None = None,
) -> None:
    """A single conversation is shown in full."""
    report = summarize(episodes, warnings)
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        if len(episodes) == 1:
            show_episode(episodes[0])
        show_report(report, rows=rows or len(episodes) == 1)
    warn(report_warnings(report))
    if html:
        write_html(html, selfcast_page(report))


def _roles(design: Design, forecasters: Sequence[str], flags: dict[str, Any]) -> ModelRoles:
    def choice(part: str, model: str | None) -> ModelChoice:
        return ModelChoice(model, flags[f"{part}_provider"], flags[f"{part}_base_url"])

    if not all(name.strip() for name in forecasters):
        raise InputError("--forecaster is empty: name a model.")
    others = [choice("forecaster", name.strip()) for name in forecasters]
    if not others and (served := choice("forecaster", None)) != ModelChoice():
        others = [served]
    given = {name: flags[name] for name in ModelSettings.model_fields if flags.get(name) is not None}
    return ModelRoles(
        flags["provider"],
        build(ModelSettings, **given),
        user=choice("user", flags["user_model"]) if design.needs_user else None,
        judge=choice("judge", flags["judge_model"]) if design.needs_judge else None,
        forecasters=others,
    )


def _show_plan(design: Design, found: ExperimentPlan, as_json: bool) -> None:
    if not as_json:
        show_plan(design, found)
        return
    work = [
        {"scenario": job.scenario.id, "repeat": job.repeat, "calls": n}
        for job, n in zip(design.jobs, found.calls, strict=True)
    ]
    print_json({"conversations": work, "estimated_cost_usd": found.cost_usd, "basis": found.basis})
