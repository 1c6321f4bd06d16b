import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from llmforecast import ConfigError
from llmforecast.core.replies import TEXT, choice, list_of, record
from llmforecast.providers import local
from llmforecast.providers.weights import HubError
from tests.servers.search import TavilyServer

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_grammar_bounds_every_string_and_list_but_keeps_given_bounds():
    schema = record(
        why=TEXT, points=list_of(TEXT), ids=list_of(TEXT) | {"maxItems": 0}, action=choice("submit")
    )
    fields = local.bounded(schema)["properties"]
    assert [bool(re.match(fields["why"]["pattern"], "a" * n)) for n in (0, 50, 500)] == [False, True, False]
    assert (fields["points"]["maxItems"], fields["ids"]["maxItems"]) == (2, 0)
    assert fields["action"] == {"type": "string", "enum": ["submit"]}


@pytest.fixture
def loads(monkeypatch, tmp_path):
    """How each load went, with a stand-in for mistralrs that writes and reads its quantised weights."""
    made = []

    def load(folder, quantise=None, write_uqff=None, from_uqff=None):
        if from_uqff and Path(from_uqff[0]).read_text() != "weights":
            raise ValueError("damaged")
        if write_uqff:
            Path(write_uqff).write_text("weights")
        made.append("read" if from_uqff else "written" if write_uqff else "not kept")

    monkeypatch.setattr(local, "_load", load)
    monkeypatch.setattr(local, "quantised_folder", lambda folder: tmp_path / "cache" / "model")
    return made


def test_quantised_weights_are_kept_and_made_again_if_damaged(loads, tmp_path):
    local._quantised("m", tmp_path)
    local._quantised("m", tmp_path)
    (kept,) = (tmp_path / "cache").glob("*/*")
    kept.write_text("wei")
    local._quantised("m", tmp_path)
    assert (loads, kept.read_text()) == (["written", "read", "written"], "weights")


def test_a_cache_that_cannot_be_written_stops_nothing(loads, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file")
    local._quantised("m", tmp_path)
    assert loads == ["not kept"]
    assert "cannot be kept" in caplog.text


def test_only_the_default_model_falls_back_and_says_so(monkeypatch, caplog):
    def engine(model):
        if model != local.FALLBACK_MODEL:
            raise HubError(f"{model} cannot be downloaded", "HTTP 403")

    monkeypatch.setattr(local, "local_installed", lambda: True)
    monkeypatch.setattr(local, "_engine", engine)
    assert asyncio.run(local.LocalProvider().prepare(local.DEFAULT_MODEL)) == local.FALLBACK_MODEL
    assert "HTTP 403" in caplog.text
    with pytest.raises(ConfigError, match="someone/other"):
        asyncio.run(local.LocalProvider().prepare("someone/other"))


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.local
@pytest.mark.parametrize(
    "kind",
    [
        [],
        ["--option", "Red", "--option", "Blue", "--option", "Green"],
        ["--number", "--min", "0", "--max", "900"],
    ],
)
def test_a_real_model_makes_a_whole_forecast(serve, kind):
    serve(TavilyServer(), "TAVILY")
    command = ["forecast", "Will it rain in 2028?", "--model", TINY, "--trials", "1", "--max-repairs", "9"]
    done = python("-m", "llmforecast", *command, "--json", *kind)
    run = json.loads(done.stdout)
    (trial,) = run["trials"]
    if "--number" in kind:
        assert all(0 <= each["value"] <= 900 for each in trial["percentiles"])
    else:
        assert all(0 < claim["probability"] < 1 for claim in run["targets"] or [run])
        assert run["unshrunk"] == trial["shrinkage"]["own"]
    assert trial["sources"] and "**Sources**" in run["summary"]
    assert run["usage"]["output_tokens"] > 0 and run["usage"]["cost_usd"] == 0
    assert "small model" in run["warnings"][0]
    assert "llmforecast init" in done.stderr


@pytest.mark.local
def test_processes_that_skip_other_draws_say_other_things():
    script = f"""
import sys
from llmforecast.providers import base, local
local.secrets.randbelow = lambda _: int(sys.argv[1])
request = base.Request("{TINY}", "Be brief.", (base.Message("user", "Tell a story."),), 20, temperature=1.0)
print(local._generate(request).text)
"""
    assert python("-c", script, "2").stdout != python("-c", script, "9").stdout
