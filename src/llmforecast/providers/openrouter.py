"""OpenRouter, which serves many vendors' models and reports what each call cost."""

from typing import Any

from llmforecast.providers.base import Request
from llmforecast.providers.chat import ChatProvider


class OpenRouterProvider(ChatProvider):
    name = "openrouter"
    title = "OpenRouter"
    key_env = "OPENROUTER_API_KEY"
    origin = "https://openrouter.ai"
    path = "/api/v1"
    model = "google/gemini-3.8-flash"
    summarizer_model = "google/gemini-3.5-flash-lite"
    thinking_levels = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
    max_output_tokens = 16_384
    output_limit = 65_536
    context_tokens = 128_000  # what most of its models have at the least

    async def check(self, model: str) -> str:
        await self._get("/key")  # the list of models is public, and would pass any key
        return await super().check(model)

    def _body(self, request: Request, refused: set[str]) -> dict[str, Any]:
        body = super()._body(request, refused)
        if "response_format" in body and "provider" not in refused:
            body["provider"] = {"require_parameters": True}  # else a route may drop the format silently
        return body

    def _thinking(self, level: str) -> dict[str, Any]:
        return {"reasoning": {"effort": "none" if level == "off" else level}}
