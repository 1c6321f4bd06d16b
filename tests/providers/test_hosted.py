"""What every hosted provider owes."""

import json
import subprocess
import sys

import pytest

from llmforecast.common.errors import ConfigError, ServiceError, TransientError, UnreachableError
from llmforecast.providers.anthropic import AnthropicProvider
from llmforecast.providers.chat import DeepSeekProvider, OpenAIProvider, OpenRouterProvider
from llmforecast.providers.gemini import GeminiProvider
from llmforecast.providers.model import Model
from llmforecast.settings.config import ModelConfig
from llmforecast.spending import Meter
from tests.providers.calls import answered, run, step, step_with_retries
from tests.servers.anthropic import AnthropicServer
from tests.servers.base import Response, Server
from tests.servers.models import ChatServer, GeminiServer


@pytest.fixture(
    params=[GeminiProvider, DeepSeekProvider, OpenAIProvider, OpenRouterProvider, AnthropicProvider]
)
def kind(request):
    return request.param


@pytest.fixture
def server(kind, serve):
    own = {"gemini": GeminiServer, "anthropic": AnthropicServer}.get(kind.name)
    server = own() if own else ChatServer(kind.name)
    return serve(server, kind.name.upper(), server.key)


def test_a_step_is_answered_and_priced(kind, server):
    reply, usage = step_with_retries(kind())
    assert (json.loads(reply.text), reply.served_model, reply.warning) == ({"ok": True}, kind.model, None)
    assert usage.cost_usd > 0
    assert len(server.requests) == 1


def test_the_summarizer_writes_text_or_json(kind, server):
    provider = kind()
    model = Model(provider, ModelConfig())
    assert run(provider, model.summarize("Be brief.", "A page.", Meter())).text == "Hello."
    assert run(provider, model.summarize("Be brief.", "A page.", Meter(), {})).text == '{"ok": true}'
    assert {call.model for call in server.calls} == {kind.summarizer_model}


def test_earlier_turns_are_sent_again_byte_for_byte(kind, server):
    provider, later = kind(), []
    for result in ("Résultat 1", "Result 2", "Result 3"):
        later += answered(step(provider, *later), result)
    second, third = (seen.json for seen in server.requests[1:])
    turns = "contents" if kind is GeminiProvider else "messages"
    del third[turns][-2:]
    assert json.dumps(third) == json.dumps(second)
    assert server.calls[-1].messages[1:3] == [("assistant", '{"ok": true}'), ("user", "Résultat 1")]


def test_a_missing_key_names_its_variable(kind):
    with pytest.raises(ConfigError, match=kind.key_env):
        kind()


def test_a_bad_key_stops_at_once_and_is_not_shown(kind, server, monkeypatch):
    monkeypatch.setenv(kind.key_env, "a-wrong-key")
    provider = kind()
    for call in (lambda: step_with_retries(provider), lambda: run(provider, provider.check(kind.model))):
        with pytest.raises(ConfigError, match=f"refused the key: check {kind.key_env}.$"):
            call()
    assert len(server.requests) == 2


def test_a_key_echoed_in_a_long_error_is_hidden(kind, server):
    server.script = [Response({"error": {"message": "x" * 190 + server.key}}, 400)]
    with pytest.raises(ServiceError, match=r"x\[key\]$"):
        step(kind())


def test_an_unknown_model_is_named(kind, server):
    with pytest.raises(ConfigError, match="no model 'nonesuch'"):
        step(kind(), model="nonesuch")


def test_the_check_pays_for_nothing(kind, server):
    provider = kind()
    assert run(provider, provider.check(kind.model)) == f"key accepted, {kind.model} is served"
    assert {seen.method for seen in server.requests} == {"GET"}


def test_an_explicit_address_is_the_whole_base(kind, server, serve):
    proxy = serve(Server())
    with pytest.raises(ConfigError):
        step(kind(proxy.url + "/proxy/"))
    paths = {"gemini": "/models/gemini-helium:generateContent", "anthropic": "/messages"}
    path = paths.get(kind.name, "/chat/completions")
    assert [seen.path for seen in proxy.requests] == ["/proxy" + path]


def test_a_closed_port_is_unreachable(kind, server, closed_url):
    with pytest.raises(UnreachableError, match="cannot be reached"):
        step(kind(closed_url))


def test_a_redirect_does_not_carry_the_key_away(kind, server, serve):
    elsewhere = serve(Server())
    server.script = [Response("", 307, {"Location": elsewhere.url})]
    with pytest.raises(ServiceError, match="307"):
        step(kind())
    assert elsewhere.requests == []


def test_passing_faults_are_transient_and_the_sdk_does_not_retry(kind, server):
    html = {"Content-Type": "text/html"}
    faults = [Response({"error": {"message": "BusyError"}}, status) for status in (408, 429, 500, 503, 529)]
    faults += [Response(body) for body in ("", "\n\n\n", "{}", "null", "[1]", '"text"', '{"cho', b"\xff")]
    faults += [Response({"choices": 5, "candidates": 5}), Response({"error": {"message": "BusyError"}})]
    faults += [Response("<p>Hi</p>", 200, html), Response("<p>Down</p>", 502, html), Response(drop=True)]
    faults += [Response("not gzip", headers={"Content-Encoding": "gzip"})]
    provider = kind()
    for sent, fault in enumerate(faults, 1):
        server.script = [fault]
        with pytest.raises(TransientError):
            step(provider)
        assert len(server.requests) == sent


def test_retry_after_is_passed_on(kind, server):
    server.script = [Response({"error": {"message": "Slow down"}}, 429, {"Retry-After": "7"})]
    with pytest.raises(TransientError) as caught:
        step(kind())
    assert (caught.value.retry_after, caught.value.rate_limited) == (7, True)


def test_a_trickling_reply_meets_the_deadline(kind, server, monkeypatch):
    monkeypatch.setattr("llmforecast.net.retry.ATTEMPTS", 1)
    server.script = [Response("{}", trickle=30)]
    with pytest.raises(TransientError, match="did not finish"):
        step_with_retries(kind(), timeout=0.2)


def test_only_connecting_has_a_timeout_of_its_own(kind, server):
    provider, timeouts = kind(), []

    async def note(request):
        timeouts.append(request.extensions["timeout"])

    async def check():
        provider.http.event_hooks["request"].append(note)
        await provider.check(kind.model)

    run(provider, check())
    assert (timeouts[0]["connect"], timeouts[0]["read"]) == (10, None)


def test_no_sdk_is_loaded_before_a_provider_is_chosen():
    code = (
        "import sys; from llmforecast.providers import judge, model, registry;"
        "print({'pydantic_ai', 'anthropic', 'openai', 'google.genai', 'genai_prices', 'httpx2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
