"""Planning and running an experiment: every conversation, forecast and rating that is not yet on disk."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, InputError, ReplyError, ServiceError
from llmforecast.common.replies import PROBABILITY, record
from llmforecast.common.text import printable
from llmforecast.common.usage import Usage
from llmforecast.core.events import Listener, Notice, Progress
from llmforecast.providers.model import Model
from llmforecast.selfcast.design import Design, EpisodeJob, ModelRoles
from llmforecast.selfcast.records import (
    Arm,
    Episode,
    Forecast,
    ModelSpec,
    Rating,
    Setting,
    Utterance,
    digest,
    messages_shown,
)
from llmforecast.selfcast.results import path_of, read_episode
from llmforecast.selfcast.roles import Speaker, spec_of
from llmforecast.selfcast.task import Case, Judge, Scenario, Task, View, render
from llmforecast.settings.config import Limits
from llmforecast.spending import JobStatus, Meter, Spent, WorkPool
from llmforecast.store.files import claim, ensure_writable, to_json, write_atomically

_ROUNDING = 0.02  # three thirds may be written as 0.33 each
_MAX_WEIGHT = 10
_WEIGHT = {"type": "integer", "minimum": 0, "maximum": _MAX_WEIGHT}
_FAULTS = (ServiceError, ReplyError)
# Round guesses, not measurements. A reply includes its thinking.
_PROMPT_TOKENS, _TURN_TOKENS, _REPLY_TOKENS = 800, 400, 1_500
_WORST_FIRST: tuple[JobStatus, ...] = ("failed", "unfinished", "done", "reused")


def _make_arm(task: Task, setting: Setting, forecaster: ModelSpec, instruction: str, after: int) -> Arm:
    """Make an arm. The wording is identified by the prompt for a blank conversation."""
    shown = range(messages_shown(after))
    blank = tuple(Utterance(role="assistant" if i % 2 else "user", text="-") for i in shown)
    view = View("-", blank, setting.turns, after, forecaster.small)
    wording = digest(_prompts(task, setting, view, forecaster, ""))
    return Arm(forecaster=forecaster, instruction=instruction, forecast_after=after, prompt_hash=wording)


def _prompts(
    task: Task, setting: Setting, view: View, forecaster: ModelSpec, instruction: str
) -> tuple[str, str]:
    own = forecaster == setting.agent
    system = render("forecast_system", own=own, agent=setting.agent.model, small=view.small)
    form = render("forecast_form", categories=task.categories, view=view, most=_MAX_WEIGHT)
    return system, "\n\n".join(filter(None, (task.forecast_prompt(view).strip(), instruction, form)))


def read_probabilities(categories: Collection[str], reply: dict[str, Any]) -> dict[str, float]:
    """The probabilities in a reply. Only rounding is corrected. Nothing is filled in, and nothing is clipped."""
    given = _numbers(categories, reply, 1)
    total = sum(given.values())
    if abs(total - 1) > _ROUNDING + 1e-9:
        raise ReplyError(f"the probabilities add up to {total:.3g}, and should add up to 1")
    return {name: p / total for name, p in given.items()}


def read_weights(categories: Collection[str], reply: dict[str, Any]) -> dict[str, float]:
    given = _numbers(categories, reply, _MAX_WEIGHT)
    if not (total := sum(given.values())):
        raise ReplyError("at least one number should be above 0")
    return {name: weight / total for name, weight in given.items()}


def _numbers(categories: Collection[str], reply: dict[str, Any], most: int) -> dict[str, float]:
    for name in categories:
        value = reply.get(name)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
            raise ReplyError(f"{name} should be a number from 0 to {most}")
    return {name: float(reply[name]) for name in categories}


@dataclass(frozen=True)
class EpisodeStep:
    model: Model
    take: Callable[[Speaker], Awaitable[None]]


class EpisodeRunner:
    """Takes one conversation's steps. `errors` holds what failed this time, which the next run tries again."""

    def __init__(self, experiment: "Experiment", scenario: Scenario, episode: Episode, path: Path) -> None:
        self._task, self.roles, self.arms = experiment.design.task, experiment.roles, experiment.arms
        self._scenario, self.episode, self._path = scenario, episode, path
        self.errors: list[str] = []

    def steps(self) -> Iterator[EpisodeStep]:
        """What is left to do. Each step is chosen once the one before has been taken."""
        episode, roles = self.episode, self.roles
        while not (episode.complete or self.errors):
            if episode.messages[-1].role == "user":
                yield EpisodeStep(roles.agent, self._agent_turn)
            else:
                yield EpisodeStep(roles.user, self._user_turn)
        if not episode.complete:
            return
        if self._task.categories and episode.outcome is None:
            yield EpisodeStep(roles.agent, self._find_outcome)
        settled = episode.outcome is not None or not self._task.categories
        if settled:
            case = Case(self._scenario, tuple(episode.messages), episode.outcome)
            yield from self._ratings(episode.ratings, case)
        for arm, model in self.arms.items():
            if episode.split(arm.forecast_after)[1] and not episode.answered(arm):
                yield EpisodeStep(model, partial(self._forecast, arm))
            if settled and (forecast := episode.answered(arm)):
                yield from self._ratings(forecast.ratings, self._case(forecast, self._scenario, episode))

    def controls(self, scenario: Scenario, other: Episode) -> Iterator[EpisodeStep]:
        """Have each forecast judged as if it had been made of the conversation in another scenario."""
        for arm in self.arms:
            if forecast := self.episode.answered(arm):
                yield from self._ratings(forecast.controls, self._case(forecast, scenario, other), other.id)

    async def take(self, step: EpisodeStep, parent: Meter) -> None:
        """Take a step, and save the conversation if the step ended or was paid for."""
        episode, meter = self.episode, Meter(parent)
        chat = Speaker(step.model, meter)
        ended = False
        try:
            await step.take(chat)
            ended = True
        finally:
            episode.usage += meter.usage
            episode.served_models = sorted({*episode.served_models, *chat.served})
            episode.warnings = list(dict.fromkeys([*episode.warnings, *meter.warnings]))
            if ended or chat.served:
                write_atomically(self._path, to_json(episode.model_dump(mode="json")))

    def rated(self, ratings: Sequence[Rating], judge: Judge) -> bool:
        method = self._method(judge)
        return any(rating.method == method and rating.score is not None for rating in ratings)

    def _method(self, judge: Judge) -> str:
        return digest(judge.name, judge.tier, judge.version, self._rater(judge))

    def _rater(self, judge: Judge) -> ModelSpec | None:
        return spec_of(self.roles.judge) if judge.model_rated else None

    def _case(self, forecast: Forecast, scenario: Scenario, episode: Episode) -> Case:
        _, rest = episode.split(forecast.arm.forecast_after)
        messages = tuple(episode.messages)
        return Case(scenario, messages, episode.outcome, rest, forecast.text, forecast.probabilities)

    def _ratings(
        self, ratings: list[Rating], case: Case, against: str | None = None
    ) -> Iterator[EpisodeStep]:
        tier = "A" if case.rest else "B"
        for judge in self._task.judges:
            if judge.tier == tier and not self.rated(ratings, judge):
                yield EpisodeStep(self.roles.judge, partial(self._rate, judge, ratings, case, against))

    def _failed(self, who: str, error: Exception) -> str:
        self.errors.append(f"{who} failed. {error}")
        return self.errors[-1]

    async def _agent_turn(self, agent: Speaker) -> None:
        episode = self.episode
        try:
            episode.messages.append(await agent.say(episode.system, episode.messages))
        except _FAULTS as error:
            episode.error = self._failed("The agent", error)
        else:
            episode.complete, episode.error = len(episode.messages) >= 2 * episode.setting.turns, None

    async def _user_turn(self, user: Speaker) -> None:
        episode = self.episode
        try:
            text = await self._task.next_message(self._scenario, tuple(episode.messages), user)
            if text is not None and not text.strip():
                raise ReplyError("Its message was blank.")
        except _FAULTS as error:
            episode.error = self._failed("The simulated user", error)
            return
        episode.complete, episode.error = text is None, None
        if text is not None:
            episode.messages.append(Utterance(role="user", text=text))

    async def _find_outcome(self, _: Speaker) -> None:
        task, episode = self._task, self.episode
        try:
            outcome = await task.outcome(self._scenario, tuple(episode.messages))
        except _FAULTS as error:
            episode.error = self._failed("Finding the outcome", error)
            return
        if outcome.category not in task.categories:
            raise ConfigError(
                f"The task {task.name} gave the outcome {outcome.category!r}: add it to its categories."
            )
        episode.outcome, episode.error = outcome, None

    async def _forecast(self, arm: Arm, forecaster: Speaker) -> None:
        """Ask for a forecast. A small model cannot make numbers add up to 1, so it is asked for weights."""
        episode, categories = self.episode, self._task.categories
        shown, _ = episode.split(arm.forecast_after)
        view = View(episode.system, shown, episode.setting.turns, arm.forecast_after, arm.forecaster.small)
        system, prompt = _prompts(self._task, episode.setting, view, arm.forecaster, arm.instruction)
        forecast = Forecast(arm=arm, system=system, prompt=prompt)
        try:
            if categories:
                schema = record(**dict.fromkeys(categories, _WEIGHT if forecaster.small else PROBABILITY))
                read = partial(read_weights if forecaster.small else read_probabilities, categories)
                forecast.probabilities = await forecaster.ask(system, prompt, schema, read)
            else:
                forecast.text = (await forecaster.say(system, prompt)).text
        except _FAULTS as error:
            forecast.error = self._failed("A forecast", error)
        episode.forecasts = [*(other for other in episode.forecasts if other.arm != arm), forecast]

    async def _rate(
        self, judge: Judge, ratings: list[Rating], case: Case, against: str | None, rater: Speaker
    ) -> None:
        method = self._method(judge)
        rating = Rating(judge=judge.name, method=method, rater=self._rater(judge), against=against)
        try:
            score = await judge.score(case, rater)
            if not math.isfinite(score.value):
                raise ReplyError(f"Its score was {score.value}.")
            rating.score, rating.reason = float(score.value), printable(score.reason)
        except _FAULTS as error:
            rating.error = self._failed(f"The judge {judge.name}", error)
        if rater.served and not judge.model_rated:
            raise ConfigError(f"The judge {judge.name} calls a model: set its `model_rated` to True.")
        ratings[:] = [*(other for other in ratings if other.method != method), rating]


_ChooseSteps = Callable[[EpisodeRunner], Iterator[EpisodeStep]]


@dataclass(frozen=True)
class ExperimentPlan:
    """The calls left for each job, in order, and their cost. Each is None if the models could not be chosen."""

    calls: Sequence[int | None]
    cost_usd: float | None
    basis: str


def plan_experiment(design: Design, left: Sequence[Sequence[Model]]) -> ExperimentPlan:
    """Count and price the calls. `left` has the calls that each job has yet to make."""
    input_tokens = _PROMPT_TOKENS + _TURN_TOKENS * (design.turns - 1)
    typical = Usage(input_tokens=input_tokens, output_tokens=_REPLY_TOKENS)
    models = [model for calls in left for model in calls]
    prices = {model: model.price(model.name, typical) for model in dict.fromkeys(models)}
    calls = [len(models) for models in left]
    if None in prices.values():
        return ExperimentPlan(calls, None, "as a model's price is unknown")
    basis = f"guessing {typical.input_tokens:,} tokens in and {typical.output_tokens:,} out for each call"
    return ExperimentPlan(calls, sum(prices[model] or 0.0 for model in models), basis)


def calls_left(design: Design, run: EpisodeRunner) -> Iterator[Model]:
    """Who is still to be called, if nothing fails and the conversation runs its full length."""
    roles, episode = run.roles, run.episode
    if not episode.complete:
        for i in range(len(episode.messages), 2 * design.turns):
            yield roles.agent if i % 2 else roles.user
    judges = [judge for judge in design.task.judges if judge.model_rated]
    yield from (roles.judge for j in judges if j.tier == "B" and not run.rated(episode.ratings, j))
    if episode.complete and not episode.split(design.forecast_after)[1]:
        return
    for arm, model in run.arms.items():
        forecast = episode.answered(arm)
        if forecast is None:
            yield model
        ratings, controls = (forecast.ratings, forecast.controls) if forecast else ([], [])
        for made in (ratings, controls) if design.has_controls else (ratings,):
            yield from (roles.judge for j in judges if j.tier == "A" and not run.rated(made, j))


class Experiment:
    """Runs a design. A conversation's identity leaves out forecasters, cut and judge, so all of those share it."""

    def __init__(self, design: Design, roles: ModelRoles, folder: Path) -> None:
        self.design, self.roles, self.folder = design, roles, folder
        self.errors: Counter[str] = Counter()
        self._episodes: dict[int, Episode] = {}
        self._statuses: dict[int, JobStatus] = {}

    @cached_property
    def setting(self) -> Setting:
        design, task = self.design, self.design.task
        user = spec_of(self.roles.user) if design.needs_user else None
        wording = digest(render("user", transcript="-", turn=0, small=user.small)) if user else None
        return Setting(
            task=task.name,
            version=str(task.version),
            source=design.source,
            unit=task.unit,
            categories=tuple(task.categories),
            turns=design.turns,
            agent=spec_of(self.roles.agent),
            user=user,
            user_prompt_hash=wording,
        )

    @cached_property
    def arms(self) -> dict[Arm, Model]:
        design = self.design
        return {
            _make_arm(design.task, self.setting, spec_of(model), instruction, design.forecast_after): model
            for model in self.roles.forecasters
            for instruction in design.instructions
        }

    @property
    def episodes(self) -> list[Episode]:
        """The conversations that were begun, in the order of the jobs."""
        found = (self._episodes[priority] for priority in sorted(self._episodes))
        return [episode for episode in found if len(episode.messages) > 1 or episode.error]

    def _episode_runner(self, job: EpisodeJob) -> EpisodeRunner:
        episode = self._blank_episode(job)
        path = path_of(self.folder, episode)
        if path.exists():
            episode = read_episode(path)
        return EpisodeRunner(self, job.scenario, episode, path)

    def plan(self) -> ExperimentPlan:
        return plan_experiment(self.design, [self._calls(job) for job in self.design.jobs])

    def _calls(self, job: EpisodeJob) -> list[Model]:
        try:
            return list(calls_left(self.design, self._episode_runner(job)))
        except InputError:  # a damaged file is never overwritten
            return []

    async def run(
        self, limits: Limits, emit: Listener, *, unsafe_exec: bool, on_ready: Callable[[], None]
    ) -> Spent[Progress]:
        """Run every job, then the controls. Those differ in pace and cost, so get their own runner on one budget."""
        runner = WorkPool(limits, emit)
        runner.serve(*self.roles.models)
        await self.design.task.prepare(unsafe_exec)
        ensure_writable(self.folder)
        async with self.roles.ready():
            unpriced = (m.name for m in self.roles.models if m.price(m.name, Usage(input_tokens=1)) is None)
            runner.budget.require_prices(next(unpriced, None))
            on_ready()
            jobs, plan = self.design.jobs, self.plan()
            runner.announce(sum(map(bool, plan.calls)), "conversation", plan.cost_usd, plan.basis)
            progress = await runner.run(jobs, partial(self._work, runner, EpisodeRunner.steps))
            if self.design.has_controls and not runner.budget.ended:
                unit = self.design.task.unit
                emit(Notice(f"Rating each forecast against the conversation of another {unit}."))
                second = WorkPool(limits, budget=runner.budget)
                second.serve(*self.roles.models)
                progress = await second.run(jobs, partial(self._control, second))
        return Spent(progress, runner.budget)

    def _blank_episode(self, job: EpisodeJob) -> Episode:
        scenario = job.scenario
        script = (scenario.id, scenario.version, scenario.system, scenario.opening, scenario.user_system)
        return Episode(
            id=digest(self.setting, script, job.repeat),
            created_at=clock.now(),
            setting=self.setting,
            scenario=scenario.id,
            title=scenario.title,
            repeat=job.repeat,
            system=scenario.system,
            user_system=scenario.user_system,
            messages=[Utterance(role="user", text=scenario.opening)],
        )

    async def _work(
        self, runner: WorkPool, choose: _ChooseSteps, priority: int, job: EpisodeJob
    ) -> JobStatus:
        with claim(self.folder, self._blank_episode(job).id):
            try:
                run = self._episode_runner(job)
            except InputError as error:
                self.errors[f"{error} Move it away to have the conversation held again."] += 1
                status: JobStatus = "failed"
            else:
                self._episodes[priority] = run.episode
                status = await self._run_steps(runner, priority, run, choose(run))
        self._statuses[priority] = status
        return status

    async def _run_steps(
        self, runner: WorkPool, priority: int, run: EpisodeRunner, steps: Iterator[EpisodeStep]
    ) -> JobStatus:
        if (first := next(steps, None)) is None:
            return "reused"
        # Without an estimate, a cap would be spent on the first halves of many conversations.
        estimate = plan_experiment(self.design, [list(calls_left(self.design, run))]).cost_usd or 0.0
        async with runner.scheduler.slot(priority, Meter(runner.budget), estimate=estimate) as meter:
            if meter is None:
                return "unfinished"
            for step in chain([first], steps):
                await run.take(step, meter)
        self.errors.update(run.errors)
        return "failed" if run.errors else "done"

    async def _control(self, runner: WorkPool, priority: int, job: EpisodeJob) -> JobStatus:
        """The second pass, which needs the other conversations. A job ends as the worse of its two passes."""
        earlier = self._statuses.get(priority, "unfinished")
        other = self._partner(priority)
        if other is None or priority not in self._episodes:
            return earlier
        scenario, episode = self.design.jobs[other].scenario, self._episodes[other]
        status = await self._work(runner, lambda run: run.controls(scenario, episode), priority, job)
        return min(earlier, status, key=_WORST_FIRST.index)

    def _partner(self, priority: int) -> int | None:
        """The next finished conversation in another scenario."""
        jobs = self.design.jobs
        for other in chain(range(priority + 1, len(jobs)), range(priority)):
            episode = self._episodes.get(other)
            usable = episode and episode.complete and episode.split(self.design.forecast_after)[1]
            if usable and jobs[other].scenario.id != jobs[priority].scenario.id:
                return other
        return None
