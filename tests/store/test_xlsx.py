"""Workbooks as people keep them, and as they are written."""

import zipfile
from datetime import UTC, date, datetime
from pathlib import Path

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from llmforecast.common.errors import InputError
from llmforecast.scoring import ledger
from llmforecast.tables.questions import read_rows
from llmforecast.tables.sheets import Percent
from llmforecast.tables.writer import write_table
from tests.store.rows import read_questions

LINK = "https://polymarket.com/event/moon"


def workbook(edit=None, **sheets):
    """A cell is a value, or a value and its format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for r, row in enumerate(rows, 1):
            for c, cell in enumerate(row, 1):
                value, number_format = cell if isinstance(cell, tuple) else (cell, None)
                made = sheet.cell(r, c, value)
                made.number_format = number_format or made.number_format
    if edit:
        edit(book)
    book.save("q.xlsx")
    return Path("q.xlsx")


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))


@pytest.mark.parametrize("edit", [None, lambda book: setattr(book, "epoch", CALENDAR_MAC_1904)])
def test_cells_keep_their_meaning_and_their_types(edit):
    rows = [
        ["Watch-list"],
        [],
        [None, "ID", "Question", "Prior (%)", "Deadline", "Outcome"],
        [None, 7.0, "Will A?", (0.62, "0%"), date(2031, 6, 30), True],
        [],
        [None, 8, "Will B?", (0.005, "0%"), datetime.fromisoformat("2031-06-30 18:30")],
        [None, "Total", None, "=SUM(D4:D6)"],
    ]
    a, b = read_rows(workbook(edit, A=rows).rename("named.csv"), ids=True)
    assert (a.id, a.question.prior, a.question.outcome, b.question.prior) == ("7", 0.62, 1, 0.005)
    assert a.question.closes_at == datetime(2031, 6, 30, 23, 59, 59, tzinfo=UTC)
    assert b.question.closes_at == datetime(2031, 6, 30, 18, 30, tzinfo=UTC)
    assert list(map(type, a.cells.values())) == [int, str, Percent, date, bool]


@pytest.mark.parametrize("column", ["outcome", "min", "p50"])
@pytest.mark.parametrize("share", [0.031, 1])
def test_a_percent_cell_is_no_number(column, share):
    row = {"type": "number", "p5": 0.01, "p50": 2, "p95": 400, "outcome": 3, column: (share, "0.0%")}
    with pytest.raises(InputError, match=f"{column} is .*%, which could mean {share * 100:g} or {share}"):
        ledger.read_rows(workbook(A=[list(row), list(row.values())]))


@pytest.mark.parametrize("typed", [1200.5, "1,200.5", "1.200,5", "1\xa0200,5", "1 200.5"])
def test_a_number_typed_as_text_may_have_groups(typed):
    (question,) = read_questions(workbook(A=[["question", "min"], ["How many?", typed]]))
    assert question.quantity.min == 1200.5


def test_a_bare_share_among_percent_cells_is_not_guessed():
    with pytest.raises(InputError, match=r"row 3.*under a header that says percent"):
        read_rows(workbook(A=[["question", "prior %"], ["Will A?", (0.62, "0%")], ["Will B?", 0.5]]))


def test_a_formula_gives_its_saved_value_or_an_error():
    path = workbook(A=[["question", "prior", "mine"], ["Will A?", "=1/4", "=1/0"]])
    with pytest.raises(InputError, match=r"row 2: prior is a formula with no saved value \(B2\)"):
        read_rows(path)
    rewrite(path, b"<f>1/4</f>", b"<f>1/4</f><v>0.25</v>")
    assert read_questions(path)[0].prior == 0.25


def test_an_error_cell_counts_only_where_it_is_read():
    assert (
        read_questions(workbook(A=[["question", "prior", "x"], ["Will A?", "#N/A", "#REF!"]]))[0].prior
        is None
    )
    with pytest.raises(InputError, match="background is the error #REF!"):
        read_rows(workbook(A=[["question", "background"], ["Will A?", "#REF!"]]))


def test_merged_and_hidden_rows(caplog):
    def edit(book):
        book["A"].merge_cells("A2:A4")
        book["A"].row_dimensions[3].hidden = True
        book["A"]["XFD1048576"].number_format = "0%"

    path = workbook(edit, A=[["category", "question"], ["space", "Will A?"], [None, "Will B?"]])
    assert [question.category for question in read_questions(path)] == ["space", "space"]
    assert "1 hidden row" in caplog.text


def test_whole_merged_columns_cost_nothing():
    path = workbook(lambda book: book["A"].merge_cells("D1:H2"), A=[["question"], ["Will A?"]])
    rewrite(path, b'"D1:H2"', b'"D1:XFD1048576"')
    assert [question.text for question in read_questions(path)] == ["Will A?"]


@pytest.mark.parametrize(("header", "texts"), [("market", [LINK, LINK]), ("question", ["Will A?", LINK])])
def test_a_hyperlink_counts_in_a_column_of_links(header, texts):
    def edit(book):
        book["A"]["A2"].hyperlink = LINK

    path = workbook(edit, A=[[header], ["Will A?"], [f'=HYPERLINK("{LINK}","Moon")']])
    assert [question.text for question in read_questions(path, links=True)] == texts


def test_the_choice_of_sheet():
    sheets = {
        "Notes": [["Read me"]],
        "Old": [["question"], ["Will A?"]],
        "Week #2": [["question"], ["Will B?"]],
    }
    with pytest.raises(InputError, match=r"several sheets.*'Old', 'Week #2'.*q\.xlsx#Old"):
        read_rows(workbook(**sheets))
    path = workbook(lambda book: setattr(book["Old"], "sheet_state", "hidden"), **sheets)
    for name, text in (("", "Will B?"), ("#old", "Will A?"), ("#Week #2", "Will B?")):
        assert read_questions(Path(f"{path}{name}"))[0].text == text
    Path("q.csv").write_text("Will A?")
    for name, error in (
        ("q.xlsx#New", "sheets are 'Notes'"),
        ("q.xlsx#Notes", "no question"),
        ("q.csv#A", "no sheets"),
    ):
        with pytest.raises(InputError, match=error):
            read_rows(Path(name))
    assert read_rows(Path("q.csv").rename("q.xlsx#Old"))


def test_a_plain_list_and_the_size_limit(monkeypatch):
    path = workbook(A=[["Will A?"], ["Will B?"]])
    assert len(read_rows(path)) == 2
    monkeypatch.setattr("llmforecast.tables.sheets.MAX_XML_MB", 0.001)
    with pytest.raises(InputError, match="when unpacked"):
        read_rows(path)


def test_what_is_written_looks_right_and_reads_back(caplog):
    closes = datetime(2031, 6, 30, tzinfo=UTC)
    row = {
        "question": "=Will A?",
        "prior": 0.62,
        "closes_at": closes,
        "day": date(2031, 1, 2),
        "old": date(1850, 1, 2),
    }
    row |= {
        "error": "#REF!",
        "odd": "a\x00_x0041_\uffff",
        "long": "😀" * 20_000,
        "code": "007",
        "n": "12",
        "list": [1],
    }
    write_table(Path("t.xlsx"), list(row), [row])
    sheet = openpyxl.load_workbook("t.xlsx").active
    assert (sheet.freeze_panes, sheet["A1"].font.b, sheet["B2"].number_format) == ("A2", True, "0.0%")
    assert "".join(cell.data_type for cell in sheet[2]) == "snddsssssns"
    (read,) = read_rows(Path("t.xlsx"))
    assert (read.question.text, read.question.closes_at, "H2 is cut" in caplog.text) == (
        "=Will A?",
        closes,
        True,
    )
    assert read.cells == row | {
        "closes_at": closes.replace(tzinfo=None),
        "old": "1850-01-02",
        "odd": "a_x0041_\ufffd",
        "long": "😀" * 16_383 + "…",
        "n": 12,
        "list": "[1]",
    }
