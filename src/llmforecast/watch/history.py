"""A question's forecasts over time, and what has changed among many questions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from llmforecast.common import clock
from llmforecast.common.grouping import grouped
from llmforecast.core.claims import label_of
from llmforecast.core.run import RunHead

QuestionKey = tuple[str, Path | None]
"""A question's id, and the first of the files that share its outcome: the same words can be asked anew."""

CLOSING_DAYS = 14
_RECORDED_LATE = timedelta(days=60)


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


def open_close(run: RunHead) -> datetime | None:
    """The last close among what is still open."""
    closes = [run.close_of(claim) for claim in run.claims if claim.outcome is None]
    return max(filter(None, closes)) if closes and all(closes) else None


def is_closed(run: RunHead) -> bool:
    return (close := open_close(run)) is not None and close <= clock.now()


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
    size: float  # the most that the chance of any target, or of any "at most x", has changed
    label: str
    start: str
    end: str

    @property
    def run(self) -> RunHead:
        return self.updates[-1]

    @property
    def is_notable(self) -> bool:
        return round(self.size, 9) > self.run.rules.inner.max_agreeing_gap

    @property
    def reasons(self) -> list[RunHead]:
        """The updates that moved it, or else the last."""
        told = [run for run in self.updates if run.follows and run.follows.reason]
        return [run for run in told if run.follows and run.follows.moved] or told[-1:]


def move_of(before: RunHead, updates: Sequence[RunHead]) -> Move:
    earlier, moves = before.main_claims_by_label, []
    for key, claim in updates[-1].main_claims_by_label.items():
        if then := earlier.get(key):
            moves.append(
                Move(
                    before,
                    updates,
                    claim.distance_from(then),
                    label_of(claim),
                    then.final_words,
                    claim.final_words,
                )
            )
    return max(moves, key=lambda move: move.size, default=Move(before, updates, 0.0, "", "", ""))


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
        if any(c.outcome is not None and (c.resolved_on or guess) >= start_day for c in latest.main_claims):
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
