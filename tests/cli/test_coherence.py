"""Forecasts that contradict each other are forecast again, or marked."""

import re

import pytest

from llmforecast import Client, ForecastError, Question
from llmforecast.common.usage import dollars
from llmforecast.core.question import make_question
from llmforecast.testing import ScriptedProvider, belief
from tests.servers.models import ChatServer

JULY, JANUARY = "Will there be a blockade before July?", "Will there be a blockade before next January?"


@pytest.fixture(autouse=True)
def _as_by_default(monkeypatch):
    monkeypatch.delenv("LLMFORECAST_COHERENCE")


class Desk:
    """A model that gives each question its chance, and `second` ones once it is shown a conflict."""

    def __init__(self, chances, relations, second=None):
        self.chances, self.relations, self.second = chances, relations, second or {}
        self.checks, self.steps = [], []
        self.client = Client(provider=ScriptedProvider(self.step, self.complete), search="none", trials=1)

    def step(self, request):
        return self.believe(request.messages[0].text)

    def complete(self, request):
        return (
            self.relate(request.messages[0].text) if "logical relations" in request.system else "A briefing."
        )

    def believe(self, text):
        self.steps.append(text)
        asked = re.search("^Question: (.*)", text, re.M)[1]
        chance = (self.chances | self.second if "conflict" in text else self.chances)[asked]
        return belief(chance, update_reasoning=f"Reasons for {asked}")

    def relate(self, text):
        self.checks.append(text)
        numbers = {line: int(n) for n, line in re.findall(r"^(\d+)\. (.*)", text, re.M)}
        pairs = [(numbers.get(a), word, numbers.get(b)) for a, word, b in self.relations]
        return {"pairs": [{"first": a, "relation": word, "second": b} for a, word, b in pairs if a and b]}


def test_conflicting_questions_are_forecast_again_each_shown_the_others_reasoning():
    desk = Desk({JULY: 0.22, JANUARY: 0.09}, [(JULY, "implies", JANUARY)], {JULY: 0.1, JANUARY: 0.2})
    for _ in range(2):
        runs = desk.client.forecast_many([JULY, JANUARY])
        assert [run.short_answer for run in runs] == ["10%", "20%"]
        assert (len(desk.checks), len(desk.steps)) == (1, 4)
    assert all(f"Reasons for {JULY}" in text and f"Reasons for {JANUARY}" in text for text in desk.steps[2:])


@pytest.mark.parametrize(
    ("word", "a", "b", "conflicts"),
    [
        ("implies", 0.3, 0.28, False),
        ("implies", 0.3, 0.9, False),
        ("implies", 0.3, 0.27, True),
        ("excludes", 0.6, 0.42, False),
        ("excludes", 0.6, 0.5, True),
        ("same", 0.3, 0.35, False),
        ("same", 0.3, 0.4, True),
    ],
)
def test_code_checks_the_numbers_and_moves_none(word, a, b, conflicts):
    desk = Desk({JULY: a, JANUARY: b}, [(JULY, word, JANUARY)])
    runs = desk.client.update([JULY, JANUARY])
    assert [run.final.probability for run in runs] == pytest.approx([a, b])
    assert [bool(run.conflicts) for run in runs] == [conflicts] * 2 and len(desk.steps) == 2 + 2 * conflicts


def test_what_still_conflicts_is_marked_everywhere_until_it_ends(cli, serve, home):
    desk = Desk({JULY: 0.22, JANUARY: 0.09}, [(JULY, "implies", JANUARY)])

    def brain(call):
        if "update_reasoning" in call.system:
            return desk.believe(call.messages[0][1])
        return desk.relate(call.messages[0][1]) if "logical relations" in call.system else "A briefing."

    server = ChatServer("deepseek", brain)
    serve(server, "DEEPSEEK", server.key)
    (home / "list.txt").write_text(f"{JULY}\n{JANUARY}\n")
    update = "update", "list.txt", "--search", "none", "--trials", "1"
    done = cli(*update, "--json")
    rows, spent = done.json, cli("spend", "--json").json["spent_usd"]
    assert f"{dollars(spent)} spent" in done.err.splitlines()[-1]
    assert [(row["forecast"], row["status"], row["change"]) for row in rows] == [
        ("22% (conflicts)", "new", None),
        ("9% (conflicts)", "new", None),
    ]
    why, asked = f'"{JULY}" (22%) implies "{JANUARY}" (9%).', rows[0]["question_id"]
    assert why in rows[0]["conflicts"] and why in " ".join(cli("runs", "show", asked).out.split())
    assert "22% (conflicts)" in cli("runs", "list").out and "22% (conflicts)" in cli("history", asked).out
    for page in ([asked], [], ["--changes", "7d"]):
        cli("report", *page, "--out", "page.html")
        assert "conflict" in (home / "page.html").read_text().rpartition("</style>")[2]
    calls = len(server.calls)
    assert "conflicts" in cli(*update).out and len(server.calls) == calls
    cli(*update, "--older-than", "0h")
    assert (len(desk.checks), len(desk.steps)) == (1, 6)  # the pair has been tried
    desk.chances[JANUARY] = 0.4
    cli("update", rows[1]["question_id"], "--older-than", "0h")
    assert "conflicts with" not in cli("runs", "show", asked).out


def test_a_condition_is_checked_against_the_same_question_on_the_list():
    rain, wet = "Will it rain?", "Will the match be off?"
    desk = Desk({rain: 0.2, wet: [0.6, 0.9, 0.1]}, [(rain, "same", "It rains")], {wet: [0.2, 0.9, 0.1]})
    runs = desk.client.update([Question(text=rain), make_question(wet, given="It rains")])
    assert runs[1].targets[0].probability == pytest.approx(0.2) and not runs[1].conflicts


def test_private_reasoning_is_not_shown_to_the_other_question():
    desk = Desk({JULY: 0.05, JANUARY: 0.09}, [(JULY, "implies", JANUARY)])
    july, _ = desk.client.update([JULY, JANUARY])
    desk.chances[JULY] = 0.5
    desk.client.update([july], note="A secret", coherence=False)
    assert len(desk.client.check_coherence()) == 2
    (shown,) = (text for text in desk.steps if "conflict" in text and f"Question: {JANUARY}" in text)
    assert "secret" not in shown and f"Reasons for {JULY}" not in shown


def test_a_failed_check_costs_no_forecast(caplog):
    client = Client(provider=ScriptedProvider(lambda _: belief(0.3)), search="none", trials=1)
    assert [run.status for run in client.forecast_many([JULY, JANUARY])] == ["complete"] * 2
    assert "not all questions were checked" in caplog.text


def test_the_calls_grow_as_the_list_does():
    for n in (50, 150):
        pairs = [
            [f"Will port{n}x{k} open before {when}?" for when in ("July", "January")] for k in range(n // 2)
        ]
        desk = Desk({text: 0.3 for pair in pairs for text in pair}, [])
        desk.client.forecast_many([pair[side] for side in (0, 1) for pair in pairs])
        assert all(any(a in text and b in text for text in desk.checks) for a, b in pairs)
        assert len(desk.checks) == n // 10 and max(text.count("Will port") for text in desk.checks) <= 70


def test_a_pair_is_read_when_it_first_shares_a_list_and_unmarked_when_one_is_deleted():
    other = "Will it rain?"
    desk = Desk({JULY: 0.22, JANUARY: 0.09, other: 0.5}, [(JULY, "implies", JANUARY)])
    for pair in ([JULY, other], [JANUARY, other]):
        desk.client.update(pair)
        assert (JULY in desk.checks[-1]) != (JANUARY in desk.checks[-1])
    july, january = desk.client.update([JULY, JANUARY], older_than="0h")
    assert july.conflicts
    desk.client.delete(january.question_id)
    assert not desk.client.run(july.id).conflicts


def test_a_question_is_read_by_no_other_vendor_than_its_own(cli, deepseek, home):
    for text in (JULY, JANUARY):
        Client().forecast(text, provider=ScriptedProvider(lambda _: belief(0.3)), search="none", trials=1)
    (home / "list.txt").write_text(f"{JULY}\n{JANUARY}\nWill it rain?\n")
    assert cli("update", "list.txt", "--provider", "deepseek", "--search", "none", "--trials", "1").code == 0
    assert deepseek.calls and "blockade" not in str(deepseek.calls)


def test_a_forecast_that_is_made_again_keeps_its_rows_price():
    desk = Desk({JULY: 0.22, JANUARY: 0.09}, [(JULY, "implies", JANUARY)])
    runs = desk.client.forecast_many([{"question": text, "market_price": 0.3} for text in (JULY, JANUARY)])
    assert [(bool(run.reconciles), run.market_price) for run in runs] == [(True, 0.3)] * 2


def test_a_check_that_is_asked_for_and_cannot_run_raises():
    client = Client(provider=ScriptedProvider(lambda _: belief(0.3)), search="none", trials=1)
    client.forecast_many([JULY, JANUARY], coherence=False)
    with pytest.raises(ForecastError):
        client.check_coherence()
