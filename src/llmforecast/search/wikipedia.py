"""Wikipedia's search, and its articles as they stood on a day."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from urllib.parse import parse_qs, quote, unquote, urlsplit

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, ServiceError, TransientError, UnreachableError
from llmforecast.common.tasks import in_daemon_thread
from llmforecast.common.text import one_line
from llmforecast.net.http import USER_AGENT, send
from llmforecast.net.retry import Pacer, pacer_for, with_retries
from llmforecast.net.services import service_origin
from llmforecast.net.values import Item, field, mapping, objects, text
from llmforecast.readers.content import MAX_TITLE_CHARS
from llmforecast.search.base import Page, SearchEngine, SearchQuery, SearchResult
from llmforecast.search.markup import clean_result, truncate_query, web_url
from llmforecast.search.offline import Document, Index, keywords
from llmforecast.search.wikitext import redirect_target, subject, to_text
from llmforecast.settings.env import setting

log = logging.getLogger(__name__)

CONTACT = "LLMFORECAST_CONTACT"
MAX_RESULTS = 20
MAX_QUERY_CHARS = 300
_MAX_CACHED = 500
_MAX_REDIRECT_HOPS = 3
_HOST = re.compile(r"(?:(?:www|m)\.|([a-z][a-z-]{1,15})\.(?:m\.)?)?wikipedia\.org\.?")
_TRANSIENT_CODES = re.compile(
    r"ratelimited|maxlag|readonly|internal_api_error.*|.*too-busy.*|.*backend-error"
)

Selector = tuple[str, str]  # a parameter that names a page, and its value


@dataclass(frozen=True)
class Revision:
    id: str
    page_id: str
    title: str  # today's
    saved: datetime
    wikitext: str


def _parse_revision(found: Item) -> Revision | None:
    """The revision of the first article, in either version of the format. A hidden one has no text."""
    page = next(iter(objects(found.get("pages"))), {})
    item = mapping(field(page, "revisions", 0))
    slot = mapping(field(item, "slots", "main")) or item
    wikitext, saved = slot.get("content", slot.get("*")), clock.parse_time(item.get("timestamp"))
    if not (page.get("ns") == 0 and isinstance(wikitext, str) and saved):
        return None
    return Revision(
        text(item.get("revid")), text(page.get("pageid")), text(page.get("title")), saved, wikitext
    )


def site(language: str) -> str:
    return f"https://{language}.wikipedia.org"


def article_url(language: str, title: str) -> str:
    return f"{site(language)}/wiki/{quote(title.replace(' ', '_'), safe='/:,()', errors='replace')}"


def locate(url: str) -> tuple[str, Selector] | None:
    """The language and the page that an address names, or None if it is not Wikipedia's."""
    parts = urlsplit(web_url(url) or "")
    host = _HOST.fullmatch(parts.hostname or "")
    if host is None:
        return None
    language, fields = host[1] or "en", {name: values[0] for name, values in parse_qs(parts.query).items()}
    for name, parameter in (("oldid", "revids"), ("curid", "pageids")):
        if re.fullmatch("[0-9]{1,12}", fields.get(name, "")):
            return language, (parameter, fields[name])
    title = unquote(parts.path[6:]) if parts.path.startswith("/wiki/") else fields.get("title", "")
    is_title = title and title.isprintable() and "|" not in title  # a bar would ask for several
    return (language, ("titles", title.replace("_", " "))) if is_title else None


def _result(hit: Item) -> SearchResult | None:
    url = article_url("en", hit["title"])
    return clean_result(hit["title"], url, [hit.get("snippet")], clock.parse_time(hit.get("timestamp")))


class WikipediaSearch(SearchEngine):
    name = "wikipedia"
    keyless = True

    def __init__(self) -> None:
        self._contact = setting(CONTACT)
        if self._contact and not (self._contact.isascii() and self._contact.isprintable()):
            raise ConfigError(f"{CONTACT} should be an e-mail or web address, in ASCII on one line.")
        self._headers = {"User-Agent": f"{USER_AGENT} ({self._contact})" if self._contact else USER_AGENT}
        self.seconds_apart = 1.05 * 60 / (200 if self._contact else 10)
        self.max_revisions = 10 if self._contact else 3  # in one search, since each takes a call
        self._revisions: dict[object, Revision | None] = {}
        self._warned = False

    async def search(self, query: SearchQuery) -> list[SearchResult]:
        words = keywords(truncate_query(query.text))  # so that nothing is read as an operator
        limit = min(max(query.max_results, 1), self.max_revisions if query.before else MAX_RESULTS)
        hits = await self._find(words, " ", limit)
        if not hits and len(words) > 1:  # by default every word must be found
            hits = await self._find(words, " OR ", limit)
        if query.before is None:
            return [result for hit in hits if (result := _result(hit))]
        if not self._contact and not self._warned:
            self._warned = True
            log.warning("Wikipedia allows 10 calls a minute: set %s to your e-mail address for 200.", CONTACT)
        pages = [await self._article("en", ("titles", hit["title"]), query.before) for hit in hits]
        return await in_daemon_thread(lambda: _ranked(list(filter(None, pages)), words, query))

    async def read(self, url: str, before: date | None) -> Page | None:
        """An article in any language. None for other addresses, and for an article that is newer."""
        place = locate(url)
        return await self._article(*place, before, follow=True) if place else None

    async def _find(self, words: list[str], separator: str, limit: int) -> list[Item]:
        while len(words) > 1 and len(separator.join(words)) > MAX_QUERY_CHARS:
            words = words[:-1]
        if not words:
            return []
        terms = separator.join(words)[:MAX_QUERY_CHARS]
        params = {"list": "search", "srsearch": terms, "srlimit": str(limit), "srprop": "snippet|timestamp"}
        hits = objects((await self._query("en", params)).get("search"))
        return [hit for hit in hits if isinstance(hit.get("title"), str)][:limit]

    async def _article(
        self, language: str, selector: Selector, as_of: date | None, *, follow: bool = False
    ) -> Page | None:
        """An article as of a day. Redirects are followed as they stood then: today's may point at the winner."""
        for _ in range(_MAX_REDIRECT_HOPS if follow else 1):
            revision = await self._revision(language, selector, as_of)
            if revision is None:
                return None
            if as_of and revision.saved >= clock.start_of(as_of):
                selector = ("pageids", revision.page_id)
            elif target := redirect_target(revision.wikitext):
                selector = ("titles", target)
            else:
                break
        else:
            return None
        return await in_daemon_thread(lambda: _page(language, revision, as_of))

    async def _revision(self, language: str, selector: Selector, as_of: date | None) -> Revision | None:
        if (language, selector, as_of) in self._revisions:
            return self._revisions[language, selector, as_of]
        params = dict([selector], prop="revisions", rvprop="ids|timestamp|content", rvslots="main")
        if as_of and selector[0] != "revids":
            params |= {"rvlimit": "1", "rvdir": "older", "rvstart": f"{as_of - timedelta(days=1)}T23:59:59Z"}
        revision = _parse_revision(await self._query(language, params))
        if as_of and as_of <= clock.today():  # the past does not change
            self._revisions[language, selector, as_of] = revision
            if revision:
                self._revisions[language, ("revids", revision.id), as_of] = revision
            for key in list(self._revisions)[:-_MAX_CACHED]:
                self._revisions.pop(key, None)
        return revision

    async def _query(self, language: str, params: dict[str, str]) -> Item:
        """One API call in its turn. The caller paces searches, but one search can take several calls."""
        pacer = pacer_for("wikipedia calls", floor=self.seconds_apart)
        return await with_retries(lambda: self._call(language, params, pacer), pacer, at_most=1)

    async def _call(self, language: str, params: dict[str, str], pacer: Pacer) -> Item:
        url = service_origin("wikipedia", site(language)) + "/w/api.php"
        params = {"action": "query", "format": "json", "formatversion": "2"} | params
        gap = self.seconds_apart
        try:
            answer = await send(self.http, "Wikipedia", "GET", url, params=params, headers=self._headers)
        except UnreachableError:
            gap = 0.0  # a call that never arrived uses none of the allowance
            raise
        finally:
            self.pacer.floor = pacer.floor = gap
        if answer.status in (403, 429) and not self._contact:
            raise answer.fault(f"set {CONTACT} to your e-mail address.")
        reply = answer.json()
        if reply.get("error"):
            code = text(field(reply, "error", "code"))
            message = f"Wikipedia refused the call: {one_line(text(field(reply, 'error', 'info')) or code)}"
            if not _TRANSIENT_CODES.fullmatch(code):
                raise ServiceError(message)
            raise TransientError(message, retry_after=answer.retry_after, rate_limited=code == "ratelimited")
        return mapping(reply.get("query"))


def _page(language: str, revision: Revision, as_of: date | None) -> Page | None:
    """A revision's page. With `as_of`, title and address say no more than the old text: news renames articles."""
    text = to_text(revision.wikitext)
    if not text:
        return None
    title = one_line(revision.title, MAX_TITLE_CHARS)
    if as_of is None:
        return Page(article_url(language, revision.title), title, text, modified=revision.saved)
    if title.casefold() not in text.casefold():
        title = one_line(subject(revision.wikitext), MAX_TITLE_CHARS) or one_line(text, 80)
    url = f"{site(language)}/w/index.php?oldid={quote(revision.id)}"
    return Page(url, title, text, revision.saved, revision.saved, revision.saved)


def _ranked(pages: list[Page], words: list[str], query: SearchQuery) -> list[SearchResult]:
    """Pages ranked by their old text alone. One that only today's text makes a match would hint at the outcome."""
    index = Index(Document(page, page.captured) for page in pages)
    word_counts = Counter(document.page.url for word in words for document in index.matching([word]))
    needed = min(len(words) // 2 + 1, 4)
    results = index.search(replace(query, max_results=len(pages)))
    return [result for result in results if word_counts[result.url] >= needed]
