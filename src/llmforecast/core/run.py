"""The run record: a public, versioned format. docs/formats.md describes every field."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    computed_field,
    model_validator,
)

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.fields import Day, Moment, Probability, Record, Text, build
from llmforecast.common.text import digest, normalised, one_line, percent
from llmforecast.common.usage import ZERO_USAGE, Usage
from llmforecast.core.belief import Answer
from llmforecast.core.claims import DEFAULT_CATEGORY, Claim, FinalAnswer, Target, Trade, best_trade, label_of
from llmforecast.core.kinds import KINDS, kind_of
from llmforecast.core.kinds.base import FLOOR, Kind, without_headline
from llmforecast.core.migrations import RUN_FORMAT, migrate
from llmforecast.core.quantity import Quantity
from llmforecast.core.question import Question, TargetKind, question_id, read_outcomes
from llmforecast.core.trial import Source, Trial

# What targets that are taken from another run still hold.
_ANSWERS = {"probability", "calibrated_probability", "distribution", "calibrated_distribution"}

CONFLICT = "This conflicts with another forecast."  # opens the warning that marks a run

_RUN_CELLS = ("id", "question_id", "question", "category", "date", "as_of")
_CLAIM_CELLS = (
    "probability",
    "calibrated_probability",
    "final_probability",
    "prior",
    "market_price",
    "resolved_on",
)
QUANTITY_CELLS = (
    "kind",
    "unit",
    "p5",
    "p25",
    "p50",
    "p75",
    "p95",
    "max",
    "distribution",
    "calibrated_distribution",
)
FINAL_CELLS = ("final_probability", "final_answer")
OUTCOME_CELLS = ("outcome_known", "model_labelled")
RESULT_COLUMNS = (
    *("row", "question", "target", "probability", "calibrated_probability", "prior", "market_price"),
    *("category", "outcome", "as_of", "status", "trials", "cost_usd", "warnings", "id", "path"),
    *("stated_probability", "unconfirmed_usd", "date", "closes_at", "resolved_on", "question_id"),
    *QUANTITY_CELLS,
    *FINAL_CELLS,
    *OUTCOME_CELLS,
)


class Watched(Record):
    """A row of a watch-list. `asked_as` is the question id that its wording, or its link, would have by itself."""

    asked_as: str
    id: str | None = None
    file: str = ""  # the name without its folder and suffix


class UserNote(Record):
    text: Text
    on: Day


class Link(Record):
    title: str
    url: str


class RelatedMarket(Record):
    """A market that was found for a question. `difference` says in a line how it differs, unless it is the same."""

    platform: str
    url: str
    question: str
    price: Probability
    relation: Literal["same", "related"]
    difference: str = ""
    target: str | None = None  # the label of the target that it is the same as
    is_prior: bool = False  # the trials were given its price

    @property
    def remark(self) -> str:
        """How it bears on the question, for a reader."""
        if self.relation == "related":
            return f"Related. {self.difference}".strip()
        same = f"The same as {self.target}" if self.target else "The same question"
        return f"{same}, and the forecast's prior." if self.is_prior else f"{same}."


class Baseline(Record):
    """The last full forecast, where quiet updates have followed it."""

    date: Day
    answer: Answer
    final: Answer


class Follows(Record):
    """The forecast before this one. Its raw `answer` and its `final` one are in the order of this run's targets."""

    run: str
    date: Day
    answer: Answer
    final: Answer | None = None
    baseline: Baseline | None = None  # what a move is measured from, if not this forecast
    fresh: bool = False  # its trials were not shown that forecast
    full: bool = False  # it has all its trials, whatever the first says
    edit: str = ""  # how the question was changed
    moved: bool = False
    reason: str = ""  # its [1] is the first of `sources`
    sources: list[Link] = []


class GuardState(Record):
    """What a backtest's guard has dropped and barred, which must hold for trials that are added later."""

    dropped: dict[str, list[str]] = {}  # the reasons, by address
    barred: dict[str, str] = {}  # the reason, by "archived" or "current" and the address
    earlier: dict[str, int] = {}  # counts by reason, of addresses that were not kept


class Carried(Record):
    """The notes of the forecast that an update follows, and their sources by the ids that the notes give."""

    notes: list[str] = []
    sources: dict[str, Source] = {}
    private: bool = False  # they may hold words from the user's notes or private sources
    briefing: str = ""  # that of the last full forecast, under a heading
    rivals: list[str] = []  # each forecast that it conflicts with, and the notes behind that


@dataclass
class RunInfo:
    """What is known of a run beside its head's fields. It is not part of the file."""

    n_answers: int = 0
    context: str = ""  # a hash of its background, where no criteria say what it asks
    question_files: list[Path] = field(default_factory=list)  # all that share its resolution, copies too
    conflict: str | None = None  # how those files disagree on an outcome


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
    outcome_known: bool = False  # a live run's outcome was given with its question, or before its last trial
    small_model: bool = False  # its answer is that of a model too small to act on
    has_briefing: bool = False
    calibration: dict[str, Any] | None = None
    warnings: list[str] = []
    usage: Usage = Field(default_factory=Usage)
    settings: dict[str, Any] = {}
    chosen: list[str] = []
    resume_key: str | None = None
    watched: Watched | None = None
    follows: Follows | None = None
    update_number: int = 0
    user_notes: list[UserNote] = []
    withdrawn_notes: list[str] = []
    reconciles: list[str] = []  # the ids of the questions for whose conflict with it this run was made
    served_models: list[str] = []
    prompt_hash: str | None = None
    path: Path | None = Field(None, exclude=True)
    _info: RunInfo = PrivateAttr()

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return handler(data)
        run = handler({name: value for name, value in migrate(data).items() if name != "final"})
        if run.kind and run.kind not in KINDS:
            raise ValueError(
                f"its kind is {run.kind[:40]!r}, which this llmforecast does not know: upgrade it"
            )
        if run.targets and run.outcome is not None:
            raise ValueError("it has targets, so put the outcome in each of them and not at the top")
        run.kind = run.rules.name
        read_outcomes(run.claims, run.rules, run.quantity)
        run.rules.check_outcomes(run.targets)
        criteria, background = (str(data.get(name) or "") for name in ("resolution_criteria", "background"))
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
        run._info = RunInfo(n_answers, context)
        return run

    @property
    def info(self) -> RunInfo:
        return self._info

    @property
    def rules(self) -> Kind:
        """The object that does all that differs by kind."""
        return kind_of(self.target_kind, self.targets, self.quantity)

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def final(self) -> FinalAnswer:
        """The one answer that is shown, posted, exported and compared. A file holds it only for its readers."""
        return self.rules.inner.final(self.main_claims)

    @property
    def main_claims(self) -> Sequence[Claim]:
        """The claims that `final` is made of, with their labels and outcomes."""
        return self.rules.main_claims(self)

    @property
    def unit(self) -> str:
        return self.quantity.unit if self.quantity else ""

    @property
    def has_answer(self) -> bool:
        return self.claims[0].answered

    @property
    def short_answer(self) -> str:
        """The final answer in a line, with its unit or its likeliest targets. It is empty if there is none."""
        if not self.has_answer:
            return ""
        return self.rules.inner.short_answer(self.main_claims, self) + self.or_beyond + self.conflict_mark

    @property
    def conflicts(self) -> list[str]:
        """In words, each relation with another question that its final answer breaks."""
        return [each.removeprefix(CONFLICT).strip() for each in self.warnings if each.startswith(CONFLICT)]

    @property
    def conflict_mark(self) -> str:
        return " (conflicts)" if self.conflicts else ""

    @property
    def short_outcome(self) -> str:
        """The outcome in a line. It is empty while the question is open."""
        words = self.rules.inner.short_outcome(self.main_claims)
        return f"{words} (model-labelled)" if any(claim.labelled for claim in self.main_claims) else words

    def describe(self, answer: Answer) -> str:
        """A trial's or a step's answer in a line, with each figure beside its target's label."""
        return self.rules.describe(answer, self.rules.short_labels(self.targets))

    @property
    def is_full(self) -> bool:
        """Whether it is more than an update whose one trial found that nothing had moved."""
        return not self.follows or self.follows.full or self.follows.moved or self.info.n_answers > 1

    @property
    def previous_answer(self) -> str:
        """In a line, the final answer of the forecast that this update follows."""
        assert self.follows is not None
        if self.follows.final is None:  # format 2 kept only the raw pool
            return self.describe(self.follows.answer) + (" before calibration" if self.calibration else "")
        return self.rules.inner.describe(self.follows.final, self.rules.inner.short_labels(self.main_claims))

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
        if self.stated_probability is None or self.probability is None or self.is_calibrated:
            return ""
        return " or less" if self.stated_probability < self.probability else " or more"

    @property
    def labels(self) -> list[str]:
        """Each claim's normalised label. Runs of one question are matched by it, as their targets' order may differ."""
        return [normalised(target.label) for target in self.targets] or [""]

    @property
    def claims_by_label(self) -> dict[str, Claim]:
        return dict(zip(self.labels, self.claims, strict=True))

    @property
    def main_claims_by_label(self) -> dict[str, Claim]:
        return {normalised(label_of(claim)): claim for claim in self.main_claims}

    def position_of(self, claim: Claim) -> int:
        return next(n for n, each in enumerate(self.claims) if each is claim)

    def close_of(self, claim: Claim) -> dt.datetime | None:
        return (claim.closes_at if isinstance(claim, Target) else None) or self.closes_at

    @property
    def claims(self) -> Sequence[Claim]:
        """What has a probability and an outcome: the targets, or else the run itself."""
        return self.targets or [self]

    @property
    def answer(self) -> Answer:
        """The raw pool, as a trial would state it. Later trials start from it. For all else, read `final`."""
        return self.rules.raw_answer(self)

    @property
    def model(self) -> str:
        return str(self.settings.get("models") or self.settings.get("model") or "unknown")

    def claim_cells(self, index: int) -> dict[str, Any]:
        """What any table says of one claim, by column. The run's cost is shared out among its claims."""
        claim, n, cost = self.claims[index], len(self.claims), self.usage.cost_usd
        cells = {name: getattr(self, name) for name in _RUN_CELLS}
        cells |= {name: getattr(claim, name) for name in _CLAIM_CELLS} | dict.fromkeys(QUANTITY_CELLS)
        for name in ("distribution", "calibrated_distribution"):
            if found := getattr(claim, name):
                cells[name] = found.model_dump(mode="json", exclude={"percentiles"}, exclude_defaults=True)
        if self.quantity and (final := claim.final_distribution):
            cells |= {f"p{level}": final.at(level) for level in (5, 25, 50, 75, 95)}
            cells |= {"unit": self.unit or None, "max": self.quantity.max}
        return cells | {
            "target": label_of(claim) or None,
            "kind": self.rules.kind_of_claim(index),
            "final_answer": self.short_answer or None,
            "outcome": self.rules.scored_outcome(self, claim),
            "outcome_known": self.outcome_known,
            "model_labelled": claim.labelled is not None,
            "closes_at": self.close_of(claim),
            "cost_usd": cost and cost / n,
            "unconfirmed_usd": self.usage.unconfirmed_usd / n,
        }

    def result_rows(self, number: int) -> list[dict[str, Any]]:
        """The rows of a batch's table, one for each claim. `number` is the question's place in the input."""
        shared: dict[str, Any] = {
            "row": number,
            "status": self.status,
            "trials": self.info.n_answers,
            "warnings": " ".join(self.warnings),
        }
        shared |= {"path": self.path and str(self.path), "stated_probability": self.stated_probability}
        rows = (self.claim_cells(index) | shared for index in range(len(self.claims)))
        return [{name: row[name] for name in RESULT_COLUMNS} for row in rows]

    def beside_price(self, claim: Claim) -> float | None:
        """A claim's probability to act on. Exclusive options share what their prices sum to, and at most 1."""
        if self.kind != "options":
            return claim.to_act_on(claim.market_price)
        known = [each.market_price for each in self.claims if each.market_price is not None]
        spare = max(1 - sum(known), FLOOR) / max(len(self.claims) - len(known), 1)
        prices = [spare if each.market_price is None else each.market_price for each in self.claims]
        chances = [each.to_act_on(price) or 0 for each, price in zip(self.claims, prices, strict=True)]
        return chances[self.position_of(claim)] * min(sum(prices), 1) / sum(chances) if any(chances) else None

    def trade_of(self, claim: Claim) -> Trade | None:
        """The better side of a claim's market when it was forecast. It needs a book and no small model."""
        probability = self.beside_price(claim) if claim.book and not self.small_model else None
        return best_trade(probability, claim.book) if claim.book and probability is not None else None


class Run(RunHead):
    """One forecast. With targets, the probabilities and outcomes are theirs, and null here."""

    model_config = ConfigDict(extra="allow")

    background: Text = ""
    resolution_criteria: Text = ""
    summary: str | None = None
    related_markets: list[RelatedMarket] = []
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

    @property
    def drew_on_private_sources(self) -> bool:
        """Whether its trials, or those that it follows, were shown the user's notes or private sources."""
        retrieved = (source.is_private(key) for trial in self.trials for key, source in trial.sources.items())
        is_shown = self.user_notes or (self.carried and self.carried.private)
        return bool(is_shown) or any(trial.private for trial in self.trials) or any(retrieved)

    @property
    def is_anchored(self) -> bool:
        """Whether its priors are the prices of markets that were found for it."""
        return any(market.is_prior for market in self.related_markets)

    @property
    def briefing(self) -> str:
        """The summary without its headline."""
        return without_headline(self.summary or "")

    @property
    def earlier_briefing(self) -> str:
        """After a quiet update, the last full briefing in Markdown. Its citations are to its own list of sources."""
        return self.carried.briefing if self.carried and not self.is_full else ""

    @property
    def final_summary(self) -> str:
        """The headline of the final answer and the briefing, in Markdown."""
        headline = self.rules.headline(self) if self.has_answer else ""
        return f"{headline}\n\n{self.briefing}".strip()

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
        return [
            {
                n: v.isoformat() if isinstance(v, dt.date) else v
                for n, v in row.items()
                if "distribution" not in n
            }
            for row in self.result_rows(1)
        ]

    def fact_lines(self) -> list[str]:
        """A line on each claim that has a prior, a price or an outcome, and on each related market."""
        lines = [claim.facts() for claim in self.claims]
        if self.settings.get("prior") == "market" and all(claim.prior is None for claim in self.claims):
            lines.append("No market was used as the prior.")
        for market in self.related_markets:
            where = f"{percent(market.price)} on {market.platform.capitalize()}"
            lines.append(f"Market: {market.question} {where}. {market.remark} {market.url}")
        return list(filter(None, lines))

    def _repr_html_(self) -> str:
        from llmforecast.common.markdown import render_markdown

        lines = [*self.fact_lines(), *(f"Warning: {each}" for each in self.warnings)]
        about = f"Run {self.id}, {self.status}, of {self.date}. Model: {self.model}. {self.usage.in_words()}"
        body = render_markdown(
            f"{self.final_summary or 'No trial gave an answer.'}\n\n{self.earlier_briefing}"
        )
        facts = "".join(f"<p>{escape(one_line(line, 1000))}</p>" for line in lines)
        title = escape(one_line(self.question, 1000))
        return f"<div><h3>{title}</h3>{body}{facts}<p><small>{escape(about)}</small></p></div>"

    def __repr_args__(self) -> Iterator[tuple[str, object]]:
        """Only what tells runs apart, since the trials would fill many screens."""
        yield from (("id", self.id), ("question", self.question), ("status", self.status))
        if self.has_answer:
            yield "final", self.short_answer

    def asked(self) -> Question:
        """The question as it was put, or an `InputError` if edits to the file have left none."""
        own = self.without_model_label()  # a question's outcome is the user's word
        fields = {name: getattr(own, name) for name in Question.model_fields if name != "text"}
        fields["targets"] = [target.without_model_label() for target in self.targets]
        try:
            question = build(Question, text=self.question, **fields)
        except InputError as error:
            raise InputError(f"{self.path or self.id}: {error}") from None
        # A price that was found is no part of the question, and an update finds today's.
        return question.without_prior() if self.is_anchored else question

    def as_json(self) -> dict[str, Any]:
        """The record, with what people look for first."""
        data = self.model_dump(mode="json")
        return {name: data[name] for name in ("format", "id", "question_id", "question", "final")} | data
