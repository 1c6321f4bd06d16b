"""Reading colleagues' probabilities from their columns of a watch-list."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from llmforecast.common.errors import InputError
from llmforecast.common.text import normalised, one_line
from llmforecast.core.events import Listener, Notice
from llmforecast.store.people import people_on, record_people
from llmforecast.tables.cells import PROBABILITY
from llmforecast.tables.questions import QuestionRow, is_read
from llmforecast.tables.reader import listed
from llmforecast.tables.sheets import Percent
from llmforecast.watch.update import OPEN, WatchedQuestion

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
    ids = (
        each.predecessor.question_id if each.predecessor else each.question_id for each in questions if rows
    )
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
