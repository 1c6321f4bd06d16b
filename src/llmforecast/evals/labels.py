"""Labelled sets of runs under `eval_runs/`, and setting two of them side by side."""

import logging
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from llmforecast.common.errors import InputError
from llmforecast.common.text import count
from llmforecast.core.run import Run
from llmforecast.evals.champs import Scorecard, Summary, summarize
from llmforecast.scoring.ledger import in_hindsight
from llmforecast.stats.bootstrap import Interval, mean_interval
from llmforecast.store.runs import RunStore

log = logging.getLogger(__name__)

_SET = "champs_eval.json"
_LABEL = re.compile(r"\w[\w.+ -]{0,79}(?<![. ])")


def default_set() -> Path:
    """The copy in a checkout, which people may edit, else the one in the package."""
    places = (Path("eval", _SET), Path(__file__).parent / _SET, Path(__file__).parents[3] / "eval" / _SET)
    return next(path for path in places if path.is_file())


def store_of(home: Path, label: str) -> RunStore:
    if not _LABEL.fullmatch(label):
        raise InputError(f"A label is a plain name such as baseline or prompt-v2, not {label!r}.")
    return RunStore(home / "eval_runs" / label)


def latest_runs(home: Path, label: str) -> dict[Hashable, Run]:
    """The label's newest answered run of each question, on each date that it was asked as of."""
    store = store_of(home, label)
    runs = [run for run in store.load_all() if run.answering]
    if not runs:
        known = sorted({path.parent.name for path in store.folder.parent.glob("*/*.json")} - {label})
        remedy = f"choose from {', '.join(known)}" if known else "make some with `llmforecast eval run`"
        raise InputError(f"The label {label!r} has no runs: {remedy}.")
    return {(run.question_id, run.as_of): run for run in runs}


@dataclass(frozen=True)
class Side:
    """One label, on the questions that both have. Lists are in the order of those questions."""

    label: str
    probabilities: list[list[float | None]]
    overall: list[float | None]
    champs: Summary
    brier: float | None
    cost_usd: float | None
    unconfirmed_usd: float


@dataclass(frozen=True)
class LabelComparison:
    """Two labels side by side. `gain` is the second label's overall CHAMPS score less the first's."""

    questions: list[str]
    sides: tuple[Side, Side]
    gain: Interval
    differences: dict[str, tuple[Any, Any]]


def paired(home: Path, first: str, second: str) -> tuple[list[Run], list[Run], int]:
    """The runs of the questions that both labels answered, and how many questions only one did."""
    a, b = latest_runs(home, first), latest_runs(home, second)
    shared = [question for question in a if question in b]
    if not shared:
        raise InputError(f"{first} and {second} have no question in common: run both on one set.")
    return [a[q] for q in shared], [b[q] for q in shared], len(a.keys() ^ b.keys())


def compare(
    labels: tuple[str, str], a: Sequence[Run], b: Sequence[Run], cards: Sequence[Scorecard]
) -> LabelComparison:
    """Compare two labels' paired runs. `cards` are those of `a`, then those of `b`."""
    outcomes = [_outcomes(*pair) for pair in zip(a, b, strict=True)]
    late = [(known, name) for known, *pair in zip(outcomes, a, b, strict=True) for name in _known_to(*pair)]
    for known, name in late:
        known[name] = None
    if late:
        log.warning("The Brier scores leave out %s known before a forecast.", count(len(late), "outcome"))
    cards_a, cards_b = cards[: len(a)], cards[len(a) :]
    gains = [_gain(before, after) for before, after in zip(cards_a, cards_b, strict=True)]
    return LabelComparison(
        [f"As of {run.as_of}: {run.question}" if run.as_of else run.question for run in a],
        (_side(labels[0], a, cards_a, outcomes), _side(labels[1], b, cards_b, outcomes)),
        mean_interval(gains, range(len(gains))),
        _differences(a[0], b[0]),
    )


def _differences(first: Run, second: Run) -> dict[str, tuple[Any, Any]]:
    """The settings in which two runs differ. Prompts count by their hash, wherever they lie."""
    a, b = (run.settings | {"prompts": run.prompt_hash, "prompts_dir": None} for run in (first, second))
    return {name: (a.get(name), b.get(name)) for name in a | b if a.get(name) != b.get(name)}


def _outcomes(first: Run, second: Run) -> dict[str, int | None]:
    """Each claim's outcome as either run has it, in the order of the first."""
    claims = (*first.main_claims_by_label.items(), *second.main_claims_by_label.items())
    known = {name: claim.outcome for name, claim in claims if isinstance(claim.outcome, int)}
    return dict.fromkeys(first.main_claims_by_label) | known


def _known_to(first: Run, second: Run) -> set[str]:
    """The claims that had resolved before one of the two runs was made."""
    made = max(first.date, second.date)
    claims = (*first.main_claims_by_label.items(), *second.main_claims_by_label.items())
    return {name for name, c in claims if c.outcome in (0, 1) and in_hindsight(made, c.resolved_on)}


def _gain(before: Scorecard, after: Scorecard) -> float:
    """The mean change over the principles that both have, so that a failed judgement moves nothing."""
    pairs = zip(before.scores.values(), after.scores.values(), strict=True)
    return fmean(b - a for a, b in pairs if a is not None and b is not None)


def _side(
    label: str, runs: Sequence[Run], cards: Sequence[Scorecard], outcomes: Sequence[dict[str, int | None]]
) -> Side:
    probabilities = [
        [run.main_claims_by_label[name].final_probability for name in known]
        for run, known in zip(runs, outcomes, strict=True)
    ]
    errors = [
        (p - y) ** 2
        for numbers, known in zip(probabilities, outcomes, strict=True)
        for p, y in zip(numbers, known.values(), strict=True)
        if p is not None and y is not None
    ]
    costs = [run.usage.cost_usd for run in runs]
    return Side(
        label,
        probabilities,
        [card.overall for card in cards],
        summarize(cards),
        fmean(errors) if errors else None,
        None if None in costs else sum(cost or 0 for cost in costs),
        sum(run.usage.unconfirmed_usd for run in runs),
    )
