"""The columns that a caller wants, and the kinds of value in their cells, as people and spreadsheets write them."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Literal

from llmforecast.common import clock
from llmforecast.common.dates import date_orders, day_of, moment_of, parse_when
from llmforecast.common.fields import MAX_TEXT_CHARS
from llmforecast.common.text import one_line, plain_word, printable

Parser = Callable[[object], Any]

_MISSING = frozenset(
    {"", "-", "--", "–", "—", "n/a", "n.a.", "na", "#n/a", "<na>", "nan", "nat", "none", "null"}
)
_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d{1,3})?", re.ASCII)
_PERCENT_HEADER = re.compile(r"%|percent|pct", re.IGNORECASE)
# Spreadsheets translate TRUE and FALSE when they save.
_YES = frozenset({"yes", "y", "true", "t", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"})
_NO = frozenset({"no", "n", "false", "f", "falsch", "faux", "falso", "onwaar"})
_VOID = frozenset({"void", "voided", "ambiguous", "annulled", "cancel", "canceled", "cancelled"})
_OPEN = frozenset({"", "?", "open", "pending", "tbd", "unresolved"})
MAX_COLUMNS = 1_000
_MAX_HEADER_CHARS = 100
# A note that says how values are written. Any other, as in `probability (old)`, makes another column.
_UNIT = re.compile(
    r"[(\[](?:(?:scale)?[^a-z]*|usd|utc|optional|required|percent|in %|y(?:es)?/no?|0 (?:to|or) 1|yyyy-mm-dd)"
    r"[)\]]|[ _](?:pct|percent)$"
)


@dataclass(frozen=True)
class CellType:
    """A kind of column. `parser_for` sees its header and all its cells, which may settle how each is read."""

    parser_for: Callable[[str, Sequence[object]], Parser]
    is_text: bool = False

    def is_missing(self, value: object) -> bool:
        """Whether a cell has no value. In text, `N/A` and `None` are words like any other."""
        if isinstance(value, str):
            return not value.strip() if self.is_text else value.strip().lower() in _MISSING
        return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def shown(value: object) -> str:
    """A cell as an error quotes it. The reader holds a JSON object as a tuple of pairs."""
    if isinstance(value, list | tuple):
        return "a list" if isinstance(value, list) else "an object"
    return repr(one_line(value, 40)) if isinstance(value, str) else one_line(json.dumps(value), 40)


def plain_json(value: Any) -> Any:
    """A cell with the reader's pairs as dictionaries, and None for the numbers that JSON lacks."""
    if isinstance(value, tuple):
        return {key: plain_json(inner) for key, inner in value}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return list(map(plain_json, value)) if isinstance(value, list) else value


def word(value: object) -> str:
    """A cell in lower case, with full-width characters and odd spaces made plain."""
    if isinstance(value, list | tuple):
        raise ValueError(f"should be one value, not {shown(value)}")
    return plain_word(value)


def text(value: object) -> str:
    if isinstance(value, list | tuple):
        raise ValueError(f"should be text, not {shown(value)}")
    if len(written := value if isinstance(value, str) else json.dumps(value)) > MAX_TEXT_CHARS:
        raise ValueError(f"is longer than {MAX_TEXT_CHARS:,} characters: shorten it")
    return unicodedata.normalize("NFC", printable(written)).replace("\xa0", " ").strip()


def label(value: object) -> str:
    """Any cell as text in lower case, for a column that only tells rows apart and so refuses nothing."""
    return " ".join(word(str(value)).split())


def _number(written: str, exponent: int = 0) -> float:
    """A number, or NaN for what is none. Scaling in decimal makes 7% exactly 0.07."""
    if len(written) > 100 or not _NUMBER.fullmatch(written):
        return math.nan
    return float(Decimal(written.replace(",", ".")).scaleb(exponent))


def probability(value: object, *, in_percent: bool = False) -> float:
    if type(value) is float and 0 <= value <= 1 and not in_percent:
        return value
    written = word(value)
    in_percent = in_percent or written.endswith("%")
    number = _number(written.removesuffix("%").rstrip(), -2 if in_percent else 0)
    if 0 <= number <= 1:
        return abs(number)
    if 1 < number <= 100 and not in_percent:
        raise ValueError(f"is {written}, which is above 1: write {number / 100:g} or {number:g}%")
    raise ValueError(f"should be from 0 to 1, such as 0.62 or 62%, not {shown(value)}")


def _ambiguous_percent(value: object) -> float:
    if not word(value).endswith("%") and probability(value) > 0:
        raise ValueError(
            f"is {shown(value)} under a header that says percent, and no value is above 1: "
            "write % after each number, or take it out of the header"
        )
    return probability(value)


def _probability_for(header: str, values: Iterable[object]) -> Parser:
    if not _PERCENT_HEADER.search(header):
        return probability
    if any(_number(str(value).strip()) > 1 for value in values):
        return lambda value: probability(value, in_percent=True)
    return _ambiguous_percent


def _price_for(header: str, values: Sequence[object]) -> Parser:
    """The parser of a column of prices. A share pays $1, so `$0.62` and `62¢` are probabilities."""
    parse = _probability_for(header, values)

    def price(value: object) -> Any:
        written = word(value)
        if written.endswith("¢"):
            return probability(written.removesuffix("¢"), in_percent=True)
        return parse((written.strip("$ ") or value) if "$" in written else value)

    return price


def _amount(written: str) -> float:
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", written):
        raise ValueError(f"is {written}, whose comma has two readings: use a decimal point or no comma")
    if re.fullmatch(r"-?[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?: \d{3})+(?:[.,]\d+)?)", written):
        return _number(written.replace(" " if " " in written else ".", ""))
    grouped = re.fullmatch(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", written)
    return _number(written.replace(",", "") if grouped else written)


def number(value: object) -> float:
    if (written := word(value)).endswith("%") and math.isfinite(percent := _number(written[:-1].rstrip())):
        raise ValueError(
            f"is {written}, which could mean {percent:g} or {percent / 100:g}: "
            "write it in the question's unit, with no percent sign or format"
        )
    if not math.isfinite(amount := _amount(written.replace("−", "-"))):
        raise ValueError(f"should be a plain number such as 3.1 or 40000000, not {shown(value)}")
    return amount


def dollars(value: object) -> float:
    amount = _amount(re.sub(r"^(?:us\$|\$|usd) ?| ?(?:\$|usd)$", "", word(value)))
    if not 0 <= amount < math.inf:
        raise ValueError(f"should be an amount in US dollars, such as 0.04, not {shown(value)}")
    return amount


def boolean(value: object) -> bool:
    written = word(value).removesuffix(".")
    if written in _YES or _number(written) == 1:
        return True
    if written in _NO or _number(written) == 0:
        return False
    raise ValueError(f"should be true, false, yes, no, 1 or 0, not {shown(value)}")


def outcome(value: object) -> Literal[0, 1, "void"] | None:
    if (written := word(value).removesuffix(".")) in _VOID or written in _OPEN:
        return "void" if written in _VOID else None
    with suppress(ValueError):
        return 1 if boolean(value) else 0
    raise ValueError(f"should be 1, 0, yes, no, void or blank, not {shown(value)}")


def items(value: object, split: Callable[[str], list[str]]) -> list[object]:
    """A list, also as JSON or Python prints one. `split` cuts text that has no `;`, `|` or line break."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    written = text(value)
    if written.startswith("[") and written.endswith("]"):
        if re.match(r"\[\s*[\"']", written):
            return _quoted_items(written)
        if re.fullmatch(r"\[[01](?:,[01])+\]", written):  # JSON, so these are no decimal commas
            return list(json.loads(written))
        if "[" not in written[1:]:
            written = written[1:-1].strip()
    parts = next((written.split(mark) for mark in "|;\n" if mark in written), None) or split(written)
    return [part.strip() for part in parts if part.strip()]


def _quoted_items(written: str) -> list[object]:
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):  # Python warns of odd backslashes
                found = parse(written)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if all(item is None or isinstance(item, str | int | float) for item in found):
            return list(found)
    raise ValueError(f'should be a list such as ["a", "b"] or a | b, not {shown(written)}')


def _split_numbers(written: str) -> list[str]:
    """Split a list of numbers. `0,62` is one number, and `0.6,0.7` and `0,6 0,7` are two."""
    parts = re.split(r",? |(?<=%),", " ".join(written.split()).replace(" %", "%"))
    return [number for part in parts for number in (part.split(",") if "." in part else [part])]


def _probabilities_for(header: str, values: Sequence[object]) -> Parser:
    """The parser of a column with a list of probabilities in each cell. None stands for a missing item."""
    numbers = (n for value in values for n in re.findall(r"[\d.,]*\d ?%|[\d.]+", str(value)))
    parse = _probability_for(header, numbers)
    return lambda value: [
        None if PROBABILITY.is_missing(n) else parse(n) for n in items(value, _split_numbers)
    ]


def _trials_for(header: str, values: Sequence[object]) -> Parser:
    """A column of whole numbers, as `batch` writes, counts trials and holds no probability."""
    is_count = all(str(value).strip().isdecimal() for value in values) and not _PERCENT_HEADER.search(header)
    return (lambda _: []) if is_count else _probabilities_for(header, values)


def texts(value: object) -> list[str]:
    """A list of texts. The comma in `1,000` separates nothing."""
    parts = items(value, re.compile(r"(?<!\d),|,(?!\d{3}\b)").split)
    return ["" if part is None else text(part) for part in parts]


def _dated(convert: Callable[[date | datetime], object]) -> CellType:
    """A column of dates, whose cells together settle the order of day and month."""

    def parser_for(header: str, values: Sequence[object]) -> Parser:
        orders = date_orders(values)
        return lambda value: convert(parse_when(value, orders))

    return CellType(parser_for)


def _day_if_midnight(when: date | datetime) -> date | datetime:
    return day_of(when) if when == clock.start_of(day_of(when)) else when


def _days(value: object) -> list[object]:
    """Split a list of dates. The comma in `June 30, 2027` separates nothing."""
    return items(value, re.compile(r",(?! ?\d{4} ?(?:,|$))").split)


def _days_for(header: str, values: Sequence[object]) -> Parser:
    every: list[object] = []
    for value in values:
        with suppress(ValueError):  # reported when its row is read
            every += _days(value)
    parse = DAY.parser_for(header, every)
    return lambda value: [parse(item) for item in _days(value)]


TEXT = CellType(lambda *_: text, is_text=True)
LABEL = CellType(lambda *_: label)
TEXTS = CellType(lambda *_: texts)
PROBABILITY = CellType(_probability_for)
TRIALS = CellType(_trials_for)
PROBABILITIES = CellType(_probabilities_for)
PRICE = CellType(_price_for)
DOLLARS = CellType(lambda *_: dollars)
BOOLEAN = CellType(lambda *_: boolean)
DAY = _dated(day_of)
DAYS = CellType(_days_for)
DAY_OR_MOMENT = _dated(_day_if_midnight)
"""Midnight counts as no time, since exports write a bare day so."""
MOMENT = _dated(moment_of)
"""A day with no time means its end, as everywhere in a question."""


@dataclass(frozen=True)
class Column:
    """A column that a caller wants. Where several headers fit, `name` wins, and then the earliest of `aliases`."""

    name: str
    kind: CellType
    aliases: tuple[str, ...] = ()


@dataclass(eq=False)
class Row(dict[str, Any]):
    """A row as the file has it. The reader fills it with its values by column, without the missing ones."""

    where: str  # how an error names the row
    headers: tuple[str, ...]
    cells: Sequence[object]  # a workbook's are text, as in CSV
    problem: str = ""  # why the row is unusable
    typed: Sequence[object] = ()  # a workbook's cells as numbers, dates and so on
    place: Any = None  # an `xlsx.SheetRow`
    read: Container[int] = ()  # the positions of the cells that belong to a column

    def by_header(self) -> dict[str, object]:
        """All its cells as the file has them, with None for a blank. A blank or repeated header is numbered."""
        found: dict[str, object] = {}
        for number, (header, cell) in enumerate(zip_longest(self.headers, self.typed or self.cells), 1):
            value = None if cell == "" else plain_json(cell)
            if (name := (header or "").strip()) or value is not None:
                while not name or name in found:
                    name = f"{name} column {number}".strip()
                found[name] = value
        return found


@lru_cache(maxsize=4096)
def _key(header: str) -> str:
    if len(header) > _MAX_HEADER_CHARS:
        return header
    plain = unicodedata.normalize("NFKC", header).casefold().strip()
    plain = re.sub(r"(?<=\d)[.,](?=\d)", "d", _UNIT.sub("", plain))  # p2.5 is not p25
    return "".join(filter(str.isalnum, plain))


class Layout:
    """The columns of a table. A file must have one of the columns in each group of `required`."""

    def __init__(
        self, columns: Sequence[Column], required: Sequence[Sequence[str]], plain: str | None
    ) -> None:
        self.columns = {column.name: column for column in columns}
        self.required = required
        self.plain = plain
        self._known = {
            _key(spelling): (column.name, rank)
            for column in columns
            for rank, spelling in enumerate((column.name, *column.aliases))
        }

    def name_of(self, header: str) -> str | None:
        found = self._known.get(_key(header))
        return found[0] if found else None

    def match(self, headers: Sequence[str]) -> dict[str, list[int]]:
        """The positions of each column that is there. A header that is repeated has several."""
        best: dict[str, tuple[int, list[int]]] = {}
        for position, header in enumerate(headers):
            if found := self._known.get(_key(header)):
                name, rank = found
                if name not in best or rank < best[name][0]:
                    best[name] = rank, [position]
                elif rank == best[name][0]:
                    best[name][1].append(position)
        return {name: positions for name, (_, positions) in best.items()}

    def missing_group(self, names: Iterable[str]) -> Sequence[str]:
        """The first required group that has no column among `names`, or nothing."""
        present = set(names)
        return next((group for group in self.required if present.isdisjoint(group)), ())

    def fit(self, headers: Sequence[str]) -> int:
        """How many columns these headers name, or 0 if a required one is lacking."""
        names = self.match(headers[:MAX_COLUMNS])
        return 0 if self.missing_group(names) else len(names)
