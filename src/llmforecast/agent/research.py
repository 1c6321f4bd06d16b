"""The searches of one run. Its trials share them, so each is made once."""

from __future__ import annotations

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from itertools import chain, zip_longest

from llmforecast.agent.guard import Guard, WithheldError
from llmforecast.agent.reading import Reader
from llmforecast.agent.setup import Setup
from llmforecast.core import clock
from llmforecast.core.errors import ConfigError, ServiceError, TransientError
from llmforecast.core.question import Question
from llmforecast.core.usage import Usage
from llmforecast.jobs.budget import Meter
from llmforecast.jobs.tasks import AsyncCache, gather_or_cancel
from llmforecast.net.retry import deadline, with_retries
from llmforecast.search.base import BilledResults, Page, SearchEngine, SearchQuery, SearchResult
from llmforecast.search.domains import ODDS_DOMAINS, shows_odds
from llmforecast.search.passages import relevant_passages
from llmforecast.store.evidence import EvidenceItem

log = logging.getLogger(__name__)
_SEARCH_SECONDS = 120.0
_OUTAGE_SECONDS = 60.0
_MAX_FAILURES = 3  # in a row, each after its retries; then the run stops asking that engine


class Research:
    """All outside text reaches a trial through `search` and `read`, and so through a backtest's guard.

    `outage` says why an engine that was wanted is missing from `engines`.
    """

    def __init__(self, question: Question, setup: Setup) -> None:
        self.question, self.setup = question, setup
        self.engines = list(setup.engines)
        self.outage: str | None = None
        self.guard = Guard(question, question.as_of, setup) if question.as_of else None
        self.evidence: dict[tuple[str, str | None], EvidenceItem] = {}
        self._reader = Reader(setup, question.as_of)
        self._answers: AsyncCache[Sequence[SearchResult]] = AsyncCache()
        self._searches: AsyncCache[list[SearchResult]] = AsyncCache()
        self._failures: Counter[str] = Counter()
        self._found_by: dict[str, SearchEngine] = {}

    async def probe(self, meter: Meter) -> None:
        """Search before any model is paid, so that a bad key stops the run. Runs share the finding."""
        for engine in list(self.engines):
            health = self.setup.search_health[engine.name]
            async with health.lock:
                if time.monotonic() >= health.valid_until:
                    health.error = await self._fault_of(engine, meter)
                    health.valid_until = time.monotonic() + _OUTAGE_SECONDS if health.error else math.inf
            if health.error and engine.keyless:
                self.engines.remove(engine)
                self.outage = health.error

    async def _fault_of(self, engine: SearchEngine, meter: Meter) -> str | None:
        try:
            await self._ask(engine, self._query(self.question.text), meter)
        except ServiceError as error:
            if not (engine.keyless or isinstance(error, TransientError)):
                raise ConfigError(f"{error}\nChoose another --search, or none.") from error
            log.warning("Search is failing. %s", error)
            return str(error)
        return None

    async def search(self, text: str, meter: Meter) -> list[SearchResult]:
        query = self._query(text)

        async def fresh() -> list[SearchResult]:
            results = (await self._from_all(query, meter))[: query.max_results]
            if self.guard:
                results = await self.guard.screened(results, meter)
            for result in results:
                self._keep(result, result.snippet, None)
            return results

        results = await self._searches.get(query.text.casefold(), fresh)
        return self.guard.not_barred(results) if self.guard else results

    async def read(self, url: str, focus: str, limit: int, meter: Meter) -> tuple[str, bool]:
        """The passages of a result's page that bear on `focus`, and whether they may postdate a backtest."""
        try:
            page = await self._reader.read(url, self._found_by[url], meter)
        except WithheldError as error:
            assert self.guard is not None
            self.guard.record(url, str(error))
            raise
        passages = relevant_passages(page.text, focus, limit)
        if self.guard:
            await self.guard.check(url, page, passages, meter)
        self._keep(page, "", page.text, url)
        return passages, self.guard is not None and not self.guard.cutoff.is_archived(page)

    def _query(self, text: str) -> SearchQuery:
        return SearchQuery(" ".join(text.split()), self.setup.max_results, ODDS_DOMAINS, self.question.as_of)

    async def _from_all(self, query: SearchQuery, meter: Meter) -> list[SearchResult]:
        """The engines' results in turn, each address once. It fails only if every engine does."""
        errors: list[ServiceError] = []

        async def one(engine: SearchEngine) -> list[tuple[SearchEngine, SearchResult]]:
            try:
                results = [r for r in await self._ask(engine, query, meter) if not shows_odds(r.url)]
            except ServiceError as error:
                errors.append(error)
                return []
            return [(engine, r) for r in (self.guard.in_time(results) if self.guard else results)]

        answers = await gather_or_cancel(map(one, self.engines))
        if errors and len(errors) == len(answers):
            raise errors[0]
        for error in errors:
            meter.warn(f"A search failed. {error}")
        merged: dict[str, SearchResult] = {}
        for engine, result in filter(None, chain(*zip_longest(*answers))):
            merged.setdefault(result.url, result)
            self._found_by.setdefault(result.url, engine)
        return list(merged.values())

    async def _ask(self, engine: SearchEngine, query: SearchQuery, meter: Meter) -> Sequence[SearchResult]:
        async def fresh() -> Sequence[SearchResult]:
            if self._failures[engine.name] >= _MAX_FAILURES:
                raise ServiceError(f"{engine.name} keeps failing, and is no longer asked in this run.")
            try:
                results = await with_retries(
                    lambda: _attempt(engine, query, meter), engine.pacer, check=meter.budget.check_calls
                )
            except TransientError:
                self._failures[engine.name] += 1
                raise
            self._failures[engine.name] = 0
            return results

        return await self._answers.get((id(engine), query.text.casefold()), fresh)

    def _keep(
        self, found: SearchResult | Page, snippet: str, text: str | None, url: str | None = None
    ) -> None:
        if self.setup.settings.keep_evidence:
            item = EvidenceItem(
                url=url or found.url,
                title=found.title,
                snippet=snippet,
                text=text,
                published=found.published,
                captured=found.captured,
                retrieved_at=clock.now(),
            )
            self.evidence.setdefault((item.url, snippet if text is None else None), item)


async def _attempt(engine: SearchEngine, query: SearchQuery, meter: Meter) -> Sequence[SearchResult]:
    async with meter.call(lambda: engine.cost_per_search) as bill, deadline(engine.name, _SEARCH_SECONDS):
        results = await engine.search(query)
        reported = results.cost_usd if isinstance(results, BilledResults) else None
        bill(Usage(cost_usd=engine.cost_per_search if reported is None else reported))
    return results
