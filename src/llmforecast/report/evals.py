"""Scorecards, comparisons of labels, leak audits and search contests, for a terminal and a page."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from llmforecast.common.text import count, one_line, percent
from llmforecast.common.usage import dollars
from llmforecast.evals.accuracy import COVERAGE, CRPS, Accuracy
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
from llmforecast.evals.labels import AccuracyVerdict, LabelComparison
from llmforecast.evals.leaks import Audit
from llmforecast.evals.postmortem import CAUSES, Postmortem
from llmforecast.report.html import render_page
from llmforecast.report.runs import commonest
from llmforecast.report.terminal import (
    MISSING,
    estimate,
    figure,
    gain_cells,
    say,
    show_section,
    show_table,
    span,
)
from llmforecast.stats.scores import brier_index

_MAX_QUESTIONS = 10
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
    trials = card.trials if len(card.trials) > 1 else []
    rows = [
        (letter, name, _score(card.scores[letter]), " ".join(_score(t[letter]) for t in trials))
        for letter, name in PRINCIPLES.items()
    ]
    show_table(("", "Principle", "Score", "By trial" if trials else ""), rows)
    _show_summary([card], summarize([card]))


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
    if summary.fabricated or summary.misquoted:
        say("! marks a run with fabricated citations or quotes.", "yellow")
    means = [(key, name, _score(summary.means[key]), summary.counts[key]) for key, name in PRINCIPLES.items()]
    show_section(("", "Principle", "Mean", "Runs"), means)
    _show_summary(cards, summary)


def _show_summary(cards: Sequence[Scorecard], summary: Summary) -> None:
    say()
    if letter := summary.weakest:
        scored = sum(mean is not None for mean in summary.means.values())
        say(f"Overall: {_score(summary.overall)}, on {scored} of {len(PRINCIPLES)} principles.")
        say(f"Weakest: {letter}, {PRINCIPLES[letter]} ({_score(summary.means[letter])}).")
    if lost := sum(card.failed_trials for card in cards):
        runs = f", and {count(len(summary.failed), 'run')} with no answer" if summary.failed else ""
        say(f"Left out: {count(lost, 'failed trial')}{runs}.")
    if fabricated := sum(card.fabricated_citations for card in cards):
        say(f"! {count(fabricated, 'fabricated citation')}.", "yellow")
    found, missing = sum(c.quotes_found for c in cards), sum(c.quotes_missing for c in cards)
    if found or missing:
        style = "yellow" if missing else None
        say(f"Quotes: {found:,} of {found + missing:,} found in the cited source.", style)


def show_accuracy(result: Accuracy) -> None:
    if result.worst:
        rows = [(m.id[:8], m.forecast, m.outcome, one_line(m.question, 120)) for m in result.worst]
        show_table(("Run", "Forecast", "Outcome", "Question"), rows, "The worst misses")
    header = ("", "Questions", "Brier Index", f"{result.label}'s", "Gain over it", "95% interval")
    lines = [
        (b.name, b.questions, f"{b.index:.1f}", f"{b.our_index:.1f}", *gain_cells(b.gain))
        for b in result.baselines
    ]
    show_section(header, lines, "Beside forecasts that need no model, on the same rows")
    say()
    for name, value in result.scores.items():
        say(f"{name}: {_measure(name, value)}")
    say(f"Cost of a question: {dollars(result.cost_per_question)}")
    if n := result.unresolved:
        say(f"Not resolved yet: {count(n, 'question')}. `llmforecast resolve` settles markets.")
    if index := result.brier_index:
        sample = count(result.brier_questions, "question")
        say(f"{result.label}: Brier Index {estimate(index, '.1f')} on {sample}.", "bold")


def _measure(name: str, value: float | None) -> str:
    return figure(value, ".0%" if name == COVERAGE else ".4g" if name.startswith(CRPS) else ".4f")


def show_comparison(comparison: LabelComparison) -> None:
    """Accuracy, then the answers that differ most, then CHAMPS, and last the verdicts on accuracy again."""
    sides, names = comparison.sides, [side.label for side in comparison.sides]
    verdicts = "\n".join(_accuracy_verdict(each, names[0]) for each in comparison.accuracy)
    say(verdicts, "bold")
    totals = [
        ("Brier Index", *(figure(s.brier and brier_index(s.brier), ".1f") for s in sides)),
        *((name, *(_measure(name, s.scores.get(name)) for s in sides)) for name in sides[0].scores),
        ("Cost", *(dollars(side.cost_usd, side.unconfirmed_usd) for side in sides)),
        *((f"Setting {name}", *values) for name, values in comparison.differences.items()),
    ]
    show_section(("", *names), totals, f"Accuracy on {count(len(comparison.questions), 'question')}")
    gains = [
        (each.label, gain.measure, gain.questions, *gain_cells(gain.gain), gain.verdict)
        for each in comparison.accuracy
        for gain in each.measures
    ]
    show_section(
        ("Label", "Measure", "Questions", *_GAIN), gains, f"Gains over {names[0]}: above 0 is better"
    )

    def spread(n: int) -> float:
        columns = zip(*(side.probabilities[n] for side in sides), strict=True)
        return max(max(p or 0 for p in column) - min(p or 0 for p in column) for column in columns)

    shown = sorted(range(len(comparison.questions)), key=spread, reverse=True)[:_MAX_QUESTIONS]
    rows = [(*(side.forecasts[n] for side in sides), one_line(comparison.questions[n], 120)) for n in shown]
    show_section((*names, "Question"), rows, "Where the forecasts differ most")
    _show_champs(comparison)
    say(f"\n{verdicts}", "bold")


def _show_champs(comparison: LabelComparison) -> None:
    sides, gains = comparison.sides, comparison.champs_gains.values()
    marks = [
        *(
            (f"{key} {name}", *(_score(s.champs.means[key]) for s in sides))
            for key, name in PRINCIPLES.items()
        ),
        ("Overall", *(_score(side.champs.overall) for side in sides)),
        ("Gain", MISSING, *(f"{gain.mean:+.2f} ({span(gain, '+.2f')})" for gain in gains)),
        ("Runs with quotes not found", *(len(side.champs.misquoted) for side in sides)),
        ("Runs with fabricated citations", *(len(side.champs.fabricated) for side in sides)),
    ]
    marked = count(max(sides[0].champs.counts.values()), "question")
    show_section(
        ("", *(s.label for s in sides)), marks, f"CHAMPS, which marks method and not accuracy, on {marked}"
    )


def _accuracy_verdict(found: AccuracyVerdict, first: str) -> str:
    if not found.measures:
        return f"Accuracy: none of the questions has resolved, so {found.label} and {first} cannot be compared on it."
    lead = found.measures[0]
    said = {
        "better": f"{found.label} is more accurate than {first}",
        "worse": f"{found.label} is less accurate than {first}",
        "cannot tell": f"these questions cannot tell {found.label} from {first}",
        "too few": f"there are too few questions to tell {found.label} from {first}",
    }[found.verdict]
    interval = "" if lead.gain.low is None else f", 95% interval {span(lead.gain, '+.4f')}"
    gain = f"{lead.gain.mean:+.4f} on {count(lead.questions, 'question')}{interval}"
    line = f"Accuracy: {said}. {lead.measure}: a gain of {gain}."
    if found.more_questions:
        more = count(int(float(f"{found.more_questions:.2g}")), "more question")
        cost = "" if found.more_usd is None else f", at about {dollars(found.more_usd)} for the two labels,"
        return f"{line} About {more}{cost} would find a real gap of {found.gap:.2g}."
    return f"{line} A gap of {found.gap:.2g} would probably have shown." if found.gap else line


def show_postmortem(found: Postmortem) -> None:
    for each in found.findings:
        say(f"{each.id[:8]} {one_line(each.question)}", "bold")
        say(f"  Forecast: {each.forecast}. Outcome: {each.outcome}.")
        say(f"  Put down to {CAUSES[each.cause]}. {each.explanation}\n")
    tally = Counter(CAUSES[each.cause] for each in found.findings).most_common()
    say(f"Causes, model-labelled: {', '.join(f'{cause} {n}' for cause, n in tally) or 'none'}.")
    if found.lessons:
        say("\nLessons, model-written:", "bold")
        say("\n".join(f"- {one_line(lesson, 600)}" for lesson in found.lessons))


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
    if contest.duels:
        won = [(d.arm, d.against) for d in contest.duels if d.gain.verdict == "better"]
        won += [(d.against, d.arm) for d in contest.duels if d.gain.verdict == "worse"]
        between = "; ".join(f"{winner} beat {loser}" for winner, loser in won)
        grounds += f" Between engines: {between or 'none beat another by more than luck'}."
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
    duels = [(duel.arm, duel.against, *_gain(duel.gain)) for duel in contest.duels]
    show_section(("Arm", "Against", *_GAIN), duels, "Engine against engine")
    if len(contest.by_category) > 1:
        _show_groups("By category", contest.by_category)
    low, high = UNSURE
    _show_groups(f"By whether no search was unsure ({low:.0%} to {high:.0%})", contest.by_confidence)


def contest_warnings(contest: Contest) -> list[str]:
    """The commonest warnings of the runs. The warning that search was off is left out."""
    found = (text for arm in contest.arms for text in Counter(arm.warnings).elements())
    return commonest(text for text in found if not text.endswith("Search was off."))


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
    return f"{gain.mean:+.4f}", span(gain, "+.3f"), gain.verdict


def _work(arm: ArmRecord) -> tuple[object, ...]:
    means = (figure(mean, ".1f") for mean in (arm.searches, arm.results))
    dropped, cost = sum(arm.dropped.values()), dollars(arm.cost_usd, arm.unconfirmed_usd)
    return arm.name, arm.answered, arm.failed, arm.not_run, *means, arm.blind, dropped, cost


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


def show_contest_plan(sample: QuestionSample, plan: dict[str, Any]) -> None:
    questions = [(q.as_of, q.category, one_line(q.text, 160)) for q in sample.questions]
    show_table(("As of", "Category", "Question"), questions)
    rows = [(a["name"], a["trials"], dollars(a["estimated_cost_usd"]), a["basis"]) for a in plan["arms"]]
    show_section(("Arm", "Trials to do", "Cost", "Basis"), rows)
    say(f"{sample.describe()} Cost: {dollars(plan['estimated_cost_usd'])}.")
