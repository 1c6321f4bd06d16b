import json

import pytest

from tests.markets.conftest import saved
from tests.scoring.saved_runs import record, save, with_targets
from tests.servers.markets import gamma_market, resolved


def ref(number, platform="polymarket"):
    condition = f"0x{number:064x}" if platform == "polymarket" else None
    return {"platform": platform, "id": str(number), "condition_id": condition}


def pending(number, **fields):
    return save(record(f"run{number}", market=ref(number)) | fields)


@pytest.mark.parametrize("command", ["resolve", "train-markets --resolve", "train-worldcup --resolve"])
def test_only_final_results_become_outcomes(gamma, cli, home, command):
    states = [
        resolved(1),
        resolved(0),
        resolved(0.5),
        {"price": 0.9985, "umaResolutionStatus": "disputed"},
        {"price": 1, "closed": True},
        resolved(0.3),
        resolved(1) | {"outcomes": '["Reds", "Blues"]'},
    ]
    gamma.loose = [gamma_market(n, **state) for n, state in enumerate(states)]
    for n in range(8):
        pending(n)
    done = cli(*command.split())
    assert [run["outcome"] for run in saved(home)[:3]] == [1, 0, "void"]
    assert [run.get("resolved_on") for run in saved(home)] == ["2027-01-09"] * 3 + [None] * 5
    reasons = (
        "disputed",
        "without a resolution status",
        "no winner",
        "Reds won",
        "no market 7",
        "3 runs settled",
    )
    assert (done.code, [reason for reason in reasons if reason not in done.out]) == (0, [])


def test_a_question_with_several_runs_gets_one_line(gamma, cli, home):
    gamma.loose = [gamma_market(1), gamma_market(2)]
    for day, number in enumerate([1, 2, 1, 2, 1], 1):
        fields = {"question": f"Will {number} happen?", "created_at": f"2027-01-0{day}T00:00:00Z"}
        save(record(f"run{day}", market=ref(number), **fields))
    rows = cli("resolve", "--json").json
    assert [row["id"] for row in rows] == ["run1", "run2", "run3", "run4", "run5"]
    assert list(rows[0]) == ["id", "path", "question", "target", "outcome", "resolved_on", "reason"]
    gamma.loose[0].update(resolved(1))
    _, *lines, summary = cli("resolve").out.splitlines()
    assert [line.split()[:2] for line in lines] == [["run5", "yes"], ["run4", "pending"]]
    assert summary == "3 runs settled, 2 still pending."
    assert [run.get("outcome") for run in saved(home)].count(1) == 3


def test_many_runs_take_few_requests(gamma, cli):
    gamma.loose = [gamma_market(n, **resolved(1) if n < 30 else {}) for n in range(120)]
    for n in range(120):
        pending(n)
    assert sum(row["outcome"] == 1 for row in cli("resolve", "--json").json) == 30
    assert len(gamma.requests) == 3 + 3


def test_an_outcome_entered_by_hand_stays_even_if_entered_meanwhile(gamma, cli, home):
    gamma.loose = [gamma_market(n, **resolved(1)) for n in (1, 2)]
    pending(1, outcome="no")
    pending(2)
    answer = gamma.handle
    gamma.handle = lambda request: pending(2, outcome=0) and answer(request)
    cli("resolve")
    assert [run["outcome"] for run in saved(home)] == ["no", 0]


def test_trouble_with_some_does_not_hold_up_the_rest(gamma, cli, home):
    gamma.loose = [gamma_market(n, **resolved(1)) for n in (1, 2)]
    good = pending(1, market={"platform": "polymarket", "id": "1"})
    pending(3, market=ref(3, "kalshi"))
    pending(4, market=ref(4, "metaculus"))
    contradicted = with_targets("options", "A", "B")
    contradicted["targets"][0]["outcome"], contradicted["targets"][1]["market"] = 1, ref(2)
    before = save(contradicted).read_text()
    (home / "runs" / "damaged.json").write_text("{")
    done = cli("resolve")
    assert (done.code, json.loads(good.read_text())["outcome"]) == (1, 1)
    assert ("Kalshi cannot be reached" in done.err, "abc123 is not settled" in done.err) == (True, True)
    assert next((home / "runs").glob("*abc123.json")).read_text() == before
    assert "metaculus cannot be asked" in done.out


def test_nothing_pending_asks_nobody(gamma, cli):
    save(record())
    done = cli("resolve")
    assert (done.code, done.out, gamma.requests) == (0, "No market run is pending.\n", [])
