"""A question's forecasts over time, and what has changed among many questions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.text import percent
from llmforecast.core.belief import Answer
from llmforecast.core.kinds.quantity import brief
from llmforecast.core.records import RunHead

CLOSING_DAYS = 14
_RECORDED_LATE = timedelta(days=60)
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_span(name: str, text: str) -> timedelta:
    found = re.fullmatch(r"(\d{1,4}(?:\.\d+)?) ?([mhdw])|0", text.strip().lower())
    if not found:
        raise InputError(f"`{name}` should be a span such as 30m, 12h, 7d or 2w, not {text[:40]!r}.")
    return timedelta(**{_UNITS[found[2]]: float(found[1])}) if found[1] else timedelta()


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


def answered(history: Sequence[RunHead]) -> list[RunHead]:
    return [run for run in history if run.claims[0].answered]


def is_resolved(run: RunHead) -> bool:
    return all(claim.outcome is not None for claim in run.claims)


def open_close(run: RunHead) -> datetime | None:
    """The last close among what is still open."""
    closes = [run.close_of(claim) for claim in run.claims if claim.outcome is None]
    return max(filter(None, closes)) if closes and all(closes) else None


def is_closed(run: RunHead) -> bool:
    return (close := open_close(run)) is not None and close <= clock.now()


def answer_for(run: RunHead, earlier: RunHead) -> Answer:
    """An earlier run's answer, in the order of this run's targets."""
    claims = earlier.claims_by_label
    if run.quantity or not run.targets or set(claims) != set(run.labels):
        return earlier.answer
    return Answer(probabilities=[claims[label].probability or 0.0 for label in run.labels])


@dataclass(frozen=True)
class Move:
    """From one forecast to a later one, on the target that moved most. `updates` lie between, the last included."""

    before: RunHead
    updates: Sequence[RunHead]
    size: float  # the most that the chance of any target, or of any "at most x", has changed
    label: str
    start: str
    end: str

    @property
    def run(self) -> RunHead:
        return self.updates[-1]

    @property
    def is_notable(self) -> bool:
        pair = [answer_for(self.run, self.before), self.run.answer]
        return self.run.rules.disagree(pair, self.run)

    @property
    def reasons(self) -> list[RunHead]:
        """The updates that moved it, or else the last."""
        told = [run for run in self.updates if run.follows and run.follows.reason]
        return [run for run in told if run.follows and run.follows.moved] or told[-1:]


def move_of(before: RunHead, updates: Sequence[RunHead]) -> Move:
    run, earlier = updates[-1], before.claims_by_label
    if run.distribution and before.distribution:
        size = run.distribution.distance(before.distribution)
        return Move(before, updates, size, "", brief(before.distribution), brief(run.distribution))
    pairs = [
        (earlier[key].probability or 0.0, claim.probability or 0.0, getattr(claim, "label", ""))
        for key, claim in run.claims_by_label.items()
        if key in earlier
    ]
    start, end, label = max(pairs, key=lambda pair: abs(pair[1] - pair[0]), default=(0.0, 0.0, ""))
    return Move(before, updates, abs(end - start), label, percent(start), percent(end))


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


def _was_written(run: RunHead, start: datetime, end: datetime) -> bool:
    """Whether an older run's file changed in this time, as it does when an outcome is recorded."""
    with suppress(OSError):
        if run.path and run.created_at < start:
            return start.timestamp() <= run.path.stat().st_mtime <= end.timestamp() + 60
    return False


def changes(runs: Iterable[RunHead], span: timedelta) -> Changes:
    """What has happened in the last `span`. A question is set against its last forecast from before that."""
    now = clock.now()
    found = Changes(now - span, [], [], [], [], [], [], [])
    for history in filter(None, map(answered, histories(runs).values())):
        latest, close = history[-1], open_close(history[-1])
        guess = (latest.created_at + span / 2).date()  # an undated outcome came after the last forecast
        start_day = found.since.date() - _RECORDED_LATE * _was_written(latest, found.since, now)
        if any(c.outcome is not None and (c.resolved_on or guess) >= start_day for c in latest.claims):
            found.resolved.append(latest)
        if is_resolved(latest):
            continue
        if close and close <= now + timedelta(days=CLOSING_DAYS):
            (found.due if close <= now else found.closing).append(latest)
        # Last week's run may have begun a little less than a week ago, and is still last week's.
        start = max(sum(run.created_at <= found.since + span / 14 for run in history) - 1, 0)
        if updates := history[start + 1 :]:
            move = move_of(history[start], updates)
            (found.moved if move.is_notable else found.steady).append(move)
        elif latest.created_at > found.since:
            found.new.append(latest)
        elif not is_closed(latest):
            found.stale.append(latest)
    found.moved.sort(key=lambda move: -move.size)
    found.steady.sort(key=lambda move: -move.size)
    found.closing.sort(key=lambda run: open_close(run) or now)
    return found
