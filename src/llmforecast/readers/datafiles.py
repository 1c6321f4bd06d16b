"""JSON, XML and feeds as text with one record a line, so that a long one can be narrowed to its rows."""

import json
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from llmforecast.common import clock
from llmforecast.readers.content import MAX_TITLE_CHARS, Content
from llmforecast.readers.html import Element, plain_text
from llmforecast.readers.notation import table_row

_MIN_JSON_CHARS = 1000  # a shorter file is shown as it is
_MIN_ROWS = 10
_MAX_COLUMNS = 100
_MAX_ITEM_CHARS = 5000

# The end of an element, with another of its name after it.
_XML_RECORD = re.compile(r"<(?:/([\w:.-]++)|([\w:.-]++)[^<>]*/)><(?=(?:\1|\2)[\s/>])")
_ITEM_DATES = ("pubDate", "published", "date", "updated")
_ITEM_TEXTS = ("encoded", "content", "description", "summary")


def read_json(text: str) -> Content:
    if len(text) < _MIN_JSON_CHARS:
        return Content(text)
    try:
        data = json.loads(text, parse_float=str, parse_int=str, strict=False)  # numbers stay as written
        return Content("\n".join(_lines(data, "")))
    except (ValueError, RecursionError):  # such as one record a line, which is what is wanted
        return Content(text)


def read_xml(text: str) -> Content:
    """XML as it is written, with each element that is repeated on a line of its own."""
    text = re.sub(r">\s*\n\s*<", "><", text)
    records = {closed or empty for closed, empty in _XML_RECORD.findall(text)}
    return Content(re.sub(r"<([\w:.-]+)", lambda tag: f"\n{tag[0]}" if tag[1] in records else tag[0], text))


def read_feed(text: str) -> Content:
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, encoding="utf-8")
    try:
        root = etree.fromstring(text.lstrip().encode(), parser)
    except etree.XMLSyntaxError:  # such as a bare ampersand, or an entity of HTML
        return read_xml(text)
    rows, links = [], []
    for item in root.iter("{*}item", "{*}entry"):
        title, written = _field(item, "title"), _field(item, *_ITEM_DATES)
        moment = clock.parse_time(written)
        day = f"{moment:%Y-%m-%d %H:%M} UTC" if moment else written
        rows.append(table_row([day, title, _field(item, *_ITEM_TEXTS)]))
        for link in item.iterfind("{*}link"):
            if link.get("rel", "alternate") == "alternate":
                links.append((title, link.get("href") or link.text or ""))
    if not rows:
        return read_xml(text)
    title = plain_text(root.findtext(".//{*}title"), MAX_TITLE_CHARS)
    text = "\n".join([title, table_row(["Date", "Title", "Text"]), *rows])
    return Content(text, title, links=tuple(links))


def _field(item: Element, *names: str) -> str:
    """The first of these fields that has text. It may hold HTML, as elements or escaped."""
    for name in names:
        for node in item.iterfind("{*}" + name):
            markup = etree.tostring(node, encoding="unicode", with_tail=False) if len(node) else node.text
            if text := plain_text(markup, _MAX_ITEM_CHARS):
                return text
    return ""


def _lines(data: Any, path: str) -> Iterator[str]:
    """`path: value` for each lone value, and a table for each long series of records."""
    if records := _records(data):
        yield from ["", f"{path}:"] if path else []
        yield from _table(records)
        yield ""
    elif isinstance(data, dict) and data:
        for name, value in data.items():
            yield from _lines(value, f"{path}.{name}".lstrip("."))
    elif isinstance(data, list) and any(isinstance(item, dict | list) for item in data):
        for index, item in enumerate(data):
            yield from _lines(item, f"{path}[{index}]")
    else:
        yield f"{path}: {_shown(data)}" if path else _shown(data)


def _records(data: Any) -> list[dict[str, Any]]:
    """The items of a long list, or of an object keyed by dates or numbers. Lists side by side share their `#`."""
    if not isinstance(data, dict | list) or len(data) < _MIN_ROWS:
        return []
    if isinstance(data, dict):
        rows = ({"#": key} | (row if isinstance(row, dict) else {"value": row}) for key, row in data.items())
        return list(rows) if all(key[:1].isdigit() for key in data) else []
    fields = (value for item in data if isinstance(item, dict) for value in item.values())
    if any(isinstance(value, list) and len(value) > len(data) for value in fields):
        return []  # each item holds a series, which needs a table of its own
    return [item if isinstance(item, dict) else {"#": n, "value": item} for n, item in enumerate(data)]


def _table(records: list[dict[str, Any]]) -> list[str]:
    names = list(dict.fromkeys(name for record in records for name in record))
    if len(names) > _MAX_COLUMNS:
        return list(map(_shown, records))
    rows = ([record.get(name, "") for name in names] for record in records)
    return [table_row(list(map(_shown, row))) for row in [names, *rows]]


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_shown(name)}: {_shown(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_shown, value)) + "]"
    return " ".join(value.split()) if isinstance(value, str) else json.dumps(value)
