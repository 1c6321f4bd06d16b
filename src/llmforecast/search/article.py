"""The main text of an HTML page, with its links, title and dates.

trafilatura says where the main text stands. It drops or merges figures, so the words come from `layout`.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import trafilatura
from lxml import etree

from llmforecast.common import clock
from llmforecast.search.base import Content
from llmforecast.search.layout import GAP_NOTE, Element, Line, check_time, lines_of, parse
from llmforecast.search.markup import MAX_TITLE_CHARS, joined_links, plain_text

_MAX_JUDGED_ELEMENTS = 10_000  # trafilatura cannot be stopped, so it gets no more than this
_MAX_JUDGED_CHARS = 500_000
_CORE_SHARE = 0.9
_MAX_LABEL_WORDS = 4  # a link with more is a headline
_MARKED = "ancestor-or-self::*[self::main or self::article or @role='main']"
_UNLINKED_TEXT = ".//text()[not(ancestor::a or ancestor::button)]"

_NEVER_TEXT = re.compile("nav|navigation|menu|menubar|search|contentinfo")  # tags and roles
_BESIDE_TEXT = re.compile("aside|footer|dialog|alertdialog|noscript|banner|complementary")
_BESIDE_NAMES = re.compile(
    r"(?<![a-z])(?<!has-)(?<!with-)(?<!no-)"
    r"(?:nav(?:bar|box|igation|header|footer)?|(?:main)?menu|sidebar|footer|breadcrumbs?|share|"
    r"sharing|social|related|recommended|trending|popular|most-?read|more-?stories|promo|advert\w*|ads?|"
    r"newsletter|cookies?|consent|modal|popup|comments|comment-?list|outbrain|taboola)(?![a-z])"
)
_ALSO_OF_FIGURES = {"share", "social", "popular"}  # as in `share-price` and `popular-vote`
_WORD = re.compile(r"[^\W\d_]+")
_DIGIT = re.compile(r"\d")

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


def read_html(markup: str, stop: float) -> Content:
    # The parser would drop whatever follows a stray closing tag.
    root = parse(re.sub(r"(?i)\A\s*<\?xml[^>]*>|</(?:body|html)\s{0,9}>", "", markup), stop)
    if root is None:
        return Content("")
    fields = _metadata(root)
    title = plain_text(fields.get("og:title") or root.findtext(".//title"), MAX_TITLE_CHARS)
    base = "".join(root.xpath("(//base/@href)[1]"))
    lines = _main_lines(root, lines_of(root, stop), stop)
    text = "\n".join(_with_tables_apart(lines))
    if len(text) < len(embedded := fields.get("articlebody", "")) / 2:  # for scripts to show
        text = "\n".join([text, *(plain_text(part, len(embedded)) for part in embedded.split("\n"))])
    stated = tuple(fields[name] for name in _PUBLISHED + _MODIFIED if name in fields)
    links = joined_links(base, (link for line in lines for link in line.links))
    return Content(
        text, title, _first_time(fields, _PUBLISHED), _first_time(fields, _MODIFIED), stated, links
    )


def _with_tables_apart(lines: list[Line]) -> Iterator[str]:
    for before, line in zip([None, *lines], lines, strict=False):
        if before and before.is_row and line.is_row and before.block is not line.block:
            yield ""
        yield line.text


def _main_lines(root: Element, lines: list[Line], stop: float) -> list[Line]:
    """The prose, all else that stands among it, and the tables and figures of the rest, less the furniture."""
    chosen = _prose_phrases(root)
    check_time(stop)
    is_prose = [_is_among(line.text, chosen) for line in lines]
    core = _core(root, [line for line, prose in zip(lines, is_prose, strict=True) if prose] or lines)
    places = _places(root, core, stop)
    marked = core.xpath(_MARKED)
    near = set((marked[0] if marked else root).iter())
    kept = []
    for index, (line, prose) in enumerate(zip(lines, is_prose, strict=True)):
        check_time(stop)
        place = places[line.block]
        heads_table = index + 1 < len(lines) and lines[index + 1].is_row
        is_fact = (
            line.is_row or heads_table or line.block.tag == "h1" or (line.block in near and _has_figure(line))
        )
        wanted = place == "core" or (place == "rest" and is_fact) or (place == "aside" and line.is_row)
        if wanted or (prose and place != "never") or line.text == GAP_NOTE:
            kept.append(line)
    return kept or [line for line in lines if places[line.block] != "never"]


def _has_figure(line: Line) -> bool:
    """Whether it has a digit, and is not the headline of another story."""
    in_card = line.block.xpath("boolean(ancestor-or-self::a)")
    is_link = in_card or 2 * sum(len(text) for text, _ in line.links) > len(line.text)
    is_headline = is_link and len(_WORD.findall(line.text)) > _MAX_LABEL_WORDS
    return bool(_DIGIT.search(line.text)) and not is_headline


def _prose_phrases(root: Element) -> set[tuple[str, ...]]:
    """The phrases of what trafilatura takes for the main text. Empty for a page too large to give it."""
    etree.strip_elements(root, "script", "style", with_tail=False)
    if root.xpath(f"count(//*) > {_MAX_JUDGED_ELEMENTS} or string-length() > {_MAX_JUDGED_CHARS}"):
        return set()
    text = trafilatura.extract(root, fast=True, include_comments=False, favor_recall=True)
    return set(_phrases(text or ""))


def _phrases(text: str) -> list[tuple[str, ...]]:
    words = _WORD.findall(text)
    return list(zip(words, words[1:], words[2:], strict=False))


def _is_among(text: str, chosen: set[tuple[str, ...]]) -> bool:
    phrases = _phrases(text) if chosen else []
    return len(phrases) > 2 and sum(phrase in chosen for phrase in phrases) > 0.7 * len(phrases)


def _core(root: Element, prose: list[Line]) -> Element:
    """The smallest element with nearly all the prose, or around it the one that the page marks as its text."""
    sizes: Counter[Element] = Counter()
    for line in prose:
        sizes[line.block] += len(line.text)
    enough = _CORE_SHARE * sizes.total()
    for node in reversed(list(root.iter())):
        if sizes[node] >= enough > 0:
            around = node.xpath(_MARKED)
            return around[-1] if around else node.getparent() if node.tag == "p" else node
        sizes[node.getparent()] += sizes[node]
    return root


def _places(root: Element, core: Element, stop: float) -> dict[Element, str]:
    """Where each element stands: in the `core`, the `rest`, an `aside`, other `furniture`, or `never` in text."""
    places = {core: "core", **dict.fromkeys(core.iterancestors(), "rest")}
    for node in root.iter():
        check_time(stop)
        if node in places:
            continue
        place = places[node.getparent()]
        kind = node.get("role") or str(node.tag)
        if place == "never" or _NEVER_TEXT.fullmatch(kind):
            place = "never"
        elif _is_named_furniture(node) or (
            kind == "header" and place == "rest" and node.find(".//h1") is None
        ):
            place = "furniture"
        elif _BESIDE_TEXT.fullmatch(kind) and place != "furniture":
            is_fact_box = place == "core" and kind in ("aside", "footer") and not _is_mostly_links(node)
            place = "core" if is_fact_box else "aside"
        places[node] = place
    return places


def _is_named_furniture(node: Element) -> bool:
    """Whether its class or id says so. A section's id repeats its heading, and a table is named for its data."""
    if node.tag not in ("div", "ul", "ol", "aside", "section", "p", "form", "table"):
        return False
    names, own_id = node.get("class", ""), node.get("id", "")
    names = f"{names} {own_id if _BESIDE_NAMES.fullmatch(own_id) or node.tag == 'div' else ''}".lower()
    found = _BESIDE_NAMES.findall(names)
    if not found:
        return False
    if _ALSO_OF_FIGURES.issuperset(found) and _DIGIT.search("".join(node.xpath(_UNLINKED_TEXT))):
        return any(len(_WORD.findall(" ".join(a.itertext()))) > _MAX_LABEL_WORDS for a in node.iter("a"))
    return (
        found[0].startswith(("nav", "comment")) or not node.xpath("boolean(.//td)") or _is_mostly_links(node)
    )


def _is_mostly_links(node: Element) -> bool:
    links = (text for link in node.iter("a") for text in link.itertext())
    linked = sum(len(text.strip()) for text in links)
    return 2 * linked > sum(len(text.strip()) for text in node.itertext())


def _metadata(tree: Element) -> dict[str, str]:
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
