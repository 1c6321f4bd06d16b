"""Counting what paid calls consume, capping it, and stopping all of them together."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Generic, NamedTuple, TypeVar

from llmforecast.common.errors import ConfigError, ForecastError, LimitError, LostReplyError, StopError
from llmforecast.common.text import one_line
from llmforecast.common.usage import ZERO_USAGE, Usage, dollars

T = TypeVar("T")
_UNKNOWN_PRICE = (
    "`max_cost` cannot be kept, since the price of {} is unknown: "
    "give a model's with `token_price`, choose another, or leave the cap out."
)


class Budget:
    """What all the calls of one command share: their total, its cap, and any reason to end.

    Under a cap each call first reserves the most that it can cost, so parallel calls cannot overshoot.
    A budget that is `within` another also keeps to that one's cap, but ends by itself.
    """

    def __init__(self, cap: float | None = None, within: Budget | None = None) -> None:
        if within and within.cap is not None:
            left = max(within.cap - within.charged, 0.0)
            cap = left if cap is None else min(cap, left)
        self.cap: float | None = cap
        self._within = within
        self.usage = ZERO_USAGE
        self.charged: float = 0.0  # against the cap: a call whose bill never came counts in full
        self.max_call_cost = 0.0
        self.ended: StopError | None = None
        self._reserved: list[float] = []
        self._settled = asyncio.Event()

    def stop(self, reason: StopError) -> None:
        """Start no more work. The first reason stands, unless a later one also stops what is under way."""
        if self.ended is None or (self.ended.lets_work_finish and not reason.lets_work_finish):
            self.ended = reason

    def check(self) -> None:
        if self.ended:
            raise type(self.ended)(str(self.ended))

    def check_calls(self) -> None:
        """Raise if not even work that is under way may make a call."""
        if self.ended and not self.ended.lets_work_finish:
            self.check()

    def require_prices(self, find_unpriced: Callable[[], str | None]) -> None:
        """Under a cap, refuse before any call if `find_unpriced` names something."""
        if self.cap is not None and (name := find_unpriced()) is not None:
            raise ConfigError(_UNKNOWN_PRICE.format(name))

    def short_of(self, what: str) -> LimitError:
        lost = self.usage.unconfirmed_usd
        charged = dollars(self.charged, lost or self.usage.cost_usd is None)
        spent = f"{charged} of `max_cost` {dollars(self.cap)} is spent"
        spent += f" ({dollars(lost)} on calls whose replies were lost)" if lost else ""
        return LimitError(f"Stopped: {spent}, and {what}. Raise the cap to go on.")

    async def reserve(self, worst_case: Callable[[], float | None]) -> float:
        """Wait until the cap has room for a call, and return the amount that `settle` gives back."""
        amount = 0.0 if self.cap is None else worst_case()
        if amount is None:
            raise ConfigError(_UNKNOWN_PRICE.format("a model or search engine"))
        self.max_call_cost = max(self.max_call_cost, amount)
        while True:
            self.check_calls()
            if self.cap is None or not amount:
                return 0.0
            if self.charged + amount > self.cap:
                raise self.short_of(f"one call can cost up to {dollars(amount)} (see `max_output_tokens`)")
            if self.charged + sum(self._reserved) + amount <= self.cap:
                self._reserved.append(amount)
                try:
                    if self._within:
                        await self._within.reserve(lambda: amount)
                except BaseException:
                    self._release(amount)
                    raise
                return amount
            self._settled.clear()
            await self._settled.wait()

    def settle(self, reserved: float, cost: float | None) -> None:
        self.charged += reserved if cost is None else cost
        if reserved:
            self._release(reserved)
        if self._within:
            self._within.settle(
                0.0 if self._within.cap is None else reserved, reserved if cost is None else cost
            )

    def _release(self, reserved: float) -> None:
        self._reserved.remove(reserved)
        self._settled.set()


class Spent(NamedTuple, Generic[T]):
    """What paid work gave, with the budget that says what it cost and why it stopped early, if it did."""

    value: T
    budget: Budget


class Meter:
    """The usage of one piece of work. It also counts towards the work that piece belongs to."""

    def __init__(self, parent: Meter | Budget | None = None, usage: Usage = ZERO_USAGE) -> None:
        self._parent = parent or Budget()
        self.budget: Budget = self._parent.budget if isinstance(self._parent, Meter) else self._parent
        self.usage = usage
        self.warnings: list[str] = []
        self.turn: AbstractAsyncContextManager[object] = nullcontext()  # held around each model call
        self.cut_off = False  # the last reply ran out of room, so the same call is due again with more
        self.on_bill: Callable[[], None] = lambda: None

    def warn(self, warning: str) -> None:
        """Note something about these calls that the user should see."""
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _add(self, usage: Usage) -> None:
        self.usage += usage
        if isinstance(self._parent, Meter):
            self._parent._add(usage)
        else:
            self._parent.usage += usage

    @asynccontextmanager
    async def call(self, worst_case: Callable[[], float | None]) -> AsyncIterator[Callable[[Usage], None]]:
        """Surround one paid call, which reports its usage to the function that this yields.

        A call that ends with neither a bill nor a refusal counts at its worst case.
        """
        reserved: float | None = None
        billed: Usage | None = None

        def bill(usage: Usage) -> None:
            nonlocal billed
            billed = usage
            self._add(usage)
            self.on_bill()

        try:
            reserved = await self.budget.reserve(worst_case)
            yield bill
        except StopError as error:
            self.budget.stop(error)
            raise
        except BaseException as error:
            refused = isinstance(error, ForecastError) and not isinstance(error, LostReplyError)
            if not (refused or billed or reserved is None) and (most := reserved or worst_case()) != 0:
                bill(Usage(cost_usd=most, unconfirmed_usd=most or 0.0))
            raise
        finally:
            self.budget.settle(reserved or 0.0, billed.cost_usd if billed else 0.0)


def unpriced(error: ConfigError) -> str:
    """The basis of a dry run whose settings are refused. It follows the unknown cost."""
    return f"as a real run would stop here: {one_line(str(error), 400).removesuffix('.')}"
