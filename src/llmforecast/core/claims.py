"""A claim is what gets a forecast and an outcome: a question or one of its targets, with any market behind it."""

from __future__ import annotations

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from llmforecast.common.errors import InputError
from llmforecast.common.fields import (
    Day,
    Moment,
    Outcome,
    Probability,
    Record,
    Text,
    outcome_in_words,
    parse_outcome,
)
from llmforecast.common.text import digest, one_line, percent
from llmforecast.core.belief import Answer
from llmforecast.core.distribution import Distribution
from llmforecast.core.probability import with_price

Side = Literal["yes", "no"]
DEFAULT_CATEGORY = "general"
OUTCOME_FIELDS = ("outcome", "resolved_on", "labelled")
CONDITION, BRANCHES = "condition", ("if", "if-not")  # the ids of a conditional question's targets
CHOICE = "do:"  # how the ids of a decision's targets begin


class Book(Record):
    """The best bid and ask for Yes. A taker at price p also pays `fee_rate` * p * (1 - p). None is unknown."""

    bid: Probability | None = None
    ask: Probability | None = None
    fee_rate: Annotated[float, Field(ge=0, le=1)] | None = None

    def opposite(self) -> Book:
        """The book of the other outcome."""
        bid, ask = (None if price is None else round(1 - price, 10) for price in (self.ask, self.bid))
        return Book(bid=bid, ask=ask, fee_rate=self.fee_rate)


class Trade(NamedTuple):
    """Buying one share of a side, which pays $1 if it wins. None is unknown."""

    side: Side | None = None
    price: float | None = None
    fee: float | None = None
    edge: float | None = None


def book_of(bid: float | None, ask: float | None, fee_rate: float | None = None) -> Book:
    """A book as the platforms quote it, where a bid of 0 or an ask of 1 means that there is none."""
    bid, ask = (price if price and price < 1 else None for price in (bid, ask))
    if bid and ask and bid > ask:  # a crossed book was not read at one moment
        bid = ask = None
    return Book(bid=bid, ask=ask, fee_rate=fee_rate)


def best_trade(probability: float, book: Book) -> Trade:
    """The side with the larger edge: its probability, less its ask and fee."""
    yes, no = _trade("yes", probability, book), _trade("no", 1 - probability, book.opposite())
    if yes.edge is not None and no.edge is not None:
        return yes if yes.edge >= no.edge else no
    if book.ask is not None and book.bid is not None:
        return yes if 2 * probability >= book.ask + book.bid else no
    if book.ask is not None:
        return yes if probability > book.ask else no
    if book.bid is not None:
        return no if probability < book.bid else yes
    return Trade()


def _trade(side: Side, probability: float, book: Book) -> Trade:
    if book.ask is None or book.fee_rate is None:
        return Trade(side, book.ask)
    fee = book.fee_rate * book.ask * (1 - book.ask)
    return Trade(side, book.ask, round(fee, 10), round(probability - book.ask - fee, 10))


class MarketRef(Record):
    """The market that settles a question."""

    platform: str
    id: str
    event_slug: str | None = None
    condition_id: str | None = None

    @property
    def question_id(self) -> str:
        """The id of the question that this market asks, however it is worded."""
        return "q" + digest([self.platform.lower(), self.condition_id or self.id])


class Labelled(Record):
    """The mark of an outcome that a model found, with the words and the address that it rests on."""

    model: Text
    quote: Text
    url: Text


class Claim(Record):
    """Something that gets a forecast and an outcome: a question, or one target of a larger one."""

    prior: Probability | None = None
    probability: Probability | None = None
    calibrated_probability: Probability | None = None
    distribution: Distribution | None = None
    calibrated_distribution: Distribution | None = None
    outcome: Outcome = None
    resolved_on: Day | None = None
    labelled: Labelled | None = None
    market: MarketRef | None = None
    market_price: Probability | None = None
    book: Book | None = None

    @property
    def answered(self) -> bool:
        return self.probability is not None or self.distribution is not None

    @property
    def final_probability(self) -> float | None:
        """The calibrated probability if there is one, and else the raw one."""
        return self.probability if self.calibrated_probability is None else self.calibrated_probability

    @property
    def final_distribution(self) -> Distribution | None:
        return self.calibrated_distribution or self.distribution

    @property
    def is_calibrated(self) -> bool:
        """Whether a fit has moved the forecast."""
        return (self.final_probability, self.final_distribution) != (self.probability, self.distribution)

    @property
    def final_words(self) -> str:
        """The final figure, as in "60%" or "3.1 (2.4 to 3.9)"."""
        found = self.final_distribution
        return found.brief() if found else percent(self.final_probability or 0)

    @property
    def raw_words(self) -> str:
        return self.distribution.brief() if self.distribution else percent(self.probability or 0)

    def facts(self) -> str:
        """In a line, the prior, the price and the outcome. It is empty if there are none."""
        numbers = {"Prior": self.prior, "Market price": self.market_price}
        facts = [f"{name}: {percent(value)}." for name, value in numbers.items() if value is not None]
        if self.outcome is not None:
            facts.append(f"Outcome: {outcome_in_words(self.outcome)}.")
            if mark := self.labelled:
                facts.append(
                    f'It is model-labelled, by {mark.model}: "{one_line(mark.quote, 600)}" {mark.url}'
                )
        return " ".join([f"{label_of(self)}.", *facts] if facts and label_of(self) else facts)

    def distance_from(self, earlier: Claim) -> float:
        """How far the final probability has moved, or for a distribution the chance of any "at most x"."""
        now, then = self.final_distribution, earlier.final_distribution
        if now and then:
            return now.distance(then)
        return abs((self.final_probability or 0) - (earlier.final_probability or 0))

    @property
    def unclamped(self) -> float | None:
        return self.probability

    def to_act_on(self, price: float | None) -> float | None:
        """Its probability beside a market's price. It starts from what the trials said: a clamp makes no edge."""
        if (said := self.unclamped) is None:
            return None
        return self.final_probability if self.is_calibrated else with_price(said, None, price)

    def take_outcome(self, other: Claim) -> None:
        self.outcome, self.resolved_on, self.labelled = other.outcome, other.resolved_on, other.labelled

    def without_model_label(self) -> Self:
        """The claim as it was before any model gave it an outcome."""
        return self.model_copy(update=dict.fromkeys(OUTCOME_FIELDS)) if self.labelled else self

    @model_validator(mode="before")
    @classmethod
    def _as_typed_by_hand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = {
            name: None if name == "resolved_on" and value == "" else value for name, value in data.items()
        }
        for name in ("Outcome", "OUTCOME"):
            if name in data and data.get("outcome") is None:
                data["outcome"] = data.pop(name)
        return data


class Target(Claim):
    """One date or one option of a question. `closes_at` is set where it differs by target.

    Separate targets that share a `ladder` are in order: each implies the next.
    """

    id: Text
    label: Text
    closes_at: Moment | None = None
    ladder: int | None = None

    @model_validator(mode="after")
    def _yes_or_no(self) -> Self:
        # A branch's or a choice's outcome may be a number or a date.
        if self.id not in BRANCHES and not self.id.startswith(CHOICE):
            try:
                self.outcome = parse_outcome(self.outcome)
            except InputError as error:
                raise ValueError(f"outcome {error}") from None
        return self


class FinalAnswer(Answer):
    """The answer that is shown, posted, exported and compared. It is empty where no trial has answered.

    It is calibrated where a fit applies, and under a condition it is the overall figure.
    """

    distribution: Distribution | None = None


def label_of(claim: object) -> str:
    """A target's label, or "" for a question that has no targets."""
    return claim.label if isinstance(claim, Target) else ""
