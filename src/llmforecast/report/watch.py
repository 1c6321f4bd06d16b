"""Standing questions, as a terminal, a table and a page show them."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from markupsafe import Markup

from llmforecast.common import clock
from llmforecast.common.fields import outcome_in_words
from llmforecast.common.text import markdown_literal, one_line, percent
from llmforecast.core.following import Follows
from llmforecast.core.kinds.quantity import distribution_of, in_words
from llmforecast.core.quantity import LAST_DAY, show, value_of
from llmforecast.core.question import Question
from llmforecast.core.records import Run, RunHead
from llmforecast.providers.prompts import Prompts
from llmforecast.report.charts import QUARTERS, Chart, ChartSeries, Dot, Scale, Tick, round_values
from llmforecast.report.html import http_url, link, render_markdown, render_page
from llmforecast.report.terminal import say, show_table
from llmforecast.tables.xlsx import Percent
from llmforecast.watch.history import CLOSING_DAYS, Changes, answer_for, move_of, open_close

COLUMNS = (
    *("question", "target", "forecast", "date", "spread", "change", "reason", "sources", "status"),
    *("probability", "calibrated_probability", "market_price", "p5", "p50", "p95", "outcome", "question_id"),
)
_MAX_LINES = 6


def forecast_words(run: RunHead) -> str:
    """The answer for a reader: with its unit, or with the likeliest targets by name."""
    if run.distribution:
        words, unit = in_words(run.distribution), f" {run.quantity.unit}" if run.quantity else ""
        return f"{words[50]}{unit.rstrip()} ({words[5]} to {words[95]})"
    if run.probability is not None:
        return percent(run.probability) + run.or_beyond
    chances = run.overall or {target.label: target.probability or 0.0 for target in run.targets}
    order = (
        sorted(chances, key=lambda label: -chances[label]) if run.rules.base == "options" else list(chances)
    )
    return "; ".join(
        [*(f"{one_line(label, 60)} {percent(chances[label])}" for label in order[:3]), *"…"[: len(order) > 3]]
    )


def outcome_words(run: RunHead) -> str:
    settled = [c for c in run.claims if c.outcome is not None and not (run.targets and c.outcome == "void")]
    settled = [c for c in settled if c.outcome == 1] or settled if run.rules.base == "options" else settled
    parts = (f"{getattr(c, 'label', '')}: {outcome_in_words(c.outcome)}".lstrip(": ") for c in settled)
    return ("; ".join(parts) or "void") + " (model-labelled)" * any(claim.labelled for claim in settled)


def _spread(run: Run, index: int) -> str:
    """The lowest and highest of the trials, or for a quantity their medians."""
    if len(run.pooled) < 2:
        return "1 trial"
    if found := run.claims[index].distribution:
        name = "percentiles_otherwise" if index == 2 else "percentiles"
        medians = sorted(distribution_of([getattr(trial, name)], run).point(0.5) for trial in run.pooled)
        return f"{show(found.value(medians[0]), None)} to {show(found.value(medians[-1]), None)}"
    chances = [trial.numbers[index] for trial in run.pooled]
    return f"{percent(min(chances))} to {percent(max(chances))}"


def result_rows(
    question: Question, status: str, run: Run | None, before: RunHead | None
) -> list[dict[str, Any]]:
    """A row for each target of the latest forecast. `change` is in chance, in the unit, or in days."""
    shared: dict[str, Any] = dict.fromkeys(COLUMNS) | {"question": question.text, "status": status}
    if run is None:
        return [shared | {"outcome": question.outcome}]
    shared |= {"date": run.date, "question_id": run.question_id}
    if follows := run.follows:
        sources = (f"[{n}] {http_url(s.url) or s.title}" for n, s in enumerate(follows.sources, 1))
        shared |= {"reason": reason_words(follows), "sources": " ".join(sources) or None}
    rows = []
    for index, (key, claim) in enumerate(run.claims_by_label.items()):
        row = shared | claim.model_dump(
            include={"probability", "calibrated_probability", "market_price", "outcome"}
        )
        row |= {"target": getattr(claim, "label", None), "spread": _spread(run, index)}
        earlier = before.claims_by_label.get(key) if before else None
        if found := claim.distribution:
            words = in_words(found)
            row |= {"forecast": f"{words[50]} ({words[5]} to {words[95]})"} | {
                f"p{n}": found.at(n) for n in (5, 50, 95)
            }
            if (
                earlier
                and earlier.distribution
                and "never" not in (found.at(50), earlier.distribution.at(50))
            ):
                row["change"] = float(f"{value_of(found.at(50)) - value_of(earlier.distribution.at(50)):.6g}")
        elif claim.probability is not None:
            row["forecast"] = percent(claim.probability) + run.or_beyond
            if earlier and earlier.probability is not None:
                row["change"] = Percent(round(claim.probability - earlier.probability, 4))
        rows.append(row)
    return rows


def beside_own(
    rows: Sequence[dict[str, Any]], cells: Sequence[Mapping[str, object]]
) -> tuple[list[str], list[dict[str, object]]]:
    """The user's columns, then those of ours that hold anything. One of ours gives way to a namesake of theirs."""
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
        *["question"] * (not own),
    )
    ours = [
        n for n in COLUMNS if n in always or (n != "question" and any(row[n] is not None for row in rows))
    ]
    names = {f"forecast_{name}" if name in taken else name: name for name in ours}
    table = [
        {**{h: given[h] for h in own if h in given}, **{shown: row[n] for shown, n in names.items()}}
        for row, given in zip(rows, cells, strict=True)
    ]
    return list(dict.fromkeys([*own, *names])), table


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
        say(f"\n{run.date}  {forecast_words(run)}{change}  (run {run.id[:8]})")
        if before and before.question != run.question:
            say(f"  It was asked as: {one_line(before.question, 300)}", "dim")
        for note in (note for note in run.user_notes if note.text not in told):
            say(f"  The user's note, not checked: {one_line(note.text, 1000)}")
            told.add(note.text)
        if run.follows and run.follows.reason:
            say(f"  {reason_words(run.follows)}")
            for n, source in enumerate(run.follows.sources, 1):
                say(f"  [{n}] {one_line(source.title, 100)} {source.url}", "dim")
    if any(claim.outcome is not None for claim in latest.claims):
        say(f"\nOutcome: {outcome_words(latest)}.")


def history_chart(history: Sequence[RunHead]) -> Chart | None:
    """The forecast by date: each target's chance, or a quantity's median and 90% interval."""
    latest, lines = history[-1], dict[str, list[tuple[RunHead, float]]]()
    if len(history) < 2:
        return None
    if latest.distribution:
        for name, level in (("Median", 50), ("5th percentile", 5), ("95th percentile", 95)):
            values = ((run, value_of(run.distribution.at(level))) for run in history if run.distribution)
            lines[name] = [
                (run, value) for run, value in values if value <= LAST_DAY or not latest.distribution.is_date
            ]
    else:
        for n in sorted(range(len(latest.claims)), key=lambda n: -(latest.claims[n].probability or 0))[
            :_MAX_LINES
        ]:
            answers = ((run, answer_for(latest, run).numbers) for run in history)
            name = one_line(getattr(latest.claims[n], "label", "Forecast"), 40)
            lines[name] = [(run, numbers[n]) for run, numbers in answers if n < len(numbers)]
        if prices := [(run, run.market_price) for run in history if run.market_price is not None]:
            lines["Price"] = prices
    values_ = [value for line in lines.values() for _, value in line]
    if not values_:
        return None
    x = Scale(history[0].created_at.timestamp(), latest.created_at.timestamp())
    y, ticks = Scale(1, 0), Scale(1, 0).ticks(QUARTERS, ".0%")
    if latest.distribution:
        margin = (max(values_) - min(values_) or 1.0) / 20
        y = Scale(max(values_) + margin, min(values_) - margin)
        is_date, marks = latest.distribution.is_date, round_values(min(values_), max(values_), 5, margin)
        ticks = [
            Tick(y(at), f"{date.fromordinal(max(round(at), 1)):%b %y}" if is_date else f"{at:.3g}")
            for at in marks
        ]
    series = []
    for n, (name, line) in enumerate(lines.items(), 1):
        dots = [
            Dot(x(r.created_at.timestamp()), y(value), f"{r.date}: {forecast_words(r)}") for r, value in line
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


def changes_markdown(changes: Changes) -> str:
    def source(title: str, url: str) -> str:
        address = http_url(url).replace("(", "%28").replace(")", "%29").replace(" ", "%20")
        return f"[{markdown_literal(title) or 'source'}]({address})" if address else markdown_literal(title)

    values = {"changes": changes, "today": clock.today(), "days": CLOSING_DAYS, "close": open_close}
    helpers = {
        "text": markdown_literal,
        "words": forecast_words,
        "outcome": outcome_words,
        "reason": reason_words,
    }
    return Prompts.beside(__file__, "documents").render("changes", **values, **helpers, source=source) + "\n"


def changes_page(changes: Changes) -> str:
    title, _, body = changes_markdown(changes).partition("\n")
    return render_page("changes.html", heading=title.removeprefix("# "), body=render_markdown(body))
