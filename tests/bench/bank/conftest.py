import json
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from llmforecast.markets.links import PLATFORMS
from llmforecast.sources.series import SeriesSource
from tests.servers.markets import GammaServer, KalshiServer, ManifoldServer
from tests.servers.models import ChatServer
from tests.servers.series import DBnomicsServer, FredServer, YahooServer

TEMPERATURE = "meteo/TEMPERATURE/paris_1.D"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def by_id(path):
    return {row["id"]: row for row in lines(path)}


def document(path):
    return json.loads(path.read_text())


def snapshot(folder, pattern="*.json*"):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


def steps(last, changes, *, weekends=False):
    """{day: value} up to `last`, where `changes` gives the value from each day on."""
    first = date.fromisoformat(min(changes))
    days = (first + timedelta(n) for n in range((date.fromisoformat(last) - first).days + 1))
    return {
        str(day): changes[max(since for since in changes if since <= str(day))]
        for day in days
        if weekends or day.weekday() < 5
    }


def list_series(home, *rows):
    (home / "bank").mkdir(exist_ok=True)
    (home / "bank" / "series.csv").write_text("\n".join(["series,name", *rows]) + "\n")


def tagger(call):
    prompt = call.messages[0][1]
    if "garble" in prompt:
        return {"category": "Gossip", "fit": "yes"}
    category = "Sports" if "wins" in prompt else "economics and business"
    return {"explanation": "So.", "category": category, "fit": "no" if "joke" in prompt else "yes"}


@pytest.fixture(autouse=True)
def _now_and_unpaced(set_clock, monkeypatch):
    set_clock("2027-01-07T03:30:00Z")
    for source in (*PLATFORMS.values(), SeriesSource):
        monkeypatch.setattr(source, "seconds_between_calls", 0)


@pytest.fixture
def world(serve):
    return SimpleNamespace(
        gamma=serve(GammaServer(), "GAMMA"),
        manifold=serve(ManifoldServer(), "MANIFOLD"),
        kalshi=serve(KalshiServer(), "KALSHI"),
        fred=serve(FredServer(), "FRED"),
        yahoo=serve(YahooServer(), "YAHOO"),
        dbnomics=serve(DBnomicsServer(), "DBNOMICS"),
    )


@pytest.fixture
def judge(serve):
    server = ChatServer("deepseek", tagger)
    return serve(server, "DEEPSEEK", server.key)


@pytest.fixture
def on(cli, set_clock):
    """Run a `bench` command early on a day."""

    def run(day, *args):
        set_clock(f"{day}T03:30:00Z")
        return cli("bench", *args)

    return run
