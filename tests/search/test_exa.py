from datetime import UTC, date, datetime

import pytest

from llmforecast.common.errors import ConfigError, LostReplyError, QuotaError, ServiceError, TransientError
from llmforecast.search.web import ExaSearch
from tests.search.asking import read, search
from tests.servers.base import Response
from tests.servers.search import ExaServer, exa_error

DAY = date(2026, 4, 1)
OLD, LATE, UNSTORED = (f"https://news.example/report-{n}" for n in (1, 2, 3))
SNAPSHOTS = {OLD: ("2026-03-20T00:00:00Z", "As it was."), LATE: ("2026-04-01T00:00:00Z", "Later.")}


@pytest.fixture(autouse=True)
def exa(serve, set_clock):
    set_clock("2026-05-01T00:00:00Z")
    return serve(ExaServer(snapshots=SNAPSHOTS), "EXA", "exa-test-key")


def test_a_live_search_has_highlights_and_its_bill(exa):
    results = search(ExaSearch(), exclude_domains=("kalshi.com",), max_results=50)
    assert (results[0].snippet, results[0].captured, results.cost_usd) == (
        "What report 1 found.",
        None,
        0.007,
    )
    body = exa.requests[0].json
    assert (body["excludeDomains"], body["numResults"], "endPublishedDate" in body) == (
        ["kalshi.com"],
        10,
        False,
    )


def test_only_a_real_snapshot_counts_as_captured(exa):
    old, _, unstored = search(ExaSearch(), before=DAY)
    assert (old.snippet, old.captured) == ("As it was.", datetime(2026, 3, 20, tzinfo=UTC))
    assert unstored.captured is None
    body = exa.requests[0].json
    assert body["endPublishedDate"] == body["contents"]["snapshotAsOf"] == "2026-03-31T23:59:59.999Z"


def test_snapshots_are_not_asked_for_beyond_their_reach(exa):
    search(ExaSearch(), before=date(2025, 6, 1))
    assert read(ExaSearch(), OLD, date(2025, 6, 1)) is None and read(ExaSearch(), OLD) is None
    assert [list(request.json["contents"]) for request in exa.requests] == [["highlights"]]


@pytest.mark.parametrize("status", [400, 402, 403, 429])
def test_a_refused_snapshot_is_done_without(exa, status, caplog):
    exa.refusal, engine = exa_error(status, "LIMIT", "Snapshot allowance used."), ExaSearch()
    for _ in range(2):
        assert [result.captured for result in search(engine, before=DAY)] == [None] * 3
    assert read(engine, OLD, DAY) is None
    assert ["snapshotAsOf" in request.json["contents"] for request in exa.requests] == [True, False, False]
    assert all("endPublishedDate" in request.json for request in exa.requests)
    assert caplog.text.count("refused a snapshot") == 1


def test_a_date_out_of_reach_leaves_later_dates_their_snapshots(exa):
    exa.script, engine = [exa_error(400, "INVALID_REQUEST_BODY")], ExaSearch()
    search(engine, before=date(2026, 1, 1))
    assert search(engine, before=DAY)[0].captured


def test_read_gives_an_earlier_snapshot_or_nothing():
    old, late, unstored = (read(ExaSearch(), url, DAY) for url in (OLD, LATE, UNSTORED))
    assert (old.text, late, unstored) == ("As it was.", None, None)


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (exa_error(401, "INVALID_API_KEY"), ConfigError),
        (exa_error(402, "NO_MORE_CREDITS"), QuotaError),
        (exa_error(400, "INVALID_REQUEST_BODY", "exa-test-key"), ServiceError),
        (Response("<html>", 503), TransientError),
        (Response({"results": None}), LostReplyError),
    ],
)
def test_faults(exa, response, kind):
    exa.script = [response] * 2
    with pytest.raises(kind) as caught:
        search(ExaSearch(), before=DAY)
    assert type(caught.value) is kind and "exa-test-key" not in str(caught.value)


@pytest.mark.parametrize("name", ["date_filtered", "highlights", "text"])
def test_recorded_searches(exa, recorded, name):
    reply = recorded(f"exa_search_{name}.json")
    exa.script = [Response(reply)]
    results = search(ExaSearch(), before=DAY)
    assert [result.url for result in results] == [item["url"] for item in reply["results"]]
    assert results.cost_usd == reply["costDollars"]["total"] <= ExaSearch.cost_per_search
    assert not any(result.captured for result in results)
    if name == "date_filtered":
        assert sum(result.published is None for result in results) == 6
    else:
        assert all(result.snippet and "<p>" not in result.snippet for result in results)


def test_recorded_contents_are_no_snapshot(exa, recorded):
    reply = recorded("exa_contents.json")
    stamped = {"results": [reply["results"][0] | {"snapshotAt": "2026-03-01T00:00:00Z"}]}
    exa.script = [Response(reply), Response(stamped)]
    assert read(ExaSearch(), OLD, DAY) is None
    assert read(ExaSearch(), OLD, DAY).text == reply["results"][0]["text"].strip()


def test_the_call_after_a_refused_snapshot_waits_its_turn(exa, monkeypatch):
    exa.refusal, engine, calls_so_far = exa_error(403, "LIMIT"), ExaSearch(), []

    async def turn():
        calls_so_far.append(len(exa.requests))

    monkeypatch.setattr(engine.pacer, "turn", turn)
    assert search(engine, before=DAY)
    assert (calls_so_far, len(exa.requests)) == ([1], 2)
