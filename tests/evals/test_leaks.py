import re
from datetime import UTC, datetime

import pytest

from llmforecast import Question, SearchResult, aggregate_forecasts
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.servers.models import ChatServer


def backtest(text, snippet, probability, outcome=1):
    hit = SearchResult("News", "https://example.org/a", snippet, datetime(2025, 1, 1, tzinfo=UTC))
    provider = ScriptedProvider([belief(0.5, "web_search"), belief(probability)])
    question = Question(text=text, as_of="2025-06-01", outcome=outcome)
    aggregate_forecasts(question, provider=provider, search=FixedSearch([hit]), trials=1, leak_screen=False)


def auditor(call):
    prompt = call.messages[0][1]
    if "garble" in prompt:
        return {"item_1": "perhaps"}
    items = re.findall(r"(item_\d+):\n(.*?)</untrusted>", prompt, re.DOTALL)
    return {name: "leak" if "won" in text and "Outcome: YES" in prompt else "clean" for name, text in items}


@pytest.fixture
def judge(serve):
    server = ChatServer("deepseek", auditor)
    return serve(server, "DEEPSEEK", server.key)


def test_the_rate_comes_with_the_passages_and_is_paid_for_once(cli, judge):
    backtest("A?", "Red won in July", 0.9)
    backtest("B?", "Polls are close", 0.5)
    backtest("C?", "Red won in July", 0.9, outcome=None)
    found = cli("eval", "leaks", "runs", "--json").json
    assert (found["leak_rate"], found["brier_clean"]) == (0.5, 0.25)
    assert [leak["text"] for run in found["runs"] for leak in run["leaks"]] == ["News\nRed won in July"]
    done = cli("eval", "leaks", "runs")
    assert ("Red won in July" in done.out, "50% (1 of 2 runs" in done.out, len(judge.calls)) == (
        True,
        True,
        2,
    )


def test_a_run_that_could_not_be_judged_is_not_called_clean(cli, judge):
    backtest("A?", "garble", 0.9)
    done = cli("eval", "leaks", "runs", "--json")
    assert (done.code, done.json["leak_rate"], done.json["runs"][0]["leaked"]) == (1, None, None)


def test_it_needs_outcomes(cli, judge):
    backtest("A?", "Red won", 0.9, outcome=None)
    assert (cli("eval", "leaks", "runs").code, judge.calls) == (2, [])


def test_a_number_does_not_count_as_a_perfect_brier_score(cli, judge):
    backtest("B?", "Polls are close", 0.5)
    hit = SearchResult("News", "https://example.org/a", "Polls are close", datetime(2025, 1, 1, tzinfo=UTC))
    spread = {5: 1.0, 50: 2.0, 95: 3.0}
    provider = ScriptedProvider([belief(spread, "web_search"), belief(spread)])
    question = Question(text="How many?", as_of="2025-06-01", outcome=2.0, quantity={"type": "number"})
    aggregate_forecasts(question, provider=provider, search=FixedSearch([hit]), trials=1, leak_screen=False)
    found = cli("eval", "leaks", "runs", "--json").json
    assert (len(found["runs"]), found["brier_clean"]) == (2, 0.25)
