"""Filling the bank from published rounds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from llmforecast.bench.bank.feeds import FEEDS, YahooFeed
from llmforecast.bench.bank.files import HORIZONS, SOURCE_NAME, Bank, BankQuestion, SourceData
from llmforecast.bench.bank.update import UpdateResult
from llmforecast.bench.submission import parts_of
from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.text import one_line
from llmforecast.library.families import STOCK_PAIR, family_of
from llmforecast.library.sync import question_of
from llmforecast.sources.forecastbench import (
    Item,
    ResolutionRow,
    read_question_set,
    read_resolution_set,
    tickers_of,
)
from llmforecast.sources.forecastbench_rounds import FolderRounds


@dataclass
class ImportResult:
    """What an import did. `skipped` says why each file or source that was passed over could not be used."""

    files: int = 0
    sources: list[UpdateResult] = field(default_factory=list)
    unresolvable: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


@dataclass
class _Published:
    asked: list[tuple[Item, date]] = field(default_factory=list)
    rows: list[ResolutionRow] = field(default_factory=list)


def import_rounds(bank: Bank, folder: Path) -> ImportResult:
    """Import a folder of rounds. A question takes its newest asking. What was read from the source itself stays."""
    result = ImportResult()
    for source, published in sorted(_read(folder, result).items()):
        if not published.asked and source not in bank.sources():
            continue
        try:
            if not SOURCE_NAME.fullmatch(source):
                raise InputError("A source's name may hold only lower-case letters, digits, - and _.")
            result.sources.append(_import(bank, bank.load(source), published))
        except InputError as error:
            result.skipped.append(f"The source {one_line(source, 40)!r} is left out. {error}")
    result.unresolvable = [done.source for done in result.sources if done.source not in FEEDS]
    return result


def _read(folder: Path, result: ImportResult) -> dict[str, _Published]:
    paths = FolderRounds(folder).paths()
    if not paths:
        raise InputError(f"{folder} holds no file of ForecastBench, such as 2026-04-26-llm.json.")
    found: dict[str, _Published] = {}
    for file in sorted(paths, key=lambda file: file.name):
        try:
            if file.kind == "resolutions":
                for row in read_resolution_set(paths[file]).resolutions:
                    found.setdefault(row.source, _Published()).rows.append(row)
            else:
                for item, due in _asked_singles(paths[file]):
                    found.setdefault(item.source, _Published()).asked.append((item, due))
            result.files += 1
        except InputError as error:
            result.skipped.append(str(error))
    return found


def _asked_singles(path: Path) -> Iterator[tuple[Item, date]]:
    questions = read_question_set(path)
    for item in questions.questions:
        for part in parts_of(item):
            if part.id and not part.is_pair:
                due = questions.forecast_due_date
                yield from ((single, due) for single in _stocks(part, due) or [part])


def _stocks(item: Item, due: date) -> list[Item]:
    """A stock pair's two stocks, which the bank follows singly. Empty for any other question."""
    tickers = tickers_of(item.source, item.id) if family_of(question_of(item, due)) is STOCK_PAIR else None
    closes = dict(re.findall(r"(?:^|; )([^\s:;]+): (\d[\d.]*)", item.freeze_datetime_value or ""))
    return [
        Item(
            id=ticker,
            source=item.source,
            question=YahooFeed.template.replace("{name}", f"the closing price of {ticker}"),
            url=(url := f"https://finance.yahoo.com/quote/{ticker}"),
            resolution_criteria=YahooFeed.criteria.format(url=url),
            freeze_datetime=item.freeze_datetime,
            freeze_datetime_value=closes.get(ticker),
            freeze_datetime_value_explanation="The latest close.",
            source_intro=item.source_intro,
            resolution_dates=item.resolution_dates,
        )
        for ticker in tickers or ()
    ]


def _import(bank: Bank, data: SourceData, published: _Published) -> UpdateResult:
    before = data.resolved_by_id()
    for item, due in published.asked:
        _import_question(data, item, due)
    for row in sorted(published.rows, key=lambda row: row.resolution_date):
        _import_row(data, row)
    bank.save(data)
    return UpdateResult.since(before, data)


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
        question.resolved = True
        question.market_info_resolution_datetime = clock.start_of(row.resolution_date)
        data.settle(question.id, row.resolution_date, None if row.outcome is None else float(row.outcome))
    elif row.resolved_to is not None:
        data.values.setdefault(question.id, {}).setdefault(row.resolution_date, row.resolved_to)
