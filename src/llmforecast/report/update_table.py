"""The result of `update`: its rows, and the table that has the user's columns and ours."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmforecast.common.markdown import http_url
from llmforecast.common.text import normalised, one_line, percent
from llmforecast.core.claims import Claim, label_of
from llmforecast.core.quantity import show, value_of
from llmforecast.core.run import Run
from llmforecast.report.prose import warn
from llmforecast.report.terminal import say, show_table
from llmforecast.report.watch import reason_words
from llmforecast.store.outputs import write_output
from llmforecast.store.runs import load_run
from llmforecast.tables.questions import PREFIXED, UPDATE_COLUMNS, QuestionRow, update_columns_in
from llmforecast.tables.sheets import Percent
from llmforecast.tables.writer import table_format, write_table
from llmforecast.tables.xlsx import split_sheet
from llmforecast.watch.history import move_of

if TYPE_CHECKING:
    from llmforecast.watch.update import WatchedQuestion

_ALWAYS = ("forecast", "date", "spread", "change", "reason", "sources", "status")
_OF_ONE_CLAIM = ("probability", "calibrated_probability", "market_price", "p5", "p50", "p95", "outcome")
Row = dict[str, Any]


def _spread(run: Run, claim: Claim) -> str:
    """The lowest and the highest that any one trial gives for a main claim. Of a distribution, that is its median."""
    if len(run.pooled) < 2:
        return "1 trial"
    key = normalised(label_of(claim))
    alone = [run.pool_of([trial]).main_claims_by_label[key] for trial in run.pooled]
    if medians := sorted((each.distribution.at(50) for each in alone if each.distribution), key=value_of):
        return f"{show(medians[0])} to {show(medians[-1])}"
    chances = [each.probability or 0.0 for each in alone]
    return f"{percent(min(chances))} to {percent(max(chances))}"


def update_rows(item: "WatchedQuestion") -> list[Row]:
    """A row for each figure of the latest final answer. `change` is in chance, in the unit, or in days."""
    shared: Row = dict.fromkeys(UPDATE_COLUMNS) | {"question": item.question.text, "status": item.status}
    before, latest = item.before, item.latest
    if latest is None:
        return [shared | {"outcome": item.question.outcome, "reason": item.skipped or None}]
    run, is_old = load_run(latest), item.status in ("not updated", "closed", "resolved", "skipped")
    if is_old:  # its last move would pass for this week's
        before = None
    shared |= {"date": run.date, "question_id": run.question_id, "conflicts": " ".join(run.conflicts) or None}
    if (follows := run.follows) and not is_old:
        sources = (f"[{n}] {http_url(s.url) or s.title}" for n, s in enumerate(follows.sources, 1))
        shared |= {"reason": reason_words(follows), "sources": " ".join(sources) or None}
    shared["reason"] = item.skipped or shared["reason"]
    rows, earlier = [], before.main_claims_by_label if before else {}
    for key, claim in run.main_claims_by_label.items():
        row = shared | claim.model_dump(
            include={"probability", "calibrated_probability", "market_price", "outcome"}
        )
        row |= {"target": label_of(claim) or None, "spread": _spread(run, claim)}
        row["model_labelled"] = True if claim.labelled else None
        row["forecast"] = claim.final_words + run.or_beyond + run.conflict_mark
        if found := claim.final_distribution:
            row |= {f"p{level}": found.at(level) for level in (5, 50, 95)}
        rows.append(row | {"change": _change(earlier[key], claim) if key in earlier else None})
    return rows


def _change(before: Claim, after: Claim) -> float | None:
    if (then := before.final_distribution) and (now := after.final_distribution):
        medians = value_of(then.at(50)), value_of(now.at(50))
        return None if math.inf in medians else float(f"{medians[1] - medians[0]:.6g}")
    return Percent(round((after.final_probability or 0) - (before.final_probability or 0), 4))


def one_row(item: "WatchedQuestion") -> Row:
    """A question in one row. With several targets, `target` and `change` are of the one that moved most."""
    rows = update_rows(item)
    if len(rows) == 1 or not item.latest:
        return rows[0]
    label = move_of(item.before, [item.latest]).label if item.before else ""
    moved = next((row for row in rows if row["target"] == label and row["change"] is not None), None)
    row = (moved or rows[0] | {"target": None}) | dict.fromkeys((*_OF_ONE_CLAIM, "model_labelled"))
    for name in ("forecast", "spread"):
        row[name] = " · ".join(f"{each['target']} {each[name]}" for each in rows)
    row["spread"] = "1 trial" if rows[0]["spread"] == "1 trial" else row["spread"]
    if outcome := item.latest.short_outcome:
        row["reason"] = f"Outcome: {outcome}. {row['reason'] or ''}".strip()
    return row


def write_updates(
    path: Path, rows: Sequence[Row], given: Sequence[QuestionRow], source: Path | None, overwrite: bool
) -> None:
    """Write the user's columns and ours, which replace those of an earlier result. A workbook is copied whole."""
    cells: Sequence[Mapping[str, object]] = [row.cells for row in given] or [{}] * len(rows)
    own = list(dict.fromkeys(header for row in cells for header in row))
    headers = update_columns_in(own)
    taken = {*UPDATE_COLUMNS} if headers else {*PREFIXED, *(header.strip().lower() for header in own)}
    for name in UPDATE_COLUMNS[bool(own) :]:
        if name in _ALWAYS or any(row[name] is not None for row in rows):
            headers.setdefault(name, f"forecast_{name}" if name in taken else name)
    file = split_sheet(source)[0] if source else None
    is_workbook = given and given[0].place
    if file and is_workbook and table_format(path) == "xlsx" and file.suffix.lower() == ".xlsx":
        write_output(path, _copied(rows, given, headers), overwrite)
        return
    if is_workbook:
        warn(
            [
                f"{path} has the values of one sheet. Only a copy from .xlsx to .xlsx keeps formulas and formats."
            ]
        )
    table = [
        {**theirs, **{header: row[name] for name, header in headers.items()}}
        for row, theirs in zip(rows, cells, strict=True)
    ]
    write_table(path, list(dict.fromkeys([*own, *headers.values()])), table, overwrite=overwrite)


def _copied(rows: Sequence[Row], given: Sequence[QuestionRow], headers: Mapping[str, str]) -> bytes:
    """The workbook as it was read, with each of our columns where it was, or else after all that the sheet holds."""
    from llmforecast.tables.workbook_copy import with_cells

    places = [row.place for row in given if row.place]
    sheet, columns = (
        places[0].sheet,
        {header.strip(): n for n, header in enumerate(places[0].header.cells, 1)},
    )
    last = max(sheet.last_merged_column, *map(max, sheet.cells.values()))
    new = [header for header in headers.values() if header not in columns]
    columns |= {header: last + n for n, header in enumerate(new, 1)}
    cells: dict[int, dict[int, object]] = {places[0].header.row: {columns[header]: header for header in new}}
    for row, place in zip(rows, places, strict=True):
        cells[place.row] = {
            columns[header]: Percent(row[name]) if name in _OF_ONE_CLAIM[:3] and row[name] else row[name]
            for name, header in headers.items()
        }
    return with_cells(sheet.workbook, sheet.name, places[0].header.row, cells)


def show_updates(rows: Sequence[Row]) -> None:
    def change(row: Row) -> str | None:
        if row["change"] is None:
            return None
        return f"{row['change']:+z,g}" if row["p50"] is not None else f"{100 * row['change']:+z.0f} points"

    def asked(row: Row) -> str:
        return one_line(row["question"], 120) + (f" [{row['target']}]" if row["target"] else "")

    cells = [((r["question_id"] or "")[:9], r["forecast"], change(r), r["status"], asked(r)) for r in rows]
    show_table(("Id", "Forecast", "Change", "Status", "Question"), cells)
    is_alone = len({row["question_id"] for row in rows}) == 1
    told = [row for row in rows if row["status"] == "moved" or is_alone]
    for row in {row["question_id"]: row for row in told if row["reason"]}.values():
        say(f"\n{one_line(row['question'], 160)}", "bold")
        say(" ".join(filter(None, (row["reason"], row["sources"]))))
