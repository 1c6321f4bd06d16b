"""An experiment as it was asked for, and the models that play its roles."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from llmforecast.common.errors import ConfigError, InputError
from llmforecast.common.text import count, printable
from llmforecast.providers.model import Model
from llmforecast.providers.registry import HOSTED, choose_model
from llmforecast.selfcast.task import Scenario, Task, overrides
from llmforecast.settings.config import ModelConfig, RolesConfig

MAX_TURNS, MAX_REPEATS = 100, 1000

PREFERRED = "openrouter"


@dataclass(frozen=True)
class EpisodeJob:
    """One conversation. `repeat` counts from 1."""

    scenario: Scenario
    repeat: int


@dataclass(frozen=True)
class Design:
    """What to run. `instructions` starts with the empty one, against which the others are compared."""

    task: Task
    source: str | None
    jobs: tuple[EpisodeJob, ...]
    turns: int
    forecast_after: int
    instructions: tuple[str, ...]

    @property
    def needs_user(self) -> bool:
        return self.turns > 1

    @property
    def needs_judge(self) -> bool:
        return any(judge.model_rated for judge in self.task.judges)

    @property
    def has_controls(self) -> bool:
        """Whether written forecasts are also set against another conversation. Categories have their base rate."""
        return not self.task.categories and len({job.scenario.id for job in self.jobs}) > 1


def make_design(
    task: Task,
    *,
    file: Path | None = None,
    indices: Sequence[int] = (),
    turns: int | None = None,
    forecast_after: int | None = None,
    repeats: int = 1,
    instructions: Sequence[str] = (),
) -> Design:
    scenarios = _chosen(task, task.load(file) if file else task.scenarios(), indices)
    turns = task.turns if turns is None else turns
    after = min(task.forecast_after, turns - 1) if forecast_after is None else forecast_after
    if not 1 <= turns <= MAX_TURNS:
        raise InputError(f"`turns` should be from 1 to {MAX_TURNS}, not {turns}.")
    if turns > 1 and not (overrides(task, "next_message") or all(s.user_system for s in scenarios)):
        raise InputError(f"The task {task.name} has no simulated user, so it takes one turn: use `turns=1`.")
    if not 0 <= after < turns:
        raise InputError(
            f"With {count(turns, 'turn')}, `forecast_after` should be from 0 to {turns - 1}, not {after}: "
            "something must be left to forecast."
        )
    if not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"`repeats` should be from 1 to {MAX_REPEATS}, not {repeats}.")
    # Round by round, so that a cap on cost leaves every scenario with about as many conversations.
    jobs = tuple(EpisodeJob(scenario, repeat) for repeat in range(1, repeats + 1) for scenario in scenarios)
    texts = tuple(dict.fromkeys(["", *(printable(text).strip() for text in instructions)]))
    return Design(task, printable(file.name) if file else None, jobs, turns, after, texts)


def _chosen(task: Task, scenarios: Sequence[Scenario], indices: Sequence[int]) -> Sequence[Scenario]:
    if not scenarios:
        raise ConfigError(f"The task {task.name} has no {task.unit}.")
    name, most = Counter(scenario.id for scenario in scenarios).most_common(1)[0]
    if most > 1:
        raise ConfigError(
            f"The task {task.name} has {most} {task.unit}s with the id {name!r}: give each its own."
        )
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

    def __init__(
        self, design: Design, config: ModelConfig, roles: RolesConfig, forecasters: Sequence[str]
    ) -> None:
        if not all(name.strip() for name in forecasters):
            raise InputError("`forecaster` is empty: name a model.")
        self.agent, self._roles = choose_model(config, PREFERRED), roles
        model = None if self.agent.provider.name in HOSTED else config.model
        plain = ModelConfig(
            model=model,
            base_url=config.base_url,
            max_output_tokens=config.max_output_tokens,
            timeout=config.timeout,
            token_price=config.token_price if config.base_url else None,
        )
        self.user = self._model("user", roles.user_model, plain) if design.needs_user else self.agent
        self.judge = self._model("judge", roles.judge_model, plain) if design.needs_judge else self.agent
        served = roles.forecaster_provider or roles.forecaster_base_url
        others = [name.strip() for name in forecasters] or ([""] if served else [])
        self.forecasters = [self.agent, *(self._model("forecaster", name, config) for name in others)]
        self.models = [self.user, self.judge, *self.forecasters]

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        """Open the providers and prepare the models. A server may only now say which model it runs."""
        async with AsyncExitStack() as stack:
            for model in dict.fromkeys(self.models):
                await stack.enter_async_context(model.provider)
                await model.prepare()
            yield

    def _model(self, role: str, name: str | None, config: ModelConfig) -> Model:
        """A role's model. With no provider or server of its own, it is served as the agent is."""
        provider, base_url = (getattr(self._roles, f"{role}_{field}") for field in ("provider", "base_url"))
        if provider or base_url:  # each provider has thinking levels of its own
            own = replace(config, provider=provider, model=name, base_url=base_url, thinking=None)
            return choose_model(own if base_url else replace(own, token_price=None), PREFERRED)
        price = config.token_price if config.base_url or not name else None  # another model has its own
        return Model(self.agent.provider, replace(config, model=name or config.model, token_price=price))
