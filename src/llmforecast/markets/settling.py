"""Asking markets about questions that were asked earlier: today's prices, and the final results that settle runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import filterfalse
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
from llmforecast.markets.metaculus import results_of
from llmforecast.markets.questions import REST, STARTED, quote, summing_to_one
from llmforecast.sources.market import Market, MarketResult
from llmforecast.sources.metaculus import Metaculus, RefusedError, SiteQuestion, site_claims
from llmforecast.store.outcomes import NewOutcome, set_outcomes
from llmforecast.store.runs import RunStore

Found = dict[str, Market]  # by the `question_id` of the reference to each
Errors = dict[str, str]  # by platform, why it could not be asked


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
    claims = (claim for run in pending for claim in run.claims if claim.outcome is None)
    markets, errors = await look_up_all(claim.market for claim in claims)
    done.errors += errors.values()
    for run in filterfalse(site_claims, pending):
        settle_run(run, _market_results(run, markets, errors), done)
    try:
        if tournaments := list(filter(site_claims, pending)):  # without any, no token is needed
            await _settle_metaculus(tournaments, done)
    except ForecastError as error:
        done.errors.append(str(error))
    return done


async def _settle_metaculus(runs: Sequence[RunHead], done: Settlement) -> None:
    posts: dict[str, list[SiteQuestion]] = {}
    async with Metaculus() as site:
        for run in runs:
            post_id = next(str(claim.market.event_slug) for claim in run.claims if claim.market)
            try:
                posts[post_id] = posts.get(post_id) or await site.post(post_id)
                settle_run(run, results_of(run, posts[post_id]), done)
            except RefusedError as error:
                done.errors.append(f"Run {run.id} is not settled. {error}")


def _is_pending(run: RunHead) -> bool:
    has_market = any(claim.market for claim in run.claims)
    return has_market and any(c.outcome is None and (c.market or _is_rest(c)) for c in run.claims)


def _is_rest(claim: Claim) -> bool:
    return isinstance(claim, Target) and claim.id == REST and claim.market is None


async def look_up_all(refs: Iterable[MarketRef | None], *, fees: bool = False) -> tuple[Found, Errors]:
    """Ask the platforms for these markets. Those of a platform that has no adapter are left out."""
    markets, errors = Found(), Errors()

    async def look_up(platform: str, own: Sequence[MarketRef]) -> None:
        try:
            async with PLATFORMS[platform]() as source:
                found = await source.lookup(ref.condition_id for ref in own if ref.condition_id)
                names = {r.question_id: r.condition_id if r.condition_id in found else r.id for r in own}
                found |= await source.lookup(name for name in names.values() if name not in found)
                if fees:
                    found = dict(zip(found, await source.with_fees(found.values()), strict=True))
            markets.update({key: found[name] for key, name in names.items() if name in found})
        except ForecastError as error:
            errors[platform] = str(error)

    by_platform = grouped(filter(None, refs), lambda ref: ref.platform.lower())
    await gather_or_cancel(look_up(name, own) for name, own in by_platform.items() if name in PLATFORMS)
    return markets, errors


def _claim_result(claim: Claim, ref: MarketRef, markets: Found, errors: Errors) -> MarketResult:
    if ref.platform.lower() not in PLATFORMS:
        return MarketResult(reason=f"{ref.platform} cannot be asked: resolve it by hand")
    if ref.platform.lower() in errors:
        return MarketResult(reason=f"the lookup on {ref.platform} failed")
    if not (market := markets.get(ref.question_id)):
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


def _market_results(run: RunHead, markets: Found, errors: Errors) -> dict[int, MarketResult]:
    """The result of each pending claim that a market can settle, by position."""
    pending = {n: claim for n, claim in enumerate(run.claims) if claim.outcome is None}
    results = {n: _claim_result(c, c.market, markets, errors) for n, c in pending.items() if c.market}
    for n in (n for n, claim in pending.items() if _is_rest(claim)):
        every = [results.get(m) or MarketResult(outcome=c.outcome) for m, c in enumerate(run.claims)]
        results[n] = _rest_result(every[:n] + every[n + 1 :])
    return results


def settle_run(run: RunHead, results: Mapping[int, MarketResult], done: Settlement) -> None:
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
        verdict = Verdict(
            id=run.id,
            path=path,
            question=run.question,
            target=claim.label if isinstance(claim, Target) else None,
            outcome=claim.outcome,
            resolved_on=claim.resolved_on,
            reason=failure if claim.outcome is None and result.outcome is not None else result.reason,
            question_id=run.question_id,
        )
        done.verdicts.append(verdict)


def repriced(question: Question, found: Found) -> tuple[Question | None, str]:
    """A question with the prices of the markets that were `found`, or None if none trades, and any problem.

    A price that cannot be had is dropped with its prior: an old one would pass for today's.
    """
    refs = [c.market for c in question.claims if c.market and c.market.platform.lower() in PLATFORMS]
    if not (markets := [found.get(ref.question_id) for ref in refs]):
        return question, ""
    if all(market and market.status != "open" for market in markets):
        return None, ""
    problem = "" if all(markets) else "its price could not be had, so it is forecast without one."
    if any(market and market.has_started for market in markets):
        problem = STARTED
    fresh = [_fresh_fields(claim, found, claim.closes_at or question.closes_at) for claim in question.claims]
    if not question.targets:
        return question.model_copy(update=fresh[0]), problem
    targets = [target.model_copy(update=own) for target, own in zip(question.targets, fresh, strict=True)]
    if question.kind == "options":
        targets = summing_to_one(targets)
    close = question.closes_at
    if any("closes_at" in own for own in fresh):
        for target, own in zip(targets, fresh, strict=True):
            target.closes_at = own.get("closes_at", target.closes_at or close)
        closes = [target.closes_at for target in targets if target.market]
        close = max(filter(None, closes)) if all(closes) else None
    return question.model_copy(update={"targets": tuple(targets), "closes_at": close}), problem


def _fresh_fields(claim: Target | Question, found: Found, close: datetime | None) -> dict[str, Any]:
    """The fields of a claim that its market changes."""
    if not claim.market:
        return {}
    if not (market := found.get(claim.market.question_id)):
        return {"market_price": None, "prior": None, "book": None}
    fields = quote(market, claim.label if isinstance(claim, Target) else "") | {"market": claim.market}
    if claim.prior is None:
        fields["prior"] = None
    # An older run may hold the end date that is not to be trusted. Any other close may be the user's, and stays.
    if close and close == market.doubted_close:
        fields["closes_at"] = market.closes_at
    return fields
