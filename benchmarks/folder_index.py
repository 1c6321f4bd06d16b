"""How long a forecast on a folder of documents takes with no index, with one, and after some edits."""

from __future__ import annotations

import argparse
import io
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import date, timedelta
from email.message import EmailMessage
from itertools import accumulate
from pathlib import Path
from statistics import median

import docx
import openpyxl

from benchmarks.batch_command import Batch, batch_of, compiled, load, verdict
from benchmarks.loopback import Script
from tests.readers.test_extract import pdf

REPEATS, EDITS, MAX_RATIO = 5, 10, 0.2
DRAW = random.Random(0)
WORDS = ["".join(DRAW.choices("etaoinshrdlucmfwypvbg", k=DRAW.randint(2, 10))) for _ in range(30_000)]
WORDS[200:206] = ["will", "event", "happen", "question", "number", "report"]  # so that searches find some
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def paragraphs() -> list[str]:
    return [" ".join(DRAW.choices(WORDS, cum_weights=ZIPF, k=60)) + "." for _ in range(DRAW.randint(2, 18))]


def rows() -> list[list[object]]:
    days = (date(2026, 1, 1) + timedelta(days=n) for n in range(DRAW.randint(20, 200)))
    return [["day", "item", "price"], *([day, DRAW.choice(WORDS), round(DRAW.random(), 3)] for day in days)]


def text() -> bytes:
    return "\n\n".join(paragraphs()).encode()


def html() -> bytes:
    body = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs())
    return f"<html><head><title>Notes</title></head><body><article>{body}</article></body></html>".encode()


def mail() -> bytes:
    message = EmailMessage()
    message["From"], message["Subject"] = "ann@example.org", "Notes"
    message.set_content(text().decode())
    return bytes(message)


def word() -> bytes:
    document = docx.Document()
    for paragraph in paragraphs():
        document.add_paragraph(paragraph)
    document.save(file := io.BytesIO())
    return file.getvalue()


def excel() -> bytes:
    book = openpyxl.Workbook()
    for row in rows():
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


MIX: dict[str, tuple[int, Callable[[], bytes]]] = {
    "md": (25, text),
    "txt": (15, text),
    "eml": (20, mail),
    "html": (10, html),
    "pdf": (10, lambda: pdf(*paragraphs())),
    "docx": (10, word),
    "xlsx": (5, excel),
    "csv": (5, lambda: "\n".join(",".join(map(str, row)) for row in rows()).encode()),
}


def fill(folder: Path, files: int, kinds: list[str]) -> None:
    for number, kind in enumerate(DRAW.choices(kinds, [MIX[kind][0] for kind in kinds], k=files)):
        day = date(2024, 1, 1) + timedelta(days=number % 700)
        path = folder / f"team-{number % 40}" / f"{day}-{number}.{kind}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(MIX[kind][1]())


def seconds(batch: Batch) -> float:
    env = os.environ | {"LLMFORECAST_HOME": str(batch.home), "no_proxy": "127.0.0.1"}
    env |= {"LLMFORECAST_DEEPSEEK_URL": batch.url, "DEEPSEEK_API_KEY": "loopback-key"}
    command = [sys.executable, "-m", "llmforecast", "forecast", "Will the event happen?", *batch.flags]
    started = time.perf_counter()
    subprocess.run(command, cwd=batch.home, env=env, capture_output=True, check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--kinds", nargs="+", choices=list(MIX), default=list(MIX))
    args = parser.parse_args()
    flags = {"provider": "deepseek", "search": "folder:docs", "trials": 1}
    with compiled(["deepseek"]), batch_of(1, Script(0, 2), **flags) as batch:
        folder = batch.home / "docs"
        fill(folder, 100, args.kinds)
        seconds(batch)  # compiles the readers, which would flatter the ratio
        print(f"100 files, unchanged: {seconds(batch):.2f} s")
        for path in [*folder.glob("*/*"), *batch.home.glob(".folder-index/*.sqlite")]:
            path.unlink()
        fill(folder, args.files, args.kinds)
        first = seconds(batch)
        print(f"{args.files:,} files, first command: {first:.2f} s ({load()})", flush=True)
        later = [seconds(batch) for _ in range(REPEATS)]
        ratio = later[0] / first
        print(f"  second: {later[0]:.2f} s, {ratio:.3f} of the first: {verdict(ratio <= MAX_RATIO)}")
        print(f"  median of {REPEATS} later ones: {median(later):.2f} s ({load()})")
        for path in sorted(folder.glob("*/*"))[:EDITS]:
            path.write_bytes(MIX[path.suffix[1:]][1]())
        print(f"  after {EDITS} edits: {seconds(batch):.2f} s")
        (index,) = batch.home.glob(".folder-index/*.sqlite")
        size = sum(path.stat().st_size for path in folder.glob("*/*"))
        print(f"  files {size / 1e6:.0f} MB, index {index.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
