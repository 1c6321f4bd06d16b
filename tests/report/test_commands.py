import json
import webbrowser
from dataclasses import replace
from pathlib import Path

import pytest

from llmforecast.report.evals import contest_page, verdict
from llmforecast.report.selfcast import selfcast_page
from llmforecast.testing import belief
from tests.report.samples import Page, contest, self_report
from tests.scoring.saved_runs import record, save
from tests.selfcast.stage import AGENT, Stage
from tests.servers.models import ChatServer
from tests.servers.search import TavilyServer


def text_at(path):
    return Page(Path(str(path).strip()).read_text(encoding="utf-8")).text


def test_pages_go_under_the_home_by_default(cli, home, monkeypatch):
    monkeypatch.setenv("LLMFORECAST_HOME", str(home / "mine"))
    done = cli("report")
    assert (done.code, done.out) == (0, f"{home / 'mine/reports/track-record.html'}\n")
    assert "No runs in" in done.err and "How to start" in text_at(done.out)
    save(record(), home / "mine" / "runs")
    assert cli("report", "abc", "--json").json == {"path": str(home / "mine/reports/will-abc123-abc123.html")}


def test_an_id_cannot_choose_the_folder(cli, home):
    (home / "run.json").write_text(json.dumps(record("../../x")))
    assert Path(cli("report", "run.json", "--json").json["path"]).parent == home / "reports"


@pytest.mark.parametrize("works", [True, False])
def test_open_shows_the_file(cli, home, monkeypatch, works):
    opened = []
    monkeypatch.setattr(webbrowser, "open", lambda url: opened.append(url) or works)
    done = cli("report", save(record()), "--out", "new/my page.html", "--open")
    assert opened == [(home / "new" / "my page.html").as_uri()] and "70% chance" in text_at(done.out)
    assert (done.code, "No browser" in done.err) == (0, not works)


def test_backtests_are_shown_on_request_or_where_there_is_nothing_else(cli):
    save(record("back", as_of="2024-01-01"), "trials")
    done = cli("report", "trials")
    assert done.out.endswith("backtests-trials.html\n") and "Backtests only" in text_at(done.out)
    save(record("live"), "trials")
    assert "leaves out 1 backtest" in text_at(cli("report", "trials").out)
    assert "leaves out 1 live run" in text_at(cli("report", "trials", "--backtests").out)


def test_a_damaged_file_is_named_and_stops_only_its_own_report(cli, home):
    save(record("good", outcome=1))
    save(record("bad")).write_text('{"format": 1, ')
    done = cli("report")
    assert done.code == 0 and "Skipped a run" in done.err
    text = text_at(done.out)
    assert (
        "1 unreadable file 20250110T000000Z-question-bad.json is not valid JSON" in text
        and "Scored questions 1" in text
    )
    alone = cli("report", "bad")
    assert (alone.code, alone.out) == (2, "") and "not valid JSON" in alone.err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("report", "zzz"), "No run matches"),
        (("report", "abc", "--backtests"), "is for the track record"),
        (("report", "--out", "runs/20250110T000000Z-question-abc123.json"), "ends in .html"),
        (("eval", "search", "--html", "runs"), "ends in .html"),
        (("eval", "search", "--html", "a.html", "--dry-run"), "dry run has no result"),
    ],
)
def test_bad_usage_writes_nothing(cli, home, args, message):
    path = save(record())
    done = cli(*args)
    assert done.code == 2 and message in done.err
    assert json.loads(path.read_text()) == record() and not list(home.rglob("*.html"))


def test_a_contest_writes_its_page_when_held_and_when_reported(cli, serve, home):
    model, engine = ChatServer("deepseek", lambda _: belief(0.8)), TavilyServer(lambda _: [])
    serve(model, "DEEPSEEK", model.key), serve(engine, "TAVILY", engine.key)
    (home / "q.json").write_text(
        json.dumps([{"question": "Will it?", "outcome": 1, "closes_at": "2026-03-15"}])
    )
    args = ("eval", "search", "q.json", "--trials", 1, "--search", "tavily", "--mode", "single")
    done = cli(*args, "--html", "held.html", "--json")
    assert done.code == 0 and done.json["questions"] == 1 and "Wrote held.html." in done.err
    again = cli(*args, "--report", "--html", "again.html")
    said = " ".join(again.out.split())
    assert again.code == 0 and "Does search help? Cannot tell yet. 0 of 1 arm" in said
    assert (
        said.index("may remember the answers")
        < said.index("tavily single: One search")
        < said.index("Gain over")
    )
    for name in ("held.html", "again.html"):
        assert "no search 0.040 0.200" in text_at(name) and "tavily single was blind" in text_at(name)


@pytest.mark.parametrize(
    ("results", "head"),
    [
        (("better", "worse"), "Mixed"),
        (("cannot tell", "worse"), "Not shown"),
        (("worse", "blind"), "No, it did harm"),
        (("too few", "blind"), "Cannot tell yet"),
    ],
)
def test_a_contests_verdict_is_of_its_arms_and_not_its_baselines(results, head):
    held = contest()
    for score, result in zip(held.overall.scores[1:], (*results, "better"), strict=True):
        score.gain = replace(score.gain, verdict=result)
    assert verdict(held)[0] == head


def test_a_self_report_writes_its_page(cli, serve):
    stage = Stage()
    serve(stage, "OPENROUTER", stage.key)
    cli(
        "self",
        "run",
        "--task",
        "psychosis",
        "--model",
        AGENT,
        "--turns",
        2,
        "--forecast-after",
        1,
        "--problem-index",
        0,
    )
    done = cli("self", "report", "--html", "self.html", "--json")
    assert done.code == 0 and len(done.json["studies"]) == 1
    assert "self similarity model-rated by google/gemini-3.8-flash 7.000 1" in text_at("self.html")


def test_what_the_experiments_pages_say():
    held, told = (Page(html).text for html in (contest_page(contest()), selfcast_page(self_report())))
    for phrase in (
        "Yes 1 of 2 arms with search beat no search by more than luck, on 30 questions. Better: exa single. "
        "Between engines: exa single beat tavily single. "
        "These questions have resolved, so the model may remember the answers",
        "Questions compared 30 of 33 Cost $4.50",
        "exa single One search of exa single for the question's text",
        "exa single 0.150 0.080 +0.050 +0.030 to +0.070 better",
        "Dropped: 4 undated 30 1 partial 2 failed 1 not run 1.0 6.5 3 blind $1.50",
        "as of 2026-03-01 Yes 20% 80% – 60%",
        "Slow. (6 runs)",
    ):
        assert phrase in held
    for phrase in (
        "self against own base rate, on 24 conversations 0.700 0.580 +0.120 +0.030 to +0.200 better",
        "correct happened (18) 75% self 70%",
        "Three coins unfinished coins repeat 1 · It hung up.",
        "A file is damaged.",
    ):
        assert phrase in told
    undecided = contest().model_copy(update={"overall": None, "priced": None, "by_confidence": []})
    assert "Questions compared 0 of 33" in Page(contest_page(undecided)).text
