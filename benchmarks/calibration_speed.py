"""The time and memory of `llmforecast calibrate`, and how close its leave-one-out is to exact refits."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import expit

from llmforecast import aggregate_forecasts
from llmforecast.common import clock
from llmforecast.core.run import Run
from llmforecast.scoring.calibrate import demo_ledger
from llmforecast.scoring.ledger import read_rows
from llmforecast.stats.calibration import FitData, Penalty, fit_curve, fit_data, leave_one_out, refit_without
from llmforecast.store.files import to_json
from llmforecast.store.runs import RunStore
from llmforecast.testing import ScriptedProvider, belief

MIN_SPEED_UP = 50
REPEATS, SAMPLED = 4, 200
PENALTY = Penalty(curve=0.0, offsets=1.0)
# A child's peak memory starts at its parent's, so a small process stands in between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(*args: object) -> tuple[float, float]:
    """The seconds and peak megabytes of the quickest of a few new processes. The first fills the caches."""
    line = [sys.executable, "-c", MEASURE, sys.executable, "-m", "llmforecast", "calibrate", *map(str, args)]
    seconds, peak = min(tuple(map(float, subprocess.check_output(line).split())) for _ in range(REPEATS))
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def refits(sample: FitData, rows: list[int]) -> tuple[float, float]:
    """The seconds that one refit takes, and the largest gap between its probability and the fast one."""
    fast = leave_one_out(sample, PENALTY, fit_curve(sample, PENALTY))
    start = time.perf_counter()
    exact = expit([refit_without(sample, PENALTY, row) for row in rows])
    return (time.perf_counter() - start) / len(rows), float(np.abs(fast[rows] - exact).max())


def on_tables(trials: Path) -> None:
    path = trials / "gemini-pro-25-rounds.jsonl"
    sample = fit_data(read_rows(path).rows)
    size = len(sample.y)
    sampled = np.random.default_rng(0).choice(size, SAMPLED, replace=False).tolist()
    each, gap = min(refits(sample, sampled) for _ in range(REPEATS))
    print(f"{size:,} rows: a refit takes {1000 * each:.1f} ms, so one for each row takes {each * size:.0f} s")
    for method in ("platt", "auto"):
        seconds, megabytes = measure("--from", path, "--method", method)
        ratio = each * size / seconds
        verdict = "met" if ratio >= MIN_SPEED_UP else "MISSED"
        print(f"  {method}: {seconds:.2f} s, {megabytes:.0f} MB, {ratio:.0f} times faster: {verdict}")
    print(f"  largest gap from an exact refit, on {SAMPLED} sampled rows: {gap:.1e}")
    rows = read_rows(trials / "gemini-pro-anchored.jsonl").rows
    for some in (rows[::8], rows):
        _, gap = refits(fit_data(some), list(range(len(some))))
        print(f"{len(some):,} rows: largest gap from an exact refit, on every row: {gap:.1e}")


def template() -> Run:
    """A run of five trials of six steps, with beliefs of a realistic length."""
    said = belief(0.4, update_reasoning="A reason. " * 60, evidence_for=["A piece of evidence. " * 8] * 6)
    run = aggregate_forecasts("Will it?", provider=ScriptedProvider([said]), search="none", trials=1)
    run.path.unlink()
    run.path = None
    run.trials[0].steps *= 6
    run.trials *= 5
    return run


def on_runs() -> None:
    run, store, saved = template(), RunStore(Path(os.environ["LLMFORECAST_HOME"], "runs")), 0
    rows = (row for seed in range(10) for row in demo_ledger(seed).rows)
    for size in (1_000, 10_000):
        for number, row in zip(range(saved, size), rows, strict=False):
            run.id, run.question_id, run.question = f"{number:012x}", f"q{number:012x}", f"Question {number}?"
            run.created_at, run.resolved_on = clock.start_of(row.date), row.resolved_on
            run.probability, run.outcome = row.probability, row.outcome
            run.category, run.market_price = row.category, row.prior
            kilobytes = store.path_for(run).write_text(to_json(run.as_json()), encoding="utf-8") / 1000
        saved = size
        for method in ("platt", "auto"):
            seconds, megabytes = measure("--method", method)
            print(f"{size:,} runs of {kilobytes:.0f} kB, {method}: {seconds:.2f} s, {megabytes:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds trials/")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(LLMFORECAST_HOME=folder, PYTHONPYCACHEPREFIX=f"{folder}/bytecode")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        on_tables(parser.parse_args().data / "trials")
        on_runs()


if __name__ == "__main__":
    main()
