"""A contest between search engines: the same model, prompts and questions, with the search as the variable."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, Literal

from llmforecast.agent.batch import Job, forecast_all
from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.plan import Plan, plan
from llmforecast.agent.setup import Setup
from llmforecast.core.errors import ConfigError, InputError
from llmforecast.core.question import Question
from llmforecast.core.records import Run
from llmforecast.jobs.budget import unpriced
from llmforecast.jobs.runner import Progress, Runner
from llmforecast.search.registry import split_engines
from llmforecast.store.runs import RunStore

DEFAULT_ENGINES = "exa,tavily"
NO_SEARCH = "none"

Mode = Literal["single", "agentic"]
MODES: tuple[Mode, ...] = ("single", "agentic")

Runs = list[list[Run | None]]
"""For each arm, its run of each question."""


@dataclass(frozen=True)
class SearchArm:
    engine: str
    mode: Mode

    @property
    def name(self) -> str:
        return "no search" if self.engine == NO_SEARCH else f"{self.engine} {self.mode}"

    def setup(self, settings: dict[str, Any]) -> Setup:
        """Other tools are off: only agentic arms would have them, and their gain would pass for the engine's."""
        return Setup(search=self.engine, mode=self.mode, library=False, series=False, **settings)


def arms_of(search: str | None, modes: Sequence[Mode] = MODES) -> list[SearchArm]:
    """The arm with no search comes first."""
    named = split_engines(DEFAULT_ENGINES if search is None else search)
    engines = [engine for engine in dict.fromkeys(named) if engine != NO_SEARCH]
    if not engines:
        raise InputError("Name an engine to set against no search, such as --search tavily,wikipedia.")
    return [
        SearchArm(NO_SEARCH, "single"),
        *(SearchArm(engine, mode) for engine in engines for mode in modes),
    ]


async def run_contest(
    setups: Sequence[Setup], questions: Sequence[Question], store: RunStore, runner: Runner
) -> tuple[Runs, Progress]:
    """All arms take a question before any takes the next, so that a cap on cost leaves pairs to compare."""
    forecasters = [Forecaster(setup, store, runner, brief=False) for setup in setups]
    work = [(forecaster, Job(question)) for question in questions for forecaster in forecasters]
    runs: Runs = [[None] * len(questions) for _ in setups]

    def keep(index: int, run: Run) -> None:
        question, arm = divmod(index, len(setups))
        runs[arm][question] = run

    async with AsyncExitStack() as stack:
        for setup in setups:
            await stack.enter_async_context(setup)
        return runs, await forecast_all(work, runner, keep)


def saved_runs(setups: Sequence[Setup], questions: Sequence[Question], store: RunStore) -> Runs:
    """What has been done so far."""
    return [[store.get(Job(question).run_id(setup)) for question in questions] for setup in setups]


def plan_arm(
    arm: SearchArm, settings: dict[str, Any], questions: Sequence[Question], store: RunStore
) -> Plan:
    try:
        return plan([Job(question) for question in questions], arm.setup(settings), store)
    except ConfigError as error:  # the work can be listed without a key
        return Plan(None, None, unpriced(error))
