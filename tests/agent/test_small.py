import json
from datetime import date

import pytest

from llmforecast import Client, ConfigError, ForecastError, InputError, ServiceError
from llmforecast.agent.forecaster import apply_fit
from llmforecast.client.setup import usual_costs
from llmforecast.core.claims import Book
from llmforecast.providers import registry
from llmforecast.report.run_page import run_page
from llmforecast.scoring.calibrate import demo_ledger, make_fit
from llmforecast.search.base import SearchResult
from llmforecast.settings.config import Config
from llmforecast.store.fits import save_fit
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.report.samples import Page
from tests.servers.models import ChatServer

RESULTS = [
    SearchResult("On track", "https://a.example/1", "The lander passed all of its tests in May."),
    SearchResult("Delayed", "https://b.example/2", "The launch has slipped by two whole years."),
]


def model(*replies):
    """A small model. A number stands for a short belief with that percentage."""
    short = [{"reason": "It passed.", "probability": r / 100} if isinstance(r, int) else r for r in replies]
    provider = ScriptedProvider(short)
    provider.small = True
    return provider


def forecast(provider, **given):
    return Client().forecast("Will it land?", provider=provider, **{"search": "none", "trials": 1} | given)


def test_code_searches_once_and_the_models_number_is_the_forecast():
    reply = {"reason": "It passed.", "answer": "yes", "certainty": 0.9, "source": "search_1_result_1"}
    provider, search = model(reply, reply), FixedSearch(RESULTS)
    run = forecast(provider, search=search, prior=0.3, trials=2)
    request = provider.step_requests[0]
    assert [query.text for query in search.queries] == ["Will it land?"]
    assert (len(provider.step_requests), provider.completion_requests) == (2, [])
    assert "slipped by two whole years" in request.messages[0].text and "0.3" in request.messages[0].text
    assert len(request.system + request.messages[0].text) < 1600
    assert list(request.schema["properties"]) == list(reply)
    assert run.probability == pytest.approx(0.9)
    assert run.trials[0].belief.evidence_for == ["It passed. [search_1_result_1]"]
    assert run.summary == (
        "Forecast: **90%** (2 trials, in agreement)\n\n**The model's reasons**\n\n- It passed. [1]\n\n"
        "**Sources**\n\n- [1] [On track](https://a.example/1)\n- [2] [Delayed](https://b.example/2)"
    )
    assert (run.small_model, run.warnings) == (True, [f"{provider.model} is too small a model to act on."])


def test_its_certainty_of_a_no_is_the_chance_of_no_and_one_under_a_half_is_sent_back():
    run = forecast(
        model({"answer": "no", "certainty": 0.2}, {"answer": "No", "certainty": 0.8, "probability": 0.8})
    )
    assert (run.probability, run.trials[0].stats.n_repairs) == (pytest.approx(0.2), 1)


def test_it_is_shown_the_best_passage_of_a_long_result():
    long = "The canteen serves cakes on Fridays. " * 25 + "The craft will land in May."
    provider = model(50)
    forecast(provider, search=FixedSearch([SearchResult("News", "https://a.example/1", long)]))
    shown = provider.step_requests[0].messages[0].text
    assert "The craft will land in May." in shown and len(shown) < 700


def test_given_the_steps_it_can_search_again():
    again = {"reason": "Unclear.", "probability": 0.5, "action": "web_search", "query": "lander tests"}
    search = FixedSearch(RESULTS)
    run = forecast(model(again, 60), search=search, max_steps=3)
    assert [query.text for query in search.queries] == ["Will it land?", "lander tests"]
    assert (run.probability, run.trials[0].stats.steps_used) == (pytest.approx(0.6), 2)


def test_a_source_that_it_was_not_shown_is_marked():
    run = forecast(model({"reason": "It passed.", "probability": 0.9, "source": "search_1_result_9"}))
    assert "It passed. [unverified]" in run.summary


def test_targets_get_one_number_each():
    provider = model({"reason": "A leads.", "probabilities": [0.6, 0.3]})
    run = forecast(provider, options=["A", "B"])
    assert [round(target.probability, 3) for target in run.targets] == [0.667, 0.333]
    assert provider.step_requests[0].schema["properties"]["probabilities"]["minItems"] == 2
    assert "Target 2: B" in provider.step_requests[0].messages[0].text


def test_a_number_is_three_values_in_order_and_a_bad_reply_is_sent_back():
    bad, good = {"likeliest": "many", "low": 3, "high": 3}, {"likeliest": 9, "low": 2, "high": 4}
    (trial,) = forecast(model({"percentiles": bad}, {"percentiles": good}), number=True).trials
    assert [(p.percentile, p.value) for p in trial.percentiles] == [(5, 2), (50, 4), (95, 9)]
    assert trial.stats.n_repairs == 1


def test_dates_that_have_passed_and_a_range_of_no_width_are_sent_back():
    days = [
        ("2019-01-01", "2020-01-01", "2021-01-01"),
        ("2090-01-01",) * 3,
        ("2090-01-01", "2091-01-01", "2092-01-01"),
    ]
    replies = [{"percentiles": dict(zip(("low", "likeliest", "high"), each, strict=True))} for each in days]
    (trial,) = forecast(model(*replies), date=True).trials
    assert (trial.percentiles[1].value, trial.stats.n_repairs) == ("2091-01-01", 2)


def test_a_date_under_a_condition():
    given, otherwise = (
        {"likeliest": f"{y}-06-01", "low": f"{y}-01-01", "high": f"{y}-12-01"} for y in (2090, 2095)
    )
    reply = {"probability": 0.8, "percentiles": given, "percentiles_otherwise": otherwise}
    (trial,) = forecast(model(reply), date=True, given="It is funded").trials
    assert trial.probability == 0.8
    assert (trial.percentiles[1].value, trial.percentiles_otherwise[1].value) == ("2090-06-01", "2095-06-01")


def test_a_resumed_run_does_not_search_again():
    search = FixedSearch(RESULTS)
    with pytest.raises(ForecastError):
        forecast(model({"reason": "No number."}, ServiceError("It broke.")), search=search)
    run = Client().resume(Client().runs()[0], provider=model(60), search=search)
    assert (run.probability, run.trials[0].stats.n_searches) == (pytest.approx(0.6), 1)


def test_a_backtest_shows_it_nothing_later():
    late = SearchResult("Landed", "https://d.example/4", "It has landed.", published="2025-06-01T00:00:00Z")
    provider = model(50)
    run = forecast(provider, search=FixedSearch([late]), as_of=date(2025, 1, 1), leak_screen=False)
    assert "landed" not in provider.step_requests[0].messages[0].text + run.summary


def test_the_setting_makes_any_model_small_and_marks_its_run():
    assert Client().run(forecast(ScriptedProvider([{"probability": 0.9}]), small_model=True).id).small_model
    assert not forecast(ScriptedProvider([belief(0.9)])).small_model


@pytest.mark.parametrize(
    "then",
    [
        {"unshrunk": {"probability": 0.9}},
        {"settings": {"provider": "local"}},
        {"settings": {"small_model": True}},
    ],
)
def test_a_run_that_was_saved_without_the_mark_gets_it_and_keeps_its_fields(home, then):
    path = forecast(ScriptedProvider([belief(0.3)])).path
    saved = json.loads(path.read_text()) | then | {"format": 2, "small_model": "my own field"}
    saved["trials"][0]["provider"] = saved["settings"].get("provider")
    saved["trials"][0]["shrinkage"] = {"own": {"probability": 0.9}, "anchor": [0.3], "weight": 0.0}
    path.write_text(json.dumps(saved))
    run = Client().run(saved["id"])
    assert (run.small_model, run.user_small_model) == (True, "my own field")
    assert run.as_json()["trials"][0]["shrinkage"] == saved["trials"][0]["shrinkage"]
    assert "30%" in Page(run_page(run, home)).text


def test_in_an_ensemble_the_setting_is_for_the_served_member():
    config = Config.of(ensemble="gemini,compatible:tiny", base_url="http://localhost:1/v1", small_model=True)
    assert [member.small_model for member in config.members] == [False, True]
    with pytest.raises(InputError, match="small_model"):
        Config.of(ensemble="gemini,deepseek", small_model=True)


def test_an_update_asks_for_no_prose():
    first = forecast(model(10), prior=0.5)
    provider = model(90, 90)
    (run,) = Client().update([first], provider=provider, search="none", older_than="0h")
    assert (run.follows.reason, provider.completion_requests) == ("It passed.", [])


def test_a_real_forecast_is_priced_with_no_key(home):
    assert 0.1 < usual_costs(home)["gemini"] < 5


def test_a_served_model_is_made_small_by_a_flag(cli, serve):
    server = serve(ChatServer("ollama", lambda call: {"probability": 0.9}))
    served = ("--base-url", server.base_url, "--small-model")
    done = cli("forecast", "Will it land?", "--prior", "0.5", "--search", "none", "--trials", "1", *served)
    assert "Trial 1: 90% after 1 step" in done.out
    assert "too small a model to act on" in done.out


def test_a_small_model_replaces_a_real_forecast_only_if_it_is_asked_for(monkeypatch):
    first, tiny = forecast(ScriptedProvider([belief(0.9)])), model(50, 50)
    tiny.model = "tiny"
    monkeypatch.setattr(registry, "local_installed", lambda: True)
    monkeypatch.setattr(registry, "make_provider", lambda *_: tiny)
    with pytest.raises(ConfigError, match="would replace a larger model's forecast"):
        Client().forecast("Will it land?", search="none")
    with pytest.raises(ConfigError, match="would replace a larger model's forecast"):
        Client().forecast_many(["Will it land?"], search="none")
    (run,) = Client().update([first], provider="local", search="none", trials=1, older_than="0h")
    tiny.model = "the fallback"
    assert Client().update([run], search="none", trials=1, older_than="0h")[0].follows.run == run.id


def test_a_real_model_neither_keeps_a_small_ones_recent_forecast_nor_is_anchored_on_it():
    first, real = forecast(model(90)), ScriptedProvider([belief(0.3)] * 2)
    assert Client().update([first], provider=model(), search="none")[0].id == first.id
    (run,) = Client().update([first], provider=real, search="none", trials=2)
    assert Client().update([first], provider=real, search="none")[0].id == run.id
    assert (run.follows.full, len(run.trials)) == (True, 2)
    assert "This is an update" not in real.step_requests[0].messages[0].text


def test_its_trials_are_escalated_and_left_out_of_a_larger_models_pool():
    strong = ScriptedProvider([belief(0.1)] * 3)
    strong.model = "strong"
    run = forecast(model(90, 90), prior=0.5, trials="auto", escalate=[strong])
    assert [bool(trial.left_out) for trial in run.trials] == [True, True, False, False, False]
    assert (run.probability, run.small_model) == (pytest.approx(0.1), False)
    assert "too small a model" not in " ".join(run.warnings)


def test_its_trials_are_left_out_of_a_larger_models_distribution():
    span = {"reason": "It passed.", "percentiles": {"likeliest": 50, "low": 40, "high": 60}}
    strong = ScriptedProvider([{"percentiles": {"5": 8, "50": 10, "95": 12}, "action": "submit"}] * 3)
    strong.model = "strong"
    run = forecast(model(span, span), number=True, trials="auto", escalate=[strong])
    assert [bool(trial.left_out) for trial in run.trials] == [True, True, False, False, False]
    assert run.final.distribution.quantile(0.95) == pytest.approx(12)


def test_a_saved_fit_on_the_embedded_models_runs_is_skipped(home, caplog):
    save_fit(home, make_fit(demo_ledger(), "demo").model_copy(update={"models": {"Qwen/Qwen3-1.7B": 40}}))
    assert forecast(ScriptedProvider([belief(0.1)])).calibrated_probability is None
    assert "fitted on a small model's forecasts" in caplog.text


def test_its_runs_are_scored_but_stay_out_of_fits_even_through_a_table(cli):
    run = forecast(model(80))
    cli("resolve", run.id, "--outcome", "no")
    assert any("1 forecast by a small model" in each for each in cli("score", "--json").json["warnings"])
    cli("runs", "export", "--out", "all.csv")
    for source in ([], ["--from", "all.csv"]):
        assert "left out: 1 by a small model" in cli("calibrate", *source).err


def test_it_is_not_calibrated_and_has_no_edge():
    fit = make_fit(demo_ledger(), "demo")
    for provider, is_small in ((model(80), True), (ScriptedProvider([belief(0.8)]), False)):
        run = forecast(provider).model_copy(update={"book": Book(bid=0.2, ask=0.22, fee_rate=0.0)})
        apply_fit(run, fit)
        assert (run.calibrated_probability is None, run.trade_of(run) is None) == (is_small, is_small)


def test_a_batch_does_not_keep_the_embedded_models_run_once_there_is_a_key(serve):
    embedded = model(90, 90)
    embedded.name = "local"
    (first,) = Client().forecast_many(["Will it land?"], provider=embedded, search="none", trials=1)
    saved = json.loads(first.path.read_text())
    first.path.write_text(json.dumps(saved | {"chosen": ["search", "trials"]}))  # as when it is the default
    server = ChatServer("deepseek", lambda call: belief(0.8))
    serve(server, "DEEPSEEK", server.key)
    (second,) = Client().forecast_many(["Will it land?"], search="none", trials=1)
    assert (second.id != first.id, second.probability) == (True, pytest.approx(0.8))


def test_a_repair_does_not_show_the_reply_that_it_would_copy():
    flat = {"reason": "A flat one.", "percentiles": {"likeliest": 5, "low": 5, "high": 5}}
    provider = model(flat, {"percentiles": {"likeliest": 5, "low": 1, "high": 9}})
    assert forecast(provider, number=True).final.distribution.quantile(0.5) == pytest.approx(5)
    assert "A flat one." not in str(provider.step_requests[1].messages)
