"""Sites that show odds. A forecast that copies a price adds nothing to it."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from llmforecast.common.errors import ServiceError

ODDS_DOMAINS: tuple[str, ...] = (
    # Prediction markets and forecasting crowds
    "forecastex.com",
    "futuur.com",
    "gjopen.com",
    "goodjudgment.com",
    "hypermind.com",
    "infer-pub.com",
    "insightprediction.com",
    "kalshi.com",
    "limitless.exchange",
    "manifold.markets",
    "metaculus.com",
    "myriad.markets",
    "opinion.trade",
    "polymarket.com",
    "polymarket.us",
    "predict.fun",
    "predictit.org",
    "randforecastinginitiative.org",
    # Sites that republish their prices
    "electionbettingodds.com",
    "metaforecast.org",
    "polymarketanalytics.com",
    "predictionhunt.com",
    # Bookmakers and betting exchanges
    "bet365.com",
    "betfair.com",
    "betmgm.com",
    "betonline.ag",
    "betway.com",
    "bovada.lv",
    "bwin.com",
    "draftkings.com",
    "fanduel.com",
    "ladbrokes.com",
    "matchbook.com",
    "paddypower.com",
    "pinnacle.com",
    "skybet.com",
    "smarkets.com",
    "sportsbet.com.au",
    "stake.com",
    "unibet.com",
    "williamhill.com",
    # Odds comparisons and tips
    "actionnetwork.com",
    "betexplorer.com",
    "covers.com",
    "oddschecker.com",
    "oddspedia.com",
    "oddsportal.com",
    "oddsshark.com",
    "sportsbookreview.com",
    "sportsline.com",
    "vegasinsider.com",
)

# These are sources of ordinary prices and news too, so only their prediction pages are left out.
_EXCHANGES_AND_BROKERS = (
    "binance.com",
    "bitget.com",
    "bybit.com",
    "coinbase.com",
    "crypto.com",
    "gate.com",
    "gemini.com",
    "interactivebrokers.com",
    "kraken.com",
    "kucoin.com",
    "mexc.com",
    "okx.com",
    "phantom.com",
    "phemex.com",
    "robinhood.com",
    "webull.com",
)


@lru_cache(maxsize=1024)
def _canonical(name: str) -> str:
    with suppress(UnicodeError):
        name = name.encode("idna").decode()
    return name.lower().strip(".")


def _host(url: str) -> str:
    try:
        return _canonical(urlsplit(url.strip()).hostname or "")
    except ValueError:
        return ""


@lru_cache(maxsize=64)
def _suffixes(domains: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f".{_canonical(domain)}" for domain in domains)


def in_domains(url: str, domains: Iterable[str]) -> bool:
    """Whether the address's host is one of the domains, or lies under one."""
    host = _host(url)
    return bool(host) and f".{host}".endswith(_suffixes(tuple(domains)))


def shows_odds(url: str) -> bool:
    if in_domains(url, _EXCHANGES_AND_BROKERS):
        return "prediction" in _host(url) + unquote(urlsplit(url.strip()).path).lower()
    return in_domains(url, ODDS_DOMAINS)


def refuse_odds(url: str) -> None:
    if shows_odds(url):
        raise ServiceError("The page is on a prediction-market or betting site.")
