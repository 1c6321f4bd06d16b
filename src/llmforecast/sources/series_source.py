"""What every source of series offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from datetime import date, datetime, timedelta
from typing import Any, ClassVar, TypeVar

from llmforecast.core import clock
from llmforecast.core.errors import InputError, TransientError
from llmforecast.core.text import one_line
from llmforecast.net.http import HttpResponse, send
from llmforecast.net.pacing import pacer_for
from llmforecast.net.retry import with_retries
from llmforecast.net.services import Connected, service_origin
from llmforecast.sources.series import NoSeriesError, Series, SourceDownError

T = TypeVar("T")

REST = timedelta(minutes=5)
MAY_HOLD_TODAY = "These are the current values, and may include a release made earlier today."
_ATTEMPTS = 3


class SeriesSource(Connected, ABC):
    """One source. Use it with `async with`. Once found down, it is left alone for `REST`."""

    prefix: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    name: ClassVar[str]
    domain: ClassVar[str]
    example: ClassVar[str]
    origins: ClassVar[dict[str, str]]
    seconds_between_calls: ClassVar[float] = 0.5

    def __init__(self) -> None:
        self._down: dict[str, tuple[datetime, str]] = {}

    @abstractmethod
    def checked_id(self, name: str) -> str:
        """The id in its usual spelling. Raises InputError for what cannot be one."""

    @abstractmethod
    def id_in_link(self, path: list[str], query: dict[str, str]) -> str:
        """The id that a page of the source's site shows, or an empty string."""

    @abstractmethod
    async def fetch(self, series_id: str, as_of: date | None = None) -> Series:
        """The series as known at 00:00 UTC of a day that has begun, or with None as it stands now."""

    async def _get(
        self, service: str, path: str, params: dict[str, Any], read: Callable[[HttpResponse], Awaitable[T]]
    ) -> T:
        """`read` raises TransientError for a reply that is worth asking for again."""

        def check() -> None:
            if service in self._down and clock.now() < self._down[service][0]:
                raise SourceDownError(self._down[service][1])

        async def attempt() -> T:
            answer = await self._send(service, path, params)
            if answer.status in (401, 403):
                raise TransientError(str(answer.fault()))
            return await read(answer)

        pacer = pacer_for(service, self.seconds_between_calls)
        try:
            return await with_retries(attempt, pacer, at_most=_ATTEMPTS, check=check)
        except TransientError as error:
            message = f"{self.name} is down or unavailable: go on without it, or try again later. {error}"
            rest = max(REST, timedelta(seconds=min(error.retry_after or 0, 86_400)))
            self._down[service] = clock.now() + rest, message
            raise SourceDownError(message) from None

    async def _send(self, service: str, path: str, params: dict[str, Any]) -> HttpResponse:
        url = service_origin(service, self.origins[service]) + path
        return await send(self.http, self.name, "GET", url, params=params, seconds=20)

    def _unreadable(self) -> TransientError:
        return TransientError("It answered with something other than a series.")

    def _unknown(self, series_id: str) -> NoSeriesError:
        return NoSeriesError(f"{self.name} has no series {series_id!r}: check the id, as in {self.example}.")

    def _malformed(self, name: str) -> InputError:
        return InputError(f"{one_line(name, 80)!r} is not a {self.name} id: write it like {self.example}.")
