"""Runs, as a terminal shows them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llmforecast.core.fields import OUTCOME_WORDS
from llmforecast.core.question import Claim, Target
from llmforecast.core.records import Run, RunHead, Trial
from llmforecast.core.text import count, one_line
from llmforecast.core.usage import Usage, dollars
from llmforecast.report.prose import as_flags
from llmforecast.report.terminal import chance, chances, say, show_markdown, show_table


def describe_usage(usage: Usage) -> str:
    tokens = f"{usage.input_tokens:,} in ({usage.cached_tokens:,} cached), {usage.output_tokens:,} out"
    return f"Tokens: {tokens}. Cost: {dollars(usage.cost_usd)}."


def describe_setup(settings: dict[str, Any]) -> str:
    return "Model: {model} ({provider}). Search: {search}. Trials: {trials}.".format_map(settings)


def show_run(run: Run, *, steps: bool = False) -> None:
    say(run.question, "bold")
    say()
    show_markdown(run.summary or f"Forecast: {chances([claim.probability for claim in run.claims])}")
    say()
    for claim in run.claims:
        if facts := _facts(claim):
            say(f"{claim.label}. {facts}" if isinstance(claim, Target) else facts)
    for number, trial in enumerate(run.trials, 1):
        say(f"Trial {number}: {describe_trial(trial)}")
        if steps:
            _show_steps(trial)
    if run.as_of:
        dropped = ", ".join(f"{n} {reason}" for reason, n in run.dropped.items())
        say(f"Backtest as of {run.as_of}. Dropped: {dropped or 'nothing'}.")
    say(f"Model: {run.model}. {describe_usage(run.usage)}")
    for warning in run.warnings:
        say(f"Warning: {as_flags(warning)}", "yellow")
    if run.path:
        say(f"Saved as {run.path}", "dim")
        say(f"Run {run.id}, of question {run.question_id}.", "dim")


def _facts(claim: Claim) -> str:
    numbers = {
        "Calibrated": claim.calibrated_probability,
        "Prior": claim.prior,
        "Market price": claim.market_price,
    }
    facts = [f"{name}: {chance(value)}." for name, value in numbers.items() if value is not None]
    if claim.outcome is not None:
        facts.append(f"Outcome: {OUTCOME_WORDS[claim.outcome]}.")
    return " ".join(facts)


def describe_trial(trial: Trial) -> str:
    stats = trial.stats
    work = f"{count(stats.steps_used, 'step')}, {count(stats.n_searches, 'search')}, {count(stats.n_pages, 'page')}"
    if not trial.numbers:
        return f"failed after {work}. {one_line(as_flags(trial.error or ''))}"
    return f"{chances(trial.numbers)} after {work}, {stats.seconds:.0f} s"


def _show_steps(trial: Trial) -> None:
    for number, step in enumerate(trial.steps, 1):
        belief = step.belief
        result = f" ({step.result})" if step.result else ""
        say(f"  {number}. {chances(belief.numbers)}: {one_line(belief.update_reasoning, 2000)}")
        say(f"     {belief.action}: {one_line(belief.action_input, 2000)}{result}", "dim")


def show_run_list(runs: Sequence[RunHead]) -> None:
    rows = [
        (
            run.id[:8],
            run.created_at.date(),
            chances([claim.probability for claim in run.claims], 2) if run.status != "failed" else "failed",
            "/".join(dict.fromkeys(OUTCOME_WORDS[claim.outcome] for claim in run.claims)),
            one_line(run.category, 14),
            one_line(run.question, 160),
        )
        for run in runs
    ]
    show_table(("Id", "Date", "Forecast", "Outcome", "Category", "Question"), rows)
