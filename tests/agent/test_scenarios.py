"""Numbers and dates that fall into separate cases."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast import Client, aggregate_forecasts
from llmforecast.core.belief import Scenario
from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import Quantity
from llmforecast.report.charts import density_chart, text_plot
from llmforecast.report.run_page import run_page
from llmforecast.sources.metaculus import Scale
from llmforecast.testing import FixedSearch, ScriptedProvider, belief

NONE = {"description": "No order", "weight": 0.8, "percentiles": {50: 0}}
ORDER = {"description": "An order", "weight": 0.2, "percentiles": {1: 30, 10: 31, 50: 35, 90: 39, 99: 40}}
JETS = {"number": True, "integer": True, "min": 0}


def cases(*scenarios, action="submit", **fields):
    return belief({}, action, scenarios=list(scenarios), **fields)


def forecast(*steps, **settings):
    provider = ScriptedProvider(steps)
    return aggregate_forecasts(
        "How many?", provider=provider, **{"search": "none", "trials": 1} | settings
    ), provider


def test_no_weight_falls_between_the_scenarios(home):
    run, provider = forecast(cases(NONE, ORDER), **JETS)
    found = Client().run(run.id).final.distribution
    assert found.cdf(0) == pytest.approx(0.8, abs=0.002) and found.cdf(29) - found.cdf(0) < 0.005
    assert [p.value for p in run.trials[0].percentiles] == [p.value for p in found.percentiles]
    assert "Scenario: No order, 80%: 0\n" in provider.completion_requests[0].messages[0].text
    assert "An order, 20%: 35 (30 to 40)" in run_page(run, home)


def test_a_trial_weighs_the_same_however_many_scenarios_it_has():
    run, _ = forecast(cases(NONE, ORDER), belief({1: 100, 50: 110, 99: 120}), **JETS, trials=2)
    assert run.distribution.cdf(60) == pytest.approx(0.5, abs=0.005)


def test_dates_skip_a_recess_and_may_never_come():
    before = {"weight": 0.3, "percentiles": {1: "2031-12-02", 50: "2031-12-12", 99: "2031-12-19"}}
    after = {"weight": 0.5, "percentiles": {1: "2032-01-14", 50: "2032-02-10", 99: "2032-06-30"}}
    run, _ = forecast(cases(before, after, {"weight": 0.2, "percentiles": {50: "never"}}), date=True)
    assert run.distribution.cdf("2032-01-13") - run.distribution.cdf("2031-12-19") < 0.01
    assert run.distribution.never == pytest.approx(0.2)


def test_each_branch_of_a_condition_may_have_them():
    step = cases(NONE, ORDER, scenarios_otherwise=[NONE | {"weight": 1}]) | {"probability": 0.5}
    run, _ = forecast(step, **JETS, given="A deal is signed")
    assert run.final.distribution.cdf(0) == pytest.approx(0.9, abs=0.002)


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        ([NONE, ORDER | {"weight": 0.6}], "weights that sum to 1, not 1.4"),
        (
            [NONE, ORDER | {"percentiles": {5: 40, 50: 35, 95: 30}}],
            "scenario 2: its percentiles should never fall",
        ),
        ([NONE | {"percentiles": []}, ORDER], "scenario 1: its percentiles should hold at least three"),
    ],
)
def test_bad_scenarios_go_back_for_repair(bad, said):
    run, provider = forecast(cases(*bad), cases(NONE, ORDER), **JETS)
    assert said in provider.step_requests[1].messages[-1].text and run.status == "complete"


def test_the_model_is_told_what_its_answer_implies():
    spread = belief({1: 0, 25: 0, 50: 0, 75: 0, 90: 35, 99: 40}, "web_search")
    run, provider = forecast(spread, cases(NONE, ORDER), **JETS, search=FixedSearch())
    told = provider.step_requests[1].messages[-1].text
    chances = dict(re.findall(r"(?:\. |; )([^;.]+): ([\d.]+)%", told))
    assert sum(map(float, chances.values())) == pytest.approx(100, abs=0.5)
    assert float(chances["exactly 0"]) > 75 and float(chances["over 0 and up to 17"]) > 8
    assert run.trials[0].steps[0].notes == []


def test_a_long_tail_does_not_squeeze_a_chart():
    run, _ = forecast(belief({1: 1, 5: 3, 25: 12, 50: 30, 75: 110, 95: 1500, 99: 20_000}), number=True, min=0)
    *bars, axis, note = text_plot(run.distribution).splitlines()
    assert (
        axis.split()[::2] == ["1", "20,000"] and "shortens the tails" in note and len(bars[-2].split()[0]) > 4
    )
    assert all(0 < tick.at < 100 for tick in density_chart(run, [], "").x_ticks)


def test_a_cases_value_of_0_is_no_no():
    case = {"description": "In 2017", "outcome": 0}
    run, _ = forecast(cases(NONE, ORDER, reference_cases=[case]), **JETS)
    assert Client().run(run.id).trials[0].belief.reference_cases[0].outcome == "0"


def test_metaculus_gets_an_exact_values_weight_beside_that_value():
    run, _ = forecast(cases(NONE, ORDER), number=True, min=0)
    cdf = Scale(low=0, high=50, bins=200, open_low=False, open_high=True).cdf(run.distribution)
    assert cdf[5] == pytest.approx(0.8, abs=0.02) and cdf[110] - cdf[5] < 0.02


def test_charts_show_the_small_case_that_is_the_risk():
    run, _ = forecast(cases(NONE, ORDER), **JETS)
    *bars, axis, spike = text_plot(run.distribution).splitlines()
    assert (axis.split()[-1], spike) == ("39", "80% at 0") and bars[-1][30:40].strip()
    pool, label = density_chart(run, [], "").series
    assert label.name == "80% at 0" and min(y for x, y in pool.line if x > 70) < 85


def test_calibration_widens_each_scenario_where_it_stands():
    found = forecast(cases(NONE, ORDER), **JETS)[0].distribution.stretched(1.5)
    assert (found.point(0.9), found.cdf(0)) == (35, pytest.approx(0.8, abs=0.002))


SPREADS = st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=3).map(sorted)


@given(st.lists(st.tuples(st.floats(0.01, 1), SPREADS), min_size=1, max_size=4), st.floats(-2e6, 2e6))
def test_scenarios_mix_by_their_weights_and_a_chart_holds_all_but_2_percent(parts, x):
    scenarios = [Scenario(weight=w, percentiles=dict(zip((5, 50, 95), v, strict=True))) for w, v in parts]
    mixed = Distribution.of([scenarios], Quantity())
    alone = [s.weight * Distribution.of([s.percentiles], Quantity()).below(x) for s in scenarios]
    assert mixed.below(x) == pytest.approx(sum(alone) / sum(s.weight for s in scenarios))
    low, high = mixed.bulk
    slack = 1e-8 * max(abs(low), abs(high), mixed.knots[-1] - mixed.knots[0], 1)
    assert mixed.below(high + slack) - mixed.below(low - slack) >= 0.979
    assert "nan" not in mixed.chances_in_words()


def test_the_axis_of_a_plot_keeps_to_the_questions_limits():
    run, _ = forecast(cases(NONE, ORDER), number=True, min=0)
    assert text_plot(run.distribution).splitlines()[-2].split()[0] == "0"
