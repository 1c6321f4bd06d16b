import sys

import pytest

from llmforecast.common.errors import ConfigError, TransientError
from llmforecast.providers.registry import make_provider
from tests.providers.calls import run, step
from tests.servers.base import Server
from tests.servers.models import chat_error, chat_reply


@pytest.fixture
def server(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-openai")
    monkeypatch.setenv("TOGETHER_API_KEY", "key-of-together")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key-of-azure")
    return serve(Server(lambda _: chat_reply('{"ok": true}', model="m", total_tokens=110)))


@pytest.mark.parametrize("vendor", ["together", "azure"])
def test_a_vendor_gets_its_own_key_and_one_attempt(server, vendor):
    provider = make_provider(vendor, f"{server.url}/openai/v1")
    reply = step(provider, model="m")
    assert (reply.text, reply.usage.input_tokens) == ('{"ok": true}', 100)
    headers = str(dict(server.requests[0].headers))
    assert f"key-of-{vendor}" in headers and "key-of-openai" not in headers
    server.script = [chat_error(503, "Busy.")]
    with pytest.raises(TransientError):
        step(provider, model="m")
    assert len(server.requests) == 2


def test_a_vendor_needs_a_model_and_names_its_key(server):
    provider = make_provider("together", server.url)
    with pytest.raises(ConfigError, match="name one with `model`"):
        run(provider, provider.prepare(""))
    with pytest.raises(ConfigError, match="FIREWORKS_API_KEY"):
        make_provider("fireworks")


def test_a_clouds_credentials_go_to_no_other_address(server):
    with pytest.raises(ConfigError, match="GOOGLE_API_KEY"):
        make_provider("google-cloud", server.url)


@pytest.mark.parametrize("vendor", ["bedrock", "mistral", "xai"])
def test_a_missing_sdk_is_named(vendor, monkeypatch):
    monkeypatch.setitem(sys.modules, f"pydantic_ai.providers.{vendor}", None)
    with pytest.raises(ConfigError, match=rf"pydantic-ai-slim\[{vendor}\]"):
        make_provider(vendor)
