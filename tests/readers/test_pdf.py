"""Rows, columns and figures of PDFs arrive as they are printed."""

import random
import re

import pytest

from llmforecast.readers import pdf as reader
from llmforecast.readers.content import Content
from llmforecast.readers.read import extract
from tests.readers.test_extract import APRIL, MARCH, pdf


def at(x, y, text, more=""):
    return f"BT /F 10 Tf 1 0 0 1 {x} {y} Tm ({text}) Tj {more} ET\n"


def lines(drawing):
    return extract(pdf(drawing, drawn=True), "").text.split("\n")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("turned", ["", "0 1 -1 0 600 0 cm "])
def test_a_table_drawn_in_any_order_keeps_each_cell_in_its_row_and_column(seed, turned):
    rng = random.Random(seed)
    table = [["Ward", "For", "Against"]]
    table += [[f"W{n}", *(rng.choice(["", f"{rng.randrange(20_000):,}"]) for _ in "ab")] for n in range(8)]
    cells = [at(60 + 90 * x, 500 - 14 * y, cell) for y, row in enumerate(table) for x, cell in enumerate(row)]
    rng.shuffle(cells)
    shown = lines(turned + "".join(cells))
    second, third = shown[0].index("For"), shown[0].index("Against")
    assert [[part.strip() for part in (s[:second], s[second:third], s[third:])] for s in shown] == table


@pytest.mark.parametrize(
    ("commands", "words"),
    [
        ("40 Tc (3) Tj 0 Tc (9,150) Tj", ["3", "9,150"]),
        ("40 Tc (39) Tj", ["3", "9"]),
        ("[(3) -2000 (9,150)] TJ", ["3", "9,150"]),
        ("[(9) 15 (,1) -20 (50)] TJ", ["9,150"]),
        ("(9 150) Tj", ["9", "150"]),
        ("(27.5) Tj /F 6 Tf 4 Ts (12) Tj /F 10 Tf 0 Ts ( up) Tj", ["27.5^12", "up"]),
        ("/F 6 Tf 4 Ts (2) Tj /F 10 Tf 0 Ts (27.5) Tj", ["2", "27.5"]),
        ("(CO) Tj /F 6 Tf -2 Ts (2) Tj", ["CO2"]),
        ("[(3 ) 278 (9,150)] TJ", ["[unclear", "figure]"]),
    ],
)
def test_figures_stay_whole_and_apart(commands, words):
    assert lines(f"BT /F 10 Tf 60 500 Td {commands} ET")[0].split() == words


def test_columns_of_prose_follow_each_other():
    columns = [
        [f"The {side} column goes on with its own line {n}" for n in "abcdef"] for side in ("left", "right")
    ]
    columns[1].append("to here.")
    drawing = (
        at(40 + 270 * x, 500 - 12 * y, line)
        for x, column in enumerate(columns)
        for y, line in enumerate(column)
    )
    assert lines("".join(drawing)) == columns[0] + columns[1]


def column(x, y, texts):
    return "".join(at(x, y - 12 * n, text) for n, text in enumerate(texts))


def prose(name):
    return [f"and {name} runs on to {letter}" for letter in "abcdef"]


def test_narrow_columns_follow_each_other_and_leave_a_table_below_whole():
    drawing = column(40, 500, prose("one")) + column(200, 500, prose("two")) + column(360, 500, prose("six"))
    table = at(40, 400, "Exports") + column(130, 400, ["millions of", "euros"]) + at(380, 400, "1,311")
    shown = [" ".join(line.split()) for line in lines(drawing + table)]
    assert shown == [*prose("one"), *prose("two"), *prose("six"), "Exports millions of 1,311", "euros"]


def test_a_table_with_wordy_cells_stays_in_rows():
    drawing = column(40, 500, prose("one")) + column(200, 500, prose("two")) + at(380, 500, "12.5")
    assert re.split(" {2,}", lines(drawing)[0]) == [prose("one")[0], prose("two")[0], "12.5"]


@pytest.mark.parametrize(
    ("commands", "cells"),
    [("[(276 783) -550 (665 829)] TJ", ["276 783", "665 829"]), ("3 Tw (276 783) Tj", ["276 783"])],
)
def test_tight_columns_of_grouped_figures_stay_apart(commands, cells):
    assert re.split(" {2,}", lines(f"BT /F 10 Tf 60 500 Td {commands} ET")[0]) == cells


def test_a_row_of_dots_is_cut_short():
    assert re.split(" {2,}", lines(at(60, 500, "Total" + " ." * 20) + at(250, 500, "7"))[0]) == [
        "Total ...",
        "7",
    ]


def test_title_and_dates():
    body = pdf("One", "Two", Title="Minutes", CreationDate="D:20260301", ModDate="D:20260401020000+02'00'")
    assert extract(body, "") == Content("One\n\nTwo", "Minutes", MARCH, APRIL)


def test_a_long_pdf_says_where_reading_stopped(monkeypatch):
    monkeypatch.setattr(reader, "MAX_PAGES", 2)
    body = pdf("One", "Two", "Three")
    assert extract(body, "").text == "One\n\nTwo\n\n[Only the first 2 of 3 pages were read.]"
    assert extract(body, "", seconds=0).text == "One\n\n[Only the first 1 of 3 pages were read.]"
