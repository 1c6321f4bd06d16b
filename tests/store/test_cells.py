from contextlib import suppress
from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.tables.cells import (
    BOOLEAN,
    DAY,
    DAY_OR_MOMENT,
    DAYS,
    DOLLARS,
    MOMENT,
    PRICE,
    PROBABILITIES,
    PROBABILITY,
    TEXT,
    TEXTS,
    CellType,
    outcome,
)

JUNE = date(2027, 6, 30)

OUTCOME = CellType(lambda *_: outcome)


def column(kind, *values, header="x"):
    parse = kind.parser_for(header, values)
    return [None if kind.is_missing(value) else parse(value) for value in values]


@pytest.mark.parametrize(
    ("kind", "cells", "value"),
    [
        (PROBABILITY, [0.07, "0.07", " 0,07 ", ".07", "7%", "7,0\xa0%", "7E-02", "０．０７"], 0.07),
        (PROBABILITY, ["", "N/A", "null", "NaN", "#N/A", None, float("nan")], None),
        (
            PROBABILITIES,
            ["[0.5, 0.25]", "0.5,0.25", "0,5; 0,25", "0,5 0,25", "50 %, 25 %", ["0.5", 0.25]],
            [0.5, 0.25],
        ),
        (PROBABILITIES, ["0,62", 0.62, "[0.62]"], [0.62]),
        (PROBABILITIES, ["[0.5, null]", [0.5, None]], [0.5, None]),
        (
            TEXTS,
            ["Ann, None", "Ann|None", '["Ann", "None"]', "['Ann', 'None']", "Ann\nNone"],
            ["Ann", "None"],
        ),
        (TEXTS, ["under 1,000, more", "under 1,000; more"], ["under 1,000", "more"]),
        (TEXT, ["N/A", " N/A\x00", "\x1b[31mN/A\x1b[0m"], "N/A"),
        (TEXT, ["a café", "a\xa0cafe\u0301"], "a café"),
        (OUTCOME, [1, 1.0, True, "1,0", "Yes", "TRUE", "WAHR"], 1),
        (OUTCOME, [0, False, "0.00", "no", "N"], 0),
        (OUTCOME, ["Void", "cancelled"], "void"),
        (OUTCOME, ["", "pending", "n/a"], None),
        (PROBABILITIES, ["[0,1]", "0; 1"], [0, 1]),
        (PRICE, ["$0.62", "62¢", "0,62 $", "62%", 0.62], 0.62),
        (BOOLEAN, [False, "FALSE", "0", "no"], False),
        (DOLLARS, ["$0.125", "0,125", "0.125 USD", 0.125], 0.125),
        (
            DAY,
            ["2027-06-30", "2027/6/30", "20270630", "30 Jun 2027", "30-Jun-27", "Wed, June 30th, 2027"],
            JUNE,
        ),
        (DAY, ["2027-07-01T01:00:00+02:00", "30.06.2027 18:00", 1814313600000], JUNE),
        (
            DAYS,
            ["June 30, 2027, July 1, 2027", "2027-06-30,2027-07-01", "30/6/2027; 1/7/2027"],
            [JUNE, date(2027, 7, 1)],
        ),
        (
            MOMENT,
            ["2027-06-30T18:00Z", "6/30/27 6:00 PM", "2027-06-30 20:00:00 +0200"],
            datetime(2027, 6, 30, 18, tzinfo=UTC),
        ),
        (MOMENT, ["30 June 2027"], datetime(2027, 6, 30, 23, 59, 59, tzinfo=UTC)),
    ],
)
def test_spellings_of_one_value(kind, cells, value):
    assert column(kind, *cells) == [value] * len(cells)


@pytest.mark.parametrize(
    ("kind", "cell", "message"),
    [
        (PROBABILITY, "62", "write 0.62 or 62%"),
        *(
            (PROBABILITY, cell, "from 0 to 1")
            for cell in ("-0.1", "120%", "inf", True, "#DIV/0!", "0_1", 10**400)
        ),
        (PROBABILITY, [0.5], "not a list"),
        (PROBABILITIES, "0,1,0,1", "from 0 to 1"),
        (OUTCOME, "0.5", "yes, no, void"),
        (DOLLARS, "1,234", "two readings"),
        (DAY, "03/04/2027", "2027-03-04 or 2027-04-03"),
        (DAY, "26/10/25", "ambiguous"),
        (DAY, "46568", "day count"),
        *((DAY, cell, "such as") for cell in ("2027-02-30", "2027", "June 2027", "2027-06-30 18:00 EST")),
    ],
)
def test_what_has_no_single_reading_is_refused(kind, cell, message):
    with pytest.raises(ValueError, match=message):
        column(kind, cell)


def test_a_column_settles_its_own_order_and_scale():
    assert column(DAY, "03/04/2027", "30/06/2027") == [date(2027, 4, 3), JUNE]
    assert column(DAY, "03/04/2027", "6/30/2027") == [date(2027, 3, 4), JUNE]
    with pytest.raises(ValueError, match="more than one order"):
        column(DAY, "03/04/2027", "30/06/2027", "6/30/2027")
    assert column(PROBABILITY, "1", "62", header="Prior (%)") == [0.01, 0.62]
    with pytest.raises(ValueError, match="says percent"):
        column(PROBABILITY, "0.5", header="Prior (%)")


@given(st.floats(0, 1), st.dates(date(1970, 1, 1), date(2099, 1, 1)))
def test_printed_values_read_back_exactly(p, day):
    assert column(PROBABILITY, repr(p), repr(p).replace(".", ",")) == [p, p]
    assert column(DAY, str(day), f"{day:%d %b %Y}", f"{day:%d/%m/%Y}", "30/06/2027")[:3] == [day] * 3


@given(st.times().map(lambda at: at.replace(microsecond=0)))
def test_seconds_need_no_leading_zero_and_midnight_is_no_time(at):
    written, moment = f"{JUNE} {at:%H:%M}:{at.second}", datetime.combine(JUNE, at, UTC)
    assert column(MOMENT, written) == [moment]
    assert column(DAY_OR_MOMENT, written) == [JUNE if str(at) == "00:00:00" else moment]


@given(st.text("0123456789.,;:%/-+eT []'\"", max_size=24) | st.text() | st.floats() | st.integers())
def test_any_cell_is_a_value_or_a_value_error(cell):
    for kind in (PROBABILITIES, TEXTS, OUTCOME, BOOLEAN, DOLLARS, DAYS, MOMENT, DAY_OR_MOMENT):
        with suppress(ValueError):
            column(kind, cell)
    with suppress(ValueError):
        assert 0 <= (column(PROBABILITY, cell)[0] or 0) <= 1
