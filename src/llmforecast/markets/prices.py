"""Today's prices for questions that were asked earlier."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from llmforecast.common.errors import ForecastError
from llmforecast.core.claims import Target
from llmforecast.core.question import Question
from llmforecast.core.trade import Book
from llmforecast.markets.questions import REST, STARTED, book_for, summing_to_one
from llmforecast.markets.settling import Lookup, look_up_all
from llmforecast.sources.market import Market
from llmforecast.sources.registry import PLATFORMS


async def with_fresh_prices(questions: Sequence[Question]) -> list[tuple[Question | None, str]]:
    """Each question with its markets' prices, or None if none of them trades, and any problem.

    A price that cannot be had is dropped with its prior: an old one would pass for today's.
    """
    lookups = await look_up_all((c.market for q in questions for c in q.claims if c.market), fees=True)
    return [_repriced(question, lookups) for question in questions]


def _repriced(question: Question, lookups: dict[str, Lookup]) -> tuple[Question | None, str]:
    markets: dict[int, Market | None] = {}
    for n, claim in enumerate(question.claims):
        if claim.market and claim.market.platform.lower() in PLATFORMS:
            found = lookups[claim.market.platform]
            markets[n] = None if isinstance(found, ForecastError) else found.get(claim.market.id)
    if not markets:
        return question, ""
    if all(market and market.status != "open" for market in markets.values()):
        return None, ""
    problem = "" if all(markets.values()) else "its price could not be had, so it is forecast without one"
    if any(market and market.has_started for market in markets.values()):
        problem = STARTED.removesuffix(".")
    prices = {n: market and _price(market, question.claims[n]) for n, market in markets.items()}
    fresh: list[dict[str, Any]] = [
        {
            "market_price": prices[n],
            "prior": None if claim.prior is None else prices[n],
            "book": _book(markets[n], claim),
            **_mended_close(markets[n], claim.closes_at or question.closes_at),
        }
        if n in prices
        else {}
        for n, claim in enumerate(question.claims)
    ]
    if not question.targets:
        return question.model_copy(update=fresh[0]), problem
    targets = [target.model_copy(update=own) for target, own in zip(question.targets, fresh, strict=True)]
    if question.kind == "options":
        rest = max(1 - sum(price or 0 for price in prices.values()), 0.001)
        targets = summing_to_one(
            [t.model_copy(update={"prior": rest}) if t.id == REST else t for t in targets]
        )
    if any("closes_at" in own for own in fresh):
        for target, own in zip(targets, fresh, strict=True):
            target.closes_at = own.get("closes_at", target.closes_at or question.closes_at)
        closes = [target.closes_at for target in targets if target.market]
        question = question.model_copy(
            update={"closes_at": max(filter(None, closes)) if all(closes) else None}
        )
    return question.model_copy(update={"targets": tuple(targets)}), problem


def _mended_close(market: Market | None, close: datetime | None) -> dict[str, Any]:
    """An older run may hold the end date that is not to be trusted. Any other close may be the user's, and stays."""
    return {"closes_at": market.closes_at} if market and close and close == market.doubted_close else {}


def _book(market: Market | None, claim: Target | Question) -> Book | None:
    if market and isinstance(claim, Target) and not market.is_yes_no:
        return book_for(market, claim.label)
    return market.book if market else None


def _price(market: Market, claim: Target | Question) -> float | None:
    if market.is_yes_no or not isinstance(claim, Target):
        return market.price
    return dict(zip(market.outcomes, market.outcome_prices, strict=False)).get(claim.label)
