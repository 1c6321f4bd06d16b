"""Separate targets of which some form ladders: dates or thresholds where each rung implies the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from llmforecast.common.grouping import grouped
from llmforecast.core.kinds.base import Kind
from llmforecast.core.kinds.by_date import first_fall, never_falling

if TYPE_CHECKING:
    from llmforecast.core.question import Target


class Ladders(Kind):
    """Among the targets that share a `ladder`, probabilities never fall. Each is still settled by itself."""

    rule = "never fall from one rung of a ladder to the next"
    caption = "Each of these is settled by itself, and a harder date or threshold is never the likelier."

    def __init__(self, targets: Sequence[Target]) -> None:
        rungs = (n for n, target in enumerate(targets) if target.ladder)
        self._ladders = list(grouped(rungs, lambda n: targets[n].ladder).values())
        self.instructions = Kind.instructions + "".join(
            f"\nAmong targets {_numbered(ladder)}, YES for one means YES for the next, so they cannot fall."
            for ladder in self._ladders
        )

    def gross_slip(self, numbers: Sequence[float]) -> str | None:
        for ladder in self._ladders:
            if fall := first_fall([numbers[n] for n in ladder]):
                return (
                    f"each of targets {_numbered(ladder)} implies the next, "
                    f"so none can fall, as from {fall[0]:g} to {fall[1]:g}"
                )
        return None

    def coherent(self, probabilities: Sequence[float]) -> list[float]:
        mended = dict(enumerate(probabilities))
        for ladder in self._ladders:
            mended |= zip(ladder, never_falling([probabilities[n] for n in ladder]), strict=True)
        return list(mended.values())


def _numbered(ladder: Sequence[int]) -> str:
    return ", ".join(str(n + 1) for n in ladder)
