"""Metaculus's questions as ours, and its resolutions as our outcomes."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.fields import MAX_TEXT_CHARS, OutcomeValue
from llmforecast.common.grouping import grouped
from llmforecast.common.text import normalised, one_line
from llmforecast.core.claims import Claim, MarketRef
from llmforecast.core.quantity import Value, show
from llmforecast.core.question import Question, make_question
from llmforecast.core.run import RunHead
from llmforecast.markets.questions import WRITE_IT_OUT, without_odds_links
from llmforecast.net.values import number
from llmforecast.sources.market import MarketResult
from llmforecast.sources.metaculus import (
    PLATFORM,
    Metaculus,
    RefusedError,
    Scale,
    SiteQuestion,
    ids_in_link,
    option_of,
    scale_of,
    site_claims,
)

_UNSCORED = ("annulled", "ambiguous")


def together(questions: Sequence[SiteQuestion]) -> list[list[SiteQuestion]]:
    """The site's questions that one run answers: a conditional's two, or else each alone."""
    return list(grouped(questions, lambda each: (each.post, None if each.condition else each.id)).values())


def question_of(asked: Sequence[SiteQuestion]) -> Question:
    """Make a question that closes when the site's resolves. The site's own close says nothing of the event."""
    site, condition = asked[0], asked[0].condition
    kind, about_range = _kind(site)
    criteria = site.criteria
    if condition:
        if len(asked) != 2:
            raise InputError("It lacks one of its branches.")
        criteria = f"The condition:\n{condition.criteria}\n\nThe question:\n{criteria}"
    background = [about_range, site.description, condition.description if condition else ""]
    question = make_question(
        one_line(site.title + (f" ({site.label})" if site.label else ""), 2000),
        resolution_criteria=without_odds_links(criteria)[:MAX_TEXT_CHARS],
        background=without_odds_links("\n\n".join(filter(None, background)))[:MAX_TEXT_CHARS],
        closes_at=site.resolves_at,
        category=PLATFORM,
        given=condition.title if condition else None,
        **kind,
    )
    if question.quantity and (scale := site.scale) and not scale.is_date:
        quantity = question.quantity.model_copy(update={"usual": (scale.low, scale.high)})
        question = question.model_copy(update={"quantity": quantity})
    if not question.targets:
        return question.model_copy(update={"market": _ref(site)})
    owners = ([condition] if condition else []) + [s for s in asked for _ in range(len(site.options) or 1)]
    for target, owner in zip(question.targets, owners, strict=True):
        target.market = _ref(owner)
    return question


def _ref(site: SiteQuestion) -> MarketRef:
    scale = {"scale": site.scale.model_dump()} if site.scale else {}
    return MarketRef(platform=PLATFORM, id=str(site.id), event_slug=str(site.post), **scale)


def _bounds(scale: Scale, *, discrete: bool = False) -> tuple[Value, Value]:
    """The ends of a range as the site shows them. A discrete one's bins reach half a step further."""
    if scale.is_date:
        first, last = (datetime.fromtimestamp(x, UTC).date().isoformat() for x in (scale.low, scale.high))
        return first, last
    half = (scale.high - scale.low) / scale.bins / 2 * discrete
    return float(f"{scale.low + half:.12g}"), float(f"{scale.high - half:.12g}")


def _kind(site: SiteQuestion) -> tuple[dict[str, Any], str]:
    """A question's keywords by kind, and what the model should know of its range. Only a closed bound is a limit."""
    if site.type in ("binary", "multiple_choice"):
        return {"options": site.options} if site.type != "binary" else {"yes_no": True}, ""
    if not (scale := site.scale):
        raise InputError(f"Its type, {site.type or 'none'}, is not known or has no usable range.")
    low, high = _bounds(scale, discrete=site.type == "discrete")
    beyond = [word for word, is_open in (("below", scale.open_low), ("above", scale.open_high)) if is_open]
    words = f"The site's range for the answer is {show(low)} to {show(high)} {site.unit}".strip() + "."
    if beyond:
        words += f" The answer may lie {' or '.join(beyond)} it: do not hold your percentiles to it."
    limits = {
        "min": None if scale.open_low else low,
        "max": high if scale.is_date or not scale.open_high else None,
    }
    if low == high:
        limits = {}
    if scale.is_date:
        return {"date": True, **limits}, words
    step = (scale.high - scale.low) / scale.bins
    whole = site.type == "discrete" and abs(step - 1) < 1e-9 and float(low) % 1 == 0
    words += f" It is rounded to steps of {step:.6g}." if site.type == "discrete" and not whole else ""
    return {"number": True, "unit": site.unit[:100], "integer": whole, **limits}, words


async def question_at(link: str) -> Question:
    post_id, picked = ids_in_link(link)
    async with Metaculus() as site:
        try:
            post = await site.post(post_id)
        except RefusedError as error:
            raise InputError(f"Metaculus does not show post {post_id}: check the link. {error}") from None
    found = [own for own in together(post) if picked in (None, *(str(each.id) for each in own))]
    if not (choices := [own for own in found if any(each.is_open for each in own)]):
        raise InputError(f"That Metaculus post has no open question.\n{WRITE_IT_OUT}")
    if len(choices) > 1:
        listed = one_line("; ".join(f"{own[0].id} ({own[0].label})" for own in choices), 600)
        raise InputError(
            f"That is a group of questions: add ?sub-question=ID to the link.\nThe ids are {listed}."
        )
    return question_of(choices[0])


def results_of(run: RunHead, post: Sequence[SiteQuestion]) -> dict[int, MarketResult]:
    """What the site says of each of a run's claims, by position."""
    by_id = {str(each.id): each for each in post}
    results = {
        run.position_of(claim): _result(run, claim, by_id.get(question_id))
        for question_id, claims in site_claims(run).items()
        for claim in claims
    }
    if results and 0 not in results:
        condition = post[0].condition if post else None
        results[0] = _condition_result(condition, results[1], results[len(run.claims) - 1])
    return {n: result for n, result in results.items() if run.claims[n].outcome is None}


def _condition_result(condition: SiteQuestion | None, yes: MarketResult, no: MarketResult) -> MarketResult:
    """A condition's own resolution may be hidden, but the branch that is annulled shows it."""
    at = yes.at or no.at
    if condition and condition.resolution in ("yes", "no"):
        return MarketResult(outcome=int(condition.resolution == "yes"), at=at)
    if no.outcome == "void":
        return MarketResult(outcome="void" if yes.outcome == "void" else 1, at=at)
    return MarketResult(outcome=0, at=at) if yes.outcome == "void" else MarketResult(reason="still open")


def _result(run: RunHead, claim: Claim, site: SiteQuestion | None) -> MarketResult:
    if site is None:
        return MarketResult(reason="the post no longer has it")
    if not (said := site.resolution):
        hidden = "the site shows a resolution only to an account that forecast it"
        return MarketResult(reason=hidden if site.status == "resolved" else "still open")
    outcome: OutcomeValue
    if said in _UNSCORED:
        outcome = "void"
    elif site.type == "multiple_choice":
        known = [normalised(option_of(run, each)) for each in site_claims(run)[str(site.id)]]
        won = normalised(said) if normalised(said) in known else known[-1]  # the catch-all stood for it
        outcome = int(won == normalised(option_of(run, claim)))
    elif site.type == "binary":
        outcome = {"yes": 1, "no": 0}.get(said)
    elif said in ("below_lower_bound", "above_upper_bound"):
        low, high = _bounds(scale_of(claim), discrete=site.type == "discrete")
        outcome = f"<{low}" if said.startswith("below") else f">{high}"
    elif site.type == "date":
        outcome = moment.date().isoformat() if (moment := clock.parse_time(said)) else None
    else:
        outcome = number(said)
    reason = f"{said!r} cannot be read" if outcome is None else ""
    return MarketResult(outcome=outcome, at=site.resolved_at or clock.now(), reason=reason)
