"""A question's one resolution: how its runs share it, and the one function that writes it."""

import logging
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from llmforecast.common import clock
from llmforecast.common.dates import day_setting
from llmforecast.common.errors import InputError
from llmforecast.common.fields import OutcomeValue, outcome_in_words
from llmforecast.common.grouping import grouped
from llmforecast.common.text import normalised, one_line
from llmforecast.core.claims import OUTCOME_FIELDS, Claim, Labelled, Target
from llmforecast.core.events import Listener, Notice
from llmforecast.core.migrations import migrate
from llmforecast.core.question import Question
from llmforecast.core.run import RunHead
from llmforecast.store.files import edit_json, read_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewOutcome:
    """An outcome to record, or None to reopen. With no date, a new one is dated today unless it is `undated`."""

    outcome: OutcomeValue
    on: date | None = None
    undated: bool = False
    labelled: Labelled | None = None

    @classmethod
    def typed(cls, outcome: object, on: object) -> "NewOutcome":
        """An outcome as a user gives it, where `open` takes one back."""
        if not (word := "" if outcome is None else str(outcome).strip().lower()):
            raise InputError("Say how it turned out: give `outcome` as yes, no, a number, a date or void.")
        if word == "open" and on is not None:
            raise InputError("An open question has no date of resolution: leave out `on`.")
        return cls(None if word == "open" else word, None if on is None else day_setting("on", on))


@dataclass(frozen=True)
class Change:
    """One outcome that was written. `target` and `label` are None for yes or no; `implied_by` is a label."""

    target: str | None
    label: str | None
    outcome: OutcomeValue
    resolved_on: date | None
    replaced: OutcomeValue
    replaced_on: date | None
    implied_by: str | None = None


@dataclass(frozen=True)
class Resolution:
    """The first run as it now stands, what changed in any file, and the ids of the question's runs."""

    run: RunHead
    changes: list[Change]
    run_ids: list[str]

    def warnings(self) -> list[str]:
        """What is allowed, but may be a slip."""
        run, found = self.run, []
        for change in self.changes:
            if change.implied_by or change.resolved_on is None:
                continue
            if change.resolved_on < run.date:
                found.append(
                    f"It resolved before the forecast of {run.date}, which may have known the answer."
                )
            changed = (target for target in run.targets if target.label == change.label)
            found += [
                f"{target.label!r} {why}." for target in changed if (why := run.rules.outcome_warning(target))
            ]
        return list(dict.fromkeys(found))


def share_outcomes(runs: Sequence[RunHead]) -> None:
    """Give each run of one question the outcomes that any of them holds, in memory."""
    for group in _askings(runs) if len(runs) > 1 else [runs]:
        _settle(group)


def _settle(runs: Sequence[RunHead]) -> None:
    conflict = _share(runs) if len(runs) > 1 else None
    parts = grouped(runs if conflict else (), lambda r: (r.info.context, None if _is_dated(r) else r.as_of))
    if len(parts) > 1:  # only a background or a date said what the words meant, and each has its own outcome
        for part in parts.values():
            _settle(part)
        return
    files = [run.path for run in runs if run.path]
    for run in runs:
        run.info.question_files, run.info.conflict = files, conflict


def _is_dated(run: RunHead) -> bool:
    return any(run.close_of(claim) or claim.market for claim in run.claims)


def _askings(runs: Sequence[RunHead]) -> Iterator[list[RunHead]]:
    """The runs that share a resolution. With no close or market, words can be asked anew once they resolve."""
    group: list[RunHead] = []
    ended = date.max
    for run in sorted(runs, key=lambda run: run.date):
        days = [claim.resolved_on if claim.outcome is not None else None for claim in run.claims]
        own_end = max(day or date.max for day in days)
        if ended < run.date <= own_end and not _is_dated(run):
            yield group
            group, ended = [], date.max
        group.append(run)
        ended = min(ended, own_end) if own_end >= group[0].date else ended
    yield group


def _share(runs: Sequence[RunHead]) -> str | None:
    """Fill in what each run lacks. Where the files disagree, each keeps its own, and this says what is wrong."""
    known: dict[str, tuple[Claim, RunHead]] = {}
    for run in runs:
        for label, claim in run.claims_by_label.items():
            if claim.outcome is None:
                continue
            if known.setdefault(label, (claim, run))[0].outcome != claim.outcome:
                return _conflict(known[label], (claim, run))
    for label, (claim, run) in known.items():
        labels = run.labels
        for index, outcome in run.rules.implied(run.targets, labels.index(label)).items():
            other = known.get(labels[index])
            if other and other[1] is not run and other[0].outcome not in (outcome, "void"):
                return _conflict((claim, run), other)
    for run in runs:
        for label, claim in run.claims_by_label.items():
            if claim.outcome is None and label in known:
                claim.take_outcome(known[label][0])
    return None


def _conflict(*sides: tuple[Claim, RunHead]) -> str:
    said = "; ".join(
        f"{run.path.name if run.path else run.id} says {outcome_in_words(claim.outcome)}"
        + (f" for {claim.label!r}" if isinstance(claim, Target) else "")
        for claim, run in sides
    )
    run = sides[0][1]
    return (
        f"The outcomes of {one_line(run.question, 80)!r} conflict ({said}), so it is not scored. "
        f"Settle it with `llmforecast resolve {run.id}`."
    )


def set_outcomes(
    paths: Sequence[Path], answers: Mapping[str | None, NewOutcome], *, overwrite: bool = False
) -> Resolution:
    """Record answers, and all that they imply, in a question's files. A contradiction changes nothing.

    A key is a target's id or label in the first file, or None for the question as a whole.
    """
    paths = list(dict.fromkeys(path.resolve() for path in paths))  # a link stays a link
    runs = [read_run(path, RunHead) for path in paths]
    first = runs[0]
    asked = _by_label(first, answers)
    _apply(first, asked, overwrite)
    same = {run.path for group in _askings(runs) if any(run is first for run in group) for run in group}
    for run in runs[1:]:
        if run.path in same:
            _apply(run, asked, overwrite)  # so that any contradiction is raised before the first write
    written, changes = list[RunHead](), dict[str, Change]()
    for path in (path for path in paths if path in same):
        with edit_json(path) as data:
            written.append(run := read_run(path, RunHead))
            made = _apply(run, asked, overwrite)
            _write_outcomes(data, {index: run.claims[index] for index in made})
        for change in made.values():
            label = normalised(change.label or "")
            if label not in changes or (changes[label].replaced is None and change.replaced is not None):
                changes[label] = change
    in_order = [changes[label] for label in first.labels if label in changes]
    return Resolution(written[0], in_order, list(dict.fromkeys(run.id for run in written)))


def with_outcomes(
    run: RunHead, answers: Mapping[str | None, NewOutcome], *, overwrite: bool = False
) -> RunHead:
    """A copy of a run as `set_outcomes` would leave it, or the `InputError` that it would raise."""
    _apply(copy := run.model_copy(deep=True), _by_label(run, answers), overwrite)
    return copy


def _by_label(run: RunHead, answers: Mapping[str | None, NewOutcome]) -> dict[str, NewOutcome]:
    labels, found = run.labels, dict[str, NewOutcome]()
    for name, answer in answers.items():
        word = normalised(str(answer.outcome)).rstrip(".")
        may_name_winner = not name and answer.outcome not in (None, "void")
        if may_name_winner and (named := run.rules.outcomes_named(run, word)):
            on = answer.on or (None if run.quantity else run.rules.inner.day_of(word))
            found |= {labels[n]: replace(answer, outcome=outcome, on=on) for n, outcome in named.items()}
        else:
            found |= {labels[n]: _read(run, n, answer) for n in _claims_meant(run, name, answer)}
    return found


def _read(run: RunHead, index: int, answer: NewOutcome) -> NewOutcome:
    """The answer in the form of the run's kind. A date that has come is known from that day."""
    try:
        outcome = run.rules.read_outcome(answer.outcome, index, run.quantity)
    except InputError as error:
        raise InputError(
            f"outcome {str(error).replace('yes, no or void', 'yes, no, void or open')}."
        ) from None
    if problem := run.rules.inner.why_impossible(outcome, run):
        log.warning("Warning: %s, so the forecast gave it no chance. Check its unit.", problem)
    if day := run.rules.inner.day_of(outcome):
        if day > clock.today() + timedelta(days=1) and answer.on is None and not answer.undated:
            raise InputError(
                f"{day} is still ahead. If it is certain already, say when it became so with `on`."
            )
        answer = replace(answer, on=answer.on or (day if day <= clock.today() else None))
    return replace(answer, outcome=outcome)


def implications(run: RunHead) -> dict[int, tuple[OutcomeValue, Target]]:
    """By position, each outcome that follows from another target's and is not recorded so, with that target."""
    found: dict[int, tuple[OutcomeValue, Target]] = {}
    for place, source in enumerate(run.targets):
        for index, outcome in run.rules.implied(run.targets, place).items():
            if run.targets[index].outcome not in (outcome, "void"):
                found.setdefault(index, (outcome, source))
    return found


def _claims_meant(run: RunHead, name: str | None, answer: NewOutcome) -> Sequence[int]:
    if name is None and (len(run.claims) == 1 or answer.outcome in ("void", None)):
        return range(len(run.claims))
    if not run.targets:
        raise InputError(
            f"Run {run.id} is a {run.kind.replace('_', '/')} question, with no targets: leave out `target`."
        )
    if meant := run.rules.match_targets(run.targets, name):
        return meant
    wanted = (name or "").strip().casefold()
    spellings = [(t.id, t.label, f"id:{t.id}", f"label:{t.label}") for t in run.targets]
    found = [index for index, own in enumerate(spellings) if wanted in map(str.casefold, own)]
    if len(found) > 1:
        raise InputError(f"{name!r} names more than one target: write id:{name} or label:{name}.")
    if not found:
        fault = f"no target {one_line(name, 60)!r}" if name else "several targets"
        choices = one_line(", ".join(f"{target.id} ({target.label})" for target in run.targets), 400)
        raise InputError(f"Run {run.id} has {fault}: give what happened, or a `target` among {choices}.")
    return found


def _apply(run: RunHead, answers: Mapping[str, NewOutcome], overwrite: bool) -> dict[int, Change]:
    """Change the run in memory. `answers` are by label, and the changes by position."""
    asked, changes = {n: answers[label] for n, label in enumerate(run.labels) if label in answers}, {}
    for index, answer in asked.items():
        claim = run.claims[index]
        differs = answer.outcome != claim.outcome or answer.on not in (None, claim.resolved_on)
        if differs and (claim.outcome is None or overwrite):
            if len(asked) < len(run.claims):
                run.rules.check_change(run.targets, index, answer.outcome)
            changes[index] = _change(run, index, answer)
        if overwrite and not answer.labelled:  # the user now vouches for it, and for what follows from it
            for n, outcome in {index: answer.outcome, **run.rules.implied(run.targets, index)}.items():
                if (held := run.claims[n]).labelled and held.outcome == outcome:
                    changes[n] = _change(run, n, NewOutcome(outcome, held.resolved_on, undated=True))
    for index, (outcome, source) in implications(run).items():
        target = run.targets[index]
        if outcome != "void" and (target.outcome is not None or index in asked):
            raise InputError(
                f"{target.label!r} cannot be {outcome_in_words(target.outcome)} while {source.label!r} is "
                f"{outcome_in_words(source.outcome)}, so nothing was changed.\n"
                f"To start again: `llmforecast resolve {run.id} --outcome open`"
            )
        implied = NewOutcome(outcome, source.resolved_on, labelled=source.labelled)
        changes[index] = _change(run, index, implied, source.label)
    return changes


def _change(run: RunHead, index: int, answer: NewOutcome, implied_by: str | None = None) -> Change:
    claim = run.claims[index]
    if answer.on and answer.on > clock.today() + timedelta(days=1):  # it is tomorrow east of UTC
        raise InputError(f"{answer.on} is in the future: give the day on which the answer became known.")
    on = None if answer.outcome is None else answer.on or (None if answer.undated else clock.today())
    target, label = (claim.id, claim.label) if isinstance(claim, Target) else (None, None)
    change = Change(target, label, answer.outcome, on, claim.outcome, claim.resolved_on, implied_by)
    claim.outcome, claim.resolved_on, claim.labelled = answer.outcome, on, answer.labelled
    return change


def _write_outcomes(data: dict[str, Any], changed: Mapping[int, Claim]) -> None:
    """Put the outcomes of these claims, by position, in a run's JSON."""
    current = migrate(data)
    claims = current.get("targets") or [current]
    marked = {n for n, claim in changed.items() if claim.labelled or claims[n].get("labelled")}
    # Only today's format can be trusted to hold a mark.
    if marked and current is not data:
        data.clear()
        data |= current
    for index, claim in changed.items():
        fields = set(OUTCOME_FIELDS) if index in marked else {"outcome", "resolved_on"}
        (data.get("targets") or [data])[index] |= claim.model_dump(mode="json", include=fields)


def record_row_outcomes(run: RunHead, question: Question, of_rows: Set[Path | None], emit: Listener) -> None:
    """Record a row's outcomes in its own run. One that corrects the run goes to the question's other runs too.

    Runs that have rows of their own are left to those, so rows that disagree become a conflict. A live
    forecast's new outcome is dated today unless the row says otherwise, as with `resolve`.
    """
    keys: list[str | None] = [f"id:{target.id}" for target in question.targets] or [None]
    answers, differs = {}, False
    for key, given, held in zip(keys, question.claims, run.claims, strict=True):
        if given.outcome is not None:
            on = given.resolved_on or (held.resolved_on if held.outcome is not None else None)
            answers[key] = NewOutcome(given.outcome, on, undated=bool(run.as_of or run.outcome_known))
            differs |= (given.outcome, on) != (held.outcome, held.resolved_on)
    if not (run.path and answers and (differs or len(run.info.question_files) > 1)):
        return
    settled = set_outcomes([run.path], answers, overwrite=True)
    if corrected := [change for change in settled.changes if change.replaced is not None]:
        others = [path for path in run.info.question_files if path not in of_rows]
        set_outcomes([run.path, *others], answers, overwrite=True)
    for change in corrected:
        was = _in_words(change.replaced, change.replaced_on)
        now = _in_words(change.outcome, change.resolved_on)
        asked = one_line(f"{run.question} {change.label or ''}", 80)
        emit(Notice(f"The outcome of {asked!r} was {was}, and is now {now}, as its row says."))
    run.take_outcome(settled.run)
    run.targets = settled.run.targets


def _in_words(outcome: OutcomeValue, on: date | None) -> str:
    return outcome_in_words(outcome) + (f" on {on}" if on else "")
