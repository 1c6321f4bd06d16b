"""Scores by kind of question, and by member of an ensemble. A question counts once, however many forecasts it has."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal, NamedTuple

from llmforecast.common.grouping import grouped
from llmforecast.core.fit import MARGIN, ForecastRow, QuantityRow
from llmforecast.core.kinds import KINDS
from llmforecast.core.run import Run
from llmforecast.core.trial import Trial
from llmforecast.scoring.ledger import (
    Ledger,
    Rows,
    RunEntry,
    entries_of,
    first_forecasts,
    from_entries,
    split_options,
    weights,
    why_left_out,
)
from llmforecast.stats.bootstrap import Interval, mean_interval
from llmforecast.store.runs import load_readable

_KIND_ORDER = list(KINDS)
_SUPERVISOR = "supervisor"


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
    plain, options = split_options(ledger.rows)
    choices = [[row] for row in plain] + [own for own in options if sum(r.outcome == 1 for r in own) == 1]
    found = [_of_choices(kind, own) for kind, own in grouped(choices, lambda rows: rows[0].kind).items()]
    found += [_of_quantities(kind, own) for kind, own in grouped(ledger.quantities, lambda r: r.kind).items()]
    return sorted(found, key=lambda scores: _KIND_ORDER.index(scores.kind))


def _once_each(rows: Rows, values: Sequence[float]) -> list[float]:
    """The mean of each question's values, each counting for the days that it stood."""
    questions = grouped(zip(rows, values, weights(rows), strict=True), lambda case: case[0].question)
    return [fmean([value for _, value, _ in own], [w for _, _, w in own]) for own in questions.values()]


def _interval(values: Sequence[float]) -> Interval:
    return mean_interval(values, range(len(values)))


def _of_choices(kind: str, choices: Sequence[Sequence[ForecastRow]]) -> KindScores:
    """Score choices, each being the options of one forecast, with one winner, or else a row of yes or no."""
    rows = [max(own, key=lambda row: row.outcome == 1) for own in choices]
    given = [row.probability if row.outcome else 1 - row.probability for row in rows]
    sizes = [len(own) if kind == "options" else 2 for own in choices]
    brier = _once_each(rows, [sum((r.probability - (r.outcome == 1)) ** 2 for r in own) for own in choices])
    guess = _once_each(rows, [1 - 1 / size if kind == "options" else 0.25 for size in sizes])
    return KindScores(
        kind,
        questions=len(brier),
        forecasts=len({row.forecast or id(row) for row in rows}),
        log_score=_interval(_once_each(rows, [math.log(max(MARGIN, p)) for p in given])),
        brier=_interval(brier),
        guess_brier=fmean(guess),
        guess_log_score=fmean(_once_each(rows, [-math.log(size) for size in sizes])),
        gain=_interval([theirs - ours for theirs, ours in zip(guess, brier, strict=True)]),
    )


def _of_quantities(kind: str, rows: Sequence[QuantityRow]) -> KindScores:
    """Score the raw distributions, and again with those that were calibrated when made in their place."""

    def coverage(level: float) -> float:
        return fmean(_once_each(rows, [r.distribution.covers(r.outcome or 0.0, level, r.side) for r in rows]))

    def crps(own: Sequence[QuantityRow]) -> float:
        return fmean(_once_each(own, [r.distribution.crps(r.outcome or 0.0, r.horizon) for r in own]))

    logs = [row.distribution.log_score(row.outcome or 0.0, row.side) for row in rows]
    firsts = first_forecasts(rows)
    gains = _once_each([rows[n] for n in firsts], [logs[n] - logs[first] for n, first in firsts.items()])
    calibrated = [replace(r, distribution=r.calibrated or r.distribution, calibrated=None) for r in rows]
    return KindScores(
        kind,
        questions=len({row.question for row in rows}),
        forecasts=len(rows),
        log_score=_interval(_once_each(rows, logs)),
        crps={unit: crps(own) for unit, own in grouped(rows, lambda row: row.unit).items()},
        coverage_50=coverage(0.5),
        coverage_90=coverage(0.9),
        update_gain=_interval(gains) if gains else None,
        updated=len(gains),
        calibrated=_of_quantities(kind, calibrated) if any(row.calibrated for row in rows) else None,
    )


@dataclass(frozen=True)
class MemberScores:
    """One model, or the supervisor, on one kind. `alone` is the score of its own trials.

    The pool's two scores are on the `compared` questions, where others had trials too. `gain` is above 0 if it helped.
    """

    name: str
    kind: str
    measure: Literal["brier", "log_score"]
    questions: int
    trials: int
    cost_per_trial_usd: float | None
    alone: float
    compared: int
    pool_with: float | None
    pool_without: float | None
    gain: Interval | None


class _Case(NamedTuple):
    question: str
    trials: list[Trial]
    alone: float
    pools: tuple[float, float] | None  # with it and without it


def by_member(entries: Iterable[RunEntry]) -> list[MemberScores]:
    """Trials are not in the index, so only the resolved runs of several models or a supervisor are opened."""
    counted = (entry for entry in entries if entry.run.settings.get("models") and not why_left_out(entry))
    cases: dict[tuple[str, str], list[_Case]] = defaultdict(list)
    for own in grouped(counted, lambda entry: id(entry.run)).values():
        for run in load_readable([own[0].run]):
            for name, kind, case in _cases(run, {entry.run.position_of(entry.claim) for entry in own}):
                cases[name, kind].append(case)
    order = sorted(cases, key=lambda key: (_KIND_ORDER.index(key[1]), key[0] == _SUPERVISOR, key[0]))
    return [_summary(name, kind, cases[name, kind]) for name, kind in order]


def _cases(run: Run, counted: set[int]) -> Iterator[tuple[str, str, _Case]]:
    def scores(trials: Sequence[Trial]) -> dict[str, float]:
        return _scores(run.pool_of(trials), counted) if trials else {}

    members = [trial for trial in run.answering if not trial.left_out]
    pool, groups = scores(members), grouped(members, lambda trial: f"{trial.provider}:{trial.model}")
    found = [
        (name, own, pool, scores([trial for trial in members if all(trial is not t for t in own)]))
        for name, own in groups.items()
        if len(groups) > 1 or run.settings.keys() & {"ensemble", "escalate"}
    ]
    if (supervisor := run.supervisor) and supervisor.answered:
        found.append((_SUPERVISOR, [supervisor], _scores(run, counted), pool))
    for name, own, with_it, without in found:
        for kind, alone in scores(own).items():
            pools = (with_it[kind], without[kind]) if without else None
            yield name, kind, _Case(run.question_id, own, alone, pools)


def _scores(run: Run, counted: set[int]) -> dict[str, float]:
    """By kind, the raw score of a run's claims at the positions that are `counted`."""
    ledger = from_entries(entry for n, entry in enumerate(entries_of([run])) if n in counted)
    return {each.kind: (each.brier or each.log_score).mean for each in by_kind(ledger)}


def _summary(name: str, kind: str, cases: Sequence[_Case]) -> MemberScores:
    questions = grouped(cases, lambda case: case.question)
    pairs = [found for own in questions.values() if (found := [c.pools for c in own if c.pools])]
    with_it, without = ([fmean(pools[side] for pools in own) for own in pairs] for side in (0, 1))
    measure = KINDS[kind].measure
    gains = [a - b if measure == "log_score" else b - a for a, b in zip(with_it, without, strict=True)]
    costs = [trial.usage.cost_usd for case in cases for trial in case.trials]
    return MemberScores(
        name,
        kind,
        measure,
        questions=len(questions),
        trials=len(costs),
        cost_per_trial_usd=None if None in costs else fmean(cost or 0 for cost in costs),
        alone=fmean(fmean(case.alone for case in own) for own in questions.values()),
        compared=len(pairs),
        pool_with=fmean(with_it) if pairs else None,
        pool_without=fmean(without) if pairs else None,
        gain=_interval(gains) if pairs else None,
    )
