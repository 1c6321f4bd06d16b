"""Batches, as a terminal and a table show them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from llmforecast.core.question import Claim, Question
from llmforecast.core.records import Run
from llmforecast.core.text import count, one_line
from llmforecast.core.usage import dollars
from llmforecast.jobs.runner import Progress
from llmforecast.report.progress import StatusLines
from llmforecast.report.terminal import chance, show_table

COLUMNS = (
    *("row", "question", "target", "probability", "calibrated_probability", "prior", "market_price"),
    *("category", "outcome", "as_of", "status", "trials", "cost_usd", "warnings", "id", "path"),
)
_PIPE_SECONDS = 2.0
_MAX_WARNINGS = 8


def result_rows(number: int, question: Question, run: Run | None) -> list[dict[str, Any]]:
    """One row for a yes/no question, else one for each target. `number` is its place in the input."""
    shared: dict[str, Any] = {"row": number, "question": question.text, "status": "not started"}
    shared |= {"category": question.category, "as_of": question.as_of}
    if run:
        cost = run.usage.cost_usd
        shared |= {"status": run.status, "trials": len(run.answering), "warnings": " ".join(run.warnings)}
        shared |= {
            "cost_usd": cost and cost / len(run.claims),
            "id": run.id,
            "path": run.path and str(run.path),
        }
    claims: Sequence[Claim | Question] = run.claims if run else question.targets or (question,)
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


def describe_progress(progress: Progress) -> str:
    earlier = f" ({progress.reused:,} earlier)" if progress.reused else ""
    parts = [f"{progress.done:,} of {progress.total:,} done{earlier}", f"{progress.failed:,} failed"]
    parts.append("cost unknown" if progress.cost_usd is None else f"{dollars(progress.cost_usd)} spent")
    if seconds := progress.seconds_left:
        left = count(round(seconds / 60), "minute") if seconds > 90 else count(round(seconds), "second")
        parts.append(f"about {left} left")
    return ", ".join(parts)


class BatchProgress(StatusLines):
    """Shows done, failed, spent and time left. A pipe gets a line every few seconds at most."""

    _printed = float("-inf")

    def __call__(self, progress: Progress) -> None:
        due = time.monotonic() - self._printed >= _PIPE_SECONDS
        self._printed = time.monotonic() if due else self._printed
        self.set("batch", describe_progress(progress), in_pipe=due)
