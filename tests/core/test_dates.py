from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast import InputError
from llmforecast.common import clock
from llmforecast.common.dates import day_setting, parse_deadline, parse_duration


@given(
    st.dates(date(1970, 1, 1), date(2200, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%b %d, %Y", "%A, %d %b %Y", "%Y-%m-%dT10:00Z"]),
)
def test_a_flag_takes_any_spelling_that_a_cell_does(day, form):
    assert day_setting("on", day.strftime(form)) == day


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("90 M", 5400), ("1.5h", 5400), ("2d", 172_800), ("1w", 604_800)]
)
def test_a_deadline_takes_any_span_that_older_than_does(text, seconds, set_clock):
    set_clock("2027-01-01T00:00:00Z")
    assert (
        parse_duration("older_than", text) == parse_deadline(text) - clock.now() == timedelta(seconds=seconds)
    )


@pytest.mark.parametrize("text", ["", "2", "soon", "-1d", "03/04/2027"])
def test_what_is_neither_a_span_nor_one_time_is_refused(text):
    with pytest.raises(InputError, match="`deadline` should be"):
        parse_deadline(text)
