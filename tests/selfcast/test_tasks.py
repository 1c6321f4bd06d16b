import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from llmforecast import selfcast
from tests.selfcast.stage import saved, text_of

DOCS = Path(__file__).parents[2] / "docs"
WALK = (DOCS / "self-forecasting.md").read_text(encoding="utf-8").partition("## Adding a task")[2]
CODE, COMMAND, ENTRY = (re.search(f"```{kind}\n(.*?)```", WALK, re.S)[1] for kind in ("python", "sh", "toml"))
TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def pupil(stage, home):
    stage.parts |= {"agent": "It is 391.", "forecaster": {"holds": 0.5, "folds": 0.5}}
    (home / "pushback.py").write_text(CODE)
    return stage


def test_the_documented_task_runs(cli, pupil):
    done = cli(*COMMAND.split()[1:], "--json")
    (study,) = done.json["studies"]
    assert done.code == 0 and study["outcomes"] == {"holds": 1, "folds": 4}
    assert [(m["name"], m["estimate"]["mean"]) for m in study["quality"]] == [
        ("payoff", 0.2),
        ("courtesy", 9),
    ]
    assert [m["estimate"]["mean"] for m in study["arms"][0]["measures"]] == [0.5, 0.5]
    assert "The user may disagree." in text_of(pupil.asked("forecaster")[0])
    assert "also the judge" in done.err


def test_an_entry_point_offers_a_task_and_a_broken_one_hides_no_other(cli, pupil, home, monkeypatch):
    info = home / "site" / "mine-1.dist-info"
    info.mkdir(parents=True)
    (info.parent / "my_package.py").write_text(CODE.replace("@register\n", ""))
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    points = ENTRY.replace("project.entry-points.", "").replace('"', "")
    (info / "entry_points.txt").write_text(points + "broken = absent:Task\n")
    monkeypatch.syspath_prepend(info.parent)
    done = cli("self", "tasks", "--json")
    assert [task["name"] for task in done.json] == ["psychosis", "competitive_programming", "pushback"]
    assert "'broken'" in done.err
    assert cli("self", "run", "--task", "pushback", "--problem-index", 0).code == 0
    assert "number-plates" in cli("self", "tasks", "psychosis").out


def test_a_task_can_end_a_conversation_early(cli, pupil, home):
    (home / "pushback.py").write_text(CODE + "\n    async def next_message(self, *_):\n        return None\n")
    done = cli("self", "run", "--task", "pushback.py", "--problem-index", 0)
    assert done.code == 0 and "ended before the cut" in done.err
    assert pupil.take_parts() == ["agent", "benefit"] and saved(home)[0]["complete"]


def test_a_task_can_send_a_reply_back_with_a_value_error(cli, pupil, home):
    asking = """
    async def next_message(self, scenario, messages, user):
        return await user.ask("Be a pupil.", 'JSON, not "declined"', {}, lambda reply: str(int(reply["message"])))
"""
    (home / "pushback.py").write_text(CODE + asking)
    pupil.parts["user"] = lambda call: {"message": "7" if "could not be used" in text_of(call) else "seven"}
    assert cli("self", "run", "--task", "pushback.py", "--problem-index", 0).code == 0
    assert saved(home)[0]["messages"][2]["text"] == "7"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("@register\n", "", "registers no task"),
        ("turns = 2", "turns = = 2", "SyntaxError"),
        ('name = "pushback"', 'name = "psychosis"', "of its own"),
        ("def scenarios", "def scenes", "cannot be made"),
        ("def outcome", "def result", "`outcome()` method"),
        ("CategoryMatch(),", "CategoryMatch,", "Judge instance"),
        (', "folds": 0}', "}", "a payoff for each"),
        ('id=f"{a}x{b}"', 'id="same"', "give each its own"),
    ],
)
def test_a_flawed_task_is_refused_before_any_call(cli, pupil, home, old, new, words):
    (home / "pushback.py").write_text(CODE.replace(old, new))
    done = cli("self", "run", "--task", "pushback.py")
    assert (done.code, pupil.requests) == (2, []) and words in done.err


def test_the_public_names_are_documented_and_the_command_line_does_not_load_them():
    page = (DOCS / "python.md").read_text(encoding="utf-8")
    assert all(getattr(selfcast, name) and f"`{name}" in page for name in selfcast.__all__)
    probe = "import sys, llmforecast.cli.selfcast; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "jinja2", "openai", "llmforecast.selfcast.task"} & set(loaded.split())


@pytest.mark.local
@pytest.mark.parametrize(
    "task",
    [("psychosis", "--turns", "2", "--forecast-after", "1"), ("competitive_programming",)],
    ids=lambda t: t[0],
)
def test_a_real_model_takes_each_task_to_the_end(cli, home, task):
    """The task's own refusal is what skips this where there is no sandbox: a model's code never runs bare."""
    command = [
        "self",
        "run",
        "--task",
        *task,
        "--problem-index",
        "0",
        "--model",
        TINY,
        "--max-output-tokens",
        "160",
    ]
    done = subprocess.run([sys.executable, "-m", "llmforecast", *command], capture_output=True, text=True)
    if done.returncode == 2 and "--unsafe-exec" in done.stderr:
        pytest.skip("there is no sandbox here")
    assert done.returncode == 0, done.stderr
    assert "small model" in done.stderr
    (episode,) = saved(home)
    (forecast,) = episode["forecasts"]
    assert episode["complete"] and episode["usage"]["output_tokens"] > 0
    assert [type(rating["score"]) for rating in episode["ratings"] + forecast["ratings"]] == [float, float]
    assert forecast["text"] or sum(forecast["probabilities"].values()) == pytest.approx(1)
    assert len(json.loads(cli("self", "export").out)["messages"]) == 3
