"""Paid work: counting what it consumes, capping it, and a pool of workers that keeps to the cap."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from llmforecast.common.errors import (
    ConfigError,
    ForecastError,
    LimitError,
    LostReplyError,
    ServiceError,
    StopError,
    StoreError,
)
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import count, one_line
from llmforecast.common.usage import ZERO_USAGE, Usage, dollars
from llmforecast.core.events import Estimated, Listener, Notice, Progress, ignore
from llmforecast.settings.config import Limits
from llmforecast.store.files import BusyError
from llmforecast.store.spend import Reservation, SpendLedger, this_month

log = logging.getLogger(__name__)

T = TypeVar("T")
_UNKNOWN_PRICE = (
    "`max_cost` cannot be kept, since the price of {} is unknown: "
    "give a model's with `token_price`, choose another, or lift the cap with `max_cost=none`."
)
_ONE_CALL = "one call can cost up to {} (see `max_output_tokens`)"
_POLL_SECONDS = 0.25

JobStatus = Literal["done", "reused", "failed", "unfinished"]
"""`reused` was done before this command. `unfinished` was cut short by the budget, or never begun."""


class Budget:
    """What all the calls of one command share: their total, its cap, and any reason to end.

    Each call first reserves the most that it can cost, so parallel calls cannot overshoot. A `firm` cap refuses
    calls whose price is unknown, and any other lets them through. A budget that is `within` another also keeps to
    that one's cap, but ends by itself.
    """

    def __init__(
        self,
        cap: float = math.inf,
        within: Budget | None = None,
        *,
        firm: bool = True,
        ledger: SpendLedger | None = None,
    ) -> None:
        self.cap = min(cap, within.left if within else math.inf)
        self.setting = "max_cost"  # the name of the setting that the cap comes from
        self._is_firm: bool = (firm and cap < math.inf) or bool(within and within._is_firm)
        self._with_outer: list[Budget] = [self, *within._with_outer] if within else [self]
        self._ledger = ledger
        if ledger and ledger.monthly_budget < math.inf:
            left = max(ledger.monthly_budget - ledger.spent(), 0.0)
            if left < self.cap:
                self.cap, self.setting = left, "monthly_budget"
        self.usage = ZERO_USAGE
        self.charged: float = 0.0  # against the cap: a call whose bill never came counts in full
        self.max_call_cost = 0.0
        self.ended: StopError | None = None
        self._reserved: list[float] = []
        self._settled = asyncio.Event()
        self._unpriced: set[str] = set()

    @classmethod
    def of(cls, limits: Limits, within: Budget | None = None) -> Budget:
        """A command's budget, which the home's ledger records. Only a cap that the user chose is firm."""
        ledger = SpendLedger(limits.command, limits.dollars("monthly_budget"))
        return cls(limits.dollars("max_cost"), within, firm=limits.max_cost is not None, ledger=ledger)

    @property
    def left(self) -> float:
        return max(self.cap - self.charged, 0.0)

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

    def require_prices(self, unpriced: str | None, *, firm: bool = False) -> None:
        """Given the name of something whose price is unknown, refuse before any call, or say that it has no cap."""
        if unpriced is None or self.cap == math.inf or unpriced in self._unpriced:
            return
        if self._is_firm or firm:
            raise ConfigError(_UNKNOWN_PRICE.format(unpriced))
        self._unpriced.add(unpriced)
        log.warning("There is no cost cap on %s, as its price is unknown: give `token_price`.", unpriced)

    def short_of(self, what: str, *, monthly: bool = False) -> LimitError:
        """The error of a cap that cannot cover `what`. With `monthly`, the cap is the monthly budget."""
        if (ledger := self._ledger) and (monthly or self.setting == "monthly_budget"):
            spent = f"{dollars(ledger.spent())} of `monthly_budget` {dollars(ledger.monthly_budget)}"
            return LimitError(
                f"Stopped: {spent} is spent or reserved, and {what}. Raise it with `llmforecast init`."
            )
        lost = self.usage.unconfirmed_usd
        charged = dollars(self.charged, lost or self.usage.cost_usd is None)
        spent = f"{charged} of `max_cost` {dollars(self.cap)} is spent"
        spent += f" ({dollars(lost)} on calls whose replies were lost)" if lost else ""
        return LimitError(f"Stopped: {spent}, and {what}. Raise the cap to go on.")

    async def reserve(self, model: str, worst_case: float | None) -> Reservation:
        """Wait until the caps have room for a call, and record it. `settle` must follow."""
        if worst_case is None and self._is_firm:
            raise ConfigError(_UNKNOWN_PRICE.format(model))
        call, amount = Reservation(this_month(), model, worst_case), worst_case or 0.0
        self.max_call_cost = max(self.max_call_cost, amount)
        while True:
            if all(budget._has_room(amount) for budget in self._with_outer):
                if self._record(call):
                    break
                if not any(self._reserved):  # else their bills may leave room
                    raise self.short_of(_ONE_CALL.format(dollars(amount)), monthly=True)
            self._settled.clear()
            with suppress(TimeoutError):  # the calls of other budgets and processes give no signal
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._settled.wait()
        for budget in self._with_outer:
            budget._reserved.append(amount)
        return call

    def _has_room(self, amount: float) -> bool:
        """Whether the cap covers an amount beside the calls under way. Raises `LimitError` if it never can."""
        self.check_calls()
        if amount and self.charged + amount > self.cap:
            raise self.short_of(_ONE_CALL.format(dollars(amount)))
        return not amount or self.charged + sum(self._reserved) + amount <= self.cap

    def settle(self, call: Reservation, billed: Usage | None) -> None:
        """End a call. One that was refused has no bill, and a bill with no cost counts at the worst case."""
        reserved, cost = call.amount or 0.0, billed.cost_usd if billed else 0.0
        for budget in self._with_outer:
            budget.charged += reserved if cost is None else cost
            budget._reserved.remove(reserved)
        self._settled.set()
        try:
            if self._ledger:
                self._ledger.settle(call, billed)
        except StoreError as error:  # the reply is paid for, and must still be used
            self.stop(error)

    def _record(self, call: Reservation) -> bool:
        """Enter a call in the ledger, if the month has room. With no monthly budget, the home may be read-only."""
        try:
            return self._ledger is None or self._ledger.reserve(call)
        except StoreError as error:
            if self._ledger and self._ledger.monthly_budget < math.inf:
                raise
            log.warning("Warning: This spending is not recorded. %s", error)
            self._ledger = None
            return True


class Spent(NamedTuple, Generic[T]):
    """What paid work gave, with the budget that says what it cost and why it stopped early, if it did."""

    value: T
    budget: Budget


class Meter:
    """The usage of one piece of work. It also counts towards the work that piece belongs to."""

    def __init__(self, parent: Meter | Budget | None = None, usage: Usage = ZERO_USAGE) -> None:
        self.budget: Budget = parent.budget if isinstance(parent, Meter) else parent or Budget()
        self.parents: list[Meter] = [parent, *parent.parents] if isinstance(parent, Meter) else []
        self.usage = usage
        self.warnings: list[str] = []
        self.cut_off = False  # the last belief ran out of room, so the same step is due again with more
        self.on_bill: Callable[[], None] = lambda: None

    def warn(self, warning: str) -> None:
        """Note something about these calls that the user should see."""
        if warning not in self.warnings:
            self.warnings.append(warning)

    @asynccontextmanager
    async def call(self, model: str, worst_case: float | None) -> AsyncIterator[Callable[[Usage], None]]:
        """Surround one paid call to a model or engine, which reports its usage to the function that this yields.

        An error's `usage` is billed too. A call that ends with neither a bill nor a refusal counts at its worst case.
        """
        held: Reservation | None = None
        billed: Usage | None = None

        def bill(usage: Usage) -> None:
            nonlocal billed
            billed = usage
            for meter in (self, *self.parents):
                meter.usage += usage
            self.budget.usage += usage
            self.on_bill()

        try:
            held = await self.budget.reserve(model, worst_case)
            yield bill
        except StopError as error:
            self.budget.stop(error)
            raise
        except BaseException as error:
            if isinstance(error, ServiceError) and error.usage and not billed:
                bill(error.usage)
            refused = isinstance(error, ForecastError) and not isinstance(error, LostReplyError)
            if held and not (refused or billed) and worst_case != 0:
                bill(Usage(cost_usd=worst_case, unconfirmed_usd=worst_case or 0.0))
            raise
        finally:
            if held:
                self.budget.settle(held, billed)


def unpriced(error: ConfigError) -> str:
    """The basis of a dry run whose settings are refused. It follows the unknown cost."""
    return f"as a real run would stop here: {one_line(str(error), 400).removesuffix('.')}"


class _Waiter(NamedTuple):
    priority: int
    serial: int  # unique, so that no later field is ever compared
    n_trials: int
    estimate: float
    admitted: asyncio.Future[bool]


class Scheduler:
    """Lets `concurrency` units of work, such as trials, run at once, those of earlier jobs first.

    Under a cap, a unit waits until the money left should cover it and those that are running. That
    spends the cap on finished work, where reserving by the call alone would leave everything half done.
    """

    def __init__(self, concurrency: int, budget: Budget) -> None:
        self.concurrency, self._budget = concurrency, budget
        self._waiting: list[_Waiter] = []
        self._serials = itertools.count()
        self._running = 0
        self._measured, self._measured_cost = 0, 0.0
        self.seconds: defaultdict[int, float] = defaultdict(float)  # how long each job's units have run

    @asynccontextmanager
    async def slot(
        self, priority: int, parent: Meter, *, n_trials: int = 1, estimate: float = 0.0
    ) -> AsyncIterator[Meter | None]:
        """Yield a meter for the unit, or None if the budget has ended.

        The first unit of a job asks for the `n_trials` of all its units. `estimate` is the cost of one,
        and serves until some have been measured.
        """
        admitted = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, _Waiter(priority, next(self._serials), n_trials, estimate, admitted))
        meter, started = Meter(parent), None
        try:
            self._admit()
            if await admitted and not self._budget.ended:
                started = time.monotonic()
            yield None if started is None else meter
        finally:
            if started is not None:
                self.seconds[priority] += time.monotonic() - started
            if admitted.done() and not admitted.cancelled() and admitted.result():
                self._running -= 1
            if meter.usage.cost_usd:
                self._measured += 1
                self._measured_cost += meter.usage.cost_usd
            # Later, so that a job which now wants more units is in the queue by then.
            asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        """Start the waiting units in order, while there is room. Once the budget has ended, turn them all away."""
        budget = self._budget
        while self._waiting:
            first = self._waiting[0]
            if not (first.admitted.done() or budget.ended):
                each = self._measured_cost / self._measured if self._measured else first.estimate
                need = (self._running + first.n_trials) * each + budget.max_call_cost
                is_first = not (self._running or self._measured)  # an estimate alone never refuses all work
                if self._running < self.concurrency and (is_first or budget.charged + need <= budget.cap):
                    self._running += 1
                elif self._running:
                    return
                else:
                    budget.stop(budget.short_of(f"the next piece of work needs about {dollars(need)}"))
            heapq.heappop(self._waiting)
            if not first.admitted.done():
                first.admitted.set_result(not budget.ended)


class Limited(Protocol):
    max_concurrency: int


class WorkPool:
    """A budget, a limit on the units in flight, and a loop over jobs that respects both."""

    def __init__(self, limits: Limits, on_progress: Listener = ignore, budget: Budget | None = None) -> None:
        self.budget = budget or Budget.of(limits)
        self.scheduler = Scheduler(limits.concurrency, self.budget)
        self._on_progress = on_progress

    def serve(self, *models: Limited) -> None:
        """Run no more at once than these models can take."""
        limits = (model.max_concurrency for model in models)
        self.scheduler.concurrency = min(self.scheduler.concurrency, *limits)

    def announce(self, n: int, noun: str, cost: float | None, basis: str) -> None:
        """Tell the user what work on several items should cost, and whether the cap will cut it short."""
        told, budget = f"{count(n, noun)} to do. Estimated cost: {dollars(cost)}, {basis}.", self.budget
        if n > 1 and cost is not None and cost > budget.left:
            stop = (
                f"The work stops at {dollars(budget.left)}: to do it all at once, raise `{budget.setting}`."
            )
            self._on_progress(Notice(f"{told} {stop}"))
        elif n > 1 and cost:
            self._on_progress(Estimated(told))

    async def run(self, jobs: Sequence[T], work: Callable[[int, T], Awaitable[JobStatus]]) -> Progress:
        """Call `work(priority, job)` for each job, with only a few more open than can run.

        `work` takes its turns at `scheduler`. It raises `BusyError` while another process has the job. It is
        called even after the budget has ended, to report what was done before.
        """
        at_once = self.scheduler.concurrency
        progress, queue = Progress(len(jobs)), deque(enumerate(jobs))
        seen_busy: set[int] = set()
        seconds_each: list[float] = []

        def report(priority: int, ending: JobStatus) -> None:
            if seconds := self.scheduler.seconds.pop(priority, 0.0):
                seconds_each.append(seconds)
            if ending == "unfinished":
                return
            progress.done += ending != "failed"
            progress.reused += ending == "reused"
            progress.failed += ending == "failed"
            self._count_cost(progress)
            # The count of jobs done would mislead, since many are nearly done when the first is.
            if seconds_each:
                progress.seconds_left = progress.unfinished * sum(seconds_each) / len(seconds_each) / at_once
            self._on_progress(progress)

        async def worker() -> None:
            while queue:
                priority, job = queue.popleft()
                try:
                    report(priority, await work(priority, job))
                except StopError as error:
                    self.budget.stop(error)
                except BusyError:
                    if not self.budget.ended:
                        await asyncio.sleep(_POLL_SECONDS if priority in seen_busy else 0)
                        seen_busy.add(priority)
                        queue.append((priority, job))
                await asyncio.sleep(0)  # a long stretch of reused jobs must not hold up calls or Ctrl-C

        self._on_progress(progress)
        await gather_or_cancel(worker() for _ in range(min(len(jobs), at_once + at_once // 4 + 2)))
        self._count_cost(progress)
        progress.seconds_left = None
        return progress

    def _count_cost(self, progress: Progress) -> None:
        usage = self.budget.usage
        progress.cost_usd, progress.unconfirmed_usd = usage.cost_usd, usage.unconfirmed_usd
