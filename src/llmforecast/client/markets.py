"""Scanning markets, growing a calibration set from them, and Metaculus's tournaments."""

from collections.abc import Sequence
from typing import Any

from llmforecast.client.clients import CommandClient
from llmforecast.common.errors import ConfigError
from llmforecast.common.fields import build
from llmforecast.core.events import Progress
from llmforecast.jobs.matching import Job
from llmforecast.markets.selection import Matches, Selection, count_tags, fetch_markets, find_work
from llmforecast.markets.tournament import CLAMP, Entry, Poster, entries_of, run_tournament
from llmforecast.sources.metaculus import Metaculus, SiteQuestion
from llmforecast.spending import Budget, Spent
from llmforecast.watch.scan import choose_markets, rank_markets

__all__ = ["choose_markets", "count_tags", "fetch_markets", "rank_markets"]


async def training_jobs(client: CommandClient, *, matches: bool = False, **filters: Any) -> list[Job]:
    """The markets, or the football `matches`, to forecast next for a calibration set. Unfinished runs come first."""
    selection, runner = build(Matches if matches else Selection, **filters), client.runner()

    def run_of(job: Job) -> str | None:
        try:
            return runner.find(job).run_id
        except ConfigError:
            if not client.limits.dry_run:  # which can list the work without a key
                raise
        return None

    return await find_work(selection, client.store, run_of, client.emit)


async def tournament_entries(client: CommandClient, names: Sequence[str], *, update: bool) -> list[Entry]:
    """What a pass would forecast. All the passes of a client share its cost cap."""
    client.shared_budget = client.shared_budget or Budget(client.limits.dollars("max_cost"), firm=False)
    clamp = client.config.clamp if "clamp" in client.config.chosen else CLAMP
    config = client.config.choosing(clamp=clamp, public=True, prior=client.config.prior or "market")
    async with Metaculus() as site:
        return entries_of(await site.questions(names, "open"), config, client.home, update=update)


async def closed_unanswered(names: Sequence[str]) -> list[SiteQuestion]:
    """The questions that closed with no forecast of the account's and are not yet resolved, the latest first."""
    async with Metaculus() as site:
        listed = await site.questions(names, "closed")
    missed = (each for each in listed if each.status == "closed" and not each.has_forecast)
    return sorted(missed, key=lambda question: str(question.closes_at), reverse=True)


async def enter_tournament(
    client: CommandClient, entries: list[Entry], *, publish: bool
) -> tuple[Spent[Progress], int]:
    """Forecast the entries and perhaps post them. Also gives how many comments of earlier passes are still owed."""
    runner = client.runner()
    async with Metaculus() as site:
        poster = Poster(site, client.home) if publish else None
        owed = await poster.post_missing_comments() if poster else 0
        if publish and entries and runner.services(entries[0].job.config).members.has_small:
            raise ConfigError(
                "A small model's forecasts are not published: set a key, as `llmforecast init` does."
            )
        return await run_tournament(entries, runner, poster), owed
