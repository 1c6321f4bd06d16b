"""The main text of a web page, with its links, title and dates.

trafilatura finds the article. Its own text drops and merges figures, so it only says which part of the page to keep.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice
from urllib.parse import urljoin

import trafilatura

from llmforecast.common import clock
from llmforecast.readers.content import MAX_TITLE_CHARS, Content, Links
from llmforecast.readers.html import GAP_TAG, Element, drop_unseen, parse, plain_text, to_text

Fields = list[tuple[str, str]]  # lower-case names, with their values

_MAX_SEARCHED_ELEMENTS = 15_000  # trafilatura is too slow for a larger page, which is data anyway
_MIN_PHRASE_LETTERS, _MIN_ARTICLE_LETTERS, _SHORT_ARTICLE_LETTERS = 25, 250, 2000
_MAX_FACT_LETTERS = 400
_MENUS = ("nav", "navigation", "menu", "contentinfo", "dialog", "noscript", "button")  # tags and roles
_DATA_TABLES = "//table[.//tr[*[2]]][not(.//table or ancestor::nav or ancestor::*[@role='navigation'])]"
_HEADING_ROW = ".//tr[th[2]]"
_HEADING_ABOVE = "preceding-sibling::*[1][self::h2 or self::h3 or self::h4]"
_OWN_TEXTS = (
    "//text()[normalize-space()][not(contains(., '©'))][not(ancestor::*[self::a or self::time or self::nav"
    " or self::aside or self::footer or self::button or self::noscript or self::figure])]"
)
_FIGURE = re.compile(r"\d[.,]\d|\d ?%|[$€£]\d|^\s*\d\d+\s*$")
# A figure that is no date, or the end of a sentence.
_FACT = re.compile(r"(?<![\d.])\d+[.,]\d+(?!\.?\d)|\d ?%(?!\w)|[$€£]\d|\w\w[.。]\s*$")
_TIME = re.compile(r"\d:\d\d")
_LABEL = re.compile(r"[^\W\d]{3}")
_NO_LETTERS = re.compile(r"\W+")
_MAX_REFRESH_SECONDS = 10  # a later refresh is a reload or a time-out, and no redirect
_REFRESH = re.compile(r"""\s*(\d{1,9})[\d.]*\s*[;,]\s*(?:url\s*=\s*)?["']?([^"']+)""", re.I)
_SHARE_LINK = re.compile(
    r"[?&]share=|/(?:share(?:r|Article)?(?:\.php)?|intent/\w+)/?\?|"
    r"(?:/shar(?:e|ing)\b|/pin/create|/submit|/send\b|wa\.me/)[^?]*\?.*https?(?::|%3A)",
    re.I,
)
_ITEMPROPS = "//*[@itemprop][not(ancestor-or-self::*[self::aside or self::nav or @role='complementary'])]"

_PUBLISHED = re.compile(
    r"article:published_time|datepublished|dc.*\.issued|(?:pub|publish|dc\.|citation_publication_)?date"
)
_MODIFIED = re.compile(r"article:modified_time|datemodified|og:updated_time|(?:dcterms\.|last-)modified")


def read_html(markup: str) -> Content:
    root = parse(markup)
    declared, marked = _metadata(root), _fields(root.xpath(_ITEMPROPS), "itemprop")
    fields = dict(reversed(declared + marked))
    published = _dates(declared, _PUBLISHED) or _dates(marked, _PUBLISHED)
    modified = _dates(declared, _MODIFIED) or _dates(marked, _MODIFIED)
    title = plain_text(fields.get("og:title") or root.findtext(".//title"), MAX_TITLE_CHARS)
    base, redirect = "".join(root.xpath("(//base/@href)[1]")), _redirect(root)
    drop_unseen(root)
    _keep_main_text(root)
    links = _links(root, base)
    text = to_text(root)
    if len(text) < len(embedded := fields.get("articlebody", "")) / 2:  # for scripts to show
        text = "\n".join([text, *(plain_text(part, len(embedded)) for part in embedded.split("\n"))])
    stated = (*published, *modified)
    return Content(text, title, _latest(published), _latest(modified), stated, links=links, redirect=redirect)


def _redirect(root: Element) -> str:
    for tag in root.xpath("//meta[@http-equiv][not(ancestor::noscript)]"):
        refresh = tag.get("http-equiv").lower() == "refresh" and _REFRESH.match(tag.get("content", ""))
        if refresh and int(refresh[1]) <= _MAX_REFRESH_SECONDS:
            return refresh[2].strip()
    return ""


def _links(root: Element, base: str) -> Links:
    """The links to other pages, without share buttons, which pass an address on to another site."""
    links = []
    for link in root.xpath("//a[@href][not(starts-with(@href, '#'))]"):
        if not _SHARE_LINK.search(link.get("href")):
            with suppress(ValueError):
                links.append((" ".join(link.itertext()), urljoin(base, link.get("href").strip())))
    return tuple(links)


def _keep_main_text(root: Element) -> None:
    """Empty what is neither the article, the headline nor data. A page with no article loses only its menus."""
    every, in_headlines, in_article = _letter_counts(root, _find_article(root))
    article = None
    if in_article[root] >= max(_MIN_ARTICLE_LETTERS, 0.1 * (every[root] - in_headlines[root])):
        holders = (node for node in root.iter() if in_article[node] >= 0.9 * in_article[root])
        article = [node for node in holders if node.tag not in ("p", "td")][-1]
    tables = [t for t in root.xpath(_DATA_TABLES) if 2 * in_headlines[t] < every[t] or t.xpath(_HEADING_ROW)]
    kept = {*root.xpath(f"//h1 | //{GAP_TAG}"), *tables}
    kept.update(heading for table in tables for heading in table.xpath(_HEADING_ABOVE))
    if article is not None:
        kept.update(article.xpath(".//blockquote | ancestor::article//blockquote"))  # such as embedded posts
        beside = _facts_beside(article, is_short=in_article[root] < _SHORT_ARTICLE_LETTERS)
        kept.update(node for node in beside if every[node] < _MAX_FACT_LETTERS and not in_headlines[node])
    needed = {outer for node in kept for outer in node.iterancestors()}
    waiting = [(root, article is None)]
    while waiting:
        node, inside = waiting.pop()
        name = node.get("role") or node.tag
        if article is None:
            is_furniture = name in _MENUS or name == "footer"
        else:
            is_list = node.tag in ("div", "ul", "ol", "section", "aside", "footer")
            is_furniture = not inside or name in _MENUS or (is_list and 2 * in_headlines[node] > every[node])
        if node in kept and node is not article:
            continue
        if is_furniture and not in_article[node] and node not in needed:
            node.clear(keep_tail=True)
        else:
            waiting += [(child, inside or node is article) for child in node]


def _find_article(root: Element) -> str:
    """The letters and digits of what trafilatura takes for the article."""
    if root.xpath("count(//*)") > _MAX_SEARCHED_ELEMENTS:
        return ""
    return _NO_LETTERS.sub("", trafilatura.extract(root, include_comments=False) or "")


def _letter_counts(root: Element, article: str) -> tuple[Counter[Element], ...]:
    """How many letters each element holds: in all, in links that read as headlines, and in the article."""
    counts = every, in_headlines, in_article = Counter[Element](), Counter[Element](), Counter[Element]()
    for node in reversed(list(root.iter())):
        for text in filter(None, [node.text, *(child.tail for child in node)]):
            letters = _NO_LETTERS.sub("", text)
            every[node] += len(letters)
            if len(letters) >= _MIN_PHRASE_LETTERS and letters in article:
                in_article[node] += len(letters)
        if node.tag == "a" and "#" not in node.get("href", "#") and every[node] >= _MIN_PHRASE_LETTERS:
            in_headlines[node] = every[node]
        for count in counts:
            count[node.getparent()] += count[node]
    return counts


def _facts_beside(body: Element, is_short: bool) -> Iterator[Element]:
    """The smallest elements that hold a fact outside the article's body, together with its label.

    Sentences and figures count between the headline and the body, or in the `article` element around the body.
    A short body may be only a note on a dashboard, so then all that leads to it counts, and figures anywhere.
    """
    lead = set(body.xpath("preceding::h1[1]/following::*")).intersection(body.xpath("preceding::*"))
    story = lead.union(body.xpath("ancestor::article[1]//*")).difference(body.iter())
    for text in body.xpath(_OWN_TEXTS):
        holder = text.getparent().getparent() if text.is_tail else text.getparent()
        is_fact = holder in story and _FACT.search(text)
        # Bylines and menus hold links, and datelines a time of day.
        leads = holder in lead and holder.find(".//a") is None and not _TIME.search(holder.text_content())
        if is_fact or (is_short and (leads or (len(text.strip()) < 60 and _FIGURE.search(text)))):
            around = chain([holder], holder.iterancestors())
            yield from islice((node for node in around if _LABEL.search(node.text_content())), 1)


def _metadata(tree: Element) -> Fields:
    """What a page declares of itself in meta tags and JSON-LD. An `itemprop` may describe another page."""
    pairs = _fields(tree.xpath("//meta"), "property") + _fields(tree.xpath("//meta"), "name")
    for script in tree.xpath("//script[@type='application/ld+json']"):
        with suppress(ValueError, RecursionError):
            pairs += _json_ld_fields(json.loads(script.text or "", strict=False))
    return pairs


def _fields(tags: list[Element], attribute: str) -> Fields:
    pairs = ((tag.get(attribute), tag.get("content") or tag.get("datetime")) for tag in tags)
    return [(name.lower(), value) for name, value in pairs if name and value]


def _json_ld_fields(node: object) -> Iterator[tuple[str, str]]:
    """The JSON-LD fields of top-level items only: those nested deeper describe comments and other pages."""
    if isinstance(node, list):
        for item in node:
            yield from _json_ld_fields(item)
    elif isinstance(node, dict):
        yield from ((name.lower(), value) for name, value in node.items() if isinstance(value, str) and value)
        yield from _json_ld_fields(node.get("@graph"))


def _dates(fields: Fields, names: re.Pattern[str]) -> list[str]:
    return [value for name, value in fields if names.fullmatch(name)]


def _latest(dates: list[str]) -> datetime | None:
    """The latest date that can be read, since too early a date would let the page into a backtest."""
    return max(filter(None, (clock.parse_time(date.replace("/", "-")) for date in dates)), default=None)
