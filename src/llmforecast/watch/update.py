"""Bringing standing questions up to date: which are due, what each new run follows, and making them."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal

from llmforecast.agent.batch import Plan, own_ids, record_outcomes
from llmforecast.agent.following import carried_from
from llmforecast.agent.forecaster import Forecaster
from llmforecast.agent.members import Members
from llmforecast.agent.resume import Job, chosen_changes
from llmforecast.agent.services import Services
from llmforecast.common import clock
from llmforecast.common.errors import ForecastError, InputError
from llmforecast.common.text import digest, is_link, one_line
from llmforecast.core.events import Listener, Notice, Progress
from llmforecast.core.following import Follows, UserNote, Watched
from llmforecast.core.question import Question, normalised
from llmforecast.core.records import Run, RunHead
from llmforecast.jobs.runner import JobStatus, Runner
from llmforecast.markets.links import question_from_link
from llmforecast.markets.prices import with_fresh_prices
from llmforecast.settings.config import Config
from llmforecast.store.files import read_run
from llmforecast.store.runs import RunStore, load_run
from llmforecast.watch.history import answer_for, answered, histories, is_resolved

log = logging.getLogger(__name__)

ANCHORED_IN_A_ROW = 4
_RESUMABLE = timedelta(hours=12)
_ALIKE = 0.5
_WORD = re.compile(r"\d+(?:[.,]\d+)*|\w+")
_TURNING = {"not", "no", "never", "above", "below", "over", "under", "more", "less", "before", "after"}
Action = Literal["new", "update", "resume", "recent", "closed", "resolved", "failed"]
DUE = ("new", "update", "resume")


@dataclass
class Standing:
    """A question as it is asked now, with its runs so far and what is to be done."""

    question: Question
    history: list[RunHead]
    watched: Watched | None = None
    action: Action = "new"
    edit: str = ""  # how it differs from its last run
    starts_over: bool = False  # the edit may have changed what it asks
    is_made: bool = False  # the last of its history is this command's

    @property
    def latest(self) -> RunHead | None:
        return next(reversed(answered(self.history)), None)

    @property
    def status(self) -> str:
        """What became of it, once the runs that were due have been made."""
        latest = self.latest
        if self.action in DUE and (not self.is_made or self.history[-1].status != "complete"):
            return "partial" if self.is_made and latest is self.history[-1] else "not updated"
        if self.action in (*DUE, "recent") and latest:
            return "new" if not latest.follows else "moved" if latest.follows.moved else "steady"
        return self.action

    @property
    def question_id(self) -> str:
        if self.history:
            return self.history[-1].question_id
        return (
            self.question.question_id if not self.watched or _is_link(self.watched) else self.watched.asked_as
        )


@dataclass(frozen=True)
class Wishes:
    config: Config
    older_than: timedelta
    fresh: bool = False
    note: str = ""

    @cached_property
    def _uses_small_model(self) -> bool:
        return Members(self.config).has_small

    def outgrow(self, run: RunHead) -> bool:
        """Whether a small model made the run, and only larger ones are in use now."""
        return run.small_model and not self._uses_small_model

    def starts_afresh(self, standing: Standing) -> bool:
        return self.fresh or standing.starts_over or bool(standing.latest and self.outgrow(standing.latest))


def _is_link(watched: Watched) -> bool:
    return watched.asked_as.startswith("link")


def _asked_again(question: Question) -> Question:
    """Without its outcomes, and without a price that was typed in, which is no longer today's."""
    blank = {"outcome": None, "resolved_on": None}
    targets = tuple(target.model_copy(update=blank) for target in question.targets)
    price = question.market_price if question.market else None
    return question.model_copy(update={**blank, "targets": targets, "market_price": price})


def _watched(history: list[RunHead]) -> Watched | None:
    return next((run.watched for run in reversed(history) if run.watched), None)


def from_history(history: list[RunHead]) -> Standing:
    """The question as it was last asked. A run that could not get its price lost its prior too, and is passed over."""
    priced = [run for run in history if all(c.market_price is not None for c in run.claims if c.market)]
    return Standing(_asked_again(load_run((priced or history)[-1]).asked()), history, _watched(history))


def from_ids(question_ids: Sequence[str], store: RunStore) -> list[Standing]:
    """A standing for each id. Repeated ids share one."""
    known = histories(store.query(quiet=True).runs)
    if any(key not in known for key in question_ids):
        raise InputError("A backtest cannot be updated: `llmforecast forecast` asks its question today.")
    if not question_ids:
        raise InputError(f"There is no open question in {store}. Give a file of questions.")
    found = {key: from_history(known[key]) for key in set(question_ids)}
    return [found[key] for key in question_ids]


async def from_rows(
    rows: Sequence[tuple[Question, str | None]], file: str, store: RunStore, emit: Listener
) -> list[Standing]:
    """Each row with its history: that of the same wording, or else of the same `id`. Repeated rows share one."""
    if any(question.as_of for question, _ in rows):
        raise InputError(
            "A row has an as_of, and `update` forecasts today: use `llmforecast batch` for a backtest."
        )
    known = histories(store.query().runs)
    by_wording = {run.watched.asked_as: key for key, runs in known.items() for run in runs if run.watched}
    by_wording |= {key: key for key in known if key not in by_wording}
    vague = own_ids([Job(question) for question, _ in rows])
    wordings = [
        f"link{digest(q.text)}" if is_link(q.text) else vague.get(n, q.question_id)
        for n, (q, _) in enumerate(rows)
    ]
    taken = {by_wording[wording] for wording in wordings if wording in by_wording}
    found: dict[str, Standing] = {}
    keys = []
    for (question, row_id), wording in zip(rows, wordings, strict=True):
        watched = Watched(asked_as=wording, id=row_id, file=file)
        key = by_wording.get(wording)
        if is_link(question.text):
            standing = await _linked(question, watched, known.get(key or ""), known)
        else:
            free = {k: runs for k, runs in known.items() if k not in taken} if row_id and not key else {}
            standing = Standing(
                question, known[key] if key else _by_id(question, watched, free, emit), watched
            )
            _note_edits(standing, emit)
        taken.add(standing.question_id)
        keys.append(standing.question_id)
        found.setdefault(standing.question_id, standing)
    return [found[key] for key in keys]


async def _linked(
    row: Question, watched: Watched, history: list[RunHead] | None, known: dict[str, list[RunHead]]
) -> Standing:
    """A link is looked up once. After that its question keeps its wording and its options."""
    if not history:
        try:
            given = row.model_dump(
                exclude_defaults=True, include={"background", "resolution_criteria", "category"}
            )
            question, _ = await question_from_link(row.text, **given)
        except ForecastError as error:
            log.warning("Warning: %s is not forecast. %s", one_line(row.text, 100), one_line(str(error), 300))
            return Standing(row, [], watched, "failed")
        if not (history := known.get(question.question_id)):
            return Standing(question, [], watched)
    return replace(from_history(history), watched=watched)


def _terms(text: str) -> set[str]:
    """The figures, names and words such as "not", of which one is enough to make another question."""
    words = _WORD.findall(text)
    named = [word for word in words[1:] if word[0].isupper()]
    return {w.casefold() for w in (*named, *(w for w in words if w[0].isdigit() or w in _TURNING))}


def _alike(a: str, b: str) -> bool:
    shared = set(_WORD.findall(a.casefold())) & set(_WORD.findall(b.casefold()))
    if not _terms(a) | _terms(b) <= shared:
        return False
    return SequenceMatcher(None, normalised(a)[:500].split(), normalised(b)[:500].split()).ratio() >= _ALIKE


def _by_id(
    question: Question, watched: Watched, known: dict[str, list[RunHead]], emit: Listener
) -> list[RunHead]:
    """The history of the row with this id. Another list's id counts only if the wording is alike."""
    for history in sorted(known.values(), key=lambda runs: runs[-1].created_at, reverse=True):
        last, row = history[-1], _watched(history)
        is_ours = last.question_id == watched.id  # as in the table of an earlier update
        if not (is_ours or (row and row.id == watched.id)):
            continue
        alike = _alike(last.question, question.text)
        if not (alike or is_ours or (row and row.file == watched.file)):
            continue
        labels = [normalised(target.label) for target in question.targets] or [""]
        units = {normalised(q.unit) if q else "" for q in (last.quantity, question.quantity)}
        same_kind = last.kind == question.kind and set(last.labels) == set(labels) and len(units) == 1
        recurs = last.closes_at != question.closes_at and question.outcome is None
        if same_kind and ((alike and not recurs) or not is_resolved(last)):
            return history
        emit(Notice(f"Warning: the row with id {watched.id} asks something new, so its history starts anew."))
        break
    return []


def _note_edits(standing: Standing, emit: Listener) -> None:
    if not (latest := standing.latest) or is_resolved(latest):
        return
    last, now = load_run(latest), standing.question
    edits = {
        "its criteria changed": normalised(last.resolution_criteria) != normalised(now.resolution_criteria),
        "its close changed": last.closes_at != now.closes_at,
        "it was reworded": normalised(last.question) != normalised(now.text),
    }
    standing.edit = " and ".join(edit for edit, happened in edits.items() if happened)
    standing.starts_over = any(list(edits.values())[:2]) or not _alike(last.question, now.text)
    if standing.starts_over:
        emit(
            Notice(
                f"Warning: {one_line(now.text, 80)!r}: {standing.edit}, so it is forecast afresh. Its earlier "
                "forecasts will be scored on the same outcome. If it is another question now, delete the new run's "
                "file and give the row a new id."
            )
        )


async def decide(standings: Sequence[Standing], wishes: Wishes, emit: Listener) -> None:
    """Set each one's action, and give those that are due their markets' prices."""
    for each in standings:
        if each.action != "failed":
            each.action = action_of(each, wishes)
    on_markets = (s for s in standings if s.action == "closed" and any(c.market for c in s.question.claims))
    priced = list({id(s): s for s in (*(s for s in standings if s.action == "update"), *on_markets)}.values())
    for each, (question, problem) in zip(
        priced, await with_fresh_prices([s.question for s in priced]), strict=True
    ):
        if question and _closes(question) != _closes(each.question):  # the stored close was not to be trusted
            each.edit, each.starts_over = "its close changed", True
        each.question = question or each.question
        each.action = action_of(each, wishes) if question else "closed"
        if problem and each.action in DUE:
            emit(Notice(f"Warning: {one_line(each.question.text, 80)!r}: {problem}."))
    if wishes.note and (done := next((s for s in standings if s.action not in (*DUE, "recent")), None)):
        emit(Notice(f"Warning: {one_line(done.question.text, 80)!r} is {done.action}, so it takes no note."))


def least_work(standings: Sequence[Standing], wishes: Wishes, services: Services) -> Plan:
    """The least that is to be done: an update whose first trial moves takes more."""
    trials = [
        (services.usual_trials if s.action == "new" or wishes.starts_afresh(s) else 1) * (s.action in DUE)
        for s in standings
    ]
    if (each := services.trial_cost()) is None:
        return Plan(trials, None, "as a price is not known")
    return Plan(trials, each * sum(trials), "a rough guess from list prices, if nothing moves")


def _closes(question: Question) -> list[datetime | None]:
    return [claim.closes_at or question.closes_at for claim in question.claims]


def _is_finished(run: RunHead) -> bool:
    """An update needs its reason, which is written with its briefing."""
    return run.status == "complete" and (run.info.briefed or not run.follows)


def action_of(standing: Standing, wishes: Wishes) -> Action:
    question, latest, now = standing.question, standing.latest, clock.now()
    if all(claim.outcome is not None for claim in question.claims) or (latest and is_resolved(latest)):
        return "resolved"
    if standing.history and not _is_finished(last := standing.history[-1]):
        same = last.watched == standing.watched and wishes.note in (
            "",
            *(note.text for note in last.user_notes),
        )
        if same and now - last.created_at < max(wishes.older_than, _RESUMABLE):
            return "resume"
    if not latest:
        return "new"
    is_recent = now - latest.created_at < wishes.older_than and latest.status == "complete"
    if wishes.note and not (is_recent and any(note.text == wishes.note for note in latest.user_notes)):
        return "update"
    if all(close and close <= now for close in _closes(question)):
        return "closed"
    if wishes.outgrow(latest):
        return "update"
    is_fresh = not latest.follows or latest.follows.full
    return "recent" if is_recent and not standing.edit and (is_fresh or not wishes.fresh) else "update"


def record_rows(standings: Sequence[Standing], emit: Listener) -> None:
    """Record the outcomes that rows give. One that repeats a model's, as our own table does, keeps its mark."""
    for each in standings:
        given, latest = each.question.outcome, each.latest
        if latest and given is not None and not (latest.labelled and latest.outcome == given):
            record_outcomes(latest, each.question, set(), emit)


def _new_run(standing: Standing, wishes: Wishes, forecaster: Forecaster, run_id: str) -> Run:
    run, history = forecaster.new_run(standing.question, run_id), standing.history
    run.question_id, run.watched = standing.question_id, standing.watched
    run.update_number = history[-1].update_number + 1 if history else 0
    notes = [note for earlier in history for note in earlier.user_notes]
    notes += [UserNote(text=wishes.note, on=clock.today())] if wishes.note else []
    run.user_notes = list({note.text: note for note in reversed(notes)}.values())[::-1]
    if latest := standing.latest:
        recent = answered(history)[-ANCHORED_IN_A_ROW:]
        drifts = len(recent) == ANCHORED_IN_A_ROW and all(r.follows and not r.follows.fresh for r in recent)
        full = wishes.starts_afresh(standing)
        answer, fresh = answer_for(run, latest), full or drifts
        run.follows = Follows(
            run=latest.id, date=latest.date, answer=answer, fresh=fresh, full=full, edit=standing.edit
        )
        run.carried = carried_from(load_run(latest))
    return run


async def update_all(
    standings: Sequence[Standing], wishes: Wishes, forecaster: Forecaster, runner: Runner
) -> Progress:
    """Make each run that is due, and add it to its history. Two commands at once give it the same id."""
    store, budget = forecaster.store, forecaster.budget
    assert store is not None

    async def one(priority: int, standing: Standing) -> JobStatus:
        if standing.action not in DUE:
            return "failed" if standing.action == "failed" else "reused"
        if budget.ended:
            return "unfinished"
        last = standing.history[-1] if standing.history else None
        resumes = (
            last is not None and standing.action == "resume" and not chosen_changes(last, forecaster.services)
        )
        run_id = (
            last.id
            if last and resumes
            else digest([standing.question_id, last and last.id, str(clock.today()), wishes.note])
        )
        try:
            with store.claim(run_id) as path:
                run = read_run(path, Run) if path else _new_run(standing, wishes, forecaster, run_id)
                if not _is_finished(run):
                    await forecaster.finish(run, priority)
        except InputError as error:
            log.warning("%s Mend or delete it, and run this again.", error)
            return "failed"
        standing.history[len(standing.history) - resumes :], standing.is_made = [run], True
        return "done" if run.status == "complete" else "unfinished" if budget.ended else "failed"

    return await runner.run(list({id(each): each for each in standings}.values()), one)
