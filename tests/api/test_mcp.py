"""The server as a real process, driven by the official client. `LLMFORECAST_COMMAND` names an installed one."""

import asyncio
import json
import os
import sys
import threading

import mcp
import pytest

from llmforecast.testing import belief
from tests.api.conftest import brain
from tests.servers.models import ChatServer
from tests.servers.search import TavilyServer

COMMAND = (
    [os.environ["LLMFORECAST_COMMAND"]]
    if "LLMFORECAST_COMMAND" in os.environ
    else [sys.executable, "-m", "llmforecast"]
)


def serving(session, *flags):
    async def main():
        args = [*COMMAND[1:], "mcp", "--trials", "1", *map(str, flags or ("--search", "none"))]
        async with mcp.Client(
            mcp.StdioServerParameters(command=COMMAND[0], args=args, env=dict(os.environ))
        ) as client:

            async def call(tool, progress=None, **arguments):
                result = await client.call_tool(tool, arguments, progress_callback=progress)
                return result.content[0].text if result.is_error else result.structured_content

            await session(call, client)

    asyncio.run(main())


def test_every_tool(model, home):
    async def session(call, client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert set(tools) == {
            *("forecast", "update", "list_forecasts", "get_forecast", "resolve", "score"),
            *("draft", "ask", "check_coherence", "delete"),
        }
        assert tools["forecast"].input_schema["required"] == ["question"]
        heard = []

        async def progress(done, total, message):
            heard.append((done, message))

        made = await call("forecast", progress, question="Will it rain?", prior=0.5)
        assert (made["probability"], made["status"]) == (0.62, "complete") and "trials" not in made
        assert made["cost_usd"] > 0 and made["cap_left_usd"] < 10 and "no web evidence" in made["warnings"][0]
        assert len(heard) > 1 and heard == sorted(heard) and made["id"] in heard[0][1]
        calls = len(model.calls)
        assert (await call("forecast", question="Will it rain?", prior=0.5))["id"] == made["id"]
        assert await call("get_forecast", id=made["id"][:6]) == made and len(model.calls) == calls
        later = await call("update", id=made["id"], note="Clouds.")
        assert later["id"] != made["id"] and later["change"].startswith("It was 62%")
        number = await call("forecast", question="How many will there be?", unit="ships")
        assert number["distribution"]["percentiles"][2] == {"percentile": 50, "value": pytest.approx(3)}
        options = await call("forecast", question="Who wins?", options=["Red", "Blue"])
        assert [(t["label"], t["probability"]) for t in options["targets"]] == [("Red", 0.5), ("Blue", 0.5)]
        assert (await call("resolve", id=made["question_id"], outcome=True))["outcome"] == 1
        assert "resolved" in await call("update", id=made["id"])
        assert (await call("get_forecast", id=made["question_id"]))["id"] == later["id"]
        assert later["id"] in (await call("get_forecast", id=made["id"]))["next"] and made["made_on"]
        assert (await call("score"))["brier"] == pytest.approx(0.38**2)
        assert (await call("list_forecasts", open_only=True))["total"] == 2
        assert [row["outcome"] for row in (await call("list_forecasts", text="RAIN"))["forecasts"]] == [
            "yes"
        ] * 2

        path = next(home.glob("runs/*.json"))
        (home / "beside").write_text(path.read_text())
        assert "pattern" in await call("get_forecast", id=str(path))
        missing = await call("get_forecast", id="beside")
        assert "No run matches" in missing and home.name not in missing and "list_forecasts" in missing
        for name in ("base_url", "search", "prompts", "trials"):
            assert f"takes no {name}" in await call("forecast", question="Will it?", **{name: "x"})
        assert "not a Polymarket" in await call("forecast", question=model.url)
        assert "prior" in await call("forecast", question="Will it?", prior=7)

    serving(session)


@pytest.fixture
def held(model, serve):
    """A model that searches, and then hangs until it is let go."""
    serve(TavilyServer(), "TAVILY")
    reached, release = threading.Event(), threading.Event()

    def slow(call):
        if call.wants_json and len(call.messages) == 1:
            return belief(0.4, "web_search")
        reached.set()
        release.wait(60)
        return brain(call)

    model.brain = slow
    yield reached, release
    release.set()


def first_steps(model):
    return sum(call.wants_json and len(call.messages) == 1 for call in model.calls)


def test_a_cancelled_call_stops_paying_and_keeps_its_steps(model, held, home):
    reached, release = held
    found = {}

    async def cancelled(call, client):
        task = asyncio.create_task(call("forecast", question="Will it rain?"))
        assert await asyncio.to_thread(reached.wait, 60)
        task.cancel()
        while (rows := (await call("list_forecasts"))["forecasts"])[0]["status"] == "running":
            await asyncio.sleep(0.05)
        calls = len(model.calls)
        release.set()
        found.update(await call("get_forecast", id=rows[0]["id"]))
        assert found["probability"] is None and "resume" in found["next"] and len(model.calls) == calls

    async def in_a_new_server(call, client):
        assert len(model.calls) == 2
        assert (await call("get_forecast", id=found["id"], resume=True))["probability"] == 0.62

    serving(cancelled, "--search", "tavily")
    serving(in_a_new_server, "--search", "tavily")
    assert first_steps(model) == 1
    assert len(json.loads(next(home.glob("runs/*.json")).read_text())["trials"][0]["steps"]) == 2


def test_a_slow_forecast_is_picked_up_by_id(model, held):
    async def session(call, client):
        begun = await call("forecast", question="Will it rain?", wait_seconds=0)
        assert begun["status"] == "running" and begun["probability"] is None
        assert (await call("forecast", question="Will it rain?", wait_seconds=0.1))["id"] == begun["id"]
        held[1].set()
        assert (await call("get_forecast", id=begun["id"]))["probability"] == 0.62

    serving(session, "--search", "tavily")
    assert first_steps(model) == 1


def test_a_cancelled_update_is_seen_and_resumed(model, held):
    reached, release = held

    async def session(call, client):
        release.set()
        made = await call("forecast", question="Will it rain?")
        release.clear()
        reached.clear()
        task = asyncio.create_task(call("update", id=made["id"]))
        assert await asyncio.to_thread(reached.wait, 60)
        new = (await call("list_forecasts"))["forecasts"][0]
        assert (
            new["status"] == (await call("get_forecast", id=new["id"], wait_seconds=0))["status"] == "running"
        )
        task.cancel()
        while (last := await call("get_forecast", id=made["question_id"], wait_seconds=0))[
            "status"
        ] == "running":
            await asyncio.sleep(0.05)
        assert last["id"] == made["id"] and "unfinished" in last["next"]
        release.set()
        done = await call("get_forecast", id=made["question_id"], resume=True)
        assert (done["id"], done["status"]) == (new["id"], "complete") and done["change"]

    serving(session, "--search", "tavily")
    assert first_steps(model) == 2


def test_one_of_two_callers_cancels_and_a_late_one_hears_the_warnings(model, held, home):
    (home / "calibration_fit.json").write_text("{")

    async def session(call, client):
        first, second = (
            asyncio.create_task(call("forecast", question="How many ships?", unit="ships")) for _ in "ab"
        )
        assert await asyncio.to_thread(held[0].wait, 60)
        first.cancel()
        await asyncio.sleep(0.3)
        held[1].set()
        made = await second
        assert made["status"] == "complete" and await call("get_forecast", id=made["id"]) == made
        warnings = " ".join(made["warnings"])
        assert "Skipped the calibration" in warnings and home.name not in warnings

    serving(session, "--search", "tavily")


def test_closing_the_server_keeps_the_steps(model, held):
    async def session(call, client):
        await call("forecast", question="Will it rain?", wait_seconds=0)
        assert await asyncio.to_thread(held[0].wait, 60)

    async def again(call, client):
        held[1].set()
        assert (await call("forecast", question="Will it rain?"))["status"] == "complete"

    serving(session, "--search", "tavily")
    serving(again, "--search", "tavily")
    assert first_steps(model) == 1


def test_no_caller_can_pass_the_cap(model, home):
    model.brain = lambda call: belief(0.62, update_reasoning="word " * 400) if call.wants_json else "So."

    async def session(call, client):
        results = []
        for start in range(0, 24, 8):
            asked = (call("forecast", question=f"Will {n}?", max_cost=100) for n in range(start, start + 8))
            results += await asyncio.gather(*asked)
        assert {type(result) for result in results} == {dict, str}
        assert "Only the user can raise" in next(result for result in results if isinstance(result, str))

    serving(
        session, "--search", "none", "--max-cost", 0.02, "--max-output-tokens", 2000, "--token-price", "1,2"
    )
    assert (
        0.005 < sum(json.loads(p.read_text())["usage"]["cost_usd"] for p in home.glob("runs/*.json")) <= 0.02
    )


def test_the_default_cap_gives_way_only_for_a_question_whose_model_has_no_price(model, cli, serve):
    own = serve(ChatServer("ollama", brain))
    made = cli("forecast", "Will it?", "--base-url", own.base_url, "--search", "none", "--json").json

    async def session(call, client):
        later = await call("update", id=made["id"])
        assert later["status"] == "complete" and any("no cost cap" in each for each in later["warnings"])
        priced = await call("forecast", question="Will it rain?")
        assert priced["cap_left_usd"] < 10 and not any("no cost cap" in each for each in priced["warnings"])

    serving(session)


def test_drafting_asking_and_deleting(model):
    async def session(call, _):
        made = await call("forecast", question="Will it rain?")
        row = {"question": "Will it snow?", "type": "yes_no", "closes_at": "2099-01-01", "why": "It is cold."}
        row |= {"resolution_criteria": "Any snow.", "source": "The weather office"}
        model.brain = lambda _: {"questions": [row]}
        assert (await call("draft", topic="Weather"))["questions"][0]["question"] == "Will it snow?"
        model.brain = lambda _: belief(0.2, update_reasoning="Less likely.")
        asked = await call("ask", id=made["id"], text="Suppose a drought")
        assert (asked["reply"], asked["forecast"], asked["would_be"]) == ("Less likely.", "62%", "20%")
        assert "cap" in await call("ask", id=made["id"], text="Why?", max_cost=0)
        assert (await call("check_coherence"))["total"] == 0
        await call("delete", id=made["question_id"])
        assert (await call("list_forecasts"))["total"] == 0

    serving(session)
