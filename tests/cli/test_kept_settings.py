"""A question is updated with the model and the sources of its last run."""

import pytest

from llmforecast import Client
from llmforecast.providers import registry
from llmforecast.testing import ScriptedProvider, belief
from tests.servers.models import ChatServer
from tests.servers.search import TavilyServer

NOW = ("--older-than", "0")


def brain(call):
    return belief(0.3) if "update_reasoning" in call.system else "So."


@pytest.fixture
def own(serve, home, deepseek):
    """The user's own server, beside a vendor whose key is set."""
    (home / "notes").mkdir()
    (home / "notes" / "2026-01-01-plan.md").write_text("The plan is secret.")
    deepseek.brain = brain
    return serve(ChatServer("ollama", brain))


def ask_privately(cli, own, question="Will it?"):
    flags = ("--base-url", own.base_url, "--search", "folder:notes", "--trials", 1, "--clamp", 0.01)
    return cli("forecast", question, *flags, "--json").json


def latest(cli):
    return cli("runs", "list", "--json").json[0]


@pytest.mark.parametrize("saved", ["", 'provider = "deepseek"\nsearch = "none"', 'escalate = "deepseek"'])
def test_defaults_choose_neither_its_model_nor_its_sources(cli, home, own, deepseek, saved):
    first = ask_privately(cli, own)
    (home / "llmforecast.toml").write_text(saved)
    assert cli("update", "--all", "--fresh", *NOW).code == 0
    assert (latest(cli)["update_number"], latest(cli)["settings"], deepseek.calls) == (
        1,
        first["settings"],
        [],
    )


def test_a_flag_overrides_only_what_it_names(cli, own):
    first = ask_privately(cli, own)["settings"]
    cli("update", "--all", *NOW, "--provider", "deepseek")
    moved = latest(cli)["settings"]
    assert (moved["model"], moved["base_url"], moved["search"]) == ("deepseek-flash", None, first["search"])
    cli("update", "--all", *NOW, "--search", "none")
    assert latest(cli)["settings"] == moved | {"search": "none", "series": False}


def test_a_profile_that_is_asked_for_counts_as_flags(cli, home, own):
    ask_privately(cli, own)
    (home / "llmforecast.toml").write_text('[profiles.hosted]\nprovider = "deepseek"')
    cli("update", "--all", *NOW, "--profile", "hosted")
    assert latest(cli)["settings"]["provider"] == "deepseek"


def test_each_question_keeps_its_own_and_one_that_cannot_run_stops_no_other(cli, own, deepseek, monkeypatch):
    ask_privately(cli, own)
    cli("forecast", "Will the other?", "--search", "none", "--trials", 1)
    rows = cli("update", "--all", *NOW, "--json").json
    assert [row["status"] for row in rows] == ["steady", "steady"]
    assert not any("Will it?" in call.messages[0][1] for call in deepseek.calls)
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    done = cli("update", "--all", *NOW, "--json")
    assert (done.code, [row["status"] for row in done.json]) == (1, ["steady", "not updated"])
    assert "DEEPSEEK_API_KEY" in done.err and "keeps the model and sources of its last run" in done.err


@pytest.mark.parametrize(("search", "provider"), [("tavily", "deepseek"), ("folder:notes", "local")])
def test_the_embedded_models_question_moves_to_a_key_unless_it_is_private(
    own, serve, monkeypatch, search, provider
):
    serve(TavilyServer(), "TAVILY")
    embedded, make = ScriptedProvider(lambda _: {"probability": 0.9}), registry.make_provider
    embedded.name, embedded.small = "local", True
    monkeypatch.setattr(
        registry, "make_provider", lambda name, *rest: embedded if name == "local" else make(name, *rest)
    )
    Client().forecast("Will it?", provider="local", search=search, trials=1)
    (run,) = Client().update(older_than="0")
    assert (run.update_number, run.settings["provider"]) == (1, provider)
