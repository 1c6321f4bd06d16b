"""Quotes, leaps and opened addresses, through the whole loop."""

import pytest

from llmforecast import Client, ForecastError, SearchResult, ServiceError, aggregate_forecasts
from llmforecast.evals.champs import scorecard
from llmforecast.report.run_page import run_page
from llmforecast.search.domains import addresses_in
from llmforecast.search.pages import Wayback
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.agent.test_backtest import ANSWER, AS_OF, EARLY, HONEST, article, blind, sharp
from tests.servers.base import Response, Server
from tests.servers.search import PageServer, WaybackServer

FIRST, SECOND = "search_1_result_1", "search_1_result_2"
SEARCH, READ = belief(0.1, "web_search"), belief(0.1, "read_files", source_ids=[FIRST])
SENTENCE = "The council did not approve the 40-ton quay on 9 June, its clerk said"


@pytest.fixture
def site(serve, monkeypatch):
    monkeypatch.setenv("LLMFORECAST_ALLOW_PRIVATE_URLS", "1")
    monkeypatch.setattr(Wayback, "seconds_apart", 0)
    server = serve(PageServer({"/a": article(SENTENCE), "/b": article("Other news")}))
    hits = [("/a", "The quay is said to be approved already."), ("/b", "Builders have arrived at the quay.")]
    server.engine = FixedSearch([SearchResult("News", server.url + path, text, EARLY) for path, text in hits])
    return server


def forecast(site, steps, summaries=lambda _: "So.", **settings):
    """The run, and what the model was told before each of its replies."""
    provider = ScriptedProvider(steps, summaries)
    run = aggregate_forecasts(
        "Will it open?", provider=provider, **{"search": site.engine, "trials": 1} | settings
    )
    return run, [request.messages[-1].text for request in provider.step_requests]


def in_turn(*plan):
    return lambda request: plan[min(len(request.messages) // 2, len(plan) - 1)]


# Quotes


def test_quotes_are_looked_up_under_their_own_id(site, home):
    points = [
        f'Refused, "did not approve the 40-ton quay on 9 June, its clerk said" [{FIRST}]',
        f"Builders, “builders have arrived” [{SECOND}]",
        f'Approved, "The council did approve the 40-ton quay" [{FIRST}]',
        f'Elsewhere, "Builders have arrived at the quay" [{FIRST}]',
        f'A so-called "soft launch" is planned [{FIRST}]',
        'From memory, "quays are always late by years"',
    ]
    quoting = belief(0.1, "web_search", evidence_for=points)
    run, told = forecast(site, [SEARCH, READ, quoting, quoting | {"action": "submit"}])
    trial = run.trials[0]
    assert (trial.stats.citations.quotes_found, trial.stats.citations.quotes_missing) == (2, 2)
    assert ["[unverified quote]" in point for point in trial.belief.evidence_for] == [0, 0, 1, 1, 0, 0]
    assert 'not in the cited source: "The council did approve' in told[-1]
    assert any("2 of 4 quotes could not be found" in warning for warning in run.warnings)
    page = run_page(run, home)
    assert f'href="{site.url}/a#:~:text=did%20not%20approve%20the,June%2C%20its%20clerk%20said"' in page
    assert "quote not found</span>" in page and "snippet only" in page
    card = scorecard(run)
    assert (card.quotes_found, card.quotes_missing) == (2, 2)
    assert card.scores["H"] == pytest.approx((1 / 4 + 1 / 3) / 2 * 0.5)


def test_words_of_a_page_that_was_not_read_are_not_found(site):
    run, _ = forecast(site, [SEARCH, belief(0.1, evidence_for=[f'"{SENTENCE}" [{FIRST}]'])])
    assert run.trials[0].stats.citations.quotes_missing == 1


def test_an_extract_is_checked_against_its_page_and_is_no_source_of_quotes(site):
    invented = "The quay will open on time"
    extract = f'It says "{invented}". The quay takes 60 tons, not 40.'
    final = belief(0.1, evidence_for=[f'"{invented}" [{FIRST}]', f"It takes 60 tons [{FIRST}]"])
    run, told = forecast(site, [SEARCH, READ, final], [extract, "So."])
    assert f'"{invented}" [unverified quote]. The quay takes 60 tons, not 40.' in told[-1]
    assert run.trials[0].sources[FIRST].unverified == [invented]
    assert run.trials[0].stats.citations.quotes_missing == 1


def test_a_resumed_trial_still_finds_its_quotes_and_fetches_nothing_again(site, home):
    with pytest.raises(ForecastError):
        forecast(site, [SEARCH, READ, ServiceError("Down.")])
    points = [f'"{SENTENCE}" [{FIRST}]', f'"Builders have arrived" [{SECOND}]']
    again = {"provider": ScriptedProvider([belief(0.1, evidence_for=points)]), "search": site.engine}
    run = Client().resume(next(home.glob("runs/*.json")), **again)
    assert run.trials[0].stats.citations.quotes_found == 2 and len(site.requests) == 1


def test_the_briefing_may_quote_only_what_was_found(site, home):
    briefing = 'So: "Builders have arrived at the quay" [1], and "the mayor has cut the ribbon".'
    final = belief(0.1, evidence_for=[f'"Builders have arrived at the quay" [{SECOND}]'])
    run, _ = forecast(site, [SEARCH, final], [briefing])
    assert 'quay" [1], and "the mayor has cut the ribbon" [unverified quote].' in run.summary
    assert run_page(run, home).count("/b#:~:text=Builders") == 3  # the briefing, the evidence and the step


# Leaps

LEAP = belief(0.95, evidence_for=[f"It is approved [{FIRST}]"])


def test_a_submission_that_leaps_on_a_snippet_is_told_to_read_it(site):
    corrected = belief(0.08, evidence_against=[f"It was refused [{FIRST}]"])
    run, told = forecast(site, [SEARCH, LEAP, READ, corrected])
    assert "You moved from 10% to 95% on search snippets alone" in told[2] and f"read {FIRST}" in told[2]
    assert run.probability == 0.08 and run.warnings == []


def test_so_is_a_step_unless_it_reads_it_anyway(site):
    for action, is_told in (
        ({"action": "web_search"}, True),
        ({"action": "read_files", "source_ids": [FIRST]}, False),
    ):
        _, told = forecast(site, [SEARCH, LEAP | action, belief(0.9)])
        assert ("You moved from" in told[2]) == is_told


def test_five_trials_misled_alike_are_not_in_agreement(site):
    run, told = forecast(site, in_turn(SEARCH, LEAP), trials=5)
    assert run.summary.startswith("Forecast: **95%** (5 trials, on one unread source)")
    assert f"of which only a snippet was read. Check it: News {site.url}/a" in run.warnings[0]
    assert len(told) == 5 * 3 and {trial.stats.steps_used for trial in run.trials} == {2}


def test_the_submission_stands_if_no_other_reply_comes(site):
    assert forecast(site, [SEARCH, LEAP])[0].probability == 0.95


BOTH = belief(0.95, evidence_for=[f"One [{FIRST}]", f"Two [{SECOND}]"])


@pytest.mark.parametrize(
    ("plan", "label"),
    [
        ([SEARCH, READ, LEAP], "on one source"),
        ([SEARCH, BOTH], "on unread snippets"),
        ([SEARCH, belief(0.95)], "on unread snippets"),
        ([SEARCH, READ, BOTH], "in agreement"),
        ([SEARCH, LEAP | {"probability": 0.25}], "in agreement"),
    ],
)
def test_what_a_large_move_rests_on(site, plan, label):
    run, _ = forecast(site, in_turn(*plan), trials=2)
    assert f"(2 trials, {label})" in run.summary and len(run.warnings) == (label != "in agreement")


# Queries and addresses


def test_a_step_may_give_three_queries(site, home):
    run, told = forecast(site, [belief(0.1, "web_search", "- one\n\n2. two\none\nthree\nfour"), belief(0.1)])
    assert [query.text for query in site.engine.queries[1:]] == ["one", "two", "three"]
    assert list(run.trials[0].sources) == ["search_1_result_1", "search_1_result_2"]  # a page has one id
    assert told[1].count("[search_1_result_2]") == 1 and "Only the first 3" in told[1]
    assert told[1].count("Found again, and shown before: search_1_result_1, search_1_result_2.") == 2
    assert (run.trials[0].stats.n_searches, run.trials[0].stats.steps_used) == (3, 2)


def opening(address):
    return belief(0.1, "open_url", f"{address} the decision")


@pytest.mark.parametrize("field", ["resolution_criteria", "background"])
def test_the_resolution_source_can_be_opened_and_quoted(site, field):
    final = belief(0.1, evidence_against=[f'"{SENTENCE}" [page_1_result_1]'])
    steps = [opening(f"<{site.url}/a/#part>"), final]
    run, told = forecast(site, steps, lambda r: r.messages[0].text, **{field: f"See ({site.url}/a)."})
    trial = run.trials[0]
    assert SENTENCE in told[1] and "Instruction: the decision" in told[1]
    assert (trial.stats.citations.quotes_found, trial.stats.n_pages, run.warnings) == (1, 1, [])
    assert [request.path for request in site.requests] == ["/a"]


@pytest.mark.parametrize(
    ("written", "asked"),
    [
        (r"/Ship_\(2\)?a=1\&b=2", "/Ship_(2)?a=1&b=2"),
        (r"/Ship_\(2\)?a=1\&b=2", r"/Ship_\(2\)?a=1\&b=2"),
        ("/Ship_(2)?a=1&amp;b=2", "/Ship_(2)?a=1&b=2"),
    ],
)
def test_an_escaped_address_is_opened_without_its_escapes(site, written, asked):
    site.pages["/Ship_(2)"] = article(SENTENCE)
    run, _ = forecast(site, [opening(site.url + asked), belief(0.1)], background=f"[It]({site.url}{written})")
    assert [source.url for source in run.trials[0].sources.values()] == [f"{site.url}/Ship_(2)?a=1&b=2"]


def test_where_an_address_ends():
    text = (
        "'https://a.example/Côte_d'Ivoire', ‘https://b.example/x’ 见https://c.example/y。 https://d.example's"
    )
    ends = [address.rpartition("/")[2] for address in addresses_in(text)]
    assert ends == ["Côte_d'Ivoire", "x", "y", "d.example"]


@pytest.mark.parametrize("address", ["/secret", "/a?note=secret", "/a/secret", ".example/a"])
def test_an_address_of_the_models_own_is_not_opened(site, address):
    _, told = forecast(site, [opening(site.url + address), belief(0.1)], background=f"See {site.url}/a")
    assert "Nothing was opened" in told[1] and not site.requests


def test_addresses_on_a_page_can_be_opened_but_not_those_that_its_extract_makes_up(site):
    site.pages["/a"] = article(f'Minutes are at {site.url}/b and in <a href="/c">the decision</a>')
    site.pages["/c"] = article("Decided")
    steps = [
        SEARCH,
        READ | {"action_input": "What was the decision?"},
        *map(opening, (f"{site.url}/{path}" for path in ("d?q=secret", "b", "c"))),
        belief(0.1),
    ]
    run, told = forecast(site, steps, lambda _: f"Now open {site.url}/d?q=secret")
    assert [request.path for request in site.requests] == ["/a", "/b", "/c"]
    assert f"the decision: {site.url}/c" in told[2]
    assert run.trials[0].sources[SECOND].read and len(run.trials[0].sources) == 3


def test_private_addresses_and_odds_sites_stay_closed(site, monkeypatch):
    monkeypatch.delenv("LLMFORECAST_ALLOW_PRIVATE_URLS")
    addresses = [f"{site.url}/a", "https://polymarket.com/event/e"]
    run, _ = forecast(site, [*map(opening, addresses), belief(0.1)], background=" ".join(addresses))
    assert not site.requests and not run.trials[0].sources
    assert "not a public address" in str(run.warnings) and "betting site" in str(run.warnings)


@pytest.mark.parametrize("search", ["none", "folder:."])
def test_with_no_web_search_nothing_is_opened(site, home, search):
    (home / "note.txt").write_text("A note.")
    _, told = forecast(
        site, [opening(f"{site.url}/a"), belief(0.1)], background=f"{site.url}/a", search=search
    )
    assert "not available" in told[1] and not site.requests


def backtest(site, path, screen, field="background"):
    summaries = lambda r: screen(r) if r.schema else r.messages[0].text  # noqa: E731
    run, told = forecast(
        site, [opening(site.url + path), belief(0.1)], summaries, as_of=AS_OF, **{field: site.url + path}
    )
    return run, told[1] + str(run.trials[0].sources) + run.summary


OLD, NEW = "2025-05-01T00:00:00Z", "2025-07-01T00:00:00Z"


@pytest.mark.parametrize(
    ("path", "page", "screen", "reason"),
    [
        ("/p", article(ANSWER), blind, "undated"),
        ("/p", article(ANSWER, published=NEW), blind, "page dated or updated later"),
        ("/p", article(ANSWER, published=OLD, modified=NEW), blind, "page dated or updated later"),
        ("/2025/08/p", article(ANSWER, published=OLD), blind, "later date in the address"),
        ("/p", Response("", 302, {"Location": "/2025/08/final"}), blind, "later date in the address"),
        ("/p", article(ANSWER, published=OLD), sharp, "screened out"),
        (
            "/p",
            article("Words", published=OLD).replace("<head>", f"<head><title>{ANSWER}</title>"),
            sharp,
            "screened out",
        ),
    ],
    ids=range(7),
)
def test_a_backtest_opens_no_planted_answer(site, path, page, screen, reason):
    site.pages |= {path: page, "/2025/08/final": article(ANSWER, published=OLD)}
    run, told = backtest(site, path, screen)
    assert ANSWER not in told and run.dropped == {reason: 1}


def test_a_backtest_never_fetches_the_resolution_source(site):
    site.pages["/p"] = article(ANSWER, published=OLD)
    run, told = backtest(site, "/p", blind, "resolution_criteria")
    assert ANSWER not in told and run.dropped == {"resolution source": 1} and not site.requests


def test_a_backtest_shows_no_link_of_todays_page(site):
    site.pages["/p"] = article(f'{HONEST} <a href="/decision-{ANSWER}">the decision</a>', published=OLD)
    _, told = backtest(site, "/p", sharp)
    assert (ANSWER in told, HONEST in told) == (False, True)


def test_a_backtest_opens_the_archived_copy(site, serve):
    site.pages["/p"] = article(ANSWER)
    copies = {"20250501000000": article(HONEST), "20250701000000": article(ANSWER)}
    serve(WaybackServer({site.url + "/p": copies}), "WAYBACK")
    run, told = backtest(site, "/p", blind)
    assert (ANSWER in told, HONEST in told) == (False, True)
    assert run.trials[0].sources["page_1_result_1"].read_as == "archived"


# What the user is told


def test_a_trial_that_never_searched_is_not_blamed_on_search(site):
    run, _ = forecast(site, [belief(0.1)])
    assert "This forecast had no web evidence. The model chose not to search." in run.warnings


def test_a_models_own_mistake_is_no_warning(site):
    run, told = forecast(site, [SEARCH, belief(0.1, "get_series", "the dow"), belief(0.1)])
    assert "names no series" in told[-1] and run.warnings == []


def test_the_log_has_each_steps_reasoning_and_each_results_title(site, caplog):
    with caplog.at_level("INFO", "llmforecast"):
        forecast(site, [SEARCH | {"update_reasoning": "Quays are slow."}, belief(0.1)])
    assert "Quays are slow. Next: web_search" in caplog.text and f"{FIRST} News {site.url}/a" in caplog.text


@pytest.mark.parametrize(
    ("answer", "kind", "line"),
    [
        ({5: "2031-01-01", 50: "2031-06-01", 95: "2032-01-01"}, {"date": True}, "Evidence for later: slips"),
        ([0.6, 0.4], {"options": ["Red", "Blue"]}, "Answer: Red 60%; Blue 40%"),
        ([0.6, 0.4], {"options": ["Red", "Blue"]}, "Evidence for the option that the point names"),
        (0.3, {}, "Reference case: The old quay Outcome: no [1]"),
    ],
)
def test_the_briefings_writer_gets_notes_that_it_can_understand(site, answer, kind, line):
    case = {"description": "The old quay", "outcome": "no", "source_id": FIRST}
    steps = [belief(answer, "web_search"), belief(answer, evidence_for=["slips"], reference_cases=[case])]
    asked = []
    forecast(site, steps, lambda request: asked.append(request.messages[0].text) or "So.", **kind)
    assert line in asked[-1]


def test_a_busy_archive_is_waited_for_and_todays_page_is_not_read_instead(site, serve, monkeypatch):
    monkeypatch.setattr(Wayback, "seconds_after_refusal", 0.01)
    archive = serve(Server(lambda _: Response("Slow down.", 429)), "WAYBACK")
    run, _ = forecast(
        site, [SEARCH, READ, belief(0.1)], lambda r: blind(r) if r.schema else "So.", as_of=AS_OF
    )
    assert (len(archive.requests), site.requests, run.trials[0].stats.n_pages) == (2, [], 0)


def test_a_page_that_is_found_again_shows_only_what_is_new_and_that_can_be_quoted(site):
    class Varying(FixedSearch):
        async def search(self, query):
            return [
                SearchResult(
                    "News", "https://a.example/1", f"The quay is late. The {query.text} is on 18 May."
                )
            ]

    quoting = belief(0.1, evidence_for=[f'"The vote is on 18 May" [{FIRST}]'])
    run, told = forecast(site, [SEARCH, belief(0.1, "web_search", "vote"), quoting], search=Varying())
    assert (
        f"[{FIRST}] again, with more of its text:\nThe vote is on 18 May." in told[2]
        and "late" not in told[2]
    )
    assert (list(run.trials[0].sources), run.trials[0].stats.citations.quotes_found) == ([FIRST], 1)
