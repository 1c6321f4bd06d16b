"""Excel workbooks: a sheet's rows, with each cell as the text that CSV would hold, and a workbook of one table."""

import io
import logging
import os
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from llmforecast.common.errors import InputError
from llmforecast.common.text import count, is_link, printable
from llmforecast.tables import delimited
from llmforecast.tables.cells import MAX_COLUMNS, Layout, RawRow, shown
from llmforecast.tables.delimited import Line

log = logging.getLogger(__name__)

SIGNATURE = b"PK\x03\x04"
MAX_XML_MB = 50
MAX_CELL_CHARS = 32_767  # Excel's own limit, in UTF-16 units
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_ESCAPE = re.compile(r"_x(?!D[89A-F])([0-9A-F]{4})_")
_HYPERLINK = re.compile(r'=HYPERLINK\("([^"]+)"\s*[,)]', re.IGNORECASE)
_PERCENT_COLUMN = re.compile(r"(?!user_)(?:\w+_)?probability|prior|market_price")
_FIRST_DAY = "1900-03-01"  # programs disagree on earlier ones


class Percent(float):
    """A share that a workbook shows in percent: 0.62 as 62%."""


class Hyperlink(str):
    """A cell's text, which leads to `target`."""

    target: str


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """The file and the sheet of `FILE#Sheet`. A file whose own name holds a # comes first."""
    for mark in () if os.path.exists(path) else re.finditer("(?<=.)#", path.name):  # noqa: PTH110
        if os.path.isfile(file := path.parent / path.name[: mark.start()]):  # noqa: PTH113
            return file, path.name[mark.end() :]
    return path, None


class Workbook:
    """A workbook, opened for its saved values and, if it has any, for its formulas."""

    def __init__(self, body: bytes, archive: zipfile.ZipFile, *, read_only: bool) -> None:
        import openpyxl  # type: ignore[import-untyped]

        def load(data_only: bool) -> Any:
            book = openpyxl.load_workbook(io.BytesIO(body), read_only, data_only=data_only, keep_links=False)
            for sheet in book.worksheets if read_only else ():
                sheet.reset_dimensions()  # some programs state too small a size, which would cut the sheet
            return book

        def holds(pattern: re.Pattern[bytes], part: str) -> bool:
            names = (name for name in archive.namelist() if part in name and name.endswith(".xml"))
            return any(pattern.search(archive.read(name)) for name in names)

        warnings.filterwarnings("ignore", module="openpyxl")  # of features that it would not save again
        self.values = load(True)
        self.formulas = load(False) if holds(_FORMULA, "worksheets/") else self.values
        # A program that writes formulas without calculating them saves 0, and asks Excel to do it.
        self._zero_is_unset = holds(_NEVER_CALCULATED, "workbook")

    def uncalculated(self, cell: Any, source: Any) -> str | None:
        """The formula of a cell that has no saved value. `source` is the same cell in `formulas`."""
        unset = cell.value is None or (self._zero_is_unset and not cell.value)
        if source.data_type == "f" and cell.data_type == "n" and unset:
            return str(getattr(source.value, "text", source.value))
        return None


def _is_percent(number_format: str) -> bool:
    return "%" in _LITERAL.sub("", number_format.partition(";")[0])


def number_text(value: float, number_format: str = "") -> str:
    """The number to Excel's 15 digits, unrounded by its format but with that format's percent sign."""
    if _is_percent(number_format):
        return f"{value * 100:.15g}%"
    digits = str(value) if isinstance(value, int) else f"{value:.15g}"
    has_label = "%" in number_format.partition(";")[0]  # in quotes, the sign does not scale the number
    return f"{digits}%" if has_label else digits


class _Cell(NamedTuple):
    """A cell as text and as a typed value. Its `problem` is reported only if its column is read."""

    text: str = ""
    value: object = None
    problem: str = ""


def _read_cell(cell: Any, source: Any, book: Workbook) -> _Cell:
    value, number_format = cell.value, cell.number_format or ""
    formula = book.uncalculated(cell, source)
    if link := source.data_type == "f" and _HYPERLINK.match(str(source.value)):
        value, formula = link[1] if formula else value, None
    if formula:
        remedy = "open the file in a spreadsheet and save it"
        return _Cell(formula, formula, f"is a formula with no saved value ({cell.coordinate}): {remedy}")
    if cell.data_type == "e" and value:
        return _Cell(value, value, f"is the error {value} ({cell.coordinate}): mend the cell, or clear it")
    match value:
        case None:
            return _Cell()
        case bool():
            return _Cell(str(value).upper(), value)
        case int() | float() if _is_percent(number_format):
            return _Cell(number_text(value, number_format), Percent(value))
        case int() | float():
            value = int(value) if value % 1 == 0 else value
            return _Cell(number_text(value, number_format), value)
        case datetime() if value.time() == time.min and "h" not in _LITERAL.sub("", number_format).lower():
            return _Cell(str(value.date()), value.date())
        case date() | time() | timedelta():
            return _Cell(str(value), value)
    value = text = _ESCAPE.sub(lambda code: chr(int(code[1], 16)), str(value)).replace("\r\n", "\n")
    if target := link[1] if link else cell.hyperlink and cell.hyperlink.target:
        value = Hyperlink(text)
        value.target = target
    return _Cell(text, value)


@dataclass
class Sheet:
    """The cells that hold something, by row and column, both from 1."""

    name: str
    hidden_rows: set[int]
    cells: dict[int, dict[int, _Cell]] = field(default_factory=dict)

    def row(self, number: int, width: int = 0) -> list[_Cell]:
        cells = self.cells[number]
        return [cells.get(column, _Cell()) for column in range(1, max(width, *cells) + 1)]

    def lines(self, width: int = 0) -> Iterator[Line]:
        return (Line(n, n, [cell.text for cell in self.row(n, width)]) for n in sorted(self.cells))

    def first_lines(self) -> list[Line]:
        return list(islice(self.lines(), delimited.HEADER_SEARCH_ROWS))


def _read_sheet(source: Any, book: Workbook) -> Sheet:
    sheet = Sheet(source.title, {n for n, row in source.row_dimensions.items() if row.hidden})
    formulas = book.formulas[source.title]
    # The public iterators would make every empty cell up to the last one that has a format.
    for (row, column), cell in list(source._cells.items()):
        if (read := _read_cell(cell, formulas.cell(row, column), book)).text.strip():
            sheet.cells.setdefault(row, {})[column] = read
    for merged in source.merged_cells.ranges:  # a value that spans rows belongs to each of them
        if top := sheet.cells.get(merged.min_row, {}).get(merged.min_col):
            for row in sheet.cells.keys() & range(merged.min_row, merged.max_row + 1):
                sheet.cells[row][merged.min_col] = top
    return sheet


def read_sheets(body: bytes, path: Path, name: str | None) -> list[Sheet]:
    """The sheet of this name, or else the visible ones. Empty ones are left out."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(body))
        parts = (part for part in archive.infolist() if "/media/" not in part.filename)
        if sum(part.file_size for part in parts) > MAX_XML_MB * 10**6:
            raise InputError(f"{path} is larger than {MAX_XML_MB} MB when unpacked: save the sheet as CSV.")
        book = Workbook(body, archive, read_only=False)  # which alone gives links and merged cells
        every = {sheet.title: sheet for sheet in book.values.worksheets}
        if not every:  # as in Strict Open XML
            raise ValueError("no sheets")
        if name is None:
            chosen = [sheet for sheet in every.values() if sheet.sheet_state == "visible"]
        else:
            chosen = [every[title] for title in every if title.strip().casefold() == name.strip().casefold()]
        sheets = [sheet for source in chosen if (sheet := _read_sheet(source, book)).cells]
    except InputError:
        raise
    except Exception:  # zipfile, the XML parser and openpyxl each have many of their own
        raise InputError(
            f"{path} is a damaged spreadsheet or another zipped document: save it as CSV or as .xlsx."
        ) from None
    if not sheets:
        lack = f"has no {'visible' if name is None else 'such'} sheet that holds anything"
        raise InputError(f"{path} {lack}. Its sheets are {', '.join(map(shown, every))}.")
    return sheets


def sheet_rows(sheets: Sequence[Sheet], layout: Layout, path: Path) -> Iterator[RawRow] | None:
    """The rows of the one sheet that has the required columns, or of a lone plain list. None if there is neither."""
    headed = [
        (sheet, line) for sheet in sheets if (line := delimited.best_header(sheet.first_lines(), layout))
    ]
    headed = [(sheet, line) for sheet, line in headed if line.row < max(sheet.cells)] or headed[:1]
    if len(headed) > 1:
        names = ", ".join(shown(sheet.name) for sheet, _ in headed)
        example = f"{path}#{headed[0][0].name}"
        raise InputError(
            f'{path} has several sheets with such a table ({names}): name one, as in "{example}".'
        )
    if headed:
        return _rows(*headed[0], layout, path)
    columns = {column for cells in sheets[0].cells.values() for column in cells}
    if layout.plain and len(sheets) == len(columns) == 1:
        texts = [line.cells[-1].strip() for line in sheets[0].lines()]
        if all(text.endswith("?") or is_link(text) for text in texts):
            return _rows(sheets[0], Line(0, 0, [""] * (max(columns) - 1) + [layout.plain]), layout, path)
    return None


def _rows(sheet: Sheet, header: Line, layout: Layout, path: Path) -> Iterator[RawRow]:
    if max(map(max, sheet.cells.values())) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns: drop those that are not needed.")
    hidden = []
    for line, headers in delimited.body(sheet.lines(len(header.cells)), header, layout, path):
        cells, texts, problem = sheet.row(line.row, len(headers)), line.cells, ""
        for name, positions in layout.match(headers).items():
            kind = layout.columns[name].kind
            for position in positions:
                cell = cells[position]
                if cell.problem and not kind.is_missing(cell.text):
                    problem = problem or f"{headers[position].strip()} {cell.problem}"
                if kind.is_link and isinstance(cell.value, Hyperlink):
                    texts[position] = cell.value.target
        hidden += [line.where] if line.row in sheet.hidden_rows else []
        yield RawRow(line.where, headers, texts, problem, [cell.value for cell in cells])
    if hidden:
        log.warning("Read %s of %s too, from %s on.", count(len(hidden), "hidden row"), path, hidden[0])


def workbook_of(columns: Sequence[str], table: Sequence[Sequence[object]]) -> bytes:
    """A workbook of one sheet. No text in it is a formula."""
    import openpyxl
    from openpyxl.styles import Font  # type: ignore[import-untyped]

    book = openpyxl.Workbook()
    sheet = book.active
    for number, name in enumerate(columns, 1):
        head = sheet.cell(1, number)
        _write_text(head, name)
        head.font, width = Font(name="Calibri", size=11, bold=True), len(name) + 2
        for row, cells in enumerate(table, 2):
            if (value := cells[number - 1]) is not None:
                if isinstance(value, float) and _PERCENT_COLUMN.fullmatch(name):
                    value = Percent(value)
                width = max(width, _write_cell(sheet.cell(row, number), value))
        sheet.column_dimensions[head.column_letter].width = min(width + 2, 60)
    sheet.freeze_panes = "A2"
    book.save(out := io.BytesIO())
    return out.getvalue()


def _write_cell(cell: Any, value: object) -> int:
    """Fill a cell, and give about how many characters it shows."""
    if isinstance(value, str):
        value = _typed(value)
    if isinstance(value, datetime):  # a cell has no zone, and would round 23:59:59.999999 to the next day
        value = (value.astimezone(UTC) if value.tzinfo else value).replace(tzinfo=None, microsecond=0)
    match value:
        case date() if str(value) >= _FIRST_DAY:
            cell.number_format = "yyyy-mm-dd hh:mm:ss" if isinstance(value, datetime) else "yyyy-mm-dd"
        case Percent():
            cell.number_format = "0.0%"
        case int() | float() if abs(value) < 1e15 or isinstance(value, float):
            pass
        case time() | timedelta():
            pass
        case _:
            _write_text(cell, value if isinstance(value, str) else str(value))
            return len(cell.value)
    cell.value = value
    return min(len(str(value)), 12 if isinstance(value, float) else 20)


def _typed(text: str) -> object:
    """Text as a number or a date, where that reads back as the same text."""
    if re.fullmatch(r"-?\d{1,9}(?:\.\d+)?", text) and number_text(float(text) + 0) == text:
        return float(text)
    with suppress(ValueError):
        if str(day := date.fromisoformat(text)) == text:
            return day
    return text


def _write_text(cell: Any, value: str) -> None:
    text = re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(value))
    text = re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", text)  # Excel takes _x0041_ for A
    if len(units := text.encode("utf-16-le")) > 2 * MAX_CELL_CHARS:
        log.warning("Cell %s is cut to what a workbook holds. CSV would keep all of it.", cell.coordinate)
        text = units[: 2 * MAX_CELL_CHARS - 2].decode("utf-16-le", "ignore") + "…"
    cell.value, cell.data_type = text, "s"
    if delimited.guard(text) != text:
        cell.quotePrefix = True  # so that it stays text when it is edited
    if isinstance(value, Hyperlink) and value.target.isprintable():
        cell.hyperlink, cell.style = value.target, "Hyperlink"
