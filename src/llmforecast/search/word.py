"""The text of a Word document, as it reads with every tracked change accepted."""

import io
import re
from datetime import datetime
from typing import Any

import docx
from docx.oxml import parse_xml

from llmforecast.common import clock
from llmforecast.search.office import table_row

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_LEFT_OUT = ("del", "moveFrom", "Fallback", "pPr", "rPr", "rt")  # a Fallback repeats a text box
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_SYMBOL_FONT = {
    "2D": "-",
    "3C": "<",
    "3E": ">",
    "6D": "μ",
    "A3": "≤",
    "B0": "°",
    "B1": "±",
    "B3": "≥",
    "B4": "×",
}
# Word splits a phrase into runs at will. These marks, which XML cannot hold, let neighbours be joined.
_RAISED, _STRUCK = "\x01\x02", "\x03\x04"


def read_word(body: bytes) -> tuple[str, datetime | None]:
    """The text, and the time of the last tracked change. python-docx's own `text` omits insertions and notes."""
    document = docx.Document(io.BytesIO(body))
    reader = _Reader(document)
    text = reader.text(document.element.body)
    margins = dict.fromkeys(
        reader.text(part).strip() for kind in ("header", "footer") for part in _parts(document, kind)
    )
    text += "".join(f"\n[Header or footer: {margin}]" for margin in margins if margin)
    for marks in (_STRUCK, _RAISED):
        text = text.replace(marks[::-1], "")
    text = re.sub("\x01([^\x01\x02]*)\x02", _superscript, text)
    text = text.replace(_STRUCK[0], "[struck out: ").replace(_STRUCK[1], "]")
    return text, max(filter(None, map(clock.parse_time, reader.changes)), default=None)


def _parts(document: Any, kind: str) -> list[Any]:
    links = document.part.rels.values()
    return [parse_xml(link.target_part.blob) for link in links if link.reltype.endswith(f"/{kind}")]


def _superscript(match: re.Match[str]) -> str:
    raised = match[1].strip()
    if raised in ("", "st", "nd", "rd", "th"):
        return match[1]
    runs_on = match.string[match.end() : match.end() + 1].isalnum()
    plain = re.fullmatch(r"[-−+]?\w+", raised) and not runs_on
    return match[1].replace(raised, f"^{raised}" if plain else f"^({raised})")


def _value(element: Any, *path: str) -> str | None:
    """A property's value. A switch that is present without one is on."""
    found = None if element is None else element.find("/".join(_W + step for step in path))
    return None if found is None else str(found.get(f"{_W}val", "1"))


class _Reader:
    def __init__(self, document: Any) -> None:
        self.changes: set[str | None] = set()
        self._styles = {style.get(f"{_W}styleId"): style for style in document.styles.element}
        self._notes = {
            (kind, note.get(f"{_W}id")): note
            for kind in ("footnote", "endnote")
            for part in _parts(document, f"{kind}s")
            for note in part
        }

    def text(self, element: Any) -> str:
        tag = str(element.tag).rpartition("}")[2]
        self.changes.add(element.get(f"{_W}date"))
        if tag in _LEFT_OUT or (tag == "tr" and _value(element, "trPr", "del")):
            return ""
        if tag == "t":
            return element.text or ""
        if tag == "sym":
            known = element.get(f"{_W}font") == "Symbol"
            return _SYMBOL_FONT.get(element.get(f"{_W}char", "")[-2:].upper() if known else "", "\ufffd")
        if tag in ("footnoteReference", "endnoteReference"):
            note = self._notes.pop((tag.removesuffix("Reference"), element.get(f"{_W}id")), None)
            return "" if note is None else f" [Note: {' '.join(self.text(note).split())}]"
        inner = _CHARACTERS.get(tag) or "".join(map(self.text, element))
        match tag:
            case "r":
                return self._formatted(element, inner)
            case "p":
                style = _value(self._styles.get(_value(element, "pPr", "pStyle")), "name") or ""
                heading = inner.strip() and style.lower().startswith(("title", "heading"))
                return f"{'# ' if heading else ''}{inner}\n"
            case "tc":  # each cell ends in a NUL, and a merged one keeps its columns
                return inner + "\0" * min(int(_value(element, "tcPr", "gridSpan") or 1), 64)
            case "tr":
                skipped = [""] * min(int(_value(element, "trPr", "gridBefore") or 0), 64)
                return table_row(skipped + inner.split("\0")[:-1]) + "\n"
            case "tbl" | "txbxContent":
                return f"\n{inner}\n"
            case "sup":  # this and the next two are parts of equations
                return inner.join(_RAISED)
            case "num":
                return f"({inner})/"
            case "den":
                return f"({inner})"
        return inner

    def _formatted(self, run: Any, text: str) -> str:
        if not text or run.find(f"{_W}rPr") is None:
            return text
        style = self._styles.get(_value(run, "rPr", "rStyle") or "")

        def has(name: str, values: tuple[str, ...] = ("1", "true", "on")) -> bool:
            return (_value(run, "rPr", name) or _value(style, "rPr", name)) in values

        if has("vanish"):
            return ""
        if has("vertAlign", ("superscript",)) and not text.startswith(" [Note: "):
            text = text.join(_RAISED)
        return text.join(_STRUCK) if has("strike") or has("dstrike") else text
