"""The sheets of an Excel workbook, as tables of text."""

import io
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from itertools import islice
from typing import Any

import openpyxl  # type: ignore[import-untyped]

from llmforecast.core.errors import ServiceError
from llmforecast.search.office import table_row

MAX_SHEET_ROWS = 10_000
MAX_CELLS = 5_000_000  # empty ones before a filled one count
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_CURRENCY = re.compile(r"\[\$([^\]-]+)|(?<!\[)([$€£¥₹₩])")


def read_excel(body: bytes, archive: zipfile.ZipFile) -> str:
    warnings.filterwarnings("ignore", module="openpyxl")  # of features that it would not save again
    parts = [name for name in archive.namelist() if name.endswith(".xml")]
    values = formulas = _workbook(body, data_only=True)
    if any(_FORMULA.search(archive.read(name)) for name in parts if "worksheets/" in name):
        formulas = _workbook(body, data_only=False)
    # A program that writes formulas without calculating them saves 0, and asks Excel to do it.
    zero_is_unset = any(_NEVER_CALCULATED.search(archive.read(name)) for name in parts if "workbook" in name)
    cells_left = MAX_CELLS

    def rows(sheet: Any) -> Iterator[str]:
        nonlocal cells_left
        sources = None if formulas is values else iter(formulas[sheet.title].rows)
        for row in sheet.rows:
            if (cells_left := cells_left - max(len(row), 1)) < 0:
                raise ServiceError(f"more than {MAX_CELLS:,} cells")
            pairs = zip(row, next(sources) if sources else row, strict=True)
            cells = [_cell(cell, source, zero_is_unset) for cell, source in pairs]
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


def _workbook(body: bytes, *, data_only: bool) -> Any:
    book = openpyxl.load_workbook(io.BytesIO(body), read_only=True, data_only=data_only, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state too small a size, which would cut the sheet
    return book


def _both_ends(rows: Iterator[str]) -> list[str]:
    """The first and last rows, since the newest may be at either end."""
    half = MAX_SHEET_ROWS // 2
    first, last = list(islice(rows, half)), deque(enumerate(rows), half)
    gap = [table_row([f"[{last[0][0]:,} rows are left out.]"])] if last and last[0][0] else []
    return first + gap + [row for _, row in last]


def _cell(cell: Any, source: Any, zero_is_unset: bool) -> str:
    value = cell.value
    if source.data_type == "f" and cell.data_type == "n" and (value is None or (zero_is_unset and not value)):
        return f"[not calculated: {getattr(source.value, 'text', source.value)}]"
    match value:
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
    """The number to Excel's 15 digits, unrounded by its format but with that format's percent or currency sign."""
    shown = number_format.partition(";")[0]
    if "%" in _LITERAL.sub("", shown):
        return f"{value * 100:.15g}%"
    digits = str(value) if isinstance(value, int) else f"{value:.15g}"
    if "%" in shown:  # in quotes, it is a label that does not scale
        return f"{digits}%"
    currency = _CURRENCY.search(shown)
    return f"{currency[1] or currency[2]}{digits}" if currency else digits
