"""The briefing. Code writes its numbers and its links, and a model explains them from the trials' notes."""

import re
from urllib.parse import quote

from llmforecast.agent.citations import mark_quotes
from llmforecast.agent.research import Research
from llmforecast.common.text import one_line, percent, printable
from llmforecast.core.belief import RECALLED, RESULT_ID, UNVERIFIED, Answer, Belief
from llmforecast.core.run import Run
from llmforecast.core.trial import CALCULATION_IDS, Source, Trial
from llmforecast.spending import Meter

_MARKDOWN_LINK = re.compile(r"!?\[([^\[\]]*)\]\((?:[^()\s]|\([^()\s]*\))*(?: \"[^\"]*\")?\)")
_ADDRESS = re.compile(r"<?\b(?:https?://|www\.)[^\s<>]*[^\s<>.,;:)]>?", re.IGNORECASE)
_FENCE = re.compile(r"</?untrusted>")
_CITATION = re.compile(r"\[(\d{1,3}(?:\s*[,;]\s*\d{1,3})*)\]")
_MAX_CALCULATIONS, _MAX_CALCULATION_CHARS = 3, 1500  # of one trial, in its notes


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


def numbered_sources(run: Run) -> SourceList:
    """All the sources of a run, in the order in which its briefing and its page number them."""
    sources = SourceList()
    for trial in (*run.pooled, *run.answering):
        sources.renumber(" ".join(argument_of(trial)), trial)
    for trial in run.answering:
        sources.renumber(" ".join(case_source_ids(trial)), trial)
    for trial in run.trials:
        sources.renumber(" ".join(trial.sources), trial)
    return sources


def argument_of(trial: Trial) -> list[str]:
    """The texts in which a trial's last belief makes its case."""
    if not (belief := trial.steps[-1].belief if trial.steps else trial.belief):
        return []
    return [
        belief.comparison_class,
        *belief.evidence_for,
        *belief.evidence_against,
        justification(trial, belief),
    ]


def case_source_ids(trial: Trial) -> list[str]:
    return [case.source_id for case in trial.belief.reference_cases] if trial.belief else []


def all_figures(answer: Answer, run: Run) -> str:
    """Every figure of an answer, after its target's whole label."""
    pairs = run.rules.labelled(answer, [target.label for target in run.targets])
    return "; ".join(" ".join(pair).strip() for pair in pairs)


def notes_of(trial: Trial, run: Run) -> str:
    """A trial's last belief and its calculations, for a model that has not seen its conversation."""
    belief, rules = trial.steps[-1].belief, run.rules
    base_rate = "" if belief.base_rate is None else f" (base rate {percent(belief.base_rate)})"
    calculations = [(key, source) for key, source in trial.sources.items() if key.startswith(CALCULATION_IDS)]
    lines = [
        f"Answer: {all_figures(trial.said, run)}",
        *(f"Scenario: {scenario}" for scenario in belief.scenarios_in_words()),
        f"Comparison class: {belief.comparison_class}{base_rate}",
        *(
            f"Reference case: {case.description} Outcome: {case.outcome} "
            + ("(from memory)" if case.source_id == RECALLED else f"[{case.source_id}]")
            for case in belief.reference_cases
        ),
        *(
            f"Evidence {words}{rules.inner.evidence_subject}: {item}"
            for side, words in rules.sides.items()
            for item in getattr(belief, f"evidence_{side}")
        ),
        *(
            f"Calculation [{key}]:\n{source.query[:_MAX_CALCULATION_CHARS]}\nIt gave: "
            + one_line(" ".join(source.shown), _MAX_CALCULATION_CHARS)
            for key, source in calculations[-_MAX_CALCULATIONS:]
        ),
        *(
            f"Reasoning: {text}"
            for text in dict.fromkeys([belief.update_reasoning, justification(trial, belief)])
        ),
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
    sources, headline = numbered_sources(run), run.rules.headline(run)
    notes = [sources.renumber(notes_of(trial, run), trial) for trial in run.pooled]
    listed = [
        f"[{n}] {source.title} ({source.published or 'undated'})"
        for n, source in enumerate(sources.sources, 1)
        if any(f"[{n}]" in note for note in notes)
    ]
    reply = await research.summarize("briefing", meter, headline=headline, notes=notes, sources=listed)
    text = _FENCE.sub("", printable(reply.text)).strip() + (" …" if reply.truncated else "")
    quotable = [q.text for trial in run.pooled for q in trial.stats.citations.quotes if q.found]
    quotable += [run.question, run.resolution_criteria, run.background, *(s.title for s in sources.sources)]
    text, _ = mark_quotes(text, [*quotable, *(target.label for target in run.targets)])
    return f"{headline}\n\n{sources.link(text)}"
