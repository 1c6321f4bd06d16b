"""Scores and calibration fits, as a terminal shows them."""

import math
from collections.abc import Sequence
from pathlib import Path

from llmforecast.common.text import count, one_line
from llmforecast.common.usage import dollars
from llmforecast.core.fit import Fit, FitStep, ForecastRow, Parameters, Validation
from llmforecast.core.kinds import KINDS
from llmforecast.core.quantity import show
from llmforecast.report.prose import NO_PROVEN_EDGE
from llmforecast.report.terminal import MISSING, figure, say, show_section, show_table, span
from llmforecast.scoring.breakdown import KindScores
from llmforecast.scoring.ledger import AFTER_CLOSE, HINDSIGHT
from llmforecast.scoring.score import (
    MIN_QUESTIONS,
    SURE,
    Assessment,
    Bias,
    Comparison,
    Group,
    PaperStakes,
    ScoreReport,
    Scores,
)
from llmforecast.stats.bootstrap import verdict_of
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
MEMBER_HEADER = ("Member", "Questions", "A trial", "Alone", "Pool with it", "Without", "Gain, 95% interval")
MEMBER_NOTE = (
    "These are Brier scores, or log scores for numbers and dates. A gain above 0 means that the member "
    "helped the pool, on the questions where others had trials too."
)
PERSON_HEADER = ("Forecaster", "Questions", "Brier", "95% interval", "Gain over llmforecast", "Verdict")
PERSON_NOTE = (
    "All are scored on the same questions and days. A lower Brier score is better, as is a gain above 0."
)
_VERDICTS = {
    "better": "Yes",
    "worse": "No, worse",
    "cannot tell": "Cannot tell yet",
    "too few": "Too few to tell",
}
_BIASES = {
    "overconfident": ("No, overconfident", "Read your forecasts as less sure than they say"),
    "underconfident": ("No, underconfident", "Read your forecasts as surer than they say"),
    "leans_yes": ("No, leans yes", "Read your chances of yes as too high"),
    "leans_no": ("No, leans no", "Read your chances of yes as too low"),
}
_MAX_UNITS = 3
_MAX_GROUPS = 30
_MAX_OFFSETS = 20
_HEADINGS = {
    "rows": "Leave-one-out scores",
    "questions": "Scores on held-out questions, each counted once",
    "dates": "Scores on held-out dates, each question counted once",
}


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
    found, skill = [], {comparison.against: comparison for comparison in report.skill}
    if skill:
        found.append(("Any good?", _skill(skill["coin"], skill.get("base_rate"))))
    for scores in report.by_kind:
        if scores.kind == "options":
            found.append(("Any good at options?" if skill else "Any good?", _skill_at_options(scores)))
        elif scores.coverage_90 is not None:
            found.append((f"Do the intervals of {KIND_NAMES[scores.kind].lower()} hold?", _coverage(scores)))
        if gain := scores.update_gain:
            facts = f"they changed the log score by {gain.mean:+.4f}, on {count(scores.updated, 'question')}"
            head = _VERDICTS[verdict_of(gain) if scores.updated >= MIN_QUESTIONS else "too few"]
            found.append((f"Did updates help {KIND_NAMES[scores.kind].lower()}?", f"{head}: {facts}."))
    found += _site_score(report)
    if report.raw is None:
        return found
    if report.bias and (report.by_person or not report.biases):
        found.insert(1, ("Am I calibrated?", _calibration(report.bias, report)))
    for name, own in list(report.biases.items())[:_MAX_GROUPS]:
        if own.verdict != "too_few" or not report.by_person:
            found.append((f"Is {one_line(name, 40)} calibrated?", _calibration(own, None)))
    raw = {comparison.against: comparison for comparison in report.raw.comparisons}
    if "market_price" in raw:
        found.append(("Beat the price?", _answer(raw["market_price"])))
    if report.paper_stakes:
        found.append(("Would its edges have paid?", f"{_stakes(report.paper_stakes)} {NO_PROVEN_EDGE}"))
    if "prior" in raw:
        found.append(("Beat the prior?", _answer(raw["prior"])))
    if not raw.keys() & {"market_price", "prior"}:
        found.append(("Beat the price?", "Unknown: none of these forecasts has a price or a prior."))
    if "first_forecast" in raw:
        found.append(("Did updates help?", _answer(raw["first_forecast"])))
    if report.calibrated:
        against_raw = next(c for c in report.calibrated.comparisons if c.against == "raw")
        found.append(("Did calibration help?", _answer(against_raw)))
    return found


def _early_answers(report: ScoreReport, questions: int) -> list[tuple[str, str]]:
    """What can be said before there are enough questions for a verdict: the scores, and how many more it takes."""
    comparisons = [c for c in report.skill if c.against == "coin"]
    if report.raw:
        comparisons += [c for c in report.raw.comparisons if c.against not in ("coin", "base_rate")]
    found = [("So far:", f"{_scores_of(c)}.") for c in comparisons]
    if report.calibrated:
        found += [
            ("Calibrated:", f"{_scores_of(c)}.") for c in report.calibrated.comparisons if c.against == "raw"
        ]
    if report.paper_stakes:
        found.append(("Would its edges have paid?", f"{_stakes(report.paper_stakes)} {NO_PROVEN_EDGE}"))
    lower = "A lower Brier score is better. " if comparisons else ""
    verdict = f"Too few to tell. {lower}Resolve {MIN_QUESTIONS - questions} more for a verdict."
    return [*found, *_site_score(report), ("Any good?", verdict)]


def _site_score(report: ScoreReport) -> list[tuple[str, str]]:
    if not (site := report.metaculus):
        return []
    facts = f"on average over {count(site.questions, 'question')}, and {site.total:,.1f} in all"
    return [("Metaculus's baseline score?", f"{site.mean.mean:,.1f}: {facts}. An even guess gets 0.")]


def _scores_of(c: Comparison) -> str:
    sample = count(c.questions, "question")
    return f"Brier {c.brier:.4f} against {c.rival_brier:.4f} for {RIVALS[c.against]}, on {sample}"


def _answer(c: Comparison) -> str:
    facts = _scores_of(c)
    if c.verdict == "too_few":
        return f"Too few to tell: {facts}. A verdict takes at least {MIN_QUESTIONS}."
    if c.verdict != "unclear":
        return f"{_VERDICTS[c.verdict]}: {facts}."
    if c.gain.low == c.gain.high == 0:
        return f"No, the same: {facts}."
    if verdict_of(c.gain) in ("better", "worse"):
        return f"Cannot tell yet: {facts}. A few upsets would undo that gap."
    return f"Cannot tell yet: {facts}. Luck could explain that gap."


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
        return (
            f"Nothing to stake: of {count(paper.forecasts, 'forecast')}, none had a positive edge.{unknown}"
        )
    interval = (
        "too few events for an interval"
        if mean.low is None
        else f"95% interval {span(mean.low, mean.high, '+.1%')}"
    )
    head = "Yes" if (mean.low or 0) > 0 else "No, they lost" if (mean.high or 0) < 0 else "Cannot tell yet"
    return (
        f"{head if paper.events >= MIN_QUESTIONS else 'Too few to tell'}: $1 on paper on each of "
        f"{count(paper.stakes, 'positive edge')} in {count(paper.events, 'event')} would have "
        f"{'lost' if paper.profit < 0 else 'made'} ${abs(paper.profit):,.2f} after fees, "
        f"or {mean.mean:+.1%} ({interval}).{unknown}"
    )


def _skill(coin: Comparison, base_rate: Comparison | None) -> str:
    """The verdict on skill. The base rate is the harder test, but losing to the coin settles it alone."""
    if coin.verdict in ("worse", "too_few"):
        return _answer(coin)
    if base_rate is None:
        return "Cannot tell yet: every outcome so far is the same."
    return _answer(base_rate)


def _skill_at_options(scores: KindScores) -> str:
    assert scores.brier
    assert scores.gain
    sample, low, high = count(scores.questions, "question"), scores.gain.low or 0, scores.gain.high or 0
    facts = f"multi-class Brier {scores.brier.mean:.4f} against {scores.guess_brier:.4f} for an even guess, on {sample}"
    if scores.questions < MIN_QUESTIONS:
        return f"Too few to tell: {facts}. A verdict takes at least {MIN_QUESTIONS}."
    if low <= 1e-9 and high >= -1e-9:
        return f"Cannot tell yet: {facts}. Luck could explain any gap."
    return f"{'Yes' if low > 0 else 'No, worse'}: {facts}."


def _coverage(scores: KindScores) -> str:
    share, n = scores.coverage_90 or 0.0, scores.questions
    facts = f"the 90% interval held {share:.0%} of the outcomes, on {count(n, 'question')}"
    if n < MIN_QUESTIONS:
        return f"Too few to tell: {facts}. A verdict takes at least {MIN_QUESTIONS}."
    if abs(share - 0.9) <= 1.96 * math.sqrt(0.09 / n):
        return f"Yes: {facts}, which is within luck."
    return f"No, too {'narrow' if share < 0.9 else 'wide'}: {facts}. `llmforecast calibrate` may mend that."


def kind_tables(report: ScoreReport) -> list[tuple[tuple[str, ...], list[tuple[str, ...]]]]:
    """The heading and rows of the scores by kind. None where every question is one of yes or no."""
    if all(scores.kind == "yes_no" for scores in report.by_kind):
        return []
    chances: list[tuple[str, ...]] = []
    quantities: list[tuple[str, ...]] = []
    for s in report.by_kind:
        name, n = KIND_NAMES[s.kind], f"{s.questions:,}"
        if s.brier:
            figures = s.brier.mean, s.guess_brier, s.log_score.mean, s.guess_log_score
            chances.append((name, n, *(f"{figure:.4f}" for figure in figures)))
            continue
        for label, own in ((name, s), (f"{name}, calibrated", s.calibrated)):
            if own:
                crps = [
                    f"{show(float(f'{x:.4g}'))} {one_line(unit, 20)}".strip() for unit, x in own.crps.items()
                ]
                covered = f"{own.coverage_50:.0%}", f"{own.coverage_90:.0%}"
                quantities.append(
                    (label, n, f"{own.log_score.mean:.4f}", listed(crps, _MAX_UNITS, "; "), *covered)
                )
    tables: list[tuple[tuple[str, ...], list[tuple[str, ...]]]] = [
        (("Kind", "Questions", "Brier", "Even guess", "Log score", "Even guess"), chances),
        (("Kind", "Questions", "Log score", "CRPS", "In 50% interval", "In 90% interval"), quantities),
    ]
    return [table for table in tables if table[1]]


def member_rows(report: ScoreReport) -> list[tuple[str, ...]]:
    several = len({member.kind for member in report.by_member}) > 1
    return [
        (
            one_line(m.name, 50) + (f", {KIND_NAMES[m.kind].lower()}" if several else ""),
            f"{m.questions:,}",
            dollars(m.cost_per_trial_usd),
            *(figure(value, ".4f") for value in (m.alone, m.pool_with, m.pool_without)),
            f"{m.gain.mean:+.4f} ({span(m.gain.low, m.gain.high, '+.4f')})" if m.gain else MISSING,
        )
        for m in report.by_member
    ]


def person_rows(report: ScoreReport) -> list[tuple[str, ...]]:
    return [
        (
            one_line(group.name, 40),
            f"{group.scores.questions:,}",
            f"{group.scores.brier:.4f}",
            span(group.scores.brier_interval.low, group.scores.brier_interval.high, ".4f"),
            f"{c.gain.mean:+.4f} ({span(c.gain.low, c.gain.high, '+.4f')})" if c else MISSING,
            c.verdict.replace("_", " ") if c else MISSING,
        )
        for group in report.by_person
        for c in [group.comparison]
    ]


def describe_left_out(report: ScoreReport) -> str:
    """A sentence on what was left out. Empty if nothing was."""
    if not report.left_out:
        return ""
    reasons = ", ".join(f"{n:,} {reason}" for reason, n in report.left_out.items())
    hint = " Score backtests apart with --backtests." if "backtest" in report.left_out else ""
    return f"Left out: {reasons}.{hint}"


def show_scores(report: ScoreReport) -> None:
    noun = f"{report.kind} forecast" if report.kind else "forecast"
    counted: list[KindScores | Scores] = [s for s in report.by_kind if s.brier is None]
    counted += [report.raw.scores] if report.raw else []
    forecasts, questions = sum(s.forecasts for s in counted), sum(s.questions for s in counted)
    say(f"Scored {count(forecasts, noun)} on {count(questions, 'question')}.", "bold")
    if report.left_out:
        say(describe_left_out(report))
    for header, rows in (tables := kind_tables(report)):
        show_section(header, rows)
    if tables:
        say(
            "Each question counts once. Lower is better for Brier and CRPS, and higher for the log score.",
            "dim",
        )
    say()
    is_few = questions < MIN_QUESTIONS
    for question, answer in _early_answers(report, questions) if is_few else answers(report):
        say(f"{question} {answer}")
    if people := person_rows(report):
        show_section(PERSON_HEADER, people, "You and your colleagues")
        say(PERSON_NOTE, "dim")
    if members := member_rows(report):
        show_section(MEMBER_HEADER, members, "By member")
        say(MEMBER_NOTE, "dim")
    if report.raw and not is_few:
        _show_rows(report, report.raw)
    say()
    unknown = report.forecasts_of_unknown_cost if report.cost_per_forecast_usd is not None else 0
    aside = f", leaving out {unknown:,} of unknown cost" if unknown else ""
    say(f"Cost per forecast: {dollars(report.cost_per_forecast_usd, report.cost_is_upper_bound)}{aside}.")
    for warning in report.warnings:
        say(f"Warning: {warning}", "yellow")


def _show_rows(report: ScoreReport, raw: Assessment) -> None:
    """Show the scores of each probability as a yes/no row. Options leave out the figures that they would flatter."""
    assessments = {"raw": raw} | ({"calibrated": report.calibrated} if report.calibrated else {})
    index = not report.has_options
    if report.has_options:
        say(f"\n{OPTIONS_AS_ROWS}")
    _show_measures({name: found.scores for name, found in assessments.items()}, index=index)
    for name, found in assessments.items():
        if fair := [c for c in found.comparisons if index or c.against not in ("coin", "base_rate")]:
            _show_comparisons(name, fair)
    _show_groups("Category", report.by_category, index=index)
    _show_groups("Model", report.by_model, index=index)
    for name, found in assessments.items():
        _show_reliability(name, found)


def _show_measures(kinds: dict[str, Scores], *, index: bool) -> None:
    columns = [
        {
            ("Forecasts", ""): f"{s.forecasts:,}",
            ("Brier", "lower"): f"{s.brier:.4f}",
            ("Brier, 95% interval", ""): span(s.brier_interval.low, s.brier_interval.high, ".4f"),
            ("Brier Index", "higher"): f"{s.brier_index:.2f}",
            ("Index, 95% interval", ""): span(s.brier_index_interval.low, s.brier_index_interval.high, ".2f"),
            ("Log loss", "lower"): f"{s.log_loss:.4f}",
            ("ECE", "lower"): f"{s.ece:.4f}",
            ("Reliability", "lower"): f"{s.reliability:.4f}",
            ("Resolution", "higher"): f"{s.resolution:.4f}",
            ("Uncertainty", ""): f"{s.uncertainty:.4f}",
        }
        for s in kinds.values()
    ]
    rows = [
        (key[0], *(column[key] for column in columns), key[1])
        for key in columns[0]
        if index or "Index" not in key[0]
    ]
    show_section(("Score", *map(str.capitalize, kinds), "Better is"), rows)


def _show_comparisons(kind: str, comparisons: Sequence[Comparison]) -> None:
    rows = [
        (
            RIVALS[c.against],
            f"{c.questions:,}",
            f"{c.gain.mean:+.4f}",
            span(c.gain.low, c.gain.high, "+.4f"),
            c.verdict.replace("_", " "),
        )
        for c in comparisons
    ]
    title = f"Gain in Brier, {kind} (above 0 is better)"
    show_section(("Against", "Questions", "Gain", "95% interval", "Verdict"), rows, title)


def _show_groups(heading: str, groups: Sequence[Group], *, index: bool) -> None:
    if not groups:
        return
    header = [heading, "Forecasts", "Brier", "Index", "Log loss", "Cost", "Gain on price or prior"]
    rows = [
        [
            one_line(group.name, 40),
            f"{group.scores.forecasts:,}",
            f"{group.scores.brier:.4f}",
            f"{group.scores.brier_index:.2f}" if index else None,
            f"{group.scores.log_loss:.4f}",
            None
            if group.cost_per_forecast_usd is None
            else dollars(group.cost_per_forecast_usd, group.cost_is_upper_bound),
            f"{c.gain.mean:+.4f} {c.verdict.replace('_', ' ')}" if (c := group.comparison) else None,
        ]
        for group in groups[:_MAX_GROUPS]
    ]
    filled = [n for n in range(len(header)) if any(row[n] is not None for row in rows)]
    cells = [[row[n] for n in filled] for row in rows]
    show_section([header[n] for n in filled], cells, f"By {heading.lower()}, raw")
    if len(groups) > _MAX_GROUPS:
        say(f"And {len(groups) - _MAX_GROUPS:,} smaller: see --json.", "dim")


def _show_reliability(kind: str, assessment: Assessment) -> None:
    rows = [
        (
            f"{b.start:.0%} to {b.end:.0%}",
            f"{b.count:,}",
            f"{b.forecast:.1%}",
            f"{b.observed:.1%}",
            f"{b.low:.0%} to {b.high:.0%}",
        )
        for b in assessment.reliability_table
    ]
    show_section(("Range", "Forecasts", "Said", "Happened", "95% interval"), rows, f"Reliability, {kind}")


def show_fit(fit: Fit) -> None:
    for kind, width in fit.widths.items():
        say(
            f"{KIND_NAMES.get(kind, kind)}, on {count(width.questions, 'question')} from {width.source}",
            "bold",
        )
        say(width.reason)
        if gain := width.gain:
            say(
                f"Held-out gain in log score: {gain.mean:+.4f} (90% interval {span(gain.low, gain.high, '+.4f')})."
            )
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
    if fit.steps:
        header = ("Step", "Questions", "Brier gain", "One standard error", "Kept")
        show_section(header, map(_step_cells, fit.steps))
    if not fit.parameters.is_identity:
        _show_parameters(fit.parameters)
    if fit.validation:
        _show_validation(fit.validation)


def _step_cells(step: FitStep) -> tuple[object, ...]:
    name, questions = step.name.capitalize(), f"{step.questions:,}"
    if step.gain is None:
        return name, questions, None, None, "no: too few questions"
    error = span(step.gain.low, step.gain.high, "+.4f")
    return name, questions, f"{step.gain.mean:+.4f}", error, "yes" if step.kept else "no"


def _show_parameters(given: Parameters) -> None:
    weights = {"Weight on a seen prior": given.weight_seen, "Weight on an unseen price": given.weight_unseen}
    offsets = sorted(given.offsets.items(), key=lambda item: -abs(item[1]))
    values = [
        ("Slope", given.slope),
        ("Intercept", given.intercept),
        *((name, weight) for name, weight in weights.items() if weight),
        *((f"Offset: {one_line(name, 40)}", offset) for name, offset in offsets[:_MAX_OFFSETS]),
    ]
    show_section(("Parameter", "Value"), [(name, f"{value:z.3f}") for name, value in values])
    if len(offsets) > _MAX_OFFSETS:
        say(f"Not shown: {count(len(offsets) - _MAX_OFFSETS, 'smaller offset')}. --json lists them all.")


def _show_validation(found: Validation) -> None:
    rows = [
        (name, f"{scores.brier:.4f}", f"{scores.log_loss:.4f}")
        for name, scores in (("Before", found.before), ("After", found.after))
    ]
    show_section(("", "Brier", "Log loss"), rows, _HEADINGS[found.held_out])
    ends = span(found.gain.low, found.gain.high, "+.4f")
    interval = "too few questions for an interval" if found.gain.low is None else f"95% interval {ends}"
    say(f"Brier gain: {found.gain.mean:+.4f} ({interval}).")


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
