from contextlib import suppress
from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common.errors import ConfigError, LostReplyError, ServiceError, TransientError
from llmforecast.net.retry import pacer_for
from llmforecast.search.wikipedia import WikipediaSearch
from llmforecast.search.wikitext import subject, to_text
from tests.search.asking import read, search
from tests.servers.base import Response
from tests.servers.search import WikipediaServer

DAY, THEN, SINCE = date(2026, 4, 1), "2026-03-31T23:59:59Z", "2026-04-01T00:00:00Z"
WIKI = "https://en.wikipedia.org/wiki/"
ARTICLES = {
    "Victory of Zed": [(THEN, "The '''mayoral race''' is open."), (SINCE, "Zed won the mayoral race.")],
    "Inauguration of Zed": [(SINCE, "It followed the mayoral race.")],
    "Zed": [(THEN, "'''Zed''' is a baker."), (SINCE, "Zed won the mayoral race.")],
    "Next mayor": [(THEN, "#REDIRECT [[Town hall#Mayor]]"), (SINCE, "#REDIRECT [[Zed]]")],
    "Town hall": [(THEN, "The town hall is old.")],
    "Loop": [(THEN, "#REDIRECT [[Loop]]")],
}


@pytest.fixture
def wiki(serve, set_clock):
    set_clock("2026-05-01T00:00:00Z")
    return serve(WikipediaServer(ARTICLES), "WIKIPEDIA")


@pytest.fixture
def engine(wiki):
    engine = WikipediaSearch()
    engine.seconds_apart = 0
    return engine


def test_a_live_search_is_one_call(engine, wiki):
    first = search(engine, 'Who is in the "mayoral" -race?')[0]
    assert (first.url, first.snippet) == (WIKI + "Victory_of_Zed", "Zed won the mayoral race.")
    assert [request.param("srsearch") for request in wiki.requests] == ["mayoral race"]


def test_a_long_question_is_tried_again_with_any_of_its_words(engine):
    assert search(engine, "old hall " + " ".join(f"word{n}" for n in range(90)))[0].title == "Town hall"


def test_a_cutoff_lets_nothing_of_today_through(engine, wiki, caplog):
    (result,) = search(engine, "mayoral race", before=DAY)
    assert (result.title, result.snippet) == ("mayoral race", "The mayoral race is open.")
    assert result.captured == result.published == datetime(2026, 3, 31, 23, 59, 59, tzinfo=UTC)
    calls, page = len(wiki.requests), read(engine, result.url, DAY)
    assert (page.text, len(wiki.requests)) == (result.snippet, calls)
    assert "Zed" not in f"{result}{page}" and "LLMFORECAST_CONTACT" in caplog.text


def test_a_revision_remembered_for_a_later_cutoff_is_not_reused(engine):
    assert "won" in read(engine, WIKI + "Zed", date(2026, 4, 2)).text
    assert "won" not in read(engine, WIKI + "Zed", DAY).text


def test_a_server_that_ignores_the_cutoff_is_not_believed(engine, wiki):
    late = {"revid": 1, "timestamp": SINCE, "slots": {"main": {"content": "Zed won."}}}
    wiki.script = [Response({"query": {"pages": [{"pageid": 3, "ns": 0, "revisions": [late]}]}})] * 3
    assert read(engine, WIKI + "Zed", DAY) is None


@pytest.mark.parametrize(
    ("url", "text"),
    [
        ("https://de.m.wikipedia.org/wiki/Z%65d#Life", "Zed is a baker."),
        ("https://en.wikipedia.org/w/index.php?title=Zed&oldid=301", "Zed is a baker."),
        ("https://en.wikipedia.org/?curid=3", "Zed is a baker."),
        (WIKI + "Next_mayor", "The town hall is old."),
        (WIKI + "Inauguration_of_Zed", None),
        (WIKI + "Loop", None),
    ],
)
def test_reading_as_it_stood(engine, url, text):
    page = read(engine, url, DAY)
    assert (page and page.text) == text


def test_reading_today(engine):
    page = read(engine, WIKI + "Next_mayor")
    assert (page.title, page.text, page.captured) == ("Zed", "Zed won the mayoral race.", None)


def test_other_addresses_make_no_call(engine, wiki):
    for url in ("https://notwikipedia.org/wiki/Zed", "https://en.wikipedia.org.example/wiki/Zed", WIKI, "["):
        assert read(engine, url, DAY) is None
    assert wiki.requests == []


def test_a_contact_is_sent_and_quickens_the_pace(wiki, monkeypatch):
    assert WikipediaSearch().seconds_apart > 60 / 10
    monkeypatch.setenv("LLMFORECAST_CONTACT", "me@example.org")
    assert 60 / 200 < WikipediaSearch().seconds_apart < 1
    search(WikipediaSearch(), "hall")
    assert wiki.requests[0].headers["user-agent"].endswith(" (me@example.org)")
    monkeypatch.setenv("LLMFORECAST_CONTACT", "a\nb")
    with pytest.raises(ConfigError, match="LLMFORECAST_CONTACT"):
        WikipediaSearch()


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (Response({"error": {"code": "cirrussearch-too-busy-error"}}), TransientError),
        (Response({"error": {"code": "badvalue"}}), ServiceError),
        (Response("", 429), TransientError),
        (Response([]), LostReplyError),
    ],
)
def test_faults(engine, wiki, response, kind):
    wiki.script = [response]
    with pytest.raises(ServiceError) as caught:
        search(engine)
    assert (type(caught.value), len(wiki.requests)) == (kind, 1)


def test_the_pace_returns_with_the_service(engine, closed_url, wiki, monkeypatch):
    engine.seconds_apart = 0.01
    for url, floor in ((closed_url, 0), (wiki.url, 0.01)):
        monkeypatch.setenv("LLMFORECAST_WIKIPEDIA_URL", url)
        with suppress(TransientError):
            search(engine, "hall")
        assert engine.pacer.floor == pacer_for("wikipedia calls").floor == floor


def test_recorded_replies(engine, wiki, recorded):
    wiki.script = [Response(recorded(f"mediawiki_search_{name}.json")) for name in ("empty", "with_revision")]
    assert search(engine) == []
    page = read(engine, WIKI + "Trams", DAY)
    assert page.captured.year == 2014 and "Chile" in page.title and "| Arica |" in page.text
    assert not any(mark in page.text for mark in ("{{", "[[", "'''", "wikitable", "&nbsp;"))


def test_wikitext_keeps_facts_and_loses_furniture():
    source = """{{Short description|Vote}}{{Infobox election
| image = a.png
| turnout = '''61%'''<ref>Note</ref>
}}
[[File:A.png|thumb|A [[picture]]]]The '''vote''' in [[Town|the town]] is on {{nowrap|5 May}}.{{cn}}<!-- x -->
== Polls ==
{| class="wikitable"
! Firm !! Lead
|-
| style="x" | [https://a.example Acme] || 4&nbsp;points
|}
[[Category:Votes]]"""
    lines = [
        "turnout: 61%",
        "The vote in the town is on 5 May.",
        "## Polls",
        "| Firm | Lead",
        "| Acme | 4 points",
    ]
    assert [line for line in to_text(source).split("\n") if line] == lines
    assert subject(source) == "vote"


MARKS = [
    "{{",
    "}}",
    "[[",
    "]]",
    "{|",
    "|}",
    "|",
    "\n",
    "=",
    "'''",
    "<ref>",
    "</ref>",
    "&#xd800;",
    "\x1b",
    "a",
]


@given(st.lists(st.sampled_from(MARKS), max_size=40).map("".join))
def test_any_markup_gives_printable_text(source):
    assert to_text(source).replace("\n", "").isprintable()


def test_a_hit_without_a_page_id_is_read_by_its_title(engine, wiki):
    wiki.script = [Response({"query": {"search": [{"title": "Town hall"}, {}]}})]
    assert [result.snippet for result in search(engine, "town hall", before=DAY)] == ["The town hall is old."]
    assert len(wiki.requests) == 2
