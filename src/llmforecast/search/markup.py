"""Turning what goes to and comes from a search engine into plain, bounded text."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import urljoin

from llmforecast.common import clock
from llmforecast.common.dates import parse_day
from llmforecast.common.errors import ServiceError
from llmforecast.common.text import is_web_address, one_line, printable
from llmforecast.readers.content import MAX_TITLE_CHARS, Links
from llmforecast.readers.html import plain_text
from llmforecast.search.base import SearchResult

MAX_QUERY_CHARS = 400
MAX_SNIPPET_CHARS = 1200
MAX_URL_CHARS = 2000
MAX_LINKS = 200
_AGO = re.compile(r"(\d{1,3}(?:\.\d)?) (minute|hour|day|week|month|year)s? ago")
_DAYS = {"minute": 1 / 1440, "hour": 1 / 24, "day": 1, "week": 7, "month": 30, "year": 365}
_NAMED_AGES = {"today": "0 days ago", "yesterday": "1 day ago", "last week": "1 week ago"}


def web_links(base: str, links: Links) -> Links:
    """The first `MAX_LINKS` links that lead to a web address as seen from `base`, each address once."""
    found: dict[str, str] = {}
    for text, href in links:
        with suppress(ValueError):
            if (target := href.strip().partition("#")[0]) and (url := web_url(urljoin(base, target))):
                found[url] = found.get(url) or one_line(text, MAX_TITLE_CHARS)
    return tuple((text, url) for url, text in found.items())[:MAX_LINKS]


def web_url(value: object) -> str | None:
    """The value, if it is an http or https address that is safe to print."""
    if not isinstance(value, str) or len(value) > MAX_URL_CHARS:
        return None
    url = value.strip().replace(" ", "%20")
    return url if is_web_address(url) and url.isprintable() else None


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


def displayed_age(age: object) -> datetime | None:
    """The time meant by `July 25, 2024`, `1 day ago` or `yesterday`, or None for anything else."""
    if ago := _AGO.fullmatch(_NAMED_AGES.get(str(age), str(age))):
        return clock.now() - timedelta(days=float(ago[1]) * _DAYS[ago[2]])
    try:
        return clock.start_of(parse_day(age))
    except ValueError:
        return None


def truncate_query(text: str, max_words: int | None = None) -> str:
    """The query cut to a length that every engine takes, between words where it has any."""
    query = " ".join(printable(" ".join(text.split())).split()[:max_words])
    if not query:
        raise ServiceError("The search query is empty.")
    if len(query) > MAX_QUERY_CHARS:
        last_space = query.rfind(" ", MAX_QUERY_CHARS // 2, MAX_QUERY_CHARS + 1)
        query = query[: last_space if last_space > 0 else MAX_QUERY_CHARS]
    return query
