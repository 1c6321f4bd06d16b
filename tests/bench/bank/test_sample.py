import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.bench.bank.files import CATEGORIES
from llmforecast.bench.bank.sample import Candidate, Sampler, allocate
from llmforecast.sources.forecastbench import is_market, read_question_set
from tests.bench.bank.conftest import by_id, document, list_series, snapshot, steps, write_lines

SUPPLY = {"polymarket": 300, "manifold": 200, "kalshi": 30, "fred": 150, "yfinance": 150, "acled": 100}
DUE = ("--due", "2027-01-17")


@pytest.fixture
def bank(home):
    """Made by hand, so without notes. Two questions in three are about sports."""
    tags = []
    for source, n in SUPPLY.items():
        ids = [f"q{i}" for i in range(n)]
        text = "Will {x} be up on {forecast_evaluation_date}?"
        rows = [{"id": name, "question": text, "freeze_datetime_value": 0.5} for name in ids]
        write_lines(home / "bank" / f"{source}_questions.jsonl", [rows[0] | {"resolved": True}, *rows[1:]])
        values = [{"id": name, "date": "2027-01-06", "value": 0.5} for name in ids]
        write_lines(home / "bank" / f"{source}_values.jsonl", values)
        tags += [
            {
                "source": source,
                "id": name,
                "category": "Sports" if i % 3 else "Other",
                "valid_question": i != 1,
            }
            for i, name in enumerate(ids)
        ]
    write_lines(home / "bank" / "question_metadata.jsonl", tags)


def questions(home, kind="llm"):
    return document(home / "rounds" / f"2027-01-17-{kind}.json")["questions"]


def test_a_round_is_as_even_as_supply_allows(bank, cli, home):
    done = cli("bench", "sample", *DUE, "--json")
    llm, human = questions(home), questions(home, "human")
    sources = Counter(item["source"] for item in llm)
    assert sources == {"kalshi": 28, "manifold": 111, "polymarket": 111, "fred": 125, "yfinance": 125}
    shares = {share["source"]: share["categories"] for share in done.json["shares"]}
    assert (sorted(shares["polymarket"].values()), shares["fred"]) == ([55, 56], {"Sports": 76, "Other": 49})
    assert not {"q0", "q1"} & {item["id"] for item in llm}
    assert (len(human), sum(is_market(item["source"]) for item in human)) == (200, 100)
    assert all(item in llm for item in human)
    assert (llm[-1]["question"], llm[-1]["freeze_datetime"]) == (
        "Will {x} be up on {resolution_date}?",
        "2027-01-06T00:00:00+00:00",
    )
    assert llm[-1]["resolution_dates"] == [
        *("2027-01-24", "2027-02-16", "2027-04-17", "2027-07-16"),
        *("2028-01-17", "2030-01-16", "2032-01-16", "2037-01-14"),
    ]
    assert done.err == ""


def test_pairs_are_half_of_each_source_and_are_forecast_four_ways(bank, cli, home):
    cli("bench", "sample", *DUE, "--combos", "--size", 40, "--allow-unresolvable")
    llm = questions(home)
    for source in SUPPLY:
        singles = [item for item in llm if item["source"] == source and item["combination_of"] == "N/A"]
        pairs = [item for item in llm if item["source"] == source and item not in singles]
        assert (len(pairs), len(singles) in (3, 4)) == (3, True)
        assert all(part in singles for pair in pairs for part in pair["combination_of"])
    assert [type(item["id"]) for item in questions(home, "human")] == [str] * 16
    run = cli("bench", "run", "rounds/latest-llm.json", "--offline", "--json").json
    assert run["rows"] == (11 + 9 * 4) * (1 + 8)


def test_the_same_seed_gives_the_same_files_and_another_replaces_nothing(bank, cli, home, set_clock):
    small = (*DUE, "--size", 20)
    cli("bench", "sample", *small, "--seed", 1)
    first = snapshot(home / "rounds")
    set_clock("2027-01-08T10:00:00Z")
    path = home / "bank" / "fred_questions.jsonl"
    path.write_text("\n".join(reversed(path.read_text().splitlines())))
    assert cli("bench", "sample", *small, "--seed", 1).code == 0
    other = cli("bench", "sample", *small, "--seed", 2)
    assert (other.code, "already published" in other.err, snapshot(home / "rounds")) == (2, True, first)
    assert cli("bench", "sample", *small, "--seed", 2, "--replace").code == 0
    assert snapshot(home / "rounds") != first
    set_clock("2027-01-18T10:00:00Z")
    cli("bench", "resolve")
    assert "is being resolved" in cli("bench", "sample", *small, "--seed", 1, "--replace").err


def test_the_link_names_the_newest_round_even_where_links_cannot_be_made(bank, cli, home, monkeypatch):
    link = home / "rounds" / "latest-llm.json"
    for due in ("2027-01-31", "2027-01-17"):
        cli("bench", "sample", "--due", due, "--size", 4)
    assert link.readlink() == Path("2027-01-31-llm.json")
    monkeypatch.setattr(Path, "symlink_to", lambda *_: (home / "absent").read_text())
    cli("bench", "sample", "--due", "2027-02-14", "--size", 4)
    assert [
        read_question_set(path).question_set for path in (link, link.with_name("2027-01-31-llm.json"))
    ] == [
        "2027-02-14-llm.json",
        "2027-01-31-llm.json",
    ]


@pytest.mark.parametrize(
    ("args", "told"),
    [
        (("--due", "03/04/2027"), "is ambiguous"),
        (("--due", "9999-01-01"), "check its year"),
        ((*DUE, "--size", 7), "even number"),
        (("--due", "2027-01-03"), "read after the due date"),
    ],
)
def test_what_cannot_be_sampled(bank, cli, home, args, told):
    done = cli("bench", "sample", *args)
    assert (done.code, told in done.err, (home / "rounds").exists()) == (2, True, False)


def publish(folder, due, frozen, *rows, resolutions=()):
    folder.mkdir(exist_ok=True)
    items = [{"question": "Q?", "freeze_datetime": f"{frozen}T00:00:00+00:00"} | row for row in rows]
    (folder / f"{due}-llm.json").write_text(json.dumps({"forecast_due_date": due, "questions": items}))
    resolved = {"forecast_due_date": due, "resolutions": list(resolutions)}
    (folder / f"{due}_resolution_set.json").write_text(json.dumps(resolved))


def test_imported_values_keep_their_dates_and_yield_to_the_source(world, on, home):
    def market(source, name, price, close="2028-01-01T00:00:00+00:00"):
        return {
            "source": source,
            "id": name,
            "freeze_datetime_value": price,
            "market_info_close_datetime": close,
        }

    rate = {"source": "fred", "id": "DGS10", "freeze_datetime_value": "3", "resolution_dates": ["2026-12-13"]}
    won = {
        "source": "manifold",
        "id": "won",
        "resolution_date": "2026-12-30",
        "resolved_to": 1,
        "resolved": True,
    }
    folder = home / "published"
    publish(
        folder, "2026-12-06", "2026-11-26", market("metaculus", "m", "0.1"), rate, market("../x", "y", "0")
    )
    later = [market("metaculus", "m", "0.2"), market("manifold", "won", "0.9")]
    publish(
        folder,
        "2026-12-20",
        "2026-12-10",
        *later,
        market("manifold", "ends", "0.5", "2027-01-17"),
        resolutions=[won],
    )
    (folder / "2026-01-04-llm.json").write_text("{")
    done = on("2027-01-07", "bank", "import", folder, "--json")
    assert (done.code, done.json["unresolvable"], len(done.json["skipped"])) == (1, ["metaculus"], 2)
    assert by_id(home / "bank" / "manifold_questions.jsonl")["won"]["resolved"] is True

    narrow = on("2027-01-07", "sample", *DUE, "--out", "narrow", "--json")
    assert (narrow.json["questions"], "--allow-unresolvable would add 1" in narrow.err) == (1, True)
    world.fred.series["DGS10"] = steps("2027-02-01", {"2026-12-01": 4})
    (home / "bank" / "series.csv").write_text("series\nyahoo:AAPL\n")
    on("2027-01-07", "bank", "update", "--source", "fred")
    before = snapshot(home / "bank")
    on("2027-01-07", "bank", "import", folder)
    assert snapshot(home / "bank") == before
    on("2027-01-07", "sample", *DUE, "--allow-unresolvable")
    assert [(q["id"], q["freeze_datetime"][:10], q["freeze_datetime_value"]) for q in questions(home)] == [
        ("m", "2026-12-10", "0.2"),
        ("DGS10", "2027-01-07", "4"),
    ]


def test_the_real_rounds_give_a_full_round_in_their_own_form(shared, on, home):
    assert on("2026-04-30", "bank", "import", shared / "forecastbench").code == 0
    on("2026-04-30", "sample", "--due", "2026-05-10", "--allow-unresolvable")
    real = document(shared / "forecastbench" / "datasets" / "question_sets" / "2026-04-26-llm.json")
    for kind, size in (("llm", 500), ("human", 200)):
        made = document(home / "rounds" / f"2026-05-10-{kind}.json")
        assert Counter(is_market(item["source"]) for item in made["questions"]) == {
            True: size / 2,
            False: size / 2,
        }
        assert (made.keys(), made["questions"][0].keys()) == (real.keys(), real["questions"][0].keys())


@given(st.integers(0, 60), st.dictionaries(st.text(max_size=2), st.integers(0, 20)))
def test_no_share_is_two_ahead_of_one_that_could_take_more(total, supply):
    shares = allocate(total, supply)
    assert sum(shares.values()) == min(total, sum(supply.values()))
    assert all(
        n == supply[name] or max(shares.values()) - 1 <= n < supply[name] for name, n in shares.items()
    )


@given(st.lists(st.tuples(st.sampled_from(list(SUPPLY)), st.sampled_from(CATEGORIES))), st.integers(2, 15))
def test_pairs_are_distinct_and_made_of_one_sources_chosen_questions(kinds, half):
    pool = [Candidate(source, str(n), category) for n, (source, category) in enumerate(kinds)]
    singles, pairs = Sampler("1").pick(pool, 2 * half, pairs=True)
    assert len(set(singles)) == len(singles)
    assert len(pairs) == len({frozenset(pair) for pair in pairs}) <= len(singles)
    assert all(a != b and a.source == b.source and {a, b} <= set(singles) for a, b in pairs)
    assert (
        max(Counter(is_market(c.source) for c in singles + [a for a, _ in pairs]).values(), default=0) <= half
    )


@pytest.mark.parametrize(("due", "first"), [("2027-03-01", "2027-05-30"), ("2027-03-02", "2027-04-01")])
def test_a_monthly_value_is_never_compared_with_itself(world, on, home, due, first):
    world.fred.series["MONTHLY"] = {f"2026-{month:02}-01": month for month in range(1, 13)}
    list_series(home, "fred:MONTHLY,")
    on("2027-02-19", "bank", "update", "--source", "fred")
    on("2027-02-19", "sample", "--due", due)
    assert document(home / "rounds" / "latest-llm.json")["questions"][0]["resolution_dates"][0] == first
