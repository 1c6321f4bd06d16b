"""The base of every adapter that speaks Chat Completions, through the openai SDK."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from llmforecast.core.errors import ConfigError, ForecastError
from llmforecast.core.usage import Usage
from llmforecast.net.retry import deadline
from llmforecast.providers.base import Reply, Request
from llmforecast.providers.catalog import list_price
from llmforecast.providers.chat_faults import ChatFailure
from llmforecast.providers.chat_wire import read_models, read_reply
from llmforecast.providers.hosted import HostedProvider, quoted, unused_temperature

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI

_OWN_HEADERS = {
    "accept",
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "host",
    "user-agent",
}
# What a call can go without, the least missed first, and the words by which a server refuses it.
_OPTIONAL = {
    "temperature": ("temperature", "requested parameters"),
    "max_tokens": ("unsupported parameter: 'max_tokens'",),
    "json_schema": ("json_schema", "response_format", "response format", "structured output", "grammar"),
    "json_object": ("json_object", "response_format", "response format", "json mode"),
    "provider": ("requested parameters",),
}
_NO_GUARANTEE = "{} has no route to {} that guarantees the reply's schema, so more replies may need repair."


class ChatProvider(HostedProvider["AsyncOpenAI"]):
    """A Chat Completions adapter. Subclasses declare quirks. A refused parameter is left out from then on."""

    sdk = "openai"
    unsupported: frozenset[str] = frozenset()  # keys of `_OPTIONAL` that are known to be refused
    openai_headers = False

    def __init__(self, base_url: str | None = None) -> None:
        super().__init__(base_url)
        self._refused: dict[str, set[str]] = {}

    def price(self, model: str, usage: Usage) -> float | None:
        return list_price(self.name, model, usage)

    async def check(self, model: str) -> str:
        names = await self._models()
        if model not in names:  # aliases are served without being listed
            return f"key accepted, but {model} is not among the models listed ({quoted(', '.join(names))})"
        return f"key accepted, {model} is served"

    async def complete(self, request: Request) -> Reply:
        import httpx2

        refused = self._refused.setdefault(request.model, set(self.unsupported))
        while True:  # refusals are free, and each round drops one more of a few parameters
            body = self._body(request, refused)
            try:
                call = self._client().post("/chat/completions", body=body, cast_to=httpx2.Response)
                reply = read_reply(self.title, await self._send(call))
            except ChatFailure as failure:
                if not (parameter := _refused_parameter(failure, body)):
                    raise self._error(failure, request.model) from failure
                refused.add(parameter)
                if parameter == "provider":  # so the temperature was not to blame
                    refused.discard("temperature")
            else:
                warning = None if "temperature" in body else unused_temperature(request)
                if request.schema is not None and "provider" in refused:
                    warning = _NO_GUARANTEE.format(self.title, request.model)
                return replace(reply, warning=warning)

    def _error(self, failure: ChatFailure, model: str | None) -> ForecastError:
        """Over plain HTTP a proxy's own refusal looks like the server's."""
        from llmforecast.net.http import proxy_hint

        error = failure.to_error(self.title, self.key_env, model)
        if self._base_url.lower().startswith("http:"):
            error.args = (f"{error}{proxy_hint(self._base_url)}",)
        return error

    def _body(self, request: Request, refused: set[str]) -> dict[str, Any]:
        body: dict[str, Any] = {"model": request.model, "messages": _messages(request)}
        body["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = request.max_output_tokens
        if request.temperature is not None and "temperature" not in refused:
            body["temperature"] = request.temperature
        if request.schema is not None and "json_schema" not in refused:
            schema = {"name": "reply", "strict": True, "schema": dict(request.schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.schema is not None and "json_object" not in refused:
            body["response_format"] = {"type": "json_object"}
        return body | (self._thinking(request.thinking) if request.thinking else {})

    def _thinking(self, level: str) -> dict[str, Any]:
        return {"reasoning_effort": "none" if level == "off" else level}

    async def _models(self) -> list[str]:
        names = read_models(await self._get("/models"))
        if names is None:
            raise ConfigError(f"{self.title} sent no list of models: check the address.")
        return names

    async def _get(self, path: str) -> bytes:
        import httpx2

        try:
            async with deadline(self.title, 20):
                return await self._send(self._client().get(path, cast_to=httpx2.Response))
        except ChatFailure as failure:
            raise self._error(failure, None) from failure

    async def _send(self, call: Awaitable[httpx2.Response]) -> bytes:
        """The raw body. The SDK does not validate replies, so its reply types would promise too much."""
        import httpx2
        import openai

        from llmforecast.net.http import retry_after, transport_fault

        try:
            return (await call).content
        except openai.APIStatusError as error:
            raise ChatFailure(error.body, error.status_code, retry_after(error.response.headers)) from error
        except openai.APIConnectionError as error:
            raise transport_fault(self.title, error.__cause__ or error) from error
        except httpx2.RequestError as error:
            raise transport_fault(self.title, error) from error

    def _new_client(self) -> httpx2.AsyncClient:
        client = super()._new_client()
        if not self.openai_headers:
            client.event_hooks["request"].append(_drop_foreign_headers)
        return client

    def _new_sdk_client(self) -> AsyncOpenAI:
        from openai import AsyncOpenAI

        return AsyncOpenAI(
            api_key=self._key,
            default_headers={"Authorization": f"Bearer {self._key}"},  # outranks OPENAI_CUSTOM_HEADERS
            base_url=self._base_url,
            http_client=self.http,
            timeout=self.http.timeout,
            max_retries=0,
        )


async def _drop_foreign_headers(request: httpx2.Request) -> None:
    """Drop the headers that the SDK makes from OPENAI_* variables, whichever service it calls."""
    for name in set(request.headers) - _OWN_HEADERS:
        del request.headers[name]


def _messages(request: Request) -> list[dict[str, str]]:
    system = request.system
    if request.schema is not None and "json" not in system.lower():  # JSON mode insists on the word
        system = f"{system}\n\nReply with one JSON object.".lstrip()
    turns = [{"role": message.role, "content": message.text} for message in request.messages]
    return [{"role": "system", "content": system}, *turns] if system else turns


def _refused_parameter(failure: ChatFailure, body: dict[str, Any]) -> str | None:
    if failure.status not in (400, 404, 422, 501):
        return None
    sent = {*body, body.get("response_format", {}).get("type")}
    return next(
        (name for name, words in _OPTIONAL.items() if name in sent and failure.mentions(*words)), None
    )
