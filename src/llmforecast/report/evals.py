"""Scorecards, comparisons of labels, leak audits and search contests, for a terminal and a page."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from llmforecast.common.text import count, one_line, percent
from llmforecast.common.usage import dollars
from llmforecast.evals.champs import PRINCIPLES, Scorecard, Summary, summarize
from llmforecast.evals.contest import (
    COIN,
    NO_SEARCH,
    PRICE,
    UNSURE,
    ArmRecord,
    Contest,
    ContestGain,
    ContestGroup,
)
from llmforecast.evals.contest_questions import QuestionSample
from llmforecast.evals.labels import LabelComparison
from llmforecast.evals.leaks import Audit
from llmforecast.jobs.runner import Plan
from llmforecast.report.html import render_page
from llmforecast.report.runs import commonest
from llmforecast.report.terminal import MISSING, chances, figure, say, show_section, show_table, span

_GAIN = ("Gain", "95% interval", "Verdict")
MAY_REMEMBER = (
    "These questions have resolved, so the model may remember the answers from its training. That would flatter "
    "every arm and hide what search adds. Trust the result only for questions that resolved after its training."
)
_MODES = {
    "single": "One search of {} for the question's text, and then one answer.",
    "agentic": "The full loop: the model searches {} with queries of its own, and reads pages, until it answers.",
}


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


def describe_sample(sample: QuestionSample) -> str:
    return f"{count(len(sample.questions), 'question')} from {sample.origin}.{sample.describe_left_out()}"


def verdict(contest: Contest) -> tuple[str, str]:
    """Whether search helped, and the grounds."""
    scores = contest.overall.scores[1 : len(contest.arms)] if contest.overall else []
    better, worse, unclear = (
        [score.name for score in scores if score.gain and score.gain.verdict == word]
        for word in ("better", "worse", "cannot tell")
    )
    if not (contest.overall and scores):
        return "Cannot tell yet", "No arm with search can be compared."
    grounds = f"{len(better)} of {count(len(scores), 'arm')} with search beat no search by more than luck"
    grounds += f", on {count(contest.overall.questions, 'question')}."
    for words, names in (("Better", better), ("Worse", worse)):
        grounds += f" {words}: {', '.join(names)}." if names else ""
    if better:
        return "Mixed" if worse else "Yes", grounds
    if unclear:
        return "Not shown", grounds
    return "No, it did harm" if worse else "Cannot tell yet", grounds


def arms_explained(contest: Contest) -> dict[str, str]:
    """What each arm is, and each baseline that stands beside them."""
    found = {
        arm.name: "The model answers from what it knows. Every gain is measured from this arm."
        if arm.engine == NO_SEARCH
        else _MODES.get(arm.mode, "Searches {}.").format(arm.engine)
        for arm in contest.arms
    }
    baselines = {
        COIN: "No model: 50% on every question.",
        PRICE: "No model: what the market said on the day of the forecast. No arm was shown it.",
    }
    names = (score.name for group in (contest.overall, contest.priced) if group for score in group.scores)
    return found | {name: baselines[name] for name in names if name in baselines}


def show_contest(contest: Contest) -> None:
    model = contest.settings.get("models") or contest.settings.get("model")
    say(f"{model} on {count(contest.questions, 'question')} from {contest.origin}\n")
    say("Does search help? {}. {}".format(*verdict(contest)), "bold")
    say("\n".join([MAY_REMEMBER, *contest.notes, ""]), "yellow")
    say("".join(f"{name}: {meaning}\n" for name, meaning in arms_explained(contest).items()))
    for group, which in ((contest.overall, "that every arm answered"), (contest.priced, "with a price")):
        if group:
            rows = [(s.name, f"{s.brier:.4f}", f"{s.ece:.3f}", *_gain(s.gain)) for s in group.scores]
            title = f"Gain over no search on {_size(group)} {which}"
            show_table(("Arm", "Brier", "ECE", *_GAIN), rows, title)
            say()
    header = ("Arm", "Answered", "Failed", "Not run", "Searches", "Results", "Blind", "Dropped", "Cost")
    show_table(header, map(_work, contest.arms), "Work, with searches and usable results per question")
    if contest.duels:
        duels = [(duel.arm, duel.against, *_gain(duel.gain)) for duel in contest.duels]
        show_section(("Arm", "Against", *_GAIN), duels, "Engine against engine")
    if len(contest.by_category) > 1:
        _show_groups("By category", contest.by_category)
    if contest.by_confidence:
        low, high = UNSURE
        _show_groups(f"By whether no search was unsure ({low:.0%} to {high:.0%})", contest.by_confidence)


def contest_warnings(contest: Contest) -> list[str]:
    """The commonest warnings of the runs. The warning that search was off is left out."""
    found = sum((Counter(arm.warnings) for arm in contest.arms), Counter[str]())
    return commonest(Counter({t: n for t, n in found.items() if not t.endswith("Search was off.")}), "run")


def _show_groups(title: str, groups: Sequence[ContestGroup]) -> None:
    rows = [
        ("" if index else f"{group.name} ({group.questions})", s.name, f"{s.brier:.4f}", *_gain(s.gain))
        for group in groups
        for index, s in enumerate(group.scores)
    ]
    show_section(("Questions", "Arm", "Brier", *_GAIN), rows, title)


def _size(group: ContestGroup) -> str:
    rows = f" ({count(group.rows, 'row')})" if group.rows > group.questions else ""
    return count(group.questions, "question") + rows


def _gain(gain: ContestGain | None) -> tuple[str, str, str]:
    if gain is None:
        return MISSING, MISSING, MISSING
    return f"{gain.mean:+.4f}", span(gain.low, gain.high, "+.3f"), gain.verdict


def _work(arm: ArmRecord) -> tuple[object, ...]:
    means = (figure(mean, ".1f") for mean in (arm.searches, arm.results))
    counts = (arm.answered, arm.failed, arm.not_run)
    return (
        arm.name,
        *counts,
        *means,
        arm.blind,
        sum(arm.dropped.values()),
        dollars(arm.cost_usd, arm.unconfirmed_usd),
    )


def contest_page(contest: Contest) -> str:
    return render_page(
        "contest.html",
        contest=contest,
        warnings=contest_warnings(contest),
        unsure=UNSURE,
        verdict=verdict(contest),
        may_remember=MAY_REMEMBER,
        arms_explained=arms_explained(contest),
    )


def _total(plans: dict[str, Plan]) -> float | None:
    costs = [plan.cost_usd for plan in plans.values()]
    return None if None in costs else sum(cost or 0.0 for cost in costs)


def plans_as_json(sample: QuestionSample, plans: dict[str, Plan]) -> dict[str, Any]:
    arms = [
        {
            "name": name,
            "trials": p.trials and sum(p.trials),
            "estimated_cost_usd": p.cost_usd,
            "basis": p.basis,
        }
        for name, p in plans.items()
    ]
    questions = [q.model_dump(mode="json") | {"question": q.text} for q in sample.questions]
    return {
        "questions": questions,
        "left_out": sample.left_out,
        "arms": arms,
        "estimated_cost_usd": _total(plans),
    }


def show_plans(sample: QuestionSample, plans: dict[str, Plan]) -> None:
    questions = [(q.as_of, q.category, one_line(q.text, 160)) for q in sample.questions]
    show_table(("As of", "Category", "Question"), questions)
    rows = [
        (name, None if plan.trials is None else sum(plan.trials), dollars(plan.cost_usd), plan.basis)
        for name, plan in plans.items()
    ]
    show_section(("Arm", "Trials to do", "Cost", "Basis"), rows)
    say(f"{describe_sample(sample)} Cost: {dollars(_total(plans))}.")
