"""Retries, deadlines and pacing. Adapters make one attempt and say, by the error's class, whether to try again."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from llmforecast.common.errors import ConfigError, LostReplyError, TransientError, UnreachableError
from llmforecast.settings.env import setting

T = TypeVar("T")
log = logging.getLogger(__name__)

ATTEMPTS = 5
RATE_LIMITED_ATTEMPTS = 8
UNREACHABLE_ATTEMPTS = 3
MAX_WAIT_SECONDS = 120.0
_FIRST_GAP = 0.02
_MAX_GAP = 10.0
_WIDEN = 1.5
_NARROW = 0.95
_STRAY_SHARE, _RECENT_CALLS = 0.25, 20
_POLL_SECONDS = 0.25


async def wait_until(moment: Callable[[], float], check: Callable[[], None] | None = None) -> float:
    """Sleep until a moment that may move, and return the time. `check` raises to end the wait."""
    while True:
        if check:
            check()
        now, ready = time.monotonic(), moment()
        if now >= ready:
            return now
        await asyncio.sleep(min(ready - now, _POLL_SECONDS))


class Pacer:
    """Keeps a gap between the starts of calls. A 429 widens it, and each success narrows it.

    `floor` is the least gap, for a service whose limit is known. Elsewhere a few 429s that name no wait
    are let pass: a busy service sends those whatever the pace, so slowing down would never end them.
    """

    def __init__(self, floor: float = 0.0) -> None:
        self.floor = floor
        self.gap = 0.0
        self._last_start = float("-inf")
        self._paused_until = float("-inf")
        self._last_widened = float("-inf")
        self._refused_share = 0.0
        self._queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def turn(self, check: Callable[[], None] | None = None) -> float:
        """Wait until a call may start, first come first served, and return that moment."""
        async with self._queues.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            self._last_start = await wait_until(self._ready, check)
            return self._last_start

    def _ready(self) -> float:
        return max(self._last_start + max(self.gap, self.floor), self._paused_until)

    def succeeded(self) -> None:
        self._refused_share -= self._refused_share / _RECENT_CALLS
        self.gap = self.gap * _NARROW if self.gap > _FIRST_GAP / 4 else 0.0

    def refused(self, started: float, retry_after: float | None) -> None:
        """Note a 429. Calls already under way at the last widening are the same news, and count once."""
        now = time.monotonic()
        if retry_after:
            self._paused_until = max(self._paused_until, now + retry_after)
        self._refused_share += (1 - self._refused_share) / _RECENT_CALLS
        stray = not (retry_after or self.floor) and self._refused_share < _STRAY_SHARE
        if started >= self._last_widened and not stray:
            self.gap = min(max(self.gap * _WIDEN, self.floor * _WIDEN, _FIRST_GAP), _MAX_GAP)
            self._last_widened = now


_pacers: dict[str, Pacer] = {}


def pacer_for(service: str, floor: float = 0.0) -> Pacer:
    """The process's one pacer for a service. `floor` applies when it is first asked for."""
    return _pacers.setdefault(service, Pacer(floor))


def _initial_backoff() -> float:
    value = setting("LLMFORECAST_RETRY_WAIT") or "1"
    try:
        return max(0.0, float(value))
    except ValueError:
        raise ConfigError(f"LLMFORECAST_RETRY_WAIT must be a number of seconds, not {value!r}.") from None


def _allowed_attempts(error: TransientError) -> int:
    if isinstance(error, UnreachableError):
        return UNREACHABLE_ATTEMPTS
    return RATE_LIMITED_ATTEMPTS if error.rate_limited else ATTEMPTS


async def with_retries(
    attempt: Callable[[], Awaitable[T]],
    pacer: Pacer | None = None,
    *,
    at_most: int | None = None,
    check: Callable[[], None] | None = None,
) -> T:
    """Call `attempt` until it stops raising `TransientError`, a bounded number of times.

    Each attempt waits its turn at the `pacer`, which learns how it went. `check` is called during every
    wait, and raises to give up.
    """
    pacer, number = pacer or Pacer(), 0
    while True:
        number += 1
        started = await pacer.turn(check)
        try:
            result = await attempt()
            pacer.succeeded()
            return result
        except TransientError as error:
            if (error.retry_after or 0) > MAX_WAIT_SECONDS:
                raise
            if error.rate_limited:
                pacer.refused(started, error.retry_after)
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
        raise LostReplyError(f"{service} did not finish its reply within {seconds or 0:g} s.") from None
