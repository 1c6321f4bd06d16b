import threading
from datetime import UTC, date, datetime

import pytest

from llmforecast import aggregate_forecasts
from llmforecast.common.errors import ConfigError, LostReplyError, QuotaError, ServiceError, TransientError
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.net.retry import with_retries
from llmforecast.search import asknews
from llmforecast.search.asknews import AskNewsSearch
from llmforecast.search.base import SearchQuery, SearchResult
from llmforecast.testing import ScriptedProvider, belief
from tests.search.asking import search, within
from tests.servers.base import Response
from tests.servers.search import DEFAULT_HITS, AskNewsServer, asknews_error

KEY = "asknews-test-key"


@pytest.fixture
def server(serve, set_clock):
    set_clock("2026-05-01T12:00:00Z")
    return serve(AskNewsServer(), "ASKNEWS", KEY)


def test_one_call_reaches_months_back(server):
    server.hits = [DEFAULT_HITS[0] | {"points": ["Up <b>4%</b>.", "Not final."]}, *DEFAULT_HITS[1:]]
    results = search(AskNewsSearch(), max_results=2, exclude_domains=("a.example", "b.example"))
    first = "Report 1", DEFAULT_HITS[0]["url"], "Summary by AskNews: Up 4%. Not final."
    assert results[0] == SearchResult(*first, datetime(2026, 3, 1, tzinfo=UTC))
    assert [result.snippet for result in results[1:]] == ["Summary by AskNews: What report 2 found."]
    assert (server.credits, results.cost_usd) == (995, pytest.approx(0.15))
    assert server.requests[0].query["bad_domain_url"] == ["a.example", "b.example"]


@pytest.mark.parametrize("filters", [True, False])
def test_a_cutoff_holds_whether_or_not_the_service_keeps_it(server, set_clock, filters):
    set_clock("2028-01-01T00:00:00Z")
    server.filters = filters
    server.hits = [DEFAULT_HITS[0] | {"crawled": "2026-03-03T00:00:00Z"}, *DEFAULT_HITS[1:]]
    assert [result.title for result in search(AskNewsSearch(), before=date(2026, 3, 3))] == ["Report 2"]
    assert server.requests[0].param("end_timestamp") == "1772495999"


def test_a_reply_that_is_all_late_is_not_passed_off_as_no_news(server, caplog):
    assert search(AskNewsSearch(), before=date(2026, 1, 1)) == [] and not caplog.text
    server.filters = False
    assert search(AskNewsSearch(), before=date(2026, 1, 1)) == [] and "too late for 2026-01-01" in caplog.text


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (asknews_error(401000), ConfigError),
        (asknews_error(403000, f"Not in the plan of {KEY}"), ConfigError),
        (asknews_error(403012), QuotaError),
        (Response("Forbidden", 403), ServiceError),
        (asknews_error(422000, [{"msg": "Bad"}]), ServiceError),
        (asknews_error(429000), TransientError),
        (asknews_error(429001), TransientError),
        (asknews_error(503000), TransientError),
        (Response("<html>"), LostReplyError),
        (Response({"as_dicts": "none"}), LostReplyError),
        (Response({}), LostReplyError),
        (Response(drop=True), LostReplyError),
    ],
)
def test_faults(server, reply, kind):
    server.script, engine = [reply], AskNewsSearch()
    with pytest.raises(kind) as caught:
        search(engine)
    assert (caught.type, KEY in str(caught.value)) == (kind, False)


@pytest.mark.parametrize(
    ("refusal", "gap"),
    [
        (asknews_error(503000), 1.1),
        (asknews_error(429000, headers={"Retry-After": "9"}), 10.5),
        (asknews_error(429000), 10.5),
        (asknews_error(429000, headers={"Retry-After": "1"}), 1.1),
        (asknews_error(429001), 1.1),
    ],
)
def test_the_plan_is_learnt_and_kept(server, refusal, gap):
    server.script = [refusal]
    with pytest.raises(TransientError):
        search(AskNewsSearch())
    search(AskNewsSearch())
    assert AskNewsSearch().pacer.floor == gap


def searches(engine, n):
    def one():
        return with_retries(lambda: engine.search(SearchQuery("rates")), engine.pacer)

    return within(engine, lambda: gather_or_cancel(one() for _ in range(n)))


def test_on_the_free_plan_calls_made_together_all_get_through(server, monkeypatch):
    monkeypatch.setattr(asknews, "PAID_GAP_SECONDS", 0.02)
    monkeypatch.setattr(asknews, "FREE_GAP_SECONDS", 0.25)
    server.gap = 0.2
    server.while_running = lambda: threading.Event().wait(0.05)
    assert list(map(len, searches(AskNewsSearch(), 3))) == [3] * 3
    assert (server.most_running, server.credits) == (1, 985)


def test_on_a_paid_plan_calls_overlap(server, monkeypatch):
    monkeypatch.setattr(asknews, "PAID_GAP_SECONDS", 0)
    searches(AskNewsSearch(), 1)
    server.while_running = threading.Barrier(5, timeout=20).wait
    searches(AskNewsSearch(), 5)
    assert (server.most_running, server.refusals) == (5, 0)


@pytest.mark.parametrize(("price", "cap", "cost"), [("", 0.2, 0.15), ("0", 0.01, 0)])
def test_a_cost_cap_can_be_kept(server, monkeypatch, price, cap, cost):
    monkeypatch.setenv("LLMFORECAST_ASKNEWS_PRICE", price)
    provider = ScriptedProvider([belief(0.3, "web_search", "Will Red win?"), belief(0.6)])
    run = aggregate_forecasts("Will Red win?", provider=provider, search="asknews", trials=1, max_cost=cap)
    assert (run.probability, run.usage.cost_usd, server.credits) == (
        pytest.approx(0.6),
        pytest.approx(cost),
        995,
    )


@pytest.mark.parametrize(("name", "value"), [("LLMFORECAST_ASKNEWS_PRICE", "free"), ("ASKNEWS_API_KEY", "")])
def test_a_bad_setting_is_named(server, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=name):
        AskNewsSearch()


def test_doctor_spends_one_credit(cli, server, monkeypatch):
    monkeypatch.setattr("llmforecast.providers.registry.local_installed", lambda: False)
    checks = {check["name"]: check["status"] for check in cli("doctor", "--json").json}
    assert (checks["asknews"], server.credits) == ("ok", 999)
