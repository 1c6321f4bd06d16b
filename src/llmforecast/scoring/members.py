"""Which model earns its cost: each member's trials alone, and the pool with and without them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import Literal, NamedTuple

from llmforecast.common.errors import InputError
from llmforecast.common.grouping import grouped
from llmforecast.core.fit import ForecastRow, QuantityRow
from llmforecast.core.kinds import KINDS
from llmforecast.core.run import Run, RunHead
from llmforecast.core.trial import Trial
from llmforecast.scoring.kinds import KIND_ORDER, by_kind
from llmforecast.scoring.ledger import LedgerEntry, entries_of, from_entries
from llmforecast.stats.bootstrap import Interval, mean_interval
from llmforecast.store.runs import load_run

SUPERVISOR = "supervisor"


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


def by_member(runs: Sequence[RunHead], *, backtests: bool) -> list[MemberScores]:
    """Trials are not in the index, so only the resolved runs of several models or a supervisor are opened."""
    if not any(run.settings.get("models") for run in runs):
        return []
    cases: dict[tuple[str, str], list[_Case]] = defaultdict(list)
    entries = entries_of(runs)
    for head in runs:
        own = list(islice(entries, len(head.claims)))
        if head.settings.get("models") and bool(head.as_of) == backtests and _counts(own):
            try:
                for name, kind, case in _cases(load_run(head), own):
                    cases[name, kind].append(case)
            except InputError:  # its file has changed since the scan
                continue
    order = sorted(cases, key=lambda key: (KIND_ORDER.index(key[1]), key[0] == SUPERVISOR, key[0]))
    return [_summary(name, kind, cases[name, kind]) for name, kind in order]


def _counts(entries: Sequence[LedgerEntry]) -> bool:
    return bool(from_entries(entries, early=True, backtests=True).every)


def _cases(run: Run, entries: list[LedgerEntry]) -> Iterator[tuple[str, str, _Case]]:
    def scores(trials: Sequence[Trial]) -> dict[str, float]:
        return _scores(run.pool_of(trials), entries) if trials else {}

    members = [trial for trial in run.answering if not trial.left_out]
    pool, groups = scores(members), grouped(members, lambda trial: f"{trial.provider}:{trial.model}")
    found = [
        (name, own, pool, scores([trial for trial in members if all(trial is not t for t in own)]))
        for name, own in groups.items()
        if len(groups) > 1 or run.settings.keys() & {"ensemble", "escalate"}
    ]
    if (supervisor := run.supervisor) and supervisor.answered:
        found.append((SUPERVISOR, [supervisor], _scores(run, entries), pool))
    for name, own, with_it, without in found:
        for kind, alone in scores(own).items():
            pools = (with_it[kind], without[kind]) if without else None
            yield name, kind, _Case(run.question_id, own, alone, pools)


def _scores(run: Run, entries: list[LedgerEntry]) -> dict[str, float]:
    """By kind, the score of this run's answers on the outcomes of those entries."""
    changed = []
    for entry, claim in zip(entries, run.claims, strict=True):
        row = entry.row
        if isinstance(row, ForecastRow) and claim.probability is not None:
            row = replace(row, probability=claim.probability)
        elif isinstance(row, QuantityRow) and claim.distribution:
            row = replace(row, distribution=claim.distribution, calibrated=None)
        changed.append(entry._replace(row=row))
    found = by_kind(from_entries(changed, early=True, backtests=True))
    return {each.kind: (each.brier or each.log_score).mean for each in found}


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
        gain=mean_interval(gains, range(len(gains))) if pairs else None,
    )
