from datetime import UTC, date, datetime

import pytest

from llmforecast.common.errors import ServiceError, TransientError
from llmforecast.search.pages import Wayback
from tests.search.asking import within
from tests.servers.base import Response, Server
from tests.servers.search import HTML, WaybackServer

URL = "https://news.example/story?id=7"
EARLY, LAST, LATE = "20260101000000", "20260331235959", "20260401000000"


def moved(location):
    return Response("", 302, {"Location": location})


@pytest.fixture
def archive(serve, monkeypatch):
    monkeypatch.setattr(Wayback, "seconds_apart", 0)
    pages = {
        stamp: f"<html><body><p>The story at {stamp}.</p></body></html>" for stamp in (EARLY, LAST, LATE)
    }
    return serve(WaybackServer({URL: pages}), "WAYBACK")


def fetch(url=URL, before=date(2026, 4, 1)):
    wayback = Wayback()
    return within(wayback, lambda: wayback.fetch(url, before))


def test_the_last_snapshot_before_the_day(archive):
    page = fetch(URL.replace("//", "//name:secret@") + "#part")
    assert (page.url, page.text) == (URL, f"The story at {LAST}.")
    assert page.captured == datetime(2026, 3, 31, 23, 59, 59, tzinfo=UTC)


def test_no_snapshot(archive):
    assert fetch(before=date(2026, 1, 1)) is None
    assert fetch("file:///notes.txt") is None and len(archive.requests) == 1


def test_an_index_that_ignores_the_cutoff_is_not_believed(archive):
    archive.script = [Response([["timestamp"], [EARLY], [LATE], ["junk"], ["20260200000000"], []])]
    assert EARLY in fetch().text


def test_a_redirect_to_an_earlier_snapshot_is_followed(archive):
    archive.snapshots[URL][LAST] = moved(f"{archive.url}/web/{EARLY}id_/{URL}")
    assert fetch().captured == datetime(2026, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "response",
    [
        moved(f"/web/{LATE}id_/{URL}"),
        moved("/elsewhere"),
        Response("<p>The answer.</p>", headers=HTML | {"Memento-Datetime": "Wed, 01 Apr 2026 00:00:00 GMT"}),
        Response("<p>The archive is down for maintenance.</p>", headers=HTML),
        Response("Excluded.", 403),
    ],
)
def test_what_is_later_or_no_snapshot_is_refused(archive, response):
    archive.snapshots[URL][LAST] = response
    assert fetch() is None
    assert all(request.path != "/elsewhere" for request in archive.requests)


@pytest.mark.parametrize(("target", "cause"), [(URL, "redirects"), ("https://kalshi.com/a", "betting")])
def test_bad_redirects(archive, target, cause):
    archive.snapshots[URL][LAST] = moved(f"/web/{LAST}id_/{target}")
    with pytest.raises(ServiceError, match=cause):
        fetch()


@pytest.mark.parametrize("response", [Response("", 429), Response("<html>"), Response({"a": 1})])
def test_a_fault_gets_one_attempt(archive, response):
    archive.script = [response]
    with pytest.raises(TransientError):
        fetch()
    assert len(archive.requests) == 1


def test_links_lead_from_the_original_address(archive):
    archive.snapshots[URL][LAST] = "<html><body><p>See <a href='/poll'>the poll</a>.</p></body></html>"
    assert fetch().links == (("the poll", "https://news.example/poll"),)


def test_a_meta_refresh_is_followed_within_the_archive(archive):
    archive.snapshots["https://news.example/new"] = {LAST: "<p>Moved here.</p>"}
    archive.snapshots[URL][LAST] = '<meta http-equiv="refresh" content="0; url=/new">'
    assert fetch().text == "Moved here."


def test_the_archives_limits_are_kept(serve):
    assert Wayback.seconds_apart >= 2.5
    serve(Server(lambda _: Response("Slow down.", 429)), "WAYBACK")
    with pytest.raises(TransientError) as refusal:
        fetch()
    assert refusal.value.retry_after == 60
