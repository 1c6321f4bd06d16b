"""The briefing. Code writes its numbers and its links, and checks the chances that the model gives."""

import re
from contextlib import suppress
from urllib.parse import quote

from llmforecast.agent.briefing_check import wrong_sentences
from llmforecast.agent.quotes import mark_quotes
from llmforecast.agent.research import Research
from llmforecast.common.errors import ForecastError, ServiceError
from llmforecast.common.text import one_line, percent, printable
from llmforecast.core.belief import RESULT_ID, UNVERIFIED, Belief
from llmforecast.core.run import Run
from llmforecast.core.trial import Source, Trial
from llmforecast.spending.budget import Meter

_MARKDOWN_LINK = re.compile(r"!?\[([^\[\]]*)\]\((?:[^()\s]|\([^()\s]*\))*(?: \"[^\"]*\")?\)")
_ADDRESS = re.compile(r"<?\b(?:https?://|www\.)[^\s<>]*[^\s<>.,;:)]>?", re.IGNORECASE)
_FENCE = re.compile(r"</?untrusted>")
_ALL_BUT_LEAD = re.compile(r"([\s>#-]*(?:\*\s)?(?:\*\*[^*\d]+\*\*:?\s*)?).*")  # a bullet or heading stays
_CUT = "(A sentence with another number than the forecast was cut.)"
_CITATION = re.compile(r"\[(\d{1,3}(?:\s*[,;]\s*\d{1,3})*)\]")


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
