"""Writing question sets in ForecastBench's own form."""

import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from llmforecast.bench.bank.files import CURRENT_HORIZONS, HORIZONS, SourceData, serialized
from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.sources.forecastbench import ABSENT, Item, is_market, read_bytes
from llmforecast.sources.forecastbench_rounds import FolderRounds, RoundFile, mark_as_own
from llmforecast.sources.series import MONTHS, Frequency
from llmforecast.store.files import to_json, write_atomically

LINK = "latest-llm.json"
_PAIR = (
    "Give the probability of each of the four ways in which these two questions can turn out together. "
    "In a direction, 1 means that a question resolves Yes, and -1 that it resolves No."
)
_STOCK_PAIR = (
    "Will {} have a higher rate of return than {} between {{forecast_due_date}} and {{resolution_date}}?\n\n"
    "A return is the close on the resolution date over the close on {{forecast_due_date}}, less one. Closes are "
    "adjusted for splits and not for dividends. A delisted stock keeps its final close. Equal returns resolve No."
)
_STOCK_NAME = re.compile(r"Will the closing price of (.+) on \{resolution_date\}")
_MARKET_INTRO = "This question is a market on {}. Give the probability that it resolves Yes."
_DATASET_INTRO = "This question is settled by data from {}. Give its probability for each resolution date."


def frozen_at(data: SourceData, name: str) -> datetime | None:
    """When the value was read. For a question that was added by hand, the day of its last value."""
    days = data.values.get(name)
    return data.notes_on(name).freeze_datetime or (clock.start_of(max(days)) if days else None)


def single_item(data: SourceData, name: str, due: date, *, current_design: bool = False) -> Item:
    question, notes, market = data.questions[name], data.notes_on(name), is_market(data.source)
    horizons = [] if market else sorted(set(question.forecast_horizons or HORIZONS))
    if horizons and current_design:
        horizons = [days for days in horizons if days in CURRENT_HORIZONS] or [*CURRENT_HORIZONS]
    days = [due + timedelta(horizon) for horizon in horizons]
    open_days = [day for day in days if not _share_a_value(due, day, notes.frequency)]
    where = question.url or data.source
    return Item(
        **question.model_dump(include=set(Item.model_fields)),
        source=data.source,
        resolution_criteria=notes.resolution_criteria or f"Resolves as {where} does.",
        source_intro=notes.source_intro or (_MARKET_INTRO if market else _DATASET_INTRO).format(data.source),
        freeze_datetime=frozen_at(data, name),
        resolution_dates=tuple(open_days or days),
    )


def _share_a_value(due: date, day: date, frequency: Frequency | None) -> bool:
    """Whether one value covers both days, as a monthly one does the 1st and the 31st. Such a row is a certain No."""
    months = MONTHS.get(frequency or "irregular")
    if months is None or due.year != day.year:
        return False
    return (due.month - 1) // months == (day.month - 1) // months


def stock_pair_item(data: SourceData, tickers: Sequence[str], due: date) -> Item:
    """Whether the first of two stocks gains more than the second."""
    stocks = [single_item(data, ticker, due) for ticker in tickers]
    urls = " and ".join(stock.url or f"https://finance.yahoo.com/quote/{stock.id}" for stock in stocks)
    return Item(
        id="_".join(tickers),
        source=data.source,
        question=_STOCK_PAIR.format(*map(_stock_name, stocks)),
        resolution_criteria=f"Resolves by the closes at {urls}. A day with no trading takes the close before it.",
        background="\n\n".join(f"{stock.id}: {stock.background}" for stock in stocks if stock.background)
        or None,
        url=urls,
        freeze_datetime=max(filter(None, (stock.freeze_datetime for stock in stocks)), default=None),
        freeze_datetime_value="; ".join(_quote(data, stock) for stock in stocks),
        freeze_datetime_value_explanation="Each stock's latest close, and its change in the 30 days before.",
        source_intro=stocks[0].source_intro,
        resolution_dates=tuple(due + timedelta(days) for days in CURRENT_HORIZONS),
    )


def _stock_name(stock: Item) -> str:
    name = found[1] if (found := _STOCK_NAME.match(stock.question)) else str(stock.id)
    return name if name == stock.id or f"({stock.id})" in name else f"{name} ({stock.id})"


def _quote(data: SourceData, stock: Item) -> str:
    """A stock's frozen value, with its change where the bank has a close from 30 days before its last."""
    closes = {day: close for day, close in data.values.get(str(stock.id), {}).items() if close}
    last = max(closes, default=date.min)
    start = max((day for day in closes if (last - day).days >= 30), default=None)
    change = f" ({closes[last] / closes[start] - 1:+.1%} over the last 30 days)" if start else ""
    return f"{stock.id}: {stock.freeze_datetime_value or ABSENT}{change}"


def pair_item(first: Item, second: Item) -> Item:
    shared = [day for day in first.resolution_dates if day in second.resolution_dates]
    return Item(
        id=(str(first.id), str(second.id)),
        source=first.source,
        question=_PAIR,
        source_intro=first.source_intro,
        freeze_datetime=max(filter(None, (first.freeze_datetime, second.freeze_datetime)), default=None),
        combination_of=(first, second),
        resolution_dates=tuple(shared or first.resolution_dates),
    )


def set_json(file: RoundFile, items: Sequence[Item]) -> str:
    has_pairs = any(item.is_pair for item in items)
    rows = [_row(item, has_pairs) for item in items]
    return to_json({"forecast_due_date": file.due, "question_set": file.name, "questions": rows})


def _row(item: Item, has_pairs: bool) -> dict[str, Any]:
    """A question as JSON. As published, only a set with pairs has `combination_of`."""
    row: dict[str, Any] = {name: serialized(value) for name, value in item}
    row["combination_of"] = [_row(part, True) for part in item.combination_of or ()] or ABSENT
    return row if has_pairs else {name: value for name, value in row.items() if name != "combination_of"}


def existing(folder: Path) -> dict[RoundFile, Path]:
    return FolderRounds(folder).paths() if folder.exists() else {}


def publish(folder: Path, texts: Mapping[RoundFile, str], *, replace: bool) -> list[Path]:
    """Write question sets. Forecasts may have been made on one that is there, so only `replace` overwrites it."""
    stored = existing(folder)
    beside = existing(folder.parent) if folder.name == "question_sets" else {}
    for file, text in texts.items():
        if file not in stored or read_bytes(stored[file]) == text.encode("utf-8", "replace"):
            continue
        if resolutions := (beside | stored).get(RoundFile(file.due, "resolutions")):
            raise InputError(
                f"The round of {file.due} is being resolved: to replace it, delete {resolutions}."
            )
        if not replace:
            raise InputError(
                f"{stored[file]} is already published, with other questions or values: "
                "choose another `out`, or pass `replace`."
            )
    paths = [stored.get(file, folder / file.name) for file in texts]
    mark_as_own(paths[0].parent)
    for path, text in zip(paths, texts.values(), strict=True):
        write_atomically(path, text)
    link_latest(paths[0].parent)
    return paths


def link_latest(folder: Path) -> None:
    """Point the link at the newest set. Where links cannot be made it is a line of text, which readers follow."""
    target = max(path.name for path in folder.glob("*-llm.json") if RoundFile.named(path.name))
    draft = folder / f".{LINK}.{secrets.token_hex(4)}"
    try:
        draft.symlink_to(target)
        draft.replace(folder / LINK)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        write_atomically(folder / LINK, target)
