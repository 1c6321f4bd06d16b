"""Exa's search, and its stored versions of pages."""

import logging
from dataclasses import replace
from datetime import date, timedelta
from itertools import islice
from typing import Any

from llmforecast.common import clock
from llmforecast.common.text import one_line, printable
from llmforecast.net.http import HttpResponse, send
from llmforecast.net.services import require_key, service_origin
from llmforecast.net.values import Item, amount, array, field
from llmforecast.readers.content import MAX_TITLE_CHARS
from llmforecast.readers.html import plain_text
from llmforecast.search.base import BilledResults, Page, SearchEngine, SearchQuery, SearchResult
from llmforecast.search.markup import (
    MAX_SNIPPET_CHARS,
    NO_CREDIT,
    clean_result,
    result_items,
    search_fault,
    truncate_query,
)

log = logging.getLogger(__name__)

MAX_RESULTS = 10  # more would raise the price of a search
MAX_PAGE_CHARS = 200_000
MAX_SNAPSHOT_AGE = timedelta(days=150)
_KEY = "EXA_API_KEY"
_SEARCH_USD, _PAGE_USD = 0.007, 0.001
_INVALID = (400, 422)


class ExaSearch(SearchEngine):
    name = "exa"
    cost_per_search = _SEARCH_USD + MAX_RESULTS * _PAGE_USD
    cost_per_read = _PAGE_USD
    seconds_apart = 0.11

    def __init__(self) -> None:
        self._headers = {"x-api-key": require_key("Exa", _KEY)}
        self._origin = service_origin("exa", "https://api.exa.ai")
        self._refused_until = date.min  # snapshots are refused for this `as_of` and earlier ones

    async def search(self, query: SearchQuery) -> BilledResults:
        contents = {"highlights": {"maxCharacters": MAX_SNIPPET_CHARS}}
        body: dict[str, Any] = {
            "query": truncate_query(query.text),
            "numResults": min(max(query.max_results, 1), MAX_RESULTS),
            "contents": contents,
        }
        if query.exclude_domains:
            body["excludeDomains"] = query.exclude_domains
        if query.before:
            body["endPublishedDate"] = _last_instant(query.before)
        if query.before and self._has_snapshots(query.before):
            snapshot = contents | {"snapshotAsOf": _last_instant(query.before)}
            answer = await self._post("/search", body | {"contents": snapshot})
            if _may_refuse_snapshots(answer):
                await self.pacer.turn()
                refusal, answer = answer, await self._post("/search", body)
                if answer.status == 200:  # so the snapshot was the trouble
                    self._disable_snapshots(refusal, query.before)
        else:
            answer = await self._post("/search", body)
        hits = islice(filter(None, map(_result, _items(answer))), query.max_results)
        return BilledResults(hits, amount(field(answer.json(), "costDollars", "total")))

    async def read(self, url: str, before: date | None) -> Page | None:
        """A page's snapshot, and never today's text, which is free from the site itself."""
        if before is None or not self._has_snapshots(before):
            return None
        body = {
            "urls": [url],
            "text": {"maxCharacters": MAX_PAGE_CHARS},
            "snapshotAsOf": _last_instant(before),
        }
        await self.pacer.turn()
        answer = await self._post("/contents", body)
        if _may_refuse_snapshots(answer):
            if answer.says("snapshot"):
                self._disable_snapshots(answer, before)
            return None
        pages = (_page(item, url, before) for item in _items(answer))
        return next(filter(None, pages), None)

    async def _post(self, path: str, body: dict[str, Any]) -> HttpResponse:
        return await send(self.http, "Exa", "POST", self._origin + path, json=body, headers=self._headers)

    def _has_snapshots(self, as_of: date) -> bool:
        return as_of > max(self._refused_until, clock.today() - MAX_SNAPSHOT_AGE)

    def _disable_snapshots(self, refusal: HttpResponse, as_of: date) -> None:
        if self._refused_until == date.min:
            cause = one_line(refusal.detail, 100) or f"HTTP {refusal.status}"
            log.warning("Exa refused a snapshot (%s), so its results hold today's text.", cause)
        self._refused_until = max(self._refused_until, as_of if refusal.status in _INVALID else date.max)


def _result(item: Item) -> SearchResult | None:
    snippets = array(item.get("highlights")) or [item.get("text")]
    published = clock.parse_time(item.get("publishedDate"))
    result = clean_result(item.get("title"), item.get("url"), snippets, published)
    return result and replace(result, captured=clock.parse_time(item.get("snapshotAt")))


def _page(item: Item, url: str, as_of: date) -> Page | None:
    captured, text = clock.parse_time(item.get("snapshotAt")), item.get("text")
    text = printable(text).strip() if isinstance(text, str) else ""
    if not text or captured is None or captured >= clock.start_of(as_of):
        return None
    title = plain_text(item.get("title"), MAX_TITLE_CHARS)
    return Page(url, title, text, clock.parse_time(item.get("publishedDate")), captured=captured)


def _last_instant(as_of: date) -> str:
    return f"{as_of - timedelta(days=1)}T23:59:59.999Z"


def _may_refuse_snapshots(answer: HttpResponse) -> bool:
    """Whether a reply may refuse snapshots. How is undocumented, so any refusal with no other plain cause counts."""
    if answer.status == 429:
        return bool(answer.says("snapshot|quota"))
    return answer.status in (402, 403, *_INVALID) and not answer.says(NO_CREDIT)


def _items(answer: HttpResponse) -> list[Item]:
    """The results of a successful reply. Any other raises its fault."""
    if answer.status != 200:
        raise search_fault(answer, _KEY)
    return result_items("Exa", answer.json())
