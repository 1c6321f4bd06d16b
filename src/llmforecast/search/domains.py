"""Addresses: those that a text names, and the sites that show odds, whose price a forecast must not copy."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from llmforecast.common.errors import ServiceError
from llmforecast.common.text import is_web_address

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


ADDRESS = re.compile(
    r"(?:https?://|\bwww\.)(?:[^\s<>\"'’“”()\[\]|。，]|\([^\s()]*\)|['’](?!s\b)(?=\w))+", re.IGNORECASE
)
BARE_SITE = re.compile(
    r"(?<![\w./@-])(?:[a-z0-9-]+\.)+(?:com|org|gov|net|int|edu|info|[a-z]{2})\b(?:/[^\s<>\"')]*)?",
    re.IGNORECASE,
)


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


def _unescaped(text: str) -> str:
    """The text without Markdown's escapes, which Metaculus's questions have in their addresses."""
    return re.sub(r"\\([_&()*~#])", r"\1", text).replace("&amp;", "&")


def addresses_in(text: str, *, bare: bool = True) -> Iterator[str]:
    """Each address as it is written, less the punctuation after it. `bare` takes in those such as bls.gov/cpi."""
    text = _unescaped(text)
    found = ADDRESS.findall(text) + (BARE_SITE.findall(ADDRESS.sub(" ", text)) if bare else [])
    return (address.rstrip(".,;:!?*`") for address in found)


def page_identity(address: str) -> str:
    """An address without its scheme, www, fragment and last slash."""
    address = _unescaped(address).partition("#")[0]
    host, _, path = re.sub(r"^(https?://)?(www\.)?", "", address, flags=re.I).partition("/")
    return f"{host.lower()}/{unquote(path).rstrip('/')}"


def known_address(asked: str, known: Iterable[str]) -> str | None:
    """The known address that is meant, in its own spelling, so that nothing of the model's is sent."""
    wanted = {page_identity(asked), page_identity(asked.rstrip(".,;:!?"))}
    for address in known:
        url = (address if "://" in address else f"https://{address}").partition("#")[0]
        if page_identity(url) in wanted and is_web_address(url):
            return url
    return None
