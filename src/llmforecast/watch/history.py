"""A question's forecasts over time, and what has changed among many questions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

from llmforecast.common import clock
from llmforecast.common.grouping import grouped
from llmforecast.common.text import digest, normalised
from llmforecast.core.claims import Claim, label_of
from llmforecast.core.probability import move_size
from llmforecast.core.quantity import LAST_DAY, value_of
from llmforecast.core.run import RunHead

QuestionKey = tuple[str, Path | None]
"""A question's id, and the first of the files that share its outcome: the same words can be asked anew."""

CLOSING_DAYS, _MAX_REASONS = 14, 3
_RECORDED_LATE = timedelta(days=60)


def link_id(link: str) -> str:
    """What a run's `watched.asked_as` holds when its row was a market's link."""
    return f"link{digest(link)}"


def histories(runs: Iterable[RunHead]) -> dict[str, list[RunHead]]:
    """The live runs of each question, oldest first. Words that were asked anew after they resolved start again."""
    found: dict[str, list[RunHead]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.created_at, run.update_number)):
        if not run.as_of:
            own = found[run.question_id]
            if own and is_resolved(own[-1]) and run.claims[0].outcome is None:
                own.clear()
            own.append(run)
    return dict(found)


def question_key(run: RunHead) -> QuestionKey:
    return run.question_id, next(iter(run.info.question_files), None)


def by_question(runs: Sequence[RunHead]) -> dict[QuestionKey, list[RunHead]]:
    """The runs of each question, oldest first."""
    return grouped(sorted(runs, key=lambda run: (run.date, run.created_at, run.update_number)), question_key)


def latest_of(history: Sequence[RunHead]) -> RunHead:
    """The latest run that has an answer, if any has."""
    return (answered(history) or history)[-1]


def answered(history: Sequence[RunHead]) -> list[RunHead]:
    return [run for run in history if run.has_answer]


def is_resolved(run: RunHead) -> bool:
    return all(claim.outcome is not None for claim in run.claims)


def _open_closes(run: RunHead) -> list[datetime | None]:
    return [run.close_of(claim) for claim in run.claims if claim.outcome is None]


def next_close(run: RunHead) -> datetime | None:
    """The first close among what is still open."""
    return min(filter(None, _open_closes(run)), default=None)


def is_closed(run: RunHead) -> bool:
    closes = _open_closes(run)
    return bool(closes) and all(close and close <= clock.now() for close in closes)


def in_order_of(run: RunHead, earlier: RunHead) -> RunHead:
    """An earlier run of the same question, with its targets in the order of this run's."""
    targets = dict(zip(earlier.labels, earlier.targets, strict=False))
    if targets.keys() != set(run.labels):
        return earlier
    return earlier.model_copy(update={"targets": [targets[label] for label in run.labels]})


@dataclass(frozen=True)
class Move:
    """From one final answer to a later one, on the figure that moved most. `updates` lie between, the last included."""

    before: RunHead
    updates: Sequence[RunHead]
    size: float  # as a multiple of the least move that counts
    label: str
    start: str
    end: str

    @property
    def run(self) -> RunHead:
        return self.updates[-1]

    @property
    def is_notable(self) -> bool:
        return self.size > 1

    @property
    def reasons(self) -> list[RunHead]:
        """The few updates whose steps account for most of it, in order."""
        runs = [self.before, *self.updates]
        claims = (run.main_claims_by_label.get(normalised(self.label)) for run in runs)
        levels = [_level(claim) if claim else 0.0 for claim in claims]
        steps = [(b - a) / (levels[-1] - levels[0] or 1) for a, b in pairwise(levels)]
        told = [n for n, run in enumerate(self.updates) if run.follows and run.follows.reason]
        chosen: list[int] = []
        for n in sorted(told, key=lambda n: (-steps[n], -n))[:_MAX_REASONS]:
            if not chosen or (steps[n] > 0 and sum(steps[each] for each in chosen) < 2 / 3):
                chosen.append(n)
        return [self.updates[n] for n in sorted(chosen)]


def _level(claim: Claim) -> float:
    """A claim's probability or its median, with "never" as the last day."""
    if found := claim.final_distribution:
        return min(value_of(found.at(50)), LAST_DAY if found.is_date else math.inf)
    return claim.final_probability or 0.0


def move_of(before: RunHead, updates: Sequence[RunHead]) -> Move:
    earlier, run, moves = before.main_claims_by_label, updates[-1], []
    for key, claim in run.main_claims_by_label.items():
        if then := earlier.get(key):
            size = round(claim.distance_from(then) / run.rules.inner.max_agreeing_gap, 9)
            size = size if claim.distribution else move_size(_level(then), _level(claim))
            moves.append(Move(before, updates, size, label_of(claim), then.final_words, claim.final_words))
    return max(moves, key=lambda move: move.size, default=Move(before, updates, 0.0, "", "", ""))


def last_full(history: Sequence[RunHead]) -> int:
    """The position of the last forecast that was more than a quiet update."""
    return max((n for n, run in enumerate(history) if run.is_full), default=0)


@dataclass(frozen=True)
class Changes:
    """Each list has a question's latest forecast. `stale` were not forecast in the period."""

    since: datetime
    moved: list[Move]
    steady: list[Move]
    new: list[RunHead]
    resolved: list[RunHead]
    closing: list[RunHead]
    due: list[RunHead]
    stale: list[RunHead]
    conflicts: list[str]


def _was_written(run: RunHead, start: datetime, end: datetime) -> bool:
    """Whether an older run's file changed in this time, as it does when an outcome is recorded."""
    with suppress(OSError):
        if run.path and run.created_at < start:
            return start.timestamp() <= run.path.stat().st_mtime <= end.timestamp() + 60
    return False


def changes(runs: Iterable[RunHead], span: timedelta) -> Changes:
    """What has happened in the last `span`. A question is set against its last forecast from before that."""
    now = clock.now()
    found = Changes(now - span, [], [], [], [], [], [], [], [])
    for history in filter(None, map(answered, histories(runs).values())):
        latest, close = history[-1], next_close(history[-1])
        guess = (latest.created_at + span / 2).date()  # an undated outcome came after the last forecast
        start_day = found.since.date() - _RECORDED_LATE * _was_written(latest, found.since, now)
        if any(c.outcome is not None and (c.resolved_on or guess) > start_day for c in latest.main_claims):
            found.resolved.append(latest)
        if is_resolved(latest):
            continue
        found.conflicts.extend(each for each in latest.conflicts if each not in found.conflicts)
        if close and close <= now + timedelta(days=CLOSING_DAYS):
            (found.due if close <= now else found.closing).append(latest)
        # Last week's run may have begun a little less than a week ago, and is still last week's.
        start = max(sum(run.created_at <= found.since + span / 14 for run in history) - 1, 0)
        if updates := history[start + 1 :]:
            move = move_of(history[start], updates)
            if not move.is_notable and any(run.follows and run.follows.moved for run in updates):
                start = last_full(history[: start + 1])  # small steps have added up
                move = move_of(history[start], history[start + 1 :])
            (found.moved if move.is_notable else found.steady).append(move)
        elif latest.created_at > found.since:
            found.new.append(latest)
        elif not is_closed(latest):
            found.stale.append(latest)
    found.moved.sort(key=lambda move: -move.size)
    found.steady.sort(key=lambda move: -move.size)
    found.closing.sort(key=lambda run: next_close(run) or now)
    return found
