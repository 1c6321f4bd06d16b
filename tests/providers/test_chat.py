"""DeepSeek, OpenAI and OpenRouter."""

import pytest

from llmforecast.common.errors import ConfigError, QuotaError, ServiceError, TransientError
from llmforecast.common.usage import Usage
from llmforecast.providers.chat import DeepSeekProvider, OpenAIProvider, OpenRouterProvider
from tests.providers.calls import SCHEMA, run, step, step_with_retries
from tests.servers.base import Response
from tests.servers.models import ChatServer, chat_error, chat_reply


@pytest.fixture
def start(serve):
    def started(kind, *script):
        server = serve(ChatServer(kind.name), kind.name.upper(), "chat-test-key")
        server.script = list(script)
        return kind(), server

    return started


def test_deepseek_uses_json_mode_and_thinks(start):
    provider, server = start(DeepSeekProvider)
    step(provider)
    body = server.requests[0].json
    assert "JSON" in body.pop("messages")[0]["content"]
    assert body == {
        "model": "deepseek-flash",
        "max_tokens": 1000,
        "stream": False,
        "response_format": {"type": "json_object"},
        "thinking": {"type": "enabled"},
        "reasoning_effort": "high",
    }


def test_deepseek_takes_a_temperature_only_without_thinking(start):
    provider, server = start(DeepSeekProvider)
    assert "no effect" in step(provider, temperature=0.5).warning
    assert step(provider, temperature=0.5, thinking="off").warning is None
    body = server.requests[1].json
    assert (body["thinking"], body["temperature"]) == ({"type": "disabled"}, 0.5)
    assert "reasoning_effort" not in body


def test_deepseek_counts_reasoning_once(start):
    counts = {"prompt_cache_hit_tokens": 60, "completion_tokens_details": {"reasoning_tokens": 8}}
    provider, _ = start(DeepSeekProvider, chat_reply("{}", **counts))
    assert step(provider).usage == Usage(input_tokens=100, cached_tokens=60, output_tokens=10)


def test_blank_lines_before_a_reply_are_harmless(start):
    provider, _ = start(DeepSeekProvider, Response(chat_reply("{}").body, trickle=0.1))
    assert step(provider).text == "{}"


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("      ", ""),
        (None, ""),
        ('{"ok": ', '{"ok":'),
        ([{"type": "thinking", "text": "Hmm"}, {"type": "text", "text": "{}"}], "{}"),
        ("half \ud83d", "half ?"),
    ],
)
def test_content_is_handed_over_as_plain_text(start, content, text):
    provider, _ = start(DeepSeekProvider, chat_reply(content))
    assert step(provider).text == text


def test_reasoning_that_uses_up_the_cap_gets_a_larger_one(start):
    provider, server = start(DeepSeekProvider, chat_reply("", "length"))
    assert step_with_retries(provider)[0].text == '{"ok": true}'
    assert [seen.json["max_tokens"] for seen in server.requests] == [65_536, 131_072]


@pytest.mark.parametrize("finish", ["insufficient_system_resource", "aborted", "error"])
def test_an_interrupted_reply_is_paid_for_and_tried_again(start, finish):
    provider, _ = start(DeepSeekProvider, chat_reply('{"o', finish))
    reply, usage = step_with_retries(provider)
    assert usage.input_tokens == 100 + reply.usage.input_tokens


def test_openai_gets_a_strict_schema_and_its_own_cap(start):
    provider, server = start(OpenAIProvider)
    step(provider, temperature=0.2, thinking="low")
    (seen,) = server.requests
    assert seen.json["response_format"]["json_schema"] == {"name": "reply", "strict": True, "schema": SCHEMA}
    assert (seen.json["max_completion_tokens"], seen.json["reasoning_effort"]) == (1000, "low")


@pytest.mark.parametrize("kind", [DeepSeekProvider, OpenRouterProvider, OpenAIProvider])
def test_openais_variables_go_to_openai_alone(start, kind, monkeypatch, closed_url):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nauthorization: Bearer private")
    monkeypatch.setenv("OPENAI_BASE_URL", closed_url)
    provider, server = start(kind)
    step(provider)
    sent = {name for name, value in server.requests[0].headers.items() if "private" in value}
    assert sent == ({"openai-organization", "openai-project", "x-team"} if kind is OpenAIProvider else set())


def test_openrouters_own_cost_is_preferred(start):
    reply = chat_reply("{}", cost=0.25, prompt_tokens_details={"cached_tokens": 30})
    provider, _ = start(OpenRouterProvider, reply)
    usage = step_with_retries(provider)[1]
    assert (usage.cost_usd, usage.cached_tokens) == (0.25, 30)


NO_ROUTE = chat_error(404, "No endpoints found that can handle the requested parameters.", code=404)


def test_openrouter_drops_the_temperature_before_the_guarantee(start):
    provider, server = start(OpenRouterProvider, NO_ROUTE)
    assert step(provider).warning is None
    assert "temperature" not in server.requests[1].json
    assert server.requests[1].json["provider"] == {"require_parameters": True}


def test_openrouter_settles_for_any_route_when_none_takes_every_parameter(start):
    provider, server = start(OpenRouterProvider, NO_ROUTE, NO_ROUTE)
    step(provider, thinking="low")
    step(provider)
    sent = [("provider" in seen.json, "temperature" in seen.json) for seen in server.requests]
    assert sent == [(True, True), (True, False), (False, True), (False, True)]
    assert server.requests[0].json["reasoning"] == {"effort": "low"}


def test_a_rate_limit_under_http_200_is_a_rate_limit(start):
    provider, _ = start(OpenRouterProvider, chat_error(200, "Rate limited upstream", code=429))
    with pytest.raises(TransientError, match="upstream") as caught:
        step(provider)
    assert caught.value.rate_limited


def test_an_error_inside_the_choice_is_paid_for(start):
    reply = chat_reply('{"o', "error", cost=0.01)
    reply.body["choices"][0]["error"] = {"code": 502, "message": "Model is down"}
    provider, _ = start(OpenRouterProvider, reply)
    with pytest.raises(TransientError, match="Model is down") as caught:
        step(provider)
    assert caught.value.usage.cost_usd == 0.01


@pytest.mark.parametrize(
    ("response", "error", "words"),
    [
        (chat_error(402, "Insufficient Balance"), QuotaError, "add credit"),
        (chat_error(200, "Insufficient credits", code=402), QuotaError, "add credit"),
        (chat_error(429, "You exceeded your quota", code="insufficient_quota"), QuotaError, "add credit"),
        (chat_error(429, "Rate limit exceeded: free-models-per-day"), QuotaError, "daily quota"),
        (chat_error(429, "Request too large on tokens per min"), ServiceError, "`max_output_tokens`"),
        (chat_error(403, "Your input was flagged by moderation"), ServiceError, "moderation"),
        (chat_error(403, "Country not supported"), ConfigError, "Country"),
        (chat_error(400, "Unsupported value", param="reasoning_effort"), ConfigError, "`thinking`"),
        (chat_error(400, "max_tokens is too large"), ConfigError, "`max_output_tokens`"),
        (chat_error(400, "The maximum context length is 8192 tokens"), ServiceError, "`context_tokens`"),
        (chat_error(422, "Invalid parameters"), ServiceError, "HTTP 422: Invalid parameters"),
        (chat_reply(None, "content_filter"), ServiceError, "content_filter"),
        (Response({"choices": [{"message": {"refusal": "I cannot."}}]}), ServiceError, "I cannot"),
    ],
)
def test_final_errors_are_not_retried(start, response, error, words):
    provider, server = start(OpenRouterProvider, response)
    with pytest.raises(error, match=words):
        step_with_retries(provider)
    assert len(server.requests) == 1


def test_the_check_mentions_an_unlisted_model(start):
    provider, _ = start(DeepSeekProvider)
    assert "not among the models listed (deepseek-flash" in run(provider, provider.check("deepseek-chat"))
