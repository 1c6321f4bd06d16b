import itertools
import json
import signal
import subprocess
import sys
import threading

import pytest
from markdown_it import MarkdownIt

from llmforecast.providers import registry
from llmforecast.testing import belief
from tests.cli.conftest import researcher
from tests.servers.models import ChatServer, chat_error
from tests.servers.search import BraveServer, TavilyServer, keyless_error


@pytest.fixture
def brave(serve):
    server = BraveServer()
    return serve(server, "BRAVE", server.key)


def test_gemini_and_brave_are_chosen_by_their_keys(cli, gemini, deepseek, brave, home):
    done = cli("forecast", "Will it launch?", "--prior", "0.5", "--category", "space")
    assert (done.code, deepseek.calls, brave.queries) == (0, [], ["Will it launch?", "latest news"])
    assert "Forecast: **62%** (5 trials, in agreement)" in done.out
    assert "Cost: $0.0" in done.out and "**Sources**" in done.out
    assert "Trial 3, step 1/14: 40%, web_search latest news" in done.err
    (path,) = (home / "runs").glob("*.json")
    assert gemini.key not in path.read_text() and json.loads(path.read_text())["category"] == "space"


def test_json_is_the_record_alone_on_stdout(cli, deepseek, serve):
    serve(TavilyServer(), "TAVILY")
    record = cli("forecast", "Will it?", "--trials", "auto", "--json").json
    assert (record["probability"], len(record["trials"]), record["warnings"]) == (0.62, 2, [])
    assert record["settings"].items() >= {"provider": "deepseek", "search": "tavily", "max_steps": 24}.items()


def test_any_compatible_server_gets_no_other_services_key(cli, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-only")
    server = serve(ChatServer("ollama", researcher))
    for provider in ([], ["--provider", "openai"]):
        args = [
            "--base-url",
            server.base_url,
            "--model",
            next(iter(server.models)),
            "--search",
            "none",
            *provider,
        ]
        done = cli("forecast", "Will it?", *args)
        assert (done.code, "Cost: unknown" in done.out) == (0, True), done.err
    assert "sk-for-openai-only" not in str(server.requests)


def test_every_setting_is_open_to_a_flag(cli, deepseek):
    chosen = {
        "model": "deepseek-v4-pro", "summarizer_model": "deepseek-v4-pro", "thinking": "off", "temperature": 0.5,
        "max_output_tokens": 999, "context_tokens": 9999, "trials": 1, "max_steps": 3, "max_repairs": 0,
        "clamp": 0.01, "search": "none", "max_results": 2,
    }  # fmt: skip
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in chosen.items()]
    assert cli("forecast", "Will it?", *flags, "--json").json["settings"].items() >= chosen.items()
    assert {call.model for call in deepseek.calls} == {"deepseek-v4-pro"}


def test_a_bad_search_key_stops_the_run_before_any_model_call(cli, deepseek, brave, monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", "wrong-brave-key")
    done = cli("forecast", "Will it?")
    assert (done.code, deepseek.calls, done.out) == (2, [], "")
    assert "BRAVE_API_KEY" in done.err and "wrong-brave-key" not in done.err


@pytest.mark.parametrize("refusing", [False, True])
def test_without_the_keyless_default_the_run_goes_on_and_says_so(cli, deepseek, serve, refusing):
    if refusing:
        serve(TavilyServer(), "TAVILY").script.append(keyless_error(wait=3000))
    done = cli("forecast", "Will it?", "--json")
    assert done.code == 0
    assert "no web evidence" in done.json["warnings"][0] and "no web evidence" in done.err


def test_a_bad_model_key_is_one_line_and_exit_2(cli, gemini, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "wrong-gemini-key")
    done = cli("forecast", "Will it?", "--search", "none")
    assert done.code == 2
    assert done.err.splitlines()[-1].startswith("Error:") and "Traceback" not in done.err


def test_with_no_model_the_message_gives_both_remedies(cli, monkeypatch):
    monkeypatch.setattr(registry, "local_installed", lambda: False)
    done = cli("forecast", "Will it?")
    assert done.code == 2
    assert "GEMINI_API_KEY" in done.err and "--extra local" in done.err


def test_with_no_question_an_example_runs(cli, deepseek):
    assert "Moon" in cli("forecast", "--search", "none", "--trials", "1", "--json").json["question"]


def test_a_quota_that_only_costs_the_briefing_is_no_failure(cli, deepseek):
    deepseek.brain = lambda call: belief(0.3) if call.wants_json else chat_error(402, "Insufficient Balance")
    done = cli("forecast", "Will it?", "--search", "none", "--prior", "62%", "--json")
    assert (done.code, done.json["prior"], done.json["probability"]) == (0, 0.62, 0.3)


def test_labels_stay_text_in_the_briefing(cli, deepseek):
    deepseek.brain = lambda call: belief([0.7, 0.3]) if call.wants_json else "So."
    done = cli("forecast", "Who?", "--option", "<none>", "--option", "2*3*4", "--search", "none", "--json")
    shown = MarkdownIt().render(done.json["summary"])
    assert "&lt;none&gt;" in shown and "2*3*4" in shown


def test_several_options(cli, deepseek):
    deepseek.brain = lambda call: belief([0.7, 0.3]) if call.wants_json else "So."
    done = cli("forecast", "Who?", "--option", "[red]A", "--option", "B", "--search", "none", "--trials", "1")
    assert "- [red]A: **70%** (1 trial)\n- B: **30%** (1 trial)" in done.out


@pytest.mark.parametrize(
    "flags",
    [
        "--prior 62",
        "--prior nan",
        "--trials 0",
        "--by soon",
        "--search bing",
        "--provider acme",
        "--thinking loud",
        "--nope",
        "--option A --option B --prior .9 --prior .9",
        "--by 2030-01-01 --by 2031-01-01 --prior .6 --prior .2",
        "--max-cost -1",
    ],
)
def test_bad_usage_is_exit_2_and_at_most_two_lines(cli, deepseek, flags):
    done = cli("forecast", "Will it?", *flags.split())
    assert (done.code, deepseek.calls) == (2, [])
    assert 1 <= len(done.err.splitlines()) <= 2


def test_a_home_that_cannot_be_written_is_found_before_spending(cli, deepseek, home):
    (home / "runs").write_text("a file in the way")
    assert (cli("forecast", "Will it?").code, deepseek.calls) == (1, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dotenv_is_read_and_the_environment_wins(cli, deepseek, home, monkeypatch, encoding):
    (home / ".env").write_bytes(f"DEEPSEEK_API_KEY={deepseek.key}\r\nLOG_LEVEL=DEBUG\r\n".encode(encoding))
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    monkeypatch.setenv("LOG_LEVEL", "info")
    done = cli("forecast", "Will it?", "--search", "none", "--trials", "1")
    assert done.code == 0
    assert "step 1 took" in done.err and "against:" not in done.err


def test_ctrl_c_keeps_finished_trials(deepseek, home):
    arrivals, release = itertools.count(), threading.Event()

    def two_answers(call):
        if next(arrivals) >= 2:
            release.wait(60)
        return belief(0.3)

    deepseek.brain = two_answers
    command = [sys.executable, "-m", "llmforecast", "forecast", "Will it?", "--search", "none"]
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (background jobs ignore it)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        finished = (line for line in process.stderr if "30% after" in line)
        next(finished), next(finished)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    release.set()
    assert process.returncode == 130
    assert "Kept 2 finished trials" in rest
    (path,) = (home / "runs").glob("*.json")
    assert json.loads(path.read_text())["probability"] == 0.3


def test_help_and_import_load_nothing_heavy():
    code = """
import sys, llmforecast
from llmforecast.cli.main import run, SECTIONS
assert run(["--help"]) == 0 and "pydantic" not in sys.modules
for name in (name for section in SECTIONS.values() for name in section):
    assert run([name, "--help"]) == 0
print("loaded:", {"openai", "google.genai", "numpy", "scipy", "httpx2", "rich"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("loaded: set()\n")


def test_openpyxl_is_loaded_only_for_a_workbook(home):
    code = """
import sys
from pathlib import Path
import llmforecast.client.clients
from llmforecast.cli.main import run
from llmforecast.tables.questions import read_rows
from llmforecast.tables.writer import write_table
assert run(["runs", "list"]) == 0
for path in (Path("t.csv"), Path("t.xlsx")):
    assert not {"openpyxl", "numpy"} & set(sys.modules)
    write_table(path, ["question"], [{"question": "Will it rain?"}])
    assert read_rows(path)[0].question.text == "Will it rain?"
"""
    subprocess.run([sys.executable, "-c", code], cwd=home, check=True)


def test_doctor_checks_keys_and_reach_without_paying_for_tokens(cli, deepseek, brave, monkeypatch):
    done = cli("doctor", "--json")
    status = {check["name"]: check["status"] for check in done.json}
    assert (done.code, deepseek.calls) == (0, [])
    assert status.items() >= {"deepseek": "ok", "brave": "ok", "gemini": "not set", "home": "ok"}.items()
    monkeypatch.setenv("DEEPSEEK_API_KEY", "wrong-deepseek-key")
    done = cli("doctor")
    assert (done.code, "failed" in done.out, "wrong-deepseek-key" in done.out) == (1, True, False)
