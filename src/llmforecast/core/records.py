"""The run record: a public, versioned format. docs/formats.md describes every field."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.fields import Day, Moment, OutcomeValue, Probability, Record, Text, build
from llmforecast.common.text import digest
from llmforecast.common.usage import ZERO_USAGE, Usage
from llmforecast.core.belief import Answer, Belief
from llmforecast.core.following import Follows, UserNote, Watched
from llmforecast.core.kinds import KINDS
from llmforecast.core.kinds.base import Kind
from llmforecast.core.quantity import Quantity
from llmforecast.core.question import (
    DEFAULT_CATEGORY,
    Claim,
    Question,
    Target,
    TargetKind,
    kind_of,
    normalised,
    question_id,
    read_outcomes,
    rules_of,
)
from llmforecast.core.trade import Trade, best_trade

RUN_FORMAT = 2
ReadAs = Literal["archived", "current"] | None  # which copy of a page a backtest read
_NEW_IN_FORMAT_2 = (
    "question_id",
    "kind",
    "resume_key",
    "chosen",
    "leak_guard",
    "stated_probability",
    "outcome_known",
    *("quantity", "distribution", "calibrated_distribution", "overall", "unsupervised"),
    *("watched", "follows", "user_notes", "update_number", "carried"),
    "labelled",
    "book",
    "unshrunk",
)
HEADLINE_END = re.compile(r"\*\*[^*]* \(\d+ trials?[^()]*\)$")
_CLAMP_NOTE = re.compile(r"The probability (0|1|0\.\d+|\d(?:\.\d+)?e-\d+) was held to")
# What targets that are taken from another run still hold.
_ANSWERS = {"probability", "calibrated_probability", "distribution", "calibrated_distribution"}
_NEW_IN_TARGETS = ("labelled", "book", "ladder")
_NEW_IN_TRIALS = (
    *("number", "provider", "model", "role", "stated", "blind", "left_out", "percentiles"),
    "shrinkage",
)


class Source(Record):
    """Something that a trial retrieved. `shown` is the text that it was given, where that is kept."""

    title: str = ""
    url: str = ""
    query: str = ""
    published: Day | None = None
    shown: list[str] = []
    read_as: ReadAs = None
    read: bool = False
    read_error: str | None = None
    unverified: list[str] = []  # the quotes and figures of its extracts that are not on the page

    @property
    def key(self) -> str:
        """What makes two trials' sources the same one."""
        return self.url or self.title

    def is_private(self, source_id: str) -> bool:
        """Whether it is one of the user's own documents, or came from a private tool."""
        return self.url.startswith("file:") or source_id.startswith("private_")


class Step(Record):
    """One belief, any adjustments made to it, and in a line what its action brought."""

    belief: Belief
    stated: Answer | None = None  # what the model said, where code moved it
    notes: list[str] = []
    result: str = ""
    seconds: float = 0.0


class Quote(Record):
    """Words that a belief quotes. `anchor` is how the source spells them, or their longest part."""

    text: str
    source_id: str
    found: bool = False
    anchor: str = ""


class Citations(Record):
    """The final belief's reference cases by source. `fabricated` also counts invented ids in its prose."""

    grounded: int = 0
    prior: int = 0
    fabricated: int = 0
    invented_ids: list[str] = []
    quotes_found: int = 0
    quotes_missing: int = 0
    quotes: list[Quote] = []


class TrialStats(Record):
    steps_used: int = 0
    n_searches: int = 0
    n_failed_searches: int = 0
    n_reads: int = 0
    n_pages: int = 0
    n_lookups: int = 0
    n_repairs: int = 0
    n_folds: int = 0
    terminated_by: Literal["submit", "max_steps", "error"] = "error"
    seconds: float = 0.0
    citations: Citations = Field(default_factory=Citations)


class Trial(Answer):
    """One run of the belief loop. A trial that failed has an `error` and no probability."""

    number: int | None = None
    provider: str | None = None
    model: str | None = None
    role: Literal["member", "supervisor"] = "member"
    stated: Answer | None = None  # what the model said, where code moved it
    blind: bool = False  # search failed it, so it answered with no result and is due again
    left_out: str | None = None  # why its answer is not in the pool
    error: str | None = None
    belief: Belief | None = None
    steps: list[Step] = []
    sources: dict[str, Source] = {}
    served_model: str | None = None
    warnings: list[str] = []
    usage: Usage = ZERO_USAGE
    stats: TrialStats = Field(default_factory=TrialStats)

    @property
    def said(self) -> Answer:
        return self.stated or self

    @property
    def has_searched(self) -> bool:
        """Whether a web search brought it a result."""
        return any(key.startswith("search_") for key in self.sources)

    @property
    def has_evidence(self) -> bool:
        """Whether it retrieved anything about this case, which neither the library nor an earlier run counts as."""
        return any(not key.startswith(("library_", "earlier_")) for key in self.sources)


class GuardState(Record):
    """What a backtest's guard has dropped and barred, which must hold for trials that are added later."""

    dropped: dict[str, list[str]] = {}  # the reasons, by address
    barred: dict[str, str] = {}  # the reason, by "archived" or "current" and the address
    earlier: dict[str, int] = {}  # counts from format 1, which kept no addresses


class Carried(Record):
    """The notes of the forecast that an update follows, and their sources by the ids that the notes give."""

    notes: list[str] = []
    sources: dict[str, Source] = {}
    private: bool = False  # they may hold words from the user's own documents


@dataclass
class RunInfo:
    """What is known of a run beside its head's fields. It is not part of the file."""

    n_answers: int = 0
    briefed: bool = False  # its summary is more than the headline
    context: str = ""  # a hash of its background, where no criteria say what it asks
    question_files: list[Path] = field(default_factory=list)  # all that share its resolution, copies too
    conflict: str | None = None  # how those files disagree on an outcome


def _own_fields_aside(data: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The data with these fields renamed to `user_<name>`, since in format 1 they were the user's own."""
    return {f"user_{name}" if name in names else name: value for name, value in data.items()}


def from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    data = _own_fields_aside(data, _NEW_IN_FORMAT_2) | {"format": RUN_FORMAT}
    if isinstance(targets := data.get("targets"), list):
        data["targets"] = [
            _own_fields_aside(t, _NEW_IN_TARGETS) if isinstance(t, dict) else t for t in targets
        ]
    settings, trials = data.get("settings", {}), data.get("trials")
    if isinstance(settings, dict) and isinstance(trials, list):
        made_by = {name: str(settings[name]) for name in ("provider", "model") if settings.get(name)}
        data["trials"] = [
            _own_fields_aside(t, _NEW_IN_TRIALS) | made_by if isinstance(t, dict) else t for t in trials
        ]
        with suppress(LookupError, TypeError, ValueError):  # an edited file is judged by its record type
            _add_what_was_stated(data)
    return data


def _with_small_model(data: dict[str, Any]) -> dict[str, Any]:
    """The data with `small_model`, which runs that were saved without that field show in other ways."""
    if isinstance(data.get("small_model"), bool):
        return data
    settings = data["settings"] if isinstance(data.get("settings"), dict) else {}
    lead = settings.get("provider")
    small = (
        ["local", "compatible" if "ensemble" in settings else lead]
        if settings.get("small_model")
        else ["local"]
    )
    trials = data["trials"] if isinstance(data.get("trials"), list) else []
    pooled = [trial for trial in trials if isinstance(trial, dict) and not trial.get("left_out")]
    is_small = data.get("unshrunk") or any(
        (trial.get("provider") or lead) in small for trial in pooled or [{}]
    )
    return _own_fields_aside(data, ["small_model"]) | {"small_model": bool(is_small)}


def _add_what_was_stated(data: dict[str, Any]) -> None:
    """Format 1 kept what a clamped trial said only in a note."""
    answering = [trial for trial in data["trials"] if trial["probability"] is not None]
    for trial in answering:
        if trial["steps"] and (note := _CLAMP_NOTE.search(" ".join(trial["steps"][-1]["notes"]))):
            trial["stated"] = {"probability": float(note[1])}
    if any("stated" in trial for trial in answering):
        said = [Answer(probability=trial.get("stated", trial)["probability"]) for trial in answering]
        data["stated_probability"] = KINDS["yes_no"].stated(said, data["probability"])


class RunHead(Claim):
    """A run without its trials: all that lists, scores and fits need, and far quicker to load."""

    model_config = ConfigDict(extra="ignore")

    format: int = RUN_FORMAT
    id: str
    question_id: str = ""
    question: Text
    kind: str = ""
    created_at: Moment
    closes_at: Moment | None = None
    as_of: Day | None = None
    category: Text = DEFAULT_CATEGORY
    status: Literal["complete", "partial", "failed"] = "complete"
    target_kind: TargetKind | None = None
    targets: list[Target] = []
    quantity: Quantity | None = None
    overall: dict[str, Probability] = {}  # under a condition, what its branches imply for each date or option
    stated_probability: Probability | None = None  # the pool of what was said, where the clamp moved it
    outcome_known: bool = False  # a live run's outcome was given with its question
    small_model: bool = False  # its answer is that of a model too small to act on
    calibration: dict[str, Any] | None = None
    warnings: list[str] = []
    usage: Usage = Field(default_factory=Usage)
    settings: dict[str, Any] = {}
    chosen: list[str] | None = None
    resume_key: str | None = None
    watched: Watched | None = None
    follows: Follows | None = None
    update_number: int = 0
    user_notes: list[UserNote] = []
    served_models: list[str] = []
    prompt_hash: str | None = None
    path: Path | None = Field(None, exclude=True)
    _info: RunInfo = PrivateAttr()

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return handler(data)
        run = handler(_with_small_model(from_format_1(data) if data.get("format") in (1, "1") else data))
        if run.kind and run.kind not in KINDS:
            raise ValueError(
                f"its kind is {run.kind[:40]!r}, which this llmforecast does not know: upgrade it"
            )
        if run.targets and run.outcome is not None:
            raise ValueError("it has targets, so put the outcome in each of them and not at the top")
        run.kind = kind_of(run.target_kind, run.targets, run.quantity)
        read_outcomes(run.claims, run.rules, run.quantity)
        run.rules.check_outcomes(run.targets)
        criteria, background, summary = (
            str(data.get(name) or "") for name in ("resolution_criteria", "background", "summary")
        )
        run.question_id = run.question_id or question_id(
            run.question, criteria, run.closes_at, run.kind, run.targets, run.market, run.quantity
        )
        trials = data["trials"] if isinstance(data.get("trials"), list) else []
        records = (trial for trial in trials if isinstance(trial, dict) and trial.get("role") != "supervisor")
        n_answers = sum(
            t.get("probability") is not None or bool(t.get("probabilities") or t.get("percentiles"))
            for t in records
        )
        context = digest(normalised(background)) if background and not criteria else ""
        run._info = RunInfo(n_answers, "\n\n" in summary or not HEADLINE_END.search(summary), context)
        return run

    @property
    def info(self) -> RunInfo:
        return self._info

    @property
    def rules(self) -> Kind:
        return rules_of(self.kind, self.targets)

    @property
    def date(self) -> dt.date:
        """The day as of which it forecasts."""
        return self.as_of or self.created_at.date()

    @property
    def unclamped(self) -> float | None:
        return self.probability if self.stated_probability is None else self.stated_probability

    @property
    def or_beyond(self) -> str:
        """The words that follow a probability which the clamp has moved."""
        if self.stated_probability is None or self.probability is None:
            return ""
        return " or less" if self.stated_probability < self.probability else " or more"

    @property
    def labels(self) -> list[str]:
        """Each claim's normalised label. Runs of one question are matched by it, as their targets' order may differ."""
        return [normalised(target.label) for target in self.targets] or [""]

    @property
    def claims_by_label(self) -> dict[str, Claim]:
        return dict(zip(self.labels, self.claims, strict=True))

    def close_of(self, claim: Claim) -> dt.datetime | None:
        return (claim.closes_at if isinstance(claim, Target) else None) or self.closes_at

    def kind_of(self, claim: object) -> str:
        """The kind that a claim is scored as. A condition is a yes/no question."""
        return "yes_no" if self.rules.has_condition and claim is self.targets[0] else self.rules.base

    def outcome_of(self, claim: Claim) -> OutcomeValue:
        """A claim's outcome, which for a branch counts only once the condition is settled."""
        return None if self.rules.has_condition and self.targets[0].outcome is None else claim.outcome

    @property
    def claims(self) -> Sequence[Claim]:
        """What has a probability and an outcome: the targets, or else the run itself."""
        return self.targets or [self]

    @property
    def answer(self) -> Answer:
        """The pooled answer, as a trial would state it. Under a condition it has no overall figure."""
        chances = [claim.probability for claim in self.claims if claim.probability is not None]
        found = [claim.distribution.percentiles for claim in self.claims if claim.distribution]
        percentiles = dict(zip(("percentiles", "percentiles_otherwise"), found, strict=False))
        is_single = len(chances) == 1 and (found or not self.targets)
        numbers = {"probability": chances[0]} if is_single else {"probabilities": chances}
        return Answer.model_validate({**numbers, **percentiles})

    @property
    def model(self) -> str:
        return str(self.settings.get("models") or self.settings.get("model") or "unknown")

    def trade_of(self, claim: Claim) -> Trade | None:
        """The better side of a claim's market when it was forecast. It needs a book and no small model."""
        probability = claim.to_act_on(claim.market_price) if claim.book and not self.small_model else None
        return best_trade(probability, claim.book) if claim.book and probability is not None else None


class Run(RunHead):
    """One forecast. With targets, the probabilities and outcomes are theirs, and null here."""

    model_config = ConfigDict(extra="allow")

    background: Text = ""
    resolution_criteria: Text = ""
    summary: str | None = None
    carried: Carried | None = None
    unsupervised: Answer | None = None  # the pool of the members, where a supervisor was called
    dropped: dict[str, int] = {}
    leak_guard: GuardState | None = None
    package_version: str | None = None
    trials: list[Trial] = []

    @property
    def answering(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.answered and trial.role == "member"]

    @property
    def supervisor(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.role == "supervisor"), None)

    @property
    def pooled(self) -> list[Trial]:
        """The trials that the answer is made of: the supervisor alone, if it is followed."""
        if (supervisor := self.supervisor) and supervisor.answered and not supervisor.left_out:
            return [supervisor]
        return [trial for trial in self.answering if not trial.left_out]

    def pool_of(self, trials: Sequence[Trial]) -> Self:
        """A copy whose answer is what these trials alone would have given."""
        members = [trial.model_copy(update={"role": "member", "left_out": None}) for trial in trials]
        run = self.model_copy(update={"trials": members, "targets": [t.model_copy() for t in self.targets]})
        self.rules.aggregate(run)
        return run

    @classmethod
    def unanswered(cls, question: Question, run_id: str = "", **fields: Any) -> Self:
        """A run of the question that has no trial yet."""
        return cls(
            id=run_id,
            created_at=clock.now().replace(microsecond=0),
            question=question.text,
            **question.model_dump(exclude={"text": True, "targets": {"__all__": _ANSWERS}}),
            status="failed",
            usage=ZERO_USAGE,
            **fields,
        )

    def rows(self) -> list[dict[str, Any]]:
        """A row for the question or each of its targets, as `pandas.DataFrame` takes them."""
        from llmforecast.report.notebook import plain_rows

        return plain_rows([self])

    def _repr_html_(self) -> str:
        from llmforecast.report.notebook import run_html

        return run_html(self)

    def __repr_args__(self) -> Iterator[tuple[str, object]]:
        """Only what tells runs apart, since the trials would fill many screens."""
        yield from (("id", self.id), ("question", self.question), ("status", self.status))
        if self.claims[0].answered:
            is_plain = self.probability is not None
            yield ("probability", self.probability) if is_plain else ("answer", self.answer.in_words())

    def asked(self) -> Question:
        """The question as it was put, or an `InputError` if edits to the file have left none."""
        own = self.without_model_label()  # a question's outcome is the user's word
        fields = {name: getattr(own, name) for name in Question.model_fields if name != "text"}
        fields["targets"] = [target.without_model_label() for target in self.targets]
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
        return {name: data[name] for name in ("format", "id", "question_id", "question")} | data
