"""AskNews's search of its news archive."""

import logging
import math
from datetime import datetime, timedelta
from typing import Any

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError
from llmforecast.net.http import HttpResponse
from llmforecast.net.values import Item, amount, array, field, objects, text
from llmforecast.search.base import BilledResults, SearchQuery, SearchResult
from llmforecast.search.markup import clean_result, truncate_query
from llmforecast.search.web import NO_CREDIT, WebSearch
from llmforecast.settings.env import trusted_setting

log = logging.getLogger(__name__)

WINDOW = timedelta(days=150)
FREE_GAP_SECONDS, PAID_GAP_SECONDS = 10.5, 1.1  # each with a margin
_PRICE = "LLMFORECAST_ASKNEWS_PRICE"
_ARCHIVE_CREDITS = 5
_CREDIT_USD = "0.03"  # the list price of one beyond the smallest paid plan's allowance
_RATE_LIMIT = 429000


class AskNewsSearch(WebSearch):
    """Each search is one call to the archive, since the cheaper kind of call sees only the last 48 hours."""

    name, title, origin = "asknews", "AskNews", "https://api.asknews.app"
    max_results, timeout = 10, 60.0

    def __init__(self) -> None:
        self.seconds_apart = PAID_GAP_SECONDS  # until a refusal shows that the plan is the free one
        super().__init__()
        price = amount(trusted_setting(_PRICE) or _CREDIT_USD)
        if price is None:
            raise ConfigError(f"{_PRICE} must be the dollars that a credit costs, such as 0.03 or 0.")
        self._credit_usd = price
        self.cost_per_search = _ARCHIVE_CREDITS * price

    async def search(self, query: SearchQuery) -> BilledResults:
        now = clock.now()
        cutoff = clock.start_of(query.before) if query.before else None
        end = min(cutoff or now, now).timestamp()
        start = end - WINDOW.total_seconds()
        answer = await self._get(
            query=truncate_query(query.text),
            n_articles=self._count(query),
            historical=True,
            time_filter="crawl_date",
            start_timestamp=int(start),
            end_timestamp=int(end) - 1,
            hours_back=math.ceil((now.timestamp() - start) / 3600),  # lest its default of 24 prevail
            bad_domain_url=list(query.exclude_domains),
        )
        articles = objects(answer.list_at("as_dicts", nullable=True))
        in_time = [article for article in articles if cutoff is None or _is_before(article, cutoff)]
        if articles and not in_time:
            log.warning("AskNews gave only articles that are undated or too late for %s.", query.before)
        used = amount(field(answer.data, "usage", "credits"))
        return BilledResults(map(_result, in_time), query, None if used is None else used * self._credit_usd)

    async def check(self) -> None:
        """Try the key on the last day's news, for one credit in place of five."""
        (await self._get(query="weather forecast", n_articles=1)).json()

    async def _get(self, **params: Any) -> HttpResponse:
        params |= {"return_type": "dicts", "method": "kw", "strategy": "default"}
        answer = await self._send("GET", "/v1/news/search", params=params)
        code = field(answer.data, "code")
        # A paid plan's rate limit is over within a second.
        if code == _RATE_LIMIT and (answer.retry_after or math.inf) > PAID_GAP_SECONDS:
            self.pacer.floor = FREE_GAP_SECONDS
        if answer.status == 403 and code and not answer.says(NO_CREDIT):  # with no code, it may be a proxy's
            remedy = "check its plan, or choose another `search`"
            raise ConfigError(f"AskNews does not let this key search ({answer.detail}): {remedy}.")
        return self._accepted(answer)


def _is_before(article: Item, cutoff: datetime) -> bool:
    """Whether it was both published and crawled in time: a later crawl summarizes the page as it was by then."""
    dates = (article.get("pub_date"), article.get("crawl_date") or article.get("pub_date"))
    return all(moment and moment < cutoff for moment in map(clock.parse_time, dates))


def _result(article: Item) -> SearchResult | None:
    """A hit. It is never `captured`, since nothing says when a model wrote its summary."""
    points = " ".join(filter(None, map(text, array(article.get("key_points")))))
    summary = points or text(article.get("summary"))
    return clean_result(
        article.get("eng_title") or article.get("title"),
        article.get("article_url"),
        [summary and f"Summary by AskNews: {summary}"],
        clock.parse_time(article.get("pub_date")),
    )
