import json
import re

import pytest

from llmforecast.markets.links import PLATFORMS
from llmforecast.testing import belief
from tests.servers.markets import NOW, GammaServer, KalshiServer, ManifoldServer
from tests.servers.models import ChatServer

QUICK = ("--search", "none", "--trials", "1")


def forecaster(call):
    """Says 0.62, or the same for every target."""
    if not call.wants_json:
        return "So."
    width = len(re.findall(r"(?m)^\d+\. ", call.messages[0][1].partition("Targets:")[2]))
    return belief([1 / width] * width if width else 0.62)


def saved(home):
    return [json.loads(path.read_text()) for path in sorted((home / "runs").glob("*.json"))]


def seen_by(model):
    return "\n".join(request.body.decode() for request in model.requests)


@pytest.fixture(autouse=True)
def _now_and_unpaced(set_clock, monkeypatch):
    set_clock(NOW)
    for source in PLATFORMS.values():
        monkeypatch.setattr(source, "seconds_between_calls", 0)


@pytest.fixture
def model(serve):
    server = ChatServer("deepseek", forecaster)
    return serve(server, "DEEPSEEK", server.key)


@pytest.fixture
def gamma(serve):
    return serve(GammaServer(), "GAMMA")


@pytest.fixture
def manifold(serve):
    return serve(ManifoldServer(), "MANIFOLD")


@pytest.fixture
def kalshi(serve):
    return serve(KalshiServer(), "KALSHI")
