import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from llmforecast.bench.scoring import read_submission
from llmforecast.common.errors import InputError
from tests.bench.made_rounds import JUNE, MAY, forecasts, make_round, submit, week_after, write


@pytest.fixture
def score(cli, home):
    resolutions = make_round(home / "data", MAY, [1, 0, 1], [(0.6, 1), (0.9, None)])
    return lambda file: cli("bench", "score", file, "--resolutions", resolutions, "--json")


def test_halves_are_averaged_before_the_index_and_open_markets_are_not_scored(score, home):
    card = score(submit(home, "a", MAY, [0.9, 0.2, 0.6], [0.7, 0.0])).json
    assert card["dataset"] == approx({"n": 3, "missing": 0, "brier": 0.07, "brier_index": 73.54249})
    assert card["market"] == approx({"n": 1, "missing": 0, "brier": 0.09, "brier_index": 70})
    assert card["overall"] == approx({"n": 4, "missing": 0, "brier": 0.08, "brier_index": 71.71573})
    assert (card["unresolved"], card["flagged"]) == (1, False)


@pytest.mark.parametrize(("blanks", "flagged"), [(1, False), (2, True)])
def test_a_missing_forecast_is_a_half_and_over_five_percent_is_flagged(cli, home, blanks, flagged):
    make_round(home, MAY, [1] * 20, [(0.5, 1)] * 40)
    done = cli(
        "bench", "score", submit(home, "a", MAY, [None] * blanks + [1] * (20 - blanks), [1] * 40), "--json"
    )
    assert done.json["dataset"]["brier"] == approx(blanks * 0.25 / 20)
    assert done.json["flagged"] is flagged
    assert ("does not rank" in done.err) is flagged
    assert "no forecast is given" in done.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"forecast": 62}, "write 0.62 or 62%"),
        ({"forecast": -0.1}, "from 0 to 1"),
        ({"forecast": True}, "from 0 to 1"),
        ({"forecast": float("inf")}, "from 0 to 1"),
        ({"forecast": [0.1]}, "one value"),
        ({"id": "S0"}, "gives 0.2 where row 1 gives 0.9"),
        ({"id": None}, "id should be"),
        ({"source": ""}, "source should be"),
        ({"resolution_date": None}, "resolution_date is missing"),
        ({"resolution_date": "05/06/2026"}, "ambiguous"),
        ({"id": ["S0", "S1"]}, "needs a direction"),
        ({"id": ["S0", "S1"], "direction": [1, 0]}, "two of 1 and -1"),
        ({"direction": [1, 1]}, "not a pair"),
    ],
)
def test_a_bad_row_is_refused_by_number(score, home, change, message):
    rows = forecasts(MAY, [0.9, 0.2])
    rows[1] |= change
    done = score(submit(home, "a", MAY, forecasts=rows))
    assert done.code == done.json["exit_code"] == 2 and message in done.json["error"]
    assert "row 2" in done.err and message in done.err


def test_other_spellings_score_the_same(score, home):
    plain = submit(home, "a", MAY, [0.9, 0.2, 0.6], [0.7])
    rows = forecasts(MAY, ["90%", "0,2", " 0.6"], [0.7])
    rows[0] = {"ID": "S0 ", "Source": "FRED", "Forecast": "90%", "resolutionDate": "2026-05-17T00:00:00Z"}
    rows[3] |= {"id": 0.0, "resolution_date": "N/A", "direction": []}
    odd = submit(home, "a", MAY, number=2, forecasts=rows)
    odd.write_text(odd.read_text(), encoding="utf-16")
    assert score(odd).json == score(plain).json


def test_harmless_faults_are_warnings_by_row(score, home):
    rows = forecasts(MAY, [0.9, 0.2, 0.6, 0.5], [0.7])
    rows[4]["resolution_date"] = "2026-12-31"
    done = score(
        submit(home, "a", MAY, forecasts=[*rows, rows[0], rows[1] | {"resolution_date": "2026-05-18"}])
    )
    assert done.json["overall"]["brier"] == approx(0.08)
    for warning in ("4: not scored", "5: a market's", "6: an earlier row", "7: not scored"):
        assert f"Row {warning}" in done.err


def test_the_wrong_round_or_file_is_refused(score, home):
    assert f"round of {JUNE}, but the resolution set is for {MAY}" in score(submit(home, "a", JUNE, [1])).err
    assert "No row of" in score(submit(home, "a", MAY, forecasts=forecasts(JUNE, [1]))).err
    assert "it is a question set" in score(home / "data" / "question_sets" / f"{MAY}-llm.json").err
    renamed = [{"id": "0", "source": "metaculus", "probability": 0.3}]
    assert "named 'forecast'" in score(submit(home, "a", MAY, forecasts=renamed)).err


def test_a_pair_is_scored_in_each_direction(cli, home):
    pair = {"id": ["A", "B"], "source": "fred", "resolution_date": week_after(MAY)}
    said = {(1, 1): 0.1, (1, -1): 0.6, (-1, 1): 0.1, (-1, -1): 0.2}
    rows = [pair | {"direction": d, "resolved": True, "resolved_to": int(d == (1, -1))} for d in said]
    resolutions = write(home / "r.json", {"forecast_due_date": MAY, "resolutions": rows})
    file = submit(home, "a", MAY, forecasts=[pair | {"direction": d, "forecast": p} for d, p in said.items()])
    done = cli("bench", "score", file, "--resolutions", resolutions, "--json")
    assert done.json["overall"]["brier"] == approx((0.01 + 0.16 + 0.01 + 0.04) / 4)
    assert done.json["market"] == {"n": 0, "missing": 0, "brier": None, "brier_index": None}
    assert "No market question has resolved" in done.err


def test_the_set_for_humans_is_scored_on_its_own_questions(cli, home):
    make_round(home, MAY, [1], kind="human")
    make_round(home, MAY, [1, 0, 0])
    card = cli(
        "bench", "score", submit(home, "a", MAY, [0.9], question_set=f"{MAY}-human.json"), "--json"
    ).json
    assert (card["overall"]["n"], card["flagged"]) == (1, False)


def test_a_live_round_is_validated_against_its_questions(cli, home):
    make_round(home / "data", MAY, [1, 0]).unlink()
    questions = home / "data" / "question_sets" / f"{MAY}-llm.json"
    done = cli("bench", "score", submit(home, "a", MAY, [0.9]), "--questions", questions)
    assert done.code == 0 and "no outcome to score" in done.out
    assert "3 rows that may be scored later" in done.err


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8) | st.just("fred"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=1),
    max_leaves=3,
)


@given(st.sampled_from(["id", "source", "forecast", "resolution_date", "direction"]), VALUES)
def test_any_value_is_read_or_refused(home, name, value):
    file = submit(home, "a", MAY, forecasts=[forecasts(MAY, [0.5])[0] | {name: value}])
    try:
        assert all(0 <= p <= 1 for p in read_submission(file).forecasts.values())
    except InputError as error:
        assert "row 1" in str(error)


def test_a_published_submission_scores_as_on_the_official_leaderboard(cli, shared):
    card = cli(
        "bench", "score", shared / "forecastbench/submissions/2026-04-26.sirbayes.1.json", "--json"
    ).json
    assert (card["dataset"]["n"], round(card["dataset"]["brier_index"], 1)) == (726, 60.8)
    assert (card["market"]["n"], round(card["market"]["brier"], 4)) == (109, 0.1515)
    assert card["warnings"] == []


def test_every_published_pair_finds_its_forecast(cli, home, shared):
    resolutions = shared / "forecastbench/datasets/resolution_sets/2025-03-02_resolution_set.json"
    rows = [
        row | {"forecast": row["resolved_to"]} for row in json.loads(resolutions.read_bytes())["resolutions"]
    ]
    file = submit(home, "oracle", "2025-03-02", forecasts=rows)
    overall = cli("bench", "score", file, "--resolutions", resolutions, "--json").json["overall"]
    assert (overall["n"], overall["brier"]) == (sum(row["resolved"] for row in rows), 0)
