"""Asking markets about questions that were asked earlier: today's prices, and the final results that settle runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from llmforecast.common import clock
from llmforecast.common.errors import ForecastError, InputError
from llmforecast.common.fields import OutcomeValue
from llmforecast.common.grouping import grouped
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.core.claims import Claim, MarketRef, Target
from llmforecast.core.question import Question
from llmforecast.core.run import RunHead
from llmforecast.markets.links import PLATFORMS
from llmforecast.markets.metaculus import SiteResult, results_of
from llmforecast.markets.questions import REST, STARTED, quote, summing_to_one
from llmforecast.sources.market import Market, MarketResult
from llmforecast.sources.metaculus import Metaculus, RefusedError, SiteQuestion, site_claims
from llmforecast.store.outcomes import NewOutcome, set_outcomes
from llmforecast.store.runs import RunStore

Lookup = dict[str, Market] | ForecastError
"""A platform's markets by id, or why it could not be asked."""


class Verdict(BaseModel):
    """What became of a question or target that was pending. With no outcome it still is, for `reason`."""

    id: str
    path: Path
    question: str
    target: str | None
    outcome: OutcomeValue
    resolved_on: date | None
    reason: str
    question_id: str = Field(exclude=True)


@dataclass
class Settlement:
    verdicts: list[Verdict] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


async def settle(store: RunStore, done: Settlement) -> Settlement:
    """Settle the pending runs, adding to `done`. An outage or a run that cannot be changed holds up no other."""
    pending = [run for run in store.query().runs if _is_pending(run)]
    tournaments = [run for run in pending if site_claims(run)]
    runs = [run for run in pending if not site_claims(run)]
    lookups = await look_up_all(
        c.market for run in runs for c in run.claims if c.market and c.outcome is None
    )
    done.errors += [str(found) for found in lookups.values() if isinstance(found, ForecastError)]
    for run in runs:
        settle_run(run, _claim_results(run, lookups), done)
    try:
        await _settle_metaculus(tournaments, done)
    except ForecastError as error:
        done.errors.append(str(error))
    return done


async def _settle_metaculus(runs: Sequence[RunHead], done: Settlement) -> None:
    if not runs:  # and then no token is needed
        return
    posts: dict[str, list[SiteQuestion]] = {}
    async with Metaculus() as site:
        for run in runs:
            post_id = next(str(claim.market.event_slug) for claim in run.claims if claim.market)
            try:
                posts[post_id] = posts.get(post_id) or await site.post(post_id)
            except RefusedError as error:
                done.errors.append(f"Run {run.id} is not settled. {error}")
            else:
                settle_run(run, results_of(run, posts[post_id]), done)


def _is_pending(run: RunHead) -> bool:
    has_market = any(claim.market for claim in run.claims)
    return has_market and any(c.outcome is None and (c.market or _is_rest(c)) for c in run.claims)


def _is_rest(claim: Claim) -> bool:
    return isinstance(claim, Target) and claim.id == REST and claim.market is None


async def look_up_all(markets: Iterable[MarketRef], *, fees: bool = False) -> dict[str, Lookup]:
    refs = grouped(markets, lambda market: market.platform)
    found = await gather_or_cancel(_look_up(platform, own, fees) for platform, own in refs.items())
    return dict(zip(refs, found, strict=True))


async def _look_up(platform: str, refs: Sequence[MarketRef], fees: bool) -> Lookup:
    if platform.lower() not in PLATFORMS:
        return {}
    try:
        async with PLATFORMS[platform.lower()]() as source:
            by_condition = await source.lookup(ref.condition_id for ref in refs if ref.condition_id)
            found = {r.id: by_condition[r.condition_id] for r in refs if r.condition_id in by_condition}
            found |= await source.lookup(ref.id for ref in refs if ref.id not in found)
            return dict(zip(found, await source.with_fees(found.values()), strict=True)) if fees else found
    except ForecastError as error:
        return error


def _claim_result(claim: Claim, ref: MarketRef, found: Lookup) -> MarketResult:
    if ref.platform.lower() not in PLATFORMS:
        return MarketResult(reason=f"{ref.platform} cannot be asked: resolve it by hand")
    if isinstance(found, ForecastError):
        return MarketResult(reason=f"the lookup on {ref.platform} failed")
    market = found.get(ref.id)
    if market is None:
        return MarketResult(reason=f"{ref.platform} has no market {ref.id}")
    result = market.resolution
    if market.is_yes_no or result.winner is None:
        return result
    if isinstance(claim, Target) and claim.label in market.outcomes:
        return result.model_copy(update={"outcome": int(claim.label == result.winner)})
    return MarketResult(reason=f"{result.winner} won, which is neither Yes nor No: resolve it by hand")


def _rest_result(others: Sequence[MarketResult]) -> MarketResult:
    """The result of the option that stands for all that the others leave out."""
    outcomes = {result.outcome for result in others}
    if 1 in outcomes:
        return MarketResult(outcome=0, at=next(result.at for result in others if result.outcome == 1))
    if None in outcomes:
        return MarketResult(reason="waits for the other options")
    at = max((result.at for result in others if result.at), default=None)
    return MarketResult(outcome="void" if "void" in outcomes else 1, at=at)


def _claim_results(run: RunHead, lookups: dict[str, Lookup]) -> dict[int, MarketResult]:
    """The result of each pending claim that a market can settle, by position."""
    results = {
        n: _claim_result(claim, claim.market, lookups[claim.market.platform])
        for n, claim in enumerate(run.claims)
        if claim.market and claim.outcome is None
    }
    for n, claim in enumerate(run.claims):
        if _is_rest(claim) and claim.outcome is None:
            others = [
                results.get(m) or MarketResult(outcome=c.outcome) for m, c in enumerate(run.claims) if m != n
            ]
            results[n] = _rest_result(others)
    return results


def settle_run(run: RunHead, results: Mapping[int, MarketResult | SiteResult], done: Settlement) -> None:
    assert run.path is not None
    path, failure = run.path, ""
    answers: dict[str | None, NewOutcome] = {}
    for n, result in results.items():
        if result.outcome is not None:
            day = min(result.at.date(), clock.today()) if result.at else None
            answers[f"id:{run.targets[n].id}" if run.targets else None] = NewOutcome(result.outcome, day)
    try:
        run = set_outcomes([path], answers).run if answers else run
    except ForecastError as error:
        done.errors.append(f"Run {run.id} is not settled. {error}")
        failure = "its result does not fit the run" if isinstance(error, InputError) else "it cannot be saved"
    for n, result in results.items():
        claim = run.claims[n]
        label = claim.label if isinstance(claim, Target) else None
        reason = failure if claim.outcome is None and result.outcome is not None else result.reason
        verdict = Verdict(
            id=run.id,
            path=path,
            question=run.question,
            target=label,
            outcome=claim.outcome,
            resolved_on=claim.resolved_on,
            reason=reason,
            question_id=run.question_id,
        )
        done.verdicts.append(verdict)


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
    fresh = [
        _fresh_fields(claim, markets[n], claim.closes_at or question.closes_at) if n in markets else {}
        for n, claim in enumerate(question.claims)
    ]
    if not question.targets:
        return question.model_copy(update=fresh[0]), problem
    targets = [target.model_copy(update=own) for target, own in zip(question.targets, fresh, strict=True)]
    if question.kind == "options":
        rest = max(1 - sum(own.get("market_price") or 0 for own in fresh), 0.001)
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


def _fresh_fields(claim: Target | Question, market: Market | None, close: datetime | None) -> dict[str, Any]:
    """The fields of a claim that its market changes."""
    if market is None:
        return {"market_price": None, "prior": None, "book": None}
    fields = quote(market, claim.label if isinstance(claim, Target) else "") | {"market": claim.market}
    if claim.prior is None:
        fields["prior"] = None
    # An older run may hold the end date that is not to be trusted. Any other close may be the user's, and stays.
    if close and close == market.doubted_close:
        fields["closes_at"] = market.closes_at
    return fields
