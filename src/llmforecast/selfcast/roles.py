"""The models of an experiment (agent, simulated user, judge, other forecasters), and how a task calls one."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from llmforecast.common.errors import InputError, ReplyError, ServiceError
from llmforecast.common.replies import ask_json, with_problem
from llmforecast.providers.base import Message
from llmforecast.providers.model import Model
from llmforecast.providers.registry import HOSTED, choose_model
from llmforecast.selfcast.records import ModelSpec, Utterance
from llmforecast.settings.config import ModelConfig, RolesConfig
from llmforecast.spending.budget import Meter

if TYPE_CHECKING:
    from llmforecast.selfcast.design import Design

T = TypeVar("T")
PREFERRED = "openrouter"


def clean_text(text: str) -> str:
    """Strip a text and make it valid UTF-8. Half a surrogate pair cannot be written to a file."""
    return text.strip().encode(errors="replace").decode()


class ChatModel:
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


class ModelRoles:
    """The model in each role. Where the design needs no user or judge the agent stands in, so no key is asked for.

    Forecasters sample as the agent does. User and judge do not, and on a hosted service they default to its
    usual model, so that they stay the same while the agent is varied.
    """

    def __init__(
        self, design: Design, config: ModelConfig, roles: RolesConfig, forecasters: Sequence[str]
    ) -> None:
        if not all(name.strip() for name in forecasters):
            raise InputError("`forecaster` is empty: name a model.")
        self.agent, self._roles = choose_model(config, PREFERRED), roles
        model = None if self.agent.provider.name in HOSTED else config.model
        plain = ModelConfig(
            model=model,
            base_url=config.base_url,
            max_output_tokens=config.max_output_tokens,
            timeout=config.timeout,
            token_price=config.token_price if config.base_url else None,
        )
        self.user = self._model("user", roles.user_model, plain) if design.needs_user else self.agent
        self.judge = self._model("judge", roles.judge_model, plain) if design.needs_judge else self.agent
        served = roles.forecaster_provider or roles.forecaster_base_url
        others = [name.strip() for name in forecasters] or [""] * bool(served)
        self.forecasters = [self.agent, *(self._model("forecaster", name, config) for name in others)]
        self.models = [self.user, self.judge, *self.forecasters]

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        """Open the providers and prepare the models. A server may only now say which model it runs."""
        async with AsyncExitStack() as stack:
            for model in dict.fromkeys(self.models):
                await stack.enter_async_context(model.provider)
                await model.prepare()
            yield

    def _model(self, role: str, name: str | None, config: ModelConfig) -> Model:
        """A role's model. With no provider or server of its own, it is served as the agent is."""
        provider, base_url = (getattr(self._roles, f"{role}_{field}") for field in ("provider", "base_url"))
        if provider or base_url:  # each provider has thinking levels of its own
            own = replace(config, provider=provider, model=name, base_url=base_url, thinking=None)
            return choose_model(own if base_url else replace(own, token_price=None), PREFERRED)
        price = config.token_price if config.base_url or not name else None  # another model has its own
        return Model(self.agent.provider, replace(config, model=name or config.model, token_price=price))
