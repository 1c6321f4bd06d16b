import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common.errors import InputError
from llmforecast.store.outcomes import NewOutcome, set_outcomes
from tests.scoring.saved_runs import record, save, with_targets


@pytest.fixture(autouse=True)
def _today(set_clock):
    set_clock("2025-06-01T12:00:00Z")


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def outcomes(path):
    return [target.get("outcome") for target in read(path)["targets"]]


@pytest.mark.parametrize("typed, stored", [("1", 1), ("YES", 1), ("no", 0), ("0", 0), ("void", "void")])
def test_an_outcome_is_recorded_and_dated_today(cli, typed, stored):
    path = save(record())
    assert cli("resolve", "abc", "--outcome", typed).code == 0
    assert read(path) == record(outcome=stored, resolved_on="2025-06-01")


def test_nothing_else_in_the_file_changes(cli):
    data = with_targets("separate", "A", "B", mine={"deep": [1, {"é": "\ud800"}]}, usage={"own": 2})
    data["targets"][0]["note"] = "kept"
    data |= {"trials": [{"belief": {"hunch": float("inf")}}], "closes_at": "2026-01-01"}
    path = save(data)
    path.write_text(json.dumps(data), encoding="utf-16")
    assert cli("resolve", path, "--target", "a", "--outcome", "yes", "--on", "2025-05-02").code == 0
    data["targets"][0] |= {"outcome": 1, "resolved_on": "2025-05-02"}
    assert json.dumps(read(path)) == json.dumps(data)


def test_a_change_says_what_it_replaced_and_a_repeat_keeps_the_date(cli):
    path = save(record(outcome="No", resolved_on="2025-02-01"))
    assert "nothing changed" in cli("resolve", "abc", "--outcome", "0").out
    assert read(path)["resolved_on"] == "2025-02-01"
    assert "replaces no, on 2025-02-01" in cli("resolve", "abc", "--outcome", "yes").out
    [change] = cli("resolve", "abc", "--outcome", "yes", "--on", "2025-03-01", "--json").json["changes"]
    assert (change["replaced_on"], change["resolved_on"]) == ("2025-06-01", "2025-03-01")


@pytest.mark.parametrize(
    "kind, outcome, expected",
    [
        ("options", "yes", [0, 1, 0]),
        ("options", "no", [None, 0, None]),
        ("by_date", "yes", [None, 1, 1]),
        ("by_date", "no", [0, 0, None]),
        ("by_date", "void", [None, "void", None]),
        ("separate", "yes", [None, 1, None]),
    ],
)
def test_what_follows_is_recorded(cli, kind, outcome, expected):
    path = save(with_targets(kind, "A", "B", "C"))
    assert cli("resolve", "abc", "--target", "2", "--outcome", outcome).code == 0
    assert outcomes(path) == expected


def test_a_contradiction_is_refused_until_the_run_is_reopened(cli):
    path = save(with_targets("options", "A", "B", "C"))
    assert (
        "B: no, on 2025-06-01 (follows from A)" in cli("resolve", "abc", "--target", "A", "--outcome", 1).out
    )
    for outcome in ("yes", "open"):
        refused = cli("resolve", "abc", "--target", "B", "--outcome", outcome)
        assert (refused.code, outcomes(path)) == (2, [1, 0, 0])
        assert "--outcome open" in refused.err
    cli("resolve", "abc", "--outcome", "open")
    cli("resolve", "abc", "--target", "B", "--outcome", "yes")
    assert outcomes(path) == [0, 1, 0]


def test_a_name_that_is_one_id_and_another_label_is_not_guessed(cli):
    path = save(with_targets("options", "0", "1", "2 or more"))
    assert "label:1" in cli("resolve", "abc", "--target", "1", "--outcome", "yes").err
    cli("resolve", "abc", "--target", "label:1", "--outcome", "yes")
    assert outcomes(path) == [0, 1, 0]


@pytest.mark.parametrize(
    "args, message",
    [
        ("--outcome yes", "Name the run"),
        ("abc", "--outcome"),
        ("abc --outcome maybe", "should be 1, 0"),
        ("abc --outcome yes --on 03/04/2025", "is ambiguous"),
        ("abc --outcome yes --on 2030-01-01", "future"),
        ("abc --outcome yes --target A", "leave out --target"),
        ("def --outcome yes", "1 (A), 2 (B)"),
        ("def --outcome yes --target Z", "no target 'Z'"),
        ("zzz --outcome yes", "No run matches"),
    ],
)
def test_bad_usage_changes_nothing(cli, args, message):
    paths = [save(record()), save(with_targets("options", "A", "B", id="def456"))]
    before = [path.read_bytes() for path in paths]
    done = cli("resolve", *args.split())
    assert (done.code, [path.read_bytes() for path in paths]) == (2, before)
    assert message in done.err


def test_likely_slips_get_a_warning(cli):
    data = with_targets("by_date", "A")
    data["targets"][0]["closes_at"] = "2026-01-01"
    save(data)
    done = cli("resolve", "abc", "--outcome", "no", "--on", "2024-01-01")
    assert done.code == 0
    assert "before the forecast" in done.err and "still ahead" in done.err


def test_the_library_overwrites_nothing_unless_asked():
    path = save(with_targets("separate", "A", "B"))
    set_outcomes([path], {"A": NewOutcome(0)})
    done = set_outcomes([path], {"1": NewOutcome(1), "2": NewOutcome(1, date(2025, 3, 1))})
    assert outcomes(path) == [0, 1]
    assert [change.label for change in done.changes] == ["B"]


def test_edits_at_the_same_time_all_last():
    path = save(with_targets("separate", *"ABCDEFGH"))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: set_outcomes([path], {name: NewOutcome(1)}), "ABCDEFGH"))
    assert outcomes(path) == [1] * 8


@given(
    st.sampled_from(["options", "by_date"]),
    st.lists(st.tuples(st.sampled_from("ABCD"), st.sampled_from([0, 1, "void", None])), max_size=6),
)
def test_no_sequence_of_answers_leaves_targets_incoherent(kind, answers):
    path = save(with_targets(kind, *"ABCD"))
    for name, outcome in answers:
        with suppress(InputError):
            set_outcomes([path], {name: NewOutcome(outcome)}, overwrite=True)
    known = [outcome for outcome in outcomes(path) if outcome != "void"]
    if kind == "by_date":
        assert known == sorted(known, key=[0, None, 1].index)
    else:
        assert 1 not in known or known.count(0) == len(known) - 1
