import threading
from datetime import date, timedelta

import pytest

from llmforecast import ConfigError, Question, aggregate_forecasts, run_agent
from llmforecast.common.errors import StoreError
from llmforecast.library.store import Library
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.servers.base import Response, Server


def told_after(action, text, final=None, **settings):
    provider = ScriptedProvider([belief(0.3, action, text), final or belief(0.4)])
    trial = run_agent("Will it?", provider=provider, search=FixedSearch(), **settings)
    return trial, provider.step_requests[-1].messages[-1].text


@pytest.fixture
def library(cli, set_clock):
    for year, outcome in ((2024, 0), (2025, 1)):
        set_clock(f"{year}-01-01T00:00:00Z")
        text = f"Will the {'Vega' if outcome else 'Atlas'} rocket launch reach orbit?"
        question = Question(text=text, outcome=outcome, resolved_on=f"{year}-03-01")
        aggregate_forecasts(question, provider=ScriptedProvider([belief(0.5)]), search="none", trials=1)
    set_clock("2026-01-01T00:00:00Z")
    cli("library", "sync")  # the rounds cannot be reached, and the runs are taken in all the same


def test_the_librarys_cases_are_citable(library):
    case = {"description": "Atlas", "outcome": "no", "source_id": "library_1_result_1"}
    trial, told = told_after(
        "library_search", "rocket launch reach orbit", belief(0.4, reference_cases=[case])
    )
    assert all(words in told for words in ("Vega", "Atlas", "YES rate is 50%"))
    assert (trial.stats.citations.grounded, trial.stats.citations.fabricated) == (1, 0)
    assert "no web evidence" in trial.warnings[0]


def test_a_backtest_sees_only_the_librarys_past(library):
    _, told = told_after("library_search", "rocket launch reach orbit", as_of="2025-02-01")
    assert ("Atlas" in told, "Vega" in told) == (True, False)


def test_tools_are_offered_only_where_they_are_on():
    provider = ScriptedProvider([belief(0.4)])
    run_agent("Will it?", provider=provider, search="none")
    assert provider.step_requests[0].schema["properties"]["action"]["enum"] == ["run_python", "submit"]
    with pytest.raises(ConfigError, match="library sync"):
        run_agent("Will it?", provider=provider, search="none", library=True)


def test_a_series_is_cut_at_the_date_and_given_chances(serve):
    days = [date(2023, 1, 1) + timedelta(n) for n in range(1000)]
    values = [777777 if day >= date(2025, 6, 1) else 10 + n * 7 % 5 for n, day in enumerate(days)]
    periods = list(map(str, days))
    doc = {
        "period": periods,
        "period_start_day": periods,
        "value": values,
        "@frequency": "daily",
        "series_name": "Heat",
        "series_code": "c",
    }
    serve(Server(lambda _: Response({"series": {"docs": [doc], "num_found": 1}})), "DBNOMICS")
    trial, told = told_after("get_series", "dbnomics:a/b/c above 1,000.5 on 2025-07-01", as_of="2025-06-01")
    assert ("777777" in told, "strictly above 1000.5: 2025-07-01: " in told) == (False, True), told
    assert trial.sources["series_1_result_1"].title == "Heat"


@pytest.mark.parametrize(
    ("text", "said"),
    [("yahoo:AAPL", "Yahoo"), ("the dow", "names no series"), ("fred:X above 4k", "plain number")],
)
def test_a_source_that_is_down_or_a_bad_request_is_reported_to_the_agent(text, said):
    trial, told = told_after("get_series", text)
    assert (trial.probability, said in told, trial.sources) == (0.4, True, {})


def test_the_library_is_searched_off_the_event_loop_and_may_be_locked(library, monkeypatch):
    threads = []

    def locked(*_):
        threads.append(threading.current_thread())
        raise StoreError("It is locked.")

    monkeypatch.setattr(Library, "askings", locked)
    trial, told = told_after("library_search", "rocket launch")
    assert (trial.probability, "It is locked." in told) == (0.4, True)
    assert any("It is locked." in warning for warning in trial.warnings)
    assert [thread is threading.main_thread() for thread in threads] == [False]
