from dataclasses import replace
from datetime import date, timedelta
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common.errors import InputError
from llmforecast.library.series import chances_above, describe, describe_percentiles, percentiles_on
from llmforecast.sources.series import Series, next_period

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def made(values, frequency="daily", *, weekends=True):
    dates, day = [], date(2001, 1, 1)
    while len(dates) < len(values):
        if weekends or day.weekday() < 5:
            dates.append(day)
        day = next_period(day, frequency)
    return Series("fred:X", "X", "", frequency, tuple(dates), tuple(map(float, values)))


def ask(series, horizons, level=None, wait=0):
    start = series.dates[-1] + timedelta(wait)
    return chances_above(series, [start + timedelta(days) for days in horizons], level, start=start)


def noise(size):
    return np.random.default_rng(1).normal(size=size)


def test_a_random_walk_matches_the_normal_law_from_its_last_value_however_stale():
    walk = made(noise(9000).cumsum())
    for wait, horizon in ((0, 25), (20, 5)):
        (chance,) = ask(walk, [horizon], walk.values[-1] + 5, wait).probabilities
        assert chance == pytest.approx(NormalDist().cdf(-1), abs=0.04)
    assert ask(walk, [7, 30], wait=3).probabilities == pytest.approx([0.5, 0.5], abs=0.05)


def test_steady_growth_is_drift_and_few_windows_are_little_evidence():
    outlook = ask(made((1 + noise(120) / 5).cumsum(), "monthly"), [62, 1825, 7300], wait=45)
    soon, late, beyond = outlook.probabilities
    assert outlook.model == "drift" and soon > 0.95 and 0.7 < late < 0.9 and beyond is None


def test_temperature_follows_the_season_and_a_hot_day_fades():
    values = 12 - 9 * np.cos(np.arange(3745) * 2 * np.pi / 365.25) + 2 * noise(3745)  # ends in April
    outlook = ask(made(values), [90, 270, 365], wait=10)
    summer, winter, same = outlook.probabilities
    assert outlook.model == "seasonal analogues" and summer > 0.95 and winter < 0.05 and 0.4 < same < 0.6
    assert ask(made([*values[:-1], values[-1] + 8]), [7]).probabilities[0] < 0.1


def test_a_growing_series_with_a_season_falls_when_it_usually_does():
    values = np.arange(244) / 10 + 3 * np.sin(np.arange(244) * np.pi / 6) + noise(244) / 10  # ends at a peak
    outlook = ask(made(values, "monthly"), [185, 366])
    assert outlook.model == "seasonal changes"
    assert outlook.probabilities[0] < 0.1 < 0.9 < outlook.probabilities[1]


def test_a_tie_is_not_above():
    rate = made(np.repeat(3 + np.sign(noise(20)).cumsum() / 4, 200), weekends=False)
    week, years = ask(rate, [7, 730], wait=2).probabilities
    assert week < 0.05 and years > 0.2
    assert ask(rate, [7], rate.values[-1]).probabilities[0] < 0.05
    assert ask(rate, [7], rate.values[-1] - 0.01).probabilities[0] > 0.95
    assert "Unchanged since" in describe(rate)


def test_days_that_share_a_value_and_days_already_known():
    assert ask(made(noise(60), "monthly"), [7], wait=35).probabilities == (0.01,)
    friday = made(range(50), weekends=False)
    assert ask(friday, [2, -1]).probabilities == (0.01, None)
    assert ask(friday, [2, -1, -900], 48.5).probabilities == (0.99, 0.01, None)


def test_a_day_is_settled_once_no_value_can_still_come_for_it():
    friday, march = made(range(50), weekends=False), made(range(3), "monthly")
    assert [friday.is_settled(friday.dates[-1] + timedelta(n)) for n in (2, 3)] == [True, False]
    assert [march.is_settled(day) for day in (date(2001, 3, 31), date(2001, 4, 1))] == [True, False]


def test_the_summary_admits_little_data_and_staleness():
    series = replace(made([1, 2, 3]), title="A\x1b[31m\ntitle", as_of=date(2001, 3, 1))
    summary = describe(series, ask(series, [7]))
    assert summary.startswith("A title (") and "2001-01-10: too little data" in summary
    assert "Stale: the last period ended 57 days ago" in summary
    with pytest.raises(InputError):
        ask(series, [7], float("nan"))


@given(
    st.lists(st.none() | st.integers(-3, 3) | st.integers(-(10**14), 10**14), min_size=20, max_size=90),
    st.sampled_from(["daily", "weekly", "monthly", "quarterly", "annual", "irregular"]),
    st.lists(st.integers(-10, 10), min_size=2, max_size=2).map(sorted),
    st.integers(-50, 400),
)
def test_chances_are_never_certain_and_fall_as_the_level_rises(values, frequency, levels, wait):
    whole, kept = (
        made([value or 0 for value in values], frequency),
        [v is not None for v in values[:-1]] + [True],
    )
    dates, present = (tuple(np.array(column, object)[kept]) for column in (whole.dates, whole.values))
    series = replace(whole, dates=dates, values=present)
    low, high, rise = (ask(series, [1, 7, 90, 1095], level, wait).probabilities for level in (*levels, None))
    assert all(chance is None or 0.01 <= chance <= 0.99 for chance in low + high + rise)
    assert all(a is None or b is None or a >= b for a, b in zip(low, high, strict=True))


def test_a_random_walks_percentiles_match_the_normal_law():
    walk = made(noise(9000).cumsum())
    (found,) = percentiles_on(walk, [walk.dates[-1] + timedelta(25)]).values()
    law = NormalDist(walk.values[-1], 5)
    assert found == pytest.approx({p: law.inv_cdf(p / 100) for p in (5, 10, 25, 50, 75, 90, 95)}, abs=1)


def test_a_percentile_beyond_what_the_past_can_say_is_left_out():
    pegged = made(7.8 + (noise(600) / 1000).cumsum())
    (found,) = percentiles_on(pegged, [pegged.dates[-1] + timedelta(365)]).values()
    assert 50 in found and 5 not in found and min(found.values()) > 7


def test_percentiles_keep_the_digits_of_a_large_series():
    assert "5th 159483," in describe_percentiles({date(2027, 1, 1): {5: 159483.0, 50: 159610.0}})
