import io
import os
import re
from contextlib import redirect_stdout
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from llmforecast.report.prose import for_stream, wrap
from llmforecast.report.terminal import show_table

WORDS = st.lists(st.text("ab漢", min_size=1, max_size=7), max_size=8).map(" ".join)
NUMBERS = st.floats(0, 999).map("{:.3f}".format)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(header, rows, width=None):
    with (
        patch.dict(os.environ, COLUMNS=str(width or 80), TERM="xterm"),
        redirect_stdout(Terminal() if width else io.StringIO()) as out,
    ):
        show_table(header, rows)
    return re.sub(r"\x1b\[[\d;]*m", "", out.getvalue()).splitlines()


@given(st.lists(st.tuples(WORDS, NUMBERS, WORDS, NUMBERS), min_size=1, max_size=4), st.integers(20, 90))
def test_no_width_loses_a_letter_or_splits_a_number(rows, width):
    text, given_ = "\n".join(shown(("W", "X", "Y", "Z"), rows, width)), " ".join(map(" ".join, rows))
    assert sorted(re.findall(r"[ab漢]+|[\d.]+", text)) == sorted(re.findall(r"[ab漢]+|[\d.]+", given_))


def test_names_stay_whole_beside_many_numbers():
    header = ("Arm", "Answered", "Failed", "Not run", "Searches", "Results", "Blind", "Dropped", "Cost")
    lines = shown(header, [("tavily agentic", "3", "0", "0", "1.0", "3.0", "0", "0", "$0.0166")], 75)
    assert [line.split()[0] for line in lines[-2:]] == ["tavily", "agentic"]
    assert max(map(cell_len, lines)) <= 75


def test_links_and_intervals_stay_whole_and_text_is_no_markup():
    link = "https://example.org/" + "x" * 30
    text = "\n".join(shown(("[b]Event", "Gain"), [(f"[red]Who wins? {link}", "+0.100 to +0.200")], 40))
    assert all(part in text for part in (link, "+0.100 to +0.200", "[b]Event", "[red]Who"))


def test_a_pipe_gets_a_line_for_each_row_and_each_sentence():
    long = "word " * 99 + "end"
    assert shown(("N", "Text"), [("10", long)]) == [" N  Text", f"10  {long}"]
    assert for_stream(long, io.StringIO()) == long


def test_sentences_break_between_words_but_not_in_a_command():
    assert wrap("  Make one with `llmforecast forecast`.", 20) == "  Make one with\n  `llmforecast forecast`."
