import io
from datetime import UTC, datetime

import pytest
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from llmforecast.common.errors import ServiceError
from llmforecast.readers import read as module
from llmforecast.readers.read import extract, read_document
from tests.readers.office_files import excel, word

PROSE = "".join(
    f"<p>On 3 May 2020, committee {n} met and left the policy rate as it was.</p>" for n in range(9)
)
TABLE = "<table><tr><th>Year</th><th>Rate</th></tr><tr><td>2025</td><td>4.25</td></tr></table>"
MARCH, APRIL = datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 4, 1, tzinfo=UTC)


def html(body=PROSE, head=""):
    return f"<!doctype html><html><head>{head}</head><body>{body}</body></html>"


def names(**entries):
    return DictionaryObject({NameObject(f"/{name}"): value for name, value in entries.items()})


def pdf(*texts, password=None, drawn=False, **metadata):
    """A page for each text. With `drawn`, a text is the page's own drawing commands."""
    writer = PdfWriter()
    font = names(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in texts:
        page, stream = writer.add_blank_page(600, 600), DecodedStreamObject()
        stream.set_data((text if drawn else f"BT /F 12 Tf 20 200 Td ({text}) Tj ET").encode())
        page.update(names(Resources=names(Font=names(F=font))))
        page.replace_contents(stream)
    writer.add_metadata({f"/{name}": value for name, value in metadata.items()})
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def test_an_article_keeps_its_tables_and_loses_its_furniture():
    body = f"<nav><a href='/'>Subscribe</a></nav><article>{PROSE}{TABLE}</article><script>track()</script>"
    content = extract(html(body, "<title>Rates &amp; prices</title>").encode(), "text/html")
    assert content.title == "Rates & prices"
    assert "committee 8 met" in content.text and "| 2025 | 4.25 |" in content.text
    assert "Subscribe" not in content.text and "track" not in content.text


@pytest.mark.parametrize(
    ("head", "dates"),
    [
        ("", (None, None)),
        ('<meta name="date" content="soon"><script type="application/ld+json">{</script>', (None, None)),
        ('<meta name="citation_publication_date" content="2026/03/01">', (MARCH, None)),
        ('<meta property="article:published" itemprop="datePublished" content="2026-03-01">', (MARCH, None)),
        (
            '<meta property="article:published_time" content="2026-03-01T01:00:00+01:00">'
            '<meta property="article:modified_time" content="2026-04-01">',
            (MARCH, APRIL),
        ),
        (
            '<script type="application/ld+json">{"@graph": [{"comment": {"datePublished": "2020-01-01"}},'
            '{"datePublished": "2026-03-01", "dateModified": "2026-04-01T00:00:00Z"}]}</script>',
            (MARCH, APRIL),
        ),
    ],
)
def test_dates_come_from_metadata_only(head, dates):
    content = extract(html(head=head).encode(), "text/html")
    assert (content.published, content.modified) == dates


DECLARED = '<script type="application/ld+json">{"datePublished": "2026-03-01"}</script>'
MARKED = '<time itemprop="datePublished" datetime="{}"></time>'


@pytest.mark.parametrize(
    ("markup", "published"),
    [
        (MARKED.format("2019-01-01") + DECLARED, MARCH),
        (f"<aside>{MARKED.format('2019-01-01')}</aside>", None),
        (MARKED.format("2019-01-01") + MARKED.format("2026-03-01"), MARCH),
        ('<meta property="article:published_time" content="2019-01-01">' + DECLARED, MARCH),
    ],
)
def test_another_story_s_date_does_not_make_a_page_older(markup, published):
    assert extract(html(markup + PROSE).encode(), "text/html").published == published


@pytest.mark.parametrize(
    ("text", "encoding", "header", "head"),
    [
        ("Ставка не изменилась.", "cp1251", "; charset=windows-1251", '<meta charset="utf-8">'),
        ("金利は据え置き①", "cp932", "", '<meta charset="Shift_JIS">'),
        ("“Café” costs €3", "cp1252", "; charset=ISO-8859-1", ""),
        ("“Café” costs €3", "utf-8", "; charset=nonsense", ""),
        ("“Café” costs €3", "utf-8", "; charset=base64", ""),
        ("“Café” costs €3", "utf-16", "; charset=utf-8", ""),
    ],
)
def test_character_sets(text, encoding, header, head):
    assert extract(html(f"<p>{text}</p>", head).encode(encoding), "text/html" + header).text == text


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        (b"year,rate\r\n2025,4\r\n", "text/csv", "year,rate\n2025,4"),
        (b'{"rate": "<b>"}', "application/ld+json", '{"rate": "<b>"}'),
        (b"\x1b[31mHeld.", "TEXT/PLAIN", "Held."),
        (b"<p>Held.</p>", "text/html", "Held."),
        (html("<p>Held.</p>").encode(), "", "Held."),
        (b'<?xml version="1.0" encoding="UTF-8"?>' + html("<p>Held.</p>").encode(), "text/html", "Held."),
        (pdf("Held."), "application/octet-stream", "Held."),
        (pdf("Held.", password=""), "application/pdf", "Held."),
        (pdf("Held.", CreationDate="soon"), "application/pdf", "Held."),
        (b'<meta charset="utf-8"><!-- \xfc --><p>' + "3 €".encode(), "text/html", "3 €"),
        (word("Held."), "application/octet-stream", "Held."),
        (excel(A=[[48213]]), "application/vnd.ms-excel", "Sheet: A\n| 48213 |"),
        (excel(A=[[48213]]), "application/zip", "Sheet: A\n| 48213 |"),
        (b"\xef\xbb\xbf" + pdf("Held."), "application/pdf", "Held."),
        (b"<br>Warning: x\n" + pdf("Held."), "text/html", "Held."),
        (b"It starts with %PDF-1.4.", "text/plain", "It starts with %PDF-1.4."),
        ("GDP,−3.1".encode(), "text/csv; charset=ISO-8859-1", "GDP,−3.1"),
    ],
    ids=range(17),
)
def test_kinds_of_document(body, kind, text):
    assert extract(body, kind).text == text


@pytest.mark.parametrize(
    ("body", "kind", "reason"),
    [
        (bytes(range(256)), "application/octet-stream", "binary"),
        (b"PK", "application/zip", "type"),
        (b" \n", "text/plain", "no text"),
        (
            html("<div id='app'></div><script>run()</script>", "<title>App</title>").encode(),
            "text/html",
            "no text",
        ),
        (pdf(""), "application/pdf", "scan"),
        (pdf("Held.")[:200], "application/pdf", "damaged"),
        (pdf("Held.", password="secret"), "application/pdf", "encrypted"),
    ],
    ids=range(7),
)
def test_documents_without_text_are_refused(body, kind, reason):
    with pytest.raises(ServiceError, match=reason):
        read_document(body, kind, 20)


def test_an_overlong_text_keeps_both_ends():
    text = extract(b"first\n" + b"row\n" * 300_000 + b"last", "text/csv").text
    assert text.startswith("first") and text.endswith("last") and len(text) <= module.MAX_TEXT_CHARS


@pytest.mark.parametrize(
    ("text", "encodings"),
    [
        ("Центральный банк сохранил ставку на прежнем уровне, сообщили в пятницу.", "cp1251 koi8_r"),
        ("日本銀行は金曜日の会合で、政策金利を据え置くことを決めました。", "cp932 euc_jp"),
        ("中国人民银行周五宣布，贷款市场报价利率维持不变，符合市场的预期。", "gb18030"),
        ("中央銀行週五宣布，利率維持不變，這個決定符合市場的預期。", "big5"),
        ("한국은행은 금요일 회의에서 기준금리를 그대로 유지하기로 결정했다.", "cp949"),
        ("Η κεντρική τράπεζα διατήρησε τα επιτόκια αμετάβλητα την Παρασκευή.", "cp1253"),
        ("أبقى البنك المركزي على أسعار الفائدة دون تغيير يوم الجمعة.", "cp1256"),
        ("הבנק המרכזי הותיר את הריבית ללא שינוי ביום שישי האחרון.", "cp1255"),
        ("Rada Polityki Pieniężnej utrzymała stopy, choć część członków żądała obniżki.", "cp1250 iso8859_2"),
        ("Česká národní banka ve čtvrtek ponechala sazby beze změny, řekl její mluvčí.", "cp1250"),
        ("Merkez Bankası perşembe günü faizi değiştirmedi, açıklamada artış olmadığı yazıldı.", "cp1254"),
        ("La deuxième réunion s’achève à Genève, où le taux reste très élevé.", "cp1252"),
        ("Sentralbanken holdt renten uendret, og første økning kommer før høsten på året.", "cp1252"),
        ("Die Bank in Zürich erhöht den Zins für größere Beträge.", "cp1252"),
        ("El señor Muñoz pagó £5 y subió más el año pasado.", "cp1252"),
        ("The bank’s rate — 4½% — held.", "cp1252"),
    ],
    ids=lambda value: value[:16] if value.isascii() else "",
)
def test_an_unlabelled_encoding_is_found(text, encodings):
    for encoding in encodings.split():
        assert extract(html(f"<p>{text}</p>").encode(encoding), "text/html").text == text
    assert extract(text.encode(encodings.split()[0]), "text/plain").text == text
