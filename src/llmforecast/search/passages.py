"""Narrowing a long text to the passages that bear on a query."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator

GAP = "\n[…]\n"

Span = tuple[int, int]

_PASSAGE_CHARS = 700
_MIN_PASSAGE_CHARS = 40
_K1, _B = 1.2, 0.75  # the usual constants of Okapi BM25
_NEIGHBOUR_SHARE = 0.2
_BREAKS = tuple(map(re.compile, (r"\n", r"[.!?]\s|[。！？]", r"[\s,，、]")))
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, Lao, kana, Han, Hangul
_WORD = re.compile(rf"([{UNSPACED}]+)|([^\W_{UNSPACED}]+)")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|(?<!s)s)$")
_TABLE = re.compile(r"^(\|.*\n)(?:\|.*\n?)+", re.M)


def relevant_passages(text: str, query: str, limit_chars: int) -> str:
    """The text if it fits, else its best passages in their own order, with `GAP` for what is left out.

    Rows come with their table's heading. Where nothing matches, the text is read from the top.
    """
    if len(text) <= limit_chars:
        return text
    size = min(max(limit_chars // 5, _MIN_PASSAGE_CHARS), _PASSAGE_CHARS, limit_chars - 2 * len(GAP))
    if size < 1:
        return text[: max(limit_chars, 0)]
    spans = list(_split(text, size))
    scores = _with_neighbours(_bm25([text[start:end] for start, end in spans], query))
    headings = _headings(text, size)
    chosen: list[Span] = []
    for index in sorted(range(len(spans)), key=lambda index: -scores[index]):
        span = spans[index]
        heading = [row for row, end in headings if row[0] < span[0] < end][-1:]
        options = (_merged([*chosen, *heading, span]), _merged([*chosen, span]))
        fitting = next((option for option in options if _length(option, len(text)) <= limit_chars), None)
        if fitting is None:
            break
        chosen = fitting
    return _joined(text, chosen)


def _split(text: str, size: int) -> Iterator[Span]:
    """Spans of at most `size` that cover the text, ending at a line, else a sentence, else a word."""
    start = 0
    while start < len(text):
        end = min(start + size, len(text))
        for pattern in _BREAKS if end < len(text) else ():
            if breaks := list(pattern.finditer(text, start + size // 3, end)):
                end = breaks[-1].end()
                break
        yield start, end
        start = end


def _terms(text: str) -> Iterator[str]:
    """Roughly stemmed words, and pairs of characters in scripts that do not space their words."""
    for run, word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        if word:
            yield _ENDING.sub("", word)
        else:
            yield from run
            yield from (run[i : i + 2] for i in range(len(run) - 1))


def _bm25(passages: list[str], query: str) -> list[float]:
    wanted = set(_terms(query))
    counts = [Counter(term for term in _terms(passage) if term in wanted) for passage in passages]
    doc_frequency = Counter(term for count in counts for term in count)
    idf = {term: math.log(1 + (len(passages) - n + 0.5) / (n + 0.5)) for term, n in doc_frequency.items()}
    mean_length = sum(map(len, passages)) / len(passages)
    scores = []
    for passage, count in zip(passages, counts, strict=True):
        damping = _K1 * (1 - _B + _B * len(passage) / mean_length)
        scores.append(sum(idf[term] * n / (n + damping) for term, n in count.items()))
    return scores


def _with_neighbours(scores: list[float]) -> list[float]:
    """The scores, each raised by its better neighbour's: an answer often stands just beside the words that match."""
    padded = [0.0, *scores, 0.0]
    return [score + _NEIGHBOUR_SHARE * max(padded[i], padded[i + 2]) for i, score in enumerate(scores)]


def _headings(text: str, size: int) -> list[tuple[Span, int]]:
    """Each heading row, with the end of what it heads. The first line is a title, or a CSV file's heading."""
    rows = [((0, text.find("\n") + 1), len(text))]
    rows += [(table.span(1), table.end()) for table in _TABLE.finditer(text)]
    return [(row, end) for row, end in rows if 0 < row[1] - row[0] <= size]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _length(spans: list[Span], total: int) -> int:
    gaps = len(spans) - 1 + (spans[0][0] > 0) + (spans[-1][1] < total)
    return sum(end - start for start, end in spans) + gaps * len(GAP)


def _joined(text: str, spans: list[Span]) -> str:
    before = GAP if spans[0][0] > 0 else ""
    after = GAP if spans[-1][1] < len(text) else ""
    return before + GAP.join(text[start:end].strip() for start, end in spans) + after
