"""Scorecards, comparisons of labels and leak audits, as a terminal shows them."""

from collections.abc import Sequence

from llmforecast.common.text import count, one_line, percent
from llmforecast.common.usage import dollars
from llmforecast.evals.champs import PRINCIPLES, Scorecard, Summary, summarize
from llmforecast.evals.labels import LabelComparison
from llmforecast.evals.leaks import Audit
from llmforecast.report.terminal import chances, figure, say, show_section, show_table


def _score(score: float | None) -> str:
    return figure(score, ".2f")


def show_scorecard(card: Scorecard) -> None:
    say(one_line(card.question, 300), "bold")
    say()
    if not card.trials:
        say("No trial answered, so there is nothing to score.")
        return
    trials = card.trials if len(card.trials) > 1 else []
    rows = [
        (letter, name, _score(card.scores[letter]), " ".join(_score(t[letter]) for t in trials))
        for letter, name in PRINCIPLES.items()
    ]
    show_table(("", "Principle", "Score", "By trial" if trials else ""), rows)
    _show_verdict(summarize([card]))
    if card.failed_trials:
        say(f"Left out: {count(card.failed_trials, 'failed trial')}.")
    if card.fabricated_citations:
        say(f"! {count(card.fabricated_citations, 'fabricated citation')}.", "yellow")
    _show_quotes([card])


def _show_quotes(cards: Sequence[Scorecard]) -> None:
    found, missing = sum(c.quotes_found for c in cards), sum(c.quotes_missing for c in cards)
    if found or missing:
        say(
            f"Quotes: {found:,} of {found + missing:,} found in the cited source.",
            "yellow" if missing else None,
        )


def show_scorecards(cards: Sequence[Scorecard], summary: Summary) -> None:
    rows = [
        (
            card.id[:8] + ("!" if card.fabricated_citations or card.quotes_missing else ""),
            *(_score(card.scores[letter]) for letter in PRINCIPLES),
            one_line(card.question, 160),
        )
        for card in cards
    ]
    show_table(("Run", *PRINCIPLES, "Question"), rows)
    means = [(key, name, _score(summary.means[key]), summary.counts[key]) for key, name in PRINCIPLES.items()]
    show_section(("", "Principle", "Mean", "Runs"), means)
    _show_verdict(summary)
    if lost := sum(card.failed_trials for card in cards):
        runs = f", and {count(len(summary.failed), 'run')} with no answer" if summary.failed else ""
        say(f"Left out: {count(lost, 'failed trial')}{runs}.")
    if marked := {*summary.fabricated, *summary.misquoted}:
        say(f"! marks {count(len(marked), 'run')} with fabricated citations or quotes.", "yellow")
    _show_quotes(cards)


def _show_verdict(summary: Summary) -> None:
    say()
    if letter := summary.weakest:
        scored = sum(mean is not None for mean in summary.means.values())
        say(f"Overall: {_score(summary.overall)}, on {scored} of {len(PRINCIPLES)} principles.")
        say(f"Weakest: {letter}, {PRINCIPLES[letter]} ({_score(summary.means[letter])}).")


def show_comparison(comparison: LabelComparison) -> None:
    a, b = sides = comparison.sides
    for name, (before, after) in comparison.differences.items():
        say(f"{name}: {before} in {a.label}, {after} in {b.label}")
    rows = [
        (
            *(chances(s.probabilities[i]) for s in sides),
            *(_score(s.overall[i]) for s in sides),
            one_line(text, 120),
        )
        for i, text in enumerate(comparison.questions)
    ]
    show_table((a.label, b.label, f"CHAMPS {a.label}", f"CHAMPS {b.label}", "Question"), rows)
    totals = [
        *(
            (f"{key} {name}", *(_score(s.champs.means[key]) for s in sides))
            for key, name in PRINCIPLES.items()
        ),
        ("Overall", *(_score(side.champs.overall) for side in sides)),
        ("Runs with quotes not found", *(len(side.champs.misquoted) for side in sides)),
        ("Runs with fabricated citations", *(len(side.champs.fabricated) for side in sides)),
        ("Brier, where resolved", *(figure(side.brier, ".4f") for side in sides)),
        ("Cost", *(dollars(side.cost_usd, side.unconfirmed_usd) for side in sides)),
    ]
    show_section(("", a.label, b.label), totals)
    gain = comparison.gain
    verdict = "too few to tell"
    if gain.low is not None and gain.high is not None:
        verdict = f"95% interval {gain.low:+.2f} to {gain.high:+.2f}"
        verdict += ", which does not tell them apart" if gain.low <= 0 <= gain.high else ""
    say(f"\n{b.label} against {a.label}: {gain.mean:+.2f} over {count(len(rows), 'question')} ({verdict}).")


def show_audit(audit: Audit) -> None:
    for run in audit.runs:
        if run.leaks:
            say(f"{run.id[:8]} as of {run.as_of}: {one_line(run.question)}", "bold")
            for leak in run.leaks:
                say(f"  {leak.url or 'Its own reasoning'}", "dim")
                say(f"  {one_line(leak.text, 1000)}")
            say()
    if audit.leak_rate is None or audit.interval is None:
        say("No run could be judged.")
        return
    low, high = map(percent, audit.interval)
    share = f"{audit.leaked} of {count(audit.judged, 'run')}; 95% interval {low} to {high}"
    say(f"Leak rate, model-labelled: {percent(audit.leak_rate)} ({share}).")
    if unjudged := len(audit.runs) - audit.judged:
        say(f"Not counted: {count(unjudged, 'run')} that could not be judged in full.")
    if audit.brier_leaked is not None and audit.brier_clean is not None:
        say(f"Brier score: {audit.brier_leaked:.4f} with a leak, {audit.brier_clean:.4f} without.")
