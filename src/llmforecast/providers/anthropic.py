"""Anthropic's Claude."""

from dataclasses import replace
from typing import Any
from urllib.parse import quote

import httpx2
from anthropic import AsyncAnthropic
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider as Vendor

from llmforecast.common.errors import ConfigError, ServiceError
from llmforecast.net.values import field
from llmforecast.providers.base import Reply, Request
from llmforecast.providers.hosted import HostedProvider
from llmforecast.providers.translate import rejection_in


class AnthropicProvider(HostedProvider):
    """Claude. A step uses a JSON schema, as Claude refuses a forced function call. It takes no temperature."""

    name = "anthropic"
    title = "Anthropic"
    key_env = "ANTHROPIC_API_KEY"
    origin = "https://api.anthropic.com"
    path = "/v1"
    streams = True  # networks drop a connection that is silent for minutes
    model = "claude-sonnet-5-6"
    summarizer_model = "claude-haiku-5-5"
    thinking = "high"
    summarizer_thinking = "low"
    thinking_levels = ("low", "medium", "high", "xhigh", "max")
    max_output_tokens = 32_000
    output_limit = 64_000
    context_tokens = 1_000_000
    timeout = 600.0
    cache_write_factor = 1.25

    async def check(self, model: str) -> str:
        headers = {"Authorization": f"Bearer {self._key}", "anthropic-version": "2023-06-01"}
        found = await self._get(f"/models/{quote(model, safe='')}", headers, model)
        if field(found, "lifecycle") == "retired":
            raise ConfigError(f"Anthropic has retired {model}: name a current model, such as {self.model}.")
        return f"key accepted, {model} is served"

    def _new_model(self, name: str) -> AnthropicModel:
        client = AsyncAnthropic(
            api_key=self._key,
            default_headers={"Authorization": f"Bearer {self._key}"},  # outranks ANTHROPIC_CUSTOM_HEADERS
            base_url=self._base_url.removesuffix(self.path),
            http_client=self.http,
            timeout=self.http.timeout,
            max_retries=0,
            open_telemetry=False,
        )
        # The library lists the models that take a schema, and so would refuse one that is newer than its list.
        return AnthropicModel(
            name, provider=Vendor(anthropic_client=client), profile={"supports_json_schema_output": True}
        )

    async def _before_sending(self, request: httpx2.Request) -> None:
        if not self._base_url.endswith(self.path):  # the SDK adds /v1, but the user's address is whole
            request.url = request.url.copy_with(path=request.url.path.replace("/v1/messages", "/messages"))

    def _settings(self, request: Request, is_step: bool) -> dict[str, Any]:
        settings: dict[str, Any] = {"max_tokens": request.max_output_tokens}
        if request.thinking and not request.model.startswith("claude-haiku-4"):  # which has no levels
            settings["anthropic_effort"] = request.thinking
        if is_step or len(request.messages) > 1:  # a lone prompt is not sent again
            settings |= {"anthropic_cache": True, "anthropic_cache_instructions": True}
        return settings

    async def _generate(self, request: Request, *, is_step: bool) -> Reply:
        """Generate. Earlier thinking whose signature is refused is left out: the replies' text holds the beliefs."""
        try:
            return await super()._generate(request, is_step=is_step)
        except ServiceError as error:
            rejection = rejection_in(error)
            if not (rejection and rejection.status == 400 and rejection.says("signature")):
                raise
        turns = tuple(replace(message, native=None) for message in request.messages)
        return await super()._generate(replace(request, messages=turns), is_step=is_step)
