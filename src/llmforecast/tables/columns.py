"""The columns that a caller wants, and which of a file's headers stand for them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from llmforecast.tables.cells import CellType

MAX_COLUMNS = 1_000
_MAX_HEADER_CHARS = 100
# A note that says how values are written. Any other, as in `probability (old)`, makes another column.
_UNIT = re.compile(
    r"[(\[](?:(?:scale)?[^a-z]*|usd|utc|optional|required|percent|in %|y(?:es)?/no?|0 (?:to|or) 1|yyyy-mm-dd)"
    r"[)\]]|[ _](?:pct|percent)$"
)
# `forecast_id` is no slip for `forecast`: it says which one, and holds none.
_IDENTIFIER = re.compile(r"(?:ids?|idx|index|key|no|nr|num|number|code|ref|slug|url|link)$")


@dataclass(frozen=True)
class Column:
    """A column that a caller wants. Where several headers fit, `name` wins, and then the earliest of `aliases`."""

    name: str
    kind: CellType
    aliases: tuple[str, ...] = ()


class RawRow(NamedTuple):
    """A row as the file has it. `where` is how an error names it, and `problem` says why it is unusable.

    A workbook's `cells` are text, as in CSV, and `typed` has them as numbers, dates and so on.
    """

    where: str
    headers: tuple[str, ...]
    cells: Sequence[object]
    problem: str = ""
    typed: Sequence[object] = ()


@lru_cache(maxsize=4096)
def _key(header: str) -> str:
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

    def _lookup(self, header: str) -> tuple[str, int] | None:
        return self._known.get(_key(header)) if len(header) <= _MAX_HEADER_CHARS else None

    def name_of(self, header: str) -> str | None:
        found = self._lookup(header)
        return found[0] if found else None

    def match(self, headers: Sequence[str]) -> dict[str, list[int]]:
        """The positions of each column that is there. A header that is repeated has several."""
        best: dict[str, tuple[int, list[int]]] = {}
        for position, header in enumerate(headers):
            if found := self._lookup(header):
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

    def suggest(self, header: str, among: Iterable[str]) -> str | None:
        """The column that an unknown header may be a slip for."""
        key, wanted = _key(header[:_MAX_HEADER_CHARS]), set(among)
        for spelling, (name, rank) in self._known.items():
            if name not in wanted or (rank and len(spelling) < 8):
                continue
            if bool(_IDENTIFIER.search(key)) != bool(_IDENTIFIER.search(spelling)):
                continue
            extended = not rank and len(spelling) > 4 and key.startswith(spelling)
            if (
                extended
                or sorted(key) == sorted(spelling)
                or difflib.get_close_matches(key, [spelling], cutoff=0.8)
            ):
                return name
        return None
