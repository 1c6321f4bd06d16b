"""One question, several runs, one resolution."""

import json
import shutil

import pytest
from pydantic import ValidationError

from llmforecast import Question, Run, Target, aggregate_forecasts
from llmforecast.testing import ScriptedProvider, belief
from tests.scoring.saved_runs import record, save, with_targets
from tests.servers.models import ChatServer


def ask(text="Will it rain?", answer=0.3, **details):
    return aggregate_forecasts(
        text, provider=ScriptedProvider([belief(answer)]), search="none", trials=1, **details
    )


def stored(path):
    return json.loads(path.read_text())


def outcomes(cli):
    return {run["id"]: run["outcome"] for run in cli("runs", "list", "--json").json}


def scored(cli):
    report = cli("score", "--json").json
    return report["raw"] and (report["raw"]["scores"]["forecasts"], report["raw"]["scores"]["questions"])


def test_the_id_follows_from_what_decides_the_outcome():
    def id_of(**fields):
        return Run.model_validate(record(**{"question": "Will it rain?"} | fields)).question_id

    assert (
        id_of()
        == "qbc78df7000e3"
        == ask(" will it  RAIN? ", prior=0.2, background="Clouds.", category="x").question_id
    )
    market = {"platform": "polymarket", "id": "1", "condition_id": "0xa"}
    assert (
        id_of(market=market) == id_of(market=market | {"id": "0xa"}, question="Reworded?") == "q9c58355c2d38"
    )
    others = [
        {"closes_at": "2027-01-01"},
        {"resolution_criteria": "In Oslo."},
        {"market": market},
        {"question": "Snow?"},
    ]
    assert len({id_of(), *(id_of(**fields) for fields in others)}) == 5
    options = [
        ask("Who?", [0.5, 0.5], options=pair).question_id for pair in (["A", "B"], ["b", "a"], ["A", "C"])
    ]
    assert options[0] == options[1] != options[2]


def test_the_command_settles_every_run_in_its_own_file(cli):
    first, second, other = ask(), ask(answer=0.4), ask("Will it snow?")
    assert "all 2 runs" in cli("resolve", first.question_id[:6], "--outcome", "yes").out
    assert [stored(run.path)["outcome"] for run in (first, second, other)] == [1, 1, None]
    assert scored(cli) == (2, 1)
    cli("resolve", second.path, "--outcome", "open")
    assert set(outcomes(cli).values()) == {None}


def test_targets_are_matched_by_label(cli):
    first, second = (ask("Who?", [0.5, 0.5], options=pair) for pair in (["A", "B"], ["b", "a"]))
    cli("resolve", first.id, "--target", "1", "--outcome", "yes")
    assert [(t["label"], t["outcome"]) for t in stored(second.path)["targets"]] == [("b", 0), ("a", 1)]


def test_an_outcome_typed_in_one_file_settles_all_and_rewrites_none(cli):
    first, second = save(record("a1", question="Q?")), save(record("b2", question="q?", outcome="yes"))
    before = first.read_bytes(), second.read_bytes()
    assert (outcomes(cli), scored(cli)) == ({"a1": 1, "b2": 1}, (2, 1))
    assert cli("runs", "show", "a1", "--json").json["outcome"] == 1
    assert [row["outcome"] for row in cli("runs", "export", "--json").json] == [1, 1]
    assert cli("library", "sync", "--runs-only", "--json").json["questions"] == 1
    assert (first.read_bytes(), second.read_bytes()) == before


def test_a_conflict_is_reported_and_not_scored_until_it_is_settled(cli):
    paths = [
        save(record(name, question="Q?", outcome=outcome))
        for name, outcome in (("a1", 1), ("b2", 0), ("c3", None))
    ]
    for command in (
        "runs list",
        "runs show c3",
        "score",
        "runs export",
        "calibrate",
        "library sync --runs-only",
    ):
        done = cli(*command.split())
        assert all(word in done.out + done.err for word in ("conflict", paths[0].name, paths[1].name)), (
            command
        )
    assert cli("score", "--json").json["left_out"] == {"with conflicting outcomes": 3}
    assert "replaces yes" in cli("resolve", "c3", "--outcome", "no").out
    assert (scored(cli), cli("runs", "list").err) == ((3, 1), "")


def test_two_winners_in_two_files_are_a_conflict(cli):
    for n, name in enumerate(("a1", "b2")):
        data = with_targets("options", "A", "B", id=name, question="Who?")
        data["targets"][n]["outcome"] = 1
        save(data)
    assert "says yes for 'A'" in cli("runs", "list").err


def test_a_copied_file_counts_once_and_an_outcome_in_it_counts(cli):
    run = ask()
    copy = shutil.copy(run.path, run.path.with_name(f"{run.path.stem} (copy).json"))
    copy.write_text(json.dumps(stored(copy) | {"outcome": 0}))
    (listed,) = cli("runs", "list", "--json").json
    assert (listed["path"], listed["outcome"], scored(cli)) == (str(run.path), 0, (1, 1))
    cli("resolve", run.id, "--outcome", "yes")
    assert (stored(copy)["outcome"], stored(run.path)["outcome"]) == (1, 1)


@pytest.mark.parametrize(("closes_at", "later"), [(None, None), ("2030-01-01", 1)])
def test_words_with_no_close_can_be_asked_anew_once_they_have_resolved(cli, closes_at, later):
    same = {"question": "Rain this week?", "closes_at": closes_at}
    save(record("a1", **same, outcome=1, resolved_on="2025-01-17"))
    save(record("b2", **same, created_at="2025-01-20"))
    assert outcomes(cli) == {"a1": 1, "b2": later}
    cli("resolve", "b2", "--outcome", "no")
    assert outcomes(cli) == {"a1": 0 if closes_at else 1, "b2": 0}


def test_a_new_forecast_of_a_resolved_question_is_told_so(cli, serve):
    server = ChatServer("deepseek", lambda _: belief(0.3))
    serve(server, "DEEPSEEK", server.key)
    cli("resolve", ask().id, "--outcome", "yes")
    assert "give it a --closes" in cli("forecast", "Will it rain?", "--search", "none", "--trials", 1).err


def test_format_1_gets_id_and_kind_and_keeps_a_users_fields_of_those_names():
    run = Run.model_validate(
        record(kind="macro", settings={"model": "m"}, trials=[{"probability": 0.7, "role": 3}])
    )
    assert (run.kind, run.user_kind, run.trials[0].model, run.trials[0].user_role) == (
        "yes_no",
        "macro",
        "m",
        3,
    )
    with pytest.raises(ValidationError, match="upgrade it"):
        Run.model_validate(record(format=2, kind="tensor"))


def targets(*fields):
    return [Target(**{"id": str(n), "label": str(n)} | each) for n, each in enumerate(fields)]


@pytest.mark.parametrize(
    ("kind", "fields", "said"),
    [
        ("by_date", [{"closes_at": "2029-01-01"}, {"closes_at": "2028-01-01"}], "out of order"),
        ("by_date", [{"label": "by 2029-01-01"}, {"id": "2028-01-01"}], "out of order"),
        ("by_date", [{"prior": 0.6}, {}, {"prior": 0.2}], "priors fall"),
        ("options", [{"prior": 0.9}, {"prior": 0.9}], "sum to 1, not 1.8"),
        ("options", [{"prior": 0.9}, {"prior": 0.9}, {}], "sum to 1"),
        ("options", [{"prior": 0.2}, {"prior": 0.2}], "sum to 1"),
        ("options", [{"outcome": 1}, {"outcome": 1}], "two of its"),
        ("options", [{}], "at least two"),
    ],
)
def test_a_question_enforces_its_kinds_rules(kind, fields, said):
    with pytest.raises(ValidationError, match=said):
        Question(text="Q?", targets=targets(*fields), target_kind=kind)
    assert Question(text="Q?", targets=targets(*fields), target_kind="separate").kind == "separate"


def test_an_old_run_with_dates_out_of_order_is_resolved_by_date(cli):
    path = save(with_targets("by_date", "by 2024-12-31", "by 2024-06-30"))
    cli("resolve", "abc", "--target", "2", "--outcome", "yes")
    assert [target["outcome"] for target in stored(path)["targets"]] == [1, 1]


@pytest.mark.parametrize(
    ("field", "values"), [("background", ["A v B", "C v D"]), ("as_of", ["2024-03-01", "2024-04-01"])]
)
def test_old_runs_that_only_their_context_tells_apart_keep_their_outcomes(cli, field, values):
    for name, outcome, value in zip(("a1", "b2"), (1, 0), values, strict=True):
        save(record(name, question="Will it?", outcome=outcome, **{field: value}))
    assert scored(cli) == (2, 1)
    cli("resolve", "b2", "--outcome", "void")
    assert outcomes(cli) == {"a1": 1, "b2": "void"}


def test_a_resolution_does_not_reach_words_that_were_asked_anew_after_it(cli):
    for name, day in (("a1", "2024-03-01"), ("b2", "2024-04-01")):
        save(record(name, question="Rain tomorrow?", as_of=day))
    cli("resolve", "a1", "--outcome", "yes", "--on", "2024-03-02")
    assert outcomes(cli) == {"a1": 1, "b2": None}
    cli("resolve", "b2", "--outcome", "no", "--on", "2024-04-02")
    assert outcomes(cli) == {"a1": 1, "b2": 0}
