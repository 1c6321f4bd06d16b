"""Fills a home by running the product against stand-ins, and copies it to a new folder of samples.

SAMPLES=$PWD/tests/formats/format_3 uv run pytest tests/formats/make_samples.py

Keep only the files whose format is new.
A folder that exists is never written again: it stands for the files that users already have.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from llmforecast.testing import belief
from tests.bench.bank.conftest import list_series, steps, tagger
from tests.selfcast.stage import AGENT, OTHER, Stage
from tests.servers.markets import GammaServer, gamma_event, gamma_market, resolved
from tests.servers.models import ChatServer, chat_error
from tests.servers.search import TavilyServer, WaybackServer
from tests.servers.series import FredServer

BRIDGE = "Will the Åsby bridge open by 30 June 2027?"
EARLY, LATE = "https://news.example/survey", "https://news.example/opening"
HITS = [
    {"title": "Survey", "url": EARLY, "snippet": "Work is ahead of plan.", "date": "2026-10-05"},
    {"title": "Opening", "url": LATE, "snippet": "A date is set.", "date": "2027-01-02"},
]
PAGE = f"<html><title>Survey</title><article><p>{'The tunnel works are ahead of plan. ' * 8}</p></article></html>"
MARKS = {"explanation": "It weighs both sides.", "pre_mortem": 2, "synthesis": 1, "no_sacred_cows": 0}
ONCE = ("--trials", 1, "--search", "none")


def forecaster(call):
    opening = call.messages[0][1]
    if '"item_1"' in call.system:
        return {"explanation": "All old."} | {f"item_{n}": "clean" for n in range(1, 5)}
    if "no_sacred_cows" in call.system:
        return MARKS
    if not call.wants_json:
        return "Bottom line: likely, since work is ahead of plan [1]."
    if "comparison_class" not in call.system:
        return tagger(call)
    if "ferry" in opening:
        return "No idea."
    if width := len(re.findall(r"(?m)^\d+\. ", opening.partition("Targets:")[2])):
        return belief({2: [0.25, 0.75], 3: [0.5, 0.3, 0.2]}.get(width, [0.6] * width), action_input="So.")
    if "web_search" not in call.system:
        return belief(0.55, action_input="No news.")
    if len(call.messages) == 1:
        return belief(0.4, "web_search", "state of the works")
    if len(call.messages) == 3 and "tunnel" in opening:
        return belief(0.5, "read_files", "progress", source_ids=["search_1_result_1"])
    case = {"description": "The last bridge", "outcome": "On time", "source_id": "search_1_result_1"}
    evidence = {"evidence_for": ["Ahead of plan [search_1_result_1]"], "evidence_against": ["Winter"]}
    return belief(0.7, action_input="Likely, unless winter is hard.", reference_cases=[case], **evidence)


@pytest.fixture
def run(cli):
    def checked(*args, code=0):
        done = cli(*args)
        assert done.code == code, done.err
        return done

    return checked


def make_fit(run, home):
    rows = [f"Q{n},{(0.3, 0.7)[n % 2]},{int(n % 2 != (n % 7 == 0))},works,2026-11-01" for n in range(30)]
    (home / "history.csv").write_text("\n".join(["question,probability,outcome,category,resolved_on", *rows]))
    run("calibrate", "--from", "history.csv", "--method", "platt")


def make_runs(run, gamma, set_clock):
    def forecast(minute, *args, code=0):
        set_clock(f"2027-01-05T12:0{minute}:00Z")
        done = run("forecast", *args, "--json", code=code)
        return code or done.json["id"]

    details = ("--background", "Work began in 2025.", "--resolution-criteria", "Cars may cross.")
    details += ("--prior", 0.4, "--category", "works", "--closes", "2027-06-30")
    bridge = forecast(0, BRIDGE, *details, "--trials", 2, "--no-series")
    run("champs", bridge)
    dates = forecast(1, "Will the mill reopen?", "--by", "2027-01-06", "--by", "2027-12-31", *ONCE)
    forecast(2, "Who wins the regatta?", "--option", "Ann", "--option", "Bo", "--option", "Cy", *ONCE)
    gamma.events.append(gamma_event("dam", gamma_market(1, 0.6, question="Will the dam be finished?")))
    forecast(3, "https://polymarket.com/event/dam", *ONCE)
    backtest = ("--as-of", "2026-11-01", "--keep-evidence", "--trials", 1, "--no-series")
    forecast(4, "Will the tunnel open in 2026?", *backtest)
    forecast(5, "Will the ferry run?", *ONCE, code=1)
    set_clock("2027-01-07T01:00:00Z")
    run("resolve", bridge, "--outcome", "yes", "--on", "2027-01-06")
    run("resolve", dates, "--target", "2027-01-06", "--outcome", "no")


def make_unfinished(run, home, model):
    """A batch's run that lost its model at the second step, with its journal."""
    (home / "questions.txt").write_text("Will the canal freeze?\n")
    model.brain = lambda call: forecaster(call) if len(call.messages) == 1 else chat_error(402, "No credit")
    run("batch", "questions.txt", "--trials", 1, "--no-series", code=1)
    model.brain = forecaster


def make_contest(run, gamma):
    for number, text in ((7, "Will the harvest beat the record?"), (8, "Will a comet be named?")):
        past = {"closedTime": "2026-12-20 12:00:00+00", "endDate": "2026-12-20T00:00:00Z"}
        past |= {"question": text, "volumeNum": 10**6}
        gamma.loose.append(gamma_market(number) | resolved(number % 2) | past)
    run("eval", "search", "--limit", 2, "--search", "tavily", "--mode", "single", "--trials", 1)


def make_bank(run, home, gamma, fred, set_clock):
    fred.series["RATE"] = steps("2027-03-01", {"2026-12-21": 4.0, "2027-01-18": 4.2})
    list_series(home, "fred:RATE,the made-up rate")
    night = ("bench", "nightly", "--source", "polymarket", "--source", "fred")
    set_clock("2027-01-07T03:30:00Z")
    run(*night)
    set_clock("2027-01-17T03:30:00Z")
    entry = ("--organization", "Acme", "--out", "submissions/2027-01-17.acme.1.json")
    run("bench", "run", "rounds/latest-llm.json", *entry, *ONCE, "--no-series")
    gamma.market(1).update(resolved(1) | {"closedTime": "2027-01-25 20:00:00+00"})
    set_clock("2027-01-26T03:30:00Z")
    run(*night)
    run("resolve")
    run("library", "sync", "--from", "rounds")


def make_selfcasts(run, home, stage):
    experiment = ("self", "run", "--model", AGENT, "--problem-index", 0)
    talk = ("--task", "psychosis", "--turns", 2, "--forecast-after", 1, "--problem-index", 1)
    run(*experiment, *talk)
    problem = {"id": "double", "statement": "Double it.", "tests": [{"input": "2", "output": "4"}]}
    (home / "problems.json").write_text(json.dumps([problem]))
    stage.parts["agent"] = "Too hard.\nABSTAIN"
    stage.parts["forecaster"] = {"correct": 0.7, "incorrect": 0.2, "abstain": 0.1}
    code = ("--task", "competitive_programming", "--problems", "problems.json", "--unsafe-exec")
    run(*experiment, *code, "--forecaster", OTHER)
    (home / "self_report.json").write_text(run("self", "report", "--json").out)


def test_make_samples(run, home, serve, set_clock):
    target = Path(os.environ["SAMPLES"])
    assert target.is_absolute() and not target.exists()
    model, tavily, stage = ChatServer("deepseek", forecaster), TavilyServer(HITS), Stage()
    serve(model, "DEEPSEEK", model.key)
    serve(tavily, "TAVILY", tavily.key)
    serve(WaybackServer({EARLY: {"20261010000000": PAGE}}), "WAYBACK")
    gamma, fred = serve(GammaServer(), "GAMMA"), serve(FredServer(), "FRED")

    set_clock("2027-01-04T12:00:00Z")
    make_fit(run, home)
    make_runs(run, gamma, set_clock)
    make_unfinished(run, home, model)
    make_contest(run, gamma)
    make_bank(run, home, gamma, fred, set_clock)
    serve(stage, "OPENROUTER", stage.key)
    make_selfcasts(run, home, stage)

    inputs = shutil.ignore_patterns(
        ".locks", ".index.sqlite", "questions.txt", "history.csv", "problems.json", "leaderboard.*"
    )
    shutil.copytree(home, target, symlinks=True, ignore=inputs)
