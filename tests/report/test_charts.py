from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.report.charts import Scale, range_styles, round_values
from llmforecast.stats.bootstrap import Interval


def test_a_scale_runs_either_way_and_holds_to_the_plot():
    assert [Scale(0, 4)(value) for value in (-1, 1, 9)] == [0, 25, 100]
    assert Scale(1, 0)(0.2) == 80
    assert Scale(3, 3)(3) == 50


def test_round_values():
    assert round_values(-0.13, 0.31) == [-0.1, 0, 0.1, 0.2, 0.3]
    assert round_values(0, 3473) == [0, 1000, 2000, 3000]
    assert round_values(1, 2, min_step=1) == [1, 2]


@given(st.floats(-1e4, 0), st.floats(0, 1e4))
def test_ticks_are_few_even_and_inside_and_take_in_zero(low, high):
    values = round_values(low, high)
    gaps = [b - a for a, b in pairwise(values)]
    assert 0 in values and len(values) <= 6
    assert low - 1e-4 <= values[0] and values[-1] <= high + 1e-4
    assert gaps == pytest.approx(gaps[:1] * len(gaps))


def test_bars_share_a_scale_that_marks_zero():
    assert range_styles([Interval(0.5, 0.0, 1.0), None, Interval(1.0, None, None)]) == [
        "--low: 3.7%; --at: 50.0%; --high: 96.3%; --mark: 3.7%",
        "",
        "--low: 96.3%; --at: 96.3%; --high: 96.3%; --mark: 3.7%",
    ]
