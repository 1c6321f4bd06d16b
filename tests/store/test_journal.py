import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast import InputError
from llmforecast.store.journal import Journal

KEYS = st.sampled_from("abc")
LEAVES = st.none() | st.integers(2, 9) | st.text(st.characters(exclude_categories=()), max_size=1)
DATA = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8
)


@given(
    st.lists(st.dictionaries(KEYS, DATA.filter(lambda value: value is not None), min_size=1), max_size=6),
    st.data(),
)
def test_a_file_cut_at_any_byte_gives_a_state_that_there_was_and_can_be_added_to(home, puts, data):
    path = home / "journal.jsonl"
    path.write_bytes(b"")
    journal, states = Journal(path), [{}]
    for values in puts:
        journal.put(values)
        states.append(copy.deepcopy(journal.values))
    journal.close()
    assert Journal(path).values == states[-1]
    whole = path.read_bytes()
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole)))])
    cut = Journal(path)
    assert cut.values in states
    cut.put({"more": 1})
    cut.close()
    assert Journal(path).values == cut.values


def test_what_only_grows_is_written_once(home):
    journal = Journal(home / "journal.jsonl")
    for n in range(1, 20):
        journal.put({"state": {"messages": [f"message {i}." for i in range(n)]}})
    journal.close()
    assert (home / "journal.jsonl").read_text().count("message 0.") == 1


def test_a_newer_journal_is_refused_and_a_failed_write_is_reported_once(home):
    (home / "new.jsonl").write_text('{"format": 9}\n')
    with pytest.raises(InputError, match="has format 9"):
        Journal(home / "new.jsonl")
    journal = Journal(home / "new.jsonl" / "no.jsonl", (errors := []).append)
    for n in (1, 2):
        journal.put({"n": n})
    assert (len(errors), journal.values) == (1, {"n": 2})
