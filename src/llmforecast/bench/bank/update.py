"""Pulling every source into the bank, side by side."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from llmforecast.bench.bank.feeds import FEEDS, Feed, FeedRequest, ListedSeries, SeriesFeed, read_series_list
from llmforecast.bench.bank.files import Bank, SourceData
from llmforecast.common.errors import ForecastError, InputError, describe_exception
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import one_line
from llmforecast.core.events import ignore

log = logging.getLogger(__name__)


@dataclass
class UpdateResult:
    """One source's update. `new` and `resolved` count its changes. With an `error`, nothing changed."""

    source: str
    questions: int = 0
    new: int = 0
    resolved: int = 0
    error: str | None = None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def since(cls, before: dict[str, bool], data: SourceData, warnings: Sequence[str] = ()) -> UpdateResult:
        """What has changed since `before`, the source's earlier `resolved_by_id`."""
        now = data.resolved_by_id()
        resolved = sum(done and not before.get(name) for name, done in now.items())
        return cls(data.source, len(now), len(now) - len(before), resolved, warnings=list(warnings))


def choose_feeds(names: Sequence[str]) -> list[Feed]:
    """The named feeds, or all if none is named. A name may be a list with commas."""
    asked = [part.strip().lower() for name in names for part in name.split(",") if part.strip()]
    known = {feed.prefix: feed for feed in FEEDS.values() if isinstance(feed, SeriesFeed)} | FEEDS
    if unknown := [name for name in asked if name not in known]:
        raise InputError(f"There is no source {one_line(unknown[0], 40)!r}: choose from {', '.join(FEEDS)}.")
    return list(dict.fromkeys(known[name] for name in asked) or FEEDS.values())


def listed_series(bank: Bank, feeds: Sequence[Feed]) -> list[ListedSeries]:
    return read_series_list(bank.series_list) if any(isinstance(f, SeriesFeed) for f in feeds) else []


async def update(
    bank: Bank, feeds: Sequence[Feed], request: FeedRequest, on_done: Callable[[UpdateResult], None] = ignore
) -> list[UpdateResult]:
    async def one(feed: Feed) -> UpdateResult:
        on_done(done := await _update(bank, feed, request))
        return done

    return await gather_or_cancel(map(one, feeds))


async def _update(bank: Bank, feed: Feed, request: FeedRequest) -> UpdateResult:
    before: dict[str, bool] = {}
    try:
        data = await asyncio.to_thread(bank.load, feed.source)
        before = data.resolved_by_id()
        warnings = await feed.pull(data, request)
        if data.questions:
            await asyncio.to_thread(bank.save, data)
        return UpdateResult.since(before, data, warnings)
    except ForecastError as error:
        cause = str(error)
    except Exception as error:  # a fault in one source must not cost the others their night
        log.debug("Updating %s failed.", feed.source, exc_info=True)
        cause = f"Unexpected {describe_exception(error)}"
    return UpdateResult(feed.source, len(before), error=cause)
