"""The searches and pages of one run. Its trials share them, so each is paid for once."""

import logging
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any, Literal, get_args

from llmforecast.agent.guard import NO_OLD_COPY, Cutoff, Guard, WithheldError, is_wikipedia
from llmforecast.agent.services import Services
from llmforecast.common import clock
from llmforecast.common.errors import (
    ConfigError,
    CrashError,
    OutageError,
    QuotaError,
    SearchQuotaError,
    ServiceError,
    TransientError,
    UnreachableError,
    contained,
)
from llmforecast.common.replies import Schema
from llmforecast.common.tasks import AsyncCache, gather_or_cancel, in_daemon_thread
from llmforecast.common.text import digest
from llmforecast.common.usage import Usage
from llmforecast.core.question import Question
from llmforecast.core.run import GuardState, UserNote
from llmforecast.core.trial import Source, Trial
from llmforecast.net.retry import deadline, with_retries
from llmforecast.providers.base import Reply
from llmforecast.providers.prompts import question_context
from llmforecast.search.base import BilledResults, Page, SearchEngine, SearchQuery, SearchResult
from llmforecast.search.domains import ODDS_DOMAINS, refuse_odds, shows_odds
from llmforecast.search.passages import relevant_passages
from llmforecast.spending import Meter
from llmforecast.store.journal import Journal
from llmforecast.store.runs import EvidenceItem

log = logging.getLogger(__name__)

_CALL_SECONDS = 120.0
_WITHOUT_SEARCH = "Try again when search works, or forecast without it: `search=none`."

Hit = tuple[int, SearchResult]
"""A result, with the place of the engine that found it."""
Reach = Literal["all", "outside", "local"]
"""Which engines a query goes to."""
WEB_IDS = ("search_", "page_")


def _search_key(query: SearchQuery, reach: Reach) -> str:
    return f"{'' if reach == 'all' else f'{reach} '}search {query.text.casefold()}"


class Research:
    """A run's access to the web. All its text passes through `search` and `read`, and so through the guard.

    `outage` says why an engine that was wanted is missing from `engines`.
    With `needs_search`, an outage stops a trial that has found nothing yet.
    """

    def __init__(
        self,
        question: Question,
        services: Services,
        journal: Journal | None = None,
        guard: GuardState | None = None,
        *,
        needs_search: bool = False,
    ) -> None:
        self.question, self.services, self.journal = question, services, journal or Journal()
        self.engines, self._health = list(services.engines), services.search_health
        self.outage: str | None = None
        self._needs_search = needs_search
        cutoff = Cutoff(question, question.as_of) if question.as_of else None
        self.guard = Guard(cutoff, guard, self.journal, services, self.summarize) if cutoff else None
        # An audit needs what the model was shown, but some engines' terms limit storing it.
        self.keeps_web_text = bool(self.guard or services.config.keep_evidence)
        self._results: AsyncCache[Sequence[SearchResult]] = AsyncCache()
        self._pages: AsyncCache[Page | ServiceError] = AsyncCache()
        self._searched: set[str] = set()
        self.user_notes: Sequence[UserNote] = ()
        self._unreachable: set[str] = set()

    async def summarize(
        self, prompt: str, meter: Meter, schema: Schema | None = None, **values: Any
    ) -> Reply:
        """The summarizer's reply to the template of this name, under its `<name>_system`."""
        members, prompts = self.services.members, self.services.prompts
        models = members.stand_ins(members.lead)
        for model in models:
            given = values | question_context(self.question) | {"small": model.profile.small}
            system, text = (prompts.render(name, **given) for name in (f"{prompt}_system", prompt))
            try:
                reply = await model.summarize(system, text, meter, schema)
                break
            except ServiceError as error:
                if model is models[-1] or not (model.ended or isinstance(error, TransientError)):
                    raise
        if model is not members.lead:
            meter.warn(f"{model.summarizer} stood in as the summarizer. {members.lead.fault}")
        if not reply.text.strip():
            raise ServiceError("Its reply ran past the output limit.")
        return reply

    async def probe(self, meter: Meter) -> None:
        """Search before any model is paid, so that a bad key stops the run. Runs share the finding."""
        if self.guard and (undated := [engine.name for engine in self.engines if not engine.backtest_safe]):
            raise ConfigError(
                f"{undated[0]} cannot search by date, as a backtest must: choose another `search`."
            )
        for engine in list(self.engines):
            health = self._health[engine.name]
            async with health.lock:
                if not health.probed or (health.error and not health.outage):
                    await self._probe(engine, meter)
                    health.probed = True
            if health.outage and (engine.keyless or health.is_spent):
                self.engines.remove(engine)
                self.outage = health.error
        if self.is_down and all(self._health[engine.name].is_spent for engine in self.services.engines):
            raise SearchQuotaError(f"Stopped, since search is down. {self.outage}\n{_WITHOUT_SEARCH}")

    async def _probe(self, engine: SearchEngine, meter: Meter) -> None:
        try:
            await self._ask(engine, self._query(self.question.text), meter)
        except CrashError as error:  # which says nothing of the next query
            meter.warn(f"A search failed. {error}")
        except ServiceError as error:
            health, cause = self._health[engine.name], error.__cause__
            if not health.probed and isinstance(cause, ConfigError):
                raise cause from None
            if not (health.probed or health.is_spent or engine.keyless or isinstance(error, TransientError)):
                raise ConfigError(f"{error}\nChoose another `search`, or none.") from error
            log.warning("Search is failing. %s", error)
            health.mark_down(str(error))

    @property
    def is_down(self) -> bool:
        engines = self.services.engines
        return bool(engines) and all(self._health[engine.name].outage for engine in engines)

    def check_not_blind(self) -> None:
        """Where a forecast made blind would only have to be paid for again, stop if every engine is down."""
        if self._needs_search and self.is_down:
            cause = self._health[self.services.engines[0].name].error
            raise OutageError(f"Stopped, since search is down. {cause}\n{_WITHOUT_SEARCH}")

    async def search(self, text: str, meter: Meter, reach: Reach = "all") -> list[SearchResult]:
        """The results of a query, without any that the guard has barred since it was first made."""
        results = [result for _, result in await self._hits(text, meter, reach)]
        return self.guard.not_barred(results) if self.guard else results

    async def hit(self, source: Source, meter: Meter) -> Hit | None:
        """The result of an earlier search that a source is, or None for a page that was opened."""
        for reach in get_args(Reach):
            key = _search_key(self._query(source.query), reach)
            if key in self._searched or key in self.journal.values:
                hits = await self._hits(source.query, meter, reach)
                if found := next((hit for hit in hits if hit[1].url == source.url), None):
                    return found
        return None

    async def retrieved(self, trial: Trial, source_id: str, meter: Meter) -> list[str]:
        """What a trial was given under an id, in the source's own words: no extract is among it."""
        source = trial.sources[source_id]
        if not source_id.startswith(WEB_IDS):
            return [*source.shown, source.title]
        hit = await self.hit(source, meter)
        passages = [read["passages"] for read in self.reads(trial, source_id)]
        snippets = self.kept_text(f"{trial.number} {source_id}")  # of all the searches that found it
        return [*passages, hit[1].snippet if hit else "", source.title, snippets or ""]

    def keep_whole_text(self, name: str, text: str) -> None:
        """Keep a source's text for as long as the journal, so that it is loaded or quoted with no other request."""
        self.journal.put({f"whole {name}": text})

    def kept_text(self, name: str) -> str | None:
        """The whole text that is kept under a page's address, or under a trial's number and a source's id."""
        return self.journal.restore(f"whole {name}", str)

    def whole_text(self, trial: Trial, source_id: str) -> str | None:
        """All that code may load of a source. None for an unread search result, or one of an earlier forecast."""
        if not source_id.startswith(WEB_IDS):
            return self.kept_text(f"{trial.number} {source_id}")
        reads = self.reads(trial, source_id)
        return (self.kept_text(reads[-1]["url"]) or reads[-1]["passages"]) if reads else None

    def reads(self, trial: Trial, source_id: str) -> list[dict[str, Any]]:
        """The journal's record of each time that a trial read a page, with its `passages` and `links`."""
        prefix, url = f"extract {trial.number} ", trial.sources[source_id].url
        return [
            read for key, read in self.journal.values.items() if key.startswith(prefix) and read["url"] == url
        ]

    def within(self, reach: Reach) -> list[SearchEngine]:
        return [
            engine for engine in self.engines if reach in ("all", "local" if engine.is_local else "outside")
        ]

    async def _hits(self, text: str, meter: Meter, reach: Reach) -> list[Hit]:
        query, engines = self._query(text), self.within(reach)

        async def fresh() -> list[Hit]:
            hits = (await self._from_all(engines, query, meter))[: query.max_results]
            if self.guard:
                clean = await self.guard.screened([result for _, result in hits], meter)
                hits = [hit for hit in hits if hit[1] in clean]
            for _, result in hits:
                self._keep_evidence(result.url, result, snippet=result.snippet)
            return hits

        hits = await self.journal.cached(key := _search_key(query, reach), list[Hit], fresh)
        self._searched.add(key)
        return hits

    def _query(self, text: str) -> SearchQuery:
        words = " ".join(text.split())
        return SearchQuery(words, self.services.max_results, ODDS_DOMAINS, self.question.as_of)

    async def _from_all(self, engines: Sequence[SearchEngine], query: SearchQuery, meter: Meter) -> list[Hit]:
        """The engines' results in turn, each address once. It fails only if every engine does."""
        errors: list[ServiceError] = []

        async def one(engine: SearchEngine) -> list[Hit]:
            try:
                with contained(engine.name):
                    results = [r for r in await self._ask(engine, query, meter) if not shows_odds(r.url)]
                    place = self.services.engines.index(engine)
                    return [(place, r) for r in (self.guard.in_time(results) if self.guard else results)]
            except ServiceError as error:
                errors.append(error)
                return []

        answers = await gather_or_cancel(map(one, engines))
        if errors and len(errors) == len(answers):
            raise errors[0]
        for error in errors:
            meter.warn(f"A search failed. {error}")
        merged: dict[str, Hit] = {}
        for hit in filter(None, chain(*zip_longest(*answers))):
            merged.setdefault(hit[1].url, hit)
        return list(merged.values())

    async def _ask(self, engine: SearchEngine, query: SearchQuery, meter: Meter) -> Sequence[SearchResult]:
        health = self._health[engine.name]

        async def attempt() -> Sequence[SearchResult]:
            async with self._paid_call(engine, engine.cost_per_search, meter) as bill:
                results = await engine.search(query)
                reported = results.cost_usd if isinstance(results, BilledResults) else None
                bill(Usage(cost_usd=engine.cost_per_search if reported is None else reported))
            return results

        async def fresh() -> Sequence[SearchResult]:
            if health.is_skipped:
                raise ServiceError(str(health.error))
            try:
                with contained(engine.name):
                    results = await with_retries(attempt, engine.pacer, check=meter.budget.check_calls)
            except ServiceError as error:
                health.failed(str(error), of_query=not (engine.keyless or isinstance(error, TransientError)))
                raise
            health.worked()
            return results

        return await self._results.get((id(engine), query.text.casefold()), fresh)

    @asynccontextmanager
    async def _paid_call(
        self, engine: SearchEngine, cost: float | None, meter: Meter
    ) -> AsyncIterator[Callable[[Usage], None]]:
        """Surround one call. An engine whose quota or key ends is given up, and stops nothing else."""
        async with meter.call(engine.name, cost) as bill, deadline(engine.name, _CALL_SECONDS):
            try:
                yield bill
            except (QuotaError, ConfigError) as error:
                self._health[engine.name].mark_down(str(error), math.inf)
                raise ServiceError(str(error)) from error

    async def _own_copy(self, engine: SearchEngine, url: str, meter: Meter) -> Page | None:
        if self._health[engine.name].is_spent:
            return None
        async with self._paid_call(engine, engine.cost_per_read, meter) as bill:
            page = await engine.read(url, self.question.as_of)
            bill(Usage(cost_usd=engine.cost_per_read if page else 0.0))
        return page

    async def read(self, source: Source, focus: str, limit: int, meter: Meter) -> tuple[Page, bool]:
        """A source's page, narrowed to the passages that bear on `focus`, and whether it may postdate a backtest."""
        url, hit = source.url, await self.hit(source, meter)
        engine = self.services.engines[hit[0]] if hit else None

        async def fresh() -> Page | ServiceError:
            try:
                refuse_odds(url)
                if self.guard and not engine and (reason := self.guard.cutoff.against_source(url)):
                    raise WithheldError(reason)
                return await self._first_copy(url, engine, meter)
            except ServiceError as error:  # kept, so that a page that failed is not asked for again
                return error

        page = await self._pages.get(url, fresh)
        if isinstance(page, ServiceError):
            if self.guard and isinstance(page, WithheldError):
                self.guard.record(url, str(page))
            raise page
        text = page.text
        narrowed = replace(page, text=await in_daemon_thread(lambda: relevant_passages(text, focus, limit)))
        if self.guard:
            await self.guard.check(url, narrowed, meter, opened=not engine)
        self._keep_evidence(url, page, text=page.text)
        may_be_late = self.guard is not None and not self.guard.cutoff.is_archived(page)
        if narrowed.text != text and not may_be_late:  # the guard has seen only the passages
            self.keep_whole_text(url, text)
        return narrowed, may_be_late

    async def _first_copy(self, url: str, found_by: SearchEngine | None, meter: Meter) -> Page:
        """The engine's own copy, in a backtest an archive's, and failing those the page as it is today."""
        as_of = self.question.as_of
        copies = {found_by.name: lambda: self._own_copy(found_by, url, meter)} if found_by else {}
        if as_of and not (found_by and found_by.is_local):  # an archive must not learn of a private address
            from llmforecast.search.pages import Wayback
            from llmforecast.search.wikipedia import WikipediaSearch

            wikipedia = await self.services.adapter(WikipediaSearch)
            wayback = await self.services.adapter(Wayback)
            copies.setdefault(wikipedia.name, lambda: self._own_copy(wikipedia, url, meter))
            copies["wayback"] = lambda: wayback.fetch(url, as_of)
        for name, copy in copies.items():
            try:
                with contained(name):
                    page = None if name in self._unreachable else await with_retries(copy, at_most=2)
            except ServiceError as error:
                log.info("%s has no copy of %s: %s", name, url, error)
                if isinstance(error, UnreachableError):
                    self._unreachable.add(name)
                elif name == "wayback" and isinstance(error, TransientError):
                    raise  # it may well have a copy, and today's page may give the answer away
                if isinstance(error, CrashError):
                    meter.warn(f"A read failed. {error}")
                continue
            if page and not (self.guard and self.guard.cutoff.is_late(page.captured)):
                return page
        if found_by and found_by.offline:
            raise ServiceError(f"{found_by.name} holds no more of it.")
        if as_of and is_wikipedia(url):
            raise WithheldError(NO_OLD_COPY)
        return await with_retries(lambda: self.services.pages.fetch(url), at_most=2)

    def _keep_evidence(self, url: str, found: SearchResult | Page, **content: str) -> None:
        key = f"evidence {digest([url, content])}" if self.services.config.keep_evidence else None
        if key and key not in self.journal.values:
            dates = {"published": found.published, "captured": found.captured, "retrieved_at": clock.now()}
            item = EvidenceItem.model_validate({"url": url, "title": found.title, **content, **dates})
            self.journal.put({key: item.model_dump(mode="json")})

    @property
    def evidence(self) -> list[EvidenceItem]:
        """What `keep_evidence` has gathered in the journal."""
        keys = (key for key in self.journal.values if key.startswith("evidence "))
        return [item for key in keys if (item := self.journal.restore(key, EvidenceItem))]
