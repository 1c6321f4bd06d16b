import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.store import runs
from llmforecast.store.runs import RunStore
from tests.scoring.saved_runs import record, save

INDEX = Path("runs/.index.sqlite")


def settled(path):
    """Old enough for the index to trust its time."""
    os.utime(path, ns=(10**18 + 1,) * 2)
    return path


def listed(**filters):
    return [(run.id, run.outcome) for run in RunStore(Path("runs")).query(**filters).runs]


@pytest.fixture
def paths():
    days = enumerate(["03", "01", "02"])
    return [
        settled(save(record(f"r{n}", outcome=1, created_at=f"2025-01-{day}", category="ab"[n % 2])))
        for n, day in days
    ]


@pytest.fixture
def reads(monkeypatch):
    seen, read = [], runs.read_run
    monkeypatch.setattr(
        runs, "read_run", lambda path, shape: seen.append(path.name[-7:-5]) or read(path, shape)
    )
    return seen


def test_a_query_selects_and_orders(paths):
    assert [run for run, _ in listed()] == ["r1", "r2", "r0"]
    assert (listed(newest=1), listed(category="a", newest=5)) == ([("r0", 1)], [("r2", 1), ("r0", 1)])


def test_only_changed_files_are_read_even_with_their_size_and_time_kept(paths, reads):
    whole = RunStore(Path("runs")).query()
    assert (RunStore(Path("runs")).query(), len(reads)) == (whole, 3)
    paths[0].write_text(paths[0].read_text().replace('"outcome": 1', '"outcome": 0'))
    settled(paths[0])
    paths[1].unlink()
    assert (listed(), reads[3:]) == ([("r2", 1), ("r0", 0)], ["r0"])


@given(st.data())
def test_damage_changes_no_answer(paths, data):
    INDEX.unlink(missing_ok=True)
    expected, sound = listed(), bytearray(INDEX.read_bytes())
    used = [n for n, byte in enumerate(sound) if byte]
    for place in data.draw(st.lists(st.sampled_from(used), min_size=1, max_size=8)):
        sound[place] = data.draw(st.integers(0, 255))
    INDEX.write_bytes(sound[: data.draw(st.sampled_from([None, 10, 5000]))])
    assert listed() == listed() == expected


def test_a_ruined_index_is_rebuilt(paths, reads):
    INDEX.write_text("not a database " * 100)
    assert listed() == listed() and len(reads) == 3


def test_it_goes_on_without_an_index_that_is_locked_or_cannot_be_made(paths):
    INDEX.mkdir()
    expected = listed()
    INDEX.rmdir()
    listed()
    with closing(sqlite3.connect(INDEX)) as db:
        db.execute("BEGIN EXCLUSIVE")
        assert (listed(), len(expected), INDEX.exists()) == (expected, 3, True)
