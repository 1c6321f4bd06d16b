"""A contest between search engines: the same model, prompts and questions, with the search as the variable."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from llmforecast.common.errors import InputError
from llmforecast.common.text import slug
from llmforecast.core.events import Progress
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
from llmforecast.jobs.matching import Job
from llmforecast.jobs.runner import JobResult, JobRunner, Plan
from llmforecast.search.registry import split_engines
from llmforecast.sources.forecastbench_rounds import open_rounds
from llmforecast.spending.budget import Spent
from llmforecast.store.files import to_json, write_atomically
from llmforecast.store.runs import load_run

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
    runs: Path,
    file: Path | None,
    which_round: str | None,
    folder: Path | None,
    kind: RoundPart | None,
    offset_days: int | None,
    limit: int | None,
    seed: int,
) -> QuestionSample:
    """The questions. Those from a service are saved beside the runs, named after the settings that chose them."""
    samples = runs / "samples"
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
    """The arms of a contest, which take each question in turn, so that a cap on cost leaves pairs."""

    def __init__(self, arms: Sequence[SearchArm], runner: JobRunner) -> None:
        assert runner.store is not None
        self.arms, self._runner = arms, runner
        self._configs = [arm.config(runner.config) for arm in arms]
        self.folder = runner.store.folder
        self.result_path = self.folder / "results" / "contest.json"

    def check_settings(self) -> None:
        for config in self._configs:
            self._runner.services(config)

    def plans(self, sample: QuestionSample) -> dict[str, Plan]:
        return {
            arm.name: self._runner.plan([Job(question, config=config) for question in sample.questions])
            for arm, config in zip(self.arms, self._configs, strict=True)
        }

    async def run(self, sample: QuestionSample) -> tuple[Contest, Spent[Progress]]:
        """Make the runs, score them and save the result."""
        jobs = [Job(question, config=config) for question in sample.questions for config in self._configs]
        runs: Runs = [[None] * len(sample.questions) for _ in self.arms]

        def keep(result: JobResult) -> None:
            question, arm = divmod(result.index, len(self.arms))
            runs[arm][question] = load_run(result.run) if result.run else None

        done = await self._runner.run(jobs, keep)
        if not any(run and run.answering for arm_runs in runs for run in arm_runs):
            done.budget.check()  # a bad key needs no tables
        contest = self._score(sample, runs)
        write_atomically(self.result_path, to_json(contest.model_dump(mode="json")))
        return contest, done

    def so_far(self, sample: QuestionSample) -> Contest:
        """The scores of the runs that have been made."""
        found = ([self._runner.find(Job(q, config=c)).run for q in sample.questions] for c in self._configs)
        return self._score(sample, [[load_run(run) if run else None for run in own] for own in found])

    def _score(self, sample: QuestionSample, runs: Runs) -> Contest:
        """Score under the settings that the runs were made with, which need not be today's defaults."""
        made = next((run.settings for run in runs[0] if run and run.answering), None)
        return score_contest(
            sample, self.arms, runs, made or self._runner.services(self._configs[0]).describe()
        )
