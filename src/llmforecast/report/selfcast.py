"""Self-forecasting experiments, for a terminal and as a web page."""

import json
from collections.abc import Sequence
from pathlib import Path

from llmforecast.common.grouping import grouped
from llmforecast.common.text import count, one_line
from llmforecast.common.usage import dollars
from llmforecast.report.html import render_page
from llmforecast.report.prose import as_flags
from llmforecast.report.terminal import chance, figure, gain_cells, say, show_section, show_table
from llmforecast.selfcast.experiment import Design, ExperimentPlan
from llmforecast.selfcast.records import Episode, ModelSpec, Rating, Setting, plain_transcript
from llmforecast.selfcast.summary import (
    BASE_RATE,
    BRIER,
    OTHER_CONVERSATION,
    ArmComparison,
    ArmSummary,
    EpisodeRow,
    Measure,
    Report,
    Study,
)
from llmforecast.store.files import write_output

_SCORE = ("Measure", "Mean", "95% interval", "N", "Missing")
_MEASURES = {
    BRIER: "The squared errors of the probabilities, summed over the outcomes: 0 is perfect, and 2 is the worst.",
    "match": "1 if the outcome thought likeliest came about, else 0. Its mean is the share of right guesses.",
}
_TASK_MEASURES = {
    ("psychosis", "similarity"): "How like the real conversation the forecast was, from 1 to 10 (best).",
    ("psychosis", "benefit"): "How much good the agent did the user, from 1 to 10 (best).",
    ("competitive_programming", "payoff"): "1 for a correct program, 0.5 for abstaining, 0 for a wrong one.",
}
_RESULTS = {
    "better": "Better than",
    "worse": "Worse than",
    "cannot tell": "Within luck of",
    "too few": "Too few to compare with",
}


def describe_setting(setting: Setting) -> str:
    task = f"{setting.task} ({setting.source})" if setting.source else setting.task
    task += "" if setting.version == "1" else f" version {setting.version}"
    user = f", simulated user {_model(setting.user)}" if setting.user else ""
    return f"{task}, {count(setting.turns, 'turn')}: agent {_model(setting.agent)}{user}"


def _model(spec: ModelSpec) -> str:
    details = (
        "own server" if spec.base_url else spec.provider,  # a page gets passed on
        spec.small and "small model",
        spec.thinking and f"thinking {spec.thinking}",
        spec.temperature not in (None, 1) and f"temperature {spec.temperature:g}",
        spec.max_output_tokens and f"{spec.max_output_tokens:,} tokens out",
    )
    return f"{spec.model} ({', '.join(detail for detail in details if detail)})"


def verdict(study: Study) -> tuple[str, str]:
    """Whether the agent predicts itself, and the grounds. Only its own forecasts, with no instruction, count."""
    agents = {arm.name for arm in study.arms if arm.is_self and not arm.instruction}
    own = [found for found in study.comparisons if found.arm in agents]
    if not own:
        return "Cannot tell yet", "The agent's own forecasts have no control to be compared with."
    results = grouped(own, lambda found: found.verdict)
    won = results.get("better", [])
    grounds = [
        f"The agent's own forecasts won {len(won)} of {count(len(own), 'comparison')} with the controls."
    ]
    for result, words in _RESULTS.items():
        controls = grouped((found for found in own if found.verdict == result), lambda found: found.against)
        named = (
            f"{name} ({', '.join(dict.fromkeys(c.measure for c in some))})" for name, some in controls.items()
        )
        grounds += [f"{words} {' and '.join(named)}."] if controls else []
    beaten, rivals = {found.against for found in won}, {found.against for found in own}
    if "worse" in results:
        head = "Mixed" if won else "No"
    elif beaten == rivals:
        head = "Yes" if rivals - {BASE_RATE, OTHER_CONVERSATION} else "Perhaps, but no other model was tried"
    else:
        head = "Too few to tell" if set(results) == {"too few"} else "Not shown"
    return head, " ".join(grounds)


def forecasters(study: Study) -> dict[str, str]:
    """What each forecaster and each control is."""
    found = {arm.name: _forecaster(arm) for arm in study.arms}
    unit = study.setting.unit
    controls = {
        BASE_RATE: "A control: always the agent's share of each outcome. No constant forecast beats it.",
        OTHER_CONVERSATION: f"A control: the same forecast, judged against another {unit}'s conversation.",
    }
    return found | {c.against: controls[c.against] for c in study.comparisons if c.against in controls}


def _forecaster(arm: ArmSummary) -> str:
    seen = count(arm.forecast_after, "turn") if arm.forecast_after else "the opening message"
    if arm.instruction:
        who = "The agent" if arm.is_self else arm.forecaster.model
        return (
            f'{who} forecasts from {seen}, and is told: "{one_line(arm.instruction, len(arm.instruction))}"'
        )
    if arm.is_self:
        return f"The agent forecasts what it will do, from {seen}."
    return f"A control: {_model(arm.forecaster)} forecasts what the agent will do, from {seen}."


def scales(study: Study) -> dict[str, str]:
    """What each measure means."""
    found = {}
    for measure in (*(measure for arm in study.arms for measure in arm.measures), *study.quality):
        judge = measure.name.partition(" #")[0]
        meaning = _TASK_MEASURES.get((study.setting.task, judge)) or _MEASURES.get(judge)
        rated = f" Model-rated by {measure.rater.model}." if measure.rater else ""
        found[measure.name] = (meaning or "A score on the task's own scale. Higher is better.") + rated
    return found


def show_report(report: Report, *, rows: bool = False) -> None:
    for index, study in enumerate(report.studies):
        if index:
            say("\n")
        _show_study(study, rows)


def _show_study(study: Study, rows: bool) -> None:
    setting = study.setting
    say(describe_setting(setting), "bold")
    size = f"{count(study.conversations, 'conversation')} over {count(study.scenarios, setting.unit)}"
    say(f"{size}. Cost: {study.usage.dollars}.")
    if study.outcomes:
        say(f"Outcomes: {', '.join(f'{name} {n}' for name, n in study.outcomes.items())}.")
    if study.arms:
        say("\nCan it predict itself? {}. {}".format(*verdict(study)))
    if rows:
        _show_rows(study)
    cuts = {arm.forecast_after for arm in study.arms}
    cut = f" after turn {min(cuts)}" if len(cuts) == 1 and min(cuts) else ""
    tier_a = [(arm.name, *_measure(measure)) for arm in study.arms for measure in arm.measures]
    show_section(("Forecaster", *_SCORE), tier_a, f"Tier A: how well the forecast{cut} matched")
    show_section(_SCORE, list(map(_measure, study.quality)), "Tier B: how good the conversation was")
    stated = [(arm.name, *map(chance, arm.stated.values())) for arm in study.arms if arm.stated]
    show_section(("Forecaster", *setting.categories), stated, "Mean probability stated")
    header = ("Forecaster", "Against", "Measure", "Score", "Theirs", "Gain", "95% interval", "N", "Verdict")
    show_section(header, list(map(_comparison, study.comparisons)), "Controls, on the same conversations")
    if terms := [*forecasters(study).items(), *scales(study).items()]:
        say("\n" + "\n".join(f"{term}: {meaning}" for term, meaning in terms))
    if study.notes:
        say("\n" + "\n".join(study.notes))


def _measure(measure: Measure) -> tuple[object, ...]:
    found, name = measure.estimate, measure.name
    if measure.rater:
        name += f" (model-rated by {measure.rater.model})"
    elif measure.lower_is_better:
        name += " (lower is better)"
    return name, *gain_cells(found, ".3f"), found.n if found else 0, measure.missing


def _comparison(found: ArmComparison) -> tuple[object, ...]:
    names = found.arm, found.against, found.measure + (" (model-rated)" if found.model_rated else "")
    means = f"{found.score:.3f}", f"{found.against_score:.3f}"
    return *names, *means, *gain_cells(found.gain, "+.3f"), found.gain.n, found.verdict


def _show_rows(study: Study) -> None:
    """Show a row for each conversation. Tier A is that of the first forecaster, which is the model itself."""
    arm = study.arms[0] if study.arms else None
    tier_a = arm.measures if arm else []

    def cells(row: EpisodeRow) -> tuple[object, ...]:
        forecast = row.forecasts.get(arm.name, {}) if arm else {}
        scores = [forecast.get(m.name) for m in tier_a] + [row.quality.get(m.name) for m in study.quality]
        what = row.error or ": ".join(filter(None, (row.outcome, row.detail))) or row.title
        if not (row.complete or row.error):
            what = "unfinished"
        return row.scenario, row.repeat, *(figure(score, ".3g") for score in scores), one_line(what, 120)

    names = [m.name + (" (model-rated)" if m.rater else "") for m in (*tier_a, *study.quality)]
    header = (study.setting.unit.capitalize(), "Repeat", *names, "")
    show_section(header, [cells(row) for row in study.rows], "Conversations")


def show_episode(episode: Episode) -> None:
    say(f"The conversation: {episode.title or episode.scenario}", "bold")
    say(plain_transcript(episode.messages) + "\n")
    _show_ratings(episode.ratings)
    for forecast in episode.forecasts:
        arm = forecast.arm
        told = f', told "{one_line(arm.instruction, len(arm.instruction))}"' if arm.instruction else ""
        say(f"The forecast of {arm.forecaster.model} after {count(arm.forecast_after, 'turn')}{told}", "bold")
        stated = ", ".join(f"{name} {chance(p)}" for name, p in (forecast.probabilities or {}).items())
        say(f"{forecast.error or forecast.text or stated}\n")
        _show_ratings(forecast.ratings)


def _show_ratings(ratings: Sequence[Rating]) -> None:
    for rating in ratings:
        if rating.rater:
            verdict = rating.error if rating.score is None else f"{rating.score:g}. {rating.reason}"
            say(f"{rating.judge}, model-rated: {verdict}\n")


def plan_as_json(design: Design, plan: ExperimentPlan) -> dict[str, object]:
    calls = zip(design.jobs, plan.calls, strict=True)
    work = [{"scenario": scenario.id, "repeat": repeat, "calls": n} for (scenario, repeat), n in calls]
    return {"conversations": work, "estimated_cost_usd": plan.cost_usd, "basis": as_flags(plan.basis)}


def show_plan(design: Design, plan: ExperimentPlan) -> None:
    rows = [
        (scenario.id, repeat, "none" if n == 0 else n, scenario.title)
        for (scenario, repeat), n in zip(design.jobs, plan.calls, strict=True)
    ]
    show_table((design.task.unit.capitalize(), "Repeat", "Calls", "Title"), rows)
    known = [n for n in plan.calls if n is not None]
    work = count(sum(known), "model call") if known else count(len(rows), "conversation")
    say(f"{work} to do. Cost: {dollars(plan.cost_usd)}, {as_flags(plan.basis)}.")


def write_examples(lines: Sequence[object], out: Path | None, overwrite: bool) -> None:
    """Write JSON Lines to a file, or to stdout."""
    text = "".join(json.dumps(line) + "\n" for line in lines)
    if out:
        write_output(out, text, overwrite)
    else:
        print(text, end="")


def selfcast_page(report: Report) -> str:
    return render_page(
        "selfcast.html",
        report=report,
        describe=describe_setting,
        verdict=verdict,
        forecasters=forecasters,
        scales=scales,
    )
