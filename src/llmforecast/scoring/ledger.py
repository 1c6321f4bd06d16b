"""The rows that scores and fits use: from saved runs or a user's table, and back to a table."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from llmforecast.core import clock
from llmforecast.core.errors import InputError
from llmforecast.core.fit import ForecastRow
from llmforecast.core.probability import logit_mean
from llmforecast.core.question import DEFAULT_CATEGORY, Claim, Target, normalised
from llmforecast.core.records import RunHead
from llmforecast.store.cells import BOOLEAN, DOLLARS, PROBABILITIES, PROBABILITY, TEXT
from llmforecast.store.columns import Column
from llmforecast.store.dates import DAY
from llmforecast.store.questions import SHARED_COLUMNS, warn_of_lookalikes
from llmforecast.store.tables import read_table

_COLUMNS = (
    Column("probability", PROBABILITY, ("raw_probability", "prob", "forecast", "prediction", "p")),
    Column("trials", PROBABILITIES, ("trial_probabilities",)),
    Column("question", TEXT, ("question_text", "title")),
    Column("question_id", TEXT),
    Column("prior", PROBABILITY, ("prior_probability",)),
    Column("saw_prior", BOOLEAN, ("anchored",)),
    Column("calibrated_probability", PROBABILITY, ("calibrated",)),
    Column("date", DAY, ("forecast_date", "forecast_on", "created_at")),
    Column("model", TEXT, ("forecaster",)),
    Column("cost_usd", DOLLARS, ("cost",)),
    *SHARED_COLUMNS,
)
COLUMNS = (
    "id",
    "target",
    "question",
    "category",
    "probability",
    "calibrated_probability",
    "outcome",
    "prior",
    "saw_prior",
    "market_price",
    "date",
    "as_of",
    "closes_at",
    "resolved_on",
    "model",
    "cost_usd",
    "question_id",
)


@dataclass
class Ledger:
    """Rows that have an outcome. `left_out` counts the others by reason."""

    rows: list[ForecastRow] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)


class LedgerEntry(NamedTuple):
    """A row, or None where there is no probability, with what decides whether it counts."""

    row: ForecastRow | None
    void: bool
    closes_at: datetime | None
    backtest: bool
    in_conflict: bool = False


def from_runs(runs: Iterable[RunHead], *, early: bool = True, backtests: bool = True) -> Ledger:
    """The runs' ledger. `early` keeps questions that resolved before a close still ahead, which skew to YES."""
    return from_entries(entries_of(runs), early=early, backtests=backtests)


def entries_of(runs: Iterable[RunHead]) -> Iterator[LedgerEntry]:
    for run in runs:
        backtest, in_conflict = run.as_of is not None, bool(run.info.conflict)
        for claim in run.claims:
            row = None if claim.probability is None else _row(run, claim, claim.probability)
            yield LedgerEntry(row, claim.outcome == "void", run.close_of(claim), backtest, in_conflict)


def from_entries(entries: Iterable[LedgerEntry], *, early: bool, backtests: bool) -> Ledger:
    ledger, now = Ledger(), clock.now()
    for row, void, closes_at, backtest, in_conflict in entries:
        if row is None:
            ledger.left_out["failed"] += 1
        elif in_conflict:
            ledger.left_out["with conflicting outcomes"] += 1
        elif row.outcome is None:
            ledger.left_out["void" if void else "unresolved"] += 1
        elif backtest and not backtests:
            ledger.left_out["backtest"] += 1
        elif closes_at and closes_at > now and not early:
            ledger.left_out["resolved before a close that is still ahead"] += 1
        else:
            ledger.rows.append(row)
    return ledger


def cost_share(run: RunHead) -> float | None:
    cost = run.usage.cost_usd
    return None if cost is None else cost / len(run.claims)


def _row(run: RunHead, claim: Claim, probability: float) -> ForecastRow:
    return ForecastRow(
        question=run.question_id,
        probability=probability,
        outcome=None if claim.outcome == "void" else claim.outcome,
        category=run.category,
        prior=claim.market_price if claim.prior is None else claim.prior,
        saw_prior=claim.prior is not None,
        market_price=claim.market_price,
        calibrated=claim.calibrated_probability,
        date=run.date,
        resolved_on=claim.resolved_on,
        model=run.model,
        cost_usd=cost_share(run),
        text=run.question,
    )


def read_rows(path: Path, need_outcome: bool = True, *, early: bool = True, backtests: bool = True) -> Ledger:
    """The rows that have an outcome, with `early` and `backtests` as in `from_runs`.

    Without `need_outcome` nothing is left out, so that results line up with the file's rows.
    """
    entries = read_entries(path, need_outcome)
    if need_outcome:
        return from_entries(entries, early=early, backtests=backtests)
    return Ledger([entry.row for entry in entries if entry.row])


def read_entries(path: Path, need_outcome: bool = True) -> list[LedgerEntry]:
    numbers = count(1)

    def entry(values: dict[str, Any]) -> LedgerEntry:
        row = _table_row(values, next(numbers))
        if row is None and not need_outcome:
            raise InputError("there is no probability: give one, or delete the row")
        return LedgerEntry(row, values.get("outcome") == "void", values.get("closes_at"), "as_of" in values)

    required = [("probability", "trials"), *([("outcome",)] if need_outcome else [])]
    entries = read_table(path, _COLUMNS, entry, required=required)
    warn_of_lookalikes(path, (entry.row.category for entry in entries if entry.row))
    return entries


def _table_row(values: dict[str, Any], number: int) -> ForecastRow | None:
    probability = values.get("probability")
    if probability is None:
        answers = [trial for trial in values.get("trials", ()) if trial is not None]
        if not answers:
            return None
        probability = logit_mean(answers)
    prior, text = values.get("prior", values.get("market_price")), values.get("question", "")
    return ForecastRow(
        question=normalised(values.get("question_id") or text) or f"Row {number}",  # no other has a capital
        text=text,
        probability=probability,
        outcome=None if values.get("outcome") == "void" else values.get("outcome"),
        category=values.get("category", DEFAULT_CATEGORY),
        prior=prior,
        saw_prior=prior is not None and values.get("saw_prior", "prior" in values),
        market_price=values.get("market_price"),
        calibrated=values.get("calibrated_probability"),
        date=values.get("date", values.get("as_of")),
        resolved_on=values.get("resolved_on"),
        model=values.get("model"),
        cost_usd=values.get("cost_usd"),
    )


def export_rows(runs: Iterable[RunHead]) -> Iterator[dict[str, object]]:
    """A table row for each claim, also those that failed, are void or are still open."""
    for run in runs:
        for claim in run.claims:
            yield {
                "id": run.id,
                "target": claim.label if isinstance(claim, Target) else None,
                "question": run.question,
                "category": run.category,
                "probability": claim.probability,
                "calibrated_probability": claim.calibrated_probability,
                "outcome": None if run.info.conflict else claim.outcome,
                "prior": claim.prior,
                "saw_prior": claim.prior is not None,
                "market_price": claim.market_price,
                "date": run.date,
                "as_of": run.as_of,
                "closes_at": run.close_of(claim),
                "resolved_on": claim.resolved_on,
                "model": run.model,
                "cost_usd": cost_share(run),
                "question_id": run.question_id,
            }
