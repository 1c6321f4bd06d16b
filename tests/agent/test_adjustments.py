"""Where code moves or checks what a model said, the reader is told."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast import Question, Run, Target, TransientError, aggregate_forecasts
from llmforecast.core.belief import Answer
from llmforecast.core.kinds import KINDS
from llmforecast.core.probability import logit_mean, without_veto
from llmforecast.core.run import RunHead
from llmforecast.report.markets import show_beside_price
from llmforecast.report.run_page import run_page
from llmforecast.testing import ScriptedProvider, belief
from tests.agent.test_forecast import forecast

OPTIONS = {"options": ["A", "B", "C"]}
DATES = {"by": ["2030-01-01", "2031-01-01", "2032-01-01"]}


def scripted(steps, question="Will it?", briefing=lambda _: "So.", **settings):
    provider = ScriptedProvider(steps, briefing)
    return aggregate_forecasts(
        question, provider=provider, search="none", **{"clamp": 0.05} | settings
    ), provider


@pytest.mark.parametrize(
    ("said", "headline", "stated"),
    [
        ([0.002] * 3, "**5% or less; the trials said 0.2%** (3 trials, in agreement)", 0.002),
        ([0.99], "**95% or more; the trial said 99%** (1 trial)", 0.99),
        ([0.01, 0.04], "**5% or less; the trials said 2%** (2 trials, from 1% to 4%)", 0.0201),
        ([0.05, 0.05], "**5%** (2 trials, in agreement)", None),
        ([0.4, 0.4, 0.4, 0.4, 0], "**28.6%** (5 trials, from 0% to 40%)", None),
    ],
)
def test_the_headline_says_where_the_clamp_moved_the_answer(said, headline, stated):
    run = forecast(*said, clamp=0.05)
    assert run.summary.startswith(f"Forecast: {headline}\n")
    assert run.stated_probability == (stated and pytest.approx(stated, abs=1e-4))
    assert [trial.said.probability for trial in run.trials] == said


def test_every_view_of_a_clamped_run_says_so(cli, home):
    run = forecast(0.002, 0.002, clamp=0.05)
    assert json.loads(run.path.read_text())["trials"][0]["stated"]["probability"] == 0.002
    assert "5% or less" in cli("runs", "list").out
    assert "Trial 1: 5% (it said 0.2%)" in cli("runs", "show", run.id).out
    assert "or less: the trials said 0.2%" in run_page(run, home)


def test_a_run_of_format_1_gets_what_was_said_from_its_notes():
    data = forecast(0.00002, 0.00002).as_json() | {"format": 1}
    del data["stated_probability"]
    for trial in data["trials"]:
        del trial["stated"], trial["steps"][0]["stated"]
    assert {kind.model_validate(data).stated_probability for kind in (Run, RunHead)} == {0.00002}


@pytest.mark.parametrize(("said", "price", "gap"), [(0.002, 0.01, "-0.8"), (0.999, 0.98, "+1.9")])
@pytest.mark.parametrize("anchored", [False, True])
def test_no_gap_takes_its_sign_from_the_clamp(capsys, said, price, gap, anchored):
    market = {"platform": "polymarket", "id": "1"}
    question = Question(text="Will it?", market=market, market_price=price, prior=price if anchored else None)
    show_beside_price(scripted(lambda _: belief(said), question)[0])
    header, row = capsys.readouterr().out.splitlines()[-2:]
    assert "Trials said" in header and gap in row.split()


def test_the_model_is_not_told_to_keep_within_the_clamp():
    _, provider = scripted([belief(0.3)], trials=1)
    assert "even outside that range" in provider.step_requests[0].messages[0].text


GROSS = [(OPTIONS, [0.01] * 3), (OPTIONS, [0.9] * 3), (DATES, [0.9, 0.5, 0.1]), (DATES, [0.09, 0.05, 0.01])]


@pytest.mark.parametrize(("kind", "gross"), GROSS)
def test_a_gross_slip_goes_back_for_repair(kind, gross):
    run, provider = scripted([belief(gross), belief([0.2, 0.3, 0.5])], trials=1, **kind)
    assert [target.probability for target in run.targets] == pytest.approx([0.2, 0.3, 0.5])
    assert "could not be used" in provider.step_requests[1].messages[-1].text
    assert not any("adjusted" in warning for warning in run.warnings)


@pytest.mark.parametrize(("kind", "gross"), GROSS)
def test_one_that_stays_is_said_beside_the_number(kind, gross):
    run, provider = scripted(lambda _: belief(gross), trials=2, **kind)
    assert len(provider.step_requests) == 6 and run.trials[0].stated.probabilities == gross
    assert "(2 trials, adjusted by code)" in run.summary and "agreement" not in run.summary
    assert any("in 2 of 2 trials they were far off" in warning for warning in run.warnings)


@pytest.mark.parametrize("repairs", [[], ["junk", "junk"]])
def test_a_repair_that_fails_leaves_the_adjusted_answer(repairs):
    run, _ = scripted([belief([0.01] * 3), *repairs], trials=1, **OPTIONS)
    assert run.status == "complete" and "adjusted by code" in run.summary


def test_an_outage_during_a_repair_is_left_to_be_resumed():
    run, _ = scripted(
        [belief([0.2, 0.3, 0.5]), belief([0.01] * 3), *[TransientError("Down.")] * 5], trials=2, **OPTIONS
    )
    assert run.status == "partial" and "adjusted" not in run.summary


def test_a_stubborn_model_is_not_paid_thrice_at_every_step():
    run, provider = scripted(lambda _: belief([0.01] * 3, "web_search"), trials=1, max_steps=6, **OPTIONS)
    assert len(provider.step_requests) == 6 + 2 + 2 and run.trials[0].stats.steps_used == 6


@pytest.mark.parametrize(("kind", "slip"), [(OPTIONS, [0.5, 0.3, 0.3]), (DATES, [0.3, 0.28, 0.6])])
def test_a_small_slip_is_mended_for_nothing(kind, slip):
    run, provider = scripted([belief(slip)], trials=1, **kind)
    assert len(provider.step_requests) == 1 and "adjusted" not in run.summary


SEPARATE = Question(text="Will it?", targets=[Target(id=n, label=n) for n in "AB"], target_kind="separate")


@pytest.mark.parametrize(
    ("usual", "outlier", "settings"),
    [
        ([0.4, 0.6], [0, 1], {"options": ["A", "B"]}),
        ([0.4, 0.6], [0, 0.6], {"by": DATES["by"][:2]}),
        ([0.4, 0.6], [0, 0.6], {"question": SEPARATE}),
        (0.4, 0, {"clamp": 0}),
        (0.4, 0, {"clamp": None}),
        (0.4, 0, {"prior": 0.001}),
    ],
)
def test_no_single_trial_has_a_veto(usual, outlier, settings):
    run, _ = scripted(map(belief, [usual] * 4 + [outlier]), **settings)
    assert run.claims[0].probability == pytest.approx(0.286, abs=0.001)


@given(st.lists(st.floats(0.05, 0.95), min_size=1, max_size=9))
def test_moderate_answers_are_pooled_as_they_are(ps):
    assert KINDS["yes_no"].pool([Answer(probability=p) for p in ps]) == [logit_mean(ps)]


@given(st.floats(0.001, 0.999), st.floats(0, 1), st.integers(2, 9))
def test_an_outlier_is_held_alike_on_both_sides_and_the_others_are_untouched(usual, outlier, n):
    held = without_veto([usual] * n + [outlier])
    assert held[:n] == [usual] * n and held[-1] >= min(outlier, 0.95, usual / 5, 0.05)
    assert [1 - p for p in without_veto([1 - usual] * n + [1 - outlier])] == pytest.approx(held, abs=1e-12)


def test_a_briefing_is_told_to_give_no_number_and_is_left_as_it_was_written():
    text = "That leaves an 85% chance of postponement."
    run, provider = scripted([belief(0.15)], briefing=lambda _: text, trials=1)
    (request,) = provider.completion_requests
    assert run.summary == f"Forecast: **15%** (1 trial)\n\n{text}"
    assert "give no chance, median or range" in request.system


@pytest.mark.parametrize("field", ["action_input", "update_reasoning", "comparison_class"])
def test_an_invented_id_counts_wherever_it_stands(field):
    run, _ = scripted([belief(0.3, **{field: "As shown [search_9_result_9]."})], trials=1)
    trial = run.trials[0]
    assert (trial.stats.citations.fabricated, trial.stats.citations.invented_ids) == (
        1,
        ["search_9_result_9"],
    )
    assert getattr(trial.belief, field) == "As shown [unverified]."
    assert any("1 source that it never retrieved" in warning for warning in run.warnings)


def test_a_rare_risk_is_exported_as_it_was_stated(cli):
    forecast(0.002, 0.002)
    assert cli("runs", "export", "--json").json[0]["probability"] == pytest.approx(0.002)
