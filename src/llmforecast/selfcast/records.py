"""Saved results: a file for each conversation, with every forecast and rating that was made of it."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic_core
from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, model_validator

from llmforecast.common.clock import in_utc
from llmforecast.common.errors import InputError
from llmforecast.common.text import count, slug
from llmforecast.common.usage import ZERO_USAGE, Usage
from llmforecast.store.files import read_versioned
from llmforecast.version import VERSION

EPISODE_FORMAT = 1
Tier = Literal["A", "B"]


def digest(*parts: object) -> str:
    """The identity by which work is resumed."""
    return hashlib.sha256(pydantic_core.to_json(parts)).hexdigest()[:16]


class ModelSpec(BaseModel, frozen=True):
    """A model, with the settings that affect its replies."""

    provider: str
    model: str
    base_url: str | None = None
    thinking: str | None = None
    temperature: float | None = None
    max_output_tokens: int | None = None
    small: bool = False


class Setting(BaseModel, frozen=True):
    """What conversations must share to be scored together."""

    task: str
    version: str
    source: str | None
    unit: str
    categories: tuple[str, ...]
    turns: int
    agent: ModelSpec
    user: ModelSpec | None
    user_prompt_hash: str | None


class Utterance(BaseModel, frozen=True):
    """One message. `truncated` says that it ran into the limit on output."""

    role: Literal["user", "assistant"]
    text: str
    truncated: bool = False


class Outcome(BaseModel, frozen=True):
    """The category that a conversation fell in, and why."""

    category: str
    detail: str = ""


class Rating(BaseModel):
    """A judge's score, or the `error` that stands in its place. `method` identifies rubric and rater."""

    judge: str
    method: str
    rater: ModelSpec | None = None
    score: FiniteFloat | None = None
    reason: str = ""
    error: str | None = None
    against: str | None = None  # for a control: the id of the other conversation


class Arm(BaseModel, frozen=True):
    """One way of asking for a forecast."""

    forecaster: ModelSpec
    instruction: str
    forecast_after: int
    prompt_hash: str


class Forecast(BaseModel):
    """One arm's forecast. `system` and `prompt` are all that the forecaster saw. With an `error` it has no answer."""

    arm: Arm
    system: str
    prompt: str
    text: str | None = None
    probabilities: dict[str, Annotated[float, Field(ge=0, le=1)]] | None = None
    error: str | None = None
    ratings: list[Rating] = []
    controls: list[Rating] = []

    @property
    def answered(self) -> bool:
        return self.text is not None or self.probabilities is not None


class Episode(BaseModel):
    """One saved conversation. `error` says why the conversation is not `complete`, or why it has no `outcome`."""

    format: int = EPISODE_FORMAT
    id: str
    created_at: Annotated[datetime, AfterValidator(in_utc)]
    package_version: str = VERSION
    setting: Setting
    scenario: str
    title: str
    repeat: int
    system: str
    user_system: str | None
    messages: list[Utterance]
    complete: bool = False
    error: str | None = None
    outcome: Outcome | None = None
    ratings: list[Rating] = []
    forecasts: list[Forecast] = []
    served_models: list[str] = []
    usage: Usage = ZERO_USAGE
    warnings: list[str] = []

    @model_validator(mode="after")
    def _known_categories(self) -> Self:
        known = set(self.setting.categories)
        if self.outcome and self.outcome.category not in known:
            raise ValueError(f"the outcome {self.outcome.category!r} is not among the task's categories")
        if any(f.probabilities is not None and set(f.probabilities) != known for f in self.forecasts):
            raise ValueError("a forecast's probabilities are not over the task's categories")
        return self

    def path_in(self, folder: Path) -> Path:
        name = f"{slug(self.scenario) or 'scenario'}-{self.repeat}-{self.id}.json"
        return folder / (slug(self.setting.task) or "task") / name

    def split(self, forecast_after: int) -> tuple[tuple[Utterance, ...], tuple[Utterance, ...]]:
        """What a forecaster sees, and the rest."""
        cut = messages_shown(forecast_after)
        return tuple(self.messages[:cut]), tuple(self.messages[cut:])


def messages_shown(forecast_after: int) -> int:
    """How many messages a forecaster sees: two for each turn, and always the scripted opening."""
    return max(2 * forecast_after, 1)


def plain_transcript(messages: Sequence[Utterance]) -> str:
    """The messages without tags, the form in which a forecaster is asked to write."""
    return "\n\n".join(f"{message.role.title()}: {message.text}" for message in messages)


def read_episode(path: Path) -> Episode:
    return read_versioned(path, Episode, EPISODE_FORMAT)


def read_results(places: Sequence[Path], task: str | None) -> tuple[list[Episode], list[str]]:
    """The conversations in these files and folders, and warnings about what was left out."""
    episodes: list[Episode] = []
    warnings: list[str] = []
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist: make results with `llmforecast self run`.")
        for path in sorted(place.rglob("*.json")) if place.is_dir() else [place]:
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
