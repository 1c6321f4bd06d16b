"""Fetching a page in full, within limits of size and time."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import httpx2

from llmforecast.common.errors import ServiceError
from llmforecast.common.tasks import in_daemon_thread
from llmforecast.net.http import read_body, retry_after, status_fault, transport_fault
from llmforecast.net.public import anonymous_client, open_public
from llmforecast.net.retry import deadline
from llmforecast.net.services import Connected
from llmforecast.search.base import Page
from llmforecast.search.domains import refuse_odds
from llmforecast.search.extract import Content, check_type, extract, is_html
from llmforecast.search.markup import web_links
from llmforecast.search.walls import refuse_wall

_SITE = "The site"
_HEADERS = {"Accept": "text/html,application/xhtml+xml,application/pdf,text/*;q=0.9,*/*;q=0.5"}


class PageFetcher(Connected):
    """Reads public pages. `fetch` makes one attempt and raises `ServiceError` or `TransientError`."""

    max_bytes = 20_000_000  # after decompression
    max_redirects = 8
    download_seconds = 25.0  # redirects included
    parse_seconds = 20.0

    def _new_client(self) -> httpx2.AsyncClient:
        return anonymous_client()

    async def fetch(self, url: str) -> Page:
        try:
            async with deadline(_SITE, self.download_seconds):
                final, content_type, body = await self._download(httpx2.URL(url))
        except httpx2.RequestError as error:
            raise transport_fault("the site", error) from error
        except (httpx2.InvalidURL, ValueError) as error:
            raise ServiceError("The page's address is malformed.") from error
        content = await parse_page(body, content_type, self.parse_seconds, str(final))
        dates = content.published, content.modified
        return Page(str(final), content.title, content.text, *dates, links=content.links)

    async def _download(self, url: httpx2.URL) -> tuple[httpx2.URL, str, bytes]:
        for _ in range(self.max_redirects + 1):
            _check_address(url)
            async with aclosing(await open_public(self.http, url, _HEADERS)) as response:
                if not response.has_redirect_location:
                    return url, response.headers.get("content-type", ""), await self._body(response)
                url = url.join(response.headers["location"])
        raise ServiceError(f"The page redirects more than {self.max_redirects} times.")

    async def _body(self, response: httpx2.Response) -> bytes:
        if response.status_code not in (200, 203):
            raise status_fault(_SITE, response.status_code, "", retry_after(response.headers))
        check_type(response.headers.get("content-type", ""))
        body = await read_body(response, self.max_bytes)
        if body is None:
            raise ServiceError(f"The page is larger than {self.max_bytes / 1e6:g} MB.")
        return body


async def parse_page(body: bytes, content_type: str, seconds: float, url: str = "") -> Content:
    """What the page at `url` says. Raises `ServiceError` for a bot check, a consent wall or an empty shell."""

    def read() -> Content:
        # A long PDF stops at half time, so that the pages read by then are not lost.
        content = extract(body, content_type, seconds / 2, seconds)
        if is_html(body, content_type):
            refuse_wall(content)
        return replace(content, links=web_links(url, content.links))

    try:
        async with asyncio.timeout(seconds):
            return await in_daemon_thread(read)
    except TimeoutError:
        raise ServiceError(f"The page could not be read within {seconds:g} s.") from None


def _check_address(url: httpx2.URL) -> None:
    if url.scheme not in ("http", "https") or not url.host:
        raise ServiceError("Only http and https addresses are read.")
    if "%" in url.host or (url.port is not None and not 0 < url.port < 65536):
        raise ServiceError("The page's address is malformed.")
    refuse_odds(str(url))
