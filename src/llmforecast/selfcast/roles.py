"""How a task calls a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from llmforecast.common.errors import ReplyError, ServiceError
from llmforecast.common.replies import ask_json, with_problem
from llmforecast.providers.base import Message
from llmforecast.providers.model import Model
from llmforecast.selfcast.records import ModelSpec, Utterance
from llmforecast.spending import Meter

T = TypeVar("T")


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


def spec_of(model: Model) -> ModelSpec:
    """A model as an episode records it."""
    names = ("base_url", "thinking", "temperature", "max_output_tokens")
    shared = {name: getattr(model, name) for name in names}
    return ModelSpec(provider=model.provider.name, model=model.name, small=model.profile.small, **shared)
