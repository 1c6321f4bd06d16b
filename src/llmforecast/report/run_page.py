"""One run, as a web page."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import quote

from llmforecast.agent.briefing import justification
from llmforecast.agent.builtin_tools import GET_SERIES, LIBRARY_SEARCH
from llmforecast.agent.citations import invention_warning
from llmforecast.agent.python_tool import RUN_PYTHON, code_of
from llmforecast.agent.tools import input_lines
from llmforecast.agent.web_tools import WEB_SEARCH
from llmforecast.common import clock
from llmforecast.common.markdown import render_markdown
from llmforecast.common.text import one_line, percent
from llmforecast.core.belief import Belief
from llmforecast.core.claims import Claim, MarketRef, label_of
from llmforecast.core.kinds.quantity import distribution_of
from llmforecast.core.quantity import show
from llmforecast.core.run import Run, RunHead
from llmforecast.core.trial import Step, Trial
from llmforecast.evals.champs import PRINCIPLES, saved_scorecard, summarize
from llmforecast.report.charts import (
    QUARTERS,
    Chart,
    ChartSeries,
    Dot,
    Scale,
    density_chart,
    history_chart,
    round_values,
)
from llmforecast.report.evidence import SIDES, Footnote, Footnotes, Point, merged_evidence
from llmforecast.report.html import render_page
from llmforecast.report.prose import NO_PROVEN_EDGE
from llmforecast.report.watch import reason_html
from llmforecast.scoring.breakdown import by_kind
from llmforecast.scoring.ledger import HINDSIGHT, from_runs
from llmforecast.search.domains import known_address

COLOURS = 6
_ACTIONS = {
    "web_search": "Searched",
    "read_files": "Read",
    "open_url": "Opened",
    "library_search": "Searched the library",
    "get_series": "Fetched a series",
    "run_python": "Computed",
    "submit": "Submitted",
}
_ID_PREFIXES = {
    tool.name: f"{tool.id_prefix}_" for tool in (WEB_SEARCH, LIBRARY_SEARCH, GET_SERIES, RUN_PYTHON)
}
_OWN_TOOLS = ("tool_", "private_")

_MAX_LEGEND_TRIALS = 10


@dataclass(frozen=True)
class ClaimView:
    """A claim, with each trial's last word on it by the trial's number, and a chart of the way there."""

    claim: Claim
    label: str
    trials: dict[int, float]
    chart: Chart | None


@dataclass(frozen=True)
class StepView:
    """A step, with the evidence that is new in it and the sources that its action found or read."""

    step: Step
    action: str
    change: float | None
    evidence: list[tuple[str, str]]
    sources: list[Footnote]


@dataclass(frozen=True)
class Extreme:
    """The highest or the lowest trial, with its figure as a number and in words."""

    number: int
    trial: Trial
    value: float
    figure: str


def run_page(run: Run, home: Path, history: Sequence[RunHead] = (), *, back: str = "") -> str:
    """The page. `back` is the relative address of a track record that links to it."""
    notes, (card, judge) = Footnotes(run), saved_scorecard(run, home)
    order = run.rules.display_order([claim.final_probability or 0 for claim in run.claims])
    answers = [_claim_view(run, index) for index in order]
    overall = [claim for claim in run.main_claims if all(claim is not own for own in run.claims)]
    finals = [(n, t, t.belief) for n, t in enumerate(run.trials, 1) if t.answered and t.belief]
    rates = [belief.base_rate for _, _, belief in finals if belief.base_rate is not None]
    inventing = [final for final in finals if final[1].stats.citations.invented_ids]
    points = merged_evidence(run, notes)
    return render_page(
        "run.html",
        run=run,
        back=back,
        answers=answers,
        traded=[each for each in answers if (trade := run.trade_of(each.claim)) and trade.side],
        densities=list(_densities(run, overall)),
        earlier_briefing=render_markdown(run.earlier_briefing),
        differences=render_markdown("\n".join(run.rules.differences(run) if run.has_answer else [])),
        overall=overall,
        notes=notes,
        history=history,
        history_chart=history_chart(history) if history else None,
        reason_html=reason_html,
        finals=finals,
        inventing=inventing,
        warnings=[text for text in run.warnings if not (inventing and text == invention_warning(run.trials))],
        base_rate=median(rates) if rates else None,
        evidence={side: [point for point in points if point.side == side] for side in SIDES},
        extremes=_extremes(run, points),
        justification=justification,
        scores=list(_scores(run)),
        costs=cost_rows(run),
        trials_named=partial(trials_named, run),
        name_of=partial(trial_name, run),
        labelled=partial(run.rules.labelled, labels=run.rules.short_labels(run.targets)),
        no_proven_edge=NO_PROVEN_EDGE,
        moves=[list(_step_views(trial, notes)) for trial in run.trials],
        card=card,
        judge=judge,
        principles=PRINCIPLES,
        weakest=summarize([card]).weakest,
        search=_without_folders(str(run.settings.get("search") or "")),
        market_url=market_url,
        colour=colour,
        now=clock.now(),
    )


def colour(trial_number: int) -> str:
    return f"c{(trial_number - 1) % COLOURS + 1}"


def trial_name(run: Run, number: int) -> str:
    return "Supervisor" if run.trials[number - 1].role == "supervisor" else f"Trial {number}"


def trials_named(run: Run, numbers: Sequence[int]) -> str:
    """As in "trials 1, 3 and the supervisor". It is empty for a run of one trial."""
    members = [str(n) for n in numbers if run.trials[n - 1].role == "member"]
    parts = [f"trial{'s' if len(members) > 1 else ''} {', '.join(members)}"] if members else []
    parts += ["the supervisor"] if len(members) < len(numbers) else []
    return " and ".join(parts) if len(run.trials) > 1 else ""


def _scores(run: Run) -> Iterator[tuple[str, str]]:
    """The scores of the run's final figures, by name."""
    ledger = from_runs([run])
    if ledger.left_out[HINDSIGHT] and not ledger.every:
        yield "Score", f"none: {HINDSIGHT}"
    ledger.rows = [
        row if row.calibrated is None else replace(row, probability=row.calibrated) for row in ledger.rows
    ]
    for scores in (each.calibrated or each for each in by_kind(ledger)):
        n = sum(row.kind == scores.kind for row in ledger.rows)
        if scores.brier and scores.kind == "options":
            yield "Multi-class Brier score", f"{scores.brier.mean:.3f}"
            yield "An even guess scores", f"{scores.guess_brier:.3f}"
        elif scores.brier:
            of = f", mean of {n}" if n > 1 else (", condition" if run.rules.has_condition else "")
            yield f"Brier score{of}", f"{scores.brier.mean:.3f}"
        for unit, crps in scores.crps.items():
            yield f"Error (CRPS){f', {unit}' if unit else ''}", show(float(f"{crps:.3g}"))


def cost_rows(run: Run) -> list[tuple[str, float]]:
    """Amounts that add up to the run's cost, to four decimals. There are none where it is nothing or unknown."""
    costs = [trial.usage.cost_usd for trial in run.trials]
    if not (run.usage.cost_usd and any(costs)) or None in costs:
        return []
    rows = [
        (trial_name(run, n), round((trial.usage.cost_usd or 0) - trial.usage.unconfirmed_usd, 4))
        for n, trial in enumerate(run.trials, 1)
    ]
    lost = round(run.usage.unconfirmed_usd, 4)
    rest = round(round(run.usage.cost_usd, 4) - lost - sum(cost for _, cost in rows), 4)
    name = "Briefing, shared searches and any restarted trial" if rest > 0 else "Rounding, or paid elsewhere"
    return rows + [row for row in ((name, rest), ("Lost replies, at most", lost)) if row[1]]


def market_url(market: MarketRef) -> str:
    """A market's address, or an empty string. Only these two platforms' follow from what a run keeps."""
    if market.platform == "metaculus" and (market.event_slug or "").isdecimal():
        return f"https://www.metaculus.com/questions/{market.event_slug}/"
    if market.platform != "polymarket" or not market.event_slug:
        return ""
    return f"https://polymarket.com/event/{quote(market.event_slug, '', errors='replace')}"


def belief_chart(run: Run, index: int) -> Chart | None:
    """Each trial's probability for one claim, step by step. None if no step has one."""
    paths: dict[int, list[tuple[int, float, str]]] = {}
    for number, trial in enumerate(run.trials, 1):
        for n, step in enumerate(trial.steps, 1):
            if index < len(step.belief.numbers):
                paths.setdefault(number, []).append(
                    (n, step.belief.numbers[index], step.belief.update_reasoning)
                )
    if not paths:
        return None
    last, claim = max(path[-1][0] for path in paths.values()), run.claims[index]
    margin = max(last - 1, 1) / 25
    x, y = Scale(1 - margin, last + margin), Scale(1, 0)
    series, ways = [], []
    for number, path in paths.items():
        who, failed = trial_name(run, number), not run.trials[number - 1].answered
        dots = [Dot(x(n), y(p), f"{who}, step {n}: {percent(p)}. {one_line(why, 140)}") for n, p, why in path]
        name = who + (" (failed)" if failed else "") if len(run.trials) <= _MAX_LEGEND_TRIALS else ""
        style = colour(number) + (" dashed" if failed else "")
        series.append(ChartSeries(name, style, [dot[:2] for dot in dots], dots))
        ways.append(f"{who.lower()} from {percent(path[0][1])} to {percent(path[-1][1])}")
    series += [
        ChartSeries(f"{name} {percent(p)}", style, [(0, y(p)), (100, y(p))])
        for name, style, p in (
            ("Prior", "guide dotted", None if claim.prior == claim.market_price else claim.prior),
            ("Price", "guide dashed", claim.market_price),
            ("Forecast", "ink", claim.final_probability if len(run.answering) > 1 else None),
        )
        if p is not None
    ]
    ticks = x.ticks(round_values(1, last, max_count=10, min_step=1), ".0f")
    return Chart(f"Belief by step: {'; '.join(ways)}.", "Step", ticks, y.ticks(QUARTERS, ".0%"), series)


def _densities(run: Run, overall: Sequence[Claim]) -> Iterator[tuple[str, Claim, Chart | None]]:
    """Each claim that has a distribution, with its label and its chart. Under a condition the overall one leads."""
    yield from (("", claim, density_chart(claim, [], run.unit)) for claim in overall if claim.distribution)
    numbered = [(n, trial) for n, trial in enumerate(run.trials, 1) if trial.answered and not trial.left_out]
    for span, claim in enumerate(claim for claim in run.claims if claim.distribution):
        trials = [(trial_name(run, n), colour(n), distribution_of([t], run, span)) for n, t in numbered]
        yield label_of(claim), claim, density_chart(claim, trials if trials[1:] else [], run.unit)


def _claim_view(run: Run, index: int) -> ClaimView:
    members = ((n, trial) for n, trial in enumerate(run.trials, 1) if trial.role == "member")
    answers = {n: (trial if run.targets else trial.said).numbers for n, trial in members}
    trials = {n: numbers[index] for n, numbers in answers.items() if index < len(numbers)}
    return ClaimView(run.claims[index], label_of(run.claims[index]), trials, belief_chart(run, index))


def _extremes(run: Run, points: Sequence[Point]) -> list[tuple[Extreme, list[Point]]]:
    """The highest and the lowest trial on the claim that divides them most, with the points that the other lacks."""
    numbers, pairs = {id(trial): n for n, trial in enumerate(run.trials, 1)}, []
    for index, label in enumerate(run.rules.short_labels(run.targets) or [""]):
        said = sorted(run.rules.trial_figures(run, index), key=lambda each: -each[1])
        ends = [
            Extreme(numbers[id(t)], t, at, f"{label} {words}".lstrip()) for t, at, words in said if t.belief
        ]
        if ends and ends[0].value != ends[-1].value and ends[0].figure != ends[-1].figure:
            pairs.append((ends[0], ends[-1]))
    if not pairs:
        return []
    high, low = max(pairs, key=lambda pair: (round(pair[0].value - pair[1].value, 9), pair[0].value))
    return [
        (end, [point for point in points if end.number in point.trials and other.number not in point.trials])
        for end, other in ((high, low), (low, high))
    ]


def _step_views(trial: Trial, notes: Footnotes) -> Iterator[StepView]:
    before: list[float] = []
    seen: set[tuple[str, str]] = set()
    for step in trial.steps:
        belief = step.belief
        held = [(side, text) for side in SIDES for text in getattr(belief, f"evidence_{side}")]
        new = [item for item in dict.fromkeys(held) if item[1] and item not in seen]
        change = belief.numbers[0] - before[0] if len(before) == len(belief.numbers) == 1 else None
        taken = belief.action == "submit" or bool(step.result) or step is not trial.steps[-1]
        found = [notes.of(name, trial) for name in _source_ids(belief, trial)] if taken else []
        sources = list({note.number: note for note in found if note}.values())
        action = _ACTIONS.get(belief.action, f"Used {belief.action}")
        action = action if taken else f"Ended before its {belief.action}"
        yield StepView(step, action, change, new, sources)
        before = belief.numbers
        seen.update(held)


def _source_ids(belief: Belief, trial: Trial) -> list[str]:
    """The ids of what an action read or found. A source keeps the query that found it."""
    if belief.action == "read_files":
        return belief.source_ids
    if belief.action == "open_url":
        address = "".join(belief.action_input.split()[:1])
        return [name for name, s in trial.sources.items() if s.read and known_address(address, [s.url])]
    if belief.action == "submit":
        return []
    prefix = _ID_PREFIXES.get(belief.action, _OWN_TOOLS)
    asked = one_line(belief.action_input, 400)
    query = asked.partition(" ")[0].strip(",;`'\"") if prefix == "series_" else asked
    queries = {query, code_of(belief), *(one_line(line, 400) for line in input_lines(belief))}
    return [name for name, s in trial.sources.items() if name.startswith(prefix) and s.query in queries]


def _without_folders(search: str) -> str:
    """The engines without their paths, since a report gets passed on: `folder:/home/ann/notes` is `folder:notes`."""
    return re.sub(r"(?<=:)[^,]*[/\\](?=[^,/\\])", "", one_line(search, 1000))
