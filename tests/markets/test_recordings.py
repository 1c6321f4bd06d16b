"""Each recorded reply is read as its description says."""

from datetime import UTC, datetime

import pytest

from llmforecast import fetch_markets
from llmforecast.markets.links import linked_question
from llmforecast.markets.questions import ladders
from llmforecast.sources import kalshi
from llmforecast.sources.gamma import parse_event, parse_market
from llmforecast.sources.market import LinkedEvent
from tests.markets.test_sources import ask
from tests.servers.base import Response

RESULTS = {
    "resolved_yes": [(1, "Yes"), (1, "Yes")],
    "resolved_no": [(0, "No"), (0, "No")],
    "resolved_5050": [("void", "split evenly")],
    "closed_still_proposed": [(None, "closed, but the result is only proposed")],
    "open_proposed_disputed": [(None, "the result is only proposed"), (None, "the result is disputed")],
    "other_outcomes": [(None, "still open"), (None, "still open"), (0, "Georgia Bulldogs")],
    "soccer_match": [(None, "still open")] * 3,
    "soccer_resolved": [(1, "Yes"), (1, "Yes")],
    "no_end_date": [(1, "Yes"), (1, "Yes")],
    "legacy": [*[(None, "closed without a resolution status")] * 3, (0, "No")],
}


@pytest.fixture
def read(recorded, set_clock):
    set_clock("2026-02-07T16:00:00Z")
    return lambda name: [parse_market(item) for item in recorded(f"gamma_markets_{name}.json")]


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


def test_no_recording_is_left_out(shared):
    names = {path.stem.split("_", 2)[2] for path in (shared / "services" / "replies").glob("gamma_*")}
    assert names == {*RESULTS, "keyset", "open_mixed", "negrisk_placeholders"}


@pytest.mark.parametrize("name", RESULTS)
def test_results(read, name):
    results = [market.resolution for market in read(name)]
    assert [(result.outcome, result.winner or result.reason) for result in results] == RESULTS[name]


def test_a_result_is_dated_by_its_settlement(read):
    early = read("resolved_yes")[0]
    assert (early.resolution.at, early.closes_at) == (at(2026, 2, 4, 9, 23, 2), at(2026, 2, 28))


def test_what_is_not_worth_forecasting(read):
    assert [(m.status, m.is_live) for m in read("open_proposed_disputed")] == [("resolving", False)] * 2
    assert [(m.price, m.is_yes_no) for m in read("other_outcomes")[:2]] == [(0.5, False)] * 2
    unpriced, three_way = read("legacy")[:2]
    assert (unpriced.price, len(three_way.outcome_prices), three_way.is_yes_no) == (None, 3, False)


def test_the_event_lends_its_end_date(read):
    assert [market.closes_at for market in read("no_end_date")] == [at(2025, 12, 28), at(2025, 7, 21, 4)]


def test_a_match(read, recorded, gamma, cli):
    assert [(m.price, m.starts_at) for m in read("soccer_match")] == [
        (price, at(2026, 2, 7, 23)) for price in (0.33, 0.29, 0.375)
    ]
    markets = recorded("gamma_markets_soccer_match.json")
    gamma.events = [markets[0]["events"][0] | {"markets": markets, "tags": [{"slug": "mex"}]}]
    asked = cli("train-worldcup", "--tag", "mex", "--dry-run", "--json").json["questions"]
    assert [q["question"].partition(" in the match")[0] for q in asked] == [
        "Will Querétaro FC beat Club León FC",
        "Will Club León FC beat Querétaro FC",
    ]
    question, _ = linked_question(LinkedEvent(parse_event(gamma.events[0])))
    assert [target.prior for target in question.targets] == [0.33, 0.29, 0.375]
    rules = question.resolution_criteria
    assert (rules.index("FC wins") < rules.index("Otherwise"), rules.count("90 minutes")) == (True, 1)


def test_keyset(recorded, gamma, set_clock):
    set_clock("2026-11-11T21:00:00Z")
    page = recorded("gamma_markets_keyset.json")
    gamma.script = [Response(page), Response({"markets": []})]
    assert [(m.id, m.price) for m in ask("polymarket", "open_markets", 5)] == [("3215009", 0.1105)]
    assert gamma.requests[1].param("after_cursor") == page["next_cursor"]
    tennis = parse_market(page["markets"][0])
    assert (tennis.status, tennis.has_started, tennis.is_live) == ("open", True, False)


def test_an_open_event_past_its_end_date(recorded, gamma, set_clock):
    set_clock("2026-02-07T16:00:00Z")
    gamma.events = recorded("gamma_events_open_mixed.json")
    [event] = fetch_markets(tag_slug="crypto")
    assert (event.id, event.liquidity, event.end_date) == ("16167", 234171.44213, at(2025, 12, 31, 12))
    assert [(m.status, m.resolution.outcome) for m in event.markets] == [("closed", 0), *[("open", None)] * 3]
    assert [m.closes_at for m in event.markets[1:]] == [
        at(2026, 12, 31, 23, 59, 59),
        at(2026, 3, 31, 23, 59, 59),
        at(2026, 7, 1, 4),
    ]
    assert [m.label[:3] for m in ladders(event.markets[1:])[0]] == ["Mar", "Jun", "Dec"]
    question, _ = linked_question(LinkedEvent(event))
    assert (question.target_kind, question.width, question.closes_at) == (
        "separate",
        3,
        at(2026, 12, 31, 23, 59, 59),
    )


def test_spare_slots(recorded, set_clock):
    set_clock("2026-01-23T13:00:00Z")
    event = parse_event(recorded("gamma_events_negrisk_placeholders.json")[0])
    assert (len(event.markets), event.exclusive, "fed" in event.tags) == (39, True, True)
    assert [m.price for m in event.markets if m.status == "inactive"] == [None] * 14
    assert [m.label for m in event.markets if m.catch_all] == ["Other"]
    question, _ = linked_question(LinkedEvent(event))
    priors = {target.label: target.prior for target in question.targets}
    assert (len(priors), priors["Rick Rieder"], priors["James Bullard"]) == (26, 0.3375, 0.0005)
    assert question.targets[-1].id == "other"


def test_kalshi(recorded, set_clock):
    set_clock("2026-07-25T05:30:00Z")
    markets = [kalshi.parse_market(item) for item in recorded("kalshi_markets.json")["markets"]]
    assert [(m.is_live, m.price, m.resolution.outcome) for m in markets] == [(True, 0.005, None)] * 3
    assert markets[0].question == "Bitcoin price on Jul 25, 2026? ($74,300 or above)"
    assert ("74299.99" in markets[0].rules, markets[0].closes_at) == (True, at(2026, 7, 25, 6))
