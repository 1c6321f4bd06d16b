"""A question is updated with the model and the sources of its last run."""

import itertools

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


@pytest.mark.parametrize(
    ("search", "note", "provider"),
    [("tavily", "", "deepseek"), ("folder:notes", "", "local"), ("tavily", "Quux", "local")],
)
def test_the_embedded_models_question_moves_to_a_key_unless_it_is_private(
    own, serve, monkeypatch, search, note, provider
):
    serve(TavilyServer(), "TAVILY")
    embedded, make = ScriptedProvider(lambda _: {"probability": 0.9}), registry.make_provider
    embedded.name, embedded.small = "local", True
    monkeypatch.setattr(
        registry, "make_provider", lambda name, *rest: embedded if name == "local" else make(name, *rest)
    )
    Client().forecast("Will it?", provider="local", search=search, trials=1)
    Client().update(older_than="0", provider="local", note=note)
    (run,) = Client().update(older_than="0")
    assert (run.update_number, run.settings["provider"]) == (2, provider)


def wavering():
    """A brain whose trials disagree, so that `auto` asks for more."""
    chances = itertools.cycle([0.9, 0.1])
    return lambda call: belief(next(chances)) if "update_reasoning" in call.system else "So."


@pytest.mark.parametrize("default", ['escalate = "deepseek"', 'ensemble = "compatible:qwen3:8b,deepseek"'])
def test_moving_to_another_server_brings_in_no_vendor_from_the_defaults(
    cli, home, own, deepseek, serve, default
):
    cli("forecast", "Will it?", "--base-url", own.base_url, "--search", "folder:notes")
    other = serve(ChatServer("ollama", wavering()))
    (home / "llmforecast.toml").write_text(default)
    assert cli("update", "--all", *NOW, "--base-url", other.base_url).code == 0
    assert other.calls and not deepseek.calls


def test_a_model_flag_keeps_an_ensembles_server(cli, own, deepseek):
    own.models += ["b"]
    members = ("--ensemble", "compatible:qwen3:8b,compatible:b", "--base-url", own.base_url)
    cli("forecast", "Will it?", *members, "--search", "folder:notes", "--trials", 2)
    assert cli("update", "--all", *NOW, "--model", "b").code == 0
    assert (latest(cli)["settings"]["model"], deepseek.requests) == ("b", [])


def test_a_default_replaces_a_kept_setting_that_is_neither_model_nor_source(cli, home, own):
    ask_privately(cli, own)
    (home / "llmforecast.toml").write_text("clamp = 0.2")
    cli("update", "--all", *NOW)
    assert latest(cli)["settings"]["clamp"] == 0.2


def test_a_note_on_the_own_server_does_not_follow_the_question_to_a_vendor(cli, own, deepseek, set_clock):
    set_clock("2027-01-01T00:00:00Z")
    first = ask_privately(cli, own)
    set_clock("2027-01-02T00:00:00Z")
    cli("update", first["id"], "--note", "Quux resigns")
    set_clock("2027-01-03T00:00:00Z")
    cli("forecast", "Will it?", "--search", "none", "--trials", 1)
    set_clock("2027-01-04T00:00:00Z")
    assert cli("update", "--all", *NOW).code == 0
    assert len(deepseek.calls) > 2 and not any("Quux" in str(call.messages) for call in deepseek.calls)


def test_a_vendors_failed_forecast_does_not_move_the_question(cli, own, deepseek, set_clock):
    set_clock("2027-01-01T00:00:00Z")
    ask_privately(cli, own)
    set_clock("2027-01-02T00:00:00Z")
    deepseek.brain = lambda _: "No JSON."
    assert cli("forecast", "Will it?", "--search", "none", "--trials", 1).code
    set_clock("2027-01-04T00:00:00Z")
    deepseek.calls.clear()
    assert (cli("update", "--all", *NOW).code, deepseek.calls) == (0, [])


def test_a_refused_key_stops_only_the_questions_that_use_it(cli, own, monkeypatch):
    cli("forecast", "Will the other?", "--search", "none", "--trials", 1)
    for n in range(3):
        ask_privately(cli, own, f"Will {n}?")
    monkeypatch.setenv("DEEPSEEK_API_KEY", "revoked")
    done = cli("update", "--all", *NOW, "--json", "--concurrency", 1)
    assert sorted(row["status"] for row in done.json) == ["not updated", *["steady"] * 3]
    assert done.code == 1 and "DEEPSEEK_API_KEY" in done.err


def test_a_dry_run_plans_the_questions_that_can_run(cli, own, monkeypatch):
    cli("forecast", "Will the other?", "--search", "none", "--trials", 1)
    ask_privately(cli, own)
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    done = cli("update", "--all", *NOW, "--dry-run")
    assert "'Will the other?' is not forecast" in done.err and "Will the other?" not in done.out
    assert "1 question to do" in done.out


def test_a_bare_price_leaves_a_vendors_list_price_alone(cli, own):
    ask_privately(cli, own)
    cli("forecast", "Will the other?", "--search", "none", "--trials", 1)
    assert cli("update", "--all", *NOW, "--max-cost", 5, "--token-price", 0).code == 0
    updates = [run for run in cli("runs", "list", "--json").json if run["update_number"]]
    assert {run["question"]: run["usage"]["cost_usd"] > 0 for run in updates} == {
        "Will it?": False,
        "Will the other?": True,
    }
