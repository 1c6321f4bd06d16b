"""How `runs list`, `score` and a finished batch scale with the number of runs of 400 kB."""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.batch_command import Batch, batch_of, compiled, load, question, verdict
from benchmarks.loopback import Script
from llmforecast.core.question import Question, question_id
from llmforecast.jobs.matching import Job

RUN_BYTES, REPEATS, MAX_RATIO = 400_000, 7, 2.0
CATEGORIES = ("politics", "economics", "sports", "science", "general")


def fill(batch: Batch, template: dict, start: int, stop: int) -> None:
    """Resolved runs of distinct questions, half of them with a price, as the batch would have made them."""
    for number in range(start, stop):
        draw, text = random.Random(number), question(number)
        p, price = round(draw.uniform(0.05, 0.95), 4), round(draw.uniform(0.05, 0.95), 3)
        run = template | {
            "id": f"{number:012x}",
            "question": text,
            "question_id": question_id(text, "", None, "yes_no", [], None),
            "resume_key": Job(Question(text=text)).resume_key,
            "category": draw.choice(CATEGORIES),
            "probability": p,
            "market_price": price if number % 2 else None,
            "outcome": int(draw.random() < p),
        }
        (batch.home / "runs" / f"20260101T000000Z-event-{run['id']}.json").write_text(json.dumps(run))
    (batch.home / "questions.txt").write_text("".join(f"{question(n)}\n" for n in range(stop)))


def seconds(home: Path, *args: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "llmforecast", *args], cwd=home, capture_output=True, check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 2000, 10_000])
    commands = {"runs list --limit 5": ("runs", "list", "--limit", "5"), "score": ("score",)}
    with compiled(["deepseek"]), batch_of(1, Script(0, 6), provider="deepseek", search="tavily") as batch:
        batch.run()
        (path,) = batch.home.glob("runs/*.json")
        template, saved, first = json.loads(path.read_bytes()), 0, {}
        path.unlink()
        while len(json.dumps(template)) < RUN_BYTES:
            for trial in template["trials"]:
                trial["steps"].append(trial["steps"][0])
        for size in parser.parse_args().sizes:
            fill(batch, template, saved, size)
            saved = size
            (batch.home / "runs" / ".index.sqlite").unlink(missing_ok=True)
            print(
                f"{size:,} runs: indexed from nothing in {seconds(batch.home, 'runs', 'list'):.2f} s ({load()})"
            )
            for name, args in commands.items():
                took = median(seconds(batch.home, *args) for _ in range(REPEATS))
                ratio = took / first.setdefault(name, took)
                target = f", target at most {MAX_RATIO}: {verdict(ratio <= MAX_RATIO)}" * (size == 2000)
                print(f"  {name}: {took:.2f} s, {ratio:.2f} times the first size{target}")
            calls, ended = batch.counts()["requests"], batch.run()
            assert (ended.code, batch.counts()["requests"]) == (0, calls), batch.last_words()
            print(f"  resuming the finished batch: {ended.seconds:.2f} s, {ended.peak_mb:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
