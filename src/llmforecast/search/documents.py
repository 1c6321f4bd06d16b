"""Reading one of the user's files: its text, its title and its date."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path, PurePath
from typing import Literal

from llmforecast.common.errors import ServiceError
from llmforecast.common.text import decode, one_line
from llmforecast.search.dating import Period, front_matter, latest, period, periods_in_path
from llmforecast.search.extract import Content, extract
from llmforecast.search.mail import read_mail
from llmforecast.search.markup import MAX_TITLE_CHARS
from llmforecast.search.office import open_archive, read_metadata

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
    archive = open_archive(body)
    metadata, changed = read_metadata(archive), None
    if suffix == ".docx":
        from llmforecast.search.word import read_word

        text, changed = read_word(body)
        content = _text(text.encode(), _PLAIN, metadata.title)
        if heading := _HEADING.match(text):  # a memo has its `Date:` line below its title
            content = replace(content, stated=content.stated + front_matter(text[heading.end() :]).dates)
    else:
        from llmforecast.search.excel import read_excel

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
