import io
import re
from datetime import UTC, date, datetime
from email.message import EmailMessage

import docx
import pytest

from llmforecast.readers.read import extract
from llmforecast.search.documents import read_file
from tests.readers.office_files import excel, repacked, run, word
from tests.readers.test_extract import pdf

MARCH, APRIL = datetime(2026, 3, 5, 9, tzinfo=UTC), (2026, 4, 2, 12, 0, 0)
RAISED = '<w:vertAlign w:val="superscript"/>'
HEADERS = "From: Ann <ann@example.org>\nSubject: Rates\nDate: Thu, 5 Mar 2026 23:00:00 -0500\n"


def short(value):
    return value[:25] if isinstance(value, str) else ""


@pytest.fixture
def reading(home):
    def of(name, body):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_bytes(body if isinstance(body, bytes) else body.encode())
        return read_file(home, name)

    return of


@pytest.mark.parametrize(
    ("runs", "text"),
    [
        (run("10") + run("2", RAISED) + run("6", RAISED) + run(" FLOP"), "10^26 FLOP"),
        (run("10") + run("3", RAISED) + run("5"), "10^3 5"),
        (run("5") + run("th", RAISED), "5th"),
        (f"{run('Up ')}<w:del><w:r><w:delText>4</w:delText></w:r></w:del><w:ins>{run('7')}</w:ins>", "Up 7"),
        (f"<w:moveFrom>{run('1')}</w:moveFrom><w:moveTo>{run('2')}</w:moveTo>", "2"),
        (run("4", "<w:strike/>") + run("0", "<w:strike/>") + run("55"), "[struck out: 40]55"),
        (run("4", '<w:strike w:val="0"/>') + run("9", "<w:vanish/>"), "4"),
        (f'{run("12")}<w:r><w:rPr>{RAISED}</w:rPr><w:footnoteReference w:id="2"/></w:r>', "12[1]\n1. Net. ↑"),
        (f"<w:hyperlink>{run('3')}</w:hyperlink><w:r><w:noBreakHyphen/></w:r>{run('4')}", "3\u20114"),
        (f'{run("3")}<w:r><w:sym w:font="Symbol" w:char="F0B1"/></w:r>{run("1")}', "3±1"),
        ("<m:oMath><m:r><m:t>1</m:t></m:r></m:oMath>", "[equation]"),
        (
            f"<w:r><w:instrText>DATE</w:instrText></w:r><w:sdt><w:sdtContent>{run('May')}</w:sdtContent></w:sdt>",
            "May",
        ),
        (f'{run("7")}<w:r><w:br w:type="page"/></w:r>{run("12,480")}', "7\n12,480"),
        (f'{run("7")}<w:r><w:br w:type="column"/><w:t>8</w:t><w:cr/></w:r>{run("9")}', "7\n8\n9"),
        (f"{run('7')}<w:r><w:ptab/><w:tab/></w:r>{run('12,480')}", "7\t\t12,480"),
        (f'<w:pPr><w:tabs><w:tab w:val="left" w:pos="9"/></w:tabs></w:pPr>{run("7")}', "7"),
        (f'{run("12")}<w:bookmarkStart w:id="1" w:name="a"/>{run("50")}', "1250"),
        (
            f'{run("1", "<w:b/>")}{run("2", "<w:i/>")}<w:hyperlink w:anchor="a">{run("5")}</w:hyperlink>',
            "125",
        ),
        (run("10") + run("2", RAISED) + run("6", RAISED + "<w:b/>"), "10^26"),
        (f'<w:fldSimple w:instr="DOCPROPERTY x">{run("48213")}</w:fldSimple>', "48213"),
    ],
    ids=range(20),
)
def test_a_word_paragraph_keeps_its_facts(reading, runs, text):
    assert reading("a.docx", word(f"<w:p>{runs}</w:p>", footnote="Net.")).text == text


def test_a_word_table_stays_in_place(reading):
    def cell(text, span=1):
        return f'<w:tc><w:tcPr><w:gridSpan w:val="{span}"/></w:tcPr><w:p>{run(text)}</w:p></w:tc>'

    rows = [
        cell("Poll", 2) + cell("Red"),
        "<w:trPr><w:del/></w:trPr>" + cell("Old"),
        cell("A") + cell("") + cell("41%"),
        '<w:trPr><w:gridBefore w:val="2"/></w:trPr>' + cell("9%"),
        cell("B").replace("<w:p>", '<w:p><w:pPr><w:pStyle w:val="Heading2"/></w:pPr>')
        + cell("1")
        + cell("2"),
    ]
    table = "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in rows) + "</w:tbl>"
    text = reading("a.docx", word("Before.", table, "After.")).text
    assert (
        text == "Before.\n| Poll | (same cell) | Red |\n| A |  | 41% |\n|  |  | 9% |\n| B | 1 | 2 |\nAfter."
    )


def test_a_footer_keeps_its_figures_apart(reading):
    document = docx.Document(io.BytesIO(word("Text.")))
    for margin in (document.sections[0].header, document.sections[0].footer):
        margin.paragraphs[0].text = "Report 2026\t12"
        margin.paragraphs[0].add_run("3").font.superscript = True
    document.save(file := io.BytesIO())
    assert reading("a.docx", file.getvalue()).text == "Text.\n[Header or footer: Report 2026\t12^3]"


def without_metadata(name, data):
    if name != "docProps/core.xml":
        return re.sub(rb"<Relationship [^>]*core.xml[^>]*>", b"", data)
    return None


TITLE = f'<w:p><w:pPr><w:pStyle w:val="Title"/></w:pPr>{run("Memo")}</w:p>'
CHANGE = f'<w:p><w:ins w:date="2026-05-01T10:00:00Z">{run("New")}</w:ins></w:p>'


@pytest.mark.parametrize(
    ("name", "body", "day"),
    [
        ("saved by Word.docx", repacked(word("A", modified=MARCH)), "2026-03-05"),
        ("2026-01-01 edited.docx", repacked(word("A", modified=MARCH)), "2026-03-05"),
        ("blank template.docx", repacked(word("A")), None),
        (
            "only created.docx",
            repacked(
                word("A", created=MARCH), edit=lambda _, x: re.sub(rb"<dcterms:modified.*modified>", b"", x)
            ),
            None,
        ),
        ("no metadata.docx", repacked(word("A"), edit=without_metadata), None),
        ("filled by a script.docx", repacked(word("A", modified=MARCH), APRIL), "2026-04-02"),
        ("2026-03-20 converted.docx", repacked(word("A"), APRIL), "2026-03-20"),
        ("2026/from a template.docx", repacked(word("A", modified=MARCH), APRIL), "2026-12-31"),
        ("tracked.docx", repacked(word(CHANGE, modified=MARCH)), "2026-05-01"),
        ("memo.docx", repacked(word(TITLE, "Date: 9 March 2026", "A", modified=MARCH)), "2026-03-09"),
        ("no metadata.xlsx", repacked(excel(A=[[1]]), edit=without_metadata), None),
        ("2026-03-05.csv", "date,rate\n2026-01-01,4\n", "2026-03-05"),
        ("rates.csv", "date,rate\n2026-01-01,4\n", None),
        ("a.eml", HEADERS + "\nHeld.", "2026-03-06"),
        (
            "late.eml",
            "Received: by mx;\n Mon, 9 Mar 2026 10:00:00 +0000 (UTC)\n" + HEADERS + "\nHeld.",
            "2026-03-09",
        ),
        ("2026-03-05.eml", "Subject: Rates\nDate: last week\n\nHeld.", None),
    ],
    ids=short,
)
def test_dates(reading, name, body, day):
    found = reading(name, body)
    assert (found.published and str(found.published.date()), found.problem) == (
        day,
        None if day else "undated",
    )


def test_a_workbook_keeps_sheets_dates_and_units(reading):
    rates = [
        ["Day", "Rate", "Cost", "Done"],
        [date(2026, 3, 5), (0.07, "0.0%"), (1200.5, "#,##0 [$€-407]"), True],
        [],
        [MARCH.replace(tzinfo=None), (4.5, '0.0"%"'), None, 0.1 + 0.2],
    ]
    assert reading("a.xlsx", excel(Rates=rates, Notes=[["a|b\nc"]])).text == (
        "Sheet: Rates\n| Day | Rate | Cost | Done |\n| 2026-03-05 | 7% | €1200.5 | TRUE |\n"
        "| 2026-03-05 09:00:00 | 4.5% |  | 0.3 |\n\nSheet: Notes\n| a¦b c |"
    )


@pytest.mark.parametrize(
    ("saved", "calculated", "shown"),
    [
        ("6", True, "6"),
        ("0", True, "0"),
        ("0", False, "[not calculated: =A1*3]"),
        ("", True, "[not calculated: =A1*3]"),
    ],
)
def test_a_formula_shows_its_saved_value_or_that_it_has_none(reading, saved, calculated, shown):
    def edit(_, data):
        data = re.sub(rb"</f><v ?(/>|></v>)", f"</f><v>{saved}</v>".encode(), data)
        return data.replace(b'fullCalcOnLoad="1"', b"") if calculated else data

    assert reading("a.xlsx", repacked(excel(A=[[2, "=A1*3"]]), edit=edit)).text.endswith(f"| 2 | {shown} |")


def test_a_long_sheet_keeps_both_ends_whatever_size_it_states(monkeypatch):
    monkeypatch.setattr("llmforecast.readers.office.MAX_SHEET_ROWS", 4)
    body = repacked(excel(A=[[n] for n in range(9)]), edit=lambda _, x: x.replace(b"A1:A9", b"A1:A1"))
    assert extract(body, "").text == "Sheet: A\n| 0 |\n| 1 |\n| [5 rows are left out.] |\n| 7 |\n| 8 |"


@pytest.mark.parametrize("subtype", ["plain", "html"])
@pytest.mark.parametrize(
    ("charset", "words"),
    [
        ("utf-8", "Café €5"),
        ("iso-8859-15", "Café €5"),
        ("koi8-r", "Ставка 16%"),
        ("iso-2022-jp", "金利は据え置き"),
    ],
)
def test_a_mail_in_any_charset(reading, subtype, charset, words):
    mail = EmailMessage()
    mail["Subject"], mail["From"] = words, "Zoë <z@example.org>"
    mail.set_content(f"<p>{words}</p>" if subtype == "html" else words, subtype, charset, "base64")
    found = reading("a.eml", bytes(mail))
    assert (found.title, found.text) == (words, f"Subject: {words}\nFrom: Zoë <z@example.org>\n\n{words}")


def test_a_mail_with_a_stub_an_attachment_and_a_forward(reading):
    mail, earlier = EmailMessage(), EmailMessage()
    mail["Subject"], earlier["Subject"] = "Fwd: Rates", "Rates"
    earlier.set_content("It was 4%.")
    mail.set_content("See HTML.")
    mail.add_alternative("<p>The bank cut its rate to 3.75% today.</p>", "html")
    mail.add_attachment("a,b", "csv", filename="data.csv")
    mail.add_attachment(earlier)
    assert reading("a.eml", bytes(mail)).text.split("\n\n") == [
        "Subject: Fwd: Rates",
        "The bank cut its rate to 3.75% today.",
        "[Attachment, not read: data.csv]",
        "[Forwarded message]\nSubject: Rates",
        "It was 4%.",
    ]


def test_a_mail_with_raw_bytes_in_its_headers(reading):
    found = reading("a.eml", "Subject: Café\nFrom: Lee, Zoë <z@>\n\nDéjà vu\0")
    assert found.text == "Subject: Café\nFrom: Lee, Zoë <z@>\n\nDéjà vu"


@pytest.mark.parametrize("title", ["", " "])
def test_a_blank_title_gives_way_to_the_name(reading, title):
    files = {
        "plan.docx": word("Text.", title=title),
        "plan.pdf": pdf("Text.", Title=title),
        "plan.html": f"<html><head><title>{title}</title></head><body><p>Text.</p></body></html>",
        "plan.eml": f"Subject: {title}\nFrom: a@example.org\n\nText.",
    }
    assert {reading(name, body).title for name, body in files.items()} == {"plan"}


def test_a_title_comes_from_the_metadata(reading):
    assert reading("plan.docx", word("Text.", title="Budget")).title == "Budget"


def test_html_keeps_the_encoding_that_it_declares(reading):
    page = '<html><head><meta charset="koi8-r"></head><body><p>Ставка 16%</p></body></html>'
    assert reading("a.html", page.encode("koi8-r")).text == "Ставка 16%"


def test_a_csv_is_read_as_a_spreadsheet_saves_it(reading):
    found = reading("rates.csv", "# of days;city\r\n3;Zürich\r\n".encode("utf-16"))
    assert (found.title, found.text) == ("rates", "# of days;city\n3;Zürich")


def test_a_heading_serves_before_the_name(reading):
    assert reading("plan.docx", word(TITLE, "Text.", title="Word Document")).title == "Memo"


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("a.docx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "encrypted"),
        ("a.docx", word("A")[:2000], "damaged"),
        ("a.docx", b"Words.", "damaged"),
        (
            "a.xlsx",
            repacked(
                excel(A=[[1]]),
                edit=lambda _, x: x.replace(b"schemas.openxmlformats.org", b"purl.oclc.org/ooxml"),
            ),
            "Strict Open XML",
        ),
        ("a.docx", word(), "no text"),
        ("a.xlsx", excel(), "no text"),
        ("a.eml", HEADERS + "Content-Type: application/pkcs7-mime\n\nAAAA", "encrypted"),
        ("a.eml", "Just words.", "not an e-mail"),
        ("a.csv", "day,rate\n2026-01-01,4\0\n2026-01-02,5\n", "NUL"),
        ("a.docx", repacked(word("A"), edit=lambda name, x: None if "rels" in name else x), "zip archive"),
    ],
    ids=short,
)
def test_an_unreadable_file_is_skipped_with_its_cause(reading, name, body, cause):
    found = reading(name, body)
    assert (found.problem, found.text) == ("skipped", "") and cause in found.detail


def test_the_limit_on_size(reading):
    swollen = repacked(
        word("A"), edit=lambda name, x: x + b" " * 50_000_000 if name == "word/document.xml" else x
    )
    assert reading("a.docx", swollen).detail == "it is larger than 50 MB when unpacked"


def test_an_empty_text_is_no_scan(reading):
    assert reading("a.txt", "").detail == "it has no text"
