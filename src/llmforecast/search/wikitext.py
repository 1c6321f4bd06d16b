"""Wikitext as plain text. Templates are not expanded, since that would bring in today's versions."""

import re

import mwparserfromhell
from mwparserfromhell.nodes import ExternalLink, Heading, HTMLEntity, Node, Tag, Template, Text, Wikilink
from mwparserfromhell.wikicode import Wikicode

from llmforecast.core.errors import ServiceError
from llmforecast.core.text import printable

_REDIRECT = re.compile(r"\s*#[^\W\d]+\s*:?\s*\[\[([^\]|#]+)")  # the keyword is the wiki's own language
_NOISE = re.compile(
    r"cit(?:e|ation)\b.*|sfn.*|harv.*|efn.*|ref.*|r|rp|cn|notelist|use .*|pp\b.*|short description|defaultsort.*"
    r"|main|see also|further|about|for|other uses|redirect.*|distinguish|portal.*|commons.*|navbox.*|anchor"
    r"|.*\bcolou?r\b.*|.*image.*|ipa.*|webarchive|toc.*|#.*"
)
_WORDS = {"ndash": "–", "snd": " – ", "mdash": "—", "nbsp": " ", "'s": "'s", "!": "|", "=": "="}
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
        text = _text(mwparserfromhell.parse(wikitext, skip_style_tags=True))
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
    return " ".join(_text(code).split())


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
            return _template(node)
        case Tag():
            return _tag(node)
    return ""


def _template(template: Template) -> str:
    """A template's values, which are most of what it shows. One written over several lines is a box of facts."""
    written = _line(template.name)
    name = written.lower().replace("_", " ")
    if _NOISE.fullmatch(name):
        return ""
    values = [(str(p.name).strip() if p.showkey else "", _line(p.value)) for p in template.params]
    shown = [(key, value) for key, value in values if value and not _LAYOUT.fullmatch(key)]
    if name.startswith(("infobox", "election box")) or any("\n" in str(p) for p in template.params):
        return "".join(f"\n{key}: {value}" if key else f"\n{value}" for key, value in shown) + "\n"
    is_word = name in _VERDICTS or re.fullmatch("[A-Z]{3}", written)  # such as a country's code
    inline = " ".join(value for key, value in shown if not key or key.isdigit())
    return inline or (written if is_word else _WORDS.get(name, ""))


def _tag(tag: Tag) -> str:
    name = str(tag.tag).strip().lower()
    if name in _HIDDEN_TAGS:
        return ""
    if name in ("td", "th"):
        return f"| {_line(tag.contents).removeprefix('+ ')} "
    if name in ("tr", "table"):
        rows = [row for row in _text(tag.contents).split("\n") if row.strip()]
        return "\n" + "\n".join(rows) + "\n"
    return {"br": "\n", "li": "- "}.get(name, "") + _text(tag.contents)
