"""A submission's scores and a leaderboard: for a terminal, as a table and as a page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from llmforecast.bench.scoring import RoundScore, SubmissionScores
from llmforecast.common.text import count
from llmforecast.report.html import render_page
from llmforecast.report.terminal import figure, say, show_section, show_table
from llmforecast.store.files import write_atomically
from llmforecast.tables.writer import write_table

if TYPE_CHECKING:  # so that scoring one file loads no scipy
    from llmforecast.bench.leaderboard import Leaderboard
    from llmforecast.bench.ranking import AdjustedScore, Standing

_HALVES = ("overall", "dataset", "market")
_FIGURES = ("brier_index", "low", "high", "brier", "raw_brier", "n")
COLUMNS = (
    *("rank", "organization", "model", "model_organization"),
    *(f"{half}_{figure}" for half in _HALVES for figure in _FIGURES),
    *("rounds", "missing", "flagged", "group", "baseline"),
)
_COIN = 50.0


def show_scorecard(card: SubmissionScores) -> None:
    say(f"{card.organization}, {card.model}: round of {card.forecast_due_date}", "bold")
    if not card.overall.n:
        say("The file is valid. There is no outcome to score it on yet.")
        return
    header = ("Rows", "Missing", "Brier", "Brier Index")
    halves = {"Dataset": card.dataset, "Market": card.market, "Overall": card.overall}
    for title, scores in (("Questions", halves), ("Source", card.sources)):
        show_section((title, *header), [(name, *_cells(score)) for name, score in scores.items()])
    say()
    if card.flagged:
        say("Flagged: over 5% of the dataset or market rows are missing.")
    if card.unresolved:
        say(f"Not scored: {count(card.unresolved, 'unresolved row')}.")
    say("These scores are raw. `llmforecast bench leaderboard` adjusts for difficulty.")


def _cells(score: RoundScore) -> tuple[str, ...]:
    return f"{score.n:,}", f"{score.missing:,}", figure(score.brier, ".4f"), figure(score.brier_index, ".1f")


def show_leaderboard(board: Leaderboard) -> None:
    grouped = board.groups > 1
    header = ["#", "Overall", "95%", "Dataset", "Market", "Rows", "Missing", *["Group"] * grouped, "Model"]
    rows = [
        (
            row.rank,
            figure(row.overall.brier_index, ".1f"),
            None if row.overall.low is None else f"{row.overall.low:.1f}-{row.overall.high:.1f}",
            figure(row.dataset.brier_index, ".1f"),
            figure(row.market.brier_index, ".1f"),
            f"{row.overall.n:,}",
            f"{row.missing:,}",
            *[row.group] * grouped,
            f"{row.organization}: {row.model}",
        )
        for row in board.standings
    ]
    size = f"{count(board.submissions, 'submission')}, {count(len(board.rounds), 'round')}"
    show_table(header, rows, f"Adjusted Brier Index: {size}")
    say()
    say(board.caveat)


def write_leaderboard(board: Leaderboard, out: Path) -> tuple[Path, Path]:
    """Write `leaderboard.csv` and `leaderboard.html` in the folder `out`. A name with a suffix names both."""
    stem = out if out.suffix.lower() in (".csv", ".xlsx", ".html") else out / "leaderboard"
    table, page = (
        stem.with_suffix(".xlsx" if out.suffix.lower() == ".xlsx" else ".csv"),
        stem.with_suffix(".html"),
    )
    write_table(table, COLUMNS, map(_flat, board.standings))
    write_atomically(page, render_page("leaderboard.html", board=board, bars=_bars(board.standings)))
    return table, page


def _flat(standing: Standing) -> dict[str, object]:
    fields = asdict(standing)
    figures = {
        f"{half}_{name}": round(value, 6) if isinstance(value, float) else value
        for half in _HALVES
        for name, value in fields[half].items()
    }
    return fields | figures | {"rounds": len(standing.rounds)}


def _bars(standings: Sequence[Standing]) -> list[str]:
    """The style of each row's bar. The scale fits the teams and 50, and a baseline beyond it has no bar."""
    ends = [_COIN, *(end for row in standings if not row.baseline for end in _span(row.overall))]
    left, width = min(ends) - 1, max(ends) - min(ends) + 2
    styles = []
    for row in standings:
        span = _span(row.overall)
        places = [min(max((value - left) / width, 0), 1) for value in (*span, _COIN)]
        pairs = zip(("low", "at", "high", "mark"), places, strict=False)
        visible = span and 0 < places[1] < 1
        styles.append("; ".join(f"--{name}: {place:.1%}" for name, place in pairs) if visible else "")
    return styles


def _span(score: AdjustedScore) -> tuple[float, ...]:
    if (index := score.brier_index) is None:
        return ()
    return index if score.low is None else score.low, index, index if score.high is None else score.high
