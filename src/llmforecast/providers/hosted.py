"""The one adapter for models behind an API. It calls pydantic-ai, and a provider adds its defaults and quirks."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import httpx2
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model as LibraryModel

from llmforecast.common.errors import ForecastError
from llmforecast.common.usage import Usage
from llmforecast.net.http import proxy_hint, send
from llmforecast.net.services import require_key, service_origin
from llmforecast.providers import translate
from llmforecast.providers.base import OutputMode, Provider, Reply, Request
from llmforecast.providers.catalog import list_price


class HostedProvider(Provider):
    """A provider that makes each call through `pydantic_ai.direct`, once, with the library's retries off."""

    title: str  # the service's name in messages
    key_env: str
    origin: str
    path = ""
    streams = False
    resends_turns = True  # the model's own turns go back as they came, for their signatures

    def __init__(self, base_url: str | None = None) -> None:
        self._key = self._find_key()
        self._base_url = (
            base_url.rstrip("/") if base_url else service_origin(self.name, self.origin) + self.path
        )

    def _find_key(self) -> str:
        return require_key(self.title, self.key_env)

    @property
    def address(self) -> str:
        return self._base_url or self.name  # a vendor's own address is known only to its SDK

    def price(self, model: str, usage: Usage) -> float | None:
        return list_price(self.name, model, usage)

    async def complete(self, request: Request) -> Reply:
        return await self._generate(request, is_step=False)

    async def step(self, request: Request) -> Reply:
        return await self._generate(request, is_step=True)

    @abstractmethod
    def _new_model(self, name: str) -> LibraryModel:
        """The library's model of this name, with an SDK client that is built on `http`."""

    @abstractmethod
    def _settings(self, request: Request, is_step: bool) -> dict[str, Any]:
        """The library's `ModelSettings` for a call: its output cap, thinking and temperature."""

    def _json_mode(self, request: Request, is_step: bool) -> OutputMode:
        """How a call that has a schema asks for it."""
        return "native"

    async def _before_sending(self, request: httpx2.Request) -> None:
        """Correct what the SDK has put in an HTTP request."""

    def _new_client(self) -> httpx2.AsyncClient:
        client = super()._new_client()
        client.event_hooks["request"].append(self._before_sending)
        return client

    def _model(self, name: str) -> LibraryModel:
        models: dict[str, LibraryModel] = self._loop_state().built_on_client
        if name not in models:
            models[name] = self._new_model(name)
        return models[name]

    async def _generate(self, request: Request, *, is_step: bool) -> Reply:
        settings = self._settings(request, is_step)
        mode = "text" if request.schema is None else self._json_mode(request, is_step)
        response = await self._send(request, settings, mode)
        reply = translate.read_reply(response, self.title, streamed=self.streams)
        if not self.resends_turns:
            reply = replace(reply, native=None)
        if "temperature" not in settings and request.temperature not in (None, 1):  # 1 is models' default
            unused = f"{request.model} takes no temperature with these settings"
            reply = replace(reply, warning=f"{unused}, so `temperature` had no effect.")
        return reply

    async def _send(self, request: Request, settings: Any, mode: OutputMode) -> ModelResponse:
        model, messages = self._model(request.model), translate.messages(request)
        options: dict[str, Any] = {
            "model_settings": settings,
            "model_request_parameters": translate.parameters(request, mode),
            "instrument": False,
        }
        stream = None
        try:
            if not self.streams:
                return await model_request(model, messages, **options)
            async with model_request_stream(model, messages, **options) as stream:
                async for _ in stream:
                    pass
                return stream.get()
        except Exception as error:
            if self.streams and stream is None and isinstance(error, ModelHTTPError):
                # It was the stream's first event, so no work had begun and none is billed.
                error.in_stream = False
            fault = translate.sorted_fault(error, self.title, self.key_env, request.model)
            raise self._with_proxy_hint(fault) from error

    async def _get(self, path: str, headers: dict[str, str], model: str | None = None) -> Any:
        """The JSON at one of the service's addresses that cost nothing, or None if it sends other text."""
        answer = await send(self.http, self.title, "GET", self._base_url + path, headers=headers, seconds=20)
        if answer.status != 200:
            raise self._with_proxy_hint(translate.rejection_fault(answer, self.key_env, model))
        return answer.data

    def _with_proxy_hint(self, fault: ForecastError) -> ForecastError:
        hint = proxy_hint(self._base_url)
        # Over plain HTTP a proxy's own refusal looks like the server's.
        if self._base_url.lower().startswith("http:") and hint not in str(fault):
            fault.args = (f"{fault}{hint}",)
        return fault
