"""Putting many small questions to a cheap model. Each answer is saved, and never paid for twice."""

from __future__ import annotations

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import jinja2
from pydantic import BaseModel

from llmforecast.agent.prompting import untrusted
from llmforecast.core.env import home
from llmforecast.core.errors import (
    ForecastError,
    InputError,
    ReplyError,
    ServiceError,
    StopError,
)
from llmforecast.core.events import ignore
from llmforecast.core.replies import Schema, json_object
from llmforecast.core.settings import ModelSettings
from llmforecast.core.text import count
from llmforecast.core.validation import build
from llmforecast.jobs.budget import Meter
from llmforecast.jobs.runner import JobStatus, Progress, Runner
from llmforecast.providers.model import Model
from llmforecast.providers.registry import choose_model, has_key
from llmforecast.store.files import ensure_writable, read_text, read_versioned, to_json, write_atomically

T = TypeVar("T")
JUDGEMENT_FORMAT = 1
_MAX_FAILURES = 8  # in a row; a judge that is down is not asked about a whole folder


@dataclass(frozen=True)
class JudgeRequest(Generic[T]):
    """One thing to judge. `read` makes the verdict of a reply's object, or raises `ReplyError`."""

    system: str
    prompt: str
    schema: Schema
    read: Callable[[dict[str, Any]], T]


class _Judgement(BaseModel):
    format: int = JUDGEMENT_FORMAT
    judge: str
    reply: dict[str, Any]


@cache
def template(path: Path) -> jinja2.Template:
    """A prompt kept as a text file."""
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["untrusted"] = untrusted
    return environment.from_string(read_text(path))


def choose_judge(
    provider: str | None = None, model: str | None = None, base_url: str | None = None
) -> Model | None:
    """The named model, else a provider's cheap one. None if no provider is named and no key is set."""
    if not (provider or base_url or has_key()):
        return None
    settings = build(ModelSettings, model=model, summarizer_model=model, base_url=base_url)
    return choose_model(provider, settings, prefer="deepseek")


def _folder() -> Path:
    return home() / "judgements"


def _path(judge: str, case: JudgeRequest[T]) -> Path:
    key = to_json([JUDGEMENT_FORMAT, judge, case.system, case.prompt])
    return _folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def saved_verdict(judge: str, case: JudgeRequest[T]) -> T | None:
    try:
        return case.read(read_versioned(_path(judge, case), _Judgement, JUDGEMENT_FORMAT).reply)
    except (InputError, ReplyError):  # absent or damaged; the format is in the name, so never newer
        return None


def saved_judges() -> list[str]:
    names = set()
    for path in _folder().glob("*.json"):
        with suppress(InputError):
            names.add(read_versioned(path, _Judgement, JUDGEMENT_FORMAT).judge)
    return sorted(names)


async def judge_all(
    judge: Model,
    cases: Sequence[JudgeRequest[T]],
    meter: Meter,
    on_progress: Callable[[Progress], None] = ignore,
) -> list[T | None]:
    """A verdict for each case, or None where the judge failed.

    `meter` gets the cost and the warnings, and its budget the error that stopped the judge, if one did.
    """
    judging = _Judging[T](judge, meter, on_progress)
    try:
        await judging.run(cases)
    except ForecastError as error:
        judging.failed(error)
    verdicts = [judging.verdicts.get((case.system, case.prompt)) for case in cases]
    if missing := sum(verdict is None for verdict in verdicts):
        why = "".join(f" {error}" for error, _ in judging.errors.most_common(1))
        meter.warn(f"{missing} of {count(len(cases), 'judgement')} failed (counted as missing).{why}")
    return verdicts


class _Judging(Generic[T]):
    """Each judgement has a file of its own, so processes need no lock."""

    def __init__(self, judge: Model, meter: Meter, on_progress: Callable[[Progress], None]) -> None:
        self._judge, self._meter = judge, meter
        self._runner = Runner(1 if judge.provider.small else None, meter.budget, on_progress)
        self._failures = 0
        self.verdicts: dict[tuple[str, str], T] = {}
        self.errors: Counter[str] = Counter()

    async def run(self, cases: Sequence[JudgeRequest[T]]) -> None:
        judge = self._judge
        if not cases:
            return
        self._meter.budget.require_prices(judge.unpriced)
        ensure_writable(_folder())
        async with judge.provider:
            await judge.prepare()  # a server may only now say which model it runs
            if judge.provider.small:
                self._meter.warn(f"The judge is a small model ({judge.summarizer}): do not rely on it.")
            await self._runner.run(list({(c.system, c.prompt): c for c in cases}.values()), self._one)

    def failed(self, error: ForecastError) -> None:
        self._failures += 1
        self.errors[str(error)] += 1
        if isinstance(error, StopError):
            self._meter.budget.stop(error)

    async def _one(self, priority: int, case: JudgeRequest[T]) -> JobStatus:
        name = f"{self._judge.provider.name}/{self._judge.summarizer}"
        if (saved := saved_verdict(name, case)) is not None:
            self.verdicts[case.system, case.prompt] = saved
            return "reused"
        try:
            async with self._runner.scheduler.slot(priority, self._meter) as meter:
                if meter is None or self._failures >= _MAX_FAILURES:
                    return "unfinished"
                judgement = _Judgement(judge=name, reply=await self._ask(case, meter))
            self._failures = 0
            await asyncio.to_thread(write_atomically, _path(name, case), to_json(judgement.model_dump()))
        except ForecastError as error:
            self.failed(error)
            return "failed"
        return "done"

    async def _ask(self, case: JudgeRequest[T], meter: Meter) -> dict[str, Any]:
        """An unusable reply is sent back once."""
        prompt = case.prompt
        for _ in range(2):
            reply = await self._judge.summarize(case.system, prompt, meter, case.schema)
            try:
                return self._accept(case, json_object(reply.text))
            except ReplyError as error:
                problem, prompt = error, f"{prompt}\n\nYour last reply could not be used: {error}."
        raise ServiceError(f"The judge's reply could not be used: {problem}.")

    def _accept(self, case: JudgeRequest[T], reply: dict[str, Any]) -> dict[str, Any]:
        self.verdicts[case.system, case.prompt] = case.read(reply)
        return reply
