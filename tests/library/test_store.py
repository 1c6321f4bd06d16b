import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import pytest

from llmforecast.common.errors import InputError
from llmforecast.library.store import (
    LAGS,
    OTHER_LAG,
    Library,
    LibraryOutcome,
    LibraryQuestion,
    library_path,
    open_library,
)

DAY = date(2025, 3, 2)
WRITER = """
import os, sys
from datetime import date
from llmforecast.library.store import LibraryQuestion
from llmforecast.library.store import Library
from pathlib import Path

def askings(n):
    for i in range(n):
        yield LibraryQuestion("fred", str(i), date(2025, 1, 1), date(2025, 1, 1), "new " * 500)
    if n > 100:
        os._exit(9)

with Library(Path("library.sqlite")) as library:
    for origin in sys.argv[2:]:
        library.put(origin, "new", askings(int(sys.argv[1])))
"""


def writer(*args):
    return subprocess.Popen([sys.executable, "-c", WRITER, *args])


def test_opening_never_creates():
    assert open_library(Path()) is None
    assert not library_path(Path()).exists()


@pytest.mark.parametrize("source", [*LAGS, "polymarket", "novel"])
def test_an_outcome_is_seen_the_day_after_its_lag(source):
    known = DAY + timedelta(LAGS.get(source, OTHER_LAG))
    with Library(Path("library.sqlite")) as library:
        library.put(
            "file", "1", outcomes=[LibraryOutcome(source, "x", date(2025, 1, 1), DAY, date(2025, 1, 1), 1)]
        )
        assert library.outcomes(known) == []
        assert [outcome.known_on for outcome in library.outcomes(known + timedelta(1))] == [known]


def test_texts_and_frozen_values_are_dated():
    asking = LibraryQuestion(
        "fred", "x", DAY, DAY, "Will yields rise?\n\nRules.", "", DAY - timedelta(10), 4.5
    )
    with Library(Path("library.sqlite")) as library:
        library.put("file", "1", [asking])
        assert (library.askings(DAY), library.containing("yield", DAY)) == ({}, set())
        later = DAY + timedelta(1)
        assert [library.askings(later)[n] for n in library.containing("yield", later)] == [asking]
        assert library.containing("rules", later) == library.containing('x" OR "rise', later) == set()


def test_a_newer_a_foreign_and_a_damaged_file_are_refused():
    Library(Path("library.sqlite")).close()
    for pragma, message in (
        ("user_version = 7", "format 7.*upgrade"),
        ("application_id = 1", "not a library"),
    ):
        with closing(sqlite3.connect(library_path(Path()))) as db:
            db.execute(f"PRAGMA {pragma}")
        with pytest.raises(InputError, match=message):
            open_library(Path())
    library_path(Path()).write_text("not a database " * 100)
    with pytest.raises(InputError, match=r"damaged.*library sync"):
        open_library(Path())


def test_a_kill_in_mid_write_leaves_the_old_content():
    old = LibraryQuestion("fred", "x", DAY, DAY, "old")
    with Library(Path("library.sqlite")) as library:
        library.put("file", "old", [old])
    assert writer("3000", "file").wait() == 9
    with open_library(Path()) as library:
        assert library.versions() == {"file": "old"}
        assert list(library.askings(date.max).values()) == [old]
        assert library.containing("new", date.max) == set()


def test_two_processes_make_and_fill_one_library():
    writers = [writer("5", *"abcdef"), writer("5", *"defghi")]
    assert [process.wait() for process in writers] == [0, 0]
    with open_library(Path()) as library:
        assert len(library.askings(date.max)) == len(library.containing("new", date.max)) == 9 * 5
