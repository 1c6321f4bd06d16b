"""The arms of a search contest, and its result: a versioned record, from which every view is drawn."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel

from llmforecast.core.run import Run
from llmforecast.settings.config import Config

CONTEST_FORMAT = 1
COIN, PRICE = "always 0.5", "market price"
NO_SEARCH = "none"

Verdict = Literal["better", "worse", "cannot tell", "too few", "blind"]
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

    def config(self, shared: Config) -> Config:
        """The arm's settings. Other tools are off: only agentic arms have them, and the engine would get the credit."""
        return shared.choosing(search=self.engine, mode=self.mode, library=False, series=False)


class ContestGain(BaseModel):
    """How much lower one Brier score is than another, with a 95% interval from resampling questions."""

    mean: float
    low: float | None
    high: float | None
    verdict: Verdict


class ContestScore(BaseModel):
    """An arm or a baseline. `gain` is over the arm with no search, which has none."""

    name: str
    brier: float
    ece: float
    gain: ContestGain | None


class ContestGroup(BaseModel):
    """Scores on the same rows: the arms, always 0.5, and the price if every row has one."""

    name: str
    questions: int
    rows: int
    scores: list[ContestScore]


class HeadToHead(BaseModel):
    """The gain of one engine's arm over another's in the same mode."""

    arm: str
    against: str
    gain: ContestGain


class ArmRecord(BaseModel):
    """All of an arm's runs, compared or not. Means are over the questions that it answered.

    `results` counts the distinct addresses that a trial was shown, and `blind` the questions that had none.
    `partial` answers lost some of their trials. `dropped` is what the leak guard held back, by reason.
    """

    name: str
    engine: str
    mode: str
    answered: int
    partial: int
    failed: int
    not_run: int
    searches: float | None
    results: float | None
    blind: int
    dropped: dict[str, int]
    cost_usd: float | None
    unconfirmed_usd: float = 0.0
    warnings: dict[str, int]

    @property
    def is_blind(self) -> bool:
        """Whether it was meant to search, and saw nothing at all."""
        return self.engine != NO_SEARCH and 0 < self.answered == self.blind


class ContestRow(BaseModel):
    """A yes/no question, or one target. `forecasts` and `run_ids` follow the order of the arms."""

    number: int
    question: str
    target: str | None
    category: str
    as_of: date | None
    outcome: Literal[0, 1]
    market_price: float | None
    forecasts: list[float | None]
    run_ids: list[str | None]


class Contest(BaseModel):
    """A contest's result. Groups hold only the questions that every arm answered; with none, `overall` is None.

    `priced` is given where only some of those have a price. `notes` say how to read the scores.
    """

    format: int = CONTEST_FORMAT
    created_at: datetime
    origin: str
    questions: int
    left_out: dict[str, int]
    settings: dict[str, Any]
    arms: list[ArmRecord]
    overall: ContestGroup | None
    priced: ContestGroup | None
    by_category: list[ContestGroup]
    by_confidence: list[ContestGroup]
    duels: list[HeadToHead]
    notes: list[str]
    rows: list[ContestRow]
