"""Fetching a page in full, as it is or as the Wayback Machine recorded it."""

import re
import time
from contextlib import aclosing
from dataclasses import replace
from datetime import date, datetime, timedelta
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import urljoin

import httpx2

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError, TransientError
from llmforecast.common.tasks import in_daemon_thread
from llmforecast.net import http
from llmforecast.net.retry import deadline, pacer_for, with_retries
from llmforecast.net.services import Connected, service_origin
from llmforecast.net.values import field, text
from llmforecast.readers.read import check_type, read_document
from llmforecast.search.base import Page
from llmforecast.search.domains import refuse_odds
from llmforecast.search.markup import web_links, web_url

_SITE = "The site"
_HEADERS = {"Accept": "text/html,application/xhtml+xml,application/pdf,text/*;q=0.9,*/*;q=0.5"}

_WAYBACK = "The Wayback Machine"
_STAMP = "%Y%m%d%H%M%S"
_SNAPSHOT = re.compile(r"/web/(\d{14})(?:id_)?/(.+)")
_REDIRECTS = (301, 302, 303, 307, 308)
_WITHHELD = (403, 404, 451)  # not archived, or kept back at the site's request


class PageFetcher(Connected):
    """Reads public pages. `fetch` makes one attempt and raises `ServiceError` or `TransientError`."""

    max_bytes = 20_000_000  # after decompression
    max_redirects = 8
    download_seconds = 25.0  # redirects included
    parse_seconds = 20.0

    def _new_client(self) -> httpx2.AsyncClient:
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        return http.new_client(cookies=no_cookies, timeout=httpx2.Timeout(None, connect=7.0))

    async def fetch(self, url: str) -> Page:
        try:
            return await self._follow(httpx2.URL(url))
        except httpx2.RequestError as error:
            raise http.transport_fault("the site", error) from error
        except (httpx2.InvalidURL, ValueError) as error:
            raise ServiceError("The page's address is malformed.") from error

    async def _follow(self, url: httpx2.URL) -> Page:
        """The page at the end of any redirects, in a header or in a page."""
        download_seconds = self.download_seconds
        for _ in range(self.max_redirects + 1):
            _check_address(url)
            started = time.monotonic()
            async with (
                deadline(_SITE, download_seconds),
                aclosing(await http.open_public(self.http, url, _HEADERS)) as response,
            ):
                answer = None if response.has_redirect_location else await self._receive(response)
            download_seconds -= time.monotonic() - started
            if answer is None:
                url = url.join(response.headers["location"])
                continue
            page, target = await _read_page(answer, str(url))
            if not target:
                return page
            url = httpx2.URL(target)
        raise ServiceError(f"The page redirects more than {self.max_redirects} times.")

    async def _receive(self, response: httpx2.Response) -> http.HttpResponse:
        if response.status_code not in (200, 203):
            raise http.HttpResponse(_SITE, response.status_code, response.headers, b"").fault()
        check_type(response.headers.get("content-type", ""))
        return await http.receive(_SITE, response, self.max_bytes)


async def _read_page(answer: http.HttpResponse, url: str) -> tuple[Page, str]:
    """The page, and the other address that its meta refresh names, if any."""
    content_type = answer.headers.get("content-type", "")
    content = await in_daemon_thread(
        lambda: read_document(answer.body, content_type, PageFetcher.parse_seconds)
    )
    target = urljoin(url, content.redirect).partition("#")[0]
    if target == url.partition("#")[0]:
        target = ""
    if not (content.text or target):
        raise ServiceError("The page only reloads itself.")
    links = web_links(url, content.links)
    return Page(url, content.title, content.text, content.published, content.modified, links=links), target


def _check_address(url: httpx2.URL) -> None:
    if url.scheme not in ("http", "https") or not url.host:
        raise ServiceError("Only http and https addresses are read.")
    if "%" in url.host or (url.port is not None and not 0 < url.port < 65536):
        raise ServiceError("The page's address is malformed.")
    refuse_odds(str(url))


class Wayback(Connected):
    """Reads archived pages. `fetch` paces itself, makes one attempt, and raises `ServiceError` or `TransientError`."""

    seconds_apart = 2.5  # as the Archive asks
    seconds_after_refusal = 60.0  # calls within a minute of a 429 get the address blocked for an hour

    def __init__(self) -> None:
        self._origin = service_origin("wayback", "https://web.archive.org")

    async def fetch(self, url: str, as_of: date) -> Page | None:
        """The latest snapshot from before that day began, or None if there is none."""
        if web_url(url) is None:
            return None
        pacer = pacer_for("wayback", floor=self.seconds_apart)
        return await with_retries(lambda: self._snapshot(url, clock.start_of(as_of)), pacer, at_most=1)

    async def _snapshot(self, url: str, cutoff: datetime) -> Page | None:
        try:
            url = str(httpx2.URL(url).copy_with(userinfo=b"", fragment=None))
            stamp = await self._latest(url, cutoff)
            return await self._replay(stamp, url, cutoff) if stamp else None
        except (httpx2.InvalidURL, ValueError) as error:
            raise ServiceError("The page's address is malformed.") from error
        except TransientError as error:
            if error.rate_limited and not error.retry_after:
                error.retry_after = self.seconds_after_refusal
            raise

    async def _latest(self, url: str, cutoff: datetime) -> str | None:
        """The last stamp before `cutoff`, from the CDX index: the availability API gives the nearest either side."""
        params = {
            "url": url.replace("*", "%2A"),  # a star would match other pages
            "to": (cutoff - timedelta(seconds=1)).strftime(_STAMP),
            "filter": "statuscode:200",
            "fl": "timestamp",
            "limit": "-3",  # the last three; -1 implies a shortcut that looks at the newest captures only
            "output": "json",
        }
        answer = await http.send(self.http, _WAYBACK, "GET", f"{self._origin}/cdx/search/cdx", params=params)
        if answer.status in _WITHHELD or (answer.status == 200 and not answer.body.strip()):
            return None
        stamps = [text(field(row, 0)) for row in answer.json(list)]  # the first row is a heading
        return max((stamp for stamp in stamps if _time_of(stamp) < cutoff), default=None)

    async def _replay(self, stamp: str, url: str, cutoff: datetime) -> Page | None:
        """Download a snapshot. The archive redirects to the nearest that it can serve, which may be a later one."""
        for _ in range(PageFetcher.max_redirects + 1):
            refuse_odds(url)
            address = f"{self._origin}/web/{stamp}id_/{url}"
            answer = await http.send(self.http, _WAYBACK, "GET", address, max_bytes=PageFetcher.max_bytes)
            if answer.status in _REDIRECTS:
                # Only the time and the page are taken from it, so no redirect leads away from the archive.
                location = httpx2.URL(address).join(answer.headers.get("location", ""))
                if not (snapshot := _SNAPSHOT.search(location.raw_path.decode())):
                    return None
                stamp, url = snapshot[1], re.sub(r"^(https?):/+", r"\1://", snapshot[2])
                continue
            if answer.status not in (200, *_WITHHELD):
                raise answer.fault(detail="")  # the body may be that of a later snapshot
            # Without this header it is a page of the archive's own.
            stated = clock.parse_time(answer.headers.get("memento-datetime"))
            if answer.status != 200 or not stated or (captured := max(stated, _time_of(stamp))) >= cutoff:
                return None
            page, url = await _read_page(answer, url)
            if not url:
                return replace(page, captured=captured)
            if web_url(url) is None:
                return None
        raise ServiceError(f"The snapshot redirects more than {PageFetcher.max_redirects} times.")


def _time_of(stamp: str) -> datetime:
    """A snapshot's time. A stamp that cannot be read is later than any cutoff."""
    return clock.parse_time(f"{stamp[:8]}T{stamp[8:]}") or clock.end_of(date.max)
