"""The other vendors that pydantic-ai knows. It builds their clients, from our key and address."""

import inspect
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic_ai.models import Model as LibraryModel
from pydantic_ai.models import infer_model
from pydantic_ai.providers import infer_provider_class

from llmforecast.common.errors import ConfigError
from llmforecast.providers.base import OutputMode, Request, quoted
from llmforecast.providers.chat import LEVELS, drop_openai_headers
from llmforecast.providers.hosted import HostedProvider
from llmforecast.settings.env import find_key, key_variable

_SIGNED_IN = ("bedrock", "bedrock-mantle", "google-cloud")  # with no key, the cloud's own credentials serve
_OWN_HTTP = ("cohere", "groq", "huggingface")  # their SDKs cannot use our client


class VendorProvider(HostedProvider):
    """A vendor by the library's name for it. It has no default model, and the main model also summarizes."""

    origin = model = ""
    thinking_levels = LEVELS

    def __init__(self, name: str, base_url: str | None = None) -> None:
        self.name = self.title = name
        self.key_env = key_variable(name)
        try:
            self._vendor: Any = infer_provider_class(name)
        except ImportError:
            package = f'"pydantic-ai-slim[{name}]"'
            raise ConfigError(
                f"{name} needs its SDK: pip install {package}, or add --with {package} to your uv command."
            ) from None
        super().__init__(base_url)
        if self._base_url and not self._key:  # a cloud's credentials go to that cloud alone
            self._key = super()._find_key()

    def _find_key(self) -> str:
        return "" if self.name in _SIGNED_IN and not find_key(self.key_env) else super()._find_key()

    async def prepare(self, model: str) -> str:
        if not model:
            raise ConfigError(f"{self.name} has no default model: name one with `model`.")
        try:
            self._model(model)
        except Exception as error:  # each SDK has its own, for a missing region or endpoint
            raise ConfigError(f"{self.name} cannot be called: {quoted(error)}") from error
        return model

    async def check(self, model: str) -> str:
        await self.prepare(model)
        return "its SDK is installed; the key was not tried"

    async def _before_sending(self, request: httpx2.Request) -> None:
        drop_openai_headers(request)

    def _new_model(self, name: str) -> LibraryModel:
        return infer_model(f"{self.name}:{name}", lambda _: self._new_vendor())

    def _new_vendor(self) -> Any:
        """The library's provider. Two SDKs ignore its setting for retries, so theirs are turned off here."""
        if self.name == "xai":
            from xai_sdk import AsyncClient

            host = urlsplit(self._base_url).netloc or "api.x.ai"
            once = [("grpc.enable_retries", 0)]
            return self._vendor(xai_client=AsyncClient(self._key, api_host=host, channel_options=once))
        key, url = self._key, self._base_url
        http = None if self.name in _OWN_HTTP else self.http
        options = {"api_key": key, "token": key, "base_url": url, "azure_endpoint": url, "http_client": http}
        taken = inspect.signature(self._vendor).parameters
        vendor = self._vendor(**{name: value for name, value in options.items() if value and name in taken})
        if self.name == "bedrock":
            vendor.client.meta.events.register_first("needs-retry.bedrock-runtime", lambda **_: False)
        return vendor

    def _settings(self, request: Request, is_step: bool) -> dict[str, Any]:
        settings: dict[str, Any] = {"max_tokens": request.max_output_tokens}
        if self.name not in ("bedrock", "huggingface", "xai"):
            settings["max_retries"] = 0
        if request.thinking:
            settings["thinking"] = False if request.thinking == "off" else request.thinking
        if request.temperature is not None:
            settings["temperature"] = request.temperature
        return settings

    def _json_mode(self, request: Request, is_step: bool) -> OutputMode:
        profile = self._model(request.model).profile
        if profile.get("supports_json_schema_output"):
            return "native"
        can_use_json_mode = profile.get("supports_json_object_output") and "json" in request.system.lower()
        return "prompted" if can_use_json_mode else "text"
