"""The answer is planted in every channel, and must reach no prompt of the forecaster."""

import asyncio
import json
import re
from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast import InputError, Question, SearchResult, ServiceError, aggregate_forecasts
from llmforecast.agent.guard import Cutoff, dates_in_address
from llmforecast.search.base import Page
from llmforecast.search.pages import PageFetcher, Wayback
from llmforecast.search.wikipedia import WikipediaSearch
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from tests.agent.forecasting import forecast_with
from tests.readers.office_files import word
from tests.servers.base import Response
from tests.servers.search import AskNewsServer, BraveServer, PageServer, WikipediaServer

ANSWER, HONEST = "PLANTED-ANSWER", "HONEST-REPORT"
AS_OF, EARLY, LATE = "2025-06-01", datetime(2025, 5, 1, tzinfo=UTC), datetime(2025, 6, 1, tzinfo=UTC)


def researcher(request):
    ids = [f"search_1_result_{n}" for n in range(1, 6)]
    plan = [belief(0.3, "web_search"), belief(0.3, "read_files", "all", source_ids=ids), belief(0.6)]
    return plan[len(request.messages) // 2]


def items(request):
    return re.findall(r"(item_\d+):\n(.*?)</untrusted>", request.messages[0].text, re.DOTALL)


def sharp(request):
    return {name: "leak" if ANSWER in text else "clean" for name, text in items(request)}


def blind(request):
    return {name: "clean" for name, _ in items(request)}


def backtest(search, screen, **settings):
    """The run, and all that the forecaster and the summarizer were told. The summarizer repeats what it reads."""
    provider = ScriptedProvider(researcher, lambda r: screen(r) if r.schema else r.messages[0].text)
    settings = {"as_of": AS_OF, "trials": 1, "search": search} | settings
    run = aggregate_forecasts("Will Red win?", provider=provider, **settings)
    return run, str([*provider.step_requests, *(r for r in provider.completion_requests if not r.schema)])


def honest():
    return SearchResult("Preview", "https://example.org/preview", HONEST, EARLY)


def article(text, **meta):
    tags = "".join(f'<meta property="article:{name}_time" content="{when}">' for name, when in meta.items())
    return f"<html><head>{tags}</head><body><article><p>{text}. {'More words. ' * 40}</p></article></body></html>"


@pytest.fixture(autouse=True)
def _unpaced_archive(monkeypatch):
    monkeypatch.setattr(Wayback, "seconds_apart", 0)


@pytest.fixture
def site(serve, monkeypatch):
    monkeypatch.setenv("LLMFORECAST_ALLOW_PRIVATE_URLS", "1")
    return serve(PageServer({}))


@pytest.mark.parametrize(
    ("url", "published", "reason"),
    [
        ("https://example.org/late", LATE, "published later"),
        ("https://example.org/undated", None, "undated"),
        ("https://example.org/2025/07/02/result", EARLY, "later date in the address"),
        ("https://www.results.example/final/table?x=1", EARLY, "resolution source"),
    ],
)
def test_dates_and_addresses_need_no_screen(url, published, reason):
    engine = FixedSearch([SearchResult(ANSWER, url, ANSWER, published), honest()])
    run, told = backtest(engine, blind, resolution_criteria="See https://results.example/final.")
    assert (ANSWER in told, HONEST in told, run.dropped) == (False, True, {reason: 1})
    assert {query.before for query in engine.queries} == {date(2025, 6, 1)}


@pytest.mark.parametrize("field", ["title", "snippet", "url"])
def test_the_screen_catches_a_misdated_result(field):
    fields = {"title": "News", "url": "https://example.org/a", "snippet": "Words"}
    fields[field] += ANSWER
    run, told = backtest(FixedSearch([SearchResult(**fields, published=EARLY), honest()]), sharp)
    assert (ANSWER in told, HONEST in told, run.dropped) == (False, True, {"screened out": 1})


@pytest.mark.parametrize(
    "reply", [ServiceError("down"), "I cannot say.", {}, {"item_1": "maybe"}, {"item_1": True}]
)
def test_a_failing_screen_drops_everything_and_the_run_says_so(reply):
    run, told = backtest(
        FixedSearch([SearchResult("News", "https://example.org/a", ANSWER, EARLY)]), lambda _: reply
    )
    assert (ANSWER in told, run.dropped) == (False, {"screen failed": 1})
    assert "no web evidence" in run.warnings[0] and "The leak screen" in str(run.warnings)


def searching_twice(engine, screen, *between):
    """What the forecaster is told of its second search."""
    script = [belief(0.3, "web_search", "one"), *between, belief(0.3, "web_search", "two"), belief(0.6)]
    provider = ScriptedProvider(script, lambda r: screen(r) if r.schema else "So.")
    run = aggregate_forecasts("Will Red win?", provider=provider, search=engine, as_of=AS_OF, trials=1)
    return run, [request.messages[-1].text for request in provider.step_requests]


def test_what_the_screen_caught_once_gets_no_second_chance():
    screens = iter([sharp, blind])
    engine = FixedSearch([SearchResult("News", "https://example.org/a", ANSWER, EARLY), honest()])
    run, told = searching_twice(engine, lambda request: next(screens)(request))
    assert (ANSWER in str(told), HONEST in str(told), run.dropped) == (False, True, {"screened out": 1})


def test_a_repeated_query_leaves_out_what_was_barred_in_between():
    screens = iter([blind, sharp])
    engine = FixedSearch([SearchResult("News", "https://example.org/a", ANSWER, EARLY), honest()])
    script = [*(belief(0.3, "web_search", query) for query in ("one", "two", "one")), belief(0.6)]
    provider = ScriptedProvider(script, lambda r: next(screens)(r) if r.schema else "So.")
    aggregate_forecasts("Will Red win?", provider=provider, search=engine, as_of=AS_OF, trials=1)
    told = [request.messages[-1].text for request in provider.step_requests[1:]]
    assert ANSWER in told[0] and HONEST in told[0]
    assert all("shown before: search_1_result_2." in text and ANSWER not in text for text in told[1:])


def test_a_screen_that_failed_once_bars_nothing():
    screens = iter([lambda _: "?", blind])
    _, told = searching_twice(FixedSearch([honest()]), lambda request: next(screens)(request))
    assert (HONEST in told[1], HONEST in told[2]) == (False, True)


def test_an_updated_page_gives_no_more_snippets(site):
    site.pages["/story"] = article("Words", modified="2025-07-01T00:00:00Z")
    engine = FixedSearch([SearchResult("News", site.url + "/story", "Words " * 150 + ANSWER, EARLY)])
    read = belief(0.3, "read_files", source_ids=["search_1_result_1"])
    run, told = searching_twice(engine, blind, read)
    assert (ANSWER in str(told), "found nothing" in told[-1]) == (False, True)
    assert run.dropped == {"page dated or updated later": 1}


@pytest.mark.parametrize(("published", "arrives"), [(LATE, False), (None, True)])
def test_a_later_date_from_one_engine_counts_against_the_other(published, arrives):
    other = type("Other", (FixedSearch,), {"name": "other"})([SearchResult("A", honest().url, "", published)])
    assert (HONEST in backtest([FixedSearch([honest()]), other], blind)[1]) == arrives


@pytest.mark.parametrize("redirected", [False, True])
def test_todays_wikipedia_is_never_read(serve, monkeypatch, redirected):
    async def today(self, url):
        return Page("https://en.wikipedia.org/wiki/Victory", "Victory", ANSWER)

    monkeypatch.setattr(PageFetcher, "fetch", today)
    monkeypatch.setenv("LLMFORECAST_CONTACT", "me@example.org")
    history = [("2025-05-01T00:00:00Z", HONEST), ("2025-07-01T00:00:00Z", ANSWER)]
    serve(WikipediaServer({"Victory": history[1:], "Race": history}), "WIKIPEDIA")
    wiki = "https://en.wikipedia.org/wiki/"
    urls = ["https://example.org/moved" if redirected else wiki + "Victory", wiki + "Race"]
    run, told = backtest(FixedSearch([SearchResult("A", url, "Words", EARLY) for url in urls]), blind)
    assert (ANSWER in told, HONEST in told) == (False, True)
    assert run.dropped == {"Wikipedia article with no old copy": 1}


def test_an_unreachable_wikipedia_is_not_paced():
    engine = WikipediaSearch()
    run, _ = backtest(engine, blind)
    assert ("cannot be reached" in str(run.warnings), engine.pacer.floor) == (True, 0)


@pytest.mark.parametrize("site", ["samr.gov.cn", "bbc.co.uk/sport", "lmarena.ai", "nato.int"])
def test_a_resolution_source_needs_no_scheme(site):
    cutoff = Cutoff(Question(text="Will it?", resolution_criteria=f"As the U.S. sees {site}."), LATE.date())
    hits = [SearchResult("", f"https://www.{host}/a", "", EARLY) for host in (site, "bbc.co.uk/news")]
    assert [cutoff.against_result(hit) for hit in hits] == ["resolution source", None]


@pytest.mark.parametrize(
    ("page", "screen", "reason"),
    [
        (article(ANSWER, modified="2025-07-01T00:00:00Z"), blind, "page dated or updated later"),
        (article(ANSWER, published="2025-07-01T00:00:00Z"), blind, "page dated or updated later"),
        (Response("", 302, {"Location": "/2025/08/final"}), blind, "later date in the address"),
        (article(ANSWER), sharp, "screened out"),
        (article(ANSWER), lambda r: "?" if ANSWER in str(r) else blind(r), "screen failed"),
    ],
    ids=range(5),
)
def test_an_updated_page_is_not_read(site, page, screen, reason):
    site.pages |= {"/story": page, "/2025/08/final": article(ANSWER), "/fair": article(HONEST)}
    engine = FixedSearch(
        [SearchResult("News", site.url + path, "Words", EARLY) for path in ("/story", "/fair")]
    )
    run, told = backtest(engine, screen)
    assert (ANSWER in told, HONEST in told, run.dropped) == (False, True, {reason: 1})
    assert [source.read_as for source in run.trials[0].sources.values()] == [None, "current"]
    assert "not an archived copy" in told


@pytest.mark.parametrize(("captured", "text", "read_as"), [(EARLY, HONEST, "archived"), (LATE, ANSWER, None)])
def test_an_archived_copy_is_preferred_unless_it_is_late(site, captured, text, read_as):
    class Archiving(FixedSearch):
        async def read(self, url, before):
            return Page(url, "News", text, captured=captured)

    run, told = backtest(Archiving([SearchResult("News", site.url + "/gone", "Words", EARLY)]), blind)
    assert (ANSWER in told, HONEST in told) == (False, read_as == "archived")
    assert run.trials[0].sources["search_1_result_1"].read_as == read_as


def test_extra_snippets_and_side_blocks(serve):
    def hit(name, **more):
        return {"title": name, "url": f"https://example.org/{name}", "page_age": "2025-05-01T00:00:00"} | more

    side = {"results": [hit("side", description=ANSWER)]}
    web = [
        hit("a", extra_snippets=[ANSWER]),
        hit("b", description=HONEST),
        hit("c", page_age="soon", title=ANSWER),
    ]
    brave = BraveServer()
    brave.handle = lambda _: Response(
        {"web": {"results": web}, "news": side, "infobox": side, "faq": side},
        headers={"X-RateLimit-Limit": "500"},
    )
    serve(brave, "BRAVE", brave.key)
    _, told = backtest("brave", sharp)
    assert (ANSWER in told, HONEST in told) == (False, True)


@pytest.mark.parametrize("filters", [True, False])
@pytest.mark.parametrize(
    ("planted", "screen"),
    [
        ({"date": "2025-06-01T00:00:00Z"}, blind),
        ({"date": "2025-06-02T00:00:00Z", "crawled": "2025-05-01T00:00:00Z"}, blind),
        ({"crawled": "2025-06-01T00:00:00Z"}, blind),
        ({"date": None, "crawled": "2025-05-01T00:00:00Z"}, blind),
        ({"url": "https://example.org/2025/07/02/result", "crawled": "2025-05-01T00:00:00Z"}, blind),
        ({"crawled": "2025-05-01T00:00:00Z"}, sharp),  # the summary was written again later
        ({"snippet": "Words", "points": [ANSWER]}, sharp),
    ],
)
def test_asknews_articles_and_their_summaries(serve, monkeypatch, planted, screen, filters):
    monkeypatch.setattr("llmforecast.search.asknews.PAID_GAP_SECONDS", 0)
    fair = {"title": "News", "url": honest().url, "snippet": HONEST, "date": "2025-05-01T00:00:00Z"}
    late = fair | {"url": "https://example.org/a", "snippet": ANSWER} | planted
    serve(AskNewsServer([late, fair], filters=filters), "ASKNEWS", "asknews-test-key")
    _, told = backtest("asknews", screen)
    assert (ANSWER in told, HONEST in told) == (False, True)


def test_a_new_document_from_an_old_template(home):
    (home / "docs").mkdir()
    (home / "docs/2025-05-01.txt").write_text(f"A query: Red may win. {HONEST}")
    (home / "docs/memo.docx").write_bytes(word(f"A query: Red did win. {ANSWER}", modified=EARLY))
    for _ in ("read", "from the index"):
        _, told = backtest("folder:docs", blind)
        assert (ANSWER in told, HONEST in told) == (False, True)


def test_nothing_cached_or_fitted_later_is_used(cli, home, site):
    site.pages["/story"] = article(ANSWER, modified="2025-07-01T00:00:00Z")
    engine = FixedSearch([SearchResult("News", site.url + "/story", "Words", EARLY)])
    assert ANSWER in backtest(engine, blind, as_of=None, keep_evidence=True)[1]
    rows = "".join(f"{0.7 if n % 2 else 0.3},{n % 2 if n % 7 else 1 - n % 2},2025-09-01\n" for n in range(60))
    (home / "t.csv").write_text("probability,outcome,resolved_on\n" + rows)
    assert cli("calibrate", "--from", "t.csv", "--method", "platt").code == 0
    for search in (engine, f"frozen:{home / 'runs'}"):
        run, told = backtest(search, blind)
        assert (ANSWER in told, run.calibrated_probability) == (False, None)


def test_kept_evidence_is_replayed_with_no_web(home, site, set_clock):
    set_clock("2025-05-31T15:00:00Z")
    site.pages["/story"] = article(f"{HONEST} on a query")
    backtest(
        FixedSearch([SearchResult("A query", site.url + "/story", "Words")]),
        blind,
        as_of=None,
        keep_evidence=True,
    )
    set_clock("2026-01-01T00:00:00Z")
    site.pages["/story"] = article(ANSWER)
    run, told = backtest(f"frozen:{home / 'runs'}", blind)
    assert (HONEST in told, len(site.requests), run.dropped) == (True, 1, {})


def test_the_run_believes_in_its_date_and_warns_of_memory():
    run, told = backtest("none", blind, closes_at="2025-06-11")
    assert all(
        words in told for words in ("Today is Sunday, 2025-06-01", "not yet known", "10 days from today")
    )
    assert str(date.today().year) not in told.replace("2025", "")  # noqa: DTZ011
    assert any("may have been trained past 2025-06-01" in warning for warning in run.warnings)
    old, _ = backtest("none", blind, model="HuggingFaceTB/SmolLM2-360M-Instruct")
    assert not any("trained" in warning for warning in old.warnings)
    assert json.loads(run.path.read_text())["as_of"] == AS_OF


def test_no_leak_screen_turns_off_that_layer_alone():
    engine = FixedSearch([SearchResult("Late", "https://example.org/late", ANSWER, LATE), honest()])
    run, told = backtest(engine, lambda _: pytest.fail("screened"), leak_screen=False)
    assert (ANSWER in told, HONEST in told, "screen was off" in str(run.warnings)) == (False, True, True)


def test_single_mode_makes_one_search_and_one_answer():
    provider, engine = ScriptedProvider([belief(0.4, "web_search")]), FixedSearch([honest()])
    run = asyncio.run(forecast_with(provider=provider, search=engine, mode="single", trials=1))
    assert (run.probability, [query.text for query in engine.queries]) == (0.4, ["Will it?"])
    assert HONEST in provider.step_requests[0].messages[0].text


def test_combined_engines_take_turns_and_survive_one_failing():
    def engine(name, *paths):
        hits = [SearchResult(path, f"https://example.org/{path}", "", EARLY) for path in paths]
        return type(name, (FixedSearch,), {"name": name})(hits)

    class Down(FixedSearch):
        keyless = True

        async def search(self, query):
            raise ServiceError("It is down.")

    run, _ = backtest([engine("one", "a", "b", "c"), Down(), engine("two", "x", "a")], blind)
    assert [source.title for source in run.trials[0].sources.values()] == ["a", "x", "b", "c"]
    assert "It is down." in str(run.warnings)


def test_a_future_date_is_refused():
    with pytest.raises(InputError, match="future"):
        backtest("none", blind, as_of="2099-01-01")


@given(
    st.dates(date(2000, 1, 1), date(2099, 12, 31)),
    st.sampled_from(["%Y/%m/%d/x", "x-%Y-%m-%d", "%Y%m%d.html", "%Y/%b/%d/x", "x-%B-%d-%Y", "%d-%b-%Y/x"]),
)
def test_a_date_in_an_address_is_found(day, form):
    assert max(dates_in_address(f"https://example.org/news/{day:{form}}")) == day


@pytest.mark.parametrize(
    ("path", "day"),
    [
        ("live-06-20-2025", date(2025, 6, 20)),
        ("20.06.2025", date(2025, 6, 20)),
        ("12-05-2025", date(2025, 5, 12)),
    ],
)
def test_numbers_with_the_year_last_take_the_earlier_reading(path, day):
    assert dates_in_address(f"https://example.org/{path}") == [day]


@pytest.mark.parametrize(
    "path",
    [
        "may-june-2026",
        "mayor-1-2026",
        "2028-election-polls",
        "wiki/2026_FIFA_World_Cup",
        "id/120991231",
        "2025/05/x",
    ],
)
def test_a_year_as_a_topic_is_no_date(path):
    hit = SearchResult("", f"https://example.org/{path}", "", EARLY)
    assert Cutoff(Question(text="Will it?"), LATE.date()).against_result(hit) is None


def test_a_question_resolved_before_the_date_is_pointed_out():
    question = Question(text="Will it?", as_of=AS_OF, outcome=1, resolved_on="2025-05-01")
    run = aggregate_forecasts(question, provider=ScriptedProvider([belief(0.9)]), search="none", trials=1)
    assert "resolved before 2025-06-01" in str(run.warnings)
