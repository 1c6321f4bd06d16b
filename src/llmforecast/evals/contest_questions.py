"""Resolved questions as backtests, each with its date: from a file, a ForecastBench round or Polymarket."""

import hashlib
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.fields import build
from llmforecast.common.text import count, slug
from llmforecast.core.question import Question
from llmforecast.library.outside_view import without_blank_averages
from llmforecast.sources.forecastbench import to_question
from llmforecast.sources.forecastbench_rounds import LATEST, Rounds, open_rounds
from llmforecast.sources.gamma import Gamma
from llmforecast.sources.market import Market
from llmforecast.store.files import read_versioned, to_json, write_atomically
from llmforecast.tables.questions import read_rows

SAMPLE_FORMAT = 1
NO_OUTCOME, NO_DATE, SETTLED = "no yes or no outcome", "no close or resolution date", "settled by the cutoff"

DEFAULT_OFFSET_DAYS = 14
RoundPart = Literal["market", "dataset", "all"]
DEFAULT_SIZE = 33
_RECENT = timedelta(days=120)  # older markets are more likely to be in a model's training data
_POOLS = (10, 40)  # markets listed for each one wanted; the second if the first is not enough
_MAX_SIMILARITY = 0.7
_STOP_WORDS = set(f"will the a an of in on by be to at before after end {' '.join(clock.MONTHS)}".split())


class QuestionSample(BaseModel):
    """A contest's questions, each with `as_of` and outcomes, and no prior. `left_out` counts the rest by reason."""

    format: int = SAMPLE_FORMAT
    origin: str
    questions: list[Question]
    left_out: dict[str, int] = {}

    def describe(self) -> str:
        """Its size and origin, and what was left out."""
        reasons = ", ".join(f"{reason} ({n:,})" for reason, n in self.left_out.items())
        size = f"{count(len(self.questions), 'question')} from {self.origin}."
        return f"{size} Left out: {reasons}." if reasons else size


def dated(question: Question, offset_days: int) -> Question | str:
    """The question as of its cutoff and without its prior, or the reason why it cannot be used."""
    if not all(isinstance(claim.outcome, int) for claim in question.claims):
        return NO_OUTCOME
    found = as_backtest(question, offset_days)
    return found if isinstance(found, str) else found.without_prior()


def as_backtest(question: Question, offset_days: int) -> Question | str:
    """The question as of its cutoff, or the reason why it was not open then.

    The cutoff is counted from the scheduled close if there is one: the day of resolution depends on the outcome.
    """
    end = question.closes_at.date() if question.closes_at else question.resolved_on
    cutoff = question.as_of or (end and end - min(timedelta(days=offset_days), end - date.min))
    if cutoff is None:
        return NO_DATE
    # A result is often known some hours before it is booked, so the cutoff's own day counts as settled.
    if any((claim.resolved_on or clock.today()) <= cutoff for claim in question.claims):
        return SETTLED
    if question.closes_at and question.closes_at.date() < cutoff:
        return SETTLED
    return question.model_copy(update={"as_of": cutoff})


def draw_order(question: Question, seed: int) -> bytes:
    """The sort key of a shuffle that ignores outcomes, and in which a larger sample holds every smaller one."""
    return hashlib.sha256(f"{seed} {question.text} {question.as_of}".encode()).digest()


def sample_of(
    origin: str, candidates: Iterable[Question | str], limit: int | None, seed: int
) -> QuestionSample:
    """The usable candidates, shuffled so that a contest which is cut short has a fair sample too."""
    left_out: Counter[str] = Counter()
    questions: dict[tuple[object, ...], Question] = {}
    for found in candidates:
        if isinstance(found, str):
            left_out[found] += 1
            continue
        key = (found.text, found.resolution_criteria, found.background, found.as_of)
        if key in questions:
            left_out["given twice"] += 1
        questions.setdefault(key, found)
    drawn = sorted(questions.values(), key=lambda question: draw_order(question, seed))
    sample = QuestionSample(origin=origin, questions=drawn[:limit], left_out=dict(left_out.most_common()))
    if not drawn:
        raise InputError(f"No resolved question was open at its cutoff: {sample.describe()}")
    return sample


async def choose_sample(
    runs: Path,
    file: Path | None,
    which_round: str | None,
    folder: Path | None,
    kind: RoundPart | None,
    offset_days: int | None,
    limit: int | None,
    seed: int,
) -> QuestionSample:
    """A contest's questions. A download is saved beside the `runs`, named after the settings that chose it."""
    if which_round is None:
        if folder or kind:
            raise InputError("`rounds` and `kind` are for a ForecastBench round: add `round=DATE`.")
        offset, size = offset_days or DEFAULT_OFFSET_DAYS, limit or DEFAULT_SIZE
        if file:
            return sample_of(str(file), (dated(row.question, offset) for row in read_rows(file)), limit, seed)
        path = runs / "samples" / f"polymarket-{size}-offset{offset}-seed{seed}.json"
        return await cached_sample(path, partial(from_polymarket, offset, size, seed))
    if file:
        raise InputError("Give a file of questions or `round`, not both.")
    if offset_days:
        raise InputError("A round is asked as of its freeze date: leave out `offset_days`.")
    kind = kind or "market"
    draw = partial(from_round, open_rounds(folder), which_round, kind, limit, seed)
    path = runs / "samples" / f"forecastbench-{slug(which_round)}-{kind}-{limit or 'all'}-seed{seed}.json"
    return await (draw() if folder else cached_sample(path, draw))


async def from_round(
    rounds: Rounds, which: str, kind: RoundPart, limit: int | None, seed: int
) -> QuestionSample:
    """A round's sample, as of the freeze, the date of its prices. A dataset question keeps its resolved horizons."""
    async with rounds:
        resolved = await rounds.resolved_dates() if which.strip().lower() == LATEST else []
        due = resolved[-1] if resolved else await rounds.due(which)
        items = (await rounds.question_set(due)).questions
        rows = (await rounds.resolution_set(due)).by_question()
    candidates: list[Question | str] = []
    for item in without_blank_averages(items, due):
        if item.is_pair or kind not in ("all", "market" if item.is_market else "dataset"):
            continue
        settled = [row for row in rows.get(item.key, ()) if row.outcome is not None]
        if not (settled and item.frozen_on):
            candidates.append("no freeze date" if settled else NO_OUTCOME)
            continue
        days = [row.resolution_date for row in settled]
        question = to_question(item, due, as_of=item.frozen_on, dates=days, resolutions=settled)
        candidates.append(dated(question, 0))
    return sample_of(f"ForecastBench {due}", candidates, limit, seed)


async def cached_sample(path: Path, draw: Callable[[], Awaitable[QuestionSample]]) -> QuestionSample:
    """The sample saved at `path`, drawn on first use. A service's answer changes, and a resume must not."""
    if not path.exists():
        sample = await draw()
        if not path.exists():  # another process may have drawn meanwhile
            write_atomically(path, to_json(sample.model_dump(mode="json")))
    try:
        return read_versioned(path, QuestionSample, SAMPLE_FORMAT)
    except InputError as error:
        raise InputError(f"{error}\nDelete {path} to draw the questions again.") from None


async def from_polymarket(offset_days: int, limit: int, seed: int) -> QuestionSample:
    """A sample of recently resolved markets, without prices: Gamma gives only the last, which is the outcome."""
    now = clock.now()
    async with Gamma() as gamma:
        for each in _POOLS:
            markets = await gamma.resolved_markets(each * limit, ends_after=now - _RECENT, ends_before=now)
            chosen, left_out = choose(markets, offset_days, limit, seed)
            if len(chosen) == limit or len(markets) < each * limit:
                break
    return sample_of("Polymarket", [*chosen, *left_out.elements()], limit, seed)


def choose(
    markets: Sequence[Market], offset_days: int, limit: int, seed: int
) -> tuple[list[Question], Counter[str]]:
    """One market of each event, in the order of the list, and no two that are worded alike.

    An event's market is drawn by lot, since its most traded one tends to be the one that won.
    """
    left_out: Counter[str] = Counter()
    events: dict[str, list[Question]] = {}
    for market in markets:
        found = _question(market, offset_days)
        if isinstance(found, str):
            left_out[found] += 1
        else:
            events.setdefault(market.event_slug or market.id, []).append(found)
    chosen: list[Question] = []
    wordings: list[set[str]] = []
    for siblings in events.values():
        if len(chosen) == limit:
            break
        question = min(siblings, key=lambda each: draw_order(each, seed))
        words = set(re.findall(r"\b[^\W\d]+\b", question.text.casefold())) - _STOP_WORDS
        if any(len(words & other) > _MAX_SIMILARITY * len(words | other) for other in wordings):
            left_out["worded like another"] += len(siblings)
            continue
        left_out["of the same event"] += len(siblings) - 1
        chosen.append(question)
        wordings.append(words)
    return chosen, +left_out


def _question(market: Market, offset_days: int) -> Question | str:
    resolution, event = market.resolution, market.event_title
    try:
        question = build(
            Question,
            text=market.question,
            background="" if event in ("", market.question) else f"Event: {event}",
            resolution_criteria=market.rules,
            closes_at=market.closes_at,
            market=market.ref,
            outcome=resolution.outcome,
            resolved_on=resolution.at,
        )
    except InputError:
        return "unreadable"
    if resolution.at is None:
        return "no time of resolution"
    found = dated(question, offset_days)
    cutoff = found.as_of if isinstance(found, Question) else None
    if cutoff and market.opens_at and market.opens_at.date() >= cutoff:
        return "opened after the cutoff"  # its wording tells what had happened by then
    return found
