"""A provider with the user's settings applied, and with retries, pacing, deadlines and accounting."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from llmforecast.common.errors import (
    ConfigError,
    CrashError,
    CrowdedError,
    ForecastError,
    LostReplyError,
    ServiceError,
    StopError,
    TransientError,
    UnreachableError,
    contained,
)
from llmforecast.common.replies import Reader, Schema, ask_json, with_problem, without_reasoning
from llmforecast.common.usage import Usage
from llmforecast.core.trial import Trial
from llmforecast.net.retry import deadline, pacer_for, with_retries
from llmforecast.net.services import without_secrets
from llmforecast.providers.base import Message, Provider, Reply, Request
from llmforecast.providers.catalog import price_at
from llmforecast.settings.config import MAX_CONCURRENCY, ModelConfig
from llmforecast.spending import Meter

T = TypeVar("T")
_MAX_UNREACHABLE = 20  # calls in a row, each after its retries; then a batch stops
_MAX_FAILURES, _OUTAGE_SECONDS = 3, 60.0
_MAX_LOST, _MAX_LOST_ROUNDS = 10, 3
_POLL_SECONDS = 0.05
_LOST_REMEDY = "Check the network, any proxy or VPN, and `timeout`."


@dataclass
class _LostReplies:
    """The replies lost since the last that came. Calls that were under way together count as one round."""

    calls: int = 0
    rounds: int = 0
    last_round: float = float("-inf")

    def add(self, started: float) -> bool:
        """Count one more, and say whether it is time to stop paying for them."""
        self.calls += 1
        if started >= self.last_round:
            self.rounds, self.last_round = self.rounds + 1, time.monotonic()
        return self.calls >= _MAX_LOST and self.rounds >= _MAX_LOST_ROUNDS


@dataclass(frozen=True)
class Profile:
    """How much a model can be given, and how it is asked."""

    small: bool = False  # code makes its first search, and its prompt and its belief are short
    max_concurrency: int = MAX_CONCURRENCY
    max_steps: int | None = None  # None: the provider's
    max_results: int | None = None
    page_chars: int = 24_000
    snippet_chars: int = 700
    audit_chars: int = 8000


SMALL = Profile(
    True, max_concurrency=1, max_steps=1, max_results=4, page_chars=1500, snippet_chars=400, audit_chars=500
)


class Model:
    """What the rest of the package calls in place of a provider."""

    def __init__(self, provider: Provider, config: ModelConfig) -> None:
        levels = provider.thinking_levels
        if config.thinking and levels is not None and config.thinking not in levels:
            remedy = f"choose from {', '.join(levels)}" if levels else "leave `thinking` out"
            raise ConfigError(f"{provider.name} has no thinking level {config.thinking!r}: {remedy}.")
        self.provider, self.base_url = provider, without_secrets(config.base_url)
        self.profile = SMALL if provider.small or config.small_model else Profile()
        self.max_concurrency = self.profile.max_concurrency
        self.name = config.model or provider.model
        self._summarizer = config.summarizer_model or provider.summarizer_model
        self.thinking = config.thinking or provider.thinking
        self.temperature = config.temperature
        self.max_output_tokens = config.max_output_tokens or provider.max_output_tokens
        self.context_tokens = config.context_tokens or provider.context_tokens
        self.timeout = config.timeout or provider.timeout
        self._output_limit = config.max_output_tokens or provider.output_limit
        self._token_price = config.token_price
        self._unreached, self._lost = 0, _LostReplies()
        self._in_flight, self._one_at_a_time = 0, False
        self.others: Sequence[Model] = ()  # the other models of the run, which can go on without this one
        self.ends_alone = False  # other questions have models of their own, and go on without this one
        self.ended = False
        self.fault = ""  # why its last call failed
        self._failures, self._down_until, self._failing_since = 0, -math.inf, math.inf
        self._answered: set[str] = set()  # the model names, main or summarizer, that have replied

    @property
    def id(self) -> str:
        return f"{self.provider.name}:{self.name}"

    def made(self, trial: Trial) -> bool:
        return (trial.provider, trial.model) == (self.provider.name, self.name)

    @property
    def is_down(self) -> bool:
        """Whether new work should go to another model. After an outage, this one is tried again in a minute."""
        return self.ended or time.monotonic() < self._down_until

    def give_up(self, error: ForecastError, asked: str | None = None) -> bool:
        """End this model if other work can go on without it, and return whether it has ended.

        No other member stands in after a `ConfigError` from a model that never answered: its key or name is wrong.
        """
        is_mistake = isinstance(error, ConfigError) and asked not in self._answered
        has_stand_in = not is_mistake and not all(other.ended for other in self.others)
        if not self.ended and (has_stand_in or self.ends_alone):
            self.ended, self.fault = True, str(error).removeprefix("Stopped: ")
        return self.ended

    def _note_failure(self, error: TransientError) -> None:
        """A minute of nothing but refusals is an outage, though calls that wait their turn still have retries."""
        now = time.monotonic()
        self._failing_since = min(self._failing_since, now)
        if now - self._failing_since >= _OUTAGE_SECONDS and not self.ended:
            self._down_until, self.fault = now + _OUTAGE_SECONDS, str(error)

    def _stop(self, error: StopError, meter: Meter) -> None:
        if not self.give_up(error):
            meter.budget.stop(error)

    def _check(self, meter: Meter) -> None:
        meter.budget.check_calls()
        if self.ended:
            raise ServiceError(self.fault)
        if self.is_down and not all(other.is_down for other in self.others):
            raise TransientError(self.fault)

    @property
    def summarizer(self) -> str:
        return self._summarizer or self.name

    def price(self, model: str, usage: Usage) -> float | None:
        """A cost in US dollars, or None if unknown. The user's price also serves a summarizer that has none."""
        listed = None
        if not (self._token_price and model == self.name):
            with suppress(CrashError), contained(self.provider.name):
                listed = self.provider.price(model, usage)
        if listed is None and self._token_price:
            return price_at(self._token_price, usage, self.provider.cache_write_factor)
        return listed

    def unpriced(self) -> str | None:
        """The name of a model in use whose price is unknown."""
        for name in (self.name, self.summarizer):
            if self.price(name, Usage(input_tokens=1)) is None:
                return name or "this server's model"
        return None

    async def prepare(self) -> None:
        with contained(self.provider.name):
            self.name = await self.provider.prepare(self.name)

    async def step(self, system: str, messages: Sequence[Message], schema: Schema, meter: Meter) -> Reply:
        """A belief step by the main model."""
        return await self._call(self._request(system, messages, schema), meter, is_step=True)

    async def chat(
        self, system: str, messages: Sequence[Message], meter: Meter, schema: Mapping[str, Any] | None = None
    ) -> Reply:
        """A plain completion by the main model."""
        return await self._call(self._request(system, messages, schema), meter, is_step=False)

    async def summarize(
        self, system: str, prompt: str, meter: Meter, schema: Mapping[str, Any] | None = None
    ) -> Reply:
        """A plain completion by the cheaper model."""
        request = replace(
            self._request(system, [Message("user", prompt)], schema),
            model=self.summarizer,
            thinking=self.provider.summarizer_thinking,
            temperature=None,
        )
        return await self._call(request, meter, is_step=False)

    async def ask(
        self, system: str, prompt: str, meter: Meter, schema: Schema, read: Reader[T], *, cheap: bool = False
    ) -> T:
        """What `read` makes of a JSON reply by the `cheap` model, with one repair, or by the main one, with two."""

        async def reply(problem: str | None) -> str:
            text = with_problem(prompt, problem)
            if cheap:
                return (await self.summarize(system, text, meter, schema)).text
            return (await self.chat(system, [Message("user", text)], meter, schema)).text

        return await ask_json(reply, read, repairs=1 if cheap else 2)

    def _request(self, system: str, messages: Sequence[Message], schema: Mapping[str, Any] | None) -> Request:
        limit = self.max_output_tokens
        return Request(self.name, system, tuple(messages), limit, schema, self.temperature, self.thinking)

    async def _call(self, request: Request, meter: Meter, *, is_step: bool) -> Reply:
        """One reply. Thinking can use up the output cap, so one that is cut off is tried again with twice the room."""
        roomier = replace(request, max_output_tokens=min(2 * request.max_output_tokens, self._output_limit))
        has_room = roomier.max_output_tokens > request.max_output_tokens
        again = is_step and meter.cut_off and has_room  # as an interrupted run left it
        reply = await self._retried(roomier if again else request, meter, is_step)
        if reply.truncated and has_room and not again:
            reply = await self._retried(roomier, meter, is_step)
        meter.cut_off = False
        return reply

    async def _retried(self, request: Request, meter: Meter, is_step: bool) -> Reply:
        pacer, check = pacer_for(f"{self.provider.address} {request.model}"), partial(self._check, meter)
        try:
            check()
            with contained(self.provider.name):
                reply = await with_retries(lambda: self._attempt(request, meter, is_step), pacer, check=check)
        except TransientError as error:
            self._unreached += isinstance(error, UnreachableError)
            self._failures, self.fault = self._failures + 1, self.fault if self.ended else str(error)
            if self._unreached >= _MAX_UNREACHABLE:
                self._stop(StopError(str(error)), meter)
            elif self._failures >= _MAX_FAILURES:
                self._down_until = time.monotonic() + _OUTAGE_SECONDS
            raise
        self._answered.add(request.model)
        self._unreached = self._failures = 0
        return reply

    async def _attempt(self, request: Request, meter: Meter, is_step: bool) -> Reply:
        most = self._worst_case(request)
        async with meter.call(request.model, most) as bill:
            started = time.monotonic()
            try:
                reply = await self._send(request, is_step)
            except ServiceError as error:
                if isinstance(error, TransientError):
                    self._note_failure(error)
                if error.usage:
                    bill(self._priced(request.model, None, error.usage))
                elif isinstance(error, LostReplyError) and self._lost.add(started):
                    lost = f"{self._lost.calls} replies in a row were lost, and each may be billed"
                    self._stop(StopError(f"Stopped: {lost}. {error}\n{_LOST_REMEDY}"), meter)
                raise
            meter.cut_off = is_step and reply.truncated
            self._lost, self._failing_since = _LostReplies(), math.inf
            usage = self._priced(request.model, reply.served_model, reply.usage)
            if usage.cost_usd is None and self._token_price and most is not None:
                usage = Usage(cost_usd=most, unconfirmed_usd=most)  # the server counts no tokens
            bill(usage)
        reply = replace(reply, text=without_reasoning(reply.text))
        if reply.warning:
            meter.warn(reply.warning)
        if not (is_step or reply.truncated or reply.text.strip()):
            raise TransientError(f"{self.provider.name} sent a blank reply.")
        return reply

    async def _send(self, request: Request, is_step: bool) -> Reply:
        while self._one_at_a_time and self._in_flight:
            await asyncio.sleep(_POLL_SECONDS)
        self._in_flight += 1
        try:
            async with deadline(self.provider.name, self.timeout):
                return await (self.provider.step if is_step else self.provider.complete)(request)
        except CrowdedError:  # calls that each fit have together filled the window that they share
            self._one_at_a_time = True
            raise
        except StopError as error:
            if self.give_up(error, request.model):
                raise ServiceError(self.fault) from error
            raise
        except ConnectionError as error:  # from a provider that leaves its faults unsorted
            fault = TransientError if isinstance(error, ConnectionRefusedError) else LostReplyError
            raise fault(f"The connection to {self.provider.name} broke ({error}).") from error
        finally:
            self._in_flight -= 1

    def _priced(self, asked: str, served: str | None, usage: Usage) -> Usage:
        """The usage with its cost, if it has token counts. A retired name may be billed as another model."""
        cost = usage.cost_usd
        for model in (asked,) if self._token_price else (served, asked):
            if cost is None and model and (usage.input_tokens or usage.output_tokens):
                cost = self.price(model, usage)
        return usage.model_copy(update={"cost_usd": cost})

    def _worst_case(self, request: Request) -> float | None:
        """The most that a call can cost. No token is shorter than a byte, so bytes bound the input."""
        texts = [request.system, str(request.schema or ""), *(message.text for message in request.messages)]
        # Thoughts that are carried from turn to turn count as input, and are not in the text.
        size = sum(len(text.encode()) for text in texts) + sum(m.hidden_tokens for m in request.messages)
        most = Usage(input_tokens=size, output_tokens=request.max_output_tokens)
        plain = self.price(request.model, most)
        written = self.price(request.model, most.model_copy(update={"cache_write_tokens": size}))
        return None if plain is None else max(plain, written or 0.0)
