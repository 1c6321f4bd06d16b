"""Finding the prediction markets that ask a question, or something near it, and anchoring on their prices."""

import asyncio
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from llmforecast.agent.research import Research
from llmforecast.common.clock import MONTHS
from llmforecast.common.errors import ForecastError, InputError, contained
from llmforecast.common.fields import build
from llmforecast.common.replies import TEXT, choice, json_object, list_of, record
from llmforecast.common.text import one_line
from llmforecast.core.question import Question
from llmforecast.core.run import RelatedMarket
from llmforecast.net.retry import deadline
from llmforecast.net.values import array, mapping
from llmforecast.search.offline import keywords
from llmforecast.sources.gamma import Gamma
from llmforecast.sources.manifold import Manifold
from llmforecast.sources.market import Market, MarketSource
from llmforecast.spending import Meter

log = logging.getLogger(__name__)

_SEARCH_SECONDS, _JUDGE_SECONDS = 15.0, 60.0
_MAX_CANDIDATES, _MAX_RELATED = 12, 3
_NUMBER = {"type": "integer"}
_VERDICT = record(
    market=_NUMBER, difference=TEXT, relation=choice("same", "related", "neither"), target=_NUMBER
)


async def find_markets(research: Research, meter: Meter) -> list[RelatedMarket]:
    """The markets that ask the same, then a few related ones. Any failure gives none.

    None is sought for a backtest, which today's price would spoil, or for a question that has a price already.
    """
    question = research.question
    if not research.services.searches_markets or question.as_of:
        return []
    if any(claim.market_price is not None for claim in question.claims):
        return []

    async def find() -> list[RelatedMarket]:
        if not (candidates := await _candidates(research)):
            return []
        async with deadline("The summarizer", _JUDGE_SECONDS):
            reply = await research.summarize(
                "markets", meter, record(markets=list_of(_VERDICT)), markets=candidates
            )
        return _related(array(json_object(reply.text).get("markets")), candidates, question)

    try:
        with contained("The search for markets"):
            return await research.journal.cached("markets", list[RelatedMarket], find)
    except ForecastError as error:
        log.info("No market was matched. %s", error)
        return []


def queries_for(text: str) -> list[str]:
    """A question's first few keywords, its first names, and its last name with the word beside it.

    Dates and figures are left out, since sites word them in their own ways.
    """
    telling = set(keywords(text)) - set(MONTHS)
    words = [w for w in re.findall(r"[^\W\d][\w&]+", text) if w.lower() in telling or "&" in w]
    names = [word for word in words if word[0].isupper()]
    last = min(words.index(names[-1]), len(words) - 2) if names else 0
    queries = (words[:4], list(dict.fromkeys(names + words))[:2], words[max(last, 0) :][:2])
    return list(dict.fromkeys(" ".join(query).lower() for query in queries if query))


async def _candidates(research: Research) -> list[Market]:
    """The live markets, not thin, whose wording is nearest to the question's."""

    async def search(platform: type[MarketSource], words: str) -> list[Market]:
        try:
            async with deadline(platform.name, _SEARCH_SECONDS):
                with contained(platform.name):
                    return await (await research.services.adapter(platform)).search(words)
        except ForecastError as error:
            log.info("%s could not be searched. %s", platform.name, error)
            return []

    question = research.question
    searches = (
        search(platform, words) for platform in (Gamma, Manifold) for words in queries_for(question.text)
    )
    found = {(m.platform, m.id): m for markets in await asyncio.gather(*searches) for m in markets}
    wanted = set(keywords(" ".join([question.text, *(target.label for target in question.targets)])))

    def shared_words(market: Market) -> int:
        return len(wanted.intersection(keywords(f"{market.event_title} {market.question}")))

    usable = [m for m in found.values() if m.is_live and m.stands_alone and not m.is_thin and shared_words(m)]
    return sorted(usable, key=lambda market: (-shared_words(market), -market.liquidity))[:_MAX_CANDIDATES]


def _related(
    verdicts: Sequence[Any], candidates: Sequence[Market], question: Question
) -> list[RelatedMarket]:
    """The candidates that the model kept. Only a claim that has a plain probability can be the same as a market."""
    by_number = {str(verdict.get("market")): verdict for verdict in map(mapping, verdicts)}
    labels = {str(n): target.label for n, target in enumerate(question.targets, 1)}
    has_plain_claims = not (question.quantity or question.rules.is_hypothetical)
    found = []
    for number, market in enumerate(candidates, 1):
        verdict = by_number.get(str(number), {})
        relation, target = str(verdict.get("relation")).lower(), labels.get(str(verdict.get("target")))
        is_same = relation == "same" and has_plain_claims and bool(target or not labels)
        if relation in ("same", "related"):
            found.append(
                RelatedMarket(
                    platform=market.platform,
                    url=market.url,
                    question=one_line(market.question, 300),
                    price=market.price or 0.0,
                    relation="same" if is_same else "related",
                    difference="" if is_same else one_line(str(verdict.get("difference") or ""), 300),
                    target=target if is_same else None,
                )
            )
    related = [market for market in found if market.relation == "related"]
    return [market for market in found if market.relation == "same"] + related[:_MAX_RELATED]


def anchor(research: Research, markets: list[RelatedMarket]) -> list[RelatedMarket]:
    """Make the price of a market that asks the same the prior of each claim, real money before play money.

    Returns the markets, with `is_prior` set on those. Nothing changes if the question has a prior of its own, or if
    the prices break the rules of its kind.
    """
    same = sorted((m for m in markets if m.relation == "same"), key=lambda m: m.platform != Gamma.platform)
    best = {market.target: market for market in reversed(same)}
    marked = [m.model_copy(update={"is_prior": best.get(m.target) is m}) for m in markets]
    with suppress(InputError):
        if all(claim.prior is None for claim in research.question.claims):
            research.question = anchored(research.question, marked)
            return marked
    return markets


def anchored(question: Question, markets: Sequence[RelatedMarket]) -> Question:
    """The question with the price of each market that `is_prior` as a prior."""
    if not (prices := {market.target: market.price for market in markets if market.is_prior}):
        return question
    targets = [target.model_copy(update={"prior": prices.get(target.label)}) for target in question.targets]
    return build(Question, **dict(question) | {"prior": prices.get(None), "targets": targets})
