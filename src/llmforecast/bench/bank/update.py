"""Pulling every source into the bank, side by side."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from llmforecast.bench.bank.feeds import (
    DBnomicsFeed,
    Feed,
    FeedRequest,
    FredFeed,
    KalshiFeed,
    ListedSeries,
    ManifoldFeed,
    PolymarketFeed,
    SeriesFeed,
    YahooFeed,
    read_series_list,
)
from llmforecast.bench.bank.files import Bank, SourceData
from llmforecast.core.env import redact
from llmforecast.core.errors import ForecastError, InputError
from llmforecast.core.events import ignore
from llmforecast.core.text import one_line
from llmforecast.jobs.tasks import gather_or_cancel

log = logging.getLogger(__name__)

FEEDS: dict[str, Feed] = {
    feed.source: feed()
    for feed in (PolymarketFeed, ManifoldFeed, KalshiFeed, FredFeed, YahooFeed, DBnomicsFeed)
}
"""The sources that the bank can follow, and so resolve."""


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
    def since(
        cls, before: dict[str, bool], source_data: SourceData, warnings: Sequence[str] = ()
    ) -> UpdateResult:
        """What has changed since `before`, the source's earlier `resolved_by_id`."""
        now = source_data.standing()
        resolved = sum(done and not before.get(name) for name, done in now.items())
        return cls(source_data.source, len(now), len(now) - len(before), resolved, warnings=list(warnings))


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
    bank: Bank, feeds: Sequence[Feed], wanted: FeedRequest, on_done: Callable[[UpdateResult], None] = ignore
) -> list[UpdateResult]:
    async def one(feed: Feed) -> UpdateResult:
        on_done(done := await _update(bank, feed, wanted))
        return done

    return await gather_or_cancel(map(one, feeds))


async def _update(bank: Bank, feed: Feed, wanted: FeedRequest) -> UpdateResult:
    before: dict[str, bool] = {}
    try:
        source_data = await asyncio.to_thread(bank.load, feed.source)
        before = source_data.standing()
        warnings = await feed.pull(source_data, wanted)
        if source_data.questions:
            await asyncio.to_thread(bank.save, source_data)
        return UpdateResult.since(before, source_data, warnings)
    except ForecastError as error:
        cause = str(error)
    except Exception as error:  # a fault in one source must not cost the others their night
        log.debug("Updating %s failed.", feed.source, exc_info=True)
        cause = "Unexpected " + one_line(redact(f"{type(error).__name__}: {error}"))
    return UpdateResult(feed.source, len(before), error=cause)
