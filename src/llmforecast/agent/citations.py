"""Checking what a belief cites and quotes against what its trial retrieved."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence

from llmforecast.agent.quotes import MISSING_QUOTE, figures_in, is_quotation, locate, quoted_spans
from llmforecast.common.text import count, one_line
from llmforecast.core.belief import RECALLED, RESULT_ID, SUBMIT, UNVERIFIED, Belief, ids_in
from llmforecast.core.trial import Citations, Quote, Source, Trial

_FROM_MEMORY = re.compile(r"\W*(prior|memory|recall\w*|none|null|n/a|$)(\b|_|$)", re.IGNORECASE)
_ONE_ID = rf"(?:{RESULT_ID.pattern})"
_CITATION = re.compile(rf"{_ONE_ID}(?:[\]\[,; ]+{_ONE_ID}){{0,20}}", re.IGNORECASE)
_SAME_SENTENCE = re.compile(r"[.,]?[^.!?\n]{0,120}")
_MAX_QUOTES = 100  # in one belief

Texts = Callable[[str], Awaitable[Sequence[str]]]
"""What a trial retrieved under an id."""


async def verify(belief: Belief, sources: Mapping[str, Source], texts: Texts, before: Citations) -> Citations:
    """Mark every quote that is not in its source, replace every id that was never retrieved, and count."""
    check = _Check(sources, texts, before)
    counts = check.counts
    for case in belief.reference_cases:
        cited = ids_in(case.source_id) or [
            key for key, s in sources.items() if s.url and s.url == case.source_id
        ]
        case.description = await check.point(case.description, cited)
        if real := [key for key in cited if key in sources]:
            counts.grounded += 1
            case.source_id = real[0]
        elif not cited and _FROM_MEMORY.match(case.source_id):
            counts.prior += 1
            case.source_id = RECALLED
        else:
            check.invented(cited or [case.source_id])
            case.source_id = UNVERIFIED
    belief.evidence_for = [await check.point(item, ids_in(item)) for item in belief.evidence_for]
    belief.evidence_against = [await check.point(item, ids_in(item)) for item in belief.evidence_against]
    belief.comparison_class = await check.point(belief.comparison_class)
    belief.update_reasoning = await check.point(belief.update_reasoning)
    if belief.action == SUBMIT:  # any other action's input is no claim
        belief.action_input = await check.point(belief.action_input)
    counts.quotes_found = sum(quote.found for quote in counts.quotes)
    counts.quotes_missing = len(counts.quotes) - counts.quotes_found
    return counts


def citation_warnings(trials: Sequence[Trial]) -> list[str]:
    """What the final beliefs cite, quote or repeat that is not in their sources."""
    counts, warnings = [trial.stats.citations for trial in trials], []
    if invented := sum(each.fabricated for each in counts):
        warnings.append(
            f"The model cited {count(invented, 'source')} that it never retrieved; see `unverified`."
        )
    if missing := sum(each.quotes_missing for each in counts):
        total = count(missing + sum(each.quotes_found for each in counts), "quote")
        warnings.append(
            f"{missing} of {total} could not be found in the cited source, and each such quote is marked."
        )
    repeated = {
        figure: None
        for trial in trials
        if trial.belief
        for point in (*trial.belief.evidence_for, *trial.belief.evidence_against)
        for key in ids_in(point)
        if key in trial.sources
        for figure in sorted(figures_in(point).intersection(trial.sources[key].unverified))
    }
    if repeated:
        figures = one_line(", ".join(repeated), 80)
        warnings.append(
            f"The evidence has figures that the summarizer gave and their pages do not: {figures}."
        )
    return warnings


class _Check:
    def __init__(self, sources: Mapping[str, Source], texts: Texts, before: Citations) -> None:
        self._sources, self._texts, self.counts = sources, texts, Citations()
        self._found = [quote for quote in before.quotes if quote.found]  # beliefs carry their points forward

    def invented(self, ids: Sequence[str]) -> None:
        self.counts.fabricated += 1
        self.counts.invented_ids += [key for key in dict.fromkeys(ids) if key not in self.counts.invented_ids]

    async def point(self, text: str, cited: Sequence[str] = ()) -> str:
        """The text, marked. A quote belongs to the citation that follows it in its sentence, or else to `cited`."""
        text, marked, done = text.replace(MISSING_QUOTE, ""), "", 0
        for start, end in quoted_spans(text)[: max(_MAX_QUOTES - len(self.counts.quotes), 0)]:
            words, follows = text[start + 1 : end - 1], _CITATION.search(text, end)
            between = text[end : follows.start()] if follows else "\n"
            ids = ids_in(follows[0]) if follows and _SAME_SENTENCE.fullmatch(between) else cited
            if ids and re.search(r"\w", words) and (is_quotation(words) or not between.strip(" ,.[(")):
                quote = await self._quote(words, ids)
                self.counts.quotes += [quote] * (quote not in self.counts.quotes)
                marked, done = marked + text[done:end] + ("" if quote.found else MISSING_QUOTE), end
        return RESULT_ID.sub(self._id, marked + text[done:])

    async def _quote(self, words: str, ids: Sequence[str]) -> Quote:
        if known := next((q for q in self._found if q.text == words and q.source_id in ids), None):
            return known
        for key in filter(self._sources.__contains__, ids):
            for text in await self._texts(key):
                if anchor := locate(words, text):
                    return Quote(text=words, source_id=key, found=True, anchor=" ".join(anchor.split()))
        return Quote(text=words, source_id=ids[0])

    def _id(self, match: re.Match[str]) -> str:
        if (key := match[0].lower()) in self._sources:
            return key
        self.invented([key])
        return UNVERIFIED
