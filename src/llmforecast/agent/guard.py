"""A backtest's guard: dates and addresses first, then a model's screen. What cannot be cleared is dropped."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import chain
from urllib.parse import unquote, urlsplit

from llmforecast.agent.services import Services
from llmforecast.common import clock
from llmforecast.common.errors import ReplyError, ServiceError
from llmforecast.common.replies import TEXT, choice, json_object, record
from llmforecast.common.text import digest
from llmforecast.core.question import Question
from llmforecast.core.run import GuardState
from llmforecast.providers.base import Reply
from llmforecast.search.base import Page, SearchResult
from llmforecast.search.domains import addresses_in, in_domains
from llmforecast.spending import Meter
from llmforecast.store.journal import Journal

UNDATED, NO_OLD_COPY = "undated", "Wikipedia article with no old copy"

_YEAR, _MONTH, _DAY = r"(20\d\d)", r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_NAMES = tuple(month[:3] for month in clock.MONTHS)
_DATES_IN_ADDRESS = [
    re.compile(pattern)
    for pattern in (
        rf"(?<!\d){_YEAR}[-/_.]{_MONTH}(?:[-/_.]{_DAY})?(?![\da-z])",
        rf"/{_YEAR}/({'|'.join(_NAMES)})[a-z]*(?:/{_DAY})?(?![\da-z])",
        rf"(?<![\da-z]){_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?:\d{{4}}|\d{{6}})?(?![\da-z])",
        rf"/{_YEAR}()()(?=/)",
    )
]
_MONTH_NAME = rf"({'|'.join(_NAMES)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_PART = rf"(?:{_MONTH_NAME}|{_DAY}(?:st|nd|rd|th)?)"
_YEAR_LAST = re.compile(rf"(?<![\da-z]){_PART}[-/_.]{_PART}[-/_.]{_YEAR}(?![\da-z])")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_VERDICTS = {"clean": None, "leak": "screened out"}
_FAILED = "screen failed"


def dates_in_address(url: str) -> list[date]:
    """The first day of each day, month or year that a path names as its date."""
    text = unquote(url.lower().partition("://")[2].partition("/")[2])
    found = []
    for year, month, day in (m.groups() for p in _DATES_IN_ADDRESS for m in p.finditer(f"/{text}")):
        with suppress(ValueError):
            number = _NAMES.index(month) + 1 if month in _NAMES else int(month or 1)
            found.append(date(int(year), number, int(day or 1)))
    return found + [min(days) for match in _YEAR_LAST.finditer(text) if (days := _readings(match))]


def _readings(match: re.Match[str]) -> list[date]:
    """Month first and day first, as far as either makes a date."""
    parts = [match.group(1, 2), match.group(3, 4)]
    days = []
    for (name, number), (_, day) in (parts, parts[::-1]):
        with suppress(ValueError):
            days.append(date(int(match[5]), _NAMES.index(name) + 1 if name else int(number), int(day or 0)))
    return days


def is_wikipedia(url: str) -> bool:
    """Whether it is on Wikipedia, which follows events within minutes, so that only its old text is read."""
    return in_domains(url, ["wikipedia.org"])


def _place(url: str) -> tuple[str, str]:
    """Host and path, without what does not change the page."""
    try:
        parts = urlsplit(url.lower() if "://" in url else f"//{url.lower()}")
        host = re.sub(r"^(www|m)\.|\bm\.(?=wikipedia)", "", parts.hostname or "")
    except ValueError:
        return "", ""
    return host, unquote(parts.path).rstrip("/") + "/"


def resolution_sources(question: Question) -> set[tuple[str, str]]:
    """The addresses in the question and its criteria, and in sentences of the background on resolving."""
    on_resolving = [s for s in _SENTENCE_END.split(question.background) if "resol" in s.lower()]
    rules = "\n".join([question.resolution_criteria, *on_resolving])
    found = [*addresses_in(question.text, bare=False), *addresses_in(rules)]
    return {place for address in found if (place := _place(address))[0]}


class Cutoff:
    """The rules on dates and addresses. Each check returns why an item must be dropped, or None."""

    def __init__(self, question: Question, as_of: date) -> None:
        self.as_of = as_of
        self._sources = resolution_sources(question)

    def is_archived(self, item: SearchResult | Page) -> bool:
        """Whether an archive vouches that this very text existed in time."""
        return item.captured is not None and not self.is_late(item.captured)

    def against_result(self, result: SearchResult) -> str | None:
        if self.is_archived(result):
            return self.against_source(result.url)
        if self.is_late(result.published):
            return "published later"
        return self._against_address(result.url) or (None if result.published else UNDATED)

    def against_page(self, page: Page, opened: str | None = None) -> str | None:
        """Why a page must be dropped. It needs a date of its own only if it was `opened` by that address."""
        if self.is_archived(page):
            return self.against_source(page.url)
        if opened and (reason := self._against_address(opened) or (None if page.published else UNDATED)):
            return reason
        if self.is_late(page.published) or self.is_late(page.modified):
            return "page dated or updated later"
        return self._against_address(page.url) or (NO_OLD_COPY if is_wikipedia(page.url) else None)

    def is_late(self, moment: datetime | None) -> bool:
        return moment is not None and clock.in_utc(moment) >= clock.start_of(self.as_of)

    def _against_address(self, url: str) -> str | None:
        # A file's folders are the user's own, and its engine has dated it by those that count.
        late = not url.startswith("file:") and any(day >= self.as_of for day in dates_in_address(url))
        return self.against_source(url) or ("later date in the address" if late else None)

    def against_source(self, url: str) -> str | None:
        host, path = _place(url)
        named = any(f".{host}".endswith(f".{site}") and path.startswith(top) for site, top in self._sources)
        return "resolution source" if named else None


class WithheldError(ServiceError):
    """A page may be from after the date. The message is the reason, as a run counts it."""


def _bar(url: str, archived: bool) -> str:
    """The key of an address in `GuardState.barred`."""
    return f"{'archived' if archived else 'current'} {url}"


class Guard:
    """What keeps later knowledge out of one run. An address once found to hold some stays out.

    Otherwise each query, engine and trial would give it one more chance to slip past the screen.
    That goes apart for its archived text and today's, since one says nothing of the other.
    """

    def __init__(
        self,
        cutoff: Cutoff,
        saved: GuardState | None,
        journal: Journal,
        services: Services,
        summarize: Callable[..., Awaitable[Reply]],
    ) -> None:
        self.cutoff, self._journal, self._services, self._summarize = cutoff, journal, services, summarize
        self.state = journal.restore("guard", GuardState) or saved or GuardState()

    @property
    def dropped(self) -> Counter[str]:
        """How many addresses were dropped for each reason."""
        return Counter(self.state.earlier) + Counter(chain(*self.state.dropped.values()))

    def in_time(self, results: Sequence[SearchResult]) -> list[SearchResult]:
        return [r for r in results if self._keep(r, self.cutoff.against_result(r))]

    def not_barred(self, results: Sequence[SearchResult]) -> list[SearchResult]:
        return [r for r in results if self._keep(r, None)]

    async def screened(self, results: Sequence[SearchResult], meter: Meter) -> list[SearchResult]:
        """The results that pass the screen. Archived ones are screened too: a title may be newer than the text."""
        reasons = await self._screen([f"{r.title}\n{r.url}\n{r.snippet}" for r in results], meter)
        return [r for r, reason in zip(results, reasons, strict=True) if self._keep(r, reason)]

    async def check(self, url: str, page: Page, meter: Meter, *, opened: bool) -> None:
        """Raise `WithheldError` unless this text may be read. `url` is that of the page's result, or was `opened`."""
        archived = self.cutoff.is_archived(page)
        passages = f"{page.title}\n{page.text}" if opened else page.text
        barred = self.state.barred.get(_bar(url, archived))
        reason = barred or self.cutoff.against_page(page, url if opened else None)
        if reason is None and not archived:
            key = f"screen {digest(passages)}"
            (reason,) = await self._journal.cached(
                key, list[str | None], lambda: self._screen([passages], meter)
            )
        if reason := self.record(url, reason, archived=archived):
            raise WithheldError(reason)

    def record(self, url: str, reason: str | None, *, archived: bool = False) -> str | None:
        """Count a drop, and return the reason that holds: an earlier one outranks this."""
        state = self.state
        if reason := state.barred.get(_bar(url, archived), reason):
            state.dropped[url] = list(dict.fromkeys([*state.dropped.get(url, ()), reason]))
            if reason not in (UNDATED, _FAILED):  # these say nothing of the text
                state.barred[_bar(url, archived)] = reason
            self._journal.put({"guard": state.model_dump()})
        return reason

    def _keep(self, result: SearchResult, reason: str | None) -> bool:
        return self.record(result.url, reason, archived=self.cutoff.is_archived(result)) is None

    async def _screen(self, texts: Sequence[str], meter: Meter) -> list[str | None]:
        services = self._services
        if not (texts and services.config.leak_screen):
            return [None] * len(texts)
        names, profile = [f"item_{n}" for n in range(1, len(texts) + 1)], services.summarizer.profile
        explained = {} if profile.small else {"explanation": TEXT}
        schema = record(**explained, **dict.fromkeys(names, choice(*_VERDICTS)))
        try:
            reply = await self._summarize("screen", meter, schema, items=texts)
            verdicts = json_object(reply.text)
        except (ServiceError, ReplyError) as error:
            meter.warn(f"The leak screen failed, so what it was given was dropped: {error}")
            return [_FAILED] * len(texts)
        reasons = [_VERDICTS.get(str(verdicts.get(name)).strip().lower(), _FAILED) for name in names]
        if _FAILED in reasons:
            meter.warn("The leak screen gave no verdict on some items, so they were dropped.")
        return reasons
