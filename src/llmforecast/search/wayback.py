"""Pages as the Internet Archive's Wayback Machine recorded them."""

import re
from datetime import UTC, date, datetime, timedelta

import httpx2

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError, TransientError
from llmforecast.net.http import HttpResponse, send
from llmforecast.net.pacing import pacer_for
from llmforecast.net.retry import paced
from llmforecast.net.services import Connected, service_origin
from llmforecast.search.base import Page
from llmforecast.search.domains import refuse_odds
from llmforecast.search.markup import web_url
from llmforecast.search.pages import PageFetcher, parse_page

_SERVICE = "The Wayback Machine"
_STAMP = "%Y%m%d%H%M%S"
_SNAPSHOT = re.compile(r"/web/(\d{14})(?:id_)?/(.+)")
_REDIRECTS = (301, 302, 303, 307, 308)
_WITHHELD = (403, 404, 451)  # not archived, or kept back at the site's request


class Wayback(Connected):
    """Reads archived pages. `fetch` paces itself, makes one attempt, and raises `ServiceError` or `TransientError`."""

    seconds_apart = 1.0

    def __init__(self) -> None:
        self._origin = service_origin("wayback", "https://web.archive.org")

    async def fetch(self, url: str, as_of: date) -> Page | None:
        """The latest snapshot from before that day began, or None if there is none."""
        if web_url(url) is None:
            return None
        cutoff = clock.start_of(as_of)
        try:
            address = str(httpx2.URL(url).copy_with(userinfo=b"", fragment=None))
            pacer = pacer_for("wayback", floor=self.seconds_apart)
            stamp = await paced(lambda: self._latest(address, cutoff), pacer)
            return await self._replay(stamp, address, cutoff) if stamp else None
        except (httpx2.InvalidURL, ValueError) as error:
            raise ServiceError("The page's address is malformed.") from error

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
        answer = await send(self.http, _SERVICE, "GET", f"{self._origin}/cdx/search/cdx", params=params)
        if answer.status in _WITHHELD or (answer.status == 200 and not answer.body.strip()):
            return None
        rows = answer.json()
        if not isinstance(rows, list):
            raise TransientError(f"{_SERVICE} answered with something other than a list of snapshots.")
        stamps = [str(row[0]) for row in rows if isinstance(row, list) and row]
        return max((stamp for stamp in stamps if (_parse_stamp(stamp) or cutoff) < cutoff), default=None)

    async def _replay(self, stamp: str, url: str, cutoff: datetime) -> Page | None:
        """Download a snapshot. The archive redirects to the nearest that it can serve, which may be a later one."""
        for _ in range(PageFetcher.max_redirects + 1):
            refuse_odds(url)
            address = f"{self._origin}/web/{stamp}id_/{url}"
            answer = await send(self.http, _SERVICE, "GET", address, max_bytes=PageFetcher.max_bytes)
            if answer.status not in _REDIRECTS:
                return await _page(answer, stamp, url, cutoff)
            # Only the time and the page are taken from it, so no redirect leads away from the archive.
            target = httpx2.URL(address).join(answer.headers.get("location", ""))
            snapshot = _SNAPSHOT.search(target.raw_path.decode())
            if snapshot is None:
                return None
            stamp, url = snapshot[1], re.sub(r"^(https?):/+", r"\1://", snapshot[2])
        raise ServiceError(f"The snapshot redirects more than {PageFetcher.max_redirects} times.")


async def _page(answer: HttpResponse, stamp: str, url: str, cutoff: datetime) -> Page | None:
    if answer.status in _WITHHELD:
        return None
    if answer.status != 200:
        raise answer.fault()
    stated = clock.parse_time(answer.headers.get("memento-datetime"))
    captured = max(filter(None, (_parse_stamp(stamp), stated)), default=cutoff)
    if stated is None or captured >= cutoff:  # without that header it is a page of the archive's own
        return None
    content_type = answer.headers.get("content-type", "")
    content = await parse_page(answer.body, content_type, PageFetcher.parse_seconds, url)
    return Page(
        url, content.title, content.text, content.published, content.modified, captured, content.links
    )


def _parse_stamp(stamp: str) -> datetime | None:
    try:
        return datetime.strptime(stamp, _STAMP).replace(tzinfo=UTC) if len(stamp) == 14 else None
    except ValueError:
        return None
