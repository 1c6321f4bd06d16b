"""Anthropic's Claude, through the anthropic SDK."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from llmforecast.core.errors import ConfigError, LostReplyError
from llmforecast.core.usage import Usage
from llmforecast.net.retry import deadline
from llmforecast.providers.base import Reply, Request
from llmforecast.providers.catalog import list_price
from llmforecast.providers.hosted import HostedProvider, unused_temperature

if TYPE_CHECKING:
    import httpx2
    from anthropic import AsyncAnthropic


class AnthropicProvider(HostedProvider["AsyncAnthropic"]):
    """Anthropic's adapter. A step uses a JSON schema, as Claude refuses a forced tool call. It takes no temperature."""

    name = "anthropic"
    title = "Anthropic"
    key_env = "ANTHROPIC_API_KEY"
    origin = "https://api.anthropic.com"
    path = "/v1"
    sdk = "anthropic"
    model = "claude-sonnet-5-6"
    summarizer_model = "claude-haiku-5-5"
    summarizer_thinking = "low"
    thinking_levels = ("low", "medium", "high", "xhigh", "max")
    max_output_tokens = 32_000
    output_limit = 64_000
    context_tokens = 1_000_000
    timeout = 600.0
    cache_write_factor = 1.25

    def price(self, model: str, usage: Usage) -> float | None:
        return list_price(self.name, model, usage)

    async def check(self, model: str) -> str:
        import httpx2

        async with deadline(self.title, 20):
            call = self._client().get(f"/models/{quote(model, safe='')}", cast_to=httpx2.Response)
            response = await self._send(call, model)
        try:
            retired = response.json().get("lifecycle") == "retired"
        except (ValueError, AttributeError) as error:
            raise LostReplyError("Anthropic's answer was not the JSON of a model.") from error
        if retired:
            raise ConfigError(f"Anthropic has retired {model}: name a current model, such as {self.model}.")
        return f"key accepted, {model} is served"

    async def complete(self, request: Request) -> Reply:
        return await self._generate(
            request, cache=len(request.messages) > 1
        )  # a lone prompt is not sent again

    async def step(self, request: Request) -> Reply:
        return await self._generate(request, cache=True)

    async def _generate(self, request: Request, *, cache: bool) -> Reply:
        from llmforecast.providers import anthropic_wire as wire

        try:
            response = await self._post(wire.body(request, cache=cache))
        except wire.StaleThinkingError:  # the refusal was free, and the replies' text holds the beliefs
            turns = tuple(replace(message, native=None) for message in request.messages)
            response = await self._post(wire.body(replace(request, messages=turns), cache=cache))
        return replace(await wire.read_reply(response, request.model), warning=unused_temperature(request))

    async def _post(self, body: dict[str, Any]) -> httpx2.Response:
        import httpx2

        return await self._send(
            self._client().post("/messages", body=body, cast_to=httpx2.Response), body["model"]
        )

    async def _send(self, call: Awaitable[httpx2.Response], model: str) -> httpx2.Response:
        import anthropic
        import httpx2

        from llmforecast.net.http import retry_after, transport_fault
        from llmforecast.providers.anthropic_wire import fault

        try:
            return await call
        except anthropic.APIStatusError as error:
            raise fault(error.status_code, error.body, model, retry_after(error.response.headers)) from error
        except anthropic.APIConnectionError as error:
            raise transport_fault(self.title, error.__cause__ or error) from error
        except httpx2.RequestError as error:
            raise transport_fault(self.title, error) from error

    def _new_sdk_client(self) -> AsyncAnthropic:
        from anthropic import AsyncAnthropic

        return AsyncAnthropic(
            api_key=self._key,
            default_headers={"Authorization": f"Bearer {self._key}"},  # outranks ANTHROPIC_CUSTOM_HEADERS
            base_url=self._base_url,
            http_client=self.http,
            timeout=self.http.timeout,
            max_retries=0,
            open_telemetry=False,
        )
