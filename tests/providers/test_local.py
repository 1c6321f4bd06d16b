import asyncio
import json
import re
import subprocess
import sys

import pytest

from llmforecast import ConfigError, Question
from llmforecast.agent.trial import belief_schema
from llmforecast.providers import local
from llmforecast.providers.weights import HubError
from tests.servers.search import TavilyServer

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_grammar_bounds_every_string_and_list_but_keeps_given_bounds():
    fields = local.bounded(belief_schema(Question(text="Q?"), ["submit"], citable=[]))["properties"]
    fits = [bool(re.match(fields["comparison_class"]["pattern"], "a" * n)) for n in (0, 50, 500)]
    assert fits == [False, True, False]
    assert (fields["evidence_for"]["maxItems"], fields["source_ids"]["maxItems"]) == (2, 0)
    assert fields["action"] == {"type": "string", "enum": ["submit"]}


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


@pytest.mark.local
@pytest.mark.parametrize("targets", [[], ["--option", "Red", "--option", "Blue", "--option", "Green"]])
def test_a_real_model_goes_through_the_whole_loop(serve, targets):
    serve(TavilyServer(), "TAVILY")
    command = [
        "forecast",
        "Will it rain in 2028?",
        "--model",
        TINY,
        "--trials",
        "1",
        "--max-steps",
        "2",
        "--json",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "llmforecast", *command, *targets], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)
    (trial,) = run["trials"]
    assert all(0 < claim["probability"] < 1 for claim in run["targets"] or [run])
    assert [step["belief"]["action"] for step in trial["steps"]] == ["web_search", "submit"]
    assert trial["sources"] and trial["belief"]["comparison_class"]
    assert run["usage"]["output_tokens"] > 0 and run["usage"]["cost_usd"] == 0
    assert "small model" in run["warnings"][0]
