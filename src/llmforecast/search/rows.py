"""Finding the tables in a text, and which of their rows are the newest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

Span = tuple[int, int]

_MIN_ROWS = 10  # of a data file, which has no bars to be known by
_MAX_STRAY_LINES = 3  # such as the rest of a quoted cell
_DATED_SHARE = 0.7
_SEARCHED_CHARS = 400

_RECORD = re.compile(r"[ \t]*[\d{]|\[[\d\"\[{]|[^ ,;]*[,;]\S|.{0,200}?(?:\t|[,;](?!\s|\d{3}\b))")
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


@dataclass(frozen=True)
class Table:
    heading: Span
    rows: list[Span]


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
