"""A watch-list over weeks, on dated documents and with a clock that moves."""

import csv
import json
import os
import re
from datetime import UTC, date, datetime, timedelta

import pytest

from llmforecast.common import clock
from llmforecast.core.claims import Labelled
from llmforecast.store.outcomes import NewOutcome, set_outcomes
from llmforecast.tables.writer import write_table
from llmforecast.testing import belief
from tests.servers.markets import GammaServer, gamma_event, gamma_market
from tests.servers.models import ChatServer

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
TOPICS = ("quay", "bridge", "tunnel", "ferry")
ROWS = [
    {"id": topic[0], "question": f"Will the {topic} open?", "Owner": "Ann", "closes_at": "2026-06-30"}
    for topic in TOPICS
]


def week(n):
    return (START + timedelta(weeks=n)).date()


def brain(call):
    """Searches once, and takes the chance of the latest bulletin. It follows a user's note too."""
    told = "\n".join(text for role, text in call.messages if role == "user")
    if "Question:" not in told or "update_reasoning" not in call.system:
        return "A bulletin changed the outlook [1]. That is all. This sentence is one too many."
    topic = next(topic for topic in TOPICS if topic in told.partition("Question:")[2].splitlines()[0])
    found = re.findall(r"\[(search_\d+_result_\d+)\][^[]*?(\d{4}-\d\d-\d\d)[^[]*?outlook (0\.\d+)", told)
    if not found:
        return json.dumps(belief(0.5, "web_search", topic))
    key, _, chance = max(found, key=lambda each: each[1])
    chance = 0.11 if "resigned" in told else float(chance)
    words = {
        "update_reasoning": f"The latest bulletin stands [{key}].",
        "evidence_for": [f"A bulletin [{key}]"],
    }
    return json.dumps(belief(chance, **words))


class Desk:
    def __init__(self, cli, home, server, monkeypatch):
        self.cli, self.home, self.server, self._patch = cli, home, server, monkeypatch
        (home / "news").mkdir()
        self.go_to(0)
        self.write(ROWS)
        for topic in TOPICS:
            self.publish(topic, 0.3, 0)

    def go_to(self, n, **more):
        self._patch.setattr(clock, "now", lambda: START + timedelta(weeks=n, **more))

    def publish(self, topic, chance, n):
        day = week(n) - timedelta(days=1)
        (self.home / "news" / f"{day}-{topic}.md").write_text(
            f"# Bulletin\n\nThe {topic} has outlook {chance} now."
        )

    def write(self, rows, name="watch.csv"):
        with (self.home / name).open("w", newline="") as file:
            table = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            table.writeheader()
            table.writerows(rows)

    def update(self, *args):
        before = len(self.server.calls)
        done = self.cli("update", *(args or ["watch.csv"]), "--search", "folder:news", "--json")
        done.calls = len(self.server.calls) - before
        return done


@pytest.fixture
def desk(cli, home, serve, monkeypatch):
    server = ChatServer("deepseek", brain)
    return Desk(cli, home, serve(server, "DEEPSEEK", server.key), monkeypatch)


def test_eight_weeks(desk, cli, home):
    news = {2: ("quay", 0.7), 4: ("bridge", 0.1), 6: ("quay", 0.9)}
    rows, calls, stood = [dict(row) for row in ROWS], [], {topic: [] for topic in TOPICS}
    for n in range(8):
        desk.go_to(n)
        if n in news:
            desk.publish(*news[n], n)
        if n == 3:
            rows[2]["question"] = "Will the new tunnel open?"
        if n == 7:
            rows[1] |= {"outcome": "no", "resolved_on": str(week(6) + timedelta(days=2))}
        write_table(home / "watch.xlsx", [*ROWS[0], "outcome", "resolved_on"], rows)
        done = desk.update("watch.xlsx", "--out", "week.xlsx")
        moved = {topic for topic, row in zip(TOPICS, done.json, strict=True) if row["status"] == "moved"}
        assert (done.code, moved) == (0, {news[n][0]} if n in news else set()), done.err
        assert desk.update("watch.xlsx").calls == 0
        calls.append(done.calls)
        for topic, row in zip(TOPICS, done.json, strict=True):
            stood[topic] += [row["probability"]] * (row["date"] == str(week(n)))
    assert max(calls[n] for n in (1, 3, 5, 7)) <= 0.3 * calls[0]
    assert stood["quay"] == pytest.approx([0.3, 0.3, 0.7, 0.7, 0.7, 0.7, 0.9, 0.9])

    quay, _, tunnel, _ = (row["question_id"] for row in done.json)
    history = cli("history", tunnel, "--json").json
    assert [run["follows"]["fresh"] for run in history[1:]] == [False] * 4 + [True, False, False]
    assert [run["follows"]["run"] for run in history[1:]] == [run["id"] for run in history[:-1]]
    assert "It was asked as: Will the tunnel open?" in cli("history", tunnel).out
    assert "Over time" in (home / cli("report", quay).out.strip()).read_text()

    desk.go_to(7, days=3)
    cli("resolve", quay, "--outcome", "yes")
    cli("resolve", tunnel, "--outcome", "no")
    days = {"quay": [7] * 7 + [4], "tunnel": [7] * 7 + [4], "bridge": [7] * 6 + [3]}
    errors = [
        sum(d * (p - (topic == "quay")) ** 2 for d, p in zip(own, stood[topic], strict=True)) / sum(own)
        for topic, own in days.items()
    ]
    cli("runs", "export", "--out", "all.csv")
    for report in (cli("score", "--json").json, cli("score", "--from", "all.csv", "--json").json):
        briers = [report["raw"]["scores"]["brier"], report["by_kind"][0]["brier"]["mean"]]
        assert briers == pytest.approx([sum(errors) / 3] * 2)
        first = next(c for c in report["raw"]["comparisons"] if c["against"] == "first_forecast")
        assert (first["questions"], first["rival_brier"]) == (3, pytest.approx((0.49 + 0.09 + 0.09) / 3))
    assert cli("calibrate", "--json").err  # their close is still ahead
    desk.go_to(30)
    assert cli("calibrate", "--json").json["counts"]["questions"] == 3


def test_the_table_and_the_page_say_what_moved_and_why(desk, cli, home):
    desk.update()
    desk.go_to(1, hours=-1)
    desk.publish("ferry", 0.8, 1)
    assert cli("update", "watch.csv", "--out", "watch.csv").code == 2
    desk.update("watch.csv", "--out", "week.csv")
    *_, steady, moved = csv.DictReader((home / "week.csv").read_text().splitlines())
    assert list(moved)[:4] == list(ROWS[0])
    assert (moved["Owner"], moved["change"], moved["spread"], moved["date"]) == (
        "Ann",
        "0.5",
        "80% to 80%",
        str(week(1)),
    )
    assert (moved["reason"], moved["sources"]) == (
        "A bulletin changed the outlook [1]. That is all.",
        "[1] Bulletin",
    )
    assert (steady["status"], steady["reason"]) == ("steady", "The latest bulletin stands [1].")
    cli("report", "--changes", "7d", "--out", "week.md")
    text = (home / "week.md").read_text()
    assert text.index("Will the ferry open?") < text.index("**30% → 80%**") < text.index("About the same")
    assert "<strong>30% → 80%</strong>" in (home / cli("report", "--changes", "7d").out.strip()).read_text()


def test_a_note_always_updates_and_stays(desk, cli):
    question = desk.update().json[0]["question_id"]
    (row,) = desk.update(question, "--note", "The minister resigned").json
    assert (row["status"], row["probability"]) == ("moved", pytest.approx(0.11))
    desk.go_to(1)
    assert desk.update("--all", "--fresh").json[-1]["status"] == "steady"
    assert cli("history", question, "--json").json[-1]["probability"] == pytest.approx(0.11)
    assert cli("history", question).out.count("The user's note, not checked: The minister resigned") == 1


def test_changed_criteria_are_pointed_out_and_another_lists_ids_are_its_own(desk):
    first = desk.update().json[0]["question_id"]
    desk.write([ROWS[0] | {"criteria": "Only for ships."}])
    done = desk.update()
    assert "a new question, since its criteria changed" in done.err and done.json[0]["question_id"] != first
    desk.write([{"id": "q", "question": "Is a night ferry going to run again?"}], "other.csv")
    assert desk.update("other.csv").json[0]["status"] == "new"


def test_a_closed_question_is_left_alone_and_a_dry_run_pays_nothing(desk):
    desk.update()
    desk.go_to(1)
    dry = desk.update("--all", "--dry-run")
    assert ([q["trials"] for q in dry.json["questions"]], dry.calls) == ([1] * 4, 0)
    desk.go_to((date(2026, 7, 6) - START.date()).days // 7)
    done = desk.update()
    assert ({row["status"] for row in done.json}, done.calls) == ({"closed"}, 0)


def test_an_update_gets_the_markets_fresh_price_and_never_an_old_one(desk, serve, monkeypatch, closed_url):
    gamma = serve(
        GammaServer([gamma_event("port", gamma_market(1, 0.4, question="Will the quay open?"))]), "GAMMA"
    )
    desk.write([{"question": "https://polymarket.com/event/port"}])
    assert desk.update().json[0]["market_price"] == 0.4
    gamma.market(1)["outcomePrices"] = '["0.55", "0.45"]'
    desk.go_to(1)
    assert desk.update().json[0]["market_price"] == 0.55
    assert "The market's price is now 0.55" in desk.server.calls[-1].messages[0][1]
    monkeypatch.setenv("LLMFORECAST_GAMMA_URL", closed_url)
    desk.go_to(2)
    done = desk.update()
    assert (done.json[0]["market_price"], "price could not be had" in done.err) == (None, True)


def test_numbers_and_options_are_updated_too(desk, cli, home):
    def answers(call):
        told, shift = call.messages[0][1], 5 * (clock.today() > week(1))
        if "update_reasoning" not in call.system:
            return "More boats were ordered."
        answer = {5: 8 + shift, 50: 10 + shift, 95: 12 + shift} if "How many" in told else [0.7, 0.3]
        return json.dumps(belief(answer[::-1] if "1. Oak" in told else answer))

    desk.server.brain = answers
    for n, (options, statuses) in enumerate(
        [("Elm|Oak", "new new new"), ("Oak|Elm", "steady steady steady"), ("Elm|Oak", "moved steady steady")]
    ):
        desk.go_to(n)
        desk.write(
            [{"question": "How many boats?", "type": "number"}, {"question": "Who wins?", "options": options}]
        )
        rows = desk.update().json
        assert [row["status"] for row in rows] == statuses.split()
    assert [row["change"] for row in rows] == pytest.approx([5, 0, 0])
    assert all(
        cli(command, row["question_id"]).code == 0 for row in rows for command in ("history", "report")
    )
    cli("report", "--changes", "1w", "--out", "week.md")
    assert "**10 (8 to 12) → 15 (13 to 17)**" in (home / "week.md").read_text()


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_last_weeks_table_is_this_weeks_list(desk, home, suffix):
    def answers(call):
        if "You sort texts" in call.system:
            return {"kind": "number"}
        if "update_reasoning" not in call.system:
            return "More boats were ordered."
        n = (clock.today() - week(0)).days
        is_number = "How many" in call.messages[0][1]
        return json.dumps(belief({5: 8 + n, 50: 10 + n, 95: 12 + n} if is_number else [0.7, 0.3]))

    desk.server.brain = answers
    desk.write(
        [{"question": "How many boats?", "status": "mine"}, {"question": "Who wins?", "options": "A|B"}]
    )
    desk.update("watch.csv", "--out", f"0.{suffix}")
    desk.go_to(1)
    desk.update(f"0.{suffix}", "--out", "1.csv")
    (home / "1.csv").write_text((home / "1.csv").read_text().replace("many boats", "many new boats"))
    desk.go_to(2)
    desk.update("1.csv", "--out", "2.csv")
    first, *others = table(home / "2.csv")
    assert list(first) == list(table(home / "1.csv")[0])
    assert (first["status"], first["forecast_status"], float(first["p50"])) == ("mine", "moved", 24)
    assert [row["forecast"] for row in others] == ["A 70% · B 30%"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("in France", "in Spain"), ("in 2026", "in 2027"), ("to ships", "not to ships")],
)
def test_one_word_can_make_another_question(desk, cli, old, new):
    def ask(words, name):
        desk.write([{"id": "1", "question": f"Will the quay open {words}?"}], name)
        return desk.update(name)

    first = ask(old, "a.csv").json[0]["question_id"]
    cli("resolve", first, "--outcome", "yes")
    assert ask(new, "a.csv").json[0]["status"] == "new"
    assert ask(f"{new} by May", "b.csv").json[0]["status"] == "new"
    assert "a new question" in ask(f"{new} by June", "b.csv").err


def test_a_resolved_row_with_a_new_close_is_asked_again(desk, cli):
    cli("resolve", desk.update().json[0]["question_id"], "--outcome", "no")
    desk.write([ROWS[0] | {"closes_at": "2026-12-31"}])
    assert [(row["status"], row["outcome"]) for row in desk.update().json] == [("new", None)]


def test_an_id_outlasts_a_batch(desk, cli):
    desk.write(ROWS[:1])
    first = desk.update().json[0]["question_id"]
    desk.go_to(1)
    cli("batch", "watch.csv", "--search", "folder:news")
    desk.write([ROWS[0] | {"question": "Will the new quay open?"}])
    assert desk.update().json[0]["question_id"] == first


def test_the_same_note_again_pays_nothing(desk):
    desk.write(ROWS[:1])
    desk.update("watch.csv", "--note", "It rained")
    done = desk.update("watch.csv", "--note", "It rained")
    assert (done.calls, "no note" in done.err) == (0, False)


def test_an_update_that_was_stopped_before_its_reason_gets_one(desk, cli, monkeypatch):
    async def interrupt(*_):
        raise KeyboardInterrupt

    desk.write(ROWS[:1])
    desk.update()
    desk.go_to(1)
    desk.publish("quay", 0.8, 1)
    with monkeypatch.context() as patch:
        patch.setattr("llmforecast.agent.forecaster.explain", interrupt)
        desk.update()
    done = desk.update()
    assert (done.json[0]["reason"], done.calls) == ("A bulletin changed the outlook [1]. That is all.", 2)
    assert len(cli("history", done.json[0]["question_id"], "--json").json) == 2


def test_an_old_move_is_not_this_weeks_and_an_undated_outcome_is_reported_once(desk, cli, home):
    desk.write(ROWS[:2])
    desk.update()
    desk.go_to(1)
    desk.update()
    desk.write([ROWS[0] | {"outcome": "yes"}, ROWS[1]])
    for n, is_listed in ((2, True), (3, False)):
        desk.go_to(n)
        rows = desk.update("watch.csv", "--max-cost", "0.0001").json
        assert [(row["status"], row["change"], row["reason"]) for row in rows] == [
            ("resolved", None, None),
            ("not updated", None, None),
        ]
        cli("report", "--changes", "7d", "--out", "week.md")
        assert ("quay" in (home / "week.md").read_text()) == is_listed


def test_a_price_comes_back_after_an_outage(desk, serve, monkeypatch, closed_url):
    event = gamma_event("port", gamma_market(1, 0.4, question="Will the quay open?"))
    gamma = serve(GammaServer([event]), "GAMMA")
    desk.write([{"question": "https://polymarket.com/event/port"}])
    for n, url in enumerate((gamma.url, closed_url, gamma.url)):
        monkeypatch.setenv("LLMFORECAST_GAMMA_URL", url)
        desk.go_to(n)
        desk.update()
    assert "The market's price is now 0.4" in desk.server.calls[-1].messages[0][1]


@pytest.mark.parametrize(("what", "prior", "price"), [("--all", 0.4, None), ("watch.csv", 0.2, 0.4)])
def test_neither_an_old_typed_price_nor_a_prior_is_todays_price(desk, what, prior, price):
    desk.write([ROWS[0] | {"prior": prior, "market_price": 0.4}])
    desk.update()
    desk.go_to(1)
    assert desk.update(what).json[0]["market_price"] == price
    assert "price is now" not in desk.server.calls[-1].messages[0][1]


def test_our_own_table_does_not_vouch_for_a_models_outcome(desk, cli, home):
    desk.write(ROWS[:1])
    for n in (0, 1):
        desk.go_to(n)
        question = desk.update().json[0]["question_id"]
    found = NewOutcome(1, labelled=Labelled(model="m", quote="It opened.", url="https://example.org"))
    set_outcomes([home / run["path"] for run in cli("history", question, "--json").json], {None: found})
    desk.update("watch.csv", "--out", "week.csv")
    assert desk.update("week.csv").code == 0
    assert "model-labelled" in cli("history", question).out


def test_a_row_that_was_never_forecast_keeps_its_outcome_in_the_table(desk):
    desk.write([ROWS[0] | {"outcome": "yes"}])
    assert [(row["status"], row["outcome"]) for row in desk.update().json] == [("resolved", 1)]


def test_an_outcome_that_is_recorded_late_is_among_the_changes(desk, cli, home):
    question = desk.update().json[0]["question_id"]
    desk.go_to(3)
    path = cli("resolve", question, "--outcome", "yes", "--on", week(1), "--json").json["path"]
    for written, is_listed in ((clock.now(), True), (clock.now() - timedelta(days=10), False)):
        os.utime(path, (written.timestamp(),) * 2)
        cli("report", "--changes", "7d", "--out", "week.md")
        assert ("## Resolved" in (home / "week.md").read_text()) == is_listed


def test_a_row_that_is_rolled_on_is_a_new_question_with_its_own_outcome(desk, cli):
    questions = []
    for n, (close, chance) in enumerate([("2026-04-30", 0.3), ("2026-05-31", 0.8)]):
        desk.go_to(n)
        desk.publish("quay", chance, n)
        desk.write([ROWS[0] | {"closes_at": close}])
        questions.append(desk.update().json[0]["question_id"])
    cli("resolve", questions[0], "--outcome", "no")
    outcomes = {row["question_id"]: row["outcome"] for row in cli("runs", "export", "--json").json}
    assert outcomes == {questions[0]: 0, questions[1]: None}
    assert cli("score", "--json").json["raw"]["scores"]["brier"] == pytest.approx(0.3**2)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("first quarter", "second quarter", "new"),
        ("noviembre", "diciembre", "new"),
        ("sumer", "summer", "steady"),
    ],
)
def test_a_swapped_word_rolls_a_row_on_unless_it_mends_a_spelling(desk, old, new, status):
    for words in (old, new):
        desk.write([{"id": "1", "question": f"Will the quay open in {words}?"}])
        (row,) = desk.update().json
    assert row["status"] == status
