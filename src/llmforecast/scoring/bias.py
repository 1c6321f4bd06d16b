"""Whether forecasts were too sure, too timid or tilted to one side, by more than luck explains."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from llmforecast.common import clock
from llmforecast.common.grouping import grouped
from llmforecast.core.fit import ForecastRow
from llmforecast.scoring.ledger import claim_key, split_options

SURE = 0.9
_TAIL = 0.05 / 6  # three tests, each with two sides
_DRAWS = 4000
_NORMAL_FROM = 5  # a standard deviation, in events, from which the normal curve is close enough
_VALUES_PER_BATCH = 250_000

BiasVerdict = Literal["too_few", "within_luck", "overconfident", "underconfident", "leans_yes", "leans_no"]


@dataclass(frozen=True)
class Gap:
    """A mean probability and how often it came true. By luck alone, that would lie from `low` to `high`."""

    said: float
    happened: float
    low: float
    high: float

    @property
    def excess(self) -> float:
        """The gap as a multiple of what luck explains, or 0 if it explains all."""
        if self.low - 1e-9 <= self.happened <= self.high + 1e-9:
            return 0.0
        return abs(self.happened - self.said) / max(self.high - self.low, 1e-9)


@dataclass(frozen=True)
class Bias:
    """The test of calibration. `questions` counts those of one event as one, and `early` those left out for now.

    `gaps` holds up to three: of the side or option thought likelier (`favourite`), of those favourites that had
    at least 90% (`sure`), and of `yes`. `basis` names the one that the verdict rests on.
    """

    verdict: BiasVerdict
    questions: int
    early: int
    basis: str | None
    gaps: dict[str, Gap]


class _Bet(NamedTuple):
    event: str
    chance: float
    won: bool


def bias(rows: Sequence[ForecastRow], min_questions: int) -> Bias:
    """Test resolved rows. Calibrated forecasts get a verdict against them at most about one time in twenty.

    Only each forecaster's first forecasts count, and only once their close has come: how often a question was
    updated, and whether it resolved early, both depend on its outcome.
    """
    plain, options = split_options(rows)
    # Of options, only the favourite counts, and only once one has won.
    picks = (max(own, key=lambda row: row.probability) for own in options if any(row.outcome for row in own))
    first_picks, first_claims = _firsts(picks, lambda row: row.question), _firsts(plain, claim_key)
    yeses = _bets(first_claims)
    favourites = _bets(first_picks) + [bet for bet in yeses if bet.chance > 0.5]
    favourites += [_Bet(bet.event, 1 - bet.chance, not bet.won) for bet in yeses if bet.chance < 0.5]
    sure = [bet for bet in favourites if bet.chance >= SURE]
    tests = {"favourite": favourites, "sure": sure, "yes": yeses}
    gaps = {name: _gap(bets) for name, bets in tests.items() if bets}
    # Where all forecasts are on one side, two tests see one gap. The first then names it.
    basis = max(gaps, key=lambda name: gaps[name].excess * (0.95 if name == "yes" else 1), default=None)
    questions = len({bet.event for bet in (*favourites, *yeses)})
    verdict: BiasVerdict
    if basis is None or questions < min_questions:
        verdict = "too_few"
    elif not (gap := gaps[basis]).excess:
        verdict = "within_luck"
    elif basis == "yes":
        verdict = "leans_yes" if gap.said > gap.happened else "leans_no"
    else:
        verdict = "overconfident" if gap.said > gap.happened else "underconfident"
    firsts = [*first_claims, *first_picks]
    early = {row.question for row in firsts} - {row.question for row in firsts if _has_closed(row)}
    return Bias(verdict, questions, len(early), basis, gaps)


def _firsts(rows: Iterable[ForecastRow], key: Callable[[ForecastRow], Hashable]) -> list[ForecastRow]:
    """Each forecaster's earliest row for each key."""
    groups = grouped(rows, lambda row: (key(row), row.model))
    return [min(own, key=lambda row: row.date or date.min) for own in groups.values()]


def _has_closed(row: ForecastRow) -> bool:
    return row.closes_on is None or row.closes_on <= clock.today()


def _bets(rows: Sequence[ForecastRow]) -> list[_Bet]:
    return [_Bet(r.event or r.question, r.probability, r.outcome == 1) for r in rows if _has_closed(r)]


def _gap(bets: Sequence[_Bet]) -> Gap:
    """An event counts once, and one draw settles all its bets, which is the most luck that they could share.

    Small samples are simulated, since a normal curve would condemn one long shot that came in.
    """
    events, chances, won = zip(*sorted(bets), strict=True)
    sizes, index = Counter(events), np.unique(events, return_inverse=True)[1]
    p, shares = np.array(chances), np.array([1 / sizes[event] for event in events]) / len(sizes)
    said, happened = float(p @ shares), float(shares @ won)
    deviation = float(np.linalg.norm(np.bincount(index, shares * np.sqrt(p * (1 - p)))))
    if deviation * len(sizes) >= _NORMAL_FROM:
        margin = -float(ndtri(_TAIL)) * deviation
        return Gap(said, happened, said - margin, said + margin)
    random, batch = np.random.default_rng(0), max(1, _VALUES_PER_BATCH // len(bets))
    draws = (random.random((min(batch, _DRAWS - n), len(sizes))) for n in range(0, _DRAWS, batch))
    by_luck = np.sort(np.concatenate([np.where(draw[:, index] < p, shares, 0).sum(axis=1) for draw in draws]))
    cut = int(_TAIL * _DRAWS) - 1
    return Gap(said, happened, float(by_luck[cut]), float(by_luck[-1 - cut]))
