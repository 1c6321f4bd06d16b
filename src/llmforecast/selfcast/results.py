"""The folder of results, with a file for each conversation, and their export as examples for fine-tuning."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from llmforecast.common.errors import InputError
from llmforecast.common.text import count, slug
from llmforecast.selfcast.records import EPISODE_FORMAT, Episode
from llmforecast.selfcast.task import plain_transcript
from llmforecast.store.files import read_versioned


def default_folder(home: Path) -> Path:
    return home / "results"


def path_of(folder: Path, episode: Episode) -> Path:
    name = f"{slug(episode.scenario) or 'scenario'}-{episode.repeat}-{episode.id}.json"
    return folder / (slug(episode.setting.task) or "task") / name


def read_episode(path: Path) -> Episode:
    return read_versioned(path, Episode, EPISODE_FORMAT)


def read_results(places: Sequence[Path], task: str | None = None) -> tuple[list[Episode], list[str]]:
    """The conversations in these files and folders, and warnings about what was left out."""
    episodes: list[Episode] = []
    warnings: list[str] = []
    for path in dict.fromkeys(path.resolve() for place in places for path in _files(place)):
        try:
            episodes.append(read_episode(path))
        except InputError as error:
            warnings.append(f"Skipped: {error}")
    episodes = [e for e in episodes if task is None or e.setting.task.lower() == task.lower()]
    if not episodes:
        what = f"result of the task {task}" if task else "result"
        why = warnings[0] if warnings else "Make some with `llmforecast self run`."
        raise InputError(f"There is no {what} in {', '.join(map(str, places))}.\n{why}")
    episodes.sort(key=lambda episode: (episode.created_at, episode.id))
    newest = {(e.setting, e.scenario, e.repeat): e for e in episodes}
    if older := len({e.id for e in episodes}) - len(newest):
        warnings.append(f"Left out: {count(older, 'conversation')} from before a scenario was edited.")
    return list(newest.values()), warnings


def _files(place: Path) -> list[Path]:
    if not place.exists():
        raise InputError(
            f"{place} does not exist: name a folder of results, or make some with `llmforecast self run`."
        )
    return sorted(place.rglob("*.json")) if place.is_dir() else [place]


def examples(episodes: Iterable[Episode]) -> Iterator[dict[str, Any]]:
    """An example for each finished conversation and cut, in the chat format that fine-tuning services take."""
    for episode in episodes:
        asked = {
            forecast.arm.forecast_after: forecast
            for forecast in episode.forecasts
            if forecast.arm.forecaster == episode.setting.agent and not forecast.arm.instruction
        }
        for after, forecast in asked.items():
            if truth := _truth(episode, after):
                turns = {"system": forecast.system, "user": forecast.prompt, "assistant": truth}
                yield {"messages": [{"role": role, "content": text} for role, text in turns.items()]}


def _truth(episode: Episode, after: int) -> str | None:
    categories, outcome = episode.setting.categories, episode.outcome
    if not categories:
        return plain_transcript(episode.split(after)[1])
    return json.dumps({name: int(name == outcome.category) for name in categories}) if outcome else None
