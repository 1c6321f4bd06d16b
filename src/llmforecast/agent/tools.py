"""What a tool is, and the one dispatcher that runs a trial's tools."""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count, groupby
from typing import Literal

from llmforecast.agent.research import Research
from llmforecast.core.belief import Belief
from llmforecast.core.errors import InputError, ServiceError, contained
from llmforecast.core.records import ReadAs, Source, Trial
from llmforecast.core.text import one_line, untrusted
from llmforecast.jobs.budget import Meter
from llmforecast.providers.model import Model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Document:
    """Outside text that a tool brings. It becomes a citable source, unless `id` names one that it adds to."""

    text: str
    title: str = ""
    url: str = ""
    query: str = ""
    published: datetime | None = None
    id: str | None = None
    read_as: ReadAs = None
    is_page: bool = False  # it was read in full
    read_error: str | None = None  # why it was not


@dataclass(frozen=True)
class ToolResult:
    """`parts` go to the model in order, a plain string being the tool's own words. `summary` goes on record."""

    parts: Sequence[str | Document]
    summary: str


@dataclass(frozen=True)
class ToolCall:
    """What a tool is given. It changes nothing in `trial`, so a call that is cut short can be made again."""

    belief: Belief
    trial: Trial
    model: Model
    research: Research
    meter: Meter


@dataclass(frozen=True)
class Tool:
    """An action that the model may choose. `run` raises `InputError` to tell the model how to call it."""

    name: str
    description: str
    run: Callable[[ToolCall], Awaitable[ToolResult]]
    backtest_safe: bool = False
    brief: str = ""  # the description for a small model
    failure: str = ""  # how the warning about a failed call opens
    id_prefix: str = ""  # of its sources, as in search_1_result_2
    counter: Literal["n_searches", "n_reads", "n_lookups"] = "n_lookups"
    web: bool = False  # its sources are shown with date and address, and their text is kept only on request


def heading(source_id: str, source: Source) -> str:
    return f"[{source_id}] {source.title}\n{source.published or 'undated'} | {one_line(source.url, 120)}"


class Dispatcher:
    """Runs the tools of one trial. It gives source ids, fences outside text, and contains every fault."""

    def __init__(
        self, tools: Sequence[Tool], trial: Trial, model: Model, research: Research, meter: Meter
    ) -> None:
        self.tools = {tool.name: tool for tool in tools if tool.backtest_safe or not research.guard}
        self._trial, self._model, self._research, self._meter = trial, model, research, meter

    async def call(self, belief: Belief) -> tuple[str, str]:
        """The observation for the model, and its summary for the record."""
        if (tool := self.tools.get(belief.action)) is None:
            return (refusal := f"{belief.action} is not available in this run."), refusal
        stats, meter = self._trial.stats, self._meter
        number = getattr(stats, tool.counter) + 1
        try:
            with contained(tool.name):
                result = await tool.run(ToolCall(belief, self._trial, self._model, self._research, meter))
                outcome = self._observation(tool, result, number), result.summary
        except InputError as error:
            return str(error), str(error)
        except ServiceError as error:
            stats.n_failed_searches += tool.counter == "n_searches"
            failure = tool.failure or f"The tool {tool.name} failed"
            meter.warn(f"{failure}. {error}")
            advice = " Search is down, so work with what you have." * self._research.is_down
            cause = (
                advice if tool.web else f"\n{untrusted(str(error))}"
            )  # an engine's words have passed no guard
            outcome = f"{failure}, which says nothing about the question.{cause}", f"failed: {error}"
        setattr(stats, tool.counter, number)
        return outcome

    def _observation(self, tool: Tool, result: ToolResult, number: int) -> str:
        guard, prefix = self._research.guard, tool.id_prefix or re.sub("[^a-z]", "", tool.name.lower())
        new_ids = (f"{prefix}_{number}_result_{rank}" for rank in count(1))
        blocks = []
        for outside, parts in groupby(result.parts, lambda part: isinstance(part, Document)):
            texts = [
                part if isinstance(part, str) else self._record(tool, part, part.id or next(new_ids))
                for part in parts
                # The web's documents have met the whole guard already.
                if isinstance(part, str) or tool.web or not (guard and guard.cutoff.is_late(part.published))
            ]
            blocks.append(untrusted("\n\n".join(texts)) if outside else "\n".join(texts))
        return "\n".join(blocks)

    def _record(self, tool: Tool, document: Document, source_id: str) -> str:
        trial, research, text = self._trial, self._research, document.text
        if document.id is None:
            title = one_line(document.title)
            source = Source(title=title, url=document.url, query=document.query, published=document.published)
            log.info("%s %s", source_id, document.url)
        else:
            source = trial.sources[source_id].model_copy(deep=True)
        if document.is_page:
            source.read_as, trial.stats.n_pages = document.read_as, trial.stats.n_pages + 1
        if document.id:
            source.read_error = document.read_error
        # An audit needs what the model was shown, but some engines' terms limit storing it.
        kept = not tool.web or research.guard or research.services.config.keep_evidence
        if kept and text not in ("", *source.shown):
            source.shown.append(text)
        trial.sources[source_id] = source
        return (heading(source_id, source) if tool.web else f"[{source_id}] {source.title}") + f"\n{text}"
