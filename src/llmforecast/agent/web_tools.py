"""The tools that search, read a result, and open an address."""

import logging
import re
from dataclasses import replace
from functools import partial

from llmforecast.agent.citations import mark_quotes
from llmforecast.agent.guard import WithheldError
from llmforecast.agent.python_tool import tables_note
from llmforecast.agent.research import WEB_IDS
from llmforecast.agent.tools import AgentTool, Document, ToolCall, ToolResult, heading, page_id
from llmforecast.common.errors import InputError, ServiceError, contained
from llmforecast.common.tasks import gather_or_cancel, in_daemon_thread
from llmforecast.common.text import count, digest, one_line
from llmforecast.core.belief import ids_in
from llmforecast.core.trial import Source
from llmforecast.search.domains import addresses_in, known_address, shows_odds
from llmforecast.search.offline import keywords
from llmforecast.search.passages import relevant_passages

log = logging.getLogger(__name__)

MAX_READS, MAX_QUERIES, _MAX_LINKS = 5, 3, 8
NOT_A_PAGE = "NOT_A_PAGE"  # the summarizer's whole reply to a wall
_NOT_ARCHIVED = " (not an archived copy, so it may have been edited since its date)"


async def _web_search(call: ToolCall) -> ToolResult:
    research = call.research
    if not (query := one_line(call.belief.action_input, 400)):
        raise InputError("No search was made: put the query in action_input.")
    try:
        results = await research.search(query, call.meter, call.reach)
    except ServiceError:
        if not call.trial.has_searched:
            research.check_not_blind()
        raise
    limit = call.model.profile.snippet_chars
    if call.model.profile.small:  # it sees too little of a result for the start to serve
        results = [replace(r, snippet=relevant_passages(r.snippet, query, limit)) for r in results]
    documents = [Document(one_line(r.snippet, limit), r.title, r.url, query, r.published) for r in results]
    if not documents:
        return ToolResult(["The search found nothing. Try other words."], "no results")
    return ToolResult(["Search results:", *documents], count(len(documents), "result"))


async def _read_files(call: ToolCall) -> ToolResult:
    asked = list(dict.fromkeys(ids_in(" ".join(call.belief.source_ids)) or ids_in(call.belief.action_input)))
    pages = (key for key in asked if key in call.trial.sources and key.startswith(WEB_IDS))
    if not (chosen := list(pages)[:MAX_READS]):
        raise InputError("Nothing was read: put ids of search results in source_ids.")
    reads = (_read(call, key, call.trial.sources[key], call.belief.action_input) for key in chosen)
    parts = [part for page in await gather_or_cancel(reads) for part in page]
    if skipped := [key for key in asked if key not in chosen]:
        parts.append(f"Not read, being unknown or past the limit of {MAX_READS}: {', '.join(skipped)}.")
    return ToolResult(parts, _summary(parts, len(chosen)))


def _summary(parts: list[str | Document], asked: int) -> str:
    documents = [part for part in parts if isinstance(part, Document)]
    summary = f"read {sum(document.is_page for document in documents)} of {count(asked, 'page')} in full"
    if unverified := sum(len(document.unverified) for document in documents):
        summary += f"; {unverified} of the extracts' quotes are not on the page"
    return summary + next((f": {d.read_error}" for d in documents if d.read_error), "")


async def _open_url(call: ToolCall) -> ToolResult:
    research, trial = call.research, call.trial
    asked, _, instruction = one_line(call.belief.action_input, 3000).partition(" ")
    asked = re.sub(r"^\[.*\]\((.*)\)$", r"\1", asked).strip("<>\"'`,")
    question, notes = research.question, research.user_notes if call.reach == "all" else ()
    given = [question.text, question.resolution_criteria, question.background]
    given += [*(target.label for target in question.targets), *(note.text for note in notes)]
    known = [address for text in given for address in addresses_in(text)]
    for key, source in trial.sources.items():
        texts = await research.retrieved(trial, key, call.meter)
        links = [link for read in research.reads(trial, key) for link in read["links"]]
        known += [source.url, *links, *(address for text in texts for address in addresses_in(text))]
    if not (url := known_address(asked, known)):
        raise InputError(
            "Nothing was opened: begin action_input with an address exactly as it stands in the question or in "
            "something that you retrieved. To find another page, search for it."
        )
    seen = page_id(trial, url)
    parts = await _read(call, seen, trial.sources[seen] if seen else Source(url=url), instruction)
    if not (seen or any(isinstance(part, Document) for part in parts)):
        return ToolResult(parts, str(parts[0]))
    return ToolResult(parts, _summary(parts, 1))


async def _read(call: ToolCall, key: str | None, source: Source, instruction: str) -> list[str | Document]:
    """A page's extract, or what stands in for it. With no `key` it becomes a new source."""
    research, name = call.research, key or "The page"
    hit = await research.hit(source, call.meter)
    if call.reach == "local" and not (hit and research.services.engines[hit[0]].is_local):
        return [f"{name} is on the web, which you can no longer reach."]
    try:
        with contained("Reading a page"):
            step = f"{call.trial.number} {len(call.trial.steps)} {digest([key, source.url, instruction])}"
            extract = partial(_extract, call, key, source, instruction)
            document = await research.journal.cached(f"extract {step}", Document, extract)
    except WithheldError as error:  # the rest of its snippet comes from the same page
        log.info("%s was held back: %s", source.url, error)
        return [f"{name} could not be read."]
    except ServiceError as error:
        log.info("%s could not be read: %s", source.url, error)
        if hit is None:
            call.meter.warn(f"{one_line(source.url)} could not be opened. {error}")
            return [f"{name} could not be read."]
        snippet = Document(hit[1].snippet, id=key, read_error=one_line(str(error)))
        return [f"{key} could not be read in full. This is only its search snippet:", snippet]
    caveat = _NOT_ARCHIVED if document.read_as == "current" else ""
    return [f"Extract of {key or 'the page'}{caveat}:", document]


async def _extract(call: ToolCall, key: str | None, source: Source, instruction: str) -> Document:
    research, summarizer = call.research, call.research.services.summarizer
    limit = min(summarizer.profile.page_chars, summarizer.context_tokens)
    wanted = f"{instruction} {research.question.text}"
    page, current = await research.read(source, wanted, limit, call.meter)
    if key is None:
        source = Source(title=one_line(page.title or source.url), url=source.url, published=page.published)
    shown = f"{heading(key or 'page', source)}\n\n{page.text}"
    tables = await in_daemon_thread(lambda: tables_note(research.kept_text(source.url) or page.text))
    wall = NOT_A_PAGE if source.url.startswith("http") else None
    try:
        reply = await research.summarize(
            "extract", call.meter, page=shown, instruction=instruction, wall=wall
        )
    except ServiceError as error:
        call.meter.warn(f"The summarizer failed on a page. {error}")
        raise
    text = reply.text.strip()[: limit // 4]
    if wall and text.lstrip("*`\"' ").upper().startswith(wall):
        raise ServiceError("The site showed a bot check, a wall or an empty shell in place of the page.")
    text, quotes = mark_quotes(text, [page.text, source.title])
    links = [] if current else [link for link in page.links if not shows_odds(link[1])]  # no screen saw them
    leads = _links_worth_opening(links, wanted) if research.services.opens_addresses else ""
    return Document(
        text + tables + leads,
        source.title,
        source.url,
        published=page.published,
        id=key,
        read_as=("current" if current else "archived") if research.guard else None,
        is_page=True,
        unverified=tuple(quotes),
        passages=page.text,
        links=tuple(address for _, address in links),
    )


def _links_worth_opening(links: list[tuple[str, str]], wanted: str) -> str:
    words = set(keywords(wanted))
    scored = [(len(words.intersection(keywords(f"{text} {url}"))), text, url) for text, url in links]
    best = sorted((link for link in scored if link[0] and len(link[2]) <= 300), key=lambda link: -link[0])
    lines = [f"\n{one_line(text, 80)}: {url}" for _, text, url in best[:_MAX_LINKS]]
    return "\nLinks on the page:" + "".join(lines) if lines else ""


WEB_SEARCH = AgentTool(
    "web_search",
    f"`action_input` is up to {MAX_QUERIES} short, specific queries, a line each. You get results as ids, "
    "titles, dates and snippets.",
    _web_search,
    failure="A search failed",
    id_prefix="search",
    counter="n_searches",
    web=True,
    max_lines=MAX_QUERIES,
    sends="engines",
)
READ_FILES = AgentTool(
    "read_files",
    f"`source_ids` lists up to {MAX_READS} results to read in full, and `action_input` says what to extract "
    "from them. Read the sources that your forecast will rest on: snippets mislead.",
    _read_files,
    counter="n_reads",
    web=True,
    sends="engines",
)
OPEN_URL = AgentTool(
    "open_url",
    "`action_input` is an address, then what to extract from its page. The address must stand in the question "
    "or in something that you retrieved.",
    _open_url,
    id_prefix="page",
    counter="n_reads",
    web=True,
)
