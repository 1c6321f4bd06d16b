"""Labelled sets of runs under `eval_runs/`, and setting them side by side."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

from llmforecast.common.errors import InputError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count
from llmforecast.common.usage import ZERO_USAGE
from llmforecast.core.claims import Claim
from llmforecast.core.question import Question
from llmforecast.core.run import RunHead
from llmforecast.evals.accuracy import (
    BRIER,
    COVERAGE,
    CRPS,
    LOG,
    MIN_QUESTIONS,
    NUMBERS_LOG,
    Scores,
    mean_cost,
    mean_scores,
    scores_of,
)
from llmforecast.evals.champs import Scorecard, Summary, summarize
from llmforecast.scoring.ledger import in_hindsight
from llmforecast.stats.bootstrap import Interval, Verdict, verdict_of
from llmforecast.stats.power import USUAL_SPREAD, paired_interval, questions_needed
from llmforecast.store.runs import RunStore

SAME_DAY = timedelta(hours=24)  # live forecasts that are further apart had different news
_SET = "champs_eval.json"
_WORTH_FINDING = {BRIER: 0.01, NUMBERS_LOG: 0.1}  # the first is about 1.5 points of Brier Index
_LABEL = re.compile(r"\w[\w.+ -]{0,79}(?<![. ])")


def default_set() -> Path:
    """The copy in a checkout, which people may edit, else the one in the package."""
    places = (Path("eval", _SET), Path(__file__).parent / _SET, Path(__file__).parents[3] / "eval" / _SET)
    return next(path for path in places if path.is_file())


def store_of(home: Path, label: str) -> RunStore:
    if not _LABEL.fullmatch(label):
        raise InputError(f"A label is a plain name such as baseline or prompt-v2, not {label!r}.")
    return RunStore(home / "eval_runs" / label)


def folders(home: Path) -> list[Path]:
    return sorted(path for path in (home / "eval_runs").glob("[!.]*") if path.is_dir())


def key_of(asked: RunHead | Question) -> tuple[str, date | None]:
    """What the runs of several labels share when they answer the same."""
    return asked.question_id, asked.as_of


def latest_runs(runs: Iterable[RunHead]) -> dict[Hashable, RunHead]:
    """The newest answered run of each question, on each date that it was asked as of."""
    return {key_of(run): run for run in runs if run.has_answer}


def sides_of(home: Path, name: str) -> dict[str, dict[Hashable, RunHead]]:
    """A label's latest runs. A search contest's label gives each arm as `label/arm`, by which one can be named."""
    label, _, arm = name.partition("/")
    store = store_of(home, label)
    runs = [run for run in store.query().runs if run.has_answer]
    if not runs:
        known = [path.name for path in folders(home) if path.name != label and any(path.glob("*.json"))]
        remedy = f"choose from {', '.join(known)}" if known else "make some with `llmforecast eval accuracy`"
        raise InputError(f"The label {label!r} has no runs: {remedy}.")
    arms = grouped(runs, lambda run: f"{label}/{run.settings.get('search')}-{run.settings.get('mode')}")
    if arm and name not in arms:
        raise InputError(f"{label} has no arm {arm!r}: choose from {', '.join(sorted(arms))}.")
    is_contest = any(run.settings.get("mode") == "single" for run in runs)  # as a contest's first arm is
    if not (arm or is_contest):
        return {label: latest_runs(runs)}
    order = sorted([name] if arm else arms, key=lambda each: (not each.endswith("/none-single"), each))
    return {each: latest_runs(arms[each]) for each in order}


def paired(home: Path, names: Sequence[str]) -> tuple[dict[str, list[RunHead]], list[str]]:
    """Each side's runs of the questions that all of them answered, with the same outcomes; and any warnings."""
    sides = {side: runs for name in names for side, runs in sides_of(home, name).items()}
    if len(sides) < 2:
        raise InputError("Name two or more different labels, the one to measure from first.")
    every = {key: None for runs in sides.values() for key in runs}
    shared = [key for key in every if all(key in runs for runs in sides.values())]
    if not shared:
        raise InputError(f"{' and '.join(sides)} have no question in common: run them on one set.")
    late = sum(_share_outcomes([runs[key] for runs in sides.values()]) for key in shared)
    why = "known before a forecast, or forecast live on different days"
    warnings = [f"The scores leave out {count(late, 'outcome')} {why}."] if late else []
    for side, runs in sides.items():
        if n := sum(any("may remember" in text for text in runs[key].warnings) for key in shared):
            warnings.append(f"The model of {side} may remember the answers to {count(n, 'question')}.")
    if unpaired := len(every) - len(shared):
        warnings.append(f"Left out: {count(unpaired, 'question')} that not every label answered.")
    return {side: [runs[key] for key in shared] for side, runs in sides.items()}, warnings


def _share_outcomes(runs: Sequence[RunHead]) -> int:
    """Give the runs of one question the same outcomes, in memory. Returns how many one of them knew more about."""
    late, times = 0, [run.created_at for run in runs]
    is_unfair = not runs[0].as_of and max(times) - min(times) > SAME_DAY
    for label in runs[0].labels:
        claims = [run.claims_by_label[label] for run in runs]
        known = next((claim.model_copy() for claim in claims if claim.outcome is not None), Claim())
        if known.outcome is not None and any(
            is_unfair or run.outcome_known or in_hindsight(run.date, known.resolved_on) for run in runs
        ):
            known, late = Claim(), late + 1
        for claim in claims:
            claim.take_outcome(known)
    return late


@dataclass(frozen=True)
class Side:
    """One label, on the questions that all have. `probabilities` are in the order of those questions."""

    label: str
    forecasts: list[str]
    probabilities: list[list[float | None]]
    brier: float | None
    scores: Scores
    champs: Summary
    cost_usd: float | None
    unconfirmed_usd: float


@dataclass(frozen=True)
class Gain:
    """How much better a label did than the first on one measure. Above 0 is better."""

    measure: str
    questions: int
    gain: Interval
    verdict: Verdict


@dataclass(frozen=True)
class AccuracyVerdict:
    """A label against the first. `gain` is the fall in the Brier score, and `measures` has every gain.

    `verdict` goes by the first measure. Where it cannot tell, `more_questions` would find a real gain of `gap`.
    """

    label: str
    gain: Interval | None
    verdict: Verdict
    measures: list[Gain]
    gap: float | None = None
    more_questions: int | None = None
    more_usd: float | None = None


@dataclass(frozen=True)
class LabelComparison:
    """Labels side by side. `champs_gains` has each later label's overall CHAMPS mark less the first's."""

    accuracy: list[AccuracyVerdict]
    questions: list[str]
    sides: list[Side]
    differences: dict[str, list[Any]]
    champs_gains: dict[str, Interval]


def compare(
    sides: Mapping[str, Sequence[RunHead]], cards: Mapping[str, Sequence[Scorecard]]
) -> LabelComparison:
    """Compare paired runs. `cards` has each side's scorecards for the same few questions."""
    (first, base), *others = sides.items()
    return LabelComparison(
        [_verdict(label, base, runs) for label, runs in others],
        [f"As of {run.as_of}: {run.question}" if run.as_of else run.question for run in base],
        [_side(label, runs, base, cards[label]) for label, runs in sides.items()],
        _differences(list(sides.values())),
        {label: paired_interval(list(map(_champs_gain, cards[first], cards[label]))) for label, _ in others},
    )


def gains_of(before: Sequence[Scores], after: Sequence[Scores]) -> list[Gain]:
    """The paired gain on each measure. The Brier score's is first, unless more of the questions are numbers."""
    gains, names = [], mean_scores(before).keys() - {COVERAGE}
    lead = max(_WORTH_FINDING, key=lambda name: sum(name in each for each in before))
    for name in sorted(names, key=lambda name: (name != lead, name.startswith(CRPS), name)):
        sign = 1 if name in (LOG, NUMBERS_LOG) else -1
        pairs = [(a[name], b[name]) for a, b in zip(before, after, strict=True) if name in a and name in b]
        if pairs:
            gain = paired_interval([sign * (b - a) for a, b in pairs])
            verdict = verdict_of(gain) if len(pairs) >= MIN_QUESTIONS else "too few"
            gains.append(Gain(name, len(pairs), gain, verdict))
    return gains


def _verdict(label: str, base: Sequence[RunHead], runs: Sequence[RunHead]) -> AccuracyVerdict:
    """The verdict on a label's `runs`, against the first label's runs of the same questions."""
    if not (gains := gains_of(list(map(scores_of, base)), list(map(scores_of, runs)))):
        return AccuracyVerdict(label, None, "too few", [])
    lead, brier = gains[0], next((each.gain for each in gains if each.measure == BRIER), None)
    usual_spread = USUAL_SPREAD if lead.measure == BRIER else None
    if lead.verdict == "cannot tell":
        seen = lead.gain
    elif lead.verdict == "too few" and usual_spread:
        seen = Interval(0.0, None, None)
    else:
        return AccuracyVerdict(label, brier, lead.verdict, gains)
    gap = max(abs(seen.mean), _WORTH_FINDING[lead.measure])
    more = max(questions_needed(seen, lead.questions, gap, usual_spread) - lead.questions, 0)
    cost = mean_cost([*base, *runs])
    return AccuracyVerdict(label, brier, lead.verdict, gains, gap, more, cost and 2 * cost * more)


def _differences(sides: Sequence[Sequence[RunHead]]) -> dict[str, list[Any]]:
    """The settings in which runs differ. Prompts and lessons count by their hash, wherever they lie."""
    settings = [
        runs[0].settings
        | {"prompts": runs[0].prompt_hash, "prompts_dir": None, "lessons_file": None}
        | {"use_market_prior": any(claim.prior is not None for run in runs for claim in run.claims)}
        for runs in sides
    ]
    values = {name: [each.get(name) for each in settings] for own in settings for name in own}
    return {name: found for name, found in values.items() if found.count(found[0]) < len(found)}


def _champs_gain(before: Scorecard, after: Scorecard) -> float:
    """The mean change over the principles that both have, so that a failed judgement moves nothing."""
    pairs = zip(before.scores.values(), after.scores.values(), strict=True)
    return fmean(b - a for a, b in pairs if a is not None and b is not None)


def _side(label: str, runs: Sequence[RunHead], base: Sequence[RunHead], cards: Sequence[Scorecard]) -> Side:
    probabilities = [
        [run.main_claims_by_label[name].final_probability for name in first.main_claims_by_label]
        for run, first in zip(runs, base, strict=True)
    ]
    usage, means = sum((run.usage for run in runs), ZERO_USAGE), mean_scores(list(map(scores_of, runs)))
    forecasts, cost = [run.final.in_words(2) for run in runs], (usage.cost_usd, usage.unconfirmed_usd)
    return Side(label, forecasts, probabilities, means.get(BRIER), means, summarize(cards), *cost)
