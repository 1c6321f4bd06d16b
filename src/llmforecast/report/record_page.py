"""The track record, as a web page."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import accumulate
from typing import NamedTuple

from llmforecast.core import clock
from llmforecast.core.kinds.quantity import brief
from llmforecast.core.question import Claim, Target
from llmforecast.core.records import RunHead
from llmforecast.core.text import count
from llmforecast.report.charts import QUARTERS, Chart, ChartSeries, Dot, Scale, downsample, round_values
from llmforecast.report.html import render_page
from llmforecast.report.scores import (
    MEMBER_HEADER,
    MEMBER_NOTE,
    OPTIONS_AS_ROWS,
    RIVALS,
    answers,
    kind_tables,
    member_rows,
)
from llmforecast.scoring.ledger import HINDSIGHT, dated_claims, in_hindsight
from llmforecast.scoring.score import MIN_QUESTIONS, Assessment, score_runs

_MAX_POINTS = 400
_EXTREMES = 5


@dataclass(frozen=True)
class ClaimForecast:
    """A claim that has a forecast. `others` counts the open targets of its run that it stands for."""

    run: RunHead
    claim: Claim
    others: int = 0

    @property
    def probability(self) -> float:
        return self.claim.probability or 0.0

    @property
    def label(self) -> str:
        return self.claim.label if isinstance(self.claim, Target) else ""

    @property
    def closes_at(self) -> datetime | None:
        return self.run.close_of(self.claim)

    @property
    def settled_on(self) -> date:
        """The outcome's day. One typed by hand may have none: then its close if past, else the day it was made."""
        close = self.closes_at
        return self.claim.resolved_on or (close.date() if close and close <= clock.now() else self.run.date)

    def brier(self, probability: float) -> float:
        return (probability - (self.claim.outcome == 1)) ** 2


class Lead(NamedTuple):
    """How much lower than a rival's the Brier score of one resolved forecast was."""

    forecast: ClaimForecast
    raw: float
    calibrated: float


def record_page(runs: Sequence[RunHead], *, backtests: bool, unreadable: Sequence[str] = ()) -> str:
    """The page of live forecasts or backtests, never both. `unreadable` says why each file was left out."""
    own = [run for run in runs if bool(run.as_of) == backtests]
    report = score_runs(runs, backtests=backtests)
    resolved = [
        ClaimForecast(run, claim)
        for run, claim, resolved_on in dated_claims(runs)
        if bool(run.as_of) == backtests and claim.answered and run.outcome_of(claim) not in (None, "void")
        if not (run.info.conflict or in_hindsight(run.date, resolved_on))
    ]
    resolved.sort(key=lambda f: (f.settled_on, f.run.created_at))
    rival, leads = leads_over_rival([f for f in resolved if not f.claim.distribution])
    ranked = sorted(leads, key=lambda lead: lead.raw)
    waiting, costs = open_forecasts(own), [run.usage.cost_usd for run in own]
    kinds = {name: kind for name, kind in (("Raw", report.raw), ("Calibrated", report.calibrated)) if kind}
    now = clock.now()
    return render_page(
        "record.html",
        runs=own,
        backtests=backtests,
        others=len(runs) - len(own),
        unreadable=unreadable,
        hindsight=report.left_out.get(HINDSIGHT),
        report=report,
        kinds=kinds,
        answers=answers(report),
        rivals=RIVALS,
        kind_tables=kind_tables(report),
        members=(MEMBER_HEADER, member_rows(report), MEMBER_NOTE),
        options_as_rows=OPTIONS_AS_ROWS,
        brief=brief,
        rival=RIVALS[rival],
        reliability=reliability_chart(kinds),
        running=running_chart(leads, RIVALS[rival]) if leads else None,
        leads=leads,
        best=[lead for lead in ranked[::-1][:_EXTREMES] if lead.raw > 0],
        worst=[lead for lead in ranked[:_EXTREMES] if lead.raw < 0],
        resolved=resolved[::-1],
        waiting=waiting,
        due=sum(f.closes_at is not None and f.closes_at <= now for f in waiting),
        failed=[run for run in own if not any(_forecasts(run))],
        cost=sum(cost for cost in costs if cost is not None) if set(costs) - {None} else None,
        unconfirmed=sum(run.usage.unconfirmed_usd for run in own),
        unpriced=costs.count(None),
        dates=sorted(run.date for run in own),
        priced=any(claim.market_price is not None for run in own for claim in run.claims),
        fewest=MIN_QUESTIONS,
        now=now,
    )


def _forecasts(run: RunHead) -> Iterator[ClaimForecast]:
    return (ClaimForecast(run, c) for c in run.claims if c.answered)


def open_forecasts(runs: Sequence[RunHead]) -> list[ClaimForecast]:
    """Each run's open target that closes first, and of those the likeliest. The soonest come first."""

    def close(forecast: ClaimForecast) -> float:
        return forecast.closes_at.timestamp() if forecast.closes_at else math.inf

    found = []
    for run in runs:
        if unsettled := [f for f in _forecasts(run) if f.claim.outcome is None]:
            first = min(unsettled, key=lambda f: (close(f), -f.probability))
            found.append(ClaimForecast(run, first.claim, len(unsettled) - 1))
    return sorted(found, key=lambda f: (close(f), -f.run.created_at.timestamp()))


def leads_over_rival(resolved: Sequence[ClaimForecast]) -> tuple[str, list[Lead]]:
    """The rival and each lead over it. The rival is the price if any forecast has one, else the prior, else 50%."""
    given = (n for n in ("market_price", "prior") if any(getattr(f.claim, n) is not None for f in resolved))
    rival = next(given, "coin")
    leads = []
    for f in resolved:
        if (theirs := 0.5 if rival == "coin" else getattr(f.claim, rival)) is not None:
            calibrated = f.claim.calibrated_probability
            ours = f.probability, f.probability if calibrated is None else calibrated
            leads.append(Lead(f, *(f.brier(theirs) - f.brier(p) for p in ours)))
    return rival, leads


def running_chart(leads: Sequence[Lead], rival: str) -> Chart:
    """The sum of the leads so far, in the order in which the outcomes came."""
    totals = {("Raw", "c1"): list(accumulate((lead.raw for lead in leads), initial=0.0))}
    final = totals["Raw", "c1"][-1]
    if any(lead.calibrated != lead.raw for lead in leads):
        sums = accumulate((lead.calibrated for lead in leads), initial=0.0)
        totals["Calibrated, where there was a fit", "c2"] = list(sums)
    low, high = min(map(min, totals.values())), max(map(max, totals.values()))
    margin = max(high - low, 0.1) / 15
    x, y = Scale(0, len(leads)), Scale(high + margin, low - margin)
    series = [
        ChartSeries(
            name,
            style,
            [(x(n), y(total)) for n, total in downsample(list(enumerate(sums)), _MAX_POINTS)],
            [Dot(100, y(sums[-1]), f"{name}: {sums[-1]:+z.2f}")],
        )
        for (name, style), sums in totals.items()
    ]
    level = ChartSeries(f"Level with {rival}", "guide dashed", [(0, y(0)), (100, y(0))])
    x_ticks = x.ticks(round_values(0, len(leads), min_step=1), ",.0f")
    y_ticks = y.ticks(round_values(low - margin, high + margin, max_count=7), "z,g")
    description = f"The summed lead over {rival} is {final:+z.2f} after {count(len(leads), 'forecast')}."
    return Chart(description, "Forecasts resolved", x_ticks, y_ticks, [*series, level])


def reliability_chart(kinds: dict[str, Assessment]) -> Chart:
    """The reliability diagram. A dot's area grows with its count, and its whisker is the Wilson interval."""
    x, y = Scale(0, 1), Scale(1, 0)
    max_count = max((b.count for kind in kinds.values() for b in kind.reliability_table), default=1)
    series = []
    for number, (name, kind) in enumerate(kinds.items(), 1):
        dots = [
            Dot(
                x(b.forecast),
                y(b.observed),
                f"{name}: said {b.forecast:.0%}, happened {b.observed:.0%} "
                f"({b.low:.0%} to {b.high:.0%}), {count(b.count, 'forecast')}",
                round(2.5 + 3.5 * math.sqrt(b.count / max_count), 1),
                (y(b.low), y(b.high)),
            )
            for b in kind.reliability_table
        ]
        series.append(ChartSeries(f"{name} ({kind.scores.forecasts:,})", f"c{number}", dots=dots))
    perfect = ChartSeries("Perfect", "guide dashed", [(0, 100), (100, 0)])
    description = "How often things happened, by the probability given. The same figures follow in a table."
    return Chart(description, "Said", x.ticks(QUARTERS, ".0%"), y.ticks(QUARTERS, ".0%"), [*series, perfect])
