"""Markets and events in no platform's terms, their true deadlines, and what every platform offers."""

import calendar
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar
from urllib.parse import SplitResult, quote, unquote

from pydantic import BaseModel

from llmforecast.common import clock
from llmforecast.common.errors import InputError, ServiceError
from llmforecast.common.fields import OutcomeValue
from llmforecast.common.text import one_line
from llmforecast.core.claims import Book, MarketRef
from llmforecast.net.http import HttpResponse, send
from llmforecast.net.retry import pacer_for, with_retries
from llmforecast.net.services import Connected, service_origin
from llmforecast.net.values import Item, items, mapping, text

Status = Literal["open", "inactive", "resolving", "closed"]
"""Trading; a spare or paused slot; a result is proposed or disputed; trading is over."""
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in clock.MONTHS) + "|sept"
_DAY = r"[0-3]?\d(?!\d)"
DEADLINE = re.compile(
    rf"\b(?P<word>on or before|by|before)\s+(?:the\s+)?(?P<end>end\s+of\s+)?(?:"
    rf"(?:(?P<day_first>{_DAY})(?:st|nd|rd|th)?\s+)?(?P<month>{_MONTH})\b\.?"
    rf"(?:\s+(?P<day>{_DAY})(?:st|nd|rd|th)?)?(?:,?\s+(?P<year>20\d\d))?"
    r"|(?P<iso>20\d\d-\d\d-\d\d)|Q(?P<quarter>[1-4])\s+(?P<of>20\d\d)|(?P<whole>20\d\d))(?![\w%])",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?<![\w$.,])(in )?(20\d\d)(?![\w%])")
_DAY_SPAN = timedelta(days=1)
_SLACK = timedelta(days=2)  # a deadline is in New York's time, and an end date in UTC
_SETTLING = timedelta(days=14)  # how long after its deadline a market may be set to end
_LINGERING = timedelta(days=60)  # a deadline this shortly before today and the listed end is not next year's
_FAR = timedelta(days=731)  # a date further off, as in "pledge net zero by 2050", is not this market's
_GAME_AND_TIME_ZONE = timedelta(hours=12)  # six hours to settle, and America's day is six behind UTC's
_MAX_PAGES = 2000
MIN_TRADERS, MIN_DOLLARS, MAX_SPREAD = 15, 1000, 0.1  # of a market that is not thin


class MarketResult(BaseModel, frozen=True):
    """A final result, or with an `outcome` of None the `reason` why there is none yet.

    `outcome` is about Yes or, where no outcome has that name, about the first. `winner` names the one that won.
    """

    outcome: OutcomeValue = None
    winner: str | None = None
    reason: str = ""
    at: datetime | None = None


class Market(BaseModel, frozen=True):
    """One market. `price` is that of Yes or, where no outcome has that name, of the first.

    `label` is its short name within its event. `starts_at` is the kick-off of a game, and `game_day` stands in
    where that is unknown. `doubted_close` is an end date that the platform lists and that gave way to `closes_at`.
    Only Polymarket gives `slug`, `outcomes`, `outcome_prices` and `volume`.
    """

    platform: str
    id: str
    question: str
    url: str = ""
    slug: str = ""
    label: str = ""
    rules: str = ""
    outcomes: tuple[str, ...] = ("Yes", "No")
    outcome_prices: tuple[float, ...] = ()
    price: float | None = None
    status: Status = "open"
    resolution: MarketResult = MarketResult(reason="still open")
    liquidity: float = 0.0
    volume: float = 0.0
    traders: int | None = None
    opens_at: datetime | None = None
    closes_at: datetime | None = None
    starts_at: datetime | None = None
    game_day: date | None = None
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
    def earliest_start(self) -> datetime | None:
        return self.starts_at or (clock.start_of(self.game_day) if self.game_day else None)

    @property
    def has_started(self) -> bool:
        """Whether its game may have begun. Finished games can stay open and take orders, so only the clock tells."""
        return self.earliest_start is not None and self.earliest_start <= clock.now()

    @property
    def is_live(self) -> bool:
        """Whether it trades at a price, and its answer still lies ahead."""
        ahead = self.closes_at is not None and self.closes_at > clock.now()
        return self.status == "open" and self.price is not None and ahead and not self.has_started

    @property
    def is_thin(self) -> bool:
        """Whether too few people or dollars stand behind its price. Play money is judged by its traders alone."""
        if self.traders is not None:
            return self.traders < MIN_TRADERS
        book = self.book or Book()
        spread = book.ask - book.bid if book.ask is not None and book.bid is not None else 0.0
        return min(self.liquidity, self.volume) < MIN_DOLLARS or round(spread, 6) > MAX_SPREAD

    @property
    def stands_alone(self) -> bool:
        """Whether it is a yes/no question that can be understood without its siblings."""
        return self.is_yes_no and not self.catch_all


class Event(BaseModel, frozen=True):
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


def yes_or_no(won: bool, at: datetime | None) -> MarketResult:
    return MarketResult(outcome=1 if won else 0, winner="Yes" if won else "No", at=at)


def game_day(stated: datetime | None, *ends: datetime | None) -> date | None:
    """The first day on which a game may be played, from the day that is `stated` and the times of its end."""
    starts = [stated, *(end - _GAME_AND_TIME_ZONE for end in ends if end and end.year > 1)]
    return min((start.date() for start in starts if start), default=None)


def event_of(market: Market) -> Event:
    """The event of a market whose siblings are not known."""
    slug = market.event_slug or market.slug or market.id
    title = market.event_title or market.question
    return Event(platform=market.platform, id=slug, slug=slug, title=title, markets=(market,))


class Deadline(NamedTuple):
    """The first and the last day that the words can mean. "By March" may or may not take in March."""

    first: date
    last: date


def deadline_of(
    found: re.Match[str], rules: str, opens_at: datetime | None, listed: date | None
) -> Deadline | None:
    """Read a match of `DEADLINE`. A missing year comes from the rules, else the `listed` end, else is the next."""
    if found["year"] or not found["month"]:
        return _in_year(found, int(found["year"] or found["of"] or found["whole"] or 0))
    day = found["day"] or found["day_first"]
    named = set(re.findall(rf"(?i)\b{found['month'][:3]}\w*\.? {day or _DAY}\w*, (20\d\d)", rules))
    if len(named) == 1:
        return _in_year(found, int(named.pop()))
    today = clock.today()
    years = [own for year in range(today.year - 2, today.year + 4) if (own := _in_year(found, year))]
    agreeing = (own for own in years if listed and _agrees(own, listed, _SETTLING))
    recent = min(today, max(today, listed or today) - _LINGERING)
    earliest = max(recent, opens_at.date()) if opens_at else recent
    return next(agreeing, None) or next((own for own in years if own.last >= earliest), None)


def _in_year(found: re.Match[str], year: int) -> Deadline | None:
    with suppress(ValueError):
        months = [name[:3] for name in clock.MONTHS]
        month = months.index(found["month"][:3].lower()) + 1 if found["month"] else 0
        if found["iso"]:
            start = end = date.fromisoformat(found["iso"])
        elif day := found["day"] or found["day_first"]:
            start = end = date(year, month, int(day))
        else:
            quarter = int(found["quarter"] or 0)
            first, last = (3 * quarter - 2, 3 * quarter) if quarter else (month or 1, month or 12)
            start, end = date(year, first, 1), date(year, last, calendar.monthrange(year, last)[1])
        if found["end"]:
            return Deadline(end, end)
        return Deadline(start - _DAY_SPAN, start - _DAY_SPAN if found["word"].lower() == "before" else end)
    return None


def _agrees(deadline: Deadline, listed: date, late: timedelta = _SLACK) -> bool:
    return deadline.first - _SLACK <= listed <= deadline.last + late


def trusted_close(
    title: str, rules: str, opens_at: datetime | None, listed: datetime | None
) -> datetime | None:
    """An open market's close: the `listed` one, unless the title says otherwise. None if neither can be trusted."""
    today, day = clock.today(), listed.date() if listed else None
    has_passed = day is not None and day < today
    stated = [
        deadline
        for found in DEADLINE.finditer(title[:1000])
        if (deadline := deadline_of(found, rules, opens_at, day))
        and deadline.last >= (opens_at.date() if opens_at else today - _FAR)
        and (has_passed or deadline.first <= (day or today) + _FAR)
    ]
    if day and any(_agrees(deadline, day) for deadline in stated):
        return listed
    if stated:
        is_plain = len(stated) == 1 and (stated[0].last - stated[0].first).days <= 31
        return clock.end_of(stated[0].last) if is_plain else None
    if day and has_passed:  # "in 2026" is not over in July, and "the 2027 final" is not played in 2026
        for within, year in _YEAR.findall(title[:1000]):
            if int(year) >= today.year and date(int(year), *((12, 29) if within else (1, 1))) > day + _SLACK:
                return None
    return listed


class BadRequestError(ServiceError):
    """The service does not accept a parameter, or has nothing at that path."""


class LinkedEvent(NamedTuple):
    """What a link points at. `market` is None if it is the whole event."""

    event: Event
    market: Market | None = None


class MarketSource(Connected, ABC):
    """The adapter of one prediction-market platform. Use it with `async with`."""

    platform: ClassVar[str]
    name: ClassVar[str]
    domain: ClassVar[str]
    example_link: ClassVar[str]
    service: ClassVar[str]
    origin: ClassVar[str]
    root: ClassVar[str] = ""
    seconds_between_calls: ClassVar[float]
    id_key: ClassVar[str] = "id"
    cursor_names: ClassVar[tuple[str, str]] = ("cursor", "cursor")  # in a reply, and in a request

    @abstractmethod
    async def open_markets(self, limit: int) -> list[Market]:
        """Live yes/no markets that stand alone, most liquid first."""

    @abstractmethod
    async def lookup(self, ids: Iterable[str]) -> dict[str, Market]:
        """Markets, open or closed, under the ids that were asked for. An unknown id is left out."""

    @abstractmethod
    async def at_link(self, link: SplitResult) -> LinkedEvent:
        """What a page of the platform's site shows. The page itself is never fetched."""

    async def search(self, words: str) -> list[Market]:
        """The markets, with their rules, that a few words find. A platform with no such search finds none."""
        return []

    async def with_fees(self, markets: Iterable[Market]) -> list[Market]:
        """The markets with their fees, where those take a call of their own."""
        return list(markets)

    async def _get(self, path: str, shape: type = dict, **params: Any) -> HttpResponse:
        """A reply whose JSON is of this shape, with pacing and retries."""
        url = service_origin(self.service, self.origin) + self.root + path
        given = {name: value for name, value in params.items() if value is not None}

        async def attempt() -> HttpResponse:
            answer = await send(self.http, self.name, "GET", url, params=given, seconds=60)
            if answer.status in (400, 404, 422):
                raise BadRequestError(str(answer.fault()))
            answer.json(shape)
            return answer

        return await with_retries(attempt, pacer_for(self.service, self.seconds_between_calls))

    async def _get_object(self, folder: str, name: str, **params: Any) -> Item:
        """The object at `folder/name`, which is empty if there is none."""
        with suppress(BadRequestError):
            if name.strip("."):
                answer = await self._get(f"{folder}/{quote(name, safe='', errors='replace')}", **params)
                return mapping(answer.data)
        return {}

    async def _pages(self, path: str, list_key: str, **params: Any) -> AsyncIterator[list[Item]]:
        """Each page of a list, until the cursor ends or repeats."""
        in_reply, in_request = self.cursor_names
        seen: set[str] = set()
        while len(seen) < _MAX_PAGES:
            answer = await self._get(path, **params)
            yield items(answer.list_at(list_key, nullable=True), self.id_key)
            params[in_request] = cursor = text(answer.data.get(in_reply))
            if not cursor or cursor in seen:
                return
            seen.add(cursor)
        raise ServiceError(f"{self.name}'s list did not end within {_MAX_PAGES:,} pages: narrow it.")

    def _not_a_market(self) -> InputError:
        return InputError(f"That {self.name} page is not a market: paste a link like {self.example_link}")

    def _unknown(self, name: str) -> InputError:
        return InputError(f"{self.name} has no market or event {one_line(name, 100)!r}: check the link.")


def path_parts(link: SplitResult) -> list[str]:
    return [unquote(part) for part in link.path.split("/") if part]


def chunks(ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (ids[start : start + size] for start in range(0, len(ids), size))
