"""A yes/no answer is given only to a yes/no question."""

import csv
from pathlib import Path

import pytest

from llmforecast.core.question import is_plainly_yes_no
from llmforecast.testing import belief
from tests.servers.models import ChatServer

QUICK = ("--search", "none", "--trials", 1)
KINDS = {
    "Taiwan supply risk": "not_a_question",
    "Wie viele Sitze gewinnt die SPD?": "number",
    "When, if ever, will the dam open?": "date",
    "How many ships sink?": "number",
    "Will Elm or Oak win?": "options",
    "Oil above $100 in 2030?": "yes_no",
}


def brain(call):
    prompt = call.messages[0][1]
    if "You sort texts" in call.system:
        return {"kind": next((kind for text, kind in KINDS.items() if text in prompt), "unheard of")}
    if not call.wants_json:
        return "So."
    if "dam open" in prompt:
        return belief({5: "2031-01-01", 50: "2032-01-01", 95: "2034-01-01"})
    return belief({5: 90, 50: 120, 95: 150} if "percentiles" in call.system else 0.3)


@pytest.fixture
def model(deepseek):
    deepseek.brain = brain
    return deepseek


def sortings(model):
    return sum("You sort texts" in call.system for call in model.calls)


@pytest.mark.parametrize(
    "text",
    [
        "Will it rain?",
        "is it 5 or more",
        "By 2030, will we know who won?",
        "[Poll] Does Elm win on or before May?",
    ],
)
def test_plain_wording_needs_no_call(text):
    assert is_plainly_yes_no(text)


@pytest.mark.parametrize(
    "text",
    [
        *KINDS,
        "In which month, if any, will it open?",
        "Will it open, and when?",
        "Will it? How soon?",
        "Was wird es?",
        "Will it be higher or lower?",
        "Can you say how many sink?",
    ],
)
def test_other_wording_does(text):
    assert not is_plainly_yes_no(text)


@pytest.mark.parametrize(("text", "kind"), [*KINDS.items(), ("Something that confuses it", None)])
def test_the_model_names_the_kind_or_the_command_stops(cli, model, text, kind):
    done = cli("forecast", text, *QUICK, "--json")
    if kind in ("yes_no", "number", "date"):
        assert (done.json["kind"], sortings(model)) == (kind, 1)
    else:
        assert (done.code, len(model.calls)) == (2, sortings(model)) and "--yes-no" in done.err


def test_a_flag_gives_the_kind_for_nothing(cli, model):
    assert (cli("forecast", "Taiwan supply risk", "--yes-no", *QUICK).code, sortings(model)) == (0, 0)


@pytest.mark.parametrize(("command", "column"), [("batch", "warnings"), ("update", "reason")])
def test_a_skipped_row_stays_in_the_table_with_its_reason(cli, model, command, column):
    rows = [
        "Will it rain?,",
        "Taiwan supply risk,",
        "How many ships sink?,0.4",
        "Wie viele Sitze gewinnt die SPD?,",
    ]
    Path("list.csv").write_text("\n".join(["question,prior", *rows]))
    assert (cli(command, "list.csv", *QUICK, "--dry-run").code, model.calls) == (0, [])
    for _ in range(2):
        assert (cli(command, "list.csv", *QUICK, "--out", "out.csv").code, sortings(model)) == (1, 3)
    table = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["status"] == "skipped" for row in table] == [False, True, True, False]
    assert "not read as one question" in table[1][column] and "asking for a number" in table[2][column]
    assert (table[2]["probability"], float(table[3]["p50"])) == ("", pytest.approx(120))


def test_a_known_rows_new_wording_goes_only_to_its_own_server(cli, model, serve):
    own = serve(ChatServer("ollama", brain))
    Path("list.csv").write_text("id,question\n1,Will it rain?")
    cli("update", "list.csv", *QUICK, "--base-url", own.base_url)
    Path("list.csv").write_text("id,question\n1,Oil above $100 in 2030?")
    assert (cli("update", "list.csv").code, sortings(own), model.calls) == (0, 1, [])


def test_a_unit_does_not_make_a_number_of_a_yes_no_row(cli, model):
    Path("list.csv").write_text("question,unit\nOil above $100 in 2030?,USD\nHow many ships sink?,ships")
    assert [row["kind"] for row in cli("batch", "list.csv", *QUICK, "--json").json] == ["yes_no", "number"]
