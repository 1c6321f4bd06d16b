"""What is spent is counted, also where no bill comes."""

import json
import re

import pytest

from llmforecast import InputError, TransientError, aggregate_forecasts
from llmforecast.testing import ScriptedProvider, belief
from tests.cli.conftest import researcher
from tests.servers.base import Response
from tests.servers.models import ChatServer, chat_error, chat_reply
from tests.servers.search import BraveServer

CUT = Response({"choices": []}, cut=True)
LOST = {
    "cut after its headers": CUT,
    "dropped": Response(drop=True),
    "half a body": Response('{"choices": [{"mess'),
    "an empty object": Response({}),
    "a gateway's timeout": Response("<html>", 504),
}
FORECAST = ("forecast", "Will it rain?", "--search", "none", "--trials", "1")


@pytest.fixture
def batch(home):
    (home / "questions.txt").write_text("".join(f"Will {n} happen?\n" for n in range(40)))
    return "batch", "questions.txt", "--search", "none"


@pytest.fixture
def ollama(serve):
    return serve(ChatServer("ollama", researcher))


@pytest.mark.parametrize("provider", ["deepseek", "gemini", "anthropic"])
@pytest.mark.parametrize("response", LOST.values(), ids=LOST)
def test_lost_replies_count_against_the_cap_in_full(cli, batch, request, provider, response):
    server = request.getfixturevalue(provider)
    server.brain = lambda _: response
    done = cli(*batch, "--max-cost", "0.5")
    dearest_reply = {"deepseek": 65_536 * 0.6e-6, "gemini": 32_768 * 7.5e-6, "anthropic": 32_000 * 10e-6}[
        provider
    ]
    spent = float(re.findall(r"up to \$([\d.]+) spent", done.err)[-1])
    assert done.code == 1 and "lost" in done.err
    assert 0 < len(server.calls) * dearest_reply <= spent <= 0.5


def test_with_no_cap_a_run_of_lost_replies_stops_the_work(cli, batch, deepseek):
    deepseek.brain = lambda _: CUT
    done = cli(*batch)
    assert done.code == 1 and "replies in a row were lost" in done.err and "up to $" in done.err
    assert len(deepseek.calls) <= 40


def test_one_break_of_every_connection_stops_nothing(cli, batch, deepseek):
    deepseek.latency = 0.2
    deepseek.brain = lambda call: CUT if len(deepseek.calls) <= 20 else researcher(call)
    done = cli(*batch, "--trials", "1", "--concurrency", "20")
    assert done.code == 0 and re.search(r"40 of 40 done, 0 failed, up to \$", done.err)


def test_a_run_records_the_unconfirmed_part_and_shows_its_cost_as_a_bound(cli, deepseek, home):
    deepseek.script = [CUT]
    usage = cli(*FORECAST, "--json").json["usage"]
    assert 0 < usage["cost_usd"] - usage["unconfirmed_usd"] < 0.002 < usage["unconfirmed_usd"]
    (path,) = (home / "runs").glob("*.json")
    assert "Cost: up to $0.0" in cli("runs", "show", path).out
    assert cli("report", path, "--out", "run.html").code == 0
    assert "up to $0.0" in (home / "run.html").read_text()


def test_a_forecast_with_no_answer_says_what_it_may_have_cost(cli, deepseek):
    deepseek.brain = lambda _: CUT
    done = cli(*FORECAST)
    assert done.code == 1 and "this run cost up to $" in done.err


def test_a_fault_after_generation_began_is_lost_too(cli, deepseek):
    deepseek.script = [chat_error(200, "Provider returned error", code=502)]
    assert cli(*FORECAST, "--json").json["usage"]["unconfirmed_usd"] > 0


@pytest.mark.parametrize(
    "refusal", [chat_error(429, "Slow down"), chat_error(500, "Oops"), chat_error(200, "Slow down", code=429)]
)
def test_a_refusal_is_free(cli, deepseek, refusal):
    deepseek.script = [refusal]
    assert cli(*FORECAST, "--json").json["usage"]["unconfirmed_usd"] == 0


def test_a_server_that_was_never_reached_is_free(cli, batch, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "some-key")
    assert "$0.00 spent" in cli(*batch, "--max-cost", "0.5").err


def test_a_lost_search_counts(cli, deepseek, serve):
    brave = BraveServer()
    serve(brave, "BRAVE", brave.key).script = [CUT]
    assert cli("forecast", "Will it?", "--trials", "1", "--json").json["usage"]["unconfirmed_usd"] == 0.005


@pytest.mark.parametrize(("fault", "lost"), [(ConnectionResetError(), 0.25), (TransientError("Busy."), 0)])
def test_a_provider_of_ones_own(fault, lost):
    provider = ScriptedProvider([fault, belief(0.3)])
    provider.price = lambda *_: 0.25
    usage = aggregate_forecasts("Will it?", provider=provider, search="none", trials=1).usage
    assert (usage.unconfirmed_usd, usage.cost_usd) == (lost, 0.5 + lost)


def test_cache_writes_are_billed_and_reserved(cli, serve):
    def writes(call):
        details = {"cached_tokens": 20_000, "cache_write_tokens": 80_000}
        counts = {"prompt_tokens": 100_000, "completion_tokens": 0, "prompt_tokens_details": details}
        return chat_reply(json.dumps(belief(0.3)), model=call.model, **counts)

    server = ChatServer("openai", writes)
    serve(server, "OPENAI", server.key)
    usage = cli(*FORECAST, "--json").json["trials"][0]["usage"]
    assert usage["cache_write_tokens"] == 80_000
    assert usage["cost_usd"] == pytest.approx(0.08 * 1.25 + 0.02 * 0.05)
    long = ("--background", "x" * 90_000, "--max-output-tokens", "1")
    assert "one call can cost up to $0.12" in cli(*FORECAST, *long, "--max-cost", "0.11").err


@pytest.mark.parametrize(("own_key", "cost"), [(True, 0.21), (False, 0.01)])
def test_openrouter_with_the_users_own_vendor_key(cli, serve, own_key, cost):
    bill = {"cost": 0.01, "is_byok": own_key, "cost_details": {"upstream_inference_cost": 0.2}}
    server = ChatServer("openrouter", lambda _: chat_reply(json.dumps(belief(0.3)), **bill))
    serve(server, "OPENROUTER", server.key)
    assert cli(*FORECAST, "--json").json["trials"][0]["usage"]["cost_usd"] == pytest.approx(cost)


def test_a_stated_price_makes_the_cap_usable(cli, ollama, batch):
    own = ("--base-url", ollama.base_url)
    refused = cli(*FORECAST, *own, "--max-cost", "1")
    assert refused.code == 2 and "--token-price" in refused.err and not ollama.calls
    usage = cli(*FORECAST, *own, "--max-cost", "1", "--token-price", "2,10", "--json").json["usage"]
    assert usage["cost_usd"] == pytest.approx((2 * usage["input_tokens"] + 10 * usage["output_tokens"]) / 1e6)
    capped = cli(*batch, *own, "--max-cost", "0.2", "--token-price", "2,10")
    assert capped.code == 1 and "Raise the cap" in capped.err
    assert (
        cli(*FORECAST, *own, "--max-cost", "0", "--token-price", "0", "--json").json["usage"]["cost_usd"] == 0
    )


def test_a_new_price_pays_for_nothing_again_and_a_resumed_run_keeps_its_own(cli, ollama, batch, home):
    own = (*batch, "--trials", "1", "--base-url", ollama.base_url)
    cli(*own, "--token-price", "2,10")
    assert "(40 earlier)" in cli(*own, "--token-price", "3,10").err
    path = next((home / "runs").glob("*.json"))
    assert cli("runs", "resume", path, "--trials", "2", "--max-cost", "1").code == 0


def test_a_stated_price_outranks_the_list_but_not_for_another_summarizer(cli, gemini):
    run = cli(*FORECAST, "--token-price", "0", "--json").json
    assert run["trials"][0]["usage"]["cost_usd"] == 0 < run["usage"]["cost_usd"]


@pytest.mark.parametrize("price", ["3", "a,b", "1,-2", "1,nan", "1,2,3,4", "", [1, None], True])
def test_a_price_that_cannot_be_read(price):
    with pytest.raises(InputError, match="token_price should be the dollars per million"):
        aggregate_forecasts("Will it?", provider=ScriptedProvider(), search="none", token_price=price)


@pytest.mark.parametrize(("price", "shown"), [("2,10", "Cost: up to $0."), ("0", "Cost: $0.00")])
def test_a_stated_price_bounds_a_server_that_counts_no_tokens(cli, ollama, price, shown):
    ollama.brain = lambda _: chat_reply(json.dumps(belief(0.3)), prompt_tokens=0, completion_tokens=0)
    assert shown in cli(*FORECAST, "--base-url", ollama.base_url, "--token-price", price).out
