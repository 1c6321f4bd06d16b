"""Word and Excel files for tests."""

import io
import zipfile

import docx
import openpyxl
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

AS_OFFICE_PACKS = (1980, 1, 1, 0, 0, 0)


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def word(*blocks, footnote=None, **metadata):
    """A block is a paragraph's text, or XML."""
    document = docx.Document()
    for block in blocks:
        xml = block if block.startswith("<") else f"<w:p>{run(block)}</w:p>"
        document.element.body.sectPr.addprevious(parse_xml(f"<w:body {nsdecls('w', 'm')}>{xml}</w:body>")[0])
    if footnote:
        xml = f'<w:footnotes {nsdecls("w")}><w:footnote w:id="2"><w:p>{run(footnote)}</w:p></w:footnote></w:footnotes>'
        part = Part(PackURI("/word/footnotes.xml"), "application/xml", xml.encode(), document.part.package)
        document.part.relate_to(part, docx.opc.constants.RELATIONSHIP_TYPE.FOOTNOTES)
    for name, value in metadata.items():
        setattr(document.core_properties, name, value)
    document.save(file := io.BytesIO())
    return file.getvalue()


def excel(**sheets):
    """Each sheet is a list of rows. A cell is a value, or a pair of a value and its number format."""
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for y, row in enumerate(rows, 1):
            for x, value in enumerate(row, 1):
                cell = sheet.cell(y, x, value[0] if isinstance(value, tuple) else value)
                if isinstance(value, tuple):
                    cell.number_format = value[1]
    book.save(file := io.BytesIO())
    return file.getvalue()


def repacked(body, when=AS_OFFICE_PACKS, edit=lambda name, data: data):
    """The archive with another time on its members. `edit` changes one, or drops it by returning None."""
    with zipfile.ZipFile(io.BytesIO(body)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name in old.namelist():
            if (data := edit(name, old.read(name))) is not None:
                new.writestr(zipfile.ZipInfo(name, when), data, zipfile.ZIP_DEFLATED)
    return file.getvalue()
