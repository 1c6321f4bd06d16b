import json
import re
import shutil
import threading
import time

import pytest

from llmforecast.bench.run_round import agent_estimates, runs_of_round
from llmforecast.store.runs import load_run
from llmforecast.testing import belief
from tests.bench.made_rounds import MAY, make_round, submit, write
from tests.servers.base import Response, Server
from tests.servers.markets import KalshiServer, kalshi_market
from tests.servers.models import ChatServer, chat_error

DUE, DATES = "2026-04-26", ["2026-05-03", "2026-05-26"]
RUN = ("bench", "run", "set.json", "--out", "out.json")
AGENT = (*RUN, "--provider", "deepseek", "--offline")
BLEND = 0.59903  # of the agent's 0.77 and the price of 0.4: the odds are the root of 77/23 times 2/3


def dataset(source, name):
    text = f"Will {name} be higher on {{resolution_date}} than on {{forecast_due_date}}?"
    return {
        "id": name,
        "source": source,
        "question": text,
        "resolution_dates": DATES,
        "freeze_datetime_value": "5",
    }


def market(name, price):
    frozen = {"freeze_datetime": "2026-04-16T00:00:00+00:00", "freeze_datetime_value": str(price)}
    return {
        "id": name,
        "source": "manifold",
        "question": f"Will {name} win?",
        "resolution_dates": "N/A",
    } | frozen


def write_set(home, *questions):
    document = {"forecast_due_date": DUE, "question_set": f"{DUE}-llm.json", "questions": questions}
    (home / "set.json").write_text(json.dumps(document))


def rows(home, name="out.json"):
    return json.loads((home / name).read_text())["forecasts"]


def answer(call):
    return belief([0.31, 0.32] if "Targets:" in call.messages[0][1] else 0.77)


def asked(server):
    return [re.search(r"Will (\w+)", call.messages[0][1])[1] for call in server.calls]


@pytest.fixture(autouse=True)
def round_(home, set_clock):
    set_clock("2026-09-01T12:00:00Z")
    write_set(home, dataset("yfinance", "STOCK"), market("Red", 0.4), dataset("fred", "RATE"))


@pytest.fixture
def model(serve):
    server = ChatServer("deepseek", answer)
    return serve(server, "DEEPSEEK", server.key)


@pytest.fixture
def manifold(serve):
    today = {"id": "Red", "question": "Red?", "outcomeType": "BINARY", "probability": 0.9, "closeTime": 4e12}
    return serve(Server(lambda _: Response(today)), "MANIFOLD")


def test_with_no_model_the_submission_is_complete(cli, home, model):
    assert cli("bench", "run", "set.json", "--provider", "none", "--organization", "A/B Ltd").code == 0
    submission = json.loads((home / f"{DUE}.A-B-Ltd.1.json").read_text())
    assert list(submission) == ["organization", "model", "model_organization", "question_set", "forecasts"]
    found = {(row["id"], row["resolution_date"]): row for row in submission["forecasts"]}
    assert found.keys() == {("Red", None), *((name, day) for name in ("STOCK", "RATE") for day in DATES)}
    assert (found["Red", None]["forecast"], model.calls) == (0.4, [])
    assert all(row["reasoning"] and "direction" not in row for row in found.values())


@pytest.mark.parametrize(
    ("now", "flags", "price"), [(DUE, [], 0.9), (DUE, ["--offline"], 0.4), ("2026-04-27", [], 0.4)]
)
def test_prices_are_refreshed_only_while_the_round_is_live(cli, home, manifold, set_clock, now, flags, price):
    set_clock(f"{now}T08:00:00Z")
    assert cli(*RUN, *flags).code == 0
    assert [row["forecast"] for row in rows(home) if row["id"] == "Red"] == [price]


def test_the_agent_goes_first_where_it_helps_most_as_of_the_due_date(cli, home, model):
    valid = []
    model.brain = lambda call: valid.append(len(rows(home))) or answer(call)
    assert cli(*AGENT, "--concurrency", "1").code == 0
    assert asked(model) == ["RATE", "RATE", "Red", "Red", "STOCK", "STOCK"]
    assert (valid, [row["forecast"] for row in rows(home)]) == ([5] * 6, [0.31, 0.32, BLEND, 0.31, 0.32])
    prompts = [call.messages[0][1] for call in model.calls]
    assert all(
        f"Today is Sunday, {DUE}" in text and "prior probabilit" in text and "{" not in text
        for text in prompts
    )
    assert all(row["reasoning"].startswith("Agent (deepseek-flash; 2 trials") for row in rows(home))


def test_a_failure_keeps_the_outside_view_and_a_rerun_pays_only_for_it(cli, home, model):
    model.brain = lambda call: chat_error(400, "no") if "Red" in call.messages[0][1] else answer(call)
    assert cli(*AGENT).code == 1
    assert [row["forecast"] for row in rows(home)] == [0.31, 0.32, 0.4, 0.31, 0.32]
    model.brain, seen = lambda call: seen.append(rows(home)[0]["forecast"]) or answer(call), []
    assert (cli(*AGENT).code, seen, rows(home)[2]["forecast"]) == (0, [0.31, 0.31], BLEND)


def test_a_run_finished_on_time_still_serves_the_day_after(cli, model, set_clock):
    for now in (DUE, "2026-04-27"):
        set_clock(f"{now}T08:00:00Z")
        assert cli(*AGENT, "--json").json["by_agent"] == 3
    assert len(model.calls) == 6


def test_a_bad_key_leaves_a_valid_file(cli, home, model, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "wrong-deepseek-key")
    assert (cli(*AGENT).code, len(rows(home))) == (2, 5)


def test_the_cap_and_the_deadline_are_endings_not_failures(cli, home, model):
    done = cli(*AGENT, "--max-cost", "0", "--json")
    assert (done.code, done.json["by_agent"], model.calls) == (0, 0, [])
    release = threading.Event()
    model.brain = lambda call: release.wait(30) and answer(call)
    done = cli(*AGENT, "--deadline", "0.5s", "--json")
    release.set()
    assert (done.code, done.json["stopped"], len(rows(home))) == (0, "Stopped at the deadline.", 5)


def test_a_pair_is_forecast_in_four_directions_from_its_parts(cli, home):
    parts = [market("Red", 0.4), market("Blue", 0.1)]
    write_set(home, {"id": ["Red", "Blue"], "source": "manifold", "combination_of": parts})
    cli(*RUN, "--offline")
    found = {tuple(row["direction"]): row["forecast"] for row in rows(home)}
    assert found == {(1, 1): 0.04, (1, -1): 0.36, (-1, 1): 0.06, (-1, -1): 0.54}


def test_a_dry_run_writes_and_calls_nothing(cli, home, model):
    assert len(cli(*AGENT, "--dry-run", "--json").json["questions"]) == 3
    assert ((home / "out.json").exists(), model.requests) == (False, [])


@pytest.mark.parametrize("flags", [["--deadline", "soon"], ["--out", "set.json"]])
def test_bad_flags(cli, flags):
    assert cli(*RUN, *flags).code == 2


def test_a_deadline_before_the_agent_starts_keeps_its_earlier_numbers(cli, home, model, serve, set_clock):
    set_clock(f"{DUE}T08:00:00Z")
    cli(*AGENT)
    release = threading.Event()
    serve(Server(lambda _: release.wait(30) and Response({})), "MANIFOLD")
    flags = ("--provider", "deepseek", "--search", "none", "--organization", "Acme", "--deadline", "0.2s")
    done = cli(*RUN, *flags, "--json")
    release.set()
    assert (done.json["by_agent"], rows(home)[2]["forecast"]) == (3, BLEND)
    assert json.loads((home / "out.json").read_text())["organization"] == "Acme"


@pytest.mark.parametrize("other", [(*RUN, "--offline"), (*AGENT, "--max-steps", "3", "--max-cost", "0")])
def test_replacing_the_agents_numbers_is_announced_and_can_be_undone(cli, home, model, other):
    assert "other settings" not in cli(*AGENT).err
    assert "3 questions, from other settings" in cli(*other).err
    assert rows(home)[2]["forecast"] == 0.4
    assert "other settings" not in cli(*AGENT).err
    assert (rows(home)[2]["forecast"], len(model.calls)) == (BLEND, 6)


def test_the_file_improves_while_the_agent_works(cli, home, model):
    seen = []

    def last_waits(call):
        for _ in range(2000 * ("STOCK" in call.messages[0][1])):
            if rows(home)[3]["forecast"] == 0.31:
                break
            time.sleep(0.01)
        seen.append(rows(home)[3]["forecast"])
        return answer(call)

    model.brain = last_waits
    cli(*AGENT, "--concurrency", "1")
    assert (seen[0] == 0.31, seen[-1]) == (False, 0.31)


def test_a_fetched_price_stands_until_the_next_fetch_ends(cli, home, manifold, serve, set_clock):
    set_clock(f"{DUE}T08:00:00Z")
    cli(*RUN)
    release = threading.Event()
    serve(Server(lambda _: release.wait(30) and Response({})), "MANIFOLD")
    cli(*RUN, "--deadline", "0.2s")
    release.set()
    assert rows(home)[2]["forecast"] == 0.9
    cli(*RUN, "--offline")
    assert rows(home)[2]["forecast"] == 0.4


LIVE = (*RUN, "--provider", "deepseek", "--search", "none", "--json")


@pytest.fixture
def kalshi(home, serve, set_clock):
    """A live round with one market, frozen at 0.97 and now at 0.4."""
    set_clock(f"{DUE}T08:00:00Z")
    fields = {
        "source": "kalshi",
        "question": "Will one win? [Yes: Ann]",
        "background": "Ann must be sworn in.",
    }
    write_set(home, market("MAYOR-27-T3.5", 0.97) | fields)
    return serve(
        KalshiServer([kalshi_market("MAYOR-27-T3.5"), kalshi_market("MAYOR-27-BOB", 0.1, 0.2)]), "KALSHI"
    )


def test_a_kalshi_market_is_judged_and_blended_by_todays_price(cli, home, model, kalshi):
    assert cli(*LIVE).json["skipped_markets"] == 0
    assert all(text in model.calls[0].messages[0][1] for text in ("[Yes: Ann]", "Ann must be sworn in."))
    assert rows(home)[0]["forecast"] == BLEND
    assert "mean in log-odds of its 77% and the price 40%" in rows(home)[0]["reasoning"]


def test_a_paid_run_follows_the_price_until_the_market_settles(cli, home, model, kalshi):
    cli(*LIVE)
    kalshi.markets[0] = kalshi_market("MAYOR-27-T3.5", 0.97, 0.99)
    done = cli(*LIVE)
    assert (done.json["by_agent"], done.json["skipped_markets"], "other settings" in done.err) == (
        1,
        0,
        False,
    )
    assert rows(home)[0]["forecast"] == pytest.approx(1 / (1 + (23 / 77 / 49) ** 0.5), abs=1e-6)
    kalshi.markets[0] |= {"status": "finalized", "result": "no"}
    assert "other settings" not in cli(*LIVE).err
    assert (rows(home)[0]["forecast"], len(model.calls)) == (0.001, 2)


def test_the_day_after_a_run_is_blended_with_the_price_that_it_saw(cli, home, model, kalshi, set_clock):
    cli(*LIVE)
    set_clock("2026-04-27T08:00:00Z")
    cli(*LIVE)
    assert (rows(home)[0]["forecast"], len(model.calls)) == (BLEND, 2)


def test_nearly_certain_markets_cost_nothing_unless_asked_for(cli, home, model):
    write_set(home, market("Low", 0.049), market("Edge", 0.05), market("Top", 0.95), market("High", 0.96))
    plan = cli(*AGENT, "--dry-run", "--json")
    assert (len(plan.json["questions"]), "2 markets" in plan.err) == (2, True)
    assert (cli(*AGENT, "--json").json["skipped_markets"], set(asked(model))) == (2, {"Edge", "Top"})
    assert [row["forecast"] for row in rows(home)][::3] == [0.049, 0.96]
    assert (cli(*AGENT, "--all-markets", "--json").json["by_agent"], len(model.calls)) == (4, 8)


def test_a_fit_that_moved_the_forecast_is_not_blended(home, cli, model):
    cli(*AGENT)
    runs = runs_of_round(home, DUE).query().runs
    run = next(load_run(r) for r in runs if r.category == "manifold")
    run.calibrated_probability = 0.7
    estimate = agent_estimates(run, 0.4)[None]
    assert (estimate.probability, "log-odds" in estimate.reason) == (0.7, False)


def test_questions_of_no_known_family_are_counted(cli):
    done = cli(*RUN, "--offline", "--json")
    assert (done.json["unrecognised"], "1 of yfinance, 1 of fred" in done.err) == (2, True)
    assert "Did not recognise 2 questions" in cli(*RUN, "--offline", "--dry-run").err


@pytest.mark.parametrize(("last", "shown"), [("0", False), ("3", True)])
def test_a_round_of_zero_averages_is_kept_from_the_agent(cli, home, model, last, shown):
    frozen = {
        "freeze_datetime": "2026-04-16",
        "question": "Will there be more riots in Peru for the 30 days?",
    }
    values = enumerate(["0"] * 11 + [last])
    write_set(home, *(dataset("acled", str(n)) | frozen | {"freeze_datetime_value": v} for n, v in values))
    questions = cli(*AGENT, "--dry-run", "--json").json["questions"]
    assert {"Value on" in q["background"] for q in questions} == {shown}


def test_a_new_source_of_markets_gets_its_price_and_is_counted(home, cli):
    write_set(
        home, market("m", 0.3) | {"source": "newmarket", "market_info_close_datetime": "2026-06-01T00:00:00Z"}
    )
    assert cli(*RUN, "--offline", "--json").json["unrecognised"] == 1
    (row,) = json.loads((home / "out.json").read_text())["forecasts"]
    assert (row["forecast"], row["resolution_date"]) == (0.3, None)


def test_a_new_source_of_markets_is_scored_and_ranked_as_markets(home, cli):
    resolutions = make_round(home / "rounds", MAY, series=[1], markets=[(0.3, 1), (0.6, None)])
    questions = home / "rounds" / "question_sets" / f"{MAY}-llm.json"
    for path in (questions, resolutions):
        new = '"newmarket", "market_info_close_datetime": "2026-06-01T00:00:00Z"'
        path.write_text(path.read_text().replace('"metaculus"', new))
    out = home / "submissions" / "ours.json"
    assert cli("bench", "run", questions, "--offline", "--out", out).code == 0

    card = cli("bench", "score", out, "--json").json
    assert (card["dataset"]["n"], card["market"]["n"], card["unresolved"], card["warnings"]) == (1, 1, 1, [])
    assert card["market"]["brier"] == pytest.approx(0.49)
    standings = cli("bench", "leaderboard", out.parent, "--json").json["standings"]
    (ours,) = (row for row in standings if not row["baseline"])
    assert (ours["market"]["n"], ours["market"]["raw_brier"]) == (1, pytest.approx(0.49))

    questions.unlink()
    alone = cli("bench", "score", out, "--resolutions", resolutions, "--json").json
    assert alone["market"] == card["market"]
    assert "newmarket have no date, and are taken for markets" in alone["warnings"][0]


def test_a_new_source_of_datasets_still_needs_its_dates(home, cli):
    resolutions = make_round(home / "rounds", MAY, series=[1])
    for path in (resolutions, home / "rounds" / "question_sets" / f"{MAY}-llm.json"):
        path.write_text(path.read_text().replace('"fred"', '"newdata"'))
    file = submit(home, "acme", MAY, forecasts=[{"id": "S0", "source": "newdata", "forecast": 0.9}])
    done = cli("bench", "score", file)
    assert done.code == 2
    assert "row 1: resolution_date is missing" in done.err


def test_a_small_model_is_left_out_of_a_submission(cli, home, model, kalshi):
    assert "A small model is left out" in cli(*LIVE, "--small-model").err
    assert (model.calls, rows(home)[0]["forecast"]) == ([], 0.4)


def test_a_submissions_runs_get_their_rounds_outcomes_and_can_be_scored(cli, home, model):
    cli(*AGENT, "--trials", 1)
    shutil.copy(home / "set.json", home / f"{DUE}-llm.json")
    settled = [("fred", "RATE", DATES[0], 1), ("manifold", "Red", DATES[0], 0)]
    published = [
        {"source": source, "id": name, "resolution_date": day, "resolved_to": outcome, "resolved": True}
        for source, name, day, outcome in settled
    ]
    write(home / f"{DUE}_resolution_set.json", {"forecast_due_date": DUE, "resolutions": published})
    folder = f"bench_runs/{DUE}"
    done = cli("resolve", folder)
    assert (done.code, "1 run settled, 2 still pending" in done.out) == (0, True)
    outcomes = [row["outcome"] for row in cli("runs", "export", folder, "--json").json]
    assert sorted(outcomes, key=str) == [0, 1, None, None, None]
    brier = cli("score", folder, "--json").json["raw"]["scores"]["brier"]
    assert brier == pytest.approx((0.69**2 + 0.77**2) / 2)
    assert cli("calibrate", folder, "--include-backtests", "--json").json["counts"]["rows"] == 2
