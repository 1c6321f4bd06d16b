"""The rows that scores and fits use: from saved runs or a user's table, and back to a table."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple

from llmforecast.common import clock
from llmforecast.common.dates import day_of
from llmforecast.common.errors import InputError
from llmforecast.common.fields import OutcomeValue, outcome_in_words
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count, normalised
from llmforecast.core.claims import DEFAULT_CATEGORY, Book, Claim, Trade, label_of
from llmforecast.core.fit import ForecastRow, QuantityRow
from llmforecast.core.probability import logit_mean
from llmforecast.core.quantity import Quantity, side_of, value_of
from llmforecast.core.run import FINAL_CELLS, OUTCOME_CELLS, QUANTITY_CELLS, RunHead
from llmforecast.tables.questions import (
    FORECAST_COLUMNS,
    distributions_of,
    kind_named,
    lookalikes,
    read_outcome,
)
from llmforecast.tables.reader import Values, listed, read_table

HINDSIGHT = "made after the outcome"
AFTER_CLOSE = "made after the close"
_HORIZON_DAYS = 3653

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
    "unconfirmed_usd",
    *QUANTITY_CELLS,
    "small_model",
    *FINAL_CELLS,
    *OUTCOME_CELLS,
    *("platform", "side", "bid", "ask", "edge"),
)
Rows = Sequence[ForecastRow | QuantityRow]


@dataclass
class Ledger:
    """Rows that have an outcome. `left_out` counts the others by reason."""

    rows: list[ForecastRow] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    quantities: list[QuantityRow] = field(default_factory=list)

    @property
    def every(self) -> list[ForecastRow | QuantityRow]:
        return [*self.rows, *self.quantities]


class LedgerEntry(NamedTuple):
    """A row, or None where there is no forecast, with what decides whether it counts."""

    row: ForecastRow | QuantityRow | None
    void: bool
    closes_at: datetime | None
    backtest: bool
    hindsight: bool | None  # as `in_hindsight` gives it
    in_conflict: bool = False
    has_question: bool = True
    warning: str = ""
    labelled: bool = False
    small_model: bool = False


def in_hindsight(made: date | None, resolved: date | None) -> bool | None:
    """Whether a forecast was made after its outcome. None on the same day, unless both have a time."""
    if made is None or resolved is None:
        return False
    if isinstance(made, datetime) and isinstance(resolved, datetime):
        return made > resolved
    return None if day_of(made) == day_of(resolved) else day_of(made) > day_of(resolved)


def dated_claims(runs: Iterable[RunHead]) -> Iterator[tuple[RunHead, Claim, date | None]]:
    """Each claim, with the day that it resolved.

    The runs of a question may each hold a day of their own. One from before a run was made outranks the run's.
    """
    claims = [
        (run, claim, (next(iter(run.info.question_files), run.id), label))
        for run in runs
        for label, claim in zip(run.labels, run.claims, strict=True)
    ]
    first: dict[object, date] = {}
    for _, claim, key in claims:
        if claim.resolved_on and claim.outcome is not None:
            first[key] = min(claim.resolved_on, first.get(key, date.max))
    for run, claim, key in claims:
        yield run, claim, first[key] if first.get(key, date.max) < run.date else claim.resolved_on


def from_runs(runs: Iterable[RunHead], **options: bool) -> Ledger:
    """The runs' ledger, with the options of `from_entries`."""
    return from_entries(entries_of(runs), **options)


def entries_of(runs: Iterable[RunHead]) -> Iterator[LedgerEntry]:
    for run, claim, resolved_on in dated_claims(runs):
        yield LedgerEntry(
            _row(run, claim, resolved_on),
            void=claim.outcome == "void",
            closes_at=run.close_of(claim),
            backtest=run.as_of is not None,
            hindsight=run.outcome_known or in_hindsight(run.date, resolved_on),
            in_conflict=bool(run.info.conflict),
            labelled=claim.labelled is not None,
            small_model=run.small_model,
        )


def from_entries(
    entries: Iterable[LedgerEntry], *, early: bool = True, backtests: bool = True, small_models: bool = True
) -> Ledger:
    """The entries that count. `early` keeps questions that resolved before a close still ahead, which skew to YES."""
    ledger, now, open_dates = Ledger(), clock.now(), 0
    closes: list[date] = []
    doubtful = unnamed = labelled = small = 0
    for entry in entries:
        row, closes_at = entry.row, entry.closes_at
        if entry.warning and entry.warning not in ledger.warnings:
            ledger.warnings.append(entry.warning)
        if row is None:
            ledger.left_out["failed"] += 1
        elif entry.in_conflict:
            ledger.left_out["with conflicting outcomes"] += 1
        elif row.outcome is None:
            ledger.left_out["void" if entry.void else "unresolved"] += 1
            open_dates += row.kind == "date" and not entry.void
        elif entry.backtest and not backtests:
            ledger.left_out["backtest"] += 1
        elif entry.small_model and not small_models:
            ledger.left_out["by a small model"] += 1
        elif entry.hindsight:
            ledger.left_out[HINDSIGHT] += 1
        elif in_hindsight(row.date, closes_at):
            ledger.left_out[AFTER_CLOSE] += 1
        elif closes_at and closes_at > now and not early:
            ledger.left_out["resolved before a close that is still ahead"] += 1
            closes.append(closes_at.date())
        else:
            if isinstance(row, QuantityRow):
                ledger.quantities.append(row)
            else:
                ledger.rows.append(row)
            doubtful += entry.hindsight is None and not entry.backtest  # a backtest sees nothing of its day
            unnamed += not entry.has_question
            labelled += entry.labelled
            small += entry.small_model
    if closes:
        first, last = min(closes), max(closes)
        when = f"on {first}" if first == last else f"the first on {first}, and the last on {last}"
        ledger.warnings.append(
            f"Questions that resolve early skew to yes, so {count(len(closes), 'forecast')} will count only at the "
            f"question's close: {when}. Calibrate again after that."
        )
    if small:
        ledger.warnings.append(
            f"This takes in {count(small, 'forecast')} by a small model, which says nothing of another model."
        )
    if labelled:
        ledger.warnings.append(
            f"This takes in {count(labelled, 'forecast')} whose outcome is model-labelled, and may be wrong."
        )
    if doubtful:
        ledger.warnings.append(
            f"This takes in {count(doubtful, 'forecast')} made on the day of the outcome. "
            "The answer may have been known, so they may show no skill. "
            "An earlier resolved_on leaves such a forecast out."
        )
    if open_dates and any(row.kind == "date" for row in ledger.quantities):
        ledger.warnings.append(
            f"With {count(open_dates, 'forecast')} of a date still open, those that count are the ones that came "
            "early. Their scores and widths skew that way."
        )
    if beyond := sum(not row.distribution.allows(row.outcome or 0.0) for row in ledger.quantities):
        ledger.warnings.append(
            f"This takes in {count(beyond, 'forecast')} whose bounds rule out the outcome, which gets the "
            "worst log score. Check the unit, and give only true limits."
        )
    if unnamed > 1:
        ledger.warnings.append(
            f"{unnamed:,} rows name no question, so the intervals assume that they are independent. "
            "If some share a question, the intervals are too narrow: add a question or question_id column."
        )
    ledger.warnings += lookalikes(row.category for row in ledger.rows)
    ledger.warnings += lookalikes((row.model for row in ledger.rows if row.model), "models")
    return ledger


def _row(run: RunHead, claim: Claim, resolved_on: date | None) -> ForecastRow | QuantityRow | None:
    outcome, cost = run.rules.scored_outcome(run, claim), run.usage.cost_usd
    shared: dict[str, Any] = {
        "question": run.question_id,
        "claim": repr([normalised(label_of(claim)), next(iter(run.info.question_files), None)]),
        "closes_on": _day(run.close_of(claim)),
        "category": run.category,
        "date": run.date,
        "resolved_on": resolved_on,
        "model": run.model,
        "cost_usd": cost and cost / len(run.claims),
        "unconfirmed_usd": run.usage.unconfirmed_usd / len(run.claims),
    }
    if claim.distribution and run.quantity:
        measures = measures_of(run.quantity, outcome, run.date)
        return QuantityRow(
            distribution=claim.distribution, calibrated=claim.calibrated_distribution, **measures, **shared
        )
    if claim.probability is None:
        return None
    return ForecastRow(
        probability=claim.probability,
        outcome=outcome if isinstance(outcome, int) else None,
        prior=claim.market_price if claim.prior is None else claim.prior,
        saw_prior=claim.prior is not None,
        market_price=claim.market_price,
        calibrated=claim.calibrated_probability,
        text=run.question,
        kind=run.rules.kind_of_claim(run.position_of(claim)),
        forecast=run.id,
        trade=run.trade_of(claim),
        market=claim.market.id if claim.market else "",
        event=(claim.market and claim.market.event_slug) or run.question_id,
        **shared,
    )


def measures_of(quantity: Quantity, outcome: OutcomeValue, made: date | None) -> dict[str, Any]:
    """A quantity row's outcome and scale. A date's CRPS is in days, and ends at its `max` or ten years on."""
    start, limit = (made or clock.today()).toordinal(), value_of(quantity.max or 0.0)
    horizon = limit if limit > start or (limit and not made) else start + _HORIZON_DAYS
    return {
        "outcome": None if outcome is None or outcome == "void" else value_of(outcome),
        "side": side_of(outcome),
        "unit": "days" if quantity.is_date else quantity.unit,
        "horizon": horizon if quantity.is_date else math.inf,
    }


def read_rows(path: Path, need_outcome: bool = True, **options: bool) -> Ledger:
    """The rows that have an outcome, with the options of `from_entries`.

    Without `need_outcome` nothing is left out, so that results line up with the file's rows.
    """
    entries = read_entries(path, need_outcome)
    if need_outcome:
        return from_entries(entries, **options)
    return Ledger([entry.row for entry in entries if isinstance(entry.row, ForecastRow)])


def read_entries(path: Path, need_outcome: bool = True) -> list[LedgerEntry]:
    numbers = itertools.count(1)

    def read(values: Values) -> tuple[LedgerEntry, Values]:
        row = _table_row(values, next(numbers))
        if not (need_outcome or isinstance(row, ForecastRow)):
            raise InputError("there is no probability: give one, or delete the row")
        entry = LedgerEntry(
            row,
            void=values.get("outcome") == "void",
            closes_at=values.get("closes_at"),
            backtest="as_of" in values,
            hindsight=values.get("outcome_known") or in_hindsight(_made(values), values.get("resolved_on")),
            labelled=values.get("model_labelled", False),
            has_question="question" in values or "question_id" in values,
            small_model=values.get("small_model", False),
        )
        return entry, values

    required: list[tuple[str, ...]] = [("probability", "trials")]
    if need_outcome:
        required = [("probability", "trials", "percentiles", "p50"), ("outcome",)]
    table = read_table(
        path,
        FORECAST_COLUMNS,
        read,
        required=required,
        expected=lambda found: COLUMNS if set(found) <= set(COLUMNS) else (),
    )
    entries, rows = [entry for entry, _ in table], [values for _, values in table]
    _mark_conflicts(entries, rows)
    _share_resolutions(entries, rows)
    _group_targets(entries, rows)
    return entries


def _group_targets(entries: list[LedgerEntry], rows: Sequence[Values]) -> None:
    """Say which rows make one forecast. With no type, targets whose probabilities sum to 1 are options."""
    found = {
        n: e.row for n, e in enumerate(entries) if isinstance(e.row, ForecastRow) and "target" in rows[n]
    }
    seen, keys = Counter[object](), {}
    for n, row in found.items():
        named = kind_named(rows[n].get("type", ""))
        key = row.question, row.date, row.model, rows[n].get("horizon"), named
        seen[key, rows[n]["target"]] += 1  # a target that comes again belongs to another forecast
        keys[n] = key, seen[key, rows[n]["target"]], named == "options" and entries[n].void
    for group in grouped(found, keys.get).values():
        own = [found[n] for n in group]
        rivals = abs(sum(row.probability for row in own) - 1) <= 0.02 and sum(r.outcome == 1 for r in own) < 2
        dated = all(rows[n]["target"].startswith("by ") for n in group)
        kind = kind_named(rows[group[0]].get("type", ""))
        if kind in (None, "number", "date"):
            kind = "by_date" if dated else "options" if rivals and len(own) > 1 else "separate"
        for n in group:
            entries[n] = entries[n]._replace(row=replace(found[n], kind=str(kind), forecast=str(group[0])))


def _share_resolutions(entries: list[LedgerEntry], rows: Sequence[Values]) -> None:
    """A row with no resolved_on is as late as its question's other rows show. Words alone can be asked anew."""
    named = [
        n for n, row in enumerate(rows) if _question_of(row) and row.keys() & {"question_id", "closes_at"}
    ]
    for group in grouped(named, lambda n: _claim_key(rows[n], "closes_at")).values():
        if days := [day_of(rows[n]["resolved_on"]) for n in group if "resolved_on" in rows[n]]:
            for n in (n for n in group if "resolved_on" not in rows[n]):
                entries[n] = entries[n]._replace(hindsight=in_hindsight(_day(_made(rows[n])), max(days)))


def _mark_conflicts(entries: list[LedgerEntry], rows: Sequence[Values]) -> None:
    """Mark the rows that give one question both outcomes.

    They are in conflict, unless some other cell may make them different questions. Then they only get a warning.
    """
    found: dict[bool, list[list[int]]] = {}
    for group in _with_both_outcomes(rows):
        parts = grouped(group, lambda n: _context(rows[n])).values()
        certain = [part for part in parts if _disagree(part, rows)]
        found.setdefault(bool(certain), []).extend(certain or [group])
    for in_conflict, groups in found.items():
        places = []
        for group in groups:
            first = {outcome_in_words(rows[n]["outcome"]): rows[n].where for n in reversed(group)}
            places.append(" and ".join(f"{y} in {first[y]}" for y in sorted(first, reverse=True)[:2]))
        rows_of = "Their rows are left out" if in_conflict else "They count, since their other cells differ"
        warning = (
            f"The outcomes of {count(len(groups), 'question')} conflict ({listed(places, separator='; ')}). "
            f"{rows_of}: correct them, or tell them apart by a target, horizon or closes_at column."
        )
        for n in itertools.chain.from_iterable(groups):
            entries[n] = entries[n]._replace(in_conflict=in_conflict, warning=warning)


def _with_both_outcomes(rows: Sequence[Values]) -> Iterator[list[int]]:
    """The positions of each set of rows that have one question, target and horizon, and disagree."""
    settled = [n for n, row in enumerate(rows) if row.get("outcome", "void") != "void" and _question_of(row)]
    for group in grouped(settled, lambda n: _claim_key(rows[n])).values():
        if _disagree(group, rows):
            names = [name for name in ("closes_at", "resolved_on") if all(name in rows[n] for n in group)]
            names += [] if "closes_at" in names else ["as_of"]
            keys = {n: _claim_key(rows[n], *names) for n in group}
            yield from (part for part in grouped(group, keys.get).values() if _disagree(part, rows))


def _context(values: Values) -> tuple[object, ...]:
    """What else may say which question a row means. Words with no date of their own can be asked anew."""
    asked_on = None if values.keys() & {"closes_at", "resolved_on"} else _day(_made(values))
    return normalised(values.get("question", "")), values.get("category"), asked_on, repr(values.ignored())


def _claim_key(values: Values, *columns: str) -> tuple[object, ...]:
    """A row's question, target and horizon, and its cells in any further `columns`."""
    return _question_of(values), *map(values.get, ("target", "horizon", *columns))


def _disagree(positions: Sequence[int], rows: Sequence[Values]) -> bool:
    return len({rows[n]["outcome"] for n in positions}) > 1


def _question_of(values: Values) -> str:
    return normalised(values.get("question_id") or values.get("question", ""))


def _made(values: Values) -> date | None:
    """When a row's forecast counts as made, which for a backtest is its `as_of`."""
    return values.get("as_of") or values.get("date")


def _day(when: date | None) -> date | None:
    return when and day_of(when)


def _table_row(values: Values, number: int) -> ForecastRow | QuantityRow | None:
    shared: dict[str, Any] = {
        "question": _question_of(values) or f"Row {number}",  # no other has a capital
        "claim": repr(
            [
                *map(values.get, ("target", "horizon")),
                _day(values.get("resolved_on") or values.get("closes_at")),
            ]
        ),
        "closes_on": _day(values.get("closes_at")),
        "category": values.get("category", DEFAULT_CATEGORY),
        "date": _day(_made(values)),
        "resolved_on": _day(values.get("resolved_on")),
        "model": values.get("model"),
        "cost_usd": values.get("cost_usd"),
        "unconfirmed_usd": values.get("unconfirmed_usd", 0.0),
    }
    probability = values.get("probability")
    if probability is None and (stated := distributions_of(values)):
        quantity, raw, calibrated = stated
        read_outcome(values, quantity.type)
        measures = measures_of(quantity, values.get("outcome"), shared["date"])
        return QuantityRow(distribution=raw, calibrated=calibrated, **measures, **shared)
    answers = [trial for trial in values.get("trials", ()) if trial is not None]
    if probability is None and not answers:
        read_outcome(values, kind_named(values.get("type", "")) or "yes_no")
        return None
    read_outcome(values, "yes_no")
    prior = values.get("prior", values.get("market_price"))
    return ForecastRow(
        text=values.get("question", ""),
        probability=logit_mean(answers) if probability is None else probability,
        outcome=None if values.get("outcome") == "void" else values.get("outcome"),
        prior=prior,
        saw_prior=prior is not None and values.get("saw_prior", "prior" in values),
        market_price=values.get("market_price"),
        calibrated=values.get("calibrated_probability"),
        **shared,
    )


def export_rows(runs: Iterable[RunHead]) -> Iterator[dict[str, object]]:
    """A table row for each claim, also those that failed, are void or are still open."""
    for run, claim, resolved_on in dated_claims(runs):
        row = run.claim_cells(run.position_of(claim)) | {"resolved_on": resolved_on, "model": run.model}
        row |= {"saw_prior": claim.prior is not None, "small_model": run.small_model}
        trade, book = run.trade_of(claim) or Trade(), claim.book or Book()
        row |= {"platform": claim.market and claim.market.platform, "side": trade.side, "edge": trade.edge}
        row |= {"bid": book.bid, "ask": book.ask}
        yield row | ({"outcome": None} if run.info.conflict else {})


def split_options(rows: Sequence[ForecastRow]) -> tuple[list[ForecastRow], list[list[ForecastRow]]]:
    """The rows that are each a yes/no claim, and the rows of each forecast of options, of which only one can win."""
    options = grouped((row for row in rows if row.kind == "options"), lambda row: row.forecast)
    return [row for row in rows if row.kind != "options"], list(options.values())


def claims_of(rows: Rows) -> list[list[int]]:
    """The positions of the forecasts of each question, or of each of its targets."""
    return list(
        grouped(range(len(rows)), lambda n: (rows[n].question, rows[n].claim, rows[n].outcome)).values()
    )


def weights(rows: Rows) -> list[float]:
    """Weights that sum to 1 within each claim. Forecasts of one day share its time, and undated ones weigh the same."""
    found = [1.0] * len(rows)
    for group in (group for group in claims_of(rows) if len(group) > 1):
        own = [rows[n] for n in group]
        close = max(own, key=lambda row: row.date or date.min).closes_on  # it may have been put off
        ends = [day for day in (close, *(row.resolved_on for row in own)) if day]
        made = Counter(row.date for row in own)
        days = _days_stood(sorted(filter(None, made)), min(ends, default=None)) if all(made) else {}
        shares = [days[row.date] / made[row.date] if row.date in days else 1.0 for row in own]
        total = sum(shares)
        for n, share in zip(group, shares, strict=True):
            found[n] = share / total
    return found


def _days_stood(made: list[date], end: date | None) -> dict[date | None, float]:
    """How many days each forecast stood: until the next, and the last through `end` or for the others' mean."""
    spans: list[float] = [(b - a).days for a, b in itertools.pairwise(made)]
    last = (end - made[-1]).days + 1 if end else sum(spans) / len(spans) if spans else 1
    return dict(zip(made, [*spans, max(last, 1)], strict=True))


def first_forecasts(rows: Rows) -> dict[int, int]:
    """For each forecast of a claim that one model has updated, the position of its first."""
    found: dict[int, int] = {}
    for group in (group for group in claims_of(rows) if len(group) > 1):
        for model in {rows[n].model for n in group}:
            own = [n for n in group if rows[n].model == model and rows[n].date]
            if len({rows[n].date for n in own}) > 1:
                found |= dict.fromkeys(own, min(own, key=lambda n: rows[n].date or date.min))
    return found


def longest_standing(rows: Sequence[ForecastRow]) -> list[ForecastRow]:
    """The rows, with only one forecast of each claim that was updated."""
    firsts, shares = first_forecasts(rows), weights(rows)
    best: dict[int, int] = {}
    for n, first in firsts.items():
        best[first] = max(best.get(first, n), n, key=shares.__getitem__)
    return [row for n, row in enumerate(rows) if n not in firsts or best[firsts[n]] == n]
