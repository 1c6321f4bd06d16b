"""Watched questions, as a terminal, a table and a page show them."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from llmforecast.common import clock
from llmforecast.common.markdown import http_url, render_markdown
from llmforecast.common.text import markdown_literal, normalised, one_line, percent
from llmforecast.core.claims import Claim, label_of
from llmforecast.core.quantity import LAST_DAY, show, value_of
from llmforecast.core.run import Follows, Run, RunHead
from llmforecast.providers.prompts import Prompts
from llmforecast.report.charts import QUARTERS, Chart, ChartSeries, Dot, Scale, Tick, round_values
from llmforecast.report.html import link, render_page
from llmforecast.report.terminal import say, show_table
from llmforecast.store.runs import load_run
from llmforecast.tables.writer import write_table
from llmforecast.tables.xlsx import Percent
from llmforecast.watch.history import CLOSING_DAYS, Changes, answered, move_of, open_close

if TYPE_CHECKING:
    from llmforecast.watch.update import WatchedQuestion

COLUMNS = (
    *("question", "target", "forecast", "date", "spread", "change", "reason", "sources", "status"),
    *("probability", "calibrated_probability", "market_price", "p5", "p50", "p95", "outcome", "question_id"),
    "model_labelled",
)
_MAX_LINES = 6


def _spread(run: Run, claim: Claim) -> str:
    """The lowest and the highest that any one trial gives for a main claim. Of a distribution, that is its median."""
    if len(run.pooled) < 2:
        return "1 trial"
    key = normalised(label_of(claim))
    alone = [run.pool_of([trial]).main_claims_by_label[key] for trial in run.pooled]
    if medians := sorted((each.distribution.at(50) for each in alone if each.distribution), key=value_of):
        return f"{show(medians[0])} to {show(medians[-1])}"
    chances = [each.probability or 0.0 for each in alone]
    return f"{percent(min(chances))} to {percent(max(chances))}"


def update_rows(item: "WatchedQuestion") -> list[dict[str, Any]]:
    """A row for each figure of the latest final answer. `change` is in chance, in the unit, or in days."""
    shared: dict[str, Any] = dict.fromkeys(COLUMNS) | {"question": item.question.text, "status": item.status}
    before, latest = [None, None, *answered(item.history)][-2:]
    if latest is None:
        return [shared | {"outcome": item.question.outcome, "reason": item.skipped or None}]
    run, is_old = load_run(latest), item.status in ("not updated", "closed", "resolved")
    if is_old:  # its last move would pass for this week's
        before = None
    shared |= {"date": run.date, "question_id": run.question_id}
    if (follows := run.follows) and not is_old:
        sources = (f"[{n}] {http_url(s.url) or s.title}" for n, s in enumerate(follows.sources, 1))
        shared |= {"reason": reason_words(follows), "sources": " ".join(sources) or None}
    rows, earlier = [], before.main_claims_by_label if before else {}
    for key, claim in run.main_claims_by_label.items():
        row = shared | claim.model_dump(
            include={"probability", "calibrated_probability", "market_price", "outcome"}
        )
        row |= {"target": label_of(claim) or None, "spread": _spread(run, claim)}
        row["model_labelled"] = True if claim.labelled else None
        row["forecast"] = claim.final_words + run.or_beyond
        if found := claim.final_distribution:
            row |= {f"p{level}": found.at(level) for level in (5, 50, 95)}
        rows.append(row | {"change": _change(earlier[key], claim) if key in earlier else None})
    return rows


def _change(before: Claim, after: Claim) -> float | None:
    if (then := before.final_distribution) and (now := after.final_distribution):
        medians = value_of(then.at(50)), value_of(now.at(50))
        return None if math.inf in medians else float(f"{medians[1] - medians[0]:.6g}")
    return Percent(round((after.final_probability or 0) - (before.final_probability or 0), 4))


def write_updates(
    path: Path, rows: Sequence[dict[str, Any]], cells: Sequence[Mapping[str, object]], overwrite: bool
) -> None:
    """Write the user's columns, then those of ours that hold anything. Ours gives way to a namesake of theirs."""
    own = list(dict.fromkeys(header for row in cells for header in row))
    earlier = {name: f"forecast_{name}" if f"forecast_{name}" in own else name for name in COLUMNS[1:]}
    if all(earlier[name] in own for name in ("forecast", "spread", "change", "reason")):  # an earlier result
        theirs = own[: own.index(earlier["forecast"])]
        own = [h for h in own if h not in earlier.values() or (h in theirs and h != earlier["target"])]
    taken = {header.strip().lower() for header in own}
    always = (
        "forecast",
        "date",
        "spread",
        "change",
        "reason",
        "sources",
        "status",
        *(["question"] if not own else []),
    )
    ours = [
        n for n in COLUMNS if n in always or (n != "question" and any(row[n] is not None for row in rows))
    ]
    names = {f"forecast_{name}" if name in taken else name: name for name in ours}
    table = [
        {**{h: given[h] for h in own if h in given}, **{shown: row[n] for shown, n in names.items()}}
        for row, given in zip(rows, cells, strict=True)
    ]
    write_table(path, list(dict.fromkeys([*own, *names])), table, overwrite=overwrite)


def reason_words(follows: Follows) -> str:
    return (f"Since the last forecast, {follows.edit}. " if follows.edit else "") + follows.reason


def show_updates(rows: Sequence[dict[str, Any]]) -> None:
    def change(row: dict[str, Any]) -> str | None:
        if row["change"] is None:
            return None
        return f"{row['change']:+z,g}" if row["p50"] is not None else f"{100 * row['change']:+z.0f} points"

    def asked(row: dict[str, Any]) -> str:
        return one_line(row["question"], 120) + (f" [{row['target']}]" if row["target"] else "")

    cells = [((r["question_id"] or "")[:9], r["forecast"], change(r), r["status"], asked(r)) for r in rows]
    show_table(("Id", "Forecast", "Change", "Status", "Question"), cells)
    is_alone = len({row["question_id"] for row in rows}) == 1
    told = [row for row in rows if row["status"] == "moved" or is_alone]
    for row in {row["question_id"]: row for row in told if row["reason"]}.values():
        say(f"\n{one_line(row['question'], 160)}", "bold")
        say(" ".join(filter(None, (row["reason"], row["sources"]))))


def show_history(history: Sequence[RunHead]) -> None:
    latest, told = history[-1], set[str]()
    say(latest.question, "bold")
    for before, run in zip([None, *history], history, strict=False):
        move = move_of(before, [run]) if before else None
        change = (
            f", from {move.start}{f' for {move.label}' if move.label else ''}"
            if move and move.is_notable
            else ""
        )
        say(f"\n{run.date}  {run.short_answer}{change}  (run {run.id[:8]})")
        if before and before.question != run.question:
            say(f"  It was asked as: {one_line(before.question, 300)}", "dim")
        for note in (note for note in run.user_notes if note.text not in told):
            say(f"  The user's note, not checked: {one_line(note.text, 1000)}")
            told.add(note.text)
        if run.follows and run.follows.reason:
            say(f"  {reason_words(run.follows)}")
            for n, source in enumerate(run.follows.sources, 1):
                say(f"  [{n}] {one_line(source.title, 100)} {source.url}", "dim")
    if latest.short_outcome:
        say(f"\nOutcome: {latest.short_outcome}.")


def history_chart(history: Sequence[RunHead]) -> Chart | None:
    """The forecast by date: each target's chance, or a quantity's median and 90% interval."""
    latest, lines = history[-1], dict[str, list[tuple[RunHead, float]]]()
    if len(history) < 2:
        return None
    found = latest.final.distribution
    if found:
        for name, level in (("Median", 50), ("5th percentile", 5), ("95th percentile", 95)):
            values = ((run, value_of(own.at(level))) for run in history if (own := run.final.distribution))
            lines[name] = [(run, value) for run, value in values if value <= LAST_DAY or not found.is_date]
    else:
        claims = sorted(
            latest.main_claims_by_label.items(), key=lambda pair: -(pair[1].final_probability or 0)
        )
        for key, claim in claims[:_MAX_LINES]:
            earlier = ((run, run.main_claims_by_label.get(key)) for run in history)
            name = one_line(label_of(claim) or "Forecast", 40)
            lines[name] = [(run, then.final_probability or 0.0) for run, then in earlier if then]
        if prices := [(run, run.market_price) for run in history if run.market_price is not None]:
            lines["Price"] = prices
    values_ = [value for line in lines.values() for _, value in line]
    if not values_:
        return None
    x = Scale(history[0].created_at.timestamp(), latest.created_at.timestamp())
    y, ticks = Scale(1, 0), Scale(1, 0).ticks(QUARTERS, ".0%")
    if found:
        margin = (max(values_) - min(values_) or 1.0) / 20
        y = Scale(max(values_) + margin, min(values_) - margin)
        is_date, marks = found.is_date, round_values(min(values_), max(values_), 5, margin)
        ticks = [
            Tick(y(at), f"{date.fromordinal(max(round(at), 1)):%b %y}" if is_date else f"{at:.3g}")
            for at in marks
        ]
    series = []
    for n, (name, line) in enumerate(lines.items(), 1):
        dots = [
            Dot(x(r.created_at.timestamp()), y(value), f"{r.date}: {r.short_answer}") for r, value in line
        ]
        style = "guide dashed" if name == "Price" or name.endswith("th percentile") else f"c{n}"
        series.append(
            ChartSeries(name, style, [dot[:2] for dot in dots], dots if style.startswith("c") else ())
        )
    days = [Tick(x(run.created_at.timestamp()), f"{run.date:%d %b}") for run in (history[0], latest)]
    return Chart(f"The forecast from {history[0].date} to {latest.date}.", "", days, ticks, series)


def reason_html(follows: Follows) -> Markup:
    """A reason, with each citation as a link to its source."""
    parts = re.split(r"\[(\d+)\]", reason_words(follows))
    sources = dict(enumerate(follows.sources, 1))
    return Markup("").join(
        (Markup("[{}]").format(link(sources[int(part)].url, part)) if int(part) in sources else "")
        if n % 2
        else part
        for n, part in enumerate(parts)
    )


def changes_markdown(changes: Changes, include_private: bool) -> str:
    """The page is meant for others, so by default it gives no reason that drew on private material."""

    def is_withheld(run: RunHead) -> bool:
        return not include_private and load_run(run).drew_on_private_sources

    def source(title: str, url: str) -> str:
        address = http_url(url).replace("(", "%28").replace(")", "%29").replace(" ", "%20")
        return f"[{markdown_literal(title) or 'source'}]({address})" if address else markdown_literal(title)

    values = {"changes": changes, "today": clock.today(), "days": CLOSING_DAYS, "close": open_close}
    helpers = {"text": markdown_literal, "reason": reason_words, "is_withheld": is_withheld}
    return Prompts.beside(__file__, "documents").render("changes", **values, **helpers, source=source) + "\n"


def changes_page(changes: Changes, include_private: bool) -> str:
    title, _, body = changes_markdown(changes, include_private).partition("\n")
    return render_page("changes.html", heading=title.removeprefix("# "), body=render_markdown(body))
