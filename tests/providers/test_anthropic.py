import json

import pytest

from llmforecast import aggregate_forecasts
from llmforecast.common.errors import (
    ConfigError,
    LostReplyError,
    QuotaError,
    RefusalError,
    ServiceError,
    TransientError,
)
from llmforecast.common.usage import Usage
from llmforecast.providers.anthropic import AnthropicProvider
from llmforecast.providers.base import Message
from llmforecast.providers.model import Model
from llmforecast.providers.registry import HOSTED, default_provider, key_variable
from llmforecast.settings.config import ModelConfig
from llmforecast.spending import Meter
from llmforecast.testing import FixedSearch, belief
from tests.providers.calls import answered, complete, run, step, step_with_retries
from tests.servers.anthropic import (
    AnthropicServer,
    claude_error,
    claude_events,
    claude_reply,
    error_body,
    stream,
)
from tests.servers.base import Response

TEXT = {"type": "text", "text": '{"ok": true}'}


@pytest.fixture
def server(serve):
    server = AnthropicServer()
    return serve(server, "ANTHROPIC", server.key)


@pytest.fixture
def claude(server):
    return AnthropicProvider()


@pytest.mark.parametrize("other", HOSTED)
def test_it_is_the_default_only_when_its_key_is_alone(server, monkeypatch, other):
    monkeypatch.setenv(key_variable(other), "another-key")
    assert default_provider() == default_provider("deepseek") == other


def test_the_sdks_own_variables_change_neither_key_nor_address(server, monkeypatch, closed_url):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", closed_url)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "another")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "Authorization: Bearer another")
    assert step(AnthropicProvider()).text == TEXT["text"]


def test_thinking_is_an_effort_and_temperature_a_warning(server, claude):
    assert "no temperature" in step(claude, thinking="max", temperature=0.2).warning
    assert server.requests[0].json["output_config"]["effort"] == "max"
    assert step(claude, model="claude-haiku-4-5", thinking="low").text


def test_it_thinks_at_high_by_default():
    assert AnthropicProvider.thinking == "high"


def test_blocks_go_back_unchanged_through_json(server, claude):
    hidden = {"type": "redacted_thinking", "data": "abc"}
    server.script = [claude_reply([hidden, {"type": "text", "text": ""}, TEXT])]
    first = answered(step(claude), "One")
    later = [*first, *answered(step(claude, *first), "Two")]
    step(claude, *(Message(**json.loads(json.dumps(vars(message)))) for message in later))
    turns = server.requests[-1].json["messages"]
    assert turns[1]["content"] == [hidden, TEXT]
    assert turns[3]["content"][0]["thinking"] == "Hmm… so." and not server.refusals


def test_thinking_that_is_refused_is_left_out(server, claude):
    assert step(claude, *answered(step(claude), "One"), system="Edited.").text == TEXT["text"]
    assert len(server.refusals) == 1 and server.requests[-1].json["messages"][1]["content"] == [TEXT]


def test_a_reply_cut_off_while_thinking_gets_more_room_and_is_not_sent_back(server, claude):
    server.script = [
        claude_reply([{"type": "thinking", "thinking": "Hm", "signature": ""}], "max_tokens")
    ] * 2
    reply, usage = step_with_retries(claude)
    assert [seen.json["max_tokens"] for seen in server.requests] == [32_000, 64_000]
    assert (reply.truncated, reply.native, usage.output_tokens) == (True, None, 20)


def test_a_lone_prompt_pays_for_no_cache(claude):
    assert complete(claude, system="Long. " * 1000).usage.cache_write_tokens == 0


@pytest.mark.parametrize("settings", [{}, {"token_price": (2, 10, 0.1)}])
def test_cache_writes_and_reads_are_billed(server, claude, settings):
    server.script = [claude_reply([TEXT], cache_creation_input_tokens=2000, cache_read_input_tokens=30_000)]
    _, usage = step_with_retries(claude, **settings)
    assert (usage.input_tokens, usage.cache_write_tokens, usage.cached_tokens) == (32_100, 2000, 30_000)
    assert usage.cost_usd == pytest.approx((100 * 2 + 2000 * 2.5 + 30_000 * 0.1 + 10 * 10) / 1e6)


def test_a_lost_reply_counts_as_if_all_was_written_to_the_cache(server, claude, monkeypatch):
    monkeypatch.setattr("llmforecast.net.retry.ATTEMPTS", 1)
    server.script, meter = [Response("{}", cut=True)], Meter()
    with pytest.raises(LostReplyError):
        run(claude, Model(claude, ModelConfig()).chat("", [Message("user", "x" * 100_000)], meter))
    assert meter.usage.unconfirmed_usd == pytest.approx(0.25 + 0.32)


def test_opus_has_a_price(claude):
    assert claude.price("claude-opus-5-6", Usage(input_tokens=10**6, output_tokens=10**6)) == 24


@pytest.mark.parametrize(
    ("stop", "kind", "words"),
    [
        ("refusal", RefusalError, r"declined to answer \(bio\)"),
        ("model_context_window_exceeded", ServiceError, "context_tokens"),
        ("schema_enforcement_failed", LostReplyError, "no usable reply"),
    ],
)
def test_an_unusable_reply_is_discarded_and_billed(server, claude, stop, kind, words):
    server.script = [claude_reply([TEXT], stop, category="bio")]
    with pytest.raises(ServiceError, match=words) as caught:
        step(claude)
    assert (type(caught.value), caught.value.usage.input_tokens) == (kind, 100)


OVERLOADED = error_body("Overloaded", "overloaded_error")
FAULTS = [
    (claude_error(402, "Pay", "billing_error"), QuotaError),
    (claude_error(400, "Your credit balance is too low to access the Anthropic API."), QuotaError),
    (claude_error(400, "You have reached your specified workspace API usage limits."), QuotaError),
    (claude_error(429, "Paused", "rate_limit_error", "enforced_spend_limit_reached"), QuotaError),
    (claude_error(403, "No", "permission_error"), ConfigError),
    (claude_error(400, "max_tokens: 200000 > 128000"), ConfigError),
    (claude_error(400, "This model does not support effort level 'xhigh'."), ConfigError),
    (claude_error(400, "prompt is too long: 1000001 tokens"), ServiceError),
    (Response(OVERLOADED, 529), TransientError),
    (stream([OVERLOADED]), TransientError),
    (stream([*claude_events([TEXT])[:4], OVERLOADED]), LostReplyError),
    (stream(claude_events([TEXT])[:-2]), LostReplyError),
    (stream(claude_events([TEXT])[1:]), LostReplyError),
]


@pytest.mark.parametrize(("response", "kind"), FAULTS)
def test_faults_are_sorted(server, claude, response, kind):
    server.script = [response]
    with pytest.raises(kind) as caught:
        step(claude)
    assert type(caught.value) is kind and getattr(caught.value, "usage", None) is None


def test_the_check_knows_a_retired_model(server, claude):
    server.script = [Response({"lifecycle": "retired"})]
    with pytest.raises(ConfigError, match="retired"):
        run(claude, claude.check("claude-2"))


NUMBERS = {5: 1, 25: 2, 50: 3, 75: 4, 95: 5}
SPREAD = belief(NUMBERS)["percentiles"]
KINDS = {
    "yes or no": ("Will it rain?", {}, belief(0.6)),
    "options": ("Who wins?", {"options": ["A", "B"]}, belief([0.6, 0.4])),
    "by dates": ("Will it open?", {"by": ["2090-01-01", "2091-01-01"]}, belief([0.4, 0.6])),
    "number": ("What will inflation be?", {"unit": "%"}, belief(NUMBERS)),
    "date": ("When will it open?", {"date": True}, belief({p: f"209{n}-01-01" for p, n in NUMBERS.items()})),
    "condition": ("Will it rain?", {"given": "It is cloudy"}, belief([0.5, 0.6, 0.2])),
    "number on a condition": (
        "What will inflation be?",
        {"unit": "%", "given": "Rates fall"},
        belief(0.5, percentiles=SPREAD, percentiles_otherwise=SPREAD),
    ),
}


def forecast(server, text, answer, steps, **settings):
    actions = iter(["web_search"] * (steps - 1) + ["submit"])
    server.brain = lambda call: (
        answer | {"action": next(actions)} if call.model == AnthropicProvider.model else "So."
    )
    return aggregate_forecasts(text, trials=1, search=FixedSearch(), **settings)


@pytest.mark.parametrize(("text", "settings", "answer"), KINDS.values(), ids=KINDS)
def test_every_kind_is_forecast_from_the_cache_at_the_vendors_bill(server, text, settings, answer):
    done = forecast(server, text, answer, 3, **settings)
    (trial,) = done.trials
    assert (trial.error, len(trial.steps), server.refusals) == (None, 3, [])
    assert trial.usage.cached_tokens > trial.usage.cache_write_tokens > 0
    assert done.usage.cost_usd == pytest.approx(server.dollars)


def test_a_folded_conversation_carries_no_old_thinking(server):
    (trial,) = forecast(server, "Will it rain?", belief(0.6), 10, context_tokens=4000).trials
    assert (trial.error, len(trial.steps), server.refusals) == (None, 10, [])
    assert trial.stats.n_folds > 0
