"""The way in for pages and files alike: bytes and a media type give a `Content`."""

import re
from dataclasses import replace

from w3lib.encoding import html_to_unicode

from llmforecast.common.errors import ServiceError
from llmforecast.common.text import decode, one_line, printable
from llmforecast.readers.content import Content
from llmforecast.readers.worker import in_worker
from llmforecast.tables.sheets import OFFICE_SIGNATURES

MAX_TEXT_CHARS = 1_000_000
MAIL = "message/rfc822"

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_PLAIN_TYPES = ("text/plain", "text/markdown")
_READABLE = re.compile(
    r"text/(?:html|plain|markdown|(?:x-)?csv|(?:tab|comma)-separated-values)|(?!image/).*(?:json|[/+]xml)|"
    r"application/(?:(?:x-)?(?:pdf|zip.*)|csv|msword|vnd\.ms-excel.*|vnd\..*officedocument\.(?:word|spread).*)|"
    rf"{MAIL}|.*/(?:octet-stream|(?:force-)?download)|"  # the last three say nothing, so the bytes decide
)
_STARTS_AS_HTML = re.compile(
    rb"\W*(?:<\?xml[^<>]*>\s*)?(?:<!--.*?-->\s*)*<(?:!doctype html|html|head|body)\b", re.I | re.S
)
_STARTS_AS_FEED = re.compile(rb"\W*(?:<[?!][^<>]*>\s*)*<(?:rss|feed|rdf:RDF)\b")
_STARTS_AS_JSON = re.compile(r"""\s*[\[{]\s*["{\[]""")


def read_document(body: bytes, content_type: str, seconds: float) -> Content:
    """What a document says. Raises `ServiceError` if that is nothing, or if reading it passes a limit. It blocks."""
    return in_worker(seconds, extract, body, content_type, seconds)


def check_type(content_type: str) -> str:
    """The media type, if it is one that may hold readable text."""
    kind = content_type.partition(";")[0].strip().lower()
    if not _READABLE.fullmatch(kind):
        raise ServiceError(f"The page is of a type that cannot be read ({one_line(kind, 60)}).")
    return kind


def extract(body: bytes, content_type: str, seconds: float = 60.0) -> Content:
    """The work of `read_document`, in this process and without its limits."""
    content = _read(body, content_type, seconds)
    text = printable(re.sub(r"\r\n?|\f", "\n", _truncated(content.text))).strip("\n").rstrip()
    if not (text or content.redirect):
        cause = ": it may be a scan, or need JavaScript" if re.search("pdf|html", content_type) else ""
        raise ServiceError(f"The page has no text{cause}.")
    return replace(content, text=text)


def _read(body: bytes, content_type: str, seconds: float) -> Content:
    """Choose the reader. The bytes come before the type, as an error page is often served under a file's type."""
    kind, start = check_type(content_type), body[:1024]
    # A server may send a stray line first. A text that only speaks of PDFs does not end as one.
    if b"%PDF-" in start and ("pdf" in kind or start.startswith(b"%PDF-") or b"%%EOF" in body[-16:]):
        from llmforecast.readers.pdf import read_pdf

        return read_pdf(body, seconds / 2)  # so that the pages read by then are not lost
    if start.startswith(OFFICE_SIGNATURES):
        from llmforecast.readers.office import read_office

        return read_office(body)
    if kind == MAIL:
        from llmforecast.readers.office import read_mail

        return read_mail(body)
    is_feed = bool(_STARTS_AS_FEED.match(start))
    if not is_feed and (kind in _HTML_TYPES or (kind not in _PLAIN_TYPES and _STARTS_AS_HTML.match(start))):
        from llmforecast.readers.article import read_html

        return read_html(html_to_unicode(content_type, body)[1])
    from llmforecast.readers.datafiles import read_feed, read_json, read_xml

    if re.search("pdf|officedocument|msword|zip", kind):
        raise ServiceError("The page is damaged, or a file of another type.")
    if "\0" in (text := decode(body))[:4096]:
        raise ServiceError("The page holds a NUL character, so it is damaged or a binary file.")
    if is_feed or re.search("rss|atom", kind):
        return read_feed(text)
    if kind.endswith("xml"):
        return read_xml(text)
    return read_json(text) if kind.endswith("json") or _STARTS_AS_JSON.match(text[:1024]) else Content(text)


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
