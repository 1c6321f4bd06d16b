"""`bench score` and `bench leaderboard` against the published leaderboard, and on simulated teams."""

from __future__ import annotations

import argparse
import asyncio
import csv
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from llmforecast.bench.leaderboard import Standing, TeamSubmission, build_leaderboard, rank
from llmforecast.bench.scoring import AnswerKey, ValidSubmission, score_file
from llmforecast.sources.forecastbench import Entrant
from llmforecast.stats.scores import brier_index

HALVES = ("dataset", "market", "overall")
RENAMED = {"GPT-5-2025-08-07 (zero shot with freeze values)": "gpt-5-2025-08-07†"}
LEAGUES = 100
HORIZONS = 3


def published(folder: Path) -> None:
    card = asyncio.run(score_file(folder / "submissions" / "2026-04-26.sirbayes.1.json", rounds=folder))
    print(f"Dataset: {card.dataset.n} rows, index {card.dataset.brier_index:.2f} (target: 726, 60.8)")
    print(f"Market: {card.market.n} rows, Brier {card.market.brier:.5f} (target: 109, 0.1515)")
    with (folder / "leaderboards" / "leaderboard_tournament.csv").open(encoding="utf-8") as file:
        official = {(row["Team"], row["Model"]): row for row in csv.DictReader(file)}
    for incomplete in ("impute", "answered"):
        board = asyncio.run(build_leaderboard(folder / "submissions", folder, incomplete=incomplete))
        rows = [
            (row, official[name])
            for row in board.standings
            if (name := (row.organization, RENAMED.get(row.model, row.model))) in official
        ]
        print(f"\n--incomplete {incomplete}: {len(rows)} teams in {board.groups} groups; ours / official")
        ours = np.array([[getattr(row, half).brier_index for half in HALVES] for row, _ in rows])
        theirs = np.array([[float(other[half.title()]) for half in HALVES] for _, other in rows])
        for (row, other), *scores in zip(rows, ours, theirs, strict=True):
            shown = "  ".join(f"{half} {a:.1f} / {b:.1f}" for half, a, b in zip(HALVES, *scores, strict=True))
            print(f"  {row.model[:26]:26}  {shown}  rows {row.overall.n} / {other['N']}")
        for half, a, b in zip(HALVES, ours.T, theirs.T, strict=True):
            agreement = spearmanr(a.round(6), b).statistic
            print(f"  {half}: Spearman {agreement:.2f}, mean absolute gap {np.abs(a - b).mean():.1f}")


def league(
    seed: int, teams: int, rounds: int, series: int, markets: int
) -> tuple[list[TeamSubmission], dict[str, float]]:
    """Sheets, and each team's expected Brier score.

    A question's chance is `sure` or 1 - `sure`, by round. Its horizons share one outcome. A team
    misses the chance by its own fixed step, and plays two rounds in a row.
    """
    random = np.random.default_rng(seed)
    sure, steps = random.uniform(0.55, 0.8, rounds), random.uniform(0, 0.2, teams)
    sheets = []
    for r in range(rounds):
        due = date(2026, 1, 4) + timedelta(days=14 * r)
        chances, outcomes = {}, {}
        for n in range(series + markets):
            chance = sure[r] if random.random() < 0.5 else 1 - sure[r]
            outcome = int(random.random() < chance)
            days = [due + timedelta(days=7 + k) for k in range(HORIZONS)] if n < series else [None]
            for day in days:
                row = ("fred" if day else "manifold", f"{r}-{n}", day, None)
                chances[row], outcomes[row] = chance, outcome
        key = AnswerKey(due, outcomes, set(), {row: p for row, p in chances.items() if not row[2]}, None)
        for t in range(teams):
            if r in (t % rounds, (t + 1) % rounds):
                signs = random.choice([-1, 1], len(chances))
                said = {
                    row: p + sign * steps[t] for (row, p), sign in zip(chances.items(), signs, strict=True)
                }
                team = Entrant("team", str(t), "team")
                sheets.append(TeamSubmission(ValidSubmission(Path(), team, due, False, said), key, False))
    return sheets, {str(t): np.mean(sure * (1 - sure)) + step**2 for t, step in enumerate(steps)}


def simulated() -> None:
    covered, adjusted, raw = [], [], []
    for seed in range(LEAGUES):
        sheets, truth = league(seed, teams=12, rounds=6, series=100, markets=50)
        rows: list[Standing] = [row for row in rank(sheets) if not row.baseline]
        true = [truth[row.model] for row in rows]
        covered += [
            r.overall.low <= brier_index(b) <= r.overall.high for r, b in zip(rows, true, strict=True)
        ]
        adjusted.append(spearmanr([row.overall.brier for row in rows], true).statistic)
        raw.append(spearmanr([row.overall.raw_brier for row in rows], true).statistic)
    print(f"\n{LEAGUES} simulated leagues: 95% intervals cover {np.mean(covered):.1%}")
    print(f"Spearman with the true order: adjusted {np.mean(adjusted):.2f}, raw {np.mean(raw):.2f}")
    sheets, _ = league(0, teams=300, rounds=30, series=250, markets=100)
    start = time.perf_counter()
    rank(sheets)
    print(f"300 teams, 30 rounds of 850 rows, with intervals: {time.perf_counter() - start:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds forecastbench/")
    published(parser.parse_args().data / "forecastbench")
    simulated()


if __name__ == "__main__":
    main()
