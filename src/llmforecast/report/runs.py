"""Runs and batches of them, as a terminal and a table show them."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from llmforecast.common.fields import outcome_in_words
from llmforecast.common.text import count, one_line
from llmforecast.common.usage import Usage
from llmforecast.core.distribution import Distribution
from llmforecast.core.kinds.quantity import brief
from llmforecast.core.question import Claim, Question, Target
from llmforecast.core.records import Run, RunHead, Trial
from llmforecast.report.answers import answer_words
from llmforecast.report.density import text_plot
from llmforecast.report.events import describe_trial
from llmforecast.report.prose import as_flags
from llmforecast.report.terminal import chance, chances, say, show_markdown, show_table
from llmforecast.store.runs import RunStore
from llmforecast.tables.quantities import EXPORTED, exported

COLUMNS = (
    *("row", "question", "target", "probability", "calibrated_probability", "prior", "market_price"),
    *("category", "outcome", "as_of", "status", "trials", "cost_usd", "warnings", "id", "path"),
    *("stated_probability", "unconfirmed_usd", "date", "closes_at", "resolved_on", "question_id"),
    *EXPORTED,
)
_MAX_WARNINGS = 8


def describe_usage(usage: Usage) -> str:
    tokens = f"{usage.input_tokens:,} in ({usage.cached_tokens:,} cached), {usage.output_tokens:,} out"
    return f"Tokens: {tokens}. Cost: {usage.dollars}."


def forecast_of(run: RunHead, limit: int) -> str:
    return (
        brief(run.distribution) if run.distribution else chances([c.probability for c in run.claims], limit)
    )


def show_run(run: Run, *, steps: bool = False) -> None:
    say(run.question, "bold")
    say()
    show_markdown(run.summary or f"Forecast: {forecast_of(run, 4)}")
    say()
    if run.distribution and (plot := text_plot(run.distribution)):
        say(f"{plot}\n")
    if (
        run.or_beyond and run.or_beyond not in (run.summary or "").partition("\n")[0]
    ):  # a headline of format 1
        say(
            f"That is {chance(run.probability)}{run.or_beyond}: the trials said {chance(run.stated_probability)}."
        )
    if (follows := run.follows) and follows.reason:
        said = f" {follows.reason}" if follows.moved or len(run.answering) > 1 else ""
        say(f"This follows {answer_words(run, follows.answer)} on {follows.date}.{said}")
    for note in run.user_notes:
        say(f"The user's note of {note.on}, not checked: {one_line(note.text, 1000)}")
    for claim in run.claims:
        if facts := facts_of(claim):
            say(f"{claim.label}. {facts}" if isinstance(claim, Target) else facts)
    for number, trial in enumerate(run.trials, 1):
        who = "Supervisor" if trial.role == "supervisor" else f"Trial {number}"
        who += f" ({trial.model})" if "models" in run.settings else ""
        say(f"{who}: {as_flags(describe_trial(trial, partial(answer_words, run)))}")
        if steps:
            _show_steps(run, trial)
    citations = [trial.stats.citations for trial in run.answering]
    if quotes := sum(len(each.quotes) for each in citations):
        say(f"Quotes: {sum(each.quotes_found for each in citations)} of {quotes} found in the cited source.")
    if run.as_of:
        dropped = ", ".join(f"{n} {reason}" for reason, n in run.dropped.items())
        say(f"Backtest as of {run.as_of}. Dropped: {dropped or 'nothing'}.")
    say(f"Model: {run.model}. {describe_usage(run.usage)}")
    for warning in run.warnings:
        say(f"Warning: {as_flags(warning)}", "yellow")
    if run.path:
        say(f"Saved as {run.path}", "dim")
        say(f"Run {run.id}, of question {run.question_id}.", "dim")


def facts_of(claim: Claim) -> str:
    numbers = {
        "Calibrated": claim.calibrated_probability,
        "Prior": claim.prior,
        "Market price": claim.market_price,
    }
    facts = [f"{name}: {chance(value)}." for name, value in numbers.items() if value is not None]
    if claim.calibrated_distribution:
        facts.append(f"Calibrated: {brief(claim.calibrated_distribution)}.")
    if claim.outcome is not None:
        facts.append(f"Outcome: {outcome_in_words(claim.outcome)}.")
        if mark := claim.labelled:
            facts.append(f'It is model-labelled, by {mark.model}: "{one_line(mark.quote, 600)}" {mark.url}')
    return " ".join(facts)


def _show_steps(run: Run, trial: Trial) -> None:
    for number, step in enumerate(trial.steps, 1):
        belief = step.belief
        result = f" ({step.result})" if step.result else ""
        say(
            f"  {number}. {answer_words(run, step.stated or belief.answer)}: {one_line(belief.update_reasoning, 2000)}"
        )
        say(f"     {belief.action}: {one_line(belief.action_input, 2000)}{result}", "dim")


def _why_none(run: RunHead) -> str:
    return "unfinished" if run.path and RunStore(run.path.parent).journal_of(run.id).exists() else "failed"


def show_run_list(runs: Sequence[RunHead]) -> None:
    rows = [
        (
            run.id[:8],
            run.created_at.date(),
            forecast_of(run, 2) + run.or_beyond if run.status != "failed" else _why_none(run),
            "/".join(dict.fromkeys(outcome_in_words(claim.outcome) for claim in run.claims)),
            one_line(run.category, 14),
            one_line(run.question, 160),
        )
        for run in runs
    ]
    show_table(("Id", "Date", "Forecast", "Outcome", "Category", "Question"), rows)


def result_rows(number: int, question: Question, run: RunHead | None) -> list[dict[str, Any]]:
    """One row for a yes/no question, else one for each target. `number` is its place in the input."""
    shared: dict[str, Any] = {"row": number, "question": question.text, "status": "not started"}
    shared |= {"category": question.category, "as_of": question.as_of}
    if run:
        cost = run.usage.cost_usd
        shared |= {"status": run.status, "trials": run.info.n_answers, "warnings": " ".join(run.warnings)}
        shared |= {
            "cost_usd": cost and cost / len(run.claims),
            "unconfirmed_usd": run.usage.unconfirmed_usd / len(run.claims),
            "date": run.date,
            "question_id": run.question_id,
            "id": run.id,
            "path": run.path and str(run.path),
        }
    claims: Sequence[Claim | Question] = run.claims if run else question.claims
    return [
        {name: getattr(claim, name, None) for name in COLUMNS}
        | {"id": None, "question_id": None, "target": getattr(claim, "label", None)}
        | {"closes_at": getattr(claim, "closes_at", None) or question.closes_at}
        | exported(run.kind_of(claim) if run else question.rules.base, question.quantity, claim)
        | ({"outcome": run.outcome_of(claim)} if run and isinstance(claim, Claim) else {})
        | shared
        for claim in claims
    ]


def show_results(rows: Sequence[dict[str, Any]]) -> None:
    numbers = {"probability": "Forecast", "stated_probability": "Trials said"}
    numbers |= {"calibrated_probability": "Calibrated", "market_price": "Price"}
    shown = [name for name in numbers if name == "probability" or any(row[name] is not None for row in rows)]
    cells = [
        (row["id"] and row["id"][:8], *(_figure(row, name) for name in shown), row["status"], _asked(row))
        for row in rows
    ]
    show_table(("Id", *(numbers[name] for name in shown), "Status", "Question"), cells)


def _figure(row: dict[str, Any], name: str) -> str:
    found = row.get(name.replace("probability", "distribution")) if "probability" in name else None
    return brief(Distribution.model_validate(found)) if found else chance(row[name])


def _asked(row: dict[str, Any]) -> str:
    return one_line(row["question"], 160) + (f" [{row['target']}]" if row["target"] else "")


def commonest(warnings: Counter[str], noun: str) -> list[str]:
    return [f"{text} ({count(n, noun)})" for text, n in warnings.most_common(_MAX_WARNINGS)]
