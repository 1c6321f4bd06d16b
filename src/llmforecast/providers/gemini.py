"""Google's Gemini."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from llmforecast.common.usage import Usage
from llmforecast.providers.base import OutputMode, Reply, Request, quoted
from llmforecast.providers.catalog import list_price
from llmforecast.providers.hosted import HostedProvider

if TYPE_CHECKING:
    import httpx2
    from pydantic_ai.models import Model as LibraryModel


def _without_array_bounds(schema: dict[str, Any]) -> dict[str, Any]:
    """These can cause a 400 with no explanation, and replies are checked here in any case."""
    return {k: v for k, v in schema.items() if not (k in ("minItems", "maxItems") and isinstance(v, int))}


class GeminiProvider(HostedProvider):
    """Gemini. A step is a forced function call. Google has deprecated temperature, so none is sent."""

    name = "gemini"
    title = "Gemini"
    key_env = "GEMINI_API_KEY"
    origin = "https://generativelanguage.googleapis.com"
    path = "/v1beta"  # the SDK's own default, v1, lacks some models
    sdk = "llmforecast.providers.gemini_model"
    model = "gemini-helium"
    summarizer_model = "gemini-3.5-flash-lite"
    thinking = "high"
    summarizer_thinking = "low"  # the least that every model accepts
    thinking_levels = ("minimal", "low", "medium", "high", "xhigh")
    max_output_tokens = 32_768
    context_tokens = 1_048_576

    def price(self, model: str, usage: Usage) -> float | None:
        return list_price("google", model.removeprefix("models/"), usage)

    async def check(self, model: str) -> str:
        await self._get(f"/models/{model.removeprefix('models/')}", {"x-goog-api-key": self._key}, model)
        return f"key accepted, {model} is served"

    def _new_model(self, name: str) -> LibraryModel:
        from llmforecast.providers.gemini_model import gemini_model

        return gemini_model(name, self._key, self._base_url, self.http)

    def _settings(self, request: Request, is_step: bool) -> dict[str, Any]:
        settings: dict[str, Any] = {"max_tokens": request.max_output_tokens}
        if request.thinking:
            settings["google_thinking_config"] = {"thinking_level": request.thinking.upper()}
        return settings

    def _json_mode(self, request: Request, is_step: bool) -> OutputMode:
        return "tool" if is_step else "native"

    async def _generate(self, request: Request, *, is_step: bool) -> Reply:
        """Generate, and warn if a retired name was answered by another model."""
        schema = json.loads(json.dumps(request.schema), object_hook=_without_array_bounds)
        reply = await super()._generate(replace(request, schema=schema), is_step=is_step)
        asked, served = (name.removeprefix("models/") for name in (request.model, reply.served_model or ""))
        if not served or served.startswith(asked) or asked.endswith("-latest"):
            return reply
        warning = f"Gemini answered with {quoted(served)} in place of {asked}, which may have been retired."
        return replace(reply, warning=warning)

    async def _before_sending(self, request: httpx2.Request) -> None:
        request.extensions["timeout"] = self.http.timeout.as_dict()  # the SDK sets no timeouts at all
