"""Turning what goes to and comes from a search engine into plain, bounded text."""

import html
import re
from collections.abc import Iterable
from datetime import datetime

from llmforecast.core.errors import LostReplyError, ServiceError
from llmforecast.core.text import one_line, printable
from llmforecast.net.services import is_web_address
from llmforecast.net.values import Item, field, objects
from llmforecast.search.base import SearchResult

MAX_QUERY_CHARS = 400
MAX_TITLE_CHARS = 200
MAX_SNIPPET_CHARS = 1200
MAX_URL_CHARS = 2000

# Attributes need a value and entities a semicolon, so that `a<b and c>d` and `Q&notes` survive.
_TAG = re.compile(r"""</?([a-z][a-z0-9]*)(?:\s+[\w:-]+=(?:"[^"<]*"|'[^'<]*'|[^\s<>"']+))*\s*/?>""", re.I)
_ENTITY = re.compile(r"&#?\w{1,32};")
_INLINE_TAGS = frozenset({"a", "b", "em", "i", "mark", "span", "strong", "u"})


def plain_text(value: object, limit: int) -> str:
    """One line without tags or entities. Anything but a string gives an empty one."""
    if not isinstance(value, str):
        return ""
    text = _TAG.sub(lambda tag: "" if tag[1].lower() in _INLINE_TAGS else " ", value[: 20 * limit])
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return one_line(text.replace("\r", " "), limit)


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
