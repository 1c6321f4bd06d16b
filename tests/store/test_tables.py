import csv
import io
import json
from contextlib import suppress
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common.errors import InputError
from llmforecast.tables import reader as tables
from llmforecast.tables.cells import PROBABILITY, TEXT, Column
from llmforecast.tables.delimited import split
from llmforecast.tables.writer import write_table

COLUMNS = [Column("name", TEXT), Column("chance", PROBABILITY, ("odds", "p")), Column("category", TEXT)]
ROWS = [{"name": "Zoë, again", "chance": 0.62}, {"name": "N/A", "chance": 0.5}]
CSV = 'name,chance\n"Zoë, again",0.62\nN/A,0.5\n'
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def read(content=None, name="t.csv"):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tables.read_table(Path(name), COLUMNS, dict, required=[("chance",)])


@pytest.mark.parametrize("name", ["t.csv", "t.JSON", "t"])
@pytest.mark.parametrize(
    "content",
    [
        *(CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        CSV.replace("\n", "\r"),
        CSV + CSV.partition("\n")[0],
        f"```csv\n{CSV}```\n",
        "sep=;\r\nName;Chance\r\nZoë, again;0,62\r\n;\r\nN/A;50%\r\n;\r\n",
        "Chance\nExported 1 May, by me\n\n Name \t ODDS \t\nZoë, again\t62%\n\nN/A\t.5\t\t\nTotal\t1.12\t\n",
        "| name | chance (%) |\n|---|--:|\n| Zoë, again | 62 |\n| N/A | 50 |\n",
        ',name, chance, chance, p\n0, "Zoë, again" , 0.62, , 1\n1,N/A,0.5,50%,1\n',
        'name,chance\n"Zoë, again",0.62\n\nchance,name\n0.5,N/A\n',
        JSONL,
        "// mine\n" + JSONL.replace("\n", ",\n"),
        json.dumps(ROWS, indent=1),
        json.dumps({"tags": [{"a": 1}], "name": "mine", "rows": ROWS}),
        "".join(json.dumps(row, indent=1) for row in ROWS),
    ],
)
def test_one_table_however_it_is_saved(content, name):
    assert read(content, name) == ROWS


def test_one_column_keeps_its_decimal_commas_and_one_object_is_a_row():
    assert read("chance\n0,62\n0,5") == [{"chance": 0.62}, {"chance": 0.5}]
    assert read('{"chance": 1, "notes": [{"a": 1}]}') == [{"chance": 1}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('name,chance\n"a\nb",0.1\nc,62\n', r"t.csv, row 3 \(line 4\): chance is 62.*0.62 or 62%"),
        ("name,chance\na,0,62\n", "row 2: 3 cells are under 2 headers"),
        ('name,chance\n"a,0.1\n"b",0.2\n', "row 2: a cell opens with a quote"),
        ("chance,Chance\n0.1,0.2\n", "given twice, as '0.1' and '0.2'"),
        ('{"chance": 0.1, "chance": 0.2}', "line 1: chance is given twice"),
        ("name;chanse\na;0.1\n", "no chance column: if 'chanse' is meant"),
        ("name,chance (old)\na,0.1\n", "no chance column"),
        ("a,0.1\n", "no chance column.*Found: a, 0.1"),
        ('{"rows": [{"chanse": 1}]}', "if 'chanse' is meant"),
        ("name,chance\n", "has no rows"),
        (" \n", "is empty"),
        (JSONL + '{"name": "cu', "line 3, so it may be cut short"),
        ('[{"chance": 1},\n]', "comma after the last item"),
        ('[{"chance": 1}, 3]', "item 2: a row should be an object"),
        (json.dumps({"a": ROWS, "b": ROWS}), "more than one table"),
        ("[" * 101 + "]" * 101, "100 levels"),
        ("[" * 100_000, "100 levels"),
        ('{"chance": ' + "1" * 5000 + "}", "too long"),
        ("chance" + "".join(f",c{n}" for n in range(1000)) + "\n1", "1,000 columns"),
        (b"PK\x03\x04...", "spreadsheet.*save it as CSV"),
        (bytes(range(256)), "not CSV, JSON or plain text"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_errors_name_place_and_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_first_bad_rows_are_reported_together():
    with pytest.raises(InputError, match="7 bad rows") as raised:
        read("chance\n0.5\n" + "x\n" * 7)
    assert [line.split(":")[0].strip() for line in str(raised.value).splitlines()[1:]] == [
        f"row {n}" for n in range(3, 8)
    ]


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 1), ("MAX_LINES", 2), ("MAX_FILE_MB", 0)])
def test_limits(monkeypatch, limit, value):
    monkeypatch.setattr(tables, limit, value)
    with pytest.raises(InputError, match="split it"):
        read(CSV)


def test_each_ignored_column_is_named_once(caplog):
    assert read("odds,p,catgory,notes,,by\n0.1,0.2,a,b,,c\n") == [{"chance": 0.1}]
    rival, slip, rest = caplog.messages
    assert "'catgory'" in slip and "be category?" in slip and "'p' is ignored" in rival
    assert rest == "Ignored 2 columns of t.csv: 'notes', 'by'."
    caplog.clear()
    read('{"chance": 1, "a": 1}\n{"b": 1, "chance": 1, "a": 2}\n{"chance": 1, "p": 0}')
    assert caplog.messages == ["Ignored 3 columns of t.csv: 'a', 'b', 'p'."]


@pytest.mark.parametrize("header", ["chance_id", "Chance ID", "chanceId", "chance_no", "chance_url"])
def test_no_hint_points_at_an_id(header):
    with pytest.raises(InputError, match="name one in its header"):
        read(f"{header},name\n17,a\n")
    with pytest.raises(InputError, match="if 'chanse' is meant"):
        read(f"{header},chanse\n17,0.1\n")


def test_a_row_of_dashes_is_no_row():
    assert read("name,chance,category\n,-,-\na,0.1,b\n") == [{"name": "a", "chance": 0.1, "category": "b"}]


WESTERN = [
    "A eleição de São João não é já",
    "L’été a-t-il été créé « à Nîmes »… œuvre à 5 €",
    "„Größe“ – Übermäßig süß",
    "¿Ganará él? ¡Sí! 1º, 20 °C, 3 m², 4 m³, ½ £",
    "Päättääkö hääyö Åland ÅÅÅÅ-MM",
    "Það þýðir óþægilegt",
    "CAFÉ’S",
]


@pytest.mark.parametrize("name", WESTERN)
def test_western_text_is_read_in_windows_1252_and_the_guess_is_shown(name, caplog):
    rows = read(f'name,chance\nZoë,1\n"{name}",0\n'.encode("cp1252"))
    assert [row["name"] for row in rows] == ["Zoë", name.replace("\xa0", " ")]
    assert "Line 2 of t.csv is not UTF-8" in caplog.text and "Zoë" in caplog.text


@given(st.lists(st.tuples(st.sampled_from(WESTERN[:-1]), st.sampled_from(["utf-8", "cp1252"])), min_size=1))
def test_each_line_may_have_its_own_encoding(lines):
    content = b"name;chance\r\n" + b"".join(f"{name};1\r\n".encode(encoding) for name, encoding in lines)
    assert [row["name"] for row in read(content)] == [name for name, _ in lines]


@pytest.mark.parametrize(
    "name",
    [
        "Пойдёт ли снег".encode("cp1251"),
        "Will Мир fly".encode("koi8-r"),
        "Θα βρέξει αύριο".encode("cp1253"),
        "האם ירד גשם".encode("cp1255"),
        "Czy może padać".encode("cp1250"),
        "明日は雪が降りますか".encode("cp932"),
        "明天会下雪吗".encode("gbk"),
        "내일 눈이 올까요".encode("cp949"),
        "Will the café open".encode("mac-roman"),
        "Köln or ".encode() + "Nîmes".encode("cp1252"),
    ],
)
def test_other_encodings_are_refused_by_line(name):
    with pytest.raises(InputError, match=r"t.csv, line 3: .*Save the file as UTF-8"):
        read(b"name,chance\na,1\n" + name + b",0\n")


@given(st.lists(st.lists(st.text('a ,;"\n', max_size=5), min_size=2, max_size=3)), st.sampled_from(",;\t|"))
def test_rows_are_split_as_the_csv_module_wrote_them(rows, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(rows)
    assert [line.cells for line in split(out.getvalue(), delimiter)] == rows


@given(
    st.lists(st.sampled_from([*'\n\n,,;"{}[]: #', "chance", '"chance"', "name", "0.5", "sep="])).map("".join)
)
def test_any_file_gives_rows_or_an_input_error(content):
    with suppress(InputError):
        assert all(0 <= row.get("chance", 0) <= 1 for row in read(content))


@given(
    st.text("a'=+-@#, \"\n\t", min_size=1).map(str.strip).filter(bool),
    st.sampled_from(["csv", "tsv", "jsonl", "json", "xlsx"]),
)
def test_what_is_written_reads_back(text, suffix):
    rows = [{"name": text, "chance": 0.25}]
    write_table(Path(f"t.{suffix}"), ["name", "chance"], rows)
    assert read(name=f"t.{suffix}") == rows


def test_cells_are_never_formulas(capsys):
    row = {"a": "=1+1", "b": " @x", "c": "\x1b[0m-a", "d": -1, "e": date(2027, 6, 30), "f": [0.5], "g": True}
    write_table(None, "abcdefgh", [row])
    assert capsys.readouterr().out == "a,b,c,d,e,f,g,h\n'=1+1,' @x,'-a,-1,2027-06-30,[0.5],true,\n"


def test_a_format_that_cannot_be_written_is_refused(home):
    for path, format in (
        (home / "t.xls", None),
        (home / "t.xlsx#A", None),
        (None, "xlsx"),
        (home / "t.xlsx", "csv"),
        (None, "xml"),
        (home, "csv"),
    ):
        with pytest.raises(InputError):
            write_table(path, ["a"], [], format)
