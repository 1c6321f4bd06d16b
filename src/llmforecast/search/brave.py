"""Brave's web search."""

from llmforecast.common import clock
from llmforecast.common.errors import LostReplyError, TransientError
from llmforecast.net.http import HttpResponse, send
from llmforecast.net.services import require_key, service_origin
from llmforecast.net.values import Item, amount, array, field, objects
from llmforecast.search.base import SearchEngine, SearchQuery, SearchResult
from llmforecast.search.markup import clean_result, displayed_age, search_fault, truncate_query

MAX_WORDS = 50
MAX_RESULTS = 20
_MARGIN = 1.1  # calls that start exactly on the limit can arrive just inside it
_EARLIEST_DATE = "1970-01-01"  # a range needs both ends
_PLAN_OPTIONS = ("extra_snippets", "goggles")  # what an older plan may lack, the least missed first


class BraveSearch(SearchEngine):
    name = "brave"
    cost_per_search = 0.005
    seconds_apart = _MARGIN  # as on the slowest plan, until a reply states this key's limit

    def __init__(self) -> None:
        self._key = require_key("Brave", "BRAVE_API_KEY")
        self._url = service_origin("brave", "https://api.search.brave.com") + "/res/v1/web/search"
        self._not_in_plan: set[str] = set()

    async def search(self, query: SearchQuery) -> list[SearchResult]:
        params = self._params(query)
        headers = {"X-Subscription-Token": self._key, "Accept": "application/json"}
        answer = await send(self.http, "Brave", "GET", self._url, params=params, headers=headers)
        if calls_a_second := _first_number(answer, "x-ratelimit-limit"):
            self.pacer.floor = _MARGIN / max(calls_a_second, 1)
        if answer.status == 200 and not field(answer.json(), "error"):
            return parse_results(answer.json())[: query.max_results]
        for option in _PLAN_OPTIONS:  # how a plan refuses one is undocumented, so its name counts as well
            if (
                answer.status in (400, 403, 422)
                and option in params
                and answer.says(f"OPTION_NOT_IN_PLAN|{option}")
            ):
                self._not_in_plan.add(option)
                raise TransientError(f"This Brave plan does not include {option}.")
        wait = _first_number(answer, "x-ratelimit-reset") if answer.status == 429 else None
        raise search_fault(answer, "BRAVE_API_KEY", wait)

    def _params(self, query: SearchQuery) -> dict[str, str]:
        params = {
            "q": truncate_query(query.text, MAX_WORDS),
            "count": str(min(max(query.max_results, 1), MAX_RESULTS)),
            "result_filter": "web",
            "text_decorations": "false",
            "spellcheck": "false",  # it would rewrite unfamiliar names
            "extra_snippets": "true",
            "freshness": f"{_EARLIEST_DATE}to{query.last_day}" if query.last_day else "",
            # Unlike `-site:`, these rules use up none of the query's words.
            "goggles": "\n".join(f"$discard,site={domain}" for domain in query.exclude_domains if domain),
        }
        return {name: value for name, value in params.items() if value and name not in self._not_in_plan}


def parse_results(reply: object) -> list[SearchResult]:
    """The web hits of a reply. With no hits, `web` is absent or null."""
    if not isinstance(reply, dict):
        raise LostReplyError("Brave answered with something other than search results.")
    items = objects(field(reply, "web", "results"))
    return [result for item in items if (result := _result(item))]


def _result(item: Item) -> SearchResult | None:
    snippets = [item.get("description"), *array(item.get("extra_snippets"))]
    published = clock.parse_time(item.get("page_age")) or displayed_age(item.get("age"))
    return clean_result(item.get("title"), item.get("url"), snippets, published)


def _first_number(answer: HttpResponse, header: str) -> float | None:
    """A rate header's figure for the second. The one after it is for the month."""
    return amount(answer.headers.get(header, "").split(",")[0])
