"""Manifold. Each answer of a multiple-choice market is a market here, with the id `MARKET:ANSWER`."""

from collections.abc import Iterable
from datetime import datetime
from urllib.parse import SplitResult

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import one_line
from llmforecast.net.values import Item, epoch_time, items, number, probability, text
from llmforecast.sources.market import (
    MIN_TRADERS,
    Event,
    LinkedEvent,
    Market,
    MarketResult,
    MarketSource,
    most_liquid_first,
    path_parts,
    yes_or_no,
)

PLATFORM = "manifold"
_PAGE_SIZE = 1000  # also the largest offset
_WITH_ANSWERS = ("MULTIPLE_CHOICE", "FREE_RESPONSE", "DATE", "MULTI_NUMERIC")
_VOID = {"CANCEL": "cancelled", "MKT": "resolved to a probability", "CHOOSE_MULTIPLE": "split"}


class Manifold(MarketSource):
    platform, name, domain = PLATFORM, "Manifold", "manifold.markets"
    example_link = "https://manifold.markets/USER/NAME"
    service, origin, root = "manifold", "https://api.manifold.markets", "/v0"
    seconds_between_calls = 60 / 480

    async def open_markets(self, limit: int) -> list[Market]:
        """The most liquid live markets, at most 2,000. The list has no rules, so each takes a request of its own."""
        live: list[Market] = []
        filters = {"term": "", "filter": "open", "contractType": "BINARY", "sort": "liquidity"}
        for offset in (0, _PAGE_SIZE):
            answer = await self._get("/search-markets", list, **filters, limit=_PAGE_SIZE, offset=offset)
            page = answer.data
            live += [market for item in items(page) for market in parse_event(item).markets if market.is_live]
            if len(live) >= limit or len(page) < _PAGE_SIZE:
                break
        whole = await self.lookup(market.id for market in most_liquid_first(live)[:limit])
        return most_liquid_first(market for market in whole.values() if market.is_live)

    async def search(self, words: str) -> list[Market]:
        """The list has neither rules nor answers, so its first few that are not thin each take a request."""
        answer = await self._get("/search-markets", list, term=words, filter="open", limit=20)
        found = items(answer.data)
        busy = [item for item in found if (number(item.get("uniqueBettorCount")) or 0) >= MIN_TRADERS]
        whole = await gather_or_cancel(self._get_object("/market", text(item["id"])) for item in busy[:5])
        return [market for item in whole if item for market in parse_event(item).markets]

    async def lookup(self, ids: Iterable[str]) -> dict[str, Market]:
        wanted = dict.fromkeys(ids)
        parents = dict.fromkeys(name.partition(":")[0] for name in wanted)
        found = await gather_or_cancel(self._get_object("/market", name) for name in parents)
        markets = (market for item in found if item for market in parse_event(item).markets)
        return {market.id: market for market in markets if market.id in wanted}

    async def at_link(self, link: SplitResult) -> LinkedEvent:
        match path_parts(link):
            case ["embed", _, slug] | [_, slug] if not link.path.startswith(("/topic/", "/browse/")):
                item = await self._get_object("/slug", slug)
            case _:
                raise self._not_a_market()
        if not item:
            raise self._unknown(slug)
        event = parse_event(item)
        if not event.markets:
            kind = one_line(text(item.get("outcomeType")), 40) or "unknown"
            raise InputError(f"This Manifold market is of type {kind}: paste one whose answers have prices.")
        return LinkedEvent(event)


def parse_event(item: Item) -> Event:
    """Parse a Manifold market as an event. A poll, a bounty or a single number has no markets in it."""
    kind = item.get("outcomeType", "BINARY")
    answers = items(item.get("answers")) if kind in _WITH_ANSWERS else []
    return Event(
        platform=PLATFORM,
        id=text(item.get("id")),
        slug=text(item.get("slug")),
        title=text(item.get("question")),
        exclusive=bool(answers) and item.get("shouldAnswersSumToOne") is not False,
        may_grow=item.get("addAnswersMode") in ("ANYONE", "ONLY_CREATOR"),
        markets=(_market(item),) if kind == "BINARY" else tuple(_market(item, one) for one in answers),
    )


def _market(item: Item, answer: Item | None = None) -> Market:
    own, title = answer or item, text(item.get("question"))
    label = text(answer.get("text")) if answer else ""
    closes_at = _from_epoch_ms(item.get("closeTime"))
    ended = closes_at is not None and closes_at <= clock.now()
    result, start = _resolution(item, answer), item.get("sportsStartTimestamp")
    return Market(
        platform=PLATFORM,
        id=text(item.get("id")) + (f":{text(answer['id'])}" if answer else ""),
        question=f"{title} ({label})" if label else title,
        url=text(item.get("url")),
        label=label,
        rules=text(item.get("textDescription")) or text(item.get("description")),
        price=probability(own.get("probability")),
        status="closed" if ended or result else "open",
        resolution=result or MarketResult(reason="closed, but not resolved yet" if ended else "still open"),
        liquidity=number(own.get("totalLiquidity")) or 0.0,
        traders=int(number(item.get("uniqueBettorCount")) or 0),
        opens_at=_from_epoch_ms(item.get("createdTime")),
        closes_at=closes_at,
        starts_at=clock.parse_time(start) or _from_epoch_ms(start),
        catch_all=own.get("isOther") is True,
        event_slug=text(item.get("slug")) or None,
        event_title=title,
    )


def _resolution(item: Item, answer: Item | None) -> MarketResult | None:
    """The result, if any. An independent answer has its own. Among exclusive ones, the market's names the winner."""
    own = answer if answer and answer.get("resolution") else item
    if own is item and item.get("isResolved") is not True:
        return None
    result = text(own.get("resolution"))
    at = _from_epoch_ms(own.get("resolutionTime") or item.get("resolutionTime"))
    if result in ("YES", "NO") and own is (answer or item):
        return yes_or_no(result == "YES", at)
    if result in _VOID:
        return MarketResult(outcome="void", reason=_VOID[result], at=at)
    if answer and result in [text(other["id"]) for other in items(item.get("answers"))]:
        return yes_or_no(result == text(answer["id"]), at)
    return MarketResult(reason="resolved, but its result cannot be read")


def _from_epoch_ms(milliseconds: object) -> datetime | None:
    return epoch_time(milliseconds, per_second=1000)
