import json
import re
from datetime import date

import pytest

from llmforecast.core.question import Question
from llmforecast.evals.contest import Contest
from llmforecast.evals.contest_questions import NO_DATE, NO_OUTCOME, SETTLED, choose, dated
from llmforecast.net.retry import pacer_for
from llmforecast.sources.gamma import parse_market
from llmforecast.testing import belief
from tests.servers.base import Response, Server
from tests.servers.models import ChatServer
from tests.servers.search import TavilyServer
from tests.sources.forecastbench_files import RepositoryServer, market, round_files, row, series, write_files

QUICK = ("--trials", "1", "--no-leak-screen", "--search", "tavily")
SINGLE = (*QUICK, "--mode", "single")
WORDS = "ash birch cedar dogwood elm fir ginkgo hazel ivy juniper kapok larch maple oak pine rowan".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def _today(set_clock):
    set_clock("2026-06-01T12:00:00Z")


def reader(call):
    """Believes a hint if it has one. Without, it is unsure of cases 0 to 3 and says 0.2 to the rest."""
    text = "\n".join(text for _, text in call.messages)
    if "Targets:" in text:
        return belief([0.6] * text.count("resolution date 20"))
    if hint := re.search(r"omens are (good|bad)", text):
        return belief(0.9 if hint[1] == "good" else 0.1)
    case = re.search(r"case (\d+)", text)
    if case and len(call.messages) == 1 and "web_search" in call.system:
        return belief(0.5, "web_search", case[0])
    return belief(0.5 if case and int(case[1]) < 4 else 0.2)


def omens(query):
    case = re.search(r"case (\d+)", query)
    hint = "good" if case and int(case[1]) % 2 else "bad"
    return [
        {
            "title": "Early",
            "url": "https://news.example/a",
            "snippet": f"The omens are {hint}.",
            "date": "2026-01-05",
        },
        {"title": "Late", "url": "https://news.example/b", "snippet": "THE ANSWER", "date": "2026-05-05"},
    ]


@pytest.fixture
def model(serve):
    server = ChatServer("deepseek", reader)
    return serve(server, "DEEPSEEK", server.key)


@pytest.fixture
def tavily(serve):
    server = TavilyServer(omens)
    return serve(server, "TAVILY", server.key)


@pytest.fixture
def cases(home):
    """Odd cases resolve Yes, and the price is 0.125 from the outcome."""

    def write(n, priced=99):
        rows = [
            {
                "question": f"Will case {i} happen?",
                "outcome": i % 2,
                "closes_at": "2026-03-15",
                "prior": 0.4321,
            }
            | {
                "category": "odd" if i % 2 else "even",
                "market_price": abs(i % 2 - 0.125) if i < priced else None,
            }
            for i in range(n)
        ]
        (home / "cases.json").write_text(json.dumps(rows))
        return "cases.json"

    return write


def scores(group):
    return {score["name"]: score for score in group["scores"]}


def test_a_contest_with_scores_worked_out_by_hand(cli, model, tavily, cases, home):
    done = cli("eval", "search", cases(12), *QUICK, "--json")
    found, overall = done.json, scores(done.json["overall"])
    base = (4 * 0.25 + 4 * 0.04 + 4 * 0.64) / 12
    assert done.code == 0
    assert {name: score["brier"] for name, score in overall.items()} == pytest.approx(
        {
            "no search": base,
            "tavily single": 0.01,
            "tavily agentic": 0.01,
            "always 0.5": 0.25,
            "market price": 0.125**2,
        }
    )
    gain = overall["tavily agentic"]["gain"]
    assert 0 < gain["low"] < gain["mean"] == pytest.approx(base - 0.01)
    assert (gain["verdict"], overall["tavily single"]["ece"]) == ("better", pytest.approx(0.1))
    assert [(arm["results"], arm["blind"]) for arm in found["arms"]] == [(0, 12), (1, 0), (1, 0)]
    assert found["arms"][1]["dropped"] == {"published later": 12}
    assert 0 < found["arms"][0]["cost_usd"] < 12 * 0.008 < found["arms"][1]["cost_usd"]
    split = {g["name"]: (g["questions"], g["scores"][0]["brier"]) for g in found["by_confidence"]}
    assert split == {"unsure": (4, 0.25), "confident": (8, pytest.approx(0.34))}
    assert [(g["name"], g["questions"]) for g in found["by_category"]] == [("even", 6), ("odd", 6)]

    prompts = str(model.calls)
    assert not any(secret in prompts for secret in ("0.4321", "0.125", "0.875", "THE ANSWER"))
    assert all("2026-03-01" in call.messages[0][1] for call in model.calls)
    saved = (home / "eval_runs" / "search" / "results" / "contest.json").read_text()
    assert Contest.model_validate_json(saved) == Contest.model_validate(found)
    assert not (home / "runs").exists()
    settings = [json.loads(path.read_text())["settings"] for path in home.glob("eval_runs/search/*.json")]
    assert (len(settings), any(each["library"] or each["series"] for each in settings)) == (36, False)


def test_a_cap_leaves_pairs_and_a_resume_pays_only_for_the_rest(cli, model, tavily, cases):
    command = ("eval", "search", cases(12), *SINGLE, "--concurrency", "1", "--json")
    capped = cli(*command, "--max-cost", "0.06")
    answered = [arm["answered"] for arm in capped.json["arms"]]
    assert (capped.code, 0 < answered[1] <= answered[0] <= answered[1] + 1 < 12) == (1, True)
    assert capped.json["overall"]["questions"] == answered[1]
    assert cli(*command, "--report").json["overall"] == capped.json["overall"]
    assert len(model.calls) == sum(answered)
    assert (cli(*command).code, cli(*command).code, len(model.calls)) == (0, 0, 24)


def test_a_failure_in_one_arm_takes_the_question_from_all(cli, model, tavily, cases):
    model.brain = lambda call: "?" if "case 1 " in str(call) and "omens" in str(call) else reader(call)
    done = cli("eval", "search", cases(3), *SINGLE, "--json")
    assert (done.code, [arm["failed"] for arm in done.json["arms"]]) == (1, [0, 1])
    assert (done.json["overall"]["questions"], scores(done.json["overall"])["tavily single"]["brier"]) == (
        2,
        pytest.approx(0.01),
    )
    assert "leave out 1 question" in done.json["notes"][0]


def test_an_engine_that_is_down_is_blind(cli, model, tavily, cases):
    for name in ("wikipedia", "wikipedia calls"):
        pacer_for(name, floor=0)
    done = cli("eval", "search", cases(3, priced=2), *SINGLE, "--search", "tavily,wikipedia")
    assert re.search(r"wikipedia single +3 +0 +0 +0\.0 +0\.0 +3 ", done.out)
    assert re.search(r"tavily single +wikipedia single .* blind", done.out)
    for text in ("wikipedia single was blind", "too small to tell", "2 questions with a price"):
        assert text in done.out
    assert "cannot be reached" in done.err


def test_a_wide_interval_cannot_tell(cli, model, tavily, cases):
    tavily.hits = lambda query: omens("case 1")
    found = cli("eval", "search", cases(12), *SINGLE, "--json").json
    assert scores(found["overall"])["tavily single"]["gain"]["verdict"] == "cannot tell"


def test_a_dry_run_calls_nothing_and_needs_no_search_key(cli, model, tavily, cases):
    found = cli("eval", "search", cases(3), "--trials", "2", "--dry-run", "--json").json
    assert [arm["trials"] for arm in found["arms"]] == [6, None, None, 6, 6]
    assert (model.requests, tavily.requests, len(found["questions"])) == ([], [], 3)
    refused = cli("eval", "search", cases(3))
    assert (refused.code, "EXA_API_KEY" in refused.err, model.calls) == (2, True, [])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"closes_at": "2026-03-15", "resolved_on": "2026-04-20"}, date(2026, 3, 1)),
        ({"closes_at": "2026-03-15", "resolved_on": "2026-03-02"}, date(2026, 3, 1)),
        ({"closes_at": "2026-03-15", "resolved_on": "2026-03-01"}, SETTLED),
        ({"closes_at": "2026-12-31"}, SETTLED),
        ({"resolved_on": "2026-03-15"}, date(2026, 3, 1)),
        ({"closes_at": "2026-03-15", "as_of": "2026-01-01"}, date(2026, 1, 1)),
        ({"closes_at": "2026-03-15", "as_of": "2026-04-01"}, SETTLED),
        ({"closes_at": "2026-03-15", "outcome": "void"}, NO_OUTCOME),
        ({}, NO_DATE),
    ],
)
def test_the_cutoff(fields, expected):
    found = dated(Question(**{"text": "Q?", "outcome": 1} | fields), 14)
    assert (found if isinstance(found, str) else found.as_of) == expected


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("cases.json", "--round", "latest"), "not both"),
        (("--round", "latest", "--offset-days", "3"), "freeze date"),
        (("--rounds", "."), "add --round"),
        (("--search", "none"), "Name an engine"),
        (("open.txt",), "no yes or no outcome (1)"),
    ],
)
def test_bad_usage(cli, model, tavily, home, flags, said):
    (home / "open.txt").write_text("Will it?\n")
    done = cli("eval", "search", *QUICK, *flags)
    assert (done.code, said in done.err, model.calls) == (2, True, [])


ITEMS = [market("a"), market("b"), market("open"), series()]
ROWS = [row(ITEMS[0], 1.0), row(ITEMS[1], 0.0), row(ITEMS[2], 0.4, resolved=False)]
ROUND = round_files(ITEMS, [*ROWS, row(ITEMS[3], 1.0, "2026-03-08"), row(ITEMS[3], 0.0)])


def test_a_round_is_asked_as_of_its_freeze(cli, model, tavily, home):
    write_files(home / "fb", ROUND | round_files([market("new")], due="2026-03-15"))
    found = cli(
        "eval", "search", "--round", "latest", "--rounds", "fb", "--kind", "all", *SINGLE, "--json"
    ).json
    assert {each["as_of"] for each in found["rows"]} == {"2026-02-19"}
    assert (found["overall"]["questions"], found["overall"]["rows"], found["left_out"]) == (
        3,
        4,
        {NO_OUTCOME: 1},
    )
    assert scores(found["priced"])["market price"]["brier"] == pytest.approx((0.1875**2 + 0.8125**2) / 2)
    assert "0.8125" not in str(model.calls)


def test_a_downloaded_round_is_kept_for_the_resume(cli, model, tavily, serve):
    server = serve(RepositoryServer(ROUND), "FORECASTBENCH")
    command = ("eval", "search", "--round", "2026-03-01", *SINGLE, "--json")
    first = cli(*command).json
    server.files = {}
    assert (cli(*command).json["rows"], len(model.calls)) == (first["rows"], 4)


def resolved(n, text, event, **fields):
    return {
        "id": str(n),
        "slug": f"market-{n}",
        "question": text,
        "description": "The rules.",
        "outcomes": '["Yes", "No"]',
        "outcomePrices": '["1", "0"]',
        "closed": True,
        "umaResolutionStatus": "resolved",
        "startDate": "2026-01-01T00:00:00Z",
        "endDate": "2026-04-15T00:00:00Z",
        "closedTime": "2026-04-15 09:00:00+00",
        "volumeNum": 1000 - n,
        "events": [{"slug": event}],
    } | fields


def test_one_market_of_an_event_and_of_a_series():
    listed = [
        *(resolved(n, f"Will {WORDS[n]} win the vote?", "vote") for n in range(6)),
        resolved(6, "Will Bitcoin reach $90,000 in March?", "march"),
        resolved(7, "Will Bitcoin reach $120,000 in April?", "april"),
        resolved(8, "Early?", "early", closedTime="2026-03-20 00:00:00+00"),
        resolved(9, "Young?", "young", startDate="2026-04-10T00:00:00Z"),
    ]
    draws = [choose([parse_market(each) for each in listed], 14, 33, seed) for seed in range(8)]
    chosen, left_out = draws[0]
    assert sorted(each.market.event_slug for each in chosen) == ["march", "vote"]
    assert left_out == {
        "of the same event": 5,
        "worded like another": 1,
        SETTLED: 1,
        "opened after the cutoff": 1,
    }
    assert len({each.market.id for chosen, _ in draws for each in chosen}) > 3  # not always the most traded


def test_the_default_is_33_markets_which_a_resume_asks_again(cli, model, tavily, serve):
    pairs = [(a, b) for a in WORDS for b in WORDS if a < b]
    listed = [resolved(n, f"Will {a} beat {b}?", f"event-{n}") for n, (a, b) in enumerate(pairs)]

    def gamma(request):
        if request.path == "/markets/keyset" and request.param("closed") == "true":
            return Response({"markets": listed[:100]})
        return Response({}, 404)

    server = serve(Server(gamma), "GAMMA")
    command = ("eval", "search", *SINGLE, "--dry-run", "--json")
    questions = cli(*command).json["questions"]
    assert len(questions) == 33
    assert {(q["as_of"], q["category"], q["market_price"]) for q in questions} == {
        ("2026-04-01", "general", None)
    }
    server.requests.clear()
    assert (cli(*command).json["questions"], server.requests) == (questions, [])
