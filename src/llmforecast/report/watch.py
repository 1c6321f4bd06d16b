"""A question's history, and the page of what has changed."""

import re
from collections.abc import Sequence
from datetime import date

from markupsafe import Markup

from llmforecast.common import clock
from llmforecast.common.markdown import http_url, render_markdown
from llmforecast.common.text import markdown_literal, one_line
from llmforecast.core.claims import label_of
from llmforecast.core.quantity import LAST_DAY, value_of
from llmforecast.core.run import Follows, RunHead
from llmforecast.providers.prompts import Prompts
from llmforecast.report.charts import (
    QUARTERS,
    Chart,
    ChartSeries,
    Dot,
    Scale,
    Tick,
    axis_labels,
    round_values,
)
from llmforecast.report.html import link, render_page
from llmforecast.report.terminal import say
from llmforecast.store.runs import load_run
from llmforecast.watch.history import CLOSING_DAYS, Changes, Move, move_of, next_close

_MAX_LINES = 6
_REASON_CHARS = 280  # for each move, so that eight fit on a sheet


def reason_words(follows: Follows) -> str:
    return (f"Since the last forecast, {follows.edit}. " if follows.edit else "") + follows.reason


def show_history(history: Sequence[RunHead]) -> None:
    latest, told = history[-1], set[str]()
    say(latest.question, "bold")
    for before, run in zip([None, *history], history, strict=False):
        move = move_of(before, [run]) if before else None
        change = ""
        if move and move.is_notable:
            change = f", from {move.start}" + (f" for {move.label}" if move.label else "")
        say(f"\n{run.date}  {run.short_answer}{change}  (run {run.id[:8]})")
        if before and before.question != run.question:
            say(f"  It was asked as: {one_line(before.question, 300)}", "dim")
        for text in run.withdrawn_notes:
            say(f"  Withdrawn: {one_line(text, 1000)}")
        for note in (note for note in run.user_notes if note.text not in told):
            say(f"  The user's note, not checked: {one_line(note.text, 1000)}")
            told.add(note.text)
        if run.follows and run.follows.reason:
            say(f"  {reason_words(run.follows)}")
            for n, source in enumerate(run.follows.sources, 1):
                say(f"  [{n}] {one_line(source.title, 100)} {source.url}", "dim")
    if latest.short_outcome:
        say(f"\nOutcome: {latest.short_outcome}.")


def _line(history: Sequence[RunHead], key: str, level: int = 50) -> list[tuple[RunHead, float]]:
    """Each run's chance for a claim, or its percentile at `level`. A date that never comes has no point."""
    points = []
    for run in history:
        if claim := run.main_claims_by_label.get(key):
            found = claim.final_distribution
            value = value_of(found.at(level)) if found else claim.final_probability or 0.0
            if not (found and found.is_date and value > LAST_DAY):
                points.append((run, value))
    return points


def history_chart(history: Sequence[RunHead]) -> Chart | None:
    """The forecast by date: each target's chance, or a quantity's median and 90% interval."""
    latest = history[-1]
    claims, found = latest.main_claims_by_label, latest.main_claims[0].final_distribution
    if found and len(claims) == 1:
        levels = {"Median": 50, "5th percentile": 5, "95th percentile": 95}
        lines = {name: _line(history, "", level) for name, level in levels.items()}
    else:
        keys = sorted(claims, key=lambda key: -(claims[key].final_probability or 0))[:_MAX_LINES]
        lines = {one_line(label_of(claims[key]) or "Forecast", 40): _line(history, key) for key in keys}
    if not found and (prices := [(run, run.market_price) for run in history if run.market_price is not None]):
        lines["Price"] = prices
    values = [value for line in lines.values() for _, value in line]
    if len(history) < 2 or not values:
        return None
    x = Scale(history[0].created_at.timestamp(), latest.created_at.timestamp())
    y, ticks = Scale(1, 0), Scale(1, 0).ticks(QUARTERS, ".0%")
    if found:
        margin = (max(values) - min(values) or 1.0) / 20
        y = Scale(max(values) + margin, min(values) - margin)
        marks = round_values(min(values), max(values), 5, margin)
        ticks = [
            Tick(y(at), str(date.fromordinal(max(round(at), 1))) if found.is_date else label)
            for at, label in zip(marks, axis_labels(marks), strict=True)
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


def _favourite(run: RunHead) -> str:
    """Of exclusive options, the likeliest."""
    if run.rules.base != "options":
        return ""
    claim = max(run.main_claims, key=lambda each: each.final_probability or 0)
    return f"Favourite: {label_of(claim)}, {claim.final_words}."


def _winner(run: RunHead) -> str:
    winners = (claim for claim in run.main_claims if claim.outcome == 1 and run.rules.base == "options")
    return "".join(f"{label_of(claim)}, which had {claim.final_words}" for claim in winners)


def _source(title: str, url: str) -> str:
    address = http_url(url).replace("(", "%28").replace(")", "%29").replace(" ", "%20")
    return f"[{markdown_literal(title) or 'source'}]({address})" if address else markdown_literal(title)


def changes_markdown(changes: Changes, include_private: bool, scope: str = "") -> str:
    """The page is meant for others, so by default it gives no reason that drew on private material."""

    def is_withheld(run: RunHead) -> bool:
        return not include_private and load_run(run).drew_on_private_sources

    def details(move: Move) -> list[str]:
        """What the first sheet has no room for: the sources, any reason that was cut short, and the user's notes."""
        lines = []
        for run in move.reasons:
            if not run.follows or is_withheld(run):
                continue
            parts = [f"\\[{n}\\] {_source(s.title, s.url)}" for n, s in enumerate(run.follows.sources, 1)]
            if len(reason := reason_words(run.follows)) > _REASON_CHARS // len(move.reasons):
                parts.insert(0, markdown_literal(reason, 1000))
            lines += [f"{run.date}: {' '.join(parts)}"] if parts else []
        for note in [] if is_withheld(move.run) else move.run.user_notes:
            lines.append(f"The user's note of {note.on}, not checked: {markdown_literal(note.text, 1000)}")
        return lines

    values = {
        "changes": changes,
        "scope": scope,
        "today": clock.today(),
        "days": CLOSING_DAYS,
        "room": _REASON_CHARS,
    }
    words = {"text": markdown_literal, "reason": reason_words, "close": next_close}
    parts = {"is_withheld": is_withheld, "details": details, "favourite": _favourite, "winner": _winner}
    return Prompts.beside(__file__, "documents").render("changes", **values, **words, **parts) + "\n"


def changes_page(changes: Changes, include_private: bool, scope: str = "") -> str:
    title, _, body = changes_markdown(changes, include_private, scope).partition("\n")
    return render_page("changes.html", heading=title.removeprefix("# "), body=render_markdown(body))
