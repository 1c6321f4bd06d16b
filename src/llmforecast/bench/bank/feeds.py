"""The bank's feeds: questions and values from the market platforms, and from the user's list of series."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from llmforecast.bench.bank.files import HORIZONS, BankQuestion, SourceData
from llmforecast.common import clock
from llmforecast.common.errors import InputError, ServiceError
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import count, one_line
from llmforecast.library.series import SeriesCache
from llmforecast.markets.links import PLATFORMS
from llmforecast.sources.market import Market
from llmforecast.sources.series import DAYS, MONTHS, NoSeriesError, Series
from llmforecast.store.files import read_text, write_atomically
from llmforecast.tables.cells import TEXT, Column
from llmforecast.tables.reader import read_table

DEFAULT_SERIES_LIST = Path(__file__).with_name("series.csv")
_COLUMNS = (Column("series", TEXT, ("reference", "id", "url")), Column("name", TEXT, ("title", "label")))
RECHECK_PERIOD = timedelta(days=14)  # a platform can take a result back
MAX_GAP = timedelta(days=30)
_HISTORY = timedelta(days=370)
_MAX_READ_GAP = timedelta(days=3)
_MAX_CONCURRENT_DOWNLOADS = 4
_CRITERIA = (
    "Resolves Yes if the value at {url} for the resolution date is strictly above that for the forecast due "
    "date, once both are published. A day without a value of its own takes the latest before it."
)


class ListedSeries(NamedTuple):
    """A row of the series list. `name` is how a question calls the series, and may be empty."""

    prefix: str
    id: str
    name: str


def read_series_list(path: Path) -> list[ListedSeries]:
    """Read the user's list of series. Where there is no file, the default list is written there first."""
    if not path.exists():
        write_atomically(path, read_text(DEFAULT_SERIES_LIST))
    cache, names = SeriesCache(), dict[tuple[str, str], str]()

    def listed(row: dict[str, Any]) -> ListedSeries:
        if "series" not in row:
            raise InputError("series is missing: write one such as fred:DGS10")
        source, series_id = cache.locate(row["series"])
        name = one_line(row.get("name", ""), 500)
        if names.setdefault((source.prefix, series_id), name) != name:
            raise InputError(f"{source.prefix}:{series_id} is listed above under another name: keep one row")
        return ListedSeries(source.prefix, series_id, name)

    return list(dict.fromkeys(read_table(path, _COLUMNS, listed, required=[["series"]])))


@dataclass(eq=False)
class MarketFeed:
    """Takes in a platform's most liquid markets, and looks up each that has left its listing without a result."""

    source: str

    async def pull(self, data: SourceData, limit: int, series: Sequence[ListedSeries]) -> list[str]:
        async with PLATFORMS[self.source]() as platform:
            listing = await platform.open_markets(limit)
            # The published rounds know a market of Polymarket by its condition id.
            markets = {market.condition_id or market.id: market for market in listing if market.question}
            unlisted = [name for name, q in data.questions.items() if name not in markets and _is_followed(q)]
            markets |= await platform.lookup(unlisted)
        now = clock.now()
        for name, market in markets.items():
            _record(data, name, market, now)
        lost = [name for name in unlisted if name not in markets and not data.questions[name].resolved]
        for name in lost:
            data.notes_on(name).askable = False
        markets_lost = count(len(lost), "unresolved market")
        return [f"{platform.name} no longer shows {markets_lost}, such as {lost[0]}."] if lost else []


def _is_followed(question: BankQuestion) -> bool:
    at = question.market_info_resolution_datetime
    return not question.resolved or (at is not None and clock.now() - at < RECHECK_PERIOD)


def _record(data: SourceData, name: str, market: Market, now: datetime) -> None:
    question = data.questions.setdefault(name, BankQuestion(id=name, question=market.question))
    _copy_details(question, market)
    notes = data.notes_on(name)
    notes.read_at, notes.starts_at = now, market.earliest_start
    notes.askable = market.is_live and market.is_yes_no
    settled_at, outcome = question.market_info_resolution_datetime, market.resolution.outcome
    if outcome is not None:
        at = min(market.resolution.at or settled_at or now, now)
        data.settle(name, at, None if outcome == "void" else int(outcome))
        return
    if question.resolved and (values := data.values.get(name)):
        del values[max(values)]  # the result was taken back
    question.resolved, question.market_info_resolution_datetime = False, None
    if market.price is not None and market.status != "inactive":
        question.freeze_datetime_value, notes.freeze_datetime = str(market.price), now
        question.freeze_datetime_value_explanation = "The market's price of Yes."
        data.values.setdefault(name, {})[now.date()] = market.price


def _copy_details(question: BankQuestion, market: Market) -> None:
    """Copy a market's wording and dates to its question. What a reply leaves out stays as it was."""
    if market.event_title and market.event_title not in market.question:
        question.background = f'This market belongs to the event "{market.event_title}".'
    if question.background == market.rules:  # where the published rounds put them
        question.background = None
    question.question = market.question or question.question
    question.url = market.url or question.url
    question.market_info_resolution_criteria = market.rules or question.market_info_resolution_criteria
    question.market_info_open_datetime = market.opens_at or question.market_info_open_datetime
    question.market_info_close_datetime = market.closes_at or question.market_info_close_datetime


@dataclass(eq=False)
class SeriesFeed:
    """Fetches the listed series, and every other that the bank holds, since a round may still ask about it.

    With `ends`, a series that falls silent has ended, and its last value stands for all later days.
    """

    source: str
    prefix: str
    template: str
    criteria: str = _CRITERIA
    ends: bool = False

    def _reference(self, question: BankQuestion) -> str:
        """What to fetch. An id of DBnomics cannot always be taken apart, since its codes may hold `_` too."""
        return question.url if question.url and self.prefix == "dbnomics" else f"{self.prefix}:{question.id}"

    async def pull(self, data: SourceData, limit: int, series: Sequence[ListedSeries]) -> list[str]:
        # A question's id has `_` for `/`, as in the published rounds.
        listed = {row.id.replace("/", "_"): row for row in series if row.prefix == self.prefix}
        references = {name: self._reference(question) for name, question in data.questions.items()}
        references |= {name: f"{self.prefix}:{row.id}" for name, row in listed.items()}
        cache, queue, missing = SeriesCache(), iter(references.items()), dict[str, str]()

        async def worker() -> None:
            for name, reference in queue:
                try:
                    self._record(data, name, await cache.get(reference, None), listed.get(name))
                except (NoSeriesError, InputError) as error:
                    missing[name] = str(error)

        await gather_or_cancel(worker() for _ in range(_MAX_CONCURRENT_DOWNLOADS))
        if len(missing) == len(references) > 1:
            raise ServiceError(f"None of its {len(missing):,} series was found. {missing[min(missing)]}")
        for name in missing.keys() & data.questions.keys():
            self._mark_lost(data, name)
        lost = sorted(name for name in missing if name in listed or not data.questions[name].resolved)
        questions = f"{count(len(lost), 'question')} of {self.source} ({one_line(', '.join(lost))})"
        return [f"{questions} got no values. {missing[lost[0]]}"] if lost else []

    def _mark_lost(self, data: SourceData, name: str) -> None:
        """Note that a series has gone. Its last value is final only if the bank was watching when it went."""
        notes = data.notes_on(name)
        notes.askable, notes.lost_on = False, notes.lost_on or clock.today()
        if notes.read_at and notes.lost_on - notes.read_at.date() <= _MAX_READ_GAP:
            data.questions[name].resolved = self._has_ended(max(data.values.get(name, ()), default=None))

    def _has_ended(self, last: date | None) -> bool:
        return self.ends and last is not None and clock.today() - last > MAX_GAP

    def _record(self, data: SourceData, name: str, series: Series, row: ListedSeries | None) -> None:
        notes, last = data.notes_on(name), series.dates[-1]
        if row:
            data.questions[name] = self._question(name, series, row)
            notes.resolution_criteria, notes.listed = self.criteria.format(url=series.url), True
        question = data.questions[name]
        question.resolved = self._has_ended(last)
        question.forecast_horizons = tuple(days for days in HORIZONS if days >= _period(series))
        question.freeze_datetime_value = f"{series.values[-1]:.15g}"
        question.freeze_datetime_value_explanation = f"The latest value of the series, dated {last}."
        data.values[name] = _merged(data.values.get(name, {}), series, notes.last_split)
        notes.freeze_datetime = notes.read_at = clock.now()
        notes.frequency, notes.lost_on = series.frequency, None
        notes.last_split = series.splits[-1].day if series.splits else notes.last_split
        notes.askable = not _is_stale(series) and (row is not None or not notes.listed)

    def _question(self, name: str, series: Series, row: ListedSeries) -> BankQuestion:
        untitled = series.title in (row.id, f"{row.id} closing price")
        called = row.name or (row.id if untitled else f"{series.title} ({row.id})")
        units = f", in {series.units}" if series.units else ""
        return BankQuestion(
            id=name,
            question=self.template.replace("{name}", called),
            background=f"{series.title}: {series.frequency} values{units}. Their history is at {series.url}.",
            url=series.url,
        )


_FRED = SeriesFeed(
    "fred",
    "fred",
    "Will {name} have increased by {resolution_date}, compared with its value on {forecast_due_date}?",
)
YAHOO = SeriesFeed(
    "yfinance",
    "yahoo",
    "Will the closing price of {name} on {resolution_date} "
    "be higher than its market close price on {forecast_due_date}?",
    f"{_CRITERIA} Closes are adjusted for splits, and a delisted symbol keeps its final close.",
    ends=True,
)
_DBNOMICS = SeriesFeed(
    "dbnomics", "dbnomics", "Will {name} be higher on {resolution_date} than on {forecast_due_date}?"
)

Feed = MarketFeed | SeriesFeed
"""Updates the bank's `source`. `pull` brings the data up to date and returns warnings, and `limit` caps a listing."""
FEEDS: dict[str, Feed] = {name: MarketFeed(name) for name in PLATFORMS}
"""The sources that the bank can follow, and so resolve."""
FEEDS |= {feed.source: feed for feed in (_FRED, YAHOO, _DBNOMICS)}


def _period(series: Series) -> int:
    return 30 * MONTHS[series.frequency] if series.frequency in MONTHS else DAYS.get(series.frequency, 1)


def _is_stale(series: Series) -> bool:
    allowed = _HISTORY if series.frequency == "irregular" else max(MAX_GAP, timedelta(3 * _period(series)))
    return clock.today() - series.period_end(series.dates[-1]) > allowed


def _merged(
    stored: dict[date, float | None], series: Series, last_split: date | None
) -> dict[date, float | None]:
    """Merge in a download. It replaces all that it covers, so values share one revision and one kind of share.

    Older ones stay, since some series are cut to their recent years.
    """
    factor = series.split_factor(last_split or date.min)
    older = {day: value and value / factor for day, value in stored.items() if day < series.dates[0]}
    since = min([*stored, series.dates[-1] - _HISTORY])
    points = zip(series.dates, series.values, strict=True)
    return older | {day: value for day, value in points if day >= since}
