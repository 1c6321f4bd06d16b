"""What makes a batch's work the same as before, and what it says before paying again."""

import json
import shutil
from pathlib import Path

import pytest

from llmforecast import Question
from llmforecast.agent import services
from llmforecast.core.question import make_question
from llmforecast.jobs.matching import Job
from llmforecast.providers.chat import DeepSeekProvider
from llmforecast.providers.prompts import Prompts
from llmforecast.testing import belief
from tests.servers.models import ChatServer

FORMATS = Path(__file__).parents[1] / "formats"
BATCH = ("batch", "questions.csv", "--search", "none", "--trials", 1)
SHORT = ("--label", "short", "--max-steps", 3, "--prompts", "prompts")


def brain(call):
    return belief([0.6, 0.4] if "Targets" in call.messages[0][1] else 0.3) if call.wants_json else "So."


@pytest.fixture(params=["format 2", "today"])
def done(request, cli, home, deepseek):
    """A home with two finished batches: those that the second release made, or the same made now."""
    shutil.copytree(FORMATS / "format_2_batch", home, dirs_exist_ok=True)
    deepseek.brain = brain
    if request.param == "today":
        shutil.rmtree(home / "runs")
        assert (cli(*BATCH).code, cli(*BATCH, *SHORT).code) == (0, 0)
        deepseek.calls.clear()
    return {path: path.read_bytes() for path in home.glob("runs/*.json")}


def test_keys_are_what_stored_runs_hold():
    assert Job(Question(text="Will the canal freeze?")).resume_key == "0b9387ee5ef9"
    assert (
        Job(make_question("Who?", options=["A", "B"], prior=[0.2, 0.8]), label="x").resume_key
        == "8c46a8a7cfaf"
    )
    assert Job(Question(text="Any"), key="polymarket:1:prior").resume_key == "c1e25c5900fc"


def test_an_upgrade_forecasts_nothing_again(done, cli, home, deepseek, monkeypatch):
    shutil.copytree(services.PROMPTS, home / "new")
    (home / "new" / "system.md").write_text("New words.")
    monkeypatch.setattr(services, "PROMPTS", home / "new")
    for name, value in {"model": "deepseek-v4-pro", "max_steps": 30, "thinking": "low"}.items():
        monkeypatch.setattr(DeepSeekProvider, name, value)
    shutil.copy(FORMATS / "format_1" / "library.sqlite", home)
    for flags in ((), SHORT):
        assert "0 questions to do" in cli(*BATCH, *flags, "--dry-run").out
        again = cli(*BATCH, *flags)
        assert "kept as done, though --model was deepseek-flash and is now deepseek-v4-pro" in again.err
        assert (again.code, deepseek.calls) == (0, [])
    assert {path: path.read_bytes() for path in home.glob("runs/*.json")} == done


def test_naming_a_default_or_renaming_a_file_changes_nothing(done, cli, deepseek):
    for n, path in enumerate(done):
        path.rename(path.with_name(f"mine{n}.json"))
    assert cli(*BATCH, "--provider", "deepseek", "--max-steps", 24, "--timeout", 50).code == 0
    assert deepseek.calls == []


def test_more_trials_add_to_a_run(done, cli, home, deepseek):
    assert [q["trials"] for q in cli(*BATCH, "--trials", 3, "--dry-run", "--json").json["questions"]] == [
        2,
        2,
    ]
    more = cli(*BATCH, "--trials", 3, "--json")
    assert "2 questions will be given more trials, since --trials was 1 and is now 3." in more.err
    assert ({row["trials"] for row in more.json}, len(deepseek.calls)) == ({3}, 2 * (2 + 1))
    assert [cli(*BATCH, "--trials", n).code for n in (2, "auto", 3)] == [0] * 3
    assert (len(deepseek.calls), set(home.glob("runs/*.json"))) == (6, set(done))


def test_trials_added_after_the_outcome_take_the_run_out_of_the_score(done, cli):
    path = min(path for path in done if "lock" in path.name)
    cli("resolve", path, "--outcome", "yes")
    assert "after the outcome was known" in cli(*BATCH, "--trials", 2).err
    runs = [json.loads(path.read_text()) for path in done]
    assert [len(run["trials"]) for run in runs if run["outcome_known"]] == [2]


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (("--max-repairs", 1), "--max-repairs was 2 and is now 1"),
        (("--label", "short", "--prompts", "prompts"), "--max-steps was 3 and is now 24"),
        (("--label", "short", "--max-steps", 3), "the prompts differ"),
        (("--label", "new"), "the label, prior or fine print differs"),
    ],
)
def test_another_choice_is_paid_for_and_the_reason_comes_first(done, cli, deepseek, flags, why):
    said = f"2 questions will be forecast and paid for again, since {why}"
    assert said in cli(*BATCH, *flags, "--dry-run").err
    err = cli(*BATCH, *flags).err
    assert (err.index(said) < err.index("0 of 2 done"), len(deepseek.calls)) == (True, 4)


def test_an_edited_prompt_is_another_choice(done, cli, home):
    (home / "prompts" / "repair.md").write_text("Other words.")
    assert "the prompts differ" in cli(*BATCH, *SHORT, "--dry-run").err


def test_a_damaged_run_is_not_silently_paid_for_again(done, cli, deepseek):
    for path in done:
        if json.loads(done[path])["targets"]:
            path.write_text("{")
    again = cli(*BATCH)
    assert (again.code, "Mend or delete it" in again.err, deepseek.calls) == (1, True, [])


def test_a_dry_run_knows_what_a_server_has_finished(cli, home, serve):
    server = serve(ChatServer("ollama", brain))
    (home / "questions.csv").write_text("question\nWill it?\n")
    cli(*BATCH, "--base-url", server.base_url)
    assert "0 questions to do" in cli(*BATCH, "--base-url", server.base_url, "--dry-run").out


def test_a_batch_of_the_first_release_is_forecast_again_with_a_notice(cli, home, deepseek):
    shutil.copytree(FORMATS / "format_1_batch", home, dirs_exist_ok=True)
    assert "2 questions will be forecast and paid for again" in cli(*BATCH, "--dry-run").err


def test_a_lone_damaged_run_is_named_before_anything_is_paid(done, cli, deepseek):
    for path in done:
        path.write_text("{")
    assert (cli(*BATCH).err.count("Mend or delete it"), deepseek.calls) == (2, [])


def test_a_summary_written_by_hand_stays(done, cli, deepseek):
    for path in done:
        path.write_text(json.dumps(json.loads(done[path]) | {"summary": "My own note."}))
    assert (cli(*BATCH).code, deepseek.calls) == (0, [])


def test_a_label_is_not_continued_by_another_default_model(cli, home, deepseek, monkeypatch):
    deepseek.brain = brain
    (home / "set.txt").write_text("Will one?\n")
    label = ("eval", "run", "--label", "a", "--set", "set.txt", *BATCH[2:])
    cli(*label)
    monkeypatch.setattr(DeepSeekProvider, "model", "deepseek-v4-pro")
    assert cli(*label).code == 0
    (home / "set.txt").write_text("Will one?\nWill two?\n")
    assert ("would mix models" in cli(*label).err, len(deepseek.calls)) == (True, 2)
    assert cli(*label, "--model", "deepseek-flash").code == 0


@pytest.mark.parametrize(("column", "scored"), [("background", 2), ("category", None)])
def test_each_row_keeps_its_own_outcome(cli, home, deepseek, column, scored):
    deepseek.brain = brain
    for first, second in (("", ""), (1, ""), (1, 0)):
        (home / "questions.csv").write_text(
            f"question,{column},outcome\nWill we win?,A,{first}\nWill we win?,B,{second}\n"
        )
        rows = cli(*BATCH, "--json").json
    report = cli("score", "--json").json
    assert ([row["outcome"] for row in rows], report["raw"] and report["raw"]["scores"]["questions"]) == (
        [1, 0],
        scored,
    )
    assert ("conflict" in str(report["warnings"])) == (scored is None)


def test_the_hash_of_copied_prompts_covers_those_that_are_no_longer_used(tmp_path):
    copies = {"repair.md": "Again.", "stance.md": "Which side?"}
    for name, text in {**copies, "README.md": "Mine."}.items():
        (tmp_path / name).write_text(text)
    assert Prompts(services.PROMPTS, tmp_path).own == copies
