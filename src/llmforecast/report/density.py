"""A distribution as a picture: a few lines in a terminal, and a chart on a page."""

import math
import sys
from collections.abc import Sequence
from datetime import date

from llmforecast.core.claims import Claim
from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import LAST_DAY, show, value_of
from llmforecast.report.charts import Chart, ChartSeries, Scale, Tick, round_values

_BLOCKS, _PLAIN_BLOCKS = " ▁▂▃▄▅▆▇█", "    ..:|#"
_ROWS, _COLUMNS, _POINTS = 3, 60, 160


def _edges(found: Distribution, bins: int, *also: float) -> list[float]:
    """Even bins over nearly all the weight that is not on never. A bin holds whole numbers whole."""
    if not found.knots:
        return []
    low, high = (found.point(level * (1 - found.never)) for level in (0.01, 0.99))
    quartiles = [found.point(level * (1 - found.never)) for level in (0.25, 0.75)]
    if reach := 4 * (quartiles[1] - quartiles[0]):  # a long tail would flatten the rest
        low, high = max(low, quartiles[0] - reach), min(high, quartiles[1] + reach)
    low, high = min(low, *also, high), max(high, *also, low)
    if found.integer:
        step = math.ceil((high - low + 1) / bins)
        return [low - 0.5 + n * step for n in range(math.ceil((high - low + 1) / step) + 1)]
    margin = (high - low or abs(low) or 1.0) / bins
    return [low - margin + (high - low + 2 * margin) * n / bins for n in range(bins + 1)]


def text_plot(found: Distribution) -> str:
    """The density in block characters, over the values at its ends and in its middle."""
    edges = _edges(found, _COLUMNS)
    if not edges or not (top := max(heights := found.densities(edges))):
        return ""
    blocks = _BLOCKS if "utf" in (getattr(sys.stdout, "encoding", None) or "utf").lower() else _PLAIN_BLOCKS
    wide = _COLUMNS // len(heights)
    eighths = [round(8 * _ROWS * height / top) for height in heights for _ in range(wide)]
    rows = ["".join(blocks[min(max(n - 8 * row, 0), 8)] for n in eighths) for row in reversed(range(_ROWS))]
    inset = 0.5 * found.integer
    places = edges[0] + inset, (edges[0] + edges[-1]) / 2, edges[-1] - inset
    first, middle, last = (show(found.value(x), found.span or None) for x in places)
    room = len(eighths) - len(first) - len(last)
    centred = middle.center(room) if not found.integer or found.is_date or places[1] % 1 == 0 else " " * room
    return "\n".join([*map(str.rstrip, rows), first + centred + last])


def density_chart(claim: Claim, trials: Sequence[tuple[str, str, Distribution]], unit: str) -> Chart | None:
    """The pool's density, with that of each trial (its name, style and distribution) and the outcome."""
    if not (found := claim.final_distribution):
        return None
    outcomes = [value_of(y) for y in [claim.outcome] if y is not None and y not in ("void", "never")]
    if not (edges := _edges(found, _POINTS, *outcomes)):
        return None
    lines = [("Forecast", "ink pool", found), *((name, f"{style} thin", own) for name, style, own in trials)]
    if claim.distribution and claim.is_calibrated:
        lines.append(("Uncalibrated", "guide dotted", claim.distribution))
    heights = [own.densities(edges) for _, _, own in lines]
    top = min(max(map(max, heights)), 2.5 * max(heights[0]))
    x, y = Scale(edges[0], edges[-1]), Scale(1.05 * top, 0)
    inset = 0.0 if found.integer and len(edges) < _POINTS / 4 else 0.5  # steps, for a few whole numbers
    step = edges[1] - edges[0]
    series = [
        ChartSeries(
            name,
            style,
            [
                (x(a + t * step), y(h))
                for a, h in zip(edges, own, strict=False)
                for t in sorted({inset, 1 - inset})
            ],
        )
        for (name, style, _), own in zip(lines, heights, strict=True)
    ]
    series += [ChartSeries("Outcome", "guide dashed", [(x(at), 0), (x(at), 100)]) for at in outcomes]
    description = f"The density of the forecast. Its median and 90% interval are {found.brief()}."
    return Chart(description, unit, _ticks(found, x), [Tick(100, "")], series)


def _ticks(found: Distribution, x: Scale) -> list[Tick]:
    if not found.is_date:
        least = 1 if found.integer else (x.end - x.start) / 100
        return [Tick(x(at), show(at)) for at in round_values(x.start, x.end, 6, least)]
    days = (min(max(round(x.start + (x.end - x.start) * share), 1), LAST_DAY) for share in (0.1, 0.5, 0.9))
    return [Tick(x(day), str(date.fromordinal(day))) for day in sorted(set(days))]
