"""The sheets of an Excel workbook, as tables of text."""

import re
import zipfile
from collections import deque
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from itertools import islice
from typing import Any

from llmforecast.common.errors import ServiceError
from llmforecast.search.office import table_row
from llmforecast.tables.xlsx import Workbook, number_text

MAX_SHEET_ROWS = 10_000
MAX_CELLS = 5_000_000  # empty ones before a filled one count
_CURRENCY = re.compile(r"\[\$([^\]-]+)|(?<!\[)([$€£¥₹₩])")


def read_excel(body: bytes, archive: zipfile.ZipFile) -> str:
    book = Workbook(body, archive, read_only=True)
    values, formulas = book.values, book.formulas
    cells_left = MAX_CELLS

    def rows(sheet: Any) -> Iterator[str]:
        nonlocal cells_left
        sources = None if formulas is values else iter(formulas[sheet.title].rows)
        for row in sheet.rows:
            if (cells_left := cells_left - max(len(row), 1)) < 0:
                raise ServiceError(f"more than {MAX_CELLS:,} cells")
            pairs = zip(row, next(sources) if sources else row, strict=True)
            cells = [_cell(cell, source, book) for cell, source in pairs]
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield table_row(cells)

    tables = []
    for sheet in values.worksheets:
        if lines := _both_ends(rows(sheet)):
            hidden = "" if sheet.sheet_state == "visible" else " (hidden)"
            tables.append("\n".join([f"Sheet: {sheet.title}{hidden}", *lines]))
    return "\n\n".join(tables)


def _both_ends(rows: Iterator[str]) -> list[str]:
    """The first and last rows, since the newest may be at either end."""
    half = MAX_SHEET_ROWS // 2
    first, last = list(islice(rows, half)), deque(enumerate(rows), half)
    gap = [table_row([f"[{last[0][0]:,} rows are left out.]"])] if last and last[0][0] else []
    return first + gap + [row for _, row in last]


def _cell(cell: Any, source: Any, book: Workbook) -> str:
    if formula := book.uncalculated(cell, source):
        return f"[not calculated: {formula}]"
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, cell.number_format or "")
        case datetime() if value.time() == time.min:
            return value.date().isoformat()
        case timedelta():
            return f"{value / timedelta(hours=1):.6g} hours"
    return str(value)


def _number(value: float, number_format: str) -> str:
    digits = number_text(value, number_format)
    currency = None if digits.endswith("%") else _CURRENCY.search(number_format.partition(";")[0])
    return f"{currency[1] or currency[2]}{digits}" if currency else digits
