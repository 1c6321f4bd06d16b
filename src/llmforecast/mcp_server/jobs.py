"""Forecasts that outlive the call which began them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from llmforecast.common.text import one_line
from llmforecast.core.events import Event, Notice
from llmforecast.core.run import Run
from llmforecast.mcp_server.results import for_caller
from llmforecast.report.events import listening, progress_event
from llmforecast.settings.env import Scope

_HEARTBEAT_SECONDS = 10.0  # some clients' timeouts start again at each report of progress
Report = Callable[[str], Awaitable[None]]


@dataclass
class Job:
    """Paid work under way. `ids` are those of its run and question, as far as they are known."""

    question: str
    ids: list[str]
    notices: list[str] = field(default_factory=list)
    latest: str = "Starting"
    task: asyncio.Task[Run] = field(init=False)
    is_stopping: bool = False
    _payers: int = 0
    _watchers: list[asyncio.Event] = field(default_factory=list)

    def start(self, work: Callable[["Job"], Awaitable[Run]]) -> None:
        def ended(task: asyncio.Task[Run]) -> None:
            if not task.cancelled():
                task.exception()  # a caller may never come for it
            self._wake()

        async def heard() -> Run:
            with listening(Scope(), self.notices.append):
                return await work(self)

        self.task = asyncio.create_task(heard())
        self.task.add_done_callback(ended)

    def stop(self) -> None:
        """Cancel it once, as a second time could cut short the saving of its steps."""
        if not self.is_stopping:
            self.is_stopping = True
            self.task.cancel()

    def listen(self, event: Event) -> None:
        told = progress_event(event)
        if isinstance(event, Notice):
            self.notices.append(event.text)
        if told.run_id and told.run_id not in self.ids:
            self.ids.insert(0, told.run_id)
        self.latest = one_line(for_caller(told.message))
        self._wake()

    def _wake(self) -> None:
        for changed in self._watchers:
            changed.set()

    async def watch(self, seconds: float, report: Report, *, pays: bool) -> None:
        """Report its progress until it ends or the time is up. If the last caller who `pays` cancels, it stops."""
        changed, until = asyncio.Event(), time.monotonic() + seconds
        self._watchers.append(changed)
        self._payers += pays
        try:
            while not self.task.done() and (left := until - time.monotonic()) > 0:
                changed.clear()
                await report(f"{self.ids[0]}: {self.latest}")
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _HEARTBEAT_SECONDS)):
                        await changed.wait()
        except asyncio.CancelledError:
            if pays and self._payers == 1:
                self.stop()
            raise
        finally:
            self._watchers.remove(changed)
            self._payers -= pays
