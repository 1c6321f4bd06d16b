"""A round of one's own, as the other commands see it."""

from datetime import date

import pytest

from llmforecast.bench.bank.feeds import DEFAULT_SERIES_LIST, FEEDS, read_series_list
from llmforecast.library.families import family_of
from llmforecast.library.store import LibraryQuestion
from tests.bench.bank.conftest import list_series, steps
from tests.library.rounds import RISES, question, resolution, write_round

DUE, WEEK_LATER = date(2027, 1, 17), date(2027, 1, 24)
POUND = "ECB/EXR/D.GBP.EUR.SP00.A"


@pytest.fixture
def sampled(world, on, home):
    world.fred.series["DGS10"] = steps("2027-02-01", {"2026-12-01": 4, "2027-01-20": 5})
    world.dbnomics.series[POUND] = steps("2027-02-01", {"2026-12-01": 0.8})
    list_series(home, "fred:DGS10,", f"dbnomics:{POUND},the price of a euro in pounds")
    on("2027-01-07", "bank", "update", "--source", "fred,dbnomics")
    on("2027-01-07", "sample", "--due", DUE)


def test_every_default_series_has_a_family_that_uses_its_history():
    feeds = {feed.prefix: feed for feed in FEEDS.values() if hasattr(feed, "prefix")}
    families = {"fred": "Economic series", "yahoo": "Stock prices", "dbnomics": "Economic series"}
    for row in read_series_list(DEFAULT_SERIES_LIST):
        feed = feeds[row.prefix]
        family = family_of(
            LibraryQuestion(feed.source, row.id, DUE, DUE, feed.template.replace("{name}", row.name))
        )
        assert family.name == ("Temperatures" if "TEMPERATURE" in row.id else families[row.prefix])


def test_an_unresolved_round_is_run_with_its_series_and_not_scored_as_the_published_one(sampled, on):
    args = ("--provider", "none", "--out", "submissions/a.json", "--json")
    assert on(DUE, "run", "rounds/latest-llm.json", *args).json["fresh_series"] == 2
    card = on(DUE, "score", "submissions/a.json", "--json")
    assert "GitHub" not in card.err
    assert card.json["overall"]["n"] == 0
    assert "no resolution set for 2027-01-17 yet" in on(DUE, "leaderboard", "submissions").err


def test_the_library_keeps_it_beside_the_published_round_of_its_date(sampled, on, cli, home):
    on("2027-01-26", "bank", "update", "--source", "fred,dbnomics")
    on("2027-01-26", "resolve")
    asked = [question("fred", name, RISES.format(name), DUE) for name in ("DGS10", "DFF")]
    write_round(home / "published", DUE, asked, [resolution(each, WEEK_LATER, 1) for each in asked])
    synced = [cli("library", "sync", "--from", name, "--json").json for name in ("published", "rounds") * 2]
    assert [(done["questions"], done["outcomes"]) for done in synced] == [(2, 2), (3, 3), (3, 3), (3, 3)]
    assert [done["forecastbench"]["read"] for done in synced] == [2, 3, 0, 0]
