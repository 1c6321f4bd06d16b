"""Markets, and forecasts of them, as a terminal shows them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llmforecast.common.fields import outcome_in_words
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count, one_line
from llmforecast.core.claims import Claim, label_of
from llmforecast.core.run import Run
from llmforecast.markets.settling import Verdict
from llmforecast.markets.tournament import Entry
from llmforecast.report.prose import NO_PROVEN_EDGE
from llmforecast.report.runs import show_run
from llmforecast.report.terminal import MISSING, chance, filled_columns, say, show_section, show_table
from llmforecast.sources.market import Event
from llmforecast.tables.writer import write_table
from llmforecast.watch.scan import EarlierEdge, ScanRow

_TRADE_HEADER = ("Ours", "Bid", "Ask", "Side", "Edge")
_EDGE_NOTE = (
    "Ours is the calibrated probability of Yes or, with no fit, the mean of forecast and price in log-odds. "
    f"Edge is what a share of that side should gain, after its ask and fee. {NO_PROVEN_EDGE}"
)


def show_events(events: Sequence[Event]) -> None:
    rows = [
        (
            f"${event.liquidity:,.0f}",
            f"${event.volume:,.0f}",
            event.end_date and event.end_date.date(),
            sum(market.status == "open" for market in event.markets),
            f"{one_line(event.title, 160)}{_favourite(event)} {event.url}",
        )
        for event in events
    ]
    show_table(("Liquidity", "Volume", "Ends", "Open", "Event"), rows)


def _favourite(event: Event) -> str:
    priced = [market for market in event.markets if market.status == "open" and market.price is not None]
    if not priced:
        return ""
    best = max(priced, key=lambda market: market.price or 0)
    name = (best.label or "Yes") if best.is_yes_no else best.outcomes[0]
    return f" [{one_line(name, 40)}: {chance(best.price)}]"


def show_beside_price(run: Run, *, steps: bool = False) -> None:
    """A run, and under it each probability beside the market's price, and what a trade would cost."""
    targets = [target.model_copy(update={"prior": None, "market_price": None}) for target in run.targets]
    show_run(run.model_copy(update={"targets": targets}), steps=steps)
    has_book, said = any(claim.book for claim in run.claims), run.stated_probability
    header = (
        "Forecast",
        "Trials said",
        "Price",
        *(_TRADE_HEADER if has_book else ["Gap (points)"]),
        "Market",
    )
    rows = [
        (
            chance(claim.final_probability),
            None if said is None else chance(said),
            chance(claim.market_price),
            *(_claim_trade(run, claim) if has_book else [MISSING if run.small_model else _gap(claim)]),
            one_line(label_of(claim) or run.question, 160),
        )
        for claim in run.claims
    ]
    show_section(*filled_columns(header, rows), note=_EDGE_NOTE if has_book else "")


def _gap(claim: Claim) -> str:
    """Where no book is known. It is from the calibrated figure, or else from what the trials said."""
    probability = claim.to_act_on(None)
    if probability is None or claim.market_price is None:
        return MISSING
    return f"{100 * (probability - claim.market_price):+z.1f}"


def _claim_trade(run: Run, claim: Claim) -> list[str]:
    if not (claim.book and (trade := run.trade_of(claim))):
        return [MISSING] * len(_TRADE_HEADER)
    return _trade_cells(run.beside_price(claim), claim.book.bid, claim.book.ask, trade.side, trade.edge)


def _trade_cells(
    ours: float | None, bid: float | None, ask: float | None, side: str | None, edge: float | None
) -> list[str]:
    return [chance(ours), _cents(bid), _cents(ask), side or MISSING, _cents(edge, "+z.1f")]


def _cents(dollars: float | None, style: str = ".4g") -> str:
    return "unknown" if dollars is None else f"{100 * dollars:{style}}¢"


def show_scan(rows: Sequence[ScanRow]) -> None:
    cells = [
        (
            *_trade_cells(row.probability, row.bid, row.ask, row.side, row.edge),
            row.status,
            f"{one_line(row.question, 160)} {row.url}",
        )
        for row in rows
    ]
    show_table((*_TRADE_HEADER, "Status", "Market"), cells)
    say(_EDGE_NOTE, "dim")


def show_earlier(edges: Sequence[EarlierEdge]) -> None:
    rows = [
        (e.side, _cents(e.edge, "+z.1f"), _cents(e.then), _cents(e.now), e.status, one_line(e.question, 160))
        for e in edges
    ]
    show_section(("Side", "Edge", "Yes then", "Yes now", "Status", "The last scan's edge"), rows)


def write_scan(path: Path, rows: Sequence[ScanRow], overwrite: bool) -> None:
    write_table(path, list(ScanRow.model_fields), map(dict, rows), overwrite=overwrite)


def show_verdicts(verdicts: Sequence[Verdict]) -> None:
    """Show how each question settled, by its latest run. Targets that wait for the same reason share a row."""
    if not verdicts:
        say("No market run is pending.")
        return
    rows = []
    for of_question in grouped(verdicts, lambda verdict: verdict.question_id).values():
        latest = [verdict for verdict in of_question if verdict.path == of_question[-1].path]
        alike = grouped(latest, lambda each: each.reason if each.outcome is None else (each.target,))
        for first, *rest in alike.values():
            target = count(len(rest) + 1, "target") if rest else first.target
            asked = one_line(first.question, 120) + (f" [{target}]" if target else "")
            state = "pending" if first.outcome is None else outcome_in_words(first.outcome)
            rows.append((first.id[:8], state, first.resolved_on, asked, first.reason))
    show_table(("Id", "Outcome", "On", "Question", "Reason"), rows)
    pending = {verdict.path for verdict in verdicts if verdict.outcome is None}
    settled = {verdict.path for verdict in verdicts} - pending
    say(f"{count(len(settled), 'run')} settled, {len(pending):,} still pending.")


def entry_row(entry: Entry) -> dict[str, Any]:
    """What became of a tournament's question."""
    made = entry.run if entry.run and entry.run.answering else None
    return {
        "post": entry.due[0].post,
        "questions": [each.id for each in entry.due],
        "question": entry.job.question.text,
        "closes_at": entry.closes_at,
        "id": made and made.id,
        "forecast": made and made.short_answer,
        "status": entry.status,
        "detail": entry.detail,
    }
