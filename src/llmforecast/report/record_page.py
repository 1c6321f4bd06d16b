"""The track record, as a web page."""

import base64
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from importlib.resources import files
from itertools import accumulate, chain
from statistics import fmean
from typing import NamedTuple

from markupsafe import Markup

from llmforecast.common import clock
from llmforecast.common.text import count
from llmforecast.core.claims import CONDITION, Claim, label_of
from llmforecast.core.fit import ForecastRow, QuantityRow
from llmforecast.core.run import RunHead
from llmforecast.report.charts import QUARTERS, Chart, ChartSeries, Dot, Scale, round_values
from llmforecast.report.html import POLICY, render_page
from llmforecast.report.scores import (
    MEMBER_HEADER,
    MEMBER_NOTE,
    OPTIONS_AS_ROWS,
    PERSON_HEADER,
    PERSON_NOTE,
    RIVALS,
    answers,
    kind_tables,
    member_rows,
    person_rows,
)
from llmforecast.scoring.ledger import HINDSIGHT, dated_claims, entries_of, weights
from llmforecast.scoring.score import MIN_QUESTIONS, Assessment, score_runs
from llmforecast.store.people import PeoplesForecasts
from llmforecast.watch.history import QuestionKey, by_question, latest_of, question_key

_EXTREMES = 5
_COIN_BRIER = 0.25
PageKey = QuestionKey | str  # a question, or the id of an earlier run that has a page of its own


@dataclass(frozen=True)
class ClaimForecast:
    """A claim of a run. `weight` is its share of the days that the claim's forecasts stood, once it is scored."""

    run: RunHead
    claim: Claim
    row: ForecastRow | QuantityRow | None = None
    weight: float = 1.0

    @property
    def probability(self) -> float:
        return self.claim.final_probability or 0.0

    @property
    def label(self) -> str:
        label = label_of(self.claim)
        return f"Condition: {label}" if getattr(self.claim, "id", "") == CONDITION else label

    @property
    def closes_at(self) -> datetime | None:
        return self.run.close_of(self.claim)

    @property
    def settled_on(self) -> date:
        """The outcome's day. One typed by hand may have none: then its close if past, else the day it was made."""
        close = self.closes_at
        return self.claim.resolved_on or (close.date() if close and close <= clock.now() else self.run.date)

    def brier_of(self, probability: float) -> float:
        return (probability - (self.claim.outcome == 1)) ** 2

    @property
    def brier(self) -> float:
        return self.brier_of(self.probability)

    @property
    def gain(self) -> float | None:
        """The price's Brier score minus this one."""
        return None if (price := self.claim.market_price) is None else self.brier_of(price) - self.brier

    @property
    def tail(self) -> float | None:
        """The chance given to a number or a date this far out, if it fell outside the 90% interval."""
        row = self.row
        if not isinstance(row, QuantityRow) or row.outcome is None:
            return None
        found, x = row.calibrated or row.distribution, row.outcome
        if found.covers(x, 0.9, row.side):
            return None
        return found.never if math.isinf(x) else min(found.below(x), 1 - found.below(x - found.integer))


@dataclass(frozen=True)
class QuestionRecord:
    """A question's runs, oldest first, those of their forecasts that are scored, and the address of its page.

    `late` holds the id of each run that was made after all its outcomes.
    """

    runs: list[RunHead]
    scored: list[ClaimForecast]
    late: set[str]
    link: str = ""

    @cached_property
    def forecasts(self) -> list[ClaimForecast]:
        run = latest_of([run for run in self.runs if run.id not in self.late] or self.runs)
        return [ClaimForecast(run, claim) for claim in run.main_claims if claim.answered]

    @cached_property
    def shown(self) -> ClaimForecast:
        """What stands for the latest run: the open target that closes first, else the one that came true."""
        if unsettled := [f for f in self.forecasts if f.claim.outcome is None]:
            return min(unsettled, key=lambda f: (_close(f), -f.probability))
        failed = ClaimForecast(self.runs[-1], self.runs[-1])
        return min(
            self.forecasts, key=lambda f: (f.claim.outcome == "void", f.claim.outcome != 1), default=failed
        )

    @cached_property
    def status(self) -> str:
        outcome = self.shown.claim.outcome
        if not self.forecasts:
            return "failed"
        if self.shown.run.id in self.late:
            return "late"
        if outcome is None:
            return "due" if _close(self.shown) <= clock.now().timestamp() else "open"
        return "void" if outcome == "void" else "resolved"

    @property
    def day(self) -> date | None:
        """The day that it resolved, or else its close."""
        close = self.shown.closes_at
        return self.shown.claim.resolved_on or (close.date() if close else None)

    @cached_property
    def calls(self) -> list[ClaimForecast]:
        """The scored probabilities. Of options only the winner counts, as the others are mostly easy."""
        rows = ((f, f.row) for f in self.scored if isinstance(f.row, ForecastRow))
        return [f for f, row in rows if row.kind != "options" or row.outcome == 1]

    @cached_property
    def brier(self) -> float | None:
        return _mean([(f.brier, f.weight) for f in self.calls])

    @cached_property
    def gain(self) -> float | None:
        return _mean([(f.gain, f.weight) for f in self.calls if f.gain is not None])


class Call(NamedTuple):
    """The forecast that puts a question in a ranking, and the figure that it is ranked by."""

    question: QuestionRecord
    forecast: ClaimForecast
    value: float


class Lead(NamedTuple):
    """How much lower than a rival's the Brier score of one question was, summed over its targets."""

    settled_on: date
    raw: float
    calibrated: float


def record_page(
    runs: Sequence[RunHead],
    *,
    backtests: bool,
    unreadable: Sequence[str] = (),
    links: Mapping[PageKey, str] | None = None,
    people: Sequence[PeoplesForecasts] = (),
) -> str:
    """The page of live forecasts or backtests, never both.

    `unreadable` says why each file was left out, and `links` has the address of each page that it links to.
    """
    own = [run for run in runs if bool(run.as_of) == backtests]
    report = score_runs(runs, backtests=backtests, people=people)
    questions = question_records(runs, backtests=backtests, links=links)
    rival, leads = leads_over_rival(questions)
    waiting = sorted((q for q in questions if q.status in ("due", "open")), key=lambda q: _close(q.shown))
    costs = [run.usage.cost_usd for run in own]
    kinds = {name: kind for name, kind in (("Raw", report.raw), ("Calibrated", report.calibrated)) if kind}
    script = files("llmforecast.report").joinpath("templates/record.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return render_page(
        "record.html",
        policy=Markup(f"{POLICY}; script-src 'sha256-{script_hash}'"),
        script=Markup(script),
        runs=own,
        backtests=backtests,
        others=len(runs) - len(own),
        unreadable=unreadable,
        links=links or {},
        hindsight=report.left_out.get(HINDSIGHT),
        report=report,
        kinds=kinds,
        answers=answers(report),
        rivals=RIVALS,
        kind_tables=kind_tables(report),
        members=(MEMBER_HEADER, member_rows(report), MEMBER_NOTE),
        people=(PERSON_HEADER, person_rows(report), PERSON_NOTE),
        options_as_rows=OPTIONS_AS_ROWS,
        rival=RIVALS[rival],
        reliability=reliability_chart(kinds),
        running=running_chart(leads, RIVALS[rival]) if leads else None,
        leads=leads,
        **_rankings(questions),
        questions=questions,
        scored=[len(q.scored) for q in questions if q.scored],
        waiting=waiting,
        due=sum(q.status == "due" for q in waiting),
        failed=[run for run in own if not any(claim.answered for claim in run.claims)],
        cost=sum(cost for cost in costs if cost is not None) if set(costs) - {None} else None,
        unconfirmed=sum(run.usage.unconfirmed_usd for run in own),
        unpriced=costs.count(None),
        dates=sorted(run.date for run in own),
        priced=any(claim.market_price is not None for run in own for claim in run.claims),
        fewest=MIN_QUESTIONS,
        now=clock.now(),
    )


def linked_histories(runs: Sequence[RunHead], *, backtests: bool) -> dict[PageKey, list[RunHead]]:
    """The history on each page that the record links to: a question's, or that up to an earlier run in a ranking."""
    questions = question_records(runs, backtests=backtests)
    found: dict[PageKey, list[RunHead]] = {question_key(each.runs[0]): each.runs for each in questions}
    for question, forecast, _ in chain(*_rankings(questions).values()):
        if (run := forecast.run) is not latest_of(question.runs):
            found[run.id] = question.runs[: question.runs.index(run) + 1]
    return found


def question_records(
    runs: Sequence[RunHead], *, backtests: bool = False, links: Mapping[PageKey, str] | None = None
) -> list[QuestionRecord]:
    """Each question, the one last forecast first. What counts as scored is what `score` counts."""
    found = by_question([run for run in runs if bool(run.as_of) == backtests])
    entries = list(zip(dated_claims(runs), entries_of(runs), strict=True))
    late = {run.id for run in runs} - {run.id for (run, _, _), entry in entries if not entry.hindsight}
    resolved = [
        (run, claim, entry.row)
        for (run, claim, _), entry in entries
        if entry.row and entry.row.outcome is not None and entry.backtest == backtests
        if not (entry.in_conflict or entry.hindsight)
    ]
    scored: dict[QuestionKey, list[ClaimForecast]] = {key: [] for key in found}
    for (run, claim, row), weight in zip(resolved, weights([row for _, _, row in resolved]), strict=True):
        scored[question_key(run)].append(ClaimForecast(run, claim, row, weight))
    questions = [
        QuestionRecord(own, scored[key], late, (links or {}).get(key, "")) for key, own in found.items()
    ]
    return sorted(questions, key=lambda q: (q.runs[-1].date, q.runs[-1].created_at), reverse=True)


def _close(forecast: ClaimForecast) -> float:
    return forecast.closes_at.timestamp() if forecast.closes_at else math.inf


def _mean(weighted: Sequence[tuple[float, float]]) -> float | None:
    return fmean(*zip(*weighted, strict=True)) if weighted else None


def _ranked(questions: Sequence[QuestionRecord], figure: str, *, lowest: bool) -> list[Call]:
    """The forecasts with the lowest or the highest of one of `ClaimForecast`'s figures, a question at most once."""
    found = []
    for question in questions:
        forecasts = question.scored if figure == "tail" else question.calls
        if calls := [
            Call(question, f, value) for f in forecasts if (value := getattr(f, figure)) is not None
        ]:
            found.append((min if lowest else max)(calls, key=lambda call: call.value))
    return sorted(found, key=lambda call: call.value, reverse=not lowest)[:_EXTREMES]


def _rankings(questions: Sequence[QuestionRecord]) -> dict[str, list[Call]]:
    worst, best = worst_and_best(questions)
    return {
        "worst": worst,
        "best": best,
        "losses": [call for call in _ranked(questions, "gain", lowest=True) if call.value < 0],
        "gains": [call for call in _ranked(questions, "gain", lowest=False) if call.value > 0],
        "surprises": _ranked(questions, "tail", lowest=True),
    }


def worst_and_best(questions: Sequence[QuestionRecord]) -> tuple[list[Call], list[Call]]:
    """By Brier score. No question is in both lists, so a short record is split between them."""
    half = sum(bool(question.calls) for question in questions) // 2
    ranked = enumerate(_ranked(questions, "brier", lowest=False))
    worst = [call for place, call in ranked if place < half or call.value > _COIN_BRIER]
    rest = [question for question in questions if all(question is not call.question for call in worst)]
    return worst, [call for call in _ranked(rest, "brier", lowest=True) if call.value < _COIN_BRIER]


def leads_over_rival(questions: Sequence[QuestionRecord]) -> tuple[str, list[Lead]]:
    """The rival and each lead over it. The rival is the price if any forecast has one, else the prior, else 50%."""
    chances = [[f for f in q.scored if not f.claim.distribution] for q in reversed(questions)]
    claims = [f.claim for own in chances for f in own]
    rival = next(
        (n for n in ("market_price", "prior") if any(getattr(c, n) is not None for c in claims)), "coin"
    )
    leads = []
    for own in chances:
        rivals = [(f, 0.5 if rival == "coin" else getattr(f.claim, rival)) for f in own]
        if pairs := [(f, f.brier_of(p)) for f, p in rivals if p is not None]:
            raw = sum(f.weight * (theirs - f.brier_of(f.claim.probability or 0.0)) for f, theirs in pairs)
            final = sum(f.weight * (theirs - f.brier) for f, theirs in pairs)
            leads.append(Lead(max(f.settled_on for f, _ in pairs), raw, final))
    return rival, sorted(leads, key=lambda lead: lead.settled_on)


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
            [(x(n), y(total)) for n, total in enumerate(sums)],
            [Dot(100, y(sums[-1]), f"{name}: {sums[-1]:+z.2f}")],
        )
        for (name, style), sums in totals.items()
    ]
    level = ChartSeries(f"Level with {rival}", "guide dashed", [(0, y(0)), (100, y(0))])
    x_ticks = x.ticks(round_values(0, len(leads), min_step=1), ",.0f")
    y_ticks = y.ticks(round_values(low - margin, high + margin, max_count=7), "z,g")
    description = f"The summed lead over {rival} is {final:+z.2f} after {count(len(leads), 'question')}."
    return Chart(description, "Questions resolved", x_ticks, y_ticks, [*series, level])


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
