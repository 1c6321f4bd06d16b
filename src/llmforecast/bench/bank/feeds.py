"""The bank's feeds: questions and values from the market platforms, and from the user's list of series."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from llmforecast.bench.bank.files import HORIZONS, BankQuestion, SourceData
from llmforecast.common import clock
from llmforecast.common.errors import InputError, ServiceError
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import count, one_line
from llmforecast.library.series import SeriesCache
from llmforecast.sources.market import Market
from llmforecast.sources.registry import PLATFORMS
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


@dataclass(frozen=True)
class FeedRequest:
    """How many of a platform's most liquid markets to take in, and which series."""

    markets: int
    series: Sequence[ListedSeries]


class Feed(ABC):
    """Updates one source of the bank. `source` is the name that questions and files carry."""

    source: str

    @abstractmethod
    async def pull(self, data: SourceData, request: FeedRequest) -> list[str]:
        """Bring `data` up to date, and return warnings. If this raises, it is not saved."""


class MarketFeed(Feed):
    """Takes in a platform's listing, and looks up every market that has left it without a result."""

    def __init__(self, source: str) -> None:
        self.source = source

    async def pull(self, data: SourceData, request: FeedRequest) -> list[str]:
        async with PLATFORMS[self.source]() as platform:
            listing = await platform.open_markets(request.markets)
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
        question.resolved, question.market_info_resolution_datetime = True, at
        data.settle(name, at.date(), None if outcome == "void" else float(outcome))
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


class SeriesFeed(Feed):
    """Fetches the listed series, and every other that the bank holds, since a round may still ask about it.

    With `ends`, a series that falls silent has ended, and its last value stands for all later days.
    """

    prefix: ClassVar[str]
    template: ClassVar[str]
    criteria: ClassVar[str] = _CRITERIA
    ends: ClassVar[bool] = False

    def id_of(self, series_id: str) -> str:
        return series_id

    def reference(self, question: BankQuestion) -> str:
        return f"{self.prefix}:{question.id}"

    async def pull(self, data: SourceData, request: FeedRequest) -> list[str]:
        listed = {self.id_of(row.id): row for row in request.series if row.prefix == self.prefix}
        references = {name: self.reference(question) for name, question in data.questions.items()}
        references |= {name: f"{self.prefix}:{row.id}" for name, row in listed.items()}
        queue, missing = iter(references.items()), dict[str, str]()

        async def worker(cache: SeriesCache) -> None:
            for name, reference in queue:
                try:
                    self._record(data, name, await cache.latest(reference), listed.get(name))
                except (NoSeriesError, InputError) as error:
                    missing[name] = str(error)

        async with SeriesCache() as cache:
            await gather_or_cancel(worker(cache) for _ in range(_MAX_CONCURRENT_DOWNLOADS))
        if len(missing) == len(references) > 1:
            raise ServiceError(f"None of its {len(missing):,} series was found. {missing[min(missing)]}")
        for name in missing.keys() & data.questions.keys():
            self._mark_lost(data, name)
        lost = sorted(name for name in missing if name in listed or not data.questions[name].resolved)
        if not lost:
            return []
        named = ", ".join(lost[:10]) + (", …" if len(lost) > 10 else "")
        questions = count(len(lost), "question")
        return [f"{questions} of {self.source} got no values ({named}). {missing[lost[0]]}"]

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


class FredFeed(SeriesFeed):
    source = prefix = "fred"
    template = (
        "Will {name} have increased by {resolution_date}, compared with its value on {forecast_due_date}?"
    )


class YahooFeed(SeriesFeed):
    source, prefix, ends = "yfinance", "yahoo", True
    template = (
        "Will the closing price of {name} on {resolution_date} "
        "be higher than its market close price on {forecast_due_date}?"
    )
    criteria = f"{_CRITERIA} Closes are adjusted for splits, and a delisted symbol keeps its final close."


class DBnomicsFeed(SeriesFeed):
    source = prefix = "dbnomics"
    template = "Will {name} be higher on {resolution_date} than on {forecast_due_date}?"

    def id_of(self, series_id: str) -> str:
        """The id with `_` for `/`, as in the published rounds."""
        return series_id.replace("/", "_")

    def reference(self, question: BankQuestion) -> str:
        """The series' address. The id cannot always be taken apart, since codes may hold `_` themselves."""
        return question.url or super().reference(question)


FEEDS: dict[str, Feed] = {
    feed.source: feed for feed in (*map(MarketFeed, PLATFORMS), FredFeed(), YahooFeed(), DBnomicsFeed())
}
"""The sources that the bank can follow, and so resolve."""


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
