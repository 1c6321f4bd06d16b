"""Finding the sentences of a briefing that give the forecast another number than its own."""

import re
from collections.abc import Iterable, Iterator

from llmforecast.core.run import Run

_MAX_SENTENCE_CHARS = 1000
_SENTENCE = re.compile(r"(?:[^.!?\n]|[.!?](?=[^\s*]))+[.!?]*")
_FIGURE = re.compile(
    r"(?<![\w.,])(?:(\d{1,3}(?:\.\d+)?)(?:\s?%|\sper\s?cent\b)|(0?\.\d+)(?![\w%]|\.\d))", re.IGNORECASE
)
_RANGE_FROM = re.compile(r"(?<![\w.,])(\d{1,3}(?:\.\d+)?)%?\s?(?:[-–]|to|and)\s?$")
_ABOUT = r"(?:(?:about|around|roughly|approximately|nearly|close to|only|just|now|therefore|thus|still|an?|~)\s?){0,3}"
_CHANCE = r"(?:chances?|probability|likelihood|odds)"
_OURS = r"(?:(?:our|my|pooled|final|overall) (?:forecast|estimate|probability)|(?<!'s )\bthe forecast)"
# The words before and after a figure that make it the forecast itself, and those that make it some chance.
_OURS_BEFORE = re.compile(
    rf"(?:\b{_OURS}(?: of|,|:| is| (?:stands|sits) at| (?:rises|falls|moves)\b.{{0,50}}\bto)|bottom line:?"
    rf"|\b(?:we|I)(?: would)? (?:(?:put|estimate|forecast)\b[^,;]{{0,60}}\bat|estimate|forecast|say|see|give it))"
    rf"\s{_ABOUT}$|likely \({_ABOUT}$",
    re.IGNORECASE,
)
_OURS_AFTER = re.compile(r"\s(?:likely|probable|for yes)\b", re.IGNORECASE)
_CHANCE_BEFORE = re.compile(
    rf"\b{_CHANCE}(?: of|:|\b(?:(?!whether|depend)[^,;]){{0,60}}?\b(?:is|are|(?:stands?|sits?) at))\s{_ABOUT}$",
    re.IGNORECASE,
)
_CHANCE_AFTER = re.compile(rf"\s{_CHANCE}\b", re.IGNORECASE)
_OUR_MEDIAN = re.compile(
    rf"\b(?:(?:our|the pooled|the forecast's) median|{_OURS})(?: of| is|:)\s{_ABOUT}[$€£]?(-?\d[\d,]*(?:\.\d+)?)"
    r"(?![\d.,]*\d|[a-z]|\s(?:thousand|[mb]illion|trillion))",
    re.IGNORECASE,
)
_A_RATE = re.compile(r"\s(?:of|growth|inflation|higher|lower|above|below)\b", re.IGNORECASE)
_BOUND = re.compile(r"\b(?:(under|below|less than|at most)|over|above|more than|at least)\s(?:an?\s)?$", re.I)
_OF_TRIALS = re.compile(r"\b(?:forecasters?|trials?|calibrat\w+|ranged?|spread|disagree\w*)\b", re.IGNORECASE)
_OF_ANCHORS = re.compile(
    r"\b(?:base|histor\w*|outside|prior|anchor|market|class|compar\w*|similar|past|typical\w*|usual\w*)\b",
    re.I,
)
_OF_NO = re.compile(
    r"\b(?:no|not|against|fail\w*|miss\w*|otherwise|remain\w*|other|hold|status quo|likelier)\b|n.t\b", re.I
)
_OF_ANOTHER_CASE = re.compile(r"\b(?:if|unless|should|could|(?<!we )(?<!\bI )would)\b", re.IGNORECASE)


def wrong_sentences(text: str, run: Run) -> list[str]:
    """The sentences that state a chance which is neither the run's, nor said to be another's, nor in the notes."""
    if run.distribution:
        return [sentence for sentence in _SENTENCE.findall(text) if _has_wrong_median(sentence, run)]
    beliefs = [trial.steps[-1].belief for trial in run.pooled]
    own = [claim.final_probability for claim in (*run.claims, *run.main_claims)]
    own.append(run.stated_probability if run.or_beyond else None)
    of_trials = [p for trial in run.answering for p in (*trial.numbers, *trial.said.numbers)]
    of_trials += [claim.probability or 0.0 for claim in (*run.claims, *run.main_claims)]
    facts = [run.question, run.background, run.resolution_criteria, *(target.label for target in run.targets)]
    facts += [fact for b in beliefs for fact in (b.comparison_class, *b.evidence_for, *b.evidence_against)]
    reasoning = _values(f"{b.update_reasoning}\n{b.action_input}" for b in beliefs)
    given = [*_values(facts), *(p for p in reasoning if p not in of_trials)]
    anchors = [*(belief.base_rate for belief in beliefs), *(claim.prior for claim in run.claims)]

    def is_right(sentence: str, low: float, high: float, is_ours: bool) -> bool:
        others: list[float | None] = [*(of_trials if _OF_TRIALS.search(sentence) else ())]
        if not is_ours:
            others += anchors if _OF_ANCHORS.search(sentence) else []
            others += [1 - p for p in own if p is not None and _OF_NO.search(sentence)]
        return _holds(low, high, [*own, *others]) or (high in given and ("[" in sentence or not is_ours))

    def is_wrong(sentence: str) -> bool:
        stated = () if _OF_ANOTHER_CASE.search(sentence) else _chances(sentence)
        return not all(is_right(sentence, *chance) for chance in stated)

    return [s for s in _SENTENCE.findall(text) if is_wrong(re.sub(r"[*_]", "", s[:_MAX_SENTENCE_CHARS]))]


def _has_wrong_median(sentence: str, run: Run) -> bool:
    """Whether it gives as our median a number that lies outside the middle fifth of each distribution."""
    found = _OUR_MEDIAN.search(re.sub(r"[*_]", "", sentence[:_MAX_SENTENCE_CHARS]))
    pooled = [claim.distribution for claim in (run, *run.targets) if claim.distribution]
    if not found or pooled[0].is_date or _OF_ANOTHER_CASE.search(sentence):
        return False
    value, slack = float(found[1].replace(",", "")), 0.5 * 10 ** -len(found[1].partition(".")[2])
    return not any(each.point(0.4) - slack <= value <= each.point(0.6) + slack for each in pooled)


def _values(texts: Iterable[str]) -> list[float]:
    """The percentages and decimals of these texts. A price in cents is a chance too."""
    return list(map(_value, _FIGURE.finditer(re.sub(r"\s?(?:cents\b|¢)", "%", "\n".join(texts)))))


def _value(figure: re.Match[str]) -> float:
    return round(float(figure[1]) / 100, 9) if figure[1] else float(figure[2])


def _chances(sentence: str) -> Iterator[tuple[float, float, bool]]:
    """The lowest and highest reading of each figure that is worded as a chance, and whether as the forecast."""
    for figure in _FIGURE.finditer(sentence):
        before, after = sentence[max(figure.start() - 120, 0) : figure.start()], sentence[figure.end() :]
        low = high = _value(figure)
        if start := _RANGE_FROM.search(before):
            before, low = before[: start.start()], float(start[1]) / 100
        elif bound := _BOUND.search(before):
            before, low, high = before[: bound.start()], *((0.0, high) if bound[1] else (low, 1.0))
        opens_range = re.match(r"\s?(?:[-–]|to|and)\s?\d", after)
        before = "" if opens_range or _A_RATE.match(after) else before
        is_ours = bool(_OURS_AFTER.match(after) or _OURS_BEFORE.search(before))
        if is_ours or _CHANCE_AFTER.match(after) or _CHANCE_BEFORE.search(before):
            yield low, high, is_ours


def _holds(low: float, high: float, numbers: Iterable[float | None]) -> bool:
    """Whether one of the numbers lies in the range, as a writer would round it."""
    return any(
        low - slack <= p <= high + slack
        for p in numbers
        if p is not None and (slack := min(0.025, 0.005 + min(p, 1 - p) / 10))
    )
