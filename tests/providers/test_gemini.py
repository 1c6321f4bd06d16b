import base64
import json
from dataclasses import replace

import pytest

from llmforecast.common.errors import ConfigError, QuotaError, ServiceError, TransientError
from llmforecast.common.usage import Usage
from llmforecast.providers.base import STEP_FUNCTION
from llmforecast.providers.gemini import GeminiProvider
from tests.providers.calls import SCHEMA, answered, complete, step, step_with_retries
from tests.servers.base import Response
from tests.servers.models import SIGNATURE, GeminiServer, gemini_error, gemini_reply


@pytest.fixture
def server(serve):
    return serve(GeminiServer(), "GEMINI", "gemini-test-key")


@pytest.fixture
def gemini(server):
    return GeminiProvider()


def call(name=STEP_FUNCTION, id="a", signed=True, **args):
    signature = {"thoughtSignature": base64.b64encode(SIGNATURE).decode()} if signed else {}
    return {"functionCall": {"id": id, "name": name, "args": args}} | signature


def quota(quota_id, message="Quota exceeded"):
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota_id}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "51.5s"},
    ]
    return gemini_error(429, message, "RESOURCE_EXHAUSTED", details)


def test_a_step_forces_the_function_and_sends_no_temperature(server, gemini):
    reply = step(gemini, temperature=0.3)
    body = server.requests[0].json
    assert body["toolConfig"] == {"functionCallingConfig": {"mode": "ANY"}}
    assert [each["name"] for each in body["tools"][0]["functionDeclarations"]] == [STEP_FUNCTION]
    assert body["tools"][0]["functionDeclarations"][0]["parameters_json_schema"] == SCHEMA
    assert body["generationConfig"] == {
        "maxOutputTokens": 1000,
        "thinkingConfig": {"thinking_level": "HIGH"},
        "responseModalities": ["TEXT"],
    }
    assert "`temperature` had no effect" in reply.warning


def test_googles_own_variables_change_nothing(server, gemini, monkeypatch, closed_url):
    monkeypatch.setenv("GOOGLE_API_KEY", "another-key")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    monkeypatch.setenv("GOOGLE_GENAI_USE_ENTERPRISE", "true")
    monkeypatch.setenv("GOOGLE_GENAI_API_VERSION", "v1")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", closed_url)
    step(gemini)
    assert server.requests[0].path == "/v1beta/models/gemini-helium:generateContent"


def test_array_bounds_are_left_out_of_schemas(server, gemini):
    bounded = {"type": "array", "maxItems": 999, "items": {"type": "array", "minItems": 1}}
    complete(gemini, schema={"type": "object", "properties": {"examples": bounded}})
    sent = server.requests[0].json["generationConfig"]["responseJsonSchema"]
    assert sent["properties"] == {"examples": {"type": "array", "items": {"type": "array"}}}


def test_a_turn_without_its_signature_would_be_refused(server, gemini):
    server.script = [gemini_reply([call(signed=False)])]
    with pytest.raises(ServiceError, match="thought_signature"):
        step(gemini, *answered(step(gemini), "Results"))


def test_parallel_calls_stay_one_turn_and_all_are_answered(server, gemini):
    parts = [call("other"), call(id="b", signed=False, n=1), call(id="c", signed=False, n=2)]
    server.script = [gemini_reply(parts)]
    reply = step(gemini)
    step(gemini, *answered(reply, "Results"))
    answers = [part["functionResponse"] for part in server.requests[1].json["contents"][2]["parts"]]
    assert json.loads(reply.text) == {"n": 1}
    assert [answer["id"] for answer in answers if "Results" in answer["response"].values()] == ["b"]
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        (None, ""),
        ([], ""),
        ([{"text": "Hmm", "thought": True}], ""),
        ([{"text": "Hmm", "thought": True}, {"text": "Likely."}], "Likely."),
    ],
)
def test_a_reply_without_a_call_can_be_sent_back_for_repair(server, gemini, parts, text):
    server.script = [gemini_reply(parts)]
    reply = step(gemini)
    assert reply.text == text
    assert step(gemini, *answered(reply, "Try again.")).text == '{"ok": true}'


def test_thoughts_count_as_output(server, gemini):
    server.script = [gemini_reply([call()], thoughtsTokenCount=7, cachedContentTokenCount=40)]
    assert step(gemini).usage == Usage(input_tokens=100, cached_tokens=40, output_tokens=17)


@pytest.mark.parametrize("usage", [{}, {"usageMetadata": {}}])
def test_without_counts_the_cost_is_unknown(server, gemini, usage):
    server.script = [Response({"candidates": [{"content": {"role": "model", "parts": [call()]}}]} | usage)]
    assert step_with_retries(gemini)[1].cost_usd is None


def test_a_retired_name_is_reported(gemini):
    reply = step(gemini, model="gemini-2.5-pro")
    assert reply.served_model == "gemini-3.8-flash"
    assert "gemini-3.8-flash in place of gemini-2.5-pro" in reply.warning


def test_a_dated_version_is_no_substitution(server, gemini):
    server.script = [gemini_reply([call()], model="gemini-helium-001")]
    assert step(gemini).warning is None


def test_thinking_that_uses_up_the_cap_gets_a_larger_one(server, gemini):
    server.script = [gemini_reply(None, "MAX_TOKENS", thoughtsTokenCount=32_768)]
    reply, usage = step_with_retries(gemini)
    assert [seen.json["generationConfig"]["maxOutputTokens"] for seen in server.requests] == [32_768, 65_536]
    assert not reply.truncated
    assert usage.output_tokens > 32_768


def test_the_sdk_does_not_continue_by_itself(server, gemini):
    first = gemini_reply([{"text": "So"}], "CONTINUATION")
    first.body["candidates"][0]["continuationToken"] = "bW9yZQ=="
    server.script = [first, replace(first)]
    assert complete(gemini, schema=None).truncated
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "response",
    [
        gemini_reply(None, "MALFORMED_FUNCTION_CALL"),
        gemini_reply([{"text": "print("}], "MALFORMED_FUNCTION_CALL"),
        gemini_reply(None, "OTHER"),
        gemini_reply(None, "NEWER_THAN_THE_SDK"),
        gemini_reply([call("other")]),
    ],
)
def test_a_garbled_reply_is_paid_for_and_tried_again(server, gemini, response, recwarn):
    server.script = [response]
    reply, usage = step_with_retries(gemini)
    assert usage.input_tokens == 100 + reply.usage.input_tokens
    assert not [warning for warning in recwarn if warning.category is UserWarning]


@pytest.mark.parametrize("reason", ["SAFETY", "RECITATION", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII"])
def test_a_withheld_reply_is_final_and_names_the_reason(server, gemini, reason):
    server.script = [gemini_reply(None, reason)]
    with pytest.raises(ServiceError, match=reason) as caught:
        step_with_retries(gemini)
    assert caught.value.usage.input_tokens == 100


@pytest.mark.parametrize(
    ("response", "error", "words"),
    [
        (Response({"promptFeedback": {"blockReason": "SAFETY"}}), ServiceError, "declined to answer .SAFETY"),
        (gemini_error(402, "Credits depleted", "RESOURCE_EXHAUSTED"), QuotaError, "add credit"),
        (quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"), QuotaError, "daily quota"),
        (quota("RequestsPerMinute", "Quota exceeded, limit: 0, model: x"), QuotaError, "no quota"),
        (gemini_error(403, "Key reported as leaked", "PERMISSION_DENIED"), ConfigError, "leaked"),
        (gemini_error(400, "Location is not supported", "FAILED_PRECONDITION"), ConfigError, "Location"),
        (gemini_error(400, "The input token count exceeds the maximum"), ServiceError, "`context_tokens`"),
        (gemini_error(400, "Invalid argument"), ServiceError, "HTTP 400: Invalid argument"),
    ],
)
def test_final_errors_are_not_retried(server, gemini, response, error, words):
    server.script = [response]
    with pytest.raises(error, match=words):
        step_with_retries(gemini)
    assert len(server.requests) == 1


def test_a_quota_per_minute_gives_its_delay(server, gemini):
    server.script = [quota("GenerateRequestsPerMinutePerProjectPerModel", "Quota exceeded, limit: 10")]
    with pytest.raises(TransientError) as caught:
        step(gemini)
    assert (caught.value.retry_after, caught.value.rate_limited) == (51.5, True)


def test_a_level_that_the_model_lacks_names_the_flag(gemini):
    with pytest.raises(ConfigError, match="`thinking`"):
        step(gemini, model="gemini-4-carbon", thinking="minimal")


def test_risky_keywords_are_left_out_at_any_depth(server, gemini):
    day = {"type": "string", "format": "date", "title": "Day"}
    either = {"anyOf": [{"const": "none"}, {"type": "array", "maxItems": 999}], "discriminator": {}}
    complete(gemini, schema={"type": "object", "$defs": {"Day": day}, "properties": {"title": either}})
    sent = server.requests[0].json["generationConfig"]["responseJsonSchema"]
    assert sent["$defs"] == {"Day": {"type": "string", "description": "Format: date"}}
    assert sent["properties"] == {
        "title": {"anyOf": [{"enum": ["none"], "type": "string"}, {"type": "array"}]}
    }
