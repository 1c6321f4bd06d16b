"""What an adapter for a search engine owes, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import islice

from llmforecast.net.retry import Pacer, pacer_for
from llmforecast.net.services import Connected
from llmforecast.readers.content import Links


@dataclass(frozen=True)
class SearchQuery:
    """One search. `before` asks for what was published before that day began, in UTC.

    The caller checks `exclude_domains` and `before` again on the results.
    """

    text: str
    max_results: int = 10
    exclude_domains: tuple[str, ...] = ()
    before: date | None = None

    @property
    def last_day(self) -> date | None:
        """The end of a date filter that may or may not count its end day."""
        return self.before - timedelta(days=1) if self.before else None


@dataclass(frozen=True)
class SearchResult:
    """One hit, as plain text. `published` is the time that the page claims, in UTC.

    `captured` is when this very text was recorded, where an archive vouches for that.
    """

    title: str
    url: str
    snippet: str = ""
    published: datetime | None = None
    captured: datetime | None = None


@dataclass(frozen=True)
class Page:
    """A whole text. `published` and `modified` are from its own metadata; `captured` is as in a result."""

    url: str
    title: str
    text: str
    published: datetime | None = None
    modified: datetime | None = None
    captured: datetime | None = None
    links: Links = ()  # in the main text of a web page or a feed, with absolute addresses


class BilledResults(list[SearchResult]):
    """As many usable hits as the query asks for, with the cost that the service reported, if any."""

    def __init__(
        self, hits: Iterable[SearchResult | None], query: SearchQuery, cost_usd: float | None = None
    ) -> None:
        super().__init__(islice(filter(None, hits), query.max_results))
        self.cost_usd = cost_usd


class SearchEngine(Connected, ABC):
    """A source of evidence.

    `search` makes one attempt. It raises `TransientError` where another attempt may help,
    `ServiceError` where this search is lost, and `ConfigError` or `QuotaError` where every search is.
    """

    name: str = "custom"
    cost_per_search: float | None = 0.0  # US dollars, at most; None if unknown
    cost_per_read: float = 0.0  # when `read` returns a page
    seconds_apart: float = 0.0  # the least gap between searches, where the service states a limit
    offline: bool = False  # its results are read with `read` alone, never from the web
    private: bool = False  # a trial sees its results only once it can reach no outside service
    keyless: bool = False  # if such an engine cannot be reached, the run goes on without search
    backtest_safe: bool = True  # False if it cannot filter by date

    @abstractmethod
    async def search(self, query: SearchQuery) -> Sequence[SearchResult]:
        """The hits, best first."""

    async def read(self, url: str, before: date | None) -> Page | None:
        """The engine's own copy of one of its results, as it stood before that day. None if it has none."""
        return None

    @property
    def usual_cost(self) -> float | None:
        """What a typical search costs, for estimates."""
        return self.cost_per_search

    @property
    def is_local(self) -> bool:
        """Whether a query to this engine stays with the user, and reaches no outside service."""
        return self.offline or self.private

    @property
    def pacer(self) -> Pacer:
        return pacer_for(self.name, floor=self.seconds_apart)
