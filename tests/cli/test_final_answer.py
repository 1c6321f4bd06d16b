"""Every display, export and comparison gives the one final answer."""

import json

import pytest

from llmforecast import Client
from llmforecast.store.fits import save_fit
from llmforecast.testing import ScriptedProvider, belief
from tests.agent.test_calibrating import fit
from tests.report.samples import Page

HALVING = {"weight_seen": 0.5}  # halfway to the prior


def forecast(answer, question="Will it?", **keywords):
    provider = ScriptedProvider([answer], ["So."])
    return Client().forecast(question, provider=provider, search="none", trials=1, **keywords)


def update(run, answer):
    provider = ScriptedProvider(lambda _: answer, lambda _: "So.")
    return Client().update([run], provider=provider, older_than="0")[0]


def page(**keywords):
    return Page(Client().report(**keywords).read_text("utf-8")).text


def span(low, middle, high):
    return {"5": low, "50": middle, "95": high}


def test_a_calibrated_forecast_is_shown_as_calibrated_everywhere(cli, home):
    save_fit(home, fit(**HALVING))
    run = forecast(belief(0.9), prior=0.3)
    assert (run.probability, run.final.probability) == pytest.approx((0.9, 0.6))
    assert json.loads(run.path.read_text())["final"]["probability"] == pytest.approx(0.6)
    assert "Forecast: **60%**, calibrated from 90%" in cli("runs", "show", run.id).out
    for command in (("runs", "list"), ("history", run.id)):
        assert "60%" in cli(*command).out and "90%" not in cli(*command).out
    (row,) = cli("runs", "export", "--json").json
    assert (row["final_probability"], row["final_answer"]) == (pytest.approx(0.6), "60%")
    assert "60% chance of Yes, calibrated" in page(run=run)
    assert "60% raw 90%" in page()


def test_a_stored_headline_of_the_raw_figure_is_not_shown(cli, home):
    save_fit(home, fit(**HALVING))
    path = forecast(belief(0.9), prior=0.3).path
    saved = json.loads(path.read_text()) | {"format": 2, "summary": "Forecast: **90%** (1 trial)\n\nSo."}
    path.write_text(json.dumps(saved | {"final": "my own"}))
    assert "Forecast: **60%**, calibrated from 90% (1 trial)\n\nSo." in cli("runs", "show", path).out
    assert Client().run(path).user_final == "my own"


def test_a_new_fit_is_a_move_that_costs_no_more_trials(home):
    first = forecast(belief(0.9), prior=0.3)
    save_fit(home, fit(**HALVING))
    second = update(first, belief(0.9))
    assert (second.follows.moved, len(second.trials), second.previous_answer) == (True, 1, "90%")
    assert "the move comes from the calibration" in second.follows.reason


def test_under_a_condition_the_answer_is_the_overall_figure(cli, set_clock):
    set_clock("2027-01-01T12:00:00Z")
    first = forecast(belief([0.3, 0.15, 0.7]), given="Rates rise")
    set_clock("2027-01-08T12:00:00Z")
    second = update(first, belief([0.7, 0.15, 0.7]))
    assert (first.final.probability, second.final.probability) == pytest.approx((0.535, 0.315))
    assert "53.5% → 31.5%" in page(changes="7d")
    shown = cli("runs", "show", second.id).out
    assert shown.index("Overall: **31.5%**") < shown.index("Rates rise: **70%**")
    assert "This follows 53.5%" in shown
    assert "Overall 31.5% Rates rise 70%" in page(run=second)
    cli("resolve", second.id, "--target", "condition", "--outcome", "yes")
    assert "31.5% open" in page().partition("Each has its latest forecast")[2]
    cli("resolve", second.id, "--outcome", "no")
    assert "31.5% No" in page().partition("Each has its latest forecast")[2]


def test_the_overall_figure_is_made_of_the_calibrated_parts(home):
    save_fit(home, fit(intercept=1.0))
    run = forecast(belief([0.5, 0.2, 0.8, 0.6, 0.4]), "Who wins?", options=["A", "B"], given="Rain")
    chance, a_if, _, a_otherwise, _ = (target.calibrated_probability for target in run.targets)
    overall = chance * a_if + (1 - chance) * a_otherwise
    assert run.final.probabilities == pytest.approx([overall, 1 - overall])
    assert run.overall == pytest.approx({"A": 0.4, "B": 0.6})


def test_a_number_under_a_condition_has_the_mixture(home):
    answer = belief(0.5, percentiles=span(1, 2, 3), percentiles_otherwise=span(11, 12, 13))
    run = forecast(answer, "How many?", number=True, given="Rain", unit="t")
    assert run.final.distribution.cdf(7) == pytest.approx(0.5, abs=0.01)
    assert (run.final.probability, run.final.percentiles) == (None, run.distribution.percentiles)
    assert run.summary.startswith("- Overall: median")


def test_events_and_the_reason_for_a_move_use_the_final_answer(home):
    save_fit(home, fit(**HALVING))
    events, asked, first = [], [], forecast(belief(0.9), prior=0.3)
    provider = ScriptedProvider(
        lambda _: belief(0.1), lambda call: asked.append(call.messages[0].text) or "So."
    )
    Client(on_event=events.append).update([first], provider=provider, older_than="0")
    assert [event.probability for event in events if event.kind == "saved"][-1] == pytest.approx(0.2)
    assert any("the forecast was 60%" in prompt and "It is now 20%" in prompt for prompt in asked)


def test_an_update_of_format_2_says_that_what_it_follows_is_raw(cli, home):
    save_fit(home, fit(**HALVING))
    path = update(forecast(belief(0.9), prior=0.3), belief(0.9)).path
    saved = json.loads(path.read_text())
    del saved["follows"]["final"]
    path.write_text(json.dumps(saved | {"format": 2}))
    assert "This follows 90% before calibration on" in cli("runs", "show", path).out


@pytest.mark.parametrize("last", [[], [{"probability": None}]])
def test_a_conditional_run_with_a_broken_branch_is_skipped(cli, last):
    path = forecast(belief([0.3, 0.2, 0.7]), given="It rains").path
    saved = json.loads(path.read_text())
    saved["targets"][-1:] = [saved["targets"][-1] | edit for edit in last]
    path.write_text(json.dumps(saved))
    done = cli("runs", "list")
    assert done.code == 0 and "a condition and two like branches" in done.err
