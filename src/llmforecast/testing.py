"""A scripted model and a fixed search engine, to run the real loop offline."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llmforecast.common.errors import ServiceError
from llmforecast.common.usage import Usage
from llmforecast.providers.base import Provider, Reply, Request
from llmforecast.search.base import SearchEngine, SearchQuery, SearchResult

__all__ = ["FixedSearch", "ScriptedProvider", "belief"]

Line = dict[str, Any] | str | Reply | Exception
Script = Iterable[Line] | Callable[[Request], Line]


def belief(
    probability: Any, action: str = "submit", action_input: str = "a query", **fields: Any
) -> dict[str, Any]:
    """A belief for a script. A list of probabilities answers a question with targets.

    A dict such as {5: 2.0, 50: 3.1, 95: 4.5} gives percentiles.
    """
    field = "probabilities" if isinstance(probability, list) else "probability"
    if isinstance(probability, dict):
        field, probability = "percentiles", [{"percentile": p, "value": v} for p, v in probability.items()]
    return {
        "comparison_class": "similar past cases",
        "reference_cases": [],
        "base_rate": 0.3,
        "evidence_for": [],
        "evidence_against": [],
        "update_reasoning": "scripted",
        field: probability,
        "confidence": "medium",
        "action": action,
        "action_input": action_input,
    } | fields


class ScriptedProvider(Provider):
    """Answers from scripts: `steps` for beliefs, `completions` for all else. It keeps every request.

    A script is a list of lines or a function of the request. A line that is an exception is raised.
    """

    name = model = "scripted"

    def __init__(self, steps: Script = (), completions: Script = lambda _: "A scripted summary.") -> None:
        self._steps, self._completions = _player(steps), _player(completions)
        self.step_requests: list[Request] = []
        self.completion_requests: list[Request] = []

    async def step(self, request: Request) -> Reply:
        self.step_requests.append(request)
        return _reply(self._steps(request), request)

    async def complete(self, request: Request) -> Reply:
        self.completion_requests.append(request)
        return _reply(self._completions(request), request)

    def price(self, model: str, usage: Usage) -> float | None:
        return 0.0


def _player(script: Script) -> Callable[[Request], Line]:
    if callable(script):
        return script
    lines = iter(script)
    return lambda _: next(lines, ServiceError("The script has run out."))


def _reply(line: Line, request: Request) -> Reply:
    if isinstance(line, Exception):
        raise line
    if isinstance(line, Reply):
        return line
    text = line if isinstance(line, str) else json.dumps(line)
    read = len(request.system) + sum(len(message.text) for message in request.messages)
    return Reply(text, Usage(input_tokens=read // 4, output_tokens=len(text) // 4), request.model)


class FixedSearch(SearchEngine):
    """Gives the same results for every query, and keeps the queries."""

    name = "fixed"

    def __init__(self, results: Sequence[SearchResult] = ()) -> None:
        self.results = results
        self.queries: list[SearchQuery] = []

    async def search(self, query: SearchQuery) -> Sequence[SearchResult]:
        self.queries.append(query)
        return self.results
