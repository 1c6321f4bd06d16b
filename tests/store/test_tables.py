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
        *(CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le")),
        CSV.replace("\n", "\r"),
        CSV + CSV.partition("\n")[0],
        f"```csv\n{CSV}```\n",
        "sep=;\r\nName;Chance\r\nZoë, again;0,62\r\n;\r\nN/A;50%\r\n;\r\n",
        "Chance\nExported 1 May, by me\n\n Name \t ODDS \t\nZoë, again\t62%\n\nN/A\t.5\t\t\nTotal\t1.12\t\n",
        "| name | chance (%) |\n|---|--:|\n| Zoë, again | 62 |\n| N/A | 50 |\n",
        ',name, chance, p\n0, "Zoë, again" , 0.62, 1\n1,N/A,0.5,1\n',
        'name,chance\n"Zoë, again",0.62\n\nchance,name\n0.5,N/A\n',
        JSONL,
        "# mine\n" + JSONL,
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
        ("chance,Chance\n0.1,0.2\n", "gives chance twice"),
        ('{"chance": 0.1, "chance": 0.2}', "gives chance twice"),
        ("name;chanse\na;0.1\n", "no chance column.*Found: name, chanse"),
        ("name,chance (old)\na,0.1\n", "no chance column"),
        ("a,0.1\n", "no chance column.*Found: a, 0.1"),
        ('{"rows": [{"chanse": 1}]}', "no chance column"),
        ("// mine\n" + JSONL, "not valid JSON"),
        (JSONL.replace("\n", ",\n"), "not valid JSON"),
        ("name,chance\n", "has no rows"),
        (" \n", "is empty"),
        (JSONL + '{"name": "cu', "not valid JSON: Unterminated string.*line 3"),
        ('[{"chance": 1},\n]', "not valid JSON.*line 2"),
        ('[{"chance": 1}, 3]', "item 2: a row should be an object"),
        (json.dumps({"a": ROWS, "b": ROWS}), "more than one table"),
        ("[" * 990 + "]" * 990, "nested too deeply"),
        ("[" * 100_000, "nested too deeply"),
        ('{"chance": ' + "1" * 5000 + "}", "not valid JSON"),
        ("chance" + "".join(f",c{n}" for n in range(1000)) + "\n1", "1,000 columns"),
        (b"PK\x03\x04...", "spreadsheet.*save it as CSV"),
        ("name,chance\nab,0.\x005\n", "NUL character"),
        ("<html>", "not CSV, JSON or plain text"),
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
    assert caplog.messages == ["Ignored 4 columns of t.csv: 'p', 'catgory', 'notes', 'by'."]
    caplog.clear()
    read('{"chance": 1, "a": 1}\n{"b": 1, "chance": 1, "a": 2}\n{"chance": 1, "p": 0}')
    assert caplog.messages == ["Ignored 3 columns of t.csv: 'a', 'b', 'p'."]


def test_a_row_of_dashes_is_no_row():
    assert read("name,chance,category\n,-,-\na,0.1,b\n") == [{"name": "a", "chance": 0.1, "category": "b"}]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Will the minimum wage pass £12?", "cp1252"),
        ("Will “Dune 3” win – or Müller’s film?", "cp1252"),
        ("A eleição de São João não é já", "cp1252"),
        ("Zvýší Česká národní banka sazby před červnem?", "cp1250"),
        ("Merkez Bankası faizi düşürecek mi?", "cp1254"),
        ("Пойдёт ли снег в Москве?", "cp1251"),
        ("Θα βρέξει αύριο στην Αθήνα", "cp1253"),
        ("明日は雪が降りますか", "cp932"),
        ("내일 눈이 올까요", "cp949"),
    ],
)
def test_a_table_in_its_country_s_encoding(name, encoding):
    assert read(f"name;chance\r\n{name};0,5\r\n".encode(encoding)) == [{"name": name, "chance": 0.5}]


def test_an_accent_far_into_a_file_is_read():
    assert read("name,chance\n" + f"{'a' * 999},1\n" * 300 + "Zoë,1")[-1]["name"] == "Zoë"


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
