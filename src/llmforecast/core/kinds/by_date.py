"""Whether something has happened by each of several dates."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import accumulate
from statistics import fmean
from typing import TYPE_CHECKING

from llmforecast.common import clock
from llmforecast.common.fields import OutcomeValue, parse_day
from llmforecast.core.kinds.base import Kind

if TYPE_CHECKING:
    from llmforecast.core.question import Question, Target

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_SMALL_FALL, _SMALL_HALVING = 0.1, 0.02


class ByDate(Kind):
    """Targets in the order of their dates, whose probabilities never fall."""

    name = base = "by_date"
    instructions = (
        "Give one probability per target: that the event has happened by the end of that day. They cannot\n"
        "fall from one date to the next. Your base rate and evidence are about the last date."
    )
    rule = "never fall with time"
    caption, noun = "The chance that it has happened by each date.", "Date"

    def check_question(self, question: Question) -> None:
        deadlines = list(filter(None, map(_deadline, question.targets)))
        priors = [target.prior for target in question.targets if target.prior is not None]
        if deadlines != sorted(deadlines):
            raise ValueError("The dates are out of order: list the targets from the earliest to the latest")
        if priors != sorted(priors):
            raise ValueError(
                "The priors fall from one date to a later one: give them in the order of the dates"
            )

    def gross_slip(self, numbers: Sequence[float]) -> str | None:
        if fall := first_fall(numbers):
            return f"each probability includes the earlier dates, so none can fall, as from {fall[0]:g} to {fall[1]:g}"
        return None

    def coherent(self, probabilities: Sequence[float]) -> list[float]:
        return never_falling(probabilities)

    def implied(self, targets: Sequence[Target], index: int) -> dict[int, OutcomeValue]:
        order, outcome = list(range(len(targets))), targets[index].outcome
        if all(deadlines := list(map(_deadline, targets))):  # a run of format 1 may list them in any order
            order.sort(key=lambda n: str(deadlines[n]))
        place = order.index(index)
        if outcome == 1:
            return dict.fromkeys(order[place + 1 :], 1)
        return dict.fromkeys(order[:place], 0) if outcome == 0 else {}

    def doubt(self, target: Target) -> str | None:
        early = target.outcome == 0 and target.closes_at and target.closes_at.date() > clock.today()
        return "is recorded as no, though that date is still ahead" if early else None


def first_fall(numbers: Sequence[float]) -> tuple[float, float] | None:
    """The ends of the first fall that is too large for a slip."""
    for highest, p in zip(accumulate(numbers, max), numbers, strict=True):
        if round(highest - p, 9) > (_SMALL_FALL if 2 * p >= highest else _SMALL_HALVING):
            return highest, p
    return None


def never_falling(probabilities: Sequence[float]) -> list[float]:
    """The nearest sequence that never falls, by least squares (pool adjacent violators)."""
    blocks: list[list[float]] = []
    for p in probabilities:
        blocks.append([p])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    return [fmean(block) for block in blocks for _ in block]


def _deadline(target: Target) -> datetime | None:
    """A target's close, else the ISO date in its id or label."""
    with suppress(ValueError, IndexError):
        return target.closes_at or clock.end_of(parse_day(_ISO_DAY.findall(f"{target.id} {target.label}")[0]))
    return None
