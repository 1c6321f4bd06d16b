"""HTML as plain text. html-to-markdown writes it out, after a pass over the markup that would change a figure."""

import html
import math
import re
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import html_to_markdown
from lxml import etree
from lxml.html import HTMLParser

from llmforecast.common.text import one_line, printable
from llmforecast.readers import notation
from llmforecast.readers.notation import Grid, settled, table_row

Element = Any  # lxml has no type stubs of its own

MAX_ELEMENTS = 150_000
GAP_TAG = "left-out"
GAP_NOTE = "[Part of this long page is left out here.]"
_TABLE_END, _KEPT_SPACE, _KEPT_BREAK = "\ufded", "\ufdee", "\ufdef"  # noncharacters, which no text holds
# A longer cell is a column of the page's layout. One that holds a heading is so much sooner.
_MAX_CELL_CHARS, _MAX_HEADED_CELL_CHARS = 3000, 200

_BLOCK = re.compile(
    "address|article|aside|blockquote|body|br|caption|center|dd|details|dialog|div|dl|dt|fieldset|figcaption|"
    "figure|footer|form|h[1-6]|header|hr|html|legend|li|main|menu|nav|ol|p|pre|section|summary|"
    "table|tbody|td|tfoot|th|thead|tr|ul"
)
_UNSEEN = re.compile(
    "head|script|style|template|iframe|noframes|select|rp|rt|annotation(?:-xml)?|defs|mphantom"
)
_FIRST_LINE = (  # the block that holds an item's first words
    "(.//text()[normalize-space()])[1]/ancestor::*[contains(' li p div pre dt h1 h2 h3 h4 h5 h6 ',"
    " concat(' ', name(), ' '))][1]"
)
_TABLE_ROLES = {"table": "table", "grid": "table", "treegrid": "table", "row": "tr", "columnheader": "th"}
_TABLE_ROLES |= dict.fromkeys(("cell", "gridcell", "rowheader"), "td")
_SCRIPTS = {"msup": ["sup"], "msub": ["sub"], "msubsup": ["sub", "sup"]}  # in MathML, what follows the base
_RAISED = re.compile(r"vertical-align\s*:\s*(sup|sub)")
_IMAGE_OF_FIGURE = re.compile(r".{0,40}\d ?%.*|(?:\w+ )?(?:in|de)crease|up|down", re.I)
_OPTIONS = html_to_markdown.ConversionOptions(
    output_format="plain",
    extract_metadata=False,
    hidden_content="reachable",
    preprocessing=html_to_markdown.PreprocessingOptions(enabled=False),
)

# Attributes need a value and entities a semicolon, so that `a<b and c>d` and `Q&notes` survive.
_TAG = re.compile(r"""</?([a-z][a-z0-9]*)(?:\s+[\w:-]+=(?:"[^"<]*"|'[^'<]*'|[^\s<>"']+))*\s*/?>""", re.I)
_ENTITY = re.compile(r"&#?\w{1,32};")


def parse(markup: str) -> Element:
    """The root of a page, with a gap marked wherever it is too long or too deep to be read whole."""
    parser = HTMLParser(remove_comments=True, remove_pis=True, encoding="utf-8", huge_tree=True)
    # The parser would drop whatever follows a stray closing tag.
    markup = re.sub(r"(?i)</(?:body|html)\s{0,9}>", "", printable(markup.replace("\r", "\n"))) + "<p>"
    root = etree.fromstring(markup.encode(), parser)
    root = parser.makeelement("html") if root is None else root
    if any(error.level_name == "FATAL" for error in parser.error_log):
        etree.SubElement(root, GAP_TAG)
    return _shortened(root)


def _shortened(root: Element) -> Element:
    """Drop the middle of the longest tables and lists, until the tree is within `MAX_ELEMENTS`."""
    while (size := root.xpath("count(//*)")) > MAX_ELEMENTS and (long := root.xpath("//*[*[100]]")):
        longest = max(long, key=len)
        keep = int(len(longest) * max(0.45 * MAX_ELEMENTS / size, 0.02))
        longest[keep:-keep] = [longest.makeelement(GAP_TAG)]
    return root


def drop_unseen(root: Element) -> None:
    """Remove what no reader sees. Hidden tabs and folded sections are a click away, so they stay."""
    for node in list(root.iterdescendants()):
        classes = node.get("class", "")
        hidden = node.get("hidden") in ("", "hidden") or notation.is_hidden(node.get("style", ""), classes)
        if hidden and node.tag not in ("body", "tr") and node.get("role") != "tabpanel":
            hidden = not node.xpath("boolean(.//tr or .//math or (.//p)[2])")
        else:
            hidden = "katex-html" in classes  # a formula's second copy
        if hidden or _UNSEEN.fullmatch(node.tag):
            node.clear(keep_tail=True)


def to_text(root: Element) -> str:
    """The text of a tree, a line for each paragraph or row. The tree is used up."""
    etree.strip_tags(root, "wbr")  # it may stand within a long number
    for node in list(root.iter()):
        _spell_out(node)
    _flatten(root)
    for pre in root.xpath("//pre[not(ancestor::td)]"):
        _rewrite_texts(pre, lambda text: text.replace(" ", _KEPT_SPACE).replace("\n", _KEPT_BREAK))
    _rewrite_texts(root, lambda text: re.sub(r"\s+", " ", text))
    for table in reversed(list(root.iter("table"))):
        _write_table(table)
    for node in root.xpath(".//*[not(self::br or self::body)]"):  # other blocks may be marked or joined
        node.tag = "div"
    text = html_to_markdown.convert(etree.tostring(root, method="html", encoding="unicode"), _OPTIONS).content
    lines = "\n".join(filter(None, map(str.strip, (text or "").split("\n"))))
    # A blank line stays only between two tables, which would otherwise run together.
    lines = re.sub(f"\n?{_TABLE_END}", "", lines.replace(f"|\n{_TABLE_END}\n|", "|\n\n|"))
    return lines.replace(_KEPT_SPACE, " ").replace(_KEPT_BREAK, "\n").strip()


def _spell_out(node: Element) -> None:
    """Put into an element's text what its tag or its attributes say."""
    style, stated = node.get("style", ""), _stated_value(node)
    if raised := _RAISED.search(style):
        node.tag = raised[1] if node.tag == "span" else node.tag
    if node.tag not in ("table", "tr", "td", "th"):
        node.tag = _TABLE_ROLES.get(node.get("role"), node.tag)
    for script, tag in zip(node[1:], _SCRIPTS.get(node.tag, ()), strict=False):
        script.tag = tag
    if node.tag == GAP_TAG:
        node.tag, node.text = "tr", GAP_NOTE
    elif node.tag in ("ol", "ul"):
        _mark_items(node)
    elif node.tag == "mfrac" and len(node) == 2:
        for part in node:
            if len(part) > 1:
                _surround(part, "(", ")")
        node[0].tail = "/"
    elif node.tag == "msqrt":
        _surround(node, "√(", ")")
    elif node.tag == "sup" and node.xpath("boolean(.//a or parent::a[not(text())])"):
        if node.text_content().strip().isalnum():  # a footnote's mark
            _surround(node, "[", "]")
    elif node.tag in ("text", "button"):  # the labels of a drawing, and controls
        _surround(node, " ", " ")
    elif stated:
        _surround(node, "", f" [{stated}]")
    if notation.is_struck(node.tag, style, node.get("class", "")):
        _flatten(node)
        _rewrite_texts(node, notation.struck)


def _mark_items(listing: Element) -> None:
    """Begin each item of a list with the number that a browser shows, or else with a dash."""
    items, step = listing.xpath("li | div/li"), 1 if listing.get("reversed") is None else -1
    is_counted = listing.xpath(f"boolean(self::ol[not(@type != '1' or {GAP_TAG})])")
    number = notation.integer(listing.get("start", ""), 1 if step > 0 else len(items)) - step
    dash = "" if listing.xpath("ancestor::td | ancestor::th") else "- "  # in a cell it would read as a minus
    for item in items:
        number = notation.integer(item.get("value", ""), number + step)
        for line in item.xpath(_FIRST_LINE):
            line.text = (f"{number}. " if is_counted else dash) + (line.text or "")


def _stated_value(node: Element) -> str:
    """The date or figure that an attribute gives and the text does not, such as the date behind "yesterday"."""
    if node.tag == "img":
        alt = node.get("alt", "")
        return f"image: {alt}" if _IMAGE_OF_FIGURE.fullmatch(alt) else ""
    if node.tag in ("time", "abbr"):
        value, needless = node.get("datetime") or node.get("title", ""), r"\d{4}"
    elif node.tag in ("data", "meter", "progress") and node.get("value"):
        value, needless = (
            node.get("value") + ("" if node.tag == "data" else f" of {node.get('max', 1)}"),
            r"\d",
        )
    else:
        return ""
    return value if re.search(r"\d", value) and not re.search(needless, node.text_content()) else ""


def _surround(node: Element, before: str, after: str) -> None:
    node.text = before + (node.text or "")
    if len(node):
        node[-1].tail = (node[-1].tail or "") + after
    else:
        node.text += after


def _rewrite_texts(root: Element, rewrite: Callable[[str], str]) -> None:
    for node in root.iter():
        node.text = node.text and rewrite(node.text)
        if node is not root:
            node.tail = node.tail and rewrite(node.tail)


def _flatten(root: Element) -> None:
    """Replace inline elements by their text, with superscripts marked and neighbouring figures apart."""
    for node in root.iterdescendants():
        if not _BLOCK.fullmatch(node.tag):
            _surround(node, *notation.marks(node.tag))
            node.tag = "span"
    etree.strip_tags(root, "span")
    _rewrite_texts(root, settled)


def _write_table(table: Element) -> None:
    """Replace each row by a line with its cells in their columns. A row that lays out the page stays blocks."""
    grid, headings, is_top = Grid(), dict[Element, list[str]](), True
    for row in list(table.iter("tr")):
        cells = row.xpath("td|th|*/td|*/th")
        texts = [" ".join(cell.itertext()) for cell in cells]
        row.tag = "div"
        limit = _MAX_HEADED_CELL_CHARS if row.xpath(".//h1|.//h2") else _MAX_CELL_CHARS
        if row.xpath(".//*[@data-table]") or max(map(len, texts), default=math.inf) > limit:
            grid = Grid()
            continue
        is_heading = len(cells) > 1 and all(cell.tag == "th" for cell in cells[1:])
        spans = [(t, c.get("colspan", ""), c.get("rowspan", "")) for t, c in zip(texts, cells, strict=True)]
        columns = grid.row(spans, is_heading)
        if len(columns) == 1:  # a title or a note, which must not pass for the heading
            continue
        row.clear()
        if is_heading and is_top and len(headings) < 4:  # stacked headings join: one line names a column
            headings[row] = columns
            stacks = zip_longest(*headings.values(), fillvalue="")
            names = (" / ".join(dict.fromkeys(filter(None, map(str.strip, stack)))) for stack in stacks)
            next(iter(headings)).text = table_row(list(names))
            # Another heading follows only under one that spans columns, or in the table's head. Data may be `th` too.
            is_top = any(span not in ("", "1") for _, span, _ in spans) or bool(row.xpath("parent::thead/tr"))
        elif any(map(str.strip, columns)):
            row.text, is_top = table_row(columns).replace(" ", _KEPT_SPACE), False
    table.tag = "div"
    etree.SubElement(table, "div", {"data-table": ""}).text = _TABLE_END


def plain_text(value: object, limit: int) -> str:
    """A snippet or a title on one line, with figures written as in a page. Empty for anything but a string."""
    if not isinstance(value, str):
        return ""
    text = printable(value[: 20 * limit].replace("\r", " "))
    if not (tags := list(_TAG.finditer(text))):
        return one_line(_unescaped(text), limit)
    # A tag that is never closed is only spoken of, or was cut off, so it says nothing of what follows.
    closed = {tag[1].lower() for tag in tags if tag[0].startswith("</")}
    parts, start = ["<div>"], 0
    for tag in tags:
        name = tag[1].lower()
        unclosed = "^" if name == "sup" else "" if name in notation.EMPHASIS else " "
        parts += [html.escape(_unescaped(text[start : tag.start()])), tag[0] if name in closed else unclosed]
        start = tag.end()
    root = parse("".join(parts) + html.escape(_unescaped(text[start:])))
    drop_unseen(root)
    return one_line(to_text(root), limit)


def _unescaped(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text).replace("\r", " ")
