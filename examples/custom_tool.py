"""Give the agent your own data: here, a table of releases in SQLite."""

import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

from llmforecast import Client, SearchResult, Tool

DATABASE = Path("releases.sqlite")
MADE_UP = [
    ("Atlas", "2025-03-31", "2025-05-12"),
    ("Beacon", "2025-09-30", "2025-09-28"),
    ("Cairn", "2026-03-31", "2026-06-02"),
]


def past_releases(text: str, as_of: date | None = None) -> list[SearchResult]:
    """A model writes `text`, so it goes in as a parameter and never as SQL."""
    with closing(sqlite3.connect(DATABASE)) as database:
        rows = database.execute(
            "SELECT name, planned, shipped FROM releases WHERE shipped < ? AND (? = 'all' OR name LIKE ?)",
            (str(as_of or date.max), text.strip().lower(), text.strip()),
        ).fetchall()
    return [
        SearchResult(f"Release {name}", "", f"Planned for {due}, shipped on {day}.")
        for name, due, day in rows
    ]


# It can be marked safe because it returns nothing from after `as_of`.
RELEASES = Tool(
    "past_releases",
    "`action_input` is a release's name, or `all`. You get when our releases were planned, and when they shipped.",
    past_releases,
    backtest_safe=True,
    private=True,
)

if __name__ == "__main__":
    if not DATABASE.exists():
        with closing(sqlite3.connect(DATABASE)) as database, database:
            database.execute("CREATE TABLE releases (name, planned, shipped)")
            database.executemany("INSERT INTO releases VALUES (?, ?, ?)", MADE_UP)
    client = Client("forecasts", tools=[RELEASES], search="none", trials=3, max_cost=2)
    print(client.forecast("Will our next release ship by its planned date?").summary)
