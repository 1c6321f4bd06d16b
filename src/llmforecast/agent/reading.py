"""Getting a result's page, once per run. A backtest prefers the text as it stood then."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from datetime import date

from llmforecast.agent.guard import NO_OLD_COPY, WithheldError, is_wikipedia
from llmforecast.agent.setup import Setup
from llmforecast.core import clock
from llmforecast.core.errors import ServiceError, UnreachableError
from llmforecast.core.usage import Usage
from llmforecast.jobs.budget import Meter
from llmforecast.jobs.tasks import AsyncCache
from llmforecast.net.retry import deadline, with_retries
from llmforecast.search.base import Page, SearchEngine

log = logging.getLogger(__name__)
_READ_SECONDS = 120.0
Copy = Callable[[], Awaitable[Page | None]]


class Reader:
    def __init__(self, setup: Setup, before: date | None) -> None:
        self._setup, self._before = setup, before
        self._pages: AsyncCache[Page | ServiceError] = AsyncCache()
        self._unreachable: set[str] = set()

    async def read(self, url: str, found_by: SearchEngine, meter: Meter) -> Page:
        """A page that failed is not asked for again in this run."""

        async def fresh() -> Page | ServiceError:
            try:
                return await self._first_copy(url, found_by, meter)
            except ServiceError as error:
                return error

        page = await self._pages.get(url, fresh)
        if isinstance(page, ServiceError):
            raise page
        return page

    async def _first_copy(self, url: str, found_by: SearchEngine, meter: Meter) -> Page:
        for name, copy in await self._copies(url, found_by, meter):
            try:
                page = None if name in self._unreachable else await with_retries(copy, at_most=2)
            except ServiceError as error:
                log.info("%s has no copy of %s: %s", name, url, error)
                self._unreachable |= {name} if isinstance(error, UnreachableError) else set()
                continue
            if page and not self._captured_late(page):
                return page
        if found_by.offline:
            raise ServiceError(f"{found_by.name} holds no more of it.")
        if self._before and is_wikipedia(url):
            raise WithheldError(NO_OLD_COPY)
        return await with_retries(lambda: self._setup.pages.fetch(url), at_most=2)

    async def _copies(self, url: str, found_by: SearchEngine, meter: Meter) -> list[tuple[str, Copy]]:
        before = self._before
        copies: dict[str, Copy] = {found_by.name: lambda: _own_copy(found_by, url, before, meter)}
        if before and not found_by.offline:
            from llmforecast.search.wayback import Wayback
            from llmforecast.search.wikipedia import WikipediaSearch

            wikipedia, wayback = (
                await self._setup.adapter(WikipediaSearch),
                await self._setup.adapter(Wayback),
            )
            copies.setdefault(wikipedia.name, lambda: _own_copy(wikipedia, url, before, meter))
            copies["wayback"] = lambda: wayback.fetch(url, before)
        return list(copies.items())

    def _captured_late(self, page: Page) -> bool:
        return bool(self._before and page.captured and clock.in_utc(page.captured).date() >= self._before)


async def _own_copy(engine: SearchEngine, url: str, before: date | None, meter: Meter) -> Page | None:
    async with meter.call(lambda: engine.cost_per_read) as bill, deadline(engine.name, _READ_SECONDS):
        page = await engine.read(url, before)
        bill(Usage(cost_usd=engine.cost_per_read if page else 0.0))
    return page
