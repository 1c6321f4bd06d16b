import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common.text import is_link
from llmforecast.markets.questions import MAX_OPTIONS, options_question
from llmforecast.sources.gamma import parse_event
from tests.markets.conftest import QUICK, saved, seen_by
from tests.servers.markets import gamma_event, gamma_market, kalshi_market, manifold_market, resolved

EVENT = "https://polymarket.com/event/e"


@pytest.fixture
def forecast(cli, model):
    return lambda link, *flags: cli("forecast", link, *QUICK, "--json", *flags).json


@pytest.fixture
def settle(cli, home):
    def outcomes():
        assert cli("resolve").code == 0
        return [claim["outcome"] for run in saved(home) for claim in run["targets"] or [run]]

    return outcomes


def race(*prices, **fields):
    markets = (gamma_market(n, p, groupItemTitle=f"Runner {n}") for n, p in enumerate(prices))
    return gamma_event("e", *markets, negRisk=True, **fields)


def priors(run):
    return {target["label"]: target["prior"] for target in run["targets"]}


def test_a_question_that_mentions_an_address_is_no_link():
    assert not any(map(is_link, ["Will https://example.com/a close?", "example.com/a up by May?", "Rain?"]))


@pytest.mark.parametrize(
    "link",
    [
        EVENT,
        f" <{EVENT}/market-1?tid=5#top> ",
        "polymarket.com/market/market-1",
        "https://www.polymarket.com/es/event/e/",
        "https://polymarket.com/sports/epl/games/week/3/e",
    ],
)
def test_a_polymarket_link_fills_in_the_question(gamma, forecast, model, link):
    gamma.events = [gamma_event("e", gamma_market(1))]
    run = forecast(link)
    assert (run["question"], run["resolution_criteria"]) == ("Will 1 happen?", "The rules of 1.")
    assert (run["prior"], run["market_price"], run["closes_at"]) == (0.4, 0.4, "2027-06-30T00:00:00Z")
    assert "polymarket.com" not in seen_by(model)


def test_the_forecast_stands_beside_the_price(gamma, model, cli):
    gamma.events = [gamma_event("e", gamma_market(1, 0.15, bestBid=0.1, bestAsk=0.6, feesEnabled=False))]
    shown = cli("forecast", EVENT, *QUICK).out.splitlines()[-2].split()[:7]
    assert shown == ["62%", "15%", "34.9%", "10¢", "60¢", "no", "-24.9¢"]


def test_flags_outrank_the_market(gamma, forecast):
    gamma.events = [gamma_event("e", gamma_market(1))]
    run = forecast(EVENT, "--prior", "20%", "--resolution-criteria", "Mine.", "--closes", "2027-03-01")
    assert (run["prior"], run["market_price"], run["resolution_criteria"]) == (0.2, 0.4, "Mine.")
    assert run["closes_at"].startswith("2027-03-01")


def test_priors_of_options_can_be_given_or_hidden(gamma, forecast, model, cli):
    gamma.events = [race(0.637, 0.363)]
    hidden = forecast(EVENT, "--no-use-market-prior")
    assert [(t["prior"], t["market_price"]) for t in hidden["targets"]] == [(None, 0.637), (None, 0.363)]
    assert "637" not in seen_by(model)
    assert priors(forecast(EVENT, "--prior", 0.1, "--prior", 0.9)) == {"Runner 0": 0.1, "Runner 1": 0.9}
    assert "Runner 0; Runner 1" in cli("forecast", EVENT, "--prior", 0.5).err
    assert "sum to 1" in cli("forecast", EVENT, "--prior", 0.2, "--prior", 0.2).err


@pytest.mark.parametrize(
    ("results", "outcomes"),
    [
        ((1, None), [1, 0, 0]),
        ((0, 0), [0, 0, 1]),
        ((0, None), [0, None, None]),
        ((0.5, 0.5), ["void"] * 3),
    ],
)
def test_an_event_that_may_grow_has_an_option_for_the_rest(gamma, forecast, settle, results, outcomes):
    gamma.events = [race(0.6, 0.3, 0.1, None)]
    gamma.market(2)["negRiskOther"], gamma.market(3)["active"] = True, False
    assert priors(forecast(EVENT)) == {"Runner 0": 0.6, "Runner 1": 0.3, "None of the other options": 0.1}
    for number, result in enumerate(results):
        gamma.market(number).update({} if result is None else resolved(result))
    assert settle() == outcomes


@given(st.lists(st.integers(1, 999), min_size=2, max_size=45))
def test_options_are_always_coherent(prices):
    event = parse_event(race(*(price / 1000 for price in prices)))
    targets = options_question(event, event.markets).targets
    assert (len(targets) <= MAX_OPTIONS, abs(sum(t.prior for t in targets) - 1) <= 0.1001) == (True, True)


def test_a_catch_all_is_told_its_siblings(gamma, forecast):
    gamma.events = [race(0.6, 0.3, 0.1)]
    gamma.market(2)["negRiskOther"] = True
    assert "Runner 0; Runner 1." in forecast("https://polymarket.com/market/market-2")["background"]


def test_markets_that_do_not_exclude_each_other(gamma, forecast, settle):
    gamma.events = [
        gamma_event("e", gamma_market(1, 0.8), gamma_market(2, 0.7), gamma_market(3, **resolved(0)))
    ]
    run = forecast(EVENT)
    assert (run["target_kind"], priors(run)) == ("separate", {"Will 1 happen?": 0.8, "Will 2 happen?": 0.7})
    assert 'For "Will 2 happen?":\nThe rules of 2.' in run["resolution_criteria"]
    gamma.market(1).update(resolved(1))
    assert settle() == [1, None]


def test_a_game_is_its_two_teams(gamma, forecast, settle):
    side_bet = gamma_market(2, outcomes='["Over", "Under"]')
    gamma.events = [gamma_event("e", side_bet, gamma_market(1, slug="e", outcomes='["Reds", "Blues"]'))]
    assert priors(forecast(EVENT)) == {"Reds": 0.4, "Blues": 0.6}
    gamma.market(1).update(resolved(0))
    assert settle() == [0, 1]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("https://example.com/a", "not a Polymarket, Manifold or Kalshi"),
        ("https://polymarket.com.example.com/event/e", "not a Polymarket"),
        ("https://[", "not a Polymarket"),
        ("https://polymarket.com/politics", "not a market"),
        ("https://polymarket.com/event/gone", "no market or event 'gone'"),
        ("https://polymarket.com/event/..", "no market or event"),
        (EVENT, "over: Runner 0 won"),
        (f"{EVENT}/market-0", "already resolved: Yes"),
        (f"{EVENT}/market-1", "disputed"),
        (f"{EVENT} --by 2028-01-01", "leave out --by"),
        ("https://manifold.markets/someone", "not a market"),
        ("https://manifold.markets/someone/slug-poll", "type POLL"),
        ("https://manifold.markets/someone/slug-old", "closed, but not resolved"),
        ("https://kalshi.com/markets/s", "2 open events"),
        ("https://kalshi.com/markets/s/name/s-gone", "no market or event 'S-GONE'"),
    ],
)
def test_refusals_cost_nothing(gamma, manifold, kalshi, model, cli, args, message):
    gamma.events = [race(0.5, 0.5)]
    gamma.market(0).update(resolved(1))
    gamma.market(1)["umaResolutionStatus"] = "disputed"
    manifold.markets = [manifold_market("poll", outcomeType="POLL"), manifold_market("old", closeTime=1)]
    kalshi.markets = [kalshi_market("S-E-A"), kalshi_market("S-F-A")]
    done = cli("forecast", *args.split())
    assert (done.code, model.calls) == (2, [])
    assert message in done.err


@pytest.mark.parametrize(("result", "outcome"), [("YES", 1), ("NO", 0), ("MKT", "void"), ("CANCEL", "void")])
def test_manifold(manifold, forecast, settle, result, outcome):
    manifold.markets = [manifold_market("a")]
    run = forecast("https://manifold.markets/someone/slug-a?r=abc")
    assert (run["prior"], run["resolution_criteria"], settle()) == (0.4, "The rules of a.", [None])
    manifold.markets[0] |= {"isResolved": True, "resolution": result}
    assert settle() == [outcome]


@pytest.mark.parametrize("exclusive", [True, False])
def test_manifold_answers(manifold, forecast, settle, exclusive):
    answers = [{"id": "x", "text": "X", "probability": 0.7}, {"id": "y", "text": "Y", "probability": 0.3}]
    market = manifold_market(
        "a", outcomeType="MULTIPLE_CHOICE", answers=answers, shouldAnswersSumToOne=exclusive
    )
    manifold.markets = [market]
    assert forecast(market["url"])["target_kind"] == ("options" if exclusive else "separate")
    (market if exclusive else answers[1]).update(isResolved=True, resolution="y" if exclusive else "YES")
    assert (settle(), len(manifold.requests)) == ([0 if exclusive else None, 1], 2)


@pytest.mark.parametrize("kind", ["DATE", "MULTI_NUMERIC"])
def test_manifold_dates_and_ranges(manifold, forecast, kind):
    answers = [{"id": f"a{n}", "text": f"Before 202{n}", "probability": n / 20} for n in (9, 8)]
    manifold.markets = [manifold_market("a", outcomeType=kind, answers=answers, shouldAnswersSumToOne=False)]
    targets = forecast(manifold.markets[0]["url"])["targets"]
    assert [(t["market"]["id"], t["prior"], t["ladder"]) for t in targets] == [
        ("a:a8", 0.4, 1),
        ("a:a9", 0.45, 1),
    ]


@pytest.mark.parametrize("start", ["2027-01-10T11:00:00Z", 1_799_578_800_000])
def test_a_manifold_game_that_has_begun(manifold, model, cli, start):
    manifold.markets = [manifold_market("a", sportsStartTimestamp=start)]
    assert "already started" in cli("forecast", manifold.markets[0]["url"], *QUICK).err


@pytest.mark.parametrize("path", ["s/who-wins/s-e", "s", "s/who-wins"])
def test_a_kalshi_event(kalshi, forecast, settle, path):
    kalshi.markets = [kalshi_market("S-E-RED"), kalshi_market("S-E-BLUE", 0.58, 0.62)]
    run = forecast(f"https://kalshi.com/markets/{path}")
    assert priors(run) == {"Red": 0.4, "Blue": 0.6}
    assert run["resolution_criteria"].count("The official count decides.") == 1
    kalshi.markets[0] |= {"status": "determined", "result": "yes"}
    assert settle() == [None, None]
    kalshi.markets[0]["status"] = "finalized"
    assert settle() == [1, 0]


@pytest.mark.parametrize("path", ["s/who-wins/s-e-red", "s/who-wins/s-e?marketTicker=S-E-RED"])
def test_a_kalshi_market_with_no_price(kalshi, model, cli, path):
    kalshi.markets = [kalshi_market("S-E-RED", 0, 1), kalshi_market("S-E-BLUE")]
    done = cli("forecast", f"https://kalshi.com/markets/{path}", *QUICK, "--json")
    assert (done.json["question"], done.json["prior"], "no price" in done.err) == (
        "Who wins? (Red)",
        None,
        True,
    )


def test_python_follows_a_link_too_but_not_in_a_backtest(serve):
    from llmforecast import InputError, aggregate_forecasts
    from llmforecast.testing import ScriptedProvider, belief
    from tests.servers.base import Response, Server

    market = {
        "id": "x",
        "question": "Will Red win?",
        "outcomeType": "BINARY",
        "probability": 0.9,
        "closeTime": 4e12,
    }
    serve(Server(lambda _: Response(market)), "MANIFOLD")
    settings = {"provider": ScriptedProvider([belief(0.3)]), "search": "none", "trials": 1}
    run = aggregate_forecasts("https://manifold.markets/a/red", prior=0.2, **settings)
    assert (run.question, run.prior, run.market_price) == ("Will Red win?", 0.2, 0.9)
    with pytest.raises(InputError, match="today's price"):
        aggregate_forecasts("https://manifold.markets/a/red", as_of="2025-01-01", **settings)


@pytest.mark.parametrize(
    ("title", "label", "asked"),
    [
        ("Miami vs Boston Winner?", "Miami", "Miami vs Boston Winner? (Miami)"),
        ("Will the Fed cut this often in 2027?", "2", "Will the Fed cut this often in 2027? (2)"),
        ("Will Miami win?", "Miami", "Will Miami win?"),
        ("Rain today?", "", "Rain today?"),
    ],
)
def test_a_kalshi_question_says_which_side_is_yes(kalshi, forecast, title, label, asked):
    kalshi.markets = [kalshi_market("G-1-A", title=title, yes_sub_title=label)]
    assert forecast("https://kalshi.com/markets/g/game/g-1-a")["question"] == asked


def test_a_batch_looks_its_links_up_and_resumes_after_the_market_has_moved_on(gamma, model, cli, home):
    gamma.events = [gamma_event("e", gamma_market(1))]
    (home / "q.csv").write_text(f"question,category\n{EVENT},news\nWill it rain?,weather\n")
    batch = ("batch", "q.csv", *QUICK, "--json")
    assert cli(*batch, "--dry-run").json["questions"][0]["question"] == "Will 1 happen?"
    row = cli(*batch).json[0]
    assert (row["question"], row["category"], row["prior"]) == ("Will 1 happen?", "news", 0.4)
    assert "polymarket.com" not in seen_by(model)
    calls, gamma.events = len(model.calls), []
    (home / "q.csv").write_text(f"question,category,outcome\n{EVENT},news,no\n")
    again = cli(*batch)
    assert (again.code, again.json[0]["id"], again.json[0]["outcome"]) == (0, row["id"], 0)
    assert len(model.calls) == calls


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("https://news.example/story,,", "not a Polymarket, Manifold or Kalshi market"),
        ("https://polymarket.com/event/gone,,", "event/gone: Polymarket has no"),
        (f"{EVENT},2026-01-01,", "which a backtest must not see"),
        (f"{EVENT},,yes", "takes no outcome"),
    ],
)
def test_a_link_that_cannot_be_used_stops_a_batch_before_it_pays(gamma, model, cli, home, row, said):
    gamma.events = [race(0.5, 0.5)]
    (home / "q.csv").write_text(f"question,as_of,outcome\nWill it rain?,,\n{row}\n")
    done = cli("batch", "q.csv", *QUICK)
    assert done.code == 2 and said in done.err and not model.calls
