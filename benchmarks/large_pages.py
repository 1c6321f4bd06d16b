"""Time and memory for reading very large documents, and for small ones that swell as they are read."""

from __future__ import annotations

import resource
import time
import zlib
from collections.abc import Callable
from datetime import date, timedelta

from llmforecast.common.errors import ServiceError
from llmforecast.readers.read import read_document
from llmforecast.readers.worker import in_worker
from llmforecast.search.pages import PageFetcher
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


def document(name: str) -> tuple[bytes, str, str]:
    """A case's bytes, its media type and its newest day."""
    if name == "spans":
        return b"<table>" + (b"<tr>" + b"<th colspan=99 rowspan=0>Some words" * 9) * 9000, "text/html", ""
    if name == "pdf":
        stream = zlib.compress(b"BT /F 9 Tf (1) Tj ET " * 20_000_000)
        head = b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages<</Type/Pages/Count 1/Kids[2 0 R]>>>>endobj\n"
        page = b"2 0 obj<</Type/Page/Contents 3 0 R>>endobj\n3 0 obj<</Filter/FlateDecode/Length %d>>" % len(
            stream
        )
        return head + page + b"stream\n" + stream + b"\nendstream endobj\ntrailer<</Root 1 0 R>>", "", ""
    kind, opening, row, ending = CASES[name]
    body, n, day = bytearray(opening.encode()), 0, ""
    while len(body) < SIZE:
        n += 1
        day = str(date(1900, 1, 1) + timedelta(days=n // 20))
        body += row(day, n).encode()
    return bytes(body) + ending.encode(), kind, day


def main() -> None:
    for name in [*CASES, "spans", "pdf"]:
        body, kind, day = document(name)
        read_document(b"<p>The first page pays for the imports.</p>", "text/html", 60)
        started = time.perf_counter()
        try:
            text = read_document(body, kind, PageFetcher.parse_seconds).text
            seconds = time.perf_counter() - started
            outcome = "newest row " + (
                "shown" if day in relevant_passages(text, "value", 1500) else "MISSING"
            )
            peak = in_worker(9, resource.getrusage, resource.RUSAGE_SELF).ru_maxrss / 1000
            outcome += f"; the worker's peak so far is {peak:.0f} MB"
        except ServiceError as error:
            seconds, outcome = time.perf_counter() - started, str(error)
        print(f"{name}, {len(body) / 1e6:.1f} MB: {seconds:.1f} s; {outcome}")


if __name__ == "__main__":
    main()
