"""Syncing and searching, mostly through the commands."""

from datetime import date, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.library.store import open_library, similar
from llmforecast.sources.forecastbench_rounds import RoundFile
from tests.library import rounds
from tests.library.rounds import DUES, market, resolution, write_round
from tests.scoring.saved_runs import record, save, with_targets
from tests.sources.forecastbench_files import RepositoryServer

CLOSE = date(2024, 3, 1)
ASKED = "Will there be a ceasefire in Sudan in 2026?"


@pytest.fixture
def folder(home, cli):
    """Two rounds that ask the same markets, and a recurring question."""
    for due in DUES[:2]:
        results = [
            (market("a", "Ceasefire in Sudan by March?", due, CLOSE), 0),
            (market("b", "Will Sudan's ceasefires hold?", due, CLOSE), 1),
            (market("early", "Will Sudan sign a ceasefire before 2030?", due, date(2030, 1, 1)), 1),
            (market("weak", "Will Sudan win the cup?", due, CLOSE), 1),
        ]
        still_open = market("open", "Ceasefire in Sudan, ever?", due, CLOSE)
        series = rounds.question("fred", "OIL", rounds.RISES.format("crude oil"), due)
        rows = [resolution(asked, CLOSE, outcome) for asked, outcome in results]
        rows += [resolution(still_open, CLOSE, 1.0, resolved=False)]
        rows += [resolution(series, due + timedelta(h), int(h == 7)) for h in (7, 30)]
        write_round(home / "rounds", due, [*(asked for asked, _ in results), still_open, series], rows)
    assert cli("library", "sync", "--from", home / "rounds").code == 0
    return home / "rounds"


@pytest.fixture
def search(cli):
    return lambda text, day="2026-01-01": cli("library", "search", text, "--as-of", day, "--json").json


def test_a_market_counts_once_and_weak_open_and_early_ones_not_at_all(folder, search):
    found = search(ASKED)
    assert [(case["url"][-1], case["outcome"], case["times"]) for case in found["cases"]] == [
        ("a", 0, 1),
        ("b", 1, 1),
    ]
    assert (found["yes_rate"], found["early_resolvers"]) == (0.5, 1)
    assert found["interval"] == pytest.approx([0.0945, 0.9055], abs=1e-3)


def test_nothing_shows_before_it_was_known(folder, search):
    assert search(ASKED, "2024-03-15") == {
        "cases": [],
        "yes_rate": None,
        "interval": None,
        "early_resolvers": 0,
    }
    assert len(search(ASKED, "2024-03-16")["cases"]) == 2


def test_a_recurring_question_is_one_case_with_its_dates_filled(folder, search):
    (case,) = search("Will crude oil increase?")["cases"]
    assert (case["outcome"], case["times"]) == (0.5, 4)
    assert case["question"].endswith("by 2024-03-05 as compared to 2024-02-04?")


def test_the_table_gives_the_rate_and_credit(folder, cli):
    out = cli("library", "search", ASKED).out
    assert all(
        part in out for part in ("YES rate: 50% of 2", "Left out: 1", "Forecasting Research Institute")
    )


def test_any_text_can_be_searched_for(folder):
    @given(
        st.text()
        | st.lists(st.sampled_from(['"', "*", "NEAR(", "OR", "sudan", "\0", "\ud800"])).map(" ".join)
    )
    def check(text):
        assert all("Sudan" in case.question for case in similar(library, text, date.max).cases)

    with open_library(Path()) as library:
        check()


def test_a_sync_reads_what_changed_and_goes_on_past_a_bad_file(folder, cli, search):
    assert cli("library", "sync", "--from", folder, "--json").json["forecastbench"]["unchanged"] == 4
    for path in folder.glob("*_resolution_set.json"):
        path.write_text(path.read_text().replace('"resolved_to": 0', '"resolved_to": 1'))
    (folder / "2023-01-01-llm.json").write_text("{")
    done = cli("library", "sync", "--from", folder, "--json")
    assert (done.code, done.json["forecastbench"]["read"]) == (1, 2)
    assert "2023-01-01-llm.json is not valid JSON" in done.err
    assert search(ASKED)["yes_rate"] == 1


def test_own_runs_follow_edits_and_deletions(cli, search):
    def outcomes():
        assert cli("library", "sync", "--runs-only").code == 0
        return [case["outcome"] for case in search(ASKED)["cases"]]

    save(record("other", outcome=1))
    for outcome, expected in ((None, []), (1, [1]), ("no", [0]), ("void", []), (1, [1])):
        path = save(record(question=ASKED, outcome=outcome, resolved_on="2025-02-01"))
        assert outcomes() == expected
    path.unlink()
    assert outcomes() == []


@pytest.mark.parametrize(
    ("fields", "known_on"),
    [
        ({"as_of": "2024-01-01", "resolved_on": "2024-02-01"}, "2025-01-10"),
        ({"as_of": "2024-01-01", "resolved_on": "2025-01-09", "category": "acled"}, "2025-01-19"),
        ({"as_of": "2024-01-01", "closes_at": "2024-02-01"}, "2025-06-01"),
        ({"resolved_on": "2025-02-01"}, "2025-02-01"),
    ],
)
def test_a_runs_outcome_is_never_known_early(cli, search, set_clock, fields, known_on):
    set_clock("2025-06-01T12:00:00Z")
    save(record(question=ASKED, outcome=1, **fields))
    cli("library", "sync", "--runs-only")
    assert search(ASKED, known_on)["cases"] == []
    assert [case["known_on"] for case in search(ASKED)["cases"]] == [known_on]


def test_dates_of_a_run_are_one_case_and_options_one_each(cli, search):
    dated = with_targets("by_date", "by March", "by May", "by 2030", id="dated", question=ASKED)
    for target, day, outcome in zip(
        dated["targets"], ("2025-03", "2025-05", "2030-01"), (0, 1, 1), strict=True
    ):
        target |= {"closes_at": f"{day}-01", "resolved_on": "2025-04-01", "outcome": outcome}
    options = with_targets("options", "Ann", "Bo", id="options", question="Who wins the mayoral race?")
    for target, outcome in zip(options["targets"], (1, 0), strict=True):
        target |= {"resolved_on": "2025-04-01", "outcome": outcome}
    save(dated), save(options)
    cli("library", "sync", "--runs-only")
    assert [(case["outcome"], case["times"]) for case in search(ASKED)["cases"]] == [(0.5, 2)]
    assert {c["question"][:3]: c["outcome"] for c in search("mayoral race")["cases"]} == {"Ann": 1, "Bo:": 0}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("search", "oil"), "library sync"),
        (("search", " "), "Give a question"),
        (("search", "oil", "--as-of", "03/04/2025"), "is ambiguous"),
        (("sync", "--from", "nowhere"), "not a folder"),
        (("sync", "--from", "."), "holds no file"),
    ],
)
def test_mistakes_get_a_remedy_and_leave_no_library(cli, args, message):
    done = cli("library", *args)
    assert (done.code, message in done.err) == (2, True)
    assert open_library(Path()) is None


def test_a_failed_download_leaves_no_library(cli):
    assert cli("library", "sync").code == 1
    assert open_library(Path()) is None


def test_a_download_fetches_only_what_the_library_lacks(folder, cli, serve):
    write_round(folder, DUES[2], [market("c", "Will it?", DUES[2], CLOSE)], [])
    files = {RoundFile.named(path.name).path: path.read_bytes() for path in folder.iterdir()}
    server = serve(RepositoryServer(files), "FORECASTBENCH")
    assert "CC BY-SA 4.0): 2 files read, 4 unchanged" in cli("library", "sync").out
    assert [str(DUES[2]) in request.path for request in server.requests] == [False, True, True]


def test_searches_share_one_reading_until_the_day_or_the_file_changes(folder, monkeypatch):
    day, reads = date(2026, 1, 1), []
    with open_library(Path()) as library, open_library(Path()) as other:
        outcomes = library.outcomes
        monkeypatch.setattr(library, "outcomes", lambda on: reads.append(on) or outcomes(on))
        assert [len(similar(library, text, day).cases) for text in (ASKED, "crude oil")] == [2, 1]
        assert reads == [day]
        assert not similar(library, ASKED, CLOSE).cases
        for writer, due, left in ((other, DUES[0], 2), (library, DUES[1], 0)):
            writer.remove(f"{due}_resolution_set.json")
            reads.clear()
            assert (len(similar(library, ASKED, day).cases), reads) == (left, [day])
