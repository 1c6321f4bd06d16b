"""Finding a task: built in, registered by a file, or offered by an installed package."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TypeVar

from llmforecast.common.errors import ConfigError, InputError, describe_exception
from llmforecast.selfcast.programming import CompetitiveProgramming
from llmforecast.selfcast.psychosis import Psychosis
from llmforecast.selfcast.records import digest
from llmforecast.selfcast.task import CategoryMatch, Judge, Payoff, Task, overrides
from llmforecast.settings.plugins import build_plugin, installed

T = TypeVar("T", bound=type[Task])
PLUGINS = "llmforecast.tasks"
_BUILT_IN: dict[str, type[Task]] = {task.name: task for task in (Psychosis, CompetitiveProgramming)}
_registered: dict[str, type[Task]] = {}


def register(task: T) -> T:
    """A class decorator that makes a task known by its `name`."""
    if not issubclass(task, Task):
        raise ConfigError("@register goes on a subclass of Task.")
    if task.name.lower() in (Task.name, *_BUILT_IN):
        raise ConfigError(f"{task.__name__} needs a `name` of its own, not {task.name!r}.")
    _registered[task.name.lower()] = task
    return task


def task_names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *_registered, *sorted(installed(PLUGINS))]))


def find_task(wanted: str) -> Task:
    """Make and check the task that `wanted` names, or that the Python file `wanted` registers."""
    name = _from_file(Path(wanted)) if wanted.endswith(".py") else wanted.strip().lower()
    if task_class := _BUILT_IN.get(name) or _registered.get(name):
        try:
            task = task_class()
        except TypeError as error:
            raise ConfigError(f"The task {name} cannot be made ({error}): repair it.") from error
    elif point := installed(PLUGINS).get(name):
        task = build_plugin(point, Task)  # type: ignore[type-abstract]
    else:
        known = ", ".join(task_names())
        raise InputError(f"There is no task {wanted!r}: choose from {known}, or name a .py file.")
    if flaw := _flaw(task):
        raise ConfigError(f"The task {task.name} {flaw}.")
    return task


def _from_file(path: Path) -> str:
    """Run the file, and return the name of the task that it registers."""
    before = dict(_registered)
    spec = spec_from_file_location(f"llmforecast_task_{digest(str(path.absolute()))}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"There is no file {path}.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{path} failed to load ({describe_exception(error)}): repair it.") from error
    names = [name for name, task in _registered.items() if before.get(name) is not task]
    if len(names) != 1:
        found = ", ".join(names) or "no task"
        raise ConfigError(f"{path} registers {found}: put @register on exactly one Task class.")
    return names[0]


def _flaw(task: Task) -> str | None:
    """What is wrong with a task, which would otherwise show only after calls had been paid for."""
    for judge in task.judges:
        has_tier = getattr(judge, "tier", None) in ("A", "B")
        if not (isinstance(judge, Judge) and hasattr(judge, "name") and has_tier):
            return "has a judge that is not a Judge instance with a `name` and a `tier` of A or B"
        if isinstance(judge, CategoryMatch | Payoff) and not task.categories:
            return f"needs `categories` for its judge {judge.name}"
        if isinstance(judge, Payoff) and set(judge.pays) != set(task.categories):
            return "needs a payoff for each of its categories, and for no other"
    if len({judge.name for judge in task.judges}) < len(task.judges):
        return "has two judges of one name"
    if task.categories and (len(task.categories) < 2 or not overrides(task, "outcome")):
        return "needs at least two categories, and an `outcome()` method that chooses one"
    if not (task.categories or any(judge.tier == "A" for judge in task.judges)):
        return "needs `categories` or a judge of tier A, or its forecasts cannot be scored"
    return None
