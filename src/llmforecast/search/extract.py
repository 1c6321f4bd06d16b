"""The text, title and dates of a downloaded document. It blocks, so call it off the event loop."""

import io
import logging
import math
import re
import threading
import time
import warnings
from dataclasses import replace
from datetime import datetime

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError
from llmforecast.common.text import one_line, printable
from llmforecast.search.base import Content
from llmforecast.search.charset import decoded
from llmforecast.search.markup import MAX_TITLE_CHARS, plain_text

__all__ = ["Content", "check_type", "extract", "is_html"]

MAX_PDF_PAGES = 200
MAX_TEXT_CHARS = 1_000_000

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_PDF_TYPES = ("application/pdf", "application/x-pdf")
_TEXT_TYPES: tuple[str, ...] = (
    "text/plain",
    "text/csv",
    "text/markdown",
    "text/tab-separated-values",
    "application/csv",
)
_TEXT_TYPES += ("text/x-csv", "text/comma-separated-values", "application/vnd.ms-excel")  # CSV's other labels
_UNLABELLED = ("", "application/octet-stream", "binary/octet-stream", "application/download")
_LOOKS_LIKE_HTML = re.compile(r"<(?:!doctype html|html|head|body)\b", re.I)
_STARTS_AS_HTML = re.compile(r"(?:<\?xml[^<>]*>\s*)?<(?:!doctype html|html)\b", re.I)
_LOOKS_LIKE_JSON = re.compile(r"""\s*[\[{]\s*["{\[]""")
_LOOKS_LIKE_FEED = re.compile(r"\s*(?:<\?[^<>]*>\s*)*<(?:rss|feed)\b")

_import_lock = threading.Lock()  # threads that import one package at once can see it half loaded


def check_type(content_type: str) -> str:
    """The media type, if it is one that may hold readable text."""
    kind = content_type.partition(";")[0].strip().lower()
    is_data = kind.endswith(("json", "/xml", "+xml")) and not kind.startswith("image/")
    if kind not in _HTML_TYPES + _PDF_TYPES + _TEXT_TYPES + _UNLABELLED and not is_data:
        raise ServiceError(f"The page is of a type that cannot be read ({one_line(kind, 60)}).")
    return kind


def extract(body: bytes, content_type: str, pdf_seconds: float = 10.0, seconds: float = math.inf) -> Content:
    """What a document says. Raises `ServiceError` if that is nothing, or if reading outlasts `seconds`."""
    try:
        content = _read(body, content_type, pdf_seconds, time.monotonic() + seconds)
    except ServiceError:
        raise
    except Exception as error:  # parsers of damaged files raise errors of every class
        raise ServiceError(f"The page is damaged or encrypted ({type(error).__name__}).") from error
    text = printable(re.sub(r"\r\n?|\f", "\n", _truncated(content.text))).strip()
    if not text:
        raise ServiceError("The page has no text: it may be a scan, or need JavaScript.")
    return replace(content, text=text)


def is_html(body: bytes, content_type: str) -> bool:
    """Whether it is a web page. An error page is often served under the type of the file that was asked for."""
    start = body[:1024].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").decode("latin-1").lstrip()
    kind = check_type(content_type)
    if start.startswith("%PDF-") or _LOOKS_LIKE_FEED.match(start):
        return False
    if kind in _HTML_TYPES or kind in _UNLABELLED + _PDF_TYPES:
        return kind in _HTML_TYPES or bool(_LOOKS_LIKE_HTML.search(start))
    return kind not in ("text/plain", "text/markdown") and bool(_STARTS_AS_HTML.match(start))


def _read(body: bytes, content_type: str, pdf_seconds: float, stop: float) -> Content:
    kind = check_type(content_type)
    if is_html(body, content_type):
        with _import_lock:
            warnings.filterwarnings("ignore", message="SOCKS support in urllib3")
            _silence("trafilatura", "htmldate", "courlan")
            from llmforecast.search.article import read_html
        return read_html(decoded(body, content_type), stop)
    if kind in _PDF_TYPES or body[:1024].lstrip().startswith(b"%PDF-"):
        return _read_pdf(body, pdf_seconds)
    text = decoded(body, content_type).removeprefix("\ufeff")
    if "\0" in text[:4096]:
        raise ServiceError("The page is a binary file.")
    is_xml = kind.endswith("xml") or _LOOKS_LIKE_FEED.match(text[:1024])
    if is_xml or kind.endswith("json") or _LOOKS_LIKE_JSON.match(text[:1024]):
        with _import_lock:
            from llmforecast.search.datafiles import read_json, read_xml
        return read_xml(text, stop) if is_xml else read_json(text, stop)
    return Content(text)


def _truncated(text: str) -> str:
    """The text, or both ends of an overlong one, since a data file has its latest rows at either one."""
    if len(text) <= MAX_TEXT_CHARS:
        return text
    half = MAX_TEXT_CHARS // 2 - 50
    head, tail = text[:half], text[-half:]
    # A cut falls between lines, or else between words, so that no figure loses digits.
    cut = next((mark for mark in "\n\r ," if mark in head[-10_000:] and mark in tail[:10_000]), None)
    if cut:
        head, tail = head.rpartition(cut)[0].rstrip(), tail.partition(cut)[2]
    return f"{head}\n[The middle of this document is left out.]\n{tail}"


def _silence(*loggers: str) -> None:
    for name in loggers:
        logging.getLogger(name).setLevel(logging.CRITICAL)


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
