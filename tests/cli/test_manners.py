"""What every command has in common: pipes, hints, dates and completion."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from llmforecast.common.text import markdown_literal, one_line, without_escapes
from llmforecast.testing import belief
from tests.servers.models import gemini_error


def test_a_closed_pipe_costs_no_trial_and_no_file(deepseek, home):
    (home / "q.txt").write_text("Will it rain?\n")
    read, write = os.pipe()
    os.close(read)
    command = [sys.executable, "-c", "from llmforecast.cli.main import main; main()", "batch", "q.txt"]
    flags = ["--search", "none", "--trials", "1", "--json", "--out", "out.csv"]
    done = subprocess.run([*command, *flags], stdout=write, stderr=write, check=False)
    os.close(write)
    assert done.returncode == 0
    assert "complete" in (home / "out.csv").read_text()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("forecast Will it rain", 'For example: `llmforecast forecast "Will'),
        ("resolve 3f9a yes", "For example: `llmforecast resolve 3f9a --outcome yes`"),
        ("forecast Rain? --by soon", "Error: --by should be a date"),
        ("forecast Rain? --closes=soon", "Error: --closes should be a date"),
        ("bench sample --due soon", "Error: --due should be a date"),
        ("library search rain --as-of 2026/01/31", "There are no questions"),
        ("library sync --rounds nowhere", "nowhere is not a folder"),
        ("eval leaks", f"There is no run in runs{os.sep}."),
    ],
)
def test_a_mistake_gets_its_remedy_in_two_lines(cli, line, said):
    done = cli(*line.split())
    assert (done.code, done.out) == (2, "")
    assert said in done.err
    assert len(done.err.splitlines()) <= 2


def test_help_is_a_word_too_and_fits_80_columns(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert cli("help", "runs", "list").out == cli("runs", "list", "--help").out
    assert max(map(len, cli("help").out.splitlines())) <= 80


def test_a_dry_run_without_a_key_says_what_would_stop_the_real_one(cli, home):
    (home / "q.txt").write_text("Will it rain?\n")
    done = cli("batch", "q.txt", "--dry-run", "--provider", "gemini")
    assert "Cost: unknown, as a real run would stop here: " in done.out


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("runs show 3", "3f9a0123"),
        ("resolve 3f9a01234", "3f9a01234"),
        ("eval compare b", "baseline"),
        ("self run --task p", "psychosis"),
        ("bench bank update --source k", "kalshi"),
    ],
)
def test_the_shell_completes_what_the_home_holds(cli, capsys, monkeypatch, home, typed, offered):
    (home / "eval_runs" / "baseline").mkdir(parents=True)
    (home / "runs").mkdir()
    (home / "runs" / "20270101T000000Z-rain-3f9a01234567.json").touch()
    monkeypatch.setenv("_LLMFORECAST_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"llmforecast {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    with pytest.raises(SystemExit):
        cli()
    assert capsys.readouterr().out.split() == [offered]


def shell(line):
    return subprocess.run(
        ["sh", "-c", f'"$0" -m llmforecast {line}', sys.executable],
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_a_result_that_cannot_be_written_is_an_error_and_the_run_is_kept(deepseek, home, redirection):
    done = shell(f"forecast Rain? --yes-no --search none --trials 1 {redirection}")
    assert done.returncode == 1 and "could not be written to stdout" in done.stderr
    assert "Traceback" not in done.stderr and len(list(home.glob("runs/*.json"))) == 1


def test_a_closed_stderr_costs_nothing():
    done = shell("runs list --json 2>&-")
    assert (done.returncode, done.stdout) == (0, "[]\n")


def test_the_python_functions_print_nothing():
    program = (
        "import llmforecast, llmforecast.testing as t\n"
        "run = llmforecast.aggregate_forecasts('Will it?', provider=t.ScriptedProvider([t.belief(0.3)]), trials=1)\n"
        "assert 'no web evidence' in run.warnings[0]"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("forecast Q? --yes-no --provider gemini", 2),
        ("runs show 3f9a", 2),
        ("score --bogus", 2),
        ("forecast Q? --yes-no --search none", 1),
    ],
)
def test_a_failure_prints_json_too(cli, deepseek, line, code):
    deepseek.brain = lambda _: "No JSON here."
    done = cli(*line.split(), "--json")
    assert done.code == done.json["exit_code"] == code and f"Error: {done.json['error']}" in done.err


def test_a_failure_after_a_result_prints_no_second_document(cli, deepseek, home):
    (home / "q.txt").write_text("Will it rain?\n")
    done = cli("batch", "q.txt", "--search", "none", "--max-cost", "0", "--json")
    assert done.code == 1 and done.json[0]["status"] == "failed"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (
            "--provider gemini --provider=deepseek",
            "--provider is given 2 times, and only the last counts (deepseek).",
        ),
        ("--model a --model deepseek-flash", "--model is given 2 times"),
        (
            "--base-url x --base-url http://me:secret@127.0.0.1:1/v1 --timeout 0",
            "counts (http://127.0.0.1:1/v1)",
        ),
        ("--search brave", "join them with commas"),
        ("--option A --option B --json --json", None),
    ],
)
def test_a_repeated_flag_is_named(cli, deepseek, flags, said):
    done = cli("forecast", "Will it?", *flags.split(), "--search", "none", "--trials", "1")
    assert said in done.err if said else "is given" not in done.err


def test_too_much_of_something_is_said_plainly(cli):
    options = [f"--option={n}" for n in range(500)]
    assert "at most 100 options or dates, not 500" in cli("forecast", "Will it?", *options).err
    assert (
        "at most 100,000 characters, not 100,001"
        in cli("forecast", "Will it?", "--background", "x" * 100_001).err
    )


def test_an_option_is_printed_as_it_was_typed(cli, deepseek):
    labels = ["<2%", "R&D_unit ~5", "*both* <b> `x` a\\b"]
    deepseek.brain = lambda call: belief([0.2, 0.3, 0.5]) if call.wants_json else "So."
    ask = ("forecast", "Will it?", "--search", "none", *(f"--option={label}" for label in labels))
    assert all(f"- {label}: " in cli(*ask).out for label in labels)
    assert "- <2%: **20%**" in cli(*ask, "--json").json["summary"]


@given(st.text("ab1 <>&#;*_`~[]()!:@/\\", min_size=1))
def test_markdown_shows_a_label_as_it_is(label):
    line = f"x {label} y"
    (paragraph,) = MarkdownIt().enable("strikethrough").parseInline(markdown_literal(line))
    assert [(token.type, token.content) for token in paragraph.children] == [("text", one_line(line))]
    assert without_escapes(markdown_literal(line)) == one_line(line)


def test_doctor_does_not_recommend_the_model_that_failed(cli, gemini):
    gemini.script = [gemini_error(404, "Not found", "NOT_FOUND")]
    detail = cli("doctor", "--search", "none", "--json").json[1]["detail"]
    assert "has no model 'gemini-helium'" in detail and "such as gemini-helium" not in detail
