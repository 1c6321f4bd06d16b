"""How much each forecast counts where a question was forecast more than once: by the days that it stood."""

from collections import Counter
from collections.abc import Sequence
from datetime import date
from itertools import pairwise

from llmforecast.common.grouping import grouped
from llmforecast.core.fit import ForecastRow, QuantityRow

Rows = Sequence[ForecastRow | QuantityRow]


def claims_of(rows: Rows) -> list[list[int]]:
    """The positions of the forecasts of each question, or of each of its targets."""
    return list(
        grouped(range(len(rows)), lambda n: (rows[n].question, rows[n].claim, rows[n].outcome)).values()
    )


def weights(rows: Rows) -> list[float]:
    """Weights that sum to 1 within each claim. Forecasts of one day share its time, and undated ones weigh the same."""
    found = [1.0] * len(rows)
    for group in (group for group in claims_of(rows) if len(group) > 1):
        own = [rows[n] for n in group]
        close = max(own, key=lambda row: row.date or date.min).closes_on  # it may have been put off
        ends = [day for day in (close, *(row.resolved_on for row in own)) if day]
        made = Counter(row.date for row in own)
        days = _days_stood(sorted(filter(None, made)), min(ends, default=None)) if all(made) else {}
        shares = [days[row.date] / made[row.date] if row.date in days else 1.0 for row in own]
        total = sum(shares)
        for n, share in zip(group, shares, strict=True):
            found[n] = share / total
    return found


def _days_stood(made: list[date], end: date | None) -> dict[date | None, float]:
    """Each stands until the next. The last stands through the end, or with none for the mean of the others."""
    spans: list[float] = [(b - a).days for a, b in pairwise(made)]
    last = (end - made[-1]).days + 1 if end else sum(spans) / len(spans) if spans else 1
    return dict(zip(made, [*spans, max(last, 1)], strict=True))


def first_forecasts(rows: Rows) -> dict[int, int]:
    """For each forecast of a claim that one model has updated, the position of its first."""
    found: dict[int, int] = {}
    for group in (group for group in claims_of(rows) if len(group) > 1):
        for model in {rows[n].model for n in group}:
            own = [n for n in group if rows[n].model == model and rows[n].date]
            if len({rows[n].date for n in own}) > 1:
                found |= dict.fromkeys(own, min(own, key=lambda n: rows[n].date or date.min))
    return found


def longest_standing(rows: Sequence[ForecastRow]) -> list[ForecastRow]:
    """The rows, with only one forecast of each claim that was updated."""
    firsts, shares = first_forecasts(rows), weights(rows)
    best: dict[int, int] = {}
    for n, first in firsts.items():
        best[first] = max(best.get(first, n), n, key=shares.__getitem__)
    return [row for n, row in enumerate(rows) if n not in firsts or best[firsts[n]] == n]
