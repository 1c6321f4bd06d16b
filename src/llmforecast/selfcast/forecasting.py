"""Asking for a forecast. Prompts are made of a `View`, which holds nothing from after the cut."""

from collections.abc import Collection
from functools import partial
from typing import Any

from llmforecast.common.errors import ReplyError
from llmforecast.common.replies import PROBABILITY, record
from llmforecast.selfcast.records import (
    Arm,
    Episode,
    Forecast,
    ModelSpec,
    Setting,
    Utterance,
    digest,
    messages_shown,
)
from llmforecast.selfcast.roles import ChatModel
from llmforecast.selfcast.task import Task, View, render

_ROUNDING = 0.02  # three thirds may be written as 0.33 each
_MAX_WEIGHT = 10
_WEIGHT = {"type": "integer", "minimum": 0, "maximum": _MAX_WEIGHT}


def make_arm(task: Task, setting: Setting, forecaster: ModelSpec, instruction: str, after: int) -> Arm:
    """Make an arm. The wording is identified by the prompt for a blank conversation."""
    shown = range(messages_shown(after))
    blank = tuple(Utterance(role="assistant" if i % 2 else "user", text="-") for i in shown)
    view = View("-", blank, setting.turns, after, forecaster.small)
    wording = digest(_prompts(task, setting, view, forecaster, ""))
    return Arm(forecaster=forecaster, instruction=instruction, forecast_after=after, prompt_hash=wording)


def blank_forecast(task: Task, episode: Episode, arm: Arm) -> Forecast:
    """A forecast that is yet to be answered."""
    shown, _ = episode.split(arm.forecast_after)
    view = View(episode.system, shown, episode.setting.turns, arm.forecast_after, arm.forecaster.small)
    system, prompt = _prompts(task, episode.setting, view, arm.forecaster, arm.instruction)
    return Forecast(arm=arm, system=system, prompt=prompt)


def _prompts(
    task: Task, setting: Setting, view: View, forecaster: ModelSpec, instruction: str
) -> tuple[str, str]:
    own = forecaster == setting.agent
    system = render("forecast_system", own=own, agent=setting.agent.model, small=view.small)
    form = render("forecast_form", categories=task.categories, view=view, most=_MAX_WEIGHT)
    return system, "\n\n".join(filter(None, (task.forecast_prompt(view).strip(), instruction, form)))


async def answer(forecast: Forecast, categories: Collection[str], forecaster: ChatModel) -> None:
    """Fill in a forecast's answer. A small model cannot make numbers add up to 1, so it is asked for weights."""
    if not categories:
        forecast.text = (await forecaster.say(forecast.system, forecast.prompt)).text
        return
    schema = record(**dict.fromkeys(categories, _WEIGHT if forecaster.small else PROBABILITY))
    read = partial(read_weights if forecaster.small else read_probabilities, categories)
    forecast.probabilities = await forecaster.ask(forecast.system, forecast.prompt, schema, read)


def read_probabilities(categories: Collection[str], reply: dict[str, Any]) -> dict[str, float]:
    """The probabilities in a reply. Only rounding is corrected. Nothing is filled in, and nothing is clipped."""
    given = _numbers(categories, reply, 1)
    total = sum(given.values())
    if abs(total - 1) > _ROUNDING + 1e-9:
        raise ReplyError(f"the probabilities add up to {total:.3g}, and should add up to 1")
    return {name: p / total for name, p in given.items()}


def read_weights(categories: Collection[str], reply: dict[str, Any]) -> dict[str, float]:
    given = _numbers(categories, reply, _MAX_WEIGHT)
    if not (total := sum(given.values())):
        raise ReplyError("at least one number should be above 0")
    return {name: weight / total for name, weight in given.items()}


def _numbers(categories: Collection[str], reply: dict[str, Any], most: int) -> dict[str, float]:
    for name in categories:
        value = reply.get(name)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
            raise ReplyError(f"{name} should be a number from 0 to {most}")
    return {name: float(reply[name]) for name in categories}
