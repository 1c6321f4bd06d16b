"""Code that the model writes."""

from datetime import date, timedelta

import pytest

from llmforecast import Page, SearchResult, Tool, aggregate_forecasts
from llmforecast.agent import python_tool
from llmforecast.report.run_page import run_page
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.agent.test_backtest import AS_OF, EARLY, blind
from tests.servers.base import Response, Server

PAGE, RESULT = "search_1_result_1", "python_1_result_1"
READ = [belief(0.3, "web_search"), belief(0.3, "read_files", source_ids=[PAGE])]
DAYS = [date(2010, 1, 1) + timedelta(days=n) for n in range(5000)]
BARS = "| day | level |\n" + "\n".join(f"| {day} | {n % 10} |" for n, day in enumerate(DAYS))
CSV = "day;level\n" + "\n".join(f"{day};{n % 10}" for n, day in enumerate(DAYS))
COUNT = f"# High days\nrows = load_tables('{PAGE}')[0][1:]\nlen(rows), sum(int(row[1]) > 7 for row in rows)"


class Archive(FixedSearch):
    offline = True

    def __init__(self, text, captured=EARLY):
        super().__init__([SearchResult("Levels", "https://a.example/levels", "Daily levels.", EARLY)])
        self.page = Page("https://a.example/levels", "Levels", text, EARLY, captured=captured)

    async def read(self, url, before):
        return self.page


def compute(code, before=(), **settings):
    """The run, the provider, and what the model was told of its code."""
    steps = [*before, belief(0.3, "run_python", code), belief(0.4, evidence_for=[f"Counted [{RESULT}]"])]
    provider = ScriptedProvider(steps, lambda request: blind(request) if request.schema else "So.")
    run = aggregate_forecasts("Will it?", provider=provider, trials=1, **{"search": "none"} | settings)
    return run, provider, provider.step_requests[-1].messages[-1].text


def test_the_code_and_its_result_are_a_source_for_the_page_and_the_briefing(home):
    run, provider, told = compute("```python\n# Two steps <b>\nprint('both')\n0.5 * 0.25\n```")
    assert f"[{RESULT}] Two steps" in told and "both\n0.125" in told
    assert run.trials[0].stats.citations.fabricated == 0
    assert "# Two steps &lt;b&gt;\nprint(" in run_page(run, home)
    assert "0.5 * 0.25\nIt gave: both 0.125" in provider.completion_requests[-1].messages[0].text
    assert any("no web evidence" in warning for warning in run.warnings)


@pytest.mark.parametrize("text", [BARS, CSV], ids=["page", "csv"])
def test_a_table_is_loaded_whole(text):
    _, provider, told = compute(COUNT, READ, search=Archive(text))
    assert "Table 0: 5,000 rows under ['day', 'level']" in provider.step_requests[-2].messages[-1].text
    assert "(5000, 1000)" in told and "Only a part" not in told


@pytest.mark.parametrize(
    "text",
    [
        "state,cases\nNew York,102\nOhio,5\nNew Mexico,7",
        '"state","cases"\n"Nov 1, 2019","102"\n"Nov 2, 2019","5"\n"Nov 3, 2019","7"',
        "# by state, in 2019\nstate, cases\nStorm 1, 102\nStorm 2, 5\nStorm 3, 7",
        "state;cases\nA, B;102\nC;5\nD;7",
        "Some words, first.\n| state | cases |\n| A | 102 |\n| B | 5 |\n| C | 7 |\nMore words.",
    ],
)
def test_no_row_of_a_table_is_lost(text):
    (rows,) = python_tool.tables_in(text)
    assert (rows[0], [row[1] for row in rows[1:]]) == (["state", "cases"], ["102", "5", "7"])


def test_a_backtest_loads_no_more_of_todays_page_than_the_guard_saw():
    _, _, told = compute(f"len(load_text('{PAGE}')) < 30_000", READ, search=Archive(BARS, None), as_of=AS_OF)
    assert "True" in told and f"Only a part of {PAGE} could be loaded" in told


def test_a_series_is_loaded_whole_up_to_a_backtests_day(serve):
    doc = {
        "series_name": "Heat",
        "@frequency": "daily",
        "period": list(map(str, DAYS)),
        "value": [1.5] * 5000,
    }
    doc |= {"period_start_day": doc["period"], "series_code": "c"}
    serve(Server(lambda _: Response({"series": {"docs": [doc], "num_found": 1}})), "DBNOMICS")
    code = "rows = load_series('series_1_result_1')\nrows[0], rows[-1][0] < '2020-01-01', len(rows) > 3600"
    _, _, told = compute(code, [belief(0.3, "get_series", "dbnomics:a/b/c")], series=True, as_of="2020-01-01")
    assert "(('2010-01-01', 1.5), True, True)" in told


def test_a_tools_long_result_is_loaded_whole():
    tool = Tool("levels", "Gives levels.", lambda _: CSV)
    _, _, told = compute(COUNT.replace(PAGE, "tool_1_result_1"), [belief(0.3, "levels")], tools=[tool])
    assert "(5000, 1000)" in told


def test_a_result_that_was_not_read_is_not_loaded():
    assert "not a series or a page that you have read" in compute(COUNT, READ[:1], search=Archive(CSV))[2]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("while True: pass", "TimeoutError"),
        ("import time\nwhile True: time.sleep(9)", "TimeoutError"),
        ("x = []\nwhile True: x.append('a' * 10**7)", "MemoryError"),
        ("while True: print('many words ' * 100)", "Error"),
        ("def f(): return f()\nf()", "RecursionError"),
        ("open('note.txt').read()", "PermissionError"),
        ("import pathlib\npathlib.Path('made.txt').write_text('a')", "PermissionError"),
        ("import socket", "ModuleNotFoundError"),
        ("def f(:", "SyntaxError"),
    ],
)
def test_bad_code_costs_one_step(home, monkeypatch, code, cause):
    monkeypatch.setattr(python_tool, "MAX_SECONDS", 10.0 if cause == "MemoryError" else 1.0)
    (home / "note.txt").write_text("zqsecret")
    run, _, told = compute(code)
    assert "The code failed" in told and cause in told and "zqsecret" not in told and len(told) < 5000
    assert (run.probability, run.trials[0].stats.steps_used) == (pytest.approx(0.4), 2)
    assert not (run.trials[0].warnings or run.trials[0].sources or (home / "made.txt").exists())


def test_the_code_has_the_questions_day_and_the_same_draws_each_time():
    code = "import datetime, random\nprint(datetime.date.today(), random.random())"
    first, again = (python_tool.execute(code, {}, date(2025, 6, 1)) for _ in range(2))
    assert first == again and first[0].startswith("2025-06-01 0.")


def test_a_users_tool_of_that_name_takes_its_place():
    assert "mine" in compute("1 + 1", tools=[Tool("run_python", "Runs code.", lambda _: "mine")])[2]
