"""The live checks against the stand-ins, behind the usual guard, so that they keep working between real runs."""

from datetime import timedelta

import pytest

from llmforecast.common import clock
from llmforecast.net.retry import Pacer
from llmforecast.testing import belief
from tests.live import test_services as live
from tests.servers import markets, search, series
from tests.servers.anthropic import AnthropicServer
from tests.servers.models import ChatServer, GeminiServer
from tests.sources.forecastbench_files import RepositoryServer, market, round_files, row

RATES = series.daily("2025-05-01", range(1, 60))
OLD = "2025-01-01T00:00:00Z"


def two_steps(call):
    return belief(0.6, "web_search" if len(call.messages) == 1 else "submit")


def recent_news():
    return [search.DEFAULT_HITS[0] | {"date": str(clock.today() - timedelta(days=40))}]


def gamma():
    both = markets.gamma_market(1), markets.gamma_market(2, **markets.resolved(1))
    return markets.GammaServer([markets.gamma_event("both", *both)])


STAND_INS = {
    "GEMINI": lambda: GeminiServer(two_steps),
    "DEEPSEEK": lambda: ChatServer("deepseek", two_steps),
    "OPENAI": lambda: ChatServer("openai", two_steps),
    "OPENROUTER": lambda: ChatServer("openrouter", two_steps),
    "ANTHROPIC": lambda: AnthropicServer(two_steps),
    "BRAVE": search.BraveServer,
    "TAVILY": search.TavilyServer,
    "EXA": search.ExaServer,
    "ASKNEWS": lambda: search.AskNewsServer(recent_news()),
    "WIKIPEDIA": lambda: search.WikipediaServer(
        {"Federal Reserve": [(OLD, f"A central bank. {live.QUERY}.")]}
    ),
    "WAYBACK": lambda: search.WaybackServer({live.SITE: {"20250101000000": "<p>Python is a language.</p>"}}),
    "GAMMA": gamma,
    "MANIFOLD": lambda: markets.ManifoldServer([markets.manifold_market("a")]),
    "KALSHI": lambda: markets.KalshiServer([markets.kalshi_market("S-E-A")]),
    **dict.fromkeys(series.FredServer.SERVICES, lambda: series.FredServer({"DGS10": RATES})),
    "YAHOO": lambda: series.YahooServer({"AAPL": RATES}),
    "DBNOMICS": lambda: series.DBnomicsServer({"meteofrance/TEMPERATURE/celsius.07630.D": RATES}),
    "FORECASTBENCH": lambda: RepositoryServer(round_files([market()], [row(market(), 1)])),
}


@pytest.fixture
def services(serve, set_clock, monkeypatch):
    set_clock(markets.NOW)
    monkeypatch.setenv("LLMFORECAST_LIVE", "1")
    monkeypatch.setattr(Pacer, "_ready", lambda _: 0.0)
    for name, start in STAND_INS.items():
        server = serve(start(), name)
        if key := getattr(server, "key", None):
            monkeypatch.setenv(f"{name.removesuffix('_API')}_API_KEY", key)


def every_check(monkeypatch):
    for name in live.HOSTED:
        yield live.test_a_provider_takes_two_steps, name
    for name, keyed in live.ENGINES:
        for cutoff in (False, True):
            yield live.test_an_engine_finds_results, name, keyed, cutoff, monkeypatch
    for platform in live.PLATFORMS:
        yield live.test_a_listed_market_is_found_by_id_and_by_link, platform
    for reference, keyed in live.SERIES:
        yield live.test_a_series_comes_as_it_stands_and_as_it_stood, reference, keyed, monkeypatch
    for name, check in vars(live).items():
        if name.startswith("test_") and not check.__code__.co_argcount:
            yield (check,)


def test_every_check_passes(services, monkeypatch):
    ran = set()
    for check, *args in every_check(monkeypatch):
        try:
            check(*args)
        except pytest.skip.Exception as skipped:
            pytest.fail(f"{check.__name__} skipped: {skipped}")
        ran.add(check.__name__)
    assert ran == {name for name in vars(live) if name.startswith("test_")}


def test_every_check_skips_without_a_key_or_consent(monkeypatch):
    for check, *args in every_check(monkeypatch):
        with pytest.raises(pytest.skip.Exception, match=r"_API_KEY is not set|LLMFORECAST_LIVE=1"):
            check(*args)
