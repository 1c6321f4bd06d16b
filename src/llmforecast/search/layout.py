"""An HTML tree as lines of plain text, with every number, date and table that its markup carries."""

import re
import time
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import Any

from lxml import etree, html

from llmforecast.common.errors import ServiceError
from llmforecast.search import notation
from llmforecast.search.notation import Grid, grouped, settled, table_row, unmarked

Element = Any  # lxml has no type stubs of its own

MAX_ELEMENTS = 150_000
GAP_TAG = "left-out"
GAP_NOTE = "[Part of this long page is left out here.]"
_CHUNK_CHARS = 250_000
_MAX_DEPTH = 120  # deeper markup is read as bare text, to stay within Python's stack
_MAX_CELL_CHARS = 3000  # a longer cell is a column of the page's layout
_MAX_TABLE_CHARS = 25_000_000  # spans let a small page stand for an endless one

_BLOCK = re.compile(
    "address|article|aside|blockquote|body|caption|center|dd|details|dialog|div|dl|dt|fieldset|figcaption|"
    "figure|footer|form|h[1-6]|header|hgroup|hr|html|legend|li|main|menu|nav|noscript|ol|p|pre|section|"
    "summary|table|tbody|td|tfoot|th|thead|tr|ul"
)
_UNSEEN = re.compile("script|style|template|iframe|noframes|noembed|datalist|rp|rt|annotation(?:-xml)?|defs")
_TABLE_ROLES = ("table", "grid", "treegrid")
_CELL_ROLES = ("cell", "gridcell", "columnheader", "rowheader")
_RAISED = re.compile(r"vertical-align\s*:\s*(super|sub)")
_DIGIT = re.compile(r"\d")
_DIRECTION = re.compile(r"(?:\w+ )?(?:in|de)crease|up|down", re.I)  # an arrow that stands for a sign
_FULL_DATE = re.compile(r"(?<!\d)\d{4}(?!\d)")
_FORMULAS = {
    "msup": "{}^{}",
    "msub": "{}_{}",
    "msubsup": "{}_{}^{}",
    "mfrac": "{}/{}",
    "mroot": "{}^(1/{})",
    "munder": "{}_{}",
    "mover": "{}^{}",
    "munderover": "{}_{}^{}",
}


def check_time(stop: float) -> None:
    """End the work once `time.monotonic` has passed `stop`, since a thread cannot be ended from outside."""
    if time.monotonic() > stop:
        raise ServiceError("The page could not be read within the time allowed.")


def parse(markup: str, stop: float, xml: bool = False) -> Element | None:
    """The root. Where there are too many elements, one named `GAP_TAG` stands for those left out."""
    options = {"remove_comments": True, "remove_pis": True, "encoding": "utf-8"}
    if xml:
        parser = etree.XMLPullParser(("start",), resolve_entities=False, **options)
    else:
        parser = etree.HTMLPullParser(("start",), tag="html", huge_tree=True, **options)
        parser.set_element_class_lookup(etree.ElementDefaultClassLookup(html.HtmlElement))
    root = None
    for start in range(0, len(markup), _CHUNK_CHARS):
        check_time(stop)
        parser.feed(markup[start : start + _CHUNK_CHARS].encode(errors="replace"))
        for _, element in parser.read_events():
            root = element if root is None else root
        if start and root is not None and not _thin(root, stop):
            return _cut_short(root)
    root = parser.close() if markup else None
    too_deep = any(error.level_name == "FATAL" for error in parser.feed_error_log)
    return _cut_short(root) if too_deep and root is not None else root


def _cut_short(root: Element) -> Element:
    etree.SubElement(root, GAP_TAG)
    return root


def _thin(root: Element, stop: float) -> bool:
    """Drop the middle of the longest tables and lists until the tree is small enough, if it can be."""
    while root.xpath("count(//*)") > MAX_ELEMENTS:
        check_time(stop)
        widest = max(root.xpath("//*[*[100]][not(self::tr)]"), key=len, default=None)
        if widest is None:
            return False
        keep, gap = len(widest) // 3, widest.find(GAP_TAG)
        if gap is not None:
            keep = max(min(keep, widest.index(gap)), 1)
        del widest[keep:-keep]  # the last child stays, since the parser may still be filling it
        widest.insert(keep, widest.makeelement(GAP_TAG))
    return True


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    block: Element  # the nearest block that holds it
    links: tuple[tuple[str, str], ...] = ()  # anchor text and `href`
    is_row: bool = False


def lines_of(root: Element, stop: float) -> list[Line]:
    writer = _Writer(stop)
    writer.visit(root, 0)
    writer.end_line()
    return writer.lines


class _Writer:
    def __init__(self, stop: float) -> None:
        self.lines: list[Line] = []
        self._stop = stop
        self._parts: list[str] = []
        self._links: list[tuple[str, str]] = []
        self._block: Element = None
        self._bullet = ""
        self._bullets: dict[Element, str] = {}
        self._in_line = self._in_pre = self._in_struck = False
        self._table_chars = 0

    def end_line(self) -> None:
        if self._in_line:
            self._parts.append(" ")
            return
        text = "".join(self._parts)
        self._parts.clear()
        text = unmarked(text).strip("\n").rstrip() if self._in_pre else " ".join(settled(text).split())
        if text:
            self._add(self._bullet + text, self._block)

    def _add(self, text: str, block: Element, is_row: bool = False) -> None:
        shown = unmarked(notation.struck(text)) if self._in_struck else text
        self.lines.append(Line(shown, block, tuple(self._links), is_row))
        self._links, self._bullet = [], ""

    def visit(self, node: Element, depth: int) -> None:
        check_time(self._stop)
        tag, style, classes = node.tag, node.get("style", ""), node.get("class", "")
        if not isinstance(tag, str) or _is_unseen(node, style, classes):
            return
        is_struck = notation.is_struck(tag, style, classes)
        if tag == GAP_TAG:
            self.end_line()
            self._parts.append(GAP_NOTE)
            self.end_line()
        elif depth > _MAX_DEPTH:
            self._parts.append(f" {' '.join(node.xpath('.//text()[not(parent::script|parent::style)]'))} ")
        elif tag == "br":
            self._parts.append("\n") if self._in_pre else self.end_line()
        elif (shown := _replacement(node)) is not None:
            self._parts.append(notation.element("span", shown))
        elif _BLOCK.fullmatch(tag) or node.get("role") in _TABLE_ROLES or _holds_blocks(node):
            self._write_block(node, depth, is_struck)
        else:
            self._write_inline(node, depth, is_struck)

    def _children(self, node: Element, depth: int) -> None:
        self._parts.append(node.text or "")
        for child in node:
            self.visit(child, depth + 1)
            self._parts.append(child.tail or "")

    def _inner(self, node: Element, depth: int) -> str:
        """What an element holds, as part of one line."""
        outer, self._parts = (self._parts, self._in_line), []
        self._in_line = True
        self._children(node, depth)
        text = "".join(self._parts)
        self._parts, self._in_line = outer
        return text

    def _write_inline(self, node: Element, depth: int, is_struck: bool) -> None:
        tag, text = node.tag, self._inner(node, depth)
        if raised := _RAISED.search(node.get("style", "")):
            tag = raised[1][:3]
        if tag == "a":
            self._note_link(node, settled(text))
            if unmarked(text) in ("¶", "#", "§"):  # a heading's link to itself
                return
        if tag == "sup" and unmarked(text).strip().isalnum() and _is_footnote(node):
            text = f"[{settled(text).strip()}]"
        text += _stated_value(node, text)
        text = notation.struck(text) if is_struck else text
        if self._in_pre and tag in ("sup", "sub"):
            text = f"{'^' if tag == 'sup' else '_'}({text})"
        apart = " " if tag in ("text", "button") else ""  # labels of a drawing, and controls
        self._parts.append(apart + notation.element(tag, text) + apart)

    def _note_link(self, node: Element, text: str) -> None:
        if node.get("href"):
            self._links.append((" ".join(text.split()), node.get("href")))

    def _write_block(self, node: Element, depth: int, is_struck: bool) -> None:
        if node.tag == "a":
            self.end_line()
            self._note_link(node, " ".join(node.itertext())[:400])
        if self._in_line:
            text = self._inner(node, depth)
            self._parts.append(f" {notation.struck(text) if is_struck else text} ")
            return
        self.end_line()
        outer = self._block, self._in_pre, self._in_struck
        self._block = node
        self._in_pre |= node.tag == "pre"
        self._in_struck |= is_struck
        if node.tag == "ol":
            self._bullets |= _numbering(node)
        if node.tag == "li":
            self._bullet = self._bullets.pop(node, "- ")
        rows = _rows(node) if node.tag == "table" or node.get("role") in _TABLE_ROLES else []
        if any(len(_cells(row)) > 1 for row in rows):
            self._write_table(node, rows, depth)
        else:
            self._children(node, depth)
            self._parts.append(_stated_value(node, "") if node.get("aria-valuenow") else "")
        self.end_line()
        self._bullet = "" if node.tag == "li" else self._bullet
        self._block, self._in_pre, self._in_struck = outer

    def _write_table(self, table: Element, rows: list[Element], depth: int) -> None:
        grid, group, heading = Grid(), None, list[list[str]]()
        at_top = True
        for row in rows:
            check_time(self._stop)
            cells = _cells(row)
            if row.getparent() is not group and table.tag == "table":  # a span ends with its section
                grid, group = Grid(), row.getparent()
            is_heading = len(cells) > 1 and _is_heading(row, cells)
            if heading and not is_heading:
                self._write_row(_merged_heading(heading), table)
                heading, at_top = [], False
            if not cells or _is_layout(row, cells):
                grid = Grid() if row.tag == GAP_TAG else grid
                self.visit(row, depth + 3)
                continue
            spans = [(self._cell(cell, row, depth), *_spans(cell)) for cell in cells]
            columns = grid.row(spans, is_heading)
            self._table_chars += sum(map(len, columns)) + 3 * len(columns)
            if self._table_chars > _MAX_TABLE_CHARS:
                raise ServiceError("The page's tables are too large to read.")
            if at_top and len(columns) == 1 and not heading:  # a title, which must not pass for the heading
                self._parts.append(columns[0])
                self.end_line()
                continue
            if is_heading and at_top and len(heading) < 4:
                heading.append(columns)
                continue
            self._write_row(_merged_heading(heading), table)
            self._write_row(columns, table)
            heading, at_top = [], False
        self._write_row(_merged_heading(heading), table)

    def _cell(self, cell: Element, row: Element, depth: int) -> str:
        text = self._inner(cell, depth + 3) if len(cell) else cell.text or ""
        if any(notation.is_struck("", n.get("style", ""), n.get("class", "")) for n in (cell, row)):
            text = notation.struck(text)
        return " ".join(settled(text).split())

    def _write_row(self, columns: list[str], table: Element) -> None:
        if any(columns):
            self._add(table_row(columns), table, is_row=True)


def _is_unseen(node: Element, style: str, classes: str) -> bool:
    """Whether no reader sees it. Hidden tabs and folded sections are a click away, so they count as seen."""
    if _UNSEEN.fullmatch(node.tag):
        return not node.get("type", "").startswith("math/tex")
    if node.tag == "title":
        return node.getparent().tag == "head" or not _DIGIT.search(node.text or "")
    if "katex-html" in classes:  # a formula's second copy
        return True
    if node.get("hidden") is None and not notation.is_hidden(style, classes):
        return False
    if node.get("hidden") == "until-found" or node.get("role") == "tabpanel" or node.tag in ("body", "tr"):
        return False
    return not node.xpath("boolean(.//tr or .//math or (.//p)[2])")


def _holds_blocks(node: Element) -> bool:
    """Whether an inline element wraps whole lines, as a link around a card does."""
    if not len(node) or node.tag in ("sup", "sub"):
        return False
    return (
        next(node.iterdescendants("p", "div", "table", "li"), None) is not None or len(node.findall("br")) > 2
    )


def _is_footnote(node: Element) -> bool:
    parent = node.getparent()
    return node.find(".//a") is not None or (parent.tag == "a" and not parent.text)


def _replacement(node: Element) -> str | None:
    """The text of an element that shows something other than its content."""
    match node.tag:
        case "math":
            return _formula(node, 0)
        case "img":
            alt = node.get("alt", "")
            is_fact = _DIGIT.search(alt) or _DIRECTION.fullmatch(alt)
            return f"[image: {alt}]" if is_fact and node.get("aria-hidden") != "true" else ""
        case "input":
            shown = node.get("type", "text") in ("text", "number", "date", "month", "range")
            return node.get("value", "") if shown else ""
        case "select":
            return " ".join(node.xpath(".//option[@selected]/text()"))
    return None


def _stated_value(node: Element, text: str) -> str:
    """What an attribute says that the text does not, in brackets: the date behind "yesterday"."""
    if not node.attrib:
        return ""
    value = ""
    if node.get("datetime") and node.tag not in ("ins", "del"):
        value = "" if _FULL_DATE.search(text) else node.get("datetime")
    elif node.tag in ("abbr", "acronym", "time"):
        value = "" if _FULL_DATE.search(text) else node.get("title", "")
    elif _DIGIT.search(text):
        return ""
    elif node.tag == "data":
        value = node.get("value", "")
    elif node.tag in ("meter", "progress") and node.get("value"):
        value = f"{node.get('value')} of {node.get('max', '1')}"
    elif node.get("aria-valuenow"):
        value = (
            node.get("aria-valuetext") or f"{node.get('aria-valuenow')} of {node.get('aria-valuemax', '100')}"
        )
    elif node.get("role") == "img":
        value = node.get("aria-label", "")
    if not _DIGIT.search(value) or value in text:
        return ""
    return f" [{value}]" if text.strip() else f"[{value}]"


def _formula(node: Element, depth: int) -> str:
    """MathML on one line."""
    if not isinstance(node.tag, str) or _UNSEEN.fullmatch(node.tag) or node.tag == "mphantom":
        return ""
    if not len(node) or depth > _MAX_DEPTH:
        return " ".join(node.itertext()).strip()
    parts = [_formula(child, depth + 1) for child in node]
    form = _FORMULAS.get(node.tag, "")
    if form.count("{}") == len(parts):
        return form.format(*map(grouped, parts))
    text = (node.text or "").strip()
    for child, part in zip(node, parts, strict=True):
        apart = child.tag in ("mtr", "mtd", "mfrac") or (text[-1:].isdigit() and part[:1].isalnum())
        text += (" " if apart and text else "") + part + (child.tail or "").strip()
    return f"√{grouped(text)}" if node.tag == "msqrt" else text


def _numbering(ordered: Element) -> dict[Element, str]:
    """The numbers that a browser puts before the items of a list. Those after a gap are unknown."""
    items = ordered.findall("li")
    step = 1 if ordered.get("reversed") is None else -1
    if (gap := ordered.find(GAP_TAG)) is not None:
        items = ordered[: ordered.index(gap)] if step == 1 else []
    numbers = count(_integer(ordered.get("start"), 1 if step == 1 else len(items)), step)
    bullets = {}
    for item in items:
        numbers = count(_integer(item.get("value"), next(numbers)), step)
        bullets[item] = f"{next(numbers)}. "
    return bullets if ordered.get("type", "1") == "1" else {}


def _integer(value: str | None, default: int) -> int:
    return int(value) if value and re.fullmatch("-?[0-9]{1,9}", value) else default


def _rows(group: Element, depth: int = 0) -> list[Element]:
    """A table's rows, and what else stands among them, such as its caption."""
    rows = []
    for child in group:
        is_row = child.tag == "tr" or child.get("role") == "row"
        if (
            not is_row
            and depth < 5
            and child.tag != "table"
            and child.xpath("boolean(.//tr or .//*[@role='row'])")
        ):
            rows += _rows(child, depth + 1)
        else:
            rows.append(child)
    return rows


def _cells(row: Element) -> list[Element]:
    if row.tag == "tr":
        cells = list(row)
    elif row.get("role") == "row":
        cells = [node for node in row.iterdescendants() if node.get("role") in _CELL_ROLES] or list(row)
    else:
        return []
    return [c for c in cells if not _is_unseen(c, c.get("style", ""), c.get("class", ""))]


def _spans(cell: Element) -> tuple[str, str]:
    get = cell.get
    return get("colspan") or get("aria-colspan", ""), get("rowspan") or get("aria-rowspan", "")


def _is_heading(row: Element, cells: list[Element]) -> bool:
    named = [cell.tag == "th" or cell.get("role") == "columnheader" for cell in cells]
    return all(named[1:]) or row.getparent().tag == "thead"


def _is_layout(row: Element, cells: list[Element]) -> bool:
    if next(row.iterdescendants("table", "h1", "h2", "nav", "article"), None) is not None:
        return True
    return any(len(cell) and cell.xpath("string-length()") > _MAX_CELL_CHARS for cell in cells)


def _merged_heading(rows: list[list[str]]) -> list[str]:
    """Several rows of headings as one, so that each column's whole name can travel with a row."""
    return [" / ".join(dict.fromkeys(filter(None, names))) for names in zip_longest(*rows, fillvalue="")]
