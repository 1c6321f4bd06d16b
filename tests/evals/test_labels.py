import json
from datetime import date

import pytest

from llmforecast.evals.labels import default_set
from llmforecast.testing import belief
from tests.servers.models import ChatServer
from tests.store.rows import read_questions

QUICK = ("--search", "none", "--trials", "1")


@pytest.fixture
def model(serve):
    server = ChatServer("deepseek", lambda call: belief(0.5 if "Be round" in call.system else 0.37))
    return serve(server, "DEEPSEEK", server.key)


@pytest.fixture
def round_prompts(home):
    (home / "prompts").mkdir()
    (home / "prompts" / "system.md").write_text("Be round. Reply in JSON.")
    return ("--prompts", "prompts")


def test_the_set_has_six_shapes_that_stay_open():
    questions = read_questions(default_set())
    assert len({question.category for question in questions}) == len(questions) == 6
    assert all(q.resolution_criteria and q.closes_at.date() >= date(2027, 12, 31) for q in questions)


def test_eval_runs_show_no_prior_and_stay_apart_from_calibration(cli, model, home):
    (home / "set.json").write_text(json.dumps([{"question": "Will it?", "prior": 0.123, "outcome": 1}]))
    assert cli("eval", "run", "--label", "a", "--set", "set.json", *QUICK).code == 0
    assert "0.123" not in str(model.calls)
    assert len(list((home / "eval_runs" / "a").glob("*.json"))) == 1
    assert cli("runs", "list", "--json").json == []


def test_two_labels_side_by_side(cli, model, round_prompts):
    cli("eval", "run", "--label", "a", *QUICK)
    cli("eval", "run", "--label", "b", *QUICK, *round_prompts)
    found = cli("eval", "compare", "a", "b", "--no-judge", "--json").json
    assert [side["champs"]["means"]["M"] for side in found["sides"]] == [1, 0]
    assert (list(found["differences"]), found["champs_gains"]["b"]["mean"]) == (
        ["prompts"],
        pytest.approx(-1 / 5),
    )
    shown = cli("eval", "compare", "a", "b", "--no-judge").out
    assert shown.startswith("Accuracy: none of the questions has resolved")
    assert "-0.20" in shown.partition("CHAMPS, which marks method and not accuracy, on 6 questions")[2]


def test_a_label_is_not_mixed(cli, model, round_prompts):
    cli("eval", "run", "--label", "a", *QUICK)
    paid = len(model.calls)
    done = cli("eval", "run", "--label", "a", *QUICK, *round_prompts)
    assert (done.code, len(model.calls), "differ in prompts" in done.err) == (2, paid, True)


@pytest.mark.parametrize("label", ["../runs", "", ".", "a/b", "a."])
def test_a_label_is_a_plain_name(cli, model, label):
    assert cli("eval", "run", "--label", label, *QUICK).code == 2


def test_an_unknown_label_lists_the_known(cli, model):
    cli("eval", "run", "--label", "a", *QUICK)
    assert "choose from a" in cli("eval", "compare", "a", "z").err


def run_set(cli, home, label, questions):
    (home / "set.json").write_text(json.dumps(questions))
    assert cli("eval", "run", "--label", label, "--set", "set.json", *QUICK).code == 0


def test_options_are_matched_by_label_and_not_by_place(cli, model, home):
    model.brain = lambda call: belief([0.8, 0.2])
    run_set(cli, home, "a", [{"question": "Who?", "options": ["Ann", "Bo"]}])
    run_set(cli, home, "b", [{"question": "Who?", "options": ["Bo", "Ann"]}])
    cli("resolve", next((home / "eval_runs" / "a").glob("*.json")), "--target", "Ann", "--outcome", "yes")
    a, b = cli("eval", "compare", "a", "b", "--no-judge", "--json").json["sides"]
    assert (a["brier"], b["brier"]) == pytest.approx((0.04, 0.64))
    assert b["probabilities"] == [pytest.approx([0.2, 0.8])]


def test_an_outcome_known_before_a_forecast_is_not_scored(cli, model, home):
    for label in "ab":
        run_set(cli, home, label, [{"question": "Will it?", "outcome": 1, "resolved_on": "2020-01-01"}])
    done = cli("eval", "compare", "a", "b", "--no-judge", "--json")
    assert [side["brier"] for side in done.json["sides"]] == [None, None]
    assert "leave out 1 outcome known before a forecast" in done.err


def test_one_text_asked_as_of_two_dates_is_two_questions(cli, model, home):
    for label in "ab":
        run_set(
            cli, home, label, [{"question": "Will it?", "as_of": day} for day in ("2025-01-01", "2025-02-01")]
        )
    found = cli("eval", "compare", "a", "b", "--no-judge", "--json").json
    assert sorted(found["questions"]) == ["As of 2025-01-01: Will it?", "As of 2025-02-01: Will it?"]
