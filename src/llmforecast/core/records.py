"""The run record: a public, versioned format. docs/formats.md describes every field."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from llmforecast.core.belief import Belief
from llmforecast.core.errors import InputError
from llmforecast.core.question import (
    DEFAULT_CATEGORY,
    Claim,
    Day,
    Moment,
    Probability,
    Question,
    Record,
    Target,
    TargetKind,
    Text,
)
from llmforecast.core.usage import ZERO_USAGE, Usage
from llmforecast.core.validation import build

RUN_FORMAT = 1


class Source(Record):
    """Something that a trial retrieved. `shown` is the text that it was given, where that is kept."""

    title: str = ""
    url: str = ""
    query: str = ""
    published: Day | None = None
    shown: list[str] = []
    read_as: Literal["archived", "current"] | None = None  # in a backtest


class Step(Record):
    """One belief, any adjustments made to it, and in a line what its action brought."""

    belief: Belief
    notes: list[str] = []
    result: str = ""
    seconds: float = 0.0


class Citations(Record):
    """The final belief's reference cases by source. `fabricated` also counts invented ids in the evidence."""

    grounded: int = 0
    prior: int = 0
    fabricated: int = 0
    invented_ids: list[str] = []


class TrialStats(Record):
    steps_used: int = 0
    n_searches: int = 0
    n_reads: int = 0
    n_pages: int = 0
    n_repairs: int = 0
    n_folds: int = 0
    terminated_by: Literal["submit", "max_steps", "error"] = "error"
    seconds: float = 0.0
    citations: Citations = Field(default_factory=Citations)


class Trial(Record):
    """One run of the belief loop. A trial that failed has an `error` and no probability."""

    probability: Probability | None = None
    probabilities: list[Probability] = []
    error: str | None = None
    belief: Belief | None = None
    steps: list[Step] = []
    sources: dict[str, Source] = {}
    served_model: str | None = None
    warnings: list[str] = []
    usage: Usage = ZERO_USAGE
    stats: TrialStats = Field(default_factory=TrialStats)

    @property
    def numbers(self) -> list[float]:
        """One probability per target, or none if the trial failed."""
        return self.probabilities if self.probability is None else [self.probability]

    @property
    def has_evidence(self) -> bool:
        """Whether it retrieved anything about this case. The library holds only other cases."""
        return any(not key.startswith("library_") for key in self.sources)


class RunHead(Claim):
    """A run without its trials: all that lists, scores and fits need, and far quicker to load."""

    model_config = ConfigDict(extra="ignore")

    format: int = RUN_FORMAT
    id: str
    question: Text
    created_at: Moment
    closes_at: Moment | None = None
    as_of: Day | None = None
    category: Text = DEFAULT_CATEGORY
    status: Literal["complete", "partial", "failed"] = "complete"
    target_kind: TargetKind | None = None
    targets: list[Target] = []
    calibration: dict[str, Any] | None = None
    warnings: list[str] = []
    usage: Usage = Field(default_factory=Usage)
    settings: dict[str, Any] = {}
    served_models: list[str] = []
    path: Path | None = Field(None, exclude=True)

    @model_validator(mode="after")
    def _outcomes_make_sense(self) -> Self:
        if self.targets and self.outcome is not None:
            raise ValueError("it has targets, so put the outcome in each of them and not at the top")
        if self.target_kind == "options" and sum(target.outcome == 1 for target in self.targets) > 1:
            raise ValueError("two of its exclusive options have the outcome 1")
        return self

    @property
    def claims(self) -> Sequence[Claim]:
        """What has a probability and an outcome: the targets, or else the run itself."""
        return self.targets or [self]

    @property
    def model(self) -> str:
        return str(self.settings.get("model") or "unknown")


class Run(RunHead):
    """One forecast. With targets, the probabilities and outcomes are theirs, and null here."""

    model_config = ConfigDict(extra="allow")

    background: Text = ""
    resolution_criteria: Text = ""
    summary: str | None = None
    dropped: dict[str, int] = {}
    prompt_hash: str | None = None
    package_version: str | None = None
    trials: list[Trial] = []

    @property
    def answering(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.numbers]

    def asked(self) -> Question:
        """The question as it was put, or an `InputError` if edits to the file have left none."""
        fields = {name: getattr(self, name) for name in Question.model_fields if name != "text"}
        try:
            return build(Question, text=self.question, **fields)
        except InputError as error:
            raise InputError(f"{self.path or self.id}: {error}") from None

    def spread(self, index: int = 0) -> tuple[float, float]:
        """The lowest and the highest answer of the trials, for one target."""
        answers = [trial.numbers[index] for trial in self.answering]
        return min(answers), max(answers)

    def as_json(self) -> dict[str, Any]:
        """The record, with what people look for first."""
        data = self.model_dump(mode="json")
        return {name: data[name] for name in ("format", "id", "question")} | data
