"""How good resolved forecasts were, whether they beat the price, and whether they were calibrated."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from llmforecast.common import clock
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count
from llmforecast.core.fit import ForecastRow
from llmforecast.core.probability import logit_mean
from llmforecast.core.run import RunHead
from llmforecast.scoring.breakdown import KindScores, MemberScores, by_kind, by_member
from llmforecast.scoring.ledger import (
    Ledger,
    LedgerEntry,
    Rows,
    claim_key,
    entries_of,
    first_forecasts,
    from_entries,
    in_hindsight,
    read_entries,
    split_options,
    weights,
)
from llmforecast.sources.metaculus import baseline_of, site_claims
from llmforecast.stats import scores
from llmforecast.stats.bootstrap import Interval, codes, mean_interval
from llmforecast.stats.scores import Bin
from llmforecast.store.outcomes import implications
from llmforecast.store.people import PeoplesForecasts
from llmforecast.store.runs import conflicts

MIN_QUESTIONS = 20
SURE = 0.9
_Z = 1.96
_TOOL, _POOL = "llmforecast", "The pool of all"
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


def bias(rows: Sequence[ForecastRow]) -> Bias:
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
    if basis is None or questions < MIN_QUESTIONS:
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


Verdict = Literal["better", "worse", "unclear", "too_few"]
Rival = Literal[
    "coin", "base_rate", "market_price", "prior", "prior_or_price", "raw", "first_forecast", "tool"
]


@dataclass(frozen=True)
class PaperStakes:
    """$1 at the first positive edge of each market and side, with fees. `mean_return` is the profit on a dollar.

    `forecasts` counts the resolved ones that have a book, and `unknown` those of them whose edge is unknown.
    """

    forecasts: int
    unknown: int
    stakes: int = 0
    events: int = 0
    won: int = 0
    profit: float = 0.0
    mean_return: Interval | None = None


@dataclass(frozen=True)
class Scores:
    """The scores of some forecasts. A question has one forecast for each target and each time it was asked."""

    forecasts: int
    questions: int
    brier: float
    brier_interval: Interval
    brier_index: float
    brier_index_interval: Interval
    log_loss: float
    ece: float
    reliability: float
    resolution: float
    uncertainty: float


@dataclass(frozen=True)
class Comparison:
    """Forecasts and a rival on the same rows. `gain` is the rival's Brier minus theirs: above 0 is better."""

    against: Rival
    forecasts: int
    questions: int
    brier: float
    rival_brier: float
    gain: Interval
    verdict: Verdict


@dataclass(frozen=True)
class Assessment:
    """One kind of probability, raw or calibrated, on the rows that have it."""

    scores: Scores
    comparisons: list[Comparison]
    reliability_table: list[Bin]


@dataclass(frozen=True)
class Group:
    name: str
    scores: Scores
    comparison: Comparison | None
    cost_per_forecast_usd: float | None
    cost_is_upper_bound: bool = False


@dataclass(frozen=True)
class Baseline:
    """Metaculus's baseline score of each question's latest forecast. An even guess gets 0."""

    questions: int
    total: float
    mean: Interval


@dataclass
class ScoreReport:
    """A ledger's scores. Costs are means over those that are known.

    `by_kind` counts each question once. `raw` takes each probability as a yes/no row, and is None if there is none.
    `skill` compares the rows that are no options with the coin and the base rate.
    """

    kind: Literal["live", "backtest"] | None = None  # None: the rows do not say
    raw: Assessment | None = None
    calibrated: Assessment | None = None
    by_category: list[Group] = field(default_factory=list)
    by_model: list[Group] = field(default_factory=list)
    cost_per_forecast_usd: float | None = None
    forecasts_of_unknown_cost: int = 0
    cost_is_upper_bound: bool = False
    left_out: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    by_kind: list[KindScores] = field(default_factory=list)
    skill: list[Comparison] = field(default_factory=list)
    has_options: bool = False
    metaculus: Baseline | None = None
    by_member: list[MemberScores] = field(default_factory=list)
    paper_stakes: PaperStakes | None = None
    bias: Bias | None = None
    calibrated_bias: Bias | None = None
    by_person: list[Group] = field(default_factory=list)  # each is compared with the tool
    biases: dict[str, Bias] = field(default_factory=dict)  # of each forecaster, where there are several

    @property
    def assessments(self) -> dict[str, Assessment]:
        """`raw` and `calibrated` by name, less any that is None."""
        return {name: each for name, each in (("raw", self.raw), ("calibrated", self.calibrated)) if each}


def score(ledger: Ledger) -> ScoreReport:
    rows, raw = ledger.rows, _assess(ledger.rows)
    plain, options = split_options(rows)
    skill = _assess(plain) if options else raw
    corrected = [replace(row, probability=row.calibrated) for row in rows if row.calibrated is not None]
    return ScoreReport(
        by_kind=by_kind(ledger),
        skill=[c for c in skill.comparisons if c.against in ("coin", "base_rate")] if skill else [],
        has_options=bool(options),
        raw=raw,
        calibrated=_assess(corrected, raw=[row.probability for row in rows if row.calibrated is not None]),
        by_category=_groups(rows, lambda row: row.category),
        by_model=_groups(rows, lambda row: row.model or "unknown") if any(r.model for r in rows) else [],
        cost_per_forecast_usd=_mean_cost(ledger.every),
        cost_is_upper_bound=any(row.unconfirmed_usd for row in ledger.every),
        forecasts_of_unknown_cost=sum(row.cost_usd is None for row in ledger.every),
        left_out={why: n for why, n in ledger.left_out.items() if n},
        warnings=list(ledger.warnings),
        paper_stakes=paper_stakes(rows),
        bias=bias(rows) if rows else None,
        calibrated_bias=bias(corrected) if corrected else None,
    )


def score_runs(
    runs: Iterable[RunHead], *, backtests: bool | None = None, people: Sequence[PeoplesForecasts] = ()
) -> ScoreReport:
    """Score live forecasts or backtests, never both. By default, backtests only where there is nothing else."""
    every = list(runs)
    if backtests is None:
        backtests = bool(every) and all(run.as_of for run in every)
    chosen = [run for run in every if bool(run.as_of) == backtests]
    entries = list(entries_of(every))
    ledger = _ledger(entries, backtests=backtests)
    report = score(ledger)
    report.kind = "backtest" if backtests else "live"
    report.by_member = by_member(entry for entry in entries if entry.backtest == backtests)
    report.metaculus = _baseline(chosen)
    report.warnings += conflicts(chosen)
    if people and not backtests:
        _add_people(report, ledger.rows, people)
    if ids := [run.id for run in chosen if implications(run)]:
        report.warnings.append(
            f"In {count(len(ids), 'run')} ({', '.join(ids[:3])}), one target's outcome implies another's "
            "that is missing or different. Give it again with `llmforecast resolve`."
        )
    return report


def _add_people(report: ScoreReport, rows: Sequence[ForecastRow], people: Sequence[PeoplesForecasts]) -> None:
    """Score people, the tool and their pool on the same questions and days.

    Someone who would cost the others over half of their questions is left out.
    """
    tool = grouped((row for row in rows if row.date and row.kind == "yes_no"), lambda row: row.question)
    said = {p.question_id: _in_time(p, tool[p.question_id][-1]) for p in people if p.question_id in tool}
    counts = Counter(name for own in said.values() for name in own).most_common()
    names: set[str] = set()
    for name, _ in counts:
        if 2 * sum(own.keys() >= {*names, name} for own in said.values()) >= counts[0][1]:
            names.add(name)
    lined_up: list[ForecastRow] = []
    for question, timelines in said.items():
        if names and timelines.keys() >= names:
            lined_up += _lined_up(tool[question], {name: timelines[name] for name in sorted(names)})
    for name, own in grouped(lined_up, lambda row: str(row.model)).items():
        against_tool = None if name == _TOOL else compare(own, "tool", [row.prior for row in own])
        report.by_person.append(Group(name, _scores(own), against_tool, None))
        if name not in (_TOOL, _POOL):
            report.biases[name] = bias(own)
    if left_out := ", ".join(name for name, _ in counts if name not in names):
        report.warnings.append(f"Too few resolved questions are shared with the others by: {left_out}.")


def _in_time(said: PeoplesForecasts, latest: ForecastRow) -> dict[str, dict[date, float]]:
    """Each person's probabilities by day, up to the outcome or the close of the tool's latest forecast."""
    end = min(filter(None, (latest.resolved_on, latest.closes_on)), default=date.max)
    timelines = {name: {d: p for d, p in days.items() if d <= end} for name, days in said.people.items()}
    return {name: days for name, days in timelines.items() if days}


def _lined_up(tool: Sequence[ForecastRow], people: dict[str, dict[date, float]]) -> Iterator[ForecastRow]:
    """A row for each forecaster on every day when anyone changed their mind, from the day when all had spoken.

    Its `model` is the forecaster, and its `prior` is the tool's figure.
    """
    ours = {r.date: r.probability if r.calibrated is None else r.calibrated for r in tool if r.date}
    timelines = {_TOOL: ours, **people}
    start = max(map(min, timelines.values()))
    for day in sorted({day for days in timelines.values() for day in days if day >= start}):
        standing = {name: days[max(d for d in days if d <= day)] for name, days in timelines.items()}
        standing[_POOL] = logit_mean(list(standing.values()))
        for name, probability in standing.items():
            yield replace(tool[-1], model=name, date=day, probability=probability, prior=standing[_TOOL])


def _baseline(runs: Sequence[RunHead]) -> Baseline | None:
    usable = (run for run in runs if not run.info.conflict)
    latest = {
        question: score
        for run in usable
        for question, claims in site_claims(run).items()
        if not in_hindsight(run.date, claims[0].resolved_on)
        and (score := baseline_of(run, claims)) is not None
    }
    values = list(latest.values())
    return Baseline(len(values), sum(values), mean_interval(values, latest)) if values else None


def score_table(path: Path, *, backtests: bool | None = None) -> ScoreReport:
    """Score a table as `score_runs` does runs, a row with an `as_of` being a backtest."""
    entries = read_entries(path)
    if backtests is None:
        resolved = [entry for entry in entries if entry.row and entry.row.outcome is not None]
        backtests = bool(resolved) and all(entry.backtest for entry in resolved)
    ledger = _ledger(entries, backtests=backtests)
    report = score(ledger)
    report.kind = "backtest" if backtests else None
    if len(forecasters := grouped(ledger.rows, lambda row: row.model or "unknown")) > 1:
        report.biases = {name: bias(forecasters[name]) for name in sorted(forecasters)}
    return report


def _ledger(entries: Sequence[LedgerEntry], *, backtests: bool) -> Ledger:
    """The ledger of either the backtests or the live forecasts, which counts the others as left out."""
    ledger = from_entries(entry for entry in entries if entry.backtest == backtests)
    ledger.left_out["live" if backtests else "backtest"] += sum(e.backtest != backtests for e in entries)
    if backtests and ledger.every:
        ledger.warnings.insert(0, "These are backtests: a model may have learned the answers in training.")
    return ledger


def paper_stakes(rows: Sequence[ForecastRow]) -> PaperStakes | None:
    """The stakes of resolved rows. The two outcomes of one market are one trade, and an event's share their luck."""
    quoted = {(row.forecast, row.market): (row, row.trade) for row in rows if row.trade}.values()
    if not quoted:
        return None
    unknown = sum(trade.edge is None for _, trade in quoted)
    first: dict[object, tuple[str, float, bool]] = {}
    for row, trade in sorted(quoted, key=lambda pair: str(pair[0].date)):
        if (trade.edge or 0) > 0:
            cost, is_won = (trade.price or 0) + (trade.fee or 0), row.outcome == (trade.side == "yes")
            first.setdefault((row.market, trade.side), (row.event, cost, is_won))
    if not (stakes := list(first.values())):
        return PaperStakes(len(quoted), unknown)
    returns = [won / cost - 1 for _, cost, won in stakes]
    found, events = mean_interval(returns, (event for event, _, _ in stakes)), grouped(stakes, lambda s: s[0])
    if found.low is not None and found.high is not None:
        # A bootstrap cannot draw an upset that has yet to happen, so allow for luck at fair prices too.
        spreads = (sum(math.sqrt(1 / cost - 1) for _, cost, _ in own) for own in events.values())
        luck = _Z * math.hypot(*spreads) / len(stakes)
        low, high = min(found.low, found.mean - luck), max(found.high, found.mean + luck)
        found = Interval(found.mean, max(low, -1), high)
    won = sum(won for _, _, won in stakes)
    return PaperStakes(len(quoted), unknown, len(stakes), len(events), won, math.fsum(returns), found)


def compare(rows: Sequence[ForecastRow], against: Rival, rival: Sequence[float | None]) -> Comparison | None:
    """A paired comparison on the rows for which the rival has a probability, or None if there is no such row."""
    both = [row for row, theirs in zip(rows, rival, strict=True) if theirs is not None]
    if not both:
        return None
    p, y, w = _columns(both)
    q, questions = np.array([each for each in rival if each is not None]), [row.question for row in both]
    gain = mean_interval(scores.squared_errors(q, y) - scores.squared_errors(p, y), questions, weights=w)
    verdict: Verdict
    if (n := len(set(questions))) < MIN_QUESTIONS or gain.low is None or gain.high is None:
        verdict = "too_few"
    elif gain.low <= 0 <= gain.high or abs(gain.mean) <= _Z * _null_sd(p, q, questions, w):
        verdict = "unclear"
    else:
        verdict = "better" if gain.mean > 0 else "worse"
    return Comparison(against, len(both), n, scores.brier(p, y, w), scores.brier(q, y, w), gain, verdict)


def _null_sd(p: scores.Floats, q: scores.Floats, questions: Sequence[str], w: scores.Floats) -> float:
    """The standard deviation of the mean gain if the two were equally good, the truth lying midway.

    A bootstrap cannot draw an upset that has not happened yet, so on its own it would crown anyone
    who shades a few long shots from 3% to 1%. A question's rows are taken to move as one.
    """
    middle = (p + q) / 2
    spreads = 2 * w * np.abs(p - q) * np.sqrt(middle * (1 - middle))
    return float(np.linalg.norm(np.bincount(codes(questions), spreads))) / float(w.sum())


def _assess(rows: Sequence[ForecastRow], raw: Sequence[float] = ()) -> Assessment | None:
    """Score rows against each rival. Calibrated rows come with their `raw` probabilities, which are one more."""
    if not rows:
        return None
    p, y, w = _columns(rows)
    rate, firsts = float(np.average(y, weights=w)), first_forecasts(rows)
    rivals: dict[Rival, Sequence[float | None]] = {
        "coin": [0.5] * len(rows),
        "base_rate": [rate if 0 < rate < 1 else None] * len(rows),
        "market_price": [row.market_price for row in rows],
        "prior": [None if row.prior == row.market_price else row.prior for row in rows],
        "first_forecast": [p[firsts[n]] if n in firsts else None for n in range(len(rows))],
        "raw": raw or [None] * len(rows),
    }
    comparisons = [found for name, rival in rivals.items() if (found := compare(rows, name, rival))]
    return Assessment(_scores(rows), comparisons, scores.reliability_table(p, y, w))


def _scores(rows: Sequence[ForecastRow]) -> Scores:
    (p, y, w), questions = _columns(rows), [row.question for row in rows]
    brier = mean_interval(scores.squared_errors(p, y), questions, weights=w)
    reliability, resolution, uncertainty = scores.murphy(p, y, w)
    low, high = (None if end is None else scores.brier_index(end) for end in (brier.high, brier.low))
    index = scores.brier_index(brier.mean)
    return Scores(
        forecasts=len(rows),
        questions=len(set(questions)),
        brier=brier.mean,
        brier_interval=brier,
        brier_index=index,
        brier_index_interval=Interval(index, low, high),
        log_loss=scores.log_loss(p, y, w),
        ece=scores.ece(p, y, w),
        reliability=reliability,
        resolution=resolution,
        uncertainty=uncertainty,
    )


def _groups(rows: Sequence[ForecastRow], name_of: Callable[[ForecastRow], str]) -> list[Group]:
    """The scores of each group of rows, the largest first. The rival is the price, or else the prior."""
    groups = []
    for name, own in sorted(grouped(rows, name_of).items(), key=lambda item: (-len(item[1]), item[0])):
        rival = [row.prior if row.market_price is None else row.market_price for row in own]
        comparison = compare(own, "prior_or_price", rival)
        groups.append(
            Group(name, _scores(own), comparison, _mean_cost(own), any(r.unconfirmed_usd for r in own))
        )
    return groups


def _mean_cost(rows: Rows) -> float | None:
    known = [row.cost_usd for row in rows if row.cost_usd is not None]
    return sum(known) / len(known) if known else None


def _columns(rows: Sequence[ForecastRow]) -> tuple[scores.Floats, scores.Floats, scores.Floats]:
    """The probabilities, outcomes and weights of resolved rows."""
    p, y = np.array([(row.probability, row.outcome) for row in rows], dtype=np.float64).T
    return p, y, np.array(weights(rows))
