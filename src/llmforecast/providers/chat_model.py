"""pydantic-ai's model for Chat Completions, as servers other than OpenAI speak it. Importing this loads the SDK."""

import re
from decimal import Decimal
from typing import Any

import httpx2
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletion
from pydantic_ai.models.openai import LenientChatCompletion, OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
from pydantic_ai.usage import RequestUsage

from llmforecast.net.values import amount, field
from llmforecast.providers.translate import LateError

_PROFILE = OpenAIModelProfile(
    supports_json_schema_output=True,
    supports_json_object_output=True,
    # No tag is read as reasoning here. `without_reasoning` does that, and knows a tag that is only mentioned.
    thinking_tags=("\0", "\0"),
)


class _LenientModel(OpenAIChatModel):
    def validate_completion(self, response: ChatCompletion) -> Any:
        """Raise an error that came under HTTP 200, and do without the fields that only label a reply."""
        body = response.model_dump(warnings=False, exclude_none=True, exclude={"usage"})
        choice = next(iter(body.get("choices") or [{}]))
        if error := body.get("error") or field(choice, "error"):
            code = str(field(error, "code"))
            status = int(code) if re.fullmatch(r"[45]\d\d", code) else 502
            raise LateError(status, self.model_name, error, self._map_usage(response))
        body = {"id": "", "model": self.model_name, **body, "object": "chat.completion"}
        if isinstance(choice, dict) and choice:
            message = (choice.get("message") or {}) | {"role": "assistant"}
            body["choices"] = [choice | {"index": 0, "message": message}]
        completion = LenientChatCompletion.model_validate(body)
        completion.usage = response.usage
        return completion

    def _map_usage(self, response: ChatCompletion) -> RequestUsage:
        """The usage, in which any count may be missing, with the cost that a router reports."""
        given = response.model_dump(warnings=False, include={"usage"})["usage"]
        details, cost = field(given, "prompt_tokens_details"), amount(field(given, "cost"))
        if field(given, "is_byok") is True:  # the vendor bills the user's own key, and `cost` is only the fee
            upstream = amount(field(field(given, "cost_details"), "upstream_inference_cost"))
            cost = None if upstream is None else upstream + (cost or 0)
        return RequestUsage(
            input_tokens=_count(given, "prompt_tokens"),
            cache_read_tokens=_count(given, "prompt_cache_hit_tokens") or _count(details, "cached_tokens"),
            cache_write_tokens=_count(details, "cache_write_tokens"),
            output_tokens=_count(given, "completion_tokens"),
            cost=None if cost is None else Decimal(cost),
        )


def _count(counts: object, name: str) -> int:
    return int(amount(field(counts, name)) or 0)


def chat_model(name: str, vendor: str, key: str, base_url: str, http: httpx2.AsyncClient) -> OpenAIChatModel:
    client = AsyncOpenAI(
        api_key=key,
        default_headers={"Authorization": f"Bearer {key}"},  # outranks OPENAI_CUSTOM_HEADERS
        base_url=base_url,
        http_client=http,
        timeout=http.timeout,
        max_retries=0,
    )
    provider = OpenAICompatibleProvider(vendor, openai_client=client, profile=lambda _: _PROFILE)
    return _LenientModel(name, provider=provider)
