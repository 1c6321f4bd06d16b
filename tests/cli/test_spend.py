"""The default cap, the estimate, the ledger and the monthly budget."""

import subprocess
import sys
import threading

import pytest

from llmforecast import Client, ForecastError
from llmforecast.settings.env import user_file
from llmforecast.testing import belief
from tests.servers.models import ChatServer

QUICK = ("--search", "none", "--trials", "1", "--max-output-tokens", "100")
COSTLY = (*QUICK, "--token-price", "200,200")  # some 40 cents a question


@pytest.fixture
def model(deepseek, home):
    deepseek.brain = lambda call: belief(0.3) if call.wants_json else "So."
    (home / "many.txt").write_text("".join(f"Will {n}?\n" for n in range(40)))
    return deepseek


def spent(cli):
    return cli("spend", "--json").json["spent_usd"]


def set_budget(dollars):
    user_file().parent.mkdir(exist_ok=True)
    user_file().write_text(f"monthly_budget = {dollars}")


def start(*args):
    command = [sys.executable, "-m", "llmforecast", *args]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def test_a_batch_prints_its_estimate_stops_at_ten_dollars_and_goes_on(cli, model):
    done = cli("batch", "many.txt", *COSTLY)
    assert done.code == 1 and 5 < spent(cli) <= 10
    assert done.err.index("40 questions to do. Estimated cost: $") < done.err.index("0 of 40 done")
    assert "The work stops at $10.00" in done.err and "Run the same command again" in done.err
    assert cli("batch", "many.txt", *COSTLY, "--max-cost", "none").code == 0 and spent(cli) > 10


def test_a_clients_call_is_capped_too(cli, model):
    settings = {"search": "none", "trials": 1, "max_output_tokens": 100, "token_price": "200,200"}
    runs = Client(**settings).forecast_many("many.txt")
    assert 5 < sum(run.usage.cost_usd for run in runs) <= 10 and runs[-1].status == "failed"
    assert {row["command"] for row in cli("spend", "--json").json["rows"]} == {"python"}


def test_an_unknown_price_has_no_cap_and_says_so(cli, model, serve):
    own = serve(ChatServer("ollama", model.brain))
    done = cli("forecast", "Will it?", "--base-url", own.base_url, *QUICK)
    assert done.code == 0 and "There is no cost cap on this server's model" in done.err
    assert "2 calls of unknown price" in cli("spend").out
    assert cli("forecast", "Will it?", "--base-url", own.base_url, *QUICK, "--max-cost", 1).code == 2


def test_the_ledger_adds_up_by_month_command_and_model(cli, model, set_clock):
    set_clock("2027-01-31T12:00:00Z")
    first = cli("forecast", "Will it?", *COSTLY, "--json").json["usage"]["cost_usd"]
    set_clock("2027-02-01T12:00:00Z")
    cli("update", "--all")
    found = cli("spend", "--json").json
    assert [(r["month"], r["command"], r["model"], r["calls"]) for r in found["rows"]] == [
        ("2027-01", "forecast", "deepseek-flash", 2),
        ("2027-02", "update", "deepseek-flash", 1),
    ]
    assert (
        found["rows"][0]["cost_usd"] == pytest.approx(first)
        and found["spent_usd"] == found["rows"][1]["cost_usd"]
    )


def test_a_kill_leaves_the_bills_and_the_call_under_way(cli, model):
    asked, release, brain = threading.Event(), threading.Event(), model.brain

    def slow_briefing(call):
        if not call.wants_json:
            asked.set()
            release.wait(30)
        return brain(call)

    model.brain = slow_briefing
    process = start("forecast", "Will it?", *COSTLY)
    assert asked.wait(60)
    process.kill()
    process.wait()
    release.set()
    (row,) = cli("spend", "--json").json["rows"]
    assert row["calls"] == 2 and 0 < row["unconfirmed_usd"] < row["cost_usd"]


def test_two_processes_keep_to_one_monthly_budget(cli, model, home):
    set_budget(6)
    (home / "more.txt").write_text("".join(f"Will another {n}?\n" for n in range(40)))
    both = [start("batch", name, *COSTLY, "--max-cost", "none") for name in ("many.txt", "more.txt")]
    assert [process.wait() for process in both] == [1, 1] and 2 < spent(cli) <= 6
    set_budget(spent(cli))
    calls, done = len(model.calls), cli("forecast", "Will it?", *COSTLY)
    assert done.code == 1 and "monthly_budget" in done.err and len(model.calls) == calls


def test_a_home_that_cannot_be_written_stops_only_a_monthly_budget(model, home):
    (home / "file").write_text("")
    client = Client(home / "file" / "home", search="none", trials=1)
    assert client.forecast("Will it?", save=False).probability == pytest.approx(0.3)
    with pytest.raises(ForecastError, match="Cannot"):
        client.forecast("Will it?", save=False, monthly_budget=5)
