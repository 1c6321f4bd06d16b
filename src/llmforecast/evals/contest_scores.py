"""Scoring a search contest. Probabilities are the raw ones, so that no fit favours an arm."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any

from llmforecast.common import clock
from llmforecast.common.text import count
from llmforecast.common.usage import ZERO_USAGE
from llmforecast.core.question import Question
from llmforecast.core.run import Run
from llmforecast.core.trial import Trial
from llmforecast.evals.contest_questions import QuestionSample
from llmforecast.evals.contest_record import (
    COIN,
    NO_SEARCH,
    PRICE,
    ArmRecord,
    Contest,
    ContestGain,
    ContestGroup,
    ContestRow,
    ContestScore,
    HeadToHead,
    Runs,
    SearchArm,
    Verdict,
)
from llmforecast.stats.bootstrap import mean_interval
from llmforecast.stats.scores import brier, ece, squared_errors

UNSURE = (0.3, 0.7)
MIN_QUESTIONS = 10  # with fewer, a few large misses can lie wholly outside the sample
WORTH_FINDING = 0.02
_POWER = (1.96 + 0.84) / 1.96  # a gain of this many half-widths is found four times in five
_UNRECORDED_SETTINGS = ("search", "mode", "max_steps", "prompts_dir")


def score_contest(
    sample: QuestionSample, arms: Sequence[SearchArm], runs: Runs, settings: dict[str, Any]
) -> Contest:
    """Score the arms, the first having no search. Outcomes are the sample's, so a corrected one counts at once."""
    records = [_arm_record(arm, arm_runs) for arm, arm_runs in zip(arms, runs, strict=True)]
    rows = [
        row
        for index, question in enumerate(sample.questions)
        for row in _rows(index + 1, question, [arm_runs[index] for arm_runs in runs])
    ]
    paired = [row for row in rows if None not in row.forecasts]
    priced = [row for row in paired if row.market_price is not None]
    overall = _group("all", paired, records) if paired else None
    return Contest(
        created_at=clock.now().replace(microsecond=0),
        origin=sample.origin,
        questions=len(sample.questions),
        left_out=sample.left_out,
        settings={name: value for name, value in settings.items() if name not in _UNRECORDED_SETTINGS},
        arms=records,
        overall=overall,
        priced=_group("with a price", priced, records) if 0 < len(priced) < len(paired) else None,
        by_category=_split(paired, records, lambda row: row.category),
        by_confidence=_split(paired, records, _confidence),
        duels=_head_to_heads(paired, records) if paired else [],
        notes=_notes(overall, records, len(sample.questions)),
        rows=rows,
    )


def _arm_record(arm: SearchArm, runs: Sequence[Run | None]) -> ArmRecord:
    made = [run for run in runs if run]
    answered = [run for run in made if run.answering]
    results = [fmean(map(_usable_results, run.answering)) for run in answered]
    searches = [fmean(trial.stats.n_searches for trial in run.answering) for run in answered]
    return ArmRecord(
        name=arm.name,
        engine=arm.engine,
        mode=arm.mode,
        answered=len(answered),
        partial=sum(run.status == "partial" for run in answered),
        failed=len(made) - len(answered),
        not_run=len(runs) - len(made),
        searches=fmean(searches) if answered else None,
        results=fmean(results) if answered else None,
        blind=results.count(0),
        dropped=dict(sum((Counter(run.dropped) for run in made), Counter[str]()).most_common()),
        cost_usd=sum((run.usage for run in made), ZERO_USAGE).cost_usd,
        unconfirmed_usd=sum(run.usage.unconfirmed_usd for run in made),
        warnings=dict(Counter(warning for run in made for warning in run.warnings).most_common()),
    )


def _usable_results(trial: Trial) -> int:
    return len({source.url for name, source in trial.sources.items() if name.startswith("search_")})


def _rows(number: int, question: Question, runs: Sequence[Run | None]) -> list[ContestRow]:
    return [
        ContestRow(
            number=number,
            question=question.text,
            target=getattr(claim, "label", None),
            category=question.category,
            as_of=question.as_of,
            outcome=1 if claim.outcome == 1 else 0,
            market_price=claim.market_price,
            forecasts=[run.claims[index].probability if run and run.answering else None for run in runs],
            run_ids=[run.id if run and run.path else None for run in runs],
        )
        for index, claim in enumerate(question.claims)
    ]


def _column(rows: Sequence[ContestRow], arm: int) -> list[float]:
    return [p for row in rows if (p := row.forecasts[arm]) is not None]


def _confidence(row: ContestRow) -> str:
    return "unsure" if UNSURE[0] <= _column([row], 0)[0] <= UNSURE[1] else "confident"


def _split(
    rows: Sequence[ContestRow], arms: Sequence[ArmRecord], name_of: Callable[[ContestRow], str]
) -> list[ContestGroup]:
    parts: dict[str, list[ContestRow]] = {}
    for row in rows:
        parts.setdefault(name_of(row), []).append(row)
    groups = [_group(name, part, arms) for name, part in parts.items()]
    return sorted(groups, key=lambda group: (-group.questions, group.name))


def _group(name: str, rows: Sequence[ContestRow], arms: Sequence[ArmRecord]) -> ContestGroup:
    outcomes, base = [row.outcome for row in rows], _column(rows, 0)
    entrants = [(arm.name, _column(rows, index), arm.is_blind) for index, arm in enumerate(arms)]
    entrants.append((COIN, [0.5] * len(rows), False))
    prices = [row.market_price for row in rows if row.market_price is not None]
    if len(prices) == len(rows):
        entrants.append((PRICE, prices, False))
    scores = [
        ContestScore(
            name=who,
            brier=brier(forecasts, outcomes),
            ece=ece(forecasts, outcomes),
            gain=_gain(forecasts, base, rows, blind) if index else None,
        )
        for index, (who, forecasts, blind) in enumerate(entrants)
    ]
    return ContestGroup(name=name, questions=len({row.number for row in rows}), rows=len(rows), scores=scores)


def _gain(
    forecasts: Sequence[float], base: Sequence[float], rows: Sequence[ContestRow], blind: bool
) -> ContestGain:
    outcomes, questions = [row.outcome for row in rows], [row.number for row in rows]
    found = mean_interval(squared_errors(base, outcomes) - squared_errors(forecasts, outcomes), questions)
    verdict: Verdict
    if blind:
        verdict = "blind"
    elif found.low is None or found.high is None or len(set(questions)) < MIN_QUESTIONS:
        verdict = "too few"
    else:
        verdict = "better" if found.low > 0 else "worse" if found.high < 0 else "cannot tell"
    return ContestGain(mean=found.mean, low=found.low, high=found.high, verdict=verdict)


def _head_to_heads(rows: Sequence[ContestRow], arms: Sequence[ArmRecord]) -> list[HeadToHead]:
    searching = [(index, arm) for index, arm in enumerate(arms) if arm.engine != NO_SEARCH]
    return [
        HeadToHead(
            arm=a.name,
            against=b.name,
            gain=_gain(_column(rows, i), _column(rows, j), rows, a.is_blind or b.is_blind),
        )
        for (i, a), (j, b) in combinations(searching, 2)
        if a.mode == b.mode
    ]


def _notes(overall: ContestGroup | None, arms: Sequence[ArmRecord], asked: int) -> list[str]:
    notes = [
        f"{arm.name} was blind: {'it had no usable result' if arm.searches else 'it made no search'}, "
        "so its score says nothing about the engine."
        for arm in arms
        if arm.is_blind
    ]
    if overall is None:
        return [*notes, "No question was answered by every arm, so nothing can be compared."]
    if missing := asked - overall.questions:
        notes.append(f"The scores leave out {count(missing, 'question')} that not every arm answered.")
    if partial := sum(arm.partial for arm in arms):
        notes.append(f"Fewer trials than were asked for stand behind {count(partial, 'answer')}.")
    return notes + _sample_size(overall, len(arms))


def _sample_size(overall: ContestGroup, arms: int) -> list[str]:
    n = overall.questions
    if n < MIN_QUESTIONS:
        return [f"The sample is too small to tell the arms apart: it has {count(n, 'question')}."]
    unclear = {
        score.name: (gain.high - gain.low) / 2
        for score in overall.scores[:arms]
        if (gain := score.gain)
        and gain.verdict == "cannot tell"
        and gain.low is not None
        and gain.high is not None
    }
    needed = {name: math.ceil(n * (_POWER * half / WORTH_FINDING) ** 2) for name, half in unclear.items()}
    notes = []
    if short := [name for name in needed if needed[name] > n]:
        notes.append(
            f"The sample is too small to tell {', '.join(short)} from no search. A gain of {WORTH_FINDING} "
            f"would take about {int(float(f'{max(needed.values()):.2g}')):,} questions to show."
        )
    if level := [name for name in needed if needed[name] <= n]:
        names = ", ".join(level)
        notes.append(f"No difference from no search was found for {names}, within a narrow interval.")
    return notes
