"""`--out` replaces only a file that llmforecast wrote, and that nobody has changed."""

from pathlib import Path

import pytest

from llmforecast.testing import belief

QUICK = ("--search", "none", "--trials", 1)


@pytest.fixture
def model(deepseek, cli):
    deepseek.brain = lambda call: belief(0.3) if call.wants_json else "So."
    cli("forecast", "Will it rain?", *QUICK)
    Path("list.txt").write_text("Will it snow?\n")
    deepseek.calls.clear()
    return deepseek


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (("batch", "list.txt", *QUICK), "mine.xlsx"),
        (("update", "list.txt", *QUICK), "mine.csv"),
        (("runs", "export"), "mine.json"),
        (("report",), "mine.html"),
        (("report", "--changes", "7d"), "mine.md"),
    ],
)
def test_a_users_file_is_kept_until_they_say_so(cli, model, command, name):
    path = Path(name)
    path.write_text("My own work.")
    done = cli(*command, "--out", name)
    assert (done.code, path.read_text(), model.calls) == (2, "My own work.", []) and "--overwrite" in done.err
    assert cli(*command, "--out", name, "--overwrite").code == 0
    assert cli(*command, "--out", name).code == 0
    path.write_bytes(edited := path.read_bytes() + b"A remark.")
    assert (cli(*command, "--out", name).code, path.read_bytes()) == (2, edited)


def test_a_file_that_appears_during_the_work_is_kept_and_so_are_the_runs(cli, model):
    brain = model.brain
    model.brain = lambda call: Path("out.csv").write_text("Mine.") and brain(call)
    assert cli("batch", "list.txt", *QUICK, "--out", "out.csv").code == 2
    calls = len(model.calls)
    assert cli("batch", "list.txt", *QUICK, "--out", "other.csv").code == 0
    assert (Path("out.csv").read_text(), len(model.calls)) == ("Mine.", calls)
