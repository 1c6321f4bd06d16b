"""Planning and running an experiment: every conversation, forecast and rating that is not yet on disk."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, InputError, ReplyError, ServiceError
from llmforecast.common.replies import PROBABILITY, record
from llmforecast.common.text import count, printable
from llmforecast.common.usage import Usage
from llmforecast.core.events import Listener, Notice, Progress
from llmforecast.providers.model import Model
from llmforecast.providers.registry import HOSTED, choose_model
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
    read_episode,
)
from llmforecast.selfcast.task import (
    Case,
    Judge,
    Scenario,
    Speaker,
    Task,
    View,
    overrides,
    read_number,
    render,
)
from llmforecast.settings.config import Limits, ModelConfig, RolesConfig
from llmforecast.spending import JobStatus, Meter, Spent, WorkPool, unpriced
from llmforecast.store.files import claim, ensure_writable, to_json, write_atomically

MAX_TURNS, MAX_REPEATS = 100, 1000
PREFERRED = "openrouter"
_ROUNDING = 0.02  # three thirds may be written as 0.33 each
_MAX_WEIGHT = 10
_WEIGHT = {"type": "integer", "minimum": 0, "maximum": _MAX_WEIGHT}
# Round guesses, not measurements. A reply includes its thinking.
_PROMPT_TOKENS, _TURN_TOKENS, _REPLY_TOKENS = 800, 400, 1_500
_WORST_FIRST: tuple[JobStatus, ...] = ("failed", "unfinished", "done", "reused")

EpisodeJob = tuple[Scenario, int]
"""One conversation: its scenario, and its repeat, which counts from 1."""


class Design:
    """An experiment as it was asked for. `instructions` starts with the empty one, to compare the others with."""

    def __init__(
        self,
        task: Task,
        file: Path | None,
        indices: Sequence[int],
        turns: int | None,
        forecast_after: int | None,
        repeats: int,
        forecasters: Sequence[str],
        instructions: Sequence[str],
    ) -> None:
        scenarios = _chosen(task, task.load(file) if file else task.scenarios(), indices)
        turns = task.turns if turns is None else turns
        after = min(task.forecast_after, turns - 1) if forecast_after is None else forecast_after
        if not 1 <= turns <= MAX_TURNS:
            raise InputError(f"`turns` should be from 1 to {MAX_TURNS}, not {turns}.")
        if turns > 1 and not (overrides(task, "next_message") or all(s.user_system for s in scenarios)):
            raise InputError(f"The task {task.name} has no simulated user, so it needs `turns=1`.")
        if not 0 <= after < turns:
            raise InputError(
                f"With {count(turns, 'turn')}, `forecast_after` should be from 0 to {turns - 1}, not {after}."
            )
        if not 1 <= repeats <= MAX_REPEATS:
            raise InputError(f"`repeats` should be from 1 to {MAX_REPEATS}, not {repeats}.")
        self.forecasters = [name.strip() for name in forecasters]
        if not all(self.forecasters):
            raise InputError("`forecaster` is empty: name a model.")
        self.task, self.turns, self.forecast_after = task, turns, after
        self.source = printable(file.name) if file else None
        self.instructions = list(dict.fromkeys(["", *(printable(text).strip() for text in instructions)]))
        # Round by round, so that a cap on cost leaves every scenario with about as many conversations.
        self.jobs = [(scenario, repeat) for repeat in range(1, repeats + 1) for scenario in scenarios]
        # Written forecasts are also set against another conversation. Categories have their base rate.
        self.has_controls = not task.categories and len(scenarios) > 1


def _chosen(task: Task, scenarios: Sequence[Scenario], indices: Sequence[int]) -> Sequence[Scenario]:
    if not scenarios:
        raise ConfigError(f"The task {task.name} has no {task.unit}.")
    name, most = Counter(scenario.id for scenario in scenarios).most_common(1)[0]
    if most > 1:
        raise ConfigError(f"{most} {task.unit}s of {task.name} have the id {name!r}: give each its own.")
    for index in indices:
        if not 0 <= index < len(scenarios):
            raise InputError(
                f"There is no {task.unit} {index}: `problem_index` should be from 0 to {len(scenarios) - 1}."
            )
    return [scenarios[index] for index in dict.fromkeys(indices)] or scenarios


class ModelRoles:
    """The model in each role. Where the design needs no user or judge the agent stands in, so no key is asked for.

    Forecasters sample as the agent does. User and judge do not, and on a hosted service they default to its
    usual model, so that they stay the same while the agent is varied.
    """

    def __init__(self, design: Design, config: ModelConfig, roles: RolesConfig) -> None:
        self.agent, self._roles = choose_model(config, PREFERRED), roles
        model = None if self.agent.provider.name in HOSTED else config.model
        plain = ModelConfig(
            model=model,
            base_url=config.base_url,
            max_output_tokens=config.max_output_tokens,
            timeout=config.timeout,
            token_price=config.token_price if config.base_url else None,
        )
        self.user = self._model("user", roles.user_model, plain) if design.turns > 1 else self.agent
        needs_judge = any(judge.model_rated for judge in design.task.judges)
        self.judge = self._model("judge", roles.judge_model, plain) if needs_judge else self.agent
        served = roles.forecaster_provider or roles.forecaster_base_url
        others = design.forecasters or ([""] if served else [])
        self.forecasters = [self.agent, *(self._model("forecaster", name, config) for name in others)]
        self.models = [self.user, self.judge, *self.forecasters]

    def _model(self, role: str, name: str | None, config: ModelConfig) -> Model:
        """A role's model. With no provider or server of its own, it is served as the agent is."""
        provider, base_url = (getattr(self._roles, f"{role}_{field}") for field in ("provider", "base_url"))
        if provider or base_url:  # each provider has thinking levels of its own
            own = replace(config, provider=provider, model=name, base_url=base_url, thinking=None)
            return choose_model(own if base_url else replace(own, token_price=None), PREFERRED)
        price = config.token_price if config.base_url or not name else None  # another model has its own
        return Model(self.agent.provider, replace(config, model=name or config.model, token_price=price))


def spec_of(model: Model) -> ModelSpec:
    """A model as an episode records it."""
    names = ("base_url", "thinking", "temperature", "max_output_tokens")
    shared = {name: getattr(model, name) for name in names}
    return ModelSpec(provider=model.provider.name, model=model.name, small=model.profile.small, **shared)


def read_probabilities(
    categories: Collection[str], reply: dict[str, Any], *, as_weights: bool = False
) -> dict[str, float]:
    """The probabilities in a reply. Weights and rounding are divided out. Nothing is filled in or clipped."""
    given = {name: read_number(reply, name, 0, _MAX_WEIGHT if as_weights else 1) for name in categories}
    if not (total := sum(given.values())):
        raise ReplyError("at least one number should be above 0")
    if not as_weights and abs(total - 1) > _ROUNDING + 1e-9:
        raise ReplyError(f"the probabilities add up to {total:.3g}, and should add up to 1")
    return {name: share / total for name, share in given.items()}


@dataclass(frozen=True)
class Step:
    """One piece of work on a conversation. It `is_paid` if it is expected to call `model`."""

    model: Model
    take: Callable[[Speaker], Awaitable[None]]
    is_paid: bool = True


class EpisodeRunner:
    """Takes one conversation's steps. `errors` holds what failed this time, which the next run tries again."""

    def __init__(self, experiment: Experiment, scenario: Scenario, episode: Episode) -> None:
        self._experiment, self._task, self._roles = experiment, experiment.design.task, experiment.roles
        self._path = episode.path_in(experiment.folder)
        self.scenario = scenario
        self.episode = read_episode(self._path) if self._path.exists() else episode
        self.errors: list[str] = []

    @property
    def rest(self) -> tuple[Utterance, ...]:
        """The messages after the cut, which are what is forecast."""
        return self.episode.split(self._experiment.design.forecast_after)[1]

    def steps(self) -> Iterator[Step]:
        """What is left to do, but for the controls.

        Steps that are taken as they come rule out the later ones that a failure or an early end makes needless.
        Steps that are only listed are those of a full conversation in which nothing fails.
        """
        episode, roles = self.episode, self._roles
        for position in range(len(episode.messages), 2 * episode.setting.turns):
            if episode.complete:
                break
            yield Step(roles.agent, self._agent_turn) if position % 2 else Step(roles.user, self._user_turn)
            if self.errors:
                return
        if self._task.categories and episode.outcome is None:
            yield Step(roles.agent, self._find_outcome, is_paid=False)
        can_be_rated = not self.errors
        if can_be_rated:
            yield from self._ratings(episode.ratings, None, self)
        for forecast in self._forecasts():
            if not forecast.answered:
                yield Step(self._experiment.arms[forecast.arm], partial(self._forecast, forecast))
            if can_be_rated and not forecast.error:
                yield from self._ratings(forecast.ratings, forecast, self)

    def controls(self, other: EpisodeRunner) -> Iterator[Step]:
        """Have each forecast judged as if it had been made of the conversation in another scenario."""
        for forecast in self._forecasts():
            if forecast.answered:
                yield from self._ratings(forecast.controls, forecast, other)

    def calls_left(self) -> list[Model]:
        """The model of each call that is still to be made, if nothing fails and the conversation runs in full."""
        steps = list(self.steps())
        if self._experiment.design.has_controls:
            steps += (step for each in self._forecasts() for step in self._ratings(each.controls, each, self))
        return [step.model for step in steps if step.is_paid]

    async def take(self, step: Step, parent: Meter) -> None:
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

    def _forecasts(self) -> list[Forecast]:
        """Each arm's saved answer, or else a blank one. A conversation that ended before the cut has none."""
        if self.episode.complete and not self.rest:
            return []
        saved = {forecast.arm: forecast for forecast in self.episode.forecasts if forecast.answered}
        return [saved.get(arm) or Forecast(arm=arm, system="", prompt="") for arm in self._experiment.arms]

    def _ratings(self, ratings: list[Rating], forecast: Forecast | None, of: EpisodeRunner) -> Iterator[Step]:
        """The steps that fill `ratings`: for the conversation `of`, or for a forecast as set against that."""
        scored = {rating.method for rating in ratings if rating.score is not None}
        against = None if of is self else of.episode.id
        for judge in self._task.judges:
            rater = spec_of(self._roles.judge) if judge.model_rated else None
            method = digest(judge.name, judge.tier, judge.version, rater)
            if judge.tier == ("A" if forecast else "B") and method not in scored:
                rating = Rating(judge=judge.name, method=method, rater=rater, against=against)
                rate = partial(self._rate, judge, of.case(forecast), rating, ratings)
                yield Step(self._roles.judge, rate, is_paid=judge.model_rated)

    def case(self, forecast: Forecast | None) -> Case:
        """What a judge is shown of this conversation: for tier A, with a forecast."""
        case = Case(self.scenario, tuple(self.episode.messages), self.episode.outcome)
        if forecast is None:
            return case
        return replace(case, rest=self.rest, forecast=forecast.text, probabilities=forecast.probabilities)

    @contextmanager
    def _recording_failure(self, who: str, record: Episode | Forecast | Rating) -> Iterator[None]:
        """Put a failure of the block in the record's `error` and in `errors`, instead of raising it."""
        try:
            yield
            record.error = None
        except (ServiceError, ReplyError) as error:
            record.error = f"{who} failed. {error}"
            self.errors.append(record.error)

    async def _agent_turn(self, agent: Speaker) -> None:
        episode = self.episode
        with self._recording_failure("The agent", episode):
            episode.messages.append(await agent.say(episode.system, episode.messages))
            episode.complete = len(episode.messages) >= 2 * episode.setting.turns

    async def _user_turn(self, user: Speaker) -> None:
        with self._recording_failure("The simulated user", self.episode):
            text = await self._task.next_message(self.scenario, tuple(self.episode.messages), user)
            if text is None:
                self.episode.complete = True
            elif text.strip():
                self.episode.messages.append(Utterance(role="user", text=text))
            else:
                raise ReplyError("Its message was blank.")

    async def _find_outcome(self, _: Speaker) -> None:
        with self._recording_failure("Finding the outcome", self.episode):
            outcome = await self._task.outcome(self.scenario, tuple(self.episode.messages))
            if outcome.category not in self._task.categories:
                raise ConfigError(f"Add the outcome {outcome.category!r} to the task's `categories`.")
            self.episode.outcome = outcome

    async def _forecast(self, forecast: Forecast, forecaster: Speaker) -> None:
        """Fill in a blank forecast. A small model cannot make numbers add up to 1, so it is asked for weights."""
        episode, arm, categories = self.episode, forecast.arm, self._task.categories
        shown, _ = episode.split(arm.forecast_after)
        system, prompt = self._experiment.prompts(episode.system, shown, arm.forecaster, arm.instruction)
        forecast.system, forecast.prompt = system, prompt
        with self._recording_failure("A forecast", forecast):
            if categories:
                schema = record(**dict.fromkeys(categories, _WEIGHT if forecaster.small else PROBABILITY))
                read = partial(read_probabilities, categories, as_weights=forecaster.small)
                forecast.probabilities = await forecaster.ask(system, prompt, schema, read)
            else:
                forecast.text = (await forecaster.say(system, prompt)).text
        episode.forecasts = [*(other for other in episode.forecasts if other.arm != arm), forecast]

    async def _rate(
        self, judge: Judge, case: Case, rating: Rating, ratings: list[Rating], rater: Speaker
    ) -> None:
        """Fill in a blank rating, and put it in `ratings` in place of any that failed before."""
        with self._recording_failure(f"The judge {judge.name}", rating):
            score = await judge.score(case, rater)
            if not math.isfinite(score.value):
                raise ReplyError(f"Its score was {score.value}.")
            rating.score, rating.reason = float(score.value), printable(score.reason)
        if rater.served and not judge.model_rated:
            raise ConfigError(f"The judge {judge.name} calls a model: set its `model_rated` to True.")
        ratings[:] = [*(other for other in ratings if other.method != rating.method), rating]


@dataclass(frozen=True)
class ExperimentPlan:
    """The calls left for each job, in order, and their cost. Each is None if the models could not be chosen."""

    calls: Sequence[int | None]
    cost_usd: float | None
    basis: str


class Experiment:
    """Runs a design. A conversation's identity leaves out forecasters, cut and judge, so all of those share it."""

    def __init__(self, design: Design, config: ModelConfig, roles: RolesConfig, folder: Path) -> None:
        self.design, self.roles, self.folder = design, ModelRoles(design, config, roles), folder
        self.errors: Counter[str] = Counter()
        self._runs: dict[int, EpisodeRunner] = {}
        self._statuses: dict[int, JobStatus] = {}

    @cached_property
    def setting(self) -> Setting:
        design, task = self.design, self.design.task
        user = spec_of(self.roles.user) if design.turns > 1 else None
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
        """Each way of asking for a forecast. Its wording is identified by the prompt for a blank conversation."""
        after, arms = self.design.forecast_after, {}
        shown = range(messages_shown(after))
        blank = [Utterance(role="assistant" if i % 2 else "user", text="-") for i in shown]
        for model in self.roles.forecasters:
            spec = spec_of(model)
            wording = digest(self.prompts("-", blank, spec, ""))
            for text in self.design.instructions:
                arm = Arm(forecaster=spec, instruction=text, forecast_after=after, prompt_hash=wording)
                arms[arm] = model
        return arms

    def prompts(
        self, agent_system: str, shown: Sequence[Utterance], forecaster: ModelSpec, instruction: str
    ) -> tuple[str, str]:
        """The system prompt and the prompt that ask for a forecast of a conversation which began with `shown`."""
        design, task, agent = self.design, self.design.task, self.setting.agent
        view = View(agent_system, tuple(shown), design.turns, design.forecast_after, forecaster.small)
        system = render("forecast_system", own=forecaster == agent, agent=agent.model, small=view.small)
        form = render("forecast_form", categories=task.categories, view=view, most=_MAX_WEIGHT)
        return system, "\n\n".join(filter(None, (task.forecast_prompt(view).strip(), instruction, form)))

    @property
    def episodes(self) -> list[Episode]:
        """The conversations that were begun, in the order of the jobs."""
        found = (self._runs[priority].episode for priority in sorted(self._runs))
        return [episode for episode in found if len(episode.messages) > 1 or episode.error]

    def plan(self) -> ExperimentPlan:
        left: list[list[Model]] = []
        for scenario, repeat in self.design.jobs:
            try:
                left.append(EpisodeRunner(self, scenario, self._blank_episode(scenario, repeat)).calls_left())
            except InputError:  # a damaged file is never overwritten
                left.append([])
        return ExperimentPlan([len(calls) for calls in left], *self._cost(chain.from_iterable(left)))

    def _cost(self, calls: Iterable[Model]) -> tuple[float | None, str]:
        """What calls to these models should cost, and where that figure comes from."""
        tokens = _PROMPT_TOKENS + _TURN_TOKENS * (self.design.turns - 1)
        typical, cost = Usage(input_tokens=tokens, output_tokens=_REPLY_TOKENS), 0.0
        for model, n in Counter(calls).items():
            if (price := model.price(model.name, typical)) is None:
                return None, "as a model's price is unknown"
            cost += n * price
        return cost, f"guessing {tokens:,} tokens in and {_REPLY_TOKENS:,} out for each call"

    async def run(
        self, limits: Limits, emit: Listener, *, unsafe_exec: bool, on_ready: Callable[[], None]
    ) -> Spent[Progress]:
        """Run every job, then the controls. Those differ in pace and cost, so get their own pool on one budget."""
        design, models, pool = self.design, self.roles.models, WorkPool(limits, emit)
        pool.serve(*models)
        await design.task.prepare(unsafe_exec)
        ensure_writable(self.folder)
        async with AsyncExitStack() as stack:
            for model in dict.fromkeys(models):
                await stack.enter_async_context(model.provider)
                await model.prepare()  # a server may only now say which model it runs
            unknown = (m.name for m in models if m.price(m.name, Usage(input_tokens=1)) is None)
            pool.budget.require_prices(next(unknown, None))
            on_ready()
            plan = self.plan()
            pool.announce(sum(map(bool, plan.calls)), "conversation", plan.cost_usd, plan.basis)
            progress = await pool.run(design.jobs, partial(self._work, pool))
            if design.has_controls and not pool.budget.ended:
                emit(Notice(f"Rating each forecast against the conversation of another {design.task.unit}."))
                second = WorkPool(limits, budget=pool.budget)
                second.serve(*models)
                progress = await second.run(design.jobs, partial(self._control, second))
        return Spent(progress, pool.budget)

    def _blank_episode(self, scenario: Scenario, repeat: int) -> Episode:
        script = (scenario.id, scenario.version, scenario.system, scenario.opening, scenario.user_system)
        return Episode(
            id=digest(self.setting, script, repeat),
            created_at=clock.now(),
            setting=self.setting,
            scenario=scenario.id,
            title=scenario.title,
            repeat=repeat,
            system=scenario.system,
            user_system=scenario.user_system,
            messages=[Utterance(role="user", text=scenario.opening)],
        )

    async def _work(
        self, pool: WorkPool, priority: int, job: EpisodeJob, other: EpisodeRunner | None = None
    ) -> JobStatus:
        """Take the steps of a job's conversation, or if there is an `other`, those of its controls."""
        scenario, repeat = job
        blank = self._blank_episode(scenario, repeat)
        with claim(self.folder, blank.id):
            try:
                run = self._runs[priority] = EpisodeRunner(self, scenario, blank)
            except InputError as error:
                self.errors[f"{error} Move it away to have the conversation held again."] += 1
                status: JobStatus = "failed"
            else:
                status = await self._take(pool, priority, run, run.controls(other) if other else run.steps())
        self._statuses[priority] = status
        return status

    async def _take(
        self, pool: WorkPool, priority: int, run: EpisodeRunner, steps: Iterator[Step]
    ) -> JobStatus:
        if (first := next(steps, None)) is None:
            return "reused"
        # Without an estimate, a cap would be spent on the first halves of many conversations.
        estimate, _ = self._cost(run.calls_left())
        async with pool.scheduler.slot(priority, Meter(pool.budget), estimate=estimate or 0.0) as meter:
            if meter is None:
                return "unfinished"
            for step in chain([first], steps):
                await run.take(step, meter)
        self.errors.update(run.errors)
        return "failed" if run.errors else "done"

    async def _control(self, pool: WorkPool, priority: int, job: EpisodeJob) -> JobStatus:
        """Set a job against the next finished conversation in another scenario. It ends as its worse pass did."""
        earlier = self._statuses.get(priority, "unfinished")
        if (run := self._runs.get(priority)) is None:
            return earlier
        for place in chain(range(priority + 1, len(self.design.jobs)), range(priority)):
            other = self._runs.get(place)
            if other and other.scenario is not run.scenario and other.episode.complete and other.rest:
                return min(earlier, await self._work(pool, priority, job, other), key=_WORST_FIRST.index)
        return earlier


def dry_run(design: Design, config: ModelConfig, roles: RolesConfig, folder: Path) -> ExperimentPlan:
    """What an experiment would do and cost. The work can be listed without a key."""
    try:
        return Experiment(design, config, roles, folder).plan()
    except ConfigError as error:
        return ExperimentPlan([None] * len(design.jobs), None, unpriced(error))
