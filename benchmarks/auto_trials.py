"""What `--trials auto` saves and what it loses, replayed on recorded trials."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.recorded import Row, brier_index, by_question, load, two_round_files
from llmforecast.agent.services import AUTO_FIRST, AUTO_LATER
from llmforecast.core.run import RunHead
from llmforecast.core.trial import Trial

MAX_TRIALS, MAX_LOSS = 3.0, 0.15

ASKED = RunHead.model_construct(id="", question="", created_at=datetime.now(UTC), kind="separate")
RULES = ASKED.rules

Trials = list[Trial]
Forecast = Sequence[Row]  # the targets that one run answers
Starts = Sequence[Sequence[int]]  # choices of the recorded trials that come first


class Result(NamedTuple):
    trials: float
    score: float


def auto(trials: Trials) -> Trials:
    first = trials[:AUTO_FIRST]
    return trials[: AUTO_FIRST + AUTO_LATER] if RULES.disagree(first, ASKED) else first


def replay(forecasts: Sequence[Forecast], choose: Callable[[Trials], Trials], starts: Starts) -> Result:
    """Trials a question and the Brier Index, as means over `starts`."""
    rows = [row for forecast in forecasts for row in forecast]
    recorded = [
        [Trial(probabilities=said) for said in zip(*(row.trials for row in forecast), strict=True)]
        for forecast in forecasts
    ]
    results = []
    for first in starts:
        used = [choose(_starting_with(first, trials)) for trials in recorded]
        pooled = [probability for trials in used for probability in RULES.pool(trials)]
        results.append(Result(fmean(map(len, used)), brier_index(rows, pooled)))
    return _mean(results)


def _starting_with(first: Sequence[int], trials: Trials) -> Trials:
    return [trials[i] for i in sorted(range(len(trials)), key=lambda i: i not in first)]


def _mean(results: Sequence[Result]) -> Result:
    return Result(fmean(each.trials for each in results), fmean(each.score for each in results))


def report(title: str, files: Mapping[str, Sequence[Forecast]], starts: Starts) -> None:
    results = {name: (replay(each, list, starts), replay(each, auto, starts)) for name, each in files.items()}
    five, chosen = (_mean(column) for column in zip(*results.values(), strict=True))
    print(f"{title:28}{'five':>8}{'auto':>8}{'loss':>8}{'trials':>8}")
    for name, (a, b) in (results | {"mean": (five, chosen)}).items():
        print(f"  {name:26}{a.score:8.2f}{b.score:8.2f}{a.score - b.score:8.2f}{b.trials:8.2f}")
    for name, value, most in (
        ("trials", chosen.trials, MAX_TRIALS),
        ("loss", five.score - chosen.score, MAX_LOSS),
    ):
        print(f"  {name} {value:.3f}, target at most {most}: {'met' if value <= most else 'MISSED'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds trials/")
    files = {path.stem: by_question(load(path)) for path in two_round_files(parser.parse_args().data)}
    report("In the recorded order", files, [range(AUTO_FIRST)])
    print()
    report("Over every first pair", files, list(combinations(range(AUTO_FIRST + AUTO_LATER), AUTO_FIRST)))


if __name__ == "__main__":
    main()
