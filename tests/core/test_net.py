import asyncio
import threading

import pytest

from llmforecast.common.errors import QuotaError, ServiceError, TransientError, UnreachableError
from llmforecast.common.tasks import AsyncCache
from llmforecast.net.http import new_client
from llmforecast.net.retry import Pacer, with_retries
from tests.servers.base import Response, Server


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (ServiceError("final"), 1),
        (TransientError("busy"), 5),
        (TransientError("slow down", rate_limited=True), 8),
        (TransientError("tomorrow", rate_limited=True, retry_after=9000), 1),
        (UnreachableError("no route"), 3),
    ],
)
def test_attempts_are_bounded_by_the_kind_of_fault(error, attempts):
    made = []

    async def attempt():
        made.append(1)
        raise error

    with pytest.raises(ServiceError):
        asyncio.run(with_retries(attempt))
    assert len(made) == attempts


def test_a_burst_of_refusals_widens_the_gap_once_and_successes_close_it():
    pacer = Pacer()
    started = asyncio.run(pacer.turn())
    for _ in range(50):
        pacer.refused(started, None)
    assert pacer.gap == 0.02
    pacer.refused(asyncio.run(pacer.turn()), None)
    assert pacer.gap == 0.03
    for _ in range(50):
        pacer.succeeded()
    assert pacer.gap == 0


@pytest.mark.parametrize(("every", "wait", "slowed"), [(5, None, False), (2, None, True), (5, 0.001, True)])
def test_only_frequent_refusals_or_those_that_name_a_wait_slow_the_pace(every, wait, slowed):
    pacer = Pacer()
    for call in range(1, 501):
        if call % every:
            pacer.succeeded()
        else:
            pacer.refused(float("inf"), wait)
    assert pacer.gap > 1 if slowed else pacer.gap == 0


def test_turns_go_in_the_order_of_asking():
    pacer, order = Pacer(0.002), []

    async def ask(number):
        await asyncio.sleep(0)
        await pacer.turn()
        order.append(number)

    async def crowd():
        await asyncio.gather(*map(ask, range(30)))

    for _ in range(2):  # a pacer outlives its loop
        asyncio.run(crowd())
    assert order == [*range(30)] * 2


def test_a_stop_ends_the_wait_for_a_turn_and_for_a_retry():
    made, pacer = [], Pacer(100)

    async def attempt():
        made.append(1)
        await asyncio.sleep(0.01)
        made.append("refused")
        raise TransientError("later", retry_after=100)

    def check():
        if "refused" in made:
            raise QuotaError("spent")

    async def crowd():
        calls = (with_retries(attempt, pacer, check=check) for _ in range(5))
        return await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 30)

    assert (list(map(str, asyncio.run(crowd()))), made) == (["spent"] * 5, [1, "refused"])


def test_a_failure_is_not_shared_but_a_result_is():
    outcomes = [ServiceError("first"), "second", "third"]

    async def work():
        await asyncio.sleep(0)
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    async def ask_thrice():
        once = AsyncCache()
        return await asyncio.gather(*(once.get("key", work) for _ in range(3)), return_exceptions=True)

    assert list(map(str, asyncio.run(ask_thrice()))) == ["first", "second", "second"]


def test_a_busy_client_overflows_with_its_hooks_and_closes_every_pool(serve):
    everyone = threading.Barrier(25)
    server = serve(Server(lambda request: Response([everyone.wait(20), request.headers.get("x-mark")])))

    async def mark(request):
        request.headers["x-mark"] = "hooked"

    async def main():
        client = new_client()
        client.event_hooks["request"].append(mark)
        replies = await asyncio.gather(*(client.get(server.url) for _ in range(25)))
        await client.aclose()
        return sorted(reply.json() for reply in replies), [pool.is_closed for pool in client._in_flight]

    assert asyncio.run(main()) == ([[n, "hooked"] for n in range(25)], [True] * 3)
