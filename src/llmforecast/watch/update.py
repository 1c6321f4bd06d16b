"""Bringing watched questions up to date: which are due, what each new run follows, and making them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import Literal

from llmforecast.agent.handover import carried_from
from llmforecast.agent.services import Members
from llmforecast.common import clock
from llmforecast.common.errors import ForecastError, InputError
from llmforecast.common.text import digest, is_link, normalised, one_line
from llmforecast.core.belief import Answer
from llmforecast.core.events import Listener, Notice, Progress
from llmforecast.core.question import Question, own_ids
from llmforecast.core.run import Baseline, Carried, Follows, Run, RunHead, UserNote, Watched
from llmforecast.jobs.classifier import with_kinds
from llmforecast.jobs.matching import Job, config_to_update, is_finished
from llmforecast.jobs.runner import JobResult, JobRunner
from llmforecast.markets.links import question_from_link
from llmforecast.markets.settling import look_up_all, repriced
from llmforecast.settings.config import Config
from llmforecast.spending import Spent
from llmforecast.store.outcomes import record_row_outcomes
from llmforecast.store.people import people_on, record_people
from llmforecast.store.runs import RunStore, load_run
from llmforecast.tables.cells import PROBABILITY
from llmforecast.tables.questions import QuestionRow, is_read
from llmforecast.tables.reader import listed
from llmforecast.tables.sheets import Percent
from llmforecast.watch.history import (
    answered,
    histories,
    in_order_of,
    is_resolved,
    last_full,
    latest_of,
    link_id,
)

ANCHORED_IN_A_ROW = 4
_RESUMABLE = timedelta(hours=12)
_ALIKE, _MISSPELT = 0.5, 0.8
_WORD = re.compile(r"\d+(?:[.,]\d+)*|\w+")
_TURNING = {"not", "no", "never", "above", "below", "over", "under", "more", "less", "before", "after"}
_OUTRANK_A_LINK = {"background", "resolution_criteria", "category"}
Action = Literal["new", "update", "resume", "recent", "closed", "resolved", "skipped"]
DUE = ("new", "update", "resume")
OPEN = (*DUE, "recent")


@dataclass(eq=False)
class WatchedQuestion:
    """A question as it is asked now, with its runs so far and what is to be done."""

    question: Question
    history: list[RunHead]
    watched: Watched | None = None
    action: Action = "new"
    edit: str = ""  # how it differs from its last run
    starts_over: bool = False  # its market's close was corrected, so the last forecast is no starting point
    predecessor: RunHead | None = None  # the last run of the question that its row asked before
    skipped: str = ""  # why it cannot be forecast
    is_made: bool = False  # the last of its history is this command's
    rivals: dict[str, str] = field(default_factory=dict)  # the forecasts in conflict with it, by question id
    has_private_rival: bool = False

    @property
    def before(self) -> RunHead | None:
        """The forecast that the latest is set against. One that was made again for a conflict is passed over."""
        runs = answered(self.history)
        while runs and runs.pop().reconciles:
            pass
        return runs[-1] if runs else None

    @property
    def latest(self) -> RunHead | None:
        return next(reversed(answered(self.history)), None)

    @property
    def basis(self) -> RunHead | None:
        """The run whose settings go on: the one to resume, or else the one whose notes the next is shown."""
        last = self.history[-1] if self.history else None
        return last if self.action == "resume" else self.latest or last or self.predecessor

    @property
    def status(self) -> str:
        """What became of it, once the runs that were due have been made."""
        latest = self.latest
        if self.action in DUE and (not self.is_made or self.history[-1].status != "complete"):
            return "partial" if self.is_made and latest is self.history[-1] else "not updated"
        if self.action in OPEN and latest:
            if latest.reconciles:
                then = self.before and in_order_of(latest, self.before).final
                moved = then and latest.rules.inner.has_moved(then, latest.final, latest)
                return "new" if not then else "moved" if moved else "steady"
            return "new" if not latest.follows else "moved" if latest.follows.moved else "steady"
        return self.action

    def has_passed(self, gap: float) -> bool:
        """Whether this command took any chance over `gap` from where it stood when it last did so, or began."""
        if not (self.is_made and self.before):
            return False
        runs, mark = answered(self.history), 0
        for n, run in enumerate(runs):
            then = runs[mark].main_claims_by_label
            pairs = ((claim, then[key]) for key, claim in run.main_claims_by_label.items() if key in then)
            mark = n if any(round(now.distance_from(earlier), 9) > gap for now, earlier in pairs) else mark
        return mark > runs.index(self.before)

    @property
    def question_id(self) -> str:
        if self.history:
            return self.history[-1].question_id
        if self.watched and not self.watched.asked_as.startswith("link"):
            return self.watched.asked_as
        return self.question.question_id


@dataclass(frozen=True)
class Updater:
    """Makes the updates that a command asks for. `is_trusted` says whether the runs lie in the user's own home."""

    runner: JobRunner
    store: RunStore
    is_trusted: bool
    older_than: timedelta
    fresh: bool = False
    note: str = ""
    withdraw_note: str = ""  # some of its words

    def config_for(self, last: RunHead | None) -> Config:
        """The settings of the run that follows a question's `last`."""
        present = self.runner.config
        return config_to_update(last, present, is_trusted=self.is_trusted) if last else present

    async def with_kinds(self, rows: list[QuestionRow]) -> list[QuestionRow]:
        """A watch-list's rows with their kinds. The wording of a known row goes only to the model that it keeps."""
        runs = self.store.query(quiet=True).runs if any(row.build for row in rows) else []
        by_text = {normalised(run.question): run for run in runs}
        by_id = {run.watched.id: run for run in runs if run.watched and run.watched.id}
        ours = {(run.question_id, normalised(run.question)) for run in runs if run.targets}
        for n, row in enumerate(rows):
            text = normalised(row.question.text)
            last = by_text.get(text) or by_id.get(row.id or "")
            if (row.id, text) in ours:  # its history will give its targets
                rows[n] = replace(row, build=None)
            elif row.build and last and last.quantity and normalised(last.question) == text:
                rows[n] = row.as_kind(last.quantity.type)
            elif row.build and last:
                try:
                    (rows[n],) = await with_kinds([row], self.runner, self.config_for(last))
                except ForecastError as error:
                    rows[n] = row.skip(str(error))
        return await with_kinds(rows, self.runner)

    def outgrows_small_model(self, item: WatchedQuestion) -> bool:
        """Whether a small model made the question's forecast, and only larger ones will make the next."""
        if item.latest and item.latest.small_model:
            with suppress(ForecastError):  # it is reported if the question is due
                return not Members(self.config_for(item.basis)).has_small
        return False

    def starts_afresh(self, item: WatchedQuestion) -> bool:
        had = {note.text for note in item.latest.user_notes} if item.latest else set()
        lost_a_note = bool(had - {note.text for note in self.notes_for(item)})
        return self.fresh or item.starts_over or lost_a_note or self.outgrows_small_model(item)

    def withdrawn(self, item: WatchedQuestion) -> list[str]:
        """The notes of its latest forecast that have the words of `withdraw_note`."""
        notes = item.latest.user_notes if item.latest and self.withdraw_note else []
        return [note.text for note in notes if normalised(self.withdraw_note) in normalised(note.text)]

    def notes_for(self, item: WatchedQuestion) -> list[UserNote]:
        """The notes that its next run is shown: none that was withdrawn, or made on another machine of the user's."""
        places, notes = {None, item.basis and own_machine(item.basis)}, dict[str, UserNote]()
        for run in item.history:
            notes = {text: note for text, note in notes.items() if text not in run.withdrawn_notes}
            for note in run.user_notes if own_machine(run) in places else ():
                notes.setdefault(note.text, note)
        if self.note:
            notes.setdefault(self.note, UserNote(text=self.note, on=clock.today()))
        return [note for text, note in notes.items() if text not in self.withdrawn(item)]

    def job_of(self, item: WatchedQuestion) -> Job:
        """A question's job. Two commands at once give its run the same id, so it is paid for once."""
        if item.action not in DUE:
            return Job(item.question, status="failed" if item.skipped else "reused", skipped=item.skipped)
        last = item.history[-1] if item.history else None
        return Job(
            item.question,
            config=self.config_for(item.basis) if item.basis else None,
            unfinished=last if item.action == "resume" else None,
            run_id=digest(
                [item.question_id, last and last.id, str(clock.today()), self.note, *self.withdrawn(item)]
            ),
            prepare=partial(_follow_on, item, self),
            least_trials=1 if item.latest and not (item.rivals or self.starts_afresh(item)) else None,
        )

    async def update_all(self, questions: Sequence[WatchedQuestion]) -> Spent[Progress]:
        """Record the outcomes that rows give, make each run that is due, and add it to its question's history."""
        distinct = list(dict.fromkeys(questions))
        for each in distinct:
            _record_outcome(each, self.runner.emit)

        def deliver(result: JobResult) -> None:
            item, run = distinct[result.index], result.run
            if run:
                item.history = [*(each for each in item.history if each.id != run.id), run]
                item.is_made = True

        return await self.runner.run([self.job_of(each) for each in distinct], deliver)


def _watched(history: list[RunHead]) -> Watched | None:
    return next((run.watched for run in reversed(history) if run.watched), None)


def from_history(history: list[RunHead]) -> WatchedQuestion:
    """The question as it was last asked, without its outcomes or a typed price, which is no longer today's."""
    # A run that could not get its price lost its prior too, and is passed over.
    priced = [run for run in history if all(c.market_price is not None for c in run.claims if c.market)]
    asked, blank = load_run((priced or history)[-1]).asked(), {"outcome": None, "resolved_on": None}
    targets = tuple(target.model_copy(update=blank) for target in asked.targets)
    price = asked.market_price if asked.market else None
    question = asked.model_copy(update={**blank, "targets": targets, "market_price": price})
    return WatchedQuestion(question, history, _watched(history))


def from_ids(question_ids: Sequence[str] | None, store: RunStore) -> list[WatchedQuestion]:
    """The question of each id, or with None every open question. Repeated ids share one."""
    known = histories(store.query(quiet=question_ids is not None).runs)
    if question_ids is None:
        return [from_history(runs) for runs in known.values() if not is_resolved(runs[-1])]
    if any(key not in known for key in question_ids):
        raise InputError("A backtest cannot be updated: `llmforecast forecast` asks its question today.")
    found = {key: from_history(known[key]) for key in set(question_ids)}
    return [found[key] for key in question_ids]


async def from_rows(
    rows: Sequence[QuestionRow], file: str, store: RunStore, emit: Listener
) -> list[WatchedQuestion]:
    """Each row with its history: that of the same wording, or else of the same `id`. Repeated rows share one."""
    questions = [row.question for row in rows]
    if any(question.as_of for question in questions):
        raise InputError(
            "A row has an as_of, and `update` forecasts today: use `llmforecast batch` for a backtest."
        )
    known = histories(store.query().runs)
    by_wording = dict(known)
    by_wording |= {run.watched.asked_as: runs for runs in known.values() for run in runs if run.watched}
    vague = own_ids(questions)
    wordings = [
        link_id(q.text) if is_link(q.text) else vague.get(n, q.question_id) for n, q in enumerate(questions)
    ]
    taken = {by_wording[wording][-1].question_id for wording in wordings if wording in by_wording}
    by_id = _by_own_id(known)
    found: dict[str, WatchedQuestion] = {}
    items = []
    for row, wording in zip(rows, wordings, strict=True):
        question, history = row.question, by_wording.get(wording)
        copied = _watched(known.get(str(row.cells.get("question_id")), []))  # a copy is still the same list
        watched = Watched(asked_as=wording, id=row.id, file=copied.file if copied else file)
        if row.skipped:
            item = WatchedQuestion(question, [], watched, skipped=row.skipped)
        elif is_link(question.text):
            item = await _linked(question, watched, history, known)
        elif history:
            item = WatchedQuestion(question, history, watched)
        else:
            free = (runs for runs in by_id.get(row.id or "", ()) if runs[-1].question_id not in taken)
            item = _edited(
                question, watched, next((h for h in free if _is_same_row(question, watched, h)), []), emit
            )
        if row.answer:
            try:
                item.question = row.with_answer(item.latest)
            except InputError as error:
                item.skipped = f"Its outcome is not recorded. {error}"
        taken.add(item.question_id)
        items.append(found.setdefault(item.question_id, item))
    return items


async def _linked(
    row: Question, watched: Watched, history: list[RunHead] | None, known: dict[str, list[RunHead]]
) -> WatchedQuestion:
    """A link is looked up once. After that its question keeps its wording and its options."""
    if not history:
        details = row.model_dump(exclude_defaults=True, include=_OUTRANK_A_LINK)
        try:
            question = await question_from_link(row.text, **details)
        except ForecastError as error:
            return WatchedQuestion(row, [], watched, skipped=one_line(str(error), 300))
        if not (history := known.get(question.question_id)):
            return WatchedQuestion(question, [], watched)
    return replace(from_history(history), watched=watched)


def _terms(text: str) -> set[str]:
    """The figures, names and words such as "not", of which one is enough to make another question."""
    words = _WORD.findall(text)
    named = [word for word in words[1:] if word[0].isupper()]
    return {w.casefold() for w in (*named, *(w for w in words if w[0].isdigit() or w in _TURNING))}


def _alike(a: str, b: str) -> bool:
    """Whether two wordings ask the same. A row is rolled on, in any language, by swapping one word for another."""
    old, new = set(_WORD.findall(a.casefold())), set(_WORD.findall(b.casefold()))
    if not _terms(a) | _terms(b) <= old & new:
        return False
    if len(old - new) == len(new - old) == 1:
        return SequenceMatcher(None, min(old - new), min(new - old)).ratio() > _MISSPELT
    return SequenceMatcher(None, normalised(a)[:500].split(), normalised(b)[:500].split()).ratio() >= _ALIKE


def _by_own_id(known: dict[str, list[RunHead]]) -> dict[str, list[list[RunHead]]]:
    """The histories, newest first, under each id that a row may give: their own row's, and their question's."""
    found = defaultdict(list)
    for key, history in sorted(known.items(), key=lambda pair: pair[1][-1].created_at, reverse=True):
        for name in filter(None, (key, row.id if (row := _watched(history)) else None)):
            found[name].append(history)
    return found


def _is_same_row(question: Question, watched: Watched, history: list[RunHead]) -> bool:
    """Whether a history with a row's id is that row's. Another list's id counts only if the wording is alike."""
    last, row = history[-1], _watched(history)
    is_same_list = last.question_id == watched.id or bool(row and row.file == watched.file)
    return is_same_list or _alike(last.question, question.text)


def _edited(now: Question, watched: Watched, history: list[RunHead], emit: Listener) -> WatchedQuestion:
    """A row that is asked in a new way. It keeps its id's `history` only if no edit can have changed the outcome."""
    if not history:
        return WatchedQuestion(now, [], watched)
    last = load_run(history[-1])
    is_bare = now.model_dump(exclude_defaults=True).keys() <= {"text", "market_price", "quantity"}
    is_reworded = normalised(last.question) != normalised(now.text)
    if is_bare and watched.id == last.question_id and not is_reworded:
        return from_history(history)  # the table of an update by ids has only the wording
    labels = [normalised(target.label) for target in now.targets] or [""]
    units = {normalised(quantity.unit) if quantity else "" for quantity in (last.quantity, now.quantity)}
    is_same_kind = last.kind == now.kind and set(last.labels) == set(labels) and len(units) == 1
    edits = {
        "its kind, unit or options": not is_same_kind,
        "its criteria": normalised(last.resolution_criteria) != normalised(now.resolution_criteria),
        "its close": last.closes_at != now.closes_at,
        "its wording": not _alike(last.question, now.text),
    }
    if not (changed := [edit for edit, happened in edits.items() if happened]):
        return WatchedQuestion(now, history, watched, edit="it was reworded" if is_reworded else "")
    emit(
        Notice(
            f"The row with id {watched.id} is a new question, since {' and '.join(changed)} changed. "
            f"The earlier one, {last.question_id}, keeps its forecasts and has its own outcome."
        )
    )
    return WatchedQuestion(now, [], watched, predecessor=latest_of(history))


async def decide(questions: Sequence[WatchedQuestion], updater: Updater, emit: Listener) -> None:
    """Set each one's action, and give those that are due their markets' prices."""
    found = {text for each in questions for text in updater.withdrawn(each)}
    if updater.withdraw_note and len(found) != 1:
        notes = found or {note.text for s in questions if s.latest for note in s.latest.user_notes}
        listed = "".join(f"\n- {one_line(text, 200)}" for text in sorted(notes)[:10]) or " There is none."
        raise InputError(f"`withdraw_note` should be words that just one of the notes has.{listed}")
    for each in questions:
        each.action = action_of(each, updater)
    # A market may trade past the stored close.
    due = [each for each in dict.fromkeys(questions) if each.action in ("update", "closed")]
    markets, _ = await look_up_all((c.market for each in due for c in each.question.claims), fees=True)
    for each in due:
        question, problem = repriced(each.question, markets)
        if question and _closes(question) != _closes(each.question):  # the stored close was not to be trusted
            each.edit, each.starts_over = "its close changed", True
        each.question = question or each.question
        each.action = action_of(each, updater) if question else "closed"
        if problem and each.action in DUE:
            emit(Notice(f"Warning: {one_line(each.question.text, 80)!r}: {problem}"))
    if updater.note and (done := next((s for s in questions if s.action not in OPEN), None)):
        emit(Notice(f"Warning: {one_line(done.question.text, 80)!r} is {done.action}, so it takes no note."))


def _closes(question: Question) -> list[datetime | None]:
    return [claim.closes_at or question.closes_at for claim in question.claims]


def action_of(item: WatchedQuestion, updater: Updater) -> Action:
    question, latest, now = item.question, item.latest, clock.now()
    if item.skipped:
        return "skipped"
    if all(claim.outcome is not None for claim in question.claims) or (latest and is_resolved(latest)):
        return "resolved"
    if updater.withdrawn(item):
        return "update"
    if item.history and not is_finished(last := item.history[-1], brief=bool(last.follows)):
        has_note = not updater.note or any(note.text == updater.note for note in last.user_notes)
        same = last.watched == item.watched and has_note
        if same and now - last.created_at < max(updater.older_than, _RESUMABLE):
            return "resume"
    if not latest:
        return "new"
    is_recent = now - latest.created_at < updater.older_than and latest.status == "complete"
    if updater.note and not (is_recent and any(note.text == updater.note for note in latest.user_notes)):
        return "update"
    if all(close and close <= now for close in _closes(question)):
        return "closed"
    if updater.outgrows_small_model(item):
        return "update"
    is_fresh = not latest.follows or latest.follows.full
    return "recent" if is_recent and not item.edit and (is_fresh or not updater.fresh) else "update"


def _record_outcome(item: WatchedQuestion, emit: Listener) -> None:
    """Record the outcome that a row gives. One that repeats a model's, as our own table does, keeps its mark."""
    latest = item.latest
    if latest and not item.skipped and not (latest.labelled and latest.outcome == item.question.outcome):
        try:
            record_row_outcomes(latest, item.question, set(), emit)
        except InputError as error:
            asked = one_line(latest.question, 80)
            emit(Notice(f"Warning: the outcome of {asked!r} is not recorded. {error}"))


def own_machine(run: RunHead) -> str | None:
    """The user's own server, or `local`, if a run was made there. Its notes then reach no vendor unasked."""
    return "local" if run.settings.get("provider") == "local" else run.settings.get("base_url")


def _baseline(run: Run, earlier: RunHead) -> Baseline:
    """An earlier run's answers, in the order of this run's targets."""
    earlier = in_order_of(run, earlier)
    final = Answer(**earlier.final.model_dump(exclude={"distribution"}))
    return Baseline(date=earlier.date, answer=earlier.answer, final=final)


def _follow_on(item: WatchedQuestion, updater: Updater, run: Run) -> None:
    """Fill in a new run's place in its question's history."""
    history = item.history
    run.question_id, run.watched = item.question_id, item.watched
    run.update_number = history[-1].update_number + 1 if history else 0
    run.user_notes, run.withdrawn_notes = updater.notes_for(item), updater.withdrawn(item)
    run.reconciles = list(item.rivals)
    if not (latest := item.latest):
        return
    runs, full = answered(history), updater.starts_afresh(item)
    anchored = [each for each in runs[-ANCHORED_IN_A_ROW:] if each.follows and not each.follows.fresh]
    edits = {
        item.edit: item.edit,
        "a note was withdrawn": run.withdrawn_notes,
        "it was found to conflict with another": item.rivals,
    }
    run.follows = Follows(
        run=latest.id,
        **dict(_baseline(run, latest)),
        baseline=None if latest.is_full else _baseline(run, runs[last_full(runs)]),
        fresh=full or (len(anchored) == ANCHORED_IN_A_ROW and not item.rivals),
        full=full or bool(item.rivals),
        edit=" and ".join(edit for edit, applies in edits.items() if applies),
    )
    run.carried = Carried() if run.withdrawn_notes else carried_from(load_run(latest))
    run.carried.rivals = list(item.rivals.values())
    run.carried.private |= item.has_private_rival


_PERCENTAGE = re.compile(r"%|^\s*(?:[2-9]|[1-9]\d)")


def people_of(
    questions: Sequence[WatchedQuestion], rows: Sequence[QuestionRow], named: Sequence[str], home: Path
) -> dict[str, str]:
    """The header of each person's column, by name: of those who are `named`, and of this list's earlier people."""
    headers = {normalised(header): header for row in rows for header in row.cells}
    for name in named:
        if normalised(name) not in headers:
            found = listed(list(headers.values()), 20) or "none"
            raise InputError(
                f"`people` names {name!r}, which is no column of the list. Its columns are: {found}."
            )
        if is_read(name):
            raise InputError(f"The column {name!r} is part of the question, which the model sees: rename it.")
    ids = ((each.predecessor or each).question_id for each in questions if rows)
    known = [*(name for key in ids for name in people_on(home, key).people), *named]
    names = {normalised(name): name for name in reversed(known)}
    return {name: headers[key] for key, name in names.items() if key in headers}


def record_rows_of_people(
    questions: Sequence[WatchedQuestion],
    rows: Sequence[QuestionRow],
    people: Mapping[str, str],
    home: Path,
    emit: Listener,
) -> None:
    """Record what each person says of the open yes/no questions. A cell that cannot be read is named and skipped."""
    said: list[dict[str, float | None]] = [dict.fromkeys(people) for _ in rows]
    for name, header in people.items():
        cells = {n: row.cells.get(header) for n, row in enumerate(rows)}
        cells = {n: f"{100 * c:.12g}%" if isinstance(c, Percent) else c for n, c in cells.items()}
        cells = {n: cell for n, cell in cells.items() if not PROBABILITY.is_missing(cell)}
        plain = {n: cell for n, cell in cells.items() if questions[n].question.kind == "yes_no"}
        if len(plain) < len(cells):
            emit(Notice(f"Warning: of {name}'s forecasts, only those of yes/no questions are recorded."))
        parse = PROBABILITY.parser_for(header, list(plain.values()))
        has_percentages = any(_PERCENTAGE.search(str(cell)) for cell in plain.values())
        for n in (n for n in plain if questions[n].action in OPEN):
            try:
                if has_percentages and str(plain[n]).strip() == "1":
                    raise ValueError("is 1 among percentages: write 1% or 100%")
                said[n][name] = parse(plain[n])
            except ValueError as error:
                asked = one_line(rows[n].question.text, 60)
                emit(Notice(f"Warning: {name}'s forecast of {asked!r} is not recorded: it {error}."))
    for item, own in zip(questions, said, strict=True):
        if item.action in OPEN:
            record_people(
                home, item.question_id, own, item.predecessor.question_id if item.predecessor else ""
            )
