import asyncio
from pathlib import Path

import pytest

from llmforecast import aggregate_forecasts
from llmforecast.core.config import Limits, ModelConfig
from llmforecast.core.records import Run
from llmforecast.evals.champs import saved_scorecard, scorecards
from llmforecast.providers.judge import JudgeModel
from llmforecast.providers.model import Model
from llmforecast.report.footnotes import Footnotes
from llmforecast.report.run_page import belief_chart, run_page
from llmforecast.search.base import SearchResult
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.report.samples import Page, failed_run, full_run, options_run, trial
from tests.scoring.saved_runs import record


def missing(run, *phrases):
    text = Page(run_page(run, Path())).text
    return [phrase for phrase in phrases if phrase not in text]


def test_the_head_has_every_number_and_warning():
    assert not missing(
        full_run(outcome=0, resolved_on="2029-01-01"),
        "23% chance of Yes, raw",
        "Outcome, 2029-01-01 No Brier score 0.053 Calibrated 19% Spread of trials 17–32% Prior 40% Market price 31%",
        "Sources cited 4 of 5 Cost $0.1234",
        "3 of 4 trials answered",
        "partial run",
        "1 of 4 trials failed.",
        "Tokens in 91,000 (40,000 cached)",
        "A crew stands on the Moon.",
    )


def test_every_step_has_its_reasoning_and_action():
    assert not missing(
        full_run(),
        "40% Step 1 · medium confidence Reason 1. Searched Artemis III schedule · 3 results 3 1 5",
        "30% Step 2 · −10 points",
        "Read Find the date · read 1 of 1 page in full 3 These sources were never retrieved: search_9_result_9.",
        "Reason 5. Submitted It slips.",
        "Trial 2 failed",
        "The server hung up. A search failed.",
    )


def test_an_action_that_was_never_taken_is_not_shown_as_taken():
    cut = trial(0.4, 0.3)
    cut["steps"] = [cut["steps"][0] | {"result": ""}]
    cut["stats"]["terminated_by"] = "max_steps"
    assert not missing(full_run(trials=[cut]), "ran out of steps", "Ended before its web_search")


def test_evidence_and_cases_lead_to_their_sources_or_are_marked():
    assert not missing(
        full_run(),
        "stacked and funded 1 2 trials 1, 3, 4 Pressure no source",
        "Suits are unready unverified",
        "Artemis I flew a year late 4 No Apollo 11 met its deadline from memory Yes",
        "late by five years unverified",
        "Visit notes local file visit 1.md",
        "Space outlays series",
        "Will Artemis I fly in 2021? library",
        "1 retrieved and not cited in an answer Ten facts",
    )
    html = run_page(full_run(), Path())
    assert {link for link in Page(html).values("href") if not link.startswith("#")} == {
        "https://polymarket.com/event/artemis-iii",
        "https://news.example/slip",
        "https://data.example/s",
        "https://moon.example/",
    }
    assert "/home/ann" not in html and "brave,folder:notes" in html


def test_an_id_means_only_what_its_own_trial_retrieved():
    run = full_run(trials=[trial(0.3, 0.2), trial(0.3, 0.2, sources={})])
    first, second = (Footnotes(run).cite("See SEARCH_1_result_1.", each) for each in run.trials)
    assert 'title="Lander slips again"' in first and "unverified" in second


def test_the_briefings_numbers_are_those_of_the_page():
    results = [SearchResult(name, f"https://{name}.example/") for name in ("ash", "birch", "cedar")]
    final = belief(
        0.4,
        "submit",
        "See search_1_result_1.",
        evidence_against=["search_1_result_3"],
        reference_cases=[{"description": "A case", "source_id": "search_1_result_2"}],
    )
    provider = ScriptedProvider(
        [belief(0.3, "web_search"), final], ["**Against**: cedar [1], ash [2], elm [7]."]
    )
    run = aggregate_forecasts("Will it?", provider=provider, search=FixedSearch(results), trials=1)
    briefing = Page(Footnotes(run).briefing())
    assert briefing.text == "Against : cedar 1 , ash 2 , elm unverified ."
    assert briefing.values("title") == ["cedar", "ash"]

    run.summary = run.summary.replace("[1] [cedar]", "[1] [oak]")
    edited = Page(Footnotes(run).briefing())
    assert "cedar [1]" in edited.text and "[1] oak" in edited.text and not edited.values("title")


def test_the_chart_follows_each_trial():
    series = {each.name: each for each in belief_chart(full_run(), 0).series}
    assert [dot.y for dot in series["Trial 1"].dots] == [60, 70, 78, 83]
    assert [dot.x for dot in series["Trial 4"].dots] == [3.7, 26.85, 50, 73.15, 96.3]
    assert "dashed" in series["Trial 2 (failed)"].style
    assert [series[name].line[0][1] for name in ("Prior 40%", "Price 31%", "Forecast 23%")] == [60, 69, 77]


def test_options_come_likeliest_first_and_each_has_its_chart():
    run = options_run()
    assert not missing(
        run, "Spain Yes 60% 50–70% 60% 30% 35% Brazil No 25% 20–30%", "Trial 2: 20% / 70% / 10%"
    )
    assert Page(run_page(run, Path())).values("aria-label")[0] == (
        "Belief by step: trial 1 from 40% to 50%; trial 2 from 40% to 70%."
    )
    assert not missing(options_run(target_kind="by_date"), "Date Forecast Calibrated Prior Price Brazil")


def test_a_failed_run_has_no_number():
    text = Page(run_page(failed_run(), Path())).text
    assert "No forecast" in text and "The server hung up." in text
    assert "chance of Yes" not in text and "CHAMPS" not in text


def test_a_backtest_says_what_it_dropped():
    run = full_run(as_of="2024-04-01", dropped={"undated": 3, "screened out": 1})
    phrases = "Backtest as of 2024-04-01", "dropped: 3 undated, 1 screened out.", "read as it is today"
    assert not missing(run, *phrases, "What the model was shown The lander is a year late.")


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"probability": None, "status": "failed"},
        {"probability": 0, "outcome": "void", "summary": "By hand."},
        {"trials": [{"probability": 0.7}, {}]},
        {"trials": [{"probability": 0.7, "sources": {"mine": {}}}]},
        {"targets": [{"id": "a", "label": "A", "probability": 0.2}, {"id": "b", "label": "B"}]}
        | {"probability": None, "trials": [trial(0.3, 0.2)], "summary": "By hand."},
    ],
)
def test_a_record_cut_down_by_hand_still_has_a_page(fields):
    assert not missing(Run.model_validate(record(**fields)), "Will abc123?", "Cost unknown")


def test_judged_marks_appear_only_once_they_are_saved(home):
    silent = trial(0.3)
    silent["belief"]["action_input"] = ""
    run = full_run(trials=[trial(0.3, 0.2), silent])
    assert not missing(run, "Pre-mortem not judged") and not (home / "judgements").exists()

    provider = ScriptedProvider(completions=[{"pre_mortem": 2, "synthesis": 1, "no_sacred_cows": 0}])
    (card,) = asyncio.run(scorecards([run], JudgeModel(Model(provider, ModelConfig()), home, Limits())))
    (home / "judgements" / "damaged.json").write_text("{")
    assert saved_scorecard(run, Path()) == (card, "scripted/scripted")
    assert not missing(run, "Pre-mortem 0.50 S Synthesis 0.25", "model-rated by scripted/scripted")
    assert saved_scorecard(full_run(question="Another?"), Path())[1] is None
