"""Finding ladders: markets that ask the same thing by several dates, or at several thresholds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from llmforecast.common import clock
from llmforecast.core.kinds.chances import first_fall
from llmforecast.sources.deadlines import DEADLINE, deadline_of
from llmforecast.sources.market import Market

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
_STATE = re.compile(
    r"\b(?:still|remains?|stays?|be the (?:\w+est|top|most))\b"
)  # true in March, yet not in June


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
        if len(ladder) > 1 and not (first_fall(prices) and not _spreads_explain(ladder)):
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
            value = float(found["figure"].replace(",", "")) * _SCALES.get(
                (found["scale"] or "").strip()[:1], 1
            )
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
