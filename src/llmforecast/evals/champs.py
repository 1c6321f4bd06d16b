"""CHAMPS scorecards: how a forecast was made, from 0 to 1 per principle."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from llmforecast.common.errors import ReplyError
from llmforecast.common.replies import TEXT, record
from llmforecast.core.belief import RECALLED, SUBMIT
from llmforecast.core.probability import clip, logit
from llmforecast.core.run import Run
from llmforecast.core.trial import Trial
from llmforecast.providers.judge import JudgeModel, JudgeRequest, saved_judges, saved_verdict
from llmforecast.providers.prompts import Prompts

PRINCIPLES = {
    "C": "comparison class",
    "H": "hunt for information",
    "A": "adjust often and gently",
    "M": "make precise estimates",
    "P": "pre-mortem",
    "S": "synthesis",
    "N": "no sacred cows",
    "O": "outside view",
}
Marks = dict[str, float | None]
"""By letter. None is missing, which is not zero."""
Verdicts = Mapping[tuple[str, str], Marks | None]
"""A judge's marks, by question and statement."""

# What earns full marks.
CLASS_WORDS, CASES, SEARCHES, PAGES, UPDATES = 6, 3, 4, 3, 3
# Moves, in logits.
MIN_UPDATE, GENTLE, LURCH = 0.02, 1.0, 3.0
_TAIL = 0.01  # a move from 0.1% to 1% is long in logits, and no lurch
_NEAR = 0.002  # making targets coherent shifts a round number a little

_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\u3040-\u9fff]+")  # Chinese and Japanese have no spaces
_NO_CLASS = re.compile(
    r"(n a|na|none|null|unknown|tbd|not (applicable|available)|the class of past cases and why it fits)$"
    r"|(there is )?no (\w+ )?(comparison|reference) class"
)
_LETTERS = {"pre_mortem": "P", "synthesis": "S", "no_sacred_cows": "N"}
_MARK = {"type": "integer", "minimum": 0, "maximum": 2}
_SCHEMA = record(explanation=TEXT, **dict.fromkeys(_LETTERS, _MARK))


@dataclass(frozen=True)
class Scorecard:
    """One run's marks. Each score is the mean over the answering trials that have it; `overall` is their mean."""

    id: str
    question: str
    path: Path | None
    scores: Marks
    overall: float | None
    trials: list[Marks]
    failed_trials: int
    fabricated_citations: int
    quotes_found: int
    quotes_missing: int


@dataclass(frozen=True)
class Summary:
    """The means of many runs, each weighing the same. `counts` says how many runs each mean rests on."""

    runs: int
    means: Marks
    counts: dict[str, int]
    overall: float | None
    weakest: str | None
    fabricated: list[str]  # ids of runs
    failed: list[str]
    misquoted: list[str]


def comparison_class(trial: Trial, question: str) -> float:
    words = _words(trial.belief.comparison_class if trial.belief else "")
    if _NO_CLASS.match(" ".join(words)) or words == _words(question):
        return 0.0
    return _share(len(set(words)), CLASS_WORDS)


def outside_view(trial: Trial) -> float:
    if trial.belief is None:
        return 0.0
    cases = trial.belief.reference_cases
    grounded = len({tuple(_words(c.description)) for c in cases if c.source_id in trial.sources} - {()})
    invented = _invented_cases(trial)
    sourced = _share(grounded, CASES) * grounded / (grounded + invented) if grounded else 0.0
    return sourced if trial.percentiles else ((trial.belief.base_rate is not None) + sourced) / 2


def hunt(trial: Trial) -> float:
    """The mark for depth of research. Repeated or empty searches and unread pages add none, and false quotes cost."""
    searches = len(
        {tuple(_words(s.query)) for key, s in trial.sources.items() if not key.startswith("page_")}
    )
    stats = trial.stats
    pages = stats.n_pages if "n_pages" in stats.model_fields_set else stats.n_reads
    found, missing = stats.citations.quotes_found, stats.citations.quotes_missing
    depth = (_share(searches, SEARCHES) + _share(pages, PAGES)) / 2
    return depth * (found / (found + missing) if missing else 1)


def adjust(trial: Trial) -> float | None:
    if trial.percentiles:
        return None
    path = [step.belief.numbers for step in trial.steps if step.belief.numbers]
    updates = sum(move >= MIN_UPDATE for move in _moves(path))
    longest = max(_moves([[clip(p, _TAIL, 1 - _TAIL) for p in numbers] for numbers in path]), default=0.0)
    return _share(updates, UPDATES) * _share(LURCH - longest, LURCH - GENTLE)


def precision(trial: Trial) -> float | None:
    """The mark for precision, on the number that the model stated: the clamp's limit is not its rounding."""
    if trial.percentiles:
        return None
    return fmean(map(_fineness, trial.numbers if trial.probability is None else trial.said.numbers))


def telemetry(trial: Trial, question: str) -> Marks:
    """The marks of an answering trial, less those that need a judge or, for percentiles, a probability."""
    return dict.fromkeys(PRINCIPLES) | {
        "C": comparison_class(trial, question),
        "H": hunt(trial),
        "A": adjust(trial),
        "M": precision(trial),
        "O": outside_view(trial),
    }


def scorecard(run: Run, verdicts: Verdicts | None = None) -> Scorecard:
    """A run's card, with any marks of a judge. Where there is a judge, a blank statement earns zeros unasked."""
    trials = [telemetry(trial, run.question) for trial in run.answering]
    if verdicts is not None:
        for marks, text in zip(trials, map(_statement, run.answering), strict=True):
            if text:
                marks |= verdicts.get((run.question, text)) or {}
            elif text == "":
                marks |= dict.fromkeys(_LETTERS.values(), 0.0)
    scores = _means(trials)
    fabricated = sum(max(t.stats.citations.fabricated, _invented_cases(t)) for t in run.answering)
    return Scorecard(
        id=run.id,
        question=run.question,
        path=run.path,
        scores=scores,
        overall=mean_of_known(scores.values()),
        trials=trials,
        failed_trials=sum(not trial.answered for trial in run.trials),
        fabricated_citations=fabricated,
        quotes_found=sum(trial.stats.citations.quotes_found for trial in run.answering),
        quotes_missing=sum(trial.stats.citations.quotes_missing for trial in run.answering),
    )


def summarize(cards: Sequence[Scorecard]) -> Summary:
    means = _means([card.scores for card in cards])
    known = {letter: mean for letter, mean in means.items() if mean is not None}
    return Summary(
        runs=len(cards),
        means=means,
        counts={letter: sum(card.scores[letter] is not None for card in cards) for letter in PRINCIPLES},
        overall=mean_of_known(means.values()),
        weakest=min(known, key=known.__getitem__, default=None),
        fabricated=[card.id for card in cards if card.fabricated_citations],
        failed=[card.id for card in cards if not card.trials],
        misquoted=[card.id for card in cards if card.quotes_missing],
    )


def _invented_cases(trial: Trial) -> int:
    cases = trial.belief.reference_cases if trial.belief else []
    return sum(case.source_id not in (*trial.sources, RECALLED, "") for case in cases)


def _moves(path: Sequence[Sequence[float]]) -> list[float]:
    """How far each step went, on the target that moved most."""
    return [max(abs(logit(a) - logit(b)) for a, b in zip(*pair, strict=False)) for pair in pairwise(path)]


def _fineness(p: float) -> float:
    twentieths = round(p * 20)
    if p not in (0, 1) and (twentieths in (0, 20) or abs(p - twentieths / 20) >= _NEAR - 1e-9):
        return 1.0
    return 0.0 if twentieths % 2 == 0 or twentieths % 5 == 0 else 0.5


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _share(amount: float, enough: float) -> float:
    return min(1.0, max(0.0, amount / enough))


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _means(many: Sequence[Marks]) -> Marks:
    return {letter: mean_of_known(marks[letter] for marks in many) for letter in PRINCIPLES}


async def scorecards(
    runs: Sequence[Run], judge: JudgeModel | None, shown: Sequence[Run] | None = None
) -> list[Scorecard]:
    """A card for each run. The judge reads those that are `shown`, by default all. If it fails, marks are missing."""
    if judge is None:
        return [scorecard(run) for run in runs]
    requests = _requests(runs if shown is None else shown)
    marks = await judge.judge_all(list(requests.values()))
    verdicts = dict(zip(requests, marks, strict=True))
    return [scorecard(run, verdicts) for run in runs]


def saved_scorecard(run: Run, home: Path) -> tuple[Scorecard, str | None]:
    """The card with the marks already paid for, and their judge: of several, the one that marked most."""
    requests = _requests([run])
    found = {
        judge: {key: marks for key in requests if (marks := saved_verdict(home, judge, requests[key]))}
        for judge in saved_judges(home)
    }
    judge = max((name for name in found if found[name]), key=lambda name: len(found[name]), default=None)
    return scorecard(run, found[judge] if judge else None), judge


def _statement(trial: Trial) -> str | None:
    """The final statement that a trial submitted. One that ran out of steps has none."""
    belief = trial.belief
    return belief.action_input if belief and belief.action == SUBMIT else None


def _requests(runs: Sequence[Run]) -> dict[tuple[str, str], JudgeRequest[Marks]]:
    """What a judge is asked about these runs, by question and statement."""
    prompts, requests = Prompts.beside(__file__), {}
    for run in runs:
        for text in filter(None, map(_statement, run.answering)):
            prompt = prompts.render("champs_judge", question=run.question, statement=text)
            requests[run.question, text] = JudgeRequest(
                prompts.render("champs_judge_system"), prompt, _SCHEMA, _marks
            )
    return requests


def _marks(reply: dict[str, Any]) -> Marks:
    texts = {letter: str(reply.get(name)).strip().removesuffix(".0") for name, letter in _LETTERS.items()}
    if not set(texts.values()) <= {"0", "1", "2"}:
        raise ReplyError(f"each of {', '.join(_LETTERS)} should be 0, 1 or 2")
    return {letter: int(text) / 2 for letter, text in texts.items()}
