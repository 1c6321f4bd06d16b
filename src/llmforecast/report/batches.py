"""Batches, as a terminal and a table show them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from llmforecast.core.question import Claim, Question
from llmforecast.core.records import RunHead
from llmforecast.core.text import count, one_line
from llmforecast.report.terminal import chance, show_table

COLUMNS = (
    *("row", "question", "target", "probability", "calibrated_probability", "prior", "market_price"),
    *("category", "outcome", "as_of", "status", "trials", "cost_usd", "warnings", "id", "path"),
)
_MAX_WARNINGS = 8


def result_rows(number: int, question: Question, run: RunHead | None) -> list[dict[str, Any]]:
    """One row for a yes/no question, else one for each target. `number` is its place in the input."""
    shared: dict[str, Any] = {"row": number, "question": question.text, "status": "not started"}
    shared |= {"category": question.category, "as_of": question.as_of}
    if run:
        cost = run.usage.cost_usd
        shared |= {"status": run.status, "trials": run.info.n_answers, "warnings": " ".join(run.warnings)}
        shared |= {
            "cost_usd": cost and cost / len(run.claims),
            "id": run.id,
            "path": run.path and str(run.path),
        }
    claims: Sequence[Claim | Question] = run.claims if run else question.claims
    return [
        {name: getattr(claim, name, None) for name in COLUMNS}
        | {"id": None, "target": getattr(claim, "label", None)}
        | shared
        for claim in claims
    ]


def show_results(rows: Sequence[dict[str, Any]]) -> None:
    numbers = {"probability": "Forecast", "calibrated_probability": "Calibrated", "market_price": "Price"}
    shown = [name for name in numbers if name == "probability" or any(row[name] is not None for row in rows)]
    cells = [
        (row["id"] and row["id"][:8], *(chance(row[name]) for name in shown), row["status"], _asked(row))
        for row in rows
    ]
    show_table(("Id", *(numbers[name] for name in shown), "Status", "Question"), cells)


def _asked(row: dict[str, Any]) -> str:
    return one_line(row["question"], 160) + (f" [{row['target']}]" if row["target"] else "")


def commonest(warnings: Counter[str], noun: str) -> list[str]:
    return [f"{text} ({count(n, noun)})" for text, n in warnings.most_common(_MAX_WARNINGS)]
