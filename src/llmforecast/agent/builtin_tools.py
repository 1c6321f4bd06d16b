"""The tools that come with the package: web search, reading, the library, and time series."""

import logging
import re
from contextlib import suppress
from datetime import date, timedelta

from llmforecast.agent.citations import ids_in
from llmforecast.agent.guard import WithheldError
from llmforecast.agent.research import Research
from llmforecast.agent.tools import Document, Tool, ToolCall, ToolResult, heading
from llmforecast.core import clock
from llmforecast.core.errors import InputError, ServiceError, StoreError, contained
from llmforecast.core.question import Question
from llmforecast.core.records import ReadAs
from llmforecast.core.text import count, digest, one_line, percent
from llmforecast.jobs.tasks import gather_or_cancel, in_daemon_thread

log = logging.getLogger(__name__)

MAX_READS = 5
_NOT_ARCHIVED = " (not an archived copy, so it may have been edited since its date)"
_DAY = re.compile(r"\b\d{4}-\d\d-\d\d\b")
_LEVEL = re.compile(r"\babove\W*?(-?\d[\d,]*(?:\.\d+)?|-?\.\d+)(?![\d-]|\.\d|[a-z])", re.IGNORECASE)
_USUAL_HORIZONS = (7, 30, 90, 365)
_MAX_DAYS = 12


def tools_for(research: Research) -> list[Tool]:
    """The tools that a run's settings turn on."""
    services = research.services
    web = [WEB_SEARCH, READ_FILES] if research.engines else []
    return [*web, *[LIBRARY_SEARCH] * bool(services.library), *[GET_SERIES] * services.series]


async def _web_search(call: ToolCall) -> ToolResult:
    if not (query := one_line(call.belief.action_input, 400)):
        raise InputError("No search was made: put the query in action_input.")
    try:
        results = await call.research.search(query, call.meter)
    except ServiceError:
        if not call.trial.has_searched:
            call.research.check_not_blind()
        raise
    limit = call.model.profile.snippet_chars
    documents = [Document(one_line(r.snippet, limit), r.title, r.url, query, r.published) for r in results]
    if not documents:
        return ToolResult(["The search found nothing. Try other words."], "no results")
    return ToolResult(["Search results:", *documents], count(len(documents), "result"))


async def _read_files(call: ToolCall) -> ToolResult:
    asked = list(dict.fromkeys(ids_in(" ".join(call.belief.source_ids)) or ids_in(call.belief.action_input)))
    chosen = [key for key in asked if key in call.trial.sources and key.startswith("search_")][:MAX_READS]
    if not chosen:
        raise InputError("Nothing was read: put ids of search results in source_ids.")
    parts = [part for page in await gather_or_cancel(_read(call, key) for key in chosen) for part in page]
    if skipped := [key for key in asked if key not in chosen]:
        parts.append(f"Not read, being unknown or past the limit of {MAX_READS}: {', '.join(skipped)}.")
    read = sum(isinstance(part, Document) and part.is_page for part in parts)
    why = next((f": {p.read_error}" for p in parts if isinstance(p, Document) and p.read_error), "")
    return ToolResult(parts, f"read {read} of {count(len(chosen), 'page')} in full{why}")


async def _read(call: ToolCall, key: str) -> list[str | Document]:
    research, source, instruction = call.research, call.trial.sources[key], call.belief.action_input
    summarizer = research.services.summarizer
    limit = min(summarizer.profile.page_chars, summarizer.context_tokens)
    hit = await research.hit(source.query, source.url, call.meter)

    async def extract() -> Document:
        wanted = f"{instruction} {research.question.text}"
        passages, current = await research.read(hit, wanted, limit, call.meter)
        page = f"{heading(key, source)}\n\n{passages}"
        try:
            reply = await research.summarize("extract", call.meter, page=page, instruction=instruction)
            if not (text := reply.text.strip()[: limit // 4]):
                raise ServiceError("Its reply ran past the output limit.")
        except ServiceError as error:
            call.meter.warn(f"The summarizer failed on a page. {error}")
            raise
        read_as: ReadAs = ("current" if current else "archived") if research.guard else None
        return Document(text, id=key, read_as=read_as, is_page=True)

    try:
        with contained("Reading a page"):
            step = f"{call.trial.number} {len(call.trial.steps)} {digest([key, source.url, instruction])}"
            document = await research.cached(f"extract {step}", Document, extract)
    except WithheldError as error:  # the rest of its snippet comes from the same page
        log.info("%s was held back: %s", source.url, error)
        return [f"{key} could not be read."]
    except ServiceError as error:
        log.info("%s could not be read: %s", source.url, error)
        snippet = Document(hit[1].snippet, id=key, read_error=one_line(str(error)))
        return [f"{key} could not be read in full. This is only its search snippet:", snippet]
    return [f"Extract of {key}{_NOT_ARCHIVED * (document.read_as == 'current')}:", document]


async def _library_search(call: ToolCall) -> ToolResult:
    from llmforecast.library.similar import similar

    question, services = call.research.question, call.research.services
    library = services.library
    assert library is not None
    text = one_line(call.belief.action_input, 400) or question.text
    as_of = question.as_of or clock.today() + timedelta(days=1)
    try:
        found = await in_daemon_thread(lambda: similar(library, text, as_of, services.max_results))
    except (InputError, StoreError) as error:
        raise ServiceError(str(error)) from error
    if found.yes_rate is None or found.interval is None:
        return ToolResult(["The library holds no similar resolved question."], "no cases")
    cases = [Document(_ending(case.outcome), case.question, case.url or "", text) for case in found.cases]
    low, high = map(percent, found.interval)
    rate = (
        f"Their YES rate is {percent(found.yes_rate)} (95% interval {low} to {high}). "
        "They were matched by words alone: count only those that are truly alike."
    )
    return ToolResult(["Similar resolved questions:", *cases, rate], count(len(cases), "case"))


def _ending(yes_share: float) -> str:
    if yes_share in (0, 1):
        return f"Resolved {'YES' if yes_share else 'NO'}."
    return f"Asked repeatedly, and resolved YES {percent(yes_share)} of the time."


async def _get_series(call: ToolCall) -> ToolResult:
    from llmforecast.library.series import SeriesCache, chances_above, describe

    question, today = call.research.question, call.research.question.as_of or clock.today()
    reference, _, rest = one_line(call.belief.action_input, 600).partition(" ")
    reference, level = reference.strip(",;`'\""), _LEVEL.search(rest)
    if "above" in rest.lower() and not level:
        raise InputError("Nothing was fetched: write the level as a plain number, such as above 4500.")
    cache = await call.research.services.adapter(SeriesCache)
    try:
        series = await (cache.get(reference, question.as_of) if question.as_of else cache.latest(reference))
    except InputError as error:
        raise ServiceError(str(error)) from error
    above, days = float(level[1].replace(",", "")) if level else None, _days(rest, question, today)
    summary = await in_daemon_thread(
        lambda: describe(series, chances_above(series, days, above, start=today))
    )
    return ToolResult([Document(summary, series.title, series.url, reference)], one_line(series.title))


def _days(text: str, question: Question, today: date) -> list[date]:
    """The days that the model names, else the question's own, else the usual horizons."""
    named = []
    for written in _DAY.findall(text):
        with suppress(ValueError):
            named.append(date.fromisoformat(written))
    closes = [claim.closes_at.date() for claim in question.claims if claim.closes_at]
    ahead = {day for day in named or closes if day > today}
    return sorted(ahead)[:_MAX_DAYS] or [today + timedelta(days=n) for n in _USUAL_HORIZONS]


WEB_SEARCH = Tool(
    "web_search",
    "`action_input` is one short, specific query. You get results as ids, titles, dates and snippets.",
    _web_search,
    backtest_safe=True,
    brief="action_input is a short query",
    failure="A search failed",
    id_prefix="search",
    counter="n_searches",
    web=True,
)
READ_FILES = Tool(
    "read_files",
    f"`source_ids` lists up to {MAX_READS} results to read in full, and `action_input` says what to extract "
    "from them. Read the sources that your forecast will rest on: snippets mislead.",
    _read_files,
    backtest_safe=True,
    brief="source_ids are results to read",
    counter="n_reads",
    web=True,
)
LIBRARY_SEARCH = Tool(
    "library_search",
    "`action_input` describes the kind of question in a few words. You get similar questions that have "
    "resolved, and their YES rate. Use it early: counted cases beat recalled ones, and you can cite them as "
    "reference cases.",
    _library_search,
    backtest_safe=True,
    brief="action_input is a few words; it finds similar past questions",
    failure="The library could not be searched",
    id_prefix="library",
)
GET_SERIES = Tool(
    "get_series",
    "`action_input` is `fred:ID`, `yahoo:SYMBOL` or `dbnomics:provider/dataset/code`, then optionally "
    "`above LEVEL` and ISO dates, as in `fred:DGS10 above 4.5 YYYY-MM-DD`. You get recent values and a "
    "statistical model's chance of being above that level (by default today's) on each date. Use it whenever "
    "the question turns on such a series. The model knows nothing of news or scheduled events.",
    _get_series,
    backtest_safe=True,
    brief="action_input is fred:ID or yahoo:SYMBOL",
    failure="A series could not be had",
    id_prefix="series",
)
