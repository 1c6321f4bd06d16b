"""A folder of submissions as a leaderboard, adjusted for the difficulty of each team's questions."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from llmforecast.bench import scoring
from llmforecast.bench.scoring import IMPUTED, MAX_MISSING, AnswerKey, ValidSubmission
from llmforecast.common import clock
from llmforecast.common.errors import InputError, ServiceError
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import count, one_line
from llmforecast.sources.forecastbench import Entrant, RowKey
from llmforecast.sources.forecastbench_rounds import RoundFile, Rounds, open_rounds
from llmforecast.stats import fixed_effects
from llmforecast.stats.bootstrap import MIN_CLUSTERS, codes
from llmforecast.stats.scores import Floats, brier_index

BASELINE = "Baseline"
PRICE = "Frozen price"
CONSTANTS = {"Always 0.5": 0.5, "Always 0": 0.0, "Always 1": 1.0}
_TIE = 1e-9
Incomplete = Literal["impute", "exclude", "answered"]
"""What missing rows do: count as 0.5; the same, but over 5% bars the submission; or go unscored."""

PRICE_CAVEAT = (
    "Markets are adjusted by the frozen price, which is some days older than the due date. The official "
    "leaderboard uses due-date prices, which are not public, so its market and overall scores differ."
)
_TREATMENTS = {"impute": f"count as {IMPUTED}", "answered": "are not scored"}


class TeamSubmission(NamedTuple):
    """One team's submission for one round."""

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
    teams = sorted({s.file.team for s in submissions})
    dataset, market = (_half(submissions, teams, of_markets, impute, seed) for of_markets in (False, True))
    names = [*teams, *(Entrant(BASELINE, model, BASELINE) for model in (*CONSTANTS, PRICE))]
    standings = []
    for n, team in enumerate(names):
        own = [s for s in submissions if s.file.team == team] if n < len(teams) else []
        standing = Standing(
            None,
            *team,
            overall=_adjusted([half for half in (dataset, market) if any(half.n)], n),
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
    submissions: Sequence[TeamSubmission], teams: Sequence[Entrant], market: bool, impute: bool, seed: int
) -> _Half:
    rows, losses = _losses(submissions, teams, market, impute)
    # A question's horizons, and its returns in later rounds, share their luck.
    clusters = codes(row[:2] for row in rows)
    seen: NDArray[np.bool_] = ~np.isnan(losses)
    n, questions = seen.sum(axis=0).tolist(), [len(np.unique(clusters[column])) for column in seen.T]
    if not rows:
        return _Half(n, questions, np.empty(0), np.empty(0), {})
    weights = fixed_effects.bootstrap_weights(int(clusters.max()) + 1, 2 * seed + market)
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
    submissions: Sequence[TeamSubmission], teams: Sequence[Entrant], market: bool, impute: bool
) -> tuple[list[RowKey], Floats]:
    """The squared errors on each row that some team is scored on, in an order that no file's order changes."""
    columns = {team: n for n, team in enumerate(teams)}
    unanswered = [*[np.nan] * len(teams), *CONSTANTS.values(), np.nan if market else IMPUTED]
    losses: dict[tuple[date, RowKey], Floats] = {}
    for file, key, _ in submissions:
        for row, outcome in key.outcomes.items():
            if (row[2] is None) != market or not (impute or row in file.forecasts):
                continue
            if (key.due, row) not in losses:
                losses[key.due, row] = (np.array(unanswered) - outcome) ** 2
            losses[key.due, row][columns[file.team]] = (file.forecasts.get(row, IMPUTED) - outcome) ** 2
            if row in key.prices:
                losses[key.due, row][-1] = (key.prices[row] - outcome) ** 2
    order = sorted(losses, key=lambda pair: (pair[0], str(pair[1])))
    return [row for _, row in order], np.reshape([losses[pair] for pair in order], (-1, len(unanswered)))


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


@dataclass(frozen=True)
class Skipped:
    file: str
    reason: str


@dataclass
class Leaderboard:
    """The standings. `origin` is where the rounds came from. `cautions` concern the ranking, `warnings` files."""

    created_at: datetime
    origin: str
    incomplete: Incomplete
    rounds: list[date] = field(default_factory=list)
    submissions: int = 0
    standings: list[Standing] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    caveat: str = PRICE_CAVEAT

    @property
    def groups(self) -> int:
        return len({standing.group for standing in self.standings if standing.group})

    @property
    def problems(self) -> list[str]:
        """All that a terminal warns of."""
        return [*(f"{s.file} is left out. {s.reason}" for s in self.skipped), *self.warnings, *self.cautions]


async def build_leaderboard(
    folder: Path, rounds: Path | None = None, *, incomplete: Incomplete = "impute", seed: int = 0
) -> Leaderboard:
    """Rank the submissions under `folder`. With none to rank, `standings` is empty.

    The rounds are those in `rounds`, else those in or beside `folder`, else the published ones.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of submissions. For one file, use `bench score`.")
    async with open_rounds(rounds or scoring.rounds_near(folder)) as source:
        board = Leaderboard(clock.now(), source.origin, incomplete)
        files = []
        for path in submission_files(folder):
            with _skipping(board, folder, path):
                files.append(scoring.read_submission(path))
        one_of_each = {(file.due, file.for_humans): file for file in files}
        found = await gather_or_cancel(_find_key(file, source) for file in one_of_each.values())
    keys = dict(zip(one_of_each, found, strict=True))
    admitted: list[TeamSubmission] = []
    for file in files:
        with _skipping(board, folder, file.path):
            admitted.append(_admit(board, folder, file, keys[file.due, file.for_humans], admitted))
    board.standings = rank(admitted, impute=incomplete != "answered", seed=seed)
    board.rounds = sorted({s.key.due for s in admitted})
    board.submissions = len(admitted)
    board.skipped.sort(key=lambda skipped: skipped.file)
    board.cautions = _cautions(board, admitted)
    return board


def submission_files(folder: Path) -> list[Path]:
    """The JSON files that may be submissions, in natural order, so that a team's tenth follows its second."""
    found = (
        path
        for path in folder.rglob("*")
        if path.suffix.lower() == ".json"
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not (RoundFile.named(path.name) or path.name == "latest-llm.json")
    )
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(12), str(path.with_suffix(""))))


def _name(folder: Path, path: Path) -> str:
    """A file's name on the page, which may be published and so does not show where the folder is."""
    return one_line(path.relative_to(folder).as_posix())


@contextmanager
def _skipping(board: Leaderboard, folder: Path, path: Path) -> Iterator[None]:
    """Record an `InputError` as the reason why a file is left out."""
    try:
        yield
    except InputError as error:
        reason = str(error).replace(f"{path}, row", "Row").replace(str(path), "the file")
        board.skipped.append(Skipped(_name(folder, path), one_line(reason[:1].upper() + reason[1:], 400)))


async def _find_key(file: ValidSubmission, source: Rounds) -> AnswerKey | str:
    """The key of a submission's round, or why there is none."""
    try:
        key = await scoring.find_key(file, source)
    except (InputError, ServiceError) as error:
        return f"Its round cannot be read. {error}"
    return key if key.outcomes else f"There is no resolution set for {key.due} yet, or it has no outcome."


def _admit(
    board: Leaderboard,
    folder: Path,
    file: ValidSubmission,
    key: AnswerKey | str,
    earlier: Sequence[TeamSubmission],
) -> TeamSubmission:
    """Check a submission for ranking, and record its warnings. An `InputError` says why it is left out."""
    if isinstance(key, str):
        raise InputError(key)
    card, name = scoring.score_submission(file, key), _name(folder, file.path)
    if card.overall.missing == card.overall.n:
        raise InputError("It has no forecast for any resolved row.")
    if card.flagged and board.incomplete == "exclude":
        lacks = f"{card.overall.missing:,} of {card.overall.n:,} scored rows"
        raise InputError(f"It lacks {lacks}: over {MAX_MISSING:.0%} of a half.")
    if first := next((s.file for s in earlier if (s.file.team, s.file.due) == (file.team, file.due)), None):
        twin = _name(folder, first.path)
        if first.forecasts == file.forecasts:
            raise InputError(f"It is a copy of {twin}.")
        file.team = file.team._replace(model=f"{file.team.model} ({name})")
        board.warnings.append(f"{name}: {twin} has the same model and round, so it is ranked apart.")
    board.warnings += [f"{name}: {warning}" for warning in (*file.warnings, *scoring.mismatches(file, key))]
    return TeamSubmission(file, key, card.flagged)


def _cautions(board: Leaderboard, admitted: Sequence[TeamSubmission]) -> list[str]:
    found = []
    if flagged := sum(s.flagged for s in admitted):
        found.append(
            f"Over {MAX_MISSING:.0%} of the dataset or market rows are missing in {flagged} of "
            f"{count(len(admitted), 'submission')}, which ForecastBench would not rank. "
            f"Here the missing rows {_TREATMENTS[board.incomplete]}."
        )
    if board.groups > 1:
        found.append(
            f"The teams fall into {board.groups} groups that share no dataset question. Between groups, "
            "a gap may come from easier questions, and the intervals do not allow for that."
        )
    unpriced = [
        key.due for _, key, _ in admitted for row in key.outcomes.keys() - key.prices.keys() if row[2] is None
    ]
    if rounds := ", ".join(map(str, sorted(set(unpriced)))):
        found.append(f"Markets of {rounds} that have no frozen price count as of average difficulty.")
    for half in ("dataset", "market"):
        if board.standings and not any(getattr(standing, half).n for standing in board.standings):
            found.append(f"No {half} row is scored yet, so the overall score is that of the other half.")
    if any(standing.rank is None for standing in board.standings):
        found.append("A team has no rank until it is scored on both dataset and market questions.")
    return found
