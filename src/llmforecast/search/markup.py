"""Turning what goes to and comes from a search engine into plain, bounded text."""

import html
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from urllib.parse import urljoin

from llmforecast.common.errors import LostReplyError, ServiceError
from llmforecast.common.text import one_line, printable
from llmforecast.net.services import is_web_address
from llmforecast.net.values import Item, field, objects
from llmforecast.search.base import Links, SearchResult
from llmforecast.search.notation import EMPHASIS

MAX_QUERY_CHARS = 400
MAX_TITLE_CHARS = 200
MAX_SNIPPET_CHARS = 1200
MAX_URL_CHARS = 2000
MAX_LINKS = 200

# Attributes need a value and entities a semicolon, so that `a<b and c>d` and `Q&notes` survive.
_TAG = re.compile(r"""</?([a-z][a-z0-9]*)(?:\s+[\w:-]+=(?:"[^"<]*"|'[^'<]*'|[^\s<>"']+))*\s*/?>""", re.I)
_ENTITY = re.compile(r"&#?\w{1,32};")
_READ_TAGS = re.compile(
    "a|b|em|i|mark|span|strong|u|su[pb]|del|ins|s|strike|time|data|abbr|meter|progress|t[rdh]|table|"
    "math|m(?:[nio]|row|text|frac|sqrt|root|su[pb]|subsup)|semantics|annotation"
)


def plain_text(value: object, limit: int) -> str:
    """One line without tags or entities, with figures written as in a page. Empty for anything but a string."""
    if not isinstance(value, str):
        return ""
    text = printable(value[: 20 * limit].replace("\r", " "))
    return one_line(_without_tags(text) if _TAG.search(text) else _unescaped(text), limit)


def _unescaped(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text).replace("\r", " ")


def _without_tags(text: str) -> str:
    """A tag that is never closed is only spoken of, or was cut off, so it says nothing of what follows."""
    from llmforecast.search.layout import lines_of, parse

    closed = {tag[1].lower() for tag in _TAG.finditer(text) if tag[0].startswith("</")}
    parts, start = ["<p>"], 0
    for tag in _TAG.finditer(text):
        name = tag[1].lower()
        parts.append(html.escape(printable(_unescaped(text[start : tag.start()]))))
        unread = "^" if name == "sup" else "" if name in EMPHASIS else " "
        parts.append(tag[0] if name in closed and _READ_TAGS.fullmatch(name) else unread)
        start = tag.end()
    parts.append(html.escape(printable(_unescaped(text[start:]))))
    return " ".join(line.text for line in lines_of(parse("".join(parts), math.inf), math.inf))


def joined_links(base: str, links: Iterable[tuple[str, str]]) -> Links:
    """The links as seen from `base`, each address once. Those to a place in the same page are left out."""
    found: dict[str, str] = {}
    for text, href in links:
        with suppress(ValueError):
            if target := href.strip().partition("#")[0]:
                address = urljoin(base, target)
                found[address] = found.get(address) or one_line(text, MAX_TITLE_CHARS)
    return tuple((text, address) for address, text in found.items())


def web_links(base: str, links: Links) -> Links:
    """The first `MAX_LINKS` of the links that lead to a web address."""
    usable = ((text, url) for text, href in joined_links(base, links) if (url := web_url(href)))
    return joined_links("", usable)[:MAX_LINKS]


def web_url(value: object) -> str | None:
    """The value, if it is an http or https address that is safe to print."""
    if not isinstance(value, str) or len(value) > MAX_URL_CHARS:
        return None
    url = value.strip().replace(" ", "%20")
    return url if is_web_address(url) and url.isprintable() else None


def result_items(service: str, reply: object) -> list[Item]:
    """The objects under a reply's `results`."""
    found = field(reply, "results")
    if not isinstance(found, list):
        raise LostReplyError(f"{service} answered with something other than search results.")
    return objects(found)


def clean_result(
    title: object, url: object, snippets: Iterable[object], published: datetime | None
) -> SearchResult | None:
    """A hit from the fields of a reply, or None if it has no usable address."""
    address = web_url(url)
    if address is None:
        return None
    parts: list[str] = []
    for snippet in snippets:
        text = plain_text(snippet, MAX_SNIPPET_CHARS)
        if text and not any(text in part for part in parts):
            parts.append(text)
    heading = plain_text(title, MAX_TITLE_CHARS) or one_line(address, MAX_TITLE_CHARS)
    return SearchResult(heading, address, one_line(" … ".join(parts), MAX_SNIPPET_CHARS), published)


def truncate_query(text: str, max_words: int | None = None) -> str:
    """The query cut to a length that every engine takes, between words where it has any."""
    query = " ".join(printable(" ".join(text.split())).split()[:max_words])
    if not query:
        raise ServiceError("The search query is empty.")
    if len(query) > MAX_QUERY_CHARS:
        last_space = query.rfind(" ", MAX_QUERY_CHARS // 2, MAX_QUERY_CHARS + 1)
        query = query[: last_space if last_space > 0 else MAX_QUERY_CHARS]
    return query
