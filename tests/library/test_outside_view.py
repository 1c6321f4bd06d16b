from datetime import timedelta

import pytest

from llmforecast.library.outside_view import OutsideView, series_references
from llmforecast.library.series import SeriesCache
from llmforecast.library.store import Library
from llmforecast.sources.forecastbench import Item
from llmforecast.sources.series import Series
from tests.library import rounds
from tests.library.rounds import DUES, MORE, RISES, WARMER, item

DUE = DUES[-1]  # in early March


def items_of(due):
    return [Item.model_validate(asked) for asked in rounds.questions_of(due)]


def forecasts(folder, due):
    with Library(folder / "library.sqlite") as library:
        rounds.sync(library, folder)
        view = OutsideView(library, due, items_of(due))
    return {asked.id: view.estimate(asked) for asked in items_of(due)}


def chances(estimates):
    return [estimate.probability for estimate in estimates.values()]


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    return forecasts(rounds.write_rounds(tmp_path_factory.mktemp("rounds")), DUE)


def test_only_a_steady_series_leaves_even_odds(learned):
    assert min(chances(learned["UP"])) > 0.85
    assert max(chances(learned["FLAT"])) < 0.15
    assert chances(learned["NOISE"]) == pytest.approx([0.5] * 5, abs=0.05)


def test_each_station_learns_its_hemisphere(learned):
    summer = DUE + timedelta(180)
    assert learned["North"][summer].probability > 0.9
    assert learned["South"][summer].probability < 0.1


def test_an_unknown_source_is_forecast_from_its_record(learned):
    assert min(chances(learned["Always"])) > 0.8
    assert max(chances(learned["Never"])) < 0.2


def test_reasons_are_one_line_and_own_up_to_an_untested_horizon(learned):
    for estimates in learned.values():
        reasons = [estimate.reason for estimate in estimates.values()]
        assert all("\n" not in reason and "learned from" in reason for reason in reasons)
        assert ["no horizon this long" in reason for reason in reasons] == [False] * 4 + [True]


@pytest.mark.parametrize("n", [0, 3, 9])
def test_deleting_and_flipping_the_future_changes_nothing(home, n):
    whole = forecasts(rounds.write_rounds(home / "whole"), DUES[n])
    assert forecasts(rounds.write_rounds(home / "blind", DUES[: n + 1], DUES[n]), DUES[n]) == whole


def test_flipping_the_past_does_change_it(home, learned):
    assert forecasts(rounds.write_rounds(home / "flipped", flip_from=DUES[8]), DUE) != learned


def test_without_a_library_the_families_still_make_sense():
    view = OutsideView(None, DUE)
    vaccine = "According to Wikipedia, will a vaccine have been developed for Gout by {resolution_date}?"
    assert max(chances(view.estimate(item("wikipedia", "v", vaccine, DUE, "No")))) < 0.1
    assert chances(view.estimate(item("novel", "x", "Will it?", DUE, "nan"))) == [0.5] * 5
    assert chances(view.estimate(item("fred", "x", RISES.format("x"), DUE, "n/a"))) == [0.5] * 5
    assert (
        view.estimate(item("dbnomics", "x", WARMER.format("x"), DUE))[DUE + timedelta(180)].probability > 0.7
    )


def test_a_round_of_zero_averages_is_not_believed():
    def first(values):
        items = [item("acled", str(n), MORE.format(f"Land {n}"), DUE, v) for n, v in enumerate(values)]
        return OutsideView(None, DUE, items).estimate(items[0])[DUE + timedelta(7)]

    believed, blank = first([0] * 11 + [5]), first([0] * 12)
    assert believed.probability < 0.1 < blank.probability
    assert "no usable monthly average" in blank.reason


def test_the_tenfold_form_lends_its_average_less_one():
    tenfold = item("acled", "a", MORE.format("Peru").replace("more", "more than ten times as many"), DUE, 8)
    plain = item("acled", "b", MORE.format("Peru"), DUE)
    assert "average of 7," in OutsideView(None, DUE, [tenfold]).estimate(plain)[DUE + timedelta(7)].reason


def test_a_market_gets_its_price_or_else_even_odds():
    view = OutsideView(None, DUE)
    for price, expected in ((0.62, 0.62), ("N/A", 0.5), (62, 0.5)):
        market = Item.model_validate(rounds.market("new", "Will it?", DUE, DUE, price))
        assert {day: e.probability for day, e in view.estimate(market).items()} == {None: expected}


def test_a_live_series_outweighs_the_record_unless_it_is_too_short():
    def series(n):
        days = tuple(DUE - timedelta(n - i) for i in range(n))
        return Series("fred:X", "X", "", "daily", days, tuple(100.0 + i + i % 3 / 5 for i in range(n)))

    view, asked = OutsideView(None, DUE), item("fred", "X", RISES.format("X"), DUE)
    month = view.estimate(asked, series(900))[DUE + timedelta(30)]
    assert 0.85 < month.probability < 0.98
    assert "weighted 75% against the library's 50%" in month.reason
    assert view.estimate(asked, series(2)) == view.estimate(asked)


def test_series_references_are_ones_that_the_cache_takes():
    stock = "Will it on {resolution_date} be higher than its market close price on {forecast_due_date}?"
    page = "https://db.nomics.world/meteofrance/TEMPERATURE/celsius.07005.D"
    items = {
        "DGS10": item("fred", "DGS10", RISES.format("x"), DUE),
        "BRK-B": item("yfinance", "BRK-B", stock, DUE),
        "meteofrance/TEMPERATURE/celsius.07005.D": item("dbnomics", "x", WARMER.format("x"), DUE, url=page),
    }
    assert [SeriesCache().locate(*series_references(asked))[1] for asked in items.values()] == list(items)
    assert series_references(item("fred", "DGS10", "Will it halve?", DUE)) == []
    assert series_references(item("acled", "x", MORE.format("Peru"), DUE)) == []
