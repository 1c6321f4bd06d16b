"""Reading one of the user's files: its text, its title and its date."""

import calendar
import codecs
import email
import email.policy
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path, PurePath
from typing import Any, Literal

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError
from llmforecast.common.text import decode, one_line
from llmforecast.search.base import Content
from llmforecast.search.extract import extract
from llmforecast.search.markup import MAX_TITLE_CHARS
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
_HEADERS = ("Subject", "From", "To", "Cc", "Date")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_STUB_CHARS = 300  # a shorter plain part may only say to read the HTML one
MAX_FILE_BYTES = 50_000_000
_PLAIN = "text/plain"
_TEXT_TYPES = {
    **dict.fromkeys((".txt", ".text", ".md", ".markdown", ".rst"), _PLAIN),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "text/html"),
    **dict.fromkeys((".csv", ".tsv"), "text/csv"),
}
SUFFIXES = (*_TEXT_TYPES, ".pdf", ".docx", ".xlsx", ".eml")
KINDS = "text, Markdown, HTML, PDF, docx, xlsx, CSV or eml"
_HEADING = re.compile(r"\s*#{1,6} +(.+)")
_PLACEHOLDER_TITLE = re.compile(
    r"\W*(?:microsoft (?:word|excel|powerpoint) - .*|(?:no |document )?(?:title|subject)|(?:re|fwd?):|none|null"
    r"|(?:(?:(?:untitled|new|blank|word|html|pdf|powerpoint) )?(?:do[ck]ument|spreadsheet|presentation|page"
    r"|workbook|book|sheet|slide)|untitled|unknown|unnamed|unbenannt|sans titre|s(?:in|em) título|senza titolo"
    r"|naamloos|без названия|無題|无标题)(?:[ _(-]*\d{1,3})?(?:\.[a-z]{2,4})?)?\W*",
    re.IGNORECASE,
)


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


def read_mail(body: bytes) -> Content:
    if body.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # saved by an editor
        body = decode(body).encode()
    body = body.replace(b"\0", b"").lstrip()  # a stray NUL would make the text pass for binary
    message = email.message_from_bytes(body, policy=email.policy.default)
    if message.get_content_type() in _ENCRYPTED:
        raise ServiceError("encrypted")
    if not any(name in message for name in _HEADERS):
        raise ServiceError("not an e-mail")
    raw = [(name.lower(), " ".join(str(value).split())) for name, value in message.raw_items()]
    stated = tuple(value for name, value in raw if name in ("date", "resent-date"))
    # The servers' times, for a sender whose clock is behind.
    received = (clock.parse_time(value.rpartition(";")[2]) for name, value in raw if name == "received")
    arrived = max(filter(None, received), default=None)
    return Content(_message(message), _header(message, "Subject"), modified=arrived, stated=stated)


def _header(message: Any, name: str) -> str:
    """A header as written. Parsed as addresses, `Lee, Ann <a@b.c>` or a malformed one would lose words."""
    values = (value for key, value in message.raw_items() if key.lower() == name.lower())
    written = decode(", ".join(values).encode("utf-8", "surrogateescape"))
    return one_line(str(email.policy.default.header_factory("Subject", " ".join(written.split()))), 1000)


def _message(message: Any) -> str:
    headers = [f"{name}: {value}" for name in _HEADERS if (value := _header(message, name))]
    return "\n".join([*headers, "", _body(message)])


def _body(part: Any) -> str:
    kind = part.get_content_type()
    if kind == "message/rfc822" and part.is_multipart():
        return "[Forwarded message]\n" + _message(part.get_payload(0))
    if kind == "multipart/alternative" and part.is_multipart():
        best = ""
        for version in part.get_payload():
            if len(best) < _STUB_CHARS:
                best = max(best, _body(version), key=len)
        return best
    if part.is_multipart():
        return "\n\n".join(filter(None, map(_body, part.get_payload())))
    if part.is_attachment() or not kind.startswith(("text/plain", "text/html", "multipart/")):
        name = part.get_filename()
        return f"[Attachment, not read: {one_line(name)}]" if name else ""
    payload = part.get_payload(decode=True)
    kind = kind if kind == "text/html" else "text/plain"
    try:
        return extract(payload, f"{kind}; charset={part.get_content_charset('')}").text
    except ServiceError:
        return "[Not read.]" if payload.strip() else ""


@dataclass(frozen=True)
class Reading:
    """What a file gave. One that is skipped has no text. `detail` says more of its `problem`."""

    title: str = ""
    text: str = ""
    published: datetime | None = None
    problem: Literal["skipped", "undated", "ambiguous"] | None = None
    detail: str = ""


def read_file(folder: Path, name: str) -> Reading:
    """Read the file of this relative name. Raises `OSError` alone, which says nothing of its content."""
    path = folder / name
    try:
        content, packed = _content(_bytes(path), path.suffix.lower())
    except ServiceError as error:
        return Reading(problem="skipped", detail=str(error).replace("The page", "it").rstrip("."))
    title = one_line(content.title or path.stem, MAX_TITLE_CHARS)
    try:
        last = _latest_date(content, PurePath(name), packed)
    except ValueError as error:  # a date that cannot be read might be the latest
        return Reading(title, content.text, None, "undated", one_line(str(error)))
    if last is None:
        return Reading(title, content.text, None, "undated")
    return Reading(title, content.text, last.end, "ambiguous" if last.ambiguous else None)


def _bytes(path: Path) -> bytes:
    if path.suffix.lower() not in SUFFIXES:
        raise ServiceError(f"not {KINDS}")
    if not path.is_file():  # reading a pipe would never end
        raise ServiceError("not a regular file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ServiceError(f"larger than {MAX_FILE_BYTES / 1e6:g} MB")
    return path.read_bytes()


def _content(body: bytes, suffix: str) -> tuple[Content, datetime | None]:
    """The content, and for an Office file whose metadata are stale, when it was packed."""
    packed = None
    try:
        if suffix in _TEXT_TYPES:
            content = _text(body, _TEXT_TYPES[suffix])
        elif suffix == ".pdf":
            content = extract(body, "application/pdf")
        elif suffix == ".eml":
            content = read_mail(body)
            content = replace(content, text=_extract(content.text, _PLAIN).text)
        else:
            content, packed = _office(body, suffix)
    except (ServiceError, ImportError):
        raise
    except Exception as error:  # parsers of damaged files raise errors of every class
        raise ServiceError(f"damaged, or no {suffix} file: {type(error).__name__}") from error
    return replace(content, title=_title(content.title)), packed


def _extract(text: str, kind: str) -> Content:
    return extract(text.encode(), f"{kind}; charset=utf-8")


def _text(body: bytes, kind: str, title: str = "") -> Content:
    text = re.sub(r"\r\n?", "\n", decode(body))
    front = front_matter(text)
    rest = text[front.length :]
    if front.length or kind == _PLAIN:
        content = _extract(rest if rest.strip() else front.title, kind)
    else:  # it may declare an encoding of its own
        content = extract(body, kind)
    heading = None if kind == "text/csv" else _HEADING.match(content.text)
    title = _title(front.title, title, content.title, heading[1] if heading else "")
    return replace(content, title=title, stated=content.stated + front.dates)


def _office(body: bytes, suffix: str) -> tuple[Content, datetime | None]:
    from llmforecast.search.office import open_archive, read_excel, read_metadata, read_word

    archive = open_archive(body)
    metadata, changed = read_metadata(archive), None
    if suffix == ".docx":
        text, changed = read_word(body)
        content = _text(text.encode(), _PLAIN, metadata.title)
        if heading := _HEADING.match(text):  # a memo has its `Date:` line below its title
            content = replace(content, stated=content.stated + front_matter(text[heading.end() :]).dates)
    else:
        content = replace(_extract(read_excel(body, archive), _PLAIN), title=metadata.title)
    modified = max(filter(None, (metadata.modified, changed)), default=None)
    return replace(content, modified=modified), metadata.packed


def _title(*candidates: str) -> str:
    """The first that is more than what a program puts in by default."""
    titles = (one_line(title, MAX_TITLE_CHARS) for title in candidates)
    return next((title for title in titles if not _PLACEHOLDER_TITLE.fullmatch(title)), "")


def _latest_date(content: Content, name: PurePath, packed: datetime | None) -> Period | None:
    written = [*map(period, content.stated), *periods_in_path(name)]
    moments = (content.published, content.modified, None if written else packed)
    own = [Period(moment, moment) for moment in moments if moment]
    if packed:  # a stale date must not pass for the exact day within a month or year that the name gives
        return max(filter(None, (latest(written), latest(own))), key=lambda found: found.end)
    return latest(written + own)
