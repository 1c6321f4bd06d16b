"""How much longer five trials take than one, through the real SDKs, when a model call takes 0.5 s."""

from __future__ import annotations

import asyncio
import itertools
import os
import tempfile
import time
from contextlib import chdir, closing
from statistics import median
from typing import Any, NamedTuple

from llmforecast.core.events import BriefingStarted
from llmforecast.testing import belief
from tests.agent.forecasting import forecast_with
from tests.servers.models import Call, ChatServer, GeminiServer
from tests.servers.search import TavilyServer

LATENCY, STEPS, TRIALS, REPEATS = 0.5, 4, 5, 5
MAX_RATIO = 1.2

_queries = itertools.count()


class Timing(NamedTuple):
    whole: float
    before_briefing: float


def researcher(call: Call) -> dict[str, Any] | str:
    """Searches until its last step. No query comes twice, so trials save nothing by sharing."""
    if not call.wants_json:
        return "Bottom line: likely [1]."
    if sum(role == "assistant" for role, _ in call.messages) < STEPS - 1:
        return belief(0.4, "web_search", f"query {next(_queries)}")
    return belief(0.6, evidence_for=["a fact [search_1_result_1]"])


def hits(query: str) -> list[dict[str, str]]:
    site = f"https://news.example/{query.replace(' ', '-')}"
    return [
        {"title": f"Report {n}", "url": f"{site}/{n}", "snippet": "What the report found. " * 20}
        for n in range(10)
    ]


def forecast(provider: str, trials: int) -> Timing:
    moments: dict[type, float] = {}

    def note(event: object) -> None:
        moments[type(event)] = time.perf_counter()

    started = time.perf_counter()
    run = asyncio.run(forecast_with(note, provider=provider, search="tavily", trials=trials))
    ended = time.perf_counter()
    if run.warnings or [trial.stats.steps_used for trial in run.answering] != [STEPS] * trials:
        raise SystemExit(f"The forecast did not follow its script, so its time means nothing. {run.warnings}")
    return Timing(ended - started, moments[BriefingStarted] - started)


def report(provider: str) -> None:
    forecast(provider, 1)  # the SDK's import would add the same time to both sides, and flatter the ratio
    rounds = [(forecast(provider, 1), forecast(provider, TRIALS)) for _ in range(REPEATS)]
    for part in Timing._fields:
        one, many = (median(getattr(each, part) for each in side) for side in zip(*rounds, strict=True))
        verdict = "met" if many / one <= MAX_RATIO else "MISSED"
        print(
            f"{provider:10}{part.replace('_', ' '):17}1 trial {one:.2f} s, {TRIALS} trials {many:.2f} s, "
            f"ratio {many / one:.2f}, target at most {MAX_RATIO}: {verdict}"
        )


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        chdir(home),  # away from the user's .env
        closing(ChatServer("deepseek", researcher, latency=LATENCY)) as deepseek,
        closing(GeminiServer(researcher, latency=LATENCY)) as gemini,
        closing(TavilyServer(hits)) as tavily,
    ):
        os.environ.update(LLMFORECAST_HOME=home, LLMFORECAST_MARKETS="false", no_proxy="127.0.0.1")
        for service, server in {"DEEPSEEK": deepseek, "GEMINI": gemini, "TAVILY": tavily}.items():
            os.environ.update({f"LLMFORECAST_{service}_URL": server.url, f"{service}_API_KEY": server.key})
        for provider in ("deepseek", "gemini"):
            report(provider)


if __name__ == "__main__":
    main()
