"""Whether a batch that is killed again and again, while a fifth of calls fail, ends whole and pays little twice.

And whether the server's own bill stays within the cap when replies are cut after billing.
"""

from __future__ import annotations

import argparse
import csv
import re
import time
from collections import Counter
from signal import SIGKILL, SIGTERM

from benchmarks.batch_command import PROVIDERS, Batch, batch_of, compiled, load, question, verdict
from benchmarks.loopback import ANSWER, FAULTS, Script
from benchmarks.throughput import CONCURRENCY, LATENCY, STEPS, TRIALS
from llmforecast.core.run import Run
from llmforecast.store.files import read_run

FAILING = 0.2
KILLS = {0.15: SIGKILL, 0.3: SIGTERM, 0.45: SIGKILL, 0.6: SIGTERM, 0.75: SIGKILL}  # by the share of all steps
MAX_RESUMES = 5
CUTS = ((1.0, 0.5), (1.0, None), (0.05, 20.0), (0.3, 20.0))  # the share of replies that are cut, and the cap


def saved(batch: Batch) -> list[Run]:
    """Raises if any file is damaged."""
    return [read_run(path, Run) for path in batch.home.glob("runs/[!.]*.json")]


def answers(batch: Batch) -> set[str]:
    """Every trial that has answered. No two are alike, since no two queries are."""
    return {trial.model_dump_json() for run in saved(batch) for trial in run.answering}


def kill_after(batch: Batch, steps: float, signal: int) -> None:
    with batch.start() as process:
        try:
            while batch.counts()["steps"] < steps:
                if process.poll() is not None:
                    raise SystemExit(f"The batch ended before it could be killed.\n{batch.last_words()}")
                time.sleep(0.05)
        finally:
            process.send_signal(signal)


def is_valid(run: Run) -> bool:
    whole = run.status == "complete" and [trial.stats.steps_used for trial in run.trials] == [STEPS] * TRIALS
    return whole and abs((run.probability or 0) - ANSWER) < 1e-6


def report(provider: str, questions: int) -> bool:
    flags = {"provider": provider, "search": "tavily", "trials": TRIALS, "concurrency": CONCURRENCY}
    with batch_of(questions, Script(LATENCY, STEPS, FAILING), **flags) as batch:
        started, kept, resumes = time.perf_counter(), set[str](), 1
        for share, signal in KILLS.items():
            kill_after(batch, share * questions * TRIALS * STEPS, signal)
            kept |= answers(batch)
        while batch.run().code and resumes < MAX_RESUMES:
            resumes += 1
        seconds, counts, runs = time.perf_counter() - started, batch.counts(), saved(batch)
        lost, drafts = len(kept - answers(batch)), len(list(batch.home.rglob(".*.tmp")))
        table = list(csv.DictReader((batch.home / "results.csv").read_text("utf-8-sig").splitlines()))
    asked = [question(n) for n in range(questions)]
    met = Counter(run.question for run in runs) == Counter(asked) and all(map(is_valid, runs))
    again = counts["steps"] - questions * TRIALS * STEPS
    met = (
        met and again <= CONCURRENCY * len(KILLS) and not lost and [row["question"] for row in table] == asked
    )
    faults = sum(counts[fault] for fault in FAULTS)
    print(
        f"{provider}: {sum(map(is_valid, runs))} valid runs in {len(runs)} files for {questions} questions: "
        f"{verdict(met)}\n"
        f"  {seconds:.0f} s ({load()}), with {len(KILLS)} kills and {resumes} more starts\n"
        f"  {faults:,} of {counts['requests']:,} calls failed ({faults / counts['requests']:.0%})\n"
        f"  saved trials lost: {lost}; drafts left: {drafts}; steps paid for again: {again}, "
        f"which is {again / (CONCURRENCY * len(KILLS)):.2f} for each trial in flight at a kill (target at most 1)",
        flush=True,
    )
    return met


def report_bill(provider: str, questions: int, cut: float, cap: float | None) -> bool:
    flags = {"provider": provider, "search": "tavily", "trials": TRIALS, "concurrency": CONCURRENCY}
    flags |= {} if cap is None else {"max-cost": cap}
    with batch_of(questions, Script(LATENCY, STEPS, FAILING, cut), **flags) as batch:
        batch.run()
        counts, (*_, shown) = (
            batch.counts(),
            re.findall(r"((?:up to )?\$([\d,.]+)) spent", batch.last_words()),
        )
    bill = counts["microdollars"] / 1e6
    met = bill <= float(shown[1].replace(",", "")) + 0.005 and (cap is None or bill <= cap)
    print(
        f"{provider}, {cut:.0%} cut, cap {cap}: the server billed ${bill:.2f}, and the command showed {shown[0]}: "
        f"{verdict(met)}\n  {counts['cut']:,} of {counts['model calls']:,} model calls were cut",
        flush=True,
    )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--providers", nargs="+", choices=PROVIDERS, default=list(PROVIDERS))
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--only-bills", action="store_true", help="leave out the kills")
    args = parser.parse_args()
    with compiled(args.providers):
        met = [report(provider, args.questions) for provider in args.providers if not args.only_bills]
        met += [report_bill(provider, args.questions, *cut) for provider in args.providers for cut in CUTS]
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
