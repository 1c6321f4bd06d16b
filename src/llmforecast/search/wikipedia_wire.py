"""Wikipedia's addresses, and the parts of its API's replies."""

import re
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import parse_qs, quote, unquote, urlsplit

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError, TransientError
from llmforecast.common.text import one_line
from llmforecast.net.values import Item, objects, text
from llmforecast.search.base import SearchResult
from llmforecast.search.markup import clean_result, web_url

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


def parse_revisions(found: Item) -> list[Revision]:
    """Each article's revision, in either version of the format. A hidden one has no text."""
    revisions = []
    for page in objects(found.get("pages")):
        for item in objects(page.get("revisions"))[:1] if page.get("ns") == 0 else ():
            slot = next(iter(objects(item.get("slots"))), item)
            wikitext, saved = slot.get("content", slot.get("*")), clock.parse_time(item.get("timestamp"))
            if isinstance(wikitext, str) and saved:
                ids = str(item.get("revid")), str(page.get("pageid"))
                revisions.append(Revision(*ids, str(page.get("title") or ""), saved, wikitext))
    return revisions


def api_fault(error: Item, wait: float | None) -> ServiceError:
    code = str(error.get("code"))
    message = f"Wikipedia refused the call: {one_line(str(error.get('info') or code))}"
    if _TRANSIENT_CODES.fullmatch(code):
        return TransientError(message, retry_after=wait, rate_limited=code == "ratelimited")
    return ServiceError(message)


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
    for field, parameter in (("oldid", "revids"), ("curid", "pageids")):
        if re.fullmatch("[0-9]{1,12}", fields.get(field, "")):
            return language, (parameter, fields[field])
    title = unquote(parts.path[6:]) if parts.path.startswith("/wiki/") else fields.get("title", "")
    is_title = title and title.isprintable() and "|" not in title  # a bar would ask for several
    return (language, ("titles", title.replace("_", " "))) if is_title else None


def selector_of(hit: Item) -> Selector | None:
    if page_id := text(hit.get("pageid")):
        return "pageids", page_id
    return ("titles", title) if (title := text(hit.get("title"))) else None


def parse_hit(hit: Item) -> SearchResult | None:
    title = hit.get("title")
    url = article_url("en", title) if isinstance(title, str) else None
    return clean_result(title, url, [hit.get("snippet")], clock.parse_time(hit.get("timestamp")))
