import json
import re
from datetime import date

import pytest

from llmforecast import Client, ConfigError, ForecastError, InputError, ServiceError
from llmforecast.agent import small
from llmforecast.agent.services import usual_cost
from llmforecast.core.config import Config
from llmforecast.providers import registry
from llmforecast.report.run_page import run_page
from llmforecast.search.base import SearchResult
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.report.samples import Page
from tests.servers.models import ChatServer

RESULTS = [
    SearchResult("On track", "https://a.example/1", 'The lander "passed" all of its tests in May.[7]'),
    SearchResult("Delayed", "https://b.example/2", "The launch has slipped by two whole years."),
    SearchResult("Cakes", "https://c.example/3", "The canteen serves moon cakes."),
]


@pytest.fixture(autouse=True)
def round_constants(monkeypatch):
    for name, value in {"BASE_RATE": 0.2, "WEIGHT_WITH_PRIOR": 0.5, "WEIGHT_WITHOUT": 0.25}.items():
        monkeypatch.setattr(small, name, value)


def stance(request):
    text = request.messages[0].text
    return {
        "answer": "more likely" if "passed" in text else "less likely" if "slipped" in text else "unrelated"
    }


def model(*replies):
    provider = ScriptedProvider([{"percent": r} if isinstance(r, int) else r for r in replies], stance)
    provider.small = True
    return provider


def forecast(provider, **given):
    return Client().forecast("Will it land?", provider=provider, **{"search": "none", "trials": 1} | given)


def chances(run):
    return [round(claim.probability, 3) for claim in run.claims]


def test_code_searches_and_the_briefing_holds_only_what_was_retrieved():
    provider, search = model(90, 90), FixedSearch(RESULTS)
    run = forecast(provider, search=search, prior=0.5, trials=2)
    assert [query.text for query in search.queries] == ["Will it land?"]
    assert (len(provider.step_requests), len(provider.completion_requests)) == (2, 3)
    assert "slipped by two whole years" in provider.step_requests[0].messages[0].text
    assert run.summary.startswith(
        "Forecast: **75%** (2 trials, the small model's 90% was shrunk)\n\n"
        '**Evidence for**\n\n- "The lander passed all of its tests in May." [1]\n\n'
        '**Evidence against**\n\n- "The launch has slipped by two whole years." [2]\n\n'
        "**Also found**\n\n- Cakes [3]\n\n"
        "**Bottom line**: The model's own 90% gets a weight of 50% against the prior of 50%"
    )
    assert run.summary.endswith("- [3] [Cakes](https://c.example/3)")
    citations = run.trials[0].stats.citations
    assert (citations.quotes_found, citations.quotes_missing, citations.fabricated) == (2, 0, 0)


def test_both_numbers_are_recorded_and_the_shrunk_one_is_acted_on():
    run = Client().run(forecast(model(90), prior=0.5))
    shrinkage = run.trials[0].shrinkage
    assert (shrinkage.own.probability, shrinkage.anchor, shrinkage.weight) == (0.9, [0.5], 0.5)
    assert (run.unshrunk.probability, run.stated_probability) == (0.9, None)
    assert run.to_act_on(None) == pytest.approx(0.75)


def test_with_no_evidence_it_has_little_to_add_to_the_base_rate():
    run = forecast(model(80))
    assert run.probability == pytest.approx(1 / 3)
    assert "little to add. The model's own 80% gets a weight of 25% against a base rate of 20%" in run.summary


def test_with_no_weight_the_prior_stands(monkeypatch):
    monkeypatch.setattr(small, "WEIGHT_WITH_PRIOR", 0.0)
    run = forecast(model(80), prior=0.3)
    assert run.probability == 0.3
    assert "own 80% gets no weight, so the forecast is the prior of 30%." in run.summary


def test_a_clamp_after_the_shrinking_is_told():
    run = forecast(model(1), prior=0.04)
    assert run.probability == 0.04
    assert "was held to 0.04" in run.summary


@pytest.mark.parametrize(
    ("asked", "anchor"),
    [
        ({"options": ["A", "B", "C", "D"]}, [0.25] * 4),
        ({"options": ["A", "B"], "prior": [0.9, 0.1]}, [0.9, 0.1]),
        ({"by": ["2090-01-01", "2091-01-01"]}, [0.1, 0.2]),
        ({"given": "It is funded"}, [0.2, 0.2, 0.2]),
        ({"given": "It is funded", "options": ["A", "B"]}, [0.2, 0.5, 0.5, 0.5, 0.5]),
    ],
)
def test_each_target_is_asked_alone_and_has_an_anchor(asked, anchor):
    provider = model(*(round(100 * p) for p in anchor))
    run = forecast(provider, **asked)
    assert run.trials[0].shrinkage.anchor == chances(run) == anchor
    for target, request in zip(run.targets, provider.step_requests, strict=True):
        assert target.label in request.messages[0].text


def test_options_sum_to_one_and_what_was_said_is_shown():
    run = forecast(model(90, 50), options=["A", "B"], prior=[0.5, 0.5])
    assert chances(run) == [0.6, 0.4]
    assert "- A: 90%, shrunk towards 50%\n- B: 50%, shrunk towards 50%" in run.summary


def test_a_number_is_three_values_in_order_and_a_bad_reply_is_sent_back():
    provider = model({"likeliest": 3, "low": 3, "high": 3}, {"likeliest": 9, "low": 2, "high": 4})
    (trial,) = forecast(provider, number=True).trials
    assert [(p.percentile, p.value) for p in trial.percentiles] == [(5, 2), (50, 4), (95, 9)]
    assert (trial.shrinkage, trial.stats.n_repairs) == (None, 1)


def test_a_date_under_a_condition():
    dates = [{"likeliest": f"{y}-06-01", "early": f"{y}-01-01", "late": f"{y}-12-01"} for y in (2090, 2095)]
    (trial,) = forecast(model(80, *dates), date=True, given="It is funded").trials
    assert trial.probability == pytest.approx(1 / 3)
    assert (trial.percentiles[1].value, trial.percentiles_otherwise[1].value) == ("2090-06-01", "2095-06-01")


def test_the_grammar_allows_no_date_that_has_passed():
    provider = model({"likeliest": "2026-06-01", "early": "2026-01-01", "late": "2026-12-01"})
    forecast(provider, date=True, as_of=date(2025, 6, 15))
    pattern = provider.step_requests[0].schema["properties"]["early"]["pattern"]
    days = ["2024-12-31", "2025-06-14", "2025-06-15", "2025-07-01", "2040-01-31"]
    assert [day for day in days if re.match(pattern, day)] == days[2:]


def test_a_resumed_run_asks_and_searches_only_for_what_it_lacks():
    search = FixedSearch(RESULTS)
    with pytest.raises(ForecastError):
        forecast(model(90, ServiceError("It broke.")), search=search, options=["A", "B"], prior=[0.5, 0.5])
    provider = model(50)
    run = Client().resume(Client().runs()[0], provider=provider, search=search)
    assert (chances(run), len(provider.step_requests), run.trials[0].stats.n_searches) == ([0.6, 0.4], 1, 1)


def test_a_backtest_shows_it_nothing_later():
    late = SearchResult("Landed", "https://d.example/4", "It has landed.", published="2025-06-01T00:00:00Z")
    provider = model(50)
    run = forecast(provider, search=FixedSearch([late]), as_of=date(2025, 1, 1), leak_screen=False)
    assert "landed" not in provider.step_requests[0].messages[0].text + run.summary


def test_a_users_old_prompt_is_still_used(home):
    (home / "system_small.md").write_text("Mine.{% for tool in tools %}{{ tool.brief }}{% endfor %}")
    provider = model(50)
    forecast(provider, prompts=home, search=FixedSearch(RESULTS))
    assert provider.step_requests[0].system == "Mine."


def test_the_setting_makes_any_model_small_and_is_recorded():
    run = forecast(ScriptedProvider([{"percent": 90}]), small_model=True, prior=0.5)
    assert (chances(run), run.settings["small_model"]) == ([0.75], True)
    assert "small_model" not in forecast(ScriptedProvider([belief(0.9)])).settings


def test_in_an_ensemble_the_setting_is_for_the_served_member():
    config = Config.of(ensemble="gemini,compatible:tiny", base_url="http://localhost:1/v1", small_model=True)
    assert [member.small_model for member in config.members] == [False, True]
    with pytest.raises(InputError, match="small_model"):
        Config.of(ensemble="gemini,deepseek", small_model=True)


def test_an_update_asks_for_no_prose():
    first = forecast(model(10), prior=0.5)
    provider = model(90, 90)
    (run,) = Client().update([first], provider=provider, search="none", older_than="0h")
    assert (run.follows.reason, provider.completion_requests) == ("The small model had no evidence.", [])


def test_a_real_forecast_is_priced_with_no_key(home):
    assert 0.1 < usual_cost("gemini", home) < 5


def test_a_trial_that_the_loop_began_is_finished_by_code():
    search = FixedSearch(RESULTS)
    begun = ScriptedProvider([belief(0.5, "web_search"), ServiceError("It broke.")])
    with pytest.raises(ForecastError):
        forecast(begun, search=search, prior=0.5, max_steps=2)
    run = Client().resume(Client().runs()[0], provider=model(90), search=search)
    assert (run.status, chances(run), run.trials[0].stats.n_searches) == ("complete", [0.75], 1)


def test_what_it_quotes_of_private_documents_stays_out_of_a_supervisors_queries(home):
    (home / "notes").mkdir()
    (home / "notes" / "plan.md").write_text("It will land, since the craft Zyxwing passed its tests.")
    lead = ScriptedProvider([belief(0.1), belief(0.1, "web_search", "Zyxwing tests"), belief(0.1)], stance)
    tiny, web = model(90), FixedSearch()
    tiny.model = "tiny"
    run = Client().forecast(
        "Will it land?",
        ensemble=[lead, tiny],
        search=[f"folder:{home / 'notes'}", web],
        trials=2,
        supervise=True,
    )
    assert "Zyxwing" in run.trials[1].belief.evidence_for[0]
    assert (run.supervisor.stats.n_searches, [query.text for query in web.queries]) == (1, ["Will it land?"])


def test_a_served_model_is_made_small_by_a_flag(cli, serve):
    server = serve(ChatServer("ollama", lambda call: {"percent": 90}))
    served = ("--base-url", server.base_url, "--small-model")
    done = cli("forecast", "Will it land?", "--prior", "0.5", "--search", "none", "--trials", "1", *served)
    assert "Trial 1: 75% after 1 step" in done.out
    assert "(the model said 90%)" in done.out


def test_a_small_model_replaces_a_real_forecast_only_if_it_is_asked_for(monkeypatch):
    first, tiny = forecast(ScriptedProvider([belief(0.9)])), model(50, 50)
    tiny.model = "tiny"
    monkeypatch.setattr(registry, "local_installed", lambda: True)
    monkeypatch.setattr(registry, "make_provider", lambda *_: tiny)
    with pytest.raises(ConfigError, match="would replace another model's forecast"):
        Client().update([first], search="none", older_than="0h")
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


def test_trials_that_have_no_weight_are_escalated_and_left_out(monkeypatch):
    monkeypatch.setattr(small, "WEIGHT_WITH_PRIOR", 0.0)
    strong = ScriptedProvider([belief(0.9)] * 3)
    strong.model = "strong"
    run = forecast(model(10, 90), prior=0.5, trials="auto", escalate=[strong])
    assert [bool(trial.left_out) for trial in run.trials] == [True, True, False, False, False]
    assert (run.probability, run.unshrunk) == (pytest.approx(0.9), None)
    assert run.summary.startswith("Forecast: **90%** (3 trials")
    assert len(forecast(model(10, 90), prior=0.5, trials="auto").trials) == 2


def test_tables_and_scores_say_that_the_forecast_is_the_prior(monkeypatch, cli):
    monkeypatch.setattr(small, "WEIGHT_WITH_PRIOR", 0.0)
    run = forecast(model(80), prior=0.3)
    assert "its trials give the prior or a base rate" in run.rows()[0]["warnings"]
    cli("resolve", run.id, "--outcome", "no")
    warnings = cli("score", "--json").json["warnings"]
    assert any("1 forecast in which code shrank a small model's number" in each for each in warnings)


def test_the_page_shows_both_numbers(monkeypatch, home):
    monkeypatch.setattr(small, "WEIGHT_WITHOUT", 0.0)
    text = " ".join(Page(run_page(forecast(model(90, 50), trials=2), home)).text.split())
    assert re.search("20% ?chance of Yes: only a base rate.*The small model’s own ?75%", text)
    assert "(the model said 90%)" in text and "Spread of trials" not in text
    text = Page(run_page(forecast(model(30, 90), options=["A", "B"]), home)).text
    assert "the small model said: B 90% · A 30%." in text


def test_a_contest_says_that_it_cannot_show_what_search_adds(monkeypatch, cli, home, serve):
    monkeypatch.setattr(small, "WEIGHT_WITHOUT", 0.0)
    served = (
        "--base-url",
        serve(ChatServer("ollama", lambda call: {"percent": 90})).base_url,
        "--small-model",
    )
    (home / "notes").mkdir()
    (home / "notes" / "2020-01-01.md").write_text("It will land.")
    (home / "q.csv").write_text("question,outcome,resolved_on\nWill it land?,yes,2026-07-01\n")
    done = cli("eval", "search", "q.csv", "--search", "folder:notes", "--json", *served)
    assert "says nothing about search" in done.json["notes"][0]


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
