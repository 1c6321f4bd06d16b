"""Putting many small questions to a cheap model. Each answer is saved, and never paid for twice."""

from __future__ import annotations

import asyncio
import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from llmforecast.common.errors import ForecastError, InputError, ReplyError, StopError
from llmforecast.common.replies import Reader, Schema
from llmforecast.common.text import count
from llmforecast.core.events import Listener, ignore
from llmforecast.providers.model import Model
from llmforecast.providers.registry import choose_model, has_key
from llmforecast.settings.config import Limits, ModelConfig
from llmforecast.spending import JobStatus, Meter, WorkPool
from llmforecast.store.files import ensure_writable, read_versioned, to_json, write_atomically
from llmforecast.store.runs import file_stamp

T = TypeVar("T")
JUDGEMENT_FORMAT = 1
_FOLDER = "judgements"
_MAX_FAILURES = 8  # in a row; a judge that is down is not asked about a whole folder


@dataclass(frozen=True)
class JudgeRequest(Generic[T]):
    """One thing to judge. `read` makes the verdict of a reply's object, or raises `ReplyError`."""

    system: str
    prompt: str
    schema: Schema
    read: Reader[T]


class _Judgement(BaseModel):
    format: int = JUDGEMENT_FORMAT
    judge: str
    reply: dict[str, Any]


def _path(home: Path, judge: str, request: JudgeRequest[T]) -> Path:
    key = to_json([JUDGEMENT_FORMAT, judge, request.system, request.prompt])
    return home / _FOLDER / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def saved_verdict(home: Path, judge: str, request: JudgeRequest[T]) -> T | None:
    try:
        return request.read(read_versioned(_path(home, judge, request), _Judgement, JUDGEMENT_FORMAT).reply)
    except (InputError, ReplyError):  # absent or damaged; the format is in the name, so never newer
        return None


def judgements_stamp(home: Path) -> str:
    """What changes whenever a verdict is saved. Empty if one was saved just now."""
    return file_stamp(str(home / _FOLDER)) if (home / _FOLDER).exists() else "none"


def saved_judges(home: Path) -> list[str]:
    stamp = judgements_stamp(home)
    return _read_judges(home, stamp) if stamp else _read_judges.__wrapped__(home, stamp)


@lru_cache(maxsize=1)  # a track record asks once for each of its pages
def _read_judges(home: Path, stamp: str) -> list[str]:
    names = set()
    for path in (home / _FOLDER).glob("*.json"):
        with suppress(InputError):
            names.add(read_versioned(path, _Judgement, JUDGEMENT_FORMAT).judge)
    return sorted(names)


def choose_judge(
    config: ModelConfig, home: Path, limits: Limits, emit: Listener = ignore
) -> JudgeModel | None:
    """The named model, else a provider's cheap one. None if no provider is named and no key is set."""
    if not (config.provider or config.base_url or has_key()):
        return None
    model = choose_model(config.choosing(summarizer_model=config.model), "deepseek")
    return JudgeModel(model, home, limits, emit)


class JudgeModel:
    """A model that judges, and the `meter` with its cost, its warnings and the error that stopped it, if any.

    Each judgement has a file of its own, so processes need no lock.
    """

    def __init__(self, model: Model, home: Path, limits: Limits, emit: Listener = ignore) -> None:
        self.model, self._home, self._runner = model, home, WorkPool(limits, emit)
        self.meter = Meter(self._runner.budget)
        self._runner.serve(model)
        self._failures = 0
        self._verdicts: dict[tuple[str, str], Any] = {}
        self._errors: Counter[str] = Counter()

    async def judge_all(self, requests: Sequence[JudgeRequest[T]]) -> list[T | None]:
        """A verdict for each request, or None where the judge failed."""
        if not requests:
            return []
        try:
            self.meter.budget.require_prices(self.model.unpriced())
            ensure_writable(self._home / _FOLDER)
            async with self.model.provider:
                await self.model.prepare()  # a server may only now say which model it runs
                if self.model.profile.small:
                    self.meter.warn(
                        f"The judge is a small model ({self.model.summarizer}): do not rely on it."
                    )
                await self._runner.run(list({(r.system, r.prompt): r for r in requests}.values()), self._one)
        except ForecastError as error:
            self._failed(error)
        verdicts = [self._verdicts.get((request.system, request.prompt)) for request in requests]
        if missing := sum(verdict is None for verdict in verdicts):
            why = "".join(f" {error}" for error, _ in self._errors.most_common(1))
            self.meter.warn(
                f"{missing} of {count(len(requests), 'judgement')} failed (counted as missing).{why}"
            )
        return verdicts

    def _failed(self, error: ForecastError) -> None:
        self._failures += 1
        self._errors[str(error)] += 1
        if isinstance(error, StopError):
            self.meter.budget.stop(error)

    async def _one(self, priority: int, request: JudgeRequest[T]) -> JobStatus:
        name, key = f"{self.model.provider.name}/{self.model.summarizer}", (request.system, request.prompt)
        if (saved := saved_verdict(self._home, name, request)) is not None:
            self._verdicts[key] = saved
            return "reused"
        try:
            async with self._runner.scheduler.slot(priority, self.meter) as meter:
                if meter is None or self._failures >= _MAX_FAILURES:
                    return "unfinished"
                self._verdicts[key], reply = await self.model.ask(
                    *key, meter, request.schema, lambda data: (request.read(data), data), cheap=True
                )
            self._failures = 0
            text = to_json(_Judgement(judge=name, reply=reply).model_dump())
            await asyncio.to_thread(write_atomically, _path(self._home, name, request), text)
        except ForecastError as error:
            self._failed(error)
            return "failed"
        return "done"
