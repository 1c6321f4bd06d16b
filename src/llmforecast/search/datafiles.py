"""JSON, XML and feeds as text with one record a line, so that a long one can be narrowed to its rows."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from html.entities import name2codepoint
from typing import Any

from llmforecast.common import clock
from llmforecast.search.base import Content
from llmforecast.search.layout import GAP_NOTE, GAP_TAG, Element, check_time, parse
from llmforecast.search.markup import MAX_TITLE_CHARS, joined_links, plain_text
from llmforecast.search.notation import table_row

_MIN_JSON_CHARS = 1000  # a shorter file is shown as it is
_MAX_JSON_CHARS = 5_000_000  # a longer one would take too much memory as objects
_MIN_ROWS = 10
_MAX_COLUMNS = 100
_MAX_ITEM_CHARS = 5000

_BETWEEN_RECORDS = re.compile(r"(?<=[}\]],)(?= ?[{\[\"])|(?<=\[)(?= ?[{\[])")
_AMPERSAND = re.compile(r"<!\[CDATA\[.*?(?:\]\]>|\Z)|&(?!#)(\w{1,32};)?", re.S)
_ITEM_DATES = ("pubDate", "published", "date", "updated")
_ITEM_TEXTS = ("encoded", "content", "description", "summary")


def read_json(text: str, stop: float) -> Content:
    if len(text) < _MIN_JSON_CHARS:
        return Content(text)
    if len(text) > _MAX_JSON_CHARS:
        return Content(_BETWEEN_RECORDS.sub("\n", re.sub(r"\n\s+", "", text)))
    try:
        data = json.loads(text, parse_float=str, parse_int=str, strict=False)  # numbers stay as written
        return Content("\n".join(_lines(data, "", stop)))
    except (ValueError, RecursionError):  # such as one record a line, which is what is wanted
        return Content(text)


def read_xml(text: str, stop: float) -> Content:
    root = parse(_AMPERSAND.sub(_escaped, re.sub(r"\A\s*(?:<\?xml\s[^>]*>)?", "", text)), stop, xml=True)
    if root is None:
        return Content("")
    if _name(root.tag) in ("rss", "feed", "RDF") and (feed := _read_feed(root, stop)):
        return feed
    return Content("\n".join(_lines(_as_data(root), _name(root.tag), stop)))


def _escaped(match: re.Match[str]) -> str:
    """Feeds often hold HTML's entities and bare ampersands. Any other entity stays text, unexpanded."""
    if match[0].startswith("<"):
        return match[0]
    name = match[1] or ""
    code = ord("'") if name == "apos;" else name2codepoint.get(name[:-1])
    return f"&#{code};" if code else f"&amp;{name}"


def _name(tag: str) -> str:
    return tag.rpartition("}")[2]


def _read_feed(root: Element, stop: float) -> Content | None:
    rows, links = [], []
    for item in root.iter("{*}item", "{*}entry", GAP_TAG):
        check_time(stop)
        if item.tag == GAP_TAG:
            rows.append(GAP_NOTE)
            continue
        title, written = _field(item, "title"), _field(item, *_ITEM_DATES)
        moment = clock.parse_time(written)
        day = f"{moment:%Y-%m-%d %H:%M} UTC" if moment else written
        rows.append(table_row([day, title, _field(item, *_ITEM_TEXTS)]))
        for link in item.iterfind("{*}link"):
            if link.get("rel", "alternate") == "alternate":
                links.append((title, link.get("href") or link.text or ""))
    if not rows:
        return None
    title = plain_text(root.findtext(".//{*}title"), MAX_TITLE_CHARS)
    text = "\n".join([title, table_row(["Date", "Title", "Text"]), *rows])
    return Content(text, title, links=joined_links("", links))


def _field(item: Element, *names: str) -> str:
    """The first of these fields that has text. It may hold HTML, as elements or escaped."""
    for name in names:
        for node in item.iterfind("{*}" + name):
            if text := plain_text(_markup(node) if len(node) else node.text, _MAX_ITEM_CHARS):
                return text
    return ""


def _markup(node: Element) -> str:
    inner = "".join(_markup(child) + (child.tail or "") for child in node)
    return f"<{_name(node.tag)}>{node.text or ''}{inner}</{_name(node.tag)}>"


def _as_data(node: Element) -> Any:
    """An XML element in the shape that JSON would give it."""
    if node.tag == GAP_TAG:
        return GAP_NOTE
    fields: dict[str, Any] = {_name(name): value for name, value in node.items()}
    if (node.text or "").strip() or any((child.tail or "").strip() for child in node):
        text = plain_text(_markup(node), _MAX_JSON_CHARS) if len(node) else node.text
        return fields | {"#text": text} if fields else text
    children, name = defaultdict(list), GAP_TAG
    for child in node:
        name = name if child.tag == GAP_TAG else _name(child.tag)  # a gap stands among the rows that it cuts
        children[name].append(_as_data(child))
    for name, values in children.items():
        fields[f"{name}/" if name in fields else name] = values if len(values) > 1 else values[0]
    return fields or ""


def _lines(data: Any, path: str, stop: float) -> Iterator[str]:
    """`path: value` for each lone value, and a table for each long series of records."""
    check_time(stop)
    if records := _records(data):
        yield from ["", f"{path}:"] if path else []
        yield from _table(records, stop)
        yield ""
    elif isinstance(data, dict) and data:
        lengths = {len(value) for value in data.values() if isinstance(value, list)}
        columns = {name: value for name, value in data.items() if isinstance(value, list)}
        if len(columns) < 2 or len(lengths) > 1 or min(lengths) < _MIN_ROWS or not _are_plain(columns):
            columns = {}
        for name, value in data.items():
            if name not in columns:
                yield from _lines(value, f"{path}.{name}".lstrip("."), stop)
        if columns:  # lists of one length, side by side
            rows = zip(*columns.values(), strict=True)
            yield from _lines([dict(zip(columns, row, strict=True)) for row in rows], path, stop)
    elif isinstance(data, list) and any(isinstance(item, dict | list) for item in data):
        for index, item in enumerate(data):
            yield from _lines(item, f"{path}[{index}]", stop)
    else:
        yield f"{path}: {_shown(data)}" if path else _shown(data)


def _are_plain(columns: dict[str, list[Any]]) -> bool:
    return not any(isinstance(column[0], dict | list) for column in columns.values())


def _records(data: Any) -> list[Any]:
    """The items of a long list, or of an object keyed by dates or numbers."""
    if not isinstance(data, dict | list) or len(data) < _MIN_ROWS:
        return []
    if isinstance(data, list):
        fields = (value for item in data if isinstance(item, dict) for value in item.values())
        if any(isinstance(value, list) and len(value) > len(data) for value in fields):
            return []  # each item holds a series, which needs a table of its own
        return [
            item if isinstance(item, dict) or item == GAP_NOTE else {"#": str(number), "value": item}
            for number, item in enumerate(data)
        ]
    if all(key[:1].isdigit() for key in data):
        return [
            {"#": key} | (item if isinstance(item, dict) else {"value": item}) for key, item in data.items()
        ]
    return []


def _table(records: list[Any], stop: float) -> Iterator[str]:
    names = list(dict.fromkeys(name for record in records if record != GAP_NOTE for name in record))
    if len(names) > _MAX_COLUMNS:
        yield from map(_shown, records)
        return
    yield table_row([_shown(name) for name in names])
    for record in records:
        check_time(stop)
        yield record if record == GAP_NOTE else table_row([_shown(record.get(name, "")) for name in names])


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_shown(name)}: {_shown(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_shown, value)) + "]"
    return " ".join(value.split()) if isinstance(value, str) else json.dumps(value)
