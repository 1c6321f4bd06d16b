"""The text, title and dates of a downloaded document. It blocks, so call it off the event loop."""

import codecs
import io
import logging
import math
import re
import threading
import time
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError
from llmforecast.common.text import decode, one_line, printable
from llmforecast.search.base import Content
from llmforecast.search.markup import MAX_TITLE_CHARS, plain_text

_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w-]+)""", re.I)
_OWN_CHARSET = re.compile(r"""<(?:meta[^<>]*charset|\?xml[^<>]*encoding)\s*=\s*["']?([\w-]+)""", re.I)
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Browsers read these labels as larger character sets, and pages rely on it.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
# The letters beyond ASCII of each language, by the encoding that it is written in. The likeliest comes first.
_WESTERN = "àâæçéèêëîïôœùûüÿ äöüßé áéíñóúü áàâãçéêíóôõú àèéìíòóù àçéèíïòóúü åæøé åäöé áðéíóúýþæö äöõüšž"
_CENTRAL = "ąćęłńóśźż áčďéěíňóřšťúůýž áäčďéíĺľňóôŕšťúýž áéíóöőúüű čćđšž ăâîşţ"
_ALPHABETS = {
    "cp1252": _WESTERN,
    "cp1250": _CENTRAL,
    "iso8859_2": _CENTRAL,
    "cp1254": "çğıİöşüâî",
    "cp1257": "ąčęėįšųūž āčēģīķļņšūž",
}
_OTHER = ["cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_EAST_ASIAN = ["cp932", "euc_jp", "gb18030", "big5", "cp949"]
_SAMPLE_BYTES = 20_000
_MIN_EVIDENCE_BYTES = 30
_ASCII = bytes(range(128))
_KANA = re.compile("[\u3041-\u30ff]")
_STRAY_SIGN = re.compile(r"[\x80-\x9f\ufffd]|(?<=[^\W\d])[¡-¬¯-³¶¸¹¼-¿ˇ˘˛](?=[^\W\d])")  # inside a word
_UNKNOWN = "The page does not name its character encoding, and it cannot be told."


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


def decoded(body: bytes, content_type: str) -> str:
    """A byte order mark decides, then the header, then the document's declaration, and last the bytes."""
    labels = (_CHARSET.search(content_type), _OWN_CHARSET.search(body[:4096].decode("latin-1")))
    for label in () if body.startswith(_BOMS) else filter(None, labels):
        with suppress(LookupError, UnicodeError):
            name = codecs.lookup(label[1]).name
            if name not in ("ascii", "iso8859-1"):  # servers' defaults, which say nothing
                text = body.decode(_SUPERSETS.get(name, name), "replace")
                if _fits(text):
                    return text
    if body.startswith(_BOMS) or b"\0" in body[:4096] or _fits(body.decode(errors="replace")):
        return decode(body)
    encoding = _guess(body)
    return decode(body) if encoding == "cp1252" else body.decode(encoding, "replace")


def _fits(text: str) -> bool:
    """Whether at most a few of the characters beyond ASCII failed to decode."""
    lost = text.count("\ufffd")
    return not lost or 5 * lost < len(text) - len(text.encode("ascii", "ignore"))


def _guess(body: bytes) -> str:
    sample = b""
    for piece in re.finditer(rb"[^<>\n]+", body):  # markup and English would drown the words that tell
        sample += b"" if piece[0].isascii() else piece[0][:_SAMPLE_BYTES] + b"\n"
        if len(sample) > _SAMPLE_BYTES:
            break
    n_high = len(sample.translate(None, _ASCII))
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", sample)))
    if 4 * in_runs <= n_high:  # accents stand among plain letters
        encoding = min(_ALPHABETS, key=lambda name: _misfits(sample, name))
        if (
            10 * n_high > len(sample) and 8 * _misfits(sample, encoding) > n_high
        ):  # an encoding not listed here
            raise ServiceError(_UNKNOWN)
        return encoding
    if n_high < _MIN_EVIDENCE_BYTES:
        raise ServiceError(_UNKNOWN)
    from charset_normalizer import from_bytes

    matches = list(from_bytes(sample, cp_isolation=_OTHER + _EAST_ASIAN, preemptive_behaviour=False))
    japanese = (
        m for m in matches if m.encoding in _EAST_ASIAN[:2] and 6 * len(_KANA.findall(str(m))) > n_high
    )
    if (best := next(japanese, matches[0] if matches else None)) is None:
        raise ServiceError(_UNKNOWN)
    return best.encoding


def _misfits(sample: bytes, encoding: str) -> float:
    """How many characters no one language explains. charset-normalizer confuses the Latin encodings."""
    text = sample.decode(encoding, "replace")
    letters = Counter(c for c in text if not c.isascii() and c.isalpha() and c not in "ªºµ")
    foreign = min(
        sum(n for letter, n in letters.items() if letter not in alphabet + alphabet.upper())
        for alphabet in _ALPHABETS[encoding].split()
    )
    signs = len(_STRAY_SIGN.findall(text))
    # English pages name people and places of many languages.
    return (foreign + signs) / 2 - 1 if encoding == "cp1252" and not signs else foreign + signs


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
