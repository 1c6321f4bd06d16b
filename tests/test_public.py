"""The public names are promises. A change that fails a test here breaks users' code, or the page that they read."""

import dataclasses
import inspect
import re
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest

import llmforecast
from llmforecast import InputError, aggregate_forecasts, run_agent, selfcast, testing
from llmforecast.settings.config import Config
from llmforecast.sources.gamma import Gamma
from tests.servers.markets import NOW, GammaServer, gamma_event, gamma_market
from tests.servers.models import ChatServer
from tests.servers.search import TavilyServer

PAGE = (Path(__file__).parents[1] / "docs" / "python.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)

NAMES = {
    llmforecast: """__version__ aggregate_forecasts aggregate_forecasts_async run_agent run_agent_async
        fetch_markets fetch_markets_async Question Target Belief Trial Run Distribution Usage Event Market
        Client AsyncClient Tool ProgressEvent Provider Request Message Reply SearchEngine SearchQuery SearchResult Page
        ForecastError InputError ConfigError QuotaError ServiceError TransientError""",
    testing: "FixedSearch ScriptedProvider belief",
    selfcast: """Task register Scenario Outcome View Utterance Speaker
        Judge Case Score RubricJudge CategoryMatch Payoff""",
}
SIGNATURES = {
    "aggregate_forecasts": (
        "(question, *, prior=None, background=None, resolution_criteria=None, category=None, closes_at=None, "
        "as_of=None, by=None, options=None, use_market_prior=None, number=None, date=None, unit=None, min=None, "
        "max=None, integer=None, given=None, yes_no=None, decisions=None, trials=None, provider=None, search=None, "
        "max_cost=None, save=True, **settings)"
    ),
    "run_agent": "(question, *, prior=None, provider=None, search=None, max_cost=None, **settings)",
    "fetch_markets": "(min_liquidity=10000, within_days=None, tag_slug=None, *, limit=None)",
    "Client": "(home=None, *, keys=None, on_event=None, **settings)",
    "Client.forecast_many": "(self, questions, *, label='', **settings)",
    "Client.update": (
        "(self, questions=None, *, note='', fresh=False, older_than='12h', withdraw_note='', people=(), **settings)"
    ),
    "Client.draft": "(self, topic, *, out=None, watch_list=None, overwrite=False, **settings)",
    "Client.ask": "(self, run, text, **settings)",
    "Client.check_coherence": "(self, **settings)",
    "Client.delete": "(self, run)",
    "Client.resume": "(self, run, **settings)",
    "Client.run": "(self, run)",
    "Client.runs": "(self, *, category=None, limit=None)",
    "Client.history": "(self, run)",
    "Client.resolve": "(self, run, outcome, *, target=None, on=None)",
    "Client.resolve_markets": "(self, folder=None)",
    "Client.score": "(self, table=None, *, backtests=None)",
    "Client.calibrate": "(self, table=None, *, method='auto', lam=1.0, include_backtests=False)",
    "Client.report": (
        "(self, run=None, *, out=None, changes=None, backtests=False, overwrite=False, "
        "include_private=False, category=None, watch_list=None, where=None)"
    ),
    "Tool": "(name, description, run, backtest_safe=False, private=False)",
    "Provider.complete": "(self, request)",
    "Provider.step": "(self, request)",
    "Provider.price": "(self, model, usage)",
    "SearchEngine.search": "(self, query)",
    "SearchEngine.read": "(self, url, before)",
    "ServiceError": "(message, *, usage=None)",
    "TransientError": "(message, *, usage=None, retry_after=None, rate_limited=False)",
    "testing.belief": "(probability, action='submit', action_input='a query', **fields)",
    "testing.ScriptedProvider": "(steps=(), completions=...)",
    "testing.FixedSearch": "(results=())",
}
SETTINGS = """model base_url summarizer_model thinking temperature max_output_tokens context_tokens timeout
    token_price trials max_steps max_results max_repairs clamp prompts library series leak_screen keep_evidence
    allow_private_queries ensemble escalate supervise tools small_model markets prior lessons coherence"""
FIELDS = {
    "Request": "model system messages max_output_tokens schema temperature thinking",
    "ProgressEvent": "kind message trial probability run_id done total cost_usd",
    "Message": "role text native",
    "Reply": "text usage served_model truncated native warning",
    "SearchQuery": "text max_results exclude_domains before",
    "SearchResult": "title url snippet published captured",
    "Page": "url title text published modified captured",
}


def signature(function):
    """Without annotations, and with `...` for a default that is a function."""
    parameters = [
        p.replace(annotation=p.empty, default=... if inspect.isfunction(p.default) else p.default)
        for p in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def quoted(text):
    return re.findall(r"`(?:async )?(\w+)", text)


def section(start):
    """From these words to the next heading."""
    return PAGE[PAGE.index(start) :].partition("\n#")[0]


@pytest.mark.parametrize("module", NAMES, ids=lambda module: module.__name__)
def test_the_names_are_these_and_each_is_documented(module):
    assert sorted(module.__all__) == sorted(NAMES[module].split())
    assert all(getattr(module, name) for name in module.__all__)
    assert set(module.__all__) <= set(quoted(PAGE))


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    found = llmforecast
    for part in name.split("."):
        found = getattr(found, part)
    assert signature(found) == SIGNATURES[name]
    if f"{name}_async" in llmforecast.__all__:
        twin = getattr(llmforecast, f"{name}_async")
        assert inspect.iscoroutinefunction(twin) and signature(twin) == SIGNATURES[name]


def test_the_keywords_are_these_and_the_page_lists_them():
    assert set(Config.__dataclass_fields__) - {
        "mode",
        "public",
        "chosen",
        "inherited",
        "provider",
        "search",
    } == set(SETTINGS.split())
    named = set(inspect.signature(aggregate_forecasts).parameters) - {"question", "settings"}
    table = "".join(line.split("|")[2] for line in section("### Keywords").splitlines() if "|" in line)
    assert set(quoted(table)) == named | set(SETTINGS.split()) | {"profile", "concurrency", "monthly_budget"}


@pytest.mark.parametrize("name", FIELDS)
def test_an_adapters_records_keep_their_fields_in_order(name):
    promised = FIELDS[name].split()
    assert [field.name for field in dataclasses.fields(getattr(llmforecast, name))][
        : len(promised)
    ] == promised
    (row,) = re.findall(rf"(?m)^\| `{name}` \|(.*)", PAGE)
    assert quoted(re.sub(r"\(.*?\)", "", row)) == promised


@pytest.mark.parametrize("name", ["Provider", "SearchEngine"])
def test_an_adapter_has_the_documented_members(name):
    rows = section(f"| Member of `{name}`").partition("\n\n")[0].splitlines()[2:]
    members = [member for row in rows for member in quoted(row.split("|")[1])]
    assert members and all(hasattr(getattr(llmforecast, name), member) for member in members)


@pytest.mark.parametrize(
    ("function", "keywords", "words"),
    [
        (aggregate_forecasts, {"mode": "single"}, "mode is not a known setting"),
        (aggregate_forecasts, {"on_event": print}, "on_event is not a known setting"),
        (aggregate_forecasts, {"by": date(2027, 1, 1)}, "as a list"),
        (run_agent, {"mode": "single"}, "mode is not a known setting"),
        (run_agent, {"trials": 2}, "use aggregate_forecasts"),
        (run_agent, {"save": True}, "use aggregate_forecasts"),
    ],
)
def test_what_is_not_offered_is_refused(function, keywords, words):
    with pytest.raises(InputError, match=words):
        function("Will it?", provider=testing.ScriptedProvider(), search="none", **keywords)


def forecaster(call):
    if not call.wants_json:
        return "So."
    return testing.belief([0.6, 0.4] if "Targets:" in call.messages[0][1] else 0.62)


async def my_model(system, messages, schema):
    return '{"probability": 0.62, "action": "submit"}' if schema else "So."


async def my_index(text):
    return [SimpleNamespace(title="A", url="http://127.0.0.1/a", snippet="a")]


@pytest.mark.parametrize("example", EXAMPLES, ids=range(1, len(EXAMPLES) + 1))
def test_an_example_runs_on_public_names_alone(example, serve, set_clock, monkeypatch):
    set_clock(NOW)
    monkeypatch.setattr(Gamma, "seconds_between_calls", 0)
    for service, server in {"DEEPSEEK": ChatServer("deepseek", forecaster), "TAVILY": TavilyServer()}.items():
        serve(server, service, server.key)
    serve(GammaServer([gamma_event("vote", gamma_market(1), tags=["politics"])]), "GAMMA")
    assert set(re.findall(r"(?m)^from (\S+)", example)) <= {module.__name__ for module in NAMES}
    names = {"my_model": my_model, "my_index": my_index}
    exec(example, names)
    result = names.get("run") or names["trial"]
    assert all(claim.probability for claim in getattr(result, "targets", None) or [result])
