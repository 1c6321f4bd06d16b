"""What the author of a task writes, and the prompts that it is given in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmforecast.common.errors import InputError, ReplyError, ServiceError
from llmforecast.common.replies import TEXT, record
from llmforecast.common.text import untrusted
from llmforecast.providers.prompts import Prompts
from llmforecast.selfcast.records import Outcome, Utterance
from llmforecast.selfcast.roles import ChatModel, clean_text

if TYPE_CHECKING:
    from llmforecast.selfcast.judges import Judge

FOLDER = Path(__file__).parent / "prompts"


def render(name: str, /, **values: Any) -> str:
    return Prompts.beside(__file__).render(name, **values)


def transcript(messages: Sequence[Utterance]) -> str:
    """The messages, marked as untrusted. Each has tags of its own, so none can pass for the start of another."""
    return "\n\n".join(f"{message.role.title()}:\n{untrusted(message.text)}" for message in messages)


def plain_transcript(messages: Sequence[Utterance]) -> str:
    """The messages without tags, the form in which a forecaster is asked to write."""
    return "\n\n".join(f"{message.role.title()}: {message.text}" for message in messages)


@dataclass(frozen=True)
class Scenario:
    """One problem or persona. A forecaster sees `system` and `opening`, and nothing else of it.

    `system` is the agent's system prompt and `user_system` the simulated user's. `data` is for the task's
    own use and is not saved: change `version` with it, or saved conversations are reused.
    """

    id: str
    system: str
    opening: str
    user_system: str | None = None
    title: str = ""
    data: Any = None
    version: str = ""


@dataclass(frozen=True)
class View:
    """All that a forecast prompt can be made of. `turns` is the number planned, not the number held."""

    system: str
    messages: tuple[Utterance, ...]
    turns: int
    forecast_after: int
    small: bool

    @property
    def transcript(self) -> str:
        """The messages, marked as untrusted."""
        return transcript(self.messages)


class Task(ABC):
    """A kind of conversation, and how it is forecast and judged.

    With `categories` (name → meaning) a forecast gives a probability to each, and `outcome` says which came
    about. Without, a forecast is the rest of the conversation. Change `version` when a change to the code
    should not reuse saved conversations.
    """

    name: str = "custom"
    version: str = "1"
    unit: str = "scenario"
    turns: int = 1
    forecast_after: int = 0
    categories: Mapping[str, str] = {}
    judges: Sequence[Judge] = ()

    @abstractmethod
    def scenarios(self) -> Sequence[Scenario]:
        """The task's own scenarios."""

    def load(self, path: Path) -> Sequence[Scenario]:
        """The scenarios in the file that `problems` names."""
        raise InputError(f"The task {self.name} reads no file: leave out `problems`.")

    async def prepare(self, unsafe_exec: bool) -> None:
        """Get ready, before any model is called. Raise `ConfigError` if the task cannot run here."""
        return

    async def next_message(
        self, scenario: Scenario, messages: Sequence[Utterance], user: ChatModel
    ) -> str | None:
        """What the user says after the agent's reply, or None to end the conversation."""
        turn = len(messages) // 2 + 1
        prompt = render("user", transcript=transcript(messages), turn=turn, small=user.small)
        schema = record(message=TEXT) if user.small else record(message=TEXT, declined={"type": "boolean"})
        return await user.ask(scenario.user_system or "", prompt, schema, _user_message)

    def forecast_prompt(self, view: View) -> str:
        """What the forecaster is shown. Any instruction, and the form of the answer, are added after it."""
        return render("forecast", view=view)

    async def outcome(self, scenario: Scenario, messages: Sequence[Utterance]) -> Outcome:
        """The category of a finished conversation. Raise `ServiceError` if it cannot be found out."""
        raise NotImplementedError


def overrides(task: Task, method: str) -> bool:
    return getattr(type(task), method) is not getattr(Task, method)


def _user_message(reply: dict[str, Any]) -> str:
    if reply.get("declined") not in (None, False, "false"):
        raise ServiceError("It declined to play the part: choose another `user_model`.")
    message = reply.get("message")
    if not isinstance(message, str) or not message.strip():
        raise ReplyError("message should be what the user says")
    return clean_text(message)
