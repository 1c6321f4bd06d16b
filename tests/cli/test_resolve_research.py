"""`resolve --research`, on a folder of dated documents and a stand-in model."""

import json
import re
import sys
from pathlib import Path

import pytest

from llmforecast import Client
from llmforecast.agent.citations import gives_value
from llmforecast.core.question import make_question
from llmforecast.jobs.matching import Job
from tests.scoring.saved_runs import record, save
from tests.servers.base import Response
from tests.servers.search import BraveServer

OPENED = "The Asby bridge opened to traffic on 10 March 2027"
SHUT = "The Asby bridge is still not open to traffic"
COST = "The Asby bridge cost 1.2 million pounds"
ASK = ("resolve", "--research", "--search", "folder:docs")


@pytest.fixture(autouse=True)
def documents(set_clock):
    set_clock("2027-07-10T12:00:00Z")
    Path("docs").mkdir()
    Path("docs/2027-02-05-early.md").write_text(f"{SHUT}, the council said.")
    Path("docs/2027-07-02-late.md").write_text(f"{OPENED}. {COST}. Project Nightjar built it.")


def asked(run_id="abc123", text="Will the Asby bridge open?", closes_at="2027-06-30", **details):
    question = make_question(text, closes_at=closes_at, **details)
    fields = question.model_dump(mode="json", exclude={"text"})
    for claim in fields["targets"] or [fields]:
        claim["probability"] = 0.737
    return save(record(run_id, format=2, question=text, created_at="2027-01-10T00:00:00Z") | fields)


def says(*findings, query=""):
    """A model that gives these (item, outcome, quote, known_on), each from the source that has its quote."""
    items = []

    def brain(call):
        if "source_reports" in call.system:  # the second reader, who is shown one item
            label = re.search(r"\n1\. (.*?)(?: \(deadline|\. Outcome)", call.messages[0][1])[1]
            number = next(n for n, each in enumerate(items, 1) if each == label)
            return {
                "source_reports": "what happened",
                "outcome": next(f[1] for f in findings if f[0] == number),
            }
        items[:] = re.findall(r"\n\d+\. (.*?)(?: \(deadline|\. Outcome)", call.messages[0][1])
        sources = re.split(r"Source \d+:", call.messages[0][1])[1:]
        found = [
            dict(zip(("item", "outcome", "quote", "known_on"), each, strict=False))
            | {"source": next((n for n, text in enumerate(sources, 1) if each[2] in text), 1)}
            for each in findings
        ]
        return {"explanation": "Nothing says.", "findings": found, "query": query}

    return brain


def claims(path):
    data = json.loads(path.read_text())
    return data.get("targets") or [data]


def test_a_pipe_shows_and_yes_records_the_same_for_nothing(cli, deepseek):
    paths = [asked(prior=0.414), asked("def456", as_of="2027-01-05")]
    asked("later", "Will the Asby mill open?", closes_at="2027-12-31")
    asked("market", "Will the Asby dam open?", market={"platform": "manifold", "id": "m"})
    deepseek.brain = says((1, "yes", OPENED, "2027-03-10"))
    shown = cli(*ASK)
    assert shown.code == 0
    assert "yes, known on 2027-03-10" in shown.out
    assert "--yes" in shown.err
    assert claims(paths[0])[0]["outcome"] is None
    deepseek.brain = says()
    assert cli("resolve", "--research", "--yes", "--json").json["questions"][0]["status"] == "recorded"
    call, second = deepseek.calls
    assert "Nothing says" not in str(second.messages) and "Source 2" not in str(second.messages)
    assert not re.search("737|73.7|414", call.messages[0][1])
    assert re.search(f"<untrusted>[^<]*{OPENED}", call.messages[0][1])
    for (claim,) in map(claims, paths):
        assert (claim["outcome"], claim["resolved_on"]) == (1, "2027-03-10")
        assert claim["labelled"]["quote"] == OPENED
    asked("newer")
    assert Client().run("newer").labelled.url.endswith("late.md")
    assert "model-labelled" in cli("runs", "show", "newer").out
    assert re.search(f"model-labelled.*{OPENED}", Client().report("abc123").read_text())
    assert "2 forecasts whose outcome is model-labelled" in cli("score", "--json").err
    assert cli("runs", "export", "--out", "all.csv").code == 0
    assert "2 forecasts whose outcome is model-labelled" in cli("score", "--from", "all.csv", "--json").err
    assert Client().run("abc123").asked().outcome is None


@pytest.mark.parametrize(
    ("details", "findings", "outcomes"),
    [
        ({"options": ["Open", "Shut"]}, [(1, "yes", OPENED), (2, "no", SHUT)], [1, 0]),
        (
            {"by": ["2027-01-31", "2027-03-31", "2027-12-31"]},
            [(1, "no", SHUT), (2, "yes", OPENED)],
            [0, 1, 1],
        ),
        ({"by": ["2027-01-31", "2027-12-31"]}, [(1, "no", SHUT), (2, "no", OPENED)], [0, None]),
        ({"number": True, "unit": "pounds"}, [(1, 1200000, COST)], [1200000]),
        ({"number": True, "unit": "millions of pounds"}, [(1, "1.2", COST)], [1.2]),
        ({"date": True}, [(1, "2027-03-10", OPENED)], ["2027-03-10"]),
        ({"given": "It costs over a million"}, [(1, "yes", COST), (2, True, OPENED)], [1, 1, "void"]),
        (
            {"given": "It is free", "number": True},
            [(1, "no", COST), (2, "1200000", COST)],
            [0, "void", 1200000],
        ),
        (
            {"given": "It is free", "options": ["Open", "Shut"]},
            [(1, "no", COST), (2, "yes", OPENED)],
            [0, "void", "void", 1, 0],
        ),
    ],
)
def test_every_kind(cli, deepseek, details, findings, outcomes):
    path = asked(**details)
    deepseek.brain = says(*findings)
    done = cli(*ASK, "--yes")
    assert (done.code, "Cannot tell" in done.out) == (0, False)
    assert [claim["outcome"] for claim in claims(path)] == outcomes
    assert all(claim["labelled"] for claim in claims(path) if claim["outcome"] is not None)


@pytest.mark.parametrize(
    ("details", "findings", "reason"),
    [
        ({}, [], "Nothing says"),
        ({}, [(1, "yes", "The bridge was opened by the mayor")], "not in the source"),
        ({}, [(1, "yes", "Asby bridge")], "too short"),
        ({}, [(1, "no", SHUT)], "is from 2027-02-05"),
        ({}, [(1, "maybe", OPENED)], "should be"),
        ({}, [(1, "void", OPENED)], "only you"),
        ({}, [(1, "yes", OPENED), (1, "no", COST)], "two outcomes"),
        ({"options": ["A", "B"]}, [(1, "yes", OPENED), (2, "yes", COST)], "do not fit"),
        ({"number": True, "unit": "pounds"}, [(1, "1.2", COST)], "unit"),
        ({"number": True, "max": 5}, [(1, "1200000", COST)], "above"),
        ({"date": True}, [(1, "2027-09-01", OPENED)], "ahead"),
        ({"date": True}, [(1, "never", SHUT)], "is from"),
    ],
)
def test_what_fails_a_check_cannot_be_told(cli, deepseek, details, findings, reason):
    path = asked(**details)
    before, deepseek.brain = path.read_text(), says(*findings)
    (case,) = cli(*ASK, "--yes", "--json").json["questions"]
    assert reason in case["cannot_tell"][0]
    assert path.read_text() == before


def test_a_day_that_the_source_does_not_give_becomes_the_close(cli, deepseek):
    path, deepseek.brain = asked(), says((1, "yes", OPENED, "2027-03-01"))
    cli(*ASK, "--yes")
    assert claims(path)[0]["resolved_on"] == "2027-06-30"


def test_cannot_tell_is_kept_for_a_day_or_until_the_settings_change(cli, deepseek, set_clock):
    asked()
    deepseek.brain = says()
    cli(*ASK), cli(*ASK)
    assert len(deepseek.calls) == 1
    cli(*ASK, "--thinking", "low")
    set_clock("2027-07-11T13:00:00Z")
    cli(*ASK)
    assert len(deepseek.calls) == 3


def test_a_terminal_asks_and_what_is_declined_stays_so(cli, deepseek, monkeypatch):
    paths = [asked(), asked("def456", "Will the Asby bridge take traffic?")]
    deepseek.brain, replies = says((1, "yes", OPENED)), iter(["y", ""])
    monkeypatch.setattr("builtins.input", lambda _: next(replies))
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    cli(*ASK)
    assert "declined" in cli(*ASK, "--yes").out
    assert [claims(path)[0]["outcome"] for path in paths] == [1, None]


def test_one_failure_stops_no_other(cli, deepseek):
    asked(text="Will the Asby bridge fail?")
    asked("def456")
    good = says((1, "yes", OPENED))
    deepseek.brain = lambda call: Response({}, 500) if "fail?" in call.messages[0][1] else good(call)
    done = cli(*ASK, "--yes", "--json")
    assert (done.code, [case["status"] for case in done.json["questions"]]) == (1, ["failed", "recorded"])


def test_a_dry_run_and_a_cap_make_no_call(cli, deepseek):
    asked()
    assert cli(*ASK, "--dry-run", "--json").json["estimated_cost_usd"] > 0
    assert "--max-cost" in cli(*ASK, "--max-cost", "0").err
    assert not deepseek.calls


def test_private_words_stay_in_the_folder(cli, deepseek, serve):
    brave = BraveServer()
    serve(brave, "BRAVE", brave.key)
    asked(closes_at=None)
    deepseek.brain = says(query="Project Nightjar opening")
    guess = deepseek.brain
    deepseek.brain = lambda call: (
        guess(call) if "Nightjar" in call.messages[0][1] else says(query="Asby news")(call)
    )
    cli("resolve", "abc123", "--research", "--search", "brave,folder:docs")
    assert ["Nightjar" in call.messages[0][1] for call in deepseek.calls] == [False, False, True, True]
    assert len(brave.requests) == 2 and "Nightjar" not in str([request.query for request in brave.requests])


@pytest.mark.parametrize(
    "args", [("--yes",), ("--model", "m"), ("--research", "--outcome", "yes"), ("abc123", "--research")]
)
def test_what_makes_no_sense_is_refused(cli, args):
    asked(closes_at="2027-12-31")
    assert cli("resolve", *args).code == 2


def test_the_users_word_clears_the_mark_and_no_key_changes(cli, deepseek):
    path = asked(options=["Open", "Shut"])
    key = Job(Client().run("abc123").asked()).resume_key
    deepseek.brain = says((1, "yes", OPENED, "2027-03-10"))
    for word, left in (("open", (None, None)), ("yes", (1, "2027-03-10"))):
        cli(*ASK, "--yes")
        assert Job(Client().run("abc123").asked()).resume_key == key
        cli("resolve", "abc123", "--outcome", word, *["--target", "Open"] * (word == "yes"))
        assert [claim["labelled"] for claim in claims(path)] == [None, None]
        assert (claims(path)[0]["outcome"], claims(path)[0]["resolved_on"]) == left


def test_a_field_of_that_name_in_format_1_is_the_users(cli, deepseek):
    path = save(record(question="Will the Asby bridge open?", closes_at="2027-06-30", labelled="by Ann"))
    cli("resolve", "abc123", "--outcome", "no"), cli("resolve", "abc123", "--outcome", "open")
    assert claims(path)[0]["labelled"] == "by Ann"
    deepseek.brain = says((1, "yes", OPENED))
    cli(*ASK, "--yes")
    run = Client().run("abc123")
    assert (run.user_labelled, run.labelled.quote) == ("by Ann", OPENED)


def test_a_figure_counts_in_any_usual_form():
    assert gives_value("It rose 4.2 m.", 4.2, "metres")
    assert gives_value("They won three seats", 3.0)
    assert gives_value("Prices fell 0.3%", -0.3, "%")
    assert not gives_value("It cost 3 billion", 3.0, "USD millions")
    assert not gives_value("It cost 3 million", 3e6, "USD millions")
    assert not gives_value("It cost $3m", 3.0, "USD")


@pytest.mark.parametrize(
    ("second", "why"),
    [
        ({"source_reports": "a plan, hope or guess", "outcome": "yes"}, "does not report what happened"),
        ({"source_reports": "what happened", "outcome": "no"}, "a second reading of its source gave 'no'"),
    ],
)
def test_nothing_is_recorded_unless_a_second_call_agrees(cli, deepseek, second, why):
    hope = "Officials hope that the Asby bridge will open"
    Path("docs/2027-07-02-late.md").write_text(hope)
    path, first = asked(), says((1, "yes", hope))
    deepseek.brain = lambda call: second if "source_reports" in call.system else first(call)
    (found,) = cli(*ASK, "--yes", "--json").json["questions"]
    assert (found["status"], claims(path)[0]["outcome"]) == ("left open", None) and why in found[
        "cannot_tell"
    ][0]
