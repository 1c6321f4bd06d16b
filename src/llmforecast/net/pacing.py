"""Spacing out the calls to one service, across every task in the process."""

import asyncio
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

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
    if service not in _pacers:
        _pacers[service] = Pacer(floor)
    return _pacers[service]
