"""The providers that speak Chat Completions: what they share, then OpenAI, DeepSeek, OpenRouter and any server."""

import os
import re
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from typing import Any

import httpx2
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletion
from pydantic_ai.models.openai import LenientChatCompletion, OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
from pydantic_ai.usage import RequestUsage

from llmforecast.common.errors import ConfigError, ForecastError, ServiceError
from llmforecast.common.usage import Usage
from llmforecast.net.retry import with_retries
from llmforecast.net.values import amount, field
from llmforecast.providers.base import OutputMode, Reply, Request, quoted
from llmforecast.providers.hosted import HostedProvider
from llmforecast.providers.translate import LateError, rejection_in
from llmforecast.settings.env import find_key

LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
# What a call can go without, the least missed first, and the words by which a server refuses it.
_OPTIONAL = {
    "temperature": "temperature|requested parameters",
    "max_tokens": "unsupported parameter: 'max_tokens'",
    "json_schema": "json_schema|response.format|structured output|grammar",
    "json_object": "json_object|response.format|json mode",
    "provider": "requested parameters",
}
_MAX_CHARACTERS_PER_TOKEN = 8  # prose has four or five
_MIN_CHARACTERS_TO_JUDGE = 2000
_USUAL_WINDOWS = (2048, 4096, 8192, 16_384, 32_768)
_RUN = re.compile(r"(.)\1{2,}", re.DOTALL)  # rules and indentation, of which one token holds dozens
_REMEDY = "widen the server's window (OLLAMA_CONTEXT_LENGTH for Ollama), and set `context_tokens` to match."
_PROFILE = OpenAIModelProfile(
    supports_json_schema_output=True,
    supports_json_object_output=True,
    # No tag is read as reasoning here. `without_reasoning` does that, and knows a tag that is only mentioned.
    thinking_tags=("\0", "\0"),
)


class _LenientModel(OpenAIChatModel):
    """The library's model, for the protocol as servers other than OpenAI speak it."""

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


def drop_openai_headers(request: httpx2.Request) -> None:
    """Drop the headers that the openai SDK makes from OPENAI_* variables, whichever service it calls."""
    lines = (line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    custom = {(name.strip().lower(), value.strip()) for name, _, value in lines}
    for name, value in list(request.headers.items()):
        if name in ("openai-organization", "openai-project") or (name, value) in custom:
            del request.headers[name]


class ChatProvider(HostedProvider):
    """A server of Chat Completions. A parameter that it refuses is left out from then on."""

    resends_turns = False
    reached = "key accepted"  # what it shows that the server lists its models
    unsupported: frozenset[str] = frozenset()  # keys of `_OPTIONAL` that are known to be refused

    def __init__(self, base_url: str | None = None) -> None:
        super().__init__(base_url)
        self._refusals: dict[str, set[str]] = {}

    def _refused(self, request: Request) -> set[str]:
        return self._refusals.setdefault(request.model, set(self.unsupported))

    async def check(self, model: str) -> str:
        names = await self._model_names()
        if (model := model or _only_model(names)) not in names:  # aliases are served without being listed
            return f"{self.reached}, but {model} is not among the models listed ({quoted(', '.join(names))})"
        return f"{self.reached}, {quoted(model)} is served"

    async def _model_names(self) -> list[str]:
        listing = await self._get("/models", {"Authorization": f"Bearer {self._key}"})
        if not (isinstance(listing, dict) and isinstance(listing.get("data", ""), list | None)):
            raise ConfigError(f"{self.title} sent no list of models: check the address.")
        return [str(field(model, "id")) for model in listing["data"] or []]  # Ollama's starts as null

    def _new_model(self, name: str) -> OpenAIChatModel:
        client = AsyncOpenAI(
            api_key=self._key,
            default_headers={"Authorization": f"Bearer {self._key}"},  # outranks OPENAI_CUSTOM_HEADERS
            base_url=self._url_of(name),
            http_client=self.http,
            timeout=self.http.timeout,
            max_retries=0,
        )
        provider = OpenAICompatibleProvider(self.name, openai_client=client, profile=lambda _: _PROFILE)
        return _LenientModel(name, provider=provider)

    def _url_of(self, model: str) -> str:
        return self._base_url

    async def _before_sending(self, request: httpx2.Request) -> None:
        if self.name != "openai":
            drop_openai_headers(request)

    def _settings(self, request: Request, is_step: bool) -> dict[str, Any]:
        refused = self._refused(request)
        extra = self._thinking(request.thinking) if request.thinking else {}
        settings: dict[str, Any] = {"extra_body": extra}
        if "max_tokens" in refused:
            settings["max_tokens"] = request.max_output_tokens  # which is sent as `max_completion_tokens`
        else:
            extra["max_tokens"] = request.max_output_tokens
        if request.temperature is not None and "temperature" not in refused:
            settings["temperature"] = request.temperature
        return settings

    def _thinking(self, level: str) -> dict[str, Any]:
        return {"reasoning_effort": "none" if level == "off" else level}

    def _json_mode(self, request: Request, is_step: bool) -> OutputMode:
        refused = self._refused(request)
        if "json_schema" not in refused:
            return "native"
        return "text" if "json_object" in refused else "prompted"

    async def _generate(self, request: Request, *, is_step: bool) -> Reply:
        # JSON mode insists on the word "JSON" in the prompt.
        if request.schema is not None and "json" not in request.system.lower():
            request = replace(request, system=f"{request.system}\n\nReply with one JSON object.".lstrip())
        while True:  # refusals are free, and each round drops one more of a few parameters
            left = [name for name in _OPTIONAL if name not in self._refused(request)]
            try:
                return await super()._generate(request, is_step=is_step)
            except ForecastError as error:
                rejection = rejection_in(error)
                if not (rejection and rejection.status in (400, 404, 422, 501)):
                    raise
                if not (parameter := next((name for name in left if rejection.says(_OPTIONAL[name])), None)):
                    raise
            self._refused(request).add(parameter)
            if parameter == "provider":  # so the temperature was not to blame
                self._refused(request).discard("temperature")


class OpenAIProvider(ChatProvider):
    """OpenAI. A step uses a JSON schema, as reasoning models refuse function tools on this endpoint."""

    name = "openai"
    title = "OpenAI"
    key_env = "OPENAI_API_KEY"
    origin = "https://api.openai.com"
    path = "/v1"
    unsupported = frozenset({"temperature", "max_tokens"})
    model = "gpt-6.1-terra"
    summarizer_model = "gpt-6-luna"
    thinking_levels = LEVELS
    max_output_tokens = 32_768
    context_tokens = 1_050_000


class DeepSeekProvider(ChatProvider):
    """DeepSeek. A step uses JSON mode: it refuses schemas, and a forced function call while thinking."""

    name = "deepseek"
    title = "DeepSeek"
    key_env = "DEEPSEEK_API_KEY"
    origin = "https://api.deepseek.com"
    unsupported = frozenset({"json_schema"})
    model = "deepseek-flash"
    summarizer_model = "deepseek-flash"
    thinking = "high"
    summarizer_thinking = "off"
    thinking_levels = LEVELS
    max_steps = 24
    max_output_tokens = 65_536
    output_limit = 393_216
    context_tokens = 1_000_000
    timeout = 900.0  # under load a call may queue for ten minutes before it starts

    def _settings(self, request: Request, is_step: bool) -> dict[str, Any]:
        if request.thinking != "off":  # it would be ignored
            request = replace(request, temperature=None)
        return super()._settings(request, is_step)

    def _thinking(self, level: str) -> dict[str, Any]:
        if level == "off":
            return {"thinking": {"type": "disabled"}}
        return {"thinking": {"type": "enabled"}, "reasoning_effort": level}


class OpenRouterProvider(ChatProvider):
    """OpenRouter, which serves many vendors' models and reports what each call cost."""

    name = "openrouter"
    title = "OpenRouter"
    key_env = "OPENROUTER_API_KEY"
    origin = "https://openrouter.ai"
    path = "/api/v1"
    model = "google/gemini-3.8-flash"
    summarizer_model = "google/gemini-3.5-flash-lite"
    thinking_levels = LEVELS
    max_output_tokens = 16_384
    context_tokens = 128_000  # what most of its models have at the least

    async def check(self, model: str) -> str:
        await self._get("/key", {"Authorization": f"Bearer {self._key}"})  # the list of models takes any key
        return await super().check(model)

    def _settings(self, request: Request, is_step: bool) -> dict[str, Any]:
        settings = super()._settings(request, is_step)
        if request.schema is not None and "provider" not in self._refused(request):
            # Without this, a route may drop the schema.
            settings["extra_body"]["provider"] = {"require_parameters": True}
        return settings

    def _thinking(self, level: str) -> dict[str, Any]:
        return {"reasoning": {"effort": "none" if level == "off" else level}}


@dataclass(frozen=True)
class _PromptSize:
    """The size of a prompt as it was sent, and as the server counted it."""

    turns: int = 0
    characters: int = 0
    tokens: int = 0


class CompatibleProvider(ChatProvider):
    """Any server at the user's `base_url`, such as Ollama. Its key is optional and its prices are unknown."""

    name = "compatible"
    title = "The model server"
    key_env = "LLMFORECAST_API_KEY"
    reached = "reached"
    model = ""
    max_output_tokens = 4096
    output_limit = 16_384
    context_tokens = 32_768
    timeout = 900.0  # such servers often answer one call at a time, and the others wait

    def __init__(self, base_url: str | None = None) -> None:
        if not base_url:
            raise ConfigError("The compatible provider needs `base_url`, such as http://localhost:11434/v1.")
        super().__init__(base_url)

    def _find_key(self) -> str:
        return super()._find_key() if find_key(self.key_env) else "no-key"

    def price(self, model: str, usage: Usage) -> float | None:
        return None

    async def prepare(self, model: str) -> str:
        return model or _only_model(await with_retries(self._model_names))

    async def _generate(self, request: Request, *, is_step: bool) -> Reply:
        """Generate, and check the count of tokens, which shows when Ollama has silently cut a long prompt."""
        reply = await super()._generate(request, is_step=is_step)
        tokens = reply.usage.input_tokens
        if not tokens:
            return reply
        texts = [request.system, *(message.text for message in request.messages)]
        prompt = _PromptSize(len(request.messages), sum(len(_RUN.sub(r"\1", text)) for text in texts), tokens)
        if _was_truncated(prompt, _PromptSize()) or _was_truncated(prompt, _previous(request)):
            raise ServiceError(
                f"{self.title} cut the prompt to {tokens:,} tokens: {_REMEDY}", usage=reply.usage
            )
        if any(0 <= window - tokens <= 1 for window in _USUAL_WINDOWS) and prompt.characters > 4 * tokens:
            reply = replace(reply, warning=f"{self.title} may have cut a prompt short: {_REMEDY}")
        return replace(reply, native=asdict(prompt))


def _only_model(names: list[str]) -> str:
    if not names:
        raise ConfigError("The model server lists no model: load one, or name it with `model`.")
    if len(names) > 1:
        raise ConfigError(f"The model server has several models ({quoted(', '.join(names))}): use `model`.")
    return names[0]


def _previous(request: Request) -> _PromptSize:
    """The last prompt of which this one is a continuation."""
    for turns, message in reversed(list(enumerate(request.messages))):
        if isinstance(message.native, dict) and message.native.get("turns") == turns:
            return _PromptSize(**message.native)
    return _PromptSize()


def _was_truncated(prompt: _PromptSize, previous: _PromptSize) -> bool:
    """Whether the text added since `previous` brought too few tokens to have been read whole."""
    added = prompt.characters - previous.characters
    room = _MAX_CHARACTERS_PER_TOKEN * (prompt.tokens - previous.tokens)
    return added > max(room, _MIN_CHARACTERS_TO_JUDGE)
