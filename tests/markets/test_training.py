import itertools

import pytest

from tests.markets.conftest import QUICK, forecaster, saved, seen_by
from tests.servers.markets import gamma_event, gamma_market, resolved
from tests.servers.models import chat_error

TRAIN = ("train-markets", "--tags", "politics", "--search", "none", "--trials", "2")


def chosen(cli, *args):
    return [int(q["market"]["id"]) for q in cli(*args, "--dry-run", "--json").json["questions"]]


def ids(home):
    return sorted(int(run["market"]["id"]) for run in saved(home))


@pytest.fixture
def five(gamma):
    gamma.events = [gamma_event(f"e{n}", gamma_market(n, 0.437, liquidityNum=9000 - n)) for n in range(5)]
    return gamma


@pytest.fixture
def interrupted(five, model, cli):
    """Market 0 has one trial of two."""
    faults = iter([chat_error(400, "no")])
    model.brain = lambda call: next(faults, None) or forecaster(call)
    assert cli(*TRAIN, "--limit", 1).code == 1
    model.calls.clear()


def test_what_is_chosen(gamma, cli):
    unfit = [
        {"price": 0.97},
        {"price": None},
        {"liquidityNum": 10},
        {"active": False},
        {"acceptingOrders": False},
        {"umaResolutionStatus": "proposed"},
        {"endDate": "2027-01-01T00:00:00Z"},
        {"gameStartTime": "2027-01-10 11:00:00+00"},
        {"outcomes": '["Over", "Under"]'},
        {"negRiskOther": True},
        resolved(1),
    ]
    gamma.events = [
        gamma_event("unfit", *(gamma_market(100 + n, **fields) for n, fields in enumerate(unfit))),
        gamma_event("both", gamma_market(1, liquidityNum=6000), tags=["politics", "world"]),
        gamma_event("big", *(gamma_market(n, liquidityNum=n * 10_000) for n in (2, 3, 4)), tags=["world"]),
        gamma_event("tweets", gamma_market(5, liquidityNum=5500), tags=["politics", "tweets-markets"]),
        gamma_event("rude", gamma_market(6, liquidityNum=5400), title="Who will he Publicly Insult?"),
        gamma_event("sport", gamma_market(7), tags=["sports"]),
    ]
    both = ("train-markets", "--tags", "politics, World")
    assert chosen(cli, *both) == [4, 3, 1]
    assert chosen(cli, *both, "--exclude-tags", "", "--exclude-pattern", "") == [4, 3, 1, 5, 6]
    assert chosen(cli, *both, "--max-liquidity", 35_000, "--per-event", 1) == [3, 1]
    assert chosen(cli, *both, "--days", 30) == []
    assert "2 excluded by tag or pattern" in cli(*both, "--dry-run").err


@pytest.mark.parametrize(("pattern", "code"), [(r"(\w+\s?)+insult", 0), (r"(\w|\w\w|\W)+\d\d", 2)])
def test_a_pattern_that_backtracks_ends(gamma, cli, monkeypatch, pattern, code):
    monkeypatch.setattr("llmforecast.markets.selection._PATTERN_SECONDS", 0.3)
    asked = "Will the international harbour commission reconsider its extraordinary recommendation this year?"
    gamma.events = [gamma_event("e", gamma_market(1, question=asked))]
    done = cli("train-markets", "--tags", "politics", "--dry-run", "--exclude-pattern", pattern)
    assert done.code == code and ("--exclude-pattern takes too long" in done.err) == bool(code)


def test_tags_are_counted(gamma, cli):
    tagged = (["politics", "us"], ["politics", "us", "fed"], ["sports"])
    gamma.events = [gamma_event(str(n), gamma_market(n), tags=tags) for n, tags in enumerate(tagged)]
    assert cli("train-markets", "--list-tags").out.split()[2:6] == ["politics", "2", "us", "2"]
    beside = cli("train-markets", "--list-tags", "--tags", "politics", "--json").json
    assert beside == [{"tag": "us", "events": 2}, {"tag": "fed", "events": 1}]


@pytest.mark.parametrize(
    "flags",
    ["--exclude-pattern (", "--min-price 0.95", "--max-price 90", "--limit 0", "--resolve --dry-run"],
)
def test_bad_flags_are_refused_before_any_request(five, cli, flags):
    assert (cli(*TRAIN, *flags.split()).code, five.requests) == (2, [])


def test_an_unknown_tag_needs_no_model(five, cli):
    done = cli("train-markets", "--tags", "culture", "--json")
    assert (done.code, done.json, "'culture'" in done.err) == (0, [], True)


def test_the_limit_counts_new_markets(five, model, cli, home):
    assert (cli(*TRAIN, "--limit", 2).code, ids(home)) == (0, [0, 1])
    assert (cli(*TRAIN, "--limit", 2, "--trials", 1).code, ids(home)) == (0, [0, 1, 2, 3])
    run = next(run for run in saved(home) if run["market"]["id"] == "1")
    assert (run["prior"], run["market_price"], run["category"]) == (0.437, 0.437, "politics")
    assert (run["resolution_criteria"], run["market"]["event_slug"]) == ("The rules of 1.", "e1")
    assert "0.437" in seen_by(model)


def test_the_cap_per_event_counts_earlier_runs(gamma, model, cli):
    gamma.events = [gamma_event("e", *map(gamma_market, range(4)))]
    cli(*TRAIN, "--limit", 1)
    assert chosen(cli, *TRAIN) == [1]


def test_the_price_and_the_address_can_be_kept_from_the_model(five, model, cli, home):
    five.market(0)["description"] = "As at https://polymarket.com/event/e0 and kalshi.com/x, per bls.gov/cpi."
    cli(*TRAIN, "--limit", 1, "--no-use-market-prior")
    assert [(run["prior"], run["market_price"]) for run in saved(home)] == [(None, 0.437)]
    leaks = ("437", "43.7", "563", "polymarket.com", "kalshi.com", "market-0")
    assert ([leak for leak in leaks if leak in seen_by(model)], "bls.gov/cpi" in seen_by(model)) == ([], True)


def test_an_unfinished_run_is_resumed_first_though_its_price_has_left_the_range(
    interrupted, five, model, cli, home
):
    five.market(0)["outcomePrices"] = '["0.99", "0.01"]'
    assert (cli(*TRAIN, "--limit", 2).code, ids(home)) == (0, [0, 1])
    assert sum(call.wants_json for call in model.calls) == 3
    assert [(run["status"], run["prior"]) for run in saved(home)] == [("complete", 0.437)] * 2


def test_it_is_not_resumed_once_the_answer_is_known(interrupted, five, cli):
    five.market(0).update(resolved(1))
    assert chosen(cli, *TRAIN, "--limit", 1) == [1]


@pytest.mark.parametrize("other", [("--no-use-market-prior",), ("--max-steps", 3), ("--category", "x")])
def test_other_settings_neither_resume_nor_repeat_it(interrupted, cli, other):
    assert chosen(cli, *TRAIN, "--limit", 1, *other) == [1]


def test_a_run_with_no_answer_does_not_hold_its_market(five, model, cli, home):
    model.brain = lambda call: "junk"
    assert cli(*TRAIN, "--limit", 1).code == 1
    assert [run["status"] for run in saved(home)] == ["failed"]
    assert chosen(cli, *TRAIN, "--limit", 2) == chosen(cli, *TRAIN, "--limit", 2, "--max-steps", 3) == [0, 1]


def test_matches(gamma, model, cli, home):
    """The matches are made-up."""
    numbers = itertools.count(1)

    def match(slug, kick_off, title="Spain vs. Peru", tags=("soccer", "fifa-world-cup"), **fields):
        questions = ("Will Spain win on 2027-01-11?", "Will Spain vs. Peru end in a draw?", "Will Peru win?")
        markets = [gamma_market(next(numbers), 0.95, question=text, liquidityNum=1) for text in questions]
        times = {"startTime": f"2027-01-{kick_off}:00:00Z", "endDate": "2027-01-20T00:00:00Z"}
        return gamma_event(f"fifwc-{slug}", *markets, title=title, tags=tags, **times, **fields)

    gamma.events = [
        match("second", "12T18"),
        match("untagged", "11T18", tags=()),
        match("in-play", "10T11"),
        match("far", "15T18"),
        match("second-halftime-result", "11T10", "Spain vs. Peru - Halftime Result"),
        match("winner", "11T10", "World Cup Winner"),
    ]
    assert chosen(cli, "train-worldcup", "--limit", 9) == [1, 3]
    assert chosen(cli, "train-worldcup", "--tag", "fifa-world-cup", "--limit", 9) == [1, 3]
    assert cli("train-worldcup", "--tag", "fifa-world-cup", "--limit", 1, *QUICK).code == 0
    [run] = saved(home)
    assert run["question"] == (
        "Will Spain beat Peru in the match that starts on 2027-01-12 at 18:00 UTC, "
        "within 90 minutes plus stoppage time?"
    )
    assert (run["category"], "a draw is No" in run["resolution_criteria"]) == ("sports", True)


def test_no_match_points_to_other_competitions(gamma, cli):
    done = cli("train-worldcup")
    assert (done.code, "--tag" in done.err) == (0, True)


def test_no_match_in_reach_names_the_days(gamma, cli):
    said = cli("train-worldcup", "--tag", "epl", "--days", "5").err
    assert "No match in the next 5 days has the tag epl. Raise --days" in said
