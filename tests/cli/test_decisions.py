"""A question under each choice of a decision, from the forecast to the score."""

import pytest

from llmforecast import Client, InputError
from llmforecast.testing import FixedSearch, ScriptedProvider, belief

CHOICES = ["Hire two more", "Cut the feature"]


def branches(*middles):
    spans = [{"percentiles": {5: middle - 4, 50: middle, 95: middle + 4}} for middle in middles]
    return belief(None, branches=spans)


def forecast(text, *answers, decisions=CHOICES, **more):
    provider = ScriptedProvider(answers)
    client = Client(provider=provider, search=FixedSearch(), trials=len(answers), max_steps=1)
    return client.forecast(text, decisions=decisions, **more), provider


def test_yes_or_no_under_each_choice(cli, home):
    run, model = forecast("Will we ship by June?", belief([0.4, 0.5]), belief([0.6, 0.8]))
    assert "Count only what the choice causes" in model.step_requests[0].messages[0].text
    assert (
        run.final.probabilities == [pytest.approx(0.5), pytest.approx(2 / 3)]
        and run.final.probability is None
    )
    shown = cli("runs", "show", run.id).out
    assert (
        "Cut the feature, against Hire two more: **+17 points** (2 trials, from +10 points to +20 points)"
        in shown
    )
    assert run.briefing.startswith("A scripted summary")
    cli("report", run.id, "--out", "page.html")
    assert "+17 points" in (home / "page.html").read_text()

    assert "First give the choice" in cli("resolve", run.id, "--outcome", "yes").err
    assert "Hire two more: void" in cli("resolve", run.id, "--outcome", "cut the feature").out
    assert Client().run(run.id).short_outcome == "Cut the feature: chosen"
    assert "not made" in cli("resolve", run.id, "--target", CHOICES[0], "--outcome", "no").err
    cli("resolve", run.id, "--outcome", "yes")
    assert [target.outcome for target in Client().run(run.id).targets] == ["void", 1]
    (scores,) = cli("score", "--json").json["by_kind"]
    assert (scores["kind"], scores["forecasts"], scores["brier"]["mean"]) == (
        "yes_no",
        1,
        pytest.approx(1 / 9),
    )


def test_an_outcome_under_one_choice_voids_the_others_and_a_choice_can_be_corrected():
    run, _ = forecast("Will we ship by June?", belief([0.4, 0.5]))
    assert [t.outcome for t in Client().resolve(run, False, target=CHOICES[0]).targets] == [0, "void"]
    assert [t.outcome for t in Client().resolve(run, CHOICES[1]).targets] == ["void", None]


def test_trials_that_differ_on_the_direction_say_so():
    run, _ = forecast("Will we ship by June?", belief([0.4, 0.5]), belief([0.6, 0.5]))
    assert "which disagree on the direction" in run.final_summary


def test_one_choice_is_set_against_not_making_it():
    run, _ = forecast("Will we ship by June?", belief([0.4, 0.5]), decisions=["Hire two more."])
    assert run.short_answer == "Not: Hire two more 40% · Hire two more 50%"


def test_a_number_under_three_choices_that_are_numbers_themselves(cli, home):
    answers = branches(30, 20, 10), branches(32, 20, 14)
    run, _ = forecast("How many will we sell?", *answers, decisions=["10", "20", "30"], unit="boats")
    assert [target.distribution.at(50) for target in run.targets] == pytest.approx([31, 20, 12])
    assert "30, against 10: **-19** (2 trials, from -20 to -18)" in run.final_summary
    assert run.short_answer.startswith("10 31") and run.short_answer.count("boats") == 3
    client = Client(provider=ScriptedProvider(lambda _: branches(50, 20, 10)), search=FixedSearch())
    (later,) = client.update([run], older_than="0h")
    assert later.follows.moved and later.targets[0].distribution.at(50) == pytest.approx(50)
    for page in ([later.id], [], ["--changes", "7d"]):
        assert cli("report", *page, "--out", "page.html").code == 0
    assert cli("history", run.id).code == cli("runs", "export").code == 0
    cli("resolve", run.id, "--outcome", "20")
    cli("resolve", run.id, "--outcome", "30")
    assert [target.outcome for target in Client().run(run.id).targets] == ["void", 30, "void"]
    assert [each["kind"] for each in cli("score", "--json").json["by_kind"]] == ["number"]


def test_a_date_under_each_choice():
    days = [{5: f"2090-0{n}-01", 50: f"2090-0{n + 2}-01", 95: "2091-01-01"} for n in (3, 1)]
    run, _ = forecast(
        "When will we ship?", belief(None, branches=[{"percentiles": each} for each in days]), date=True
    )
    assert "**-61 days** (1 trial)" in run.final_summary


def test_a_missing_branch_goes_back_for_repair():
    provider = ScriptedProvider([branches(5), branches(5, 6)])
    run = Client(provider=provider, search="none", trials=1).forecast(
        "How many?", number=True, decisions=CHOICES
    )
    assert run.trials[0].stats.n_repairs == 1 and "2 entries" in provider.step_requests[1].messages[-1].text


@pytest.mark.parametrize(
    "more",
    [
        {"prior": 0.5},
        {"given": "Rain"},
        {"options": ["a", "b"]},
        {"decisions": ["a", " "]},
        {"decisions": "a"},
    ],
)
def test_what_does_not_fit_a_decision_is_refused(more):
    with pytest.raises(InputError):
        forecast("Will we ship?", belief([0.4, 0.5]), **more)


def test_a_table_has_a_column_for_decisions(home):
    (home / "list.csv").write_text("question,decisions\nWill we ship?,Hire two more|Cut the feature\n")
    client = Client(provider=ScriptedProvider(lambda _: belief([0.4, 0.5])), search="none", trials=1)
    assert (
        client.forecast_many(home / "list.csv")[0].short_answer == "Hire two more 40% · Cut the feature 50%"
    )


def test_an_options_winner_is_resolved_by_its_name():
    run, _ = forecast("Who wins?", belief([0.4, 0.6]), decisions=None, options=["Spain", "Brazil"])
    assert [target.outcome for target in Client().resolve(run, "brazil").targets] == [0, 1]
