import json
from pathlib import Path

import pytest

from llmforecast.common.errors import InputError
from llmforecast.core.question import make_question
from llmforecast.tables.questions import read_rows
from tests.store.rows import read_questions

TEXTS = ["[EU] Will it rain in Paris, France?", '"Dune" wins; or not?', '#1 is "Why?", by 1,000 votes?']
LINES = "\n".join(TEXTS)


def read(content, name="q.csv"):
    Path(name).write_text(content, encoding="utf-8")
    return read_questions(Path(name))


@pytest.mark.parametrize("name", ["q.txt", "q.csv"])
@pytest.mark.parametrize(
    "content",
    [
        LINES,
        f"# Mine\n\n{LINES}\n \n",
        f"Question\n{LINES}",
        LINES.replace("\n", "\nQuestions:\n", 1),
        "\n".join('"' + text.replace('"', '""') + '"' for text in TEXTS),
        "\n".join(f"- {text}" for text in TEXTS),
        json.dumps(TEXTS),
        json.dumps({"title": "Mine", "questions": TEXTS}),
    ],
)
def test_a_list_of_questions_keeps_its_commas(content, name):
    assert [question.text for question in read(content, name)] == TEXTS


def test_a_backtest_has_its_date():
    backtest, live = read("question,As of\nRain?,1 Mar 2026\nSnow?,\n")
    assert (str(backtest.as_of), live.as_of) == ("2026-03-01", None)


def test_every_column_reaches_the_question():
    yes_no, options, dates = read(
        "Question;Prior;Background;Resolution criteria;Category;Outcome;Closes at;Resolved on;Market price;Options;By\n"
        "Rain?;0,62;Wet;Any;weather;yes;30.06.2027;2027-05-01;55%\n"
        "Who?;60% | 40%;;;;;;;;Ann | None\n"
        "When?;N/A;;;;;;;;;2027-06-30, 2027-01-31\n"
    )
    assert yes_no == make_question(
        "Rain?",
        yes_no=True,
        prior=0.62,
        background="Wet",
        resolution_criteria="Any",
        category="weather",
        outcome=1,
        closes_at="2027-06-30",
        resolved_on="2027-05-01",
        market_price=0.55,
    )
    assert options == make_question("Who?", options=["Ann", "None"], prior=[0.6, 0.4])
    assert dates == make_question("When?", by=["2027-01-31", "2027-06-30"])


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (
            "question,category\nRain in Paris, France?\n",
            "q.csv",
            "row 2: the question seems to be cut at a comma",
        ),
        ("question\nRain?,0.4\n", "q.csv", "several cells under one header"),
        ("Rain?,0.4\nSnow?,0.1\n", "q.txt", "no question column"),
        ("qestion,prior\nIt rains,0.4\n", "q.txt", "no question column.*Found: qestion"),
        ("Frage\nRegen?\n", "q.csv", "no question column"),
        (
            '[{"question": "Who?", "options": ["a", "b"], "prior": [0.5, null]}]',
            "q.json",
            "item 1: prior has a gap",
        ),
        (
            "question,prior,options\n,0.5\nOk?\nRain?,62\nWho?,0.5,a|b\n",
            "q.csv",
            "(?s)3 bad.*row 2.*empty.*row 4.*62%.*row 5",
        ),
    ],
)
def test_a_doubtful_file_is_refused_whole(content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize("head", ["", "question\n", "question,prior\n"])
def test_a_hash_drops_no_question_quietly(head, caplog):
    found = read(f"{head}Rain?\n# of storms over 3?\n# Weather\n# Snow?\n")
    assert [question.text for question in found] == ["Rain?", "# of storms over 3?"]
    (warning,) = caplog.messages
    assert f" {4 + bool(head)} of q.csv as a comment" in warning


def test_a_day_of_resolution_that_is_still_ahead_is_the_close(set_clock):
    set_clock("2027-03-01T12:00Z")
    found = read(
        "question,resolution_date,outcome,closes_at,options\n"
        "Will A?,2027-03-01\nWill B?,2027-05-01 18:00\nWill C?,2027-05-01,,2027-04-01\n"
        "Will D?,2027-02-01\nWill E?,2027-02-01,yes\n"
        "Will F?,2027-05-01,,,a|b\n"
    )
    assert found == [
        make_question("Will A?", closes_at="2027-03-01"),
        make_question("Will B?", closes_at="2027-05-01T18:00Z"),
        make_question("Will C?", closes_at="2027-04-01"),
        make_question("Will D?", resolved_on="2027-02-01"),
        make_question("Will E?", resolved_on="2027-02-01", outcome=1),
        make_question("Will F?", closes_at="2027-05-01", options=["a", "b"]),
    ]


def test_fine_print_joins_the_criteria():
    found = read("question,criteria,Fine print\nA?,Any rain.,Not dew.\nB?,,Not hail.\n")
    assert [question.resolution_criteria for question in found] == ["Any rain.\n\nNot dew.", "Not hail."]


@pytest.mark.parametrize(
    ("row", "fields"),
    [
        ({"lower_bound": 0, "resolution": "41,5"}, {"min": 0, "outcome": 41.5}),
        ({"type": "number", "unit": "mm", "outcome": 1}, {"unit": "mm", "outcome": 1.0}),
        ({"type": "discrete", "max": "9"}, {"max": 9, "integer": True}),
        ({"Question type": "Date", "outcome": "3 Nov 2025"}, {"date": True, "outcome": "2025-11-03"}),
        (
            {"max": "2030-01-01", "outcome": "Never"},
            {"date": True, "max": "2030-01-01", "outcome": "never"},
        ),
        (
            {"question": "When will it thaw?", "given": "It is mild", "type": "date"},
            {"date": True, "given": "It is mild"},
        ),
        ({"question": "When will it thaw?", "type": "binary"}, {"yes_no": True}),
    ],
)
def test_a_row_of_another_kind_is_read_as_that_kind(row, fields):
    row = {"question": "Rainfall in May?"} | row
    assert read(json.dumps([row])) == [make_question(row["question"], **fields)]


@pytest.mark.parametrize(
    ("outcome", "problem"),
    [
        ("yes", "not yes or no"),
        ("1,200", "two readings"),
        ("1,000", "two readings"),
        ("40 million", "plain number"),
    ],
)
def test_a_numbers_outcome_is_never_guessed(outcome, problem):
    with pytest.raises(InputError, match=problem):
        read(json.dumps([{"question": "Sales?", "type": "number", "outcome": outcome}]))


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Will sales double?", "unit": "Retail", "min": [1]},
        {"question": "In May, will it top 40?", "unit": "mm"},
        {"question": "Over 40 in May", "unit": "mm", "type": "binary"},
        {"question": "Rain in May", "type": "weather", "unit": "", "lower_bound": None},
        {"question": "How much of a chance has Ann?"},
        {"question": "Who will win?", "criteria": "Yes if Ann does."},
        {"question": "How many?", "type": "discrete", "options": ["1", "more"]},
    ],
)
def test_a_row_that_can_be_forecast_is_kept(row, caplog):
    assert [question.text for question in read(json.dumps([row]))] == [row["question"]]
    assert not caplog.messages


LINKS = ["https://polymarket.com/event/rain?tid=1", "manifold.markets/ann/snow"]


@pytest.mark.parametrize("name", ["q.txt", "q.csv"])
@pytest.mark.parametrize(
    "content",
    [
        "{}\n{}",
        "question\n{}\n{}",
        "URL\n{}\n{}",
        "market,prior\n{},0.1\n{},",
        '[{{"link": "{}"}}, {{"link": "{}"}}]',
    ],
)
def test_a_link_arrives_as_the_text(content, name, caplog):
    with pytest.raises(InputError, match="has a link in"):
        read(content.format(*LINKS), name)
    assert [question.text for question in read_questions(Path(name), links=True)] == LINKS
    assert not caplog.messages


def test_a_column_of_links_stands_in_only_for_a_missing_question(caplog):
    assert read(f"URL,{LINKS[1]}\nquestion,url\nRain?,{LINKS[0]}\n") == [make_question("Rain?", yes_no=True)]
    assert caplog.messages == ["Ignored 1 column of q.csv: 'url'."]
    with pytest.raises(InputError, match="row 2: market should be a market's link, not 'Kalshi'"):
        read("asked,market\nRain?,Kalshi\n")


def test_both_outcomes_for_one_question_are_named():
    with pytest.raises(InputError, match=r"both outcomes \(row 2 and row 4\)"):
        read("question,outcome\nRain?,no\nSnow?,no\nrain?,yes\n")
    assert len(read("question,outcome,resolved_on\nRain?,1,2025-01-01\nRain?,0,2025-02-01\n")) == 2


@pytest.mark.parametrize("column", ["closes_at", "as_of", "background", "criteria"])
def test_the_same_words_may_ask_two_questions(column, caplog):
    found = read(f"question,outcome,{column}\nRain?,1,2025-01-01\nRain?,0,2025-02-01\n")
    assert ([question.outcome for question in found], caplog.messages) == ([1, 0], [])


@pytest.mark.parametrize(
    "row",
    [{"question": "Wettest town?", "type": "multiple_choice"}, {"question": "Who wins?", "outcome": "Elm"}],
)
def test_a_row_that_lacks_its_options_is_kept_as_skipped(row):
    Path("q.json").write_text(json.dumps([{"question": "Will it rain?"}, row]))
    assert ["give it options" in each.skipped for each in read_rows(Path("q.json"))] == [False, True]


def test_a_questions_own_list_of_objects_is_no_table(home):
    (home / "q.jsonl").write_text('{"question": "Will it rain?", "sources": [{"title": "A report"}]}')
    assert [row.question.text for row in read_rows(home / "q.jsonl")] == ["Will it rain?"]
