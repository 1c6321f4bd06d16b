"""Reading one of the user's files: its text, its title and its date."""

import calendar
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path, PurePath
from typing import Literal

from llmforecast.common import clock
from llmforecast.common.dates import moment_of, parse_when
from llmforecast.common.errors import ServiceError
from llmforecast.common.text import decode, one_line
from llmforecast.readers.content import MAX_TITLE_CHARS, Content
from llmforecast.readers.read import MAIL, read_document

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
MAX_FILE_BYTES = 50_000_000
READ_SECONDS = 60.0
_WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
_MEDIA_TYPES = {
    **dict.fromkeys((".txt", ".text", ".md", ".markdown", ".rst"), "text/plain"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "text/html"),
    **dict.fromkeys((".csv", ".tsv"), "text/csv"),
    ".pdf": "application/pdf",
    ".docx": _WORD,
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".eml": MAIL,
}
KINDS = "text, Markdown, HTML, PDF, docx, xlsx, CSV or eml"
_HEADING = re.compile(r"\s*#{1,6} +(.+)")


@dataclass(frozen=True)
class Period:
    """A moment, a month or a year. A day is its last second."""

    start: datetime
    end: datetime
    ambiguous: bool = False


def _front_matter(text: str) -> Content:
    """The title and dates in a YAML or TOML block, or in `Key: value` lines at the top. The text loses the block."""
    head = text[:_MAX_HEADER_CHARS]
    fenced = _FENCED.match(head)
    title, dates = "", []
    for line in (fenced[1] if fenced else head.lstrip()).split("\n"):
        if field := _FIELD.fullmatch(line):
            key, value = re.sub(r"[\W_]", "", field[1]).lower(), field[2].partition(" #")[0].strip(" \t\"'")
            if key == "title":
                title = title or field[2].strip(" \t\"'")
            elif _DATE_KEY.fullmatch(key) and value.lower() not in _NO_VALUE:
                dates.append(value)
        elif not fenced:
            break
    rest = text[fenced.end() :].strip() if fenced and (title or dates) else ""
    return Content(rest or text, title, stated=tuple(dates))


def period(written: str) -> Period:
    """What a date means. Raises `ValueError` if it is none."""
    text = written.strip().lower()
    if re.fullmatch(_YEAR, text):
        return _year(int(text))
    if month := _MONTH_IN_PATH.fullmatch(text):
        return _month(month)
    readings = set()
    for order in ("dmy", "mdy", "ymd"):
        with suppress(ValueError):
            readings.add(moment_of(parse_when(written, frozenset({order}))))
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


@dataclass(frozen=True)
class Reading:
    """What a file gave. One that is skipped has no text. `detail` says more of its `problem`."""

    title: str = ""
    text: str = ""
    published: datetime | None = None
    problem: Literal["skipped", "undated", "ambiguous"] | None = None
    detail: str = ""
    is_lasting: bool = True  # False if the file could not be opened, which may pass


def read_file(folder: Path, name: str) -> Reading:
    """Read the file of this relative name."""
    path = folder / name
    try:
        content = _content(path)
    except OSError as error:
        return Reading(problem="skipped", detail=error.strerror or str(error), is_lasting=False)
    except ServiceError as error:
        return Reading(problem="skipped", detail=str(error).replace("The page", "it").rstrip("."))
    title = one_line(content.title.strip() or path.stem, MAX_TITLE_CHARS)
    try:
        last = _latest_date(content, PurePath(name))
    except ValueError as error:  # a date that cannot be read might be the latest
        return Reading(title, content.text, None, "undated", one_line(str(error)))
    if last is None:
        return Reading(title, content.text, None, "undated")
    return Reading(title, content.text, last.end, "ambiguous" if last.ambiguous else None)


def _content(path: Path) -> Content:
    """What a file says, with the title and dates that its author typed at the top."""
    if not (kind := _MEDIA_TYPES.get(path.suffix.lower())):
        raise ServiceError(f"not {KINDS}")
    if not path.is_file():  # reading a pipe would never end
        raise ServiceError("not a regular file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ServiceError(f"larger than {MAX_FILE_BYTES / 1e6:g} MB")
    content = read_document(body := path.read_bytes(), kind, READ_SECONDS)
    if not content.text:
        raise ServiceError("it only leads to another page")
    if kind == "text/html":  # only its source has the lines of front matter
        dates = _front_matter(decode(body[:_MAX_HEADER_CHARS]).replace("\r", "")).stated
        return replace(content, stated=content.stated + dates)
    if not kind.startswith("text/") and kind != _WORD:
        return content
    front = _front_matter(content.text)
    heading = None if kind == "text/csv" else _HEADING.match(front.text)
    is_memo = heading and kind == _WORD  # which has its `Date:` line below its title
    memo = _front_matter(front.text.partition("\n")[2]).stated if is_memo else ()
    title = front.title or (heading[1] if heading else content.title)
    return replace(content, text=front.text, title=title, stated=front.stated + memo)


def _latest_date(content: Content, name: PurePath) -> Period | None:
    packed = content.packed
    written = [*map(period, content.stated), *periods_in_path(name)]
    moments = (content.published, content.modified, None if written else packed)
    own = [Period(moment, moment) for moment in moments if moment]
    if packed:  # a stale date must not pass for the exact day within a month or year that the name gives
        return max(filter(None, (latest(written), latest(own))), key=lambda found: found.end)
    return latest(written + own)
