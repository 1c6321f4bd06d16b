"""From a pasted link to a question."""

import logging
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from llmforecast.common.errors import InputError
from llmforecast.common.fields import build
from llmforecast.common.text import bare_link, count, one_line
from llmforecast.core.claims import Target
from llmforecast.core.question import KIND_KEYWORDS, Question
from llmforecast.markets.metaculus import question_at
from llmforecast.markets.questions import (
    MAX_OPTIONS,
    STARTED,
    WRITE_IT_OUT,
    market_question,
    options_question,
    separate_question,
)
from llmforecast.search.domains import in_domains
from llmforecast.sources import metaculus
from llmforecast.sources.gamma import Gamma
from llmforecast.sources.kalshi import Kalshi
from llmforecast.sources.manifold import Manifold
from llmforecast.sources.market import LinkedEvent, Market, MarketSource, most_liquid_first

log = logging.getLogger(__name__)

PLATFORMS: dict[str, type[MarketSource]] = {source.platform: source for source in (Gamma, Manifold, Kalshi)}


async def question_from_link(
    link: str, *, use_market_prior: bool = True, prior: Sequence[float | str] | float = (), **fields: Any
) -> Question:
    """The market's question. `prior` and `fields` outrank the market's values, and any doubts are logged."""
    fields = {name: value for name, value in fields.items() if value not in (None, "")}
    if own := [name for name in ("by", "options", *KIND_KEYWORDS) if name in fields]:
        raise InputError(f"A market sets its own kind of question, dates and options: leave out `{own[0]}`.")
    if "as_of" in fields:
        raise InputError(
            "A link gives today's price and rules, which a backtest must not see: write the question out."
        )
    link = bare_link(link)
    link = link if link.lower().startswith(("http://", "https://")) else f"https://{link}"
    if in_domains(link, [metaculus.DOMAIN]):
        question = await question_at(link)
    elif platform := next((each for each in PLATFORMS.values() if in_domains(link, [each.domain])), None):
        async with platform() as source:
            question, warnings = linked_question(await source.at_link(urlsplit(link)))
        for warning in warnings:
            log.warning("%s: %s", one_line(question.text, 80), warning)
    else:
        raise InputError(
            "That link is not a Polymarket, Manifold or Kalshi market, nor a Metaculus question: "
            "paste one that is, or write the question out."
        )
    if question.targets and fields.keys() & {"outcome", "market_price"}:
        raise InputError("This link has several markets, so it takes no outcome or price: link to one.")
    question = question if use_market_prior else question.without_prior()
    priors = [prior] if isinstance(prior, int | float | str) else prior
    return build(Question, **dict(question) | fields | _priors(question, priors))


def linked_question(linked: LinkedEvent) -> tuple[Question, list[str]]:
    event = linked.event
    markets = _linked_markets(linked)
    warnings = []
    if len(markets) == 1:
        question = market_question(markets[0], event)
    elif event.exclusive:
        question = options_question(event, markets)
    else:
        if len(markets) > MAX_OPTIONS:
            warnings.append(f"Of {len(markets)} open markets, the {MAX_OPTIONS} most liquid are forecast.")
            markets = most_liquid_first(markets)[:MAX_OPTIONS]
        question = separate_question(event, markets)
    if any(market.has_started for market in markets):
        warnings.append(STARTED)
    warnings += [
        f"The end date {market.doubted_close.date()} contradicts {one_line(market.question, 100)!r}, and is not used."
        for market in markets
        if market.doubted_close and market.platform != "kalshi"  # where it is the rule
    ][:3]
    if unpriced := sum(market.price is None for market in markets):
        warnings.append(f"There is no price to use as a prior for {count(unpriced, 'market')}.")
    return question, warnings


def _linked_markets(linked: LinkedEvent) -> list[Market]:
    event = linked.event
    markets = [linked.market] if linked.market else list(event.markets)
    if event.exclusive and not linked.market and (winner := next(filter(_has_won, markets), None)):
        name, result = one_line(winner.label or winner.question, 100), winner.resolution
        how = "won" if result.outcome == 1 else f"seems to have won ({result.reason})"
        raise InputError(f"This event is over: {name} {how}.\n{WRITE_IT_OUT}")
    if not (trading := [market for market in markets if market.status == "open"]):
        raise InputError(f"{_why_not_open(markets)}\n{WRITE_IT_OUT}")
    main = [market for market in trading if market.slug == event.slug and not market.is_yes_no]
    if main or len(trading) == 1:  # a game's page leads with its winner, and side bets follow
        return main[:1] or trading
    if yes_no := [market for market in trading if market.is_yes_no]:
        return yes_no
    raise InputError(
        f"This event has {len(trading)} markets that cannot be asked together: paste the link of one, such as\n"
        + one_line(most_liquid_first(trading)[0].url, 400)
    )


def _has_won(market: Market) -> bool:
    """Whether a market has resolved as Yes, or has stopped trading at a price that says it will."""
    leads = market.status in ("resolving", "closed") and (market.price or 0) > 0.9
    return leads if market.resolution.outcome is None else market.resolution.outcome == 1


def _why_not_open(markets: Sequence[Market]) -> str:
    if len(markets) != 1:
        return "This event has no open market."
    result = markets[0].resolution
    if result.outcome is not None:
        return f"This market has already resolved: {one_line(result.winner or 'void', 100)}."
    reason = "it is not trading" if markets[0].status == "inactive" else one_line(result.reason)
    return f"This market is not open: {reason}."


def _priors(question: Question, priors: Sequence[float | str]) -> dict[str, Any]:
    if not priors:
        return {}
    labels = [target.label for target in question.targets]
    if len(priors) != question.width:
        order = f", in this order:\n{one_line('; '.join(labels), 1000)}" if labels else "."
        raise InputError(f"This link takes {count(question.width, 'prior')} or none{order}")
    if not labels:
        return {"prior": priors[0]}
    pairs = zip(question.targets, priors, strict=True)
    return {"targets": [build(Target, **dict(target) | {"prior": prior}) for target, prior in pairs]}
