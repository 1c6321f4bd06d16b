"""The tools that a run has, and those that look things up: the library and time series."""

import re
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from llmforecast.agent.own_tools import MAX_CHARS, MAX_SOURCES, Tool, call_tool
from llmforecast.agent.python_tool import RUN_PYTHON
from llmforecast.agent.research import Research
from llmforecast.agent.tools import AgentTool, Document, ToolCall, ToolResult
from llmforecast.agent.web_tools import OPEN_URL, READ_FILES, WEB_SEARCH
from llmforecast.common import clock
from llmforecast.common.dates import parse_moment
from llmforecast.common.errors import InputError, ServiceError, StoreError
from llmforecast.common.tasks import in_daemon_thread
from llmforecast.common.text import count, one_line, percent
from llmforecast.core.question import Question
from llmforecast.net.values import parse_day
from llmforecast.providers.model import Model
from llmforecast.sources.series import NoSeriesError

_DAY = re.compile(r"\b\d{4}-\d\d-\d\d\b")
_LEVEL = re.compile(r"\babove\W*?(-?\d[\d,]*(?:\.\d+)?|-?\.\d+)(?![\d-]|\.\d|[a-z])", re.IGNORECASE)
_USUAL_HORIZONS = (7, 30, 90, 365)
_MAX_DAYS = 12


def tools_for(research: Research, model: Model) -> list[AgentTool]:
    """The tools that a run's settings give to a model. A backtest has only those that are safe for it."""
    services = research.services
    # Such a trial can search again, given the steps, and no more than that.
    if services.single or model.profile.small:
        return [WEB_SEARCH] if research.engines and services.max_steps(model) > 1 else []
    tools = [WEB_SEARCH, READ_FILES] if research.engines else []
    if services.opens_addresses:
        tools.append(OPEN_URL)
    if services.library:
        tools.append(LIBRARY_SEARCH)
    if services.series:
        tools.append(GET_SERIES)
    if all(own.name.lower() != RUN_PYTHON.name for own in services.tools):
        tools.append(RUN_PYTHON)
    for own in services.tools:
        if own.backtest_safe or not research.guard:
            tool = AgentTool(own.name.lower(), " ".join(own.description.split()), partial(_own_tool, own))
            tools.append(replace(tool, id_prefix="private", sends="private") if own.private else tool)
    return tools


async def _own_tool(tool: Tool, call: ToolCall) -> ToolResult:
    text = call.belief.action_input
    found = await call_tool(tool, text, call.research.question.as_of)
    if not found:
        return ToolResult([f"{tool.name} found nothing."], "nothing")
    kept = found[:MAX_SOURCES]
    room = MAX_CHARS // len(kept) if sum(len(each.snippet) for each in kept) > MAX_CHARS else MAX_CHARS
    parts: list[str | Document] = []
    for each in kept:
        # A bare day counts as its end, which is the safe side in a backtest.
        published = each.published and parse_moment(each.published)
        parts.append(
            Document(each.snippet[:room], each.title, each.url, one_line(text), published, whole=each.snippet)
        )
    if found[MAX_SOURCES:] or room < MAX_CHARS or len(kept[0].snippet) > room:
        call.meter.warn(
            f"{tool.name} gave over {MAX_CHARS:,} characters or {MAX_SOURCES} sources, and the rest was cut."
        )
        parts.append("This was too long, and the rest is cut: ask for less.")
    return ToolResult(parts, count(len(kept), "source"))


async def _library_search(call: ToolCall) -> ToolResult:
    from llmforecast.library.store import similar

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
    from llmforecast.library.series import (
        SeriesCache,
        chances_above,
        describe,
        describe_percentiles,
        percentiles_on,
    )

    question, today = call.research.question, call.research.question.as_of or clock.today()
    reference, _, rest = one_line(call.belief.action_input, 600).partition(" ")
    reference, level = reference.strip(",;`'\""), _LEVEL.search(rest)
    if "above" in rest.lower() and not level:
        raise InputError("Nothing was fetched: write the level as a plain number, such as above 4500.")
    cache = await call.research.services.adapter(SeriesCache)
    try:
        series = await cache.get(reference, question.as_of)
    except NoSeriesError as error:  # the model's own mistake, which is nothing to warn the user of
        raise InputError(str(error)) from error
    rows = "".join(f"\n{day},{value}" for day, value in zip(series.dates, series.values, strict=True))
    above, days = float(level[1].replace(",", "")) if level else None, _days(rest, question, today)
    summary = await in_daemon_thread(
        lambda: describe(series, chances_above(series, days, above, start=today))
    )
    if question.quantity and series.values:
        summary += "\n" + describe_percentiles(
            await in_daemon_thread(lambda: percentiles_on(series, days[:4]))
        )
    return ToolResult(
        [Document(summary, series.title, series.url, reference, whole=f"date,value{rows}")],
        one_line(series.title),
    )


def _days(text: str, question: Question, today: date) -> list[date]:
    """The days that the model names, else the question's own, else the usual horizons."""
    named = [day for written in _DAY.findall(text) if (day := parse_day(written))]
    closes = [claim.closes_at.date() for claim in question.claims if claim.closes_at]
    ahead = {day for day in named or closes if day > today}
    return sorted(ahead)[:_MAX_DAYS] or [today + timedelta(days=n) for n in _USUAL_HORIZONS]


LIBRARY_SEARCH = AgentTool(
    "library_search",
    "`action_input` describes the kind of question in a few words. You get similar questions that have "
    "resolved, and their YES rate. Use it early: counted cases beat recalled ones, and you can cite them as "
    "reference cases.",
    _library_search,
    failure="The library could not be searched",
    id_prefix="library",
    sends="nowhere",
)
GET_SERIES = AgentTool(
    "get_series",
    "`action_input` is `fred:ID`, `yahoo:SYMBOL` or `dbnomics:provider/dataset/code`, then optionally "
    "`above LEVEL` and ISO dates, as in `fred:DGS10 above 4.5 YYYY-MM-DD`. You get recent values and a "
    "statistical model's chance of being above that level (by default today's) on each date, and for a question "
    "about a number its percentiles. Use it whenever "
    "the question turns on such a series. The model knows nothing of news or scheduled events.",
    _get_series,
    failure="A series could not be had",
    id_prefix="series",
)
