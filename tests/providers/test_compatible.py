import asyncio
import threading
import time

import pytest

from llmforecast.common.errors import ConfigError, LostReplyError, ServiceError
from llmforecast.providers.base import Message
from llmforecast.providers.chat import CompatibleProvider
from llmforecast.providers.model import Model
from llmforecast.settings.config import ModelConfig
from llmforecast.spending import Meter
from tests.providers.calls import QUESTION, SCHEMA, answered, request, run, step, step_with_retries
from tests.servers.base import Response
from tests.servers.models import ChatServer, chat_error, chat_reply


@pytest.fixture
def server(serve):
    return serve(ChatServer("ollama"))


@pytest.fixture
def provider(server):
    return CompatibleProvider(server.base_url)


def prose(tokens):
    return "the " * tokens


def formats(server):
    return [seen.json.get("response_format", {}).get("type") for seen in server.requests]


def test_an_address_is_required():
    with pytest.raises(ConfigError, match="`base_url`"):
        CompatibleProvider()


def test_an_address_without_its_path_gets_a_hint(server):
    with pytest.raises(ConfigError, match="ends in /v1"):
        step(CompatibleProvider(server.url))


def test_only_its_own_key_is_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    step(CompatibleProvider(server.base_url))
    monkeypatch.setenv("LLMFORECAST_API_KEY", "for-this-server")
    step(CompatibleProvider(server.base_url))
    sent = [seen.headers["authorization"] for seen in server.requests]
    assert sent == ["Bearer no-key", "Bearer for-this-server"]


def test_the_cost_is_unknown_even_under_a_famous_name(server, provider):
    server.models = ["gpt-6-luna"]
    assert step_with_retries(provider, model="gpt-6-luna")[1].cost_usd is None


def test_the_only_model_is_taken(server, provider):
    assert run(provider, provider.prepare("named")) == "named"
    assert server.requests == []
    assert run(provider, provider.prepare("")) == "qwen3:8b"
    assert run(provider, provider.check("")) == "reached, qwen3:8b is served"


@pytest.mark.parametrize(
    ("listing", "words"),
    [
        ({"data": [{"id": "a"}, {"id": "b"}]}, r"\(a, b\): use `model`"),
        ({"data": None}, "lists no model"),
        ("<html></html>", "check the address"),
    ],
)
def test_no_model_is_guessed(server, provider, listing, words):
    server.script = [Response(listing)]
    with pytest.raises(ConfigError, match=words):
        run(provider, provider.prepare(""))


def test_a_refused_format_gives_way_to_a_plainer_one_for_good(server, provider):
    server.script = [chat_error(400, "response_format is not supported")] * 2
    step(provider)
    step(provider)
    assert formats(server) == ["json_schema", "json_object", None, None]


def test_falling_back_ends(server, provider):
    server.script = [chat_error(400, "Bad temperature or response_format")] * 9
    with pytest.raises(ServiceError, match="Bad temperature"):
        step(provider)
    assert len(server.requests) == 4


def test_refusals_of_calls_made_together_count_once(serve):
    server = serve(ChatServer("deepseek", key="no-key"))
    provider = CompatibleProvider(server.base_url)

    async def together():
        await asyncio.gather(*(provider.step(request(provider, model="deepseek-flash")) for _ in range(5)))

    run(provider, together())
    assert formats(server).count("json_object") == 5


def test_a_refused_temperature_and_cap_are_remembered(serve):
    server = serve(ChatServer("openai", key="no-key"))
    provider = CompatibleProvider(server.base_url)
    for _ in range(2):
        assert "no effect" in step(provider, model="gpt-6-luna", temperature=0.5).warning
    assert len(server.requests) == 4
    assert server.requests[-1].json["max_completion_tokens"] == 1000


def test_a_prompt_cut_in_half_is_an_error(server, provider):
    server.window = 4096
    with pytest.raises(ServiceError, match=r"4,096 tokens.*OLLAMA_CONTEXT_LENGTH") as caught:
        step(provider, system=prose(9000))
    assert caught.value.usage.input_tokens == 4096


def test_a_prompt_that_fills_a_usual_window_gets_a_warning(server, provider):
    server.window = 4096
    assert "OLLAMA_CONTEXT_LENGTH" in step(provider, system=prose(4500)).warning


def test_a_conversation_that_grows_while_its_count_does_not_is_an_error(server, provider):
    server.window = 3900
    first = step(provider, system=prose(3500))
    with pytest.raises(ServiceError, match="cut the prompt"):
        step(provider, *answered(first, prose(1000)), system=prose(3500))


def test_a_long_prompt_read_whole_passes(provider):
    first = step(provider, system=prose(3500))
    assert step(provider, *answered(first, prose(9000)), system=prose(3500)).warning is None


def test_rules_and_indentation_are_not_taken_for_a_cut(server, provider):
    server.window = 300
    assert step(provider, messages=(Message("user", ("-" * 200 + " " * 80) * 50),)).warning is None


def test_a_reply_that_vllm_cut_short_is_lost_and_billed(server, provider):
    server.script = [chat_reply('{"ok": true}', "abort")]
    with pytest.raises(LostReplyError, match="abort") as caught:
        step(provider)
    assert caught.value.usage.input_tokens == 100


def test_calls_that_crowd_a_shared_window_go_one_at_a_time(server, provider):
    window = threading.Lock()

    def brain(call):
        if not window.acquire(blocking=False):
            return chat_error(500, "Context size has been exceeded.")
        time.sleep(0.1)
        window.release()
        return {"ok": True}

    async def together():
        model = Model(provider, ModelConfig(model="qwen3:8b"))
        return await asyncio.gather(*(model.step("Forecast.", [QUESTION], SCHEMA, Meter()) for _ in range(8)))

    server.brain = brain
    assert [reply.text for reply in run(provider, together())] == ['{"ok": true}'] * 8
    assert len(server.calls) < 17
