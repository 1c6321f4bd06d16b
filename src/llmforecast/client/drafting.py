"""What `draft` leaves out, and the table that it writes."""

from collections.abc import Sequence
from pathlib import Path

from llmforecast.common.errors import InputError
from llmforecast.jobs.runner import JobRunner
from llmforecast.report.runs import check_out
from llmforecast.store.files import is_ours
from llmforecast.tables.questions import DRAFT_COLUMNS, QuestionRow, read_rows
from llmforecast.tables.writer import table_format, write_table
from llmforecast.watch.draft import Draft, draft
from llmforecast.watch.history import histories, is_resolved
from llmforecast.watch.update import own_machine


async def draft_questions(
    topic: str, listed: Sequence[QuestionRow], runner: JobRunner, out: Path | None, overwrite: bool
) -> Draft:
    """Draft new questions. The rows that `out` has are kept, and a question on the user's own machine stays there."""
    earlier = (
        read_rows(out, links=True) if out and out.is_file() and out.stat().st_size and not overwrite else []
    )
    if out and earlier:
        is_plain = is_ours(out) or table_format(out) != "xlsx"  # a workbook may hold more than its rows
        if not (is_plain and all(row.cells.keys() <= set(DRAFT_COLUMNS) for row in earlier)):
            raise InputError(
                f"{out} has work of your own: give it as `watch_list`, and give `out` another name."
            )
        overwrite = True
    check_out(out, overwrite)
    assert runner.store is not None
    places = (None, runner.services().members.lead.base_url)
    latest = (history[-1] for history in histories(runner.store.query(quiet=True).runs).values())
    asked = [run.question for run in latest if not is_resolved(run) and own_machine(run) in places]
    asked += [row.question.text for row in (*listed, *earlier)]
    async with runner.connected() as (services, meter):
        drafted = await draft(topic, list(dict.fromkeys(asked)), services, meter)
    if out and drafted.questions:
        write_table(
            out, DRAFT_COLUMNS, [*(row.cells for row in earlier), *drafted.rows()], overwrite=overwrite
        )
    return drafted
