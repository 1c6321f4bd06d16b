import runpy
from pathlib import Path

import pytest

from llmforecast import Client
from llmforecast.testing import belief
from tests.api.conftest import brain
from tests.servers.models import chat_error
from tests.servers.search import TavilyServer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(model, serve, capsys, monkeypatch):
    serve(TavilyServer(), "TAVILY")

    def run(name, code=0):
        monkeypatch.setattr("sys.argv", [name])
        try:
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        except SystemExit as end:
            assert end.code == code
        return capsys.readouterr().out

    return run


def test_the_notebook(run):
    assert "track-record.html" in run("notebook.py")
    assert [(r.probability, r.outcome) for r in Client("forecasts").runs()] == [(0.62, None)] * 3


def test_the_custom_tool(run, model):
    model.brain = lambda c: (
        belief(0.5, "past_releases", "all") if c.wants_json and len(c.messages) == 1 else brain(c)
    )
    assert "62%" in run("custom_tool.py")
    assert len(Client("forecasts").runs()[0].trials[0].sources) == 3


def test_the_watchlist_week_by_week(run, model, set_clock):
    set_clock("2027-01-04T07:00:00Z")
    run("watchlist.py")
    set_clock("2027-01-11T07:00:00Z")
    model.brain = lambda call: belief(0.3) if call.wants_json else "It slipped."
    assert run("watchlist.py").count("It slipped.") == 2
    model.calls.clear()
    assert "It slipped." not in run("watchlist.py")
    assert not model.calls and len(Client().runs()) == 4
    set_clock("2027-01-18T07:00:00Z")
    model.brain = lambda call: chat_error(400, "no")
    assert "It slipped." not in run("watchlist.py", code=1)
