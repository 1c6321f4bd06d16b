"""What the adapters share that call a service through its SDK, with a key: a base class and messages."""

import importlib
from abc import abstractmethod
from typing import Generic, TypeVar

from llmforecast.core.errors import ConfigError
from llmforecast.core.text import one_line, redact
from llmforecast.net.services import checked_url, require_key, service_origin
from llmforecast.providers.base import Provider, Request

Client = TypeVar("Client")


def quoted(detail: object) -> str:
    """A service's own words, fit for a message. Keys go first, as shortening could leave half of one."""
    return one_line(redact(str(detail or "")))


def bad_key(service: str, variable: str | None) -> ConfigError:
    return ConfigError(f"{service} refused the key: check {variable}.")


def bad_thinking(service: str, model: str, detail: str) -> ConfigError:
    return ConfigError(
        f"{service} refused the thinking level for {model} ({detail}): choose another with `thinking`."
    )


def unused_temperature(request: Request) -> str | None:
    """The warning for a call that went without its temperature. 1 is what models use anyway."""
    if request.temperature in (None, 1):
        return None
    return f"{request.model} takes no temperature with these settings, so `temperature` had no effect."


class HostedProvider(Provider, Generic[Client]):
    title: str  # the service's name in messages
    key_env: str
    origin: str
    path = ""
    sdk: str  # the module to import

    def __init__(self, base_url: str | None = None) -> None:
        self._key = self._find_key()
        if base_url:
            self._base_url = checked_url(base_url, "`base_url`")
        else:
            self._base_url = service_origin(self.name, self.origin) + self.path

    def _find_key(self) -> str:
        return require_key(self.title, self.key_env)

    @property
    def address(self) -> str:
        return self._base_url

    async def prepare(self, model: str) -> str:
        importlib.import_module(self.sdk)  # slow, so it is kept out of the first call's deadline
        return model

    @abstractmethod
    def _new_sdk_client(self) -> Client:
        """The SDK's client, built on `http`."""

    def _client(self) -> Client:
        if "sdk" not in self._client_cache:
            self._client_cache["sdk"] = self._new_sdk_client()
        client: Client = self._client_cache["sdk"]
        return client
