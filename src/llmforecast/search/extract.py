"""The text, title and dates of a downloaded document. It blocks, so call it off the event loop."""

import codecs
import io
import json
import logging
import re
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from llmforecast.core import clock
from llmforecast.core.errors import ServiceError
from llmforecast.core.text import decode, one_line, printable
from llmforecast.search.markup import MAX_TITLE_CHARS, plain_text

MAX_PDF_PAGES = 200
MAX_TEXT_CHARS = 1_000_000

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_PDF_TYPES = ("application/pdf", "application/x-pdf")
_TEXT_TYPES = ("text/plain", "text/csv", "text/markdown", "text/tab-separated-values", "application/csv")
_UNLABELLED = ("", "application/octet-stream", "binary/octet-stream", "application/download")
_LOOKS_LIKE_HTML = re.compile(r"<(?:!doctype html|html|head|body)\b", re.I)
_ASKS_FOR_SCRIPTS = re.compile(
    r"(?:enable|turn on|requires?) (?:javascript|js)\b|javascript is (?:dis|req)", re.I
)

_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w-]+)""", re.I)
_OWN_CHARSET = re.compile(r"""<(?:meta[^<>]*charset|\?xml[^<>]*encoding)\s*=\s*["']?([\w-]+)""", re.I)
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Browsers read these labels as larger character sets, and pages rely on it.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}

_PUBLISHED = (
    "article:published_time",
    "datepublished",
    "citation_publication_date",
    "dcterms.issued",
    "dc.date.issued",
    "pubdate",
    "publishdate",
    "dc.date",
    "date",
)
_MODIFIED = ("article:modified_time", "datemodified", "og:updated_time", "dcterms.modified", "last-modified")

_import_lock = threading.Lock()  # threads that import one package at once can see it half loaded


@dataclass(frozen=True)
class Content:
    text: str
    title: str = ""
    published: datetime | None = None
    modified: datetime | None = None
    stated: tuple[str, ...] = ()  # every date in an HTML page's metadata, as written


def check_type(content_type: str) -> str:
    """The media type, if it is one that may hold readable text."""
    kind = content_type.partition(";")[0].strip().lower()
    if kind not in _HTML_TYPES + _PDF_TYPES + _TEXT_TYPES + _UNLABELLED and not kind.endswith("json"):
        raise ServiceError(f"The page is of a type that cannot be read ({one_line(kind, 60)}).")
    return kind


def extract(body: bytes, content_type: str, pdf_seconds: float = 10.0) -> Content:
    """What a document says. Raises `ServiceError` if that is nothing."""
    try:
        content = _read(body, content_type, pdf_seconds)
    except ServiceError:
        raise
    except Exception as error:  # parsers of damaged files raise errors of every class
        raise ServiceError(f"The page is damaged or encrypted ({type(error).__name__}).") from error
    text = printable(re.sub(r"\r\n?|\f", "\n", _truncated(content.text))).strip()
    if not text:
        raise ServiceError("The page has no text: it may be a scan, or need JavaScript.")
    return replace(content, text=text)


def _read(body: bytes, content_type: str, pdf_seconds: float) -> Content:
    kind = check_type(content_type)
    if body[:1024].lstrip().startswith(b"%PDF-"):
        return _read_pdf(body, pdf_seconds)
    text = _decoded(body, content_type)
    # An error page is often served under the type of the file that was asked for.
    if kind in _HTML_TYPES or (kind in _UNLABELLED + _PDF_TYPES and _LOOKS_LIKE_HTML.search(text[:1024])):
        return _read_html(text)
    if kind in _PDF_TYPES:
        return _read_pdf(body, pdf_seconds)
    if "\0" in text[:4096]:
        raise ServiceError("The page is a binary file.")
    return Content(text)


def _truncated(text: str) -> str:
    """The text, or both ends of an overlong one, since a data file has its latest rows at either one."""
    if len(text) <= MAX_TEXT_CHARS:
        return text
    half = MAX_TEXT_CHARS // 2 - 50
    return f"{text[:half]}\n[The middle of this document is left out.]\n{text[-half:]}"


def _decoded(body: bytes, content_type: str) -> str:
    """The body as text. A byte order mark decides, then the header, then the document's own declaration."""
    labels = (_CHARSET.search(content_type), _OWN_CHARSET.search(body[:4096].decode("latin-1")))
    for label in () if body.startswith(_BOMS) else filter(None, labels):
        with suppress(LookupError, UnicodeError):
            name = codecs.lookup(label[1]).name
            if name not in ("ascii", "iso8859-1"):  # servers' defaults, which say nothing
                return body.decode(_SUPERSETS.get(name, name), "replace")
    return decode(body)


def _silence(*loggers: str) -> None:
    for name in loggers:
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _read_html(markup: str) -> Content:
    with _import_lock:
        warnings.filterwarnings("ignore", message="SOCKS support in urllib3")
        _silence("trafilatura", "htmldate", "courlan")
        import trafilatura

    markup = re.sub(r"\A\s*<\?xml[^>]*>", "", markup)
    tree = trafilatura.load_html(markup if "<html" in markup[:4096].lower() else f"<html>{markup}</html>")
    if tree is None:
        return Content("")
    fields = _metadata(tree)
    title = plain_text(fields.get("og:title") or tree.findtext(".//title"), MAX_TITLE_CHARS)
    text = trafilatura.extract(tree, include_tables=True, include_comments=False, favor_recall=True) or ""
    if len(text) < 300 and _ASKS_FOR_SCRIPTS.search(text):
        text = ""
    stated = tuple(fields[name] for name in _PUBLISHED + _MODIFIED if name in fields)
    return Content(text, title, _first_time(fields, _PUBLISHED), _first_time(fields, _MODIFIED), stated)


def _metadata(tree: Any) -> dict[str, str]:
    """The first value of each meta tag or JSON-LD field, by lower-case name."""
    pairs = [
        (tag.get("property") or tag.get("name") or tag.get("itemprop"), tag.get("content"))
        for tag in tree.iter("meta")
    ]
    for script in tree.xpath("//script[@type='application/ld+json']"):
        with suppress(ValueError, RecursionError):
            pairs += _json_ld_fields(json.loads(script.text or "", strict=False))
    pairs += [(tag.get("itemprop"), tag.get("datetime")) for tag in tree.iter("time")]
    return {
        name.lower(): value for name, value in reversed(pairs) if name and isinstance(value, str) and value
    }


def _json_ld_fields(node: object) -> Iterator[tuple[str, object]]:
    """The JSON-LD fields of top-level items only: those nested deeper describe comments and other pages."""
    if isinstance(node, list):
        for item in node:
            yield from _json_ld_fields(item)
    elif isinstance(node, dict):
        yield from node.items()
        yield from _json_ld_fields(node.get("@graph"))


def _first_time(fields: dict[str, str], names: tuple[str, ...]) -> datetime | None:
    times = (clock.parse_time(fields.get(name, "").replace("/", "-")) for name in names)
    return next(filter(None, times), None)


def _read_pdf(body: bytes, seconds: float) -> Content:
    with _import_lock:
        _silence("pypdf")
        import pypdf

    stop = time.monotonic() + seconds
    reader = pypdf.PdfReader(io.BytesIO(body))
    total = len(reader.pages)
    pages: list[str] = []
    for page in reader.pages[:MAX_PDF_PAGES]:
        try:
            pages.append(page.extract_text())
        except Exception:  # one damaged page should not lose the others
            pages.append("")
        if time.monotonic() >= stop:
            break
    text = "\n\n".join(pages)
    if len(pages) < total and text.strip():
        text += f"\n\n[Only the first {len(pages)} of {total} pages were read.]"
    info = reader.metadata
    title = plain_text(info and info.title, MAX_TITLE_CHARS)
    return Content(text, title, _pdf_time(info, "creation_date"), _pdf_time(info, "modification_date"))


def _pdf_time(info: object, field: str) -> datetime | None:
    try:
        return clock.in_utc(getattr(info, field))
    except (AttributeError, ValueError, TypeError, OverflowError):  # absent or malformed
        return None
