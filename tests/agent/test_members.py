"""Several models in one forecast: dealing, escalating, standing in, supervising and scoring."""

import json

import pytest

from llmforecast import ConfigError, InputError, QuotaError, SearchResult, TransientError, aggregate_forecasts
from llmforecast.bench.run_round import agent_estimates
from llmforecast.common.errors import RefusalError
from llmforecast.evals.champs import scorecard
from llmforecast.evals.leaks import passages_of
from llmforecast.report.run_page import run_page
from llmforecast.search.base import Page
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.servers.models import ChatServer, chat_error
from tests.servers.search import TavilyServer

FIRST = "search_1_result_1"


def member(name, answer, **more):
    def line(request):
        found = answer(request) if callable(answer) else answer
        is_whole = isinstance(found, Exception) or (isinstance(found, dict) and "action" in found)
        return found if is_whole else belief(found)

    provider = ScriptedProvider(line, **more)
    provider.model = name
    return provider


class Readable(FixedSearch):
    def __init__(self):
        super().__init__([SearchResult("Minutes", "https://news.example/a", "The council met.")])

    async def read(self, url, before):
        return Page(url, "Minutes", "The council approved the quay.")


def forecast(text="Will it open?", **settings):
    return aggregate_forecasts(text, **{"search": Readable()} | settings)


def models(run):
    return "".join(trial.model for trial in run.trials)


@pytest.mark.parametrize(("trials", "dealt"), [(None, "abcab"), (1, "abc"), ("auto", "abc")])
def test_trials_are_dealt_in_turn_with_one_summarizer(trials, dealt):
    ensemble = [member(name, 0.4) for name in "abc"]
    run = forecast(ensemble=ensemble, trials=trials)
    assert (models(run), run.model, run.status) == (dealt, "a + b + c", "complete")
    assert [len(each.completion_requests) for each in ensemble] == [1, 0, 0]


@pytest.mark.parametrize(("second", "dealt"), [(0.42, "aa"), (0.6, "aasss")])
def test_the_strong_model_is_called_only_on_disagreement(second, dealt):
    answers = iter([0.4, second])
    run = forecast(provider=member("a", lambda _: next(answers)), escalate=member("s", 0.5), prior=0.4)
    assert (models(run), run.model) == (dealt, "a, then s")


@pytest.mark.parametrize("fault", [QuotaError("No credit."), TransientError("Overloaded.")])
def test_others_take_the_trials_and_the_briefing_of_a_vendor_that_fails(fault):
    run = forecast(
        ensemble=[member("a", fault, completions=lambda _: fault), member("b", 0.4), member("c", 0.4)]
    )
    assert (run.status, set(models(run)), len(run.trials)) == ("complete", {"b", "c"}, 5)
    assert any("scripted:a was down" in warning and str(fault) in warning for warning in run.warnings)
    assert "A scripted summary" in run.summary


def test_a_wrong_key_stops_all_and_so_does_the_last_vendor(home):
    with pytest.raises(ConfigError):
        forecast(ensemble=[member("a", ConfigError("Bad key.")), member("b", TransientError("Slow."))])
    with pytest.raises(QuotaError):
        forecast(ensemble=[member(name, QuotaError("No credit.")) for name in "ab"])
    assert not list(home.glob("runs/*.json"))  # nothing was paid for


@pytest.mark.parametrize(
    "settings",
    [
        {"ensemble": "gemini,", "trials": 2},
        {"ensemble": "gemini", "model": "x"},
        {"ensemble": "gemini", "token_price": 0},
        {"escalate": "gemini", "trials": 3},
        {"escalate": "gemini,openai"},
    ],
)
def test_settings_that_contradict_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        forecast(**settings)


def supervising(own, final, *, reads=True, confidence="high"):
    def answer(request):
        if "they disagree" not in request.messages[0].text:
            return own
        plan = [belief(final, "web_search"), *[belief(final, "read_files", source_ids=[FIRST])] * reads]
        plan.append(belief(final, confidence=confidence, evidence_for=[f"Approved [{FIRST}]"]))
        return plan[min(len(request.messages) // 2, len(plan) - 1)]

    return answer


@pytest.mark.parametrize(
    ("how", "answer"), [({}, 0.9), ({"reads": False}, 0.5), ({"confidence": "medium"}, 0.5)]
)
def test_a_supervisor_moves_the_answer_only_when_confident_of_what_it_read(how, answer, cli):
    run = forecast(
        ensemble=[member("a", supervising(0.2, 0.9, **how)), member("b", 0.8)], trials=2, supervise=True
    )
    assert [trial.role for trial in run.trials] == ["member", "member", "supervisor"]
    assert (run.probability, run.unsupervised.probability) == pytest.approx((answer, 0.5))
    assert (run.status, "by the supervisor" in run.summary) == ("complete", answer == 0.9)
    assert "Supervisor (a)" in cli("runs", "show", run.id).out
    cli("resolve", run.id, "--outcome", "yes")
    a, b, supervisor = cli("score", "--json").json["by_member"]
    assert (a["name"], a["alone"], a["pool_with"], a["pool_without"]) == pytest.approx(
        ("scripted:a", 0.64, 0.25, 0.04)
    )
    assert b["gain"]["mean"] == pytest.approx(0.64 - 0.25)
    assert (supervisor["pool_with"], supervisor["pool_without"]) == pytest.approx(((1 - answer) ** 2, 0.25))
    assert "By member" in cli("score").out
    assert cli("report", run.id).code == cli("report").code == 0


def test_no_supervisor_is_paid_for_where_trials_agree_or_it_cannot_search():
    assert models(forecast(provider=member("a", 0.4), trials=2, supervise=True)) == "aa"
    run = forecast(ensemble=[member("a", 0.2), member("b", 0.8)], trials=2, supervise=True, search="none")
    assert (models(run), run.status) == ("ab", "complete")
    assert "could not search" in " ".join(run.warnings)


def test_numbers_are_supervised_and_scored_by_member(cli):
    low, high, found = ({5: x - 2, 50: x, 95: x + 2} for x in (10, 20, 19))
    run = forecast(
        "How many?",
        number=True,
        ensemble=[member("a", supervising(low, found)), member("b", high)],
        trials=2,
        supervise=True,
    )
    assert run.distribution.quantile(0.5) == 19
    assert [p.value for p in run.unsupervised.percentiles if p.percentile == 50] == pytest.approx([15])
    cli("resolve", run.id, "--outcome", "19")
    a, b, supervisor = cli("score", "--json").json["by_member"]
    assert a["gain"]["mean"] < 0 < min(b["gain"]["mean"], supervisor["gain"]["mean"])


def test_a_batch_resumes_with_its_ensemble_and_a_fit_names_it(cli, home, serve):
    def brain(call):
        return json.dumps(belief(0.3))

    servers = [ChatServer(name, brain) for name in ("deepseek", "openai")]
    for server, name in zip(servers, ("DEEPSEEK", "OPENAI"), strict=True):
        serve(server, name, server.key)
    (home / "q.csv").write_text("question\nWill it?\n")
    command = (
        "batch",
        "q.csv",
        "--search",
        "none",
        "--trials",
        2,
        "--ensemble",
        "DeepSeek, openai:gpt-6-luna",
    )
    assert cli(*command).code == 0
    calls = [len(server.calls) for server in servers]
    (run,) = cli("runs", "list", "--json").json
    assert cli(*command).code == 0
    assert [len(server.calls) for server in servers] == calls
    more = cli("runs", "resume", run["id"], "--trials", 3, "--json").json
    assert [trial["provider"] for trial in more["trials"]] == ["deepseek", "openai", "deepseek"]
    assert "paid for again" in cli(*command[:-2], "--dry-run").err
    cli("resolve", run["id"], "--outcome", "no")
    assert cli("calibrate", "--json").json["models"] == {"deepseek-flash + gpt-6-luna": 1}


def chat_servers(serve, brain):
    servers = [ChatServer(name, brain) for name in ("deepseek", "openai")]
    return [serve(server, server.dialect.upper(), server.key) for server in servers]


def test_paid_steps_outlast_an_outage_of_every_member(cli, serve):
    steps, is_down = [], True

    def brain(call):
        if not call.wants_json:
            return "A briefing."
        if is_down and len(steps) == 1:
            return chat_error(503, "Overloaded.")
        steps.append(len(call.messages))
        return belief(0.3, "web_search" if len(call.messages) == 1 else "submit")

    chat_servers(serve, brain)
    serve(TavilyServer(), "TAVILY", "tavily-test-key")
    cli("forecast", "Will it?", "--ensemble", "deepseek", "--escalate", "openai")
    (head,) = cli("runs", "list", "--json").json
    is_down = False
    run = cli("runs", "resume", head["id"], "--json").json
    assert run["status"] == "complete"
    assert steps.count(1) == len(run["trials"])
    assert [trial["provider"] for trial in run["trials"][:2]] == ["deepseek"] * 2


def test_a_wrong_summarizer_is_no_outage_of_its_vendor(cli, serve):
    chat_servers(serve, lambda _: belief(0.3))
    flags = ("--ensemble", "deepseek,openai", "--summarizer-model", "typo", "--search", "none")
    done = cli("forecast", "Will it?", *flags)
    assert "The briefing could not be written" in done.out
    assert "stood in" not in done.out


def test_a_server_to_escalate_to_gets_no_call_or_key_of_the_first_model(cli, serve):
    chat_servers(serve, lambda _: belief(0.3))
    own = serve(ChatServer("ollama"))
    flags = ("--escalate", "compatible:qwen3:8b", "--base-url", own.base_url, "--token-price", 0)
    run = cli("forecast", "Will it?", "--provider", "deepseek", *flags, "--search", "none", "--json").json
    assert (run["status"], run["usage"]["cost_usd"] > 0) == ("complete", True)
    assert not any("chat-test-key" in str(request.headers) for request in own.requests)


def test_a_dry_run_finds_the_supervised_runs_of_a_server_that_names_its_model(cli, home, serve):
    server = serve(ChatServer("ollama", lambda _: belief(0.3)))
    (home / "q.csv").write_text("question\nWill it?\n")
    command = ("batch", "q.csv", "--base-url", server.base_url, "--supervise", "--search", "none")
    assert cli(*command).code == 0
    assert "`models` was" not in cli(*command, "--dry-run").err


def test_a_contest_names_every_member(cli, home, serve):
    chat_servers(serve, lambda _: belief(0.3))
    serve(TavilyServer(), "TAVILY", "tavily-test-key")
    (home / "q.csv").write_text("question,outcome,resolved_on\nWill it?,yes,2026-07-01\n")
    flags = ("--search", "tavily", "--ensemble", "deepseek,openai", "--html", "contest.html")
    out = cli("eval", "search", "q.csv", *flags).out
    for text in (out, (home / "contest.html").read_text(encoding="utf-8")):
        assert "deepseek-flash + gpt-6.1-terra on 1 question" in text


def test_a_supervisor_is_audited_and_quoted_and_is_no_failed_or_outlying_trial(home):
    run = forecast(ensemble=[member("a", supervising(0.2, 0.9)), member("b", 0.8)], trials=2, supervise=True)
    run.supervisor.steps[-1].belief.update_reasoning = "The minutes settle it."
    assert scorecard(run).failed_trials == 0
    assert any("Approved" in passage.text for passage in passages_of(run))
    assert "20–80%" in run_page(run, home)
    assert "The minutes settle it." in str(agent_estimates(run))


def test_a_member_that_only_limits_its_rate_is_passed_over(monkeypatch):
    monkeypatch.setattr("llmforecast.providers.model._OUTAGE_SECONDS", 0.2)
    slow = member("a", TransientError("Slow down.", rate_limited=True, retry_after=0.1))
    run = forecast(ensemble=[member("b", 0.4), slow], trials=2)
    assert (run.status, models(run)) == ("complete", "bb")
    assert len(slow.step_requests) < 8  # all its attempts


def test_a_refused_trial_goes_to_another_member():
    run = forecast(ensemble=[member("a", RefusalError("It declined.")), member("b", 0.4)], trials=2)
    assert (run.status, models(run)) == ("complete", "bb")
    assert "scripted:a refused a trial, so another member took it. It declined." in run.warnings
