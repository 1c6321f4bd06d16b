"""Finding the sentences of a briefing that give the forecast another number than its own."""

import re
from collections.abc import Iterable, Iterator, Sequence

from llmforecast.core.records import Run

_SENTENCE = re.compile(r"(?:[^.!?\n]|[.!?](?=[^\s*]))+[.!?]*")
_FIGURE = re.compile(
    r"(?<![\w.,])(?:(\d{1,3}(?:\.\d+)?)(?:\s?%|\sper\s?cent\b)|(0?\.\d+)(?![\w%]|\.\d))", re.IGNORECASE
)
_RANGE_FROM = re.compile(r"(?<![\w.,])(\d{1,3}(?:\.\d+)?)%?\s?(?:[-–]|to|and)\s?$")
_ABOUT = r"(?:(?:about|around|roughly|approximately|nearly|only|just|now|therefore|thus|still|an?|~)\s?){0,3}"
_CHANCE = r"(?:chances?|probability|likelihood|odds)"
_OURS = r"(?:our|my|pooled|final|overall) (?:forecast|estimate)"
_AFTER = re.compile(rf"\s(?:(?:un)?likely|probable|{_CHANCE}|forecast|estimate|for yes)\b", re.IGNORECASE)
_BEFORE = re.compile(
    rf"(?:\b(?:{_CHANCE}|{_OURS}|bottom line|likely)(?: of|,|:)?"
    rf"|\b(?:{_CHANCE}|{_OURS}|the forecast|(?:we|I) (?:put|estimate|forecast))\b[^,;\d]{{0,60}}?\b(?:is|are|at)"
    rf"|\b(?:we|I) (?:estimate|forecast|say))\s\(?{_ABOUT}$",
    re.IGNORECASE,
)
_A_RATE = re.compile(r"\s(?:of|growth|inflation|higher|lower|above|below)\b", re.IGNORECASE)
_BOUND = re.compile(r"\b(?:(under|below|less than|at most)|over|above|more than|at least)\s(?:an?\s)?$", re.I)
_OF_TRIALS = re.compile(r"\b(?:forecasters?|trials?|ranged?|spread|disagree\w*)\b", re.IGNORECASE)
_OF_BASE_RATE = re.compile(r"\b(?:base.rates?|historical\w*|outside view|prior|market)\b", re.IGNORECASE)
_OF_NO = re.compile(r"\b(?:no|not|against|fail\w*|miss\w*|otherwise|remaining|other)\b|n.t\b", re.IGNORECASE)
_OF_ANOTHER_CASE = re.compile(
    r"\bif\b.*\b[wc]ould\b|\b[wc]ould\b.*\bif\b"
    r"|\b[wc]ould (?:\w+ )?(?:raise|rise|lift|push|move|shift|cut|lower|drop|fall|take|bring|send)\b",
    re.IGNORECASE,
)


def wrong_sentences(text: str, run: Run) -> list[str]:
    """The sentences that state a chance which is neither the run's, nor said to be another's, nor evidence."""
    beliefs = [trial.steps[-1].belief for trial in run.answering]
    facts = [run.question, *(target.label for target in run.targets)]
    facts += [fact for b in beliefs for fact in (b.comparison_class, *b.evidence_for, *b.evidence_against)]
    quoted = [_value(figure) for figure in _FIGURE.finditer("\n".join(facts))]
    own = [
        run.stated_probability,
        *(p for c in run.claims for p in (c.probability, c.calibrated_probability)),
    ]
    others: dict[re.Pattern[str], Sequence[float | None]] = {
        _OF_TRIALS: [p for trial in run.answering for p in (*trial.numbers, *trial.said.numbers)],
        _OF_BASE_RATE: [*(b.base_rate for b in beliefs), *(claim.prior for claim in run.claims)],
        _OF_NO: [1 - p for p in own if p is not None],
    }
    wrong = []
    for sentence in _SENTENCE.findall(text):
        plain = re.sub(r"[*_]", "", sentence)
        allowed = [*own, *(p for cue, numbers in others.items() if cue.search(plain) for p in numbers)]
        cited = quoted if "[" in plain or "bottom line" not in plain.lower() else []
        stated = () if _OF_ANOTHER_CASE.search(plain) else _chances(plain)
        if any(high not in cited and not _holds(low, high, allowed) for low, high in stated):
            wrong.append(sentence)
    return wrong


def _value(figure: re.Match[str]) -> float:
    return round(float(figure[1]) / 100, 9) if figure[1] else float(figure[2])


def _chances(sentence: str) -> Iterator[tuple[float, float]]:
    """The lowest and highest reading of each figure that is worded as a chance."""
    for figure in _FIGURE.finditer(sentence):
        before, after = sentence[max(figure.start() - 120, 0) : figure.start()], sentence[figure.end() :]
        low = high = _value(figure)
        if start := _RANGE_FROM.search(before):
            before, low = before[: start.start()], float(start[1]) / 100
        elif bound := _BOUND.search(before):
            before, low, high = before[: bound.start()], *((0.0, high) if bound[1] else (low, 1.0))
        opens_range = re.match(r"\s?(?:[-–]|to|and)\s?\d", after)
        if _AFTER.match(after) or (_BEFORE.search(before) and not (opens_range or _A_RATE.match(after))):
            yield low, high


def _holds(low: float, high: float, numbers: Iterable[float | None]) -> bool:
    """Whether one of the numbers lies in the range, as a writer would round it."""
    return any(
        low - slack <= p <= high + slack
        for p in numbers
        if p is not None and (slack := min(0.025, 0.005 + min(p, 1 - p) / 10))
    )
