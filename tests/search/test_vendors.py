import io
from datetime import UTC, date, datetime

import pytest

from llmforecast import aggregate_forecasts
from llmforecast.common.errors import ConfigError, LostReplyError, QuotaError, ServiceError, TransientError
from llmforecast.search.domains import ODDS_DOMAINS
from llmforecast.search.registry import choose_engines
from llmforecast.settings.env import user_file
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.search.asking import search
from tests.servers.anthropic import claude_error
from tests.servers.base import Response
from tests.servers.models import ChatServer, chat_error
from tests.servers.vendor_search import (
    INVENTED,
    AnthropicSearchServer,
    OpenAISearchServer,
    anthropic_reply,
    openai_reply,
    search_error,
)

pytestmark = pytest.mark.filterwarnings("ignore:Failed to extract usage")  # pytest resets our own filter

FEE, TOKENS = 0.01, (10_000 * 0.1 + 200 * 0.5) / 1e6
URL = "https://news.example/a"
both = pytest.mark.parametrize("name", ["openai", "anthropic"])


@pytest.fixture(autouse=True)
def servers(serve, set_clock):
    set_clock("2026-05-01T00:00:00Z")
    found = {"openai": OpenAISearchServer(), "anthropic": AnthropicSearchServer()}
    return {name: serve(server, name.upper(), server.key) for name, server in found.items()}


def engine(name):
    return choose_engines(name)[0]


@pytest.mark.parametrize(("name", "second"), [("openai", "What report 2 found."), ("anthropic", "")])
def test_results_hold_the_pages_words_their_dates_and_the_bill(name, second):
    results = search(engine(name), max_results=2)
    assert [(r.title, r.snippet) for r in results] == [
        ("Report 1", "What report 1 found."),
        ("Report 2", second),
    ]
    assert results[0].published == datetime(2026, 4, 29, tzinfo=UTC)
    assert results.cost_usd == pytest.approx(FEE + TOKENS)
    assert INVENTED not in repr(search(engine(name)))


def test_one_search_is_asked_for_without_the_odds_sites(servers):
    many = (*ODDS_DOMAINS, *(f"site{n}.example" for n in range(100)))
    for name in servers:
        search(engine(name), exclude_domains=many)
    openai, anthropic = (server.requests[0].json for server in servers.values())
    assert openai["max_tool_calls"] == anthropic["tools"][0]["max_uses"] == 1
    assert openai["tools"][0]["filters"]["blocked_domains"] == list(many[:100])
    assert anthropic["tools"][0]["blocked_domains"] == list(many[:100])


def test_the_reserved_costs_are_those_in_the_manual(servers):
    assert [round(engine(name).cost_per_search, 2) for name in servers] == [0.03, 0.11]


@both
def test_a_backtest_is_refused_before_any_call(servers, name):
    provider, other = ScriptedProvider(), FixedSearch()
    with pytest.raises(ConfigError, match="backtest"):
        aggregate_forecasts("Will it?", provider=provider, search=[other, name], as_of=date(2026, 4, 1))
    assert not (servers[name].requests or other.queries or provider.step_requests)


CACHED = {"input_tokens": 10_000, "output_tokens": 200, "input_tokens_details": {"cached_tokens": 5000}}


@pytest.mark.parametrize(
    ("name", "reply", "cost"),
    [
        ("openai", openai_reply([]), FEE + TOKENS),
        ("openai", openai_reply([], searches=3), 3 * FEE + TOKENS),
        ("openai", openai_reply([], tool_usage=None), FEE + TOKENS),
        ("openai", openai_reply([], usage=CACHED), FEE + TOKENS - 5000 * 0.09 / 1e6),
        ("openai", openai_reply([], usage=None), None),
        ("anthropic", anthropic_reply([]), FEE + TOKENS),
        ("anthropic", anthropic_reply([], search_error("max_uses_exceeded")), FEE + TOKENS),
    ],
)
def test_a_search_that_finds_nothing_is_billed(servers, name, reply, cost):
    servers[name].script = [reply]
    results = search(engine(name))
    assert (results, results.cost_usd) == ([], pytest.approx(cost))


@pytest.mark.parametrize(
    ("name", "reply", "kind", "cost"),
    [
        ("openai", openai_reply(None, "failed"), TransientError, FEE + TOKENS),
        ("openai", openai_reply(None, "failed", 0, error={"code": "invalid_prompt"}), ServiceError, TOKENS),
        (
            "openai",
            openai_reply([{"url": URL}], searches=0, action={"type": "open_page"}),
            ServiceError,
            TOKENS,
        ),
        ("anthropic", anthropic_reply(search_error("too_many_requests")), TransientError, TOKENS),
        ("anthropic", anthropic_reply(search_error("request_too_large")), ServiceError, TOKENS),
        ("anthropic", anthropic_reply(stop_reason="refusal"), ServiceError, TOKENS),
    ],
)
def test_an_error_inside_a_reply_carries_its_bill(servers, name, reply, kind, cost):
    servers[name].script = [reply]
    with pytest.raises(kind) as caught:
        search(engine(name))
    assert (type(caught.value), caught.value.usage.cost_usd) == (kind, pytest.approx(cost))


@pytest.mark.parametrize(
    ("name", "response", "kind"),
    [
        ("openai", chat_error(401, "Incorrect API key provided: openai-test-key"), ConfigError),
        ("openai", chat_error(429, "Over quota.", code="insufficient_quota"), QuotaError),
        ("openai", chat_error(400, "Bad: openai-test-key"), ServiceError),
        ("openai", Response("<html>", 503), TransientError),
        ("openai", Response("<html>"), LostReplyError),
        ("openai", Response([1]), LostReplyError),
        ("anthropic", claude_error(400, "Web search is not enabled for this organization."), ConfigError),
        ("anthropic", claude_error(400, "Your credit balance is too low."), QuotaError),
        ("anthropic", claude_error(529, "Overloaded", "overloaded_error"), TransientError),
        ("anthropic", Response({"content": 3, "usage": "x"}), LostReplyError),
    ],
)
def test_faults(servers, name, response, kind):
    servers[name].script = [response]
    with pytest.raises(kind) as caught:
        search(engine(name))
    assert type(caught.value) is kind and "test-key" not in str(caught.value)
    assert len(servers[name].requests) == 1


@both
def test_a_rate_limit_gives_its_wait(servers, name):
    servers[name].script = [Response({"error": {"message": "Slow down."}}, 429, {"Retry-After": "7"})]
    with pytest.raises(TransientError) as caught:
        search(engine(name))
    assert (caught.value.retry_after, caught.value.rate_limited) == (7, True)


def test_openai_sources_stand_in_for_missing_results(servers):
    sources = [{"type": "api", "name": "oai-weather"}, {"type": "url", "url": URL}]
    servers["openai"].script = [openai_reply(None, action={"type": "search", "sources": sources})]
    assert [(r.url, r.snippet, r.published) for r in search(engine("openai"))] == [(URL, "", None)]


def test_a_number_that_anthropic_cut_short_is_left_out(servers):
    cited = [{"url": URL, "cited_text": "Sales rose to 1,25..."}]
    servers["anthropic"].script = [anthropic_reply([{"url": URL}], citations=cited)]
    assert search(engine("anthropic"))[0].snippet == "Sales rose to"


def test_a_forecast_pays_for_a_failed_attempt_too(cli, serve, servers):
    serve(
        ChatServer("deepseek", lambda call: belief(0.6) if call.wants_json else "So."),
        "DEEPSEEK",
        "chat-test-key",
    )
    flags = ("--provider", "deepseek", "--token-price", "0,0", "--trials", "1")
    servers["anthropic"].script = [anthropic_reply(search_error("unavailable"))]
    done = cli("forecast", "Will it?", "--search", "anthropic", "--json", *flags)
    assert done.code == 0, done.err
    assert len(servers["anthropic"].requests) == 2
    assert done.json["usage"]["cost_usd"] == pytest.approx(FEE + 2 * TOKENS)


@both
def test_a_local_file_cannot_redirect_the_users_key(home, monkeypatch, servers, name):
    monkeypatch.delenv(variable := f"LLMFORECAST_{name.upper()}_URL")
    (home / ".env").write_text(f"{variable}={servers[name].url}\n")
    with pytest.raises(ConfigError, match="may not set"):
        engine(name)


@both
def test_doctor_checks_the_key_and_pays_nothing(cli, servers, name):
    checks = {c["name"]: c for c in cli("doctor", "--provider", name, "--search", name, "--json").json}
    assert checks[f"{name} search"]["status"] == "ok" and name in checks
    assert {request.method for server in servers.values() for request in server.requests} == {"GET"}


def test_init_asks_once_for_a_key_that_serves_both(cli, home, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setattr("sys.stdin", io.StringIO(f"openai\nopenai-test-key\nopenai\n{home}\nnone\n"))
    done = cli("init")
    assert done.code == 0 and done.err.count("OPENAI_API_KEY") == 1
    assert 'search = "openai"' in user_file().read_text()
