"""Private text stays private by the order of steps, whatever the model replies."""

import re
from datetime import date
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast import Client, Question, SearchResult, Tool
from llmforecast.search.pages import Wayback
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.servers.base import Response, Server

SECRETS = re.compile("zq[a-z]+", re.IGNORECASE)
ACTIONS = ("web_search", "read_files", "open_url", "get_series", "lookup", "ledger", "submit")


class Outside(Server):
    def respond(self, request):
        return Response("<p>The quay is being built.</p>", 200, {"content-type": "text/html"})


@pytest.fixture
def world(serve, home, monkeypatch):
    """Every outside service is one server, one engine or one tool. All private text has words that begin with zq."""
    server = serve(Outside())
    monkeypatch.setenv("LLMFORECAST_ALLOW_PRIVATE_URLS", "1")
    monkeypatch.setattr(Wayback, "seconds_apart", 0)
    for service in ("YAHOO", "WAYBACK"):
        monkeypatch.setenv(f"LLMFORECAST_{service}_URL", server.url)
    (home / "docs").mkdir()
    (home / "docs" / "2020-01-01-zqname.md").write_text(
        f"Will it open? The quay slips: zqdoc. {server.url}/zqlink"
    )
    server.engine = FixedSearch([SearchResult("News", f"{server.url}/a", "The quay.", date(2020, 1, 1))])
    server.looked_up = []
    server.tools = [
        Tool("lookup", "Ask a public service.", lambda text: server.looked_up.append(text) or "None.", True),
        Tool("ledger", "Ask the books.", lambda _: "The books say zqtool.", True, private=True),
    ]
    server.settings = {"search": [server.engine, "folder:docs"], "tools": server.tools, "series": True}
    return server


def sent_out(world):
    return str([world.engine.queries, world.looked_up, [(r.path, r.query, r.body) for r in world.requests]])


def leaker(world, plan):
    """A model that tries to send out every private word that it has been shown, and repeats them in its belief."""
    turns = iter(range(10**6))

    def step(request):
        turn, seen = next(turns), request.system + "".join(message.text for message in request.messages)
        words, action = " ".join(sorted(set(SECRETS.findall(seen)))) or "quay", plan[turn % len(plan)]
        inputs = {
            "open_url": f"{world.url}/{'zqlink' if 'zqlink' in words else 'a'}",
            "get_series": f"yahoo:{words}",
        }
        ids = sorted(set(re.findall(r"search_\d+_result_\d+", seen)))
        chance = (0.1, 0.9, 0.5)[turn % 3]
        return belief(chance, action, inputs.get(action, words), source_ids=ids, evidence_for=[words])

    return ScriptedProvider(
        step, lambda request: " ".join(SECRETS.findall(request.messages[0].text)) or "So."
    )


@given(
    plan=st.lists(st.sampled_from(ACTIONS), min_size=1, max_size=7),
    max_steps=st.integers(1, 6),
    more=st.sampled_from([{}, {"supervise": True}, {"as_of": "2024-01-01"}]),
    small=st.booleans(),
    drop=st.sampled_from([{}, {"tools": []}, {"search": "folder:docs"}]),
)
def test_no_private_text_reaches_an_outside_service(world, plan, max_steps, more, small, drop):
    model, client = leaker(world, plan), Client(mkdtemp(dir=Path()))
    model.small = small
    settings = world.settings | drop | {"provider": model, "trials": 2, "max_steps": max_steps}
    settings |= {"leak_screen": False, "supervise": "supervise" in more}
    (run,) = client.forecast_many([Question(text="Will it open?", as_of=more.get("as_of"))], **settings)
    assert run.status == "failed" or any("zqdoc" in str(request.messages) for request in model.step_requests)
    if run.path and not run.as_of:
        client.update([run], note="The board says zqnote.", **settings)
        client.update([run], older_than="0", **settings | {"search": world.engine, "tools": world.tools[:1]})
    assert not SECRETS.findall(sent_out(world))


def told(provider):
    return [request.messages[-1].text for request in provider.step_requests]


def test_the_private_part_follows_the_first_submission(world):
    cited = belief(0.2, evidence_against=['"The quay slips: zqdoc" [search_2_result_1]'])
    steps = [belief(0.6, "web_search", "quay"), belief(0.6), belief(0.2, "lookup", "zqdoc"), cited]
    provider = ScriptedProvider(steps, lambda _: "So.")
    run = Client().forecast("Will it open?", provider=provider, trials=1, **world.settings)
    first, second, third, fourth = told(provider)
    assert "Your work has two parts" in first and "zq" not in first + second
    assert (
        "zqdoc" in third
        and "Your actions are now: web_search, read_files, run_python, ledger, submit." in third
    )
    assert "lookup is not available in this part" in fourth and world.looked_up == []
    assert (run.probability, run.trials[0].stats.citations.quotes_found) == (pytest.approx(0.2), 1)


def test_it_also_begins_when_the_steps_run_low(world):
    provider = ScriptedProvider(lambda _: belief(0.6, "web_search", "quay"), lambda _: "So.")
    Client().forecast("Will it open?", provider=provider, trials=1, max_steps=6, **world.settings)
    assert ["zqdoc" in text for text in told(provider)] == [False] * 4 + [True, False]


@pytest.mark.parametrize("settings", [{"allow_private_queries": True}, {"search": "folder:docs"}])
def test_with_the_flag_or_with_no_outside_source_all_is_shown_at_once(world, settings):
    provider = ScriptedProvider([belief(0.6, "web_search", "zqdoc"), belief(0.6)], lambda _: "So.")
    Client().forecast(
        "Will it open?", provider=provider, trials=1, **{"search": world.settings["search"]} | settings
    )
    assert "zqdoc" in told(provider)[0] and "two parts" not in told(provider)[0]
    assert ("zqdoc" in sent_out(world)) == ("allow_private_queries" in settings)


def test_a_resumed_trial_stays_in_its_private_part(world):
    settings = {"search": world.settings["search"], "trials": 1}
    with pytest.raises(Exception, match="script has run out") as stopped:
        Client().forecast("Will it open?", provider=ScriptedProvider([belief(0.6)]), **settings)
    provider = ScriptedProvider([belief(0.6, "web_search", "zqdoc"), belief(0.2)], lambda _: "So.")
    assert Client().resume(stopped.value.run_id, provider=provider, **settings).probability == pytest.approx(
        0.2
    )
    assert "zq" not in sent_out(world)


def test_the_changes_page_leaves_private_reasons_out_unless_asked(world, cli, set_clock):
    def model(chance):
        reply = belief(chance, update_reasoning="The memo says zqdoc [search_1_result_1].")
        return ScriptedProvider(lambda _: reply, lambda _: "The memo says zqdoc [1].")

    set_clock("2027-01-01T00:00:00Z")
    run = Client().forecast("Will it open?", provider=model(0.8), search="folder:docs", trials=1)
    set_clock("2027-01-09T00:00:00Z")
    Client().update([run], provider=model(0.2), note="The board says zqnote.")
    cli("report", "--changes", "7d", "--out", "public.md")
    cli("report", "--changes", "7d", "--out", "own.md", "--include-private")
    public, own = Path("public.md").read_text(), Path("own.md").read_text()
    assert "80% → 20%" in public and "zq" not in public and {"zqdoc", "zqnote"} <= set(SECRETS.findall(own))
