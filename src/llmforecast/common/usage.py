"""Tokens and money."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict


class Usage(BaseModel):
    """What calls consumed. Usage adds up, and one unknown cost makes the sum unknown.

    `input_tokens` includes `cached_tokens` and `cache_write_tokens`, and `output_tokens` includes thinking.
    `cost_usd` includes `unconfirmed_usd`, the most that calls whose replies were lost can have been billed.
    """

    model_config = ConfigDict(frozen=True)

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    cache_write_tokens: int = 0
    unconfirmed_usd: float = 0.0

    def __add__(self, other: Usage) -> Usage:
        mine, theirs = self.cost_usd, other.cost_usd
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=None if mine is None or theirs is None else round(mine + theirs, 10),
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            unconfirmed_usd=round(self.unconfirmed_usd + other.unconfirmed_usd, 10),
        )

    @property
    def dollars(self) -> str:
        return dollars(self.cost_usd, self.unconfirmed_usd)

    def in_words(self) -> str:
        tokens = f"{self.input_tokens:,} in ({self.cached_tokens:,} cached), {self.output_tokens:,} out"
        return f"Tokens: {tokens}. Cost: {self.dollars}."


ZERO_USAGE = Usage(cost_usd=0.0)


def dollars(cost: float | None, unconfirmed: float = 0.0) -> str:
    """An amount, which is only an upper bound if part of it is unconfirmed."""
    if cost is None:
        return "unknown"
    amount = f"${cost:,.2f}" if cost >= 1 or cost == 0 else f"${max(cost, 0.0001):.4f}"
    return f"up to {amount}" if unconfirmed else amount
