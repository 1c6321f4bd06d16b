"""Exa's search, and its stored versions of pages."""

import logging
from dataclasses import replace
from datetime import date, timedelta
from itertools import islice
from typing import Any

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, QuotaError
from llmforecast.common.text import one_line, printable, redact
from llmforecast.net.http import HttpResponse, send
from llmforecast.net.services import require_key, service_origin
from llmforecast.net.values import Item, amount, array, field
from llmforecast.readers.content import MAX_TITLE_CHARS
from llmforecast.readers.html import plain_text
from llmforecast.search.base import BilledResults, Page, SearchEngine, SearchQuery, SearchResult
from llmforecast.search.markup import MAX_SNIPPET_CHARS, clean_result, result_items, truncate_query

log = logging.getLogger(__name__)

MAX_RESULTS = 10  # more would raise the price of a search
MAX_PAGE_CHARS = 200_000
MAX_SNAPSHOT_AGE = timedelta(days=150)
_KEY = "EXA_API_KEY"
_SEARCH_USD, _PAGE_USD = 0.007, 0.001
_QUOTA_TAGS = ("NO_MORE_CREDITS", "API_KEY_BUDGET_EXCEEDED")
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
        reply = _reply(answer)
        hits = filter(None, map(_result, result_items("Exa", reply)))
        results = BilledResults(islice(hits, query.max_results))
        results.cost_usd = amount(field(reply, "costDollars", "total"))
        return results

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
            if "snapshot" in _message(answer).lower():
                self._disable_snapshots(answer, before)
            return None
        pages = (_page(item, url, before) for item in result_items("Exa", _reply(answer)))
        return next(filter(None, pages), None)

    async def _post(self, path: str, body: dict[str, Any]) -> HttpResponse:
        return await send(self.http, "Exa", "POST", self._origin + path, json=body, headers=self._headers)

    def _has_snapshots(self, as_of: date) -> bool:
        return as_of > max(self._refused_until, clock.today() - MAX_SNAPSHOT_AGE)

    def _disable_snapshots(self, refusal: HttpResponse, as_of: date) -> None:
        if self._refused_until == date.min:
            cause = one_line(_message(refusal), 100) or f"HTTP {refusal.status}"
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


def _message(answer: HttpResponse) -> str:
    reply = answer.json_or_none()
    parts = [field(reply, name) for name in ("tag", "error", "message")]
    return redact(" ".join(str(part) for part in parts if part))


def _may_refuse_snapshots(answer: HttpResponse) -> bool:
    """Whether a reply may refuse snapshots. How is undocumented, so any refusal with no other plain cause counts."""
    message = _message(answer)
    if answer.status == 429:
        return any(word in message.lower() for word in ("snapshot", "quota"))
    return answer.status in (402, 403, *_INVALID) and not any(tag in message for tag in _QUOTA_TAGS)


def _reply(answer: HttpResponse) -> object:
    """The body of a successful reply. Any other raises its fault."""
    if answer.status == 200:
        return answer.json()
    message = _message(answer)
    if answer.status == 401:
        raise ConfigError(f"Exa refused the key: check {_KEY}, or choose another `search`.")
    if answer.status == 402 or any(tag in message for tag in _QUOTA_TAGS):
        raise QuotaError("Exa's credit or this key's budget is spent: raise it, or choose another `search`.")
    raise answer.fault(message)
