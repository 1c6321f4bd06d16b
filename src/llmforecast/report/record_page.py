"""The track record, as a web page."""

import base64
import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cached_property
from importlib.resources import files
from itertools import accumulate, chain
from statistics import fmean
from typing import NamedTuple

from markupsafe import Markup

from llmforecast.common import clock
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count
from llmforecast.core.claims import CONDITION, Claim, label_of
from llmforecast.core.fit import ForecastRow, QuantityRow
from llmforecast.core.run import RunHead
from llmforecast.report.charts import QUARTERS, Chart, ChartSeries, Dot, Scale, round_values
from llmforecast.report.html import POLICY, render_page
from llmforecast.report.scores import (
    OPTIONS_AS_ROWS,
    RIVALS,
    answers,
    kind_tables,
    member_table,
    person_table,
)
from llmforecast.scoring.ledger import HINDSIGHT, entries_of, weights, why_left_out
from llmforecast.scoring.score import MIN_QUESTIONS, Assessment, score_runs
from llmforecast.store.people import PeoplesForecasts
from llmforecast.watch.history import QuestionKey, by_question, latest_of, question_key

_EXTREMES = 5
_COIN_BRIER = 0.25
_NO_CLOSE = datetime.max.replace(tzinfo=UTC)
PageKey = QuestionKey | str  # a question, or the id of an earlier run that has a page of its own


@dataclass(frozen=True)
class ClaimForecast:
    """A claim of a run. Once scored, it has `figures` by name, and a `weight` for the days that it stood."""

    run: RunHead
    claim: Claim
    row: ForecastRow | QuantityRow | None = None
    weight: float = 1.0
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def label(self) -> str:
        label = label_of(self.claim)
        return f"Condition: {label}" if getattr(self.claim, "id", "") == CONDITION else label

    @property
    def closes_at(self) -> datetime:
        return self.run.close_of(self.claim) or _NO_CLOSE


@dataclass(frozen=True)
class QuestionRecord:
    """A question's runs, oldest first, and those of their forecasts that are scored.

    `late` holds the id of each run that was made after all its outcomes.
    """

    key: QuestionKey
    runs: list[RunHead]
    scored: list[ClaimForecast]
    late: set[str]

    @cached_property
    def shown(self) -> ClaimForecast:
        """What stands for the latest run: the open target that closes first, else the one that came true."""
        run = latest_of([run for run in self.runs if run.id not in self.late] or self.runs)
        forecasts = [ClaimForecast(run, claim) for claim in run.main_claims if claim.answered]
        if unsettled := [f for f in forecasts if f.claim.outcome is None]:
            return min(unsettled, key=lambda f: (f.closes_at, -(f.claim.final_probability or 0)))
        failed = ClaimForecast(self.runs[-1], self.runs[-1])
        return min(forecasts, key=lambda f: (f.claim.outcome == "void", f.claim.outcome != 1), default=failed)

    @cached_property
    def status(self) -> str:
        outcome = self.shown.claim.outcome
        if not self.shown.claim.answered:
            return "failed"
        if self.shown.run.id in self.late:
            return "late"
        if outcome is None:
            return "due" if self.shown.closes_at <= clock.now() else "open"
        return "void" if outcome == "void" else "resolved"

    @property
    def day(self) -> date | None:
        """The day that it resolved, or else its close."""
        close = self.shown.run.close_of(self.shown.claim)
        return self.shown.claim.resolved_on or (close.date() if close else None)

    def mean(self, figure: str) -> float | None:
        """The mean of one of the forecasts' figures, by the days that each stood."""
        some = [f for f in self.scored if figure in f.figures]
        return fmean([f.figures[figure] for f in some], [f.weight for f in some]) if some else None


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
    questions = question_records(runs, backtests=backtests)
    rival, leads = leads_over_rival(questions)
    waiting = sorted((q for q in questions if q.status in ("due", "open")), key=lambda q: q.shown.closes_at)
    costs = [run.usage.cost_usd for run in own]
    kinds = {name.capitalize(): kind for name, kind in report.assessments.items()}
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
        members=member_table(report),
        people=person_table(report),
        options_as_rows=OPTIONS_AS_ROWS,
        rival=RIVALS[rival],
        reliability=reliability_chart(kinds),
        running=running_chart(leads, RIVALS[rival]) if leads else None,
        leads=leads,
        **rankings(questions),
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
    found: dict[PageKey, list[RunHead]] = {each.key: each.runs for each in questions}
    for question, forecast, _ in chain(*rankings(questions).values()):
        if (run := forecast.run) is not latest_of(question.runs):
            found[run.id] = question.runs[: question.runs.index(run) + 1]
    return found


def question_records(runs: Sequence[RunHead], *, backtests: bool = False) -> list[QuestionRecord]:
    """Each question, the one last forecast first. What counts as scored is what `score` counts."""
    entries = [entry for entry in entries_of(runs) if entry.backtest == backtests]
    late = {run.id for run in runs} - {entry.run.id for entry in entries if not entry.hindsight}
    counted = [(entry, entry.row) for entry in entries if entry.row and not why_left_out(entry)]
    forecasts = (
        ClaimForecast(entry.run, entry.claim, row, weight, _figures(row))
        for (entry, row), weight in zip(counted, weights([row for _, row in counted]), strict=True)
    )
    scored = grouped(forecasts, lambda forecast: question_key(forecast.run))
    found = by_question([run for run in runs if bool(run.as_of) == backtests])
    questions = [QuestionRecord(key, own, scored.get(key, []), late) for key, own in found.items()]
    return sorted(questions, key=lambda q: (q.runs[-1].date, q.runs[-1].created_at), reverse=True)


def _brier(row: ForecastRow, probability: float | None = None) -> float:
    """The Brier score of a probability on a row's outcome. Without one, it is that of the row's raw forecast."""
    return ((row.probability if probability is None else probability) - (row.outcome == 1)) ** 2


def _figures(row: ForecastRow | QuantityRow) -> dict[str, float]:
    """What a final forecast is ranked by: its `brier` score and its `gain` on the price, or else its `tail`.

    The tail is the chance given to a number or a date this far out, if that fell outside the 90% interval.
    """
    if isinstance(row, QuantityRow):
        found, x = row.calibrated or row.distribution, row.outcome or 0.0
        tail = found.never if math.isinf(x) else min(found.below(x), 1 - found.below(x - found.integer))
        return {} if found.covers(x, 0.9, row.side) else {"tail": tail}
    if row.kind == "options" and row.outcome != 1:  # only the winner counts, as the others are mostly easy
        return {}
    figures = {"brier": _brier(row, row.calibrated)}
    if row.market_price is not None:
        figures["gain"] = _brier(row, row.market_price) - figures["brier"]
    return figures


def _ranked(questions: Iterable[QuestionRecord], figure: str, *, lowest: bool) -> list[Call]:
    """The forecasts with the lowest or the highest of a figure, a question at most once."""
    calls = [Call(q, f, f.figures[figure]) for q in questions for f in q.scored if figure in f.figures]
    ranked = sorted(calls, key=lambda call: call.value, reverse=not lowest)
    return [own[0] for own in grouped(ranked, lambda call: call.question.key).values()][:_EXTREMES]


def rankings(questions: Sequence[QuestionRecord]) -> dict[str, list[Call]]:
    """Each ranking, by name. No question is among both the worst and the best, so a short record is split."""
    half = sum(question.mean("brier") is not None for question in questions) // 2
    ranked = enumerate(_ranked(questions, "brier", lowest=False))
    worst = [call for place, call in ranked if place < half or call.value > _COIN_BRIER]
    rest = (question for question in questions if all(question is not call.question for call in worst))
    return {
        "worst": worst,
        "best": [call for call in _ranked(rest, "brier", lowest=True) if call.value < _COIN_BRIER],
        "losses": [call for call in _ranked(questions, "gain", lowest=True) if call.value < 0],
        "gains": [call for call in _ranked(questions, "gain", lowest=False) if call.value > 0],
        "surprises": _ranked(questions, "tail", lowest=True),
    }


def leads_over_rival(questions: Sequence[QuestionRecord]) -> tuple[str, list[Lead]]:
    """The rival and each lead over it. The rival is the price if any forecast has one, else the prior, else 50%."""
    chances = [
        [(f.row, f.weight) for f in q.scored if isinstance(f.row, ForecastRow)] for q in reversed(questions)
    ]
    rows = [row for own in chances for row, _ in own]
    known = (name for name in ("market_price", "prior") if any(getattr(r, name) is not None for r in rows))
    rival, leads = next(known, "coin"), []
    for own in chances:
        rivals = [(row, weight, 0.5 if rival == "coin" else getattr(row, rival)) for row, weight in own]
        if scored := [(row, weight, _brier(row, p)) for row, weight, p in rivals if p is not None]:
            raw = sum(weight * (theirs - _brier(row)) for row, weight, theirs in scored)
            final = sum(weight * (theirs - _brier(row, row.calibrated)) for row, weight, theirs in scored)
            leads.append(Lead(max(_settled_on(row) for row, _, _ in scored), raw, final))
    return rival, sorted(leads, key=lambda lead: lead.settled_on)


def _settled_on(row: ForecastRow) -> date:
    """The outcome's day. One typed by hand may have none: then its close if past, else the day it was made."""
    close = row.closes_on if row.closes_on and row.closes_on <= clock.today() else None
    return row.resolved_on or close or row.date or clock.today()


def running_chart(leads: Sequence[Lead], rival: str) -> Chart:
    """The sum of the leads so far, in the order in which the outcomes came."""
    raw = list(accumulate((lead.raw for lead in leads), initial=0.0))
    calibrated = list(accumulate((lead.calibrated for lead in leads), initial=0.0))
    low, high = min(raw + calibrated), max(raw + calibrated)
    margin = max(high - low, 0.1) / 15
    x, y = Scale(0, len(leads)), Scale(high + margin, low - margin)

    def line(name: str, style: str, sums: list[float]) -> ChartSeries:
        end = Dot(100, y(sums[-1]), f"{name}: {sums[-1]:+z.2f}")
        return ChartSeries(name, style, [(x(n), y(total)) for n, total in enumerate(sums)], [end])

    series = [line("Raw", "c1", raw)]
    if calibrated != raw:
        series.append(line("Calibrated, where there was a fit", "c2", calibrated))
    level = ChartSeries(f"Level with {rival}", "guide dashed", [(0, y(0)), (100, y(0))])
    x_ticks = x.ticks(round_values(0, len(leads), min_step=1), ",.0f")
    y_ticks = y.ticks(round_values(low - margin, high + margin, max_count=7), "z,g")
    description = f"The summed lead over {rival} is {raw[-1]:+z.2f} after {count(len(leads), 'question')}."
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
