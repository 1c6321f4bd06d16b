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
        change = (
            f", from {move.start}{f' for {move.label}' if move.label else ''}"
            if move and move.is_notable
            else ""
        )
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


def history_chart(history: Sequence[RunHead]) -> Chart | None:
    """The forecast by date: each target's chance, or a quantity's median and 90% interval."""
    latest, lines = history[-1], dict[str, list[tuple[RunHead, float]]]()
    if len(history) < 2:
        return None
    found = latest.main_claims[0].final_distribution
    if found:
        named = [(one_line(label_of(c), 40), key, 50) for key, c in latest.main_claims_by_label.items()]
        alone = [("Median", "", 50), ("5th percentile", "", 5), ("95th percentile", "", 95)]
        for name, key, level in named[:_MAX_LINES] if named[1:] else alone:
            own = ((run, run.main_claims_by_label.get(key)) for run in history)
            values = ((run, value_of(d.at(level))) for run, c in own if c and (d := c.final_distribution))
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
        marks = round_values(min(values_), max(values_), 5, margin)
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
            if run.follows and not is_withheld(run):
                reason = reason_words(run.follows)
                parts = (
                    [markdown_literal(reason, 1000)]
                    if len(reason) > _REASON_CHARS // len(move.reasons)
                    else []
                )
                parts += [
                    f"\\[{n}\\] {_source(s.title, s.url)}" for n, s in enumerate(run.follows.sources, 1)
                ]
                lines += [f"{run.date}: {' '.join(parts)}"] if parts else []
        notes = [] if is_withheld(move.run) else move.run.user_notes
        return lines + [
            f"The user's note of {n.on}, not checked: {markdown_literal(n.text, 1000)}" for n in notes
        ]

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
