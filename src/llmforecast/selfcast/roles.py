"""The models of an experiment (agent, simulated user, judge, other forecasters), and how a task calls one."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from llmforecast.core.errors import ReplyError, ServiceError
from llmforecast.core.replies import json_object
from llmforecast.core.settings import ModelSettings
from llmforecast.jobs.budget import Meter
from llmforecast.net.services import without_secrets
from llmforecast.providers.base import Message, Provider
from llmforecast.providers.model import Model
from llmforecast.providers.registry import HOSTED, choose_model
from llmforecast.selfcast.records import ModelSpec, Utterance

T = TypeVar("T")
PREFERRED = "openrouter"


def saveable(text: str) -> str:
    """Half a surrogate pair cannot be written to a file."""
    return text.strip().encode(errors="replace").decode()


class ChatModel:
    """Calls are retried, paced and counted. One that fails raises `ServiceError`."""

    def __init__(self, model: Model, meter: Meter) -> None:
        self._model, self._meter = model, meter
        self.small = model.provider.small
        self.served: set[str] = set()

    async def say(self, system: str, messages: str | Sequence[Utterance]) -> Utterance:
        """The reply to one prompt, or to a conversation."""
        turns = [Utterance(role="user", text=messages)] if isinstance(messages, str) else messages
        reply = await self._call(system, turns, None)
        if not reply.text:
            raise ServiceError(
                f"{self._model.name} ran out of room before it answered: raise --max-output-tokens."
            )
        return reply

    async def ask(
        self, system: str, prompt: str, schema: Mapping[str, Any], read: Callable[[dict[str, Any]], T]
    ) -> T:
        """What `read` makes of a JSON reply. If it raises `ValueError`, the model is told why, once."""
        for _ in range(2):
            reply = await self._call(system, [Utterance(role="user", text=prompt)], schema)
            try:
                return read(json_object(reply.text))
            except (ReplyError, ValueError) as error:
                problem, prompt = error, f"{prompt}\n\nYour last reply could not be used: {error}."
        raise ServiceError(f"The reply of {self._model.name} could not be used: {problem}.")

    async def _call(
        self, system: str, turns: Sequence[Utterance], schema: Mapping[str, Any] | None
    ) -> Utterance:
        reply = await self._model.chat(system, [Message(t.role, t.text) for t in turns], self._meter, schema)
        self.served.add(reply.served_model or self._model.name)
        return Utterance(role="assistant", text=saveable(reply.text), truncated=reply.truncated)


@dataclass(frozen=True)
class ModelChoice:
    """Who plays a part. With neither `provider` nor `base_url`, it is served as the agent is."""

    model: str | None = None
    provider: str | Provider | None = None
    base_url: str | None = None


@dataclass(frozen=True)
class RoleModel:
    model: Model
    base_url: str | None

    @property
    def spec(self) -> ModelSpec:
        model = self.model
        return ModelSpec(
            provider=model.provider.name,
            model=model.name,
            base_url=without_secrets(self.base_url),
            thinking=model.thinking,
            temperature=model.temperature,
            max_output_tokens=model.max_output_tokens,
            small=model.provider.small,
        )


class ModelRoles:
    """A part that is None is not needed, so the agent stands in and no key is asked for.

    Forecasters sample as the agent does. User and judge do not, and on a hosted service they default to its
    usual model, so that they stay the same while the agent is varied.
    """

    def __init__(
        self,
        provider: str | Provider | None,
        settings: ModelSettings,
        user: ModelChoice | None = None,
        judge: ModelChoice | None = None,
        forecasters: Sequence[ModelChoice] = (),
    ) -> None:
        self.agent = RoleModel(choose_model(provider, settings, PREFERRED), settings.base_url)
        self._settings = settings
        self.user = self._helper(user) if user else self.agent
        self.judge = self._helper(judge) if judge else self.agent
        self.forecasters = [self.agent, *(self._role_model(choice, settings) for choice in forecasters)]
        self.models = [self.user, self.judge, *self.forecasters]

    @property
    def small(self) -> bool:
        return any(role_model.model.provider.small for role_model in self.models)

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        """A server may only now say which model it runs."""
        async with AsyncExitStack() as stack:
            for model in dict.fromkeys(role_model.model for role_model in self.models):
                await stack.enter_async_context(model.provider)
                await model.prepare()
            yield

    def _helper(self, choice: ModelChoice) -> RoleModel:
        own = self._settings
        hosted = self.agent.model.provider.name in HOSTED
        settings = ModelSettings(
            model=None if hosted else own.model, max_output_tokens=own.max_output_tokens, timeout=own.timeout
        )
        return self._role_model(choice, settings)

    def _role_model(self, choice: ModelChoice, settings: ModelSettings) -> RoleModel:
        if choice.provider or choice.base_url:
            # Each provider has thinking levels of its own.
            changes = {"model": choice.model, "base_url": choice.base_url, "thinking": None}
            model = choose_model(choice.provider, settings.model_copy(update=changes), PREFERRED)
            return RoleModel(model, choice.base_url)
        settings = settings.model_copy(update={"model": choice.model or settings.model})
        return RoleModel(Model(self.agent.model.provider, settings), self.agent.base_url)
