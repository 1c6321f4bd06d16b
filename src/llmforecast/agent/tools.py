"""What a tool is, and the one function that runs a trial's tools."""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count, groupby
from typing import Literal

from llmforecast.agent.research import WEB_IDS, Reach, Research
from llmforecast.common.errors import InputError, ServiceError, contained
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import one_line, untrusted
from llmforecast.core.belief import Belief
from llmforecast.core.trial import ReadAs, Source, Trial
from llmforecast.providers.model import Model
from llmforecast.search.domains import page_identity
from llmforecast.spending import Meter

log = logging.getLogger(__name__)

_SENTENCE_BREAK = re.compile(r"(?<=[.!?]) | … ")
_BULLET = re.compile(r"^(?:[-*•]|\d[.)])\s+")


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
    whole: str = ""  # what code can load, where the text is only a part or a summary of it
    # Where the text is an extract: the page's own words and addresses, and what the extract gives that they lack.
    passages: str = ""
    links: tuple[str, ...] = ()
    unverified: tuple[str, ...] = ()


@dataclass(frozen=True)
class ToolResult:
    """`parts` go to the model in order, a plain string being the tool's own words. `summary` goes on record."""

    parts: Sequence[str | Document]
    summary: str


@dataclass(frozen=True)
class ToolCall:
    """What a tool is given. A tool changes nothing in `trial`, so a call that is cut short can be made again."""

    belief: Belief
    trial: Trial
    model: Model
    research: Research
    meter: Meter
    reach: Reach  # where the trial may now send its words


@dataclass(frozen=True)
class AgentTool:
    """An action that the model may choose. `run` raises `InputError` to tell the model how to call it."""

    name: str
    description: str
    run: Callable[[ToolCall], Awaitable[ToolResult]]
    failure: str = ""  # how the warning about a failed call opens
    id_prefix: str = "tool"  # of its sources, as in search_1_result_2
    counter: Literal["n_searches", "n_reads", "n_lookups"] = "n_lookups"
    web: bool = False  # its sources are shown with date and address, and their text is kept only on request
    max_lines: int = 1  # with more, each line of its input is a call of its own
    # Where its input goes: to an `outside` service, to a `private` source, `nowhere`, or to the `engines` in reach.
    sends: Literal["outside", "private", "nowhere", "engines"] = "outside"

    def is_within(self, reach: Reach, research: Research) -> bool:
        """Whether a trial may use it in this part of its research."""
        if self.sends == "engines":
            return bool(research.within(reach))
        return (self.sends, reach) not in (("outside", "local"), ("private", "outside"))


def heading(source_id: str, source: Source) -> str:
    return f"[{source_id}] {source.title}\n{source.published or 'undated'} | {one_line(source.url, 120)}"


def page_id(trial: Trial, url: str) -> str | None:
    """The id under which a trial already has the page at this address."""
    pages = (key for key in trial.sources if key.startswith(WEB_IDS))
    return next(
        (key for key in pages if url and page_identity(trial.sources[key].url) == page_identity(url)), None
    )


def input_lines(belief: Belief) -> list[str]:
    lines = (_BULLET.sub("", line.strip()) for line in belief.action_input.splitlines())
    return list(dict.fromkeys(filter(None, lines)))


async def run_tool(tool: AgentTool, call: ToolCall) -> tuple[str, str]:
    """Take a belief's action, and return the observation for the model and its summary for the record.

    Sources get their ids, outside text is fenced, and every fault is contained.
    """
    engines = call.research.within(call.reach) if tool.sends == "engines" else ()
    call.trial.private |= tool.sends == "private" or any(engine.private for engine in engines)
    lines = input_lines(call.belief) if tool.max_lines > 1 else []
    if len(lines) < 2:
        return _outcome(tool, call, await _attempt(tool, call))
    beliefs = (call.belief.model_copy(update={"action_input": line}) for line in lines[: tool.max_lines])
    results = await gather_or_cancel(_attempt(tool, replace(call, belief=belief)) for belief in beliefs)
    outcomes = [_outcome(tool, call, result) for result in results]  # in order, so that the ids are too
    texts = [f"For line {n}:\n{text}" for n, (text, _) in enumerate(outcomes, 1)]
    if len(lines) > tool.max_lines:
        texts.append(f"Only the first {tool.max_lines} lines were used.")
    return "\n\n".join(texts), "; ".join(summary for _, summary in outcomes)


async def _attempt(tool: AgentTool, call: ToolCall) -> ToolResult | InputError | ServiceError:
    try:
        with contained(tool.name):
            return await tool.run(call)
    except (InputError, ServiceError) as error:
        return error


def _outcome(
    tool: AgentTool, call: ToolCall, result: ToolResult | InputError | ServiceError
) -> tuple[str, str]:
    if isinstance(result, InputError):
        return str(result), str(result)
    stats = call.trial.stats
    setattr(stats, tool.counter, number := getattr(stats, tool.counter) + 1)
    try:
        if isinstance(result, ServiceError):
            raise result
        with contained(tool.name):
            return _observation(tool, call, result, number), result.summary
    except ServiceError as error:
        stats.n_failed_searches += tool.counter == "n_searches"
        failure = tool.failure or f"The tool {tool.name} failed"
        call.meter.warn(f"{failure}. {error}")
        advice = " Search is down, so work with what you have." if call.research.is_down else ""
        # A search engine's error has passed no guard, so the model is not shown it.
        cause = advice if tool.web else f"\n{untrusted(str(error))}\nMend the call, or go on without it."
        return f"{failure}, which says nothing about the question.{cause}", f"failed: {error}"


def _observation(tool: AgentTool, call: ToolCall, result: ToolResult, number: int) -> str:
    guard, new_ids = call.research.guard, (f"{tool.id_prefix}_{number}_result_{rank}" for rank in count(1))
    blocks, repeated = [], []
    for outside, parts in groupby(result.parts, lambda part: isinstance(part, Document)):
        texts = []
        for part in parts:
            if isinstance(part, str):
                texts.append(part)
            elif tool.web and not part.id and (known := page_id(call.trial, part.url)):
                if news := _unseen(call, known, part.text):
                    texts.append(f"[{known}] again, with more of its text:\n{news}")
                else:
                    repeated.append(known)
            # The web's documents have met the whole guard already.
            elif tool.web or not (guard and guard.cutoff.is_late(part.published)):
                texts.append(_record(tool, call, part, part.id or next(new_ids)))
        if texts:
            blocks.append(untrusted("\n\n".join(texts)) if outside else "\n".join(texts))
    if repeated:
        blocks.append(f"Found again, and shown before: {', '.join(dict.fromkeys(repeated))}.")
    return "\n".join(blocks)


def _unseen(call: ToolCall, source_id: str, snippet: str) -> str:
    """The sentences of another snippet of a known page that the trial has not been shown, which it now is."""
    research, name = call.research, f"{call.trial.number} {source_id}"
    seen = research.kept_text(name) or ""
    news = " … ".join(part for part in _SENTENCE_BREAK.split(snippet) if part.strip(" …") not in seen)
    if news:
        research.keep_whole_text(name, f"{seen}\n\n{snippet}")
        if research.keeps_web_text:
            call.trial.sources[source_id].shown.append(news)
    return news


def _record(tool: AgentTool, call: ToolCall, document: Document, source_id: str) -> str:
    """Add a document to the trial's sources, and return it as the model is shown it."""
    trial, text = call.trial, document.text
    if document.id:
        source = trial.sources[source_id]
        source.read_error = document.read_error
    else:
        title = one_line(document.title)
        source = Source(title=title, url=document.url, query=document.query, published=document.published)
        log.info("trial %s: %s %s %s", trial.number, source_id, title, document.url)
        trial.sources[source_id] = source
    if document.is_page:
        trial.stats.n_pages += 1
        source.read, source.read_as = True, document.read_as
        source.unverified = list(dict.fromkeys([*source.unverified, *document.unverified]))
    elif not document.id:
        call.research.keep_whole_text(f"{trial.number} {source_id}", document.whole or text)
    if (call.research.keeps_web_text or not tool.web) and text not in ("", *source.shown):
        source.shown.append(text)
    if call.model.profile.small:  # an address costs it seconds, and it opens none
        return f"[{source_id}] {source.title} ({source.published or 'undated'})\n{text}"
    return (heading(source_id, source) if tool.web else f"[{source_id}] {source.title}") + f"\n{text}"
