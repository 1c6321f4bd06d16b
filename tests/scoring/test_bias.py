from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from scipy.special import expit, logit

from llmforecast.core.fit import ForecastRow
from llmforecast.report.scores import answers
from llmforecast.scoring.ledger import Ledger
from llmforecast.scoring.score import bias, score
from tests.scoring.saved_runs import record, save

START = date(2024, 1, 1)


def said(*groups):
    """Rows from groups of a probability, a count, and how many of them came true."""
    cases = [(p, int(i < true)) for p, n, true in groups for i in range(n)]
    return [ForecastRow(f"q{i}", p, y) for i, (p, y) in enumerate(cases)]


def answer(rows):
    return dict(answers(score(Ledger(rows))))["Am I calibrated?"]


@pytest.mark.parametrize(
    ("groups", "start", "advice"),
    [
        ([(0.9, 19, 2)], "Too few to tell: 19 independent questions so far.", "at least 1 more"),
        ([(0.8, 50, 40), (0.2, 50, 10)], "Within luck: on 100 independent questions", "Change nothing"),
        ([(0.9, 50, 35), (0.1, 50, 15)], "No, overconfident: on 100", "90% on average, and it came true 70%"),
        ([(0.6, 50, 45), (0.4, 50, 5)], "No, underconfident", "surer than they say"),
        ([(0.7, 50, 25), (0.3, 50, 5)], "No, leans yes", "gave yes 50% on average, and it came true 30%"),
        ([(0.7, 50, 45), (0.3, 50, 25)], "No, leans no", "too low, and run `llmforecast calibrate`"),
        (
            [(0.6, 90, 54), (0.01, 10, 3)],
            "No, overconfident: on those of 100",
            "at least 90% sure, you first gave",
        ),
        ([(0.5, 40, 4)], "No, leans yes", "too high"),
        ([(0.005, 20, 1)], "Within luck", "Luck allows 95% to 100%"),
    ],
)
def test_the_answer_and_what_to_do(groups, start, advice):
    found = answer(said(*groups))
    assert found.startswith(start) and advice in found


def test_the_range_of_luck_is_the_binomial_one():
    gap = bias(said((0.8, 100, 70))).gaps["favourite"]
    assert (gap.said, gap.happened) == pytest.approx((0.8, 0.7))
    assert (gap.low, gap.high) == pytest.approx((0.70, 0.89), abs=0.011)
    many = bias(said((0.8, 10_000, 8_000))).gaps["favourite"]
    assert (many.low, many.high) == pytest.approx((0.7904, 0.8096), abs=0.0002)


def test_a_fit_that_works_is_not_asked_for_again():
    rows = said((0.9, 50, 35), (0.1, 50, 15))
    mended = [replace(row, calibrated=0.7 if row.probability > 0.5 else 0.3) for row in rows]
    assert answer(mended).endswith("Go by the calibrated forecasts, which are within luck.")


def test_repeats_and_early_resolutions_add_no_questions():
    assert answer(said((0.9, 6, 0)) * 50).startswith("Too few to tell: 6 independent")
    early = [replace(row, closes_on=date(2999, 1, 1)) for row in said((0.1, 30, 30))]
    assert "0 independent questions so far. Not counted until their close: 30" in answer(early)


def test_the_command_gives_the_answer(cli):
    for n in range(30):
        save(record(f"r{n}", probability=0.95, outcome=n % 2))
    assert "Am I calibrated? No, overconfident" in cli("score").out
    found = cli("score", "--json").json
    assert (found["bias"]["verdict"], found["bias"]["gaps"]["favourite"]["happened"]) == (
        "overconfident",
        pytest.approx(0.5),
    )


def independent(random, n, slope=1.0, shift=0.0):
    truth = random.beta(0.8, 1, n).clip(0.01, 0.99)
    stated = expit(slope * logit(truth) + shift)
    return [ForecastRow(f"q{i}", stated[i], int(random.random() < truth[i])) for i in range(n)]


def long_shots(random, n):
    return [ForecastRow(f"q{i}", 0.005, int(random.random() < 0.005)) for i in range(n)]


def shared_events(random, n):
    """Each event has five markets, such as thresholds of one price, which one draw settles."""
    return [
        ForecastRow(f"q{i}-{k}", p, int(luck < p), event=f"e{i}")
        for i, luck in enumerate(random.random(n))
        for k, p in enumerate(random.random(5))
    ]


def deadlines(random, n):
    """Each may happen in any of six weeks, and is updated weekly until it does."""
    rows = []
    for i, rate in enumerate(random.uniform(0.02, 0.3, n)):
        weeks = random.geometric(rate)
        rows += [
            ForecastRow(f"q{i}", 1 - (1 - rate) ** (6 - k), int(weeks <= 6), date=START + timedelta(7 * k))
            for k in range(min(weeks, 6))
        ]
    return rows


def options(random, n):
    return [
        ForecastRow(f"q{i}", p, int(k == winner), kind="options", forecast=str(i), claim=str(k))
        for i, chances in enumerate(random.dirichlet([0.7] * 5, n))
        for winner in [random.choice(5, p=chances)]
        for k, p in enumerate(chances)
    ]


def verdicts(world, n, repeats, **faults):
    random = np.random.default_rng(1)
    return [bias(world(random, n, **faults)).verdict for _ in range(repeats)]


@pytest.mark.parametrize("world", [independent, long_shots, shared_events, deadlines, options])
def test_calibrated_forecasts_are_seldom_accused(world):
    assert verdicts(world, 30, 200).count("within_luck") >= 186


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ({"slope": 2}, "overconfident"),
        ({"slope": 0.5}, "underconfident"),
        ({"shift": 0.8}, "leans_yes"),
        ({"shift": -0.8}, "leans_no"),
    ],
)
def test_a_plain_fault_is_usually_named(fault, verdict):
    assert verdicts(independent, 200, 30, **fault).count(verdict) >= 21
