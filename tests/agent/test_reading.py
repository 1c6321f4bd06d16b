import pytest

from llmforecast import SearchResult, ServiceError, aggregate_forecasts, run_agent
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.servers.base import Response
from tests.servers.search import PageServer

FILLER = "".join(f"<p>Paragraph {n} is about gardening, soil and the care of roses.</p>" for n in range(900))
LONG = (
    f"<html><body><article>{FILLER}<p>The booster static fire is set for 9 March.</p></article></body></html>"
)


def reader(request):
    ids = ["search_1_result_1", "search_1_result_2", "search_9_result_9"]
    plan = [
        belief(0.3, "web_search"),
        belief(0.3, "read_files", "static fire date", source_ids=ids),
        belief(0.6),
    ]
    return plan[len(request.messages) // 2]


@pytest.fixture
def site(serve, monkeypatch):
    monkeypatch.setenv("LLMFORECAST_ALLOW_PRIVATE_URLS", "1")
    server = serve(PageServer({"/long": LONG, "/gone": Response("no", 404)}))
    server.search = FixedSearch(
        [SearchResult(path, server.url + path, f"snippet of {path}") for path in ("/long", "/gone")]
    )
    return server


def test_a_cheaper_model_extracts_from_the_relevant_passages(site):
    provider = ScriptedProvider(reader, lambda _: "Static fire: 9 March.")
    trial = run_agent(
        "Will it launch?",
        provider=provider,
        search=site.search,
        summarizer_model="cheap",
        background="Some background.",
        resolution_criteria="Orbit only.",
    )
    (request,) = provider.completion_requests
    prompt, told = request.messages[0].text, provider.step_requests[-1].messages[-1].text
    assert request.model == "cheap"
    assert all(
        part in prompt for part in ("set for 9 March", "static fire date", "Some background.", "Orbit only.")
    )
    assert len(prompt) < len(LONG) / 2
    assert "Static fire: 9 March." in told
    assert "search_1_result_2 could not be read in full" in told and "snippet of /gone" in told
    assert "search_9_result_9" in told
    assert (trial.stats.n_reads, trial.stats.n_pages) == (1, 1)


def test_identical_searches_and_fetches_are_made_once_in_a_run(site):
    run = aggregate_forecasts("Will it launch?", provider=ScriptedProvider(reader), search=site.search)
    assert [query.text for query in site.search.queries] == ["Will it launch?", "a query"]
    assert sorted(request.path for request in site.requests) == ["/gone", "/long"]
    assert [trial.stats.n_pages for trial in run.trials] == [1] * 5


def test_a_private_address_falls_back_to_the_snippet(site, monkeypatch):
    monkeypatch.delenv("LLMFORECAST_ALLOW_PRIVATE_URLS")
    provider = ScriptedProvider(reader)
    run_agent("Will it?", provider=provider, search=site.search)
    assert site.requests == []
    assert "snippet of /long" in provider.step_requests[-1].messages[-1].text


def test_a_failing_summarizer_costs_the_page_and_not_the_trial(site):
    trial = run_agent(
        "Will it?", provider=ScriptedProvider(reader, lambda _: ServiceError("no")), search=site.search
    )
    assert (trial.probability, trial.stats.n_pages) == (0.6, 0)
    assert "summarizer failed" in trial.warnings[0]


@pytest.mark.parametrize("reply", ["NOT_A_PAGE", "**NOT_A_PAGE**: it is a bot check."])
def test_a_page_that_the_summarizer_calls_a_wall_gives_way_to_its_snippet(site, reply):
    provider = ScriptedProvider(reader, lambda request: reply if "NOT_A_PAGE" in request.system else "Text.")
    trial = run_agent("Will it?", provider=provider, search=site.search)
    assert "snippet of /long" in provider.step_requests[-1].messages[-1].text
    assert trial.stats.n_pages == 0 and "bot check" in trial.sources["search_1_result_1"].read_error
