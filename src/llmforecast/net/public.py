"""Requests to addresses that outsiders chose, kept away from this machine and its network."""

import asyncio
import socket
from contextlib import suppress
from http.cookiejar import CookieJar, DefaultCookiePolicy
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx2

from llmforecast.common.errors import ServiceError, UnreachableError
from llmforecast.net.http import new_client
from llmforecast.settings.env import enabled

Address = IPv4Address | IPv6Address

ALLOW_PRIVATE = "LLMFORECAST_ALLOW_PRIVATE_URLS"
MAX_ADDRESSES = 3
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` passes these: protocol assignments (in older Pythons), and Azure's host agent.
_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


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
        raise ServiceError(f"{host} is not a public address: set {ALLOW_PRIVATE}=1 to read it.")
    return sorted(addresses, key=lambda address: address.version)


def anonymous_client() -> httpx2.AsyncClient:
    """A client for `open_public`. It keeps no cookies."""
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    return new_client(cookies=no_cookies, timeout=httpx2.Timeout(None, connect=7.0))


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
    *others, last = (await public_addresses(url.raw_host.decode("ascii")))[:MAX_ADDRESSES]
    for address in others:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await client.send(_pinned(client, url, address, headers), stream=True)
    return await client.send(_pinned(client, url, last, headers), stream=True)


def _pinned(
    client: httpx2.AsyncClient, url: httpx2.URL, address: Address, headers: dict[str, str]
) -> httpx2.Request:
    # Connections are pooled by address, so one kept open could serve a host it has no certificate for.
    return client.build_request(
        "GET",
        url.copy_with(host=str(address)),
        headers=headers | {"Host": url.netloc.decode("ascii"), "Connection": "close"},
        extensions={"sni_hostname": url.raw_host.decode("ascii").removesuffix(".")},
    )
