"""Asking the cheap model what kind of answer a question wants. Each verdict is saved, so a rerun gets the same."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from llmforecast.common.errors import ForecastError, InputError, LimitError, StopError, StoreError
from llmforecast.common.replies import TEXT, choice, record, validated
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import digest
from llmforecast.core.question import Question
from llmforecast.jobs.runner import JobRunner
from llmforecast.providers.prompts import Prompts
from llmforecast.settings.config import Config
from llmforecast.spending import Meter
from llmforecast.store.files import ensure_writable, read_versioned, to_json, write_atomically
from llmforecast.tables.questions import PLAIN_KINDS, QuestionRow

VERDICT_FORMAT = 1
IN_A_ROW = "Reword it, give it options, or give it the type binary, number or date."
BY_FLAG = "Reword it, list its answers with `options`, or name its kind with `yes_no`, `number` or `date`."
_NO_KIND = {
    "options": "It asks for a name or a choice.",
    "not_a_question": "It does not read as one question. `llmforecast draft` turns a topic into questions.",
}
_SCHEMA = record(shortest_answer=TEXT, kind=choice(*PLAIN_KINDS, *_NO_KIND))
_AT_ONCE = 10


class _Verdict(BaseModel):
    format: int = VERDICT_FORMAT
    kind: Literal["yes_no", "number", "date", "options", "not_a_question"]


async def with_kinds(
    rows: Sequence[QuestionRow], runner: JobRunner, config: Config | None = None, *, remedy: str = IN_A_ROW
) -> list[QuestionRow]:
    """The rows, each of a known kind or else skipped. A dry run calls no model, and takes any kind that fits."""
    kinds: dict[Path, str | ForecastError] = {}
    unclear = {_path(runner.home, row.question): row.question for row in rows if row.build}
    for path in unclear:
        with suppress(InputError):  # absent or damaged
            kinds[path] = read_versioned(path, _Verdict, VERDICT_FORMAT).kind
    if (due := [path for path in unclear if path not in kinds]) and not runner.limits.dry_run:
        kinds |= zip(due, await _classify([unclear[path] for path in due], runner, config), strict=True)

    def settled(row: QuestionRow) -> QuestionRow:
        if (kind := kinds.get(_path(runner.home, row.question))) is None:
            return row
        if isinstance(kind, ForecastError):
            return row.skip(f"The model could not tell its kind. {kind} {remedy}")
        return row.as_kind(kind) if kind in PLAIN_KINDS else row.skip(f"{_NO_KIND[kind]} {remedy}")

    return [settled(row) if row.build else row for row in rows]


def _path(home: Path, question: Question) -> Path:
    return home / "kinds" / f"{digest([question.text, question.resolution_criteria])}.json"


async def _classify(
    questions: Sequence[Question], runner: JobRunner, config: Config | None
) -> list[str | ForecastError]:
    """Each question's kind, or why the model could not name it. What stops all work, such as a wrong key, is raised."""
    services, prompts = runner.services(config), Prompts.beside(__file__)
    model, system, read = services.members.lead, prompts.render("kind_system"), partial(validated, _Verdict)
    turns = asyncio.Semaphore(min(_AT_ONCE, model.max_concurrency))

    async def one(question: Question) -> str | ForecastError:
        prompt, meter = prompts.render("kind", question=question), Meter(runner.budget)
        try:
            async with turns:
                verdict = await model.ask(system, prompt, meter, _SCHEMA, read, cheap=True)
        except ForecastError as error:
            # At the cap, the other rows still have results.
            is_capped_row = isinstance(error, LimitError) and len(questions) > 1
            if isinstance(error, StopError) and not is_capped_row:
                raise
            return error
        if not model.profile.small:  # whose verdict must not bind a larger model
            with suppress(StoreError):  # a forecast that is not saved needs no writable home
                write_atomically(_path(runner.home, question), to_json(verdict.model_dump()))
        return verdict.kind

    if runner.store:
        ensure_writable(runner.store.folder)
    services.require_prices(runner.budget)
    async with model.provider:
        await model.prepare()
        return await gather_or_cancel(map(one, questions))
