"""Parsing HTML and XML within limits of memory and time."""

import time
from typing import Any

from lxml import etree, html

from llmforecast.common.errors import ServiceError

Element = Any  # lxml has no type stubs of its own

MAX_ELEMENTS = 150_000
GAP_TAG = "left-out"
GAP_NOTE = "[Part of this long page is left out here.]"
_CHUNK_CHARS = 250_000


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
