"""What reaches the model of a long data file."""

import json
import random
from datetime import date, timedelta

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from llmforecast.readers.read import extract
from llmforecast.search.passages import GAP, relevant_passages

ROWS = [(date(2022, 1, 1) + timedelta(days=n), f"{n}.50") for n in range(1500)]
NEWEST, OLD = "1499.50", "400.50"


def each(form, rows):
    return "".join(form.format(day, value) for day, value in rows)


def records(rows, **options):
    return json.dumps({"unit": "t", "data": [{"day": str(d), "level": v} for d, v in rows]}, **options)


FILES = {
    "csv": ("text/csv", lambda rows: "day,level\n" + each("{},{}\n", rows)),
    "csv with notes": (
        "text/csv",
        lambda rows: "River gauge\n\nday;level\n" + each("{:%d.%m.%Y};{}\n", rows),
    ),
    "american": ("text/csv", lambda rows: "site,day,level\n" + each("Old Mill,{:%m/%d/%Y},{}\n", rows)),
    "from excel": ("application/vnd.ms-excel", lambda rows: "day,level\n" + each("{:%d-%b-%y},{}\n", rows)),
    "columns": ("text/plain", lambda rows: "day  level\n" + each("  {:%Y%m%d}  {}\n", rows)),
    "json": ("application/json", records),
    "indented json": ("text/plain", lambda rows: records(rows, indent=2)),
    "json by day": ("application/json", lambda rows: json.dumps({str(d): {"level": v} for d, v in rows})),
    "json lines": ("application/x-ndjson", lambda rows: each('{{"day": "{}", "level": {}}}\n', rows)),
    "xml": (
        "text/xml",
        lambda rows: "<data>" + each('<obs day="{}"><level>{}</level></obs>', rows) + "</data>",
    ),
    "rss": (
        "application/rss+xml",
        lambda rows: (
            "<rss><channel><title>River level</title>"
            + each("<item><pubDate>{:%a, %d %b %Y} 09:00:00 GMT</pubDate><title>At {}</title></item>", rows)
            + "</channel></rss>"
        ),
    ),
    "html": (
        "text/html",
        lambda rows: "<h1>River</h1><table><tr><th>day<th>level" + each("<tr><td>{:%b %d, %Y}<td>{}", rows),
    ),
}


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
@pytest.mark.parametrize("name", FILES)
def test_the_heading_the_newest_rows_and_a_match_are_shown(name, order):
    kind, write = FILES[name]
    rows = {"rising": ROWS, "falling": ROWS[::-1], "shuffled": random.Random(1).sample(ROWS, len(ROWS))}[
        order
    ]
    text = extract(write(rows).encode(), kind).text
    for limit in (1500, 12_000):
        shown = relevant_passages(text, "the river level", limit)
        assert NEWEST in shown and "1497.50" in shown and "level" in shown and len(shown) <= limit
        assert OLD not in shown.replace("1" + OLD, "")
    shown = relevant_passages(text, OLD, 1500)
    assert NEWEST in shown and OLD in shown.replace("1" + OLD, "")


def test_the_newest_rows_that_match_are_shown():
    rows = [f"{land},{year},{year % 7}" for land in ("Chad", "Peru", "Togo") for year in range(1700, 2031)]
    shown = relevant_passages("\n".join(["land,year,rate", *rows]), "rate in Peru", 400)
    assert "land,year,rate" in shown and "Peru,2020," in shown and "Peru,1700," not in shown


def test_rows_without_dates_are_shown_from_both_ends():
    text = extract(json.dumps({"close": [n + 0.25 for n in range(900)]}).encode(), "application/json").text
    shown = relevant_passages(text, "price", 500)
    assert "| 0 | 0.25 |" in shown and "| 899 | 899.25 |" in shown


def test_a_date_that_every_row_has_does_not_order_them():
    text = "fetched,day,level\n" + each("2031-01-01,{},{}\n", ROWS[::-1])
    assert NEWEST in relevant_passages(text, "level", 500)


def test_lists_side_by_side_share_their_row_numbers():
    data = {"day": [str(day) for day, _ in ROWS], "level": [level for _, level in ROWS]}
    lines = extract(json.dumps(data).encode(), "application/json").text.split("\n")
    assert {"| 400 | 2023-02-05 |", "| 400 | 400.50 |"} <= set(lines)


@pytest.mark.parametrize(
    "record", ['<obs day="{}" level="{}"/>', "<obs><day>{}</day><level>{}</level></obs>"]
)
@pytest.mark.parametrize("indent", ["", "\n  "])
def test_xml_has_a_record_a_line(record, indent):
    body = f"<data>{each(record, ROWS[:3])}</data>".replace("><", f">{indent}<")
    assert extract(body.encode(), "text/xml").text == "<data>" + each("\n" + record, ROWS[:3]) + "</data>"


def test_an_overlong_file_is_cut_between_rows():
    text = extract(b"n,value\n" + b"1234567,7654321\n" * 70_000, "text/csv").text
    assert set(text.split("\n")) == {
        "n,value",
        "1234567,7654321",
        "[The middle of this document is left out.]",
    }


def test_an_atom_feed():
    feed = """<?xml version="1.0"?><feed xmlns="http://www.w3.org/2005/Atom"><title>R&amp;D news</title>
    <entry><title>Run</title><updated>2031-08-02T10:00:00+02:00</updated><link href="https://a.example/1"/>
    <summary><![CDATA[<p>Took 10<sup>25</sup> &amp; more</p>]]></summary></entry></feed>"""
    content = extract(feed.encode(), "application/atom+xml")
    assert content.text.endswith(
        "| Date | Title | Text |\n| 2031-08-02 08:00 UTC | Run | Took 10^25 & more |"
    )
    assert content.title.split() == ["R&D", "news"] and content.links == (("Run", "https://a.example/1"),)


def test_xml_entities_are_not_expanded(tmp_path):
    (note := tmp_path / "note.txt").write_text("private")
    body = f'<!DOCTYPE a [<!ENTITY x SYSTEM "{note.as_uri()}"><!ENTITY y "yy">]><a>&x; &y;</a>'
    assert extract(body.encode(), "text/xml").text == body
    feed = body.replace("<a>", "<rss><item><title>").replace("</a>", "</title></item></rss>")
    assert "private" not in extract(feed.encode(), "application/rss+xml").text


def test_a_broken_feed_arrives_as_it_is_written():
    items = ["<item><title>R&D up 5%</title></item>", "<item><title>Held<br></title></item></rss>"]
    assert extract("".join(["<rss>", *items]).encode(), "text/xml").text.split("\n") == ["<rss>", *items]


LINES = [
    "2031-08-02,4\n",
    "| a | 1999 |\n",
    "|\n",
    "\n",
    "a,b\n",
    "Some words. ",
    "7\n",
    "[x left out]\n",
    ";;;\n",
]


@seed(14)
@given(st.lists(st.tuples(st.sampled_from(LINES), st.integers(1, 14)), max_size=9), st.integers(0, 400))
def test_any_rows_are_narrowed_to_pieces_within_the_limit(runs, limit):
    text = "".join(line * n for line, n in runs)
    shown = relevant_passages(text, "a 1999", limit)
    assert len(shown) <= limit and all(piece in text for piece in shown.split(GAP))


VALUES = st.recursive(
    st.integers(10**6, 10**9),
    lambda inner: (
        st.lists(inner, max_size=12) | st.dictionaries(st.text("a1", max_size=4), inner, max_size=12)
    ),
    max_leaves=40,
)


@seed(14)
@given(VALUES)
def test_json_loses_no_number(data):
    written = json.dumps(data)
    text = extract(json.dumps({"note": "x" * 1000, "data": data}).encode(), "application/json").text
    numbers = "".join(c if c.isdigit() else " " for c in written).split()
    assert all(number in text for number in numbers) and text.startswith("note: x")
