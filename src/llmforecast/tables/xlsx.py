"""Tables in Excel workbooks: reading a sheet's rows, writing a new workbook, and adding columns to a copy.

In a copy, only one sheet's XML and the styles are edited, since openpyxl would lose charts and formulas' saved values.
openpyxl is imported only where it is used, since it loads numpy and would slow every command.
"""

import io
import logging
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lxml import etree

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.text import count, is_link, normalised, printable
from llmforecast.tables import delimited
from llmforecast.tables.cells import MAX_COLUMNS, Layout, Row, shown
from llmforecast.tables.delimited import Line
from llmforecast.tables.sheets import (
    Cell,
    Hyperlink,
    Percent,
    Sheet,
    UnreadableError,
    open_archive,
    read_sheets,
)

log = logging.getLogger(__name__)

MAX_CELL_CHARS = 32_767  # Excel's own limit, in UTF-16 units
_PERCENT_COLUMN = re.compile(r"(?!user_)(?:\w+_)?probability|prior|market_price")
_FIRST_DAY = "1900-03-01"  # programs disagree on earlier ones


class SheetRow(NamedTuple):
    """Where in a workbook a table's row is."""

    sheet: Sheet
    header: Line
    row: int


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """The file and the sheet of `FILE#Sheet`. A file whose own name holds a # comes first."""
    for mark in () if os.path.exists(path) else re.finditer("(?<=.)#", path.name):  # noqa: PTH110
        if os.path.isfile(file := path.parent / path.name[: mark.start()]):  # noqa: PTH113
            return file, path.name[mark.end() :]
    return path, None


def _row(sheet: Sheet, number: int, width: int = 0) -> list[Cell]:
    cells = sheet.cells[number]
    return [cells.get(column, Cell()) for column in range(1, max(width, *cells) + 1)]


def _lines(sheet: Sheet, width: int = 0) -> Iterator[Line]:
    return (Line(n, n, [cell.text for cell in _row(sheet, n, width)]) for n in sorted(sheet.cells))


def first_lines(sheet: Sheet) -> list[Line]:
    return list(islice(_lines(sheet), delimited.HEADER_SEARCH_ROWS))


def chosen_sheets(body: bytes, path: Path, name: str | None) -> list[Sheet]:
    """The sheet of this name, or else the visible ones. Empty ones are left out."""
    try:
        open_archive(body)
        every = read_sheets(body)
    except Exception as error:  # zipfile, the XML parser and openpyxl each have many of their own
        cause = (
            error if isinstance(error, UnreadableError) else "is a damaged spreadsheet or another zipped file"
        )
        raise InputError(f"{path} {cause}: save it as CSV, or as an Excel workbook (.xlsx).") from None
    if name is None:
        sheets = [sheet for sheet in every if sheet.cells and sheet.is_visible]
    else:
        sheets = [sheet for sheet in every if sheet.cells and normalised(sheet.name) == normalised(name)]
    if not sheets:
        lack = f"has no {'visible' if name is None else 'such'} sheet that holds anything"
        raise InputError(f"{path} {lack}. Its sheets are {', '.join(shown(sheet.name) for sheet in every)}.")
    return sheets


def sheet_rows(sheets: Sequence[Sheet], layout: Layout, path: Path) -> Iterator[Row] | None:
    """The rows of the one sheet that has the required columns, or of a lone plain list. None if there is neither."""
    headed = [
        (sheet, line) for sheet in sheets if (line := delimited.best_header(first_lines(sheet), layout))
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
        texts = [line.cells[-1].strip() for line in _lines(sheets[0])]
        if all(text.endswith("?") or is_link(text) for text in texts):
            return _rows(sheets[0], Line(0, 0, [""] * (max(columns) - 1) + [layout.plain]), layout, path)
    return None


def _rows(sheet: Sheet, header: Line, layout: Layout, path: Path) -> Iterator[Row]:
    if max(map(max, sheet.cells.values())) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns: drop those that are not needed.")
    hidden = []
    for line, headers in delimited.body(_lines(sheet, len(header.cells)), header, layout, path):
        cells, problem = _row(sheet, line.row, len(headers)), ""
        for name, (n, *_) in layout.match(headers).items():
            if cells[n].problem and not layout.columns[name].kind.is_missing(cells[n].text):
                problem = problem or f"{headers[n].strip()} {cells[n].problem}"
        hidden += [line.where] if line.row in sheet.hidden_rows else []
        typed = [cell.value for cell in cells]
        yield Row(line.where, headers, line.cells, problem, typed, SheetRow(sheet, header, line.row))
    if hidden:
        log.warning("Read %s of %s too, from %s on.", count(len(hidden), "hidden row"), path, hidden[0])


def workbook_of(columns: Sequence[str], table: Sequence[Sequence[object]]) -> bytes:
    """A workbook of one sheet. No text in it is a formula."""
    import openpyxl

    book = openpyxl.Workbook()
    sheet = book.active
    for number, name in enumerate(columns, 1):
        head, width = sheet.cell(1, number), len(name) + 2
        _write_cell(head, name)
        head.font = openpyxl.styles.Font(name="Calibri", size=11, bold=True)
        for row, cells in enumerate(table, 2):
            if (value := cells[number - 1]) is not None:
                width = max(width, _write_cell(sheet.cell(row, number), _typed(value, name)))
        sheet.column_dimensions[head.column_letter].width = min(width + 2, 60)
    sheet.freeze_panes = "A2"
    book.save(out := io.BytesIO())
    return out.getvalue()


def _write_cell(cell: Any, value: object) -> int:
    """Fill a cell, and give about how many characters it shows."""
    if isinstance(value, datetime):  # a cell has no zone, and would round 23:59:59.999999 to the next day
        value = clock.in_utc(value).replace(tzinfo=None, microsecond=0)
        cell.number_format = "yyyy-mm-dd hh:mm:ss"
    elif isinstance(value, Percent):
        cell.number_format = "0.0%"
    is_day = isinstance(value, date) and str(value) >= _FIRST_DAY
    is_short_integer = isinstance(value, int) and abs(value) < 1e15
    if is_day or is_short_integer or isinstance(value, float | time | timedelta):
        cell.value = value
        return min(len(str(value)), 12 if isinstance(value, float) else 20)
    text = cell_text(str(value), cell.coordinate)
    cell.value, cell.data_type = text, "s"
    if delimited.guard(text) != text:
        cell.quotePrefix = True  # so that it stays text when it is edited
    if isinstance(value, Hyperlink) and value.target.isprintable():
        cell.hyperlink, cell.style = value.target, "Hyperlink"
    return len(text)


def _typed(value: object, column: str) -> object:
    """A probability as a `Percent`, and text as a number or a date where that reads back as the same text."""
    if isinstance(value, float) and _PERCENT_COLUMN.fullmatch(column):
        return Percent(value)
    if isinstance(value, str):
        if re.fullmatch(r"-?\d{1,9}(?:\.\d+)?", value) and f"{float(value) + 0:.15g}" == value:
            return float(value)
        with suppress(ValueError):
            if str(day := date.fromisoformat(value)) == value:
                return day
    return value


def cell_text(value: str, coordinate: str) -> str:
    """Text as a workbook can hold it."""
    text = re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(value))
    text = re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", text)  # Excel takes _x0041_ for A
    if len(units := text.encode("utf-16-le")) > 2 * MAX_CELL_CHARS:
        log.warning("Cell %s is cut to what a workbook holds. CSV would keep all of it.", coordinate)
        text = units[: 2 * MAX_CELL_CHARS - 2].decode("utf-16-le", "ignore") + "…"
    return text


_NS = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_STYLES, _BOOK = "xl/styles.xml", "xl/workbook.xml"
_NUMBER_FORMATS = {date: "14", Percent: "10"}  # built into every spreadsheet
Cells = Mapping[int, Mapping[int, object]]
"""Values by row and column, both from 1. None clears a cell."""


def with_cells(body: bytes, sheet_name: str, header_row: int, cells: Cells) -> bytes:
    """The workbook with these cells set, except where the user has a formula. No text becomes one."""
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(body), read_only=True, keep_links=False)
    source, path = zipfile.ZipFile(io.BytesIO(body)), book[sheet_name]._worksheet_path
    parser = etree.XMLParser(resolve_entities=False)
    trees = {
        name: etree.fromstring(source.read(name), parser) for name in {path, _STYLES} & {*source.namelist()}
    }
    sheet, styles, number = trees[path], _add_styles(trees.get(_STYLES)), 0
    for row in sheet.iter(f"{_NS}row"):
        number = int(row.get("r", number + 1))
        if number in cells:
            _fill(row, number, cells[number], styles, book.epoch, is_header=number == header_row)
    _widen(sheet, cells, sorted(cells[header_row]))
    etree.strip_elements(sheet, f"{_NS}dimension")  # which is optional, and would now be too small
    parts = {
        name: etree.tostring(tree, xml_declaration=True, encoding="UTF-8") for name, tree in trees.items()
    }
    # Excel calculates an older version's workbook anew, so formulas that read our columns get today's values.
    parts[_BOOK] = re.sub(rb'calcId="\d+"', b'calcId="0"', source.read(_BOOK))
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            copy.writestr(name, parts.get(name) or source.read(name))
    return out.getvalue()


def _add_styles(styles: Any) -> dict[type, str]:
    """The index of a style for dates and one for percentages, each added unless an earlier copy has it."""
    if styles is None or (formats := styles.find(f"{_NS}cellXfs")) is None:
        return {}
    found = {}
    for kind, number in _NUMBER_FORMATS.items():
        wanted = {"numFmtId": number, "fontId": "0", "fillId": "0", "borderId": "0", "applyNumberFormat": "1"}
        if wanted not in [dict(each.attrib) for each in formats]:
            etree.SubElement(formats, f"{_NS}xf", wanted)
            formats.set("count", str(len(formats)))
        found[kind] = str([dict(each.attrib) for each in formats].index(wanted))
    return found


def _fill(
    row: Any,
    number: int,
    values: Mapping[int, object],
    styles: Mapping[type, str],
    epoch: Any,
    *,
    is_header: bool,
) -> None:
    from openpyxl.utils import coordinate_to_tuple, get_column_letter
    from openpyxl.utils.datetime import to_excel

    present, column = {}, 0
    for cell in row.findall(f"{_NS}c"):
        column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
        present[column] = cell
        row.remove(cell)
    heading = next((cell.get("s") for cell in present.values() if len(cell)), None) if is_header else None
    for column, value in values.items():
        old = present.get(column)
        if old is not None and old.find(f"{_NS}f") is not None:
            continue
        cell = present[column] = etree.Element(f"{_NS}c")
        if style := styles.get(type(value)) or (heading if old is None else old.get("s")):
            cell.set("s", style)
        if isinstance(value, date | int | float):
            stored = to_excel(value, epoch) if isinstance(value, date) else float(value)
            cell.set("t", "b" if isinstance(value, bool) else "n")
            etree.SubElement(cell, f"{_NS}v").text = f"{stored:.15g}"
        elif value is not None:
            cell.set("t", "inlineStr")
            text = etree.SubElement(etree.SubElement(cell, f"{_NS}is"), f"{_NS}t")
            text.text = cell_text(str(value), f"{get_column_letter(column)}{number}")
    row.attrib.pop("spans", None)
    for place, column in enumerate(sorted(present)):
        present[column].set("r", f"{get_column_letter(column)}{number}")
        row.insert(place, present[column])


def _widen(sheet: Any, cells: Cells, columns: Sequence[int]) -> None:
    """Give the new columns, which adjoin, a fitting width, in place of any that would squeeze or hide them."""
    if not columns:
        return
    if (widths := sheet.find(f"{_NS}cols")) is None:
        sheet.find(f"{_NS}sheetData").addprevious(widths := etree.Element(f"{_NS}cols"))
    ranges = [(int(each.get("min")), int(each.get("max")), dict(each.attrib)) for each in widths]
    ranges = [
        *((first, min(last, columns[0] - 1), settings) for first, last, settings in ranges),
        *((n, n, {"width": str(_width(cells, n)), "customWidth": "1"}) for n in columns),
        *((max(first, columns[-1] + 1), last, settings) for first, last, settings in ranges),
    ]
    widths[:] = [
        etree.Element(f"{_NS}col", settings | {"min": str(first), "max": str(last)})
        for first, last, settings in ranges
        if first <= last
    ]


def _width(cells: Cells, column: int) -> int:
    return min(max(len(str(row.get(column) or "")) for row in cells.values()) + 3, 60)
