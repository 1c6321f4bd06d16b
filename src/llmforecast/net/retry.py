"""Retries and deadlines. Adapters make one attempt and say, by the error's class, whether to try again."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from llmforecast.common.errors import CallTimeoutError, ConfigError, TransientError, UnreachableError
from llmforecast.net.pacing import Pacer, wait_until
from llmforecast.settings.env import setting

T = TypeVar("T")
log = logging.getLogger(__name__)

ATTEMPTS = 5
RATE_LIMITED_ATTEMPTS = 8
UNREACHABLE_ATTEMPTS = 3
MAX_WAIT_SECONDS = 120.0


def _initial_backoff() -> float:
    value = setting("LLMFORECAST_RETRY_WAIT") or "1"
    try:
        return max(0.0, float(value))
    except ValueError:
        raise ConfigError(f"LLMFORECAST_RETRY_WAIT must be a number of seconds, not {value!r}.") from None


def _allowed_attempts(error: TransientError) -> int:
    if (error.retry_after or 0) > MAX_WAIT_SECONDS:
        return 1
    if isinstance(error, UnreachableError):
        return UNREACHABLE_ATTEMPTS
    return RATE_LIMITED_ATTEMPTS if error.rate_limited else ATTEMPTS


async def paced(
    attempt: Callable[[], Awaitable[T]], pacer: Pacer, check: Callable[[], None] | None = None
) -> T:
    """One attempt in its turn. The pacer learns how it went."""
    started = await pacer.turn(check)
    try:
        result = await attempt()
    except TransientError as error:
        if error.rate_limited and (error.retry_after or 0) <= MAX_WAIT_SECONDS:
            pacer.refused(started, error.retry_after)
        raise
    pacer.succeeded()
    return result


async def with_retries(
    attempt: Callable[[], Awaitable[T]],
    pacer: Pacer | None = None,
    *,
    at_most: int | None = None,
    check: Callable[[], None] | None = None,
) -> T:
    """Call `attempt` until it stops raising `TransientError`, a bounded number of times.

    `check` is called during every wait, and raises to give up.
    """
    number = 0
    while True:
        number += 1
        try:
            return await (paced(attempt, pacer, check) if pacer else attempt())
        except TransientError as error:
            if number >= min(_allowed_attempts(error), at_most or 99):
                raise
            log.info("retrying after attempt %d: %s", number, error)
            backoff = min(_initial_backoff() * 2.0 ** (number - 1), 30.0) * random.uniform(0.5, 1.0)
            end = time.monotonic() + max(backoff, error.retry_after or 0.0)
        await asyncio.sleep(0)
        await wait_until(partial(float, end), check)


@asynccontextmanager
async def deadline(service: str, seconds: float | None) -> AsyncIterator[None]:
    """Limit total time. Clients' own timeouts limit silence only, and a trickling reply outlives them."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise CallTimeoutError(f"{service} did not finish its reply within {seconds or 0:g} s.") from None
