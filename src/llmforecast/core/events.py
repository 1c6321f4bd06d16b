"""What the library tells a listener while it works."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llmforecast.core.belief import Belief
from llmforecast.core.run import Run
from llmforecast.core.trial import Trial


@dataclass(frozen=True)
class TrialStarted:
    trial: int


@dataclass(frozen=True)
class StepTaken:
    trial: int
    step: int
    max_steps: int
    belief: Belief


@dataclass(frozen=True)
class TrialEnded:
    trial: int
    result: Trial


@dataclass(frozen=True)
class BriefingStarted:
    pass


@dataclass(frozen=True)
class RunSaved:
    run: Run


@dataclass(frozen=True)
class Started:
    """The models and engines are ready. `settings` are as a run records them."""

    settings: dict[str, Any]


@dataclass(frozen=True)
class Notice:
    """Something that the user should read now, such as why work is about to be paid for again."""

    text: str


@dataclass(frozen=True)
class Estimated:
    """What the work that is about to begin should cost."""

    text: str


@dataclass
class Progress:
    """How far many jobs have come. `done` includes `reused`."""

    total: int
    done: int = 0
    reused: int = 0
    failed: int = 0
    cost_usd: float | None = 0.0
    unconfirmed_usd: float = 0.0
    seconds_left: float | None = None
    skipped: int = 0  # those of the failed that another attempt would not help

    @property
    def unfinished(self) -> int:
        return self.total - self.done - self.failed


Event = (
    Started
    | Notice
    | Estimated
    | Progress
    | TrialStarted
    | StepTaken
    | TrialEnded
    | BriefingStarted
    | RunSaved
)
Listener = Callable[[Event], None]


def ignore(event: object) -> None:
    """The listener of a caller who gave none."""
