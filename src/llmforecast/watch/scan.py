"""Scanning markets: choosing them, keeping their forecasts up to date, and ranking them by edge."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from llmforecast.common.errors import InputError
from llmforecast.common.fields import Text, build
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count, digest, one_line, percent
from llmforecast.core.claims import Book, Claim, MarketRef, Side, Trade, best_trade
from llmforecast.core.events import Listener, Notice
from llmforecast.core.fit import Fit
from llmforecast.core.kinds.chances import never_falling
from llmforecast.core.question import Question
from llmforecast.core.run import RunHead
from llmforecast.jobs.runner import JobRunner
from llmforecast.markets.links import linked_question
from llmforecast.markets.questions import ladders
from llmforecast.markets.selection import Selection, describe_left_out
from llmforecast.markets.settling import look_up_all
from llmforecast.sources.gamma import Gamma
from llmforecast.sources.kalshi import Kalshi
from llmforecast.sources.market import Event, LinkedEvent, Market, event_of
from llmforecast.store.files import read_versioned, to_json, write_atomically
from llmforecast.store.fits import load_fit
from llmforecast.watch.history import histories
from llmforecast.watch.update import Updater, WatchedQuestion, action_of

SCAN_FORMAT = 1
_LONG_SHOT, _CENT = 0.05, 0.01
_NEWS = 0.05  # a price that has moved this far knows something that the last forecast did not
_JUMP = 0.25  # and after this, that forecast is no starting point: what was left of it would pass for an edge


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
        if market.is_live and not _CENT <= (market.price or 0) <= 1 - _CENT:
            return "priced under 1 or over 99 cents"
        return super().exclusion_reason(market, event)

    def question(self, market: Market, event: Event) -> Question:
        """An exclusive event is one question. Forecast apart, its markets' chances would not sum to 1."""
        if not event.exclusive:
            return super().question(market, event)
        question, _ = linked_question(LinkedEvent(event))
        return build(Question, **dict(question) | {"category": self.run_category})


class EarlierEdge(BaseModel):
    """A positive edge that a scan found, with the price of Yes `then` and at the next scan."""

    market: MarketRef
    question: Text
    url: Text
    side: Side
    edge: float
    then: float | None
    now: float | None = None
    status: Literal["open", "closed", "won", "lost", "void", "unknown"] = "unknown"

    def follow_up(self, market: Market) -> None:
        self.now, outcome = market.price, market.resolution.outcome
        if outcome is None:
            self.status = "open" if market.status == "open" else "closed"
        elif outcome == "void":
            self.status = "void"
        else:
            self.status = "won" if outcome == (self.side == "yes") else "lost"


class _LastScan(BaseModel):
    format: int = SCAN_FORMAT
    edges: list[EarlierEdge]


@dataclass
class Chosen:
    """A scan's markets, and by their ids the questions that they are `asked_in`."""

    record: Path  # of the last scan's edges
    earlier: list[EarlierEdge] = field(default_factory=list)
    markets: list[Market] = field(default_factory=list)
    asked_in: dict[str, WatchedQuestion] = field(default_factory=dict)

    @property
    def questions(self) -> list[WatchedQuestion]:
        return list(dict.fromkeys(self.asked_in.values()))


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


async def choose_markets(updater: Updater, **filters: Any) -> Chosen:
    scan, store, emit = build(Scan, **filters), updater.store, updater.runner.emit
    name = f"{scan.platform}-{digest([sorted(scan.tags), scan.text])}.json"
    chosen, left_out = Chosen(store.folder.parent / "scans" / name), Counter[str]()
    known = histories(store.query().runs)
    with suppress(InputError):  # there was no scan, or its file is damaged
        chosen.earlier = read_versioned(chosen.record, _LastScan, SCAN_FORMAT).edges
    items: dict[str, WatchedQuestion] = {}
    async with Kalshi() if scan.platform == "kalshi" else Gamma() as source:
        if isinstance(source, Kalshi):
            events = list(map(event_of, await source.trading(scan.min_liquidity)))
        else:
            events, notes = await scan.events(source)
            for note in notes:
                emit(Notice(note))
        for market, event in scan.ranked(events):
            reason = scan.exclusion_reason(market, event)
            if reason or len(chosen.markets) == scan.limit:
                left_out[reason or "beyond `limit`"] += 1
                continue
            if isinstance(source, Kalshi):  # tags and events take calls of their own, so they come last
                if scan.tags and not await source.tags_of(market) & set(scan.tags):
                    left_out["without the tag"] += 1
                    continue
                event = await source.event_with(market)
                market = next((each for each in event.markets if each.id == market.id), market)
            question = None
            with suppress(InputError):  # a rival has won
                question = scan.question(market, event)
            if not question or market.id not in _prices(question):
                left_out["out of their race"] += 1
                continue
            item = _watched(question, known.get(question.question_id, []), updater)
            chosen.asked_in[market.id] = items.setdefault(question.question_id, item)
            chosen.markets.append(market)
    emit(Notice(f"Chose {count(len(chosen.markets), 'market')}.{describe_left_out(left_out)}"))
    return chosen


def _watched(question: Question, history: list[RunHead], updater: Updater) -> WatchedQuestion:
    item = WatchedQuestion(question, history, history[-1].watched if history else None)
    prices = _prices(question)
    if item.latest and item.latest.closes_at != question.closes_at:
        item.edit, item.starts_over = "its close changed", True
    elif item.latest and _has_news(item.latest, prices, _JUMP):
        item.edit, item.starts_over = "its price jumped", True
    item.action = action_of(item, updater)
    if item.action in ("recent", "resume") and item.basis and _has_news(item.basis, prices):
        item.action = "update" if item.latest else "new"
    return item


def _prices(asked: Question | RunHead) -> dict[str, float | None]:
    return {claim.market.id: claim.market_price for claim in asked.claims if claim.market}


def _has_news(run: RunHead, prices: dict[str, float | None], gap: float = _NEWS) -> bool:
    """Whether any of the run's prices has moved far, or come or gone."""
    pairs = ((then, prices.get(name)) for name, then in _prices(run).items())
    return any(a != b and (a is None or b is None or round(abs(a - b), 9) > gap) for a, b in pairs)


async def rank_markets(chosen: Chosen, runner: JobRunner) -> list[ScanRow]:
    """The rows, the largest edge first and unknown ones last. Also follows up the last scan's edges."""
    fit, emit = load_fit(runner.home, quiet=True), runner.emit
    found = {market.id: market for market in chosen.markets} | await _read_again(chosen, emit)
    markets = [found[market.id] for market in chosen.markets]
    prices = {name: price for item in chosen.questions for name, price in _prices(item.question).items()}
    prices |= {name: market.price for name, market in found.items()}
    runs = {market.id: run for market in markets if (run := _current(chosen.asked_in[market.id]))}
    stale = {m.id for m in markets if m.is_live and m.id in runs and _has_news(runs[m.id], prices)}
    usable = {name: run for name, run in runs.items() if name not in stale and not run.small_model}
    ours = {name: _ours(run, name, prices, fit) for name, run in usable.items()}
    apart = (market for market in markets if market.id in ours and not runs[market.id].targets)
    for siblings in grouped(apart, lambda market: market.event_slug or market.id).values():
        for ladder in ladders(siblings):
            said = [ours[market.id] for market in ladder]
            if (mended := never_falling(said)) != said:
                ours |= zip((market.id for market in ladder), mended, strict=True)
                change = " became ".join(", ".join(map(percent, each)) for each in (said, mended))
                title = one_line(ladder[0].event_title, 80)
                emit(Notice(f"Warning: in {title!r} each market implies the next, so our {change}."))
    if any(run.small_model for run in runs.values()):
        emit(Notice("Warning: a small model's forecast is not one to act on, so it is given no edge."))
    if stale:
        moved = count(len(stale), "market")
        emit(Notice(f"Warning: prices moved by over 5 cents during the scan. Scan again for {moved}."))
    rows = [_row(m, chosen.asked_in[m.id], ours.get(m.id), m.id in stale) for m in markets]
    for edge in chosen.earlier:
        if now := found.get(edge.market.id):
            edge.follow_up(now)
    edges = [
        EarlierEdge(market=market.ref, then=row.price, **row.model_dump(exclude={"status"}))
        for market, row in zip(markets, rows, strict=True)
        if (row.edge or 0) > 0
    ]
    write_atomically(chosen.record, to_json(_LastScan(edges=edges).model_dump(mode="json")))
    return sorted(rows, key=lambda row: (row.edge is None, -(row.edge or 0)))


def _ours(run: RunHead, market_id: str, prices: dict[str, float | None], fit: Fit | None) -> float:
    """By today's fit and prices. A stored calibration leans on an old price, which would pass for an edge."""
    run = run.model_copy(update={"targets": [target.model_copy() for target in run.targets]})
    for claim in run.claims:
        claim.calibrated_probability = None
        if claim.market:
            claim.market_price = prices[claim.market.id]
            claim.prior = None if claim.prior is None else claim.market_price
    if fit:
        run.rules.calibrate(run, fit)
    return run.beside_price(_claim(run, market_id)) or 0.0


def _claim(run: RunHead, market_id: str) -> Claim:
    return next(claim for claim in run.claims if claim.market and claim.market.id == market_id)


async def _read_again(chosen: Chosen, emit: Listener) -> dict[str, Market]:
    """The markets of the last scan's edges, and this scan's too if it made forecasts, which take minutes."""
    refs = [edge.market for edge in chosen.earlier]
    if any(item.is_made for item in chosen.questions):
        refs += [claim.market for item in chosen.questions for claim in item.question.claims if claim.market]
    found, errors = await look_up_all(refs, fees=True)
    for error in errors.values():
        emit(Notice(f"Warning: these prices are from the start of the scan. {error}"))
    return {market.id: market for market in found.values()}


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
        forecast=_claim(run, market.id).final_probability if run else None,
        price=market.price,
        liquidity=market.liquidity,
        closes_at=market.closes_at,
        status="stale" if is_stale else item.status if market.is_live else "closed",
        id=run.id if run else None,
        question_id=item.question_id,
    )
