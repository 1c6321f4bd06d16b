import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common.errors import ConfigError, LimitError, LostReplyError
from llmforecast.common.usage import Usage
from llmforecast.settings.config import Limits
from llmforecast.spending import Budget, Meter, WorkPool
from llmforecast.store.files import BusyError


async def pay(meter, worst, cost, turns=1):
    async with meter.call("model", worst) as bill:
        for _ in range(turns):
            await asyncio.sleep(0)
        bill(Usage(cost_usd=cost))


@given(st.floats(0, 5), st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1), st.integers(0, 4)), max_size=30))
def test_parallel_calls_never_overshoot_and_never_hang(cap, calls):
    async def main():
        meter = Meter(Budget(cap))
        work = [pay(meter, worst, worst * share, turns) for worst, share, turns in calls]
        return meter, await asyncio.gather(*work, return_exceptions=True)

    meter, endings = asyncio.run(main())
    assert meter.usage.cost_usd <= cap + 1e-8
    assert all(ending is None or isinstance(ending, LimitError) for ending in endings)
    if sum(worst for worst, _, _ in calls) < cap - 1e-9:
        assert not any(endings)


def test_a_call_waits_for_what_others_give_back():
    async def main():
        meter = Meter(Budget(1.0))
        await asyncio.gather(*(pay(meter, 0.6, 0.01) for _ in range(20)))
        return meter.usage.cost_usd

    assert asyncio.run(main()) == pytest.approx(0.2)


def test_what_calls_in_flight_have_reserved_is_not_promised_again():
    async def main():
        budget = Budget(1.0)
        first = await budget.reserve("model", 0.6)
        second = asyncio.create_task(budget.reserve("model", 0.6))
        await asyncio.sleep(0)
        assert not second.done()
        budget.settle(first, Usage(cost_usd=0.5))
        await second

    with pytest.raises(LimitError):
        asyncio.run(main())


def test_a_call_whose_bill_never_came_counts_in_full():
    async def main(meter):
        await pay(meter, 0.3, None)
        async with meter.call("model", 0.4):
            raise LostReplyError("too slow")

    meter = Meter(Budget(1.0))
    with pytest.raises(LostReplyError):
        asyncio.run(main(meter))
    assert meter.budget.charged == pytest.approx(0.7)


def test_an_unknown_price_is_refused_only_under_a_cap():
    asyncio.run(pay(Meter(), None, None))
    with pytest.raises(ConfigError, match="unknown"):
        asyncio.run(pay(Meter(Budget(5)), None, None))


@given(st.integers(1, 8), st.integers(0, 20), st.integers(1, 5))
def test_no_more_units_run_than_allowed_and_earlier_jobs_go_first(width, jobs, units):
    runner, running, peaks, order = WorkPool(Limits(concurrency=width)), set(), [0], []

    async def unit(rank):
        async with runner.scheduler.slot(rank, Meter(runner.budget)) as meter:
            running.add(meter)
            peaks.append(len(running))
            order.append(rank)
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            running.remove(meter)

    async def work(rank, _):
        await asyncio.gather(*(unit(rank) for _ in range(units)))
        return "done"

    assert asyncio.run(runner.run(range(jobs), work)).done == jobs
    assert max(peaks) == min(width, jobs * units)
    assert all(abs(place // units - rank) < width for place, rank in enumerate(order))


def test_a_job_that_another_process_holds_is_tried_again_later():
    seen = []

    async def work(rank, job):
        seen.append(job)
        if seen == ["held"]:
            raise BusyError("held")
        return "reused"

    assert asyncio.run(WorkPool(Limits(concurrency=1)).run(["held", "free"], work)).reused == 2
    assert seen == ["held", "free", "held"]
