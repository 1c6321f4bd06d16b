"""Time and memory for reading very large documents, and the work that goes on after a deadline."""

from __future__ import annotations

import asyncio
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import date, timedelta

from llmforecast.common.errors import ServiceError
from llmforecast.search.pages import parse_page
from llmforecast.search.passages import relevant_passages

SIZE = 16_000_000
# The media type, the opening, a row for a day and a value, and the ending.
CASES: dict[str, tuple[str, str, Callable[[str, int], str], str]] = {
    "table": (
        "text/html",
        "<html><body><table><tr><th>Day</th><th>A</th><th>B</th><th>C</th></tr>",
        lambda day, n: f"<tr><td>{day}</td><td>{n}</td><td>{n % 97}</td><td>{n % 89}</td></tr>",
        "</table></body></html>",
    ),
    "paragraphs": (
        "text/html",
        "<html><body>",
        lambda day, n: f"<p>{day} closed at <b>{n}</b>.</p>",
        "</html>",
    ),
    "csv": ("text/csv", "day,value\n", lambda day, n: f"{day},{n}\n", ""),
    "json": ("application/json", "[", lambda day, n: f'{{"day":"{day}","value":{n}}},', "{}]"),
    "feed": (
        "application/rss+xml",
        "<rss><channel>",
        lambda day, n: f"<item><title>Report {n}</title><pubDate>{day}</pubDate></item>",
        "</channel></rss>",
    ),
}


def run(name: str, seconds: float) -> None:
    kind, opening, row, ending = CASES[name]
    body, n, day = bytearray(opening.encode()), 0, ""
    while len(body) < SIZE:
        n += 1
        day = str(date(1900, 1, 1) + timedelta(days=n // 20))
        body += row(day, n).encode()
    body += ending.encode()
    asyncio.run(parse_page(b"<p>The first page pays for the imports.</p>", "text/html", 60))
    started = time.perf_counter()
    try:
        text = asyncio.run(parse_page(bytes(body), kind, seconds)).text
        read = time.perf_counter() - started
        outcome = "newest row " + ("shown" if day in relevant_passages(text, "value", 1500) else "MISSING")
        outcome += f", narrowed in {time.perf_counter() - started - read:.1f} s"
    except ServiceError as error:
        read, outcome = time.perf_counter() - started, str(error)
    before = time.process_time()
    time.sleep(2)
    after = time.process_time() - before
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"{name}, {seconds:g} s allowed: {read:.1f} s, {peak:.0f} MB, {after:.2f} s of the next 2 busy; {outcome}"
    )


def main() -> None:
    if len(sys.argv) == 3:
        run(sys.argv[1], float(sys.argv[2]))
        return
    for name, seconds in [*((name, "120") for name in CASES), ("table", "0.5")]:  # each has its own peak
        subprocess.run([sys.executable, __file__, name, seconds], check=True)


if __name__ == "__main__":
    main()
