"""Fetching a page in full, as it is or as the Wayback Machine recorded it, and telling it from a wall."""

import asyncio
import re
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import httpx2

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError, TransientError
from llmforecast.common.tasks import in_daemon_thread
from llmforecast.net.http import (
    HttpResponse,
    anonymous_client,
    open_public,
    read_body,
    retry_after,
    send,
    status_fault,
    transport_fault,
)
from llmforecast.net.retry import deadline, paced, pacer_for
from llmforecast.net.services import Connected, service_origin
from llmforecast.search.base import Content, Page
from llmforecast.search.domains import refuse_odds
from llmforecast.search.extract import check_type, extract, is_html
from llmforecast.search.markup import web_links, web_url

_MAX_WALL_CHARS = 3000
_MAX_CHECK_CHARS = 1500

_SENTENCE_END = re.compile(r"(?<=[.!?…])\s+|\n")
_QUOTED = re.compile(r'"[^"\n]{1,200}"|“[^”\n]{1,200}”')
# A check speaks to its reader, from the start of a sentence. An article about checks does not.
_BOT_CHECK = re.compile(
    r"(?:please |bitte |sorry, |(?:to continue|before you continue), (?:please )?|we (?:just )?(?:need|want) to )?(?:"
    r"(?:check|verify|confirm|prov|mak)\w* (?:sure )?(?:that |if |whether )?you(?: are|.re) (?:not )?(?:a )?"
    r"(?:human|bot|robot|real person)|(?:check|verify)ing (?:your browser|if the site connection)|"
    r"are you (?:a )?(?:human|robot|bot)\?|(?:complete|solve) the (?:security check|captcha)|"
    r"(?:we.ve|we have|our systems have) detected unusual (?:traffic|activity) from your|"
    r"you(?: have|.ve) been blocked|press (?:&|and) hold to confirm|pardon our interruption|"
    r"you don.t have permission to access|request unsuccessful\. incapsula|incapsula incident|"
    r"performing security verification|enable javascript and cookies to continue|"
    r"bestätigen sie, dass sie (?:ein mensch|kein roboter)|vérifi\w+ que vous (?:êtes (?:un )?humain|n.êtes pas)|"
    r"verifica\w* (?:de )?que (?:usted )?(?:eres|es) (?:un )?(?:ser )?humano|подтвердите, что (?:вы|запросы))"
)
_CHECK_TITLE = re.compile(
    r"(?:just a moment|access denied|access to this page has been denied|attention required! \| cloudflare|"
    r"(?:human|security|bot) verification|robot check|ddos-guard|request (?:rejected|blocked)|captcha)[.…!]*"
)
_CONSENT = re.compile(
    r"\b(?:we|nous|wir|our partners)\b.{0,80}\bcookies|(?:uses?|utilizamos|usamos) cookies|\baccept all\b|"
    r"\b(?:reject|decline) all\b|\bbefore you continue\b|\bwe (?:value|care about|respect) your privacy|"
    r"\byour (?:consent|privacy|choices|personal data)|\b(?:cookie|privacy) (?:settings|policy|preferences)|"
    r"\b(?:accept|manage|allow) (?:all )?(?:cookies|preferences|options)|personali[sz]ed (?:ads|content)|"
    r"alle akzeptieren|ihre (?:einwilligung|zustimmung)|tout accepter|votre consentement|aceptar tod"
)
_SHELL = re.compile(
    r"(?:^|please |you (?:need to|must|have to) )(?:enable|turn on|activate) (?:javascript|js)\b|"
    r"\b(?:this|our) (?:\w+ )?(?:site|website|page|app|application) (?:requires|needs) javascript|"
    r"^javascript (?:is (?:disabled|required|not)|must be)|without javascript enabled|your browser (?:is|does)|"
    r"^(?:loading|please wait|redirecting|one moment)(?:[ ,]+\w+){0,3}[.… ]*$|you (?:are being|will be) redirected"
)

_SITE = "The site"
_HEADERS = {"Accept": "text/html,application/xhtml+xml,application/pdf,text/*;q=0.9,*/*;q=0.5"}

_WAYBACK = "The Wayback Machine"
_STAMP = "%Y%m%d%H%M%S"
_SNAPSHOT = re.compile(r"/web/(\d{14})(?:id_)?/(.+)")
_REDIRECTS = (301, 302, 303, 307, 308)
_WITHHELD = (403, 404, 451)  # not archived, or kept back at the site's request


def _refuse_wall(content: Content) -> None:
    """Raise `ServiceError` if a web page's text is not what its address stands for."""
    if len(content.text) > _MAX_WALL_CHARS or content.text.count("\n| ") > 1:
        return
    text, title = _QUOTED.sub("“”", content.text.lower()), content.title.lower()
    sentences = [part.strip("- ") for part in _SENTENCE_END.split(text) if part.strip()]
    if len(text) <= _MAX_CHECK_CHARS and not content.published:
        opening = [title, *sentences[:4]]
        if any(map(_CHECK_TITLE.fullmatch, opening[:2])) or any(map(_BOT_CHECK.match, opening)):
            raise ServiceError("The site showed a bot check or refused access, in place of the page.")
    if _is_mostly(_CONSENT, sentences, title):
        raise ServiceError("The site asked for consent to cookies, in place of the page.")
    if _is_mostly(_SHELL, sentences, title):
        raise ServiceError("The page is an empty shell: its content needs JavaScript.")


def _is_mostly(pattern: re.Pattern[str], sentences: list[str], title: str) -> bool:
    """Whether such sentences are most of the text, and no other one states a figure."""
    found = sum(len(sentence) for sentence in sentences if pattern.search(sentence))
    others = [s for s in sentences if not pattern.search(s) and s not in title and "©" not in s]
    return found > sum(map(len, others)) and not re.search(r"\d", " ".join(others))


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
        return await parse_page(body, content_type, self.parse_seconds, str(final))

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


async def parse_page(body: bytes, content_type: str, seconds: float, url: str = "") -> Page:
    """What the page at `url` says. Raises `ServiceError` for a bot check, a consent wall or an empty shell."""

    def read() -> Page:
        # A long PDF stops at half time, so that the pages read by then are not lost.
        content = extract(body, content_type, seconds / 2, seconds)
        if is_html(body, content_type):
            _refuse_wall(content)
        links = web_links(url, content.links)
        return Page(url, content.title, content.text, content.published, content.modified, links=links)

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
        answer = await send(self.http, _WAYBACK, "GET", f"{self._origin}/cdx/search/cdx", params=params)
        if answer.status in _WITHHELD or (answer.status == 200 and not answer.body.strip()):
            return None
        rows = answer.json()
        if not isinstance(rows, list):
            raise TransientError(f"{_WAYBACK} answered with something other than a list of snapshots.")
        stamps = [str(row[0]) for row in rows if isinstance(row, list) and row]
        return max((stamp for stamp in stamps if (_parse_stamp(stamp) or cutoff) < cutoff), default=None)

    async def _replay(self, stamp: str, url: str, cutoff: datetime) -> Page | None:
        """Download a snapshot. The archive redirects to the nearest that it can serve, which may be a later one."""
        for _ in range(PageFetcher.max_redirects + 1):
            refuse_odds(url)
            address = f"{self._origin}/web/{stamp}id_/{url}"
            answer = await send(self.http, _WAYBACK, "GET", address, max_bytes=PageFetcher.max_bytes)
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
    page = await parse_page(answer.body, content_type, PageFetcher.parse_seconds, url)
    return replace(page, captured=captured)


def _parse_stamp(stamp: str) -> datetime | None:
    try:
        return datetime.strptime(stamp, _STAMP).replace(tzinfo=UTC) if len(stamp) == 14 else None
    except ValueError:
        return None
