"""Cheap checks against the real services: `pytest -m live`. `test_rehearsal.py` runs them offline."""

import asyncio
from datetime import date, timedelta
from urllib.parse import urlsplit

import pytest

from llmforecast import run_agent_async
from llmforecast.common import clock
from llmforecast.common.errors import ForecastError
from llmforecast.library.series import SeriesCache
from llmforecast.markets.links import PLATFORMS
from llmforecast.net.retry import with_retries
from llmforecast.providers.registry import HOSTED, key_variable, make_provider
from llmforecast.search.base import SearchEngine, SearchQuery, SearchResult
from llmforecast.search.domains import ODDS_DOMAINS
from llmforecast.search.pages import Wayback
from llmforecast.search.registry import choose_engines
from llmforecast.search.wikipedia import WikipediaSearch
from llmforecast.settings.env import enabled, find_key
from llmforecast.sources.forecastbench_rounds import open_rounds

pytestmark = pytest.mark.live

PAST = date(2025, 6, 2)
QUERY = "Federal Reserve interest rates"
ARTICLE = "https://en.wikipedia.org/wiki/Federal_Reserve"
SITE = "https://www.python.org/"
ENGINES = [
    ("brave", True),
    ("tavily", True),
    ("exa", True),
    ("asknews", True),
    ("tavily", False),
    ("wikipedia", False),
]
SERIES = [
    ("fred:DGS10", True),
    ("fred:DGS10", False),
    ("yahoo:AAPL", False),
    ("dbnomics:meteofrance/TEMPERATURE/celsius.07630.D", False),
]


def need_key(service):
    if not find_key(key_variable(service)):
        pytest.skip(f"{key_variable(service)} is not set")


def need_consent():
    if not enabled("LLMFORECAST_LIVE"):
        pytest.skip("it needs no key: set LLMFORECAST_LIVE=1 to call it")


def choose_access(service, keyed, monkeypatch):
    if keyed:
        need_key(service)
    else:
        need_consent()
        monkeypatch.delenv(key_variable(service), raising=False)


def ask(adapter, call, *args):
    """A failure gives its message alone, since pytest's traceback would print arguments that hold keys."""

    async def connected():
        async with adapter:
            return await call(*args)

    try:
        return asyncio.run(connected())
    except ForecastError as error:
        failure = f"{type(error).__name__}: {error}"
    pytest.fail(failure, pytrace=False)


class OneResult(SearchEngine):
    offline = True

    async def search(self, query):
        return [SearchResult("Ferry log", "https://ferry.example/log", "It sailed on 9 of the last 10 days.")]


@pytest.mark.parametrize("name", HOSTED)
def test_a_provider_takes_two_steps(name):
    """The second step sends the first one back, which is where services are strictest."""
    need_key(name)
    provider = make_provider(name)
    assert f"{provider.model} is served" in ask(provider, provider.check, provider.model)

    def two_steps():
        return run_agent_async(
            "Will the Quillhaven ferry sail tomorrow?",
            background="Only a search can tell. Use web_search first, and then submit. Be very brief.",
            provider=provider,
            model=provider.summarizer_model,
            thinking="low",
            search=OneResult(),
            library=False,
            series=False,
            max_steps=2,
            max_output_tokens=3000,
            max_cost=0.02,
        )

    trial = ask(provider, two_steps)
    assert trial.error is None
    assert len(trial.steps) == 2 and 0 < trial.probability < 1
    assert trial.served_model and trial.usage.output_tokens > 0 and trial.usage.cost_usd > 0


@pytest.mark.parametrize("cutoff", [False, True], ids=["today", "cutoff"])
@pytest.mark.parametrize(("name", "keyed"), ENGINES)
def test_an_engine_finds_results(name, keyed, cutoff, monkeypatch):
    choose_access(name, keyed, monkeypatch)
    (engine,) = choose_engines(name)
    before = clock.today() - timedelta(days=30) if cutoff else None  # within reach of Exa's snapshots
    query = SearchQuery(QUERY, 3, ODDS_DOMAINS, before)
    results = ask(engine, with_retries, lambda: engine.search(query), engine.pacer)
    assert 1 <= len(results) <= 3 and any(result.snippet for result in results)
    if before:  # filters let some undated and late pages through, but a backtest needs one that is neither
        dates = [result.captured or result.published for result in results]
        assert any(moment and moment.date() < before for moment in dates)


def test_wikipedia_gives_an_old_revision():
    need_consent()
    wikipedia = WikipediaSearch()
    page = ask(wikipedia, with_retries, lambda: wikipedia.read(ARTICLE, PAST))
    assert "central bank" in page.text and page.captured.date() < PAST


def test_the_wayback_machine_gives_an_old_page():
    need_consent()
    wayback = Wayback()
    page = ask(wayback, with_retries, lambda: wayback.fetch(SITE, PAST))
    assert "Python" in page.text and page.captured.date() < PAST


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_listed_market_is_found_by_id_and_by_link(platform):
    need_consent()
    source = PLATFORMS[platform]()
    (market,) = ask(source, source.open_markets, 1)
    assert market.question and 0 <= market.price <= 1 and market.liquidity > 0
    assert ask(source, source.lookup, [market.id])[market.id].question == market.question
    linked = ask(source, source.at_link, urlsplit(market.url))
    assert market.id in [each.id for each in linked.event.markets]


def test_a_closed_polymarket_market_is_found_by_its_condition():
    need_consent()
    gamma = PLATFORMS["polymarket"]()
    (market,) = ask(gamma, gamma.resolved_markets, 1)
    found = ask(gamma, gamma.lookup, [market.condition_id])
    assert found[market.condition_id].resolution.outcome == market.resolution.outcome


@pytest.mark.parametrize(("reference", "keyed"), SERIES)
def test_a_series_comes_as_it_stands_and_as_it_stood(reference, keyed, monkeypatch):
    choose_access(reference.partition(":")[0], keyed, monkeypatch)
    series_cache = SeriesCache()
    latest, then = (
        ask(series_cache, series_cache.get, reference, None),
        ask(series_cache, series_cache.get, reference, PAST),
    )
    assert latest.frequency == "daily"
    assert PAST - timedelta(days=14) < then.dates[-1] < PAST < latest.dates[-1]


def test_forecastbench_lists_and_serves_its_rounds():
    need_consent()
    rounds = open_rounds()
    resolved = [file.due for file in ask(rounds, rounds.files) if file.kind == "resolutions"]
    assert ask(rounds, rounds.question_set, "latest").questions
    assert ask(rounds, rounds.resolution_set, max(resolved)).resolutions
