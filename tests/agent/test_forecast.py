import asyncio
import json

import pytest

from llmforecast import (
    ConfigError,
    ForecastError,
    InputError,
    QuotaError,
    SearchResult,
    ServiceError,
    TransientError,
    aggregate_forecasts,
)
from llmforecast.core.events import TrialEnded
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.agent.forecasting import forecast_with


def forecast(*answers, briefing=lambda _: "Bottom line.", **settings):
    steps = [answer if isinstance(answer, Exception) else belief(answer) for answer in answers]
    settings = {"trials": len(steps), "search": "none"} | settings
    return aggregate_forecasts("Will it rain?", provider=ScriptedProvider(steps, briefing), **settings)


def saved(home):
    return [json.loads(path.read_text(encoding="utf-8")) for path in (home / "runs").glob("*.json")]


def test_trials_are_pooled_by_the_mean_of_their_logits_and_saved(home):
    run = forecast(0.5, 0.9, category="weather", prior=0.4)
    assert run.probability == pytest.approx(0.75)
    assert run.summary == "Forecast: **75%** (2 trials, from 50% to 90%)\n\nBottom line."
    (record,) = saved(home)
    assert run.path.name == f"{run.created_at:%Y%m%dT%H%M%SZ}-will-it-rain-{run.id}.json"
    expected = {
        "format": 3,
        "question": "Will it rain?",
        "category": "weather",
        "prior": 0.4,
        "outcome": None,
    }
    assert (
        record.items()
        >= (expected | {"targets": [], "status": "complete", "served_models": ["scripted"]}).items()
    )
    assert record["usage"]["input_tokens"] > sum(trial["usage"]["input_tokens"] for trial in record["trials"])


def test_trials_run_at_once():
    class Meeting(ScriptedProvider):
        barrier = asyncio.Barrier(5)

        async def step(self, request):
            await asyncio.wait_for(self.barrier.wait(), 10)
            return await super().step(request)

    run = aggregate_forecasts("Will it?", provider=Meeting(lambda _: belief(0.3)), search="none")
    assert [trial.probability for trial in run.trials] == [0.3] * 5


def test_each_trial_is_on_disk_when_it_ends(home):
    ended = []

    def listen(event):
        if isinstance(event, TrialEnded):
            ended.append(len(json.loads(next((home / "runs").glob("*.json")).read_text())["trials"]))

    asyncio.run(
        forecast_with(listen, provider=ScriptedProvider(lambda _: belief(0.3)), search="none", trials=3)
    )
    assert all(on_disk >= n for n, on_disk in enumerate(ended, 1)) and len(ended) == 3


@pytest.mark.parametrize(
    ("first", "used"),
    [((0.30, 0.35), 2), ((0.65, 0.70), 2), ((0.30, 0.36), 5), ((0.3, ServiceError("x")), 5)],
)
def test_auto_goes_on_only_where_the_first_two_disagree(first, used):
    assert len(forecast(*first, 0.3, 0.3, 0.3, trials="auto").trials) == used


def test_a_failed_trial_is_left_out_and_reported():
    run = forecast(0.2, ServiceError("blocked"), 0.2)
    assert (run.probability, run.status) == (0.2, "partial")
    assert "1 of 3 trials failed. blocked" in run.warnings


def test_a_run_with_no_answer_fails_and_keeps_what_was_paid_for(home):
    with pytest.raises(ForecastError, match="No trial gave an answer"):
        forecast(15, 15, 15, trials=1)
    (record,) = saved(home)
    assert (record["probability"], record["status"]) == (None, "failed")


def test_a_bad_key_raises_and_leaves_no_file(home):
    with pytest.raises(ConfigError, match="bad key"):
        forecast(ConfigError("bad key"), 0.3, 0.3)
    assert saved(home) == []


def test_a_spent_quota_keeps_the_trials_that_answered():
    run = forecast(0.3, QuotaError("quota spent"), 0.9)
    assert (run.probability, run.status) == (0.3, "partial")


def test_a_failed_briefing_keeps_the_forecast(home):
    run = forecast(0.3, briefing=lambda _: ServiceError("down"))
    assert (saved(home)[0]["probability"], run.summary) == (0.3, "Forecast: **30%** (1 trial)")
    assert "The briefing could not be written. down" in run.warnings


def test_the_briefing_links_only_to_what_was_retrieved():
    def steps(request):
        cites = belief(0.4, evidence_for=["fact [search_1_result_2]"])
        return belief(0.3, "web_search") if len(request.messages) == 1 else cites

    text = "Real [1]. Fake [7]. See [this](https://evil.example/x) or https://evil.example/y, [search_1_result_1]."
    provider = ScriptedProvider(steps, lambda _: text)
    results = [SearchResult("One", "https://a.example/1"), SearchResult("T]wo", "https://a.example/2_(b)")]
    run = aggregate_forecasts(
        "Will it?", provider=provider, search=FixedSearch(results), trials=2, background="Context."
    )
    assert "Evidence for YES: fact [1]\n" in provider.completion_requests[0].messages[0].text
    assert "Context." in provider.completion_requests[0].messages[0].text
    assert "Real [1]. Fake [unverified]. See this or [unverified], [unverified]." in run.summary
    assert run.summary.endswith("- [1] [Two](https://a.example/2_%28b%29)")


def test_dates_are_sorted_and_probabilities_never_fall(home):
    run = forecast([0.4, 0.2, 0.7], by=["2029-01-01", "2027-06-30", "2028-01-01"], prior=[0.9, 0.1, 0.5])
    assert [(t.id, t.prior) for t in run.targets] == [
        ("2027-06-30", 0.1),
        ("2028-01-01", 0.5),
        ("2029-01-01", 0.9),
    ]
    assert [t.probability for t in run.targets] == pytest.approx([0.3, 0.3, 0.7])
    assert (saved(home)[0]["probability"], saved(home)[0]["closes_at"]) == (None, "2029-01-01T23:59:59Z")


def test_options_are_pooled_by_the_normalised_geometric_mean():
    run = forecast([0.8, 0.1, 0.1], [0.2, 0.4, 0.4], options=["A", "B", "C"])
    assert [target.probability for target in run.targets] == pytest.approx([0.5, 0.25, 0.25])


@pytest.mark.parametrize("bad", [[0.5], [0, 0], [60, 40], 0.5])
def test_wrong_numbers_for_options_are_sent_back(bad):
    run = forecast(bad, [0.6, 0.4], trials=1, options=["A", "B"])
    assert (run.trials[0].stats.n_repairs, run.targets[0].probability) == (1, pytest.approx(0.6))


@pytest.mark.parametrize(
    "bad",
    [
        {"options": ["A"]},
        {"options": ["A", "a"]},
        {"options": "AB"},
        {"options": ["A", "B"], "prior": 0.5},
        {"options": ["A", "B"], "by": ["2027-01-01"]},
        {"by": ["03/04/2027"]},
        {"trials": 0},
        {"trials": "many"},
    ],
)
def test_bad_questions_are_refused(bad):
    with pytest.raises(InputError):
        forecast(0.5, **bad)


def test_the_plain_function_works_inside_a_running_loop():
    async def notebook():
        return forecast(0.3)

    assert asyncio.run(notebook()).probability == 0.3


def test_cancelling_keeps_finished_trials(home):
    class Stalls(ScriptedProvider):
        async def step(self, request):
            if self.step_requests:
                await asyncio.Event().wait()
            return await super().step(request)

    async def cancel_after_one():
        def listen(event):
            if isinstance(event, TrialEnded):
                task.cancel()

        work = forecast_with(listen, provider=Stalls([belief(0.3)]), search="none")
        await (task := asyncio.create_task(work))

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel_after_one())
    (record,) = saved(home)
    assert (record["probability"], record["status"]) == (0.3, "partial")
    assert "4 of 5 trials did not finish." in record["warnings"]


def test_an_unknown_price_is_unknown_and_not_zero():
    provider = ScriptedProvider([belief(0.3)])
    provider.price = lambda model, usage: None
    assert aggregate_forecasts("Will it?", provider=provider, search="none", trials=1).usage.cost_usd is None


def test_a_full_disk_still_returns_the_forecast(monkeypatch, home):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    run = forecast(0.3)
    assert (run.probability, run.path, saved(home)) == (0.3, None, [])
    assert "could not be saved" in run.warnings[-1]


def test_a_search_that_keeps_failing_is_no_longer_asked():
    class Down(FixedSearch):
        async def search(self, query):
            self.queries.append(query.text)
            raise TransientError("down")

    engine, steps = Down(), [*(belief(0.3, "web_search", f"query {n}") for n in range(8)), belief(0.3)]
    run = aggregate_forecasts("Will it?", provider=ScriptedProvider(steps), search=engine, trials=1)
    assert len(set(engine.queries)) == 3
    assert "no web evidence" in run.warnings[0]


def test_trials_keep_the_numbers_that_they_started_with():
    class FirstIsSlow(ScriptedProvider):
        async def step(self, request):
            reply = await super().step(request)
            await asyncio.sleep(0.05 * (len(self.step_requests) == 1))
            return reply

    run = aggregate_forecasts(
        "Will it?", provider=FirstIsSlow([belief(0.2), belief(0.8)]), search="none", trials=2
    )
    assert [trial.probability for trial in run.trials] == [0.2, 0.8]
