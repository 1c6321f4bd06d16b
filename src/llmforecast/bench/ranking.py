"""Difficulty-adjusted scores, with intervals, of teams that may have taken part in different rounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from llmforecast.bench.answer_key import AnswerKey
from llmforecast.bench.scoring import IMPUTED
from llmforecast.bench.submission import RowKey
from llmforecast.bench.validation import ValidSubmission
from llmforecast.sources.forecastbench import is_market
from llmforecast.stats import fixed_effects
from llmforecast.stats.bootstrap import MIN_CLUSTERS
from llmforecast.stats.scores import Floats, brier_index

BASELINE = "Baseline"
PRICE = "Frozen price"
CONSTANTS = {"Always 0.5": 0.5, "Always 0": 0.0, "Always 1": 1.0}
_TIE = 1e-9


class Team(NamedTuple):
    organization: str
    model: str
    model_organization: str


@dataclass(frozen=True)
class TeamSubmission:
    """One team's submission for one round."""

    team: Team
    file: ValidSubmission
    key: AnswerKey
    flagged: bool


@dataclass(frozen=True)
class AdjustedScore:
    """A difficulty-adjusted score, whose `brier` may leave [0, 1]. `low` and `high` bound the index at 95%."""

    n: int
    brier: float | None = None
    brier_index: float | None = None
    low: float | None = None
    high: float | None = None
    raw_brier: float | None = None


@dataclass
class Standing:
    """A team's row. Dataset scores are adjusted only within a `group`. A team that lacks a half has no `rank`."""

    rank: int | None
    organization: str
    model: str
    model_organization: str
    overall: AdjustedScore
    dataset: AdjustedScore
    market: AdjustedScore
    baseline: bool = False
    group: int | None = None
    rounds: list[date] = field(default_factory=list)
    missing: int = 0
    flagged: bool = False


@dataclass(frozen=True)
class _Half:
    """Dataset or market scores: a column for each team, then each baseline. Row 0 of `draws` is the estimate."""

    n: list[int]
    questions: list[int]
    raw: Floats
    draws: Floats
    groups: dict[int, int]


def rank(submissions: Sequence[TeamSubmission], *, impute: bool = True, seed: int = 0) -> list[Standing]:
    """The standings, best first. Without `impute`, a team is scored only on the rows that it answered."""
    if not submissions:
        return []
    teams = sorted({s.team for s in submissions})
    halves = [_half(submissions, teams, market, impute, seed) for market in (False, True)]
    dataset, market = halves
    names = [*teams, *(Team(BASELINE, model, BASELINE) for model in (*CONSTANTS, PRICE))]
    standings = []
    for n, team in enumerate(names):
        own = [s for s in submissions if s.team == team] if n < len(teams) else []
        standing = Standing(
            None,
            *team,
            overall=_adjusted([half for half in halves if any(half.n)], n),
            dataset=_adjusted([dataset], n),
            market=_adjusted([market], n),
            baseline=not own,
            group=dataset.groups.get(n),
            rounds=sorted({s.key.due for s in own or submissions}),
            missing=sum(len(s.key.outcomes.keys() - s.file.forecasts.keys()) for s in own),
            flagged=any(s.flagged for s in own),
        )
        if own or (standing.overall.n and (team.model != PRICE or standing.market.n)):
            standings.append(standing)
    scores = [s.overall.brier for s in standings if s.overall.brier is not None]
    for standing in standings:
        if (score := standing.overall.brier) is not None:
            standing.rank = 1 + sum(other < score - _TIE for other in scores)
    return sorted(standings, key=lambda standing: standing.rank or math.inf)


def _half(
    submissions: Sequence[TeamSubmission], teams: Sequence[Team], market: bool, impute: bool, seed: int
) -> _Half:
    rows, losses = _losses(submissions, teams, market, impute)
    # A question's horizons, and its returns in later rounds, share their luck.
    numbers: dict[object, int] = {}
    clusters = np.array([numbers.setdefault(row[:2], len(numbers)) for row in rows], dtype=np.intp)
    seen: NDArray[np.bool_] = ~np.isnan(losses)
    n, questions = seen.sum(axis=0).tolist(), [len(np.unique(clusters[column])) for column in seen.T]
    if not rows:
        return _Half(n, questions, np.empty(0), np.empty(0), {})
    weights = fixed_effects.bootstrap_weights(len(numbers), 2 * seed + market)
    raw = fixed_effects.mean_losses(losses, clusters, weights[:1])[0]
    if market:
        draws = fixed_effects.against_reference(losses, losses[:, -1], clusters, weights)
        return _Half(n, questions, raw, draws, {})
    # Baselines stay out of the fit: a constant's loss says nothing of how hard a question is.
    # They answer every row, so their adjusted score is their raw one.
    draws = fixed_effects.mean_losses(losses, clusters, weights)
    present = [column for column in range(len(teams)) if n[column]]
    draws[:, present] = fixed_effects.two_way(losses[:, present], clusters, weights)
    groups = fixed_effects.linked_groups(losses[:, present]) + 1
    return _Half(n, questions, raw, draws, dict(zip(present, groups.tolist(), strict=True)))


def _losses(
    submissions: Sequence[TeamSubmission], teams: Sequence[Team], market: bool, impute: bool
) -> tuple[list[RowKey], Floats]:
    """The squared errors on each row that some team is scored on, in an order that no file's order changes."""
    columns = {team: n for n, team in enumerate(teams)}
    all_rows, blocks = [], []
    for due in sorted({s.key.due for s in submissions}):
        of_round = [s for s in submissions if s.key.due == due]
        keys = {id(s.key): s.key for s in of_round}.values()
        outcomes = {row: y for key in keys for row, y in key.outcomes.items() if is_market(row[0]) == market}
        prices = {row: price for key in keys for row, price in key.prices.items()}
        rows = sorted(outcomes, key=str)
        predicted = np.full((len(rows), len(teams) + len(CONSTANTS) + 1), np.nan)
        for s in of_round:
            forecasts, blank = s.file.forecasts, IMPUTED if impute else np.nan
            predicted[:, columns[s.team]] = [
                forecasts.get(row, blank) if row in s.key.outcomes else np.nan for row in rows
            ]
        answered = ~np.isnan(predicted).all(axis=1)
        predicted[:, len(teams) : -1] = list(CONSTANTS.values())
        predicted[:, -1] = [prices.get(row, np.nan) if market else IMPUTED for row in rows]
        blocks.append(((predicted - np.array([outcomes[row] for row in rows])[:, None]) ** 2)[answered])
        all_rows += [row for row, kept in zip(rows, answered, strict=True) if kept]
    return all_rows, np.concatenate(blocks)


def _adjusted(halves: Sequence[_Half], column: int) -> AdjustedScore:
    """The mean of the halves. The Brier Index is taken last."""
    n = sum(half.n[column] for half in halves)
    if not halves or not all(half.n[column] for half in halves):
        return AdjustedScore(n)
    draws = np.mean([half.draws[:, column] for half in halves], axis=0)
    score, raw = float(draws[0]), float(np.mean([half.raw[column] for half in halves]))
    if (k := min(half.questions[column] for half in halves)) < MIN_CLUSTERS:
        return AdjustedScore(n, score, _index(score), raw_brier=raw)
    # Hesterberg's (2015) expanded percentile, for a bootstrap whose variance is short by (k - 1) / (k + 1).
    tail = float(ndtr(math.sqrt((k + 1) / (k - 1)) * stdtrit(k - 1, 0.025)))
    best, worst = np.quantile(draws[1:], [tail, 1 - tail]).tolist()
    return AdjustedScore(n, score, _index(score), _index(max(worst, score)), _index(min(best, score)), raw)


def _index(score: float) -> float:
    return brier_index(min(max(score, 0), 1))
