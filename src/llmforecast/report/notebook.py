"""Runs as a notebook shows them, and as rows for a data frame."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from markupsafe import Markup

from llmforecast.common.text import one_line
from llmforecast.core.records import Run
from llmforecast.report.html import render_markdown
from llmforecast.report.runs import describe_usage, facts_of, result_rows
from llmforecast.report.watch import forecast_words, outcome_words

_MAX_ROWS = 60
_NESTED = ("distribution", "calibrated_distribution")
_LEFT = Markup('style="text-align: left"')


def plain_rows(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """The rows of `batch --out`, each with the same keys, and holding only text, numbers and None."""
    return [
        {
            name: value.isoformat() if isinstance(value, date) else value
            for name, value in row.items()
            if name not in _NESTED
        }
        for number, run in enumerate(runs, 1)
        for row in result_rows(number, run.asked(), run)
    ]


def run_html(run: Run) -> str:
    facts = (f"{getattr(c, 'label', '')} {said}" for c in run.claims if (said := facts_of(c)))
    lines = [*facts, *(f"Warning: {warning}" for warning in run.warnings)]
    return str(
        Markup("<div><h3>{}</h3>{}{}<p><small>{}</small></p></div>").format(
            one_line(run.question, 1000),
            render_markdown(run.summary or "No trial gave an answer."),
            Markup().join(Markup("<p>{}</p>").format(one_line(line, 1000)) for line in lines),
            f"Run {run.id}, {run.status}, of {run.date}. Model: {run.model}. {describe_usage(run.usage)}",
        )
    )


def table_html(runs: Sequence[Run]) -> str:
    def row(tag: str, cells: Sequence[object]) -> Markup:
        inside = Markup().join(
            Markup("<{0} {1}>{2}</{0}>").format(tag, _LEFT, one_line(str(c), 300)) for c in cells
        )
        return Markup("<tr>{}</tr>").format(inside)

    rows = [row("th", ("Question", "Forecast", "Outcome", "Date", "Status", "Warnings", "Id"))]
    for run in runs[:_MAX_ROWS]:
        forecast = forecast_words(run) if run.claims[0].answered else ""
        outcome = outcome_words(run) if any(claim.outcome is not None for claim in run.claims) else ""
        rows.append(
            row("td", (run.question, forecast, outcome, run.date, run.status, " ".join(run.warnings), run.id))
        )
    more = Markup("<p>And {:,} more.</p>").format(len(runs) - _MAX_ROWS) if runs[_MAX_ROWS:] else ""
    return str(Markup("<table>{}</table>{}").format(Markup().join(rows), more))
