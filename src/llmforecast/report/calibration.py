"""A calibration fit, as a terminal shows it."""

from __future__ import annotations

from collections.abc import Sequence

from llmforecast.core.fit import Fit, FitStep, ForecastRow, Parameters, Validation
from llmforecast.core.text import count, one_line
from llmforecast.report.terminal import say, show_table, span

MAX_OFFSETS = 20
_HEADINGS = {
    "rows": "Leave-one-out scores",
    "questions": "Scores on held-out questions, each counted once",
    "dates": "Scores on held-out dates, each question counted once",
}


def show_fit(fit: Fit) -> None:
    counts = fit.counts
    dates = f" from {count(counts.dates, 'date')}" if counts.dates else ""
    say(f"Calibration on {count(counts.rows, 'row')} of {count(counts.questions, 'question')}{dates}", "bold")
    say(f"{counts.yes:,} resolved yes, and {counts.with_prior:,} had a prior or a price.")
    if counts.left_out:
        say(f"Left out: {', '.join(f'{n:,} {why}' for why, n in counts.left_out.items())}.")
    if fit.models:
        say(f"Models: {', '.join(f'{one_line(name)} ({n:,})' for name, n in fit.models.items())}.")
    say()
    say(f"Method: {fit.method}. {fit.reason}")
    if fit.steps:
        say()
        header = ("Step", "Questions", "Brier gain", "One standard error", "Kept")
        show_table(header, map(_step_cells, fit.steps))
    if not fit.parameters.is_identity:
        say()
        _show_parameters(fit.parameters)
    if fit.validation:
        say()
        _show_validation(fit.validation)


def _step_cells(step: FitStep) -> tuple[object, ...]:
    name, questions = step.name.capitalize(), f"{step.questions:,}"
    if step.gain is None:
        return name, questions, None, None, "no: too few questions"
    error = span(step.gain.low, step.gain.high, "+.4f")
    return name, questions, f"{step.gain.mean:+.4f}", error, "yes" if step.kept else "no"


def _show_parameters(given: Parameters) -> None:
    weights = {"Weight on a seen prior": given.weight_seen, "Weight on an unseen price": given.weight_unseen}
    offsets = sorted(given.offsets.items(), key=lambda item: -abs(item[1]))
    values = [
        ("Slope", given.slope),
        ("Intercept", given.intercept),
        *((name, weight) for name, weight in weights.items() if weight),
        *((f"Offset: {one_line(name, 40)}", offset) for name, offset in offsets[:MAX_OFFSETS]),
    ]
    show_table(("Parameter", "Value"), [(name, f"{value:z.3f}") for name, value in values])
    if len(offsets) > MAX_OFFSETS:
        say(f"Not shown: {count(len(offsets) - MAX_OFFSETS, 'smaller offset')}. --json lists them all.")


def _show_validation(found: Validation) -> None:
    rows = [
        (name, f"{scores.brier:.4f}", f"{scores.log_loss:.4f}")
        for name, scores in (("Before", found.before), ("After", found.after))
    ]
    show_table(("", "Brier", "Log loss"), rows, _HEADINGS[found.held_out])
    ends = span(found.gain.low, found.gain.high, "+.4f")
    interval = "too few questions for an interval" if found.gain.low is None else f"95% interval {ends}"
    say(f"Brier gain: {found.gain.mean:+.4f} ({interval}).")


def show_calibrated(rows: Sequence[ForecastRow], numbers: Sequence[float]) -> None:
    cells = [
        (
            n,
            f"{row.probability:.4f}",
            f"{number:.4f}",
            one_line(row.category, 20),
            one_line(row.text or row.question, 100),
        )
        for n, (row, number) in enumerate(zip(rows, numbers, strict=True), 1)
    ]
    show_table(("Row", "Raw", "Calibrated", "Category", "Question"), cells)
