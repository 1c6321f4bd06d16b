"""The text of Word files, workbooks and e-mails, with the title and dates in their metadata."""

import codecs
import email
import email.policy
import io
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from email.headerregistry import HeaderRegistry
from typing import Any

import mammoth
from lxml import etree
from w3lib.encoding import html_to_unicode

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError
from llmforecast.common.text import one_line
from llmforecast.readers.content import Content
from llmforecast.readers.html import Element, drop_unseen, parse, to_text
from llmforecast.readers.notation import table_row
from llmforecast.tables.sheets import Cell, Sheet, UnreadableError, open_archive, read_sheets

MAX_SHEET_ROWS = 10_000
# The dates of blank documents that libraries copy: python-docx's, and two of Excel's.
_TEMPLATE_DAYS = (date(2013, 12, 23), date(2006, 9, 16), date(2015, 6, 5))
_ZONE_SLACK = timedelta(days=1)  # a zip archive's times are local
_CURRENCY = re.compile(r"\[\$([^\]-]+)|(?<!\[)([$€£¥₹₩])")
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_WORD = {"w": _W.strip("{}")}
_HIDDEN_RUNS = "//w:r[w:rPr/w:vanish[not(@w:val='0' or @w:val='false')]]"
_TEXT_PART = re.compile(r"word/(?:document|header|footer|\w+notes)\d*\.xml")
_STYLES = "word/styles.xml"
_KEPT_TAB = "\ufdec"  # a noncharacter, which passes through HTML as a tab would not
# Elements that mammoth would drop: the text that stands for each, or the element that it reads in the same way.
_AS_TEXT = {"br": "\n", "cr": "\n", "tab": _KEPT_TAB, "ptab": _KEPT_TAB, "oMath": "[equation]"}
_READ_AS = {"dstrike": "strike", "fldSimple": "smartTag", "oMathPara": "smartTag"}
_XML = etree.XMLParser(resolve_entities=False)


def read_office(body: bytes) -> Content:
    try:
        archive = open_archive(body)
        if document := next(filter(re.compile(r"word/document\d*\.xml").fullmatch, archive.namelist()), None):
            content = _read_word(archive, document)
        else:
            content = Content("\n\n".join(_sheet_text(sheet) for sheet in read_sheets(body) if sheet.cells))
    except UnreadableError as error:
        raise ServiceError(f"The page {error}.") from None
    return _with_metadata(content, archive)


def _with_metadata(content: Content, archive: zipfile.ZipFile) -> Content:
    fields: dict[str, str] = {}
    with suppress(KeyError, etree.XMLSyntaxError):
        root = etree.fromstring(archive.read("docProps/core.xml"), _XML)
        fields = {etree.QName(field).localname: field.text or "" for field in root.iterchildren("*")}
    created, modified = (clock.parse_time(fields.get(name)) for name in ("created", "modified"))
    modified = modified and max(modified, created or modified)  # creation alone says nothing of later edits
    if modified and (modified.date() in _TEMPLATE_DAYS or modified.year <= 1980):
        modified = None
    packed = None
    with suppress(ValueError):
        moment = datetime(*max(member.date_time for member in archive.infolist()), tzinfo=UTC)
        if moment.year > 1980 and (modified is None or moment - modified > _ZONE_SLACK):  # Office writes 1980
            packed = moment
    modified = max(filter(None, (modified, content.modified)), default=None)
    return replace(content, title=fields.get("title", "").strip(), modified=modified, packed=packed)


def _read_word(archive: zipfile.ZipFile, document: str) -> Content:
    """The text, as mammoth's HTML gives it. `modified` is the time of the last tracked change."""
    names = filter(_TEXT_PART.fullmatch, archive.namelist())
    parts = {name: _prepared(etree.fromstring(archive.read(name), _XML)) for name in names}
    parts[document].find(f"{_W}body").extend(_margins(parts.values()))
    if _STYLES in archive.namelist():  # mammoth takes half a second over a template's unused ones
        used = {name for part in parts.values() for name in part.xpath("//w:pStyle/@w:val", namespaces=_WORD)}
        styles = parts[_STYLES] = etree.fromstring(archive.read(_STYLES), _XML)
        styles[:] = [s for s in styles if s.get(f"{_W}styleId") in used or s.get(f"{_W}type") == "numbering"]
    with zipfile.ZipFile(edited := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            if name.endswith((".xml", ".rels")):
                copy.writestr(name, etree.tostring(parts[name]) if name in parts else archive.read(name))
    without_pictures = mammoth.images.img_element(lambda image: {})
    markup = mammoth.convert_to_html(edited, style_map="p.Title => h1:fresh", convert_image=without_pictures)
    # Word starts a new run anywhere, even within a number, so the edges of runs must not part figures.
    joined = re.sub(r"</(sup|sub|s)><\1>", "", re.sub(r"</?(?:strong|em|a)\b[^>]*>", "", markup.value))
    root = parse(joined.replace("\n", "<br>"))
    for heading in root.xpath("//body/*[starts-with(name(), 'h')]"):
        heading.text = f"# {heading.text or ''}"
    changes = map(clock.parse_time, set(parts[document].xpath("//@w:date", namespaces=_WORD)))
    return Content(to_text(root).replace(_KEPT_TAB, "\t"), modified=max(filter(None, changes), default=None))


def _prepared(part: Element) -> Element:
    """A part of a Word file, edited so that mammoth shows what Word shows."""
    for run in part.xpath(_HIDDEN_RUNS, namespaces=_WORD):
        run.clear()
    for node in list(part.iter("{*}*")):
        if (name := etree.QName(node).localname) in _AS_TEXT:
            node.clear()
            node.tag, node.text = f"{_W}t", _AS_TEXT[name]
        elif name in _READ_AS:
            node.tag = _W + _READ_AS[name]
        elif name == "gridBefore":  # the row starts in a later column
            for _ in range(int(node.get(f"{_W}val"))):
                node.getparent().addnext(etree.Element(f"{_W}tc"))
    return part


def _margins(parts: Iterable[Element]) -> Iterable[Element]:
    """Each different paragraph of the headers and footers, which mammoth does not read, labelled as such."""
    found = {}
    for part in parts:
        for paragraph in part.xpath("(/w:hdr | /w:ftr)//w:p[not(ancestor::w:p)]", namespaces=_WORD):
            text = "".join(paragraph.xpath(".//w:r/w:t/text()", namespaces=_WORD))
            if text.replace(_KEPT_TAB, "").strip():
                etree.strip_attributes(paragraph, "{*}id", "{*}embed", "{*}link")  # unknown to the body
                paragraph.insert(0, label := etree.Element(f"{_W}t"))
                label.text, etree.SubElement(paragraph, f"{_W}t").text = "[Header or footer: ", "]"
                found[text] = paragraph
    return found.values()


def _sheet_text(sheet: Sheet) -> str:
    """A sheet's rows. A long one keeps both ends, since the newest rows may be at either."""
    columns = sorted({column for cells in sheet.cells.values() for column in cells})
    numbers, half = sorted(sheet.cells), MAX_SHEET_ROWS // 2

    def row(number: int) -> str:
        cells = sheet.cells[number]
        last = max(cells)
        return table_row([_cell_text(cells.get(column, Cell())) for column in columns if column <= last])

    lines = [f"Sheet: {sheet.name}{'' if sheet.is_visible else ' (hidden)'}", *map(row, numbers[:half])]
    if len(numbers) > MAX_SHEET_ROWS:
        lines.append(table_row([f"[{len(numbers) - MAX_SHEET_ROWS:,} rows are left out.]"]))
    return "\n".join([*lines, *map(row, numbers[half:][-half:])])


def _cell_text(cell: Cell) -> str:
    if cell.problem and cell.text.startswith("="):
        return f"[not calculated: {cell.text}]"
    currency = type(cell.value) in (int, float) and _CURRENCY.search(cell.number_format.partition(";")[0])
    return f"{currency[1] or currency[2]}{cell.text}" if currency else cell.text


_HEADERS = ("Subject", "From", "To", "Cc", "Date")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
# Headers stay as written. Parsed as addresses, `Lee, Ann <a@b.c>` or a malformed one would lose words.
_POLICY = email.policy.default.clone(header_factory=HeaderRegistry(use_default_map=False))


def read_mail(body: bytes) -> Content:
    message = email.message_from_bytes(body.removeprefix(codecs.BOM_UTF8).lstrip(), policy=_POLICY)
    if message.get_content_type() in _ENCRYPTED:
        raise ServiceError("encrypted")
    if not any(name in message for name in _HEADERS):
        raise ServiceError("not an e-mail")
    stated = tuple(map(str, message.get_all("Date", []) + message.get_all("Resent-Date", [])))
    # The servers' times, for a sender whose clock is behind.
    received = (clock.parse_time(value.rpartition(";")[2]) for value in message.get_all("Received", []))
    arrived = max(filter(None, received), default=None)
    return Content(_message(message), one_line(message.get("Subject", "")), modified=arrived, stated=stated)


def _message(message: Any) -> str:
    headers = [f"{name}: {one_line(value, 1000)}" for name in _HEADERS for value in message.get_all(name, [])]
    return "\n".join([*headers, "", _body(message)])


def _body(part: Any) -> str:
    kind = part.get_content_type()
    if kind == "message/rfc822" and part.is_multipart():
        return "[Forwarded message]\n" + _message(part.get_payload(0))
    # A plain part may only say to read the HTML one.
    if kind == "multipart/alternative" and part.is_multipart():
        return max(map(_body, part.get_payload()), key=len, default="")
    if part.is_multipart():
        return "\n\n".join(filter(None, map(_body, part.get_payload())))
    if part.get_content_disposition() == "attachment" or not re.match("text/(?:plain|html)|multipart/", kind):
        name = part.get_filename()
        return f"[Attachment, not read: {one_line(name)}]" if name else ""
    text = html_to_unicode(f"charset={part.get_content_charset('')}", part.get_payload(decode=True))[1]
    if kind != "text/html":
        return text.strip()
    drop_unseen(root := parse(text))
    return to_text(root)
