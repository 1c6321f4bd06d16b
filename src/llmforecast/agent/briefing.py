"""The briefing. Code writes its numbers and its links, and checks the chances that the model gives."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote

from llmforecast.agent.citations import mark_quotes
from llmforecast.agent.research import Research
from llmforecast.common.errors import ForecastError, ServiceError
from llmforecast.common.text import one_line, percent, printable
from llmforecast.core.belief import RESULT_ID, UNVERIFIED, Belief
from llmforecast.core.run import Run
from llmforecast.core.trial import Source, Trial
from llmforecast.spending import Meter

_MARKDOWN_LINK = re.compile(r"!?\[([^\[\]]*)\]\((?:[^()\s]|\([^()\s]*\))*(?: \"[^\"]*\")?\)")
_ADDRESS = re.compile(r"<?\b(?:https?://|www\.)[^\s<>]*[^\s<>.,;:)]>?", re.IGNORECASE)
_FENCE = re.compile(r"</?untrusted>")
_ALL_BUT_LEAD = re.compile(r"([\s>#-]*(?:\*\s)?(?:\*\*[^*\d]+\*\*:?\s*)?).*")  # a bullet or heading stays
_CUT = "(A sentence with another number than the forecast was cut.)"
_CITATION = re.compile(r"\[(\d{1,3}(?:\s*[,;]\s*\d{1,3})*)\]")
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


def justification(trial: Trial, belief: Belief) -> str:
    """A trial's justification, or its last reasoning if it ran out of steps."""
    return belief.action_input if trial.stats.terminated_by == "submit" else belief.update_reasoning


class SourceList:
    """One numbering for the sources of all trials, whose own ids collide."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self.sources: list[Source] = []

    def renumber(self, text: str, trial: Trial) -> str:
        def number(match: re.Match[str]) -> str:
            source = trial.sources.get(match[0].lower())
            if source is None:
                return f"[{UNVERIFIED}]"
            key = source.key
            if key not in self._numbers:
                self.sources.append(source)
                self._numbers[key] = len(self.sources)
            return f"[{self._numbers[key]}]"

        return re.sub(r"\[(\[\w+\](?:[,; ]*\[\w+\])*)\]", r"\1", RESULT_ID.sub(number, text))

    def link(self, text: str, *, list_all: bool = False) -> str:
        """The text, with the sources it cites (or all) listed below it and every other address removed."""
        cited = set(range(1, len(self.sources) + 1) if list_all else ())
        by_url = {source.url: n for n, source in enumerate(self.sources, 1)}

        def known(match: re.Match[str]) -> str:
            numbers = [n for n in map(int, re.findall(r"\d+", match[1])) if 1 <= n <= len(self.sources)]
            cited.update(numbers)
            return "".join(f"[{n}]" for n in numbers) or f"[{UNVERIFIED}]"

        text = _MARKDOWN_LINK.sub(lambda m: f"[{m[1]}]" if m[1].isdecimal() else m[1], text)
        text = _ADDRESS.sub(lambda m: f"[{by_url.get(m[0].strip('<>'), UNVERIFIED)}]", text)
        text = _CITATION.sub(known, RESULT_ID.sub(UNVERIFIED, text))
        entries = [f"- [{n}] {_markdown_link(self.sources[n - 1])}" for n in sorted(cited)]
        return "\n".join([text, "", "**Sources**", "", *entries]) if entries else text


def _markdown_link(source: Source) -> str:
    title = re.sub(r"[\[\]<>\\`*]", "", one_line(source.title, 100)) or "source"
    if not source.url.lower().startswith(("http://", "https://")):
        return title
    return f"[{title}]({quote(source.url, safe='%/:=&?~#+!$,;@*')})"


def notes_of(trial: Trial) -> str:
    belief = trial.steps[-1].belief
    base_rate = "" if belief.base_rate is None else f" (base rate {percent(belief.base_rate)})"
    lines = [
        f"Answer: {trial.said.in_words(1000)}",
        f"Comparison class: {belief.comparison_class}{base_rate}",
        *(f"For: {item}" for item in belief.evidence_for),
        *(f"Against: {item}" for item in belief.evidence_against),
        f"Reasoning: {justification(trial, belief)}",
    ]
    return "\n".join(lines)


def plain_briefing(run: Run) -> str:
    """A briefing that costs no call: the trials' own reasons, and all that they were shown."""
    sources = SourceList()
    reasons = [sources.renumber(trial.steps[-1].belief.update_reasoning, trial) for trial in run.pooled]
    for trial in run.pooled:
        sources.renumber(" ".join(key for key in trial.sources if key.startswith("search_")), trial)
    lines = [f"- {one_line(reason, 1000)}" for reason in dict.fromkeys(reasons)]
    text = sources.link("\n".join(["**The model's reasons**", "", *lines]), list_all=True)
    return f"{run.rules.headline(run)}\n\n{text}"


async def write_briefing(run: Run, research: Research, meter: Meter) -> str:
    sources, headline = SourceList(), run.rules.headline(run)
    notes = [sources.renumber(notes_of(trial), trial) for trial in run.pooled]
    listed = [f"[{n}] {s.title} ({s.published or 'undated'})" for n, s in enumerate(sources.sources, 1)]

    async def draft(problem: str | None) -> str:
        values = {"headline": headline, "notes": notes, "sources": listed}
        reply = await research.summarize("briefing", meter, None, problem, **values)
        if not (text := _FENCE.sub("", printable(reply.text)).strip()):
            raise ServiceError("Its reply ran past the output limit.")
        return text + (" …" if reply.truncated else "")

    text = await draft(None)
    if wrong := wrong_sentences(text, run):
        with suppress(ForecastError):  # the first draft is paid for, and serves without those sentences
            text = await draft(
                f"the chance in {one_line(wrong[0])!r} is not the forecast: give none of your own"
            )
    for sentence in wrong_sentences(text, run):
        text = text.replace(sentence, _ALL_BUT_LEAD.sub(rf"\1{_CUT}", sentence, 1), 1)
        meter.warn(
            f"This was cut from the briefing, as its chance is not the forecast: {one_line(sentence, 400)}"
        )
    quotable = [q.text for trial in run.pooled for q in trial.stats.citations.quotes if q.found]
    quotable += [run.question, run.resolution_criteria, run.background, *(s.title for s in sources.sources)]
    text, _ = mark_quotes(text, [*quotable, *(target.label for target in run.targets)])
    return f"{headline}\n\n{sources.link(text)}"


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
