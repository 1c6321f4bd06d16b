"""`eval accuracy`, `eval compare` and `postmortem`, from the questions to a verdict."""

import json
import math
import random
import re
from datetime import date, timedelta
from statistics import fmean

import pytest

from llmforecast import ConfigError, aggregate_forecasts
from llmforecast.common import clock
from llmforecast.evals.accuracy import BRIER, NUMBERS_LOG
from llmforecast.evals.labels import gains_of
from llmforecast.providers import catalog
from llmforecast.stats.power import USUAL_SPREAD, detectable_gap, questions_needed
from llmforecast.testing import ScriptedProvider, belief
from tests.servers.markets import GammaServer, gamma_event, gamma_market, resolved
from tests.servers.models import ChatServer

QUICK = ("--provider", "deepseek", "--search", "none", "--trials", "1")


@pytest.fixture
def model(serve):
    """Its `says` gives the answer to question number n."""

    def brain(call):
        text = call.messages[-1][1]
        number = int(re.search(r"thing (\d+)", text)[1])
        answer, targets = server.says(number), len(re.findall(r"(?m)^\d\. resolution date", text))
        return belief([answer] * targets if targets else answer)

    server = ChatServer("deepseek", brain)
    server.says = lambda _: 0.3
    return serve(server, "DEEPSEEK", server.key)


def table(home, n=30, **cells):
    rows = [
        {"question": f"Will thing {k} happen?", "outcome": k % 2, "closes_at": "2025-06-30", "prior": 0.4}
        | cells
        for k in range(n)
    ]
    (home / "set.json").write_text(json.dumps(rows))


def measure(cli, label, *flags):
    return cli("eval", "accuracy", "--label", label, *QUICK, *flags)


def asked(model):
    return [int(re.search(r"thing (\d+)", call.messages[-1][1])[1]) for call in model.calls]


def write_round(folder, due, first):
    def item(n, source, **fields):
        frozen = {
            "freeze_datetime": f"{due - timedelta(days=10)}T00:00:00+00:00",
            "freeze_datetime_value": "0.2",
        }
        return {"id": f"id{n}", "source": source, "question": f"Will thing {n} happen?"} | frozen | fields

    soon, late = str(due + timedelta(days=7)), "2099-01-01"
    items = [item(first + n, "manifold", market_info_close_datetime=f"{soon}T00:00:00Z") for n in range(4)]
    items.append(item(first + 4, "manifold", market_info_close_datetime=f"{late}T00:00:00Z"))
    template = "Will thing 99 be higher on {resolution_date} than on {forecast_due_date}?"
    items.append(item(99, "fred", question=template, resolution_dates=[soon, late]))
    rows = [
        {
            "id": each["id"],
            "source": each["source"],
            "resolution_date": soon,
            "resolved_to": 1.0,
            "resolved": True,
        }
        for each in items
    ]
    folder.mkdir(exist_ok=True)
    for name, content in (("-llm", {"questions": items}), ("_resolution_set", {"resolutions": rows})):
        (folder / f"{due}{name}.json").write_text(json.dumps({"forecast_due_date": str(due)} | content))


@pytest.fixture
def rounds(home, monkeypatch):
    for first, due in ((0, date(2026, 1, 18)), (10, date(2026, 2, 15)), (20, date(2026, 3, 15))):
        write_round(home / "rounds", due, first)
    monkeypatch.setitem(catalog._RELEASED, "deepseek-flash", date(2026, 1, 20))
    return "--rounds", "rounds"


def test_a_table_is_backtested_without_its_price_and_scored_beside_it(cli, model, home):
    table(home)
    model.says = lambda n: 0.8 if n % 2 else 0.1 if n else 0.99
    done = measure(cli, "a", "--set", "set.json", "--json")
    brier = fmean([0.04] * 15 + [0.01] * 14 + [0.99**2])
    index = done.json["brier_index"]
    assert index["low"] < index["mean"] == pytest.approx(100 * (1 - math.sqrt(brier)))
    assert [(b["name"], b["index"]) for b in done.json["baselines"]] == [
        ("The price", pytest.approx(100 * (1 - math.sqrt(0.26))))
    ]
    assert done.json["worst"][0]["question"] == "Will thing 0 happen?" and done.json["cost_per_question"] > 0
    assert "prior probability" not in str(model.calls) and "2025-06-16" in str(model.calls)
    assert "may remember" in done.err and "differ by about 0.041" in done.err
    assert measure(cli, "a", "--set", "set.json").out.splitlines()[-1].startswith("a: Brier Index 76.")
    assert len(model.calls) == 30


def test_it_can_run_with_the_price_but_not_both_ways_under_one_label(cli, model, home):
    table(home, 2)
    assert measure(cli, "a", "--set", "set.json", "--use-market-prior").code == 0
    assert "The prior probability is 0.4" in str(model.calls)
    assert "was run with the price" in measure(cli, "a", "--set", "set.json").err


def test_labels_share_their_questions_and_a_larger_cap_extends_the_sample(cli, model, home, monkeypatch):
    table(home)
    monkeypatch.setattr("llmforecast.jobs.runner.JobRunner.question_cost", lambda _: (1.0, "as set"))
    small = measure(cli, "a", "--set", "set.json", "--max-cost", "5.5")
    first = asked(model)
    assert "$5.50 buys 5 of 30 questions" in small.err and (small.code, len(first)) == (0, 5)
    measure(cli, "b", "--set", "set.json", "--max-cost", "8.5")
    assert set(asked(model)[5:]) > set(first) and len(model.calls) == 13
    measure(cli, "a", "--set", "set.json", "--max-cost", "3.5")
    assert set(first + asked(model)[13:]) == set(asked(model)[5:13])


def test_rounds_are_asked_from_after_the_release_with_their_dates_filled_in(cli, model, rounds):
    done = measure(cli, "a", *rounds, "--json")
    assert sorted(asked(model)) == [10, 11, 12, 13, 20, 21, 22, 23, 99]  # no early market, and a series once
    assert "{resolution_date}" not in str(model.calls) and "cannot remember" in done.err
    sizes = {each["name"]: each["questions"] for each in done.json["baselines"]}
    assert sizes == {"The price": 8, "The outside view": 9}
    assert done.json["scores"][BRIER] == pytest.approx(0.49)


@pytest.mark.parametrize("named", [("rounds/2026-01-18-llm.json",), ("2026-01-18", "--rounds", "rounds")])
def test_one_round_can_be_named(cli, model, rounds, named):
    done = measure(cli, "a", "--set", *named)
    assert sorted(asked(model)) == [0, 1, 2, 3, 99] and "may remember" in done.err


def test_no_command_sends_a_rounds_templates(cli, model, rounds):
    done = cli("eval", "run", "--label", "a", "--set", "rounds/2026-01-18-llm.json", *QUICK)
    assert (done.code, model.calls) == (2, []) and "templates" in done.err


def test_with_nothing_late_enough_a_forward_test_is_offered_and_resolve_settles_it(cli, model, rounds, serve):
    done = measure(cli, "a", *rounds, "--after", "2026-06-01")
    assert (done.code, model.calls) == (2, []) and "--forward" in done.err
    soon = (clock.now() + timedelta(days=3)).isoformat()
    markets = [gamma_market(n, question=f"Will thing {n} happen?", endDate=soon) for n in (1, 2, 3)]
    far = gamma_market(4, question="Will thing 4 happen?")
    events = [gamma_event("x", *markets[:2]), gamma_event("y", markets[2]), gamma_event("z", far)]
    gamma = serve(GammaServer(events), "GAMMA")
    assert "Not resolved yet: 2 questions" in measure(cli, "a", "--forward").out
    for n in (1, 2, 3):
        gamma.market(n).update(resolved(1))
    assert cli("resolve").code == 0
    events.append(gamma_event("new", gamma_market(5, question="Will thing 5 happen?", endDate=soon)))
    serve(GammaServer(events), "GAMMA")
    assert measure(cli, "a", "--forward", "--json").json["scores"][BRIER] == pytest.approx(0.49)
    assert len(model.calls) == 2


def test_forward_labels_of_different_days_are_not_compared(cli, model, serve, monkeypatch):
    start = clock.now()
    market = gamma_market(1, question="Will thing 1 happen?", endDate=(start + timedelta(days=6)).isoformat())
    gamma = serve(GammaServer([gamma_event("x", market)]), "GAMMA")
    measure(cli, "monday", "--forward")
    monkeypatch.setattr(clock, "now", lambda: start + timedelta(days=3))
    assert "had less news" in measure(cli, "thursday", "--forward").err
    gamma.market(1).update(resolved(1))
    cli("resolve")
    done = cli("eval", "compare", "monday", "thursday", "--no-judge", "--json").json
    assert done["accuracy"][0]["measures"] == [] and "on different days" in done["warnings"][0]


def test_a_label_keeps_its_number_of_trials_and_a_row_needs_a_close(cli, model, home):
    table(home, 3)
    measure(cli, "a", "--set", "set.json")
    assert "new label" in measure(cli, "a", "--set", "set.json", "--trials", "3").err
    (home / "late.csv").write_text("question,outcome,resolved_on\nWill thing 1 happen?,yes,2025-03-20\n")
    assert "a close or" in measure(cli, "b", "--set", "late.csv").err


def test_the_kind_with_the_most_questions_leads_a_comparison():
    before = [{BRIER: 0.2}] * 3 + [{NUMBERS_LOG: -3.0 - n / 100} for n in range(30)]
    after = [{BRIER: 0.1}] * 3 + [{NUMBERS_LOG: -1.0}] * 30
    lead = gains_of(before, after)[0]
    assert (lead.measure, lead.questions, lead.verdict) == (NUMBERS_LOG, 30, "better")


def labelled(cli, model, **sayings):
    for label, says in sayings.items():
        model.says = says
        assert measure(cli, label, "--set", "set.json").code == 0


def test_compare_leads_and_ends_with_accuracy(cli, model, home):
    table(home)
    near = lambda n: 0.5 + (0.3 if n % 4 < 2 else -0.2) * (1 if n % 2 else -1)  # noqa: E731
    labelled(cli, model, base=lambda _: 0.5, good=lambda n: 0.8 if n % 2 else 0.3, near=near)
    good, unclear = cli("eval", "compare", "base", "good", "near", "--no-judge", "--json").json["accuracy"]
    assert (good["label"], good["verdict"], good["gain"]["mean"]) == ("good", "better", pytest.approx(0.185))
    assert good["measures"][1]["gain"]["mean"] == pytest.approx(math.log(0.8 * 0.7) / 2 - math.log(0.5))
    assert (
        unclear["verdict"] == "cannot tell" and unclear["more_questions"] > 1000 and unclear["more_usd"] > 0
    )
    lines = cli("eval", "compare", "base", "good", "near", "--no-judge").out.splitlines()
    assert lines[:2] == lines[-2:] and lines[0].startswith("Accuracy: good is more accurate than base.")
    assert "more questions, at about $" in lines[-1]


def test_numbers_are_compared_by_log_score_crps_and_coverage(cli, model, home):
    rows = [
        {
            "question": f"How big is thing {k}?",
            "type": "number",
            "unit": "t",
            "outcome": 50 + k,
            "as_of": "2025-06-01",
        }
        for k in range(12)
    ]
    (home / "set.json").write_text(json.dumps(rows))
    labelled(cli, model, off=lambda _: {5: 1, 50: 10, 95: 20}, on=lambda _: {5: 40, 50: 55, 95: 70})
    found = cli("eval", "compare", "off", "on", "--no-judge", "--json").json
    (verdict,) = found["accuracy"]
    assert [(m["measure"], m["verdict"]) for m in verdict["measures"]] == [
        ("Log score of numbers", "better"),
        ("CRPS, t", "better"),
    ]
    assert [side["scores"]["90% interval holds"] for side in found["sides"]] == [0, 1]
    assert "on is more accurate" in cli("eval", "compare", "off", "on", "--no-judge").out


def test_a_contests_arms_are_kept_apart(cli, model, home):
    table(home, 3)
    (home / "docs").mkdir()
    (home / "docs" / "2025-01-01.txt").write_text("The thing may happen.")
    model.brain = lambda call: belief(0.9 if "may happen" in str(call.messages) else 0.5)
    contest = (
        "eval",
        "search",
        "set.json",
        "--search",
        "folder:docs",
        "--mode",
        "single",
        "--no-leak-screen",
    )
    assert cli(*contest, "--provider", "deepseek", "--trials", "1").code == 0
    none, folder = cli("eval", "compare", "search", "--no-judge", "--json").json["sides"]
    assert (none["label"], none["forecasts"], folder["forecasts"]) == (
        "search/none-single",
        ["50%"] * 3,
        ["90%"] * 3,
    )


def trial_of(rng, n, gap):
    changes = [{BRIER: rng.gauss(-gap, USUAL_SPREAD)} for _ in range(n)]
    return gains_of([{BRIER: 0.0}] * n, changes)[0]


def test_equal_forecasters_are_seldom_told_apart_and_the_stated_size_finds_a_gap():
    rng = random.Random(0)
    assert sum(trial_of(rng, 40, 0).verdict != "cannot tell" for _ in range(300)) / 300 == pytest.approx(
        0.05, abs=0.03
    )
    found = sum(trial_of(rng, 60, detectable_gap(60)).verdict == "better" for _ in range(300))
    assert found / 300 == pytest.approx(0.8, abs=0.07)
    needed = fmean(questions_needed(trial_of(rng, 60, 0).gain, 60, detectable_gap(240)) for _ in range(50))
    assert needed == pytest.approx(240, rel=0.12)


def reviewer(call):
    if "reviews of missed forecasts" in str(call):
        return {"lessons": ["Read the deadline twice."]}
    return {"explanation": "It misread.", "cause": "luck" if "thing 2 " in str(call) else "rules"}


def test_a_postmortem_gives_lessons_that_only_later_questions_may_use(cli, model, home):
    table(home, 6, resolved_on="2025-07-01")
    model.says = lambda n: {0: 0.99, 2: 0.9}.get(n, 0.5)
    measure(cli, "a", "--set", "set.json")
    answering, model.brain = model.brain, reviewer
    done = cli("postmortem", "eval_runs/a", "--worst", "2", "--json")
    assert [(f["question"][5:12], f["cause"]) for f in done.json["findings"]] == [
        ("thing 0", "rules"),
        ("thing 2", "luck"),
    ]
    assert "thing 2" not in str(model.calls[-1]) and "--after 2025-07-01 can" in done.err
    written = (home / "lessons.md").read_text()
    assert "Model-written" in written and "- Read the deadline twice." in written

    model.brain, paid = answering, len(model.calls)
    refused = measure(cli, "b", "--set", "set.json", "--lessons", "lessons.md")
    assert (refused.code, len(model.calls)) == (2, paid) and "outcomes up to 2025-07-01" in refused.err
    table(home, 2, closes_at="2025-08-30")
    assert measure(cli, "b", "--set", "set.json", "--lessons", "lessons.md").code == 0
    assert "Read the deadline twice." in str(model.calls[-1])

    (home / "lessons.md").write_text(written + "- Mine.\n")
    assert "differ in lessons" in measure(cli, "b", "--set", "set.json", "--lessons", "lessons.md").err
    assert cli("postmortem", "eval_runs/a").code == 2 and "Mine" in (home / "lessons.md").read_text()


def test_undated_lessons_serve_a_live_forecast_and_no_backtest(home):
    (home / "mine.md").write_text("Trust filings.")
    provider = ScriptedProvider([belief(0.5)])
    settings = {"provider": provider, "search": "none", "trials": 1, "lessons": "mine.md"}
    with pytest.raises(ConfigError, match="add the line"):
        aggregate_forecasts("Will it?", as_of="2025-01-01", **settings)
    aggregate_forecasts("Will it?", **settings)
    assert provider.step_requests[0].system.endswith("Trust filings.")


def test_calibrate_says_when_markets_that_settled_early_will_count(cli, model, home):
    for day in ("2098-01-31", "2099-06-30"):
        run = cli("forecast", "Will thing 1 happen?", "--closes", day, *QUICK, "--json").json
        cli("resolve", run["id"], "--outcome", "yes")
    done = cli("calibrate")
    assert (
        "the first on 2098-01-31, and the last on 2099-06-30" in done.err
        and "Record outcomes" not in done.err
    )


def test_train_markets_prefers_a_market_that_closes_soon(cli, model, serve):
    soon = (clock.now() + timedelta(days=9)).isoformat()
    markets = [
        gamma_market(1, liquidityNum=9e6),
        gamma_market(2, question="Will thing 2 happen?", endDate=soon),
    ]
    serve(GammaServer([gamma_event(str(n), market) for n, market in enumerate(markets)]), "GAMMA")
    cli("train-markets", "--limit", "1", *QUICK)
    assert asked(model)[:1] == [2]


@pytest.mark.parametrize("command", ["champs", "eval leaks", "eval compare b", "postmortem"])
@pytest.mark.parametrize(
    "private",
    [{"user_notes": [{"text": "A secret.", "on": "2025-01-01"}]}, {"settings": {"provider": "local"}}],
)
def test_a_private_run_goes_only_to_a_judge_that_is_named(cli, model, home, command, private):
    table(home, 2)
    for label in "ab":
        measure(cli, label, "--set", "set.json")
    for path in (home / "eval_runs").glob("*/*.json"):
        run = json.loads(path.read_text())
        path.write_text(
            json.dumps(run | private | {"settings": run["settings"] | private.get("settings", {})})
        )
    paid, model.brain = len(model.calls), reviewer
    assert "read only by a --provider that you name" in cli(*command.split(), "a").err
    assert len(model.calls) == paid
    assert "Judge: " in cli(*command.split(), "a", "--provider", "deepseek").err
