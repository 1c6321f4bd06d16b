"""Drafting questions, asking about a forecast, and taking things back."""

from datetime import timedelta

import pytest

from llmforecast import Client, ConfigError, InputError, SearchResult
from llmforecast.common import clock
from llmforecast.store.files import BusyError
from llmforecast.store.runs import RunStore
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.servers.models import ChatServer

NEWS = [
    SearchResult("Port news", "https://news.example/port", "The crane was delivered to the port on Monday.")
]
QUOTED = '"The crane was delivered to the port" [search_1_result_1]'


def drafted(question, **more):
    row = {"question": question, "type": "yes_no", "options": [], "unit": "", "why": "It matters."}
    row |= {"closes_at": str(clock.today() + timedelta(days=90)), "source": "The port authority"}
    return row | {"resolution_criteria": "Yes if it is announced."} | more


def told(request):
    return request.system + "".join(message.text for message in request.messages)


def saved(home):
    return {path: path.read_bytes() for path in (home / "runs").rglob("*.json*")}


@pytest.fixture
def run():
    steps = [belief(0.5, "web_search", "port"), belief(0.6, evidence_for=[QUOTED])]
    return Client(provider=ScriptedProvider(steps), search=FixedSearch(NEWS), trials=1).forecast(
        "Will the port open?"
    )


def test_a_draft_goes_straight_into_update(cli, serve, home):
    questions = [
        drafted("Will the port open?", source="https://made.example/up/path"),
        drafted("How many ships will call?", type="number", unit="ships"),
        drafted("Who will run it?", type="options", options=["The city", "A firm; or two"]),
    ]

    def brain(call):
        if "You write forecasting questions" in call.system:
            return {"already_known": [], "questions": questions}
        if "update_reasoning" not in call.system:
            return {"pairs": []} if call.wants_json else "A briefing."
        asked = call.messages[0][1]
        return belief({5: 1, 50: 5, 95: 9} if "How many" in asked else [0.5, 0.5] if "Who" in asked else 0.4)

    server = ChatServer("deepseek", brain)
    serve(server, "DEEPSEEK", server.key)
    done = cli("draft", "Port risk", "--out", "watch.xlsx", "--search", "none")
    assert done.code == 0 and "Source: made.example\n" in done.out and "No search result" in done.err
    questions[1:] = [drafted("Will the quay open?")]
    assert "1 new question" in cli("draft", "Port risk", "--out", "watch.xlsx", "--search", "none").err
    assert "How many ships will call?" in server.calls[-1].messages[0][1]
    done = cli("update", "watch.xlsx", "--search", "none", "--trials", "1", "--json")
    assert done.code == 0 and "ignored" not in done.err.lower()
    assert [row["target"] for row in done.json] == [None, None, "The city", "A firm; or two", None]
    assert any("Source: The port authority" in call.messages[0][1] for call in server.calls[2:])


def test_a_draft_searches_repairs_and_leaves_out_what_is_asked(run, home):
    past = {"questions": [drafted("Will it have rained?", closes_at="2001-01-01")]}
    good = {"questions": [drafted("will the PORT open?"), drafted("Will it snow?"), drafted("Will it hail?")]}
    model, search = ScriptedProvider(completions=[past, good]), FixedSearch(NEWS)
    found = Client(provider=model, search=search).draft("Port risk", watch_list=["Will it snow?"])
    assert [row["question"] for row in found.rows()] == ["Will it hail?"] and len(search.queries) == 3
    assert "The crane was delivered" in told(model.completion_requests[0])
    assert "should close after today" in told(model.completion_requests[1])


def test_a_draft_replaces_no_list_of_the_users(home):
    model = ScriptedProvider()
    (home / "mine.csv").write_text("question,Owner\nWill it?,Ann\n")
    with pytest.raises(InputError, match="work of your own"):
        Client(provider=model, search="none").draft("Port risk", out=home / "mine.csv")
    assert not model.completion_requests


def test_a_topic_given_to_forecast_points_to_draft():
    model = ScriptedProvider(completions=[{"kind": "not_a_question"}])
    with pytest.raises(InputError, match="llmforecast draft"):
        Client(provider=model, search="none").forecast("Taiwan supply risk")


def test_a_follow_up_cites_the_runs_evidence_and_changes_nothing(run, home):
    reply = (
        'As "The crane was delivered to the port" [earlier_1_result_1], and "all of the staff are hired" too '
    )
    model = ScriptedProvider(
        [belief(0.6, update_reasoning=reply + "[earlier_1_result_1] [search_9_result_9].")]
    )
    before = saved(home)
    found = Client(provider=model, search=FixedSearch(NEWS)).ask(run, "Why so high?")
    assert (found.forecast, found.would_be, found.answer, saved(home)) == ("60%", None, None, before)
    assert 'to the port" [1], and' in found.reply and "(https://news.example/port)" in found.reply
    assert (
        'are hired" [unverified quote]' in found.reply
        and "[unverified]" in found.reply
        and "never retrieved" in found.warnings[-1]
    )
    assert "Why so high?" in model.step_requests[0].system


def test_a_supposition_may_research_and_says_how_the_answer_would_move(run, home):
    steps = [
        belief(0.6, "web_search", "strike"),
        belief(0.9, update_reasoning="It would [search_1_result_1]."),
    ]
    before, search = saved(home), FixedSearch(NEWS)
    found = Client(provider=ScriptedProvider(steps), search=search).ask(
        run.id, "Suppose that the strike ends"
    )
    assert (found.would_be, found.answer.probability, found.forecast) == ("90%", 0.9, "60%")
    assert search.queries[-1].text == "strike" and saved(home) == before


def test_a_follow_up_on_private_notes_sends_no_query_out(run):
    client = Client(provider=ScriptedProvider(lambda _: belief(0.6)), search=FixedSearch(NEWS))
    (noted,) = client.update([run], note="The secret bid failed")
    model, search = (
        ScriptedProvider([belief(0.6, "web_search", "secret bid"), belief(0.6)]),
        FixedSearch(NEWS),
    )
    Client(provider=model, search=search).ask(noted, "Why?")
    assert "secret bid failed" in told(model.step_requests[0])
    assert search.queries == []


def test_a_small_model_is_not_asked(run):
    with pytest.raises(ConfigError, match="small model"):
        Client(provider=ScriptedProvider(), search=FixedSearch()).ask(run, "Why?", small_model=True)


def test_ask_on_the_command_line(cli, deepseek):
    made = cli("forecast", "Will it rain?", "--search", "none", "--trials", "1", "--json").json
    deepseek.brain = lambda _: belief(0.2, update_reasoning="Far less likely.")
    shown = cli("ask", made["id"], "Suppose a drought").out
    assert "Far less likely." in shown and "would be 20%. The forecast stays at 62%." in shown
    assert cli("ask", made["id"], "Suppose a drought", "--json").json["answer"]["probability"] == 0.2


def test_a_note_is_withdrawn_for_good_and_the_forecast_starts_afresh(run, cli):
    model = ScriptedProvider(lambda request: belief(0.9 if "recession" in told(request) else 0.3))
    client = Client(provider=model, search=FixedSearch(NEWS))
    client.update([run], note="The crane works")
    assert client.update([run], note="Suppose a recession")[0].final.probability == 0.9
    for words in ("e", "drought"):
        with pytest.raises(InputError, match="just one of the notes"):
            client.update([run], withdraw_note=words)
    (after,) = client.update([run], withdraw_note="RECESSION")
    assert after.final.probability == 0.3 and after.follows.fresh
    (later,) = client.update([run], older_than="0h")
    assert [note.text for note in later.user_notes] == ["The crane works"] and not later.follows.fresh
    assert "Withdrawn: Suppose a recession" in cli("history", run.id).out


def test_a_run_or_a_question_goes_to_the_trash_and_can_come_back(run, cli, home):
    client = Client(provider=ScriptedProvider(lambda _: belief(0.9)), search=FixedSearch(NEWS))
    (noted,) = client.update([run], note="Suppose a recession")
    with RunStore(home / "runs").claim(noted.id), pytest.raises(BusyError):
        client.delete(run.question_id)
    assert "Moved 1 run" in cli("runs", "delete", noted.id[:6]).err
    assert [each.final.probability for each in client.history(run)] == [0.6]
    client.update([run], note="Suppose a recession")
    paths = client.delete(run.question_id)
    assert (len(paths), client.runs(), len(list((home / "runs" / "trash").glob("*.json")))) == (2, [], 3)
    for path in paths:
        path.rename(home / "runs" / path.name)
    assert [each.final.probability for each in client.history(run.id)] == [0.6, 0.9]


def test_a_draft_does_not_turn_to_private_documents_when_the_web_is_down(home):
    (home / "docs").mkdir()
    (home / "docs" / "memo.md").write_text("Port risk: we will buy Zephyr Cranes.")
    model = ScriptedProvider(completions=[{"questions": [drafted("Will it hail?")]}])
    Client(provider=model, search="wikipedia,folder:docs").draft("Port risk")
    assert "Zephyr" not in told(model.completion_requests[0])
