"""Search that fails part-way through a forecast or a batch."""

import json
import re

import pytest

from llmforecast.testing import belief
from tests.servers.base import Response
from tests.servers.models import chat_error
from tests.servers.search import BraveServer, TavilyServer, brave_error, keyless_error

QUOTA = brave_error(429, "QUOTA_LIMITED")
BATCH = ("batch", "questions.txt", "--trials", "2", "--concurrency", "2", "--json")


def searching(times):
    def brain(call):
        if not call.wants_json:
            return "So."
        step, asked = len(call.messages) // 2, call.messages[0][1].splitlines()[0]
        return belief(0.4, "web_search", f"{asked} {step}") if step < times else belief(0.6)

    return brain


def fail_after(server, searches, response):
    """Returns the function that ends the outage."""
    working = server.handle
    server.handle = lambda request: working(request) if len(server.queries) < searches else response
    return lambda: setattr(server, "handle", working)


def saved(home):
    return [json.loads(path.read_text()) for path in (home / "runs").glob("*.json")]


@pytest.fixture
def brave(serve):
    server = BraveServer()
    return serve(server, "BRAVE", server.key)


@pytest.fixture
def tavily(serve):
    return serve(TavilyServer(), "TAVILY")


@pytest.fixture(autouse=True)
def questions(home, deepseek):
    deepseek.brain = searching(1)
    (home / "questions.txt").write_text("".join(f"Will {n} happen?\n" for n in range(12)))


@pytest.mark.parametrize("fault", [QUOTA, brave_error(422, "SUBSCRIPTION_TOKEN_INVALID")])
@pytest.mark.parametrize("engines", ["brave", "brave,tavily"])
def test_trials_outlast_an_engine(cli, deepseek, brave, tavily, fault, engines):
    deepseek.brain = searching(5)
    fail_after(brave, 3, fault)
    done = cli("forecast", "Will it?", "--search", engines, "--json")
    assert done.code == 0 and done.json["status"] == "complete" and done.json["probability"] == 0.6
    assert re.search("A search failed. Brave('s quota| refused the key)", done.err)
    assert len(brave.requests) == 4
    assert done.json["trials"][0]["stats"]["n_failed_searches"] == (3 if engines == "brave" else 0)
    last_step = [call for call in deepseek.calls if call.wants_json][-1]
    assert ("Search is down" in last_step.messages[-1][1]) == (engines == "brave")


def test_a_quota_that_is_spent_at_the_start(cli, deepseek, brave, tavily):
    fail_after(brave, 0, QUOTA)
    alone = cli("forecast", "Will it?")
    assert alone.code == 1 and "--search none" in alone.err and not deepseek.calls
    both = cli("forecast", "Will it?", "--search", "brave,tavily")
    assert both.code == 0 and "One search engine was left out. Brave's quota" in both.out


def test_a_batch_goes_on_with_the_engine_that_works(cli, brave, tavily):
    fail_after(brave, 3, QUOTA)
    done = cli(*BATCH, "--search", "brave,tavily")
    assert done.code == 0 and "Brave's quota" in done.err and len(brave.requests) <= 5


@pytest.mark.parametrize("searches", [0, 2])
@pytest.mark.parametrize(
    ("engine", "fault"),
    [
        ("brave", QUOTA),
        ("brave", Response("", 503)),
        ("tavily", keyless_error()),
        ("tavily", Response(drop=True)),
    ],
)
def test_an_outage_stops_a_batch_and_the_next_one_makes_up_for_it(
    cli, home, deepseek, request, engine, fault, searches
):
    mend = fail_after(request.getfixturevalue(engine), searches, fault)
    down = cli(*BATCH)
    assert down.code == 1 and "--search none" in down.err and "search is down" in down.err
    assert [row["status"] for row in down.json].count("complete") == (searches > 0)
    assert len(saved(home)) <= 4 * (searches > 0)
    mend()
    again = cli(*BATCH)
    assert again.code == 0 and not any(row["warnings"] and "no web" in row["warnings"] for row in again.json)
    assert sum(bool(trial["sources"]) for run in saved(home) for trial in run["trials"]) == 24


def test_a_search_that_finds_nothing_is_no_outage(cli, brave):
    brave.hits = []
    assert cli(*BATCH).code == 0


def test_one_blind_forecast_is_partial_and_is_redone_once_search_works(cli, deepseek, tavily):
    mend = fail_after(tavily, 0, keyless_error())
    blind = cli("forecast", "Will it?", "--trials", "2", "--json")
    assert (blind.code, blind.json["status"], blind.json["probability"]) == (0, "partial", 0.6)
    assert "no web evidence" in blind.err and "runs resume" in blind.err
    resume, calls = ("runs", "resume", blind.json["id"], "--json"), len(deepseek.calls)
    assert cli(*resume).json["status"] == "partial" and len(deepseek.calls) == calls
    mend()
    deepseek.brain = lambda _: chat_error(400, "No.")
    assert cli(*resume).json["probability"] == 0.6
    deepseek.brain = searching(1)
    redone = cli(*resume).json
    assert redone["status"] == "complete" and redone["warnings"] == []
    assert all(trial["sources"] and not trial["blind"] for trial in redone["trials"])
    assert not deepseek.calls[-1].wants_json  # a new briefing


def test_the_cause_is_printed_and_saved_when_no_page_can_be_read(cli, home, deepseek, brave, closed_url):
    brave.hits = [
        {"title": "Report", "url": f"{closed_url}/report", "snippet": "Found.", "date": "2026-03-01"}
    ]
    steps = [
        belief(0.4, "web_search"),
        belief(0.4, "read_files", source_ids=["search_1_result_1"]),
        belief(0.6),
    ]
    deepseek.brain = lambda call: steps[len(call.messages) // 2] if call.wants_json else "So."
    done = cli("forecast", "Will it?", "--trials", "2")
    assert re.search("No page could be read.*LLMFORECAST_ALLOW_PRIVATE_URLS=1", done.out)
    trial = saved(home)[0]["trials"][0]
    assert "not a public address" in trial["sources"]["search_1_result_1"]["read_error"]
    assert "not a public address" in trial["steps"][1]["result"]


def test_refused_queries_are_no_outage(cli, deepseek, brave):
    deepseek.brain, working, brave.hits = searching(4), brave.handle, []
    refused = brave_error(422, "VALIDATION")
    brave.handle = lambda request: (
        refused if re.search(r"\? [123]$", request.param("q")) else working(request)
    )
    assert cli(*BATCH).code == 0


def test_an_engine_that_comes_to_refuse_everything_is_one(cli, brave):
    fail_after(brave, 2, brave_error(403, "FORBIDDEN"))
    done = cli(*BATCH)
    assert done.code == 1 and "search is down" in done.err and done.json[-1]["status"] == "not started"
