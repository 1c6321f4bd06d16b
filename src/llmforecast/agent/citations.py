"""Checking what a belief cites and quotes against what its trial retrieved, word by word."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate, islice

from llmforecast.common.text import count
from llmforecast.core.belief import RECALLED, RESULT_ID, SUBMIT, UNVERIFIED, Belief, ids_in
from llmforecast.core.trial import Citations, Quote, Source, Trial

MISSING_QUOTE = " [unverified quote]"

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"(?:[^\W\d_{_UNSPACED}²³¹⁰-⁹¼-¾⅐-⅞]|[\u0300-\u036f])"
_NUMBER = r"(?:\d+|(?<![\w.])(?=\.\d))(?:[.,:]\d+)*"
_CURRENCY, _MINUS = "$€£¥₹₩₽", "−–‐‑"
_TOKEN = re.compile(
    r"(?P<skip>\[\d{1,3}\]|(?<=\])\(https?://[^\s()]*\))"  # footnote marks and Markdown's addresses
    rf"|(?P<number>(?:(?<![\w%)\]/–—‐‑-])[-{_MINUS}](?=[{_CURRENCY}]?\.?\d))?[{_CURRENCY}]?\s?{_NUMBER}"
    r"|[²³¹⁰-⁹]+|[¼-¾⅐-⅞])"
    rf"|(?P<word>{_LETTER}+(?:['’ʼ`´]{_LETTER}+)*|[{_UNSPACED}%{_CURRENCY}<>≤≥=^±])"
)
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})+(?![\d,])")
_NEGATION = re.compile(r"not|no|never|cannot|neither|nor|none|without|unable|unlikely|\w+n't|[不没未非]")
_FILLER = re.compile(r"an?|the|be|been|yet|to|have|ever|even|longer|going|expected|(?!only|unlikely)\w+ly")
_SCALES = {
    "thousand": 3,
    "k": 3,
    "million": 6,
    "m": 6,
    "mn": 6,
    "billion": 9,
    "bn": 9,
    "b": 9,
    "trillion": 12,
    "tn": 12,
}
_ELLIPSIS = re.compile(r"\[?\(?(?:\.\s?\.\s?\.|…)\)?\]?")
_INSERTION = re.compile(r"\[[^\[\]\d]{2,40}\](?![a-z])")  # not the "[un]" of "[un]popular"
# What a page's reader writes into its sentences (`readers.notation`).
_STRUCK = re.compile(r"\[struck out: (?:[^\[\]]|\[[^\[\]]*\])*\] ?")
_STATED_DATE = re.compile(r" \[\d{4}-\d\d[^\[\]]{0,30}\]")
_SENTENCE_END = re.compile(r"[.!?。][\"”’)]*\s|\n\n")
_SHORT_PART, _SHORT_GAP, _MAX_TRIES = 3, 40, 50  # in tokens; and places tried for each part of a quote

_MARKS = re.compile(r'["“”„«»「」]')
_SINGLE = re.compile(r"(?<!\w)['‘](\S(?:[^'‘’\n]|(?<=\w)['’](?=\w))*)['’](?=[.,]?\s*[\[(][a-z]+_\d+_result)")
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_FIGURE = re.compile(rf"(?<![\w.,:])(?<!\[)({_NUMBER})(\s?(?:%|(?:{'|'.join(_SCALES)})\b))?(?![\d_])", re.I)
_FROM_MEMORY = re.compile(r"\W*(prior|memory|recall\w*|none|null|n/a|$)(\b|_|$)", re.IGNORECASE)
_ONE_ID = rf"(?:{RESULT_ID.pattern})"
_CITATION = re.compile(rf"{_ONE_ID}(?:[\]\[,; ]+{_ONE_ID}){{0,20}}", re.IGNORECASE)
_SAME_SENTENCE = re.compile(r"[.,]?[^.!?\n]{0,120}")
_MAX_QUOTES = 100  # in one belief

Texts = Callable[[str], Awaitable[Sequence[str]]]
"""What a trial retrieved under an id."""


@dataclass(frozen=True)
class _Token:
    key: str
    start: int
    end: int
    is_number: bool
    is_negation: bool


class _Tokens:
    """A text's tokens, and their keys joined with no space, so that spacing never matters."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.items = [_token(found) for found in _TOKEN.finditer(text) if not found["skip"]]
        self.joined = "".join(token.key for token in self.items)
        offsets = accumulate((len(token.key) for token in self.items), initial=0)
        self._at = {offset: index for index, offset in enumerate(offsets)}

    def places(self, key: str, first: int) -> Iterator[tuple[int, int]]:
        """Each range of whole tokens that spells the key, from that token on."""
        at = sum(len(token.key) for token in self.items[:first]) - 1
        while (at := self.joined.find(key, at + 1)) >= 0:
            if at in self._at and at + len(key) in self._at:
                yield self._at[at], self._at[at + len(key)]

    def between(self, left: int, right: int) -> str:
        return self.text[self.items[left].end : self.items[right].start]

    def adjoin(self, left: int) -> bool:
        """Whether a token and the next are of one phrase. A line that opens with a capital starts another."""
        if not 0 <= left < len(self.items) - 1:
            return False
        space = self.between(left, left + 1)
        opens_line = "\n" in space and self.text[self.items[left + 1].start].isupper()
        return not (space.removeprefix("-").strip(" \xa0\n") or opens_line)


def _token(found: re.Match[str]) -> _Token:
    written, is_number = found[0], bool(found["number"])
    if not written.isascii():
        letters = unicodedata.normalize("NFKD", re.sub("[’ʼ`´]", "'", written) if not is_number else written)
        written = "".join(c for c in letters if not unicodedata.combining(c))
    key = written.casefold()
    is_negation = not is_number and bool(_NEGATION.fullmatch(key))
    if is_number:
        key = _THOUSANDS.sub(
            lambda n: n[0].replace(",", ""), re.sub(f"[{_MINUS}]", "-", "".join(key.split()))
        )
    else:
        key = re.sub("['`]", "", key)
    if is_number or is_negation:  # fenced, so that "3 5" is not "35", and "not able" is not "notable"
        key = ("^" if found[0][0] in "²³¹⁰⁴⁵⁶⁷⁸⁹" else "") + f"|{key}|"
    return _Token(key, found.end() - len(found[0].lstrip()), found.end(), is_number, is_negation)


_tokens = lru_cache(maxsize=32)(_Tokens)


def locate(quote: str, source: str) -> str | None:
    """The source's own spelling of a quote, or of its longest part between ellipses. None if it is not there."""
    current = source if _STRUCK.search(quote) else _STRUCK.sub("", source)
    versions = dict.fromkeys([_STATED_DATE.sub("", current), current])
    return next(filter(None, (_locate(quote, version) for version in versions)), None)


def _locate(quote: str, source: str) -> str | None:
    text, wordings = _tokens(source), [quote]
    inserted = _Tokens(" ".join(_INSERTION.findall(quote))).items
    if inserted and all(not t.is_negation and (len(t.key) < 4 or t.key in text.joined) for t in inserted):
        wordings.append(_INSERTION.sub("…", quote))  # an editor's words in brackets stand for the source's
    for wording in wordings:
        parts = [part for part in map(_Tokens, _ELLIPSIS.split(wording)) if part.items]
        if parts and (ranges := _match(text, parts, None, set())):
            first, end = max(ranges, key=lambda found: found[1] - found[0])
            return source[text.items[first].start : text.items[end - 1].end]
    return None


Range = tuple[int, int]


def _match(
    text: _Tokens, parts: Sequence[_Tokens], last: Range | None, tried: set[object]
) -> list[Range] | None:
    """Where the parts stand in order, with no cut that changes the sense."""
    for place in islice(text.places(parts[0].joined, last[1] if last else 0), _MAX_TRIES):
        if not (_is_fair_gap(text, last, place) if last else _is_fair_start(text, place[0])):
            continue
        if len(parts) == 1 and _is_fair_end(text, place[1]):
            return [place]
        if len(parts) > 1 and (len(parts), place) not in tried:
            tried.add((len(parts), place))
            if rest := _match(text, parts[1:], place, tried):
                return [place, *rest]
    return None


def _is_fair_start(text: _Tokens, first: int) -> bool:
    """Not "approve the deal" out of "did not approve the deal"."""
    before = first - 1
    while text.adjoin(before) and _FILLER.fullmatch(text.items[before].key):
        before -= 1
    return not (text.adjoin(before) and (text.items[before].is_negation or text.items[before].key == "non"))


def _is_fair_end(text: _Tokens, end: int) -> bool:
    """Not "it will" out of "it will not", nor "5" out of "5 million"."""
    if not text.adjoin(end - 1):
        return True
    last, after = text.items[end - 1], text.items[end].key
    is_scale = after in _SCALES and (len(after) > 1 or not text.between(end - 1, end))
    scaled = last.is_number and (after.startswith("^") or is_scale)
    return not scaled and after not in ("|not|", "|never|")


def _is_fair_gap(text: _Tokens, left: Range, right: Range) -> bool:
    """Whether an ellipsis hides no negation from the sentences that it cuts, and swaps no number for a later one."""
    gap = range(left[1], right[0])
    if not gap:
        return True
    if len(gap) > _SHORT_GAP and min(left[1] - left[0], right[1] - right[0]) <= _SHORT_PART:
        return False
    starts = [n for n in range(gap.start, gap.stop + 1) if _SENTENCE_END.search(text.between(n - 1, n))]
    cut = [*range(gap.start, starts[0]), *range(starts[-1], gap.stop)] if starts else gap
    hidden = [text.items[n] for n in cut]
    swapped = text.items[right[0]].is_number and any(token.is_number for token in hidden)
    rescaled = text.items[left[1] - 1].is_number and not _is_fair_end(text, left[1])
    return not (swapped or rescaled or any(token.is_negation for token in hidden))


def quoted_spans(text: str) -> list[tuple[int, int]]:
    """Where the outermost quotations stand, marks included. Single marks count only right before a citation."""
    spans = []
    opened: list[int] = []
    for mark in _MARKS.finditer(text):
        at = mark.start()
        before, after = text[at - 1 : at], text[at + 1 : at + 2]
        opens = before in " \t\n([—–-:/" and not after.isspace() if mark[0] in '"“' else mark[0] in "„«「"
        if opens or (mark[0] == "“" and not opened) or (mark[0] == '"' and not opened and before in ",*_|"):
            opened.append(at)
        elif opened:
            start = opened.pop()
            spans += [] if opened else [(start, at + 1)]
    singles = [m.span() for m in _SINGLE.finditer(text) if not any(a <= m.start() < b for a, b in spans)]
    return sorted(spans + singles)


def is_quotation(words: str) -> bool:
    """Whether quoted words are more than a term or a title."""
    tokens = _Tokens(words).items
    return len(tokens) > 3 or any(token.is_number for token in tokens)


def mark_quotes(text: str, sources: Sequence[str]) -> tuple[str, list[str]]:
    """The text with a mark after each quotation that stands in none of the sources, and those quotations."""
    text = text.replace(MISSING_QUOTE, "")
    missing: list[str] = []
    for start, end in reversed(quoted_spans(text)):
        words = text[start + 1 : end - 1]
        if is_quotation(words) and not any(locate(words, source) for source in sources):
            text, missing = text[:end] + MISSING_QUOTE + text[end:], [words, *missing]
    return text, missing


def gives_value(text: str, value: float, unit: str = "") -> bool:
    """Whether a text has a figure that is this value, in the scale that the unit names. Its sign is not checked."""
    figures, words = _FIGURE.findall(text), re.findall("[a-z]+", text.lower())
    figures += [(str(n), "") for n, word in enumerate(_NUMBER_WORDS.split()) if word in words]
    power = sum(_SCALES.get(word.removesuffix("s"), 0) for word in re.findall("[a-z]+", unit.lower()))
    wanted, is_money = Decimal(str(abs(value))), any(sign in text for sign in _CURRENCY)
    return any(
        wanted.scaleb(power) in _readings(number, scale)
        # A table gives its scale once, and "5 m" may be metres.
        or (len(scale.strip()) < (1 if is_money else 2) and wanted in _readings(number, None))
        for number, scale in figures
    )


def _readings(number: str, unit: str | None) -> Iterator[Decimal]:
    """A number's value with a decimal point or a decimal comma, in the scale that follows it."""
    scale = _SCALES.get((unit or "").strip().lower(), 0)
    for group, point in (",.", ".,"):
        form = rf"(?:\d{{1,3}}(?:\{group}\d{{3}})+|\d*)(?:\{point}\d+)?"
        if len(number) < 30 and re.fullmatch(form, number):
            yield Decimal(number.replace(group, "").replace(point, ".")).scaleb(scale)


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


def invention_warning(trials: Sequence[Trial]) -> str | None:
    if invented := sum(trial.stats.citations.fabricated for trial in trials if trial.answered):
        return f"The model cited {count(invented, 'source')} that it never retrieved; see `unverified`."
    return None


class _Check:
    """Checks the texts of one belief, and gathers what it finds in `counts`."""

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
                self.counts.quotes += [quote] if quote not in self.counts.quotes else []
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
