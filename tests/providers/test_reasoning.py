"""Reasoning that a server leaves in the content, or files the answer under."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast import aggregate_forecasts
from llmforecast.common.replies import final_object, without_reasoning
from llmforecast.testing import belief
from tests.servers.models import ChatServer, chat_reply

THOUGHT = 'Hmm, {"probability": 0.9} or {less}?'
FORMS = [
    "<think>THOUGHT</think>\n\nANSWER",
    "THOUGHT\n</think>ANSWER",
    "<think>THOUGHT</think><think>THOUGHT</think>ANSWER",
    "<thinking>THOUGHT</thinking>ANSWER",
    "<seed:think>THOUGHT</seed:think>ANSWER",
    "<think>THOUGHT</think><answer>ANSWER</answer>",
    "[THINK]THOUGHT[/THINK]ANSWER",
    "◁think▷THOUGHT◁/think▷ANSWER",
    "<|channel>thought\nTHOUGHT<channel|>ANSWER",
    "<|channel|>analysis<|message|>THOUGHT<|end|><|start|>assistant<|channel|>final<|message|>ANSWER<|return|>",
    "<|channel|>analysis THOUGHT <|channel|>final ANSWER",
    "<|channel|>final <|constrain|>json<|message|>ANSWER",
    "analysisTHOUGHTassistantfinalANSWER",
    "<|START_THINKING|>THOUGHT<|END_THINKING|><|START_RESPONSE|>ANSWER<|END_RESPONSE|>",
]


def forecast(server):
    return aggregate_forecasts("Will it?", base_url=server.base_url, search="none", trials=1)


@pytest.mark.parametrize("form", FORMS)
def test_only_the_answer_is_kept(serve, form):
    def brain(call):
        answer = json.dumps(belief(0.3)) if call.wants_json else "Dry weather."
        return form.replace("THOUGHT", THOUGHT).replace("ANSWER", answer)

    run = forecast(serve(ChatServer("ollama", brain)))
    assert run.summary == "Forecast: **30%** (1 trial)\n\nDry weather." and run.trials[0].stats.n_repairs == 0


@pytest.mark.parametrize("text", ["<think>Still {going}", "<|channel|>analysis<|message|>Still going"])
def test_reasoning_that_never_ends_leaves_nothing(text):
    assert without_reasoning(text) == ""


@pytest.mark.parametrize("lead", ["", "<think>Hmm.</think>"])
def test_an_answer_may_quote_a_mark(lead):
    answer = json.dumps({"evidence_for": ["The model prints </think> too early."]})
    assert without_reasoning(lead + answer) == answer


@given(st.text())
def test_other_text_is_untouched(text):
    assert without_reasoning(text) == text


@given(
    st.text('ab {}"'),
    st.dictionaries(st.text(), st.text() | st.dictionaries(st.text(), st.integers()), min_size=1),
)
def test_the_object_that_ends_a_text(lead, data):
    assert json.loads(final_object(f"{lead}\n```json\n{json.dumps(data)}\n```")) == data
    assert final_object(f"{json.dumps(data)} But wait.") is None


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize(
    ("after", "finish", "found"), [("", "stop", 0.3), (" Or not.", "stop", 0.6), ("", "length", 0.6)]
)
def test_an_answer_filed_as_reasoning_is_taken_and_a_draft_is_not(serve, field, after, finish, found):
    server = serve(ChatServer("ollama", lambda call: belief(0.6) if call.wants_json else "So."))
    misfiled = chat_reply("", finish, prompt_tokens=0)
    misfiled.body["choices"][0]["message"][field] = json.dumps(belief(0.3)) + after
    server.script = [None, misfiled]
    assert forecast(server).probability == found


@pytest.mark.parametrize("lead", ["", "<think>Hmm.</think>"])
@pytest.mark.parametrize("prose", ["It closes with `</think>`, as R1 did.", "It prints </think> too early."])
def test_prose_may_mention_a_mark(lead, prose):
    assert without_reasoning(lead + prose) == prose
