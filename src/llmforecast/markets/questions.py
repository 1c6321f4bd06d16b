"""Finding the ladders among markets, and turning a market, or an event of several, into a question."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from typing import Any

from llmforecast.common import clock
from llmforecast.common.fields import build
from llmforecast.common.text import one_line
from llmforecast.core.claims import Target
from llmforecast.core.kinds.chances import PRIOR_SLACK, first_fall
from llmforecast.core.question import Question
from llmforecast.search.domains import shows_odds
from llmforecast.sources.market import DEADLINE, Event, Market, deadline_of

MAX_OPTIONS = 30
REST = "other"
"""The id of the option that comes true when none of those with a market does."""
STARTED = "This may have already started, so the answer may be known."
WRITE_IT_OUT = "To forecast it anyway, write the question out."
_MAX_RULES_CHARS = 40_000
_MIN_PRIOR = 0.001
_SCALES = {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}
_NUMBER = re.compile(
    r"(?<![\w.,-])(?P<sign>[-−])?[$€£]?(?P<figure>\d+(?:,\d{3})*(?:\.\d+)?)"
    r"(?P<scale>[kmbt]\b|bn\b| [mb]illion| trillion)?"
)
_UP_BEFORE = re.compile(
    r"(?:\b(?:above|over|at least|(?:more|greater|higher) than|exceeds?|\(?high\))|[>≥]=?) ?$"
)
_DOWN_BEFORE = re.compile(
    r"(?:\b(?:below|under|at most|(?:less|fewer|lower) than|(?:dip|fall|drop)s? to|\(?low\))|[<≤]=?) ?$"
)
_TOUCH = re.compile(r"\b(?:reach(?:es)?|hits?) $")
_UP_AFTER = re.compile(r"%?\+|\S*(?: [a-z]+){0,2} or (?:more|above|higher|greater)\b")
_DOWN_AFTER = re.compile(r"\S*(?: [a-z]+){0,2} or (?:less|fewer|below|lower)\b")
_NEGATION = re.compile(r"\b(?:not|no(?!\.)|never|neither|nothing|none|without|fails? to)\b|n['’]t\b")
# A state can be true in March, yet not in June.
_STATE = re.compile(r"\b(?:still|remains?|stays?|be the (?:\w+est|top|most))\b")
_ADDRESS = re.compile(
    r"(?<![\w.-])(?:https?://)?((?:[\w-]+\.)+[a-z]{2,}(?:[/?#][^\s<>)\]]*)?)", re.IGNORECASE
)


def ladders(markets: Sequence[Market]) -> list[list[Market]]:
    """Each ladder of two rungs or more, from the hardest to the easiest. A market is in one at most.

    Wording can mislead, so a ladder that the prices plainly deny is none.
    """
    found: dict[str, list[tuple[float, Market]]] = defaultdict(list)
    for market in markets:
        for wording, ease in _readings(market):
            found[wording].append((ease, market))
    kept: list[list[Market]] = []
    for rungs in sorted(found.values(), key=lambda rungs: -len(rungs)):
        taken = {market.id for ladder in kept for market in ladder}
        free = {ease: market for ease, market in rungs if market.id not in taken}
        ladder = [free[ease] for ease in sorted(free)]
        prices = [market.price for market in ladder if market.price is not None]
        if len(ladder) > 1 and (not first_fall(prices) or _spreads_explain(ladder)):
            kept.append(ladder)
    return kept


def _spreads_explain(ladder: Sequence[Market]) -> bool:
    """Whether prices that fall are only stale: no rung is bid above the ask of an easier one."""
    books = [market.book for market in ladder if market.book and (market.book.bid or market.book.ask)]
    pairs = ((hard, easy) for n, hard in enumerate(books) for easy in books[n + 1 :])
    return len(books) == len(ladder) and all((hard.bid or 0) <= (easy.ask or 1) for hard, easy in pairs)


def _readings(market: Market) -> Iterator[tuple[str, float]]:
    """Each way to read a question as a rung: its words without the date or figure, and how easy that makes it."""
    text = " ".join(market.question[:1000].casefold().split())
    if _NEGATION.search(text):
        return
    year, closes = clock.today().year, market.closes_at and market.closes_at.date()
    dated = text.replace(f" in {year}?", f" by end of {year}?")
    for found in () if _STATE.search(text) else DEADLINE.finditer(dated):
        if deadline := deadline_of(found, market.rules, market.opens_at, closes):
            yield dated.replace(found[0], "<date>"), deadline.last.toordinal()
    for found in _NUMBER.finditer(text):
        if way := _direction(text[: found.start()], text[found.end() :], market.label):
            scale = _SCALES.get((found["scale"] or "").strip()[:1], 1)
            value = float(found["figure"].replace(",", "")) * scale
            wording = re.sub(rf"(?<![\w.,]){re.escape(found[0])}(?![\d.,]\d|\d)", f"<{way}>", text)
            yield wording, -way * (-value if found["sign"] else value)


def _direction(before: str, after: str, label: str) -> int:
    """1 if a figure is to be reached from below, -1 if from above, and 0 if it is no threshold."""
    if _DOWN_AFTER.match(after) or _DOWN_BEFORE.search(before):
        return -1
    if _UP_AFTER.match(after) or _UP_BEFORE.search(before):
        return 1
    if _TOUCH.search(before):
        return -1 if label.startswith("↓") else 1
    return 0


def without_odds_links(text: str) -> str:
    """Remove links to odds. Rules often link to this market or its twin, which the forecaster must not be led to."""
    return _ADDRESS.sub(lambda link: "[link removed]" if shows_odds(f"https://{link[1]}") else link[0], text)


def _question(text: str, rules: str, background: str = "", **fields: Any) -> Question:
    rules = rules if len(rules) <= _MAX_RULES_CHARS else rules[:_MAX_RULES_CHARS] + " …"
    return build(
        Question,
        text=without_odds_links(one_line(text, 1000)),
        resolution_criteria=without_odds_links(rules),
        background=without_odds_links(background),
        **fields,
    )


def market_question(market: Market, event: Event | None = None, **fields: Any) -> Question:
    """A yes/no question with the price as its prior. Named outcomes, such as two teams, become options."""
    fields |= {"background": _context(market, event), "closes_at": market.closes_at}
    if market.is_yes_no:
        return _question(market.question, market.rules, **fields | quote(market))
    targets = [
        build(Target, id=str(n), label=name, **quote(market, name))
        for n, name in enumerate(market.outcomes, 1)
    ]
    fields |= {"targets": summing_to_one(targets), "target_kind": "options"}
    return _question(market.question, market.rules, **fields)


def quote(market: Market, outcome: str = "") -> dict[str, Any]:
    """The fields that a market gives a claim: those of Yes, or else of the named outcome."""
    # The traders of a game that is under way see the score, and a forecast does not.
    price, book = market.price, None if market.has_started else market.book
    if outcome and not market.is_yes_no:
        price = dict(zip(market.outcomes, market.outcome_prices, strict=False)).get(outcome)
        if outcome not in market.outcomes[:1]:
            book = book.opposite() if book and outcome in market.outcomes else None
    return {"prior": price, "market": market.ref, "market_price": price, "book": book}


def _context(market: Market, event: Event | None) -> str:
    if not market.event_title or market.event_title in market.question:
        return ""
    context = f'This question belongs to the event "{market.event_title}".'
    if market.catch_all and event:
        named = [m.label or m.question for m in event.markets if not m.catch_all and m.status != "inactive"]
        context += f" It covers whatever is not one of these: {'; '.join(named)}."
    return context


def options_question(event: Event, markets: Sequence[Market]) -> Question:
    """One option per open market, and one for the rest wherever the winner may lie outside them."""
    possible = [market for market in event.markets if market.resolution.outcome is None]
    prices = [market.price for market in markets if market.price is not None]
    falls_short = len(prices) == len(markets) and sum(prices) < 1 - PRIOR_SLACK
    needs_rest = event.may_grow or falls_short or len(possible) > min(len(markets), MAX_OPTIONS)
    if needs_rest:  # a catch-all market narrows as options are added, so it cannot settle the rest
        markets = [market for market in markets if not market.catch_all]
        likeliest = sorted(markets, key=lambda market: -(market.price or 0))[: MAX_OPTIONS - 1]
        markets = [market for market in markets if market in likeliest]
    targets = _targets(markets, [market.label or market.question for market in markets])
    if needs_rest:
        targets.append(Target(id=REST, label="None of the other options"))
    ends = [market.closes_at for market in markets if market.closes_at]
    return _question(
        event.title,
        _shared_rules(event, markets),
        targets=summing_to_one(targets),
        target_kind="options",
        closes_at=max(ends, default=event.end_date),
    )


def separate_question(event: Event, markets: Sequence[Market]) -> Question:
    """One question for markets that do not exclude each other, so that they are researched together."""
    found = ladders(markets)
    rungs = {market.id: number for number, ladder in enumerate(found, 1) for market in ladder}
    markets = [*chain(*found), *(market for market in markets if market.id not in rungs)]
    targets = _targets(markets, [market.question for market in markets])
    ends = {market.closes_at for market in markets}
    for target, market in zip(targets, markets, strict=True):
        target.closes_at, target.ladder = market.closes_at if len(ends) > 1 else None, rungs.get(market.id)
    return _question(
        event.title,
        _shared_rules(event, markets),
        targets=targets,
        target_kind="separate",
        closes_at=None if None in ends else max(end for end in ends if end),
    )


def _targets(markets: Sequence[Market], labels: Sequence[str]) -> list[Target]:
    labels = [without_odds_links(one_line(label, 300)) for label in labels]
    uses = Counter(label.casefold() for label in labels)
    return [
        Target(
            id=str(n), label=label if uses[label.casefold()] == 1 else f"{label} (no. {n})", **quote(market)
        )
        for n, (market, label) in enumerate(zip(markets, labels, strict=True), 1)
    ]


def summing_to_one(targets: Sequence[Target]) -> list[Target]:
    """Scale the priors, as thin books quote prices whose sum is far from 1. If one is missing, all are dropped.

    The option for the rest gets what the markets' prices leave.
    """
    left = max(round(1 - sum(target.market_price or 0 for target in targets), 6), _MIN_PRIOR)
    targets = [t.model_copy(update={"prior": left}) if t.id == REST else t for t in targets]
    priors = [target.prior for target in targets if target.prior is not None]
    total = sum(priors)
    if len(priors) < len(targets) or not total:
        return [target.model_copy(update={"prior": None}) for target in targets]
    scale = total if abs(total - 1) > PRIOR_SLACK else 1.0
    return [t.model_copy(update={"prior": round(p / scale, 6)}) for t, p in zip(targets, priors, strict=True)]


def _shared_rules(event: Event, markets: Sequence[Market]) -> str:
    """Each market's rules, with the opening and closing lines that all have given once."""
    lines = [[line for line in market.rules.splitlines() if line.strip()] for market in markets]
    opening = _common_start(lines)
    closing = _common_start([own[len(opening) :][::-1] for own in lines])[::-1]
    parts = [opening]
    for market, own in zip(markets, lines, strict=True):
        if middle := own[len(opening) : len(own) - len(closing)]:
            parts.append([f'For "{market.label or market.question}":', *middle])
    parts.append(["For all:", *closing] if closing else [])
    return "\n\n".join("\n".join(part) for part in parts if part) or event.description


def _common_start(texts: Sequence[Sequence[str]]) -> list[str]:
    return [row[0] for row in takewhile(lambda row: len(set(row)) == 1, zip(*texts, strict=False))]
