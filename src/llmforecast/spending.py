"""Paid work: counting what it consumes, capping it, and a pool of workers that keeps to the cap."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from llmforecast.common.errors import ConfigError, ForecastError, LimitError, LostReplyError, StopError
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import one_line
from llmforecast.common.usage import ZERO_USAGE, Usage, dollars
from llmforecast.core.events import Listener, Progress, ignore
from llmforecast.settings.config import Limits
from llmforecast.store.files import BusyError

T = TypeVar("T")
_UNKNOWN_PRICE = (
    "`max_cost` cannot be kept, since the price of {} is unknown: "
    "give a model's with `token_price`, choose another, or leave the cap out."
)


_POLL_SECONDS = 0.25

JobStatus = Literal["done", "reused", "failed", "unfinished"]
"""`reused` was done before this command. `unfinished` was cut short by the budget, or never begun."""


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


@dataclass(order=True)
class _Waiter:
    priority: int
    serial: int
    n_trials: int = field(compare=False)
    estimate: float = field(compare=False)
    admitted: asyncio.Future[bool] = field(compare=False)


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
        self._seconds: defaultdict[int, float] = defaultdict(float)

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
                self._seconds[priority] += time.monotonic() - started
            if admitted.done() and not admitted.cancelled() and admitted.result():
                self._running -= 1
            if meter.usage.cost_usd:
                self._measured += 1
                self._measured_cost += meter.usage.cost_usd
            # Later, so that a job which now wants more units is in the queue by then.
            asyncio.get_running_loop().call_soon(self._admit)

    def take_seconds(self, priority: int) -> float:
        """How long a job's units have run, added up. The count then starts afresh."""
        return self._seconds.pop(priority, 0.0)

    def _admit(self) -> None:
        while self._waiting:
            first = self._waiting[0]
            if not (first.admitted.done() or self._budget.ended):
                if self._running >= self.concurrency or not self._affordable(first):
                    if self._running:
                        return
                    need = dollars(first.n_trials * self._expected(first) + self._budget.max_call_cost)
                    self._budget.stop(self._budget.short_of(f"the next piece of work needs about {need}"))
                else:
                    self._running += 1
            heapq.heappop(self._waiting)
            if not first.admitted.done():
                first.admitted.set_result(not self._budget.ended)

    def _expected(self, waiter: _Waiter) -> float:
        return self._measured_cost / self._measured if self._measured else waiter.estimate

    def _affordable(self, waiter: _Waiter) -> bool:
        budget = self._budget
        if budget.cap is None or not (self._running or self._measured):
            return True  # an estimate alone never refuses all work
        units = self._running + waiter.n_trials
        return budget.charged + units * self._expected(waiter) + budget.max_call_cost <= budget.cap


@dataclass
class _Pace:
    """An estimate of the time left, from the time spent in slots.

    Jobs done so far would mislead, since many are nearly done when the first is.
    """

    concurrency: int
    jobs: int = 0
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.jobs += seconds > 0
        self.seconds += seconds

    def seconds_for(self, jobs: int) -> float | None:
        return jobs * self.seconds / self.jobs / self.concurrency if self.jobs else None


class Limited(Protocol):
    max_concurrency: int


class WorkPool:
    """A budget, a limit on the units in flight, and a loop over jobs that respects both."""

    def __init__(self, limits: Limits, on_progress: Listener = ignore, budget: Budget | None = None) -> None:
        self.budget = budget or Budget(limits.max_cost)
        self.scheduler = Scheduler(limits.concurrency, self.budget)
        self._on_progress = on_progress

    def serve(self, *models: Limited) -> None:
        """Run no more at once than these models can take."""
        limits = (model.max_concurrency for model in models)
        self.scheduler.concurrency = min(self.scheduler.concurrency, *limits)

    async def run(self, jobs: Sequence[T], work: Callable[[int, T], Awaitable[JobStatus]]) -> Progress:
        """Call `work(priority, job)` for each job, with only a few more open than can run.

        `work` takes its turns at `scheduler`. It raises `BusyError` while another process has the job. It is
        called even after the budget has ended, to report what was done before.
        """
        at_once = self.scheduler.concurrency
        progress, queue, pace = Progress(len(jobs)), deque(enumerate(jobs)), _Pace(at_once)
        seen_busy: set[int] = set()

        async def worker() -> None:
            while queue:
                priority, job = queue.popleft()
                try:
                    ending = await work(priority, job)
                    pace.add(self.scheduler.take_seconds(priority))
                    self._count(progress, ending, pace)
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

    def _count(self, progress: Progress, ending: JobStatus, pace: _Pace) -> None:
        if ending == "unfinished":
            return
        progress.done += ending != "failed"
        progress.reused += ending == "reused"
        progress.failed += ending == "failed"
        self._count_cost(progress)
        progress.seconds_left = pace.seconds_for(progress.unfinished)
        self._on_progress(progress)

    def _count_cost(self, progress: Progress) -> None:
        usage = self.budget.usage
        progress.cost_usd, progress.unconfirmed_usd = usage.cost_usd, usage.unconfirmed_usd
