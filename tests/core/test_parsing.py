import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast import Question
from llmforecast.agent.conversation import read_belief
from llmforecast.common.errors import ReplyError
from llmforecast.common.replies import json_object
from llmforecast.common.text import decode, percent, printable, slug
from llmforecast.testing import belief

anything = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
damaged = st.dictionaries(st.sampled_from([*belief(0.5), "source_ids"]), anything, max_size=2)


@given(damaged.map(lambda fields: json.dumps(belief(0.5) | fields)) | st.text())
def test_a_reply_is_a_valid_belief_or_a_reply_error(reply):
    with suppress(ReplyError):
        parsed = read_belief(json_object(reply), Question(text="Q?"), ["submit"])
        assert 0 <= parsed.probability <= 1
        assert json.loads(parsed.model_dump_json())["probability"] == parsed.probability


@given(st.text(st.characters(exclude_categories=())))
def test_cleaned_text_is_safe_for_terminals_and_file_names(text):
    assert b"\x1b" not in printable(text).encode()
    assert set(slug(text)) <= set("abcdefghijklmnopqrstuvwxyz0123456789-")


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_files_are_decoded_as_saved(encoding):
    assert decode("Will the café charge €5?".encode(encoding)) == "Will the café charge €5?"


@pytest.mark.parametrize(
    ("p", "shown"),
    [(0.6, "60%"), (0.625, "62.5%"), (0.9999, "99.99%"), (0.0001, "0.01%"), (0, "0%"), (1, "100%")],
)
def test_percent_never_rounds_to_certainty(p, shown):
    assert percent(p) == shown


@given(st.text(st.sampled_from("{} ,:\nab<>`")), st.sampled_from(["", "\n```", " Done {a, b}."]))
def test_prose_with_braces_around_an_object_is_passed_over(before, after):
    assert json_object(f"{before}a {json.dumps(belief(0.5))}{after}") == belief(0.5)


def test_the_last_object_is_the_reply():
    assert json_object('<thinking>The set {steel, money}, or {"p": 0.1}?</thinking>\n{"p": 0.2}') == {
        "p": 0.2
    }


@pytest.mark.parametrize(
    "reply",
    [
        '{"case": {"p": 0.1}, "p": 0.',
        '{"p": 0.1} No: {"p": 0.',
        '{"a": oops, "case": {"p": 0.1}}',
        '{"p": 0.2} The page said {"p": 0.99}',
        '[{"p": 0.2}, {"p": 0.9}]',
        '{p: 0.2, "x": {"p": 0.9}}',
        '{"p": 0.2} corrected: {p: 0.8}',
    ],
)
def test_neither_a_part_of_a_broken_object_nor_an_earlier_draft_passes_for_it(reply):
    with pytest.raises(ReplyError):
        json_object(reply)
