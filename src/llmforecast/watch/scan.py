"""Scanning markets: choosing them, keeping their forecasts up to date, and ranking them by edge."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from llmforecast.common.errors import ForecastError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count, one_line, percent
from llmforecast.core.claims import Book, Side, Trade, best_trade
from llmforecast.core.events import Listener, Notice
from llmforecast.core.fit import Fit
from llmforecast.core.kinds.chances import never_falling
from llmforecast.core.run import RunHead
from llmforecast.markets.questions import ladders
from llmforecast.markets.selection import Selection
from llmforecast.markets.settling import look_up_all
from llmforecast.sources.gamma import Gamma
from llmforecast.sources.kalshi import Kalshi
from llmforecast.sources.market import Event, Market, event_of
from llmforecast.store.runs import RunStore
from llmforecast.watch.history import histories
from llmforecast.watch.update import Updater, WatchedQuestion, action_of

_LONG_SHOT = 0.05
_NEWS = 0.05  # a price that has moved this far knows something that the last forecast did not


class Scan(Selection):
    """Which markets to scan. Long shots come last, as research seldom moves them."""

    platform: Literal["polymarket", "kalshi"] = "polymarket"
    text: str = ""

    def rank(self, market: Market) -> tuple[float, ...]:
        return not _LONG_SHOT <= (market.price or 0) <= 1 - _LONG_SHOT, -market.liquidity

    def exclusion_reason(self, market: Market, event: Event) -> str | None:
        wording = f"{market.question} {market.label} {event.title}".casefold()
        if not all(word in wording for word in self.text.casefold().split()):
            return "without the words of `text`"
        return super().exclusion_reason(market, event)


@dataclass
class Chosen:
    """The markets of a scan, each with its question's history. `left_out` counts the others by reason."""

    markets: list[Market] = field(default_factory=list)
    questions: list[WatchedQuestion] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)


class ScanRow(BaseModel):
    """The probabilities and prices are of Yes, and `fee` and `edge` are of `side`. None is unknown."""

    question: str
    url: str
    probability: float | None
    bid: float | None
    ask: float | None
    side: Side | None
    edge: float | None
    fee: float | None
    forecast: float | None
    price: float | None
    liquidity: float
    closes_at: datetime | None
    status: str
    id: str | None
    question_id: str


async def choose(scan: Scan, updater: Updater, store: RunStore, emit: Listener) -> Chosen:
    chosen, known = Chosen(), histories(store.query().runs)
    for market in await (_of_kalshi if scan.platform == "kalshi" else _of_polymarket)(scan, chosen, emit):
        question = scan.question(market, event_of(market))
        history = known.get(question.question_id, [])
        item = WatchedQuestion(question if scan.use_market_prior else question.without_prior(), history)
        item.watched = history[-1].watched if history else None
        if item.latest and item.latest.closes_at != question.closes_at:
            item.edit, item.starts_over = "its close changed", True
        item.action = action_of(item, updater)
        if item.action == "recent" and _has_news(item.latest, market):
            item.action = "update"
        elif item.action == "resume" and _has_news(history[-1], market):
            item.action = "update" if item.latest else "new"
        chosen.markets.append(market)
        chosen.questions.append(item)
    return chosen


def _has_news(run: RunHead | None, market: Market) -> bool:
    then, now = run.market_price if run else None, market.price
    return then is None or now is None or round(abs(now - then), 9) > _NEWS


def _fitting(scan: Scan, events: Sequence[Event], chosen: Chosen) -> list[Market]:
    markets = {market.id: (market, event) for event in events for market in event.markets}.values()
    reasons = [(market, scan.exclusion_reason(market, event)) for market, event in markets]
    chosen.left_out.update(reason for _, reason in reasons if reason)
    return sorted((market for market, reason in reasons if not reason), key=scan.rank)


async def _of_polymarket(scan: Scan, chosen: Chosen, emit: Listener) -> list[Market]:
    async with Gamma() as gamma:
        events, notes = await scan.events(gamma)
    for note in notes:
        emit(Notice(note))
    markets = _fitting(scan, events, chosen)
    chosen.left_out += Counter({"beyond `limit`": len(markets) - scan.limit})
    return markets[: scan.limit]


async def _of_kalshi(scan: Scan, chosen: Chosen, emit: Listener) -> list[Market]:
    """A tag costs a call for each series, so it is looked at last, and only until there are enough."""
    taken: list[Market] = []
    async with Kalshi() as kalshi:
        listed = await kalshi.live_markets(scan.min_liquidity)
        for market in _fitting(scan, list(map(event_of, listed)), chosen):
            if len(taken) == scan.limit:
                chosen.left_out["beyond `limit`"] += 1
            elif scan.tags and not await kalshi.tags_of(market) & set(scan.tags):
                chosen.left_out["without the tag"] += 1
            else:
                taken.append(market)
        return await kalshi.with_fees(await kalshi.with_titles(taken))


async def ranked(chosen: Chosen, fit: Fit | None, emit: Listener) -> list[ScanRow]:
    """The rows, the largest edge first and unknown ones last."""
    took_long = any(item.is_made for item in chosen.questions)  # forecasts take minutes
    markets = await _read_again(chosen.markets, emit) if took_long else chosen.markets
    pairs = list(zip(markets, chosen.questions, strict=True))
    runs = [(market, run) for market, item in pairs if (run := _current(item))]
    stale = {market.id for market, run in runs if market.is_live and _has_news(run, market)}
    ours = {m.id: p for m, run in runs if m.id not in stale and (p := _ours(run, m.price, fit)) is not None}
    for siblings in grouped((m for m in markets if m.id in ours), lambda m: m.event_slug or m.id).values():
        for ladder in ladders(siblings):
            said = [ours[market.id] for market in ladder]
            if (mended := never_falling(said)) != said:
                ours |= zip((market.id for market in ladder), mended, strict=True)
                emit(
                    Notice(
                        f"Warning: in {one_line(ladder[0].event_title, 80)!r} each market implies the next, so our "
                        f"{', '.join(map(percent, said))} became {', '.join(map(percent, mended))}."
                    )
                )
    if any(run.small_model for _, run in runs):
        emit(Notice("Warning: a small model's forecast is not one to act on, so it is given no edge."))
    if stale:
        emit(
            Notice(
                f"Warning: the price of {count(len(stale), 'market')} moved by over 5 cents during the scan, "
                "perhaps on news that the forecast missed. Scan again for its edge."
            )
        )
    rows = [_row(market, item, ours.get(market.id), market.id in stale) for market, item in pairs]
    return sorted(rows, key=lambda row: (row.edge is None, -(row.edge or 0)))


def _ours(run: RunHead, price: float | None, fit: Fit | None) -> float | None:
    """By today's fit and price. A stored calibration leans on an old price, which would pass for an edge."""
    if run.small_model:
        return None
    fitted = fit and fit.apply(run.probability or 0, run.category, price, run.prior is not None)
    return run.model_copy(update={"calibrated_probability": fitted}).to_act_on(price)


async def _read_again(markets: Sequence[Market], emit: Listener) -> list[Market]:
    found = (await look_up_all((market.ref for market in markets), fees=True))[markets[0].platform]
    if isinstance(found, ForecastError):
        emit(Notice(f"Warning: these prices are from the start of the scan. {found}"))
        return list(markets)
    now = ("price", "book", "status")
    return [m.model_copy(update={name: getattr(found.get(m.id, m), name) for name in now}) for m in markets]


def _current(item: WatchedQuestion) -> RunHead | None:
    """Its forecast, unless that is one which was due for an update."""
    is_current = item.action == "recent" or (item.is_made and item.latest is item.history[-1])
    return item.latest if is_current else None


def _row(market: Market, item: WatchedQuestion, probability: float | None, is_stale: bool) -> ScanRow:
    run, book = _current(item), (market.book if market.is_live else None) or Book()
    trade = Trade() if probability is None else best_trade(probability, book)
    return ScanRow(
        question=market.question,
        url=market.url,
        probability=probability,
        bid=book.bid,
        ask=book.ask,
        side=trade.side,
        edge=trade.edge,
        fee=trade.fee,
        forecast=run.final.probability if run else None,
        price=market.price,
        liquidity=market.liquidity,
        closes_at=market.closes_at,
        status="stale" if is_stale else item.status if market.is_live else "closed",
        id=run.id if run else None,
        question_id=item.question_id,
    )
