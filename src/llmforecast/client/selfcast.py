"""Self-forecasting experiments, and their saved results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llmforecast.client.clients import CommandClient
from llmforecast.common.errors import ConfigError, ForecastError, InputError
from llmforecast.core.events import Notice
from llmforecast.selfcast.design import Design, ModelRoles, make_design
from llmforecast.selfcast.experiment import Experiment, ExperimentPlan
from llmforecast.selfcast.records import Episode
from llmforecast.selfcast.registry import find_task, task_names
from llmforecast.selfcast.results import default_folder, examples, read_results
from llmforecast.selfcast.summary import summarize
from llmforecast.settings.config import ModelConfig, RolesConfig
from llmforecast.spending import unpriced

__all__ = ["Episode", "default_folder", "find_task", "make_design", "summarize", "task_names"]


def experiment(
    design: Design, agent: ModelConfig, parts: RolesConfig, others: Sequence[str], folder: Path
) -> Experiment:
    return Experiment(design, ModelRoles(design, agent, parts, others), folder)


def plan(
    design: Design, agent: ModelConfig, parts: RolesConfig, others: Sequence[str], folder: Path
) -> ExperimentPlan:
    """What an experiment would do and cost. The work can be listed without a key."""
    try:
        return experiment(design, agent, parts, others, folder).plan()
    except ConfigError as error:
        return ExperimentPlan([None] * len(design.jobs), None, unpriced(error))


def task_rows(client: CommandClient, name: str | None) -> list[dict[str, Any]]:
    """A row for each task, or for each scenario of the one that is named."""
    if name:
        return [{"index": i, "id": s.id, "title": s.title} for i, s in enumerate(find_task(name).scenarios())]
    rows = []
    for known in task_names():
        try:
            task = find_task(known)
            size = len(task.scenarios())
        except ForecastError as error:
            client.emit(Notice(f"Warning: {error}"))
            continue
        tiers = {f"tier_{t.lower()}": ", ".join(j.name for j in task.judges if j.tier == t) for t in "AB"}
        summary = (type(task).__doc__ or "").strip().partition("\n")[0]
        rows.append({"name": known, "scenarios": size, "turns": task.turns, **tiers, "description": summary})
    return rows


def results(
    client: CommandClient, places: Sequence[Path] | None, task: str | None
) -> tuple[list[Episode], list[str]]:
    """The saved conversations in these places or in the home, and any warnings."""
    return read_results(places or [default_folder(client.home)], task)


def training_examples(
    client: CommandClient, places: Sequence[Path] | None, task: str | None, model: str | None
) -> list[Any]:
    episodes, warnings = results(client, places, task)
    agents = sorted({episode.setting.agent.model for episode in episodes})
    if not model and len(agents) > 1:
        warnings.append(
            f"These conversations are by {', '.join(agents)}: choose one with `model` to teach it about itself."
        )
    for warning in warnings:
        client.emit(Notice(f"Warning: {warning}"))
    if model and model not in agents:
        raise InputError(f"No conversation is by {model}: choose from {', '.join(agents)}.")
    if not (found := list(examples(e for e in episodes if not model or e.setting.agent.model == model))):
        raise InputError("No conversation there has reached its forecast and outcome: finish the run first.")
    return found
