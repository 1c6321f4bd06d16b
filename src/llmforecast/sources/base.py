"""What every market platform offers. All of it only reads."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple
from urllib.parse import SplitResult, quote, unquote

from llmforecast.common.errors import InputError, ServiceError, TransientError
from llmforecast.common.text import one_line
from llmforecast.net.http import send
from llmforecast.net.pacing import pacer_for
from llmforecast.net.retry import with_retries
from llmforecast.net.services import Connected, service_origin
from llmforecast.net.values import Item, field, items, text
from llmforecast.sources.market import Event, Market

_MAX_PAGES = 2000


class InvalidRequestError(ServiceError):
    """The service does not accept a parameter."""


class NotFoundError(ServiceError):
    """The service has nothing at that path."""


class LinkedEvent(NamedTuple):
    """What a link points at. `market` is None if it is the whole event."""

    event: Event
    market: Market | None = None


class MarketSource(Connected, ABC):
    """The adapter of one prediction-market platform. Use it with `async with`."""

    platform: ClassVar[str]
    name: ClassVar[str]
    domain: ClassVar[str]
    example_link: ClassVar[str]
    service: ClassVar[str]
    origin: ClassVar[str]
    root: ClassVar[str] = ""
    seconds_between_calls: ClassVar[float]

    @abstractmethod
    async def open_markets(self, limit: int, *, min_liquidity: float = 0.0) -> list[Market]:
        """Live yes/no markets that stand alone, most liquid first."""

    @abstractmethod
    async def lookup(self, ids: Iterable[str]) -> dict[str, Market]:
        """Markets, open or closed, under the ids that were asked for. An unknown id is left out."""

    @abstractmethod
    async def at_link(self, link: SplitResult) -> LinkedEvent:
        """What a page of the platform's site shows. The page itself is never fetched."""

    async def with_fees(self, markets: Iterable[Market]) -> list[Market]:
        """The markets with their fees, where those take a call of their own."""
        return list(markets)

    async def _get(self, path: str, **params: Any) -> Any:
        url = service_origin(self.service, self.origin) + self.root + path
        given = {name: value for name, value in params.items() if value is not None}

        async def attempt() -> Any:
            answer = await send(self.http, self.name, "GET", url, params=given, seconds=60)
            if answer.status == 200:
                return answer.json()
            fault = answer.fault(_detail(answer.json_or_none()))
            kinds = {400: InvalidRequestError, 404: NotFoundError, 422: InvalidRequestError}
            raise kinds[answer.status](str(fault)) if answer.status in kinds else fault

        return await with_retries(attempt, pacer_for(self.service, self.seconds_between_calls))

    async def _get_object(self, folder: str, name: str, **params: Any) -> Item | None:
        """The object at `folder/name`, or None if there is none."""
        if not name.strip("."):
            return None
        try:
            found = await self._get(f"{folder}/{quote(name, safe='', errors='replace')}", **params)
        except (NotFoundError, InvalidRequestError):
            return None
        if not isinstance(found, dict):
            raise self._unreadable()
        return found

    async def _pages(
        self, path: str, params: Item, *, list_key: str, cursor: tuple[str, str], key: str = "id"
    ) -> AsyncIterator[list[Item]]:
        """Each page of a list, until the cursor ends. `cursor` is its name in a reply, and in a request."""
        seen: list[str] = []
        while len(seen) < _MAX_PAGES:
            reply = await self._get(path, **params, **{cursor[1]: seen[-1] if seen else None})
            if not isinstance(reply, dict) or not isinstance(reply.get(list_key, 0), list | None):
                raise self._unreadable()
            yield items(reply[list_key], key)
            next_cursor = text(reply.get(cursor[0]))
            if not next_cursor or next_cursor in seen:
                return
            seen.append(next_cursor)
        raise ServiceError(f"{self.name}'s list did not end within {_MAX_PAGES:,} pages: narrow it.")

    def _unreadable(self) -> ServiceError:
        return TransientError(f"{self.name} answered with something other than markets: try again later.")

    def _not_a_market(self) -> InputError:
        return InputError(f"That {self.name} page is not a market: paste a link like {self.example_link}")

    def _unknown(self, name: str) -> InputError:
        return InputError(f"{self.name} has no market or event {one_line(name, 100)!r}: check the link.")


def _detail(reply: object) -> str:
    error = field(reply, "error") or field(reply, "message")
    return text(field(error, "message") or error)


def path_parts(link: SplitResult) -> list[str]:
    return [unquote(part) for part in link.path.split("/") if part]


def chunks(ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (ids[start : start + size] for start in range(0, len(ids), size))
