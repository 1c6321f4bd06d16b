"""Narrowing a long text to the passages that bear on a query."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import NamedTuple

Span = tuple[int, int]

_MIN_ROWS = 10  # of a data file, which has no bars to be known by
_MAX_STRAY_LINES = 3  # such as the rest of a quoted cell
_DATED_SHARE = 0.7
_SEARCHED_CHARS = 400

_RECORD = re.compile(r"<\w|[ \t]*[\d{]|\[[\d\"\[{]|[^ ,;]*[,;]\S|.{0,200}?(?:\t|[,;](?!\s|\d{3}\b))")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR = r"(?P<y>(?:1[5-9]|2[01])\d\d)"
_MONTH = rf"\b(?P<m>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DATES = tuple(
    re.compile(rf"(?<![\d.])(?:{form})(?!\d)", re.I | re.A)
    for form in (
        rf"{_YEAR}[-/.年](?P<m>\d\d?)[-/.月](?P<d>\d\d?)",
        rf"(?P<m>\d\d?)[-/.](?P<d>\d\d?)[-/.]{_YEAR}",
        rf"(?P<d>\d\d?)(?:st|nd|rd|th)?[ -]{_MONTH}[ ,-]{{1,2}}{_YEAR}",
        rf"{_MONTH} (?:\d\d?[-–])?(?P<d>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}",
        rf"{_YEAR}(?P<m>0[1-9]|1[0-2])(?P<d>[0-3]\d)?",
        rf"{_MONTH}[ -]{_YEAR}",
        rf"{_YEAR}(?:[-/ ]?[MQW]|[-/])(?P<m>\d\d?)",
        r"(?P<m>\d\d?)/(?P<d>\d\d?)/(?P<y>\d\d)",
        rf"(?P<d>\d\d?)[ -]{_MONTH}[ -](?P<y>\d\d)(?![:.]\d)",
        r"(?P<y>1\d{9})(?:\d{3})?",  # Unix time
        rf"{_YEAR}(?!\.\d)",
    )
)
GAP = "\n[…]\n"

_PASSAGE_CHARS = 700
_MIN_PASSAGE_CHARS = 40
_K1, _B = 1.2, 0.75  # the usual constants of Okapi BM25
_NEIGHBOUR_SHARE = 0.2
_NEWEST_SHARE = 0.4  # of the limit, kept for the newest rows of long tables
_MAX_NEWEST_TABLES = 3
_BREAKS = tuple(map(re.compile, (r"\n", r"[.!?]\s|[。！？]", r"[\s,，、]")))
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, Lao, kana, Han, Hangul
_WORD = re.compile(rf"([{UNSPACED}]+)|([^\W_{UNSPACED}]+)")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|(?<!s)s)$")


class Table(NamedTuple):
    heading: Span
    rows: list[Span]

    @property
    def chars(self) -> int:
        return self.rows[-1][1] - self.heading[0] if self.rows else 0


def tables(text: str) -> Iterator[Table]:
    """The runs of lines between bars, and those that look like the records of a data file."""
    run: list[Span] = []
    before = last = (0, 0)
    stray, barred = 0, False
    for match in re.finditer(r".*\n|.+|\Z", text):
        line = match[0]
        has_bars = line.startswith("|")
        is_row = has_bars or bool(_RECORD.match(line))
        stray = 0 if is_row else stray + 1
        goes_on = is_row and has_bars == barred
        if barred and not goes_on:  # a note of a gap does not end a table
            goes_on = line.startswith("[") and "left out" in line
        elif not is_row:
            goes_on = bool(line) and stray <= _MAX_STRAY_LINES
        if run and not goes_on:
            if barred and len(run) > 1:
                yield Table(run[0], run[1:])
            elif len(run) >= _MIN_ROWS:
                yield _data_table(text, before, run)
            run = []
        if is_row:
            before, barred = (before if run else last), has_bars
            run.append(match.span())
        last = match.span()


def _data_table(text: str, before: Span, run: list[Span]) -> Table:
    """Its heading is the first line with as many fields as the rows, unless that is a row itself."""
    lines = [text[start:end] for start, end in run[:_MIN_ROWS]]
    separator = max(",;\t", key=lines[-1].count)
    first = next(
        n for n, line in enumerate(lines) if 2 * line.count(separator) > lines[-1].count(separator) - 1
    )
    if before[1] > before[0] and first == 0 and re.match(r"\W*\d|[{\[]", lines[0]):
        return Table(before, run)
    return Table(run[first], run[first + 1 :])


def newest_first(text: str, rows: list[Span]) -> list[Span] | None:
    """The rows by their dates, or None if they have none. Rows of one date follow the table's direction."""
    lines = [text[start : min(end, start + _SEARCHED_CHARS)] for start, end in rows]
    sample = lines[:: len(lines) // 40 + 1]
    form = next(
        (f for f in _DATES if sum(bool(f.search(s)) for s in sample) > _DATED_SHARE * len(sample)), None
    )
    if form is None:
        return None
    dates = {row: _date(found) for row, line in zip(rows, lines, strict=True) if (found := form.search(line))}
    if "d" in form.groupindex and any(month > 12 for _, month, _ in dates.values()):  # the day stands first
        dates = {row: (year, day, month) for row, (year, month, day) in dates.items()}
    in_order = list(dates.values())
    if len(set(in_order)) == 1:  # such as the day of the download
        return None
    ordered = rows if in_order[0] > in_order[-1] else rows[::-1]
    return sorted(ordered, key=lambda row: dates.get(row, (0, 0, 0)), reverse=True)


def _date(match: re.Match[str]) -> tuple[int, int, int]:
    parts = match.groupdict()
    year, month = int(parts["y"]), (parts.get("m") or "0").lower()
    year += 0 if year > 99 else 2000 if year < 50 else 1900
    return year, _MONTHS.index(month) + 1 if month in _MONTHS else int(month), int(parts.get("d") or 0)


def relevant_passages(text: str, query: str, limit_chars: int) -> str:
    """The text if it fits, else its best passages in their own order, with `GAP` for what is left out.

    Rows come with their table's heading, and a long table always shows its newest rows.
    Where nothing matches, prose is read from the top.
    """
    if len(text) <= limit_chars:
        return text
    size = min(max(limit_chars // 5, _MIN_PASSAGE_CHARS), _PASSAGE_CHARS, limit_chars - 2 * len(GAP))
    if size < 1:
        return text[: max(limit_chars, 0)]
    found = list(tables(text))
    row_size = max(size, limit_chars // 3)
    spans = list(_passages(text, found, size, row_size))
    first_piece = {span[0]: span for span in spans}
    headings = {row[0]: first_piece[table.heading[0]] for table in found for row in table.rows}
    scores = _scores(text, spans, headings, query)
    long = [table for table in found if table.chars > min(limit_chars / 2, len(text) / 10)]
    long.sort(key=lambda table: (-max(scores[row[0]] for row in [table.heading, *table.rows]), -table.chars))
    queues = list(filter(None, (_by_recency(text, table) for table in long)))[:_MAX_NEWEST_TABLES]
    newest = [first_piece[row[0]] for row in _in_turn(queues)]
    age = {span: rank for rank, span in enumerate(newest)}

    selection = _Selection(len(text), headings, spans[0] if spans[0][1] == text.find("\n") + 1 else None)
    selection.fill(newest[:1], limit_chars * 0.8)
    selection.fill(newest, limit_chars * _NEWEST_SHARE)
    selection.fill(sorted(spans, key=lambda span: (-scores[span[0]], age.get(span, -1))), limit_chars)
    return _joined(text, selection.spans)


class _Selection:
    """The spans chosen so far, and the length of the text that they make."""

    def __init__(self, total: int, headings: dict[int, Span], title: Span | None) -> None:
        self.spans: set[Span] = set()
        self._headings, self._title = headings, title
        self._starts, self._ends = {total}, {0}
        self._length = len(GAP)

    def fill(self, spans: Iterable[Span], limit: float) -> None:
        """Add spans, each after its heading or the text's first line, until one does not fit."""
        for span in spans:
            heading = self._headings.get(span[0], self._title)
            if (
                heading
                and heading not in self.spans
                and self._cost(heading) + self._cost(span) <= limit - self._length
            ):
                self._add(heading)
            if span not in self.spans:
                if self._length + self._cost(span) > limit:
                    return
                self._add(span)

    def _cost(self, span: Span) -> int:
        start, end = span
        return end - start + len(GAP) * (1 - (start in self._ends) - (end in self._starts))

    def _add(self, span: Span) -> None:
        self._length += self._cost(span)
        self.spans.add(span)
        self._starts.add(span[0])
        self._ends.add(span[1])


def _by_recency(text: str, table: Table) -> list[Span]:
    """A table's rows, newest first. A data file without dates may have its newest at either end."""
    if dated := newest_first(text, table.rows):
        return dated
    is_data = 2 * table.chars > len(text)
    return list(dict.fromkeys(_in_turn([table.rows[::-1], table.rows]))) if is_data else []


def _in_turn(queues: list[list[Span]]) -> Iterator[Span]:
    return filter(None, chain.from_iterable(zip_longest(*queues)))


def _passages(text: str, found: list[Table], size: int, row_size: int) -> Iterator[Span]:
    """Spans that cover the text: one for the first line and for each row, and passages of the rest."""
    lines = {line for table in found for line in (table.heading, *table.rows)}
    if 0 < (title_end := text.find("\n") + 1) <= size:
        lines.add((0, title_end))
    position = 0
    for start, end in sorted(lines):
        yield from _split(text, position, start, size)
        yield from _split(text, start, end, row_size)
        position = end
    yield from _split(text, position, len(text), size)


def _split(text: str, start: int, stop: int, size: int) -> Iterator[Span]:
    """Spans of at most `size`, ending at a line, else a sentence, else a word."""
    while start < stop:
        end = min(start + size, stop)
        for pattern in _BREAKS if end < stop else ():
            if breaks := list(pattern.finditer(text, start + size // 3, end)):
                end = breaks[-1].end()
                break
        yield start, end
        start = end


def _terms(text: str) -> Iterator[str]:
    """Roughly stemmed words, and pairs of characters in scripts that do not space their words."""
    for run, word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        if word:
            yield word if word.isdigit() else _ENDING.sub("", word)
        else:
            yield from run
            yield from (run[i : i + 2] for i in range(len(run) - 1))


def _scores(text: str, spans: list[Span], headings: dict[int, Span], query: str) -> dict[int, float]:
    """Each span's BM25 score, by its start. Rows that match alike score alike, so that their age can decide.

    A passage gains from its better neighbour, since an answer often stands just beside the words that match.
    A row gains from its heading instead.
    """
    wanted = set(_terms(query))
    matches = ([term for term in _terms(text[start:end]) if term in wanted] for start, end in spans)
    counts = {span: Counter(terms) for span, terms in zip(spans, matches, strict=True) if terms}
    doc_frequency = Counter(term for count in counts.values() for term in count)
    idf = {term: math.log(1 + (len(spans) - n + 0.5) / (n + 0.5)) for term, n in doc_frequency.items()}
    prose = [end - start for start, end in spans if start not in headings]
    mean_length = sum(prose) / len(prose)
    own = dict.fromkeys(spans, 0.0)
    for (start, end), count in counts.items():
        if start in headings:
            own[start, end] = sum(idf[term] for term in sorted(count)) / (1 + _K1)
        else:
            damping = _K1 * (1 - _B + _B * (end - start) / mean_length)
            own[start, end] = sum(idf[term] * n / (n + damping) for term, n in count.items())
    padded = [0.0, *own.values(), 0.0]
    beside = (
        own[headings[start]] if start in headings else max(padded[i], padded[i + 2])
        for i, (start, _) in enumerate(spans)
    )
    return {span[0]: own[span] + _NEIGHBOUR_SHARE * near for span, near in zip(spans, beside, strict=True)}


def _joined(text: str, spans: set[Span]) -> str:
    """The text of the spans, with `GAP` wherever some is left out."""
    stretches, position = [""], 0
    for start, end in sorted(spans):
        if start > position:
            stretches.append("")
        stretches[-1] += text[start:end]
        position = end
    return GAP.join(map(str.strip, stretches)) + (GAP if position < len(text) else "")
