"""`eval accuracy` and `eval compare` on recorded trials, against plain arithmetic; and how often a verdict is right."""

import argparse
import json
import math
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from itertools import combinations
from pathlib import Path
from statistics import fmean

from llmforecast.evals.accuracy import BRIER
from llmforecast.evals.labels import Gain, gains_of
from llmforecast.stats.power import detectable_gap, questions_needed
from llmforecast.testing import belief
from tests.servers.models import Call, ChatServer

FILES = ("gemini-flash-unanchored", "gemini-pro-unanchored", "kimi-unanchored")
REPEATS = 1000


def recorded(data: Path, name: str) -> dict[str, dict]:
    """The first horizon of each question, with its first trial as `said`."""
    rows = [json.loads(line) for line in (data / "trials" / f"{name}.jsonl").read_text().splitlines()]
    first = {row["question"]: row for row in reversed(rows)}
    return {name: row | {"said": min(max(row["trials"][0], 0.001), 0.999)} for name, row in first.items()}


def replay(data: Path) -> None:
    labels = {name: recorded(data, name) for name in FILES[:2]}
    base = labels[FILES[0]]
    names = sorted(name for name, row in base.items() if row["resolved_on"] > row["date"])
    table = [
        {
            "question": f"Will item {n} happen?",
            "as_of": base[name]["date"],
            "market_price": base[name]["prior"],
        }
        | {field: base[name][field] for field in ("resolved_on", "outcome")}
        for n, name in enumerate(names)
    ]
    with tempfile.TemporaryDirectory() as home, closing(ChatServer("deepseek", str)) as server:
        Path(home, "set.json").write_text(json.dumps(table))
        env = {
            "LLMFORECAST_HOME": home,
            "LLMFORECAST_DEEPSEEK_URL": server.url,
            "DEEPSEEK_API_KEY": server.key,
        }

        def command(*words: str) -> dict:
            line = [sys.executable, "-m", "llmforecast", "eval", *words, "--json"]
            return json.loads(
                subprocess.check_output(line, cwd=home, env=os.environ | env, stderr=subprocess.DEVNULL)
            )

        briers = defaultdict(list)
        for label, rows in labels.items():

            def answer(call: Call, rows: dict = rows) -> dict:
                return belief(rows[names[int(re.findall(r"item (\d+)", call.messages[-1][1])[0])]]["said"])

            server.brain = answer
            flags = ("--provider", "deepseek", "--search", "none", "--trials", "1", "--max-cost", "none")
            found = command("accuracy", "--label", label, "--set", "set.json", *flags)
            briers[label] = [(rows[name]["said"] - rows[name]["outcome"]) ** 2 for name in names]
            expected = 100 * (1 - math.sqrt(fmean(briers[label])))
            print(
                f"{label}: {found['questions']} questions, {found['brier_index']['mean']:.6f} against {expected:.6f}"
            )
        (verdict,) = command("compare", *labels, "--no-judge")["accuracy"]
        print(f"Gain: {verdict['gain']} against {fmean(briers[FILES[0]]) - fmean(briers[FILES[1]]):.6f}")


def gain_of(changes: list[float]) -> Gain:
    return gains_of([{BRIER: change} for change in changes], [{BRIER: 0.0}] * len(changes))[0]


def simulate(data: Path) -> None:
    """Questions are drawn from real differences between two models, whose tails are heavy, with a known gap added."""
    errors = {}
    for name in FILES:
        by_question = defaultdict(list)
        for row in map(json.loads, (data / "trials" / f"{name}.jsonl").read_text().splitlines()):
            by_question[row["question"]].append((fmean(row["trials"]) - row["outcome"]) ** 2)
        errors[name] = {question: fmean(own) for question, own in by_question.items()}
    real = [errors[a][q] - errors[b][q] for a, b in combinations(FILES, 2) for q in errors[a]]
    rng = random.Random(0)

    def drawn(n: int, gap: float) -> Gain:
        return gain_of([rng.choice((-1, 1)) * change + gap for change in rng.choices(real, k=n)])

    for n in (20, 50, 200):
        false = fmean(drawn(n, 0).verdict != "cannot tell" for _ in range(REPEATS))
        stated = fmean(drawn(n, detectable_gap(n)).verdict == "better" for _ in range(REPEATS))
        sizes = (max(questions_needed(drawn(n, 0).gain, n, 0.01), 10) for _ in range(REPEATS))
        advised = fmean(drawn(size, 0.01).verdict == "better" for size in sizes)
        print(
            f"{n} questions: equals told apart {false:.1%}; the gap stated before paying found {stated:.1%}; "
            f"a gap of 0.01 found {advised:.1%} at the size that compare advises"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    replay(data)
    simulate(data)


if __name__ == "__main__":
    main()
