"""The markets that are found beside a forecast, and anchoring on them."""

import re
from datetime import timedelta

import pytest

from llmforecast import Client, ServiceError, aggregate_forecasts, run_agent
from llmforecast.agent.related_markets import queries_for
from llmforecast.report.run_page import run_page
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.cli.conftest import deepseek  # noqa: F401
from tests.servers.markets import GammaServer, ManifoldServer, gamma_event, gamma_market, manifold_market
from tests.servers.search import TavilyServer

ASKED = "Will Norway ban diesel cars before 2031?"
VERDICTS = {"SAME": "same", "NEAR": "related"}


def traded(number, price, rules, **fields):
    usual = {"question": f"Norway diesel cars ban {number}?", "description": rules, "volumeNum": 50_000}
    return gamma_market(number, price, **usual | fields)


@pytest.fixture
def gamma(serve):
    serve(TavilyServer(), "TAVILY")
    markets = [traded(1, 0.73, "SAME"), traded(2, 0.91, "NEAR"), traded(3, 0.11, "Something else")]
    return serve(GammaServer([gamma_event("norway", *markets)]), "GAMMA")


def judge(request):
    """Goes by a word in each market's rules. "SAME 2" is the same as the second target."""
    if not request.schema:
        return "So."
    blocks = re.findall(r"Market (\d+), .*?<untrusted>(.*?)</untrusted>", request.messages[0].text, re.S)
    words = [(int(n), re.search(r"(SAME|NEAR|else) ?(\d?)", rules)) for n, rules in blocks]
    return {
        "markets": [
            {
                "market": n,
                "difference": "It ends in 2035.",
                "relation": VERDICTS.get(m[1], "neither"),
                "target": m[2],
            }
            for n, m in words
        ]
    }


def forecast(answer=0.3, completions=judge, **settings):
    provider = ScriptedProvider(lambda _: belief(answer), completions)
    run = aggregate_forecasts(ASKED, provider=provider, **{"trials": 2} | settings)
    return run, provider


def told(provider):
    return str([request.messages for request in provider.step_requests])


def test_markets_are_shown_beside_a_forecast_that_did_not_see_them(gamma, cli, home):
    run, provider = forecast()
    found = [(m.platform, m.price, m.relation, m.difference) for m in run.related_markets]
    assert found == [("polymarket", 0.73, "same", ""), ("polymarket", 0.91, "related", "It ends in 2035.")]
    assert (run.probability, run.prior, run.market_price) == (pytest.approx(0.3), None, None)
    assert "0.73" not in told(provider)
    assert sum(bool(request.schema) for request in provider.completion_requests) == 1
    assert (
        "Market: Norway diesel cars ban 1? 73% on Polymarket. The same question."
        in cli("runs", "show", run.id).out
    )
    assert 'href="https://polymarket.com/event/norway/market-2"' in run_page(run, home)


def test_the_same_market_can_be_the_prior_and_an_update_takes_todays_price(gamma):
    run, provider = forecast(prior="market")
    assert run.prior == 0.73 and [m.is_prior for m in run.related_markets] == [True, False]
    assert told(provider).count("The prior probability is 0.73") == 2
    gamma.market(1)["outcomePrices"] = '["0.55", "0.45"]'
    provider = ScriptedProvider(lambda _: belief(0.3), judge)
    Client().update(run, provider=provider, fresh=True, older_than=timedelta())
    assert "The prior probability is 0.55" in told(provider) and "0.73" not in told(provider)


def test_one_trial_can_be_anchored(gamma):
    provider = ScriptedProvider([belief(0.3)], judge)
    run_agent(ASKED, provider=provider, prior="market")
    assert "The prior probability is 0.73" in told(provider)


def test_a_saved_setting_yields_to_a_typed_prior_and_to_none(gamma, monkeypatch):
    monkeypatch.setenv("LLMFORECAST_PRIOR", "market")
    assert [forecast(prior=prior)[0].prior for prior in (None, 0.2, "none")] == [0.73, 0.2, None]


@pytest.mark.parametrize(("flags", "saved"), [(["--prior", "market"], None), ([], "market")])
def test_the_command_line_takes_it_both_ways(gamma, cli, deepseek, monkeypatch, flags, saved):  # noqa: F811
    monkeypatch.setenv("LLMFORECAST_PRIOR", saved or "none")
    assert cli("forecast", ASKED, "--trials", "1", "--json", *flags).json["settings"]["prior"] == "market"
    assert gamma.requests


def test_a_related_market_is_no_anchor(gamma):
    gamma.market(1)["description"] = "NEAR"
    run, _ = forecast(prior="market")
    assert (run.prior, len(run.related_markets)) == (None, 2)


@pytest.mark.parametrize(("second", "priors"), [(0.25, [0.73, 0.25]), (0.9, [None, None])])
def test_options_are_anchored_unless_the_prices_contradict_each_other(gamma, second, priors):
    gamma.events = [gamma_event("norway", traded(1, 0.73, "SAME 1"), traded(2, second, "SAME 2"))]
    run, _ = forecast([0.5, 0.5], options=["Early", "Late"], prior="market")
    assert [target.prior for target in run.targets] == priors
    assert [market.target for market in run.related_markets] == ["Early", "Late"]


def test_no_market_is_the_same_as_a_number(gamma):
    run, _ = forecast({5: 1, 50: 2, 95: 3}, number=True, prior="market")
    assert {market.relation for market in run.related_markets} == {"related"}


@pytest.mark.parametrize(
    "fields", [{"liquidityNum": 200}, {"volumeNum": 30}, {"bestBid": 0.5, "bestAsk": 0.9}, {"closed": True}]
)
def test_a_thin_or_closed_market_does_not_count(gamma, fields):
    gamma.events = [gamma_event("norway", traded(1, 0.73, "SAME", **fields))]
    run, provider = forecast(prior="market")
    assert run.related_markets == [] and not any(request.schema for request in provider.completion_requests)


def test_manifold_counts_traders_and_real_money_comes_first(gamma, serve):
    asked = {"question": "Norway diesel cars ban?", "textDescription": "SAME"}
    markets = [manifold_market(name, uniqueBettorCount=n, **asked) for name, n in (("few", 3), ("many", 90))]
    serve(ManifoldServer(markets), "MANIFOLD")
    run, _ = forecast(prior="market")
    assert [m.url[-4:] for m in run.related_markets if m.platform == "manifold"] == ["many"]
    assert run.prior == 0.73


@pytest.mark.parametrize(
    "settings",
    [{"markets": False}, {"search": "none"}, {"search": "folder:."}, {"as_of": "2025-06-01"}],
)
def test_where_none_is_sought(gamma, home, settings):
    (home / "note.txt").write_text("Norway")
    run, _ = forecast(prior="market", **settings)
    assert (run.related_markets, run.prior, gamma.requests) == ([], None, [])


def test_an_engine_of_the_users_own_is_no_web_search_unless_asked(gamma):
    assert not forecast(search=FixedSearch())[0].related_markets and not gamma.requests
    assert forecast(search=FixedSearch(), markets=True)[0].related_markets


@pytest.mark.parametrize(
    "reply", ["No idea.", {"markets": [7, {"market": 99}]}, ServiceError("no"), KeyError()]
)
def test_a_failure_costs_the_forecast_nothing(gamma, reply):
    run, _ = forecast(completions=lambda request: reply if request.schema else "So.", prior="market")
    assert (run.status, run.related_markets) == ("complete", [])
    assert not any("market" in warning for warning in run.warnings)


@pytest.mark.parametrize(
    ("asked", "query"),
    [
        ("Will the Fed cut interest rates at its March 2027 meeting?", "fed cut"),
        ("Will a ceasefire between Russia and Ukraine hold?", "russia ukraine"),
        ("Will the S&P 500 close above 8000?", "s&p close"),
        ("Will H5N1 be declared a pandemic?", "h5n1 declared pandemic"),
        ("Will the United States Supreme Court strike down the Trump tariffs?", "trump tariffs"),
        ("Will the US House of Representatives impeach Donald Trump?", "donald trump"),
    ],
)
def test_a_query_of_a_few_words_has_the_subject(asked, query):
    assert query in queries_for(asked)


def test_prior_none_is_the_same_as_no_prior_and_a_missing_market_is_said(gamma):
    provider = ScriptedProvider(lambda _: belief(0.3), judge)
    for prior in (None, "none"):
        Client().forecast_many([ASKED], provider=provider, trials=1, prior=prior)
    assert len(provider.step_requests) == 1
    assert "No market was used as the prior." in forecast(prior="market", markets=False)[0].fact_lines()
