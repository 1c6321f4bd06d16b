import asyncio
import inspect
import json
import typing
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

import llmforecast
from llmforecast import (
    AsyncClient,
    Client,
    ConfigError,
    InputError,
    Question,
    SearchResult,
    Tool,
    api,
)
from llmforecast.client.arguments import Settings
from llmforecast.settings.config import Config, Limits
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.api.conftest import brain
from tests.servers.models import chat_error

QUICK = {"search": "none", "trials": 1}


def test_from_a_forecast_to_a_score_in_silence(model, home, capfd):
    events = []
    mine = Client(home / "mine", on_event=events.append, **QUICK)
    run = mine.forecast("Will it rain?", prior=0.5)
    assert run.probability == 0.62 and run.path.parent == home / "mine" / "runs"
    assert [event.kind for event in events][:3] == ["started", "trial_started", "step"]
    assert (events[2].probability, events[-1].run_id) == (0.62, run.id)
    (later,) = mine.update(run, note="Clouds.")
    assert later.follows.run == run.id
    assert (
        [each.id for each in mine.history(run.id)] == [each.id for each in mine.runs()] == [run.id, later.id]
    )
    assert mine.resolve(later.id, True).outcome == mine.run(run).outcome == 1
    assert mine.score().raw.scores.brier == pytest.approx(0.38**2)
    assert "Will it rain?" in mine.report(run).read_text() and mine.report(changes="7d").exists()
    assert mine.update() == [] and mine.resolve_markets() == []
    (home / "past.csv").write_text("probability,outcome\n" + "0.8,1\n0.8,0\n0.3,0\n" * 29 + "0.3,1\n" * 3)
    assert mine.calibrate(home / "past.csv", method="platt").counts.rows == 90
    assert mine.forecast("Will it snow?").calibrated_probability < 0.62
    assert capfd.readouterr() == ("", "") and not (home / "runs").exists()


def test_two_clients_keep_their_homes_and_keys_apart(keyless_model, home, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "of-the-environment")
    keys = {"a": {"deepseek": keyless_model.key}, "b": {"DEEPSEEK_API_KEY": "a-wrong-key"}}

    async def both():
        work = (AsyncClient(name, keys=keys[name], **QUICK).forecast(f"Will {name}?") for name in keys)
        return await asyncio.gather(*work, return_exceptions=True)

    good, bad = asyncio.run(both())
    assert good.probability == 0.62 and isinstance(bad, ConfigError) and "a-wrong-key" not in str(bad)
    for request in keyless_model.requests:
        assert (b"Will b?" in request.body) == ("a-wrong-key" in request.headers["authorization"])
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: Client(name, keys=keys["a"], **QUICK).forecast("Will it?"), "cd"))
    assert [len(Client(name).runs()) for name in "abcd"] == [1, 0, 1, 1]
    with pytest.raises(InputError, match="keys"):
        Client(keys={"deepseek": None})
    with pytest.raises(InputError, match="choose from gemini"):
        Client(keys={"deepsek": "or-the-environment-would-pay"})


def test_many_come_in_order_and_resume_like_a_batch(model, home, cli):
    (home / "list.txt").write_text("Will A?\nWill B?\n")
    assert cli("batch", "list.txt", "--search", "none", "--trials", 1).code == 0
    model.calls.clear()
    mine = Client(**QUICK)
    assert [run.question for run in mine.forecast_many(q for q in ["Will B?", Question(text="Will A?")])] == [
        "Will B?",
        "Will A?",
    ]
    assert len(mine.forecast_many("list.txt")) == 2 and not model.calls
    assert mine.forecast_many([]) == mine.forecast_many(pd.DataFrame({"question": []})) == []
    assert len(mine.forecast_many(["Will A?", "Will A?"], label="again")) == 2 and len(mine.runs()) == 3


def test_a_data_frame_goes_in_and_rows_come_out(model, home):
    frame = pd.DataFrame(
        {
            "Question": ["Will A?", "Who wins?", "How many will there be?"],
            "prior": pd.array([0.4, None, None], dtype="Float64"),
            "options": [None, ["Red", "Blue"], float("nan")],
            "type": [None, None, "number"],
            "closes_at": pd.to_datetime(["2030-01-31", None, "2030-02-01"]),
        },
        index=[7, 7, 3],
    )
    runs = Client(**QUICK).forecast_many(frame)
    assert (runs[0].prior, runs[0].closes_at) == (0.4, datetime(2030, 1, 31, 23, 59, 59, tzinfo=UTC))
    table = pd.DataFrame(runs.rows())
    assert table["row"].tolist() == [1, 2, 2, 3] and table["probability"].dtype == float
    assert (
        table["p50"].tolist()[-1] == pytest.approx(3) and json.dumps(runs.rows()) and len(runs[1].rows()) == 2
    )
    table.to_excel(home / "out.xlsx")


def test_a_frames_cells_mean_the_same_everywhere(model, home, monkeypatch):
    mine, day = Client(**QUICK), pd.Timestamp("2030-01-31").as_unit("ns")
    rows = [{"question": "Will A?", "closes_at": day.to_numpy(), "category": 2030.0}]
    (listed,) = mine.forecast_many(rows)
    assert listed.category == "2030" and listed.closes_at == mine.forecast("Will A?", closes_at=day).closes_at
    run = mine.forecast("Who?", closes_at=pd.NaT, options=np.array(["a", "b"]), prior=np.array([0.4, 0.6]))
    assert run.closes_at is None and [target.prior for target in run.targets] == [0.4, 0.6]
    monkeypatch.setenv("HOME", str(home / "me"))
    assert mine.report(run, out="~/run.html") == home / "me" / "run.html"
    with pytest.raises(InputError, match="name of a file"):
        mine.score(pd.DataFrame(rows))


@pytest.mark.parametrize(
    ("questions", "words"),
    [
        ("Will it rain?", "in a list"),
        (["Will A?", 3], "Question 2"),
        (["Will A?", ""], "Question 2"),
        (Question(text="Will A?"), "Give a list"),
        (pd.DataFrame({"question": ["Will A?", None]}), "Row 2"),
        ([{"question": "Will A?", "prior": 7e9}], "prior"),
        (pd.DataFrame({"query": ["Will A?"]}), "no question column"),
    ],
)
def test_a_bad_list_is_refused_before_anything_is_paid(model, questions, words):
    with pytest.raises(InputError, match=words):
        Client(**QUICK).forecast_many(questions)
    assert not model.calls


def test_what_a_cap_or_a_fault_leaves_is_marked_and_keeps_its_place(model):
    events = []
    mine = Client(on_event=events.append, **QUICK)
    model.brain = lambda call: chat_error(400, "no") if "Will B?" in call.messages[0][1] else brain(call)
    first, second = mine.forecast_many(["Will A?", "Will B?"])
    assert (first.status, second.status, second.probability) == ("complete", "failed", None)
    assert "1 of 2 are unfinished" in events[-1].message
    (capped,) = mine.forecast_many(["Will C?"], max_cost=0)
    assert "`max_cost`" in capped.warnings[-1] and capped.rows()[0]["status"] == "failed"
    with pytest.raises(InputError, match="no saved run"):
        mine.update([first, capped])
    (stale,) = mine.update(first, older_than="0", max_cost=0)
    assert stale.id == first.id and "Its update is unfinished" in stale.warnings[-1]


def test_a_notebook_shows_outside_text_as_text(model):
    model.brain = lambda call: (
        brain(call) if call.wants_json else "<script>x</script> ![i](http://a.test/i.png)"
    )
    runs = Client(**QUICK).forecast_many(["Will <b>A</b>?"])
    for page in (runs._repr_html_(), runs[0]._repr_html_()):
        assert "62%" in page and "&lt;b&gt;" in page and "<script" not in page and "<img" not in page
    assert len(repr(runs[0])) < 120 and "62%" in repr(runs[0])


def test_a_listener_hears_warnings_and_cannot_lose_work(model, home):
    (home / "runs").mkdir()
    (home / "runs" / "bad-abc.json").write_text("{")
    events = []
    assert Client(on_event=events.append).runs() == [] and "Skipped a run" in events[0].message
    assert Client(on_event=lambda event: 1 / 0, **QUICK).forecast("Will it?").status == "complete"


def test_signatures_are_typed_and_cover_every_setting():
    named = {
        name for group in (Config, Limits) for name, f in group.__dataclass_fields__.items() if f.metadata
    }
    assert set(Settings.__annotations__) == named - {"dry_run"} | {"profile"}
    for name in (name for name in vars(Client) if not name.startswith("_")):
        found = inspect.signature(getattr(Client, name))
        assert found == inspect.signature(getattr(AsyncClient, name))
        assert all(p.annotation not in (p.empty, typing.Any) for p in list(found.parameters.values())[1:])
    for wrong in ({"trails": 2}, {"trials": 0}, {"provider": 3}, {"on_event": sources}):
        with pytest.raises(InputError):
            Client(**wrong)


def with_tool(tool, *steps, **keywords):
    provider = ScriptedProvider([belief(0.5, tool.name, "Q3"), *(steps or [belief(0.6)])])
    keywords = {"search": "none"} | keywords
    run = Client(provider=provider, trials=1, tools=[tool]).forecast("Will it sell?", **keywords)
    return run, provider.step_requests


async def sources(text):
    return [SearchResult("Sales", "https://a.test/q3", f"{text} sold 40 units.", date(2026, 1, 5))]


@pytest.mark.parametrize("run", [sources, lambda text: f"{text} sold 40 units.", lambda text: sources(text)])
def test_a_tool_is_offered_and_can_be_cited(run):
    made, requests = with_tool(
        Tool("Sales", "Our sales by quarter.", run),
        belief(0.6, evidence_for=['"Q3 sold 40 units" [tool_1_result_1]']),
    )
    assert "`sales`: Our sales by quarter." in requests[0].system
    assert "Q3 sold 40 units.\n</untrusted>" in requests[1].messages[-1].text
    assert made.trials[0].stats.citations.quotes_found == 1 and made.settings["tools"] == "Sales"
    assert not any("no web evidence" in warning for warning in made.warnings)


@pytest.mark.parametrize(
    ("run", "warning"),
    [
        (lambda text: 1 / 0, "ZeroDivision"),
        (lambda text: {"a": 1}, "returned dict"),
        (lambda t: "x " * 50_000, "cut"),
    ],
)
def test_a_tool_that_misbehaves_costs_one_step(run, warning):
    made, requests = with_tool(Tool("sales", "Sales.", run))
    assert made.probability == 0.6 and warning in " ".join(made.warnings)
    assert len(requests[1].messages[-1].text) < 21_000


def test_a_backtest_takes_only_safe_tools_and_their_earlier_sources():
    provider = ScriptedProvider([belief(0.6)])
    unsafe = Client(provider=provider, tools=[Tool("sales", "Sales.", str)], **QUICK)
    assert "left out sales" in " ".join(unsafe.forecast("Will it?", as_of="2026-01-05").warnings)
    assert "sales" not in provider.step_requests[0].system

    def dated(text, as_of):
        return [f"As of {as_of}.", SearchResult("Late", "", "The answer.", date(2026, 1, 5))]

    _, requests = with_tool(Tool("sales", "Sales.", dated, backtest_safe=True), as_of="2026-01-05")
    assert (
        "As of 2026-01-05." in requests[1].messages[-1].text
        and "The answer." not in requests[1].messages[-1].text
    )


@pytest.mark.parametrize(
    "fields", [("two words", "D", str), ("submit", "D", str), ("a", "", str), ("a", str, "D")]
)
def test_a_bad_tool_is_refused(fields):
    with pytest.raises(InputError):
        Tool(*fields)


def test_a_run_with_objects_is_resumed_by_its_client():
    provider = ScriptedProvider([belief(0.6), belief(0.6)])
    mine = Client(provider=provider, tools=[Tool("sales", "Sales.", str)], search=FixedSearch(), trials=1)
    assert len(mine.resume(mine.forecast("Will it?"), trials=2).trials) == 2


def test_a_package_offers_a_tool_to_the_command_line(model, home, cli, monkeypatch):
    (home / "acme_tools.py").write_text(
        "from llmforecast import Tool\nSALES = Tool('sales', 'Our sales.', str)\n"
    )
    (info := home / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[llmforecast.tools]\nsales = acme_tools:SALES\nbad = no_such:X\n")
    monkeypatch.syspath_prepend(home)
    flags = ("forecast", "Will it?", "--search", "none", "--trials", 1, "--json", "--tools")
    run = cli(*flags, "sales").json
    assert b"Our sales." in model.requests[0].body
    assert len(cli("runs", "resume", run["id"], "--trials", 2, "--json").json["trials"]) == 2
    assert "choose from bad, sales" in cli(*flags, "other").err and cli(*flags, "bad").code == 2


def test_a_strict_type_checker_sees_every_public_name():
    assert {*api.__all__, "__version__"} == set(llmforecast.__all__)
