import json
import logging
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from llmforecast import ConfigError
from llmforecast.common.replies import PROBABILITY, TEXT, choice, list_of, record
from llmforecast.providers import local, progress
from tests.servers.search import TavilyServer

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
NOTES = Path(__file__).parents[2] / "examples" / "moon"


def test_the_grammar_bounds_every_string_list_and_chance_but_keeps_given_bounds():
    schema = record(
        why=TEXT, points=list_of(TEXT), ids=list_of(PROBABILITY) | {"maxItems": 5}, action=choice("submit")
    )
    fields = local.bounded(schema)["properties"]
    assert fields["why"] == fields["points"]["items"] == {"type": "string", "minLength": 4, "maxLength": 300}
    assert (fields["points"]["maxItems"], fields["ids"]["maxItems"]) == (2, 5)
    assert fields["ids"]["items"]["enum"][::98] == [0.01, 0.99]
    assert fields["action"] == {"type": "string", "enum": ["submit"]}


def test_slow_work_reports_its_share(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_INTERVAL_SECONDS", 0.01)
    with caplog.at_level(logging.WARNING), progress.reporting("Downloading") as task:
        task.done = 0.25
        while "Downloading: 25% after" not in caplog.text:
            time.sleep(0.01)
    assert caplog.records[-1].levelno == logging.WARNING


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The weights module, before a hub that holds `files` and notes each download in `fetched`."""
    from llmforecast.providers import weights

    hub = SimpleNamespace(files={}, fetched=[], gguf_file=weights.gguf_file)

    def listing(repository):
        if repository not in hub.files:
            raise OSError("no such repository")
        return [weights.RepoFile(path=name, size=10, oid="") for name in hub.files[repository]]

    def download(repository, name, tqdm_class, local_dir=None):
        hub.fetched.append(f"{repository}/{name}")
        (folder := local_dir or tmp_path / "hub").mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")
        with tqdm_class(total=10) as bar:
            bar.update(10)
        return str(folder / name)

    monkeypatch.setattr(weights, "list_repo_tree", listing)
    monkeypatch.setattr(weights, "hf_hub_download", download)
    monkeypatch.setattr(weights, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    return hub


@pytest.mark.local
def test_the_default_is_one_ready_made_file_that_is_fetched_once(hub):
    hub.files["ggml-org/SmolLM3-3B-GGUF"] = ["SmolLM3-f16.gguf", "mmproj-Q4_K_M.gguf", "SmolLM3-Q4_K_M.gguf"]
    first = hub.gguf_file(local.LocalProvider.model)
    hub.files.clear()
    assert hub.gguf_file(local.LocalProvider.model) == hub.gguf_file(str(first)) == first
    assert hub.gguf_file(str(first.parent)) == first
    assert hub.fetched == ["ggml-org/SmolLM3-3B-GGUF/SmolLM3-Q4_K_M.gguf"]


@pytest.mark.local
def test_a_model_that_cannot_be_converted_is_refused_before_its_weights_are_fetched(hub):
    hub.files["some/other"] = ["config.json", "model.safetensors"]
    with pytest.raises(ConfigError, match="Only SmolLM"):
        hub.gguf_file("some/other")
    assert hub.fetched == ["some/other/config.json"]


@pytest.mark.local
@pytest.mark.parametrize(
    ("name", "words"),
    [("some/other", "cannot be downloaded"), ("models/lost.gguf", "no model at"), (".", "no whole model")],
)
def test_a_model_that_is_not_there_is_named(hub, name, words):
    with pytest.raises(ConfigError, match=words):
        hub.gguf_file(name)


def forecast(*arguments, code=0):
    command = [sys.executable, "-m", "llmforecast", "forecast", "Will a crew land on the Moon before 2030?"]
    done = subprocess.run([*command, "--trials", "1", "--json", *arguments], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done


@pytest.mark.local
def test_a_damaged_file_is_named(home):
    (home / "broken.gguf").write_text("no model")
    assert "cannot load" in forecast("--model", "broken.gguf", "--search", "none", code=2).stderr


@pytest.mark.local
@pytest.mark.parametrize(
    "given",
    [
        ["--search", f"folder:{NOTES}"],
        ["--option", "Red", "--option", "Blue", "--option", "Green"],
        ["--number"],
    ],
)
def test_a_real_model_makes_a_whole_forecast(serve, given):
    serve(TavilyServer(), "TAVILY")
    done = forecast("--model", TINY, "--max-repairs", "9", *given)
    run = json.loads(done.stdout)
    (trial,) = run["trials"]
    if "--number" in given:
        assert [each["percentile"] for each in trial["percentiles"]] == [5, 50, 95]
    else:
        assert all(0 < claim["probability"] < 1 for claim in run["targets"] or [run])
    assert trial["sources"] and "**Sources**" in run["summary"]
    assert run["usage"]["output_tokens"] > 0 and run["usage"]["cost_usd"] == 0
    assert run["small_model"] and "too small" in run["warnings"][0]
    assert "llmforecast init" in done.stderr
