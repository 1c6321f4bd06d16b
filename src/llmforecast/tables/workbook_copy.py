"""A copy of a user's workbook with columns added to one sheet.

Only the XML of that sheet and of the styles is edited. openpyxl would lose charts, and each formula's saved value.
"""

import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import openpyxl
from lxml import etree
from openpyxl.utils import coordinate_to_tuple, get_column_letter
from openpyxl.utils.datetime import to_excel

from llmforecast.tables.sheets import Percent
from llmforecast.tables.xlsx import cell_text

_NS = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_STYLES, _BOOK = "xl/styles.xml", "xl/workbook.xml"
_NUMBER_FORMATS = {date: "14", Percent: "10"}  # built into every spreadsheet
Cells = Mapping[int, Mapping[int, object]]
"""Values by row and column, both from 1. None clears a cell."""


def with_cells(body: bytes, sheet_name: str, header_row: int, cells: Cells) -> bytes:
    """The workbook with these cells set, except where the user has a formula. No text becomes one."""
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
    formats, found = None if styles is None else styles.find(f"{_NS}cellXfs"), dict[type, str]()
    for kind, number in _NUMBER_FORMATS.items() if formats is not None else ():
        assert formats is not None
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
