"""The scores of each kind of question. A question counts once, however many options or forecasts it has."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from llmforecast.common.grouping import grouped
from llmforecast.core.distribution import Distribution
from llmforecast.core.fit import MARGIN, ForecastRow, QuantityRow
from llmforecast.core.kinds import KINDS
from llmforecast.scoring.ledger import Ledger
from llmforecast.scoring.standing import Rows, first_forecasts, weights
from llmforecast.stats.bootstrap import Interval, mean_interval

KIND_ORDER = list(KINDS)


@dataclass(frozen=True)
class KindScores:
    """A log score is ln of the chance, or the density, given to what happened: higher is better.

    `guess_brier` and `guess_log_score` are those of an even guess, and `gain` is its Brier minus this one.
    `crps` is by unit, and a coverage is the share of outcomes within that central interval.
    """

    kind: str
    questions: int
    forecasts: int
    log_score: Interval
    brier: Interval | None = None
    guess_brier: float | None = None
    guess_log_score: float | None = None
    gain: Interval | None = None
    crps: dict[str, float] = field(default_factory=dict)
    coverage_50: float | None = None
    coverage_90: float | None = None
    update_gain: Interval | None = None  # a quantity's log score, less that of its first forecast
    updated: int = 0
    calibrated: "KindScores | None" = None


def by_kind(ledger: Ledger) -> list[KindScores]:
    rows = grouped((row for row in ledger.rows if row.outcome is not None), lambda row: row.kind)
    found = [_of_chances(kind, own) for kind, own in rows.items()]
    found += [_of_quantities(kind, own) for kind, own in grouped(ledger.quantities, lambda r: r.kind).items()]
    return sorted(filter(None, found), key=lambda scores: KIND_ORDER.index(scores.kind))


def _once_each(rows: Rows, values: Sequence[float]) -> list[float]:
    """The mean of each question's values, each counting for the days that it stood."""
    questions = grouped(zip(rows, values, weights(rows), strict=True), lambda case: case[0].question)
    return [fmean([value for _, value, _ in own], [w for _, _, w in own]) for own in questions.values()]


def _interval(values: Sequence[float]) -> Interval:
    return mean_interval(values, range(len(values)))


def _of_chances(kind: str, rows: Sequence[ForecastRow]) -> KindScores | None:
    """Options are scored together, once one has won. Any other row is a choice between two."""
    choices: list[list[tuple[float, object]]]
    if kind == "options":
        forecasts = grouped(rows, lambda row: row.forecast).values()
        won = [own for own in forecasts if sum(row.outcome == 1 for row in own) == 1]
        choices = [[(row.probability, row.outcome) for row in own] for own in won]
        rows = [row for own in won for row in own if row.outcome == 1]
    else:
        choices = [[(r.probability, r.outcome), (1 - r.probability, not r.outcome)] for r in rows]
    if not choices:
        return None
    share = 1.0 if kind == "options" else 0.5  # the usual Brier score of yes or no counts one side

    def each(score: Callable[[list[tuple[float, object]]], float]) -> list[float]:
        return _once_each(rows, list(map(score, choices)))

    brier = each(lambda choice: share * sum((p - bool(y)) ** 2 for p, y in choice))
    guess = each(lambda choice: share * (1 - 1 / len(choice)))
    return KindScores(
        kind,
        questions=len(brier),
        forecasts=len(choices) if kind == "options" else len({row.forecast or id(row) for row in rows}),
        log_score=_interval(each(lambda choice: math.log(max(MARGIN, *(p for p, y in choice if y))))),
        brier=_interval(brier),
        guess_brier=fmean(guess),
        guess_log_score=fmean(each(lambda choice: -math.log(len(choice)))),
        gain=_interval([theirs - ours for theirs, ours in zip(guess, brier, strict=True)]),
    )


def _of_quantities(kind: str, rows: Sequence[QuantityRow], *, calibrated: bool = False) -> KindScores:
    """With `calibrated`, a row counts as it was calibrated when made, or else raw."""

    def each(own: Sequence[QuantityRow], score: Callable[[Distribution, QuantityRow], float]) -> list[float]:
        return [score((calibrated and row.calibrated) or row.distribution, row) for row in own]

    def mean(own: Sequence[QuantityRow], score: Callable[[Distribution, QuantityRow], float]) -> float:
        return fmean(_once_each(own, each(own, score)))

    logs = each(rows, lambda found, row: found.log_score(row.outcome or 0.0, row.side))
    units, firsts = grouped(rows, lambda row: "days" if kind == "date" else row.unit), first_forecasts(rows)
    gains = _once_each([rows[n] for n in firsts], [logs[n] - logs[first] for n, first in firsts.items()])
    again = not calibrated and any(row.calibrated for row in rows)
    return KindScores(
        kind,
        questions=len({row.question for row in rows}),
        forecasts=len(rows),
        log_score=_interval(_once_each(rows, logs)),
        crps={
            u: mean(own, lambda found, row: found.crps(row.outcome or 0.0, row.horizon))
            for u, own in units.items()
        },
        coverage_50=mean(rows, lambda found, row: found.covers(row.outcome or 0.0, 0.5, row.side)),
        coverage_90=mean(rows, lambda found, row: found.covers(row.outcome or 0.0, 0.9, row.side)),
        update_gain=_interval(gains) if gains else None,
        updated=len(gains),
        calibrated=_of_quantities(kind, rows, calibrated=True) if again else None,
    )
