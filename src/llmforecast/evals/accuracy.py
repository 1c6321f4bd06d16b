"""How accurate a label's final answers were. Each question counts once, however many dates or options it has."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from llmforecast.common.fields import outcome_in_words
from llmforecast.core.claims import Claim, label_of
from llmforecast.core.fit import MARGIN
from llmforecast.core.run import RunHead
from llmforecast.scoring.ledger import in_hindsight, measures_of
from llmforecast.stats.bootstrap import Interval, mean_interval
from llmforecast.stats.power import paired_interval
from llmforecast.stats.scores import brier_index

MIN_QUESTIONS = 10  # with fewer, a few large misses can lie wholly outside the sample
BRIER, LOG, NUMBERS_LOG, COVERAGE = "Brier score", "Log score", "Log score of numbers", "90% interval holds"
CRPS = "CRPS"  # followed by its unit, since errors in different units cannot be averaged
_WORST = 5

Scores = dict[str, float]
"""One question's scores, by the measure's name."""
Baseline = Mapping[str, Sequence[float | None]]
"""By run id, another forecaster's probability for each of the run's main claims."""


def scored_claims(run: RunHead) -> dict[int, Claim]:
    """By position, the main claims that have an outcome which was not known when they were forecast."""
    if run.outcome_known or run.info.conflict:
        return {}
    return {
        n: claim
        for n, claim in enumerate(run.main_claims)
        if claim.answered and claim.outcome not in (None, "void")
        if not (in_hindsight(run.date, claim.resolved_on) or in_hindsight(run.date, run.close_of(claim)))
    }


def scores_of(run: RunHead) -> Scores:
    """A run's scores, each a mean over its resolved claims. It is empty if there are none."""
    if not (claims := list(scored_claims(run).values())):
        return {}
    if run.quantity and (found := claims[0].final_distribution):
        known = measures_of(run.quantity, claims[0].outcome, run.date)
        outcome, side = known["outcome"], known["side"]
        return {
            NUMBERS_LOG: found.log_score(outcome, side),
            f"{CRPS}, {known['unit']}".removesuffix(", "): found.crps(outcome, known["horizon"]),
            COVERAGE: float(found.covers(outcome, 0.9, side)),
        }
    errors = [abs((claim.final_probability or 0.0) - (claim.outcome == 1)) for claim in claims]
    return {BRIER: fmean(e**2 for e in errors), LOG: fmean(math.log(max(1 - e, MARGIN)) for e in errors)}


def worst_first(runs: Sequence[RunHead]) -> list[RunHead]:
    """The runs that have an outcome, by how little chance they gave to it or to one as far out."""

    def chance_given(run: RunHead) -> float:
        claims = list(scored_claims(run).values())
        if run.quantity and (found := claims[0].final_distribution):
            outcome = measures_of(run.quantity, claims[0].outcome, run.date)["outcome"]
            below = found.below(outcome)
            at = math.exp(found.log_score(outcome)) if found.integer else 0.0
            return found.never if outcome == math.inf else min(2 * below, 2 * (1 - below + at), 1.0)
        return min(1 - abs((claim.final_probability or 0.0) - (claim.outcome == 1)) for claim in claims)

    return sorted(filter(scored_claims, runs), key=chance_given)


@dataclass(frozen=True)
class Beside:
    """A baseline's Brier Index and ours, on the same rows. `gain` is how much lower our Brier score is."""

    name: str
    questions: int
    index: float
    our_index: float
    gain: Interval


@dataclass(frozen=True)
class Miss:
    id: str
    question: str
    forecast: str
    outcome: str


@dataclass(frozen=True)
class Accuracy:
    """A label's result. `scores` has the mean of each measure, and `brier_index` its 95% interval too."""

    label: str
    questions: int
    unresolved: int
    brier_index: Interval | None
    brier_questions: int
    scores: Scores
    baselines: list[Beside]
    cost_per_question: float | None
    worst: list[Miss]


def mean_scores(scores: Sequence[Scores]) -> Scores:
    names = dict.fromkeys(name for own in scores for name in own)
    return {name: fmean(own[name] for own in scores if name in own) for name in names}


def mean_cost(runs: Sequence[RunHead]) -> float | None:
    """The cost of a question, or None if any is unknown."""
    costs = [run.usage.cost_usd for run in runs if run.usage.cost_usd is not None]
    return fmean(costs) if runs and len(costs) == len(runs) else None


def accuracy_of(label: str, runs: Sequence[RunHead], outside_view: Baseline) -> Accuracy:
    """Score runs that have an answer, beside the markets' prices and the outside view."""
    scores = list(filter(None, map(scores_of, runs)))
    index = None
    if briers := [own[BRIER] for own in scores if BRIER in own]:
        brier = mean_interval(briers, range(len(briers)))
        ends = (None if end is None else brier_index(end) for end in (brier.high, brier.low))
        index = Interval(brier_index(brier.mean), *ends)
    prices = {run.id: [claim.market_price for claim in run.main_claims] for run in runs}
    baselines = (_beside("The price", runs, prices), _beside("The outside view", runs, outside_view))
    return Accuracy(
        label,
        questions=len(scores),
        unresolved=len(runs) - len(scores),
        brier_index=index,
        brier_questions=len(briers),
        scores=mean_scores(scores),
        baselines=list(filter(None, baselines)),
        cost_per_question=mean_cost(runs),
        worst=[_miss(run) for run in worst_first(runs)[:_WORST]],
    )


def _miss(run: RunHead) -> Miss:
    """The forecast and the outcome of the claim that a run missed by most, in words."""
    claim = max(scored_claims(run).values(), key=lambda c: abs((c.final_probability or 0) - (c.outcome == 1)))
    target = f" ({label_of(claim)})" if label_of(claim) else ""
    return Miss(run.id, run.question, claim.final_words + target, outcome_in_words(claim.outcome))


def _beside(name: str, runs: Sequence[RunHead], baseline: Baseline) -> Beside | None:
    ours, theirs = [], []
    for run in (run for run in runs if run.id in baseline and not run.quantity):
        rows = [
            (claim.final_probability or 0.0, other, claim.outcome == 1)
            for n, claim in scored_claims(run).items()
            if (other := baseline[run.id][n]) is not None
        ]
        if rows:
            ours.append(fmean((p - y) ** 2 for p, _, y in rows))
            theirs.append(fmean((p - y) ** 2 for _, p, y in rows))
    if not ours:
        return None
    gain = paired_interval([a - b for a, b in zip(theirs, ours, strict=True)])
    return Beside(name, len(ours), brier_index(fmean(theirs)), brier_index(fmean(ours)), gain)
