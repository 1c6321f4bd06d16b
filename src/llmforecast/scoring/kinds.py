"""The scores of each kind of question. A question counts once, however many options or forecasts it has."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TypeVar

from llmforecast.core.fit import MARGIN, ForecastRow, QuantityRow
from llmforecast.scoring.ledger import Ledger
from llmforecast.stats.bootstrap import Interval, mean_interval

T = TypeVar("T")
KIND_ORDER = ("yes_no", "options", "by_date", "separate", "number", "date")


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
    calibrated: "KindScores | None" = None


def by_kind(ledger: Ledger) -> list[KindScores]:
    rows = _grouped((row for row in ledger.rows if row.outcome is not None), lambda row: row.kind)
    found = [_of_chances(kind, own) for kind, own in rows.items()]
    found += [
        _of_quantities(kind, own) for kind, own in _grouped(ledger.quantities, lambda r: r.kind).items()
    ]
    return sorted(filter(None, found), key=lambda scores: KIND_ORDER.index(scores.kind))


def _grouped(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _once_each(scored: Iterable[tuple[str, float]]) -> list[float]:
    """The mean of each question's values."""
    return [fmean(value for _, value in own) for own in _grouped(scored, lambda pair: pair[0]).values()]


def _interval(values: Sequence[float]) -> Interval:
    return mean_interval(values, range(len(values)))


def _of_chances(kind: str, rows: Sequence[ForecastRow]) -> KindScores | None:
    """Options are scored together, once one has won. Any other row is a choice between two."""
    choices: list[tuple[str, list[tuple[float, object]]]]
    if kind == "options":
        forecasts = _grouped(rows, lambda row: row.forecast).values()
        won = (own for own in forecasts if sum(row.outcome == 1 for row in own) == 1)
        choices = [(own[0].question, [(row.probability, row.outcome) for row in own]) for own in won]
    else:
        choices = [
            (r.question, [(r.probability, r.outcome), (1 - r.probability, not r.outcome)]) for r in rows
        ]
    if not choices:
        return None
    share = 1.0 if kind == "options" else 0.5  # the usual Brier score of yes or no counts one side

    def each(score: Callable[[list[tuple[float, object]]], float]) -> list[float]:
        return _once_each((question, score(choice)) for question, choice in choices)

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
    cases = [
        (r, (calibrated and r.calibrated) or r.distribution, r.outcome) for r in rows if r.outcome is not None
    ]
    logs = _once_each((row.question, found.log_score(y)) for row, found, y in cases)
    units = _grouped(cases, lambda case: "days" if kind == "date" else case[0].unit)
    coverage = [
        fmean(_once_each((r.question, d.covers(y, share)) for r, d, y in cases)) for share in (0.5, 0.9)
    ]
    again = not calibrated and any(row.calibrated for row in rows)
    return KindScores(
        kind,
        questions=len(logs),
        forecasts=len(cases),
        log_score=_interval(logs),
        crps={
            u: fmean(_once_each((r.question, d.crps(y, r.horizon)) for r, d, y in own))
            for u, own in units.items()
        },
        coverage_50=coverage[0],
        coverage_90=coverage[1],
        calibrated=_of_quantities(kind, rows, calibrated=True) if again else None,
    )
