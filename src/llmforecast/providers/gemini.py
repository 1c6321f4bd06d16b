"""Google's Gemini."""

import base64
import json
import warnings
from dataclasses import replace
from typing import Any

import httpx2
from google import genai
from pydantic.alias_generators import to_camel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from llmforecast.common.usage import Usage
from llmforecast.providers.base import OutputMode, Reply, Request, quoted
from llmforecast.providers.catalog import list_price
from llmforecast.providers.hosted import HostedProvider


class _OneRequestModel(GoogleModel):
    """The library's model, with the SDK's costly habits turned off."""

    async def _build_content_and_config(self, *args: Any, **kwargs: Any) -> Any:
        built: Any = await super()._build_content_and_config(*args, **kwargs)
        contents, config = built
        config["automatic_continuation"] = False  # else the SDK sends, and pays for, any number of requests
        config["automatic_function_calling"] = {"disable": True}
        # The SDK would check and convert every turn again at each step, which takes a third of a batch's CPU time.
        config["http_options"]["extra_body"] = {"contents": [_as_sent(turn) for turn in contents]}
        return "-", config


def _as_sent(turn: dict[str, Any]) -> dict[str, Any]:
    """A turn as the API spells it: its parts' keys in camel case, and their signatures in base 64."""
    parts = [
        {
            to_camel(key): base64.b64encode(v).decode() if isinstance(v, bytes) else v
            for key, v in part.items()
        }
        for part in turn["parts"]
    ]
    return turn | {"parts": parts}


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

    def _new_model(self, name: str) -> GoogleModel:
        # A finish reason that is newer than the SDK is handled here, and needs no warning on the terminal.
        warnings.filterwarnings("ignore", r".* is not a valid \w+Reason", module=r"google\.genai")
        options = genai.types.HttpOptions(
            base_url=self._base_url, api_version="", httpx_async_client=self.http
        )
        client = genai.Client(api_key=self._key, vertexai=False, http_options=options)
        return _OneRequestModel(name, provider=GoogleProvider(client=client))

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
