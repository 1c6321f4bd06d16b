"""The actions of one trial, and what each shows the model."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable

from llmforecast.agent.beliefs import READ_FILES, WEB_SEARCH
from llmforecast.agent.citations import ids_in
from llmforecast.agent.guard import WithheldError
from llmforecast.agent.lookups import Lookups
from llmforecast.agent.observation import Observation
from llmforecast.agent.prompting import about, untrusted
from llmforecast.agent.research import Research
from llmforecast.core.belief import Belief
from llmforecast.core.errors import ServiceError
from llmforecast.core.records import Source, Trial
from llmforecast.core.text import count, one_line
from llmforecast.jobs.budget import Meter
from llmforecast.jobs.tasks import gather_or_cancel
from llmforecast.search.base import SearchResult

log = logging.getLogger(__name__)

MAX_READS = 5
_PAGE_CHARS, _SMALL_PAGE_CHARS = 24_000, 1_500
_SNIPPET_CHARS, _SMALL_SNIPPET_CHARS = 700, 240
_NOT_ARCHIVED = " (not an archived copy, so it may have been edited since its date)"


class Toolbox:
    def __init__(self, research: Research, trial: Trial, meter: Meter) -> None:
        self._research, self._setup, self._trial, self._meter = research, research.setup, trial, meter
        self._results: dict[str, SearchResult] = {}
        self.tools: dict[str, Callable[[Belief], Awaitable[Observation]]] = {}
        if research.engines and not self._setup.single:
            self.tools |= {WEB_SEARCH: self._web_search, READ_FILES: self._read_files}
        lookups = Lookups(research, trial, meter)
        if self._setup.library:
            self.tools["library_search"] = lookups.library
        if self._setup.series:
            self.tools["get_series"] = lookups.series

    async def opening(self) -> str:
        """In `single` mode, the results of the only search."""
        if not (self._setup.single and self._research.engines):
            return ""
        return (await self._web_search(Belief(action_input=self._research.question.text))).text

    async def act(self, belief: Belief) -> Observation:
        if belief.action not in self.tools:
            return Observation.plain(f"{belief.action} is not available in this run.")
        return await self.tools[belief.action](belief)

    async def _web_search(self, belief: Belief) -> Observation:
        query = one_line(belief.action_input, 400)
        if not query:
            return Observation.plain("No search was made: put the query in action_input.")
        self._trial.stats.n_searches += 1
        try:
            results = await self._research.search(query, self._meter)
        except ServiceError as error:
            self._meter.warn(f"A search failed. {error}")
            return Observation(
                "The search failed, which says nothing about the question.", f"failed: {error}"
            )
        entries = []
        for rank, result in enumerate(results, 1):
            key = f"search_{self._trial.stats.n_searches}_result_{rank}"
            self._results[key] = result
            self._trial.sources[key] = Source(
                title=one_line(result.title), url=result.url, query=query, published=result.published
            )
            snippet = one_line(result.snippet, _SMALL_SNIPPET_CHARS if self._setup.small else _SNIPPET_CHARS)
            entries.append(f"{self._heading(key)}\n{snippet}")
            self._note(key, snippet)
            log.info("%s %s", key, result.url)
        if not entries:
            return Observation("The search found nothing. Try other words.", "no results")
        return Observation(
            "Search results:\n" + untrusted("\n\n".join(entries)), count(len(entries), "result")
        )

    async def _read_files(self, belief: Belief) -> Observation:
        asked = list(dict.fromkeys(ids_in(" ".join(belief.source_ids)) or ids_in(belief.action_input)))
        known = [key for key in asked if key in self._results]
        if not known:
            return Observation.plain("Nothing was read: put ids of search results in source_ids.")
        self._trial.stats.n_reads += 1
        chosen = known[:MAX_READS]
        before = self._trial.stats.n_pages
        parts = await gather_or_cancel(self._read(key, belief.action_input) for key in chosen)
        if skipped := [key for key in asked if key not in chosen]:
            parts.append(f"Not read, being unknown or past the limit of {MAX_READS}: {', '.join(skipped)}.")
        read = self._trial.stats.n_pages - before
        return Observation("\n\n".join(parts), f"read {read} of {count(len(chosen), 'page')} in full")

    async def _read(self, key: str, instruction: str) -> str:
        result, setup, question = self._results[key], self._setup, self._research.question
        limit = min(_SMALL_PAGE_CHARS if setup.small else _PAGE_CHARS, setup.model.context_tokens)
        try:
            focus = f"{instruction} {question.text}"
            passages, current = await self._research.read(result.url, focus, limit, self._meter)
            extract = (await self._extract(key, passages, instruction))[: limit // 4]
        except WithheldError as error:  # the rest of its snippet comes from the same page
            log.info("%s was held back: %s", result.url, error)
            return f"{key} could not be read."
        except ServiceError as error:
            log.info("%s could not be read: %s", result.url, error)
            label = f"{key} could not be read in full. This is only its search snippet:"
            self._note(key, result.snippet)
            return f"{label}\n{untrusted(result.snippet or '(none)')}"
        self._trial.stats.n_pages += 1
        self._note(key, extract)
        if question.as_of:
            self._trial.sources[key].read_as = "current" if current else "archived"
        return f"Extract of {key}{_NOT_ARCHIVED if current else ''}:\n" + untrusted(
            f"{self._heading(key)}\n{extract}"
        )

    def _note(self, key: str, text: str) -> None:
        """Keep what the model was shown, for an audit. Some engines' terms limit storing it, so not always."""
        shown = self._trial.sources[key].shown
        if (self._research.question.as_of or self._setup.settings.keep_evidence) and text not in ("", *shown):
            shown.append(text)

    async def _extract(self, key: str, passages: str, instruction: str) -> str:
        setup, question = self._setup, self._research.question
        page = f"{self._heading(key)}\n\n{passages}"
        prompt = setup.prompts.render("extract", **about(question), page=page, instruction=instruction)
        system = setup.prompts.render("extract_system", small=setup.small)
        try:
            reply = await setup.model.summarize(system, prompt, self._meter)
            if not reply.text.strip():
                raise ServiceError("Its reply ran past the output limit.")
        except ServiceError as error:
            self._meter.warn(f"The summarizer failed on a page. {error}")
            raise
        return reply.text.strip()

    def _heading(self, key: str) -> str:
        source = self._trial.sources[key]
        return f"[{key}] {source.title}\n{source.published or 'undated'} | {one_line(source.url, 120)}"
