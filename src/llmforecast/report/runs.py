"""Runs and batches of them, as a terminal and a table show them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmforecast.common.fields import outcome_in_words
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count, one_line
from llmforecast.common.usage import dollars
from llmforecast.core.claims import label_of
from llmforecast.core.question import Question
from llmforecast.core.run import RESULT_COLUMNS, Run, RunHead
from llmforecast.core.trial import Trial
from llmforecast.report.charts import text_plot
from llmforecast.report.events import describe_trial
from llmforecast.report.prose import as_flags
from llmforecast.report.terminal import MISSING, chance, filled_columns, say, show_markdown, show_table
from llmforecast.store.files import ensure_writable, refuse_replacing
from llmforecast.store.outcomes import Resolution
from llmforecast.store.runs import has_journal
from llmforecast.store.spend import Spending, SpendRow
from llmforecast.tables.writer import refuse_overwrite, table_format, with_own_columns, write_table

if TYPE_CHECKING:
    from llmforecast.agent.follow_up import FollowUp
    from llmforecast.agent.resolver import Case
    from llmforecast.jobs.runner import JobResult, Plan
    from llmforecast.watch.draft import Draft

_MAX_WARNINGS, _MAX_LISTED = 8, 30


def show_run(run: Run, *, steps: bool = False) -> None:
    say(run.question, "bold")
    say()
    show_markdown(run.final_summary or "No trial gave an answer.")
    say()
    if run.earlier_briefing:
        show_markdown(run.earlier_briefing)
        say()
    if (found := run.final.distribution) and (plot := text_plot(found)):
        say(f"{plot}\n")
    if (follows := run.follows) and follows.reason:
        said = f" {follows.reason}" if follows.moved or len(run.answering) > 1 else ""
        say(f"This follows {run.previous_answer} on {follows.date}.{said}")
    for note in run.user_notes:
        say(f"The user's note of {note.on}, not checked: {one_line(note.text, 1000)}")
    if facts := run.fact_lines():
        say("\n".join([*facts, ""]))
    for number, trial in enumerate(run.trials, 1):
        who = "Supervisor" if trial.role == "supervisor" else f"Trial {number}"
        who += f" ({trial.model})" if "models" in run.settings else ""
        say(f"{who}: {as_flags(describe_trial(trial, run.describe))}")
        for scenario in trial.belief.scenarios_in_words() if trial.belief else ():
            say(f"  {one_line(scenario, 300)}")
        if steps:
            _show_steps(run, trial)
    citations = [trial.stats.citations for trial in run.answering]
    if quotes := sum(len(each.quotes) for each in citations):
        say(f"Quotes: {sum(each.quotes_found for each in citations)} of {quotes} found in the cited source.")
    if run.as_of:
        dropped = ", ".join(f"{n} {reason}" for reason, n in run.dropped.items())
        say(f"Backtest as of {run.as_of}. Dropped: {dropped or 'nothing'}.")
    say(f"Model: {run.model}. {run.usage.in_words()}")
    for warning in run.warnings:
        say(f"Warning: {as_flags(warning)}", "yellow")
    if run.path:
        say(f"Saved as {run.path}", "dim")
        say(f"Run {run.id}, of question {run.question_id}.", "dim")


def _show_steps(run: Run, trial: Trial) -> None:
    for number, step in enumerate(trial.steps, 1):
        belief = step.belief
        result = f" ({step.result})" if step.result else ""
        said = run.describe(step.stated or belief.answer)
        say(f"  {number}. {said}: {one_line(belief.update_reasoning, 2000)}")
        say(f"     {belief.action}: {one_line(belief.action_input, 2000)}{result}", "dim")


def show_follow_up(found: FollowUp) -> None:
    show_markdown(found.reply)
    would_be = f"On that footing the answer would be {found.would_be}. " if found.would_be else ""
    say(f"\n{would_be}The forecast stays at {found.forecast}.", "bold")
    say(found.usage.in_words(), "dim")


def show_draft(draft: Draft) -> None:
    for n, each in enumerate(draft.questions, 1):
        kind = " / ".join(each.options) or f"{each.type.replace('_', '/')} {each.unit}".strip()
        say(f"{n}. {one_line(each.question, 400)}", "bold")
        say(f"   {one_line(kind, 300)}; closes {each.closes_at}. {one_line(each.resolution_criteria, 1000)}")
        say(f"   Why: {one_line(each.why, 400)}\n", "dim")


def show_run_list(runs: Sequence[RunHead]) -> None:
    rows = [
        (
            run.id[:8],
            run.created_at.date(),
            run.final.in_words(2) + run.or_beyond + run.conflict_mark
            if run.status != "failed"
            else "unfinished"
            if has_journal(run)
            else "failed",
            "/".join(dict.fromkeys(outcome_in_words(claim.outcome) for claim in run.main_claims)),
            one_line(run.category, 14),
            one_line(run.question, 160),
        )
        for run in runs
    ]
    show_table(("Id", "Date", "Forecast", "Outcome", "Category", "Question"), rows)


def _unstarted_rows(number: int, question: Question, **cells: object) -> list[dict[str, Any]]:
    """The rows of `batch --out` for a question that has no run."""
    blank = dict.fromkeys(("trials", "cost_usd", "warnings", "id", "unconfirmed_usd", "date", "question_id"))
    return [row | blank | cells for row in Run.unanswered(question).result_rows(number)]


def _result_lines(question: Question, run: RunHead | None, status: str) -> list[tuple[str | None, ...]]:
    """A batch's result for a terminal: a line for each figure of the final answer."""
    return [
        (
            run.id[:8] if run else MISSING,
            claim.final_words + run.conflict_mark if run and claim.answered else MISSING,
            claim.raw_words if claim.is_calibrated else None,
            chance(run.stated_probability) if run and run.stated_probability is not None else None,
            None if claim.market_price is None else chance(claim.market_price),
            status,
            one_line(question.text, 160) + (f" [{label}]" if (label := label_of(claim)) else ""),
        )
        for claim in (run or Run.unanswered(question)).main_claims
    ]


class BatchResults:
    """What a batch shows and writes, taken from each run as it ends so that no run stays in memory."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self._questions, self.warnings = questions, dict[int, list[str]]()
        self._rows = [_unstarted_rows(n, each, status="not started") for n, each in enumerate(questions, 1)]
        self._lines = [_result_lines(question, None, "not started") for question in questions]

    def add(self, result: JobResult) -> None:
        n, question = result.index, self._questions[result.index]
        if run := result.run:
            self._rows[n], self._lines[n] = run.result_rows(n + 1), _result_lines(question, run, run.status)
            self.warnings[n] = run.warnings
        elif result.error:
            self._rows[n] = _unstarted_rows(
                n + 1, question, status="skipped", kind=None, warnings=result.error
            )
            self._lines[n] = _result_lines(question, None, "skipped")

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [row for own in self._rows for row in own]

    def show(self) -> None:
        header = ("Id", "Forecast", "Uncalibrated", "Trials said", "Price", "Status", "Question")
        show_table(*filled_columns(header, [line for own in self._lines for line in own]))

    def write(self, path: Path, cells: Sequence[Mapping[str, object]], overwrite: bool) -> None:
        """Write the table. `cells` has the user's own cells for each question, if there are any."""
        rows = self.rows
        own: list[Mapping[str, object]] = [cells[row["row"] - 1] if cells else {} for row in rows]
        write_table(path, *with_own_columns(RESULT_COLUMNS, rows, own), overwrite=overwrite)


def check_out(
    out: Path | None, overwrite: bool, source: Path | None = None, *, dry_run: bool = False
) -> None:
    """Refuse, before anything is paid, a table that cannot be written, or would replace a file of the user's."""
    if out:
        if source:
            refuse_overwrite(out, source)
        table_format(out)
        refuse_replacing(out, overwrite)
        if not dry_run:
            ensure_writable(out.parent)


def write_export(runs: Sequence[RunHead], out: Path | None, format: str | None, overwrite: bool) -> int:
    """Write the table of `runs export`, and return its number of rows."""
    from llmforecast.scoring.ledger import COLUMNS, export_rows

    write_table(out, COLUMNS, rows := list(export_rows(runs)), format, overwrite=overwrite)
    return len(rows)


def plan_as_json(plan: Plan) -> dict[str, Any]:
    trials = plan.trials or repeat(None)
    work = [
        job.question.model_dump(mode="json") | {"question": job.question.text, "trials": n}
        for job, n in zip(plan.jobs, trials, strict=False)
    ]
    return {"questions": work, "estimated_cost_usd": plan.cost_usd, "basis": plan.basis}


def show_plan(plan: Plan) -> None:
    """Show a dry run: each question of a short list, or the count in each category of a long one."""
    work = list(zip((job.question for job in plan.jobs), plan.trials or repeat(None), strict=False))
    if len(work) <= _MAX_LISTED:
        rows = [
            ("done" if n == 0 else n, chance(q.prior), q.category, one_line(q.text, 160)) for q, n in work
        ]
        show_table(("Trials", "Prior", "Category", "Question"), rows)
    else:
        totals, done = Counter(q.category for q, _ in work), Counter(q.category for q, n in work if n == 0)
        sums = [(one_line(name, 40), total - done[name], done[name]) for name, total in totals.most_common()]
        show_table(("Category", "To do", "Done"), sums[:_MAX_LISTED])
        say("--json lists every question.", "dim")
    to_do = count(sum(n != 0 for _, n in work), "question")
    say(f"{to_do} to do. Cost: {dollars(plan.cost_usd)}, {as_flags(plan.basis)}.")


def show_resolution(done: Resolution) -> None:
    say(one_line(done.run.question, 300), "bold")
    for change in done.changes:
        line = f"{change.label or 'Outcome'}: {outcome_in_words(change.outcome)}"
        if change.resolved_on:
            line += f", on {change.resolved_on}"
        if change.implied_by:
            line += f" (follows from {change.implied_by})"
        if change.replaced is not None:
            line += f". This replaces {outcome_in_words(change.replaced)}"
            line += f", on {change.replaced_on}" if change.replaced_on else ""
        say(one_line(line, 600) + ".")
    if done.run.short_outcome.endswith(": chosen") and done.changes:
        say(f"{one_line(done.run.short_outcome, 600)}.")
    if not done.changes:
        say(f"Already {done.run.short_outcome or 'open'}: nothing changed.")
    elif len(done.run_ids) > 1:
        say(f"This holds for all {len(done.run_ids)} runs of question {done.run.question_id}.")


def show_case(case: Case) -> None:
    """What research found of a question's outcome."""
    say(f"{case.run.id[:8]} {one_line(case.run.question, 300)}", "bold")
    for found in case.findings:
        unit = case.run.unit if isinstance(found.outcome, float) else ""
        outcome = f"{outcome_in_words(found.outcome)} {unit}".strip()
        say(f"  {one_line(found.label, 300) or 'Outcome'}: {outcome}, known on {found.resolved_on}")
        say(f'    "{one_line(found.labelled.quote, 600)}"')
        say(f"    {found.labelled.url} ({found.published or 'undated'})", "dim")
    for reason in case.proposal.cannot_tell if case.proposal else ():
        say(f"  Cannot tell. {as_flags(reason)}")


def commonest(warnings: Iterable[str], noun: str = "run") -> list[str]:
    return [f"{text} ({count(n, noun)})" for text, n in Counter(warnings).most_common(_MAX_WARNINGS)]


def show_spending(spending: Spending) -> None:
    def cost(rows: Sequence[SpendRow]) -> str:
        known = dollars(sum(row.cost_usd for row in rows), sum(row.unconfirmed_usd for row in rows))
        unpriced = sum(row.unpriced_calls for row in rows)
        return f"{known}, and {count(unpriced, 'call')} of unknown price" if unpriced else known

    lines = []
    for month, rows in grouped(spending.rows, lambda row: row.month).items():
        lines += [(month, row.command, one_line(row.model, 60), row.calls, cost([row])) for row in rows]
        lines.append((month, "all", "", sum(row.calls for row in rows), cost(rows)))
    if lines:
        show_table(("Month", "Command", "Model or engine", "Calls", "Cost"), lines)
    budget = spending.monthly_budget
    cap = ". There is no monthly budget" if budget is None else f", of a budget of {dollars(budget)}"
    say(f"Spent in {spending.month}: {dollars(spending.spent_usd)}{cap}.")
