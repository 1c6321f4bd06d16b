"""Checking that related forecasts agree.

A cheap model says, once for each wording, which open questions imply, exclude or repeat each other. Forecasts that
break a relation are made again or marked: code moves no number.
"""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from llmforecast.agent.handover import notes_for_supervisor
from llmforecast.common import clock
from llmforecast.common.errors import ForecastError, InputError, ReplyError
from llmforecast.common.grouping import grouped
from llmforecast.common.replies import choice, list_of, record, validated
from llmforecast.common.tasks import gather_or_cancel
from llmforecast.common.text import count, digest, normalised, one_line, percent
from llmforecast.core.claims import label_of
from llmforecast.core.events import Notice, Progress
from llmforecast.core.run import CONFLICT, RunHead
from llmforecast.jobs.matching import is_private
from llmforecast.providers.model import Model
from llmforecast.providers.prompts import Prompts
from llmforecast.search.offline import keywords
from llmforecast.spending import Meter
from llmforecast.store.files import edit_json, read_versioned, to_json, write_atomically
from llmforecast.store.runs import RunStore, load_run
from llmforecast.watch.history import answered, histories, is_closed, latest_of
from llmforecast.watch.update import Updater, WatchedQuestion

RELATIONS_FORMAT = 1
_PER_CALL, _NEIGHBOURS, _ALL_UP_TO = 10, 6, 40
_MAX_TARGETS, _AT_ONCE = 12, 8
_NUMBER = {"type": "integer"}
_SCHEMA = record(
    pairs=list_of(record(first=_NUMBER, relation=choice("implies", "excludes", "same"), second=_NUMBER))
)
_TRIED_WITHIN = 4  # runs, after which a conflict that has lasted is forecast again
_SLACK = {"implies": 0.02, "excludes": 0.02, "same": 0.05}
_SAYS = {"implies": "implies", "excludes": "rules out", "same": "asks the same as"}
Word = Literal["implies", "excludes", "same"]
Histories = dict[str, list[RunHead]]


@dataclass(frozen=True, eq=False)
class Statement:
    """Something with a probability that will be true or false: a question, one of its targets, or its condition."""

    run: RunHead
    text: str
    probability: float
    is_condition: bool = False

    @cached_property
    def key(self) -> str:
        return digest([self.run.question_id, normalised(self.text)])

    def in_full(self) -> str:
        if self.is_condition:  # the close and the criteria are the question's
            return one_line(self.text, 400)
        close = f" It closes on {self.run.closes_at.date()}." if self.run.closes_at else ""
        return f"{one_line(self.text, 400)}{close} {one_line(load_run(self.run).resolution_criteria, 400)}".strip()


class _Saved(BaseModel):
    """A statement's relations, each between two keys, and the keys of the statements that it was read `beside`."""

    format: int = RELATIONS_FORMAT
    relations: list[tuple[str, Word, str]] = []
    beside: list[str] = []


class _Pair(BaseModel):
    first: int
    relation: Word
    second: int


class _Reply(BaseModel):
    pairs: list[_Pair]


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


async def make_coherent(ids: set[str], updater: Updater) -> None:
    """Check these questions against each other, and forecast those that conflict again."""
    runner, known = updater.runner, histories(updater.store.query(quiet=True).runs)
    listed = _statements(runs for key, runs in known.items() if key in ids)
    # Each new wording goes only to the vendor or the server that forecast it.
    for vendor, group in grouped(listed, lambda each: _vendor(each.run.settings)).items():
        if due := _unread(runner.home, group):
            config = updater.config_for(group[0].run)
            if _vendor(runner.services(config).describe()) == vendor:
                async with runner.connected(config) as (services, meter):
                    await _read_relations(due, services.members.lead, meter, runner.home)
    if items := _to_forecast_again(_conflicts(listed, runner.home), known):
        runner.emit(Notice(f"Forecasting {count(len(items), 'question')} again, for conflicts with others."))
        progress, budget = await updater.update_all(items)
        if failed := progress.total - progress.done:
            raise budget.ended or ForecastError(f"{count(failed, 'question')} could not be forecast again.")


async def check_batch(ids: set[str], batch: Progress, updater: Updater) -> dict[str, RunHead]:
    """Check a batch's questions if it made a forecast, and add the cost to its own. A fault is only a warning.

    Returns what stands for each run, by its id: the run with its marks, or one that was made in its place.
    """
    runner = updater.runner
    try:
        if batch.done > batch.reused and not runner.budget.ended:
            await make_coherent(ids, updater)
    except ForecastError as error:
        runner.emit(Notice(f"Warning: not all questions were checked against each other. {error}"))
    batch.cost_usd, batch.unconfirmed_usd = runner.budget.usage.cost_usd, runner.budget.usage.unconfirmed_usd
    checked: dict[str, RunHead] = {}
    for history in mark_conflicts(updater.store, runner.home).values():
        for run in reversed(answered(history)):
            standing = checked.setdefault(run.id, run)
            if run.reconciles and run.follows:
                checked[run.follows.run] = standing
    return checked


def _statements(known: Iterable[list[RunHead]]) -> list[Statement]:
    latest = (run for run in map(latest_of, known) if not (run.small_model or is_closed(run)))
    return [statement for run in latest for statement in _statements_of(run)]


def _statements_of(run: RunHead) -> list[Statement]:
    """A run's open statements. Of many targets, these are the likeliest."""
    found = []
    for claim in run.rules.plain_claims(run):
        if claim.outcome is None and claim.final_probability is not None:
            label, is_condition = label_of(claim), run.rules.has_condition and claim is run.targets[0]
            text = label if is_condition else f"{run.question} [{label}]" if label else run.question
            found.append(Statement(run, text, claim.final_probability, is_condition))
    return sorted(found, key=lambda each: -each.probability)[:_MAX_TARGETS]


def _path(home: Path, statement: Statement) -> Path:
    return home / "relations" / f"{statement.key}.json"


def _saved(home: Path, statement: Statement) -> _Saved:
    with suppress(InputError):  # absent or damaged
        return read_versioned(_path(home, statement), _Saved, RELATIONS_FORMAT)
    return _Saved()


def _vendor(settings: Mapping[str, Any]) -> tuple[object, object]:
    return settings.get("provider"), settings.get("base_url")


def _unread(home: Path, statements: Sequence[Statement]) -> dict[Statement, list[Statement]]:
    """Each statement that has yet to be read beside some of its neighbours, with those."""
    read = {frozenset((each.key, key)) for each in statements for key in _saved(home, each).beside}
    neighbours, found = _neighbours(statements), {}
    for each in sorted(statements, key=lambda each: (each.run.question, each.key)):
        others = (other for other in neighbours[each] if other.run is not each.run)
        if unread := [other for other in others if frozenset((each.key, other.key)) not in read]:
            found[each] = unread
    return found


def _neighbours(statements: Sequence[Statement]) -> dict[Statement, Sequence[Statement]]:
    """The statements that share the rarest words with each, so that a call does not grow with the list."""
    if len(statements) <= _ALL_UP_TO:
        return dict.fromkeys(statements, statements)
    with_word, found = defaultdict(list), dict[Statement, Sequence[Statement]]()
    for each in sorted(statements, key=lambda each: each.key):  # so that ties always fall alike
        for word in keywords(each.text):
            with_word[word].append(each)
    for each in statements:
        scores = Counter[Statement]()
        for word in keywords(each.text):
            weight = round(1000 * math.log(len(statements) / len(with_word[word])))
            scores.update({other: weight for other in with_word[word] if other.run is not each.run})
        found[each] = [other for other, _ in scores.most_common(_NEIGHBOURS)]
    return found


async def _read_relations(
    due: Mapping[Statement, list[Statement]], model: Model, meter: Meter, home: Path
) -> None:
    """Have the model relate each statement that is `due` to its neighbours, and save what it says."""
    prompts, new = Prompts.beside(__file__), list(due)
    turns = asyncio.Semaphore(min(_AT_ONCE, model.max_concurrency))

    async def relate(some: Sequence[Statement]) -> None:
        shown = list(dict.fromkeys([*some, *(other for each in some for other in due[each])]))
        lines = [f"{n}. {each.in_full()}" for n, each in enumerate(shown, 1)]
        prompt = prompts.render("relations", lines=lines, n_new=len(some), today=clock.today())

        def read(data: dict[str, Any]) -> list[tuple[str, Word, str]]:
            keys, pairs = {n: each.key for n, each in enumerate(shown, 1)}, validated(_Reply, data).pairs
            if not all(pair.first in keys and pair.second in keys for pair in pairs):
                raise ReplyError(f"the numbers should be from 1 to {len(shown)}")
            return [(keys[pair.first], pair.relation, keys[pair.second]) for pair in pairs]

        async with turns:
            found = await model.ask(
                prompts.render("relations_system"), prompt, meter, _SCHEMA, read, cheap=True
            )
        for each in some:
            saved = _saved(home, each)
            saved.relations += [relation for relation in found if each.key in relation]
            saved.beside = sorted({*saved.beside, *(other.key for other in shown)})
            write_atomically(_path(home, each), to_json(saved.model_dump()))

    await gather_or_cancel(relate(new[n : n + _PER_CALL]) for n in range(0, len(new), _PER_CALL))


def _conflicts(statements: Sequence[Statement], home: Path) -> list[Conflict]:
    by_key, found = {each.key: each for each in statements}, {}
    for first, relation, second in (r for each in statements for r in _saved(home, each).relations):
        if first in by_key and second in by_key and by_key[first].run is not by_key[second].run:
            conflict = Conflict(by_key[first], relation, by_key[second])
            if conflict.excess > _SLACK[relation]:
                found[frozenset((first, second))] = conflict
    return list(found.values())


def _to_forecast_again(conflicts: Sequence[Conflict], known: Histories) -> list[WatchedQuestion]:
    """Each side of a conflict that has not been tried. A private rival shows only its figure, and late."""
    items: dict[str, WatchedQuestion] = {}
    for conflict in conflicts:
        for run, other in conflict.sides:
            history = known[run.question_id]
            is_tried = any(other.question_id in each.reconciles for each in history[-_TRIED_WITHIN:])
            if is_tried or _vendor(run.settings) != _vendor(other.settings):
                continue
            new = WatchedQuestion(load_run(run).asked(), history, run.watched, "update")
            item, rival = items.setdefault(run.question_id, new), load_run(other)
            notes = [] if is_private(rival) else notes_for_supervisor(rival)[:2]
            told = [str(conflict), *(f"Notes behind the other forecast:\n{note}" for note in notes)]
            item.rivals[other.question_id] = "\n".join(told)
            item.has_private_rival |= is_private(rival)
    return list(items.values())


def mark_conflicts(store: RunStore, home: Path) -> Histories:
    """Bring the warnings of conflict up to date in each question's latest forecast. This calls no model."""
    known = histories(store.query(quiet=True).runs)
    conflicts = _conflicts(_statements(known.values()), home) if (home / "relations").is_dir() else []
    marks = grouped(((run.id, c) for c in conflicts for run, _ in c.sides), lambda pair: pair[0])
    for run in map(latest_of, known.values()):
        warnings = [each for each in run.warnings if not each.startswith(CONFLICT)]
        warnings += [f"{CONFLICT} {conflict}" for _, conflict in marks.get(run.id, ())]
        if warnings != run.warnings and run.path:
            run.warnings = warnings
            with suppress(ForecastError), edit_json(run.path) as data:  # the command still shows it
                data["warnings"] = warnings
    return known
