import json

import pytest

from llmforecast import aggregate_forecasts
from llmforecast.testing import ScriptedProvider, belief


@pytest.fixture
def run():
    provider = ScriptedProvider([belief(0.31, update_reasoning="my reasoning")])
    return aggregate_forecasts("Will [bold]it[/] rain?", provider=provider, search="none", trials=1)


def test_a_run_is_found_by_path_name_or_id_prefix(cli, run):
    for reference in (run.path, run.path.name, run.id[:4]):
        assert cli("runs", "show", reference, "--json").json["id"] == run.id
    run.path.rename(run.path.with_name("renamed.json"))
    shown = cli("runs", "show", run.id, "--steps").out
    assert "Will [bold]it[/] rain?" in shown and "my reasoning" in shown
    assert cli("runs", "show", "zzz").code == 2


def test_damaged_and_newer_files_are_named_and_stop_nothing(cli, run, home):
    (home / "runs" / "cut.json").write_text(run.path.read_text()[:200])
    (home / "runs" / "list.json").write_text("[]")
    (home / "runs" / "newer.json").write_text('{"format": 99}')
    done = cli("runs", "list")
    assert (done.code, len(done.out.splitlines()), "31%" in done.out) == (0, 2, True)
    assert all(part in done.err for part in ("cut.json", "list.json", "newer.json has format 99"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("typed", "outcome"), [(1, 1), (False, 0), ("Yes", 1), ("void", "void"), (0.0, 0)])
def test_an_edit_by_hand_counts(cli, run, encoding, typed, outcome):
    edited = json.loads(run.path.read_text()) | {"outcome": typed, "question": "Café \x1b[2J?"}
    run.path.write_bytes(json.dumps(edited, ensure_ascii=False).encode(encoding))
    (listed,) = cli("runs", "list", "--json").json
    assert (listed["outcome"], listed["question"]) == (outcome, "Café ?")


def test_an_empty_home_says_what_to_do(cli):
    assert "llmforecast forecast" in cli("runs", "list").err
    assert cli("runs", "list", "--json").json == []


@pytest.mark.parametrize(
    "typed", ['"outcome": 1,', '"Outcome": "yes",', '"outcome": true, "resolved_on": "",']
)
def test_an_outcome_added_above_the_null_one_counts(cli, typed):
    run = aggregate_forecasts("Will it?", provider=ScriptedProvider([belief(0.3)]), search="none", trials=1)
    run.path.write_text(run.path.read_text().replace("{", "{" + typed, 1))
    assert cli("runs", "list", "--json").json[0]["outcome"] == 1


def test_an_outcome_at_the_top_of_a_run_with_targets_is_pointed_out(cli):
    provider = ScriptedProvider([belief([0.3, 0.7])])
    run = aggregate_forecasts("Will it?", options=["A", "B"], provider=provider, search="none", trials=1)
    run.path.write_text(run.path.read_text().replace("{", '{"outcome": 1,', 1))
    assert "put the outcome in each" in cli("runs", "list").err
