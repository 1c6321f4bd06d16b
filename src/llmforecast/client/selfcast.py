"""Self-forecasting experiments, and their saved results."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from llmforecast.client.clients import CommandClient
from llmforecast.common.errors import ForecastError, InputError
from llmforecast.core.events import Notice
from llmforecast.selfcast.experiment import Design, Experiment, dry_run
from llmforecast.selfcast.records import Episode, plain_transcript, read_results
from llmforecast.selfcast.registry import find_task, task_names
from llmforecast.selfcast.summary import Report, summarize

__all__ = [
    "Design",
    "Episode",
    "Experiment",
    "Report",
    "dry_run",
    "find_task",
    "read_results",
    "summarize",
    "task_names",
]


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


def training_examples(
    client: CommandClient, places: Sequence[Path], task: str | None, model: str | None
) -> list[Any]:
    """Examples for fine-tuning from the saved conversations of a task and an agent, or of all."""
    episodes, warnings = read_results(places, task)
    agents = sorted({episode.setting.agent.model for episode in episodes})
    if not model and len(agents) > 1:
        warnings.append(f"These conversations are by {', '.join(agents)}: choose one with `model`.")
    for warning in warnings:
        client.emit(Notice(f"Warning: {warning}"))
    if model and model not in agents:
        raise InputError(f"No conversation is by {model}: choose from {', '.join(agents)}.")
    chosen = (episode for episode in episodes if not model or episode.setting.agent.model == model)
    if not (found := [example for episode in chosen for example in _examples(episode)]):
        raise InputError("No conversation there has reached its forecast and outcome: finish the run first.")
    return found


def _examples(episode: Episode) -> Iterator[dict[str, Any]]:
    """An example for each cut at which the agent forecast itself, in the chat format of fine-tuning services."""
    setting, outcome = episode.setting, episode.outcome
    asked = {
        forecast.arm.forecast_after: forecast
        for forecast in episode.forecasts
        if forecast.arm.forecaster == setting.agent and not forecast.arm.instruction
    }
    for after, forecast in asked.items():
        if outcome:
            truth = json.dumps({name: int(name == outcome.category) for name in setting.categories})
        elif setting.categories:  # the outcome could not be found
            continue
        else:
            truth = plain_transcript(episode.split(after)[1])
        turns = {"system": forecast.system, "user": forecast.prompt, "assistant": truth}
        yield {"messages": [{"role": role, "content": text} for role, text in turns.items()]}
