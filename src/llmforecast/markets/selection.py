"""Listing Polymarket's open markets, and selecting those that belong in a calibration set."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import chain
from typing import Annotated, Self

import regex
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.fields import Probability, build
from llmforecast.common.tasks import blocking, gather_or_cancel
from llmforecast.common.text import count
from llmforecast.core.claims import DEFAULT_CATEGORY, MarketRef
from llmforecast.core.events import Listener, Notice
from llmforecast.core.question import Question
from llmforecast.core.run import RunHead
from llmforecast.jobs.matching import Job
from llmforecast.markets.questions import market_question
from llmforecast.sources.gamma import Gamma
from llmforecast.sources.market import Event, Market, most_liquid_first
from llmforecast.store.runs import RunStore, load_run

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Days = Annotated[float, Field(gt=0, le=36_500, allow_inf_nan=False)]
_WIN = re.compile(r"Will (.+?) win(?: on \d{4}-\d\d-\d\d)?\?")
_SIDE_EVENTS = ("-more-markets", "-exact-score", "-halftime-result", "-player-props")
_END_AFTER_KICK_OFF = timedelta(days=14)
_PATTERN_SECONDS = 1.0
_NINETY_MINUTES = "Only the first 90 minutes plus stoppage time count: a draw is No, whoever wins afterwards."


async def fetch_markets_async(
    min_liquidity: float = 10_000,
    within_days: float | None = None,
    tag_slug: str | None = None,
    *,
    limit: int | None = None,
) -> list[Event]:
    """Polymarket's open events, most liquid first. With `within_days`, those that end between now and then."""
    query = build(Selection, min_liquidity=min_liquidity, days=within_days, tags=tag_slug or "", limit=limit)
    within = timedelta(days=query.days) if query.days else None
    async with Gamma() as gamma:
        events, _ = await query.events(gamma, query.limit, within)
    return events[: query.limit]


fetch_markets = blocking(fetch_markets_async)


async def count_tags(tags: str, min_liquidity: float) -> list[tuple[str, int]]:
    """How many events with an open market carry each tag. With `tags`, the others that occur with them."""
    query = build(Selection, tags=tags, min_liquidity=min_liquidity)
    async with Gamma() as gamma:
        events, _ = await query.events(gamma)
    active = [event for event in events if any(market.status == "open" for market in event.markets)]
    counts = Counter(tag for event in active for tag in set(event.tags) if tag not in query.tags)
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))


class Selection(BaseModel):
    """Which markets to forecast: competitive yes/no ones, soon and liquid first. A preset is a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    tags: tuple[str, ...] = ()
    category: str = ""
    min_price: Probability = 0.0
    max_price: Probability = 1.0
    min_liquidity: Dollars = 0.0
    max_liquidity: Dollars | None = None
    days: Days | None = None
    exclude_tags: tuple[str, ...] = ()
    exclude_pattern: str = ""
    per_event: PositiveInt = 2
    limit: PositiveInt | None = 10
    use_market_prior: bool = True

    @field_validator("tags", "exclude_tags", mode="before")
    @classmethod
    def _split(cls, tags: object) -> object:
        """Read a list that is joined with commas."""
        if not isinstance(tags, str):
            return tags
        return tuple(dict.fromkeys(tag for part in tags.split(",") if (tag := part.strip().lower())))

    @field_validator("exclude_pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            regex.compile(pattern)
        except (regex.error, OverflowError, RecursionError) as error:
            raise ValueError(f"is not a regular expression ({error})") from None
        return pattern

    @model_validator(mode="after")
    def _ranges_hold_something(self) -> Self:
        if self.min_price > self.max_price:
            raise ValueError(f"`min_price` ({self.min_price:g}) is above `max_price` ({self.max_price:g})")
        if self.max_liquidity is not None and self.min_liquidity > self.max_liquidity:
            raise ValueError(f"`min_liquidity` ({self.min_liquidity:g}) is above `max_liquidity`")
        return self

    @property
    def run_category(self) -> str:
        return self.category.strip() or next(iter(self.tags), DEFAULT_CATEGORY)

    async def events(
        self, gamma: Gamma, limit: int | None = None, within: timedelta | None = None
    ) -> tuple[list[Event], list[str]]:
        """The events with any of the tags, or all if there is none; and notes for the user."""
        # An event is at least as liquid as each of its markets, so only the lower bound can be sent.
        tags = self.tags or ("",)
        found = await gather_or_cancel(
            gamma.open_events(t or None, self.min_liquidity, limit, within) for t in tags
        )
        notes = [
            f"No open, liquid event has the tag {tag!r}: see `llmforecast train-markets --list-tags`."
            for tag, events in zip(tags, found, strict=True)
            if tag and not events
        ]
        return most_liquid_first(chain(*found)), notes

    def ranked(self, events: Sequence[Event]) -> list[tuple[Market, Event]]:
        """Each of the events' markets once, in the order of `rank`."""
        pairs = {market.id: (market, event) for event in events for market in event.markets}
        return sorted(pairs.values(), key=lambda pair: self.rank(pair[0]))

    def rank(self, market: Market) -> tuple[float, ...]:
        """Those that close within a month come first, then the next month's, as a fit counts each at its close."""
        months = (market.closes_at - clock.now()).days // 30 if market.closes_at else math.inf
        return months, -market.liquidity

    def exclusion_reason(self, market: Market, event: Event) -> str | None:
        """Why a market is left out, in words that follow a count."""
        if market.has_started and market.status == "open":
            return "already kicked off" if market.starts_at else "played today at an unknown time"
        if not (market.is_live and market.question):
            return "not open or past their date"
        if not market.stands_alone:
            return "not plain yes/no"
        if self._has_pattern(market, event) or any(tag.lower() in self.exclude_tags for tag in event.tags):
            return "excluded by tag or pattern"
        if not self.min_price <= (market.price or 0) <= self.max_price:
            return "outside the price range"
        too_liquid = self.max_liquidity is not None and market.liquidity > self.max_liquidity
        if too_liquid or market.liquidity < self.min_liquidity:
            return "outside the liquidity range"
        due = market.earliest_start or market.closes_at
        if self.days and due and due > clock.now() + timedelta(days=self.days):
            return "beyond `days`"
        return None

    def question(self, market: Market, event: Event) -> Question:
        return market_question(market, event, category=self.run_category)

    def _has_pattern(self, market: Market, event: Event) -> bool:
        texts = (market.question, event.title) if self.exclude_pattern else ()
        try:
            return any(
                regex.search(self.exclude_pattern, t, regex.I, timeout=_PATTERN_SECONDS) for t in texts
            )
        except TimeoutError:
            raise InputError("`exclude_pattern` takes too long: avoid a repeat within a repeat.") from None


def sides(market: Market, event: Event) -> tuple[str, str] | None:
    """The team and its opponent, whom only the event's title names. None for any other kind of market."""
    asked = _WIN.fullmatch(market.question)
    if not asked or market.sports_type not in (None, "moneyline") or event.slug.endswith(_SIDE_EVENTS):
        return None
    teams = [team.strip() for team in re.split(r" vs\.? ", event.title.rpartition(": ")[2])]
    if len(teams) == 2 and " - " not in teams[1]:
        for team, opponent in (teams, teams[::-1]):
            if team.casefold() in (asked[1].casefold(), market.label.casefold()):
                return team, opponent
    return None


class Matches(Selection):
    """The preset for a team's win in a match, the soonest kick-off first. `days` counts to the kick-off."""

    days: Days

    async def events(
        self, gamma: Gamma, limit: int | None = None, within: timedelta | None = None
    ) -> tuple[list[Event], list[str]]:
        events, _ = await super().events(gamma, within=timedelta(days=self.days) + _END_AFTER_KICK_OFF)
        if any(sides(market, event) for event in events for market in event.markets):
            return events, []
        return [], [
            f"No match in the next {self.days:g} days has the tag {', '.join(self.tags)}. "
            "Raise `days`, or choose another competition with `tag`:\n"
            "`llmforecast train-markets --list-tags --tags soccer` lists them."
        ]

    def rank(self, market: Market) -> tuple[float, ...]:
        return market.starts_at.timestamp() if market.starts_at else 0.0, -market.liquidity

    def exclusion_reason(self, market: Market, event: Event) -> str | None:
        if not (sides(market, event) and market.starts_at):
            return "not on a team's win"
        return super().exclusion_reason(market, event)

    def question(self, market: Market, event: Event) -> Question:
        asked, teams = super().question(market, event), sides(market, event)
        assert teams and market.starts_at
        text = f"Will {teams[0]} beat {teams[1]} in the match that starts on {market.starts_at:%Y-%m-%d at %H:%M} UTC"
        rules = asked.resolution_criteria
        if "soccer" in event.tags or "90 minutes" in rules:
            text += ", within 90 minutes plus stoppage time"
            rules = f"{rules}\n\n{_NINETY_MINUTES}".strip()
        return asked.model_copy(update={"text": f"{text}?", "resolution_criteria": rules})


def describe_left_out(reasons: Counter[str]) -> str:
    listed = ", ".join(f"{n:,} {reason}" for reason, n in reasons.most_common())
    return f" Left out: {listed}." if listed else ""


def market_job(question: Question, use_market_prior: bool) -> Job:
    """A market's job. The price is no part of the key, so a run is resumed after the price has moved."""
    assert question.market is not None
    key = f"{question.market.platform}:{question.market.id}:{'prior' if use_market_prior else 'blind'}"
    return Job(question if use_market_prior else question.without_prior(), key=key)


async def find_work(
    selection: Selection, store: RunStore, run_of: Callable[[Job], str | None], emit: Listener
) -> list[Job]:
    """The jobs to resume, then new ones. `run_of` gives a job's run id under the present settings, if known."""
    unfinished: dict[str, Job] = {}  # by market
    taken: dict[str, MarketRef] = {}
    for run in store.query().runs:
        job = _unfinished_job(run, selection)
        can_resume = job and run_of(job) == run.id
        if job and can_resume and run.market and run.category == selection.run_category:
            unfinished[run.market.id] = job
        # A run with no answer that cannot be resumed holds nothing, so its market counts as new.
        if can_resume or run.status != "failed":
            taken |= {claim.market.question_id: claim.market for claim in run.claims if claim.market}
    async with Gamma() as gamma:
        markets = await gamma.lookup(unfinished)
        events, notes = await selection.events(gamma)
    # A trial made after the event would know the answer.
    jobs = [job for name, job in unfinished.items() if name in markets and markets[name].is_live]
    resumed, new, left_out = jobs[: selection.limit], list[Job](), Counter[str]()
    per_event = Counter(ref.event_slug for ref in taken.values() if ref.platform == Gamma.platform)
    for market, event in selection.ranked(events):
        bare_ref = MarketRef(platform=market.platform, id=market.id)
        if market.ref.question_id in taken or bare_ref.question_id in taken:
            left_out["already in runs/"] += 1
        elif reason := selection.exclusion_reason(market, event):
            left_out[reason] += 1
        elif per_event[event.slug] >= selection.per_event:
            left_out["over the cap per event"] += 1
        elif len(resumed) + len(new) == selection.limit:
            left_out["beyond `limit`"] += 1
        else:
            per_event[event.slug] += 1
            new.append(market_job(selection.question(market, event), selection.use_market_prior))
    more = f" and {count(len(resumed), 'unfinished run')}" if resumed else ""
    for note in (*notes, f"To forecast: {count(len(new), 'new market')}{more}.{describe_left_out(left_out)}"):
        emit(Notice(note))
    return resumed + new


def _unfinished_job(run: RunHead, selection: Selection) -> Job | None:
    if run.market and run.status != "complete" and run.outcome is None:
        with suppress(InputError):  # damaged below its head
            return market_job(load_run(run).asked(), selection.use_market_prior)
    return None
