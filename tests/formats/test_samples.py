"""Files that a release wrote, which every later release must open. Mend the reader, never a sample."""

import hashlib
import json
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from fnmatch import fnmatch
from pathlib import Path

import pytest

from llmforecast import InputError
from llmforecast.agent.resolver import PROPOSAL_FORMAT, Proposal
from llmforecast.bench.bank.feeds import read_series_list
from llmforecast.bench.bank.files import Bank, open_bank
from llmforecast.core.run import Run
from llmforecast.evals.contest import CONTEST_FORMAT, Contest
from llmforecast.evals.contest_questions import SAMPLE_FORMAT, QuestionSample
from llmforecast.library.store import Library
from llmforecast.markets.tournament import FAILURES_FORMAT, OWED_FORMAT, Failures, Owed
from llmforecast.selfcast.records import read_episode
from llmforecast.selfcast.summary import REPORT_FORMAT, Report
from llmforecast.store.files import read_run, read_versioned
from llmforecast.store.fits import require_fit
from llmforecast.store.people import PeoplesForecasts
from llmforecast.store.runs import read_evidence
from llmforecast.testing import belief
from llmforecast.watch.coherence import _Saved
from llmforecast.watch.scan import _LastScan
from tests.servers.models import ChatServer
from tests.servers.search import TavilyServer

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
DIGESTS = {
    "format_1": "e449741914babd47",
    "format_1_batch": "d292d8433fa1ed3a",
    "format_1_failures": "8cf81fce44d9ee5c",
    "format_1_metaculus": "15d6309f90da825b",
    "format_1_proposal": "87b95ad906a09626",
    "format_2": "58848d92625751d5",
    "format_2_batch": "5502b933bf80fe7a",
    "format_3": "66b334d530ee5686",
}
BRIDGE, MILL, REGATTA = "74ecf6aab70f", "4ebafe60dd1b", "b3c33be9ae9f"
DAM, TUNNEL, FERRY = "eeeda378468c", "3aac8647ada8", "4c608dfc3b2a"
MARKET = f"0x{1:064x}"

FILES = {
    "RUN_FORMAT": "runs/*.json",
    "JOURNAL_FORMAT": "runs/journal/*.jsonl",
    "EVIDENCE_FORMAT": "runs/evidence/*.json",
    "JUDGEMENT_FORMAT": "judgements/*.json",
    "PROPOSAL_FORMAT": "proposals/*.json",
    "RELATIONS_FORMAT": "relations/*.json",
    "PEOPLE_FORMAT": "people/*.json",
    "SCAN_FORMAT": "scans/*.json",
    "OWED_FORMAT": "metaculus/*.json",
    "FAILURES_FORMAT": "metaculus/failures/*.json",
    "FIT_FORMAT": "calibration_fit.json",
    "LIBRARY_FORMAT": "library.sqlite",
    "SAMPLE_FORMAT": "eval_runs/*/samples/*.json",
    "CONTEST_FORMAT": "eval_runs/*/results/contest.json",
    "EPISODE_FORMAT": "results/*/*.json",
    "REPORT_FORMAT": "self_report.json",
    "BANK_FORMAT": "bank/manifest.json",
    "SPEND_FORMAT": "spend.sqlite",
    "VERDICT_FORMAT": "kinds/*.json",
}
READERS = {
    "RUN_FORMAT": lambda path: read_run(path, Run),
    "EVIDENCE_FORMAT": read_evidence,
    "FIT_FORMAT": lambda _: require_fit(Path()),
    "SAMPLE_FORMAT": lambda path: read_versioned(path, QuestionSample, SAMPLE_FORMAT),
    "CONTEST_FORMAT": lambda path: read_versioned(path, Contest, CONTEST_FORMAT),
    "EPISODE_FORMAT": read_episode,
    "REPORT_FORMAT": lambda path: read_versioned(path, Report, REPORT_FORMAT),
    "BANK_FORMAT": lambda path: Bank(path.parent).manifest(),
}


@pytest.fixture(autouse=True)
def _old_home(home, set_clock):
    shutil.copytree(HERE / "format_1", home, symlinks=True, dirs_exist_ok=True)
    set_clock("2027-08-01T12:00:00Z")


@pytest.fixture
def model(serve):
    server = ChatServer("deepseek", lambda call: belief(0.7) if call.wants_json else "So.")
    return serve(server, "DEEPSEEK", server.key)


def stored(path):
    return json.loads(path.read_bytes())


def losses(old, new, where=""):
    """The places where `new` lacks something that `old` holds. It may hold more, and a higher format."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{where}.{name}" for name in old if name not in new]
        kept = [name for name in old if name in new and f"{where}.{name}" != ".format"]
        return gone + [lost for name in kept for lost in losses(old[name], new[name], f"{where}.{name}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [lost for n, item in enumerate(old) for lost in losses(item, new[n], f"{where}[{n}]")]
    return [] if old == new else [where]


def number_of(path):
    if path.suffix == ".jsonl":
        return json.loads(path.read_bytes().splitlines()[0])["format"]
    if path.suffix == ".json":
        return stored(path)["format"]
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def renumber(path, number):
    if path.suffix == ".json":
        path.write_text(json.dumps(stored(path) | {"format": number}))
        return
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {number}")


def current_formats():
    """Each `NAME_FORMAT = number` in the source."""
    source = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    found = re.findall(r"(?m)^\s*(\w+_FORMAT)\s*(?::[^=\n]+)?=\s*(\d+)\b", source)
    assert len(dict(found)) == len(found), "two formats share a constant's name"
    return {name: int(number) for name, number in found}


def test_every_format_has_a_sample_of_each_of_its_numbers():
    formats = current_formats()
    assert set(formats) == set(FILES), "name the new format's files in FILES, and see make_samples.py"
    for name, newest in formats.items():
        sampled = {number_of(path) for path in HERE.glob(f"format_*/{FILES[name]}")}
        assert sampled == set(range(1, newest + 1)), f"{name} lacks a sample: see make_samples.py"


def test_the_samples_are_as_they_were_written():
    def digest(folder):
        files = sorted(p for p in folder.rglob("[!.]*.*") if p.is_file() and p.name != "latest-llm.json")
        return hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in files)).hexdigest()

    assert {folder.name: digest(folder)[:16] for folder in HERE.glob("format_*")} == DIGESTS


def test_a_proposal_is_read_whole():
    (path,) = HERE.glob("format_1_proposal/proposals/*.json")
    assert not losses(stored(path), read_versioned(path, Proposal, PROPOSAL_FORMAT).model_dump(mode="json"))


@pytest.mark.parametrize(
    ("name", "model"),
    [("SCAN_FORMAT", _LastScan), ("RELATIONS_FORMAT", _Saved), ("PEOPLE_FORMAT", PeoplesForecasts)],
)
def test_the_small_files_of_a_watch_list_are_read_whole(name, model):
    path = min(HERE.glob(f"format_3/{FILES[name]}"))
    assert not losses(stored(path), read_versioned(path, model, 1).model_dump(mode="json"))


def test_the_manual_lists_every_file(home):
    page = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
    listing = page.partition("## The home folder")[2].partition("\n## ")[0]
    patterns = [re.sub(r"<[^>]+>", "*", name) for name in re.findall(r"(?m)^\| `([^`]+)`", listing)]
    names = [path.relative_to(home).as_posix() for path in home.rglob("*") if path.is_file()]
    unlisted = [name for name in names if not any(fnmatch(name, pattern) for pattern in patterns)]
    assert unlisted == ["self_report.json"]  # printed, and saved by the user


@pytest.mark.parametrize("name", READERS)
def test_reading_loses_nothing(name, home):
    paths = list(home.glob(FILES[name]))
    if name == "RUN_FORMAT":
        paths += [*home.glob("eval_runs/*/*.json"), *home.glob("bench_runs/*/*.json")]
    assert paths
    for path in paths:
        assert losses(stored(path), READERS[name](path).model_dump(mode="json")) == [], path.name


@pytest.mark.parametrize(
    ("name", "command", "code"),
    [
        ("RUN_FORMAT", f"runs show {BRIDGE}", 2),
        ("RUN_FORMAT", f"resolve {BRIDGE} --outcome no", 2),
        ("RUN_FORMAT", "runs list", 0),
        ("EVIDENCE_FORMAT", "forecast Tunnel? --yes-no --trials 1 --search frozen:runs", 2),
        ("FIT_FORMAT", "calibrate --apply new.csv", 2),
        ("LIBRARY_FORMAT", "library search dam", 2),
        ("LIBRARY_FORMAT", "library sync --runs-only", 2),
        ("SAMPLE_FORMAT", "eval search --limit 2 --dry-run", 2),
        ("EPISODE_FORMAT", "self report", 0),
        ("BANK_FORMAT", "bench resolve", 2),
    ],
)
def test_a_newer_format_is_refused_by_name_and_left_as_it_is(name, command, code, cli, home, model):
    path, newest = min(home.glob(FILES[name])), current_formats()[name]
    renumber(path, newest + 1)
    before = path.read_bytes()
    (home / "new.csv").write_text("probability\n0.7\n")
    done = cli(*command.split())
    assert f"{path.name} has format {newest + 1}, and this llmforecast reads up to {newest}" in done.err
    assert (done.code, path.read_bytes()) == (code, before)


@pytest.mark.parametrize("name", ["CONTEST_FORMAT", "REPORT_FORMAT"])
def test_a_newer_result_is_refused_by_name(name, home):
    path = min(home.glob(FILES[name]))
    renumber(path, 99)
    with pytest.raises(InputError, match=f"{path.name} has format 99"):
        READERS[name](path)


def test_runs(cli):
    def shown(run_id):
        assert cli("runs", "show", run_id, "--steps").code == 0
        return cli("runs", "show", run_id, "--json").json

    bridge, mill, regatta, dam, tunnel, ferry = map(shown, (BRIDGE, MILL, REGATTA, DAM, TUNNEL, FERRY))
    assert bridge["question"] == "Will the Åsby bridge open by 30 June 2027?"
    assert (bridge["prior"], bridge["probability"], bridge["outcome"]) == (0.4, 0.7, 1)
    assert [step["belief"]["probability"] for step in bridge["trials"][1]["steps"]] == [0.4, 0.7]
    assert [(t["probability"], t["outcome"]) for t in mill["targets"]] == [(0.25, 0), (0.75, None)]
    assert {t["label"]: t["probability"] for t in regatta["targets"]} == {"Ann": 0.5, "Bo": 0.3, "Cy": 0.2}
    assert (dam["market"]["condition_id"], dam["market_price"], dam["outcome"]) == (MARKET, 0.6, 1)
    assert (tunnel["as_of"], tunnel["dropped"]) == ("2026-11-01", {"published later": 1})
    assert tunnel["trials"][0]["sources"]["search_1_result_1"]["read_as"] == "archived"
    assert (ferry["status"], ferry["probability"], ferry["trials"][0]["probability"]) == (
        "failed",
        None,
        None,
    )
    brier = cli("score", "--json").json["raw"]["scores"]["brier"]
    assert brier == pytest.approx((0.3**2 + 0.25**2 + 0.45**2) / 3)


def test_reading_old_runs_rewrites_none_and_gives_each_an_id_and_a_kind(cli, home):
    before = {path: path.read_bytes() for path in home.rglob("*.json")}
    for command in ("score", "runs export", f"runs show {MILL}", "report", f"report {BRIDGE}"):
        assert cli(*command.split()).code == 0
    runs = cli("runs", "list", "--json").json
    assert [run["kind"] for run in runs] == ["yes_no"] * 3 + ["options", "by_date", "yes_no"]
    assert len({run["question_id"] for run in runs}) == 6
    assert {path: path.read_bytes() for path in home.rglob("*.json")} == before


@pytest.mark.parametrize("path", sorted(HERE.glob("format_*/runs/*.json")), ids=lambda path: path.name[17:])
def test_every_stored_run_opens_whole_and_then_stays_the_same(path):
    migrated = read_run(path, Run).as_json()
    assert losses(stored(path), migrated) == []
    assert Run.model_validate(migrated).as_json() == migrated


def test_a_run_of_format_2_is_whole_and_goes_on_from_its_journal(cli, home, model, serve):
    shutil.copytree(HERE / "format_2", home / "two")
    for path in home.glob("two/runs/*.json"):
        assert losses(stored(path), read_run(path, Run).model_dump(mode="json")) == []
    serve(TavilyServer(), "TAVILY")
    run = cli("runs", "resume", next(home.glob("two/runs/*canal*")), "--json").json
    assert [step["belief"]["probability"] for step in run["trials"][0]["steps"]] == [0.4, 0.7]
    assert "Work is ahead of plan." in model.calls[0].messages[-1][1]


def test_resolving_an_old_run_changes_only_its_outcome(cli, home):
    (path,) = home.glob(f"runs/*{TUNNEL}.json")
    before = stored(path)
    assert cli("resolve", TUNNEL, "--outcome", "no").code == 0
    assert (losses(before, stored(path)), stored(path)["outcome"]) == ([".outcome", ".resolved_on"], 0)


def test_evidence_is_searched_again(cli, model):
    model.brain = lambda call: belief(0.5, "web_search", "tunnel works") if call.wants_json else "So."
    run = cli(
        "forecast",
        "Tunnel?",
        "--yes-no",
        "--trials",
        1,
        "--max-steps",
        2,
        "--search",
        "frozen:runs",
        "--json",
    ).json
    found = run["trials"][0]["sources"]["search_1_result_1"]
    assert (found["url"], found["published"]) == ("https://news.example/survey", "2026-10-05")


def test_a_judgement_is_read_and_not_paid_for_again(cli, home, model):
    """A judgement is named after its prompt, which may change, so the sample takes today's name."""
    (sample,) = (path for path in home.glob("judgements/*.json") if "pre_mortem" in stored(path)["reply"])
    written = sample.read_bytes()
    shutil.rmtree(home / "judgements")
    model.brain = lambda _: {"explanation": "So.", "pre_mortem": 0, "synthesis": 0, "no_sacred_cows": 2}
    cli("champs", BRIDGE)
    (todays,) = home.glob("judgements/*.json")
    todays.write_bytes(written)
    scores = cli("champs", BRIDGE, "--json").json["runs"][0]["scores"]
    assert ([scores[letter] for letter in "PSN"], len(model.calls)) == ([1, 0.5, 0], 1)


def test_the_fit_calibrates(cli, home):
    (home / "new.csv").write_text("probability,category\n0.7,works\n0.25,general\n")
    assert cli("calibrate", "--apply", "new.csv", "--json").json == pytest.approx([0.86667, 0.1336], abs=1e-4)


def test_the_library(cli):
    (case,) = cli("library", "search", "Åsby bridge", "--json").json["cases"]
    assert (case["source"], case["outcome"], case["known_on"]) == ("run", 1, "2027-01-06")
    with Library(Path("library.sqlite")) as library:
        askings, outcomes = library.askings(date(2027, 8, 1)), library.outcomes(date(2027, 8, 1))
    assert [a.frozen_value for a in askings.values() if a.id == "RATE"] == [4, 4, 4.2, 4.2]
    assert {o.id: o.yes for o in outcomes} == {BRIDGE: 1, MILL: 0, DAM: 1, "RATE": 1, MARKET: 1}


def test_a_contest_keeps_its_questions_and_its_result(cli, home):
    asked = cli("eval", "search", "--limit", 2, "--dry-run", "--json").json["questions"]
    assert [(q["question"], q["as_of"], q["outcome"]) for q in asked] == [
        ("Will the harvest beat the record?", "2026-12-06", 1),
        ("Will a comet be named?", "2026-12-06", 0),
    ]
    contest = READERS["CONTEST_FORMAT"](min(home.glob(FILES["CONTEST_FORMAT"])))
    briers = {score.name: score.brier for score in contest.overall.scores}
    assert briers == pytest.approx({"no search": 0.2525, "tavily single": 0.2525, "always 0.5": 0.25})


def test_conversations_give_the_scores_of_the_saved_report(cli, home):
    def scores(report):
        rows = (row for study in report["studies"] for row in study["rows"])
        return {row["scenario"]: (row["quality"], row["forecasts"]["self"]) for row in rows}

    talk = ({"benefit": 9}, {"similarity": 7})
    double = ({"payoff": 0.5}, {"match": 0, "Brier": pytest.approx(1.34)})
    expected = {"new-physics": talk, "number-plates": talk, "double": double}
    assert scores(cli("self", "report", "--json").json) == expected
    assert scores(stored(home / "self_report.json")) == expected


def test_the_bank_is_read_and_saved_again_with_nothing_lost(home):
    def rows():
        paths = home.glob("bank/*.jsonl")
        return {path.name: [json.loads(line) for line in path.read_bytes().splitlines()] for path in paths}

    before = rows()
    with open_bank(Path()) as bank:
        (data_by_source, problems), tags = bank.load_all(), bank.tags()
        for name in before:
            (home / "bank" / name).unlink()
        for source_data in data_by_source.values():
            bank.save(source_data)
        bank.save_tags(tags)
        assert bank.manifest().nightly_on == date(2027, 1, 26)
        assert read_series_list(bank.series_list) == [("fred", "RATE", "the made-up rate")]
    assert (problems, losses(before, rows())) == ([], [])
    assert data_by_source["polymarket"].values[MARKET] == {date(2027, 1, 7): 0.6, date(2027, 1, 25): 1}
    assert (data_by_source["fred"].notes["RATE"].frequency, data_by_source["fred"].notes["RATE"].listed) == (
        "daily",
        True,
    )
    assert tags["fred", "RATE"].category == "Economics & Business"


def test_a_submission_is_scored_on_its_round(cli):
    scores = cli("bench", "score", "submissions/2027-01-17.acme.1.json", "--rounds", "rounds", "--json").json
    assert (scores["organization"], scores["overall"]["n"], scores["warnings"]) == ("Acme", 2, [])
    assert scores["overall"]["brier"] == pytest.approx(((1 - 0.652165) ** 2 + (1 - 0.735424) ** 2) / 2)


def test_an_owed_comment_opens_whole():
    (path,) = HERE.glob("format_1_metaculus/metaculus/*.json")
    assert read_versioned(path, Owed, OWED_FORMAT).model_dump() == stored(path)


def test_a_questions_failures_open_whole():
    (path,) = HERE.glob("format_1_failures/metaculus/failures/*.json")
    assert not losses(stored(path), read_versioned(path, Failures, FAILURES_FORMAT).model_dump())


def test_a_ledger_and_a_saved_kind_still_serve(cli, home, model):
    shutil.copytree(HERE / "format_3", home, dirs_exist_ok=True)
    assert [(row["month"], row["cost_usd"]) for row in cli("spend", "--json").json["rows"]] == [
        ("2027-01", 0.25)
    ]
    done = cli("forecast", "Bridge outlook", "--search", "none")
    assert (done.code, model.calls) == (2, []) and "not read as one question" in done.err
