"""Filling the bank: from every source side by side, from published rounds, and with a cheap model's tags."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from llmforecast.bench.bank.feeds import FEEDS, YAHOO, Feed, ListedSeries, SeriesFeed, read_series_list
from llmforecast.bench.bank.files import (
    CATEGORIES,
    HORIZONS,
    Bank,
    BankQuestion,
    LenientCategory,
    SourceData,
    Tag,
)
from llmforecast.common import clock
from llmforecast.common.errors import ForecastError, InputError, contained
from llmforecast.common.replies import TEXT, choice, record, validated
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import one_line
from llmforecast.core.events import ignore
from llmforecast.library.families import STOCK_PAIR, family_of
from llmforecast.library.sync import question_of
from llmforecast.providers.judge import JudgeModel, JudgeRequest
from llmforecast.providers.prompts import Prompts
from llmforecast.sources.forecastbench import (
    Item,
    QuestionSet,
    ResolutionRow,
    read_question_set,
    read_resolution_set,
    tickers_of,
)
from llmforecast.sources.forecastbench_rounds import FolderRounds

_SCHEMA = record(explanation=TEXT, category=choice(*CATEGORIES), fit=choice("yes", "no"))
_SOURCE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")  # it becomes part of a file's name
_MAX_CHARS = 1000  # characters of each part of a question


@dataclass
class UpdateResult:
    """One source's update. `new` and `resolved` count its changes. With an `error`, nothing changed."""

    source: str
    questions: int = 0
    new: int = 0
    resolved: int = 0
    error: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def failure(self) -> str:
        return f"{self.source} keeps its old data. {self.error}"


def _resolved_by_id(data: SourceData) -> dict[str, bool]:
    return {name: question.resolved for name, question in data.questions.items()}


def _changes(before: dict[str, bool], data: SourceData, warnings: Sequence[str] = ()) -> UpdateResult:
    """What has changed since `before`, the source's earlier `_resolved_by_id`."""
    now = _resolved_by_id(data)
    resolved = sum(done and not before.get(name) for name, done in now.items())
    return UpdateResult(data.source, len(now), len(now) - len(before), resolved, warnings=list(warnings))


def choose_feeds(names: Sequence[str]) -> list[Feed]:
    """The named feeds, or all if none is named. A name may be a list with commas."""
    asked = [part.strip().lower() for name in names for part in name.split(",") if part.strip()]
    known = {feed.prefix: feed for feed in FEEDS.values() if isinstance(feed, SeriesFeed)} | FEEDS
    if unknown := [name for name in asked if name not in known]:
        raise InputError(f"There is no source {one_line(unknown[0], 40)!r}: choose from {', '.join(FEEDS)}.")
    return list(dict.fromkeys(known[name] for name in asked) or FEEDS.values())


def listed_series(bank: Bank, feeds: Sequence[Feed]) -> list[ListedSeries]:
    return read_series_list(bank.series_list) if any(isinstance(f, SeriesFeed) for f in feeds) else []


async def update(
    bank: Bank,
    feeds: Sequence[Feed],
    markets: int,
    series: Sequence[ListedSeries],
    on_done: Callable[[UpdateResult], None] = ignore,
) -> list[UpdateResult]:
    """Pull the feeds side by side, with `markets` from each platform. One that fails keeps its files."""

    async def pull(feed: Feed) -> UpdateResult:
        before: dict[str, bool] = {}
        try:
            with contained("Its update"):  # a fault in one source must not cost the others their night
                data = await asyncio.to_thread(bank.load, feed.source)
                before = _resolved_by_id(data)
                warnings = await feed.pull(data, markets, series)
                if data.questions:
                    await asyncio.to_thread(bank.save, data)
            done = _changes(before, data, warnings)
        except ForecastError as error:
            done = UpdateResult(feed.source, len(before), error=str(error))
        on_done(done)
        return done

    return await gather_or_cancel(map(pull, feeds))


@dataclass
class ImportResult:
    """What an import did. `skipped` says why each file or source that was passed over could not be used."""

    files: int = 0
    sources: list[UpdateResult] = field(default_factory=list)
    unresolvable: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def import_rounds(bank: Bank, folder: Path) -> ImportResult:
    """Import a folder of rounds. A question takes its newest asking. What was read from the source itself stays."""
    result, paths = ImportResult(), FolderRounds(folder).paths()
    if not paths:
        raise InputError(f"{folder} holds no file of ForecastBench, such as 2026-04-26-llm.json.")
    asked: list[tuple[Item, date]] = []
    rows: list[ResolutionRow] = []
    for file in sorted(paths):
        try:
            if file.kind == "resolutions":
                rows += read_resolution_set(paths[file]).resolutions
            else:
                asked += _asked_singles(read_question_set(paths[file]))
            result.files += 1
        except InputError as error:
            result.skipped.append(str(error))
    rows.sort(key=lambda row: row.resolution_date)
    known = {row.source for row in rows}.intersection(bank.sources())
    for source in sorted(known | {item.source for item, _ in asked}):
        try:
            result.sources.append(_import(bank, source, asked, rows))
        except InputError as error:
            result.skipped.append(f"The source {one_line(source, 40)!r} is left out. {error}")
    result.unresolvable = [done.source for done in result.sources if done.source not in FEEDS]
    return result


def _asked_singles(questions: QuestionSet) -> list[tuple[Item, date]]:
    due, parts = questions.forecast_due_date, (part for item in questions.questions for part in item.parts)
    return [(single, due) for part in parts if part.id for single in _stocks(part, due) or [part]]


def _stocks(item: Item, due: date) -> list[Item]:
    """A stock pair's two stocks, which the bank follows singly. Empty for any other question."""
    tickers = tickers_of(item.source, item.id) if family_of(question_of(item, due)) is STOCK_PAIR else None
    closes = dict(re.findall(r"(?:^|; )([^\s:;]+): (\d[\d.]*)", item.freeze_datetime_value or ""))
    return [
        Item(
            id=ticker,
            source=item.source,
            question=YAHOO.template.replace("{name}", ticker),
            url=(url := f"https://finance.yahoo.com/quote/{ticker}"),
            resolution_criteria=YAHOO.criteria.format(url=url),
            freeze_datetime=item.freeze_datetime,
            freeze_datetime_value=closes.get(ticker),
            freeze_datetime_value_explanation="The latest close.",
            source_intro=item.source_intro,
            resolution_dates=item.resolution_dates,
        )
        for ticker in tickers or ()
    ]


def _import(
    bank: Bank, source: str, asked: list[tuple[Item, date]], rows: list[ResolutionRow]
) -> UpdateResult:
    """Import one source's part of the questions and rows."""
    if not _SOURCE_NAME.fullmatch(source):
        raise InputError("A source's name may hold only lower-case letters, digits, - and _.")
    before = _resolved_by_id(data := bank.load(source))
    for item, due in asked:
        if item.source == source:
            _import_question(data, item, due)
    for row in rows:
        if row.source == source:
            _import_row(data, row)
    bank.save(data)
    return _changes(before, data)


def _import_question(data: SourceData, item: Item, due: date) -> None:
    name, frozen = str(item.id), item.freeze_datetime or clock.start_of(due)
    stored, notes = data.questions.get(name), data.notes_on(name)
    if stored and (stored.resolved or notes.read_at or (notes.freeze_datetime or frozen) > frozen):
        return
    asked = {(day - due).days for day in item.resolution_dates}
    horizons = tuple(days for days in HORIZONS if days in asked) or HORIZONS
    data.questions[name] = BankQuestion(
        **item.model_dump(include=set(BankQuestion.model_fields)),
        forecast_horizons=() if item.is_market else horizons,
    )
    notes.freeze_datetime = frozen
    notes.resolution_criteria, notes.source_intro = item.resolution_criteria, item.source_intro
    if item.price is not None:
        data.values.setdefault(name, {}).setdefault(frozen.date(), item.price)


def _import_row(data: SourceData, row: ResolutionRow) -> None:
    """Take in a market's result or price. A dataset's row answers one round, and holds no value of its series."""
    question = data.questions.get(row.id) if isinstance(row.id, str) and row.is_market else None
    if question is None or question.resolved:
        return
    if row.resolved:
        data.settle(question.id, clock.start_of(row.resolution_date), row.outcome)
    elif row.resolved_to is not None:
        data.values.setdefault(question.id, {}).setdefault(row.resolution_date, row.resolved_to)


class _Verdict(BaseModel):
    category: LenientCategory
    fit: bool


@dataclass(frozen=True)
class TagResult:
    """Counts of questions, `invalid` being among `tagged`. `unread` says what is wrong with each unreadable source."""

    tagged: int
    invalid: int
    untagged: int
    unread: list[str]


async def tag(bank: Bank, judge: JudgeModel) -> TagResult:
    """Tag the questions that have no tag. Resolved questions are never sampled, so they are not paid for."""
    tags, (data_by_source, unread) = bank.tags(), bank.load_all()
    new = [
        (source, question)
        for source, data in data_by_source.items()
        for question in data.questions.values()
        if not question.resolved and (source, question.id) not in tags
    ]
    verdicts = await judge.judge_all([_request(*asked) for asked in new])
    made = {
        (source, question.id): Tag(
            source=source, id=question.id, category=verdict.category, valid_question=verdict.fit
        )
        for (source, question), verdict in zip(new, verdicts, strict=True)
        if verdict
    }
    if made:
        bank.save_tags(tags | made)
    invalid = sum(not tag.valid_question for tag in made.values())
    return TagResult(len(made), invalid, len(new) - len(made), unread)


def _request(source: str, question: BankQuestion) -> JudgeRequest[_Verdict]:
    """The request for a tag. It holds no price or value, so that a paid answer stays of use after an update."""
    parts = (question.question, question.background, question.market_info_resolution_criteria)
    text = "\n\n".join(part.strip()[:_MAX_CHARS] for part in parts if part)
    prompts = Prompts.beside(__file__)
    system = prompts.render("tag_system", categories=CATEGORIES)
    prompt = prompts.render("tag", source=source, text=text)
    return JudgeRequest(system, prompt, _SCHEMA, partial(validated, _Verdict))
