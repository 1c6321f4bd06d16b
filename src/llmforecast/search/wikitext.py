"""Wikitext as plain text. Templates are not expanded, since that would bring in today's versions."""

import re

import mwparserfromhell
from mwparserfromhell.nodes import (
    Comment,
    ExternalLink,
    Heading,
    HTMLEntity,
    Node,
    Tag,
    Template,
    Text,
    Wikilink,
)
from mwparserfromhell.wikicode import Wikicode

from llmforecast.common.errors import ServiceError
from llmforecast.common.text import printable
from llmforecast.readers import notation
from llmforecast.readers.notation import Grid, grouped, settled

_REDIRECT = re.compile(r"\s*#[^\W\d]+\s*:?\s*\[\[([^\]|#]+)")  # the keyword is the wiki's own language
_NOISE = re.compile(
    r"cit(?:e|ation)\b.*|sfn.*|harv.*|efn.*|ref(?!erend).*|hs|hidden sort key|[dn]tsh"
    r"|r|rp|cn|notelist|use .*|pp\b.*|short description|defaultsort.*"
    r"|main|see also|further|about|for|other uses|redirect.*|distinguish|portal.*|commons.*|navbox.*|anchor"
    r"|.*\bcolou?r\b.*|.*image.*|ipa.*|webarchive|toc.*|#.*"
)
_WORDS = {
    "ndash": "–",
    "snd": " – ",
    "mdash": "—",
    "nbsp": " ",
    "'s": "'s",
    "!": "|",
    "=": "=",
    "minus": "−",
    "±": "±",
    "pm": "±",
    "times": "×",
    "1/2": " 1/2",
    "1/4": " 1/4",
    "3/4": " 3/4",
}
_CHANGE = re.compile(r"(increase|decrease|steady|gain|loss) ?(?:positive|negative|neutral)?")
_DATE = re.compile(r"(?:start|end|birth|death|film) date.*|dts|date table sorting|as of")
_RANGE_WORDS = ("-", "–", "to", "and", "or", "by", "x", "×", "+/-", "to(-)", "and(-)")
# What a template shows of its unnamed values, by its name and their number.
_FORMS = {
    **{(name, 1): "×10^{}" for name in ("e", "x10^")},
    **{(name, 2): "{1}" for name in ("sort", "lang")},
    **{(name, 2): "{} of {}" for name in ("percentage", "pct", "composition bar")},
    **{(name, 3): "{} of {}" for name in ("percentage", "pct", "composition bar")},
    **{(name, 1): "{}%" for name in ("percentage", "pct", "percentage bar")},
    **{(name, 1): name.upper() + "{}" for name in ("us$", "a$", "ca$", "€", "£", "¥")},
    **{(name, 1): name.upper() + " {}" for name in ("usd", "eur", "gbp", "inr", "jpy", "cny")},
    ("10^", 1): "10^{}",
}
_TAG_TEMPLATES = {"sup": "sup", "sub": "sub", "s": "s", "strike": "s", "strikethrough": "s", "del": "s"}
_MAX_TABLE_CHARS = 5_000_000  # spans let a small table stand for an endless one
_VERDICTS = ("yes", "no", "won", "lost", "nom", "pending", "tba", "n/a")
_LAYOUT = re.compile(r".*(?:image|logo|map|caption|size|colou?r|width|style|align|signature).*|alt|df|mf")
_HIDDEN_TAGS = frozenset(
    {"ref", "references", "gallery", "imagemap", "timeline", "graph", "mapframe", "score"}
)
_HIDDEN_LINK = re.compile(r"(?:file|image|category):|[^:]+:.*\.(?:jpe?g|png|svg|gif|webm|og[gv])$", re.I)


def redirect_target(wikitext: str) -> str | None:
    match = _REDIRECT.match(wikitext)
    return match[1].strip() if match else None


def to_text(wikitext: str) -> str:
    """Prose, tables and infoboxes, without footnotes and pictures."""
    try:
        # Unbalanced quote marks are common, and would make the parser give up on what surrounds them.
        text = settled(_text(mwparserfromhell.parse(wikitext, skip_style_tags=True)))
    except (RecursionError, mwparserfromhell.parser.ParserError) as error:
        raise ServiceError("The article's markup cannot be read.") from error
    lines = (" ".join(line.split()) for line in printable(re.sub(r"'{2,5}|__[A-Z]+__", "", text)).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def subject(wikitext: str) -> str:
    """The first bold words of the opening prose, which by convention name the article."""
    code = mwparserfromhell.parse(wikitext.partition("\n==")[0], skip_style_tags=True)
    prose = "".join(str(node) for node in code.nodes if isinstance(node, Text | Wikilink))
    bold = re.search(r"'''(.{1,200}?)'''", prose)
    return to_text(bold[1]) if bold else ""


def _text(code: Wikicode | None) -> str:
    return "".join(map(_node, code.nodes)) if code else ""


def _line(code: Wikicode | None) -> str:
    return " ".join(settled(_text(code)).split())


def _node(node: Node) -> str:
    match node:
        case Text():
            return str(node)
        case HTMLEntity():
            return str(node.normalize())
        case Heading():
            return f"{'#' * node.level} {_line(node.title)}"
        case Wikilink():
            return "" if _HIDDEN_LINK.match(str(node.title).strip()) else _text(node.text or node.title)
        case ExternalLink():
            return _text(node.title if node.brackets else node.url)
        case Template():
            return notation.element("span", _template(node))
        case Tag():
            return _tag(node)
    return ""


def _template(template: Template) -> str:
    """A template's values, which are most of what it shows. One written over several lines is a box of facts."""
    written = _line(template.name)
    name = written.lower().replace("_", " ")
    if _NOISE.fullmatch(name):
        return ""
    if name.startswith("formatnum:"):
        return written.partition(":")[2]
    values = [(str(p.name).strip() if p.showkey else "", _line(p.value)) for p in template.params]
    shown = [(key, value) for key, value in values if value and not _LAYOUT.fullmatch(key)]
    if name.startswith(("infobox", "election box")) or any("\n" in str(p) for p in template.params):
        return "".join(f"\n{key}: {value}" if key else f"\n{value}" for key, value in shown) + "\n"
    unnamed = [value for key, value in shown if not key or key.isdigit()]
    named = {key: value for key, value in shown if key and not key.isdigit()}
    if (figure := _figure(name, unnamed, named)) is not None:
        return figure
    is_word = name in _VERDICTS or re.fullmatch("[A-Z]{3}", written)  # such as a country's code
    figures = [f"{key}: {value}" for key, value in named.items() if re.match(r"\W?\d", value)]
    return " ".join(unnamed or figures) or (written if is_word else _WORDS.get(name, ""))


def _figure(name: str, values: list[str], named: dict[str, str]) -> str | None:
    """What a template for a number or a date shows, where its values in a row would say something else."""
    if change := _CHANGE.fullmatch(name):
        return " ".join([f"({change[1]})", *values]) + " "
    if not values:
        return None
    if form := _FORMS.get((name, len(values))):
        return form.format(*values)
    if name in _TAG_TEMPLATES:
        return _inline(_TAG_TEMPLATES[name], values[0])
    if name in ("frac", "sfrac", "fraction"):
        *whole, above, below = values if len(values) > 1 else ["1", *values]
        return " ".join([*whole, f"{grouped(above)}/{grouped(below)}"])
    if name == "val":
        error = f" ± {values[1]}" if len(values) == 2 else "".join(f" {value}" for value in values[1:])
        power = f"×10^{named['e']}" if "e" in named else ""
        unit = "/".join(named[key] for key in ("u", "ul", "up", "upl") if key in named)
        return f"{f'({values[0]}{error})' if error and power else values[0] + error}{power} {unit}".strip()
    if name in ("convert", "cvt"):  # what follows the unit is the other unit, and the digits to round to
        end = 2
        while end < len(values) - 1 and (values[end - 1] in _RANGE_WORDS or values[end][0].isdigit()):
            end += 2
        return " ".join(values[:end])
    if _DATE.fullmatch(name) and re.fullmatch(r"\d{4}", values[0]) and all(map(str.isdigit, values[:3])):
        return ("As of " if name == "as of" else "") + "-".join(value.zfill(2) for value in values[:3])
    return None


def _inline(name: str, text: str) -> str:
    return notation.struck(text) if name in notation.STRUCK else notation.element(name, text)


def _attribute(tag: Tag, name: str) -> str:
    return str(tag.get(name).value or "") if tag.has(name) else ""


def _tag(tag: Tag) -> str:
    name = str(tag.tag).strip().lower()
    style, classes = _attribute(tag, "style"), _attribute(tag, "class")
    if name in _HIDDEN_TAGS or (name == "span" and notation.is_hidden(style, classes)):
        return ""
    if name == "table":
        return _table(tag)
    text = _text(tag.contents)
    if notation.is_struck(name, style, classes):
        return notation.struck(text)
    return {"br": "\n", "li": "- ", "dd": " "}.get(name, "") + _inline(name, text)


def _table(table: Tag) -> str:
    grid, lines, size = Grid(), list[str](), 0
    for cells in _rows(table.contents):
        if cells and str(cells[0].contents).startswith("+") and not lines:  # the caption
            lines.append(" ".join(settled(_tag(cells.pop(0))).split()).removeprefix("+"))
        spans = [
            (" ".join(settled(_tag(cell)).split()), _attribute(cell, "colspan"), _attribute(cell, "rowspan"))
            for cell in cells
        ]
        if spans:
            lines.append("| " + " | ".join(grid.row(spans, all(cell.tag == "th" for cell in cells))))
            size += len(lines[-1])
        if size > _MAX_TABLE_CHARS:
            raise ServiceError("The article's tables are too large to read.")
    return "\n" + "\n".join(lines) + "\n"


def _rows(code: Wikicode | None) -> list[list[Tag]]:
    """The cells of each row. Those of the first need no mark before them, and a template may stand for a row."""
    rows: list[list[Tag]] = [[]]
    for node in code.nodes if code else ():
        if isinstance(node, Tag) and node.tag in ("td", "th"):
            rows[-1].append(node)
        elif isinstance(node, Tag) and node.tag in ("tr", "thead", "tbody", "tfoot"):
            rows += [*_rows(node.contents), []]
        elif not isinstance(node, Comment) and str(node).strip():
            rows[-1].append(Tag("td", mwparserfromhell.parse(node)))
    return rows
