"""What an adapter needs to reach its service: the address, the key and a connection."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from llmforecast.common.errors import ConfigError
from llmforecast.common.text import is_web_address
from llmforecast.settings.env import find_key, look_up, refuse_redirect

if TYPE_CHECKING:
    import httpx2


def checked_url(url: str, origin: str) -> str:
    """A service address without its trailing slash. `origin` names the flag or variable it came from."""
    if not is_web_address(url):
        raise ConfigError(f"{origin} must be an http or https address, such as http://localhost:8000.")
    return url.rstrip("/")


def service_origin(service: str, default: str) -> str:
    """`default`, unless `LLMFORECAST_<SERVICE>_URL` replaces it."""
    variable = f"LLMFORECAST_{service.upper().replace('-', '_')}_URL"
    if not (found := look_up(variable)):
        return default.rstrip("/")
    if found[1].local:
        refuse_redirect(service, variable, found[1])
    return checked_url(found[0], variable)


def require_key(service: str, variable: str) -> str:
    key = find_key(variable)
    if key is None:
        raise ConfigError(
            f"{service} needs a key: set {variable} or add it to .env, or run `llmforecast init`."
        )
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise ConfigError(f"{variable} holds a space or a character that no key has: copy the key again.")
    return key


def without_secrets(url: str | None) -> str | None:
    """An address that is fit for a record: it has no user, password or query."""
    if url is None:
        return None
    scheme, _, rest = url.partition("?")[0].partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}"


@dataclass
class _LoopState:
    users: int = 0
    client: httpx2.AsyncClient | None = None
    built_on_client: dict[str, Any] = field(default_factory=dict)  # such as an SDK's own client


class Connected:
    """Gives an adapter one HTTP client per event loop, closed when its last `async with` ends.

    One adapter can so serve forecasts that follow each other, overlap, or run in several threads.
    Subclasses need not call `__init__`.
    """

    def _loop_state(self) -> _LoopState:
        loops: dict[object, _LoopState] = vars(self).setdefault("_loops", {})
        return loops.setdefault(asyncio.get_running_loop(), _LoopState())

    def _new_client(self) -> httpx2.AsyncClient:
        from llmforecast.net.http import new_client

        return new_client()

    @property
    def http(self) -> httpx2.AsyncClient:
        state = self._loop_state()
        if state.client is None:
            state.client = self._new_client()
        return state.client

    async def __aenter__(self) -> Self:
        self._loop_state().users += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        state = self._loop_state()
        state.users -= 1
        if state.users == 0:
            del vars(self)["_loops"][asyncio.get_running_loop()]
            if state.client is not None:
                await state.client.aclose()
