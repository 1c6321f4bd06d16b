"""HTTP clients, a bounded request whose faults are sorted into transient and final, and the guard on addresses."""

import asyncio
import json
import os
import re
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2
from socksio import SOCKSError

from llmforecast.common import clock
from llmforecast.common.errors import (
    ConfigError,
    LostReplyError,
    ServiceError,
    TransientError,
    UnreachableError,
)
from llmforecast.common.text import one_line, redact
from llmforecast.net.retry import deadline
from llmforecast.net.values import field, mapping, number
from llmforecast.settings.env import enabled
from llmforecast.version import VERSION

_MAX_REQUESTS_PER_POOL = 10
_GATEWAY_TIMEOUTS = (504, 524)  # the service behind the gateway may have gone on with the call
USER_AGENT = f"llmforecast/{VERSION}"
LIBRARY_USER_AGENT = f"{USER_AGENT} python-httpx2/{httpx2.__version__}"
_LOOPBACK = ("localhost", "*.localhost", "127.0.0.0/8", "[::1]", "0.0.0.0")
_IS_LOOPBACK = re.compile(r"(.*\.)?localhost|127(\.\d+){3}|::1|0\.0\.0\.0")
MAX_REPLY_BYTES = 50_000_000
Address = IPv4Address | IPv6Address

ALLOW_PRIVATE = "LLMFORECAST_ALLOW_PRIVATE_URLS"
MAX_ADDRESSES = 3
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` passes these: protocol assignments (in older Pythons), and Azure's host agent.
_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


class SplitClient(httpx2.AsyncClient):
    """A client that overflows into small pools when busy, as httpcore scans a whole pool several times a request."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._options = options
        self._in_flight: dict[httpx2.AsyncClient, int] = {self: 0}

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        pool = self._pool_with_room()
        self._in_flight[pool] += 1
        try:
            return await httpx2.AsyncClient.send(pool, request, **options)
        except SOCKSError as error:  # which httpcore lets through
            raise httpx2.ProxyError(f"the proxy speaks no SOCKS5: {error}", request=request) from error
        finally:
            self._in_flight[pool] -= 1

    def _pool_with_room(self) -> httpx2.AsyncClient:
        for pool, busy in self._in_flight.items():
            if busy < _MAX_REQUESTS_PER_POOL:
                return pool
        pool = httpx2.AsyncClient(**self._options)
        pool.event_hooks, self._in_flight[pool] = self.event_hooks, 0
        return pool

    async def aclose(self) -> None:
        for pool in list(self._in_flight):
            await httpx2.AsyncClient.aclose(pool)


@cache
def _tls(file: str | None, folder: str | None) -> ssl.SSLContext:
    """The context for these values of SSL_CERT_FILE and SSL_CERT_DIR. It is slow to build, so clients share it."""
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        name = "SSL_CERT_FILE" if file else "SSL_CERT_DIR"
        raise ConfigError(
            f"{name} cannot be used ({error.strerror}): name a PEM file, or unset it."
        ) from None


def _proxy_variable(kind: str) -> str:
    name = f"{kind}_proxy"
    return name if os.environ.get(name) else name.upper()


def proxy_hint(url: str) -> str:
    """A sentence to follow an error, if calls to this address go through a proxy."""
    parts, proxies = urlsplit(url), getproxies()
    kind, host = next((k for k in (parts.scheme, "all") if proxies.get(k)), None), parts.hostname or ""
    if kind is None or _IS_LOOPBACK.fullmatch(host) or proxy_bypass(host):
        return ""
    return (
        f" The call went through the proxy in {_proxy_variable(kind)}: check it, or add the host to NO_PROXY."
    )


def new_client(**options: Any) -> httpx2.AsyncClient:
    """A client that follows no redirect, so that a key in a header stays with its own service.

    It uses no proxy for this machine's own addresses, which mean another machine there.
    """
    defaults: dict[str, Any] = {
        "headers": {"User-Agent": USER_AGENT},
        "timeout": httpx2.Timeout(None, connect=10.0),
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=256),
        "verify": _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")),
        "mounts": {f"all://{host}": None for host in _LOOPBACK},
    }
    try:
        return SplitClient(**defaults | options)
    except (ValueError, httpx2.InvalidURL):
        # The error is not quoted, since a proxy's address may hold a password.
        variables = " or ".join(map(_proxy_variable, getproxies()))
        remedy = "write a proxy as http://HOST:PORT or socks5://HOST:PORT, or unset it"
        raise ConfigError(f"{variables} cannot be used: {remedy}.") from None


def transport_fault(service: str, error: httpx2.RequestError) -> TransientError:
    """The error to raise for a failed or broken connection."""
    cause = one_line(str(error), 100) or type(error).__name__
    if "certificate" in str(error).lower():  # as OpenSSL, macOS and Windows all say
        why = re.sub(r"certificate verify failed: | \(_ssl.*", "", one_line(str(error)))
        return UnreachableError(
            f"The certificate of {service} is not trusted ({why}). If a proxy or your own server signs it, "
            "set SSL_CERT_FILE to a PEM file that holds that authority's certificate."
        )
    hint = ""
    with suppress(RuntimeError):  # not every error knows its request
        hint = proxy_hint(str(error.request.url))
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return UnreachableError(
            f"{service} cannot be reached ({cause}): check the network and the address.{hint}"
        )
    return LostReplyError(f"The connection to {service} broke ({cause}).{hint}")


@dataclass(frozen=True)
class HttpResponse:
    """A whole HTTP reply, of any status."""

    service: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    @cached_property
    def data(self) -> Any:
        """The body as JSON, or None if it is something else."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None

    def says(self, pattern: str) -> re.Match[str] | None:
        """Search the whole body of an error, in any case: a part may be missing, and a proxy's has another shape."""
        return re.search(pattern, self.body.decode(errors="replace"), re.IGNORECASE)

    @property
    def detail(self) -> str:
        """The service's own words on an error, without keys. Empty for a web page."""
        if (found := self.data) is None and b"</" not in self.body:
            found = self.body.decode(errors="replace")
        for name in ("detail", "error", "detail", "message", "error_message"):  # as services nest them
            found = field(found, name) or found
        return one_line(redact(str(found or "")))

    @property
    def retry_after(self) -> float | None:
        """The seconds that a `Retry-After` header asks for."""
        value = self.headers.get("retry-after", "")
        seconds = number(value)
        if seconds is None and (moment := clock.parse_time(value)):
            seconds = (moment - clock.now()).total_seconds()
        return None if seconds is None else max(seconds, 0.0)

    def fault(self, detail: str | None = None, wait: float | None = None) -> ServiceError:
        """The error for this status. `detail` replaces the service's words, and `wait` its `Retry-After`."""
        detail, wait = self.detail if detail is None else detail, wait or self.retry_after
        message = f"{self.service} answered HTTP {self.status}" + (f": {detail}" if detail else ".")
        if self.status in _GATEWAY_TIMEOUTS:
            return LostReplyError(message, retry_after=wait)
        if self.status in (408, 409, 425, 429) or self.status >= 500:
            return TransientError(message, retry_after=wait, rate_limited=self.status == 429)
        return ServiceError(message)

    def json(self, shape: type = dict) -> Any:
        """The JSON of a successful reply, which must be of this type. Anything else raises."""
        if self.status != 200:
            raise self.fault()
        if not isinstance(self.data, shape):
            raise unreadable(self.service)
        return self.data

    def list_at(self, *path: str, nullable: bool = False) -> list[Any]:
        """The list at `path` in a successful reply. A reply without it raises, and is never taken for empty."""
        found = mapping(field(self.json(), *path[:-1])).get(path[-1], "missing")
        if not (isinstance(found, list) or (nullable and found is None)):
            raise unreadable(self.service)
        return found or []


def unreadable(service: str) -> LostReplyError:
    """The error for a reply that claims success but is not what was asked for, such as an outage's web page."""
    return LostReplyError(f"{service} answered with something other than the expected data.")


async def receive(service: str, response: httpx2.Response, max_bytes: int) -> HttpResponse:
    """Read a reply to its end. It is given up as soon as it proves too large after decompression."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > max_bytes:
            raise ServiceError(f"{service}'s reply is larger than {max_bytes / 1e6:g} MB.")
    return HttpResponse(service, response.status_code, response.headers, bytes(body))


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
            return await receive(service, response, max_bytes)
    except httpx2.RequestError as error:
        raise transport_fault(service, error) from error


def is_public(address: Address) -> bool:
    """Whether the address is one host on the open internet. IPv4 inside IPv6 is judged as IPv4."""
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and not any(address in net for net in _INTERNAL)
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if inner := address.ipv4_mapped or address.sixtofour:
        return is_public(inner)
    return address in _GLOBAL_UNICAST and address.is_global


def literal_address(host: str) -> Address | None:
    """The address that a host spells out, in forms such as `127.1` and `0x7f000001` too. None for a name."""
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host.removesuffix(".")))
    return None


async def resolve(host: str) -> list[Address]:
    if literal := literal_address(host):
        return [literal]
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UnreachableError(f"The name {host} cannot be looked up.") from None
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


async def public_addresses(host: str) -> list[Address]:
    """The host's addresses, IPv4 first as IPv6 often has no route. One private address refuses them all."""
    addresses = await resolve(host)
    if not all(map(is_public, addresses)):
        raise ServiceError(
            f"{host} is not a public address: set {ALLOW_PRIVATE}=1 in the environment to read it."
        )
    return sorted(addresses, key=lambda address: address.version)


async def open_public(
    client: httpx2.AsyncClient, url: httpx2.URL, headers: dict[str, str]
) -> httpx2.Response:
    """Start a GET, following no redirect. The caller closes the response.

    The request names the address that was checked, so neither the client nor a proxy looks the host
    up again and gets another answer. The certificate is still checked against the host's name.
    """
    url = url.copy_with(userinfo=b"")
    if enabled(ALLOW_PRIVATE):
        return await client.send(client.build_request("GET", url, headers=headers), stream=True)
    host = url.raw_host.decode("ascii")
    # Connections are pooled by address, so one kept open could serve a host it has no certificate for.
    headers = headers | {"Host": url.netloc.decode("ascii"), "Connection": "close"}
    tls = {"sni_hostname": host.removesuffix(".")}
    *others, last = (
        client.build_request("GET", url.copy_with(host=str(address)), headers=headers, extensions=tls)
        for address in (await public_addresses(host))[:MAX_ADDRESSES]
    )
    for request in others:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await client.send(request, stream=True)
    return await client.send(last, stream=True)
