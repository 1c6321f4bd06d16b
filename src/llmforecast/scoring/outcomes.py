"""Recording what happened in a run's file, keeping its targets coherent."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

from llmforecast.core import clock
from llmforecast.core.errors import InputError
from llmforecast.core.question import Target
from llmforecast.core.records import RunHead
from llmforecast.core.text import one_line
from llmforecast.scoring.ledger import date_of
from llmforecast.store.files import parse_json, read_text, write_atomically
from llmforecast.store.locks import run_lock
from llmforecast.store.runs import read_run

Result = Literal[0, 1, "void"] | None
WORDS: dict[Result, str] = {1: "yes", 0: "no", "void": "void", None: "open"}


@dataclass(frozen=True)
class NewOutcome:
    """An outcome of None reopens. With no date, a new outcome is dated today and a repeated one is left."""

    outcome: Result
    on: date | None = None


@dataclass(frozen=True)
class Change:
    """`target` and `label` are None for a yes/no question. `implied_by` is another target's label."""

    target: str | None
    label: str | None
    outcome: Result
    resolved_on: date | None
    replaced: Result
    replaced_on: date | None
    implied_by: str | None = None


@dataclass(frozen=True)
class Resolution:
    """The run as it now stands. `withheld` holds the changes not made, since they would overwrite."""

    run: RunHead
    changes: list[Change]
    withheld: list[Change]


def set_outcomes(
    path: Path, answers: Mapping[str | None, NewOutcome], *, overwrite: bool = False
) -> Resolution:
    """Record answers, and all that they imply. A contradiction raises `InputError` and changes nothing.

    A key is a target's id or label, or None for the question as a whole.
    """
    path = path.resolve()  # a link stays a link
    with run_lock(path):
        run = read_run(path, RunHead)
        asked = {
            index: answer for name, answer in answers.items() for index in _claims_meant(run, name, answer)
        }
        changes, withheld = _apply(run, asked, overwrite)
        if changes:
            _save(path, changes)
    return Resolution(run, [changes[index] for index in sorted(changes)], withheld)


def implications(run: RunHead) -> dict[int, int]:
    """Each target whose outcome follows from another's and is not recorded so, with that other. By position."""
    found: dict[int, int] = {}
    for source, target in enumerate(run.targets):
        others: Sequence[int] = ()
        if run.target_kind == "options" and target.outcome == 1:
            others = [index for index in range(len(run.targets)) if index != source]
        elif run.target_kind == "by_date" and target.outcome in (0, 1):
            others = range(source + 1, len(run.targets)) if target.outcome else range(source)
        for index in others:
            if run.targets[index].outcome not in (_implied(run, target), "void"):
                found.setdefault(index, source)
    return found


def doubts(resolution: Resolution) -> list[str]:
    """What is allowed, but may be a slip."""
    run, found = resolution.run, []
    made_on = date_of(run)
    closes = {target.id: target.closes_at for target in run.targets if run.target_kind == "by_date"}
    for change in resolution.changes:
        if change.implied_by or change.resolved_on is None:
            continue
        if change.resolved_on < made_on:
            found.append(f"It resolved before the forecast of {made_on}, which may have known the answer.")
        if change.outcome == 0 and (end := closes.get(change.target or "")) and end.date() > clock.today():
            found.append(f"{change.label!r} is recorded as no, though that date is still ahead.")
    return list(dict.fromkeys(found))


def _implied(run: RunHead, source: Target) -> Result:
    return 0 if run.target_kind == "options" else source.outcome


def _claims_meant(run: RunHead, name: str | None, answer: NewOutcome) -> Sequence[int]:
    if name is None and (len(run.claims) == 1 or answer.outcome in ("void", None)):
        return range(len(run.claims))
    if not run.targets:
        raise InputError(f"Run {run.id} is a yes/no question, with no targets: leave out --target.")
    choices = one_line(", ".join(f"{target.id} ({target.label})" for target in run.targets), 400)
    if name is None:
        raise InputError(f"Run {run.id} has several targets: name one with --target.\nThey are {choices}.")
    wanted = name.strip().casefold()
    by_id = [index for index, target in enumerate(run.targets) if target.id.casefold() == wanted]
    by_label = [index for index, target in enumerate(run.targets) if target.label.casefold() == wanted]
    if wanted.startswith(("id:", "label:")) and not (by_id or by_label):
        field, _, value = wanted.partition(":")
        by_id = [i for i, target in enumerate(run.targets) if getattr(target, field).casefold() == value]
    found = sorted({*by_id, *by_label})
    if len(found) > 1:
        raise InputError(f"{name!r} names more than one target: write id:{name} or label:{name}.")
    if not found:
        raise InputError(f"Run {run.id} has no target {one_line(name, 60)!r}.\nChoose from {choices}.")
    return found


def _apply(
    run: RunHead, asked: Mapping[int, NewOutcome], overwrite: bool
) -> tuple[dict[int, Change], list[Change]]:
    changes, withheld = {}, []
    for index, answer in asked.items():
        claim = run.claims[index]
        if answer.outcome == claim.outcome and (not overwrite or answer.on in (None, claim.resolved_on)):
            continue
        change = _change(run, index, answer)
        if claim.outcome is None or overwrite:
            changes[index] = change
            claim.outcome, claim.resolved_on = change.outcome, change.resolved_on
        else:
            withheld.append(change)
    implied = implications(run)
    for index in implied:
        if run.targets[index].outcome is not None or index in asked:
            raise _contradiction(run, index, implied[index])
    for index, origin in implied.items():
        target, source = run.targets[index], run.targets[origin]
        changes[index] = _change(
            run, index, NewOutcome(_implied(run, source), source.resolved_on), source.label
        )
        target.outcome, target.resolved_on = changes[index].outcome, changes[index].resolved_on
    return changes, withheld


def _contradiction(run: RunHead, index: int, origin: int) -> InputError:
    target, source = run.targets[index], run.targets[origin]
    return InputError(
        f"{target.label!r} cannot be {WORDS[target.outcome]} while {source.label!r} is {WORDS[source.outcome]}, "
        f"so nothing was changed.\nTo start again: llmforecast resolve {run.id} --outcome open"
    )


def _change(run: RunHead, index: int, answer: NewOutcome, implied_by: str | None = None) -> Change:
    claim = run.claims[index]
    if answer.on and answer.on > clock.today() + timedelta(days=1):  # it is tomorrow east of UTC
        raise InputError(f"{answer.on} is in the future: give the day on which the answer became known.")
    on = None if answer.outcome is None else answer.on or clock.today()
    target, label = (claim.id, claim.label) if isinstance(claim, Target) else (None, None)
    return Change(target, label, answer.outcome, on, claim.outcome, claim.resolved_on, implied_by)


def _save(path: Path, changes: Mapping[int, Change]) -> None:
    """Edits the JSON itself: a round trip through the record types would drop what they do not know."""
    data = parse_json(read_text(path), path)
    claims = data.get("targets") or [data]
    for index, change in changes.items():
        claims[index] |= {"outcome": change.outcome, "resolved_on": change.resolved_on}
    text = json.dumps(data, indent=2, ensure_ascii=False, default=date.isoformat) + "\n"
    write_atomically(path, text.encode("utf-8", "backslashreplace").decode())  # keeps lone surrogates
