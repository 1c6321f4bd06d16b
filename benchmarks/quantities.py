"""The pooling of percentiles, `--trials auto`, CRPS and the wording rule, on recorded data."""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from llmforecast.core.belief import Answer
from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import Percentile, Quantity
from llmforecast.core.question import is_plainly_yes_no, make_question

TARGETS = {"One LLM, 5 trials": 62, "5 LLMs": 69, "5 flu models": 72}
BINS = 200
ASKED = make_question("How many?", number=True)


class Case(NamedTuple):
    levels: list[float]
    trials: np.ndarray
    everyone: np.ndarray  # every forecast of the question, which sets its range
    outcome: float

    def answers(self) -> list[Answer]:
        pairs = (zip(self.levels, sorted(trial), strict=True) for trial in self.trials.tolist())
        return [
            Answer(percentiles=[Percentile(percentile=100 * p, value=v) for p, v in each]) for each in pairs
        ]


def cases(data: Path) -> Iterator[tuple[str, Case]]:
    for row in map(json.loads, (data / "openestimate.jsonl").read_text("utf-8").splitlines()):
        everyone = np.array(
            [q for form in ("stated", "parametric") for own in row[form].values() for q in own]
        )
        models = [own for name, own in row["parametric"].items() if name != "llama-3-8b"]
        groups = [("One LLM, 5 trials", own) for own in row["stated"].values() if len(own) >= 4]
        groups += [("5 LLMs", [own[n % len(own)] for own in models]) for n in (0, 1) if len(models) == 5]
        yield from ((name, Case(row["levels"], np.array(g), everyone, row["outcome"])) for name, g in groups)
    random = np.random.default_rng(0)
    for row in map(json.loads, (data / "flusight.jsonl").read_text("utf-8").splitlines()):
        logs = np.log1p(np.maximum(list(row["models"].values()), 0))
        five = logs[random.choice(len(logs), 5, replace=False)]
        yield "5 flu models", Case(row["levels"], five, logs, math.log1p(row["outcome"]))


def pool(answers: list[Answer], quantity: Quantity | None = None) -> Distribution:
    return Distribution.of([answer.percentiles for answer in answers], quantity or Quantity())


def baseline(cdf: np.ndarray, place: float) -> float:
    """Metaculus's baseline score of a CDF at the edges of the bins, with the site's floor and cap on a bin."""
    mass = np.diff(0.988 * cdf + np.linspace(0.001, 0.011, BINS + 1), prepend=0, append=1)
    inside, total = mass[1:-1], mass[1:-1].sum()
    for _ in range(50):
        if inside.max() > 0.2 + 1e-6:
            np.minimum(inside, 0.2, out=inside)
            inside *= total / inside.sum()
    if not 0 <= place <= 1:
        return 50 * math.log(mass[0 if place < 0 else -1] / 0.05)
    return 50 * math.log(mass[max(math.ceil(place * BINS), 1)] * BINS / 0.9)


def measure(case: Case, *, in_logs: bool) -> list[float] | None:
    """The score and the 90% coverage of all trials, the score and the trials of `auto`, and the score of two.

    With `in_logs`, also the score where the product is given the counts themselves, as a user would give them.
    """
    typical = dict(zip(case.levels, np.median(case.everyone, axis=0), strict=True))
    if (width := 6 * (typical[0.95] - typical[0.05])) <= 0:
        return None
    edges = typical[0.5] + width * np.linspace(-0.5, 0.5, BINS + 1)
    place, answers = (case.outcome - edges[0]) / width, case.answers()
    every = pool(answers)
    five, two = (baseline(np.array([*map(d.below, edges)]), place) for d in (every, pool(answers[:2])))
    more = ASKED.rules.disagree(answers[:2], ASKED)
    counted = math.nan
    if in_logs:
        counts = pool(case._replace(trials=np.expm1(case.trials)).answers(), Quantity(min=0))
        counted = baseline(np.array([*map(counts.below, np.expm1(edges))]), place)
    return [
        five,
        every.covers(case.outcome, 0.9),
        five if more else two,
        len(answers) if more else 2,
        two,
        counted,
    ]


def crps_gap(sample: list[Case]) -> float:
    """The largest relative gap to scoringrules, on an ensemble of even quantiles and on Student's t in closed form."""
    import scoringrules

    gaps = []
    for case in sample:
        found = pool(case.answers())
        members = np.array([found.point(level) for level in (np.arange(2000) + 0.5) / 2000])
        gaps.append(found.crps(case.outcome) / float(scoringrules.crps_ensemble(case.outcome, members)) - 1)
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    exact = pool(Case(levels, np.array([stats.t(3, 10, 2).ppf(levels)]), np.array([]), 0).answers())
    closed = [
        exact.crps(y) / float(scoringrules.crps_t(y, 3.0, 10.0, 2.0)) - 1 for y in (-30.0, 9.0, 10.0, 14.0)
    ]
    print(f"CRPS against Student's t in closed form: within {max(map(abs, closed)):.1e}")
    return max(map(abs, gaps))


def wording(folder: Path) -> None:
    rows = (q for path in folder.rglob("*llm.json") for q in json.loads(path.read_text("utf-8"))["questions"])
    questions = {str(q["question"]) for q in rows if q["question"] != "N/A"}
    free = sum(map(is_plainly_yes_no, questions))
    print(
        f"Wording: {free:,} of {len(questions):,} yes/no questions ({free / len(questions):.0%}) need no call"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds numeric/ and forecastbench/")
    data = parser.parse_args().data
    every = list(cases(data / "numeric"))
    print(
        f"{'':20}{'cases':>7}{'target':>8}{'score':>8}{'90%':>8}{'auto':>8}{'trials':>8}{'two':>8}{'counts':>8}"
    )
    for name, target in TARGETS.items():
        rows = [r for own, case in every if own == name and (r := measure(case, in_logs="flu" in name))]
        five, covered, auto, trials, two, counted = np.mean(rows, axis=0)
        print(
            f"{name:20}{len(rows):7}{target:8}{five:8.1f}{covered:8.1%}{auto:8.1f}{trials:8.2f}{two:8.1f}{counted:8.1f}"
        )
    sample = [case for _, case in every[:: len(every) // 40]]
    print(f"CRPS against an ensemble, on {len(sample)} cases: within {crps_gap(sample):.1e}")
    wording(data / "forecastbench")


if __name__ == "__main__":
    main()
