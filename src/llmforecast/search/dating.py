"""The date of a user's document. In doubt it is the later one, which keeps the text out of a backtest."""

import calendar
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import PurePath

from llmforecast.common import clock
from llmforecast.common.text import one_line
from llmforecast.tables.cells import MOMENT

_FENCED = re.compile(r"\s*(?:-{3,}|\+{3})[ \t]*\n(.*?)\n(?:-{3,}|\+{3}|\.{3})[ \t]*(?:\n|\Z)", re.S)
_FIELD = re.compile(r"""[ \t]*["']?([A-Za-z][\w .-]{0,30}?)["']?[ \t]*[:=](.*)""")
_DATE_KEY = re.compile(
    r"(?:date|last)?(?:date|pub|publish|published|publication|posted|created|updated?|modified|mod|revised|edited)"
    r"(?:date|at|on|time)?"
)
_NO_VALUE = ("", "null", "~", "true", "false", "yes", "no")  # `published: true` is a switch
_MAX_HEADER_CHARS = 20_000

_YEAR = r"(?:19|20)\d\d"
_MONTH = (
    r"(?<![a-z])(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
_DAY, _GAP = r"\d\d?(?:st|nd|rd|th)?", r"[-_., /]{1,2}"
_DAY_IN_PATH = re.compile(
    rf"(?<!\d)(?:{_YEAR}[-_. /]\d\d?[-_. /]\d\d?|\d\d?[-_.]\d\d?[-_.]{_YEAR}|{_YEAR}{_GAP}{_MONTH}{_GAP}{_DAY}"
    rf"|{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}|{_MONTH}{_GAP}{_DAY}{_GAP}{_YEAR})(?!\d)"
    rf"|(?<!\d){_YEAR}[01]\d[0-3]\d(?=(?:\d{{4}}|\d{{6}})?(?!\d))"
)
_MONTH_IN_PATH = re.compile(
    rf"(?<!\d)(?:(?P<y>{_YEAR})[-_./ ](?P<m>0[1-9]|1[0-2]|{_MONTH})|(?P<m2>{_MONTH}){_GAP}(?P<y2>{_YEAR}))(?!\d)"
)
# Each of these fits one order of day, month and year, and so makes the parser read in that order.
_ORDER_HINTS = ("31/01/2000", "01/31/2000", "99/01/31")


@dataclass(frozen=True)
class Period:
    """A moment, a month or a year. A day is its last second."""

    start: datetime
    end: datetime
    ambiguous: bool = False


@dataclass(frozen=True)
class FrontMatter:
    title: str = ""
    dates: tuple[str, ...] = ()
    length: int = 0  # of a fenced block, which is no part of the text


def front_matter(text: str) -> FrontMatter:
    """The title and dates in a YAML or TOML block, or in `Key: value` lines at the very top."""
    head = text[:_MAX_HEADER_CHARS]
    fenced = _FENCED.match(head)
    title, dates = "", []
    for line in (fenced[1] if fenced else head.lstrip()).split("\n"):
        if field := _FIELD.fullmatch(line):
            key, value = re.sub(r"[\W_]", "", field[1]).lower(), _unquoted(field[2])
            if key == "title":
                title = title or value
            elif _DATE_KEY.fullmatch(key) and value.lower() not in _NO_VALUE:
                dates.append(value)
        elif not fenced:
            break
    return FrontMatter(title, tuple(dates), fenced.end() if fenced and (title or dates) else 0)


def _unquoted(value: str) -> str:
    quoted = re.match(r"""\s*(["'])(.*)\1""", value)
    return quoted[2].strip() if quoted else value.partition(" #")[0].strip()


def period(written: str) -> Period:
    """What a date means. Raises `ValueError` if it is none."""
    text = written.strip().lower()
    if re.fullmatch(_YEAR, text):
        return _year(int(text))
    if month := _MONTH_IN_PATH.fullmatch(text):
        return _month(month)
    readings = set()
    for hint in _ORDER_HINTS:
        with suppress(ValueError):
            readings.add(MOMENT.parser_for("date", [hint])(written))
    if moment := max(readings, default=None) or clock.parse_time(written):
        return Period(moment, moment, ambiguous=len(readings) > 1)
    raise ValueError(f"its date {one_line(written, 40)!r} cannot be read")


def periods_in_path(path: PurePath) -> Iterator[Period]:
    """The days and months anywhere in a path. A bare year counts as a folder's name only: elsewhere it is a topic."""
    text = path.with_suffix("").as_posix().lower()
    # From every position, since `2026/03/2026-03-05` and the like hold overlapping candidates.
    for start in range(len(text)):
        if day := _DAY_IN_PATH.match(text, start):
            with suppress(ValueError):
                yield period(re.sub(r"[-_., /]+", "-", day[0]))
    yield from map(_month, _MONTH_IN_PATH.finditer(text))
    yield from (_year(int(part)) for part in path.parts[:-1] if re.fullmatch(_YEAR, part))


def latest(periods: Iterable[Period]) -> Period | None:
    """The period that ends last. A month or year gives way to a more exact date within it."""
    found = list(periods)

    def holds_another(outer: Period) -> bool:
        inner = (p for p in found if (p.start, p.end) != (outer.start, outer.end))
        return any(outer.start <= p.start and p.end <= outer.end for p in inner)

    exact = (p for p in found if not holds_another(p))
    return max(exact, key=lambda p: (p.end, not p.ambiguous), default=None)


def _year(year: int) -> Period:
    return Period(clock.start_of(date(year, 1, 1)), clock.end_of(date(year, 12, 31)))


def _month(match: re.Match[str]) -> Period:
    first = period(f"{match['y'] or match['y2']}-{match['m'] or match['m2']}-01").end.date()
    last = first.replace(day=calendar.monthrange(first.year, first.month)[1])
    return Period(clock.start_of(first), clock.end_of(last))
