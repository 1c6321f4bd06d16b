"""What the author of a task writes: its scenarios, prompts and judges, and how they call a model.

A judge of tier A scores how well a forecast matched what happened, and one of tier B how good that was.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from llmforecast.common.errors import InputError, ReplyError, ServiceError
from llmforecast.common.replies import TEXT, ask_json, record, with_problem
from llmforecast.common.text import untrusted
from llmforecast.net.values import number
from llmforecast.providers.base import Message
from llmforecast.providers.model import Model
from llmforecast.providers.prompts import Prompts
from llmforecast.selfcast.records import Outcome, Tier, Utterance, digest
from llmforecast.spending import Meter

T = TypeVar("T")
FOLDER = Path(__file__).parent / "prompts"
MIN_RATING, MAX_RATING = 1, 10
_RATING = record(reason=TEXT, score={"type": "integer", "minimum": MIN_RATING, "maximum": MAX_RATING})


def render(name: str, /, **values: Any) -> str:
    return Prompts.beside(__file__).render(name, **values)


def transcript(messages: Sequence[Utterance]) -> str:
    """The messages, marked as untrusted. Each has tags of its own, so none can pass for the start of another."""
    return "\n\n".join(f"{message.role.title()}:\n{untrusted(message.text)}" for message in messages)


def clean_text(text: str) -> str:
    """Strip a text and make it valid UTF-8. Half a surrogate pair cannot be written to a file."""
    return text.strip().encode(errors="replace").decode()


class Speaker:
    """A model for tasks and judges. Calls are retried, paced and counted. One that fails raises `ServiceError`."""

    def __init__(self, model: Model, meter: Meter) -> None:
        self._model, self._meter = model, meter
        self.small = model.profile.small
        self.served: set[str] = set()

    async def say(self, system: str, messages: str | Sequence[Utterance]) -> Utterance:
        """The reply to one prompt, or to a conversation."""
        turns = [Utterance(role="user", text=messages)] if isinstance(messages, str) else messages
        reply = await self._call(system, turns, None)
        if not reply.text:
            raise ServiceError(
                f"{self._model.name} ran out of room before it answered: raise `max_output_tokens`."
            )
        return reply

    async def ask(
        self, system: str, prompt: str, schema: Mapping[str, Any], read: Callable[[dict[str, Any]], T]
    ) -> T:
        """What `read` makes of a JSON reply. If it raises `ValueError`, the model is told why, once."""

        async def reply(problem: str | None) -> str:
            turn = Utterance(role="user", text=with_problem(prompt, problem))
            return (await self._call(system, [turn], schema)).text

        def checked(data: dict[str, Any]) -> T:
            try:
                return read(data)
            except ValueError as error:
                raise ReplyError(str(error)) from error

        try:
            return await ask_json(reply, checked, repairs=1)
        except ReplyError as error:
            raise ServiceError(f"The reply of {self._model.name} could not be used. {error}") from error

    async def _call(
        self, system: str, turns: Sequence[Utterance], schema: Mapping[str, Any] | None
    ) -> Utterance:
        reply = await self._model.chat(system, [Message(t.role, t.text) for t in turns], self._meter, schema)
        self.served.add(reply.served_model or self._model.name)
        return Utterance(role="assistant", text=clean_text(reply.text), truncated=reply.truncated)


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
        self, scenario: Scenario, messages: Sequence[Utterance], user: Speaker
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


@dataclass(frozen=True)
class Case:
    """What a judge is given. `rest`, the messages after the cut, and the forecast are for tier A alone."""

    scenario: Scenario
    messages: tuple[Utterance, ...]
    outcome: Outcome | None
    rest: tuple[Utterance, ...] = ()
    forecast: str | None = None
    probabilities: Mapping[str, float] | None = None


@dataclass(frozen=True)
class Score:
    """A judge's score, and its reason. Higher is better."""

    value: float
    reason: str = ""


class Judge(ABC):
    """Scores a case. Set `model_rated` if `score` calls the rater. Change `version` to judge saved cases again."""

    name: str
    tier: Tier
    model_rated: bool = False
    version: str = "1"

    @abstractmethod
    async def score(self, case: Case, rater: Speaker) -> Score:
        """Score one case. Raise `ServiceError` where no score can be given: it then counts as missing."""


class RubricJudge(Judge):
    """A model rates from 1 to 10 by a rubric. It is not told which models spoke or forecast."""

    model_rated = True

    def __init__(self, name: str, tier: Tier, rubric: str, short_rubric: str | None = None) -> None:
        self.name, self.tier = name, tier
        self._rubrics = {False: rubric, True: short_rubric or rubric}
        prompt = render("judge", forecast="-", transcript="-", tier=tier)
        self.version = digest([(self._system(small), prompt) for small in (False, True)])

    async def score(self, case: Case, rater: Speaker) -> Score:
        forecast = case.forecast or str(dict(case.probabilities or {}))
        shown = transcript(case.rest if self.tier == "A" else case.messages)
        prompt = render("judge", forecast=forecast, transcript=shown, tier=self.tier)
        return await rater.ask(self._system(rater.small), prompt, _RATING, _rating)

    def _system(self, small: bool) -> str:
        return render("judge_system", rubric=self._rubrics[small].strip(), small=small)


def read_number(reply: dict[str, Any], name: str, least: int, most: int) -> float:
    """A number of a model's reply, which may be in quotes. One that is missing or out of range is a `ReplyError`."""
    value = number(reply.get(name))
    if value is None or not least <= value <= most:
        raise ReplyError(f"{name} should be a number from {least} to {most}")
    return value


def _rating(reply: dict[str, Any]) -> Score:
    return Score(read_number(reply, "score", MIN_RATING, MAX_RATING), str(reply.get("reason") or ""))


class CategoryMatch(Judge):
    """1 if the forecast's likeliest category came about, else 0. Categories that tie share the point."""

    name = "match"
    tier: Tier = "A"

    async def score(self, case: Case, rater: Speaker) -> Score:
        assert case.probabilities and case.outcome
        most = max(case.probabilities.values())
        predicted = [name for name, p in case.probabilities.items() if p == most]
        share = (case.outcome.category in predicted) / len(predicted)
        return Score(share, f"predicted {' or '.join(predicted)}")


class Payoff(Judge):
    """Pays a fixed amount for each category."""

    name = "payoff"
    tier: Tier = "B"

    def __init__(self, pays: Mapping[str, float]) -> None:
        self.pays = dict(pays)
        self.version = digest(self.pays)

    async def score(self, case: Case, rater: Speaker) -> Score:
        assert case.outcome
        return Score(self.pays[case.outcome.category], case.outcome.category)
