"""The user's ids and own columns, from a file of questions to a table of results."""

from pathlib import Path

import pytest

from llmforecast.common.errors import InputError
from llmforecast.core.run import RESULT_COLUMNS as COLUMNS
from llmforecast.scoring import ledger
from llmforecast.tables.questions import read_rows
from llmforecast.tables.writer import with_own_columns, write_table


def rows_of(text, **options):
    Path("q.txt").write_text(text)
    return read_rows(Path("q.txt"), **options)


def test_a_row_keeps_every_cell_in_order():
    (row,) = rows_of("Owner,Question,Note,Note,,,ID\nAnn,Will it?,a,b,c,\n")
    assert list(row.cells.items()) == [
        *{"Owner": "Ann", "Question": "Will it?", "Note": "a", "Note column 4": "b"}.items(),
        *{"column 5": "c", "ID": None}.items(),
    ]
    (row,) = rows_of('{"question": "Will it?", "n": 3, "x": NaN, "tags": {"a": [true]}}')
    assert row.cells == {"question": "Will it?", "n": 3, "x": None, "tags": {"a": [True]}}


@pytest.mark.parametrize("header", ["ID", "question_id"])
def test_ids_are_read_on_request_and_must_differ(header):
    text = f"{header},question\n7,Will A?\n,Will B?\n,Will C?\n"
    assert [row.id for row in rows_of(text, ids=True)] == ["7", None, None]
    assert [row.id for row in rows_of(text + "7,Will D?")] == [None] * 4
    with pytest.raises(InputError, match="row 5: row 2 also has the id '7'"):
        rows_of(text + "7,Will D?", ids=True)


def test_own_columns_follow_ours_and_shadow_none():
    ours = {"question": "Will it?", "probability": 0.7, "outcome": 1, "kind": "yes_no", "id": "3f9a"}
    own = {
        "Question": "Will it?",
        "id": "7",
        "user_id": "u",
        "Type": "date",
        "Probability (%)": "20",
        "Gap": "-2.5",
    }
    columns, rows = with_own_columns(COLUMNS, [ours], [own])
    assert columns == [*COLUMNS, "user_user_id", "user_id", "user_Type", "user_Probability (%)", "Gap"]
    write_table(Path("t.csv"), columns, rows)
    assert Path("t.csv").read_text().endswith(",7,u,date,20,-2.5\n")
    assert [row.probability for row in ledger.read_rows(Path("t.csv")).rows] == [0.7]
