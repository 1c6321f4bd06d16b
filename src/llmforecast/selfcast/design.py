"""An experiment as it was asked for, checked before any model is chosen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from llmforecast.common.errors import ConfigError, InputError
from llmforecast.common.text import count, printable
from llmforecast.selfcast.task import Scenario, Task, overrides

MAX_TURNS, MAX_REPEATS = 100, 1000


@dataclass(frozen=True)
class EpisodeJob:
    """One conversation. `repeat` counts from 1."""

    scenario: Scenario
    repeat: int


@dataclass(frozen=True)
class Design:
    """What to run. `instructions` starts with the empty one, against which the others are compared."""

    task: Task
    source: str | None
    jobs: tuple[EpisodeJob, ...]
    turns: int
    forecast_after: int
    instructions: tuple[str, ...]

    @property
    def needs_user(self) -> bool:
        return self.turns > 1

    @property
    def needs_judge(self) -> bool:
        return any(judge.model_rated for judge in self.task.judges)

    @property
    def has_controls(self) -> bool:
        """Whether written forecasts are also set against another conversation. Categories have their base rate."""
        return not self.task.categories and len({job.scenario.id for job in self.jobs}) > 1


def make_design(
    task: Task,
    *,
    file: Path | None = None,
    indices: Sequence[int] = (),
    turns: int | None = None,
    forecast_after: int | None = None,
    repeats: int = 1,
    instructions: Sequence[str] = (),
) -> Design:
    scenarios = _chosen(task, task.load(file) if file else task.scenarios(), indices)
    turns = task.turns if turns is None else turns
    after = min(task.forecast_after, turns - 1) if forecast_after is None else forecast_after
    if not 1 <= turns <= MAX_TURNS:
        raise InputError(f"`turns` should be from 1 to {MAX_TURNS}, not {turns}.")
    if turns > 1 and not (overrides(task, "next_message") or all(s.user_system for s in scenarios)):
        raise InputError(f"The task {task.name} has no simulated user, so it takes one turn: use `turns=1`.")
    if not 0 <= after < turns:
        raise InputError(
            f"With {count(turns, 'turn')}, `forecast_after` should be from 0 to {turns - 1}, not {after}: "
            "something must be left to forecast."
        )
    if not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"`repeats` should be from 1 to {MAX_REPEATS}, not {repeats}.")
    # Round by round, so that a cap on cost leaves every scenario with about as many conversations.
    jobs = tuple(EpisodeJob(scenario, repeat) for repeat in range(1, repeats + 1) for scenario in scenarios)
    texts = tuple(dict.fromkeys(["", *(printable(text).strip() for text in instructions)]))
    return Design(task, printable(file.name) if file else None, jobs, turns, after, texts)


def _chosen(task: Task, scenarios: Sequence[Scenario], indices: Sequence[int]) -> Sequence[Scenario]:
    if not scenarios:
        raise ConfigError(f"The task {task.name} has no {task.unit}.")
    name, most = Counter(scenario.id for scenario in scenarios).most_common(1)[0]
    if most > 1:
        raise ConfigError(
            f"The task {task.name} has {most} {task.unit}s with the id {name!r}: give each its own."
        )
    for index in indices:
        if not 0 <= index < len(scenarios):
            raise InputError(
                f"There is no {task.unit} {index}: `problem_index` should be from 0 to {len(scenarios) - 1}."
            )
    return [scenarios[index] for index in dict.fromkeys(indices)] or scenarios
