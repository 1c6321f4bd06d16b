"""Markets and events, in no platform's terms."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from llmforecast.common import clock
from llmforecast.core.claims import MarketRef
from llmforecast.core.trade import Book

YES_NO = ("Yes", "No")

Status = Literal["open", "inactive", "resolving", "closed"]
"""Trading; a spare or paused slot; a result is proposed or disputed; trading is over."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class MarketResult(_Frozen):
    """A final result, or with an `outcome` of None the `reason` why there is none yet.

    `outcome` is about Yes or, where no outcome has that name, about the first. `winner` names the one that won.
    """

    outcome: Literal[0, 1, "void"] | None = None
    winner: str | None = None
    reason: str = ""
    at: datetime | None = None


class Market(_Frozen):
    """One market. `price` is that of Yes or, where no outcome has that name, of the first.

    `label` is its short name within its event, and `starts_at` the kick-off of a match, which on Kalshi is
    an estimate. `doubted_close` is an end date that the platform lists and that gave way to `closes_at`.
    """

    platform: str
    id: str
    question: str
    url: str = ""
    slug: str = ""
    label: str = ""
    rules: str = ""
    outcomes: tuple[str, ...] = YES_NO
    outcome_prices: tuple[float, ...] = ()
    price: float | None = None
    status: Status = "open"
    resolution: MarketResult = MarketResult(reason="still open")
    liquidity: float = 0.0
    volume: float = 0.0
    opens_at: datetime | None = None
    closes_at: datetime | None = None
    starts_at: datetime | None = None
    catch_all: bool = False
    sports_type: str | None = None
    condition_id: str | None = None
    event_slug: str | None = None
    event_title: str = ""
    book: Book | None = None
    doubted_close: datetime | None = None

    @property
    def is_yes_no(self) -> bool:
        return sorted(name.casefold() for name in self.outcomes) == ["no", "yes"]

    @property
    def ref(self) -> MarketRef:
        return MarketRef(
            platform=self.platform, id=self.id, event_slug=self.event_slug, condition_id=self.condition_id
        )

    @property
    def has_started(self) -> bool:
        """Whether its match has begun. Finished matches can stay open and take orders, so only the clock tells."""
        return self.starts_at is not None and self.starts_at <= clock.now()

    @property
    def is_live(self) -> bool:
        """Whether it trades at a price, and its answer still lies ahead."""
        ahead = self.closes_at is not None and self.closes_at > clock.now()
        return self.status == "open" and self.price is not None and ahead and not self.has_started

    @property
    def stands_alone(self) -> bool:
        """Whether it is a yes/no question that can be understood without its siblings."""
        return self.is_yes_no and not self.catch_all


class Event(_Frozen):
    """Markets on one subject. At most one wins if `exclusive`, and more can be added if `may_grow`."""

    platform: str
    id: str
    slug: str
    title: str
    url: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    end_date: datetime | None = None
    liquidity: float = 0.0
    volume: float = 0.0
    exclusive: bool = False
    may_grow: bool = False
    markets: tuple[Market, ...] = ()


Traded = TypeVar("Traded", Market, Event)


def most_liquid_first(items: Iterable[Traded]) -> list[Traded]:
    """The items by falling liquidity, each once."""
    return sorted({item.id: item for item in items}.values(), key=lambda item: -item.liquidity)


def yes_no_prices(price: float | None) -> tuple[float, ...]:
    return () if price is None else (price, round(1 - price, 10))


def yes_or_no(won: bool, at: datetime | None) -> MarketResult:
    return MarketResult(outcome=1 if won else 0, winner="Yes" if won else "No", at=at)


def event_of(market: Market) -> Event:
    """The event of a market whose siblings are not known."""
    slug = market.event_slug or market.slug
    title = market.event_title or market.question
    return Event(platform=market.platform, id=slug, slug=slug, title=title, url=market.url, markets=(market,))
