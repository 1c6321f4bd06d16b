import math
import random
from datetime import date, timedelta

import pytest

from llmforecast.library.families import chance_above_median, listed_delays
from llmforecast.library.outside_view import OutsideView, is_recognised, series_references
from llmforecast.library.store import Library, known_on
from llmforecast.sources.series import Series
from tests.library import rounds
from tests.library.rounds import DUES, item

DUE = DUES[-1]
WEEK = DUE + timedelta(7)
PRICE = "Will the listed price of 'Tea' be higher on {resolution_date} than on {forecast_due_date}?"
DELAY = "Will the delay of flight ZZ1 on {resolution_date} be greater than its median departure delay?"
PAIR = "Will X have a higher rate of return than Y between {forecast_due_date} and {resolution_date}?"
STOCK = "Will X on {resolution_date} be higher than its market close price on {forecast_due_date}?"
ECB = "Will the series “A” on {resolution_date} will exceed its value on {forecast_due_date}?"
AMAZON, WALMART = "amazon_minimum_product_price__", "walmart_food_drink_price__"


def chances(view, asked, *series):
    return [estimate.probability for estimate in view.estimate(asked, *series).values()]


def taught(home, lessons, *, texts=True):
    """A view that has seen each (source, id, text) come out the same way after a week, in eight rounds."""
    for due in DUES[:8]:
        asked = [rounds.question(source, id_, text, due) for source, id_, text, _ in lessons]
        rows = [
            rounds.resolution(q, due + timedelta(7), each[3]) for q, each in zip(asked, lessons, strict=True)
        ]
        rounds.write_round(home / "rounds", due, asked if texts else [], rows)
    with Library(home / "library.sqlite") as library:
        rounds.sync(library, home / "rounds")
        return OutsideView(library, DUE)


def flight(minutes, median=10, **fields):
    listed = "; ".join(f"{DUE - timedelta(2 + len(minutes) - n)}: {m}" for n, m in enumerate(minutes))
    explanation = {"freeze_datetime_value_explanation": f"By day: {listed}. Days may be missing."}
    return item("serpapi", "flight_departure_delay__zz1", DELAY, DUE, median, **explanation | fields)


def test_a_shops_price_seldom_rises_soon():
    view = OutsideView(None, DUE)
    amazon, walmart = (chances(view, item("serpapi", f"{shop}1", PRICE, DUE)) for shop in (AMAZON, WALMART))
    assert amazon == pytest.approx([0.12, 0.2, 0.29, 0.35, 0.42], abs=0.01)
    assert walmart == pytest.approx([0.05, 0.12, 0.22, 0.31, 0.42], abs=0.01)


@pytest.mark.parametrize("texts", [True, False])
def test_a_shop_learns_its_own_week_and_keeps_its_year(home, texts):
    view = taught(home, [("serpapi", f"{AMAZON}{n}", PRICE, 0) for n in range(20)], texts=texts)
    amazon = chances(view, item("serpapi", f"{AMAZON}new", PRICE, DUE))
    assert amazon[0] < 0.04
    assert amazon[-1] == pytest.approx(0.42)
    assert chances(view, item("serpapi", f"{WALMART}new", PRICE, DUE))[0] == pytest.approx(0.05)


def test_a_flights_outcome_is_known_sooner_than_a_prices():
    lags = [
        (known_on("serpapi", DUE, id_=id_) - DUE).days for id_ in ("flight_departure_delay__a", f"{AMAZON}a")
    ]
    assert lags == [2, 7]


def test_the_delay_list_is_read_back():
    generator = random.Random(0)
    for _ in range(100):
        days = {DUE - timedelta(n): generator.randint(-300, 3000) / 2 for n in generator.sample(range(30), 9)}
        listed = "; ".join(f"{day}: {minutes:g}" for day, minutes in days.items())
        assert listed_delays(f"The days before {DUE} (UTC): {listed}. So.") == {
            d: max(m, 0) for d, m in days.items()
        }
    assert listed_delays(
        "2025-02-30: 4; 2025-01-01: n/a; 2025-01-02: 2025-01-03: −4; 2025-01-04: 1234567"
    ) == {date(2025, 1, 3): 0}


def test_the_chance_of_a_delay_by_hand():
    delays = {DUE: 30, DUE - timedelta(7): 0}  # the median is 15, and the weights are 1 and a half
    weight = 6 + 7 / 30
    assert chance_above_median(delays, DUE, WEEK, 0.4) == pytest.approx(
        (2 * 2 / 3 + 0.4 * weight) / (2 + weight)
    )


def test_the_chance_of_a_delay_has_no_unit_and_is_never_certain():
    generator = random.Random(1)
    for _ in range(200):
        gap, day = generator.randrange(40), DUE + timedelta(generator.randint(1, 365))
        delays = {
            DUE - timedelta(gap + n): max(generator.randint(-20, 60), 0)
            for n in range(generator.randint(1, 14))
        }
        chance = chance_above_median(delays, DUE, day, 0.45)
        assert 0.1 < chance < 0.85
        assert chance_above_median({d: 60 * m for d, m in delays.items()}, DUE, day, 0.45) == chance


def test_a_flight_goes_by_its_listed_delays():
    view = OutsideView(None, DUE)
    punctual = chances(view, flight([-3, 0] * 7, 0))
    assert punctual == sorted(punctual)
    assert punctual[0] < 0.12 < punctual[-1] < 0.3
    assert chances(view, flight([5, 30, 12, 50, 8, 21, 3] * 2))[0] == pytest.approx(0.45, abs=0.05)
    assert chances(view, flight(range(14)))[0] > 0.5 > chances(view, flight(range(14, 0, -1)))[0]
    unlisted = chances(view, flight([]))
    assert unlisted == pytest.approx([0.475] * 5, abs=0.001)
    assert chances(view, flight([0] * 14, 0, freeze_datetime=str(WEEK))) == unlisted


@pytest.mark.parametrize("texts", [True, False])
def test_pairs_teach_nothing_to_pairs_or_to_single_stocks(home, texts):
    view = taught(home, [("yfinance", f"A{n}_BRK-B", PAIR, 1) for n in range(30)], texts=texts)
    assert chances(view, item("yfinance", "A1_BRK-B", PAIR, DUE)) == [0.5] * 5
    single = item("yfinance", "A1", STOCK, DUE)
    assert view.estimate(single) == OutsideView(None, DUE).estimate(single)


def test_swapping_a_pair_gives_the_opposite_chance():
    def walk(drift):
        days = [DUE - timedelta(n) for n in range(900, 0, -1) if generator.random() > 0.02]
        level = 0
        values = [math.exp(level := level + generator.gauss(drift, 0.01)) for _ in days]
        return Series("yahoo:X", "X", "", "daily", tuple(days), tuple(values))

    generator, view, asked = random.Random(2), OutsideView(None, DUE), item("yfinance", "BRK-B_KO", PAIR, DUE)
    assert series_references(asked) == ["yahoo:BRK-B", "yahoo:KO"]
    for drift in (0, 0.001, -0.002, 0.005):
        x, y = walk(drift), walk(0)
        assert chances(view, asked, x, y) == pytest.approx([1 - p for p in chances(view, asked, y, x)])
    assert 0.55 < chances(view, asked, x, y)[1] < 0.75
    assert chances(view, asked, x, x) == pytest.approx([0.5] * 5)
    assert (
        chances(view, asked, x, Series("yahoo:Y", "Y", "", "daily", (date(2001, 1, 1),), (1.0,))) == [0.5] * 5
    )


@pytest.mark.parametrize(
    ("id_", "week"),
    [("ECB_EXR_D.XXX.EUR.SP00.A", 0.5), ("ECB_FM_D.U2.EUR.4F.KR.DFR.LEV", 0.02), ("ECB_EST_B.X.CI", 0.97)],
)
def test_ecb_series(id_, week):
    asked = item("dbnomics", id_, ECB, DUE)
    assert chances(OutsideView(None, DUE), asked)[0] == pytest.approx(week, abs=0.002)
    assert series_references(asked) == [f"dbnomics:{id_}"]


def test_a_known_id_with_another_question_is_not_recognised():
    assert is_recognised(item("serpapi", f"{AMAZON}1", PRICE, DUE))
    assert not is_recognised(item("serpapi", f"{AMAZON}1", PRICE.replace("higher", "lower"), DUE))


@pytest.mark.parametrize(
    ("hotel", "app", "texts"), [("hotel__", "app__", True), ("hotel__", "app__", False), ("1", "2", True)]
)
def test_unseen_families_of_one_source_are_learned_apart(home, hotel, app, texts):
    rooms = ["Joe's snug inn", "a bed with bath", "Kids' big loft", "the sea view", "one small hut"]
    full, top = "Will '{}' in Rio de Janeiro (by the sea) be full?", "Will '{}' top the chart?"
    lessons = [("serpapi", f"{hotel}{n}", full.format(room), 1) for n, room in enumerate(rooms)]
    lessons += [("serpapi", f"{app}{n}", top.format(room), 0) for n, room in enumerate(rooms * 3)]
    view = taught(home, lessons, texts=texts)
    assert chances(view, item("serpapi", f"{hotel}99", "Will 'some tent' in Oslo be full?", DUE))[0] > 0.8
    assert chances(view, item("serpapi", f"{app}99", top.format("some game"), DUE))[0] < 0.2
    assert chances(view, item("serpapi", "rain__1", "Will it rain?", DUE)) == [0.5] * 5
