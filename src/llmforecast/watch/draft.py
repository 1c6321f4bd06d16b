"""Drafting questions from a topic: a few searches, and one call that writes rows for a watch-list."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from llmforecast.agent.research import Reach, Research
from llmforecast.agent.services import Services
from llmforecast.common import clock
from llmforecast.common.errors import ConfigError, InputError, ReplyError, ServiceError
from llmforecast.common.fields import Day, build
from llmforecast.common.markdown import http_url
from llmforecast.common.replies import TEXT, choice, list_of, record, validated
from llmforecast.common.text import normalised, one_line
from llmforecast.common.usage import Usage
from llmforecast.core.belief import Prose, ProseList
from llmforecast.core.question import Question, make_question
from llmforecast.core.run import GuardState
from llmforecast.providers.prompts import Prompts
from llmforecast.search.base import SearchResult
from llmforecast.search.offline import keywords
from llmforecast.spending import Meter
from llmforecast.store.files import is_ours
from llmforecast.store.journal import Journal
from llmforecast.store.runs import RunStore
from llmforecast.tables.questions import DRAFT_COLUMNS, QuestionRow, read_rows
from llmforecast.tables.writer import table_format
from llmforecast.watch.history import histories, is_resolved
from llmforecast.watch.update import own_machine

_MAX_ASKED, _MAX_RESULTS, _MAX_QUESTIONS = 100, 20, 12
_ADDRESS = re.compile(r"https?://([^/\s]+)[^\s]*[^\s.,;)]")
_FIELDS = dict.fromkeys(DRAFT_COLUMNS, TEXT)
_FIELDS |= {"type": choice("yes_no", "number", "date", "options"), "options": list_of(TEXT)}
_SCHEMA = record(already_known=list_of(TEXT), questions=list_of(record(**_FIELDS)))


class DraftedQuestion(BaseModel):
    """A row of a watch-list. Its criteria name its source, since they are all that a forecaster is shown."""

    question: Prose
    type: Literal["yes_no", "number", "date", "options"]
    options: ProseList = []
    unit: Prose = ""
    closes_at: Day
    resolution_criteria: Prose
    source: Prose
    why: Prose


class _Reply(BaseModel):
    questions: list[DraftedQuestion]


@dataclass(frozen=True)
class Draft:
    """Proposed questions. `rows()` gives them as `update` and `pandas.DataFrame` take them."""

    questions: list[DraftedQuestion]
    warnings: list[str]
    usage: Usage

    def rows(self) -> list[dict[str, Any]]:
        return [{name: value or None for name, value in question} for question in self.questions]


def earlier_rows(out: Path) -> list[QuestionRow]:
    """The rows of an earlier draft, which a new one is added to. A table with anything more is refused."""
    rows = read_rows(out, links=True, known=None) if out.is_file() and out.stat().st_size else []
    if rows:
        is_plain = is_ours(out) or table_format(out) != "xlsx"  # a workbook may hold more than its rows
        if not (is_plain and all(row.cells.keys() <= set(DRAFT_COLUMNS) for row in rows)):
            raise InputError(f"{out} has work of your own: give it as `watch_list`, and name another `out`.")
    return rows


def already_asked(store: RunStore, listed: Sequence[QuestionRow], services: Services) -> list[str]:
    """The open and the `listed` questions. Any that were kept on a machine of the user's are shown only there."""
    places = (None, services.members.lead.base_url)
    latest = (history[-1] for history in histories(store.query(quiet=True).runs).values())
    asked = [run.question for run in latest if not is_resolved(run) and own_machine(run) in places]
    return list(dict.fromkeys([*asked, *(row.question.text for row in listed)]))


async def draft(topic: str, asked: Sequence[str], services: Services, meter: Meter) -> Draft:
    """Questions on a topic, other than those that are `asked` already."""
    model, prompts = services.members.lead, Prompts.beside(__file__)
    if model.profile.small:
        raise ConfigError("A small model cannot draft questions: run `llmforecast init`, and give it a key.")
    if not topic.strip():
        raise InputError("The topic is empty.")
    results = await _search(build(Question, text=topic), services, meter)
    words = set(keywords(topic))
    nearest = sorted(asked, key=lambda text: -len(words.intersection(keywords(text))))[:_MAX_ASKED]
    prompt = prompts.render(
        "draft",
        topic=topic,
        today=clock.today(),
        results=[
            f"{r.title} ({r.published or 'undated'}) {http_url(r.url)}\n{one_line(r.snippet, 800)}"
            for r in results
        ],
        asked=[one_line(text, 300) for text in nearest],
    )

    def read(data: dict[str, Any]) -> list[DraftedQuestion]:
        return [_checked(each, prompt) for each in validated(_Reply, data).questions[:_MAX_QUESTIONS]]

    replied = await model.ask(prompts.render("draft_system"), prompt, meter, _SCHEMA, read)
    drafted = {normalised(each.question): each for each in replied}
    if not results:
        meter.warn("No search result was found, so check that these questions are still open.")
    known = set(map(normalised, asked))
    return Draft([each for text, each in drafted.items() if text not in known], meter.warnings, meter.usage)


async def _search(topic: Question, services: Services, meter: Meter) -> list[SearchResult]:
    """The results of three queries. The table gets passed on, so documents are searched only if nothing else is."""
    research = Research(topic, services, Journal(), GuardState())
    await research.probe(meter)
    reach: Reach = "local" if all(engine.is_local for engine in services.engines) else "outside"
    if reach == "local" and services.engines:
        meter.warn(
            "These questions draw on your documents. A forecast with web search sends their wording out."
        )
    words, found = one_line(topic.text, 300), []
    for query in (words, f"{words} latest news", f"{words} upcoming dates and decisions"):
        try:
            found.append(await research.search(query, meter, reach))
        except ServiceError as error:
            meter.warn(f"A search failed. {error}")
    return list({r.url: r for r in chain(*zip_longest(*found)) if r}.values())[:_MAX_RESULTS]


def _checked(row: DraftedQuestion, shown: str) -> DraftedQuestion:
    """A row that `update` will take, or a `ReplyError`. An address that was not `shown` is cut to its site."""
    row.options = row.options if row.type == "options" else []
    row.unit = row.unit if row.type == "number" else ""
    kind: dict[str, Any] = {"options": row.options} if row.type == "options" else {row.type: True}
    try:
        if not (row.resolution_criteria and row.source and all(kind.values())):
            raise InputError("It lacks its criteria, its source or its options.")
        if row.closes_at <= clock.today():
            raise InputError("It should close after today.")
        make_question(row.question, **kind)
    except InputError as error:
        raise ReplyError(f"the question {one_line(row.question, 80)!r}: {str(error).rstrip('.')}") from None
    row.source, row.resolution_criteria = (
        _ADDRESS.sub(lambda found: found[0] if found[0] in shown else found[1], text)
        for text in (row.source, row.resolution_criteria)
    )
    if row.source.casefold() not in row.resolution_criteria.casefold():
        row.resolution_criteria += f" Source: {row.source}"
    return row
