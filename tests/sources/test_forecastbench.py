import asyncio
import json
from contextlib import suppress
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.agent.guard import Cutoff
from llmforecast.common import clock
from llmforecast.common.errors import InputError, ServiceError
from llmforecast.search.base import SearchResult
from llmforecast.sources import forecastbench as fb
from llmforecast.sources.forecastbench import to_question
from llmforecast.sources.forecastbench_rounds import RoundFile, content_hash, open_rounds
from tests.servers.base import Response
from tests.sources.forecastbench_files import RepositoryServer, market, round_files, row, series, write_files

DUE, FREEZE = date(2026, 3, 1), date(2026, 2, 19)
TWO_ROUNDS = round_files([market()], [row(market(), 1.0)]) | round_files([market("new")], due="2026-03-15")


def item(fields):
    return fb.Item.model_validate(fields)


def ask(rounds, method, *args):
    async def work():
        async with rounds:
            return await getattr(rounds, method)(*args)

    return asyncio.run(work())


def test_absent_values_are_none():
    found = item(market(market_info_open_datetime="2026-01-05"))
    assert (found.background, found.combination_of, found.resolution_dates) == (None, None, ())
    assert (found.market_info_open_datetime, found.frozen_on) == (clock.start_of(date(2026, 1, 5)), FREEZE)


@pytest.mark.parametrize(
    ("source", "given", "value", "price"),
    [
        ("kalshi", "0.25", 0.25, 0.25),
        ("manifold", 0.25, 0.25, 0.25),
        ("manifold", "25", 25, None),
        ("fred", "0.25", 0.25, None),
        ("wikipedia", "No", None, None),
        ("infer", "nan", None, None),
        ("infer", "N/A", None, None),
    ],
)
def test_a_frozen_value_is_a_price_only_for_a_market(source, given, value, price):
    found = item(market(source=source, freeze_datetime_value=given))
    assert (found.freeze_value, found.price) == (value, price)


@given(st.text("{}x_ 0:!"))
def test_only_the_date_placeholders_are_filled(noise):
    text = noise + "{forecast_due_date} {resolution_date} {forecast_evaluation_date}" + noise
    assert fb.fill_dates(text, DUE, FREEZE) == f"{noise}{DUE} {FREEZE} {FREEZE}{noise}"


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [((1.0,), 1), ((0.0,), 0), ((1.0, "2026-03-31", False), None), ((0.5,), None), ((float("nan"),), None)],
)
def test_only_a_final_yes_or_no_is_an_outcome(fields, outcome):
    assert fb.ResolutionRow.model_validate(row(market(), *fields)).outcome == outcome


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"resolutions": []}', "it is a resolution set"),
        ('{"forecasts": []}', "it is a submission"),
        ("[]", "no list named 'questions'"),
        ('{"questions": [', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"questions": []}', "forecast_due_date is missing"),
        (
            json.dumps({"forecast_due_date": "2026-03-01", "questions": [market(id=["a", "b"])]}),
            "combination_of",
        ),
    ],
    ids=range(7),
)
def test_a_wrong_file_is_named_with_its_fault(home, content, said):
    (home / "set.json").write_text(content)
    with pytest.raises(InputError, match=rf"set\.json.*{said}"):
        fb.read_question_set(home / "set.json")


@given(
    st.sampled_from(sorted(series())), st.none() | st.floats() | st.text() | st.lists(st.text(), max_size=3)
)
def test_any_field_gives_a_question_or_a_plain_error(name, value):
    data = json.dumps({"forecast_due_date": str(DUE), "questions": [series() | {name: value}]})
    with suppress(InputError):
        (found,) = fb.parse_question_set(data.encode(), "set").questions
        assert to_question(found, DUE, as_of=DUE).text


def test_a_link_saved_as_text_is_followed_and_any_encoding_is_read(home):
    (content,) = round_files([market()]).values()
    (home / "2026-03-01-llm.json").write_text(content.decode(), encoding="utf-16")
    (home / "latest-llm.json").write_text("2026-03-01-llm.json\n")
    assert fb.read_question_set(home / "latest-llm.json").forecast_due_date == DUE


def test_a_market_has_its_rules_and_keeps_its_price_out_of_the_text():
    fields = market(background="Yes if it snows.", resolution_criteria="N/A")
    rows = [fb.ResolutionRow.model_validate(row(fields, 0.0))]
    question = to_question(item(fields), DUE, as_of=FREEZE, resolutions=rows)
    assert "Yes if it snows." in question.resolution_criteria
    assert (question.prior, question.market_price, question.outcome) == (None, 0.8125, 0)
    assert "8125" not in question.text + question.background + question.resolution_criteria
    page = SearchResult("t", fields["url"], published=clock.start_of(date(2026, 1, 1)))
    assert Cutoff(question, FREEZE).against_result(page) == "resolution source"


def test_a_dataset_question_has_a_target_for_each_date():
    rows = [fb.ResolutionRow.model_validate(row(series(), 1.0))]
    question = to_question(item(series()), DUE, as_of=DUE, prior={date(2026, 3, 8): 0.4}, resolutions=rows)
    assert question.text == "Is {x} higher on the resolution date than on 2026-03-01?"
    assert (question.target_kind, "41.5" in question.background) == ("separate", True)
    assert [(t.id, t.prior, t.outcome) for t in question.targets] == [
        ("2026-03-08", 0.4, None),
        ("2026-03-31", None, 1),
        ("2036-02-27", None, None),
    ]


def test_a_value_frozen_after_the_cutoff_is_left_out():
    early = date(2026, 2, 18)
    assert "41.5" not in to_question(item(series()), DUE, as_of=early).background
    assert to_question(item(market()), DUE, as_of=early).market_price is None


@pytest.fixture(params=["repository", "datasets", "flat", "github"])
def rounds(request, home, serve):
    if request.param == "github":
        link = {"datasets/question_sets/latest-llm.json": b"2026-03-15-llm.json"}
        serve(RepositoryServer(TWO_ROUNDS | link), "FORECASTBENCH")
        return open_rounds()
    if request.param == "flat":
        return open_rounds(write_files(home, {p.rpartition("/")[2]: data for p, data in TWO_ROUNDS.items()}))
    write_files(home, TWO_ROUNDS)
    return open_rounds(home / "datasets" if request.param == "datasets" else home)


def test_every_layout_lists_and_loads_the_same_rounds(rounds):
    assert {file.path: version for file, version in ask(rounds, "files").items()} == {
        path: content_hash(data) for path, data in TWO_ROUNDS.items()
    }
    assert ask(rounds, "question_set", "latest").questions[0].id == "new"
    assert ask(rounds, "resolution_set", DUE).resolutions[0].outcome == 1
    for method, which, said in (
        ("question_set", "2026-03-02", "nearest are 2026-03-01, 2026-03-15"),
        ("question_set", "../x", "A round is a date"),
        ("resolution_set", "latest", "no resolutions for 2026-03-15"),
    ):
        with pytest.raises(InputError, match=said):
            ask(rounds, method, which)


def test_a_version_is_the_id_that_git_gives():
    assert content_hash(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"
    assert RoundFile.named("2026-13-01-llm.json") is None


def test_a_passing_fault_is_retried_and_a_spent_limit_is_not(serve):
    server = serve(RepositoryServer(TWO_ROUNDS), "FORECASTBENCH")
    server.script = [Response("", 503)]
    assert ask(open_rounds(), "latest") == date(2026, 3, 15)  # with no link, from the listing
    server.script = [Response("", 403, {"X-RateLimit-Remaining": "0"})]
    with pytest.raises(ServiceError, match="hourly limit"):
        ask(open_rounds(), "files")


def test_the_published_files(shared):
    rounds = open_rounds(shared / "forecastbench")
    assert len(ask(rounds, "dates")) == 15
    for due, size in (("2024-07-21", 200), ("latest", 500)):
        found = ask(rounds, "question_set", due)
        questions = [to_question(each, found.forecast_due_date, as_of=None) for each in found.questions]
        assert len(questions) == size
        assert not any("_date}" in question.text for question in questions)
    pairs = [each for each in ask(rounds, "resolution_set", "2025-03-02").resolutions if each.is_pair]
    assert {each.direction for each in pairs} == set(fb.DIRECTIONS)
    last = ask(rounds, "resolution_set", "latest").resolutions
    assert sum(each.is_market and each.outcome is not None for each in last) == 109
