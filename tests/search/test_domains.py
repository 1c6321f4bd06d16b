import pytest

from llmforecast.search.domains import ODDS_DOMAINS, in_domains, shows_odds
from llmforecast.search.web import TavilySearch


@pytest.mark.parametrize(
    "url",
    [
        "https://polymarket.com/event/x",
        "HTTPS://WWW.Kalshi.com.:443/",
        "https://news.example@metaculus.com/",
        "https://polymarket。com/",
        "https://robinhood.com/us/en/Prediction-Markets/x",
        "https://www.coinbase.com/%70redictions/x",
    ],
)
def test_odds_sites(url):
    assert shows_odds(url)


@pytest.mark.parametrize(
    "url",
    [
        "https://mistake.com/",
        "https://kalshi.com.news.example/",
        "https://news.example/polymarket.com?from=kalshi.com",
        "https://news.example/predictions-for-2027",
        "https://www.coinbase.com/price/bitcoin",
        "http://[",
        "",
    ],
)
def test_other_sites(url):
    assert not shows_odds(url)


def test_domains_match_in_any_case_and_an_empty_one_matches_nothing():
    assert in_domains("https://a.news.example/", ["News.Example"])
    assert not in_domains("https://news.example/", [""])


def test_the_list_fits_in_one_request():
    assert len(set(ODDS_DOMAINS)) == len(ODDS_DOMAINS) <= TavilySearch.max_exclusions
