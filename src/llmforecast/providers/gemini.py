"""Google's Gemini, through the google-genai SDK."""

from __future__ import annotations

import warnings
from collections.abc import Awaitable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from llmforecast.core.errors import LostReplyError
from llmforecast.core.usage import Usage
from llmforecast.net.retry import deadline
from llmforecast.providers.base import Reply, Request
from llmforecast.providers.catalog import list_price
from llmforecast.providers.hosted import HostedProvider, quoted, unused_temperature

if TYPE_CHECKING:
    import httpx2
    from google import genai

T = TypeVar("T")


class GeminiProvider(HostedProvider["genai.Client"]):
    """Gemini's adapter. A step is a forced function call. Google has deprecated temperature, so none is sent."""

    name = "gemini"
    title = "Gemini"
    key_env = "GEMINI_API_KEY"
    origin = "https://generativelanguage.googleapis.com"
    path = "/v1beta"  # the SDK's own default, v1, lacks some models
    sdk = "google.genai"
    model = "gemini-helium"
    summarizer_model = "gemini-3.5-flash-lite"
    thinking = "high"
    summarizer_thinking = "low"  # the least that every model accepts
    thinking_levels = ("minimal", "low", "medium", "high", "xhigh")
    max_steps = 14
    max_output_tokens = 32_768
    output_limit = 65_536
    context_tokens = 1_048_576

    def price(self, model: str, usage: Usage) -> float | None:
        return list_price("google", model.removeprefix("models/"), usage)

    async def check(self, model: str) -> str:
        async with deadline("Gemini", 20):
            await self._send(self._client().aio.models.get(model=model), model)
        return f"key accepted, {model} is served"

    async def complete(self, request: Request) -> Reply:
        return await self._generate(request, as_call=False)

    async def step(self, request: Request) -> Reply:
        return await self._generate(request, as_call=True)

    async def _generate(self, request: Request, *, as_call: bool) -> Reply:
        from llmforecast.providers import gemini_wire as wire

        call = self._client().aio.models.generate_content(
            model=request.model,
            contents="-",  # the config replaces it
            config=wire.config(request, as_call=as_call),
        )
        reply = wire.read_reply(await self._send(call, request.model))
        warning = _substitution(request.model, reply.served_model) or unused_temperature(request)
        return replace(reply, warning=warning)

    async def _send(self, call: Awaitable[T], model: str) -> T:
        import httpx2
        from google.genai.errors import APIError

        from llmforecast.net.http import transport_fault
        from llmforecast.providers.gemini_faults import fault

        try:
            return await call
        except APIError as error:
            raise fault(error, model) from error
        except httpx2.RequestError as error:
            raise transport_fault("Gemini", error) from error
        except (ValueError, TypeError, AttributeError) as error:  # how the SDK trips over a strange body
            raise LostReplyError("Gemini's answer was not the JSON of a reply.") from error

    def _new_client(self) -> httpx2.AsyncClient:
        client = super()._new_client()
        timeouts = client.timeout.as_dict()

        async def limit_connecting(request: httpx2.Request) -> None:
            request.extensions["timeout"] = timeouts  # the SDK replaces them with none at all

        client.event_hooks["request"].append(limit_connecting)
        return client

    def _new_sdk_client(self) -> genai.Client:
        from google import genai

        # A finish reason newer than the SDK is handled here, and needs no warning on the terminal.
        warnings.filterwarnings("ignore", r".* is not a valid \w+Reason", module=r"google\.genai")
        options = genai.types.HttpOptions(
            base_url=self._base_url, api_version="", httpx_async_client=self.http
        )
        return genai.Client(api_key=self._key, vertexai=False, http_options=options)


def _substitution(asked: str, served: str | None) -> str | None:
    asked = asked.removeprefix("models/")
    if not served or asked.endswith("-latest") or served.removeprefix("models/").startswith(asked):
        return None
    return f"Gemini answered with {quoted(served)} in place of {asked}, which may have been retired."
