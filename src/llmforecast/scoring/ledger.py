"""The rows that scores and fits use: from saved runs or a user's table, and back to a table."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any
from unicodedata import normalize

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
from llmforecast.tables.cells import Row, shown
from llmforecast.tables.questions import FORECAST_COLUMNS, distributions_of, kind_named, read_outcome
from llmforecast.tables.reader import listed, read_table

HINDSIGHT = "made after the outcome"
AFTER_CLOSE = "made after the close"
_EARLY = "resolved before a close that is still ahead"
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


@dataclass
class LedgerEntry:
    """A row, or None where there is no forecast, with what decides whether it counts."""

    row: ForecastRow | QuantityRow | None
    void: bool
    closes_at: datetime | None
    backtest: bool
    hindsight: bool | None  # as `in_hindsight` gives it
    in_conflict: bool = False
    labelled: bool = False
    small_model: bool = False
    disagreement: str = ""  # the rows of a table that give its question different outcomes


@dataclass(kw_only=True)
class RunEntry(LedgerEntry):
    run: RunHead
    claim: Claim
    resolved_on: date | None


@dataclass(kw_only=True)
class _TableEntry(LedgerEntry):
    cells: Row


def in_hindsight(made: date | None, resolved: date | None) -> bool | None:
    """Whether a forecast was made after its outcome. None on the same day, unless both have a time."""
    if made is None or resolved is None:
        return False
    if isinstance(made, datetime) and isinstance(resolved, datetime):
        return made > resolved
    return None if day_of(made) == day_of(resolved) else day_of(made) > day_of(resolved)


def from_runs(runs: Iterable[RunHead], **options: bool) -> Ledger:
    """The runs' ledger, with the options of `why_left_out`."""
    return from_entries(entries_of(runs), **options)


def entries_of(runs: Iterable[RunHead]) -> Iterator[RunEntry]:
    """An entry for each claim of each run.

    The runs of a question may each hold their own `resolved_on`. One from before a run was made outranks the run's.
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
        resolved_on = first[key] if first.get(key, date.max) < run.date else claim.resolved_on
        yield RunEntry(
            _row(run, claim, resolved_on),
            void=claim.outcome == "void",
            closes_at=run.close_of(claim),
            backtest=run.as_of is not None,
            hindsight=run.outcome_known or in_hindsight(run.date, resolved_on),
            in_conflict=bool(run.info.conflict),
            labelled=claim.labelled is not None,
            small_model=run.small_model,
            run=run,
            claim=claim,
            resolved_on=resolved_on,
        )


def why_left_out(
    entry: LedgerEntry, *, early: bool = True, backtests: bool = True, small_models: bool = True
) -> str:
    """Why an entry does not count, or "". `early` keeps what resolved before its close, which skews to YES."""
    if entry.row is None:
        return "failed"
    if entry.in_conflict:
        return "with conflicting outcomes"
    if entry.row.outcome is None:
        return "void" if entry.void else "unresolved"
    if entry.backtest and not backtests:
        return "backtest"
    if entry.small_model and not small_models:
        return "by a small model"
    if entry.hindsight:
        return HINDSIGHT
    if in_hindsight(entry.row.date, entry.closes_at):
        return AFTER_CLOSE
    return _EARLY if not early and _closes_later(entry) else ""


def from_entries(entries: Iterable[LedgerEntry], **options: bool) -> Ledger:
    """The ledger of the entries that count, with the options of `why_left_out`."""
    entries = list(entries)
    left_out = grouped(entries, lambda entry: why_left_out(entry, **options))
    counted = left_out.pop("", [])
    ledger = Ledger(
        rows=[entry.row for entry in counted if isinstance(entry.row, ForecastRow)],
        quantities=[entry.row for entry in counted if isinstance(entry.row, QuantityRow)],
        left_out=Counter({why: len(own) for why, own in left_out.items()}),
    )
    if places := list(dict.fromkeys(entry.disagreement for entry in entries if entry.disagreement)):
        ledger.warnings.append(
            f"The outcomes of {count(len(places), 'question')} conflict ({listed(places, separator='; ')}). "
            "Rows that differ in nothing else are left out: correct them, or tell them apart by a target, "
            "horizon or closes_at column."
        )
    ledger.warnings += _warnings(ledger, counted, left_out)
    return ledger


def _closes_later(entry: LedgerEntry) -> bool:
    return entry.closes_at is not None and entry.closes_at > clock.now()


def _warnings(
    ledger: Ledger, counted: Sequence[LedgerEntry], left_out: dict[str, list[LedgerEntry]]
) -> Iterator[str]:
    """What may flatter or skew the scores of a ledger."""
    if closes := [entry.closes_at.date() for entry in left_out.get(_EARLY, ()) if entry.closes_at]:
        first, last = min(closes), max(closes)
        when = f"on {first}" if first == last else f"the first on {first}, and the last on {last}"
        yield (
            f"Questions that resolve early skew to yes, so {count(len(closes), 'forecast')} will count only at the "
            f"question's close: {when}. Calibrate again after that."
        )
    early = sum(map(_closes_later, counted))
    small = sum(entry.small_model for entry in counted)
    labelled = sum(entry.labelled for entry in counted)
    # A backtest sees nothing of its own day.
    same_day = sum(entry.hindsight is None and not entry.backtest for entry in counted)
    beyond = sum(not row.distribution.allows(row.outcome or 0.0) for row in ledger.quantities)
    for n, which in (
        (early, f"{_EARLY}. Those skew to YES until the rest close."),
        (small, "by a small model, which says nothing of another model."),
        (labelled, "whose outcome is model-labelled, and may be wrong."),
        (
            same_day,
            "made on the day of the outcome. The answer may have been known, so they may show no skill. "
            "An earlier resolved_on leaves such a forecast out.",
        ),
        (
            beyond,
            "whose bounds rule out the outcome, which gets the worst log score. "
            "Check the unit, and give only true limits.",
        ),
    ):
        if n:
            yield f"This takes in {count(n, 'forecast')} {which}"
    open_dates = sum(entry.row.kind == "date" for entry in left_out.get("unresolved", ()) if entry.row)
    if open_dates and any(row.kind == "date" for row in ledger.quantities):
        yield (
            f"With {count(open_dates, 'forecast')} of a date still open, those that count are the ones that came "
            "early. Their scores and widths skew that way."
        )
    if (unnamed := sum(isinstance(e, _TableEntry) and not _question_of(e.cells) for e in counted)) > 1:
        yield (
            f"{unnamed:,} rows name no question, so the intervals assume that they are independent. "
            "If some share a question, the intervals are too narrow: add a question or question_id column."
        )
    yield from lookalikes(row.category for row in ledger.rows)
    yield from lookalikes((row.model for row in ledger.rows if row.model), "models")


def lookalikes(names: Iterable[str], noun: str = "categories") -> list[str]:
    """A warning if some names differ only by case, spacing, a full stop or width. They stay apart."""
    spellings = grouped(dict.fromkeys(names), lambda name: normalised(normalize("NFKC", name)).rstrip(".。 "))
    alike = [" and ".join(map(shown, some[:5])) for some in spellings.values() if len(some) > 1]
    if not alike:
        return []
    return [f"The {noun} {listed(alike, separator='; ')} count apart: spell them alike if they are one."]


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
    """The rows that have an outcome, with the options of `why_left_out`.

    Without `need_outcome` nothing is left out, so that results line up with the file's rows.
    """
    entries = read_entries(path, need_outcome)
    if need_outcome:
        return from_entries(entries, **options)
    return Ledger([entry.row for entry in entries if isinstance(entry.row, ForecastRow)])


def read_entries(path: Path, need_outcome: bool = True) -> Sequence[LedgerEntry]:
    numbers = itertools.count(1)

    def read(values: Row) -> _TableEntry:
        row = _table_row(values, next(numbers))
        if not (need_outcome or isinstance(row, ForecastRow)):
            raise InputError("there is no probability: give one, or delete the row")
        return _TableEntry(
            row,
            void=values.get("outcome") == "void",
            closes_at=values.get("closes_at"),
            backtest="as_of" in values,
            hindsight=values.get("outcome_known") or in_hindsight(_made(values), values.get("resolved_on")),
            labelled=values.get("model_labelled", False),
            small_model=values.get("small_model", False),
            cells=values,
        )

    def exported(headers: Sequence[str]) -> Sequence[str]:
        return COLUMNS if set(headers) <= set(COLUMNS) else ()

    forecast = ["probability", "trials"]
    required = [[*forecast, "percentiles", "p50"], ["outcome"]] if need_outcome else [forecast]
    entries = read_table(path, FORECAST_COLUMNS, read, required=required, expected=exported)
    named = [entry for entry in entries if _question_of(entry.cells)]
    claims = grouped(named, lambda e: (_question_of(e.cells), e.cells.get("target"), e.cells.get("horizon")))
    for same_claim in claims.values():
        _mark_conflicts(same_claim)
        _share_resolution(same_claim)
    _group_targets(entries)
    return entries


def _group_targets(entries: Sequence[_TableEntry]) -> None:
    """Say which rows make one forecast. With no type, targets whose probabilities sum to 1 are options."""
    seen = Counter[object]()
    forecasts: dict[tuple[str | None, object], list[tuple[_TableEntry, ForecastRow]]] = {}
    for entry in entries:
        if isinstance(row := entry.row, ForecastRow) and (target := entry.cells.get("target")):
            kind = kind_named(entry.cells.get("type", ""))
            key = row.question, row.date, row.model, entry.cells.get("horizon"), kind
            seen[key, target] += 1  # a target that comes again belongs to another forecast
            forecast = key, seen[key, target], kind == "options" and entry.void
            forecasts.setdefault((kind, forecast), []).append((entry, row))
    for number, ((kind, _), group) in enumerate(forecasts.items()):
        if kind is None or kind in ("number", "date"):
            own = [row for _, row in group]
            rivals = abs(sum(r.probability for r in own) - 1) <= 0.02 and sum(r.outcome == 1 for r in own) < 2
            dated = all(entry.cells["target"].startswith("by ") for entry, _ in group)
            kind = "by_date" if dated else "options" if rivals and len(own) > 1 else "separate"
        for entry, row in group:
            entry.row = replace(row, kind=kind, forecast=str(number))


def _share_resolution(same_claim: Sequence[_TableEntry]) -> None:
    """A row with no resolved_on is as late as its question's other rows show. Words alone can be asked anew."""
    certain = (entry for entry in same_claim if entry.closes_at or "question_id" in entry.cells)
    for group in grouped(certain, lambda entry: entry.closes_at).values():
        days = [day_of(entry.cells["resolved_on"]) for entry in group if "resolved_on" in entry.cells]
        for entry in group:
            if days and "resolved_on" not in entry.cells and not entry.hindsight:
                entry.hindsight = in_hindsight(_day(_made(entry.cells)), max(days))


def _mark_conflicts(same_claim: Sequence[_TableEntry]) -> None:
    """Mark the rows that give one question both outcomes.

    They are in conflict, unless some other cell may make them different questions. Then they only get a warning.
    """
    settled = [entry for entry in same_claim if entry.cells.get("outcome", "void") != "void"]
    dates = [name for name in ("closes_at", "resolved_on") if all(name in e.cells for e in settled)]
    dates += [] if "closes_at" in dates else ["as_of"]
    for group in _disagreeing(settled, lambda values: tuple(map(values.get, dates))):
        for entry in itertools.chain.from_iterable(_disagreeing(group, _context)):
            entry.in_conflict = True
        first = {outcome_in_words(e.cells["outcome"]): e.cells.where for e in reversed(group)}
        for entry in group:
            entry.disagreement = " and ".join(f"{y} in {first[y]}" for y in sorted(first, reverse=True)[:2])


def _disagreeing(entries: Sequence[_TableEntry], key: Callable[[Row], Hashable]) -> list[list[_TableEntry]]:
    """The groups of entries whose cells give one key, but more than one outcome."""
    groups = grouped(entries, lambda entry: key(entry.cells)).values()
    return [group for group in groups if len({entry.cells["outcome"] for entry in group}) > 1]


def _context(values: Row) -> tuple[object, ...]:
    """What else may say which question a row means. Words with no date of their own can be asked anew."""
    asked_on = None if values.keys() & {"closes_at", "resolved_on"} else _day(_made(values))
    unread = [cell for n, cell in enumerate(values.cells) if n not in values.read and cell != ""]
    return normalised(values.get("question", "")), values.get("category"), asked_on, repr(unread)


def _question_of(values: Row) -> str:
    return normalised(values.get("question_id") or values.get("question", ""))


def _made(values: Row) -> date | None:
    """When a row's forecast counts as made, which for a backtest is its `as_of`."""
    return values.get("as_of") or values.get("date")


def _day(when: date | None) -> date | None:
    return when and day_of(when)


def _table_row(values: Row, number: int) -> ForecastRow | QuantityRow | None:
    ends = _day(values.get("resolved_on") or values.get("closes_at"))
    shared: dict[str, Any] = {
        "question": _question_of(values) or f"Row {number}",  # no other has a capital
        "claim": repr([values.get("target"), values.get("horizon"), ends]),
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
    for entry in entries_of(runs):
        run, claim = entry.run, entry.claim
        row = run.claim_cells(run.position_of(claim)) | {"resolved_on": entry.resolved_on, "model": run.model}
        row |= {"saw_prior": claim.prior is not None, "small_model": run.small_model}
        trade, book = run.trade_of(claim) or Trade(), claim.book or Book()
        row |= {"platform": claim.market and claim.market.platform, "side": trade.side, "edge": trade.edge}
        row |= {"bid": book.bid, "ask": book.ask}
        yield row | ({"outcome": None} if run.info.conflict else {})


def split_options(rows: Sequence[ForecastRow]) -> tuple[list[ForecastRow], list[list[ForecastRow]]]:
    """The rows that are each a yes/no claim, and the rows of each forecast of options, of which only one can win."""
    options = grouped((row for row in rows if row.kind == "options"), lambda row: row.forecast)
    return [row for row in rows if row.kind != "options"], list(options.values())


def claim_key(row: ForecastRow | QuantityRow) -> Hashable:
    """What the forecasts of one question, or of one of its targets, have in common."""
    return row.question, row.claim, row.outcome


def weights(rows: Rows) -> list[float]:
    """Weights that sum to 1 within each claim. Forecasts of one day share its time, and undated ones weigh the same."""
    found, claims = [1.0] * len(rows), grouped(range(len(rows)), lambda n: claim_key(rows[n]))
    for group in (group for group in claims.values() if len(group) > 1):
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
    days, found = {n: row.date for n, row in enumerate(rows) if row.date}, dict[int, int]()
    for own in grouped(days, lambda n: (claim_key(rows[n]), rows[n].model)).values():
        if len({days[n] for n in own}) > 1:
            found |= dict.fromkeys(own, min(own, key=days.__getitem__))
    return found


def longest_standing(rows: Sequence[ForecastRow]) -> list[ForecastRow]:
    """The rows, with only one forecast of each claim that was updated."""
    firsts, shares = first_forecasts(rows), weights(rows)
    longest = {max(own, key=shares.__getitem__) for own in grouped(firsts, firsts.get).values()}
    return [row for n, row in enumerate(rows) if n not in firsts or n in longest]
