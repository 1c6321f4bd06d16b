"""A contest between search engines: the same model, prompts and questions, with the search as the variable."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from llmforecast.agent.batch import forecast_all
from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.resume import Job, SavedRuns
from llmforecast.agent.services import Services
from llmforecast.common.errors import InputError
from llmforecast.common.text import slug
from llmforecast.core.events import Listener, Progress
from llmforecast.core.records import RunHead
from llmforecast.evals.contest_questions import (
    DEFAULT_SIZE,
    QuestionSample,
    RoundPart,
    cached_sample,
    from_file,
    from_polymarket,
    from_round,
)
from llmforecast.evals.contest_record import MODES, NO_SEARCH, Contest, Mode, Runs, SearchArm
from llmforecast.evals.contest_scores import score_contest
from llmforecast.jobs.budget import Spent
from llmforecast.jobs.runner import Runner
from llmforecast.search.registry import split_engines
from llmforecast.settings.config import Config, Limits
from llmforecast.sources.forecastbench_rounds import open_rounds
from llmforecast.store.files import to_json, write_atomically
from llmforecast.store.runs import RunStore, load_run

DEFAULT_ENGINES, DEFAULT_OFFSET_DAYS = "exa,tavily", 14


def arms_of(search: str | None, modes: Sequence[Mode] = MODES) -> list[SearchArm]:
    """An arm for each engine and mode, after the arm with no search."""
    named = split_engines(DEFAULT_ENGINES if search is None else search)
    engines = [engine for engine in dict.fromkeys(named) if engine != NO_SEARCH]
    if not engines:
        raise InputError("Name an engine to set against no search, such as `search=tavily,wikipedia`.")
    searching = [SearchArm(engine, mode) for engine in engines for mode in modes]
    return [SearchArm(NO_SEARCH, "single"), *searching]


async def choose_sample(
    store: RunStore,
    file: Path | None,
    which_round: str | None,
    folder: Path | None,
    kind: RoundPart | None,
    offset_days: int | None,
    limit: int | None,
    seed: int,
) -> QuestionSample:
    """The questions. Those from a service are saved beside the runs, named after the settings that chose them."""
    samples = store.folder / "samples"
    if which_round is None:
        if folder or kind:
            raise InputError("`rounds` and `kind` are for a ForecastBench round: add `round=DATE`.")
        offset = DEFAULT_OFFSET_DAYS if offset_days is None else offset_days
        if file:
            return from_file(file, offset, limit, seed)
        size = limit or DEFAULT_SIZE
        path = samples / f"polymarket-{size}-offset{offset}-seed{seed}.json"
        return await cached_sample(path, partial(from_polymarket, offset, size, seed))
    if file:
        raise InputError("Give a file of questions or `round`, not both.")
    if offset_days is not None:
        raise InputError(
            "A round is asked as of its freeze date, to match its prices: leave out `offset_days`."
        )
    kind = kind or "market"
    draw = partial(from_round, open_rounds(folder), which_round, kind, limit, seed)
    path = samples / f"forecastbench-{slug(which_round)}-{kind}-{limit or 'all'}-seed{seed}.json"
    return await (draw() if folder else cached_sample(path, draw))


class ContestRunner:
    """The arms of a contest, each with its services. Making one checks the settings, before any download."""

    def __init__(self, arms: Sequence[SearchArm], config: Config, home: Path, store: RunStore) -> None:
        self._arms, self._store = arms, store
        self._services = [Services(arm.config(config), home) for arm in arms]
        self.result_path = store.folder / "results" / "contest.json"

    async def run(
        self, sample: QuestionSample, limits: Limits, emit: Listener
    ) -> tuple[Contest, Spent[Progress]]:
        """Run and score. All arms take a question before any takes the next, so a cap on cost leaves pairs."""
        runner = Runner(limits, emit)
        forecasters = [Forecaster(each, self._store, runner, emit, brief=False) for each in self._services]
        work = [(forecaster, Job(question)) for question in sample.questions for forecaster in forecasters]
        runs: Runs = [[None] * len(sample.questions) for _ in forecasters]

        def keep(index: int, run: RunHead) -> None:
            question, arm = divmod(index, len(forecasters))
            runs[arm][question] = load_run(run)

        async with AsyncExitStack() as stack:
            for services in self._services:
                await stack.enter_async_context(services)
            progress = await forecast_all(work, runner, keep, one_model=True)
        if not any(run and run.answering for arm_runs in runs for run in arm_runs):
            runner.budget.check()  # a bad key needs no tables
        contest = self._score(sample, runs)
        write_atomically(self.result_path, to_json(contest.model_dump(mode="json")))
        return contest, Spent(progress, runner.budget)

    def so_far(self, sample: QuestionSample) -> Contest:
        """The scores of the runs that have been made."""
        finders = (SavedRuns(self._store, services, brief=False) for services in self._services)
        found = ([saved.find(Job(question)).run for question in sample.questions] for saved in finders)
        runs = [[load_run(run) if run else None for run in arm_runs] for arm_runs in found]
        return self._score(sample, runs)

    def _score(self, sample: QuestionSample, runs: Runs) -> Contest:
        """Score under the settings that the runs were made with, which need not be today's defaults."""
        made = next((run.settings for run in runs[0] if run and run.answering), None)
        return score_contest(sample, self._arms, runs, made or self._services[0].describe())
