"""What a flat paper stake on each positive edge would have returned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from llmforecast.common.grouping import grouped
from llmforecast.core.fit import ForecastRow
from llmforecast.stats.bootstrap import Interval, mean_interval

_Z = 1.96


@dataclass(frozen=True)
class PaperStakes:
    """$1 on each forecast with a positive edge, fees included. `mean_return` is the profit for each dollar.

    `forecasts` counts the resolved ones that have a book, and `unknown` those of them whose edge is unknown.
    """

    forecasts: int
    unknown: int
    stakes: int = 0
    events: int = 0
    won: int = 0
    profit: float = 0.0
    mean_return: Interval | None = None


def paper_stakes(rows: Sequence[ForecastRow]) -> PaperStakes | None:
    """The stakes of resolved rows. The two outcomes of one market are one trade, and an event's share their luck."""
    quoted = {(row.forecast, row.market): (row, row.trade) for row in rows if row.trade}.values()
    if not quoted:
        return None
    unknown = sum(trade.edge is None for _, trade in quoted)
    stakes = [
        (row.event, (trade.price or 0) + (trade.fee or 0), row.outcome == (trade.side == "yes"))
        for row, trade in quoted
        if (trade.edge or 0) > 0
    ]
    if not stakes:
        return PaperStakes(len(quoted), unknown)
    returns = [won / cost - 1 for _, cost, won in stakes]
    found, events = mean_interval(returns, (event for event, _, _ in stakes)), grouped(stakes, lambda s: s[0])
    if found.low is not None and found.high is not None:
        # A bootstrap cannot draw an upset that has yet to happen, so allow for luck at fair prices too.
        spreads = (sum(math.sqrt(1 / cost - 1) for _, cost, _ in own) for own in events.values())
        luck = _Z * math.hypot(*spreads) / len(stakes)
        found = Interval(
            found.mean, max(min(found.low, found.mean - luck), -1), max(found.high, found.mean + luck)
        )
    won = sum(won for _, _, won in stakes)
    return PaperStakes(len(quoted), unknown, len(stakes), len(events), won, math.fsum(returns), found)
