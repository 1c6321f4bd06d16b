"""The engines behind a search API: what they share, then Brave, Tavily and Exa."""

import logging
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, ForecastError, QuotaError, ServiceError, TransientError
from llmforecast.common.text import one_line
from llmforecast.net.http import HttpResponse, send
from llmforecast.net.services import require_key, service_origin
from llmforecast.net.values import Item, amount, array, field, mapping, objects, text
from llmforecast.readers.content import MAX_TITLE_CHARS
from llmforecast.readers.html import plain_text
from llmforecast.search.base import BilledResults, Page, SearchEngine, SearchQuery, SearchResult
from llmforecast.search.markup import MAX_SNIPPET_CHARS, clean_result, displayed_age, truncate_query
from llmforecast.settings.env import find_key, key_variable

log = logging.getLogger(__name__)

# Brave, Exa and AskNews give these codes under several statuses. Tavily has statuses of its own.
NO_CREDIT = r"QUOTA_LIMITED|USAGE_LIMIT_EXCEEDED|NO_MORE_CREDITS|API_KEY_BUDGET_EXCEEDED|\b403012\b"
_NO_CREDIT_STATUSES = (402, 432, 433)
_INVALID = (400, 422)


class WebSearch(SearchEngine):
    """An engine behind a search API. A subclass builds the request, and reads the hits from the reply."""

    title: str  # the service's name in messages
    origin: str
    key_header, key_format = "Authorization", "Bearer {}"
    max_results = 20
    timeout = 30.0

    def __init__(self) -> None:
        self._key_env, self._headers = key_variable(self.name), {"Accept": "application/json"}
        if not self.keyless:
            self._headers[self.key_header] = self.key_format.format(require_key(self.title, self._key_env))
        self._origin = service_origin(self.name, self.origin)

    def _count(self, query: SearchQuery) -> int:
        return min(max(query.max_results, 1), self.max_results)

    async def _send(self, method: str, path: str, **request: Any) -> HttpResponse:
        request |= {"headers": self._headers, "seconds": self.timeout}
        return await send(self.http, self.title, method, self._origin + path, **request)

    def _accepted(self, answer: HttpResponse, wait: float | None = None) -> HttpResponse:
        """Return the reply, or raise its refusal, which can come under HTTP 200. `wait` replaces `Retry-After`."""
        if answer.status != 200 or field(answer.data, "error") or field(answer.data, "detail"):
            raise self._fault(answer, wait)
        return answer

    def _fault(self, answer: HttpResponse, wait: float | None) -> ForecastError:
        otherwise = "or choose another `search`"
        if answer.status == 401 or answer.says("SUBSCRIPTION_TOKEN_INVALID"):  # Brave's comes under 422
            return ConfigError(f"{self.title} refused the key: check {self._key_env}, {otherwise}.")
        if answer.status in _NO_CREDIT_STATUSES or answer.says(NO_CREDIT):
            return QuotaError(f"{self.title}'s quota or credit is spent: raise it, {otherwise}.")
        return answer.fault(wait=wait)


class BraveSearch(WebSearch):
    name, title, origin = "brave", "Brave", "https://api.search.brave.com"
    key_header, key_format = "X-Subscription-Token", "{}"
    cost_per_search = 0.005
    seconds_apart = 1.1  # the slowest plan's limit with a margin, until a reply states this key's
    _not_in_plan: frozenset[str] = frozenset()

    async def search(self, query: SearchQuery) -> BilledResults:
        wanted = {
            "q": truncate_query(query.text, max_words=50),
            "count": self._count(query),
            "result_filter": "web",
            "text_decorations": "false",
            "spellcheck": "false",  # it would rewrite unfamiliar names
            "extra_snippets": "true",
            "freshness": f"1970-01-01to{query.last_day}" if query.last_day else "",  # a range needs both ends
            # Unlike `-site:`, these rules use up none of the query's words.
            "goggles": "\n".join(f"$discard,site={domain}" for domain in query.exclude_domains if domain),
        }
        params = {name: value for name, value in wanted.items() if value and name not in self._not_in_plan}
        answer = await self._send("GET", "/res/v1/web/search", params=params)
        if calls_a_second := self._rate_header(answer, "limit"):
            self.pacer.floor = self.seconds_apart / max(calls_a_second, 1)
        # An older plan may lack these. How it refuses one is undocumented, so the option's name counts too.
        for option in ("extra_snippets", "goggles") if answer.status in (403, *_INVALID) else ():
            if option in params and answer.says(f"OPTION_NOT_IN_PLAN|{option}"):
                self._not_in_plan |= {option}
                raise TransientError(f"This Brave plan does not include {option}.")
        wait = self._rate_header(answer, "reset") if answer.status == 429 else None
        # With no hits, `web` is absent or null.
        found = field(self._accepted(answer, wait).json(), "web", "results")
        return BilledResults(map(self._result, objects(found)), query)

    def _result(self, item: Item) -> SearchResult | None:
        snippets = [item.get("description"), *array(item.get("extra_snippets"))]
        published = clock.parse_time(item.get("page_age")) or displayed_age(item.get("age"))
        return clean_result(item.get("title"), item.get("url"), snippets, published)

    def _rate_header(self, answer: HttpResponse, name: str) -> float | None:
        """A rate header's figure for the second. The one after it is for the month."""
        return amount(answer.headers.get(f"x-ratelimit-{name}", "").split(",")[0])


class TavilySearch(WebSearch):
    """Tavily, with a key or in its rate-limited keyless mode."""

    name, title, origin = "tavily", "Tavily", "https://api.tavily.com"
    cost_per_search = 0.008
    max_exclusions = 150
    max_wait = 60.0  # in seconds, for the keyless limit

    def __init__(self) -> None:
        self.keyless = find_key(key_variable(self.name)) is None
        super().__init__()
        if self.keyless:
            self.cost_per_search, self._headers["X-Tavily-Access-Mode"] = 0.0, "keyless"

    async def search(self, query: SearchQuery) -> BilledResults:
        body = {
            "query": truncate_query(query.text),
            "search_depth": "basic",
            "max_results": self._count(query),
            "exclude_domains": query.exclude_domains[: self.max_exclusions],
            "include_published_date": True,
        }
        if query.last_day:  # undated pages would take places, only to be dropped by the caller
            body |= {"end_date": query.last_day.isoformat(), "filter_by_published_date": True}
        answer = self._accepted(await self._send("POST", "/search", json=body))
        return BilledResults(map(self._result, objects(answer.list_at("results"))), query)

    def _result(self, item: Item) -> SearchResult | None:
        published = clock.parse_time(item.get("published_date"))
        return clean_result(item.get("title"), item.get("url"), [item.get("content")], published)

    def _fault(self, answer: HttpResponse, wait: float | None) -> ForecastError:
        """A keyless search never stops the run: the user set nothing up, so nothing is set up wrongly."""
        if not self.keyless:
            return super()._fault(answer, wait)
        error = mapping(field(answer.data, "error"))
        if answer.status not in (401, 403, 429, *_NO_CREDIT_STATUSES) and (answer.status >= 500 or not error):
            return answer.fault()
        message = (
            f"Tavily refused a search without a key ({_cause(answer)}): set {self._key_env} or BRAVE_API_KEY."
        )
        wait = amount(error.get("retry_after_seconds")) or answer.retry_after
        is_brief = error.get("window") in ("second", "minute") if wait is None else wait <= self.max_wait
        if is_brief:
            return TransientError(message, retry_after=wait, rate_limited=True)
        return ServiceError(message)


class ExaSearch(WebSearch):
    """Exa's search, and its snapshots: the stored versions of pages."""

    name, title, origin = "exa", "Exa", "https://api.exa.ai"
    key_header, key_format = "x-api-key", "{}"
    max_results = 10  # more would raise the price of a search
    cost_per_read = 0.001
    cost_per_search = 0.007 + max_results * cost_per_read
    seconds_apart = 0.11
    max_page_chars = 200_000
    snapshot_reach = timedelta(days=150)
    _refused_until = date.min  # snapshots are refused for this `as_of` and earlier ones

    async def search(self, query: SearchQuery) -> BilledResults:
        contents = {"highlights": {"maxCharacters": MAX_SNIPPET_CHARS}}
        body = {"query": truncate_query(query.text), "numResults": self._count(query), "contents": contents}
        if query.exclude_domains:
            body["excludeDomains"] = query.exclude_domains
        if query.before:
            body["endPublishedDate"] = _last_instant(query.before)
        snapshot = self._snapshot_option(query.before)
        answer = await self._send("POST", "/search", json=body | {"contents": contents | snapshot})
        if query.before and snapshot and _may_refuse_snapshots(answer):
            await self.pacer.turn()
            refusal, answer = answer, self._accepted(await self._send("POST", "/search", json=body))
            self._disable_snapshots(refusal, query.before)  # since it worked without
        hits = map(self._result, objects(self._accepted(answer).list_at("results")))
        return BilledResults(hits, query, amount(field(answer.data, "costDollars", "total")))

    async def read(self, url: str, before: date | None) -> Page | None:
        """A page's snapshot, and never today's text, which is free from the site itself."""
        if not (before and (snapshot := self._snapshot_option(before))):
            return None
        await self.pacer.turn()
        body = {"urls": [url], "text": {"maxCharacters": self.max_page_chars}} | snapshot
        answer = await self._send("POST", "/contents", json=body)
        if _may_refuse_snapshots(answer):
            if answer.says("snapshot"):
                self._disable_snapshots(answer, before)
            return None
        for item in objects(self._accepted(answer).list_at("results")):
            captured, words = clock.parse_time(item.get("snapshotAt")), text(item.get("text"))
            if words and captured and captured < clock.start_of(before):
                title = plain_text(item.get("title"), MAX_TITLE_CHARS)
                return Page(url, title, words, clock.parse_time(item.get("publishedDate")), captured=captured)
        return None

    def _result(self, item: Item) -> SearchResult | None:
        snippets = array(item.get("highlights")) or [item.get("text")]
        published = clock.parse_time(item.get("publishedDate"))
        result = clean_result(item.get("title"), item.get("url"), snippets, published)
        return result and replace(result, captured=clock.parse_time(item.get("snapshotAt")))

    def _snapshot_option(self, as_of: date | None) -> Item:
        """What asks for text from before that day. Empty where Exa has no such snapshots, or refuses them."""
        if as_of and as_of > max(self._refused_until, clock.today() - self.snapshot_reach):
            return {"snapshotAsOf": _last_instant(as_of)}
        return {}

    def _disable_snapshots(self, refusal: HttpResponse, as_of: date) -> None:
        if self._refused_until == date.min:
            log.warning("Exa refused a snapshot (%s), so its results hold today's text.", _cause(refusal))
        self._refused_until = max(self._refused_until, as_of if refusal.status in _INVALID else date.max)


def _cause(refusal: HttpResponse) -> str:
    return one_line(refusal.detail, 100) or f"HTTP {refusal.status}"


def _last_instant(as_of: date) -> str:
    return f"{as_of - timedelta(days=1)}T23:59:59.999Z"


def _may_refuse_snapshots(answer: HttpResponse) -> bool:
    """Whether a reply may refuse snapshots. How is undocumented, so any refusal with no other plain cause counts."""
    if answer.status == 429:
        return bool(answer.says("snapshot|quota"))
    return answer.status in (402, 403, *_INVALID) and not answer.says(NO_CREDIT)
