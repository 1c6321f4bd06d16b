import sys

import pytest

from llmforecast.common.errors import ConfigError
from llmforecast.providers.registry import make_provider
from llmforecast.search.registry import choose_engines, split_engines
from llmforecast.testing import FixedSearch
from tests.servers.search import ExaServer, WikipediaServer

MODULE = """
from llmforecast import Provider, SearchEngine

class Archive(SearchEngine):
    def __init__(self, shelf=None):
        self.shelf = shelf

    async def search(self, query):
        return []

class House(Provider):
    def __init__(self, base_url=None):
        self.base_url = base_url

    async def complete(self, request): ...
"""
POINTS = """
[llmforecast.engines]
Archive = sample_plugin:Archive
broken = absent_module:Engine
wrong = sample_plugin:House
tavily = absent_module:Engine
[llmforecast.providers]
house = sample_plugin:House
broken = absent_module:Provider
"""


@pytest.fixture
def plugins(home, monkeypatch):
    for name, points in (("sample", POINTS), ("damaged", "[llmforecast.engines]\nno equals sign")):
        info = home / f"site/{name}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(points)
    (home / "site/sample_plugin.py").write_text(MODULE)
    monkeypatch.syspath_prepend(home / "site")
    yield
    sys.modules.pop("sample_plugin", None)


def names(search):
    return [engine.name for engine in choose_engines(search)]


def test_names_lists_and_instances():
    own = FixedSearch()
    assert names(" Wikipedia, tavily,wikipedia,") == ["wikipedia", "tavily"]
    assert (names(None), names("NONE"), names([])) == (["tavily"], [], [])
    assert choose_engines(own) == [own] == choose_engines(["tavily", own, own])[1:]


def test_a_path_keeps_its_commas_and_its_case():
    assert split_engines("FOLDER:My, Docs,Exa,frozen:C:/a") == ["folder:My, Docs", "exa", "frozen:C:/a"]


@pytest.mark.parametrize(
    ("search", "says"),
    [
        ("bing", "folder:DIR"),
        ("folder", "folder:DIR"),
        ("exa:x", "as exa"),
        ("none,exa", "combined"),
        (3, "not 3"),
    ],
)
def test_bad_choices(search, says):
    with pytest.raises(ConfigError, match=says):
        choose_engines(search)


def test_a_plugin_is_loaded_only_when_chosen(plugins):
    assert names("tavily") == ["tavily"]
    with pytest.raises(ConfigError, match="archive"):
        choose_engines("bing")
    assert "sample_plugin" not in sys.modules
    engines = choose_engines("archive:A,b,archive")
    assert [(engine.name, engine.shelf) for engine in engines] == [("archive:A,b", "A,b"), ("archive", None)]
    provider = make_provider("house", "http://localhost:1/v1")
    assert (provider.name, provider.base_url) == ("house", "http://localhost:1/v1")


def test_a_broken_plugin_affects_only_itself(plugins):
    for choose, name in ((choose_engines, "broken"), (choose_engines, "wrong"), (make_provider, "broken")):
        with pytest.raises(ConfigError, match=f"plug-in '{name}'"):
            choose(name)
    assert names("archive") == ["archive"]


def test_doctor_checks_each_engine(cli, serve, home, monkeypatch):
    monkeypatch.setattr("llmforecast.providers.registry.local_installed", lambda: False)
    serve(ExaServer(), "EXA", "exa-test-key")
    serve(WikipediaServer({"Weather": [("2026-01-01T00:00:00Z", "A weather forecast.")]}), "WIKIPEDIA")
    (home / "docs").mkdir()
    (home / "docs/2026-03-05.txt").write_text("Rates held.")
    checks = {
        c["name"]: c for c in cli("doctor", "--search", "wikipedia,folder:docs,frozen:.", "--json").json
    }
    status = [checks[name]["status"] for name in ("exa", "wikipedia", "frozen:.", "brave")]
    assert status == ["ok", "ok", "failed", "not set"]
    assert checks["folder:docs"]["detail"] == "1 document, 1 with a date"
