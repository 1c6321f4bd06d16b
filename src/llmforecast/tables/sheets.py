"""The cells of a workbook's sheets, each as the text that CSV would hold and as a typed value."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

OFFICE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of today's files, and of old or encrypted ones
MAX_XML_MB = 50
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_ESCAPE = re.compile(r"_x(?!D[89A-F])([0-9A-F]{4})_")
_HYPERLINK = re.compile(r'=HYPERLINK\("([^"]+)"\s*[,)]', re.IGNORECASE)
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')


class UnreadableError(ValueError):
    """An Office file cannot be read. The message says why, and follows the file's name."""


class Percent(float):
    """A share that a workbook shows in percent: 0.62 as 62%."""


class Hyperlink(str):
    """A cell's text, which leads to `target`."""

    target: str


class Cell(NamedTuple):
    """A cell. Its `problem` is reported only if its column is read."""

    text: str = ""
    value: object = None
    problem: str = ""
    number_format: str = ""


@dataclass
class Sheet:
    """The cells that hold something, by row and column, both from 1."""

    name: str
    is_visible: bool
    hidden_rows: set[int] = field(default_factory=set)
    cells: dict[int, dict[int, Cell]] = field(default_factory=dict)
    last_merged_column: int = 0
    workbook: bytes = field(default=b"", repr=False)  # the file that it was read from


def open_archive(body: bytes) -> zipfile.ZipFile:
    """The parts of a Word or Excel file, if it is of a kind that can be read and within the limit."""
    if not body.startswith(b"PK"):
        raise UnreadableError("is encrypted, or in the format of Office 2003")
    archive = zipfile.ZipFile(io.BytesIO(body))
    if "_rels/.rels" not in archive.namelist():
        raise UnreadableError("is a zip archive, and no Word or Excel file")
    sizes = (part.file_size for part in archive.infolist() if "/media/" not in part.filename)
    if sum(sizes) > MAX_XML_MB * 10**6:
        raise UnreadableError(f"is larger than {MAX_XML_MB} MB when unpacked")
    if b"purl.oclc.org/ooxml" in archive.read("_rels/.rels"):
        raise UnreadableError("is saved as Strict Open XML, and not in the usual format")
    return archive


def read_sheets(body: bytes) -> list[Sheet]:
    """Every sheet of a workbook that `open_archive` has accepted."""
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # of features that it would not save again
    book = openpyxl.load_workbook(io.BytesIO(body), read_only=True, keep_links=False)
    # A program that writes formulas without calculating them saves 0, and asks Excel to do it.
    parts = (book._archive.read(name) for name in book._archive.namelist() if name.endswith("workbook.xml"))
    zero_is_unset = any(map(_NEVER_CALCULATED.search, parts))
    return [replace(_read_sheet(source, book, zero_is_unset), workbook=body) for source in book.worksheets]


def _read_sheet(source: Any, book: Any, zero_is_unset: bool) -> Sheet:
    """Read through openpyxl's parser. Its public ways make each cell of a merged range, or drop all merges."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.packaging.relationship import get_dependents, get_rels_path
    from openpyxl.utils import range_boundaries
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):  # type: ignore[misc]
        def parse_cell(self, element: Any) -> tuple[Any, str | None]:
            return ReadOnlyCell(source, **super().parse_cell(element)), element.findtext(FORMULA_TAG)

    sheet = Sheet(source.title, source.sheet_state == "visible")
    formats = book.epoch, book._date_formats, book._timedelta_formats
    parser = Parser(source._get_source(), source._shared_strings, True, *formats)
    for _, cells in parser.parse():
        for cell, formula in cells:
            if (read := _read_cell(cell, formula, zero_is_unset)).text.strip():
                sheet.cells.setdefault(cell.row, {})[cell.column] = read
    sheet.hidden_rows = {
        int(n) for n, row in parser.row_dimensions.items() if row.get("hidden") in ("1", "true")
    }
    last_row = max(sheet.cells, default=0)

    def down(reference: str) -> Iterator[tuple[dict[int, Cell], int]]:
        """The rows of a range that hold something, each with the range's first column."""
        column, top, _, bottom = range_boundaries(reference)
        return ((sheet.cells[n], column) for n in range(top, min(bottom, last_row) + 1) if n in sheet.cells)

    if links := [link for link in parser.hyperlinks.hyperlink if link.id]:
        targets = {
            each.id: each.target
            for each in get_dependents(book._archive, get_rels_path(source._worksheet_path))
        }
        for link in links:
            for row, column in down(link.ref):
                if column in row and isinstance(row[column].value, str) and link.id in targets:
                    row[column] = _linked(row[column].text, targets[link.id])
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        sheet.last_merged_column = max(sheet.last_merged_column, merged.max_col)
        if top := sheet.cells.get(merged.min_row, {}).get(merged.min_col):  # its value belongs to each row
            for row, column in down(merged.ref):
                row[column] = top
    return sheet


def _linked(text: str, target: str) -> Cell:
    value = Hyperlink(text)
    value.target = target
    return Cell(value, value)


def _read_cell(cell: Any, formula: str | None, zero_is_unset: bool) -> Cell:
    value, number_format = cell.value, cell.number_format or ""
    is_unset = cell.data_type == "n" and (value is None or (zero_is_unset and not value))
    if formula and (link := _HYPERLINK.match(f"={formula}")):
        return _linked(link[1] if is_unset else str(value), link[1])
    if formula is not None and is_unset:
        remedy, text = "open the file in a spreadsheet and save it", f"={formula}"
        return Cell(text, text, f"is a formula with no saved value ({cell.coordinate}): {remedy}")
    if cell.data_type == "e" and value:
        return Cell(value, value, f"is the error {value} ({cell.coordinate}): mend the cell, or clear it")
    match value:
        case None:
            return Cell()
        case bool():
            return Cell(str(value).upper(), value)
        case int() | float() if "%" in _LITERAL.sub("", number_format.partition(";")[0]):
            return Cell(f"{value * 100:.15g}%", Percent(value))
        case int() | float():  # to Excel's 15 digits, however its format rounds it
            value, digits = (int(value), str(int(value))) if value % 1 == 0 else (value, f"{value:.15g}")
            sign = "%" if "%" in number_format.partition(";")[0] else ""  # in quotes, it does not scale
            return Cell(digits + sign, value, number_format=number_format)
        case datetime() if value.time() == time.min and "h" not in _LITERAL.sub("", number_format).lower():
            return Cell(str(value.date()), value.date())
        case date() | time() | timedelta():
            return Cell(str(value), value)
    text = _ESCAPE.sub(lambda code: chr(int(code[1], 16)), str(value)).replace("\r\n", "\n")
    return Cell(text, text)
