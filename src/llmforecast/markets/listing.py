"""Listing Polymarket's open events, and their tags."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, Field, PositiveInt

from llmforecast.common import clock
from llmforecast.common.fields import build
from llmforecast.common.tasks import blocking, gather_or_cancel
from llmforecast.sources.gamma import Gamma
from llmforecast.sources.market import Event, most_liquid_first

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Days = Annotated[float, Field(gt=0, le=36_500, allow_inf_nan=False)]


class _Query(BaseModel):
    min_liquidity: Dollars
    days: Days | None
    tag: str | None
    limit: PositiveInt | None


async def fetch_markets_async(
    min_liquidity: float = 10_000,
    within_days: float | None = None,
    tag_slug: str | None = None,
    *,
    limit: int | None = None,
) -> list[Event]:
    """Polymarket's open events, most liquid first. With `within_days`, those that end between now and then."""
    query = build(_Query, min_liquidity=min_liquidity, days=within_days, tag=tag_slug, limit=limit)
    now = clock.now()
    async with Gamma() as gamma:
        return await gamma.open_events(
            tag=(query.tag or "").strip().lower() or None,
            min_liquidity=query.min_liquidity,
            ends_after=now if query.days else None,
            ends_before=now + timedelta(days=query.days) if query.days else None,
            limit=query.limit,
        )


fetch_markets = blocking(fetch_markets_async)


def split_tags(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tag for part in text.split(",") if (tag := part.strip().lower())))


async def tagged_events(
    gamma: Gamma, tags: Sequence[str], min_liquidity: float
) -> tuple[list[Event], list[str]]:
    """The events with any of the tags, or all if none is given; and the tags that matched nothing."""
    asked: Sequence[str | None] = tags or [None]
    found = await gather_or_cancel(gamma.open_events(tag=tag, min_liquidity=min_liquidity) for tag in asked)
    unmatched = [tag for tag, events in zip(asked, found, strict=True) if tag and not events]
    return most_liquid_first(event for events in found for event in events), unmatched


async def count_tags(tags: Sequence[str], min_liquidity: float) -> list[tuple[str, int]]:
    """How many events with an open market carry each tag. With `tags`, the others that occur with them."""
    async with Gamma() as gamma:
        events, _ = await tagged_events(gamma, tags, min_liquidity)
    active = [event for event in events if any(market.status == "open" for market in event.markets)]
    counts = Counter(tag for event in active for tag in set(event.tags) if tag not in tags)
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
