"""Tavily's search, with a key or in its rate-limited keyless mode."""

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError, TransientError
from llmforecast.common.text import one_line
from llmforecast.net.http import HttpResponse, retry_after, send
from llmforecast.net.services import require_key, service_origin
from llmforecast.net.values import Item, amount, field, mapping
from llmforecast.search.base import SearchEngine, SearchQuery, SearchResult
from llmforecast.search.markup import (
    NO_CREDIT_STATUSES,
    clean_result,
    result_items,
    search_fault,
    truncate_query,
)
from llmforecast.settings.env import find_key

MAX_RESULTS = 20
MAX_EXCLUSIONS = 150
MAX_KEYLESS_WAIT_SECONDS = 60.0
_KEY = "TAVILY_API_KEY"
_CREDIT_USD = 0.008


class TavilySearch(SearchEngine):
    name = "tavily"

    def __init__(self) -> None:
        self.keyless = find_key(_KEY) is None
        self.cost_per_search = 0.0 if self.keyless else _CREDIT_USD
        self._url = service_origin("tavily", "https://api.tavily.com") + "/search"
        self._headers = (
            {"X-Tavily-Access-Mode": "keyless"}
            if self.keyless
            else {"Authorization": f"Bearer {require_key('Tavily', _KEY)}"}
        )

    async def search(self, query: SearchQuery) -> list[SearchResult]:
        body = {
            "query": truncate_query(query.text),
            "search_depth": "basic",
            "max_results": min(max(query.max_results, 1), MAX_RESULTS),
            "exclude_domains": query.exclude_domains[:MAX_EXCLUSIONS],
            "include_published_date": True,
        }
        if query.last_day:  # undated pages would take places, only to be dropped by the caller
            body |= {"end_date": query.last_day.isoformat(), "filter_by_published_date": True}
        answer = await send(self.http, "Tavily", "POST", self._url, json=body, headers=self._headers)
        reply = answer.json_or_none()
        if answer.status == 200 and not (field(reply, "error") or field(reply, "detail")):
            return parse_results(answer.json())[: query.max_results]
        raise _keyless_fault(answer) if self.keyless else search_fault(answer, _KEY)


def parse_results(reply: object) -> list[SearchResult]:
    return [result for item in result_items("Tavily", reply) if (result := _result(item))]


def _result(item: Item) -> SearchResult | None:
    published = clock.parse_time(item.get("published_date"))
    return clean_result(item.get("title"), item.get("url"), [item.get("content")], published)


def _keyless_fault(answer: HttpResponse) -> ServiceError:
    """The error of a keyless search. It never stops the run: the user set nothing up, so nothing is set up wrongly."""
    error = mapping(field(answer.json_or_none(), "error"))
    if answer.status not in (401, 403, 429, *NO_CREDIT_STATUSES) and (answer.status >= 500 or not error):
        return answer.fault(answer.detail)
    cause = one_line(answer.detail, 100) or f"HTTP {answer.status}"
    text = f"Tavily refused a search without a key ({cause}): set {_KEY} or BRAVE_API_KEY."
    wait = amount(error.get("retry_after_seconds")) or retry_after(answer.headers)
    brief = error.get("window") in ("second", "minute") if wait is None else wait <= MAX_KEYLESS_WAIT_SECONDS
    return TransientError(text, retry_after=wait, rate_limited=True) if brief else ServiceError(text)
