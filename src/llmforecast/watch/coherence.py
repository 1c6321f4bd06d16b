"""Checking that related forecasts agree. Those that do not are forecast again or marked: code moves no number."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from llmforecast.agent.handover import notes_for_supervisor
from llmforecast.common.errors import ForecastError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count, one_line, percent
from llmforecast.core.events import Notice, Progress
from llmforecast.core.run import CONFLICT, RunHead
from llmforecast.jobs.matching import config_to_update
from llmforecast.jobs.runner import JobRunner
from llmforecast.store.files import edit_json
from llmforecast.store.runs import RunStore, load_run
from llmforecast.watch.history import answered, histories, is_closed, latest_of
from llmforecast.watch.relations import (
    Statement,
    Word,
    read_relations,
    saved_relations,
    statements_of,
    unread,
)
from llmforecast.watch.update import Updater, WatchedQuestion

_TRIED_WITHIN = 4  # runs, after which a conflict that has lasted is forecast again
_SLACK = {"implies": 0.02, "excludes": 0.02, "same": 0.05}
_SAYS = {"implies": "implies", "excludes": "rules out", "same": "asks the same as"}
Histories = dict[str, list[RunHead]]


@dataclass(frozen=True)
class Conflict:
    first: Statement
    relation: Word
    second: Statement

    @property
    def excess(self) -> float:
        """How far the two probabilities are from obeying the relation."""
        a, b = self.first.probability, self.second.probability
        return round({"implies": a - b, "excludes": a + b - 1, "same": abs(a - b)}[self.relation], 9)

    @property
    def sides(self) -> tuple[tuple[RunHead, RunHead], ...]:
        return (self.first.run, self.second.run), (self.second.run, self.first.run)

    def __str__(self) -> str:
        first, second = (
            f'"{one_line(s.text, 160)}" ({percent(s.probability)})' for s in (self.first, self.second)
        )
        return f"As a model reads them, {first} {_SAYS[self.relation]} {second}."


async def make_coherent(
    ids: set[str], updater: Updater, runner: JobRunner, after: Progress | None
) -> Histories:
    """Check these questions against each other, and return all live histories with their marks.

    `after` is the batch that the check follows, if any. Then nothing is paid unless that made a forecast, a fault is
    only a warning, and the batch's cost takes in the check's.
    """
    store = runner.store
    assert store is not None
    if not runner.budget.ended and (after is None or after.done > after.reused):
        known = histories(store.query(quiet=True).runs)
        listed = _statements({key: runs for key, runs in known.items() if key in ids})
        try:
            await _read_new(listed, updater, runner)
            await _forecast_again(_conflicts(listed, runner.home), known, updater, runner)
        except ForecastError as error:
            if after is None:
                raise
            runner.emit(Notice(f"Warning: not all questions were checked against each other. {error}"))
    if after:
        after.cost_usd, after.unconfirmed_usd = (
            runner.budget.usage.cost_usd,
            runner.budget.usage.unconfirmed_usd,
        )
    return mark_conflicts(store, runner.home)


def _statements(known: Histories) -> list[Statement]:
    latest = (run for run in map(latest_of, known.values()) if not (run.small_model or is_closed(run)))
    return [statement for run in latest for statement in statements_of(run)]


def _vendor(settings: Mapping[str, Any]) -> tuple[object, object]:
    return settings.get("provider"), settings.get("base_url")


async def _read_new(statements: Sequence[Statement], updater: Updater, runner: JobRunner) -> None:
    """Relate new wordings. Each goes only to the vendor or the server that forecast it."""
    for vendor, group in grouped(statements, lambda each: _vendor(each.run.settings)).items():
        if due := unread(runner.home, group):
            config = config_to_update(group[0].run, updater.config, is_trusted=updater.is_trusted)
            if _vendor(runner.services(config).describe()) == vendor:
                async with runner.connected(config) as (services, meter):
                    await read_relations(due, services.members.lead, meter, runner.home)


def _conflicts(statements: Sequence[Statement], home: Path) -> list[Conflict]:
    by_key, found = {each.key: each for each in statements}, {}
    for first, relation, second in saved_relations(home, statements):
        if first in by_key and second in by_key and by_key[first].run is not by_key[second].run:
            conflict = Conflict(by_key[first], relation, by_key[second])
            if conflict.excess > _SLACK[relation]:
                found[frozenset((first, second))] = conflict
    return list(found.values())


async def _forecast_again(
    conflicts: Sequence[Conflict], known: Histories, updater: Updater, runner: JobRunner
) -> None:
    """Forecast each side of a conflict that has not been tried. A private rival shows only its figure, and late."""
    items: dict[str, WatchedQuestion] = {}
    for conflict in conflicts:
        for run, other in conflict.sides:
            history = known[run.question_id]
            is_tried = any(other.question_id in each.reconciles for each in history[-_TRIED_WITHIN:])
            if not is_tried and _vendor(run.settings) == _vendor(other.settings):
                if run.question_id not in items:
                    items[run.question_id] = WatchedQuestion(
                        load_run(run).asked(), history, run.watched, "update"
                    )
                item, rival = items[run.question_id], load_run(other)
                is_private = rival.drew_on_private_sources or "folder:" in str(rival.settings.get("search"))
                notes = [] if is_private else notes_for_supervisor(rival)[:2]
                told = [str(conflict), *(f"Notes behind the other forecast:\n{note}" for note in notes)]
                item.rivals[other.question_id] = "\n".join(told)
                item.has_private_rival |= is_private
    if items:
        runner.emit(Notice(f"Forecasting {count(len(items), 'question')} again, for conflicts with others."))
        again = Updater(updater.config, updater.is_trusted, timedelta())
        progress, budget = await again.update_all(list(items.values()), runner)
        if failed := progress.total - progress.done:
            raise budget.ended or ForecastError(f"{count(failed, 'question')} could not be forecast again.")


def mark_conflicts(store: RunStore, home: Path) -> Histories:
    """Bring the warnings of conflict up to date in each question's latest forecast. This calls no model."""
    known = histories(store.query(quiet=True).runs)
    conflicts = _conflicts(_statements(known), home) if (home / "relations").is_dir() else []
    marks = grouped(((run.id, c) for c in conflicts for run, _ in c.sides), lambda pair: pair[0])
    for run in map(latest_of, known.values()):
        warnings = [each for each in run.warnings if not each.startswith(CONFLICT)]
        warnings += [f"{CONFLICT} {conflict}" for _, conflict in marks.get(run.id, ())]
        if warnings != run.warnings and run.path:
            run.warnings = warnings
            with suppress(ForecastError), edit_json(run.path) as data:  # the command still shows it
                data["warnings"] = warnings
    return known


def as_checked(run_id: str, history: Sequence[RunHead]) -> RunHead | None:
    """A run as the check left it: with its marks, or the run that was made in its place for a conflict."""
    found = None
    for each in answered(history):
        if each.id == run_id or (each.reconciles and each.follows and each.follows.run == run_id):
            found, run_id = each, each.id
    return found
