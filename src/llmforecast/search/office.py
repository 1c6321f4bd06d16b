"""The text of Word and Excel files, with the title and dates in their metadata."""

import io
import re
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import docx
from docx.oxml import parse_xml

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError
from llmforecast.tables.xlsx import Workbook, number_text

MAX_UNPACKED_BYTES = 200_000_000
MAX_XML_BYTES = 50_000_000
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_METADATA = "docProps/core.xml"
# The dates of blank documents that libraries copy: python-docx's, and two of Excel's.
_TEMPLATE_DAYS = (date(2013, 12, 23), date(2006, 9, 16), date(2015, 6, 5))
_ZONE_SLACK = timedelta(days=1)  # a zip archive's times are local
MAX_SHEET_ROWS = 10_000
MAX_CELLS = 5_000_000  # empty ones before a filled one count
_CURRENCY = re.compile(r"\[\$([^\]-]+)|(?<!\[)([$€£¥₹₩])")
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_LEFT_OUT = ("del", "moveFrom", "Fallback", "pPr", "rPr", "rt")  # a Fallback repeats a text box
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_SYMBOL_FONT = {
    "2D": "-",
    "3C": "<",
    "3E": ">",
    "6D": "μ",
    "A3": "≤",
    "B0": "°",
    "B1": "±",
    "B3": "≥",
    "B4": "×",
}
# Word splits a phrase into runs at will. These marks, which XML cannot hold, let neighbours be joined.
_RAISED, _STRUCK = "\x01\x02", "\x03\x04"


@dataclass(frozen=True)
class Metadata:
    """`packed` is when a program last wrote the archive, if it left the dates as its template had them."""

    title: str
    modified: datetime | None
    packed: datetime | None


def open_archive(body: bytes) -> zipfile.ZipFile:
    """The archive, if it is whole and within the limits."""
    if body.startswith(_OLE_SIGNATURE):
        raise ServiceError("encrypted, or in the format of Office 2003")
    archive = zipfile.ZipFile(io.BytesIO(body))
    members = archive.infolist()
    xml = [member for member in members if member.filename.endswith((".xml", ".rels"))]
    for some, limit, what in ((members, MAX_UNPACKED_BYTES, "data"), (xml, MAX_XML_BYTES, "text and markup")):
        if sum(member.file_size for member in some) > limit:
            raise ServiceError(f"more than {limit / 1e6:g} MB of {what} when unpacked")
    if archive.testzip():  # which also finds a size that is understated
        raise ServiceError("damaged")
    return archive


def read_metadata(archive: zipfile.ZipFile) -> Metadata:
    """What the file itself states. python-docx and openpyxl would make up a title and dates where it has none."""
    fields: dict[str, str] = {}
    with suppress(KeyError, ElementTree.ParseError):
        root = ElementTree.fromstring(archive.read(_METADATA))
        fields = {element.tag.rpartition("}")[2]: element.text or "" for element in root}
    created, modified = (clock.parse_time(fields.get(name)) for name in ("created", "modified"))
    # The day of creation alone says nothing of later edits.
    modified = modified and max(modified, created or modified)
    if modified and (modified.date() in _TEMPLATE_DAYS or modified.year <= 1980):
        modified = None
    packed = _packed(archive)
    stale = packed and (modified is None or packed - modified > _ZONE_SLACK)
    return Metadata(fields.get("title", "").strip(), modified, packed if stale else None)


def _packed(archive: zipfile.ZipFile) -> datetime | None:
    with suppress(ValueError):
        moment = datetime(*max(member.date_time for member in archive.infolist()), tzinfo=UTC)
        return moment if moment.year > 1980 else None  # Office itself writes 1980
    return None


def table_row(cells: list[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def read_excel(body: bytes, archive: zipfile.ZipFile) -> str:
    book = Workbook(body, archive, read_only=True)
    values, formulas = book.values, book.formulas
    cells_left = MAX_CELLS

    def rows(sheet: Any) -> Iterator[str]:
        nonlocal cells_left
        sources = None if formulas is values else iter(formulas[sheet.title].rows)
        for row in sheet.rows:
            if (cells_left := cells_left - max(len(row), 1)) < 0:
                raise ServiceError(f"more than {MAX_CELLS:,} cells")
            pairs = zip(row, next(sources) if sources else row, strict=True)
            cells = [_cell(cell, source, book) for cell, source in pairs]
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield table_row(cells)

    tables = []
    for sheet in values.worksheets:
        if lines := _both_ends(rows(sheet)):
            hidden = "" if sheet.sheet_state == "visible" else " (hidden)"
            tables.append("\n".join([f"Sheet: {sheet.title}{hidden}", *lines]))
    return "\n\n".join(tables)


def _both_ends(rows: Iterator[str]) -> list[str]:
    """The first and last rows, since the newest may be at either end."""
    half = MAX_SHEET_ROWS // 2
    first, last = list(islice(rows, half)), deque(enumerate(rows), half)
    gap = [table_row([f"[{last[0][0]:,} rows are left out.]"])] if last and last[0][0] else []
    return first + gap + [row for _, row in last]


def _cell(cell: Any, source: Any, book: Workbook) -> str:
    if formula := book.uncalculated(cell, source):
        return f"[not calculated: {formula}]"
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, cell.number_format or "")
        case datetime() if value.time() == time.min:
            return value.date().isoformat()
        case timedelta():
            return f"{value / timedelta(hours=1):.6g} hours"
    return str(value)


def _number(value: float, number_format: str) -> str:
    digits = number_text(value, number_format)
    currency = None if digits.endswith("%") else _CURRENCY.search(number_format.partition(";")[0])
    return f"{currency[1] or currency[2]}{digits}" if currency else digits


def read_word(body: bytes) -> tuple[str, datetime | None]:
    """The text, and the time of the last tracked change. python-docx's own `text` omits insertions and notes."""
    document = docx.Document(io.BytesIO(body))
    reader = _Reader(document)
    text = reader.text(document.element.body)
    margins = dict.fromkeys(
        reader.text(part).strip() for kind in ("header", "footer") for part in _parts(document, kind)
    )
    text += "".join(f"\n[Header or footer: {margin}]" for margin in margins if margin)
    for marks in (_STRUCK, _RAISED):
        text = text.replace(marks[::-1], "")
    text = re.sub("\x01([^\x01\x02]*)\x02", _superscript, text)
    text = text.replace(_STRUCK[0], "[struck out: ").replace(_STRUCK[1], "]")
    return text, max(filter(None, map(clock.parse_time, reader.changes)), default=None)


def _parts(document: Any, kind: str) -> list[Any]:
    links = document.part.rels.values()
    return [parse_xml(link.target_part.blob) for link in links if link.reltype.endswith(f"/{kind}")]


def _superscript(match: re.Match[str]) -> str:
    raised = match[1].strip()
    if raised in ("", "st", "nd", "rd", "th"):
        return match[1]
    runs_on = match.string[match.end() : match.end() + 1].isalnum()
    plain = re.fullmatch(r"[-−+]?\w+", raised) and not runs_on
    return match[1].replace(raised, f"^{raised}" if plain else f"^({raised})")


def _value(element: Any, *path: str) -> str | None:
    """A property's value. A switch that is present without one is on."""
    found = None if element is None else element.find("/".join(_W + step for step in path))
    return None if found is None else str(found.get(f"{_W}val", "1"))


class _Reader:
    def __init__(self, document: Any) -> None:
        self.changes: set[str | None] = set()
        self._styles = {style.get(f"{_W}styleId"): style for style in document.styles.element}
        self._notes = {
            (kind, note.get(f"{_W}id")): note
            for kind in ("footnote", "endnote")
            for part in _parts(document, f"{kind}s")
            for note in part
        }

    def text(self, element: Any) -> str:
        tag = str(element.tag).rpartition("}")[2]
        self.changes.add(element.get(f"{_W}date"))
        if tag in _LEFT_OUT or (tag == "tr" and _value(element, "trPr", "del")):
            return ""
        if tag == "t":
            return element.text or ""
        if tag == "sym":
            known = element.get(f"{_W}font") == "Symbol"
            return _SYMBOL_FONT.get(element.get(f"{_W}char", "")[-2:].upper() if known else "", "\ufffd")
        if tag in ("footnoteReference", "endnoteReference"):
            note = self._notes.pop((tag.removesuffix("Reference"), element.get(f"{_W}id")), None)
            return "" if note is None else f" [Note: {' '.join(self.text(note).split())}]"
        inner = _CHARACTERS.get(tag) or "".join(map(self.text, element))
        match tag:
            case "r":
                return self._formatted(element, inner)
            case "p":
                style = _value(self._styles.get(_value(element, "pPr", "pStyle")), "name") or ""
                heading = inner.strip() and style.lower().startswith(("title", "heading"))
                return f"{'# ' if heading else ''}{inner}\n"
            case "tc":  # each cell ends in a NUL, and a merged one keeps its columns
                return inner + "\0" * min(int(_value(element, "tcPr", "gridSpan") or 1), 64)
            case "tr":
                skipped = [""] * min(int(_value(element, "trPr", "gridBefore") or 0), 64)
                return table_row(skipped + inner.split("\0")[:-1]) + "\n"
            case "tbl" | "txbxContent":
                return f"\n{inner}\n"
            case "sup":  # this and the next two are parts of equations
                return inner.join(_RAISED)
            case "num":
                return f"({inner})/"
            case "den":
                return f"({inner})"
        return inner

    def _formatted(self, run: Any, text: str) -> str:
        if not text or run.find(f"{_W}rPr") is None:
            return text
        style = self._styles.get(_value(run, "rPr", "rStyle") or "")

        def has(name: str, values: tuple[str, ...] = ("1", "true", "on")) -> bool:
            return (_value(run, "rPr", name) or _value(style, "rPr", name)) in values

        if has("vanish"):
            return ""
        if has("vertAlign", ("superscript",)) and not text.startswith(" [Note: "):
            text = text.join(_RAISED)
        return text.join(_STRUCK) if has("strike") or has("dstrike") else text
