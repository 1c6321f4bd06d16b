import asyncio
from pathlib import Path

import pytest

from llmforecast import aggregate_forecasts
from llmforecast.core.run import Run
from llmforecast.evals.champs import saved_scorecard, scorecards
from llmforecast.providers.judge import JudgeModel
from llmforecast.providers.model import Model
from llmforecast.report.evidence import Footnotes
from llmforecast.report.run_page import belief_chart, cost_rows, run_page
from llmforecast.report.runs import show_run
from llmforecast.search.base import SearchResult
from llmforecast.settings.config import Limits, ModelConfig
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.report.forecasts import edited, every_run
from tests.report.samples import Page, failed_run, full_run, options_run, trial
from tests.scoring.saved_runs import record


def missing(run, *phrases):
    text = Page(run_page(run, Path())).text
    return [phrase for phrase in phrases if phrase not in text]


def test_the_head_has_every_number_and_warning():
    assert not missing(
        full_run(outcome=0, resolved_on="2029-01-01"),
        "19% chance of Yes, calibrated",
        "Outcome, 2029-01-01 No Brier score 0.036 Uncalibrated 23% Spread of trials 17–32% Prior 40% Market price 31%",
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
        "stacked and funded 1 2 held by every trial Pressure no source",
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
    assert [series[name].line[0][1] for name in ("Prior 40%", "Price 31%", "Forecast 19%")] == [60, 69, 81]


def test_options_come_likeliest_first_and_each_has_its_chart():
    run = options_run()
    assert not missing(
        run, "Spain Yes 60% 50–70% 30% 35% Brazil No 25% 20–30%", "Trial 2: Spain 70% · Brazil 20%"
    )
    assert Page(run_page(run, Path())).values("aria-label")[0] == (
        "Belief by step: trial 1 from 40% to 50%; trial 2 from 40% to 70%."
    )
    assert not missing(options_run(target_kind="by_date"), "Date Forecast Prior Price Brazil")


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


def sample(name):
    return every_run()[name][-1]


def test_a_page_leads_back_only_where_it_is_told_to():
    assert '<a href="../index.html">Track record</a>' in run_page(full_run(), Path(), back="../index.html")
    assert missing(full_run(), "Track record")


MARK = '<span class="tag bad">unverified</span>'


@pytest.mark.parametrize(
    ("points", "shown"),
    [
        (["An unverified post (unverified) [unverified]"], ["An unverified post (unverified) [unverified]"]),
        (["A post [search_9_result_9]", "A fact"], ["A post !", "A fact"]),
        (["It is so (search_9_result_9)"], ["It is so !"]),
        (["See search_9_result_9."], ["See !."]),
        (["A [search_9_result_9, search_9_result_8]", "B search_9_result_7"], ["A !!", "B !"]),
    ],
)
def test_unverified_is_marked_only_where_an_id_was_invented(points, shown):
    steps = [belief(0.4, "web_search", evidence_for=points), belief(0.4, evidence_for=points)]
    run = aggregate_forecasts("Will it?", provider=ScriptedProvider(steps), search=FixedSearch(), trials=1)
    (made,), notes = run.trials, Footnotes(run)
    for step in (None, *made.steps):
        texts = (step or made).belief.evidence_for
        assert [str(notes.cite(text, made, step)).replace(MARK, "!") for text in texts] == shown
    assert len(notes.flawed()) == sum("!" in text for text in shown)


def test_invented_citations_are_listed_above_the_briefing():
    top = Page(run_page(sample("yes_no"), Path())).text.partition("Briefing")[0]
    assert "Citations that failed the check The mayor has named a day unverified trial 3" in top
    assert "may not exist: search_7_result_2 (trial 3)." in top and "welds" not in top


def test_the_highest_and_the_lowest_trial_show_what_the_other_lacks():
    text = Page(run_page(sample("yes_no"), Path())).text
    high, low = text.partition("Highest: ")[2].partition("Reference cases")[0].split("Lowest: ")
    assert high.startswith("trial 3 Base rate 50% 74% What remains is routine")
    assert low.startswith("trial 2 Base rate 35% 41% A second load test")
    assert "2 weeks behind" in high and "6 weeks behind" in low and "£4 million" not in high + low
    assert not missing(sample("options"), "Highest: trial 3 Base rate 50% Dent 55%")
    assert not missing(sample("number"), "Highest: trial 3 16 (10 to 23)", "Lowest: trial 2 12 (8 to 19)")
    assert not missing(sample("date"), "Latest: trial 2 2030-09-15", "Earliest: trial 3 2030-05-15")
    assert missing(full_run(trials=[trial(0.3, 0.2), trial(0.4, 0.2)]), "Highest")


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("options", "Trial 2: Eastleigh Rovers 50% · Dent 25% · Corby 10% · 3 more"),
        (
            "options",
            "Step 1 · low confidence Dent 45% Eastleigh Rovers 30% Corby 10% Brill 6% Frome 5% Ashford 4%",
        ),
        (
            "options",
            "Multi-class Brier score 0.468 An even guess scores 0.833 Sources cited 5 of 10 Cost $0.0",
        ),
        ("options", "Corby Corby have lost their keeper"),
        ("options", "no option named The final is at home"),
        ("by_date", "Trial 1: by 2030-03-28 20% · by 2030-06-28 60% · by 2030-09-28 80%"),
        ("given", "Trial 1: Condition 20% · If true 60% · If false 80%"),
        ("given_options", "Trial 1: Condition 30% · Corby if true 70% · Brill if false 50% · 4 more"),
        ("given_number", "Trial 1: Condition 30% · If true 14 (9 to 21) · If false 16 (10 to 23)"),
        ("market", "Ours Bid Ask Fee Better side Edge 55.9% 51¢ 53¢ 1¢ Yes at 53¢ +1.9¢"),
        ("yes_no", "job_board: toll staff the user’s tool"),
        ("yes_no", "Used job_board toll staff · 1 source 8"),
        ("supervised", "Supervisor: 41% its answer is the forecast"),
        ("supervised", "held by 2 of 4: trial 2 and the supervisor"),
    ],
)
def test_figures_and_sources_have_their_names(name, phrase):
    assert not missing(sample(name), phrase)


def test_the_terminal_names_each_trials_leaders_too(capsys):
    show_run(sample("options"))
    assert "Trial 2: Eastleigh Rovers 50% · Dent 25% · Corby 10% · 3 more after" in capsys.readouterr().out


def test_each_kind_is_scored_as_in_the_track_record():
    def settled(name, *outcomes):
        run = sample(name)
        targets = [t.model_dump() | {"outcome": y} for t, y in zip(run.targets, outcomes, strict=True)]
        return edited(run, targets=targets)

    assert not missing(settled("by_date", 0, 1, None), "Brier score, mean of 2 0.101")  # 18.6% and 59.1%
    assert not missing(settled("given", 1, None, "void"), "Brier score, condition 0.663")
    assert missing(settled("given", None, 1, None), "Brier score")
    number = edited(sample("number"), outcome=20)
    assert not missing(number, f"Error (CRPS), thousand cars a day {number.distribution.crps(20):.3g}")
    assert not missing(
        edited(sample("yes_no"), outcome=1, resolved_on="2020-01-01"), "none: made after the outcome"
    )


def test_a_book_without_a_fee_has_no_edge():
    assert not missing(edited(sample("market"), book={"ask": 0.53}), "55.9% – 53¢ – Yes at 53¢ unknown")


def test_the_supervisor_is_no_numbered_trial():
    assert "trial 4" not in run_page(sample("supervised"), Path()).lower()


def test_costs_add_up_to_the_total():
    trials = [
        trial(0.3, 0.2, usage={"cost_usd": 0.61234}),
        trial(0.3, 0.2, usage={"cost_usd": 0.5, "unconfirmed_usd": 0.1}),
    ]
    run = full_run(trials=trials, usage={"cost_usd": 1.25, "unconfirmed_usd": 0.12})
    assert not missing(
        run,
        "Trial 1 $0.6123 Trial 2 $0.4000 Briefing, shared searches and any restarted trial $0.1177 "
        "Lost replies, at most $0.1200 Total, at most $1.2500",
    )
    assert cost_rows(full_run(trials=trials, usage={"cost_usd": None})) == []
