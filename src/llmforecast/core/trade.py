"""What a trade costs, and what it is expected to gain. Nothing here places one."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from llmforecast.common.fields import Probability, Record

Side = Literal["yes", "no"]


class Book(Record):
    """The best bid and ask for Yes. A taker at price p also pays `fee_rate` * p * (1 - p). None is unknown."""

    bid: Probability | None = None
    ask: Probability | None = None
    fee_rate: Annotated[float, Field(ge=0, le=1)] | None = None

    def opposite(self) -> "Book":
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
