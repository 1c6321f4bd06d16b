"""Scores and calibration fits, as a terminal shows them."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from llmforecast.common.text import count, one_line
from llmforecast.common.usage import dollars
from llmforecast.core.fit import Fit, FitStep, ForecastRow, Parameters
from llmforecast.core.kinds import KINDS
from llmforecast.core.quantity import show
from llmforecast.report.prose import NO_PROVEN_EDGE
from llmforecast.report.terminal import (
    MISSING,
    estimate,
    figure,
    filled_columns,
    gain_cells,
    say,
    show_section,
    show_table,
    span,
)
from llmforecast.scoring.breakdown import KindScores
from llmforecast.scoring.ledger import AFTER_CLOSE, HINDSIGHT
from llmforecast.scoring.score import MIN_QUESTIONS, SURE, Bias, Comparison, Group, PaperStakes, ScoreReport
from llmforecast.stats.bootstrap import Interval, verdict_of
from llmforecast.tables.reader import listed

RIVALS = {
    "coin": "always saying 50%",
    "base_rate": "the base rate in hindsight",
    "market_price": "the market price",
    "prior": "the prior",
    "prior_or_price": "the price or prior",
    "raw": "the raw forecasts",
    "first_forecast": "never updating",
    "tool": "llmforecast",
}
KIND_NAMES = {name: kind.title for name, kind in KINDS.items()}
OPTIONS_AS_ROWS = (
    "Below, each option counts as a yes/no row. Most are easy, so these figures flatter: "
    "use them for reliability, and against the price."
)
_GUESSES = ("coin", "base_rate")
_RIVAL_QUESTIONS = {
    "market_price": "Beat the price?",
    "prior": "Beat the prior?",
    "first_forecast": "Did updates help?",
    "raw": "Did calibration help?",
}
_BIASES = {
    "overconfident": ("No, overconfident", "Read your forecasts as less sure than they say"),
    "underconfident": ("No, underconfident", "Read your forecasts as surer than they say"),
    "leans_yes": ("No, leans yes", "Read your chances of yes as too high"),
    "leans_no": ("No, leans no", "Read your chances of yes as too low"),
}
_MAX_UNITS = 3
_MAX_GROUPS = 30
_NOISE = 1e-9  # of floating point
_HEADINGS = {
    "rows": "Leave-one-out scores",
    "questions": "Scores on held-out questions, each counted once",
    "dates": "Scores on held-out dates, each question counted once",
}


class ScoreTable(NamedTuple):
    """A table that both the terminal and the track record show."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str | None = None
    note: str = ""


def nothing_to_score(report: ScoreReport, table: Path | None, store: object) -> str:
    """Why a table, or else a folder of runs, gave no score."""
    if report.left_out.keys() & {HINDSIGHT, AFTER_CLOSE, "with conflicting outcomes"}:
        why = f"{table or store}: no resolved forecast counts"
    elif table:
        why = f"{table}: no {report.kind or 'row'} has both a forecast and an outcome"
    elif report.left_out:
        why = f"{store}. Record outcomes with `llmforecast resolve`"
    else:
        why = f"{store}. Make a run with `llmforecast forecast`"
    return f"Nothing to score in {why}. {describe_left_out(report)}".strip()


def answers(report: ScoreReport) -> list[tuple[str, str]]:
    """The questions that a user has, each with its answer in plain words."""
    found = [("Any good?", _skill(*report.skill))] if report.skill else []
    for scores in report.by_kind:
        name = KIND_NAMES[scores.kind].lower()
        if scores.kind == "options" and scores.brier and scores.gain:
            facts = f"multi-class Brier {scores.brier.mean:.4f} against {scores.guess_brier:.4f} for an even guess"
            question = "Any good at options?" if report.skill else "Any good?"
            found.append((question, _gain_verdict(scores.gain, facts, scores.questions)))
        if scores.coverage_90 is not None:
            coverage = _coverage(scores.coverage_90, scores.questions)
            found.append((f"Do the intervals of {name} hold?", coverage))
        if gain := scores.update_gain:
            facts = f"they changed the log score by {gain.mean:+.4f}"
            found.append((f"Did updates help {name}?", _gain_verdict(gain, facts, scores.updated)))
    if report.bias and (report.by_person or not report.biases):
        found.insert(1, ("Am I calibrated?", _calibration(report.bias, report)))
    for name, own in list(report.biases.items())[:_MAX_GROUPS]:
        if own.verdict != "too_few" or not report.by_person:
            found.append((f"Is {one_line(name, 40)} calibrated?", _calibration(own, None)))
    rivals = _against_rivals(report)
    if report.raw and not any(c.against in ("market_price", "prior") for c in rivals):
        found.append(("Beat the price?", "Unknown: none of these forecasts has a price or a prior."))
    return [*found, *((_RIVAL_QUESTIONS[c.against], _answer(c)) for c in rivals), *_on_markets(report)]


def _early_answers(report: ScoreReport, questions: int) -> list[tuple[str, str]]:
    """What can be said before there are enough questions for a verdict: the scores, and how many more it takes."""
    found = [
        (
            "Calibrated:" if c.against == "raw" else "So far:",
            f"{_briers(c)}, on {count(c.questions, 'question')}.",
        )
        for c in (*report.skill[:1], *_against_rivals(report))
    ]
    lower = "A lower Brier score is better. " if found else ""
    verdict = f"Too few to tell. {lower}Resolve {MIN_QUESTIONS - questions} more for a verdict."
    return [*found, *_on_markets(report), ("Any good?", verdict)]


def _against_rivals(report: ScoreReport) -> list[Comparison]:
    """The raw forecasts against each rival that is no mere guess, and the calibrated forecasts against the raw."""
    raw, calibrated = (each.comparisons if each else [] for each in (report.raw, report.calibrated))
    return [c for c in raw if c.against not in _GUESSES] + [c for c in calibrated if c.against == "raw"]


def _on_markets(report: ScoreReport) -> Iterator[tuple[str, str]]:
    if report.paper_stakes:
        yield "Would its edges have paid?", f"{_stakes(report.paper_stakes)} {NO_PROVEN_EDGE}"
    if site := report.metaculus:
        facts = f"on average over {count(site.questions, 'question')}, and {site.total:,.1f} in all"
        yield "Metaculus's baseline score?", f"{site.mean.mean:,.1f}: {facts}. An even guess gets 0."


def _verdict(head: str, facts: str, questions: int, remark: str = "") -> str:
    """Word a verdict. With too few questions, only its facts are given."""
    if questions < MIN_QUESTIONS:
        head, remark = "Too few to tell", f"A verdict takes at least {MIN_QUESTIONS}."
    return f"{head}: {facts}, on {count(questions, 'question')}. {remark}".strip()


def _gain_verdict(gain: Interval, facts: str, questions: int) -> str:
    if (gain.low or 0) <= _NOISE and (gain.high or 0) >= -_NOISE:
        return _verdict("Cannot tell yet", facts, questions, "Luck could explain that gap.")
    return _verdict("Yes" if gain.mean > 0 else "No, worse", facts, questions)


def _briers(c: Comparison) -> str:
    return f"Brier {c.brier:.4f} against {c.rival_brier:.4f} for {RIVALS[c.against]}"


def _answer(c: Comparison) -> str:
    if c.gain.low == c.gain.high == 0:
        return _verdict("No, the same", _briers(c), c.questions)
    if c.verdict == "unclear" and verdict_of(c.gain) in ("better", "worse"):
        return _verdict("Cannot tell yet", _briers(c), c.questions, "A few upsets would undo that gap.")
    return _gain_verdict(c.gain, _briers(c), c.questions)


def _calibration(bias: Bias, report: ScoreReport | None) -> str:
    """The verdict on the raw forecasts, the figures behind it, and given our own `report` what to do next."""
    sample = count(bias.questions, "independent question")
    early = f" Not counted until their close: {bias.early:,} that resolved early." if bias.early else ""
    if bias.verdict == "too_few" or bias.basis is None:
        more = MIN_QUESTIONS - bias.questions
        return f"Too few to tell: {sample} so far.{early} Resolve at least {more} more, and look again."
    gap, side = bias.gaps[bias.basis], "yes" if bias.basis == "yes" else "the likelier answer"
    you = "you" if report else "they"
    where = f"those of {sample} where {you} were at least {SURE:.0%} sure" if bias.basis == "sure" else sample
    facts = (
        f"on {where}, {you} first gave {side} {gap.said:.0%} on average, and it came true "
        f"{gap.happened:.0%} of the time. Luck allows {gap.low:.0%} to {gap.high:.0%}.{early}"
    )
    if bias.verdict == "within_luck":
        return f"Within luck: {facts} Change nothing for now: a smaller fault takes more questions to show."
    head, advice = _BIASES[bias.verdict]
    if report is None:
        return f"{head}: {facts}"
    if report.calibrated_bias and report.calibrated_bias.verdict == "within_luck":
        return f"{head}: {facts} Go by the calibrated forecasts, which are within luck."
    command = "llmforecast calibrate" + (" --include-backtests" if report.kind == "backtest" else "")
    return f"{head}: {facts} {advice}, and run `{command}` to fit a correction."


def _stakes(paper: PaperStakes) -> str:
    unknown = f" The edge of {count(paper.unknown, 'forecast')} is unknown." if paper.unknown else ""
    if not (mean := paper.mean_return):
        return f"Nothing to stake: no positive edge in {count(paper.forecasts, 'forecast')}.{unknown}"
    head = "Yes" if (mean.low or 0) > 0 else "No, they lost" if (mean.high or 0) < 0 else "Cannot tell yet"
    return (
        f"{head if paper.events >= MIN_QUESTIONS else 'Too few to tell'}: $1 on paper on each of "
        f"{count(paper.stakes, 'positive edge')} in {count(paper.events, 'event')} would have "
        f"{'lost' if paper.profit < 0 else 'made'} ${abs(paper.profit):,.2f} after fees, "
        f"or {estimate(mean, '+.1%')}.{unknown}"
    )


def _skill(coin: Comparison, base_rate: Comparison | None = None) -> str:
    """The verdict on skill. The base rate is the harder test, but losing to the coin settles it alone."""
    if coin.verdict in ("worse", "too_few"):
        return _answer(coin)
    if base_rate is None:
        return "Cannot tell yet: every outcome so far is the same."
    return _answer(base_rate)


def _coverage(share: float, questions: int) -> str:
    facts = f"the 90% interval held {share:.0%} of the outcomes"
    if abs(share - 0.9) <= 1.96 * math.sqrt(0.09 / questions):
        return _verdict("Yes", facts, questions, "That is within luck.")
    head = "No, too narrow" if share < 0.9 else "No, too wide"
    return _verdict(head, facts, questions, "`llmforecast calibrate` may mend that.")


def kind_tables(report: ScoreReport) -> list[ScoreTable]:
    """The scores by kind, of chances and of quantities. There are none where every question is one of yes or no."""
    if all(scores.kind == "yes_no" for scores in report.by_kind):
        return []
    chances, quantities = [], []
    for s in report.by_kind:
        name = KIND_NAMES[s.kind]
        if s.brier:
            figures = s.brier.mean, s.guess_brier, s.log_score.mean, s.guess_log_score
            chances.append((name, f"{s.questions:,}", *(f"{figure:.4f}" for figure in figures)))
        else:
            quantities.append(_quantity_row(name, s))
        if s.calibrated:
            quantities.append(_quantity_row(f"{name}, calibrated", s.calibrated))
    tables = [
        ScoreTable(("Kind", "Questions", "Brier", "Even guess", "Log score", "Even guess"), chances),
        ScoreTable(
            ("Kind", "Questions", "Log score", "CRPS", "In 50% interval", "In 90% interval"), quantities
        ),
    ]
    *first, last = (table for table in tables if table.rows)
    note = "Each question counts once. Lower is better for Brier and CRPS, and higher for the log score."
    return [*first, last._replace(note=note)]


def _quantity_row(name: str, s: KindScores) -> tuple[str, ...]:
    crps = [f"{show(float(f'{x:.4g}'))} {one_line(unit, 20)}".strip() for unit, x in s.crps.items()]
    covered = f"{s.coverage_50:.0%}", f"{s.coverage_90:.0%}"
    return name, f"{s.questions:,}", f"{s.log_score.mean:.4f}", listed(crps, _MAX_UNITS, "; "), *covered


def person_table(report: ScoreReport) -> ScoreTable:
    rows = [
        (
            one_line(group.name, 40),
            f"{group.scores.questions:,}",
            *gain_cells(group.scores.brier_interval, ".4f"),
            *_comparison_cells(group.comparison),
        )
        for group in report.by_person
    ]
    header = (
        "Forecaster",
        "Questions",
        "Brier",
        "95% interval",
        "Gain over llmforecast",
        "95% interval",
        "Verdict",
    )
    note = (
        "All are scored on the same questions and days. A lower Brier score is better, as is a gain above 0."
    )
    return ScoreTable(header, rows, "You and your colleagues", note)


def member_table(report: ScoreReport) -> ScoreTable:
    several = len({member.kind for member in report.by_member}) > 1
    rows = [
        (
            one_line(m.name, 50) + (f", {KIND_NAMES[m.kind].lower()}" if several else ""),
            f"{m.questions:,}",
            dollars(m.cost_per_trial_usd),
            *(figure(value, ".4f") for value in (m.alone, m.pool_with, m.pool_without)),
            *gain_cells(m.gain),
        )
        for m in report.by_member
    ]
    header = ("Member", "Questions", "A trial", "Alone", "Pool with it", "Without", "Gain", "95% interval")
    note = (
        "These are Brier scores, or log scores for numbers and dates. A gain above 0 means that the member "
        "helped the pool, on the questions where others had trials too."
    )
    return ScoreTable(header, rows, "By member", note)


def _comparison_cells(c: Comparison | None) -> tuple[str, str, str]:
    """A comparison's gain, its interval and its verdict."""
    return *gain_cells(c.gain if c else None), c.verdict.replace("_", " ") if c else MISSING


def describe_left_out(report: ScoreReport) -> str:
    """A sentence on what was left out. Empty if nothing was."""
    if not report.left_out:
        return ""
    reasons = ", ".join(f"{n:,} {reason}" for reason, n in report.left_out.items())
    hint = " Score backtests apart with --backtests." if "backtest" in report.left_out else ""
    return f"Left out: {reasons}.{hint}"


def show_scores(report: ScoreReport) -> None:
    noun = f"{report.kind} forecast" if report.kind else "forecast"
    counted = [(s.forecasts, s.questions) for s in report.by_kind if s.brier is None]
    counted += [(report.raw.scores.forecasts, report.raw.scores.questions)] if report.raw else []
    forecasts, questions = map(sum, zip(*counted, strict=True))
    say(f"Scored {count(forecasts, noun)} on {count(questions, 'question')}.", "bold")
    if report.left_out:
        say(describe_left_out(report))
    for table in kind_tables(report):
        show_section(*table)
    say()
    is_few = questions < MIN_QUESTIONS
    for question, answer in _early_answers(report, questions) if is_few else answers(report):
        say(f"{question} {answer}")
    show_section(*person_table(report))
    show_section(*member_table(report))
    if report.raw and not is_few:
        _show_rows(report)
    say()
    unknown = report.forecasts_of_unknown_cost if report.cost_per_forecast_usd is not None else 0
    aside = f", leaving out {unknown:,} of unknown cost" if unknown else ""
    say(f"Cost per forecast: {dollars(report.cost_per_forecast_usd, report.cost_is_upper_bound)}{aside}.")
    for warning in report.warnings:
        say(f"Warning: {warning}", "yellow")


def _show_rows(report: ScoreReport) -> None:
    """Show the scores of each probability as a yes/no row. Options leave out the figures that they would flatter."""
    index = not report.has_options
    if report.has_options:
        say(f"\n{OPTIONS_AS_ROWS}")
    _show_measures(report, index=index)
    for name, found in report.assessments.items():
        fair = [c for c in found.comparisons if index or c.against not in _GUESSES]
        gains = [(RIVALS[c.against], f"{c.questions:,}", *_comparison_cells(c)) for c in fair]
        title = f"Gain in Brier, {name} (above 0 is better)"
        show_section(("Against", "Questions", "Gain", "95% interval", "Verdict"), gains, title)
    _show_groups("Category", report.by_category, index=index)
    _show_groups("Model", report.by_model, index=index)
    for name, found in report.assessments.items():
        bins = [
            (
                f"{b.start:.0%} to {b.end:.0%}",
                f"{b.count:,}",
                f"{b.forecast:.1%}",
                f"{b.observed:.1%}",
                f"{b.low:.0%} to {b.high:.0%}",
            )
            for b in found.reliability_table
        ]
        show_section(("Range", "Forecasts", "Said", "Happened", "95% interval"), bins, f"Reliability, {name}")


def _show_measures(report: ScoreReport, *, index: bool) -> None:
    both = [found.scores for found in report.assessments.values()]
    rows = [
        ("Forecasts", *(f"{s.forecasts:,}" for s in both), ""),
        ("Brier", *(f"{s.brier:.4f}" for s in both), "lower"),
        ("Brier, 95% interval", *(span(s.brier_interval, ".4f") for s in both), ""),
        ("Brier Index", *(f"{s.brier_index:.2f}" for s in both), "higher"),
        ("Index, 95% interval", *(span(s.brier_index_interval, ".2f") for s in both), ""),
        ("Log loss", *(f"{s.log_loss:.4f}" for s in both), "lower"),
        ("ECE", *(f"{s.ece:.4f}" for s in both), "lower"),
        ("Reliability", *(f"{s.reliability:.4f}" for s in both), "lower"),
        ("Resolution", *(f"{s.resolution:.4f}" for s in both), "higher"),
        ("Uncertainty", *(f"{s.uncertainty:.4f}" for s in both), ""),
    ]
    header = ("Score", *map(str.capitalize, report.assessments), "Better is")
    show_section(header, [row for row in rows if index or "Index" not in row[0]])


def _show_groups(heading: str, groups: Sequence[Group], *, index: bool) -> None:
    header = [heading, "Forecasts", "Brier", "Index", "Log loss", "Cost", "Gain on price or prior"]
    rows = [
        [
            one_line(group.name, 40),
            f"{group.scores.forecasts:,}",
            f"{group.scores.brier:.4f}",
            f"{group.scores.brier_index:.2f}" if index else None,
            f"{group.scores.log_loss:.4f}",
            None
            if (cost := group.cost_per_forecast_usd) is None
            else dollars(cost, group.cost_is_upper_bound),
            f"{c.gain.mean:+.4f} {c.verdict.replace('_', ' ')}" if (c := group.comparison) else None,
        ]
        for group in groups[:_MAX_GROUPS]
    ]
    more = f"And {len(groups) - len(rows):,} smaller: see --json." if groups[_MAX_GROUPS:] else ""
    show_section(*filled_columns(header, rows), f"By {heading.lower()}, raw", more)


def show_fit(fit: Fit) -> None:
    for kind, width in fit.widths.items():
        sample = count(width.questions, "question")
        say(f"{KIND_NAMES.get(kind, kind)}, on {sample} from {width.source}", "bold")
        say(width.reason)
        if width.gain:
            say(f"Held-out gain in log score: {estimate(width.gain, '+.4f', '90%')}.")
        say()
    if fit.counts.rows:
        _show_curve(fit)


def _show_curve(fit: Fit) -> None:
    counts = fit.counts
    dates = f" from {count(counts.dates, 'date')}" if counts.dates else ""
    say(f"Calibration on {count(counts.rows, 'row')} of {count(counts.questions, 'question')}{dates}", "bold")
    say(f"{counts.yes:,} resolved yes, and {counts.with_prior:,} had a prior or a price.")
    if counts.left_out:
        say(f"Left out: {', '.join(f'{n:,} {why}' for why, n in counts.left_out.items())}.")
    if fit.models:
        say(f"Models: {', '.join(f'{one_line(name)} ({n:,})' for name, n in fit.models.items())}.")
    say()
    say(f"Method: {fit.method}. {fit.reason}")
    steps = [
        (step.name.capitalize(), f"{step.questions:,}", *gain_cells(step.gain), _kept(step))
        for step in fit.steps
    ]
    show_section(("Step", "Questions", "Brier gain", "One standard error", "Kept"), steps)
    if not fit.parameters.is_identity:
        _show_parameters(fit.parameters)
    if found := fit.validation:
        sides = {"Before": found.before, "After": found.after}
        rows = [(name, f"{scores.brier:.4f}", f"{scores.log_loss:.4f}") for name, scores in sides.items()]
        show_section(("", "Brier", "Log loss"), rows, _HEADINGS[found.held_out])
        say(f"Brier gain: {estimate(found.gain, '+.4f')}.")


def _kept(step: FitStep) -> str:
    return "yes" if step.kept else "no" if step.gain else "no: too few questions"


def _show_parameters(given: Parameters) -> None:
    weights = {"Weight on a seen prior": given.weight_seen, "Weight on an unseen price": given.weight_unseen}
    offsets = sorted(given.offsets.items(), key=lambda item: -abs(item[1]))
    values = [
        ("Slope", given.slope),
        ("Intercept", given.intercept),
        *((name, weight) for name, weight in weights.items() if weight),
        *((f"Offset: {one_line(name, 40)}", offset) for name, offset in offsets[:_MAX_GROUPS]),
    ]
    more = f"And {len(offsets) - _MAX_GROUPS:,} smaller: see --json." if offsets[_MAX_GROUPS:] else ""
    show_section(("Parameter", "Value"), [(name, f"{value:z.3f}") for name, value in values], note=more)


def show_calibrated(rows: Sequence[ForecastRow], numbers: Sequence[float]) -> None:
    cells = [
        (
            n,
            f"{row.probability:.4f}",
            f"{number:.4f}",
            one_line(row.category, 20),
            one_line(row.text or row.question, 100),
        )
        for n, (row, number) in enumerate(zip(rows, numbers, strict=True), 1)
    ]
    show_table(("Row", "Raw", "Calibrated", "Category", "Question"), cells)
