"""Tavily's search, with a key or in its rate-limited keyless mode."""

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, ForecastError, QuotaError, ServiceError, TransientError
from llmforecast.common.text import one_line, redact
from llmforecast.net.http import HttpResponse, retry_after, send
from llmforecast.net.services import require_key, service_origin
from llmforecast.net.values import Item, amount, field, mapping
from llmforecast.search.base import SearchEngine, SearchQuery, SearchResult
from llmforecast.search.markup import clean_result, result_items, truncate_query
from llmforecast.settings.env import find_key

MAX_RESULTS = 20
MAX_EXCLUSIONS = 150
MAX_KEYLESS_WAIT_SECONDS = 60.0
_KEY = "TAVILY_API_KEY"
_CREDIT_USD = 0.008
_QUOTA_STATUSES = (402, 432, 433)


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
        error = _error(answer.json_or_none())
        if answer.status == 200 and not error:
            return parse_results(answer.json())[: query.max_results]
        raise _keyless_fault(answer, error) if self.keyless else _keyed_fault(answer, error)


def parse_results(reply: object) -> list[SearchResult]:
    return [result for item in result_items("Tavily", reply) if (result := _result(item))]


def _result(item: Item) -> SearchResult | None:
    published = clock.parse_time(item.get("published_date"))
    return clean_result(item.get("title"), item.get("url"), [item.get("content")], published)


def _error(reply: object) -> Item:
    """The error in any of its shapes, with its text under `message`. Empty if there is none."""
    error = field(reply, "error") or field(reply, "detail")
    if not error:
        return {}
    fields = mapping(error)
    return fields | {"message": redact(str(fields.get("message") or fields.get("error") or error))}


def _keyed_fault(answer: HttpResponse, error: Item) -> ForecastError:
    if answer.status == 401:
        return ConfigError(f"Tavily refused the key: check {_KEY}, or remove it to search without one.")
    if answer.status in _QUOTA_STATUSES:
        limit = "pay-as-you-go cap" if answer.status == 433 else "limit for this key or plan"
        return QuotaError(f"Tavily's {limit} is reached: raise it, or choose another `search`.")
    return answer.fault(error.get("message", ""))


def _keyless_fault(answer: HttpResponse, error: Item) -> ServiceError:
    """The error of a keyless search. It never stops the run: the user set nothing up, so nothing is set up wrongly."""
    message = error.get("message", "")
    refused = answer.status in (401, 403, 429, *_QUOTA_STATUSES) or ("code" in error and answer.status < 500)
    if not refused:
        return answer.fault(message)
    text = (
        f"Tavily refused a search without a key ({one_line(message, 100) or f'HTTP {answer.status}'}): "
        f"set {_KEY} or BRAVE_API_KEY."
    )
    wait = amount(error.get("retry_after_seconds"))
    if wait is None:
        wait = retry_after(answer.headers)
    brief = error.get("window") in ("second", "minute") if wait is None else wait <= MAX_KEYLESS_WAIT_SECONDS
    return TransientError(text, retry_after=wait, rate_limited=True) if brief else ServiceError(text)
