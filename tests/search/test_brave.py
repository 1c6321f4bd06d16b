import asyncio
from datetime import UTC, date, datetime

import pytest

from llmforecast.common import clock
from llmforecast.common.errors import (
    ConfigError,
    LostReplyError,
    QuotaError,
    ServiceError,
    TransientError,
    UnreachableError,
)
from llmforecast.net.retry import with_retries
from llmforecast.search.base import SearchQuery, SearchResult
from llmforecast.search.domains import ODDS_DOMAINS
from llmforecast.search.web import BraveSearch
from tests.servers.base import Response
from tests.servers.search import BraveServer, brave_error


@pytest.fixture
def brave(serve):
    return serve(BraveServer(), "BRAVE", "brave-test-key")


def search(text="rates", **options):
    async def once():
        async with BraveSearch() as engine:
            return await engine.search(SearchQuery(text, **options))

    return asyncio.run(once())


def search_together(n, **options):
    async def search_all():
        async with BraveSearch() as engine:
            query = SearchQuery("rates", **options)
            calls = [with_retries(lambda: engine.search(query), engine.pacer) for _ in range(n)]
            return await asyncio.gather(*calls)

    return asyncio.run(search_all())


@pytest.fixture
def results_of(brave):
    def results(reply):
        brave.script = [Response(reply)]
        return search(max_results=20)

    return results


def test_hits_are_plain_text_with_dates(brave):
    brave.hits = [{"title": "Q&A", "url": "https://a.example/", "snippet": "It's <5%", "date": "2026-03-01"}]
    assert search() == [
        SearchResult("Q&A", "https://a.example/", "It's <5%", datetime(2026, 3, 1, tzinfo=UTC))
    ]


def test_the_request_excludes_domains_and_other_blocks(brave):
    search(exclude_domains=ODDS_DOMAINS, max_results=99)
    (request,) = brave.requests
    assert request.param("goggles").split("\n") == [f"$discard,site={domain}" for domain in ODDS_DOMAINS]
    assert [request.param(name) for name in ("q", "count", "result_filter")] == ["rates", "20", "web"]
    assert request.param("spellcheck") == request.param("text_decorations") == "false"


@pytest.mark.parametrize("text", ["a " * 80, "unemployment " * 45, "金" * 900, "x\ud800y\n\0z"])
def test_a_query_is_cut_to_what_brave_takes(brave, text):
    assert len(search(text)) == 3
    assert "goggles" not in brave.requests[0].query


def test_an_empty_query_is_not_sent(brave):
    with pytest.raises(ServiceError, match="empty"):
        search(" \n")
    assert brave.requests == []


@pytest.mark.parametrize("body", [{"type": "search"}, {"web": None}, {"web": {"results": None}}])
def test_no_hits(brave, body):
    brave.script = [Response(body)]
    assert search() == []


def test_a_missing_or_bad_key_is_a_configuration_error(brave, monkeypatch):
    for key in ("", "another-key"):
        monkeypatch.setenv("BRAVE_API_KEY", key)
        with pytest.raises(ConfigError, match="BRAVE_API_KEY"):
            search()
    assert len(brave.requests) == 1


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (brave_error(422, "VALIDATION", "Bad value for brave-test-key"), ServiceError),
        (brave_error(429, "QUOTA_LIMITED"), QuotaError),
        (brave_error(402, "USAGE_LIMIT_EXCEEDED"), QuotaError),
        (Response("Payment required", 402), QuotaError),
        (brave_error(200, "SUBSCRIPTION_TOKEN_INVALID"), ConfigError),
        (Response("<h1>Blocked</h1>", 403), ServiceError),
        (Response("", 302, {"Location": "/elsewhere"}), ServiceError),
        (Response("<h1>Bad gateway</h1>", 502), TransientError),
        (Response("<h1>Sign in to this network</h1>"), LostReplyError),
        (Response([]), LostReplyError),
        (Response(drop=True), LostReplyError),
    ],
)
def test_faults(brave, response, expected):
    brave.script = [response]
    with pytest.raises(expected) as caught:
        search()
    assert caught.type is expected
    assert brave.key not in str(caught.value)
    assert len(brave.requests) == 1


def test_an_unreachable_service(monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", "brave-test-key")
    with pytest.raises(UnreachableError):
        search()


def test_a_rate_limit_waits_for_the_second_and_not_the_month(brave):
    brave.per_second = 0
    with pytest.raises(TransientError) as caught:
        search()
    assert (caught.value.rate_limited, caught.value.retry_after) == (True, 1)


def test_parallel_searches_keep_to_one_call_a_second(brave):
    brave.per_second = 1
    assert [len(results) for results in search_together(2)] == [3, 3]
    assert brave.refusals == 0


@pytest.mark.parametrize(("limit", "floor"), [("50, 0", 0.022), ("0, 0", 1.1), ("nan", 1.1), ("", 1.1)])
def test_the_pace_follows_the_stated_limit(brave, limit, floor):
    brave.script = [Response({}, headers={"X-RateLimit-Limit": limit})]
    search()
    assert BraveSearch().pacer.floor == pytest.approx(floor)


@pytest.mark.parametrize(
    ("code", "detail"), [("OPTION_NOT_IN_PLAN", "Not subscribed."), ("VALIDATION", "No extra_snippets.")]
)
def test_an_older_plan_searches_without_extra_snippets(brave, code, detail):
    brave.script = [brave_error(422, code, detail, headers={"X-RateLimit-Limit": "1000, 0"})]
    assert len(search_together(1, exclude_domains=("kalshi.com",))[0]) == 3
    assert ["extra_snippets" in request.query for request in brave.requests] == [True, False]
    assert "goggles" in brave.requests[1].query


def test_malformed_items_are_skipped(results_of):
    good = {"url": "https://a.example/", "title": None, "description": 7, "extra_snippets": "x", "age": []}
    items = [None, "text", {"title": "No address"}, {"url": "javascript:alert(1)"}, good]
    results = results_of({"web": {"results": items}})
    assert results == [SearchResult("https://a.example/", "https://a.example/")]


@pytest.mark.parametrize(("age", "day"), [("July 25, 2024", 25), ("2 days ago", 28), ("1 week ago", 23)])
def test_the_displayed_age_stands_in_for_a_missing_date(results_of, monkeypatch, age, day):
    monkeypatch.setattr(clock, "now", lambda: datetime(2024, 7, 30, tzinfo=UTC))
    (result,) = results_of({"web": {"results": [{"url": "https://a.example/", "age": age}]}})
    assert result.published == datetime(2024, 7, day, tzinfo=UTC)


@pytest.mark.parametrize(
    ("name", "hits", "undated"),
    [("brave_web", 10, 3), ("brave_web_with_videos", 20, 4), ("brave_web_extra_snippets", 6, 3)],
)
def test_recorded_replies(results_of, recorded, name, hits, undated):
    results = results_of(recorded(f"{name}.json"))
    assert (len(results), sum(result.published is None for result in results)) == (hits, undated)
    text = " ".join(result.title + result.snippet for result in results)
    assert not any(markup in text for markup in ("<strong>", "&#x27;", "&quot;", "&amp;"))


def test_recorded_page_age_wins_over_the_displayed_age(results_of, recorded):
    assert results_of(recorded("brave_web.json"))[3].published == datetime(2025, 4, 5, 6, 44, 24, tzinfo=UTC)


def test_recorded_extra_snippets_are_joined(results_of, recorded):
    reply = recorded("brave_web_extra_snippets.json")
    assert reply["web"]["results"][2]["extra_snippets"][0][:25] in results_of(reply)[2].snippet


def test_a_cutoff_is_sent_as_a_range_that_ends_the_day_before(brave):
    search()
    search(before=date(2026, 3, 1))
    assert [request.param("freshness") for request in brave.requests] == [None, "1970-01-01to2026-02-28"]
