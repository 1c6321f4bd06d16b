import csv
import errno
import itertools
import json
import os
import re
import subprocess
import sys
from collections import Counter

import openpyxl
import pytest

from llmforecast.testing import belief
from tests.servers.models import ChatServer, chat_error, chat_reply
from tests.servers.search import BraveServer

BATCH = ("batch", "questions.txt", "--search", "none", "--trials", "2")


def number_of(call):
    return int(re.search(r"Will (\d+)", call.messages[0][1])[1])


def by_number(call):
    return belief((10 + number_of(call)) / 100) if call.wants_json else "So."


def steps(server):
    return Counter(number_of(call) for call in server.calls if call.wants_json)


def saved(home):
    return [json.loads(path.read_text()) for path in (home / "runs").glob("*.json")]


@pytest.fixture(autouse=True)
def questions(home, deepseek):
    deepseek.brain = by_number
    (home / "questions.txt").write_text("".join(f"Will {n} happen, or not?\n" for n in range(6)))


def test_a_run_per_question_and_a_table_in_input_order(cli, home):
    done = cli(*BATCH, "--out", "out.csv")
    rows = list(csv.DictReader((home / "out.csv").read_text().splitlines()))
    assert [float(row["probability"]) for row in rows] == [0.1, 0.11, 0.12, 0.13, 0.14, 0.15]
    assert {row["id"] for row in rows} == {run["id"] for run in saved(home)}
    assert (done.code, "6 of 6 done, 0 failed, $0.0" in done.err) == (0, True)


def test_a_bad_row_is_found_before_money_is_spent(cli, deepseek, home):
    (home / "q.csv").write_text("question,prior\nWill 1?,0.5\nWill 2?,62\n")
    done = cli("batch", "q.csv")
    assert (done.code, deepseek.calls, "62" in done.err) == (2, [], True)


def test_the_input_is_not_overwritten(cli):
    assert cli(*BATCH, "--out", "questions.txt").code == 2


def test_a_sheet_goes_in_and_a_workbook_comes_out(cli, home):
    book = openpyxl.Workbook()
    book.active.title = "Week 1"
    for row in (
        ["Question", "Forecast", "Result"],
        ["Will 1 happen?", 0.9, "yes"],
        ["Will 2 happen?", 0.8, "no"],
    ):
        book.active.append(row)
    book.copy_worksheet(book.active)
    book.save("q.xlsx")
    batch = ("batch", "q.xlsx#Week 1", *BATCH[2:], "--out")
    for out in ("q.xlsx", home / "q.xlsx", "q.xlsx#Results"):
        assert "would replace the file" in cli(*batch, out).err
    assert cli(*batch, "out.xlsx").code == cli(*batch, "out.csv").code == 0
    header, *rows = openpyxl.load_workbook("out.xlsx").active.values
    assert header[-2:] == ("user_Forecast", "user_Result")
    assert [(row[3], *row[-2:]) for row in rows] == [(0.11, 0.9, "yes"), (0.12, 0.8, "no")]
    assert cli("runs", "export", "--out", "all.xlsx").code == 0
    scores = [cli("score", "--from", name) for name in ("out.csv", "out.xlsx", "all.xlsx#Sheet")]
    assert all("2 made after the outcome" in done.out for done in scores)


def test_again_pays_only_for_failed_trials(cli, deepseek, home):
    faults = iter([chat_error(400, "no")])
    deepseek.brain = lambda call: (number_of(call) == 3 and next(faults, None)) or by_number(call)
    assert cli(*BATCH).code == 1
    deepseek.calls.clear()
    assert (cli(*BATCH).code, steps(deepseek)) == (0, {3: 1})
    deepseek.calls.clear()
    assert (cli(*BATCH).code, deepseek.calls) == (0, [])
    assert [(run["status"], len(run["trials"])) for run in saved(home)] == [("complete", 2)] * 6


@pytest.mark.parametrize("change", ["--max-steps=3", "--model=deepseek-v4-pro", "--label=january"])
def test_changed_settings_are_not_mixed_in(cli, home, change):
    cli(*BATCH)
    cli(*BATCH, change)
    assert [len(run["trials"]) for run in saved(home)] == [2] * 12


def test_a_repeated_question_is_paid_for_once_and_a_new_outcome_is_taken(cli, deepseek, home):
    for outcome in ("", "yes"):
        (home / "q.csv").write_text(f"question,outcome\nWill 1?,{outcome}\nWill 1?,{outcome}\n")
        rows = cli("batch", "q.csv", *BATCH[2:], "--json").json
    assert ([row["outcome"] for row in rows], steps(deepseek)) == ([1, 1], {1: 2})
    assert [run["outcome"] for run in saved(home)] == [1]


def test_an_outcome_typed_while_the_run_is_being_made_is_kept(cli, deepseek, home):
    def resolving(call):
        if not call.wants_json:
            (path,) = (home / "runs").glob(f"*will-{number_of(call)}-*")
            path.write_text(path.read_text().replace('"outcome": null', '"outcome": 0', 1))
        return by_number(call)

    deepseek.brain = resolving
    cli(*BATCH)
    assert [(run["outcome"], run["summary"][-3:]) for run in saved(home)] == [(0, "So.")] * 6


@pytest.mark.parametrize(("status", "code"), [(401, 2), (402, 1)])
def test_a_bad_key_or_a_spent_quota_stops_everything(cli, deepseek, status, code):
    deepseek.brain = lambda call: chat_error(status, "Insufficient Balance")
    assert cli(*BATCH, "--concurrency", "2").code == code
    assert len(deepseek.calls) <= 2


def test_a_provider_that_cannot_be_reached_stops_the_batch(cli, closed_url, monkeypatch):
    monkeypatch.setenv("LLMFORECAST_DEEPSEEK_URL", closed_url)
    done = cli(*BATCH, "--trials", "10", "--concurrency", "5", "--json")
    assert (done.code, done.json[-1]["status"], "cannot be reached" in done.err) == (1, "not started", True)


def test_search_is_probed_once_for_the_whole_batch(cli, serve):
    brave = BraveServer()
    serve(brave, "BRAVE", brave.key)
    cli(*BATCH, "--search", "brave")
    assert brave.queries == ["Will 0 happen, or not?"]


def test_the_cap_is_spent_on_whole_questions_and_the_rest_can_follow(cli, deepseek, home, set_clock):
    set_clock("2026-12-26T12:00:00Z")
    dear = {"prompt_tokens": 1000, "completion_tokens": 1900}
    deepseek.brain = lambda call: chat_reply(json.dumps(by_number(call)), **dear if call.wants_json else {})
    flags = (*BATCH, "--max-output-tokens", "2000")
    whole = sum(row["cost_usd"] for row in cli(*flags, "--label", "all", "--json").json)
    done = cli(*flags, "--max-cost", whole * 0.7, "--json")
    status = [row["status"] for row in done.json]
    assert sum(row["cost_usd"] or 0 for row in done.json) <= whole * 0.7
    assert (done.code, set(status), status) == (1, {"complete", "not started"}, sorted(status))
    assert status.count("complete") >= 3 and "--max-cost" in done.err
    assert (cli(*flags).code, set(steps(deepseek).values())) == (0, {4})


def test_a_cap_on_one_forecast_leaves_finished_trials(cli, deepseek):
    deepseek.brain = lambda call: chat_reply(json.dumps(belief(0.3)), completion_tokens=1900)
    flags = ("forecast", "Will it?", "--search", "none", "--max-output-tokens", "2000", "--json")
    cap = cli(*flags).json["usage"]["cost_usd"] * 0.7
    done = cli(*flags, "--max-cost", cap)
    assert (done.code, done.json["status"], done.json["probability"]) == (1, "partial", 0.3)
    assert done.json["usage"]["cost_usd"] <= cap


def test_a_cap_is_refused_where_the_price_is_unknown(cli, serve):
    server = serve(ChatServer("ollama", by_number))
    done = cli(*BATCH, "--base-url", server.base_url, "--max-cost", "5")
    assert (done.code, server.calls, "unknown" in done.err) == (2, [], True)


def test_a_dry_run_calls_nothing_and_learns_from_earlier_runs(cli, deepseek, home):
    guess = cli(*BATCH, "--dry-run", "--json").json
    assert (deepseek.requests, [q["trials"] for q in guess["questions"]]) == ([], [2] * 6)
    assert guess["estimated_cost_usd"] > 0
    spent = sum(row["cost_usd"] for row in cli(*BATCH, "--json").json)
    assert "0 questions to do" in cli(*BATCH, "--dry-run").out
    assert cli(*BATCH, "--dry-run", "--label", "b", "--json").json["estimated_cost_usd"] == pytest.approx(
        spent
    )


def test_a_dry_run_needs_no_key(cli):
    done = cli(*BATCH, "--dry-run", "--provider", "gemini")
    assert (done.code, "Will 5" in done.out, "GEMINI_API_KEY" in done.out) == (0, True, True)


def test_a_full_disk_stops_the_batch_and_damages_nothing(cli, deepseek, home, monkeypatch):
    writes = itertools.count()

    def fsync(_):
        if next(writes) >= 4:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        done = cli(*BATCH, "--concurrency", "1")
    assert (done.code, "No space" in done.err) == (1, True)
    assert 0 < sum(len(run["trials"]) for run in saved(home)) <= steps(deepseek).total() < 12
    assert (cli(*BATCH).code, len(saved(home))) == (0, 6)
    assert steps(deepseek).total() <= 12 + 2  # a run that never reached the disk starts again


def start(*flags):
    command = [sys.executable, "-m", "llmforecast", *BATCH, *flags]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def test_two_processes_share_the_work(deepseek, home):
    deepseek.latency = 0.1
    assert [process.wait(60) for process in [start("--concurrency", "1") for _ in range(2)]] == [0, 0]
    assert (steps(deepseek), len(saved(home))) == (dict.fromkeys(range(6), 2), 6)


def test_a_batch_warns_of_known_outcomes_before_it_pays(cli, home, deepseek):
    rows = [
        "Will 1 happen?,yes,2026-01-05,",
        "Will 2 happen?,no,,",
        "Will 3 happen?,no,2026-01-05,2026-01-02",
    ]
    (home / "questions.txt").write_text("\n".join(["question,outcome,resolved_on,as_of", *rows]))
    assert "2 questions will be forecast after the outcome" in cli(*BATCH, "--dry-run").err
    done = cli(*BATCH, "--out", "out.csv")
    assert done.err.index("after the outcome was known") < done.err.index("of 3 done")
    assert "will be forecast" not in cli(*BATCH).err
    assert cli("calibrate").code == 2
    for source in ((), ("--from", "out.csv")):
        assert cli("score", *source, "--json").json["left_out"]["made after the outcome"] == 2


def test_a_corrected_outcome_reaches_every_run_of_its_question(cli, home, deepseek):
    file = home / "questions.txt"
    file.write_text("question,outcome,closes_at\nWill 1 happen?,yes,2031-01-01\n")
    cli(*BATCH, "--label", "earlier")
    cli(*BATCH)
    calls = len(deepseek.calls)
    file.write_text(file.read_text().replace("yes", "no"))
    done = cli(*BATCH, "--json")
    assert "The outcome of 'Will 1 happen?' was yes, and is now no" in done.err
    assert [run["outcome"] for run in saved(home)] == [0, 0] and done.json[0]["outcome"] == 0
    assert "The outcome of" not in cli(*BATCH).err and len(deepseek.calls) == calls


@pytest.mark.parametrize("on", ["2031-06-30", "2031-06-02", "2031-07-05"])
@pytest.mark.parametrize("due", ["2031-06-30", "2031-06-30 12:00"])
def test_a_row_keeps_its_run_when_its_date_of_resolution_passes(cli, home, deepseek, set_clock, due, on):
    (home / "questions.txt").write_text(f"question,resolution_date,outcome\nWill 1 happen?,{due},\n")
    cli(*BATCH)
    assert "closes on 2031-06-30" in deepseek.calls[0].messages[0][1]
    set_clock("2031-07-05T00:00Z")
    (home / "questions.txt").write_text(f"question,resolution_date,outcome\nWill 1 happen?,{on},yes\n")
    assert "(1 earlier)" in cli(*BATCH).err
    assert [(run["outcome"], run["resolved_on"]) for run in saved(home)] == [(1, on)]
