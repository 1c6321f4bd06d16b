"""HTTP clients, and one bounded request with its faults sorted into transient and final."""

import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx2

from llmforecast.core import clock
from llmforecast.core.errors import LostReplyError, ServiceError, TransientError, UnreachableError
from llmforecast.core.text import one_line
from llmforecast.core.version import VERSION
from llmforecast.net.retry import deadline
from llmforecast.net.values import number

_MAX_REQUESTS_PER_POOL = 10
_GATEWAY_TIMEOUTS = (504, 524)  # the service behind the gateway may have gone on with the call
USER_AGENT = f"llmforecast/{VERSION}"
MAX_REPLY_BYTES = 50_000_000


class SplitClient(httpx2.AsyncClient):
    """A client that overflows into small pools when busy, as httpcore scans a whole pool several times a request."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._options = options
        self._overflow: list[httpx2.AsyncClient] = []
        self._in_flight = [0]

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        index = self._pool_with_room()
        self._in_flight[index] += 1
        try:
            return await (self._overflow[index - 1].send if index else super().send)(request, **options)
        finally:
            self._in_flight[index] -= 1

    def _pool_with_room(self) -> int:
        for index, busy in enumerate(self._in_flight):
            if busy < _MAX_REQUESTS_PER_POOL:
                return index
        client = httpx2.AsyncClient(**self._options)
        client.event_hooks = self.event_hooks
        self._overflow.append(client)
        self._in_flight.append(0)
        return len(self._overflow)

    async def aclose(self) -> None:
        for client in self._overflow:
            await client.aclose()
        await super().aclose()


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()  # slow to build, so all clients share it


def new_client(**options: Any) -> httpx2.AsyncClient:
    """A client that follows no redirect, so that a key in a header stays with its own service."""
    defaults: dict[str, Any] = {
        "headers": {"User-Agent": USER_AGENT},
        "timeout": httpx2.Timeout(None, connect=10.0),
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=256),
        "verify": _tls(),
    }
    return SplitClient(**defaults | options)


def transport_fault(service: str, error: BaseException) -> TransientError:
    """The error to raise for a failed or broken connection."""
    cause = one_line(str(error), 100) or type(error).__name__
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return UnreachableError(f"{service} cannot be reached ({cause}): check the network and the address.")
    return LostReplyError(f"The connection to {service} broke ({cause}).")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a `Retry-After` header asks for."""
    value = headers.get("retry-after", "")
    seconds = number(value)
    if seconds is None and (moment := clock.parse_time(value)):
        seconds = (moment - clock.now()).total_seconds()
    return None if seconds is None else max(seconds, 0.0)


def status_fault(service: str, status: int, detail: str, wait: float | None = None) -> ServiceError:
    """The error for an HTTP status that the adapter has no more to say about."""
    message = f"{service} answered HTTP {status}" + (f": {one_line(detail)}" if detail.strip() else ".")
    if status in _GATEWAY_TIMEOUTS:
        return LostReplyError(message, retry_after=wait)
    if status in (408, 409, 425, 429) or status >= 500:
        return TransientError(message, retry_after=wait, rate_limited=status == 429)
    return ServiceError(message)


@dataclass(frozen=True)
class HttpResponse:
    """A whole HTTP reply, of any status."""

    service: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json_or_none(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None

    def fault(self, detail: str = "", wait: float | None = None) -> ServiceError:
        wait = retry_after(self.headers) if wait is None else wait
        return status_fault(self.service, self.status, detail, wait)

    def json(self) -> Any:
        """The body of a successful reply. Anything else raises."""
        if self.status != 200:
            raise self.fault()
        data = self.json_or_none()
        if data is None:
            raise LostReplyError(f"{self.service} answered with something other than JSON.")
        return data


async def read_body(response: httpx2.Response, max_bytes: int) -> bytes | None:
    """The body after decompression, or None as soon as it proves too large."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > max_bytes:
            return None
    return bytes(body)


async def send(
    client: httpx2.AsyncClient,
    service: str,
    method: str,
    url: str | httpx2.URL,
    *,
    seconds: float = 30.0,
    max_bytes: int = MAX_REPLY_BYTES,
    **request: Any,
) -> HttpResponse:
    """One attempt, limited in total time and in size after decompression."""
    try:
        async with deadline(service, seconds), client.stream(method, url, **request) as response:
            body = await read_body(response, max_bytes)
            if body is None:
                raise ServiceError(f"{service} sent more than {max_bytes / 1e6:g} MB.")
            return HttpResponse(service, response.status_code, response.headers, body)
    except httpx2.RequestError as error:
        raise transport_fault(service, error) from error
