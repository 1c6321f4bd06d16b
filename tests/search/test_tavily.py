import asyncio
from datetime import UTC, date, datetime

import pytest

from llmforecast.common.errors import (
    ConfigError,
    LostReplyError,
    QuotaError,
    ServiceError,
    TransientError,
    UnreachableError,
)
from llmforecast.search.base import SearchQuery, SearchResult
from llmforecast.search.web import TavilySearch
from tests.servers.base import Response
from tests.servers.search import TavilyServer, keyless_error, tavily_error


@pytest.fixture
def keyed(serve):
    return serve(TavilyServer(), "TAVILY", "tavily-test-key")


@pytest.fixture
def keyless(serve):
    return serve(TavilyServer(), "TAVILY")


def search(text="rates", **options):
    async def once():
        async with TavilySearch() as engine:
            return await engine.search(SearchQuery(text, **options))

    return asyncio.run(once())


def failure(server, response):
    server.script = [response]
    with pytest.raises((ServiceError, ConfigError, QuotaError)) as caught:
        search()
    return caught.value


def test_a_search_with_a_key(keyed):
    first = search(exclude_domains=("kalshi.com",))[0]
    day = datetime(2026, 3, 1, tzinfo=UTC)
    assert first == SearchResult("Report 1", "https://news.example/report-1", "What report 1 found.", day)
    assert keyed.requests[0].json["exclude_domains"] == ["kalshi.com"]
    assert "x-tavily-access-mode" not in keyed.requests[0].headers
    assert (TavilySearch().keyless, TavilySearch().cost_per_search) == (False, 0.008)


def test_a_search_without_a_key_is_free(keyless):
    assert len(search()) == 3
    assert "authorization" not in keyless.requests[0].headers
    assert (TavilySearch().keyless, TavilySearch().cost_per_search) == (True, 0)


def test_a_request_is_cut_to_what_tavily_takes(keyed):
    domains = tuple(f"site{n}.example" for n in range(200))
    assert len(search("inflation " * 200, max_results=50, exclude_domains=domains)) == 3
    assert set(keyed.queries[0].split()) == {"inflation"}


def test_a_bad_key_is_a_configuration_error(keyed, monkeypatch):
    monkeypatch.setenv("TAVILY_API_KEY", "another-key")
    with pytest.raises(ConfigError, match="TAVILY_API_KEY"):
        search()


@pytest.mark.parametrize(
    ("response", "expected", "words"),
    [
        (tavily_error(400, "No such query for tavily-test-key"), ServiceError, "No such query for [key]"),
        (Response({"detail": [{"loc": ["query"], "msg": "Required"}]}, 422), ServiceError, "Required"),
        (Response({"detail": "Not Found"}, 404), ServiceError, "Not Found"),
        (tavily_error(429, "Slow down"), TransientError, "Slow down"),
        (tavily_error(432, "Limit"), QuotaError, "credit is spent"),
        (tavily_error(433, "Limit"), QuotaError, "credit is spent"),
        (tavily_error(434, "No live fetching"), ServiceError, "No live fetching"),
        (tavily_error(200, "Something broke"), ServiceError, "Something broke"),
        (Response("<h1>Down</h1>", 503), TransientError, "503"),
        (Response("<h1>Sign in</h1>"), LostReplyError, "expected data"),
        (Response({"query": "rates"}), LostReplyError, "expected data"),
        (Response(drop=True), LostReplyError, "broke"),
    ],
)
def test_faults_with_a_key(keyed, response, expected, words):
    error = failure(keyed, response)
    assert type(error) is expected
    assert words in str(error)


@pytest.mark.parametrize(
    ("response", "wait"),
    [
        (keyless_error(wait=2), 2),
        (keyless_error(200, wait="3"), 3),
        (keyless_error(window="minute"), None),
        (tavily_error(429, "Slow down", {"Retry-After": "4"}), 4),
    ],
)
def test_a_short_keyless_limit_is_waited_out(keyless, response, wait):
    error = failure(keyless, response)
    assert (error.rate_limited, error.retry_after) == (True, wait)


@pytest.mark.parametrize(
    "response",
    [keyless_error(wait=3000), keyless_error(window="day"), keyless_error(400), keyless_error(200)]
    + [tavily_error(status, "No") for status in (401, 402, 403, 429, 432, 433)],
)
def test_other_keyless_refusals_name_the_remedy_and_stop_nothing(keyless, response):
    error = failure(keyless, response)
    assert type(error) is ServiceError
    assert "set TAVILY_API_KEY" in str(error)


def test_a_keyless_outage_is_transient(keyless):
    assert type(failure(keyless, keyless_error(503))) is TransientError


def test_an_unreachable_service():
    with pytest.raises(UnreachableError):
        search()


def test_both_forms_of_date_are_read_and_malformed_items_skipped(keyed):
    dates = ["Tue, 11 Mar 2025 17:00:00 GMT", "2025-03-11T18:00:00+01:00", "last week", 5]
    items = [{"url": "https://a.example/", "published_date": date} for date in dates]
    keyed.script = [Response({"results": [None, {"url": "ftp://a.example/"}, *items]})]
    results = search()
    moment = datetime(2025, 3, 11, 17, tzinfo=UTC)
    assert [result.published for result in results] == [moment, moment, None, None]


def test_the_recorded_reply(keyed, recorded):
    reply = recorded("tavily_search.json")
    keyed.script = [Response(reply)]
    results = search()
    assert [result.url for result in results] == [item["url"] for item in reply["results"]]
    assert all(result.title and result.snippet and result.published is None for result in results)


def test_a_cutoff_is_sent_as_the_day_before(keyed):
    search()
    search(before=date(2026, 3, 1))
    live, past = (request.json for request in keyed.requests)
    assert past == live | {"end_date": "2026-02-28", "filter_by_published_date": True} != live
