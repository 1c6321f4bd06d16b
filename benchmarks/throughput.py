"""How close `llmforecast batch` comes to the ideal time, its most calls a second, and its memory."""

from __future__ import annotations

import argparse
import math

from benchmarks.batch_command import PROVIDERS, Ended, batch_of, compiled, load, verdict
from benchmarks.loopback import Script

TRIALS, STEPS, CONCURRENCY, LATENCY = 5, 6, 100, 1.0
MAX_RATIO = 1.15
MEMORY_SIZES = (500, 5000)


def measure(provider: str, search: str, questions: int, trials: int, script: Script) -> tuple[Ended, int]:
    """How the command ended, and its number of model calls."""
    flags = {"provider": provider, "search": search, "trials": trials, "concurrency": CONCURRENCY}
    with batch_of(questions, script, **flags) as batch:
        ended, counts = batch.run(), batch.counts()
        calls = questions * (trials * script.steps + 1)
        searches = 0 if search == "none" else questions * trials * (script.steps - 1) + 1
        if ended.code or (counts["model calls"], counts["searches"]) != (calls, searches):
            raise SystemExit(f"The batch did not follow its script: {counts}\n{batch.last_words()}")
    return ended, calls


def time_taken(provider: str, search: str, questions: int) -> str:
    ended, calls = measure(provider, search, questions, TRIALS, Script(LATENCY, STEPS))
    # Only the last briefing adds to it, since the others are written while later trials run.
    ideal = (math.ceil(questions * TRIALS / CONCURRENCY) * STEPS + 1) * LATENCY
    ratio, most = ended.seconds / ideal, MAX_RATIO
    return (
        f"{ended.seconds:.1f} s, ideal {ideal:.0f} s, {1000 * ended.cpu_seconds / calls:.1f} ms of CPU a call, "
        f"ratio {ratio:.2f}, target at most {most}: {verdict(ratio <= most)}"
    )


def ceiling(provider: str, search: str, questions: int) -> str:
    ended, calls = measure(provider, search, questions, TRIALS, Script(0, STEPS))
    return f"{calls / ended.seconds:.0f} model calls a second, {1000 * ended.cpu_seconds / calls:.1f} ms of CPU each"


def memory(provider: str, search: str, _: int) -> str:
    peaks = {size: measure(provider, search, size, 1, Script(0, 2))[0].peak_mb for size in MEMORY_SIZES}
    return ", ".join(f"{peak:.0f} MB at {size:,} questions" for size, peak in peaks.items())


PARTS = {"time": time_taken, "ceiling": ceiling, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--providers", nargs="+", choices=PROVIDERS, default=list(PROVIDERS))
    parser.add_argument("--search", choices=("tavily", "none"), default="tavily")
    parser.add_argument("--questions", type=int, default=200, help="for the time and the ceiling")
    args = parser.parse_args()
    with compiled(args.providers):
        for part in args.parts:
            for provider in args.providers:
                figures = PARTS[part](provider, args.search, args.questions)
                print(f"{part:9}{provider:10}{figures} ({load()})", flush=True)


if __name__ == "__main__":
    main()
