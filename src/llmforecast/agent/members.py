"""The models of a forecast: which takes which trial, how many trials `auto` wants, and who stands in."""

from collections.abc import Sequence

from llmforecast.common.errors import ForecastError
from llmforecast.core.claims import Claim
from llmforecast.core.question import Question
from llmforecast.core.run import RunHead
from llmforecast.core.trial import Trial
from llmforecast.providers.model import Model
from llmforecast.providers.registry import choose_model
from llmforecast.settings.config import Config

AUTO_FIRST, AUTO_LATER = 2, 3
NO_PRIOR = (
    "`escalate` was used without a prior. On recorded trials that cost a point of Brier Index against "
    "the strong model alone, since cheap trials can agree and be wrong."
)


def lacks_prior(claims: Sequence[Claim | Question], config: Config) -> bool:
    return bool(config.escalate) and all(claim.prior is None for claim in claims)


def auto_trials(asked: RunHead, trials: Sequence[Trial], first: int = AUTO_FIRST) -> int:
    """How many trials `auto` wants, given those that have ended: more if the first fail or disagree."""
    early = trials[:first]
    unsettled = len(early) == first and (
        not all(trial.answered for trial in early) or asked.rules.disagree(early, asked)
    )
    return first + AUTO_LATER * unsettled


class Members:
    """`in_turn` take the trials, but for the later ones of `auto` if there is an `escalation`."""

    def __init__(self, config: Config) -> None:
        wanted, later = config.members, config.escalation
        named = [*wanted, *filter(None, [later])]
        self.models: list[Model] = []
        for place, each in enumerate(named):  # a member that is named twice is one model
            first = named.index(each)
            self.models.append(choose_model(each) if first == place else self.models[first])
        self.in_turn, self.escalation = self.models[: len(wanted)], self.models[-1] if later else None
        self.models = list(dict.fromkeys(self.models))
        self.lead, self.auto_first = self.models[0], max(AUTO_FIRST, len(wanted))
        self.has_small = any(model.profile.small for model in self.models)
        for model in self.models:
            model.others = [other for other in self.models if other is not model]

    def dealt(self, number: int) -> Model:
        if self.escalation and number > self.auto_first:
            return self.escalation
        return self.in_turn[(number - 1) % len(self.in_turn)]

    def stand_ins(self, first: Model, number: int = 0) -> list[Model]:
        """The models to try for a piece of work, in order. The trials of one that is down are shared out."""
        others = [model for model in self.models if model in self.in_turn and model is not first]
        turn = number % len(others) if others else 0
        every = dict.fromkeys([first, *others[turn:], *others[:turn], *self.models])
        return [m for m in every if not m.is_down] or [m for m in every if not m.ended][:1] or [first]

    def is_small(self, trial: Trial) -> bool:
        return any(model.profile.small and model.made(trial) for model in self.models)

    def named(self, trial: Trial) -> Model | None:
        return next((model for model in self.models if model.made(trial)), None)

    async def prepare(self) -> None:
        for model in self.models:
            try:
                await model.prepare()
            except ForecastError as error:
                if not model.give_up(error):
                    raise

    @property
    def label(self) -> str:
        """What scores and fits call the whole."""
        names = " + ".join(sorted(model.name for model in self.in_turn))
        return f"{names}, then {self.escalation.name}" if self.escalation else names
