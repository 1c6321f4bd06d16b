import io
import re

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from llmforecast.report.prose import for_stream, wrap
from llmforecast.report.terminal import lay_out

WORDS = st.lists(st.text("ab漢", min_size=1, max_size=7), max_size=8).map(" ".join)
NUMBERS = st.floats(0, 999).map("{:.3f}".format)


@given(st.lists(st.tuples(WORDS, NUMBERS, WORDS, NUMBERS), min_size=1, max_size=4), st.integers(20, 90))
def test_no_width_loses_a_letter_or_splits_a_number(rows, width):
    _, body = lay_out(("W", "X", "Y", "Z"), rows, width)
    shown, given_ = "\n".join(body), " ".join(cell for row in rows for cell in row)
    assert sorted(re.findall(r"[ab漢]|[\d.]+", shown)) == sorted(re.findall(r"[ab漢]|[\d.]+", given_))


def test_names_stay_whole_beside_many_numbers():
    header = ("Arm", "Answered", "Failed", "Not run", "Searches", "Results", "Blind", "Dropped", "Cost")
    head, body = lay_out(header, [("tavily agentic", "3", "0", "0", "1.0", "3.0", "0", "0", "$0.0166")], 80)
    assert [line.split()[0] for line in body] == ["tavily", "agentic"]
    assert max(map(cell_len, head + body)) <= 80


def test_a_cramped_last_column_goes_beneath_and_its_link_stays_whole():
    link = "https://example.org/" + "x" * 30
    head, body = lay_out(("Id", "Date", "Event"), [("3f9a", "2027-01-01", f"Who wins? {link}")], 40)
    assert head == ["Id    Date", "    Event"]
    assert body == ["3f9a  2027-01-01", "    Who wins?", f"    {link}"]


def test_a_table_that_cannot_fit_names_each_value():
    rows = [("agentic", "+0.100 to +0.200", "7.000")]
    assert lay_out(("Arm", "Interval", "Score"), rows, 30) == (
        [],
        ["Arm: agentic", "    Interval: +0.100 to +0.200", "    Score: 7.000"],
    )


def test_a_pipe_gets_a_line_for_each_row_and_each_sentence():
    long = "word " * 99 + "end"
    assert lay_out(("N", "Text"), [("10", long)], None) == ([" N  Text"], [f"10  {long}"])
    assert for_stream(long, io.StringIO()) == long


def test_sentences_break_between_words_but_not_in_a_command():
    assert wrap("  Make one with `llmforecast forecast`.", 20) == "  Make one with\n  `llmforecast forecast`."
