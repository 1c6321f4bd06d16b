"""Two actions that need no search: the library of resolved questions, and time series."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, timedelta
from typing import TYPE_CHECKING

from llmforecast.agent.observation import Observation
from llmforecast.agent.prompting import untrusted
from llmforecast.agent.research import Research
from llmforecast.core import clock
from llmforecast.core.belief import Belief
from llmforecast.core.errors import InputError, ServiceError, StoreError
from llmforecast.core.records import Source, Trial
from llmforecast.core.text import count, one_line, percent
from llmforecast.jobs.budget import Meter
from llmforecast.jobs.tasks import in_daemon_thread

if TYPE_CHECKING:
    from llmforecast.library.similar import SimilarQuestions

_DAY = re.compile(r"\b\d{4}-\d\d-\d\d\b")
_LEVEL = re.compile(r"\babove\W*?(-?\d[\d,]*(?:\.\d+)?|-?\.\d+)(?![\d-]|\.\d|[a-z])", re.IGNORECASE)
_USUAL_HORIZONS = (7, 30, 90, 365)
_MAX_DAYS = 12


class Lookups:
    """Both see only what was known before the run's date."""

    def __init__(self, research: Research, trial: Trial, meter: Meter) -> None:
        self._question, self._setup, self._trial, self._meter = (
            research.question,
            research.setup,
            trial,
            meter,
        )
        self._today = self._question.as_of or clock.today()
        self._calls = 0

    async def library(self, belief: Belief) -> Observation:
        from llmforecast.library.similar import similar

        library = self._setup.library
        assert library is not None
        self._calls += 1
        text = one_line(belief.action_input, 400) or self._question.text
        on = self._question.as_of or self._today + timedelta(days=1)
        try:
            found = await in_daemon_thread(lambda: similar(library, text, on, self._setup.max_results))
        except (InputError, StoreError) as error:
            self._meter.warn(f"The library could not be searched. {error}")
            return Observation.plain(f"The library could not be searched. {error}")
        entries = []
        for rank, case in enumerate(found.cases, 1):
            key, ended = f"library_{self._calls}_result_{rank}", _ending(case.outcome)
            title = one_line(case.question)
            self._trial.sources[key] = Source(title=title, url=case.url or "", query=text, shown=[ended])
            entries.append(f"[{key}] {title}\n{ended}")
        if not entries:
            return Observation("The library holds no similar resolved question.", "no cases")
        listed = untrusted("\n\n".join(entries))
        return Observation(
            f"Similar resolved questions:\n{listed}\n{_rate(found)}", count(len(entries), "case")
        )

    async def series(self, belief: Belief) -> Observation:
        from llmforecast.library.series import SeriesCache, chances_above, describe

        self._calls += 1
        reference, _, rest = one_line(belief.action_input, 600).partition(" ")
        level = _LEVEL.search(rest)
        if "above" in rest.lower() and not level:
            return Observation.plain(
                "Nothing was fetched: write the level as a plain number, such as above 4500."
            )
        try:
            series_cache = await self._setup.adapter(SeriesCache)
            reference, as_of = reference.strip(",;`'\""), self._question.as_of
            series = await (series_cache.get(reference, as_of) if as_of else series_cache.latest(reference))
        except (ServiceError, InputError) as error:
            self._meter.warn(f"A series could not be had. {error}")
            told = f"No data came, which says nothing about the question:\n{untrusted(str(error))}"
            return Observation(told, f"failed: {error}")
        above = float(level[1].replace(",", "")) if level else None
        days = self._days(rest)
        summary = await in_daemon_thread(
            lambda: describe(series, chances_above(series, days, above, start=self._today))
        )
        key = f"series_{self._calls}_result_1"
        self._trial.sources[key] = Source(
            title=one_line(series.title), url=series.url, query=reference, shown=[summary]
        )
        return Observation(f"[{key}]\n{untrusted(summary)}", one_line(series.title))

    def _days(self, text: str) -> list[date]:
        """Those that the model names, else the question's own, else the usual horizons."""
        named = []
        for written in _DAY.findall(text):
            with suppress(ValueError):
                named.append(date.fromisoformat(written))
        closes = [target.closes_at for target in self._question.targets] or [self._question.closes_at]
        ahead = {day for day in named or [close.date() for close in closes if close] if day > self._today}
        return sorted(ahead)[:_MAX_DAYS] or [self._today + timedelta(days=n) for n in _USUAL_HORIZONS]


def _ending(yes_share: float) -> str:
    if yes_share in (0, 1):
        return f"Resolved {'YES' if yes_share else 'NO'}."
    return f"Asked repeatedly, and resolved YES {percent(yes_share)} of the time."


def _rate(found: SimilarQuestions) -> str:
    if found.yes_rate is None or found.interval is None:
        return ""
    low, high = map(percent, found.interval)
    return (
        f"Their YES rate is {percent(found.yes_rate)} (95% interval {low} to {high}). "
        "They were matched by words alone: count only those that are truly alike."
    )
