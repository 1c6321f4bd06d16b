"""How plain text writes what markup shows by position or style, so that no figure changes on the way."""

import re

# A reader writes these marks around an element's text, and `settled` turns them into a space or nothing.
# They are Unicode's noncharacters, which no text holds.
OPEN, CLOSE, SOFT_OPEN, SOFT_CLOSE, RAISE, LOWER, LEVEL = map(chr, range(0xFDD0, 0xFDD7))
EMPHASIS = frozenset({"b", "strong", "i", "em", "mark", "u"})  # these may stress a part of one number
STRUCK = frozenset({"del", "s", "strike"})
MERGED = "(same cell)"

_EDGES = OPEN + CLOSE + SOFT_OPEN + SOFT_CLOSE
_ANY_MARK = re.compile(f"[{_EDGES}{RAISE}{LOWER}{LEVEL}]")
_EDGE_RUN = re.compile(f"[{_EDGES}]+")
_FRACTION = re.compile(f"{RAISE}(\\d+){LEVEL}[/⁄]{LOWER}(\\d+){LEVEL}")
_SCRIPT = re.compile(f"([{RAISE}{LOWER}])([^{RAISE}{LOWER}{LEVEL}]*){LEVEL}")
_AS_WRITTEN = re.compile(r"st|nd|rd|th|er|re|e|ème|o|TM|SM|[ºª]|\[.*\]|\W+")  # endings, notes and signs
_SIMPLE = re.compile(r"[-−+]?\w+(?:\.\d+)?|\([^()]*\)")
_STARTS_FIGURE = re.compile(r"[-−+±$€£]?\d")
_LINE_THROUGH = re.compile(r"line-through|\bstrike(?:-?(?:through|out))?(?![\w-])")
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)


def unmarked(text: str) -> str:
    return _ANY_MARK.sub("", text)


def is_hidden(style: str, classes: str) -> bool:
    return bool(_HIDDEN_STYLE.search(style)) or "sortkey" in classes


def is_struck(tag: str, style: str, classes: str) -> bool:
    return tag in STRUCK or "line-through" in style or any(map(_LINE_THROUGH.fullmatch, classes.split()))


def struck(text: str) -> str:
    return f"{OPEN}[struck out: {text.strip()}]{CLOSE}" if unmarked(text).strip() else text


def marks(tag: str) -> tuple[str, str]:
    """The marks for the start and the end of an inline element."""
    if tag in ("sup", "sub"):
        return RAISE if tag == "sup" else LOWER, LEVEL
    return (SOFT_OPEN, SOFT_CLOSE) if tag in EMPHASIS else (OPEN, CLOSE)


def element(tag: str, text: str) -> str:
    """An inline element's text, marked for `settled`."""
    return text.join(marks(tag))


def grouped(text: str) -> str:
    """The text as one operand: `26`, `(n+1)`."""
    return text if len(text) < 2 or _SIMPLE.fullmatch(text) else f"({text})"


def settled(text: str) -> str:
    """Marked text as plain text: `10^26`, `1 1/2`, `CO2`, and a space between neighbouring figures."""
    text, n_scripts = _FRACTION.sub(rf"{OPEN}\1/\2{CLOSE}", text), 1
    while n_scripts:  # the innermost first
        text, n_scripts = _SCRIPT.subn(_script, text)
    text = re.sub(f"[{RAISE}{LOWER}{LEVEL}]", OPEN, text)  # of a script around whole lines
    return unmarked(_EDGE_RUN.sub(_edge, text))


def _script(match: re.Match[str]) -> str:
    inner = settled(match[2]).strip()
    before = unmarked(match.string[max(match.start() - 12, 0) : match.start()])[-1:]
    if match[1] == LOWER:
        sign = "_" if before.isdigit() and inner else ""
    else:
        sign = "" if not inner or _AS_WRITTEN.fullmatch(inner) else "^"
    if not sign:
        return match[2] + CLOSE
    follows = match.string[match.end() : match.end() + 1].isalnum() or match[2][-1].isspace()
    return sign + grouped(inner) + (" " if follows else CLOSE)


def _edge(match: re.Match[str]) -> str:
    edges, text = match[0], match.string
    before, after = text[max(match.start() - 1, 0) : match.start()], text[match.end() : match.end() + 2]
    neighbours = edges[0] in CLOSE + SOFT_CLOSE and edges[-1] in OPEN + SOFT_OPEN
    if before.isdigit() and after[:1].isdigit():
        return " " if neighbours or OPEN in edges or CLOSE in edges else ""
    if neighbours and (before.isalnum() or before in ("%", "]")) and _STARTS_FIGURE.match(after):
        return " "
    return " " if neighbours and (before.isdigit() or before == "%") and after[:1].isalpha() else ""


class Grid:
    """Puts the cells of a table's rows in their columns, where some span several rows or columns."""

    _MAX_COLSPAN = 100
    _MAX_REPEATED_CHARS = 200

    def __init__(self) -> None:
        self._above: dict[int, tuple[str, int]] = {}  # by column: the text, and the rows that it still covers

    def row(self, cells: list[tuple[str, str, str]], is_heading: bool) -> list[str]:
        """The columns of the next row, from each cell's text, colspan and rowspan.

        Only a heading is repeated sideways, since a figure would seem to count twice.
        """
        placed = {column: text for column, (text, _) in self._above.items()}
        self._above = {column: (text, n - 1) for column, (text, n) in self._above.items() if n > 1}
        column = 0
        for text, colspan, rowspan in cells:
            rows = (integer(rowspan) or 65534) - 1  # zero means all the rest
            again = text if len(text) <= self._MAX_REPEATED_CHARS else MERGED
            beside = again if is_heading or not text else MERGED
            for offset in range(min(integer(colspan) or 1, self._MAX_COLSPAN)):
                while column in placed:
                    column += 1
                placed[column] = beside if offset else text
                if rows:
                    self._above[column] = (beside if offset else again, rows)
        columns = [placed.get(column, "") for column in range(max(placed, default=-1) + 1)]
        return columns[:1] if set(columns[1:]) == {MERGED} else columns


def integer(attribute: str, default: int = 1) -> int:
    """The number that an attribute starts with."""
    digits = re.match(r"\s*([0-9]{1,9})", attribute)
    return int(digits[1]) if digits else default


def table_row(cells: list[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "¦") for cell in cells) + " |"
